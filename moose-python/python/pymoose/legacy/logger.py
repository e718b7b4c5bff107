"""The package's logger."""

import logging


def get_logger() -> logging.Logger:
    """The logger called "moose"."""
    return logging.getLogger("moose")

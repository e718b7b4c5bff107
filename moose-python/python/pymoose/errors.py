"""Errors, and the lines of the user's program that they point at."""

from __future__ import annotations

import linecache
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import TypeAlias

from pymoose import _native

#: A file name and a line number.
Origin: TypeAlias = tuple[str, int]

_PACKAGE = os.path.dirname(__file__) + os.sep


class MooseError(RuntimeError):
    """A computation could not be built, or its run failed."""

    #: The kind of failure, such as "Plan", "Load", "Range", "Lost" or "InDoubt".
    kind: str = "Plan"
    #: The line of Python that made the failing op, if it is known.
    origin: Origin | None = None


def error_at(message: str, origin: Origin | None, kind: str = "Plan") -> MooseError:
    """An error whose message quotes the line at `origin`."""
    if origin is not None:
        source = linecache.getline(*origin).strip()
        message += f'\n  File "{origin[0]}", line {origin[1]}\n    {source}'.rstrip()
    error = MooseError(message)
    error.kind, error.origin = kind, origin
    return error


def caller() -> Origin:
    """The innermost line being run that is not this package's."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


@contextmanager
def pointing_at(origins: Sequence[Origin]) -> Iterator[None]:
    """Turns a failure at op number i into an error that quotes `origins[i]`."""
    try:
        yield
    except _native.Failure as failure:
        message, op, kind = failure.args
        origin = origins[op] if op is not None and op < len(origins) else None
        raise error_at(message, origin, kind) from None

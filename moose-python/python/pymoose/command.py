"""The `moose` command, as the wheel carries it."""

import os
import signal
import sys

from pymoose import _native


def main() -> int:
    """Runs the command with this process's arguments, and gives its exit status."""
    # Python's handler would hold Ctrl-C back until the command had finished.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.environ.setdefault("MOOSE_PYTHON", sys.executable)
    return _native.main(["moose", *sys.argv[1:]])

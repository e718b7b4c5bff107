import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
BINARY = Path(os.environ.get("MOOSE", ROOT / "target/debug/moose")).resolve()


class Moose:
    """The real command."""

    path = BINARY

    def __call__(self, *args, cwd=None, check=True, timeout=300):
        command = [self.path, *map(str, args)]
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=timeout)
        assert "panicked" not in done.stderr, done.stderr
        assert done.returncode == 0 or not check, done.stderr
        return done


@pytest.fixture(scope="session")
def moose():
    return Moose()

"""Changing the placement is the only change to a program: other tests pass on checked ones."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def test_the_listed_tests_pass_on_checked_placements():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "@tests/checked.txt"]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"MOOSE_CHECKED": "1"}, check=True)

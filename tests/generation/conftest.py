"""Imports pymoose from this checkout, and the helpers of the servers' tests."""

import runpy
import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
runpy.run_path(str(TESTS / "python/conftest.py"))
sys.path.append(str(TESTS / "serve"))

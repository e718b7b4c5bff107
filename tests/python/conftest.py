"""Imports pymoose from this checkout, with the module that `cargo build --workspace` made."""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCE = ROOT / "moose-python/python"
BUILT = Path(os.environ.get("MOOSE", ROOT / "target/debug/moose")).resolve().parent
LIBRARY = BUILT / f"libpymoose_native.{'dylib' if sys.platform == 'darwin' else 'so'}"

link = SOURCE / "pymoose/_native.abi3.so"
if link.resolve() != LIBRARY:
    link.unlink(missing_ok=True)
    link.symlink_to(LIBRARY)
sys.path.insert(0, str(SOURCE))
# Child processes find the same package.
os.environ |= {"PYTHONPATH": str(SOURCE), "MOOSE_PYTHON": sys.executable}

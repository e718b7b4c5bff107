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


def check_every_placement():
    """Makes each replicated placement a checked one, with zoe as its fourth host."""
    import pymoose as pm

    def placement(name, players):
        return pm.checked_placement(name, [*players, "zoe"])

    def start(self, identities, *others, start=pm.LocalMooseRuntime.__init__, **keywords):
        start(self, [*identities, "zoe"], *others, **keywords)

    pm.replicated_placement, pm.LocalMooseRuntime.__init__ = placement, start


if "MOOSE_CHECKED" in os.environ:
    check_every_placement()

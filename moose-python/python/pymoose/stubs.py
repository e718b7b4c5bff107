"""Writes `ops.pyi`, for `python -m pymoose.stubs`."""

from pathlib import Path

from pymoose.bindings import DEFINITIONS, EXPORTED, Definition, signature

PATH = Path(__file__).with_name("ops.pyi")
_HEAD = '''"""Generated from the table of ops by `python -m pymoose.stubs`."""

# fmt: off
# ruff: noqa: E501, RUF022
from collections.abc import Iterable, Sequence

from numpy.typing import ArrayLike

from pymoose.bindings import DEFINITIONS as DEFINITIONS
from pymoose.dtypes import DTypeLike
from pymoose.expression import Expression, Operand
from pymoose.placements import Placement

'''


def _stub(definition: Definition) -> str:
    parameters = ", ".join(
        f"{name}: {one.annotation}" + ("" if one.default is one.empty else f" = {one.default!r}")
        for name, one in signature(definition).parameters.items()
    )
    return f'def {definition["name"]}({parameters}) -> Expression:\n    """{definition["doc"]}"""\n'


def text() -> str:
    """What the file should hold."""
    return _HEAD + f"__all__ = {EXPORTED}\n\n" + "".join(map(_stub, DEFINITIONS.values()))


if __name__ == "__main__":
    PATH.write_text(text(), encoding="utf-8")

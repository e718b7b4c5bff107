"""The lengths and the number of a value's axes, which are public but unknown while tracing."""

from __future__ import annotations

import dis
from collections.abc import Iterator
from types import FrameType

from pymoose.expression import Expression, apply, guarded
from pymoose.placements import innermost


def ndim(x: Expression) -> Expression | int:
    """The number of axes: a Python integer if declared shapes give it, and otherwise traced."""
    if x.node.rank is not None:
        return x.node.rank
    with innermost() or x.placement:
        return x.shape.shape[0]


def size(x: Expression, axis: int | None = None) -> Expression:
    """As `numpy.size`. `x` does not move."""
    if axis is None:
        x = apply("reshape", [x], x.placement, {"shape": [-1]})
    with innermost() or x.placement:
        return x.shape[axis or 0]


def is_axis(x: Expression, axis: int) -> Expression:
    """For each axis of `x`, whether it is `axis`, which may count from the end."""
    count = x.shape.shape[0]
    return apply("arange", [count]) == (axis if axis >= 0 else count + axis)


def unpacked(shape: Expression, frame: FrameType) -> Iterator[Expression]:
    """The lengths in `shape`, for the code in `frame` to iterate over.

    Without declared shapes, only a statement such as `n, k = x.shape` says how many there are. So
    the count comes from the instruction that is unpacking them, and the graph checks it.
    """
    count = shape.node.inputs[0].rank if shape.node.op.name == "shape" else None
    with innermost() or shape.placement:
        if count is not None:
            return iter([shape[axis] for axis in range(count)])
        count = _names_assigned(frame)
        message = f"this shape does not have {count} lengths to unpack"
        checked = guarded(shape, shape.shape[0] == count, message)
        return iter([checked[axis] for axis in range(count)])


def _names_assigned(frame: FrameType) -> int:
    for instruction in dis.get_instructions(frame.f_code):
        if instruction.offset == frame.f_lasti and instruction.opname == "UNPACK_SEQUENCE":
            return int(instruction.argval)
    raise TypeError(
        "a traced value has no length until it runs, and neither has its shape; write "
        "n, k = x.shape, or give the Argument a `shape`, with -1 for any length"
    )

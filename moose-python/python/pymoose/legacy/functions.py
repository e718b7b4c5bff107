"""Operators whose names or parameters are those of Moose 0.2.2, not the graph's."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from pymoose import dtypes, indexing, ops
from pymoose.dtypes import DTypeLike, as_dtype
from pymoose.expression import Expression, Operand, apply, operand
from pymoose.placements import Placement, chosen

__all__ = [
    "add",
    "add_n",
    "argmax",
    "atleast_2d",
    "cast",
    "concatenate",
    "div",
    "dot",
    "greater",
    "index_axis",
    "inverse",
    "less",
    "logical_and",
    "logical_or",
    "maximum",
    "mul",
    "mux",
    "select",
    "sliced",
    "softmax",
    "strided_slice",
    "sub",
    "transpose",
]


class _Binary(Protocol):
    def __call__(
        self, lhs: Operand, rhs: Operand, placement: Placement | None = None
    ) -> Expression: ...


def _binary(name: str, op: str) -> _Binary:
    def function(lhs: Operand, rhs: Operand, placement: Placement | None = None) -> Expression:
        return apply(op, [lhs, rhs], placement)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = ops.DEFINITIONS[op]["doc"].replace("`x ", "`lhs ").replace(" y`", " rhs`")
    return function


add = _binary("add", "add")
sub = _binary("sub", "subtract")
mul = _binary("mul", "multiply")
div = _binary("div", "divide")
dot = _binary("dot", "matmul")
less = _binary("less", "less")
greater = _binary("greater", "greater")
logical_and = _binary("logical_and", "logical_and")
logical_or = _binary("logical_or", "logical_or")


def cast(x: Operand, dtype: DTypeLike, placement: Placement | None = None) -> Expression:
    """Converts to `dtype`. A value that already has it is returned as it is, and does not move."""
    dtype = as_dtype(dtype)
    if isinstance(x, Expression) and x.dtype == dtype and x.node.scalar == dtype.scalar:
        # Programs for 0.2.2 take an argmax for fixed-point, and so expect a cast to move it.
        is_argmax = x.node.op.name == "cast" and x.node.inputs[0].op.name == "argmax"
        if not is_argmax:
            return x
    return ops.cast(x, dtype, placement)


def mux(
    selector: Operand, x: Operand, y: Operand, placement: Placement | None = None
) -> Expression:
    """`x` where `selector` is true, and `y` elsewhere."""
    return ops.where(selector, x, y, placement)


def _fold(name: str, arrays: Iterable[Operand], placement: Placement | None) -> Expression:
    """Combines in pairs, so that the rounds grow with the logarithm of the count."""
    level = list(arrays)
    if not level:
        raise ValueError("expected at least one tensor")
    if len(level) == 1:
        return ops.identity(level[0], placement)
    while len(level) > 2:
        pairs = zip(level[::2], level[1::2], strict=False)
        level = [*(apply(name, pair, placement) for pair in pairs), *level[len(level) // 2 * 2 :]]
    return apply(name, level, placement)


def add_n(arrays: Iterable[Operand], placement: Placement | None = None) -> Expression:
    """The elementwise sum of a list of tensors."""
    return _fold("add", arrays, placement)


def maximum(
    arrays: Any, other: Operand | Placement | None = None, placement: Placement | None = None
) -> Expression:
    """The elementwise maximum of two tensors, or of a list of them."""
    if other is None or isinstance(other, Placement):
        return _fold("maximum", arrays, other or placement)
    return ops.maximum(arrays, other, placement)


def softmax(
    x: Operand,
    axis: int = -1,
    upmost_index: int | None = None,
    placement: Placement | None = None,
    *,
    mask: Operand | None = None,
) -> Expression:
    """`exp(x)`, scaled to sum to 1 along `axis`, and 0 where `mask` is false.

    `upmost_index` has no effect, since the whole axis always stabilises the result.
    """
    return ops.softmax(x, mask, axis, placement)


def argmax(
    x: Operand,
    axis: int | None = None,
    upmost_index: int | None = None,
    placement: Placement | None = None,
    *,
    keepdims: bool = False,
) -> Expression:
    """The index of the first largest element.

    With `upmost_index` the result is uint64 and, in secret, only that many entries are searched.
    """
    if upmost_index is None:
        return ops.argmax(x, axis, keepdims, placement)
    if chosen(placement).is_secret:
        x = ops.reshape(x, [-1], placement) if axis is None else x
        x = ops.slice(x, stop=[upmost_index], axis=axis or 0, placement=placement)
    return ops.cast(ops.argmax(x, axis, keepdims, placement), dtypes.uint64, placement)


def inverse(x: Operand, placement: Placement | None = None) -> Expression:
    """The inverse of a matrix. On hosts only."""
    return ops.inv(x, placement)


def concatenate(
    arrays: Iterable[Operand], axis: int | None = 0, placement: Placement | None = None
) -> Expression:
    """Joins tensors along an axis."""
    return ops.concat(arrays, axis, placement)


def transpose(
    x: Operand, axes: Sequence[int] | Placement | None = None, placement: Placement | None = None
) -> Expression:
    """Reorders the axes, by default to their reverse."""
    if isinstance(axes, Placement):
        axes, placement = None, axes
    return ops.permute_dims(x, axes, placement)


def atleast_2d(
    x: Operand, to_column_vector: bool = False, placement: Placement | None = None
) -> Expression:
    """A number or a vector as one row, or as one column. A matrix stays as it is."""
    turn: Callable[[Operand], Expression] = functools.partial(transpose, placement=placement)
    if to_column_vector:
        return turn(ops.tile(turn(x), [1, 1], placement))
    return ops.tile(x, [1, 1], placement)


def index_axis(x: Operand, axis: int, index: int, placement: Placement | None = None) -> Expression:
    """The elements at `index` of `axis`, which is dropped."""
    return ops.take(x, index, axis, placement)


def select(x: Operand, axis: int, index: Operand, placement: Placement | None = None) -> Expression:
    """Keeps the positions of `axis` where the vector `index` is true. On hosts only.

    The length of the result becomes public when it leaves its host.
    """
    return ops.select(x, index, axis, placement)


def strided_slice(
    x: Operand, slices: Sequence[slice], placement: Placement | None = None
) -> Expression:
    """Slices the leading axes. A negative step takes `start:stop`, then walks it backwards."""
    if not all(isinstance(part, slice) for part in slices):
        raise ValueError("`slices` must hold a slice for each axis")
    backwards = {axis: part for axis, part in enumerate(slices) if (part.step or 1) < 0}
    ranges = {axis: slice(part.start, part.stop) for axis, part in backwards.items()}
    steps = {axis: slice(None, None, part.step) for axis, part in backwards.items()}
    with chosen(placement) as here:
        result = indexing.sliced(operand(x, here), dict(enumerate(slices)) | ranges)
        return indexing.sliced(result, steps) if steps else result


def sliced(x: Operand, begin: int, end: int, placement: Placement | None = None) -> Expression:
    """`x[begin:end]` of a shape or a vector."""
    with chosen(placement) as here:
        return Expression(operand(x, here)[begin:end].node)

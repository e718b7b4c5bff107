"""NumPy's functions that give views of a whole array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from pymoose.expression import Axes, Expression, Operand, apply, is_traced
from pymoose.views import view_of


def _reshaped_like(x: Expression, like: Expression) -> Expression:
    return apply("reshape", [x, like.shape])


def _same_order(x: Expression, result: Expression) -> Expression:
    """A view that has the elements of `x` in their order."""
    like = Expression(result.node)
    return view_of(
        x,
        result,
        lambda base: _reshaped_like(base, like),
        lambda base, new: _reshaped_like(new, base),
        is_whole=True,
    )


def reshape(x: Expression, lengths: Operand) -> Expression:
    """As `numpy.reshape`, which copies unless the elements lie in a way that suits the shape."""
    if is_traced(lengths):
        result = apply("reshape", [x, lengths])
    else:
        result = apply("reshape", [x], None, {"shape": lengths})
    result.is_row_major = x.is_row_major
    if result.is_scalar and not x.is_scalar:
        # With no axes it is a scalar only if `x` is one, which is not known yet.
        result.node.rank = None
    return _same_order(x, result) if x.is_row_major else view_of(x, result, None, None)


def squeeze(x: Expression, axis: Axes = None) -> Expression:
    """As `numpy.squeeze`."""
    return _same_order(x, apply("squeeze", [x], None, {"axis": axis}))


def expand_dims(a: Expression, axis: Axes) -> Expression:
    """As `numpy.expand_dims`."""
    return _same_order(a, apply("expand_dims", [a], None, {"axis": axis}))


def atleast_2d(x: Expression) -> Expression:
    """As `numpy.atleast_2d`."""
    return _same_order(x, apply("tile", [x], None, {"repetitions": [1, 1]}))


def transpose(x: Expression, axes: Sequence[int] | int | None = None) -> Expression:
    """As `numpy.transpose`."""
    order = None if axes is None else np.atleast_1d(axes).tolist()

    def read(base: Expression) -> Expression:
        return apply("permute_dims", [base], None, {"axes": order})

    def write(_: Expression, new: Expression) -> Expression:
        inverse = order and np.argsort(np.mod(order, len(order)))
        return apply("permute_dims", [new], None, {"axes": inverse})

    return view_of(x, read(x), read, write, is_whole=True)


def flip(m: Expression, axis: Axes = None) -> Expression:
    """As `numpy.flip`."""
    axes = None if axis is None else np.asarray(axis).tolist()

    def read(base: Expression) -> Expression:
        return apply("flip", [base], None, {"axis": axes})

    return view_of(m, read(m), read, lambda _, new: read(new), is_whole=True)


def broadcast_to(array: Expression, shape: Operand) -> Expression:
    """As `numpy.broadcast_to`, whose view cannot be written to."""
    if is_traced(shape):
        result = apply("broadcast_to", [array, shape])
    else:
        result = apply("broadcast_to", [array], None, {"shape": shape})
    like = Expression(result.node)

    def read(base: Expression) -> Expression:
        return apply("broadcast_to", [base, like.shape])

    def write(*_: Expression) -> NoReturn:
        raise ValueError("a broadcast array is read-only; take a .copy() first")

    return view_of(array, result, read, write, is_whole=True)

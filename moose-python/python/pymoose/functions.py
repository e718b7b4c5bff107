"""Operators whose parameters are NumPy's, not the graph's."""

from __future__ import annotations

from typing import Any

from pymoose import ops
from pymoose.expression import Expression, Operand, apply, operand
from pymoose.placements import Placement, chosen
from pymoose.value_types import ShapeType

__all__ = ["arange", "clip", "shape"]


def clip(
    x: Operand,
    min: Operand | None = None,
    max: Operand | None = None,
    placement: Placement | None = None,
) -> Expression:
    """`minimum(maximum(x, min), max)`. Either limit may be left out, or be secret."""
    with chosen(placement) as here:
        return operand(x, here).clip(min, max)


def shape(x: Operand, placement: Placement | None = None) -> Expression:
    """The lengths of the axes of `x`, which are public. `x` does not move."""
    return apply("shape", [x], placement, vtype=ShapeType())


def arange(
    start: Any, stop: Operand | None = None, step: int = 1, placement: Placement | None = None
) -> Expression:
    """As `numpy.arange`, for integers. The end may come from a shape."""
    if stop is None:
        start, stop = 0, start
    return ops.arange(stop, start, step, placement)

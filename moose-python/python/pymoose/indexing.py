"""`x[...]`, for a tensor whose number of axes is not known yet."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from pymoose import dtypes
from pymoose.computation.types import ShapeType
from pymoose.expression import Expression, apply, is_traced, operand
from pymoose.placements import Placement, chosen

_ALL = slice(None)
_FAR = 2**63 - 1


def index(x: Expression, key: object) -> Expression:
    """`x[key]`, with integers, slices, None, `...` and at most one array."""
    items: list[Any] = list(key) if isinstance(key, tuple) else [key]
    ellipses = [at for at, item in enumerate(items) if item is Ellipsis]
    if len(ellipses) > 1:
        items, ellipses = [_ALL if item is Ellipsis else item for item in items], []
    # Whatever follows the ellipsis counts its axis from the end.
    split = ellipses[0] if ellipses else len(items)
    by_axis = {
        at if at < split else at - len(items): item for at, item in enumerate(items) if at != split
    }
    is_new = [axis for axis, item in by_axis.items() if item is None]
    slices = {axis: item for axis, item in by_axis.items() if isinstance(item, slice)}
    picks = {axis: item for axis, item in by_axis.items() if axis not in [*is_new, *slices]}
    _check_picks(items)

    placement, result = chosen(None), x
    if is_new:
        result = apply("expand_dims", [result], placement, {"axis": is_new})
    # Naming every axis in one op refuses a key with more entries than there are axes.
    has_two_ends = 0 < split < len(items) - 1
    if slices or has_two_ends:
        named = dict.fromkeys(by_axis, _ALL) if has_two_ends else {}
        result = _slice(result, named | slices, placement)
    # From the middle outwards, so that dropping an axis renumbers none that is still to come.
    for axis in sorted(picks, key=abs, reverse=True):
        where = operand(picks[axis], placement)
        name = "select" if where.dtype == dtypes.bool_ else "take"
        result = apply(name, [result, where], placement, {"axis": axis})
    if result is x:
        result = apply("identity", [x], placement)
    if isinstance(x.vtype, ShapeType) and isinstance(key, slice):
        result._vtype = x.vtype
    return result


def _check_picks(items: list[Any]) -> None:
    picks = [
        at
        for at, item in enumerate(items)
        if not (item is None or item is Ellipsis or isinstance(item, slice))
    ]
    if any(isinstance(items[at], bool | np.bool_) for at in picks):
        raise IndexError("True and False are not indices")
    arrays = [at for at in picks if not isinstance(items[at], int | np.integer)]
    # NumPy pairs arrays up, and moves their axis to the front if the picks are apart.
    if len(arrays) > 1 or (arrays and picks[-1] - picks[0] >= len(picks)):
        raise IndexError("index with one array at a time, as in x[rows][:, columns]")


def _bound(value: Any) -> int | None:
    return None if value is None else max(-_FAR, min(_FAR, operator.index(value)))


def _numpy_slice(x: Expression, slices: Mapping[int, slice], placement: Placement) -> Expression:
    parts = list(slices.values())
    attributes = {"axis": list(slices), "step": _unless_empty([part.step for part in parts])}
    if not any(is_traced([part.start, part.stop]) for part in parts):
        attributes["start"] = _unless_empty([part.start for part in parts])
        attributes["stop"] = _unless_empty([part.stop for part in parts])
        return apply("slice", [x], placement, attributes)
    if any((part.step or 1) < 0 for part in parts):
        raise IndexError("with traced bounds, slice forwards first and then reverse with [::-1]")
    starts = [0 if part.start is None else part.start for part in parts]
    stops = [_FAR if part.stop is None else part.stop for part in parts]
    return apply("slice", [x, starts, stops], placement, attributes)


def _unless_empty(bounds: list[Any]) -> list[int | None] | None:
    return None if all(bound is None for bound in bounds) else [_bound(bound) for bound in bounds]


def _is_backwards(part: slice) -> bool:
    has_bounds = part.start is not None or part.stop is not None
    return has_bounds and (part.step or 1) < 0 and not is_traced([part.start, part.stop])


def range_then_step(x: Expression, slices: Mapping[int, slice], placement: Placement) -> Expression:
    """Slices as Moose 0.2.2 does: a negative step takes `start:stop`, then walks it backwards."""
    backwards = {axis: part for axis, part in slices.items() if _is_backwards(part)}
    ranges = {axis: slice(part.start, part.stop) for axis, part in backwards.items()}
    steps = {axis: slice(None, None, part.step) for axis, part in backwards.items()}
    x = _numpy_slice(x, {**slices, **ranges}, placement)
    return _numpy_slice(x, steps, placement) if steps else x


def _slice(x: Expression, slices: dict[int, slice], placement: Placement) -> Expression:
    backwards = {axis: part for axis, part in slices.items() if _is_backwards(part)}
    x = _numpy_slice(x, slices | dict.fromkeys(backwards, _ALL), placement)
    for axis, part in backwards.items():
        if part.start is None or part.stop is None:
            raise IndexError(
                "a negative step with one bound means different things in NumPy and in "
                "Moose 0.2.2; slice first and then reverse, as in x[:3][::-1]"
            )
        # Between two bounds, whichever reading the program did not mean is empty.
        readings = [read(x, {axis: part}, placement) for read in (_numpy_slice, range_then_step)]
        x = apply("concat", readings, placement, {"axis": axis})
    return x

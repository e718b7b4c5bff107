"""NumPy's statistics: weighted means, covariances and quantiles."""

from __future__ import annotations

import operator

import numpy as np
from numpy.typing import ArrayLike

from pymoose import dtypes, layouts, ops
from pymoose.assembly import diagonal
from pymoose.expression import Axes, Expression, Operand, array, guarded, is_traced
from pymoose.floats import as_real, isnan
from pymoose.indexing import sliced
from pymoose.lengths import is_axis
from pymoose.placements import chosen


def ptp(a: Expression, axis: Axes = None, *, keepdims: bool = False) -> Expression:
    """As `numpy.ptp`."""
    return a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)


def average(
    a: Operand, axis: Axes = None, weights: Operand | None = None, *, keepdims: bool = False
) -> Expression:
    """As `numpy.average`. Weights have the shape of `a`, or are a vector along one axis."""
    x = array(a, chosen(None))
    if weights is None:
        return x.mean(axis, keepdims=keepdims)
    w = as_real(array(weights, chosen(None)))
    axes = w.shape.shape[0]
    has_all_axes, lengths = axes == x.shape.shape[0], x.shape
    if isinstance(axis, int | np.integer):
        lengths = ops.where(has_all_axes | is_axis(x, int(axis)), lengths, 1)
        fits = ops.where(has_all_axes, w.shape == lengths, (axes == 1) & (w.size == x.shape[axis]))
    else:
        fits = has_all_axes & (w.shape == lengths)
    message = "the weights need the shape of the array, or the length of its one `axis`"
    w = ops.reshape(w, guarded(lengths, fits, message))
    total = w.sum(axis, keepdims=keepdims)
    # In secret the division itself fails.
    if not chosen(None).is_secret:
        total = guarded(total, total != 0, "the weights sum to zero")
    return (x * w).sum(axis, keepdims=keepdims) / total


def _scatter(m: Operand, y: Operand | None, rowvar: bool) -> tuple[Expression, Expression]:
    """The sums of products of the variables' deviations, and the number of observations."""
    here = chosen(None)
    parts = [array(part, here) for part in (m, y) if part is not None]
    rows = ops.concat([layouts.atleast_2d(part if rowvar else part.T) for part in parts])
    rows = guarded(rows, rows.shape.shape[0] == 2, "a covariance needs at most two axes")
    rows = as_real(rows) if here.is_secret else rows.astype(dtypes.float64)
    centred = rows - rows.mean(1, keepdims=True)
    return centred @ centred.T, rows.shape[1]


def cov(
    m: Operand,
    y: Operand | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
) -> Expression:
    """As `numpy.cov`, without weights."""
    if ddof is not None and ddof != int(ddof):
        raise ValueError("ddof must be an integer")
    scatter, count = _scatter(m, y, rowvar)
    lost = int(not bias if ddof is None else ddof)
    return ops.squeeze(scatter / ops.maximum(count - lost, 0))


def corrcoef(x: Operand, y: Operand | None = None, rowvar: bool = True) -> Expression:
    """As `numpy.corrcoef`. In secret a constant variable, which has none, fails the run."""
    scatter, _ = _scatter(x, y, rowvar)
    scales = ops.rsqrt(diagonal(scatter))
    return ops.squeeze((scatter * scales[:, None] * scales).clip(-1, 1))


def _sorted(a: Expression, axis: int | None) -> tuple[Expression, int]:
    """`a` in order, and the axis that it is in order along."""
    if axis is None:
        a, axis = a.ravel(), 0
    elif not isinstance(axis, int | np.integer):
        raise TypeError("a quantile of a traced value takes one axis, or None; reshape it first")
    axis = operator.index(axis)
    ordered = ops.sort(a, axis)
    if chosen(None).is_secret:
        return ordered, axis
    # One NaN, which sorts last, makes every quantile NaN.
    last = sliced(ordered, {axis: slice(-1, None)})
    return ops.where(isnan(last), last, ordered), axis


def median(a: Expression, axis: int | None = None, *, keepdims: bool = False) -> Expression:
    """As `numpy.median`."""
    ordered, along = _sorted(a, axis)
    count = ordered.shape[along]
    middle = sliced(ordered, {along: slice((count - 1) // 2, count // 2 + 1)})
    result = middle.mean(along, keepdims=keepdims)
    return ops.reshape(result, a.shape * 0 + 1) if keepdims and axis is None else result


def _levels(q: ArrayLike, whole: int) -> np.typing.NDArray[np.float64]:
    """`q` as fractions of `whole`."""
    if is_traced(q):
        raise TypeError("the levels of quantiles must be numbers, not traced values")
    levels = np.asarray(q, np.float64)
    if not np.all((levels >= 0) & (levels <= whole)):
        raise ValueError(f"the levels must be in the range [0, {whole}]")
    return levels / whole


def quantile(
    a: Expression,
    q: ArrayLike,
    axis: int | None = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Expression:
    """As `numpy.quantile`. One sort serves all the levels `q`, which are public."""
    if method != "linear":
        raise ValueError(f"a quantile of a traced value has the method 'linear', not {method!r}")
    levels = _levels(q, 1)
    ordered, along = _sorted(a, axis)
    positions = (ordered.shape[along] - 1) * ops.stack(levels.ravel().tolist())
    floors = ops.floor(positions)

    def at(whole: Expression) -> Expression:
        """The elements at these positions, along a new first axis."""
        indices = whole.astype(dtypes.int64)
        return as_real(ops.stack([ordered.take(indices[i], along) for i in range(levels.size)]))

    below, above = at(floors), at(ops.ceil(positions))
    result = below + ((above - below).T * (positions - floors)).T
    lengths = result.shape[1:]
    if keepdims:
        lengths = a.shape * 0 + 1 if axis is None else ops.where(is_axis(a, along), 1, a.shape)
    lengths = ops.concat([levels.shape, lengths]) if levels.ndim else lengths
    return Expression(ops.reshape(result, lengths).node, is_array=levels.ndim > 0)


def percentile(
    a: Expression,
    q: ArrayLike,
    axis: int | None = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Expression:
    """As `numpy.percentile`."""
    return quantile(a, _levels(q, 100), axis, method=method, keepdims=keepdims)

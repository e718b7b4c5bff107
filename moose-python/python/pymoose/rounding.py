"""`numpy.round` to a number of decimals, and `numpy.trunc`."""

from __future__ import annotations

import operator

from pymoose import dtypes
from pymoose.expression import Expression, apply
from pymoose.placements import chosen


def trunc(x: Expression) -> Expression:
    """Rounds towards zero. Integers stay integers."""
    if x.dtype is not None and (x.dtype.is_integer or x.dtype.is_boolean):
        return +x
    return apply("sign", [x]) * apply("floor", [abs(x)])


def round_to(x: Expression, decimals: int) -> Expression:
    """The nearest multiple of 10^-`decimals`, and the even one at a tie. Integers stay integers."""
    decimals, dtype, is_secret = operator.index(decimals), x.dtype, chosen(None).is_secret
    is_integer = dtype is not None and dtype.is_integer
    if decimals == 0 or (decimals > 0 and is_integer):
        return apply("round", [x])
    # A power of ten is an exact float, where its inverse is not.
    if decimals > 0:
        return apply("round", [x * 10.0**decimals]) / 10.0**decimals
    unit = 10**-decimals
    if dtype is not None and not is_integer and not is_secret:
        return apply("round", [x / float(unit)]) * float(unit)
    if dtype is None or is_secret or dtype in (dtypes.int64, dtypes.uint64):
        return _to_multiple(x, unit, may_be_infinite=not (is_integer or is_secret))
    return _to_multiple(x.astype(dtypes.int64), unit, may_be_infinite=False).astype(dtype)


def _to_multiple(x: Expression, unit: int, may_be_infinite: bool) -> Expression:
    """Rounds with no division, so exactly and in the dtype of `x`, whatever that is.

    `x` lies between two even multiples of `unit`, and ties go to those, not to the odd one between.
    """
    rest = x % (2 * unit)
    even = x - rest
    above = apply("where", [rest >= 3 * unit // 2, even + 2 * unit, even + unit])
    nearest = apply("where", [rest > unit // 2, above, even])
    if may_be_infinite:
        nearest = apply("where", [rest == rest, nearest, x])
    return Expression(nearest.node, is_row_major=x.is_row_major)

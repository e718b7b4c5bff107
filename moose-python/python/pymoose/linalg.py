"""`numpy.linalg` for traced values. NumPy's own functions call these.

Only the results that a program uses are computed.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from pymoose import ops
from pymoose.expression import Axes, Expression, Operand, array
from pymoose.ops import matmul
from pymoose.placements import Placement, chosen

__all__ = [
    "cholesky",
    "det",
    "eigh",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "norm",
    "slogdet",
    "solve",
]


class EighResult(NamedTuple):
    """Eigenvalues in ascending order, and their eigenvectors as columns."""

    eigenvalues: Expression
    eigenvectors: Expression


class SlogdetResult(NamedTuple):
    """The sign of a determinant, and the logarithm of its magnitude."""

    sign: Expression
    logabsdet: Expression


def solve(a: Operand, b: Operand, placement: Placement | None = None) -> Expression:
    """The `x` for which `a @ x` is `b`. The run fails if `a` is singular, or nearly."""
    return ops.solve(a, b, placement)


def inv(a: Operand, placement: Placement | None = None) -> Expression:
    """The inverse. The run fails if `a` is singular, or nearly."""
    return ops.inv(a, placement)


def det(a: Operand, placement: Placement | None = None) -> Expression:
    """The determinant."""
    return ops.det(a, placement)


def slogdet(a: Operand, placement: Placement | None = None) -> SlogdetResult:
    """As `numpy.linalg.slogdet`. In secret, the logarithm for a singular matrix fails the run."""
    a = array(a, chosen(placement))
    return SlogdetResult(*(ops.slogdet(a, log, placement) for log in (False, True)))


def cholesky(a: Operand, *, upper: bool = False, placement: Placement | None = None) -> Expression:
    """The `L` for which `L @ L.T` is `a`. The run fails unless `a` is positive definite."""
    return ops.cholesky(a, upper, placement)


def lstsq(
    a: Operand, b: Operand, rcond: float | None = None, placement: Placement | None = None
) -> tuple[Expression, Expression, Expression, Expression]:
    """The solution, residuals, rank and singular values. The run fails if `a` lacks full rank."""
    if rcond is not None and rcond > 0:
        raise ValueError(
            "lstsq cannot drop small singular values, so it takes no positive `rcond`; "
            "drop dependent columns, or add a ridge penalty and use solve"
        )
    a, b = array(a, chosen(placement)), array(b, chosen(placement))
    solution, residuals, rank, singular_values = (
        ops.lstsq(a, b, result, placement)
        for result in ("solution", "residuals", "rank", "singular_values")
    )
    return solution, residuals, rank, singular_values


def _is_upper(triangle: str) -> bool:
    if triangle.upper() not in ("L", "U"):
        raise ValueError("UPLO must be 'L' or 'U'")
    return triangle.upper() == "U"


def eigh(
    a: Operand, UPLO: str = "L", sweeps: int | None = None, placement: Placement | None = None
) -> EighResult:
    """As `numpy.linalg.eigh`. The entry of largest magnitude in each eigenvector is positive.

    The run fails unless they have converged after `sweeps`, which by default follows from the size.
    """
    a, upper = array(a, chosen(placement)), _is_upper(UPLO)
    return EighResult(*(ops.eigh(a, upper, sweeps, each, placement) for each in (False, True)))


def eigvalsh(
    a: Operand, UPLO: str = "L", sweeps: int | None = None, placement: Placement | None = None
) -> Expression:
    """The eigenvalues that `eigh` gives, for less work."""
    return ops.eigvalsh(a, _is_upper(UPLO), sweeps, placement)


def norm(
    x: Operand,
    ord: float | str | None = None,
    axis: Axes = None,
    keepdims: bool = False,
    placement: Placement | None = None,
) -> Expression:
    """As `numpy.linalg.norm`, but for the norms of a matrix that need its singular values."""
    with chosen(placement) as here:
        x = array(x, here)
        if ord not in (None, "fro") and axis is None:
            if x.node.rank is None:
                raise TypeError("this norm depends on the number of axes, so give `axis`")
            axis = range(x.node.rank)
        x, axes = x * 1.0, [axis] if isinstance(axis, int) else list(axis or [])
        if ord in (None, "fro") or (ord == 2 and len(axes) == 1):
            return ops.sqrt(ops.square(x).sum(axis, keepdims=keepdims))
        if len(axes) == 2 and ord in (1, -1, math.inf, -math.inf):
            sums = abs(x).sum(axes[ord not in (1, -1)], keepdims=True)
            return (sums.max if ord in (1, math.inf) else sums.min)(axes, keepdims=keepdims)
        if len(axes) != 1 or ord is None or isinstance(ord, str):
            raise ValueError(f"a traced value has no norm of order {ord!r} over {len(axes)} axes")
        if math.isinf(ord):
            return (abs(x).max if ord > 0 else abs(x).min)(axis, keepdims=keepdims)
        if ord in (0, 1):
            return abs(x if ord else ops.sign(x)).sum(axis, keepdims=keepdims)
        return (abs(x) ** ord).sum(axis, keepdims=keepdims) ** (1 / ord)

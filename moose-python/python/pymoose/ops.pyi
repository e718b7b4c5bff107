"""Generated from the table of ops by `python -m pymoose.stubs`."""

# fmt: off
# ruff: noqa: E501, RUF022
from collections.abc import Iterable, Sequence

from numpy.typing import ArrayLike

from pymoose.bindings import DEFINITIONS as DEFINITIONS
from pymoose.dtypes import DTypeLike
from pymoose.expression import Expression, Operand
from pymoose.placements import Placement

__all__ = ['abs', 'add_at', 'all', 'any', 'argmin', 'argsort', 'avg_pool', 'bitwise_and', 'bitwise_or', 'bitwise_xor', 'block_float', 'broadcast_to', 'ceil', 'conv', 'cos', 'cumulative_sum', 'divide', 'equal', 'erf', 'exp', 'expand_dims', 'expm1', 'flip', 'floor', 'floor_divide', 'gelu', 'greater_equal', 'inv', 'label', 'layer_norm', 'leaky_relu', 'less_equal', 'log', 'log10', 'log1p', 'log2', 'log_softmax', 'logical_not', 'logical_xor', 'matmul', 'max', 'max_pool', 'mean', 'median', 'min', 'minimum', 'multiply', 'negative', 'not_equal', 'one_hot', 'ones', 'ordinal', 'pad', 'permute_dims', 'pow', 'quantile', 'quantise', 'reciprocal', 'relu', 'remainder', 'reshape', 'round', 'rsqrt', 'sigmoid', 'sign', 'silu', 'sin', 'slice', 'sort', 'sqrt', 'square', 'squeeze', 'stack', 'std', 'subtract', 'sum', 'take', 'take_along_axis', 'tally', 'tanh', 'text_hash', 'tile', 'top_k', 'var', 'where', 'zeros']

def identity(x: Operand, placement: Placement | None = None) -> Expression:
    """Moves `x` to this placement and does nothing else."""
def cast(x: Operand, dtype: DTypeLike, placement: Placement | None = None) -> Expression:
    """Converts to another type. Floats become integers by rounding towards zero."""
def quantise(x: Operand, dtype: DTypeLike, bound: float | None = None, placement: Placement | None = None) -> Expression:
    """A `cast` to a fixed-point type that rounds up or down without bias, as a product does. In secret that is at random, and needs no comparison. A host dithers by each element's position."""
def block_float(x: Operand, dtype: DTypeLike, top: int = 0, scales: bool = False, placement: Placement | None = None) -> Expression:
    """Each line along the last axis over its scale: the least power of two that brings it under 2^`top`, or 1 for a line of zeros. It rounds as a product does, and in secret is several times cheaper than `max`, a quotient and a `cast`. With a list of two names, it gives the lines and their scales."""
def ordinal(x: Operand, placement: Placement | None = None) -> Expression:
    """Integers in the same order as the floats `x`: int64 for float64, and int32 otherwise. Both zeros give 0, and NaN gives the largest integer. On hosts only."""
def text_hash(x: Operand, placement: Placement | None = None) -> Expression:
    """An int64 for each string, which can be shared and compared in its place. It is the same in every run, and two strings have the same with a chance of 2^-64. On hosts only."""
def label(positions: Operand, labels: str | Sequence[str], placement: Placement | None = None) -> Expression:
    """The string at each of `positions` among `labels`. On hosts only."""
def shape(x: Operand, placement: Placement | None = None) -> Expression:
    """The length of each axis of `x`, as public integers. `x` does not move."""
def zeros(shape: Operand | None = None, dtype: DTypeLike = 'float64', placement: Placement | None = None) -> Expression:
    """A tensor of zeros."""
def ones(shape: Operand | None = None, dtype: DTypeLike = 'float64', placement: Placement | None = None) -> Expression:
    """A tensor of ones."""
def arange(stop: Operand | None = None, start: int = 0, step: int = 1, placement: Placement | None = None) -> Expression:
    """The integers from `start` up to, but not including, `stop`."""
def add(x: Operand, y: Operand, placement: Placement | None = None) -> Expression:
    """`x + y`."""
def subtract(x: Operand, y: Operand, placement: Placement | None = None) -> Expression:
    """`x - y`."""
def multiply(x: Operand, y: Operand, placement: Placement | None = None) -> Expression:
    """`x * y`."""
def divide(x: Operand, y: Operand, placement: Placement | None = None) -> Expression:
    """`x / y`. In secret, `y` must not be zero."""
def floor_divide(x: Operand, y: Operand, placement: Placement | None = None) -> Expression:
    """`x // y`, exactly. `y` must not be zero, unless it is a float on a host."""
def remainder(x: Operand, y: Operand, placement: Placement | None = None) -> Expression:
    """`x % y`, exactly, with the sign of `y`. `y` must not be zero, unless it is a float on a host."""
def pow(x: Operand, y: Operand, placement: Placement | None = None) -> Expression:
    """`x ** y`. For integers `y` must not be negative. In secret, a negative `x` needs a whole `y`."""
def matmul(x: Operand, y: Operand, placement: Placement | None = None) -> Expression:
    """The matrix product, with NumPy's rules for vectors and batches."""
def negative(x: Operand, placement: Placement | None = None) -> Expression:
    """`-x`."""
def abs(x: Operand, placement: Placement | None = None) -> Expression:
    """The magnitude of `x`."""
def sign(x: Operand, placement: Placement | None = None) -> Expression:
    """-1, 0 or 1."""
def square(x: Operand, placement: Placement | None = None) -> Expression:
    """`x * x`."""
def reciprocal(x: Operand, placement: Placement | None = None) -> Expression:
    """`1 / x`. In secret, `x` must not be zero."""
def sqrt(x: Operand, placement: Placement | None = None) -> Expression:
    """The square root. In secret, `x` must not be negative."""
def rsqrt(x: Operand, placement: Placement | None = None) -> Expression:
    """`1 / sqrt(x)`. In secret, `x` must be positive."""
def exp(x: Operand, placement: Placement | None = None) -> Expression:
    """`e ** x`."""
def log(x: Operand, placement: Placement | None = None) -> Expression:
    """The natural logarithm. In secret, `x` must be positive."""
def log2(x: Operand, placement: Placement | None = None) -> Expression:
    """The logarithm to base 2. In secret, `x` must be positive."""
def log10(x: Operand, placement: Placement | None = None) -> Expression:
    """The logarithm to base 10. In secret, `x` must be positive."""
def log1p(x: Operand, placement: Placement | None = None) -> Expression:
    """`log(1 + x)`. In secret, `x` must be above -1."""
def expm1(x: Operand, placement: Placement | None = None) -> Expression:
    """`exp(x) - 1`."""
def sin(x: Operand, placement: Placement | None = None) -> Expression:
    """The sine of an angle in radians."""
def cos(x: Operand, placement: Placement | None = None) -> Expression:
    """The cosine of an angle in radians."""
def floor(x: Operand, placement: Placement | None = None) -> Expression:
    """Rounds down."""
def ceil(x: Operand, placement: Placement | None = None) -> Expression:
    """Rounds up."""
def round(x: Operand, placement: Placement | None = None) -> Expression:
    """Rounds to the nearest whole number, and halves to the even one."""
def maximum(x: Operand, y: Operand, placement: Placement | None = None) -> Expression:
    """The larger of `x` and `y`."""
def minimum(x: Operand, y: Operand, placement: Placement | None = None) -> Expression:
    """The smaller of `x` and `y`."""
def clip(x: Operand, min: Operand | None = None, max: Operand | None = None, placement: Placement | None = None) -> Expression:
    """`minimum(maximum(x, min), max)`. The limits are both inputs, or else attributes."""
def solve(a: Operand, b: Operand, placement: Placement | None = None) -> Expression:
    """The `x` for which `a @ x` is `b`. `b` is a vector if it has one axis, and otherwise matrices. It fails if `a` is singular, or nearly."""
def inv(x: Operand, placement: Placement | None = None) -> Expression:
    """The inverse of each square matrix in `x`. It fails if one is singular, or nearly."""
def det(x: Operand, placement: Placement | None = None) -> Expression:
    """The determinant of each square matrix."""
def slogdet(x: Operand, log: bool = False, placement: Placement | None = None) -> Expression:
    """The sign of the determinant. With a list of two names, it gives that and the logarithm."""
def cholesky(x: Operand, upper: bool = False, placement: Placement | None = None) -> Expression:
    """The lower triangular `L` for which `L @ L.T` is `x`, of which it reads the lower triangle. It fails unless `x` is positive definite, and not nearly singular."""
def lstsq(a: Operand, b: Operand, result: str = 'solution', placement: Placement | None = None) -> Expression:
    """The `x` that brings `a @ x` nearest to `b`, or the shortest such. It fails if `a` lacks full rank, or nearly does. With a list of up to four names, it gives the results in order."""
def eigh(x: Operand, upper: bool = False, sweeps: int | None = None, vectors: bool = False, placement: Placement | None = None) -> Expression:
    """The eigenvalues of a symmetric matrix, in ascending order. With a list of two names, it gives those and the eigenvectors."""
def eigvalsh(x: Operand, upper: bool = False, sweeps: int | None = None, placement: Placement | None = None) -> Expression:
    """The eigenvalues that `eigh` gives, for less work."""
def less(x: Operand, y: Operand, placement: Placement | None = None) -> Expression:
    """`x < y`."""
def less_equal(x: Operand, y: Operand, placement: Placement | None = None) -> Expression:
    """`x <= y`."""
def greater(x: Operand, y: Operand, placement: Placement | None = None) -> Expression:
    """`x > y`."""
def greater_equal(x: Operand, y: Operand, placement: Placement | None = None) -> Expression:
    """`x >= y`."""
def equal(x: Operand, y: Operand, placement: Placement | None = None) -> Expression:
    """`x == y`."""
def not_equal(x: Operand, y: Operand, placement: Placement | None = None) -> Expression:
    """`x != y`."""
def logical_and(x: Operand, y: Operand, placement: Placement | None = None) -> Expression:
    """Whether both are true."""
def logical_or(x: Operand, y: Operand, placement: Placement | None = None) -> Expression:
    """Whether either is true."""
def logical_xor(x: Operand, y: Operand, placement: Placement | None = None) -> Expression:
    """Whether exactly one is true."""
def logical_not(x: Operand, placement: Placement | None = None) -> Expression:
    """Whether `x` is false."""
def bitwise_and(x: Operand, y: Operand, placement: Placement | None = None) -> Expression:
    """The bits that are set in both of the integers or booleans `x` and `y`."""
def bitwise_or(x: Operand, y: Operand, placement: Placement | None = None) -> Expression:
    """The bits that are set in either."""
def bitwise_xor(x: Operand, y: Operand, placement: Placement | None = None) -> Expression:
    """The bits that are set in exactly one."""
def where(condition: Operand, x: Operand, y: Operand, placement: Placement | None = None) -> Expression:
    """`x` where `condition` is true, and `y` elsewhere."""
def sum(x: Operand, axis: int | Sequence[int] | None = None, keepdims: bool = False, placement: Placement | None = None) -> Expression:
    """The sum."""
def mean(x: Operand, axis: int | Sequence[int] | None = None, keepdims: bool = False, placement: Placement | None = None) -> Expression:
    """The arithmetic mean."""
def var(x: Operand, axis: int | Sequence[int] | None = None, keepdims: bool = False, correction: float = 0.0, placement: Placement | None = None) -> Expression:
    """The variance."""
def std(x: Operand, axis: int | Sequence[int] | None = None, keepdims: bool = False, correction: float = 0.0, placement: Placement | None = None) -> Expression:
    """The standard deviation."""
def max(x: Operand, axis: int | Sequence[int] | None = None, keepdims: bool = False, placement: Placement | None = None) -> Expression:
    """The largest element."""
def min(x: Operand, axis: int | Sequence[int] | None = None, keepdims: bool = False, placement: Placement | None = None) -> Expression:
    """The smallest element."""
def any(x: Operand, axis: int | Sequence[int] | None = None, keepdims: bool = False, placement: Placement | None = None) -> Expression:
    """Whether any element is true."""
def all(x: Operand, axis: int | Sequence[int] | None = None, keepdims: bool = False, placement: Placement | None = None) -> Expression:
    """Whether every element is true."""
def argmax(x: Operand, axis: int | None = None, keepdims: bool = False, placement: Placement | None = None) -> Expression:
    """The index of the first largest element."""
def argmin(x: Operand, axis: int | None = None, keepdims: bool = False, placement: Placement | None = None) -> Expression:
    """The index of the first smallest element."""
def cumulative_sum(x: Operand, axis: int | None = None, include_initial: bool = False, placement: Placement | None = None) -> Expression:
    """Running sums."""
def sort(x: Operand, axis: int = -1, descending: bool = False, placement: Placement | None = None) -> Expression:
    """The elements in order."""
def argsort(x: Operand, axis: int = -1, descending: bool = False, placement: Placement | None = None) -> Expression:
    """The indices that sort `x`. Equal elements keep their order."""
def top_k(x: Operand, k: int, axis: int = -1, largest: bool = True, indices: bool = False, placement: Placement | None = None) -> Expression:
    """The `k` largest elements, largest first. Equal elements keep their order. With a list of two names, it gives the elements and their indices."""
def median(x: Operand, axis: int | Sequence[int] | None = None, keepdims: bool = False, placement: Placement | None = None) -> Expression:
    """The median. On a host it is NaN if any element is."""
def quantile(x: Operand, q: ArrayLike | None, axis: int | Sequence[int] | None = None, keepdims: bool = False, placement: Placement | None = None) -> Expression:
    """Quantiles, interpolated linearly between the two nearest elements."""
def searchsorted(sorted: Operand, values: Operand, right: bool = False, placement: Placement | None = None) -> Expression:
    """For each of `values`, how many elements of the vector `sorted` are below it. It fails unless those ascend."""
def isin(x: Operand, tests: Operand, placement: Placement | None = None) -> Expression:
    """Whether each element of `x` equals any of `tests`."""
def take_along_axis(x: Operand, indices: Operand, axis: int = -1, placement: Placement | None = None) -> Expression:
    """From each lane of `x`, the elements at the same lane of `indices`, which may be secret. Their other axes broadcast. Negative indices count from the end."""
def put(x: Operand, indices: Operand, values: Operand, axis: int | None = None, placement: Placement | None = None) -> Expression:
    """A copy of `x` with `values` where `take` would read at `indices`, which may be secret. Of several writes to one place, the last wins."""
def add_at(x: Operand, indices: Operand, values: Operand, axis: int | None = None, placement: Placement | None = None) -> Expression:
    """As `put`, but every one of `values` is added to what is there."""
def bincount(x: Operand, weights: Operand | None = None, minlength: int = 0, placement: Placement | None = None) -> Expression:
    """How often each integer from 0 occurs in the vector `x`, or the sum of its `weights`."""
def histogram(x: Operand, edges: Operand, weights: Operand | None = None, placement: Placement | None = None) -> Expression:
    """How many elements of `x` lie from each of `edges` up to the next, or the sum of their `weights`. The last bin has both its edges. It fails unless those ascend."""
def tally(indices: Operand, values: Operand, length: int, placement: Placement | None = None) -> Expression:
    """For each column of `indices` and each integer from 0, the sum of the rows of `values` in which the column has it. Its shape is `indices.shape[1:] + (length,) + values.shape[1:]`."""
def reshape(x: Operand, shape: Operand | None = None, placement: Placement | None = None) -> Expression:
    """The same elements, in row-major order, under another shape."""
def permute_dims(x: Operand, axes: int | Sequence[int] | None = None, placement: Placement | None = None) -> Expression:
    """Reorders the axes."""
def concat(tensors: Iterable[Operand], axis: int | None = 0, placement: Placement | None = None) -> Expression:
    """Joins tensors along an axis."""
def stack(tensors: Iterable[Operand], axis: int = 0, placement: Placement | None = None) -> Expression:
    """Joins tensors of one shape along a new axis."""
def squeeze(x: Operand, axis: int | Sequence[int] | None = None, placement: Placement | None = None) -> Expression:
    """Drops axes of length 1."""
def expand_dims(x: Operand, axis: int | Sequence[int] = [0], placement: Placement | None = None) -> Expression:
    """Adds axes of length 1."""
def broadcast_to(x: Operand, shape: Operand | None = None, placement: Placement | None = None) -> Expression:
    """Repeats `x` by NumPy's broadcasting rules."""
def slice(x: Operand, start: Operand | None = None, stop: Operand | None = None, step: int | None | Sequence[int | None] | None = None, axis: int | Sequence[int] | None = None, placement: Placement | None = None) -> Expression:
    """`x[start:stop:step]` on some axes, by Python's rules. Each attribute has an entry for each sliced axis, and `null` is a bound left out."""
def pad(x: Operand, pad_width: int | Sequence[int] | Sequence[int | Sequence[int]], mode: str = 'constant', constant_values: ArrayLike | None = None, placement: Placement | None = None) -> Expression:
    """Extends each axis."""
def flip(x: Operand, axis: int | Sequence[int] | None = None, placement: Placement | None = None) -> Expression:
    """Reverses the order along some axes."""
def tile(x: Operand, repetitions: Operand | None = None, placement: Placement | None = None) -> Expression:
    """Repeats the whole of `x` along each axis."""
def take(x: Operand, indices: Operand, axis: int | None = None, placement: Placement | None = None) -> Expression:
    """The elements at `indices`, which may be secret. Negative ones count from the end."""
def one_hot(indices: Operand, num_classes: int, dtype: DTypeLike = 'int64', placement: Placement | None = None) -> Expression:
    """A new last axis, with 1 at each index and 0 elsewhere. Indices must be in range."""
def select(x: Operand, mask: Operand, axis: int = 0, placement: Placement | None = None) -> Expression:
    """Keeps the positions where the vector `mask` is true. On hosts only. The length becomes public when the value leaves its host."""
def relu(x: Operand, placement: Placement | None = None) -> Expression:
    """`maximum(x, 0)`."""
def leaky_relu(x: Operand, negative_slope: float = 0.01, placement: Placement | None = None) -> Expression:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
def sigmoid(x: Operand, placement: Placement | None = None) -> Expression:
    """`1 / (1 + exp(-x))`."""
def tanh(x: Operand, placement: Placement | None = None) -> Expression:
    """The hyperbolic tangent."""
def erf(x: Operand, placement: Placement | None = None) -> Expression:
    """The error function."""
def gelu(x: Operand, approximate: bool = False, placement: Placement | None = None) -> Expression:
    """`x * (1 + erf(x / sqrt(2))) / 2`."""
def silu(x: Operand, placement: Placement | None = None) -> Expression:
    """`x * sigmoid(x)`."""
def softmax(x: Operand, mask: Operand | None = None, axis: int = -1, placement: Placement | None = None) -> Expression:
    """`exp(x)`, scaled to sum to 1. Positions where `mask` is false get exactly 0, even if that is all of them."""
def log_softmax(x: Operand, axis: int = -1, placement: Placement | None = None) -> Expression:
    """The logarithm of `softmax`."""
def layer_norm(x: Operand, scale: Operand | None = None, bias: Operand | None = None, axis: int = -1, epsilon: float = 1e-05, placement: Placement | None = None) -> Expression:
    """`(x - mean) / sqrt(var + epsilon) * scale + bias`."""
def conv(x: Operand, weights: Operand, bias: Operand | None = None, stride: int | Sequence[int] = [1], padding: int | Sequence[int] | Sequence[int | Sequence[int]] = [[0, 0]], dilation: int | Sequence[int] = [1], groups: int = 1, placement: Placement | None = None) -> Expression:
    """Cross-correlation, as in PyTorch: `x` is (batch, channels, length) or (batch, channels, height, width), and `weights` is (filters, channels / groups, ...)."""
def max_pool(x: Operand, kernel: int | Sequence[int], stride: int | Sequence[int] | None = None, padding: int | Sequence[int] | Sequence[int | Sequence[int]] = [[0, 0]], dilation: int | Sequence[int] = [1], ceil_mode: bool = False, placement: Placement | None = None) -> Expression:
    """The largest element in each window, with `x` laid out as for `conv`."""
def avg_pool(x: Operand, kernel: int | Sequence[int], stride: int | Sequence[int] | None = None, padding: int | Sequence[int] | Sequence[int | Sequence[int]] = [[0, 0]], dilation: int | Sequence[int] = [1], ceil_mode: bool = False, count_include_pad: bool = True, placement: Placement | None = None) -> Expression:
    """The mean of each window, with `x` laid out as for `conv`."""

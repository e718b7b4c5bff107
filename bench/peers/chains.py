"""Short programs on awkward shapes, which no kernel or pass was written for.

Each is a function of ``g`` and of its inputs, where ``g(op, *inputs, **attributes)`` applies one of
Moose's operators. workloads.py gives ``g`` a meaning in jax, so both systems run the same text.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Apply = Callable[..., Any]
# The bound of an input's uniform values, and its shape.
Input = tuple[float, tuple[int, ...]]


@dataclass(frozen=True)
class Chain:
    fn: Callable[..., Any]
    inputs: dict[str, Input]


# The first ten were timed while the executor was tuned, and the others only afterwards.
TUNED: dict[str, Chain] = {}
FRESH: dict[str, Chain] = {}


def chain(group: dict[str, Chain], **inputs: Input) -> Callable[[Apply], Apply]:
    def register(fn: Apply) -> Apply:
        group[fn.__name__] = Chain(fn, inputs)
        return fn

    return register


def number(g: Apply, value: float) -> Any:
    return g("constant", value=value)


@chain(TUNED, x=(1.5, (313, 1097)), y=(1.5, (313, 1097)))
def polynomial(g: Apply, x: Any, y: Any) -> Any:
    """Horner's rule of degree 4, summed by row."""
    value = y
    for _ in range(4):
        value = g("add", g("multiply", value, x), y)
    return g("sum", value, axis=1)


@chain(TUNED, x=(1, (211, 533)), a=(0.1, (533, 377)), b=(0.1, (377, 129)))
def odd_products(g: Apply, x: Any, a: Any, b: Any) -> Any:
    """Two odd matrix products with a ReLU between."""
    return g("matmul", g("relu", g("matmul", x, a)), b)


@chain(TUNED, x=(2, (60_013, 13)), a=(0.5, (13, 3)), b=(1, (3,)))
def skinny_scores(g: Apply, x: Any, a: Any, b: Any) -> Any:
    """Many short rows through a narrow layer."""
    return g("sigmoid", g("matmul", g("tanh", g("matmul", x, a)), b))


@chain(TUNED, x=(1, (5, 17)), w=(0.5, (17, 17)), b=(0.3, (17,)))
def tiny_layers(g: Apply, x: Any, w: Any, b: Any) -> Any:
    """Nine layers of 17 units."""
    for _ in range(9):
        x = g("relu", g("add", g("matmul", x, w), b))
    return x


@chain(TUNED, x=(50, (701, 333)), y=(50, (701, 333)))
def ranges(g: Apply, x: Any, y: Any) -> Any:
    """The spread of each column of an elementwise maximum."""
    top = g("maximum", x, y)
    return g("subtract", g("max", top, axis=0), g("min", top, axis=0))


@chain(TUNED, x=(3, (77_777,)))
def curves(g: Apply, x: Any) -> Any:
    """Mish: x tanh(log(1 + exp(x)))."""
    return g("multiply", x, g("tanh", g("log", g("add", g("exp", x), number(g, 1)))))


@chain(TUNED, x=(1, (7, 93, 23)), k=(1, (7, 23, 93)), v=(1, (7, 93, 23)))
def attention(g: Apply, x: Any, k: Any, v: Any) -> Any:
    """Seven heads of 93 tokens."""
    return g("matmul", g("softmax", g("multiply", g("matmul", x, k), number(g, 0.2))), v)


@chain(TUNED, x=(9, (90_001,)), y=(9, (90_001,)))
def relative_gap(g: Apply, x: Any, y: Any) -> Any:
    """(x - y) / (|x| + |y| + 1)."""
    size = g("add", g("add", g("abs", x), g("abs", y)), number(g, 1))
    return g("divide", g("subtract", x, y), size)


@chain(TUNED, x=(9, (30_011,)), y=(9, (30_011,)))
def sorted_products(g: Apply, x: Any, y: Any) -> Any:
    """A product, sorted and rectified."""
    return g("relu", g("sort", g("multiply", x, y)))


@chain(TUNED, x=(2, (3001, 37)), y=(2, (37, 11)))
def cosines(g: Apply, x: Any, y: Any) -> Any:
    """Each row's largest projection, over its length."""
    scale = g("rsqrt", g("sum", g("square", x), axis=1, keepdims=True))
    return g("max", g("multiply", g("matmul", x, y), scale), axis=1)


@chain(FRESH, x=(2, (401, 719)), y=(2, (719,)), z=(2, (401, 1)))
def weighted_squares(g: Apply, x: Any, y: Any, z: Any) -> Any:
    """Broadcast products, squared and summed by column."""
    gap = g("subtract", g("multiply", x, y), z)
    return g("mean", g("multiply", g("square", gap), y), axis=0)


@chain(FRESH, x=(1, (97, 1531)), a=(0.05, (1531, 263)), b=(0.1, (263, 611)), c=(0.1, (611, 7)))
def odd_network(g: Apply, x: Any, a: Any, b: Any, c: Any) -> Any:
    """Three odd layers, with a GELU and a tanh."""
    return g("matmul", g("tanh", g("matmul", g("gelu", g("matmul", x, a)), b)), c)


@chain(FRESH, x=(1, (41_003, 19)), w=(0.5, (19, 2)), y=(1, (41_003, 2)))
def skinny_gradient(g: Apply, x: Any, w: Any, y: Any) -> Any:
    """The gradient of a narrow layer's clipped residuals."""
    residual = g("minimum", g("relu", g("subtract", g("matmul", x, w), y)), number(g, 1))
    return g("matmul", g("permute_dims", x, axes=[1, 0]), residual)


@chain(FRESH, x=(1, (3, 29)), u=(0.3, (29, 29)), v=(0.3, (29, 29)))
def tiny_gates(g: Apply, x: Any, u: Any, v: Any) -> Any:
    """Six gated layers of 29 units."""
    for _ in range(6):
        x = g("multiply", g("sigmoid", g("matmul", x, u)), g("tanh", g("matmul", x, v)))
    return x


@chain(FRESH, x=(20, (53, 89, 61)), y=(20, (89, 61)))
def minimax(g: Apply, x: Any, y: Any) -> Any:
    """The least of the largest gaps."""
    return g("min", g("max", g("abs", g("subtract", x, y)), axis=2), axis=1)


@chain(FRESH, x=(4, (251, 307)))
def bell(g: Apply, x: Any) -> Any:
    """exp(-x² / 4) sigmoid(x) / sqrt(1 + x²)."""
    square = g("square", x)
    peak = g("multiply", g("exp", g("multiply", square, number(g, -0.25))), g("sigmoid", x))
    return g("multiply", peak, g("rsqrt", g("add", square, number(g, 1))))


@chain(FRESH, x=(1, (1999, 43)), w=(1, (43, 57)), y=(1, (1999, 57)))
def expectation(g: Apply, x: Any, w: Any, y: Any) -> Any:
    """The mean of each row under a softmax of its scores."""
    return g("sum", g("multiply", g("softmax", g("matmul", x, w)), y), axis=1)


@chain(FRESH, x=(5, (373, 191)), y=(5, (373, 191)))
def continued_fraction(g: Apply, x: Any, y: Any) -> Any:
    """Two quotients, one inside the other."""
    inner = g("divide", g("abs", x), g("add", g("square", y), number(g, 0.5)))
    return g("divide", y, g("add", inner, number(g, 1)))


@chain(FRESH, x=(30, (7, 3001)), y=(30, (7, 3001)))
def quantile_gaps(g: Apply, x: Any, y: Any) -> Any:
    """The mean distance between the sorted rows of two tables."""
    return g("mean", g("abs", g("subtract", g("sort", x), g("sort", y))), axis=1)


@chain(FRESH, x=(1, (2503, 5, 9)), y=(1, (2503, 9, 5)))
def small_matrices(g: Apply, x: Any, y: Any) -> Any:
    """Thousands of tiny products, each squared and rectified."""
    product = g("matmul", x, y)
    return g("max", g("relu", g("matmul", product, product)), axis=2)

"""Traced values, which behave as NumPy arrays do."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from pymoose import _native, dtypes
from pymoose.arrays import as_array, pack
from pymoose.computation.types import (
    AesKeyType,
    AesTensorType,
    ShapeType,
    StringType,
    UnitType,
    ValueType,
)
from pymoose.dtypes import DType, DTypeLike, as_dtype
from pymoose.node import Node, make_op, result_type
from pymoose.placements import Placement, chosen, innermost

#: A traced value, or a public one.
Operand: TypeAlias = "Expression | ArrayLike | Sequence[Operand]"
Axes: TypeAlias = int | Sequence[int] | None

_NOT_TENSORS = (StringType, UnitType, AesKeyType, AesTensorType)


def is_traced(value: object) -> bool:
    """Whether `value` is an expression, or a list that holds one."""
    if isinstance(value, list | tuple):
        return any(map(is_traced, value))
    return isinstance(value, Expression)


def literal(value: object, placement: Placement, dtype: DType | None = None) -> Expression:
    """A public constant."""
    array = as_array(value)
    # Like a Python number, an array of floats takes the precision of the secret that it meets.
    is_weak = type(value) in (bool, int, float) or (placement.is_secret and array.dtype.kind == "f")
    if dtype is None and not is_weak:
        dtype = as_dtype(array.dtype)
    elif dtype is None and array.dtype.kind == "f":
        array = array.astype(np.float64, copy=False)
    op = _native.Op.constant(pack(array), None if dtype is None else dtype.scalar)
    return Expression(op, (), placement, *result_type(op, (), placement, dtype))


def operand(value: object, placement: Placement) -> Expression:
    """`value` as a tensor that an op on `placement` can read."""
    if isinstance(value, Expression):
        if isinstance(value._vtype, _NOT_TENSORS):
            raise ValueError(f"expected a tensor, not a value of {value.vtype}")
        return value
    if isinstance(value, list | tuple) and is_traced(value):
        return apply("stack", value, placement)
    return literal(value, placement)


def apply(
    name: str,
    operands: Iterable[object],
    placement: Placement | None = None,
    attributes: Mapping[str, Any] | None = None,
    vtype: ValueType | None = None,
) -> Expression:
    """Traces the op of the graph format called `name`."""
    placement, attributes, dtype = chosen(placement), attributes or {}, None
    if attributes.get("dtype") is not None:
        dtype = as_dtype(attributes["dtype"])
        attributes = {**attributes, "dtype": dtype}
    op, inputs = make_op(name, attributes), [operand(value, placement) for value in operands]
    return Expression(op, inputs, placement, *result_type(op, inputs, placement, dtype), vtype)


def logical(name: str, *operands: object) -> Expression:
    """A bitwise operator, which a graph has for booleans only."""
    inputs = [operand(value, chosen(None)) for value in operands]
    if any(value.dtype != dtypes.bool_ for value in inputs):
        raise TypeError(f"&, |, ^ and ~ are for booleans; compare first, or use {name}")
    return apply(name, inputs)


def _binary(name: str, reflected: bool = False) -> Callable[[Expression, Operand], Expression]:
    def method(self: Expression, other: Operand) -> Expression:
        operands = (other, self) if reflected else (self, other)
        return logical(name, *operands) if name.startswith("logical") else apply(name, operands)

    return method


def _reduction(name: str) -> Callable[..., Expression]:
    def method(self: Expression, axis: Axes = None, *, keepdims: bool = False) -> Expression:
        return apply(name, [self], None, {"axis": axis, "keepdims": keepdims})

    method.__name__, method.__doc__ = name, f"As `numpy.{name}`."
    return method


class Expression(Node):
    """A value in a computation. It has no data: each op on it is recorded, to be run later.

    Operators, indexing, methods and NumPy's functions all work on it, and run on the placement of
    the innermost `with`. Python numbers and arrays that meet it become public constants.
    """

    __slots__ = ()

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", True)
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _binary("floor_divide", True)
    __mod__, __rmod__ = _binary("remainder"), _binary("remainder", True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", True)
    __matmul__, __rmatmul__ = _binary("matmul"), _binary("matmul", True)
    __and__, __rand__ = _binary("logical_and"), _binary("logical_and", True)
    __or__, __ror__ = _binary("logical_or"), _binary("logical_or", True)
    __xor__, __rxor__ = _binary("logical_xor"), _binary("logical_xor", True)
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __eq__ = _binary("equal")  # type: ignore[assignment]
    __ne__ = _binary("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__

    sum, mean = _reduction("sum"), _reduction("mean")
    max, min = _reduction("max"), _reduction("min")
    any, all = _reduction("any"), _reduction("all")
    argmax, argmin = _reduction("argmax"), _reduction("argmin")

    def __neg__(self) -> Expression:
        return apply("negative", [self])

    def __pos__(self) -> Expression:
        return apply("identity", [self])

    def __abs__(self) -> Expression:
        return apply("abs", [self])

    def __invert__(self) -> Expression:
        return logical("logical_not", self)

    def __round__(self, ndigits: int = 0) -> Expression:
        return self.round(ndigits)

    def __getitem__(self, key: object) -> Expression:
        from pymoose.indexing import index

        return index(self, key)

    @property
    def shape(self) -> Expression:
        """The lengths of the axes, as a public vector that is known once the run starts."""
        return apply("shape", [self], innermost() or self.placement, vtype=ShapeType())

    @property
    def T(self) -> Expression:
        """The same elements with the axes reversed."""
        return self.transpose()

    def astype(self, dtype: DTypeLike) -> Expression:
        """Converts to `dtype`, on the current placement."""
        return apply("cast", [self], None, {"dtype": dtype})

    def var(self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Expression:
        """As `numpy.var`."""
        return apply("var", [self], None, {"axis": axis, "correction": ddof, "keepdims": keepdims})

    def std(self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Expression:
        """As `numpy.std`."""
        return apply("std", [self], None, {"axis": axis, "correction": ddof, "keepdims": keepdims})

    def cumsum(self, axis: int | None = None) -> Expression:
        """As `numpy.cumsum`."""
        source = self.ravel() if axis is None else self
        return apply("cumulative_sum", [source], None, {"axis": axis})

    def argsort(self, axis: int | None = -1) -> Expression:
        """As `numpy.argsort`. Equal elements keep their order."""
        source = self.ravel() if axis is None else self
        return apply("argsort", [source], None, {"axis": axis or 0})

    def reshape(self, *shape: Operand) -> Expression:
        """As `numpy.reshape`. Lengths may come from the shapes of other values."""
        lengths = shape[0] if len(shape) == 1 else shape
        if is_traced(lengths):
            return apply("reshape", [self, lengths])
        return apply("reshape", [self], None, {"shape": lengths})

    def ravel(self) -> Expression:
        """All elements as a vector."""
        return self.reshape(-1)

    flatten = ravel

    def transpose(self, *axes: Axes) -> Expression:
        """As `numpy.transpose`."""
        order = axes[0] if len(axes) == 1 else axes or None
        return apply("permute_dims", [self], None, {"axes": order})

    def squeeze(self, axis: Axes = None) -> Expression:
        """As `numpy.squeeze`."""
        return apply("squeeze", [self], None, {"axis": axis})

    def take(self, indices: Operand, axis: int | None = None) -> Expression:
        """As `numpy.take`. The indices may be secret."""
        return apply("take", [self, indices], None, {"axis": axis})

    def clip(self, min: Operand | None = None, max: Operand | None = None) -> Expression:
        """As `numpy.clip`."""
        # A secret has no infinities, and they limit nothing.
        min = None if isinstance(min, float) and min == -np.inf else min
        max = None if isinstance(max, float) and max == np.inf else max
        if not is_traced([min, max]):
            return apply("clip", [self], None, {"min": min, "max": max})
        raised = self if min is None else apply("maximum", [self, min])
        return raised if max is None else apply("minimum", [raised, max])

    def round(self, decimals: int = 0) -> Expression:
        """As `numpy.round`."""
        if decimals == 0:
            return apply("round", [self])
        return apply("round", [self * 10.0**decimals]) / 10.0**decimals

    def dot(self, other: Operand) -> Expression:
        """As `numpy.dot`, where `other` is a vector or a matrix."""
        right = operand(other, chosen(None))
        # Past two axes `dot` and `matmul` differ, and this broadcast fails.
        return self @ apply("broadcast_to", [right, right.shape[-2:]])

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        from pymoose.dispatch import call_ufunc

        return call_ufunc(ufunc, method, inputs, options)

    def __array_function__(
        self, function: Any, types: object, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        from pymoose.dispatch import call_function

        return call_function(function, args, kwargs)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a traced value cannot steer Python's `if`, `while`, `and`, `or` or `not`, since it "
            "has no data yet and may be secret; use where(condition, x, y), or &, | and ~"
        )

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("a traced value has no data; return it from the computation to get some")

    __float__ = __int__ = __array__

    def __iter__(self) -> NoReturn:
        raise TypeError("a traced value has no length until it runs; index it, as in x.shape[0]")

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise TypeError("a traced value cannot be changed; make a new one with where or concat")

    def __repr__(self) -> str:
        return f"<{self._vtype or self.dtype or 'tensor'} on {self.placement.name}>"

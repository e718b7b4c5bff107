"""Element types."""

from __future__ import annotations

import operator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from pymoose import _native

__all__ = [
    "DType",
    "DTypeLike",
    "bool_",
    "fixed",
    "float16",
    "float32",
    "float64",
    "int8",
    "int16",
    "int32",
    "int64",
    "ring64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]


@dataclass(frozen=True)
class DType:
    """The type of a tensor's elements: a NumPy type, or one that `fixed` gives."""

    name: str
    numpy_dtype: type[np.generic] | None
    integral_precision: int | None = None
    fractional_precision: int | None = None
    #: The type as a graph spells it.
    scalar: _native.Scalar = field(compare=False, kw_only=True)

    def _is(self, kinds: str) -> bool:
        return self.numpy_dtype is not None and np.dtype(self.numpy_dtype).kind in kinds

    @property
    def is_fixedpoint(self) -> bool:
        return self.numpy_dtype is None

    @property
    def is_float(self) -> bool:
        return self._is("f")

    @property
    def is_integer(self) -> bool:
        return self._is("iu")

    @property
    def is_signed(self) -> bool:
        return not self._is("ub")

    @property
    def is_boolean(self) -> bool:
        return self._is("b")

    def __repr__(self) -> str:
        if self.is_fixedpoint:
            return f"fixed({self.integral_precision}, {self.fractional_precision})"
        return self.name

    def __reduce__(self) -> str | tuple[Any, ...]:
        if self.is_fixedpoint:
            return fixed, (self.integral_precision, self.fractional_precision)
        return "STRING" if self == STRING else self.name


DTypeLike: TypeAlias = DType | str | type[Any] | np.dtype[Any]
_BY_NUMPY_NAME: dict[str, DType] = {}


def _plain(name: str, numpy_dtype: type[np.generic]) -> DType:
    numpy_name = np.dtype(numpy_dtype).name
    dtype = DType(name, numpy_dtype, scalar=_native.Scalar(numpy_name))
    _BY_NUMPY_NAME.setdefault(numpy_name, dtype)
    return dtype


bool_ = _plain("bool_", np.bool_)
int8 = _plain("int8", np.int8)
int16 = _plain("int16", np.int16)
int32 = _plain("int32", np.int32)
int64 = _plain("int64", np.int64)
uint8 = _plain("uint8", np.uint8)
uint16 = _plain("uint16", np.uint16)
uint32 = _plain("uint32", np.uint32)
uint64 = _plain("uint64", np.uint64)
float16 = _plain("float16", np.float16)
float32 = _plain("float32", np.float32)
float64 = _plain("float64", np.float64)
#: The integers modulo 2^64, which is how `uint64` behaves too.
ring64 = _plain("ring64", np.uint64)
#: What `str` names. Only a host can have strings.
STRING = DType("string", np.str_, scalar=_native.Scalar("string"))
_BY_NUMPY_NAME["string"] = STRING


def fixed(integ: int, frac: int) -> DType:
    """A fixed-point type with `frac` fraction bits and at least `integ` integer bits.

    Up to 28 bits in all use the 64-bit ring, which is the faster one. Any more take the whole
    128-bit ring, as `fixed(60 - frac, frac)`. Inputs may reach 2^`integ` even if that is more,
    wherever the ops that read them have room for it.
    """
    integ, frac = operator.index(integ), operator.index(frac)
    if not (0 <= integ <= 64 and 0 <= frac <= _native.MOST_BITS):
        raise ValueError(
            f"fixed({integ}, {frac}) needs 0 to 64 integer bits "
            f"and 0 to {_native.MOST_BITS} fraction bits"
        )
    integer = integ if integ + frac <= _native.NARROW_BITS else _native.MOST_BITS - frac
    scalar = _native.Scalar(f"fixed({integer}, {frac})")
    return DType(f"fixed{integ}_{frac}", None, integ, frac, scalar=scalar)


#: What floats become on a placement with no dealer, unless the computation names a type.
DEFAULT_FIXED = fixed(*_native.DEFAULT_FIXED)


def of_scalar(scalar: _native.Scalar) -> DType | None:
    """The dtype for a type of the graph format, if there is one."""
    return fixed(*scalar.fixed) if scalar.fixed else _BY_NUMPY_NAME.get(scalar.name)


def as_dtype(dtype: DTypeLike) -> DType:
    """A dtype from one of ours, one of NumPy's, or a name such as "fixed(12, 16)"."""
    if isinstance(dtype, DType):
        return dtype
    is_fixed = isinstance(dtype, str) and dtype.startswith("fixed")
    if not is_fixed and np.dtype(dtype).kind == "U":
        return STRING
    found = of_scalar(_native.Scalar(str(dtype) if is_fixed else np.dtype(dtype).name))
    if found is None:
        raise ValueError(f"{dtype!r} is not a type of real numbers or booleans")
    return found

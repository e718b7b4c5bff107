"""NumPy arrays on their way to and from Rust."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pymoose.dtypes import STRING, DType

Array: TypeAlias = NDArray[Any]
#: A dtype's name, a shape, and the elements in row-major order and native byte order.
Packed: TypeAlias = tuple[str, Sequence[int], NDArray[np.uint8]]


#: The byte after each string, which UTF-8 never has.
_END = b"\xff"


def _spelt(cell: object) -> str:
    """A missing string is spelt as Python prints it, which is what exported encoders call it."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes):
        return cell.decode()
    if cell is None:
        return "None"
    if str(cell) in ("nan", "<NA>"):
        return "nan"
    raise ValueError(f"it is declared as strings, but holds {cell!r}")


def as_strings(value: object) -> Array:
    """`value` as an array of Python's strings."""
    cells = np.asarray(value, object)
    return np.array([*map(_spelt, cells.flat)], object).reshape(cells.shape)


def as_array(value: object) -> Array:
    """`value` as an array of real numbers or booleans."""
    if isinstance(value, bytes | bytearray):
        return np.frombuffer(value, np.uint8)
    if np.ma.is_masked(value):
        raise ValueError("a masked array would lose its mask; fill it first")
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        raise ValueError(
            f"expected real numbers or booleans of at most 64 bits, but the dtype is {array.dtype}"
        )
    return array


def _is_same(converted: Array, array: Array) -> bool:
    """Comparing two dtypes may itself round, so this converts back too."""
    return np.array_equal(converted, array) and np.array_equal(converted.astype(array.dtype), array)


def as_declared(value: object, dtype: DType | None) -> Array:
    """`value` as an array of `dtype`, if it holds the values. Floats round, as files' do."""
    if dtype == STRING:
        return as_strings(value)
    array = as_array(value)
    if dtype is None:
        return array
    wanted = np.dtype(dtype.numpy_dtype or np.float64)
    if array.dtype.name == wanted.name:
        return array
    has_dtype = hasattr(value, "dtype")
    with np.errstate(all="ignore"):
        converted = array.astype(wanted)
        if wanted.kind == "f":
            keeps_values = np.array_equal(np.isfinite(array), np.isfinite(converted))
            # Integers too long for any float are keys or times, which rounding would merge.
            if array.dtype.kind in "iu" and has_dtype:
                keeps_values &= _is_same(array.astype(np.float64), array)
        else:
            may_convert = np.can_cast(array.dtype, wanted) or not has_dtype
            keeps_values = may_convert and _is_same(converted, array)
    if not keeps_values:
        raise ValueError(
            f"it is declared as {dtype}, which may not hold its {array.dtype.name} values"
        )
    return converted


def pack(array: Array) -> Packed:
    """Copies only arrays that are strided, Fortran-ordered or byte-swapped."""
    if array.dtype == object:
        data = b"".join(text.encode() + _END for text in array.flat)
        return STRING.name, array.shape, np.frombuffer(data, np.uint8)
    plain = np.ascontiguousarray(array, dtype=array.dtype.newbyteorder("="))
    return plain.dtype.name, array.shape, plain.reshape(-1).view(np.uint8)


def unpack(packed: Packed) -> Array:
    """The inverse of `pack`."""
    name, shape, data = packed
    if name == STRING.name:
        texts = [text.decode() for text in data.tobytes().split(_END)[:-1]]
        return np.array(texts, str).reshape(shape)
    array: Array = np.require(data.view(name), requirements="A")
    return array.reshape(shape)

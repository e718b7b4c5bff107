"""How values enter and leave a computation."""

from __future__ import annotations

from collections.abc import Sequence

from pymoose import _native, dtypes, keys
from pymoose.computation.types import (
    AesKeyType,
    AesTensorType,
    StringType,
    TensorType,
    UnitType,
    ValueType,
    held_as,
    resolve,
)
from pymoose.dtypes import DTypeLike
from pymoose.expression import Expression, Operand, apply, literal, operand
from pymoose.node import make_op
from pymoose.placements import Placement, chosen

__all__ = ["constant", "decrypt", "identity", "load", "output", "save"]

_IDENTITY = make_op("identity", {})


class Text(Expression):
    """A string: either `value`, or whatever the argument called `argument` will be."""

    __slots__ = ("argument", "value")

    def __init__(self, placement: Placement, value: str = "", argument: str | None = None) -> None:
        super().__init__(_IDENTITY, (), placement, None, None, StringType())
        self.value, self.argument = value, argument


class Output(Expression):
    """A value that becomes the result called `tag`, if the computation returns it."""

    __slots__ = ("tag",)
    tag: str


class Weight(Expression):
    """The load of a model's weight, whose tensor goes with the computation to its owner."""

    __slots__ = ("attributes", "tensor")
    attributes: dict[str, object]
    tensor: _native.Held


class Decryption(Expression):
    """The many ops that decrypt, which Rust writes out."""

    __slots__ = ()

    def emit(self, builder: _native.Builder, on: str, inputs: list[int]) -> int:
        assert self.scalar is not None
        return builder.decrypt(on, inputs[0], inputs[1], self.scalar)


def _text(value: str | Expression, placement: Placement) -> Text:
    if isinstance(value, Text):
        return value
    if not isinstance(value, str):
        raise ValueError(f"a key or a query must be a string, not {value!r}")
    return Text(placement, value)


def _key(key: str | Expression, placement: Placement) -> str:
    text = _text(key, placement)
    return keys.placeholder(text.argument) if text.argument else keys.escape(text.value)


def constant(
    value: object,
    dtype: DTypeLike | None = None,
    vtype: ValueType | None = None,
    placement: Placement | None = None,
) -> Expression:
    """A value that is written into the graph, so every party sees it, wherever it is placed.

    Pass private data as an `Argument`, or `load` it.
    """
    placement = chosen(placement)
    if isinstance(value, str):
        return Text(placement, value)
    vtype = resolve(dtype, vtype)
    result = literal(value, placement, held_as(vtype))
    result._vtype = None if isinstance(vtype, TensorType) else vtype
    return result


def read(
    attributes: dict[str, object], vtype: ValueType, placement: Placement, name: str | None = None
) -> Expression:
    """A `load` op with these attributes, and whatever turns its tensor into a `vtype`."""
    if isinstance(vtype, StringType | UnitType):
        raise ValueError(f"a value of {vtype} cannot be loaded")
    dtype = held_as(vtype)
    # Files hold no fixed-point type, though stored shares do.
    is_cast = dtype is not None and dtype.is_fixedpoint and not placement.is_secret
    stored = dtypes.float64 if is_cast else dtype
    op = make_op("load", {**attributes, "dtype": stored})
    result = Expression(op, (), placement, stored.scalar if stored else None, stored)
    result.name = name
    if is_cast:
        return apply("cast", [result], placement, {"dtype": dtype})
    result._vtype = None if isinstance(vtype, TensorType) else vtype
    return result


def load(
    key: str | Expression,
    query: str | Expression = "",
    dtype: DTypeLike | None = None,
    vtype: ValueType | None = None,
    placement: Placement | None = None,
    *,
    columns: Sequence[str] | None = None,
    shape: Sequence[int] | None = None,
    bound: float | None = None,
    resident: bool = False,
) -> Expression:
    """Reads a tensor from a host's storage or, in secret, the shares that a `save` left there.

    `dtype` and `shape` (-1 for any length) are checked if they are given. `bound` is a public limit
    on magnitude. `columns` picks from a table, as does a `query` of the form
    `{"select_columns": [...]}`. A server shares a `resident` tensor once, and keeps it.
    """
    placement = chosen(placement)
    text = _text(query, placement)
    queried = [keys.placeholder(text.argument)] if text.argument else keys.columns_of(text.value)
    if queried and columns:
        raise ValueError("give `query` or `columns`, not both")
    attributes: dict[str, object] = {"key": _key(key, placement), "columns": queried or columns}
    attributes |= {"shape": shape, "bound": bound, "resident": resident}
    return read(attributes, resolve(dtype, vtype), placement)


def save(
    key: str | Expression,
    value: Operand,
    placement: Placement | None = None,
    *,
    columns: Sequence[str] | None = None,
) -> Expression:
    """Writes `value` to a host's storage or, in secret, each share to its holder's.

    It only happens if the computation returns it. `columns` names those of a table.
    """
    placement = chosen(placement)
    op = make_op("save", {"key": _key(key, placement), "columns": columns})
    is_aes = isinstance(value, Expression) and isinstance(value.vtype, AesKeyType | AesTensorType)
    source = value if is_aes and isinstance(value, Expression) else operand(value, placement)
    return Expression(op, [source], placement, None, None, UnitType())


def identity(x: Operand, placement: Placement | None = None) -> Expression:
    """Only moves `x`: it is sent or revealed to a host, and shared to a secret placement."""
    placement = chosen(placement)
    if not isinstance(x, Expression) or x._vtype is None:
        return apply("identity", [x], placement)
    if isinstance(x.vtype, StringType | UnitType):
        return x
    return Expression(_IDENTITY, [x], placement, x.scalar, x.dtype, x.vtype)


def output(tag: str, value: Operand, placement: Placement | None = None) -> Expression:
    """Delivers `value` to this op's host, as the result called `tag`."""
    if not isinstance(tag, str):
        raise TypeError(f"the tag comes first, and is a string; not {tag!r}")
    moved = identity(value, placement)
    if moved is value:
        return moved
    result = Output(
        _IDENTITY, moved.inputs, moved.placement, moved.scalar, moved.dtype, moved._vtype
    )
    result.tag = tag
    return result


def decrypt(
    key: Expression, ciphertext: Expression, placement: Placement | None = None
) -> Expression:
    """Decrypts an `AesTensorType` with an `AesKeyType`. In secret, no party learns either.

    A wrong key gives numbers that are out of range, and so fails the run.
    """
    if not isinstance(key, Expression) or not isinstance(key.vtype, AesKeyType):
        raise ValueError(f"`key` must be of AesKeyType, not {key!r}")
    if not isinstance(ciphertext, Expression) or not isinstance(ciphertext.vtype, AesTensorType):
        raise ValueError(f"`ciphertext` must be of AesTensorType, not {ciphertext!r}")
    dtype = ciphertext.vtype.dtype
    return Decryption(_IDENTITY, [key, ciphertext], chosen(placement), dtype.scalar, dtype)

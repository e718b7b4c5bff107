"""How values enter and leave a computation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pymoose import _native, dtypes, keys
from pymoose.dtypes import DTypeLike
from pymoose.errors import MooseError
from pymoose.expression import Expression, Operand, Tabular, apply, literal, operand
from pymoose.node import IDENTITY, Alias, Check, Node, active_trace, current_trace, make_op
from pymoose.placements import HostPlacement, Placement, chosen
from pymoose.scopes import current_scope
from pymoose.value_types import (
    AesKeyType,
    AesTensorType,
    FloatType,
    IntType,
    StringType,
    TableType,
    TensorType,
    UnitType,
    ValueType,
    held_as,
    resolve,
)

__all__ = ["check", "constant", "identity", "load", "output", "save"]


class Text(Node):
    """A string: either `value`, or whatever the argument called `argument` will be."""

    __slots__ = ("argument", "value")

    def __init__(self, placement: Placement, value: str = "", argument: str | None = None) -> None:
        super().__init__(IDENTITY, (), placement, None, None, StringType())
        self.value, self.argument = value, argument


class Output(Node):
    """A value that becomes the result called `tag`, if the computation returns it."""

    __slots__ = ("tag",)
    tag: str


class TableOutput(Node):
    """A table that becomes the result called `tag`, with some of its columns as the `index`."""

    __slots__ = ("index", "tag")

    def __init__(self, tag: str, table: Tabular, placement: Placement) -> None:
        self.tag = tag
        relation, self.index = table._result()
        super().__init__(IDENTITY, [relation], placement, None, None, TableType())


class Weight(Node):
    """The load of a model's weight, whose tensor goes with the computation to its owner."""

    __slots__ = ("attributes", "tensor")
    attributes: dict[str, object]
    tensor: _native.Held


class Labelled(Alias):
    """Positions among `labels`, which a host gets as those strings."""

    __slots__ = ("labels",)

    def __init__(self, positions: Node, labels: list[str]) -> None:
        super().__init__(positions)
        self.labels = labels


def with_labels(x: Expression, placement: Placement) -> Expression:
    """`x` as `placement` is to have it."""
    if isinstance(x.node, Labelled) and isinstance(placement, HostPlacement):
        return apply("label", [x], placement, {"labels": x.node.labels})
    return x


def _text(value: str | Expression, placement: Placement) -> Text:
    if isinstance(value, Expression) and isinstance(value.node, Text):
        return value.node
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
        return Expression(Text(placement, value))
    vtype = resolve(dtype, vtype)
    result = literal(value, placement, held_as(vtype))
    result.node.declared_vtype = None if isinstance(vtype, TensorType) else vtype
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
    # Shares of floats that were saved with no type named are floats, or in files of version 1
    # `DEFAULT_FIXED`. Either name reads both.
    names_default = dtype in (dtypes.float64, dtypes.DEFAULT_FIXED)
    if names_default and placement.is_secret and current_trace().floats_on(placement).is_float:
        is_cast, stored = True, None
    op = make_op("load", {**attributes, "dtype": stored})
    node = Node(op, (), placement, stored.scalar if stored else None, stored)
    node.name = name
    result = Expression(node, is_array=not isinstance(vtype, FloatType | IntType))
    if is_cast:
        return apply("cast", [result], placement, {"dtype": dtype})
    result.node.declared_vtype = None if isinstance(vtype, TensorType) else vtype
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
    if current_scope() is not None:
        raise MooseError("a loop cannot save; return the value from its body, and save the result")
    op = make_op("save", {"key": _key(key, placement), "columns": columns})
    is_aes = isinstance(value, Expression) and isinstance(value.vtype, AesKeyType | AesTensorType)
    source = value if is_aes and isinstance(value, Expression) else operand(value, placement)
    source = with_labels(source, placement)
    return Expression(Node(op, [source.node], placement, None, None, UnitType()))


def identity(x: Operand, placement: Placement | None = None) -> Expression:
    """Only moves `x`: it is sent or revealed to a host, and shared to a secret placement."""
    placement = chosen(placement)
    x = with_labels(x, placement) if isinstance(x, Expression) else x
    if not isinstance(x, Expression) or x.node.declared_vtype is None:
        return apply("identity", [x], placement)
    if isinstance(x.vtype, StringType | UnitType):
        return x
    return Expression(Node(IDENTITY, [x.node], placement, x.node.scalar, x.dtype, x.vtype))


def output(tag: str, value: Operand | Tabular, placement: Placement | None = None) -> Expression:
    """Delivers a tensor or a table to this op's host, as the result called `tag`."""
    if not isinstance(tag, str):
        raise TypeError(f"the tag comes first, and is a string; not {tag!r}")
    if isinstance(value, Tabular):
        return Expression(TableOutput(tag, value, chosen(placement)))
    if isinstance(value, Mapping):
        raise TypeError(
            "a result is one tensor or table, not a dict; return [pm.output(name, x, host) for "
            "name, x in it.items()]"
        )
    if hasattr(type(value), "output"):
        raise TypeError(f"a model is several results; return all of model.output({tag!r}, host)")
    moved = identity(value, placement)
    if moved is value:
        return moved
    node = moved.node
    result = Output(
        IDENTITY, node.inputs, node.placement, node.scalar, node.dtype, node.declared_vtype
    )
    result.tag = tag
    return Expression(result, is_array=moved.is_array, is_row_major=moved.is_row_major)


def check(
    condition: Operand,
    message: str,
    placement: Placement | None = None,
    *,
    tell: HostPlacement | None = None,
) -> None:
    """Fails the run unless every element of `condition` is true. It runs though nothing uses it.

    In secret, the parties learn only that the run failed. `message` is shown by local runs and by
    `moose check`, and to the host `tell`, which so learns whether this condition held.
    """
    placement, trace = chosen(placement), active_trace.get()
    if not isinstance(message, str):
        raise TypeError(f"the condition comes first, and then a string; not {message!r}")
    if tell is not None and not isinstance(tell, HostPlacement):
        raise TypeError(f"`tell` is a host placement, not {tell!r}")
    if trace is None:
        raise MooseError("a check belongs inside a function decorated with @computation")
    trace.checks.append(Check(operand(condition, placement).node, message, placement, tell))

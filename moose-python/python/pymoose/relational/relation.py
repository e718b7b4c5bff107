"""The relational ops of the graph format, as they are traced. Rust gives every type."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeAlias

from pymoose import _native, dtypes
from pymoose.errors import MooseError
from pymoose.expression import Expression
from pymoose.node import Node, current_trace, make_op
from pymoose.placements import Placement, chosen, innermost
from pymoose.scopes import inside

#: As a graph spells it: a name such as "int" or "decimal(2)", or the categories.
ColumnType: TypeAlias = str | Sequence[str] | Sequence[int]
#: As a graph spells it: a column's name, a literal, or [function, arguments...].
Expr: TypeAlias = Any

_TENSORS = {"bool": dtypes.bool_, "int": dtypes.int64, "float": dtypes.float64}


class SortKey(NamedTuple):
    """One column to sort by, with the fields of the graph format."""

    column: str | None
    descending: bool = False
    nulls_first: bool = False

    @staticmethod
    def parse(key: str | Mapping[str, Any]) -> SortKey:
        return SortKey(key) if isinstance(key, str) else SortKey(**key)


def _order(op: str, attributes: Mapping[str, Any], inputs: Sequence[Node]) -> list[SortKey]:
    if op == "order_by" and attributes.get("by"):
        return list(map(SortKey.parse, attributes["by"]))
    if op not in ("order_by", "filter", "project") or not isinstance(inputs[0], TableOp):
        return []
    if op != "project":
        return inputs[0].order
    columns = reversed(attributes["columns"].items())
    copies: dict[str | None, str] = {old: new for new, old in columns if isinstance(old, str)}
    return [key._replace(column=copies.get(key.column)) for key in inputs[0].order]


class TableOp(Node):
    """A relational op."""

    __slots__ = ("attributes", "min_group", "order", "position", "schema", "unit")

    def __init__(
        self, op: str, attributes: Mapping[str, Any], inputs: Sequence[Node], placement: Placement
    ) -> None:
        if any(input.scope is not None for input in inputs):
            raise MooseError("a loop cannot hold tables; turn their columns into tensors before it")
        self.attributes = {name: value for name, value in attributes.items() if value is not None}
        with inside(None):
            super().__init__(make_op(op, self.attributes), inputs, placement, None, None)
        #: The type of its value, if that is a table.
        self.schema: _native.Schema | None = self.op.schema(list(map(schema_of, inputs)))
        #: The column of a new table that only numbers its rows. It goes if nothing reads it.
        self.position: str | None = None
        #: The column of a loaded table that is its unit of privacy.
        self.unit: str | None = None
        #: The order that a receiver would get its rows in. A column that is gone has no name.
        self.order: list[SortKey] = _order(op, self.attributes, inputs)
        inherited = (input.min_group for input in inputs if isinstance(input, TableOp))
        #: The largest `min_group` of the tables that it comes from, or 0 if none has one.
        self.min_group: int = max([self.attributes.get("min_group", 0), *inherited])

    @property
    def has_min_group(self) -> bool:
        """Whether an aggregate of it may be suppressed."""
        return self.min_group > 0


def schema_of(node: Node) -> _native.Schema | None:
    """The type of a node's value, if that is a table."""
    return node.schema if isinstance(node, TableOp) else None


def columns_of(schema: _native.Schema | None) -> dict[str, ColumnType]:
    """The type of each column, in order."""
    return {} if schema is None else json.loads(schema.columns())


@dataclass(frozen=True)
class Relation:
    """A traced table as the graph knows it: it has no order, no index and no hidden column."""

    node: TableOp

    @cached_property
    def schema(self) -> dict[str, ColumnType]:
        """The type of each column, in order."""
        return columns_of(self.node.schema)

    @property
    def placement(self) -> Placement:
        """Where it is."""
        return self.node.placement

    def is_unique(self, names: Iterable[str]) -> bool:
        """Whether a join on these columns meets at most one of its rows."""
        return self.node.schema is not None and self.node.schema.is_unique(list(names))


def placement_for(*placements: Placement) -> Placement:
    """Where an op on tables runs, if its operands are on `placements`.

    Outside any `with` it stays where they are, so that it reveals nothing.
    """
    found = {one for one in placements if one.is_secret} or set(placements)
    return found.pop() if innermost() is None and len(found) == 1 else chosen(None)


def _traced(
    op: str,
    inputs: Sequence[Relation | Expression],
    placement: Placement | None,
    attributes: Mapping[str, Any],
) -> TableOp:
    nodes = [input.node for input in inputs]
    placement = placement or placement_for(*(node.placement for node in nodes))
    node = TableOp(op, attributes, nodes, placement)
    key = (op, json.dumps(node.attributes), placement, *nodes)
    known: TableOp = current_trace().interned.setdefault(key, node)
    return known


def relate(
    op: str,
    inputs: Sequence[Relation | Expression],
    placement: Placement | None = None,
    **attributes: Any,
) -> Relation:
    """Traces an op that gives a table, once however often it is asked for."""
    return Relation(_traced(op, inputs, placement, attributes))


def to_tensor(
    relation: Relation,
    of: Expr,
    fill: Expr = None,
    scalar: bool = False,
    placement: Placement | None = None,
) -> Expression:
    """Traces `to_tensor`."""
    node = _traced("to_tensor", [relation], placement, {"of": of, "fill": fill, "scalar": scalar})
    assert relation.node.schema is not None
    dtype = _TENSORS[relation.node.schema.tensor_type(node.op)]
    if dtype.is_float and node.placement.is_secret:
        dtype = current_trace().floats_on(node.placement)
    node.scalar, node.dtype = dtype.scalar, dtype
    return Expression(node)


@lru_cache(maxsize=1024)
def _with_columns(columns: str) -> _native.Schema:
    schema = make_op("load_table", {"key": "-", "columns": json.loads(columns)}).schema([])
    assert schema is not None
    return schema


def with_columns(schema: Mapping[str, ColumnType]) -> _native.Schema:
    """The type of some table that has these columns."""
    return _with_columns(json.dumps(schema or {"-": "bool"}))


def type_of(expr: Expr, schema: Mapping[str, ColumnType]) -> ColumnType:
    """The type of an expression, or a ValueError that says why it has none."""
    found: ColumnType = json.loads(with_columns(schema).type_of(json.dumps(expr)))
    return found

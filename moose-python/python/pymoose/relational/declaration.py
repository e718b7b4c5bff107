"""`Table`: the annotation of a parameter that is a table."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pymoose import keys
from pymoose.errors import Origin, caller
from pymoose.node import make_op
from pymoose.placements import HostPlacement, Placement
from pymoose.relational.column_types import Type, as_type
from pymoose.relational.emitter import fresh
from pymoose.relational.frame import Frame
from pymoose.relational.relation import TableOp, relate
from pymoose.relational.rows import Traced, rows_of
from pymoose.relational.terms import Key


def column_types(columns: Mapping[str, Any]) -> dict[str, Type]:
    """The types that `columns` declares, as a graph spells them."""
    if not isinstance(columns, Mapping) or not all(isinstance(name, str) for name in columns):
        raise TypeError('`columns` has a type for each name, as in {"id": str, "cost": float}')
    types = {}
    for name, named in columns.items():
        try:
            types[name] = as_type(named)
        except (TypeError, ValueError) as error:
            raise type(error)(f"column {name!r}: {error}") from None
    return types


def loaded(
    placement: Placement, attributes: Mapping[str, Any], names: Sequence[str], unit: str | None
) -> tuple[TableOp, Frame]:
    """A `load_table`, and the table of its columns `names`."""
    position = fresh("_position", names)
    relation = relate("load_table", [], placement, **attributes, position=position)
    relation.node.position = position
    source = Traced(relation)
    relation.node.unit = unit if unit in names else None
    rows = rows_of(source, [Key(source.column(position), is_position=True)])
    return relation.node, Frame(rows, {name: source.column(name) for name in names})


def names_of(names: str | Iterable[str]) -> list[str]:
    """One name, or several in an order that does not vary."""
    if isinstance(names, set | frozenset):
        return sorted(names)
    return [names] if isinstance(names, str) else list(names)


class Table:
    """The annotation of a parameter that is a table: who owns it, and the type of each column.

    A column is `bool`, `int`, `float`, `str`, `datetime.date`, `datetime.datetime`,
    `decimal(places)`, `text(bytes)` or a list of categories, and any cell may be null. No two rows
    agree in all the `unique` columns. `pad_to` is a public number of rows, which hides the true
    one. With `min_group`, only aggregates of at least so many rows can be released, and `allow`
    names what else the owner permits. With `unit`, only `private` aggregates can be, and those
    hide each "row", or all the rows with one value in the column of that name.
    """

    def __init__(
        self,
        owner: Placement,
        columns: Mapping[str, Any],
        unique: str | Iterable[str] = (),
        pad_to: int | None = None,
        min_group: int | None = None,
        allow: str | Iterable[str] = (),
        unit: str | None = None,
    ) -> None:
        if not isinstance(owner, HostPlacement):
            raise TypeError(f"the host that owns a table comes first, not {owner!r}")
        self.owner, self.columns = owner, column_types(columns)
        self.unique, self.allow = names_of(unique), names_of(allow)
        self.pad_to, self.min_group, self.unit = pad_to, min_group, unit
        self.origin: Origin = caller()
        make_op("load_table", self._attributes("table")).schema([])

    def _attributes(self, name: str) -> dict[str, Any]:
        return {
            "key": keys.table_file(name),
            "columns": self.columns,
            "unique": self.unique,
            "pad_to": self.pad_to,
            "min_group": self.min_group,
            "allow": self.allow,
            "unit": self.unit,
        }

    def expression(self, name: str, role_map: Mapping[str, str]) -> Frame:
        """What the function's body receives."""
        node, frame = loaded(self.owner, self._attributes(name), list(self.columns), self.unit)
        node.name, node.origin = name, self.origin
        return frame

    def __repr__(self) -> str:
        return f"Table({self.owner.name}, {self.columns})"

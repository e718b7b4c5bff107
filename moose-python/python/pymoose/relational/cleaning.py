"""Notices when a program assigns to the column that is a table's unit of privacy.

Columns are only traced when they are read, so the graph would not show that ids had been cleaned,
and one person with five spellings would be five units.
"""

from __future__ import annotations

from pymoose.errors import MooseError
from pymoose.node import Node
from pymoose.relational.relation import Expr, TableOp, columns_of, schema_of
from pymoose.relational.rows import Rows, Traced
from pymoose.relational.terms import AtSource, Call, Column, Literal, Term, postorder


def _loads_behind(node: Node, name: str) -> set[TableOp]:
    """The loads whose unit the column `name` of `node` is a copy of."""
    loads, seen, pending = set(), set(), [(node, name)]
    while pending:
        node, name = pending.pop()
        if (node, name) in seen or name not in columns_of(schema_of(node)):
            continue
        seen.add((node, name))
        assert isinstance(node, TableOp)
        if node.unit == name:
            loads.add(node)
        copied = node.attributes["columns"][name] if node.op.name == "project" else name
        if isinstance(copied, str) and name not in node.attributes.get("aggregates", ()):
            pending += [(table, copied) for table in node.inputs]
    return loads


def _columns(term: Term) -> set[str]:
    inner = [one.inner for one in postorder([term]) if isinstance(one, AtSource)]
    return {one.name for one in postorder([term, *inner]) if isinstance(one, Column)}


def _spelled(term: Term, column: str, unit: str) -> Expr:
    """`term` with `unit` in the place of `column`, or None if it is no function of that alone."""
    if isinstance(term, AtSource):
        return _spelled(term.inner, column, unit)
    if isinstance(term, Call):
        arguments = [_spelled(argument, column, unit) for argument in term.args]
        return None if None in arguments else term.spelled(arguments)
    if isinstance(term, Literal):
        return term.value
    return unit if isinstance(term, Column) and term.name == column else None


def note_cleaning(rows: Rows, old: Term | None, new: Term) -> None:
    """Makes `new` the unit of each table that `rows` come from, of which `old` was."""
    if old is None or not isinstance(rows.source, Traced) or len(read := _columns(old)) != 1:
        return
    (column,) = read
    for load in _loads_behind(rows.source.relation.node, column):
        assert load.unit is not None
        if _spelled(old, column, load.unit) not in (load.unit, load.attributes.get("cleaning", "")):
            continue
        cleaning = _spelled(new, column, load.unit) if _columns(new) == read else None
        if cleaning is None:
            raise MooseError(
                f"{load.unit!r} says whose rows the noise hides, so it can only be set to a "
                "function of itself; give this column another name"
            )
        if cleaning != load.unit:
            load.attributes["cleaning"] = cleaning

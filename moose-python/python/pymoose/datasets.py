"""Data sets: named secrets that servers keep as shares."""

from __future__ import annotations

import datetime
import decimal
import json
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from pymoose import _native, keys, values
from pymoose.dtypes import DTypeLike, float64
from pymoose.errors import MooseError, error_at, pointing_at
from pymoose.expression import Expression, Operand, Tabular
from pymoose.node import Node, current_trace
from pymoose.placements import (
    CheckedPlacement,
    HostPlacement,
    Placement,
    ReplicatedPlacement,
    host_placement,
)
from pymoose.program import MooseComputation
from pymoose.relational.declaration import column_types, loaded, names_of
from pymoose.relational.frame import Frame
from pymoose.relational.relation import TableOp
from pymoose.report import Receipt
from pymoose.value_types import UnitType

__all__ = ["Dataset"]

Host: TypeAlias = HostPlacement | str


def host_name(host: Host) -> str:
    """The name of a host in a graph."""
    return keys.placement_name(host.name if isinstance(host, HostPlacement) else host)


def _plain(value: object) -> object:
    """What JSON has for a value that it does not know."""
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, decimal.Decimal):
        return float(value)
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"a data set cannot be declared with {value!r}")


class Dataset:
    """A secret that the three servers of `placement` keep from run to run.

    With `columns`, which are as for `Table`, it is a table. If it has `contributors`, each submits
    its own rows, and otherwise computations write it. Without `columns` it holds named tensors,
    such as a model. `docs/datasets.md` explains each term.
    """

    def __init__(
        self,
        name: str,
        placement: Placement,
        columns: Mapping[str, Any] | None = None,
        *,
        contributors: Host | Iterable[Host] = (),
        min_contributors: int | None = None,
        bounds: Mapping[str, tuple[Any, Any]] | None = None,
        max_rows: int | None = None,
        pad_to: int | None = None,
        min_group: int | None = None,
        allow: str | Iterable[str] = (),
        max_runs: int | None = None,
        epsilon: float | None = None,
        unit: str | None = None,
        expires: datetime.date | str | None = None,
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f"the name of a data set comes first, not {name!r}")
        if not isinstance(placement, ReplicatedPlacement):
            raise TypeError(
                f"a data set is kept on a replicated placement or a checked one, not {placement!r}"
            )
        if isinstance(contributors, HostPlacement | str):
            contributors = [contributors]
        roles = list(map(host_name, contributors))
        self.name, self.placement = name, placement
        self.columns = None if columns is None else column_types(columns)
        self._terms: dict[str, Any] = {
            "columns": self.columns,
            "bounds": bounds,
            "contributors": sorted(roles) if isinstance(contributors, set | frozenset) else roles,
            "min_contributors": min_contributors,
            "max_rows": max_rows,
            "pad_to": pad_to,
            "min_group": min_group,
            "allow": names_of(allow),
            "max_runs": max_runs,
            "epsilon": epsilon,
            "unit": unit,
            "expires": expires,
        }
        builder, on = _native.Builder(float64.scalar), host_name(placement.name)
        for host in map(host_name, placement.players):
            builder.placement(host, "host", [], None)
        builder.placement(on, placement.kind, list(map(host_name, placement.players)), None)
        with pointing_at(()):
            self.declare(builder, on)
            #: A graph that only declares it.
            self.graph = builder.build(None)

    def declare(self, builder: _native.Builder, on: str) -> None:
        """Adds it to a graph in which its placement is called `on`."""
        builder.dataset(self.name, json.dumps({"on": on, **self._terms}, default=_plain))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the declaration, for its servers to approve and its contributors to read."""
        Path(path).write_text(self.graph.to_json(), encoding="utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Dataset:
        """Reads what `save` wrote."""
        graph = json.loads(MooseComputation.from_disk(path).to_textual())
        if len(graph.get("datasets", ())) != 1:
            raise MooseError(f"{os.fspath(path)} is not the declaration of one data set")
        [(name, terms)] = graph["datasets"].items()
        on = terms.pop("on")
        players = tuple(map(host_placement, graph["placements"][on]["parties"]))
        kind = CheckedPlacement if len(players) == 4 else ReplicatedPlacement
        return cls(name, kind(on, players), **terms)

    def _key(self, version: int | None = None, tensor: str | None = None) -> str:
        if (tensor is None) == (self.columns is None):
            holds = "one table, for `read` and `write`"
            if self.columns is None:
                holds = "tensors, for `tensor` and `write_tensors`, since it has no `columns`"
            raise TypeError(f"the data set {self.name!r} holds {holds}")
        key = self.name if version is None else f"{self.name}@{version}"
        return key if tensor is None else f"{key}#{tensor}"

    def _note(self, node: Node, starter: HostPlacement | None = None) -> None:
        current_trace().datasets[node] = self.declare, starter

    def read(self, *, version: int | None = None, contributor: str | None = None) -> Frame:
        """The table, in its latest version unless a computation wrote it and `version` names one.

        `contributor` names one more column, with the same number in each contributor's rows.
        """
        attributes = {
            "key": self._key(version),
            "columns": self.columns,
            "contributor": contributor,
        }
        names = [*(self.columns or ()), *([contributor] if contributor else [])]
        node, frame = loaded(self.placement, attributes, names, self._terms["unit"])
        node.min_group = self._terms["min_group"] or 0
        taken = (other.name for other in current_trace().datasets if other is not node)
        node.name = None if self.name in taken else self.name
        self._note(node)
        return frame

    def tensor(
        self, name: str, dtype: DTypeLike | None = None, *, version: int | None = None
    ) -> Expression:
        """One of its tensors. All that a computation reads are of one version."""
        result = values.load(self._key(version, name), dtype=dtype, placement=self.placement)
        self._note(result.node if result.node.op.name == "load" else result.node.inputs[0])
        return result

    def write(self, table: Tabular, *, starter: HostPlacement | None = None) -> Expression:
        """The save that makes `table` its next version, if the computation returns it.

        Its servers start no run, so a computation with no other host needs a `starter`.
        """
        if self._terms["contributors"]:
            raise TypeError(f"only its contributors write {self.name!r}, with `Client.submit`")
        key = self._key()
        if not isinstance(table, Tabular):
            raise TypeError(f"the data set {self.name!r} takes a table, not {table!r}")
        if isinstance(table, Frame) and set(self.columns or ()) <= set(table.columns):
            table = table[list(self.columns or ())]
        node = TableOp("save_table", {"key": key}, [table._result()[0]], self.placement)
        node.declared_vtype = UnitType()
        self._note(node, starter)
        return Expression(node)

    def write_tensors(
        self, tensors: Mapping[str, Operand], *, starter: HostPlacement | None = None
    ) -> list[Expression]:
        """As `write`, for tensors by name. Return all of the saves."""
        saves = [values.save(self._key(None, it), x, self.placement) for it, x in tensors.items()]
        for save in saves:
            self._note(save.node, starter)
        return saves

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.name, self.placement, self._terms)

    def __repr__(self) -> str:
        return f"Dataset({self.name!r}, {self.placement.name}, {self.columns})"


def _restore(name: str, placement: Placement, terms: dict[str, Any]) -> Dataset:
    return Dataset(name, placement, **terms)


#: A data set, or the path of its declaration.
Declared: TypeAlias = Dataset | str | os.PathLike[str]


def contribution(dataset: Declared, table: object) -> tuple[_native.Graph, _native.PackedTable]:
    """The declaration of `dataset`, and `table` as a submission takes it."""
    from pymoose.frames import pack_table

    dataset = declared(dataset)
    try:
        return dataset.graph, pack_table(table, list(dataset.columns or ()))
    except ValueError as error:
        raise error_at(f"the table: {error}", None, "Load") from None


def declared(dataset: Declared) -> Dataset:
    """`dataset`, read from its file if it is a path."""
    return dataset if isinstance(dataset, Dataset) else Dataset.load(dataset)


def receipt(submit: Callable[..., str], *arguments: object) -> Receipt:
    """What `submit` gives for `arguments`."""
    with pointing_at(()):
        return Receipt(**json.loads(submit(*arguments)))

"""What a run gives."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from typing import Any

from pymoose import _native


@dataclass(frozen=True)
class PartyReport:
    """What a run took for one party."""

    seconds: float
    #: The payload that it sent.
    bytes_sent: int
    #: The longest chain of messages that ends with one of its own.
    rounds: int
    #: The same three figures for each op, with its `name` and `op`.
    ops: list[dict[str, Any]] = field(repr=False)


@dataclass(frozen=True)
class Version:
    """Which version of a data set a run read."""

    dataset: str
    #: How many submissions and withdrawals it had had, or which write of it this is.
    version: int
    #: The same for just the same shares.
    digest: str
    #: With any padding, if it is a table.
    rows: int | None
    #: Those with rows, if it has any.
    contributors: int | None
    #: How many submissions, withdrawals or writes the data set had had.
    changes: int
    #: What is left of its budget, if it has one.
    epsilon_left: float | None


@dataclass(frozen=True)
class Receipt:
    """What all servers of a data set have made durable."""

    dataset: str
    #: The name by which `moose datasets` lists it.
    id: str
    #: `role` or `role/member`, unless a computation wrote it.
    contributor: str | None
    #: The version that a computation wrote, or how many changes this contributor has made.
    version: int
    #: "stored", "empty" or "withdrawn".
    kind: str
    #: With any padding.
    rows: int


class Report(dict[str, PartyReport]):
    """What a run took, by host."""

    def _rows(self) -> list[list[str]]:
        return [["host", "seconds", "bytes sent", "rounds"]] + [
            [host, f"{party.seconds:.4f}", f"{party.bytes_sent:,}", str(party.rounds)]
            for host, party in self.items()
        ]

    def __str__(self) -> str:
        width = max(len(row[0]) for row in self._rows())
        return "\n".join("{:{w}} {:>9} {:>14} {:>7}".format(*row, w=width) for row in self._rows())

    def _repr_html_(self) -> str:
        head, *rows = self._rows()
        cells = [[f"<th>{cell}</th>" for cell in head]]
        cells += [[f"<td>{escape(cell)}</td>" for cell in row] for row in rows]
        return "<table>" + "".join(f"<tr>{''.join(row)}</tr>" for row in cells) + "</table>"


class Results(dict[str, Any]):
    """The results of a run by name, with its `report`. Each is an array or a pandas DataFrame."""

    def __init__(self, values: dict[str, Any], reports: _native.Reports) -> None:
        super().__init__(values)
        self._reports = reports

    @cached_property
    def report(self) -> Report:
        """The time, bytes and rounds of each party."""
        return Report(
            (one["role"], PartyReport(one["seconds"], one["bytes_sent"], one["rounds"], one["ops"]))
            for one in json.loads(self._reports.to_json())
        )

    def _listed(self, field: str) -> list[dict[str, Any]]:
        return list(json.loads(self._reports.to_json())[0].get(field, ()))

    @cached_property
    def read(self) -> dict[str, Version]:
        """The version of each data set that the run read."""
        return {it["dataset"]: Version(**it) for it in self._listed("read")}

    @cached_property
    def written(self) -> dict[str, Receipt]:
        """The receipt for each data set that it wrote."""
        return {it["dataset"]: Receipt(**it) for it in self._listed("written")}

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>{self.report._repr_html_()}"

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

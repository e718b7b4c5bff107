"""A table that is given in the place of all of a run's arguments."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, Protocol, TypeAlias

import numpy as np


class DataFrame(Protocol):
    """A pandas, Polars or Arrow table."""

    @property
    def columns(self) -> Any: ...


Arguments: TypeAlias = Mapping[str, object] | DataFrame | None


class Columns(Mapping[str, object]):
    """Each column is the argument of its name, or of the name that skl2onnx gives its input."""

    def __init__(self, table: Any, labels: list[Any]) -> None:
        self.table = table
        spelt: dict[str, list[Any]] = {}
        for label in labels:
            spelt.setdefault(re.sub(r"[^\w+]|^(?=\d)", "_", str(label)), []).append(label)
        self._labels = {name: found[0] for name, found in spelt.items() if len(found) == 1}
        self._labels |= {str(label): label for label in labels}

    def __getitem__(self, name: str) -> object:
        return np.asarray(self.table[self._labels[name]])

    def __contains__(self, name: object) -> bool:
        return name in self._labels

    def __iter__(self) -> Iterator[str]:
        return iter(self._labels)

    def __len__(self) -> int:
        return len(self._labels)


def by_name(arguments: Arguments) -> Mapping[str, object]:
    """A run's arguments as a mapping."""
    if arguments is None or isinstance(arguments, Mapping):
        return arguments or {}
    labels = getattr(arguments, "column_names", None) or getattr(arguments, "columns", None)
    if labels is None:
        raise TypeError(f"arguments are a dict or a DataFrame, not {type(arguments).__name__}")
    return Columns(arguments, list(labels))

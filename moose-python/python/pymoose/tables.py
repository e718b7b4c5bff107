"""DataFrames and other tables, whose columns are known by name and not by position."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np


def column_names(value: object) -> list[Any] | None:
    """The names of the columns of a pandas, Polars or Arrow table, if anyone gave it names."""
    names = getattr(value, "column_names", None) or getattr(value, "columns", None)
    # pandas numbers the columns of a frame that was made from an array.
    return None if names is None or list(names) == list(range(len(names))) else list(names)


def in_order(value: Any, wanted: Sequence[str] | None) -> object:
    """An argument with the columns that the graph names, in its order.

    Raises where the position of a column would silently stand in for its name.
    """
    names = column_names(value)
    if wanted is None:
        if names is not None and len(names) > 1:
            raise ValueError(
                "it is a table, but the graph names no columns to match it to; declare "
                "`columns=[...]`, or put them in order yourself and pass `.to_numpy()`"
            )
        return value
    # A row of a DataFrame has the names as its index.
    if len(wanted) > 1 and hasattr(value, "to_frame") and hasattr(value, "index"):
        return np.ravel(np.asarray(in_order(value.to_frame().T, wanted)))
    if names is None:
        if np.shape(value)[-1:] != (len(wanted),) and (len(wanted), np.ndim(value)) != (1, 1):
            raise ValueError(f"it needs {len(wanted)} columns, but its shape is {np.shape(value)}")
        return value
    counts = Counter(map(str, names))
    for name in wanted:
        if counts[name] != 1:
            found = ", ".join(map(repr, names))
            raise ValueError(f"it needs one column called {name!r}, but has {found}")
    labels = {str(name): name for name in names}
    return np.column_stack([np.asarray(value[labels[name]]) for name in wanted])

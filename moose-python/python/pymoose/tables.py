"""Tables and rows, whose columns are known by name and not by position."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymoose.arrays import Array, as_array, as_declared, as_strings
from pymoose.dtypes import STRING, DType, as_dtype

_SCALARS = (int, float, np.number, np.bool_)


@dataclass(frozen=True)
class _Named:
    """A table or one row. `fields[label]` is a column of the first, or a number of the second."""

    labels: list[Any]
    fields: Any


def _is_numbered(labels: list[Any]) -> bool:
    """pandas numbers the columns of a frame that was made from an array."""
    return labels == list(range(len(labels)))


def _is_series(value: object) -> bool:
    return hasattr(value, "to_frame") and hasattr(value, "name")


def _named_series(series: Any, wanted: Sequence[str] | None) -> _Named | None:
    """A Series is a column, under its own name, or a row, with the names as its index."""
    is_one_column = wanted is None or len(wanted) == 1
    if is_one_column and wanted and str(series.name) == wanted[0]:
        return None
    index = getattr(series, "index", ())
    if is_one_column and getattr(getattr(index, "dtype", None), "kind", "i") != "O":
        has_another_name = wanted and isinstance(series.name, str) and series.name
        return _Named([series.name], {}) if has_another_name else None
    labels = list(index)
    return None if _is_numbered(labels) else _Named(labels, series)


def _named(value: Any, wanted: Sequence[str] | None) -> _Named | None:
    """The names that `value` itself carries, if anyone gave it names."""
    if _is_series(value):
        return _named_series(value, wanted)
    if names := getattr(getattr(value, "dtype", None), "names", None):
        return _Named(list(names), value)
    if names := getattr(value, "_fields", None) or getattr(value, "__fields__", None):
        labels, cells = list(names), list(value) if isinstance(value, Sequence) else None
        return None if cells is None else _Named(labels, dict(zip(labels, cells, strict=True)))
    names = getattr(value, "column_names", None) or getattr(value, "columns", None)
    if names is not None:
        return None if _is_numbered(list(names)) else _Named(list(names), value)
    # A database's row has keys, though it is no mapping.
    return _Named(list(value.keys()), value) if hasattr(value, "keys") else None


def _holds_rows(value: object) -> bool:
    """Whether it is a sequence of things that could carry names."""
    if isinstance(value, np.ndarray):
        return value.dtype == object and value.ndim > 0
    return (
        isinstance(value, Sequence)
        and not isinstance(value, str | bytes | bytearray | memoryview | range)
        and not all(issubclass(kind, _SCALARS) for kind in set(map(type, value)))
    )


def _side_by_side(columns: Mapping[str, object], dtype: DType | None) -> Array:
    """The columns along a last axis, in `dtype` or else in one that holds them all."""
    read = as_strings if dtype == STRING else as_array
    arrays = {name: read(column) for name, column in columns.items()}
    dtype = dtype or as_dtype(np.result_type(*{array.dtype for array in arrays.values()}))
    for name, array in arrays.items():
        try:
            if array.ndim > 1:
                raise ValueError(f"its shape is {array.shape}")
            arrays[name] = as_declared(columns[name], dtype)
        except ValueError as error:
            raise ValueError(f"column {name!r}: {error}") from None
    return np.stack(list(arrays.values()), axis=-1)


def _picked(named: _Named, wanted: Sequence[str] | None, dtype: DType | None) -> Array:
    if wanted is None:
        if len(named.labels) != 1:
            raise ValueError(
                "its values have names, but the graph names no columns to match them to; declare "
                "`columns=[...]`, or put them in order yourself and pass a plain array, such as "
                "`.to_numpy()`"
            )
        wanted = [str(named.labels[0])]
    counts = Counter(map(str, named.labels))
    for name in wanted:
        if counts[name] != 1:
            found = ", ".join(map(repr, named.labels[:20])) + ", ..." * (len(named.labels) > 20)
            raise ValueError(f"it needs one column called {name!r}, but has {found}")
    labels = {str(label): label for label in named.labels}
    table = _side_by_side({name: named.fields[labels[name]] for name in wanted}, dtype)
    places = {name: at for at, name in enumerate(dict.fromkeys(wanted))}
    return table if len(places) == len(wanted) else table[..., [places[name] for name in wanted]]


def _without_names(value: Any, wanted: Sequence[str] | None, dtype: DType | None) -> Any:
    """`value` itself if nothing in it has names. Each row is matched alone: orders may differ."""
    if named := _named(value, wanted):
        return _picked(named, wanted, dtype)
    if not _holds_rows(value) or (dtype == STRING and isinstance(value, np.ndarray)):
        return value
    rows = [_without_names(row, wanted, dtype) for row in value]
    return value if all(new is old for new, old in zip(rows, value, strict=True)) else rows


def in_order(value: object, wanted: Sequence[str] | None, dtype: DType | None = None) -> Array:
    """An argument as an array of `dtype`, with the columns that the graph names, in its order.

    Raises where the position of a column would silently stand in for its name.
    """
    array = as_declared(_without_names(value, wanted, dtype), dtype)
    if wanted and array.shape[-1:] != (len(wanted),) and (len(wanted), array.ndim) != (1, 1):
        raise ValueError(f"it needs {len(wanted)} columns, but its shape is {array.shape}")
    return array


def with_names(value: Any) -> tuple[Array, list[str] | None]:
    """A value to store and, if it is a table, the names of its columns."""
    named = _named(value, None)
    if named is None and _holds_rows(value) and len(value) > 0:
        named = _named(value[0], None)
    elif _is_series(value):
        return as_array(value), None
    names = None if named is None else list(map(str, named.labels))
    array = in_order(value, names)
    return array, names if array.ndim == 2 else None

"""A traced table."""

from __future__ import annotations

import sys
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pymoose.relational import merging, pivoting, refusals
from pymoose.relational.cleaning import note_cleaning
from pymoose.relational.column_types import Type, is_numeric
from pymoose.relational.generic import Generic
from pymoose.relational.labelled import Labelled, gathered
from pymoose.relational.locating import is_mask
from pymoose.relational.logic import any_of, has_value
from pymoose.relational.moving import Columns, shown
from pymoose.relational.ordering import listed
from pymoose.relational.query import evaluated
from pymoose.relational.relation import Relation, SortKey
from pymoose.relational.rows import Label, Traced, rows_of
from pymoose.relational.series import Series
from pymoose.relational.terms import Key, Term, call, literal

_ACROSS = (1, "columns")


class Labels(list[Any]):
    """The names of a table's columns."""

    def tolist(self) -> list[Any]:
        return list(self)

    to_list = tolist


def once_each(pairs: Iterable[tuple[Label, Term]]) -> Columns:
    """The columns of a table, of which no two may have one label."""
    columns: Columns = {}
    for label, term in pairs:
        if label in columns:
            raise ValueError(f"two columns would be called {label!r}")
        columns[label] = term
    return columns


class Frame(Generic):
    """A traced table. It has no data, and its methods are those of pandas' DataFrame.

    An op on it runs on the placement of the innermost `with`, and outside any where the table is.
    """

    @property
    def columns(self) -> Labels:
        return Labels(self._columns)

    @columns.setter
    def columns(self, labels: Iterable[Label]) -> None:
        labels = list(labels)
        if len(labels) != len(self._columns):
            raise ValueError(f"{len(labels)} names were given to {len(self._columns)} columns")
        self._columns = once_each(zip(labels, self._columns.values(), strict=True))

    @property
    def dtypes(self) -> dict[Label, Type]:
        """The type of each column as a graph spells it, such as "int", or its categories."""
        return {label: term.type for label, term in self._columns.items()}

    @property
    def shape(self) -> tuple[Any, int]:
        """How many rows it has, as a tensor, and how many columns."""
        return self._count_rows(), len(self._columns)

    def _check(self, labels: Iterable[Label]) -> None:
        for label in labels:
            if label not in self._columns:
                raise refusals.no_column(label, self._columns)

    def __getitem__(self, key: Any) -> Any:
        key = self._called(key)
        if isinstance(key, slice):
            return self._sliced(key)
        if is_mask(key):
            return self.where(key) if isinstance(key, Frame) else self._filtered(key)
        rows, columns = self._here()._view
        labels = listed(key)
        if len(labels) == 1 and labels[0] is key:
            if key in columns:
                return self._value(rows, key, columns[key])
            below = {k[1]: x for k, x in columns.items() if isinstance(k, tuple) and k[0] == key}
            if below:
                return Frame(rows, below)
        self._check(labels)
        return Frame(rows, once_each((label, columns[label]) for label in labels))

    def __setitem__(self, key: Any, value: object) -> None:
        if is_mask(key):
            self.loc[key] = value
            return
        here, value = gathered([self, value])
        labels = listed(key)
        values = [value] * len(labels)
        if isinstance(key, list) and isinstance(value, Frame):
            values = [value[label] for label in value._columns]
        elif isinstance(key, list) and isinstance(value, Labelled | list | tuple):
            raise TypeError("several columns are set to one value, or to a table")
        terms = [literal(here._lined_up(one)) for one in values]
        for label, term in zip(labels, terms, strict=True):
            note_cleaning(here._rows, here._columns.get(label), term)
            here._columns[label] = term
        self._done(here, inplace=True)

    def __delitem__(self, label: Label) -> None:
        self.drop(columns=[label], inplace=True)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("__") and name in vars(self).get("_columns", ()):
            return self[name]
        if not name.startswith("_") and self._rows.is_single and hasattr(Series, name):
            return getattr(self._as_column(), name)
        raise refusals.no_attribute(
            "a traced table", name, [*dir(type(self)), *vars(self).get("_columns", ())]
        )

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("_rows", "_columns", "columns"):
            super().__setattr__(name, value)
        elif name in self._columns:
            self[name] = value
        else:
            raise AttributeError(f"to add a column, write t[{name!r}] = ...")

    def __iter__(self) -> Iterator[Label]:
        return iter(list(self._columns))

    def __contains__(self, label: Label) -> bool:
        return label in self._columns

    def assign(self, /, **columns: object) -> Frame:
        result = self._with()
        for label, value in columns.items():
            result[label] = result._called(value)
        return result

    def insert(self, loc: int, column: Label, value: object) -> None:
        if column in self:
            raise ValueError(f"there is already a column {column!r}")
        labels = self.columns
        self[column] = value
        self._done(self[[*labels[:loc], column, *labels[loc:]]], inplace=True)

    def rename(
        self,
        mapper: Mapping[Any, Label] | Callable[[Any], Label] | None = None,
        *,
        columns: Mapping[Any, Label] | Callable[[Any], Label] | None = None,
        axis: object = None,
        inplace: bool = False,
    ) -> Frame:
        change = mapper if axis in _ACROSS else columns
        if change is None:
            raise TypeError("only columns can be renamed, as in rename(columns={...})")
        result = self._here()
        result.columns = [
            change(k) if callable(change) else change.get(k, k) for k in self._columns
        ]
        return self._done(result, inplace)

    def add_prefix(self, prefix: str) -> Frame:
        return self.rename(columns=lambda label: f"{prefix}{label}")

    def add_suffix(self, suffix: str) -> Frame:
        return self.rename(columns=lambda label: f"{label}{suffix}")

    def drop(
        self,
        labels: Any = None,
        *,
        axis: object = 0,
        columns: Any = None,
        inplace: bool = False,
        errors: str = "raise",
    ) -> Frame:
        gone = labels if axis in _ACROSS else columns
        if gone is None:
            raise TypeError("drop takes `columns`; to drop rows, keep the others with t[~mask]")
        self._check(listed(gone) if errors == "raise" else ())
        return self._done(self[[k for k in self._columns if k not in listed(gone)]], inplace)

    def set_index(self, keys: Any, *, drop: bool = True, inplace: bool = False) -> Frame:
        here, labels = self._here(), listed(keys)
        self._check(labels)
        index = tuple((label, here._columns[label]) for label in labels)
        here = here._with(replace(here._rows, index=index, has_unique_labels=False))
        return self._done(here.drop(columns=labels) if drop else here, inplace)

    def reset_index(self, level: Any = None, *, drop: bool = False, inplace: bool = False) -> Frame:
        if self._rows.is_single:
            result: Frame = self._as_column().reset_index(level, drop=drop)
            return result
        return self._done(Frame(*self._without_index(level, drop, self._columns)), inplace)

    def dropna(
        self,
        *,
        how: str = "any",
        thresh: int | None = None,
        subset: Any = None,
        inplace: bool = False,
        ignore_index: bool = False,
    ) -> Frame:
        if how not in ("any", "all"):
            raise ValueError(f"`how` is 'any' or 'all', not {how!r}")
        here = self._here()
        terms = here._terms(subset)
        if thresh is not None:
            is_kept = call("greater_equal", pivoting.across("count", terms), thresh)
        else:
            is_kept = has_value(*terms) if how == "any" else any_of(map(has_value, terms))
        return self._done(here._with(here._rows.where(is_kept)), inplace, ignore_index)

    def _evaluated(self, expr: str, local_dict: Mapping[str, Any] | None) -> Any:
        caller = sys._getframe(2)
        return evaluated(
            self, expr, ChainMap(dict(local_dict or {}), caller.f_locals, caller.f_globals)
        )

    def query(
        self, expr: str, *, local_dict: Mapping[str, Any] | None = None, inplace: bool = False
    ) -> Frame:
        return self._done(self._filtered(self._evaluated(expr, local_dict)), inplace)

    def eval(self, expr: str, *, local_dict: Mapping[str, Any] | None = None) -> Any:
        return self._evaluated(expr, local_dict)

    merge, join, pivot_table = merging.merge, merging.join, pivoting.pivot_table

    def _numbers(self) -> Frame:
        result: Frame = self[[label for label, x in self._columns.items() if is_numeric(x.type)]]
        return result

    def _summarise(
        self, name: str, axis: object = 0, numeric_only: bool = False, **options: Any
    ) -> Any:
        from pymoose.relational.counting import quantiles
        from pymoose.relational.generic import summary

        here = (self._numbers() if numeric_only else self)._here()
        if here._rows.is_single or axis in _ACROSS:
            if options:
                raise TypeError(f"across columns, {name} takes no `{next(iter(options))}`")
            term = pivoting.across(name, list(here._columns.values()))
            return self._value(here._rows, None, term)
        if axis not in (0, "index"):
            raise ValueError(f"`axis` is 0 or 1, not {axis!r}")
        if isinstance(options.get("q"), list | tuple):
            return quantiles(here, options.pop("q"), options)
        rows = summary(here._rows, "size", literal(1))[0]
        return Frame(
            rows, {k: summary(here._rows, name, x, **options)[1] for k, x in here._columns.items()}
        )

    def agg(self, func: Any) -> Any:
        from pymoose.relational.counting import aggregated

        return aggregated(self._here(), func)

    aggregate = agg

    def value_counts(
        self,
        subset: Any = None,
        normalize: bool = False,
        sort: bool = True,
        ascending: bool = False,
        dropna: bool = True,
    ) -> Series:
        """Of the rows that occur."""
        from pymoose.relational.counting import value_counts

        here = self._here()
        keys = [(k, here._term(k)) for k in (here._columns if subset is None else listed(subset))]
        return value_counts(here._rows, [], keys, normalize, sort, ascending, dropna)

    def _as_column(self) -> Series:
        """The aggregates of a table's columns as pandas has them: a Series with a row for each."""
        from pymoose.relational.stacking import stacked

        return Series(*stacked(self._rows, {k: {None: x} for k, x in self._columns.items()}))

    def _released(self) -> tuple[Relation, int]:
        return self._as_column()._released() if self._rows.is_single else super()._released()

    def __repr__(self) -> str:
        columns = ", ".join(f"{label!r}: {type}" for label, type in self.dtypes.items())
        return f"<table {{{columns}}} on {self.placement.name}>"

    def corr(self, method: str = "pearson") -> Any:
        """Pearson's or Spearman's, for each two columns over the rows that have both."""
        from pymoose.relational.counting import pairwise

        return pairwise(self._here(), "corr", method=method)

    def cov(self, *, ddof: int = 1) -> Any:
        """For each two columns, over the rows that have both."""
        from pymoose.relational.counting import pairwise

        return pairwise(self._here(), "cov", ddof=ddof)


def wrap(
    relation: Relation,
    columns: Sequence[str] | None = None,
    order: Sequence[str | Mapping[str, Any]] = (),
) -> Frame:
    """The table with these `columns` of a relation, whose rows were asked for in `order`."""
    source = Traced(relation)
    visible = {
        name: source.column(name) for name in (relation.schema if columns is None else columns)
    }
    keys = [
        Key(source.column(str(key.column)), key.descending, key.nulls_first, is_asked=True)
        for key in map(SortKey.parse, order)
    ]
    return Frame(rows_of(source, [*keys, *map(Key, visible.values())]), visible)


def unwrap(table: Labelled) -> Relation:
    """The index and the columns of a table, where it is."""
    return shown(*table._view, is_ordered=False)

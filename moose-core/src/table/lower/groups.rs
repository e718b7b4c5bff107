//! Rows sorted into groups, whose number and sizes stay hidden.
//!
//! The owner of the keys sorts if there is one. It knows only some of the conditions that make a row present, so
//! its groups may have absent rows, and count as present only if they have another.

use super::moves::{Route, Step};
use super::ranges;
use super::relation::{Column, Key, Relation};
use super::vectors::{Vector, Vectors};
use crate::op::{Exactly, Running};
use crate::{DType, Op, Result};

/// The groups of a table. Vectors *in place* are in the table's order, *sorted* ones are in the order of `sort`,
/// and those of *groups* have `count` rows, with any that occur first.
pub(super) struct Groups<'a> {
    pub vectors: &'a Vectors,
    pub rows: usize,
    pub count: usize,
    /// In place, whether each row is there.
    pub present: Vector,
    /// Those of its conditions that the rows were sorted by.
    known: Vector,
    /// Whether all rows are one group, whose values are scalars.
    pub is_whole: bool,
    pub sort: Route,
    /// The words that order the rows of a group, in place.
    inner: Vec<Vector>,
    /// Sorted, whether each row is the first of its group, or the last.
    pub starts: Vector,
    is_last: Vector,
    /// The positions of the last rows, and then of the others.
    ends: Vector,
}

impl<'a> Groups<'a> {
    /// Groups by the keys `by`. The order `inner` is used where a secret sort is needed anyway.
    pub fn new(
        v: &'a Vectors,
        table: &Relation,
        by: &[Column],
        inner: &[Key],
    ) -> Result<Groups<'a>> {
        let keys = Vec::from_iter(by.iter().flat_map(|it| [it.values, it.valid]));
        let (known, inner) = match v.needs_secret_sort(by, &[]) {
            _ if by.is_empty() => (v.scalar(true), &[][..]),
            true => (table.present, inner),
            false => (v.split(table.present, v.landing(&keys))[0], &[][..]),
        };
        Groups::sorted(v, table, known, by, inner)
    }

    /// Groups that have no absent rows among the others, and are each in the order of `inner`.
    pub fn ordered(
        v: &'a Vectors,
        table: &Relation,
        by: &[Column],
        inner: &[Key],
    ) -> Result<Groups<'a>> {
        Groups::sorted(v, table, table.present, by, inner)
    }

    fn sorted(
        v: &'a Vectors,
        table: &Relation,
        known: Vector,
        by: &[Column],
        inner: &[Key],
    ) -> Result<Groups<'a>> {
        let Relation { rows, present, .. } = *table;
        let is_secret =
            v.needs_secret_sort(by.iter().chain(inner.iter().map(|it| &it.column)), &[known]);
        let (mut words, mut count) = (vec![v.not(known)], 1u128);
        for column in by {
            let own = v.key_words(&Key::grouping(column.clone()), rows, is_secret)?;
            let spans = own[1..].iter().map(|&word| ranges::span(v.range(word)));
            let nulls = u128::from(!v.is_always(column.valid, true));
            count = count.saturating_mul(spans.fold(1, u128::saturating_mul).saturating_add(nulls));
            words.extend(own);
        }
        let inner = v.order_words(inner, rows, &words)?;
        let sort = v.sorting(&[&words[..], &inner].concat(), rows, rows);
        let starts = v.changes(&Vec::from_iter(words.iter().map(|&it| v.moved(it, &sort))), rows);
        let goes_on = v.step(v.not(starts), Step::Window(1, rows));
        let (is_last, ends) = (v.not(goes_on), v.apply(Op::Lexsort { keep: None }, &[goes_on]));
        let (count, is_whole) =
            (count.min(rows as u128) as usize, by.is_empty() && v.is_always(known, true));
        Ok(Groups {
            vectors: v,
            rows,
            count,
            present,
            known,
            is_whole,
            sort,
            inner,
            starts,
            is_last,
            ends,
        })
    }

    /// A vector that is in place, sorted. A scalar is repeated.
    pub fn sort(&self, x: Vector) -> Vector {
        self.vectors.repeated(self.vectors.moved(x, &self.sort), self.rows)
    }

    /// The route from sorted rows to the last of each group.
    pub fn last(&self) -> Route {
        self.vectors.route([Step::Permute(self.ends), Step::Window(0, self.count)])
    }

    /// A key of each group, from its last row. If a client labelled the rows of a group differently, that would
    /// show it one row that is there, so they must agree. Of protected rows noise hides that, and nothing may fail.
    pub fn key(&self, key: &Column) -> Column {
        let v = self.vectors;
        let must_agree = v.is_claimed_text(key.values) && !v.is_protected(&[self.starts]);
        let agreeing = must_agree.then(|| {
            let counts = self.sort(v.all(&[self.known, key.valid]));
            Step::Agreeing(v.all(&[counts, v.not(self.starts)]))
        });
        v.moved_column(key, &[self.sort.clone(), v.route(agreeing), self.last()].concat())
    }

    /// The route from sorted rows to the one in each group that `is_picked`.
    pub fn picked(&self, is_picked: Vector) -> Route {
        let v = self.vectors;
        let first = v.sorting(&[v.not(is_picked)], self.rows, self.count);
        [first, v.route(self.is_whole.then_some(Step::Only))].concat()
    }

    /// The route from groups to each of their sorted rows.
    pub fn spread(&self) -> Route {
        let to_last = self.vectors.route([Step::Window(0, self.rows), Step::Unpermute(self.ends)]);
        [to_last, self.copy_up(self.is_last)].concat()
    }

    /// The route that copies each row that `is_last` to those before it, up to another such.
    pub fn copy_up(&self, is_last: Vector) -> Route {
        let starts = self.vectors.step(is_last, Step::Reverse);
        self.vectors.route([Step::Reverse, Step::CopyDown(starts), Step::Reverse])
    }

    /// For each sorted row, how many of its group come before it.
    pub fn index(&self) -> Vector {
        let (v, positions) = (self.vectors, self.vectors.positions(self.rows));
        if self.is_whole {
            return positions;
        }
        let index = v.subtract(positions, v.step(positions, Step::CopyDown(self.starts)));
        v.assume(index, [0, self.rows as i128 - 1])
    }

    /// The route from rows in place to sorted ones that, in each group, are in the order of `key`.
    pub fn ordered_by(&self, key: &Key) -> Result<Route> {
        let (v, keys) = (self.vectors, std::slice::from_ref(key));
        let words = v.order_words(keys, self.rows, &[self.starts])?;
        if words == self.inner {
            return Ok(self.sort.clone());
        }
        let number = v.apply(Op::Exact { kind: Exactly::RunningSum }, &[self.starts]);
        let number = (!self.is_whole).then_some(number);
        let words = Vec::from_iter(
            number.into_iter().chain(words.iter().map(|&it| v.moved(it, &self.sort))),
        );
        Ok([self.sort.clone(), v.sorting(&words, self.rows, self.rows)].concat())
    }

    /// The sum of each group, of sorted numbers or booleans. One of integers is exact, unless it is `as_float`.
    pub fn total(&self, x: Vector, as_float: bool) -> Vector {
        let (v, is_float) = (self.vectors, self.vectors.dtype(x).is_float());
        if !self.is_whole {
            let totals = Op::Totals { count: self.count as i64, as_float: as_float && !is_float };
            return v.apply(totals, &[x, self.starts, self.ends]);
        }
        let exact = v.apply(Op::Exact { kind: Exactly::Sum }, &[x]);
        match (is_float, as_float) {
            (false, false) => exact,
            (false, true) if ranges::is_narrow(v.range(exact)) => v.cast(exact, DType::Float64),
            // A secret mean sums in the wide ring, and converts only the result.
            (false, true) if !v.is_clear(&[x]) => {
                let mean = v.apply(Op::Mean { axis: None, keepdims: false }, &[x]);
                v.apply(Op::Multiply, &[mean, v.scalar(self.rows as f64)])
            }
            _ => v.apply(Op::Sum { axis: None, keepdims: false }, &[v.cast(x, DType::Float64)]),
        }
    }

    /// The number of rows in each group of which `condition`, in place, is true.
    pub fn count_of(&self, condition: Vector) -> Vector {
        self.total(self.sort(condition), false)
    }

    /// Whether each group has such a row. It may be true of groups that do not occur.
    pub fn has(&self, condition: Vector) -> Vector {
        match condition == self.known && !self.is_whole {
            true => self.vectors.scalar(true),
            false => self.vectors.with_int(Op::Greater, self.count_of(condition), 0),
        }
    }

    /// For each sorted row, the least or the greatest of `x` so far in its group, where `counts`. Both are in place.
    pub fn running(&self, kind: Running, x: Vector, counts: Vector) -> Vector {
        self.vectors.apply(Op::Scan { kind }, &[self.candidates(kind, x, counts), self.starts])
    }

    /// The same for each whole group.
    pub fn extreme(&self, kind: Running, x: Vector, counts: Vector) -> Vector {
        match self.is_whole {
            true => self.vectors.apply(reduction(kind), &[self.candidates(kind, x, counts)]),
            false => self.vectors.moved(self.running(kind, x, counts), &self.last()),
        }
    }

    /// `x` sorted, with a value that never wins where it does not count.
    fn candidates(&self, kind: Running, x: Vector, counts: Vector) -> Vector {
        self.sort(self.vectors.choose(counts, x, self.loser(kind, x)))
    }

    /// A value that is no less than any of `x` for a minimum, and no greater for a maximum.
    pub fn loser(&self, kind: Running, x: Vector) -> Vector {
        let (v, is_min) = (self.vectors, kind == Running::Min);
        match v.dtype(x) {
            DType::Float64 => {
                v.apply(reduction(if is_min { Running::Max } else { Running::Min }), &[x])
            }
            dtype => v.cast(v.int(v.range(x)[usize::from(is_min)] as i64), dtype),
        }
    }

    /// Whether each group occurs.
    pub fn occurs(&self) -> Vector {
        let v = self.vectors;
        let is_group = v.all(&[self.is_last, v.moved(self.known, &self.sort)]);
        v.all(&[v.moved(is_group, &self.last()), self.has(self.present)])
    }
}

fn reduction(kind: Running) -> Op {
    match kind {
        Running::Min => Op::Min { axis: None, keepdims: false },
        _ => Op::Max { axis: None, keepdims: false },
    }
}

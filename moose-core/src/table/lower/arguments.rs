//! The numbers that a client's text functions read.
//!
//! A text function runs at the owner of its arguments, and its result is that owner's claim. Numbers are worked out in
//! secret if their owner could cheat, which would leave it without them. So for such a function, and nothing else, it
//! repeats their ops in the clear. Those sort by the same words as in secret, so the rows line up.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::expr::Scope;
use super::relation::{Column, Key, Relation};
use super::vectors::{Form, Place, Vector, Vectors};
use crate::table::{Query, Trust};
use crate::{Op, Result};

/// An op, as it was lowered.
struct Lowered {
    query: Arc<Query>,
    tables: Vec<Relation>,
    /// The secret vectors that it made, each with its place in [`vectors_of`] its result.
    made: Vec<(usize, Vector)>,
}

#[derive(Default)]
pub(super) struct Arguments {
    are_wanted: Cell<bool>,
    makers: RefCell<HashMap<Vector, Arc<Lowered>>>,
    /// What each vector is at its owner, once that has been asked for.
    known: RefCell<HashMap<Vector, Vector>>,
}

impl Arguments {
    /// Whether they are being worked out now, so that an op runs at any host that has its inputs.
    pub fn are_wanted(&self) -> bool {
        self.are_wanted.get()
    }
}

fn vectors_of(table: &Relation) -> Vec<Vector> {
    let cells = table.columns.0.iter().flat_map(|(_, it)| [it.values, it.valid]);
    cells.chain([table.present]).collect()
}

impl Vectors {
    /// Notes that the op of `query` has made `result` of `tables`.
    pub fn note_maker(&self, query: &Arc<Query>, tables: Vec<Relation>, result: &Relation) {
        if query.trust != Trust::Partial || !query.tensors.is_empty() {
            return;
        }
        let given = HashSet::<Vector>::from_iter(tables.iter().flat_map(vectors_of));
        let is_made =
            |(_, x): &(usize, Vector)| !given.contains(x) && self.place(*x) == Place::Secret;
        let made = vectors_of(result).into_iter().enumerate().filter(is_made).collect();
        let lowered = Arc::new(Lowered { query: query.clone(), tables, made });
        for &(_, x) in &lowered.made {
            self.arguments.makers.borrow_mut().entry(x).or_insert(lowered.clone());
        }
    }

    /// What `evaluate` gives if owners work out all that they can, unless they do so already or it still fails.
    pub fn with_owners_arguments(
        &self,
        evaluate: impl FnOnce() -> Result<Column>,
    ) -> Option<Column> {
        if self.arguments.are_wanted.replace(true) {
            return None;
        }
        let column = evaluate();
        self.arguments.are_wanted.set(false);
        column.ok()
    }

    /// `column` as its owner would have it, while arguments are wanted.
    pub fn as_argument(&self, column: Column) -> Result<Column> {
        if !self.arguments.are_wanted() {
            return Ok(column);
        }
        let (values, valid) = (self.in_the_clear(column.values)?, self.in_the_clear(column.valid)?);
        Ok(Column { values, valid, ..column })
    }

    fn in_the_clear(&self, x: Vector) -> Result<Vector> {
        let maker = self.arguments.makers.borrow().get(&x).cloned();
        if let Some(maker) = maker {
            self.arguments.makers.borrow_mut().retain(|_, it| !Arc::ptr_eq(it, &maker));
            let repeat = || self.with_texts(maker.query.texts, || self.repeat(&maker));
            self.on_placement(maker.query.on, repeat)?;
        }
        let known = self.arguments.known.borrow().get(&x).copied();
        let own = match (known, self.form(x)) {
            (Some(own), _) => own,
            (_, (Form::Moved(from, by), _)) => self.moved(self.in_the_clear(from)?, &[by]),
            _ => x,
        };
        let own = if self.is_owned(own) { own } else { x };
        self.arguments.known.borrow_mut().insert(x, own);
        Ok(own)
    }

    /// Whether owners have all that `x` was moved, chosen and stacked from.
    fn is_owned(&self, x: Vector) -> bool {
        self.sources(x).into_iter().all(|source| self.is_clear(&[source]))
    }

    /// Has owners repeat what they can of an op.
    fn repeat(&self, Lowered { query, tables, made }: &Lowered) -> Result<()> {
        let own = |table: &Relation| {
            let key = |it: &Key| Ok(Key { column: self.as_argument(it.column.clone())?, ..*it });
            Ok(Relation {
                present: self.in_the_clear(table.present)?,
                columns: table.columns.try_map(|it| self.as_argument(it.clone()))?,
                order: table.order.iter().map(key).collect::<Result<_>>()?,
                ..*table
            })
        };
        let tables = tables.iter().map(own).collect::<Result<Vec<_>>>()?;
        // The op in secret has made its checks.
        let again = self.unchecked(|| self.on_tables(query, &tables, Scope::of(&tables[0])))?;
        let again = vectors_of(&again);
        // No rows are sorted again in secret.
        let sorts = !matches!(query.op, Op::Project { .. } | Op::Filter { .. } | Op::Union);
        let is_taken = |x: Vector| if sorts { self.is_clear(&[x]) } else { self.is_owned(x) };
        for &(at, x) in made.iter().filter(|it| is_taken(again[it.0])) {
            self.arguments.known.borrow_mut().insert(x, again[at]);
        }
        Ok(())
    }
}

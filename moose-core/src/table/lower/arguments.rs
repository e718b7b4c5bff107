//! The numbers that a client's text functions read.
//!
//! A text function runs at the owner of its arguments, and its result is that owner's claim. Numbers are worked out in
//! secret if their owner could cheat, which would leave it without them. So for such a function, and nothing else, it
//! repeats their ops in the clear. Those sort by the same words as in secret, so the rows line up.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use super::expr::Scope;
use super::relation::{Column, Relation};
use super::vectors::{Form, Place, Vector, Vectors};
use crate::table::{Query, Schema, TextIdentity, Trust};
use crate::{Op, PlacementId, Result};

/// An op on one table, as it was lowered.
struct Lowered {
    op: Op,
    on: PlacementId,
    texts: Option<TextIdentity>,
    input: (Relation, Schema),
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
    /// Notes that the op of `query` has made `result` of `table`.
    pub fn note_maker(&self, query: &Query, table: &Relation, result: &Relation) {
        if query.trust != Trust::Partial || !query.tensors.is_empty() {
            return;
        }
        // One that is older than an input could be what that is made of.
        let last = vectors_of(table).into_iter().max();
        let is_made = |&(_, x): &(usize, Vector)| Some(x) > last && self.place(x) == Place::Secret;
        let lowered = Arc::new(Lowered {
            op: query.op.clone(),
            on: query.on,
            texts: query.texts,
            input: (table.clone(), query.tables[0].schema.clone()),
            made: vectors_of(result).into_iter().enumerate().filter(is_made).collect(),
        });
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
        let known = || self.arguments.known.borrow().get(&x).copied();
        let maker = self.arguments.makers.borrow().get(&x).cloned();
        if let (None, Some(maker)) = (known(), maker) {
            self.on_placement(maker.on, || self.with_texts(maker.texts, || self.repeat(&maker)))?;
        }
        let own = match (known(), self.form(x)) {
            (Some(own), _) => return Ok(own),
            (_, (Form::Moved(from, by), _)) => self.moved(self.in_the_clear(from)?, &[by]),
            (_, (Form::Stacked(parts), on)) => {
                let parts = parts.into_iter().map(|(x, rows)| Ok((self.in_the_clear(x)?, rows)));
                let parts = parts.collect::<Result<Vec<_>>>()?;
                self.on_placement(on, || self.stack(&parts))
            }
            _ => x,
        };
        Ok(self.remember(x, own))
    }

    /// Takes `own` for `x` if owners have all its sources. Otherwise `x` stays the secret that it is.
    fn remember(&self, x: Vector, own: Vector) -> Vector {
        let is_owned = self.sources(own).into_iter().all(|it| self.is_clear(&[it]));
        *self.arguments.known.borrow_mut().entry(x).or_insert(if is_owned { own } else { x })
    }

    /// Has the owner repeat an op, if it has all that the op reads.
    fn repeat(&self, Lowered { op, input: (table, schema), made, .. }: &Lowered) -> Result<()> {
        let table = Relation {
            present: self.in_the_clear(table.present)?,
            columns: table.columns.try_map(|it| self.as_argument(it.clone()))?,
            ..table.clone()
        };
        let again = vectors_of(&self.on_table(op, Scope::of(&table), schema)?);
        made.iter().for_each(|&(at, x)| _ = self.remember(x, again[at]));
        Ok(())
    }
}

//! The numbers that a client's text functions read.
//!
//! A text function runs at the owner of its arguments, and its result is that owner's claim. Numbers are worked out in
//! secret if their owner could cheat, which would leave it without them. So for such a function, and nothing else, it
//! works them out again in the clear.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use super::expr::Scope;
use super::relation::{Column, Relation};
use super::vectors::{Form, Place, Vector, Vectors};
use crate::table::{Expr, Named, Query, Trust};
use crate::{Op, Result};

/// How a projection made a column, and of which table.
type Formula = Arc<(Expr, Arc<Relation>)>;
type Field = fn(&Column) -> Vector;

#[derive(Default)]
pub(super) struct Arguments {
    are_wanted: Cell<bool>,
    /// By the secret vectors that they gave.
    formulas: RefCell<HashMap<Vector, (Formula, Field)>>,
    /// What each such vector is in the clear, once that has been asked for.
    known: RefCell<HashMap<Vector, Vector>>,
}

impl Arguments {
    /// Whether they are being worked out now, so that an op runs at any host that has its inputs.
    pub fn are_wanted(&self) -> bool {
        self.are_wanted.get()
    }
}

impl Vectors {
    /// Notes that the projection `query` has made `columns` of `table`.
    pub fn note_formulas(&self, query: &Query, table: &Relation, columns: &Named<Column>) {
        let (Op::Project { columns: exprs }, Trust::Partial, []) =
            (&query.op, query.trust, &query.tensors[..])
        else {
            return;
        };
        let table = Arc::new(table.clone());
        let made = exprs.0.iter().zip(&columns.0).filter(|it| it.0.1.as_column().is_none());
        for ((_, expr), (_, column)) in made {
            let formula = Arc::new((expr.clone(), table.clone()));
            for field in [|it| it.values, |it| it.valid] as [Field; 2] {
                let (x, read) =
                    (field(column), expr.columns().filter_map(|it| table.columns.get(it)));
                // One that is only passed on would be its own formula.
                let is_new = read.flat_map(|it| [it.values, it.valid]).all(|old| old < x);
                if is_new && self.place(x) == Place::Secret {
                    self.arguments
                        .formulas
                        .borrow_mut()
                        .entry(x)
                        .or_insert((formula.clone(), field));
                }
            }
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
        if let Some(&known) = self.arguments.known.borrow().get(&x) {
            return Ok(known);
        }
        let formula = self.arguments.formulas.borrow().get(&x).cloned();
        let own = match (formula, self.form(x)) {
            (Some((formula, field)), _) => {
                field(&self.evaluate(&formula.0, Scope::of(&formula.1))?)
            }
            (_, (Form::Moved(from, by), _)) => self.moved(self.in_the_clear(from)?, &[by]),
            (_, (Form::Stacked(parts), on)) => {
                let parts = parts.into_iter().map(|(x, rows)| Ok((self.in_the_clear(x)?, rows)));
                let parts = parts.collect::<Result<Vec<_>>>()?;
                self.on_placement(on, || self.stack(&parts))
            }
            _ => x,
        };
        self.arguments.known.borrow_mut().insert(x, own);
        Ok(own)
    }
}

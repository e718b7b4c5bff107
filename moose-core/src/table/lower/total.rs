//! No run fails by protected rows, since a failure would tell of them without noise.
//!
//! A vector is *protected* if it follows from a protected table and no noise lies between. A cell of one that overflows
//! is null. Each op on one is vetted as it is written, after all rewriting, and is refused unless it is known to take
//! any values that it can meet. For integers that follows from their ranges, for floats from their *reach*, and
//! otherwise from the tests of [`overflow`](super::overflow).

use std::cell::RefCell;
use std::collections::HashMap;

use super::ranges;
use super::relation::{Column, Relation};
use super::vectors::{Form, Place, Source, Vector, Vectors};
use crate::op::Running;
use crate::table::private::{Protected, refusal};
use crate::table::{Function, Part};
use crate::{DType, Graph, NodeId, Op, Result, host};

/// A secret float is cast to an integer under 2^55.
pub(super) const LARGEST_CAST: f64 = (3u64 << 53) as f64;
/// A factor that covers the rounding of any one op.
const ROUNDING: f64 = 1.001;

/// What is known of the vectors of a graph with protected tables.
pub(super) struct Privacy {
    /// The loads of those tables.
    loads: Vec<NodeId>,
    /// The table of each `private_group_by` so far.
    pub results: RefCell<HashMap<NodeId, Relation>>,
    /// Those of the first so many vectors.
    facts: RefCell<Vec<Facts>>,
}

impl Privacy {
    pub fn new(graph: &Graph) -> Privacy {
        let (results, facts) = Default::default();
        Privacy { loads: Protected::of(graph).units.into_keys().collect(), results, facts }
    }
}

#[derive(Clone, Copy)]
struct Facts {
    /// A protected load that it follows from.
    load: Option<NodeId>,
    /// How far its values may lie below zero, and above. If either is infinite they may also be NaN.
    reach: [f64; 2],
    /// No value but zero is nearer to zero than this.
    finest: f64,
    /// Whether its op has been given only operands that it takes.
    is_total: bool,
    /// Whether a sum in secret may have left little but rounding noise of it.
    may_be_noise: bool,
}

impl Facts {
    fn largest(&self) -> f64 {
        self.reach[0].max(self.reach[1])
    }

    fn is_finite(&self) -> bool {
        self.largest().is_finite()
    }
}

/// Whether each element of the result is one of an operand's, or zero.
fn only_picks(op: &Op) -> bool {
    use Op::*;
    op.only_moves()
        || matches!(
            op,
            Where
                | Minimum
                | Maximum
                | Min { .. }
                | Max { .. }
                | Repeat { .. }
                | Permute { .. }
                | Fetch
        )
        || matches!(op, Scan { kind } if *kind != Running::Sum)
}

fn is_sum(op: &Op) -> bool {
    matches!(op, Op::Totals { .. } | Op::Sum { .. } | Op::Scan { kind: Running::Sum })
        || matches!(op, Op::Exact { kind } if !kind.is_elementwise())
}

impl Vectors {
    /// Whether any of `vectors` is protected.
    pub fn is_protected(&self, vectors: &[Vector]) -> bool {
        self.has_protected_tables() && vectors.iter().any(|&x| self.facts(x).load.is_some())
    }

    fn has_protected_tables(&self) -> bool {
        !self.privacy.loads.is_empty()
    }

    /// `x`, which has had noise added and so is not protected.
    pub fn cleared(&self, x: Vector) -> Vector {
        self.amend(x, |facts| facts.load = None)
    }

    /// Whether any part of `table` is protected.
    pub fn has_protected(&self, table: &Relation) -> bool {
        let cells = table.columns.0.iter().flat_map(|(_, it)| [it.values, it.valid]);
        self.is_protected(&Vec::from_iter(cells.chain([table.present])))
    }

    /// The floats `x`, which are known to have no magnitude past `most`.
    pub fn known_within(&self, x: Vector, most: f64) -> Vector {
        self.amend(x, |facts| facts.reach = facts.reach.map(|it| it.min(most).min(f64::MAX)))
    }

    /// The same, for the result of an op that is known not to fail. It may be a little past a float64 if all its
    /// readers only test it, so those get an alias, and others that apply that op do not take it for finite.
    pub fn known_total(&self, x: Vector, most: f64) -> Vector {
        let x = self.amend(x, |facts| facts.is_total = true);
        self.known_within(self.formed(x, Form::Plain), most)
    }

    /// The greatest magnitude that the floats `x` can have.
    pub fn reach(&self, x: Vector) -> f64 {
        self.facts(x).largest()
    }

    /// The least, other than zero.
    pub fn finest(&self, x: Vector) -> f64 {
        self.facts(x).finest
    }

    pub fn may_be_noise(&self, x: Vector) -> bool {
        self.facts(x).may_be_noise
    }

    /// `x`, which is the `function`, `least` or `greatest`, of `own` and `limit`. If it is protected, a limit that is
    /// the same in all rows is how a query bounds it.
    pub fn limited_by(
        &self,
        function: Function,
        x: Vector,
        own: &Column,
        limit: &Column,
    ) -> Vector {
        let is_fixed = self.rows(limit.values).is_none() && self.is_always(limit.valid, true);
        if !self.has_protected_tables() || !is_fixed || function == Function::Coalesce {
            return x;
        }
        let end = usize::from(function == Function::Least);
        match self.dtype(x) {
            DType::Int64 => {
                let mut range = self.range(x);
                range[end] = self.range(limit.values)[end];
                // The zeros that a move brings to absent rows are not compared.
                self.assume(x, [range[0].min(0), range[1].max(0)])
            }
            // In the clear a NaN passes any limit.
            DType::Float64 if self.facts(own.values).is_finite() || !self.is_clear(&[x]) => {
                let reach = self.facts(limit.values).reach[end];
                self.amend(x, |facts| facts.reach[end] = reach)
            }
            _ => x,
        }
    }

    fn amend(&self, x: Vector, change: impl FnOnce(&mut Facts)) -> Vector {
        if self.has_protected_tables() {
            let mut facts = self.facts(x);
            change(&mut facts);
            self.privacy.facts.borrow_mut()[x.0] = facts;
        }
        x
    }

    fn facts(&self, x: Vector) -> Facts {
        let known = self.privacy.facts.borrow().len();
        for next in known..=x.0 {
            let facts = self.find_facts(Vector(next));
            self.privacy.facts.borrow_mut().push(facts);
        }
        self.privacy.facts.borrow()[x.0]
    }

    /// Those of `x`, once those of all earlier vectors are known.
    fn find_facts(&self, x: Vector) -> Facts {
        let mut load = self.inputs(x).into_iter().find_map(|input| self.facts(input).load);
        if let Some((own, part)) = self.as_part(x) {
            load = Some(own).filter(|own| part != Part::Salt && self.privacy.loads.contains(own));
        }
        let spanning = |[least, most]: [f64; 2]| [(-least).max(0.0), most.max(0.0)];
        let (reach, finest) = match self.source(x) {
            _ if !self.dtype(x).is_float() => (spanning(self.range(x).map(|end| end as f64)), 1.0),
            Source::Alias(of) => return self.facts(of),
            Source::Part(_) => ([f64::MAX; 2], 0.0),
            Source::Constant(tensor) if host::first_past(&tensor, f64::MAX).is_none() => {
                let all = host::to::<f64>(&tensor);
                let sizes = all.iter().map(|it| it.abs()).filter(|&it| it > 0.0);
                let reach =
                    [-1.0, 1.0].map(|sign| all.iter().map(|it| sign * it).fold(0.0, f64::max));
                (reach, sizes.fold(f64::MAX, f64::min))
            }
            Source::Op(Op::FromOrdinal, inputs) => {
                let most = i128::from(host::ordinal(f64::INFINITY));
                let ends = self
                    .range(inputs[0])
                    .map(|end| host::from_ordinal(end.clamp(-most, most) as i64));
                (spanning(ends), 0.0)
            }
            Source::Op(op, inputs) => self.reach_of(&op, &inputs),
            _ => ([f64::INFINITY; 2], 0.0),
        };
        let may_be_noise = match self.source(x) {
            _ if self.place(x) != Place::Secret || !self.dtype(x).is_float() => false,
            Source::Op(Op::Cast { .. } | Op::FromOrdinal, _) => false,
            Source::Op(op, inputs) if only_picks(&op) || matches!(op, Op::Multiply | Op::Abs) => {
                inputs.iter().any(|&input| self.may_be_noise(input))
            }
            _ => true,
        };
        Facts { load, reach, finest, is_total: false, may_be_noise }
    }

    /// The reach and the finest value of the floats that `op` gives.
    fn reach_of(&self, op: &Op, inputs: &[Vector]) -> ([f64; 2], f64) {
        let floats = inputs.iter().filter(|&&x| self.dtype(x).is_float());
        let floats = Vec::from_iter(floats.map(|&x| self.facts(x)));
        let [x, y] = [0, inputs.len() - 1].map(|at| self.facts(inputs[at]));
        let largest = match op {
            _ if !floats.iter().all(Facts::is_finite) => f64::INFINITY,
            Op::Cast { .. } => return (x.reach, x.finest),
            Op::Minimum | Op::Maximum => {
                let end = usize::from(*op == Op::Minimum);
                let mut reach = [0, 1].map(|end| x.reach[end].max(y.reach[end]));
                reach[end] = x.reach[end].min(y.reach[end]);
                return (reach, x.finest.min(y.finest));
            }
            _ if only_picks(op) => {
                let reach =
                    [0, 1].map(|end| floats.iter().map(|it| it.reach[end]).fold(0.0, f64::max));
                return (reach, floats.iter().map(|it| it.finest).fold(f64::MAX, f64::min));
            }
            Op::Negative | Op::Abs => return ([x.largest(); 2], x.finest),
            Op::Sign => 1.0,
            // Whoever takes a root has seen to it that the operand is not negative.
            Op::Sqrt => x.largest().sqrt(),
            Op::Floor | Op::Ceil | Op::Round => return ([x.largest() + 1.0; 2], 0.0),
            Op::Add | Op::Subtract => x.largest() + y.largest(),
            Op::Multiply | Op::Square => x.largest() * y.largest(),
            // Whoever divides has put 1 in the place of each zero.
            Op::Divide if y.finest > 0.0 => x.largest() / y.finest,
            _ if is_sum(op) => x.largest() * self.rows(inputs[0]).unwrap_or(1) as f64,
            _ => f64::INFINITY,
        };
        ([largest * ROUNDING; 2], 0.0)
    }

    /// Fails if `x` is protected, and making it could fail or shows it to a host.
    pub fn vet(&self, x: Vector) -> Result<()> {
        let Some(load) = self.has_protected_tables().then(|| self.facts(x).load).flatten() else {
            return Ok(());
        };
        let why = match self.source(x) {
            Source::Opened(_) => "this shows a host some of it".into(),
            Source::Op(Op::Check { message, .. }, _) => {
                format!("its rows would decide whether a run fails because {message}")
            }
            _ if self.facts(x).is_total => return Ok(()),
            Source::Op(op, inputs) => match self.risk(x, &op, &inputs) {
                Some(risk) => format!("its rows could fail a run here: {risk}"),
                None => return Ok(()),
            },
            _ => return Ok(()),
        };
        Err(refusal(&self.graph, load, &why))
    }

    /// How `op`, which gives `x`, could fail.
    fn risk(&self, x: Vector, op: &Op, inputs: &[Vector]) -> Option<String> {
        use Op::*;
        let overflow = || {
            Some("a number could overflow. Clip the values first, or declare their `bounds`".into())
        };
        let unknown = || {
            Some(format!(
                "`{}` does not take every value. Compute it before the rows are stored or shared",
                op.name()
            ))
        };
        let (is_secret, is_float) = (self.place(x) == Place::Secret, self.dtype(x).is_float());
        let first = self.facts(inputs[0]);
        match op {
            Pack { .. } => return Some("a text could be too long to travel. Compare texts at their owner, or declare categories".into()),
            Text { function: Function::PadStart } | Searchsorted { .. } => return unknown(),
            _ if is_sum(op) && !is_float && !ranges::is_narrow(self.range(x)) => return overflow(),
            Cast { .. } if !is_float && (!first.is_finite() || (is_secret && self.dtype(inputs[0]).is_float() && first.largest() > LARGEST_CAST)) => {
                return overflow();
            }
            // A host's other ops take all that they are given.
            _ if !is_secret => return None,
            Exact { kind } if kind.is_elementwise() => return overflow(),
            // Whoever divides has put 1 in the place of each zero.
            Divide if self.finest(inputs[1]) == 0.0 => return unknown(),
            FloorDivide | Remainder if is_float => return unknown(),
            Add | Subtract | Multiply | Square | Divide | FloorDivide | Remainder | Negative | Abs | Sign => {}
            Floor | Ceil | Round | Cast { .. } | FromOrdinal | Lexsort { .. } | Match => {}
            LogicalAnd | LogicalOr | LogicalXor | LogicalNot => {}
            _ if op.is_comparison() || only_picks(op) || is_sum(op) => {}
            _ => return unknown(),
        }
        let is_unbounded = |&x: &Vector| self.is_protected(&[x]) && !self.facts(x).is_finite();
        inputs.iter().chain([&x]).any(is_unbounded).then(overflow)?
    }
}

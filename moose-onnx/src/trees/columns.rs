//! Follows features back to the columns that an owner has.

use moose_core::{DType, Op, Result, Tensor, host};

use super::coded;
use crate::program::Value;

/// How many ops are followed back in all, and in one chain.
const MOST_STEPS: usize = 1 << 14;
const DEEPEST: usize = 64;
const MOST_FEATURES: usize = 1 << 20;

/// A step from a raw feature towards the one that is tested.
#[derive(Clone, Copy)]
enum Step {
    Add(f64),
    Multiply(f64),
    Divide(f64),
    Impute(f64),
    RoundToSingle,
    Truncate,
}

/// A feature, as a function of one raw column.
#[derive(Clone)]
pub struct Column {
    /// Its position among the columns of all the sources.
    pub index: usize,
    /// Whether that holds secret integers, which are their own keys.
    pub is_whole: bool,
    /// If it is a float32 that is computed in secret, the least distance within which it is taken to
    /// equal a threshold.
    pub slack: Option<f64>,
    steps: Vec<Step>,
}

impl Column {
    pub fn raw(index: usize) -> Column {
        Column { index, is_whole: false, slack: None, steps: vec![] }
    }

    pub fn at(&self, raw: f64) -> f64 {
        self.steps.iter().fold(raw, |x, step| match *step {
            Step::Add(term) => x + term,
            Step::Multiply(factor) => x * factor,
            Step::Divide(divisor) => x / divisor,
            Step::Impute(fill) if x.is_nan() => fill,
            Step::Impute(_) => x,
            Step::RoundToSingle => (x as f32).into(),
            Step::Truncate => x.trunc(),
        })
    }
}

pub fn is_whole(source: Value) -> bool {
    source.host().is_none() && !source.is_float()
}

/// Features that each follow from one raw column, by steps that keep or reverse order.
pub struct Trace<'p> {
    /// Matrices that an owner has, and [coded](super::coded) secret ones, with their widths. All are kept,
    /// since leaving out one that no feature reads would tell so.
    pub sources: Vec<(Value<'p>, usize)>,
    pub columns: Vec<Column>,
    /// How many times columns were picked on the way.
    pub picks: usize,
    budget: usize,
    depth: usize,
}

impl<'p> Trace<'p> {
    pub fn of(x: Value<'p>) -> Result<Option<Trace<'p>>> {
        let mut trace =
            Trace { sources: vec![], columns: vec![], picks: 0, budget: MOST_STEPS, depth: 0 };
        Ok(trace.follow(x)?.map(|columns| Trace { columns, ..trace }))
    }

    fn follow(&mut self, x: Value<'p>) -> Result<Option<Vec<Column>>> {
        if self.budget == 0
            || self.depth == DEEPEST
            || x.rank() != 2
            || x.lengths()[1] > MOST_FEATURES
        {
            return Ok(None);
        }
        let (known, picks) = (self.sources.len(), self.picks);
        (self.budget, self.depth) = (self.budget - 1, self.depth + 1);
        let is_looked_up = coded::keys(x, &|table| table.then(Op::Ordinal), 0.0)?.is_some();
        let through = if is_looked_up { None } else { self.through(x)? };
        self.depth -= 1;
        // What the owner can compute is left to it, unless that would tell it which columns matter.
        let source = match x.at_owner()? {
            _ if through.is_some() && self.picks > picks => None,
            None if is_looked_up => Some(x),
            None if through.is_none() => coded::whole(x)?,
            clear => clear,
        };
        let Some(source) = source else { return Ok(through) };
        self.sources.truncate(known);
        self.picks = picks;
        let (width, before) = (source.length(1)?, self.sources.iter());
        let start: usize = before.take_while(|each| each.0 != source).map(|each| each.1).sum();
        if self.sources.iter().all(|each| each.0 != source) {
            self.sources.push((source, width));
        }
        let column = |index| Column { is_whole: is_whole(source), ..Column::raw(index) };
        Ok(Some((start..start + width).map(column).collect()))
    }

    /// The columns of `x`, from those of its inputs.
    fn through(&mut self, x: Value<'p>) -> Result<Option<Vec<Column>>> {
        let Some((op, inputs)) = x.exact_origin() else { return Ok(None) };
        if let Some((from, picked)) = x.picked_columns() {
            self.picks += 1;
            let pick = |all: Vec<Column>| picked.iter().map(|&at| all.get(at).cloned()).collect();
            return Ok(self.follow(from)?.and_then(pick));
        }
        // Keys of float32 have half the bits, so an owner rounds before the picks, and not after.
        if matches!(op, Op::Cast { .. })
            && x.dtype() == DType::Float32
            && x.owner().is_none()
            && let Some(rounded) = x.before_picks(&Ok)?
        {
            return self.follow(rounded);
        }
        let imputed = x.program.imputed.borrow().get(&x.id).copied();
        let is_real = matches!(x.dtype(), DType::Float32 | DType::Float64);
        let (from, operand, step): (Value, Value, fn(f64) -> Step) = match (op, imputed) {
            (_, Some([from, fill])) => (x.program.value(from), x.program.value(fill), Step::Impute),
            (Op::Concat { axis: Some(1 | -1) }, _) => {
                let parts: Result<Option<Vec<_>>> =
                    inputs.iter().map(|&part| self.follow(part)).collect();
                return Ok(parts?.map(|parts| parts.concat()));
            }
            (Op::Cast { .. }, _) if x.dtype() == DType::Int64 => {
                (inputs[0], x.like(0.0)?, |_| Step::Truncate)
            }
            _ if !is_real => return Ok(None),
            (Op::Cast { .. }, _) => (inputs[0], x.like(0.0)?, Step::Add),
            (Op::Add, _) => (inputs[0], inputs[1], Step::Add),
            (Op::Subtract, _) => (inputs[0], inputs[1], |term| Step::Add(-term)),
            (Op::Multiply, _) => (inputs[0], inputs[1], Step::Multiply),
            (Op::Divide, _) => (inputs[0], inputs[1], Step::Divide),
            _ => return Ok(None),
        };
        let is_row = |t: &Tensor| t.shape().last().is_none_or(|&len| len == t.len());
        let operand = operand.tensor().filter(|t| is_row(t) && x.dtype().size() >= 4);
        let Some(operand) = operand else { return Ok(None) };
        let fits = |columns: &Vec<Column>| [1, columns.len()].contains(&operand.len());
        let Some(mut columns) = self.follow(from)?.filter(fits) else { return Ok(None) };
        for (column, &number) in columns.iter_mut().zip(host::to::<f64>(&operand).iter().cycle()) {
            column.steps.push(step(number));
            column.steps.extend((x.dtype() == DType::Float32).then_some(Step::RoundToSingle));
        }
        Ok(Some(columns))
    }
}

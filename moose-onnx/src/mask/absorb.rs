//! The ops that need no huge number to give their result on a masked tensor.

use moose_core::{DType, Op, Result};

use super::masked::{Masked, any_along, for_secret, select};
use super::{Outcome, Pass};
use crate::program::Value;

/// The exponential of a score this far below another is nothing beside it, at any type.
const FAR_BELOW: f64 = 48.0;

impl<'p> Pass<'p> {
    /// What `own`, which is `op` of `inputs`, comes to, if a masked input leaves it well defined.
    pub(super) fn absorb(
        &mut self,
        op: &Op,
        inputs: &[Value<'p>],
        own: Value<'p>,
    ) -> Result<Option<Outcome<'p>>> {
        let Some(at) = inputs.iter().position(|input| self.masked.contains_key(&input.id)) else {
            return Ok(None);
        };
        let (x, masked) = (inputs[at], self.masked[&inputs[at].id].clone());
        let hides_scores = masked.level() < 0.0 && inputs.len() == 1;
        let outcome = match *op {
            Op::Softmax { axis } if hides_scores => Outcome::Plain(self.softmax(&masked, x, axis)?),
            Op::LogSoftmax { axis } if hides_scores => self.log_softmax(&masked, x, axis)?,
            _ if !self.is_unheld(masked.level()) => return Ok(None),
            Op::Argmax { .. } | Op::Argmin { .. } | Op::TopK { indices: true, .. } => {
                self.pick_no_level(&masked, x, op)?;
                Outcome::Plain(ranked(&masked, x, op)?)
            }
            Op::Max { .. } | Op::Min { .. } | Op::TopK { .. } | Op::MaxPool { .. } => {
                self.pick_no_level(&masked, x, op)?;
                Outcome::Masked(extremes(&masked, x, op)?)
            }
            _ => match self.saturated(&masked, op, inputs, at, own)? {
                Some(outcome) => outcome,
                None => return Ok(None),
            },
        };
        self.assume(&masked)?;
        Ok(Some(outcome))
    }

    /// Hidden positions are ranked as equals. If they are not, a run in which `op` picks one fails.
    fn pick_no_level(&mut self, masked: &Masked<'p>, x: Value<'p>, op: &Op) -> Result<()> {
        if self.levels(x)?.is_some_and(|levels| levels.len() == 1) {
            return Ok(());
        }
        let mut picks = match *op {
            Op::Argmax { axis, keepdims } => Op::Max { axis: axis.map(|at| vec![at]), keepdims },
            Op::Argmin { axis, keepdims } => Op::Min { axis: axis.map(|at| vec![at]), keepdims },
            _ => op.clone(),
        };
        if let Op::TopK { indices, .. } = &mut picks {
            *indices = false;
        }
        let message = "an op would rank positions that are hidden by masks of different sizes";
        self.require(extremes(masked, x, &picks)?.keep, message)
    }

    /// `x` less the log-sum-exp of what it keeps.
    fn log_softmax(&mut self, masked: &Masked<'p>, x: Value<'p>, axis: i64) -> Result<Outcome<'p>> {
        let scores = filled(masked, x, Some(vec![axis]), FAR_BELOW)?;
        let first = |of: Value<'p>| of.slice(axis, 0, 1);
        let total = (first(scores)? - first(scores.then(Op::LogSoftmax { axis })?)?)?;
        self.require(
            any_along(masked.keep, x, axis)?,
            "a mask hides a whole row of a log-softmax",
        )?;
        Ok(match self.sum(&Op::Subtract, x, total)? {
            Some(result) if self.is_unheld(result.level()) => Outcome::Masked(result),
            _ => Outcome::Plain((x - total)?),
        })
    }

    /// An elementwise op of input `at` and numbers, whose value at the fill is known now.
    fn saturated(
        &self,
        masked: &Masked<'p>,
        op: &Op,
        inputs: &[Value<'p>],
        at: usize,
        own: Value<'p>,
    ) -> Result<Option<Outcome<'p>>> {
        use Op::*;
        let saturates = op.is_comparison()
            || matches!(op, Exp | Sigmoid | Tanh | Erf | Relu | Abs | Sign)
            || matches!(op, Maximum | Minimum | Clip { .. })
            || matches!(op, Cast { .. } if own.dtype() == DType::Bool);
        let others = inputs.iter().enumerate().filter(|each| each.0 != at);
        let numbers: Option<Vec<f64>> = others.map(|(_, other)| other.number()).collect();
        let Some(numbers) = numbers.filter(|_| saturates) else { return Ok(None) };
        let of = |x: Value<'p>| {
            let mut inputs = inputs.to_vec();
            inputs[at] = x;
            x.program.apply(op.clone(), &inputs)
        };
        let (zero, keep) = (inputs[at].like(0.0)?, masked.flags()?);
        let kept = match masked.plain {
            Some(_) if numbers.iter().any(|&number| self.is_unheld(number)) => {
                // Every score is on the same side of such a number as zero is.
                let shape = masked.whole(inputs[at])?.keep.shape()?;
                if op.is_comparison() && masked.is_fill_known {
                    of(zero)?.broadcast_to(shape)?
                } else {
                    return Ok(None);
                }
            }
            // A hidden score could overflow, and fail the run.
            Some(plain) if *op == Exp => of(keep.choose(plain, zero)?)?,
            plain => of(plain.unwrap_or(zero))?,
        };
        let usual = of(masked.fill)?.reshape(&[])?;
        if usual.number().is_some_and(|number| self.is_unheld(number)) {
            let masked = Masked { plain: Some(kept), fill: usual, ..masked.clone() };
            return Ok(Some(Outcome::Masked(masked)));
        }
        let mut limit = usual;
        // Only a huge number can lie between two levels.
        if numbers.iter().any(|number| number.abs() >= self.limits.huge) {
            let Some(levels) = self.levels(inputs[at])? else { return Ok(None) };
            for level in levels {
                let other = of(level.fill)?.reshape(&[])?;
                if other.number() != usual.number() {
                    limit = for_secret(level.at)?.choose(other, limit)?;
                }
            }
        }
        Ok(Some(Outcome::Plain(match own.dtype() {
            DType::Bool => select(keep, kept, limit)?,
            _ => keep.choose(kept, limit)?,
        })))
    }
}

/// `x` with each hidden position `gap` past the furthest score along `axes`, on the side of the fill.
fn filled<'p>(
    masked: &Masked<'p>,
    x: Value<'p>,
    axes: Option<Vec<i64>>,
    gap: f64,
) -> Result<Value<'p>> {
    let (scores, keepdims) = (masked.whole(x)?.numbers(x)?, true);
    let beyond = match masked.level() < 0.0 {
        true => (scores.then(Op::Min { axis: axes, keepdims })? - gap)?,
        false => (scores.then(Op::Max { axis: axes, keepdims })? + gap)?,
    };
    masked.flags()?.choose(scores, beyond)
}

/// `op`, which goes by order, of scores that are in the order of the masked ones.
fn ranked<'p>(masked: &Masked<'p>, x: Value<'p>, op: &Op) -> Result<Value<'p>> {
    let axes = match op {
        Op::Argmax { axis, .. } | Op::Argmin { axis, .. } => axis.map(|axis| vec![axis]),
        Op::Max { axis, .. } | Op::Min { axis, .. } => axis.clone(),
        Op::TopK { axis, .. } => Some(vec![*axis]),
        _ => Some((2..x.rank() as i64).collect()),
    };
    filled(masked, x, axes, 1.0)?.then(op.clone())
}

/// The elements that `op` picks by order. The same op of the flags says which of them are hidden.
fn extremes<'p>(masked: &Masked<'p>, x: Value<'p>, op: &Op) -> Result<Masked<'p>> {
    let in_order = |flags: Value<'p>| match masked.level() < 0.0 {
        true => Ok(flags),
        false => flags.then(Op::LogicalNot),
    };
    let keep = in_order(in_order(masked.whole(x)?.keep)?.then(op.clone())?)?;
    Ok(Masked { plain: Some(ranked(masked, x, op)?), keep, is_added: false, ..masked.clone() })
}

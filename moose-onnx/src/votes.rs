//! Finds the tallies of votes, whose ties must go to the first class.
//!
//! Votes tie often, but their shares are float32 in the model: five tenths add up to a little over
//! one half, which onnxruntime rounds back to a half and an exact sum does not. So before a tally's
//! argmax each class loses a step for each class before it. That is a public offset, and free.

use std::collections::HashMap;

use moose_core::{DType, Op, Tensor, host};

use crate::program::{Class, Program, Value};
use crate::stable;

/// Twice the most that float32 weights put between equal shares of one vote, which is 2^-23.
pub const STEP: f64 = 1.0 / (1 << 22) as f64;
/// Later classes lose no more, so that no difference above 2^-16 is overruled.
pub const MOST_STEPS: i64 = 64;
/// The weights that a vote may have. Others make it a feature of some other model.
const WEIGHTS: std::ops::RangeInclusive<f64> = 1e-3..=1e3;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Tally {
    /// Whole votes, which are compared exactly as they are.
    Count,
    /// Weighted or averaged ones.
    Shares,
}

/// The tallies among the `live` values.
pub fn tallies(program: &Program, live: &[usize]) -> HashMap<usize, Tally> {
    let mut found = HashMap::new();
    for &id in live {
        let tally = tally(program.value(id), &found);
        found.extend(tally.map(|tally| (id, tally)));
    }
    found
}

/// Whether every element is 0, 1 or -1.
fn are_flags(tensor: &Tensor) -> bool {
    host::to::<f64>(tensor).iter().all(|x| [0.0, 1.0].contains(&x.abs()))
}

fn tally(value: Value, found: &HashMap<usize, Tally>) -> Option<Tally> {
    if value.program.chances.borrow().contains(&value.id) {
        return Some(Tally::Shares);
    }
    let is_float = value.class() == Class::Secret && value.dtype().is_float();
    let (op, inputs) = value.exact_origin().filter(|_| is_float)?;
    let is_weight = |x: Value| x.number().is_some_and(|number| WEIGHTS.contains(&number.abs()));
    let of = |x: Value| match x.class() {
        Class::Secret => found.get(&x.id).copied(),
        Class::Sized => Some(Tally::Count),
        _ if x.number().is_some_and(|number| number.fract() == 0.0) => Some(Tally::Count),
        Class::Literal if x.tensor().is_some_and(|all| are_flags(&all)) => Some(Tally::Count),
        _ if x.magnitudes().largest == 0.0 => Some(Tally::Count),
        _ => is_weight(x).then_some(Tally::Shares),
    };
    let all = |terms: &[Value]| {
        let larger = |sum: Tally, &term| Some(if of(term)? > sum { Tally::Shares } else { sum });
        terms.iter().try_fold(Tally::Count, larger)
    };
    let origin = |x: Value| x.origin().map(|origin| origin.0);
    match op {
        // A confident classifier's chances are whole votes but for their rounding.
        Op::Softmax { .. } => Some(Tally::Shares),
        Op::Concat { .. } if stable::is_pair(value) => Some(Tally::Shares),
        Op::Exp if origin(inputs[0]) == Some(Op::Subtract) => Some(Tally::Shares),
        Op::Cast { .. } if inputs[0].dtype() == DType::Bool => Some(Tally::Count),
        Op::Where => all(&inputs[1..]),
        Op::Add | Op::Subtract | Op::Concat { .. } => all(&inputs),
        Op::Multiply if is_weight(inputs[0]) || is_weight(inputs[1]) => all(&inputs),
        Op::Divide if is_weight(inputs[1]) || found.contains_key(&inputs[1].id) => {
            all(&inputs).and(Some(Tally::Shares))
        }
        Op::Mean { .. } | Op::Exp => of(inputs[0]).and(Some(Tally::Shares)),
        Op::Cast { .. } | Op::Sum { .. } | Op::Negative => of(inputs[0]),
        _ if op.definition().family == "Layout" => of(inputs[0]),
        _ => None,
    }
}

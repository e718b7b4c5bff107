//! Guards: the tiny numbers that keep a divisor or the operand of a logarithm from zero.

use moose_core::{Op, Result};

use crate::program::Value;

/// A lone constant below this may be a guard.
pub const LARGEST_GUARD: f64 = 1.0 / 1024.0;
/// How many roots and moves are followed back to a guard.
const DEEPEST: usize = 4;

pub fn is_guard(value: Value) -> bool {
    value.number().is_some_and(|number| number > 0.0 && number < LARGEST_GUARD)
}

/// The same term or limit, made public if it is a guard that a person wrote: a tiny power of ten or
/// of two. The planner can only keep the precision of what it sees.
pub fn shown(term: Value) -> Value {
    let is_round = |x: f64| x.log2().fract() == 0.0 || (x.log10() - x.log10().round()).abs() < 1e-6;
    if is_guard(term) && term.number().is_some_and(is_round) { term.disclosed() } else { term }
}

/// Whether a guard keeps `value` from zero.
pub fn is_guarded(mut value: Value) -> bool {
    for _ in 0..DEEPEST {
        match value.origin() {
            Some((Op::Add | Op::Maximum | Op::Clip { .. }, inputs)) => {
                return inputs.iter().take(2).any(|&input| is_guard(input));
            }
            Some((op, inputs)) if op == Op::Sqrt || op.definition().family == "Layout" => {
                value = inputs[0];
            }
            _ => break,
        }
    }
    false
}

/// `result`, a function of `operand`. If that is guarded, the model expects it to come near zero,
/// where only floats keep their precision. So an owner that can compute the result does.
pub fn near_zero<'p>(operand: Value<'p>, result: Value<'p>) -> Result<Value<'p>> {
    if is_guarded(operand) { result.rather_at_owner() } else { Ok(result) }
}

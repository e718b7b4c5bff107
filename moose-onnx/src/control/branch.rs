//! Branches. Where the condition is secret both run, and it chooses between their results.

use moose_core::{DType, Op, Result};

use super::sequence::is_sequence;
use super::{again, apart, replay};
use crate::program::{Class, Value};

const UNLIKE: &str = "the two ways that a condition may go give different shapes or types, which \
                      would show it; pad the results to one shape";

/// The results of `branch` for the value of `condition`.
pub fn choose<'p>(
    condition: Value<'p>,
    branch: &dyn Fn(bool) -> Result<Vec<Value<'p>>>,
) -> Result<Vec<Value<'p>>> {
    let both = || {
        let yes = only_if(condition, || branch(true))?;
        let no = only_if(condition.then(Op::LogicalNot)?, || branch(false))?;
        yes.into_iter().zip(no).map(|(yes, no)| either(condition, yes, no)).collect()
    };
    if !condition.is_public() {
        return both();
    }
    // Each run chooses by its sizes, unless the branches differ in shape.
    if condition.class() == Class::Sized
        && let Ok((results, checks)) = apart(condition.program, both)
    {
        condition.program.checks.borrow_mut().extend(checks);
        return Ok(results);
    }
    branch(condition.settled_number()? != 0)
}

/// One of two tensors of the same type.
pub fn either<'p>(condition: Value<'p>, yes: Value<'p>, no: Value<'p>) -> Result<Value<'p>> {
    if yes == no {
        return Ok(yes);
    }
    let are_tensors = !is_sequence(yes) && !is_sequence(no);
    ensure!(are_tensors && yes.dtype() == no.dtype() && yes.lengths() == no.lengths(), "{UNLIKE}");
    yes.shape()?.with(Op::Equal, no.shape()?)?.require(UNLIKE)?;
    condition.choose(yes, no)
}

/// The results of `body`, which mean nothing unless `is_taken`. A branch often exists to keep some op
/// from a value that it cannot take, so where it is not taken such ops are given a harmless one, and
/// its checks pass.
pub fn only_if<'p>(
    is_taken: Value<'p>,
    body: impl FnOnce() -> Result<Vec<Value<'p>>>,
) -> Result<Vec<Value<'p>>> {
    let (program, first) = (is_taken.program, is_taken.program.graph().values().len());
    let (mut ends, checks) = apart(program, body)?;
    let count = ends.len();
    ends.extend(checks.keys().map(|&id| program.value(id)));
    let mut ends = replay(first, &ends, |old, mut inputs| {
        // An owner must not learn the condition, and its own ops take any float.
        let op = old.exact_origin().map(|origin| origin.0).filter(|_| old.host().is_none());
        if let Some((at, number)) = op.as_ref().and_then(harmless)
            && inputs[at].class() == Class::Secret
            && inputs[at].dtype() != DType::Bool
        {
            inputs[at] = is_taken.choose(inputs[at], inputs[at].like(number)?)?;
        }
        again(old, &inputs)
    })?;
    for (check, message) in ends.split_off(count).into_iter().zip(checks.values()) {
        // Both branches need their shapes, whichever a secret chooses.
        match check.is_public() && !is_taken.is_public() {
            true => check,
            false => check.with(Op::LogicalOr, is_taken.then(Op::LogicalNot)?)?,
        }
        .require(message)?;
    }
    Ok(ends)
}

/// The position of the operand for which `op` may fail, and a value for which it cannot.
fn harmless(op: &Op) -> Option<(usize, f64)> {
    use Op::*;
    match op {
        Log | Log1p | Sqrt | Rsqrt | Reciprocal | Pow | Exp | Expm1 => Some((0, 1.0)),
        Divide | FloorDivide | Remainder => Some((1, 1.0)),
        Take { .. } | TakeAlongAxis { .. } | Put { .. } | AddAt { .. } => Some((1, 0.0)),
        _ => None,
    }
}

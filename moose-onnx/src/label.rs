//! The one output of a model that gives only its predicted class.

use moose_core::{DType, Op, Result};

use crate::Output;
use crate::program::{Class, Value};
use crate::stable;

/// The model's own label, or else the position of its highest score.
pub fn label<'p>(mut outputs: Vec<(Output, Value<'p>)>) -> Result<(Output, Value<'p>)> {
    if let Some(position) = outputs.iter().position(|output| !output.0.dtype.is_float()) {
        return Ok(outputs.swap_remove(position));
    }
    let &[(_, scores)] = &outputs[..] else {
        bail!("the model has several outputs and no label; choose the one with the scores")
    };
    let one_score = || {
        error!(
            "the model gives one score, so it has no label; leave out --label-only, or end the model with a comparison"
        )
    };
    let axis = match (class_axis(scores), scores.rank()) {
        (Some(axis), _) => axis,
        (None, 0 | 1) => return Err(one_score()),
        (None, _) => bail!("nothing shows which axis has the classes; end the model with ArgMax"),
    };
    if scores.lengths()[axis] < 2 {
        return Err(one_score());
    }
    // Counted from the end, the axis stays right if a batch of one is squeezed away.
    let axis = axis as i64 - scores.rank() as i64;
    // These keep the order, and their rounding could only make ties.
    let scores = match scores.origin() {
        Some((Op::Softmax { axis: along } | Op::LogSoftmax { axis: along }, inputs))
            if inputs.len() == 1 && scores.axis(along)? == scores.axis(axis)? =>
        {
            inputs[0]
        }
        _ => scores,
    };
    let label = stable::key_for_largest(scores, axis)?.argmax(axis)?;
    Ok((Output { name: "label".into(), dtype: DType::Int64, classes: None }, label))
}

/// The axis that a softmax normalises, or that holds the last layer's units, followed through
/// whatever comes after it. Failing that, the only axis after the first that is longer than 1.
fn class_axis(scores: Value) -> Option<usize> {
    let shape = &scores.lengths();
    let mut long = (1..shape.len()).filter(|&axis| shape[axis] > 1);
    let lone = match (long.next(), long.next()) {
        (only, None) => only.or((shape.len() > 1).then_some(1)),
        _ => None,
    };
    // For each axis of `value`, the axis of `scores` that it becomes.
    let (mut value, mut axes) = (scores, (0..shape.len()).map(Some).collect::<Vec<_>>());
    while let Some((op, inputs)) = value.exact_origin() {
        let is_main = |x: &&Value| x.class() == Class::Secret && x.rank() == value.rank();
        let own = match op {
            Op::Softmax { axis } | Op::LogSoftmax { axis } => {
                return axes[value.axis(axis).ok()?].or(lone);
            }
            Op::Conv { .. } => 1,
            Op::Matmul if inputs[1].rank() >= 2 && value.rank() >= 2 => value.rank() - 1,
            Op::Reshape { .. } | Op::Squeeze { .. } | Op::ExpandDims { .. } => {
                axes = reshaped(&inputs[0].lengths(), &value.lengths(), &axes);
                value = inputs[0];
                continue;
            }
            Op::PermuteDims { axes: order } => {
                let order = order.unwrap_or_else(|| (0..value.rank() as i64).rev().collect());
                let before = |old| order.iter().position(|&at| value.axis(at).ok() == Some(old));
                axes = (0..value.rank()).map(|old| axes[before(old)?]).collect();
                value = inputs[0];
                continue;
            }
            _ => match inputs.iter().find(is_main) {
                Some(&input) => {
                    value = input;
                    continue;
                }
                None => break,
            },
        };
        return lone.or(axes[own]);
    }
    lone
}

/// `axes` of a tensor of shape `to`, for the one of shape `from` that it is a reshape of. An axis
/// survives if it keeps its length and the number of elements after it.
fn reshaped(from: &[usize], to: &[usize], axes: &[Option<usize>]) -> Vec<Option<usize>> {
    let place = |shape: &[usize], at: usize| (shape[at], shape[at..].iter().product::<usize>());
    let same = |old| (0..to.len()).find(|&new| place(to, new) == place(from, old));
    (0..from.len()).map(|old| axes[same(old)?]).collect()
}

//! Choosing a token from its logits, in secret.

use moose_core::{DType, Fixed, NodeId, Op};

use super::Generation;
use super::writer::{Writer, slice};

/// Logits are compared at this type, which is finer than their own error.
const RANKED: Fixed = Fixed { integer: 12, fraction: 12 };

/// A token for each row of `logits`, of which there are `count`. The last axis goes.
pub fn choose(w: &mut Writer, logits: NodeId, count: usize, generation: &Generation) -> NodeId {
    let logits = w.rounded(logits, RANKED, RANKED.integer as i32);
    let temperature = generation.temperature.unwrap_or(1.0);
    match generation.top_k.filter(|&k| k < count) {
        _ if generation.is_greedy() => {
            w.op(Op::Argmax { axis: Some(-1), keepdims: false }, &[logits])
        }
        None => draw(w, logits, temperature),
        Some(k) => {
            let [best, tokens] = [false, true].map(|indices| {
                w.op(Op::TopK { k: k as i64, axis: -1, largest: true, indices }, &[logits])
            });
            let rank = draw(w, best, temperature);
            let hot =
                w.op(Op::OneHot { num_classes: k as i64, dtype: DType::Int64.into() }, &[rank]);
            let chosen = w.op(Op::Multiply, &[hot, tokens]);
            w.op(Op::Sum { axis: Some(vec![-1]), keepdims: false }, &[chosen])
        }
    }
}

/// A position along the last axis, with the chances `softmax(logits / temperature)`: the number of their
/// running sums that a uniform draw passes. That takes one comparison for each token, where Gumbel noise
/// would take two logarithms. The wide ring keeps the chances of rare tokens.
fn draw(w: &mut Writer, logits: NodeId, temperature: f64) -> NodeId {
    let logits = w.cast(logits, Fixed::DEFAULT);
    let scores = w.against(Op::Multiply, logits, temperature.recip());
    let chances = w.op(Op::Softmax { axis: -1 }, &[scores]);
    let sums = w.op(Op::CumulativeSum { axis: Some(-1), include_initial: false }, &[chances]);
    // Rounding leaves the total a little off 1.
    let [below, total] = [slice(-1, 0, Some(-1)), slice(-1, -1, None)].map(|op| w.op(op, &[sums]));
    let shape = w.public(Op::Shape, &[total]);
    let uniform = w.op(Op::RandomUniform { shape: None, dtype: Fixed::DEFAULT.into() }, &[shape]);
    let level = w.op(Op::Multiply, &[uniform, total]);
    let is_passed = w.op(Op::Less, &[below, level]);
    w.op(Op::Sum { axis: Some(vec![-1]), keepdims: false }, &[is_passed])
}

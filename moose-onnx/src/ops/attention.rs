//! Attention and rotary positions, as single ops.

use moose_core::{DType, Op, Result};

use super::Entry;
use super::indexing::diagonals;
use super::layout::cropped;
use crate::compose::{OTHER_SIZE, concat};
use crate::node::Node;
use crate::program::Value;

// `softmax_precision` chooses the float that is computed in, so it changes rounding only.
pub const OPS: &[Entry] = &[
    (
        "Attention",
        7,
        "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode \
         right_window_size scale softcap softmax_precision",
        attention,
    ),
    ("RotaryEmbedding", 4, "interleaved num_heads rotary_embedding_dim", rotary),
];

/// The input at `index` as (batch, heads, positions, features). The attribute `count` has the heads
/// of one that has only three axes.
fn heads<'p>(node: &Node<'_, 'p>, index: usize, count: &str) -> Result<Value<'p>> {
    match node.input(index)? {
        x if x.rank() == 3 => {
            let rest = node.program.ints(&[node.needed_int(count)?, -1]);
            x.reshape_as(&[x.sizes(..2)?, rest])?.permute(&[0, 2, 1, 3])
        }
        x => x.permute(&[0, 1, 2, 3]),
    }
}

/// `x` with its heads as the node's first input has them.
fn like_input<'p>(node: &Node<'_, 'p>, x: Value<'p>) -> Result<Value<'p>> {
    if node.input(0)?.rank() != 3 {
        return Ok(x);
    }
    let x = x.permute(&[0, 2, 1, 3])?;
    x.reshape_as(&[x.sizes(..2)?, node.program.ints(&[-1])])
}

fn attention<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (program, queries) = (node.program, heads(node, 0, "q_num_heads")?);
    // Each head of keys and values may serve several heads of queries.
    let shared = |index| {
        let new = heads(node, index, "kv_num_heads")?;
        let x = node.optional(index + 3).map_or(Ok(new), |past| concat(&[past, new], 2))?;
        node.also(x);
        match (queries.length(1)?, x.length(1)?) {
            (all, own) if all == own => Ok(x),
            (all, own) if own > 0 && all % own == 0 => x.take(
                1,
                program
                    .scalar(all as i64)
                    .arange()?
                    .against(Op::FloorDivide, (all / own) as f64)?,
            ),
            (all, own) => bail!("{all} heads cannot share {own}"),
        }
    };
    let (keys, values) = (shared(1)?, shared(2)?);
    let scale = node.float("scale", 1.0 / (queries.length(3)? as f64).sqrt())?;
    let products = (queries.with(Op::Matmul, keys.permute(&[0, 1, 3, 2])?)? * scale)?;
    let capped = match node.float("softcap", 0.0)? {
        cap @ f64::MIN_POSITIVE.. => ((products / cap)?.then(Op::Tanh)? * cap)?,
        _ => products,
    };
    let scores = masked(node, capped)?;
    let weights = scores.then(Op::Softmax { axis: -1 })?;
    let shown = usize::try_from(node.int("qk_matmul_output_mode", 0)?).ok();
    let Some(&shown) =
        shown.and_then(|at| [products, capped, scores, weights].get(at).copied()).as_ref()
    else {
        bail!("`qk_matmul_output_mode` is out of range")
    };
    node.also(shown);
    like_input(node, weights.with(Op::Matmul, values)?)
}

/// `scores`, with -inf for the keys that each query must not see.
fn masked<'p>(node: &Node<'_, 'p>, mut scores: Value<'p>) -> Result<Value<'p>> {
    let (queries, keys) = (scores.size(2)?, scores.size(3)?);
    let (hidden, mut conditions) = (scores.like(f64::NEG_INFINITY)?, Vec::new());
    if let Some(mask) = node.optional(3) {
        node.program.masks.borrow_mut().insert(mask.id);
        let apply = |scores: Value<'p>| match mask.dtype() {
            DType::Bool => mask.choose(scores, hidden),
            _ => scores + mask,
        };
        // A mask that is shorter than the keys hides those after its end.
        let missing = (keys - mask.size(-1)?)?;
        scores = match missing.settled_number()? {
            0 => apply(scores)?,
            count @ 1.. => {
                conditions.push(keys.arange()?.with(Op::Less, mask.size(-1)?)?);
                cropped(apply(scores.slice(3, 0, -count)?)?, &[(3, [0, count])])?
            }
            _ => bail!("the mask is longer than the keys, or {OTHER_SIZE}"),
        };
    }
    // How far each key is after each query, counting the keys before the first query.
    let mut after = diagonals(queries, keys)?;
    if let Some(past) = node.optional(4) {
        after = (after - past.size(2)?)?;
    } else if let Some(lengths) = node.optional(6) {
        let lengths = lengths.per_channel(5)?;
        conditions.push(keys.arange()?.with(Op::Less, lengths)?);
        after = (after - (lengths - queries)?)?;
    }
    let right = if node.flag("is_causal", false)? { 0 } else { node.int("right_window_size", -1)? };
    for (reach, op, sign) in
        [(right, Op::LessEqual, 1), (node.int("left_window_size", -1)?, Op::GreaterEqual, -1)]
    {
        if reach >= 0 {
            conditions.push(after.with(op, node.program.scalar(sign * reach))?);
        }
    }
    let Some((&first, others)) = conditions.split_first() else { return Ok(scores) };
    others
        .iter()
        .try_fold(first, |all, &next| all.with(Op::LogicalAnd, next))?
        .choose(scores, hidden)
}

fn rotary<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let x = heads(node, 0, "num_heads")?;
    let turned = match node.int("rotary_embedding_dim", 0)? {
        0 => x.length(3)? as i64,
        turned => turned,
    };
    let table = |index| {
        let table = node.input(index)?;
        node.optional(3).map_or(Ok(table), |positions| table.take(0, positions))?.unsqueeze(1)
    };
    let (cos, sin) = (table(1)?, table(2)?);
    // The two members of each pair are neighbours, or else half the turned features apart.
    let (pairs, axis) = if node.flag("interleaved", false)? { ([-1, 2], 4) } else { ([2, -1], 3) };
    let pairs = x.slice(3, 0, turned)?.reshape_as(&[x.sizes(..3)?, node.program.ints(&pairs)])?;
    let [a, b] = [0i64, 1].map(|at| pairs.take(axis, node.program.scalar(at)));
    let (a, b) = (a?, b?);
    let parts = [((a * cos)? - (b * sin)?)?, ((a * sin)? + (b * cos)?)?];
    let pairs = node.program.apply(Op::Stack { axis }, &parts)?;
    let front = pairs.reshape_as(&[x.sizes(..3)?, node.program.ints(&[turned])])?;
    like_input(node, concat(&[front, x.slice(3, turned, i64::MAX)?], 3)?)
}

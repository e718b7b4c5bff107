//! The softmax of masked scores.

use moose_core::{DType, Op, Result};

use super::Pass;
use super::levels::Level;
use super::masked::{Masked, any_along, both, for_secret};
use crate::compose::concat;
use crate::program::{Class, Value};

impl<'p> Pass<'p> {
    /// Hidden positions get exactly 0, unless they are a whole lane. Then floats give all the weight
    /// to its highest level: as the softmax of the scores if the mask only shifts them, and equally
    /// if it swallows or replaces them. Under -inf they give NaN, which attention turns into 0.
    pub(super) fn softmax(
        &mut self,
        masked: &Masked<'p>,
        x: Value<'p>,
        axis: i64,
    ) -> Result<Value<'p>> {
        let any_kept = any_along(masked.keep, x, axis)?;
        if !masked.is_fill_known {
            self.require(
                any_kept,
                "a mask of huge numbers hides a whole row; give it as booleans",
            )?;
        }
        let is_whole = |plain: &Value| plain.lengths() == x.lengths();
        let scores =
            masked.plain.filter(is_whole).map_or_else(|| masked.whole(x)?.numbers(x), Ok)?;
        let (keep, op) = (masked.flags()?, Op::Softmax { axis });
        let is_empty = any_kept.then(Op::LogicalNot)?.rather_at_owner()?;
        let is_never_empty = is_empty.class() != Class::Secret
            && is_empty.tensor().is_some()
            && is_empty.magnitudes().largest == 0.0;
        if is_never_empty {
            return scores.with(op, keep);
        }
        let Some(levels) = self.levels(x)? else {
            self.require(any_kept, "masks of too many sizes hide a whole row of a softmax")?;
            return scores.with(op, keep);
        };

        let (mut scores, mut keep, mut even) = (scores, keep, Vec::new());
        for (level, wins) in winners(&levels, is_empty, x, axis)? {
            let Some(own) = level.scores else {
                even.push(wins);
                continue;
            };
            let wins = if levels.len() == 1 { wins } else { for_secret(wins)? };
            if Some(own) != masked.plain {
                scores = wins.choose(own, scores)?;
            }
            keep = keep.with(Op::LogicalOr, wins)?;
        }
        let Some((&first, others)) = even.split_first() else { return scores.with(op, keep) };
        let wins = others.iter().try_fold(first, |all, &wins| all.with(Op::LogicalOr, wins))?;
        equally(wins, levels.len() == 1, scores, keep, axis)
    }
}

/// Each finite level, and its positions in the empty lanes that have no higher one.
fn winners<'p>(
    levels: &[Level<'p>],
    is_empty: Value<'p>,
    x: Value<'p>,
    axis: i64,
) -> Result<Vec<(Level<'p>, Value<'p>)>> {
    let (mut winners, mut is_open) = (Vec::new(), is_empty);
    for &level in levels.iter().filter(|level| level.number().is_finite()) {
        if levels.len() == 1 {
            return Ok(vec![(level, is_empty)]);
        }
        winners.push((level, both(is_open, level.at)?));
        is_open = both(is_open, any_along(level.at, x, axis)?.then(Op::LogicalNot)?)?;
    }
    Ok(winners)
}

/// The softmax of the `scores` that are kept, with equal weights in each other lane at the positions
/// that `wins` marks. Unless those are whole lanes, the owner of the masks counts them, if there is one.
fn equally<'p>(
    wins: Value<'p>,
    is_whole_lanes: bool,
    scores: Value<'p>,
    keep: Value<'p>,
    axis: i64,
) -> Result<Value<'p>> {
    let (len, dtype, op) = (scores.size(axis)?, scores.dtype(), Op::Softmax { axis });
    if is_whole_lanes {
        let share = len.cast(DType::Float64)?.then(Op::Reciprocal)?.cast(dtype)?;
        return scores.with(op, keep)? + (wins.cast(dtype)? * share)?;
    }
    let mut lane = vec![scores.program.ints(&[1]); scores.rank()];
    lane[scores.axis(axis)?] = len.reshape(&[1])?;
    let lane = concat(&lane, 0)?;
    let shares = |wins: Value<'p>| {
        let ones = wins.expand(lane)?.cast(DType::Float32)?;
        (ones / ones.sum(axis, true)?.against(Op::Maximum, 1.0)?)?.cast(dtype)
    };
    let shares = shares(wins)?.at_owner()?.map_or_else(|| shares(for_secret(wins)?), Ok)?;
    scores.with(op, keep)? + shares
}

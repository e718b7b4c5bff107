//! Permuting a `Split` by a list that one side knows.
//!
//! **Algebra.** That side has the part k and the permutation π, which is ρ and then τ. The other has the part x,
//! and one twin of it knows each factor. With masks r and s that each has with the knowers, the first sends the second
//! ρ(x + r), and that one sends back x' = π(x + r) + s. The knowers take k' = π(k - r) - s.
//!
//! Neither message has a witness, so they are checked as a [swap](super::swaps) is. The other side deals x before and
//! x' after, and the knowers permute their summands of the first. One hashes π(x_1 + r) + s - x'_1, and its twin
//! x'_2 - π(x_2). A permutation that nobody knows is one of each side's.
//!
//! **Cost.** 4w bits, in two rounds.
//!
//! **Soundness.** An error in either message is an error in x'. All rows are checked, even if only some are kept:
//! whether an error in one of them went unnoticed would say where the permutation took it.
//!
//! **Privacy.** The receiver of each message lacks its mask.

use moose_core::plan::Pass;

use super::swaps::compare_halves;
use crate::Context;
use crate::lists::{BLOCK, gather};
use crate::protocol::Outcome;
use crate::protocol::route::{mask, receive, send};
use crate::simd::zip;
use crate::word::Word;

/// P0 of the current pass deals `part`, a block at a time.
fn deal<W: Word>(ctx: &mut Context, part: &[W], width: u32) {
    let key = ctx.stream(ctx.masked());
    send(ctx, (ctx.dealt_to(), part.len(), width), |block| {
        let mask = key.block::<W>(block.start / BLOCK, block.len());
        zip([&part[block], &mask], |[word, mask]| word - mask)
    });
}

/// Adds this party's summand of what P0 deals to `sum`, or takes it off.
async fn add_dealt<W: Word>(
    ctx: &mut Context<'_>,
    sum: &mut [W],
    width: u32,
    adds: bool,
) -> Outcome<()> {
    if ctx.role == ctx.masked() {
        mask(sum, &ctx.stream(0), adds);
        return Ok(());
    }
    let sign = if adds { W::ONE } else { -W::ONE };
    receive(ctx, (0, width), sum, move |sum, [word]: [W; 1]| *sum += sign * word).await
}

/// This party's part of the permuted `Split`, whose rows have `inner` elements. The side that knows the
/// permutation is P0 in the pass `knowers`, and there the role `first` has the first factor. `list` is what this
/// party has of it.
pub async fn permute<W: Word>(
    ctx: &mut Context<'_>,
    mut part: Vec<W>,
    (knowers, first): (Pass, usize),
    list: &[u32],
    (inner, width): (usize, u32),
) -> Outcome<Vec<W>> {
    let (len, second) = (part.len(), 3 - first);
    let replace = |word: &mut W, [new]: [W; 1]| *word = new;
    ctx.enter(knowers.other());
    if ctx.role == 0 {
        deal(ctx, &part, width);
        ctx.enter(knowers);
        let key = ctx.stream(0);
        if ctx.role == first {
            mask(&mut part, &key, true);
            part = gather(&part, inner, list);
            send(ctx, (second, len, width), |block| part[block].to_vec());
            receive(ctx, (second, width), &mut part, replace).await?;
        } else {
            receive(ctx, (first, width), &mut part, replace).await?;
            part = gather(&part, inner, list);
            mask(&mut part, &key, true);
            send(ctx, (first, len, width), |block| part[block].to_vec());
        }
        ctx.enter(knowers.other());
        deal(ctx, &part, width);
    } else {
        let (adds_masks, mut half) = (ctx.role == 1, bytemuck::zeroed_vec(len));
        add_dealt(ctx, &mut half, width, adds_masks).await?;
        ctx.enter(knowers);
        let [r, s] = [first, second].map(|role| ctx.stream(role));
        ctx.enter(knowers.other());
        let permuted = |mut x: Vec<W>, sign: Option<bool>| {
            sign.into_iter().for_each(|adds| mask(&mut x, &r, adds));
            x = gather(&x, inner, list);
            sign.into_iter().for_each(|adds| mask(&mut x, &s, adds));
            x
        };
        (part, half) = (permuted(part, Some(false)), permuted(half, adds_masks.then_some(true)));
        add_dealt(ctx, &mut half, width, !adds_masks).await?;
        half.chunks(BLOCK).for_each(|block| compare_halves(ctx, block, width));
    }
    ctx.enter(Pass::Forward);
    Ok(part)
}

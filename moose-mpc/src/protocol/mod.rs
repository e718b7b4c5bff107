//! The protocols. `docs/protocols.md` lists them with their sources in full.
//!
//! Three parties P0, P1 and P2 hold a value x in one of the forms of [`moose_core::plan::Form`]:
//!
//! | Form | x is | P0 has | P1 has | P2 has |
//! |---|---|---|---|---|
//! | `Replicated` | x0 + x1 + b | x0, x1 | b, x1 | b, x0 |
//! | `Split` | a + b | a | b | b |
//! | `Pair` | z1 + z2 | | z1 | z2 |
//! | `Sum` | z0 + z1 + z2 | z0 | z1 | z2 |
//!
//! A *mask* is a uniform word that two parties draw from the key that only they have, so it costs no
//! message. Costs are the bits that all parties together send for each element, where k is the size of
//! the ring and w, the *width*, is the number of low bits that matter. Between its inputs and its
//! outputs P0 receives nothing, except where rows are read. So it never waits, and what it sends adds no round.
//!
//! Almost every message is a [`deal`] or a [`swap`]. A protocol made of those is private if it uses no
//! mask twice, since each message is then uniform to its receiver. Four parties run the same protocols
//! twice, in a way that catches a cheat: see [`checked`].

pub mod arrange;
pub mod checked;
mod circuit;
pub mod compare;
pub mod guard;
#[cfg(test)]
pub(crate) mod harness;
pub mod input;
pub mod lookup;
mod matching;
pub mod multiply;
pub mod output;
pub mod polynomial;
pub mod power;
pub mod random;
pub mod reshare;
pub mod retrieve;
pub mod route;
mod scale;
pub mod select;
mod sort;
pub mod stop;

use moose_core::plan::Pass;

use crate::share::{plane, words};
use crate::simd::{update, zip};
use crate::word::Word;
use crate::{Context, Fault, Piece};

type Outcome<T = Piece> = Result<T, Fault>;

/// P0 shares v = `f` of its inputs between P1 and P2, who get their summands from [`dealt`].
///
/// **Algebra.** One of the two takes its mask r with P0 as its summand, and the other is sent v - r.
///
/// **Cost.** w bits.
///
/// **Privacy.** The receiver lacks the key of r, so v - r is uniform to it.
fn deal<T: Copy, W: Word, const N: usize>(
    ctx: &mut Context,
    inputs: [&[T]; N],
    width: u32,
    f: impl Fn([T; N]) -> W + Copy,
) {
    let mut summand = ctx.random::<W>(ctx.masked(), inputs[0].len());
    update(&mut summand, inputs, move |summand, inputs| *summand = f(inputs) - *summand);
    ctx.send(ctx.dealt_to(), summand, width);
}

/// This party's summand of what P0 deals.
async fn dealt<W: Word>(ctx: &mut Context<'_>, len: usize, width: u32) -> Outcome<Vec<W>> {
    if ctx.role == ctx.masked() { Ok(ctx.random(0, len)) } else { ctx.receive(0, len, width).await }
}

/// As [`deal`], for P0's part of a `Replicated` value. Gives the two summands, which are its shares x0 and x1.
fn replicate<W: Word>(ctx: &mut Context, part: &[W], width: u32) -> Piece {
    let mask = ctx.random::<W>(ctx.masked(), part.len());
    deal_rest(ctx, zip([part, &mask], |[part, mask]| part - mask), mask, width)
}

/// The end of [`replicate`], for a caller that has taken the `mask` off its part.
fn deal_rest<W: Word>(ctx: &mut Context, rest: Vec<W>, mask: Vec<W>, width: u32) -> Piece {
    let (rest, mask) = (ctx.send(ctx.dealt_to(), rest, width), plane(mask));
    Piece(if ctx.masked() == 1 { [rest, mask] } else { [mask, rest] })
}

/// P1 and P2 both learn the sum of their summands, to which each has added a mask from its key with P0.
///
/// **Cost.** 2w bits in one round.
///
/// **Privacy.** What each receives is hidden by the other's mask, whose key it lacks.
async fn swap<W: Word>(ctx: &mut Context<'_>, masked: Vec<W>, width: u32) -> Outcome<Vec<W>> {
    let (other, len) = (3 - ctx.role, masked.len());
    let own = ctx.send(other, masked, width);
    let mut sum = ctx.receive::<W>(other, len, width).await?;
    update(&mut sum, [words(&own)], |sum, [own]| *sum += own);
    Ok(sum)
}

/// The masks that P1 and P2 take off a `Pair` before they [`swap`] it, whose sum is P0's part of the result. In a
/// mirrored pass it has that part already, and deals it.
fn masks_of_pair<W: Word>(ctx: &mut Context, len: usize, width: u32) -> [Vec<W>; 2] {
    if ctx.pass == Pass::Mirror {
        let part = ctx.recall();
        return replicate::<W>(ctx, words(&part), width).0.map(|it| words(&it).to_vec());
    }
    let masks = [1, 2].map(|role| ctx.random::<W>(role, len));
    ctx.note(|| plane(zip([&masks[0], &masks[1]], |[r1, r2]| r1 + r2)));
    masks
}

/// This party's one of [`masks_of_pair`].
async fn mask_of_pair<W: Word>(ctx: &mut Context<'_>, len: usize, width: u32) -> Outcome<Vec<W>> {
    if ctx.pass == Pass::Mirror { dealt(ctx, len, width).await } else { Ok(ctx.random(0, len)) }
}

/// As [`swap`], but in a mirrored pass the two have the sum already, and only check it.
async fn swap_or_check<W: Word>(
    ctx: &mut Context<'_>,
    masked: Vec<W>,
    width: u32,
) -> Outcome<Vec<W>> {
    if ctx.pass == Pass::Mirror {
        let part = ctx.recall();
        checked::swaps::check(ctx, masked, words(&part), width);
        return Ok(words(&part).to_vec());
    }
    let sum = swap(ctx, masked, width).await?;
    ctx.note(|| plane(sum.clone()));
    Ok(sum)
}

/// Adds a fresh sharing of zero among the members in `roles`, which include this party.
///
/// Each pair draws a mask, which the lower role adds and the higher subtracts. No messages. The summands
/// are then uniform apart from their sum (Cramer, Damgård and Ishai, 2005).
fn add_zero<W: Word>(ctx: &mut Context, roles: std::ops::Range<usize>, summand: &mut [W]) {
    let own = ctx.role;
    for role in roles.filter(|&role| role != own) {
        let sign = if role < own { -W::ONE } else { W::ONE };
        update(summand, [&ctx.random::<W>(role, summand.len())], move |summand, [mask]| {
            *summand += sign * mask
        });
    }
}

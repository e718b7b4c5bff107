//! The protocols. Each comment gives the algebra, the bits sent for each element (with k the size of
//! the ring and w the width), and why the messages say nothing.
//!
//! Almost all are made of the two moves here, and of local sums and products.

mod circuit;
pub mod compare;
pub mod guard;
pub mod input;
pub mod lookup;
pub mod output;
pub mod reshare;
pub mod select;
pub mod sort;

use crate::share::words;
use crate::simd::update;
use crate::word::Word;
use crate::{Context, Fault};

type Outcome<T = crate::Piece> = Result<T, Fault>;

/// P0 shares `f` of its inputs between P1 and P2, who get their summands from [`dealt`].
///
/// w bits. One summand is a mask from its holder's key with P0, so the one that is sent is uniform.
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

async fn dealt<W: Word>(ctx: &mut Context<'_>, len: usize, width: u32) -> Outcome<Vec<W>> {
    if ctx.role == ctx.masked() { Ok(ctx.random(0, len)) } else { ctx.receive(0, len, width).await }
}

/// P1 and P2 both learn the sum of their summands, which each has masked from its key with P0.
///
/// 2w bits in one round. What each receives is hidden by the other's mask.
async fn swap<W: Word>(ctx: &mut Context<'_>, masked: Vec<W>, width: u32) -> Outcome<Vec<W>> {
    let (other, len) = (3 - ctx.role, masked.len());
    let own = ctx.send(other, masked, width);
    let mut sum = ctx.receive::<W>(other, len, width).await?;
    update(&mut sum, [words(&own)], |sum, [own]| *sum += own);
    Ok(sum)
}

/// Adds a fresh sharing of zero among the members in `roles`, which include this party.
fn add_zero<W: Word>(ctx: &mut Context, roles: std::ops::Range<usize>, summand: &mut [W]) {
    let own = ctx.role;
    for role in roles.filter(|&role| role != own) {
        let sign = if role < own { -W::ONE } else { W::ONE };
        update(summand, [&ctx.random::<W>(role, summand.len())], move |summand, [mask]| {
            *summand += sign * mask
        });
    }
}

//! Opening a value to one host. Only the low w bits are sent, and only P1 and P2 send, since they
//! are the ones that know the guard's verdict.

use std::ops::Range;

use super::{Outcome, add_zero};
use crate::simd::{update, zip};
use crate::word::Word;
use crate::{Context, Piece};

/// Opens a `Replicated` value. A member is sent the share that it lacks, w bits, which its own shares
/// and the value determine. A client is sent two summands under a fresh sharing of zero, 2w bits.
pub async fn reveal<W: Word>(
    ctx: &mut Context<'_>,
    x: &Piece,
    to: usize,
    width: u32,
    len: usize,
) -> Outcome {
    if to >= ctx.members() {
        let summand = match ctx.role {
            1 => zip([x.first::<W>(), x.second()], |[b, x1]| b + x1),
            _ => x.second().to_vec(),
        };
        return gather(ctx, 1..3, summand, to, width, len).await;
    }
    let from = if to == 1 { 2 } else { 1 };
    if ctx.role == from {
        ctx.send_plane::<W>(to, &x.0[usize::from(to != 0)], width);
    }
    if ctx.role != to {
        return Ok(Piece::default());
    }
    let mut value = ctx.receive::<W>(from, len, width).await?;
    update(&mut value, [x.first::<W>(), x.second()], |value, [first, second]| {
        *value += first + second
    });
    Ok(Piece::one(value))
}

/// Opens the sum of the summands of `holders`, who first add a fresh sharing of zero.
///
/// w bits from each. The summands are then uniform apart from their sum.
pub async fn gather<W: Word>(
    ctx: &mut Context<'_>,
    holders: Range<usize>,
    mut summand: Vec<W>,
    to: usize,
    width: u32,
    len: usize,
) -> Outcome {
    let holds = holders.contains(&ctx.role);
    if holds {
        add_zero(ctx, holders.clone(), &mut summand);
    }
    if ctx.role != to {
        if holds {
            ctx.send(to, summand, width);
        }
        return Ok(Piece::default());
    }
    summand.resize(len, W::ZERO);
    for holder in holders.filter(|&holder| holder != to) {
        update(&mut summand, [&ctx.receive::<W>(holder, len, width).await?], |sum, [summand]| {
            *sum += summand
        });
    }
    Ok(Piece::one(summand))
}

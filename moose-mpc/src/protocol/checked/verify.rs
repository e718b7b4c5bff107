//! Comparing digests, in an order that gives a cheat nothing.
//!
//! A digest is a hash under a key that its receiver has, so the receiver can test guesses at what went into it.
//! It is safe to send only if its receiver, had it been honest, would have had the same one, or if the two differ
//! only by what that receiver chose. So a party sends none until its own earlier comparisons have passed:
//!
//! 1. **Inputs.** Each pair compares the keys, shares and public values that both should have. These come straight
//!    from their givers. Twins who agree on them have the same state from then on, whatever errors were added.
//! 2. **Deals.** Each party compares what it was dealt with what the dealer's twin worked out, and tells the other
//!    side if they agree.
//! 3. **Swaps.** Once both of the other side have said so, twins compare their halves of the checks, and tell the
//!    other side again. After a bad deal those halves would differ by the error times a secret.
//!
//! **Cost.** 640 bytes, in five rounds.
//!
//! **Source.** Brüggemann and Schneider (ePrint 2026/234) attack a protocol that delays and merges such comparisons.

use std::mem::take;

use bytes::Bytes;
use moose_core::plan::{SEATS, twin, witness};

use super::{all_but, other_side};
use crate::protocol::Outcome;
use crate::transcript::Digest;
use crate::word::W128;
use crate::{Context, Fault};

/// The messages of a comparison. Each kind has a chunk number of its own in its path, which no task has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Comparison {
    /// Digests of keys, shares of inputs and public values.
    Inputs,
    /// Digests of deals.
    Deals,
    /// That those agreed.
    DealsAgree,
    /// Digests of the checks of swaps.
    Swaps,
    /// That those agreed.
    SwapsAgree,
}

impl Comparison {
    /// The chunk in the path of its messages.
    pub fn chunk(self) -> u32 {
        u32::MAX - self as u32
    }
}

/// Sends each seat its bytes, and fails unless it sends the same.
async fn compare(ctx: &mut Context<'_>, what: Comparison, each: &[(usize, &[u8])]) -> Outcome<()> {
    let own = std::mem::replace(&mut ctx.path.chunk, what.chunk());
    each.iter().for_each(|&(seat, bytes)| ctx.send_to(seat, Bytes::copy_from_slice(bytes)));
    for &(seat, bytes) in each {
        if ctx.receive_from(seat, bytes.len()).await? != bytes {
            return Err(Fault::Cheat);
        }
    }
    ctx.path.chunk = own;
    Ok(())
}

/// All three comparisons, of the digests that `ctx` has.
pub async fn everything(ctx: &mut Context<'_>) -> Outcome<()> {
    // A cheat may have given the other holders of a key different seeds for it.
    for lacking in all_but(ctx.seat) {
        let sample = ctx.random_without::<W128>(lacking, 1);
        ctx.agree(all_but(lacking), blake3::hash(bytemuck::cast_slice(&sample)));
    }
    let sample = ctx.common::<W128>(1);
    ctx.agree(0..SEATS, blake3::hash(bytemuck::cast_slice(&sample)));

    let inputs: [Digest; SEATS] = take(&mut ctx.transcript().digests.inputs);
    let each = Vec::from_iter(all_but(ctx.seat).map(|seat| (seat, &inputs[seat][..])));
    compare(ctx, Comparison::Inputs, &each).await?;
    deals_and_swaps(ctx).await
}

/// The last two, for a task whose own inputs have been verified.
pub async fn deals_and_swaps(ctx: &mut Context<'_>) -> Outcome<()> {
    let (seat, digests) = (ctx.seat, take(&mut ctx.transcript().digests));
    let agreement = other_side(seat).map(|other| (other, &[][..]));
    compare(ctx, Comparison::Deals, &[(witness(seat), &digests.deals)]).await?;
    compare(ctx, Comparison::DealsAgree, &agreement).await?;
    compare(ctx, Comparison::Swaps, &[(twin(seat), &digests.swaps)]).await?;
    compare(ctx, Comparison::SwapsAgree, &agreement).await
}

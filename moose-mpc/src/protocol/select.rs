//! A secret bit times a value. The bit is s = α XOR β = β + (1 - 2β) α, with α at P0 and β at the
//! others. P0 deals each of its factors, and the rest is local: the only messages are [`deal`]s.

use super::{Outcome, deal, dealt};
use crate::simd::{update, zip};
use crate::word::{Bit, Word};
use crate::{Context, Piece};

/// All ones where the bit is set.
fn masks<W: Word>(bits: &[Bit]) -> Vec<W> {
    zip([bits], |[bit]| -bit.bit(0).to::<W>())
}

/// `x`, negated where `mask` is set.
#[inline(always)]
fn flip<W: Word>(x: W, mask: W) -> W {
    x - ((x + x) & mask)
}

/// The bit as a number, in a `Pair`. w bits.
pub async fn inject<W: Word>(ctx: &mut Context<'_>, bit: &[Bit], width: u32) -> Outcome {
    if ctx.role == 0 {
        deal(ctx, [bit], width, |[alpha]| alpha.bit(0).to::<W>());
        return Ok(Piece::one(vec![W::ZERO; bit.len()]));
    }
    let own = W::of((ctx.role == 1).into());
    let mut summand = dealt::<W>(ctx, bit.len(), width).await?;
    update(&mut summand, [bit], move |alpha, [beta]| {
        let beta = -beta.bit(0).to::<W>();
        *alpha = (own & beta) + flip(*alpha, beta);
    });
    Ok(Piece::one(summand))
}

/// The bit times x = a + b. 2w bits.
///
/// For a `Replicated` x, sx = βx + (1 - 2β)(αa + αb), and P1 and P2 hold all of it as a `Pair`. For a
/// `Split`, sx = αa + β(b + a(1 - 2α)) + (1 - 2β)αb, and P0 keeps the first term of a `Sum`.
pub async fn select<W: Word>(
    ctx: &mut Context<'_>,
    bit: &[Bit],
    x: &Piece,
    width: u32,
    replicated: bool,
) -> Outcome {
    let (mut masks, len) = (masks::<W>(bit), bit.len());
    let (first, second) = (x.first::<W>(), x.second::<W>());
    if ctx.role == 0 {
        deal(ctx, [&masks], width, |[alpha]| -alpha);
        if replicated {
            deal(ctx, [&masks, first, second], width, |[alpha, x0, x1]| (x0 + x1) & alpha);
            masks.fill(W::ZERO);
        } else {
            deal(ctx, [&masks, first], width, |[alpha, a]| flip(a, alpha));
            update(&mut masks, [first], |alpha, [a]| *alpha = a & *alpha);
        }
        return Ok(Piece::one(masks));
    }
    let alpha = dealt::<W>(ctx, len, width).await?;
    let term = dealt::<W>(ctx, len, width).await?;
    let own = -W::of((ctx.role == 1).into());
    if replicated {
        update(&mut masks, [first, second, &alpha, &term], move |beta, [b, rest, alpha, term]| {
            *beta = (((b & own) + rest) & *beta) + flip(term + alpha * b, *beta);
        });
    } else {
        update(&mut masks, [first, &alpha, &term], move |beta, [b, alpha, term]| {
            *beta = (((b & own) + term) & *beta) + flip(alpha * b, *beta);
        });
    }
    Ok(Piece::one(masks))
}

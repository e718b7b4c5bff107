//! A secret bit as a number, and a secret bit times a value.
//!
//! The bit is a `Split` s = α XOR β, with α at P0 and β at the others. As integers s = β + (1 - 2β)α: it
//! is α where β is 0, and 1 - α where β is 1. So once P0 has dealt what it knows, P1 and P2 only multiply
//! their summands by numbers that both know.
//!
//! **Privacy.** The only messages are [`deal`]s.
//!
//! **Source.** Bit injection is from ABY3 (Mohassel and Rindal, 2018), which uses an oblivious transfer
//! where these use a deal.

use super::{Outcome, deal, dealt, lookup};
use crate::simd::{update, zip};
use crate::word::{Bit, W128, Word};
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

/// The bit as a number, in a `Pair`.
///
/// **Algebra.** P0 deals α. Both negate their summands where β is 1, and P1 adds β.
///
/// **Cost.** w bits, and no round.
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

/// The bit times x = a + b, where a = x0 + x1 if x is `replicated`.
///
/// **Algebra.** For a `Replicated` x, sx = βx + (1 - 2β)(αa + αb). P0 deals α and αa, and P1 and P2 have
/// summands of x already, so the result is a `Pair`. For a `Split` they have none of a, so the terms are
/// regrouped as sx = αa + β(b + a(1 - 2α)) + (1 - 2β)αb. P0 deals α and a(1 - 2α), and keeps αa as its
/// part of a `Sum`.
///
/// **Cost.** 2w bits, and no round.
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

/// The bit times σx as a `Sum`, for a `Split` x = a + b and the product σ of the signs of `indices`. That is
/// [`lookup::unflip`] and then [`select`], without the exchange between them.
///
/// **Algebra.** P0 knows σ, so it multiplies all that it deals and keeps by that, and also deals σ itself:
/// sσx = σαa + β(σb + σa(1 - 2α)) + (1 - 2β)σαb.
///
/// **Cost.** 3w bits, and no round.
pub async fn select_unflipping<W: Word>(
    ctx: &mut Context<'_>,
    bit: &[Bit],
    x: &[W],
    indices: &[&[W128]],
    width: u32,
) -> Outcome {
    let (mut masks, len) = (masks::<W>(bit), bit.len());
    if ctx.role == 0 {
        let signs = lookup::signs::<W>(indices, len);
        deal(ctx, [&signs], width, |[sign]| sign);
        deal(ctx, [&signs, &masks], width, |[sign, alpha]| sign & alpha);
        deal(ctx, [&signs, &masks, x], width, |[sign, alpha, a]| flip(sign * a, alpha));
        update(&mut masks, [&signs, x], |alpha, [sign, a]| *alpha = (sign * a) & *alpha);
        return Ok(Piece::one(masks));
    }
    let sign = dealt::<W>(ctx, len, width).await?;
    let alpha = dealt::<W>(ctx, len, width).await?;
    let term = dealt::<W>(ctx, len, width).await?;
    update(&mut masks, [x, &sign, &alpha, &term], |beta, [b, sign, alpha, term]| {
        *beta = (term & *beta) + ((sign & *beta) + flip(alpha, *beta)) * b;
    });
    Ok(Piece::one(masks))
}

#[cfg(test)]
mod tests {
    use moose_core::plan::{Form, Kernel, Ring};

    use crate::protocol::harness::*;
    use crate::word::{Bit, W64, W128};

    #[test]
    fn a_bit_becomes_a_number_or_picks_a_value_privately() {
        let (world, width) = (World::default(), 33);
        let bits: Vec<i128> = (0..100).map(|at| at % 2).collect();
        let values: Vec<i128> = (0..100).map(|at| (at - 50) * 1_000_003).collect();
        let products: Vec<i128> =
            bits.iter().zip(&values).map(|(bit, value)| bit * value).collect();
        for (kernel, from, to, expected) in [
            (Kernel::Inject { width }, Form::Split, Form::Pair, &bits),
            (
                Kernel::Select { width, replicated: true, unflips: false },
                Form::Replicated,
                Form::Pair,
                &products,
            ),
            (
                Kernel::Select { width, replicated: false, unflips: false },
                Form::Split,
                Form::Sum,
                &products,
            ),
        ] {
            let parties = |len| Parties::new(kernel.clone(), Ring::Z64, len);
            let inputs = [
                world.share::<Bit>(Form::Split, &encoded(&bits)),
                world.share::<W64>(from, &encoded(&values)),
            ];
            assert_eq!(&parties(100).opened::<W64>(&inputs, to, width), expected);
            parties(2).assert_private(&[0, 1, 2], |world| {
                vec![world.secret::<Bit>(Form::Split, 2), world.secret::<W64>(from, 2)]
            });
        }
    }

    #[test]
    fn a_bit_picks_a_value_and_takes_its_signs_off_privately() {
        let (world, width) = (World::default(), 33);
        let parties = |len| {
            Parties::new(Kernel::Select { width, replicated: false, unflips: true }, Ring::Z64, len)
        };
        let each = |f: fn(i128) -> i128| Vec::from_iter((0..200).map(f));
        let inputs = [
            world.share::<Bit>(Form::Split, &encoded(&each(|at| at % 2))),
            world.share::<W64>(Form::Split, &encoded(&each(|at| (at - 99) * 1_000_003))),
            held_by(0, encoded::<W128>(&each(|at| 1 - (at & 2)))),
            held_by(0, encoded::<W128>(&each(|at| 1 - (at & 4) / 2))),
        ];
        let expected =
            each(|at| at % 2 * (at - 99) * 1_000_003 * (1 - (at & 2)) * (1 - (at & 4) / 2));
        assert_eq!(parties(200).opened::<W64>(&inputs, Form::Sum, width), expected);
        parties(1).assert_private(&[0, 1, 2], |world| {
            let sign = 2 * (world.words::<W128>(&[0], 1)[0].0 % 2) as i128 - 1;
            let signs = held_by(0, encoded::<W128>(&[sign]));
            vec![world.secret::<Bit>(Form::Split, 1), world.secret::<W64>(Form::Split, 1), signs]
        });
    }
}

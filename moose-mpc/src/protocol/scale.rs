//! Small numbers that P1 and P2 hold as `Pair`s, times factors that P0 has.
//!
//! **Algebra.** The two swap the low w bits of their summands under masks, as in an
//! [`exchange`](super::reshare::exchange). The number is then A + B + 2^w αβ, with A and α at P0. For a
//! factor f, P0 keeps Af and deals f and αf, which the others multiply by B and by 2^w β.
//!
//! **Cost.** w + 2k bits for each product of k bits, and one round for them all.
//!
//! **Privacy.** Each summand is sent under a fresh mask that its receiver lacks. The rest are [`deal`]s.

use moose_core::plan::Scaling;

use super::reshare::{lift_a, lift_b};
use super::{Outcome, deal, dealt};
use crate::Context;
use crate::share::words;
use crate::simd::update;
use crate::word::Word;

/// Adds the products to this party's `summand` of `to` bits. For each of `scalings`, `own` has P0's factor
/// or the others' summands.
pub async fn add_scaled<W: Word>(
    ctx: &mut Context<'_>,
    summand: &mut [W],
    own: Vec<Vec<W>>,
    scalings: &[Scaling],
    to: u32,
) -> Outcome<()> {
    let len = summand.len();
    let sizes = || scalings.iter().map(|it| (it.widths(to), it.shift as usize));
    if ctx.role == 0 {
        let masks = |_| [1, 2].map(|role| ctx.random::<W>(role, len));
        let masks: Vec<[Vec<W>; 2]> = scalings.iter().map(masks).collect();
        for (([r1, r2], factor), ([width, to], shift)) in masks.iter().zip(&own).zip(sizes()) {
            update(summand, [r1, r2, factor], move |sum, [r1, r2, factor]| {
                *sum += (lift_a(r1 + r2, width).0 * factor) << shift
            });
            deal(ctx, [factor], to, |[factor]| factor);
            if width < to {
                deal(ctx, [r1, r2, factor], to - width, move |[r1, r2, factor]| {
                    factor & lift_a(r1 + r2, width).1
                });
            }
        }
        return Ok(());
    }
    let (other, mut sent) = (3 - ctx.role, Vec::new());
    for (mut masked, ([width, _], _)) in own.into_iter().zip(sizes()) {
        update(&mut masked, [&ctx.random::<W>(0, len)], |own, [mask]| *own = *own - mask);
        sent.push(ctx.send(other, masked, width));
    }
    for (own, ([width, to], shift)) in sent.into_iter().zip(sizes()) {
        let mut b = ctx.receive::<W>(other, len, width).await?;
        update(&mut b, [words(&own)], |b, [own]| *b += own);
        let factor = dealt::<W>(ctx, len, to).await?;
        update(summand, [&b, &factor], move |sum, [b, factor]| {
            *sum += (lift_b(b, width).0 * factor) << shift
        });
        if width < to {
            let wraps = dealt::<W>(ctx, len, to - width).await?;
            update(summand, [&b, &wraps], move |sum, [b, wrap]| {
                *sum += (wrap & lift_b(b, width).1) << (width as usize + shift)
            });
        }
    }
    Ok(())
}

/// Drops the low `bits` of a `Pair`, which P1 rounds down and P2 up. That rounds their sum either way.
pub fn truncate<W: Word>(role: usize, summand: &mut [W], bits: u32) {
    let rounding = crate::local::rounding::<W>(role == 1, bits);
    update::<W, W, 0>(summand, [], move |word, []| *word = (*word + rounding) >> bits as usize);
}

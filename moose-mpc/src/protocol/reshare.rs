//! From the forms that products and lookups give back to the forms that they read.
//!
//! A truncated product is an [`exchange`], a local shift and an [`extend`]. To drop d bits that takes
//! 3k + 3d bits, in two rounds. A sum or an elementwise product needs no `extend`, and so only one round:
//! see [`multiply`](super::multiply).

use moose_core::plan::Pass;

use super::{
    Outcome, checked, deal, deal_rest, dealt, mask_of_pair, masks_of_pair, replicate, swap,
    swap_or_check,
};
use crate::share::plane;
use crate::simd::{update, zip};
use crate::word::Word;
use crate::{Context, Piece};

/// A `Sum` z0 + z1 + z2 as a `Split` or, if `pair`, a `Pair` as a `Replicated`.
///
/// **Algebra.** With r1 and r2 the masks of P1 and P2 with P0, the two [`swap`] to get
/// b = (z1 - r1) + (z2 - r2), and P0 takes a = z0 + r1 + r2. In a `Pair` z0 is zero, so a is just the two
/// masks, each of which has a second holder. They serve as the shares x1 and x0.
///
/// **Cost.** 2w bits in one round.
///
/// **Privacy.** The only messages are the [`swap`]. The result a is uniform, whatever the summands were.
///
/// **Source.** The online phase of a product in ASTRA (2019).
pub async fn exchange<W: Word>(ctx: &mut Context<'_>, z: &[W], width: u32, pair: bool) -> Outcome {
    let held = match (ctx.role, pair) {
        _ if ctx.pass == Pass::Mirror => {
            return checked::swaps::exchange(ctx, z, width, pair).await;
        }
        (0, true) => {
            let [r1, r2] = masks_of_pair::<W>(ctx, z.len(), width);
            return Ok(Piece::two(r2, r1));
        }
        (0, false) => {
            let (mut r1, r2) = (ctx.random::<W>(1, z.len()), ctx.random::<W>(2, z.len()));
            update(&mut r1, [z, &r2], |a, [z, r2]| *a += z + r2);
            Piece::one(r1)
        }
        (_, true) => {
            let mask = ctx.random::<W>(0, z.len());
            Piece::two(swap(ctx, zip([z, &mask], |[z, mask]| z - mask), width).await?, mask)
        }
        (_, false) => {
            let mut mask = ctx.random::<W>(0, z.len());
            update(&mut mask, [z], |mask, [z]| *mask = z - *mask);
            Piece::one(swap(ctx, mask, width).await?)
        }
    };
    ctx.note(|| held.0[0].clone());
    Ok(held)
}

/// A `Split` modulo 2^w of a value under 2^(w-2) is A + B + 2^w αβ with no modulus, as [`extend`] shows.
/// This gives P0's A, and α as a word of all zeros or all ones.
#[inline(always)]
pub(super) fn lift_a<W: Word>(a: W, width: u32) -> (W, W) {
    (a.sign_extend(width), -a.bit(width - 1))
}

/// The same for either part: A and α if `has_a`, and otherwise B and β.
#[inline(always)]
pub(super) fn lift<W: Word>(part: W, width: u32, has_a: bool) -> (W, W) {
    let offset = W::of((!has_a).into()) << width.saturating_sub(2) as usize;
    let (shifted, top) = lift_a(part + offset, width);
    (shifted - offset, top)
}

/// The others' B and β.
#[inline(always)]
pub(super) fn lift_b<W: Word>(b: W, width: u32) -> (W, W) {
    lift(b, width, false)
}

/// A `Split` modulo 2^w of a value under 2^(w-2), as a `Replicated` one modulo 2^k, for k = `to`.
///
/// **Algebra.** Add 2^(w-2) to b, so that the value is in [0, 2^(w-1)) and its top bit is clear. Read a
/// and b as signed numbers of w bits. If their top bits differ, or are both clear, their sum is the value.
/// If both are set it is 2^w too small. So x + 2^(w-2) = a + b + 2^w msb(a) msb(b), with no modulus.
///
/// P0 deals msb(a). The others multiply their summands by msb(b), which both know, and [`swap`] the
/// products less masks s1 and s2. They add 2^w times the result to b, and P0 adds 2^w (s1 + s2) to a.
/// It then deals that, and the two summands are the shares x0 and x1. If w = k only this last deal is needed.
///
/// **Cost.** k + 3(k - w) bits in one round. What is multiplied by 2^w matters only modulo 2^(k-w).
///
/// **Privacy.** Every message is a [`deal`] or a [`swap`].
///
/// **Source.** That a spare top bit gives the wrap from the top bits of the shares is from Dalskov,
/// Escudero and Keller (2020).
pub async fn extend<W: Word>(ctx: &mut Context<'_>, x: &Piece, width: u32, to: u32) -> Outcome {
    let (part, spare) = (x.first::<W>(), to - width);
    let (len, has_a) = (part.len(), ctx.has_a());
    if spare == 0 {
        return Ok(match ctx.role {
            0 => replicate(ctx, part, to),
            _ => Piece([x.0[0].clone(), plane(dealt::<W>(ctx, len, to).await?)]),
        });
    }
    if ctx.role == 0 {
        deal(ctx, [part], spare, move |[a]| -lift(a, width, has_a).1);
        let [mut rest, s2] = masks_of_pair::<W>(ctx, len, spare);
        let mask = ctx.random::<W>(ctx.masked(), len);
        update(&mut rest, [part, &s2, &mask], move |s1, [a, s2, mask]| {
            *s1 = lift(a, width, has_a).0 + ((*s1 + s2) << width as usize) - mask;
        });
        return Ok(deal_rest(ctx, rest, mask, to));
    }
    let top = dealt::<W>(ctx, len, spare).await?;
    let mut wraps = mask_of_pair::<W>(ctx, len, spare).await?;
    update(&mut wraps, [part, &top], move |mask, [b, top]| {
        *mask = (top & lift(b, width, has_a).1) - *mask
    });
    drop(top);
    let second = plane(dealt::<W>(ctx, len, to).await?);
    let mut b = swap_or_check(ctx, wraps, spare).await?;
    update(&mut b, [part], move |wraps, [b]| {
        *wraps = lift(b, width, has_a).0 + (*wraps << width as usize)
    });
    Ok(Piece([plane(b), second]))
}

#[cfg(test)]
mod tests {
    use moose_core::plan::{Form, Kernel, Ring};

    use crate::protocol::harness::*;
    use crate::word::{W64, W128};

    const EXCHANGES: [(bool, Form, Form); 2] =
        [(false, Form::Sum, Form::Split), (true, Form::Pair, Form::Replicated)];

    #[test]
    fn an_exchange_keeps_the_value_and_is_private() {
        let (values, width) = ([0, -1, 99, 1 << 38, -(1 << 39)], 40);
        for (pair, from, to) in EXCHANGES {
            let parties = |len| Parties::new(Kernel::Exchange { width, pair }, Ring::Z64, len);
            let x = World::default().share::<W64>(from, &encoded(&values));
            assert_eq!(parties(values.len()).opened::<W64>(&[x], to, width), values);
            parties(2).assert_private(&[0, 1, 2], |world| vec![world.secret::<W64>(from, 2)]);
        }
    }

    #[test]
    fn every_value_that_fits_extends_however_it_is_split() {
        let values: Vec<i128> = (-15..16).cycle().take(31 * 200).collect();
        for to in [6, 7, 64, 128] {
            let x = World::default().share::<W128>(Form::Split, &encoded(&values));
            let parties =
                Parties::new(Kernel::Extend { width: 6, least: 6, to }, Ring::Z128, values.len());
            assert_eq!(parties.opened::<W128>(&[x], Form::Replicated, to), values);
        }
    }

    #[test]
    fn extending_is_private() {
        for width in [40, 64] {
            let parties =
                Parties::new(Kernel::Extend { width, least: width, to: 64 }, Ring::Z64, 1);
            parties.assert_private(&[0, 1, 2], |world| vec![world.secret::<W64>(Form::Split, 1)]);
        }
    }
}

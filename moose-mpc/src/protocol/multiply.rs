//! Sums and elementwise products of values that have just been truncated, with no round to extend them.
//!
//! A `Split` of w bits is A + B + 2^w αβ, where P0 has A and the bit α, and the others B and β: see
//! [`extend`](super::reshare::extend). Every term of a product of such values is something that P0 knows
//! times something that P1 and P2 know. So P0 deals the first, and the others multiply their summands by
//! the second. A chain of truncated products then takes one round for each.
//!
//! **Privacy.** The only messages are [`deal`]s.

use super::reshare;
use super::{Outcome, deal, dealt};
use crate::simd::{update, zip};
use crate::word::Word;
use crate::{Context, Piece};

/// From this party's part of a `Split` of so many bits to its A and α, or its B and β. The algebra is the same
/// with the two sides changed.
fn lifter<W: Word>(ctx: &Context) -> impl Fn(W, u32) -> (W, W) + Copy + use<W> {
    let has_a = ctx.has_a();
    #[inline(always)]
    move |part, width| reshare::lift(part, width, has_a)
}

/// A `Split` of `width` bits as a `Sum` of `to` bits.
///
/// **Algebra.** P0 keeps A and deals α, which the others multiply by 2^w β. P1 adds B.
///
/// **Cost.** `to` - w bits, and no round.
pub async fn widen<W: Word>(ctx: &mut Context<'_>, x: &[W], width: u32, to: u32) -> Outcome {
    let (own, lift) = (-W::of((ctx.role < 2).into()), lifter::<W>(ctx));
    let mut summand = zip([x], move |[part]| lift(part, width).0 & own);
    if width < to && ctx.role == 0 {
        deal(ctx, [x], to - width, move |[a]| -lift(a, width).1);
    } else if width < to {
        let wraps = dealt::<W>(ctx, x.len(), to - width).await?;
        update(&mut summand, [x, &wraps], move |sum, [b, wrap]| {
            *sum += (wrap & lift(b, width).1) << width as usize
        });
    }
    Ok(Piece::one(summand))
}

/// The product of `operands` as a `Sum` of `to` bits, or the square of one. The first are `Split`s of
/// `widths`, and any other is `Replicated`.
///
/// **Algebra.** For y = A' + B' + 2^w' α'β',
///
/// xy = AA' + BB' + AB' + A'B + 2^w β(αA' + αB') + 2^w' β'(α'A + α'B) + 2^(w + w') ββ'αα'.
///
/// P0 keeps AA' and deals A, α and αA', then the same for y, and αα' if its term is within `to` bits. A
/// `Replicated` y has no α', and its A' is dealt already. A square has the terms of x twice.
///
/// **Cost.** k + 2(k - w) bits for each `Split`, where k is `to`, and no round.
pub async fn multiply<W: Word>(
    ctx: &mut Context<'_>,
    operands: &[&Piece],
    widths: &[u32],
    to: u32,
) -> Outcome {
    let (role, last, splits) = (ctx.role, operands.len() - 1, widths.len());
    let lift = lifter::<W>(ctx);
    let parts: Vec<&[W]> = operands.iter().map(|operand| operand.first()).collect();
    let lifted = |at: usize| match (widths.get(at), role) {
        (Some(&width), _) => zip([parts[at]], move |[part]| lift(part, width).0),
        (None, 0) => zip([parts[at], operands[at].second()], |[x0, x1]| x0 + x1),
        (None, _) => parts[at].to_vec(),
    };
    let lifted: Vec<Vec<W>> = (0..=last).map(lifted).collect();
    let (len, own) = (parts[0].len(), -W::of((role < 2).into()));
    let mut summand = zip([&lifted[0], &lifted[last]], move |[x, y]| (x * y) & own);
    if splits <= last && role > 0 {
        update(&mut summand, [&lifted[0], operands[last].second()], |sum, [b, a]| *sum += b * a);
    }
    // A square's terms count twice.
    let times = usize::from(last == 0);
    for (at, &width) in widths.iter().enumerate() {
        let (part, other, spare) = (parts[at], &lifted[last - at][..], to - width);
        if role == 0 {
            deal(ctx, [&lifted[at]], to, |[a]| a);
            if spare > 0 {
                deal(ctx, [part], spare, move |[a]| -lift(a, width).1);
                deal(ctx, [part, other], spare, move |[a, other]| other & lift(a, width).1);
            }
            continue;
        }
        let a = dealt::<W>(ctx, len, to).await?;
        update(&mut summand, [&a, other], move |sum, [a, other]| *sum += (a * other) << times);
        if spare > 0 {
            let (top, term) =
                (dealt::<W>(ctx, len, spare).await?, dealt::<W>(ctx, len, spare).await?);
            // The last term of a square is 2^2w αβ.
            let squared = if last == 0 { W::ONE << width as usize } else { W::ZERO };
            update(&mut summand, [part, other, &top, &term], move |sum, [b, other, top, term]| {
                let wrapped = (term << times) + top * ((other << times) + squared);
                *sum += (wrapped & lift(b, width).1) << width as usize
            });
        }
    }
    if let [x, y] = *widths
        && x + y < to
    {
        let (parts, spare) = ([parts[0], parts[1]], to - x - y);
        if role == 0 {
            deal(ctx, parts, spare, move |[a, other]| -(lift(a, x).1 & lift(other, y).1));
        } else {
            let tops = dealt::<W>(ctx, len, spare).await?;
            update(&mut summand, [parts[0], parts[1], &tops], move |sum, [b, other, tops]| {
                *sum += (tops & lift(b, x).1 & lift(other, y).1) << (x + y) as usize
            });
        }
    }
    Ok(Piece::one(summand))
}

#[cfg(test)]
mod tests {
    use moose_core::plan::{Form, Kernel, Ring};

    use crate::protocol::harness::*;
    use crate::word::{W64, W128, Word};

    fn multiply(widths: &[u32], to: u32) -> Kernel {
        Kernel::Multiply { splits: widths.iter().map(|&width| [width; 2]).collect(), to }
    }

    #[test]
    fn every_value_that_fits_widens_and_multiplies_however_it_is_split() {
        let pairs = (-15..16).flat_map(|x| (-31..32).map(move |y| (x, y)));
        let (xs, ys): (Vec<i128>, Vec<i128>) = pairs.unzip();
        let world = World::default();
        let share = |form, values: &[i128]| world.share::<W128>(form, &encoded(values));
        let (x, y) = (share(Form::Split, &xs), share(Form::Split, &ys));
        let replicated = share(Form::Replicated, &ys);
        for to in [7, 8, 13, 14, 64, 128] {
            let check = |kernel, inputs: &[Shares], exact: fn(i128, i128) -> i128| {
                let got = Parties::new(kernel, Ring::Z128, xs.len()).opened::<W128>(
                    inputs,
                    Form::Sum,
                    to,
                );
                let low_bits = |(&x, &y)| W128::of(exact(x, y)).sign_extend(to).signed();
                assert_eq!(got, Vec::from_iter(xs.iter().zip(&ys).map(low_bits)), "{to} bits");
            };
            let alone = std::slice::from_ref(&x);
            check(Kernel::Widen { width: 6, least: 6, to }, alone, |x, _| x);
            check(multiply(&[6], to), alone, |x, _| x * x);
            check(multiply(&[6], to), &[x.clone(), replicated.clone()], |x, y| x * y);
            check(multiply(&[6, 7], to), &[x.clone(), y.clone()], |x, y| x * y);
        }
    }

    #[test]
    fn widening_and_multiplying_are_private() {
        use Form::{Replicated, Split};
        for (kernel, forms) in [
            (Kernel::Widen { width: 20, least: 20, to: 64 }, &[Split][..]),
            (multiply(&[20], 64), &[Split]),
            (multiply(&[20], 64), &[Split, Replicated]),
            (multiply(&[20, 30], 64), &[Split, Split]),
        ] {
            Parties::new(kernel, Ring::Z64, 1).assert_private(&[0, 1, 2], |world| {
                forms.iter().map(|&form| world.secret::<W64>(form, 1)).collect()
            });
        }
    }
}

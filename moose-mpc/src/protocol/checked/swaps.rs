//! The mirrored pass's check of a swap.
//!
//! **Algebra.** Forwards, a swap turned a `Sum` into a new `Split` a + b. Mirrored, the parties have another
//! `Sum` z0 + z1 + z2 of the same value, in which side B has z0. It takes the place of the masks: B deals
//! t1 + t2 = b - z0. Then z1 - t1 and z2 - t2 are what the two of side A would have swapped, and their sum is a.
//! They have a already, so one hashes z1 - t1, the other hashes a - (z2 - t2), and those are equal just if
//! a + b is right.
//!
//! **Cost.** w bits, and no round.
//!
//! **Soundness.** A cheat in B can only add an error of its choosing to a swap, since its twin vouches for all
//! that it deals. Up to the first such error the mirrored sums are right, so that one shows for certain.
//!
//! **Privacy.** The only message is a deal. The hashes wait for [`verify`](super::verify).

use crate::protocol::{Outcome, deal, dealt, lookup, replicate};
use crate::share::{plane, words};
use crate::simd::update;
use crate::word::{W128, Word};
use crate::{Context, Piece, wire};

/// Has side A compare the low `width` bits of its two `halves`.
pub fn compare_halves<W: Word>(ctx: &mut Context, half: &[W], width: u32) {
    match width == W::BITS {
        true => ctx.cross_check(bytemuck::cast_slice(half)),
        false => ctx.cross_check(&wire::pack(half, width)),
    }
}

/// Has side A check that its two `masked` summands add up to `part`.
pub fn check<W: Word>(ctx: &mut Context, mut masked: Vec<W>, part: &[W], width: u32) {
    if ctx.role == 2 {
        update(&mut masked, [part], |masked, [part]| *masked = part - *masked);
    }
    compare_halves(ctx, &masked, width);
}

/// The mirror of an [`exchange`](crate::protocol::reshare::exchange). For a `Pair` z0 is zero, so t1 and t2
/// serve as the shares of b.
pub async fn exchange<W: Word>(ctx: &mut Context<'_>, z: &[W], width: u32, pair: bool) -> Outcome {
    let held = ctx.recall();
    let (part, mut second) = (words::<W>(&held), Default::default());
    match (ctx.role, pair) {
        (0, true) => return Ok(replicate(ctx, part, width)),
        (0, false) => deal(ctx, [part, z], width, |[b, z]| b - z),
        _ => {
            let mut masked = dealt::<W>(ctx, z.len(), width).await?;
            second = if pair { plane(masked.clone()) } else { second };
            update(&mut masked, [z], |mask, [z]| *mask = z - *mask);
            check(ctx, masked, part, width);
        }
    }
    Ok(Piece([held, second]))
}

/// The same for a column of a table, whose `indices` are those of the forward and of the mirrored pass.
///
/// **Algebra.** Forwards a + b is σe, where side A knows the sign σ. Mirrored z1 + z2 is σ'e, where B knows σ'.
/// So σ(z1 + z2) - σ'a - σ'b must be zero. B deals σ' and σ'b, which gives A summands of each term. An error in b
/// is multiplied by σ', and so stays one.
///
/// **Cost.** 2w bits, and no round.
pub async fn column<W: Word>(
    ctx: &mut Context<'_>,
    z: &[W],
    indices: [&[W128]; 2],
    width: u32,
) -> Outcome {
    let (held, len) = (ctx.recall(), z.len());
    let (part, signs) =
        (words::<W>(&held), lookup::signs::<W>(&[indices[usize::from(ctx.role == 0)]], len));
    if ctx.role == 0 {
        deal(ctx, [&signs], width, |[sign]| sign);
        deal(ctx, [&signs, part], width, |[sign, b]| sign * b);
        return Ok(Piece::default());
    }
    let theirs = dealt::<W>(ctx, len, width).await?;
    let mut half = dealt::<W>(ctx, len, width).await?;
    let side = if ctx.role == 1 { W::ONE } else { -W::ONE };
    update(&mut half, [z, part, &signs, &theirs], move |half, [z, a, sign, theirs]| {
        *half = side * (sign * z - theirs * a - *half)
    });
    compare_halves(ctx, &half, width);
    Ok(Piece::default())
}

//! From late forms back to early ones. A truncated product is `exchange`, a local shift and
//! `extend`: 3k + 3d bits in two rounds, to drop d bits.

use super::{Outcome, deal, dealt, swap};
use crate::share::plane;
use crate::simd::{update, zip};
use crate::word::Word;
use crate::{Context, Piece};

/// A `Sum` z0 + z1 + z2 as a `Split`: b = (z1 - r1) + (z2 - r2) and a = z0 + r1 + r2. For a `pair`,
/// z0 = 0, so the masks themselves are P0's shares and the result is `Replicated`.
///
/// 2w bits in one round, private as [`swap`] is.
pub async fn exchange<W: Word>(ctx: &mut Context<'_>, z: &[W], width: u32, pair: bool) -> Outcome {
    if ctx.role == 0 {
        let (mut r1, r2) = (ctx.random::<W>(1, z.len()), ctx.random::<W>(2, z.len()));
        if pair {
            return Ok(Piece::two(r2, r1));
        }
        update(&mut r1, [z, &r2], |a, [z, r2]| *a += z + r2);
        return Ok(Piece::one(r1));
    }
    let mut mask = ctx.random::<W>(0, z.len());
    if pair {
        let b = swap(ctx, zip([z, &mask], |[z, mask]| z - mask), width).await?;
        return Ok(Piece::two(b, mask));
    }
    update(&mut mask, [z], |mask, [z]| *mask = z - *mask);
    swap(ctx, mask, width).await.map(Piece::one)
}

/// A `Split` modulo 2^w of a value under 2^(w-2), as a `Replicated` one modulo 2^k, for k = `to`.
///
/// With 2^(w-2) added to b the sum is in [0, 2^(w-1)), so it wraps exactly when a top bit is set, and
/// as signed numbers x + 2^(w-2) = a + b + 2^w msb(a) msb(b). P0 deals msb(a); the others multiply by
/// msb(b) and swap the products under masks s1 and s2, which P0 takes off its own part. It then
/// deals that part, and the summands are x1 and x0.
///
/// k + 3(k - w) bits in one round. Every message is a [`deal`] or a [`swap`].
pub async fn extend<W: Word>(ctx: &mut Context<'_>, x: &Piece, width: u32, to: u32) -> Outcome {
    let (part, spare) = (x.first::<W>(), to - width);
    let len = part.len();
    let masked = ctx.masked();
    if ctx.role == 0 {
        let mask = ctx.random::<W>(masked, len);
        let rest = if spare == 0 {
            zip([part, &mask], |[a, mask]| a - mask)
        } else {
            deal(ctx, [part], spare, move |[a]| a.bit(width - 1));
            let (mut rest, s2) = (ctx.random::<W>(1, len), ctx.random::<W>(2, len));
            update(&mut rest, [part, &s2, &mask], move |s1, [a, s2, mask]| {
                *s1 = a.sign_extend(width) - ((*s1 + s2) << width as usize) - mask;
            });
            rest
        };
        let (rest, mask) = (ctx.send(ctx.dealt_to(), rest, to), plane(mask));
        return Ok(Piece(if masked == 1 { [rest, mask] } else { [mask, rest] }));
    }
    let mask = (ctx.role == masked).then(|| ctx.random::<W>(0, len));
    let top = if spare == 0 { None } else { Some(dealt::<W>(ctx, len, spare).await?) };
    let second = plane(match mask {
        Some(mask) => mask,
        None => ctx.receive(0, len, to).await?,
    });
    let Some(top) = top else { return Ok(Piece([x.0[0].clone(), second])) };
    let offset = W::ONE << (width - 2) as usize;
    let mut wraps = ctx.random::<W>(0, len);
    update(&mut wraps, [part, &top], move |mask, [b, top]| {
        *mask += top & -(b + offset).bit(width - 1)
    });
    drop(top);
    let mut b = swap(ctx, wraps, spare).await?;
    update(&mut b, [part], move |wraps, [b]| {
        *wraps = (b + offset).sign_extend(width) + (*wraps << width as usize) - offset
    });
    Ok(Piece([plane(b), second]))
}

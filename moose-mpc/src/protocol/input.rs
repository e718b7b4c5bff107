//! Sharing an input. In each case a = x0 + x1 is uniform, which rounding relies on.

use bytes::Bytes;
use moose_core::plan::packed_len;

use super::Outcome;
use crate::share::plane;
use crate::simd::{update, zip};
use crate::word::{Bit, Word};
use crate::{Context, Fault, Key, Path, Piece, wire};

/// A member shares `x`, which is empty at the others. The share that the owner lacks comes from the
/// members' common key, one of its own from a pairwise key, and it sends the third to the other holder.
///
/// k bits. The receiver lacks the pairwise share, and P0 receives nothing.
pub async fn share<W: Word>(ctx: &mut Context<'_>, x: &[W], owner: usize, len: usize) -> Outcome {
    let (common, width) = (ctx.common::<W>(len), W::RING_BITS);
    let rest = |mask: &[W]| zip([x, &common, mask], |[x, common, mask]| x - common - mask);
    Ok(match (owner, ctx.role) {
        (0, 0) => {
            let x1 = ctx.random(1, len);
            Piece([ctx.send(2, rest(&x1), width), plane(x1)])
        }
        (0, 1) => Piece::two(common, ctx.random(0, len)),
        (0, _) => Piece::two(common, ctx.receive(0, len, width).await?),
        (1, 0) => Piece::two(common, ctx.random(1, len)),
        (_, 0) => Piece::two(ctx.random(2, len), common),
        (_, role) if role == owner => {
            let mask = ctx.random(0, len);
            Piece([ctx.send(3 - owner, rest(&mask), width), plane(mask)])
        }
        _ => Piece::two(ctx.receive(owner, len, width).await?, common),
    })
}

const CLIENT: usize = 3;
const SEED: usize = 16;

/// A host outside the placement shares `x`. It sends x0 and x1 as seeds, and b in full. It may send
/// anything, so the two holders of each share compare its hash.
///
/// 2k bits and 256 bytes a chunk, in two rounds. Each member gets two of three uniform shares, and
/// hashes only of what it holds. The seed of x0 is the client's mask with P2, and that of x1 with P1.
pub async fn share_from_client<W: Word>(ctx: &mut Context<'_>, x: &[W], len: usize) -> Outcome {
    let expand = |seed: &[u8]| {
        Key::new(std::array::from_fn(|i| seed[i])).words::<W>(Path { step: 0, chunk: 0 }, 0, len)
    };
    if ctx.role == CLIENT {
        let [seed0, seed1] = [2, 1].map(|role| plane(ctx.random::<Bit>(role, SEED)));
        let b = zip([x, &expand(&seed0), &expand(&seed1)], |[x, x0, x1]| x - x0 - x1);
        let b = if W::RING_BITS == W::BITS { plane(b) } else { wire::pack(&b, W::RING_BITS) };
        for (role, parts) in [[&seed0, &seed1], [&b, &seed1], [&b, &seed0]].into_iter().enumerate()
        {
            parts.into_iter().for_each(|part| ctx.send_bytes(role, part.clone()));
        }
        return Ok(Piece::default());
    }
    let first = ctx
        .receive_bytes(CLIENT, if ctx.role == 0 { SEED } else { packed_len(len, W::RING_BITS) })
        .await?;
    let second = ctx.receive_bytes(CLIENT, SEED).await?;
    let other_holders = [[2, 1], [2, 0], [1, 0]][ctx.role];
    let hashes = [&first, &second].map(|share| blake3::hash(share));
    for (role, hash) in other_holders.into_iter().zip(&hashes) {
        ctx.send_bytes(role, Bytes::copy_from_slice(hash.as_bytes()));
    }
    for (role, hash) in other_holders.into_iter().zip(hashes) {
        if hash != *ctx.receive_bytes(role, blake3::OUT_LEN).await? {
            return Err(Fault::Malformed(ctx.host(CLIENT)));
        }
    }
    let first =
        if ctx.role == 0 { expand(&first) } else { wire::unpack(&first, len, W::RING_BITS) };
    Ok(Piece::two(first, expand(&second)))
}

/// Shares `x` on a placement without a dealer. Every summand but one is a mask from the owner's key
/// with that member.
///
/// A member keeps the last summand and sends nothing; a client sends it to the first member, k bits.
/// Any summands short of all are uniform.
pub async fn scatter<W: Word>(ctx: &mut Context<'_>, x: &[W], owner: usize, len: usize) -> Outcome {
    let keeper = if owner < ctx.members() { owner } else { 0 };
    if ctx.role != owner {
        let summand = if ctx.role == keeper {
            ctx.receive(owner, len, W::RING_BITS).await?
        } else {
            ctx.random::<W>(owner, len)
        };
        return Ok(Piece::one(summand));
    }
    let mut rest = x.to_vec();
    for role in (0..ctx.members()).filter(|&role| role != keeper) {
        update(&mut rest, [&ctx.random::<W>(role, len)], |rest, [mask]| *rest = *rest - mask);
    }
    if keeper == owner {
        return Ok(Piece::one(rest));
    }
    ctx.send(keeper, rest, W::RING_BITS);
    Ok(Piece::default())
}

//! Opening a `Split` that has been [verified](super::verify).
//!
//! Each part comes from both of its holders: in full from one, and as a hash from the other. One of them is honest,
//! so a receiver gets the right part or sees that somebody cheated. Only the low w bits are sent.

use bytes::Bytes;
use moose_core::plan::{SEATS, is_side_a, packed_len, partner, twin, witness};

use crate::protocol::Outcome;
use crate::share::plane;
use crate::simd::{update, zip};
use crate::word::Word;
use crate::{Context, Fault, Piece, wire};

fn hash_of(payload: &[u8]) -> Bytes {
    Bytes::copy_from_slice(blake3::hash(payload).as_bytes())
}

/// Adds to `sum` the part that `sender` sends, if its twin's hash agrees.
async fn add_part<W: Word>(
    ctx: &mut Context<'_>,
    sender: usize,
    sum: &mut [W],
    width: u32,
) -> Outcome<()> {
    let payload = ctx.receive_from(sender, packed_len(sum.len(), width)).await?;
    if ctx.receive_from(twin(sender), blake3::OUT_LEN).await? != hash_of(&payload) {
        return Err(Fault::Cheat);
    }
    update(sum, [&wire::unpack::<W>(&payload, sum.len(), width)], |sum, [part]| *sum += part);
    Ok(())
}

/// Opens `x` to the host in the seat `to`.
///
/// **Algebra.** A member is sent the other side's part. A client is sent a + r and b - r, for a fresh r that all
/// members have.
///
/// **Cost.** w bits for a member and 2w for a client, and a hash for each, in one round.
///
/// **Privacy.** A member could compute the message from its own part and the value. A client may know something
/// of a, from how it shared its own inputs, but lacks r. With a member's help it is no better off than that member.
pub async fn reveal<W: Word>(
    ctx: &mut Context<'_>,
    x: &Piece,
    to: usize,
    width: u32,
    len: usize,
) -> Outcome {
    let seat = ctx.seat;
    if seat == to {
        let mut value = if to < SEATS { x.first::<W>().to_vec() } else { vec![W::ZERO; len] };
        for sender in if to < SEATS { vec![partner(to)] } else { vec![0, 1] } {
            add_part(ctx, sender, &mut value, width).await?;
        }
        return Ok(Piece::one(value));
    }
    let (part, sends) = match to {
        SEATS => {
            let sign = if is_side_a(seat) { W::ONE } else { -W::ONE };
            let masked = zip([x.first::<W>(), &ctx.common(len)], move |[part, r]| part + sign * r);
            (plane(masked), seat < 2)
        }
        _ if seat == twin(to) => return Ok(Piece::default()),
        _ => (x.0[0].clone(), seat == partner(to)),
    };
    let payload = wire::payload::<W>(&part, width);
    ctx.send_to(to, if sends { payload } else { hash_of(&payload) });
    Ok(Piece::default())
}

/// Opens a `Split` to all four, as [`reveal`] does to one.
///
/// **Cost.** 4w bits and four hashes, in one round.
pub async fn open<W: Word>(ctx: &mut Context<'_>, mut part: Vec<W>, width: u32) -> Outcome<Vec<W>> {
    let (seat, payload) = (ctx.seat, wire::payload::<W>(&plane(part.clone()), width));
    ctx.send_to(witness(seat), hash_of(&payload));
    ctx.send_to(partner(seat), payload);
    add_part(ctx, partner(seat), &mut part, width).await?;
    Ok(part)
}

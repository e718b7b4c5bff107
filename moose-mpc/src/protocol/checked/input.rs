//! Sharing an input among four.
//!
//! A value is four summands, of which seat j lacks s_j. Side A has a = s_1 + s_2 and side B has b = s_0 + s_3, so
//! that is a `Replicated` value of both passes at once. An owner may send anything, so the holders of each summand
//! that is sent [compare](super::verify) it. Summands that agree are a sharing of some value, whose range the
//! planner then has checked.

use bytes::Bytes;
use moose_core::plan::{SEATS, is_side_a, packed_len, partner, twin};

use super::all_but;
use crate::protocol::Outcome;
use crate::share::{plane, words};
use crate::simd::{update, zip};
use crate::word::{Bit, Word};
use crate::{Context, Key, Path, Piece, wire};

const SEED: usize = 16;

/// The summands that a seat has: the two of its side's part, and then the one that its twin lacks.
pub fn held(seat: usize) -> [usize; 3] {
    if is_side_a(seat) { [1, 2, twin(seat)] } else { [0, 3, twin(seat)] }
}

/// The forward pass's shares from the summands that are [`held`]. Those of the mirrored pass become notes.
pub fn of_summands<W: Word>(ctx: &mut Context, [first, second, third]: [Bytes; 3]) -> Piece {
    let part = plane(zip([words::<W>(&first), words(&second)], |[first, second]| first + second));
    let mut passes = [Piece([first, second]), Piece([part, third])];
    passes.rotate_left(usize::from(ctx.role != 0));
    let [forward, Piece(mirrored)] = passes;
    mirrored.into_iter().for_each(|plane| ctx.note(|| plane));
    forward
}

/// What [`of_summands`] noted.
pub fn mirrored(ctx: &mut Context) -> Piece {
    Piece([ctx.recall(), ctx.recall()])
}

/// `x` less some summands, as it is sent.
fn rest<W: Word>(x: &[W], others: &[Vec<W>]) -> Vec<W> {
    let mut rest = x.to_vec();
    update(&mut rest, [&others[0], &others[1], &others[2]], |rest, [s, t, u]| {
        *rest = *rest - s - t - u
    });
    rest
}

/// A member shares `x`, which is empty at the others.
///
/// **Algebra.** The summand that the owner lacks comes from the key of all four, so it can compute that too. Two
/// more come from the keys of their holders. The last is x less those, which it sends to that summand's other two
/// holders. That is always a summand of b, so a is uniform, as unbiased rounding needs.
///
/// **Cost.** 2w bits, in one round.
///
/// **Privacy.** Each other member lacks the last summand, or one from a key that it does not have.
pub async fn share<W: Word>(
    ctx: &mut Context<'_>,
    x: &[W],
    owner: usize,
    width: u32,
    len: usize,
) -> Outcome {
    let (seat, last) = (ctx.seat, if is_side_a(owner) { twin(owner) } else { partner(owner) });
    let receivers = || all_but(last).filter(|&holder| holder != owner);
    let mut summands: [Vec<W>; SEATS] = std::array::from_fn(|lacking| match lacking {
        _ if lacking == last || (lacking == seat && seat != owner) => vec![],
        _ if lacking == owner => ctx.common(len),
        _ => ctx.random_without(lacking, len),
    });
    let mut sent = Bytes::new();
    if seat == owner {
        summands.swap(last, 3);
        sent = plane(rest(x, &summands[..3]));
        summands.swap(last, 3);
        let payload = wire::payload::<W>(&sent, width);
        receivers().for_each(|holder| ctx.send_to(holder, payload.clone()));
    } else if seat != last {
        let payload = ctx.receive_from(owner, packed_len(len, width)).await?;
        ctx.agree(receivers(), blake3::hash(&payload));
        sent = plane(wire::unpack::<W>(&payload, len, width));
    }
    let own = held(seat).map(|lacking| match lacking == last {
        true => sent.clone(),
        false => plane(std::mem::take(&mut summands[lacking])),
    });
    Ok(of_summands::<W>(ctx, own))
}

/// A host outside the placement shares `x`.
///
/// **Algebra.** The client and seat 0 draw seeds for the three summands that this seat has. The client sends each
/// other seat the two seeds that it should have, and s_0, which is x less the three.
///
/// **Cost.** 3k bits, and 96 bytes a chunk, in one round.
///
/// **Privacy.** Each member gets three of four uniform summands.
pub async fn share_from_client<W: Word>(ctx: &mut Context<'_>, x: &[W], len: usize) -> Outcome {
    let seat = ctx.seat;
    let expand = |seed: &[u8]| {
        Key::new(std::array::from_fn(|i| seed[i])).words::<W>(Path::new(0, 0), 0, len)
    };
    let seeds_for = |seat: usize| (1..SEATS).filter(move |&lacking| lacking != seat);
    let mut given: [Bytes; SEATS] = Default::default();
    if seat == 0 || seat == SEATS {
        given[1..].fill_with(|| plane(ctx.random_with::<Bit>(SEATS - seat, SEED)));
    } else {
        let seeds = ctx.receive_from(SEATS, 2 * SEED).await?;
        seeds_for(seat)
            .zip(seeds.chunks(SEED))
            .for_each(|(at, it)| given[at] = seeds.slice_ref(it));
        given[0] = ctx.receive_from(SEATS, packed_len(len, W::RING_BITS)).await?;
    }
    if seat == SEATS {
        let last = plane(rest(x, &Vec::from_iter(given[1..].iter().map(|seed| expand(seed)))));
        let last = wire::payload::<W>(&last, W::RING_BITS);
        for holder in 1..SEATS {
            ctx.send_to(holder, seeds_for(holder).flat_map(|at| given[at].clone()).collect());
            ctx.send_to(holder, last.clone());
        }
        return Ok(Piece::default());
    }
    all_but(seat).for_each(|lacking| ctx.agree(all_but(lacking), blake3::hash(&given[lacking])));
    let own = held(seat).map(|lacking| match lacking {
        0 => plane(wire::unpack::<W>(&given[0], len, W::RING_BITS)),
        _ => plane(expand(&given[lacking])),
    });
    Ok(of_summands::<W>(ctx, own))
}

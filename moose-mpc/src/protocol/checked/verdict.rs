//! A [stop](crate::protocol::stop) whose bit no party can forge or turn into another question.
//!
//! **Algebra.** All that must be zero is gathered in one `Split`: the hosts' objections, the accumulators of other
//! placements, and the placement's own. Each kind has its own words, so that nothing which a host gives can cancel
//! the last. That is zero just if a = -b. Side A hashes a and side B hashes -b, and the difference of the hashes is
//! a short `Split` that is tested for zero, in both passes. Only when all has been [verified](super::verify) is
//! that bit opened.
//!
//! **Cost.** About 6,000 bytes in a dozen rounds.
//!
//! **Privacy.** A party gets one uniform part of what each host gives. Then come the messages of an exchange and a
//! test, and the bit.

use moose_core::plan::{Circuit, FAULT_WORDS, Pass, SEATS, is_side_a, packed_len, twin};

use super::{other_side, output, verify};
use crate::protocol::{Outcome, compare, reshare};
use crate::share::plane;
use crate::simd::{update, zip};
use crate::word::{Bit, W128, Word};
use crate::{Chunks, Context, Fault, Piece, add_accumulators, wire};

/// This member's part of the sum of what the hosts give, where each gives so many `counts` of its words.
///
/// A member's own part is a mask with its twin, and it sends the rest to both of the other side. Any other host
/// has its mask with seat 0, and sends that to seat 3 too. Twins compare what they were sent.
async fn collect(ctx: &mut Context<'_>, own: &[W128], counts: &[usize]) -> Outcome<Vec<W128>> {
    let (seat, mut total) = (ctx.seat, vec![W128::ZERO; own.len()]);
    let mut add = |part: &[W128]| update(&mut total[..part.len()], [part], |sum, [it]| *sum += it);
    let mask_holder = |giver: usize| if giver < SEATS { twin(giver) } else { 0 };
    let givers = || counts.iter().copied().enumerate().filter(|&(_, count)| count > 0);
    // Twins who both give must draw their two masks in the same order.
    for (giver, count) in givers() {
        if giver == seat {
            let mask = ctx.random_with::<W128>(mask_holder(seat), count);
            let rest = plane(zip([&mask, &own[..count]], |[mask, word]| word - mask));
            add(&mask);
            let receivers = if seat < SEATS { other_side(seat) } else { [1, 2] };
            receivers.into_iter().for_each(|to| ctx.send_to(to, rest.clone()));
            if seat >= SEATS {
                ctx.send_to(3, plane(mask));
            }
        } else if giver < SEATS && seat == twin(giver) {
            add(&ctx.random_with::<W128>(giver, count));
        }
    }
    for (giver, count) in givers() {
        if seat >= SEATS || giver == seat || giver == twin(seat) {
            continue;
        }
        let part = match seat == mask_holder(giver) {
            true => ctx.random_with::<W128>(giver, count),
            false => {
                let payload = ctx.receive_from(giver, packed_len(count, u128::BITS)).await?;
                wire::unpack(&payload, count, u128::BITS)
            }
        };
        ctx.agree([twin(seat)], blake3::hash(bytemuck::cast_slice(&part)));
        add(&part);
    }
    Ok(total)
}

/// A `Split` of two bits, each of which says whether `given` and the `Sum` of `accumulators` are all zero.
async fn is_zero(
    ctx: &mut Context<'_>,
    given: &[W128],
    accumulators: &[W128],
    circuit: &Circuit,
) -> Outcome {
    let own = &accumulators[ctx.pass.accumulators()];
    let own = reshare::exchange(ctx, own, u128::BITS, false).await?;
    let sign = if is_side_a(ctx.seat) { W128::ONE } else { -W128::ONE };
    let side = zip([&[given, own.first()].concat()], move |[word]| sign * word);
    let hash = blake3::hash(bytemuck::cast_slice(&side));
    let hash = bytemuck::pod_read_unaligned::<[W128; 2]>(hash.as_bytes()).map(|word| sign * word);
    let bits = compare::test(ctx, &hash, 0, 0, circuit).await?;
    reshare::exchange(ctx, &bits, 1, false).await
}

/// Fails at all members unless all objections and all accumulators sum to zero.
pub async fn verdict(
    ctx: &mut Context<'_>,
    objection: &[W128],
    checks: &[Chunks<'_>],
    counts: &[usize],
    circuit: &Circuit,
) -> Outcome {
    let mut sums = add_accumulators(checks.iter().flat_map(|it| it.0)).first::<W128>().to_vec();
    sums.resize(Pass::Mirror.accumulators().end, W128::ZERO);
    let given = collect(ctx, &[objection, &sums[..FAULT_WORDS]].concat(), counts).await?;
    if ctx.seat >= SEATS {
        return Ok(Piece::default());
    }
    let bits = is_zero(ctx, &given, &sums, circuit).await?;
    ctx.enter(Pass::Mirror);
    is_zero(ctx, &given, &sums, circuit).await?;
    ctx.enter(Pass::Forward);
    verify::everything(ctx).await?;
    let bits = output::open::<Bit>(ctx, bits.first().to_vec(), 1).await?;
    let has_passed = bits.iter().all(|bit| bit.bit(0) == Bit::ONE);
    if has_passed { Ok(Piece::default()) } else { Err(Fault::Range) }
}

//! The range guard: checks that cost no rounds until a value is about to be opened.
//!
//! Each check gives a `Sum` t that is zero if it passed. Random subsets of all t are added into
//! accumulators, and one test for zero says whether any failed, but not which.

use bytes::Bytes;
use moose_core::plan::FAULT_WORDS;

use super::{Outcome, deal, dealt, reshare};
use crate::simd::{update, vectorised, zip};
use crate::word::{Bit, W64, W128, Word};
use crate::{Chunks, Context, Fault, Piece};

/// Accumulators for a `Split` y = a + b modulo 2^w, which pass if |y| <= 2^m and fail if |y| >= 3 * 2^m.
///
/// With p = a >> (m + 1) and q = (-b - 2^m) >> (m + 1), y is in range when p - q is 0 or 1, that is
/// when t = (p >> 1) + (p & 1)(q & 1) - ((q + 1) >> 1) is zero modulo 2^e, for e = w - m - 2.
///
/// e bits, for the [`deal`] of p & 1.
pub async fn guard<W: Word>(ctx: &mut Context<'_>, x: &[W], limit: u32, width: u32) -> Outcome {
    let (bits, shift) = (width - limit - 2, limit as usize + 1);
    let t = if ctx.role == 0 {
        deal(ctx, [x], bits, move |[a]| a.bit(limit + 1));
        zip([x], move |[a]| a >> (shift + 1))
    } else {
        let own = -W::of((ctx.role == 1).into());
        let mut t = dealt::<W>(ctx, x.len(), bits).await?;
        update(&mut t, [x], move |low, [b]| {
            let q = (-b - (W::ONE << limit as usize)) >> shift;
            *low = (*low & -q.bit(0)) - (((q + W::ONE) >> 1) & own);
        });
        t
    };
    Ok(accumulate(ctx, &t, bits))
}

/// Folds summands modulo 2^`bits` into accumulators, under coefficients that no client knows. If one
/// value is not zero, whether it is in a subset decides that subset's sum, so each accumulator is
/// zero with probability at most 1/2.
pub fn accumulate<W: Word>(ctx: &mut Context, t: &[W], bits: u32) -> Piece {
    if bits == 1 {
        // All the sums of bits fit in one word.
        let mut subsets = ctx.common::<W64>(t.len());
        update(&mut subsets, [t], |subsets, [t]| *subsets &= -t.bit(0).to::<W64>());
        let sums = subsets.iter().fold(W64::ZERO, |sums, &subsets| sums ^ subsets);
        return Piece::one((0..FAULT_WORDS).map(|bit| (sums >> bit).to::<W128>() << 127).collect());
    }
    let buckets = (t.len() > 2 * ROUNDS * BUCKETS * LANES).then(|| into_buckets(ctx, t));
    let t = buckets.as_deref().unwrap_or(t);
    let subsets = ctx.common::<W64>(t.len());
    let sums: [W; FAULT_WORDS] = std::array::from_fn(|bit| {
        vectorised(
            #[inline(always)]
            || {
                t.iter().zip(&subsets).fold(W::ZERO, |sum, (&t, subsets)| {
                    sum + (t & -subsets.bit(bit as u32).to::<W>())
                })
            },
        )
    });
    Piece::one(sums.iter().map(|sum| sum.to::<W128>() << (128 - bits) as usize).collect())
}

const ROUNDS: usize = 11;
const BUCKETS: usize = 16;
const LANES: usize = 8;

/// Shortens a long list first. In each round every row is added to one of 16 buckets, and a row that
/// is not zero leaves them all zero for at most one choice. So this misses a fault with probability
/// 2^-44, and with the accumulators' 2^-41 the total is under 2^-40.
fn into_buckets<W: Word>(ctx: &mut Context, t: &[W]) -> Vec<W> {
    let (rows, rest) = t.as_chunks::<LANES>();
    let choices = ctx.common::<W64>(rows.len());
    let mut buckets = [[[W::ZERO; LANES]; BUCKETS]; ROUNDS];
    vectorised(
        #[inline(always)]
        || {
            for (&row, choice) in rows.iter().zip(&choices) {
                for (round, buckets) in buckets.iter_mut().enumerate() {
                    let bucket = &mut buckets[(choice.0 >> (4 * round)) as usize % BUCKETS];
                    *bucket = std::array::from_fn(|lane| bucket[lane] + row[lane]);
                }
            }
        },
    );
    [buckets.as_flattened().as_flattened(), rest].concat()
}

/// Fails at P1 and P2 unless the accumulators sum to zero.
///
/// After an `exchange` they are zero when a = -b. Each of P1 and P2 is sent both sides hashed under a
/// key that only the other two have, so it learns whether they are equal and nothing else. Two rounds.
pub async fn verdict(ctx: &mut Context<'_>, accumulators: &[Chunks<'_>]) -> Outcome {
    let mut total = vec![W128::ZERO; FAULT_WORDS];
    for piece in accumulators.iter().flat_map(|chunks| chunks.0) {
        update(&mut total, [piece.first::<W128>()], |total, [word]| *total += word);
    }
    let split = reshare::exchange(ctx, &total, 128, false).await?;
    let sign = if ctx.role == 0 { W128::ONE } else { -W128::ONE };
    let side = zip([split.first::<W128>()], move |[word]| sign * word);
    for (partner, judge) in
        [[(1, 2), (2, 1)].as_slice(), &[(0, 2)], &[(0, 1)]][ctx.role].iter().copied()
    {
        let key = ctx.random::<Bit>(partner, blake3::KEY_LEN);
        let hash =
            blake3::keyed_hash(&std::array::from_fn(|i| key[i].0), bytemuck::cast_slice(&side));
        ctx.send_bytes(judge, Bytes::copy_from_slice(hash.as_bytes()));
    }
    if ctx.role != 0
        && ctx.receive_bytes(0, blake3::OUT_LEN).await?
            != ctx.receive_bytes(3 - ctx.role, blake3::OUT_LEN).await?
    {
        return Err(Fault::Range);
    }
    Ok(Piece::default())
}

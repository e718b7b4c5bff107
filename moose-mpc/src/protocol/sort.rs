//! Sorting: shuffle, then quicksort with opened comparisons (Hamada, Kikuchi, Ikarashi, Chida and
//! Takahashi, 2012).
//!
//! Keys are distinct, and the shuffle is three permutations of which each party lacks one. So the
//! opened order is a uniformly random permutation to each party, whatever the data.

use std::ops::Range;

use futures_util::future::try_join_all;
use moose_core::plan::{CHUNK, Circuit, LEANEST_DIGIT, Question};

use super::compare::test;
use super::{Outcome, add_zero, reshare};
use crate::simd::{update, zip};
use crate::word::{Bit, W64, Word};
use crate::{Context, Piece};

/// A permutation of each lane that this party shares with `partner`.
fn permutation(ctx: &mut Context, partner: usize, lane: usize, len: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..len).collect();
    for (at, random) in ctx.random::<W64>(partner, len).into_iter().enumerate() {
        let earlier = (u128::from(random.0) * (at % lane + 1) as u128) >> 64;
        order.swap(at, at - earlier as usize);
    }
    order
}

fn permute<W: Word>(x: &[W], order: &[usize]) -> Vec<W> {
    order.iter().map(|&at| x[at]).collect()
}

/// Shuffles `Pair`s alike. P1 and P2 first apply their own permutation. For one that P0 shares with a
/// holder, the other sends that holder its summand under a mask r, and P0 sends back -π(r) - s, where
/// the holder adds s. So P0 receives nothing, and each message is hidden by r or by s. 4w bits.
async fn shuffle<W: Word>(
    ctx: &mut Context<'_>,
    columns: &mut [(Vec<W>, u32); 2],
    lane: usize,
) -> Outcome<()> {
    let len = columns[0].0.len();
    if ctx.role != 0 {
        let order = permutation(ctx, 3 - ctx.role, lane, len);
        columns.iter_mut().for_each(|(x, _)| *x = permute(x, &order));
    }
    for (holder, other) in [(1, 2), (2, 1)] {
        if ctx.role == other {
            for (x, width) in columns.iter() {
                let masked = zip([x, &ctx.random::<W>(0, len)], |[x, r]| x + r);
                ctx.send(holder, masked, *width);
            }
            for (x, width) in columns.iter_mut() {
                *x = ctx.receive(0, len, *width).await?;
            }
            continue;
        }
        let order = permutation(ctx, holder - ctx.role, lane, len);
        for (x, width) in columns.iter_mut() {
            let s = ctx.random::<W>(holder - ctx.role, len);
            if ctx.role == 0 {
                let r = permute(&ctx.random::<W>(other, len), &order);
                ctx.send(other, zip([&r, &s], |[r, s]| -r - s), *width);
            } else {
                update(x, [&ctx.receive::<W>(other, len, *width).await?], |x, [theirs]| {
                    *x += theirs
                });
                *x = zip([&permute(x, &order), &s], |[x, s]| x + s);
            }
        }
    }
    Ok(())
}

/// Whether each difference is negative, opened to all three under a fresh sharing of zero.
async fn opened_signs<'a, W: Word>(
    mut ctx: Context<'a>,
    differences: &[W],
    circuit: &Circuit,
) -> Outcome<(Context<'a>, Vec<Bit>)> {
    let mut signs = test(&mut ctx, differences, 0, 0, circuit).await?;
    add_zero(&mut ctx, 0..3, &mut signs);
    let others = [1, 2].map(|step| (ctx.role + step) % 3);
    for role in others {
        ctx.send(role, signs.clone(), 1);
    }
    for role in others {
        update(
            &mut signs,
            [&ctx.receive::<Bit>(role, differences.len(), 1).await?],
            |sum, [summand]| *sum += summand,
        );
    }
    Ok((ctx, signs))
}

/// Sorts `payload` by `keys` in runs of `lane`, as far as the first `keep` of each. Each is a `Pair`
/// with its width, and the result is `Replicated`.
pub async fn sort<W: Word>(
    ctx: &mut Context<'_>,
    keys: (Vec<W>, u32),
    payload: (Vec<W>, u32),
    lane: usize,
    keep: usize,
) -> Outcome {
    let (len, lane) = (keys.0.len(), lane.max(1));
    let mut columns = [keys, payload];
    shuffle(ctx, &mut columns, lane).await?;
    let [(keys, key_width), (payload, width)] = columns;
    let keys = reshare::exchange(ctx, &keys, key_width, false).await?;
    let payload = reshare::exchange(ctx, &payload, width, true).await?;

    let mut items: Vec<(W, usize)> = keys.first().iter().copied().zip(0..).collect();
    let is_unsorted = |run: &Range<usize>| run.len() > 1 && run.start % lane < keep;
    let mut runs: Vec<Range<usize>> =
        (0..len).step_by(lane).map(|start| start..start + lane).filter(is_unsorted).collect();
    let circuit = Circuit::new(Question::Carry { width: key_width, digit: LEANEST_DIGIT });
    let mut differences = Vec::with_capacity(len);
    while !runs.is_empty() {
        // After the shuffle, the first element of a run is a random pivot.
        differences.clear();
        for run in &runs {
            differences.extend(
                items[run.start + 1..run.end].iter().map(|item| item.0 - items[run.start].0),
            );
        }
        let tasks: Vec<_> = differences
            .chunks(CHUNK)
            .map(|chunk| opened_signs(ctx.fork(), chunk, &circuit))
            .collect();
        let outcomes = try_join_all(tasks).await?;
        outcomes.iter().for_each(|(fork, _)| ctx.join(fork));
        let signs: Vec<&[Bit]> = outcomes.iter().map(|(_, signs)| &signs[..]).collect();
        let signs = signs.concat();
        let mut signs = signs.iter();
        let mut next = Vec::new();
        for run in runs {
            let mut pivot = run.start;
            for (at, sign) in (run.start + 1..run.end).zip(&mut signs) {
                // Branching on a random bit would be mispredicted half the time.
                let is_lower = usize::from(sign.0 & 1);
                items.swap(at, at - is_lower * (at - pivot - 1));
                pivot += is_lower;
            }
            items.swap(run.start, pivot);
            next.extend([run.start..pivot, pivot + 1..run.end].into_iter().filter(is_unsorted));
        }
        runs = next;
    }
    let order: Vec<usize> = items.iter().map(|item| item.1).collect();
    Ok(Piece::two(permute::<W>(payload.first(), &order), permute(payload.second(), &order)))
}

//! Sorting: shuffle, then quicksort with opened comparisons.
//!
//! **Cost.** A shuffle, then about 1.4 log2(n) comparisons for each element. All comparisons of one level
//! of the quicksort go together.
//!
//! **Privacy.** The shuffle is three permutations, of which each party lacks one. Keys are distinct, since
//! the planner appends each one's position. So to each party the order of the shuffled keys is a uniform
//! permutation whatever the data, and the comparisons say no more than that order. A key that had wrapped
//! could tie with another, which is why a sort waits for a stop.
//!
//! **Source.** Hamada, Kikuchi, Ikarashi, Chida and Takahashi (2012).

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

/// Shuffles `Pair`s alike, under one permutation for each two parties.
///
/// **Algebra.** P1 and P2 first apply theirs to their summands. Then P1 and P2 take a turn each as the
/// *holder* of a permutation π that P0 also has. The other sends the holder its summand plus a mask r. The
/// holder adds its own, for x + r, and keeps π(x + r) + s, where s is another mask. P0 knows both masks,
/// and sends the other -π(r) - s. The two new summands add up to π(x).
///
/// **Cost.** 4w bits in two rounds.
///
/// **Privacy.** The holder lacks r and the other lacks s, so each message is uniform. P0 is sent nothing.
///
/// **Source.** Shuffling by each pair in turn is from Laur, Willemson and Zhang (2011).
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

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use moose_core::plan::{Form, Kernel, Ring};

    use super::*;
    use crate::protocol::harness::*;

    fn sorting(lane: usize, keep: usize, len: usize) -> Parties {
        Parties::new(Kernel::Sort { lane, keep, key_width: 12, width: 64 }, Ring::Z64, len)
    }

    async fn shuffled(ctx: &mut Context<'_>, inputs: &[Piece]) -> Outcome {
        let mut columns = [0, 1].map(|at| (inputs[at].first::<W64>().to_vec(), 16));
        let lane = columns[0].0.len();
        shuffle(ctx, &mut columns, lane).await?;
        Ok(Piece::one(std::mem::take(&mut columns[0].0)))
    }

    #[test]
    fn each_lane_is_sorted_as_far_as_is_kept() {
        let (world, lane) = (World::default(), 50);
        let keys: Vec<i128> = (0..150).map(|at| at * 37 % 151 - 70).collect();
        let payload: Vec<i128> = keys.iter().map(|key| key * 1_000_003).collect();
        for keep in [1, 7, lane] {
            let inputs = [&keys, &payload].map(|it| world.share::<W64>(Form::Pair, &encoded(it)));
            for result in sorting(lane, keep, keys.len()).results(&inputs) {
                let got = open::<W64>(Form::Replicated, &result, 64);
                for (got, lane) in got.chunks(lane).zip(payload.chunks(lane)) {
                    let mut expected = lane.to_vec();
                    expected.sort_unstable();
                    assert_eq!(got[..keep], expected[..keep]);
                }
            }
        }
    }

    #[test]
    fn the_messages_of_a_shuffle_and_of_an_opened_sign_are_private() {
        let columns = |world: &World| [0; 2].map(|_| world.secret::<W64>(Form::Pair, 2)).into();
        sorting(2, 2, 2).assert_private_in(shuffled, &[0, 1, 2], columns);

        let circuit = Circuit::new(Question::Carry { width: 7, digit: LEANEST_DIGIT });
        let signs = async |ctx: &mut Context<'_>, inputs: &[Piece]| {
            opened_signs(ctx.fork(), inputs[0].first::<W64>(), &circuit)
                .await
                .map(|_| Piece::default())
        };
        // The signs are opened, so the differences keep theirs and change only in size.
        sorting(2, 2, 2).assert_private_in(signs, &[0, 1, 2], |world| {
            let sizes = zip([&world.words::<W64>(&[], 2)], |[word]| word & W64::ones(5));
            vec![world.share(Form::Split, &[sizes[0], -W64::ONE - sizes[1]])]
        });
    }

    #[test]
    fn to_each_party_every_order_is_equally_likely() {
        let x = World::default().share::<W64>(Form::Pair, &encoded(&[0, 1, 2]));
        for observer in 0..3 {
            let (mut counts, mut messages) = (BTreeMap::<Vec<i128>, u32>::new(), Vec::new());
            for seed in 1..=600 {
                let run =
                    sorting(3, 3, 3).run_for(observer, seed, &[x.clone(), x.clone()], shuffled);
                messages.extend(run.received.get(&observer).into_iter().flatten().cloned());
                let shares = run.outcomes.into_iter().map(Result::unwrap).collect();
                *counts.entry(open::<W64>(Form::Pair, &shares, 16)).or_default() += 1;
            }
            // A message of few possible values, such as π(r), would give away the permutation.
            assert_eq!(BTreeSet::from_iter(&messages).len(), messages.len());
            // Each count is 100, with a deviation of 9.
            assert!(
                counts.len() == 6 && counts.values().all(|count| count.abs_diff(100) < 35),
                "{counts:?}"
            );
        }
    }
}

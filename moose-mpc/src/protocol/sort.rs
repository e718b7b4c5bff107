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

use moose_core::plan::{CHUNK, Circuit};

use super::compare::test;
use super::{Outcome, add_zero, reshare};
use crate::simd::{update, zip};
use crate::word::{Bit, W64, Word};
use crate::{Context, Piece, threads};

/// A permutation of each lane that this party shares with `partner`.
fn permutation(ctx: &mut Context, partner: usize, lane: usize, len: usize) -> Vec<usize> {
    let (random, mut order) = (ctx.random::<W64>(partner, len), vec![0; len]);
    let each = len.div_ceil(threads::worth(len)).max(1).next_multiple_of(lane);
    threads::map(
        order.chunks_mut(each).zip(random.chunks(each)).enumerate(),
        |(part, (order, random))| {
            let lanes = order.chunks_mut(lane).zip(random.chunks(lane));
            for (first, (order, random)) in (part * each..).step_by(lane).zip(lanes) {
                for (at, random) in random.iter().enumerate() {
                    order[at] = first + at;
                    order.swap(at, at - ((u128::from(random.0) * (at + 1) as u128) >> 64) as usize);
                }
            }
        },
    );
    order
}

fn permute<W: Word>(x: &[W], order: &[usize]) -> Vec<W> {
    let (mut out, each) =
        (vec![W::ZERO; order.len()], order.len().div_ceil(threads::worth(order.len())));
    threads::map(out.chunks_mut(each.max(1)).zip(order.chunks(each.max(1))), |(out, order)| {
        out.iter_mut().zip(order).for_each(|(out, &at)| *out = x[at])
    });
    out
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

/// The unsorted runs that one thread takes in a level. After the shuffle, the first element of a run is a
/// random pivot.
struct Group<'a, W> {
    runs: &'a [Range<usize>],
    /// The keys from the start of the first run, each with its position after the shuffle.
    items: &'a mut [(W, usize)],
    /// Its part of the level's comparisons.
    compared: Range<usize>,
}

impl<'a, W: Word> Group<'a, W> {
    /// Groups of about equal shares of `count` comparisons.
    fn all(
        mut runs: &'a [Range<usize>],
        count: usize,
        mut items: &'a mut [(W, usize)],
    ) -> Vec<Self> {
        let (each, len) = (count.div_ceil(threads::worth(count)), items.len());
        let (mut groups, mut compared) = (Vec::new(), 0..0);
        while let Some(first) = runs.first() {
            compared.start = compared.end;
            let mut taken = 0;
            while let Some(run) = runs.get(taken).filter(|_| compared.len() < each) {
                (compared.end, taken) = (compared.end + run.len() - 1, taken + 1);
            }
            let (own, skipped) = (&runs[..taken], first.start - (len - items.len()));
            let (inside, rest) = items[skipped..].split_at_mut(own[taken - 1].end - first.start);
            groups.push(Group { runs: own, items: inside, compared: compared.clone() });
            (runs, items) = (&runs[taken..], rest);
        }
        groups
    }

    fn subtract_pivots(&self, differences: &mut [W]) {
        let mut differences = differences.iter_mut();
        for run in self.runs {
            let items = &self.items[run.start - self.runs[0].start..][..run.len()];
            items[1..]
                .iter()
                .zip(&mut differences)
                .for_each(|(item, out)| *out = item.0 - items[0].0);
        }
    }

    /// Puts each pivot between the lower and the higher elements of its run, and gives the runs left to sort.
    fn partition(
        &mut self,
        signs: &[Bit],
        is_unsorted: impl Fn(&Range<usize>) -> bool,
    ) -> Vec<Range<usize>> {
        let (mut signs, mut next) = (signs[self.compared.clone()].iter(), Vec::new());
        for run in self.runs {
            let (items, mut pivot) =
                (&mut self.items[run.start - self.runs[0].start..][..run.len()], 0);
            for (at, sign) in (1..items.len()).zip(&mut signs) {
                // Branching on a random bit would be mispredicted half the time.
                let is_lower = usize::from(sign.0 & 1);
                items.swap(at, at - is_lower * (at - pivot - 1));
                pivot += is_lower;
            }
            items.swap(0, pivot);
            let pivot = run.start + pivot;
            next.extend([run.start..pivot, pivot + 1..run.end].into_iter().filter(&is_unsorted));
        }
        next
    }
}

/// Sorts `payload` by `keys` in runs of `lane`, as far as the first `keep` of each. Each is a `Pair`
/// with its width, and the result is `Replicated`.
pub async fn sort<W: Word>(
    ctx: &mut Context<'_>,
    keys: (Vec<W>, u32),
    payload: (Vec<W>, u32),
    lane: usize,
    keep: usize,
    circuit: &Circuit,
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
    let mut differences = vec![W::ZERO; len];
    while !runs.is_empty() {
        let count = runs.iter().map(|run| run.len() - 1).sum();
        let (mut groups, mut rest) =
            (Group::all(&runs, count, &mut items), &mut differences[..count]);
        let parts = groups
            .iter()
            .map(|it| (it, rest.split_off_mut(..it.compared.len()).unwrap_or_default()));
        threads::map(parts, |(group, out)| group.subtract_pivots(out));
        let tasks = differences[..count]
            .chunks(CHUNK)
            .map(|chunk| opened_signs(ctx.fork(), chunk, circuit));
        let mut signs = Vec::with_capacity(count);
        for outcome in threads::join(count, tasks.collect()).await {
            let (fork, part) = outcome?;
            ctx.join(&fork);
            signs.extend(part);
        }
        runs =
            threads::map(groups.iter_mut(), |group| group.partition(&signs, is_unsorted)).concat();
    }
    let order: Vec<usize> = items.iter().map(|item| item.1).collect();
    Ok(Piece::two(permute::<W>(payload.first(), &order), permute(payload.second(), &order)))
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use moose_core::plan::{Form, Kernel, Question, Ring};

    use super::*;
    use crate::protocol::harness::*;

    fn sorting(lane: usize, keep: usize, len: usize) -> Parties {
        let circuit = Circuit::fastest(Question::Carry { width: 20 }, len, 1000);
        Parties::new(Kernel::Sort { lane, keep, key_width: 20, width: 64, circuit }, Ring::Z64, len)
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
    fn a_large_sort_is_right_on_several_threads() {
        let keys: Vec<i128> = (0..140_000).map(|at| at * 7919 % 140_009 - 70_000).collect();
        let x = World::default().share::<W64>(Form::Pair, &encoded(&keys));
        threads::with_several(|| {
            let run = sorting(35_000, 35_000, keys.len()).run_for(0, 1, &[x.clone(), x], kernel);
            let got =
                open::<W64>(Form::Replicated, &run.outcomes.into_iter().flatten().collect(), 64);
            let mut expected = keys;
            expected.chunks_mut(35_000).for_each(<[i128]>::sort_unstable);
            assert!(got == expected);
        });
    }

    #[test]
    fn the_messages_of_a_shuffle_and_of_an_opened_sign_are_private() {
        let columns = |world: &World| [0; 2].map(|_| world.secret::<W64>(Form::Pair, 2)).into();
        sorting(2, 2, 2).assert_private_in(shuffled, &[0, 1, 2], columns);

        let circuit = Circuit::fastest(Question::Carry { width: 7 }, 2, 0);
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

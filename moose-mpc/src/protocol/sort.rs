//! Sorting: shuffle, then quicksort with opened comparisons.
//!
//! **Algebra.** A run that has no pivots left compares all pairs of a sample of about the root of its length.
//! The sample's median is the next pivot, and each half keeps its half of the sample. To find only some ranks,
//! the pivot is the one just beyond those, as Floyd and Rivest (1975) choose it.
//!
//! **Cost.** A shuffle, then about 1.12 log2(n) - 1.4 comparisons for each element, or 1 to 1.5 to select a few.
//! All comparisons of one level go together, and there are under 2 log2(n) levels.
//!
//! **Privacy.** The shuffle is three permutations, of which each party lacks one. Keys are distinct, since
//! the planner appends each one's position. So to each party the order of the shuffled keys is a uniform
//! permutation whatever the data, and the comparisons say no more than that order. A key that had wrapped
//! could tie with another, which is why a sort waits for a stop.
//!
//! **Source.** Hamada, Kikuchi, Ikarashi, Chida and Takahashi (2012).

use std::ops::Range;

use moose_core::plan::{CHUNK, Circuit, Pass, Quicksort};

use super::checked::{output, verify};
use super::compare::test;
use super::{Outcome, add_zero, reshare};
use crate::simd::update;
use crate::word::{Bit, Word};
use crate::{Context, Piece, threads};

/// Whether each difference is negative, opened to all three under a fresh sharing of zero. A checked placement
/// gets a `Split`, which it opens once the whole level has been verified.
async fn signs_of<'a, W: Word>(
    mut ctx: Context<'a>,
    differences: &[W],
    circuit: &Circuit,
) -> Outcome<(Context<'a>, Vec<Bit>)> {
    let mut signs = test(&mut ctx, differences, 0, 0, circuit).await?;
    if ctx.is_checked() {
        let split = reshare::exchange(&mut ctx, &signs, 1, false).await?;
        ctx.enter(Pass::Mirror);
        let signs = test(&mut ctx, differences, 0, 0, circuit).await?;
        reshare::exchange(&mut ctx, &signs, 1, false).await?;
        return Ok((ctx, split.first().to_vec()));
    }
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

/// A key, and its position after the shuffle.
type Item<W> = (W, u32);

/// Items whose order is not known yet. After the shuffle, the first few are a random sample.
#[derive(Clone, Copy)]
struct Run {
    start: u32,
    len: u32,
    sample: u32,
    /// Whether the sample is in order. If not, the next level puts it so.
    is_ranked: bool,
}

impl Run {
    /// The run of the items in `range`, of which the first `ranked` are in order, if there is work in it.
    fn new(range: Range<usize>, ranked: usize, sort: &Quicksort) -> Option<Run> {
        let (first, len) = (range.start % sort.lane, range.len());
        let is_wanted = first.max(sort.wanted.start) < (first + len).min(sort.wanted.end);
        // One less than a power of two halves evenly. Near the root of the length it saves most.
        let sample = if ranked > 0 { ranked } else { (1 << ((len + 3).isqrt() + 1).ilog2()) - 1 };
        let is_ranked = ranked > 0 || sample == 1;
        let run =
            Run { start: range.start as u32, len: len as u32, sample: sample as u32, is_ranked };
        (is_wanted && len > ranked.max(1)).then_some(run)
    }

    fn range(self) -> Range<usize> {
        self.start as usize..(self.start + self.len) as usize
    }

    /// The same run, to be finished by comparing all its pairs.
    fn at_once(self) -> Run {
        Run { sample: self.len, is_ranked: false, ..self }
    }

    /// Its comparisons in the next level.
    fn comparisons(self) -> usize {
        let sample = self.sample as usize;
        if self.is_ranked { self.len as usize - sample } else { sample * (sample - 1) / 2 }
    }

    /// The position of the next pivot in the sample. If the wanted ranks are all in one half, it is two
    /// deviations beyond them.
    fn pivot(self, sort: &Quicksort) -> usize {
        let (len, sample) = (self.len as usize, self.sample as usize);
        if sort.wanted.len() == sort.lane {
            return sample / 2;
        }
        let first = self.start as usize % sort.lane;
        let beyond = |count: usize| {
            let expected = count.min(len) * (sample + 1) / len;
            (expected + 2 * expected.isqrt() + 1).min(sample / 2)
        };
        match [beyond(sort.wanted.end - first), beyond(first + len - sort.wanted.start)] {
            [lower, upper] if lower <= upper => lower,
            [_, upper] => sample - 1 - upper,
        }
    }

    fn subtract<W: Word>(self, items: &[Item<W>], sort: &Quicksort, differences: &mut [W]) {
        let (sample, rest) = items.split_at(self.sample as usize);
        if self.is_ranked {
            let pivot = sample[self.pivot(sort)].0;
            return differences.iter_mut().zip(rest).for_each(|(out, item)| *out = item.0 - pivot);
        }
        let each = pairs(sample.len()).zip(differences);
        each.for_each(|([later, earlier], out)| *out = sample[later].0 - sample[earlier].0);
    }

    /// Reorders its items by the signs of its differences, and gives the runs that are left.
    fn advance<W: Word>(
        self,
        items: &mut [Item<W>],
        sort: &Quicksort,
        signs: &[Bit],
    ) -> [Option<Run>; 2] {
        let (sample, range) = (self.sample as usize, self.range());
        if !self.is_ranked {
            let mut ranked: Vec<(usize, Item<W>)> =
                items[..sample].iter().map(|&it| (0, it)).collect();
            for (pair, sign) in pairs(sample).zip(signs) {
                ranked[pair[usize::from(sign.0 & 1)]].0 += 1;
            }
            ranked.sort_unstable_by_key(|it| it.0);
            items.iter_mut().zip(ranked).for_each(|(item, it)| *item = it.1);
            return [Run::new(range, sample, sort), None];
        }
        let (pivot, mut end) = (self.pivot(sort), sample);
        for (at, sign) in (sample..).zip(signs) {
            // Branching on a random bit would be mispredicted half the time.
            let is_lower = usize::from(sign.0 & 1);
            items.swap(at, at - is_lower * (at - end));
            end += is_lower;
        }
        items[pivot..end].rotate_left(sample - pivot);
        let place = range.start + end - (sample - pivot);
        [
            Run::new(range.start..place, pivot, sort),
            Run::new(place + 1..range.end, sample - pivot - 1, sort),
        ]
    }
}

/// Each two positions among `len`, the later first.
fn pairs(len: usize) -> impl Iterator<Item = [usize; 2]> {
    (0..len).flat_map(|later| (0..later).map(move |earlier| [later, earlier]))
}

/// The runs that one thread takes in a level.
struct Group<'a, W> {
    runs: &'a [Run],
    /// The items from the start of the first run.
    items: &'a mut [Item<W>],
    /// Its part of the level's comparisons.
    compared: Range<usize>,
}

impl<'a, W: Word> Group<'a, W> {
    /// Groups of about equal shares of `count` comparisons.
    fn all(mut runs: &'a [Run], count: usize, mut items: &'a mut [Item<W>]) -> Vec<Self> {
        let (each, len) = (count.div_ceil(threads::worth(count)), items.len());
        let (mut groups, mut compared) = (Vec::new(), 0..0);
        while let Some(first) = runs.first().map(|run| run.start as usize) {
            compared.start = compared.end;
            let mut taken = 0;
            while let Some(run) = runs.get(taken).filter(|_| compared.len() < each) {
                (compared.end, taken) = (compared.end + run.comparisons(), taken + 1);
            }
            let (own, skipped) = (&runs[..taken], first - (len - items.len()));
            let (inside, rest) = items[skipped..].split_at_mut(own[taken - 1].range().end - first);
            groups.push(Group { runs: own, items: inside, compared: compared.clone() });
            (runs, items) = (&runs[taken..], rest);
        }
        groups
    }

    /// Calls `f` on each run, with its items and its part of the group's comparisons.
    fn each(&mut self, mut f: impl FnMut(Run, &mut [Item<W>], Range<usize>)) {
        let mut done = 0;
        for &run in self.runs {
            let items = &mut self.items[(run.start - self.runs[0].start) as usize..];
            f(run, &mut items[..run.len as usize], done..done + run.comparisons());
            done += run.comparisons();
        }
    }
}

/// The positions that sort shuffled `keys`, which are a `Split`. All parties learn them.
pub async fn order<W: Word>(
    ctx: &mut Context<'_>,
    keys: Piece,
    sort: &Quicksort,
) -> Outcome<Vec<u32>> {
    let mut items: Vec<Item<W>> = keys.first().iter().copied().zip(0..).collect();
    drop(keys);
    let lanes = (0..items.len()).step_by(sort.lane.max(1));
    let mut runs: Vec<Run> = lanes.filter_map(|at| Run::new(at..at + sort.lane, 0, sort)).collect();
    let mut differences = Vec::new();
    while !runs.is_empty() {
        let mut pairs = runs.iter().map(|run| run.at_once().comparisons());
        if pairs.try_fold(sort.few, usize::checked_sub).is_some() {
            runs.iter_mut().for_each(|run| *run = run.at_once());
        }
        let count = runs.iter().map(|run| run.comparisons()).sum();
        differences.resize(differences.len().max(count), W::ZERO);
        let (mut groups, mut rest) =
            (Group::all(&runs, count, &mut items), &mut differences[..count]);
        let parts = groups.iter_mut().map(|it| (rest.split_off_mut(..it.compared.len()), it));
        threads::map(parts, |(out, group)| {
            let out = out.unwrap_or_default();
            group.each(|run, items, own| run.subtract(items, sort, &mut out[own]))
        });
        let tasks = differences[..count]
            .chunks(CHUNK)
            .map(|chunk| signs_of(ctx.fork(), chunk, &sort.circuit));
        let mut signs = Vec::with_capacity(count);
        for outcome in threads::join(count, tasks.collect()).await {
            let (fork, part) = outcome?;
            ctx.join(&fork);
            signs.extend(part);
        }
        if ctx.is_checked() {
            verify::deals_and_swaps(ctx).await?;
            signs = output::open(ctx, signs, 1).await?;
        }
        let next = threads::map(groups.iter_mut(), |group| {
            let (signs, mut next) = (&signs[group.compared.clone()], Vec::new());
            group.each(|run, items, own| {
                next.extend(run.advance(items, sort, &signs[own]).into_iter().flatten())
            });
            next
        });
        runs = next.concat();
    }
    Ok(items.iter().map(|item| item.1).collect())
}

#[cfg(test)]
mod tests {
    use moose_core::plan::{Form, Kernel, Question, Ring};

    use super::*;
    use crate::protocol::harness::*;
    use crate::simd::zip;
    use crate::word::W64;

    #[test]
    fn the_messages_of_an_opened_sign_are_private() {
        let circuit = Circuit::fastest(Question::Carry { width: 7 }, 2, 0);
        let signs = async |ctx: &mut Context<'_>, inputs: &[Piece]| {
            signs_of(ctx.fork(), inputs[0].first::<W64>(), &circuit).await.map(|_| Piece::default())
        };
        // The signs are opened, so the differences keep theirs and change only in size.
        Parties::new(Kernel::Fill(0), Ring::Z64, 2).assert_private_in(signs, &[0, 1, 2], |world| {
            let sizes = zip([&world.words::<W64>(&[], 2)], |[word]| word & W64::ones(5));
            vec![world.share(Form::Split, &[sizes[0], -W64::ONE - sizes[1]])]
        });
    }
}

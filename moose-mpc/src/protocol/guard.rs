//! The range guard: checks that cost no rounds until a value is about to be opened.
//!
//! Each check gives a `Sum` t that is zero if it passed. Random subsets of all t are added into
//! *accumulators*, and at a [stop](super::stop) one test for zero says whether any failed, but not which.

use std::ops::Range;

use super::{Outcome, checked, deal, dealt};
use crate::simd::{update, vectorised, zip};
use crate::word::{Bit, W64, W128, Word};
use crate::{Context, Key, Piece};

/// Accumulators for a `Split` y = a + b modulo 2^w, which pass if |y| <= 2^m and fail if |y| >= 3 * 2^m.
///
/// **Algebra.** y is in range if y + 2^m = a - (-b - 2^m) is in [0, 2^(m+1)]. Drop the low m + 1 bits of
/// both sides, for p = a >> (m + 1) at P0 and q = (-b - 2^m) >> (m + 1) at the others. Then p - q is 0 or
/// 1, depending on a borrow that nobody computes, and that doubt is the slack of three times.
///
/// Halving makes the two cases one. For an even q, p is q or q + 1 exactly when p >> 1 = q / 2. For an odd
/// q, it is when (p >> 1) + (p & 1) = (q + 1) / 2. So t = (p >> 1) + (p & 1)(q & 1) - ((q + 1) >> 1) must
/// be zero, modulo 2^e for e = w - m - 2. Only its middle term needs both sides, and P0 deals p & 1.
///
/// **Cost.** e bits, and no round.
///
/// **Privacy.** The only message is the [`deal`].
pub async fn guard<W: Word>(ctx: &mut Context<'_>, x: &[W], limit: u32, width: u32) -> Outcome {
    let (bits, shift) = (width - limit - 2, limit as usize + 1);
    let (mut subsets, has_a) = (Subsets::of(ctx).await?, ctx.has_a());
    // The low bit of p or q, and the term that only this side has.
    let terms = move |part: W| {
        let top = if has_a { part } else { -part - (W::ONE << limit as usize) } >> shift;
        (top.bit(0), if has_a { top >> 1 } else { -((top + W::ONE) >> 1) })
    };
    let t = if ctx.role == 0 {
        deal(ctx, [x], bits, move |[part]| terms(part).0);
        zip([x], move |[part]| terms(part).1)
    } else {
        let own = -W::of((ctx.role == 1).into());
        let mut t = dealt::<W>(ctx, x.len(), bits).await?;
        update(&mut t, [x], move |theirs, [part]| {
            let (low, term) = terms(part);
            *theirs = (*theirs & -low) + (term & own);
        });
        t
    };
    Ok(subsets.accumulate(&t, bits))
}

/// Accumulators for a `Sum` of bits, which pass if all are zero. No messages.
pub async fn require(ctx: &mut Context<'_>, bits: &[Bit]) -> Outcome {
    Ok(Subsets::of(ctx).await?.accumulate(bits, 1))
}

/// The random choices of one check, which all members make alike.
struct Subsets {
    key: Key,
    draws: usize,
    /// Where its accumulators go among those of a stop.
    place: Range<usize>,
}

impl Subsets {
    /// They follow from the members' key, which no client has, or on a checked placement from a coin.
    async fn of(ctx: &mut Context<'_>) -> Outcome<Subsets> {
        let key = match ctx.is_checked() {
            true => checked::coin::subsets(ctx).await?,
            false => Key::of(ctx.common(1)[0]),
        };
        Ok(Subsets { key, draws: 0, place: ctx.pass.accumulators() })
    }

    fn draw(&mut self, len: usize) -> Vec<W64> {
        self.draws += 1;
        self.key.block(self.draws, len)
    }

    fn accumulate<W: Word>(&mut self, t: &[W], bits: u32) -> Piece {
        Piece::one([vec![W128::ZERO; self.place.start], accumulate(self, t, bits)].concat())
    }
}

/// Folds summands modulo 2^`bits` into accumulators, which are moved to the top of 128 bits so that those
/// of different widths can be added. No messages.
///
/// **Algebra.** Each accumulator is the sum of a random subset, which whoever chose the values did not
/// know. If one value is not zero, then with the rest fixed at most one of putting it in and leaving
/// it out gives zero. So each accumulator misses it with probability at most 1/2. Multiplying by random
/// ring elements would do no better, since 2^(bits-1) vanishes under every even one.
///
/// **Source.** The random subset and bucket tests of Bellare, Garay and Rabin (1998).
fn accumulate<W: Word>(choices: &mut Subsets, t: &[W], bits: u32) -> Vec<W128> {
    if bits == 1 {
        // All the sums of bits fit in one word.
        let mut subsets = choices.draw(t.len());
        update(&mut subsets, [t], |subsets, [t]| *subsets &= -t.bit(0).to::<W64>());
        let sums = subsets.iter().fold(W64::ZERO, |sums, &subsets| sums ^ subsets);
        return (0..choices.place.len()).map(|bit| (sums >> bit).to::<W128>() << 127).collect();
    }
    let buckets = (t.len() > 2 * ROUNDS * BUCKETS * LANES).then(|| into_buckets(choices, t));
    let t = buckets.as_deref().unwrap_or(t);
    let subsets = choices.draw(t.len());
    let sums = (0..choices.place.len()).map(|bit| {
        vectorised(
            #[inline(always)]
            || {
                t.iter().zip(&subsets).fold(W::ZERO, |sum, (&t, subsets)| {
                    sum + (t & -subsets.bit(bit as u32).to::<W>())
                })
            },
        )
    });
    sums.map(|sum| sum.to::<W128>() << (128 - bits) as usize).collect()
}

const ROUNDS: usize = 11;
const BUCKETS: usize = 16;
const LANES: usize = 8;

/// Shortens a long list first. In each round every row is added to one of 16 buckets, and a row that
/// is not zero leaves them all zero for at most one choice. So this misses a fault with probability
/// 2^-44, and with the accumulators' 2^-41 the total is under 2^-40.
fn into_buckets<W: Word>(choices: &mut Subsets, t: &[W]) -> Vec<W> {
    let (rows, rest) = t.as_chunks::<LANES>();
    let choices = choices.draw(rows.len());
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

#[cfg(test)]
mod tests {
    use moose_core::plan::{Form, Kernel, Ring};

    use crate::protocol::harness::*;
    use crate::word::{Bit, W64, W128};

    const GUARD: Kernel = Kernel::Guard { limit: 3, width: 12, fraction: 0 };

    fn passes(kernel: Kernel, ring: Ring, x: Shares, len: usize) -> bool {
        let results = Parties::new(kernel, ring, len).results(&[x]);
        let [first, second] =
            results.map(|it| open::<W128>(Form::Sum, &it, 128).iter().all(|&sum| sum == 0));
        assert_eq!(first, second);
        first
    }

    #[test]
    fn a_guard_passes_its_limit_and_never_three_times_that() {
        let world = World::default();
        let passes = |values: &[i128]| {
            passes(
                GUARD,
                Ring::Z64,
                world.share::<W64>(Form::Split, &encoded(values)),
                values.len(),
            )
        };
        assert!(passes(&(-8..=8).cycle().take(2000).collect::<Vec<_>>()));
        for value in (24..48).chain([1024, 2047, 2048]) {
            assert!(!passes(&[value]) && !passes(&[-value]), "{value}");
        }
        // A long list goes through buckets, except for the elements after its last whole row.
        let mut values = vec![8; 3003];
        assert!(passes(&values));
        for at in [0, 1500, 3002] {
            values[at] = 2048;
            assert!(!passes(&values));
            values[at] = -8;
        }
    }

    #[test]
    fn two_false_conditions_do_not_cancel() {
        for (faults, expected) in [([0, 0, 0], true), ([0, 1, 0], false), ([1, 0, 1], false)] {
            let x = World::default().share::<Bit>(Form::Sum, &encoded(&faults));
            assert_eq!(passes(Kernel::Require { reason: "" }, Ring::Bit, x, 3), expected);
        }
    }

    #[test]
    fn a_guard_is_private() {
        let parties = Parties::new(GUARD, Ring::Z64, 4);
        parties.assert_private(&[0, 1, 2], |world| vec![world.secret::<W64>(Form::Split, 4)]);
    }
}

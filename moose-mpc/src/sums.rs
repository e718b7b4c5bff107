//! Sums and running sums along an axis. No messages.

use std::ops::Range;

use moose_core::layout::Source;
use moose_core::shape::Lanes;

use crate::share::Plane;
use crate::simd::{update, vectorised};
use crate::word::Word;
use crate::{Chunks, Piece, threads};

/// The elements that are read at once, which stay in the first cache.
const BATCH: usize = 4096;

/// The sum of each lane, or all its partial sums. The tensor is not empty.
pub fn sum<W: Word>(x: Chunks, lanes: Lanes, running: bool) -> Piece {
    x.0[0].map_planes(|plane| sum_plane::<W>(&x.plane(plane), lanes, running))
}

fn sum_plane<W: Word>(
    x: &Plane,
    lanes @ Lanes { outer, len, inner }: Lanes,
    running: bool,
) -> Vec<W> {
    let (threads, kept) = (threads::worth(outer * len * inner), if running { len } else { 1 });
    let mut out = vec![W::ZERO; outer * kept * inner];
    let zeros = || vec![W::ZERO; inner];
    // Each part of a lane has totals of its own, which are only worth that if it has many rows.
    if 4 * outer > threads.max(2) * 3 || threads == 1 || len < 16 * threads {
        let each = outer.div_ceil(threads);
        threads::map(out.chunks_mut(each * kept * inner).enumerate(), |(part, out)| {
            let rows = part * each * len..outer.min((part + 1) * each) * len;
            add_rows(x, rows, lanes, running, zeros(), out)
        });
        return out;
    }
    // With few lanes, each is cut into parts. A running sum then starts each from the totals before it.
    let each = len.div_ceil(threads);
    for (lane, out) in out.chunks_mut(kept * inner).enumerate() {
        let rows = |part: usize| lane * len + part * each..lane * len + len.min((part + 1) * each);
        let whole = |part: usize| Lanes { outer: 1, len: rows(part).len(), inner };
        let mut starts = threads::map(0..len.div_ceil(each), |part| {
            let mut totals = zeros();
            add_rows(x, rows(part), whole(part), false, zeros(), &mut totals);
            totals
        });
        let mut totals = zeros();
        for start in &mut starts {
            std::mem::swap(start, &mut totals);
            update(&mut totals, [start], |total, [before]| *total += before);
        }
        if running {
            threads::map(
                out.chunks_mut(each * inner).zip(starts).enumerate(),
                |(part, (out, start))| add_rows(x, rows(part), whole(part), true, start, out),
            );
        } else {
            out.copy_from_slice(&totals);
        }
    }
    out
}

/// Sums some whole lanes into `out`. The first starts from `totals`.
fn add_rows<W: Word>(
    x: &Plane,
    rows: Range<usize>,
    Lanes { len, inner, .. }: Lanes,
    running: bool,
    mut totals: Vec<W>,
    out: &mut [W],
) {
    let (mut batch, at_once) = (Vec::<W>::new(), (BATCH / inner).max(1));
    let (mut written, mut left_in_lane) = (0, len);
    for row in rows.clone().step_by(at_once) {
        let (count, (piece, at)) = (at_once.min(rows.end - row), x.around(row * inner));
        // Rows are copied only where they cross from one piece to the next.
        let words: &[W] = piece.get(at..at + count * inner).unwrap_or_else(|| {
            batch.clear();
            x.copy(row * inner, 1, count * inner, &mut batch);
            &batch
        });
        vectorised(
            #[inline(always)]
            || {
                let (mut rest, mut left) = (words, count);
                while left > 0 {
                    let taken = left.min(left_in_lane);
                    let rows = &rest[..taken * inner];
                    rest = &rest[rows.len()..];
                    match (&mut totals[..], running) {
                        ([total], false) => *total += rows.iter().fold(W::ZERO, |sum, &x| sum + x),
                        ([total], true) => {
                            let mut sum = *total;
                            for (out, &x) in out[written..].iter_mut().zip(rows) {
                                sum += x;
                                *out = sum;
                            }
                            (*total, written) = (sum, written + taken);
                        }
                        (totals, _) => {
                            for row in rows.chunks(inner) {
                                totals.iter_mut().zip(row).for_each(|(total, &x)| *total += x);
                                if running {
                                    out[written..written + inner].copy_from_slice(totals);
                                    written += inner;
                                }
                            }
                        }
                    }
                    (left, left_in_lane) = (left - taken, left_in_lane - taken);
                    if left_in_lane == 0 {
                        for total in totals.iter_mut().map(std::mem::take).filter(|_| !running) {
                            (out[written], written) = (total, written + 1);
                        }
                        left_in_lane = len;
                    }
                }
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use moose_core::plan::Ring;

    use super::*;
    use crate::word::W64;

    #[test]
    fn sums_are_the_same_however_they_are_spread() {
        for [outer, len, inner] in
            [[3, 5, 2], [1, 200_001, 1], [2, 20_001, 5], [50_000, 4, 1], [1, 3, 70_000]]
        {
            let x: Vec<W64> =
                (0..outer * len * inner).map(|at| W64::of((at * at % 1009) as i128)).collect();
            let mut expected = x.clone();
            for at in (0..x.len()).filter(|at| at / inner % len > 0) {
                expected[at] = expected[at - inner] + x[at];
            }
            let last =
                expected.chunks(inner).skip(len - 1).step_by(len).flatten().copied().collect();
            let pieces = Piece::one(x).into_chunks(Ring::Z64);
            for (running, expected) in [(false, last), (true, expected)] {
                threads::with_several(|| {
                    let got = sum::<W64>(Chunks(&pieces), Lanes { outer, len, inner }, running);
                    assert!(got.first::<W64>() == expected, "{outer} x {len} x {inner}");
                });
            }
        }
    }
}

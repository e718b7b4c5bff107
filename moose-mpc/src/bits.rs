//! Bit slicing: a plane holds one bit of each of many values, so one word op works on 64 of them.
//!
//! Values are taken in blocks, each of which fills a few neighbouring words of a plane. In a block
//! of n words, value `row * n + lane` is bit `row` of word `lane`. In that order the transposition
//! never moves anything between lanes, so it vectorises as it stands, within the first cache.

use std::num::Wrapping;

use crate::simd::{update, vectorised};
use crate::word::{Bit, W64, Word};

/// The words of a plane that one block fills.
const LANES: usize = 32;

/// The planes of the low `count` bits of `f` of each value, one after the other.
pub fn slice<W: Word>(values: &[W], count: u32, f: impl Fn(W) -> W + Copy) -> Vec<W64> {
    assert!(count <= W::BITS, "a word has no more planes than bits");
    let (lanes, count) = (values.len().div_ceil(64), count as usize);
    let mut planes = vec![W64::ZERO; count * lanes];
    let mut scratch = vec![W64::ZERO; 64 * lanes.min(LANES)];
    for (block, values) in values.chunks(64 * LANES).enumerate() {
        let width = values.len().div_ceil(64);
        for first in (0..count).step_by(64) {
            let (rows, padding) = scratch[..64 * width].split_at_mut(values.len());
            update(rows, [values], move |row, [value]| *row = (f(value) >> first).to());
            padding.fill(W64::ZERO);
            transpose(&mut scratch[..64 * width], width, count - first);
            for (plane, row) in
                planes.chunks_mut(lanes).skip(first).zip(scratch.chunks(width).take(64))
            {
                plane[block * LANES..][..width].copy_from_slice(row);
            }
        }
    }
    planes
}

/// Transposes the 64 x 64 bit matrix in each lane, as far as its first `needed` rows.
fn transpose(rows: &mut [W64], lanes: usize, needed: usize) {
    vectorised(
        #[inline(always)]
        move || {
            for step in [32, 16, 8, 4, 2, 1] {
                let mask = Wrapping(u64::MAX / ((1 << step) + 1));
                for block in
                    rows.chunks_exact_mut((2 * step * lanes).max(1)).take(needed.div_ceil(2 * step))
                {
                    let (upper, lower) = block.split_at_mut(step * lanes);
                    for (upper, lower) in upper.iter_mut().zip(lower) {
                        let swapped = ((*upper >> step) ^ *lower) & mask;
                        (*upper, *lower) = (*upper ^ (swapped << step), *lower ^ swapped);
                    }
                }
            }
        },
    )
}

/// The first `len` bits of a plane, in the order of their values.
pub fn unslice(plane: &[W64], len: usize) -> Vec<Bit> {
    let mut bits = vec![Bit::ZERO; len];
    vectorised(
        #[inline(always)]
        || {
            for (bits, words) in bits.chunks_mut(64 * LANES).zip(plane.chunks(LANES)) {
                for (row, bits) in bits.chunks_mut(words.len()).enumerate() {
                    for (bit, &word) in bits.iter_mut().zip(words) {
                        *bit = (word >> row).to();
                    }
                }
            }
        },
    );
    bits
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::word::W128;

    #[test]
    fn planes_hold_the_bits_of_the_values() {
        for (len, count) in [(1, 1), (63, 30), (64, 64), (1000, 33), (130, 128), (4500, 70)] {
            let values: Vec<W128> =
                (1..=len).map(|i| Wrapping(i as u128) * Wrapping(u128::MAX / 977)).collect();
            let planes = slice(&values, count, |value| value);
            for (position, plane) in (0..count).zip(planes.chunks(usize::div_ceil(len, 64))) {
                let expected: Vec<Bit> =
                    values.iter().map(|value| value.bit(position).to()).collect();
                assert_eq!(
                    unslice(plane, len).iter().map(|bit| bit.bit(0)).collect::<Vec<_>>(),
                    expected
                );
            }
        }
    }
}

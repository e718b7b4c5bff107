//! Bit slicing: a plane holds one bit of each of many values, so one word op works on 64 of them.
//!
//! With `lanes` words in a plane, value `row * lanes + lane` is bit `row` of word `lane`. In that
//! order the transposition never moves anything between lanes, so it vectorises as it stands.

use std::num::Wrapping;

use crate::simd::{update, vectorised};
use crate::word::{Bit, W64, Word};

/// The planes of the low `count` bits of `f` of each value, one after the other.
pub fn slice<W: Word>(values: &[W], count: u32, f: impl Fn(W) -> W + Copy) -> Vec<W64> {
    let lanes = values.len().div_ceil(64);
    let mut planes = Vec::new();
    for first in (0..count as usize).step_by(64) {
        planes.resize((first + 64) * lanes, W64::ZERO);
        let rows = &mut planes[first * lanes..];
        update(&mut rows[..values.len()], [values], move |row, [value]| {
            *row = (f(value) >> first).to()
        });
        transpose(rows, lanes, count as usize - first);
    }
    planes.truncate(count as usize * lanes);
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
    for (row, bits) in bits.chunks_mut(plane.len().max(1)).enumerate() {
        update(bits, [plane], move |bit, [word]| *bit = (word >> row).to());
    }
    bits
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::word::W128;

    #[test]
    fn planes_hold_the_bits_of_the_values() {
        for (len, count) in [(1, 1), (63, 30), (64, 64), (1000, 33), (130, 128)] {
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

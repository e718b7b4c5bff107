//! The tile of both rings for Intel's matrix units, which multiply bytes.
//!
//! *Plane* i of a matrix is byte i of each word. A product of words of p bytes is the sum, over
//! i + j < p, of plane i times plane j shifted by i + j bytes. That is 36 products of planes in the 64-bit
//! ring and 136 in the 128-bit one. Those of one i + j are summed in 32 bits, and shifted together once.
//!
//! The code is written against [`Instructions`], so that tests run it on a model of them.

#![allow(unsafe_code)]

mod instructions;
#[cfg(test)]
mod model;

use std::arch::x86_64::*;
use std::mem::transmute;

use bytemuck::{cast_slice, cast_slice_mut};
use instructions::{Block, Config, Hardware, Instructions};

use super::tile::{Part, Tile};
use crate::simd::{fetch, has_avx512};
use crate::word::Word;

/// The rows and the columns of a tile: two blocks each way, for four blocks of sums.
const SIDE: usize = 32;
/// The terms in a block.
const STEP: usize = 64;
/// The bytes of the widest word.
const MOST_PLANES: usize = 16;

/// The tile, if this process may use the matrix units.
pub fn tile<W: Word>() -> Option<Tile<W>> {
    on::<W, Hardware>()
}

fn on<W: Word, I: Instructions>() -> Option<Tile<W>> {
    let is_supported = has_avx512() && is_x86_feature_detected!("avx512vbmi") && I::enable();
    // SAFETY: the CPU has the features that these enable, and the instructions may be used.
    is_supported.then(|| unsafe {
        Tile {
            step: STEP,
            // A sum has at most 4,096 products of bytes, which is under 2^28.
            depth: 4096 / size_of::<W>(),
            width: 256,
            least: [SIDE / 2, STEP / 2, SIDE / 2],
            pack_strip: Some(|rows, depth, strip| pack_strip(rows, depth, strip)),
            pack_lines: |lines, stride, panel| pack_lines(lines, stride, panel),
            ..Tile::plain::<SIDE>("AMX", SIDE, |part| add::<W, I>(part))
        }
    })
}

/// A strip or a panel has, for each step of terms and then each plane, a block for each half of its side.
fn halves<W: Word>(packed: &[W]) -> &[[Block; 2]] {
    cast_slice(packed)
}

#[inline(always)]
fn vector(bytes: [u8; 64]) -> __m512i {
    // SAFETY: any 64 bytes are a valid vector.
    unsafe { transmute(bytes) }
}

#[inline(always)]
fn bytes(vector: __m512i) -> [u8; 64] {
    // SAFETY: any vector is 64 valid bytes.
    unsafe { transmute(vector) }
}

/// The 64 positions at * `times` + at / `over` + `first`, with the product taken modulo `wrap`.
const fn positions([times, wrap]: [usize; 2], over: usize, first: usize) -> [u8; 64] {
    let (mut positions, mut at) = ([0; 64], 0);
    while at < 64 {
        positions[at] = (at * times % wrap + at / over + first) as u8;
        at += 1;
    }
    positions
}

/// The even and the odd bytes of two vectors.
const ALTERNATE: [[u8; 64]; 2] = [positions([2, 128], 64, 0), positions([2, 128], 64, 1)];
/// The bytes of four rows of 16, column by column.
const BY_COLUMN: [u8; 64] = positions([16, 64], 4, 0);

/// The planes of 64 words, which are four runs of 16 that start `stride` apart.
///
/// Putting the even bytes before the odd ones rotates the bits of each byte's position by one. So doing
/// that once for each bit of its position in a word moves those bits to the top.
#[inline]
#[target_feature(enable = "avx512f,avx512vbmi")]
fn planes<W: Word>(words: &[W], stride: usize) -> [__m512i; MOST_PLANES] {
    let count = size_of::<W>();
    let [even, odd] = [vector(ALTERNATE[0]), vector(ALTERNATE[1])];
    let mut vectors = [_mm512_setzero_si512(); MOST_PLANES];
    for (at, slot) in vectors[..count].iter_mut().enumerate() {
        *slot = vector(cast_slice(&words[4 * at / count * stride..][..16])[at % (count / 4)]);
    }
    for _ in 0..count.ilog2() {
        let before = vectors;
        for at in 0..count / 2 {
            vectors[at] = _mm512_permutex2var_epi8(before[2 * at], even, before[2 * at + 1]);
            vectors[count / 2 + at] =
                _mm512_permutex2var_epi8(before[2 * at], odd, before[2 * at + 1]);
        }
    }
    vectors
}

/// A row of a left block is 64 terms of one row.
#[target_feature(enable = "avx512f,avx512vbmi")]
fn pack_strip<W: Word>(rows: &[W], depth: usize, strip: &mut [W]) {
    let strip: &mut [[Block; 2]] = cast_slice_mut(strip);
    for (row, words) in rows.chunks(depth).enumerate() {
        for (words, step) in words.chunks(STEP).zip(strip.chunks_mut(size_of::<W>())) {
            for (blocks, plane) in step.iter_mut().zip(planes(words, 16)) {
                blocks[row / 16][row % 16] = bytes(plane);
            }
        }
    }
}

/// A row of a right block is four terms of each of 16 columns, column by column.
#[target_feature(enable = "avx512f,avx512vbmi")]
fn pack_lines<W: Word>(lines: &[W], stride: usize, panel: &mut [W]) {
    let by_column = vector(BY_COLUMN);
    let panel: &mut [[Block; 2]] = cast_slice_mut(panel);
    for (index, step) in panel.chunks_mut(size_of::<W>()).enumerate() {
        for (row, half) in (0..16).flat_map(|row| [(row, 0), (row, 1)]) {
            let first = (STEP * index + 4 * row) * stride + 16 * half;
            let planes = planes(&lines[first..], stride);
            for (blocks, plane) in step.iter_mut().zip(planes) {
                blocks[half][row] = bytes(_mm512_permutexvar_epi8(by_column, plane));
            }
        }
    }
}

/// The sums of one shift: 16 x 16 for each quarter of the tile.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Sums([[[u32; 16]; 16]; 4]);

/// # Safety
/// [`Instructions::enable`] must have passed.
#[target_feature(enable = "avx512f,avx512dq,avx512bw,avx512vl")]
unsafe fn add<W: Word, I: Instructions>(part: Part<W>) {
    let Part { shape: [rows, depth, columns], left, panel, out, stride, ahead } = part;
    let count = size_of::<W>();
    let [left, right] = [left, panel].map(|packed| halves(&packed[..SIDE * depth]));
    // SAFETY: as the caller promises.
    let mut unit = unsafe { I::configure(&Config::whole_registers()) };
    let (mut sums, mut fetched) = ([Sums([[[0; 16]; 16]; 4]); 4], 0);
    // Four shifts fit 64 bits together, so they are added to the result at once.
    for lowest in (0..count).step_by(4) {
        for (shift, Sums(sums)) in (lowest..).zip(&mut sums) {
            unit.zero::<0>();
            unit.zero::<1>();
            unit.zero::<2>();
            unit.zero::<3>();
            for (left, right) in left.chunks_exact(count).zip(right.chunks_exact(count)) {
                for (x, y) in left[..=shift].iter().zip(right[..=shift].iter().rev()) {
                    // Each register is loaded as late as it can be, so that loads overlap products.
                    unit.load::<4>(&x[0]);
                    unit.load::<6>(&y[0]);
                    unit.multiply::<0, 4, 6>();
                    unit.load::<7>(&y[1]);
                    unit.multiply::<1, 4, 7>();
                    unit.load::<5>(&x[1]);
                    unit.multiply::<2, 5, 6>();
                    unit.multiply::<3, 5, 7>();
                    fetch::<2>(ahead, fetched);
                    fetched += 1;
                }
            }
            unit.store::<0>(bytemuck::cast_mut(&mut sums[0]));
            unit.store::<1>(bytemuck::cast_mut(&mut sums[1]));
            unit.store::<2>(bytemuck::cast_mut(&mut sums[2]));
            unit.store::<3>(bytemuck::cast_mut(&mut sums[3]));
        }
        for row in 0..rows {
            let mut totals = [[0u64; 16]; 2];
            for (half, totals) in totals.iter_mut().enumerate() {
                for (shift, Sums(sums)) in sums.iter().enumerate() {
                    for (total, &sum) in totals.iter_mut().zip(&sums[row / 16 * 2 + half][row % 16])
                    {
                        *total += u64::from(sum) << (8 * shift);
                    }
                }
            }
            for (out, &total) in
                out[row * stride..][..columns].iter_mut().zip(totals.as_flattened())
            {
                *out += W::of(total.into()) << (8 * lowest);
            }
        }
    }
    unit.release();
}

#[cfg(test)]
mod tests {
    use super::model::Model;
    use super::*;
    use crate::gemm::blocked::{Workspace, multiply};
    use crate::gemm::tests::assert_multiplies;
    use crate::word::{W64, W128};

    fn agrees_with_the_definition<W: Word>() {
        // Packing needs AVX-512, which every CPU with matrix units has.
        let Some(tile) = on::<W, Model>() else { return };
        assert!(tile.is_right());
        let space = &mut Workspace::default();
        for shape in
            [[1, 1, 1], [17, 64, 47], [70, 65, 33], [3, tile.depth, 5], [5, 600, 9], [9, 40, 300]]
        {
            assert_multiplies(shape, tile.name, |it, out| multiply(&tile, shape, it, out, space));
        }
    }

    #[test]
    fn the_tile_is_right_on_a_model_of_its_instructions() {
        agrees_with_the_definition::<W64>();
        agrees_with_the_definition::<W128>();
    }
}

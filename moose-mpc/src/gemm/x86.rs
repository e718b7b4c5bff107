//! Register tiles for x86-64.

#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::array::from_fn;
use std::mem::transmute;
use std::num::Wrapping;

use super::blocked::DEPTH;
use super::tile::{Tile, add_row, by_rows};
use crate::simd::has_avx512;
use crate::word::{W64, W128};

pub fn narrow_tiles() -> Vec<Tile<W64>> {
    let avx512 = Tile {
        name: "AVX-512",
        rows: 6,
        columns: 32,
        paired: false,
        // SAFETY: this tile is offered only if the CPU has the features that it enables.
        add: |left, panel, out, stride, columns| unsafe {
            let rows = left.len() / (panel.len() / 32);
            match columns.div_ceil(8) {
                1 => {
                    by_rows!(rows, [1, 2, 3, 4, 5, 6], avx512[1](left, panel, out, stride, columns))
                }
                2 => {
                    by_rows!(rows, [1, 2, 3, 4, 5, 6], avx512[2](left, panel, out, stride, columns))
                }
                3 => {
                    by_rows!(rows, [1, 2, 3, 4, 5, 6], avx512[3](left, panel, out, stride, columns))
                }
                _ => {
                    by_rows!(rows, [1, 2, 3, 4, 5, 6], avx512[4](left, panel, out, stride, columns))
                }
            }
        },
    };
    let avx2 = Tile {
        name: "AVX2",
        rows: 5,
        columns: 4,
        paired: true,
        // SAFETY: as above.
        add: |left, panel, out, stride, columns| unsafe {
            by_rows!(left.len() / (panel.len() / 4), [1, 2, 3, 4, 5], avx2[](left, panel, out, stride, columns))
        },
    };
    [has_avx512().then_some(avx512), is_x86_feature_detected!("avx2").then_some(avx2)]
        .into_iter()
        .flatten()
        .collect()
}

pub fn wide_tiles() -> Option<Tile<W128>> {
    let is_supported = has_avx512()
        && is_x86_feature_detected!("avx512ifma")
        && is_x86_feature_detected!("avx512vbmi2");
    is_supported.then_some(Tile {
        name: "AVX-512 IFMA",
        rows: 4,
        columns: 32,
        paired: true,
        // SAFETY: this tile is offered only if the CPU has the features that it enables.
        add: |left, panel, out, stride, columns| unsafe {
            by_rows!(left.len() / (panel.len() / 32), [1, 2, 3, 4], ifma[](left, panel, out, stride, columns))
        },
    })
}

#[target_feature(enable = "avx512f,avx512dq")]
fn avx512<const ROWS: usize, const VECTORS: usize>(
    left: &[W64],
    panel: &[W64],
    out: &mut [W64],
    stride: usize,
    columns: usize,
) {
    let (panel, _) = panel.as_chunks::<32>();
    let left: [&[W64]; ROWS] = from_fn(|row| &left[row * panel.len()..][..panel.len()]);
    for row in 0..ROWS {
        for vector in 0..VECTORS {
            _mm_prefetch::<_MM_HINT_T0>(
                out.as_ptr().wrapping_add(row * stride + 8 * vector).cast(),
            );
        }
    }
    let mut sums = [[_mm512_setzero_si512(); VECTORS]; ROWS];
    for (term, line) in panel.iter().enumerate() {
        // SAFETY: any 32 words are four valid vectors.
        let line = unsafe { transmute::<[W64; 32], [__m512i; 4]>(*line) };
        for row in 0..ROWS {
            let x = _mm512_set1_epi64(left[row][term].0 as i64);
            for vector in 0..VECTORS {
                sums[row][vector] =
                    _mm512_add_epi64(sums[row][vector], _mm512_mullo_epi64(x, line[vector]));
            }
        }
    }
    for (row, sums) in sums.iter().enumerate() {
        let out = &mut out[row * stride..][..columns];
        for (vector, &sum) in sums.iter().enumerate() {
            let part = &mut out[8 * vector..];
            let (inside, part) =
                (((1u32 << part.len().min(8)) - 1) as u8, part.as_mut_ptr().cast());
            // SAFETY: the mask keeps both accesses inside `part`.
            unsafe {
                _mm512_mask_storeu_epi64(
                    part,
                    inside,
                    _mm512_add_epi64(_mm512_maskz_loadu_epi64(inside, part), sum),
                )
            };
        }
    }
}

/// AVX2 has no 64-bit product. The low halves multiply into 64-bit lanes and the cross terms into
/// 32-bit lanes, and the two are combined once.
#[target_feature(enable = "avx2")]
fn avx2<const ROWS: usize>(
    left: &[W64],
    panel: &[W64],
    out: &mut [W64],
    stride: usize,
    columns: usize,
) {
    let (panel, _) = panel.as_chunks::<8>();
    let left: [&[[W64; 2]]; ROWS] =
        from_fn(|row| &left.as_chunks().0[row * panel.len()..][..panel.len()]);
    let (mut low, mut cross) = ([_mm256_setzero_si256(); ROWS], [_mm256_setzero_si256(); ROWS]);
    for (pair, lines) in panel.iter().enumerate() {
        // SAFETY: any eight words are two valid vectors.
        let [y, next_y] = unsafe { transmute::<[W64; 8], [__m256i; 2]>(*lines) };
        for row in 0..ROWS {
            let [x, next_x] = left[row][pair];
            let u = _mm256_add_epi64(_mm256_set1_epi64x(x.0 as i64), next_y);
            let v = _mm256_add_epi64(_mm256_set1_epi64x(next_x.0 as i64), y);
            low[row] = _mm256_add_epi64(low[row], _mm256_mul_epu32(u, v));
            let swapped = _mm256_shuffle_epi32::<0b10_11_00_01>(v);
            cross[row] = _mm256_add_epi32(cross[row], _mm256_mullo_epi32(u, swapped));
        }
    }
    for row in 0..ROWS {
        let high = _mm256_slli_epi64::<32>(_mm256_add_epi32(
            cross[row],
            _mm256_srli_epi64::<32>(cross[row]),
        ));
        // SAFETY: any vector is four valid words.
        let sums = unsafe { transmute::<__m256i, [W64; 4]>(_mm256_add_epi64(low[row], high)) };
        add_row(&mut out[row * stride..], columns, &sums);
    }
}

/// The limbs of eight words: 51, 51 and 26 bits, so that a sum of two limbs is a factor for IFMA.
#[target_feature(enable = "avx512f,avx512vbmi2")]
fn limbs(words: &[W128; 8]) -> [__m512i; 3] {
    // SAFETY: any eight words are two valid vectors.
    let [p, q] = unsafe { transmute::<[W128; 8], [__m512i; 2]>(*words) };
    let low = _mm512_permutex2var_epi64(p, _mm512_setr_epi64(0, 2, 4, 6, 8, 10, 12, 14), q);
    let high = _mm512_permutex2var_epi64(p, _mm512_setr_epi64(1, 3, 5, 7, 9, 11, 13, 15), q);
    let mask = _mm512_set1_epi64((1 << 51) - 1);
    let middle = _mm512_shrdi_epi64::<51>(low, high);
    [_mm512_and_si512(low, mask), _mm512_and_si512(middle, mask), _mm512_srli_epi64::<38>(high)]
}

/// The words that have these sums at bits 0, 51, 52, 102 and 103.
#[target_feature(enable = "avx512f")]
fn words([s0, s51, s52, s102, s103]: [__m512i; 5]) -> [W128; 8] {
    let plus_twice = |x, y| _mm512_add_epi64(x, _mm512_add_epi64(y, y));
    let middle = _mm512_add_epi64(plus_twice(s51, s52), _mm512_srli_epi64::<51>(s0));
    let lowest = _mm512_and_si512(s0, _mm512_set1_epi64((1 << 51) - 1));
    let low = _mm512_or_si512(lowest, _mm512_slli_epi64::<51>(middle));
    let top = _mm512_slli_epi64::<38>(plus_twice(s102, s103));
    let high = _mm512_add_epi64(_mm512_srli_epi64::<13>(middle), top);
    // SAFETY: any vector is eight valid integers.
    let [low, high] = unsafe { transmute::<[__m512i; 2], [[u64; 8]; 2]>([low, high]) };
    from_fn(|lane| Wrapping(u128::from(high[lane]) << 64 | u128::from(low[lane])))
}

/// Products of limbs fall at five places in a word, each with its own sum. A lane gains under 2^54 with
/// each pair of terms, so [`DEPTH`] terms cannot overflow it.
#[target_feature(enable = "avx512f,avx512ifma,avx512vbmi2")]
fn ifma<const ROWS: usize>(
    left: &[W128],
    panel: &[W128],
    out: &mut [W128],
    stride: usize,
    columns: usize,
) {
    let (panel, _) = panel.as_chunks::<8>().0.as_chunks::<8>();
    let depth = 2 * panel.len();
    // For each eight terms, each row's limbs.
    let mut xs = [[[[0u64; 8]; 3]; ROWS]; DEPTH / 8];
    for (row, left) in left.chunks_exact(depth).enumerate() {
        let (eights, rest) = left.as_chunks::<8>();
        let padded = from_fn(|at| rest.get(at).copied().unwrap_or_default());
        for (xs, words) in xs.iter_mut().zip(eights.iter().chain([&padded])) {
            // SAFETY: any vector is eight valid integers.
            xs[row] = unsafe { transmute::<[__m512i; 3], [[u64; 8]; 3]>(limbs(words)) };
        }
    }
    for vector in 0..columns.div_ceil(8) {
        let mut sums = [[_mm512_setzero_si512(); 5]; ROWS];
        for (pair, lines) in panel.iter().enumerate() {
            let (y, next_y) = (limbs(&lines[vector]), limbs(&lines[4 + vector]));
            let lane = pair % 4 * 2;
            for (sum, x) in sums.iter_mut().zip(&xs[pair / 4]) {
                let plus = |limb: usize, lane: usize, y: [__m512i; 3]| {
                    _mm512_add_epi64(_mm512_set1_epi64(x[limb][lane] as i64), y[limb])
                };
                let u = [plus(0, lane, next_y), plus(1, lane, next_y), plus(2, lane, next_y)];
                let v = [plus(0, lane + 1, y), plus(1, lane + 1, y), plus(2, lane + 1, y)];
                sum[0] = _mm512_madd52lo_epu64(sum[0], u[0], v[0]);
                sum[2] = _mm512_madd52hi_epu64(sum[2], u[0], v[0]);
                sum[1] = _mm512_madd52lo_epu64(sum[1], u[0], v[1]);
                sum[4] = _mm512_madd52hi_epu64(sum[4], u[0], v[1]);
                sum[3] = _mm512_madd52lo_epu64(sum[3], u[0], v[2]);
                sum[1] = _mm512_madd52lo_epu64(sum[1], u[1], v[0]);
                sum[4] = _mm512_madd52hi_epu64(sum[4], u[1], v[0]);
                sum[3] = _mm512_madd52lo_epu64(sum[3], u[2], v[0]);
                sum[3] = _mm512_madd52lo_epu64(sum[3], u[1], v[1]);
            }
        }
        let first = 8 * vector;
        for (row, sums) in sums.into_iter().enumerate() {
            add_row(&mut out[row * stride + first..], (columns - first).min(8), &words(sums));
        }
    }
}

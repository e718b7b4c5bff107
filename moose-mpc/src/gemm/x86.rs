//! Register tiles for x86-64.

#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::array::from_fn;
use std::mem::transmute;
use std::num::Wrapping;

use super::tile::{Tile, add_row, by_rows};
use crate::simd::has_avx512;
use crate::word::{W64, W128};

pub fn narrow_tiles() -> Vec<Tile<W64>> {
    let avx512 = Tile {
        name: "AVX-512",
        rows: 6,
        columns: 32,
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
        rows: 3,
        columns: 16,
        // SAFETY: this tile is offered only if the CPU has the features that it enables.
        add: |left, panel, out, stride, columns| unsafe {
            by_rows!(left.len() / (panel.len() / 16), [1, 2, 3], ifma[](left, panel, out, stride, columns))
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
    let (panel, _) = panel.as_chunks::<4>();
    let left: [&[W64]; ROWS] = from_fn(|row| &left[row * panel.len()..][..panel.len()]);
    let (mut low, mut cross) = ([_mm256_setzero_si256(); ROWS], [_mm256_setzero_si256(); ROWS]);
    for (term, line) in panel.iter().enumerate() {
        // SAFETY: any four words are a valid vector.
        let line = unsafe { transmute::<[W64; 4], __m256i>(*line) };
        let swapped = _mm256_shuffle_epi32::<0b10_11_00_01>(line);
        for row in 0..ROWS {
            let x = _mm256_set1_epi64x(left[row][term].0 as i64);
            low[row] = _mm256_add_epi64(low[row], _mm256_mul_epu32(x, line));
            cross[row] = _mm256_add_epi32(cross[row], _mm256_mullo_epi32(x, swapped));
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

/// Words are three limbs of 52, 52 and 24 bits. A lane gains under 2^55 with each term, so a few
/// hundred terms cannot overflow the two limbs whose carries matter.
#[target_feature(enable = "avx512f,avx512ifma,avx512vbmi2")]
fn ifma<const ROWS: usize>(
    left: &[W128],
    panel: &[W128],
    out: &mut [W128],
    stride: usize,
    columns: usize,
) {
    let (panel, _) = panel.as_chunks::<16>();
    assert!(panel.len() <= 512);
    let left: [&[W128]; ROWS] = from_fn(|row| &left[row * panel.len()..][..panel.len()]);
    let limbs =
        |low, high| [low, _mm512_shrdi_epi64::<52>(low, high), _mm512_srli_epi64::<40>(high)];
    let mut sums = [[[_mm512_setzero_si512(); 3]; 2]; ROWS];
    for (term, line) in panel.iter().enumerate() {
        // SAFETY: any 16 words are four valid vectors.
        let [p, q, r, s] = unsafe { transmute::<[W128; 16], [__m512i; 4]>(*line) };
        let line = [
            limbs(_mm512_unpacklo_epi64(p, q), _mm512_unpackhi_epi64(p, q)),
            limbs(_mm512_unpacklo_epi64(r, s), _mm512_unpackhi_epi64(r, s)),
        ];
        for row in 0..ROWS {
            let word = left[row][term].0;
            let x = limbs(_mm512_set1_epi64(word as i64), _mm512_set1_epi64((word >> 64) as i64));
            for (sum, y) in sums[row].iter_mut().zip(line) {
                sum[0] = _mm512_madd52lo_epu64(sum[0], x[0], y[0]);
                sum[1] = _mm512_madd52hi_epu64(sum[1], x[0], y[0]);
                sum[2] = _mm512_madd52lo_epu64(sum[2], x[1], y[1]);
                sum[1] = _mm512_madd52lo_epu64(sum[1], x[0], y[1]);
                sum[2] = _mm512_madd52hi_epu64(sum[2], x[0], y[1]);
                sum[1] = _mm512_madd52lo_epu64(sum[1], x[1], y[0]);
                sum[2] = _mm512_madd52hi_epu64(sum[2], x[1], y[0]);
                sum[2] = _mm512_madd52lo_epu64(sum[2], x[0], y[2]);
                sum[2] = _mm512_madd52lo_epu64(sum[2], x[2], y[0]);
            }
        }
    }
    for (row, sums) in sums.into_iter().enumerate() {
        // SAFETY: any vector is eight valid integers.
        let sums = unsafe { transmute::<[[__m512i; 3]; 2], [[[u64; 8]; 3]; 2]>(sums) };
        // Unpacking interleaved the two vectors of each half.
        let word = |column: usize| {
            let limb = |limb: usize| {
                Wrapping(u128::from(sums[column / 8][limb][column % 4 * 2 + column % 8 / 4]))
            };
            limb(0) + (limb(1) << 52) + (limb(2) << 104)
        };
        add_row(&mut out[row * stride..], columns, &from_fn::<W128, 16, _>(word));
    }
}

//! The register tiles of the 64-bit ring for x86-64, and which of all its tiles a CPU has.

#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

#[cfg(target_os = "linux")]
use super::amx::tile as amx;
use super::tile::{Part, Tile, add_row, by_rows, rows};
use crate::simd::{fetch, has_avx512};
use crate::word::{W64, W128};

#[cfg(not(target_os = "linux"))]
fn amx<W>() -> Option<Tile<W>> {
    None
}

/// As `by_rows`, with the vectors of eight columns as the second parameter.
macro_rules! by_vectors {
    ($rows:tt, $function:ident, $part:ident) => {
        match $part.shape[2].div_ceil(8) {
            1 => by_rows!($rows, $function[1], $part),
            2 => by_rows!($rows, $function[2], $part),
            3 => by_rows!($rows, $function[3], $part),
            _ => by_rows!($rows, $function[4], $part),
        }
    };
}

pub fn narrow_tiles() -> Vec<Tile<W64>> {
    // SAFETY: each tile is offered only if the CPU has the features that it enables.
    let (single, paired, avx2) = unsafe {
        (
            Tile::plain::<32>("AVX-512", 6, |part| by_vectors!([1, 2, 3, 4, 5, 6], avx512, part)),
            Tile::plain::<32>("paired AVX-512", 4, |part| {
                by_vectors!([1, 2, 3, 4], avx512_pairs, part)
            }),
            Tile::plain::<4>("AVX2", 5, |part| by_rows!([1, 2, 3, 4, 5], avx2[], part)),
        )
    };
    // On AMD a product of words costs what a sum does. On Intel it is three micro-ops.
    let mut avx512 = [single, paired.in_pairs()];
    avx512.rotate_left(is_intel().into());
    let avx512 = avx512.into_iter().filter(|_| has_avx512());
    let avx2 = is_x86_feature_detected!("avx2").then(|| avx2.in_pairs());
    amx().into_iter().chain(avx512).chain(avx2).collect()
}

pub fn wide_tiles() -> Vec<Tile<W128>> {
    amx().into_iter().chain(super::ifma::tile()).collect()
}

#[allow(unused_unsafe, reason = "older compilers need it")]
fn is_intel() -> bool {
    // SAFETY: every x86-64 CPU has `cpuid`.
    let vendor = unsafe { __cpuid(0) };
    [vendor.ebx, vendor.edx, vendor.ecx].map(u32::to_le_bytes).as_flattened() == b"GenuineIntel"
}

/// Asks for the part of the result that a tile will add to.
#[target_feature(enable = "avx512f")]
fn fetch_result<const ROWS: usize, const VECTORS: usize>(out: &[W64], stride: usize) {
    for row in 0..ROWS {
        for vector in 0..VECTORS {
            _mm_prefetch::<_MM_HINT_T0>(
                out.as_ptr().wrapping_add(row * stride + 8 * vector).cast(),
            );
        }
    }
}

#[inline]
#[target_feature(enable = "avx512f")]
fn add_vector(out: &mut [W64], sum: __m512i) {
    let (inside, out) = (((1u32 << out.len().min(8)) - 1) as u8, out.as_mut_ptr().cast());
    // SAFETY: the mask keeps both accesses inside `out`.
    unsafe {
        let before = _mm512_maskz_loadu_epi64(inside, out);
        _mm512_mask_storeu_epi64(out, inside, _mm512_add_epi64(before, sum))
    }
}

#[target_feature(enable = "avx512f,avx512dq")]
fn avx512<const ROWS: usize, const VECTORS: usize>(part: Part<W64>) {
    let Part { shape: [_, depth, columns], left, panel, out, stride, ahead } = part;
    let panel = &panel.as_chunks::<32>().0[..depth];
    let left = rows::<W64, ROWS>(left, panel.len());
    fetch_result::<ROWS, VECTORS>(out, stride);
    let mut sums = [[_mm512_setzero_si512(); VECTORS]; ROWS];
    for (term, line) in (0..panel.len()).zip(panel) {
        fetch::<1>(ahead, term);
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
        for (vector, &sum) in sums.iter().enumerate() {
            add_vector(&mut out[row * stride..][8 * vector..columns], sum);
        }
    }
}

#[target_feature(enable = "avx512f,avx512dq")]
fn avx512_pairs<const ROWS: usize, const VECTORS: usize>(part: Part<W64>) {
    let Part { shape: [_, depth, columns], left, panel, out, stride, ahead } = part;
    let panel = &panel.as_chunks::<64>().0[..depth / 2];
    let left = rows::<_, ROWS>(left.as_chunks().0, panel.len());
    fetch_result::<ROWS, VECTORS>(out, stride);
    let mut sums = [[_mm512_setzero_si512(); VECTORS]; ROWS];
    for (pair, lines) in (0..panel.len()).zip(panel) {
        fetch::<2>(ahead, pair);
        // SAFETY: any 64 words are eight valid vectors.
        let [y, next_y] = unsafe { transmute::<[W64; 64], [[__m512i; 4]; 2]>(*lines) };
        for row in 0..ROWS {
            let [x, next_x] = left[row][pair];
            for vector in 0..VECTORS {
                let mut u = _mm512_add_epi64(_mm512_set1_epi64(x.0 as i64), next_y[vector]);
                let v = _mm512_add_epi64(_mm512_set1_epi64(next_x.0 as i64), y[vector]);
                // On Sapphire Rapids this waits for its destination, so that must be an operand.
                // SAFETY: it reads and writes only these registers.
                unsafe {
                    asm!(
                        "vpmullq {u}, {u}, {v}",
                        u = inout(zmm_reg) u,
                        v = in(zmm_reg) v,
                        options(pure, nomem, nostack, preserves_flags),
                    )
                };
                sums[row][vector] = _mm512_add_epi64(sums[row][vector], u);
            }
        }
    }
    for (row, sums) in sums.iter().enumerate() {
        for (vector, &sum) in sums.iter().enumerate() {
            add_vector(&mut out[row * stride..][8 * vector..columns], sum);
        }
    }
}

/// AVX2 has no 64-bit product. The low halves multiply into 64-bit lanes and the cross terms into
/// 32-bit lanes, and the two are combined once.
#[target_feature(enable = "avx2")]
fn avx2<const ROWS: usize>(part: Part<W64>) {
    let Part { shape: [_, depth, columns], left, panel, out, stride, ahead } = part;
    let panel = &panel.as_chunks::<8>().0[..depth / 2];
    let left = rows::<_, ROWS>(left.as_chunks().0, panel.len());
    let (mut low, mut cross) = ([_mm256_setzero_si256(); ROWS], [_mm256_setzero_si256(); ROWS]);
    for (pair, lines) in (0..panel.len()).zip(panel) {
        fetch::<2>(ahead, pair);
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

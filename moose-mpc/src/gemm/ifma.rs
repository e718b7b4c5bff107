//! The register tile of the 128-bit ring for AVX-512, on its 52-bit multipliers.
//!
//! A word is packed as limbs of 51, 51 and 26 bits, so that the sum of two limbs is still a factor.

#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::mem::transmute;

use super::tile::{Part, Tile, by_rows, rows};
use crate::simd::{fetch, has_avx512};
use crate::word::W128;

const LIMB: u64 = (1 << 51) - 1;

pub fn tile() -> Option<Tile<W128>> {
    let is_supported = has_avx512() && is_x86_feature_detected!("avx512ifma");
    // SAFETY: this tile is offered only if the CPU has the features that it enables.
    is_supported.then(|| unsafe {
        Tile {
            width: 64,
            packed_pair: 3,
            pack_strip: Some(|rows, _, strip| pack_strip(rows, strip)),
            pack_lines: |lines, stride, panel| pack_lines(lines, stride, panel),
            ..Tile::plain::<8>("AVX-512 IFMA", 4, |part| by_rows!([1, 2, 3, 4], ifma[], part))
                .in_pairs()
        }
    })
}

#[target_feature(enable = "avx512f")]
fn pack_strip(rows: &[W128], strip: &mut [W128]) {
    for (limbs, word) in
        bytemuck::cast_slice_mut::<_, u64>(strip).as_chunks_mut().0.iter_mut().zip(rows)
    {
        *limbs = [word.0 as u64 & LIMB, (word.0 >> 51) as u64 & LIMB, (word.0 >> 102) as u64];
    }
}

/// The low and the high halves of the eight words in two vectors.
#[inline]
#[target_feature(enable = "avx512f")]
fn halves([p, q]: [__m512i; 2]) -> [__m512i; 2] {
    [
        _mm512_permutex2var_epi64(p, _mm512_setr_epi64(0, 2, 4, 6, 8, 10, 12, 14), q),
        _mm512_permutex2var_epi64(p, _mm512_setr_epi64(1, 3, 5, 7, 9, 11, 13, 15), q),
    ]
}

/// Each line becomes a vector for each limb.
#[target_feature(enable = "avx512f")]
fn pack_lines(lines: &[W128], stride: usize, panel: &mut [W128]) {
    let mask = _mm512_set1_epi64(LIMB as i64);
    for (index, packed) in panel.as_chunks_mut().0.iter_mut().enumerate() {
        let words: &[W128; 8] = &lines[index * stride..][..8].as_chunks().0[0];
        // SAFETY: any eight words are two valid vectors.
        let [low, high] = halves(unsafe { transmute::<[W128; 8], [__m512i; 2]>(*words) });
        let middle = _mm512_or_si512(_mm512_srli_epi64::<51>(low), _mm512_slli_epi64::<13>(high));
        let limbs = [
            _mm512_and_si512(low, mask),
            _mm512_and_si512(middle, mask),
            _mm512_srli_epi64::<38>(high),
        ];
        // SAFETY: any three vectors are twelve valid words.
        *packed = unsafe { transmute::<[__m512i; 3], [W128; 12]>(limbs) };
    }
}

/// Adds the words that have these sums at bits 0, 51, 52, 102 and 103 to `out`, which has at most eight.
#[inline]
#[target_feature(enable = "avx512f")]
fn add_sums(out: &mut [W128], [s0, s51, s52, s102, s103]: [__m512i; 5]) {
    let inside = (1u32 << (2 * out.len().min(8))) - 1;
    let (masks, first) = ([inside as u8, (inside >> 8) as u8], out.as_mut_ptr().cast::<i64>());
    let second = first.wrapping_add(8);
    // SAFETY: the masks keep both reads inside `out`.
    let [old_low, old_high] = halves(unsafe {
        [_mm512_maskz_loadu_epi64(masks[0], first), _mm512_maskz_loadu_epi64(masks[1], second)]
    });
    let plus_twice = |x, y| _mm512_add_epi64(x, _mm512_add_epi64(y, y));
    let middle = _mm512_add_epi64(plus_twice(s51, s52), _mm512_srli_epi64::<51>(s0));
    let lowest = _mm512_and_si512(s0, _mm512_set1_epi64(LIMB as i64));
    let low = _mm512_add_epi64(old_low, _mm512_or_si512(lowest, _mm512_slli_epi64::<51>(middle)));
    let top = _mm512_slli_epi64::<38>(plus_twice(s102, s103));
    let high = _mm512_add_epi64(old_high, _mm512_add_epi64(_mm512_srli_epi64::<13>(middle), top));
    let carries = _mm512_cmplt_epu64_mask(low, old_low);
    let high = _mm512_mask_add_epi64(high, carries, high, _mm512_set1_epi64(1));
    let p = _mm512_permutex2var_epi64(low, _mm512_setr_epi64(0, 8, 1, 9, 2, 10, 3, 11), high);
    let q = _mm512_permutex2var_epi64(low, _mm512_setr_epi64(4, 12, 5, 13, 6, 14, 7, 15), high);
    // SAFETY: the masks keep both writes inside `out`.
    unsafe {
        _mm512_mask_storeu_epi64(first, masks[0], p);
        _mm512_mask_storeu_epi64(second, masks[1], q);
    }
}

/// Products of limbs fall at five places in a word, each with its own sum. A lane gains under 2^54 with
/// each pair of terms, so a tile's 256 terms cannot overflow it.
#[target_feature(enable = "avx512f,avx512ifma")]
fn ifma<const ROWS: usize>(part: Part<W128>) {
    let Part { shape: [_, depth, columns], left, panel, out, stride, ahead } = part;
    let panel = &panel.as_chunks::<24>().0[..depth / 2];
    let left = rows::<[i64; 6], ROWS>(bytemuck::cast_slice(left).as_chunks().0, panel.len());
    for at in 0..2 * ROWS {
        _mm_prefetch::<_MM_HINT_T0>(out.as_ptr().wrapping_add(at / 2 * stride + at % 2 * 4).cast());
    }
    let mut sums = [[_mm512_setzero_si512(); 5]; ROWS];
    for (pair, lines) in (0..panel.len()).zip(panel) {
        fetch::<2>(ahead, pair);
        // SAFETY: any 24 words are six valid vectors.
        let [y, next_y] = unsafe { transmute::<[W128; 24], [[__m512i; 3]; 2]>(*lines) };
        for (row, sum) in sums.iter_mut().enumerate() {
            let x = &left[row][pair];
            let plus = |limb: usize, y| _mm512_add_epi64(_mm512_set1_epi64(x[limb]), y);
            // In this order at most three factors are live, which leaves registers for every sum.
            let (u0, v2) = (plus(0, next_y[0]), plus(5, y[2]));
            sum[3] = _mm512_madd52lo_epu64(sum[3], u0, v2);
            let v1 = plus(4, y[1]);
            sum[1] = _mm512_madd52lo_epu64(sum[1], u0, v1);
            sum[4] = _mm512_madd52hi_epu64(sum[4], u0, v1);
            let v0 = plus(3, y[0]);
            sum[0] = _mm512_madd52lo_epu64(sum[0], u0, v0);
            sum[2] = _mm512_madd52hi_epu64(sum[2], u0, v0);
            let u1 = plus(1, next_y[1]);
            sum[3] = _mm512_madd52lo_epu64(sum[3], u1, v1);
            sum[1] = _mm512_madd52lo_epu64(sum[1], u1, v0);
            sum[4] = _mm512_madd52hi_epu64(sum[4], u1, v0);
            sum[3] = _mm512_madd52lo_epu64(sum[3], plus(2, next_y[2]), v0);
        }
    }
    for (row, sums) in sums.into_iter().enumerate() {
        add_sums(&mut out[row * stride..][..columns], sums);
    }
}

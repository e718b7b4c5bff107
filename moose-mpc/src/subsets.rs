//! The sums of the entries of a public table that secret bits select.

#![allow(unsafe_code)]

use crate::word::{W64, W128, Word};

/// For each `1 << BITS` values of each `BITS` bits of a vector, the sum of the entries that they select.
fn tables<const BITS: usize, const VALUES: usize>(entries: &[W64]) -> Vec<[W64; VALUES]> {
    let mut tables = vec![[W64::ZERO; VALUES]; entries.len().div_ceil(BITS)];
    for (sums, entries) in tables.iter_mut().zip(entries.chunks(BITS)) {
        for bit in 0..BITS {
            let entry = entries.get(bit).copied().unwrap_or_default();
            let (without, with) = sums.split_at_mut(1 << bit);
            with.iter_mut().zip(without).for_each(|(with, without)| *with = *without + entry);
        }
    }
    tables
}

/// For each vector, the sum of the entries at its set bits. There are at most 128.
pub fn sums(vectors: &[W128], entries: &[W64]) -> Vec<W64> {
    #[cfg(target_arch = "x86_64")]
    if crate::simd::has_avx512() {
        // SAFETY: the CPU has the feature that the function enables.
        return unsafe { by_nibbles(vectors, entries) };
    }
    by_bytes(vectors, entries)
}

fn by_bytes(vectors: &[W128], entries: &[W64]) -> Vec<W64> {
    let tables = tables::<8, 256>(entries);
    let total = |vector: &W128| {
        let bytes = vector.0.to_le_bytes();
        tables.iter().zip(bytes).fold(W64::ZERO, |total, (sums, byte)| total + sums[byte as usize])
    };
    vectors.iter().map(total).collect()
}

/// The sixteen sums for four bits fill two registers, from which one shuffle picks for eight elements.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f")]
fn by_nibbles(vectors: &[W128], entries: &[W64]) -> Vec<W64> {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    let tables = tables::<4, 16>(entries);
    let halves = [
        _mm512_setr_epi64(0, 2, 4, 6, 8, 10, 12, 14),
        _mm512_setr_epi64(1, 3, 5, 7, 9, 11, 13, 15),
    ];
    let (blocks, rest) = vectors.as_chunks::<32>();
    let mut last = [W128::ZERO; 32];
    last[..rest.len()].copy_from_slice(rest);
    let mut out = Vec::with_capacity(vectors.len() + 32);
    for block in blocks.iter().chain([&last]) {
        // SAFETY: any 32 wide words are eight valid vectors.
        let block = unsafe { transmute::<[W128; 32], [[__m512i; 2]; 4]>(*block) };
        let mut sums = [_mm512_setzero_si512(); 4];
        for (tables, half) in tables.chunks(16).zip(halves) {
            let mut bits = sums;
            for (bits, [p, q]) in bits.iter_mut().zip(block) {
                *bits = _mm512_permutex2var_epi64(p, half, q);
            }
            for table in tables {
                // SAFETY: any sixteen words are two valid vectors.
                let [low, high] = unsafe { transmute::<[W64; 16], [__m512i; 2]>(*table) };
                for (sum, bits) in sums.iter_mut().zip(&mut bits) {
                    *sum = _mm512_add_epi64(*sum, _mm512_permutex2var_epi64(low, *bits, high));
                    *bits = _mm512_srli_epi64::<4>(*bits);
                }
            }
        }
        // SAFETY: any four vectors are 32 valid words.
        out.extend_from_slice(&unsafe { transmute::<[__m512i; 4], [W64; 32]>(sums) });
    }
    out.truncate(vectors.len());
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_set_bit_adds_its_entry() {
        let word = |at: i128| at.wrapping_mul(0x5851_f42d_4c95_7f2d_9e37_79b9_7f4a_7c15);
        let vectors: Vec<W128> = (1..=70).map(word).map(W128::of).collect();
        for size in [1, 2, 7, 64, 65, 128] {
            let entries: Vec<W64> = (1..=size).map(word).map(W64::of).collect();
            let total = |vector: &W128| {
                (0..).zip(&entries).map(|(at, &it)| it * vector.bit(at).to::<W64>()).sum()
            };
            let expected: Vec<W64> = vectors.iter().map(total).collect();
            assert_eq!(
                [sums, by_bytes].map(|it| it(&vectors, &entries)),
                [expected.clone(), expected]
            );
        }
    }
}

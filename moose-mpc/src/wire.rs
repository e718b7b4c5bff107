//! Words on the wire: only their low bits, packed with no gaps.
//!
//! Whole blocks are packed in independent lanes, which vectorises. What is left is one lane. No
//! instruction set shifts 128-bit lanes, so wide words go as their low halves, and then their high ones.

use bytes::Bytes;
use moose_core::plan::packed_len;

use crate::share::plane;
use crate::simd::{from_bytes, vectorised, zip};
use crate::word::{W64, Word};

const LANES: usize = 32;

/// Packs each column of `rows` into a column of rows that it appends to `out`.
#[inline(always)]
fn pack_rows<W: Word, const N: usize>(rows: &[[W; N]], width: u32, out: &mut Vec<W>) {
    let mask = W::ones(width);
    let (mut pending, mut filled) = ([W::ZERO; N], 0);
    for row in rows {
        for (pending, &word) in pending.iter_mut().zip(row) {
            *pending = *pending | (word & mask) << filled as usize;
        }
        filled += width;
        if filled >= W::BITS {
            filled -= W::BITS;
            out.extend_from_slice(&pending);
            for (pending, &word) in pending.iter_mut().zip(row) {
                *pending = (word & mask) >> (width - filled) as usize;
            }
        }
    }
    if filled > 0 {
        out.extend_from_slice(&pending);
    }
}

/// The inverse of `pack_rows`, for `count` rows. The bits above `width` are arbitrary.
#[inline(always)]
fn unpack_rows<W: Word, const N: usize>(packed: &[u8], width: u32, count: usize, out: &mut Vec<W>) {
    let size = size_of::<[W; N]>();
    for bit in (0..count).map(|index| index * width as usize) {
        let (first, shift) = (bit / W::BITS as usize, bit % W::BITS as usize);
        let mut row: [W; N] = bytemuck::pod_read_unaligned(&packed[first * size..][..size]);
        for word in &mut row {
            *word = *word >> shift;
        }
        if shift + width as usize > W::BITS as usize {
            let next: [W; N] = bytemuck::pod_read_unaligned(&packed[(first + 1) * size..][..size]);
            for (word, high) in row.iter_mut().zip(next) {
                *word = *word | high << (W::BITS as usize - shift);
            }
        }
        out.extend_from_slice(&row);
    }
}

/// Appends the low `width` bits of each word to `out`. `width` is less than a word.
fn pack_into<W: Word>(words: &[W], width: u32, out: &mut Vec<W>) {
    let (blocks, rest) = words.split_at(words.len() - words.len() % (LANES * W::BITS as usize));
    vectorised(
        #[inline(always)]
        || pack_rows::<W, LANES>(blocks.as_chunks().0, width, out),
    );
    pack_rows::<W, 1>(rest.as_chunks().0, width, out);
}

/// The low `width` bits of each word. `width` is less than a word.
pub fn pack<W: Word>(words: &[W], width: u32) -> Bytes {
    let bytes = packed_len(words.len(), width);
    if W::BITS <= 64 {
        let mut out = Vec::with_capacity(bytes.div_ceil(size_of::<W>()));
        pack_into(words, width, &mut out);
        return plane(out).slice(..bytes);
    }
    let halves: &[[W64; 2]] = bytemuck::cast_slice(words);
    let mut out = Vec::with_capacity(bytes.div_ceil(8));
    if width >= 64 {
        vectorised(
            #[inline(always)]
            || out.extend(halves.iter().map(|word| word[0])),
        );
    }
    // A block at a time, so that the halves stay in the first cache.
    for block in halves.chunks(LANES * 64).filter(|_| width != 64) {
        let half = if width < 64 {
            zip([block], |[word]| word[0])
        } else {
            zip([block], |[word]| word[1])
        };
        pack_into(&half, width % 64, &mut out);
    }
    plane(out).slice(..bytes)
}

/// The message that has the low `width` bits of each word of a plane.
pub fn payload<W: Word>(plane: &Bytes, width: u32) -> Bytes {
    if width == W::BITS { plane.clone() } else { pack(crate::share::words::<W>(plane), width) }
}

/// `len` words from exactly the bytes that they pack into.
pub fn unpack<W: Word>(bytes: &[u8], len: usize, width: u32) -> Vec<W> {
    if width == W::BITS {
        return from_bytes(bytes);
    } else if W::BITS > 64 && width <= 64 {
        return zip([&unpack::<W64>(bytes, len, width)], |[low]| W::of(low.0.into()));
    } else if W::BITS > 64 {
        let (low, high) = bytes.split_at(8 * len);
        let high = unpack::<W64>(high, len, width - 64);
        let halves = [low.as_chunks().0, bytemuck::cast_slice(&high)];
        return zip(halves, |halves: [[u8; 8]; 2]| {
            bytemuck::pod_read_unaligned(halves.as_flattened())
        });
    }
    let mut out = Vec::with_capacity(len);
    let in_blocks = len - len % (LANES * W::BITS as usize);
    let (blocks, rest) = bytes.split_at(packed_len(in_blocks, width));
    vectorised(
        #[inline(always)]
        || unpack_rows::<W, LANES>(blocks, width, in_blocks / LANES, &mut out),
    );
    let mut rest = rest.to_vec();
    rest.resize(rest.len().next_multiple_of(size_of::<W>()), 0);
    unpack_rows::<W, 1>(&rest, width, len - in_blocks, &mut out);
    out
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::word::{Bit, W64, W128};

    fn round_trips<W: Word>() {
        for len in [0, 1, 7, 129, 1024, 2049, 5000] {
            let words: Vec<W> = (0..len)
                .map(|i| {
                    W::of((i as i128 + 1).wrapping_mul(0x1234_5678_9abc_def1_3579_bdf0_2468_ace1))
                })
                .collect();
            for width in 1..W::BITS {
                let packed = pack(&words, width);
                assert_eq!(packed.len(), packed_len(len, width));
                let low = |words: &[W]| {
                    words.iter().map(|&word| word & W::ones(width)).collect::<Vec<W>>()
                };
                assert_eq!(
                    low(&unpack(&packed, len, width)),
                    low(&words),
                    "{len} words of {width} bits"
                );
                assert_eq!(
                    packed,
                    pack(&low(&words), width),
                    "bits above the width must not be sent"
                );
            }
        }
    }

    #[test]
    fn every_width_round_trips() {
        round_trips::<Bit>();
        round_trips::<W64>();
        round_trips::<W128>();
    }
}

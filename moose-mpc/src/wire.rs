//! Words on the wire: only their low bits, packed with no gaps.
//!
//! Whole blocks are packed in independent lanes, which vectorises. What is left is one lane.

use bytes::Bytes;
use moose_core::plan::packed_len;

use crate::share::plane;
use crate::simd::{from_bytes, vectorised};
use crate::word::Word;

const LANES: usize = 16;

/// Packs each column of `rows` into the same column of `out`.
#[inline(always)]
fn pack_rows<W: Word, const N: usize>(rows: &[[W; N]], width: u32, out: &mut [[W; N]]) {
    let (mask, mut out) = (W::ones(width), out.iter_mut());
    let (mut pending, mut filled) = ([W::ZERO; N], 0);
    for row in rows {
        let row = row.map(|word| word & mask);
        (0..N).for_each(|lane| pending[lane] = pending[lane] | row[lane] << filled as usize);
        filled += width;
        if filled >= W::BITS {
            filled -= W::BITS;
            *out.next().expect("the output has room") = pending;
            pending = row.map(|word| word >> (width - filled) as usize);
        }
    }
    if let Some(last) = out.next() {
        *last = pending;
    }
}

/// The inverse of `pack_rows`. The bits above `width` are arbitrary.
#[inline(always)]
fn unpack_rows<W: Word, const N: usize>(packed: &[u8], width: u32, out: &mut [[W; N]]) {
    let read = |row: usize| {
        bytemuck::pod_read_unaligned::<[W; N]>(
            &packed[row * size_of::<[W; N]>()..][..size_of::<[W; N]>()],
        )
    };
    for (index, row) in out.iter_mut().enumerate() {
        let bit = index * width as usize;
        let (word, shift) = (bit / W::BITS as usize, bit % W::BITS as usize);
        let mut low = read(word).map(|word| word >> shift);
        if shift + width as usize > W::BITS as usize {
            let high = read(word + 1);
            (0..N)
                .for_each(|lane| low[lane] = low[lane] | high[lane] << (W::BITS as usize - shift));
        }
        *row = low;
    }
}

/// The elements that fill whole blocks, and the words that they pack into.
fn in_blocks<W: Word>(len: usize, width: u32) -> (usize, usize) {
    let blocks = len / (LANES * W::BITS as usize);
    (blocks * LANES * W::BITS as usize, blocks * LANES * width as usize)
}

/// The low `width` bits of each word. `width` is less than a word.
pub fn pack<W: Word>(words: &[W], width: u32) -> Bytes {
    let bytes = packed_len(words.len(), width);
    let mut out = vec![W::ZERO; bytes.div_ceil(size_of::<W>())];
    let (head, packed_head) = in_blocks::<W>(words.len(), width);
    let (blocks, rest) = out.split_at_mut(packed_head);
    vectorised(
        #[inline(always)]
        || pack_rows::<W, LANES>(words[..head].as_chunks().0, width, blocks.as_chunks_mut().0),
    );
    pack_rows::<W, 1>(words[head..].as_chunks().0, width, rest.as_chunks_mut().0);
    plane(out).slice(..bytes)
}

/// `len` words from exactly the bytes that they pack into.
pub fn unpack<W: Word>(bytes: &[u8], len: usize, width: u32) -> Vec<W> {
    if width == W::BITS {
        return from_bytes(bytes);
    }
    let mut out = vec![W::ZERO; len];
    let (head, packed_head) = in_blocks::<W>(len, width);
    let (blocks, rest) = bytes.split_at(packed_head * size_of::<W>());
    let (out_blocks, out_rest) = out.split_at_mut(head);
    vectorised(
        #[inline(always)]
        || unpack_rows::<W, LANES>(blocks, width, out_blocks.as_chunks_mut().0),
    );
    let mut rest = rest.to_vec();
    rest.resize(rest.len().next_multiple_of(size_of::<W>()), 0);
    unpack_rows::<W, 1>(&rest, width, out_rest.as_chunks_mut().0);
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

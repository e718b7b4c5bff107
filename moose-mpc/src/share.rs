//! A party's share of a tensor, chunk by chunk.

use std::ops::Range;

use bytemuck::Pod;
use bytes::Bytes;
use moose_core::layout::Source;
use moose_core::plan::{CHUNK, Ring, chunk_count, chunk_range};

use crate::simd::{Line, locate, vectorised};
use crate::word::{W128, Word, with_weights, with_word};

/// Words as bytes, without copying, and still aligned for [`words`].
pub(crate) fn plane<W: Pod + Send>(words: Vec<W>) -> Bytes {
    struct Owner<W>(Vec<W>);
    impl<W: Pod> AsRef<[u8]> for Owner<W> {
        fn as_ref(&self) -> &[u8] {
            bytemuck::cast_slice(&self.0)
        }
    }
    Bytes::from_owner(Owner(words))
}

pub(crate) fn words<W: Pod>(plane: &Bytes) -> &[W] {
    if plane.is_empty() { &[] } else { bytemuck::cast_slice(plane) }
}

/// What one party holds of some elements: one plane of words, or two if they are replicated.
/// Cloning is cheap.
#[derive(Clone, Default)]
pub struct Piece(pub(crate) [Bytes; 2]);

impl Piece {
    pub(crate) fn one<W: Word>(first: Vec<W>) -> Piece {
        Piece([plane(first), Bytes::new()])
    }

    pub(crate) fn two<W: Word>(first: Vec<W>, second: Vec<W>) -> Piece {
        Piece([plane(first), plane(second)])
    }

    pub(crate) fn first<W: Word>(&self) -> &[W] {
        words(&self.0[0])
    }

    pub(crate) fn second<W: Word>(&self) -> &[W] {
        words(&self.0[1])
    }

    /// The result of `f` on each of the planes that there are.
    pub(crate) fn map_planes<W: Word>(&self, mut f: impl FnMut(usize) -> Vec<W>) -> Piece {
        if self.0[1].is_empty() { Piece::one(f(0)) } else { Piece::two(f(0), f(1)) }
    }

    /// One plane of `len` zeros.
    pub fn zeros(ring: Ring, len: usize) -> Piece {
        with_word!(ring, W => Piece::one(vec![W::ZERO; len]))
    }

    /// Cuts a whole tensor into chunks, without copying.
    pub fn into_chunks(self, ring: Ring) -> Vec<Piece> {
        let len = self.0[0].len() / ring.size();
        (0..chunk_count(len))
            .map(|chunk| self.slice(chunk_range(len, chunk), ring.size()))
            .collect()
    }

    /// Some of its elements, which have `size` bytes, without copying.
    pub(crate) fn slice(&self, Range { start, end }: Range<usize>, size: usize) -> Piece {
        Piece(self.0.each_ref().map(|plane| match plane.is_empty() {
            true => Bytes::new(),
            false => plane.slice(start * size..end * size),
        }))
    }

    /// One word of 128 bits.
    pub fn word(word: u128) -> Piece {
        Piece::one(vec![W128::of(word as i128)])
    }

    /// The words of its first plane, as little-endian bytes.
    pub fn bytes(&self) -> Bytes {
        self.0[0].clone()
    }
}

/// The pieces of a whole tensor.
#[derive(Clone, Copy)]
pub struct Chunks<'a>(pub &'a [Piece]);

impl<'a> Chunks<'a> {
    pub(crate) fn plane(self, plane: usize) -> Plane<'a> {
        Plane { pieces: self.0, plane }
    }

    /// Calls `f` on the planes of each part of `runs` that lies in one piece. A value with one plane has
    /// an empty second.
    #[inline(always)]
    fn each_part<W: Word>(self, runs: Runs, mut f: impl FnMut(&'a [W], &'a [W])) {
        let Runs { start, count, len, stride } = if runs.len == runs.stride {
            Runs::one(runs.start, runs.count * runs.len)
        } else {
            runs
        };
        for run in 0..count {
            let (mut at, end) = (start + run * stride, start + run * stride + len);
            while at < end {
                let (piece, part) =
                    (&self.0[at / CHUNK], at % CHUNK..CHUNK.min(at % CHUNK + end - at));
                at += part.len();
                f(&piece.first()[part.clone()], piece.second().get(part).unwrap_or_default());
            }
        }
    }

    /// Lists the memory of some elements.
    pub(crate) fn locate<W: Word>(self, runs: Runs, lines: &mut Vec<Line>) {
        vectorised(
            #[inline(always)]
            || {
                self.each_part::<W>(
                    runs,
                    #[inline(always)]
                    |first, second| {
                        locate(first, lines);
                        locate(second, lines);
                    },
                )
            },
        )
    }

    /// Fills `out` with a weighted sum of the planes of some elements.
    pub(crate) fn blend<W: Word>(self, [u, v]: [W; 2], runs: Runs, mut out: &mut [W]) {
        let has_one_plane = self.0[0].0[1].is_empty();
        with_weights!([u, if has_one_plane { W::ZERO } else { v }], sum: W => vectorised(
            #[inline(always)]
            move || {
                self.each_part::<W>(
                    runs,
                    #[inline(always)]
                    |first, second| {
                        let (part, rest) = std::mem::take(&mut out).split_at_mut(first.len());
                        let second = if has_one_plane { first } else { second };
                        for ((out, &x), &y) in part.iter_mut().zip(first).zip(second) {
                            *out = sum(x, y);
                        }
                        out = rest;
                    },
                )
            }
        ))
    }
}

/// `count` runs of `len` elements, which start `stride` apart.
#[derive(Clone, Copy)]
pub(crate) struct Runs {
    pub start: usize,
    pub count: usize,
    pub len: usize,
    pub stride: usize,
}

impl Runs {
    pub fn one(start: usize, len: usize) -> Runs {
        Runs { start, count: 1, len, stride: len }
    }
}

/// One plane of a whole tensor.
pub(crate) struct Plane<'a> {
    pieces: &'a [Piece],
    plane: usize,
}

impl<W: Word> Source<W> for Plane<'_> {
    #[inline]
    fn around(&self, index: usize) -> (&[W], usize) {
        (words(&self.pieces[index / CHUNK].0[self.plane]), index % CHUNK)
    }
}

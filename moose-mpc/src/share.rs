//! A party's share of a tensor, chunk by chunk.

use std::ops::Range;

use bytemuck::Pod;
use bytes::Bytes;
use moose_core::layout::Source;
use moose_core::plan::{CHUNK, Ring, chunk_count, chunk_range};

use crate::simd::{prefetch, update};
use crate::word::{Word, with_weights, with_word};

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
        let cut = |chunk: usize| {
            let Range { start, end } = chunk_range(len, chunk);
            let part = |plane: &Bytes| {
                if plane.is_empty() {
                    Bytes::new()
                } else {
                    plane.slice(start * ring.size()..end * ring.size())
                }
            };
            Piece(self.0.each_ref().map(part))
        };
        (0..chunk_count(len)).map(cut).collect()
    }

    /// A whole tensor from what [`Chunks::write`] wrote, if that is `planes` planes of `len` elements.
    pub fn read(ring: Ring, len: usize, planes: usize, bytes: &[u8]) -> Option<Piece> {
        (bytes.len() == planes * len * ring.size()).then(|| {
            let (first, second) = bytes.split_at(len * ring.size());
            with_word!(ring, W => Piece::two::<W>(bytemuck::pod_collect_to_vec(first), bytemuck::pod_collect_to_vec(second)))
        })
    }
}

/// The encodings that the pieces of all members, in the order of their roles, add up to. No party of a
/// real run has those: this is for a rehearsal on sample files.
pub fn reconstruct(ring: Ring, members: &[Piece]) -> Vec<i128> {
    let summands: Vec<&Bytes> = match members {
        // P0 has (x0, x1), and the first plane of P1 is b.
        [p0, p1, _] if !p0.0[1].is_empty() => vec![&p0.0[0], &p0.0[1], &p1.0[0]],
        _ => members.iter().map(|piece| &piece.0[0]).collect(),
    };
    with_word!(ring, W => {
        let mut sums = vec![W::ZERO; summands[0].len() / ring.size()];
        for summand in summands {
            update(&mut sums, [words::<W>(summand)], |sum, [word]| *sum += word);
        }
        sums.into_iter().map(W::signed).collect()
    })
}

/// The pieces of a whole tensor.
#[derive(Clone, Copy)]
pub struct Chunks<'a>(pub &'a [Piece]);

impl<'a> Chunks<'a> {
    /// Appends each plane to `out`, as little-endian words.
    pub fn write(self, out: &mut Vec<u8>) {
        for plane in 0..2 {
            self.0.iter().for_each(|piece| out.extend_from_slice(&piece.0[plane]));
        }
    }

    pub(crate) fn plane(self, plane: usize) -> Plane<'a> {
        Plane { pieces: self.0, plane }
    }

    /// Calls `f` on the part of each piece that lies in `range`.
    fn each_run(self, range: Range<usize>, mut f: impl FnMut(&'a Piece, Range<usize>)) {
        let mut at = range.start;
        while at < range.end {
            let (start, len) = (at % CHUNK, (CHUNK - at % CHUNK).min(range.end - at));
            f(&self.0[at / CHUNK], start..start + len);
            at += len;
        }
    }

    /// Asks for the planes' elements in `range` to be brought near, as far as there are any.
    pub(crate) fn prefetch<W: Word>(self, range: Range<usize>) {
        let len =
            self.0.last().map_or(0, |last| (self.0.len() - 1) * CHUNK + last.first::<W>().len());
        self.each_run(range.start..range.end.min(len), |piece, run| {
            prefetch(&piece.first::<W>()[run.clone()]);
            prefetch(piece.second::<W>().get(run).unwrap_or_default());
        });
    }

    /// Fills `out` with a weighted sum of the planes, from element `start` on.
    pub(crate) fn blend<W: Word>(self, [u, v]: [W; 2], start: usize, mut out: &mut [W]) {
        self.each_run(start..start + out.len(), |piece, run| {
            let (part, rest) = std::mem::take(&mut out).split_at_mut(run.len());
            let first = &piece.first::<W>()[run.clone()];
            match piece.second::<W>().get(run) {
                Some(second) => with_weights!([u, v], sum: W => {
                    update(part, [first, second], move |out, [x, y]| *out = sum(x, y))
                }),
                None => update(part, [first], move |out, [x]| *out = u * x),
            }
            out = rest;
        });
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

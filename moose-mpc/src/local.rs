//! What a party does to its shares without talking.

use std::ops::Range;

use bytes::Bytes;
use moose_core::layout::{Layout, Source};
use moose_core::plan::{Form, Term};
use moose_core::shape::Lanes;

use crate::share::{plane, words};
use crate::simd::{update, vectorised, zip};
use crate::word::{Word, with_weights};
use crate::{Chunks, Piece};

/// The planes of a value in form `from` that add up to plane `out` of the same value in form `to`.
fn source_planes(role: usize, from: Form, to: Form, out: usize) -> Range<usize> {
    use Form::*;
    match (from, to, role) {
        _ if from == to => out..out + 1,
        (Public, Replicated | Split, 1 | 2) if out == 0 => 0..1,
        (Public | Split, Pair | Sum, 1) => 0..1,
        (Public, ..) | (Split, _, 2) => 0..0,
        (Replicated, Split, 0) | (Replicated, Pair | Sum, 1) => 0..2,
        (Replicated, Pair | Sum, 0) => 0..0,
        (Replicated, Pair | Sum, _) => 1..2,
        _ => 0..1,
    }
}

/// `offset` plus multiples of the inputs, in `form`.
pub fn linear<W: Word>(
    role: usize,
    inputs: &[&Piece],
    terms: &[Term],
    offset: i128,
    form: Form,
    len: usize,
) -> Piece {
    let out_plane = |out: usize| {
        let offset = if source_planes(role, Form::Public, form, out).is_empty() {
            W::ZERO
        } else {
            W::of(offset)
        };
        let mut sources: Vec<(W, &Bytes)> = Vec::new();
        for (term, piece) in terms.iter().zip(inputs) {
            sources.extend(
                piece.0[source_planes(role, term.form, form, out)]
                    .iter()
                    .map(|plane| (W::of(term.coefficient), plane)),
            );
        }
        let (mut sum, rest) = match sources[..] {
            [] => (vec![offset; len], &[][..]),
            [(u, x)] if u == W::ONE && offset == W::ZERO => return x.clone(),
            [(u, x)] => (zip([words(x)], move |[x]| u * x + offset), &[][..]),
            [(u, x), (v, y), ref rest @ ..] => with_weights!([u, v], sum: W => {
                (zip([words(x), words(y)], move |[x, y]| sum(x, y) + offset), rest)
            }),
        };
        for &(u, x) in rest {
            with_weights!([W::ONE, u], add: W => {
                update(&mut sum, [words(x)], move |sum, [x]| *sum = add(*sum, x))
            });
        }
        plane(sum)
    };
    Piece([out_plane(0), if form == Form::Replicated { out_plane(1) } else { Bytes::new() }])
}

pub fn resize<V: Word, W: Word>(x: &Piece) -> Piece {
    x.map_planes(|index| zip([words::<V>(&x.0[index])], |[x]| x.to::<W>()))
}

/// What a party adds to its part of a `Split` before dropping `bits` bits. Rounding a down and b up
/// gives x / 2^bits rounded either way, without bias, since the low bits of a are uniform.
pub fn rounding<W: Word>(role: usize, bits: u32) -> W {
    if role == 0 { W::ZERO } else { W::ones(bits) }
}

pub fn shift<W: Word>(role: usize, x: &[W], bits: u32) -> Piece {
    let rounding = rounding::<W>(role, bits);
    Piece::one(zip([x], move |[x]| (x + rounding) >> bits as usize))
}

pub fn field<W: Word>(x: &[W], bits: u32) -> Piece {
    let mask = W::ones(bits);
    Piece::one(zip([x], move |[x]| x & mask))
}

/// The elements in `range` of a layout.
pub fn rearrange<W: Word>(
    layout: &Layout,
    sources: &[Chunks],
    range: Range<usize>,
    planes: usize,
) -> Piece {
    let read = |plane| {
        layout.read::<W>(
            &sources.iter().map(|source| source.plane(plane)).collect::<Vec<_>>(),
            range.clone(),
        )
    };
    if planes == 2 { Piece::two(read(0), read(1)) } else { Piece::one(read(0)) }
}

/// The sum of each lane, or all its partial sums. The tensor is not empty.
pub fn sum<W: Word>(
    x: Chunks,
    Lanes { outer, len, inner }: Lanes,
    running: bool,
    planes: usize,
) -> Piece {
    let sum_plane = |plane: usize| {
        let mut out = Vec::with_capacity(outer * inner * if running { len } else { 1 });
        // Rows are read a cache-sized batch at a time, whether or not a lane ends inside it.
        let (mut batch, rows_at_once) = (Vec::<W>::new(), (4096 / inner).max(1));
        let (mut totals, mut left_in_lane) = (vec![W::ZERO; inner], len);
        for row in (0..outer * len).step_by(rows_at_once) {
            batch.clear();
            x.plane(plane).copy(
                row * inner,
                1,
                rows_at_once.min(outer * len - row) * inner,
                &mut batch,
            );
            let mut rest = &batch[..];
            vectorised(
                #[inline(always)]
                || {
                    while !rest.is_empty() {
                        let rows;
                        (rows, rest) = rest.split_at(rest.len().min(left_in_lane * inner));
                        match (&mut totals[..], running) {
                            ([total], false) => {
                                *total += rows.iter().fold(W::ZERO, |sum, &x| sum + x)
                            }
                            ([total], true) => out.extend(rows.iter().map(|&x| {
                                *total += x;
                                *total
                            })),
                            (totals, _) => {
                                for row in rows.chunks_exact(inner) {
                                    totals.iter_mut().zip(row).for_each(|(total, &x)| *total += x);
                                    out.extend_from_slice(if running { totals } else { &[] });
                                }
                            }
                        }
                        left_in_lane -= if inner == 1 { rows.len() } else { rows.len() / inner };
                        if left_in_lane == 0 {
                            out.extend(totals.iter_mut().map(std::mem::take).filter(|_| !running));
                            left_in_lane = len;
                        }
                    }
                },
            );
        }
        out
    };
    if planes == 2 {
        Piece::two::<W>(sum_plane(0), sum_plane(1))
    } else {
        Piece::one::<W>(sum_plane(0))
    }
}

//! What a party does to its shares without talking.

use std::ops::Range;

use bytes::Bytes;
use moose_core::layout::Layout;
use moose_core::plan::{Form, Pass, Term};

use crate::share::{plane, words};
use crate::simd::{update, zip};
use crate::word::{Word, with_weights};
use crate::{Chunks, Piece};

/// The planes of a value in form `from` that add up to plane `out` of the same value in form `to`.
fn source_planes((role, pass): (usize, Pass), from: Form, to: Form, out: usize) -> Range<usize> {
    use Form::*;
    match (from, to, role) {
        _ if from == to => out..out + 1,
        // Both passes add a public value to b, which in the mirrored one is x0 + x1.
        (Public, Replicated, _) if pass == Pass::Mirror => 0..usize::from(role == 2 * out),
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
    role: (usize, Pass),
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
pub fn rounding<W: Word>(has_a: bool, bits: u32) -> W {
    if has_a { W::ZERO } else { W::ones(bits) }
}

pub fn shift<W: Word>(has_a: bool, x: &[W], bits: u32) -> Piece {
    let rounding = rounding::<W>(has_a, bits);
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
        let sources: Vec<_> = sources.iter().map(|source| source.plane(plane)).collect();
        layout.read_in_parts::<W>(&sources, range.clone())
    };
    if planes == 2 { Piece::two(read(0), read(1)) } else { Piece::one(read(0)) }
}

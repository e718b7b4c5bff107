//! The matrix product in a ring: blocked for the caches, with a register tile chosen at run time.
//!
//! Operands are read through [`Matrix`], so that blending shares or gathering a convolution's patches
//! happens while packing, and never makes a whole matrix.

#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
mod amx;
mod blocked;
mod direct;
#[cfg(target_arch = "x86_64")]
mod ifma;
mod matrix;
#[cfg(target_arch = "aarch64")]
mod neon;
mod tile;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::ops::Range;

use blocked::Workspace;
pub(crate) use direct::add_dense;
use matrix::Corner;
pub(crate) use matrix::{ByRow, Matrix, Oriented};
use rayon::prelude::*;
pub use tile::{Multiply, Part, Tile};

use crate::simd::update;

/// The rows, the terms and the columns of a product: m, k and n.
pub type Shape = [usize; 3];

/// The elements that are read at once to be used at once, which stay in the first cache.
pub(crate) const BATCH: usize = 2048;
/// Products of no more multiplications than this are not worth packing.
pub(crate) const TINY: usize = 1 << 10;
/// Reading an element of two planes from memory takes about as long as this many multiplications.
const READING: usize = 32;
/// The least work, in multiplications, that is worth a thread.
const WORK_OF_A_THREAD: usize = 1 << 21;

/// The threads that are worth using for `count` products.
pub(crate) fn threads_for([m, k, n]: Shape, count: usize) -> usize {
    let each = (m * n).saturating_mul(k).saturating_add(READING * (m * k + k * n + m * n));
    match each.saturating_mul(count) / WORK_OF_A_THREAD {
        0 | 1 => 1,
        worth => worth.min(rayon::current_num_threads()),
    }
}

/// Adds products to consecutive matrices in `out`, which is not empty.
pub(crate) fn multiply_batch<W: Multiply, A: Matrix<W>, B: Matrix<W>>(
    shape @ [m, _, n]: Shape,
    out: &mut [W],
    operands: impl Fn(usize) -> (A, B) + Sync,
) {
    let count = out.len() / (m * n);
    let threads = threads_for(shape, count);
    let one = |space: &mut Workspace<W>, (index, out): (usize, &mut [W])| {
        let (a, b) = operands(index);
        match threads.div_ceil(count) {
            1 => multiply(shape, [&a, &b], out, space),
            parts => multiply_in_parts(parts, shape, [&a, &b], out),
        }
    };
    if threads == 1 {
        let mut space = Workspace::default();
        out.chunks_mut(m * n).enumerate().for_each(|product| one(&mut space, product))
    } else {
        let products = out.par_chunks_mut(m * n).enumerate();
        products.with_min_len(count / threads / 4).for_each_init(Workspace::default, one)
    }
}

/// Adds one product to `out` on this thread, in the way that suits its shape.
fn multiply<W: Multiply>(
    shape @ [m, k, n]: Shape,
    operands: [&dyn Matrix<W>; 2],
    out: &mut [W],
    space: &mut Workspace<W>,
) {
    match k {
        0 => {}
        16.. if n <= 2 => direct::multiply_vectors(shape, operands, out, space),
        _ if m <= 2 || k * n <= 32 || (m * n).saturating_mul(k) <= TINY => {
            direct::multiply(shape, operands, out, space)
        }
        _ => blocked::multiply(W::tile(shape), shape, operands, out, space),
    }
}

/// Into how many pieces to cut the rows, the terms and the columns. Every thread reads the operands of its
/// own piece, so each cut goes where it adds the least reading.
fn cuts(parts: usize, [m, k, n]: Shape) -> Shape {
    // Each piece of the terms has a whole result of its own, so only a small result is cut so.
    if k >= 2 * parts * m.max(n) {
        return [1, parts, 1];
    }
    let grids = (1..=parts).filter(|&rows| parts.is_multiple_of(rows)).rev();
    let rows = grids.min_by_key(|&rows| m.div_ceil(rows) + n.div_ceil(parts / rows)).unwrap_or(1);
    [rows, 1, parts / rows]
}

fn multiply_in_parts<W: Multiply>(
    parts: usize,
    shape @ [m, k, n]: Shape,
    [a, b]: [&dyn Matrix<W>; 2],
    out: &mut [W],
) {
    let [down, along, across] = cuts(parts, shape);
    let [height, depth, width] =
        [m.div_ceil(down), k.div_ceil(along).max(1), n.div_ceil(across).next_multiple_of(8)];
    let pieces: Vec<[Range<usize>; 2]> = blocks(0..k, depth)
        .flat_map(|terms| blocks(0..n, width).map(move |columns| [terms.clone(), columns]))
        .collect();
    out.par_chunks_mut(height * n).enumerate().for_each(|(band, out)| {
        let rows = out.len() / n;
        let add = |[terms, columns]: &[Range<usize>; 2], out: &mut [W]| {
            let a = Corner(a, [band * height, terms.start]);
            let b = Corner(b, [terms.start, columns.start]);
            multiply([rows, terms.len(), columns.len()], [&a, &b], out, &mut Workspace::default())
        };
        if let [whole] = &pieces[..] {
            return add(whole, out);
        }
        let product = |piece: &[Range<usize>; 2]| {
            let mut block = vec![W::ZERO; rows * piece[1].len()];
            add(piece, &mut block);
            block
        };
        let results: Vec<Vec<W>> = pieces.par_iter().map(product).collect();
        let at_once = (8 * BATCH).div_ceil(n);
        out.par_chunks_mut(at_once * n).enumerate().for_each(|(index, out)| {
            for ([_, columns], block) in pieces.iter().zip(&results) {
                let block = &block[index * at_once * columns.len()..];
                for (out, row) in out.chunks_mut(n).zip(block.chunks(columns.len())) {
                    update(&mut out[columns.clone()], [row], |out, [x]| *out += x);
                }
            }
        });
    });
}

fn blocks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    range.clone().step_by(size).map(move |start| start..range.end.min(start + size))
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::word::{Bit, W64, W128, Word};

    /// Asserts that `add` adds a product to its last argument, however the operands are stored. Words of
    /// all ones give the largest sums of limbs.
    pub fn assert_multiplies<W: Word>(
        [m, k, n]: Shape,
        name: &str,
        mut add: impl FnMut([&dyn Matrix<W>; 2], &mut [W]),
    ) {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        for (flipped, set) in [(false, 0), (true, 0), (false, -1)] {
            let mut word = |_| W::of(rng.random::<i128>() | set);
            let [x, y] = [m * k, k * n].map(|len| (0..len).map(&mut word).collect::<Vec<W>>());
            let [a, b] = [(&x, [m, k]), (&y, [k, n])].map(|(words, [height, width])| {
                let read = move |row: usize, column: usize, out: &mut [W]| {
                    let start = row * if flipped { height } else { width } + column;
                    out.copy_from_slice(&words[start..][..out.len()])
                };
                Oriented { stored: ByRow(read), flipped }
            });
            let term = |row: usize, term: usize, column: usize| match flipped {
                true => x[term * m + row] * y[column * k + term],
                false => x[row * k + term] * y[term * n + column],
            };
            let entry = |at: usize| (0..k).fold(W::ONE, |sum, it| sum + term(at / n, it, at % n));
            let mut out = vec![W::ONE; m * n];
            add([&a, &b], &mut out);
            assert!(out.into_iter().eq((0..m * n).map(entry)), "{name} on {m} x {k} x {n}");
        }
    }

    fn agrees_with_the_definition<W: Multiply>() {
        let space = &mut Workspace::default();
        for shape in [
            [1, 1, 1],
            [7, 0, 5],
            [5, 2100, 2],
            [70, 30, 1],
            [2, 70, 1045],
            [300, 4, 7],
            [13, 517, 49],
            [1051, 259, 3],
            [3, 70, 613],
            [90, 260, 101],
            [101, 9, 290],
        ] {
            assert_multiplies::<W>(shape, "whole", |it, out| multiply(shape, it, out, space));
            for parts in [3, 4] {
                assert_multiplies::<W>(shape, "parts", |it, out| {
                    multiply_in_parts(parts, shape, it, out)
                });
            }
            for tile in W::tiles().iter().filter(|_| shape[1] > 0) {
                assert_multiplies(shape, tile.name, |it, out| {
                    blocked::multiply(tile, shape, it, out, space)
                });
            }
        }
    }

    #[test]
    fn every_way_and_every_tile_that_this_cpu_has_is_right() {
        agrees_with_the_definition::<Bit>();
        agrees_with_the_definition::<W64>();
        agrees_with_the_definition::<W128>();
    }
}

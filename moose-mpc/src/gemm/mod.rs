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
mod packed;
mod streamed;
mod tile;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::ops::Range;

use blocked::Workspace;
pub(crate) use direct::add_dense;
use matrix::Corner;
pub(crate) use matrix::{ByRow, Matrix, Oriented};
pub use packed::Packed;
pub(crate) use packed::{Home, Keeping};
pub(crate) use streamed::InPlace;
use streamed::SHORTEST_ROW;
pub use tile::{Multiply, Part, Tile};

use crate::simd::update;
use crate::threads;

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
/// The most that another thread takes at once, since it has links to serve between parts.
const WORK_OF_A_PART: usize = 1 << 30;

/// The parts that `count` products are worth cutting into.
pub(crate) fn parts_for([m, k, n]: Shape, count: usize) -> usize {
    let each = (m * n).saturating_mul(k).saturating_add(READING * (m * k + k * n + m * n));
    let work = each.saturating_mul(count);
    match (work / WORK_OF_A_THREAD).clamp(1, threads::count()) {
        1 => 1,
        threads => work.div_ceil(WORK_OF_A_PART).next_multiple_of(threads),
    }
}

/// Adds to `out` the rows from `first` on of products that lie one below the other. It is not empty.
pub(crate) fn multiply_batch<W: Multiply, A: Matrix<W>, B: Matrix<W>>(
    [m, k, n]: Shape,
    first: usize,
    mut out: &mut [W],
    operands: impl Fn(usize) -> (A, B) + Sync,
) {
    // The first row of each product that is wanted, and its part of `out`.
    let (mut products, mut row) = (Vec::new(), first);
    while !out.is_empty() {
        let (part, rest) = out.split_at_mut(out.len().min((m - row % m) * n));
        let next = row + part.len() / n;
        products.push((row, part));
        (row, out) = (next, rest);
    }
    let (count, mean) = (products.len(), [(row - first).div_ceil(products.len()), k, n]);
    let one = |(row, out): &mut (usize, &mut [W]), parts: usize, space: &mut Workspace<W>| {
        let ((a, b), shape) = (operands(*row / m), [out.len() / n, k, n]);
        match (Corner(&a, [*row % m, 0]), parts) {
            (a, 1) => multiply(shape, [&a, &b], out, space),
            (a, parts) => multiply_in_parts(parts, shape, [&a, &b], out),
        }
    };
    let (together, alone) = (parts_for(mean, count), parts_for(mean, 1));
    if alone == together || alone > count {
        let space = &mut Workspace::default();
        return products.iter_mut().for_each(|product| one(product, alone, space));
    }
    threads::map(products.chunks_mut((count / together / 4).max(1)), |products| {
        let space = &mut Workspace::default();
        products.iter_mut().for_each(|product| one(product, 1, space))
    });
}

/// Adds one product to `out` on this thread, in the way that suits its shape.
fn multiply<W: Multiply>(
    shape @ [m, k, n]: Shape,
    operands: [&dyn Matrix<W>; 2],
    out: &mut [W],
    space: &mut Workspace<W>,
) {
    let [a, b] = operands;
    // A vector is copied whole, which pays only if it is read many times.
    let is_long = k.min(m.max(n)) >= SHORTEST_ROW / 2;
    if let Some(a) = a.in_place().filter(|_| is_long && n <= 2 && k >= SHORTEST_ROW) {
        return streamed::times_columns(shape, a, b, out);
    }
    if let Some(b) = b.in_place().filter(|_| is_long && m <= 2 && n >= SHORTEST_ROW) {
        return streamed::rows_times(shape, a, b, out);
    }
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
    let add = |row: usize, [terms, columns]: &[Range<usize>; 2], out: &mut [W]| {
        let (a, b) = (Corner(a, [row, terms.start]), Corner(b, [terms.start, columns.start]));
        let shape = [out.len() / columns.len(), terms.len(), columns.len()];
        multiply(shape, [&a, &b], out, &mut Workspace::default())
    };
    if let [whole] = &pieces[..] {
        threads::map(out.chunks_mut(height * n).enumerate(), |(at, out)| {
            add(at * height, whole, out)
        });
        return;
    }
    let grid =
        blocks(0..m, height).flat_map(|rows| pieces.iter().map(move |it| (rows.clone(), it)));
    let results = threads::map(grid, |(rows, piece)| {
        let mut block = vec![W::ZERO; rows.len() * piece[1].len()];
        add(rows.start, piece, &mut block);
        block
    });
    let at_once = m.div_ceil(threads::worth(results.iter().map(Vec::len).sum()));
    threads::map(out.chunks_mut(at_once * n).enumerate(), |(at, out)| {
        for (row, out) in (at * at_once..).zip(out.chunks_mut(n)) {
            for ([_, columns], block) in pieces.iter().zip(&results[row / height * pieces.len()..])
            {
                let line = &block[row % height * columns.len()..];
                update(&mut out[columns.clone()], [line], |out, [x]| *out += x);
            }
        }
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

    /// A block that is kept must serve as one that is packed afresh, with room for all, some or none.
    fn kept_blocks_serve<W: Multiply>() {
        for (shape, room) in [
            ([13, 517, 149], 1 << 30),
            ([40, 300, 170], 1 << 18),
            ([1, 70, 90], 1 << 30),
            ([90, 70, 1], 1 << 30),
        ] {
            for tile in W::tiles().iter().map(Some).chain([None]) {
                assert_multiplies::<W>(shape, "kept", |[a, b], out| {
                    let stores = [0; 2].map(|_| Packed::new(room));
                    let [a, b] = [(a, &stores[0]), (b, &stores[1])].map(|(matrix, packed)| {
                        let home = Home { packed, is_transposed: false, corner: [0; 2] };
                        Keeping(Corner(matrix, [0; 2]), Some(home))
                    });
                    let held = [&mut out.to_vec()[..], out].map(|out| {
                        let space = &mut Workspace::default();
                        match tile {
                            Some(tile) => blocked::multiply(tile, shape, [&a, &b], out, space),
                            None => multiply_in_parts(2, shape, [&a, &b], out),
                        }
                        stores[0].bytes() + stores[1].bytes()
                    });
                    assert!(held[0] > 0 && held[0] == held[1], "{held:?} for {shape:?}");
                });
            }
        }
    }

    #[test]
    fn kept_blocks_give_the_same_product() {
        kept_blocks_serve::<W64>();
        kept_blocks_serve::<W128>();
    }

    #[test]
    fn every_way_and_every_tile_that_this_cpu_has_is_right() {
        agrees_with_the_definition::<Bit>();
        agrees_with_the_definition::<W64>();
        agrees_with_the_definition::<W128>();
    }
}

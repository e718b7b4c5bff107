//! The matrix product in a ring: blocked for the caches, with a register tile chosen at run time.
//!
//! Operands are read through functions, so that blending shares or gathering a convolution's patches
//! happens while packing, and never makes a whole matrix.

mod blocked;
#[cfg(target_arch = "aarch64")]
mod neon;
mod tile;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::ops::Range;

use blocked::multiply;
use rayon::prelude::*;
pub use tile::{Multiply, Tile};

use crate::simd::update;

/// Products with fewer multiplications than this stay on one thread.
const PARALLEL_FROM: usize = 1 << 21;

/// Fills a slice with some rows and columns of a matrix, row after row.
pub trait Rows<W>: Fn(Range<usize>, Range<usize>, &mut [W]) + Sync {}
impl<W, F: Fn(Range<usize>, Range<usize>, &mut [W]) + Sync> Rows<W> for F {}

type Matrix<'a, W> = &'a dyn Rows<W>;

/// A matrix from `read`, which fills a slice with part of a row, given the row and the first column.
pub fn by_row<W>(read: impl Fn(usize, usize, &mut [W]) + Sync) -> impl Rows<W> {
    move |rows: Range<usize>, columns: Range<usize>, out: &mut [W]| {
        rows.zip(out.chunks_mut(columns.len().max(1)))
            .for_each(|(row, out)| read(row, columns.start, out))
    }
}

/// The transpose of `matrix` if `flipped`, made a cache-sized block at a time.
pub fn transposed_if<W: Multiply>(flipped: bool, matrix: impl Rows<W>) -> impl Rows<W> {
    move |rows: Range<usize>, columns: Range<usize>, out: &mut [W]| {
        if !flipped {
            return matrix(rows, columns, out);
        }
        let height = rows.len().clamp(1, 128);
        let width = (blocked::BATCH / height).min(columns.len()).max(1);
        let mut block = vec![W::ZERO; height * width];
        for part in blocks(columns.clone(), width) {
            let offset = part.start - columns.start;
            for (strip, out) in
                blocks(rows.clone(), height).zip(out.chunks_mut(height * columns.len()))
            {
                let block = &mut block[..part.len() * strip.len()];
                matrix(part.clone(), strip.clone(), block);
                for (row, line) in out.chunks_mut(columns.len()).enumerate() {
                    let column = block.chunks_exact(strip.len()).map(|source| source[row]);
                    line[offset..].iter_mut().zip(column).for_each(|(to, from)| *to = from);
                }
            }
        }
    }
}

/// The part of a matrix from a row and a column on.
fn from<W>(matrix: Matrix<W>, [top, left]: [usize; 2]) -> impl Rows<W> {
    move |rows: Range<usize>, columns: Range<usize>, out: &mut [W]| {
        matrix(top + rows.start..top + rows.end, left + columns.start..left + columns.end, out)
    }
}

/// Adds `m x k` by `k x n` products to consecutive matrices in `out`, which is not empty.
pub fn multiply_batch<W: Multiply, A: Rows<W>, B: Rows<W>>(
    [m, k, n]: [usize; 3],
    out: &mut [W],
    operands: impl Fn(usize) -> (A, B) + Sync,
) {
    let threads =
        if out.len().saturating_mul(k) < PARALLEL_FROM { 1 } else { rayon::current_num_threads() };
    let parts = threads.div_ceil(out.len() / (m * n));
    let one = |(index, out): (usize, &mut [W])| {
        let (a, b) = operands(index);
        multiply_in_parts(parts, [m, k, n], &a, &b, out);
    };
    if threads == 1 {
        out.chunks_mut(m * n).enumerate().for_each(one)
    } else {
        out.par_chunks_mut(m * n).enumerate().for_each(one)
    }
}

/// Splits the longer side of the result among threads, so that the least is packed twice.
fn multiply_in_parts<W: Multiply>(
    parts: usize,
    [m, k, n]: [usize; 3],
    a: Matrix<W>,
    b: Matrix<W>,
    out: &mut [W],
) {
    let tile = W::tile();
    if parts == 1 {
        multiply(tile, [m, k, n], a, b, out);
    } else if m >= n {
        let height = m.div_ceil(parts).next_multiple_of(tile.rows);
        out.par_chunks_mut(height * n).enumerate().for_each(|(part, out)| {
            multiply(tile, [out.len() / n, k, n], &from(a, [part * height, 0]), b, out);
        });
    } else {
        let width = n.div_ceil(parts).next_multiple_of(tile.columns);
        let strips: Vec<Range<usize>> = blocks(0..n, width).collect();
        let product = |columns: &Range<usize>| {
            let mut strip = vec![W::ZERO; m * columns.len()];
            let b = from(b, [0, columns.start]);
            multiply(tile, [m, k, columns.len()], a, &b, &mut strip);
            strip
        };
        for (columns, strip) in
            strips.iter().zip(strips.par_iter().map(product).collect::<Vec<_>>())
        {
            for (out, row) in out.chunks_mut(n).zip(strip.chunks(columns.len())) {
                update(&mut out[columns.clone()], [row], |out, [x]| *out += x);
            }
        }
    }
}

fn blocks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    range.clone().step_by(size).map(move |start| start..range.end.min(start + size))
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::word::{Bit, W64, W128};

    fn agrees_with_the_definition<W: Multiply>() {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        for [m, k, n] in [
            [1, 1, 1],
            [7, 0, 5],
            [5, 300, 2],
            [2, 300, 37],
            [13, 517, 49],
            [2051, 9, 11],
            [3, 70, 613],
            [90, 260, 101],
            [101, 260, 90],
        ] {
            let [x, y] =
                [m * k, k * n].map(|len| (0..len).map(|_| W::of(rng.random())).collect::<Vec<W>>());
            let a = by_row(|row, column, out: &mut [W]| {
                out.copy_from_slice(&x[row * k + column..][..out.len()])
            });
            let b = by_row(|row, column, out: &mut [W]| {
                out.copy_from_slice(&y[row * n + column..][..out.len()])
            });
            let entry = |at: usize| {
                (0..k).fold(W::ONE, |sum, term| sum + x[at / n * k + term] * y[term * n + at % n])
            };
            let expected: Vec<W> = (0..m * n).map(entry).collect();
            for tile in W::tiles() {
                let mut out = vec![W::ONE; m * n];
                multiply(&tile, [m, k, n], &a, &b, &mut out);
                assert!(out == expected, "{} on {m} x {k} x {n}", tile.name);
            }
            let mut out = vec![W::ONE; m * n];
            multiply_in_parts(3, [m, k, n], &a, &b, &mut out);
            assert!(out == expected, "in parts on {m} x {k} x {n}");
        }
    }

    #[test]
    fn every_tile_that_this_cpu_has_is_right() {
        agrees_with_the_definition::<Bit>();
        agrees_with_the_definition::<W64>();
        agrees_with_the_definition::<W128>();
        assert_eq!(W64::tile().name, W64::tiles()[0].name, "the best tile passes its own check");
    }
}

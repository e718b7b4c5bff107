//! The matrix product in a ring: blocked for the caches, with a register tile chosen at run time.
//!
//! Operands are read through functions, so that blending shares or gathering a convolution's patches
//! happens while packing, and never makes a whole matrix.

#[cfg(target_arch = "aarch64")]
mod neon;
mod tile;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::ops::Range;

use rayon::prelude::*;
pub use tile::{Multiply, Tile};

use crate::simd::{update, vectorised};

/// Terms in one pass over the result. A strip of the left matrix then stays in the first cache.
const DEPTH: usize = 256;
/// The size of a packed block of the right matrix, which stays in the second cache.
const BLOCK_BYTES: usize = 384 << 10;
/// Rows of the left matrix that are read at once.
const HEIGHT: usize = 1020;
/// Products with fewer multiplications than this stay on one thread.
const PARALLEL_FROM: usize = 1 << 21;

/// Fills a slice with part of a row of a matrix, given the row and the first column.
pub trait Rows<W>: Fn(usize, usize, &mut [W]) + Sync {}
impl<W, F: Fn(usize, usize, &mut [W]) + Sync> Rows<W> for F {}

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
    a: &impl Rows<W>,
    b: &impl Rows<W>,
    out: &mut [W],
) {
    let tile = W::tile();
    if parts == 1 {
        multiply(tile, 0..m, k, 0..n, a, b, out);
    } else if m >= n {
        let height = m.div_ceil(parts).next_multiple_of(tile.rows);
        out.par_chunks_mut(height * n).enumerate().for_each(|(part, out)| {
            multiply(tile, part * height..part * height + out.len() / n, k, 0..n, a, b, out);
        });
    } else {
        let width = n.div_ceil(parts).next_multiple_of(tile.columns);
        let strips: Vec<Range<usize>> = blocks(0..n, width).collect();
        let product = |columns: &Range<usize>| {
            let mut strip = vec![W::ZERO; m * columns.len()];
            multiply(tile, 0..m, k, columns.clone(), a, b, &mut strip);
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

/// Adds some rows and columns of a product with `k` terms to `out`, which holds just those.
pub fn multiply<W: Multiply>(
    tile: &Tile<W>,
    rows: Range<usize>,
    k: usize,
    columns: Range<usize>,
    a: &impl Rows<W>,
    b: &impl Rows<W>,
    out: &mut [W],
) {
    let n = columns.len();
    if n <= 2 {
        return multiply_vectors(rows, k, columns, a, b, out);
    }
    if rows.len() <= 2 {
        return multiply_rows(rows, k, columns, a, b, out);
    }
    // Even blocks avoid a last pass of only a few terms.
    let depth = k.div_ceil(k.div_ceil(DEPTH).max(1)).max(1);
    let width = (BLOCK_BYTES / size_of::<W>() / DEPTH).min(n).next_multiple_of(tile.columns);
    let mut left = vec![W::ZERO; HEIGHT.min(rows.len()) * depth];
    let mut right = vec![W::ZERO; depth * width];
    let mut line = vec![W::ZERO; width];
    for block_rows in blocks(rows.clone(), HEIGHT) {
        for terms in blocks(0..k, depth) {
            let depth = terms.len();
            for (row, left) in block_rows.clone().zip(left.chunks_mut(depth)) {
                a(row, terms.start, left);
            }
            for block_columns in blocks(columns.clone(), width) {
                for (step, term) in terms.clone().enumerate() {
                    b(term, block_columns.start, &mut line[..block_columns.len()]);
                    vectorised(
                        #[inline(always)]
                        || {
                            for (panel, part) in right
                                .chunks_exact_mut(depth * tile.columns)
                                .zip(line.chunks_exact(tile.columns))
                            {
                                panel[step * tile.columns..]
                                    .iter_mut()
                                    .zip(part)
                                    .for_each(|(to, from)| *to = *from);
                            }
                        },
                    );
                }
                for strip in blocks(block_rows.clone(), tile.rows) {
                    let left =
                        &left[(strip.start - block_rows.start) * depth..][..strip.len() * depth];
                    for (panel, part) in right
                        .chunks_exact(depth * tile.columns)
                        .zip(blocks(block_columns.clone(), tile.columns))
                    {
                        let out =
                            &mut out[(strip.start - rows.start) * n + part.start - columns.start..];
                        (tile.add)(left, panel, out, n, part.len());
                    }
                }
            }
        }
    }
}

/// For very few rows, where packing the right matrix would cost more than using it.
fn multiply_rows<W: Multiply>(
    rows: Range<usize>,
    k: usize,
    columns: Range<usize>,
    a: &impl Rows<W>,
    b: &impl Rows<W>,
    out: &mut [W],
) {
    let (mut left, mut line) = (vec![W::ZERO; rows.len() * k], vec![W::ZERO; columns.len()]);
    rows.zip(left.chunks_mut(k.max(1))).for_each(|(row, left)| a(row, 0, left));
    for term in 0..k {
        b(term, columns.start, &mut line);
        for (out, &x) in out.chunks_mut(line.len()).zip(left[term..].iter().step_by(k)) {
            update(out, [&line], move |out, [y]| *out += x * y);
        }
    }
}

/// For very few columns, where a tile would be mostly padding.
fn multiply_vectors<W: Multiply>(
    rows: Range<usize>,
    k: usize,
    columns: Range<usize>,
    a: &impl Rows<W>,
    b: &impl Rows<W>,
    out: &mut [W],
) {
    let mut line = vec![W::ZERO; k];
    let read_column = |column: usize| {
        let mut vector = vec![W::ZERO; k];
        vector.chunks_mut(1).enumerate().for_each(|(term, out)| b(term, column, out));
        vector
    };
    let vectors: Vec<Vec<W>> = columns.map(read_column).collect();
    for (row, out) in rows.zip(out.chunks_mut(vectors.len())) {
        a(row, 0, &mut line);
        for (out, vector) in out.iter_mut().zip(&vectors) {
            *out += vectorised(
                #[inline(always)]
                || line.iter().zip(vector).fold(W::ZERO, |sum, (&x, &y)| sum + x * y),
            );
        }
    }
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
            [1031, 9, 11],
            [3, 70, 613],
            [90, 260, 101],
            [101, 260, 90],
        ] {
            let [x, y] =
                [m * k, k * n].map(|len| (0..len).map(|_| W::of(rng.random())).collect::<Vec<W>>());
            let a = |row: usize, column: usize, out: &mut [W]| {
                out.copy_from_slice(&x[row * k + column..][..out.len()])
            };
            let b = |row: usize, column: usize, out: &mut [W]| {
                out.copy_from_slice(&y[row * n + column..][..out.len()])
            };
            let entry = |at: usize| {
                (0..k).fold(W::ONE, |sum, term| sum + x[at / n * k + term] * y[term * n + at % n])
            };
            let expected: Vec<W> = (0..m * n).map(entry).collect();
            for tile in W::tiles() {
                let mut out = vec![W::ONE; m * n];
                multiply(&tile, 0..m, k, 0..n, &a, &b, &mut out);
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

//! The plain matrix product on one thread, blocked for the caches.

use std::ops::Range;

use super::{Matrix, Tile, blocks};
use crate::simd::{update, vectorised};
use crate::word::Word;

/// Terms in one pass over the result. A strip of the left matrix then stays in the first cache.
pub(super) const DEPTH: usize = 256;
/// The size of a packed block of the right matrix, which stays in the second cache.
const BLOCK_BYTES: usize = 384 << 10;
/// Rows of the left matrix that are read at once.
const HEIGHT: usize = 2040;
/// The elements that are read at once to be used at once, which stay in the first cache.
pub(super) const BATCH: usize = 2048;

/// Adds the product of an `m x k` and a `k x n` matrix to `out`.
pub fn multiply<W: Word>(
    tile: &Tile<W>,
    [m, k, n]: [usize; 3],
    a: Matrix<W>,
    b: Matrix<W>,
    out: &mut [W],
) {
    if k == 0 {
        return;
    } else if n <= 2 {
        return multiply_vectors([m, k, n], a, b, out);
    } else if m <= 2 {
        return multiply_rows([m, k, n], a, b, out);
    }
    // Even blocks avoid a last pass of only a few terms.
    let step = 1 + usize::from(tile.paired);
    let depth = k.div_ceil(k.div_ceil(DEPTH)).next_multiple_of(step);
    let width = (BLOCK_BYTES / size_of::<W>() / DEPTH).min(n).next_multiple_of(tile.columns);
    let mut left = vec![W::ZERO; HEIGHT.min(m) * depth];
    // A vector that straddles two cache lines takes twice as long to read.
    let mut right = vec![W::ZERO; depth * width + 64];
    let aligned = right.as_ptr().align_offset(64).min(64);
    let right = &mut right[aligned..];
    let lines_at_once = (BATCH / width.min(n)).next_multiple_of(2).clamp(2, depth.max(2));
    let mut lines = vec![W::ZERO; lines_at_once * width.min(n)];
    // What a paired tile adds to each row and each column besides the product.
    let [mut row_excess, mut column_excess] =
        [m, n].map(|len| vec![W::ZERO; if tile.paired { len } else { 0 }]);
    for rows in blocks(0..m, HEIGHT) {
        for terms in blocks(0..k, depth) {
            let depth = terms.len().next_multiple_of(step);
            let left = &mut left[..rows.len() * depth];
            read_padded(a, rows.clone(), terms.clone(), left);
            if tile.paired {
                add_pairs_in_rows(left, depth, &mut row_excess[rows.clone()]);
            }
            for columns in blocks(0..n, width) {
                for batch in blocks(terms.clone(), lines_at_once) {
                    let lines = &mut lines[..batch.len().next_multiple_of(step) * columns.len()];
                    let (read, padding) = lines.split_at_mut(batch.len() * columns.len());
                    b(batch.clone(), columns.clone(), read);
                    padding.fill(W::ZERO);
                    let panels = &mut right[(batch.start - terms.start) * tile.columns..];
                    spread(lines, columns.len(), panels, [depth, tile.columns]);
                    for pair in
                        lines.chunks(2 * columns.len()).filter(|_| tile.paired && rows.start == 0)
                    {
                        let excess = &mut column_excess[columns.clone()];
                        update(excess, [pair, &pair[columns.len()..]], |sum, [x, y]| *sum += x * y);
                    }
                }
                for (strip, left) in
                    blocks(rows.clone(), tile.rows).zip(left.chunks(tile.rows * depth))
                {
                    let panels = right.chunks_exact(depth * tile.columns);
                    for (panel, part) in panels.zip(blocks(columns.clone(), tile.columns)) {
                        (tile.add)(
                            left,
                            panel,
                            &mut out[strip.start * n + part.start..],
                            n,
                            part.len(),
                        );
                    }
                }
            }
        }
    }
    for (out, row) in out.chunks_mut(n).zip(row_excess) {
        update(out, [&column_excess], move |out, [column]| *out = *out - row - column);
    }
}

/// Reads a block into `out`, with a zero after each row if it has room for that.
fn read_padded<W: Word>(a: Matrix<W>, rows: Range<usize>, columns: Range<usize>, out: &mut [W]) {
    if out.len() == rows.len() * columns.len() {
        return a(rows, columns, out);
    }
    for (row, out) in rows.zip(out.chunks_mut(columns.len() + 1)) {
        a(row..row + 1, columns.clone(), &mut out[..columns.len()]);
        out[columns.len()] = W::ZERO;
    }
}

fn add_pairs_in_rows<W: Word>(rows: &[W], len: usize, sums: &mut [W]) {
    vectorised(
        #[inline(always)]
        || {
            for (sum, row) in sums.iter_mut().zip(rows.chunks(len)) {
                *sum += row.as_chunks().0.iter().fold(W::ZERO, |sum, &[x, y]| sum + x * y);
            }
        },
    )
}

/// Copies each part of `lines` of `len` to the start of its panel, which is `depth x width`.
fn spread<W: Word>(lines: &[W], len: usize, panels: &mut [W], [depth, width]: [usize; 2]) {
    vectorised(
        #[inline(always)]
        || {
            for (panel, part) in panels.chunks_mut(depth * width).zip(blocks(0..len, width)) {
                for (to, line) in panel.chunks_mut(width).zip(lines.chunks(len)) {
                    to.iter_mut().zip(&line[part.clone()]).for_each(|(to, from)| *to = *from);
                }
            }
        },
    );
}

/// Calls `each` with the position and the elements of every row of a `count x len` matrix.
#[inline(always)]
fn for_each_row<W: Word>(
    matrix: Matrix<W>,
    [count, len]: [usize; 2],
    mut each: impl FnMut(usize, &[W]),
) {
    let at_once = (BATCH / len).clamp(1, count);
    let mut lines = vec![W::ZERO; at_once * len];
    for rows in blocks(0..count, at_once) {
        matrix(rows.clone(), 0..len, &mut lines[..rows.len() * len]);
        for (row, line) in rows.zip(lines.chunks(len)) {
            each(row, line);
        }
    }
}

/// For very few rows, where packing the right matrix would cost more than using it.
fn multiply_rows<W: Word>([m, k, n]: [usize; 3], a: Matrix<W>, b: Matrix<W>, out: &mut [W]) {
    let mut left = vec![W::ZERO; m * k];
    a(0..m, 0..k, &mut left);
    vectorised(
        #[inline(always)]
        || {
            for_each_row(
                b,
                [k, n],
                #[inline(always)]
                |term, line| {
                    for (out, left) in out.chunks_mut(n).zip(left.chunks(k)) {
                        let x = left[term];
                        out.iter_mut().zip(line).for_each(|(out, &y)| *out += x * y);
                    }
                },
            )
        },
    )
}

/// For very few columns, where a tile would be mostly padding.
fn multiply_vectors<W: Word>([m, k, n]: [usize; 3], a: Matrix<W>, b: Matrix<W>, out: &mut [W]) {
    let mut vectors = vec![W::ZERO; n * k];
    vectors
        .chunks_mut(k)
        .enumerate()
        .for_each(|(column, vector)| b(0..k, column..column + 1, vector));
    vectorised(
        #[inline(always)]
        || {
            for_each_row(
                a,
                [m, k],
                #[inline(always)]
                |row, line| {
                    for (out, vector) in out[row * n..].iter_mut().zip(vectors.chunks(k)) {
                        *out += line.iter().zip(vector).fold(W::ZERO, |sum, (&x, &y)| sum + x * y);
                    }
                },
            )
        },
    )
}

//! The plain matrix product on one thread, blocked for the caches.

use super::{Matrix, Tile, blocks};
use crate::simd::{update, vectorised};
use crate::word::Word;

/// Terms in one pass over the result. A strip of the left matrix then stays in the first cache.
pub(super) const DEPTH: usize = 256;
/// The size of a packed block of the right matrix, which stays in the second cache.
const BLOCK_BYTES: usize = 384 << 10;
/// Rows of the left matrix that are read at once.
const HEIGHT: usize = 2040;

/// Adds the product of an `m x k` and a `k x n` matrix to `out`.
pub fn multiply<W: Word>(
    tile: &Tile<W>,
    [m, k, n]: [usize; 3],
    a: Matrix<W>,
    b: Matrix<W>,
    out: &mut [W],
) {
    if n <= 2 {
        return multiply_vectors([m, k, n], a, b, out);
    }
    if m <= 2 {
        return multiply_rows([m, k, n], a, b, out);
    }
    // Even blocks avoid a last pass of only a few terms.
    let step = 1 + usize::from(tile.paired);
    let depth = k.div_ceil(k.div_ceil(DEPTH).max(1)).max(1).next_multiple_of(step);
    let width = (BLOCK_BYTES / size_of::<W>() / DEPTH).min(n).next_multiple_of(tile.columns);
    let mut left = vec![W::ZERO; HEIGHT.min(m) * depth];
    // A vector that straddles two cache lines takes twice as long to read.
    let mut right = vec![W::ZERO; depth * width + 64];
    let aligned = right.as_ptr().align_offset(64).min(64);
    let right = &mut right[aligned..];
    let mut lines = [(); 2].map(|()| vec![W::ZERO; width]);
    // What a paired tile adds to each row and each column besides the product.
    let [mut row_excess, mut column_excess] =
        [m, n].map(|len| vec![W::ZERO; if tile.paired { len } else { 0 }]);
    for rows in blocks(0..m, HEIGHT) {
        for terms in blocks(0..k, depth) {
            let depth = terms.len().next_multiple_of(step);
            for (row, left) in rows.clone().zip(left.chunks_mut(depth)) {
                left[depth - 1] = W::ZERO;
                a(row, terms.start, &mut left[..terms.len()]);
                if tile.paired {
                    row_excess[row] += sum_of_pairs(left);
                }
            }
            for columns in blocks(0..n, width) {
                for at in 0..depth {
                    let line = &mut lines[at % 2];
                    match at < terms.len() {
                        true => b(terms.start + at, columns.start, &mut line[..columns.len()]),
                        false => line.fill(W::ZERO),
                    }
                    spread(line, tile.columns, &mut right[at * tile.columns..], depth);
                    if tile.paired && at % 2 == 1 && rows.start == 0 {
                        update(
                            &mut column_excess[columns.clone()],
                            [&lines[0], &lines[1]],
                            |sum, [x, y]| *sum += x * y,
                        );
                    }
                }
                for strip in blocks(rows.clone(), tile.rows) {
                    let left = &left[(strip.start - rows.start) * depth..][..strip.len() * depth];
                    let panels = right.chunks_exact(depth * tile.columns);
                    for (panel, part) in panels.zip(blocks(columns.clone(), tile.columns)) {
                        let out = &mut out[strip.start * n + part.start..];
                        (tile.add)(left, panel, out, n, part.len());
                    }
                }
            }
        }
    }
    for (out, row) in out.chunks_mut(n).zip(row_excess) {
        update(out, [&column_excess], move |out, [column]| *out = *out - row - column);
    }
}

fn sum_of_pairs<W: Word>(row: &[W]) -> W {
    vectorised(
        #[inline(always)]
        || row.as_chunks().0.iter().fold(W::ZERO, |sum, &[x, y]| sum + x * y),
    )
}

/// Copies each part of `line` to the start of its panel of `depth` lines.
fn spread<W: Word>(line: &[W], columns: usize, panels: &mut [W], depth: usize) {
    vectorised(
        #[inline(always)]
        || {
            for (panel, part) in panels.chunks_mut(depth * columns).zip(line.chunks_exact(columns))
            {
                panel.iter_mut().zip(part).for_each(|(to, from)| *to = *from);
            }
        },
    );
}

/// For very few rows, where packing the right matrix would cost more than using it.
fn multiply_rows<W: Word>([m, k, n]: [usize; 3], a: Matrix<W>, b: Matrix<W>, out: &mut [W]) {
    let (mut left, mut line) = (vec![W::ZERO; m * k], vec![W::ZERO; n]);
    left.chunks_mut(k.max(1)).enumerate().for_each(|(row, left)| a(row, 0, left));
    for term in 0..k {
        b(term, 0, &mut line);
        for (out, &x) in out.chunks_mut(n).zip(left.iter().skip(term).step_by(k)) {
            update(out, [&line], move |out, [y]| *out += x * y);
        }
    }
}

/// For very few columns, where a tile would be mostly padding.
fn multiply_vectors<W: Word>([_, k, n]: [usize; 3], a: Matrix<W>, b: Matrix<W>, out: &mut [W]) {
    let mut line = vec![W::ZERO; k];
    let read_column = |column: usize| {
        let mut vector = vec![W::ZERO; k];
        vector.chunks_mut(1).enumerate().for_each(|(term, out)| b(term, column, out));
        vector
    };
    let vectors: Vec<Vec<W>> = (0..n).map(read_column).collect();
    for (row, out) in out.chunks_mut(n).enumerate() {
        a(row, 0, &mut line);
        for (out, vector) in out.iter_mut().zip(&vectors) {
            *out += vectorised(
                #[inline(always)]
                || line.iter().zip(vector).fold(W::ZERO, |sum, (&x, &y)| sum + x * y),
            );
        }
    }
}

//! Products of one or two vectors with a matrix of shares that is read where it lies.
//!
//! They take as long as reading the matrix from memory does. Copying it in blocks first, as other products
//! do, would leave the memory idle during each block's arithmetic.

use moose_core::plan::CHUNK;

use super::{Matrix, Shape};
use crate::Chunks;
use crate::simd::vectorised;
use crate::word::Word;

/// Shorter rows do not fill enough vectors.
pub const SHORTEST_ROW: usize = 32;

/// Where the rows of a matrix lie, which is a weighted sum of the planes of a share.
#[derive(Clone, Copy)]
pub struct InPlace<'a, W> {
    pub planes: Chunks<'a>,
    pub weights: [W; 2],
    pub start: usize,
    /// The distance between its rows.
    pub stride: usize,
}

impl<W: Word> InPlace<'_, W> {
    /// Calls `f` on each run of one plane in the first `len` columns of `row`, with the run's first column
    /// and the plane's weight.
    #[inline(always)]
    fn each_run(&self, row: usize, len: usize, mut f: impl FnMut(usize, W, &[W])) {
        let mut column = 0;
        while column < len {
            let at = self.start + row * self.stride + column;
            let (piece, count) =
                (&self.planes.0[at / CHUNK], (len - column).min(CHUNK - at % CHUNK));
            for (plane, weight) in
                [piece.first::<W>(), piece.second()].into_iter().zip(self.weights)
            {
                if let Some(run) = plane.get(at % CHUNK..at % CHUNK + count) {
                    f(column, weight, run);
                }
            }
            column += count;
        }
    }
}

/// Adds the product of the few rows of `a` and `b` to `out`.
pub fn rows_times<W: Word>([m, k, n]: Shape, a: &dyn Matrix<W>, b: InPlace<W>, out: &mut [W]) {
    let mut factors = vec![W::ZERO; m * k];
    a.read(0..m, 0..k, &mut factors);
    vectorised(
        #[inline(always)]
        || {
            for term in 0..k {
                for (row, out) in out.chunks_mut(n).enumerate() {
                    b.each_run(
                        term,
                        n,
                        #[inline(always)]
                        |column, weight, run| {
                            let factor = weight * factors[row * k + term];
                            out[column..]
                                .iter_mut()
                                .zip(run)
                                .for_each(|(out, &y)| *out += factor * y);
                        },
                    );
                }
            }
        },
    )
}

/// Adds the product of `a` and the few columns of `b` to `out`.
pub fn times_columns<W: Word>([_, k, n]: Shape, a: InPlace<W>, b: &dyn Matrix<W>, out: &mut [W]) {
    let mut vectors = vec![W::ZERO; n * k];
    for (column, vector) in vectors.chunks_mut(k).enumerate() {
        b.read(0..k, column..column + 1, vector);
    }
    vectorised(
        #[inline(always)]
        || {
            for (row, sums) in out.chunks_mut(n).enumerate() {
                for (sum, vector) in sums.iter_mut().zip(vectors.chunks(k)) {
                    a.each_run(
                        row,
                        k,
                        #[inline(always)]
                        |term, weight, run| {
                            let pairs = run.iter().zip(&vector[term..]);
                            *sum += weight * pairs.fold(W::ZERO, |sum, (&x, &y)| sum + x * y);
                        },
                    );
                }
            }
        },
    )
}

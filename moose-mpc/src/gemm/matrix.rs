//! The operands of a product, which are read a block at a time.

use std::ops::Range;

use super::{BATCH, Home, InPlace, blocks};
use crate::simd::{Line, transpose};
use crate::word::Word;

/// A matrix that is made as it is read.
pub trait Matrix<W>: Sync {
    /// Fills `out` with a block, row after row.
    fn read(&self, rows: Range<usize>, columns: Range<usize>, out: &mut [W]);

    /// Lists the memory that a block is made from, if that may be far from the core.
    fn locate(&self, _rows: Range<usize>, _columns: Range<usize>, _lines: &mut Vec<Line>) {}

    /// The fewest rows that it reads at full speed.
    fn rows_at_once(&self) -> usize {
        1
    }

    /// Where its packed blocks are kept, if they are used again.
    fn home(&self) -> Option<Home<'_>> {
        None
    }

    /// Where its rows lie, if they can be read with no copy.
    fn in_place(&self) -> Option<InPlace<'_, W>> {
        None
    }
}

/// A function that fills a slice with part of a row, given the row and the first column.
pub struct ByRow<F>(pub F);

impl<W, F: Fn(usize, usize, &mut [W]) + Sync> Matrix<W> for ByRow<F> {
    fn read(&self, rows: Range<usize>, columns: Range<usize>, out: &mut [W]) {
        for (index, row) in rows.enumerate() {
            self.0(row, columns.start, &mut out[index * columns.len()..][..columns.len()]);
        }
    }
}

/// A matrix or, if `flipped`, its transpose.
pub struct Oriented<M> {
    /// The matrix as it is stored.
    pub stored: M,
    /// Whether its rows are read as columns.
    pub flipped: bool,
}

/// The rows of a transpose that are made together, which is eight cache lines of each stored row.
const FLIPPED_ROWS: usize = 64;

impl<W: Word, M: Matrix<W>> Matrix<W> for Oriented<M> {
    fn read(&self, rows: Range<usize>, columns: Range<usize>, out: &mut [W]) {
        if !self.flipped {
            return self.stored.read(rows, columns, out);
        }
        let height = rows.len().clamp(1, FLIPPED_ROWS);
        let width = (BATCH / height / 8 * 8).min(columns.len()).max(1);
        let mut block = vec![W::ZERO; height * width];
        for part in blocks(columns.clone(), width) {
            for strip in blocks(rows.clone(), height) {
                let block = &mut block[..part.len() * strip.len()];
                self.stored.read(part.clone(), strip.clone(), block);
                let corner =
                    (strip.start - rows.start) * columns.len() + part.start - columns.start;
                transpose(block, [part.len(), strip.len()], &mut out[corner..], columns.len());
            }
        }
    }

    fn locate(&self, rows: Range<usize>, columns: Range<usize>, lines: &mut Vec<Line>) {
        match self.flipped {
            true => self.stored.locate(columns, rows, lines),
            false => self.stored.locate(rows, columns, lines),
        }
    }

    fn rows_at_once(&self) -> usize {
        if self.flipped { FLIPPED_ROWS } else { self.stored.rows_at_once() }
    }

    fn in_place(&self) -> Option<InPlace<'_, W>> {
        self.stored.in_place().filter(|_| !self.flipped)
    }
}

/// The part of a matrix from a row and a column on.
#[derive(Clone, Copy)]
pub(super) struct Corner<'a, W>(pub &'a dyn Matrix<W>, pub [usize; 2]);

fn shifted(range: Range<usize>, by: usize) -> Range<usize> {
    range.start + by..range.end + by
}

impl<W> Matrix<W> for Corner<'_, W> {
    fn read(&self, rows: Range<usize>, columns: Range<usize>, out: &mut [W]) {
        self.0.read(shifted(rows, self.1[0]), shifted(columns, self.1[1]), out)
    }

    fn locate(&self, rows: Range<usize>, columns: Range<usize>, lines: &mut Vec<Line>) {
        self.0.locate(shifted(rows, self.1[0]), shifted(columns, self.1[1]), lines)
    }

    fn rows_at_once(&self) -> usize {
        self.0.rows_at_once()
    }

    fn home(&self) -> Option<Home<'_>> {
        let home = self.0.home()?;
        Some(Home { corner: [0, 1].map(|axis| home.corner[axis] + self.1[axis]), ..home })
    }

    fn in_place(&self) -> Option<InPlace<'_, W>> {
        let whole = self.0.in_place()?;
        Some(InPlace { start: whole.start + self.1[0] * whole.stride + self.1[1], ..whole })
    }
}

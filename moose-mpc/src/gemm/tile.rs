//! Register tiles: the portable one, and the choice among those that the CPU has.

use std::sync::{LazyLock, OnceLock};

use super::blocked::{self, Workspace};
use super::{ByRow, Shape};
use crate::simd::{Line, vectorised};
use crate::word::{Bit, W64, W128, Word};

/// One call of a tile, which adds a strip times a panel to `out`.
pub struct Part<'a, W> {
    /// The rows of the strip, the terms, and the columns to keep.
    pub shape: Shape,
    /// The packed strip.
    pub left: &'a [W],
    /// The packed panel.
    pub panel: &'a [W],
    /// The result, from the first element that changes.
    pub out: &'a mut [W],
    /// The distance between its rows.
    pub stride: usize,
    /// Memory to fetch meanwhile, at most one line for each term.
    pub ahead: &'a [Line],
}

/// Packs lines that are the given distance apart.
type Pack<W> = fn(&[W], usize, &mut [W]);

/// The innermost loop of a matrix product, and the layout that it reads.
#[derive(Clone, Copy)]
pub struct Tile<W> {
    /// The instruction set.
    pub name: &'static str,
    /// The most rows that it takes at once.
    pub rows: usize,
    /// The width of a panel.
    pub columns: usize,
    /// It takes a multiple of this many terms.
    pub(super) step: usize,
    /// The most terms that it takes at once.
    pub(super) depth: usize,
    /// The columns whose panels fit the second cache together.
    pub(super) width: usize,
    /// Whether it takes terms in pairs and adds (x + y')(x' + y) for each, which is xy + x'y' with one
    /// multiplication (Winograd, 1968). The caller takes off the xx' and yy'.
    pub(super) paired: bool,
    /// The smallest product that it is the best for.
    pub(super) least: Shape,
    /// The words that two take when packed.
    pub(super) packed_pair: usize,
    /// Packs the rows of a strip, unless it reads them as they are.
    pub(super) pack_strip: Option<Pack<W>>,
    /// Fills some steps of a panel.
    pub(super) pack_lines: Pack<W>,
    /// The loop itself.
    pub add: fn(Part<W>),
}

impl<W: Word> Tile<W> {
    /// A tile that reads rows as they are, and a panel line by line.
    pub(super) fn plain<const COLUMNS: usize>(
        name: &'static str,
        rows: usize,
        add: fn(Part<W>),
    ) -> Tile<W> {
        Tile {
            name,
            rows,
            columns: COLUMNS,
            step: 1,
            depth: 256,
            width: 1024 / size_of::<W>(),
            paired: false,
            least: [0; 3],
            packed_pair: 2,
            pack_strip: None,
            pack_lines: copy_lines::<W, COLUMNS>,
            add,
        }
    }

    pub(super) fn in_pairs(self) -> Tile<W> {
        Tile { paired: true, step: 2, ..self }
    }

    pub(super) fn packed_len(&self, words: usize) -> usize {
        words * self.packed_pair / 2
    }

    /// Whether it gives the right sums on every size of strip. Some instruction sets cannot be tested
    /// where Moose is built, so each tile proves itself before its first use.
    pub(super) fn is_right(&self) -> bool {
        let word = |at: i128| W::of(at.wrapping_mul(0x5851_f42d_4c95_7f2d_9e37_79b9_7f4a_7c15));
        let side = (2 * self.rows).max(2 * self.columns).max(self.step + 3);
        let words: Vec<W> = (1..=side * side).map(|at| word(at as i128)).collect();
        let matrix = ByRow(|row: usize, first: usize, out: &mut [W]| {
            out.copy_from_slice(&words[row * side + first..][..out.len()])
        });
        // Only a tile of a few rows has code for each number of them.
        (1..=if self.rows <= 8 { self.rows } else { 1 }).all(|last_rows| {
            let last_columns = self.columns * last_rows / self.rows;
            let shape @ [m, k, n] =
                [self.rows + last_rows, self.step + 3, self.columns + last_columns];
            let mut out = vec![W::ZERO; m * n];
            blocked::multiply(self, shape, [&matrix, &matrix], &mut out, &mut Workspace::default());
            let entry = |at: usize| {
                let (row, column) =
                    (&words[at / n * side..][..k], words[at % n..].iter().step_by(side));
                row.iter().zip(column).fold(W::ZERO, |sum, (&x, &y)| sum + x * y)
            };
            out.into_iter().eq((0..m * n).map(entry))
        })
    }
}

fn copy_lines<W: Word, const COLUMNS: usize>(lines: &[W], stride: usize, panel: &mut [W]) {
    vectorised(
        #[inline(always)]
        || {
            for (index, line) in panel.as_chunks_mut::<COLUMNS>().0.iter_mut().enumerate() {
                line.copy_from_slice(&lines[index * stride..][..COLUMNS]);
            }
        },
    )
}

/// The rows of a strip. Made so, the compiler sees that each has `len` elements, and checks no index.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(super) fn rows<T, const ROWS: usize>(strip: &[T], len: usize) -> [&[T]; ROWS] {
    let mut rows = [&strip[..len]; ROWS];
    for (index, row) in rows.iter_mut().enumerate() {
        *row = &strip[index * len..][..len];
    }
    rows
}

/// Adds one row of a finished tile to the result.
#[inline(always)]
pub(super) fn add_row<W: Word>(out: &mut [W], columns: usize, sums: &[W]) {
    out[..columns].iter_mut().zip(sums).for_each(|(out, &sum)| *out += sum);
}

/// Calls `$function` on `$part`, with its number of rows as the first const parameter.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! by_rows {
    ([$($count:literal),*], $function:ident $parameters:tt, $part:ident) => {
        match $part.shape[0] {
            $($count => by_rows!(@call $function $count $parameters $part),)*
            _ => unreachable!("a strip has at most a tile's rows"),
        }
    };
    (@call $function:ident $count:literal [$($parameter:tt)*] $part:ident) => {
        $function::<$count, $($parameter)*>($part)
    };
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(super) use by_rows;

fn portable<W: Word, const COLUMNS: usize>() -> Tile<W> {
    fn add<W: Word, const COLUMNS: usize>(part: Part<W>) {
        let Part { shape: [rows, depth, columns], left, panel, out, stride, .. } = part;
        let (panel, _) = panel.as_chunks::<COLUMNS>();
        for (row, left) in left.chunks_exact(depth).take(rows).enumerate() {
            let mut sums = [W::ZERO; COLUMNS];
            for (&[x, next_x], [y, next_y]) in left.as_chunks().0.iter().zip(panel.as_chunks().0) {
                for (column, sum) in sums.iter_mut().enumerate() {
                    *sum += (x + next_y[column]) * (next_x + y[column]);
                }
            }
            add_row(&mut out[row * stride..], columns, &sums);
        }
    }
    Tile::plain::<COLUMNS>("portable", 4, add::<W, COLUMNS>).in_pairs()
}

/// Tiles, fastest first, and whether each has passed its check. The last is portable.
struct Choice<W>(Vec<(Tile<W>, OnceLock<bool>)>);

impl<W: Word> Choice<W> {
    fn new(tiles: Vec<Tile<W>>) -> Choice<W> {
        Choice(tiles.into_iter().map(|tile| (tile, OnceLock::new())).collect())
    }

    fn best(&self, shape: Shape) -> &Tile<W> {
        let check = |tile: &Tile<W>| {
            let is_right = tile.is_right();
            if !is_right {
                tracing::warn!(
                    "the {} code for {}-bit matrix products failed its self-check, so slower code is used",
                    tile.name,
                    W::BITS
                );
            }
            is_right
        };
        let serves = |(tile, passed): &&(Tile<W>, OnceLock<bool>)| {
            tile.least.iter().zip(shape).all(|(&least, len)| least <= len)
                && *passed.get_or_init(|| check(tile))
        };
        &self.0.iter().find(serves).unwrap_or(&self.0[self.0.len() - 1]).0
    }
}

/// A word whose matrices can be multiplied.
pub trait Multiply: Word {
    /// The tiles that this CPU can run, fastest first. The last is portable.
    fn tiles() -> Vec<Tile<Self>>;
    /// The fastest for a shape, of those that pass their checks.
    fn tile(shape: Shape) -> &'static Tile<Self>;
}

macro_rules! multiply {
    ($($word:ty: $columns:literal, $special:expr;)*) => {$(
        impl Multiply for $word {
            fn tiles() -> Vec<Tile<Self>> {
                $special.into_iter().chain([portable::<Self, $columns>()]).collect()
            }

            fn tile(shape: Shape) -> &'static Tile<Self> {
                static CHOICE: LazyLock<Choice<$word>> = LazyLock::new(|| Choice::new(<$word>::tiles()));
                CHOICE.best(shape)
            }
        }
    )*};
}

#[cfg(target_arch = "aarch64")]
use super::neon::{narrow_tiles, wide_tiles};
#[cfg(target_arch = "x86_64")]
use super::x86::{narrow_tiles, wide_tiles};
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
use std::iter::{empty as narrow_tiles, empty as wide_tiles};

multiply! {
    Bit: 64, [];
    W64: 8, narrow_tiles();
    W128: 4, wide_tiles();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tile_is_passed_over_if_it_is_wrong_or_too_large() {
        assert!(
            W64::tiles().iter().all(Tile::is_right) && W128::tiles().iter().all(Tile::is_right)
        );
        let right = portable::<W64, 8>();
        let wrong = Tile { name: "wrong", paired: false, ..right };
        let large = Tile { name: "large", least: [16, 32, 16], ..right };
        let choice = Choice::new(vec![wrong, large, right]);
        assert_eq!(choice.best([16, 32, 16]).name, "large");
        assert_eq!(choice.best([100, 31, 100]).name, "portable");
    }
}

//! Register tiles: the portable one, and the choice among those that the CPU has.

use std::sync::LazyLock;

use crate::word::{Bit, W64, W128, Word};

/// Adds `left` (whole rows, at most a tile's) times `panel` (a tile's columns for each term) to
/// `out`, given the distance between its rows and how many columns to keep.
pub type AddTile<W> = fn(left: &[W], panel: &[W], out: &mut [W], stride: usize, columns: usize);

/// The innermost loop of a matrix product.
#[derive(Clone, Copy)]
pub struct Tile<W> {
    /// The instruction set.
    pub name: &'static str,
    /// The most rows that it takes at once.
    pub rows: usize,
    /// The width of a panel.
    pub columns: usize,
    /// Whether it takes terms in pairs and adds (x + y')(x' + y) for each, which is xy + x'y' with one
    /// multiplication (Winograd, 1968). The caller takes off the xx' and yy'.
    pub paired: bool,
    /// The loop itself.
    pub add: AddTile<W>,
}

/// Adds one row of a finished tile to the result.
#[inline(always)]
pub(super) fn add_row<W: Word>(out: &mut [W], columns: usize, sums: &[W]) {
    out[..columns].iter_mut().zip(sums).for_each(|(out, &sum)| *out += sum);
}

/// Calls `$function` with the number of rows in `$left` as its first const parameter.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! by_rows {
    ($rows:expr, [$($count:literal),*], $function:ident $parameters:tt $arguments:tt) => {
        match $rows {
            $($count => by_rows!(@call $function $count $parameters $arguments),)*
            _ => unreachable!("a strip has at most a tile's rows"),
        }
    };
    (@call $function:ident $count:literal [$($parameter:tt)*] $arguments:tt) => {
        $function::<$count, $($parameter)*> $arguments
    };
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(super) use by_rows;

fn portable<W: Word, const COLUMNS: usize>() -> Tile<W> {
    fn add<W: Word, const COLUMNS: usize>(
        left: &[W],
        panel: &[W],
        out: &mut [W],
        stride: usize,
        columns: usize,
    ) {
        let (panel, _) = panel.as_chunks::<COLUMNS>();
        for (row, left) in left.chunks_exact(panel.len()).enumerate() {
            let mut sums = [W::ZERO; COLUMNS];
            for (&[x, next_x], [y, next_y]) in left.as_chunks().0.iter().zip(panel.as_chunks().0) {
                for (column, sum) in sums.iter_mut().enumerate() {
                    *sum += (x + next_y[column]) * (next_x + y[column]);
                }
            }
            add_row(&mut out[row * stride..], columns, &sums);
        }
    }
    Tile { name: "portable", rows: 4, columns: COLUMNS, paired: true, add: add::<W, COLUMNS> }
}

/// Whether a tile gives the right sums on every size of strip. Some instruction sets cannot be
/// tested where Moose is built, so each tile proves itself before its first use.
fn is_right<W: Word>(tile: &Tile<W>) -> bool {
    const TERMS: usize = 5;
    let word = |row: usize, column: usize| {
        let index = (100 * row + column + 1) as i128;
        W::of(index.wrapping_mul(0x5851_f42d_4c95_7f2d_9e37_79b9_7f4a_7c15))
    };
    let read = super::by_row(|row, first, out: &mut [W]| {
        out.iter_mut().zip(first..).for_each(|(out, column)| *out = word(row, column))
    });
    (1..=tile.rows).all(|last_rows| {
        let (m, n) = (tile.rows + last_rows, 3.max(tile.columns * last_rows / tile.rows));
        let mut out = vec![W::ZERO; m * n];
        super::blocked::multiply(tile, [m, TERMS, n], &read, &read, &mut out);
        let entry = |at: usize| {
            (0..TERMS).fold(W::ZERO, |sum, term| sum + word(at / n, term) * word(term, at % n))
        };
        out.into_iter().eq((0..m * n).map(entry))
    })
}

/// A word whose matrices can be multiplied.
pub trait Multiply: Word {
    /// The tiles that this CPU can run, fastest first. The last is portable.
    fn tiles() -> Vec<Tile<Self>>;
    /// The fastest that passes its check.
    fn tile() -> &'static Tile<Self>;
}

macro_rules! multiply {
    ($($word:ty: $columns:literal, $special:expr;)*) => {$(
        impl Multiply for $word {
            fn tiles() -> Vec<Tile<Self>> {
                $special.into_iter().chain([portable::<Self, $columns>()]).collect()
            }

            fn tile() -> &'static Tile<Self> {
                static BEST: LazyLock<Tile<$word>> =
                    LazyLock::new(|| <$word>::tiles().into_iter().find(is_right).unwrap_or(portable::<$word, $columns>()));
                &BEST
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

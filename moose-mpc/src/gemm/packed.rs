//! The blocks of an operand, kept as a product reads them: blended, and packed for its tile.
//!
//! A product asks for each block by its place and its layout, and makes it only if it is not here. So the
//! bands of one product pack their common operand once, and resident weights are packed once for all runs.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Mutex;

use bytes::Bytes;
use moose_core::lock;

use super::blocked::sized;
use super::{InPlace, Matrix, Shape};
use crate::share::plane;
use crate::simd::Line;
use crate::word::Word;

/// How the words of a block are arranged. A tile is known by its name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Layout {
    Rows,
    Strips(&'static str),
    Panels(&'static str),
}

/// A layout, whether the operand is read transposed, and the rows and columns of a block.
type Key = (Layout, bool, [Range<usize>; 2]);

/// The packed blocks of one operand of one party, under one blend of its planes.
pub struct Packed {
    room: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    blocks: HashMap<Key, Bytes>,
    bytes: usize,
    /// The shape of the product that began to fill it.
    filler: Option<Shape>,
    /// Whether a block has found no room.
    is_short: bool,
}

impl Packed {
    /// The bytes that an operand of `len` words of `size` bytes may keep. A tile pads the edges, and may
    /// take three limbs for a wide word.
    pub fn room(len: u64, size: u64) -> u64 {
        len * size * if size > 8 { 7 } else { 5 } / 4
    }

    /// Keeps blocks until they take `room` bytes.
    pub fn new(room: u64) -> Packed {
        Packed { room: usize::try_from(room).unwrap_or(usize::MAX), state: Mutex::default() }
    }

    /// The bytes that it holds.
    pub fn bytes(&self) -> usize {
        lock(&self.state).bytes
    }

    /// Says that a product of this shape is about to read it. Blocks that suited another shape make way,
    /// if they have left no room.
    pub(crate) fn begin(&self, shape: Shape) {
        let mut state = lock(&self.state);
        if state.is_short && state.filler != Some(shape) {
            *state = State::default();
        }
        state.filler.get_or_insert(shape);
    }
}

/// Where the blocks of a matrix are kept.
#[derive(Clone, Copy)]
pub struct Home<'a> {
    pub packed: &'a Packed,
    /// Whether the matrix is the transpose of the operand.
    pub is_transposed: bool,
    /// The row and the column at which the matrix starts.
    pub corner: [usize; 2],
}

impl Home<'_> {
    fn key(&self, layout: Layout, block: [&Range<usize>; 2]) -> Key {
        let shifted = |axis: usize| {
            block[axis].start + self.corner[axis]..block[axis].end + self.corner[axis]
        };
        (layout, self.is_transposed, [0, 1].map(shifted))
    }
}

/// A matrix, and where its blocks are kept, if anywhere.
pub struct Keeping<'a, M>(pub M, pub Option<Home<'a>>);

impl<W, M: Matrix<W>> Matrix<W> for Keeping<'_, M> {
    fn read(&self, rows: Range<usize>, columns: Range<usize>, out: &mut [W]) {
        self.0.read(rows, columns, out)
    }

    fn locate(&self, rows: Range<usize>, columns: Range<usize>, lines: &mut Vec<Line>) {
        self.0.locate(rows, columns, lines)
    }

    fn rows_at_once(&self) -> usize {
        self.0.rows_at_once()
    }

    fn home(&self) -> Option<Home<'_>> {
        self.1
    }

    /// A kept block has one plane to read, where the share has two.
    fn in_place(&self) -> Option<InPlace<'_, W>> {
        self.0.in_place().filter(|_| self.1.is_none())
    }
}

/// A block of `matrix`, if it has been kept.
pub(super) fn find<W>(
    matrix: &dyn Matrix<W>,
    layout: Layout,
    block: [&Range<usize>; 2],
) -> Option<Bytes> {
    let home = matrix.home()?;
    lock(&home.packed.state).blocks.get(&home.key(layout, block)).cloned()
}

/// A block of `matrix`, unless there is nowhere to keep it. If it is new, `fill` writes it over `len` zeros.
/// Two threads that want the same new block both make it, so neither waits.
pub(super) fn keep<W: Word>(
    matrix: &dyn Matrix<W>,
    layout: Layout,
    block: [&Range<usize>; 2],
    len: usize,
    fill: impl FnOnce(&mut [W]),
) -> Option<Bytes> {
    let (home, bytes) = (matrix.home()?, len * size_of::<W>());
    let key = home.key(layout, block);
    {
        let mut state = lock(&home.packed.state);
        if let Some(kept) = state.blocks.get(&key) {
            return Some(kept.clone());
        } else if state.bytes + bytes > home.packed.room {
            state.is_short = true;
            return None;
        }
    }
    let mut buffer = Vec::new();
    let words = sized(&mut buffer, len);
    fill(words);
    let start = words.as_ptr().addr() - buffer.as_ptr().addr();
    let made = plane(buffer).slice(start..start + bytes);
    let mut state = lock(&home.packed.state);
    if state.bytes + bytes <= home.packed.room && state.blocks.insert(key, made.clone()).is_none() {
        state.bytes += bytes;
    }
    Some(made)
}

/// A block of `matrix` row after row: as it is kept, or else read into `buffer`.
pub(super) fn rows<'a, W: Word>(
    matrix: &dyn Matrix<W>,
    block @ [rows, columns]: [&Range<usize>; 2],
    (buffer, kept): (&'a mut [W], &'a mut Option<Bytes>),
) -> &'a [W] {
    let read = |out: &mut [W]| matrix.read(rows.clone(), columns.clone(), out);
    let len = rows.len() * columns.len();
    *kept = keep(matrix, Layout::Rows, block, len, read);
    match kept {
        Some(kept) => crate::share::words(kept),
        None => {
            read(&mut buffer[..len]);
            &buffer[..len]
        }
    }
}

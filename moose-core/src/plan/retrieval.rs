//! Reading rows of a table by private information retrieval, which sends nothing for the other rows.

use serde::Serialize;

use super::packed_len;

/// One lookup. `moose-mpc` documents the protocol.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Retrieval {
    /// The rows of the table.
    pub rows: usize,
    /// The elements of a row.
    pub row: usize,
    /// The number of positions.
    pub count: usize,
    /// The role that has the positions. With none they are `Replicated`.
    pub owner: Option<usize>,
}

impl Retrieval {
    /// The rows under one leaf of a key's tree. More would lengthen the key, and fewer the walk.
    pub const LEAF: usize = 32;
    /// About the most words of one-hot rows that a party holds at once.
    const MOST_WORDS: usize = 1 << 22;

    /// The levels of a key's tree.
    pub fn depth(&self) -> usize {
        self.rows.div_ceil(Self::LEAF).next_power_of_two().ilog2() as usize
    }

    /// The low bits of a position that are read.
    pub fn bits(&self) -> u32 {
        self.depth() as u32 + Self::LEAF.ilog2()
    }

    /// The roles that make keys.
    pub fn askers(&self) -> std::ops::Range<usize> {
        self.owner.map_or(0..3, |owner| owner..owner + 1)
    }

    /// How many positions are multiplied with the table at once.
    pub fn band(&self) -> usize {
        (Self::MOST_WORDS / self.rows).clamp(1, self.count)
    }

    /// The sender, receiver and bytes of each message, for words of `width` bits. They take one round.
    pub(super) fn messages(&self, width: u32) -> Vec<(usize, usize, usize)> {
        let bytes =
            packed_len(self.count * self.depth(), 128) + packed_len(self.count * Self::LEAF, width);
        self.askers().flat_map(|from| [1, 2].map(|step| (from, (from + step) % 3, bytes))).collect()
    }
}

//! The steps that make [lists](super::route), and what they send.
//!
//! Their value is some lists. Each party has its own version of each, or an empty one.
//!
//! | Of | The lists are |
//! |---|---|
//! | a member's permutation | the permutation at its owner, and a factor of it at each other party |
//! | a permutation that nobody knows | such a one of P0's, and then one that P1 and P2 have |
//! | that, on a checked placement | such a one of side A's, and then one of side B's |
//! | a match | those that [`Matching`] names |

use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;

use super::cost::{Round, between_all, test_messages};
use super::{Circuit, Route, packed_len};

/// A failure may happen by chance once in 2 to this many runs.
const STATISTICAL_BITS: u32 = 40;

/// The bits of a position among `len`.
pub fn position_bits(len: usize) -> u32 {
    len.next_power_of_two().ilog2().max(1)
}

/// What a step makes lists of. Parties are named by their roles.
#[derive(Clone, Debug, Serialize)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Arrange {
    /// The permutation that a tensor of `owner` begins. With `fetched` rows, the tensor names some of
    /// those, and the permutation merges them with it. `first` gets the first factor.
    Given { owner: usize, first: usize, fetched: Option<usize> },
    /// The inverse of each list of the input.
    Inverse,
    /// A uniform permutation that nobody knows.
    Shuffle,
    /// The one that sorts distinct keys, which the route shuffles.
    Sort(Route, Quicksort),
    /// The one that takes each row to the place that a secret names, which the route shuffles.
    Destinations(Route),
    /// The first half of a match, from the fingerprints and the masks of its owners.
    Seek(Matching),
    /// Its second half: the lists of the first, and the positions that the route brings to two parties.
    Found(Route),
}

/// A sort of each run of `lane` keys.
#[derive(Clone, Debug, Serialize)]
pub struct Quicksort {
    /// The keys of a run.
    pub lane: usize,
    /// The ranks that must end in their places.
    pub wanted: Range<usize>,
    /// Once this many comparisons cover all pairs that are left, one level makes them.
    pub few: usize,
    /// It finds the sign of a difference of keys.
    pub circuit: Arc<Circuit>,
}

impl Quicksort {
    /// About how many comparisons place the `wanted` ranks of `lane` keys, for each key.
    pub fn comparisons(lane: usize, wanted: &Range<usize>) -> f64 {
        let sorting = |len: f64| len * (1.12 * libm::log2(len.max(1.0)) - 1.4).max(0.5);
        let [len, kept] = [lane.max(1), wanted.len()].map(|count| count as f64);
        // A selection compares each key once, and those on the shorter side of the ranks again.
        let shorter = wanted.end.min(lane - wanted.start) as f64;
        let selecting = len + shorter + 3.0 * libm::pow(len, 0.75);
        (selecting + sorting(kept)).min(sorting(len)) / len
    }

    /// An estimate of the levels for `len` keys, and of the comparisons in each.
    pub(super) fn levels(&self, len: usize) -> (usize, usize) {
        let Quicksort { lane, ref wanted, few, .. } = *self;
        let pairs = len.saturating_mul(lane.saturating_sub(1)) / 2;
        let (count, levels) = match pairs {
            0 => return (0, 0),
            _ if pairs <= few => (pairs, 1),
            _ => {
                let count = (Quicksort::comparisons(lane, wanted) * len as f64) as usize + few / 4;
                // Fitted to runs of a million keys. The last level takes the place of the deepest.
                let [kept, shorter] =
                    [wanted.len(), wanted.end.min(lane - wanted.start)].map(|it| it.max(1).ilog2());
                let depth = (2 * kept).max(8) - 2 + shorter.saturating_sub(kept) / 2;
                (count, (depth.min(2 + 3 * (pairs / few.max(1)).ilog2()) as usize).min(lane - 1))
            }
        };
        (levels, count / levels.max(1))
    }

    fn messages(&self, len: usize, round: &mut dyn FnMut(Round)) {
        let (levels, count) = self.levels(len);
        for _ in 0..levels {
            test_messages(count, &self.circuit, round);
            round(&between_all(3, packed_len(count, 1)));
        }
    }
}

/// A match of the rows of two members. Each pair of fields is for the left side and then the right.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Matching {
    /// The roles of their owners.
    pub owners: [usize; 2],
    /// How many rows each has.
    pub rows: [usize; 2],
}

impl Matching {
    /// The list that shuffles the right rows, and a row of zeros for each query. It is the right owner's.
    pub const SHUFFLED: usize = 0;
    /// The list of the row that each query found there, which the other two have.
    pub const FOUND: usize = 1;
    /// The left owner's list that puts each query beside the last left row with its key.
    pub const SPREAD: usize = 2;
    /// Its list that puts the left rows back in their order.
    pub const RESTORED: usize = 3;
    /// The first half also gives three `Sum`s. This one is zero for each query that found a row.
    pub const TAGS: usize = 4;
    /// How far that row is from the query's own row of zeros.
    pub const DISTANCES: usize = 5;
    /// Where that row of zeros is.
    pub const ZEROS: usize = 6;

    /// The columns of the band that a key has in the store.
    pub const BAND: usize = 128;

    /// The role that owns neither side.
    pub fn helper(self) -> usize {
        3 - self.owners[0] - self.owners[1]
    }

    /// The length of the shuffled list.
    pub fn total(self) -> usize {
        self.rows[0] + self.rows[1]
    }

    /// The bits of a pseudonym, so that no two of the right side's are the same.
    pub fn pseudonym_bits(self) -> u32 {
        (STATISTICAL_BITS + 2 + 2 * position_bits(self.rows[1])).max(u64::BITS)
    }

    /// The bits of a tag, so that none is zero by chance, and of a position.
    pub fn value_bits(self) -> [u32; 2] {
        let tag = STATISTICAL_BITS + 1 + position_bits(self.rows[0]);
        [tag.min(u64::BITS), position_bits(self.total())]
    }

    /// The cells of the store: four for every three keys, and room for the last band.
    pub fn cells(self) -> usize {
        (4 * self.rows[1]).div_ceil(3) + Matching::BAND
    }

    fn messages(self, round: &mut dyn FnMut(Round)) {
        let ([left, right], helper, queries) = (self.owners, self.helper(), self.rows[0]);
        let factor = packed_len(queries, position_bits(queries));
        let store = self.value_bits().map(|bits| packed_len(self.cells(), bits));
        round(&[
            (left, helper, packed_len(queries, self.pseudonym_bits()) + factor),
            (left, right, factor),
            (right, helper, store[0] + store[1]),
        ]);
    }
}

impl Arrange {
    /// Whether it opens something that is uniform only if the checks before it have passed.
    pub fn opens(&self) -> bool {
        self.route().is_some()
    }

    /// The route of the secret that it reads, if it reads one.
    pub(super) fn route(&self) -> Option<&Route> {
        match self {
            Arrange::Sort(route, _) | Arrange::Destinations(route) | Arrange::Found(route) => {
                Some(route)
            }
            _ => None,
        }
    }

    /// Lists the messages of a step on `len` rows. Those of a sort are an estimate.
    pub(super) fn messages(&self, len: usize, round: &mut dyn FnMut(Round)) {
        match self {
            &Arrange::Given { owner, first, .. } => {
                round(&[(owner, first, packed_len(len, position_bits(len)))])
            }
            Arrange::Inverse | Arrange::Shuffle => {}
            Arrange::Seek(matching) => matching.messages(round),
            Arrange::Sort(route, _) | Arrange::Destinations(route) | Arrange::Found(route) => {
                route.messages(round);
                let ([a, b], bytes) = (route.pair(), packed_len(route.rows, route.width));
                round(&[(a, b, bytes), (b, a, bytes)]);
            }
        }
        if let Arrange::Sort(_, quicksort) = self {
            quicksort.messages(len, round);
        }
    }
}

//! How the rows of a secret move under permutations that no party may learn.
//!
//! A *list* is a vector of positions that some parties have. While rows move, a secret is the sum of at
//! most three summands, and whoever holds one can reorder it by a list for free. So a *route* passes the
//! summands from pair to pair, and each pair applies what it knows. `moose-mpc` has the protocols.

use std::ops::Range;

use serde::Serialize;

use super::cost::Round;
use super::{Form, Pass, Ring, packed_len};

/// One list: the position of a step's input, and of the list among those of that input.
pub type List = [usize; 2];

/// One part of a [`Route`]. Parties are named by their roles.
#[derive(Clone, Debug, Serialize)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Leg {
    /// `from` gives up its summand, and sends it to `to` under a mask with the third party.
    Hand { from: usize, to: usize },
    /// Each holder takes the rows that `range` of its list names.
    Gather { list: List, range: Range<usize> },
    /// The same for a permutation that `owner` has whole, and the others in two factors. The summands
    /// are first with `owner` and `first`, and then with `owner` and the third party.
    Factored { owner: usize, first: usize, list: List, range: Range<usize> },
    /// On a checked placement, permutes a `Split` by a list that the side which is P0 in the pass `knowers`
    /// has whole. In that pass the role `first` has its first factor.
    Checked { knowers: Pass, first: usize, list: List, range: Range<usize> },
    /// Adds rows of zeros at the end, up to this many in all.
    Pad(usize),
    /// Takes the next row off each row.
    Differences,
    /// Adds all later rows to each row, which undoes `Differences`.
    Sums,
}

impl Leg {
    /// Who sends a summand, and to whom.
    pub fn message(&self) -> Option<(usize, usize)> {
        match *self {
            Leg::Hand { from, to } => Some((from, to)),
            Leg::Factored { owner, first, .. } => Some((first, 3 - owner - first)),
            _ => None,
        }
    }
}

/// What happens to the rows of one secret.
#[derive(Clone, Debug, Serialize)]
pub struct Route {
    /// For each role, the planes of the step's last input that add up to its summand.
    pub planes: [Range<usize>; 3],
    /// The ring of that input.
    pub ring: Ring,
    /// Its rows.
    pub rows: usize,
    /// The elements of a row.
    pub inner: usize,
    /// The low bits that matter.
    pub width: u32,
    /// What happens, in order.
    pub legs: Vec<Leg>,
    /// The result has the sum of each run of this many rows. If that is over 1, the last leg is `Factored`
    /// and keeps them all.
    pub run: usize,
    /// Which roles hold a summand at the end. That of the others is zero.
    pub holders: [bool; 3],
    /// Whether it is on a checked placement, where the secret is a `Split` all the way.
    pub is_checked: bool,
}

/// Who holds a secret as its route begins.
#[derive(Clone, Copy)]
pub enum Holding {
    /// All parties, in this form.
    Form(Form),
    /// These roles, with one summand each.
    Only([bool; 3]),
}

impl Route {
    /// A route with no legs yet. If its holding allows, it begins with the summands at `pair` alone.
    pub fn new(
        (holding, ring): (Holding, Ring),
        pair: [usize; 2],
        [rows, inner]: [usize; 2],
        width: u32,
    ) -> Route {
        let counts = match (holding, 3 - pair[0] - pair[1]) {
            (Holding::Only(holders), _) => holders.map(usize::from),
            (Holding::Form(Form::Public), _) => [0, 1, 2].map(|role| (role == pair[0]).into()),
            (Holding::Form(Form::Replicated), 0) => [0, 2, 2],
            (Holding::Form(Form::Replicated), 1) => [2, 0, 1],
            (Holding::Form(Form::Replicated), _) => [2, 1, 0],
            (Holding::Form(Form::Split), 1) => [1, 0, 1],
            (Holding::Form(Form::Split), _) => [1, 1, 0],
            (Holding::Form(Form::Pair), _) => [0, 1, 1],
            (Holding::Form(Form::Sum), _) => [1, 1, 1],
        };
        let mut planes = counts.map(|count| 0..count);
        // P1 and P2 both have b, which counts once.
        planes[2].start = usize::from(counts[2] == 2);
        let holders = counts.map(|count| count > 0);
        let (legs, is_checked) = (vec![], false);
        Route { planes, ring, rows, inner, width, legs, run: 1, holders, is_checked }
    }

    /// A route with no legs yet, for a `Split` on a checked placement.
    pub fn checked(ring: Ring, size: [usize; 2], width: u32) -> Route {
        let route = Route::new((Holding::Only([true; 3]), ring), [0, 1], size, width);
        Route { is_checked: true, ..route }
    }

    /// Applies the permutation of each side, in the order of `lists`, where `first` has each first factor.
    fn by_sides(self, lists: [List; 2], first: usize, rows: usize, range: Range<usize>) -> Route {
        let leg = |list: List, range| {
            let knowers = [Pass::Forward, Pass::Mirror][list[1]];
            Leg::Checked { knowers, first, list, range }
        };
        self.then(leg(lists[0], 0..rows)).then(leg(lists[1], range))
    }

    /// Leaves the summands with the other two. P0 is not sent one, so that it need not wait.
    pub fn without(mut self, from: usize) -> Route {
        if self.holders[from] {
            self.legs.push(Leg::Hand { from, to: if from == 1 { 2 } else { 1 } });
            self.holders = [0, 1, 2].map(|role| role != from);
        }
        self
    }

    /// Applies a permutation that nobody knows, whose lists are the step's `input`. `range` is the rows
    /// to keep.
    pub fn hidden(self, input: usize, rows: usize, range: Range<usize>) -> Route {
        if self.is_checked {
            return self.by_sides([[input, 0], [input, 1]], 1, rows, range);
        }
        self.by_p0(input, rows).then(Leg::Gather { list: [input, 1], range })
    }

    /// Applies the part of such a permutation that P0 has, and leaves the summands with P1 and P2.
    pub fn by_p0(self, input: usize, rows: usize) -> Route {
        self.factored([0, 1], [input, 0], 0..rows).without(0)
    }

    /// Undoes such a permutation, given the inverses of its lists.
    pub fn hidden_inverse(self, input: usize, rows: usize, range: Range<usize>) -> Route {
        if self.is_checked {
            return self.by_sides([[input, 1], [input, 0]], 2, rows, range);
        }
        let route = self.without(0).then(Leg::Gather { list: [input, 1], range: 0..rows });
        route.factored([0, 2], [input, 0], range)
    }

    /// Adds a leg that sends nothing.
    pub fn then(mut self, leg: Leg) -> Route {
        self.legs.push(leg);
        self
    }

    /// Applies a permutation that `owner` has, and whose first factor `first` has. An owner that holds the
    /// whole secret needs no help.
    pub fn factored(self, [owner, first]: [usize; 2], list: List, range: Range<usize>) -> Route {
        let route = self.without(3 - owner - first);
        if !route.holders[first] {
            return route.then(Leg::Gather { list, range });
        }
        let holders = [0, 1, 2].map(|role| role != first);
        Route { holders, ..route.then(Leg::Factored { owner, first, list, range }) }
    }

    /// The form of the result.
    pub fn form(&self) -> Form {
        match (self.is_checked, self.holders[0]) {
            (true, _) => Form::Split,
            (_, true) => Form::Sum,
            (_, false) => Form::Pair,
        }
    }

    /// The two roles that hold the result, if it has just been left to them.
    pub fn pair(&self) -> [usize; 2] {
        [usize::from(!self.holders[0]), 1 + usize::from(self.holders[2])]
    }

    /// The elements that there are before each leg, and at the end.
    pub fn lengths(&self) -> impl Iterator<Item = usize> {
        let after = self.legs.iter().scan(self.rows, |rows, leg| {
            *rows = match leg {
                Leg::Gather { range, .. }
                | Leg::Factored { range, .. }
                | Leg::Checked { range, .. } => range.len(),
                &Leg::Pad(padded) => padded,
                _ => *rows,
            };
            Some(*rows)
        });
        [self.rows].into_iter().chain(after).map(|rows| rows * self.inner)
    }

    /// The most elements that there are at any point.
    pub fn longest(&self) -> usize {
        self.lengths().max().unwrap_or(0)
    }

    pub(super) fn messages(&self, round: &mut dyn FnMut(Round)) {
        for (leg, len) in self.legs.iter().zip(self.lengths()) {
            if let Some((from, to)) = leg.message() {
                round(&[(from, to, packed_len(len, self.width))]);
            }
        }
    }
}

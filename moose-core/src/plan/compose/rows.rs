//! Moving rows by positions that are not public.
//!
//! What depends on the positions alone is an [`Arrangement`], which is made once for all columns. The
//! planner names positions by a number, so that any op can read them. Those that come from an arrangement
//! are remembered as such, and the steps that make their number are dropped unless something reads it.

use std::collections::HashMap;

use super::lexsort::Key;
use super::{Bound, Clear, Composer, Operation, Secret};
use crate::layout::{Layout, Outside, Pick};
use crate::plan::numeric::{Arrangement, Arranging};
use crate::shape::size;
use crate::{HostId, Op, PlacementId};

/// What is known of some positions, beyond their number.
#[derive(Clone, Copy)]
enum Known {
    /// A member has them in the clear, and they have no number.
    Given(HostId, Clear),
    /// They begin this permutation.
    Permutation(Arrangement),
    /// They are this match, with so many right rows.
    Matched(Arrangement, usize),
}

/// What an arrangement was made for, and of how many rows.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Purpose {
    Permutation(usize),
    Fetch(usize),
    Inverse,
}

/// The positions and arrangements so far.
#[derive(Default)]
pub(super) struct Rows {
    known: HashMap<usize, Known>,
    /// Those of this stage, by their placement and the instruction that they were made from.
    made: HashMap<(PlacementId, usize, Purpose), Arrangement>,
}

impl Rows {
    pub fn finish_stage(&mut self) {
        self.made.clear();
    }

    /// The instruction that a later use of the positions `x` may read, besides their number.
    pub fn instruction_of(&self, x: Secret) -> Option<usize> {
        self.known.get(&x.0).map(|known| match *known {
            Known::Given(_, Clear(id)) => id,
            Known::Permutation(it) | Known::Matched(it, _) => it.0,
        })
    }
}

impl Composer {
    pub(super) fn arrange(&mut self, arranging: Arranging, len: usize) -> Arrangement {
        Arrangement(self.push(Operation::Arrange(Box::new(arranging)), &[len], 0, Bound::Bit).0)
    }

    fn rows_of(&self, arrangement: Arrangement) -> usize {
        self.numbers[arrangement.0].shape[0]
    }

    /// The arrangement that `make` gives, unless it has been made from `source` before. It is charged to the
    /// op of its source, so that no loop that may never run holds it.
    fn once(
        &mut self,
        source: usize,
        purpose: Purpose,
        make: impl FnOnce(&mut Self) -> Arrangement,
    ) -> Arrangement {
        if let Some(&made) = self.rows.made.get(&(self.on, source, purpose)) {
            return made;
        }
        let reader = std::mem::replace(&mut self.node, self.numbers[source].node);
        let made = make(self);
        self.node = reader;
        self.rows.made.insert((self.on, source, purpose), made);
        made
    }

    pub(super) fn inverse(&mut self, of: Arrangement) -> Arrangement {
        if let Operation::Arrange(arranging) = &self.program[of.0].operation
            && let Arranging::Inverse(original) = **arranging
        {
            return original;
        }
        self.once(of.0, Purpose::Inverse, |this| {
            this.arrange(Arranging::Inverse(of), this.rows_of(of))
        })
    }

    /// Names the positions that the member `owner` has in `tensor`.
    pub fn given_positions(&mut self, owner: HostId, tensor: Clear, len: usize) -> Secret {
        let name = self.push(Operation::Unshared, &[len], 0, Bound::Bit);
        self.rows.known.insert(name.0, Known::Given(owner, tensor));
        name
    }

    /// The first `keep` positions of a permutation.
    pub(super) fn positions_of(&mut self, permutation: Arrangement, keep: usize) -> Secret {
        let all = self.positions(self.rows_of(permutation));
        let positions = self.permuted(all, permutation, keep);
        self.rows.known.insert(positions.0, Known::Permutation(permutation));
        positions
    }

    /// The positions of a uniform permutation that nobody knows.
    pub fn shuffle(&mut self, len: usize) -> Secret {
        let permutation = self.arrange(Arranging::Shuffle, len);
        self.positions_of(permutation, len)
    }

    /// Whether `positions` are known to begin a permutation of `rows` rows.
    pub fn is_permutation(&self, positions: Secret, rows: usize) -> bool {
        let known = self.rows.known.get(&positions.0);
        matches!(known, Some(&Known::Permutation(it)) if self.rows_of(it) == rows)
    }

    /// The positions of the right rows that match the left ones. Two members own the `sides`.
    pub fn matches(&mut self, sides: [Clear; 4], owners: [HostId; 2], rows: [usize; 2]) -> Secret {
        let by = self.arrange(Arranging::Match { sides, owners, rows }, rows[0]);
        let (none, bound) = (rows[1] as i128, Bound::Max(rows[1] as u128));
        let all = self.positions(rows[1]);
        let before_end = self.combine(&[(all, 1)], -none, 0, bound);
        let found = self.moved(before_end, rows[0], |x| Operation::Matched { x, by });
        let positions = self.combine(&[(found, 1)], none, 0, bound);
        self.rows.known.insert(positions.0, Known::Matched(by, rows[1]));
        positions
    }

    /// Writes the operation that gives `rows` rows, each of which is one of `x` or zeros.
    pub(super) fn moved(
        &mut self,
        x: Secret,
        rows: usize,
        operation: impl Fn(Secret) -> Operation,
    ) -> Secret {
        let shape = [&[rows], &self[x].shape[1..]].concat();
        let is_zero = self.len(x) == 0 || size(&shape) == 0 || self[x].uniform == Some(0);
        let operation = if is_zero { Operation::Uniform(0) } else { operation(x) };
        let y = self.push(operation, &shape, self[x].fraction, self.bound(x));
        (self[y].promise, self[y].settled, self[y].noise, self[y].is_unsigned) =
            (self[x].promise, self[x].settled, self[x].noise, self[x].is_unsigned);
        y
    }

    /// The first `keep` rows of `x` under a permutation.
    pub(super) fn permuted(&mut self, x: Secret, by: Arrangement, keep: usize) -> Secret {
        self.moved(x, keep, |x| Operation::Permute { x, by })
    }

    /// The permutation of `rows` rows that `positions` begin, if that is known or they are all of it.
    pub(super) fn permutation(&mut self, positions: Secret, rows: usize) -> Option<Arrangement> {
        let purpose = Purpose::Permutation(rows);
        match self.rows.known.get(&positions.0) {
            Some(&Known::Permutation(it)) if self.rows_of(it) == rows => Some(it),
            Some(&Known::Given(owner, positions)) => {
                Some(self.once(positions.0, purpose, |this| {
                    this.arrange(Arranging::Given { positions, owner, fetched: None }, rows)
                }))
            }
            // Opening a shuffle of them would be cheaper, and would show if they were no permutation.
            _ if self.len(positions) == rows => Some(self.once(positions.0, purpose, |this| {
                let key = this.position_key(positions, rows);
                let sorting = this.sorting(vec![key], None, rows);
                this.inverse(sorting)
            })),
            _ => None,
        }
    }

    /// Positions that the caller vouches are from 0 to `most`, as a key.
    fn position_key(&mut self, positions: Secret, most: usize) -> Key {
        let x = self.combine(&[(positions, 1)], 0, 0, Bound::Max(most as u128));
        Key { x, lowest: 0, span: most as u128 + 1 }
    }

    /// The rows of the number `x` at the first `keep` of `positions`, which begin a permutation.
    pub(super) fn permute(&mut self, x: Secret, positions: Secret, keep: usize) -> Secret {
        match self.permutation(positions, self[x].shape[0]) {
            Some(permutation) => self.permuted(x, permutation, keep),
            None => {
                let fetched = self.fetch(x, positions);
                self.first_rows(fetched, keep, keep)
            }
        }
    }

    /// The first `kept` rows of `x`, and zeros up to `rows`.
    fn first_rows(&mut self, mut x: Secret, kept: usize, rows: usize) -> Secret {
        for len in [kept, rows] {
            if len != self[x].shape[0] {
                let pick = Pick::Extended { start: 0, step: 1, len, outside: Outside::Zero };
                x = self.rearrange_as_is(x, Layout::pick(&self[x].shape, [(0, pick)]));
            }
        }
        x
    }

    /// The number in the shape of `x` that has row i of `x` at position i, and zeros elsewhere.
    fn unpermute(&mut self, x: Secret, positions: Secret) -> Secret {
        let rows = self[x].shape[0];
        let Some(permutation) = self.permutation(positions, rows) else {
            self.fail(error!("only a member's positions or a sort's can leave rows out"));
            return x;
        };
        let (x, inverse) =
            (self.first_rows(x, self.len(positions), rows), self.inverse(permutation));
        self.permuted(x, inverse, rows)
    }

    /// The rows of the number `x` at `positions`, which may repeat. Its length names a row of zeros.
    pub(super) fn fetch(&mut self, x: Secret, positions: Secret) -> Secret {
        let (rows, count) = (self[x].shape[0], self.len(positions));
        let (all, purpose) = (rows + count, Purpose::Fetch(rows));
        let merge = match self.rows.known.get(&positions.0) {
            _ if count == 0 || self.len(x) == 0 => {
                return self.moved(x, count, |_| Operation::Uniform(0));
            }
            Some(&Known::Permutation(it)) if self.rows_of(it) == rows => {
                return self.permuted(x, it, count);
            }
            Some(&Known::Matched(by, right)) if right == rows => {
                return self.moved(x, count, |x| Operation::Matched { x, by });
            }
            Some(&Known::Given(owner, positions)) => self.once(positions.0, purpose, |this| {
                this.arrange(Arranging::Given { positions, owner, fetched: Some(rows) }, all)
            }),
            _ if Self::prefers_one_hot(rows + 1, self.len(x) / rows, count, false) => {
                let table = self.first_rows(x, rows, rows + 1);
                let table = self.reshape(table, &[1, rows + 1, self.len(x) / rows]);
                let positions = self.position_key(positions, rows).x;
                let taken = self.take_by_one_hot(table, positions);
                return self.reshape(taken, &[&[count], &self[x].shape[1..]].concat());
            }
            _ => self.once(positions.0, purpose, |this| {
                // Each position sorts just before the row that it names.
                let bound = Bound::Max(2 * rows as u128);
                let own = this.positions(rows);
                let parts = [(own, 1), (positions, 0)]
                    .map(|(x, offset)| this.combine(&[(x, 2)], offset, 0, bound));
                let x = this.join(&parts, Layout::concat(&[&[rows], &[count]], 0));
                this.sorting(vec![Key { x, lowest: 0, span: bound.max() + 1 }], None, all)
            }),
        };
        let by = [merge, self.inverse(merge)];
        self.moved(x, count, |x| Operation::Fetch { x, by })
    }

    /// Writes a `fetch` or a `permute` of numbers or floats.
    pub fn move_rows(&mut self, op: &Op, x: Secret, positions: Secret) -> Secret {
        let (x, count) = (self.truncate_to_type(x), self.len(positions));
        let is_inverse = *op == Op::Permute { inverse: true };
        let is_fetch = *op == Op::Fetch;
        let each = |this: &mut Self, part: Secret| match (is_fetch, is_inverse) {
            (true, _) => this.fetch(part, positions),
            (_, true) => this.unpermute(part, positions),
            _ => this.permute(part, positions, count),
        };
        if !self.is_floating(x) {
            return each(self, x);
        }
        let brings_zeros = is_fetch || (is_inverse && count < self[x].shape[0]);
        self.move_floats(x, brings_zeros, each)
    }
}

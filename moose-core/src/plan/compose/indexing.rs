//! Lookups by secret indices.

use super::lexsort::sorting_bits;
use super::{Bound, Clear, Composer, Operation, Secret};
use crate::layout::{Layout, Outside, Pick};
use crate::plan::numeric::Asked;
use crate::plan::{Bilinear, ROUND_BYTES, Retrieval, Ring, position_bits};
use crate::shape::{Lanes, Matmul};
use crate::{HostId, Placement, PlacementId, Result};

/// Copying this many elements costs about as much as one secret comparison with a position.
const COPY_PER_INDEX: usize = 4;
/// What the rounds of a sort are worth in bits, were there only twenty.
const SORT_BITS: f64 = (20 * 8 * ROUND_BYTES) as f64;

/// A shorter table is read by comparisons, which then cost about as much as the keys of a retrieval.
const FEWEST_RETRIEVED: usize = 128;
/// A word of a retrieval's one-hot vector takes about as long to draw as this many products.
const PRODUCTS_PER_DRAW: usize = 32;

impl Composer {
    /// The integers from 0 up to `len`. They are running sums, so planning never lists them.
    pub(super) fn positions(&mut self, len: usize) -> Secret {
        let (ones, lanes) = (self.uniform(&[len], 1, 0), Lanes { outer: 1, len, inner: 1 });
        let counts = self.sum_within(ones, lanes, true, Bound::Max(len as u128));
        let positions =
            self.combine(&[(counts, 1)], -1, 0, Bound::Max(len.saturating_sub(1) as u128));
        self.reshape(positions, &[len])
    }

    /// Indices as positions among `len`, or the run fails. If `from_end`, negative ones count from the end.
    pub(super) fn position(&mut self, indices: Secret, len: usize, from_end: bool) -> Secret {
        let count = len as i128;
        let is_low = self.below(indices, if from_end { -count } else { 0 }, 0);
        let is_not_high = self.below(indices, count, 0);
        let is_inside = self.xor(is_low, is_not_high);
        let is_outside = self.not(is_inside);
        self.forbid(is_outside, "the indices are in range");
        let (mut terms, bound) = (vec![(indices, 1)], Bound::Max(len as u128));
        if from_end {
            let is_negative = self.is_negative(indices);
            terms.push((self.count(is_negative, bound.width() + 3), count));
        }
        self.combine(&terms, 0, 0, bound)
    }

    /// Booleans on a new last axis that say which of `len` positions each one is. Only as many low
    /// bits are compared as tell the positions apart.
    pub(super) fn one_hot(&mut self, positions: Secret, len: usize) -> Secret {
        let column = self.reshape(positions, &[&self[positions].shape[..], &[1]].concat());
        let all = self.positions(len);
        let distances = self.difference(column, all);
        self.is_multiple(distances, len.next_power_of_two().ilog2().max(1))
    }

    /// Of three axes, replaces the middle one by the elements at `indices`.
    pub(super) fn take(&mut self, x: Secret, indices: Secret) -> Result<Secret> {
        let (Lanes { outer, len, inner }, count) = (self.lanes(x), self.len(indices));
        let positions = self.position(indices, len, true);
        let positions = self.reshape(positions, &[count]);
        let taken = match Self::prefers_one_hot(len, outer * inner, count, false) {
            _ if self[x].bound != Bound::Bit
                && self.retrieves(self.on, self.lanes(x), count, false) =>
            {
                self.retrieve(x, Asked::InSecret(positions), count)
            }
            true => self.take_by_one_hot(x, positions),
            false => self.fetch_along(x, positions),
        };
        self.take_error().map(|()| taken)
    }

    /// The elements of each lane of numbers or floats at `positions`, which are in range.
    pub fn fetch_lanes(
        &mut self,
        x: Secret,
        lanes: Lanes,
        positions: Secret,
        shape: &[usize],
    ) -> Secret {
        self.read_lanes(x, lanes, shape, |this, part| this.fetch_along(part, positions))
    }

    /// The same by a retrieval, at positions that the member `owner` has.
    pub fn retrieve_lanes(
        &mut self,
        x: Secret,
        lanes: Lanes,
        (owner, positions): (HostId, Clear),
        shape: &[usize],
    ) -> Secret {
        let count = self.numbers[positions.0].shape.iter().product();
        self.read_lanes(x, lanes, shape, |this, part| {
            this.retrieve(part, Asked::By(owner, positions), count)
        })
    }

    fn read_lanes(
        &mut self,
        x: Secret,
        lanes: Lanes,
        shape: &[usize],
        read: impl Fn(&mut Self, Secret) -> Secret,
    ) -> Secret {
        let each = |this: &mut Self, part: Secret| {
            let part = this.reshape(part, &lanes.shape());
            let fetched = read(this, part);
            this.reshape(fetched, shape)
        };
        let x = self.truncate_to_type(x);
        if self.is_floating(x) { self.move_floats(x, false, each) } else { each(self, x) }
    }

    /// As `take`, by a fetch of `positions`.
    fn fetch_along(&mut self, x: Secret, positions: Secret) -> Secret {
        self.by_rows(x, |this, rows| this.fetch(rows, positions))
    }

    /// As `take`, by private information retrieval.
    fn retrieve(&mut self, x: Secret, asked: Asked, count: usize) -> Secret {
        self.by_rows(x, |this, rows| this.moved(rows, count, |x| Operation::Retrieve { x, asked }))
    }

    /// What `read` makes of `x`, with its middle axis first.
    fn by_rows(&mut self, x: Secret, read: impl Fn(&mut Self, Secret) -> Secret) -> Secret {
        let rows = self.rearrange_as_is(x, Layout::permute(&self[x].shape, &[1, 0, 2]));
        let fetched = read(self, rows);
        self.rearrange_as_is(fetched, Layout::permute(&self[fetched].shape, &[1, 0, 2]))
    }

    /// Whether `count` rows of `len` are read sooner by comparing with positions than by a fetch, which needs
    /// a sort unless a member has them. Each is weighed in the bits that it sends, and a product of two words
    /// takes about as long as sending a bit.
    pub fn prefers_one_hot(len: usize, row: usize, count: usize, is_given: bool) -> bool {
        let [one_hot, fetch] = Self::costs_of_reading(len, row, count, is_given);
        one_hot <= fetch
    }

    /// Whether a retrieval is better than either. It sends almost nothing, so its products, of which it has
    /// up to twice as many, are weighed as on a link of a gigabit.
    pub fn retrieves(&self, on: PlacementId, lanes: Lanes, count: usize, is_given: bool) -> bool {
        let (rows, row) = (lanes.len, lanes.outer * lanes.inner);
        if !matches!(self.placements[on].1, Placement::Replicated(_))
            || rows < FEWEST_RETRIEVED
            || row == 0
            || count == 0
        {
            return false;
        }
        let retrieval = Retrieval { rows, row, count, owner: is_given.then_some(0) };
        let sent: usize = retrieval.messages(64).iter().map(|message| message.2).sum();
        let products = [count, rows, row + PRODUCTS_PER_DRAW, retrieval.askers().len()];
        let cost = 8.0 * sent as f64 + products.map(|it| it as f64).iter().product::<f64>() / 6.0;
        Self::costs_of_reading(rows, row, count, is_given).iter().all(|&other| cost < other)
    }

    fn costs_of_reading(len: usize, row: usize, count: usize, is_given: bool) -> [f64; 2] {
        const WORD: f64 = 64.0;
        let [rows, row, count] = [len, row, count].map(|it| it as f64);
        let compared = rows.min(2.0 * (rows * (1.0 + row)).sqrt());
        let one_hot = count * (compared * 3.5 * WORD + rows * row);
        let (all, bits) = (rows + count, f64::from(position_bits(len)));
        let fetch = match is_given {
            true => all * (bits + 3.0 * row * WORD),
            false => {
                let sorting = sorting_bits(2 * len as u128 + 1, all as usize, all as usize);
                all * (sorting + 5.0 * row * WORD) + SORT_BITS
            }
        };
        [one_hot, fetch]
    }

    /// As `take`, for `positions` that are in range.
    ///
    /// Each costs a comparison with every row. So a long table is read in two steps: a block of rows by the
    /// high bits, then a row of that block by the low ones.
    pub(super) fn take_by_one_hot(&mut self, x: Secret, positions: Secret) -> Secret {
        self.take_in_blocks(x, positions).unwrap_or_else(|error| {
            self.fail(error);
            let Lanes { outer, inner, .. } = self.lanes(x);
            self.uniform(&[outer, self.len(positions), inner], 0, 0)
        })
    }

    fn take_in_blocks(&mut self, x: Secret, positions: Secret) -> Result<Secret> {
        let (Lanes { outer, len, inner }, count) = (self.lanes(x), self.len(positions));
        let block_bits = (len / (1 + outer * inner)).isqrt().max(1).ilog2();
        let (block, blocks) = (1 << block_bits, len.div_ceil(1 << block_bits));
        // Padding copies the table, which pays only if the copy is smaller than what it saves.
        if block < 4 || (blocks * block > len && outer * inner > COPY_PER_INDEX * count) {
            return self.pick_rows(x, positions, &[count]);
        }
        let padded =
            Pick::Extended { start: 0, step: 1, len: blocks * block, outside: Outside::Zero };
        let table = match blocks * block > len {
            true => self.rearrange(x, Layout::pick(&[outer, len, inner], [(1, padded)])),
            false => x,
        };
        let table = self.reshape(table, &[outer, blocks, block * inner]);
        let in_blocks =
            self.combine(&[(positions, 1)], 0, block_bits as i32, self.bound(positions));
        let high = self.floor_to(in_blocks, 0);
        let chosen = self.pick_rows(table, high, &[count])?;
        let chosen = self.reshape(chosen, &[outer, count, block, inner]);
        self.pick_rows(chosen, positions, &[count, 1])
    }

    /// The product of one-hot rows, in the shape `rows`, with the last two axes of `table`.
    fn pick_rows(&mut self, table: Secret, positions: Secret, rows: &[usize]) -> Result<Secret> {
        let (shape, bound) = (self.shape(table), self.bound(table));
        let len = shape[shape.len() - 2];
        let hot = self.one_hot(positions, len);
        self.take_error()?;
        let hot = self.reshape(hot, &[rows, &[len]].concat());
        let hot = if bound == Bound::Bit { hot } else { self.count(hot, bound.ring().bits()) };
        let map = Bilinear::Matmul(Matmul::new(&self[hot].shape, &shape)?);
        // Exactly one term of each sum is not zero, so the bound does not grow.
        let doubles = matches!(bound, Bound::Max(max) if max < Ring::Z64.room() / 2);
        let doubled = doubles && !self[table].is_public && !self[hot].is_public;
        let taken = self.product(
            hot,
            table,
            map,
            doubled,
            if doubled { Bound::Max(2 * bound.max()) } else { bound },
        );
        self[taken].promise = self[table].promise;
        Ok(self.truncate(taken, self[table].fraction))
    }
}

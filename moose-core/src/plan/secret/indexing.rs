//! Ops whose positions are secret: sorts, and lookups by secret indices.

use super::{Bound, Held, Lowering, Secret, bits};
use crate::layout::Layout;
use crate::op::Sorting;
use crate::plan::{Bilinear, Form, Kernel, Ring};
use crate::shape::{Lanes, Matmul};
use crate::{DType, Result, host};

impl Lowering {
    /// The integers from 0 up to `len`.
    fn positions(&mut self, len: usize) -> Result<Secret> {
        self.constant(&host::shaped(&[len], (0..len as i64).collect()), DType::Int64.into())
    }

    /// Sorts along the middle one of three axes.
    pub(super) fn sort(&mut self, x: Secret, sorting: Sorting) -> Result<Secret> {
        let Lanes { outer, len, inner } = self.lanes(x);
        let rows = self.rearrange_all(x, Layout::permute(&[outer, len, inner], &[0, 2, 1]));
        let shape = self.shape(rows);
        let positions = self.positions(len)?;
        let positions = self.broadcast(positions, &shape);
        // With its position in the low bits each key is distinct, so a shuffled order says nothing.
        let weight = (len as i128) * if sorting.descending { -1 } else { 1 };
        let bound = Bound::Max((self.max(rows) + 1).saturating_mul(len as u128));
        let keys = self.combine(&[(rows, weight), (positions, 1)], 0, 0, bound);
        let payload = if sorting.indices { positions } else { rows };
        let key_width = bits(self.max(keys)) + 2;
        let ring = Ring::of_width(key_width).max(self.bound(payload).ring());
        let inputs = [keys, payload].map(|z| {
            let held = self.replicated(z, ring);
            self.convert(z, held, Form::Pair).step
        });
        // A key that had wrapped could tie, and the comparisons are opened.
        let after = self.verdict();
        let width = ring.bits();
        let step =
            self.emit(Kernel::Sort { lane: len, key_width, width }, &inputs, ring, self.len(rows));
        self.step_mut(step).after = after;
        let held = Held { step, form: Form::Replicated, ring, width };
        let sorted = self.holding(held, &shape, self[payload].fraction, self.bound(payload));
        self[sorted].promise = self[payload].promise;
        let sorted = self.rearrange(sorted, Layout::permute(&shape, &[0, 2, 1]));
        Ok(self.every(sorted, 0, 1, sorting.keep))
    }

    /// Booleans on a new last axis that say which of `len` positions each index is. If `from_end`,
    /// negative indices count from the end.
    pub(super) fn one_hot(
        &mut self,
        indices: Secret,
        len: usize,
        from_end: bool,
    ) -> Result<Secret> {
        let (count, width) = (len as i128, bits(len as u128).max(1));
        let is_low = self.below(indices, if from_end { -count } else { 0 }, 0);
        let is_not_high = self.below(indices, count, 0);
        let is_inside = self.xor(is_low, is_not_high);
        let is_outside = self.not(is_inside);
        self.forbid(is_outside, "the indices are in range");
        // The check lets the comparisons with each position look at the low bits alone.
        let mut terms = vec![(indices, 1)];
        let bound = Bound::Max(1 << width);
        if from_end {
            let is_negative = self.is_negative(indices);
            terms.push((self.inject(is_negative, bound.width() + 1), count));
        }
        let indices = self.combine(&terms, 0, 0, bound);
        let column = self.reshape(indices, &[&self[indices].shape[..], &[1]].concat());
        let positions = self.positions(len)?;
        let distances = self.difference(column, positions);
        Ok(self.test(distances, 0, 0, width, true))
    }

    /// Of three axes, replaces the middle one by the elements at `indices`.
    pub(super) fn take(&mut self, x: Secret, indices: Secret) -> Result<Secret> {
        let Lanes { outer, len, inner } = self.lanes(x);
        let (count, bound) = (self.len(indices), self.bound(x));
        let hot = self.one_hot(indices, len, true)?;
        let hot = self.reshape(hot, &[count, len]);
        let hot = if bound == Bound::Bit { hot } else { self.inject(hot, bound.ring().bits()) };
        let map = Bilinear::Matmul(Matmul::new(&[count, len], &[outer, len, inner])?);
        // Exactly one term of each sum is not zero, so the bound does not grow.
        let doubles = matches!(bound, Bound::Max(max) if max < Ring::Z64.room() / 2);
        let doubled = doubles && !self.is_public(x) && !self.is_public(hot);
        let taken = self.product(
            hot,
            x,
            map,
            doubled,
            if doubled { Bound::Max(2 * bound.max()) } else { bound },
        );
        self[taken].promise = self[x].promise;
        Ok(self.truncate(taken, self[x].fraction))
    }
}

//! Sums, public multiples and moves, with no checks.

use std::sync::Arc;

use super::{Bound, Composer, Number, Operation, Secret, scaled};
use crate::layout::{Layout, Pick};
use crate::plan::numeric::Reuse;
use crate::shape::{Lanes, size};

/// Past this many owners, a joined tensor is checked in secret, so that planning stays linear.
const MOST_ORIGINS: usize = 256;

impl Composer {
    /// A public number with the same encoding everywhere.
    pub(super) fn uniform(&mut self, shape: &[usize], value: i128, fraction: i32) -> Secret {
        self.push(Operation::Uniform(value), shape, fraction, Bound::Max(value.unsigned_abs()))
    }

    /// `offset` plus multiples of encodings, read with `fraction` bits. The caller vouches for `bound`.
    pub(super) fn combine(
        &mut self,
        terms: &[(Secret, i128)],
        mut offset: i128,
        fraction: i32,
        bound: Bound,
    ) -> Secret {
        let mut varying = Vec::new();
        for &(x, coefficient) in terms.iter().filter(|term| term.1 != 0) {
            match self[x].uniform {
                Some(value) => offset = offset.wrapping_add(value.wrapping_mul(coefficient)),
                None => varying.push((x, coefficient)),
            }
        }
        let operation = match varying.is_empty() {
            true => Operation::Uniform(if bound == Bound::Bit { offset & 1 } else { offset }),
            false => Operation::Linear { terms: varying, offset },
        };
        self.push_like(operation, terms[0].0, fraction, bound)
    }

    /// The finest scale among `terms`, and a bound on their weighted sum at that scale.
    pub(super) fn sum_bound(&self, terms: &[(Secret, i128)]) -> (i32, u128) {
        let fraction = terms.iter().map(|&(x, _)| self[x].fraction).max().unwrap_or(0);
        let each = |&(x, weight): &(Secret, i128)| {
            scaled(self.max(x), fraction - self[x].fraction).saturating_mul(weight.unsigned_abs())
        };
        (fraction, terms.iter().map(each).fold(0, u128::saturating_add))
    }

    /// A weighted sum of numbers of one shape. `bound` gets the plain bound on its encoding.
    pub(super) fn weighted_within(
        &mut self,
        terms: &[(Secret, i128)],
        bound: impl FnOnce(u128) -> Bound,
    ) -> Secret {
        let (fraction, max) = self.sum_bound(terms);
        let aligned = |&(x, weight): &(Secret, i128)| {
            (x, weight.checked_shl((fraction - self[x].fraction) as u32).unwrap_or(0))
        };
        let aligned: Vec<_> = terms.iter().map(aligned).collect();
        let promise =
            terms.iter().map(|&(x, weight)| self[x].promise * weight.unsigned_abs() as f64).sum();
        let sum = self.combine(&aligned, 0, fraction, bound(max));
        self[sum].promise = promise;
        self[sum].settled =
            terms.iter().map(|term| self[term.0].settled).fold(self[sum].settled, i32::max);
        sum
    }

    /// A weighted sum of numbers of one shape, with no checks: it widens the ring if it must.
    pub(super) fn weighted(&mut self, terms: &[(Secret, i128)]) -> Secret {
        self.weighted_within(terms, Bound::Max)
    }

    /// `x` plus `offset` units in its last place.
    pub(super) fn offset(&mut self, x: Secret, offset: i128) -> Secret {
        let bound = Bound::Max(self.max(x).saturating_add(offset.unsigned_abs()));
        self.combine(&[(x, 1)], offset, self[x].fraction, bound)
    }

    /// `x` with at least `fraction` fraction bits.
    pub(super) fn with_fraction(&mut self, x: Secret, fraction: i32) -> Secret {
        if self[x].fraction >= fraction {
            return x;
        }
        let zero = self.uniform(&self.shape(x), 0, fraction);
        self.weighted(&[(x, 1), (zero, 1)])
    }

    /// The same elements under another shape.
    pub(super) fn reshape(&mut self, x: Secret, shape: &[usize]) -> Secret {
        if self[x].shape == shape {
            return x;
        }
        self.copy(x, shape, false)
    }

    /// The same number, for readers that only compare it and choose among its elements.
    pub(super) fn for_comparing(&mut self, x: Secret) -> Secret {
        self.copy(x, &self.shape(x), true)
    }

    /// The same number, about which something else can be recorded.
    pub(super) fn for_any_use(&mut self, x: Secret) -> Secret {
        self.copy(x, &self.shape(x), false)
    }

    fn copy(&mut self, x: Secret, shape: &[usize], is_compared: bool) -> Secret {
        let operation =
            self[x].uniform.map_or(Operation::Reshape { x, is_compared }, Operation::Uniform);
        let y = self.push(operation, shape, self[x].fraction, self[x].bound);
        self[y] = Number { shape: shape.to_vec(), derived: None, ..self[x].clone() };
        self.charge(y, self[x].node);
        y
    }

    /// Says that several instructions are about to read `x` in this way.
    pub(super) fn expect(&mut self, x: Secret, reuse: Reuse) {
        self.state(Operation::Expect { x, reuse }, x);
    }

    /// Moves the elements of `x`. The layout may bring in zeros.
    pub(super) fn rearrange(&mut self, x: Secret, layout: Layout) -> Secret {
        // Whatever its readers need of it is cheaper before it is copied.
        if size(&layout.shape) > self.len(x) {
            self.expect(x, Reuse::Any);
        }
        self.rearrange_as_is(x, layout)
    }

    /// As `rearrange`, for a result that is hardly larger than `x`, or that is only summed.
    pub(super) fn rearrange_as_is(&mut self, x: Secret, layout: Layout) -> Secret {
        if layout.keeps_order(self.len(x)) {
            return self.reshape(x, &layout.shape);
        }
        let shape = layout.shape.clone();
        let operation = match self.len(x) {
            0 => Operation::Uniform(0),
            _ => Operation::Rearrange { parts: vec![x], layout: Arc::new(layout) },
        };
        let y = self.push(operation, &shape, self[x].fraction, self.bound(x));
        (self[y].promise, self[y].settled, self[y].noise) =
            (self[x].promise, self[x].settled, self[x].noise);
        y
    }

    /// Moves the elements of `x` and drops none, so that a limit on the result is one on `x`.
    pub(super) fn rearrange_all(&mut self, x: Secret, layout: Layout) -> Secret {
        let y = self.rearrange(x, layout);
        self[y].origins = self[x].origins.clone();
        y
    }

    pub(super) fn broadcast(&mut self, x: Secret, shape: &[usize]) -> Secret {
        if self[x].uniform.is_some() {
            return self.reshape(x, shape);
        }
        self.rearrange_all(x, Layout::broadcast(&self[x].shape, shape))
    }

    /// Of a number of three axes, `len` positions of the middle one.
    pub(super) fn strided(&mut self, x: Secret, start: usize, step: isize, len: usize) -> Secret {
        let shape = self.shape(x);
        if self[x].uniform.is_some() {
            return self.broadcast(x, &[shape[0], len, shape[2]]);
        }
        self.rearrange(x, Layout::pick(&shape, [(1, Pick::Every { start, step, len })]))
    }

    /// Applies a layout of several sources.
    pub(super) fn join(&mut self, parts: &[Secret], layout: Layout) -> Secret {
        let fraction = parts.iter().map(|&x| self[x].fraction).max().unwrap_or(0);
        let parts: Vec<Secret> = parts.iter().map(|&x| self.with_fraction(x, fraction)).collect();
        let bound = parts
            .iter()
            .map(|&x| self.bound(x))
            .max_by_key(|bound| (*bound == Bound::Wraps, bound.max()));
        let shape = layout.shape.clone();
        let operation = Operation::Rearrange { parts: parts.clone(), layout: Arc::new(layout) };
        let y = self.push(operation, &shape, fraction, bound.unwrap_or(Bound::Max(0)));
        self[y].promise = parts.iter().map(|&x| self[x].promise).fold(0.0, f64::max);
        let origins: Vec<_> = parts.iter().flat_map(|&x| self[x].origins.clone()).collect();
        if origins.len() <= MOST_ORIGINS && parts.iter().all(|&x| !self[x].origins.is_empty()) {
            self[y].origins = origins;
        }
        y
    }

    /// Sums each lane, or gives every partial sum if `running`. The caller vouches for `bound`.
    pub(super) fn sum_within(
        &mut self,
        x: Secret,
        lanes: Lanes,
        running: bool,
        bound: Bound,
    ) -> Secret {
        let shape = Lanes { len: if running { lanes.len } else { 1 }, ..lanes }.shape();
        let sum = if self.len(x) == 0 {
            Operation::Uniform(0)
        } else {
            Operation::Sum { x, lanes, running }
        };
        let y = self.push(sum, &shape, self[x].fraction, bound);
        self[y].promise = self[x].promise * lanes.len as f64;
        self[y].settled = self[y].settled.max(self[x].settled);
        y
    }
}

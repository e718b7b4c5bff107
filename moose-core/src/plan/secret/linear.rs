//! What the parties do without talking: sums, public multiples and moves.

use std::sync::Arc;

use super::{Bound, Held, Lowering, Secret, scaled};
use crate::layout::{Layout, Pick};
use crate::plan::{Form, Kernel, Ring, Term};
use crate::shape::{Lanes, size};

/// Past this many owners, a joined tensor is checked in secret, so that planning stays linear.
const MOST_ORIGINS: usize = 256;

impl Lowering {
    /// A public number with the same encoding everywhere.
    pub(super) fn uniform(&mut self, shape: &[usize], value: i128, fraction: i32) -> Secret {
        let x = self.number(shape, fraction, Bound::Max(value.unsigned_abs()));
        self[x].uniform = Some(value);
        x
    }

    /// The ring that operands meet in: the wide one if they need it or are all there already.
    pub(super) fn meeting_ring(&self, held: &[Held], bound: Bound) -> Ring {
        let is_wide = |held: &Held| held.ring == Ring::Z128 || held.form == Form::Public;
        let stays_wide = bound != Bound::Bit && self.home == Ring::Z128 && held.iter().all(is_wide);
        if stays_wide { Ring::Z128 } else { bound.ring() }
    }

    /// `offset` plus multiples of encodings, read with `fraction` bits. The caller vouches for `bound`.
    pub(super) fn combine(
        &mut self,
        terms: &[(Secret, i128)],
        mut offset: i128,
        fraction: i32,
        bound: Bound,
    ) -> Secret {
        let result = self.number(&self.shape(terms[0].0), fraction, bound);
        let bound = self[result].bound;
        let mut varying = Vec::new();
        for &(x, coefficient) in terms.iter().filter(|term| term.1 != 0) {
            match self[x].uniform {
                Some(value) => offset = offset.wrapping_add(value.wrapping_mul(coefficient)),
                None => varying.push((x, coefficient)),
            }
        }
        if varying.is_empty() {
            self[result].uniform = Some(if bound == Bound::Bit { offset & 1 } else { offset });
            return result;
        }
        // Multiplying by 2^n makes n more low bits right.
        let need = |coefficient: i128| bound.width().saturating_sub(coefficient.trailing_zeros());
        let mut held: Vec<Held> =
            varying.iter().map(|&(x, coefficient)| self.any(x, need(coefficient))).collect();
        let ring = self.meeting_ring(&held, bound);
        let (mut form, mut width, mut terms) = (Form::Public, ring.bits(), Vec::new());
        for (held, &(x, coefficient)) in held.iter_mut().zip(&varying) {
            *held = self.resize(x, *held, ring);
            (form, width) =
                (form.join(held.form), width.min(held.width + coefficient.trailing_zeros()));
            terms.push(Term { coefficient, form: held.form });
        }
        let inputs: Vec<_> = held.iter().map(|held| held.step).collect();
        let step = match (&terms[..], offset) {
            ([Term { coefficient: 1, .. }], 0) => inputs[0],
            _ => self.emit(Kernel::Linear { terms, offset, form }, &inputs, ring, self.len(result)),
        };
        self[result].held.push(Held { step, form, ring, width });
        result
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
    pub(super) fn refine(&mut self, x: Secret, fraction: i32) -> Secret {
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
        self.numbers.push(super::Number {
            shape: shape.to_vec(),
            derived: None,
            ..self[x].clone()
        });
        Secret(self.numbers.len() - 1)
    }

    /// Moves the elements of `x`. The layout may bring in zeros.
    pub(super) fn rearrange(&mut self, x: Secret, layout: Layout) -> Secret {
        if size(&layout.shape) > self.len(x) {
            self.copyable(x);
        }
        self.rearrange_held(x, layout)
    }

    /// As `rearrange`, with `x` held as it is even if the result is larger.
    pub(super) fn rearrange_held(&mut self, x: Secret, layout: Layout) -> Secret {
        if layout.keeps_order(self.len(x)) {
            return self.reshape(x, &layout.shape);
        }
        let (bound, len) = (self.bound(x), size(&layout.shape));
        let y = self.number(&layout.shape, self[x].fraction, bound);
        if self.len(x) == 0 {
            return self.zeroed(y);
        }
        let held = self.any(x, bound.width());
        (self[y].promise, self[y].settled) = (self[x].promise, self[x].settled);
        let step = self.emit(Kernel::Rearrange(Arc::new(layout)), &[held.step], held.ring, len);
        self[y].held.push(Held { step, ..held });
        y
    }

    /// Moves the elements of `x` and drops none, so that a limit on the result is one on `x`.
    pub(super) fn rearrange_all(&mut self, x: Secret, layout: Layout) -> Secret {
        let y = self.rearrange(x, layout);
        self[y].origins = self[x].origins.clone();
        y
    }

    pub(super) fn broadcast(&mut self, x: Secret, shape: &[usize]) -> Secret {
        if self[x].uniform.is_some() && self[x].shape != shape {
            let y = self.reshape(x, shape);
            self[y].held.clear();
            return y;
        }
        self.rearrange_all(x, Layout::broadcast(&self[x].shape, shape))
    }

    /// Of a number of three axes, `len` positions of the middle one.
    pub(super) fn every(&mut self, x: Secret, start: usize, step: isize, len: usize) -> Secret {
        let shape = self.shape(x);
        if self[x].uniform.is_some() {
            return self.broadcast(x, &[shape[0], len, shape[2]]);
        }
        self.rearrange(x, Layout::pick(&shape, [(1, Pick::Every { start, step, len })]))
    }

    /// Applies a layout of several sources.
    pub(super) fn join(&mut self, parts: &[Secret], layout: Layout) -> Secret {
        let fraction = parts.iter().map(|&x| self[x].fraction).max().unwrap_or(0);
        let parts: Vec<Secret> = parts.iter().map(|&x| self.refine(x, fraction)).collect();
        let bound = parts
            .iter()
            .map(|&x| self.bound(x))
            .max_by_key(|bound| (*bound == Bound::Wraps, bound.max()));
        let y = self.number(&layout.shape, fraction, bound.unwrap_or(Bound::Max(0)));
        let bound = self[y].bound;
        let held: Vec<Held> = parts.iter().map(|&x| self.any(x, bound.width())).collect();
        let ring = self.meeting_ring(&held, bound);
        let form = held.iter().fold(Form::Public, |form, held| form.join(held.form));
        let (mut inputs, mut width) = (Vec::new(), ring.bits());
        for (&x, held) in parts.iter().zip(held) {
            let held = self.resize(x, held, ring);
            width = width.min(held.width);
            inputs.push(self.convert(x, held, form).step);
            self[y].promise = self[y].promise.max(self[x].promise);
        }
        let origins: Vec<_> = parts.iter().flat_map(|&x| self[x].origins.clone()).collect();
        if origins.len() <= MOST_ORIGINS && parts.iter().all(|&x| !self[x].origins.is_empty()) {
            self[y].origins = origins;
        }
        let step = self.emit(Kernel::Rearrange(Arc::new(layout)), &inputs, ring, self.len(y));
        self[y].held.push(Held { step, form, ring, width });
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
        let y = self.number(&shape, self[x].fraction, bound);
        if self.len(x) == 0 {
            return self.zeroed(y);
        }
        let held = self.any(x, self[y].bound.width());
        let step = self.emit(Kernel::Sum { lanes, running }, &[held.step], held.ring, size(&shape));
        self[y].held.push(Held { step, ..held });
        self[y].promise = self[x].promise * lanes.len as f64;
        y
    }
}

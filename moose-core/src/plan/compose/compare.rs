//! Booleans: comparisons, logic, and choosing by a secret bit.

use super::constants::check_finite;
use super::{Bound, Composer, Operation, Secret, bits, scaled};
use crate::plan::numeric::{Predicate, Reuse};
use crate::{Tensor, host};

/// Which end of an order is wanted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    Largest,
    Smallest,
}

impl Composer {
    pub(super) fn uniform_bit(&mut self, like: Secret, value: bool) -> Secret {
        self.push_like(Operation::Uniform(value.into()), like, 0, Bound::Bit)
    }

    fn test(
        &mut self,
        x: Secret,
        offset: i128,
        skip: u32,
        width: u32,
        predicate: Predicate,
    ) -> Secret {
        self.push_like(Operation::Test { x, offset, skip, width, predicate }, x, 0, Bound::Bit)
    }

    /// Whether the low `count` bits of the encoding are all zero.
    pub(super) fn is_multiple(&mut self, x: Secret, count: u32) -> Secret {
        self.test(x, 0, 0, count, Predicate::IsZero)
    }

    /// Whether the encoding of `x` is below `threshold`. The low `skip` bits are not compared, so
    /// values less than 2^`skip` below it may go either way.
    pub(super) fn below(&mut self, x: Secret, threshold: i128, skip: u32) -> Secret {
        let max = self.max(x);
        if let Some(value) = self[x].uniform {
            return self.uniform_bit(x, value < threshold);
        }
        if threshold.unsigned_abs() > max || (threshold < 0 && threshold.unsigned_abs() == max) {
            return self.uniform_bit(x, threshold > 0);
        }
        let width = bits(scaled(max + threshold.unsigned_abs(), -(skip as i32))) + 1;
        self.test(x, -threshold, skip, width, Predicate::IsNegative)
    }

    pub(super) fn is_negative(&mut self, x: Secret) -> Secret {
        self.below(x, 0, 0)
    }

    pub(super) fn is_zero(&mut self, x: Secret) -> Secret {
        let width = if self.bound(x) == Bound::Wraps { 64 } else { bits(self.max(x)).max(1) };
        self.is_multiple(x, width)
    }

    /// Bit `position` of the encoding, in two's complement.
    pub(super) fn bit(&mut self, x: Secret, position: u32) -> Secret {
        self.test(x, 0, 0, (position + 1).min(self.bound(x).width()), Predicate::IsNegative)
    }

    pub(super) fn not(&mut self, bit: Secret) -> Secret {
        self.combine(&[(bit, 1)], 1, 0, Bound::Bit)
    }

    pub(super) fn xor(&mut self, x: Secret, y: Secret) -> Secret {
        let [x, y] = self.broadcast_all([x, y]);
        self.combine(&[(x, 1), (y, 1)], 0, 0, Bound::Bit)
    }

    pub(super) fn and(&mut self, x: Secret, y: Secret) -> Secret {
        self.multiply_within(x, y, Bound::Bit)
    }

    pub(super) fn or(&mut self, x: Secret, y: Secret) -> Secret {
        let (both, one) = (self.and(x, y), self.xor(x, y));
        self.xor(one, both)
    }

    /// A bit as the number 0 or 1, for sums of up to `bits` bits.
    pub(super) fn count(&mut self, bit: Secret, bits: u32) -> Secret {
        let (shape, bits) = (self.shape(bit), bits.clamp(3, 128));
        if let Some(value) = self[bit].uniform {
            return self.uniform(&shape, value, 0);
        }
        let serves = |known: &Secret| matches!(self.program[known.0].operation, Operation::Count { bits: had, .. } if had >= bits);
        if let Some(known) = self[bit].derived.filter(serves) {
            return known;
        }
        let number = self.push(Operation::Count { bit, bits }, &shape, 0, Bound::Max(1));
        self[bit].derived = Some(number);
        number
    }

    /// `x` where `bit` is set and 0 elsewhere.
    pub(super) fn mask(&mut self, bit: Secret, x: Secret) -> Secret {
        self.mask_for(bit, x, Reuse::Any)
    }

    /// As `mask`, for a result that is only compared, or added into a sum within `room`.
    pub(super) fn mask_narrow(&mut self, bit: Secret, x: Secret, room: u128) -> Secret {
        let bits = match self.bound(x) {
            Bound::Max(max) => Bound::Max(room.max(max)).width(),
            bound => bound.width(),
        };
        self.mask_for(bit, x, Reuse::Narrow(bits))
    }

    fn mask_for(&mut self, bit: Secret, x: Secret, reuse: Reuse) -> Secret {
        let [bit, x] = self.broadcast_all([bit, x]);
        self.mask_within(bit, x, reuse, self.bound(x))
    }

    /// As `mask`, for operands of one shape. The caller vouches for `bound`.
    fn mask_within(&mut self, bit: Secret, x: Secret, reuse: Reuse, bound: Bound) -> Secret {
        let fraction = self[x].fraction;
        if let Some(value) = self[bit].uniform {
            return self.combine(&[(x, value)], 0, fraction, bound);
        }
        if let Some(value) = self[x].uniform {
            let bits = if let Reuse::Narrow(bits) = reuse { bits } else { bound.width() };
            let one = self.count(bit, bits + 1);
            return self.combine(&[(one, value)], 0, fraction, bound);
        }
        let y = self.push_like(Operation::Select { bit, x, reuse }, x, fraction, bound);
        self[y].promise = self[x].promise;
        y
    }

    /// `x - y`, which wraps only if one of them may.
    pub(super) fn difference(&mut self, x: Secret, y: Secret) -> Secret {
        let wraps = [x, y].iter().any(|&z| self.bound(z) == Bound::Wraps);
        let [x, y] = self.broadcast_all([x, y]);
        self.weighted_within(
            &[(x, 1), (y, -1)],
            |max| if wraps { Bound::Wraps } else { Bound::Max(max) },
        )
    }

    /// `y + step`, where `step` is either 0 or `x - y`.
    pub(super) fn step_towards(&mut self, x: Secret, y: Secret, step: Secret) -> Secret {
        let fraction = self[step].fraction;
        let max = [x, y].map(|z| scaled(self.max(z), fraction - self[z].fraction));
        let bound = if self.bound(step) == Bound::Wraps {
            Bound::Wraps
        } else {
            Bound::Max(max[0].max(max[1]))
        };
        let [y, step] = self.broadcast_all([y, step]);
        let chosen = self.weighted_within(&[(y, 1), (step, 1)], |_| bound);
        self[chosen].promise = self[x].promise.max(self[y].promise);
        chosen
    }

    /// `x` where `bit` is set, and `y` elsewhere.
    pub(super) fn choose(&mut self, bit: Secret, x: Secret, y: Secret) -> Secret {
        if self[x].bound == Bound::Bit {
            let differs = self.xor(x, y);
            let flip = self.and(bit, differs);
            return self.xor(y, flip);
        }
        let difference = self.difference(x, y);
        let step = self.mask(bit, difference);
        self.step_towards(x, y, step)
    }

    /// The larger or the smaller of two numbers.
    pub(super) fn extreme(&mut self, x: Secret, y: Secret, end: End) -> Secret {
        let lead = self.lead(x, y, end);
        let y_wins = self.is_negative(lead);
        let masked = self.mask(y_wins, lead);
        self.winner(x, y, end, masked)
    }

    /// As `extreme`, for a result that is compared again. `y` wins only by more than `margin` units,
    /// and the second result says whether it does.
    pub(super) fn extreme_narrow(
        &mut self,
        x: Secret,
        y: Secret,
        end: End,
        margin: i128,
    ) -> (Secret, Secret) {
        let lead = self.lead(x, y, end);
        let y_wins = self.below(lead, -margin, 0);
        let masked = self.mask_narrow(y_wins, lead, 0);
        (self.winner(x, y, end, masked), y_wins)
    }

    /// How far `x` is nearer to that end than `y`.
    fn lead(&mut self, x: Secret, y: Secret, end: End) -> Secret {
        if end == End::Largest { self.difference(x, y) } else { self.difference(y, x) }
    }

    /// The winner, given the `lead` where `y` wins and 0 elsewhere.
    fn winner(&mut self, x: Secret, y: Secret, end: End, masked: Secret) -> Secret {
        let step = if end == End::Largest { self.weighted(&[(masked, -1)]) } else { masked };
        self.step_towards(y, x, step)
    }

    /// `-x` where `bit` is set, and `x` elsewhere.
    pub(super) fn negate_if(&mut self, bit: Secret, x: Secret) -> Secret {
        let (masked, bound, promise) = (self.mask(bit, x), self.bound(x), self[x].promise);
        let [x, masked] = self.broadcast_all([x, masked]);
        let y = self.weighted_within(&[(x, 1), (masked, -2)], |_| bound);
        self[y].promise = promise;
        y
    }

    /// `x` between two numbers.
    pub(super) fn clip(&mut self, x: Secret, [low, high]: [&Tensor; 2]) -> crate::Result<Secret> {
        let limits = [self.clamped(low, x, [true, false]), self.clamped(high, x, [false, true])];
        limits.iter().try_for_each(check_finite)?;
        let [low, high] = limits.each_ref().map(|limit| host::to::<f64>(limit)[0]);
        let limits = limits.map(|limit| self.addend(&limit, self.magnitude(x)));
        let settled = limits.iter().chain([&x]).map(|&z| self[z].settled).fold(0, i32::max);
        if settled <= self.fraction()
            && low <= high
            && low.abs().max(high.abs()) <= self.magnitude(x)
        {
            return Ok(self.clip_at_once(x, [low, high]));
        }
        let raised = self.extreme(x, limits[0], End::Largest);
        let clipped = self.extreme(raised, limits[1], End::Smallest);
        self[clipped].settled = settled;
        self[clipped].noise.has_guard = limits.iter().any(|&limit| self[limit].noise.has_guard);
        Ok(clipped)
    }

    /// `x` between two numbers that are in order, within its bound and of its type. The two comparisons
    /// run together, and the result has only the bits that those numbers need.
    fn clip_at_once(&mut self, x: Secret, [low, high]: [f64; 2]) -> Secret {
        let x = self.with_fraction(x, self.fraction());
        let fraction = self[x].fraction;
        let [low, high] =
            [low, high].map(|limit| libm::ldexp(limit, fraction).round_ties_even() as i128);
        self.clamp(x, Some(low), high)
    }

    /// `x` with its encoding between two limits, of which the caller may vouch that the first is 0.
    pub(super) fn clamp(&mut self, x: Secret, low: Option<i128>, high: i128) -> Secret {
        let is_low = match low {
            Some(low) => self.below(x, low, 0),
            None => self.uniform_bit(x, false),
        };
        let (is_not_high, low, fraction) =
            (self.below(x, high, 0), low.unwrap_or(0), self[x].fraction);
        let bound = Bound::Max(low.unsigned_abs().max(high.unsigned_abs()));
        let (is_inside, is_high) = (self.xor(is_low, is_not_high), self.not(is_not_high));
        // Where `x` is kept it is within the bound, and elsewhere its low bits do not matter.
        let inside = self.combine(&[(x, 1)], 0, fraction, Bound::Low(bound.width()));
        let inside = self.mask_within(is_inside, inside, Reuse::Narrow(bound.width()), bound);
        let mut terms = vec![(inside, 1)];
        for (bit, limit) in [(is_low, low), (is_high, high)].into_iter().filter(|edge| edge.1 != 0)
        {
            terms.push((self.count(bit, bound.width() + 1), limit));
        }
        let clipped = self.combine(&terms, 0, fraction, bound);
        self[clipped].promise = self[x].promise.min(self.magnitude(clipped));
        clipped
    }

    pub(super) fn relu(&mut self, x: Secret) -> Secret {
        let negative = self.is_negative(x);
        let keep = self.not(negative);
        self.mask(keep, x)
    }
}

//! Exact integer arithmetic: digits, division and powers.

use super::piecewise::MOST_PRECISION;
use super::tables::Curve;
use super::{Bound, Composer, Secret, bits, scaled};
use crate::plan::Ring;

/// The bits of a reciprocal's precision that a pass of a division does not gain. Its table errs by under
/// 16 units in the last of them, and truncating its other factor by under one more.
const LOST_BITS: u32 = 5;
/// The last pass of a division must be within a quarter of the quotient, which takes two more bits.
const SPARE_BITS: u32 = 2;
/// The most bits that a pass of a division gains. Two passes then serve any 64-bit integers.
const MOST_GAIN: u32 = 36;
/// The most bits that the operands of a division by a reciprocal have together, and that the divisor has.
/// What a pass leaves over then fits the wide ring, and so does its product with the divisor's inverse power.
const MOST_DIVIDED_BITS: [u32; 2] = [136, 72];

impl Composer {
    /// The encoding of `x` modulo 2^`count`, as an unsigned number or else a signed one.
    pub(super) fn low_bits(&mut self, x: Secret, count: u32, unsigned: bool) -> Secret {
        let half = if unsigned { 0 } else { 1 << (count - 1) };
        let bound = if self.bound(x) == Bound::Wraps {
            Bound::Wraps
        } else {
            Bound::Max(self.max(x) + half as u128)
        };
        let shifted = self.combine(&[(x, 1)], half, self[x].fraction, bound);
        let segment = self.segment(shifted, count, 0);
        let ring = Ring::of_width(count + 4).max(self.home);
        let sum = self.rest(shifted, segment, count, ring.bits());
        let carry = self.bit(sum, count);
        let carry = self.count(carry, ring.bits() - count);
        let max = Bound::Max((1 << count) - 1 - (half as u128).saturating_sub(1));
        self.combine(&[(sum, 1), (carry, -1 << count)], -half, self[x].fraction, max)
    }

    /// An integer with a true bound, even if it is any 64-bit word, so that it can be compared.
    pub(super) fn exact(&mut self, x: Secret, unsigned: bool) -> Secret {
        if self.bound(x) != Bound::Wraps {
            return x;
        }
        let known = self[x].derived.or_else(|| self.share_exactly(x));
        let exact = known.unwrap_or_else(|| self.low_bits(x, 64, unsigned));
        self[x].derived = Some(exact);
        exact
    }

    /// An exact integer as a 64-bit one. It must not be negative if it is to be read as unsigned.
    pub(super) fn wrapped(&mut self, x: Secret) -> Secret {
        match self.bound(x) {
            Bound::Max(max) if Bound::integer(max) == Bound::Wraps => {
                self.combine(&[(x, 1)], 0, 0, Bound::Wraps)
            }
            _ => x,
        }
    }

    /// `x / count` to within two units in the last place however large it is, and what that leaves over.
    pub(super) fn rough_divmod(&mut self, x: Secret, count: u128) -> (Secret, Secret) {
        let (shape, fraction) = (self.shape(x), self[x].fraction);
        let (mut quotient, mut rest) = (self.uniform(&shape, 0, fraction), x);
        // Each pass divides what the last one left over, and gains `precision` bits.
        // The product with the inverse must fit the ring, and 1 << shift must fit a word.
        let precision = (Ring::Z128.bits() - 4).saturating_sub(bits(self.max(x))).clamp(8, 62);
        let shift = precision + count.ilog2();
        while self.max(rest) > 2 * count && self.error.is_none() {
            let inverse = self.uniform(&shape, ((1 << shift) / count) as i128, shift as i32);
            let share = self.multiply_within(
                rest,
                inverse,
                Bound::Max(self.max(rest).saturating_mul(self.max(inverse))),
            );
            let share = self.truncate(share, fraction);
            // The inverse is short by under 2^-precision of itself, and the truncation by one `count`.
            let left = Bound::Max((self.max(rest) >> (precision - 1)) + count + 1);
            rest = self.weighted_within(&[(rest, 1), (share, -(count as i128))], |_| left);
            quotient = self.weighted(&[(quotient, 1), (share, 1)]);
        }
        (quotient, rest)
    }

    /// Python's `divmod` of floats. A dividend within its tolerance of a multiple is that multiple.
    pub(super) fn float_divmod(&mut self, x: Secret, y: Secret) -> (Secret, Secret) {
        // 0.1 is a little over a tenth, and NumPy's 1 // 0.1 is 9. So how `x` was rounded is no reason
        // to take it for a multiple of a divisor that has more bits than it has.
        let mut noise = self[x].noise;
        if self[y].is_public && self[y].fraction > self[x].fraction.max(self.fraction()) {
            noise.encoding = 0.0;
        }
        let tolerance = self.tolerance(noise, x, self[x].fraction.max(self[y].fraction));
        if self[tolerance].uniform == Some(0) {
            return self.divmod(x, y);
        }
        let is_backwards = self.is_negative(y);
        let forwards = self.negate_if(is_backwards, tolerance);
        let raised = self.nudge(x, forwards, 1);
        let (quotient, rest) = self.divmod(raised, y);
        // The remainder has the divisor's sign, so what the nudge alone left of it is nothing.
        let rest = self.negate_if(is_backwards, rest);
        let rest = self.nudge(rest, tolerance, -1);
        let rest = self.relu(rest);
        (quotient, self.negate_if(is_backwards, rest))
    }

    /// Python's `divmod`, exactly. The quotient of two encodings at one scale is that of their values.
    pub(super) fn divmod(&mut self, x: Secret, y: Secret) -> (Secret, Secret) {
        let fraction = self[x].fraction.max(self[y].fraction);
        let [x, y] = [x, y].map(|z| {
            let z = self.with_fraction(z, fraction);
            self.combine(&[(z, 1)], 0, 0, self.bound(z))
        });
        let (quotient, rest) = match self[y].uniform {
            Some(divisor @ 1..0xffff_ffff_ffff_ffff) => self.divmod_by_constant(x, divisor),
            _ if self.has_room_for_reciprocal(x, y) => self.divmod_by_reciprocal(x, y),
            _ => self.long_division(x, y),
        };
        (quotient, self.combine(&[(rest, 1)], 0, fraction, self.bound(rest)))
    }

    fn divmod_by_constant(&mut self, x: Secret, divisor: i128) -> (Secret, Secret) {
        let (rough, rest) = self.rough_divmod(x, divisor as u128);
        let bounds = [self.max(x) / divisor as u128 + 1, divisor as u128].map(Bound::Max);
        let width = bounds[0].width().max(bounds[1].width()) + 1;
        let shortfalls = [-1, 0, 1, 2].map(|multiple| {
            let is_below = self.below(rest, multiple * divisor, 0);
            (self.count(is_below, width), -1)
        });
        let correction = self.combine(&shortfalls, 2, 0, Bound::Max(2));
        let quotient = self.combine(&[(rough, 1), (correction, 1)], 0, 0, bounds[0]);
        (quotient, self.combine(&[(rest, 1), (correction, -divisor)], 0, 0, bounds[1]))
    }

    fn has_room_for_reciprocal(&self, x: Secret, y: Secret) -> bool {
        let [x_bits, y_bits] = [x, y].map(|z| bits(self.max(z)));
        x_bits + y_bits <= MOST_DIVIDED_BITS[0]
            && x_bits <= 3 * MOST_GAIN
            && (1..=MOST_DIVIDED_BITS[1]).contains(&y_bits)
            && self.fraction() <= MOST_PRECISION
    }

    /// Writes y as m 2^s, for a mantissa m from 1 to 8, and looks up 1 / m. Each pass then estimates what
    /// is left of the quotient, and takes that multiple of y off the rest, exactly. So no error in an
    /// estimate reaches the result. The last is within one, which two comparisons settle.
    fn divmod_by_reciprocal(&mut self, x: Secret, y: Secret) -> (Secret, Secret) {
        let (x_max, y_max) = (self.max(x), self.max(y));
        let passes = (bits(x_max) + SPARE_BITS + 2).div_ceil(MOST_GAIN);
        let gain = (bits(x_max) + SPARE_BITS + 2).div_ceil(passes).max(8);
        let precision = (gain + LOST_BITS) as i32;
        let magnitude = self.classify(y, 1);
        self.require_sign(&magnitude, |sign| sign != 0.0, "the divisor is not zero");
        let inverse = self.inverse_power(&magnitude, Ring::Z128.bits());
        let point = self[inverse].fraction;
        // Both carry the sign of the lookup, which cancels in their product.
        let reciprocal =
            self.of_mantissa(&magnitude, inverse, Curve::Reciprocal, precision, true, 0);
        let y_is_negative = self.is_negative(y);
        let [x, y, inverse, reciprocal, y_is_negative] =
            self.broadcast_all([x, y, inverse, reciprocal, y_is_negative]);

        // `left` bounds the size of rest / y.
        let (mut rest, mut left, mut steps) = (x, x_max, Vec::new());
        loop {
            // The bits that would not fit the product with the inverse are among those that this pass misses.
            let dropped = (bits(left) as i32 + point + 3 - 122).max(0);
            let is_last = dropped == 0 && bits(left) + SPARE_BITS <= gain;
            let coarse = self.truncate(rest, -dropped);
            let reach = left + (1 << dropped);
            let times_mantissa = self.multiply_within(
                coarse,
                inverse,
                Bound::Max(scaled(8 * reach, point - dropped)),
            );
            let kept = (precision + 1 - bits(left) as i32).min(3);
            let times_mantissa = self.truncate(times_mantissa, kept);
            let fraction = self[times_mantissa].fraction + self[reciprocal].fraction;
            let error = (left >> gain) + (2 << dropped);
            let estimate = self.multiply_within(
                times_mantissa,
                reciprocal,
                Bound::Max(scaled(left + error, fraction)),
            );
            // The last estimate is within a half. Less a half, and rounded either way, it is the floor of the
            // quotient or a neighbour of that.
            let estimate =
                if is_last { self.offset(estimate, -(1 << (fraction - 1))) } else { estimate };
            let estimate = self.with_fraction(estimate, 0);
            let step = self.truncate(estimate, 0);
            left = if is_last { 2 } else { error + 1 };
            let bound = Bound::Max(left * y_max);
            let taken = self.multiply_within(step, y, Bound::Max(self.max(rest) + bound.max()));
            rest = self.combine(&[(rest, 1), (taken, -1)], 0, 0, bound);
            steps.push((step, 1));
            if is_last {
                break;
            }
        }

        // rest / y is below 0 or 1 if rest is below that many y. For a negative y it must be above, which is
        // not to be below once 1 is taken off.
        let bounds = [x_max + 1, y_max].map(Bound::Max);
        let width = Bound::Max(3 * y_max + 1).width();
        let one = self.count(y_is_negative, width);
        let mut terms = vec![(rest, 1), (y, -1)];
        for multiple in [0, 1] {
            let lead = self.combine(
                &[(rest, 1), (y, -multiple), (one, -1)],
                0,
                0,
                Bound::Max(3 * y_max + 1),
            );
            let is_below = self.is_negative(lead);
            let is_below = self.xor(is_below, y_is_negative);
            steps.push((self.count(is_below, bounds[0].width() + 1), -1));
            terms.push((self.mask_narrow(is_below, y, y_max), 1));
        }
        (self.combine(&steps, 1, 0, bounds[0]), self.combine(&terms, 0, 0, bounds[1]))
    }

    /// One bit of the quotient at a time, for operands so long that nothing faster fits the ring.
    fn long_division(&mut self, x: Secret, y: Secret) -> (Secret, Secret) {
        let is_zero = self.is_zero(y);
        self.forbid(is_zero, "the divisor is not zero");
        // With y made positive, x // y = !(!x // y) for negative x, where !x = -x - 1 is not negative.
        let y_is_negative = self.is_negative(y);
        let [x, y] = [x, y].map(|z| self.negate_if(y_is_negative, z));
        let x_is_negative = self.is_negative(x);
        let [x, y] = self.broadcast_all([x, y]);
        let (quotient_bound, rest_bound) =
            (Bound::Max(self.max(x) + 1), Bound::Max(2 * self.max(y)));
        let width = quotient_bound.width().max(rest_bound.width()) + 3;
        let mut rest = self.uniform(&self.shape(x), 0, 0);
        let mut digits = Vec::new();
        for position in (0..bits(self.max(x))).rev() {
            let bit = self.bit(x, position);
            let bit = self.xor(bit, x_is_negative);
            let bit = self.count(bit, width);
            let doubled = self.combine(&[(rest, 2), (bit, 1)], 0, 0, rest_bound);
            let excess = self.difference(doubled, y);
            let is_short = self.is_negative(excess);
            let fits = self.not(is_short);
            let taken = self.mask_narrow(fits, y, 4 * rest_bound.max());
            rest = self.combine(&[(doubled, 1), (taken, -1)], 0, 0, rest_bound);
            let digit = self.xor(fits, x_is_negative);
            digits.push((self.count(digit, width), 1 << position));
        }
        let sign = self.count(x_is_negative, width);
        digits.push((sign, -1 << bits(self.max(x))));
        let quotient = self.combine(&digits, 0, 0, quotient_bound);
        let complement = self.combine(&[(y, 1), (rest, -1)], -1, 0, rest_bound);
        let rest = self.choose(x_is_negative, complement, rest);
        (quotient, self.negate_if(y_is_negative, rest))
    }

    /// The product of integers, modulo 2^64.
    pub(super) fn wrapping_multiply(&mut self, x: Secret, y: Secret) -> Secret {
        self.multiply_within(x, y, Bound::integer(self.max(x).saturating_mul(self.max(y))))
    }

    /// `x` to the power of an exact integer, modulo 2^64.
    pub(super) fn wrapping_power(&mut self, x: Secret, exponent: Secret) -> Secret {
        let known = self[exponent].uniform;
        if known.is_none_or(|value| value < 0) {
            let is_negative = self.is_negative(exponent);
            self.forbid(is_negative, "an integer's exponent is not negative");
        }
        let one = self.uniform(&self.shape(x), 1, 0);
        let mut power = one;
        for position in (0..bits(self.max(exponent))).rev() {
            let factor = match known {
                Some(value) => [one, x][(value >> position & 1) as usize],
                None => {
                    let bit = self.bit(exponent, position);
                    self.choose(bit, x, one)
                }
            };
            let square = self.wrapping_multiply(power, power);
            power = self.wrapping_multiply(square, factor);
        }
        power
    }
}

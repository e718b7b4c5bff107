//! Division, roots and logarithms: x = m 8^j, a table for the mantissa m, and a factor for j.

use super::fit::{self, Curve, MANTISSA_STEP};
use super::piecewise::MOST_PRECISION;
use super::{Bound, Lowering, Secret, bits, raw, scaled};
use crate::plan::Ring;

const RADIX_BITS: u32 = 3;

/// Which power of 8 a positive number is near.
struct Octave {
    x: Secret,
    /// The exponent of each class's threshold, in units of the encoding.
    exponents: Vec<u32>,
    /// Whether the number is below each threshold but the first.
    below: Vec<Secret>,
}

impl Lowering {
    /// Classifies `x`, whose encoding is at least `lowest`. The comparisons run together, and each
    /// ignores bits under a sixteenth of its threshold, which the mantissa's table allows for.
    fn octave(&mut self, x: Secret, lowest: u128) -> Octave {
        self.check_precision();
        let (first, top) = (lowest.max(1).ilog2(), bits(self.max(x)));
        // The mantissa of the last class, three bits and a spare above its threshold, must fit the ring.
        let first = first - u32::from(top == 126 && (125 - first).is_multiple_of(RADIX_BITS));
        let exponents: Vec<u32> =
            (first..top.max(first + 1)).step_by(RADIX_BITS as usize).collect();
        let skip = |exponent: u32| exponent.saturating_add_signed(MANTISSA_STEP);
        let below = exponents[1..]
            .iter()
            .map(|&exponent| self.below(x, 1 << exponent, skip(exponent)))
            .collect();
        Octave { x, exponents, below }
    }

    /// `value` of the threshold of each element's class. Where `is_zero` is set, it is 0.
    fn by_octave(
        &mut self,
        octave: &Octave,
        is_zero: Option<Secret>,
        fraction: i32,
        value: impl Fn(f64) -> f64,
    ) -> Secret {
        let threshold =
            |&exponent: &u32| libm::ldexp(1.0, exponent as i32 - self[octave.x].fraction);
        let encode = |threshold: f64| libm::ldexp(value(threshold), fraction).round() as i128;
        let values: Vec<i128> = octave.exponents.iter().map(threshold).map(encode).collect();
        let bound = Bound::Max(values.iter().map(|value| value.unsigned_abs()).max().unwrap_or(0));
        let ring = bound.ring().max(Ring::of_width(bits(self.max(octave.x)) + 2));
        let mut terms = vec![(self.uniform(&self.shape(octave.x), 0, 0), 0)];
        let drops = values.windows(2).map(|pair| pair[0].wrapping_sub(pair[1]));
        for (bit, drop) in
            octave.below.iter().copied().zip(drops).chain(is_zero.map(|bit| (bit, -values[0])))
        {
            terms.push((self.inject(bit, ring.bits()), drop));
        }
        self.combine(&terms, values[values.len() - 1], fraction, bound)
    }

    /// One over the threshold of each element's class, exactly.
    fn inverse_threshold(&mut self, octave: &Octave) -> Secret {
        let last = octave.exponents[octave.exponents.len() - 1] as i32;
        self.by_octave(octave, None, last - self[octave.x].fraction, f64::recip)
    }

    /// `curve` of the mantissa, to about `precision` bits.
    fn of_mantissa(
        &mut self,
        octave: &Octave,
        inverse: Secret,
        curve: Curve,
        precision: i32,
    ) -> Secret {
        let fraction = self[octave.x].fraction + self[inverse].fraction;
        // A lookup reads only the bits under 8, so the mantissa needs no sign and no spare bit.
        let modulus = Bound::Max(scaled(1 << RADIX_BITS, fraction - 2) - 1);
        let mantissa = self.multiply_within(octave.x, inverse, modulus);
        let mantissa = self.truncate_narrow(mantissa, precision + 2);
        let table = fit::table(curve, precision.min(MOST_PRECISION));
        self.look_up(mantissa, &table, table.fraction, 0)
    }

    /// `gain` times a power of `x`, whose encoding is at least `lowest`, to `fraction` bits or to the
    /// type's relative precision, whichever is coarser. It is not truncated.
    pub(super) fn power_of(
        &mut self,
        x: Secret,
        lowest: u128,
        curve: Curve,
        gain: f64,
        fraction: i32,
    ) -> Secret {
        let octave = self.octave(x, lowest);
        let inverse = self.inverse_threshold(&octave);
        let mantissa = self.of_mantissa(&octave, inverse, curve, self.fraction());
        let is_zero = (curve == Curve::Sqrt).then(|| self.is_zero(x));
        let factor =
            self.by_octave(&octave, is_zero, fraction + 1, |threshold| gain * curve.at(threshold));
        self.multiply_within(
            mantissa,
            factor,
            Bound::Max(self.max(mantissa).saturating_mul(self.max(factor))),
        )
    }

    /// Fails the run if the encoding of `x` is below `lowest`.
    pub(super) fn require_at_least(&mut self, x: Secret, lowest: i128, reason: &'static str) {
        let is_low = self.below(x, lowest, 0);
        self.forbid(is_low, reason);
    }

    /// The logarithm of `x`, whose encoding is at least `lowest`, to about `precision` bits.
    pub(super) fn logarithm(
        &mut self,
        x: Secret,
        lowest: u128,
        curve: Curve,
        precision: i32,
    ) -> Secret {
        let octave = self.octave(x, lowest);
        let inverse = self.inverse_threshold(&octave);
        let mantissa = self.of_mantissa(&octave, inverse, curve, precision);
        let whole =
            self.by_octave(&octave, None, self[mantissa].fraction, |threshold| curve.at(threshold));
        self.weighted(&[(mantissa, 1), (whole, 1)])
    }

    /// `x / y`. The work on `y` is done before broadcasting it.
    pub(super) fn divide(&mut self, x: Secret, y: Secret) -> Secret {
        // The bound of a matrix product would make the inverse too long for any ring.
        let y = self.tighten(y);
        let is_negative = self.is_negative(y);
        let is_zero = self.is_zero(y);
        self.forbid(is_zero, "the divisor is not zero");
        let magnitude = self.negate_if(is_negative, y);
        let octave = self.octave(magnitude, 1);
        let inverse = self.inverse_threshold(&octave);
        let reciprocal = self.of_mantissa(&octave, inverse, Curve::Reciprocal, self.fraction());
        // Scaling x first, which is exact, keeps the precision of a tiny x over a tiny y.
        self.copyable(inverse);
        let signed = self.negate_if(is_negative, inverse);
        self[signed].promise = self.magnitude(signed);
        let scaled_x = self.multiply(x, signed);
        let scaled_x = self.truncate(scaled_x, self.fraction() + 1);
        self[scaled_x].promise = self.accepted() * f64::from(1 << RADIX_BITS) + 1.0;
        self[reciprocal].promise = self.magnitude(reciprocal);
        self.multiply(scaled_x, reciprocal)
    }

    /// The encoding of `value` at the scale of `x`, rounded down.
    pub(super) fn units(&self, x: Secret, value: f64) -> u128 {
        raw(value, self[x].fraction).saturating_sub(1)
    }
}

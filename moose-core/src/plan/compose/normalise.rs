//! Division, roots and logarithms: x = m 2^s with m between 1 and 8, a table for the mantissa m,
//! and a factor for s.
//!
//! Factors are looked up, so each comes times the sign σ of its [`Index`]. They are multiplied by
//! operands that have been given the same sign, which cancels it.

use super::piecewise::MOST_PRECISION;
use super::tables::{self, Curve};
use super::{Bound, Composer, Operation, Secret, bits, raw, scaled};
use crate::plan::numeric::{Index, Reuse, Windows};
use crate::plan::scrutiny::Scrutiny;
use crate::plan::{Ring, WINDOW_STEP};

/// A mantissa is under 2 to this.
const MANTISSA_BITS: u32 = 3;
/// The highest s whose mantissa fits the wide ring.
const HIGHEST_EXPONENT: u32 = 122;

/// The sign of a number, and the power of two that it is a mantissa times.
pub(super) struct Magnitude {
    pub x: Secret,
    pub index: Index,
    /// The signed power of two of each class, in units of the encoding. It is 0 for zero.
    pub powers: Vec<f64>,
    /// The exponent of the largest.
    pub highest: i32,
    /// The least magnitude that is not zero, in those units.
    lowest: u128,
}

impl Composer {
    /// Classifies `x`, whose encoding is zero or at least `lowest` in magnitude.
    pub(super) fn classify(&mut self, x: Secret, lowest: u128) -> Magnitude {
        self.check_precision();
        if self.max(x) > 7 << HIGHEST_EXPONENT {
            self.limit(x, 2 << HIGHEST_EXPONENT);
        }
        if self.max(x) > 7 << HIGHEST_EXPONENT {
            self.fail(error!("an operand could outgrow the 128-bit ring; lower its `bound`"));
        }
        let highest = bits(self.max(x).div_ceil(7).saturating_sub(1)).min(HIGHEST_EXPONENT);
        let span = (highest + 1).saturating_sub(lowest.max(1).ilog2());
        let count = 1 + span.div_ceil(WINDOW_STEP);
        let windows = Windows { first: highest as i32 - (WINDOW_STEP * (count - 1)) as i32, count };
        let negative = windows.negative();
        let power = |class: u32| match class % negative {
            window if window == 0 || window > count => 0.0,
            window => {
                libm::ldexp(if class < negative { 1.0 } else { -1.0 }, windows.exponent(window))
            }
        };
        let powers = (0..2 * negative).map(power).collect();
        let bits = Self::mantissa_width(highest as i32);
        let index = Index(self.state(Operation::Magnitude { x, windows, bits }, x));
        Magnitude { x, index, powers, highest: highest as i32, lowest: lowest.max(1) }
    }

    /// The bits in which a mantissa with `fraction` bits can be truncated.
    fn mantissa_width(fraction: i32) -> u32 {
        fraction as u32 + MANTISSA_BITS + 3
    }

    /// Fails the run unless `allows` a number with the sign of each element.
    pub(super) fn require_sign(
        &mut self,
        of: &Magnitude,
        allows: fn(f64) -> bool,
        reason: &'static str,
    ) {
        let entries = of.powers.iter().map(|&power| i128::from(!allows(power))).collect();
        // Modulo 2 the lookup's sign is 1.
        let fault = self.push_like(
            Operation::Lookup { index: of.index, entries, bits: 1 },
            of.x,
            0,
            Bound::Bit,
        );
        self.forbid(fault, reason);
    }

    /// σ times `value` of each element's power of two, or 0 where that is not finite. It is read in
    /// `width` bits.
    fn by_magnitude(
        &mut self,
        of: &Magnitude,
        fraction: i32,
        width: u32,
        value: impl Fn(f64) -> f64,
    ) -> Secret {
        let encode = |&power: &f64| match value(libm::ldexp(power, -self[of.x].fraction)) {
            value if value.is_finite() => libm::ldexp(value, fraction).round() as i128,
            _ => 0,
        };
        let entries: Vec<i128> = of.powers.iter().map(encode).collect();
        self.column(of.index, entries.into(), width, fraction)
    }

    /// σ over each element's power of two, exactly.
    pub(super) fn inverse_power(&mut self, of: &Magnitude, width: u32) -> Secret {
        let width = width.max(Self::mantissa_width(of.highest));
        self.by_magnitude(of, of.highest - self[of.x].fraction, width, f64::recip)
    }

    /// `curve` of the mantissa to about `precision` bits, times σ if `flipped`.
    pub(super) fn of_mantissa(
        &mut self,
        of: &Magnitude,
        inverse: Secret,
        curve: Curve,
        precision: i32,
        flipped: bool,
        room: u128,
    ) -> Secret {
        let width = Self::mantissa_width(of.highest);
        let x = self.flip(of.x, vec![of.index], [width; 2]);
        let bound = Bound::Max(1 << (of.highest as u32 + MANTISSA_BITS));
        let mantissa = self.multiply_narrow(x, inverse, bound, width);
        let mantissa = self.truncate_narrow(mantissa, precision + 2);
        let table = tables::table(curve, precision.min(MOST_PRECISION));
        self.look_up(mantissa, &table, table.fraction, room, flipped.then_some(of.index))
    }

    /// `gain` times a power of a number that is not negative, to `fraction` bits or to the type's
    /// relative precision, whichever is coarser. It is 0 at 0, and is not truncated.
    pub(super) fn power_of(
        &mut self,
        of: &Magnitude,
        curve: Curve,
        gain: f64,
        fraction: i32,
    ) -> Secret {
        let inverse = self.inverse_power(of, 0);
        let mantissa = self.of_mantissa(of, inverse, curve, self.fraction(), true, 0);
        let value = |power: f64| if power > 0.0 { gain * curve.at(power) } else { 0.0 };
        let at = |units: f64| value(libm::ldexp(units, -self[of.x].fraction));
        let factors =
            raw(of.powers.iter().map(|&power| at(power)).fold(0.0, f64::max), fraction + 1);
        // The largest factor never meets the largest mantissa, so the curve's own ends bound it better.
        let ends = at(of.lowest as f64).max(at(self.max(of.x) as f64));
        let most = raw(
            ends * (1.0 + libm::ldexp(1.0, 4 - self.fraction())),
            self[mantissa].fraction + fraction + 1,
        );
        let bound = Bound::Max(
            self.max(mantissa).saturating_mul(factors).min(most.saturating_add(self.max(mantissa))),
        );
        let factor = self.by_magnitude(of, fraction + 1, bound.width(), value);
        self.multiply_within(mantissa, factor, bound)
    }

    /// `x` times `gain` over the root of a number, for a result within `most`. As in a division, `x` is
    /// scaled first. That takes one more product than `power_of` and a product do, but far fewer bits.
    pub(super) fn over_root(
        &mut self,
        x: Secret,
        of: &Magnitude,
        gain: f64,
        most: f64,
        fraction: i32,
    ) -> Secret {
        let inverse = self.inverse_power(of, 0);
        let mantissa = self.of_mantissa(of, inverse, Curve::Rsqrt, self.fraction(), true, 0);
        let factor = self.by_magnitude(of, fraction, self.home.bits(), |power| gain / power.sqrt());
        // The root of a mantissa is under 3.
        let scaled = self.multiply_within(
            x,
            factor,
            Bound::Max(raw(3.0 * most, self[x].fraction + fraction)),
        );
        let scaled = self.truncate(scaled, self.fraction() + 2);
        self.multiply_within(
            scaled,
            mantissa,
            Bound::Max(raw(most, self[scaled].fraction + self[mantissa].fraction)),
        )
    }

    pub(super) fn root(&mut self, x: Secret, curve: Curve) -> Secret {
        // Before it is truncated, a root has the fraction bits of a table and of a factor.
        let room = Ring::Z128.room().ilog2() as i32 - (self.fraction() + 4) - (self.fraction() + 1);
        if curve == Curve::Rsqrt {
            let mut magnitude = self.classify(x, 1);
            if self[x].fraction / 2 >= room {
                self.leave_out_below(&mut magnitude, libm::ldexp(1.0, 2 - 2 * room));
            }
            self.require_sign(&magnitude, |sign| sign > 0.0, "the operand is positive");
            return self.power_of(&magnitude, curve, 1.0, self.fraction());
        }
        self.limit_to_fit(x, scaled(1, 2 * (room - 1) + self[x].fraction), self.accepted());
        let magnitude = self.classify(x, 1);
        self.require_sign(&magnitude, |sign| sign >= 0.0, "the operand is not negative");
        // The root of a tiny guard is tiny too, and has half as many leading zeros.
        let free = room - 1 - bits(raw(self.magnitude(x).sqrt(), 0)) as i32;
        let extra = ((self[x].settled - self.fraction()) / 2).min(free).max(0);
        let root = self.power_of(&magnitude, curve, 1.0, self.fraction() + extra);
        self[root].settled += extra;
        root
    }

    /// Takes the elements whose power of two is below `least` for zeros.
    fn leave_out_below(&self, of: &mut Magnitude, least: f64) {
        let units = libm::ldexp(least, self[of.x].fraction);
        of.powers.iter_mut().filter(|power| power.abs() < units).for_each(|power| *power = 0.0);
        of.lowest = of.lowest.max(units as u128);
    }

    /// A logarithm, which fails the run unless `x` is positive.
    pub(super) fn checked_logarithm(&mut self, x: Secret, curve: Curve) -> Secret {
        let magnitude = self.classify(x, 1);
        self.require_sign(&magnitude, |sign| sign > 0.0, "the operand is positive");
        self.logarithm(&magnitude, curve, self.fraction())
    }

    /// The logarithm of a positive number, to about `precision` bits.
    pub(super) fn logarithm(&mut self, of: &Magnitude, curve: Curve, precision: i32) -> Secret {
        let fraction = tables::table(curve, precision.min(MOST_PRECISION)).fraction;
        let whole = self.by_magnitude(of, fraction, 0, |power| curve.at(power));
        // The logarithm of a mantissa is at most 3, to base 2.
        let room = self.max(whole) + raw(4.0, fraction);
        let whole = self.flip(whole, vec![of.index], [Bound::Max(room).width() + 1; 2]);
        let inverse = self.inverse_power(of, 0);
        let mantissa = self.of_mantissa(of, inverse, curve, precision, false, room);
        self.weighted(&[(mantissa, 1), (whole, 1)])
    }

    /// `x / y`. The work on `y` is done before broadcasting it.
    pub(super) fn divide(&mut self, x: Secret, y: Secret) -> Secret {
        // The bound of a matrix product would make the inverse too long for any ring.
        let y = self.check_against_type(y);
        let magnitude = self.classify(y, 1);
        self.require_sign(&magnitude, |sign| sign != 0.0, "the divisor is not zero");
        let inverse = self.inverse_power(&magnitude, self.home.bits());
        self.expect(inverse, Reuse::Any);
        let reciprocal =
            self.of_mantissa(&magnitude, inverse, Curve::Reciprocal, self.fraction(), true, 0);
        // Scaling x first, which is exact, keeps the precision of a tiny x over a tiny y.
        self[inverse].promise = self.magnitude(inverse);
        let scaled_x = match self.least_product(x, inverse, self.accepted()) <= Ring::Z128.room() {
            true => self.multiply(x, inverse),
            false => self.scale_within_type(x, &magnitude, inverse),
        };
        // The quotient of a guard is tiny too. It keeps its bits as far as the last product has room:
        // that has a guard's slack, a mantissa's three bits, and a table's fraction bits.
        let room = Ring::Z128.room().ilog2() as i32
            - (self.fixed.integer as i32 + 3 + 3)
            - (self.fraction() + 4)
            - 2;
        let kept = if self.scrutiny == Scrutiny::Magnified && self[x].noise.has_guard {
            self[x].settled.min(room)
        } else {
            0
        };
        let kept = kept.max(self.fraction());
        let scaled_x = self.truncate(scaled_x, kept + 1);
        self[scaled_x].promise = self.accepted() * f64::from(1 << MANTISSA_BITS) + 1.0;
        self[reciprocal].promise = self.magnitude(reciprocal);
        let quotient = self.multiply(scaled_x, reciprocal);
        self[quotient].settled = kept;
        quotient
    }

    /// `x` times the `inverse` power of a divisor with so many bits that the product could outgrow the
    /// ring. The run fails unless the quotient is within the type, and then it does not.
    fn scale_within_type(&mut self, x: Secret, of: &Magnitude, inverse: Secret) -> Secret {
        let most = self.accepted() * f64::from(1 << MANTISSA_BITS);
        let x = self.check_against_type(x);
        let x = self.truncate(x, Self::fraction_beside(most) + 6 - self[inverse].fraction);
        let (reach, fraction) = (self.magnitude(x), self[x].fraction);
        let limit =
            self.by_magnitude(of, fraction, 0, |power| (most * power.abs()).min(2.0 * reach));
        let limit = self.flip(limit, vec![of.index], [self.bound(limit).width() + 1; 2]);
        let (lowest, exactly) = (self.weighted(&[(limit, -1)]), self.uniform(&[], 0, 0));
        for (less, more) in [(x, lowest), (limit, x)] {
            let is_past = self.is_less(less, more, exactly);
            self.forbid(is_past, "the quotient fits the type");
        }
        // A limit that was rounded up to one unit from half of one lets twice as much through.
        self.multiply_within(
            x,
            inverse,
            Bound::Max(raw(2.0 * most, fraction + self[inverse].fraction)),
        )
    }

    /// The encoding of `value` at the scale of `x`, rounded down.
    pub(super) fn units(&self, x: Secret, value: f64) -> u128 {
        raw(value, self[x].fraction).saturating_sub(1)
    }
}

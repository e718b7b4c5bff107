//! `exp` and `pow`.
//!
//! With x log2(e) = a + b, exp(x) = 2^frac(a) 2^frac(b) 2^(floor(a) + floor(b)). The first two factors
//! are local and the third is a table lookup, so there is no polynomial.

use std::f64::consts::{LN_2, LOG2_E};

use super::compare::End;
use super::constants::map;
use super::piecewise::MOST_PRECISION;
use super::tables::{self, Curve, INDEX_BITS};
use super::{Bound, Composer, Operation, Secret, raw};
use crate::{Tensor, host};

/// Whole exponents up to this are worked out by multiplying.
const MOST_MULTIPLIED: f64 = 64.0;

impl Composer {
    /// `exp(x)` for `x` up to `highest`, and 0 wherever `keep` is clear. It is not truncated, and is
    /// good to `fraction` bits or to the type's relative precision, whichever is coarser.
    pub(super) fn exp_within(
        &mut self,
        x: Secret,
        highest: f64,
        fraction: i32,
        keep: Option<Secret>,
    ) -> Secret {
        self.check_precision();
        let x = self.with_fraction(x, 1);
        // Below this the result is under half a unit. The comparison skips the fraction bits, so
        // what goes on may be up to 1 lower.
        let lowest = -(f64::from(fraction + 1) * LN_2).ceil() as i128;
        let underflows = self.below(x, lowest << self[x].fraction, self[x].fraction as u32);
        let mut live = self.not(underflows);
        if let Some(keep) = keep {
            live = self.and(live, keep);
        }
        // The rounding of log2(e) moves an exponent by under 2^-precision, which 0.05 covers from five
        // bits of precision on. `bottom` has two to spare: that rounding may lower an exponent's floor
        // by one, and a segment may be one below the floor.
        let top = (highest * LOG2_E + 0.05).floor() as i32;
        let bottom = ((lowest - 1) as f64 * LOG2_E).floor() as i32 - 2;
        let index_bits = ((top - bottom + 1).max(2) as u32).next_power_of_two().ilog2();
        if index_bits > INDEX_BITS {
            self.fail(error!(
                "{} spans too many powers of two for this op; use fewer integer bits",
                self.fixed
            ));
            return x;
        }

        // Only the bits up to the index matter, so the product may wrap above them.
        let precision = self.fraction().min(MOST_PRECISION) + 1;
        let constant_bits = precision + index_bits as i32;
        let y_fraction = self[x].fraction + constant_bits;
        let factor = libm::ldexp(LOG2_E, constant_bits).round() as i128;
        let y =
            self.combine(&[(x, factor)], 0, y_fraction, Bound::Low(y_fraction as u32 + index_bits));

        // A position is only the low bits of an exponent, so it stands for the highest exponent up to
        // `top` that has those bits. Its entry is that power of two, with `fraction` + 1 fraction bits.
        let entry = |position: i32| {
            let exponent = top - (top - position).rem_euclid(1 << index_bits) + fraction + 1;
            if exponent < 0 { 0 } else { 1 << exponent.min(126) }
        };
        // The bound is the largest exact result, grown by the relative error, plus the largest mantissa
        // times one unit of the table. That error is under 4 * 2^-precision, from the roundings of the
        // two factors and of log2(e).
        let error = libm::ldexp(4.0, -precision);
        let bound = |kept: i32| {
            let most = raw((1.0 + error) * libm::exp(highest), fraction + 1 + kept + precision);
            Bound::Max(most.saturating_add(4 << (kept + precision)))
        };
        // One bit is kept between the factors, where the ring has room for it.
        let kept = i32::from(bound(1).max() <= bound(0).ring().room());
        let [y, live] = self.broadcast_all([y, live]);
        let (skip, entries) = (y_fraction as u32, (0..1 << index_bits).map(entry).collect());
        if self.is_checked() {
            // The same factors, multiplied in an order that can be checked. Their signs cancel. Rounding the
            // mantissa moves it by under 2^-precision, which the bound has room for.
            let segment = self.segment(y, skip, index_bits);
            let whole = self.column(segment, entries, bound(kept).width(), fraction + 1);
            let whole = self.mask_narrow(live, whole, 0);
            let operation = Operation::Exp2 { segment, precision: precision as u32 };
            let rest =
                self.push_like(operation, y, 2 * precision, Bound::Max(4 << (2 * precision)));
            let rest = self.truncate(rest, kept + precision);
            return self.multiply_within(whole, rest, bound(kept));
        }
        let (precision, dropped) = (precision as u32, (precision - kept) as u32);
        let operation = Operation::Power { x: y, bit: live, skip, entries, precision, dropped };
        self.push_like(operation, y, fraction + 1 + kept + precision as i32, bound(kept))
    }

    /// `exp(x)`, which fails the run if it is much past 2^`result_bits`.
    pub(super) fn exp(&mut self, x: Secret, result_bits: u32) -> Secret {
        const SLACK_BITS: i32 = 2;
        let x = self.with_fraction(x, SLACK_BITS);
        // With its fraction bits the result must fit the ring's 124, with 6 to spare for what reads it.
        let most = f64::from(result_bits.min(118 - self.fixed.fraction)) * LN_2;
        let steps = raw(most, SLACK_BITS) + 1;
        let skip = (self[x].fraction - SLACK_BITS) as u32;
        let is_small = self.below(x, (steps << skip) as i128, skip);
        let overflows = self.not(is_small);
        self.forbid(overflows, "the result of `exp` or `pow` fits the type");
        let highest = libm::ldexp(steps as f64, -SLACK_BITS).min(self.magnitude(x));
        self.exp_within(x, highest, self.fraction(), None)
    }

    /// `x` to a constant power, if there is a shorter way than through a logarithm.
    pub(super) fn constant_power(&mut self, x: Secret, exponent: f64) -> Option<Secret> {
        if exponent.abs() == 0.5 {
            return Some(self.root(x, if exponent > 0.0 { Curve::Sqrt } else { Curve::Rsqrt }));
        }
        let one = self.uniform(&self.shape(x), 1, 0);
        if exponent == -1.0 {
            return Some(self.divide(one, x));
        }
        if exponent.fract() != 0.0 {
            return None;
        }
        let x = self.truncate(x, self.fraction());
        if exponent == 2.0 {
            return Some(self.multiply(x, x));
        }
        // Each squaring doubles the relative error, so the steps keep as many more bits.
        let count = super::bits(exponent as u128);
        let fraction = self.fraction() + count as i32 - 1;
        // A guard on each operand of the last product may let through six times what it promises.
        let fits = self.fixed.integer as i32 + 2 * fraction <= 124 - 6;
        if !(0.0..=MOST_MULTIPLIED).contains(&exponent) || !fits {
            return None;
        }
        // A result that the type accepts bounds each lower power. This is a promise and not a bound,
        // and the hundredth keeps the rounding of earlier products from being refused.
        let accepted = self.accepted();
        let reach = |degree: f64| 1.01 * libm::pow(accepted, degree / exponent);
        let (mut power, mut degree) = (one, 0.0);
        for position in (0..count).rev() {
            let odd = (exponent as u32 >> position & 1 == 1).then_some((x, 1.0));
            for factor in [None].into_iter().chain(odd.map(Some)) {
                power = self.truncate(power, fraction);
                let (factor, added) = factor.unwrap_or((power, degree));
                for (operand, degree) in [(power, degree), (factor, added)] {
                    self[operand].promise = self[operand].promise.max(reach(degree));
                }
                self.fit_product(power, factor, 1, 0.0);
                power = self.multiply_within(
                    power,
                    factor,
                    Bound::Max(self.max(power).saturating_mul(self.max(factor))),
                );
                degree += added;
            }
        }
        Some(power)
    }

    /// `y log(x)` for positive `x`, or something as far past the range of `exp`.
    ///
    /// Near 1 a huge y would magnify the logarithm's error, so there it is y (x - 1), which is exact,
    /// times log(x) / (x - 1). Either way the second factor is above 0.47, and the first can be clamped.
    fn times_logarithm(&mut self, y: Secret, x: Secret) -> Secret {
        const CLAMP_BITS: i32 = 7;
        let precision = (self.fraction() + CLAMP_BITS + 1).min(MOST_PRECISION);
        // Bits beyond the type's matter only far below 1.
        let (fine, x) = (x, self.truncate(x, self.fraction()));
        let x = self.with_fraction(x, 2);
        let (quarter, one) = (1 << (self[x].fraction - 2), self.uniform(&self.shape(x), 1, 0));
        // The table of the ratio covers 2x from 1 to 8, so x from 2 to 15 quarters. There |x - 1| < 3.
        let edges = [2, 15].map(|quarters| self.below(x, quarters * quarter, 0));
        let is_near = self.xor(edges[0], edges[1]);
        let doubled = self.combine(&[(x, 1)], 0, self[x].fraction - 1, self.bound(x));
        let table = tables::table(Curve::LogRatio, precision);
        let ratio = self.look_up(doubled, &table, table.fraction, 0, None);
        let magnitude =
            self.classify(if self[fine].fraction > self[x].fraction { fine } else { x }, 1);
        let logarithm = self.logarithm(&magnitude, Curve::Log, precision);
        let second = self.choose(is_near, ratio, logarithm);

        let distance = self.difference(x, one);
        let weight = self.choose(is_near, distance, one);
        let weight =
            self.combine(&[(weight, 1)], 0, self[x].fraction, Bound::Max(12 * quarter as u128));
        let first = self.multiply(y, weight);
        let mut first = self.truncate(first, self.fraction() + 2);
        let most = 1 << (CLAMP_BITS + self[first].fraction);
        for (edge, end) in [(-most, End::Largest), (most, End::Smallest)] {
            let edge = self.uniform(&[], edge, self[first].fraction);
            first = self.extreme(first, edge, end);
        }
        let first = self.combine(&[(first, 1)], 0, self[first].fraction, Bound::Max(most as u128));
        let product = self.multiply_within(
            first,
            second,
            Bound::Max(self.max(first).saturating_mul(self.max(second))),
        );
        self.truncate(product, self.fraction() + 2)
    }

    /// `x ** y`, as exp(y log |x|).
    pub(super) fn power(&mut self, x: Secret, y: Secret) -> Secret {
        let (x_is_negative, x_is_zero) = (self.is_negative(x), self.is_zero(x));
        let magnitude = self.negate_if(x_is_negative, x);
        let one = self.uniform(&self.shape(x), 1, 0);
        let base = self.choose(x_is_zero, one, magnitude);
        let exponent = self.times_logarithm(y, base);
        let value = self.exp(exponent, self.fixed.integer);
        self.with_sign_of_base(value, [x_is_negative, x_is_zero], y)
    }

    /// A constant to the power `y`. Its logarithm is a constant too.
    pub(super) fn power_of_constant(&mut self, base: &Tensor, y: Secret) -> crate::Result<Secret> {
        let exponent =
            self.scale(y, &map(base, |x| if x == 0.0 { 0.0 } else { libm::log(x.abs()) }));
        let exponent = self.truncate(exponent, self.fraction() + 2);
        let value = self.exp(exponent, self.fixed.integer);
        let values = host::to::<f64>(base);
        if values.iter().all(|&x| x > 0.0) {
            return Ok(value);
        }
        let mut bits = |test: fn(&f64) -> bool| {
            self.constant(
                &host::shaped(base.shape(), values.iter().map(test).collect()),
                crate::DType::Bool.into(),
            )
        };
        let kinds = [bits(|&x| x < 0.0)?, bits(|&x| x == 0.0)?];
        Ok(self.with_sign_of_base(value, kinds, y))
    }

    /// `x ** y` from the `value` of |x| ** y, with NumPy's results for negative `x` and for zero.
    fn with_sign_of_base(
        &mut self,
        value: Secret,
        [x_is_negative, x_is_zero]: [Secret; 2],
        y: Secret,
    ) -> Secret {
        let value = self.truncate_to_type(value);
        let (y_is_negative, y_is_zero) = (self.is_negative(y), self.is_zero(y));
        let is_pole = self.and(x_is_zero, y_is_negative);
        self.forbid(is_pole, "zero is not raised to a negative power");
        let whole_bits = self[y].fraction.max(0) as u32;
        if whole_bits > 0 {
            let is_whole = self.is_multiple(y, whole_bits);
            let has_fraction = self.not(is_whole);
            let is_complex = self.and(x_is_negative, has_fraction);
            self.forbid(is_complex, "a negative number is raised only to whole powers");
        }
        let y_is_odd = self.bit(y, whole_bits);
        let flips = self.and(x_is_negative, y_is_odd);
        let value = self.negate_if(flips, value);
        let y_is_not_zero = self.not(y_is_zero);
        let vanishes = self.and(x_is_zero, y_is_not_zero);
        let survives = self.not(vanishes);
        self.mask(survives, value)
    }
}

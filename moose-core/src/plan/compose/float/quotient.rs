//! Quotients and roots. A short table gives 15 bits, and a series in its error gives the rest
//! (Goldschmidt, 1964).

use super::{Accuracy, BITS, Float, NORMAL};
use crate::plan::compose::tables::{self, Curve};
use crate::plan::compose::{Bound, Composer, Secret};

/// The precision of the tables. With the rounding of their operand and their coefficients, they are
/// within 2^-15 of the truth, whose fourth power is under a mantissa's last place.
const FIRST_GUESS: i32 = 19;
/// The error of a guess is bounded by 2 to minus this, which doubles twice that for a square.
const ERROR_BITS: i32 = 13;
/// The fraction bits in between.
const STEP_BITS: i32 = BITS + 3;

impl Composer {
    /// Fails the run where `x` is zero, or is little more than rounding noise.
    pub(super) fn require_significant(&mut self, x: Float, reason: &'static str) {
        let is_zero = self.float_is_zero(x);
        self.forbid(is_zero, reason);
        if let Some(doubt) = x.doubt.filter(|_| !self.trusts_noise) {
            self.forbid(
                doubt,
                "what is divided by, or whose logarithm is taken, is more than rounding noise",
            );
        }
    }

    /// `curve` of a number from 1 to 8, roughly.
    fn guess(&mut self, x: Secret, curve: Curve) -> Secret {
        let (table, rough) =
            (tables::table(curve, FIRST_GUESS), self.truncate_narrow(x, FIRST_GUESS + 2));
        self.look_up(rough, &table, table.fraction, 0, None)
    }

    /// 1 - `x` `y`, for a product near 1. Only the low bits of that are needed.
    fn error_of(&mut self, x: Secret, y: Secret) -> Secret {
        let fraction = self[x].fraction + self[y].fraction;
        let bound = Bound::Max(1 << (fraction - ERROR_BITS));
        let product = self.multiply_narrow(x, y, Bound::Low(bound.width() + 1), 0);
        let error = self.combine(&[(product, -1)], 1 << fraction, fraction, bound);
        self.truncate(error, STEP_BITS)
    }

    /// `x` (1 + `change`), not truncated.
    fn corrected(&mut self, x: Secret, change: Secret) -> Secret {
        let bound = Bound::Max(self.max(x).saturating_mul(self.max(change)));
        let step = self.multiply_within(x, change, bound);
        // The product's last bits are dropped first, since `x` could not be lifted to their scale.
        let step = self.truncate(step, self[x].fraction);
        self.weighted(&[(x, 1), (step, 1)])
    }

    /// `x / y`, as x t (1 + e)(1 + e^2), for a guess t and e = 1 - y t. The work on `y` is done before
    /// broadcasting it.
    pub(super) fn float_divide(&mut self, x: Float, y: Float) -> Float {
        self.require_significant(y, "the divisor is not zero");
        let [x, y] = [x, y].map(|z| self.with_slack(z, NORMAL));
        let is_negative = self.sign_bit(y);
        let [dividend, size] = [x, y].map(|z| self.negate_unless_known(is_negative, z.mantissa));
        let size = self.relabel(size, BITS - NORMAL, self.bound(size));
        let guess = self.guess(size, Curve::Reciprocal);
        let error = self.error_of(size, guess);
        let square = self.times(error, error, STEP_BITS);
        let mut quotient = self.times(dividend, guess, STEP_BITS);
        for change in [error, square] {
            quotient = self.corrected(quotient, change);
        }
        // That is x / 8y, and x / y is at most 2^slack. One more halving leaves room for its rounding.
        let mantissa = self.mantissa_of(quotient, y.slack + 1 - NORMAL);
        let exponent = self.exponent_sum(&[(x.exponent, 1), (y.exponent, -1)], y.slack + 1);
        let (exponent, reach) = self.fit_exponent(exponent, x.reach + y.reach, y.slack + 1);
        let slack = x.slack + y.slack + 1;
        Float {
            doubt: self.either_doubt(x, Float { doubt: None, ..y }),
            is_unsigned: x.is_unsigned && y.is_unsigned,
            accuracy: Accuracy {
                is_share: y.accuracy.has_tails,
                ..x.accuracy.or(y.accuracy).rounded(slack)
            },
            ..Float::new(mantissa, exponent, slack, reach)
        }
    }

    /// The square root or, if `is_inverse`, its inverse. For a guess t of 1 / sqrt(v) and e = 1 - v t^2,
    /// the latter is t (1 + e/2 + 3e^2/8 + 5e^3/16).
    pub(super) fn float_root(&mut self, x: Float, is_inverse: bool) -> Float {
        let x = self.with_slack(x, NORMAL);
        let (is_zero, is_negative) = (self.float_is_zero(x), self.float_is_negative(x));
        let mantissa = if is_inverse {
            self.forbid(is_negative, "the operand is positive");
            self.require_significant(x, "the operand is positive");
            x.mantissa
        } else {
            self.forbid(is_negative, "the operand is not negative");
            let half = self.uniform(&[], 1 << (BITS - 1), BITS);
            self.choose(is_zero, half, x.mantissa)
        };
        // x = v 2^(2h), where v is 8 times the mantissa, or 16 times if that makes the exponent even.
        let eightfold = self.relabel(mantissa, BITS - NORMAL, self.bound(mantissa));
        let exponent = self.exponent_sum(&[(x.exponent, 1)], -NORMAL);
        let is_odd = self.bit(exponent, 0);
        let extra = self.mask(is_odd, eightfold);
        let v = self.weighted(&[(eightfold, 1), (extra, 1)]);
        let guess = self.guess(eightfold, Curve::Rsqrt);
        let fraction = self[guess].fraction;
        let root_half = libm::ldexp(std::f64::consts::FRAC_1_SQRT_2, fraction) as i128;
        let root_half = self.uniform(&[], root_half, fraction);
        let smaller = self.times(guess, root_half, fraction);
        let guess = self.choose(is_odd, smaller, guess);

        let square = self.times(guess, guess, 2 * fraction);
        let error = self.error_of(v, square);
        let square = self.times(error, error, STEP_BITS);
        let rough = self.truncate(error, STEP_BITS / 2 + 2);
        let tail = self.combine(
            &[(rough, 5)],
            6 << self[rough].fraction,
            self[rough].fraction + 4,
            Bound::Max(7 << self[rough].fraction),
        );
        let tail = self.times(square, tail, STEP_BITS + 1);
        let half_error = self.relabel(error, STEP_BITS + 1, self.bound(error));
        let change = self.weighted(&[(half_error, 1), (tail, 1)]);
        let first = if is_inverse {
            self.with_fraction(guess, STEP_BITS)
        } else {
            self.times(v, guess, STEP_BITS)
        };
        let root = self.corrected(first, change);

        // The root of v is from 1 to 4, and its inverse from 1/4 to 1.
        let (halvings, sign) = if is_inverse { (1, -1) } else { (NORMAL, 1) };
        let mantissa = self.mantissa_of(root, halvings);
        let odd = self.count(is_odd, super::exponent::ROOM.width() + 1);
        let even = self.exponent_sum(&[(exponent, 1), (odd, -1)], 0);
        let even = self.relabel(even, 1, self.bound(even));
        let half = self.truncate(even, 0);
        let mut exponent = self.exponent_sum(&[(half, sign)], halvings);
        if !is_inverse {
            exponent = self.zero_where(is_zero, exponent);
        }
        Float {
            doubt: x.doubt,
            is_unsigned: true,
            accuracy: x.accuracy.rounded(NORMAL + 1),
            ..Float::new(mantissa, exponent, NORMAL, x.reach / 2 + 2 * NORMAL)
        }
    }
}

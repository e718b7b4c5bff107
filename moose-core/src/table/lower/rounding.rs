//! Rounding integers, decimals and floats.

use super::numbers::power_of_ten;
use super::vectors::{Vector, Vectors};
use crate::{DType, Op};

/// How a number is rounded.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rounding {
    Down,
    Up,
    TowardsZero,
    HalfEven,
    HalfAway,
}

impl Vectors {
    /// The integers `x` over `unit`.
    pub fn rounded(&self, x: Vector, unit: i64, rounding: Rounding) -> Vector {
        if unit == 1 {
            return x;
        }
        let [quotient, rest] =
            [Op::FloorDivide, Op::Remainder].map(|op| self.with_int(op, x, unit));
        let exceeds = |limit: i64| self.with_int(Op::Greater, rest, limit);
        let half =
            |tie: Vector| self.any(&[exceeds(unit / 2), self.all(&[exceeds(unit / 2 - 1), tie])]);
        let goes_up = match rounding {
            Rounding::Down => return quotient,
            Rounding::Up => exceeds(0),
            Rounding::TowardsZero => self.all(&[exceeds(0), self.is_negative(x)]),
            Rounding::HalfAway => half(self.not(self.is_negative(x))),
            Rounding::HalfEven => {
                half(self.cast(self.with_int(Op::Remainder, quotient, 2), DType::Bool))
            }
        };
        self.plus_bit(quotient, goes_up)
    }

    /// The floats `x` as whole ones.
    pub fn rounded_float(&self, x: Vector, rounding: Rounding) -> Vector {
        let [floor, ceil] = [Op::Floor, Op::Ceil].map(|op| self.apply(op, &[x]));
        match rounding {
            Rounding::Down => floor,
            Rounding::Up => ceil,
            Rounding::TowardsZero => self.choose(self.is_negative(x), ceil, floor),
            Rounding::HalfEven => self.apply(Op::Round, &[x]),
            // There a computed value ties within its own rounding, which its small rest would not show.
            Rounding::HalfAway if !self.is_clear(&[x]) => {
                let raised = self.add(self.apply(Op::Abs, &[x]), self.scalar(0.5));
                let size = self.apply(Op::Floor, &[raised]);
                self.choose(self.is_negative(x), self.apply(Op::Negative, &[size]), size)
            }
            Rounding::HalfAway => {
                let (rest, half) = (self.subtract(x, floor), self.scalar(0.5));
                let [above, reaches] =
                    [Op::Greater, Op::GreaterEqual].map(|op| self.apply(op, &[rest, half]));
                self.plus_bit(floor, self.choose(self.is_negative(x), above, reaches))
            }
        }
    }

    /// The floats `x` with so many decimal `places`. SQL rounds their exact values, and NumPy their scaled ones.
    pub fn rounded_at(&self, x: Vector, places: i64, rounding: Rounding) -> Vector {
        let mut whole = self.rounded_float(self.shifted(x, places), rounding);
        if rounding == Rounding::HalfAway && places > 0 && self.is_clear(&[x]) {
            let is_raised = self.is_raised_to_a_tie(x, power_of_ten(places as u32) as f64);
            whole = self.subtract(whole, self.mask(is_raised, self.apply(Op::Sign, &[x])));
        }
        self.shifted(whole, -places)
    }

    /// In the clear, whether |`x`| `factor` is half way between two whole numbers only because it was rounded up. Halves
    /// of 26 bits multiply exactly, which gives the error of the product (Dekker, 1971).
    fn is_raised_to_a_tie(&self, x: Vector, factor: f64) -> Vector {
        let times = |x, y| self.apply(Op::Multiply, &[x, y]);
        let halves = |x: Vector| {
            let spread = times(x, self.scalar(f64::from((1 << 27) + 1)));
            let high = self.subtract(spread, self.subtract(spread, x));
            [high, self.subtract(x, high)]
        };
        let (x, factor) = (self.apply(Op::Abs, &[x]), self.scalar(factor));
        let (product, [a, b], [c, d]) = (times(x, factor), halves(x), halves(factor));
        let parts = [(a, c), (a, d), (b, c), (b, d)];
        let excess =
            parts.into_iter().fold(product, |rest, (x, y)| self.subtract(rest, times(x, y)));
        let rest = self.subtract(product, self.apply(Op::Floor, &[product]));
        self.all(&[
            self.apply(Op::Equal, &[rest, self.scalar(0.5)]),
            self.apply(Op::Greater, &[excess, self.scalar(0.0)]),
        ])
    }
}

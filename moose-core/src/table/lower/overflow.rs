//! Arithmetic in secret that no protected value can fail.
//!
//! An op in secret fails the run on what it cannot hold. Here each operand is first tested and, where that would
//! happen, replaced by a harmless one. The cell is then faulty, which in protected rows is null. A test that the
//! [facts](super::total) of the operands make needless is left out.

use super::expr::Outcome;
use super::ranges;
use super::vectors::{Vector, Vectors};
use crate::op::Exactly;
use crate::{DType, Op, host};

/// A little under the largest float64, so that rounding takes no result past that.
const LARGEST: f64 = 1.797e308;
const LOG_OF_LARGEST: f64 = 709.78;
/// Nearer to zero, a float may be zero once it is shared.
const SMALLEST: f64 = 1e-305;
/// The largest quotient of `//` and `%`.
const LARGEST_QUOTIENT: f64 = (1u64 << 44) as f64;

impl Vectors {
    /// Whether an op on `operands`, in the rows that are `needed`, runs in secret and must not fail.
    pub fn must_not_fail(&self, operands: &[Vector], needed: Vector) -> bool {
        !self.is_clear(operands) && self.is_protected(&[operands, &[needed]].concat())
    }

    fn unless(&self, fits: Vector, values: Vector) -> Outcome {
        Outcome { faulty: self.not(fits), ..self.sure(values) }
    }

    fn is_at_most(&self, x: Vector, most: Vector) -> Vector {
        self.apply(Op::LessEqual, &[self.apply(Op::Abs, &[x]), most])
    }

    /// `op`, which is known to take these operands, with a result that secret floats hold.
    fn proven(&self, op: Op, operands: &[Vector], reach: f64) -> Vector {
        self.known_total(self.apply(op, operands), reach)
    }

    fn scaled(&self, x: Vector, factor: f64) -> Vector {
        self.proven(Op::Multiply, &[x, self.scalar(factor)], self.reach(x) * factor)
    }

    /// The floats `x`, which are faulty and zero past the magnitude `most`.
    pub fn at_most(&self, x: Vector, most: f64) -> Outcome {
        if self.reach(x) <= most {
            return self.sure(x);
        }
        let fits = self.is_at_most(x, self.scalar(most));
        self.unless(fits, self.known_within(self.mask(fits, x), most))
    }

    /// `work` on floats that are no larger than a float64.
    fn on_finite(&self, both: [Vector; 2], work: impl FnOnce([Vector; 2]) -> Outcome) -> Outcome {
        let [x, y] = both.map(|it| self.at_most(it, f64::MAX));
        self.after(self.after(x, y), work([x.values, y.values]))
    }

    /// `x` as the float64 that a host would have, which may be divided by even if a sum has left only noise of it.
    fn as_float64(&self, x: Vector) -> Vector {
        if !self.may_be_noise(x) {
            return x;
        }
        let ordinals = self.proven(Op::Ordinal, &[x], f64::MAX);
        self.proven(Op::FromOrdinal, &[ordinals], self.reach(x))
    }

    /// A sum, a difference or a product of integers, which is faulty if it wraps.
    pub fn checked_integers(&self, kind: Exactly, op: Op, [x, y]: [Vector; 2]) -> Outcome {
        let all = ranges::of_dtype(DType::Int64);
        if ranges::contains(all, ranges::exact(kind, self.range(x), self.range(y))) {
            return self.sure(self.apply(op, &[x, y]));
        }
        if let (Exactly::Multiply, Some(factor @ 1..)) = (
            kind,
            self.as_constant(y)
                .filter(|it| it.shape().is_empty())
                .map(|it| host::to::<i64>(&it)[0]),
        ) {
            let x = self.bounded(x, all.map(|end| end / i128::from(factor)));
            return Outcome { values: self.apply(op, &[x.values, y]), ..x };
        }
        let wrapped = self.apply(op, &[x, y]);
        let differ = |a, b| self.apply(Op::LogicalXor, &[a, b].map(|it| self.is_negative(it)));
        let faulty = match kind {
            Exactly::Add => self.all(&[differ(x, wrapped), differ(y, wrapped)]),
            Exactly::Subtract => self.all(&[differ(x, wrapped), differ(x, y)]),
            // Wrapping moves a product by at least 2^64, and rounding one that fits by under 2^12.
            _ => {
                let [x, y, wrapped] = [x, y, wrapped].map(|it| self.cast(it, DType::Float64));
                let moved = self.subtract(self.apply(Op::Multiply, &[x, y]), wrapped);
                self.not(self.is_at_most(moved, self.scalar(libm::ldexp(1.0, 63))))
            }
        };
        Outcome { faulty, ..self.sure(wrapped) }
    }

    /// A sum, a difference or a product of floats.
    pub fn checked_floats(&self, op: Op, both: [Vector; 2]) -> Outcome {
        let plain = self.apply(op.clone(), &both);
        if self.reach(plain).is_finite() {
            return self.sure(plain);
        }
        self.on_finite(both, |[x, y]| {
            if op != Op::Multiply {
                // Secret floats have room for it.
                return self.at_most(self.proven(op, &[x, y], f64::MAX), LARGEST);
            }
            let halves = [x, y].map(|it| self.scaled(it, libm::ldexp(1.0, -512)));
            let small = self.proven(Op::Multiply, &halves, f64::MAX);
            let fits = self.is_at_most(small, self.scalar(libm::ldexp(LARGEST, -1024)));
            self.unless(fits, self.proven(op, &[self.mask(fits, x), y], LARGEST))
        })
    }

    /// `work` on a dividend and a divisor whose quotient exists and, unless it `is_whole`, only has to be a float64.
    pub fn checked_quotient(
        &self,
        is_whole: bool,
        both: [Vector; 2],
        work: impl FnOnce(&dyn Fn(Op) -> Vector, [Vector; 2]) -> Vector,
    ) -> Outcome {
        self.on_finite(both, |[x, y]| {
            let (y, most) = (self.as_float64(y), if is_whole { LARGEST_QUOTIENT } else { LARGEST });
            // Nothing is scaled up, since an owner may do that in a float64. Nor is 1 / `most` a normal one.
            let least = [most.sqrt().recip(); 2].into_iter().fold(x, |x, by| self.scaled(x, by));
            let is_large = self.not(self.is_at_most(y, self.scalar(SMALLEST)));
            let fits = self.all(&[is_large, self.is_at_most(least, self.apply(Op::Abs, &[y]))]);
            let both = [self.mask(fits, x), self.choose(fits, y, self.scalar(1.0))];
            let apply = |op: Op| {
                let reach = if op == Op::Remainder { self.reach(both[1]) } else { most + 1.0 };
                self.proven(op, &both, reach)
            };
            let defined = self.apply(Op::NotEqual, &[y, self.scalar(0.0)]);
            let faulty = self.all(&[defined, self.not(fits)]);
            Outcome { values: work(&apply, both), defined, faulty }
        })
    }

    /// The root of `x`, which is defined unless that is negative.
    pub fn checked_root(&self, x: Vector) -> Outcome {
        self.on_finite([x; 2], |[x, _]| {
            let defined = self.apply(Op::GreaterEqual, &[x, self.scalar(0.0)]);
            let root = self.proven(Op::Sqrt, &[self.mask(defined, x)], self.reach(x).sqrt() + 1.0);
            Outcome { defined, ..self.sure(root) }
        })
    }

    pub fn checked_exp(&self, x: Vector) -> Outcome {
        self.on_finite([x; 2], |[x, _]| {
            let fits = self.apply(Op::LessEqual, &[x, self.scalar(LOG_OF_LARGEST)]);
            let reach = 1.001 * libm::exp(self.reach(x).min(LOG_OF_LARGEST));
            self.unless(fits, self.proven(Op::Exp, &[self.mask(fits, x)], reach))
        })
    }

    /// The logarithm of `x`, which is defined if that is positive.
    pub fn checked_log(&self, x: Vector) -> Outcome {
        self.on_finite([x; 2], |[x, _]| {
            let x = self.as_float64(x);
            let [defined, fits] =
                [0.0, SMALLEST].map(|least| self.apply(Op::Greater, &[x, self.scalar(least)]));
            let operand = self.choose(fits, x, self.scalar(1.0));
            let values = self.proven(Op::Log, &[operand], LOG_OF_LARGEST + 1.0);
            Outcome { values, defined, faulty: self.all(&[defined, self.not(fits)]) }
        })
    }

    /// `x` to the power `y`.
    pub fn checked_power(&self, both: [Vector; 2]) -> Outcome {
        self.on_finite(both, |both| {
            let [x, y] = both.map(|it| self.as_float64(it));
            let (defined, log) =
                (self.has_power(x, y), self.checked_log(self.apply(Op::Abs, &[x])));
            let size = self.proven(Op::Multiply, &[y, log.values], f64::MAX);
            let is_small = self.apply(Op::LessEqual, &[size, self.scalar(LOG_OF_LARGEST)]);
            let fits = self.all(&[is_small, self.not(log.faulty)]);
            let base = self.choose(self.all(&[defined, fits]), x, self.scalar(1.0));
            let faulty = self.all(&[defined, self.not(fits)]);
            Outcome { values: self.proven(Op::Pow, &[base, y], LARGEST), defined, faulty }
        })
    }
}

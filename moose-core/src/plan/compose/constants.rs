//! Constants as operands, and products with them that keep their precision.

use super::{Bound, Composer, Operation, Secret, bits, raw};
use crate::{DType, Result, Scalar, Tensor, host};

/// The bits of a constant factor beyond those that the error bound needs, where they fit.
const SPARE_PRECISION: i32 = 8;

/// The exponent of the highest bit of `value`.
fn exponent(value: f64) -> i32 {
    libm::ilogb(value).clamp(-1100, 1100)
}

fn largest(values: &[f64]) -> f64 {
    values.iter().fold(0.0, |largest, value| value.abs().max(largest))
}

impl Composer {
    /// A constant as a number of type `scalar`.
    pub fn constant(&mut self, tensor: &Tensor, scalar: Scalar) -> Result<Secret> {
        let x = match scalar.dtype {
            DType::Bool => self.encoded(tensor, 0, Bound::Bit),
            dtype if dtype.is_integer() => {
                let max = host::to::<i128>(tensor).iter().map(|value| value.unsigned_abs()).max();
                self.encoded(tensor, 0, Bound::Max(max.unwrap_or(0)))
            }
            _ => {
                let is_finite = host::to::<f64>(tensor).iter().all(|value| value.is_finite());
                ensure!(is_finite, "a constant is NaN or infinite, which has no fixed-point form");
                self.real(tensor, self.fraction())
            }
        };
        self.take_error().map(|()| x)
    }

    /// A float constant rounded to `fraction` bits, less any that are zero throughout.
    pub(super) fn real(&mut self, tensor: &Tensor, fraction: i32) -> Secret {
        let values = host::to::<f64>(tensor);
        let encode = |value: f64| libm::ldexp(value, fraction).round_ties_even();
        let unused =
            values.iter().fold(0, |all, &value| all | encode(value) as i128).trailing_zeros();
        let unused = (unused as i32).min(fraction).max(0);
        let max = raw(encode(largest(&values)), -unused);
        self.encoded(tensor, fraction - unused, Bound::Max(max))
    }

    fn encoded(&mut self, tensor: &Tensor, fraction: i32, bound: Bound) -> Secret {
        let only_value = match tensor.dtype().is_float() {
            true => uniform(&host::to::<f64>(tensor))
                .map(|value| libm::ldexp(value, fraction).round_ties_even() as i128),
            false => uniform(&host::to::<i128>(tensor)),
        };
        let operation = only_value.map(Operation::Uniform).unwrap_or_else(|| {
            let source = self.clear(self.on, Operation::Constant(tensor.clone()), tensor.shape());
            Operation::Input { sources: vec![source], owner: None, limit: None, ring: bound.ring() }
        });
        self.push(operation, tensor.shape(), fraction, bound)
    }

    /// `x` times a float constant, each element of which keeps its relative precision.
    pub(super) fn scale(&mut self, x: Secret, factor: &Tensor) -> Secret {
        let values = host::to::<f64>(factor);
        let smallest = values
            .iter()
            .map(|value| value.abs())
            .filter(|&value| value > 0.0)
            .fold(f64::MAX, f64::min);
        // Bits so low that even the largest `x` cannot lift them into the result are not needed.
        let needed =
            (self.fraction() + 2 - exponent(smallest).max(-exponent(self.magnitude(x)) - 1)).max(0);
        let mut coarse = self.real(factor, needed);
        let fits = |this: &Self, x, c| this.max(x).saturating_mul(this.max(c)) <= this.home.room();
        let is_deep = self[x].fraction + self[coarse].fraction > self.home.bits() as i32 - 8;
        let x = if fits(self, x, coarse) && !is_deep { x } else { self.truncate_to_type(x) };
        let used = bits(self.max(x)) + bits(raw(largest(&values), needed));
        let spare = (self.home.bits() as i32 - 4 - used as i32).min(SPARE_PRECISION);
        if spare > 0 {
            coarse = self.real(factor, needed + spare);
        }
        let product = self.multiply(x, coarse);
        self[product].promise = self[x].promise * largest(&values).min(1.0);
        product
    }

    /// A float constant to compare with. It rounds as an input does, but never to zero, nor to a whole
    /// number when the other side is not a float: there it stays half a step away.
    pub(super) fn comparand(&mut self, tensor: &Tensor, against_float: bool) -> Secret {
        let step = libm::ldexp(1.0, -self.fraction());
        let place = |&value: &f64| match (value / step).round_ties_even() * step {
            _ if !against_float && value.fract() != 0.0 => value.floor() + 0.5,
            0.0 if value != 0.0 => (step / 2.0).copysign(value),
            rounded => rounded,
        };
        let placed =
            host::shaped(tensor.shape(), host::to::<f64>(tensor).iter().map(place).collect());
        self.real(&placed, self.fraction() + 1)
    }

    /// A float constant for a matrix product, in which small weights keep the precision of weights near 1.
    pub(super) fn weights(&mut self, tensor: &Tensor) -> Secret {
        let shortfall = -exponent(largest(&host::to::<f64>(tensor)));
        self.real(tensor, self.fraction() + shortfall.clamp(0, self.fixed.integer as i32))
    }
}

/// The value of all elements, if they have one.
fn uniform<T: Copy + Default + PartialEq>(values: &[T]) -> Option<T> {
    let first = values.first().copied().unwrap_or_default();
    values.iter().all(|&value| value == first).then_some(first)
}

//! Constants as operands. The planner knows them, so each gets the bits that its reader needs.

use super::noise::Noise;
use super::{Bound, Composer, Operation, Secret, bits, raw};
use crate::plan::scrutiny::Scrutiny;
use crate::{DType, Result, Scalar, Tensor, host};

/// The bits that a value may have and still be added to, compared and moved in the wide ring.
pub(super) const MOST_BITS: i32 = 116;
/// A constant that must keep its precision is refused if fewer of its bits than this fit.
const FEWEST_BITS: i32 = 8;

/// The exponent of the highest bit of `value`.
pub(super) fn exponent(value: f64) -> i32 {
    libm::ilogb(value).clamp(-1100, 1100)
}

pub(super) fn largest(values: &[f64]) -> f64 {
    values.iter().fold(0.0, |largest, value| value.abs().max(largest))
}

/// The smallest magnitude that is not zero, or else the largest float.
pub(super) fn smallest(values: &[f64]) -> f64 {
    values.iter().map(|value| value.abs()).filter(|&size| size > 0.0).fold(f64::MAX, f64::min)
}

/// The nearest multiple of 2^-`fraction`.
pub(super) fn rounded(value: f64, fraction: i32) -> f64 {
    let units = libm::ldexp(value, fraction);
    if units.is_finite() { libm::ldexp(units.round_ties_even(), -fraction) } else { value }
}

/// The fewest fraction bits that hold all of `values` exactly.
pub(super) fn exact_fraction(values: &[f64]) -> i32 {
    let of = |value: &f64| {
        let (mantissa, exponent) = libm::frexp(value.abs());
        53 - exponent - (libm::ldexp(mantissa, 53) as u64).trailing_zeros() as i32
    };
    values.iter().filter(|&&value| value != 0.0).map(of).max().unwrap_or(0).max(0)
}

/// `f` of each element.
pub(super) fn map(tensor: &Tensor, f: impl Fn(f64) -> f64) -> Tensor {
    host::shaped(tensor.shape(), host::to::<f64>(tensor).iter().map(|&value| f(value)).collect())
}

pub(super) fn check_finite(tensor: &Tensor) -> Result<()> {
    let is_finite = host::to::<f64>(tensor).iter().all(|value| value.is_finite());
    ensure!(is_finite, "a constant is NaN or infinite, which no secret can be");
    Ok(())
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
                check_finite(tensor)?;
                self.real(tensor, self.fraction())
            }
        };
        self.take_error().map(|()| x)
    }

    /// A float constant rounded to `fraction` bits, less any that are zero throughout.
    pub(super) fn real(&mut self, tensor: &Tensor, fraction: i32) -> Secret {
        let values = host::to::<f64>(tensor);
        let placed: Vec<f64> = values.iter().map(|&value| rounded(value, fraction)).collect();
        let used = exact_fraction(&placed);
        let bound = Bound::Max(raw(largest(&placed), used));
        let noise = if *values == placed { Noise::default() } else { Noise::of_encoding(fraction) };
        let x = self.encoded(&host::shaped(tensor.shape(), placed), used, bound);
        (self[x].noise, self[x].settled) = (noise, self[x].settled.max(used));
        x
    }

    fn encoded(&mut self, tensor: &Tensor, fraction: i32, bound: Bound) -> Secret {
        let only_value = match tensor.dtype().is_float() {
            true => {
                uniform(&host::to::<f64>(tensor)).map(|value| libm::ldexp(value, fraction) as i128)
            }
            false => uniform(&host::to::<i128>(tensor)),
        };
        let operation = only_value.map(Operation::Uniform).unwrap_or_else(|| {
            let source = self.clear(self.on, Operation::Constant(tensor.clone()), tensor.shape());
            Operation::Input { sources: vec![source], owner: None, limit: None, ring: bound.ring() }
        });
        self.push(operation, tensor.shape(), fraction, bound)
    }

    /// The most fraction bits that a value of this magnitude can have.
    pub fn fraction_beside(magnitude: f64) -> i32 {
        MOST_BITS - bits(raw(magnitude, 0)) as i32
    }

    /// Whether the type would round away half the bits of a constant of this size.
    fn is_tiny(&self, size: f64) -> bool {
        size > 0.0 && exponent(size) + self.fraction() < self.fraction() / 2 + 2
    }

    /// A float constant in which each element keeps the type's relative precision, as far as `most`
    /// fraction bits allow.
    pub(super) fn precise(&mut self, tensor: &Tensor, most: i32) -> Secret {
        let values = host::to::<f64>(tensor);
        let wanted = self.fraction() - exponent(smallest(&values));
        let most = most.min(Self::fraction_beside(largest(&values)));
        self.real(tensor, wanted.min(most).max(self.fraction()))
    }

    /// A float constant that is added to, or chosen beside, values up to `beside`.
    ///
    /// It rounds as an input does, unless it is a guard such as the 1e-10 in `log(x + 1e-10)`: one
    /// that is tiny, or one whose rounding a later op would magnify. Then the result has more bits.
    pub(super) fn addend(&mut self, tensor: &Tensor, beside: f64) -> Secret {
        let values = host::to::<f64>(tensor);
        let most = Self::fraction_beside(beside.max(largest(&values)));
        let is_magnified = self.scrutiny >= Scrutiny::Magnified;
        // 1 - 1e-10 is a guard too, since it is there to be taken from 1.
        let from_whole = |&value: &f64| {
            Some(value - value.round()).filter(|rest| self.is_tiny(rest.abs()) && value.abs() < 2.0)
        };
        let tails: Vec<f64> = values.iter().filter_map(from_whole).collect();
        let size =
            if is_magnified { smallest(&values).min(smallest(&tails)) } else { largest(&values) };
        let fits = exponent(size) + most >= FEWEST_BITS;
        if is_magnified && !fits {
            let least = libm::ldexp(1.0, FEWEST_BITS - most);
            self.fail(error!(
                "the constant {size:e} is too small to do its job in {}; use one above {least:.0e}, or a type with fewer integer bits",
                self.fixed
            ));
        }
        // Half a unit is within an op's error bound of anything from 1/32 up.
        let is_guard = if is_magnified {
            size < 1.0 / 32.0
        } else {
            self.is_tiny(size) && fits && !self.is_linear_only()
        };
        if !is_guard {
            return self.real(tensor, self.fraction());
        }
        let x = self
            .real(tensor, (self.fraction() - 3 - exponent(size)).min(most).max(self.fraction()));
        self[x].noise.has_guard = self[x].fraction > self.fraction() && self.is_tiny(size);
        x
    }

    /// A float constant, less what is beyond the reach of `x`. Comparing with it gives the same.
    pub(super) fn clamped(&self, tensor: &Tensor, x: Secret, [low, high]: [bool; 2]) -> Tensor {
        let reach = 2.0 * self.magnitude(x) + 2.0;
        let [low, high] = [low, high].map(|clamps| if clamps { reach } else { f64::INFINITY });
        map(tensor, |value| value.clamp(-low, high))
    }

    /// A float constant to compare `x` with, and the tolerance for that.
    ///
    /// It rounds as an input does, so that an input of 0.1 equals it. But one that would tie with zero
    /// lies half a step past what ties with zero, as does a fraction that is compared with an integer.
    pub(super) fn comparand(
        &mut self,
        tensor: &Tensor,
        x: Secret,
        x_is_float: bool,
    ) -> (Secret, Secret) {
        let tensor = self.clamped(tensor, x, [true; 2]);
        let (coarse, fine) = (self.fraction(), self[x].fraction.max(self.fraction()));
        let on_grid =
            |value: f64| rounded(value, if self.is_tiny(value.abs()) { fine } else { coarse });
        let is_rounded = host::to::<f64>(&tensor)
            .iter()
            .any(|&value| !self.is_tiny(value.abs()) && on_grid(value) != value);
        let own =
            if is_rounded && x_is_float { Noise::of_encoding(coarse) } else { Noise::default() };
        let noise = self.noise_of_difference(self[x].noise, own);
        let units_at = |size: f64| self.tolerance_at(noise, size.abs(), fine);
        let is_near_zero = |value: f64| {
            value != 0.0 && libm::ldexp(on_grid(value).abs(), fine) <= 2.0 * units_at(0.0)
        };
        let placed = map(&tensor, |value| match value {
            _ if !x_is_float && value.fract() != 0.0 => value.floor() + 0.5,
            _ if is_near_zero(value) => libm::ldexp(units_at(0.0) + 0.5, -fine).copysign(value),
            _ => on_grid(value),
        });
        let tolerances = map(&tensor, |value| {
            if is_near_zero(value) { 0.0 } else { libm::ldexp(units_at(value), -fine) }
        });
        (self.real(&placed, fine + 1), self.real(&tolerances, fine))
    }
}

/// The value of all elements, if they have one.
fn uniform<T: Copy + Default + PartialEq>(values: &[T]) -> Option<T> {
    let first = values.first().copied().unwrap_or_default();
    values.iter().all(|&value| value == first).then_some(first)
}

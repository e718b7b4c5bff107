//! Products with constants, in which each element of the constant keeps its relative precision.

use super::constants::{MOST_BITS, exponent, largest, map, rounded, smallest};
use super::{Composer, Secret, bits, raw};
use crate::plan::scrutiny::Scrutiny;
use crate::plan::{Bilinear, Ring};
use crate::{Tensor, host};

/// The bits of a constant factor beyond those that the error bound needs, where they fit.
const SPARE_PRECISION: i32 = 8;
/// The bits of a float64's mantissa. A product that is decided on gets all of them, where they fit.
const FLOAT_BITS: i32 = f64::MANTISSA_DIGITS as i32;
/// The fewest bits of a constant that one product takes.
const NARROWEST_BAND: i32 = 16;

impl Composer {
    /// The fraction bits at which every factor is within 2^-(f + 2) of itself. Bits so low that even
    /// the largest `x` cannot lift them into the result are left out.
    fn fraction_for(&self, factors: &[f64], x: Secret) -> i32 {
        let least = exponent(smallest(factors)).max(-exponent(self.magnitude(x)) - 1);
        (self.fraction() + 2 - least).max(0)
    }

    /// `x` times a float constant.
    pub(super) fn scale(&mut self, x: Secret, factor: &Tensor) -> Secret {
        let values = host::to::<f64>(factor);
        let (needed, top) = (self.fraction_for(&values, x), largest(&values));
        // A short factor such as 0.5 has fewer bits than it is given.
        let used = super::constants::exact_fraction(&values).min(needed);
        let fits = self.max(x).saturating_mul(raw(top, used)) <= self.home.room();
        let is_deep = self[x].fraction + used > self.home.bits() as i32 - 8;
        let x = if fits && !is_deep { x } else { self.truncate_to_type(x) };
        let x = self.truncate_to_fit(x, raw(top, 0).max(1 << NARROWEST_BAND));

        let free = |ring: Ring, x_max: u128| {
            ring.bits() as i32 - 4 - bits(x_max) as i32 - exponent(top) - 1
        };
        let spare = if self.scrutiny > Scrutiny::None { FLOAT_BITS - self.fraction() } else { 0 };
        let fraction =
            free(self.home, self.max(x)).clamp(needed, needed + spare.max(SPARE_PRECISION));
        let at_once = fraction.min(free(Ring::Z128, self.least_bound(x, self.accepted())));
        let product = self.in_bands(factor, at_once, fraction, |this, band| this.multiply(x, band));
        self[product].promise = self[x].promise * top.min(1.0);
        // Even a factor that is held whole may be a decimal that float64 has rounded.
        let is_short = values
            .iter()
            .all(|&value| value == f64::from(value as f32) && rounded(value, fraction) == value);
        let error = (libm::ldexp(1.0, -fraction - 1) / smallest(&values))
            .min(libm::ldexp(1.0, -self.fraction()));
        self[product].noise.relative = if is_short { 0.0 } else { error.max(f64::EPSILON) };
        product
    }

    /// A matrix product or convolution of `x` and constant `weights`, which are operand `side`.
    pub(super) fn contract_with(
        &mut self,
        x: Secret,
        weights: &Tensor,
        side: usize,
        map: Bilinear,
    ) -> Secret {
        let values = host::to::<f64>(weights);
        let (needed, top) = (self.fraction_for(&values, x), largest(&values));
        // Weights take the range that those of the type would, and whatever `x` leaves unused.
        let least = self.fraction() + (-exponent(top)).clamp(0, self.fixed.integer as i32);
        let sum = self.max(x).saturating_mul(map.terms() as u128);
        let free = self.home.bits() as i32 - 4 - bits(sum) as i32 - exponent(top) - 1;
        self.in_bands(weights, free.min(needed).max(least), needed, |this, band| match side {
            0 => this.contract(band, x, map.clone()),
            _ => this.contract(x, band, map.clone()),
        })
    }

    /// The `product` with a constant of `needed` fraction bits, of which one product can take only
    /// `at_once`. What that leaves of the constant is far smaller, so the next can take more.
    fn in_bands(
        &mut self,
        constant: &Tensor,
        at_once: i32,
        needed: i32,
        product: impl Fn(&mut Self, Secret) -> Secret,
    ) -> Secret {
        let mut fraction = at_once.max(0);
        let width = (fraction + exponent(largest(&host::to::<f64>(constant))))
            .clamp(NARROWEST_BAND, MOST_BITS);
        let band = self.real(constant, fraction);
        let (mut total, mut rest) = (product(self, band), constant.clone());
        while fraction < needed && self.error.is_none() {
            rest = map(&rest, |value| value - rounded(value, fraction));
            let size = largest(&host::to::<f64>(&rest));
            if rounded(size, needed) == 0.0 {
                break;
            }
            fraction = needed.min(width - 1 - exponent(size));
            let band = self.real(&rest, fraction);
            let part = product(self, band);
            let part = self.truncate(part, self[total].fraction.max(self.fraction() + 2));
            total = self.add(total, part, 1);
        }
        total
    }
}

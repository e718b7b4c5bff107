//! How far rounding has probably moved a float, relative to its size.
//!
//! A sum uses this to tell a small result from noise, and a comparison to tell a tie from a difference.
//! It is an estimate and not a bound: a worst case would double with every product, and soon pass real
//! differences off as noise. It affects no bound, and so no guarantee about wrapping.

use super::BITS;

/// Half a unit in the last place of a float64. A result that NumPy would round to a decimal such as 0.3
/// ties with it here too.
const HALF_ULP: f64 = f64::EPSILON / 2.0;
/// What a value may be off by once a difference of rounded products has cancelled some of their bits.
const AMPLIFIED: f64 = 1.0 / (1u64 << 48) as f64;
/// No estimate goes past this.
const MOST: f64 = 1.0 / (1u64 << 42) as f64;
/// The most noise that leaves 1 - 2^-53 apart from 1.
const GUARDED: f64 = 1.0 / (1u64 << 58) as f64;

#[derive(Clone, Copy, Default)]
pub(super) struct Accuracy {
    /// From dropping bits. It is 0 for inputs, and for choices among them.
    pub rounding: f64,
    /// From curves, which are coarser.
    pub approximation: f64,
    /// Whether more than sums went into it. A sum that cancels is exact, so sums alone keep their ties.
    pub has_products: bool,
    /// Whether cancellation may have magnified the rounding of those.
    pub is_amplified: bool,
    /// Whether it comes from an exponential, whose tails are tiny by nature and not by their units.
    pub has_tails: bool,
    /// Whether it is a share of a sum of exponentials, as a sigmoid is. Near 1 their error cancels.
    pub is_share: bool,
    /// Whether some elements are a constant, as after `clip(p, 0, 1 - 1e-15)`.
    pub is_guarded: bool,
    /// Whether some elements come from a curve, and others keep all their bits.
    pub is_mixed: bool,
}

impl Accuracy {
    /// Of what is worked out from both.
    pub fn or(self, other: Accuracy) -> Accuracy {
        Accuracy {
            rounding: self.rounding.max(other.rounding),
            approximation: self.approximation.max(other.approximation),
            has_products: self.has_products || other.has_products,
            is_amplified: self.is_amplified || other.is_amplified,
            has_tails: self.has_tails || other.has_tails,
            is_share: self.is_share || other.is_share,
            is_guarded: self.is_guarded || other.is_guarded,
            is_mixed: self.is_mixed || other.is_mixed,
        }
    }

    /// Of a tensor with elements of each.
    pub fn beside(self, other: Accuracy) -> Accuracy {
        let is_mixed = (self.approximation > 0.0) != (other.approximation > 0.0);
        self.or(other).or(Accuracy { is_mixed, ..Accuracy::default() })
    }

    /// After a sum with this slack is truncated. Roundings are independent and unbiased, so their
    /// squares add.
    pub fn summed(self, slack: i32) -> Accuracy {
        let rounding = libm::hypot(self.rounding, libm::ldexp(1.0, slack - BITS)).min(MOST);
        Accuracy { rounding, is_guarded: false, ..self }
    }

    /// The same after any other op.
    pub fn rounded(self, slack: i32) -> Accuracy {
        Accuracy { has_products: true, is_share: false, is_mixed: false, ..self.summed(slack) }
    }

    /// After a curve that is good to `bits` bits, and whose slope may magnify what came before.
    pub fn approximated(self, bits: i32) -> Accuracy {
        let approximation = libm::hypot(self.approximation, libm::ldexp(1.0, -bits)).min(MOST);
        Accuracy { approximation, ..self.cancelled().rounded(super::NORMAL) }
    }

    /// After a difference, or a sum of many terms of either sign.
    pub fn cancelled(self) -> Accuracy {
        Accuracy { is_amplified: self.has_products, is_share: false, ..self }
    }

    /// Its noise where a constant cancels most of it, as in `1 - p`.
    pub fn against_constant(self, is_one: bool) -> f64 {
        match self {
            Accuracy { is_guarded: true, .. } => self.rounding.min(GUARDED),
            Accuracy { is_share: true, .. } if is_one => self.rounding,
            _ => self.total(),
        }
    }

    /// Of a power, whose factors all err the same way.
    pub fn times(self, count: f64) -> Accuracy {
        let [rounding, approximation] =
            [self.rounding, self.approximation].map(|error| (error * count).min(MOST));
        Accuracy { rounding, approximation, ..self }
    }

    pub fn total(self) -> f64 {
        self.rounding + self.approximation
    }

    /// How near another value must be to tie with it.
    pub fn tolerance(self) -> f64 {
        match self.total() {
            0.0 => 0.0,
            total => HALF_ULP + 2.0 * total + if self.is_amplified { AMPLIFIED } else { 0.0 },
        }
    }

    /// The bits that it is opened with. A curve's last few are noise, and without them `exp(0)` is 1.
    pub fn good_bits(self) -> i32 {
        match self.approximation == 0.0 || self.is_mixed {
            true => f64::MANTISSA_DIGITS as i32,
            false => -libm::ilogb(self.approximation) - 1,
        }
    }
}

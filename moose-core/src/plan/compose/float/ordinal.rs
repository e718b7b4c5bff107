//! A float as one integer in the same order: the bits of its float64, with its sign.
//!
//! Equal values have one ordinal, whatever their slack, and zero's is 0. So an ordinal shows nothing
//! of how its value came about, and it is what gets opened and saved. Sorts and maxima run on it too.

use super::exponent::ROOM;
use super::{Accuracy, BITS, Float, MANTISSA, NORMAL};
use crate::plan::compose::noise::Noise;
use crate::plan::compose::{Bound, Composer, Secret};
use crate::{DType, Op};

/// The bits of a float64 below its exponent. They are the fraction of an ordinal, so a unit of its value
/// is a doubling, and a small difference is a relative one.
pub(super) const FRACTION: i32 = 52;
/// The exponents of normal float64s are above minus this.
const BIAS: i32 = 1022;
const HIGHEST: i32 = 1024;
/// That of infinity, which is what the largest mantissa can round to.
pub(super) const ORDINAL: Bound = Bound::Max(0x7ff << FRACTION);

impl Composer {
    /// The magnitudes of `x`, with mantissas from 1/2 to 1.
    fn canonical(&mut self, x: Float) -> Float {
        let x = self.with_slack(x, NORMAL + 1);
        // A zero's mantissa may be negative whatever the others' signs, and must keep its bound here.
        let size = self.float_abs(Float { is_unsigned: x.is_unsigned && x.slack == 1, ..x });
        let is_short: Vec<Secret> =
            (1..x.slack).map(|zeros| self.below(size.mantissa, 1 << (BITS - zeros), 0)).collect();
        let [mantissa, exponent] = self.doubled(size, &is_short, MANTISSA);
        Float { mantissa, exponent, slack: 1, ..size }
    }

    /// The ordinals of a handle. If `is_final`, they are rounded to nearest and keep only their good bits.
    pub(super) fn ordinals(&mut self, handle: Secret, is_final: bool) -> (Secret, Accuracy) {
        if let Some(plain) = self.plain(handle) {
            let ordinals = self.derive(&Op::Ordinal, &[&plain], DType::Int64, &plain.shape);
            return (self.share_plain(&ordinals, FRACTION, ORDINAL), Accuracy::default());
        }
        let x = self.parts(handle);
        let (sign, size) = (self.sign_bit(x), self.canonical(x));
        let is_normal = {
            let underflows = self.below(size.exponent, (1 - BIAS).into(), 0);
            self.not(underflows)
        };
        if x.reach > HIGHEST {
            let fits = self.below(size.exponent, (HIGHEST + 1).into(), 0);
            let overflows = self.not(fits);
            self.forbid(overflows, "a float does not overflow");
        }
        let kept = if is_final { x.accuracy.good_bits() } else { FRACTION + 1 };
        let rounded = match is_final && x.accuracy.total() > 0.0 {
            true => {
                let exact = self.for_any_use(size.mantissa);
                self[exact].noise = Noise::default();
                self.round_to(exact, kept)
            }
            false => self.truncate(size.mantissa, kept),
        };
        // The mantissa's leading bit adds 1 to the exponent's field, and a carry out of it one more.
        let terms = [(size.exponent, 1 << FRACTION), (rounded, 1 << (FRACTION + 1 - kept))];
        let bound = Bound::Max((self.max(size.exponent) + 2 * BIAS as u128) << FRACTION);
        let unsigned = self.combine(&terms, i128::from(BIAS - 1) << FRACTION, FRACTION, bound);
        let is_negative = self.and(sign, is_normal);
        let mut terms = vec![(self.mask(is_normal, unsigned), 1)];
        if self[sign].uniform != Some(0) {
            terms.push((self.mask(is_negative, unsigned), -2));
        }
        let ordinals = self.combine(&terms, 0, FRACTION, ORDINAL);
        self[ordinals].is_unsigned = x.is_unsigned;
        let accuracy = match x.accuracy.total() {
            0.0 => x.accuracy,
            _ => x.accuracy.rounded(BITS - FRACTION),
        };
        // An ordinal's unit is 1 to 2 times its value's, relatively.
        self[ordinals].noise = Noise { absolute: accuracy.tolerance(), ..Noise::default() };
        (ordinals, accuracy)
    }

    /// The floats that have these ordinals.
    pub(super) fn float_of_ordinals(&mut self, ordinals: Secret, accuracy: Accuracy) -> Float {
        let is_negative = self.is_negative(ordinals);
        let size = self.negate_if(is_negative, ordinals);
        let fraction = self.low_bits(size, FRACTION as u32, true);
        let field = self.weighted_within(&[(size, 1), (fraction, -1)], |_| ORDINAL);
        let field = self.truncate(field, 0);
        let field = self.relabel(field, 0, Bound::Max(ROOM.max().min(self.max(field))));
        let is_zero = self.below(size, 1 << FRACTION, 0);
        let exponent = self.exponent_sum(&[(field, 1)], -BIAS);
        let exponent = self.zero_where(is_zero, exponent);
        let lift = BITS - FRACTION - 1;
        let mantissa = self.combine(&[(fraction, 1 << lift)], 1 << (BITS - 1), BITS, MANTISSA);
        let mantissa = self.negate_if(is_negative, mantissa);
        Float { accuracy, ..Float::new(mantissa, exponent, 1, HIGHEST + 1) }
    }
}

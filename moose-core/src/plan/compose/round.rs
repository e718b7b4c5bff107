//! Exact rounding. A value within its [tolerance](super::noise) of a step is on that step.

use super::{Bound, Composer, Secret};

impl Composer {
    /// Rounds the encoding down to `fraction` bits, with no tolerance.
    pub(super) fn floor_to(&mut self, x: Secret, fraction: i32) -> Secret {
        let dropped @ 1.. = self[x].fraction - fraction else { return x };
        let rest = self.low_bits(x, dropped as u32, true);
        let multiple = self.weighted(&[(x, 1), (rest, -1)]);
        self[multiple].promise = self[x].promise;
        // Truncation is exact on multiples of what it drops.
        self.truncate(multiple, fraction)
    }

    pub(super) fn floor(&mut self, x: Secret) -> Secret {
        let tolerance = self.rounding_tolerance(x, 1.0);
        let raised = self.nudge(x, tolerance, 1);
        self.floor_to(raised, 0)
    }

    pub(super) fn ceil(&mut self, x: Secret) -> Secret {
        let negated = self.weighted(&[(x, -1)]);
        self[negated].noise = self[x].noise;
        let floor = self.floor(negated);
        self.weighted(&[(floor, -1)])
    }

    /// Rounds to the nearest multiple of 2^-`fraction`, and halves to the even one.
    pub(super) fn round_to(&mut self, x: Secret, fraction: i32) -> Secret {
        let dropped @ 1.. = self[x].fraction - fraction else { return x };
        let tolerance = self.rounding_tolerance(x, libm::ldexp(1.0, -fraction));
        // A half goes up if the multiple below it is odd, and otherwise down.
        let is_odd = self.bit(x, dropped as u32);
        let (down, gap) = (self.nudge(x, tolerance, -1), self.combine_offset(tolerance, 2, 1));
        let down = self.offset(down, (1 << (dropped - 1)) - 1);
        self.floor_either(down, is_odd, gap, fraction)
    }

    pub(super) fn towards_zero(&mut self, x: Secret) -> Secret {
        let dropped @ 1.. = self[x].fraction else { return x };
        let (tolerance, is_negative) = (self.rounding_tolerance(x, 1.0), self.is_negative(x));
        let up = self.nudge(x, tolerance, 1);
        let gap = self.combine_offset(tolerance, -2, (1 << dropped) - 1);
        self.floor_either(up, is_negative, gap, 0)
    }

    /// `x`, or the multiple of a half that it ties with, so that a host rounds it as the tie demands.
    pub(super) fn snap_to_halves(&mut self, x: Secret) -> Secret {
        let tolerance = self.rounding_tolerance(x, 0.5);
        if self[tolerance].uniform == Some(0) {
            return x;
        }
        let raised = self.nudge(x, tolerance, 1);
        let half = self.floor_to(raised, 1);
        let is_above = self.is_less(half, x, tolerance);
        self.choose(is_above, x, half)
    }

    /// `weight` times the encoding of `x`, plus `offset`.
    fn combine_offset(&mut self, x: Secret, weight: i128, offset: i128) -> Secret {
        let max = self.max(x) * weight.unsigned_abs() + offset.unsigned_abs();
        self.combine(&[(x, weight)], offset, self[x].fraction, Bound::Max(max))
    }

    /// Rounds down to `fraction` bits, after adding `gap` where `bit` is set.
    fn floor_either(&mut self, x: Secret, bit: Secret, gap: Secret, fraction: i32) -> Secret {
        let step = self.mask_narrow(bit, gap, 4 * self.max(x));
        let nudged = self.weighted(&[(x, 1), (step, 1)]);
        self.floor_to(nudged, fraction)
    }
}

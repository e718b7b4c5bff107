//! The one way to write each value, which is what may leave a placement.
//!
//! A mantissa's slack says something of how it came about, such as whether the mantissas of two factors were
//! small, and the mantissa of a zero may be the very value that was masked. Neither is left here. Every test
//! is exact, since a party that saw a result could tell from its own shares where a rough one was made.

use super::exponent::ROOM;
use super::{Accuracy, BITS, Float, MANTISSA, NORMAL};
use crate::plan::compose::{Bound, Composer, Operation, Secret};

/// The most slack that is taken out by doubling. More is normalised first.
pub(super) const CANONICAL_SLACK: i32 = NORMAL + 1;
/// The largest exponent of a float64.
pub(super) const HIGHEST: i32 = 1024;

pub(super) struct Canonical {
    /// From 1/2 up to 1, or from -1 up to -1/2, or 0 for zero. Floats with a slack of 1 stay as they are.
    pub mantissa: Secret,
    /// It is 0 for zero.
    pub exponent: Secret,
    /// Whether it is not zero.
    pub is_real: Secret,
}

impl Composer {
    /// `x` in canonical form. An exponent under `lowest` makes a zero, and one
    /// past float64's fails the run.
    pub(super) fn canonical(&mut self, x: Float, lowest: i32) -> Canonical {
        let x = self.with_slack(x, CANONICAL_SLACK);
        let underflows = self.below(x.exponent, lowest.into(), 0);
        let is_real = self.not(underflows);
        let mut mantissa = vec![(self.mask_narrow(is_real, x.mantissa, 0), 1)];
        let mut exponent = vec![(self.mask_narrow(is_real, x.exponent, ROOM.max()), 1)];
        for (done, is_short) in self.short_mantissas(x, is_real).into_iter().enumerate() {
            mantissa.push((self.mask_narrow(is_short, x.mantissa, 0), 1 << done));
            exponent.push((self.count(is_short, ROOM.width()), -1));
        }
        let exponent = self.combine(&exponent, 0, 0, Bound::Max((x.reach + x.slack) as u128));
        if x.reach > HIGHEST {
            self.require_exponent(exponent, HIGHEST, "a float does not overflow");
        }
        let bound = Bound::Max(self.max(exponent).min((HIGHEST.max(-lowest) + x.slack) as u128));
        let exponent = self.relabel(exponent, 0, bound);
        Canonical { mantissa: self.combine(&mantissa, 0, BITS, MANTISSA), exponent, is_real }
    }

    /// For each j from 1 to the slack, whether `is_real` and the mantissa is from -2^-j up to 2^-j.
    ///
    /// Its top bits say so. They are a segment or the one after it, by one carry that serves every j.
    fn short_mantissas(&mut self, x: Float, is_real: Secret) -> Vec<Secret> {
        if x.slack == 1 {
            return vec![];
        }
        let (skip, index_bits) = ((BITS - x.slack) as u32, x.slack as u32 + 2);
        let index = self.segment(x.mantissa, skip, index_bits);
        let rest = self.rest(x.mantissa, index, skip, u64::BITS);
        let carries = self.bit(rest, skip);
        let mut is_short = |zeros: i32| {
            let [own, next] = [0, 1].map(|carry| {
                let top =
                    |position: i32| (position + carry) << (32 - index_bits) >> (32 - index_bits);
                let edge = 1 << (x.slack - zeros);
                let entries =
                    (0..1 << index_bits).map(|at| (-edge..edge).contains(&top(at)).into());
                let lookup = Operation::Lookup { index, entries: entries.collect(), bits: 1 };
                let bit = self.push_like(lookup, x.mantissa, 0, Bound::Bit);
                self.and(bit, is_real)
            });
            self.choose(carries, next, own)
        };
        (1..=x.slack).map(&mut is_short).collect()
    }

    /// Canonical mantissas, rounded to nearest at their good bits.
    pub(super) fn nearest(&mut self, mantissa: Secret, accuracy: Accuracy) -> Secret {
        let kept = accuracy.good_bits();
        if accuracy.total() == 0.0 {
            return self.truncate(mantissa, kept);
        }
        let raised = self.offset(mantissa, 1 << (BITS - kept - 1));
        let rounded = self.floor_to(raised, kept);
        self.relabel(rounded, kept, Bound::Max(1 << kept))
    }
}

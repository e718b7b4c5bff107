//! Dropping fraction bits, rounding at random and without bias.

use super::{Bound, Composer, Operation, Secret, scaled};
use crate::plan::numeric::Reuse;

impl Composer {
    /// `x` with at most `fraction` fraction bits.
    pub(super) fn truncate(&mut self, x: Secret, fraction: i32) -> Secret {
        self.truncate_for(x, fraction, Reuse::Any)
    }

    /// As `truncate`, for a result that is only compared, or added to its like.
    pub(super) fn truncate_narrow(&mut self, x: Secret, fraction: i32) -> Secret {
        let dropped = (self[x].fraction - fraction).max(0) as u32;
        // A difference takes one more bit, and a second difference another.
        let bits = (self.bound(x).width() + 2).saturating_sub(dropped);
        self.truncate_for(x, fraction, Reuse::Narrow(bits))
    }

    pub(super) fn truncate_for(&mut self, x: Secret, fraction: i32, reuse: Reuse) -> Secret {
        let dropped = self[x].fraction.saturating_sub(fraction);
        if dropped <= 0 || self.is_linear_only() {
            return x;
        }
        if let Some(known) = self[x].derived.filter(|&known| self[known].fraction == fraction) {
            return known;
        }
        let shape = self.shape(x);
        if let Some(value) = self[x].uniform {
            return self.uniform(&shape, ((value >> (dropped - 1).min(127)) + 1) >> 1, fraction);
        }
        let bound = match self.bound(x) {
            Bound::Low(count) => Bound::Low(count.saturating_sub(dropped as u32)),
            bound => Bound::Max(scaled(bound.max(), -dropped)),
        };
        // The bits that are dropped and those that are kept must fit one word together.
        if dropped as u32 + bound.width() > 128 && dropped > 1 {
            let halfway = self.truncate(x, fraction + dropped / 2);
            return self.truncate(halfway, fraction);
        }
        let y = self.push(
            Operation::Truncate { x, dropped: dropped as u32, reuse },
            &shape,
            fraction,
            bound,
        );
        self.charge(y, self[x].node);
        (self[y].promise, self[y].settled) = (self[x].promise, self[x].settled);
        self[y].noise = self[x].noise.truncated(fraction);
        self[x].derived = Some(y);
        y
    }

    /// `x` with no more fraction bits than its type has.
    pub fn truncate_to_type(&mut self, x: Secret) -> Secret {
        if self.is_floating(x) { x } else { self.truncate(x, self[x].settled) }
    }

    /// `x` with room to be multiplied by `factor`, if dropping bits beyond its type's makes that.
    pub(super) fn truncate_to_fit(&mut self, x: Secret, factor: u128) -> Secret {
        if self[x].settled <= self.fraction() {
            return x;
        }
        let most = Self::fraction_beside(self.magnitude(x) * factor as f64) + 4;
        self.truncate(x, most.max(self.fraction()))
    }
}

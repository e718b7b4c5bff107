//! Bounds, and the checks that lower them so that nothing wraps.

use super::{Bound, Composer, Operation, Secret, raw};
use crate::plan::Ring;
use crate::plan::numeric::GUARD_SLACK;

fn power_of_two_above(value: u128) -> u128 {
    value.checked_next_power_of_two().unwrap_or(u128::MAX)
}

fn power_of_two_below(value: u128) -> u128 {
    1 << value.max(1).ilog2()
}

impl Composer {
    fn owner_limit(&self, origin: Secret) -> Option<u128> {
        match self.program[origin.0].operation {
            Operation::Input { limit, .. } => limit,
            _ => None,
        }
    }

    pub(super) fn bound(&self, x: Secret) -> Bound {
        let limits: Option<Vec<u128>> =
            self[x].origins.iter().map(|&origin| self.owner_limit(origin)).collect();
        match limits.and_then(|limits| limits.into_iter().max()) {
            Some(limit) if limit < self[x].bound.max() => Bound::Max(limit),
            _ => self[x].bound,
        }
    }

    /// A bound on the encoding of `x`.
    pub(super) fn max(&self, x: Secret) -> u128 {
        self.bound(x).max()
    }

    /// A bound on the value of `x`.
    pub(super) fn magnitude(&self, x: Secret) -> f64 {
        libm::ldexp(self.max(x) as f64, -self[x].fraction)
    }

    /// What the bound of `x` would be after `limit(x, accepted)`.
    fn bound_after(&self, x: Secret, accepted: u128) -> u128 {
        let checked = if !self[x].origins.is_empty() {
            accepted
        } else if self[x].is_public || self.is_linear_only() {
            u128::MAX
        } else {
            power_of_two_above(accepted).saturating_mul(GUARD_SLACK)
        };
        checked.min(self.max(x))
    }

    /// Lowers the bound of `x` with a check that accepts encodings up to `accepted`.
    pub(super) fn limit(&mut self, x: Secret, accepted: u128) {
        let max = self.max(x);
        if self.bound_after(x, accepted) == max {
            return;
        }
        for origin in self[x].origins.clone() {
            if let Operation::Input { limit, .. } = &mut self.program[origin.0].operation {
                *limit = Some(limit.map_or(accepted, |limit| limit.min(accepted)));
            }
        }
        if self[x].origins.is_empty() {
            self.guard(x, accepted, false);
        }
    }

    /// Checks in secret that `x` is within `accepted` or a little more. If `is_claimed`, its bound so
    /// far is only the word of whoever gave it.
    pub(super) fn guard(&mut self, x: Secret, accepted: u128, is_claimed: bool) {
        let limit = power_of_two_above(accepted).ilog2();
        self.state(Operation::Guard { x, limit, is_claimed }, x);
        self[x].bound = Bound::Max(GUARD_SLACK << limit);
    }

    /// Fails the run if any element of the boolean `fault` is true.
    pub(super) fn forbid(&mut self, fault: Secret, reason: &'static str) {
        if self[fault].uniform != Some(0) {
            self.state(Operation::Forbid { fault, reason }, fault);
        }
    }

    /// Fails the run if the encoding of `x` is below `lowest`.
    pub(super) fn require_at_least(&mut self, x: Secret, lowest: i128, reason: &'static str) {
        let is_low = self.below(x, lowest, 0);
        self.forbid(is_low, reason);
    }

    /// `x` with the bound that follows from failing the run unless its encoding is from `lowest` to
    /// `highest`. Unlike a guard this is exact, and costs two comparisons.
    pub(super) fn require_within(
        &mut self,
        x: Secret,
        lowest: i128,
        highest: i128,
        reason: &'static str,
    ) -> Secret {
        let (is_low, is_not_high) = (self.below(x, lowest, 0), self.below(x, highest + 1, 0));
        let is_inside = self.xor(is_low, is_not_high);
        let is_outside = self.not(is_inside);
        self.forbid(is_outside, reason);
        let y = self.for_any_use(x);
        let bound = Bound::Max(self.max(x).min(lowest.unsigned_abs().max(highest.unsigned_abs())));
        (self[y].bound, self.program[y.0].bound) = (bound, bound);
        y
    }

    /// The encoding of the magnitude that must be accepted for `x`, given that the op accepts `least`.
    fn promised(&self, x: Secret, least: f64) -> u128 {
        raw(least.max(self[x].promise), self[x].fraction)
    }

    /// Brings the bound of `x` within `target` with the most generous check that does, but never
    /// refuses `least`.
    pub(super) fn limit_to_fit(&mut self, x: Secret, target: u128, least: f64) {
        if self.max(x) > target {
            let slack = if self[x].origins.is_empty() { GUARD_SLACK } else { 1 };
            self.limit(x, power_of_two_below(target / slack).max(self.promised(x, least)));
        }
    }

    /// Settles `x`, and checks it against its type if its bound is far looser than that. The bound of
    /// a matrix product is, and the check costs less than the bits that it saves a comparison.
    pub(super) fn check_against_type(&mut self, x: Secret) -> Secret {
        let x = self.truncate_to_type(x);
        let promised = self.promised(x, self.accepted());
        // A guard leaves up to six times what it promises, so under 64 it would save only three bits.
        if self.max(x) / 64 > promised {
            self.limit(x, promised);
        }
        x
    }

    /// Readies `x` for results up to `factor` times its size.
    pub(super) fn make_room(&mut self, x: Secret, factor: u128) -> Secret {
        let target = self.home.room() / factor.max(1);
        if self.max(x) <= target {
            return x;
        }
        let x = self.truncate_to_type(x);
        let x = self.truncate_to_fit(x, factor);
        self.limit_to_fit(x, target, self.accepted());
        x
    }

    /// Whether the elements of `x` are an input's, whose `bound` is never lowered.
    pub(super) fn is_input(&self, mut x: Secret) -> bool {
        loop {
            x = match self.program[x.0].operation {
                Operation::Reshape { x, .. } | Operation::Move(x) => x,
                Operation::Rearrange { ref parts, .. } => parts[0],
                ref operation => return matches!(operation, Operation::Input { .. }),
            }
        }
    }

    /// The least that the bound of `x` can be made without refusing `least`.
    pub(super) fn least_bound(&self, x: Secret, least: f64) -> u128 {
        self.bound_after(x, self.promised(x, least))
    }

    /// The least that `max(x) * max(y)` can be made without refusing `least`.
    pub(super) fn least_product(&self, x: Secret, y: Secret, least: f64) -> u128 {
        self.least_bound(x, least).saturating_mul(self.least_bound(y, least))
    }

    /// Checks the operands of a sum of `terms` products, as generously as lets it fit the home ring.
    /// If that would refuse `least`, it is made to fit the wide ring instead.
    pub(super) fn fit_product(&mut self, x: Secret, y: Secret, terms: u128, least: f64) {
        // A sum of many values promises all their bounds together, which no ring may hold.
        if self.least_product(x, y, least) > Ring::Z128.room() / terms.max(1) {
            for z in [x, y].into_iter().filter(|&z| !self.is_input(z)).collect::<Vec<_>>() {
                self[z].promise =
                    self[z].promise.min(if least > 0.0 { least } else { self.accepted() });
            }
        }
        let needed = self.least_product(x, y, least);
        let budgets = [self.home, Ring::Z128].map(|ring| ring.room() / terms.max(1));
        let budget = if needed <= budgets[0] { budgets[0] } else { budgets[1] };
        if self.max(x).saturating_mul(self.max(y)) <= budget {
            return;
        }
        // Each gets an even share, unless the other cannot use its own or cannot go that low.
        let floor = |z: Secret| self.least_bound(z, least).max(1);
        let share = budget.isqrt().min(budget / floor(x)).max(floor(y)).min(self.max(y));
        self.limit_to_fit(x, budget / share.max(1), least);
        self.limit_to_fit(y, budget / self.max(x).max(1), least);
    }
}

//! Bounds, and the checks that lower them so that nothing wraps.

use super::{Bound, Lowering, Secret, bits, raw};
use crate::plan::{FAULT_WORDS, Form, Kernel, Ring, StepId};

/// A passed guard for 2^m shows only that the value is under this many times 2^m.
const GUARD_SLACK: u128 = 3;

fn power_of_two_above(value: u128) -> u128 {
    value.checked_next_power_of_two().unwrap_or(u128::MAX)
}

fn power_of_two_below(value: u128) -> u128 {
    1 << value.max(1).ilog2()
}

impl Lowering {
    fn owner_limit(&self, origin: StepId) -> Option<u128> {
        match self.steps[origin - self.first].kernel {
            Kernel::Encode { limit, .. } => limit,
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

    pub(super) fn is_public(&self, x: Secret) -> bool {
        self[x].uniform.is_some() || self[x].held.iter().any(|held| held.form == Form::Public)
    }

    /// What the bound of `x` would be after `limit(x, accepted)`.
    fn bound_after(&self, x: Secret, accepted: u128) -> u128 {
        let checked = match () {
            _ if !self[x].origins.is_empty() => accepted,
            _ if self.is_public(x) || self.lacks_dealer() => u128::MAX,
            _ => power_of_two_above(accepted).saturating_mul(GUARD_SLACK),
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
            if let Kernel::Encode { limit, .. } = &mut self.step_mut(origin).kernel {
                *limit = Some(limit.map_or(accepted, |limit| limit.min(accepted)));
            }
        }
        if self[x].origins.is_empty() {
            self.guard(x, accepted, bits(max + self.bound_after(x, accepted) - 1));
        }
    }

    /// Checks in secret that `x`, taken modulo 2^`width`, is within `accepted` or a little more.
    pub(super) fn guard(&mut self, x: Secret, accepted: u128, width: u32) {
        let limit = power_of_two_above(accepted).ilog2();
        let split = self.split(x, width);
        let kernel = Kernel::Guard { limit, width, fraction: self[x].fraction };
        let step = self.emit(kernel, &[split.step], split.ring, self.len(x));
        self.placements[self.on].faults.push(step);
        self[x].bound = Bound::Max(GUARD_SLACK << limit);
    }

    /// Fails the run if any element of the boolean `fault` is true.
    pub(super) fn forbid(&mut self, fault: Secret, reason: &'static str) {
        if self[fault].uniform == Some(0) {
            return;
        }
        let held = self.any(fault, 1);
        let held = self.convert(fault, held, Form::Sum);
        let step = self.emit(Kernel::Require { reason }, &[held.step], Ring::Bit, self.len(fault));
        self.placements[self.on].faults.push(step);
    }

    /// Fails the run if the encoding of `x` is below `lowest`.
    pub(super) fn require_at_least(&mut self, x: Secret, lowest: i128, reason: &'static str) {
        let is_low = self.below(x, lowest, 0);
        self.forbid(is_low, reason);
    }

    /// A step that passes only if every check so far on this placement has.
    pub(super) fn verdict(&mut self) -> Option<StepId> {
        let faults = std::mem::take(&mut self.placements[self.on].faults);
        if !faults.is_empty() {
            let step = self.emit(Kernel::Verdict, &faults, Ring::Z128, FAULT_WORDS);
            self.step_mut(step).after = self.placements[self.on].verdict.replace(step);
        }
        self.placements[self.on].verdict
    }

    /// The encoding of the magnitude that must be accepted for `x`, given that the op accepts `least`.
    fn promised(&self, x: Secret, least: f64) -> u128 {
        raw(least.max(self[x].promise), self[x].fraction)
    }

    /// Brings the bound of `x` within `target` with the most generous check that does, but never
    /// refuses `least`.
    pub(super) fn shrink(&mut self, x: Secret, target: u128, least: f64) {
        if self.max(x) > target {
            let slack = if self[x].origins.is_empty() { GUARD_SLACK } else { 1 };
            self.limit(x, power_of_two_below(target / slack).max(self.promised(x, least)));
        }
    }

    /// Settles `x`, and checks it against its type if its bound is far looser than that. The bound of
    /// a matrix product is, and the check costs less than the bits that it saves a comparison.
    pub(super) fn tighten(&mut self, x: Secret) -> Secret {
        let x = self.settle(x);
        let promised = self.promised(x, self.accepted());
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
        let x = self.settle(x);
        self.shrink(x, target, self.accepted());
        x
    }

    /// The least that `max(x) * max(y)` can be made without refusing `least`.
    pub(super) fn least_product(&self, x: Secret, y: Secret, least: f64) -> u128 {
        let [x, y] = [x, y].map(|z| self.bound_after(z, self.promised(z, least)));
        x.saturating_mul(y)
    }

    /// Checks the operands of a sum of `terms` products, as generously as lets it fit the home ring.
    /// If that would refuse `least`, it is made to fit the wide ring instead.
    pub(super) fn fit_product(&mut self, x: Secret, y: Secret, terms: u128, least: f64) {
        let needed = self.least_product(x, y, least);
        let budgets = [self.home, Ring::Z128].map(|ring| ring.room() / terms.max(1));
        let budget = if needed <= budgets[0] { budgets[0] } else { budgets[1] };
        if self.max(x).saturating_mul(self.max(y)) <= budget {
            return;
        }
        // Each gets an even share, unless the other cannot use its own or cannot go that low.
        let floor = |z: Secret| self.bound_after(z, self.promised(z, least)).max(1);
        let share = budget.isqrt().min(budget / floor(x)).max(floor(y)).min(self.max(y));
        self.shrink(x, budget / share.max(1), least);
        self.shrink(y, budget / self.max(x).max(1), least);
    }
}

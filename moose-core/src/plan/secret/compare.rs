//! Booleans: comparisons, logic, and choosing by a secret bit.

use std::sync::Arc;

use super::{Bound, Held, Lowering, Secret, bits, scaled};
use crate::plan::{Circuit, Form, Kernel, LEANEST_DIGIT, Question, Ring, WIDEST_DIGIT};

impl Lowering {
    /// Whether saving a round is worth `extra` more bits for each element of `x`.
    fn saves_time(&self, x: Secret, extra: usize) -> bool {
        (self.len(x) as u64).saturating_mul(extra as u64) / 8 <= self.round_bytes
    }

    pub(super) fn circuit(&mut self, question: Question) -> Arc<Circuit> {
        self.circuits.entry(question).or_insert_with(|| Arc::new(Circuit::new(question))).clone()
    }

    pub(super) fn uniform_bit(&mut self, like: Secret, value: bool) -> Secret {
        let bit = self.number(&self.shape(like), 0, Bound::Bit);
        self[bit].uniform = Some(value.into());
        bit
    }

    pub(super) fn test(
        &mut self,
        x: Secret,
        offset: i128,
        skip: u32,
        width: u32,
        zero: bool,
    ) -> Secret {
        let split = self.split(x, skip + width);
        let [lean, quick] = [LEANEST_DIGIT, WIDEST_DIGIT].map(|digit| {
            self.circuit(if zero {
                Question::AllOnes { width, digit }
            } else {
                Question::Carry { width, digit }
            })
        });
        let is_quicker = quick.levels.len() < lean.levels.len()
            && self.saves_time(x, quick.bits_sent().saturating_sub(lean.bits_sent()));
        let circuit = if is_quicker { quick } else { lean };
        let kernel = Kernel::Test { ring: split.ring, offset, skip, circuit };
        let step = self.emit(kernel, &[split.step], Ring::Bit, self.len(x));
        self.holding(
            Held { step, form: Form::Sum, ring: Ring::Bit, width: 1 },
            &self.shape(x),
            0,
            Bound::Bit,
        )
    }

    /// Whether the encoding of `x` is below `threshold`. The low `skip` bits are not compared, so
    /// values less than 2^`skip` below it may go either way.
    pub(super) fn below(&mut self, x: Secret, threshold: i128, skip: u32) -> Secret {
        let max = self.max(x);
        if threshold.unsigned_abs() > max || (threshold < 0 && threshold.unsigned_abs() == max) {
            return self.uniform_bit(x, threshold > 0);
        }
        let width = bits(scaled(max + threshold.unsigned_abs(), -(skip as i32))) + 1;
        self.test(x, -threshold, skip, width, false)
    }

    pub(super) fn is_negative(&mut self, x: Secret) -> Secret {
        self.below(x, 0, 0)
    }

    pub(super) fn is_zero(&mut self, x: Secret) -> Secret {
        let width = if self.bound(x) == Bound::Wraps { 64 } else { bits(self.max(x)).max(1) };
        self.test(x, 0, 0, width, true)
    }

    /// Bit `position` of the encoding, in two's complement.
    pub(super) fn bit(&mut self, x: Secret, position: u32) -> Secret {
        self.test(x, 0, 0, (position + 1).min(self.bound(x).width()), false)
    }

    pub(super) fn not(&mut self, bit: Secret) -> Secret {
        self.combine(&[(bit, 1)], 1, 0, Bound::Bit)
    }

    pub(super) fn xor(&mut self, x: Secret, y: Secret) -> Secret {
        let [x, y] = self.broadcast_all([x, y]);
        self.combine(&[(x, 1), (y, 1)], 0, 0, Bound::Bit)
    }

    pub(super) fn and(&mut self, x: Secret, y: Secret) -> Secret {
        self.multiply_within(x, y, Bound::Bit)
    }

    pub(super) fn or(&mut self, x: Secret, y: Secret) -> Secret {
        let (both, one) = (self.and(x, y), self.xor(x, y));
        self.xor(one, both)
    }

    /// A bit as the number 0 or 1, held in `width` bits.
    pub(super) fn inject(&mut self, bit: Secret, width: u32) -> Secret {
        let (shape, width) = (self.shape(bit), width.clamp(3, 128));
        if let Some(value) = self[bit].uniform {
            return self.uniform(&shape, value, 0);
        }
        if let Some(known) = self[bit].derived.filter(|&known| self[known].held[0].width >= width) {
            return known;
        }
        let (split, ring) = (self.split(bit, 1), Ring::of_width(width));
        let step = self.emit(Kernel::Inject { width }, &[split.step], ring, self.len(bit));
        let number =
            self.holding(Held { step, form: Form::Pair, ring, width }, &shape, 0, Bound::Max(1));
        self[bit].derived = Some(number);
        number
    }

    /// `x` where `bit` is set and 0 elsewhere, in as few bits as a sum within `room` needs. This is the
    /// cheaper way when more comparisons follow, or when `x` is not replicated yet.
    pub(super) fn mask_narrow(&mut self, bit: Secret, x: Secret, room: u128) -> Secret {
        let [bit, x] = self.broadcast_all([bit, x]);
        let (bound, fraction) = (self.bound(x), self[x].fraction);
        let least =
            if bound == Bound::Wraps { 64 } else { Bound::Max(room.max(bound.max())).width() };
        if let Some(value) = self[bit].uniform {
            return self.combine(&[(x, value)], 0, fraction, bound);
        }
        if let Some(value) = self[x].uniform {
            let one = self.inject(bit, least + 1);
            return self.combine(&[(one, value)], 0, fraction, bound);
        }
        let split = self.split(x, least);
        self.select(bit, x, Held { width: split.width.min(least + 1), ..split })
    }

    /// `x` where `bit` is set and 0 elsewhere.
    pub(super) fn mask(&mut self, bit: Secret, x: Secret) -> Secret {
        let [bit, x] = self.broadcast_all([bit, x]);
        let ring = self.storage_ring(self.bound(x));
        let is_replicated =
            |held: &Held| held.form == Form::Replicated && held.width >= ring.bits();
        // Replicating `x` while the bit is being found saves the round of extending the result.
        let replicates = self[x].held.iter().any(is_replicated)
            || (self.saves_time(x, 2 * ring.bits() as usize) && !self.is_public(x));
        if self[bit].uniform.is_some() || !replicates {
            return self.mask_narrow(bit, x, 0);
        }
        let held = self.replicated(x, ring);
        self.select(bit, x, held)
    }

    fn select(&mut self, bit: Secret, x: Secret, held: Held) -> Secret {
        let (choice, replicated) = (self.split(bit, 1), held.form == Form::Replicated);
        let kernel = Kernel::Select { width: held.width, replicated };
        let step = self.emit(kernel, &[choice.step, held.step], held.ring, self.len(x));
        let form = if replicated { Form::Pair } else { Form::Sum };
        let y = self.holding(
            Held { step, form, ..held },
            &self.shape(x),
            self[x].fraction,
            self.bound(x),
        );
        self[y].promise = self[x].promise;
        y
    }

    /// `x - y`, which wraps only if one of them may.
    pub(super) fn difference(&mut self, x: Secret, y: Secret) -> Secret {
        let wraps = [x, y].iter().any(|&z| self.bound(z) == Bound::Wraps);
        let [x, y] = self.broadcast_all([x, y]);
        self.weighted_within(
            &[(x, 1), (y, -1)],
            |max| if wraps { Bound::Wraps } else { Bound::Max(max) },
        )
    }

    /// `y + step`, where `step` is either 0 or `x - y`.
    pub(super) fn either(&mut self, x: Secret, y: Secret, step: Secret) -> Secret {
        let fraction = self[step].fraction;
        let max = [x, y].map(|z| scaled(self.max(z), fraction - self[z].fraction));
        let bound = if self.bound(step) == Bound::Wraps {
            Bound::Wraps
        } else {
            Bound::Max(max[0].max(max[1]))
        };
        let [y, step] = self.broadcast_all([y, step]);
        let chosen = self.weighted_within(&[(y, 1), (step, 1)], |_| bound);
        self[chosen].promise = self[x].promise.max(self[y].promise);
        chosen
    }

    /// `x` where `bit` is set, and `y` elsewhere.
    pub(super) fn choose(&mut self, bit: Secret, x: Secret, y: Secret) -> Secret {
        if self[x].bound == Bound::Bit {
            let differs = self.xor(x, y);
            let flip = self.and(bit, differs);
            return self.xor(y, flip);
        }
        let difference = self.difference(x, y);
        let step = self.mask(bit, difference);
        self.either(x, y, step)
    }

    /// The larger of two numbers if `largest` or else the smaller, and whether `y` strictly is.
    pub(super) fn extreme(
        &mut self,
        x: Secret,
        y: Secret,
        largest: bool,
        narrow: bool,
    ) -> (Secret, Secret) {
        let (loser, winner) = if largest { (x, y) } else { (y, x) };
        let difference = self.difference(loser, winner);
        let y_wins = self.is_negative(difference);
        let masked = if narrow {
            self.mask_narrow(y_wins, difference, 0)
        } else {
            self.mask(y_wins, difference)
        };
        let step = if largest { self.weighted(&[(masked, -1)]) } else { masked };
        (self.either(y, x, step), y_wins)
    }

    /// `-x` where `bit` is set, and `x` elsewhere.
    pub(super) fn negate_if(&mut self, bit: Secret, x: Secret) -> Secret {
        let (masked, bound, promise) = (self.mask(bit, x), self.bound(x), self[x].promise);
        let [x, masked] = self.broadcast_all([x, masked]);
        let y = self.weighted_within(&[(x, 1), (masked, -2)], |_| bound);
        self[y].promise = promise;
        y
    }

    /// `x` between two numbers, if those are in order and within its bound. The two comparisons run
    /// together, and the result is held in only the bits that those numbers need.
    pub fn clip(&mut self, x: Secret, low: f64, high: f64) -> Option<Secret> {
        if !(low <= high && low.abs().max(high.abs()) <= self.magnitude(x)) {
            return None;
        }
        let x = self.refine(x, self.fraction());
        let fraction = self[x].fraction;
        let [low, high] =
            [low, high].map(|limit| libm::ldexp(limit, fraction).round_ties_even() as i128);
        let bound = Bound::Max(low.unsigned_abs().max(high.unsigned_abs()));
        let [is_low, is_not_high] = [low, high].map(|limit| self.below(x, limit, 0));
        let (is_inside, is_high) = (self.xor(is_low, is_not_high), self.not(is_not_high));
        // Where `x` is kept it is within the bound, and elsewhere its low bits do not matter.
        let split = self.split(x, bound.width());
        let inside = self.holding(split, &self.shape(x), fraction, bound);
        let mut terms = vec![(self.mask_narrow(is_inside, inside, 0), 1)];
        for (bit, limit) in [(is_low, low), (is_high, high)].into_iter().filter(|edge| edge.1 != 0)
        {
            terms.push((self.inject(bit, bound.width() + 1), limit));
        }
        let clipped = self.combine(&terms, 0, fraction, bound);
        self[clipped].promise = self[x].promise.min(self.magnitude(clipped));
        Some(clipped)
    }

    pub(super) fn relu(&mut self, x: Secret) -> Secret {
        let negative = self.is_negative(x);
        let keep = self.not(negative);
        self.mask(keep, x)
    }
}

//! The primitives that need a dealer. Each reads a `Split`, of only as many bits as it must.

use std::sync::Arc;

use super::{Backend, Held};
use crate::plan::numeric::{Bound, GUARD_SLACK, Index, Predicate, Reuse, Secret, Windows, bits};
use crate::plan::{
    Circuit, Form, Kernel, Polynomial, Question, Ring, Scaling, StepId, WIDEST_DIGIT,
};

impl Backend {
    /// Whether saving a round is worth `extra` more bits for each element of `x`.
    fn saves_time(&self, x: Secret, extra: usize) -> bool {
        (self[x].len as u64).saturating_mul(extra as u64) / 8 <= self.round_bytes
    }

    /// The circuit for a question about each element of `x`.
    pub(super) fn circuit(&self, question: Question, x: Secret) -> Arc<Circuit> {
        // Wide gates cost computing as well as bytes, so a round must be worth three times those bytes.
        Circuit::fastest(question, self[x].len, self.round_bytes / 3)
    }

    /// Shifting a `Split` is local, and leaves fewer valid bits. Each bit sent now saves three if
    /// the result is extended later, so all are sent unless `reuse` says that it will not be.
    pub(super) fn truncate(&mut self, x: Secret, dropped: u32, bound: Bound, reuse: Reuse) -> Held {
        let wanted = if let Reuse::Narrow(bits) = reuse { dropped + bits } else { u32::MAX };
        let split = self.split_up_to(x, dropped + bound.width(), wanted);
        let step =
            self.emit(Kernel::Shift { bits: dropped }, &[split.step], split.ring, self[x].len);
        Held { step, width: split.width.saturating_sub(dropped), ..split }
    }

    pub(super) fn test(
        &mut self,
        x: Secret,
        offset: i128,
        skip: u32,
        width: u32,
        predicate: Predicate,
    ) -> Held {
        let split = self.split(x, skip + width);
        let question = match predicate {
            Predicate::IsZero => Question::AllOnes { width },
            Predicate::IsNegative => Question::Carry { width },
        };
        let circuit = self.circuit(question, x);
        let kernel = Kernel::Test { ring: split.ring, offset, skip, circuit };
        let step = self.emit(kernel, &[split.step], Ring::Bit, self[x].len);
        Held { step, form: Form::Sum, ring: Ring::Bit, width: 1 }
    }

    pub(super) fn count(&mut self, bit: Secret, width: u32) -> Held {
        let (split, ring) = (self.split(bit, 1), Ring::of_width(width));
        let step = self.emit(Kernel::Inject { width }, &[split.step], ring, self[bit].len);
        Held { step, form: Form::Pair, ring, width }
    }

    pub(super) fn select(&mut self, bit: Secret, x: Secret, reuse: Reuse) -> Held {
        let ring = self.storage_ring(self[x].bound);
        let is_replicated =
            |held: &Held| held.form == Form::Replicated && held.width >= ring.bits();
        // Replicating `x` while the bit is being found saves the round of extending the result.
        let replicates = self[x].held.iter().any(is_replicated)
            || (self.saves_time(x, 2 * ring.bits() as usize) && !self.is_public(x));
        let held = match reuse {
            Reuse::Any if replicates => self.replicated(x, ring),
            _ => {
                let least =
                    if let Reuse::Narrow(bits) = reuse { bits } else { self[x].bound.width() };
                if let Some(held) = self.select_unflipping(bit, x, least) {
                    return held;
                }
                let split = self.split(x, least);
                // One more bit lets the difference of two such results use them as they are.
                Held { width: split.width.min(least + 1), ..split }
            }
        };
        let (choice, replicated) = (self.split(bit, 1), held.form == Form::Replicated);
        let kernel = Kernel::Select { width: held.width, replicated, unflips: false };
        let step = self.emit(kernel, &[choice.step, held.step], held.ring, self[x].len);
        Held { step, form: if replicated { Form::Pair } else { Form::Sum }, ..held }
    }

    /// If `x` is held only as a `Split` whose signs have just been taken off, selects from that `Split`.
    /// That saves exchanging `x`, which is a round.
    fn select_unflipping(&mut self, bit: Secret, x: Secret, least: u32) -> Option<Held> {
        let [held] = self[x].held[..] else { return None };
        let source = &self.steps[held.step.checked_sub(self.first)?];
        if !matches!(source.kernel, Kernel::Unflip { .. })
            || held.width < least
            || self.is_checked()
        {
            return None;
        }
        let (mut inputs, width) = (source.inputs.clone(), held.width.min(least + 1));
        inputs.insert(0, self.split(bit, 1).step);
        let kernel = Kernel::Select { width, replicated: false, unflips: true };
        Some(Held { step: self.emit(kernel, &inputs, held.ring, self[x].len), width, ..held })
    }

    /// The high bits of the two parts of a `Split` sum to the segment, and their low bits to the
    /// rest. So both must come from one `Split`.
    pub(super) fn segment(&mut self, own: Index, x: Secret, skip: u32, index_bits: u32) {
        let split = self.split(x, skip + index_bits);
        let kernel = Kernel::Index { ring: split.ring, skip, bits: index_bits };
        let step =
            (index_bits > 0).then(|| self.emit(kernel, &[split.step], Ring::Z128, self[x].len));
        let value = &mut self.values[own.0];
        (value.held, value.step, value.skip) = (vec![split], step, skip);
    }

    /// Each pass of a checked placement has its own signs. So there a column is exchanged at once, and
    /// from then on both have the value with the forward pass's. Bits have no signs.
    pub(super) fn column(&mut self, index: Index, entries: &Arc<[i128]>, ring: Ring) -> Held {
        let (index, len, width) = (self.step(index.0), self.values[index.0].len, ring.bits());
        let step = self.emit(Kernel::Column(entries.clone()), &[index], ring, len);
        if !self.is_checked() || ring == Ring::Bit {
            return Held { step, form: Form::Pair, ring, width };
        }
        let step = self.emit(Kernel::Exchange { width, pair: false }, &[step, index], ring, len);
        Held { step, form: Form::Split, ring, width }
    }

    /// The `Split` that a segment was cut from, in `ring`.
    fn source_of(&mut self, segment: Index, ring: Ring) -> Held {
        self.resize(Secret(segment.0), self.values[segment.0].held[0], ring)
    }

    pub(super) fn rest(&mut self, segment: Index, bits: u32) -> Held {
        let split = self.source_of(segment, Ring::of_width(bits));
        let (skip, len) = (self.values[segment.0].skip, self.values[segment.0].len);
        let step = self.emit(Kernel::Field { bits: skip }, &[split.step], split.ring, len);
        Held { step, width: split.ring.bits(), ..split }
    }

    pub(super) fn exp2(&mut self, segment: Index, precision: u32, bound: Bound) -> Held {
        let (value, width) = (&self.values[segment.0], bound.width() + 1);
        let (fraction, len) = (value.skip, value.len);
        let split = self.source_of(segment, value.held[0].ring.max(Ring::of_width(width)));
        let kernel = Kernel::Exp2 { fraction, precision, width };
        let step = self.emit(kernel, &[self.step(segment.0), split.step], split.ring, len);
        Held { step, form: Form::Pair, width, ..split }
    }

    pub(super) fn polynomial(
        &mut self,
        segment: Index,
        table: &Arc<Polynomial>,
        bits: u32,
    ) -> Held {
        let ring = Ring::of_width(bits.max(table.working_bits()).max(table.skip + 2));
        let (split, len) = (self.source_of(segment, ring), self.values[segment.0].len);
        let kernel = Kernel::Polynomial { table: table.clone(), to: ring.bits() };
        let step = self.emit(kernel, &[self.step(segment.0), split.step], ring, len);
        Held { step, form: Form::Sum, ring, width: ring.bits() }
    }

    pub(super) fn power(
        &mut self,
        [x, bit]: [Secret; 2],
        skip: u32,
        entries: &Arc<[i128]>,
        [precision, dropped]: [u32; 2],
        bound: Bound,
    ) -> Held {
        let bits = entries.len().ilog2();
        let split = self.split(x, skip + bits);
        let ring = bound.ring().max(Ring::of_width(skip + bits));
        let inputs = [self.resize(x, split, ring).step, self.split(bit, 1).step];
        // The last factor is at least 1.
        let scaling = Scaling { width: bound.width() - precision, shift: 0 };
        let (entries, to) = (entries.clone(), ring.bits());
        let kernel = Kernel::Power { skip, bits, entries, precision, dropped, scaling, to };
        Held {
            step: self.emit(kernel, &inputs, ring, self[x].len),
            form: Form::Sum,
            ring,
            width: to,
        }
    }

    pub(super) fn magnitude(&mut self, x: Secret, windows: Windows, wanted: u32) -> StepId {
        let width = windows.exponent(windows.count) as u32 + WIDEST_DIGIT;
        let split = self.split_up_to(x, width, wanted);
        // The windows span more bits than the value has, if the lowest starts below its last.
        let spanned = width.saturating_add_signed(-windows.first.min(0));
        let split = self.resize(x, split, split.ring.max(Ring::of_width(spanned)));
        let circuit = self.circuit(Question::Magnitude { windows: windows.count }, x);
        let kernel = Kernel::Magnitude { ring: split.ring, first: windows.first, circuit };
        self.emit(kernel, &[split.step], Ring::Z128, self[x].len)
    }

    pub(super) fn flip(&mut self, x: Secret, indices: &[Index], [least, most]: [u32; 2]) -> Held {
        let split = self.split_up_to(x, least, most);
        let width = split.width.min(most);
        let signs = indices.iter().map(|index| self.step(index.0));
        let inputs: Vec<StepId> = [split.step].into_iter().chain(signs).collect();
        let step = self.emit(Kernel::Unflip { width }, &inputs, split.ring, self[x].len);
        Held { step, form: Form::Sum, width, ..split }
    }

    pub(super) fn guard(&mut self, x: Secret, limit: u32, is_claimed: bool) {
        let (max, guarded) = (self[x].bound.max(), GUARD_SLACK << limit);
        let width = match is_claimed {
            // What was given may be any element of its ring.
            true => self[x].held[0].width,
            // Modulo 2^width, no value within the old bound may look like one that passes.
            false => bits(max + guarded - 1),
        };
        let split = self.split(x, width);
        let kernel = Kernel::Guard { limit, width, fraction: self[x].fraction };
        self.emit(kernel, &[split.step], split.ring, self[x].len);
        self[x].bound = Bound::Max(guarded);
    }

    pub(super) fn forbid(&mut self, fault: Secret, reason: &'static str) {
        let held = self.held_in(fault, 1);
        let held = self.convert(fault, held, Form::Sum);
        self.emit(Kernel::Require { reason }, &[held.step], Ring::Bit, self[fault].len);
    }
}

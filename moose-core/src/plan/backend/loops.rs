//! The steps that frame a loop, and the moving of steps out of it.

use std::sync::Arc;

use super::{Backend, Held};
use crate::plan::loops::{Part, hoist};
use crate::plan::numeric::{Clear, Secret};
use crate::plan::stops::include_all_hosts;
use crate::plan::{Arrange, Kernel, Picking, Ring, Site, Step, StepId};
use crate::{Graph, HostId};

impl Backend {
    /// The holding that `x` is carried in. Every iteration must have the same, and a replicated one
    /// serves all readers.
    fn carried(&mut self, x: Secret, ring: Ring, width: u32) -> Held {
        let held = self.finished(x, ring);
        assert!(held.width >= width, "a carried number is held in the same bits each time");
        Held { width, ..held }
    }

    pub(super) fn carry(&mut self, own: Secret, initial: Secret) -> Held {
        let ring = self.storage_ring(self[own].bound);
        let held = self.carried(initial, ring, ring.bits());
        let step = self.emit(Kernel::Carry, &[held.step], held.ring, self[own].len);
        Held { step, ..held }
    }

    /// `knowers` have the condition in `copies`. The loop's other hosts are added once they are known.
    pub(super) fn test_condition(&mut self, knowers: &[HostId], copies: &[Clear]) {
        let site = Site::among(knowers.to_vec(), knowers.len());
        let Site { placement, pass, .. } = *self.placements[self.on].site;
        let site = Site { placement, pass, ..site };
        let inputs = copies.iter().map(|copy| self.step(copy.0)).collect();
        self.push(Arc::new(site), Kernel::While, inputs, None, 1);
    }

    /// Closes a loop, given each carry and its next value.
    pub(super) fn end_loop(&mut self, next: &[(usize, usize)]) {
        let inputs = next.iter().map(|&(carry, next)| match self.values[carry].held.first() {
            None => self.step(next),
            Some(&Held { ring, width, .. }) => {
                self.on = self.values[carry].on;
                self.carried(Secret(next), ring, width).step
            }
        });
        let inputs = inputs.collect();
        self.clear(Kernel::EndLoop, inputs, 0);
    }

    /// The last value of a carry is its own, without the conversions that the body made of it.
    pub(super) fn result(&mut self, own: Secret, carry: usize) {
        let carry = &self.values[carry];
        (self[own].step, self[own].held) =
            (carry.step, Vec::from_iter(carry.held.first().copied()));
    }

    pub(super) fn pick(&mut self, x: Secret, picking: &Arc<Picking>, positions: &[Clear]) -> Held {
        let held = self.held_in(x, self[x].bound.width());
        let positions = positions.iter().map(|position| self.step(position.0));
        let inputs: Vec<StepId> = [held.step].into_iter().chain(positions).collect();
        let len = crate::shape::size(&picking.to);
        Held { step: self.emit(Kernel::Pick(picking.clone()), &inputs, held.ring, len), ..held }
    }

    /// Moves each step of this stage out of the loops that cannot change it.
    pub(super) fn hoist_invariants(&mut self, graph: &Graph) {
        let first = self.first;
        let part = |step: &Step| {
            let inputs = step.inputs.iter().filter_map(|input| input.checked_sub(first));
            (step.part(graph), inputs.collect())
        };
        let order = hoist(self.steps.iter().map(part));
        let mut ids = vec![0; order.len()];
        order.iter().zip(first..).for_each(|(&at, id)| ids[at] = id);
        let renumber = |id: &mut StepId| *id = id.checked_sub(first).map_or(*id, |at| ids[at]);

        self.steps = order.iter().map(|&at| self.steps[at].clone()).collect();
        self.steps.iter_mut().flat_map(|step| &mut step.inputs).for_each(renumber);
        for value in &mut self.values {
            value
                .held
                .iter_mut()
                .map(|held| &mut held.step)
                .chain(&mut value.step)
                .for_each(renumber);
        }

        let mut heads = Vec::new();
        for at in 0..self.steps.len() {
            match self.steps[at].kernel {
                Kernel::Loop { .. } => heads.push(at),
                Kernel::EndLoop => {
                    include_all_hosts(&mut self.steps[heads.pop().unwrap_or(0)..=at])
                }
                _ => {}
            }
        }
    }
}

impl Step {
    fn part(&self, graph: &Graph) -> Part {
        match self.kernel {
            Kernel::Loop { is_conditional, .. } => Part::Head { node: self.node, is_conditional },
            Kernel::Carry | Kernel::While => Part::Marker,
            Kernel::EndLoop => Part::End,
            Kernel::Random => Part::Draw,
            Kernel::Arrange(ref arrange) if matches!(**arrange, Arrange::Shuffle) => Part::Draw,
            Kernel::Encode { .. } | Kernel::Guard { .. } => Part::Pure,
            _ if self.is_check(graph) || !self.senders().is_empty() => Part::Effect(self.node),
            _ => Part::Pure,
        }
    }
}

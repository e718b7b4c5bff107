//! Which stop each step comes after.
//!
//! A *gate* is a release or a sort. A step's *level* is the number of stops before it, so stop k tests
//! the checks of level k, and the gates of level k + 1 wait for it.
//!
//! A gate should wait for every check that does not depend on it. So if check b depends on some of the
//! gates that check a does, b is tested before the rest are opened. Taking the checks by how many gates
//! they depend on, fewest first, and opening only what each needs, gives that order. It lets a gate
//! pass an independent check only where that check needs another gate, which should in turn have
//! waited for a check of the first. Then no order satisfies both, and equals go together.

use std::collections::HashMap;

use crate::plan::{Announcement, Step, StepId};
use crate::{Graph, NodeId, Op};

/// The level of a step that waits for the checks of a later stage.
pub(super) const HELD_OVER: usize = usize::MAX;

pub(super) struct Check {
    pub step: usize,
    /// It is tested only once this step has run. That is the check itself, except that a `check`
    /// which tells a host its verdict must not end the run before the host has been told.
    pub follows: usize,
}

/// The steps of a stage, each known by its position.
pub(super) struct Dependencies {
    inputs: Vec<Vec<usize>>,
    is_gate: Vec<bool>,
    pub checks: Vec<Check>,
    is_last_stage: bool,
    announced: Option<usize>,
}

impl Dependencies {
    /// `steps` are in the order of their ids.
    pub fn new(
        graph: &Graph,
        steps: &[(StepId, Step)],
        announcement: Option<Announcement>,
    ) -> Dependencies {
        let position = |id: &StepId| steps.binary_search_by_key(id, |entry| entry.0).ok();
        let steps = || steps.iter().map(|(_, step)| step).enumerate();
        let tells = |step: &Step| match &graph.nodes()[step.node].op {
            Op::Check { tell: Some(host), .. } => {
                step.tests_condition() && graph.name(step.site.placement) == host
            }
            _ => false,
        };
        let told: HashMap<NodeId, usize> =
            steps().filter(|(_, step)| tells(step)).map(|(at, step)| (step.node, at)).collect();
        let check = |(at, step): (usize, &Step)| {
            let told = told.get(&step.node).filter(|_| step.tests_condition());
            step.is_check(graph).then(|| Check { step: at, follows: *told.unwrap_or(&at) })
        };
        Dependencies {
            inputs: steps()
                .map(|(_, step)| step.inputs.iter().filter_map(position).collect())
                .collect(),
            is_gate: steps().map(|(_, step)| !step.senders().is_empty()).collect(),
            checks: steps().filter_map(check).collect(),
            is_last_stage: announcement.is_none(),
            announced: announcement.and_then(|announcement| position(&announcement.step)),
        }
    }

    /// The level of each step, and the number of stops.
    pub fn levels(&self) -> (Vec<usize>, usize) {
        let mut levels = vec![0; self.inputs.len()];
        let mut is_needed = vec![false; self.inputs.len()];
        let (mut stops, by_gates) = (1, self.checks_by_gates());
        for equals in by_gates.chunk_by(|a, b| a.0 == b.0) {
            let gates = self.new_gates(equals.iter().map(|check| check.1), &mut is_needed);
            gates.iter().for_each(|&gate| levels[gate] = stops);
            stops += usize::from(!gates.is_empty());
        }
        // No check depends on the other gates. They come after the last stop of the last stage,
        // unless planning needs them to get there.
        self.new_gates(self.announced, &mut is_needed);
        for at in 0..levels.len() {
            if self.is_gate[at] && levels[at] == 0 {
                levels[at] = if is_needed[at] || self.is_last_stage { stops } else { HELD_OVER };
            }
            levels[at] =
                self.inputs[at].iter().map(|&input| levels[input]).fold(levels[at], usize::max);
        }
        (levels, stops)
    }

    /// Marks all that `steps` need, and gives the gates that were not marked yet.
    fn new_gates(
        &self,
        steps: impl IntoIterator<Item = usize>,
        is_needed: &mut [bool],
    ) -> Vec<usize> {
        let (mut pending, mut gates) = (Vec::from_iter(steps), Vec::new());
        while let Some(at) = pending.pop() {
            if !std::mem::replace(&mut is_needed[at], true) {
                pending.extend(&self.inputs[at]);
                gates.extend(self.is_gate[at].then_some(at));
            }
        }
        gates
    }

    /// For each check, the number of gates that it depends on and the step that it follows, in order.
    fn checks_by_gates(&self) -> Vec<(u32, usize)> {
        let mut counted: Vec<(u32, usize)> =
            self.checks.iter().map(|check| (0, check.follows)).collect();
        let len = self.inputs.len();
        let gates = self.new_gates(counted.iter().map(|check| check.1), &mut vec![false; len]);
        // A set of gates for each step would take memory that grows as the square of the plan.
        for batch in gates.chunks(u128::BITS as usize) {
            let mut reached = vec![0u128; len];
            batch.iter().enumerate().for_each(|(bit, &gate)| reached[gate] = 1 << bit);
            for (at, inputs) in self.inputs.iter().enumerate() {
                reached[at] = inputs.iter().fold(reached[at], |all, &input| all | reached[input]);
            }
            counted.iter_mut().for_each(|(count, at)| *count += reached[*at].count_ones());
        }
        counted.sort_unstable();
        counted
    }
}

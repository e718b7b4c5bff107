//! Where a run can stop, and what waits for it.
//!
//! A *check* is a step that can fail because of the data. A *release* gives a host a value or a shape
//! that it did not make. Whoever sees a run fail learns something about the data, so checks never
//! end a run by themselves: they are tested together at a *stop*, which gives one bit. Each release
//! and each sort waits for a stop, and so does the end of the stage.
//!
//! This pass takes the finished steps of a stage. `order` decides which stop each check and each
//! release belongs to, and `judges` who tests it. The steps are then renumbered in that order, with
//! those of the stops between them.

mod judges;
mod order;
mod roles;

use std::mem::take;

use judges::Judges;
use order::{Dependencies, HELD_OVER};

use super::{Announcement, Kernel, Stage, Step, StepId};
use crate::{Graph, HostId, NodeId};

/// A point at which a run ends if any of some checks has failed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stop {
    /// What is tested here. Other hosts learn whether all of it passed, and nothing else.
    pub checks: Vec<StepId>,
    /// What happens only once this stop and all earlier ones have passed.
    pub releases: Vec<Release>,
    /// The ops whose sorts wait likewise, since a sort opens comparisons.
    pub sorts: Vec<NodeId>,
}

/// Something that reaches a host that did not make it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Release {
    /// A value is opened, or sent in the clear.
    Value {
        /// The first op that needs it on that host.
        reader: NodeId,
        /// The host that gets it.
        to: HostId,
    },
    /// Every host learns a shape that depends on data.
    Shape {
        /// The op whose value has that shape.
        node: NodeId,
    },
}

/// Places the stops of a plan, stage by stage. The planner goes on using its own ids for steps.
#[derive(Default)]
pub(super) struct Stops {
    /// The hosts that have no links to each other.
    pub dial_only: Vec<HostId>,
    /// For each of the planner's ids, the id in the plan, once the step is in a stage.
    ids: Vec<StepId>,
    /// The number of steps in the stages so far.
    placed: usize,
    /// Steps that wait for the checks of a later stage, with the planner's ids.
    held_over: Vec<(StepId, Step)>,
}

impl Stops {
    /// The stage that runs the steps of `draft`, which has the planner's ids and no stops.
    pub fn place(&mut self, graph: &Graph, draft: Stage) -> Stage {
        let mut steps = take(&mut self.held_over);
        self.ids.resize(draft.first + draft.steps.len(), StepId::MAX);
        steps.extend((draft.first..).zip(draft.steps));
        let dependencies = Dependencies::new(graph, &steps, draft.announcement);
        let (levels, stop_count) = dependencies.levels();

        let mut stops = vec![Stop::default(); stop_count];
        let mut judges = Judges::new(graph, &self.dial_only);
        let mut between: Vec<Vec<(StepId, Step)>> = vec![vec![]; stop_count + 1];
        let mut tested_at: Vec<Vec<StepId>> = vec![vec![]; stop_count];
        for check in &dependencies.checks {
            tested_at[levels[check.step].max(levels[check.follows])].push(steps[check.step].0);
        }
        for ((id, step), level) in steps.into_iter().zip(levels) {
            if level == HELD_OVER {
                self.held_over.push((id, step));
                continue;
            }
            judges.expect(&step, level);
            if let Some(to) = step.receiver() {
                stops[level - 1].releases.push(Release::Value { reader: step.node, to });
            } else if matches!(step.kernel, Kernel::Sort { .. }) {
                stops[level - 1].sorts.push(step.node);
            }
            between[level].push((id, step));
        }
        if let Some(Announcement { node, host, .. }) = draft.announcement {
            judges.expect_sender(host, stop_count);
            stops[stop_count - 1].releases.push(Release::Shape { node });
        }

        let mut stage = Stage { first: self.placed, ..Stage::default() };
        for (level, steps) in between.into_iter().enumerate() {
            for (id, mut step) in steps {
                step.inputs.iter_mut().for_each(|input| *input = self.ids[*input]);
                step.after = judges.latest_stops(step.senders());
                self.ids[id] = stage.push(step);
            }
            if let Some(stop) = stops.get_mut(level) {
                stop.checks = tested_at[level].iter().map(|&check| self.ids[check]).collect();
                judges.add_stop(&mut stage, level, &stop.checks);
            }
        }
        self.placed += stage.steps.len();
        stops.retain(|stop| *stop != Stop::default());
        let announcement = draft
            .announcement
            .map(|announcement| Announcement { step: self.ids[announcement.step], ..announcement });
        Stage { keep: self.keep(&draft.keep), announcement, stops, ..stage }
    }

    /// Of the values that the planner or a step that is held over may still read, those that exist.
    fn keep(&self, needed: &[StepId]) -> Vec<StepId> {
        let read = self.held_over.iter().flat_map(|(_, step)| &step.inputs);
        let ids = needed.iter().chain(read).map(|&id| self.ids[id]);
        let mut keep: Vec<StepId> = ids.filter(|&id| id != StepId::MAX).collect();
        keep.sort_unstable();
        keep.dedup();
        keep
    }
}

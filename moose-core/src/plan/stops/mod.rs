//! Where a run can stop, and what waits for it.
//!
//! A *check* is a step that can fail because of the data. A *release* gives a host a value or a shape
//! that it did not make. Whoever sees a run fail learns something about the data, so checks never
//! end a run by themselves: they are tested together at a *stop*, which gives one bit. Each release
//! and each sort waits for a stop, and so does the end of the stage.
//!
//! This pass takes the finished steps of a stage. `order` decides which stop each check and each
//! release belongs to, and `judges` who tests it. `placer` then renumbers the steps in that order,
//! with those of the stops between them.

mod judges;
mod order;
mod placer;
mod roles;

use std::mem::take;

use order::Order;
use placer::Placer;
pub(super) use placer::include_all_hosts;

use super::{Announcement, Stage, Step, StepId};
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
    /// The loop in each iteration of which it comes, if it is in one.
    pub within: Option<NodeId>,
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
        let order = Order::of_stage(graph, &steps, draft.announcement);
        self.held_over = order.held_over.concat();

        let stage = Stage { first: self.placed, ..Stage::default() };
        let placer = Placer { graph, dial_only: &self.dial_only, ids: &mut self.ids, stage };
        let stage = placer.finish(&order, draft.announcement);
        self.placed += stage.steps.len();
        let announcement = draft
            .announcement
            .map(|announcement| Announcement { step: self.ids[announcement.step], ..announcement });
        Stage { keep: self.keep(&draft.keep), announcement, ..stage }
    }

    /// Whether a step of an earlier stage, by the planner's id, waits for the checks of a later one.
    pub fn is_held_over(&self, id: StepId) -> bool {
        self.ids[id] == StepId::MAX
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

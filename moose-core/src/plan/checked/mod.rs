//! What a checked placement adds to a finished stage.
//!
//! The back end writes the *forward* pass, which is the plan of three parties with the fourth as P0's twin.
//! [`mirror`] adds the second pass, and [`barriers`] the points at which the parties draw coins and compare
//! what they have seen. `docs/checked.md` has the protocol and the argument for it.

mod barriers;
mod messages;
mod mirror;

use std::ops::Range;
use std::sync::Arc;

use barriers::Barriers;
use mirror::Mirrors;
use serde::Serialize;

use super::{Announcement, FAULT_WORDS, Kernel, Site, Stage, Step, StepId};
use crate::{Graph, HostId, PlacementId};

/// The members of a checked placement. A host's position among them is its *seat*.
pub const SEATS: usize = 4;

/// Which of a checked placement's two computations a step is part of. Each is the protocol of three
/// parties, in which one *side* of two *twins* plays P0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub enum Pass {
    /// The step is on another kind of placement.
    #[default]
    Only,
    /// Seats 0 and 3, which are side A, play P0. Seats 1 and 2, which are side B, play themselves.
    Forward,
    /// Side B plays P0, and seats 0 and 3 play P1 and P2.
    Mirror,
}

impl Pass {
    /// The role that a seat plays. A host that is no member keeps its position.
    pub fn role(self, seat: usize) -> usize {
        match (self, seat) {
            (Pass::Forward, 3) | (Pass::Mirror, 1 | 2) => 0,
            (Pass::Mirror, 0) => 1,
            (Pass::Mirror, 3) => 2,
            _ => seat,
        }
    }

    /// The seat that plays P1 or P2.
    pub fn seat(self, role: usize) -> usize {
        match (self, role) {
            (Pass::Mirror, 1) => 0,
            (Pass::Mirror, 2) => 3,
            _ => role,
        }
    }

    /// Where the accumulators of its checks are, among those that a stop adds up. A cheat gets a new try at cancelling
    /// a fault with each coin, so a checked placement has more: 2^22 tries still succeed with probability under 2^-40.
    pub fn accumulators(self) -> Range<usize> {
        const CHECKED: usize = 64;
        match self {
            Pass::Only => 0..FAULT_WORDS,
            Pass::Forward => FAULT_WORDS..FAULT_WORDS + CHECKED,
            Pass::Mirror => FAULT_WORDS + CHECKED..FAULT_WORDS + 2 * CHECKED,
        }
    }

    /// The pass in which the sides have changed places.
    pub fn other(self) -> Pass {
        if self == Pass::Forward { Pass::Mirror } else { Pass::Forward }
    }
}

/// Whether a seat is on side A, which has the part a of each `Split`.
pub fn is_side_a(seat: usize) -> bool {
    seat == 0 || seat == 3
}

/// The other seat of the same side.
pub fn twin(seat: usize) -> usize {
    3 - seat
}

/// The seat of the other side that sends this one its deals, and is sent this one's.
pub fn partner(seat: usize) -> usize {
    seat ^ 1
}

/// The partner's twin, which works out the same deals and vouches for them.
pub fn witness(seat: usize) -> usize {
    seat ^ 2
}

/// The host of each side that gives its part of a value to another placement. Nobody vouches for that, so it is one
/// of that placement's `members` if the side has any.
pub fn movers(seats: &[HostId], members: &[HostId]) -> [HostId; 2] {
    [0, 1].map(|seat| {
        let twins = [seats[seat], seats[twin(seat)]];
        twins.into_iter().find(|host| members.contains(host)).unwrap_or(twins[0])
    })
}

impl Step {
    /// Whether it runs on a checked placement.
    pub fn is_checked(&self) -> bool {
        self.site.pass != Pass::Only
    }

    /// If it is of the mirrored pass and repeats a step whose *notes* it needs, that step.
    pub fn noted_by(&self) -> Option<StepId> {
        let has_notes = self.site.pass == Pass::Mirror && self.kernel.has_notes();
        self.inputs.last().copied().filter(|_| has_notes)
    }
}

impl Kernel {
    /// Whether its forward pass learns something that its mirrored pass needs: the parts that a swap
    /// gave, a coin, or the shares of an input.
    pub fn has_notes(&self) -> bool {
        use Kernel::*;
        match *self {
            Extend { width, to, .. } => width < to,
            Exchange { .. } | Test { .. } | Magnitude { .. } | Guard { .. } | Require { .. } => {
                true
            }
            Share { .. } | ShareFromClient | Load | LoadPart { .. } | MirroredInput { .. } => true,
            _ => false,
        }
    }
}

/// Completes the stages of one plan, which keeps its own ids for their steps.
pub(super) struct Checking {
    forward: Arc<Site>,
    mirrors: Mirrors,
    /// For each of those ids, the id of the step in the completed plan.
    ids: Vec<StepId>,
    /// The steps of the completed stages so far.
    done: usize,
}

impl Checking {
    /// For the checked placement `on`.
    pub fn new(graph: &Graph, on: PlacementId) -> Checking {
        let forward = Arc::new(Site::of(graph, on));
        Checking { mirrors: Mirrors::new(&forward), forward, ids: vec![], done: 0 }
    }

    /// `draft`, which has its stops, with the mirrored pass and the barriers.
    pub fn complete(&mut self, draft: Stage) -> Stage {
        let is_mirrored = self.mirrors.needed(&draft);
        let mut stage = Stage { first: self.done, ..Stage::default() };
        let mut barriers = Barriers::new(self.forward.clone(), &draft);
        for ((id, step), is_mirrored) in draft.numbered().zip(is_mirrored) {
            let mut own = step.clone();
            own.inputs = self.mirrors.forward_inputs(step, &self.ids);
            own.after.iter_mut().for_each(|id| *id = self.ids[*id]);
            let forward = barriers.add(&mut stage, id, own);
            self.ids.push(forward);
            let mirror = is_mirrored.then(|| self.mirrors.of(step, forward, &self.ids));
            self.mirrors.set(mirror.map(|mirror| barriers.add(&mut stage, id, mirror)));
        }
        barriers.finish(&mut stage);

        // A stop in a loop can name a check that comes after it.
        for step in &mut stage.steps {
            if let Kernel::Verdict { earlier, .. } | Kernel::CheckedVerdict { earlier, .. } =
                &mut step.kernel
            {
                *earlier = self.mirrors.with_mirrors(earlier, &self.ids);
            }
        }
        let Stage { keep, announcement, mut stops, .. } = draft;
        stops.iter_mut().flat_map(|stop| &mut stop.checks).for_each(|id| *id = self.ids[*id]);
        self.done += stage.steps.len();
        Stage {
            keep: self.mirrors.with_mirrors(&keep, &self.ids),
            announcement: announcement.map(|it| Announcement { step: self.ids[it.step], ..it }),
            stops,
            ..stage
        }
    }
}

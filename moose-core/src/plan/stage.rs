//! A plan, or as much of one as is known.

use std::collections::{HashMap, HashSet};

use super::stops::{Release, Stop};
use super::{Kernel, Step, StepId};
use crate::{HostId, NodeId};

/// A shape that depends on data, and that must become public for planning to go on.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Announcement {
    /// The op whose value is about to leave its host.
    pub node: NodeId,
    /// That host.
    pub host: HostId,
    /// The step that makes the value.
    pub step: StepId,
}

/// As much of a plan as the known shapes allow. Most graphs have one stage.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Stage {
    /// The id of the first step.
    pub first: StepId,
    /// The steps, each after its inputs.
    pub steps: Vec<Step>,
    /// The values, of this stage or an earlier one, that later stages may read.
    pub keep: Vec<StepId>,
    /// What the next stage waits for, or `None` if this is the last.
    pub announcement: Option<Announcement>,
    /// Where the run can stop, in order, and what waits for each. The steps say the same.
    #[serde(skip)]
    pub stops: Vec<Stop>,
}

impl Stage {
    /// A step of this stage.
    ///
    /// # Panics
    /// If it belongs to another.
    pub fn step(&self, id: StepId) -> &Step {
        &self.steps[id - self.first]
    }

    pub(super) fn push(&mut self, step: Step) -> StepId {
        self.steps.push(step);
        self.first + self.steps.len() - 1
    }

    /// The steps with their ids.
    pub fn numbered(&self) -> impl Iterator<Item = (StepId, &Step)> + Clone {
        (self.first..).zip(&self.steps)
    }

    /// The steps that lead to input shares, those from there to output shares, and the rest. Each
    /// comes with the values that the later ones read.
    pub fn phases(&self) -> [(Vec<StepId>, Vec<StepId>); 3] {
        use Kernel::*;
        let mut phases: [(Vec<StepId>, Vec<StepId>); 3] = Default::default();
        let mut phase_of: Vec<usize> = Vec::with_capacity(self.steps.len());
        // On a checked placement, sharing an input includes testing what its owner claims.
        let is_encoding = |step: &&Step| matches!(step.kernel, Encode { .. }) && !step.is_checked();
        let given: HashSet<NodeId> =
            self.steps.iter().filter(is_encoding).map(|it| it.node).collect();
        let earliest = |step: &Step| match step.kernel {
            Load
            | LoadPart { .. }
            | Constant(_)
            | Evaluate { .. }
            | Transfer(_)
            | Compare
            | CheckBound(_)
            | Encode { .. }
            | Share { .. }
            | ShareFromClient
            | MirroredInput { .. }
            | Coin
            | Scatter { .. } => 0,
            Reveal { .. } | Gather { .. } => 2,
            _ if step.is_checked() && !step.is_stop() && given.contains(&step.node) => 0,
            _ => 1,
        };
        // A loop is in one phase, with all that is inside it.
        let ends: HashMap<StepId, StepId> =
            self.loops().iter().map(|it| (it.head, it.end)).collect();
        let mut latest_loop = 0;
        while phase_of.len() < self.steps.len() {
            let id = self.first + phase_of.len();
            let (step, ids) = (self.step(id), id..=*ends.get(&id).unwrap_or(&id));
            let made_in =
                |input: StepId| input.checked_sub(self.first).map_or(0, |index| phase_of[index]);
            let outside = |list: fn(&Step) -> &Vec<StepId>| {
                let named = ids.clone().flat_map(move |id| list(self.step(id)));
                named.copied().filter(move |&input| input < id)
            };
            // A stop tests the checks of earlier loops without reading them.
            let least = earliest(step).max(if step.is_stop() { latest_loop } else { 0 });
            let awaited = outside(|step| &step.inputs).chain(outside(|step| &step.after));
            let phase = awaited.map(made_in).fold(least, usize::max);
            for input in outside(|step| &step.inputs) {
                phases[made_in(input)..phase].iter_mut().for_each(|(_, keep)| keep.push(input));
            }
            latest_loop = latest_loop.max(if ends.contains_key(&id) { phase } else { 0 });
            phase_of.extend(ids.clone().map(|_| phase));
            phases[phase].0.extend(ids);
        }
        for (_, keep) in &mut phases {
            keep.sort_unstable();
            keep.dedup();
        }
        phases
    }

    /// Whether `host` is given something while checks remain. It may then know that the run will fail
    /// before any stop does.
    pub fn releases_before_a_check(&self, host: HostId) -> bool {
        let is_to_host = |it: &Release| matches!(*it, Release::Value { to, .. } if to == host);
        let last_check = self.stops.iter().rposition(|stop| !stop.checks.is_empty()).unwrap_or(0);
        let is_early = |(at, stop): (usize, &Stop)| {
            (at < last_check || stop.within.is_some()) && stop.releases.iter().any(is_to_host)
        };
        self.announcement.is_some() || self.stops.iter().enumerate().any(is_early)
    }

    /// Whether it opens a verdict on a checked placement. A member could take that bit and hang up.
    pub fn has_checked_verdict(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.kernel, Kernel::CheckedVerdict { .. }))
    }

    /// A hash that two parties share only if they planned alike.
    pub fn digest(&self) -> [u8; 32] {
        blake3::hash(&postcard::to_stdvec(self).expect("a plan serialises")).into()
    }
}

//! A plan, or as much of one as is known.

use super::stops::Stop;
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
        for (id, step) in self.numbered() {
            let earliest = match step.kernel {
                Load
                | Constant(_)
                | Evaluate { .. }
                | Transfer(_)
                | Encode { .. }
                | Share { .. }
                | ShareFromClient
                | Scatter { .. } => 0,
                Reveal { .. } | Gather { .. } => 2,
                _ => 1,
            };
            let made_in =
                |input: StepId| input.checked_sub(self.first).map_or(0, |index| phase_of[index]);
            let awaited = step.inputs.iter().chain(&step.after).copied();
            let phase = awaited.map(made_in).fold(earliest, usize::max);
            for &input in &step.inputs {
                phases[made_in(input)..phase].iter_mut().for_each(|(_, keep)| keep.push(input));
            }
            phases[phase].0.push(id);
            phase_of.push(phase);
        }
        for (_, keep) in &mut phases {
            keep.sort_unstable();
            keep.dedup();
        }
        phases
    }

    /// A hash that two parties share only if they planned alike.
    pub fn digest(&self) -> [u8; 32] {
        blake3::hash(&postcard::to_stdvec(self).expect("a plan serialises")).into()
    }
}

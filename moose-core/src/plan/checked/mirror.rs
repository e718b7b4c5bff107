//! The mirrored pass: each step again, with the sides changed.
//!
//! A `Split` or a public value is the same in both passes, so a step that makes one without talking is not
//! repeated. A swap is: where the forward pass gave a new `Split`, the mirrored one checks it. No forward step
//! reads a mirrored one, except to save it or to test its range, so only a barrier waits for the mirror.

use std::sync::Arc;

use super::{Pass, SEATS};
use crate::plan::{Access, Form, Kernel, ProductRule, Site, Stage, Step, StepId};

/// What is known of each step so far, by the ids that they had before there were mirrors.
pub(super) struct Mirrors {
    site: Arc<Site>,
    /// Whether the parties hold its value in another way in each pass.
    differs: Vec<bool>,
    /// The id of the step that repeats it.
    ids: Vec<Option<StepId>>,
}

impl Mirrors {
    pub fn new(forward: &Site) -> Mirrors {
        let site = Site { pass: Pass::Mirror, hosts: forward.hosts[..SEATS].into(), ..*forward };
        Mirrors { site: Arc::new(site), differs: vec![], ids: vec![] }
    }

    fn value_differs(&self, step: &Step) -> bool {
        use Kernel::*;
        match step.kernel {
            _ if !step.is_checked() => false,
            Linear { form, .. } => form > Form::Split || form == Form::Replicated,
            Exchange { pair, .. } => pair,
            Resize { .. }
            | Rearrange(_)
            | Sum { .. }
            | Pick(_)
            | Carry
            | Product { rule: ProductRule::Planewise, .. } => {
                step.inputs.iter().any(|&input| self.differs[input])
            }
            Share { .. } | ShareFromClient | Load | LoadPart { .. } => true,
            Product { .. } | Extend { .. } | Widen { .. } | Multiply { .. } => true,
            Test { .. } | Magnitude { .. } | Inject { .. } | Select { .. } => true,
            Index { .. } | Column(_) | Unflip { .. } | Exp2 { .. } => true,
            Guard { .. } | Require { .. } => true,
            _ => false,
        }
    }

    /// The inputs whose mirrors the mirror of `step` reads. Only the forward signs of an index are ever
    /// taken off a value, so those are the ones that it needs.
    fn read_by_mirror(step: &Step) -> &[StepId] {
        match step.kernel {
            Kernel::Share { .. } | Kernel::ShareFromClient => &[],
            Kernel::Unflip { .. } | Kernel::Exp2 { .. } => &[],
            _ => &step.inputs,
        }
    }

    /// For each step of `stage`, whether it is repeated: to check it, or because something reads that.
    pub fn needed(&mut self, stage: &Stage) -> Vec<bool> {
        for step in &stage.steps {
            self.differs.push(self.value_differs(step));
        }
        let mut is_read = vec![false; self.differs.len()];
        stage.keep.iter().for_each(|&id| is_read[id] = true);
        let mut needed = vec![false; stage.steps.len()];
        for (at, step) in stage.steps.iter().enumerate().rev() {
            let (id, is_carry) = (stage.first + at, matches!(step.kernel, Kernel::Carry));
            needed[at] = (self.differs[id] && (is_read[id] || is_carry))
                || (step.is_checked() && step.kernel.has_notes());
            let read = match step.kernel {
                Kernel::EndLoop | Kernel::SaveShares(_) => &step.inputs,
                _ if needed[at] => Mirrors::read_by_mirror(step),
                _ => &[],
            };
            read.iter().for_each(|&input| is_read[input] = true);
        }
        needed
    }

    /// Takes note of the mirror of the next step.
    pub fn set(&mut self, mirror: Option<StepId>) {
        self.ids.push(mirror);
    }

    /// The step that has the mirrored pass's version of a value, if that is another.
    fn version(&self, id: StepId) -> Option<StepId> {
        self.ids[id].filter(|_| self.differs[id])
    }

    /// The new `ids` of some values, each followed by its mirror if it has one.
    pub fn with_mirrors(&self, values: &[StepId], ids: &[StepId]) -> Vec<StepId> {
        values.iter().flat_map(|&id| [ids[id]].into_iter().chain(self.version(id))).collect()
    }

    /// What `step` itself reads.
    pub fn forward_inputs(&self, step: &Step, ids: &[StepId]) -> Vec<StepId> {
        match step.kernel {
            Kernel::EndLoop | Kernel::SaveShares(_) | Kernel::CheckedVerdict { .. } => {
                self.with_mirrors(&step.inputs, ids)
            }
            _ => step.inputs.iter().map(|&id| ids[id]).collect(),
        }
    }

    /// The mirror of `step`, which has become the step `forward`.
    pub fn of(&self, step: &Step, forward: StepId, ids: &[StepId]) -> Step {
        use Kernel::*;
        let mirrored = |&id: &StepId| self.version(id).unwrap_or(ids[id]);
        let (kernel, mut inputs) = match (&step.kernel, &step.inputs[..]) {
            (Share { .. } | ShareFromClient | Load | LoadPart { .. }, _) => {
                (MirroredInput { is_whole: step.access() == Access::Whole }, vec![])
            }
            (Unflip { .. } | Exp2 { .. }, inputs) => {
                (step.kernel.clone(), inputs.iter().map(|&id| ids[id]).collect())
            }
            (Exchange { .. }, [column, index]) => {
                (step.kernel.clone(), vec![mirrored(column), ids[*index], mirrored(index)])
            }
            (kernel, inputs) => (kernel.clone(), inputs.iter().map(mirrored).collect()),
        };
        inputs.extend(kernel.has_notes().then_some(forward));
        Step { site: self.site.clone(), kernel, inputs, after: vec![], ..*step }
    }
}

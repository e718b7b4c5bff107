//! Where the parties of a checked placement wait for each other.
//!
//! A `Verify` compares the digests of all earlier steps. One comes before anything is opened, sorted, moved or
//! saved, and a stop's verdict includes one. A `Coin` gives the range guard its random subsets. It is drawn
//! after the inputs that the guard depends on have arrived, so no owner can pick faults that cancel.

use std::collections::HashMap;
use std::mem::take;
use std::sync::Arc;

use super::Pass;
use crate::NodeId;
use crate::plan::{Kernel, Ring, Site, Stage, Step, StepId};

impl Step {
    /// Whether it adds to the digests that the next `Verify` compares.
    pub fn leaves_digests(&self) -> bool {
        use Kernel::*;
        self.is_checked()
            && match &self.kernel {
                Fill(_) | Random | Linear { .. } | Resize { .. } | Shift { .. } => false,
                Field { .. } | Rearrange(_) | Sum { .. } | Product { .. } | Column(_) => false,
                Carry | MirroredInput { .. } | SaveShares(_) | Reveal { .. } => false,
                Verify | CheckedVerdict { .. } => false,
                Arrange(arrange) => arrange.opens(),
                _ => true,
            }
    }

    /// Whether it brings the placement a value that some host has chosen.
    fn is_input(&self) -> bool {
        use Kernel::*;
        let is_given = matches!(self.kernel, Share { .. } | ShareFromClient | Encode { .. });
        self.is_checked() && (is_given || matches!(self.kernel, Pick(_) | While))
    }

    fn needs_coin(&self) -> bool {
        self.site.pass == Pass::Forward && self.is_secret_check()
    }

    /// Whether it opens something, or gives shares to a placement that may open them with no barrier. The stages
    /// before `stage` have been verified.
    fn opens(&self, stage: &Stage) -> bool {
        use Kernel::*;
        let is_checked = |&id: &StepId| id >= stage.first && stage.step(id).is_checked();
        match self.kernel {
            _ if self.is_checked() => self.kernel.is_sort() || matches!(self.kernel, Reveal { .. }),
            Share { .. } | ShareFromClient | Scatter { .. } => self.inputs.iter().any(is_checked),
            _ => false,
        }
    }
}

/// What the steps of one loop do.
#[derive(Clone, Copy)]
struct Body {
    has_inputs: bool,
    needs_coin: bool,
    is_checked: bool,
}

/// Adds the steps of one stage, with barriers between them.
pub(super) struct Barriers {
    site: Arc<Site>,
    /// For the head and for the end of each loop, by their ids in the draft.
    bodies: HashMap<StepId, Body>,
    /// The steps that the next `Verify` must wait for.
    unverified: Vec<StepId>,
    /// Whether there may be digests that no `Verify` has compared.
    has_digests: bool,
    verified: Option<StepId>,
    /// The inputs since the last coin, and that coin if there has been none.
    inputs: Vec<StepId>,
    coin: Option<StepId>,
    /// The op that was charged for the last step.
    node: NodeId,
}

impl Barriers {
    pub fn new(site: Arc<Site>, draft: &Stage) -> Barriers {
        let mut bodies = HashMap::new();
        for span in draft.loops() {
            let any = |is: fn(&Step) -> bool| (span.head..span.end).any(|id| is(draft.step(id)));
            let body = Body {
                has_inputs: any(Step::is_input),
                needs_coin: any(Step::needs_coin),
                is_checked: any(Step::is_checked),
            };
            bodies.extend([(span.head, body), (span.end, body)]);
        }
        let (unverified, inputs) = (vec![], vec![]);
        let (has_digests, verified, coin, node) = (false, None, None, 0);
        Barriers { site, bodies, unverified, has_digests, verified, inputs, coin, node }
    }

    fn push(&mut self, stage: &mut Stage, kernel: Kernel, after: Vec<StepId>) -> StepId {
        let (node, site, ring) = (self.node, self.site.clone(), Some(Ring::Z128));
        stage.push(Step { node, site, kernel, inputs: vec![], after, ring, len: 1 })
    }

    /// What a step that compares the digests must wait for.
    fn take_unverified(&mut self) -> Vec<StepId> {
        self.has_digests = false;
        take(&mut self.unverified).into_iter().chain(self.verified).collect()
    }

    fn verify(&mut self, stage: &mut Stage) {
        if self.has_digests {
            let after = self.take_unverified();
            self.verified = Some(self.push(stage, Kernel::Verify, after));
        }
    }

    fn draw_coin(&mut self, stage: &mut Stage) {
        if self.coin.is_none() {
            let after = take(&mut self.inputs);
            let coin = self.push(stage, Kernel::Coin, after);
            self.unverified.push(coin);
            // A later coin comes after this one's inputs too.
            self.inputs.push(coin);
            (self.coin, self.has_digests) = (Some(coin), true);
        }
    }

    /// Adds `step`, which stands for the step `id` of the draft, and gives its id.
    pub fn add(&mut self, stage: &mut Stage, id: StepId, mut step: Step) -> StepId {
        self.node = step.node;
        match self.bodies.get(&id).copied() {
            // An iteration's inputs reach the checks of the next, and a loop may never run.
            Some(Body { has_inputs: true, .. }) => self.coin = None,
            Some(Body { needs_coin: true, .. }) if matches!(step.kernel, Kernel::Loop { .. }) => {
                self.draw_coin(stage)
            }
            _ => {}
        }
        // Each chunk of a large check draws its own coin, and so need not wait for all of a new input.
        if step.needs_coin() && (self.coin.is_some() || step.tasks() == 1) {
            self.draw_coin(stage);
            step.after.extend(self.coin);
        }
        if step.opens(stage) {
            self.verify(stage);
            step.after.extend(self.verified);
        }
        let is_verdict = matches!(step.kernel, Kernel::CheckedVerdict { .. });
        if is_verdict {
            step.after.extend(self.take_unverified());
        }
        let (leaves_digests, is_input) = (step.leaves_digests(), step.is_input());
        let own = stage.push(step);
        self.verified = is_verdict.then_some(own).or(self.verified);
        self.unverified.extend(leaves_digests.then_some(own));
        // An iteration may begin with the digests of the last, and a loop may end before it has verified any.
        self.has_digests |= leaves_digests || self.bodies.get(&id).is_some_and(|it| it.is_checked);
        if is_input {
            self.inputs.push(own);
            self.coin = None;
        }
        own
    }

    /// Nothing is saved, and no shape is announced, until all has been verified.
    pub fn finish(mut self, stage: &mut Stage) {
        self.verify(stage);
    }
}

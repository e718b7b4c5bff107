//! Planning a run, stage by stage, within its memory.

use std::sync::{Arc, OnceLock};

use futures_util::future::OptionFuture;
use moose_core::HostId;
use moose_core::plan::{Announcement, Inputs, Planner, Position, Schedule, Stage, groups};

use super::resident::ResidentSteps;
use super::{Payer, RunContext, blocking};
use crate::memory::{Peak, Workload};
use crate::session::Links;
use crate::{Error, serial};

/// Graphs with more ops than this are planned away from the threads that do I/O.
const PLANNED_INLINE: usize = 256;

/// One stage, ready to run.
pub(crate) struct Plan {
    pub stage: Arc<Stage>,
    pub task_count: usize,
    /// The position of its first task.
    pub start: Position,
    schedule: OnceLock<Schedule>,
    pub digest: [u8; 32],
    pub resident: ResidentSteps,
    /// What this process needs if it runs every step.
    pub peak: Peak,
    /// What it needs, apart from the shares themselves, if resident shares stand in for some steps.
    pub peak_if_resident: Peak,
    heaviest: u64,
}

impl Plan {
    /// The schedule. It grows with the tensors, so it is made only for a run that has its memory.
    pub fn schedule(&self) -> &Schedule {
        let ids = || Vec::from_iter(self.stage.numbered().map(|(id, _)| id));
        self.schedule.get_or_init(|| Schedule::new(&self.stage, &ids(), &self.stage.keep))
    }
}

/// A plan that has stages to come.
pub(super) struct Planning {
    planner: Planner,
    inputs: Inputs,
}

/// A stage, and the planning of the next if there is one.
pub(super) type Planned = (Option<Planning>, Arc<Plan>);

impl Planning {
    /// The first stage of a run whose loads found `inputs`.
    pub async fn first(
        links: &Links,
        context: &RunContext,
        inputs: Inputs,
        dial_only: &[HostId],
        round_bytes: u64,
    ) -> Result<Planned, Error> {
        context.limits.as_ref().map_or(Ok(()), |limits| limits.admit_inputs(&inputs))?;
        let mut entry = None;
        if let Some(cache) = &context.cache {
            // All that the plan follows from.
            let facts = (links.graph.digest(), cache.holders(), &inputs, dial_only, round_bytes);
            let key = blake3::hash(&serde_json::to_vec(&facts).map_err(Error::setup)?).into();
            if let Some(plan) = cache.plan(&key) {
                links.expect_tasks_of(plan.heaviest);
                return Ok((None, plan));
            }
            entry = Some((cache, key));
        }
        let mut shared = OptionFuture::from(context.shared_plan.as_ref().map(|it| it.lock())).await;
        if let Some(Some((planned_for, plan))) = shared.as_deref()
            && *planned_for == inputs
        {
            links.expect_tasks_of(plan.heaviest);
            return Ok((None, plan.clone()));
        }
        let planner = Planner::new(links.graph.clone(), inputs.clone())
            .with_round_bytes(round_bytes)
            .with_dial_only(dial_only);
        let (rest, plan) =
            Planning { planner, inputs: inputs.clone() }.stage(links, context, 0).await?;
        if let Some(shared) = shared.as_deref_mut().filter(|_| rest.is_none()) {
            *shared = Some((inputs, plan.clone()));
        }
        if let Some((cache, key)) = entry.filter(|_| rest.is_none()) {
            cache.keep_plan(key, plan.clone());
        }
        Ok((rest, plan))
    }

    /// The stage after `last`, given the shape that its announcement asked for.
    pub async fn next(
        mut self,
        links: &Links,
        context: &RunContext,
        last: &Plan,
        (announcement, shape): (Announcement, Vec<usize>),
    ) -> Result<Planned, Error> {
        self.planner.learn(announcement, shape)?;
        let end = last.start + last.schedule().weight;
        self.stage(links, context, end).await
    }

    /// Plans one stage, whose first task is at `start`.
    async fn stage(
        mut self,
        links: &Links,
        context: &RunContext,
        start: Position,
    ) -> Result<Planned, Error> {
        let graph = links.graph.clone();
        let holders = context.cache.as_ref().map_or(vec![], |cache| cache.holders().to_vec());
        let hosts = match context.payer {
            Payer::EachHost => links.host..links.host + 1,
            Payer::FirstHost => 0..graph.hosts().len(),
        };
        // On a server the I/O threads are other clients' too.
        let is_quick = context.limits.is_none() && graph.nodes().len() <= PLANNED_INLINE;
        let plan = move || {
            let stage = self.planner.next_stage()?;
            let resident = ResidentSteps::new(&graph, &stage, &holders);
            let groups = groups(stage.numbered());
            let peak_of = |runs: &dyn Fn(_) -> bool| {
                let (inputs, types) = (&self.inputs, &|node| self.planner.type_of(node));
                let blended = &resident.blended;
                Peak::of(
                    &Workload { graph: &graph, stage: &stage, inputs, types, runs, blended },
                    &groups,
                    hosts.clone(),
                )
            };
            let peak = peak_of(&|_| true);
            let peak_if_resident = match resident.digest {
                Some(_) => peak_of(&|step| !resident.parts.contains_key(&step)),
                None => peak.clone(),
            };
            let plan = Plan {
                digest: stage.digest(),
                heaviest: groups.iter().flatten().map(|&(_, _, weight)| weight).max().unwrap_or(0),
                task_count: stage.steps.iter().map(|step| step.tasks()).sum(),
                stage: Arc::new(stage),
                start,
                schedule: OnceLock::new(),
                resident,
                peak,
                peak_if_resident,
            };
            Ok((plan.stage.announcement.map(|_| self), Arc::new(plan)))
        };
        let _busy = links.activity.busy();
        let plan = move || serial::time("planning", plan);
        let planned = if is_quick { plan()? } else { blocking(plan).await? };
        links.expect_tasks_of(planned.1.heaviest);
        Ok(planned)
    }
}

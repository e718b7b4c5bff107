//! Running the stages of a plan. Most graphs have one: another follows each shape that depends on data.

use std::time::Instant;

use moose_core::plan::Schedule;

use super::agree::Agreement;
use super::plan::Planned;
use super::{Plan, RunContext, blocking, reserve};
use crate::executor::{Executor, wants_own_thread};
use crate::session::Links;
use crate::{Error, Figures, Options};

/// More tasks than this are listed away from the threads that do I/O.
const SCHEDULED_INLINE: usize = 1 << 16;

/// Runs a first stage that the parties have confirmed, then plans and runs the others. Gives the
/// figures of the middle phase, if the run is [staged](Options::staged).
pub(super) async fn all_stages(
    executor: &mut Executor,
    links: &Links,
    agreement: &mut Agreement,
    context: &RunContext,
    options: &Options,
    (mut rest, mut plan): Planned,
) -> Result<Option<Figures>, Error> {
    loop {
        if plan.task_count > SCHEDULED_INLINE {
            let (plan, _busy) = (plan.clone(), links.activity.busy());
            blocking(move || Ok(plan.schedule().weight)).await?;
        }
        let stage = &plan.stage;
        context.limits.iter().for_each(|limits| limits.begin_stage(stage));
        if let Some(wish) = context.wants_own_thread.as_ref().filter(|_| wants_own_thread(stage)) {
            wish.notify_one();
        }
        let (role, steps) = (links.role(), stage.steps.len());
        tracing::debug!(role, steps, tasks = plan.task_count, "running a stage");
        if options.staged && stage.announcement.is_none() {
            return in_phases(executor, &plan, agreement, options).await.map(Some);
        }
        executor
            .execute(stage, plan.schedule(), plan.start, &stage.keep, &options.observer)
            .await?;
        let (Some(announcement), Some(planning)) = (stage.announcement, rest) else {
            return Ok(None);
        };
        let own = executor.shape_of(announcement.step).filter(|_| announcement.host == links.host);
        let shape = agreement.record(&own).await?.swap_remove(announcement.host);
        let shape =
            shape.ok_or_else(|| links.misbehaved(announcement.host, "it announced no shape"))?;
        (rest, plan) = planning.next(links, context, &plan, (announcement, shape)).await?;
        reserve::extend_and_confirm(links, agreement, context, &plan).await?;
    }
}

/// Runs the three phases of a stage with barriers between, and measures the middle one.
async fn in_phases(
    executor: &mut Executor,
    plan: &Plan,
    agreement: &Agreement,
    options: &Options,
) -> Result<Figures, Error> {
    let (stage, mut position, mut figures) = (&plan.stage, plan.start, Vec::new());
    for (steps, keep) in stage.phases() {
        let schedule = Schedule::new(stage, &steps, &keep);
        agreement.barrier().await;
        tracing::debug!(phase = figures.len(), "a phase begins");
        let start = Instant::now();
        executor.execute(stage, &schedule, position, &keep, &options.observer).await?;
        position += schedule.weight;
        figures.push(executor.ledger().total(start));
        tracing::debug!(phase = figures.len() - 1, "a phase ends");
    }
    let (before, after) = (figures[0], figures[1]);
    Ok(Figures {
        bytes_sent: after.bytes_sent - before.bytes_sent,
        rounds: after.rounds - before.rounds,
        ..after
    })
}

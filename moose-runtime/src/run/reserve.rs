//! Getting a run's memory at every party, before any of them begins.
//!
//! Each party tries to reserve, and says whether it could when it confirms the plan. Usually all could,
//! and that costs no round. Otherwise the parties after the first that could not give theirs back, and
//! they reserve one after the other, in the order of the hosts. A run then waits only at a later party
//! than any at which it holds memory, so no two runs can wait for each other.

use std::collections::HashSet;

use super::agree::Agreement;
use super::load::Loads;
use super::{Payer, Plan, RunContext, blocking};
use crate::executor::Resident;
use crate::session::Links;
use crate::{Error, Failure};

/// Confirms the first stage with the other parties, reserves its memory and reads its loads.
pub(super) async fn reserve_and_confirm(
    links: &Links,
    agreement: &mut Agreement,
    context: &RunContext,
    (plan, resident): (&Plan, &Resident),
    loads: &mut Loads,
) -> Result<(), Error> {
    let (budget, shares, nothing) = (&context.memory.budget, plan.resident.bytes, HashSet::new());
    // The cache accounts for the shares that it has. Those that a run collects are the run's until then.
    let (peak, cached, collected, skipped) = match resident {
        Resident::Unused => (&plan.peak, 0, 0, &nothing),
        Resident::Keeping(..) => (&plan.peak, 0, shares, &nothing),
        Resident::Reusing(..) => (&plan.peak_if_resident, shares, 0, &plan.resident.skipped_loads),
    };
    peak.check(cached + collected, budget, &links.graph)?;
    admit_saves(context, plan).await?;
    let bytes = own_part(links, context, peak.bytes + collected);

    let mut reservation = budget.try_reserve(bytes);
    if reservation.is_some() {
        loads.read(skipped).await?;
    }
    if let Some(first) = agreement.confirm(plan, reservation.is_none()).await? {
        let _busy = links.activity.busy();
        if links.host > first {
            loads.unread();
            reservation = None;
        }
        let late = |_| {
            let option = if context.limits.is_some() { " (--max-wait)" } else { "" };
            let detail = format!(
                "the run waited for memory past its limit of {:?}{option}",
                context.patience
            );
            Error::new(Failure::Limit, detail)
        };
        for turn in first..links.graph.hosts().len() {
            if turn == links.host && reservation.is_none() {
                let reserve = tokio::time::timeout(context.patience, budget.reserve(bytes));
                reservation = Some(reserve.await.map_err(late)?);
                loads.read(skipped).await?;
            }
            tokio::time::timeout(context.patience, agreement.barrier()).await.map_err(late)?;
        }
    }
    reservation.into_iter().for_each(|reservation| context.memory.hold(reservation));
    Ok(())
}

/// Confirms a later stage, and adds its memory to the run's. That covers what earlier ones still hold.
pub(super) async fn extend_and_confirm(
    links: &Links,
    agreement: &mut Agreement,
    context: &RunContext,
    plan: &Plan,
) -> Result<(), Error> {
    plan.peak.check(context.memory.planned(), &context.memory.budget, &links.graph)?;
    admit_saves(context, plan).await?;
    let bytes = own_part(links, context, plan.peak.bytes);
    context.memory.hold(context.memory.budget.take_now(bytes)?);
    agreement.confirm(plan, false).await.map(drop)
}

fn own_part(links: &Links, context: &RunContext, bytes: u64) -> u64 {
    if context.payer == Payer::FirstHost && links.host > 0 { 0 } else { bytes }
}

async fn admit_saves(context: &RunContext, plan: &Plan) -> Result<(), Error> {
    match (context.limits.clone(), plan.peak.saved_bytes) {
        (Some(limits), bytes @ 1..) => blocking(move || limits.admit_saves(bytes)).await,
        _ => Ok(()),
    }
}

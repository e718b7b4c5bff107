//! One party's run, in order:
//!
//! 1. [`load`] finds the type of each of its inputs.
//! 2. [`agree`] exchanges those with the other parties, and derives the keys.
//! 3. [`plan`] turns the graph into tasks, and [`reserve`] waits for the memory that they need.
//! 4. [`execute`] runs them.
//! 5. [`save`] puts the outputs in place, at every party or at none.
//!
//! What a server or a lasting client adds comes in through a [`RunContext`].

mod agree;
mod context;
mod execute;
pub(crate) mod load;
mod load_table;
mod plan;
mod reserve;
mod resident;
mod save;
mod state;

use std::sync::Arc;
use std::time::{Duration, Instant};

use agree::{Agreement, Opened};
pub(crate) use context::{Cache, Offer, Payer, RunContext, RunLimits};
use load::Loads;
pub use load::check_resident;
pub(crate) use load::{Described, Versions};
use moose_core::{HostId, quota};
use moose_storage::Storage;
pub(crate) use plan::Plan;
use plan::Planning;
pub use save::Saved;
pub(crate) use state::State;

use crate::datasets::{Reading, Version, Writing};
use crate::executor::{Executor, Resident, Run};
use crate::session::Links;
use crate::{Error, Failure, Options, Report, Session, threads};

/// How long an interrupted party that is ready to save waits for the others to be ready too.
const COMMIT_GRACE: Duration = Duration::from_secs(5);

/// What a run gave one party.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// What it took.
    pub report: Report,
    /// What it saved, in the order of the graph.
    pub saved: Vec<Saved>,
}

/// One host of a graph, with what it needs to run.
pub struct Party {
    /// Its data.
    pub storage: Arc<dyn Storage>,
    /// How to run.
    pub options: Options,
    /// The certificate that it presents, if its peers are in other processes.
    pub certificate: Vec<u8>,
    /// The hosts that have no address, and so no links to each other.
    pub dial_only: Vec<HostId>,
    /// [`Cluster::round_bytes`](crate::Cluster::round_bytes), if it has a cluster file.
    pub round_bytes: Option<u64>,
}

/// A run that has only its saves left.
struct Computed {
    executor: Executor,
    run: Arc<Run>,
    /// Its first stage.
    plan: Arc<Plan>,
    compute: Option<crate::Figures>,
    writing: Writing,
    rows_given: u64,
    read: Vec<Version>,
}

/// Runs `work` where it cannot hold up the links.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| Error::new(Failure::Unknown, "it stopped unexpectedly").privately(error))?
}

impl Party {
    /// Runs over a session that has all its links, and ends the session.
    pub async fn run(&self, session: Session) -> Result<Outcome, Error> {
        self.run_in(session, &RunContext::default()).await
    }

    /// As [`Party::run`], for a party that has limits, or keeps things between runs.
    pub(crate) async fn run_in(
        &self,
        session: Session,
        context: &RunContext,
    ) -> Result<Outcome, Error> {
        let outcome = tokio::select! {
            biased;
            never = self.fail_on_interrupt(&session.links) => match never {},
            outcome = self.compute_and_save(&session.links, context) => outcome,
        };
        session.finish(outcome).await
    }

    /// An interrupt fails the run, and never drops it, so that its saves are finished or removed.
    async fn fail_on_interrupt(&self, links: &Links) -> std::convert::Infallible {
        let interrupted = self.options.interrupt.triggered().await;
        if links.commit.is_ready() {
            // Peers in this process cannot be lost, so the run ends soon, and with no doubt.
            if self.certificate.is_empty() {
                return std::future::pending().await;
            }
            tokio::time::sleep(COMMIT_GRACE).await;
        }
        links.failure.set(interrupted);
        std::future::pending().await
    }

    async fn compute_and_save(
        &self,
        links: &Arc<Links>,
        context: &RunContext,
    ) -> Result<Outcome, Error> {
        // The first load may use the pool, which must have its size by then.
        threads::count();
        let start = Instant::now();
        let mut agreement = Agreement::new(links.clone(), &self.dial_only)?;
        let Computed { executor, run, plan, compute, writing, rows_given, read } =
            links.unless_failed(self.compute(links, &mut agreement, context)).await?;
        let mut outputs = run.take_outputs();
        let state = State::take(&links.graph, &mut outputs, |node| agreement.save_id(node));
        let (saved, written) =
            save::save(links, &mut agreement, (&self.storage, writing), outputs).await?;
        // Only now does every holder know that all checks passed. One that kept shares sooner, unless
        // its own check had failed, would show whose it was by its next offer.
        if let Some(cache) = &context.cache {
            cache.keep_shares(&plan, &run.resident, agreement.save_id(links.graph.nodes().len()));
            cache.keep_state(state);
        }
        save::confirm(links).await?;

        let (total, ops) = (executor.ledger().total(start), executor.ledger().ops(&links.graph));
        let (role, memory_bytes) = (links.role(), context.memory.planned());
        tracing::info!(role, total.seconds, total.bytes_sent, total.rounds, "finished");
        let report = Report {
            role: role.into(),
            run: None,
            total,
            memory_bytes,
            compute,
            rows_given,
            read,
            written,
            ops,
        };
        Ok(Outcome { report, saved })
    }

    /// Everything but the saves. It can be dropped at any point, and leaves nothing behind.
    async fn compute(
        &self,
        links: &Arc<Links>,
        agreement: &mut Agreement,
        context: &RunContext,
    ) -> Result<Computed, Error> {
        let mut loads = Loads::describe(links, &self.storage, context).await?;
        let writing = Writing::open(links, context.visit.as_ref()).await?;
        let reading = Reading::open(links, context.visit.as_ref()).await?;
        let mut described = [loads.described(), reading.described(links)?].concat();
        described.sort_by_key(|load| load.0);

        let offer = context.cache.as_ref().map(|cache| cache.offer()).unwrap_or_default();
        let Opened { inputs, offers, round_bytes, versions: read } =
            agreement.open(self, described, reading.versions(), offer).await?;
        let clients = (0..links.graph.hosts().len())
            .filter(|&it| self.dial_only.contains(&it) || !links.graph.computes(it));
        let rows_given = clients
            .map(|host| quota::rows(&links.graph, host, &inputs))
            .fold(0, u64::saturating_add);
        writing.admit(rows_given)?;
        tracing::debug!(role = links.role(), inputs = inputs.len(), "the input shapes are agreed");

        let (planning, plan) =
            Planning::first(links, context, inputs, &self.dial_only, round_bytes).await?;
        let resident = match &context.cache {
            Some(cache) => cache.choose(&plan, &offers),
            None => Resident::Unused,
        };
        loads.expect(&plan.stage);
        reserve::reserve_and_confirm(links, agreement, context, (&plan, &resident), &mut loads)
            .await?;
        links.commit.begin();

        let (keys, memory) = (agreement.keys(), context.memory.clone());
        let is_eager = !self.certificate.is_empty() && context.cache.is_none();
        let kept = reading.begin(links, |node, part| loads.wants(node, part)).await?;
        let mut loaded = loads.into_values();
        loaded.extend(kept);
        let mut run = Run::new(links.clone(), keys, loaded, resident, memory, is_eager);
        (run.has_stages, run.blended) = (planning.is_some(), plan.resident.blended.clone());
        run.salt = agreement.salt();
        let run = Arc::new(run);
        let mut executor = Executor::new(run.clone());
        let stages = (planning, plan.clone());
        let compute =
            execute::all_stages(&mut executor, links, agreement, context, &self.options, stages)
                .await?;
        Ok(Computed { executor, run, plan, compute, writing, rows_given, read })
    }
}

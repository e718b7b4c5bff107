//! One run on a server, from its place in the queue to its line in the log.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use bytesize::ByteSize;
use moose_core::plan::{Inputs, Stage};
use moose_core::quota::{self, Quota};
use moose_core::{HostId, lock};

use super::State;
use super::admission::{Account, Place, Slot};
use super::audit::Audit;
use super::failures::Attempt;
use super::quota::Spent;
use super::saved::RunStorage;
use super::setup::{Approved, Settings};
use crate::cache::{Lease, RunCache};
use crate::database::now;
use crate::datasets::Visit;
use crate::ids::RunId;
use crate::memory::RunMemory;
use crate::proto::Start;
use crate::run::{Payer, RunContext, RunLimits};
use crate::{Channel, Error, Failure, Options, Outcome, Party, Session};

/// A run that has been admitted.
pub(super) struct Run {
    pub state: Arc<State>,
    pub settings: Arc<Settings>,
    pub approved: Approved,
    pub account: Arc<Account>,
    pub lease: Arc<Lease>,
    pub held: Arc<Held>,
    pub id: RunId,
    pub start: Start,
    pub host: HostId,
    pub starter: HostId,
}

/// What a run holds until its starter has read all that it was sent.
pub(super) struct Held {
    pub memory: Arc<RunMemory>,
    pub _place: Place,
}

impl Run {
    /// Runs for the starter at the other end of `channel`.
    pub async fn run(self, channel: Channel, audit: Audit) {
        let (graph, limits) = (&self.approved.graph, &self.state.admission.limits);
        let cache = RunCache::new(
            (self.state.caches.clone(), self.state.budget.clone()),
            (graph, self.host),
            &self.start,
            (self.starter, &channel.certificate),
            Some(self.lease.clone()),
        );
        let session = Session::new(graph.clone(), self.host);
        session.attach(self.starter, channel);
        let late = |_| {
            let detail = format!("the run waited past its limit of {:?} (--max-wait)", limits.wait);
            Err(Error::new(Failure::Limit, detail))
        };
        let meeting = self.state.interrupt.unless_triggered(async {
            tokio::time::timeout(limits.wait, self.meet(&session)).await.unwrap_or_else(late)
        });
        let outcome = match session.unless_failed(meeting).await {
            Ok(mut slot) => {
                self.compute(session, (cache, audit.member.clone()), &mut slot.attempt).await
            }
            Err(error) => session.finish(Err(error)).await,
        };
        audit.write(&self.state.metrics, outcome.as_ref());
    }

    /// Links to the other servers, and takes a slot. A server joins the later ones only once it has
    /// its slot, and they take theirs only then. With every run taking slots in the same order, no
    /// two can each hold what the other waits for.
    async fn meet(&self, session: &Session) -> Result<Slot<'_>, Error> {
        let graph = &self.approved.graph;
        let (_registration, mut arrivals) = self.state.joins.expect(self.id);
        let mut later = Vec::new();
        for host in (self.host + 1..graph.hosts().len()).filter(|&host| host != self.starter) {
            let name = graph.name(host);
            let peer = self.settings.peers.get(name).ok_or_else(|| {
                Error::new(
                    Failure::Refused,
                    format_args!("its cluster file has no address for {name}"),
                )
            })?;
            later.push((host, peer.find(&self.start.connections[host].instance).await?));
        }
        while !(0..self.host).all(|host| session.is_linked(host)) {
            let Some((role, channel)) = arrivals.recv().await else { break };
            if let Some(host) = graph.host(&role).ok().filter(|&host| host < self.host) {
                session.attach(host, channel);
            }
        }
        drop(arrivals);
        let slot = self.state.admission.slot(&self.account).await?;
        for (host, connection) in later {
            session.attach(host, connection.join(&self.settings.role, &self.id.0));
        }
        Ok(slot)
    }

    async fn compute(
        &self,
        session: Session,
        (cache, member): (Arc<RunCache>, Option<String>),
        attempt: &mut Attempt<'_>,
    ) -> Result<Outcome, Error> {
        let (limits, links) = (&self.state.admission.limits, session.links.clone());
        let charges = Arc::new(Charges {
            state: self.state.clone(),
            approved: self.approved.clone(),
            account: self.account.clone(),
            id: self.id,
            starter: self.starter,
            spent: Mutex::default(),
            promised: 0.into(),
            releases_early: false.into(),
        });
        let context = RunContext {
            memory: self.held.memory.clone(),
            payer: Payer::EachHost,
            patience: limits.wait,
            limits: Some(charges.clone()),
            cache: Some(cache),
            wants_own_thread: None,
            shared_plan: None,
            visit: Some(Visit { keeper: self.state.keeper.clone(), member }),
        };
        let party = Party {
            storage: Arc::new(RunStorage {
                storage: self.approved.data.storage.clone(),
                describing: self.approved.data.describing.clone(),
                run: self.id,
            }),
            options: Options { interrupt: self.state.interrupt.clone(), ..Options::default() },
            certificate: self.settings.certificate.clone(),
            dial_only: vec![self.starter],
            round_bytes: self.settings.cluster.round_bytes(),
        };
        let watch = async {
            links.activity.idle_for(limits.idle).await;
            let detail =
                format!("the run was idle past its limit of {:?} (--max-idle)", limits.idle);
            links.failure.set(Error::new(Failure::Limit, detail));
            std::future::pending().await
        };
        let outcome = tokio::select! {
            biased;
            outcome = party.run_in(session, &context) => outcome,
            never = watch => never,
        };
        let ledger = &self.state.admission.ledger;
        if let Some(spent) = lock(&charges.spent).take().filter(|_| !links.commit.has_begun()) {
            ledger.count(self.account.name.clone(), self.approved.graph.digest(), &spent, -1);
            self.account.daily_use(&self.approved.graph, |used| used.refund(spent));
        }
        // A starter that can foresee a failed check could hang up before its stop, so then any failure
        // counts. This server's own failed check does not count by itself: the starter has learnt
        // nothing of it, and would find whose it was from which server refuses it first.
        attempt.has_failed = links.failure.any_depends_on_data()
            || outcome.as_ref().is_err_and(|error| error.shared_kind() == Failure::Cheat)
            || (outcome.is_err() && charges.releases_early.load(Ordering::Relaxed));
        if attempt.has_failed {
            ledger.count_failure(self.account.name.clone());
        }
        outcome
    }
}

/// What one run takes of the limits that outlast it.
struct Charges {
    state: Arc<State>,
    approved: Approved,
    account: Arc<Account>,
    id: RunId,
    starter: HostId,
    spent: Mutex<Option<Spent>>,
    /// The room that it has been promised under `runs/`.
    promised: AtomicU64,
    /// Whether it has begun a stage that gives the starter something before a check, or in which a party
    /// that may cheat learns a verdict.
    releases_early: AtomicBool,
}

impl RunLimits for Charges {
    fn admit_inputs(&self, inputs: &Inputs) -> Result<(), Error> {
        let (graph, limits) = (&self.approved.graph, &self.state.admission.limits);
        let given = inputs.iter().filter(|(node, _)| graph.nodes()[**node].on == self.starter);
        // An empty tensor counts by its other axes, since a reduction can bring those back.
        let bytes = given.map(|(&node, loaded)| {
            loaded.shape().iter().map(|&n| n.max(1) as u64).product::<u64>()
                * loaded.element_bytes(&graph.nodes()[node].op)
        });
        let (bytes, limit) = (ByteSize(bytes.sum()), limits.input);
        if bytes > limit {
            let detail = format!(
                "the inputs are {bytes}, past its limit of {limit} (--max-input); send fewer rows"
            );
            return Err(Error::new(Failure::Limit, detail));
        }
        if let Some(default) = self.approved.quotas.get(self.starter) {
            let quota = Quota {
                runs: limits.daily_runs.unwrap_or(default.runs),
                rows: limits.daily_rows.unwrap_or(default.rows),
            };
            let rows = quota::rows(graph, self.starter, inputs);
            let spent = self.account.daily_use(graph, |used| used.spend(quota, rows, now()))?;
            self.state.admission.ledger.count(self.account.name.clone(), graph.digest(), &spent, 1);
            *lock(&self.spent) = Some(spent);
        }
        Ok(())
    }

    fn admit_saves(&self, bytes: u64) -> Result<(), Error> {
        self.approved.data.saved.promise(bytes, self.state.admission.limits.saved)?;
        self.promised.fetch_add(bytes, Ordering::Relaxed);
        Ok(())
    }

    fn begin_stage(&self, stage: &Stage) {
        let is_early = stage.releases_before_a_check(self.starter) || stage.has_checked_verdict();
        self.releases_early.fetch_or(is_early, Ordering::Relaxed);
    }
}

impl Drop for Charges {
    fn drop(&mut self) {
        if let promised @ 1.. = *self.promised.get_mut() {
            let (saved, run) = (self.approved.data.saved.clone(), self.id);
            tokio::task::spawn_blocking(move || saved.settle(run, promised));
        }
    }
}

//! Every host of a graph in one process.

use std::sync::Arc;

use futures_util::FutureExt;
use moose_core::{Graph, HostId};
use moose_storage::Storage;
use tokio::sync::Notify;

use crate::datasets::Visit;
use crate::run::{Payer, RunContext};
use crate::session::Witness;
use crate::{Channel, Error, Failure, Interrupt, Options, Outcome, Party, Session, threads};

/// Runs every host of `graph` here, with the real protocols. `storage` gives each role its data.
/// The outcomes are in the order of [`Graph::hosts`]. Dropping the future [interrupts](Interrupt) the
/// run, and does not wait for it to end.
///
/// The caller has everyone's data, so a failure names its op even if the check was secret.
pub async fn run_local(
    graph: Arc<Graph>,
    storage: impl Fn(&str) -> Arc<dyn Storage>,
    options: Options,
) -> Result<Vec<Outcome>, Error> {
    run_local_through(graph, storage, options, |_, _, channel| channel).await
}

/// Aborting the parties instead could stop some before their commit and others after.
struct InterruptOnDrop(Interrupt);

impl Drop for InterruptOnDrop {
    fn drop(&mut self) {
        self.0.trigger();
    }
}

/// As [`run_local`], with each host's channel to each peer passed through `wrap`, to watch or
/// disturb what the host receives.
pub async fn run_local_through(
    graph: Arc<Graph>,
    storage: impl Fn(&str) -> Arc<dyn Storage>,
    options: Options,
    wrap: impl Fn(HostId, HostId, Channel) -> Channel,
) -> Result<Vec<Outcome>, Error> {
    run_hosts(graph, storage, options, wrap, &[]).await
}

/// As [`run_local_through`], where `visits` has the data sets of each host that keeps any.
pub(crate) async fn run_hosts(
    graph: Arc<Graph>,
    storage: impl Fn(&str) -> Arc<dyn Storage>,
    options: Options,
    wrap: impl Fn(HostId, HostId, Channel) -> Channel,
    visits: &[Option<Visit>],
) -> Result<Vec<Outcome>, Error> {
    let sessions: Vec<Session> =
        (0..graph.hosts().len()).map(|host| Session::new(graph.clone(), host)).collect();
    let witness = Arc::new(Witness::default());
    for host in 0..sessions.len() {
        sessions[host].links.faults.witness.get_or_init(|| witness.clone());
        for peer in 0..host {
            let (ours, theirs) = Channel::pair();
            sessions[host].attach(peer, wrap(host, peer, ours));
            sessions[peer].attach(host, wrap(peer, host, theirs));
        }
    }
    let interrupt = InterruptOnDrop(Interrupt::default());
    let plan = Arc::default();
    let start = |(host, session): (HostId, Session)| {
        // The hosts keep in step, so one shows the progress of all.
        let is_last = host + 1 == graph.hosts().len();
        let observe = options.observer.clone();
        let observer = Arc::new(move |event| {
            if is_last || matches!(event, crate::Event::Received { .. }) {
                observe(event)
            }
        });
        let party = Party {
            storage: storage(graph.name(host)),
            options: Options { observer, interrupt: interrupt.0.clone(), ..options.clone() },
            certificate: vec![],
            dial_only: vec![],
            round_bytes: None,
        };
        let (wish, lane) = (Arc::new(Notify::new()), host % threads::lanes());
        let wants_own_thread = (lane > 0).then(|| wish.clone());
        // In tests one host still plans for itself, and so shows that planning is a pure function.
        let shared_plan = (host > 0 || !cfg!(debug_assertions)).then(|| Arc::clone(&plan));
        let (payer, rest) = (Payer::FirstHost, RunContext::default());
        let visit = visits.get(host).cloned().flatten();
        let context = RunContext { payer, wants_own_thread, shared_plan, visit, ..rest };
        let mut run = Box::pin(async move { party.run_in(session, &context).await });
        let run = async move {
            tokio::select! {
                biased;
                () = wish.notified() => threads::runtime_of(lane).spawn(run).await,
                outcome = &mut run => Ok(outcome),
            }
        };
        tokio::spawn(run).map(|ended| ended?)
    };
    let parties: Vec<_> = sessions.into_iter().enumerate().map(start).collect();
    let mut ended = std::pin::pin!(futures_util::future::join_all(parties));
    let ended = tokio::select! {
        biased;
        _ = options.interrupt.triggered() => {
            interrupt.0.trigger();
            ended.await
        }
        ended = &mut ended => ended,
    };
    let (mut outcomes, mut errors) = (Vec::new(), Vec::new());
    for party in ended {
        match party {
            Ok(Ok(outcome)) => outcomes.push(outcome),
            Ok(Err(error)) => errors.push(error),
            Err(panic) => errors.push(
                Error::new(Failure::Unknown, "a party stopped unexpectedly").privately(panic),
            ),
        }
    }
    // One party that was never ready shows that none has saved.
    let in_doubt = errors.iter().all(|error| error.in_doubt || error.kind == Failure::Unknown);
    // The party that failed knows most about it.
    let knowledge =
        |error: &Error| (error.kind != Failure::Lost, error.is_own(), error.op.is_some());
    match errors.into_iter().max_by_key(knowledge) {
        Some(error) if error.kind == Failure::Range => Err(witness.fault(&graph).unwrap_or(error)),
        Some(mut error) => {
            error.in_doubt &= in_doubt;
            // The limit on memory is the process's, and no one party's.
            error.role.take_if(|_| error.kind == Failure::Limit);
            Err(error)
        }
        None => Ok(outcomes),
    }
}

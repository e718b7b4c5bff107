//! Every host of a graph in one process.

use std::sync::Arc;

use moose_core::{Graph, HostId};
use moose_storage::Storage;
use tokio::task::JoinSet;

use crate::{Channel, Error, Failure, Options, Outcome, Party, Session};

/// Runs every host of `graph` here, with the real protocols. `storage` gives each role its data.
/// The outcomes are in the order of [`Graph::hosts`]. Dropping the future cancels the run.
pub async fn run_local(
    graph: Arc<Graph>,
    storage: impl Fn(&str) -> Arc<dyn Storage>,
    options: Options,
) -> Result<Vec<Outcome>, Error> {
    run_local_through(graph, storage, options, |_, _, channel| channel).await
}

/// As [`run_local`], with each host's channel to each peer passed through `wrap`, to watch or
/// disturb what the host receives.
pub async fn run_local_through(
    graph: Arc<Graph>,
    storage: impl Fn(&str) -> Arc<dyn Storage>,
    options: Options,
    wrap: impl Fn(HostId, HostId, Channel) -> Channel,
) -> Result<Vec<Outcome>, Error> {
    let sessions: Vec<Session> =
        (0..graph.hosts().len()).map(|host| Session::new(graph.clone(), host)).collect();
    for host in 0..sessions.len() {
        for peer in 0..host {
            let (ours, theirs) = Channel::pair();
            sessions[host].attach(peer, wrap(host, peer, ours));
            sessions[peer].attach(host, wrap(peer, host, theirs));
        }
    }
    let mut parties = JoinSet::new();
    for (host, session) in sessions.into_iter().enumerate() {
        // The hosts keep in step, so one shows the progress of all.
        let observer = if host + 1 == graph.hosts().len() {
            options.observer.clone()
        } else {
            Options::default().observer
        };
        let options = Options { observer, ..options.clone() };
        let party = Party {
            storage: storage(graph.name(host)),
            options,
            certificate: vec![],
            dial_only: vec![],
            round_bytes: None,
        };
        parties.spawn(async move { (host, party.run(session).await) });
    }
    let (mut outcomes, mut errors) = (Vec::new(), Vec::new());
    while let Some(joined) = parties.join_next().await {
        match joined {
            Ok((host, Ok(outcome))) => outcomes.push((host, outcome)),
            Ok((_, Err(error))) => errors.push(error),
            Err(panic) => errors.push(
                Error::new(Failure::Unknown, "a party stopped unexpectedly").privately(panic),
            ),
        }
    }
    // The party that failed knows most about it.
    match errors
        .into_iter()
        .max_by_key(|error| (error.kind != Failure::Lost, error.is_own(), error.op.is_some()))
    {
        Some(error) => Err(error),
        None => {
            outcomes.sort_by_key(|outcome| outcome.0);
            Ok(outcomes.into_iter().map(|outcome| outcome.1).collect())
        }
    }
}

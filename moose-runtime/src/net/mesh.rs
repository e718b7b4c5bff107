//! Joining the parties of one run, in whatever order they start.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use moose_core::{Graph, HostId};
use moose_storage::Storage;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::dial::{Connection, DialError};
use super::listen::{Reception, serve};
use super::tls;
use crate::{Channel, Cluster, Error, Event, Failure, Identity, Options, Outcome, Party, Session};

const FIRST_RETRY: Duration = Duration::from_millis(2);
const LAST_RETRY: Duration = Duration::from_millis(250);
/// A party says whom it waits for after this long.
const PATIENCE: Duration = Duration::from_secs(1);

enum News {
    Linked(HostId, Channel),
    /// Why a host, or some caller, has not been linked.
    Obstacle(Option<HostId>, String),
}

/// Admits each expected caller once.
struct Callers {
    expected: std::sync::Mutex<BTreeMap<String, HostId>>,
    news: mpsc::UnboundedSender<News>,
}

impl Reception for Callers {
    fn admit(&self, role: &str, channel: Channel) -> Result<(), String> {
        let host = self.expected.lock().ok().and_then(|mut expected| expected.remove(role));
        let linked = host.and_then(|host| self.news.send(News::Linked(host, channel)).ok());
        linked.ok_or_else(|| format!("no call from {role} is expected: it has called already, or the graphs or cluster files differ"))
    }

    fn refused(&self, reason: String) {
        tracing::warn!("{reason}");
        self.news.send(News::Obstacle(None, reason)).ok();
    }
}

/// Runs the host `role` of `graph` against the other parties of `cluster`. Dropping the future
/// cancels the run.
pub async fn run_role(
    graph: Arc<Graph>,
    role: &str,
    cluster: Arc<Cluster>,
    identity: &Identity,
    storage: Arc<dyn Storage>,
    options: Options,
) -> Result<Outcome, Error> {
    let host = graph.host(role).map_err(Error::setup)?;
    let addresses = graph
        .hosts()
        .iter()
        .map(|name| Ok(cluster.role(name)?.address.clone()))
        .collect::<Result<Vec<_>, Error>>()?;
    match cluster.owner(&identity.certificate) {
        Some(owner) if owner == role => {}
        Some(owner) => {
            return Err(Error::setup(format_args!(
                "this key's certificate is {owner}'s in the cluster file, not {role}'s"
            )));
        }
        None => {
            return Err(Error::setup(format_args!(
                "the cluster file does not list this key's certificate under [roles.{role}]"
            )));
        }
    }
    let dial_only: Vec<HostId> =
        (0..addresses.len()).filter(|&host| addresses[host].is_none()).collect();
    if addresses.len() > 1 && dial_only.len() == addresses.len() {
        return Err(Error::setup(
            "no role of this graph has an `address` in the cluster file, so they cannot meet",
        ));
    }
    let session = Session::new(graph.clone(), host);
    let mesh = Mesh { graph: &graph, host, addresses, cluster, identity, options: &options };
    let mut listener = JoinSet::new();
    if let Err(error) = session.unless_failed(mesh.join(&session, &mut listener)).await {
        return session.finish(Err(error)).await;
    }
    // A peer that has moved on to its next run must not find this one's listener.
    listener.shutdown().await;
    tracing::info!(role, "connected");
    Party { storage, options, certificate: identity.certificate.to_vec(), dial_only }
        .run(session)
        .await
}

struct Mesh<'a> {
    graph: &'a Graph,
    host: HostId,
    addresses: Vec<Option<String>>,
    cluster: Arc<Cluster>,
    identity: &'a Identity,
    options: &'a Options,
}

impl Mesh<'_> {
    /// Of two hosts that both have an address, the first in the alphabet dials.
    fn dials(&self, from: HostId, to: HostId) -> bool {
        from != to && self.addresses[to].is_some() && (from < to || self.addresses[from].is_none())
    }

    async fn dial(&self, peer: HostId, news: &mpsc::UnboundedSender<News>) -> Result<(), Error> {
        let (role, name) = (self.graph.name(self.host), self.graph.name(peer));
        let (address, tls) = (
            self.addresses[peer].as_deref().unwrap_or_default(),
            tls::client_config(&self.cluster, self.identity, name)?,
        );
        let mut pause = FIRST_RETRY;
        loop {
            let attempt = async { Connection::open(address, tls.clone()).await?.call(role).await };
            match attempt.await {
                Ok(channel) => return Ok(drop(news.send(News::Linked(peer, channel)))),
                Err(DialError::Refused(reason)) => {
                    return Err(Error::new(
                        Failure::Connect,
                        format_args!("its call to {name} at {address} was refused: {reason}"),
                    ));
                }
                Err(DialError::Unreachable(cause)) => {
                    drop(news.send(News::Obstacle(Some(peer), format!("{address}: {cause}"))))
                }
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 3 / 2).min(LAST_RETRY);
        }
    }

    async fn join(&self, session: &Session, listener: &mut JoinSet<()>) -> Result<(), Error> {
        let (sender, mut news) = mpsc::unbounded_channel();
        let hosts = 0..self.addresses.len();
        let expected: BTreeMap<String, HostId> = hosts
            .clone()
            .filter(|&peer| self.dials(peer, self.host))
            .map(|peer| (self.graph.name(peer).into(), peer))
            .collect();
        let called: Vec<HostId> = hosts.filter(|&peer| self.dials(self.host, peer)).collect();
        let mut missing: BTreeMap<HostId, Option<String>> =
            expected.values().chain(&called).map(|&peer| (peer, None)).collect();
        let own = self.cluster.role(self.graph.name(self.host))?;
        if let Some(address) =
            own.listen.as_ref().or(own.address.as_ref()).filter(|_| !expected.is_empty())
        {
            let advice = "if that is not an address of this machine, add `listen` to the role in the cluster file";
            let socket = TcpListener::bind(address).await.map_err(|error| {
                Error::setup(format_args!("cannot listen on {address}: {error}; {advice}"))
            })?;
            let callers = Arc::new(Callers { expected: expected.into(), news: sender.clone() });
            listener.spawn(serve(
                socket,
                tls::server_config(&self.cluster, self.identity)?,
                self.cluster.clone(),
                callers,
            ));
        }
        let mut calls: FuturesUnordered<_> =
            called.iter().map(|&peer| self.dial(peer, &sender)).collect();
        let mut deadline = std::pin::pin!(tokio::time::sleep(self.options.connect_timeout));
        let mut patience = std::pin::pin!(
            tokio::time::sleep(PATIENCE.min(self.options.connect_timeout / 2)).fuse()
        );
        let (mut refusal, mut is_impatient) = (None, false);
        while !missing.is_empty() {
            let is_news = tokio::select! {
                Some(call) = calls.next() => call.map(|()| false)?,
                () = &mut patience => {
                    is_impatient = true;
                    true
                }
                () = &mut deadline => return Err(self.gave_up(&missing, refusal)),
                Some(item) = news.recv() => match item {
                    News::Linked(peer, channel) => session.attach(peer, channel) && missing.remove(&peer).is_some(),
                    News::Obstacle(peer, cause) => {
                        *peer.and_then(|peer| missing.get_mut(&peer)).unwrap_or(&mut refusal) = Some(cause);
                        false
                    }
                },
            };
            if is_news && is_impatient && !missing.is_empty() {
                (self.options.observer)(Event::Waiting(
                    missing.keys().map(|&peer| self.graph.name(peer).into()).collect(),
                ));
            }
        }
        Ok(())
    }

    fn gave_up(
        &self,
        missing: &BTreeMap<HostId, Option<String>>,
        refusal: Option<String>,
    ) -> Error {
        let names: Vec<&str> = missing.keys().map(|&peer| self.graph.name(peer)).collect();
        let detail = format!(
            "it gave up waiting for {} after {:?}",
            names.join(" and "),
            self.options.connect_timeout
        );
        let causes: Vec<String> = missing.values().flatten().cloned().chain(refusal).collect();
        Error::new(Failure::Connect, detail).privately(causes.join("; "))
    }
}

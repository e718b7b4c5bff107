//! One role of a run between processes: joining the other parties, in whatever order they start.

mod callers;
mod stripes;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use moose_core::{Graph, HostId};
use moose_storage::Storage;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use self::callers::{Callers, LinkEvent};
use crate::net::dial::{Backoff, Connection, DialError};
use crate::net::listen::{self, Credentials};
use crate::net::{PATIENCE, tls};
use crate::{Client, Cluster, Error, Event, Failure, Identity, Options, Outcome, Party, Session};

/// A peer that turned out to be a server.
type Server = (HostId, Connection);

/// Runs the host `role` of `graph` against the other parties of `cluster`, which either all run it
/// once too, or are all servers. Dropping the future cancels the run.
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
    cluster.check_identity(role, identity)?;
    let dial_only: Vec<HostId> =
        (0..addresses.len()).filter(|&host| addresses[host].is_none()).collect();
    if addresses.len() > 1 && dial_only.len() == addresses.len() {
        return Err(Error::setup(
            "no role of this graph has an `address` in the cluster file, so they cannot meet",
        ));
    }
    let session = Session::new(graph.clone(), host);
    let mesh = Mesh {
        graph: &graph,
        host,
        addresses,
        cluster: cluster.clone(),
        identity,
        options: &options,
    };
    let (mut listener, start) = (JoinSet::new(), Instant::now());
    let joining = options.interrupt.unless_triggered(mesh.join(&session, &mut listener));
    match session.unless_failed(joining).await {
        Ok(None) => {}
        Ok(Some((peer, connection))) => {
            drop((listener, session));
            let client =
                Client::for_one_run(role, &cluster, identity, graph.name(peer), connection)?;
            let connect_timeout = options.connect_timeout.saturating_sub(start.elapsed());
            return client.run(graph, storage, Options { connect_timeout, ..options }).await;
        }
        Err(error) => return session.finish(Err(error)).await,
    }
    // A peer that has moved on to its next run must not find this one's listener.
    listener.shutdown().await;
    tracing::info!(role, "connected");
    let (certificate, round_bytes) = (identity.certificate.to_vec(), cluster.round_bytes());
    Party { storage, options, certificate, dial_only, round_bytes }.run(session).await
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

    /// The peers that could be servers.
    fn addressed(&self) -> impl Iterator<Item = HostId> {
        (0..self.addresses.len())
            .filter(|&peer| peer != self.host && self.addresses[peer].is_some())
    }

    fn address(&self, peer: HostId) -> &str {
        self.addresses[peer].as_deref().unwrap_or_default()
    }

    /// Calls a peer until it answers. One that should call this party is only asked if it serves.
    async fn dial(
        &self,
        peer: HostId,
        events: &mpsc::UnboundedSender<LinkEvent>,
    ) -> Result<Option<Server>, Error> {
        let (role, name, address) =
            (self.graph.name(self.host), self.graph.name(peer), self.address(peer));
        let tls = tls::client_config(&self.cluster, self.identity, name)?;
        let (dials, mut backoff) = (self.dials(self.host, peer), Backoff::default());
        loop {
            let attempt = async {
                let connection = Connection::open(address, tls.clone()).await?;
                if connection.greeting().connection.is_some() {
                    return Ok(Some((peer, connection)));
                }
                if dials {
                    let (first, more) = stripes::call(&connection, role, address, &tls).await?;
                    events.send(LinkEvent::Linked(peer, first, more)).ok();
                }
                Ok(None)
            };
            match attempt.await {
                Ok(server) => return Ok(server),
                Err(DialError::Unreachable(_)) if !dials => {}
                Err(error @ DialError::Unlisted) => return Err(error.calling(name, address)),
                Err(error @ DialError::Refused(_)) if dials => {
                    return Err(error.calling(name, address));
                }
                Err(cause) => drop(
                    events.send(LinkEvent::Obstacle(Some(peer), format!("{address}: {cause}"))),
                ),
            }
            backoff.pause().await;
        }
    }

    /// Any peer that is a server and answers now.
    async fn any_server(&self) -> Option<Server> {
        let ask = async |peer| {
            let tls =
                tls::client_config(&self.cluster, self.identity, self.graph.name(peer)).ok()?;
            let connection = Connection::open(self.address(peer), tls).await.ok()?;
            connection.greeting().connection.is_some().then_some((peer, connection))
        };
        let answers: FuturesUnordered<_> = self.addressed().map(ask).collect();
        answers.filter_map(std::future::ready).next().await
    }

    /// Links the session to every peer, unless one turns out to be a server.
    async fn join(
        &self,
        session: &Session,
        listener: &mut JoinSet<()>,
    ) -> Result<Option<Server>, Error> {
        let (sender, mut events) = mpsc::unbounded_channel();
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
            let socket = match TcpListener::bind(address).await {
                Ok(socket) => socket,
                // Against servers it has no need to listen.
                Err(error) => {
                    return self.any_server().await.map(Some).ok_or_else(|| {
                        Error::setup(format_args!("cannot listen on {address}: {error}; {advice}"))
                    });
                }
            };
            let tls = tls::server_config(&self.cluster, self.identity)?;
            let credentials = Credentials { tls, instance: None };
            let callers = Callers::new(credentials, self.cluster.clone(), expected, sender.clone());
            listener.spawn(listen::serve(socket, Arc::new(callers)));
        }
        let mut calls: FuturesUnordered<_> =
            self.addressed().map(|peer| self.dial(peer, &sender)).collect();
        let mut deadline = std::pin::pin!(tokio::time::sleep(self.options.connect_timeout));
        let mut patience = std::pin::pin!(
            tokio::time::sleep(PATIENCE.min(self.options.connect_timeout / 2)).fuse()
        );
        let (mut refusal, mut is_impatient) = (None, false);
        while !missing.is_empty() {
            let has_changed = tokio::select! {
                Some(call) = calls.next() => match call? {
                    Some(server) => return Ok(Some(server)),
                    None => false,
                },
                () = &mut patience => {
                    is_impatient = true;
                    true
                }
                () = &mut deadline => return Err(self.gave_up(&missing, refusal)),
                Some(item) = events.recv() => match item {
                    LinkEvent::Linked(peer, first, more) => {
                        session.attach_striped(peer, first, more) && missing.remove(&peer).is_some()
                    }
                    LinkEvent::Obstacle(peer, cause) => {
                        *peer.and_then(|peer| missing.get_mut(&peer)).unwrap_or(&mut refusal) = Some(cause);
                        false
                    }
                },
            };
            if has_changed && is_impatient && !missing.is_empty() {
                (self.options.observer)(Event::Waiting(
                    missing.keys().map(|&peer| self.graph.name(peer).into()).collect(),
                ));
            }
        }
        Ok(None)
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

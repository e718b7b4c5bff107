//! Starting runs on servers, over connections that last.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::join_all;
use moose_core::{Graph, HostId, lock};
use moose_storage::Storage;
use rustls::ClientConfig;
use tokio::time::{Instant, timeout_at};

use crate::cache::{Caches, RunCache};
use crate::datasets::{Command, Done, Request};
use crate::ids::{RunId, new_instance};
use crate::memory::Budget;
use crate::net::dial::{Backoff, Connection, DialError};
use crate::net::{PATIENCE, tls};
use crate::proto::{ConnectionId, Start, Turn};
use crate::run::RunContext;
use crate::serve::asking;
use crate::{Cluster, Error, Event, Failure, Identity, Options, Outcome, Party, Session};

/// One role that starts runs on servers. Clones share its connections, which it makes when a run
/// needs them and makes again when they break, and any number of runs can use them at once.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    role: String,
    certificate: Vec<u8>,
    /// Empty if it keeps no resident shares.
    instance: Bytes,
    servers: HashMap<String, Server>,
    round_bytes: Option<u64>,
    sequence: AtomicU64,
    caches: Arc<Caches>,
}

/// A role that has an address.
struct Server {
    role: String,
    address: String,
    tls: Arc<ClientConfig>,
    /// Locked while dialling, so that runs share one attempt.
    line: tokio::sync::Mutex<Option<Arc<ServerConnection>>>,
}

/// A connection to a server.
struct ServerConnection {
    connection: Connection,
    id: ConnectionId,
    /// The digests of the graphs that it has been given.
    submitted: Mutex<HashSet<[u8; 32]>>,
    is_retired: std::sync::atomic::AtomicBool,
}

impl ServerConnection {
    fn new(connection: Connection) -> Result<Arc<ServerConnection>, DialError> {
        connection.check_version()?;
        let greeting = connection.greeting();
        let Some(id) = greeting.connection.clone() else {
            let advice = "it is not a server; all the other hosts of a graph must use `moose serve`, or none";
            return Err(DialError::Refused(advice.into()));
        };
        if greeting.draining {
            return Err(DialError::Unreachable("it is stopping".into()));
        }
        Ok(Arc::new(ServerConnection {
            connection,
            id,
            submitted: Mutex::default(),
            is_retired: false.into(),
        }))
    }
}

impl Server {
    async fn line(&self) -> Result<Arc<ServerConnection>, DialError> {
        let mut line = self.line.lock().await;
        line.take_if(|line| line.connection.is_closed() || line.is_retired.load(Ordering::Relaxed));
        if let Some(line) = &*line {
            return Ok(line.clone());
        }
        let connection = Connection::open(&self.address, self.tls.clone()).await?;
        Ok(line.insert(ServerConnection::new(connection)?).clone())
    }

    /// A line to a server that has been given `graph`, if it takes graphs from `role`.
    async fn ready_for(&self, role: &str, graph: &Graph) -> Result<Arc<ServerConnection>, Error> {
        let ready = async {
            let line = self.line().await?;
            if line.connection.greeting().trusts_caller
                && graph.submission().is_none()
                && !lock(&line.submitted).contains(&graph.digest())
            {
                line.connection.submit(role, graph.to_canonical_json().into()).await?;
                lock(&line.submitted).insert(graph.digest());
            }
            Ok(line)
        };
        ready.await.map_err(|error: DialError| error.calling(&self.role, &self.address).by(role))
    }
}

impl Client {
    /// A client that acts as `role`. It connects to nobody yet.
    pub fn new(role: &str, cluster: &Arc<Cluster>, identity: &Identity) -> Result<Client, Error> {
        Ok(Client(Arc::new(Shared::new(role, cluster, identity, new_instance()?)?)))
    }

    /// A client that keeps no shares, and already has a connection to `server`.
    pub(crate) fn for_one_run(
        role: &str,
        cluster: &Arc<Cluster>,
        identity: &Identity,
        server: &str,
        connection: Connection,
    ) -> Result<Client, Error> {
        let mut shared = Shared::new(role, cluster, identity, Bytes::new())?;
        if let Some(server) = shared.servers.get_mut(server) {
            *server.line.get_mut() = ServerConnection::new(connection).ok();
        }
        Ok(Client(Arc::new(shared)))
    }

    /// The role that it acts as.
    pub fn role(&self) -> &str {
        &self.0.role
    }

    /// Runs this role's part of `graph` on `storage`. Every other host must be a server that has
    /// approved the graph, or that trusts this role and is then sent it.
    ///
    /// While nothing has been shared, it tries again if a server is away, for up to
    /// [`Options::connect_timeout`]. Dropping the future cancels the run.
    pub async fn run(
        &self,
        graph: Arc<Graph>,
        storage: Arc<dyn Storage>,
        options: Options,
    ) -> Result<Outcome, Error> {
        self.run_as(None, graph, storage, options).await
    }

    /// A number that it has given no run and no conversation.
    pub(crate) fn next_number(&self) -> u64 {
        self.0.sequence.fetch_add(1, Ordering::Relaxed)
    }

    /// Drops its own shares of a conversation, which it has if it computes.
    pub(crate) fn forget(&self, conversation: u64) {
        self.0.caches.weights.conversations.forget(|id| id.number == conversation);
    }

    /// As [`Client::run`], perhaps as a `turn` of a conversation.
    pub(crate) async fn run_as(
        &self,
        turn: Option<Turn>,
        graph: Arc<Graph>,
        storage: Arc<dyn Storage>,
        options: Options,
    ) -> Result<Outcome, Error> {
        let host = graph.host(self.role()).map_err(Error::setup)?;
        let servers = self.0.servers_of(&graph, host)?;
        let (start, patience) = (Instant::now(), options.connect_timeout);
        let (observer, certificate) = (options.observer.clone(), self.0.certificate.clone());
        let (dial_only, round_bytes) = (vec![host], self.0.round_bytes);
        let party = Party { storage, options, certificate, dial_only, round_bytes };
        let (mut backoff, mut shown, mut last) = (Backoff::default(), Vec::new(), None);
        let mut may_resubmit = true;
        loop {
            // Even with no patience, one attempt gets time to connect.
            let deadline = start + patience.clamp(PATIENCE, PATIENCE * u32::MAX);
            let calls = servers
                .iter()
                .map(|server| timeout_at(deadline, server.ready_for(self.role(), &graph)));
            let (mut lines, mut missing) = (Vec::new(), Vec::new());
            let calls = join_all(calls).map(Ok);
            let calls = party.options.interrupt.unless_triggered(calls).await?;
            for (server, call) in servers.iter().zip(calls) {
                match call {
                    Ok(Ok(line)) => lines.push(line),
                    Ok(Err(error)) if error.kind != Failure::Connect => return Err(error),
                    failed => {
                        missing.push(server.role.clone());
                        last = failed.ok().and_then(Result::err).or(last);
                    }
                }
            }
            if missing.is_empty() {
                let attempt = self.0.attempt((&graph, turn), host, &party, &lines);
                let (error, has_begun) = match attempt.await {
                    Ok(outcome) => return Ok(outcome),
                    Err(failure) => failure,
                };
                let is_blamed = |server: &Server| error.role.as_ref() == Some(&server.role);
                let mut involved = servers.iter().zip(&lines);
                match error.kind {
                    _ if has_begun => return Err(error),
                    // A server keeps only so many submitted graphs.
                    Failure::Unapproved if std::mem::take(&mut may_resubmit) => {
                        if !involved.any(|(server, line)| {
                            is_blamed(server) && line.connection.greeting().trusts_caller
                        }) {
                            return Err(error);
                        }
                        lines.iter().for_each(|line| lock(&line.submitted).clear());
                        continue;
                    }
                    // Other instances may do better, or be able to reach each other.
                    Failure::Lost | Failure::Unavailable | Failure::Connect => involved
                        .filter(|(server, _)| is_blamed(server) || error.kind == Failure::Connect)
                        .for_each(|(_, line)| line.is_retired.store(true, Ordering::Relaxed)),
                    _ => return Err(error),
                }
                last = Some(error);
            }
            if start.elapsed() >= patience {
                return Err(self.gave_up(&missing, patience, last));
            }
            if start.elapsed() >= PATIENCE && !missing.is_empty() && missing != shown {
                observer(Event::Waiting(missing.clone()));
                shown = missing;
            }
            backoff.pause().await;
        }
    }

    /// Has `server` carry out `command`. This role must be that server's own, unless it only lists.
    pub async fn command(&self, server: &str, command: Command) -> Result<Done, Error> {
        let unknown =
            || Error::setup(format_args!("{server} has no `address` in the cluster file"));
        let Server { role, address, .. } = self.0.servers.get(server).ok_or_else(unknown)?;
        let line = self.0.servers[role]
            .line()
            .await
            .map_err(|error| error.calling(role, address).by(self.role()))?;
        asking::ask(&line.connection, [self.role(), role], &Request::Command(command)).await?.done()
    }

    fn gave_up(
        &self,
        missing: &[String],
        after: std::time::Duration,
        last: Option<Error>,
    ) -> Error {
        match last {
            Some(error) if missing.is_empty() => error,
            last => {
                let detail =
                    format!("it gave up waiting for {} after {after:.0?}", missing.join(" and "));
                let cause = last.map(|mut error| {
                    error.role.take_if(|role| role == self.role());
                    error.to_string()
                });
                Error::new(Failure::Connect, detail)
                    .by(self.role())
                    .privately(cause.unwrap_or_default())
            }
        }
    }
}

impl Shared {
    fn new(
        role: &str,
        cluster: &Arc<Cluster>,
        identity: &Identity,
        instance: Bytes,
    ) -> Result<Shared, Error> {
        cluster.check_identity(role, identity)?;
        let mut servers = HashMap::new();
        for (name, entry) in cluster.roles() {
            if let Some(address) = entry.address.clone() {
                let tls = tls::client_config(cluster, identity, name)?;
                let server = Server { role: name.clone(), address, tls, line: Default::default() };
                servers.insert(name.clone(), server);
            }
        }
        Ok(Shared {
            role: role.into(),
            certificate: identity.certificate.to_vec(),
            instance,
            servers,
            round_bytes: cluster.round_bytes(),
            sequence: AtomicU64::new(0),
            caches: Caches::new(Budget::of_process().total / 4),
        })
    }

    /// The other hosts of a graph, in order.
    fn servers_of(&self, graph: &Graph, host: HostId) -> Result<Vec<&Server>, Error> {
        let server = |name: &String| {
            self.servers.get(name).ok_or_else(|| {
                Error::setup(format_args!(
                    "{name} has no `address` in the cluster file, and every host but the one that starts a run must be a server"
                ))
            })
        };
        graph.hosts().iter().filter(|name| *name != graph.name(host)).map(server).collect()
    }

    /// Runs once. A failure also says whether anything had been shared.
    async fn attempt(
        &self,
        (graph, turn): (&Arc<Graph>, Option<Turn>),
        host: HostId,
        party: &Party,
        lines: &[Arc<ServerConnection>],
    ) -> Result<Outcome, (Error, bool)> {
        let mut ids: Vec<ConnectionId> = lines.iter().map(|line| line.id.clone()).collect();
        ids.insert(host, ConnectionId { instance: self.instance.clone(), number: 0 });
        let start = Start {
            graph_digest: Bytes::copy_from_slice(&graph.digest()),
            sequence: self.sequence.fetch_add(1, Ordering::Relaxed),
            connections: ids,
            turn,
        };
        let session = Session::new(graph.clone(), host);
        for (peer, line) in (0..graph.hosts().len()).filter(|&peer| peer != host).zip(lines) {
            session.attach(peer, line.connection.start(&self.role, &start));
        }
        let links = session.links.clone();
        let caches = (self.caches.clone(), Budget::of_process());
        let cache = RunCache::new(caches, (graph, host), &start, (host, &self.certificate), None);
        let context = RunContext { cache: Some(cache), ..RunContext::default() };
        let mut outcome = (party.run_in(session, &context).await)
            .map_err(|error| (error, links.commit.has_begun()))?;
        outcome.report.run = Some(RunId::new(&self.certificate, &start).to_string());
        Ok(outcome)
    }
}

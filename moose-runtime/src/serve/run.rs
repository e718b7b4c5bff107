//! One run on a server, from its place in the queue to its line in the log.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use moose_core::{HostId, Tensor};
use moose_storage::{LoadOptions, Save, Staged, Storage, TensorInfo};
use tokio::sync::SemaphorePermit;

use super::admission::{Account, Place};
use super::setup::Settings;
use super::{Limits, RunId, Served, State};
use crate::proto::Start;
use crate::standing::{Allowance, Terms};
use crate::{Channel, Error, Failure, Options, Outcome, Party, Session};

/// A run that has been admitted.
pub(super) struct Run {
    pub state: Arc<State>,
    pub settings: Arc<Settings>,
    pub served: Served,
    pub account: Arc<Account>,
    pub place: Arc<Place>,
    pub id: RunId,
    pub start: Start,
    pub host: HostId,
    pub starter: HostId,
}

impl Run {
    /// Runs for the starter at the other end of `channel`.
    pub async fn run(self, channel: Channel, audit: Audit) {
        let (graph, limits) = (&self.served.graph, &self.state.admission.limits);
        let allowance = Allowance {
            starter: self.starter,
            input_bytes: limits.input.0,
            memory_bytes: limits.memory.0,
        };
        let starter = (self.starter, &channel.certificate[..]);
        let terms =
            Terms::new(self.state.standing.clone(), graph, &self.start, starter, Some(allowance));
        let session = Session::new(graph.clone(), self.host);
        session.attach(self.starter, channel);
        let late = |_| {
            let detail = format!("the run waited past its limit of {:?} (--max-wait)", limits.wait);
            Err(Error::new(Failure::Limit, detail))
        };
        let meeting = async {
            tokio::time::timeout(limits.wait, self.meet(&session)).await.unwrap_or_else(late)
        };
        let (outcome, _slot) = match session.unless_failed(meeting).await {
            Ok(slot) => (self.compute(session, &terms, limits).await, Some(slot)),
            Err(error) => (session.finish(Err(error)).await, None),
        };
        if outcome.as_ref().is_err_and(|error| error.kind == Failure::Range) {
            self.account.count_fault();
        }
        audit.write(&self.state, outcome.as_ref());
    }

    /// Links to the other servers, and takes a slot. A server joins the later ones only once it has
    /// its slot, and they take theirs only then. With every run taking slots in the same order, no
    /// two can each hold what the other waits for.
    async fn meet(&self, session: &Session) -> Result<[SemaphorePermit<'_>; 2], Error> {
        let graph = &self.served.graph;
        let (_key, mut arrivals) = self.state.lobby.expect(self.id);
        let mut later = Vec::new();
        for host in (self.host + 1..graph.hosts().len()).filter(|&host| host != self.starter) {
            let name = graph.name(host);
            let peer = self.settings.peers.get(name).ok_or_else(|| {
                Error::new(
                    Failure::Refused,
                    format_args!("its cluster file has no address for {name}"),
                )
            })?;
            later.push((host, peer.find(&self.start.seats[host].instance).await?));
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
        terms: &Terms,
        limits: &Limits,
    ) -> Result<Outcome, Error> {
        let party = Party {
            storage: Arc::new(OfRun { storage: self.served.storage.clone(), id: self.id }),
            options: Options::default(),
            certificate: self.settings.certificate.clone(),
            dial_only: vec![self.starter],
            round_bytes: self.settings.cluster.round_bytes(),
        };
        let links = session.links.clone();
        let watch = async {
            links.idle_for(limits.idle).await;
            let detail =
                format!("the run was idle past its limit of {:?} (--max-idle)", limits.idle);
            links.fail(Error::new(Failure::Limit, detail));
            std::future::pending().await
        };
        tokio::select! {
            biased;
            outcome = party.run_on(session, terms) => outcome,
            never = watch => never,
        }
    }
}

/// What is logged of every run, including those that are refused.
pub(super) struct Audit {
    pub id: RunId,
    pub graph: Option<[u8; 32]>,
    pub starter: String,
    pub account: Arc<Account>,
    pub address: SocketAddr,
    pub since: Instant,
}

impl Audit {
    pub fn write(&self, state: &State, outcome: Result<&Outcome, &Error>) {
        let (seconds, error) = (self.since.elapsed().as_secs_f64(), outcome.err());
        let figures = outcome.ok().map(|outcome| outcome.report.total);
        state.metrics.count(seconds, outcome);
        tracing::info!(
            run = %self.id,
            graph = self.graph.map(|digest| tracing::field::display(blake3::Hash::from(digest))),
            starter = self.starter,
            certificate = self.account.name,
            from = %self.address,
            outcome = error.map_or("ok".into(), |error| super::metrics::label(error.kind)),
            error = error.map(|error| error.public().to_string()),
            in_doubt = error.map(|error| error.in_doubt),
            seconds,
            bytes_sent = figures.map(|figures| figures.bytes_sent),
            rounds = figures.map(|figures| figures.rounds),
            "run"
        );
    }
}

/// A server's data, with saves put where no other run's go.
struct OfRun {
    storage: Arc<dyn Storage>,
    id: RunId,
}

type Stored<T> = Result<T, moose_storage::Error>;

impl Storage for OfRun {
    fn load(&self, key: &str, options: &LoadOptions) -> Stored<Tensor> {
        self.storage.load(key, options)
    }

    fn info(&self, key: &str, options: &LoadOptions) -> Stored<TensorInfo> {
        self.storage.info(key, options)
    }

    fn load_bytes(&self, key: &str) -> Stored<Vec<u8>> {
        self.storage.load_bytes(key)
    }

    fn version(&self, key: &str) -> Stored<Option<String>> {
        self.storage.version(key)
    }

    fn stage(&self, mut saves: Vec<Save>) -> Stored<Box<dyn Staged>> {
        saves.iter_mut().for_each(|save| save.key = format!("runs/{}/{}", self.id, save.key));
        self.storage.stage(saves)
    }

    fn locate(&self, key: &str) -> String {
        self.storage.locate(key)
    }
}

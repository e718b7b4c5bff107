//! A party that stays up, and serves many runs of the graphs that its operator approved.
//!
//! The host that starts a run is a [`Client`](crate::Client). It sends every server the same
//! `Start`, which names the graph and the instance of each role that it reached. Each server then
//! joins those later in the alphabet, and the run goes on as one between one-off parties does.

mod admission;
mod desk;
mod limits;
mod lobby;
mod metrics;
mod peers;
mod run;
mod setup;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use admission::Admission;
pub use limits::{Limits, Size};
use lobby::Lobby;
pub(crate) use lobby::RunId;
use metrics::Metrics;
use moose_core::{Graph, lock};
use setup::Settings;
pub(crate) use setup::new_instance;
pub use setup::{Served, Setup, check_graph};
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::Error;
use crate::net::listen;
use crate::standing::Standing;

/// One instance of a role. Clones are the same server.
#[derive(Clone)]
pub struct Server(Arc<State>);

struct State {
    settings: Mutex<Arc<Settings>>,
    /// Graphs from trusted roles, the newest first.
    submitted: Mutex<Vec<Arc<Graph>>>,
    is_serving: watch::Sender<bool>,
    /// Numbers the connections.
    connections: AtomicU64,
    admission: Admission,
    lobby: Lobby,
    standing: Arc<Standing>,
    metrics: Metrics,
}

impl State {
    fn settings(&self) -> Arc<Settings> {
        lock(&self.settings).clone()
    }
}

impl Server {
    /// A server that is not listening yet.
    pub fn new(setup: Setup, limits: Limits) -> Result<Server, Error> {
        Ok(Server(Arc::new(State {
            settings: Mutex::new(Arc::new(Settings::new(setup, None)?)),
            submitted: Mutex::default(),
            is_serving: watch::Sender::new(true),
            connections: AtomicU64::new(0),
            standing: Standing::new(limits.resident.0),
            admission: Admission::new(limits),
            lobby: Lobby::new(),
            metrics: Metrics::default(),
        })))
    }

    /// Takes callers from `listener` until the future is dropped.
    pub async fn listen(self, listener: TcpListener) {
        listen::serve(listener, self.0).await
    }

    /// Serves `/metrics`, `/health` and the gRPC health service, with no TLS, until the future is
    /// dropped.
    pub async fn monitor(self, listener: TcpListener) {
        metrics::serve(self.0, listener).await
    }

    /// Uses `setup` for new runs, while those under way go on. If it fails, nothing changes.
    pub fn reload(&self, setup: Setup) -> Result<(), Error> {
        let mut settings = lock(&self.0.settings);
        *settings = Arc::new(Settings::new(setup, Some(&settings))?);
        Ok(())
    }

    /// Takes no new runs, and returns when the others have ended. It must go on listening until
    /// then, since their other servers may not have called yet.
    pub async fn drain(&self) {
        self.0.is_serving.send_replace(false);
        loop {
            // The last pause lets the last frames leave.
            let is_empty = self.runs() == 0;
            tokio::time::sleep(Duration::from_millis(20)).await;
            if is_empty && self.runs() == 0 {
                return;
            }
        }
    }

    /// The runs that are running or waiting.
    pub fn runs(&self) -> usize {
        self.0.admission.admitted()
    }

    /// The metrics, in Prometheus's text format.
    pub fn metrics(&self) -> String {
        metrics::render(&self.0)
    }
}

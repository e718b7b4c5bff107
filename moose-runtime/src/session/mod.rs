//! One party's links for one run.
//!
//! A [`Session`] owns the run's lifetime. `Links` is what its tasks share: the peers, the inbox, flow
//! control, failed checks, the first failure and the state of the commit, each of which has a file here.

mod activity;
mod channel;
mod commit;
mod failure;
mod faults;
mod flow;
mod inbox;
mod links;
mod reader;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
pub use channel::Channel;
pub(crate) use faults::{Place, Witness};
pub(crate) use links::{Links, Route};
use moose_core::{Graph, HostId, lock};
use tokio::task::JoinSet;

use crate::proto::Hello;
use crate::proto::frame::Body;
use crate::{Error, Failure, threads};

/// Changes whenever two releases could not run together.
pub(crate) const PROTOCOL: u32 = 6;
/// Longer messages are cut, so no transport has a limit on their size.
pub(crate) const FRAME_BYTES: usize = 1 << 20;
/// How long to wait for peers to acknowledge the end of a run.
const FAREWELL: Duration = Duration::from_millis(700);

/// One party's side of a run. Dropping it cancels the run.
pub struct Session {
    pub(crate) links: Arc<Links>,
    readers: Mutex<JoinSet<()>>,
}

impl Session {
    /// A session for `host` with no links yet.
    pub fn new(graph: Arc<Graph>, host: HostId) -> Session {
        Session { links: Arc::new(Links::new(graph, host)), readers: Mutex::default() }
    }

    /// Links to `host`, and says whether that was its first link. A run has one instance of each role.
    pub fn attach(&self, host: HostId, channel: Channel) -> bool {
        self.attach_striped(host, channel, Vec::new())
    }

    /// As [`Session::attach`], with `more` channels to the same peer for the other lanes.
    pub(crate) fn attach_striped(&self, host: HostId, first: Channel, more: Vec<Channel>) -> bool {
        let (links, certificate) = (&self.links, first.certificate.clone());
        let stripes = [first].into_iter().chain(more);
        let (outgoing, incoming): (_, Vec<_>) =
            stripes.map(|it| (it.outgoing, it.incoming)).unzip();
        if !links.add_peer(host, outgoing, certificate) {
            return false;
        }
        let hello = Hello {
            protocol: PROTOCOL,
            release: env!("CARGO_PKG_VERSION").into(),
            graph_digest: Bytes::copy_from_slice(&links.graph.digest()),
        };
        links.tell(host, Body::Hello(hello));
        for (lane, incoming) in incoming.into_iter().enumerate() {
            let links = links.clone();
            let read = async move {
                if let Err(error) = reader::read(&links, host, incoming).await {
                    links.failure.set(error);
                }
            };
            lock(&self.readers).spawn_on(read, &threads::runtime_of(lane));
        }
        true
    }

    /// Whether `host` is linked.
    pub fn is_linked(&self, host: HostId) -> bool {
        self.links.certificate(host).is_some()
    }

    /// The outcome of `work`, unless the run fails first.
    pub async fn unless_failed<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        self.links.unless_failed(work).await
    }

    /// Ends the run, telling the peers of a failure. Gives the first failure, and whether it is in doubt.
    pub async fn finish<T>(self, outcome: Result<T, Error>) -> Result<T, Error> {
        let links = &self.links;
        let outcome = outcome.map_err(|error| links.abort(error));
        links.close();
        // A peer ends its stream once it has our last frame, so exiting after that loses nothing.
        let readers = std::mem::take(&mut *lock(&self.readers));
        tokio::time::timeout(FAREWELL, readers.join_all()).await.ok();
        outcome.map_err(|error| {
            // This party's own cause comes in only now, so that what it sent was what the others did.
            let own = links.faults.own().map(|own| own.by(links.role()).in_place_of(&error));
            let mut error = own.unwrap_or(error);
            (error.in_doubt, error.only_writes) =
                (links.commit.may_have_saved(), links.graph.submission().is_some());
            error
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // This also stops work that is on other threads.
        self.links.abort(Error::new(Failure::Cancelled, "the run was cancelled"));
        self.links.close();
    }
}

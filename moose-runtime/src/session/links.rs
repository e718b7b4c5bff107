//! Sending to the peers of a run, and receiving from them.

use std::future::poll_fn;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll};

use futures_channel::mpsc;
use moose_core::plan::WINDOW;
use moose_core::{Graph, HostId, lock};
use moose_mpc::{Link, Message, Path};

use super::FRAME_BYTES;
use super::activity::Activity;
use super::commit::Commit;
use super::failure::FirstFailure;
use super::faults::Faults;
use super::flow::Frontiers;
use super::inbox::Inbox;
use crate::proto::frame::Body;
use crate::proto::{Data, Frame};
use crate::{Error, Failure};

struct Peer {
    /// One for each stripe, locked so that the frames of one message stay together.
    outgoing: Vec<Mutex<mpsc::UnboundedSender<Frame>>>,
    certificate: Vec<u8>,
}

/// What the tasks of one party share in one run.
pub(crate) struct Links {
    pub graph: Arc<Graph>,
    pub host: HostId,
    peers: Vec<OnceLock<Peer>>,
    pub(super) inbox: Inbox,
    pub frontiers: Frontiers,
    pub failure: FirstFailure,
    pub faults: Faults,
    pub commit: Commit,
    pub activity: Activity,
}

impl Links {
    pub(super) fn new(graph: Arc<Graph>, host: HostId) -> Links {
        let hosts = graph.hosts().len();
        // Until there is a plan, a peer has only the description of the run to send.
        let description = (64 << 10) + (graph.nodes().len() + 8 * hosts) * 1024;
        Links {
            graph,
            host,
            peers: (0..hosts).map(|_| OnceLock::new()).collect(),
            inbox: Inbox::new(hosts, description as u64),
            frontiers: Frontiers::new(hosts),
            failure: FirstFailure::default(),
            faults: Faults::default(),
            commit: Commit::new(hosts),
            activity: Activity::default(),
        }
    }

    /// Says whether `host` is a peer that was not linked yet.
    pub(super) fn add_peer(
        &self,
        host: HostId,
        outgoing: Vec<mpsc::UnboundedSender<Frame>>,
        certificate: Vec<u8>,
    ) -> bool {
        let peer = Peer { outgoing: outgoing.into_iter().map(Mutex::new).collect(), certificate };
        let is_new = host != self.host && self.peers[host].set(peer).is_ok();
        if is_new {
            self.frontiers.set(host, 0);
        }
        is_new
    }

    pub fn role(&self) -> &str {
        self.graph.name(self.host)
    }

    /// The certificate that a linked host presented. It is empty if the host is in this process.
    pub fn certificate(&self, host: HostId) -> Option<&[u8]> {
        self.peers[host].get().map(|peer| &peer.certificate[..])
    }

    /// The hosts that are linked.
    pub fn linked(&self) -> impl Iterator<Item = HostId> + '_ {
        (0..self.peers.len()).filter(|&host| self.peers[host].get().is_some())
    }

    /// Queues a frame. If the link is gone, its reader reports that. Each stripe is a whole stream, so
    /// it gets the frames that begin and end one.
    pub(super) fn tell(&self, host: HostId, body: Body) {
        let Some(peer) = self.peers[host].get() else { return };
        let stripes = if matches!(body, Body::Progress(_)) { 1 } else { peer.outgoing.len() };
        for stripe in &peer.outgoing[..stripes] {
            lock(stripe).unbounded_send(Frame { body: Some(body.clone()) }).ok();
        }
    }

    pub fn tell_all(&self, body: Body) {
        self.linked().for_each(|host| self.tell(host, body.clone()));
    }

    /// Ends every outgoing stream, after the frames that are queued.
    pub(super) fn close(&self) {
        for peer in self.peers.iter().filter_map(OnceLock::get) {
            peer.outgoing.iter().for_each(|stripe| lock(stripe).close_channel());
        }
    }

    /// Tells the peers of a failure. One that names no role is this party's, unless a stop or a comparison found it.
    pub(super) fn abort(&self, mut error: Error) -> Error {
        if !matches!(error.kind, Failure::Range | Failure::Cheat) {
            error.role.get_or_insert_with(|| self.role().into());
        }
        self.failure.set(error.clone());
        self.tell_all(Body::Abort(error.to_abort(!self.commit.may_have_saved())));
        error
    }

    /// The outcome of `work`, unless the run fails first.
    pub async fn unless_failed<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        tokio::select! {
            biased;
            Some(error) = self.failure.wait() => Err(error),
            outcome = work => outcome,
        }
    }

    pub fn misbehaved(&self, host: HostId, how: &str) -> Error {
        Error::new(Failure::Protocol, how).by(self.graph.name(host))
    }

    /// Lets peers be ahead by a window and one task of `weight`.
    pub fn expect_tasks_of(&self, weight: u64) {
        self.inbox.raise_limit(2 * (WINDOW + weight));
    }

    /// Queues a message on the stripe that goes with `lane`.
    pub fn send(&self, to: HostId, lane: usize, message: Message) {
        let Message { path: Path { step, chunk, iteration }, round, mut payload } = message;
        let Some(Peer { outgoing, .. }) = self.peers[to].get() else { return };
        let outgoing = lock(&outgoing[lane % outgoing.len()]);
        loop {
            let part = payload.split_to(payload.len().min(FRAME_BYTES));
            let data =
                Data { step, chunk, iteration, round, more: !payload.is_empty(), payload: part };
            if outgoing.unbounded_send(Frame { body: Some(Body::Data(data)) }).is_err()
                || payload.is_empty()
            {
                return;
            }
        }
    }

    /// The next message of a task from a host.
    pub async fn receive(&self, from: HostId, path: Path) -> Message {
        poll_fn(|cx| self.poll_receive(from, path, cx)).await
    }

    fn poll_receive(&self, from: HostId, path: Path, cx: &mut Context) -> Poll<Message> {
        let message = std::task::ready!(self.inbox.poll(from, path, cx));
        self.activity.note();
        Poll::Ready(message)
    }
}

/// The links as one task uses them. All messages of one path take one stripe, and so stay in order.
pub(crate) struct Route<'a> {
    pub links: &'a Links,
    /// The lane that it runs in. One that has a thread of its own spreads its paths over the stripes.
    pub lane: Option<usize>,
}

impl Link for Route<'_> {
    fn send(&self, to: HostId, message: Message) {
        self.links.send(to, self.lane.unwrap_or(message.path.chunk as usize), message);
    }

    fn poll_receive(&self, from: HostId, path: Path, cx: &mut Context) -> Poll<Message> {
        self.links.poll_receive(from, path, cx)
    }
}

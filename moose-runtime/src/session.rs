//! One party's links for one run: messages, flow control, and spreading the first failure.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_channel::mpsc;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use moose_core::plan::WINDOW;
use moose_core::{Graph, HostId, lock};
use moose_mpc::{Link, Message, Path};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::error::printable;
use crate::inbox::Inbox;
use crate::proto::frame::Body;
use crate::proto::{Data, Frame, Hello};
use crate::{Error, Failure};

/// Changes whenever two releases could not run together.
pub(crate) const PROTOCOL: u32 = 2;
/// Longer messages are cut, so no transport has a limit on their size.
pub(crate) const FRAME_BYTES: usize = 1 << 20;
/// How long to wait for peers to acknowledge the end of a run.
const FAREWELL: Duration = Duration::from_millis(700);

/// A two-way stream of frames to one peer.
pub struct Channel {
    /// Frames for the peer. Closing it ends the stream.
    pub outgoing: mpsc::UnboundedSender<Frame>,
    /// Frames from the peer, or why there will be no more.
    pub incoming: BoxStream<'static, Result<Frame, String>>,
    /// The certificate that the peer presented, if it is in another process.
    pub certificate: Vec<u8>,
}

impl Channel {
    /// The two ends of a channel inside this process.
    pub fn pair() -> (Channel, Channel) {
        let ((left, from_left), (right, from_right)) = (mpsc::unbounded(), mpsc::unbounded());
        let end = |outgoing, incoming: mpsc::UnboundedReceiver<Frame>| Channel {
            outgoing,
            incoming: incoming.map(Ok).boxed(),
            certificate: vec![],
        };
        (end(left, from_right), end(right, from_left))
    }
}

struct Peer {
    /// Locked so that the frames of one message stay together.
    outgoing: Mutex<mpsc::UnboundedSender<Frame>>,
    certificate: Vec<u8>,
}

/// How far each linked peer has got.
struct Frontiers {
    positions: Vec<u64>,
    waiting: Option<Waker>,
}

pub(crate) struct Links {
    pub graph: Arc<Graph>,
    pub host: HostId,
    peers: Vec<OnceLock<Peer>>,
    inbox: Mutex<Inbox>,
    frontiers: Mutex<Frontiers>,
    failure: watch::Sender<Option<Error>>,
    /// Which peers have said that their outputs are in place.
    done: watch::Sender<Vec<bool>>,
    /// Whether this party has said that it is ready to save.
    pub is_ready: AtomicBool,
    /// Whether a peer has failed without having said so.
    peer_was_unready: AtomicBool,
    /// Whether the parties have agreed on a plan. Until then nothing has been shared.
    pub has_begun: AtomicBool,
    /// Counts the messages that tasks have taken, and the computing parties' progress.
    taken: AtomicU64,
    /// Long local work holds a clone.
    pub working: Arc<()>,
}

/// One party's side of a run. Dropping it cancels the run.
pub struct Session {
    pub(crate) links: Arc<Links>,
    readers: Mutex<JoinSet<()>>,
}

impl Session {
    /// A session for `host` with no links yet.
    pub fn new(graph: Arc<Graph>, host: HostId) -> Session {
        let hosts = graph.hosts().len();
        // Until there is a plan, a peer has only the description of the run to send.
        let description = (64 << 10) + (graph.nodes().len() + 8 * hosts) * 1024;
        let links = Links {
            graph,
            host,
            peers: (0..hosts).map(|_| OnceLock::new()).collect(),
            inbox: Mutex::new(Inbox::new(hosts, description as u64)),
            frontiers: Mutex::new(Frontiers { positions: vec![u64::MAX; hosts], waiting: None }),
            failure: watch::Sender::new(None),
            done: watch::Sender::new(vec![false; hosts]),
            is_ready: AtomicBool::new(false),
            peer_was_unready: AtomicBool::new(false),
            has_begun: AtomicBool::new(false),
            taken: AtomicU64::new(0),
            working: Arc::default(),
        };
        Session { links: Arc::new(links), readers: Mutex::default() }
    }

    /// Links to `host`, and says whether that was its first link. A run has one instance of each role.
    pub fn attach(
        &self,
        host: HostId,
        Channel { outgoing, incoming, certificate }: Channel,
    ) -> bool {
        let links = self.links.clone();
        if host == links.host
            || links.peers[host].set(Peer { outgoing: Mutex::new(outgoing), certificate }).is_err()
        {
            return false;
        }
        lock(&links.frontiers).positions[host] = 0;
        let graph_digest = Bytes::copy_from_slice(&links.graph.digest());
        links.tell(
            host,
            Body::Hello(Hello {
                protocol: PROTOCOL,
                release: env!("CARGO_PKG_VERSION").into(),
                graph_digest,
            }),
        );
        lock(&self.readers).spawn(async move {
            if let Err(error) = links.read(host, incoming).await {
                links.fail(error);
            }
        });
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
        links
            .peers
            .iter()
            .filter_map(OnceLock::get)
            .for_each(|peer| lock(&peer.outgoing).close_channel());
        // A peer ends its stream once it has our last frame, so exiting after that loses nothing.
        let readers = std::mem::take(&mut *lock(&self.readers));
        tokio::time::timeout(FAREWELL, readers.join_all()).await.ok();
        let may_have_saved =
            links.is_ready.load(Ordering::SeqCst) && !links.peer_was_unready.load(Ordering::SeqCst);
        outcome.map_err(|mut error| {
            error.in_doubt = may_have_saved;
            error
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // This also stops work that is on other threads.
        self.links.abort(Error::new(Failure::Cancelled, "the run was cancelled"));
        self.links
            .peers
            .iter()
            .filter_map(OnceLock::get)
            .for_each(|peer| lock(&peer.outgoing).close_channel());
    }
}

impl Links {
    pub fn role(&self) -> &str {
        self.graph.name(self.host)
    }

    pub fn certificate(&self, host: HostId) -> Option<&[u8]> {
        self.peers[host].get().map(|peer| &peer.certificate[..])
    }

    /// The hosts that are linked.
    pub fn linked(&self) -> impl Iterator<Item = HostId> + '_ {
        (0..self.peers.len()).filter(|&host| self.peers[host].get().is_some())
    }

    /// Queues a frame. If the link is gone, its reader reports that.
    fn tell(&self, host: HostId, body: Body) {
        if let Some(peer) = self.peers[host].get() {
            lock(&peer.outgoing).unbounded_send(Frame { body: Some(body) }).ok();
        }
    }

    pub fn tell_all(&self, body: Body) {
        self.linked().for_each(|host| self.tell(host, body.clone()));
    }

    pub fn fail(&self, error: Error) {
        self.failure.send_if_modified(|first| first.is_none() && first.replace(error).is_none());
    }

    /// Tells the peers of a failure. One that names no role is this party's.
    fn abort(&self, mut error: Error) -> Error {
        error.role.get_or_insert_with(|| self.role().into());
        self.fail(error.clone());
        self.tell_all(Body::Abort(error.to_abort(!self.is_ready.load(Ordering::SeqCst))));
        error
    }

    pub async fn unless_failed<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let mut failure = self.failure.subscribe();
        let failed =
            async { failure.wait_for(Option::is_some).await.ok().and_then(|error| error.clone()) };
        tokio::select! {
            biased;
            Some(error) = failed => Err(error),
            outcome = work => outcome,
        }
    }

    pub fn misbehaved(&self, host: HostId, how: &str) -> Error {
        Error::new(Failure::Protocol, how).by(self.graph.name(host))
    }

    /// Waits until every peer's outputs are in place.
    pub async fn all_done(&self) {
        self.done.subscribe().wait_for(|done| self.linked().all(|host| done[host])).await.ok();
    }

    /// Returns once this party has gone for `period` with no message that it could use, and no
    /// long work of its own.
    pub async fn idle_for(&self, period: Duration) {
        const CHECKS: u32 = 8;
        let (mut seen, mut quiet) = (0, 0);
        while quiet < CHECKS {
            tokio::time::sleep(period / CHECKS).await;
            let taken = self.taken.load(Ordering::Relaxed);
            let is_quiet = taken == seen && Arc::strong_count(&self.working) == 1;
            (seen, quiet) = (taken, if is_quiet { quiet + 1 } else { 0 });
        }
    }

    /// Lets peers be ahead by a window and one task of `weight`.
    pub fn expect_tasks_of(&self, weight: u64) {
        let mut inbox = lock(&self.inbox);
        inbox.limit = inbox.limit.max(2 * (WINDOW + weight));
    }

    /// Ready once every peer's earliest unfinished task is at `position` or later.
    pub fn poll_frontier(&self, position: u64, cx: &mut Context) -> Poll<()> {
        let mut frontiers = lock(&self.frontiers);
        if frontiers.positions.iter().all(|&frontier| frontier >= position) {
            return Poll::Ready(());
        }
        frontiers.waiting = Some(cx.waker().clone());
        Poll::Pending
    }

    fn check_hello(&self, host: HostId, hello: &Hello) -> Result<(), Error> {
        let (us, them) = (self.role(), self.graph.name(host));
        let detail = if hello.protocol != PROTOCOL {
            let (ours, theirs) = (env!("CARGO_PKG_VERSION"), printable(&hello.release));
            format!(
                "the versions differ: {us} runs Moose {ours} (protocol {PROTOCOL}) and {them} runs {theirs} (protocol {})",
                hello.protocol
            )
        } else if hello.graph_digest[..] != self.graph.digest() {
            format!(
                "{us} and {them} have different graphs; compare the digests that `moose inspect` prints"
            )
        } else {
            return Ok(());
        };
        Err(Error::new(Failure::Mismatch, detail))
    }

    async fn read(
        &self,
        from: HostId,
        mut incoming: BoxStream<'static, Result<Frame, String>>,
    ) -> Result<(), Error> {
        let (mut has_greeted, mut has_finished, mut partial) = (false, false, Vec::new());
        let cause = loop {
            let body = match incoming.next().await {
                Some(Ok(frame)) => frame.body,
                Some(Err(cause)) => break printable(&cause),
                None => break "the stream ended".into(),
            };
            match body {
                Some(Body::Abort(abort)) => {
                    // A client may lie, so it can neither lift the doubt nor pass the blame unnoticed.
                    let is_trusted = self.graph.computes(from) || !self.graph.computes(self.host);
                    self.peer_was_unready.fetch_or(abort.unready && is_trusted, Ordering::SeqCst);
                    let (error, sender) =
                        (Error::from_abort(&abort, &self.graph), self.graph.name(from));
                    self.fail(if is_trusted || abort.role == sender {
                        error
                    } else {
                        error.according_to(sender)
                    });
                }
                Some(Body::Hello(hello)) if !has_greeted => match self.check_hello(from, &hello) {
                    Ok(()) => has_greeted = true,
                    Err(error) => self.fail(error),
                },
                // Once the run has failed, frames are only drained.
                _ if self.failure.borrow().is_some() => {}
                Some(Body::Data(Data { step, chunk, round, more, mut payload })) if has_greeted => {
                    if !lock(&self.inbox).has_room(from, partial.len() + payload.len()) {
                        return Err(self.misbehaved(from, "it sent more than the plan allows"));
                    }
                    if more || !partial.is_empty() {
                        partial.extend_from_slice(&payload);
                        payload = if more { continue } else { std::mem::take(&mut partial).into() };
                    }
                    lock(&self.inbox)
                        .push(from, Message { path: Path { step, chunk }, round, payload });
                }
                Some(Body::Progress(position)) => {
                    let mut frontiers = lock(&self.frontiers);
                    // A host that only gave inputs hears nothing else while the others compute.
                    let is_work = position > frontiers.positions[from] && self.graph.computes(from);
                    self.taken.fetch_add(is_work.into(), Ordering::Relaxed);
                    frontiers.positions[from] = position;
                    frontiers.waiting.take().inspect(|waker| waker.wake_by_ref());
                }
                // Nobody can be done before everyone is ready.
                Some(Body::Done(_)) if self.is_ready.load(Ordering::SeqCst) => {
                    has_finished = true;
                    self.done.send_modify(|done| done[from] = true);
                }
                _ => return Err(self.misbehaved(from, "it sent a frame out of turn")),
            }
        };
        if has_finished {
            return Ok(());
        }
        let lost = Error::new(
            Failure::Lost,
            format_args!("it stopped, or its link to {} broke", self.role()),
        );
        Err(lost.by(self.graph.name(from)).privately(cause))
    }
}

#[async_trait]
impl Link for Links {
    fn send(
        &self,
        to: HostId,
        Message { path: Path { step, chunk }, round, mut payload }: Message,
    ) {
        let Some(outgoing) = self.peers[to].get().map(|peer| lock(&peer.outgoing)) else { return };
        loop {
            let part = payload.split_to(payload.len().min(FRAME_BYTES));
            let data = Data { step, chunk, round, more: !payload.is_empty(), payload: part };
            if outgoing.unbounded_send(Frame { body: Some(Body::Data(data)) }).is_err()
                || payload.is_empty()
            {
                return;
            }
        }
    }

    async fn receive(&self, from: HostId, path: Path) -> Message {
        let message = poll_fn(|cx| lock(&self.inbox).poll(from, path, cx)).await;
        self.taken.fetch_add(1, Ordering::Relaxed);
        message
    }
}

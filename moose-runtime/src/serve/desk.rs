//! The calls of one connection to a server.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use futures_util::StreamExt;
use moose_core::{Graph, lock};
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, oneshot, watch};
use tonic::metadata::MetadataMap;
use tonic::{Request, Response, Status, Streaming};

use super::admission::{Account, Sequences};
use super::run::{Audit, Run};
use super::setup::{Settings, check_graph};
use super::{RunId, Served, State};
use crate::net::listen::{self, Caller, Door, Frames, Reception, header};
use crate::net::{JOIN_HEADER, START_HEADER};
use crate::proto::frame::Body;
use crate::proto::{self, Frame, Greeting, Part, Receipt, Seat, Start};
use crate::{Channel, Error, Failure};

const MOST_SUBMITTED: usize = 64;
const MOST_SUBMITTED_BYTES: usize = 256 << 20;

impl Reception for State {
    type Desk = Desk;

    fn door(&self) -> Door {
        self.settings().door.clone()
    }

    fn desk(self: Arc<Self>, caller: Caller) -> Result<Desk, String> {
        let account = self.admission.account(&caller.certificate);
        let most = self.admission.limits.connections;
        let _place = account.connections.clone().try_acquire_owned().map_err(|_| {
            format!(
                "this certificate has reached its limit of {most} connections (--max-connections)"
            )
        })?;
        let seat = Seat {
            instance: caller.instance.clone().unwrap_or_default(),
            connection: self.connections.fetch_add(1, Ordering::Relaxed),
        };
        Ok(Desk { state: self, caller, account, seat, sequences: Mutex::default(), _place })
    }

    fn refused(&self, reason: String) {
        self.metrics.refused_callers.fetch_add(1, Ordering::Relaxed);
        tracing::warn!(reason, "refused");
    }

    fn is_serving(&self) -> watch::Receiver<bool> {
        self.is_serving.subscribe()
    }
}

pub(super) struct Desk {
    state: Arc<State>,
    caller: Caller,
    account: Arc<Account>,
    seat: Seat,
    sequences: Mutex<Sequences>,
    _place: OwnedSemaphorePermit,
}

fn refusal(detail: impl std::fmt::Display) -> Error {
    Error::new(Failure::Refused, detail)
}

/// Tells a caller why its stream goes no further.
fn turn_away(channel: Channel, error: &Error) {
    channel.outgoing.unbounded_send(Frame { body: Some(Body::Abort(error.to_abort(true))) }).ok();
}

impl Desk {
    fn served(&self, settings: &Settings, role: &str, digest: &[u8]) -> Result<Served, Error> {
        let digest: [u8; 32] =
            digest.try_into().map_err(|_| refusal("the start names no graph"))?;
        let submitted = || {
            let graphs = lock(&self.state.submitted);
            let graph = graphs.iter().find(|graph| graph.digest() == digest)?.clone();
            settings.trusts(role).then(|| Served { graph, storage: settings.storage.clone() })
        };
        settings.graphs.get(&digest).cloned().or_else(submitted).ok_or_else(|| {
            let digest = blake3::Hash::from(digest);
            let detail = format!("it does not serve graph {digest}; its operator must name the same graph to `moose serve`");
            Error::new(Failure::Unapproved, detail)
        })
    }

    /// Checks a start, and gives its run a place.
    fn admit(
        &self,
        settings: Arc<Settings>,
        role: &str,
        start: Start,
        id: RunId,
    ) -> Result<Run, Error> {
        if !*self.state.is_serving.borrow() {
            return Err(Error::new(Failure::Unavailable, "it is stopping"));
        }
        if self.seat.instance != settings.instance {
            return Err(Error::new(Failure::Unavailable, "it has changed its key"));
        }
        let served = self.served(&settings, role, &start.graph_digest)?;
        let host = served.graph.host(&settings.role).map_err(Error::setup)?;
        let starter = (served.graph.host(role).ok().filter(|&starter| starter != host))
            .ok_or_else(|| refusal(format_args!("{role} cannot start this graph here")))?;
        if start.seats.len() != served.graph.hosts().len() {
            return Err(refusal("the start does not name every host"));
        }
        if start.seats[host] != self.seat || !lock(&self.sequences).take(start.sequence) {
            return Err(refusal("the run id has been used, or was made for another connection"));
        }
        let (state, account) = (self.state.clone(), self.account.clone());
        let place = Arc::new(state.admission.place(&account)?);
        Ok(Run { state, settings, served, account, place, id, start, host, starter })
    }

    fn start(
        &self,
        settings: Arc<Settings>,
        role: &str,
        header: Bytes,
        channel: Channel,
        frames: Frames,
    ) -> Frames {
        let start = Start::decode(header).unwrap_or_default();
        let audit = Audit {
            id: RunId::new(&self.caller.certificate, &start),
            graph: start.graph_digest[..].try_into().ok(),
            starter: role.into(),
            account: self.account.clone(),
            address: self.caller.address,
            since: Instant::now(),
        };
        match self.admit(settings.clone(), role, start, audit.id) {
            Ok(run) => {
                // What the starter has not read yet takes memory, so it keeps the run's place, for
                // as long as a run may be idle.
                let unread = Arc::new(Mutex::new(Some((frames, run.place.clone()))));
                let (left, patience) = (Arc::downgrade(&unread), self.state.admission.limits.idle);
                let (reading, all_read) = oneshot::channel::<()>();
                tokio::spawn(async move {
                    run.run(channel, audit).await;
                    tokio::time::timeout(patience, all_read).await.ok();
                    left.upgrade().inspect(|unread| *lock(unread) = None);
                });
                let next = move |cx: &mut Context| {
                    let _reading = &reading;
                    let mut unread = lock(&unread);
                    unread
                        .as_mut()
                        .map_or(Poll::Ready(None), |(frames, _)| frames.poll_next_unpin(cx))
                };
                futures_util::stream::poll_fn(next).boxed()
            }
            Err(error) => {
                let error = error.by(&settings.role);
                audit.write(&self.state, Err(&error));
                turn_away(channel, &error);
                frames
            }
        }
    }

    fn trusted(&self, settings: &Settings, headers: &MetadataMap) -> Result<(), String> {
        let role = self.caller.role(&settings.cluster, headers)?;
        settings.trusts(role).then_some(()).ok_or_else(|| format!("it takes no graphs from {role}"))
    }
}

#[tonic::async_trait]
impl proto::party_server::Party for Desk {
    type RunStream = Frames;

    async fn greet(&self, _: Request<Streaming<Part>>) -> Result<Response<Greeting>, Status> {
        let settings = self.state.settings();
        let role = settings.cluster.owner(&self.caller.certificate);
        Ok(Response::new(Greeting {
            seat: Some(self.seat.clone()),
            draining: !*self.state.is_serving.borrow(),
            trusts_caller: role.is_some_and(|role| settings.trusts(role)),
            ..listen::greeting()
        }))
    }

    async fn run(&self, request: Request<Streaming<Frame>>) -> Result<Response<Frames>, Status> {
        let (headers, _, incoming) = request.into_parts();
        let (channel, frames) = self.caller.channel(incoming);
        // The certificate is looked up for each run, so that removing it takes effect at once.
        let settings = self.state.settings();
        let joined = header(&headers, JOIN_HEADER).and_then(|id| id[..].try_into().ok());
        let reason = match (
            self.caller.role(&settings.cluster, &headers),
            header(&headers, START_HEADER),
            joined,
        ) {
            (Ok(role), Some(start), _) => {
                return Ok(Response::new(self.start(
                    settings.clone(),
                    role,
                    start,
                    channel,
                    frames,
                )));
            }
            (Ok(role), None, Some(id)) if settings.peers.contains_key(role) => {
                let (state, role) = (self.state.clone(), role.to_owned());
                tokio::spawn(async move { state.lobby.deliver(RunId(id), role, channel).await });
                return Ok(Response::new(frames));
            }
            (Ok(role), ..) => format!("{role} neither started a run nor joined one as a server"),
            (Err(reason), ..) => reason,
        };
        turn_away(channel, &refusal(&reason).by(&settings.role));
        self.state.refused(reason);
        Ok(Response::new(frames))
    }

    async fn submit(&self, request: Request<Streaming<Part>>) -> Result<Response<Receipt>, Status> {
        let settings = self.state.settings();
        (self.trusted(&settings, request.metadata()))
            .inspect_err(|reason| self.state.refused(reason.clone()))
            .map_err(Status::permission_denied)?;
        let (mut parts, mut text) = (request.into_inner(), Vec::new());
        while let Some(Part { bytes }) = parts.message().await? {
            if text.len() + bytes.len() > MOST_SUBMITTED_BYTES {
                return Err(Status::invalid_argument("the graph is past the limit of 256 MiB"));
            }
            text.extend(bytes);
        }
        let read = crate::party::blocking(move || {
            let graph: Graph = str::from_utf8(&text).map_err(Error::setup)?.parse()?;
            check_graph(&graph, &settings.role, &settings.cluster)?;
            Ok((graph.digest_hex(), Arc::new(graph)))
        });
        let (digest, graph) =
            read.await.map_err(|error| Status::invalid_argument(error.to_string()))?;
        tracing::info!(graph = digest, certificate = self.account.name, "submitted");
        let mut graphs = lock(&self.state.submitted);
        graphs.retain(|other| other.digest() != graph.digest());
        graphs.truncate(MOST_SUBMITTED - 1);
        graphs.insert(0, graph);
        Ok(Response::new(Receipt {}))
    }

    async fn measure(&self, parts: Request<Streaming<Part>>) -> Result<Response<Receipt>, Status> {
        listen::discard(parts.into_inner()).await
    }
}

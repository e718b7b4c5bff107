//! Reading one peer's frames, and holding the peer to the protocol.

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use moose_core::HostId;
use moose_mpc::{Message, Path};

use super::{Links, PROTOCOL};
use crate::error::printable;
use crate::proto::frame::Body;
use crate::proto::{Abort, Data, Frame, Hello, Position};
use crate::{Error, Failure};

/// Reads the frames of `from` until its stream ends, which is a failure unless it was done.
pub(super) async fn read(
    links: &Links,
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
            Some(Body::Abort(abort)) => take_abort(links, from, &abort),
            Some(Body::Hello(hello)) if !has_greeted => match check_hello(links, from, &hello) {
                Ok(()) => has_greeted = true,
                Err(error) => links.failure.set(error),
            },
            // Once the run has failed, frames are only drained.
            _ if links.failure.is_set() => {}
            Some(Body::Data(Data { step, chunk, iteration, round, more, mut payload }))
                if has_greeted =>
            {
                if !links.inbox.has_room(from, partial.len() + payload.len()) {
                    return Err(links.misbehaved(from, "it sent more than the plan allows"));
                }
                if more || !partial.is_empty() {
                    partial.extend_from_slice(&payload);
                    payload = if more { continue } else { std::mem::take(&mut partial).into() };
                }
                links
                    .inbox
                    .push(from, Message { path: Path { step, chunk, iteration }, round, payload });
            }
            Some(Body::Progress(Position { high, low })) => {
                let position = u128::from(high) << 64 | u128::from(low);
                // A host that only gave inputs hears nothing else while the others compute.
                if links.frontiers.set(from, position) && links.graph.computes(from) {
                    links.activity.note();
                }
            }
            // Nobody can be done before everyone is ready.
            Some(Body::Done(_)) if links.commit.is_ready() => {
                has_finished = true;
                links.commit.set_done(from);
            }
            _ => return Err(links.misbehaved(from, "it sent a frame out of turn")),
        }
    };
    if has_finished {
        return Ok(());
    }
    let detail = format!("it stopped, or its link to {} broke", links.role());
    Err(Error::new(Failure::Lost, detail).by(links.graph.name(from)).privately(cause))
}

fn take_abort(links: &Links, from: HostId, abort: &Abort) {
    // A client may lie, so it can neither lift the doubt nor pass the blame unnoticed.
    let is_trusted = links.graph.computes(from) || !links.graph.computes(links.host);
    if abort.unready && is_trusted {
        links.commit.set_peer_unready();
    }
    let (error, sender) = (Error::from_abort(abort, &links.graph), links.graph.name(from));
    let is_first_hand = is_trusted || abort.role == sender;
    links.failure.set(if is_first_hand { error } else { error.according_to(sender) });
}

fn check_hello(links: &Links, from: HostId, hello: &Hello) -> Result<(), Error> {
    let (us, them) = (links.role(), links.graph.name(from));
    let detail = if hello.protocol != PROTOCOL {
        let (ours, theirs) = (env!("CARGO_PKG_VERSION"), printable(&hello.release));
        format!(
            "the versions differ: {us} runs Moose {ours} (protocol {PROTOCOL}) and {them} runs {theirs} (protocol {})",
            hello.protocol
        )
    } else if hello.graph_digest[..] != links.graph.digest() {
        format!(
            "{us} and {them} have different graphs; compare the digests that `moose inspect` prints"
        )
    } else {
        return Ok(());
    };
    Err(Error::new(Failure::Mismatch, detail))
}

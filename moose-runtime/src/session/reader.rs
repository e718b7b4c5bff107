//! Reading one peer's frames, and holding the peer to the protocol.

use bytes::Bytes;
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
                if !links.inbox.take_room(from, payload.len()) {
                    return Err(links.misbehaved(from, "it sent more than the plan allows"));
                }
                if more || !partial.is_empty() {
                    partial.extend_from_slice(&payload);
                    payload = if more { continue } else { std::mem::take(&mut partial).into() };
                } else if !links.graph.computes(from) {
                    // A payload keeps alive all that came with it, which a client could make far
                    // more than the inbox counts.
                    payload = Bytes::copy_from_slice(&payload);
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
    // A client or a checked party may lie, so it can neither lift the doubt nor pass the blame unnoticed.
    let is_trusted = links.graph.is_trusted(from)
        || (!links.graph.computes(links.host) && links.graph.checked().is_none());
    if abort.unready && is_trusted {
        links.commit.take_back();
    }
    let (error, sender) = (Error::from_abort(abort, &links.graph), links.graph.name(from));
    let is_nobodys = matches!(error.kind, Failure::Range | Failure::Cheat);
    let is_first_hand =
        is_trusted || abort.role == sender || (is_nobodys && links.graph.computes(from));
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

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, stream};
    use moose_core::{Fixed, GraphBuilder};

    use super::*;

    const CLIENT: HostId = 3;

    fn links() -> Links {
        let mut graph = GraphBuilder::new(Fixed::DEFAULT);
        graph.replicated("secret", ["alice", "bob", "carol"]);
        graph.host("dave");
        let x = graph.load("dave", "x");
        let square = graph.op("secret", moose_core::Op::Square, &[x]);
        graph.save("dave", square, "y");
        Links::new(graph.build().unwrap().into(), 0)
    }

    /// Why a client's stream of one part of a message is given up.
    fn outcome(links: &Links, payload: Bytes, more: bool) -> Failure {
        let graph_digest = Bytes::copy_from_slice(&links.graph.digest());
        let hello = Body::Hello(Hello { protocol: PROTOCOL, graph_digest, ..Hello::default() });
        let bodies = [hello, Body::Data(Data { payload, more, ..Data::default() })];
        let frames = stream::iter(bodies.map(|body| Ok(Frame { body: Some(body) })));
        read(links, CLIENT, frames.boxed()).now_or_never().unwrap().unwrap_err().kind
    }

    #[test]
    fn a_payload_of_a_client_does_not_keep_its_padding() {
        let (links, padded) = (links(), Bytes::from(vec![0; 1 << 20]));
        assert_eq!(outcome(&links, padded.slice(..1), false), Failure::Lost);
        assert!(padded.is_unique());
    }

    #[test]
    fn unfinished_messages_count_across_stripes() {
        let links = links();
        let outcomes = [(); 2].map(|()| outcome(&links, vec![0; 80 << 10].into(), true));
        assert_eq!(outcomes, [Failure::Lost, Failure::Protocol]);
    }
}

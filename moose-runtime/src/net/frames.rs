//! The frames of a run as the messages of a gRPC stream, without copying their payloads.
//!
//! A general codec copies each message into one buffer, and out of another. Here a large payload goes
//! to TLS from where its kernel left it, and comes to its kernel as a slice of what HTTP/2 has read.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::stream::{BoxStream, unfold};
use futures_util::{Stream, StreamExt};
use hyper::HeaderMap;
use hyper::body::{Body, Frame as Http, Incoming};
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint};
use tonic::{Code, Status};

use super::{BATCH_BYTES, MOST_MESSAGE_BYTES, cause};
use crate::proto::frame::Body::Data;
use crate::proto::{self, Frame};

/// A gRPC message starts with a byte that says whether it is compressed, and four for its length.
const PREFIX: usize = 5;
/// A shorter payload costs less to copy than to refer to.
const COPIED_BELOW: usize = 2 << 10;
/// The numbers of `Frame.data` and of `Data.payload`.
const DATA_FIELD: u32 = 2;
const PAYLOAD_FIELD: u32 = 5;

/// Frames for a peer.
pub(crate) type Frames = BoxStream<'static, Frame>;

/// Messages that go out in one write.
#[derive(Default)]
pub(crate) struct Batch {
    parts: VecDeque<Bytes>,
    len: usize,
}

impl Batch {
    fn push(&mut self, part: Bytes) {
        self.len += part.len();
        self.parts.extend((!part.is_empty()).then_some(part));
    }
}

impl Buf for Batch {
    fn remaining(&self) -> usize {
        self.len
    }

    fn chunk(&self) -> &[u8] {
        self.parts.front().map_or(&[], |part| part)
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let pairs = slices.iter_mut().zip(&self.parts);
        pairs.map(|(slice, part)| *slice = IoSlice::new(part)).count()
    }

    fn advance(&mut self, mut count: usize) {
        self.len -= count;
        while let Some(part) = self.parts.front_mut() {
            if count < part.len() {
                return part.advance(count);
            }
            count -= part.len();
            self.parts.pop_front();
        }
    }
}

/// Appends the message of `frame` to `out`, but for a large payload, which it gives back to go after
/// it. Protobuf lets fields come in any order.
fn encode(mut frame: Frame, out: &mut BytesMut) -> Option<Bytes> {
    out.put_u8(0);
    match &mut frame.body {
        Some(Data(data)) if data.payload.len() >= COPIED_BELOW => {
            let payload = std::mem::take(&mut data.payload);
            // Each key takes one byte.
            let as_field = |len: usize| 1 + encoded_len_varint(len as u64) + len;
            let data_len = proto::Data::encoded_len(data) + as_field(payload.len());
            out.put_u32(as_field(data_len) as u32);
            encode_key(DATA_FIELD, WireType::LengthDelimited, out);
            encode_varint(data_len as u64, out);
            data.encode_raw(out);
            encode_key(PAYLOAD_FIELD, WireType::LengthDelimited, out);
            encode_varint(payload.len() as u64, out);
            Some(payload)
        }
        _ => {
            out.put_u32(frame.encoded_len() as u32);
            frame.encode_raw(out);
            None
        }
    }
}

/// The body of a request or of a response.
pub(crate) enum Outgoing {
    /// Of any other method.
    Call(tonic::body::Body),
    /// Of a run. A response ends with `trailers`.
    Run {
        frames: futures_util::stream::Fuse<Frames>,
        buffer: BytesMut,
        trailers: Option<HeaderMap>,
    },
}

impl Outgoing {
    pub fn request(frames: Frames) -> Outgoing {
        Outgoing::Run { frames: frames.fuse(), buffer: BytesMut::new(), trailers: None }
    }

    pub fn response(frames: Frames) -> Outgoing {
        let mut trailers = HeaderMap::new();
        Status::ok("").add_header(&mut trailers).ok();
        Outgoing::Run { frames: frames.fuse(), buffer: BytesMut::new(), trailers: Some(trailers) }
    }
}

impl Body for Outgoing {
    type Data = Batch;
    type Error = Status;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Http<Batch>, Status>>> {
        let mut batch = Batch::default();
        let (frames, buffer, trailers) = match self.get_mut() {
            Outgoing::Run { frames, buffer, trailers } => (frames, buffer, trailers),
            Outgoing::Call(body) => {
                let wrap = |bytes| {
                    batch.push(bytes);
                    batch
                };
                let next = ready!(Pin::new(body).poll_frame(cx));
                return Poll::Ready(next.map(|next| next.map(|next| next.map_data(wrap))));
            }
        };
        while batch.len + buffer.len() < BATCH_BYTES
            && let Poll::Ready(Some(frame)) = frames.poll_next_unpin(cx)
        {
            // Room for the fields and a short payload at once, rather than by doubling.
            buffer.reserve(2 * COPIED_BELOW);
            if let Some(payload) = encode(frame, buffer) {
                batch.push(buffer.split().freeze());
                batch.push(payload);
            }
        }
        batch.push(buffer.split().freeze());
        match batch.len {
            0 if frames.is_done() => Poll::Ready(trailers.take().map(Http::trailers).map(Ok)),
            0 => Poll::Pending,
            _ => Poll::Ready(Some(Ok(Http::data(batch)))),
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Outgoing::Call(body) if body.is_end_stream())
    }
}

/// Cuts the bytes of a stream into messages, however they arrive.
#[derive(Default)]
struct Decoder {
    /// What is left of the latest bytes.
    rest: Bytes,
    /// The start of a message that came in more than one piece.
    begun: BytesMut,
}

/// The length with its prefix of the message that `bytes` start with, or else of just a prefix.
fn message_len(bytes: &[u8]) -> Result<usize, String> {
    let Some(&[is_compressed, ref len @ ..]) = bytes.first_chunk::<PREFIX>() else {
        return Ok(PREFIX);
    };
    match u32::from_be_bytes(*len) as usize {
        _ if is_compressed != 0 => Err("it sent a compressed message".into()),
        len if len > MOST_MESSAGE_BYTES => {
            Err(format!("it sent a message of {len} bytes, past the limit of {MOST_MESSAGE_BYTES}"))
        }
        len => Ok(PREFIX + len),
    }
}

impl Decoder {
    /// The next frame, if all of it has come.
    fn next(&mut self) -> Result<Option<Frame>, String> {
        let mut message = loop {
            let is_begun = !self.begun.is_empty();
            let len = message_len(if is_begun { &self.begun } else { &self.rest })?;
            if !is_begun && len <= self.rest.len() {
                break self.rest.split_to(len);
            } else if self.begun.len() == len {
                break std::mem::take(&mut self.begun).freeze();
            } else if self.rest.is_empty() {
                return Ok(None);
            }
            let missing = len - self.begun.len();
            self.begun.reserve(missing);
            self.begun.put(self.rest.split_to(missing.min(self.rest.len())));
        };
        message.advance(PREFIX);
        Frame::decode(message).map(Some).map_err(|error| error.to_string())
    }
}

/// The failure that the headers or the trailers of a response report.
pub(super) fn failure(headers: &HeaderMap) -> Option<Status> {
    Status::from_header_map(headers).filter(|status| status.code() != Code::Ok)
}

/// The frames in `body`. An error is the last item, and says why there will be no more.
pub(super) fn incoming(body: Incoming) -> impl Stream<Item = Result<Frame, String>> + Send {
    unfold(Some((body, Decoder::default())), |state| async move {
        let (mut body, mut decoder) = state?;
        let error = loop {
            match decoder.next() {
                Ok(Some(frame)) => return Some((Ok(frame), Some((body, decoder)))),
                Ok(None) => {}
                Err(error) => break error,
            }
            let next = std::future::poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await;
            match next.map(|next| next.map(Http::into_data)) {
                Some(Ok(Ok(bytes))) => decoder.rest = bytes,
                Some(Ok(Err(last))) => break failure(last.trailers_ref()?)?.message().into(),
                Some(Err(error)) => break cause(&error),
                None if decoder.begun.is_empty() => return None,
                None => break "the stream ended inside a message".into(),
            }
        };
        Some((Err(error), None))
    })
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn sent(frames: &[Frame]) -> Bytes {
        let mut body = Outgoing::request(futures_util::stream::iter(frames.to_vec()).boxed());
        let mut all = BytesMut::new();
        while let Some(Some(next)) =
            std::future::poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).now_or_never()
        {
            all.put(next.unwrap().into_data().ok().unwrap());
        }
        all.freeze()
    }

    #[test]
    fn frames_arrive_as_sent_wherever_the_stream_is_cut() {
        let data = |len: usize| {
            let payload = (0..len).map(|at| at as u8).collect();
            let data =
                proto::Data { step: 300, chunk: 2, round: 7, more: true, payload, iteration: 9 };
            Frame { body: Some(Data(data)) }
        };
        let mut frames = [0, 1, COPIED_BELOW - 1, COPIED_BELOW, 16_380, 70_000].map(data).to_vec();
        frames.extend([Frame::default(), data(3), Frame::default()]);
        let bytes = sent(&frames);
        for cut in [1, 2, 5, 7, 4096, bytes.len()] {
            let (mut decoder, mut arrived) = (Decoder::default(), Vec::new());
            for piece in bytes.chunks(cut) {
                decoder.rest = bytes.slice_ref(piece);
                arrived.extend(std::iter::from_fn(|| decoder.next().unwrap()));
            }
            assert!(arrived == frames && decoder.begun.is_empty(), "in pieces of {cut}");
        }
    }

    #[test]
    fn a_message_is_refused_by_its_prefix() {
        let first =
            |rest: &'static [u8]| Decoder { rest: rest.into(), ..Decoder::default() }.next();
        assert!(first(&[0, 0, 0x20, 0, 0]).unwrap_err().contains("past the limit"));
        assert!(first(&[1, 0, 0, 0, 0]).unwrap_err().contains("compressed"));
    }
}

//! The stream that joins two parties, whatever carries it.

use futures_channel::mpsc;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;

use crate::proto::Frame;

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

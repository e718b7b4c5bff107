//! Where the other servers' streams find their run. One may come before the run's own start does.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use moose_core::lock;
use prost::Message;
use tokio::sync::{Semaphore, mpsc, watch};

use crate::Channel;
use crate::proto::frame::Body;
use crate::proto::{Frame, Start};

/// How long a stream waits for its run to start here.
const PATIENCE: Duration = Duration::from_secs(10);
const MOST_WAITING: usize = 4096;
/// A server sends no more than its description of the run until it is answered.
const MOST_EARLY_FRAMES: usize = 16;

/// The name of a run on every server.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct RunId(pub [u8; 16]);

impl RunId {
    /// The id of the run that the holder of `certificate` starts.
    pub fn new(certificate: &[u8], start: &Start) -> RunId {
        let mut hash = blake3::Hasher::new_derive_key("moose 1 run id");
        hash.update(blake3::hash(certificate).as_bytes()).update(&start.encode_to_vec());
        let mut id = [0; 16];
        hash.finalize_xof().fill(&mut id);
        RunId(id)
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

/// A server's role, and its stream.
pub(super) type Arrival = (String, Channel);
/// Holds the way to the run, once it has started.
type Room = Arc<watch::Sender<Option<mpsc::UnboundedSender<Arrival>>>>;

pub(super) struct Lobby {
    rooms: Mutex<HashMap<RunId, Room>>,
    waiting: Semaphore,
}

/// Keeps a room while it lives.
pub(super) struct Key<'a> {
    lobby: &'a Lobby,
    run: RunId,
    room: Option<Room>,
}

impl Drop for Key<'_> {
    fn drop(&mut self) {
        let mut rooms = lock(&self.lobby.rooms);
        // The count is read and lowered under the lock, so exactly one key is the last.
        if self.room.take().is_some_and(|room| Arc::strong_count(&room) == 2) {
            rooms.remove(&self.run);
        }
    }
}

impl Lobby {
    pub fn new() -> Lobby {
        Lobby { rooms: Mutex::default(), waiting: Semaphore::new(MOST_WAITING) }
    }

    fn enter<T>(&self, run: RunId, look: impl FnOnce(&Room) -> T) -> (Key<'_>, T) {
        let room = lock(&self.rooms).entry(run).or_default().clone();
        let seen = look(&room);
        (Key { lobby: self, run, room: Some(room) }, seen)
    }

    /// The streams that come for a run that has started here.
    pub fn expect(&self, run: RunId) -> (Key<'_>, mpsc::UnboundedReceiver<Arrival>) {
        let (sender, arrivals) = mpsc::unbounded_channel();
        (self.enter(run, |room| room.send_replace(Some(sender))).0, arrivals)
    }

    /// Hands a stream to its run. It is dropped if it ends first, or if the run never starts.
    pub async fn deliver(&self, run: RunId, role: String, mut channel: Channel) {
        let Ok(_place) = self.waiting.try_acquire() else { return };
        let (_key, mut room) = self.enter(run, |room| room.subscribe());
        let mut early = Vec::new();
        let given_up = async {
            while let Some(Ok(frame)) = channel.incoming.next().await {
                if early.len() == MOST_EARLY_FRAMES
                    || matches!(frame, Frame { body: Some(Body::Abort(_)) })
                {
                    break;
                }
                early.push(Ok(frame));
            }
        };
        let way = tokio::select! {
            biased;
            Ok(way) = room.wait_for(Option::is_some) => way.clone(),
            _ = tokio::time::timeout(PATIENCE, given_up) => None,
        };
        if !early.is_empty() {
            channel.incoming = stream::iter(early).chain(channel.incoming).boxed();
        }
        way.and_then(|way| way.send((role, channel)).ok());
    }
}

//! Where the other servers' streams find their run. One may come before the run's own start does.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use moose_core::lock;
use tokio::sync::{Semaphore, mpsc, watch};

use crate::Channel;
use crate::ids::RunId;
use crate::proto::Frame;
use crate::proto::frame::Body;

/// How long a stream waits for its run to start here.
const PATIENCE: Duration = Duration::from_secs(10);
const MOST_WAITING: usize = 4096;
/// A server sends no more than its description of the run until it is answered.
const MOST_EARLY_FRAMES: usize = 16;

/// A server's role, and its stream.
pub(super) type Arrival = (String, Channel);
/// Holds the way to the run, once it has started.
type Entry = Arc<watch::Sender<Option<mpsc::UnboundedSender<Arrival>>>>;

pub(super) struct Joins {
    entries: Mutex<HashMap<RunId, Entry>>,
    waiting: Semaphore,
}

/// Keeps a run's entry while it lives.
pub(super) struct Registration<'a> {
    joins: &'a Joins,
    run: RunId,
    entry: Option<Entry>,
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        let mut entries = lock(&self.joins.entries);
        // The count is read and lowered under the lock, so exactly one registration is the last.
        if self.entry.take().is_some_and(|entry| Arc::strong_count(&entry) == 2) {
            entries.remove(&self.run);
        }
    }
}

impl Joins {
    pub fn new() -> Joins {
        Joins { entries: Mutex::default(), waiting: Semaphore::new(MOST_WAITING) }
    }

    fn register<T>(&self, run: RunId, look: impl FnOnce(&Entry) -> T) -> (Registration<'_>, T) {
        let entry = lock(&self.entries).entry(run).or_default().clone();
        let seen = look(&entry);
        (Registration { joins: self, run, entry: Some(entry) }, seen)
    }

    /// The streams that come for a run that has started here.
    pub fn expect(&self, run: RunId) -> (Registration<'_>, mpsc::UnboundedReceiver<Arrival>) {
        let (sender, arrivals) = mpsc::unbounded_channel();
        (self.register(run, |entry| entry.send_replace(Some(sender))).0, arrivals)
    }

    /// Hands a stream to its run. It is dropped if it ends first, or if the run never starts.
    pub async fn deliver(&self, run: RunId, role: String, mut channel: Channel) {
        let Ok(_place) = self.waiting.try_acquire() else { return };
        let (_registration, mut entry) = self.register(run, |entry| entry.subscribe());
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
            Ok(way) = entry.wait_for(Option::is_some) => way.clone(),
            _ = tokio::time::timeout(PATIENCE, given_up) => None,
        };
        if !early.is_empty() {
            channel.incoming = stream::iter(early).chain(channel.incoming).boxed();
        }
        way.and_then(|way| way.send((role, channel)).ok());
    }
}

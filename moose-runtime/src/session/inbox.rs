//! Messages that have arrived and wait for their task.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, Waker};

use moose_core::{HostId, lock};
use moose_mpc::{Message, Path};

/// What a message counts for beyond its payload, so that empty ones are bounded too.
const OVERHEAD: u64 = 256;
/// Lanes work on different chunks, so with this many locks two seldom want the same.
const SHARDS: usize = 32;

#[derive(Default)]
struct Queue {
    messages: VecDeque<Message>,
    waiting: Option<Waker>,
}

type Shard = Mutex<HashMap<(HostId, Path), Queue>>;

/// Readers always drain their streams into this, so one task never blocks another.
pub(crate) struct Inbox {
    shards: [Shard; SHARDS],
    /// The bytes held for each host.
    held: Vec<AtomicU64>,
    /// The most that an honest host can be ahead by.
    limit: AtomicU64,
}

impl Inbox {
    pub fn new(hosts: usize, limit: u64) -> Inbox {
        let held = (0..hosts).map(|_| AtomicU64::new(0)).collect();
        Inbox { shards: Default::default(), held, limit: limit.into() }
    }

    pub fn raise_limit(&self, limit: u64) {
        self.limit.fetch_max(limit, Ordering::SeqCst);
    }

    /// Counts `bytes` more of a payload from a host, and says whether they are within the limit.
    pub fn take_room(&self, from: HostId, bytes: usize) -> bool {
        let held = self.held[from].fetch_add(bytes as u64, Ordering::Relaxed);
        held + bytes as u64 + OVERHEAD <= self.limit.load(Ordering::SeqCst)
    }

    fn shard(&self, path: Path) -> &Shard {
        &self.shards[path.chunk as usize % SHARDS]
    }

    /// Keeps a message whose payload has [taken its room](Inbox::take_room).
    pub fn push(&self, from: HostId, message: Message) {
        self.held[from].fetch_add(OVERHEAD, Ordering::Relaxed);
        let mut queues = lock(self.shard(message.path));
        let queue = queues.entry((from, message.path)).or_default();
        queue.messages.push_back(message);
        let waiting = queue.waiting.take();
        drop(queues);
        waiting.into_iter().for_each(Waker::wake);
    }

    pub fn poll(&self, from: HostId, path: Path, cx: &mut Context) -> Poll<Message> {
        let mut queues = lock(self.shard(path));
        let mut entry = match queues.entry((from, path)) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(entry) => entry.insert_entry(Queue::default()),
        };
        let Some(message) = entry.get_mut().messages.pop_front() else {
            entry.get_mut().waiting = Some(cx.waker().clone());
            return Poll::Pending;
        };
        if entry.get().messages.is_empty() {
            entry.remove();
        }
        self.held[from].fetch_sub(message.payload.len() as u64 + OVERHEAD, Ordering::Relaxed);
        Poll::Ready(message)
    }
}

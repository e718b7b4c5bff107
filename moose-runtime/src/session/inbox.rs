//! Messages that have arrived and wait for their task.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::task::{Context, Poll, Waker};

use moose_core::HostId;
use moose_mpc::{Message, Path};

/// What a message counts for beyond its payload, so that empty ones are bounded too.
const OVERHEAD: u64 = 256;

#[derive(Default)]
struct Queue {
    messages: VecDeque<Message>,
    waiting: Option<Waker>,
}

/// Readers always drain their streams into this, so one task never blocks another.
pub(crate) struct Inbox {
    queues: HashMap<(HostId, Path), Queue>,
    /// The bytes held for each host.
    held: Vec<u64>,
    /// The most that an honest host can be ahead by.
    pub limit: u64,
}

impl Inbox {
    pub fn new(hosts: usize, limit: u64) -> Inbox {
        Inbox { queues: HashMap::new(), held: vec![0; hosts], limit }
    }

    /// Whether `bytes` more from a host would be within the limit.
    pub fn has_room(&self, from: HostId, bytes: usize) -> bool {
        self.held[from] + bytes as u64 + OVERHEAD <= self.limit
    }

    pub fn push(&mut self, from: HostId, message: Message) {
        self.held[from] += message.payload.len() as u64 + OVERHEAD;
        let queue = self.queues.entry((from, message.path)).or_default();
        queue.messages.push_back(message);
        if let Some(waker) = queue.waiting.take() {
            waker.wake();
        }
    }

    pub fn poll(&mut self, from: HostId, path: Path, cx: &mut Context) -> Poll<Message> {
        let mut entry = match self.queues.entry((from, path)) {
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
        self.held[from] -= message.payload.len() as u64 + OVERHEAD;
        Poll::Ready(message)
    }
}

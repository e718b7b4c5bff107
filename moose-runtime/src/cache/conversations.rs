//! The state of conversations, between their turns.

use std::sync::{Arc, Mutex};

use lru::LruCache;
use moose_core::lock;

use crate::run::State;

/// The most conversations of one connection.
const MOST_OF_A_CLIENT: usize = 64;

/// One conversation. No other connection can name it, so nobody else reads or continues it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ConversationId {
    /// The lease of the client's connection, or `None` at the client itself.
    pub lease: Option<u64>,
    pub graph: [u8; 32],
    /// The client's own number for it.
    pub number: u64,
}

struct Entry {
    /// The turns that it has had.
    turns: u64,
    state: Arc<State>,
    bytes: u64,
}

pub(crate) struct Conversations(Mutex<LruCache<ConversationId, Entry>>);

impl Default for Conversations {
    fn default() -> Conversations {
        Conversations(Mutex::new(LruCache::unbounded()))
    }
}

fn total_bytes(entries: &LruCache<ConversationId, Entry>) -> u64 {
    entries.iter().map(|(_, entry)| entry.bytes).sum()
}

impl Conversations {
    /// What a conversation had after `turns`. It stays, in case the next turn fails.
    pub fn after(&self, id: &ConversationId, turns: u64) -> Option<Arc<State>> {
        lock(&self.0).get(id).filter(|entry| entry.turns == turns).map(|entry| entry.state.clone())
    }

    /// Replaces a conversation's state, if it fits `room`. The least recently used others make way.
    pub fn keep(&self, id: ConversationId, turns: u64, state: State, room: u64) {
        let (mut entries, bytes) = (lock(&self.0), state.bytes());
        entries.pop(&id);
        if bytes > room {
            return;
        }
        let own = entries.iter().map(|(other, _)| *other).filter(|other| other.lease == id.lease);
        for surplus in own.skip(MOST_OF_A_CLIENT - 1).collect::<Vec<_>>() {
            entries.pop(&surplus);
        }
        entries.put(id, Entry { turns, state: Arc::new(state), bytes });
        drop(entries);
        self.shrink_to(room);
    }

    pub fn shrink_to(&self, room: u64) {
        while self.bytes() > room && self.evict_one() {}
    }

    pub fn forget(&self, is_over: impl Fn(&ConversationId) -> bool) {
        lock(&self.0).retain(|id, _| !is_over(id));
    }

    pub fn bytes(&self) -> u64 {
        total_bytes(&lock(&self.0))
    }

    pub fn evict_one(&self) -> bool {
        lock(&self.0).pop_lru().is_some()
    }
}

//! The state of conversations, between their turns.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use lru::LruCache;
use moose_core::lock;

use crate::run::{State, Versions};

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
    /// Those of this host's weights. What other weights made would silently give other tokens.
    versions: Option<Versions>,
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
    pub fn after(
        &self,
        id: &ConversationId,
        turns: u64,
        versions: &Option<Versions>,
    ) -> Option<Arc<State>> {
        let is_current = |entry: &&Entry| entry.turns == turns && entry.versions == *versions;
        lock(&self.0).get(id).filter(is_current).map(|entry| entry.state.clone())
    }

    /// Replaces a conversation's state, if it fits `room`. Others make way.
    pub fn keep(
        &self,
        id: ConversationId,
        (turns, versions): (u64, Option<Versions>),
        state: State,
        room: u64,
    ) {
        let (mut entries, bytes) = (lock(&self.0), state.bytes());
        entries.pop(&id);
        if bytes > room {
            return;
        }
        let own = entries.iter().map(|(other, _)| *other).filter(|other| other.lease == id.lease);
        for surplus in own.skip(MOST_OF_A_CLIENT - 1).collect::<Vec<_>>() {
            entries.pop(&surplus);
        }
        entries.put(id, Entry { turns, versions, state: Arc::new(state), bytes });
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

    /// Drops the least recently used of the connection that has the most, so that none can push out all others.
    pub fn evict_one(&self) -> bool {
        let (mut entries, mut held) = (lock(&self.0), HashMap::new());
        entries.iter().for_each(|(id, entry)| *held.entry(id.lease).or_insert(0) += entry.bytes);
        // The last of equals is the oldest.
        let oldest = entries.iter().map(|(id, _)| *id).max_by_key(|id| held[&id.lease]);
        oldest.and_then(|id| entries.pop(&id)).is_some()
    }
}

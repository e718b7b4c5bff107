//! The resident shares that one process holds.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use lru::LruCache;
use moose_core::lock;

use super::conversations::Conversations;
use crate::executor::{KeptPacked, Shares};
use crate::memory::Evictable;
use crate::run::{Described, Versions};

const MOST_EPOCHS: usize = 1024;
/// The most epochs that one run is offered.
const MOST_OFFERED: usize = 8;
/// An epoch that has not been used for this long goes when its graph is next shared, since one of
/// its holders has probably restarted.
const STALE_AFTER: Duration = Duration::from_secs(600);
/// A run that stalls loses its turn to make an epoch after this long.
const TURN: Duration = Duration::from_secs(10);

/// A hash of a graph and of the instances that hold its shares.
pub(super) type Group = [u8; 32];

/// One sharing of a graph's resident loads among one group. It never changes.
pub(super) struct Epoch {
    /// From the transcript of the run that made it, so it is random and every holder has the same.
    pub id: String,
    pub graph: [u8; 32],
    pub group: Group,
    /// The digest of the steps that it stands in for.
    pub steps: [u8; 32],
    /// The versions of this host's own resident files, and what they held.
    pub versions: Versions,
    pub loads: Described,
    pub shares: Arc<Shares>,
    pub packed: Arc<KeptPacked>,
    /// The shares, and the room of their packed blocks.
    pub bytes: u64,
    /// The lease that it is held under, if a client holds some of its shares.
    pub lease: Option<u64>,
}

impl Epoch {
    fn is_like(&self, other: &Epoch) -> bool {
        (self.group, self.steps) == (other.group, other.steps)
    }
}

struct Entry {
    epoch: Arc<Epoch>,
    /// Counts up as epochs are added.
    number: u64,
    last_use: Instant,
}

pub(crate) struct WeightCache {
    pub(super) capacity: u64,
    /// They take the room that epochs leave, and are the first to go.
    pub conversations: Conversations,
    /// By id.
    epochs: Mutex<LruCache<String, Entry>>,
    /// The groups in which a run may be making an epoch, and since when.
    turns: Mutex<HashMap<Group, Instant>>,
    /// Numbers the epochs and the leases.
    counter: AtomicU64,
}

/// Keeps the epochs that a computing client shares in, for as long as its connection lasts. They are
/// no use without it, and clients come and go, so they only ever take room that is free.
pub(crate) struct Lease {
    cache: Arc<WeightCache>,
    pub(super) id: u64,
}

impl Lease {
    pub fn new(cache: &Arc<WeightCache>) -> Lease {
        Lease { cache: cache.clone(), id: cache.counter.fetch_add(1, Ordering::Relaxed) }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&self.cache.epochs).retain(|_, entry| entry.epoch.lease != Some(self.id));
        self.cache.conversations.forget(|id| id.lease == Some(self.id));
    }
}

fn total_bytes(epochs: &LruCache<String, Entry>) -> u64 {
    epochs.iter().map(|(_, entry)| entry.epoch.bytes).sum()
}

/// Drops the least recently used of the epochs that `may_go`, and says whether there was one.
fn evict(epochs: &mut LruCache<String, Entry>, may_go: impl Fn(&Epoch) -> bool) -> bool {
    let least_used = epochs.iter().rev().find(|(_, entry)| may_go(&entry.epoch));
    least_used.map(|(id, _)| id.clone()).and_then(|id| epochs.pop(&id)).is_some()
}

/// Clients' epochs go before those among servers.
fn evict_any(epochs: &mut LruCache<String, Entry>) -> bool {
    evict(epochs, |epoch| epoch.lease.is_some()) || epochs.pop_lru().is_some()
}

impl WeightCache {
    pub(super) fn new(capacity: u64) -> WeightCache {
        let epochs = Mutex::new(LruCache::unbounded());
        let (conversations, turns) = Default::default();
        WeightCache { capacity, conversations, epochs, turns, counter: 0.into() }
    }

    pub(super) fn epoch_bytes(&self) -> u64 {
        total_bytes(&lock(&self.epochs))
    }

    /// The epochs of a group that were made from `versions`, the newest first.
    pub(super) fn epochs(&self, group: &Group, versions: &Versions) -> Vec<Arc<Epoch>> {
        let epochs = lock(&self.epochs);
        let mut current: Vec<&Entry> = (epochs.iter().map(|(_, entry)| entry))
            .filter(|entry| entry.epoch.group == *group && entry.epoch.versions == *versions)
            .collect();
        current.sort_by_key(|entry| std::cmp::Reverse(entry.number));
        current.into_iter().take(MOST_OFFERED).map(|entry| entry.epoch.clone()).collect()
    }

    /// Notes that every holder has `used`, so that older ones like it can go.
    pub(super) fn touch(&self, used: &Epoch) {
        let mut epochs = lock(&self.epochs);
        let Some(entry) = epochs.get_mut(&used.id) else { return };
        entry.last_use = Instant::now();
        let number = entry.number;
        epochs.retain(|_, entry| entry.number >= number || !entry.epoch.is_like(used));
    }

    /// Adds an epoch. The one before it stays, for runs that some holder began without this one.
    pub(super) fn insert(&self, new: Epoch) {
        let mut epochs = lock(&self.epochs);
        let alike = epochs.iter().filter(|(_, entry)| entry.epoch.is_like(&new));
        let previous = alike.map(|(_, entry)| entry.number).max();
        epochs.retain(|_, Entry { epoch, number, last_use }| {
            let is_abandoned = new.lease.is_none() && last_use.elapsed() > STALE_AFTER;
            let is_replaced = epoch.is_like(&new) && previous != Some(*number);
            epoch.graph != new.graph
                || !(epoch.versions != new.versions || is_abandoned || is_replaced)
        });
        while epochs.len() >= MOST_EPOCHS || total_bytes(&epochs) + new.bytes > self.capacity {
            let has_evicted = match new.lease {
                Some(_) => evict(&mut epochs, |epoch| epoch.lease == new.lease),
                None => evict_any(&mut epochs),
            };
            if !has_evicted {
                return;
            }
        }
        let (number, last_use) = (self.counter.fetch_add(1, Ordering::Relaxed), Instant::now());
        epochs.put(new.id.clone(), Entry { epoch: Arc::new(new), number, last_use });
        self.conversations.shrink_to(self.capacity - total_bytes(&epochs));
    }

    /// Takes a group's turn to make an epoch, so that a burst of first runs keeps only one.
    pub(super) fn take_turn(&self, group: Group) -> Option<Instant> {
        let (mut turns, now) = (lock(&self.turns), Instant::now());
        let is_free = turns.get(&group).is_none_or(|since| now - *since > TURN);
        is_free.then_some(now).inspect(|&now| _ = turns.insert(group, now))
    }

    pub(super) fn end_turn(&self, group: &Group, since: Instant) {
        let mut turns = lock(&self.turns);
        if turns.get(group) == Some(&since) {
            turns.remove(group);
        }
    }
}

impl Evictable for WeightCache {
    fn bytes(&self) -> u64 {
        self.epoch_bytes() + self.conversations.bytes()
    }

    fn evict_one(&self) -> bool {
        self.conversations.evict_one() || evict_any(&mut lock(&self.epochs))
    }
}

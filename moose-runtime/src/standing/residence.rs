//! The resident shares that one process holds.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use moose_core::plan::Loaded;
use moose_core::{NodeId, lock};

use crate::executor::Data;

const MOST_EPOCHS: usize = 1024;
/// The most epochs that one run is offered.
const MOST_OFFERED: usize = 8;
/// An epoch that has not been used for this long goes when its graph is next shared, since one of
/// its holders has probably restarted.
const STALE_AFTER: Duration = Duration::from_secs(600);
/// A run that stalls loses its turn to found an epoch after this long.
const TURN: Duration = Duration::from_secs(10);

pub(super) type Group = [u8; 32];
/// The versions of the files behind a host's resident loads.
pub(super) type Edition = Vec<String>;

/// One sharing of a graph's resident loads among one set of instances. It never changes.
pub(super) struct Epoch {
    /// From the transcript of the run that made it, so it is random and every holder has the same.
    pub id: String,
    pub graph: [u8; 32],
    pub group: Group,
    pub layout: [u8; 32],
    pub edition: Edition,
    /// What this host's own resident loads found.
    pub loads: Vec<(NodeId, Loaded)>,
    /// By position in the layout, and chunk.
    pub values: HashMap<(usize, usize), Data>,
    pub bytes: u64,
}

impl Epoch {
    fn is_like(&self, other: &Epoch) -> bool {
        (self.group, self.layout) == (other.group, other.layout)
    }
}

pub(crate) struct Residence {
    pub(super) budget: u64,
    /// The oldest first, each with its last use.
    epochs: Mutex<Vec<(Arc<Epoch>, Instant)>>,
    /// The groups in which a run may be founding an epoch, and since when.
    turns: Mutex<HashMap<Group, Instant>>,
}

impl Residence {
    pub(super) fn new(budget: u64) -> Residence {
        Residence { budget, epochs: Mutex::default(), turns: Mutex::default() }
    }

    /// The size of all the shares held.
    pub fn bytes(&self) -> u64 {
        lock(&self.epochs).iter().map(|(epoch, _)| epoch.bytes).sum()
    }

    /// The epochs of a group that were made from `edition`, the newest first.
    pub(super) fn epochs(&self, group: &Group, edition: &Edition) -> Vec<Arc<Epoch>> {
        let epochs = lock(&self.epochs);
        let newest = epochs.iter().rev().map(|(epoch, _)| epoch);
        let current = newest.filter(|epoch| epoch.group == *group && epoch.edition == *edition);
        current.take(MOST_OFFERED).cloned().collect()
    }

    /// Notes that every holder has `used`, so that older ones like it can go.
    pub(super) fn touch(&self, used: &Epoch) {
        let mut is_older = true;
        let mut epochs = lock(&self.epochs);
        if epochs.iter().any(|(epoch, _)| epoch.id == used.id) {
            epochs.retain_mut(|(epoch, last_use)| {
                if epoch.id == used.id {
                    (is_older, *last_use) = (false, Instant::now());
                }
                !(is_older && epoch.is_like(used))
            });
        }
    }

    /// Adds an epoch. The one before it stays, for runs that some holder began without this one.
    pub(super) fn insert(&self, new: Epoch) {
        let mut epochs = lock(&self.epochs);
        let previous = epochs.iter().rfind(|(epoch, _)| epoch.is_like(&new));
        let previous = previous.map(|(epoch, _)| epoch.id.clone());
        epochs.retain(|(epoch, last_use)| {
            let is_stale = epoch.edition != new.edition || last_use.elapsed() > STALE_AFTER;
            let is_replaced = epoch.is_like(&new) && previous.as_ref() != Some(&epoch.id);
            epoch.graph != new.graph || !(is_stale || is_replaced)
        });
        epochs.push((Arc::new(new), Instant::now()));
        while epochs.len() > MOST_EPOCHS
            || epochs.iter().map(|(epoch, _)| epoch.bytes).sum::<u64>() > self.budget
        {
            let Some(least_used) = (0..epochs.len()).min_by_key(|&at| epochs[at].1) else { break };
            epochs.remove(least_used);
        }
    }

    /// Takes a group's turn to found an epoch, so that a burst of first runs keeps only one.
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

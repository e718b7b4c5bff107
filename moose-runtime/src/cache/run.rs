//! One run's use of the caches.
//!
//! Each holder offers the epochs that it has, and an owner offers only those made from its files as
//! they are now. The run uses an epoch that all offer, and otherwise shares everything afresh. So
//! it never takes some weights from one version and some from another.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use moose_core::{Graph, HostId, lock};

use super::conversations::ConversationId;
use super::weights::{Epoch, Group};
use super::{Caches, Lease};
use crate::executor::{KeptPacked, Resident};
use crate::memory::{Budget, Evictable};
use crate::proto::Start;
use crate::run::{self, Cache, Described, Offer, Plan, Versions};
use crate::{Error, Failure};

/// A plan with more tasks takes megabytes, and far longer to run than to make again.
const MOST_CACHED_TASKS: usize = 1 << 16;

pub(crate) struct RunCache {
    caches: Arc<Caches>,
    budget: Arc<Budget>,
    graph: [u8; 32],
    /// Every host but a starter that does not compute.
    holders: Vec<HostId>,
    /// `None` if this host is no holder, or if some holder keeps nothing.
    group: Option<Group>,
    /// The first holder decides which run makes an epoch.
    is_first: bool,
    lease: Option<Arc<Lease>>,
    /// The conversation that this host holds shares of, and the turns that it has had.
    conversation: Option<(ConversationId, u64)>,
    /// Whether the starter holds shares too, so that the weights' last only as long as its lease.
    starter_computes: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// `None` if the storage cannot tell versions apart, so that nothing can be kept.
    versions: Option<Versions>,
    loads: Described,
    offered: Vec<Arc<Epoch>>,
    turn: Option<Instant>,
}

impl RunCache {
    /// The caches as `host` uses them in the run that `starter`, which has `certificate`, asks for.
    /// A server gives the lease of the starter's connection.
    pub fn new(
        (caches, budget): (Arc<Caches>, Arc<Budget>),
        (graph, host): (&Graph, HostId),
        start: &Start,
        (starter, certificate): (HostId, &[u8]),
        lease: Option<Arc<Lease>>,
    ) -> Arc<RunCache> {
        let computes = graph.computes(starter);
        let holders: Vec<HostId> =
            (0..graph.hosts().len()).filter(|&host| host != starter || computes).collect();
        let instances = || holders.iter().map(|&host| &start.connections[host].instance);
        let keeps = holders.contains(&host) && instances().all(|instance| !instance.is_empty());
        let group = keeps.then(|| {
            let mut group = blake3::Hasher::new();
            group.update(&graph.digest()).update(&[starter as u8]);
            group.update(if computes { certificate } else { &[] });
            for instance in instances() {
                group.update(instance);
            }
            group.finalize().into()
        });
        // An owner that does not compute has no state, but only it can tell that its weights have changed.
        let conversation = start.turn.filter(|_| holders.contains(&host)).map(|turn| {
            let lease = lease.as_ref().map(|lease| lease.id);
            (
                ConversationId { lease, graph: graph.digest(), number: turn.conversation },
                turn.earlier,
            )
        });
        Arc::new(RunCache {
            caches,
            budget,
            graph: graph.digest(),
            is_first: holders.first() == Some(&host),
            holders,
            group,
            lease,
            conversation,
            starter_computes: computes,
            state: Mutex::default(),
        })
    }

    /// Whether the cache may hold `bytes`, and still leave room to run `plan`.
    fn has_room(&self, plan: &Plan, bytes: u64) -> bool {
        bytes <= self.caches.weights.capacity
            && bytes.saturating_add(plan.peak.bytes) <= self.budget.total
    }
}

impl Cache for RunCache {
    fn known_loads(&self, versions: Option<&Versions>) -> Option<Described> {
        let mut state = lock(&self.state);
        state.versions = versions.cloned();
        state.offered = self.caches.weights.epochs(self.group.as_ref()?, versions?);
        state.offered.first().map(|epoch| epoch.loads.clone())
    }

    fn set_loads(&self, loads: Described) {
        lock(&self.state).loads = loads;
    }

    fn offer(&self) -> Offer {
        let mut state = lock(&self.state);
        let Some(group) = self.group.filter(|_| state.versions.is_some()) else {
            return Offer::default();
        };
        state.turn = self.is_first.then(|| self.caches.weights.take_turn(group)).flatten();
        Offer {
            epochs: state.offered.iter().map(|epoch| epoch.id.clone()).collect(),
            would_keep: !self.is_first || state.turn.is_some(),
        }
    }

    fn holders(&self) -> &[HostId] {
        &self.holders
    }

    fn plan(&self, key: &[u8; 32]) -> Option<Arc<Plan>> {
        lock(&self.caches.plans).get(key).cloned()
    }

    fn keep_plan(&self, key: [u8; 32], plan: Arc<Plan>) {
        if plan.task_count <= MOST_CACHED_TASKS {
            lock(&self.caches.plans).put(key, plan);
        }
    }

    /// Every holder reuses the same epoch or none, since that follows from the offers and the plan.
    fn choose(&self, plan: &Plan, offers: &[Offer]) -> Resident {
        let offered = std::mem::take(&mut lock(&self.state).offered);
        let Some(steps) = plan.resident.digest.filter(|_| self.group.is_some()) else {
            return Resident::Unused;
        };
        let offers = self.holders.iter().map(|&host| &offers[host]);
        let common = (offers.clone().take(1).flat_map(|first| &first.epochs))
            .filter(|id| offers.clone().all(|offer| offer.epochs.contains(id)))
            .find_map(|id| offered.iter().find(|epoch| epoch.id == *id && epoch.steps == steps));
        let (parts, bytes) = (plan.resident.parts.clone(), plan.resident.bytes);
        if let Some(epoch) = common {
            self.caches.weights.touch(epoch);
            return Resident::Reusing(parts, epoch.shares.clone(), epoch.packed.clone());
        }
        match self.has_room(plan, bytes) && offers.clone().all(|offer| offer.would_keep) {
            true => Resident::Keeping(parts, Mutex::default()),
            false => Resident::Unused,
        }
    }

    fn keep_shares(&self, plan: &Plan, resident: &Resident, id: String) {
        let mut state = lock(&self.state);
        if let Resident::Keeping(_, shares) = resident
            && let (Some(group), Some(versions), Some(steps)) =
                (self.group, state.versions.clone(), plan.resident.digest)
        {
            // Packed blocks only save time, so they take no room that other shares have.
            let (shared, packed) = (plan.resident.bytes, plan.resident.packed_bytes);
            let all = self.caches.weights.bytes().saturating_add(shared + packed);
            let packed = if self.has_room(plan, all) { packed } else { 0 };
            self.caches.weights.insert(Epoch {
                id,
                graph: self.graph,
                group,
                steps,
                versions,
                loads: std::mem::take(&mut state.loads),
                shares: Arc::new(std::mem::take(&mut lock(shares))),
                packed: Arc::new(KeptPacked::new(packed)),
                bytes: shared + packed,
                lease: self.lease.as_ref().filter(|_| self.starter_computes).map(|lease| lease.id),
            });
        }
    }

    fn earlier_state(&self, versions: &Option<Versions>) -> Result<Arc<run::State>, Error> {
        let Some((id, turns @ 1..)) = &self.conversation else { return Ok(Arc::default()) };
        self.caches.weights.conversations.after(id, *turns, versions).ok_or_else(|| {
            let detail = "it no longer has the conversation's earlier turns, since it needed the room \
                          (--max-resident), has new weights or lost the connection; start again, with them as the prompt";
            Error::new(Failure::Forgotten, detail)
        })
    }

    fn keep_state(&self, state: run::State) {
        let weights = &self.caches.weights;
        if let Some((id, turns)) = self.conversation {
            let room = weights.capacity.saturating_sub(weights.epoch_bytes());
            let versions = lock(&self.state).versions.clone();
            weights.conversations.keep(id, (turns.saturating_add(1), versions), state, room);
        }
    }
}

impl Drop for RunCache {
    fn drop(&mut self) {
        if let (Some(group), Some(since)) = (&self.group, lock(&self.state).turn) {
            self.caches.weights.end_turn(group, since);
        }
    }
}

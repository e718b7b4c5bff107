//! One run's loads, and its use of resident shares.
//!
//! Each holder offers the epochs that it has, and an owner offers only those made from its files as
//! they are now. The run uses an epoch that all offer, and otherwise shares everything afresh. So
//! it never takes some weights from one version and some from another.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use moose_core::plan::{Loaded, Task};
use moose_core::{Graph, HostId, NodeId, Op, lock};
use moose_mpc::Piece;
use moose_storage::Storage;
use serde::{Deserialize, Serialize};

use super::layout::{Part, is_resident};
use super::residence::{Edition, Epoch, Group};
use super::{Plan, Standing, Terms};
use crate::agree::loads_of;
use crate::executor::Data;
use crate::party::{blocking, load};
use crate::session::Links;
use crate::{Error, Failure};

type Found = Vec<(NodeId, Loaded)>;
type Values = HashMap<NodeId, Data>;

/// What a host says of its resident shares when a run opens.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Offer {
    epochs: Vec<String>,
    /// Whether it would keep what this run shares.
    would_keep: bool,
}

/// What the executor does about resident steps.
#[derive(Default)]
pub(crate) struct Resident(Option<(Arc<Plan>, Mode)>);

enum Mode {
    Recalling(Arc<Epoch>),
    Founding(Mutex<HashMap<(usize, usize), Data>>),
}

impl Resident {
    /// The result of a task that need not run.
    pub fn recall(&self, task: Task) -> Option<Data> {
        let (plan, Mode::Recalling(epoch)) = self.0.as_ref()? else { return None };
        match *plan.layout.parts.get(&task.step)? {
            Part::Kept(at) => epoch.values.get(&(at, task.chunk)).cloned(),
            Part::Skipped => Some(Data::Chunk(Piece::default())),
        }
    }

    /// Takes note of a task's result.
    pub fn remember(&self, task: Task, data: &Data) {
        if let Some((plan, Mode::Founding(values))) = &self.0
            && let Some(&Part::Kept(at)) = plan.layout.parts.get(&task.step)
        {
            lock(values).insert((at, task.chunk), data.clone());
        }
    }
}

/// One host's loads in one run.
#[derive(Clone)]
struct Reader {
    graph: Arc<Graph>,
    host: HostId,
    storage: Arc<dyn Storage>,
}

impl Reader {
    fn new(links: &Links, storage: &Arc<dyn Storage>) -> Reader {
        Reader { graph: links.graph.clone(), host: links.host, storage: storage.clone() }
    }

    /// `None` if the storage cannot tell, or a file is unreadable, which loading it will explain.
    fn edition(&self) -> Option<Edition> {
        self.versions(
            loads_of(&self.graph, self.host).filter(|&node| is_resident(&self.graph, node)),
        )
    }

    fn versions(&self, nodes: impl Iterator<Item = NodeId>) -> Option<Edition> {
        let version = |node: NodeId| match &self.graph.nodes()[node].op {
            Op::Load { key, .. } => self.storage.version(key).ok().flatten(),
            _ => None,
        };
        nodes.map(version).collect()
    }

    /// Reads `nodes`. Fails if a file changes meanwhile or the resident ones are no longer `edition`,
    /// since tensors of two versions could then meet.
    fn read(&self, nodes: &[NodeId], edition: &Option<Edition>) -> Result<(Found, Values), Error> {
        let read = |&node: &NodeId| {
            let (node, found, data) = load(&self.graph, self.host, node, &*self.storage)?;
            Ok(((node, found), (node, data)))
        };
        let versions = || (nodes.len() > 1).then(|| self.versions(nodes.iter().copied()));
        let before = versions();
        let loads = nodes.iter().map(read).collect();
        if !nodes.is_empty() && (self.edition() != *edition || versions() != before) {
            return Err(Error::new(Failure::Unavailable, "its files changed while it read them"));
        }
        loads
    }
}

/// One run's hold on the resident shares.
#[derive(Default)]
pub(crate) struct Stay {
    /// `None` if this host keeps nothing in this run.
    home: Option<(Arc<Standing>, Group)>,
    holders: Vec<HostId>,
    /// The first holder decides which run founds an epoch.
    is_first: bool,
    turn: Option<Instant>,
    graph: [u8; 32],
    edition: Option<Edition>,
    epochs: Vec<Arc<Epoch>>,
    /// What this host's resident loads found, whether now or in an earlier run.
    loads: Found,
}

impl Stay {
    pub fn new(terms: &Terms, host: HostId) -> Stay {
        let mut stay = Stay::default();
        if terms.holders.contains(&host) {
            stay.home = terms.standing.clone().zip(terms.group);
            (stay.holders, stay.is_first) = (terms.holders.clone(), terms.holders[0] == host);
        }
        stay
    }

    /// Describes this host's loads. It reads them too, except resident ones that may not be needed.
    pub async fn read(
        &mut self,
        links: &Links,
        storage: &Arc<dyn Storage>,
    ) -> Result<(Found, Values), Error> {
        let (reader, home) = (Reader::new(links, storage), self.home.clone());
        let mut nodes: Vec<NodeId> = loads_of(&links.graph, links.host).collect();
        let has_loads = !nodes.is_empty();
        let read = move || {
            let edition = reader.edition();
            let epochs = (home.zip(edition.as_ref()))
                .map(|((standing, group), edition)| standing.residence.epochs(&group, edition))
                .unwrap_or_default();
            nodes.retain(|&node| epochs.is_empty() || !is_resident(&reader.graph, node));
            let (mut found, values) = reader.read(&nodes, &edition)?;
            found.extend(epochs.iter().take(1).flat_map(|epoch| epoch.loads.iter().cloned()));
            found.sort_by_key(|load| load.0);
            Ok((edition, epochs, found, values))
        };
        let _working = links.working.clone();
        let (found, values);
        (self.edition, self.epochs, found, values) =
            if has_loads { blocking(read).await? } else { read()? };
        self.graph = links.graph.digest();
        self.loads =
            found.iter().filter(|load| is_resident(&links.graph, load.0)).cloned().collect();
        Ok((found, values))
    }

    pub fn offer(&mut self) -> Offer {
        let Some((standing, group)) = self.home.as_ref().filter(|_| self.edition.is_some()) else {
            return Offer::default();
        };
        self.turn = self.is_first.then(|| standing.residence.take_turn(*group)).flatten();
        Offer {
            epochs: self.epochs.iter().map(|epoch| epoch.id.clone()).collect(),
            would_keep: !self.is_first || self.turn.is_some(),
        }
    }

    /// Every holder comes to the same choice, since it follows from the offers and the plan.
    pub fn choose(&mut self, plan: &Arc<Plan>, offers: &[Offer]) -> Resident {
        let (epochs, offers) =
            (std::mem::take(&mut self.epochs), self.holders.iter().map(|&host| &offers[host]));
        let Some(((standing, _), layout)) = self.home.as_ref().zip(plan.layout.digest) else {
            return Resident::default();
        };
        let common = (offers.clone().take(1).flat_map(|first| &first.epochs))
            .filter(|id| offers.clone().all(|offer| offer.epochs.contains(id)))
            .find_map(|id| epochs.iter().find(|epoch| epoch.id == *id && epoch.layout == layout));
        if let Some(epoch) = common {
            standing.residence.touch(epoch);
            return Resident(Some((plan.clone(), Mode::Recalling(epoch.clone()))));
        }
        let founds = offers.clone().all(|offer| offer.would_keep)
            && plan.layout.bytes <= standing.residence.budget;
        Resident(founds.then(|| (plan.clone(), Mode::Founding(Mutex::default()))))
    }

    /// Reads the resident loads that were put off, and that the run needs after all.
    pub async fn read_rest(
        &self,
        links: &Links,
        storage: &Arc<dyn Storage>,
        resident: &Resident,
        values: &mut Values,
    ) -> Result<(), Error> {
        let skipped = match &resident.0 {
            Some((plan, Mode::Recalling(_))) => &plan.layout.skipped_loads[..],
            _ => &[],
        };
        let nodes: Vec<NodeId> = (self.loads.iter().map(|load| load.0))
            .filter(|node| !values.contains_key(node) && !skipped.contains(node))
            .collect();
        if !nodes.is_empty() {
            let (reader, edition) = (Reader::new(links, storage), self.edition.clone());
            let _working = links.working.clone();
            values.extend(blocking(move || reader.read(&nodes, &edition)).await?.1);
        }
        Ok(())
    }

    /// Keeps what a finished computation shared, if the holders agreed to.
    pub fn keep(&mut self, resident: &Resident, id: impl FnOnce() -> String) {
        if let Some((plan, Mode::Founding(values))) = &resident.0
            && let (Some((standing, group)), Some(edition), Some(layout)) =
                (&self.home, self.edition.take(), plan.layout.digest)
        {
            standing.residence.insert(Epoch {
                id: id(),
                graph: self.graph,
                group: *group,
                layout,
                edition,
                loads: std::mem::take(&mut self.loads),
                values: std::mem::take(&mut lock(values)),
                bytes: plan.layout.bytes,
            });
        }
    }
}

impl Drop for Stay {
    fn drop(&mut self) {
        if let (Some((standing, group)), Some(since)) = (&self.home, self.turn) {
            standing.residence.end_turn(group, since);
        }
    }
}

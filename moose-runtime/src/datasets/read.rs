//! Reading one version of a data set at all its keepers, on its terms.
//!
//! A run on a table has it alone from when it looks until it has been counted, so that nothing is submitted in between
//! and no two runs spend the same budget. If its client stalls meanwhile, it must queue and look again. Tensors have no such terms, and a served model must not wait, so a run that
//! finds them changing is simply started again.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use lru::LruCache;
use moose_core::dataset::{Dataset, EPSILON_PARTS};
use moose_core::explain::in_words;
use moose_core::plan::{Loaded, StoredSecret};
use moose_core::table::Part;
use moose_core::{Graph, HostId, NodeId, lock};
use moose_mpc::Stored;
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedRwLockWriteGuard;

use super::catalogue::{self, Change, Kind, Standing, WRITTEN};
use super::keeper::Kept;
use super::turn::{Circle, Lease, recognise};
use super::{Visit, digest, reach, refusal};
use crate::executor::Data;
use crate::session::Links;
use crate::{Error, Failure, shares};

/// Which version of a data set a run read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    /// The data set.
    pub dataset: String,
    /// How many submissions and withdrawals it had had, or which write of it this is.
    pub version: i64,
    /// The same for just the same shares.
    pub digest: String,
    /// Its rows, with any padding, if it is a table.
    pub rows: Option<usize>,
    /// Its contributions with rows, if it has contributors.
    pub contributors: Option<usize>,
    /// How many submissions, withdrawals or writes the data set had had.
    pub changes: i64,
    /// What is left of its budget after this run, if it has one.
    pub epsilon_left: Option<f64>,
}

/// The version of each data set that `graph` reads, if all its keepers have `told` of the same.
pub(crate) fn agreed_versions<'a>(
    graph: &Graph,
    told: impl Fn(HostId) -> &'a [Version],
) -> Result<Vec<Version>, Error> {
    let datasets =
        BTreeMap::from_iter(graph.dataset_reads().map(|it| (&it.1.dataset.name, it.1.dataset)));
    let agreed = |(name, dataset): (&String, &Dataset)| {
        let keepers = graph.members(graph.keeper_of(dataset));
        let each = Vec::from_iter(
            keepers.iter().map(|&host| told(host).iter().find(|it| it.dataset == *name)),
        );
        let agree_on = |is_same: fn(&Version, &Version) -> bool| {
            each.iter().all(|it| it.zip(each[0]).is_some_and(|(a, b)| is_same(a, b)))
        };
        let is_same =
            agree_on(|a, b| (a.version, &a.digest, a.rows) == (b.version, &b.digest, b.rows));
        if let Some(first) = each[0].filter(|_| is_same) {
            // A run that failed may have spent at only some.
            let epsilon_left =
                each.iter().flatten().filter_map(|it| it.epsilon_left).reduce(f64::min);
            return Ok(Version { epsilon_left, ..first.clone() });
        }
        let may_pass =
            !agree_on(|a, b| a.changes == b.changes) || agree_on(|a, b| a.version == b.version);
        let has = |(&host, it): (&HostId, Option<&Version>)| {
            format!("{} has version {}", graph.name(host), it.map_or(0, |it| it.version))
        };
        let detail = format!(
            "the servers have different shares of the data set {name:?}: {}; their operators should compare `moose datasets`",
            in_words(keepers.iter().zip(each).map(has))
        );
        // A write or a refresh of tensors reaches all in a moment, and an operator's deletion does not.
        let is_passing = dataset.columns.is_none() && may_pass;
        Err(Error::new(if is_passing { Failure::Unavailable } else { Failure::Mismatch }, detail))
    };
    datasets.into_iter().map(agreed).collect()
}

/// The shares of a version's tensors, by key.
type Tensors = HashMap<String, (StoredSecret, Stored)>;

/// The versions whose tensors are in memory, by their data set and digest, each with its bytes.
pub(super) struct ResidentVersions {
    versions: LruCache<[String; 2], (Arc<Tensors>, u64)>,
    most_bytes: u64,
}

impl ResidentVersions {
    pub fn new(most_bytes: u64) -> ResidentVersions {
        ResidentVersions { versions: LruCache::unbounded(), most_bytes }
    }

    fn keep(&mut self, key: [String; 2], tensors: Arc<Tensors>, bytes: u64) {
        /// Older versions of a model that is often replaced would otherwise fill all the room.
        const MOST_VERSIONS: usize = 64;
        self.versions.put(key, (tensors, bytes));
        while self.versions.len() > MOST_VERSIONS
            || self.versions.iter().map(|it| it.1.1).sum::<u64>() > self.most_bytes
        {
            self.versions.pop_lru();
        }
    }

    pub fn forget(&mut self, name: &str) {
        let keys = Vec::from_iter(
            self.versions.iter().map(|it| it.0.clone()).filter(|key| key[0] == name),
        );
        keys.iter().for_each(|key| drop(self.versions.pop(key)));
    }
}

/// The changes that make up a version, which is the latest unless one is `wanted`, for a run that spends `cost`.
pub(super) fn snapshot(
    db: &Connection,
    kept: &Kept,
    wanted: Option<u64>,
    cost: u64,
) -> Result<(Version, Vec<Change>), Error> {
    let (dataset, name) = (&kept.dataset, kept.name());
    let Standing { version: count, spent, .. } = catalogue::standing(db, dataset)?;
    let (version, changes) = if dataset.is_contributed() {
        let all = "dataset = ? AND kind = ? AND NOT is_pending ORDER BY slot";
        (count, catalogue::changes(db, all, params![name, Kind::Shares])?)
    } else {
        let last = "dataset = ?1 AND slot = ?2 AND kind = ?3 AND NOT is_pending AND (?4 IS NULL OR serial = ?4) ORDER BY serial DESC LIMIT 1";
        let serial = wanted.map(|it| it.min(i64::MAX as u64) as i64);
        let found = catalogue::changes(db, last, params![name, WRITTEN, Kind::Shares, serial])?;
        (found.first().map_or(0, |it| it.serial), found)
    };
    let epoch = catalogue::epoch(db, name)?;
    let version = Version {
        dataset: name.into(),
        version,
        digest: digest("moose 1 version", changes.iter().map(|it| &*it.id).chain([&*epoch])),
        rows: dataset.columns.is_some().then(|| changes.iter().map(|it| it.rows as usize).sum()),
        contributors: dataset.is_contributed().then_some(changes.len()),
        changes: count,
        epsilon_left: dataset
            .budget()
            .map(|all| all.saturating_sub(spent as u64 + cost) as f64 / EPSILON_PARTS),
    };
    Ok((version, changes))
}

/// One data set that a run reads here.
struct Source {
    circle: Circle,
    version: Version,
    wanted: Option<u64>,
    cost: u64,
    /// Its tensors, or else the lock on its table.
    tensors: Arc<Tensors>,
    turn: Option<Lease>,
}

/// The data sets that a run reads at this host, by name.
pub(crate) struct Reading(BTreeMap<String, Source>);

impl Reading {
    /// Finds their versions, and refuses a run that their terms do not allow.
    pub async fn open(links: &Links, visit: Option<&Visit>) -> Result<Reading, Error> {
        let accesses =
            BTreeMap::from_iter(links.graph.dataset_reads().map(|it| (&it.1.dataset.name, it.1)));
        let mut sources = BTreeMap::new();
        for (name, access) in accesses {
            if let Some(circle) = Circle::of(links, visit, access.dataset)? {
                sources.insert(name.clone(), Source::open(links, circle, access.version).await?);
            }
        }
        Ok(Reading(sources))
    }

    pub fn versions(&self) -> Vec<Version> {
        self.0.values().map(|it| it.version.clone()).collect()
    }

    /// Each load of a data set that this host keeps, with the tensor that it names.
    fn loads<'a>(&'a self, links: &'a Links) -> Vec<(NodeId, &'a Source, Option<&'a str>)> {
        let reads = links.graph.dataset_reads();
        reads
            .filter_map(|(node, it)| Some((node, self.0.get(&it.dataset.name)?, it.tensor)))
            .collect()
    }

    /// What each of those loads finds.
    pub fn described(&self, links: &Links) -> Result<Vec<(NodeId, Loaded)>, Error> {
        let each = |(node, source, key): (NodeId, &Source, Option<&str>)| {
            let loaded = match key {
                Some(key) => {
                    Loaded::Shares(source.tensor(key)?.0.clone(), source.version.digest.clone())
                }
                None => Loaded::Table { rows: source.version.rows.unwrap_or_default() },
            };
            Ok((node, loaded))
        };
        self.loads(links).into_iter().map(each).collect()
    }

    /// Gives the shares of each load, with the parts of tables that `is_wanted`. It returns once all its keepers have
    /// made the run's closing and spending durable, so it must come after every refusal and before any step.
    pub async fn begin(
        self,
        links: &Links,
        is_wanted: impl Fn(NodeId, Part) -> bool,
    ) -> Result<HashMap<NodeId, Data>, Error> {
        let (mut loaded, mut turns) = (HashMap::new(), Vec::new());
        for source in self.0.values() {
            turns.extend(source.keep_turn(links).await?);
        }
        for (node, source, key) in self.loads(links) {
            let data = match key {
                Some(key) => Data::Stored(source.tensor(key)?.1.clone()),
                None => Data::Kept(source.table(links, |part| is_wanted(node, part)).await?),
            };
            loaded.insert(node, data);
        }
        for source in self.0.into_values().filter(|it| it.turn.is_some()) {
            let (Circle { kept, visit, .. }, cost) = (&source.circle, source.cost);
            let standing = visit
                .keeper
                .on(kept, move |db, kept| catalogue::spend(db, &kept.dataset, cost))
                .await?;
            let (state, spent) = (standing.state.name(), standing.spent as f64 / EPSILON_PARTS);
            tracing::info!(
                dataset = kept.name(),
                version = source.version.version,
                state,
                runs = standing.runs,
                spent,
                "read"
            );
            reach("spent");
            source.circle.tell(links, "");
            source.circle.hear(links).await;
        }
        Ok(loaded)
    }
}

impl Source {
    async fn open(links: &Links, circle: Circle, wanted: Option<u64>) -> Result<Source, Error> {
        let (kept, keeper) = (&circle.kept, &circle.visit.keeper);
        let (cost, is_table) =
            (links.graph.spending(&kept.dataset), kept.dataset.columns.is_some());
        let (mut turn, mut keepers) = (None, vec![]);
        if is_table {
            let (guard, met) = circle.take_turn(links, kept.gate.clone().write_owned()).await;
            (turn, keepers) = (Some(Lease::new(guard)), met);
        }
        keeper.settle(kept, |change| is_table || !change.is_young_refresh()).await?;
        let look = move |db: &Connection, kept: &Kept| {
            recognise(db, &keepers)?;
            catalogue::standing(db, &kept.dataset)?.admit_run(&kept.dataset, cost)?;
            snapshot(db, kept, wanted, cost)
        };
        let (version, changes) = keeper.on(kept, look).await?;
        let least = kept.dataset.least_contributors();
        let lack = match (version.contributors, wanted) {
            (Some(count), _) if count as u64 >= least => None,
            (Some(count), _) => Some(format!(
                "has rows from {count} of the {least} contributors that an analysis needs (min_contributors)"
            )),
            _ if !changes.is_empty() => None,
            (_, Some(wanted)) => Some(format!("has no version {wanted}")),
            (_, None) => Some("has not been written yet".into()),
        };
        lack.map_or(Ok(()), |lack| Err(refusal(kept.name(), lack)))?;
        let mut source = Source { circle, version, wanted, cost, tensors: Arc::default(), turn };
        if !is_table {
            source.tensors = source.resident().await?;
        }
        Ok(source)
    }

    /// The lock on its table, which all its keepers then hold with the table as it was found.
    async fn keep_turn(&self, links: &Links) -> Result<Option<OwnedRwLockWriteGuard<()>>, Error> {
        let (Some(lease), circle, cost) = (&self.turn, &self.circle, self.cost) else {
            return Ok(None);
        };
        let guard = lease.keep();
        circle.tell(links, if guard.is_some() { "held" } else { "" });
        let others = circle.hear(links).await;
        if let Some(guard) = guard.filter(|_| others.iter().all(|it| it == "held")) {
            return Ok(Some(guard));
        }
        let (guard, _) = circle.take_turn(links, circle.kept.gate.clone().write_owned()).await;
        circle.visit.keeper.settle(&circle.kept, |_| true).await?;
        let admit = move |db: &Connection, kept: &Kept, _| {
            catalogue::standing(db, &kept.dataset)?.admit_run(&kept.dataset, cost)
        };
        self.unchanged(admit).await.map(|()| Some(guard))
    }

    fn tensor(&self, key: &str) -> Result<&(StoredSecret, Stored), Error> {
        self.tensors.get(key).ok_or_else(|| {
            let mut keys = Vec::from_iter(self.tensors.keys().map(String::as_str));
            keys.sort_unstable();
            let (version, advice) = (self.version.version, moose_core::closest(key, keys));
            refusal(
                &self.version.dataset,
                format_args!("has no tensor {key:?} in version {version}; {advice}"),
            )
        })
    }

    /// Does `work` on the changes of this version, unless another has come since it was found.
    async fn unchanged<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection, &Kept, Vec<Change>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (wanted, expected) = (self.wanted, self.version.digest.clone());
        let read = move |db: &Connection, kept: &Kept| match snapshot(db, kept, wanted, 0)? {
            (version, changes) if version.digest == expected => work(db, kept, changes),
            _ => Err(Error::new(
                Failure::Unavailable,
                format_args!("the data set {:?} changed while it was read", kept.name()),
            )),
        };
        self.circle.visit.keeper.on(&self.circle.kept, read).await
    }

    async fn resident(&self) -> Result<Arc<Tensors>, Error> {
        let (resident, key) = (
            &self.circle.visit.keeper.resident,
            [self.version.dataset.clone(), self.version.digest.clone()],
        );
        if let Some((tensors, _)) = lock(resident).versions.get(&key) {
            return Ok(tensors.clone());
        }
        let read = |db: &Connection, kept: &Kept, changes: Vec<Change>| {
            let (mut tensors, mut bytes) = (Tensors::new(), 0);
            for (key, file) in catalogue::parts(db, &changes[0].id)? {
                let (header, share) =
                    shares::read(&file, &kept.holder).map_err(|it| kept.damaged(it))?;
                tensors.insert(key, (header.secret, share));
                bytes += file.len() as u64;
            }
            Ok((Arc::new(tensors), bytes))
        };
        let (tensors, bytes) = self.unchanged(read).await?;
        lock(resident).keep(key, tensors.clone(), bytes);
        Ok(tensors)
    }

    /// The shares of the parts that `is_wanted`, with the contributions end to end.
    async fn table(
        &self,
        links: &Links,
        is_wanted: impl Fn(Part) -> bool,
    ) -> Result<BTreeMap<Part, Stored>, Error> {
        let rows = self.version.rows.unwrap_or_default();
        let mut parts = self.circle.kept.dataset.parts();
        parts.retain(|it| is_wanted(it.0));
        let has_numbers = is_wanted(Part::Contributor);
        let read = move |db: &Connection, kept: &Kept, changes: Vec<Change>| {
            let mut table = BTreeMap::new();
            for (part, dtype) in parts {
                let share = joined(
                    db,
                    kept,
                    &changes,
                    (&part.key(), StoredSecret::of_part(part, dtype, rows)),
                )?;
                table.insert(part, share);
            }
            if has_numbers {
                let each = (0..)
                    .zip(&changes)
                    .flat_map(|(number, it)| std::iter::repeat_n(number, it.rows as usize));
                table.insert(
                    Part::Contributor,
                    Stored::of_public(&Vec::from_iter(each), kept.position, kept.parties.len()),
                );
            }
            Ok(table)
        };
        let _busy = links.activity.busy();
        self.unchanged(read).await
    }
}

/// The vectors that `changes` have at a key, as one of the given type.
fn joined(
    db: &Connection,
    kept: &Kept,
    changes: &[Change],
    (key, whole): (&str, StoredSecret),
) -> Result<Stored, Error> {
    let (rows, size) = (whole.ty.shape[0], whole.ring.size());
    let mut planes = Vec::from_iter(kept.others().iter().map(|_| Vec::with_capacity(rows * size)));
    let misfit = || kept.damaged("it is not the one that was stored");
    for change in changes {
        let append = |file: &[u8]| {
            let (header, own) = shares::open(file, &kept.holder).map_err(|it| kept.damaged(it))?;
            if header.save != change.receipt || own[0].len() != change.rows as usize * size {
                return Err(misfit());
            }
            planes.iter_mut().zip(own).for_each(|(plane, own)| plane.extend_from_slice(own));
            Ok(())
        };
        catalogue::with_part(db, &change.id, key, append)?.ok_or_else(misfit)?;
    }
    Stored::read(whole.ring, rows, planes.iter().map(Vec::as_slice)).ok_or_else(misfit)
}

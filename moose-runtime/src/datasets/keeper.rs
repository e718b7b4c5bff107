//! One server's side of all its data sets.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use futures_util::future::{BoxFuture, join_all};
use moose_core::dataset::{Dataset, Offering};
use moose_core::{Graph, lock};
use rusqlite::{Connection, params};
use tokio::sync::RwLock;

use super::catalogue::{self, State, execute, select};
use super::read::ResidentVersions;
use super::turn::Lease;
use super::{Reply, Request, refusal};
use crate::database::Database;
use crate::shares::Holder;
use crate::{Error, Failure};

/// The way to the other keepers, outside any run.
pub(crate) trait Peers: Send + Sync {
    fn ask(
        self: Arc<Self>,
        role: String,
        request: Request,
    ) -> BoxFuture<'static, Result<Reply, Error>>;
    /// The certificates that `role` may present.
    fn certificates(&self, role: &str) -> Vec<Vec<u8>>;
}

/// A data set that this server has been given the declaration of.
pub(super) struct Kept {
    pub dataset: Arc<Dataset>,
    /// A graph that declares only it, as the catalogue has that.
    pub declaration: String,
    /// Its keepers, in the order of their roles, and which of them this server is.
    pub parties: Vec<String>,
    pub position: usize,
    pub holder: Holder,
    /// Commits share it, and an analysis has it alone until it has spent its run.
    pub gate: Arc<RwLock<()>>,
    /// A refresh has it alone from its promise until it is settled.
    pub refreshing: Mutex<Option<Lease>>,
    /// The state that the others have been told of.
    pub announced: Mutex<State>,
}

impl Kept {
    fn new(declaration: String, role: &str) -> Result<Kept, Error> {
        let graph: Graph = declaration.parse()?;
        let dataset = graph
            .datasets()
            .first()
            .cloned()
            .ok_or_else(|| Error::setup("it declares no data set"))?;
        let (on, host) = (graph.keeper_of(&dataset), graph.host(role)?);
        let parties =
            Vec::from_iter(graph.members(on).into_iter().map(|it| graph.name(it).to_string()));
        let position = parties.iter().position(|it| it == role).unwrap_or_default();
        let holder = Holder::new(&graph, on, host);
        let (gate, refreshing, announced) = (Arc::default(), Mutex::default(), State::Open.into());
        Ok(Kept { dataset, declaration, parties, position, holder, gate, refreshing, announced })
    }

    /// Fails if a reload has put other terms in its place, so that nothing is stored under those that was checked
    /// against these.
    pub fn confirm(&self, db: &Connection) -> Result<(), Error> {
        let same = "SELECT 1 FROM datasets WHERE name = ? AND declaration = ?";
        let found = select(db, same, [self.name(), &self.declaration], |_| Ok(()))?.pop();
        found.ok_or_else(|| refusal(self.name(), "has just been declared on other terms"))
    }

    pub fn name(&self) -> &str {
        &self.dataset.name
    }

    /// How many of its keepers may lie: none of three, and one of four.
    pub fn liars(&self) -> usize {
        (self.parties.len() - 1) / 3
    }

    /// The other keepers, in the order of their roles.
    pub fn others(&self) -> Vec<&str> {
        let others = self.parties.iter().enumerate().filter(|it| it.0 != self.position);
        others.map(|it| it.1.as_str()).collect()
    }

    /// The failure for a file of its shares that cannot be read.
    pub fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        let detail = format!(
            "a share of the data set {:?} cannot be read: {cause}; its server must be rebuilt",
            self.name()
        );
        Error::new(Failure::Load, detail)
    }
}

pub(crate) struct Keeper {
    pub(super) role: String,
    pub(super) database: Database,
    /// Tells this database from one that took its place.
    pub(super) disk: String,
    pub(super) kept: Mutex<BTreeMap<String, Arc<Kept>>>,
    /// The receipts of the changes whose runs are still committing here.
    pub(super) under_way: Mutex<HashSet<String>>,
    /// The roles that the operator lets be rebuilt, each with its new certificates.
    pub(super) grants: Mutex<HashMap<String, Vec<Vec<u8>>>>,
    pub(super) resident: Mutex<ResidentVersions>,
    /// Whether shares that were deleted may still be in the database's log.
    pub(super) must_erase: AtomicBool,
    pub peers: OnceLock<Weak<dyn Peers>>,
}

/// What a run needs of the server that it is on.
#[derive(Clone)]
pub(crate) struct Visit {
    pub keeper: Arc<Keeper>,
    /// Which member of its role started it.
    pub member: Option<String>,
}

impl Keeper {
    /// The keeper of what `database` has for `role`. It keeps up to `resident_bytes` of tensors in memory.
    pub fn new(role: &str, database: Database, resident_bytes: u64) -> Result<Arc<Keeper>, Error> {
        let (disk, declarations) = database.call_blocking(|db| {
            let disk = db.query_row("SELECT id FROM disk", [], |row| row.get(0))?;
            Ok((disk, select(db, "SELECT declaration FROM datasets", [], |row| row.get(0))?))
        })?;
        let read = |declaration| match Kept::new(declaration, role) {
            Ok(kept) => Ok((kept.name().to_string(), Arc::new(kept))),
            Err(error) => Err(Error::setup(format_args!(
                "the database has a data set that is not {role}'s: {error}"
            ))),
        };
        Ok(Arc::new(Keeper {
            role: role.into(),
            kept: Mutex::new(declarations.into_iter().map(read).collect::<Result<_, _>>()?),
            database,
            disk,
            under_way: Mutex::default(),
            grants: Mutex::default(),
            resident: Mutex::new(ResidentVersions::new(resident_bytes)),
            must_erase: true.into(),
            peers: OnceLock::new(),
        }))
    }

    /// The declarations of those data sets of `graph` that `role` keeps, by name.
    pub fn declarations(graph: &Graph, role: &str) -> Result<Vec<(String, String)>, Error> {
        let is_own = |dataset: &&Arc<Dataset>| {
            graph.members(graph.keeper_of(dataset)).into_iter().any(|it| graph.name(it) == role)
        };
        let each = |it: &Arc<Dataset>| {
            Ok((it.name.clone(), graph.declaring(it).build()?.to_canonical_json()))
        };
        graph.datasets().iter().filter(is_own).map(each).collect()
    }

    /// Takes all of these declarations or none. One can change only until it has been used.
    pub fn declare(&self, declarations: Vec<(String, String)>) -> Result<(), Error> {
        let is_new = |(name, text): &(String, String)| {
            lock(&self.kept).get(name).is_none_or(|it| it.declaration != *text)
        };
        let new = declarations
            .into_iter()
            .filter(is_new)
            .map(|it| Kept::new(it.1, &self.role).map(Arc::new));
        let new = new.collect::<Result<Vec<_>, _>>()?;
        let all = new.clone();
        self.database.call_blocking(move |db| all.iter().try_for_each(|kept| record(db, kept)))?;
        lock(&self.kept).extend(new.into_iter().map(|kept| (kept.name().to_string(), kept)));
        Ok(())
    }

    pub(super) fn named(&self, name: &str) -> Result<Arc<Kept>, Error> {
        let kept = lock(&self.kept);
        let missing = || {
            let advice = moose_core::closest(name, kept.keys().map(String::as_str));
            Error::new(Failure::Unapproved, format_args!("it keeps no data set {name:?}; {advice}"))
        };
        kept.get(name).cloned().ok_or_else(missing)
    }

    /// The data set that `graph` declares as `dataset`.
    pub(super) fn declared(&self, graph: &Graph, dataset: &Dataset) -> Result<Arc<Kept>, Error> {
        let (kept, members) = (self.named(&dataset.name)?, graph.members(graph.keeper_of(dataset)));
        let is_same = *kept.dataset == *dataset
            && members.into_iter().map(|it| graph.name(it)).eq(&kept.parties);
        is_same.then_some(kept).ok_or_else(|| {
            refusal(&dataset.name, "is kept on other terms than this graph declares")
        })
    }

    pub(super) fn all(&self) -> Vec<Arc<Kept>> {
        lock(&self.kept).values().cloned().collect()
    }

    /// The graphs by which `role` withdraws. It may do so for as long as its rows are kept, served or not.
    pub fn withdrawals(&self, role: &str) -> Vec<Graph> {
        let each = |kept: Arc<Kept>| {
            let graph: Graph = kept.declaration.parse().ok()?;
            graph.submitting(&kept.dataset, role, Offering::Withdrawal).ok()
        };
        self.all().into_iter().filter_map(each).collect()
    }

    pub(super) fn peers(&self) -> Result<Arc<dyn Peers>, Error> {
        let peers = self.peers.get().and_then(Weak::upgrade);
        peers.ok_or_else(|| Error::new(Failure::Unavailable, "it is stopping"))
    }

    pub(super) async fn ask(&self, role: &str, request: Request) -> Result<Reply, Error> {
        self.peers()?.ask(role.into(), request).await
    }

    /// The replies of all other keepers of `kept`. Each is asked, even if another fails.
    pub(super) async fn ask_others(
        &self,
        kept: &Kept,
        request: impl Fn() -> Request,
    ) -> Result<Vec<Reply>, Error> {
        let asked = Vec::from_iter(kept.others().into_iter().map(|role| self.ask(role, request())));
        join_all(asked).await.into_iter().collect()
    }

    /// Does `work` on the catalogue of `kept`.
    pub(super) async fn on<T: Send + 'static>(
        &self,
        kept: &Arc<Kept>,
        work: impl FnOnce(&Connection, &Kept) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let kept = kept.clone();
        self.database.call(move |db| kept.confirm(db).and_then(|()| work(db, &kept))).await
    }

    /// Leaves nothing, in memory or in the database's files, of the shares that have been deleted.
    pub(super) async fn erase(&self) -> Result<(), Error> {
        self.must_erase.store(false, Ordering::SeqCst);
        self.database.erase().await.inspect_err(|_| self.must_erase.store(true, Ordering::SeqCst))
    }

    /// Does what no run asks for: it settles doubts, and deletes what has expired. A server calls it every second.
    pub async fn tend(&self) {
        for kept in self.all() {
            if let Err(error) = self.tend_one(&kept).await {
                tracing::debug!(dataset = kept.name(), error = %error.public(), "a data set is not settled");
            }
        }
        if self.must_erase.load(Ordering::SeqCst) {
            self.erase().await.ok();
        }
    }

    async fn tend_one(&self, kept: &Arc<Kept>) -> Result<(), Error> {
        let expire = |db: &Connection, kept: &Kept| {
            let is_due = catalogue::standing(db, &kept.dataset)?.state == State::Expired
                && !catalogue::changes(db, "dataset = ? LIMIT 1", [kept.name()])?.is_empty();
            if is_due {
                catalogue::advance(db, &kept.dataset, State::Expired).map(|()| true)
            } else {
                Ok(false)
            }
        };
        if self.on(kept, expire).await? {
            tracing::info!(dataset = kept.name(), "expired");
            lock(&self.resident).forget(kept.name());
            self.must_erase.store(true, Ordering::SeqCst);
        }
        self.settle(kept, |change| !change.is_young_refresh()).await?;
        self.announce(kept).await
    }

    /// Tells the others that it is closed or barred here, so that this outlasts the loss of this disk.
    pub(super) async fn announce(&self, kept: &Arc<Kept>) -> Result<(), Error> {
        let state =
            match self.on(kept, |db, kept| catalogue::standing(db, &kept.dataset)).await?.state {
                State::Expired | State::Deleted => State::Closed,
                state => state,
            };
        if state > *lock(&kept.announced) {
            let is_barred = state == State::Barred;
            self.ask_others(kept, || Request::Closed { name: kept.name().into(), is_barred })
                .await?;
            *lock(&kept.announced) = state;
        }
        Ok(())
    }
}

fn record(db: &Connection, kept: &Kept) -> Result<(), Error> {
    let is_used = "SELECT 1 FROM datasets WHERE name = ?1 AND declaration != ?2
        AND (version + runs > 0 OR state != 'open' OR EXISTS (SELECT 1 FROM changes WHERE dataset = ?1))";
    if !select(db, is_used, [kept.name(), &kept.declaration], |_| Ok(()))?.is_empty() {
        return Err(Error::setup(format_args!(
            "the data set {:?} is kept on other terms, to which its contributors agreed; declare it as it was, or give the new one another name",
            kept.name()
        )));
    }
    let sql = "INSERT INTO datasets (name, declaration) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET declaration = ?2";
    execute(db, sql, params![kept.name(), kept.declaration]).map(drop)
}

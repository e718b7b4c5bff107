//! Making a lost keeper's shares again, from the others.
//!
//! Each of them has all but one of its planes, and sends only those. Among four keepers each plane then comes twice, and
//! the copies must agree. Together with its own share, though, any of them could open
//! everything with what another sends. So each does so only on its own operator's command, and only to a certificate
//! that has never held shares, since a lost disk had the old key. Afterwards all refresh, which makes that disk
//! useless.

use std::collections::BTreeMap;
use std::sync::Arc;

use moose_core::plan::StoredSecret;
use moose_core::{lock, shape};
use moose_mpc::{Stored, summands_of};
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::catalogue::{self, Change, Kind, Standing, State, execute, select};
use super::keeper::{Keeper, Kept};
use super::turn::{Keepers, fingerprint, recognise};
use super::{Asker, Done, Reply, Request, refusal};
use crate::shares::{self, Header};
use crate::{Error, Failure};

/// One request fetches changes until they have this many rows, where each counts for at least a thousandth of it.
const ROWS_AT_ONCE: i64 = 1 << 20;

/// All that a keeper has of a data set, but its shares.
#[derive(Serialize, Deserialize)]
pub(crate) struct Inventory {
    name: String,
    declaration: String,
    standing: Standing,
    changes: Vec<Change>,
    /// What it knows of the other survivors, which the rebuilt one knew too.
    survivors: Keepers,
}

/// The key of a part, its type in JSON, and the summands of it that the keeper being rebuilt has too, each
/// with its number.
#[derive(Serialize, Deserialize)]
pub(crate) struct Plane(String, String, BTreeMap<usize, bytes::Bytes>);

impl Keeper {
    /// On the operator's command, lets `role` fetch its shares, and tells it to.
    pub(super) async fn grant(&self, role: String) -> Result<Done, Error> {
        if self.shared_with(&role).is_empty() {
            return Err(Error::new(
                Failure::Refused,
                format_args!("it keeps no data set together with {role}"),
            ));
        }
        let (certificates, name) = (self.peers()?.certificates(&role), role.clone());
        let known = "SELECT certificate FROM keepers WHERE role = ?";
        let known: Vec<String> =
            self.database.call(move |db| select(db, known, [name], |row| row.get(0))).await?;
        if certificates.iter().any(|it| known.contains(&fingerprint(it))) {
            let detail = format!(
                "its cluster file still lists a certificate under which {role} held shares; unless it has just been rebuilt, {role} must make a new key, and every server must list only that one and reload"
            );
            return Err(Error::new(Failure::Refused, detail));
        }
        lock(&self.grants).insert(role.clone(), certificates);
        tracing::warn!(role, "the operator lets this role be rebuilt");
        self.ask(&role, Request::Restore).await?.done()
    }

    fn shared_with(&self, role: &str) -> Vec<Arc<Kept>> {
        self.all().into_iter().filter(|kept| kept.others().contains(&role)).collect()
    }

    pub(super) fn has_granted(&self, asker: &Asker) -> bool {
        lock(&self.grants)
            .get(&asker.role)
            .is_some_and(|listed| listed.contains(&asker.certificate))
    }

    /// The data sets that this keeper has together with `role`.
    pub(super) async fn inventories(&self, role: &str) -> Result<Vec<Inventory>, Error> {
        let mut all = Vec::new();
        for kept in self.shared_with(role) {
            self.settle(&kept, |_| true).await?;
            let role = role.to_string();
            let read = |db: &Connection, kept: &Kept| {
                let known = "SELECT role, certificate, disk FROM keepers WHERE role != ?";
                let mut survivors: Keepers =
                    select(db, known, [role], |row| Ok([row.get(0)?, row.get(1)?, row.get(2)?]))?;
                survivors.retain(|it| kept.parties.contains(&it[0]));
                let changes =
                    catalogue::changes(db, "dataset = ? ORDER BY slot, serial", [kept.name()])?;
                let standing = catalogue::standing(db, &kept.dataset)?;
                Ok(Inventory {
                    name: kept.name().into(),
                    declaration: kept.declaration.clone(),
                    standing,
                    changes,
                    survivors,
                })
            };
            all.push(self.on(&kept, read).await?);
        }
        Ok(all)
    }

    /// Ends the rebuilding of `asker`, whose database is now the one called `disk`.
    pub(super) async fn take_back(&self, asker: &Asker, disk: String) -> Result<(), Error> {
        let (role, certificate) = (asker.role.clone(), fingerprint(&asker.certificate));
        lock(&self.grants).remove(&role);
        self.shared_with(&role).iter().for_each(|kept| *lock(&kept.announced) = State::Open);
        let record = move |db: &Connection| {
            execute(db, "UPDATE keepers SET disk = ? WHERE role = ?", [&disk, &role])?;
            recognise(db, &vec![[role, certificate, disk]])
        };
        self.database.call(record).await
    }

    /// Fetches the data sets that this keeper has together with `first`, if their other keepers agree too.
    pub(super) async fn restore(&self, first: &str) -> Result<Done, Error> {
        let fetch = async |role: &str| match self.ask(role, Request::Inventories).await? {
            Reply::Inventories(all) => Ok::<_, Error>(Some(all)),
            _ => Ok(None),
        };
        let Some(mut offered) = fetch(first).await? else {
            return Ok(Done::WaitingFor(vec![first.into()]));
        };
        offered.retain(|it| !it.changes.is_empty() || self.named(&it.name).is_ok());
        // Its own operator must have approved each, so that it keeps nothing on another's word.
        let all = offered.iter().map(|it| self.named(&it.name)).collect::<Result<Vec<_>, _>>()?;
        let mut survivors = Vec::from_iter(all.iter().flat_map(|kept| kept.others()));
        survivors.sort_unstable();
        survivors.dedup();
        let (mut gates, mut inventories, mut awaited) = (Vec::new(), Vec::new(), Vec::new());
        for kept in &all {
            gates.push(kept.gate.write().await);
        }
        for &role in &survivors {
            match fetch(role).await? {
                Some(own) => inventories.extend(own.into_iter().map(|it| (role, it))),
                None => awaited.push(role.into()),
            }
        }
        if !awaited.is_empty() {
            return Ok(Done::WaitingFor(awaited));
        }
        let mut rebuilt = Vec::new();
        for kept in &all {
            let of = |role: &str| {
                inventories
                    .iter()
                    .find(|it| it.0 == role && it.1.name == kept.name())
                    .map(|it| &it.1)
            };
            let found = Vec::from_iter(kept.others().into_iter().filter_map(of));
            let alike = found.iter().filter(|it| it.declaration == kept.declaration);
            if alike.count() == kept.others().len() {
                rebuilt.extend(self.restore_one(kept, &found).await?.then_some(kept))
            } else if found.iter().any(|it| !it.changes.is_empty()) {
                let cause = "is not declared alike by all its servers, so it cannot be rebuilt";
                return Err(refusal(kept.name(), cause));
            }
        }
        for role in survivors {
            self.ask(role, Request::Restored(self.disk.clone())).await?;
        }
        drop(gates);
        for kept in &rebuilt {
            self.refresh(kept).await.map_err(|error| {
                let detail = format!(
                    "it has its shares again, but the lost disk stays of use until `moose datasets refresh` has been given for each data set: {}",
                    error.public()
                );
                Error::new(Failure::Refused, detail)
            })?;
            tracing::info!(dataset = kept.name(), "rebuilt");
        }
        Ok(Done::Rebuilt(rebuilt.iter().map(|kept| kept.name().into()).collect()))
    }

    /// Says whether it has any shares.
    async fn restore_one(&self, kept: &Arc<Kept>, all: &[&Inventory]) -> Result<bool, Error> {
        let facts = |it: &Change| {
            (it.id.clone(), it.slot.clone(), it.receipt.clone(), it.serial, it.rows, it.is_pending)
        };
        let (first, standings) = (all[0], || all.iter().map(|it| it.standing));
        let standing = Standing {
            state: vouched(kept, standings().map(|it| it.state)),
            version: vouched(kept, standings().map(|it| it.version)),
            runs: vouched(kept, standings().map(|it| it.runs)),
            spent: vouched(kept, standings().map(|it| it.spent)),
        };
        // What an honest one has deleted stays so.
        let is_gone = standing.state >= State::Expired;
        let agree =
            all.iter().all(|it| it.changes.iter().map(facts).eq(first.changes.iter().map(facts)))
                && !first.changes.iter().any(|it| it.is_pending);
        let is_whole = standings().all(|it| it.state != State::Rebuilding);
        let kinds = |at: usize| all.iter().map(move |it| it.changes[at].kind);
        let is_vouched = |at: usize| Some(vouched(kept, kinds(at))) == kinds(at).max();
        if !(is_gone || agree && is_whole && (0..first.changes.len()).all(is_vouched)) {
            return Err(refusal(
                kept.name(),
                "differs between the other servers, so it cannot be rebuilt; their operators should compare `moose datasets list`",
            ));
        }
        let merged = |(at, change): (usize, &Change)| Change {
            kind: vouched(kept, kinds(at)),
            ..change.clone()
        };
        let changes =
            Vec::from_iter(first.changes.iter().enumerate().filter(|_| !is_gone).map(merged));
        let known: Keepers = all.iter().flat_map(|it| it.survivors.clone()).collect();
        let set = |state: State, Standing { version, runs, spent, .. }: Standing| {
            move |db: &Connection, kept: &Kept| {
                let sql = "UPDATE datasets SET state = ?, version = ?, runs = max(runs, ?), spent = max(spent, ?) WHERE name = ?";
                execute(db, sql, params![state, version, runs, spent, kept.name()])
            }
        };
        let clear = move |db: &Connection, kept: &Kept| {
            recognise(db, &known)?;
            set(State::Rebuilding, standing)(db, kept)?;
            execute(db, "DELETE FROM changes WHERE dataset = ?", [kept.name()])
        };
        self.on(kept, clear).await?;
        let mut rest = &changes[..];
        while !rest.is_empty() {
            let mut rows = 0;
            let has_room = |it: &&Change| {
                let before = rows;
                rows += if kept.dataset.columns.is_some() {
                    it.rows.max(ROWS_AT_ONCE >> 10)
                } else {
                    ROWS_AT_ONCE
                };
                before < ROWS_AT_ONCE
            };
            let (some, others) = rest.split_at(rest.iter().take_while(has_room).count());
            self.fetch_changes(kept, some.to_vec()).await?;
            rest = others;
        }
        self.on(kept, set(standing.state, standing)).await.map(|_| !changes.is_empty())
    }

    async fn fetch_changes(&self, kept: &Arc<Kept>, changes: Vec<Change>) -> Result<(), Error> {
        let id = |it: &Change| if it.kind == Kind::Deleted { String::new() } else { it.id.clone() };
        let ids = Vec::from_iter(changes.iter().map(id));
        let differ = || {
            let cause = "changed while it was rebuilt, or the other servers sent different shares; try again";
            refusal(kept.name(), cause)
        };
        let replies = self.ask_others(kept, || Request::Planes(kept.name().into(), ids.clone()));
        let sent = |reply| if let Reply::Planes(planes) = reply { Some(planes) } else { None };
        let sent: Vec<_> =
            replies.await?.into_iter().map(sent).collect::<Option<_>>().ok_or_else(differ)?;
        let each = |(at, change): (usize, Change)| {
            let all: Vec<&Vec<Plane>> = sent.iter().map(|it| it.get(at)).collect::<Option<_>>()?;
            let count = Some(all[0].len()).filter(|&len| all.iter().all(|it| it.len() == len))?;
            let file = |part| {
                assemble(kept, &change.receipt, &Vec::from_iter(all.iter().map(|it| &it[part])))
            };
            let parts = (0..count).map(file).collect::<Option<Vec<_>>>()?;
            Some((change, parts))
        };
        let all = changes
            .into_iter()
            .enumerate()
            .map(each)
            .collect::<Option<Vec<_>>>()
            .ok_or_else(differ)?;
        self.on(kept, move |db, kept| {
            all.iter().try_for_each(|it| catalogue::insert(db, kept.name(), &it.0, None, &it.1))
        })
        .await
    }
}

/// The greatest of the survivors' `claims` that an honest one has reached.
fn vouched<T: Ord>(kept: &Kept, claims: impl Iterator<Item = T>) -> T {
    let mut claims = Vec::from_iter(claims);
    claims.sort_unstable_by(|a, b| b.cmp(a));
    claims.swap_remove(kept.liars())
}

/// The key and the file of one part, if what each other keeper has `sent` of it agrees.
fn assemble(kept: &Kept, receipt: &str, sent: &[&Plane]) -> Option<(String, Vec<u8>)> {
    let Plane(key, ty, _) = sent[0];
    let is_alike = sent.iter().all(|it| (&it.0, &it.1) == (key, ty));
    let secret: StoredSecret = serde_json::from_str(ty).ok().filter(|_| is_alike)?;
    shape::check(&secret.ty.shape).ok()?;
    let senders = || (0..kept.parties.len()).filter(|&it| it != kept.position).zip(sent);
    let agreed = |summand: usize| {
        let mut copies = senders().filter(|it| it.0 != summand).map(|it| it.1.2.get(&summand));
        copies.next()?.filter(|&first| copies.all(|copy| copy == Some(first))).map(|it| &it[..])
    };
    let planes = summands_of(kept.position, kept.parties.len()).into_iter().map(agreed);
    let planes = planes.collect::<Option<Vec<_>>>()?;
    let share = Stored::read(secret.ring, shape::size(&secret.ty.shape), planes)?;
    let header = Header { holder: kept.holder.clone(), save: receipt.into(), secret };
    Some((key.clone(), shares::write(&header, &share)))
}

/// For each of the changes `ids`, the planes that `role` should have too.
pub(super) fn planes(
    db: &Connection,
    kept: &Kept,
    role: &str,
    ids: &[String],
) -> Result<Vec<Vec<Plane>>, Error> {
    let one = |(key, file): (String, Vec<u8>)| {
        // A file of another data set has other holders, or else the same ones, whose operator has agreed.
        let (header, planes) = shares::open(&file, &kept.holder).map_err(|it| kept.damaged(it))?;
        let own = summands_of(kept.position, kept.parties.len()).into_iter().zip(planes);
        let common = own.filter(|(lacking, _)| kept.parties[*lacking] != role);
        let common = common.map(|(summand, plane)| (summand, bytes::Bytes::copy_from_slice(plane)));
        Ok(Plane(
            key,
            serde_json::to_string(&header.secret).map_err(Error::setup)?,
            common.collect(),
        ))
    };
    ids.iter().map(|id| catalogue::parts(db, id)?.into_iter().map(one).collect()).collect()
}

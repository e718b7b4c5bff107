//! What one server has of each data set, as rows of its database. Each function is part of a transaction.

use moose_core::dataset::{Dataset, EPSILON_PARTS};
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, OptionalExtension, Params, Row, ToSql, params};
use serde::{Deserialize, Serialize};

use super::{digest, refusal};
use crate::database::now;
use crate::{Error, Failure};

/// The slot that graphs write, which keeps every version.
pub(super) const WRITTEN: &str = "";
/// The slot of refreshes. No contributor has this name.
pub(super) const REFRESHES: &str = "/";

/// Declares an enum that the database and the command know by the names of its variants.
macro_rules! named {
    ($(#[$doc:meta])* $enum:ident { $($(#[$each:meta])* $variant:ident $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $enum { $($(#[$each])* #[serde(rename = $name)] $variant,)* }

        impl $enum {
            /// Its name.
            pub fn name(self) -> &'static str {
                match self { $($enum::$variant => $name,)* }
            }
        }

        impl ToSql for $enum {
            fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
                self.name().to_sql(to)
            }
        }

        impl FromSql for $enum {
            fn column_result(value: ValueRef) -> FromSqlResult<$enum> {
                match value.as_str()? { $($name => Ok($enum::$variant),)* _ => Err(FromSqlError::InvalidType) }
            }
        }
    };
}

named! {
    /// What a data set still allows. Past the first, it only ever moves to a later one.
    State {
        /// Its shares are being fetched from the others servers.
        Rebuilding "rebuilding",
        /// It takes changes.
        Open "open",
        /// It takes only withdrawals.
        Closed "closed",
        /// A contributor withdrew after it was closed, so no run may read it.
        Barred "barred",
        /// Its last day has passed, and its shares are gone.
        Expired "expired",
        /// An operator deleted it.
        Deleted "deleted",
    }
}

named! {
    /// What a change put in its slot.
    Kind {
        /// Shares of rows or of tensors.
        Shares "stored",
        /// A contribution with no rows.
        Empty "empty",
        /// The end of a contribution.
        Withdrawn "withdrawn",
        /// New shares of all else.
        Refresh "refresh",
        /// A version that an operator has since deleted.
        Deleted "deleted",
    }
}

/// The state of a data set, and what has been used of it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    /// What it still allows.
    pub state: State,
    /// How many submissions, withdrawals or writes it has had.
    pub version: i64,
    /// The runs that have read it.
    pub runs: i64,
    /// What they spent of its epsilon, in millionths.
    #[serde(rename = "spent_millionths")]
    pub spent: i64,
}

/// A contribution, a version that a graph wrote, or a refresh.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// The same at servers that made the same change to the same past, and at no others.
    pub id: String,
    /// Its contributor, if it has one.
    pub slot: String,
    /// Its number among the changes of that slot, from 1.
    pub serial: i64,
    /// What it is.
    pub kind: Kind,
    /// Its rows, with any padding.
    pub rows: i64,
    /// The name that its run gave it.
    pub receipt: String,
    /// When it was made, in seconds since 1970.
    pub time: i64,
    /// Whether the servers have yet to settle it.
    pub is_pending: bool,
}

impl Change {
    /// Whether it may still be on its way to the other keepers. A refresh has no run that would say so.
    pub(super) fn is_young_refresh(&self) -> bool {
        self.kind == Kind::Refresh && self.time >= now() - 5
    }
}

/// A change before the catalogue has placed it.
pub(super) struct Proposal {
    pub slot: String,
    pub kind: Kind,
    pub rows: usize,
    pub receipt: String,
    /// The seed of a refresh.
    pub seed: Option<[u8; 32]>,
    /// A file of shares for each key.
    pub parts: Vec<(String, Vec<u8>)>,
}

pub(super) fn execute(db: &Connection, sql: &str, values: impl Params) -> Result<usize, Error> {
    Ok(db.prepare_cached(sql)?.execute(values)?)
}

pub(super) fn select<T>(
    db: &Connection,
    sql: &str,
    values: impl Params,
    read: impl FnMut(&Row) -> rusqlite::Result<T>,
) -> Result<Vec<T>, Error> {
    Ok(db.prepare_cached(sql)?.query_map(values, read)?.collect::<Result<_, _>>()?)
}

/// The changes that satisfy `condition`, which may go on to order them.
pub(super) fn changes(
    db: &Connection,
    condition: &str,
    values: impl Params,
) -> Result<Vec<Change>, Error> {
    let sql = format!(
        "SELECT id, slot, serial, kind, rows, receipt, time, is_pending FROM changes WHERE {condition}"
    );
    select(db, &sql, values, |row| {
        let (id, slot, serial, kind, rows, receipt, time, is_pending) = row.try_into()?;
        Ok(Change { id, slot, serial, kind, rows, receipt, time, is_pending })
    })
}

/// The last change of a slot that has been committed.
pub(super) fn latest(db: &Connection, name: &str, slot: &str) -> Result<Option<Change>, Error> {
    let last = "dataset = ? AND slot = ? AND NOT is_pending ORDER BY serial DESC LIMIT 1";
    Ok(changes(db, last, [name, slot])?.pop())
}

/// The id of the last refresh, since which all shares fit together.
pub(super) fn epoch(db: &Connection, name: &str) -> Result<String, Error> {
    Ok(latest(db, name, REFRESHES)?.map(|it| it.id).unwrap_or_default())
}

/// Calls `read` on the file that the change `id` has at `key`.
pub(super) fn with_part<T>(
    db: &Connection,
    id: &str,
    key: &str,
    read: impl FnOnce(&[u8]) -> Result<T, Error>,
) -> Result<Option<T>, Error> {
    let mut statement = db.prepare_cached(
        "SELECT file FROM parts JOIN changes ON change = number WHERE id = ? AND key = ?",
    )?;
    statement
        .query_row([id, key], |row| Ok(read(row.get_ref(0)?.as_blob()?)))
        .optional()?
        .transpose()
}

/// Each key of the change `id`, with its file.
pub(super) fn parts(db: &Connection, id: &str) -> Result<Vec<(String, Vec<u8>)>, Error> {
    let sql =
        "SELECT key, file FROM parts JOIN changes ON change = number WHERE id = ? ORDER BY key";
    select(db, sql, [id], |row| row.try_into())
}

pub(super) fn standing(db: &Connection, dataset: &Dataset) -> Result<Standing, Error> {
    let mut statement =
        db.prepare_cached("SELECT state, version, runs, spent FROM datasets WHERE name = ?")?;
    let (state, version, runs, spent): (State, _, _, _) =
        statement.query_row([&dataset.name], |row| row.try_into())?;
    let today = chrono::DateTime::from_timestamp(now(), 0).map(|it| it.date_naive());
    let is_late = dataset.expires.is_some_and(|last| Some(last) < today);
    Ok(Standing {
        state: if is_late { state.max(State::Expired) } else { state },
        version,
        runs,
        spent,
    })
}

impl State {
    /// Fails if it is past `last`.
    pub(super) fn require(self, last: State, name: &str) -> Result<(), Error> {
        let what = match self {
            State::Rebuilding => "is being rebuilt here",
            _ if self <= last => return Ok(()),
            State::Open | State::Closed => "is closed, so it takes nothing more",
            State::Barred => {
                "was closed and a contributor then withdrew, so it takes no more submissions or runs"
            }
            State::Expired => "has expired, and its shares are deleted",
            State::Deleted => "has been deleted",
        };
        Err(refusal(name, what))
    }
}

impl Kind {
    /// The last state in which a data set takes such a change.
    pub(super) fn last_state(self) -> State {
        if matches!(self, Kind::Shares | Kind::Empty) { State::Open } else { State::Barred }
    }
}

impl Standing {
    /// Fails unless one more run may read `dataset` and spend `cost`.
    pub(super) fn admit_run(self, dataset: &Dataset, cost: u64) -> Result<(), Error> {
        let name = &dataset.name;
        self.state.require(State::Closed, name)?;
        if let Some(most) = dataset.max_runs.filter(|&most| self.runs >= most) {
            return Err(refusal(name, format_args!("has had all of its {most} runs (max_runs)")));
        }
        match dataset.budget().map(|budget| budget.saturating_sub(self.spent as u64)) {
            Some(left) if left < cost => {
                let [left, cost] = [left, cost].map(|parts| parts as f64 / EPSILON_PARTS);
                Err(refusal(
                    name,
                    format_args!("has an epsilon of {left} left, and this graph spends {cost}"),
                ))
            }
            _ => Ok(()),
        }
    }
}

/// Moves `dataset` on to `state`, unless it is there or past it. From [`State::Expired`] on it has no shares.
pub(super) fn advance(db: &Connection, dataset: &Dataset, state: State) -> Result<(), Error> {
    let (name, own) = (&dataset.name, standing(db, dataset)?.state);
    if state < State::Expired {
        own.require(State::Deleted, name)?;
    }
    execute(db, "UPDATE datasets SET state = ? WHERE name = ?", params![own.max(state), name])?;
    if own.max(state) >= State::Expired {
        execute(db, "DELETE FROM changes WHERE dataset = ?", [name])?;
    }
    Ok(())
}

/// Counts a run, and closes the data set if that is what its first does.
pub(super) fn spend(db: &Connection, dataset: &Dataset, cost: u64) -> Result<Standing, Error> {
    standing(db, dataset)?.admit_run(dataset, cost)?;
    let sql = "UPDATE datasets SET runs = runs + 1, spent = spent + ? WHERE name = ?";
    execute(db, sql, params![cost as i64, dataset.name])?;
    advance(db, dataset, if dataset.closes() { State::Closed } else { State::Open })?;
    standing(db, dataset)
}

pub(super) fn insert(
    db: &Connection,
    name: &str,
    change: &Change,
    seed: Option<[u8; 32]>,
    parts: &[(String, Vec<u8>)],
) -> Result<(), Error> {
    let Change { id, slot, serial, kind, rows, receipt, time, is_pending } = change;
    let values = params![id, name, slot, serial, kind, rows, receipt, time, is_pending, seed];
    execute(db, "INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL)", values)?;
    let number = db.last_insert_rowid();
    for (key, file) in parts {
        execute(db, "INSERT INTO parts VALUES (?, ?, ?)", params![number, key, file])?;
    }
    Ok(())
}

/// A digest of `proposal` and of the past that it builds on.
pub(super) fn facts(db: &Connection, name: &str, proposal: &Proposal) -> Result<String, Error> {
    let Proposal { slot, kind, rows, receipt, .. } = proposal;
    let base = latest(db, name, slot)?.map(|it| it.id).unwrap_or_default();
    // A refresh changes every share that a server has, so shares that came before it at one and after it at another
    // would not fit. With the epoch in the id, those are never committed.
    let facts = [name, slot, kind.name(), &rows.to_string(), receipt, &base, &epoch(db, name)?];
    Ok(digest("moose 1 facts", facts))
}

/// Stores a change as pending, which promises to commit it if the others servers have stored it too. `together`
/// has the [`facts`] of all that must be committed with it, and its own.
pub(super) fn prepare(
    db: &Connection,
    dataset: &Dataset,
    proposal: Proposal,
    together: &[&str],
) -> Result<Change, Error> {
    let (name, Proposal { slot, kind, rows, receipt, seed, parts }) = (&dataset.name, proposal);
    standing(db, dataset)?.state.require(kind.last_state(), name)?;
    let again = |why: &str| Err(Error::new(Failure::Unavailable, format_args!("{why}; try again")));
    if !changes(db, "dataset = ? AND slot = ? AND is_pending", [name, &slot])?.is_empty() {
        return again("another change in the same place is under way");
    }
    let serial = latest(db, name, &slot)?.map_or(0, |it| it.serial);
    let id = digest("moose 1 change", together.iter().copied().chain([&**name]));
    if !select(db, "SELECT 1 FROM refused WHERE id = ?", [&id], |_| Ok(()))?.is_empty() {
        return again("another server has given this change up");
    }
    let change = Change {
        id,
        slot,
        serial: serial + 1,
        kind,
        rows: rows as i64,
        receipt,
        time: now(),
        is_pending: true,
    };
    insert(db, name, &change, seed, &parts).map(|()| change)
}

/// Puts a pending change in force, and says whether that deleted any shares.
pub(super) fn commit(db: &Connection, dataset: &Dataset, change: &Change) -> Result<bool, Error> {
    let (name, earlier) = (&dataset.name, latest(db, &dataset.name, &change.slot)?);
    if execute(
        db,
        "UPDATE changes SET is_pending = 0, seed = NULL WHERE id = ? AND is_pending",
        [&change.id],
    )? == 0
    {
        let is_there = !changes(db, "id = ?", [&change.id])?.is_empty();
        return if is_there { Ok(false) } else { Err(refusal(name, "was deleted meanwhile")) };
    }
    if change.kind != Kind::Refresh {
        execute(db, "UPDATE datasets SET version = version + 1 WHERE name = ?", [name])?;
    }
    let Some(earlier) = earlier.filter(|_| change.slot != WRITTEN) else { return Ok(false) };
    execute(db, "DELETE FROM changes WHERE id = ?", [&earlier.id])?;
    let had_rows = earlier.kind == Kind::Shares;
    if had_rows && change.kind == Kind::Withdrawn && standing(db, dataset)?.state == State::Closed {
        advance(db, dataset, State::Barred)?;
    }
    Ok(had_rows)
}

/// Forgets a pending change that some server will never have.
pub(super) fn discard(db: &Connection, id: &str) -> Result<(), Error> {
    execute(db, "DELETE FROM changes WHERE id = ? AND is_pending", [id]).map(drop)
}

/// Promises the keeper `asker` never to prepare the change `id`. That outlasts a restart, since one that lies can
/// propose a refresh again at any time. Only the latest promises to each are kept, so that it cannot fill the disk.
pub(super) fn refuse(db: &Connection, asker: &str, id: &str) -> Result<(), Error> {
    const MOST_PROMISES: i64 = 1 << 20;
    let next = "INSERT OR IGNORE INTO refused SELECT ?1, ifnull(max(number), 0) + 1, substr(?2, 1, 64) FROM refused WHERE asker = ?1";
    execute(db, next, [asker, id])?;
    let old = "DELETE FROM refused WHERE asker = ?1 AND number <= (SELECT max(number) FROM refused WHERE asker = ?1) - ?2";
    execute(db, old, params![asker, MOST_PROMISES]).map(drop)
}

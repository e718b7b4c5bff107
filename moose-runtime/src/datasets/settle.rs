//! Settling the changes that a failed run left pending.
//!
//! A change is committed just if all its keepers prepared it. So there is no coordinator whose loss could hold the
//! others up, and one in doubt only has to ask. A keeper that says that it lacks a change promises never to prepare it,
//! which makes every answer final but "pending", and that one can only become what the other answers decide.
//!
//! One of four keepers may tell each of the others something else. So each first notes, for good, who told it that they
//! lack the change, and all then decide by those notes: a keeper lacks it if two of the other three say so. The honest
//! three alone settle that for the liar, and two of them for each other, so all three decide alike. That is agreement by
//! oral messages for one fault (Lamport, Shostak and Pease, 1982). It costs one more round and one more write.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use moose_core::lock;
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::catalogue::{self, Change, Kind, execute, select};
use super::keeper::{Keeper, Kept};
use super::{Reply, Request, refresh};
use crate::{Error, Failure};

/// The keepers that lack a change, with a bit for each position.
pub(super) type Lacking = u8;

/// What a keeper has of a change.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Holding {
    Never,
    /// With its note, once it has made one.
    Pending(Option<Lacking>),
    Committed,
}

impl Holding {
    /// Its note. One that has decided stands by that, which keeps every majority that it was part of.
    fn lacking(self) -> Option<Lacking> {
        match self {
            Holding::Never => Some(Lacking::MAX),
            Holding::Pending(note) => note,
            Holding::Committed => Some(0),
        }
    }
}

/// Whether a change counts, by what `all` its keepers have of it. `None` if a note is missing.
fn verdict(kept: &Kept, all: &[Holding]) -> Option<bool> {
    if kept.liars() == 0 {
        // One that has lost its disk says "never" of what another has committed.
        return Some(all.contains(&Holding::Committed) || !all.contains(&Holding::Never));
    }
    let notes: Vec<Lacking> = all.iter().map(|it| it.lacking()).collect::<Option<_>>()?;
    let witnesses = |of: usize| {
        notes.iter().enumerate().filter(|&(by, note)| by != of && note >> of & 1 == 1).count()
    };
    Some((0..all.len()).all(|of| witnesses(of) <= kept.liars()))
}

fn holding(db: &Connection, kept: &Kept, id: &str) -> Result<Holding, Error> {
    let sql = "SELECT is_pending, lacking FROM changes WHERE id = ? AND dataset = ?";
    Ok(match select(db, sql, [id, kept.name()], |row| row.try_into())?.pop() {
        Some((true, note)) => Holding::Pending(note),
        Some((false, _)) => Holding::Committed,
        None => Holding::Never,
    })
}

/// Notes who lacks the change `id`, unless it has a note already, and gives what it then has.
pub(super) fn note(
    db: &Connection,
    kept: &Kept,
    id: &str,
    lacking: Lacking,
) -> Result<Holding, Error> {
    let sql = "UPDATE changes SET lacking = ? WHERE id = ? AND dataset = ? AND lacking IS NULL";
    execute(db, sql, params![lacking, id, kept.name()])?;
    holding(db, kept, id)
}

fn unanswered(kept: &Kept, cause: &str) -> Error {
    let detail = format!(
        "a change to the data set {:?} is in doubt until the other servers answer{cause}",
        kept.name()
    );
    Error::new(Failure::Unavailable, detail)
}

impl Keeper {
    /// Commits or discards the pending changes that `is_wanted`, other than those whose runs are still at it.
    pub(super) async fn settle(
        &self,
        kept: &Arc<Kept>,
        is_wanted: impl Fn(&Change) -> bool,
    ) -> Result<(), Error> {
        let mut doubts = self
            .on(kept, |db, kept| {
                catalogue::changes(db, "dataset = ? AND is_pending", [kept.name()])
            })
            .await?;
        doubts
            .retain(|change| is_wanted(change) && !lock(&self.under_way).contains(&change.receipt));
        if doubts.is_empty() {
            return Ok(());
        }
        let ids = Vec::from_iter(doubts.iter().map(|change| change.id.clone()));
        let own = self.holdings(kept, (&self.role, ids.clone()), true).await?;
        let all = self.with_others(kept, &ids, own, true).await?;
        for (change, all) in doubts.into_iter().zip(all) {
            let is_committed = verdict(kept, &all).ok_or_else(|| unanswered(kept, ""))?;
            let receipt = change.receipt.clone();
            match is_committed {
                true => self.commit(kept, change).await?,
                false => self.discard(change.id).await?,
            }
            tracing::info!(dataset = kept.name(), receipt, is_committed, "settled");
        }
        Ok(())
    }

    /// What it has of the changes `ids`, for the keeper `asker`. It promises never to prepare those that it lacks.
    /// If the answer `is_noted`, it first asks the others for the notes that a verdict needs.
    pub(super) async fn holdings(
        &self,
        kept: &Arc<Kept>,
        (asker, ids): (&str, Vec<String>),
        is_noted: bool,
    ) -> Result<Vec<Holding>, Error> {
        let (asker, wanted) = (asker.to_string(), ids.clone());
        let each = move |db: &Connection, kept: &Kept, id: &String| match holding(db, kept, id)? {
            Holding::Never => catalogue::refuse(db, &asker, id).map(|()| Holding::Never),
            has => Ok(has),
        };
        let own: Vec<Holding> = self
            .on(kept, move |db, kept| wanted.iter().map(|id| each(db, kept, id)).collect())
            .await?;
        if !is_noted || kept.liars() == 0 || !own.contains(&Holding::Pending(None)) {
            return Ok(own);
        }
        // The others are asked only about what is pending here, so a liar cannot have them promise more.
        let is_open = |it: &(&String, &Holding)| *it.1 == Holding::Pending(None);
        let (open, pending): (Vec<String>, _) =
            ids.iter().zip(&own).filter(is_open).map(|(id, &has)| (id.clone(), has)).unzip();
        let all = self.with_others(kept, &open, pending, false).await?;
        self.on(kept, move |db, kept| {
            for (id, all) in open.iter().zip(all) {
                let lacking =
                    all.iter().rfold(0, |bits, &it| 2 * bits + u8::from(it == Holding::Never));
                note(db, kept, id, lacking)?;
            }
            ids.iter().map(|id| holding(db, kept, id)).collect()
        })
        .await
    }

    /// For each of the changes `ids`, what every keeper has of it, by position.
    async fn with_others(
        &self,
        kept: &Kept,
        ids: &[String],
        own: Vec<Holding>,
        is_noted: bool,
    ) -> Result<Vec<Vec<Holding>>, Error> {
        let request = || Request::Holdings { name: kept.name().into(), ids: ids.into(), is_noted };
        let replies = self.ask_others(kept, request).await;
        let replies = replies.map_err(|it| unanswered(kept, &format!(": {}", it.public())))?;
        let answer = |reply| match reply {
            Reply::Holdings(each) if each.len() == ids.len() => Ok(each),
            _ => Err(unanswered(kept, "")),
        };
        let mut answers = replies.into_iter().map(answer).collect::<Result<Vec<_>, _>>()?;
        answers.insert(kept.position, own);
        Ok((0..ids.len()).map(|at| answers.iter().map(|each| each[at]).collect()).collect())
    }

    /// Puts in force a change that all have prepared.
    pub(super) async fn commit(&self, kept: &Arc<Kept>, change: Change) -> Result<(), Error> {
        let kind = change.kind;
        let commit = move |db: &Connection, kept: &Kept| {
            refresh::apply(db, kept, &change)?;
            catalogue::commit(db, &kept.dataset, &change)
        };
        let has_deleted = self.on(kept, commit).await?;
        self.must_erase.fetch_or(has_deleted, Ordering::SeqCst);
        if kind == Kind::Refresh {
            lock(&self.resident).forget(kept.name());
        }
        // Those promise that the old shares are gone. Rows that were only replaced go within a second.
        if kind == Kind::Refresh || (has_deleted && kind == Kind::Withdrawn) {
            self.erase().await?;
        }
        Ok(())
    }

    async fn discard(&self, id: String) -> Result<(), Error> {
        let role = self.role.clone();
        let discard = move |db: &Connection| {
            catalogue::discard(db, &id).and_then(|()| catalogue::refuse(db, &role, &id))
        };
        self.database.call(discard).await?;
        self.must_erase.store(true, Ordering::SeqCst);
        Ok(())
    }
}

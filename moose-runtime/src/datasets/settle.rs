//! Settling the changes that a failed run left pending.
//!
//! A change is committed just if all its keepers prepared it. So there is no coordinator whose loss could hold the
//! others up, and one in doubt only has to ask. A keeper that says that it lacks a change promises never to prepare it,
//! which makes every answer final but "pending", and that one can only become what the other answers decide.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use moose_core::lock;
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::catalogue::{self, Change, Kind, execute};
use super::keeper::{Keeper, Kept};
use super::{Reply, Request, refresh};
use crate::database::now;
use crate::{Error, Failure};

/// What a keeper has of a change.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Holding {
    Never,
    Pending,
    Committed,
}

/// Answers a keeper that is in doubt about the changes `ids`.
pub(super) fn holdings(
    db: &Connection,
    kept: &Kept,
    ids: &[String],
) -> Result<Vec<Holding>, Error> {
    let each =
        |id: &String| match catalogue::changes(db, "id = ? AND dataset = ?", [id, kept.name()])?
            .pop()
        {
            Some(change) => {
                Ok(if change.is_pending { Holding::Pending } else { Holding::Committed })
            }
            None => execute(db, "REPLACE INTO refused VALUES (?, ?)", params![id, now()])
                .map(|_| Holding::Never),
        };
    ids.iter().map(each).collect()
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
        let unanswered = |cause: String| {
            let detail = format!(
                "a change to the data set {:?} is in doubt until the other servers answer{cause}",
                kept.name()
            );
            Error::new(Failure::Unavailable, detail)
        };
        let replies = self.ask_others(kept, || Request::Holdings(kept.name().into(), ids.clone()));
        let replies = replies.await.map_err(|it| unanswered(format!(": {}", it.public())))?;
        let answer = |reply| match reply {
            Reply::Holdings(each) if each.len() == ids.len() => Ok(each),
            _ => Err(unanswered(String::new())),
        };
        let answers = replies.into_iter().map(answer).collect::<Result<Vec<_>, _>>()?;
        for (at, change) in doubts.into_iter().enumerate() {
            let count = |holding| answers.iter().filter(|each| each[at] == holding).count();
            // One that has lost its disk says "never" of what another has committed. Of four keepers one may
            // lie, so there it takes the word of two that it was prepared.
            let prepared = answers.len() - count(Holding::Never);
            let is_committed = prepared == answers.len()
                || (count(Holding::Committed) > 0 && prepared + 1 == answers.len());
            let receipt = change.receipt.clone();
            match is_committed {
                true => self.commit(kept, change).await?,
                false => self.discard(change.id).await?,
            }
            tracing::info!(dataset = kept.name(), receipt, is_committed, "settled");
        }
        Ok(())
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

    pub(super) async fn discard(&self, id: String) -> Result<(), Error> {
        self.database.call(move |db| catalogue::discard(db, &id)).await?;
        self.must_erase.store(true, Ordering::SeqCst);
        Ok(())
    }
}

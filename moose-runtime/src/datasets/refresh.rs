//! Giving all its keepers new shares of the same values, so that a copy of the old ones no longer helps.
//!
//! It is a change like any other, whose pending state is only a seed. Committing it rewrites every share and deletes
//! the seed in one transaction. [`moose_mpc::Stored::refreshed`] has the algebra.

use std::collections::BTreeSet;
use std::sync::Arc;

use moose_core::lock;
use moose_mpc::Key;
use rand::TryRng;
use rand::rngs::SysRng;
use rusqlite::{Connection, params};

use super::catalogue::{self, Change, Kind, Proposal, REFRESHES, execute, select};
use super::keeper::{Keeper, Kept};
use super::turn::Lease;
use super::{Request, digest, reach};
use crate::{Error, Failure, shares};

impl Keeper {
    /// Refreshes a data set at all its keepers.
    pub(super) async fn refresh(&self, kept: &Arc<Kept>) -> Result<(), Error> {
        let mut seed = [0; 32];
        SysRng.try_fill_bytes(&mut seed).map_err(Error::setup)?;
        // One that cannot be reached is found before any other has promised anything.
        let settle_others = async || {
            for role in kept.others() {
                self.ask(role, Request::Settle(kept.name().into())).await?;
            }
            Ok::<_, Error>(())
        };
        settle_others().await?;
        // In the order in which runs take their turns.
        let mut id = String::new();
        for role in BTreeSet::from_iter(&kept.parties) {
            if *role == self.role {
                id = self.prepare_refresh(kept, seed).await?;
            } else {
                self.ask(role, Request::PrepareRefresh(kept.name().into(), seed)).await?;
            }
        }
        reach("agreed");
        futures_util::future::try_join(self.end_refresh(kept), settle_others()).await?;
        match self.on(kept, |db, kept| catalogue::epoch(db, kept.name())).await? == id {
            true => Ok(()),
            false => Err(Error::new(
                Failure::Unavailable,
                "a run came between the servers' promises, so nothing has changed; try again",
            )),
        }
    }

    /// Settles all doubts, and lets runs in again.
    pub(super) async fn end_refresh(&self, kept: &Arc<Kept>) -> Result<(), Error> {
        let _turn = lock(&kept.refreshing).take().and_then(|lease| lease.keep());
        self.settle(kept, |_| true).await
    }

    /// Promises to refresh under `seed`, and gives the id of that change.
    pub(super) async fn prepare_refresh(
        &self,
        kept: &Arc<Kept>,
        seed: [u8; 32],
    ) -> Result<String, Error> {
        let turn = kept.gate.clone().write_owned().await;
        self.settle(kept, |change| change.kind == Kind::Refresh).await?;
        let receipt = digest("moose 1 refresh", [&*blake3::Hash::from(seed).to_hex()]);
        let proposal = Proposal {
            slot: REFRESHES.into(),
            kind: Kind::Refresh,
            rows: 0,
            receipt,
            seed: Some(seed),
            parts: vec![],
        };
        let prepare = |db: &Connection, kept: &Kept| {
            let facts = catalogue::facts(db, kept.name(), &proposal)?;
            catalogue::prepare(db, &kept.dataset, proposal, &[&facts])
        };
        let change = self.on(kept, prepare).await?;
        *lock(&kept.refreshing) = Some(Lease::new(turn));
        reach("prepared");
        Ok(change.id)
    }
}

/// Rewrites every share of `kept`, pending ones too, if `change` is a refresh that is still pending.
pub(super) fn apply(db: &Connection, kept: &Kept, change: &Change) -> Result<(), Error> {
    let pending = "SELECT seed FROM changes WHERE id = ? AND seed IS NOT NULL";
    let Some(seed) = select(db, pending, [&change.id], |row| row.get::<_, [u8; 32]>(0))?.pop()
    else {
        return Ok(());
    };
    for Change { id, .. } in catalogue::changes(db, "dataset = ?", [kept.name()])? {
        for (key, file) in catalogue::parts(db, &id)? {
            let (header, share) =
                shares::read(&file, &kept.holder).map_err(|it| kept.damaged(it))?;
            let own = blake3::keyed_hash(&seed, format!("{id} {key}").as_bytes());
            let own = Key::new(std::array::from_fn(|at| own.as_bytes()[at]));
            let file = shares::write(&header, &share.refreshed(kept.position, &own));
            let sql = "UPDATE parts SET file = ? WHERE key = ? AND change = (SELECT number FROM changes WHERE id = ?)";
            execute(db, sql, params![file, key, id])?;
        }
    }
    Ok(())
}

//! What the keepers of a data set say to each other within a run. No client has a part in it, so none can hold
//! it up.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use moose_core::dataset::Dataset;
use moose_core::{HostId, lock};
use moose_mpc::{Message, Path};
use rusqlite::Connection;
use tokio::sync::OwnedRwLockWriteGuard;

use super::Visit;
use super::catalogue::{execute, select};
use super::keeper::Kept;
use crate::error::printable;
use crate::session::Links;
use crate::{Error, Failure};

/// No plan has this step, and the run's own messages have the earlier chunks.
const KEEPERS: Path = Path::new(u32::MAX, 2);

/// Sole use of a data set while others are waited for. It lapses, so that one who stalls holds up no submission.
pub(super) struct Lease(Arc<Mutex<Option<OwnedRwLockWriteGuard<()>>>>);

impl Lease {
    const TERM: Duration = Duration::from_secs(2);

    pub fn new(guard: OwnedRwLockWriteGuard<()>) -> Lease {
        let held = Arc::new(Mutex::new(Some(guard)));
        let weak = Arc::downgrade(&held);
        tokio::spawn(async move {
            tokio::time::sleep(Lease::TERM).await;
            weak.upgrade().map(|held| drop(lock(&held).take()))
        });
        Lease(held)
    }

    /// The lock for good, unless it has lapsed.
    pub fn keep(&self) -> Option<OwnedRwLockWriteGuard<()>> {
        lock(&self.0).take()
    }
}

/// One data set that this host keeps, as a run sees it.
pub(super) struct Circle {
    pub kept: Arc<Kept>,
    pub visit: Visit,
    /// The keeper that is earliest in the alphabet.
    first: HostId,
    others: Vec<HostId>,
}

/// The role of another keeper, a hash of the certificate that it presents, and the id of its database.
pub(super) type Keepers = Vec<[String; 3]>;

impl Circle {
    /// `None` if this host is no keeper of `dataset`.
    pub fn of(
        links: &Links,
        visit: Option<&Visit>,
        dataset: &Dataset,
    ) -> Result<Option<Circle>, Error> {
        let mut others = links.graph.members(links.graph.keeper_of(dataset));
        let Some(&first) = others.iter().min().filter(|_| others.contains(&links.host)) else {
            return Ok(None);
        };
        others.retain(|&host| host != links.host);
        let detail = format!(
            "only a server keeps the data set {:?}, so {} must use `moose serve`, and a role that keeps none of it must start the run with --role",
            dataset.name,
            links.role()
        );
        let visit = visit.cloned().ok_or_else(|| Error::new(Failure::Setup, detail))?;
        Ok(Some(Circle {
            kept: visit.keeper.declared(&links.graph, dataset)?,
            visit,
            first,
            others,
        }))
    }

    pub fn tell(&self, links: &Links, text: &str) {
        let payload = Bytes::copy_from_slice(text.as_bytes());
        self.others.iter().for_each(|&to| {
            links.send(to, 0, Message { path: KEEPERS, round: 0, payload: payload.clone() })
        });
    }

    /// What the others told next.
    pub async fn hear(&self, links: &Links) -> Vec<String> {
        let mut texts = Vec::new();
        for &from in &self.others {
            texts.push(printable(&String::from_utf8_lossy(
                &links.receive(from, KEEPERS).await.payload,
            )));
        }
        texts
    }

    /// Waits for `lock`, at the first keeper before the others. All runs take it in that order, so no two can each
    /// hold what the other waits for.
    pub async fn take_turn<T>(&self, links: &Links, lock: impl Future<Output = T>) -> (T, Keepers) {
        let disk = &self.visit.keeper.disk;
        let (guard, disks) = if links.host == self.first {
            let guard = lock.await;
            self.tell(links, disk);
            (guard, self.hear(links).await)
        } else {
            self.tell(links, disk);
            let disks = self.hear(links).await;
            (lock.await, disks)
        };
        let each = |(&host, disk): (&HostId, String)| {
            [
                links.graph.name(host).into(),
                fingerprint(links.certificate(host).unwrap_or_default()),
                disk,
            ]
        };
        (guard, self.others.iter().zip(disks).map(each).collect())
    }
}

pub(super) fn fingerprint(certificate: &[u8]) -> String {
    blake3::hash(certificate).to_hex().to_string()
}

/// Fails if one of `keepers` has another database than before, which would lack shares and forget budgets.
pub(super) fn recognise(db: &Connection, keepers: &Keepers) -> Result<(), Error> {
    for [role, certificate, disk] in keepers {
        if !select(db, "SELECT 1 FROM keepers WHERE role = ? AND disk != ?", [role, disk], |_| {
            Ok(())
        })?
        .is_empty()
        {
            let detail = format!(
                "{role} has another database than the one that had its shares; it must use that one, or be rebuilt with `moose datasets rebuild {role}`"
            );
            return Err(Error::new(Failure::Mismatch, detail));
        }
        execute(db, "INSERT OR IGNORE INTO keepers VALUES (?, ?, ?)", [role, certificate, disk])?;
    }
    Ok(())
}

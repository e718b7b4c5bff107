//! Committing what a run writes, at all its keepers or at none.
//!
//! Once every check has passed, each keeper *prepares* the change on its disk and tells the others its id. One that
//! has seen all *commits*; of four, only when all have said that they have seen all. The run ends well once all have
//! committed, so what was acknowledged is on all their disks. If it fails in between, the keepers [settle] the change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use moose_core::dataset::{Dataset, Offering};
use moose_core::plan::StoredSecret;
use moose_core::{Graph, NodeId, lock};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::catalogue::{self, Change, Kind, Proposal, WRITTEN};
use super::keeper::Kept;
use super::settle::{self, Holding};
use super::turn::{Circle, Keepers, recognise};
use super::{Keeper, Visit, reach, refusal};
use crate::executor::Output;
use crate::session::Links;
use crate::shares::{self, Header};
use crate::{Error, Failure};

/// What the servers of a data set have made durable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    /// The data set.
    pub dataset: String,
    /// The name by which the servers list this change.
    pub id: String,
    /// Whose contribution it is, as `role` or `role/member`, unless a graph wrote it.
    pub contributor: Option<String>,
    /// The version that a graph wrote, or how many changes this contributor has made.
    pub version: i64,
    /// Whether it stored shares, was empty or withdrew.
    pub kind: Kind,
    /// Its rows, with any padding.
    pub rows: i64,
}

/// The data sets that the run of `graph` changes, by name.
fn changed(graph: &Graph) -> BTreeMap<&str, &Dataset> {
    let submitted = graph.submission().and(graph.datasets().first()).map(|it| &**it);
    graph
        .dataset_writes()
        .map(|it| it.1.dataset)
        .chain(submitted)
        .map(|it| (&*it.name, it))
        .collect()
}

/// The receipt for each data set that a run changed, if all its keepers have `told` the same.
pub(crate) fn agreed_receipts(links: &Links, told: &[Vec<Receipt>]) -> Result<Vec<Receipt>, Error> {
    let agreed = |(name, dataset): (&str, &Dataset)| {
        let keepers = links.graph.members(links.graph.keeper_of(dataset));
        let each = Vec::from_iter(
            keepers.iter().map(|&host| told[host].iter().find(|it| it.dataset == name)),
        );
        let same = each[0].filter(|_| each.iter().all(|it| *it == each[0])).cloned();
        same.ok_or_else(|| Error::new(Failure::Protocol, "the servers gave different receipts"))
    };
    changed(&links.graph).into_iter().map(agreed).collect()
}

/// The slot of a contributor. It comes from the certificate that it presents, so none can name another's.
pub(super) fn slot_of(role: &str, member: Option<&str>) -> String {
    member.map_or(role.into(), |member| format!("{role}/{member}"))
}

/// The data sets that a run will write at this host, by name.
pub(crate) struct Writing(BTreeMap<String, (Circle, Proposal)>);

/// Keeps [`Keeper::settle`] from a change while its run is at it.
struct UnderWay<'a>(&'a Keeper, String);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        lock(&self.0.under_way).remove(&self.1);
    }
}

/// Prepares the changes of one run. Those with the same keepers are in each other's ids, so all count or none,
/// unless one of four denies some of them.
fn prepare_all(
    db: &Connection,
    all: Vec<(Arc<Kept>, Keepers, Proposal)>,
) -> Result<Vec<Change>, Error> {
    let keepers_of = |kept: &Kept| BTreeSet::from_iter(kept.parties.iter().cloned());
    let mut facts = Vec::new();
    for (kept, keepers, proposal) in &all {
        kept.confirm(db).and_then(|()| recognise(db, keepers))?;
        facts.push((keepers_of(kept), catalogue::facts(db, kept.name(), proposal)?));
    }
    let prepare = |(kept, _, proposal): (Arc<Kept>, Keepers, Proposal)| {
        let together = facts.iter().filter(|it| it.0 == keepers_of(&kept)).map(|it| &*it.1);
        catalogue::prepare(db, &kept.dataset, proposal, &Vec::from_iter(together))
    };
    all.into_iter().map(prepare).collect()
}

/// Notes that no keeper lacks the change `id`, and fails unless all have noted that.
async fn compare_notes(links: &Links, circle: &Circle, id: String) -> Result<(), Error> {
    const ALL_HAVE_IT: &str = "noted";
    let note = move |db: &Connection, kept: &Kept| settle::note(db, kept, &id, 0);
    let is_clear = circle.visit.keeper.on(&circle.kept, note).await? == Holding::Pending(Some(0));
    reach("noted");
    circle.tell(links, if is_clear { ALL_HAVE_IT } else { "" });
    match is_clear && circle.hear(links).await.iter().all(|it| it == ALL_HAVE_IT) {
        true => Ok(()),
        false => Err(Error::new(Failure::Cheat, "a server denied a change that it had stored")),
    }
}

impl Writing {
    /// Whether the run of `links` changes any data set, here or elsewhere.
    pub fn is_needed(links: &Links) -> bool {
        !changed(&links.graph).is_empty()
    }

    /// Refuses a run that could not write, before it has done any work.
    pub async fn open(links: &Links, visit: Option<&Visit>) -> Result<Writing, Error> {
        let (graph, mut all) = (&links.graph, BTreeMap::new());
        for dataset in changed(graph).into_values() {
            let Some(circle) = Circle::of(links, visit, dataset)? else { continue };
            let kind = match graph.submission().map(|it| it.offering) {
                None | Some(Offering::Rows) => Kind::Shares,
                Some(Offering::Nothing) => Kind::Empty,
                Some(Offering::Withdrawal) => Kind::Withdrawn,
            };
            let slot = graph
                .submission()
                .map_or(WRITTEN.into(), |it| slot_of(&it.role, circle.visit.member.as_deref()));
            let standing = circle
                .visit
                .keeper
                .on(&circle.kept, |db, kept| catalogue::standing(db, &kept.dataset));
            standing.await?.state.require(kind.last_state(), &dataset.name)?;
            let proposal =
                Proposal { slot, kind, rows: 0, receipt: String::new(), seed: None, parts: vec![] };
            all.insert(dataset.name.clone(), (circle, proposal));
        }
        Ok(Writing(all))
    }

    /// Refuses a contribution of more `rows` than its data set takes.
    pub fn admit(&self, rows: u64) -> Result<(), Error> {
        let mut datasets = self.0.values().map(|it| &it.0.kept.dataset);
        match datasets.find(|it| it.is_contributed() && rows > it.most_rows() as u64) {
            Some(it) => Err(refusal(
                &it.name,
                format_args!("takes at most {} rows from a contributor", it.most_rows()),
            )),
            None => Ok(()),
        }
    }

    /// Takes those of `outputs` that go to data sets. `receipt` is a name for the run that all its hosts have.
    pub fn take(&mut self, links: &Links, receipt: &str, outputs: &mut Vec<(NodeId, Output)>) {
        self.0.values_mut().for_each(|it| it.1.receipt = receipt.into());
        outputs.retain(|(node, output)| {
            let (Some(access), Output::Shares(secret, share)) = (links.graph.access(*node), output)
            else {
                return true;
            };
            let Some((circle, proposal)) = self.0.get_mut(&access.dataset.name) else {
                return true;
            };
            let header = |secret| Header {
                holder: circle.kept.holder.clone(),
                save: receipt.into(),
                secret,
            };
            proposal.parts.push(match secret.part {
                Some(part) => {
                    proposal.rows = secret.ty.shape[0];
                    let stored = StoredSecret::of_part(part, secret.ty.scalar.dtype, proposal.rows);
                    let share = share.reduced(stored.ring);
                    (part.key(), shares::write(&header(stored), &share))
                }
                None => (
                    access.tensor.unwrap_or_default().into(),
                    shares::write(&header(secret.clone()), share),
                ),
            });
            false
        });
    }

    /// Commits, once every host has said that its checks have passed.
    pub async fn commit(self, links: &Links) -> Result<Vec<Receipt>, Error> {
        let (circles, proposals): (Vec<Circle>, Vec<Proposal>) = self.0.into_values().unzip();
        let Some(keeper) = circles.first().map(|it| &*it.visit.keeper) else { return Ok(vec![]) };
        let _under_way = UnderWay(keeper, proposals[0].receipt.clone());
        lock(&keeper.under_way).insert(proposals[0].receipt.clone());
        reach("checked");
        let (mut guards, mut all) = (Vec::new(), Vec::new());
        for (circle, proposal) in circles.iter().zip(proposals) {
            let (guard, keepers) = circle.take_turn(links, circle.kept.gate.read()).await;
            guards.push(guard);
            keeper
                .settle(&circle.kept, |it| it.slot == proposal.slot || it.kind == Kind::Refresh)
                .await?;
            all.push((circle.kept.clone(), keepers, proposal));
        }
        reach("turn");
        let prepared = keeper.database.call(move |db| prepare_all(db, all));
        let changes = prepared.await.inspect_err(|_| links.commit.take_back())?;
        reach("prepared");
        circles.iter().zip(&changes).for_each(|(circle, change)| circle.tell(links, &change.id));
        for (circle, change) in circles.iter().zip(&changes) {
            if circle.hear(links).await.iter().any(|id| *id != change.id) {
                let detail = format!(
                    "the servers differ on the past of the data set {:?}, or on who submits; if no refresh was under way, their operators should compare `moose datasets`",
                    circle.kept.name()
                );
                return Err(Error::new(Failure::Mismatch, detail));
            }
        }
        for (circle, change) in circles.iter().zip(&changes).filter(|it| it.0.kept.liars() > 0) {
            compare_notes(links, circle, change.id.clone()).await?;
        }
        reach("agreed");
        let mut receipts = Vec::new();
        for (circle, change) in circles.iter().zip(changes) {
            keeper.commit(&circle.kept, change.clone()).await?;
            let Change { slot, serial: version, kind, rows, receipt: id, .. } = change;
            let contributor = Some(slot).filter(|slot| slot != WRITTEN);
            receipts.push(Receipt {
                dataset: circle.kept.name().into(),
                id,
                contributor,
                version,
                kind,
                rows,
            });
        }
        reach("committed");
        Ok(receipts)
    }
}

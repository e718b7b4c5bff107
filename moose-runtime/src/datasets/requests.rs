//! What a server is asked about its data sets outside runs, and who may ask it.

use moose_core::lock;
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::catalogue::{self, Kind, State, WRITTEN, execute};
use super::keeper::{Keeper, Kept};
use super::rebuild::{self, Inventory, Plane};
use super::settle::Holding;
use super::{Listing, refusal};
use crate::{Error, Failure};

/// What an operator has its own server do. Anyone else may only list.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// Describes one data set, or all.
    List(Option<String>),
    /// Takes nothing more into it. That binds the other servers too, since a change needs all.
    Close(String),
    /// Deletes this server's shares of it, or of one version that a graph wrote.
    Delete(String, Option<i64>),
    /// Has all its servers replace their shares of it.
    Refresh(String),
    /// Lets this role, which has lost its disk, fetch its shares again.
    Rebuild(String),
}

/// What a [`Command`] gave.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Done {
    /// It was carried out.
    Yes,
    /// The data sets that were listed.
    Listed(Vec<Listing>),
    /// A rebuilding needs the same command from the operators of these roles.
    WaitingFor(Vec<String>),
    /// These data sets were rebuilt and refreshed.
    Rebuilt(Vec<String>),
}

/// All but the first come from another keeper, of the data set that they name.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Command(Command),
    Holdings {
        name: String,
        ids: Vec<String>,
        /// Whether the answer must have the notes that a verdict needs.
        is_noted: bool,
    },
    Settle(String),
    Closed {
        name: String,
        is_barred: bool,
    },
    PrepareRefresh(String, [u8; 32]),
    Restore,
    Inventories,
    Planes(String, Vec<String>),
    /// With the id of the new database.
    Restored(String),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Done(Done),
    Holdings(Vec<Holding>),
    Inventories(Vec<Inventory>),
    Planes(Vec<Vec<Plane>>),
    /// The operator has not let the asker be rebuilt.
    NotGranted,
}

impl Reply {
    pub fn done(self) -> Result<Done, Error> {
        match self {
            Reply::Done(done) => Ok(done),
            _ => Err(Error::new(Failure::Protocol, "the answer is to another question")),
        }
    }
}

/// Who a request is from, by the certificate that it presented.
pub(crate) struct Asker {
    pub role: String,
    pub member: Option<String>,
    pub certificate: Vec<u8>,
}

impl Keeper {
    pub async fn answer(&self, asker: Asker, request: Request) -> Result<Reply, Error> {
        let stranger = || {
            Error::new(
                Failure::Refused,
                format_args!("{} keeps no such data set with it", asker.role),
            )
        };
        let shared = |name: &str| {
            Some(self.named(name)?)
                .filter(|it| it.others().contains(&&*asker.role))
                .ok_or_else(stranger)
        };
        let yes = Reply::Done(Done::Yes);
        match request {
            Request::Command(command) => self.obey(&asker, command).await.map(Reply::Done),
            Request::Holdings { name, ids, is_noted } => self
                .holdings(&shared(&name)?, (&asker.role, ids), is_noted)
                .await
                .map(Reply::Holdings),
            Request::Settle(name) => self.end_refresh(&shared(&name)?).await.map(|()| yes),
            Request::Closed { name, is_barred } => {
                let close = move |db: &Connection, kept: &Kept| {
                    // A liar must not end all runs for good. Once one has read it, each keeper bars it by itself.
                    let is_barred = is_barred && kept.liars() == 0;
                    let state = if is_barred { State::Barred } else { State::Closed };
                    catalogue::advance(db, &kept.dataset, state)
                };
                self.on(&shared(&name)?, close).await.map(|()| yes)
            }
            Request::PrepareRefresh(name, seed) => {
                self.prepare_refresh(&shared(&name)?, seed).await.map(|_| yes)
            }
            Request::Restore if self.all().iter().any(|it| shared(it.name()).is_ok()) => {
                self.restore(&asker.role).await.map(Reply::Done)
            }
            Request::Restore => Err(stranger()),
            _ if !self.has_granted(&asker) => Ok(Reply::NotGranted),
            Request::Inventories => self.inventories(&asker.role).await.map(Reply::Inventories),
            Request::Planes(name, ids) => {
                let (kept, role) = (shared(&name)?, asker.role.clone());
                self.on(&kept, move |db, kept| rebuild::planes(db, kept, &role, &ids))
                    .await
                    .map(Reply::Planes)
            }
            Request::Restored(disk) => self.take_back(&asker, disk).await.map(|()| yes),
        }
    }

    async fn obey(&self, asker: &Asker, command: Command) -> Result<Done, Error> {
        match command.clone() {
            Command::List(name) => return self.list(asker, name).await.map(Done::Listed),
            _ if asker.role != self.role => {
                return Err(Error::new(
                    Failure::Refused,
                    "only its own operator, with its key, can do that",
                ));
            }
            Command::Rebuild(role) => return self.grant(role).await,
            Command::Refresh(name) => self.refresh(&self.named(&name)?).await?,
            Command::Close(name) => {
                let kept = self.named(&name)?;
                self.on(&kept, |db, kept| catalogue::advance(db, &kept.dataset, State::Closed))
                    .await?;
                // One that is away is told when it is back.
                self.announce(&kept).await.unwrap_or_default()
            }
            Command::Delete(name, version) => {
                self.on(&self.named(&name)?, move |db, kept| delete(db, kept, version)).await?;
                lock(&self.resident).forget(&name);
                self.erase().await?
            }
        }
        tracing::info!(command = format!("{command:?}"), "obeyed");
        Ok(Done::Yes)
    }
}

fn delete(db: &Connection, kept: &Kept, version: Option<i64>) -> Result<(), Error> {
    let Some(version) = version else {
        return catalogue::advance(db, &kept.dataset, State::Deleted);
    };
    let found = "dataset = ? AND slot = ? AND serial = ? AND NOT is_pending";
    let Some(change) = catalogue::changes(db, found, params![kept.name(), WRITTEN, version])?.pop()
    else {
        return Err(refusal(
            kept.name(),
            format_args!("has no version {version} that a graph wrote"),
        ));
    };
    // Its entry stays, so that no later version gets its number.
    execute(
        db,
        "DELETE FROM parts WHERE change = (SELECT number FROM changes WHERE id = ?)",
        [&change.id],
    )?;
    execute(db, "UPDATE changes SET kind = ? WHERE id = ?", params![Kind::Deleted, change.id])
        .map(drop)
}

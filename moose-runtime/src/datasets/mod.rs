//! The data sets that a server keeps.
//!
//! Each server has a [catalogue] of *changes*. A change fills a *slot*: a contributor's, the one that graphs write,
//! or that of refreshes. A run [writes](write) one with the other keepers, and they [settle] what a failure leaves
//! in doubt. A run that [reads](read) goes on only if all have the same changes.

mod catalogue;
mod keeper;
#[cfg(test)]
mod lies;
mod listing;
mod local;
mod read;
mod rebuild;
mod refresh;
mod requests;
mod settle;
mod submit;
mod turn;
mod write;

pub use catalogue::{Change, Kind, Standing, State};
pub(crate) use keeper::{Keeper, Peers, Visit};
pub use listing::{Listing, Summary};
pub use local::LocalDatasets;
pub use read::Version;
pub(crate) use read::{Reading, agreed_versions};
pub(crate) use requests::{Asker, Reply, Request};
pub use requests::{Command, Done};
pub use submit::Contribution;
pub use write::Receipt;
pub(crate) use write::{Writing, agreed_receipts};

use crate::{Error, Failure};

fn refusal(name: &str, what: impl std::fmt::Display) -> Error {
    Error::new(Failure::Refused, format_args!("the data set {name:?} {what}"))
}

/// 128 bits in hexadecimal, which name `parts` for `purpose`.
fn digest<'a>(purpose: &str, parts: impl IntoIterator<Item = &'a str>) -> String {
    let mut hash = blake3::Hasher::new_derive_key(purpose);
    for part in parts {
        hash.update(&(part.len() as u64).to_le_bytes()).update(part.as_bytes());
    }
    hash.finalize().to_hex()[..32].into()
}

/// Marks a step of a commit. In a build with debug assertions, `MOOSE_DIE_AT` ends the process at the step that it
/// names, so that tests reach each one exactly.
pub(crate) fn reach(step: &str) {
    #[cfg(debug_assertions)]
    if std::env::var_os("MOOSE_DIE_AT").is_some_and(|at| at == step) {
        std::process::abort();
    }
    tracing::trace!(step, "a commit goes on");
}

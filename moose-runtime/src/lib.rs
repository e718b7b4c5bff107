//! The executor, transport and identities of Moose.
//!
//! [`run_local`] runs every host of a graph in this process, and [`run_role`] runs one of them
//! against its peers. Both use the same protocols and the same executor. A [`serve::Server`] stays
//! up for many runs, which a [`Client`] starts.
//!
//! To read the source, start at `run/mod.rs`, which is one party's run from its loads to its saves. It
//! stands on `executor/`, `session/` and `memory/`. Above it are `cache/`, and then the four ways to
//! start a run: `local.rs`, `role/`, `client.rs` and `serve/`. The last three use `net/`.
//!
//! ```
//! use std::sync::Arc;
//!
//! use moose_core::{Fixed, GraphBuilder, Op, Tensor};
//! use moose_runtime::{Options, run_local};
//! use moose_storage::Memory;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let mut graph = GraphBuilder::new(Fixed::DEFAULT);
//! graph.replicated("secret", ["alice", "bob", "carol"]);
//! let (x, y) = (graph.load("alice", "x"), graph.load("bob", "y"));
//! let is_richer = graph.op("secret", Op::Greater, &[x, y]);
//! graph.save("carol", is_richer, "answer");
//!
//! let data = Memory::default();
//! data.insert("x", Tensor::scalar(1.5e6));
//! data.insert("y", Tensor::scalar(2.5e6));
//! run_local(Arc::new(graph.build()?), |_role| Arc::new(data.clone()), Options::default()).await?;
//! assert_eq!(data.get("answer"), Some(Tensor::scalar(false)));
//! # Ok(())
//! # }
//! ```

mod cache;
mod client;
mod cluster;
mod conversation;
mod database;
pub mod datasets;
mod error;
mod executor;
mod files;
mod identity;
mod ids;
mod local;
mod memory;
pub mod net;
mod options;
pub mod rehearse;
mod report;
mod role;
mod run;
mod serial;
pub mod serve;
mod session;
mod shares;
pub mod threads;

/// The messages and the gRPC service of `proto/moose.proto`.
#[allow(missing_docs, clippy::all)]
pub mod proto {
    tonic::include_proto!("moose.v1");
}

pub use client::Client;
pub use cluster::{Cluster, Member, Role};
pub use conversation::Conversation;
pub use error::Error;
pub use files::{read_graph, read_text};
pub use identity::Identity;
pub use local::{run_local, run_local_through};
pub use options::{Event, Interrupt, Options};
pub use proto::Failure;
pub use report::{Figures, OpReport, Report};
pub use role::run_role;
pub use run::{Outcome, Party, Saved, check_resident};
pub use session::{Channel, Session};

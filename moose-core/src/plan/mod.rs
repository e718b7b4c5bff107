//! From a graph and its input shapes to steps. Planning is a pure function, so every party gets
//! the same plan.
//!
//! The planner lowers each secret op to a few primitives (see [`Kernel`]) and carries a public
//! bound for every tensor. Where a result could wrap around the ring it has an operand checked
//! first, by its owner if it has one and otherwise in secret.

mod circuit;
mod cost;
mod moves;
mod planner;
mod schedule;
mod secret;
mod step;

use std::collections::BTreeMap;

pub use circuit::{Circuit, DIGIT_BITS, Gate, Level};
pub use cost::{Cost, packed_len};
pub use planner::{Announcement, Planner, Stage};
pub use schedule::{Task, WINDOW, schedule};
use serde::{Deserialize, Serialize};
pub use step::{
    Access, Bilinear, CHUNK, FAULT_WORDS, Form, Kernel, Limit, ProductRule, Ring, Site, Step,
    StepId, Term, chunk_count, chunk_range,
};

use crate::{NodeId, Type};

/// What is public about a stored secret, and the same in each party's file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredSecret {
    /// The type of the value.
    #[serde(rename = "type")]
    pub ty: Type,
    /// The ring of its shares.
    pub ring: Ring,
    /// The fraction bits of its encoding.
    pub fraction: i32,
    /// A bound on its encoding, unless it is a boolean or any 64-bit integer.
    pub bound: Option<u128>,
}

/// What a `load` found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Loaded {
    /// A tensor on a host.
    Tensor(Type),
    /// Shares on a secret placement, with the id of the save that wrote them.
    Shares(StoredSecret, String),
}

/// What every `load` of a graph found.
pub type Inputs = BTreeMap<NodeId, Loaded>;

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
mod simplify;
mod stage;
mod step;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use circuit::{
    Circuit, Digit, Gate, LEANEST_DIGIT, Level, Question, WIDEST_DIGIT, WINDOW_STEP,
};
pub use cost::{Cost, packed_len};
pub use planner::{Planner, ROUND_BYTES};
pub use schedule::{Task, WINDOW, schedule};
use serde::{Deserialize, Serialize};
pub use stage::{Announcement, Stage};
pub use step::{
    Access, Bilinear, CHUNK, FAULT_WORDS, Form, Kernel, Limit, ProductRule, Ring, Site, Step,
    StepId, Term, chunk_count, chunk_range,
};

use crate::{Graph, NodeId, Op, Result, Type};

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

/// Plans as much of a graph as its declared types allow, to find mistakes before any party connects.
pub fn check_declared(graph: &Arc<Graph>) -> Result<()> {
    let mut inputs = Inputs::new();
    for (index, node) in graph.nodes().iter().enumerate() {
        match &node.op {
            Op::Load { dtype: Some(scalar), shape: Some(shape), .. }
                if !shape.contains(&-1) && node.on < graph.hosts().len() =>
            {
                let shape = crate::shape::lengths(shape)
                    .map_err(|error| error.within("field `shape`").at(index, graph.label(index)))?;
                inputs.insert(index, Loaded::Tensor(Type { scalar: *scalar, shape }));
            }
            Op::Load { .. } => return Ok(()),
            _ => {}
        }
    }
    Planner::new(graph.clone(), inputs).next_stage().map(drop)
}

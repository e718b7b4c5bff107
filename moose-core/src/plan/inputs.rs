//! What planning needs to know of a graph's inputs.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Planner, Ring};
use crate::shape::{self, Tuple};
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

impl Loaded {
    /// The type of what was loaded.
    pub fn ty(&self) -> &Type {
        match self {
            Loaded::Tensor(ty) => ty,
            Loaded::Shares(stored, _) => &stored.ty,
        }
    }

    /// Checks it against the `dtype` and `shape` of its `load`.
    pub fn check(&self, load: &Op) -> Result<()> {
        let (Op::Load { dtype, shape, .. }, found) = (load, self.ty()) else {
            bail!("not a `load`")
        };
        if let Some(dtype) = dtype {
            ensure!(
                *dtype == found.scalar,
                "the dtype is {}, but the graph says {dtype}",
                found.scalar
            );
        }
        if let Some(shape) = shape {
            let agrees = |(&said, &is): (&i64, &usize)| said == -1 || said == is as i64;
            let matches =
                shape.len() == found.shape.len() && shape.iter().zip(&found.shape).all(agrees);
            ensure!(
                matches,
                "the shape is {}, but the graph says {}",
                Tuple(&found.shape),
                Tuple(shape)
            );
        }
        shape::check(&found.shape)
    }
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
                let shape = shape::lengths(shape)
                    .map_err(|error| error.within("field `shape`").at(index, graph.label(index)))?;
                inputs.insert(index, Loaded::Tensor(Type { scalar: *scalar, shape }));
            }
            Op::Load { .. } => return Ok(()),
            _ => {}
        }
    }
    Planner::new(graph.clone(), inputs).next_stage().map(drop)
}

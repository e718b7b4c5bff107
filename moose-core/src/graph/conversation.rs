//! Shares that pass from one run of a graph to the next in memory, as a decoder's cache does between the
//! turns of a conversation.

use super::{Graph, Node, NodeId, Placement};
use crate::plan::{Ring, StoredSecret};
use crate::{DType, Op, Type};

impl Graph {
    /// If `node` loads or saves the state of a conversation, what the first turn finds there.
    ///
    /// Such a `load` is `resident`, on a replicated or checked placement that also saves to its key. It declares a
    /// fixed-point, integer or boolean dtype, and a shape with a -1, which stands for 0 at first.
    pub fn conversation_state(&self, node: NodeId) -> Option<StoredSecret> {
        let Node { op, on, .. } = &self.nodes[node];
        let is_replicated =
            matches!(self.placements[*on], Placement::Replicated(_) | Placement::Checked(_));
        let key = op.key().filter(|_| is_replicated && self.access(node).is_none())?;
        let alike = || self.nodes.iter().filter(|it| it.on == *on && it.op.key() == Some(key));
        alike().find(|it| matches!(it.op, Op::Save { .. }))?;
        alike().find_map(|it| match &it.op {
            Op::Load { resident: true, dtype: Some(scalar), shape: Some(shape), .. }
                if shape.contains(&-1) =>
            {
                let (ring, fraction, bound) = match (scalar.fixed, scalar.dtype) {
                    (Some(it), _) if it.ring_bits() == 64 => (Ring::Z64, it.fraction, Some(0)),
                    (Some(it), _) => (Ring::Z128, it.fraction, Some(0)),
                    (None, DType::Bool) => (Ring::Bit, 0, None),
                    (None, DType::Int64 | DType::Uint64) => (Ring::Z64, 0, Some(0)),
                    _ => return None,
                };
                let shape = shape.iter().map(|&len| len.max(0) as usize).collect();
                let ty = Type { scalar: *scalar, shape };
                Some(StoredSecret { ty, ring, fraction: fraction as i32, bound, part: None })
            }
            _ => None,
        })
    }
}

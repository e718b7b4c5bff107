//! What each op's value depends on, which in a loop includes later ops.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::{Graph, NodeId, Region};
use crate::Op;

impl Graph {
    /// The ops that the value of `node` follows from. Those are its inputs, except for markers:
    ///
    /// - a carry reads its initial value and its next one, which usually comes later;
    /// - a test reads its condition;
    /// - a result reads its carry and then the loop's test, which decides the step that it is from.
    pub fn reads(&self, node: NodeId) -> Cow<'_, [NodeId]> {
        let inputs = &self.nodes[node].inputs;
        match self.nodes[node].op {
            Op::Carry => inputs[1..].iter().copied().chain(self.next_of(node)).collect(),
            Op::While => inputs[1..].into(),
            Op::EndLoop => Cow::default(),
            Op::Result { .. } => {
                let test = self.region(inputs[0]).and_then(|region| region.test);
                self.carry_of(node).into_iter().chain(test).collect()
            }
            _ => inputs.into(),
        }
    }

    /// Computes a fact of every op from the facts of those that it [reads](Graph::reads).
    ///
    /// `update` is called on each op in order, and returns whether its fact changed. The ops of a loop
    /// are called again until none does, before any op after the loop. So facts must start empty, and
    /// only grow.
    pub fn propagate(&self, mut update: impl FnMut(NodeId) -> bool) {
        for node in 0..self.nodes.len() {
            update(node);
            if let Some(region) = self.region(node)
                && (region.end, region.parent) == (node, None)
            {
                self.repeat_until_unchanged(region, &mut update);
            }
        }
    }

    fn repeat_until_unchanged(&self, region: &Region, update: &mut impl FnMut(NodeId) -> bool) {
        let nodes = region.head..region.end;
        let mut readers = vec![Vec::new(); nodes.len()];
        for node in nodes.clone() {
            for read in self.reads(node).iter().filter(|read| nodes.contains(read)) {
                readers[read - region.head].push(node);
            }
        }
        // Only carries read what had no fact yet.
        let mut stale: BTreeSet<NodeId> =
            nodes.filter(|&node| self.nodes[node].op == Op::Carry).collect();
        while let Some(node) = stale.pop_first() {
            if update(node) {
                stale.extend(&readers[node - region.head]);
            }
        }
    }
}

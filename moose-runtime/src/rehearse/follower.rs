//! A run in the clear that keeps just ahead of a simulation, so that neither holds every value.

use std::collections::HashMap;

use moose_core::plan::{Reference, Samples};
use moose_core::{Graph, NodeId, Tensor};

/// A moment of a run, in an order that is the run's: the head and the step of each loop that is
/// running, from the outermost in, and then the op.
type Moment = Vec<(NodeId, u64)>;

pub(super) struct Follower<'a> {
    graph: &'a Graph,
    reference: Reference<'a>,
    reached: Moment,
    /// The latest value of each secret op, until it is asked for.
    ahead: HashMap<NodeId, (Moment, Tensor)>,
}

impl<'a> Follower<'a> {
    /// It takes the memory that the rehearsal's first run in the clear did, which is set aside.
    pub fn new(graph: &'a Graph, samples: &'a Samples) -> Follower<'a> {
        let reference = Reference::new(graph, samples, u64::MAX);
        Follower { graph, reference, reached: vec![], ahead: HashMap::new() }
    }

    /// The value in the clear of a secret op at `steps` of the loops around it. There is none if a
    /// rounding has made the simulation take more steps than this run.
    pub fn value(&mut self, node: NodeId, steps: &[u64]) -> Option<Tensor> {
        let wanted = moment(self.graph, node, steps);
        while self.reached < wanted {
            let (node, tensor, _) = self.reference.step().ok()??;
            self.reached = moment(self.graph, node, self.reference.steps());
            if self.graph.placements()[self.graph.nodes()[node].on].is_secret() {
                self.ahead.insert(node, (self.reached.clone(), tensor));
            }
        }
        self.ahead.get(&node).filter(|(moment, _)| *moment == wanted)?;
        self.ahead.remove(&node).map(|(_, tensor)| tensor)
    }
}

/// A value that is the same at every step is computed before its loop, and counts as of the first.
fn moment(graph: &Graph, node: NodeId, steps: &[u64]) -> Moment {
    let mut heads: Vec<NodeId> = graph.regions_around(node).map(|region| region.head).collect();
    heads.reverse();
    let steps = steps.iter().copied().chain(std::iter::repeat(0));
    heads.into_iter().zip(steps).chain([(node, 0)]).collect()
}

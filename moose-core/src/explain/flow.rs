//! Who gives what and who learns what. It follows from the graph alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::{Graph, HostId, NodeId, Op, Placement, PlacementId};

/// A set of placements. Most values have the same one as an input, so they share it.
pub(super) type Parties = Arc<BTreeSet<PlacementId>>;

/// Adds `more` to `parties`, and copies a set only if the result is a new one.
pub(crate) fn unite(parties: &mut Arc<BTreeSet<usize>>, more: &Arc<BTreeSet<usize>>) {
    if Arc::ptr_eq(parties, more) || more.is_subset(parties) {
        return;
    }
    if parties.is_subset(more) {
        *parties = more.clone();
    } else {
        Arc::make_mut(parties).extend(more.iter());
    }
}

/// A value that a host sees in the clear, and did not make itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Disclosure {
    /// The op that makes the value, or a `check` or a loop's test whose outcome the host is told.
    pub node: NodeId,
    /// The hosts, and secret placements with stored shares or draws, whose inputs it depends on.
    pub sources: Vec<PlacementId>,
}

/// The flow of information in a graph.
#[derive(Clone, Debug)]
pub struct Flow {
    /// For each host, what it learns, in the order of the graph.
    pub learns: Vec<Vec<Disclosure>>,
    /// The values whose shapes depend on data and become public.
    pub public_shapes: Vec<Disclosure>,
    /// Hosts that give values to a placement that they are not part of and that has no dealer.
    /// Nobody else can check the range of those.
    pub unchecked: Vec<(HostId, PlacementId)>,
    sources: Vec<Parties>,
}

impl Flow {
    /// Follows every value of `graph`.
    pub fn of(graph: &Graph) -> Flow {
        let (sources, has_hidden_shape) = follow(graph);
        let mut learns = vec![BTreeMap::new(); graph.hosts().len()];
        let (mut public_shapes, mut unchecked) = (BTreeMap::new(), BTreeSet::new());
        for (index, node) in graph.nodes().iter().enumerate() {
            let placement = &graph.placements()[node.on];
            for input in moved(graph, index).filter(|&input| !sources[input].is_empty()) {
                let from = graph.nodes()[input].on;
                if has_hidden_shape[input] {
                    public_shapes.insert(input, sources[input].clone());
                }
                if node.op == Op::Shape {
                    continue;
                }
                if !placement.is_secret() {
                    for host in graph.members(node.on).into_iter().filter(|&host| host != from) {
                        learns[host].insert(input, sources[input].clone());
                    }
                }
                if placement.lacks_dealer()
                    && graph.placements()[from] == Placement::Host
                    && !placement.members().contains(&from)
                {
                    unchecked.insert((from, node.on));
                }
            }
            let told = match &node.op {
                _ if sources[index].is_empty() => vec![],
                // Only hosts with work in the loop are told, but the others can count its rounds.
                Op::While => (0..graph.hosts().len()).collect(),
                Op::Check { tell: Some(host), .. } => graph.host(host).into_iter().collect(),
                _ => vec![],
            };
            for host in told.into_iter().filter(|&host| host != node.on) {
                learns[host].insert(index, sources[index].clone());
            }
        }
        let list = |learnt: BTreeMap<NodeId, Parties>| {
            learnt
                .into_iter()
                .map(|(node, sources)| Disclosure {
                    node,
                    sources: sources.iter().copied().collect(),
                })
                .collect()
        };
        Flow {
            learns: learns.into_iter().map(list).collect(),
            public_shapes: list(public_shapes),
            unchecked: unchecked.into_iter().collect(),
            sources,
        }
    }

    /// The hosts, and secret placements with stored shares or draws, whose inputs an op's value depends on.
    pub fn sources(&self, node: NodeId) -> &BTreeSet<PlacementId> {
        &self.sources[node]
    }

    /// Those whose inputs decide whether an op fails: its own sources, and those of the conditions
    /// that decide how often it runs.
    pub fn tested(&self, graph: &Graph, node: NodeId) -> Arc<BTreeSet<PlacementId>> {
        with_conditions(graph, &self.sources, node)
    }
}

/// Whether an op reads a file.
pub(crate) fn is_load(op: &Op) -> bool {
    matches!(op, Op::Load { .. } | Op::LoadTable { .. })
}

/// What `parties` has for `node`, and for the test of each loop around it.
pub(super) fn with_conditions(graph: &Graph, parties: &[Parties], node: NodeId) -> Parties {
    let mut all = parties[node].clone();
    for test in graph.regions_around(node).filter_map(|region| region.test) {
        unite(&mut all, &parties[test]);
    }
    all
}

/// The values that an op reads from other placements.
pub(super) fn moved(graph: &Graph, node: NodeId) -> impl Iterator<Item = NodeId> {
    let nodes = graph.nodes();
    let reads = graph.reads(node).into_owned().into_iter();
    reads.filter(move |&read| nodes[read].on != nodes[node].on && nodes[read].op.has_value())
}

/// The sources of each op, and whether its shape depends on data and has not left its host.
fn follow(graph: &Graph) -> (Vec<Parties>, Vec<bool>) {
    let mut sources = vec![Parties::default(); graph.nodes().len()];
    let mut has_hidden_shape = vec![false; graph.nodes().len()];
    graph.propagate(|index| {
        let (node, reads) = (&graph.nodes()[index], graph.reads(index));
        // A draw can mask data, so whoever is shown it is told something, as they are by a load.
        let is_source = is_load(&node.op) || node.op.is_random();
        let mut own = Arc::new(BTreeSet::from_iter(is_source.then_some(node.on)));
        let mut is_hidden = matches!(node.op, Op::Select { .. });
        for (position, &input) in reads.iter().enumerate() {
            let stays_hidden = has_hidden_shape[input] && graph.nodes()[input].on == node.on;
            // Constants are in the graph, and shapes are public.
            if sources[input].is_empty() || (node.op == Op::Shape && !stays_hidden) {
                continue;
            }
            is_hidden |= stays_hidden || position >= node.op.operand_count(reads.len());
            unite(&mut own, &sources[input]);
        }
        is_hidden &= node.op.has_value();
        let has_grown = (own.len(), is_hidden) != (sources[index].len(), has_hidden_shape[index]);
        (sources[index], has_hidden_shape[index]) = (own, is_hidden);
        has_grown
    });
    (sources, has_hidden_shape)
}

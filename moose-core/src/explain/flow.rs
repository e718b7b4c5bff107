//! Who gives what and who learns what. It follows from the graph alone.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use crate::{Graph, HostId, NodeId, Op, Placement, PlacementId};

/// A set of placements. Most values have the same one as an input, so they share it.
pub(super) type Parties = Rc<BTreeSet<PlacementId>>;

/// Adds `more` to `parties`, and copies a set only if the result is a new one.
pub(super) fn unite(parties: &mut Parties, more: &Parties) {
    if Rc::ptr_eq(parties, more) || more.is_subset(parties) {
        return;
    }
    if parties.is_subset(more) {
        *parties = more.clone();
    } else {
        Rc::make_mut(parties).extend(more.iter());
    }
}

/// A value that a host sees in the clear, and did not make itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Disclosure {
    /// The op that makes the value, or a `check` whose outcome the host is told.
    pub node: NodeId,
    /// The hosts, and secret placements with stored shares, whose inputs it depends on.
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
        let mut sources: Vec<Parties> = Vec::with_capacity(graph.nodes().len());
        let mut has_hidden_shape = Vec::with_capacity(graph.nodes().len());
        let mut learns = vec![BTreeMap::new(); graph.hosts().len()];
        let (mut public_shapes, mut unchecked) = (BTreeMap::new(), BTreeSet::new());
        for node in graph.nodes() {
            let placement = &graph.placements()[node.on];
            let mut own =
                Rc::new(BTreeSet::from_iter(matches!(node.op, Op::Load { .. }).then_some(node.on)));
            let mut is_hidden = matches!(node.op, Op::Select { .. });
            for (index, &input) in node.inputs.iter().enumerate() {
                let from = graph.nodes()[input].on;
                if has_hidden_shape[input] && from != node.on {
                    public_shapes.insert(input, sources[input].clone());
                }
                let stays_hidden = has_hidden_shape[input] && from == node.on;
                // Constants are in the graph, and shapes are public.
                if sources[input].is_empty() || (node.op == Op::Shape && !stays_hidden) {
                    continue;
                }
                is_hidden |= stays_hidden || index >= node.op.operand_count(node.inputs.len());
                unite(&mut own, &sources[input]);
                if from != node.on && !placement.is_secret() {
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
            if let Op::Check { tell: Some(host), .. } = &node.op
                && let Ok(host) = graph.host(host)
                && host != node.on
                && !own.is_empty()
            {
                learns[host].insert(sources.len(), own.clone());
            }
            has_hidden_shape.push(is_hidden);
            sources.push(own);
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

    /// The hosts, and secret placements with stored shares, whose inputs an op's value depends on.
    pub fn sources(&self, node: NodeId) -> &BTreeSet<PlacementId> {
        &self.sources[node]
    }
}

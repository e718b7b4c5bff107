//! What a party can bend: the values that a client can replace, and the questions that anyone can put
//! to others' inputs by making a run fail.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use super::Flow;
use super::flow::{Parties, is_load, moved, unite, with_conditions};
use crate::{Graph, HostId, Node, NodeId, Op, PlacementId, host};

/// The influence of each host on a run. It follows from the graph alone.
#[derive(Clone, Debug)]
pub struct Influence {
    /// For each client, the results of its own ops that others use. It can give anything in their place.
    pub replaceable: BTreeMap<HostId, BTreeSet<NodeId>>,
    /// Each client and value that leaves it more than once, with nothing to make the copies agree.
    pub copied: BTreeMap<(HostId, NodeId), Copies>,
    /// For each host, whose inputs meet a value of its choosing in an op that can fail.
    pub tests: Vec<BTreeSet<PlacementId>>,
    /// The ops that fail on some data however wide the type, each with what it requires.
    pub conditions: Vec<(NodeId, &'static str)>,
}

/// Where a client sends one value.
#[derive(Clone, Debug, Default)]
pub struct Copies {
    /// The hosts that it is sent to in the clear, and the placements that it is shared on.
    pub to: BTreeSet<PlacementId>,
    /// Whether a loop may have it sent in the clear on each step.
    pub is_repeated: bool,
}

impl Copies {
    /// Copies on placements that have a dealer are compared in secret. No others are.
    fn can_differ(&self, graph: &Graph) -> bool {
        let is_compared = |&id: &PlacementId| {
            graph.placements()[id].is_secret() && !graph.placements()[id].lacks_dealer()
        };
        self.is_repeated || (self.to.len() > 1 && !self.to.iter().all(is_compared))
    }
}

impl Influence {
    /// Follows every value of `graph`.
    pub fn of(graph: &Graph, flow: &Flow) -> Influence {
        let computes: Vec<bool> = (0..graph.hosts().len()).map(|id| graph.computes(id)).collect();
        // A mirrored placement's ops are run by a member that computes, or else by its first.
        let runner = |placement: PlacementId| {
            let members = graph.members(placement);
            members.iter().copied().find(|&member| computes[member]).unwrap_or(members[0])
        };
        // With a checked placement any host may cheat in its own ops.
        let client_of = |placement: PlacementId| match graph.placements()[placement].is_secret() {
            true => None,
            false => Some(runner(placement)).filter(|&host| !graph.is_trusted(host)),
        };
        let clients: Vec<Option<HostId>> = (0..graph.placements().len()).map(client_of).collect();
        let mut influence = Influence {
            replaceable: BTreeMap::new(),
            copied: BTreeMap::new(),
            tests: vec![BTreeSet::new(); graph.hosts().len()],
            conditions: vec![],
        };
        let choosers = choosers(graph, flow, &clients);
        let mut meetings = HashSet::new();
        for (index, node) in graph.nodes().iter().enumerate() {
            let is_secret = graph.placements()[node.on].is_secret();
            let mut given: Vec<NodeId> = vec![];
            if reads_elements(graph, flow, index) {
                given.extend(moved(graph, index));
            }
            // A condition stays where it is, but the other hosts act on it.
            if node.op == Op::While {
                given.push(node.inputs[1]);
            }
            for input in given.into_iter().filter(|&input| !choosers[input].is_empty()) {
                let from = &graph.nodes()[input];
                let client = clients[from.on].filter(|_| !graph.is_worked_out_by_each(input));
                let Some(client) = client else { continue };
                if !is_load(&from.op) {
                    influence.replaceable.entry(client).or_default().insert(input);
                }
                let is_to_all = is_secret || graph.is_worked_out_by_each(index);
                let to = if is_to_all { node.on } else { runner(node.on) };
                if to != client {
                    let copies = influence.copied.entry((client, input)).or_default();
                    copies.to.insert(to);
                    // A carry's initial value is sent before its loop begins.
                    let mut loops =
                        graph.regions_around(index).skip(usize::from(node.op == Op::Carry));
                    copies.is_repeated |= !is_secret && loops.any(|it| !it.contains(input));
                }
            }
            // A `check` of shapes tests no data, but it does decide whether anything is released.
            let is_check = matches!(node.op, Op::Check { .. } | Op::While);
            let tested = flow.tested(graph, index);
            if is_check || (can_fail(graph, node) && !tested.is_empty()) {
                meetings.insert((with_conditions(graph, &choosers, index), tested));
                influence.conditions.extend(condition(graph, flow, index).map(|it| (index, it)));
            }
        }
        influence.copied.retain(|_, copies| copies.can_differ(graph));
        for (choosers, sources) in meetings {
            for &host in choosers.iter() {
                influence.tests[host].extend(sources.iter().filter(|&&source| source != host));
            }
        }
        influence
    }
}

/// Whether an op needs more of its inputs than their public shapes.
fn reads_elements(graph: &Graph, flow: &Flow, node: NodeId) -> bool {
    graph.nodes()[node].op != Op::Shape || !flow.sources(node).is_empty()
}

/// The hosts that have a say in each value: its sources, and clients that ran an op on the way.
fn choosers(graph: &Graph, flow: &Flow, clients: &[Option<HostId>]) -> Vec<Parties> {
    let mut choosers = vec![Parties::default(); graph.nodes().len()];
    graph.propagate(|index| {
        let node = &graph.nodes()[index];
        let chooser = match node.op {
            _ if !reads_elements(graph, flow, index) => return false,
            Op::Load { .. } | Op::LoadTable { .. } => {
                Some(node.on).filter(|&on| !graph.placements()[on].is_secret())
            }
            Op::Constant { .. } | Op::Loop { .. } | Op::While | Op::EndLoop => None,
            _ => clients[node.on].filter(|_| !graph.is_worked_out_by_each(index)),
        };
        let mut own = Arc::new(BTreeSet::from_iter(chooser));
        graph.reads(index).iter().for_each(|&input| unite(&mut own, &choosers[input]));
        own.len() != std::mem::replace(&mut choosers[index], own.clone()).len()
    });
    choosers
}

/// Whether some inputs could make the op fail. Which secret ops get a range check depends on shapes
/// and dtypes, so any may, unless the placement has no dealer to check with.
fn can_fail(graph: &Graph, node: &Node) -> bool {
    let placement = &graph.placements()[node.on];
    match node.op {
        Op::Load { .. } | Op::LoadTable { .. } | Op::Loop { .. } | Op::EndLoop => false,
        Op::Save { .. } | Op::SaveTable { .. } => {
            placement.is_secret() && !placement.lacks_dealer()
        }
        _ => !placement.lacks_dealer(),
    }
}

/// What the op requires of data, apart from the range of its type.
fn condition(graph: &Graph, flow: &Flow, index: NodeId) -> Option<&'static str> {
    let node = &graph.nodes()[index];
    let is_secret = graph.placements()[node.on].is_secret();
    // How far a loop's index gets can depend on data too.
    let is_data = |position: usize| !flow.tested(graph, node.inputs[position]).is_empty();
    let is_count = |position: usize| match &graph.nodes()[node.inputs[position]].op {
        Op::Constant { value, .. } => {
            host::to::<f64>(value).iter().all(|&n| n >= 0.0 && n.fract() == 0.0)
        }
        _ => false,
    };
    Some(match &node.op {
        Op::Check { .. } => "its condition holds",
        Op::While => "the loop ends within its steps",
        Op::Backward { .. } if node.op.requirement().is_some() => node.op.requirement()?[0],
        Op::Backward { of, .. } => {
            let of = of.differentiated();
            let has_domain =
                of.definition().real.as_ref().is_some_and(|it| it.domain.condition().is_some());
            let divides =
                has_domain || matches!(of, Op::Divide | Op::Remainder | Op::Pow | Op::Std { .. });
            match of.indices_input() {
                Some(_) => "each index is in range",
                None if matches!(of, Op::Histogram) => "the edges ascend",
                None if divides && is_secret => "the gradient is finite",
                None => return None,
            }
        }
        op if op.indices_input().is_some_and(is_data) => "each index is in range",
        Op::Searchsorted { .. } if is_data(0) => "the elements to search among ascend",
        Op::Histogram if is_data(1) => "the edges ascend",
        Op::FloorDivide | Op::Remainder if is_data(1) => "the divisor is not zero",
        Op::Pow if !is_count(1) => "the power is defined",
        Op::Slogdet { .. } if !is_secret => return None,
        op if op.is_linear_algebra() => op.requirement()?[0],
        Op::Cast { dtype } if !is_secret && dtype.dtype.is_integer() => "each float fits the dtype",
        _ if !is_secret => return None,
        Op::Divide if is_data(1) => "the divisor is not zero",
        op => op.definition().real.as_ref()?.domain.condition()?,
    })
}

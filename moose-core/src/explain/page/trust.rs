//! Where a graph with a checked placement still counts on somebody's honesty.

use std::collections::BTreeSet;

use super::{MOST_ENTRIES, Page};
use crate::explain::flow::moved;
use crate::host::is_reproducible;
use crate::plan::movers;
use crate::{DType, Graph, NodeId, Placement, PlacementId};

/// Whether one party could change the value of `node` unnoticed, on its way to the placement `to`. Each host of
/// a mirrored placement works out its values alone, and two pass them on, of which one is honest if both have seats.
fn is_unchecked(graph: &Graph, node: NodeId, to: PlacementId) -> bool {
    let on = graph.nodes()[node].on;
    match &graph.placements()[on] {
        Placement::Host | Placement::Checked(_) => false,
        Placement::Mirrored(hosts) => {
            let is_passed_on = graph.members(to).iter().any(|host| !hosts.contains(host));
            !graph.is_worked_out_by_each(node) || (is_passed_on && graph.may_all_cheat(hosts))
        }
        _ => true,
    }
}

impl Page<'_> {
    pub(super) fn weaker_placements(&mut self) {
        let graph = self.graph;
        let Some(checked) = graph.checked() else { return };
        let mut values = vec![BTreeSet::new(); graph.placements().len()];
        for (index, node) in graph.nodes().iter().enumerate() {
            // What is stored is used later, and what stays on its placement shows in what leaves it.
            let stays = matches!(graph.placements()[node.on], Placement::Mirrored(_))
                || node.op.key().is_some();
            let read = node.inputs.iter().copied().filter(|_| stays).chain(moved(graph, index));
            // A save or a check there has no value that could show later.
            let is_last_use = graph.placements()[node.on].is_secret()
                && node.on != checked
                && !node.op.has_value();
            // Everyone can work out what follows from constants, unless its rounding depends on the CPU.
            let can_change = |&input: &NodeId| {
                let op = &graph.nodes()[input].op;
                !self.flow.sources(input).is_empty() || !is_reproducible(op, DType::Float64.into())
            };
            for input in read.filter(can_change) {
                if is_unchecked(graph, input, node.on) {
                    values[graph.nodes()[input].on].insert(input);
                } else if is_last_use {
                    values[node.on].insert(input);
                }
            }
        }
        let line = |(on, values): (PlacementId, &BTreeSet<NodeId>)| {
            let (mut hosts, is_secret) = (graph.members(on), graph.placements()[on].is_secret());
            let outsiders = movers(&graph.members(checked), &hosts)
                .map(|it| (!hosts.contains(&it)).then_some(it));
            hosts.extend(outsiders.into_iter().flatten().filter(|_| is_secret));
            let harm = if is_secret { "change or read" } else { "change" };
            format!(
                "!! {} is not checked. One of {} that cheats could {harm} {} unnoticed, and so change all that follows, on {} too.",
                self.party(on),
                self.names(&hosts),
                self.values(values),
                self.party(checked)
            )
        };
        let entries = values.iter().enumerate().filter(|it| !it.1.is_empty()).map(line).collect();
        self.section("Where a cheat is not caught", self.detail.first(entries, MOST_ENTRIES));
    }
}

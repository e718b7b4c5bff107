//! What `moose inspect` says of loops, against the same ops written out and against the planner.

use std::collections::BTreeSet;

use moose_core::explain::{Exposure, Flow, Influence, Released, releases};
use moose_core::plan::{Kernel, Planner};
use moose_core::{Graph, GraphBuilder, HostId, NodeId, Op};
use serde_json::json;

use crate::harness::op;
use crate::random_graphs::*;

const PLACEMENTS: &[&str] = &["secret", "secret", "secret", "pair", "alice", "bob", "dave"];

/// A graph with each loop written out in full, and none of their tests.
struct Unrolled<'a> {
    graph: &'a Graph,
    builder: GraphBuilder,
    /// For each op of `graph`, its latest copy.
    latest: Vec<NodeId>,
    /// For each copy, the op of `graph`.
    origins: Vec<NodeId>,
}

impl Unrolled<'_> {
    fn of(graph: &Graph) -> (Graph, Vec<NodeId>) {
        let (builder, count) = (GraphBuilder::like(graph), graph.nodes().len());
        let mut unrolled = Unrolled { graph, builder, latest: vec![0; count], origins: vec![] };
        unrolled.copy_all(0, count);
        (unrolled.builder.build().unwrap(), unrolled.origins)
    }

    fn add(&mut self, origin: NodeId, op: Op, inputs: &[NodeId]) {
        let on = self.graph.name(self.graph.nodes()[origin].on);
        self.latest[origin] = self.builder.op(on, op, inputs);
        self.origins.push(origin);
    }

    /// The latest copies of the inputs of `node`.
    fn inputs(&self, node: NodeId) -> Vec<NodeId> {
        self.graph.nodes()[node].inputs.iter().map(|&input| self.latest[input]).collect()
    }

    fn copy_all(&mut self, mut id: NodeId, end: NodeId) {
        let graph = self.graph;
        while id < end {
            let Some(region) = graph.region(id).filter(|region| region.head == id) else {
                if graph.nodes()[id].op != Op::While {
                    self.add(id, graph.nodes()[id].op.clone(), &self.inputs(id));
                }
                id += 1;
                continue;
            };
            let mut values: Vec<NodeId> =
                region.carries.clone().map(|carry| self.inputs(carry)[1]).collect();
            for index in 0..=region.steps {
                for (carry, &value) in region.carries.clone().zip(&values) {
                    self.add(carry, Op::Identity, &[value]);
                }
                if index < region.steps {
                    self.add(id, op("constant", json!({"value": index})), &[]);
                    self.copy_all(region.carries.end, region.end);
                    values = self.inputs(region.end)[1..].to_vec();
                }
            }
            for (result, carry) in region.results().zip(region.carries.clone()) {
                self.add(result, Op::Identity, &[self.latest[carry]]);
            }
            id = region.results().end;
        }
    }
}

#[test]
fn a_loop_is_said_to_release_all_that_its_steps_do() {
    let (mut compared, mut carried) = (0, 0);
    for seed in 0..30 {
        let graph = random_graph_with_loops(seed, PLACEMENTS);
        let (text, (unrolled, origins)) = (graph.to_json(), Unrolled::of(&graph));
        assert_eq!(text.parse::<Graph>().unwrap().nodes(), graph.nodes(), "seed {seed}");
        let [flow, unrolled_flow] = [&*graph, &unrolled].map(Flow::of);
        for (copy, &origin) in origins.iter().enumerate() {
            let sources = unrolled_flow.sources(copy);
            assert!(sources.is_subset(flow.sources(origin)), "seed {seed}: op {origin}\n{text}");
            let node = &graph.nodes()[origin];
            carried += usize::from(
                node.op == Op::Carry && !sources.is_subset(flow.sources(node.inputs[1])),
            );
        }
        let said = releases(&graph, &flow);
        for release in releases(&unrolled, &unrolled_flow) {
            let context = format!("seed {seed}: {release:?}\n{text}");
            let own =
                said.iter().find(|it| (it.node, it.what) == (origins[release.node], release.what));
            let own = own.expect(&context);
            assert!(release.to.iter().all(|host| own.to.contains(host)), "{context}");
            for (exposure, load) in release.rows {
                let is_said =
                    |&(said, at): &(Exposure, NodeId)| at == origins[load] && said <= exposure;
                assert!(own.rows.iter().any(is_said), "{own:?}, {context}");
            }
            compared += 1;
        }
        let tests = Influence::of(&graph, &flow).tests;
        for (host, tested) in Influence::of(&unrolled, &unrolled_flow).tests.iter().enumerate() {
            assert!(tested.is_subset(&tests[host]), "seed {seed}: host {host}\n{text}");
        }
    }
    assert!(compared > 150 && carried > 30, "{compared} {carried}");
}

#[test]
fn the_plan_of_a_loop_tells_only_the_hosts_that_the_page_names() {
    let (mut conditions, mut openings) = (0, 0);
    for seed in 100..140 {
        let graph = random_graph_with_loops(seed, PLACEMENTS);
        let (flow, text) = (Flow::of(&graph), graph.to_json());
        let said = releases(&graph, &flow);
        let receivers = |node: NodeId| -> BTreeSet<HostId> {
            let own = said.iter().filter(|it| it.node == node && it.what != Released::Shape);
            let host = Some(graph.nodes()[node].on).filter(|&on| on < graph.hosts().len());
            own.flat_map(|release| release.to.iter().copied()).chain(host).collect()
        };
        let is_known = |node: NodeId, host: &HostId| {
            flow.sources(node).is_empty() || receivers(node).contains(host)
        };
        let stage = Planner::new(graph.clone(), tables(&graph, ROWS)).next_stage().unwrap();
        for step in &stage.steps {
            let context = || format!("seed {seed}: {step:?}\n{text}");
            if matches!(step.kernel, Kernel::While) {
                assert!(step.site.hosts.iter().all(|it| is_known(step.node, it)), "{}", context());
                conditions += 1;
                continue;
            }
            for host in step.receivers() {
                let reads = graph.reads(step.node);
                let is_said = is_known(step.node, host) && !graph.nodes()[step.node].op.has_value();
                let is_read =
                    |&read: &NodeId| graph.nodes()[read].on != *host && is_known(read, host);
                assert!(is_said || reads.iter().any(is_read), "{}", context());
                openings += 1;
            }
        }
    }
    assert!(conditions > 12 && openings > 100, "{conditions} {openings}");
}

#[test]
fn markers_out_of_order_are_refused() {
    let error = |add: &dyn Fn(&mut GraphBuilder, NodeId, NodeId)| {
        let mut graph = crate::harness::Trial::new(crate::harness::NARROW).graph;
        let x = graph.load("alice", "x");
        let head = graph.op("secret", Op::Loop { start: 0, steps: 2 }, &[]);
        add(&mut graph, head, x);
        graph.build().unwrap_err().message
    };
    assert!(error(&|_, _, _| ()).contains("ends inside a loop"));
    assert!(error(&|graph, head, x| _ = graph.end_loop(head, &[x])).contains("carries 0 values"));
    assert!(error(&|graph, _, x| _ = graph.end_loop(x, &[])).contains("innermost loop"));
    let late_carry = error(&|graph, head, x| {
        graph.op("secret", Op::Abs, &[x]);
        graph.op("secret", Op::Carry, &[head, x]);
    });
    assert!(late_carry.contains("directly follow"));
    let two_tests = error(&|graph, head, x| {
        graph.op("secret", Op::While, &[head, x]);
        graph.op("secret", Op::While, &[head, x]);
    });
    assert!(two_tests.contains("at most one condition"));
    let no_result = error(&|graph, head, x| {
        let carry = graph.op("secret", Op::Carry, &[head, x]);
        graph.op("secret", Op::EndLoop, &[head, carry]);
        graph.op("secret", Op::Abs, &[x]);
    });
    assert!(no_result.contains("a result for each"));
}

//! The page of `moose inspect` against the real planner, on random graphs.

use std::collections::BTreeSet;
use std::sync::Arc;

use moose_core::explain::{Detail, Exposure, Flow, Forecast, Influence, page, releases};
use moose_core::plan::{Kernel, Limit, Planner};
use moose_core::{Graph, HostId, NodeId, Op, Placement};

use crate::random_graphs::*;

/// Each op and host of which the text of the page says that the host learns it.
fn promised(graph: &Graph) -> BTreeSet<(NodeId, HostId)> {
    let mut found = BTreeSet::new();
    for line in page(graph, Detail::Full).lines() {
        let Some((number, line)) = line.trim_start().split_once(". ") else { continue };
        let Ok(_) = number.parse::<usize>() else { continue };
        let (receivers, rest) = line.split_once(" learn").unwrap();
        let words: Vec<&str> = rest.split([' ', ',']).collect();
        let node = match words[1] {
            "whether" => words[3][1..].parse::<usize>().unwrap() - 1,
            name => graph.nodes().iter().position(|it| it.name.as_deref() == Some(name)).unwrap(),
        };
        let receivers = receivers.split([' ', ',']).filter(|word| !["", "and"].contains(word));
        found.extend(receivers.map(|host| (node, graph.host(host).unwrap())));
    }
    found
}

/// The op and the receiver of each step of the plan that gives a host a value in the clear, sorted.
fn opened(graph: &Arc<Graph>) -> Vec<(NodeId, HostId)> {
    let stage = Planner::new(graph.clone(), tables(graph, ROWS)).next_stage().unwrap();
    let openings = stage.steps.iter().filter_map(|step| match step.kernel {
        Kernel::Reveal { to, .. } | Kernel::Gather { to, .. } => {
            Some((step.node, step.site.hosts[to]))
        }
        Kernel::Transfer(_) => Some((step.node, step.site.hosts[1])),
        _ => None,
    });
    let mut openings: Vec<_> = openings.collect();
    openings.sort_unstable();
    openings
}

#[test]
fn the_page_lists_exactly_what_the_plan_opens() {
    let mut count = 0;
    for seed in 0..80 {
        let graph =
            random_graph(seed, &["secret", "secret", "pair", "group", "alice", "bob", "dave"]);
        let (nodes, flow) = (graph.nodes(), Flow::of(&graph));
        // The plan opens a value for the first op that reads it on the host.
        let reader = |(node, host): (NodeId, HostId)| {
            let reads = |it: &moose_core::Node| {
                it.on == host && it.inputs.contains(&node) && it.op != Op::Shape
            };
            let reader =
                if nodes[node].op.has_value() { nodes.iter().position(reads)? } else { node };
            Some((reader, host))
        };
        let promised = promised(&graph);
        // A host picks from its own tensor before sharing it, so that needs no opening.
        let is_own = |&(node, host): &(NodeId, HostId)| {
            matches!(nodes[node].op, Op::Slice { .. } | Op::Take { .. })
                && graph.members(nodes[node].on).contains(&host)
                && {
                    let mut from = node;
                    while matches!(nodes[from].op, Op::Slice { .. } | Op::Take { .. })
                        && graph.placements()[nodes[from].on].is_secret()
                    {
                        from = nodes[from].inputs[0];
                    }
                    nodes[from].on == host
                }
        };
        let expected = promised.into_iter().filter(|pair| !is_own(pair));
        let mut expected: Vec<_> = expected.map(|pair| reader(pair).unwrap()).collect();
        expected.sort_unstable();
        // Logarithms of shapes are not worked out while planning, but they are public all the same.
        let is_private = |&(reader, host): &(NodeId, HostId)| {
            let moved = nodes[reader].inputs.iter().filter(|&&input| nodes[input].on != host);
            moved.map(|&input| flow.sources(input).len()).min() != Some(0)
        };
        let mut opened = opened(&graph);
        opened.retain(is_private);
        expected.retain(is_private);
        assert_eq!(opened, expected, "seed {seed}\n{}", graph.to_json());
        count += opened.len();
    }
    assert!(count > 200, "only {count} openings were compared");
}

/// A mirrored placement sends a value to a member only when it is needed, so there the page may say more.
#[test]
fn the_plan_opens_nothing_that_the_page_does_not_give_away() {
    for seed in 0..80 {
        let graph = random_graph(seed, &["secret", "pair", "everyone", "everyone", "bob", "dave"]);
        let (nodes, promised, flow) = (graph.nodes(), promised(&graph), Flow::of(&graph));
        for (reader, host) in opened(&graph) {
            let mut is_known: Vec<bool> = vec![];
            for (index, node) in nodes.iter().enumerate() {
                let follows = match node.op {
                    Op::Load { .. } => node.on == host,
                    _ => node.inputs.iter().all(|&input| is_known[input]),
                };
                let is_public = flow.sources(index).is_empty();
                is_known.push(follows || is_public || promised.contains(&(index, host)));
            }
            // A secret op gives its members only those operands that are public among them.
            let is_shared = matches!(
                graph.placements()[nodes[reader].on],
                Placement::Replicated(_) | Placement::Additive { .. }
            );
            let is_allowed = is_known[reader]
                || (is_shared && nodes[reader].inputs.iter().any(|&input| is_known[input]));
            assert!(is_allowed, "seed {seed}: op {reader} to host {host}\n{}", graph.to_json());
        }
    }
}

#[test]
fn a_release_that_grows_with_the_rows_is_flagged_and_each_domain_check_is_listed() {
    let (mut growing, mut summaries, mut domains) = (0, 0, 0);
    for seed in 0..95 {
        let make = if seed < 80 { random_graph } else { random_graph_with_loops };
        let graph = make(seed, &["secret", "secret", "secret", "alice", "bob"]);
        let flow = Flow::of(&graph);
        let [Some(few), Some(more)] = [ROWS, ROWS + 2].map(|rows| forecast(&graph, rows)) else {
            continue;
        };
        for release in releases(&graph, &flow) {
            let shape = |forecast: &Forecast| forecast.types[release.node].clone().unwrap().shape;
            if shape(&few) != shape(&more) {
                let is_loud = release.rows.iter().any(|it| it.0 <= Exposure::RankedRows);
                assert!(is_loud, "seed {seed}: {release:?}\n{}", graph.to_json());
                growing += 1;
            }
            summaries += usize::from(release.rows.is_empty());
        }
        let listed = Influence::of(&graph, &flow).conditions;
        for check in few.checks.iter().filter(|check| matches!(check.limit, Limit::Domain(_))) {
            // A client's input is held to its type, which the page says under its inputs.
            let node = &graph.nodes()[check.node];
            if !matches!(node.op, Op::Load { .. }) && !flow.sources(check.node).is_empty() {
                let is_listed = listed.iter().any(|it| it.0 == check.node);
                assert!(is_listed, "seed {seed}: {check:?}\n{}", graph.to_json());
                domains += 1;
            }
        }
    }
    assert!(growing > 60 && summaries > 3 && domains > 12, "{growing} {summaries} {domains}");
}

#[test]
fn the_page_names_every_sort_that_stops_a_run_and_everyone_who_can_test() {
    let (mut sorts, mut tests) = (0, 0);
    for seed in 0..75 {
        let make = if seed < 60 { random_graph } else { random_graph_with_loops };
        let graph = make(seed, &["secret", "secret", "pair", "group", "bob", "dave"]);
        let (flow, text) = (Flow::of(&graph), page(&graph, Detail::Full));
        let influence = Influence::of(&graph, &flow);
        let listed =
            text.split_once("before each sort (").and_then(|it| it.1.split_once("), or at"));
        for stop in forecast(&graph, ROWS).unwrap().stops {
            for node in stop.sorts {
                let name =
                    graph.nodes()[node].name.clone().unwrap_or(format!("#{}", graph.number(node)));
                // One with a single reader is written out instead.
                let is_listed =
                    listed.is_some_and(|it| it.0.contains(&name) || it.0.contains("sort("));
                assert!(is_listed, "seed {seed}: {name}\n{text}");
                sorts += 1;
            }
            for sources in stop.suspects.iter().map(|&node| flow.sources(node)) {
                for &host in sources {
                    let mut others = sources.iter().filter(|&&other| other != host);
                    let is_said = others.all(|other| influence.tests[host].contains(other));
                    assert!(is_said, "seed {seed}: {sources:?}\n{text}");
                }
                tests += usize::from(sources.len() > 1);
            }
        }
    }
    assert!(sorts > 10 && tests > 30, "{sorts} {tests}");
}

//! Moves between placements, sums without a dealer, shapes that depend on data, and stored shares.

use std::sync::Arc;

use moose_core::{Graph, GraphBuilder, NodeId, Op, Placement, Tensor};
use moose_runtime::{Error, Failure, Options, run_local};
use moose_storage::{Folder, Storage};
use serde_json::json;

use crate::harness::*;

const PLACES: [&str; 8] =
    ["alice", "carol", "dave", "secret", "pair", "group", "everyone", "others"];

#[test]
fn values_move_between_any_two_placements() {
    let tensors =
        [vector([1.5, -4000.25]), vector([i64::MIN, 7]), vector([u64::MAX]), vector([true, false])];
    for fixed in [NARROW, WIDE] {
        for (from, to) in PLACES.iter().flat_map(|from| PLACES.map(|to| (from, to))) {
            let mut trial = Trial::new(fixed);
            trial.graph.replicated("others", ["dave", "erin", "bob"]);
            for tensor in &tensors {
                let input = trial.input("bob", tensor);
                let moved = [*from, to]
                    .iter()
                    .fold(input, |value, on| trial.apply(on, "identity", json!({}), &[value]));
                trial.output("erin", moved);
            }
            assert_eq!(
                trial.run().unwrap_or_else(|error| panic!("{from} to {to}: {error}")),
                tensors,
                "{from} to {to}"
            );
        }
    }
}

#[test]
fn ten_hosts_sum_without_a_dealer() {
    let hosts: Vec<String> = (0..10).map(|n| format!("host{n}")).collect();
    for fixed in [NARROW, WIDE] {
        let mut trial = Trial::new(fixed);
        hosts.iter().for_each(|host| trial.graph.host(host));
        trial.graph.placement("all", Placement::Additive { parties: hosts.clone(), dealer: None });
        let mut stack = |value: &dyn Fn(i64) -> Tensor| {
            let inputs: Vec<NodeId> =
                hosts.iter().zip(0..).map(|(host, n)| trial.input(host, &value(n))).collect();
            trial.apply("all", "stack", json!({}), &inputs)
        };
        let stacks = [
            stack(&|n| vector([n as f64, -0.25])),
            stack(&|n| Tensor::scalar(n << 40)),
            stack(&|n| Tensor::scalar(n)),
        ];
        let weights = trial.graph.constant("all", vector((0..10).map(|n| f64::from(n) / 8.0)));
        let results = [
            trial.apply("all", "sum", json!({"axis": 0}), &stacks[..1]),
            trial.apply("all", "sum", json!({}), &stacks[1..2]),
            trial.apply("all", "matmul", json!({}), &[weights, stacks[0]]),
            trial.apply("all", "mean", json!({}), &stacks[2..]),
        ];
        results
            .into_iter()
            .zip(["dave", "host0", "host9", "dave"])
            .for_each(|(result, to)| trial.output(to, result));
        let got = trial.run().unwrap();
        assert_eq!(
            got[..3],
            [vector([45.0, -2.5]), Tensor::scalar(45i64 << 40), vector([35.625, -1.40625])]
        );
        assert!(worst_error(fixed, &got[3], &[4.5]) <= 1.0);
    }
}

#[test]
fn votes_are_counted_without_a_dealer() {
    let mut trial = Trial::new(NARROW);
    let votes = [("alice", true), ("bob", false), ("dave", true)]
        .map(|(voter, vote)| trial.input(voter, &vector([vote, true])));
    let all = trial.apply("group", "stack", json!({}), &votes);
    let counts = trial.apply("group", "sum", json!({"axis": 0}), &[all]);
    trial.output("carol", counts);
    assert_eq!(trial.run().unwrap(), [vector([2i64, 3])]);
}

#[test]
fn a_product_without_a_dealer_is_refused_by_name() {
    let mut trial = Trial::new(NARROW);
    let x = trial.input("alice", &vector([1.0]));
    for name in ["square", "relu", "exp", "sort"] {
        let mut graph = trial.graph.clone();
        graph.op("group", op(name, json!({})), &[x]);
        let error =
            moose_core::plan::Planner::new(Arc::new(graph.build().unwrap()), trial.loads.clone())
                .next_stage()
                .unwrap_err();
        assert!(error.to_string().contains("`group` has no dealer"), "{error}");
    }
}

#[test]
fn planning_goes_on_after_a_shape_that_depends_on_data() {
    let mut trial = Trial::new(NARROW);
    let (x, y) = (
        trial.input("alice", &vector([1.0, -2.0, 3.0, -4.0, 5.0])),
        trial.input("bob", &Tensor::scalar(1.5)),
    );
    let square = trial.secret("square", &[y]);
    let zero = trial.graph.scalar("alice", 0.0);
    let (mut value, mut totals) = (x, vec![]);
    for host in ["alice", "bob"] {
        let mask = trial.apply(host, "greater", json!({}), &[value, zero]);
        let kept = trial.apply(host, "select", json!({}), &[value, mask]);
        totals.push(trial.apply(host, "sum", json!({}), &[kept]));
        value = trial.secret("subtract", &[kept, square]);
    }
    totals.into_iter().chain([value]).for_each(|value| trial.output("carol", value));
    assert_eq!(
        trial.run().unwrap(),
        [Tensor::scalar(9.0), Tensor::scalar(3.5), vector([-1.5, 0.5])]
    );
}

#[test]
fn a_hidden_shape_can_be_asked_for_elsewhere() {
    let mut trial = Trial::new(NARROW);
    let mask = trial.input("alice", &vector([true, false, true]));
    let kept = trial.apply("alice", "select", json!({}), &[mask, mask]);
    let shape = trial.apply("bob", "shape", json!({}), &[kept]);
    trial.output("bob", shape);
    assert_eq!(trial.run().unwrap(), [vector([2i64])]);
    trial.apply("everyone", "select", json!({}), &[mask, mask]);
    assert!(trial.graph.build().unwrap_err().to_string().contains("hosts only"));
}

#[test]
fn a_staged_run_counts_only_the_middle() {
    let mut trial = Trial::new(NARROW);
    let inputs = ["alice", "bob"].map(|owner| trial.input(owner, &filled(&[100_000], || 1.5)));
    let mut per_element = |name: &str, inputs: &[NodeId]| {
        let before = trial.graph.clone();
        let result = trial.secret(name, inputs);
        trial.output("alice", result);
        let outcomes = trial.outcomes(Options { staged: true, ..Options::default() }).unwrap();
        trial.graph = before;
        let figures = outcomes.iter().map(|outcome| outcome.report.compute.unwrap());
        (
            (figures.clone().map(|each| each.bytes_sent).sum::<u64>() as f64 / 1e4).round() / 10.0,
            figures.map(|each| each.rounds).max().unwrap(),
        )
    };
    assert_eq!(
        [
            per_element("multiply", &inputs),
            per_element("less", &inputs),
            per_element("relu", &inputs[..1]),
            per_element("sigmoid", &inputs[..1]),
            per_element("exp", &inputs[..1]),
            per_element("log", &inputs[..1]),
            per_element("rsqrt", &inputs[..1]),
            per_element("divide", &inputs),
        ],
        [
            (14.5, 1),
            (16.0, 4),
            (30.5, 6),
            (70.6, 4),
            (65.9, 6),
            (144.2, 11),
            (167.4, 12),
            (200.7, 11),
        ]
    );
}

#[test]
fn a_later_stage_reads_a_kept_value_whole_and_by_chunks() {
    let mut trial = Trial::new(NARROW);
    let x = trial.input("alice", &filled(&[40_000], || 1.5));
    let total = trial.secret("sum", &[x]);
    let shifted = trial.secret("subtract", &[x, total]);
    trial.output("bob", shifted);
    let outcomes = trial.outcomes(Options { staged: true, ..Options::default() }).unwrap();
    assert_eq!(outcomes[1].saved[0].tensor, Some(filled(&[40_000], || 1.5 - 60_000.0)));
}

fn run_in(folder: &std::path::Path, graph: Graph) -> Result<(), Error> {
    let storage = |role: &str| Arc::new(Folder::new(folder.join(role))) as Arc<dyn Storage>;
    RUNTIME.block_on(run_local(Arc::new(graph), storage, Options::default())).map(drop)
}

fn saving(on: &str, value: Tensor) -> Graph {
    let mut graph: GraphBuilder = Trial::new(NARROW).graph;
    let value = graph.constant("alice", value);
    // Selecting hides the value from the planner, so that it is really shared.
    let all = graph.constant("alice", vector([true; 2]));
    let value = graph.op("alice", Op::Select { axis: 0 }, &[value, all]);
    graph.save(on, value, "x.share");
    graph.build().unwrap()
}

fn opened(folder: &std::path::Path, on: &str) -> Result<Tensor, Error> {
    let mut graph = Trial::new(WIDE).graph;
    let x = graph.load(on, "x.share");
    graph.save("dave", x, "x.npy");
    run_in(folder, graph.build().unwrap())?;
    Ok(Folder::new(folder.join("dave")).load("x.npy", &Default::default()).unwrap())
}

#[test]
fn stored_shares_serve_a_later_run() {
    for on in ["secret", "pair", "group"] {
        for value in [vector([1.5, -7.25]), vector([i64::MIN, 3]), vector([true, false])] {
            let folder = tempfile::tempdir().unwrap();
            run_in(folder.path(), saving(on, value.clone())).unwrap();
            assert_eq!(opened(folder.path(), on).unwrap(), value);
        }
    }
}

#[test]
fn wrong_shares_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let file = |role: &str| folder.path().join(role).join("x.share");
    let save = || run_in(folder.path(), saving("secret", vector([1.0, 2.0]))).unwrap();
    save();
    let earlier = std::fs::read(file("bob")).unwrap();
    save();
    let (current, carols) =
        (std::fs::read(file("bob")).unwrap(), std::fs::read(file("carol")).unwrap());
    let changed = |at: usize| [&current[..at], &[current[at] ^ 2], &current[at + 1..]].concat();
    let cases = [
        (earlier, "those of alice and carol come from different saves"),
        (carols, "share of \"carol\""),
        (changed(current.len() - 40), "damaged"),
        (changed(8), "format 3"),
        (current[..20].to_vec(), "cut short"),
    ];
    for (bytes, cause) in cases {
        std::fs::write(file("bob"), bytes).unwrap();
        let error = opened(folder.path(), "secret").unwrap_err();
        assert!(
            error.to_string().contains(cause) && error.role.as_deref() == Some("bob"),
            "{error}"
        );
    }
    std::fs::write(file("bob"), current).unwrap();
    assert_eq!(opened(folder.path(), "pair").unwrap_err().kind, Failure::Load);
}

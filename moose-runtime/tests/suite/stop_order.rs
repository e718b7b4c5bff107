//! Sorts, tells and batches never let a release pass a check.

use moose_core::NodeId;
use moose_core::explain::Forecast;
use moose_core::plan::stops::Release;
use serde_json::json;

use crate::harness::*;
use crate::loops::Program;

/// Asserts that all the checks of op `check` have passed before `host` is given anything.
fn assert_tested_first(trial: &Trial, check: NodeId, host: &str) {
    let graph = trial.build();
    let stops = Forecast::new(&graph, trial.loads.clone(), |_| Some(vec![1])).unwrap().stops;
    let is_to_host =
        |it: &Release| matches!(*it, Release::Value { to, .. } if graph.name(to) == host);
    let tested = stops.iter().rposition(|stop| stop.suspects.contains(&check)).unwrap();
    let released = stops.iter().position(|stop| stop.releases.iter().any(is_to_host)).unwrap();
    assert!(tested <= released, "{stops:?}");
}

/// A secret that is opened to `host`.
fn opened(trial: &mut Trial, host: &str) -> NodeId {
    let y = trial.input("alice", &vector([5.0]));
    let y = trial.secret("negative", &[y]);
    trial.apply(host, "identity", json!({}), &[y])
}

#[test]
fn a_check_that_sorts_or_tells_comes_before_a_release_that_has_a_check_of_its_own() {
    for (sorts, tell) in [(1, None), (2, None), (0, Some("erin")), (2, Some("erin"))] {
        let mut trial = Trial::new(NARROW);
        trial.graph.host("erin");
        let y = opened(&mut trial, "dave");
        trial.apply("dave", "cast", json!({"dtype": "int64"}), &[y]);
        let w = trial.input("bob", &vector([1.0, 2.0]));
        let sorted = (0..sorts).fold(w, |w, _| trial.apply("secret", "sort", json!({}), &[w]));
        let holds = trial.secret("greater", &[sorted, w]);
        let check =
            trial.apply("secret", "check", json!({"message": "no", "tell": tell}), &[holds]);
        assert_tested_first(&trial, check, "dave");
    }
}

/// Squares four values, which is enough for a batch, and gives a check on the last.
fn check_beside(trial: &mut Trial, values: [NodeId; 4]) -> NodeId {
    let squares = values.map(|x| trial.secret("multiply", &[x, x]));
    squares.iter().for_each(|&square| trial.output("carol", square));
    trial.secret("log", &[squares[3]])
}

#[test]
fn no_check_is_batched_with_a_release_that_waits_from_an_earlier_stage() {
    let mut trial = Trial::new(NARROW);
    let y = opened(&mut trial, "bob");
    let rows = trial.input("alice", &vector([1.0, 2.0]));
    let mask = trial.input("alice", &vector([true, false]));
    let kept = trial.apply("alice", "select", json!({"axis": 0}), &[rows, mask]);
    trial.output("carol", kept);
    let [a, b, c] = [(); 3].map(|()| trial.input("bob", &vector([2.0])));
    let check = check_beside(&mut trial, [y, a, b, c]);
    assert_tested_first(&trial, check, "bob");
}

#[test]
fn no_check_is_batched_with_the_result_of_a_loop_that_releases() {
    let mut p = Program::new(NARROW, "secret");
    let x = p.trial.input("alice", &vector([1.0]));
    let [last] = p.repeat(0..2, [x], |p, _, [x]| {
        p.trial.apply("dave", "negative", json!({}), &[x]);
        [p.op("negative", &[x])]
    });
    // These are carried too, so that all four are ready in the same round.
    let others = [(); 3].map(|()| p.trial.input("bob", &vector([2.0])));
    let [a, b, c] = p.repeat(0..2, others, |p, _, all| all.map(|x| p.op("negative", &[x])));
    let check = check_beside(&mut p.trial, [last, a, b, c]);
    assert_tested_first(&p.trial, check, "dave");
}

//! How loops end: by a condition, by a failure, or by being refused.

use std::collections::BTreeSet;

use moose_core::{HostId, NodeId, Op, Tensor};
use serde_json::json;

use crate::harness::*;
use crate::loops::{Program, assert_near};

const DAVE: HostId = 3;

/// Halves alice's number until it is at most 1. Dave gets it, and the number of steps.
fn halving(on: &'static str, start: f64, max_steps: i64) -> Program {
    let mut p = Program::new(NARROW, on);
    let initial = [p.trial.input("alice", &Tensor::scalar(start)), p.literal(0)];
    let results = p.repeat(0..max_steps, initial, |p, i, [x, count]| {
        let is_large = p.by("greater", x, 1);
        p.go_on(i, is_large);
        [p.by("multiply", x, 0.5), p.by("add", count, 1)]
    });
    results.into_iter().for_each(|result| p.trial.output("dave", result));
    p
}

#[test]
pub fn a_condition_ends_a_loop_or_the_run() {
    for on in ["secret", "pair", "everyone", "alice", "dave"] {
        for max_steps in [4, 1_000_000_000] {
            assert_near(&halving(on, 12.0, max_steps).values(), &[0.75, 4.0], on);
        }
        assert_near(&halving(on, 0.5, 0).values(), &[0.5, 0.0], on);
        let failure = halving(on, 12.0, 3).failure();
        assert!(failure.contains("still holds after 3 steps"), "{failure}");
        assert!(!halving(on, 12.0, 4).cost().is_exact);
    }
}

#[test]
fn a_host_with_no_work_in_a_loop_is_sent_nothing_for_it() {
    let to_dave = |start| {
        let (_, heard) = halving("secret", start, 20).overhear();
        heard.iter().filter(|message| message.1 == DAVE).count()
    };
    assert_eq!(to_dave(2.0), to_dave(900.0));
}

#[test]
pub fn a_client_with_work_follows_a_condition_or_sets_it() {
    for decider in ["secret", "dave", "bob"] {
        let mut p = Program::new(NARROW, "secret");
        let x = p.trial.input("alice", &Tensor::scalar(1.0));
        let [limit, step] = [20.0, 2.0].map(|value| p.trial.input("dave", &Tensor::scalar(value)));
        let [x] = p.repeat(0..1_000_000_000, [x], |p, i, [x]| {
            let is_small = p.trial.apply(decider, "less", json!({}), &[x, limit]);
            p.go_on(i, is_small);
            let own = p.trial.apply("dave", "multiply", json!({}), &[step, i]);
            // The inner loop ends after another number of steps each time.
            let none = p.literal(0);
            let [x, _] = p.repeat(0..1_000_000_000, [x, none], |p, j, [x, k]| {
                let is_early = p.op("less", &[k, i]);
                p.go_on(j, is_early);
                [p.by("add", x, 0.5), p.by("add", k, 1)]
            });
            [p.op("add", &[x, own])]
        });
        let after = p.op("add", &[x, limit]);
        p.trial.output("dave", after);
        assert_near(&p.values(), &[1.0 + 2.5 * 10.0 + 20.0], decider);
    }
}

#[test]
fn a_condition_that_only_counts_is_planned_as_a_number_of_steps() {
    for (rows, max_steps) in [(0, 9), (1, 9), (2, 9), (6, 5), (6, 1_000_000_000), (7, 5)] {
        let mut p = Program::new(NARROW, "secret");
        let x = p.trial.input("alice", &vector((0..rows).map(f64::from)));
        let (shape, zero) = (p.op("shape", &[x]), p.literal(0));
        let end = p.row(shape, zero);
        let [total] = p.repeat(0..max_steps, [zero], |p, step, [total]| {
            let i = p.by("add", step, 1);
            let goes_on = p.op("less", &[i, end]);
            p.go_on(step, goes_on);
            let stop = p.by("add", i, 1);
            let row = p.op("slice", &[x, i, stop]);
            let row = p.op("sum", &[row]);
            [p.op("add", &[total, row])]
        });
        p.trial.output("bob", total);
        if i64::from(rows) - 1 > max_steps {
            assert!(p.failure().contains("still holds after 5 steps"));
        } else {
            assert_eq!(p.values(), [f64::from(rows * (rows - 1) / 2)]);
            assert!(p.cost().is_exact);
        }
    }
}

#[test]
pub fn a_body_that_is_never_reached_opens_and_tests_nothing() {
    for has_condition in [false, true] {
        let mut p = Program::new(NARROW, "secret");
        let [x, zero] = [3.0, 0.0].map(|value| p.trial.input("alice", &Tensor::scalar(value)));
        let secret = p.op("square", &[x]);
        let [y] = p.repeat(0..i64::from(has_condition), [x], |p, i, [y]| {
            if has_condition {
                let is_positive = p.by("greater", zero, 0);
                p.go_on(i, is_positive);
            }
            p.trial.apply("dave", "negative", json!({}), &[secret]);
            let logarithm = p.op("log", &[zero]);
            [p.op("add", &[y, logarithm])]
        });
        p.trial.output("bob", y);
        p.trial.output("bob", secret);
        assert_near(&p.values(), &[3.0, 9.0], "no steps");
        assert!(
            p.overhear().1.iter().all(|message| message.1 != DAVE || message.2.payload.len() < 2)
        );

        p.trial.output("dave", secret);
        assert_near(&p.values(), &[3.0, 9.0, 9.0], "opened afterwards");
    }
}

/// A loop of 6 steps in which `body` reads a value that is -1 in step `bad` and otherwise 1.
fn failing_at(bad: usize, body: impl Fn(&mut Program, NodeId, NodeId) -> NodeId) -> Program {
    let mut p = Program::new(NARROW, "secret");
    let table = p.trial.input("alice", &vector((0..6).map(|n| if n == bad { -1.0 } else { 1.0 })));
    let one = p.trial.input("bob", &Tensor::scalar(1.0));
    let [x] = p.repeat(0..6, [one], |p, i, [x]| {
        let value = p.trial.apply("alice", "take", json!({}), &[table, i]);
        [body(p, x, value)]
    });
    p.trial.output("dave", x);
    p
}

fn check_positive(p: &mut Program, on: &str, value: NodeId) {
    let zero = p.literal(0);
    let is_positive = p.trial.apply(on, "greater", json!({}), &[value, zero]);
    p.trial.apply(on, "check", json!({"message": "not positive"}), &[is_positive]);
}

#[test]
fn a_failure_does_not_show_its_step() {
    type Body = fn(&mut Program, NodeId, NodeId) -> NodeId;
    let bodies: [(Body, &str); 3] = [
        (|p, _, value| p.op("log", &[value]), "outside its domain"),
        (|p, x, value| (check_positive(p, "secret", value), x).1, "not positive"),
        (
            |p, x, value| (check_positive(p, "alice", value), p.op("multiply", &[x, value])).1,
            "not positive",
        ),
    ];
    for (body, cause) in bodies {
        let failure = failing_at(2, body).failure();
        assert!(failure.contains(cause), "{failure}");
        failing_at(6, body).values();
        let heard = |bad| {
            let p = failing_at(bad, body);
            let (stage, heard) = (p.plan(), p.overhear().1);
            let in_loop = heard.iter().filter(|it| stage.repeats()[it.2.step as usize] > 1);
            assert!(bad == 6 || heard.iter().all(|message| message.1 != DAVE));
            in_loop
                .map(|(from, to, it)| (*from, *to, it.step, it.iteration))
                .collect::<BTreeSet<_>>()
        };
        assert!(!heard(6).is_empty() && heard(0) == heard(6) && heard(5) == heard(6));
    }
}

#[test]
fn a_release_in_a_body_waits_for_the_checks_of_all_earlier_steps() {
    for on in ["secret", "alice"] {
        for bad in 0..6 {
            // The value that is checked is one that was released, so its check comes afterwards.
            let p = failing_at(bad, |p, x, value| {
                let square = p.op("square", &[x]);
                let opened = p.trial.apply("dave", "identity", json!({}), &[square]);
                let signed = p.trial.apply(on, "multiply", json!({}), &[opened, value]);
                check_positive(p, on, signed);
                x
            });
            let (stage, (outcome, heard)) = (p.plan(), p.overhear());
            assert!(outcome.unwrap_err().to_string().contains("not positive"));
            let is_opening = |step: u32| stage.step(step as usize).receivers() == [DAVE];
            let openings = heard.iter().filter(|it| is_opening(it.2.step)).map(|it| it.2.iteration);
            assert_eq!(BTreeSet::from_iter(openings).len(), bad + 1, "on {on}");
        }
    }
}

#[test]
fn a_loop_on_one_host_waits_for_other_checks_before_it_shows_its_steps() {
    let mut p = halving("alice", 12.0, 9);
    let other = p.trial.input("bob", &Tensor::scalar(1.0));
    check_positive(&mut p, "bob", other);
    let stage = p.plan();
    let tests_bob = |&check: &usize| stage.step(check).site.hosts == [1];
    assert!(stage.stops[0].checks.iter().any(tests_bob));
    let before = &stage.steps[..stage.loops()[0].head];
    assert!(before.iter().any(|step| step.is_stop() && step.role(0).is_some()));
    assert_near(&p.values(), &[0.75, 4.0], "after the stop");
}

fn doubling(on: &'static str, steps: i64, bound: Option<f64>) -> Program {
    let mut p = Program::new(NARROW, on);
    let x = p.trial.bounded("alice", &Tensor::scalar(1.0), bound);
    let [x] = p.repeat(0..steps, [x], |p, _, [x]| [p.op("add", &[x, x])]);
    p.trial.output("bob", x);
    p
}

#[test]
fn a_carried_value_is_right_or_refused() {
    assert_eq!(doubling("secret", 12, None).values(), [4096.0]);
    assert_eq!(doubling("secret", 20, Some(2e6)).values(), [1_048_576.0]);
    // After 64 steps it would have wrapped to zero.
    for steps in [14, 70] {
        let failure = doubling("secret", steps, None).failure();
        assert!(failure.contains("past a limit of 4096"), "{failure}");
    }
    assert_eq!(doubling("group", 40, None).values(), [2f64.powi(40)]);
    assert!(doubling("group", 90, None).failure().contains("has no dealer"));
}

#[test]
fn ties_survive_the_rounding_of_many_steps() {
    let mut p = Program::new(NARROW, "secret");
    let third = p.trial.input("alice", &filled(&[64], || 1.0 / 3.0));
    let [y] = p.repeat(0..3, [third], |p, _, [y]| {
        let half = p.by("multiply", y, 0.5);
        let half = p.op("abs", &[half]);
        [p.op("add", &[half, half])]
    });
    let is_same = p.op("equal", &[y, third]);
    p.trial.output("bob", is_same);
    assert_eq!(p.values(), [1.0; 64]);
}

#[test]
fn a_carry_ties_after_it_is_scaled_and_not_after_exact_sums() {
    let mut p = Program::new(WIDE, "secret");
    let x = p.trial.input("alice", &vector([0.1234, 0.7, 0.0301]));
    let [y] = p.repeat(0..4, [x], |p, _, [y]| [p.by("multiply", y, 10)]);
    let whole = p.op("floor", &[y]);
    p.trial.output("bob", whole);
    assert_eq!(p.values(), [1234.0, 7000.0, 301.0]);

    let mut p = Program::new(moose_core::Fixed::new(20, 8).unwrap(), "secret");
    let x = p.trial.input("alice", &vector([1.5]));
    let [sum] = p.repeat(0..4, [x], |p, _, [sum]| [p.op("add", &[sum, x])]);
    let is_larger = p.by("greater", sum, 7.5 - 1.0 / 256.0);
    p.trial.output("bob", is_larger);
    assert_eq!(p.values(), [1.0]);
}

#[test]
fn what_a_loop_cannot_do_is_refused_by_name() {
    type Body = fn(&mut Program, NodeId, NodeId, NodeId) -> NodeId;
    let cases: [(Body, &str); 7] = [
        (|p, _, x, _| p.op("concat", &[x, x]), "(4,) before a step and (8,) after"),
        (|p, _, x, _| p.by("less", x, 0), "before a step and bool after"),
        (|p, i, x, _| (p.go_on(i, x), x).1, "must be one boolean"),
        (|p, i, x, _| (p.op("slice", &[x, i]), x).1, "a slice of one length"),
        (|p, i, x, _| (p.row(x, i), x).1, "index 4 is out of range"),
        (
            |p, i, x, _| {
                let stop = p.by("add", i, 2);
                (p.op("slice", &[x, i, stop]), x).1
            },
            "was (2,) and is now (1,)",
        ),
        (
            |p, _, x, mask| {
                let chosen = p.trial.apply("alice", "select", json!({"axis": 0}), &[x, mask]);
                (p.op("sum", &[chosen]), x).1
            },
            "cannot leave its host",
        ),
    ];
    for (body, cause) in cases {
        let mut p = Program::new(NARROW, "secret");
        let x = p.trial.input("alice", &vector([1.0; 4]));
        let mask = p.trial.input("alice", &vector([true; 4]));
        let [x] = p.repeat(0..5, [x], |p, i, [x]| [body(p, i, x, mask)]);
        p.trial.output("bob", x);
        let failure = p.failure();
        assert!(failure.contains(cause), "{failure}");
    }
}

#[test]
fn a_shape_that_depends_on_data_is_announced_before_or_after_a_loop() {
    let mut p = Program::new(NARROW, "secret");
    let x = p.trial.input("alice", &vector([1.0, 2.0, 3.0]));
    let mask = p.trial.input("alice", &vector([true, false, true]));
    let select = |p: &mut Program, x| {
        p.trial.graph.op("alice", op("select", json!({"axis": 0})), &[x, mask])
    };
    let chosen = select(&mut p, x);
    let [y] = p.repeat(0..3, [x], |p, _, [y]| {
        let total = p.op("sum", &[chosen]);
        p.trial.apply("dave", "identity", json!({}), &[y]);
        [p.op("add", &[y, total])]
    });
    let later = select(&mut p, x);
    let (later, y) = (p.op("sum", &[later]), p.trial.graph.op("secret", Op::Square, &[y]));
    let result = p.op("add", &[y, later]);
    p.trial.output("bob", result);
    assert_near(&p.values(), &[173.0, 200.0, 229.0], "three stages");
}

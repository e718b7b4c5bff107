//! The range guard: past a limit a run is right or refused, and inside the limits it is never refused.
//!
//! The random graphs here are exact and long. Those of `programs.rs` have every op.

use moose_core::explain::Forecast;
use moose_core::plan::Limit;
use moose_core::{Fixed, NodeId, Tensor, host};
use moose_runtime::Failure;
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use crate::harness::*;

const SIDE: usize = 4;

/// A square matrix of whole numbers, or `None` once it has outgrown the reference.
type Exact = Option<Vec<i128>>;

fn entries(f: impl Fn(usize) -> Option<i128>) -> Exact {
    (0..SIDE * SIDE).map(f).collect()
}

fn reference(name: &str, x: &[i128], y: &[i128]) -> Exact {
    let total = |term: &dyn Fn(usize) -> Option<i128>| {
        (0..SIDE).try_fold(0i128, |sum, k| sum.checked_add(term(k)?))
    };
    entries(|at| match name {
        "add" => x[at].checked_add(y[at]),
        "subtract" => x[at].checked_sub(y[at]),
        "multiply" => x[at].checked_mul(y[at]),
        "maximum" => Some(x[at].max(y[at])),
        "where" => Some(if x[at] < y[at] { x[at] } else { y[at].checked_neg()? }),
        "relu" => Some(x[at].max(0)),
        "permute_dims" => Some(x[at % SIDE * SIDE + at / SIDE]),
        "sum" => total(&|k| Some(x[at / SIDE * SIDE + k])),
        _ => total(&|k| x[at / SIDE * SIDE + k].checked_mul(y[k * SIDE + at % SIDE])),
    })
}

/// Runs a random graph, and says whether it was refused.
fn random_graph(rng: &mut ChaCha8Rng) -> bool {
    let fixed =
        *[NARROW, WIDE, Fixed { integer: 20, fraction: 8 }, Fixed { integer: 20, fraction: 40 }]
            .choose(rng)
            .unwrap();
    let (mut trial, top) = (Trial::new(fixed), rng.random_range(1..=fixed.integer));
    let mut pool: Vec<(NodeId, Exact)> = Vec::new();
    for owner in ["alice", "bob", "dave"] {
        // Powers of two and their neighbours are what wrap to plausible values.
        let mut draw = || {
            ((1i128 << rng.random_range(0..top)) + rng.random_range(-1..=0))
                * *[-1, 1, 1].choose(rng).unwrap()
        };
        let exact: Vec<i128> = (0..SIDE * SIDE).map(|_| draw()).collect();
        pool.push((
            trial.input(
                owner,
                &host::shaped(&[SIDE, SIDE], exact.iter().map(|&n| n as f64).collect()),
            ),
            Some(exact),
        ));
    }
    let mut is_inside = true;
    for _ in 0..rng.random_range(2..14) {
        let name = *[
            "add",
            "subtract",
            "multiply",
            "multiply",
            "maximum",
            "where",
            "relu",
            "permute_dims",
            "sum",
            "matmul",
        ]
        .choose(rng)
        .unwrap();
        let ((x, exact_x), (y, exact_y)) = (
            pool[rng.random_range(pool.len() - 2..pool.len())].clone(),
            pool.choose(rng).unwrap().clone(),
        );
        let on = *["secret", "secret", "secret", "pair"].choose(rng).unwrap();
        let mut apply = |name: &str, inputs: &[NodeId]| trial.apply(on, name, json!({}), inputs);
        let node = match name {
            "relu" | "permute_dims" => apply(name, &[x]),
            "where" => {
                let inputs = [apply("less", &[x, y]), x, apply("negative", &[y])];
                apply(name, &inputs)
            }
            "sum" => {
                let sums = trial.apply(on, name, json!({"axis": 1, "keepdims": true}), &[x]);
                trial.apply(on, "broadcast_to", json!({"shape": [SIDE, SIDE]}), &[sums])
            }
            _ => apply(name, &[x, y]),
        };
        let limit =
            if name == "matmul" { promised(fixed, SIDE) } else { 2f64.powi(fixed.integer as i32) };
        is_inside &= [&exact_x, &exact_y].iter().all(|exact| {
            exact.as_ref().is_some_and(|exact| exact.iter().all(|n| (n.abs() as f64) < limit))
        });
        pool.push((node, exact_x.zip(exact_y).and_then(|(x, y)| reference(name, &x, &y))));
    }
    let (last, expected) = pool.pop().unwrap();
    trial.output("carol", last);
    match trial.run() {
        Ok(got) => {
            // No ring holds a value that outgrew the reference, so only a refusal can be right then.
            let expected =
                expected.map(|exact| exact.iter().map(|&n| n as f64).collect::<Vec<f64>>());
            assert_eq!(Some(values(&got[0])), expected, "{}", trial.build().to_json());
            false
        }
        Err(error) => {
            assert!(
                !is_inside && matches!(error.kind, Failure::Range | Failure::Input),
                "{error}\n{}",
                trial.build().to_json()
            );
            true
        }
    }
}

#[test]
fn random_graphs_are_right_or_refused() {
    let refused = (0..1500).filter(|&seed| random_graph(&mut rng(seed))).count();
    assert!(
        (150..1350).contains(&refused),
        "the graphs must try both sides of the limits, but {refused} were refused"
    );
}

#[test]
fn long_products_accept_what_the_contract_promises() {
    for fixed in [NARROW, WIDE, Fixed { integer: 5, fraction: 23 }] {
        for terms in [1, 2, 3, 64, 100, 128, 4096, 4608] {
            let edge = ((promised(fixed, terms) * 256.0).ceil() - 1.0) / 256.0;
            let x = vector((0..terms).map(|at| if at % 2 == 0 { edge } else { -edge }));
            for (owner, is_computed) in [("alice", false), ("dave", false), ("bob", true)] {
                let mut trial = Trial::new(fixed);
                let mut operands = [trial.input(owner, &x), trial.input(owner, &x)];
                if is_computed {
                    let one = trial.input("carol", &Tensor::scalar(1.0));
                    operands = operands.map(|x| trial.secret("multiply", &[x, one]));
                }
                let results =
                    [trial.secret("matmul", &operands), trial.secret("var", &operands[..1])];
                results.into_iter().for_each(|result| trial.output("alice", result));
                let got = trial.run().unwrap_or_else(|error| {
                    panic!("{terms} terms from {owner} at {fixed}: {error}")
                });
                let mean = edge * (terms % 2) as f64 / terms as f64;
                assert!(worst_error(fixed, &got[0], &[terms as f64 * edge * edge]) <= 16.0);
                assert!(
                    worst_error(fixed, &got[1], &[edge * edge - mean * mean]) <= 16.0,
                    "{got:?} for {terms} at {fixed}"
                );
            }
        }
    }
}

#[test]
fn long_sums_and_doublings_never_wrap() {
    let (mut right, mut refused) = (0, 0);
    for doublings in (0..70).step_by(3) {
        let mut trial = Trial::new(NARROW);
        let x = trial.input("alice", &vector([2048.0; 4096]));
        let doubled = (0..doublings).fold(x, |x, _| trial.secret("add", &[x, x]));
        let sum = trial.secret("sum", &[doubled]);
        trial.output("bob", sum);
        match trial.run() {
            Ok(got) => right += usize::from(values(&got[0]) == [2f64.powi(23 + doublings)]),
            Err(error) => {
                refused += usize::from(matches!(error.kind, Failure::Range | Failure::Input))
            }
        }
    }
    assert!(
        right >= 6 && refused >= 6 && right + refused == 24,
        "{right} right and {refused} refused"
    );
}

#[test]
fn one_bad_element_among_many_is_caught() {
    for (seed, len) in [1, 100, 3000, 16_384, 70_001].into_iter().enumerate() {
        let (mut rng, mut x) = (rng(seed as u64), vec![1.0; len]);
        x[rng.random_range(0..len)] = 2048.0;
        let mut trial = Trial::new(NARROW);
        let x = trial.input("alice", &vector(x));
        let square = trial.secret("square", &[x]);
        let fourth = trial.secret("square", &[square]);
        trial.output("bob", fourth);
        assert_eq!(trial.run().unwrap_err().kind, Failure::Range, "among {len}");
    }
}

#[test]
fn a_bound_is_never_lowered_and_buys_range_for_the_other_side() {
    let limits = |bound: Option<f64>| {
        let mut trial = Trial::new(NARROW);
        let (x, w) = (
            trial.input("alice", &vector([1.0; 4096])),
            trial.bounded("bob", &vector([0.5; 4096]), bound),
        );
        trial.secret("matmul", &[x, w]);
        let forecast = Forecast::new(&trial.build(), trial.loads.clone(), |_| None).unwrap();
        forecast.checks.iter().map(|check| check.limit).collect::<Vec<_>>()
    };
    assert_eq!(limits(None), [Limit::Owner(256.0), Limit::Owner(256.0)]);
    assert_eq!(limits(Some(1.0)), [Limit::Owner(4096.0), Limit::Owner(1.0)]);

    // Bounds too large for the 64-bit ring move the product to the wide one.
    let mut trial = Trial::new(NARROW);
    let inputs =
        ["alice", "dave"].map(|owner| trial.bounded(owner, &vector([1e6, -1e6]), Some(1e6)));
    let results = [trial.secret("matmul", &inputs), trial.secret("relu", &inputs[..1])];
    results.into_iter().for_each(|result| trial.output("bob", result));
    assert_eq!(trial.run().unwrap(), [Tensor::scalar(2e12), vector([1e6, 0.0])]);
}

//! Every op in secret against the same op on a host. `tests/test_numpy.py` holds the hosts to NumPy.

use std::collections::BTreeSet;

use moose_core::op::{DEFINITIONS, Domain};
use moose_core::{Fixed, NodeId, Tensor, host};
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use serde_json::{Value as Json, json};

use crate::harness::*;

/// What an operand holds.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Real,
    Positive,
    /// Few distinct values, so that ties are common.
    Coarse,
    Bool,
    Int,
    /// Any 64-bit integer but zero, edges included.
    Long,
    Unsigned,
    /// From 0 up to 3.
    Index,
    /// Within 331 of zero.
    Row,
    /// As `Coarse`, in ascending order.
    Ascending,
}
use Kind::*;

fn draw(rng: &mut ChaCha8Rng, kind: Kind, shape: &[usize]) -> Tensor {
    let word = |rng: &mut ChaCha8Rng| {
        *[i64::MIN, i64::MAX, -1, 1, 7, -7, rng.random::<i64>() | 1, rng.random::<i64>() >> 30 | 1]
            .choose(rng)
            .unwrap()
    };
    match kind {
        Real => floats(rng, shape, 6.0),
        Positive => filled(shape, || f64::from(rng.random_range(32..1500)) / 256.0),
        Coarse => filled(shape, || f64::from(rng.random_range(-5..=5)) / 2.0),
        Bool => filled(shape, || rng.random::<bool>()),
        Int => filled(shape, || *[-9i32, -4, -1, 1, 2, 3, 8].choose(rng).unwrap()),
        Long => filled(shape, || word(rng)),
        Unsigned => filled(shape, || word(rng) as u64),
        Row => filled(shape, || rng.random_range(-331..331i64)),
        Ascending => {
            let mut elements = values(&draw(rng, Coarse, shape));
            elements.sort_by(f64::total_cmp);
            host::shaped(shape, elements)
        }
        Index => filled(shape, || rng.random_range(0..3i64)),
    }
}

struct Case {
    name: &'static str,
    attributes: Json,
    operands: Vec<(Kind, Vec<usize>)>,
}

fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    let mut add = |names: &'static str, attributes: Json, operands: &[(Kind, &[usize])]| {
        let operands: Vec<_> =
            operands.iter().map(|(kind, shape)| (*kind, shape.to_vec())).collect();
        cases.extend(names.split(' ').map(|name| Case {
            name,
            attributes: attributes.clone(),
            operands: operands.clone(),
        }));
    };
    let none = json!({});
    for (x, y) in [(&[3, 1, 5][..], &[4, 1][..]), (&[], &[]), (&[0, 3], &[3])] {
        add("negative square gelu leaky_relu", none.clone(), &[(Real, x)]);
        add("gelu", json!({"approximate": true}), &[(Real, x)]);
        for (name, domain) in real_functions() {
            add(name, none.clone(), &[(if domain == Domain::All { Real } else { Positive }, x)]);
        }
        add("divide", none.clone(), &[(Real, x), (Positive, y)]);
        add("pow", none.clone(), &[(Positive, x), (Coarse, y)]);
        add("divide", none.clone(), &[(Int, x), (Int, y)]);
        for kind in [Coarse, Int, Long, Unsigned] {
            add(
                "identity abs sign floor ceil round relu negative square logical_not",
                none.clone(),
                &[(kind, x)],
            );
            add(
                "add subtract multiply maximum minimum less less_equal greater greater_equal equal not_equal",
                none.clone(),
                &[(kind, x), (kind, y)],
            );
            add("where", none.clone(), &[(Bool, y), (kind, x), (kind, y)]);
            add("clip", json!({"min": 1, "max": 2}), &[(kind, x)]);
        }
        add(
            "add multiply maximum minimum less equal logical_and logical_or logical_xor",
            none.clone(),
            &[(Bool, x), (Bool, y)],
        );
        add("where", none.clone(), &[(Bool, y), (Bool, x), (Bool, y)]);
        for kinds in [[Real, Int], [Bool, Real], [Int, Bool]] {
            add(
                "add multiply maximum less logical_and",
                none.clone(),
                &[(kinds[0], x), (kinds[1], y)],
            );
        }
        add("less equal", none.clone(), &[(Long, x), (Unsigned, y)]);
        add("pow", none.clone(), &[(Long, x), (Index, y)]);
        add("floor_divide remainder", none.clone(), &[(Real, x), (Positive, y)]);
        for kind in [Int, Long, Unsigned] {
            add("floor_divide remainder", none.clone(), &[(kind, x), (kind, y)]);
        }
        for kinds in [[Int, Int], [Long, Int], [Unsigned, Unsigned], [Bool, Bool], [Int, Bool]] {
            add(
                "bitwise_and bitwise_or bitwise_xor",
                none.clone(),
                &[(kinds[0], x), (kinds[1], y)],
            );
        }
        for (kind, dtype) in [
            (Real, "int64"),
            (Coarse, "bool"),
            (Positive, "uint64"),
            (Int, "float64"),
            (Bool, "float32"),
            (Bool, "int64"),
            (Long, "uint64"),
            (Unsigned, "int64"),
            (Long, "bool"),
            (Real, "fixed(20, 30)"),
            (Real, "fixed(8, 10)"),
        ] {
            add("cast", json!({"dtype": dtype}), &[(kind, x)]);
        }
    }
    let cube: &[usize] = &[3, 5, 4];
    for shape in [cube, &[1], &[0, 3], &[2, 0]] {
        add("quantise", json!({"dtype": "fixed(8, 2)", "bound": 4}), &[(Coarse, shape)]);
        for scales in [false, true] {
            let attributes = json!({"dtype": "fixed(20, 30)", "top": 3, "scales": scales});
            add("block_float", attributes, &[(Coarse, shape)]);
        }
    }
    for kind in [Coarse, Int, Long, Unsigned, Bool] {
        for axis in [json!(null), json!(-2), json!([0, 2])] {
            add(
                "sum max min any all",
                json!({"axis": axis, "keepdims": axis == json!(-2)}),
                &[(kind, cube)],
            );
        }
        for axis in [0, 1, -1] {
            add(
                "argmax argmin cumulative_sum sort argsort flip",
                json!({"axis": axis}),
                &[(kind, cube)],
            );
            add("concat stack", json!({"axis": axis}), &[(kind, cube), (kind, cube)]);
            add("take", json!({"axis": axis}), &[(kind, cube), (Index, &[2, 2])]);
        }
        add("take_along_axis", json!({"axis": 1}), &[(kind, cube), (Index, &[1, 2, 4])]);
        add("take_along_axis", none.clone(), &[(kind, &[2, 331]), (Row, &[2, 11])]);
        add("put add_at", json!({"axis": 1}), &[(kind, cube), (Index, &[2, 2]), (kind, &[2, 4])]);
        add("put add_at", none.clone(), &[(kind, &[331]), (Row, &[40]), (kind, &[40])]);
        add("put add_at", none.clone(), &[(kind, &[3]), (Index, &[0]), (kind, &[])]);
        add("isin", none.clone(), &[(kind, &[2, 3]), (kind, &[4])]);
        add("argmax argmin", none.clone(), &[(kind, cube)]);
        add("take", none.clone(), &[(kind, cube), (Int, &[6])]);
        add("take", json!({"axis": 1}), &[(kind, &[2, 331, 2]), (Row, &[3, 4])]);
        add("take", none.clone(), &[(kind, &[1024]), (Row, &[])]);
        add("sort argsort", json!({"descending": true}), &[(kind, &[37])]);
        add("sum any all sort cumulative_sum flip", json!({"axis": 0}), &[(kind, &[0, 3])]);
        add("max argmax", json!({"axis": 1}), &[(kind, &[0, 3])]);
        add("sum max argmax any", none.clone(), &[(kind, &[])]);
        add("cumulative_sum", json!({"include_initial": true}), &[(kind, &[6])]);
        add("top_k", json!({"k": 2, "axis": 1}), &[(kind, cube)]);
        add("top_k", json!({"k": 3, "largest": false, "indices": true}), &[(kind, cube)]);
        add("reshape", json!({"shape": [-1, 6]}), &[(kind, cube)]);
        add("permute_dims", json!({"axes": [1, -1, 0]}), &[(kind, cube)]);
        add("squeeze expand_dims shape", none.clone(), &[(kind, &[1, 3, 1])]);
        add("broadcast_to", json!({"shape": [2, 3, 4]}), &[(kind, &[3, 1])]);
        add(
            "slice",
            json!({"start": [null, 1], "stop": [null, -1], "step": [-2, 1], "axis": [1, 2]}),
            &[(kind, cube)],
        );
        add("tile", json!({"repetitions": [2, 1, 3]}), &[(kind, &[2, 2])]);
        add("concat", none.clone(), &[(kind, &[0, 2]), (kind, &[3, 2])]);
        add(
            "pad",
            json!({"pad_width": [[1, 0], [2, 3]], "constant_values": 1}),
            &[(kind, &[2, 3])],
        );
        add("pad", json!({"pad_width": 2, "mode": "reflect"}), &[(kind, &[2, 3])]);
        add("pad", json!({"pad_width": 1}), &[(kind, &[0, 3])]);
        add(
            "max_pool",
            json!({"kernel": 3, "stride": 2, "padding": 1, "ceil_mode": true}),
            &[(kind, &[2, 2, 6, 5])],
        );
        for (x, y) in [
            (&[7, 9][..], &[9, 35][..]),
            (&[9], &[2, 9, 3]),
            (&[2, 1, 3, 9], &[4, 9, 2]),
            (&[4, 9], &[9]),
            (&[3, 0], &[0, 4]),
            (&[0, 2], &[2, 4]),
        ] {
            add("matmul", none.clone(), &[(kind, x), (kind, y)]);
        }
    }
    for kind in [Real, Long] {
        add(
            "conv",
            json!({"stride": [2, 1], "padding": [[1, 0], [2, 2]], "dilation": [1, 2], "groups": 2}),
            &[(kind, &[2, 4, 7, 6]), (kind, &[6, 2, 3, 2]), (kind, &[6])],
        );
        add("conv", json!({"stride": 3}), &[(kind, &[1, 3, 11]), (kind, &[2, 3, 4])]);
    }
    for kind in [Real, Int] {
        for axis in [0, -1] {
            add(
                "mean var std softmax log_softmax layer_norm",
                json!({"axis": axis}),
                &[(kind, &[6, 37])],
            );
        }
        add("var std", json!({"correction": 1}), &[(kind, cube)]);
        add(
            "avg_pool",
            json!({"kernel": [3, 2], "stride": 2, "padding": 1, "count_include_pad": false}),
            &[(kind, &[1, 2, 6, 5])],
        );
        add("avg_pool", json!({"kernel": 2}), &[(kind, &[1, 2, 7])]);
    }
    for kind in [Coarse, Int, Bool] {
        add("median", json!({"axis": [0, 2], "keepdims": true}), &[(kind, cube)]);
        add("quantile", json!({"q": [[0, 0.3], [0.5, 1]], "axis": 1}), &[(kind, cube)]);
        add("bincount", json!({"minlength": 4}), &[(Index, &[9]), (kind, &[9])]);
        add("tally", json!({"length": 4}), &[(Index, &[9, 3]), (kind, &[9, 2])]);
        add("histogram", none.clone(), &[(Coarse, &[3, 4]), (Ascending, &[5]), (kind, &[3, 4])]);
    }
    for (len, count) in [(0, 3), (6, 0), (6, 7), (150, 200)] {
        for right in [false, true] {
            add(
                "searchsorted",
                json!({"right": right}),
                &[(Ascending, &[len]), (Coarse, &[count])],
            );
        }
        add("isin", none.clone(), &[(Row, &[len]), (Row, &[count])]);
        add("bincount", json!({"minlength": len + 3}), &[(Index, &[count])]);
        add("histogram", none.clone(), &[(Real, &[count]), (Ascending, &[len + 1])]);
    }
    add("mean var softmax layer_norm", json!({"axis": 1}), &[(Real, &[0, 3])]);
    add("softmax", none.clone(), &[(Real, &[9, 4, 3]), (Bool, &[9, 1, 3])]);
    add("layer_norm", none.clone(), &[(Real, &[4, 20]), (Coarse, &[20]), (Real, &[20])]);
    add("clip", none.clone(), &[(Real, &[9]), (Coarse, &[9]), (Positive, &[])]);
    add("one_hot", json!({"num_classes": 3}), &[(Index, &[4, 2])]);
    add("one_hot", json!({"num_classes": 8, "dtype": "float64"}), &[(Index, &[])]);
    add("zeros ones", json!({"shape": [2, 3]}), &[]);
    add("arange", json!({"stop": 5}), &[]);
    cases
}

/// Brings a value to an op in one of the ways that there are.
fn supply(trial: &mut Trial, rng: &mut ChaCha8Rng, value: &Tensor) -> NodeId {
    let owner = *["alice", "bob", "carol", "dave"].choose(rng).unwrap();
    match rng.random_range(0..8) {
        0 => trial.graph.constant(owner, value.clone()),
        way @ 1..=4 => {
            let input = trial.input(owner, value);
            trial.apply(
                ["everyone", "secret", "pair", "group"][way - 1],
                "identity",
                json!({}),
                &[input],
            )
        }
        _ => trial.input(owner, value),
    }
}

fn check(case: &Case, fixed: Fixed, on: &str, rng: &mut ChaCha8Rng) -> Result<(), String> {
    let operands: Vec<Tensor> =
        case.operands.iter().map(|(kind, shape)| draw(rng, *kind, shape)).collect();
    let mut trial = Trial::new(fixed);
    let inputs: Vec<NodeId> = operands.iter().map(|value| supply(&mut trial, rng, value)).collect();
    let secret = trial.apply(on, case.name, case.attributes.clone(), &inputs);
    trial.output(["alice", "bob", "carol", "dave"].choose(rng).unwrap(), secret);
    let inputs: Vec<NodeId> = operands.iter().map(|value| trial.input("alice", value)).collect();
    let clear = trial.apply("alice", case.name, case.attributes.clone(), &inputs);
    trial.output("alice", clear);
    let outputs = trial.run().map_err(|error| format!("{error}\n{}", trial.build().to_json()))?;
    let (got, expected) = (&outputs[0], &outputs[1]);
    let others =
        "gelu leaky_relu divide pow mean var std softmax log_softmax layer_norm avg_pool quantile";
    let mut approximate = real_functions().map(|(name, _)| name).chain(others.split(' '));
    let is_exact = !approximate.any(|name| name == case.name);
    let agrees = got.shape() == expected.shape()
        && got.dtype().is_float() == expected.dtype().is_float()
        && match got.dtype().is_float() {
            true => worst_error(fixed, got, &values(expected)) <= if is_exact { 0.0 } else { 16.0 },
            false => host::to::<i128>(got) == host::to::<i128>(expected),
        };
    if agrees {
        Ok(())
    } else {
        Err(format!("{got:?}\ninstead of {expected:?}\n{}", trial.build().to_json()))
    }
}

#[test]
pub fn every_op_agrees_with_a_host() {
    let mut failures = Vec::new();
    for (seed, case) in cases().iter().enumerate() {
        let mut rng = rng(seed as u64);
        for (fixed, on) in [(NARROW, "secret"), (WIDE, "secret"), (NARROW, "pair"), (WIDE, "pair")]
        {
            if let Err(failure) = check(case, fixed, on, &mut rng) {
                failures.push(format!(
                    "{} {} of {:?} at {fixed} on {on}: {failure}",
                    case.name, case.attributes, case.operands
                ));
            }
        }
    }
    let headlines: Vec<&str> = failures
        .iter()
        .filter_map(|failure| failure.lines().next()?.get(..200).or(failure.lines().next()))
        .collect();
    assert!(
        failures.is_empty(),
        "{} failed:\n{}\n\n{}",
        failures.len(),
        headlines.join("\n"),
        failures[0]
    );
}

#[test]
fn every_secret_op_has_a_case() {
    let covered: BTreeSet<&str> = cases().iter().map(|case| case.name).collect();
    // Linear algebra is made of the other ops, and `tests/python/test_linalg.py` runs it.
    // Gradients are too, and a draw has no value on a host. Each has a file of tests beside that one.
    let others = ["Gradients", "Linear algebra", "Random", "Tables"];
    let ops = DEFINITIONS.iter().filter(|op| !others.contains(&op.family));
    let missing: Vec<&str> = ops.map(|op| op.name).filter(|name| !covered.contains(name)).collect();
    assert_eq!(missing.join(" "), "load save check constant ordinal text_hash label select");
}

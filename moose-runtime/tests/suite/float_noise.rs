//! Floats tell rounding noise from small values, and keep what is exact exact.

use moose_core::{Tensor, host};
use moose_runtime::Failure;
use rand::RngExt;
use serde_json::json;

use crate::harness::*;

fn both(formula: &str, inputs: &[Tensor]) -> [Vec<f64>; 2] {
    secret_and_clear(None, "alice", formula, inputs)
        .unwrap_or_else(|error| panic!("{formula}: {error}"))
}

fn is_exact(formula: &str, inputs: &[Tensor]) {
    let [got, expected] = both(formula, inputs);
    assert_eq!(got, expected, "{formula}");
}

fn assert_close(got: &[f64], expected: &[f64], error: f64) {
    let is_off = |(got, expected): &(&f64, &f64)| (*got - *expected).abs() > error * expected.abs();
    assert_eq!(got.iter().zip(expected).find(is_off), None);
}

#[test]
fn the_noise_of_a_curve_is_zero_beside_a_constant() {
    let (zeros, twos) = (vector([0.0; 200]), vector([2.0; 200]));
    is_exact("x exp 1 subtract sign", std::slice::from_ref(&zeros));
    is_exact("x sigmoid 0.5 subtract sign", std::slice::from_ref(&zeros));
    is_exact("x sigmoid 2 multiply 1 subtract sign", std::slice::from_ref(&zeros));
    is_exact("x x multiply exp 1 subtract sqrt", std::slice::from_ref(&zeros));
    is_exact("x y pow 8 subtract floor", &[twos, vector([3.0; 200])]);
    let thirds = vector((1..200).map(|n| f64::from(n) / 3.0));
    is_exact("x 0 greater x y divide 0 where 1 subtract sign", &[thirds.clone(), thirds]);
    let divided = secret_and_clear(None, "alice", "1 x exp 1 subtract square sum divide", &[zeros]);
    assert_eq!(divided.unwrap_err().kind, Failure::Range);
}

#[test]
fn a_clipped_probability_keeps_its_distance_from_one() {
    let scores = vector([-300.0, -40.0, 0.0, 12.0, 36.0, 40.0, 300.0]);
    for sigmoid in ["x sigmoid", "1 1 x negative exp add divide"] {
        for least in [1e-15, f64::EPSILON] {
            let clipped = format!("{sigmoid} {least:e} {} clip", 1.0 - least);
            let [got, expected] =
                both(&format!("1 {clipped} subtract log"), std::slice::from_ref(&scores));
            assert_close(&got[2..4], &expected[2..4], 1e-10);
            assert_close(&got[5..], &expected[5..], 1e-12);
            let [got, _] = both(&clipped, std::slice::from_ref(&scores));
            assert_eq!([got[0], got[6]], [least, 1.0 - least]);
        }
    }
}

#[test]
fn whole_numbers_stay_apart_and_whole() {
    let inputs = [vector([1.7e15, 1e13, 3e12]), vector([100.0, 0.25, 0.48])];
    is_exact("x y add y add x greater", &inputs);
    is_exact("x y add y add floor", &inputs);
    is_exact("x y log concat [0] take", &[vector([1_700_000_000_123_457.0]), vector([2.0])]);
    is_exact("x 0 add float64 x 0 add float64 max equal", &[vector([(1i64 << 56) + 3; 50])]);
}

#[test]
fn an_overflow_fails_the_run_wherever_its_value_is_first_moved() {
    let mut trial = Trial::new(None);
    let factors =
        [("alice", 1e200), ("bob", 1e150)].map(|(owner, x)| trial.input(owner, &Tensor::scalar(x)));
    let huge = trial.secret("multiply", &factors);
    let head = trial.graph.op("pair", moose_core::Op::Loop { start: 0, steps: 0 }, &[]);
    let carry = trial.graph.op("pair", moose_core::Op::Carry, &[head, factors[0]]);
    let next = trial.apply("pair", "subtract", json!({}), &[carry, huge]);
    let end = trial.graph.op("pair", moose_core::Op::EndLoop, &[head, next]);
    let last = trial.graph.op("pair", moose_core::Op::Result { index: 0 }, &[end]);
    let quotient = trial.apply("pair", "divide", json!({}), &[huge, last]);
    trial.output("carol", quotient);
    assert_eq!(trial.run().unwrap_err().kind, Failure::Range);
}

/// `x @ w` for a computed `x`, and what a host makes of it.
fn products(x: &Tensor, w: &Tensor) -> Result<[Vec<f64>; 2], moose_runtime::Error> {
    secret_and_clear(None, "alice", "x relu y matmul", &[x.clone(), w.clone()])
}

#[test]
fn a_large_product_takes_rows_and_columns_in_their_own_units() {
    let (mut rng, side) = (rng(0), 40);
    let units: Vec<f64> =
        (0..3 * side).map(|_| 10f64.powf(rng.random_range(-15.0..15.0))).collect();
    let mut table = |rows: bool| {
        let element = |at: usize| match at % side {
            // A dead column must not pin the scales of the rows.
            0 => 0.0,
            column => {
                rng.random_range(1.0..2.0)
                    * units[column]
                    * if rows { units[side + at / side] } else { 1.0 }
            }
        };
        host::shaped(&[2 * side, side], (0..2 * side * side).map(element).collect())
    };
    let identity = host::shaped(
        &[side, side],
        (0..side * side).map(|at| f64::from(at % (side + 1) == 0)).collect(),
    );
    for x in [table(false), table(true)] {
        let [got, expected] = products(&x, &identity).unwrap();
        assert_close(&got, &expected, 1e-13);
    }
}

#[test]
fn a_large_product_is_right_or_fails_when_an_outlier_meets_zeros() {
    let (mut rng, side) = (rng(1), 40);
    let w = filled(&[side, side], || rng.random_range(1.0..2.0));
    let mut x = values(&filled(&[2 * side, side], || rng.random_range(1.0..2.0)));
    let outcomes = [1e4, 1e8, 1e11, 1e14, 1e30].map(|outlier| {
        x[0] = outlier;
        let outcome = products(&host::shaped(&[2 * side, side], x.clone()), &w);
        outcome
            .map(|[got, expected]| assert_close(&got, &expected, 1e-6))
            .map_err(|error| error.kind)
    });
    assert_eq!((outcomes[1], outcomes[4]), (Ok(()), Err(Failure::Range)));
}

#[test]
fn a_narrow_table_keeps_every_term() {
    let mut rng = rng(2);
    let groups =
        host::shaped(&[4, 2000], (0..8000).map(|at| f64::from(at / 2000 == at % 4)).collect());
    let mut table = values(&filled(&[2000, 3], || rng.random_range(1e-11..2e-11)));
    table[0] = 1e15;
    let [got, expected] = products(&groups, &host::shaped(&[2000, 3], table)).unwrap();
    assert_close(&got, &expected, 1e-13);
}

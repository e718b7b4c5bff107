//! The error bound of each elementwise function, over its whole domain.

use std::fmt::Write;

use moose_core::{DType, Fixed, Tensor, host};
use rand::RngExt;
use serde_json::json;

use crate::harness::*;

const TYPES: [(u32, u32); 6] = [(12, 16), (44, 16), (5, 23), (14, 23), (32, 28), (20, 40)];

/// Encodable values of both signs under 2^i: on a log scale, around each power of two, and densely
/// where curves bend.
fn sweep(fixed: Fixed) -> Vec<f64> {
    let (unit, top) = (2f64.powi(-(fixed.fraction as i32)), 2f64.powi(fixed.integer as i32));
    let mut rng = rng(u64::from(fixed.fraction));
    let mut points = vec![0.0, top - unit.max(top * f64::EPSILON)];
    for exponent in -(fixed.fraction as i32)..fixed.integer as i32 {
        let power = 2f64.powi(exponent);
        points.extend([
            power - unit,
            power,
            power + unit,
            power * 15.0 / 16.0,
            power * 31.0 / 32.0,
        ]);
        points.extend((0..40).map(|_| power * rng.random_range(1.0..2.0)));
    }
    points.extend((0..3000).map(|_| rng.random_range(0.0..64.0f64).powi(2) / 64.0));
    points
        .into_iter()
        .map(|x| (x / unit).round() * unit)
        .filter(|&x| x < top)
        .flat_map(|x| [x, -x])
        .collect()
}

/// The worst error of an op on the tuples for which the contract promises a result.
fn measure(fixed: Fixed, name: &str, tuples: Vec<Vec<f64>>) -> f64 {
    let columns = |tuples: &[Vec<f64>]| {
        (0..tuples[0].len())
            .map(|at| vector(tuples.iter().map(|tuple| tuple[at])))
            .collect::<Vec<Tensor>>()
    };
    let truth = |tuples: &[Vec<f64>]| {
        values(
            &host::evaluate(&op(name, json!({})), &columns(tuples), DType::Float64.into()).unwrap(),
        )
    };
    let result_bits = if ["exp", "expm1", "multiply", "square"].contains(&name) {
        2 * fixed.integer
    } else {
        fixed.integer
    };
    let is_promised = |(_, value): &(&Vec<f64>, f64)| value.abs() < 2f64.powi(result_bits as i32);
    let kept: Vec<Vec<f64>> = tuples
        .iter()
        .zip(truth(&tuples))
        .filter(is_promised)
        .map(|(tuple, _)| tuple.clone())
        .collect();
    let got = secretly(fixed, name, json!({}), &columns(&kept))
        .unwrap_or_else(|error| panic!("{name} at {fixed}: {error}"));
    worst_error(fixed, &got, &truth(&kept))
}

/// Run with `--nocapture` for the table in `docs/numbers.md`.
#[test]
fn every_function_is_within_its_bound() {
    let others =
        "square gelu leaky_relu abs sign floor ceil round relu multiply divide pow maximum";
    let (mut table, mut failed) = (String::new(), false);
    for name in real_functions().map(|(name, _)| name).chain(others.split(' ')) {
        write!(table, "\n| `{name}` |").unwrap();
        for (integer, fraction) in TYPES {
            let fixed = Fixed::new(integer, fraction).unwrap();
            let (points, mut rng) = (sweep(fixed), rng(1));
            let other = |x: f64| {
                let y = points[rng.random_range(0..points.len())];
                // A negative number has only whole powers.
                if name == "pow" && x < 0.0 { y.trunc() } else { y }
            };
            let others: Vec<f64> = points.iter().copied().map(other).collect();
            let arity = op(name, json!({})).definition().arity().0;
            let worst = measure(
                fixed,
                name,
                points.iter().zip(others).map(|(&x, y)| [x, y][..arity].to_vec()).collect(),
            );
            let is_exact =
                "abs sign floor ceil round relu maximum".split(' ').any(|each| each == name);
            failed |= worst > if is_exact { 0.0 } else { 16.0 };
            write!(table, " {worst:.1} |").unwrap();
        }
    }
    println!("{table}");
    assert!(!failed, "{table}");
}

#[test]
fn curves_are_within_their_bound_at_every_precision() {
    for fraction in 6..=48 {
        let fixed = Fixed::new(8, fraction).unwrap();
        let points: Vec<Vec<f64>> = sweep(fixed).into_iter().step_by(7).map(|x| vec![x]).collect();
        for name in real_functions().map(|(name, _)| name).chain(["gelu"]) {
            let error = measure(fixed, name, points.clone());
            assert!(error <= 16.0, "{name} at {fixed} is off by {error} units");
        }
    }
}

#[test]
fn a_real_function_fails_exactly_outside_its_domain() {
    for (name, domain) in real_functions() {
        for x in [-2.0, -1.0, -0.5, 0.0, 0.5] {
            let on_host =
                host::evaluate(&op(name, json!({})), &[vector([x])], DType::Float64.into());
            assert_eq!(values(&on_host.unwrap())[0].is_finite(), domain.contains(x), "{name}({x})");
            for fixed in [Some(NARROW), None] {
                let in_secret = secretly(fixed, name, json!({}), &[vector([x])]);
                assert_eq!(in_secret.is_ok(), domain.contains(x), "{name}({x}) at {fixed:?}");
            }
        }
    }
}

/// Values of both signs over float64's normal range, around powers of two, and where curves bend.
fn float_sweep() -> Vec<f64> {
    let (mut rng, mut points) = (rng(0), vec![0.0]);
    for exponent in (-1000..1000).filter(|it: &i32| it.abs() < 70 || it % 20 == 0) {
        let power = 2f64.powi(exponent);
        points.extend([
            power.next_down(),
            power,
            power.next_up(),
            power * rng.random_range(1.0..2.0),
        ]);
    }
    points.extend((0..600).map(|_| rng.random_range(0.0..8.0f64).powi(3)));
    points.into_iter().flat_map(|x| [x, -x]).collect()
}

/// The size that the error of `name` on floats is relative to, where its result is `value`.
fn size_of_result(name: &str, x: f64, value: f64) -> f64 {
    match name {
        // Near a multiple of pi their error is that of the angle.
        "sin" | "cos" => value.abs().max(x.abs()),
        "gelu" => x.abs(),
        _ => value.abs(),
    }
}

/// Run with `--nocapture` for the bits that each keeps.
#[test]
fn every_function_of_floats_keeps_40_bits_of_its_result() {
    let others =
        "square gelu leaky_relu abs sign floor ceil round relu add multiply divide pow maximum";
    let (points, mut table, mut failed) = (float_sweep(), String::new(), false);
    for name in real_functions().map(|(name, _)| name).chain(others.split(' ')) {
        let (mut rng, op) = (rng(1), op(name, json!({})));
        let arity = op.definition().arity().0;
        let other = |x: f64| {
            let y = points[rng.random_range(0..points.len())];
            if name == "pow" && x < 0.0 { y.trunc() } else { y }
        };
        let columns = [points.clone(), points.iter().copied().map(other).collect()];
        let tensors = |rows: &[usize]| -> Vec<Tensor> {
            columns[..arity].iter().map(|all| vector(rows.iter().map(|&at| all[at]))).collect()
        };
        let mut rows: Vec<usize> = (0..points.len()).collect();
        let truth = values(&host::evaluate(&op, &tensors(&rows), DType::Float64.into()).unwrap());
        let largest = if let "sin" | "cos" = name { 2f64.powi(32) } else { f64::MAX };
        rows.retain(|&at| truth[at].abs() < 1e305 && points[at].abs() < largest);
        let got = match secretly(None, name, json!({}), &tensors(&rows)) {
            Ok(got) => values(&got),
            Err(error) => {
                failed = true;
                write!(table, "\n{name}: {error}").unwrap();
                continue;
            }
        };
        let error = |(&at, got): (&usize, f64)| {
            let size = size_of_result(name, points[at], truth[at]).max(1e-290);
            ((got - truth[at]).abs() / size, at, got)
        };
        let errors = rows.iter().zip(got).map(error);
        let (worst, at, got) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        let is_exact = "abs sign floor ceil round relu maximum".split(' ').any(|it| it == name);
        failed |= worst.is_nan() || worst > if is_exact { 0.0 } else { 2f64.powi(-40) };
        let (bits, operands) = (-worst.log2(), [columns[0][at], columns[1][at]]);
        let operands = &operands[..arity];
        write!(table, "\n{name}: {bits:.1} bits, at {operands:?}: {got:e} for {:e}", truth[at])
            .unwrap();
    }
    println!("{table}");
    assert!(!failed, "{table}");
}

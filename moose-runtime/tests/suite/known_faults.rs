//! Results that other systems have got wrong, at the default type and at fixed(12, 16).

use moose_core::ndarray::{Array2, ShapeBuilder};
use moose_core::{Fixed, Tensor};
use moose_runtime::{Error, Failure};
use rand::RngExt;
use serde_json::json;

use crate::harness::*;

fn is_refusal(error: &Error) -> bool {
    matches!(error.kind, Failure::Range | Failure::Input)
}

fn scalars(fixed: Fixed, name: &str, inputs: &[f64]) -> Result<Tensor, Error> {
    secretly(fixed, name, json!({}), &inputs.iter().map(|&x| Tensor::scalar(x)).collect::<Vec<_>>())
}

#[test]
fn numbers_are_right() {
    let cases: &[(&str, &[f64], f64)] = &[
        ("multiply", &[50000.0, 42950.0], 2147500000.0),
        ("multiply", &[65536.0, 65536.0], 4294967296.0),
        ("divide", &[8805.0, 5.0], 1761.0),
        ("divide", &[100.0, 20.0], 5.0),
        ("divide", &[1.0, 666.0], 1.0 / 666.0),
        ("divide", &[1.0, -2.0], -0.5),
        ("divide", &[3e6, 1e6], 3.0),
        ("sqrt", &[426727.0], 653.2434462),
        ("sqrt", &[0.0], 0.0),
        ("exp", &[3.3], 27.11263892),
        ("log", &[3.3], 1.19392246847),
        ("exp", &[10.0], 22026.46579),
        ("exp", &[-20.4], 1.4e-9),
        ("exp", &[-2000.0], 0.0),
        ("erf", &[-3.0], -0.99997790950),
        ("sigmoid", &[-10.0], 4.53978687e-5),
        ("sigmoid", &[-40.0], 0.0),
        ("sigmoid", &[1000.0], 1.0),
    ];
    for fixed in [WIDE, NARROW, Fixed::new(28, 32).unwrap()] {
        for &(name, inputs, expected) in cases {
            let is_past_limit = inputs.iter().any(|x| x.abs() >= 2f64.powi(fixed.integer as i32));
            match scalars(fixed, name, inputs) {
                Ok(got) => assert!(
                    worst_error(fixed, &got, &[expected]) <= 16.0,
                    "{name}{inputs:?} at {fixed} gave {got:?}"
                ),
                Err(error) => assert!(
                    is_past_limit && is_refusal(&error),
                    "{name}{inputs:?} at {fixed}: {error}"
                ),
            }
        }
    }
}

#[test]
fn what_has_no_answer_is_refused() {
    let cases: &[(&str, &[f64])] = &[
        ("divide", &[1.0, 0.0]),
        ("reciprocal", &[0.0]),
        ("log", &[0.0]),
        ("log", &[-1.0]),
        ("sqrt", &[-1.0]),
        ("rsqrt", &[0.0]),
        ("exp", &[100.0]),
        ("pow", &[-2.0, 0.5]),
        ("pow", &[0.0, -1.0]),
        ("pow", &[10.0, 300.0]),
    ];
    for fixed in [WIDE, NARROW] {
        for &(name, inputs) in cases {
            let error = scalars(fixed, name, inputs).expect_err(name);
            assert_eq!(error.kind, Failure::Range, "{name}{inputs:?}: {error}");
            assert!(error.to_string().contains(name), "a local run names the op: {error}");
        }
    }
    let integers = |name, x: i64, y: i64| {
        secretly(WIDE, name, json!({}), &[Tensor::scalar(x), Tensor::scalar(y)]).unwrap_err().kind
    };
    assert_eq!([integers("floor_divide", 1, 0), integers("pow", 2, -1)], [Failure::Range; 2]);
    for index in [3i64, -4, 1 << 40, i64::MIN] {
        let error =
            secretly(WIDE, "take", json!({}), &[vector([1.0, 2.0, 3.0]), Tensor::scalar(index)])
                .unwrap_err();
        assert_eq!(error.kind, Failure::Range, "index {index}");
    }
}

#[test]
fn products_with_zero_and_one_are_exact() {
    for fixed in [WIDE, NARROW] {
        let y = floats(&mut rng(0), &[1000], 4000.0);
        let times = |x: f64, y: &Tensor| {
            values(
                &secretly(fixed, "multiply", json!({}), &[Tensor::scalar(x), y.clone()]).unwrap(),
            )
        };
        assert_eq!(times(0.0, &vector([0.0; 100])), [0.0; 100]);
        assert_eq!(times(0.0, &y), [0.0; 1000]);
        assert_eq!(times(1.0, &y), values(&y));
    }
}

#[test]
fn a_million_products_have_no_bias() {
    let mut rng = rng(0);
    let mut draw = |sign: f64| {
        filled(&[1_000_000], || sign * f64::from(rng.random_range(1..1 << 18)) / 65536.0)
    };
    for sign in [1.0, -1.0] {
        let inputs = [draw(sign), draw(1.0)];
        let got = values(&secretly(NARROW, "multiply", json!({}), &inputs).unwrap());
        let (x, y) = (values(&inputs[0]), values(&inputs[1]));
        let errors: Vec<f64> =
            (0..got.len()).map(|at| (got[at] - x[at] * y[at]) * 65536.0).collect();
        assert!(errors.iter().all(|error| error.abs() < 1.0));
        // Each error has a deviation under 1/2, so this is eight deviations of their mean.
        assert!((errors.iter().sum::<f64>() / 1e6).abs() < 0.004);
    }
}

#[test]
fn repeated_squaring_is_refused() {
    let mut trial = Trial::new(NARROW);
    let x = trial.input("alice", &Tensor::scalar(3000.0));
    let power = (0..3).fold(x, |x, _| trial.secret("multiply", &[x, x]));
    trial.output("alice", power);
    assert_eq!(trial.run().unwrap_err().kind, Failure::Range);
    assert_eq!(trial.data.get("output0"), None);
}

#[test]
fn a_public_numerator_keeps_its_range() {
    for fixed in [WIDE, NARROW] {
        let mut trial = Trial::new(fixed);
        let (x, y) = (trial.graph.scalar("secret", 5e6), trial.input("bob", &Tensor::scalar(50.0)));
        let quotient = trial.secret("divide", &[x, y]);
        trial.output("alice", quotient);
        match trial.run() {
            Ok(got) => assert!(worst_error(fixed, &got[0], &[1e5]) <= 16.0),
            Err(error) => assert!(fixed == NARROW && is_refusal(&error), "{error}"),
        }
    }
}

#[test]
fn tiny_and_huge_constants_keep_their_precision() {
    for fixed in [WIDE, NARROW] {
        for (name, constant) in [
            ("multiply", 1e-3),
            ("multiply", 3e-7),
            ("multiply", 1e-300),
            ("divide", 12345.678),
            ("divide", 1e9),
            ("multiply", 1234.5678),
        ] {
            let x = vector([4000.0, -4000.0, 1.5, 0.0]);
            let mut trial = Trial::new(fixed);
            let inputs = [trial.input("alice", &x), trial.graph.scalar("secret", constant)];
            let result = trial.secret(name, &inputs);
            trial.output("alice", result);
            let expected: Vec<f64> = values(&x)
                .iter()
                .map(|x| if name == "divide" { x / constant } else { x * constant })
                .collect();
            assert!(
                worst_error(fixed, &trial.run().unwrap()[0], &expected) <= 2.0,
                "{name} {constant} at {fixed}"
            );
        }
    }
}

#[test]
fn small_exponentials_are_never_negative() {
    for fixed in [WIDE, NARROW] {
        let got =
            secretly(fixed, "exp", json!({}), &[vector((0..4000).map(|n| f64::from(n) / -100.0))])
                .unwrap();
        assert!(values(&got).iter().all(|&value| value >= 0.0));
    }
}

#[test]
fn reductions_are_right() {
    for fixed in [WIDE, NARROW] {
        let run = |name, x: Tensor| secretly(fixed, name, json!({}), &[x]);
        let close = |got: Tensor, expected: &[f64]| {
            assert!(worst_error(fixed, &got, expected) <= 16.0, "{got:?} at {fixed}")
        };
        let peaked = vector((0..1000).map(|at| -f64::from(at - 700i32).abs()));
        assert_eq!(run("argmax", peaked).unwrap(), Tensor::scalar(700i64));
        close(run("softmax", vector([1000.0, 0.0, -1000.0])).unwrap(), &[1.0, 0.0, 0.0]);
        close(
            run("mean", vector((0..1_000_000).map(|n| 1.0 + f64::from(n % 3) / 256.0))).unwrap(),
            &[1.0 + 0.999999 / 256.0],
        );
        close(
            run("var", vector((0..512).map(|n| f64::from(n % 2) * 4096.0 - 2048.0))).unwrap(),
            &[4194304.0],
        );
        close(run("std", vector([7.0; 100])).unwrap(), &[0.0]);
        assert_eq!(
            run("sort", vector([3.0, -1.5, 0.0, -4000.0, 2.25])).unwrap(),
            vector([-4000.0, -1.5, 0.0, 2.25, 3.0])
        );
        // One term among many tiny ones, whose sum still matters.
        let tail = 50_000.0 * (-12f64).exp();
        let expected: Vec<f64> = (0..=50_000)
            .map(|at| if at == 0 { 1.0 } else { (-12f64).exp() } / (1.0 + tail))
            .collect();
        close(
            run("softmax", vector((0..=50_000).map(|at| if at == 0 { 0.0 } else { -12.0 })))
                .unwrap(),
            &expected,
        );
    }
}

#[test]
fn layer_norm_keeps_its_bound_at_any_deviation() {
    for fixed in [WIDE, NARROW] {
        for (centre, deviation) in
            [(0.0, 0.0), (200.0, 1.0 / 256.0), (-100.0, 0.25), (3.0, 1.0), (0.0, 250.0)]
        {
            let x = vector((0..100).map(|at| centre + deviation * f64::from(at % 2 * 2 - 1)));
            let got = secretly(fixed, "layer_norm", json!({"epsilon": 1e-12}), &[x]).unwrap();
            let size = deviation / (deviation * deviation + 1e-12f64).sqrt();
            let expected: Vec<f64> = (0..100).map(|at| size * f64::from(at % 2 * 2 - 1)).collect();
            assert!(
                worst_error(fixed, &got, &expected) * deviation.min(1.0) <= 16.0,
                "{deviation} at {fixed}"
            );
            assert!(values(&got).iter().all(|value| value.abs() < 1.01));
        }
    }
}

#[test]
fn a_fortran_ordered_input_reshapes_as_numpy_does() {
    let x = Array2::from_shape_vec((2, 3).f(), vec![1.0, 4.0, 2.0, 5.0, 3.0, 6.0]).unwrap();
    let flat = secretly(NARROW, "reshape", json!({"shape": [6]}), &[x.into()]).unwrap();
    assert_eq!(flat, vector([1.0, 2.0, 3.0, 4.0, 5.0, 6.0]));
}

#[test]
fn integers_compare_over_their_whole_range() {
    let got = secretly(
        NARROW,
        "less",
        json!({}),
        &[vector([i64::MIN, i64::MAX, 0]), vector([i64::MAX, i64::MIN, 0])],
    );
    assert_eq!(got.unwrap(), vector([true, false, false]));
}

#[test]
fn large_tensors_cross_chunks_and_windows() {
    let mut rng = rng(3);
    let x = floats(&mut rng, &[2100, 333], 100.0);
    let mut trial = Trial::new(NARROW);
    let input = trial.input("dave", &x);
    for on in ["secret", "alice"] {
        let positive = trial.apply(on, "relu", json!({}), &[input]);
        let turned = trial.apply(on, "permute_dims", json!({}), &[positive]);
        let joined = trial.apply(on, "concat", json!({"axis": 1}), &[turned, turned]);
        let sums = trial.apply(on, "cumulative_sum", json!({"axis": 0}), &[joined]);
        let some = trial.apply(on, "slice", json!({"stop": 30}), &[sums]);
        let order = trial.apply(on, "argsort", json!({}), &[some]);
        [sums, order].into_iter().for_each(|value| trial.output("bob", value));
    }
    let outputs = trial.run().unwrap();
    assert!(outputs[..2] == outputs[2..]);
}

#[test]
fn magnitudes_are_right_near_any_bound() {
    // Each ring has bounds at which the windows that find a magnitude just outgrow its word.
    let fixed = Fixed::new(12, 16).unwrap();
    for (exponent, top) in
        (40..48).chain(100..106).flat_map(|exponent| [0.55, 0.87, 0.93].map(|top| (exponent, top)))
    {
        let bound = top * 2f64.powi(exponent);
        let mut rng = rng(exponent as u64);
        let x = filled(&[200], || bound * rand::RngExt::random_range(&mut rng, 0.1..1.0));
        let mut trial = Trial::new(fixed);
        let input = trial.bounded("alice", &x, Some(bound));
        let result = trial.secret("log", &[input]);
        trial.output("bob", result);
        let expected: Vec<f64> = values(&x).iter().map(|x| x.ln()).collect();
        assert!(worst_error(fixed, &trial.run().unwrap()[0], &expected) <= 16.0, "{bound}");
    }
    for len in 50..70 {
        let mut trial = Trial::new(WIDE);
        let input = trial.bounded("alice", &floats(&mut rng(0), &[40, len], 1.0), Some(1.0));
        for on in ["secret", "alice"] {
            let deviation = trial.apply(on, "std", json!({"axis": 1}), &[input]);
            trial.output("bob", deviation);
        }
        let outputs = trial.run().unwrap();
        assert!(worst_error(WIDE, &outputs[0], &values(&outputs[1])) <= 16.0, "rows of {len}");
    }
}

#[test]
fn the_finest_types_have_roots_and_norms() {
    let x = moose_core::host::shaped(&[1, 2], vec![0.25, 4.0]);
    for (fixed, name, attributes, expected) in [
        (Fixed::new(12, 48).unwrap(), "rsqrt", json!({}), [2.0, 0.5]),
        (WIDE, "layer_norm", json!({"epsilon": 0}), [-1.0, 1.0]),
    ] {
        let got = secretly(fixed, name, attributes, std::slice::from_ref(&x));
        assert!(worst_error(fixed, &got.unwrap(), &expected) <= 16.0, "{name} at {fixed}");
    }
}

#[test]
fn a_mantissa_that_rounds_up_to_eight_is_right() {
    // With few fraction bits, about one lane in a hundred rounds up and has no carry.
    let (fixed, x) = (Fixed::new(8, 6).unwrap(), 512.0 - 1.0 / 64.0);
    for (name, expected) in [("sqrt", f64::sqrt(x)), ("log", f64::ln(x))] {
        let mut trial = Trial::new(fixed);
        let input = trial.bounded("alice", &filled(&[20_000], || x), Some(x));
        let result = trial.secret(name, &[input]);
        trial.output("bob", result);
        assert!(
            worst_error(fixed, &trial.run().unwrap()[0], &vec![expected; 20_000]) <= 16.0,
            "{name}"
        );
    }
}

#[test]
fn whole_powers_reach_the_top_of_every_type() {
    for (integer, fraction) in [(12, 16), (32, 28), (12, 48), (24, 36), (50, 10)] {
        for exponent in [0, 1, 2, 3, 4, 7, 8, 64, -3] {
            let fixed = Fixed::new(integer, fraction).unwrap();
            let top = (2f64.powf(f64::from(integer) / f64::from(exponent).max(1.0)) * 255.0)
                .floor()
                / 256.0;
            let (x, mut trial) = (vector([top, -top, 1.0 + 1.0 / 256.0, -0.75]), Trial::new(fixed));
            let inputs = [trial.input("alice", &x), trial.graph.scalar("secret", exponent.into())];
            let power = trial.secret("pow", &inputs);
            trial.output("bob", power);
            let got = trial.run().unwrap_or_else(|error| panic!("{exponent} at {fixed}: {error}"));
            let expected: Vec<f64> = values(&x).iter().map(|x| x.powi(exponent)).collect();
            assert!(
                worst_error(fixed, &got[0], &expected) <= 16.0,
                "{exponent} at {fixed}: {got:?}"
            );
        }
    }
}

#[test]
fn a_cast_decides_how_an_input_is_encoded() {
    let cast = |dtype: &str, x: f64| {
        values(&secretly(NARROW, "cast", json!({"dtype": dtype}), &[Tensor::scalar(x)]).unwrap())[0]
    };
    assert!((cast("fixed(12, 40)", 1e-6) - 1e-6).abs() < 1e-12);
    assert_eq!(cast("fixed(40, 16)", 1e6), 1e6);
    for (x, dtypes, expected) in
        [(3.7, ["float32", "float64"], f64::from(3.7f32)), (0.5, ["bool", "float64"], 1.0)]
    {
        let mut trial = Trial::new(WIDE);
        let input = trial.bounded("alice", &Tensor::scalar(x), Some(x));
        let cast = dtypes.iter().fold(input, |value, dtype| {
            trial.apply("alice", "cast", json!({"dtype": dtype}), &[value])
        });
        let shared = trial.secret("identity", &[cast]);
        trial.output("bob", shared);
        assert_eq!(values(&trial.run().unwrap()[0]), [expected]);
    }
}

#[test]
fn unsigned_integers_promote_to_unsigned() {
    let sum = secretly(WIDE, "add", json!({}), &[Tensor::scalar(7u32), Tensor::scalar(1u64 << 63)]);
    assert_eq!(sum.unwrap(), Tensor::scalar((1u64 << 63) + 7));
}

#[test]
fn a_word_compares_as_its_latest_type() {
    let mut trial = Trial::new(WIDE);
    let (x, zero) = (
        trial.input("alice", &vector([u64::MAX, 1])),
        trial.graph.constant("secret", Tensor::scalar(0i64)),
    );
    let signed = trial.apply("secret", "cast", json!({"dtype": "int64"}), &[x]);
    for value in [x, signed] {
        let is_positive = trial.secret("greater", &[value, zero]);
        trial.output("bob", is_positive);
    }
    assert_eq!(trial.run().unwrap(), [vector([true, true]), vector([false, true])]);
}

/// An op of a secret and a constant.
fn with_constant(fixed: Fixed, name: &str, x: Tensor, constant: serde_json::Value) -> Tensor {
    let mut trial = Trial::new(fixed);
    let inputs = [
        trial.input("alice", &x),
        trial.apply("secret", "constant", json!({"value": constant}), &[]),
    ];
    let result = trial.secret(name, &inputs);
    trial.output("bob", result);
    trial.run().unwrap().remove(0)
}

#[test]
fn exact_multiples_fall_in_their_own_bin() {
    for fixed in [WIDE, NARROW] {
        let multiples = || (-200..200).map(f64::from);
        assert_eq!(
            with_constant(fixed, "floor_divide", vector(multiples().map(|n| 2.5 * n)), json!(2.5)),
            vector(multiples())
        );
        for divisor in [1, 2, 7, 1 << 40, i64::MAX] {
            let x = || (-50..50).chain([i64::MIN, i64::MIN + 1, i64::MAX, 7 << 40]);
            assert_eq!(
                with_constant(fixed, "floor_divide", vector(x()), json!(divisor)),
                vector(x().map(|x| x.div_euclid(divisor)))
            );
            assert_eq!(
                with_constant(fixed, "remainder", vector(x()), json!(divisor)),
                vector(x().map(|x| x.rem_euclid(divisor)))
            );
        }
    }
}

#[test]
fn a_tiny_constant_is_not_zero_in_a_comparison() {
    for fixed in [WIDE, NARROW] {
        assert_eq!(
            with_constant(fixed, "less", vector([0.0, 1.0]), json!(1e-12)),
            vector([true, false])
        );
        assert_eq!(
            with_constant(fixed, "equal", vector([0.0, 0.1]), json!([1e-12, 0.1])),
            vector([false, true])
        );
        assert_eq!(
            with_constant(fixed, "less", vector([1i32, 2]), json!(1.0 + 1e-12)),
            vector([true, false])
        );
    }
}

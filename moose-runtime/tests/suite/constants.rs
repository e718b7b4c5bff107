//! No constant loses its precision, whatever its size and whichever op reads it.

use moose_core::{Fixed, Tensor, host};
use moose_runtime::Failure;

use crate::harness::*;

/// `formula` gives in secret what it gives on a host, to within `units` of the type. Floats are as
/// accurate as the wide type.
fn close(fixed: Fixed, formula: &str, inputs: &[Tensor], units: f64) {
    for ty in [Some(fixed)].into_iter().chain((fixed == WIDE).then_some(None)) {
        let [got, expected] = secret_and_clear(ty, "alice", formula, inputs)
            .unwrap_or_else(|error| panic!("{formula} at {ty:?}: {error}"));
        let error = worst_error(fixed, &vector(got.clone()), &expected);
        assert!(error <= units, "{formula} at {ty:?} gave {got:?}, not {expected:?}");
    }
}

#[test]
fn small_weights_keep_their_precision_beside_large_ones() {
    close(WIDE, "x [1.2,0.03,-2e-5,1e-9] matmul", &[vector([1.0, 45.0, 52000.0, 3.2e7])], 16.0);
    close(WIDE, "[[1,1e-9],[1e-12,3e5]] x matmul", &[vector([3e7, 4e9])], 16.0);
    close(NARROW, "x [1.2,0.03,-2e-5,7e-6] matmul", &[vector([1.0, 45.0, 2000.0, 1500.0])], 16.0);
    for (fixed, x) in [(WIDE, [1.0, 4e9]), (NARROW, [1.0, 4000.0])] {
        close(fixed, "x [1e6,1e-6] multiply", &[vector(x)], 4.0);
        close(fixed, "x [1e-6,1e9] divide", &[vector(x)], 4.0);
        close(
            fixed,
            "y [0.001,0.0000375] 0.002 where x multiply",
            &[vector(x), vector([false, true])],
            16.0,
        );
    }
    close(WIDE, "x [[1e-5,0],[2e-5,3.0]] [1e-5,2e-12] matmul multiply", &[vector([4e9, 4e9])], 4.0);
    close(WIDE, "x [1e9,3e-9] multiply", &[vector([4e9, 4e9])], 4.0);
}

#[test]
fn divisors_are_exact() {
    close(NARROW, "x 0.001 floor_divide", &[vector([1.0005, 3.5005])], 0.0);
    close(WIDE, "x 0.01 floor_divide", &[vector([50000.255, 0.01, 0.02])], 0.0);
    close(WIDE, "x 0.01 remainder", &[vector([50000.255, -3.333])], 1.0);
    close(WIDE, "x [0.01,-0.3] floor_divide", &[vector([50000.255, 7.0])], 0.0);
    close(
        WIDE,
        "x x y floor_divide multiply 0.1 remainder",
        &[vector([7.25, 100.625]), vector([2.0, 4.0])],
        1.0,
    );
}

#[test]
fn bases_exponents_and_numerators_keep_their_precision() {
    close(WIDE, "1e-9 x pow", &[vector([0.0078125, 0.5, -1.0])], 16.0);
    close(WIDE, "1.0000001 x pow", &[vector([1e8, -1e8])], 16.0);
    close(WIDE, "[-1.0000001,0,2] x pow", &[vector([100_000_001.0, 2.0, 3.0])], 16.0);
    close(NARROW, "1.0001 x pow", &[vector([4000.0])], 16.0);
    close(WIDE, "x 0.3333333 pow", &[vector([4e9, 27.0])], 16.0);
    close(WIDE, "1e-9 x divide", &[vector([2f64.powi(-23)])], 16.0);
    close(NARROW, "0.001 x divide", &[vector([2f64.powi(-14)])], 16.0);
}

#[test]
fn a_guard_does_its_job() {
    let x = [vector([0.0, 0.5, 100.0])];
    for fixed in [WIDE, NARROW] {
        for formula in [
            "x 1e-8 add log",
            "x 1e-15 add log2",
            "x 1e-5 maximum log",
            "x 1e-5 1000 clip log",
            "x 0 greater x 1e-10 where log",
            "x x 1e-10 add divide",
            "x x x multiply sum sqrt 0 multiply x add 1e-12 maximum divide",
            "x x x multiply 1e-20 add sqrt divide",
            "x 1e-10 add 0.1 multiply log",
            "x 1e-10 add mean x 0 multiply add log",
            "x 1e-10 add 0 greater",
            "x 1e-10 add x greater",
            "x 0.001 add log",
        ] {
            close(fixed, formula, &x, 16.0);
        }
    }
    close(WIDE, "x 1e-10 add 1 x subtract 1e-10 add divide log", &[vector([0.0, 0.5])], 16.0);
    close(WIDE, "1 x 1e-10 0.9999999999 clip subtract log", &[vector([0.0, 0.5, 1.0])], 16.0);
    close(WIDE, "x 0 equal 1e-10 x where log", &x, 16.0);
    close(WIDE, "x x multiply 1e-12 add rsqrt", &x, 16.0);
    close(WIDE, "x 1e-10 add 1e10 multiply", &[vector([0.0, 1.0])], 32.0);
}

#[test]
fn a_guard_that_cannot_do_its_job_is_refused_by_name() {
    let error = secret_and_clear(WIDE, "alice", "x 1e-300 add log", &[vector([1.0])]).unwrap_err();
    assert!(error.kind == Failure::Plan && error.to_string().contains("1e-300"), "{error}");
    close(WIDE, "x 1e-300 add", &[vector([1.0])], 0.0);
    // A quotient by a guard alone is past any type.
    let error =
        secret_and_clear(WIDE, "alice", "y x 1e-20 add divide", &[vector([0.0]), vector([1.0])])
            .unwrap_err();
    assert_eq!(error.kind, Failure::Range, "{error}");
}

#[test]
fn huge_constants_can_be_compared_with() {
    for fixed in [WIDE, NARROW] {
        for formula in [
            "x 1e300 less",
            "x -1e38 maximum",
            "x \"inf\" minimum",
            "x \"-inf\" greater",
            "x -1e30 1e30 clip",
        ] {
            close(fixed, formula, &[vector([-4000.0, 0.0, 4000.0])], 0.0);
        }
    }
}

#[test]
fn products_of_products_can_be_compared() {
    let x = host::shaped(&[2, 2], vec![1.0, 2.0, 3.0, 4.0]);
    for last in ["max", "argmax", "sort", "argsort", "floor", "abs", "softmax"] {
        close(
            WIDE,
            &format!("y x x matmul multiply {last}"),
            &[x.clone(), vector([3i64, 5])],
            16.0,
        );
    }
}

#[test]
fn the_exponential_of_any_very_negative_value_is_zero() {
    close(WIDE, "x y multiply exp", &[vector([1e5, 3e9, 1.0]), vector([-1e5, -3e9, 1.0])], 16.0);
}

//! The `check` op.

use moose_core::Tensor;
use serde_json::{Value as Json, json};

use crate::harness::*;

/// Checks on `on` that bob's values are under alice's, and gives the failure's text.
fn check(on: &str, tell: Json, values: [f64; 3]) -> Option<String> {
    let mut trial = Trial::new(NARROW);
    let operands =
        [trial.input("bob", &vector(values)), trial.input("alice", &Tensor::scalar(5.0))];
    let is_under = trial.apply(on, "less", json!({}), &operands);
    trial.output("bob", operands[0]);
    trial.apply(on, "check", json!({"message": "too many", "tell": tell}), &[is_under]);
    let outcome = trial.run();
    assert_eq!(outcome.is_ok(), trial.data.get("output0").is_some());
    outcome.err().map(|error| error.to_string())
}

#[test]
fn a_check_fails_the_run_unless_every_element_holds() {
    for on in ["secret", "pair", "alice", "everyone"] {
        for tell in [Json::Null, json!("bob"), json!("dave")] {
            assert_eq!(check(on, tell.clone(), [1.0, 2.0, 4.0]), None);
            let failure = check(on, tell, [1.0, 5.0, 4.0]).expect("the run fails");
            assert!(failure.contains("too many"), "{failure}");
        }
    }
}

#[test]
fn a_check_of_constants_fails_in_planning() {
    let mut trial = Trial::new(NARROW);
    let never = trial.graph.constant("secret", Tensor::scalar(false));
    trial.apply("secret", "check", json!({"message": "never"}), &[never]);
    let error = trial.run().unwrap_err();
    assert!(error.kind == moose_runtime::Failure::Plan && error.to_string().contains("never"));
}

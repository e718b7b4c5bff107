//! A checked placement computes what a replicated one does, at the cost that its plan predicts.

use std::sync::Arc;

use moose_core::explain::{Detail, page};
use moose_core::plan::{Cost, Kernel, Planner};
use moose_core::{GraphBuilder, Op, Placement};
use moose_runtime::Failure;
use serde_json::json;

use crate::harness::*;

/// Runs tests of other modules again, on a checked placement.
macro_rules! again {
    ($($module:ident::$test:ident,)*) => {$(
        #[test]
        fn $test() {
            on_checked(crate::$module::$test);
        }
    )*};
}

again! {
    operators::every_op_agrees_with_a_host,
    loops::a_tensor_of_several_chunks_is_carried_and_picked_from,
    loops::a_training_loop_is_its_unrolled_graph,
    loops::booleans_and_literals_are_carried,
    loops::loops_nest_and_follow_each_other,
    loops::no_mask_comes_twice,
    loops::random_bodies_run_as_they_are_simulated_and_cost_what_was_predicted,
    loops::values_leave_and_come_back_in_each_step,
    loop_ends::a_body_that_is_never_reached_opens_and_tests_nothing,
    loop_ends::a_client_with_work_follows_a_condition_or_sets_it,
    loop_ends::a_condition_ends_a_loop_or_the_run,
    rows::columns_follow_secret_positions,
    rows::rows_sort_stably_by_keys_of_any_kind_and_width,
    programs::real_programs_are_right_or_refused,
    float_programs::real_programs_on_floats_are_right_or_refused,
}

#[test]
fn a_public_value_reaches_the_placement_only_if_all_members_have_the_same() {
    let mut trial = Trial::checked(NARROW);
    let all = ["alice", "bob", "carol", "zoe"].map(String::from);
    trial.graph.placement("all", Placement::Mirrored(all.into()));
    let (x, w) =
        (trial.input("dave", &vector([1.0, 2.0])), trial.input("bob", &vector([3.0, 4.0])));
    let w = trial.apply("all", "negative", json!({}), &[w]);
    let doubled = trial.secret("add", &[w, w]);
    let y = trial.secret("multiply", &[x, doubled]);
    trial.output("dave", y);
    trial.output("dave", doubled);
    let outputs = trial.run().unwrap();
    assert_eq!([values(&outputs[0]), values(&outputs[1])], [[-6.0, -16.0], [-6.0, -8.0]]);

    let (stage, honest) = (trial.stage(), trial.under(&Default::default()));
    let is_transfer = |id: &&crate::cheat::Id| {
        stage.steps.get(id.step as usize).is_some_and(|it| matches!(it.kernel, Kernel::Transfer(_)))
    };
    let transfers = Vec::from_iter(honest.sent.keys().filter(is_transfer));
    // bob sends each other member its own copy, and two members send the client theirs.
    assert_eq!(transfers.len(), 5);
    for &id in transfers {
        let changes = vec![(id, crate::cheat::Change::Flip(6))];
        let attack = crate::cheat::Attack { cheat: Some(id.from), changes, removed: None };
        assert_eq!(trial.under(&attack).outputs, Err(Failure::Cheat), "{id:?}");
    }
}

#[test]
fn a_large_truncated_product_and_relu_send_what_the_protocols_say() {
    let bytes = |name: &str| {
        let (mut trial, len) = (Trial::checked(NARROW), 1 << 17);
        let inputs = ["alice", "bob"].map(|owner| trial.input(owner, &vector(vec![1.0; len])));
        let result = trial.secret(name, &inputs[..if name == "relu" { 1 } else { 2 }]);
        trial.graph.save("secret", result, "result");
        let graph = trial.build();
        let mut cost = Cost::new(&graph);
        cost.add(&Planner::new(graph, trial.loads).next_stage().unwrap());
        cost.op_bytes[result] as f64 / len as f64
    };
    assert_eq!(bytes("multiply"), 50.0);
    assert!((80.0..86.0).contains(&bytes("relu")), "{}", bytes("relu"));
}

#[test]
fn values_move_to_and_from_weaker_placements_and_the_page_says_so() {
    let mut trial = Trial::checked(NARROW);
    let (x, y) =
        (trial.input("dave", &vector([1.0, -2.0])), trial.input("bob", &vector([3.0, 4.0])));
    let product = trial.secret("multiply", &[x, y]);
    trial.output("dave", product);
    let text = |trial: &Trial| page(&trial.build(), Detail::Full);
    assert!(text(&trial).contains("Any one of the four may cheat"));
    assert!(!text(&trial).contains("Where a cheat is not caught"));

    let mut saving = Trial::checked(NARROW);
    let x = saving.input("dave", &vector([1.0]));
    let square = saving.secret("square", &[x]);
    saving.graph.save("pair", square, "square.share");
    assert!(text(&saving).contains("!! pair is not checked"));

    let positive = trial.apply("pair", "relu", json!({}), &[product]);
    let sum = trial.secret("add", &[positive, y]);
    trial.output("zoe", sum);
    assert_eq!(values(&trial.run().unwrap()[1]), [6.0, 4.0]);
    assert!(text(&trial).contains(
        "!! pair is not checked. One of carol, alice and bob that cheats could change or read"
    ));
}

#[test]
fn a_graph_has_at_most_one() {
    let mut graph = GraphBuilder::new(None);
    graph.checked("first", ["a", "b", "c", "d"]);
    graph.op("first", Op::Positions { len: 1 }, &[]);
    Arc::new(graph.clone().build().unwrap());
    graph.checked("second", ["d", "c", "b", "a"]);
    assert!(graph.build().unwrap_err().message.contains("can have only one"));
}

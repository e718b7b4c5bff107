//! A checked placement computes what a replicated one does, at the cost that its plan predicts.

use std::sync::Arc;

use moose_core::explain::{Detail, page};
use moose_core::plan::{Cost, Kernel, Loaded, Planner, Step};
use moose_core::{GraphBuilder, Op, Placement, Tensor};
use moose_runtime::Failure;
use serde_json::json;

use crate::cheat::{Attack, Change, Id};
use crate::harness::*;
use crate::loops::Program;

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

    let transfers = transfers(&trial);
    // bob sends each other member its own copy, and two members send the client theirs.
    assert_eq!(transfers.len(), 5);
    for id in transfers {
        let changes = vec![(id, Change::Flip(6))];
        let attack = Attack { cheat: Some(id.from), changes, removed: None };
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

/// Each message of an honest run that has a tensor in the clear.
fn transfers(trial: &Trial) -> Vec<Id> {
    let (stage, sent) = (trial.stage(), trial.under(&Attack::default()).sent);
    let is_such = |id: &Id| {
        stage.steps.get(id.step as usize).is_some_and(|it| matches!(it.kernel, Kernel::Transfer(_)))
    };
    sent.into_keys().filter(is_such).collect()
}

#[test]
fn an_owner_that_gives_mirrored_hosts_different_values_learns_nothing_of_theirs() {
    for limit in [0i64, 1, 2] {
        let mut trial = Trial::checked(NARROW);
        trial
            .graph
            .placement("both", Placement::Mirrored(["alice", "bob"].map(String::from).into()));
        let (x, y) = (trial.input("dave", &vector([0i64])), trial.input("bob", &vector([limit])));
        let is_less = trial.apply("both", "less", json!({}), &[x, y]);
        trial.output("dave", is_less);
        assert_eq!(values(&trial.run().unwrap()[0]), [f64::from(limit > 0)]);

        let dave = trial.build().host("dave").unwrap();
        let lie = transfers(&trial).into_iter().find(|id| id.from == dave).unwrap();
        let attack = Attack { cheat: Some(dave), changes: vec![(lie, Change::Add)], removed: None };
        let (after, stage) = (trial.under(&attack), trial.stage());
        assert_eq!(after.outputs, Err(Failure::Cheat));
        let is_given =
            |id: &Id| stage.steps.get(id.step as usize).is_some_and(|it| it.receivers() == [dave]);
        assert!(!after.sent.keys().any(is_given));
    }
}

#[test]
fn mirrored_hosts_compare_what_only_clients_vouch_for() {
    for (speakers, comparisons) in [(["dave", "zoe"], 1), (["carol", "zoe"], 0)] {
        let mut trial = Trial::checked(NARROW);
        for (name, hosts) in [("speakers", speakers), ("both", ["alice", "bob"])] {
            trial.graph.placement(name, Placement::Mirrored(hosts.map(String::from).into()));
        }
        let (x, y) = (trial.input("zoe", &vector([3i64])), trial.input("bob", &vector([-1i64])));
        let x = trial.apply("speakers", "negative", json!({}), &[x]);
        let is_less = trial.apply("both", "less", json!({}), &[x, y]);
        trial.output("bob", is_less);
        assert_eq!(values(&trial.run().unwrap()[0]), [1.0]);
        let is_comparison = |it: &&Step| matches!(it.kernel, Kernel::Compare);
        assert_eq!(trial.stage().steps.iter().filter(is_comparison).count(), comparisons);
    }
}

#[test]
fn each_mirrored_host_makes_a_check_itself() {
    let mut trial = Trial::checked(NARROW);
    let all = ["alice", "bob", "carol", "zoe"].map(String::from);
    trial.graph.placement("all", Placement::Mirrored(all.into()));
    let holds = trial.input("dave", &vector([false]));
    let check = trial.apply("all", "check", json!({"message": "too few"}), &[holds]);
    let x = trial.input("bob", &vector([1.0]));
    let square = trial.secret("square", &[x]);
    trial.output("alice", square);
    let stage = trial.stage();
    let is_own = |it: &&Step| it.node == check && matches!(it.kernel, Kernel::Evaluate { .. });
    assert_eq!(stage.steps.iter().filter(is_own).count(), 4);
    assert!(trial.run().is_err());
}

#[test]
fn a_host_with_no_seat_is_told_when_a_loop_ends_even_if_it_could_work_that_out() {
    let mut p = on_checked(|| Program::new(NARROW, "secret"));
    let all = ["alice", "bob", "carol", "zoe", "dave"].map(String::from);
    p.trial.graph.placement("all", Placement::Mirrored(all.into()));
    let [x, limit] = [1.0, 3.0].map(|value| p.trial.input("alice", &Tensor::scalar(value)));
    let [x] = p.repeat(0..9, [x], |p, i, [x]| {
        let is_early = p.trial.apply("all", "less", json!({}), &[i, limit]);
        p.go_on(i, is_early);
        [p.by("add", x, 0.5)]
    });
    p.trial.output("dave", x);
    assert_eq!(p.values(), [2.5]);
    let (stage, dave) = (p.trial.stage(), p.trial.build().host("dave").unwrap());
    let test = stage.steps.iter().find(|it| matches!(it.kernel, Kernel::While)).unwrap();
    assert_eq!(test.receivers(), [dave]);
}

#[test]
fn an_owner_says_only_once_which_of_its_texts_are_one_unit() {
    let mut trial = Trial::checked(NARROW);
    let [people, visits] = [("alice", "id"), ("bob", "who")].map(|(owner, id)| {
        let unique = if owner == "alice" { vec![id] } else { vec![] };
        let terms = json!({"key": owner, "columns": {id: "text(8)"}, "unique": unique, "pad_to": 8, "unit": id});
        let table = trial.apply(owner, "load_table", terms, &[]);
        trial.loads.insert(table, Loaded::Table { rows: 8 });
        table
    });
    let once = trial.apply("secret", "distinct", json!({}), &[visits]);
    let counts = [visits, once].map(|right| {
        let pairs = trial.apply(
            "secret",
            "join",
            json!({"how": "inner", "keys": [["id", "who"]]}),
            &[people, right],
        );
        let terms =
            json!({"aggregates": {"n": {"function": "count"}}, "epsilon": 1, "max_rows": 2});
        trial.apply("secret", "private_group_by", terms, &[pairs])
    });
    for (key, count) in ["all", "once"].into_iter().zip(counts) {
        trial.apply("dave", "save_table", json!({"key": key}), &[count]);
    }
    let claims = |step: &Step| match &step.kernel {
        Kernel::Evaluate { op, .. } if matches!(op.name(), "remainder" | "dense_rank" | "pack") => {
            Some((step.site.hosts[0], op.name()))
        }
        _ => None,
    };
    let mut claims = Vec::from_iter(trial.stage().steps.iter().filter_map(claims));
    claims.sort_unstable();
    // The two words of one hash.
    assert_eq!(claims, [0, 0, 1, 1].map(|owner| (owner, "remainder")));
}

//! What a client that lies cannot get past, and what the page says that it can.

use std::sync::Arc;

use futures_util::StreamExt;
use moose_core::explain::{Detail, page};
use moose_core::plan::{Kernel, Planner};
use moose_runtime::proto::frame::Body;
use moose_runtime::{Channel, Failure, Options, run_local_through};
use serde_json::json;

use crate::harness::*;
use crate::loops::Program;

#[test]
fn a_host_checks_the_bound_of_what_a_client_sends_it_in_the_clear() {
    for (on, sent) in [("alice", 1.0), ("alice", -1.5), ("alice", f64::NAN), ("everyone", 2.0)] {
        let mut trial = Trial::new(NARROW);
        let x = trial.bounded("dave", &vector([0.5]), Some(1.0));
        let y = trial.apply(on, "negative", json!({}), &[x]);
        trial.output("bob", y);
        let tap = |_, _, channel: Channel| {
            let incoming = channel.incoming.map(move |mut frame| {
                if let Ok(Some(Body::Data(data))) = frame.as_mut().map(|it| it.body.as_mut())
                    && data.payload[..] == 0.5f64.to_le_bytes()
                {
                    data.payload = f64::to_le_bytes(sent).to_vec().into();
                }
                frame
            });
            Channel { incoming: incoming.boxed(), ..channel }
        };
        let storage = |_: &str| Arc::new(trial.data.clone()) as _;
        let run = run_local_through(trial.build(), storage, Options::default(), tap);
        let outcome = RUNTIME.block_on(run);
        if sent == 1.0 {
            assert_eq!(values(&trial.data.get("output0").unwrap()), [-1.0]);
        } else {
            let error = outcome.unwrap_err();
            assert_eq!((error.kind, error.role.as_deref()), (Failure::Input, Some("alice")));
        }
    }
}

#[test]
fn a_client_never_judges_the_checks_of_a_party_that_computes() {
    for checkers in [&["alice", "dave"][..], &["alice", "bob"], &["dave", "erin"]] {
        let mut trial = Trial::new(NARROW);
        trial.graph.host("erin");
        for checker in checkers {
            trial.bounded(checker, &vector([0.5]), Some(1.0));
        }
        for sender in ["dave", "alice"] {
            let x = trial.input(sender, &vector([1.0]));
            trial.output("erin", x);
        }
        let graph = trial.build();
        let stage = Planner::new(graph.clone(), trial.loads.clone()).next_stage().unwrap();
        let veto = &stage.steps.iter().find(|it| matches!(it.kernel, Kernel::Veto)).unwrap().site;
        let judges = &veto.hosts[..veto.members];
        assert!(judges.len() == 2 && judges.iter().all(|&it| graph.computes(it)), "{judges:?}");
        assert_eq!(trial.run().unwrap().len(), 2);
    }
}

#[test]
fn the_page_says_where_a_clients_copies_can_differ() {
    for (owner, readers, places) in [
        ("dave", ["alice", "bob"], Some("alice and bob")),
        ("dave", ["alice", "secret"], Some("alice and secret")),
        ("dave", ["secret", "group"], Some("group and secret")),
        ("dave", ["everyone", "bob"], Some("alice and bob")),
        ("dave", ["everyone", "alice"], None),
        ("dave", ["secret", "secret"], None),
        ("dave", ["dave", "bob"], None),
        ("carol", ["alice", "bob"], None),
    ] {
        let mut trial = Trial::new(NARROW);
        let x = trial.input(owner, &vector([1.0]));
        readers.iter().for_each(|on| _ = trial.apply(on, "negative", json!({}), &[x]));
        let text = page(&trial.build(), Detail::Full);
        let said = text.lines().find_map(|line| line.split_once(" to each of ")?.1.split_once('.'));
        assert_eq!(said.map(|it| it.0), places, "{text}");
    }
}

#[test]
fn the_page_says_that_a_client_can_change_a_value_between_the_steps_of_a_loop() {
    let mut p = Program::new(NARROW, "alice");
    let [x, first] = [(); 2].map(|()| p.trial.input("dave", &vector([1.0])));
    p.repeat(0..3, [first], |p, _, [sum]| {
        let holds = p.op("less", &[sum, x]);
        p.with("check", json!({"message": "no"}), &[holds]);
        [p.op("add", &[sum, x])]
    });
    let text = page(&p.trial.build(), Detail::Full);
    assert_eq!(text.matches("may give a different").count(), 1, "{text}");
    assert!(text.contains("a different load_0 to alice, on each step of a loop"), "{text}");
}

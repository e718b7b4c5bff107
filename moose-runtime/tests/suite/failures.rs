//! Parties that misbehave, differ, vanish or take their time.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use moose_core::{HostId, Tensor};
use moose_runtime::proto::frame::Body;
use moose_runtime::proto::{Data, Frame};
use moose_runtime::{
    Channel, Cluster, Error, Failure, Identity, Options, run_local_through, run_role,
};
use moose_storage::{LoadOptions, Memory, Save, Staged, Storage, TensorInfo};

use crate::harness::*;

const ALICE: HostId = 0;
const BOB: HostId = 1;
const CAROL: HostId = 2;
const DAVE: HostId = 3;

fn client_squares() -> Trial {
    let mut trial = Trial::new(NARROW);
    let x = trial.input("dave", &vector([1.0; 100]));
    let square = trial.secret("square", &[x]);
    trial.output("alice", square);
    trial
}

/// Runs with each frame from `sender` to one of `receivers` changed, or the link cut at `None`.
fn disturbed(
    trial: &Trial,
    sender: HostId,
    receivers: &[HostId],
    change: impl Fn(Body) -> Option<Body> + Copy + Send + 'static,
) -> Error {
    let tamper = |to, from, channel: Channel| match from == sender && receivers.contains(&to) {
        false => channel,
        true => {
            let changed = channel.incoming.map(move |frame| {
                Ok(Frame { body: Some(frame?.body.and_then(change).ok_or("cut")?) })
            });
            Channel { incoming: changed.boxed(), ..channel }
        }
    };
    RUNTIME
        .block_on(run_local_through(
            trial.build(),
            |_| Arc::new(trial.data.clone()),
            Options::default(),
            tamper,
        ))
        .unwrap_err()
}

fn with_share(body: Body, change: impl Fn(&mut Vec<u8>)) -> Option<Body> {
    let Body::Data(data) = body else { return Some(body) };
    let mut payload = data.payload.to_vec();
    if data.step != u32::MAX && [800, 1600].contains(&payload.len()) {
        change(&mut payload);
    }
    Some(Body::Data(Data { payload: payload.into(), ..data }))
}

#[test]
fn a_client_may_send_anything() {
    let trial = client_squares();
    let inconsistent =
        disturbed(&trial, DAVE, &[BOB], |body| with_share(body, |share| share[0] ^= 1));
    let short = disturbed(&trial, DAVE, &[BOB, CAROL], |body| {
        with_share(body, |share| share.truncate(799))
    });
    for error in [inconsistent, short] {
        assert_eq!(
            (error.kind, error.role.as_deref()),
            (Failure::Protocol, Some("dave")),
            "{error}"
        );
    }
    // The square of 2^63 + x is that of x, so only a check of the input itself can notice.
    let huge =
        disturbed(&trial, DAVE, &[BOB, CAROL], |body| with_share(body, |share| share[7] ^= 0x80));
    assert_eq!(huge.kind, Failure::Range, "{huge}");
    assert_eq!(trial.data.get("output0"), None);
}

#[test]
fn a_clients_vote_counts_once_and_its_count_is_not_negative() {
    let total_of = |votes: Tensor| {
        let mut trial = Trial::new(NARROW);
        let votes = trial.input("dave", &votes);
        let total = trial.secret("sum", &[votes]);
        trial.output("alice", total);
        trial
    };
    let graph = total_of(vector([true; 100]));
    let stage =
        moose_core::plan::Planner::new(graph.build(), graph.loads.clone()).next_stage().unwrap();
    let shared = stage
        .steps
        .iter()
        .find(|step| matches!(step.kernel, moose_core::plan::Kernel::ShareFromClient));
    assert_eq!(shared.unwrap().ring, Some(moose_core::plan::Ring::Bit));

    let minus_one = |share: &mut Vec<u8>| {
        let word = u64::from_le_bytes(share[..8].try_into().unwrap()).wrapping_sub(1);
        share[..8].copy_from_slice(&word.to_le_bytes());
    };
    let error = disturbed(&total_of(vector([0u8; 100])), DAVE, &[BOB, CAROL], move |body| {
        with_share(body, minus_one)
    });
    assert_eq!(error.kind, Failure::Range, "{error}");
}

#[test]
fn a_client_cannot_pass_its_bound_by_one() {
    fn add(share: &mut [u8], change: i128) {
        let size = share.len() / 100;
        let mut word = [0; 16];
        word[..size].copy_from_slice(&share[..size]);
        share[..size]
            .copy_from_slice(&i128::from_le_bytes(word).wrapping_add(change).to_le_bytes()[..size]);
    }
    let (up, down) = (1, -1);
    for (on, edge, bound, change) in [
        ("secret", vector([1i64; 100]), Some(1.0), up),
        ("secret", vector([-100i64; 100]), Some(100.5), down),
        ("secret", vector([100.0; 100]), Some(100.0), up),
        // Without a dealer it is checked when it moves to a placement that has one.
        ("group", vector([100i64; 100]), Some(100.0), up),
        ("group", vector([0u8; 100]), None, down),
        ("group", vector([false; 100]), None, down),
        ("group", vector([true; 100]), None, up),
    ] {
        let mut trial = Trial::new(NARROW);
        let x = trial.bounded("dave", &edge, bound);
        let x = trial.apply(on, "identity", serde_json::json!({}), &[x]);
        let total = trial.secret("sum", &[x]);
        trial.output("alice", total);
        assert_eq!(values(&trial.run().unwrap()[0]), [values(&edge).iter().sum::<f64>()]);
        let error = disturbed(&trial, DAVE, &[ALICE, BOB, CAROL], move |body| {
            with_share(body, |share| add(share, change))
        });
        assert_eq!(error.kind, Failure::Range, "{edge:?} on {on}: {error}");
    }
}

#[test]
fn a_client_cannot_give_two_values_for_one() {
    for (second, name, attributes) in [
        ("secret", "cast", serde_json::json!({"dtype": "fixed(20, 40)"})),
        ("pair", "identity", serde_json::json!({})),
    ] {
        let mut trial = Trial::new(NARROW);
        let x = trial.input("dave", &vector([0.3; 100]));
        let results = [trial.secret("negative", &[x]), trial.apply(second, name, attributes, &[x])];
        results.into_iter().for_each(|result| trial.output("alice", result));
        assert!(worst_error(NARROW, &trial.run().unwrap()[1], &[0.3; 100]) < 1.0);
        // Only the first copy changes, and by so little that it stays within every bound.
        let stage = moose_core::plan::Planner::new(trial.build(), trial.loads.clone())
            .next_stage()
            .unwrap();
        let is_shared = |step: &moose_core::plan::Step| {
            matches!(step.kernel, moose_core::plan::Kernel::ShareFromClient)
        };
        let first = stage.steps.iter().position(is_shared).unwrap() as u32;
        let error = disturbed(&trial, DAVE, &[ALICE, BOB, CAROL], move |body| match &body {
            Body::Data(data) if data.step == first => with_share(body, |share| share[1] ^= 1),
            _ => Some(body),
        });
        assert!(error.to_string().contains("one value"), "{error}");
    }
}

#[test]
fn another_version_is_refused_by_name() {
    let error = disturbed(&client_squares(), BOB, &[ALICE], |mut body| {
        if let Body::Hello(hello) = &mut body {
            (hello.protocol, hello.release) = (99, "9.9\u{1b}[2J".into());
        }
        Some(body)
    });
    assert!(
        error.kind == Failure::Mismatch
            && error.to_string().contains("bob runs 9.9 [2J (protocol 99)"),
        "{error}"
    );
}

#[test]
fn only_a_loss_during_the_last_step_is_in_doubt() {
    let trial = client_squares();
    let early = disturbed(&trial, BOB, &[CAROL], |body| {
        Some(body).filter(|body| !matches!(body, Body::Data(data) if data.step != u32::MAX))
    });
    assert!(
        !early.in_doubt && early.kind == Failure::Lost && trial.data.get("output0").is_none(),
        "{early}"
    );
    let late = disturbed(&trial, ALICE, &[CAROL], |body| {
        Some(body).filter(|body| !matches!(body, Body::Done(_)))
    });
    assert!(late.in_doubt && late.to_string().contains("in doubt"), "{late}");
}

/// Data that does something before each load.
struct Eventful(Memory, fn(&Memory));

impl Storage for Eventful {
    fn load(&self, key: &str, options: &LoadOptions) -> Result<Tensor, moose_storage::Error> {
        self.1(&self.0);
        self.0.load(key, options)
    }
    fn version(&self, key: &str) -> Result<Option<String>, moose_storage::Error> {
        Ok(Some(format!("{:?}", self.0.get(key))))
    }
    fn info(&self, key: &str, options: &LoadOptions) -> Result<TensorInfo, moose_storage::Error> {
        self.0.info(key, options)
    }
    fn load_bytes(&self, key: &str) -> Result<Vec<u8>, moose_storage::Error> {
        self.0.load_bytes(key)
    }
    fn stage(&self, saves: Vec<Save>) -> Result<Box<dyn Staged>, moose_storage::Error> {
        self.0.stage(saves)
    }
    fn locate(&self, key: &str) -> String {
        self.0.locate(key)
    }
}

#[test]
fn tensors_of_two_versions_never_meet() {
    let mut trial = Trial::new(NARROW);
    let inputs = [1.0, 2.0].map(|value| trial.input("bob", &Tensor::scalar(value)));
    let sum = trial.secret("add", &inputs);
    trial.output("alice", sum);
    let replaced = |data: &Memory| data.insert("input0", Tensor::scalar(5.0));
    let storage = |_: &str| Arc::new(Eventful(trial.data.clone(), replaced)) as Arc<dyn Storage>;
    let error = RUNTIME
        .block_on(moose_runtime::run_local(trial.build(), storage, Options::default()))
        .unwrap_err();
    assert!(error.to_string().contains("bob failed: its files changed"), "{error}");
}

#[tokio::test]
async fn a_busy_party_keeps_its_links_even_on_one_thread() {
    let trial = client_squares();
    let graph = trial.build();
    let identities: Vec<Identity> =
        graph.hosts().iter().map(|role| Identity::generate(role).unwrap()).collect();
    let sockets: Vec<_> =
        (0..3).map(|_| std::net::TcpListener::bind("127.0.0.1:0").unwrap()).collect();
    let addresses: Vec<String> =
        sockets.into_iter().map(|socket| socket.local_addr().unwrap().to_string()).collect();
    let entries = identities.iter().enumerate().map(|(host, identity)| {
        identity.cluster_entry(graph.name(host), addresses.get(host).map(String::as_str))
    });
    let cluster: Arc<Cluster> = Arc::new(entries.collect::<String>().parse().unwrap());
    let run = |(role, identity)| {
        run_role(
            graph.clone(),
            role,
            cluster.clone(),
            identity,
            // Longer than a silent peer is given.
            Arc::new(Eventful(trial.data.clone(), |_| std::thread::sleep(Duration::from_secs(32)))),
            Options::default(),
        )
    };
    futures_util::future::try_join_all(
        graph.hosts().iter().map(String::as_str).zip(&identities).map(run),
    )
    .await
    .unwrap();
    assert_eq!(trial.data.get("output0"), Some(vector([1.0; 100])));
}

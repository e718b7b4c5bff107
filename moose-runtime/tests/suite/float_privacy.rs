//! Floats show nobody a magnitude or how a value came about, and a client cannot give malformed ones.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::StreamExt;
use moose_core::plan::{Kernel, Planner, Step};
use moose_core::{HostId, NodeId};
use moose_runtime::proto::frame::Body;
use moose_runtime::{Channel, Error, Failure, Options, run_local_through};
use serde_json::json;

use crate::harness::*;

const ALICE: HostId = 0;
const DAVE: HostId = 3;

/// The messages of a run, by step, sender and receiver.
type Transcript = BTreeMap<(usize, HostId, HostId), Vec<Bytes>>;

/// Runs a trial in which `change` gets each step's first message from one host to another.
fn overhear(
    trial: &Trial,
    change: impl Fn((usize, HostId, HostId), &mut Bytes) + Send + Sync + 'static,
) -> Result<Transcript, Error> {
    let (transcript, change) = (Arc::new(Mutex::new(Transcript::new())), Arc::new(change));
    let tap = |to, from, channel: Channel| {
        let (transcript, change) = (transcript.clone(), change.clone());
        let incoming = channel.incoming.map(move |mut frame| {
            if let Ok(Some(Body::Data(data))) = frame.as_mut().map(|it| it.body.as_mut())
                && data.step != u32::MAX
            {
                let (key, mut all) = ((data.step as usize, from, to), transcript.lock().unwrap());
                if !all.contains_key(&key) {
                    change(key, &mut data.payload);
                }
                all.entry(key).or_default().push(data.payload.clone());
            }
            frame
        });
        Channel { incoming: incoming.boxed(), ..channel }
    };
    let storage = |_: &str| Arc::new(trial.data.clone()) as _;
    RUNTIME.block_on(run_local_through(trial.build(), storage, Options::default(), tap))?;
    Ok(std::mem::take(&mut *transcript.lock().unwrap()))
}

fn steps(trial: &Trial) -> Vec<Step> {
    Planner::new(trial.build(), trial.loads.clone()).next_stage().unwrap().steps
}

/// The different things that dave can work out for the `len` elements of his one result: for each, the
/// integers that are opened to him.
fn opened(trial: &Trial, len: usize) -> BTreeSet<Vec<u128>> {
    let (transcript, mut elements) = (overhear(trial, |_, _| ()).unwrap(), vec![vec![]; len]);
    for (id, step) in steps(trial).iter().enumerate() {
        let Kernel::Reveal { width, .. } = step.kernel else { continue };
        for (element, integers) in elements.iter_mut().enumerate() {
            let summand = |from: HostId| {
                let bytes = &transcript[&(id, from, DAVE)][0];
                let bit = |at: usize| u128::from(bytes[at / 8] >> (at % 8) & 1);
                (0..width as usize).map(|at| bit(element * width as usize + at) << at).sum::<u128>()
            };
            integers.push((summand(1) + summand(2)) % (1 << width));
        }
    }
    assert!(!elements[0].is_empty());
    elements.into_iter().collect()
}

/// What dave is opened of `function` of alice's `x` and bob's `y`, which must give `result` everywhere.
fn opened_of(
    function: impl Fn(&mut Trial, [NodeId; 2]) -> NodeId,
    pairs: &[[f64; 2]],
    result: f64,
) -> BTreeSet<Vec<u128>> {
    let mut trial = Trial::new(None);
    let inputs = [(0, "alice"), (1, "bob")]
        .map(|(side, owner)| trial.input(owner, &vector(pairs.iter().map(|pair| pair[side]))));
    let y = function(&mut trial, inputs);
    trial.output("dave", y);
    let opened = opened(&trial, pairs.len());
    assert_eq!(values(&trial.data.get("output0").unwrap()), vec![result; pairs.len()]);
    opened
}

#[test]
fn a_zero_shows_nothing_of_the_value_that_it_replaced() {
    let pairs = [[-1.0, 1.0], [-3e200, 7.0], [-1e-200, -1e9], [0.0, 0.3], [-0.7, 0.0]];
    let relu = |trial: &mut Trial, [x, y]: [NodeId; 2]| {
        let zero = trial.secret("relu", &[x]);
        trial.secret("multiply", &[zero, y])
    };
    assert_eq!(opened_of(relu, &pairs, 0.0).len(), 1);
    let pairs = [[1.0, 1.0], [-3e200, -3e200], [1e-200, 1e-200], [0.0, 0.0]];
    assert_eq!(opened_of(|trial, both| trial.secret("subtract", &both), &pairs, 0.0).len(), 1);
}

#[test]
fn a_result_shows_nothing_of_its_operands() {
    for sign in [1.0, -1.0] {
        let pairs = [[1.0, 45.0], [3.0, 15.0], [7.5, 6.0], [5.0 / 1024.0, 9216.0]];
        let pairs = pairs.map(|[x, y]| [sign * x, y]);
        let product = |trial: &mut Trial, both: [NodeId; 2]| trial.secret("multiply", &both);
        assert_eq!(opened_of(product, &pairs, sign * 45.0).len(), 1);
        let pairs = [[44.0, 1.0], [22.5, 22.5], [1e12 + 45.0, -1e12], [0.0, 45.0]];
        let pairs = pairs.map(|pair| pair.map(|x| sign * x));
        let sum = |trial: &mut Trial, both: [NodeId; 2]| trial.secret("add", &both);
        assert_eq!(opened_of(sum, &pairs, sign * 45.0).len(), 1);
    }
}

#[test]
fn a_power_of_two_does_not_show_from_which_side_it_was_rounded() {
    for sign in [1.0, -1.0] {
        let tiny = 2f64.powi(-56);
        let pairs = [[1.0, 0.0], [1.0, tiny], [1.0, -tiny], [0.5, 0.5]];
        let pairs = pairs.map(|pair| pair.map(|x| sign * x));
        let opened = opened_of(|trial, both| trial.secret("add", &both), &pairs, sign);
        assert_eq!(opened.len(), 1, "{opened:?}");
    }
}

#[test]
fn no_message_has_a_length_that_depends_on_magnitudes() {
    let lengths = |[x, y]: [f64; 2]| {
        let mut trial = Trial::new(None);
        let x = trial.input("dave", &filled(&[26, 26], || x));
        let y = trial.input("alice", &filled(&[26, 26], || y));
        let product = trial.secret("matmul", &[x, y]);
        let rows = trial.apply("secret", "var", json!({"axis": 1}), &[product]);
        let columns = trial.apply("secret", "mean", json!({"axis": 0}), &[y]);
        let sum = trial.secret("add", &[rows, columns]);
        for name in ["tanh", "max", "cumulative_sum"] {
            let result = trial.secret(name, &[sum]);
            trial.output("carol", result);
        }
        let messages = overhear(&trial, |_, _| ()).unwrap().into_iter();
        // Chunks arrive in any order.
        let sorted =
            |all: Vec<Bytes>| BinaryHeap::from_iter(all.iter().map(Bytes::len)).into_sorted_vec();
        Vec::from_iter(messages.map(|(key, all)| (key, sorted(all))))
    };
    let usual = lengths([1.0, 2.0]);
    for inputs in [[0.0, 0.0], [1e-60, -1e90]] {
        let other = lengths(inputs);
        assert_eq!(other.iter().zip(&usual).find(|(a, b)| a != b), None, "{inputs:?}");
        assert_eq!(other.len(), usual.len());
    }
}

/// The sum of alice's 1 and of dave's `x`, if dave adds `changes` to its mantissa and its exponent.
fn with_lie(x: f64, bound: Option<f64>, changes: [i128; 2]) -> Result<f64, Failure> {
    let mut trial = Trial::new(None);
    let both = [trial.bounded("dave", &vector([x]), bound), trial.input("alice", &vector([1.0]))];
    let sum = trial.secret("add", &both);
    trial.output("bob", sum);
    let steps = steps(&trial).into_iter().enumerate();
    let shared = steps.filter(|(_, step)| matches!(step.kernel, Kernel::ShareFromClient));
    let shared: Vec<usize> = shared.map(|(id, _)| id).collect();
    assert_eq!(shared.len(), 2);
    // Alice gets only seeds, and the others the same summand.
    let lie = move |(step, from, to), payload: &mut Bytes| {
        if let (Ok(part), true) = (shared.binary_search(&step), from == DAVE && to != ALICE) {
            let word = std::array::from_fn(|at| payload.get(at).copied().unwrap_or(0));
            let changed = i128::from_le_bytes(word).wrapping_add(changes[part]).to_le_bytes();
            *payload = Bytes::copy_from_slice(&changed[..payload.len()]);
        }
    };
    overhear(&trial, lie).map_err(|error| error.kind)?;
    Ok(values(&trial.data.get("output0").unwrap())[0])
}

#[test]
fn a_client_may_give_any_float_that_is_well_formed() {
    assert_eq!(with_lie(1.0, None, [0, 3]), Ok(9.0));
    assert_eq!(with_lie(1.0, Some(1.0), [0, -1]), Ok(1.5));
    // A zero is one whatever its mantissa.
    assert_eq!(with_lie(0.0, None, [1 << 50, 0]), Ok(1.0));
}

#[test]
fn a_client_cannot_give_a_malformed_float_or_one_past_its_bound() {
    let lies = [
        // A mantissa of 0 with a large exponent would wipe out alice's term.
        (0.0, None, [0, 8192 + 100]),
        (0.0, None, [1, 8192 + 100]),
        (0.0, None, [0, 1]),
        (0.0, None, [0, -1]),
        (1.0, None, [-1, 0]),
        (-1.0, None, [1, 0]),
        (1.0, None, [1 << 61, 0]),
        (1.0, None, [1 << 63, 0]),
        (1.0, None, [0, 1024]),
        (1.0, None, [0, -2000]),
        (1.0, None, [0, 1 << 16]),
        (1.0, None, [0, 1 << 63]),
        (1.0, Some(1.0), [1, 0]),
        (-1.0, Some(1.0), [-1, 0]),
        (1.0, Some(1.0), [0, 1]),
    ];
    for (x, bound, changes) in lies {
        assert_eq!(with_lie(x, bound, changes), Err(Failure::Range), "{x} changed by {changes:?}");
    }
}

#[test]
fn a_client_cannot_mark_a_value_by_writing_it_another_way() {
    // One as 1 times 2^0, where it is 1/2 times 2^1.
    assert_eq!(with_lie(1.0, None, [1 << 60, -1]), Err(Failure::Range));
}

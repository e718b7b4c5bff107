//! Loops give what their unrolled graphs give, at a cost that is known and with masks of their own.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use moose_core::op::Definition;
use moose_core::plan::{Cost, Kernel, Planner, Reference, Rounding, Sample, Stage};
use moose_core::{Fixed, HostId, NodeId, Op, Tensor};
use moose_runtime::proto::Data;
use moose_runtime::proto::frame::Body;
use moose_runtime::{Channel, Error, Event, Options, run_local_through};
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use serde_json::{Value as Json, json};

use crate::harness::*;

/// A message, with its sender and its receiver.
type Heard = (HostId, HostId, Data);

/// A program under construction, whose ops go on one placement.
pub struct Program {
    pub trial: Trial,
    pub on: &'static str,
    is_unrolled: bool,
}

impl Program {
    pub fn new(fixed: Fixed, on: &'static str) -> Program {
        Program { trial: Trial::new(fixed), on, is_unrolled: false }
    }

    pub fn op(&mut self, name: &str, inputs: &[NodeId]) -> NodeId {
        self.with(name, Json::Null, inputs)
    }

    pub fn with(&mut self, name: &str, attributes: Json, inputs: &[NodeId]) -> NodeId {
        self.trial.apply(self.on, name, attributes, inputs)
    }

    pub fn literal(&mut self, value: impl Into<Json>) -> NodeId {
        self.with("constant", json!({"value": value.into()}), &[])
    }

    /// The op `name` of `x` and a literal.
    pub fn by(&mut self, name: &str, x: NodeId, value: impl Into<Json>) -> NodeId {
        let literal = self.literal(value);
        self.op(name, &[x, literal])
    }

    pub fn row(&mut self, x: NodeId, index: NodeId) -> NodeId {
        self.with("take", json!({"axis": 0}), &[x, index])
    }

    pub fn repeat<const N: usize>(
        &mut self,
        indices: Range<i64>,
        initial: [NodeId; N],
        mut body: impl FnMut(&mut Program, NodeId, [NodeId; N]) -> [NodeId; N],
    ) -> [NodeId; N] {
        if self.is_unrolled {
            return indices.fold(initial, |carried, index| {
                let index = self.literal(index);
                body(self, index, carried)
            });
        }
        let head = Op::Loop { start: indices.start, steps: indices.end - indices.start };
        let index = self.trial.graph.op(self.on, head, &[]);
        let carried = initial.map(|value| self.trial.graph.op(self.on, Op::Carry, &[index, value]));
        let next = body(self, index, carried);
        let results = self.trial.graph.end_loop(index, &next);
        std::array::from_fn(|position| results.start + position)
    }

    /// Ends the loop of `index` unless `condition` holds.
    pub fn go_on(&mut self, index: NodeId, condition: NodeId) {
        self.trial.graph.op(self.on, Op::While, &[index, condition]);
    }

    pub fn plan(&self) -> Stage {
        Planner::new(self.trial.build(), self.trial.loads.clone()).next_stage().unwrap()
    }

    pub fn cost(&self) -> Cost {
        let mut cost = Cost::new(&self.trial.build());
        cost.add(&self.plan());
        cost
    }

    /// The values of the outputs, one after the other. The simulator must agree.
    pub fn values(&self) -> Vec<f64> {
        let flat = |tensors: Vec<Tensor>| Vec::from_iter(tensors.iter().flat_map(values));
        let got = flat(self.trial.run().unwrap());
        for rounding in [Rounding::Down, Rounding::Up] {
            assert_near(&flat(self.trial.simulate(rounding, 0).unwrap()), &got, "simulated");
        }
        got
    }

    pub fn failure(&self) -> String {
        assert!(self.trial.simulate(Rounding::Random, 0).is_err());
        let error = self.trial.run().unwrap_err().to_string();
        assert!(self.trial.data.get("output0").is_none());
        error
    }

    /// The outcome of a run, and each message of the plan that arrived.
    pub fn overhear(&self) -> (Result<(), Error>, Vec<Heard>) {
        let heard = Arc::new(Mutex::new(Vec::new()));
        let tap = |to, from, channel: Channel| {
            let heard = heard.clone();
            let incoming = channel.incoming.inspect(move |frame| {
                if let Ok(Some(Body::Data(data))) = frame.as_ref().map(|frame| &frame.body) {
                    let message = (data.step != u32::MAX).then(|| (from, to, data.clone()));
                    heard.lock().unwrap().extend(message);
                }
            });
            Channel { incoming: incoming.boxed(), ..channel }
        };
        let storage = |_: &str| Arc::new(self.trial.data.clone()) as _;
        let run = run_local_through(self.trial.build(), storage, Options::default(), tap);
        let outcome = RUNTIME.block_on(run).map(drop);
        (outcome, std::mem::take(&mut *heard.lock().unwrap()))
    }
}

#[track_caller]
pub fn assert_near(got: &[f64], expected: &[f64], what: &str) {
    let is_near = |(a, b): (&f64, &f64)| (a - b).abs() <= 0.004 * b.abs().max(1.0);
    let all_are = got.len() == expected.len() && got.iter().zip(expected).all(is_near);
    assert!(all_are, "{what}: {got:?} against {expected:?}");
}

/// Runs a program as a loop on each of `placements`, against its unrolled graph on a host.
#[track_caller]
fn agrees(placements: &[&'static str], build: impl Fn(&mut Program) -> Vec<NodeId>) {
    let run = |fixed, on, is_unrolled| {
        let mut program = Program { is_unrolled, ..Program::new(fixed, on) };
        build(&mut program).into_iter().for_each(|result| program.trial.output("dave", result));
        program.values()
    };
    let expected = run(WIDE, "carol", true);
    for &on in placements {
        for fixed in [NARROW, WIDE] {
            assert_near(&run(fixed, on, false), &expected, on);
        }
    }
    assert_near(&run(NARROW, placements[0], true), &expected, "unrolled");
}

const WITH_DEALER: [&str; 4] = ["secret", "pair", "everyone", "alice"];
const ALL: [&str; 5] = ["secret", "pair", "group", "everyone", "alice"];

/// Logistic regression on batches of 4 of alice's rows, with the labels of the client dave.
fn train(p: &mut Program, steps: i64) -> NodeId {
    let x = p.trial.input("alice", &floats(&mut rng(1), &[12, 3], 2.0));
    let y = p.trial.input("dave", &vector((0..12).map(|n| f64::from(n % 2))));
    let zeros = p.with("zeros", json!({"shape": [3]}), &[]);
    let [w] = p.repeat(0..steps, [zeros], |p, i, [w]| {
        let batch = p.by("remainder", i, 3);
        let start = p.by("multiply", batch, 4);
        let (stop, offsets) = (p.by("add", start, 4), p.with("arange", json!({"stop": 4}), &[]));
        let rows = p.op("add", &[start, offsets]);
        let (x, y) = (p.op("slice", &[x, start, stop]), p.row(y, rows));
        let scores = p.op("matmul", &[x, w]);
        let predictions = p.op("sigmoid", &[scores]);
        let errors = p.op("subtract", &[predictions, y]);
        let gradient = p.op("matmul", &[errors, x]);
        let age = p.by("add", i, 4);
        let rate = p.op("reciprocal", &[age]);
        let change = p.op("multiply", &[gradient, rate]);
        [p.op("subtract", &[w, change])]
    });
    w
}

#[test]
pub fn a_training_loop_is_its_unrolled_graph() {
    for steps in [0, 1, 5] {
        agrees(&WITH_DEALER, |p| vec![train(p, steps)]);
    }
}

#[test]
pub fn loops_nest_and_follow_each_other() {
    agrees(&WITH_DEALER, |p| {
        let table = p.trial.input("alice", &floats(&mut rng(2), &[3, 4, 2], 1.0));
        let start = p.trial.input("bob", &vector([0.5, -0.25]));
        let [first] = p.repeat(0..3, [start], |p, i, [x]| {
            let (rows, scale) = (p.row(table, i), p.op("tanh", &[x]));
            let [x] = p.repeat(1..4, [x], |p, j, [x]| {
                let row = p.row(rows, j);
                let term = p.op("multiply", &[row, scale]);
                [p.op("add", &[x, term])]
            });
            let [x] = p.repeat(0..0, [x], |p, _, [x]| [p.op("square", &[x])]);
            [p.op("add", &[x, i])]
        });
        let [second] = p.repeat(-2..1, [first], |p, i, [x]| [p.op("maximum", &[x, i])]);
        vec![first, second, p.op("tanh", &[start])]
    });
}

#[test]
fn sums_and_swaps_run_on_every_placement() {
    agrees(&ALL, |p| {
        let rows = p.trial.input("dave", &floats(&mut rng(3), &[5, 2], 9.0));
        let [a, b] = [("alice", 1), ("bob", 2)]
            .map(|(owner, n)| p.trial.input(owner, &vector([n as i64, 7])));
        let (zeros, none) = (p.with("zeros", json!({"shape": [2]}), &[]), p.literal(0));
        let results = p.repeat(0..5, [zeros, a, b, none], |p, i, [total, a, b, count]| {
            let row = p.row(rows, i);
            [p.op("add", &[total, row]), b, p.op("add", &[a, b]), p.op("add", &[count, i])]
        });
        results.to_vec()
    });
}

#[test]
pub fn booleans_and_literals_are_carried() {
    agrees(&WITH_DEALER, |p| {
        let x = p.trial.input("bob", &vector([1.5, -2.0, 4.25, 3.0]));
        let initial = [p.literal(false), p.literal(0), p.literal(0), p.literal(-100.0)];
        let results = p.repeat(0..4, initial, |p, i, [seen, total, k, most]| {
            let (value, same) = (p.row(x, i), p.row(x, k));
            let is_negative = p.by("less", value, 0);
            let seen = p.op("logical_or", &[seen, is_negative]);
            [seen, p.op("add", &[total, same]), p.by("add", k, 1), p.op("maximum", &[most, value])]
        });
        results.to_vec()
    });
}

#[test]
pub fn a_tensor_of_several_chunks_is_carried_and_picked_from() {
    let mut p = Program::new(NARROW, "secret");
    let table = floats(&mut rng(4), &[2, 20_000], 2.0);
    let x = p.trial.input("alice", &table);
    let ones = p.with("ones", json!({"shape": [20_000]}), &[]);
    let [product] = p.repeat(0..2, [ones], |p, i, [product]| {
        let row = p.row(x, i);
        [p.op("multiply", &[product, row])]
    });
    p.trial.output("bob", product);
    let table = values(&table);
    let expected: Vec<f64> = table.iter().zip(&table[20_000..]).map(|(a, b)| a * b).collect();
    assert_near(&p.values(), &expected, "a product");
}

#[test]
pub fn values_leave_and_come_back_in_each_step() {
    agrees(&["secret", "pair"], |p| {
        let [x, gain] = [0.75, 1.5].map(|value| p.trial.input("dave", &vector([value, -value])));
        let results = p.repeat(0..3, [x], |p, _, [x]| {
            let square = p.op("square", &[x]);
            let at_client = p.trial.apply("dave", "multiply", json!({}), &[square, gain]);
            let sorted = p.op("sort", &[at_client]);
            let sorted = p.op("abs", &[sorted]);
            [p.op("sqrt", &[sorted])]
        });
        results.to_vec()
    });
}

#[test]
fn like_ops_in_a_body_are_batched_apart_from_those_around_it() {
    agrees(&["secret"], |p| {
        let input = |n: usize| p.trial.input("alice", &vector([n as f64 - 2.5, 1.0]));
        let inputs: [NodeId; 5] = std::array::from_fn(input);
        let before = inputs.map(|x| p.op("relu", &[x]));
        let inside = p.repeat(0..2, inputs, |p, _, all| {
            all.map(|x| {
                let lower = p.by("subtract", x, 0.25);
                p.op("relu", &[lower])
            })
        });
        [before, inside.map(|x| p.op("abs", &[x]))].concat()
    });
}

fn training(steps: i64) -> Program {
    let mut p = Program::new(NARROW, "secret");
    let w = train(&mut p, steps);
    p.trial.output("bob", w);
    p
}

#[test]
fn a_plan_and_its_cost_do_not_grow_with_the_steps() {
    // Two parties that swap messages take turns to be a round ahead, so steps are counted in twos.
    let [few, more, most] = [10, 12, 100_000].map(training);
    assert_eq!(few.plan().steps.len(), most.plan().steps.len());
    let [few, more, most] = [few, more, most].map(|p| p.cost());
    let total = |cost: &Cost| (cost.bytes.iter().sum::<u64>(), u64::from(cost.rounds[1]));
    let (few, more) = (total(&few), total(&more));
    let expected = (few.0 + 49_995 * (more.0 - few.0), few.1 + 49_995 * (more.1 - few.1));
    assert!(most.is_exact && total(&most) == expected);
}

#[test]
fn outer_values_are_shared_once_and_picking_sends_nothing() {
    let p = training(7);
    let (stage, graph) = (p.plan(), p.trial.build());
    for (step, repeats) in stage.steps.iter().zip(stage.repeats()) {
        let enters = matches!(step.kernel, Kernel::Share { .. } | Kernel::ShareFromClient);
        assert!(repeats == 1 || !(enters || step.is_stop() || !step.receivers().is_empty()));
    }
    for (node, bytes) in graph.nodes().iter().zip(p.cost().op_bytes) {
        assert!(bytes == 0 || !matches!(node.op, Op::Take { .. } | Op::Slice { .. }));
    }
}

#[test]
pub fn no_mask_comes_twice() {
    // With all inputs zero, a repeated mask is a repeated word on the wire.
    let mut p = Program::new(NARROW, "secret");
    let zeros = p.trial.input("alice", &filled(&[128], || 0.0));
    let [x] = p.repeat(0..6, [zeros], |p, _, [x]| {
        let [x] = p.repeat(0..5, [x], |p, _, [x]| [p.op("square", &[x])]);
        [p.op("relu", &[x])]
    });
    p.trial.output("dave", x);
    let (outcome, heard) = p.overhear();
    outcome.unwrap();
    // The two hashes of a verdict are equal when it passes.
    let heard = heard.iter().filter(|it| it.2.payload.len() != 32);
    // On a checked placement, an owner sends the same to each holder of a summand.
    let mut messages = BTreeMap::new();
    for (from, to, data) in heard {
        let receivers = messages.entry((from, data.step, data.iteration, &data.payload));
        assert!(receivers.or_insert_with(BTreeSet::new).insert(to) || data.payload.len() < 16);
    }
    let blocks: Vec<&[u8]> = messages.keys().flat_map(|it| it.3.chunks_exact(16)).collect();
    assert!(blocks.len() > 5000 && BTreeSet::from_iter(&blocks).len() == blocks.len());
}

#[test]
pub fn random_bodies_run_as_they_are_simulated_and_cost_what_was_predicted() {
    const OPS: [&str; 9] =
        ["add", "subtract", "multiply", "maximum", "abs", "sin", "sort", "flip", "relu"];
    fn body(
        p: &mut Program,
        rng: &mut ChaCha8Rng,
        mut known: Vec<NodeId>,
        depth: u32,
    ) -> [NodeId; 2] {
        for _ in 0..5 {
            // Recent values are the likeliest to depend on the loop.
            let mut pick = || known[known.len() - 1 - rng.random_range(0..known.len().min(5))];
            let (operands, name) = ([pick(), pick()], *OPS.choose(rng).unwrap());
            p.on = *["secret", "secret", "secret", "pair", "everyone", "bob", "dave"]
                .choose(rng)
                .unwrap();
            if depth < 2 && rng.random_ratio(1, 3) {
                let (steps, stop) = (rng.random_range(0..4), rng.random_range(0..8));
                let results = p.repeat(0..steps, operands, |p, i, carried| {
                    if stop <= steps {
                        // This hides the count from the planner, and leaves no tie to chance.
                        let hidden = p.trial.graph.op("alice", Op::Add, &[i, known[0]]);
                        let goes_on = p.by("less", hidden, stop as f64 - 0.5);
                        p.go_on(i, goes_on);
                    }
                    let row = p.row(known[1], i);
                    body(p, rng, [&known[..], &[row], &carried].concat(), depth + 1)
                });
                known.extend(results);
                continue;
            }
            let result = p.op(name, &operands[..Definition::named(name).unwrap().arity().0]);
            let result = p.with("cast", json!({"dtype": "float64"}), &[result]);
            known.push(p.by("multiply", result, 0.5));
        }
        [known[known.len() - 1], known[known.len() - 2]]
    }
    for seed in 0..12 {
        let (mut p, rng) = (Program::new(WIDE, "secret"), &mut rng(seed));
        let mut known = vec![p.trial.input("alice", &Tensor::scalar(0.0))];
        for (owner, shape) in
            [("bob", &[4, 3][..]), ("dave", &[3])].into_iter().chain([("alice", &[3][..]); 4])
        {
            known.push(p.trial.input(owner, &floats(rng, shape, 1.0)));
        }
        body(&mut p, rng, known, 0).into_iter().for_each(|result| p.trial.output("dave", result));
        let (graph, data) = (p.trial.build(), &p.trial.data);
        let sample =
            |(index, &node)| (node, Sample::Tensor(data.get(&format!("input{index}")).unwrap()));
        let samples = p.trial.loads.keys().enumerate().map(sample).collect();
        let (mut reference, mut expected) =
            (Reference::new(&graph, &samples, u64::MAX), Vec::new());
        while let Some((node, tensor, _)) = reference.step().unwrap() {
            if let Op::Save { .. } = graph.nodes()[node].op {
                expected.extend(values(&tensor));
            }
        }
        assert_near(&p.values(), &expected, &format!("seed {seed}"));
        p.trial.outcomes(Options { staged: true, ..Options::default() }).unwrap();
    }
}

#[test]
fn a_long_loop_runs_past_the_window_and_shows_its_progress() {
    let run = |steps: i64, staged| {
        let mut p = Program::new(NARROW, "secret");
        let x = p.trial.input("alice", &Tensor::scalar(3i64));
        let [x] = p.repeat(0..steps, [x], |p, _, [x]| {
            let square = p.op("square", &[x]);
            [p.by("add", square, 1)]
        });
        p.trial.output("dave", x);
        let seen = Arc::new(Mutex::new(Vec::new()));
        let list = seen.clone();
        let observer = Arc::new(move |event| {
            if let Event::Progress { done, total } = event {
                list.lock().unwrap().push(done as f64 / total as f64);
            }
        });
        let outcomes =
            p.trial.outcomes(Options { observer, staged, ..Options::default() }).unwrap();
        let expected = (0..steps).fold(3i64, |x, _| x.wrapping_mul(x).wrapping_add(1));
        assert_eq!(p.trial.data.get("output0").unwrap(), Tensor::scalar(expected));
        assert_eq!(outcomes[1].report.total.rounds, p.cost().rounds[1]);
        seen.lock().unwrap().iter().any(|part| (0.4..0.6).contains(part))
    };
    run(10, true);
    // The host that shows the progress is dave, who has no work in the loop.
    assert!(run(8000, false));
}

//! Builds small graphs, runs them, and holds every run to its predicted cost.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use moose_core::op::{DEFINITIONS, Definition, Domain};
use moose_core::plan::{Cost, Halt, Inputs, Loaded, Planner, Rounding, simulate};
use moose_core::{Fixed, Graph, GraphBuilder, NodeId, Op, Placement, Scalar, Tensor, Type, host};
use moose_runtime::{Error, Options, Outcome, run_local};
use moose_storage::Memory;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value as Json, json};

pub const NARROW: Fixed = Fixed { integer: 12, fraction: 16 };
pub const WIDE: Fixed = Fixed::DEFAULT;

pub static RUNTIME: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

thread_local! {
    /// `MOOSE_CHECKED` sets it for all tests, of which those that only compare results then still pass.
    static IS_CHECKED: Cell<bool> = Cell::new(std::env::var_os("MOOSE_CHECKED").is_some());
}

/// Runs `test` with a checked placement as the `secret` of each trial.
pub fn on_checked<T>(test: impl FnOnce() -> T) -> T {
    let before = IS_CHECKED.replace(true);
    let result = test();
    IS_CHECKED.set(before);
    result
}

pub fn rng(seed: u64) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(seed)
}

/// The seeds that `MOOSE_SEEDS` gives as `FIRST..END`, or else the first `count`.
pub fn seeds(count: u64) -> Range<u64> {
    let given = std::env::var("MOOSE_SEEDS").ok();
    let ends = given.as_deref().and_then(|range| range.split_once(".."));
    ends.map_or(0..count, |(first, end)| first.parse().unwrap()..end.parse().unwrap())
}

pub fn op(name: &str, attributes: Json) -> Op {
    Op::parse(name, &attributes.as_object().cloned().unwrap_or_default()).unwrap()
}

/// The ops that the table defines as real functions, which the tests pick up by themselves.
pub fn real_functions() -> impl Iterator<Item = (&'static str, Domain)> {
    DEFINITIONS.iter().filter_map(|op| Some((op.name, op.real.as_ref()?.domain)))
}

pub fn vector<T: moose_core::Element>(values: impl IntoIterator<Item = T>) -> Tensor {
    let values: Vec<T> = values.into_iter().collect();
    host::shaped(&[values.len()], values)
}

pub fn filled<T: moose_core::Element>(shape: &[usize], value: impl FnMut() -> T) -> Tensor {
    host::shaped(shape, std::iter::repeat_with(value).take(shape.iter().product()).collect())
}

/// Multiples of 2^-8 within `bound`, which every type encodes exactly.
pub fn floats(rng: &mut ChaCha8Rng, shape: &[usize], bound: f64) -> Tensor {
    filled(shape, || (rng.random_range(-bound..bound) * 256.0).round() / 256.0)
}

pub fn values(tensor: &Tensor) -> Vec<f64> {
    host::to::<f64>(tensor).into_owned()
}

/// A graph under construction, with its data. `secret` is replicated, `pair` has a dealer, `group` has
/// none, `everyone` is mirrored, and `dave` computes on none of them.
pub struct Trial {
    pub graph: GraphBuilder,
    pub data: Memory,
    pub loads: Inputs,
    outputs: usize,
}

impl Trial {
    pub fn new(fixed: impl Into<Option<Fixed>>) -> Trial {
        let mut graph = GraphBuilder::new(fixed);
        let names = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
        match IS_CHECKED.get() {
            true => graph.checked("secret", ["alice", "bob", "carol", "zoe"]),
            false => graph.replicated("secret", ["alice", "bob", "carol"]),
        }
        graph.host("dave");
        graph.placement(
            "pair",
            Placement::Additive { parties: names(&["alice", "bob"]), dealer: Some("carol".into()) },
        );
        graph.placement(
            "group",
            Placement::Additive { parties: names(&["alice", "bob", "carol"]), dealer: None },
        );
        graph.placement("everyone", Placement::Mirrored(names(&["alice", "bob", "carol"])));
        Trial { graph, data: Memory::default(), loads: Inputs::new(), outputs: 0 }
    }

    /// The same where `secret` is checked, with `zoe` as its fourth member.
    pub fn checked(fixed: impl Into<Option<Fixed>>) -> Trial {
        on_checked(|| Trial::new(fixed))
    }

    pub fn input(&mut self, owner: &str, value: &Tensor) -> NodeId {
        self.bounded(owner, value, None)
    }

    pub fn bounded(&mut self, owner: &str, value: &Tensor, bound: Option<f64>) -> NodeId {
        let key = format!("input{}", self.loads.len());
        self.data.insert(&key, value.clone());
        let node = self.graph.op(owner, op("load", json!({"key": key, "bound": bound})), &[]);
        self.loads.insert(node, Loaded::Tensor(Type::of(value)));
        node
    }

    pub fn apply(&mut self, on: &str, name: &str, attributes: Json, inputs: &[NodeId]) -> NodeId {
        self.graph.op(on, op(name, attributes), inputs)
    }

    pub fn secret(&mut self, name: &str, inputs: &[NodeId]) -> NodeId {
        self.apply("secret", name, Json::Null, inputs)
    }

    pub fn output(&mut self, to: &str, value: NodeId) {
        self.graph.save(to, value, &format!("output{}", self.outputs));
        self.outputs += 1;
    }

    pub fn build(&self) -> Arc<Graph> {
        Arc::new(self.graph.clone().build().unwrap())
    }

    pub fn outcomes(&self, options: Options) -> Result<Vec<Outcome>, Error> {
        RUNTIME.block_on(run_local(self.build(), |_| Arc::new(self.data.clone()), options))
    }

    /// What each load reads.
    pub fn tensors(&self) -> BTreeMap<NodeId, Tensor> {
        let load = |(index, &node)| (node, self.data.get(&format!("input{index}")).unwrap());
        self.loads.keys().enumerate().map(load).collect()
    }

    /// The outputs that the simulator gives.
    pub fn simulate(&self, rounding: Rounding, seed: u64) -> Result<Vec<Tensor>, Halt> {
        let loads = self.tensors();
        Ok(simulate(&self.build(), &loads, rounding, &mut rng(seed))?.into_values().collect())
    }

    /// The outputs, in the order that they were asked for.
    pub fn run(&self) -> Result<Vec<Tensor>, Error> {
        let outcomes = self.outcomes(Options::default())?;
        let graph = self.build();
        let stage = Planner::new(graph.clone(), self.loads.clone()).next_stage();
        if let Some(stage) = stage.ok().filter(|stage| stage.announcement.is_none()) {
            let mut cost = Cost::new(&graph);
            cost.add(&stage);
            let measured: (Vec<u64>, Vec<u32>) = outcomes
                .iter()
                .map(|each| (each.report.total.bytes_sent, each.report.total.rounds))
                .unzip();
            assert!(
                !cost.is_exact || measured == (cost.bytes.clone(), cost.rounds.clone()),
                "{measured:?} against {:?} {:?}\n{}",
                cost.bytes,
                cost.rounds,
                graph.to_json()
            );
        }
        Ok(self.outputs())
    }

    /// Those of the last run that ended well.
    pub fn outputs(&self) -> Vec<Tensor> {
        (0..self.outputs).map(|index| self.data.get(&format!("output{index}")).unwrap()).collect()
    }
}

/// One op in secret, on inputs of alice and bob in turn.
pub fn secretly(
    fixed: impl Into<Option<Fixed>>,
    name: &str,
    attributes: Json,
    inputs: &[Tensor],
) -> Result<Tensor, Error> {
    let mut trial = Trial::new(fixed);
    let inputs: Vec<NodeId> = inputs
        .iter()
        .zip(["alice", "bob"].iter().cycle())
        .map(|(value, owner)| trial.input(owner, value))
        .collect();
    let result = trial.apply("secret", name, attributes, &inputs);
    trial.output("alice", result);
    Ok(trial.run()?.remove(0))
}

/// The largest error, in units of 2^-f max(1, |v|). The contract allows 16.
pub fn worst_error(fixed: Fixed, got: &Tensor, expected: &[f64]) -> f64 {
    assert_eq!(got.len(), expected.len());
    let error = |(got, expected): (&f64, &f64)| {
        (got - expected).abs() / expected.abs().max(1.0) * 2f64.powi(fixed.fraction as i32)
    };
    values(got)
        .iter()
        .zip(expected)
        .map(error)
        .fold(0.0, |worst, error| if error.is_nan() { f64::INFINITY } else { error.max(worst) })
}

/// The magnitude that the contract promises to accept in a product of `terms` terms.
pub fn promised(fixed: Fixed, terms: usize) -> f64 {
    let spare = f64::from(fixed.ring_bits())
        - 7.0
        - f64::from(2 * fixed.fraction)
        - (terms as f64).log2().ceil();
    2f64.powf(f64::from(fixed.integer).min(spare / 2.0))
}

/// The values of a formula in secret and on a host. It is a program for a stack: `x` and `y` are the
/// inputs, of which `owner` has the first, JSON is a constant, a dtype is a cast, and an op pops its inputs.
pub fn secret_and_clear(
    fixed: impl Into<Option<Fixed>>,
    owner: &str,
    formula: &str,
    inputs: &[Tensor],
) -> Result<[Vec<f64>; 2], Error> {
    let mut trial = Trial::new(fixed);
    for (on, owners) in [("secret", [owner, "bob"]), ("carol", ["carol"; 2])] {
        let inputs: Vec<NodeId> =
            inputs.iter().zip(owners).map(|(x, owner)| trial.input(owner, x)).collect();
        let mut stack = Vec::new();
        for word in formula.split(' ') {
            let (name, attributes, pops) = match (word, word.parse::<Json>()) {
                ("x" | "y", _) => {
                    stack.push(inputs[usize::from(word == "y")]);
                    continue;
                }
                (_, Ok(value)) => ("constant", json!({"value": value}), 0),
                _ if word.parse::<Scalar>().is_ok() => ("cast", json!({"dtype": word}), 1),
                ("row", _) => ("take", json!({"axis": 0}), 2),
                ("clip", _) => (word, json!({}), 3),
                ("concat", _) => (word, json!({}), 2),
                _ => (word, json!({}), Definition::named(word).unwrap().arity().0),
            };
            let operands = stack.split_off(stack.len() - pops);
            stack.push(trial.apply(on, name, attributes, &operands));
        }
        trial.output("carol", stack[0]);
    }
    let outputs = trial.run()?;
    Ok([values(&outputs[0]), values(&outputs[1])])
}

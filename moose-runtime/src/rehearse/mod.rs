//! Rehearsing a graph on sample data, for `moose check` and `moose import --sample`. Nothing is saved.
//!
//! The graph runs twice: in the clear, as a [`Reference`], and as a [`Simulation`] of its plan, which
//! has every rounding and every check of a real run, and no parties. The errors are the differences.

mod follower;
mod samples;
mod scale;
mod search;

use std::collections::BTreeMap;
use std::sync::Arc;

use follower::Follower;
use moose_core::explain::Forecast;
use moose_core::plan::{Halt, Inputs, Outputs, Reference, Rounding, Samples, Simulation, Watcher};
use moose_core::{DType, Fixed, Graph, NodeId, Op, Tensor, Type, host};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
pub use samples::{Storages, peek};
pub use scale::Scale;
pub use search::{Choice, Recommendation, Search, is_about_type};

use crate::{Error, Failure};

/// A few elements may all happen to be rounded the nearer way, and flatter a type. So a small sample is
/// simulated again and again, until it has taken the work of this many elements.
const LEAST_WORK: u64 = 1 << 17;
const MOST_TRIALS: u64 = 32;
/// The work of planning and running an op, in elements.
const WORK_OF_OP: u64 = 256;

/// A graph with its sample data, after a run in the clear.
pub struct Rehearsal {
    graph: Arc<Graph>,
    samples: Samples,
    /// The type of each op's value. A `save` has that of what it saves.
    pub types: Vec<Option<Type>>,
    /// The largest magnitude of each op's value in the clear, over all steps if it is in a loop.
    pub largest: Vec<Option<f64>>,
    /// The value in the clear of each `save` of numbers.
    outputs: BTreeMap<NodeId, Tensor>,
    /// The bytes that a simulation may take, beside the samples and a run in the clear.
    memory: u64,
    /// How many simulations a type gets.
    trials: u64,
}

/// The errors of a simulation at the graph's own type.
pub struct Errors {
    /// The worst error of each secret op and each output, including what it inherits. It ends where
    /// the simulation did.
    pub of_ops: Vec<Option<f64>>,
    /// The worst error of any output, by [`Scale::Elements`], or why a run would fail.
    pub outcome: Result<f64, Error>,
}

impl Rehearsal {
    /// Reads the samples, and runs `graph` on them in the clear.
    pub fn new(graph: Arc<Graph>, storages: Storages) -> Result<Rehearsal, Error> {
        if has_tables(&graph) {
            return Err(Error::setup(
                "a graph with tables has no run in the clear to compare with",
            ));
        }
        let inputs = inputs_of(&graph, storages)?;
        let (samples, memory) = samples::read(&graph, storages, &inputs)?;
        // The planner says more about a mistake in the graph, such as which files are behind it.
        let explain = |halt: Halt| {
            let error = failure(halt);
            let mistake = Forecast::new(&graph, inputs.clone(), |_| None).err();
            let mistake = mistake.filter(|mistake| mistake.op == error.op).map(Error::from);
            // In the clear a NaN goes on, and may fail a later op. A real run refuses it on its way in.
            let earlier = || {
                let first = simulate(&graph, &samples, memory, 0, None).err()?;
                (first.kind == Failure::Range && first.op < error.op).then_some(first)
            };
            mistake.or_else(|| (error.kind == Failure::Range).then(earlier)?).unwrap_or(error)
        };
        let count = graph.nodes().len();
        let (mut types, mut largest, mut outputs) =
            (vec![None; count], vec![None; count], BTreeMap::new());
        let mut reference = Reference::new(&graph, &samples, memory);
        let mut work = 0;
        while let Some((node, tensor, scalar)) = reference.step().map_err(explain)? {
            types[node] = Some(Type { scalar, shape: tensor.shape().to_vec() });
            work += WORK_OF_OP + tensor.len() as u64;
            let op = &graph.nodes()[node].op;
            if scalar.dtype == DType::String && matches!(op, Op::Save { .. }) {
                outputs.insert(node, tensor);
                continue;
            }
            if scalar.dtype == DType::String || matches!(op, Op::Check { .. }) {
                continue;
            }
            let room = host::ensure_room(size_of::<f64>() as u64 * tensor.len() as u64);
            room.map_err(|error| failure(Halt::TooLarge(error)).at(&graph, node))?;
            let before = largest[node].unwrap_or(0.0);
            largest[node] =
                Some(host::to::<f64>(&tensor).iter().map(|x| x.abs()).fold(before, worse));
            if let Op::Save { .. } = op {
                outputs.insert(node, tensor);
            }
        }
        let kept: usize = outputs.values().map(|it| it.len() * it.dtype().size()).sum();
        let memory = memory.saturating_sub(reference.peak() + kept as u64);
        let trials = (LEAST_WORK / work.max(1)).clamp(1, MOST_TRIALS);
        Ok(Rehearsal { graph, samples, types, largest, outputs, memory, trials })
    }

    /// The worst error of any output in each trial at `fixed`, or why a run would fail, with its op.
    fn trials_at(
        &self,
        fixed: Option<Fixed>,
        scale: Scale,
    ) -> impl Iterator<Item = Result<f64, Error>> {
        (0..self.trials).map(move |trial| {
            let saved = self.simulate(fixed, trial, None)?;
            Ok(self.output_errors(&saved, scale).map(|(_, error)| error).fold(0.0, f64::max))
        })
    }

    /// Simulates the graph as it is, and compares each op with its value in the clear.
    pub fn errors(&self) -> Errors {
        let mut of_ops = vec![None; self.graph.nodes().len()];
        let outcome = (0..self.trials).try_for_each(|trial| self.compare(trial, &mut of_ops));
        let worst = self.outputs.keys().filter_map(|&node| of_ops[node]).fold(0.0, f64::max);
        Errors { of_ops, outcome: outcome.map(|()| worst) }
    }

    /// Raises each op's error to what one trial shows.
    fn compare(&self, trial: u64, errors: &mut [Option<f64>]) -> Result<(), Error> {
        let mut raise = |node: NodeId, error: f64| {
            errors[node] = Some(error.max(errors[node].unwrap_or(0.0)));
        };
        let mut clear = Follower::new(&self.graph, &self.samples);
        let mut watcher = |node: NodeId, steps: &[u64], value: &Tensor| {
            if let Some(expected) = clear.value(node, steps) {
                let floor = Scale::Elements.floor(&self.graph, node, &self.largest, &expected);
                raise(node, relative_error(value, &expected, floor));
            }
        };
        let saved = self.simulate(self.graph.fixed(), trial, Some(&mut watcher))?;
        self.output_errors(&saved, Scale::Elements).for_each(|(node, error)| raise(node, error));
        Ok(())
    }

    fn output_errors(
        &self,
        saved: &BTreeMap<NodeId, Tensor>,
        scale: Scale,
    ) -> impl Iterator<Item = (NodeId, f64)> {
        self.outputs.iter().map(move |(&node, expected)| {
            if expected.dtype() == DType::String {
                return (node, f64::from(saved[&node] != *expected));
            }
            let floor = scale.floor(&self.graph, node, &self.largest, expected);
            (node, relative_error(&saved[&node], expected, floor))
        })
    }

    fn simulate(
        &self,
        fixed: Option<Fixed>,
        trial: u64,
        watcher: Option<Watcher>,
    ) -> Result<BTreeMap<NodeId, Tensor>, Error> {
        let graph = Arc::new(self.graph.with_fixed(fixed));
        simulate(&graph, &self.samples, self.memory, trial, watcher).map(|saved| saved.tensors)
    }
}

/// Whether `graph` has relational ops, which only [`outputs_on_sample`] can rehearse.
pub fn has_tables(graph: &Graph) -> bool {
    graph.nodes().iter().any(|node| node.op.is_relational())
}

/// What a simulation of `graph` saves, or why a run would fail.
pub fn outputs_on_sample(graph: &Arc<Graph>, storages: Storages) -> Result<Outputs, Error> {
    let (samples, memory) = samples::read(graph, storages, &inputs_of(graph, storages)?)?;
    simulate(graph, &samples, memory, 0, None)
}

fn inputs_of(graph: &Graph, storages: Storages) -> Result<Inputs, Error> {
    peek(graph, storages).into_iter().map(|(node, found)| Ok((node, found?))).collect()
}

fn simulate(
    graph: &Arc<Graph>,
    samples: &Samples,
    memory: u64,
    trial: u64,
    watcher: Option<Watcher>,
) -> Result<Outputs, Error> {
    let simulation = Simulation {
        graph,
        samples,
        rounding: Rounding::Random,
        // The same sample always gets the same advice. No mask or key is drawn from this.
        random: &mut ChaCha8Rng::seed_from_u64(trial),
        memory,
        watcher: watcher.map(|watcher| watcher as Watcher),
    };
    simulation.outputs().map_err(failure)
}

/// The larger, or NaN if either is.
fn worse(a: f64, b: f64) -> f64 {
    if a >= b || a.is_nan() { a } else { b }
}

/// The worst error of any element, relative to its expected magnitude or to `floor` if that is more.
fn relative_error(value: &Tensor, expected: &Tensor, floor: f64) -> f64 {
    // A rounding changed how many elements a `select` kept.
    if value.len() != expected.len() {
        return f64::INFINITY;
    }
    let error = |(&x, &y): (&f64, &f64)| match (x - y).abs() / y.abs().max(floor) {
        _ if x == y || (x.is_nan() && y.is_nan()) => 0.0,
        error if error.is_nan() => f64::INFINITY,
        error => error,
    };
    host::to::<f64>(value)
        .iter()
        .zip(host::to::<f64>(expected).iter())
        .map(error)
        .fold(0.0, f64::max)
}

/// Why a rehearsal ended. A [`Failure::Unknown`] is a fault of Moose.
fn failure(halt: Halt) -> Error {
    let (kind, error) = match halt {
        Halt::Plan(error) => (Failure::Plan, error),
        Halt::Refused(error) => (Failure::Range, error),
        Halt::TooLarge(error) => (Failure::Limit, error),
        Halt::Broken(error) => {
            let blame = "this is a fault of Moose, and a real run could give a wrong result; please \
                         report it with the graph";
            (Failure::Unknown, error.within(blame))
        }
    };
    let mut failure = Error::new(kind, "").privately(error.message);
    failure.op = error.op;
    failure
}

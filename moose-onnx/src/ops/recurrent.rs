//! Recurrent layers. The inputs of all steps are multiplied at once, and both directions share one loop.

use moose_core::{DType, Op, Result};

use super::Entry;
use super::elementwise::elu;
use crate::compose::concat;
use crate::control::{Step, repeat};
use crate::node::Node;
use crate::program::Value;
use crate::stable::softplus;

pub const LSTM: &str =
    "activation_alpha activation_beta activations clip direction hidden_size input_forget layout";

pub const OPS: &[Entry] = &[
    (
        "RNN",
        6,
        "activation_alpha activation_beta activations clip direction hidden_size layout",
        |n| {
            let layer = Layer::new(n, [n.input(1)?, n.input(2)?], 1, &["Tanh"])?;
            layer.run(1, layer.biases(0..1)?, &|given, state| {
                Ok(vec![layer.gate(0, (given + state[0].with(Op::Matmul, layer.recurrent)?)?)?])
            })
        },
    ),
    (
        "GRU",
        6,
        "activation_alpha activation_beta activations clip direction hidden_size layout \
         linear_before_reset",
        gru,
    ),
    ("LSTM", 8, LSTM, |n| lstm(n, [n.input(1)?, n.input(2)?])),
];

/// A function by its name, with its alpha and beta.
#[derive(Clone, PartialEq)]
struct Activation(String, f64, f64);

impl Activation {
    /// `numbers` are the alphas and the betas that earlier functions have not taken.
    fn named(name: &str, numbers: &mut [std::vec::IntoIter<f64>; 2]) -> Activation {
        let defaults: &[f64] = match name.to_lowercase().as_str() {
            "affine" => &[1.0, 0.0],
            "leakyrelu" => &[0.01],
            "thresholdedrelu" | "elu" => &[1.0],
            "scaledtanh" => &[1.0, 1.0],
            "hardsigmoid" => &[0.2, 0.5],
            _ => &[],
        };
        let mut next =
            |at: usize| defaults.get(at).map_or(0.0, |&it| numbers[at].next().unwrap_or(it));
        Activation(name.to_lowercase(), next(0), next(1))
    }

    fn of<'p>(&self, x: Value<'p>) -> Result<Value<'p>> {
        let &Activation(ref name, alpha, beta) = self;
        match name.as_str() {
            "sigmoid" => x.then(Op::Sigmoid),
            "tanh" => x.then(Op::Tanh),
            "relu" => x.then(Op::Relu),
            "affine" => (x * alpha)? + beta,
            "leakyrelu" => x.then(Op::LeakyRelu { negative_slope: alpha }),
            "thresholdedrelu" => x.against(Op::Greater, alpha)?.choose(x, x.like(0.0)?),
            "scaledtanh" => (x * beta)?.then(Op::Tanh)? * alpha,
            "hardsigmoid" => ((x * alpha)? + beta)?.clamp(0.0, 1.0),
            "elu" => elu(x, alpha, 1.0),
            "softsign" => x / (x.then(Op::Abs)? + 1.0)?,
            "softplus" => softplus(x),
            _ => bail!("ONNX has no activation {name:?}; use one such as Sigmoid, Tanh or Relu"),
        }
    }
}

/// The next state, from the inputs' share of the gates. Each tensor is (directions, batch, units).
type Cell<'a, 'p> = &'a dyn Fn(Value<'p>, &[Value<'p>]) -> Result<Vec<Value<'p>>>;

struct Layer<'n, 'a, 'p> {
    node: &'n Node<'a, 'p>,
    /// For each direction, whether it runs backwards.
    backwards: &'static [bool],
    gates: i64,
    units: i64,
    /// (directions, inputs, gates * units).
    weights: Value<'p>,
    /// (directions, units, gates * units).
    recurrent: Value<'p>,
    /// Those of each direction in turn.
    activations: Vec<Activation>,
}

impl<'n, 'a, 'p> Layer<'n, 'a, 'p> {
    fn new(
        node: &'n Node<'a, 'p>,
        matrices: [Value<'p>; 2],
        gates: i64,
        usual: &[&str],
    ) -> Result<Self> {
        let backwards: &[bool] = match node.text("direction", "forward")?.as_str() {
            "forward" => &[false],
            "reverse" => &[true],
            "bidirectional" => &[false, true],
            other => bail!("`direction` must be forward, reverse or bidirectional, not {other:?}"),
        };
        let [weights, recurrent] =
            [matrices[0].permute(&[0, 2, 1])?, matrices[1].permute(&[0, 2, 1])?];
        let units = recurrent.length(1)? as i64;
        let fits =
            |x: Value| x.lengths()[0] == backwards.len() && x.lengths()[2] as i64 == gates * units;
        ensure!(
            fits(weights) && fits(recurrent) && node.int("hidden_size", units)? == units,
            "its weights do not match `direction` and `hidden_size`"
        );
        let (mut names, count) = (node.texts("activations")?, usual.len() * backwards.len());
        if names.is_empty() {
            names = usual.iter().cycle().take(count).map(|name| name.to_string()).collect();
        }
        ensure!(names.len() >= count, "`activations` needs {count} names");
        let mut numbers =
            [node.floats("activation_alpha")?, node.floats("activation_beta")?].map(Vec::into_iter);
        let activations =
            names[..count].iter().map(|name| Activation::named(name, &mut numbers)).collect();
        if matrices.iter().all(|matrix| matrix.tensor().is_some()) {
            node.program.is_network.set(true);
        }
        Ok(Layer { node, backwards, gates, units, weights, recurrent, activations })
    }

    /// The units of some gates, along the last axis of `x`.
    fn part(&self, x: Value<'p>, gates: std::ops::Range<i64>) -> Result<Value<'p>> {
        x.slice(-1, gates.start * self.units, gates.end * self.units)
    }

    /// The biases of the inputs and of the state, as (directions, 1, gates * units) each.
    fn both_biases(&self) -> Result<Option<[Value<'p>; 2]>> {
        let Some(all) = self.node.optional(3) else { return Ok(None) };
        let all = all.unsqueeze(1)?;
        Ok(Some([self.part(all, 0..self.gates)?, self.part(all, self.gates..2 * self.gates)?]))
    }

    /// The sum of both biases for the `summed` gates, and that of the inputs for any after them.
    fn biases(&self, summed: std::ops::Range<i64>) -> Result<Option<Value<'p>>> {
        let Some([own, other]) = self.both_biases()? else { return Ok(None) };
        let sum = self.part((own + other)?, summed.clone())?;
        concat(&[sum, self.part(own, summed.end..self.gates)?], -1).map(Some)
    }

    /// The activation at `at` among those of each direction.
    fn activate(&self, at: usize, x: Value<'p>) -> Result<Value<'p>> {
        let each = self.activations.len() / self.backwards.len();
        match (&self.activations[at], self.activations.get(each + at)) {
            (first, Some(second)) if first != second => {
                concat(&[first.of(x.slice(0, 0, 1)?)?, second.of(x.slice(0, 1, 2)?)?], 0)
            }
            (both, _) => both.of(x),
        }
    }

    /// As `activate`, after any clipping.
    fn gate(&self, at: usize, x: Value<'p>) -> Result<Value<'p>> {
        let limit = self.node.float("clip", f64::INFINITY)?;
        self.activate(at, if limit < 1e38 { x.clamp(-limit, limit)? } else { x })
    }

    /// A tensor with an entry for each direction after its first axis, which is in the order of that
    /// direction's steps. `entry` gives each in the order of time.
    fn for_directions(&self, entry: impl Fn(i64) -> Result<Value<'p>>) -> Result<Value<'p>> {
        let turned = |(at, &is_backwards): (i64, &bool)| match is_backwards {
            true => entry(at)?.then(Op::Flip { axis: Some(vec![0]) })?.unsqueeze(1),
            false => entry(at)?.unsqueeze(1),
        };
        concat(&(0..).zip(self.backwards).map(turned).collect::<Result<Vec<_>>>()?, 1)
    }

    /// Runs a `cell` that carries `parts` tensors, of which the first is its output.
    fn run(&self, parts: usize, bias: Option<Value<'p>>, cell: Cell<'_, 'p>) -> Result<Value<'p>> {
        let (node, program) = (self.node, self.node.program);
        let batch_axis = if node.flag("layout", false)? { 0 } else { 1 };
        let x = node.input(0)?.move_axis(batch_axis, 1)?;
        ensure!(x.rank() == 3, "its input must have 3 axes");
        let given = self.for_directions(|at| {
            let own = |all: Value<'p>| all.take(0, program.scalar(at));
            let product = x.with(Op::Matmul, own(self.weights)?)?;
            bias.map_or(Ok(product), |bias| product + own(bias)?)
        })?;
        let shape = concat(&[given.sizes(1..3)?, program.ints(&[self.units])], 0)?;
        let initial = |at| match node.optional(5 + at) {
            Some(state) => state.move_axis(batch_axis, 1),
            None => x.like(0.0)?.broadcast_to(shape),
        };
        let initial = (0..parts).map(initial).collect::<Result<Vec<_>>>()?;
        // The lengths are secret, so every sequence takes all steps, and those past its end change nothing.
        let lengths = node.optional(4).map(|it| it.cast(DType::Int64)?.unsqueeze(1)).transpose()?;
        let is_inside = lengths.map(|lengths| {
            let fits = lengths.with(Op::LessEqual, x.size(0)?)?;
            fits.with(Op::LogicalAnd, lengths.against(Op::GreaterEqual, 0.0)?)?
                .require("a sequence's length is out of range")?;
            self.for_directions(|_| x.size(0)?.arange()?.per_channel(4)?.with(Op::Less, lengths))
        });
        let is_inside = is_inside.transpose()?;
        let last = repeat(x.size(0)?, &initial, &|index, before| {
            let mut state = cell(given.take(0, index)?, before)?;
            if let Some(is_inside) = is_inside {
                for (next, &old) in state.iter_mut().zip(before) {
                    *next = is_inside.take(0, index)?.choose(*next, old)?;
                }
            }
            Ok(Step { outputs: state[..node.is_needed(0).into()].to_vec(), state })
        })?;
        let zero = x.like(0.0)?;
        for &state in &last.state {
            let state = lengths
                .map_or(Ok(state), |it| it.against(Op::Greater, 0.0)?.choose(state, zero))?;
            node.also(state.move_axis(1, batch_axis)?);
        }
        let Some(&all) = last.outputs.first() else { return Ok(zero) };
        let all = is_inside.map_or(Ok(all), |is_inside| is_inside.choose(all, zero))?;
        let all = self.for_directions(|at| all.take(1, program.scalar(at)))?;
        if batch_axis == 0 { all.move_axis(2, 0) } else { Ok(all) }
    }
}

/// The gates are update, reset and candidate.
fn gru<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let layer = Layer::new(node, [node.input(1)?, node.input(2)?], 3, &["Sigmoid", "Tanh"])?;
    let resets_later = node.flag("linear_before_reset", false)?;
    let inner =
        layer.both_biases()?.filter(|_| resets_later).map(|[_, inner]| layer.part(inner, 2..3));
    let inner = inner.transpose()?;
    layer.run(1, layer.biases(0..if resets_later { 2 } else { 3 })?, &|given, state| {
        let product = |h: Value<'p>, gates| h.with(Op::Matmul, layer.part(layer.recurrent, gates)?);
        let gates = layer.gate(0, (layer.part(given, 0..2)? + product(state[0], 0..2)?)?)?;
        let (update, reset) = (layer.part(gates, 0..1)?, layer.part(gates, 1..2)?);
        let recalled = match (resets_later, inner) {
            (false, _) => product((reset * state[0])?, 2..3),
            (true, None) => reset * product(state[0], 2..3)?,
            (true, Some(bias)) => reset * (product(state[0], 2..3)? + bias)?,
        };
        let candidate = layer.gate(1, (layer.part(given, 2..3)? + recalled?)?)?;
        Ok(vec![(candidate + (update * (state[0] - candidate)?)?)?])
    })
}

/// The gates are input, output, forget and candidate.
pub fn lstm<'p>(node: &Node<'_, 'p>, matrices: [Value<'p>; 2]) -> Result<Value<'p>> {
    let layer = Layer::new(node, matrices, 4, &["Sigmoid", "Tanh", "Tanh"])?;
    let peepholes = node.optional(7).map(|all| all.unsqueeze(1)).transpose()?;
    layer.run(2, layer.biases(0..4)?, &|given, state| {
        let sums = (given + state[0].with(Op::Matmul, layer.recurrent)?)?;
        let gate = |at: i64, cell: Value<'p>| match peepholes {
            Some(all) => layer
                .gate(0, (layer.part(sums, at..at + 1)? + (layer.part(all, at..at + 1)? * cell)?)?),
            None => layer.part(layer.gate(0, layer.part(sums, 0..3)?)?, at..at + 1),
        };
        let input = gate(0, state[1])?;
        let forget = match node.flag("input_forget", false)? {
            true => input.like(1.0)? - input,
            false => gate(2, state[1]),
        };
        let cell = ((forget? * state[1])? + (input * layer.gate(1, layer.part(sums, 3..4)?)?)?)?;
        Ok(vec![(gate(1, cell)? * layer.activate(2, cell)?)?, cell])
    })
}

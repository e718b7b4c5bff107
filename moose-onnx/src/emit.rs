//! Puts a translated model into a graph.

use std::collections::{HashMap, HashSet};

use moose_core::{DType, GraphBuilder, NodeId, Op, Result, Tensor, host};

use crate::Translation;
use crate::program::{Class, Source, Value};

/// In the wide ring a factor is stored scaled up to this many integer bits, so that its tiny
/// elements keep their precision.
const FACTOR_BITS: i32 = 12;
const MOST_GAIN: i32 = 48;

/// Who has a model's weights.
#[derive(Clone, Debug)]
pub enum Weights {
    /// They are constants of the graph, which everyone sees.
    Public,
    /// `owner` loads them from the safetensors `file` in its data folder.
    Owned {
        /// A host.
        owner: String,
        /// A key, such as `model.safetensors`.
        file: String,
        /// Whether the members of [`Target::public`] get them in the clear.
        disclosed: bool,
    },
}

/// Where in a graph a model goes.
#[derive(Clone, Debug)]
pub struct Target {
    /// The placement that computes.
    pub on: String,
    /// A host or mirrored placement, for constants and for arithmetic on shapes.
    pub public: String,
    /// Who has the weights.
    pub weights: Weights,
    /// Starts the name of every op and weight. Each model in a graph needs its own.
    pub prefix: String,
}

/// What a model added to a graph.
#[derive(Debug)]
pub struct Appended {
    /// The op for each of [`Translation::outputs`].
    pub outputs: Vec<NodeId>,
    /// The tensors that the owner must have, by key.
    pub weights: Vec<(String, Tensor)>,
}

/// The largest magnitude in `tensor`, or NaN if it holds one.
pub(crate) fn largest(tensor: &Tensor) -> f64 {
    host::to::<f64>(tensor).iter().map(|x| x.abs()).max_by(f64::total_cmp).unwrap_or(0.0)
}

/// The least power of two that is at least `magnitude`, as its exponent.
pub(crate) fn exponent_above(magnitude: f64) -> i32 {
    let exponent =
        if magnitude > 0.0 { magnitude.log2().ceil().clamp(-1000.0, 1024.0) as i32 } else { 0 };
    exponent + i32::from(2f64.powi(exponent) < magnitude)
}

impl Translation {
    /// Adds the model to `builder`, reading one of `inputs` for each of [`Translation::inputs`].
    /// Set the builder's type first.
    pub fn append(
        &self,
        builder: &mut GraphBuilder,
        inputs: &[NodeId],
        target: &Target,
    ) -> Result<Appended> {
        let wanted = self.inputs.len();
        ensure!(inputs.len() == wanted, "the model takes {wanted} inputs, not {}", inputs.len());
        let mut emitter = Emitter { builder, target, nodes: HashMap::new(), weights: Vec::new() };
        let mut named: HashSet<NodeId> = inputs.iter().copied().collect();
        for id in self.live() {
            let value = self.program.value(id);
            let node = match &value.entry().source {
                Source::Constant => continue,
                Source::Input(position) => emitter.input(value, inputs[*position]),
                Source::Op { op, inputs, host } => {
                    let inputs: Vec<_> = inputs.iter().map(|&id| self.program.value(id)).collect();
                    let within = |error: moose_core::Error| match self.names.get(&id) {
                        Some(name) => error.within(format!("{name:?}")),
                        None => error,
                    };
                    emitter.op(value, op, &inputs, host.as_deref()).map_err(within)?
                }
            };
            emitter.nodes.insert((id, 0), node);
            if let (true, Some(name)) = (named.insert(node), self.names.get(&id)) {
                emitter.builder.name(node, &format!("{}{name}", target.prefix));
            }
        }
        let outputs =
            self.outputs.iter().map(|output| emitter.node(self.program.value(output.value), 0));
        Ok(Appended { outputs: outputs.collect::<Result<_>>()?, weights: emitter.weights })
    }
}

struct Emitter<'a> {
    builder: &'a mut GraphBuilder,
    target: &'a Target,
    /// The op that gives each value times a power of two.
    nodes: HashMap<(usize, i32), NodeId>,
    weights: Vec<(String, Tensor)>,
}

impl Emitter<'_> {
    /// An input in the model's dtype. Its owner rounds it, as the model's caller would have.
    fn input(&mut self, value: Value, given: NodeId) -> NodeId {
        match &value.entry().owner {
            Some((owner, _)) if value.dtype().is_float() => {
                self.builder.op(owner, Op::Cast { dtype: value.dtype().into() }, &[given])
            }
            _ => given,
        }
    }

    /// The op that gives `value` times 2^`gain`. Only a constant may have a gain.
    fn node(&mut self, value: Value, gain: i32) -> Result<NodeId> {
        if let Some(&node) = self.nodes.get(&(value.id, gain)) {
            return Ok(node);
        }
        let Some(mut tensor) = value.tensor() else { bail!("strings are not supported") };
        if gain != 0 {
            let wider = if tensor.dtype().size() < 4 { DType::Float32 } else { tensor.dtype() };
            tensor = host::evaluate(
                &Op::Multiply,
                &[tensor, Tensor::scalar(2f64.powi(gain))],
                wider.into(),
            )?;
        }
        let Target { public, prefix, weights, .. } = self.target;
        let node = match weights {
            Weights::Owned { owner, file, disclosed } if value.class() == Class::Weight => {
                let magnitude = largest(&tensor);
                ensure!(
                    magnitude.is_finite(),
                    "a weight is NaN or infinite, which has no fixed-point form"
                );
                let key = format!("{file}#{prefix}w{}", self.weights.len());
                let load = Op::Load {
                    key: key.clone(),
                    dtype: Some(tensor.dtype().into()),
                    shape: Some(tensor.shape().iter().map(|&len| len as i64).collect()),
                    bound: Some(2f64.powi(exponent_above(magnitude))),
                    columns: None,
                    resident: true,
                };
                self.weights.push((key, tensor));
                let load = self.builder.op(owner, load, &[]);
                if *disclosed { self.builder.op(public, Op::Identity, &[load]) } else { load }
            }
            _ => self.builder.constant(public, tensor),
        };
        self.nodes.insert((value.id, gain), node);
        Ok(node)
    }

    /// The power of two to store a factor at.
    fn gain(&self, op: &Op, factor: Value) -> i32 {
        let applies = matches!(op, Op::Matmul | Op::Multiply)
            && self.builder.fixed.ring_bits() > 64
            && factor.class() == Class::Weight
            && factor.dtype().is_float();
        let tensor = factor.tensor().filter(|_| applies);
        tensor.map_or(0, |tensor| {
            (FACTOR_BITS - exponent_above(largest(&tensor))).clamp(0, MOST_GAIN)
        })
    }

    fn op(
        &mut self,
        value: Value,
        op: &Op,
        inputs: &[Value],
        host: Option<&str>,
    ) -> Result<NodeId> {
        let clear = host.or((value.class() == Class::Sized).then_some(&self.target.public));
        // The owner inverts a weight once, which spares each query a division.
        if let (Op::Divide, None, &[x, y]) = (op, clear, inputs)
            && y.class() == Class::Weight
        {
            return self.op(
                value,
                &Op::Multiply,
                &[x, y.cast(DType::Float64)?.then(Op::Reciprocal)?],
                None,
            );
        }
        let gains: Vec<i32> =
            inputs.iter().map(|&x| if clear.is_some() { 0 } else { self.gain(op, x) }).collect();
        let nodes = inputs.iter().zip(&gains).map(|(&input, &gain)| self.node(input, gain));
        let nodes = nodes.collect::<Result<Vec<_>>>()?;
        if let Some(on) = clear {
            return Ok(self.builder.op(on, op.clone(), &nodes));
        }
        let (on, dtype) = (&self.target.on, value.dtype());
        if matches!(op, Op::Cast { .. }) && dtype.is_float() && inputs[0].dtype().is_float() {
            return Ok(nodes[0]);
        }
        let node = self.builder.op(on, op.clone(), &nodes);
        let may_overflow = match op {
            Op::Cast { .. } => inputs[0].dtype().is_integer(),
            _ => op.definition().family == "Arithmetic" && !matches!(op, Op::Maximum | Op::Minimum),
        };
        Ok(match gains.iter().sum() {
            0 if may_overflow && dtype.is_integer() && dtype.size() < 8 => self.wrap(node, dtype),
            0 => node,
            gain => self.against(Op::Multiply, node, Tensor::scalar(0.5f64.powi(gain))),
        })
    }

    fn against(&mut self, op: Op, x: NodeId, constant: Tensor) -> NodeId {
        let constant = self.builder.constant(&self.target.public, constant);
        self.builder.op(&self.target.on, op, &[x, constant])
    }

    /// Secret integers have 64 bits, so the overflow of a narrower type is spelt out.
    fn wrap(&mut self, x: NodeId, dtype: DType) -> NodeId {
        let count = 1i64 << (8 * dtype.size());
        let lowest = Tensor::scalar(if dtype.is_unsigned() { 0 } else { -count / 2 });
        let raised = self.against(Op::Subtract, x, lowest.clone());
        let wrapped = self.against(Op::Remainder, raised, Tensor::scalar(count));
        self.against(Op::Add, wrapped, lowest)
    }
}

//! Puts a translated model into a graph.

use std::collections::{HashMap, HashSet};
use std::f64::consts::LN_2;

use moose_core::{DType, Fixed, GraphBuilder, NodeId, Op, Result, Tensor, host};

use crate::Translation;
use crate::program::{Class, Program, Value};
use crate::roots::Exit;
use crate::scale::{Call, Rule, Scales, Step, is_float};
use crate::votes::{self, Tally};

/// A factor of raw features is stored in two parts if some element would keep fewer bits than this.
const FEWEST_BITS: i32 = 20;
/// The most that `input_integer` may be.
const MOST_INPUT_BITS: u32 = 64;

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
        self.append_for(None, builder, inputs, target)
    }

    /// As `append`. Outputs are moved to the `receiver`, if there is one, and get the model's dtype.
    /// Only there can they hold the -inf of a mask.
    pub(crate) fn append_for(
        &self,
        receiver: Option<&str>,
        builder: &mut GraphBuilder,
        inputs: &[NodeId],
        target: &Target,
    ) -> Result<Appended> {
        let wanted = self.inputs.len();
        ensure!(inputs.len() == wanted, "the model takes {wanted} inputs, not {}", inputs.len());
        let (program, roots) =
            (&self.program, self.roots(builder.fixed.unwrap_or(Fixed::DEFAULT))?);
        let scales = Scales::new(self, roots, builder.fixed.unwrap_or(Fixed::DEFAULT))?;
        scales.check(builder.fixed.unwrap_or(Fixed::DEFAULT))?;
        let (made, nodes) = (HashMap::new(), HashMap::new());
        let live = roots.live(program);
        let tallies = votes::tallies(program, &live);
        let mut emitter = Emitter { builder, target, made, nodes, tallies, weights: Vec::new() };
        let mut named: HashSet<NodeId> = inputs.iter().copied().collect();
        let read = roots.reached(program, |op| *op != Op::Shape);
        for id in live {
            let value = program.value(id);
            let within = |error: moose_core::Error| match roots.names.get(&id) {
                Some(name) => error.within(format!("{name:?}")),
                None => error,
            };
            let (node, gain) = match (value.exact_origin(), scales.steps.get(&id)) {
                (None, _) => match value.position() {
                    Some(position) => (emitter.input(value, inputs[position]), 0.0),
                    None => continue,
                },
                (_, Some(step)) if read.binary_search(&id).is_err() => {
                    (emitter.shaped_like(&step.call).map_err(within)?, 0.0)
                }
                (_, Some(step)) => (emitter.secret(value, step).map_err(within)?, step.result),
                (Some((op, inputs)), None) => {
                    (emitter.clear(value, &op, &inputs).map_err(within)?, 0.0)
                }
            };
            emitter.made.insert(id, (node, gain));
            if let (true, Some(name)) = (named.insert(node), roots.names.get(&id)) {
                emitter.builder.name(node, &format!("{}{name}", target.prefix));
            }
            if let Some(&least) = scales.least_inputs.get(&id) {
                emitter.refuse_tiny(value, node, least);
            }
            if let Some(message) = roots.checks.get(&id) {
                emitter.check(value, node, message);
            }
        }
        let outputs = (self.outputs.iter().zip(&roots.outputs))
            .map(|(output, exit)| emitter.output(program, exit, output.dtype, receiver));
        Ok(Appended { outputs: outputs.collect::<Result<_>>()?, weights: emitter.weights })
    }
}

struct Emitter<'a> {
    builder: &'a mut GraphBuilder,
    target: &'a Target,
    /// The op that computes each value, and the gain that it has there.
    made: HashMap<usize, (NodeId, f64)>,
    /// The op that gives each value at each gain.
    nodes: HashMap<(usize, i32), NodeId>,
    tallies: HashMap<usize, Tally>,
    weights: Vec<(String, Tensor)>,
}

impl Emitter<'_> {
    /// An input in the model's dtype. Its owner rounds it, as the model's caller would have.
    fn input(&mut self, value: Value, given: NodeId) -> NodeId {
        match value.host() {
            Some(owner) if is_float(value) => {
                self.builder.op(&owner, Op::Cast { dtype: value.dtype().into() }, &[given])
            }
            _ => given,
        }
    }

    /// Where `value` is, if it is in the clear.
    fn place(&self, value: Value) -> Option<String> {
        let public = (value.class() == Class::Sized).then(|| self.target.public.clone());
        value.host().map(|host| host.to_string()).or(public)
    }

    /// Has the owner of `value` fail a run in which all of it is below `least`, and not all is zero.
    fn refuse_tiny(&mut self, value: Value, node: NodeId, least: f64) {
        let Some(on) = self.place(value) else { return };
        let size = self.builder.op(&on, Op::Abs, &[node]);
        let [is_some, is_enough] = [0.0, least].map(|limit| {
            let limit = self.builder.constant(&on, Tensor::scalar(limit));
            let is_above = self.builder.op(&on, Op::Greater, &[size, limit]);
            self.builder.op(&on, Op::Any { axis: None, keepdims: false }, &[is_above])
        });
        let holds = self.builder.op(&on, Op::Equal, &[is_some, is_enough]);
        let message = format!("inputs that are all under {least:.0e} need an import with --sample");
        self.check(value, holds, &message);
    }

    /// Fails the run unless all of `condition` is true, which is checked where `value` is.
    fn check(&mut self, value: Value, condition: NodeId, message: &str) {
        let on = self.place(value).unwrap_or(self.target.on.clone());
        self.builder.op(&on, Op::Check { message: message.into(), tell: None }, &[condition]);
    }

    fn output(
        &mut self,
        program: &Program,
        exit: &Exit,
        dtype: DType,
        receiver: Option<&str>,
    ) -> Result<NodeId> {
        let mut node = self.node(program.value(exit.value), 0)?;
        if let Some(receiver) = receiver {
            node = self.builder.op(receiver, Op::Cast { dtype: dtype.into() }, &[node]);
        }
        for [keep, fill] in exit.hidden.iter().map(|ids| ids.map(|id| program.value(id))) {
            let flags = self.node(keep, 0)?;
            let Some(receiver) = receiver else {
                let message = "an output holds a huge or infinite mask, which no secret can";
                self.check(keep, flags, message);
                continue;
            };
            // The flags come as the rest of the output does, and not straight from their owner.
            let flags = self.builder.op(&self.target.on, Op::Identity, &[flags]);
            let fill = self.node(fill, 0)?;
            node = self.builder.op(receiver, Op::Where, &[flags, node, fill]);
        }
        Ok(node)
    }

    /// The op that gives `value` times 2^`gain`.
    fn node(&mut self, value: Value, gain: i32) -> Result<NodeId> {
        if let Some(&node) = self.nodes.get(&(value.id, gain)) {
            return Ok(node);
        }
        let node = match self.made.get(&value.id) {
            Some(&(node, own)) if own == f64::from(gain) => node,
            Some(&(node, own)) => {
                let factor = Tensor::scalar((f64::from(gain) - own).exp2());
                match self.place(value) {
                    Some(on) => self.enlarged(&on, node, factor, gain),
                    None => self.against(Op::Multiply, node, factor),
                }
            }
            None => self.constant(value, gain)?,
        };
        self.nodes.insert((value.id, gain), node);
        Ok(node)
    }

    /// Scales a value in the clear, before it is rounded. Its other columns keep the range they had.
    fn enlarged(&mut self, on: &str, node: NodeId, factor: Tensor, gain: i32) -> NodeId {
        let bits = self
            .builder
            .fixed
            .unwrap_or(Fixed::DEFAULT)
            .integer
            .saturating_add_signed(gain)
            .min(MOST_INPUT_BITS);
        self.builder.input_integer = self.builder.input_integer.max(Some(bits));
        let wide = self.builder.op(on, Op::Cast { dtype: DType::Float64.into() }, &[node]);
        let factor = self.builder.constant(on, factor);
        self.builder.op(on, Op::Multiply, &[wide, factor])
    }

    fn constant(&mut self, value: Value, gain: i32) -> Result<NodeId> {
        let Some(mut tensor) = value.tensor() else { bail!("strings are not supported") };
        if gain != 0 {
            let wider = if tensor.dtype().size() < 4 { DType::Float32 } else { tensor.dtype() };
            let factors = [tensor, Tensor::scalar(2f64.powi(gain))];
            tensor = host::evaluate(&Op::Multiply, &factors, wider.into())?;
        }
        let Target { public, prefix, weights, .. } = self.target;
        let (Weights::Owned { owner, file, disclosed }, Class::Weight) = (weights, value.class())
        else {
            return Ok(self.builder.constant(public, tensor));
        };
        let magnitude = value.magnitudes().largest * 2f64.powi(gain);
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
        Ok(if *disclosed { self.builder.op(public, Op::Identity, &[load]) } else { load })
    }

    /// An op on a host, or on shapes.
    fn clear(&mut self, value: Value, op: &Op, inputs: &[Value]) -> Result<NodeId> {
        let node = |&input: &Value| match self.made.get(&input.id) {
            Some(&(node, _)) if *op == Op::Shape => Ok(node),
            _ => self.node(input, 0),
        };
        let nodes = inputs.iter().map(node).collect::<Result<Vec<_>>>()?;
        let on = self.place(value).unwrap_or(self.target.public.clone());
        Ok(self.builder.op(&on, op.clone(), &nodes))
    }

    /// An op of which only the shape is read, such as a mask that has been replaced. Ones stand for its
    /// float constants, which may be infinite.
    fn shaped_like(&mut self, call: &Call) -> Result<NodeId> {
        let node = |&input: &Value| match (self.made.get(&input.id), input.tensor()) {
            (Some(&(node, _)), _) => Ok(node),
            (None, Some(tensor)) if is_float(input) => {
                let shape = Some(tensor.shape().iter().map(|&len| len as i64).collect());
                let ones = Op::Ones { shape, dtype: tensor.dtype().into() };
                Ok(self.builder.op(&self.target.public, ones, &[]))
            }
            _ => self.node(input, 0),
        };
        let nodes = call.inputs.iter().map(node).collect::<Result<Vec<_>>>()?;
        Ok(self.builder.op(&self.target.on, call.op.clone(), &nodes))
    }

    fn secret(&mut self, value: Value, step: &Step) -> Result<NodeId> {
        let Step { call, gains, .. } = step;
        if let Some(node) = self.in_two_parts(step)? {
            return Ok(node);
        }
        let nodes = call.inputs.iter().zip(gains).map(|(&input, &gain)| self.node(input, gain));
        let (mut nodes, dtype) = (nodes.collect::<Result<Vec<_>>>()?, value.dtype());
        let op = match call.op {
            Op::Cast { .. } if call.rule == Rule::Linear => return Ok(nodes[0]),
            Op::Argmax { axis: Some(axis), .. } | Op::Argmin { axis: Some(axis), .. }
                if self.tallies.get(&call.inputs[0].id) == Some(&Tally::Shares) =>
            {
                nodes[0] = self.favouring_earlier(call, nodes[0], axis, gains[0])?;
                call.op.clone()
            }
            Op::Gelu { approximate: true }
                if self.builder.fixed.unwrap_or(Fixed::DEFAULT) == Translation::NARROW =>
            {
                return Ok(self.finely(&call.op, nodes[0]));
            }
            Op::LayerNorm { axis, epsilon } => {
                Op::LayerNorm { axis, epsilon: epsilon * 4f64.powi(gains[0]) }
            }
            _ => call.op.clone(),
        };
        let may_overflow = match op {
            Op::Cast { .. } => call.inputs[0].dtype().is_integer(),
            _ => {
                op.definition().family == "Arithmetic"
                    && !matches!(op, Op::Maximum | Op::Minimum | Op::Clip { .. })
            }
        };
        let node = self.builder.op(&self.target.on, op, &nodes);
        Ok(if call.rule == Rule::Logarithm && gains[0] != 0 {
            self.against(Op::Subtract, node, Tensor::scalar(f64::from(gains[0]) * LN_2))
        } else if may_overflow && dtype.is_integer() && dtype.size() < 8 {
            self.wrap(node, dtype)
        } else {
            node
        })
    }

    /// A product with weights that range too widely for one gain, as when one feature is a time in
    /// seconds and another a fraction. What rounding takes from them is stored apart, at its own gain.
    fn in_two_parts(&mut self, step: &Step) -> Result<Option<NodeId>> {
        let Step { call, gains, has_raw_operand, .. } = step;
        let (Rule::Weighted(at), true, None) = (call.rule, has_raw_operand, call.bias()) else {
            return Ok(None);
        };
        let (factor, fraction) =
            (call.inputs[at], self.builder.fixed.unwrap_or(Fixed::DEFAULT).fraction as i32);
        let steps = 2f64.powi(gains[at] + fraction);
        // Even the largest input makes nothing of an element far below one step.
        let coarse = 2f64.powi(-FEWEST_BITS)..2f64.powi(FEWEST_BITS);
        let is_coarse =
            |&x: &f64| coarse.contains(&(x * steps).abs()) && (x * steps).fract() != 0.0;
        let tensor = factor.tensor().filter(|_| factor.class() == Class::Weight);
        if !tensor.is_some_and(|tensor| host::to::<f64>(&tensor).iter().any(is_coarse)) {
            return Ok(None);
        }
        let exact = factor.cast(DType::Float64)?;
        let rounded = ((exact * steps)?.then(Op::Round)? / steps)?;
        let x = self.node(call.inputs[1 - at], gains[1 - at])?;
        let mut products = Vec::new();
        for (part, more) in [(rounded, 0), ((exact - rounded)?, fraction)] {
            let mut operands = [x, x];
            operands[at] = self.node(part, gains[at] + more)?;
            products.push(self.builder.op(&self.target.on, call.op.clone(), &operands));
        }
        products[1] =
            self.against(Op::Multiply, products[1], Tensor::scalar(0.5f64.powi(fraction)));
        Ok(Some(self.builder.op(&self.target.on, Op::Add, &products)))
    }

    /// The tally `x` that `call` searches along `axis`, with [ties](crate::votes) made to go to the
    /// first class. A coarser type rounds by more than a step, which the planner allows for.
    fn favouring_earlier(
        &mut self,
        call: &Call,
        x: NodeId,
        axis: i64,
        gain: i32,
    ) -> Result<NodeId> {
        if self.builder.fixed.unwrap_or(Fixed::DEFAULT).fraction < Fixed::DEFAULT.fraction {
            return Ok(x);
        }
        let sign = if matches!(call.op, Op::Argmax { .. }) { -1.0 } else { 1.0 };
        let (public, tally) = (&self.target.public, call.inputs[0]);
        let mut column = vec![1; tally.rank() - tally.axis(axis)?];
        column[0] = -1;
        let steps = [
            (Op::Shape, None),
            (Op::Take { axis: Some(0) }, Some(Tensor::scalar(axis))),
            (Op::Arange { start: 0, stop: None, step: 1 }, None),
            (Op::Minimum, Some(Tensor::scalar(votes::MOST_STEPS))),
            (Op::Multiply, Some(Tensor::scalar(sign * votes::STEP * 2f64.powi(gain)))),
            (Op::Reshape { shape: Some(column) }, None),
        ];
        let offsets = steps.into_iter().fold(x, |last, (op, operand)| {
            let operand = operand.map(|operand| self.builder.constant(public, operand));
            self.builder.op(public, op, &[last].into_iter().chain(operand).collect::<Vec<_>>())
        });
        Ok(self.builder.op(&self.target.on, Op::Add, &[x, offsets]))
    }

    /// `op` with two more fraction bits. The error of GELU's table has the same sign for many units,
    /// and the large logits of language models, which use the tanh form, magnify their sum.
    fn finely(&mut self, op: &Op, x: NodeId) -> NodeId {
        let usual = self.builder.fixed.unwrap_or(Fixed::DEFAULT);
        let finer = Fixed { integer: usual.integer - 2, fraction: usual.fraction + 2 };
        let ops = [Op::Cast { dtype: finer.into() }, op.clone(), Op::Cast { dtype: usual.into() }];
        ops.into_iter().fold(x, |x, op| self.builder.op(&self.target.on, op, &[x]))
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

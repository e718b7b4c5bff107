//! Puts a translated model into a graph.

mod fixed;
mod loops;

use std::collections::{BTreeMap, HashMap, HashSet};

use moose_core::{DType, Fixed, GraphBuilder, NodeId, Op, Result, Tensor, host};

use self::fixed::AtFixed;
use self::loops::Schedule;
use crate::Translation;
use crate::call::{Call, calls};
use crate::magnitudes::exponent_above;
use crate::program::{Class, Program, Value};
use crate::roots::Exit;
use crate::stable;
use crate::votes::{self, Tally};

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

impl Translation {
    /// Adds the model to `builder`, reading one of `inputs` for each of [`Translation::inputs`].
    /// Set the builder's type first. If it has none, the outputs are floats, though a model that
    /// [shows its scale](Translation::suggested_type) computes in fixed point.
    pub fn append(
        &self,
        builder: &mut GraphBuilder,
        inputs: &[NodeId],
        target: &Target,
    ) -> Result<Appended> {
        let fixed = builder.fixed.or_else(|| self.type_among_floats());
        self.append_for(None, fixed, builder, inputs, target)
    }

    /// As `append`, at type `fixed` or in floats. Outputs are moved to the `receiver`, if there is one, and get the model's dtype.
    /// Only there can they hold the -inf of a mask.
    pub(crate) fn append_for(
        &self,
        receiver: Option<&str>,
        fixed: Option<Fixed>,
        builder: &mut GraphBuilder,
        inputs: &[NodeId],
        target: &Target,
    ) -> Result<Appended> {
        let wanted = self.inputs.len();
        ensure!(inputs.len() == wanted, "the model takes {wanted} inputs, not {}", inputs.len());
        let (program, roots) = (&self.program, self.roots(fixed)?);
        let (live, calls) = (roots.live(program), calls(program, &roots)?);
        let at_fixed = fixed.map(|fixed| AtFixed::new(fixed, &calls)).transpose()?;
        let mut emitter = Emitter {
            builder,
            target,
            at_fixed: at_fixed.as_ref(),
            nodes: HashMap::new(),
            operands: HashMap::new(),
            loads: BTreeMap::new(),
            tallies: votes::tallies(program, &live),
            weights: Vec::new(),
        };
        let mut named: HashSet<NodeId> = inputs.iter().copied().collect();
        let read = roots.reached(program, |op| *op != Op::Shape);
        let schedule = Schedule::of(program, &roots, live);
        for &id in &schedule.order {
            let value = program.value(id);
            let within = |error: moose_core::Error| match roots.names.get(&id) {
                Some(name) => error.within(format!("{name:?}")),
                None => error,
            };
            let node = match (value.exact_origin(), calls.get(&id)) {
                (None, _) => match value.position() {
                    Some(position) => Ok(emitter.input(value, inputs[position])),
                    None => continue,
                },
                (Some((op, _)), _) if op.is_marker() => emitter.marker(value, &schedule, &calls),
                (_, Some(call)) if read.binary_search(&id).is_err() => emitter.shaped_like(call),
                (_, Some(call)) => emitter.secret(call),
                (Some((op, inputs)), None) => emitter.clear(value, &op, &inputs),
            };
            let node = node.map_err(within)?;
            emitter.nodes.insert(id, node);
            if let (true, Some(name)) = (named.insert(node), roots.names.get(&id)) {
                emitter.builder.name(node, &format!("{}{name}", target.prefix));
            }
            if let Some(least) = at_fixed.as_ref().and_then(|ty| ty.least_input(value)) {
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

/// The elements of the constant `value`, times 2^`gain`.
fn enlarged(value: Value, gain: i32) -> Result<Tensor> {
    let Some(tensor) = value.tensor() else {
        bail!("strings are not supported; turn them into numbers with a LabelEncoder")
    };
    if gain == 0 {
        return Ok(tensor);
    }
    let wider = if tensor.dtype().size() < 4 { DType::Float32 } else { tensor.dtype() };
    host::evaluate(&Op::Multiply, &[tensor, Tensor::scalar(2f64.powi(gain))], wider.into())
}

struct Emitter<'a> {
    builder: &'a mut GraphBuilder,
    target: &'a Target,
    /// `None` where secret floats stay floats.
    at_fixed: Option<&'a AtFixed>,
    /// The op that gives each value.
    nodes: HashMap<usize, NodeId>,
    /// The op that secret ops read for a value times two to some power, where it is another.
    operands: HashMap<(usize, i32), NodeId>,
    /// The op that gives each weight times two to some power.
    loads: BTreeMap<(usize, i32), NodeId>,
    tallies: HashMap<usize, Tally>,
    weights: Vec<(String, Tensor)>,
}

impl Emitter<'_> {
    /// An input in the model's dtype. Its owner rounds it, as the model's caller would have.
    fn input(&mut self, value: Value, given: NodeId) -> NodeId {
        match value.host() {
            Some(owner) if value.is_float() => {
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
        let mut node = self.node(program.value(exit.value))?;
        if self.is_among_floats() && dtype.is_float() {
            node = self.builder.op(
                &self.target.on,
                Op::Cast { dtype: DType::Float64.into() },
                &[node],
            );
        }
        if let Some(receiver) = receiver {
            node = self.builder.op(receiver, Op::Cast { dtype: dtype.into() }, &[node]);
        }
        for [keep, fill] in exit.hidden.iter().map(|ids| ids.map(|id| program.value(id))) {
            let flags = self.node(keep)?;
            let Some(receiver) = receiver else {
                let message = "an output holds a huge or infinite mask, which no secret can";
                self.check(keep, flags, message);
                continue;
            };
            // The flags come as the rest of the output does, and not straight from their owner.
            let flags = self.builder.op(&self.target.on, Op::Identity, &[flags]);
            let fill = self.node(fill)?;
            node = self.builder.op(receiver, Op::Where, &[flags, node, fill]);
        }
        Ok(node)
    }

    /// The op that gives `value`. A constant is added when it is first read.
    fn node(&mut self, value: Value) -> Result<NodeId> {
        if let Some(&node) = self.nodes.get(&value.id) {
            return Ok(node);
        }
        let node = self.constant(value, 0)?;
        self.nodes.insert(value.id, node);
        Ok(node)
    }

    /// Adds the constant `value` times 2^`gain`.
    fn constant(&mut self, value: Value, gain: i32) -> Result<NodeId> {
        if let Some(&node) = self.loads.get(&(value.id, gain)) {
            return Ok(node);
        }
        let tensor = enlarged(value, gain)?;
        let Target { public, prefix, weights, .. } = self.target;
        let (Weights::Owned { owner, file, disclosed }, Class::Weight) = (weights, value.class())
        else {
            return Ok(self.builder.constant(public, tensor));
        };
        let largest = value.magnitudes().largest * 2f64.powi(gain);
        ensure!(
            largest.is_finite(),
            "a weight is NaN or infinite, which no secret can be; replace it, as numpy.nan_to_num does, and export again"
        );
        // Floats need no bound, so their size stays secret.
        let (tensor, bound) = match (self.at_fixed, value.is_float()) {
            (None, true) => (tensor, None),
            (Some(ty), true) => {
                let (tensor, largest) = ty.stored(tensor, largest);
                (tensor, Some(largest))
            }
            (_, false) => (tensor, Some(largest)),
        };
        let key = format!("{file}#{prefix}w{}", self.weights.len());
        let load = Op::Load {
            key: key.clone(),
            dtype: Some(tensor.dtype().into()),
            shape: Some(tensor.shape().iter().map(|&len| len as i64).collect()),
            bound: bound.map(|largest| 2f64.powi(exponent_above(largest))),
            columns: None,
            resident: true,
        };
        self.weights.push((key, tensor));
        let load = self.builder.op(owner, load, &[]);
        let node = if *disclosed { self.builder.op(public, Op::Identity, &[load]) } else { load };
        self.loads.insert((value.id, gain), node);
        Ok(node)
    }

    /// Whether `value` is a constant of the graph, and not of its owner's file.
    fn is_in_graph(&self, value: Value) -> bool {
        let is_public =
            value.class() == Class::Literal || matches!(self.target.weights, Weights::Public);
        is_public && value.tensor().is_some_and(|tensor| !tensor.is_empty())
    }

    /// An op on a host, or on shapes.
    fn clear(&mut self, value: Value, op: &Op, inputs: &[Value]) -> Result<NodeId> {
        let nodes = inputs.iter().map(|&input| self.node(input)).collect::<Result<Vec<_>>>()?;
        let on = self.place(value).unwrap_or(self.target.public.clone());
        Ok(self.builder.op(&on, op.clone(), &nodes))
    }

    /// An op of which only the shape is read, such as a mask that has been replaced. Ones stand for its
    /// float constants, which may be infinite.
    fn shaped_like(&mut self, call: &Call) -> Result<NodeId> {
        let node = |&input: &Value| match input.tensor() {
            Some(tensor) if input.is_float() => {
                let shape = Some(tensor.shape().iter().map(|&len| len as i64).collect());
                let ones = Op::Ones { shape, dtype: tensor.dtype().into() };
                Ok(self.builder.op(&self.target.public, ones, &[]))
            }
            _ => self.node(input),
        };
        let nodes = call.inputs.iter().map(node).collect::<Result<Vec<_>>>()?;
        Ok(self.builder.op(&self.target.on, call.op.clone(), &nodes))
    }

    fn secret(&mut self, call: &Call) -> Result<NodeId> {
        if call.changes_nothing() {
            return self.operand(call.inputs[0], 0);
        }
        if let Some(ty) = self.at_fixed
            && let Some(node) = self.at_fixed(ty, call)?
        {
            return Ok(node);
        }
        // In floats a difference takes rounds of its own, and would cancel a tiny chance's digits.
        if self.at_fixed.is_none()
            && let Some(score) = stable::score_of_complement(call.result)
        {
            let (score, on) = (self.node(score)?, &self.target.on);
            let opposite = self.builder.op(on, Op::Negative, &[score]);
            return Ok(self.builder.op(on, Op::Sigmoid, &[opposite]));
        }
        let nodes = call.inputs.iter().map(|&input| self.operand(input, 0));
        let (mut nodes, dtype) = (nodes.collect::<Result<Vec<_>>>()?, call.result.dtype());
        if let Op::Argmax { axis: Some(axis), .. } | Op::Argmin { axis: Some(axis), .. } = call.op
            && self.tallies.get(&call.inputs[0].id) == Some(&Tally::Shares)
        {
            nodes[0] = self.favouring_earlier(call, nodes[0], axis)?;
        }
        let may_overflow = match call.op {
            Op::Cast { .. } => call.inputs[0].dtype().is_integer(),
            Op::Maximum | Op::Minimum | Op::Clip { .. } => false,
            _ => call.op.definition().family == "Arithmetic",
        };
        let node = self.builder.op(&self.target.on, call.op.clone(), &nodes);
        let wraps = may_overflow && dtype.is_integer() && dtype.size() < 8;
        Ok(if wraps { self.wrap(node, dtype) } else { node })
    }

    /// The tally `x` that `call` searches along `axis`, with [ties](crate::votes) made to go to the
    /// first class. A coarser type rounds by more than a step, which the planner allows for.
    fn favouring_earlier(&mut self, call: &Call, x: NodeId, axis: i64) -> Result<NodeId> {
        if self.builder.fixed.is_some_and(|fixed| fixed.fraction < Fixed::DEFAULT.fraction) {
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
            (Op::Multiply, Some(Tensor::scalar(sign * votes::STEP))),
            (Op::Reshape { shape: Some(column) }, None),
        ];
        let offsets = steps.into_iter().fold(x, |last, (op, operand)| {
            let operand = operand.map(|operand| self.builder.constant(public, operand));
            self.builder.op(public, op, &[last].into_iter().chain(operand).collect::<Vec<_>>())
        });
        let offsets = self.typed(offsets);
        Ok(self.builder.op(&self.target.on, Op::Add, &[x, offsets]))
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

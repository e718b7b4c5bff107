//! Walks a graph, deciding for each op whether it is known, runs in the clear or runs in secret.

use std::collections::HashMap;
use std::sync::Arc;

use super::backend::Backend;
use super::compose::{Call, Composer, Operand};
use super::moves::{Destination, Place, Value, ValueId};
use super::numeric::{Clear, Operation, Secret};
use super::scrutiny::{Scrutiny, scrutiny};
use super::simplify::simplify;
use super::stops::Stops;
use super::{Announcement, Inputs, Loaded, Stage};
use crate::shape;
use crate::{Error, Graph, HostId, NodeId, Op, PlacementId, Result, Scalar, Tensor, Type, host};

/// Ops on constants are evaluated while planning, up to this many elements.
const MOST_FOLDED: usize = 1 << 20;
/// The elements that folding may make in all, beyond those of the graph's own constants.
const FOLDING_BUDGET: usize = 1 << 25;
/// Tensors this small are folded whatever has been spent, since shapes are worked out in them.
const ALWAYS_FOLDED: usize = 1 << 8;

/// What a round is worth in bytes on a link that nobody has described. A local network's is some tens
/// of kilobytes and a wide one's some megabytes, so this is never far wrong on either.
pub const ROUND_BYTES: u64 = 256 << 10;

/// Plans a graph, stage by stage.
pub struct Planner {
    pub(crate) graph: Arc<Graph>,
    inputs: Inputs,
    pub(super) composer: Composer,
    backend: Backend,
    stops: Stops,
    pub(super) values: Vec<Value>,
    pub(super) moved: HashMap<(ValueId, Destination), Place>,
    /// The value of each op planned so far.
    results: Vec<ValueId>,
    /// For each op, how many ops read its elements, and the last that has it as an input.
    readers: Vec<(usize, NodeId)>,
    scrutiny: Vec<Scrutiny>,
    /// The elements that may still be folded.
    folding_budget: usize,
}

impl Planner {
    /// A planner for `graph`, whose loads found `inputs`.
    pub fn new(graph: Arc<Graph>, inputs: Inputs) -> Planner {
        let mut readers = vec![(0, 0); graph.nodes().len()];
        for (index, node) in graph.nodes().iter().enumerate() {
            for &input in &node.inputs {
                readers[input] = (readers[input].0 + usize::from(node.op != Op::Shape), index);
            }
        }
        let composer = Composer::new(&graph);
        Planner {
            backend: Backend::new(&graph),
            scrutiny: scrutiny(&graph),
            folding_budget: FOLDING_BUDGET,
            graph,
            inputs,
            composer,
            stops: Stops::default(),
            values: vec![],
            moved: HashMap::new(),
            results: vec![],
            readers,
        }
    }

    /// Plans for a link that carries `bytes` in the time of one round, rather than [`ROUND_BYTES`].
    pub fn with_round_bytes(mut self, bytes: u64) -> Planner {
        self.backend.round_bytes = bytes;
        self
    }

    /// Plans for a cluster in which `hosts` have no links to each other.
    pub fn with_dial_only(mut self, hosts: &[HostId]) -> Planner {
        self.stops.dial_only = hosts.to_vec();
        self
    }

    /// Plans up to the end of the graph, or up to a shape that must be announced.
    pub fn next_stage(&mut self) -> Result<Stage> {
        let hidden = self.compose_stage()?;
        let (first, steps) = self.backend.lower(self.composer.finish_stage());
        let Some((node, host, tensor)) = hidden else {
            let steps = simplify(first, steps);
            return Ok(self.stops.place(&self.graph, Stage { first, steps, ..Stage::default() }));
        };
        let announcement = Some(Announcement { node, host, step: self.backend.step(tensor.0) });
        let keep =
            self.still_needed().into_iter().flat_map(|id| self.backend.steps_of(id)).collect();
        Ok(self.stops.place(&self.graph, Stage { first, steps, keep, announcement, stops: vec![] }))
    }

    /// Writes the numeric program up to the end of the graph, or up to a value whose shape depends on
    /// data and that is about to leave its host.
    pub(super) fn compose_stage(&mut self) -> Result<Option<(NodeId, HostId, Clear)>> {
        let graph = self.graph.clone();
        while let Some(node) = graph.nodes().get(self.results.len()) {
            let leaving = |&input: &NodeId| match self.values[self.results[input]] {
                Value { shape: None, place: Place::Host { host, tensor, .. }, .. }
                    if host != node.on =>
                {
                    Some((input, host, tensor))
                }
                _ => None,
            };
            if let Some(hidden) = node.inputs.iter().find_map(leaving) {
                return Ok(Some(hidden));
            }
            let index = self.results.len();
            let result = self.plan_node(index).map_err(|error| self.explain(error, index))?;
            self.results.push(result);
        }
        Ok(None)
    }

    /// Takes the shape that the last stage's announcement asked for.
    pub fn learn(&mut self, announcement: Announcement, shape: Vec<usize>) -> Result<()> {
        self.learn_shape(announcement.node, shape)
    }

    pub(super) fn learn_shape(&mut self, node: NodeId, shape: Vec<usize>) -> Result<()> {
        shape::check(&shape).map_err(|error| error.at(node, self.graph.label(node)))?;
        self.values[self.results[node]].shape = Some(shape);
        Ok(())
    }

    /// The type of an op that has been planned, unless its shape depends on data.
    pub fn type_of(&self, node: NodeId) -> Option<Type> {
        let value = &self.values[*self.results.get(node)?];
        Some(Type { scalar: value.scalar, shape: value.shape.clone()? })
    }

    /// The instructions whose values later stages may read.
    pub(super) fn still_needed(&self) -> Vec<usize> {
        let is_live =
            |value: ValueId| self.readers[self.values[value].node].1 >= self.results.len();
        let own = (0..self.values.len())
            .filter(|&value| is_live(value))
            .map(|value| &self.values[value].place);
        let copies =
            self.moved.iter().filter(|((value, _), _)| is_live(*value)).map(|(_, place)| place);
        let mut needed = Vec::new();
        for place in own.chain(copies) {
            match place {
                Place::Known(_) => {}
                Place::Host { tensor, .. } => needed.push(tensor.0),
                Place::Secret { secret, .. } => {
                    needed.extend(self.composer.versions(*secret).map(|x| x.0))
                }
            }
        }
        needed
    }

    /// Names the op, and the files that its operands came from.
    fn explain(&self, mut error: Error, index: NodeId) -> Error {
        let nodes = self.graph.nodes();
        let mut upstream = vec![false; index + 1];
        nodes[index].inputs.iter().for_each(|&input| upstream[input] = true);
        let mut sources = Vec::new();
        for at in (0..index).rev() {
            if upstream[at] {
                nodes[at].inputs.iter().for_each(|&input| upstream[input] = true);
                if let (Op::Load { key, .. }, Some(Loaded::Tensor(ty))) =
                    (&nodes[at].op, self.inputs.get(&at))
                {
                    sources
                        .push(format!("{} loaded {key:?} as {ty}", self.graph.name(nodes[at].on)));
                }
            }
        }
        if !sources.is_empty() {
            sources.truncate(4);
            error.message += &format!(" ({})", sources.join("; "));
        }
        error.at(index, self.graph.label(index))
    }

    fn plan_node(&mut self, index: NodeId) -> Result<ValueId> {
        let graph = self.graph.clone();
        let node = &graph.nodes()[index];
        (self.composer.node, self.composer.scrutiny) = (index, self.scrutiny[index]);
        let inputs: Vec<ValueId> = node.inputs.iter().map(|&input| self.results[input]).collect();
        let result = match &node.op {
            Op::Load { bound, .. } => self.load(node.on, *bound)?,
            Op::Save { .. } => self.save(node.on, inputs[0])?,
            Op::Check { tell: Some(host), .. } => {
                let all = Op::All { axis: None, keepdims: false };
                let holds = self.apply(&all, node.on, &inputs)?;
                self.apply(&node.op, graph.host(host)?, &[holds])?;
                // The host that is told may be a client, which could ignore what it hears.
                self.apply(&node.op, node.on, &[holds])?
            }
            op if op.is_marker() => bail!("loops are not planned yet"),
            Op::Clip { min, max } => self.clip(node.on, &inputs, [min, max])?,
            op => self.apply(op, node.on, &inputs)?,
        };
        // A value that several ops read is rounded once, so that they all see the same one.
        if let Place::Secret { secret, .. } = &mut self.values[result].place
            && self.readers[index].0 > 1
        {
            *secret = self.composer.truncate_to_type(*secret);
        }
        self.composer.take_error().map(|()| result)
    }

    /// A maximum and then a minimum, unless a secret is clipped between two numbers.
    fn clip(
        &mut self,
        on: PlacementId,
        inputs: &[ValueId],
        given: [&Option<Tensor>; 2],
    ) -> Result<ValueId> {
        let mut limits = [1, 2].map(|index| inputs.get(index).copied());
        for (limit, value) in limits.iter_mut().zip(given) {
            if let Some(value) = value.clone() {
                *limit = Some(self.apply(&Op::Constant { value, dtype: None }, on, &[])?);
            }
        }
        let mut value = self.apply(&Op::Identity, on, &inputs[..1])?;
        let Value { scalar, ref shape, ref place, .. } = self.values[value];
        let number = |limit: Option<ValueId>| {
            let limit = &self.values[limit?];
            let keeps_type =
                limit.scalar.weak || limit.scalar.in_secret(self.graph.fixed()) == scalar;
            let tensor = limit.tensor().filter(|tensor| tensor.shape().is_empty() && keeps_type)?;
            Some(host::to::<f64>(tensor)[0])
        };
        if let (&Place::Secret { secret, .. }, [Some(low), Some(high)]) =
            (place, limits.map(number))
            && scalar.dtype.is_float()
            && let Some(secret) = self.composer.clip(secret, on, scalar, [low, high])
        {
            return Ok(self.push(
                scalar,
                shape.clone(),
                Place::Secret { placement: on, secret },
                None,
            ));
        }
        for (op, limit) in [Op::Maximum, Op::Minimum].iter().zip(limits) {
            value = limit.map_or(Ok(value), |limit| self.apply(op, on, &[value, limit]))?;
        }
        Ok(value)
    }

    fn load(&mut self, on: PlacementId, declared: Option<f64>) -> Result<ValueId> {
        let is_secret = self.graph.placements()[on].is_secret();
        let (ty, place) = match self.inputs.get(&self.composer.node) {
            Some(Loaded::Tensor(ty)) if !is_secret && ty.scalar == ty.scalar.dtype.into() => {
                shape::check(&ty.shape)?;
                let tensor = self.composer.clear(on, Operation::Load, &ty.shape);
                (ty, Place::Host { host: on, tensor, public: None })
            }
            Some(Loaded::Shares(stored, _)) if is_secret => {
                self.composer.enter(on, stored.ty.scalar);
                (&stored.ty, Place::Secret { placement: on, secret: self.composer.load(stored)? })
            }
            _ => bail!("the input's type is not known"),
        };
        let declared = declared.filter(|_| ty.scalar.dtype != crate::DType::Bool);
        Ok(self.push(ty.scalar, Some(ty.shape.clone()), place, declared))
    }

    fn save(&mut self, on: PlacementId, input: ValueId) -> Result<ValueId> {
        if self.graph.placements()[on].is_secret() {
            let scalar =
                Scalar { weak: false, ..self.values[input].scalar }.in_secret(self.graph.fixed());
            let secret = self.in_secret(input, on, scalar)?;
            self.composer.save(secret, scalar);
        } else {
            let tensor = self.on_host(input, on)?;
            self.composer.clear(on, Operation::Save(tensor), &[]);
        }
        Ok(self.known(Tensor::scalar(false), crate::DType::Bool.into()))
    }

    fn known(&mut self, tensor: Tensor, scalar: Scalar) -> ValueId {
        self.push(scalar, Some(tensor.shape().to_vec()), Place::Known(tensor), None)
    }

    fn push(
        &mut self,
        scalar: Scalar,
        shape: Option<Vec<usize>>,
        place: Place,
        declared: Option<f64>,
    ) -> ValueId {
        self.values.push(Value { node: self.composer.node, scalar, shape, place, declared });
        self.values.len() - 1
    }

    fn apply(&mut self, op: &Op, on: PlacementId, inputs: &[ValueId]) -> Result<ValueId> {
        if let (Op::Shape, Some(shape)) =
            (op, inputs.first().and_then(|&x| self.values[x].shape.as_ref()))
        {
            let lengths = host::shaped(&[shape.len()], shape.iter().map(|&n| n as i64).collect());
            return Ok(self.known(lengths, op.result_scalar(&[])?));
        }
        let is_secret = self.graph.placements()[on].is_secret();
        let (operands, stand_ins) = inputs.split_at(op.operand_count(inputs.len()));
        let stand_ins: Option<Vec<Tensor>> =
            stand_ins.iter().map(|&x| self.values[x].tensor().cloned()).collect();
        ensure!(
            stand_ins.is_some() || self.graph.placements()[on] == crate::Placement::Host,
            "a shape or position must follow from constants and shapes alone, except on a host"
        );
        let bound = stand_ins
            .as_ref()
            .filter(|values| !values.is_empty())
            .map(|values| op.bind(values))
            .transpose()?;
        let (op, inputs) = bound.as_ref().map_or((op, inputs), |op| (op, operands));

        let here =
            |scalar: Scalar| if is_secret { scalar.in_secret(self.graph.fixed()) } else { scalar };
        // Floats get their fixed type first, while integers promote as they are and widen afterwards.
        let promoted = |scalar: Scalar| if scalar.dtype.is_float() { here(scalar) } else { scalar };
        let scalars: Vec<Scalar> =
            operands.iter().map(|&x| promoted(self.values[x].scalar)).collect();
        let mut result = here(op.result_scalar(&scalars)?);
        // A length that depends on data stays an int64: nothing could check that it fits less.
        result.weak &= *op != Op::Shape;
        let common = op.common_scalar(&scalars).map(here);
        let scalars: Vec<Scalar> = scalars.into_iter().map(here).collect();
        let shapes: Option<Vec<&[usize]>> =
            inputs.iter().map(|&x| self.values[x].shape.as_deref()).collect();
        let depends_on_data = stand_ins.is_none() || matches!(op, Op::Select { .. });
        let shape = shapes
            .filter(|_| !depends_on_data)
            .map(|shapes| op.result_shape(&shapes))
            .transpose()?;
        let inputs = self.fit_literals(op, inputs, common)?;

        if let Some(folded) = self.fold(op, &inputs, result, shape.as_deref())? {
            return Ok(self.known(folded, result));
        }

        let declared = inputs
            .first()
            .and_then(|&x| declared_after(op, self.values[x].declared?, result))
            .filter(|_| inputs.len() == 1 || matches!(op, Op::Take { .. }));
        let members = self.graph.members(on);
        let evaluator = match self.sole_owner(op, &inputs, on) {
            Some(owner) => Some((owner, None)),
            None if is_secret && !inputs.iter().all(|&x| self.is_public_on(x, on)) => None,
            // A host would widen it to the secret type without keeping only its low bits.
            None if is_secret && matches!(op, Op::Cast { dtype } if dtype.dtype.is_integer()) => {
                None
            }
            None => {
                let trusted = members
                    .iter()
                    .copied()
                    .find(|&member| members.len() == 1 || self.graph.computes(member));
                Some((trusted.unwrap_or(members[0]), (members != [on]).then_some(on)))
            }
        };
        let place = match evaluator {
            Some((host, public)) => {
                let inputs =
                    inputs.iter().map(|&x| self.on_host(x, host)).collect::<Result<Vec<_>>>()?;
                let operation = Operation::Evaluate { op: Arc::new(op.clone()), result, inputs };
                let tensor = self.composer.clear(host, operation, shape.as_deref().unwrap_or(&[0]));
                Place::Host { host, tensor, public }
            }
            None => {
                let operand = |(&x, &scalar): (&ValueId, &Scalar)| Operand {
                    secret: None,
                    scalar,
                    constant: self.values[x].tensor().cloned(),
                };
                let mut operands: Vec<Operand> = inputs.iter().zip(&scalars).map(operand).collect();
                let common = common.unwrap_or(result);
                for (index, &input) in inputs.iter().enumerate() {
                    let call = Call { op, on, operands: &operands, common, result };
                    operands[index].secret = self.operand(&call, index, input)?;
                }
                let call = Call { op, on, operands: &operands, common, result };
                Place::Secret {
                    placement: on,
                    secret: self.composer.compose(&call, shape.as_deref().unwrap_or_default())?,
                }
            }
        };
        Ok(self.push(result, shape, place, declared))
    }

    /// Brings `input` to the placement of `call`, unless it is a float constant.
    fn operand(&mut self, call: &Call, index: usize, input: ValueId) -> Result<Option<Secret>> {
        let value = &self.values[input];
        let mut wanted = self.composer.operand_type(call, index);
        match (&value.place, wanted.fixed) {
            (Place::Known(_), _) if value.scalar.dtype.is_float() => return Ok(None),
            (&Place::Host { host, .. }, Some(fixed)) => {
                let finer = self.composer.encoding_for(call, fixed);
                let largest = value
                    .declared
                    .unwrap_or(libm::ldexp(1.0, self.graph.input_integer().unwrap_or(0) as i32));
                // A client that shared a value twice could give two different ones.
                let is_one_value =
                    self.readers[value.node].0 == 1 || self.graph.members(call.on).contains(&host);
                if is_one_value && finer.fraction as i32 <= Composer::fraction_beside(largest) {
                    wanted.fixed = Some(finer);
                }
            }
            _ => {}
        }
        self.in_secret(input, call.on, wanted).map(Some)
    }

    /// The value of an op on constants, unless it is too large to work out while planning.
    fn fold(
        &mut self,
        op: &Op,
        inputs: &[ValueId],
        result: Scalar,
        shape: Option<&[usize]>,
    ) -> Result<Option<Tensor>> {
        let constants: Option<Vec<Tensor>> =
            inputs.iter().map(|&x| self.values[x].tensor().cloned()).collect();
        let (Some(constants), Some(len)) = (constants, shape.map(shape::size)) else {
            return Ok(None);
        };
        if let Op::Constant { .. } = op {
            // What is in the graph is in memory already, and may be transposed or scaled a few times.
            self.folding_budget += 4 * len;
        } else if !host::is_reproducible(op, result) {
            return Ok(None);
        } else if len > ALWAYS_FOLDED {
            if len
                > constants
                    .iter()
                    .map(Tensor::len)
                    .fold(MOST_FOLDED, usize::max)
                    .min(self.folding_budget)
            {
                return Ok(None);
            }
            self.folding_budget -= len;
        }
        // Constants keep their precision until they meet a secret, unless a cast rounds them.
        let unrounded = Scalar { fixed: None, ..result };
        let named = match *op {
            Op::Cast { dtype } | Op::Constant { dtype: Some(dtype), .. } => dtype,
            _ => unrounded,
        };
        host::cast(&host::evaluate(op, &constants, named)?, unrounded).map(Some)
    }

    /// Gives each Python-like literal the type that it is promoted to, as NumPy does.
    fn fit_literals(
        &mut self,
        op: &Op,
        inputs: &[ValueId],
        common: Option<Scalar>,
    ) -> Result<Vec<ValueId>> {
        let mut fitted = inputs.to_vec();
        let Some(common) = common.filter(|common| !common.weak && common.fixed.is_none()) else {
            return Ok(fitted);
        };
        // Integers are compared and divided by value, whether or not the literal fits.
        if (op.is_comparison() || *op == Op::Divide) && !common.dtype.is_float() {
            return Ok(fitted);
        }
        for (index, input) in fitted.iter_mut().enumerate() {
            if let Value { scalar: Scalar { weak: true, .. }, place: Place::Known(value), .. } =
                &self.values[*input]
                && op.promotes(index)
            {
                let literal = Op::Constant { value: value.clone(), dtype: Some(common) };
                *input = self.known(host::evaluate(&literal, &[], common)?, common);
            }
        }
        Ok(fitted)
    }

    /// The member that can take a secret slice of its own tensor before sharing it. Then only the
    /// slice is sent, and its limit is checked in the clear.
    fn sole_owner(&self, op: &Op, inputs: &[ValueId], on: PlacementId) -> Option<HostId> {
        let (&x, others) = inputs.split_first()?;
        let Place::Host { host, public: None, .. } = self.values[x].place else { return None };
        let picks = matches!(op, Op::Slice { .. } | Op::Take { .. })
            && others.iter().all(|&x| self.values[x].tensor().is_some());
        let is_resident =
            matches!(self.graph.nodes()[self.values[x].node].op, Op::Load { resident: true, .. });
        let is_member =
            self.graph.placements()[on].is_secret() && self.graph.members(on).contains(&host);
        (picks && is_member && !is_resident).then_some(host)
    }
}

/// What a `bound` still says once `op` has been applied to its value.
fn declared_after(op: &Op, bound: f64, result: Scalar) -> Option<f64> {
    let only_moves = match op {
        Op::Cast { .. } => result.dtype.size() == 8 && !result.dtype.is_unsigned(),
        Op::Pad { .. } => false,
        _ => op.only_moves(),
    };
    let on_grid = |fixed: crate::Fixed| {
        libm::ldexp(libm::ldexp(bound, fixed.fraction as i32).ceil(), -(fixed.fraction as i32))
    };
    only_moves.then(|| result.fixed.map_or(bound, on_grid))
}

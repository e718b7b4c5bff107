//! Drives the compiler's three levels, and decides for each op whether it runs in the clear or in secret.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::backend::Backend;
use super::batch::batch;
use super::carries::OpenLoop;
use super::checked::Checking;
use super::compose::{Call, Composer, Operand};
use super::moves::{Destination, Place};
use super::narrow::narrow;
use super::numeric::{Clear, Operation, Secret};
use super::simplify::simplify;
use super::stops::Stops;
use super::typing::Typing;
use super::{Announcement, Inputs, Picking, Stage};
use crate::op::Running;
use crate::typed::{Signature, Source, Value, ValueId};
use crate::{Graph, HostId, NodeId, Op, Placement, PlacementId, Result, Scalar, Tensor, Type};

/// What a round is worth in bytes on a link that nobody has described. A local network's is some tens
/// of kilobytes and a wide one's some megabytes, so this is never far wrong on either.
pub const ROUND_BYTES: u64 = 256 << 10;

/// Plans a graph, stage by stage.
pub struct Planner {
    pub(crate) graph: Arc<Graph>,
    pub(super) typing: Typing,
    pub(super) composer: Composer,
    backend: Backend,
    stops: Stops,
    checking: Option<Checking>,
    /// Where each value that has been planned is.
    pub(super) places: Vec<Place>,
    /// For each, the `bound` of the load that its elements came from.
    pub(super) declared: Vec<Option<f64>>,
    /// Where and how each client's value was first shared.
    pub(super) first_shared: HashMap<ValueId, (PlacementId, Scalar)>,
    pub(super) moved: HashMap<(ValueId, Destination), Place>,
    /// The instructions of each set of copies that their hosts have compared.
    pub(super) compared: HashSet<Vec<usize>>,
    /// The loops around the op that is being planned, from the outermost in.
    pub(super) loops: Vec<OpenLoop>,
    /// The last loop that ended.
    pub(super) ended: OpenLoop,
}

impl Planner {
    /// A planner for `graph`, whose loads found `inputs`.
    pub fn new(graph: Arc<Graph>, inputs: Inputs) -> Planner {
        Planner {
            typing: Typing::new(graph.clone(), inputs),
            composer: Composer::new(&graph),
            backend: Backend::new(&graph),
            stops: Stops::default(),
            checking: graph.checked().map(|on| Checking::new(&graph, on)),
            places: vec![],
            declared: vec![],
            first_shared: HashMap::new(),
            moved: HashMap::new(),
            compared: HashSet::new(),
            loops: vec![],
            ended: OpenLoop::default(),
            graph,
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
        let (first, steps) = self.backend.lower(&self.graph, self.composer.finish_stage());
        let Some((node, host, tensor)) = hidden else {
            let is_resident =
                |node: &crate::Node| matches!(node.op, Op::Load { resident: true, .. });
            let steps = narrow(first, steps, self.graph.nodes().iter().any(is_resident));
            let steps = batch(first, simplify(first, steps), |id| self.stops.is_held_over(id));
            return Ok(self.complete(Stage { first, steps, ..Stage::default() }));
        };
        let announcement = Some(Announcement { node, host, step: self.backend.step(tensor.0) });
        let keep =
            self.still_needed().into_iter().flat_map(|id| self.backend.steps_of(id)).collect();
        Ok(self.complete(Stage { first, steps, keep, announcement, stops: vec![] }))
    }

    /// Adds the stops to `draft`, and all that a checked placement needs.
    fn complete(&mut self, draft: Stage) -> Stage {
        let stage = self.stops.place(&self.graph, draft);
        match &mut self.checking {
            Some(checking) => checking.complete(stage),
            None => stage,
        }
    }

    /// Writes the numeric program up to the end of the graph, or up to a value whose shape depends on
    /// data and that is about to leave its host.
    pub(super) fn compose_stage(&mut self) -> Result<Option<(NodeId, HostId, Clear)>> {
        let hidden = self.typing.next_stage()?;
        for id in self.places.len()..self.typing.typed.values().len() {
            let value = self.value(id).clone();
            self.plan_value(id, &value).map_err(|error| self.typing.explain(error, value.node))?;
        }
        Ok(hidden.map(|node| match self.places[self.typing.results[node]] {
            Place::Host { host, tensor, .. } => (node, host, tensor),
            _ => unreachable!("only a host's own op has a shape that depends on data"),
        }))
    }

    /// Takes the shape that the last stage's announcement asked for.
    pub fn learn(&mut self, announcement: Announcement, shape: Vec<usize>) -> Result<()> {
        self.learn_shape(announcement.node, shape)
    }

    pub(super) fn learn_shape(&mut self, node: NodeId, shape: Vec<usize>) -> Result<()> {
        let learnt = self.typing.typed.learn_shape(self.typing.results[node], shape);
        learnt.map_err(|error| error.at(node, self.graph.label(node)))
    }

    /// What the loads found.
    pub(crate) fn inputs(&self) -> &Inputs {
        &self.typing.inputs
    }

    /// The type of an op that has been planned, unless its shape depends on data.
    pub fn type_of(&self, node: NodeId) -> Option<Type> {
        self.value(*self.typing.results.get(node)?).ty()
    }

    pub(super) fn value(&self, id: ValueId) -> &Value {
        &self.typing.typed[id]
    }

    /// The instructions whose values later stages may read.
    pub(super) fn still_needed(&self) -> Vec<usize> {
        let is_live = |value: ValueId| self.typing.uses[value].is_read_later;
        let own =
            (0..self.places.len()).filter(|&value| is_live(value)).map(|value| &self.places[value]);
        let copies =
            self.moved.iter().filter(|((value, _), _)| is_live(*value)).map(|(_, place)| place);
        let mut needed = Vec::new();
        for place in own.chain(copies) {
            match place {
                Place::Known(_) | Place::Common(_) => {}
                Place::Host { tensor, .. } => needed.push(tensor.0),
                Place::Secret { secret, .. } => {
                    needed.extend(self.composer.instructions_of(*secret))
                }
            }
        }
        needed
    }

    fn plan_value(&mut self, id: ValueId, value: &Value) -> Result<()> {
        let uses = self.typing.uses[id];
        (self.composer.node, self.composer.scrutiny) = (value.node, uses.scrutiny);
        self.composer.uses = uses;
        self.composer.trusts_noise =
            self.graph.nodes()[value.node].op.differentiated().is_linear_algebra();
        self.composer.is_in_loop = !self.loops.is_empty();
        let shape = value.shape.as_deref();
        let (mut place, declared) = match &value.source {
            _ if uses.is_left_out => (Place::nothing(), None),
            Source::Constant(tensor) => (Place::Known(tensor.clone()), None),
            Source::Input => self.load(value.node)?,
            &Source::Part(part) => (self.load_part(id, value, part)?, None),
            Source::Op { op, inputs, on, .. } if matches!(**op, Op::WriteTable { .. }) => {
                let inputs = inputs.iter().map(|&x| self.on_host(x, *on)).collect::<Result<_>>()?;
                let op = Arc::new((**op).clone());
                self.composer.clear(*on, Operation::SaveTable { op, inputs }, &[]);
                (Place::nothing(), None)
            }
            Source::Op { op, inputs, on, .. } if matches!(**op, Op::Save { .. }) => {
                (self.save((value.node, op), *on, inputs[0])?, None)
            }
            Source::Op { op, inputs, .. } if op.is_marker() => {
                (self.plan_marker(id, op, inputs)?, largest_index(op))
            }
            Source::Op { op, inputs, on, signature } => {
                let declared = inputs
                    .first()
                    .and_then(|&x| declared_after(op, self.declared[x]?, value.scalar));
                let reads_one =
                    inputs.len() == 1 || matches!(**op, Op::Take { .. } | Op::Slice { .. });
                let declared = self.stated(op, inputs).or(declared.filter(|_| reads_one));
                (self.apply(op, *on, inputs, signature, shape)?, declared)
            }
        };
        // A value that several ops read is rounded once, so that they all see the same one.
        if let Place::Secret { secret, .. } = &mut place
            && uses.readers > 1
        {
            *secret = self.composer.truncate_to_type(*secret);
        }
        // A later stage may no longer have the inputs of what was sent for a common value.
        let is_given =
            |&x: &ValueId| !matches!(self.places[x], Place::Known(_) | Place::Common(None));
        let holders = match &place {
            Place::Common(Some(holders))
                if self.graph.checked().is_some() && value.inputs().iter().any(is_given) =>
            {
                holders.clone()
            }
            _ => vec![],
        };
        self.places.push(place);
        self.declared.push(declared);
        holders.into_iter().try_for_each(|host| self.on_host(id, host).map(drop))?;
        self.composer.take_error()
    }

    /// The `bound` that an op on segments or rows gives its result.
    fn stated(&self, op: &Op, inputs: &[ValueId]) -> Option<f64> {
        let largest = match *op {
            Op::Positions { len } | Op::InRange { len, .. } => len.unsigned_abs(),
            Op::Within { min, max, .. } => min.unsigned_abs().max(max.unsigned_abs()),
            Op::Scan { kind: Running::Sum } => return None,
            Op::Permute { .. } | Op::Fetch => return self.declared[inputs[0]],
            Op::Lexsort { .. } | Op::Match => {
                *self.value(inputs[inputs.len() - 1]).shape.as_ref()?.first()? as u64
            }
            Op::Repeat { .. } | Op::Scan { .. } => match self.value(inputs[0]).constant() {
                Some(Tensor::Int64(row)) => row.iter().map(|x| x.unsigned_abs()).max()?,
                _ => return self.declared[inputs[0]],
            },
            _ => return None,
        };
        let nearest = largest as f64;
        Some(if (nearest as u64) < largest { nearest.next_up() } else { nearest })
    }

    /// Picks from a secret at positions that all members have, which needs no protocol.
    fn pick(
        &mut self,
        picking: Arc<Picking>,
        on: PlacementId,
        inputs: &[ValueId],
        result: Scalar,
    ) -> Result<Place> {
        let mut positions = Vec::new();
        for &position in &inputs[1..] {
            for member in self.graph.members(on) {
                positions.push(self.on_host(position, member)?);
            }
        }
        let x = self.in_secret(inputs[0], on, result)?;
        Ok(Place::Secret { placement: on, secret: self.composer.pick(x, picking, positions) })
    }

    fn apply(
        &mut self,
        op: &Op,
        on: PlacementId,
        inputs: &[ValueId],
        signature: &Signature,
        shape: Option<&[usize]>,
    ) -> Result<Place> {
        let result = signature.result;
        if op.is_random() {
            let secret = self.composer.draw(on, result, shape.unwrap_or_default());
            return Ok(Place::Secret { placement: on, secret });
        }
        if let Op::OutcomeOf { of, index, .. } = op {
            let x = self.in_secret(inputs[0], on, signature.operands[0])?;
            self.composer.enter(on, signature.operands[0]);
            let secret = self.composer.outcome(of, x, *index as usize)?;
            return Ok(Place::Secret { placement: on, secret });
        }
        if matches!(op, Op::Ordinal | Op::FromOrdinal) && self.graph.placements()[on].is_secret() {
            let x = self.in_secret(inputs[0], on, signature.operands[0])?;
            return Ok(Place::Secret { placement: on, secret: self.composer.recode(on, x) });
        }
        if let (&Op::NoisePart { len, sensitivity, numerator, denominator, .. }, true) =
            (op, self.graph.checked() == Some(on))
        {
            let scale = sensitivity as f64 * denominator as f64 / numerator as f64;
            let secret = self.composer.discrete_laplace(on, len as usize, scale);
            return Ok(Place::Secret { placement: on, secret });
        }
        if let (Placement::Mirrored(_), Some(_)) =
            (&self.graph.placements()[on], self.graph.checked())
        {
            let hosts = self.graph.members(on);
            inputs.iter().try_for_each(|&x| self.compare_copies(x, &hosts))?;
            // A host that cheats would not object.
            if let Op::Check { .. } = op {
                let mut each =
                    hosts.iter().map(|&host| self.evaluate(op, host, inputs, result, shape));
                return each.try_for_each(|it| it.map(drop)).map(|()| Place::nothing());
            }
        }
        if let Some(place) = shape.and_then(|_| self.common(op, on, inputs, result)) {
            return Ok(place);
        }
        if op.is_on_rows() && self.graph.placements()[on].is_secret() {
            return self.apply_to_rows(op, on, inputs, signature, shape.unwrap_or_default());
        }
        if let Some((host, public)) = self.evaluator(op, on, inputs, (result, shape)) {
            let tensor = self.evaluate(op, host, inputs, result, shape)?;
            return Ok(Place::Host { host, tensor, public });
        }
        if let Some(picking) = self.picking(op, inputs, shape) {
            if inputs[1..].iter().all(|&position| self.is_public_on(position, on)) {
                return self.pick(picking, on, inputs, result);
            }
            ensure!(matches!(op, Op::Take { .. }), "the bounds of a secret slice must be public");
            if let Some(place) = self.take_at_given(&picking, on, inputs, result)? {
                return Ok(place);
            }
        }
        let operand = |(&x, &scalar): (&ValueId, &Scalar)| Operand {
            secret: None,
            scalar,
            constant: self.value(x).constant().cloned(),
        };
        let mut operands: Vec<Operand> =
            inputs.iter().zip(&signature.operands).map(operand).collect();
        let common = signature.common.unwrap_or(result);
        for (index, &input) in inputs.iter().enumerate() {
            let call = Call { op, on, operands: &operands, common, result };
            operands[index].secret = self.operand(&call, index, input)?;
        }
        let call = Call { op, on, operands: &operands, common, result };
        Ok(Place::Secret {
            placement: on,
            secret: self.composer.compose(&call, shape.unwrap_or_default())?,
        })
    }

    /// Brings `input` to the placement of `call`, unless it is a float constant.
    fn operand(&mut self, call: &Call, index: usize, input: ValueId) -> Result<Option<Secret>> {
        if let (Op::Totals { .. }, 2) = (call.op, index) {
            return self.positions(input, call.on).map(Some);
        }
        let mut wanted = self.composer.operand_type(call, index);
        match (&self.places[input], wanted.fixed) {
            (Place::Known(_), _) if self.value(input).scalar.dtype.is_float() => return Ok(None),
            (Place::Known(_), _) if self.composer.is_float_type(wanted, call.on) => {
                return Ok(None);
            }
            (&Place::Host { host, .. }, Some(fixed)) => {
                let finer = self.composer.encoding_for(call, fixed);
                let largest = self.declared[input]
                    .unwrap_or(libm::ldexp(1.0, self.graph.input_integer().unwrap_or(0) as i32));
                // A client that shares a value twice must be held to one value, which costs comparisons.
                let is_one_value =
                    self.typing.uses[input].readers == 1 || self.graph.believes(call.on, host);
                if is_one_value && finer.fraction as i32 <= Composer::fraction_beside(largest) {
                    wanted.fixed = Some(finer);
                }
            }
            _ => {}
        }
        self.in_secret(input, call.on, wanted).map(Some)
    }
}

/// The magnitude of a loop's index, as a `bound` would give it, if `op` opens one.
fn largest_index(op: &Op) -> Option<f64> {
    let Op::Loop { start, steps } = *op else { return None };
    let largest = start.unsigned_abs().max(start.saturating_add(steps).unsigned_abs());
    (largest < 1 << f64::MANTISSA_DIGITS).then_some(largest as f64)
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

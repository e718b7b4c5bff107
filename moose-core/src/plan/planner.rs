//! Drives the compiler's three levels, and decides for each op whether it runs in the clear or in secret.

use std::collections::HashMap;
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
use crate::shape::size;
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

    /// The host that computes an op in the clear, if one can, and the placement that its result is
    /// then public on.
    fn evaluator(
        &self,
        op: &Op,
        on: PlacementId,
        inputs: &[ValueId],
        result: (Scalar, Option<&[usize]>),
    ) -> Option<(HostId, Option<PlacementId>)> {
        if let Some(owner) = self.sole_owner(op, inputs, on).or(self.mover(op, inputs, on, result))
        {
            return Some((owner, None));
        }
        // A host would widen an integer to its secret type without keeping only its low bits.
        let may_narrow = matches!(op, Op::Cast { dtype } if dtype.dtype.is_integer());
        let is_public = inputs.iter().all(|&x| self.is_public_on(x, on));
        let is_checked = self.graph.checked() == Some(on);
        if self.graph.placements()[on].is_secret() && (may_narrow || !is_public || is_checked) {
            return None;
        }
        let members = self.graph.members(on);
        Some((self.trusted(&members), (members != [on]).then_some(on)))
    }

    /// The place of an op that each host can work out from a loop's index or its public carries. That
    /// costs no message, and so no stop.
    fn common(
        &self,
        op: &Op,
        on: PlacementId,
        inputs: &[ValueId],
        result: Scalar,
    ) -> Option<Place> {
        // These are constants that are too long to be folded.
        let is_unfolded = matches!(op, Op::Positions { .. } | Op::Repeat { .. })
            && inputs.iter().all(|&x| matches!(self.places[x], Place::Known(_)));
        let placement = &self.graph.placements()[on];
        if !op.gives_all_hosts_one_value(result, placement.is_secret()) {
            return None;
        }
        let is_public = inputs.iter().all(|&x| self.is_public_on(x, on));
        // Where a party may cheat, none works out a public value for the others.
        let is_anyones = self.graph.checked().is_some() && !inputs.is_empty();
        if is_anyones && !is_public && matches!(placement, Placement::Mirrored(_)) {
            return Some(Place::Common(Some(placement.members())));
        }
        let is_common = is_public
            && (is_unfolded
                || (is_anyones && *placement != Placement::Host)
                || inputs.iter().any(|&x| matches!(self.places[x], Place::Common(_))));
        let both = |some: Vec<HostId>, others: Vec<HostId>| {
            some.into_iter().filter(|host| others.contains(host)).collect()
        };
        let holders =
            is_common.then(|| inputs.iter().filter_map(|&x| self.holders(x)).reduce(both))?;
        // A host's own result must not pass into the hands of others who could outvote it.
        let has_one_seat = |on: PlacementId| {
            let seats = self.graph.members(on);
            holders
                .as_ref()
                .is_some_and(|all| all.iter().filter(|it| seats.contains(it)).count() < 2)
        };
        let is_hosts_own =
            *placement == Placement::Host && self.graph.checked().is_some_and(has_one_seat);
        (!is_hosts_own).then_some(Place::Common(holders))
    }

    /// Has `host` apply an op in the clear.
    pub(super) fn evaluate(
        &mut self,
        op: &Op,
        host: HostId,
        inputs: &[ValueId],
        result: Scalar,
        shape: Option<&[usize]>,
    ) -> Result<Clear> {
        let tensors = inputs.iter().map(|&x| self.on_host(x, host)).collect::<Result<Vec<_>>>()?;
        let operation = match self.picking(op, inputs, shape) {
            Some(picking) if matches!(op, Op::Slice { .. }) => {
                Operation::PickTensor { picking, inputs: tensors }
            }
            _ => {
                // Picked elements are rounded when they are shared, to as many bits as their reader wants.
                let fixed =
                    result.fixed.filter(|_| !matches!(op, Op::Slice { .. } | Op::Take { .. }));
                Operation::Evaluate {
                    op: Arc::new(op.clone()),
                    result: Scalar { fixed, ..result },
                    inputs: tensors,
                }
            }
        };
        Ok(self.composer.clear(host, operation, shape.unwrap_or(&[0])))
    }

    /// The op, if it is a `take` or a `slice` of a known shape at positions that are not constants.
    fn picking(
        &self,
        op: &Op,
        inputs: &[ValueId],
        shape: Option<&[usize]>,
    ) -> Option<Arc<Picking>> {
        let (&x, positions) = inputs.split_first()?;
        let (from, to) = (self.value(x).shape.clone()?, shape?.to_vec());
        // A failed `take` goes on with the first element, so there must be one.
        let is_such = (matches!(op, Op::Take { .. }) && !from.contains(&0)
            || matches!(op, Op::Slice { .. }))
            && positions.iter().any(|&at| self.value(at).constant().is_none());
        is_such.then(|| Arc::new(Picking { op: op.clone(), positions: positions.len(), from, to }))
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

    /// The member that can take a secret slice of its own tensor before sharing it. Then only the
    /// slice is sent, and its limit is checked in the clear.
    fn sole_owner(&self, op: &Op, inputs: &[ValueId], on: PlacementId) -> Option<HostId> {
        let (&x, others) = inputs.split_first()?;
        let Place::Host { host, public: None, .. } = self.places[x] else { return None };
        let picks = matches!(op, Op::Slice { .. } | Op::Take { .. })
            && others.iter().all(|&x| self.value(x).constant().is_some());
        let is_resident =
            matches!(self.graph.nodes()[self.value(x).node].op, Op::Load { resident: true, .. });
        let is_member = self.graph.placements()[on].is_secret() && self.graph.believes(on, host);
        (picks && is_member && !is_resident).then_some(host)
    }

    /// The member that can move its own floats about before sharing them, into no more elements, or multiply
    /// two of its own matrices. They then stay in the clear until a sum or a product reads them, for which
    /// the member aligns them for free.
    fn mover(
        &self,
        op: &Op,
        inputs: &[ValueId],
        on: PlacementId,
        (result, shape): (Scalar, Option<&[usize]>),
    ) -> Option<HostId> {
        let mut private = inputs.iter().filter(|&&x| !self.is_public_on(x, on));
        let owner = |&x: &ValueId| match self.places[x] {
            Place::Host { host, public: None, .. } if self.graph.believes(on, host) => Some(host),
            _ => None,
        };
        let host =
            owner(private.next()?).filter(|&host| private.all(|x| owner(x) == Some(host)))?;
        let len = |&x: &ValueId| self.value(x).shape.as_deref().map_or(0, size);
        let is_move = match op {
            Op::Matmul => {
                inputs.iter().all(|x| owner(x).is_some() && self.value(*x).scalar.is_floating())
            }
            _ => op.only_moves() && !matches!(op, Op::Select { .. } | Op::Pad { .. }),
        };
        let is_float =
            self.graph.placements()[on].is_secret() && self.composer.is_float_type(result, on);
        (is_float && is_move && size(shape?) <= inputs.iter().map(len).sum()).then_some(host)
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

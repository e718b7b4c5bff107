//! Places a loop's markers: its index, its carried values and its condition.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::ops::Range;

use super::Planner;
use super::compose::{Inflow, Making};
use super::moves::{Destination, Place};
use super::numeric::{Clear, Operation, Secret};
use crate::graph::Region;
use crate::typed::{Source, Value, ValueId};
use crate::{HostId, NodeId, Op, PlacementId, Result, Scalar, host};

/// Where a carried value is kept.
enum Keeper {
    /// Each of these hosts has a copy in the clear.
    Hosts(Vec<HostId>),
    /// It is shared on this placement, with this type.
    Secret(PlacementId, Scalar),
}

/// A loop that is being planned, or the last that was.
#[derive(Default)]
pub(super) struct OpenLoop {
    /// The instruction that opens it.
    head: usize,
    /// The values of its carries, which directly follow that of its index.
    carries: Range<ValueId>,
    /// The instructions of the initial values that no carry has taken yet.
    initials: VecDeque<usize>,
    /// The instruction of each carry's every copy, with that of its next value once that is known.
    carried: Vec<(usize, usize)>,
}

impl Planner {
    /// Plans the marker `op`, whose value is `id`.
    pub(super) fn plan_marker(
        &mut self,
        id: ValueId,
        op: &Op,
        inputs: &[ValueId],
    ) -> Result<Place> {
        let node = self.value(id).node;
        let region = &match self.graph.nodes()[node].op.is_marker() {
            true => self.typing.region_of(node),
            false => region_within(node, op),
        };
        match op {
            Op::Loop { .. } => self.open_loop(id, region),
            Op::Carry => Ok(self.carry(id, region)),
            Op::While => self.test_condition(inputs[0], region),
            Op::EndLoop => self.end_loop(inputs, region),
            _ => Ok(self.last(id, inputs[0], region)),
        }
    }

    /// Whether an op of the loop may not be reached, because the loop has ended or has failed a `check`.
    fn is_conditional(&self, region: &Region) -> bool {
        let mut ops = self.graph.nodes()[region.head..region.end].iter();
        region.steps == 0
            || region.test.is_some()
            || ops.any(|it| matches!(it.op, Op::Check { .. }))
    }

    /// The hosts that the ops of a loop are placed on.
    fn workers(&self, region: &Region) -> Vec<HostId> {
        let nodes = self.graph.nodes()[region.head..region.end].iter();
        let placed = nodes.filter(|node| !matches!(node.op, Op::Loop { .. } | Op::EndLoop));
        let hosts: BTreeSet<HostId> = placed.flat_map(|node| self.graph.members(node.on)).collect();
        // Where a party may cheat, none tells the others of a condition or a carry alone.
        let is_shared = region.test.is_some() && hosts.len() > 1;
        let seats = self.graph.seats().into_iter().filter(|_| is_shared);
        (&hosts | &seats.collect()).into_iter().collect()
    }

    fn keeper(&self, carry: ValueId, region: &Region) -> Keeper {
        let Value { node, scalar, .. } = *self.value(carry);
        let on = self.graph.nodes()[node].on;
        if self.typing.typed.is_public(carry) {
            Keeper::Hosts(self.workers(region))
        } else if self.graph.placements()[on].is_secret() {
            Keeper::Secret(on, Scalar { weak: false, ..scalar }.in_secret(self.graph.floats_on(on)))
        } else {
            Keeper::Hosts(self.graph.members(on))
        }
    }

    /// The same tensor at each of `hosts`. Unless they all can work it out, it goes through one that is
    /// trusted, since a client could give each another. With a checked placement none is, so they compare their copies.
    fn copies(&mut self, value: ValueId, hosts: &[HostId]) -> Result<Vec<Clear>> {
        self.compare_copies(value, hosts)?;
        let from = self.trusted(hosts);
        let has_copy = |host: &HostId| self.holders(value).is_none_or(|all| all.contains(host));
        if hosts.iter().all(has_copy) || self.graph.checked().is_some() {
            return hosts.iter().map(|&host| self.on_host(value, host)).collect();
        }
        let x = self.on_host(value, from)?;
        let copy = |&host: &HostId| {
            if host == from { Ok(x) } else { self.transfer(value, vec![(from, x)], host) }
        };
        hosts.iter().map(copy).collect()
    }

    fn open_loop(&mut self, index: ValueId, region: &Region) -> Result<Place> {
        // The initial values get to their places first, so that nothing comes between the markers.
        let mut carried = Vec::new();
        let carries = index + 1..index + 1 + region.carries.len();
        for carry in carries.clone() {
            let initial = self.value(carry).inputs()[0];
            self.composer.node = self.value(carry).node;
            match self.keeper(carry, region) {
                Keeper::Hosts(hosts) => {
                    carried.extend(self.copies(initial, &hosts)?.iter().map(|x| x.0))
                }
                Keeper::Secret(on, scalar) => {
                    let initial = self.in_secret(initial, on, scalar)?;
                    carried.push(self.composer.ready_to_carry(initial).0);
                }
            }
        }
        let is_conditional = self.is_conditional(region);
        if is_conditional {
            self.spread_public_inputs(region)?;
        }
        let open = Operation::Loop {
            has_condition: region.test.is_some(),
            start: region.start,
            steps: region.steps as u64,
            is_conditional,
        };
        self.composer.node = region.head;
        let tensor = self.composer.clear(self.graph.nodes()[region.head].on, open, &[]);
        self.set_copies(index, &Vec::from_iter(0..self.graph.hosts().len()), |_| tensor);
        self.loops.push(OpenLoop {
            head: tensor.0,
            carries,
            initials: carried.into(),
            carried: vec![],
        });
        Ok(Place::Common(None))
    }

    /// Sends the public values that the loop reads to the members of their placement, before the loop.
    /// A send counts as a release, so a conditional loop would otherwise repeat it in each iteration.
    fn spread_public_inputs(&mut self, region: &Region) -> Result<()> {
        let graph = self.graph.clone();
        for (reader, node) in graph.nodes().iter().enumerate().take(region.end).skip(region.head) {
            for &input in node.inputs.iter().filter(|&&input| input < region.head) {
                let value = self.typing.results[input];
                let is_sent = matches!(self.places[value], Place::Host { .. });
                if is_sent && !node.op.is_marker() && self.is_public_on(value, node.on) {
                    self.composer.node = reader;
                    self.copies(value, &graph.members(node.on))?;
                }
            }
        }
        Ok(())
    }

    /// Says that each of `hosts` has its own copy of `value`.
    pub(super) fn set_copies(
        &mut self,
        value: ValueId,
        hosts: &[HostId],
        mut copy: impl FnMut(HostId) -> Clear,
    ) {
        for &host in hosts {
            let place = Place::Host { host, tensor: copy(host), public: None };
            self.moved.insert((value, Destination::Host(host)), place);
        }
    }

    fn carry(&mut self, id: ValueId, region: &Region) -> Place {
        let shape = self.value(id).shape.clone().unwrap_or_default();
        let mut open = self.loops.pop().expect("a carry is in a loop");
        let place = match self.keeper(id, region) {
            Keeper::Hosts(hosts) => {
                let mut tensor = Clear(0);
                for (&host, initial) in hosts.iter().zip(open.initials.drain(..hosts.len())) {
                    tensor =
                        self.composer.clear(host, Operation::CarryTensor(Clear(initial)), &shape);
                    self.set_copies(id, &[host], |_| tensor);
                    open.carried.push((tensor.0, tensor.0));
                }
                match hosts[..] {
                    [host] if !self.typing.typed.is_public(id) => {
                        Place::Host { host, tensor, public: None }
                    }
                    _ => Place::Common(Some(hosts)),
                }
            }
            Keeper::Secret(on, scalar) => {
                let inflow = self.inflow(id);
                let first = open.initials.pop_front().expect("a carry has an initial value");
                self.composer.enter(on, scalar);
                let secret = self.composer.carry(Secret(first), scalar, &inflow);
                open.carried.extend(self.composer.carried_parts(secret).iter().map(|x| (x.0, x.0)));
                Place::Secret { placement: on, secret }
            }
        };
        self.loops.push(open);
        place
    }

    /// Walks back from `carry` through its loop's markers and the ops that `passes` accepts, and gives
    /// the floats at which the walk ends.
    fn sources(&self, carry: ValueId, passes: impl Fn(&Op) -> bool) -> Vec<ValueId> {
        let (mut pending, mut seen, mut sources) = (vec![carry], HashSet::new(), Vec::new());
        while let Some(id) = pending.pop() {
            let value = self.value(id);
            match &value.source {
                _ if !value.scalar.dtype.is_float() || !seen.insert(id) => {}
                Source::Op { op, inputs, .. } if **op == Op::Carry && self.is_unfinished(id) => {
                    let next = self.graph.next_of(value.node).map(|next| self.typing.results[next]);
                    pending.extend(inputs.iter().copied().chain(next));
                }
                Source::Op { op, inputs, .. }
                    if id >= self.places.len() && (op.is_marker() || passes(op)) =>
                {
                    pending.extend(inputs)
                }
                _ => sources.push(id),
            }
        }
        sources
    }

    /// Whether `carry` belongs to the loop whose carries are being planned, or to one inside it.
    fn is_unfinished(&self, carry: ValueId) -> bool {
        let region = self.graph.region(self.composer.node);
        region.is_some_and(|region| region.contains(self.value(carry).node))
    }

    fn inflow(&self, carry: ValueId) -> Inflow {
        use Op::*;
        let adds = |op: &Op| matches!(op, Add | Subtract | Sum { .. } | CumulativeSum { .. });
        let averages = |op: &Op| matches!(op, Mean { .. } | AvgPool { .. });
        let made_by = |passes: &dyn Fn(&Op) -> bool, is_such: &dyn Fn(&Op) -> bool| {
            self.sources(carry, passes).into_iter().any(|id| match &self.value(id).source {
                Source::Op { op, .. } => id >= self.places.len() && is_such(op),
                _ => false,
            })
        };
        let approximates = |op: &Op| {
            // A factor in each step compounds the rounding of the steps before.
            matches!(
                op,
                Multiply
                    | Square
                    | Divide
                    | Reciprocal
                    | Sqrt
                    | Rsqrt
                    | Exp
                    | Pow
                    | Expm1
                    | Std { .. }
            )
        };
        let making = if made_by(&Op::only_adds_or_chooses, &approximates) {
            Making::Approximates
        } else if made_by(&|op| op.only_adds_or_chooses() && !averages(op), &|_| true) {
            Making::Rounds
        } else if made_by(&|op| op.only_adds_or_chooses() && !adds(op), &|_| true) {
            Making::Adds
        } else {
            Making::Chooses
        };

        let is_curve = |op: &Op| {
            let is_root = matches!(op, Reciprocal | Sqrt | Rsqrt);
            (op.definition().real.is_some() && !is_root)
                || matches!(op, Gelu { .. } | Softmax { .. } | LogSoftmax { .. })
        };
        let has_curves = made_by(&|op| !is_curve(op), &is_curve);

        let mut inflow = Inflow { making, has_curves, numbers: vec![], promise: 0.0 };
        for id in self.sources(carry, Op::only_adds_or_chooses) {
            let promise = match (self.value(id).constant(), self.places.get(id)) {
                (Some(tensor), _) if self.value(carry).inputs() == [id] => {
                    host::to::<f64>(tensor).iter().fold(0.0, |most, x| x.abs().max(most))
                }
                (_, Some(&Place::Secret { secret, .. })) => {
                    inflow.numbers.push(secret);
                    continue;
                }
                _ => self.declared.get(id).copied().flatten().unwrap_or(0.0),
            };
            inflow.promise = inflow.promise.max(promise);
        }
        inflow
    }

    /// Gives the condition to its knowers: the members of its placement if it is secret, and otherwise
    /// the loop's hosts that have a copy. A trusted host comes first, and tells the loop's other hosts.
    fn test_condition(&mut self, condition: ValueId, region: &Region) -> Result<Place> {
        let workers = self.workers(region);
        let mut knowers = match &self.places[condition] {
            Place::Secret { placement, .. } => self.graph.members(*placement),
            _ => {
                let has_copy =
                    |host: &HostId| self.holders(condition).is_none_or(|all| all.contains(host));
                workers.iter().copied().filter(has_copy).collect()
            }
        };
        // The members of a checked placement compare their copies, and two tell each other host, whatever it has.
        let seats = self.graph.seats();
        let has_seats = seats.iter().all(|it| knowers.contains(it) || workers.contains(it));
        if let Some(on) = self.graph.checked().filter(|_| has_seats) {
            return self.give_condition(on, seats, condition);
        }
        // A client could tell each host something else, so a computing party passes it on.
        let teller = match knowers.iter().any(|&host| self.graph.computes(host)) {
            true => self.trusted(&knowers),
            false => self.trusted(&[&knowers[..], &workers].concat()),
        };
        knowers.retain(|&host| host != teller);
        knowers.insert(0, teller);
        self.give_condition(teller, knowers, condition)
    }

    fn give_condition(
        &mut self,
        tellers: PlacementId,
        knowers: Vec<HostId>,
        condition: ValueId,
    ) -> Result<Place> {
        let copies =
            knowers.iter().map(|&host| self.on_host(condition, host)).collect::<Result<_>>()?;
        self.composer.clear(tellers, Operation::While { knowers, copies }, &[]);
        Ok(Place::nothing())
    }

    fn end_loop(&mut self, next: &[ValueId], region: &Region) -> Result<Place> {
        let mut open = self.loops.pop().expect("an end is in a loop");
        let mut slots = open.carried.iter_mut();
        for (carry, &next) in open.carries.clone().zip(next) {
            let node = self.value(carry).node;
            self.composer.node = node;
            let values = match self.keeper(carry, region) {
                Keeper::Hosts(hosts) => self.copies(next, &hosts)?.iter().map(|x| x.0).collect(),
                Keeper::Secret(on, scalar) => {
                    let (next, carry) = (self.in_secret(next, on, scalar)?, self.secret_of(carry));
                    self.composer.enter(on, scalar);
                    self.composer.carry_on(carry, next).iter().map(|x| x.0).collect::<Vec<_>>()
                }
            };
            values.into_iter().zip(&mut slots).for_each(|(next, slot)| slot.1 = next);
            self.composer.take_error().map_err(|error| error.at(node, self.graph.label(node)))?;
        }
        self.composer.node = region.end;
        let end = Operation::EndLoop { next: open.carried.clone() };
        self.composer.clear(self.graph.nodes()[region.end].on, end, &[]);

        // What a conditional loop gave a host stayed inside it, so later readers must ask again.
        if self.is_conditional(region) {
            let places = &self.places;
            self.moved.retain(|&(value, _), place| match place {
                Place::Host { tensor, .. } => tensor.0 < open.head || open.is_carry(tensor.0),
                Place::Secret { secret, .. } => secret.0 < open.head || !places[value].is_public(),
                _ => true,
            });
        }
        self.ended = open;
        Ok(Place::nothing())
    }

    fn secret_of(&self, carry: ValueId) -> Secret {
        match self.places[carry] {
            Place::Secret { secret, .. } => secret,
            _ => unreachable!("a carry that is kept in secret is a number"),
        }
    }

    /// The value `id`, which `carry` had when its loop ended.
    fn last(&mut self, id: ValueId, carry: ValueId, region: &Region) -> Place {
        let Value { node, ref shape, .. } = self.value(carry).clone();
        match self.keeper(carry, region) {
            Keeper::Hosts(hosts) => {
                let on = self.graph.nodes()[node].on;
                let members = self.graph.members(on);
                for &host in &hosts {
                    let last = Operation::Last { carry: self.copy_on(carry, host).0 };
                    let tensor =
                        self.composer.clear(host, last, shape.as_deref().unwrap_or_default());
                    self.set_copies(id, &[host], |_| tensor);
                }
                if self.graph.checked().is_some() && members.len() > 1 {
                    return Place::Common(Some(members));
                }
                let host = self.trusted(&members);
                Place::Host {
                    host,
                    tensor: self.copy_on(id, host),
                    public: (members != [on]).then_some(on),
                }
            }
            Keeper::Secret(on, scalar) => {
                let all =
                    self.ended.carried.iter().map(|&(carry, next)| (Secret(carry), Secret(next)));
                self.composer.enter(on, scalar);
                let secret = self.composer.last(
                    self.secret_of(carry),
                    &Vec::from_iter(all),
                    region.steps as u64,
                );
                Place::Secret { placement: on, secret }
            }
        }
    }

    /// The copy of a carried value or its result that `host` has.
    fn copy_on(&self, value: ValueId, host: HostId) -> Clear {
        match self.moved[&(value, Destination::Host(host))] {
            Place::Host { tensor, .. } => tensor,
            _ => unreachable!("a host's copy is a tensor"),
        }
    }
}

/// The loop that `marker` belongs to, where the one op `node` expands into it. Such a loop carries one
/// secret float and has no condition. Only its head needs to know its steps.
fn region_within(node: NodeId, marker: &Op) -> Region {
    let (start, steps) =
        if let Op::Loop { start, steps } = *marker { (start, steps) } else { (0, 1) };
    Region {
        head: node,
        carries: node..node + 1,
        test: None,
        end: node,
        start,
        steps,
        parent: None,
    }
}

impl OpenLoop {
    fn is_carry(&self, instruction: usize) -> bool {
        self.carried.iter().any(|pair| pair.0 == instruction)
    }
}

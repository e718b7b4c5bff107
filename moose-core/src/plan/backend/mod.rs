//! From the numeric program to steps: the choice of forms, rings and widths, which decides the cost
//! of a run and nothing else.
//!
//! The parties may hold one number in several ways (see [`Held`]). Conversions are made on demand and
//! remembered, so a product is not reshared until something needs that, and a bias or a second
//! product is added to it for free. Placements with a dealer use every primitive. Those without one
//! use only [`local`] and [`boundary`], and hold each secret as a `Sum`. For a checked placement this
//! writes the forward pass, and leaves out the few shortcuts that a [mirror](super::checked) cannot check.

mod boundary;
mod forms;
mod interactive;
mod local;
mod loops;
mod retrieve;
mod rows;

use std::collections::HashMap;
use std::sync::Arc;

use super::numeric::{Bound, Clear, Index, Instruction, Operation, Reuse, Secret};
use super::{Form, Kernel, Pass, ROUND_BYTES, Ring, Site, Step, StepId};
use crate::shape::size;
use crate::{Graph, HostId, NodeId, PlacementId};

/// One way in which the parties hold a number: modulo 2^`width`, in the value of `step`.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Held {
    step: StepId,
    form: Form,
    ring: Ring,
    width: u32,
}

/// What an instruction became.
pub(super) struct Value {
    /// The op that is charged for converting it.
    node: NodeId,
    on: PlacementId,
    len: usize,
    fraction: i32,
    bound: Bound,
    uniform: Option<i128>,
    /// Of a number, at least one is as wide as its bound needs, unless it is uniform. Of a segment,
    /// the one holding that it was cut from.
    held: Vec<Held>,
    /// The number that it is a copy of, under another shape or integer type.
    original: Option<Secret>,
    /// The step of a tensor in the clear, or of an index.
    step: Option<StepId>,
    /// The bits below a segment.
    skip: u32,
    /// Who has the lists of an arrangement.
    knowledge: rows::Knowledge,
}

struct Placement {
    site: Arc<Site>,
    lacks_dealer: bool,
}

/// Emits the steps of a plan.
pub(super) struct Backend {
    /// The bytes that are worth sending to save a round.
    pub round_bytes: u64,
    /// The id of the first step of this stage.
    first: StepId,
    steps: Vec<Step>,
    /// One for each instruction so far.
    values: Vec<Value>,
    /// For each value that this stage reads, the last instruction that does.
    last_readers: HashMap<usize, usize>,
    placements: Vec<Placement>,
    /// The op, the placement and the home ring of the instruction being lowered.
    node: NodeId,
    on: PlacementId,
    home: Ring,
}

impl Backend {
    pub fn new(graph: &Graph) -> Backend {
        let placement = |(placement, kind): (PlacementId, &crate::Placement)| {
            let site = Arc::new(Site::of(graph, placement));
            Placement { site, lacks_dealer: kind.lacks_dealer() }
        };
        Backend {
            round_bytes: ROUND_BYTES,
            first: 0,
            steps: vec![],
            values: vec![],
            last_readers: HashMap::new(),
            placements: graph.placements().iter().enumerate().map(placement).collect(),
            node: 0,
            on: 0,
            home: Ring::Z64,
        }
    }

    /// Lowers the next stage of the program, and gives its first id and its steps.
    pub fn lower(&mut self, graph: &Graph, instructions: &[Instruction]) -> (StepId, Vec<Step>) {
        for (reader, instruction) in (self.values.len()..).zip(instructions) {
            let inputs = instruction.operation.inputs().into_iter();
            self.last_readers.extend(inputs.map(|input| (input, reader)));
        }
        for instruction in instructions {
            let &Instruction { node, on, home, fraction, bound, .. } = instruction;
            (self.node, self.on, self.home) = (node, on, home);
            let (len, held) = (size(&instruction.shape), vec![]);
            self.values.push(Value {
                node,
                on,
                len,
                fraction,
                bound,
                uniform: None,
                held,
                original: None,
                step: None,
                skip: 0,
                knowledge: Default::default(),
            });
            self.lower_last(instruction);
        }
        if self.steps.iter().any(|step| step.kernel.is_marker()) {
            self.hoist_invariants(graph);
        }
        let first = self.first;
        self.first += self.steps.len();
        (first, std::mem::take(&mut self.steps))
    }

    /// Every step that a later reader of an instruction's value may read.
    pub fn steps_of(&self, instruction: usize) -> impl Iterator<Item = StepId> + '_ {
        let value = &self.values[instruction];
        value.held.iter().map(|held| held.step).chain(value.step)
    }

    fn lower_last(&mut self, instruction: &Instruction) {
        use Operation::*;
        let (own, len) = (Secret(self.values.len() - 1), size(&instruction.shape));
        let held = match instruction.operation {
            Load => return self.clear(Kernel::Load, vec![], len),
            LoadPart { part, dtype } => {
                return self.clear(Kernel::LoadPart { part, dtype }, vec![], len);
            }
            SaveTable { ref op, ref inputs } => {
                let inputs = inputs.iter().map(|x| self.step(x.0)).collect();
                return self.clear(Kernel::SaveTable(op.clone()), inputs, 0);
            }
            Constant(ref tensor) => {
                return self.clear(Kernel::Constant(tensor.clone()), vec![], len);
            }
            Evaluate { ref op, result, ref inputs } => {
                let inputs = inputs.iter().map(|x| self.step(x.0)).collect();
                return self.clear(Kernel::Evaluate { op: op.clone(), result }, inputs, len);
            }
            Transfer { ref copies, ref ty, bound } => return self.transfer(copies, ty, bound),
            Compare { ref copies } => {
                let hosts = Vec::from_iter(copies.iter().map(|copy| copy.0));
                let inputs = copies.iter().map(|copy| self.step(copy.1.0)).collect();
                let site = Arc::new(Site::among(hosts, copies.len()));
                self.push(site, Kernel::Compare, inputs, None, 0);
                return;
            }
            CheckFinite(x) => {
                return self.clear(Kernel::CheckBound(f64::MAX), vec![self.step(x.0)], 0);
            }
            Float { .. } | Unshared => return,
            Save(x) => return self.clear(Kernel::Save, vec![self.step(x.0)], 0),

            Input { ref sources, owner, limit, ring } => {
                self.input(own, sources, owner, limit, ring)
            }
            Open { x, to, ref ty } => return self.open(x, to, ty),
            Move(x) => self.reshare(x),
            LoadShares(ref stored) => self.load(stored),
            SaveShares { x, scalar, part } => {
                return self.save(x, scalar, part, &instruction.shape);
            }

            Uniform(value) => return self[own].uniform = Some(value),
            Random { .. } => {
                let step = self.emit(Kernel::Random, &[], Ring::Z64, len);
                Held { step, form: Form::Split, ring: Ring::Z64, width: Ring::Z64.bits() }
            }
            Reshape { x, is_compared } => {
                self[own].original = Some(x);
                return self[own].held = self.same(x, is_compared);
            }
            Rearrange { ref parts, ref layout } => self.rearrange(parts, layout, instruction.bound),
            Linear { ref terms, offset } => {
                if let (&[(x, 1)], 0) = (&terms[..], offset)
                    && [self[x].bound, instruction.bound] == [Bound::Wraps; 2]
                {
                    self[own].original = Some(x);
                }
                self.linear(terms, offset, instruction.bound)
            }
            Sum { x, lanes, running } => {
                let held = match lanes.len >= 4 && !running {
                    true => self.summed_in(x, instruction.bound.width()),
                    false => self.held_in(x, instruction.bound.width()),
                };
                Held {
                    step: self.emit(Kernel::Sum { lanes, running }, &[held.step], held.ring, len),
                    ..held
                }
            }
            Product { x, y, reuse: Reuse::Narrow(bits), .. } => self.narrow_product([x, y], bits),
            Product { x, y, ref map, doubled, is_truncated, .. } => {
                self.product(own, [x, y], map, doubled, is_truncated)
            }
            Truncate { x, dropped, reuse } => self.truncate(x, dropped, instruction.bound, reuse),

            Test { x, offset, skip, width, predicate } => {
                self.test(x, offset, skip, width, predicate)
            }
            Count { bit, bits } => self.count(bit, bits),
            Select { bit, x, reuse } => self.select(bit, x, reuse),

            Segment { x, skip, index_bits } => {
                return self.segment(Index(own.0), x, skip, index_bits);
            }
            Rest { segment, bits } => self.rest(segment, bits),
            Exp2 { segment, precision } => self.exp2(segment, precision, instruction.bound),
            Polynomial { segment, ref table, bits } => self.polynomial(segment, table, bits),
            Power { x, bit, skip, ref entries, precision, dropped } => {
                self.power([x, bit], skip, entries, [precision, dropped], instruction.bound)
            }
            Magnitude { x, windows, bits } => {
                return self[own].step = Some(self.magnitude(x, windows, bits));
            }
            Lookup { index, ref entries, bits } => {
                let ring =
                    if instruction.bound == Bound::Bit { Ring::Bit } else { Ring::of_width(bits) };
                self.column(index, entries, ring)
            }
            Flip { x, ref indices, bits } => self.flip(x, indices, bits),

            Arrange(ref arranging) => return self.arrange(own, arranging),
            Permute { x, by } => self.permute(own, x, by, instruction.shape[0]),
            Fetch { x, by } => self.fetch(own, x, by, instruction.shape[0]),
            Retrieve { x, asked } => self.retrieve(own, x, asked, instruction.shape[0]),
            Matched { x, by } => self.matched(own, x, by),

            Guard { x, limit, is_claimed } => return self.guard(x, limit, is_claimed),
            Forbid { fault, reason } => return self.forbid(fault, reason),
            Expect { x, reuse } => return self.expect(x, reuse),

            Loop { start, steps, is_conditional, .. } => {
                return self.clear(Kernel::Loop { start, steps, is_conditional }, vec![], 1);
            }
            CarryTensor(initial) => {
                return self.clear(Kernel::Carry, vec![self.step(initial.0)], len);
            }
            Carry(initial) => self.carry(own, initial),
            While { ref knowers, ref copies } => return self.test_condition(knowers, copies),
            EndLoop { ref next } => return self.end_loop(next),
            Last { carry } => return self.result(own, carry),
            Pick { x, ref picking, ref positions } => self.pick(x, picking, positions),
            PickTensor { ref picking, ref inputs } => {
                let inputs = inputs.iter().map(|x| self.step(x.0)).collect();
                return self.clear(Kernel::Pick(picking.clone()), inputs, len);
            }
        };
        self[own].held.push(held);
    }

    fn lacks_dealer(&self) -> bool {
        self.placements[self.on].lacks_dealer
    }

    fn is_checked(&self) -> bool {
        self.placements[self.on].site.pass != Pass::Only
    }

    /// The step of a tensor in the clear, or of an index.
    pub fn step(&self, instruction: usize) -> StepId {
        self.values[instruction].step.expect("a tensor or an index has a step")
    }

    fn step_mut(&mut self, id: StepId) -> &mut Step {
        &mut self.steps[id - self.first]
    }

    fn push(
        &mut self,
        site: Arc<Site>,
        kernel: Kernel,
        inputs: Vec<StepId>,
        ring: Option<Ring>,
        len: usize,
    ) -> StepId {
        self.steps.push(Step { node: self.node, site, kernel, inputs, after: vec![], ring, len });
        self.first + self.steps.len() - 1
    }

    /// Emits a step on shares, on the current placement.
    fn emit(&mut self, kernel: Kernel, inputs: &[StepId], ring: Ring, len: usize) -> StepId {
        self.push(self.placements[self.on].site.clone(), kernel, inputs.to_vec(), Some(ring), len)
    }

    /// Makes `step` the value of the instruction being lowered.
    fn made_by(&mut self, step: StepId) {
        self.values.last_mut().into_iter().for_each(|value| value.step = Some(step));
    }

    /// Emits the instruction being lowered as one step on tensors in the clear.
    fn clear(&mut self, kernel: Kernel, inputs: Vec<StepId>, len: usize) {
        let step = self.push(self.placements[self.on].site.clone(), kernel, inputs, None, len);
        self.made_by(step);
    }

    fn transfer(&mut self, copies: &[(HostId, Clear)], ty: &crate::Type, bound: Option<f64>) {
        let hosts = copies.iter().map(|copy| copy.0).chain([self.on]).collect();
        let site = Arc::new(Site::among(hosts, copies.len()));
        let sources = copies.iter().map(|copy| self.step(copy.1.0)).collect();
        let step = self.push(site, Kernel::Transfer(ty.clone()), sources, None, size(&ty.shape));
        self.made_by(step);
        if let Some(bound) = bound {
            let receiver = self.placements[self.on].site.clone();
            self.push(receiver, Kernel::CheckBound(bound), vec![step], None, 0);
        }
    }
}

impl std::ops::Index<Secret> for Backend {
    type Output = Value;

    fn index(&self, x: Secret) -> &Value {
        &self.values[x.0]
    }
}

impl std::ops::IndexMut<Secret> for Backend {
    fn index_mut(&mut self, x: Secret) -> &mut Value {
        &mut self.values[x.0]
    }
}

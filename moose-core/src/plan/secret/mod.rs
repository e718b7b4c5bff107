//! Secret ops, written once as compositions of the primitives in [`Kernel`].
//!
//! A [`Secret`] names a number: a tensor with a scale and a public bound. The parties may hold one
//! number in several ways (see [`Held`]), and conversions are made on demand and remembered. So a
//! product is not reshared or truncated until something needs that, and a bias or a second product
//! is added to it for free.

mod arithmetic;
mod boundary;
mod compare;
mod constants;
mod exponential;
mod fit;
mod hold;
mod indexing;
mod integers;
mod linear;
mod network;
mod normalise;
mod operands;
mod ops;
mod piecewise;
mod range;
mod reduce;

use std::collections::HashMap;
use std::sync::Arc;

pub(super) use boundary::Input;
pub(super) use operands::Operand;

use super::{Circuit, Form, Kernel, Question, ROUND_BYTES, Ring, Site, Step, StepId};
use crate::shape::size;
use crate::{Error, Fixed, Graph, HostId, NodeId, PlacementId, Result, Scalar};

/// A number on a secret placement.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Secret(usize);

/// What is publicly known of an encoding's magnitude.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Bound {
    Bit,
    /// Any 64-bit integer: arithmetic on it wraps.
    Wraps,
    Max(u128),
}

/// The bits of `value`, without a sign.
fn bits(value: u128) -> u32 {
    u128::BITS - value.leading_zeros()
}

/// `value * 2^shift`, rounded up, or the largest `u128` if that is less.
fn scaled(value: u128, shift: i32) -> u128 {
    match shift.unsigned_abs() {
        _ if value == 0 => 0,
        down if shift < 0 => value.div_ceil(1 << down.min(127)),
        up if up <= value.leading_zeros() => value << up,
        _ => u128::MAX,
    }
}

/// The encoding of the magnitude `value` with `fraction` bits, rounded up.
fn raw(value: f64, fraction: i32) -> u128 {
    libm::ldexp(value, fraction).ceil() as u128
}

impl Bound {
    fn max(self) -> u128 {
        match self {
            Bound::Bit => 1,
            Bound::Wraps => 1 << 64,
            Bound::Max(max) => max,
        }
    }

    /// The width that a holding needs so that it can be extended: a sign, and one spare bit.
    fn width(self) -> u32 {
        match self {
            Bound::Bit => 1,
            Bound::Wraps => 64,
            Bound::Max(max) => bits(max) + 2,
        }
    }

    fn ring(self) -> Ring {
        if self == Bound::Bit { Ring::Bit } else { Ring::of_width(self.width()) }
    }

    /// The bound of an integer result that would be within `max` if nothing wrapped.
    fn integer(max: u128) -> Bound {
        if max <= Ring::Z64.room() { Bound::Max(max) } else { Bound::Wraps }
    }
}

impl Ring {
    fn of_width(width: u32) -> Ring {
        if width <= 64 { Ring::Z64 } else { Ring::Z128 }
    }

    /// The largest bound that the planner allows. The margin keeps a rounded-up quotient extendable.
    fn room(self) -> u128 {
        15 << (self.bits() - 6)
    }
}

/// One way in which the parties hold a number: modulo 2^`width`, in the value of `step`.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Held {
    step: StepId,
    form: Form,
    ring: Ring,
    width: u32,
}

#[derive(Clone)]
pub(super) struct Number {
    /// The op that made it, which is charged for converting it.
    node: NodeId,
    shape: Vec<usize>,
    fraction: i32,
    /// The fraction bits of its type. It is truncated to these when it must be.
    settled: i32,
    bound: Bound,
    /// A magnitude that no check may refuse, beyond what the type promises.
    promise: f64,
    /// The `Encode` steps of the owners of its elements, if lowering their limits is all it takes to
    /// lower its bound.
    origins: Vec<StepId>,
    /// The member that has it in the clear, and the step that it has it in.
    owner: Option<(HostId, StepId)>,
    /// Its encoding, if it is public and the same everywhere.
    uniform: Option<i128>,
    /// At least one is as wide as the bound needs, unless it is uniform.
    held: Vec<Held>,
    /// The number that it was last truncated to or, for a bit or a wrapping integer, converted to.
    derived: Option<Secret>,
}

struct Shared {
    name: String,
    site: Arc<Site>,
    lacks_dealer: bool,
    /// Accumulators that no `Verdict` has tested yet.
    faults: Vec<StepId>,
    verdict: Option<StepId>,
}

/// Emits the steps of a plan.
pub(super) struct Lowering {
    /// The op being planned.
    pub node: NodeId,
    /// The bytes that are worth sending to save a round.
    pub round_bytes: u64,
    circuits: HashMap<Question, Arc<Circuit>>,
    /// The id of the first step of this stage.
    first: StepId,
    steps: Vec<Step>,
    numbers: Vec<Number>,
    placements: Vec<Shared>,
    on: PlacementId,
    default: Fixed,
    /// The type of the op being planned.
    fixed: Fixed,
    /// The ring that its results are kept in, if checks can make them fit.
    home: Ring,
    /// The first failure. Compositions carry on after one, so they read as plain algebra.
    error: Option<Error>,
}

impl Lowering {
    pub fn new(graph: &Graph) -> Lowering {
        let shared = |(placement, kind): (PlacementId, &crate::Placement)| {
            let hosts = graph.members(placement);
            let site = Arc::new(Site { placement, members: hosts.len(), hosts });
            let name = graph.name(placement).into();
            Shared { name, site, lacks_dealer: kind.lacks_dealer(), faults: vec![], verdict: None }
        };
        Lowering {
            node: 0,
            round_bytes: ROUND_BYTES,
            circuits: HashMap::new(),
            first: 0,
            steps: vec![],
            numbers: vec![],
            placements: graph.placements().iter().enumerate().map(shared).collect(),
            on: 0,
            default: graph.fixed(),
            fixed: graph.fixed(),
            home: Ring::Z64,
            error: None,
        }
    }

    /// Emits the next steps on a placement, for values of type `scalar`.
    pub fn enter(&mut self, on: PlacementId, scalar: Scalar) {
        self.on = on;
        self.fixed = scalar.fixed.unwrap_or(self.default);
        // Without a dealer nothing can be truncated or extended later, so start wide.
        let is_wide =
            self.lacks_dealer() || scalar.fixed.is_some_and(|fixed| fixed.ring_bits() > 64);
        self.home = if is_wide { Ring::Z128 } else { Ring::Z64 };
    }

    /// Tests the outstanding faults of every placement.
    pub fn test_faults(&mut self) {
        for placement in 0..self.placements.len() {
            self.on = placement;
            self.verdict();
        }
    }

    /// Tests all outstanding faults, and gives the stage's first id and steps.
    pub fn finish_stage(&mut self) -> (StepId, Vec<Step>) {
        self.test_faults();
        self.placements.iter_mut().for_each(|placement| placement.verdict = None);
        for index in 0..self.numbers.len() {
            self.numbers[index].bound = self.bound(Secret(index));
            self.numbers[index].origins.clear();
            self.numbers[index].owner = None;
        }
        let first = self.first;
        self.first += self.steps.len();
        (first, std::mem::take(&mut self.steps))
    }

    /// Lists every step whose value a later use of `x` may read.
    pub fn steps_holding(&self, x: Secret, steps: &mut Vec<StepId>) {
        for number in
            std::iter::successors(Some(&self[x]), |number| number.derived.map(|next| &self[next]))
        {
            steps.extend(number.held.iter().map(|held| held.step));
        }
    }

    pub fn take_error(&mut self) -> Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }

    fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    fn lacks_dealer(&self) -> bool {
        self.placements[self.on].lacks_dealer
    }

    /// The fraction bits of the op's type.
    fn fraction(&self) -> i32 {
        self.fixed.fraction as i32
    }

    /// The magnitude that the op's type always accepts.
    fn accepted(&self) -> f64 {
        libm::ldexp(1.0, self.fixed.integer as i32)
    }

    fn push_step(&mut self, step: Step) -> StepId {
        self.steps.push(step);
        self.first + self.steps.len() - 1
    }

    fn step_mut(&mut self, id: StepId) -> &mut Step {
        &mut self.steps[id - self.first]
    }

    /// Emits a step on tensors in the clear.
    pub fn emit_clear(
        &mut self,
        hosts: &[HostId],
        kernel: Kernel,
        inputs: Vec<StepId>,
        len: usize,
    ) -> StepId {
        let site = match hosts {
            [host] => self.placements[*host].site.clone(),
            _ => Arc::new(Site { placement: hosts[0], hosts: hosts.to_vec(), members: 1 }),
        };
        self.push_step(Step { node: self.node, site, kernel, inputs, after: None, ring: None, len })
    }

    /// Emits a step on the current placement.
    fn emit(&mut self, kernel: Kernel, inputs: &[StepId], ring: Ring, len: usize) -> StepId {
        use Kernel::*;
        let is_linear = match &kernel {
            Linear { form, .. } => matches!(form, Form::Public | Form::Sum),
            Product { rule, .. } => *rule == super::ProductRule::Planewise,
            Load
            | Constant(_)
            | Encode { .. }
            | SaveShares(_)
            | Fill(_)
            | Resize { .. }
            | Rearrange(_)
            | Sum { .. }
            | Scatter { .. }
            | Gather { .. } => true,
            _ => false,
        };
        if self.lacks_dealer() && !is_linear {
            let name = &self.placements[self.on].name;
            let is_range = matches!(kernel, Guard { .. } | Field { .. });
            let advice = if is_range { "give the inputs a smaller `bound`, or " } else { "" };
            self.fail(error!("`{name}` has no dealer, so it runs only linear ops that stay in range; {advice}use a replicated placement or a dealer"));
        }
        let site = self.placements[self.on].site.clone();
        self.push_step(Step {
            node: self.node,
            site,
            kernel,
            inputs: inputs.to_vec(),
            after: None,
            ring: Some(ring),
            len,
        })
    }

    /// A new number that nothing holds yet.
    fn number(&mut self, shape: &[usize], fraction: i32, mut bound: Bound) -> Secret {
        if bound.max() > Ring::Z128.room() {
            self.fail(error!("a value could outgrow the 128-bit ring; lower a `bound`, a constant or the bits of `fixed`"));
            bound = Bound::Max(1);
        }
        let (node, shape, settled) = (self.node, shape.to_vec(), self.fraction());
        let (origins, held) = (vec![], vec![]);
        self.numbers.push(Number {
            node,
            shape,
            fraction,
            settled,
            bound,
            promise: 0.0,
            origins,
            owner: None,
            uniform: None,
            held,
            derived: None,
        });
        Secret(self.numbers.len() - 1)
    }

    /// A new number, held as `held`.
    fn holding(&mut self, held: Held, shape: &[usize], fraction: i32, bound: Bound) -> Secret {
        let x = self.number(shape, fraction, bound);
        self[x].held.push(held);
        x
    }

    /// Makes `x` zero. What comes from no elements is public, and has no planes to copy the form of.
    fn zeroed(&mut self, x: Secret) -> Secret {
        self[x].uniform = Some(0);
        x
    }

    fn shape(&self, x: Secret) -> Vec<usize> {
        self[x].shape.clone()
    }

    fn len(&self, x: Secret) -> usize {
        size(&self[x].shape)
    }
}

impl std::ops::Index<Secret> for Lowering {
    type Output = Number;

    fn index(&self, x: Secret) -> &Number {
        &self.numbers[x.0]
    }
}

impl std::ops::IndexMut<Secret> for Lowering {
    fn index_mut(&mut self, x: Secret) -> &mut Number {
        &mut self.numbers[x.0]
    }
}

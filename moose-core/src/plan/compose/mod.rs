//! Secret ops, each written once as a composition of the operations of the numeric program.
//!
//! A [`Secret`] names a number: a tensor with a scale and a public bound. A product keeps the scale
//! of both operands until a reader needs fewer bits, so a bias or a second product is added to it
//! before its one truncation. Where a result could outgrow its ring, an operand is checked first:
//! see [`range`].

mod arithmetic;
mod bitwise;
mod boundary;
mod carry;
mod cast;
mod compare;
mod constants;
mod decide;
mod exact;
mod exponential;
mod float;
mod indexing;
mod integers;
mod lexsort;
mod linear;
mod network;
mod noise;
mod normalise;
mod operands;
mod ops;
mod outcomes;
mod piecewise;
mod random;
mod range;
mod reduce;
mod round;
mod rows;
mod scale;
mod scan;
mod search;
mod segments;
mod sort;
mod tables;
mod truncate;

pub(super) use boundary::Input;
pub(super) use carry::{Inflow, Making};
pub(super) use operands::{Call, Operand};

use std::collections::HashSet;
use std::sync::Arc;

use super::scrutiny::Scrutiny;
use super::typing::Uses;
use noise::Noise;

use super::Ring;
use super::numeric::{Bound, Clear, Instruction, Operation, Secret, bits, raw, scaled};
use crate::shape::size;
use crate::{Error, Fixed, Graph, HostId, NodeId, Placement, PlacementId, Result, Scalar};

/// What is known of a number at this point of the program.
#[derive(Clone)]
pub(super) struct Number {
    /// The op that made it, which is charged for truncating it.
    node: NodeId,
    shape: Vec<usize>,
    fraction: i32,
    /// The fraction bits that it is truncated to when it must be: its type's, or more for the sake
    /// of a tiny constant in it, or of a rounding that follows.
    settled: i32,
    bound: Bound,
    noise: Noise,
    /// A magnitude that no check may refuse, beyond what the type promises.
    promise: f64,
    /// The inputs that its elements are, if lowering their owners' limits is all it takes to lower
    /// its bound.
    origins: Vec<Secret>,
    /// The member that has it in the clear, and that tensor.
    owner: Option<(HostId, Clear)>,
    /// Whether every member knows it.
    is_public: bool,
    /// Whether it follows from its inputs' dtypes that it is not negative.
    is_unsigned: bool,
    /// Its encoding, if it is public and the same everywhere.
    uniform: Option<i128>,
    /// The number that it was last truncated to or, for a bit or a wrapping integer, converted to.
    derived: Option<Secret>,
}

/// Writes the numeric program.
pub(super) struct Composer {
    /// The op being planned.
    pub node: NodeId,
    /// How closely its readers look at it.
    pub scrutiny: Scrutiny,
    /// What they do with it.
    pub uses: Uses,
    program: Vec<Instruction>,
    /// One for each instruction.
    numbers: Vec<Number>,
    /// The first instruction of this stage.
    first: usize,
    placements: Vec<(String, Placement)>,
    on: PlacementId,
    /// The graph's `fixed`.
    default: Option<Fixed>,
    floats: float::Floats,
    rows: rows::Rows,
    segments: scan::Segments,
    outcomes: outcomes::Outcomes,
    /// Whether the op being planned judges its own conditioning. Its floats then round as a host's do: noise
    /// is kept and may be divided by, and nothing ties. Flushing would add errors far above that noise.
    pub trusts_noise: bool,
    /// Whether it is in a loop.
    pub is_in_loop: bool,
    /// Each table so far. Floats read the same few thousands of times.
    tables: HashSet<Arc<[i128]>>,
    /// The type that the op being planned computes in, which may be finer than its own.
    fixed: Fixed,
    /// The fraction bits of its own type.
    typed_fraction: i32,
    /// The ring that its results are kept in, if checks can make them fit.
    home: Ring,
    /// The first failure. Compositions carry on after one, so they read as plain algebra.
    error: Option<Error>,
}

impl Composer {
    pub fn new(graph: &Graph) -> Composer {
        let named =
            |(id, placement): (PlacementId, &Placement)| (graph.name(id).into(), placement.clone());
        Composer {
            node: 0,
            scrutiny: Scrutiny::None,
            uses: Uses::default(),
            typed_fraction: 0,
            program: vec![],
            numbers: vec![],
            first: 0,
            placements: graph.placements().iter().enumerate().map(named).collect(),
            on: 0,
            default: graph.fixed(),
            floats: Default::default(),
            rows: Default::default(),
            segments: Default::default(),
            outcomes: Default::default(),
            trusts_noise: false,
            is_in_loop: false,
            tables: HashSet::new(),
            fixed: graph.fixed().unwrap_or(Fixed::DEFAULT),
            home: Ring::Z64,
            error: None,
        }
    }

    /// Writes the next instructions on a placement, for values of type `scalar`.
    pub fn enter(&mut self, on: PlacementId, scalar: Scalar) {
        self.on = on;
        let fixed = scalar.fixed.or(self.is_float_type(scalar, on).then_some(float::WORKING));
        self.fixed = fixed.or(self.default).unwrap_or(Fixed::DEFAULT);
        self.typed_fraction = self.fraction();
        // Where nothing can be truncated later, start wide.
        let is_wide = self.is_linear_only() || fixed.is_some_and(|fixed| fixed.ring_bits() > 64);
        self.home = if is_wide { Ring::Z128 } else { Ring::Z64 };
    }

    /// Ends a stage, and gives its instructions. Their owners' limits are now final.
    pub fn finish_stage(&mut self) -> &[Instruction] {
        for index in self.first..self.numbers.len() {
            if !self.numbers[index].origins.is_empty() {
                let bound = self.bound(Secret(index));
                (self.numbers[index].bound, self.program[index].bound) = (bound, bound);
            }
            (self.numbers[index].origins, self.numbers[index].owner) = (vec![], None);
        }
        self.floats.finish_stage();
        self.rows.finish_stage();
        (self.segments, self.outcomes) = Default::default();
        &self.program[std::mem::replace(&mut self.first, self.numbers.len())..]
    }

    /// `x` and every number that a later use of it may read in its place.
    fn versions(&self, x: Secret) -> impl Iterator<Item = Secret> + '_ {
        std::iter::successors(Some(x), |&x| self[x].derived)
    }

    /// The instructions that a later use of `x` may read.
    pub fn instructions_of(&self, x: Secret) -> Vec<usize> {
        let parts = self.float_instructions(x).into_iter().map(Secret).chain([x]);
        let versions = parts.flat_map(|part| self.versions(part)).map(|version| version.0);
        versions.chain(self.rows.instruction_of(x)).collect()
    }

    /// `x` as later ops read it: after its truncation, if it got one that keeps the bits of its type.
    /// Some floats have no one instruction that gives their value.
    pub fn as_read(&self, x: Secret) -> Option<Secret> {
        if self.is_floating(x) {
            return matches!(self.program[x.0].operation, Operation::Float { .. }).then_some(x);
        }
        let is_rounding =
            |y: &Secret| (self[x].settled..self[x].fraction).contains(&self[*y].fraction);
        self.versions(x).filter(is_rounding).last().or(Some(x))
    }

    pub fn take_error(&mut self) -> Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }

    fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    /// Whether the placement can only add, move and multiply by public values.
    fn is_linear_only(&self) -> bool {
        self.placements[self.on].1.lacks_dealer()
    }

    /// Whether the placement checks its parties, and so has only the operations that can be checked.
    fn is_checked(&self) -> bool {
        matches!(self.placements[self.on].1, Placement::Checked(_))
    }

    /// The fraction bits of the op's type.
    fn fraction(&self) -> i32 {
        self.fixed.fraction as i32
    }

    /// The magnitude that the op's type always accepts.
    fn accepted(&self) -> f64 {
        libm::ldexp(1.0, self.fixed.integer as i32)
    }

    /// Writes an instruction on tensors in the clear.
    pub fn clear(&mut self, on: PlacementId, operation: Operation, shape: &[usize]) -> Clear {
        let id = self.push(operation, shape, 0, Bound::Bit).0;
        self.program[id].on = on;
        Clear(id)
    }

    /// Writes an instruction that makes a number, on the current placement.
    fn push(
        &mut self,
        operation: Operation,
        shape: &[usize],
        fraction: i32,
        mut bound: Bound,
    ) -> Secret {
        if bound.width() > 128 || matches!(bound, Bound::Max(max) if max > Ring::Z128.room()) {
            self.fail(error!("a value could outgrow the 128-bit ring; lower a `bound`, a constant or the bits of `fixed`"));
            bound = Bound::Max(1);
        }
        self.check_linear(&operation);
        let reads_public = || operation.inputs().iter().all(|&x| self.numbers[x].is_public);
        let is_public = match operation {
            Operation::Uniform(_) | Operation::Input { owner: None, .. } => true,
            Operation::Reshape { .. }
            | Operation::Rearrange { .. }
            | Operation::Linear { .. }
            | Operation::Sum { .. } => !matches!(bound, Bound::Low(_)) && reads_public(),
            Operation::Product { reuse, .. } => {
                reuse == super::numeric::Reuse::Any && reads_public()
            }
            _ => false,
        };
        let reads_unsigned = || operation.inputs().iter().all(|&x| self.numbers[x].is_unsigned);
        let is_unsigned = match operation {
            Operation::Uniform(value) => value >= 0,
            Operation::Linear { ref terms, offset } => {
                offset >= 0 && terms.iter().all(|term| term.1 >= 0) && reads_unsigned()
            }
            Operation::Move(_) | Operation::Reshape { .. } | Operation::Rearrange { .. } => {
                reads_unsigned()
            }
            Operation::Sum { .. } | Operation::Product { .. } => reads_unsigned(),
            _ => false,
        };
        let (node, shape) = (self.node, shape.to_vec());
        self.numbers.push(Number {
            node,
            shape: shape.clone(),
            fraction,
            settled: self.fraction(),
            bound,
            noise: Noise::default(),
            promise: 0.0,
            origins: vec![],
            owner: None,
            is_public,
            is_unsigned,
            uniform: if let Operation::Uniform(value) = operation { Some(value) } else { None },
            derived: None,
        });
        self.program.push(Instruction {
            node,
            on: self.on,
            home: self.home,
            operation,
            shape,
            fraction,
            bound,
        });
        Secret(self.numbers.len() - 1)
    }

    /// Writes an instruction that makes a number in the shape of `like`.
    fn push_like(
        &mut self,
        operation: Operation,
        like: Secret,
        fraction: i32,
        bound: Bound,
    ) -> Secret {
        self.push(operation, &self.shape(like), fraction, bound)
    }

    /// Writes an instruction that makes no number, and gives its position.
    fn state(&mut self, operation: Operation, like: Secret) -> usize {
        self.push_like(operation, like, 0, Bound::Bit).0
    }

    /// Charges an instruction to another op than the one being planned.
    fn charge(&mut self, x: Secret, node: NodeId) {
        (self[x].node, self.program[x.0].node) = (node, node);
    }

    fn check_linear(&mut self, operation: &Operation) {
        use Operation::*;
        let advice = match *operation {
            _ if !self.is_linear_only() => return,
            Guard { .. } | Segment { index_bits: 0, .. } => {
                "give the inputs a smaller `bound`, or "
            }
            Product { x, y, .. } if !self[x].is_public && !self[y].is_public => "",
            Truncate { .. }
            | Random { .. }
            | Test { .. }
            | Count { .. }
            | Select { .. }
            | Segment { .. }
            | Magnitude { .. }
            | Power { .. }
            | Arrange(_)
            | Forbid { .. } => "",
            _ => return,
        };
        let name = &self.placements[self.on].0;
        self.fail(error!("`{name}` has no dealer, so it runs only linear ops that stay in range; {advice}use a replicated placement or a dealer"));
    }

    fn shape(&self, x: Secret) -> Vec<usize> {
        self[x].shape.clone()
    }

    fn len(&self, x: Secret) -> usize {
        size(&self[x].shape)
    }
}

impl std::ops::Index<Secret> for Composer {
    type Output = Number;

    fn index(&self, x: Secret) -> &Number {
        &self.numbers[x.0]
    }
}

impl std::ops::IndexMut<Secret> for Composer {
    fn index_mut(&mut self, x: Secret) -> &mut Number {
        &mut self.numbers[x.0]
    }
}

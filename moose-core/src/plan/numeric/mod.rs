//! The numeric program: what a graph computes, as integer tensors with public scales and bounds.
//!
//! It is the middle of the compiler. [`compose`](super::compose) writes it, and decides everything
//! that can change a result: scales, roundings, tables and checks. A [back end](super::backend) turns
//! it into steps, and decides only what they cost. [`simulate`] runs it in the clear, and asserts
//! every bound.
//!
//! Some operations have a field `bits` or `reuse`. Those say how the result will be read, so that a
//! back end need not send bits that nobody reads. They never change a value.

mod bound;
pub mod simulate;

use std::ops::Range;
use std::sync::Arc;

pub use bound::{Bound, bits, raw, scaled};

use super::{Bilinear, Picking, Polynomial, Ring, StoredSecret};
use crate::layout::Layout;
use crate::shape::Lanes;
use crate::table::Part;
use crate::{DType, HostId, NodeId, Op, PlacementId, Scalar, Tensor, Type};

/// A passed guard for 2^m shows only that the value is under this many times 2^m.
pub const GUARD_SLACK: u128 = 3;

/// A number on a secret placement: the position of the instruction that makes it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Secret(pub usize);

/// A tensor in the clear, likewise.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Clear(pub usize);

/// A secret position in public tables, likewise.
///
/// It comes with a secret sign for each element, σ, which is 1 or -1 as the back end likes: lookups
/// are far cheaper for that. Whatever is looked up is multiplied by σ, so compositions use lookups
/// in pairs, or take the sign out with [`Operation::Flip`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Index(pub usize);

/// Positions of rows, likewise: a permutation, or the right row that matches each left one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Arrangement(pub usize);

/// How an [`Arrangement`] comes about.
#[derive(Clone, Debug)]
pub enum Arranging {
    /// What [`permutation`](crate::host::rows::permutation) makes of a member's positions.
    Given { positions: Clear, owner: HostId, fetched: Option<usize> },
    /// The permutation that undoes another.
    Inverse(Arrangement),
    /// A uniform permutation.
    Shuffle,
    /// The one that sorts each run of `lane` keys, which are distinct and differ by less than
    /// 2^(`width` - 1). Only the `wanted` ranks of each run end in their places.
    Sort { keys: Secret, width: u32, lane: usize, wanted: Range<usize> },
    /// The one that takes each row to the place that this names. No two have the same.
    Destinations(Secret),
    /// A `match` of the `sides` of two members, with so many rows.
    Match { sides: [Clear; 4], owners: [HostId; 2], rows: [usize; 2] },
}

impl Arranging {
    /// Whether a back end opens something for it.
    pub fn opens(&self) -> bool {
        !matches!(self, Arranging::Given { .. } | Arranging::Inverse(_) | Arranging::Shuffle)
    }
}

/// The positions of a [`Operation::Retrieve`], which are in range.
#[derive(Clone, Copy, Debug)]
pub enum Asked {
    InSecret(Secret),
    /// A member has them in the clear.
    By(HostId, Clear),
}

/// How a number will be read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reuse {
    /// By anything: it may be copied, multiplied or opened.
    Any,
    /// By sums and comparisons whose results have at most this many bits.
    Narrow(u32),
    /// The same, and what follows from those is small, so no more bits are worth sending.
    Only(u32),
}

/// What a test asks of a number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Predicate {
    /// Whether its top bit is set.
    IsNegative,
    /// Whether no bit is.
    IsZero,
}

/// What an instruction computes.
#[derive(Clone, Debug)]
pub enum Operation {
    /// The tensor that the op's `load` read on its host.
    Load,
    /// A tensor that follows from the graph and the shapes, at every member of the placement.
    Constant(Tensor),
    /// An op in the clear, at every member of the placement.
    Evaluate { op: Arc<Op>, result: Scalar, inputs: Vec<Clear> },
    /// The tensor of which these hosts have `copies`. The receiver compares those, and checks `bound`.
    Transfer { copies: Vec<(HostId, Clear)>, ty: Type, bound: Option<f64> },
    /// Ends the run unless these hosts have equal `copies`.
    Compare { copies: Vec<(HostId, Clear)> },
    /// Fails the run if an element of a tensor is NaN or infinite.
    CheckFinite(Clear),
    /// Keeps a tensor for the op's `save`.
    Save(Clear),
    /// A part of the table that the op's `load_table` read.
    LoadPart { part: Part, dtype: DType },
    /// Keeps the table that `op`, a `write_table`, makes of tensors, for the op's `save_table`.
    SaveTable { op: Arc<Op>, inputs: Vec<Clear> },

    /// Encodes a tensor, which fails the run if an encoding is past `limit`. Without an `owner` it
    /// is public, and each member has one of `sources`.
    Input { sources: Vec<Clear>, owner: Option<HostId>, limit: Option<u128>, ring: Ring },
    /// Gives host `to` the value of `x`.
    Open { x: Secret, to: HostId, ty: Type },
    /// The number `x` of another secret placement.
    Move(Secret),
    /// What the op's `load` read on a secret placement.
    LoadShares(StoredSecret),
    /// Keeps `x` for the op's `save`.
    SaveShares { x: Secret, scalar: Scalar, part: Option<Part> },

    /// Names the floats that have these parts, so that a simulation can show them. It does no work.
    Float { mantissa: Secret, exponent: Secret },
    /// Names floats that are still in the clear, likewise.
    Unshared,

    /// A public number with one encoding everywhere.
    Uniform(i128),
    /// Words that nobody knows, whose low `bits` are uniform. They are new each time that it runs.
    Random { bits: u32 },
    /// The elements of `x` in the instruction's shape. If `is_compared`, only comparisons and
    /// choices read it.
    Reshape { x: Secret, is_compared: bool },
    /// Moves the elements of `parts`, and may bring in zeros.
    Rearrange { parts: Vec<Secret>, layout: Arc<Layout> },
    /// `offset` plus multiples of encodings.
    Linear { terms: Vec<(Secret, i128)>, offset: i128 },
    /// The sum of each lane, or all its partial sums if `running`.
    Sum { x: Secret, lanes: Lanes, running: bool },
    /// The product of encodings, or twice that if `doubled`, which halves the work.
    Product {
        x: Secret,
        y: Secret,
        map: Box<Bilinear>,
        doubled: bool,
        reuse: Reuse,
        is_truncated: bool,
    },
    /// x / 2^`dropped`, rounded up or down at random and without bias.
    Truncate { x: Secret, dropped: u32, reuse: Reuse },

    /// A boolean: `predicate` of the low `width` bits of (x + `offset`) / 2^`skip`, which is rounded
    /// either way.
    Test { x: Secret, offset: i128, skip: u32, width: u32, predicate: Predicate },
    /// A boolean as the number 0 or 1.
    Count { bit: Secret, bits: u32 },
    /// `x` where `bit` is set, and 0 elsewhere.
    Select { bit: Secret, x: Secret, reuse: Reuse },

    /// An [`Index`] h such that x = h 2^`skip` + r, for a rest r from 0 to 2^(`skip` + 1) - 2. That
    /// leaves two choices of h, so no carry is needed. Only its low `index_bits` can be looked up.
    Segment { x: Secret, skip: u32, index_bits: u32 },
    /// The rest r of a `Segment`.
    Rest { segment: Index, bits: u32 },
    /// σ 2^(r / 2^skip) for the rest r of a `Segment`, to about `precision` bits and with twice as
    /// many fraction bits.
    Exp2 { segment: Index, precision: u32 },
    /// σ times the polynomial of a `Segment`, at its rest less 2^skip. It is within
    /// [`Polynomial::error`] of the exact value.
    Polynomial { segment: Index, table: Arc<Polynomial>, bits: u32 },
    /// 0 where `bit` is clear. Elsewhere x is cut as by a `Segment`, and this is the entry at h times
    /// 2^(r / 2^`skip`). That is two factors of `precision` fraction bits, and `dropped` bits are rounded
    /// off after the first, no more than it has.
    Power { x: Secret, bit: Secret, skip: u32, entries: Arc<[i128]>, precision: u32, dropped: u32 },
    /// An [`Index`] of the sign of `x` and of a power of two that |x| is 1 to 8 times: see [`Windows`].
    Magnitude { x: Secret, windows: Windows, bits: u32 },
    /// σ times the entry at each position.
    Lookup { index: Index, entries: Arc<[i128]>, bits: u32 },
    /// `x` times the σ of each of `indices`. Readers need the first of `bits`, and could use the second.
    Flip { x: Secret, indices: Vec<Index>, bits: [u32; 2] },

    /// An [`Arrangement`] of as many rows as the instruction has.
    Arrange(Box<Arranging>),
    /// The first rows of `x` under a permutation.
    Permute { x: Secret, by: Arrangement },
    /// Rows of `x`, which may repeat, or zeros. The first permutation merges the rows of `x` with those of
    /// the result, so that each of those is just before the row that it gets. The second is its inverse.
    Fetch { x: Secret, by: [Arrangement; 2] },
    /// Rows of `x`, which may repeat, on a replicated placement.
    Retrieve { x: Secret, asked: Asked },
    /// For each left row of a match, its right row of `x`, or zeros.
    Matched { x: Secret, by: Arrangement },

    /// Passes if |x| <= 2^`limit`, and fails the run if |x| >= [`GUARD_SLACK`] 2^`limit`. From here on
    /// `x` has that bound. If `is_claimed`, its bound so far is only the word of whoever gave it.
    Guard { x: Secret, limit: u32, is_claimed: bool },
    /// Fails the run if any element of the boolean `fault` is true.
    Forbid { fault: Secret, reason: &'static str },
    /// Says that several instructions are about to read `x` in this way.
    Expect { x: Secret, reuse: Reuse },

    /// Repeats all up to its `EndLoop`. Its value is the index, a tensor that every host has. If
    /// `is_conditional`, an iteration may not be reached or may end early.
    Loop { start: i64, steps: u64, has_condition: bool, is_conditional: bool },
    /// A number that starts as this one, and then is what the `EndLoop` says. Its bound and scale are
    /// those of every iteration.
    Carry(Secret),
    /// A tensor, likewise.
    CarryTensor(Clear),
    /// Ends the loop unless a boolean is true, which each of `knowers` has in one of `copies`. Fails the
    /// run if it is true when the loop has no steps left.
    While { knowers: Vec<HostId>, copies: Vec<Clear> },
    /// Closes the innermost loop. It pairs each of its carries, in order, with the next value.
    EndLoop { next: Vec<(usize, usize)> },
    /// The value that a carry had when its loop ended.
    Last { carry: usize },
    /// The elements of `x` at public positions that are known only at run time. `positions` are every
    /// member's copies of the op's second input, and then of its third if it has one.
    Pick { x: Secret, picking: Arc<Picking>, positions: Vec<Clear> },
    /// The same of a tensor: `inputs` are the op's.
    PickTensor { picking: Arc<Picking>, inputs: Vec<Clear> },
}

/// The powers of two that a magnitude is told from: 2^`first`, and each next one four times as large.
///
/// Class c from 1 to `count` stands for the c-th of them, and class 0 for a value within 2^`first`.
/// Negative values add [`Windows::negative`].
#[derive(Clone, Copy, Debug)]
pub struct Windows {
    pub first: i32,
    pub count: u32,
}

impl Windows {
    /// The exponent of the power of class `class`.
    pub fn exponent(self, class: u32) -> i32 {
        self.first + (super::WINDOW_STEP * (class - 1)) as i32
    }

    /// The first class of negative values.
    pub fn negative(self) -> u32 {
        (self.count + 1).next_power_of_two()
    }
}

/// One instruction, and what is public about its value.
#[derive(Clone, Debug)]
pub struct Instruction {
    /// The op that it is part of.
    pub node: NodeId,
    /// Where it runs.
    pub on: PlacementId,
    /// The ring that the op's type keeps its numbers in.
    pub home: Ring,
    pub operation: Operation,
    pub shape: Vec<usize>,
    /// The fraction bits of a number's encoding.
    pub fraction: i32,
    /// The bound of a number, until a `Guard` lowers it.
    pub bound: Bound,
}

impl Operation {
    /// The instructions whose values it reads.
    pub fn inputs(&self) -> Vec<usize> {
        use Operation::*;
        match self {
            Load | Constant(_) | LoadShares(_) | Unshared | Uniform(_) | Loop { .. } => vec![],
            LoadPart { .. } | Random { .. } => vec![],
            EndLoop { next } => next.iter().flat_map(|&(carry, next)| [carry, next]).collect(),
            Last { carry } => vec![*carry],
            Pick { x, positions, .. } => positions.iter().map(|at| at.0).chain([x.0]).collect(),
            Evaluate { inputs, .. }
            | PickTensor { inputs, .. }
            | SaveTable { inputs, .. }
            | While { copies: inputs, .. }
            | Input { sources: inputs, .. } => inputs.iter().map(|x| x.0).collect(),
            Transfer { copies, .. } | Compare { copies } => {
                copies.iter().map(|copy| copy.1.0).collect()
            }
            CheckFinite(x) | Save(x) | CarryTensor(x) => vec![x.0],
            Open { x, .. }
            | Move(x)
            | Carry(x)
            | SaveShares { x, .. }
            | Reshape { x, .. }
            | Sum { x, .. }
            | Truncate { x, .. }
            | Test { x, .. }
            | Count { bit: x, .. }
            | Segment { x, .. }
            | Magnitude { x, .. }
            | Guard { x, .. }
            | Forbid { fault: x, .. }
            | Expect { x, .. } => vec![x.0],
            Rearrange { parts, .. } => parts.iter().map(|x| x.0).collect(),
            Linear { terms, .. } => terms.iter().map(|term| term.0.0).collect(),
            Product { x, y, .. }
            | Float { mantissa: x, exponent: y }
            | Power { x, bit: y, .. }
            | Select { bit: x, x: y, .. } => vec![x.0, y.0],
            Arrange(arranging) => match **arranging {
                Arranging::Given { positions, .. } => vec![positions.0],
                Arranging::Inverse(of) => vec![of.0],
                Arranging::Shuffle => vec![],
                Arranging::Sort { keys: x, .. } | Arranging::Destinations(x) => vec![x.0],
                Arranging::Match { sides, .. } => sides.map(|side| side.0).into(),
            },
            Permute { x, by } | Matched { x, by } => vec![x.0, by.0],
            Retrieve { x, asked: Asked::InSecret(Secret(at)) | Asked::By(_, Clear(at)) } => {
                vec![x.0, *at]
            }
            Fetch { x, by } => vec![x.0, by[0].0, by[1].0],
            Polynomial { segment: index, .. }
            | Rest { segment: index, .. }
            | Exp2 { segment: index, .. }
            | Lookup { index, .. } => {
                vec![index.0]
            }
            Flip { x, indices, .. } => indices.iter().map(|index| index.0).chain([x.0]).collect(),
        }
    }
}

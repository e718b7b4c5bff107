//! The steps of a plan.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Arrange, Circuit, Pass, Picking, Polynomial, Route, Scaling, StoredSecret};
use crate::conv::Conv;
use crate::layout::Layout;
use crate::shape::{Lanes, Matmul};
use crate::table::Part;
use crate::{DType, Graph, HostId, NodeId, Op, PlacementId, Scalar, Tensor, Type};

/// The position of a step in its plan, which also names the value that it makes.
pub type StepId = usize;

/// The elements that go through a step together. A few such chunks fit in a core's cache.
pub const CHUNK: usize = 1 << 14;

/// The accumulators of the range guard. Each misses a fault with probability at most 1/2.
pub const FAULT_WORDS: usize = 41;

/// The number of chunks of a tensor. An empty tensor has one.
pub fn chunk_count(len: usize) -> usize {
    len.div_ceil(CHUNK).max(1)
}

/// The elements in one chunk of a tensor.
pub fn chunk_range(len: usize, chunk: usize) -> Range<usize> {
    chunk * CHUNK..len.min((chunk + 1) * CHUNK)
}

/// The integers modulo 2, 2^64 or 2^128.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ring {
    /// Booleans, each in the low bit of a byte.
    Bit,
    /// 64-bit words.
    Z64,
    /// 128-bit words.
    Z128,
}

impl Ring {
    /// The bits of an element.
    pub fn bits(self) -> u32 {
        match self {
            Ring::Bit => 1,
            Ring::Z64 => 64,
            Ring::Z128 => 128,
        }
    }

    /// The bytes of an element in memory.
    pub fn size(self) -> usize {
        self.bits().div_ceil(8) as usize
    }
}

/// How parties P0, P1 and P2 hold a value x. Each form turns into later ones for free (except
/// `Split` into `Pair`), while going back takes messages, so values stay as late as their uses allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Form {
    /// Everyone has x.
    Public,
    /// x = x0 + x1 + b. P0 has the planes (x0, x1), P1 has (b, x1) and P2 has (b, x0).
    Replicated,
    /// x = a + b. P0 has a, and both others have b.
    Split,
    /// A `Sum` in which P0's part is zero.
    Pair,
    /// Each party has one summand. Placements without a dealer use no other secret form.
    Sum,
}

impl Form {
    /// The first form that both turn into for free.
    pub(crate) fn join(self, other: Form) -> Form {
        match (self.min(other), self.max(other)) {
            (Form::Split, Form::Pair) => Form::Sum,
            (_, later) => later,
        }
    }
}

/// The hosts that run a step.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Site {
    /// The placement whose members they are.
    pub placement: PlacementId,
    /// The members in the order of their roles, then any host that gives or gets a value.
    pub hosts: Vec<HostId>,
    /// How many of the hosts are members.
    pub members: usize,
    /// On a checked placement, which of its two computations they run.
    pub pass: Pass,
}

impl Site {
    /// All the members of `placement`.
    pub fn of(graph: &Graph, placement: PlacementId) -> Site {
        let hosts = graph.members(placement);
        let pass = if graph.checked() == Some(placement) { Pass::Forward } else { Pass::Only };
        Site { placement, members: hosts.len(), hosts, pass }
    }

    /// Hosts that use only the keys of their pairs, of whom the first few are its `members`.
    pub fn among(hosts: Vec<HostId>, members: usize) -> Site {
        Site { placement: hosts[0], hosts, members, pass: Pass::Only }
    }
}

/// One term of [`Kernel::Linear`].
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Term {
    /// What the input is multiplied by.
    pub coefficient: i128,
    /// The form of the input.
    pub form: Form,
}

/// A map that is linear in each of two operands.
#[derive(Clone, Debug, Serialize)]
pub enum Bilinear {
    /// The elementwise product.
    Elementwise,
    /// The matrix product.
    Matmul(Matmul),
    /// A convolution of an input by weights.
    Conv(Conv),
}

impl Bilinear {
    /// The products in each element of the result.
    pub fn terms(&self) -> usize {
        match self {
            Bilinear::Elementwise => 1,
            Bilinear::Matmul(matmul) => matmul.k,
            Bilinear::Conv(conv) => conv.terms(),
        }
    }

    /// The rows, the terms and the columns of each of its matrix products, whose results lie one below
    /// the other. A convolution's rows are its filters.
    pub fn shape(&self) -> [usize; 3] {
        match self {
            Bilinear::Elementwise => [1; 3],
            Bilinear::Matmul(matmul) => [matmul.m, matmul.k, matmul.n],
            Bilinear::Conv(conv) => [conv.filters, conv.terms(), conv.positions()],
        }
    }

    /// The elements of an operand, if every product reads it as the same matrix.
    pub fn common_matrix(&self, operand: usize) -> Option<usize> {
        let [m, k, n] = self.shape();
        match (self, operand) {
            (Bilinear::Elementwise, _) => None,
            (Bilinear::Matmul(it), _) => it.is_one_matrix(operand).then(|| [m * k, k * n][operand]),
            (Bilinear::Conv(it), 0) => {
                (it.is_pointwise() && it.batch * it.groups == 1).then(|| k * n)
            }
            (Bilinear::Conv(it), _) => (it.groups == 1).then(|| m * k),
        }
    }

    /// The operand that is the right matrix, which every row of the result reads.
    pub fn right_operand(&self) -> usize {
        usize::from(!matches!(self, Bilinear::Conv(_)))
    }

    /// The fewest elements of the result that are worth a task. Each task reads the whole right matrix, and
    /// packs it too unless all tasks have the same.
    fn band(&self) -> usize {
        const ROWS: usize = 128;
        match (self, self.shape()) {
            (Bilinear::Matmul(it), [m, ..]) if it.is_transposed_times_vector() => 8 * m,
            (_, [.., n]) if self.common_matrix(self.right_operand()).is_some() => ROWS * n,
            (_, [m, _, n]) => 4 * m.min(ROWS) * n,
        }
    }
}

/// Which local products give a party its part of a product.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum ProductRule {
    /// Replicated operands give a `Sum` of xy, for up to two products a party.
    Exact,
    /// Replicated operands give a `Sum` of 2xy, for one product a party.
    Doubled,
    /// One operand is public, and multiplies each plane of the other.
    Planewise,
}

/// What a step computes. `width` is always the number of low bits that matter: the bits above it
/// are arbitrary, and are not sent. `moose-mpc` documents each protocol.
#[derive(Clone, Debug, Serialize)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Kernel {
    /// What the step's `load` read: a tensor, or this party's shares.
    Load,
    /// A tensor that follows from the graph and the shapes.
    Constant(#[serde(skip)] Tensor),
    /// An op in the clear.
    Evaluate {
        #[serde(skip)]
        op: Arc<Op>,
        result: Scalar,
    },
    /// Sends a tensor to the last host. If there are two before it, both do, and it compares their copies.
    Transfer(Type),
    /// Each host sends the others a hash of its tensor, and fails unless all are the same.
    Compare,
    /// Fails if an element of a tensor is NaN, or past this magnitude.
    CheckBound(f64),
    /// Keeps a tensor for the step's `save`.
    Save,
    /// A part of what the step's `load_table` read.
    LoadPart { part: Part, dtype: DType },
    /// Keeps the table that this `write_table` makes of tensors, for the step's `save_table`.
    SaveTable(#[serde(skip)] Arc<Op>),
    /// Keeps this party's shares for the step's `save`.
    SaveShares(StoredSecret),
    /// A tensor as ring elements. Fails if an encoding is past `limit`.
    Encode { fraction: i32, limit: Option<u128> },
    /// Ring elements as a tensor.
    Decode { fraction: i32, width: u32, ty: Type },

    /// A public tensor of one value.
    Fill(i128),
    /// A `Split` of uniform words that no party knows.
    Random,
    /// `offset` plus the terms, in `form`.
    Linear { terms: Vec<Term>, offset: i128, form: Form },
    /// The same planes in the step's ring.
    Resize { from: Ring },
    /// Divides a `Split` by 2^`bits`, rounding at random.
    Shift { bits: u32 },
    /// Keeps the low `bits` of each part of a `Split`.
    Field { bits: u32 },
    /// Moves elements.
    Rearrange(Arc<Layout>),
    /// Moves the elements of shares or of a tensor, as the tensors after it say.
    Pick(Arc<Picking>),
    /// Sums each lane, keeping every partial sum if `running`.
    Sum { lanes: Lanes, running: bool },
    /// A party's part of a product.
    Product { map: Box<Bilinear>, rule: ProductRule },
    /// The entry that an `Index` points to, times its sign, as a `Pair`.
    Column(Arc<[i128]>),
    /// Fault accumulators for a `Sum` of bits that must all be zero.
    Require {
        #[serde(skip)]
        reason: &'static str,
    },

    /// Shares what member `owner` has.
    Share { owner: usize, width: u32 },
    /// Shares what the host after the members has.
    ShareFromClient,
    /// Shares what host `owner` has on a placement without a dealer.
    Scatter { owner: usize },
    /// Opens a `Replicated` value to host `to`, or a `Split` to P0.
    Reveal { to: usize, width: u32 },
    /// Opens a value on a placement without a dealer to host `to`.
    Gather { to: usize, width: u32 },
    /// Turns a `Sum` into a `Split` or, if `pair`, a `Pair` into a `Replicated`. On a checked placement a
    /// `Column` is exchanged at once, and then its `Index` is an input too.
    Exchange { width: u32, pair: bool },
    /// Turns a `Split` into a `Replicated` of `to` bits. If that is more than `width`, the value is
    /// under 2^(`width` - 2). The planner may lower `width` as far as `least`.
    Extend { width: u32, least: u32, to: u32 },
    /// As `Extend`, but gives a `Sum`.
    Widen { width: u32, least: u32, to: u32 },
    /// An elementwise product as a `Sum` of `to` bits, or the square of one input. The first inputs are
    /// `splits`, each with a `width` and a `least` as for `Extend`. Any other is `Replicated`.
    Multiply { splits: Vec<[u32; 2]>, to: u32 },
    /// For a `Split` x in `ring`, tests (x + `offset`) / 2^`skip`: whether it is negative or whether
    /// it is zero, as the circuit's question says. Gives a `Sum` of bits.
    Test { ring: Ring, offset: i128, skip: u32, circuit: Arc<Circuit> },
    /// An `Index` of the sign of a `Split` in `ring`, and of the highest window that it reaches. The
    /// lowest window starts at bit `first`, which is at least -2.
    Magnitude { ring: Ring, first: i32, circuit: Arc<Circuit> },
    /// A `Split` bit as a number, in a `Pair`.
    Inject { width: u32 },
    /// A `Split` bit times a value: a `Pair` if the value is `replicated`, or a `Sum` for a `Split`.
    /// If `unflips`, that `Split` is also multiplied by the sign of each `Index` after it.
    Select { width: u32, replicated: bool, unflips: bool },
    /// A position in a table of 2^`bits` entries, from a `Split` in `ring` less its low `skip` bits.
    Index { ring: Ring, skip: u32, bits: u32 },
    /// A `Split` times the sign of each `Index` after it, as a `Sum`.
    Unflip { width: u32 },
    /// 2 to the fractions of both parts of a `Split`, times the sign of its `Index`, as a `Pair`
    /// with twice `precision` fraction bits.
    Exp2 { fraction: u32, precision: u32, width: u32 },
    /// For an `Index` and the `Split` that it was cut from, that segment's polynomial times the index's
    /// sign, as a `Sum` of `to` bits.
    Polynomial { table: Arc<Polynomial>, to: u32 },
    /// For a `Split` and a `Split` bit: that bit, times the entry at the `bits` bits above the low `skip`,
    /// times 2 to the fraction below them, as a `Sum` of `to` bits. The powers of the fraction's two parts
    /// have `precision` bits, and `dropped` go after the first is multiplied in.
    Power {
        skip: u32,
        bits: u32,
        entries: Arc<[i128]>,
        precision: u32,
        dropped: u32,
        scaling: Scaling,
        to: u32,
    },
    /// Fault accumulators for a `Split` that must be within 2^`limit`, and has `fraction` bits.
    Guard { limit: u32, width: u32, fraction: i32 },
    /// Fails at P1 and P2 if any of its hosts has failed, or the accumulators in all inputs do not
    /// sum to zero. The first `holders` hosts have accumulators.
    /// `earlier` are checks in loops, whose accumulators from all finished iterations count too.
    Verdict { holders: usize, earlier: Vec<StepId> },
    /// Fails at its members if any of its hosts has failed.
    Veto,
    /// The members, who have seen a stop pass, say so to the others.
    Proceed,
    /// As `Verdict`, at all four members of a checked placement, and with a `Verify` before its bit is opened.
    /// Each host gives so many `words`: none, its objection, or also its accumulators from other placements.
    /// The circuit tests a digest of the total for zero.
    CheckedVerdict { words: Vec<usize>, earlier: Vec<StepId>, circuit: Arc<Circuit> },
    /// Fails at the members of a checked placement if one of them has cheated in an earlier step.
    Verify,
    /// A key that all members of a checked placement learn, and none could know before the steps that it
    /// waits for. The checks that wait for it draw their subsets from it.
    Coin,
    /// The mirrored pass's shares of an input, which its forward step has received or loaded.
    MirroredInput { is_whole: bool },
    /// Makes lists of positions. They are no ring elements, so the step has no ring.
    Arrange(Arc<Arrange>),
    /// The `Sum` that stands at this position among the lists of its input.
    Summand(usize),
    /// Moves the rows of its last input, by the lists of the others.
    Route(Arc<Route>),
    /// Rows of a `Replicated` table as a `Sum`, at the positions in its second input.
    Retrieve(super::Retrieval),

    /// Opens a loop, whose hosts are all that have a step in it. Its value is the index. If
    /// `is_conditional`, an iteration may not be reached or may end early.
    Loop { start: i64, steps: u64, is_conditional: bool },
    /// Its input in the first iteration, and then what the loop's end was given for it.
    Carry,
    /// Ends the loop unless a boolean is true. The members have it, and the first tells the other hosts.
    While,
    /// Closes a loop. Its inputs are the next values of the carries.
    EndLoop,
}

impl Kernel {
    /// Whether it opens comparisons or positions, which are uniform only if every check before it passed.
    pub fn is_sort(&self) -> bool {
        matches!(self, Kernel::Arrange(arrange) if arrange.opens())
    }

    /// Whether a shuffle decides what it sends, so that its predicted cost is an estimate.
    pub fn is_estimated(&self) -> bool {
        matches!(self, Kernel::Arrange(arrange) if matches!(**arrange, Arrange::Sort(..)))
    }
}

/// How the tasks of a step read their inputs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    /// A task for each chunk reads the same chunk of each input.
    Chunks,
    /// A task for each [span](Step::span) of chunks reads whole inputs.
    Gathers,
    /// One task reads whole inputs.
    Whole,
}

/// One step of a plan. A host reads an input only if it ran the step that made it.
#[derive(Clone, Debug, Serialize)]
pub struct Step {
    /// The op that it is part of.
    pub node: NodeId,
    /// Who runs it.
    pub site: Arc<Site>,
    /// What it computes.
    pub kernel: Kernel,
    /// The values that it reads.
    pub inputs: Vec<StepId>,
    /// Steps that must finish first, though it does not read them: the stop of a release, and the
    /// checks of a stop. A host waits for those that it runs.
    pub after: Vec<StepId>,
    /// The ring that it works in, unless it works on tensors in the clear.
    pub ring: Option<Ring>,
    /// The number of elements that it works on.
    pub len: usize,
}

/// A check that can fail a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    /// The step's hosts check in the clear that their value is within this magnitude.
    Owner(f64),
    /// The step's hosts check in the clear that their value is neither NaN nor infinite.
    Finite,
    /// An operand is checked in secret. Magnitudes up to this pass, and three times it never do.
    Guard(f64),
    /// This condition is checked in secret.
    Domain(&'static str),
}

impl Limit {
    /// The condition on the mantissas and exponents that a client sends.
    pub const WELL_FORMED: &str = "a client's floats are well formed";
}

impl Step {
    /// How its tasks read their inputs.
    pub fn access(&self) -> Access {
        use Kernel::*;
        match &self.kernel {
            // A chunk of under eight rows would use only part of each cache line that it reads.
            Rearrange(layout) if layout.transposed_width() > Some(CHUNK / 8) => Access::Whole,
            // Each chunk's task would read every input, which for many is quadratic.
            Rearrange(_) if self.inputs.len() > 64 => Access::Whole,
            Encode { .. } | Rearrange(_) => Access::Gathers,
            Product { map, .. } if !matches!(**map, Bilinear::Elementwise) => {
                let has_bands = self.len >= 2 * CHUNK * chunk_count(map.band());
                if has_bands { Access::Gathers } else { Access::Whole }
            }
            Load
            | Constant(_)
            | Evaluate { .. }
            | Transfer(_)
            | Compare
            | CheckBound(_)
            | Save
            | LoadPart { .. }
            | SaveTable(_)
            | SaveShares(_)
            | Decode { .. }
            | Sum { .. }
            | Verdict { .. }
            | CheckedVerdict { .. }
            | MirroredInput { is_whole: true }
            | Pick(_)
            | Loop { .. }
            | Carry
            | While
            | EndLoop
            | Arrange(_)
            | Summand(_)
            | Retrieve(_)
            | Route(_) => Access::Whole,
            _ => Access::Chunks,
        }
    }

    /// The number of its tasks.
    pub fn tasks(&self) -> usize {
        chunk_count(self.len).div_ceil(self.span())
    }

    /// The chunks that one task makes. A large product is cut into *bands* of rows, so that the first are
    /// sent while the others are multiplied.
    pub fn span(&self) -> usize {
        match (self.access(), &self.kernel) {
            (Access::Whole, _) => chunk_count(self.len),
            (Access::Gathers, Kernel::Product { map, .. }) => chunk_count(map.band()),
            _ => 1,
        }
    }

    /// The elements that a task works on.
    pub fn range(&self, task: usize) -> Range<usize> {
        let each = self.span() * CHUNK;
        task * each..self.len.min((task + 1) * each)
    }

    /// The role that is sent what P0 deals in a task. P1 and P2 take turns, so that their links carry
    /// the same load.
    pub fn dealt_to(&self, task: usize) -> usize {
        1 + (self.node + task) % 2
    }

    /// The words that the host in `role` gives a stop: its objection, then any accumulators.
    pub fn stop_words(&self, role: usize) -> usize {
        if matches!(self.kernel, Kernel::Verdict { holders, .. } if role < holders) {
            self.len
        } else {
            1
        }
    }

    /// The position of `host` among the step's hosts.
    pub fn role(&self, host: HostId) -> Option<usize> {
        self.site.hosts.iter().position(|&each| each == host)
    }

    /// What the step checks.
    pub fn limit(&self) -> Option<Limit> {
        match self.kernel {
            Kernel::Encode { fraction, limit: Some(raw) } => {
                Some(Limit::Owner(libm::ldexp(raw as f64, -fraction)))
            }
            Kernel::CheckBound(f64::MAX) => Some(Limit::Finite),
            Kernel::Guard { limit, fraction, .. } => {
                Some(Limit::Guard(libm::ldexp(1.0, limit as i32 - fraction)))
            }
            Kernel::Require { reason } => Some(Limit::Domain(reason)),
            _ => None,
        }
    }
}

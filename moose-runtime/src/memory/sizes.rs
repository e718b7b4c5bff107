//! The most memory that one step takes: its value, and its scratch space while it runs.
//!
//! Each figure is read off a kernel. `tests/test_memory.py` holds them above the measured peaks.

use moose_core::plan::{Arrange, Bilinear, Form, Kernel, Matching, ProductRule, Step};
use moose_core::shape::size;
use moose_core::{DType, HostId, Op, Scalar, Type, host};

use crate::executor::band_packing;

/// Host kernels compute in float64, int64 or uint64.
const CARRIER: u64 = 8;

fn elements(ty: &Type) -> u64 {
    size(&ty.shape) as u64
}

/// The bytes of a tensor in the clear.
pub(crate) fn tensor_bytes(ty: &Type) -> u64 {
    elements(ty) * ty.scalar.dtype.size() as u64
}

fn word_bytes(step: &Step) -> u64 {
    step.ring.map_or(CARRIER, |ring| ring.size() as u64)
}

/// The most that a party holds of a step's value, which is two planes of words. Each pass of a checked
/// placement has steps of its own.
pub(crate) fn share_bytes(step: &Step) -> u64 {
    2 * step.len as u64 * word_bytes(step)
}

/// The bytes that `host` holds for each element of a step's value. A load's are its type's.
pub(super) fn element_bytes(step: &Step, host: HostId) -> u64 {
    let planes = match &step.kernel {
        Kernel::Constant(tensor) => return tensor.dtype().size() as u64,
        Kernel::LoadPart { .. } if step.ring.is_some() => 2,
        Kernel::Evaluate { result: Scalar { dtype, .. }, .. } | Kernel::LoadPart { dtype, .. } => {
            return if *dtype == DType::String { host::TEXT_BYTES } else { dtype.size() as u64 };
        }
        Kernel::Transfer(ty) | Kernel::Decode { ty, .. } => return ty.scalar.dtype.size() as u64,
        // Up to three lists and three sums, a list that is new, or up to two.
        Kernel::Arrange(arrange) => {
            return match **arrange {
                Arrange::Seek(Matching { rows: [left, _], .. }) => {
                    4 + 32 * left as u64 / step.len.max(1) as u64 + 1
                }
                Arrange::Found(_) => 20,
                _ => 8,
            };
        }
        Kernel::Route(_) | Kernel::Summand(_) | Kernel::Retrieve(_) => 1,
        Kernel::Save | Kernel::SaveShares(_) | Kernel::Require { .. } | Kernel::Guard { .. } => 0,
        Kernel::ShareFromClient if step.role(host) == Some(step.site.members) => 0,
        &Kernel::Reveal { to, .. } | &Kernel::Gather { to, .. } => {
            u64::from(step.role(host) == Some(to))
        }
        Kernel::Encode { .. } | Kernel::Fill(_) | Kernel::Exchange { pair: false, .. } => 1,
        Kernel::Random | Kernel::Widen { .. } | Kernel::Multiply { .. } => 1,
        // While it waits it holds a plane for each power.
        Kernel::Polynomial { table, .. } => table.columns.len() as u64,
        Kernel::Linear { form, .. } if *form != Form::Replicated => 1,
        Kernel::Product { rule, .. } if *rule != ProductRule::Planewise => 1,
        _ => 2,
    };
    planes * word_bytes(step)
}

/// What a step that is one task needs beyond its inputs and its value. `operands` and `result` are
/// the types of its op, as far as they are known.
pub(super) fn scratch(step: &Step, host: HostId, operands: &[Type], result: Option<&Type>) -> u64 {
    let (len, word) = (step.len as u64, word_bytes(step));
    match &step.kernel {
        Kernel::Evaluate { op, .. } => result.map_or(0, |ty| host_scratch(op, operands, ty)),
        // The sender copies it into a message. The receiver's buffer doubles as frames arrive.
        Kernel::Transfer(ty) if step.role(host) < Some(step.site.members) => tensor_bytes(ty),
        Kernel::Transfer(ty) => 2 * step.site.members as u64 * tensor_bytes(ty),
        Kernel::Product { map, .. } => match &**map {
            // The result in strips, a copy of the smaller operand, and where each matrix starts.
            Bilinear::Matmul(matmul) => {
                let [m, k, n] = [matmul.m, matmul.k, matmul.n].map(|length| length as u64);
                (len + k * m.min(n)) * word + 16 * len / (m * n).max(1)
            }
            // The result in strips, and an image for each thread.
            Bilinear::Conv(conv) => {
                let images = len / (conv.filters * conv.positions()).max(1) as u64;
                let at_once = images.min(crate::threads::count() as u64);
                (len + at_once * conv.image_len() as u64) * word
            }
            Bilinear::Elementwise => 0,
        },
        // A row of totals for each thread, which takes whole lanes or at least 16 rows of one.
        Kernel::Sum { lanes, .. } => {
            let parts = lanes.outer.max(lanes.len / 16).clamp(1, crate::threads::count());
            (parts * lanes.inner) as u64 * word
        }
        // A band of one-hot rows and a copy, a whole key's vector, the sums twice, and six keys' messages.
        Kernel::Retrieve(it) => {
            ((2 * it.band() + 4) * it.rows) as u64 * word
                + 2 * len * word
                + 2 * step.bytes(step.len)
        }
        // A summand before and after it is gathered, and as messages that wait to go out or to be read.
        Kernel::Route(route) => {
            (3 + 2 * u64::from(route.is_checked)) * route.longest() as u64 * word
        }
        Kernel::Arrange(arrange) => match **arrange {
            // The keys: shuffled, masked, in messages both ways, and beside their positions. Then the
            // permutations, the unsorted runs, and the wires of a whole level of comparisons.
            Arrange::Sort(ref route, ref sort) => {
                let each = 14 * u64::from(route.width.div_ceil(64)) * CARRIER + 80;
                len.max(sort.few as u64) * each * (2 + u64::from(route.is_checked)) / 2
            }
            // Pseudonyms and pads, in order and dealt out, and for the right side the store's equations.
            Arrange::Seek(Matching { rows: [left, right], .. }) => (80 * left + 160 * right) as u64,
            // A route of words, or the factors of a permutation and the words that they were drawn from.
            _ => (4 + 3 * u64::from(step.is_checked())) * len * CARRIER,
        },
        // The whole result, before it is cut into chunks.
        Kernel::Rearrange(_) => len * word,
        // The result, and each position as an `i128`, an index and an offset.
        Kernel::Pick(_) => len * (2 * word + 32),
        _ => 0,
    }
}

/// What the bands of a product need beyond the chunks that they have made: the blocks that they share, and
/// on each thread a band with its parts, a packed block of each operand and an image.
pub(super) fn band_scratch(step: &Step) -> u64 {
    /// The strips and panels of one thread.
    const WORKSPACE: u64 = 4 << 20;
    let Kernel::Product { map, .. } = &step.kernel else { return 0 };
    let image = match &**map {
        Bilinear::Elementwise => return 0,
        Bilinear::Matmul(_) => 0,
        Bilinear::Conv(conv) => conv.image_len(),
    };
    let each = (4 * step.range(0).len() + image) as u64 * word_bytes(step) + WORKSPACE;
    band_packing(step).map_or(0, |(_, room)| room)
        + each * crate::threads::count().min(step.tasks()) as u64
}

/// What a host op needs beyond its inputs and its value.
pub(super) fn host_scratch(op: &Op, operands: &[Type], result: &Type) -> u64 {
    let shapes: Vec<&[usize]> = operands.iter().map(|ty| &ty.shape[..]).collect();
    let is_converted = |ty: &Type| {
        let is_carrier = ty.scalar.dtype.size() as u64 == CARRIER && ty.scalar.fixed.is_none();
        !is_carrier || ty.scalar.dtype != result.scalar.dtype
    };
    let carried = |converted: bool| {
        let all = operands.iter().chain([result]).filter(|ty| is_converted(ty) == converted);
        CARRIER * all.map(elements).sum::<u64>()
    };
    match op {
        // These move elements as they are, along even strides.
        Op::Reshape { .. }
        | Op::Squeeze { .. }
        | Op::ExpandDims { .. }
        | Op::PermuteDims { .. } => 0,
        Op::Slice { .. } | Op::Flip { .. } | Op::BroadcastTo { .. } => 0,
        // One lane is reduced where it lies.
        Op::Sum { .. } | Op::Mean { .. } | Op::Max { .. } | Op::Min { .. }
            if elements(result) == 1 =>
        {
            carried(true)
        }
        // The bound is for any dtype, and so includes a conversion of each operand and of the result.
        _ => host::working_bytes(op, &shapes, &result.shape)
            .saturating_sub(carried(false) + tensor_bytes(result)),
    }
}

/// The same for each element of the longest value of an op on the columns of a table.
pub(super) fn row_scratch(op: &Op) -> u64 {
    CARRIER
        * match op.definition().family {
            // Hash tables, and keys with their positions.
            _ if matches!(op, Op::DenseRank) => 12,
            "Rows" | "Order" => 6,
            _ => 2,
        }
}

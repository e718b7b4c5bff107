//! The most memory that one step takes: its value, and its scratch space while it runs.
//!
//! Each figure is read off a kernel. `tests/test_memory.py` holds them above the measured peaks.

use moose_core::plan::{Bilinear, Form, Kernel, ProductRule, Step};
use moose_core::shape::size;
use moose_core::{DType, HostId, Op, Type};

/// Host kernels compute in float64, int64 or uint64.
const CARRIER: u64 = 8;
/// A position that a layout lists: as an `i128`, as an index and as an offset.
const LISTED: u64 = 48;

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

/// The most that a party holds of a step's value, which is two planes of words.
pub(crate) fn share_bytes(step: &Step) -> u64 {
    2 * step.len as u64 * word_bytes(step)
}

/// The bytes that `host` holds for each element of a step's value. A load's are its type's.
pub(super) fn element_bytes(step: &Step, host: HostId) -> u64 {
    let planes = match &step.kernel {
        Kernel::Constant(tensor) => return tensor.dtype().size() as u64,
        Kernel::Evaluate { result, .. } => return result.dtype.size() as u64,
        Kernel::Transfer(ty) | Kernel::Decode { ty, .. } => return ty.scalar.dtype.size() as u64,
        Kernel::Save | Kernel::SaveShares(_) | Kernel::Require { .. } | Kernel::Guard { .. } => 0,
        Kernel::ShareFromClient if step.role(host) == Some(step.site.members) => 0,
        &Kernel::Reveal { to, .. } | &Kernel::Gather { to, .. } => {
            u64::from(step.role(host) == Some(to))
        }
        Kernel::Encode { .. } | Kernel::Fill(_) | Kernel::Exchange { pair: false, .. } => 1,
        Kernel::Linear { form, .. } if *form != Form::Replicated => 1,
        Kernel::Product { rule, .. } if *rule != ProductRule::Planewise => 1,
        _ => 2,
    };
    planes * word_bytes(step)
}

/// What a step that is one task needs beyond its inputs and its value. `operands` and `result` are
/// the types of its op, as far as they are known.
pub(super) fn scratch(step: &Step, operands: &[Type], result: Option<&Type>) -> u64 {
    let (len, word) = (step.len as u64, word_bytes(step));
    match &step.kernel {
        Kernel::Evaluate { op, .. } => result.map_or(0, |ty| host_scratch(op, operands, ty)),
        // The receiver's buffer doubles as frames arrive, and is copied when it does.
        Kernel::Transfer(ty) => 3 * tensor_bytes(ty),
        Kernel::Product { map, .. } => match &**map {
            // The result in strips, a copy of the smaller operand, and where each matrix starts.
            Bilinear::Matmul(matmul) => {
                let [m, k, n] = [matmul.m, matmul.k, matmul.n].map(|length| length as u64);
                (len + k * m.min(n)) * word + 16 * len / (m * n).max(1)
            }
            // The result in strips, and an image for each thread.
            Bilinear::Conv(conv) => {
                let images = len / (conv.filters * conv.positions()).max(1) as u64;
                let at_once = images.min(rayon::current_num_threads() as u64);
                (len + at_once * conv.image_len() as u64) * word
            }
            Bilinear::Elementwise => 0,
        },
        Kernel::Sum { lanes, .. } => lanes.inner as u64 * word,
        // Keys and payload: shuffled, masked, in messages both ways, and reshared. Then the
        // permutations, the unsorted runs, and the wires of a whole level of comparisons.
        Kernel::Sort { .. } => len * (14 * word + 80),
        // The whole result, before it is cut into chunks.
        Kernel::Rearrange(_) => len * word,
        _ => 0,
    }
}

/// What a host op needs beyond its inputs and its value.
pub(super) fn host_scratch(op: &Op, inputs: &[Type], result: &Type) -> u64 {
    use Op::*;
    let (out, first) = (elements(result), inputs.first().map_or(0, elements));
    let is_carrier = |ty: &Type| ty.scalar.dtype.size() as u64 == CARRIER;
    // Integers are compared as `i128`, which holds both int64 and uint64.
    let is_wide =
        result.scalar.dtype == DType::Bool && inputs.iter().all(|ty| ty.scalar.dtype.is_integer());
    let width = if is_wide { 2 * CARRIER } else { CARRIER };
    let is_used_as_it_is = |ty: &&Type| {
        let common =
            if result.scalar.dtype == DType::Bool { DType::Float64 } else { result.scalar.dtype };
        is_carrier(ty) && ty.scalar.dtype == common
    };
    let converted: u64 = inputs.iter().filter(|ty| !is_used_as_it_is(ty)).map(elements).sum();
    let narrowed = if is_carrier(result) && result.scalar.fixed.is_none() { 0 } else { out };
    let conversions = width * converted + CARRIER * narrowed;
    let longest_axis = result.shape.iter().max().map_or(0, |&length| length as u64);
    match op {
        Identity | Shape | Reshape { .. } | Squeeze { .. } | ExpandDims { .. } => 0,
        PermuteDims { .. } | Slice { .. } | Flip { .. } | BroadcastTo { .. } | Tile { .. } => 0,
        Cast { .. } => CARRIER * first,
        // They fill booleans, and cast them.
        Zeros { .. } | Ones { .. } | OneHot { .. } => {
            out + LISTED * first + result.scalar.fixed.map_or(0, |_| CARRIER * out)
        }
        Concat { .. } | Stack { .. } => CARRIER * converted,
        Take { .. } | Select { .. } => LISTED * inputs.get(1).map_or(0, elements),
        Pad { .. } => conversions + 3 * CARRIER * out + LISTED * longest_axis,
        // Values paired with their positions, and the lanes gathered and put back.
        Sort { .. } | Argsort { .. } | TopK { .. } => conversions + CARRIER * (3 * first + out),
        CumulativeSum { .. } | Softmax { .. } | LogSoftmax { .. } | LayerNorm { .. } | Inv => {
            conversions + 3 * CARRIER * out
        }
        Matmul => {
            conversions + 2 * CARRIER * out / result.shape.last().map_or(1, |&n| n.max(1) as u64)
        }
        // The patches of one image, and then the bias spread over the result and added to it.
        Conv { .. } => {
            let trailing =
                |ty: &Type, from: usize| size(ty.shape.get(from..).unwrap_or(&[])) as u64;
            let terms = inputs.get(1).map_or(0, |weights| trailing(weights, 1));
            let patches = terms.saturating_mul(trailing(result, 2)).min(1 << 50);
            conversions + CARRIER * (patches + 2 * out)
        }
        // It pools one axis at a time, so each axis may have the longer of its two lengths.
        MaxPool { .. } | AvgPool { .. } => {
            let lengths = inputs.iter().take(1).flat_map(|x| x.shape.iter().zip(&result.shape));
            let between = lengths.fold(1u64, |all, (&a, &b)| all.saturating_mul(a.max(b) as u64));
            6 * CARRIER * between.min(1 << 50) + LISTED * longest_axis
        }
        // A reduction over some axes moves them together, and gathers its lanes.
        _ if out < first && out > 1 => conversions + 2 * CARRIER * first,
        // An elementwise op spreads each smaller operand over the result.
        _ => {
            conversions + width * out * inputs.iter().filter(|ty| elements(ty) < out).count() as u64
        }
    }
}

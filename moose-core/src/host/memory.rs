//! Refusing a host op for which there is no memory, since a failed allocation aborts the process.

use crate::shape::size;
use crate::{Op, Result};

/// Less than this is not worth asking about: a process that lacks it cannot report an error either.
const ALWAYS_THERE: u64 = 16 << 20;

/// The bytes of an element in a kernel: a float64 or a 64-bit integer.
const CARRIER: u64 = 8;
/// The same for integers that are compared or checked, which are widened to 128 bits.
const WIDE: u64 = 16;
/// A listed position: as a 128-bit index, as an optional position, and twice as an offset.
const POSITION: u64 = 64;

/// What a string is taken to need, with its text. Its length is private, so no plan can know it.
pub const TEXT_BYTES: u64 = 64;

/// Fails unless the allocator can give `bytes` more at this moment.
pub fn ensure_room(bytes: u64) -> Result<()> {
    if bytes < ALWAYS_THERE {
        return Ok(());
    }
    let has_room = can_reserve::<Aligned>(bytes) || can_reserve::<u8>(bytes);
    ensure!(has_room, "it needs about {} MiB of memory, which is more than is left", bytes >> 20);
    Ok(())
}

/// An allocator maps a block with this alignment straight from the system. Asking for such a block
/// leaves its own memory as it was, so that the op still gets the pages that were freed last.
#[repr(align(131072))]
struct Aligned(#[expect(dead_code, reason = "it gives the type a size")] u8);

/// The pages are never touched, so asking costs no memory.
fn can_reserve<T>(bytes: u64) -> bool {
    let (mut trial, len) = (Vec::<T>::new(), bytes.div_ceil(size_of::<T>() as u64));
    let has_room = usize::try_from(len).is_ok_and(|len| trial.try_reserve_exact(len).is_ok());
    // The optimiser would remove an allocation that nothing uses, and assume that it succeeded.
    std::hint::black_box(&mut trial);
    has_room
}

/// The bytes that it takes to find the shape of the result: `pad` lists each padded position.
pub(super) fn layout_bytes(op: &Op, operands: &[&[usize]]) -> u64 {
    let Op::Pad { pad_width, .. } = op else { return 0 };
    let widths = pad_width.for_axes(operands[0].len()).unwrap_or_default();
    let padded = operands[0].iter().zip(widths).filter(|(_, width)| *width != [0, 0]);
    let lengths = padded.flat_map(|(&len, [before, after])| [before, len, after]);
    POSITION.saturating_mul(lengths.fold(0, usize::saturating_add) as u64)
}

/// At least the bytes that [`evaluate`](super::evaluate) allocates at once, its result included,
/// for operands of any dtype with these shapes. For `select`, `result` is the shape of `x`.
pub fn working_bytes(op: &Op, operands: &[&[usize]], result: &[usize]) -> u64 {
    let len = |shape: &[usize]| size(shape) as u64;
    let (read, written) = (operands.iter().map(|shape| len(shape)).sum::<u64>(), len(result));
    let longest_axis = result.iter().max().map_or(0, |&n| n as u64);
    // Most kernels convert each operand, compute a result, and convert that to its dtype.
    let converted = CARRIER * (read + 2 * written);
    let besides = match op {
        Op::Shape | Op::Identity => return 0,
        Op::Zeros { .. } | Op::Ones { .. } => return (1 + CARRIER) * written,
        Op::Take { .. } | Op::Select { .. } => POSITION * operands.get(1).map_or(0, |it| len(it)),
        // A pad with a value chooses, as `where` does, between that and a pad with zeros.
        Op::Pad { .. } => layout_bytes(op, operands).saturating_add(4 * CARRIER * written),
        // They read float64s where those lie.
        _ if op.definition().family == "Parts" => return 2 * CARRIER * written,
        _ if op.is_on_rows() => return super::rows::working_bytes(op, operands, result),
        Op::Constant { .. } => WIDE * written,
        // A hash table of the distinct values as it grows, and their sorted list.
        Op::DenseRank => return 12 * CARRIER * written,
        Op::Text { .. } | Op::Unpack => return TEXT_BYTES * written,
        Op::Label { .. } => return (WIDE + 2 * TEXT_BYTES) * written,
        Op::TextHash => return (CARRIER + WIDE) * written,
        Op::Fingerprint | Op::Pack { .. } => return CARRIER * (read + written),
        // A string is three words, besides its text.
        Op::Repeat { .. } | Op::Scan { .. } => CARRIER * written,
        // One column of a segment.
        Op::Totals { .. } => CARRIER * len(operands[1]),
        Op::Exact { kind } if !kind.is_elementwise() => CARRIER * read,
        // The place of each element, and of each value that is written.
        Op::Put { .. } | Op::AddAt { .. } => {
            let each = op.reader().and_then(|take| take.lanes(operands[0]).ok());
            let each = each.map_or(0, |lanes| len(&[lanes.outer, lanes.inner]));
            (POSITION + 2 * CARRIER * each).saturating_mul(len(operands[1])) + CARRIER * written
        }
        _ if op.is_on_indices() => (CARRIER + WIDE) * read + 4 * CARRIER * written,
        _ if op.is_on_ranks() => (CARRIER + WIDE) * (read + written),
        Op::OneHot { .. } => WIDE * read,
        // Where each product's two matrices start.
        Op::Matmul => 4 * CARRIER * len(&result[..result.len().saturating_sub(2)]),
        // The patches of one image, and the two operands of the sum with the bias.
        Op::Conv { .. } => {
            let patches = len(&operands[1][1..]).saturating_mul(len(&result[2..]));
            CARRIER.saturating_mul(patches.saturating_add(2 * written))
        }
        // Axes are pooled in turn, so a partial result may be as long as either shape on each.
        Op::MaxPool { .. } | Op::AvgPool { .. } => {
            let lengths = operands[0].iter().zip(result).map(|(&x, &y)| x.max(y) as u64);
            let partial = lengths.fold(1, u64::saturating_mul);
            (6 * CARRIER).saturating_mul(partial).saturating_add(POSITION * longest_axis)
        }
        // A copy of each operand at the shape of the result.
        _ if op.is_comparison() => WIDE * (read + 2 * written),
        _ if op.definition().family == "Layout" => 0,
        // A reordered or gathered copy of the lanes, and a lane's pairs of value and index.
        _ if ["Reductions", "Order"].contains(&op.definition().family) => (CARRIER + WIDE) * read,
        // Those that work along an axis also keep a gathered copy.
        Op::Softmax { .. } | Op::LogSoftmax { .. } | Op::LayerNorm { .. } => 4 * CARRIER * written,
        _ if op.is_linear_algebra() => CARRIER * crate::linalg::working_elements(op, operands),
        // Each operand that has to be broadcast.
        _ => {
            CARRIER * written * operands.iter().filter(|shape| len(shape) != written).count() as u64
        }
    };
    converted.saturating_add(besides)
}

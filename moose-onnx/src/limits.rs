//! Refuses tensors that cannot fit, before anything is allocated for them.

use moose_core::op::Padding;
use moose_core::shape::{self, Tuple};
use moose_core::{Op, Result};

/// The shares of a tensor of this many elements take 32 GiB or more at each party.
const MOST_ELEMENTS: usize = 1 << 31;
/// The most that `Pad` may add to an axis. Planning lists each position along it.
const MOST_PADDING: usize = 1 << 22;
/// A folded constant may have this many elements beyond those that the model stores.
pub const MOST_NEW_ELEMENTS: usize = 1 << 24;
/// The memory that an element of a constant may take on its way to a file: in a weight, as a
/// float64 and copies of it, and in the graph, as a node of JSON and its text.
pub const BYTES_PER_WEIGHT: usize = 24;
pub const BYTES_PER_LITERAL: usize = 96;

pub fn check_padding(op: &Op) -> Result<()> {
    let Op::Pad { pad_width: Padding(widths), .. } = op else { return Ok(()) };
    let widest = widths.iter().flatten().max().copied().unwrap_or(0);
    ensure!(widest <= MOST_PADDING, "a padding of {widest} is past the limit of {MOST_PADDING}");
    Ok(())
}

pub fn check_shape(shape: &[usize]) -> Result<()> {
    ensure!(
        shape::size(shape) <= MOST_ELEMENTS,
        "a tensor of shape {} is past the limit of 2^31 elements",
        Tuple(shape)
    );
    Ok(())
}

/// Fails unless this process may still allocate `bytes`. An allocation that fails aborts it, so a
/// reservation, which touches no page, is tried first.
pub fn check_memory(bytes: usize) -> Result<()> {
    let mut probe = Vec::<u8>::new();
    let is_granted = probe.try_reserve_exact(bytes).is_ok();
    // Without a use, the compiler may drop the reservation and assume that it succeeded.
    std::hint::black_box(&probe);
    ensure!(is_granted, "it needs {} MiB, and there is not that much memory left", bytes >> 20);
    Ok(())
}

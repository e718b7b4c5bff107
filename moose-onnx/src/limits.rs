//! Refuses tensors that cannot fit, before anything is allocated for them.

use moose_core::op::Padding;
use moose_core::shape::{self, Tuple};
use moose_core::typed::Folding;
use moose_core::{Op, Result, host};

use crate::program::Class;

/// The shares of a tensor of this many elements take 32 GiB or more at each party.
const MOST_ELEMENTS: usize = 1 << 31;
/// The most that `Pad` may add to an axis. Planning lists each position along it.
const MOST_PADDING: usize = 1 << 22;
/// What may be folded beyond the elements that the model stores. One machine imports a model, so
/// functions that differ between maths libraries are folded too.
pub const FOLDING: Folding = Folding { largest: 1 << 24, budget: 1 << 28, is_reproducible: false };
/// Each stored element may be transposed, scaled or joined this many times.
const FOLDS_PER_ELEMENT: usize = 16;
/// The memory that an element of a constant may take on its way to a file: in a weight, as a
/// float64 and copies of it, and in the graph, as a node of JSON and its text.
const BYTES_PER_WEIGHT: u64 = 24;
const BYTES_PER_LITERAL: u64 = 96;

/// Raises the limits on folding for `len` elements that the model stores.
pub fn allow_for(folding: &mut Folding, len: usize) {
    folding.largest += len;
    folding.budget += FOLDS_PER_ELEMENT * len;
}

pub fn check_padding(op: &Op) -> Result<()> {
    let Op::Pad { pad_width: Padding(widths), .. } = op else { return Ok(()) };
    let widest = widths.iter().flatten().max().copied().unwrap_or(0);
    ensure!(
        widest <= MOST_PADDING,
        "a padding of {widest} is past the limit of {MOST_PADDING}; have the data owner pad the input"
    );
    Ok(())
}

pub fn check_shape(shape: &[usize]) -> Result<()> {
    ensure!(
        shape::size(shape) <= MOST_ELEMENTS,
        "a tensor of shape {} is past the limit of 2^31 elements; give smaller inputs with --size, or export the model for them",
        Tuple(shape)
    );
    Ok(())
}

/// Fails unless there is memory for a constant of `len` elements, on its way to a file.
pub fn check_memory(len: usize, class: Class) -> Result<()> {
    let each = if class == Class::Literal { BYTES_PER_LITERAL } else { BYTES_PER_WEIGHT };
    host::ensure_room(len as u64 * each)
}

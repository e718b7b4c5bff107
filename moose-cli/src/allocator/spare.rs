//! The large blocks that were freed last, for the next thread that wants one of that size.
//!
//! Up to 32 MiB, where mimalloc looks for room depends on the thread that asks. A chain of ops that
//! moves between threads would touch fresh pages while those that it has just freed lie unused, and
//! so outgrow its estimate.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::Mutex;

use mimalloc::MiMalloc;
use moose_core::lock;

/// The size of the smallest.
pub(super) const LEAST: usize = 1 << 20;

/// A block of mimalloc's that nothing uses.
struct Block(*mut u8, Layout);

// SAFETY: it owns its memory, which any thread may use or free.
unsafe impl Send for Block {}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: it came from mimalloc with this layout, and nothing else has it.
        unsafe { MiMalloc.dealloc(self.0, self.1) };
    }
}

/// An op's operands, latest first.
static SPARE: Mutex<[Option<Block>; 2]> = Mutex::new([None, None]);

/// Whether mimalloc could make a block with this layout from a spare one. It maps those with a
/// larger alignment from the system.
#[inline]
pub(super) fn is_large(layout: Layout) -> bool {
    layout.size() >= LEAST && layout.align() <= 64 << 10
}

/// Whether blocks with this layout are kept here once they are freed.
#[inline]
pub(super) fn hold(layout: Layout) -> bool {
    is_large(layout) && layout.size() <= 32 << 20
}

/// A block with this layout. If there is none, mimalloc gets the others back to make one from.
pub(super) fn take(layout: Layout) -> Option<*mut u8> {
    let found = lock(&SPARE).iter_mut().find_map(|it| it.take_if(|block| block.1 == layout));
    if found.is_none() {
        release();
    }
    found.map(|block| std::mem::ManuallyDrop::new(block).0)
}

/// Frees a block.
///
/// # Safety
///
/// It came from mimalloc with this layout, and is not used again.
pub(super) unsafe fn give(block: *mut u8, layout: Layout) {
    let [latest, earlier] = &mut *lock(&SPARE);
    if let Some(before) = latest.replace(Block(block, layout)) {
        *earlier = Some(before);
    }
}

/// Gives the blocks back to mimalloc.
pub(super) fn release() {
    *lock(&SPARE) = [None, None];
}

//! The process's allocator: mimalloc, but for blocks the size of a chunk, which come from `slabs`.
//! Chunks come and go at a high rate, and a fresh page costs more than filling it.

#![allow(unsafe_code)]

mod slabs;
mod spare;

use std::alloc::{GlobalAlloc, Layout};

use mimalloc::MiMalloc;

/// `mi_option_purge_delay` in `mimalloc.h`, which the bindings do not name.
const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;

/// The allocator of the command and of the Python package.
pub struct Allocator;

/// A block from the slabs, which is null if they have no room, or else a spare one if there is one.
#[inline]
fn reused(layout: Layout) -> Option<*mut u8> {
    if slabs::hold(layout) {
        return Some(slabs::take(layout.size()));
    }
    spare::is_large(layout).then(|| spare::take(layout)).flatten()
}

// SAFETY: a block's layout alone decides whether it is the slabs' or mimalloc's, so each is given
// back only its own, and both meet the contract. A spare block is mimalloc's, with the same layout.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the same.
        reused(layout).unwrap_or_else(|| unsafe { MiMalloc.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let Some(block) = reused(layout) else {
            // SAFETY: the caller's promises are the same.
            return unsafe { MiMalloc.alloc_zeroed(layout) };
        };
        if !block.is_null() {
            // SAFETY: the block has that many bytes.
            unsafe { block.write_bytes(0, layout.size()) };
        }
        block
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `alloc` with this layout.
        unsafe {
            if slabs::hold(layout) {
                slabs::give(block)
            } else if spare::hold(layout) {
                spare::give(block, layout)
            } else {
                MiMalloc.dealloc(block, layout)
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller promises that the new size is valid with this alignment, and that the
        // block has `layout`. The copy is of bytes that both blocks have.
        unsafe {
            let resized = Layout::from_size_align_unchecked(size, layout.align());
            if !slabs::hold(layout) && !slabs::hold(resized) {
                if spare::is_large(resized) {
                    spare::release();
                }
                return MiMalloc.realloc(block, layout, size);
            }
            let new = self.alloc(resized);
            if !new.is_null() {
                new.copy_from_nonoverlapping(block, layout.size().min(size));
                self.dealloc(block, layout);
            }
            new
        }
    }
}

/// Keeps freed pages for a minute rather than a second, so that the next op or run reuses them.
pub fn keep_pages() {
    // SAFETY: options must be set before other threads start, and `main` calls this first.
    unsafe { libmimalloc_sys::mi_option_set_default(PURGE_DELAY, 60_000) };
}

/// Gives the free pages back to the system now.
pub fn release() {
    slabs::release();
    spare::release();
    // SAFETY: any thread may call this at any time.
    unsafe { libmimalloc_sys::mi_collect(true) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn live_blocks_never_overlap_whichever_thread_frees_them() {
        // Each block is filled with its own byte, which any overlap would change.
        let shared = std::sync::Mutex::new(Vec::<(usize, Layout, u8)>::new());
        let churn = |mut state: u64| {
            for round in 0..1500 {
                state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                let (size, align) = match round % 9 {
                    0 => (spare::LEAST, 8),
                    _ => (1 + (state >> 33) as usize % (1 << (14 + round % 7)), 1 << (round % 8)),
                };
                let layout = Layout::from_size_align(size, align).unwrap();
                // SAFETY: each block is used within its layout, by one thread at a time, and freed once.
                unsafe {
                    let block = Allocator.alloc_zeroed(layout);
                    assert!(block.addr().is_multiple_of(layout.align()));
                    let bytes = std::slice::from_raw_parts_mut(block, size);
                    assert!(*bytes == *vec![0; size]);
                    bytes.fill(round as u8);
                    let mut live = shared.lock().unwrap();
                    live.push((block.expose_provenance(), layout, round as u8));
                    if live.len() < 60 {
                        continue;
                    }
                    let (address, old, byte) = live.swap_remove((state >> 20) as usize % 60);
                    drop(live);
                    let moved = Allocator.realloc(
                        std::ptr::with_exposed_provenance_mut(address),
                        old,
                        size,
                    );
                    let kept = std::slice::from_raw_parts(moved, old.size().min(size));
                    assert!(*kept == *vec![byte; kept.len()]);
                    Allocator.dealloc(moved, Layout::from_size_align(size, old.align()).unwrap());
                }
                if round % 500 == 0 {
                    release();
                }
            }
        };
        std::thread::scope(|scope| (1..4).for_each(|seed| drop(scope.spawn(move || churn(seed)))));
    }
}

//! Blocks of 10 to 512 KiB, cut from slabs of 2 MiB that mimalloc supplies.
//!
//! mimalloc would set aside up to 4 MiB for each such size on each thread, which more than doubles
//! the memory of a small run, and its page faults. Here all sizes share a slab, as runs of cells. The
//! blocks that were freed last are given out first, since they are still in the core's cache.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use mimalloc::MiMalloc;
use moose_core::lock;

/// Each block follows a cache line that holds its [`Place`].
const LINE: usize = 64;
/// The extra lines leave room for that, and for a message's header, beside a power of two of bytes.
/// They also keep the operands of a loop out of each other's cache sets.
const CELL: usize = (16 << 10) + 2 * LINE;
/// The cells of the largest block.
const MOST_CELLS: usize = 32;
const SLAB: Layout = match Layout::from_size_align(u128::BITS as usize * CELL, LINE) {
    Ok(layout) => layout,
    Err(_) => panic!("a line is a power of two"),
};
/// How many freed blocks a shard keeps whole.
const RECENT: usize = 16;

/// Threads take these in turn, so that each has a lock of its own.
static SHARDS: [Mutex<Shard>; 32] = [const { Mutex::new(Shard::EMPTY) }; 32];

/// Where a block lies.
#[derive(Clone, Copy)]
struct Place {
    shard: u32,
    slab: u32,
    first: u32,
    cells: u32,
}

/// Its alignment keeps a list of them out of the slabs, whose lock is held while the list grows.
#[repr(align(128))]
struct Slab {
    /// Null while no cell is in use.
    start: *mut u8,
    /// A bit for each cell.
    free: u128,
}

// SAFETY: a slab owns its memory, which any thread may use or free.
unsafe impl Send for Slab {}

#[repr(align(128))]
struct Shard {
    slabs: Vec<Slab>,
    /// For each number of cells less one, the first slab that may have so many in a row.
    first_fit: [u32; MOST_CELLS],
    /// The first `kept` are blocks that were freed and whose cells are not marked so, oldest first.
    recent: [Place; RECENT],
    kept: usize,
}

/// A bit for each cell at which `cells` free ones start.
fn runs(mut free: u128, cells: u32) -> u128 {
    let mut len = 1;
    while len < cells {
        let step = len.min(cells - len);
        (free, len) = (free & free >> step, len + step);
    }
    free
}

impl Place {
    fn mask(self) -> u128 {
        ((1 << self.cells) - 1) << self.first
    }
}

impl Shard {
    const EMPTY: Shard = Shard {
        slabs: Vec::new(),
        first_fit: [0; MOST_CELLS],
        recent: [Place { shard: 0, slab: 0, first: 0, cells: 0 }; RECENT],
        kept: 0,
    };

    fn take(&mut self, shard: u32, cells: u32) -> Option<Place> {
        if let Some(at) = self.recent[..self.kept].iter().rposition(|it| it.cells == cells) {
            let place = self.recent[at];
            self.recent.copy_within(at + 1..self.kept, at);
            self.kept -= 1;
            return Some(place);
        }
        let at = &mut self.first_fit[cells as usize - 1];
        while self.slabs.get(*at as usize).is_some_and(|slab| runs(slab.free, cells) == 0) {
            *at += 1;
        }
        if *at as usize == self.slabs.len() {
            self.slabs.try_reserve(1).ok()?;
            self.slabs.push(Slab { start: null_mut(), free: u128::MAX });
        }
        let slab = &mut self.slabs[*at as usize];
        if slab.start.is_null() {
            super::spare::release();
            // SAFETY: the layout is not empty.
            slab.start = Some(unsafe { MiMalloc.alloc(SLAB) }).filter(|it| !it.is_null())?;
        }
        let place =
            Place { shard, slab: *at, first: runs(slab.free, cells).trailing_zeros(), cells };
        slab.free &= !place.mask();
        Some(place)
    }

    fn give(&mut self, place: Place) {
        if self.kept == RECENT {
            self.free_oldest();
        }
        self.recent[self.kept] = place;
        self.kept += 1;
    }

    /// An empty slab goes back to mimalloc, where other threads and larger blocks can have it.
    fn free_oldest(&mut self) {
        let place = self.recent[0];
        self.recent.copy_within(1.., 0);
        self.kept -= 1;
        self.first_fit.iter_mut().for_each(|at| *at = place.slab.min(*at));
        let slab = &mut self.slabs[place.slab as usize];
        slab.free |= place.mask();
        if slab.free == u128::MAX {
            // SAFETY: it came from mimalloc with this layout, and none of it is in use.
            unsafe { MiMalloc.dealloc(std::mem::replace(&mut slab.start, null_mut()), SLAB) };
        }
    }
}

/// Whether blocks with this layout are kept here. Below these sizes, mimalloc's pages are small.
#[inline]
pub(super) fn hold(layout: Layout) -> bool {
    (10 << 10..=MOST_CELLS * CELL - LINE).contains(&layout.size()) && layout.align() <= LINE
}

/// A block of a `size` that the slabs [`hold`], or null.
pub(super) fn take(size: usize) -> *mut u8 {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static OWN: Cell<Option<usize>> = const { Cell::new(None) });
    let own = OWN.get().unwrap_or_else(|| THREADS.fetch_add(1, Ordering::Relaxed) % SHARDS.len());
    OWN.set(Some(own));
    let mut shard = lock(&SHARDS[own]);
    let Some(place) = shard.take(own as u32, (size + LINE).div_ceil(CELL) as u32) else {
        return null_mut();
    };
    // SAFETY: the cells are inside the slab, start at a whole line, and are now this block's alone.
    unsafe {
        let line = shard.slabs[place.slab as usize].start.add(place.first as usize * CELL);
        line.cast::<Place>().write(place);
        line.add(LINE)
    }
}

/// Frees a block.
///
/// # Safety
///
/// It came from [`take`], and is not used again.
pub(super) unsafe fn give(block: *mut u8) {
    // SAFETY: `take` wrote its place there.
    let place = unsafe { block.sub(LINE).cast::<Place>().read() };
    lock(&SHARDS[place.shard as usize]).give(place);
}

/// Gives every slab that is not in use back to mimalloc.
pub(super) fn release() {
    for mut shard in SHARDS.iter().map(lock) {
        (0..shard.kept).for_each(|_| shard.free_oldest());
    }
}

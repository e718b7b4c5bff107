//! Large buffers that fail with an error instead of an abort, and fill quickly.

use std::cell::Cell;
use std::hint::black_box;

use bytemuck::Zeroable;

use crate::error::{Error, Result};
use crate::system::{can_map, process_limit};

/// What must stay free for allocations that abort when they fail: small ones, and libraries' own.
const MARGIN: usize = 32 << 20;

/// How much a thread allocates between two looks at the margin.
const CHECK_EVERY: usize = 1 << 20;

/// Checks that `bytes` can be had. It comes before allocations that would abort if they failed.
pub(crate) fn check_room(bytes: usize) -> Result<()> {
    if is_due(bytes) { probe(bytes) } else { Ok(()) }
}

/// Checks that there is room to collect `count` strings, of `text_bytes` in all.
pub(crate) fn check_room_for_strings(count: usize, text_bytes: u64) -> Result<()> {
    // A list that grows by doubling holds up to three slots for each string.
    let slots = count.saturating_mul(3 * size_of::<String>());
    check_room(slots.saturating_add(text_bytes as usize))
}

/// Counts `bytes`, and says whether it is time to look at the margin.
fn is_due(bytes: usize) -> bool {
    thread_local!(static UNCHECKED: Cell<usize> = const { Cell::new(0) });
    let unchecked = UNCHECKED.get().saturating_add(bytes);
    UNCHECKED.set(if unchecked < CHECK_EVERY { unchecked } else { 0 });
    unchecked >= CHECK_EVERY
}

/// Takes `bytes` and the margin and gives them back, which touches no page.
fn probe(bytes: usize) -> Result<()> {
    check_machine(bytes)?;
    // The system is asked first, since an allocator keeps the address space that it has taken, in
    // pieces that may be too small for what follows. It takes them with room to spare.
    if can_map(bytes.saturating_add(4 * MARGIN)) {
        return Ok(());
    }
    let mut room = Vec::<u8>::new();
    room.try_reserve_exact(bytes.saturating_add(MARGIN)).map_err(|_| out_of_memory())?;
    // An allocation that nothing uses may be optimised away.
    black_box(&mut room);
    Ok(())
}

/// Linux grants more memory than a machine or a container has, and kills the process once it is
/// used. Asking for the limit reads several files, so only large sizes are worth it.
fn check_machine(bytes: usize) -> Result<()> {
    if bytes > 8 * MARGIN && bytes as u64 > process_limit() { Err(out_of_memory()) } else { Ok(()) }
}

/// Prepares a buffer that was just allocated, unless it has eaten into the margin.
fn accept<T>(buffer: &Vec<T>) -> Result<()> {
    ask_for_huge_pages(buffer);
    if is_due(buffer.capacity() * size_of::<T>()) { probe(0) } else { Ok(()) }
}

/// `len` zeros, whose pages are not touched until they are written.
pub(crate) fn zeroed<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    check_machine(len.saturating_mul(size_of::<T>()))?;
    let buffer = bytemuck::allocation::try_zeroed_vec(len).map_err(|()| out_of_memory())?;
    accept(&buffer)?;
    Ok(buffer)
}

/// Makes room for `more` elements.
pub(crate) fn reserve<T>(buffer: &mut Vec<T>, more: usize) -> Result<()> {
    if more > buffer.capacity() - buffer.len() {
        check_machine(buffer.len().saturating_add(more).saturating_mul(size_of::<T>()))?;
        buffer.try_reserve(more).map_err(|_| out_of_memory())?;
        accept(buffer)?;
    }
    Ok(())
}

/// Makes room for a guess at what is to come, if there is room. Some allocators grow a buffer by
/// copying it, which takes twice its memory, while pages that are never written take none.
pub(crate) fn expect<T>(buffer: &mut Vec<T>, more: usize) {
    let fits = check_room(buffer.len().saturating_add(more).saturating_mul(size_of::<T>())).is_ok();
    if fits && buffer.try_reserve_exact(more).is_ok() {
        ask_for_huge_pages(buffer);
    }
}

pub(crate) fn out_of_memory() -> Error {
    Error::new("there is not enough memory to hold it")
}

/// With small pages, faulting them in costs more than reading a cached file into them.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn ask_for_huge_pages<T>(buffer: &Vec<T>) {
    let (start, len) = (buffer.as_ptr().cast::<u8>(), buffer.capacity() * size_of::<T>());
    if len >= 4 << 20 {
        // SAFETY: `sysconf` has no preconditions. The range is the pages that `buffer` lies in, and
        // this advice changes neither their contents nor their protection. Taking whole pages keeps
        // the allocator's mapping in one piece, so that it can still grow without a copy.
        unsafe {
            let before = start.addr() % libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let first_page = start.wrapping_sub(before).cast_mut().cast();
            libc::madvise(first_page, before + len, libc::MADV_HUGEPAGE);
        }
    }
}

#[cfg(not(target_os = "linux"))]
fn ask_for_huge_pages<T>(_: &Vec<T>) {}

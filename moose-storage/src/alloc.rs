//! Large buffers that fail with an error instead of an abort, and fill quickly.

use bytemuck::Zeroable;

use crate::error::{Error, Result};

/// `len` zeros, whose pages are not touched until they are written.
pub(crate) fn zeroed<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    let buffer = bytemuck::allocation::try_zeroed_vec(len).map_err(|()| out_of_memory())?;
    ask_for_huge_pages(&buffer);
    Ok(buffer)
}

/// Makes room for `more` elements.
pub(crate) fn reserve<T>(buffer: &mut Vec<T>, more: usize) -> Result<()> {
    if more > buffer.capacity() - buffer.len() {
        buffer.try_reserve(more).map_err(|_| out_of_memory())?;
        ask_for_huge_pages(buffer);
    }
    Ok(())
}

/// Makes room for a guess at what is to come, if there is room. Some allocators grow a buffer by
/// copying it, which takes twice its memory, while pages that are never written take none.
pub(crate) fn expect<T>(buffer: &mut Vec<T>, more: usize) {
    if buffer.try_reserve_exact(more).is_ok() {
        ask_for_huge_pages(buffer);
    }
}

fn out_of_memory() -> Error {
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

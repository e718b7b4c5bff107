//! Large buffers that fail with an error instead of an abort, and fill quickly.

use bytemuck::Zeroable;

use crate::error::{Error, Result};

/// `len` zeros, whose pages are not touched until they are written.
pub(crate) fn zeroed<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    let mut buffer = bytemuck::allocation::try_zeroed_vec(len).map_err(|()| out_of_memory())?;
    ask_for_huge_pages(&mut buffer[..]);
    Ok(buffer)
}

/// Makes room for `more` elements.
pub(crate) fn reserve<T>(buffer: &mut Vec<T>, more: usize) -> Result<()> {
    buffer.try_reserve(more).map_err(|_| out_of_memory())
}

/// Makes room for exactly `more` elements, which are about to be written.
pub(crate) fn reserve_exact<T>(buffer: &mut Vec<T>, more: usize) -> Result<()> {
    buffer.try_reserve_exact(more).map_err(|_| out_of_memory())
}

fn out_of_memory() -> Error {
    Error::new("there is not enough memory to hold it")
}

/// With small pages, faulting them in costs more than reading a cached file into them.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn ask_for_huge_pages<T>(buffer: &mut [T]) {
    const HUGE_PAGE: usize = 2 << 20;
    let (start, len) = (buffer.as_mut_ptr().cast::<u8>(), size_of_val(buffer));
    if len >= 2 * HUGE_PAGE {
        let skip = start.addr().next_multiple_of(HUGE_PAGE) - start.addr();
        // SAFETY: the range lies inside `buffer`, and this advice changes neither its contents nor
        // its protection. A refusal only costs speed.
        unsafe { libc::madvise(start.add(skip).cast(), len - skip, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn ask_for_huge_pages<T>(_: &mut [T]) {}

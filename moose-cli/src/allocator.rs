//! Tuning mimalloc. Chunks come and go at a high rate, and a fresh page costs more than filling it.

#![allow(unsafe_code)]

/// `mi_option_purge_delay` in `mimalloc.h`, which the bindings do not name.
const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;

/// Keeps freed pages for a minute rather than a second, so that the next op or run reuses them.
pub fn keep_pages() {
    // SAFETY: options must be set before other threads start, and `main` calls this first.
    unsafe { libmimalloc_sys::mi_option_set_default(PURGE_DELAY, 60_000) };
}

/// Gives the free pages back to the system now.
pub fn release() {
    // SAFETY: any thread may call this at any time.
    unsafe { libmimalloc_sys::mi_collect(true) };
}

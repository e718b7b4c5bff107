//! Surviving a format library that panics on a corrupt file, as Parquet's does on a short page.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};

use crate::error::{Result, bail};

thread_local!(static GUARDED: Cell<bool> = const { Cell::new(false) });

/// Turns a panic in `work` into an error.
pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let was_guarded = GUARDED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    GUARDED.set(was_guarded);
    outcome.unwrap_or_else(|_| bail!("it is corrupt: the library for its format gave up"))
}

/// Keeps panics that this crate turns into errors off stderr, and leaves all others as they were.
/// It wraps the process's panic hook, so it is for a program's `main` to call.
pub fn silence_caught_panics() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if !GUARDED.get() {
            report(panic);
        }
    }));
}

//! Calling Python from Moose's threads.
//!
//! Python ends any thread that takes the GIL while it shuts down, which aborts a Rust one. So its exit
//! waits for the calls that have begun, and no more begin.

use std::sync::{PoisonError, RwLock};

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::run::runtime;

/// Each call reads this for as long as it lasts.
static IS_EXITING: RwLock<bool> = RwLock::new(false);

/// Calls `function`, unless Python is exiting. If it fails, nobody is left to tell.
pub fn call(function: Py<PyAny>) {
    let is_exiting = IS_EXITING.read().unwrap_or_else(PoisonError::into_inner);
    if !*is_exiting {
        Python::try_attach(|py| function.into_bound(py).call0().is_ok());
    }
}

/// Must come before the first [`call`].
pub fn stop_at_exit(py: Python) -> PyResult<()> {
    static REGISTERED: PyOnceLock<()> = PyOnceLock::new();
    let register =
        || py.import("atexit")?.call_method1("register", (wrap_pyfunction!(stop, py)?,)).map(drop);
    REGISTERED.get_or_try_init(py, register).copied()
}

#[pyfunction]
fn stop(py: Python) {
    // After a fork, a reader may be a thread that no longer exists.
    if runtime().is_ok() {
        py.detach(|| *IS_EXITING.write().unwrap_or_else(PoisonError::into_inner) = true);
    }
}

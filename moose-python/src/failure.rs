//! Errors on their way to Python.

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

pyo3::create_exception!(
    pymoose._native,
    Failure,
    PyRuntimeError,
    "A failure whose arguments are its message, the position of its op or None, and its kind."
);

/// A mistake in what the caller passed, which Python's traceback already points at.
pub fn invalid(error: impl ToString) -> PyErr {
    PyValueError::new_err(error.to_string())
}

/// A mistake in a graph.
pub fn of_graph(error: moose_core::Error) -> PyErr {
    of_run(error.into())
}

/// A failed run.
pub fn of_run(error: moose_runtime::Error) -> PyErr {
    let kind = if error.in_doubt { "InDoubt".into() } else { format!("{:?}", error.kind) };
    Failure::new_err((error.to_string(), error.op.map(|op| op.0), kind))
}

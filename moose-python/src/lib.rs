//! `pymoose._native`: what the Python package needs of the Rust crates. `_native.pyi` types it.

mod aes;
mod callback;
mod client;
mod datasets;
mod failure;
mod graph;
mod onnx;
mod op;
mod run;
mod schema;
mod storage;
mod stream;
mod table;
mod tensor;

use pyo3::prelude::*;

#[cfg(feature = "allocator")]
#[global_allocator]
static ALLOCATOR: moose_cli::allocator::Allocator = moose_cli::allocator::Allocator;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use moose_core::Fixed;
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::client::{Client, Started, addresses};
    #[pymodule_export]
    use crate::datasets::Datasets;
    #[pymodule_export]
    use crate::failure::Failure;
    #[pymodule_export]
    use crate::graph::{Builder, Graph, is_valid_name};
    #[pymodule_export]
    use crate::onnx::Model;
    #[pymodule_export]
    use crate::op::{Op, Scalar, definitions};
    #[pymodule_export]
    use crate::run::{Reports, run_local};
    #[pymodule_export]
    use crate::schema::Schema;
    #[pymodule_export]
    use crate::storage::{Store, save_tensors};
    #[pymodule_export]
    use crate::stream::{Conversation, Stream};
    #[pymodule_export]
    use crate::tensor::Held;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    const NARROW_BITS: u32 = Fixed::NARROW_BITS;
    #[pymodule_export]
    const MOST_BITS: u32 = Fixed::MOST_BITS;
    #[pymodule_export]
    const MOST_STEPS: i64 = moose_core::graph::MOST_STEPS;
    #[pymodule_export]
    const DEFAULT_FIXED: (u32, u32) = (Fixed::DEFAULT.integer, Fixed::DEFAULT.fraction);

    /// Runs the `moose` command, and gives its exit status.
    #[pyfunction]
    fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        #[cfg(feature = "allocator")]
        moose_cli::allocator::keep_pages();
        #[cfg(feature = "allocator")]
        let release_memory = moose_cli::allocator::release;
        #[cfg(not(feature = "allocator"))]
        let release_memory = || {};
        py.detach(|| moose_cli::main(arguments, release_memory))
    }
}

//! Graphs, types, host tensors and the planner of Moose. No I/O and no async.

mod tensor;

pub use tensor::{Array, DType, Element, Tensor, row_major};
pub use {half, ndarray};

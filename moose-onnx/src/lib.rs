//! Turns ONNX models into Moose graphs and weights. It knows nothing of protocols.
//!
//! A [`Model`] is read from a file or from bytes, and [translated](Model::translate) node by node.
//! Constants are folded and known spellings fused on the way, and then masks become booleans. The
//! [`Translation`] is [appended](Translation::append) to any graph, or made into
//! [one of its own](Translation::graph).

#[macro_use]
extern crate moose_core;

mod advice;
mod affine;
mod call;
mod choice;
mod compose;
mod control;
mod emit;
mod fuse;
mod generate;
mod guard;
mod inline;
mod label;
mod limits;
mod magnitudes;
mod mask;
mod missing;
mod model;
mod node;
mod ops;
mod order;
mod parameters;
mod picks;
mod program;
mod quantised;
mod rewrite;
mod roots;
mod sensitivity;
mod stable;
mod standalone;
mod table;
mod tensors;
mod texts;
mod translate;
mod trees;
mod undefined;
mod votes;
mod whole;

mod proto {
    include!(concat!(env!("OUT_DIR"), "/onnx.rs"));
}

pub use emit::{Appended, Target, Weights};
pub use generate::{Generation, Generator, PROMPT_FILE, TOKENS_FILE};
pub use model::{Dimension, Model, Port};
pub use ops::supported_ops;
pub use standalone::{Imported, Roles, WEIGHTS_FILE, file_name};
pub use table::Table;
pub use translate::{Options, Output, Translation};

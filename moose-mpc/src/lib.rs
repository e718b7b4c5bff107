//! The ring kernels and secret-sharing protocols of Moose. No sockets.
//!
//! A protocol is one async function over a chunk of a tensor, which all parties run. Its
//! [`Context`] carries a path that names both its messages and its random streams, so concurrent
//! tasks never collide and no mask is used twice. [`run`] picks the protocol for a step of a plan.
//!
//! Three parties have fixed roles. P0 deals: what it sends is made of masks, and it receives
//! nothing that depends on data. So it never waits, and a dealer is the same code. So is a
//! checked placement, whose four parties run each protocol twice and compare digests.

mod bits;
mod context;
mod dispatch;
mod encoding;
pub mod gemm;
mod kept;
mod lists;
mod local;
mod product;
mod protocol;
mod random;
mod share;
mod simd;
mod store;
mod subsets;
mod sums;
mod threads;
mod transcript;
mod wire;
mod word;

pub use context::{Context, Fault, Link, Message, Path};
pub use dispatch::{add_accumulators, arrange, rearrange, run, work};
pub use encoding::{decode, encode};
pub use gemm::Packed;
pub use kept::{Stored, summands_of};
pub use product::blended;
pub use protocol::checked::verify::Comparison;
pub use random::{Key, Keys};
pub use share::{Chunks, Piece};
pub use transcript::Verifier;

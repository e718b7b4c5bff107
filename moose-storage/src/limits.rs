//! The sizes past which a file is refused.

/// The most bytes that compressed data may unpack to.
pub const UNPACKED_BYTES: u64 = 16 << 30;

/// The most that compressed data may grow. One layer of deflate cannot pass 1,032.
pub const EXPANSION: u64 = 2048;

/// The most decoders that one tensor may pass through: a `json.gz` in a `tar.gz` takes four.
pub const DECODER_DEPTH: usize = 6;

/// The most axes of a tensor, as in NumPy.
pub const RANK: usize = 64;

/// The longest `.npy` header.
pub const NPY_HEADER_BYTES: usize = 10_000;

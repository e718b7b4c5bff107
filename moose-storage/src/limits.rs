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

/// What compressed data may unpack to however small it is.
pub const ALWAYS_UNPACKED_BYTES: u64 = 64 << 20;

/// The longest safetensors header, as in the format's own library.
pub const SAFETENSORS_HEADER_BYTES: u64 = 100_000_000;

/// The deepest nesting of JSON, MessagePack or CBOR values, or of HDF5 groups.
pub const NESTING: usize = 100;

/// The most groups and datasets that an HDF5 file may list.
pub const HDF5_OBJECTS: usize = 1_000_000;

/// The longest row of a CSV file.
pub const CSV_ROW_BYTES: usize = 64 << 20;

/// The most shards that one key may name.
pub const SHARDS: usize = 100_000;

/// The most columns of a table that is written.
pub const COLUMNS: usize = 1_000_000;

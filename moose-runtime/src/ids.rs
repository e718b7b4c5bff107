//! The names of runs, and of the instances of a role.

use std::fmt;

use bytes::Bytes;
use prost::Message;
use rand::TryRng;
use rand::rngs::SysRng;

use crate::Error;
use crate::proto::Start;

/// The name of a run on every server.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct RunId(pub [u8; 16]);

impl RunId {
    /// The id of the run that the holder of `certificate` starts.
    pub fn new(certificate: &[u8], start: &Start) -> RunId {
        let mut hash = blake3::Hasher::new_derive_key("moose 1 run id");
        hash.update(blake3::hash(certificate).as_bytes()).update(&start.encode_to_vec());
        let mut id = [0; 16];
        hash.finalize_xof().fill(&mut id);
        RunId(id)
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

/// A random name for one process that acts as a role.
pub(crate) fn new_instance() -> Result<Bytes, Error> {
    let mut instance = vec![0; 16];
    SysRng.try_fill_bytes(&mut instance).map_err(Error::setup)?;
    Ok(instance.into())
}

//! Keeping opaque files, such as stored shares, apart from tensor files.

use std::io::Read;

use crate::error::{Result, bail};

/// How a party's stored share of a secret starts.
const SHARE_SIGNATURE: &[u8; 8] = b"MOOSESHR";

/// The first bytes of a file, which tell its kind.
pub(crate) fn signature(file: impl Read) -> Result<Vec<u8>> {
    let mut start = Vec::with_capacity(SHARE_SIGNATURE.len());
    file.take(SHARE_SIGNATURE.len() as u64).read_to_end(&mut start)?;
    Ok(start)
}

pub(crate) fn check_not_a_share(start: &[u8]) -> Result<()> {
    if start.starts_with(SHARE_SIGNATURE) {
        bail!(
            "it is one party's share of a stored secret, not a tensor: load it on a secret placement"
        );
    }
    Ok(())
}

pub(crate) fn check_key(key: &str) -> Result<()> {
    if key.contains('#') {
        bail!("shares are saved as a file of their own, so the key cannot contain #");
    }
    Ok(())
}

/// An opaque file may replace only one of its own kind.
pub(crate) fn check_replaces(new: &[u8], old: impl Read) -> Result<()> {
    if signature(new)? != signature(old)? {
        bail!(
            "it holds something other than shares, which the save would destroy: use another key"
        );
    }
    Ok(())
}

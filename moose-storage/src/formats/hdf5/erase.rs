//! Getting rid of a dataset's old values. HDF5 leaves what it deletes in the file, as free space.

use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};

use hdf5_pure::{Dataset, File, Layout, RepackOptions};
use moose_core::DType;

use super::{Hdf5, failed, layout};
use crate::encode::Output;
use crate::error::{Result, bail};
use crate::scratch::Scratch;

/// The address and length of each piece of a dataset's values. `None` unless that is all of them:
/// strings lie in a heap, and a compact dataset's values in its header.
fn extents(dataset: &Dataset) -> Option<Vec<(u64, u64)>> {
    layout(dataset).ok().filter(|it| it.info.dtype != DType::String)?;
    match dataset.layout().ok()? {
        Layout::Contiguous { address, size } => Some(Vec::from_iter(address.map(|at| (at, size)))),
        Layout::Chunked { .. } => {
            Some(dataset.chunks().ok()?.iter().map(|it| (it.address, it.storage_size)).collect())
        }
        _ => None,
    }
}

/// Writes zeros over the values of the dataset at `path`, if they can be found and no other name
/// leads to them. If not, returns false, and the file needs [`repack`] once the dataset is deleted.
pub(super) fn zero(old: &Hdf5, path: &str, dataset: &Dataset, output: &Output) -> Result<bool> {
    let (Some(own), Ok(all)) = (extents(dataset), old.datasets()) else { return Ok(false) };
    let shape = dataset.shape().ok();
    let is_alias = |(name, other): (&String, &Dataset)| {
        name != path && other.shape().ok() == shape && extents(other).as_ref() == Some(&own)
    };
    if !own.is_empty() && all.iter().any(is_alias) {
        return Ok(false);
    }
    for (address, len) in own {
        overwrite(old, (address, len), output, |out| {
            Ok(io::copy(&mut io::repeat(0).take(len), out).map(drop)?)
        })?;
    }
    Ok(true)
}

/// Has `write` fill an extent of the old file, in its copy.
pub(super) fn overwrite(
    old: &Hdf5,
    (address, len): (u64, u64),
    output: &Output,
    write: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    old.region.slice(address, len)?;
    (&mut &*output.file).seek(SeekFrom::Start(address))?;
    output.buffered(|out| write(out))
}

/// Writes the file afresh from what can be reached in it. The library refuses whatever it cannot
/// carry over exactly, such as dimension scales, or two names for one dataset.
pub(super) fn repack(output: &Output) -> Result<()> {
    let edited = File::open_streaming(output.path).map_err(failed)?;
    if edited.superblock().base_address.get() != 0 {
        bail!("it starts with a user block, which repacking would drop");
    }
    let (mut packed, _scratch) = Scratch::file(output.path, 0o600)?;
    let mut out = BufWriter::new(&packed);
    hdf5_pure::repack_into(&edited, &mut out, &RepackOptions::new()).map_err(failed)?;
    out.flush()?;
    drop((out, edited));

    let mut file = output.file;
    file.set_len(0)?;
    file.rewind()?;
    packed.rewind()?;
    io::copy(&mut packed, &mut file)?;
    Ok(())
}

//! WebDataset's `.ten`: a list of tensors, each a header chunk and then a chunk of elements.

use indexmap::IndexMap;
use moose_core::Tensor;

use crate::error::{Error, Result, bail};
use crate::raw::{self, Input, Layout};
use crate::source::Region;
use crate::{Context, Document, Listing, Pick, Source, TensorInfo, limits};

const MAGIC: &[u8] = b"~TenBin~";

/// Each tensor under its position.
struct Ten(IndexMap<String, (Layout, Region)>);

pub(super) fn open(source: Source, _: &Context) -> Result<Box<dyn Document>> {
    let region = source.region()?;
    let (mut tensors, mut offset) = (IndexMap::new(), 0);
    while offset < region.len() {
        let layout = parse_header(&chunk(&region, &mut offset)?)
            .ok_or_else(|| Error::new("a tensor's header is corrupt"))?;
        let data = chunk(&region, &mut offset)?;
        if data.len() != layout.byte_len()? {
            bail!(
                "it is corrupt: {} bytes cannot have the shape {:?}",
                data.len(),
                layout.info.shape
            );
        }
        tensors.insert(tensors.len().to_string(), (layout, data));
    }
    Ok(Box::new(Ten(tensors)))
}

/// Reads the magic word, a length, and that many bytes, padded to a multiple of 64.
fn chunk(region: &Region, offset: &mut u64) -> Result<Region> {
    let mut words = [[0; 8]; 2];
    region.read_at(*offset, words.as_flattened_mut())?;
    if words[0] != MAGIC {
        bail!("it is corrupt or not a .ten file");
    }
    let chunk = region.slice(*offset + 16, u64::from_le_bytes(words[1]))?;
    *offset += 16 + chunk.len().next_multiple_of(64);
    Ok(chunk)
}

/// The words of a header are the type's code, a comment, the rank and each axis.
fn parse_header(header: &Region) -> Option<Layout> {
    let bytes = (header.len() <= 8 * (3 + limits::RANK as u64)).then(|| header.bytes().ok())??;
    let ([code, _, rank, axes @ ..], []) = bytes.as_chunks::<8>() else { return None };
    let dtype = raw::dtype_of_code(str::from_utf8(code).ok()?.trim_end_matches('\0'))?;
    let shape = axes.iter().map(|&len| u64::from_le_bytes(len) as usize).collect();
    (u64::from_le_bytes(*rank) == axes.len() as u64).then(|| Layout::plain(dtype, shape))
}

impl Document for Ten {
    fn list(&self) -> Result<Listing> {
        Ok(Listing::named(self.0.iter().map(|(name, (layout, _))| (name, Ok(layout.info.clone())))))
    }

    fn info(&self, pick: Pick) -> Result<Option<TensorInfo>> {
        let (_, (layout, _)) = pick.among(&self.0)?;
        Ok(Some(layout.info.clone()))
    }

    fn load(&self, pick: Pick) -> Result<Tensor> {
        let (_, (layout, data)) = pick.among(&self.0)?;
        layout.read(Input::Stored(data))
    }
}

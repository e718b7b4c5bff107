//! safetensors: a JSON header of offsets, then the elements. An index spreads a model over files.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use indexmap::IndexMap;
use moose_core::{DType, Tensor};
use safetensors::Dtype;
use safetensors::tensor::{Metadata as Header, TensorInfo as Slot};
use serde::Deserialize;
use serde_json::Value;

use crate::encode::{Job, Output};
use crate::error::{Error, Result, bail};
use crate::raw::{self, Input, Layout};
use crate::source::Region;
use crate::{Context, Document, Listing, Metadata, Pick, Source, TensorInfo, alloc, limits};

pub(crate) const INDEX: &str = "safetensors.index.json";

const DTYPES: &[(Dtype, DType)] = &[
    (Dtype::BOOL, DType::Bool),
    (Dtype::I8, DType::Int8),
    (Dtype::I16, DType::Int16),
    (Dtype::I32, DType::Int32),
    (Dtype::I64, DType::Int64),
    (Dtype::U8, DType::Uint8),
    (Dtype::U16, DType::Uint16),
    (Dtype::U32, DType::Uint32),
    (Dtype::U64, DType::Uint64),
    (Dtype::F16, DType::Float16),
    (Dtype::BF16, DType::Bfloat16),
    (Dtype::F32, DType::Float32),
    (Dtype::F64, DType::Float64),
];

struct Safetensors {
    slots: IndexMap<String, Slot>,
    metadata: BTreeMap<String, String>,
    data: Region,
}

pub(super) fn open(source: Source, _: &Context) -> Result<Box<dyn Document>> {
    Ok(Box::new(Safetensors::open(&source)?))
}

impl Safetensors {
    fn open(source: &Source) -> Result<Safetensors> {
        let region = source.region()?;
        let mut len = [0; 8];
        region.read_at(0, &mut len)?;
        let len = u64::from_le_bytes(len);
        if len > limits::SAFETENSORS_HEADER_BYTES {
            let limit = limits::SAFETENSORS_HEADER_BYTES;
            bail!("it is not a safetensors file, or its header passes the limit of {limit} bytes");
        }
        // The shortest axis, `1,`, becomes eight bytes, in a list that grows by doubling.
        alloc::check_room(12 * region.slice(8, len)?.len() as usize)?;
        // Deserialising checks that the tensors' offsets tile the data and match their shapes.
        let header: Header = serde_json::from_slice(&region.slice(8, len)?.bytes()?)
            .map_err(|error| Error::new(error).at("its header is corrupt"))?;
        let data = region.slice(8 + len, header.data_len() as u64)?;
        if region.len() > 8 + len + data.len() {
            bail!("it is corrupt: more follows the last tensor");
        }
        let slots = header.tensors().into_iter().map(|(name, slot)| (name, slot.clone()));
        let mut slots: IndexMap<_, _> = slots.collect();
        slots.sort_unstable_keys();
        let metadata = header.metadata().clone().into_iter().flatten().collect();
        Ok(Safetensors { slots, metadata, data })
    }

    fn bytes(&self, slot: &Slot) -> Result<Region> {
        let (start, end) = slot.data_offsets;
        self.data.slice(start as u64, (end - start) as u64)
    }
}

fn layout(slot: &Slot) -> Result<Layout> {
    match DTYPES.iter().find(|(stored, _)| *stored == slot.dtype) {
        Some(&(_, dtype)) => Ok(Layout::plain(dtype, slot.shape.clone())),
        None => bail!("its dtype is {}: save it as float16 or wider", slot.dtype),
    }
}

impl Document for Safetensors {
    fn list(&self) -> Result<Listing> {
        let entries = self.slots.iter().map(|(name, slot)| (name, layout(slot).map(|it| it.info)));
        let metadata = self.metadata.iter().map(|(key, text)| (key.clone(), text.clone().into()));
        Ok(Listing { metadata: metadata.collect(), ..Listing::named(entries) })
    }

    fn info(&self, pick: Pick) -> Result<Option<TensorInfo>> {
        Ok(Some(layout(pick.among(&self.slots)?.1)?.info))
    }

    fn load(&self, pick: Pick) -> Result<Tensor> {
        let (_, slot) = pick.among(&self.slots)?;
        layout(slot)?.read(Input::Stored(&self.bytes(slot)?))
    }
}

/// Says which file beside it holds each tensor of a model. The folder follows it there.
#[derive(Deserialize)]
pub(crate) struct Index {
    weight_map: IndexMap<String, String>,
    metadata: Option<Metadata>,
}

pub(super) fn open_index(source: Source, _: &Context) -> Result<Box<dyn Document>> {
    Ok(Box::new(serde_json::from_slice::<Index>(&source.text()?).map_err(Error::new)?))
}

impl Index {
    /// The tensor that is picked, and its shard.
    pub fn find(&self, pick: Pick) -> Result<(&String, &String)> {
        pick.among(&self.weight_map)
    }

    fn elsewhere(shard: &str) -> Error {
        Error::new(format_args!("it is in {shard:?}, which is only looked for in a folder"))
    }
}

impl Document for Index {
    fn list(&self) -> Result<Listing> {
        let entries =
            self.weight_map.iter().map(|(name, shard)| (name, Err(Index::elsewhere(shard))));
        Ok(Listing {
            metadata: self.metadata.clone().unwrap_or_default(),
            ..Listing::named(entries)
        })
    }

    fn load(&self, pick: Pick) -> Result<Tensor> {
        Err(Index::elsewhere(self.find(pick)?.1))
    }
}

enum Data<'a> {
    Kept(Region),
    New(&'a Tensor),
}

pub(super) fn save(job: &Job, output: Output) -> Result<()> {
    let new = job.named(str::to_owned)?;
    let (mut tensors, mut metadata) = (Vec::new(), HashMap::new());
    if let Some(old) = job.open_old(Safetensors::open)? {
        for (name, slot) in old.slots.iter().filter(|(name, _)| !new.contains_key(*name)) {
            tensors.push((name.clone(), slot.clone(), Data::Kept(old.bytes(slot)?)));
        }
        metadata.extend(old.metadata);
    }
    for (name, tensor) in new {
        if name == "__metadata__" {
            bail!("safetensors keeps the name __metadata__ for itself");
        }
        let Some(&(dtype, _)) = DTYPES.iter().find(|(_, dtype)| *dtype == tensor.dtype()) else {
            bail!("safetensors cannot hold strings, as {name:?} does");
        };
        let data_offsets = (0, tensor.len() * tensor.dtype().size());
        tensors.push((
            name,
            Slot { dtype, shape: tensor.shape().into(), data_offsets },
            Data::New(tensor),
        ));
    }
    metadata.extend(job.metadata.iter().map(|(key, value)| match value {
        Value::String(text) => (key.clone(), text.clone()),
        other => (key.clone(), other.to_string()),
    }));

    // The widest elements go first, which leaves every tensor aligned.
    tensors.sort_by_key(|(_, slot, _)| Reverse(slot.dtype.bitsize()));
    let mut end = 0;
    for (_, Slot { data_offsets, .. }, _) in &mut tensors {
        *data_offsets = (end, end + data_offsets.1 - data_offsets.0);
        end = data_offsets.1;
    }
    let slots = tensors.iter().map(|(name, slot, _)| (name.clone(), slot.clone())).collect();
    let header =
        Header::new(Some(metadata).filter(|it| !it.is_empty()), slots).map_err(Error::new)?;
    let mut header = serde_json::to_vec(&header).map_err(Error::new)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    output.buffered(|out| {
        out.write_all(&(header.len() as u64).to_le_bytes())?;
        out.write_all(&header)?;
        tensors.iter().try_for_each(|(.., data)| match data {
            Data::Kept(region) => Ok(io::copy(&mut region.cursor(), out).map(drop)?),
            Data::New(tensor) => raw::write(tensor, out),
        })
    })
}

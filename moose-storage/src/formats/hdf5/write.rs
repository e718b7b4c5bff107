//! Writing HDF5, by changing a copy of the old file or an empty one.

use std::collections::{HashMap, HashSet};
use std::io;

use hdf5_pure::{
    AttrValue, Dataset, DatasetBuilder, Datatype, DatatypeByteOrder, File, FileBuilder, Filter,
    FilterId, FilterParameters, Layout, MaxExtent,
};
use indexmap::IndexMap;
use moose_core::{DType, Tensor};

use super::{Hdf5, erase, failed, layout, tidy, types};
use crate::encode::{Job, Output};
use crate::error::{Error, Result, bail};
use crate::source::Region;
use crate::{TensorInfo, alloc, raw};

/// A dataset to create, perhaps in place of an old one.
struct New {
    tensor: Tensor,
    inherits: Option<Inherited>,
}

/// What a dataset takes over from the one that it replaces.
struct Inherited {
    attributes: HashMap<String, AttrValue>,
    attribute_types: HashMap<String, Datatype>,
    /// Only for numbers of the same shape.
    chunks: Option<Chunks>,
}

struct Chunks {
    shape: Vec<u64>,
    max_extents: Option<Vec<MaxExtent>>,
    filters: Vec<Filter>,
}

pub(in crate::formats) fn save(job: &Job, output: Output) -> Result<()> {
    let old = job.open_old(|old| {
        let len = io::copy(&mut old.reader()?, &mut &*output.file)?;
        Hdf5::open(Region::of_file(output.file.try_clone()?, len)?)
    })?;
    if old.is_none() {
        FileBuilder::new().finish_to(output.file).map_err(failed)?;
    }
    let (mut new, mut is_erased) = (IndexMap::new(), true);
    for (path, tensor) in job.named(tidy)? {
        let (tensor, mut inherits) = (raw::without_bfloat16(tensor), None);
        if let Some(old) = &old {
            if let Ok(dataset) = old.file.dataset(&path) {
                // Values that fit take the place of the old ones, and nothing else changes.
                if let Some(extent) = room_for(&tensor, &dataset) {
                    erase::overwrite(old, extent, &output, |out| raw::write(&tensor, out))?;
                    continue;
                }
                inherits = Some(Inherited::of(&dataset, &tensor).map_err(failed)?);
                is_erased &= erase::zero(old, &path, &dataset, &output)?;
            } else if old.file.group(&path).is_ok() {
                bail!("#{path}: it is a group in the file, whose datasets the save would drop");
            }
        }
        new.insert(path, New { tensor, inherits });
    }
    if !new.is_empty() {
        create_all(&new, &output)?;
    }
    if !is_erased {
        let advice = "the old values cannot be removed from it, so save under another name";
        erase::repack(&output).map_err(|error| error.at(advice))?;
    }
    Ok(())
}

/// Where `dataset` has its values, if they lie in one piece exactly as `tensor`'s would.
fn room_for(tensor: &Tensor, dataset: &Dataset) -> Option<(u64, u64)> {
    let held = layout(dataset).ok()?;
    let is_alike = held.info == TensorInfo::of(tensor) && !held.big_endian;
    let Layout::Contiguous { address, size } = dataset.layout().ok()? else { return None };
    let is_plain = tensor.dtype() == DType::Bool
        || matches!(dataset.datatype().ok()?, Datatype::FixedPoint(_) | Datatype::FloatingPoint(_));
    (is_alike && is_plain && held.byte_len() == Ok(size)).then_some((address?, size))
}

fn create_all(new: &IndexMap<String, New>, output: &Output) -> Result<()> {
    let (file, mut groups) = (File::open_rw(output.path).map_err(failed)?, HashSet::new());
    for (path, dataset) in new {
        let mut add = || {
            for group in path.match_indices('/').map(|(slash, _)| &path[..slash]) {
                if groups.insert(group) && file.group(group).is_err() {
                    file.root().create_group(group).map_err(failed)?;
                }
            }
            dataset.create(&file, path)
        };
        add().map_err(|error| error.at(format_args!("#{path}")))?;
    }
    file.commit().map_err(failed)?;
    for (path, old) in new.iter().filter_map(|(path, it)| Some((path, it.inherits.as_ref()?))) {
        let kept = file.dataset(path).and_then(|it| it.attr_datatypes()).map_err(failed)?;
        if let Some(name) = old.changed_attribute(&kept) {
            bail!("#{path}: its attribute {name:?} cannot be kept, so save under another name");
        }
    }
    file.close().map_err(failed)
}

impl New {
    fn create(&self, file: &File, path: &str) -> Result<()> {
        let tensor = &self.tensor;
        let shape: Vec<u64> = tensor.shape().iter().map(|&len| len as u64).collect();
        let create = |fill: Box<dyn FnOnce(&mut DatasetBuilder) + '_>| {
            if self.inherits.is_some() {
                file.root().delete(path)?;
            }
            file.root().create_dataset(path, |new| {
                fill(new.with_shape(&shape));
                self.inherits.iter().for_each(|it| it.give_to(new));
            })
        };
        let created = if let Tensor::String(array) = tensor {
            let strings: Vec<&str> = array.iter().map(String::as_str).collect();
            if strings.iter().any(|text| text.contains('\0')) {
                bail!("HDF5 cannot hold a string with a NUL in it");
            }
            create(Box::new(move |new| _ = new.with_vlen_strings(&strings)))
        } else {
            let datatype = types::datatype(tensor.dtype(), DatatypeByteOrder::LittleEndian)
                .map_err(Error::new)?;
            let len = tensor.len() * tensor.dtype().size();
            // The library makes a copy of its own.
            alloc::check_room(2 * len)?;
            let mut bytes = Vec::with_capacity(len);
            raw::write(tensor, &mut bytes)?;
            create(Box::new(|new| _ = new.with_raw_data(datatype, bytes, tensor.len() as u64)))
        };
        created.map(drop).map_err(failed)
    }
}

impl Inherited {
    fn of(old: &Dataset, tensor: &Tensor) -> Result<Inherited, hdf5_pure::Error> {
        let has_its_shape = old.shape()?.into_iter().eq(tensor.shape().iter().map(|&n| n as u64));
        let chunks = match old.chunk_shape() {
            Ok(Some(shape)) if has_its_shape && tensor.dtype() != DType::String => Some(Chunks {
                shape,
                max_extents: old.maxshape()?,
                filters: old.filter_pipeline()?,
            }),
            _ => None,
        };
        Ok(Inherited { attributes: old.attrs()?, attribute_types: old.attr_datatypes()?, chunks })
    }

    /// An attribute that may not have survived, given the types that the new dataset's have. The
    /// library copies them by value, which some types do not have, and makes every array a vector.
    fn changed_attribute(&self, kept: &HashMap<String, Datatype>) -> Option<&String> {
        let is_array = |value: &AttrValue| {
            let numbers = value.to_f64s().map(|it| it.len());
            let len = numbers.or(value.to_i64s().map(|it| it.len()));
            len.or(value.as_strings().map(|it| it.len())) != Some(1)
        };
        let is_changed = |&(name, datatype): &(&String, &Datatype)| {
            kept.get(name) != Some(datatype) || self.attributes.get(name).is_none_or(is_array)
        };
        self.attribute_types.iter().find(is_changed).map(|(name, _)| name)
    }

    fn give_to(&self, new: &mut DatasetBuilder) {
        for (name, value) in &self.attributes {
            new.set_attr(name, value.clone());
        }
        let Some(Chunks { shape, max_extents, filters }) = &self.chunks else { return };
        new.with_chunks(shape);
        if let Some(max_extents) = max_extents {
            new.with_maxshape(max_extents);
        }
        // Other filters may round the values, or cannot be applied.
        for filter in filters {
            match (filter.id(), filter.parameters()) {
                (_, FilterParameters::Deflate(level)) => new.with_deflate(*level),
                (FilterId::Shuffle, _) => new.with_shuffle(),
                (FilterId::Lzf, _) => new.with_lzf(),
                (FilterId::Fletcher32, _) => new.with_fletcher32(),
                _ => continue,
            };
        }
    }
}

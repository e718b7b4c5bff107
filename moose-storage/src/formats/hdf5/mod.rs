//! HDF5: datasets in a tree of groups.

mod erase;
mod types;
mod write;

use std::sync::OnceLock;

use hdf5_pure::{AttrValue, Dataset, File, FormatError, Group};
use indexmap::IndexMap;
use moose_core::{DType, Tensor};
use rayon::prelude::*;
use serde_json::{Value, json};

pub(super) use self::write::save;
use crate::error::{Error, Result, bail};
use crate::panics::guarded;
use crate::raw::{self, Input, Layout};
use crate::source::{Region, unpacks_too_far};
use crate::{Context, Document, Listing, Pick, Source, TensorInfo, alloc, limits};

/// About how much of a chunked dataset is decoded at a time.
const SLAB_BYTES: u64 = 1 << 20;

struct Hdf5 {
    file: File,
    region: Region,
    /// Every dataset by path. Looking one up in the file takes a pass over its whole group.
    datasets: OnceLock<Result<IndexMap<String, Dataset>>>,
}

impl hdf5_pure::Source for Region {
    fn len(&self) -> u64 {
        Region::len(self)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), FormatError> {
        let expected = offset.saturating_add(buffer.len() as u64);
        Region::read_at(self, offset, buffer).map_err(|_| FormatError::UnexpectedSourceEof {
            expected,
            available: Region::len(self),
        })
    }
}

fn failed(error: hdf5_pure::Error) -> Error {
    match error {
        hdf5_pure::Error::Format(FormatError::InvalidLayoutVersion(5)) => Error::new(
            "it is compressed in the layout of HDF5 2.0, which cannot be read. Write it with \
             h5py's default libver, or with libver=(\"earliest\", \"v114\")",
        ),
        other => Error::new(other),
    }
}

pub(super) fn open(source: Source, _: &Context) -> Result<Box<dyn Document>> {
    Ok(Box::new(Hdf5::open(source.region()?)?))
}

/// A path with no empty parts, as `group/dataset`.
fn tidy(path: &str) -> String {
    path.split('/').filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/")
}

impl Hdf5 {
    fn open(region: Region) -> Result<Hdf5> {
        let file = File::from_source(region.clone()).map_err(|error| {
            Error::new(error).at("it is cut short, corrupt or not an HDF5 file")
        })?;
        Ok(Hdf5 { file, region, datasets: OnceLock::new() })
    }

    fn datasets(&self) -> Result<&IndexMap<String, Dataset>> {
        let walk = || {
            let (mut datasets, mut groups_seen) = (IndexMap::new(), 0);
            let mut groups: Vec<(String, Group, usize)> =
                vec![(String::new(), self.file.root(), 0)];
            while let Some((prefix, group, depth)) = groups.pop() {
                groups_seen += 1;
                if depth > limits::NESTING || groups_seen + datasets.len() > limits::HDF5_OBJECTS {
                    let (depth, count) = (limits::NESTING, limits::HDF5_OBJECTS);
                    bail!(
                        "its groups form a loop, or pass the limits of {depth} levels and {count} objects"
                    );
                }
                let found = group.iter_datasets().map_err(failed)?;
                datasets.extend(found.map(|(name, dataset)| (format!("{prefix}{name}"), dataset)));
                let found = group.iter_groups().map_err(failed)?;
                groups.extend(
                    found.map(|(name, group)| (format!("{prefix}{name}/"), group, depth + 1)),
                );
            }
            datasets.sort_unstable_keys();
            Ok(datasets)
        };
        self.datasets.get_or_init(walk).as_ref().map_err(Error::clone)
    }

    fn dataset(&self, pick: Pick) -> Result<Dataset> {
        let path = pick.name.map(tidy);
        let listed = (self.datasets())
            .and_then(|all| Ok(Pick { name: path.as_deref(), ..pick }.among(all)?.1.clone()));
        // A path through a soft link, or into a file that cannot be listed, may still be good.
        listed.or_else(|error| path.and_then(|path| self.file.dataset(&path).ok()).ok_or(error))
    }

    /// Refuses sizes that no file of this length could fill. Unwritten chunks take no space.
    fn check_size(&self, shape: &[u64], size: u64) -> Result<()> {
        let bytes = shape.iter().fold(size.max(1), |bytes, &len| bytes.saturating_mul(len));
        if bytes > self.region.unpacked_limit() {
            bail!("{}", unpacks_too_far());
        }
        Ok(())
    }
}

fn layout(dataset: &Dataset) -> Result<Layout> {
    let (dtype, big_endian) = types::dtype(&dataset.datatype().map_err(failed)?)?;
    let shape: Vec<usize> =
        dataset.shape().map_err(failed)?.iter().map(|&len| len as usize).collect();
    raw::count(&shape)?;
    // The library gives a null dataspace the shape of a scalar, and no bytes.
    let is_small = dataset.element_size().is_ok_and(|size| size <= SLAB_BYTES);
    if shape.is_empty() && is_small && dataset.read_raw().is_ok_and(|it| it.is_empty()) {
        bail!("it is empty, as h5py.Empty writes: it has a type, and no shape or values");
    }
    Ok(Layout { big_endian, ..Layout::plain(dtype, shape) })
}

impl Document for Hdf5 {
    fn list(&self) -> Result<Listing> {
        let entries =
            self.datasets()?.iter().map(|(path, it)| (path, layout(it).map(|it| it.info)));
        let mut attributes = Vec::from_iter(self.file.root().attrs().map_err(failed)?);
        attributes.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let metadata = attributes.into_iter().map(|(key, value)| (key, to_json(&value))).collect();
        Ok(Listing { metadata, ..Listing::named(entries) })
    }

    fn info(&self, pick: Pick) -> Result<Option<TensorInfo>> {
        Ok(Some(layout(&self.dataset(pick)?)?.info))
    }

    fn load(&self, pick: Pick) -> Result<Tensor> {
        let dataset = self.dataset(pick)?;
        let layout = layout(&dataset)?;
        let size = dataset.element_size().map_err(failed)?;
        let (mut chunk_rows, mut chunk_bytes) = (1, 0);
        match dataset.layout().map_err(failed)? {
            hdf5_pure::Layout::Contiguous { address: Some(address), size }
                if layout.info.dtype != DType::String =>
            {
                return layout.read(Input::Stored(&self.region.slice(address, size)?));
            }
            hdf5_pure::Layout::Chunked { chunk_shape, .. } => {
                self.check_size(&chunk_shape, size)?;
                chunk_bytes =
                    chunk_shape.iter().fold(size, |bytes, &len| bytes.saturating_mul(len));
                chunk_rows = chunk_shape.first().map_or(1, |&rows| rows.max(1));
            }
            hdf5_pure::Layout::Virtual => {
                bail!("it is a virtual dataset, whose values are in other files")
            }
            _ => {}
        }
        let shape = dataset.shape().map_err(failed)?;
        self.check_size(&shape, size)?;
        if layout.info.dtype == DType::String {
            // Any number of strings may point at the same bytes.
            let count = raw::count(&layout.info.shape)?;
            alloc::check_room_for_strings(count, 2 * count as u64 * size)?;
            let text_bytes = dataset.vlen_string_payload_size().unwrap_or(0);
            self.check_size(&[text_bytes], 1)?;
            alloc::check_room_for_strings(count, 2 * (count as u64 * size + text_bytes))?;
            return layout.shaped(dataset.read_string().map_err(failed)?);
        }
        let rows = shape.first().map_or(1, |&rows| rows.max(1));
        let row_bytes = (layout.byte_len()? / rows).max(1);
        let step = (SLAB_BYTES / row_bytes).max(1).next_multiple_of(chunk_rows).min(rows);
        let slabs = rows.div_ceil(step);
        let read_slab = |(index, slab): (usize, &mut [u8])| {
            // The library holds the slab, and a chunk before and after a filter, on each thread.
            let threads = if slabs > 16 { rayon::current_num_threads() } else { 1 };
            alloc::check_room((slab.len() + 2 * chunk_bytes as usize) * threads)?;
            let bytes = dataset.read_raw_rows(index as u64 * step, step).map_err(failed)?;
            if bytes.len() != slab.len() {
                bail!("it is corrupt: its values do not fill its shape");
            }
            slab.copy_from_slice(&bytes);
            Ok(())
        };
        // With 16 slabs or more to a thread, those being decoded stay a small part of the whole.
        layout.read(Input::Fill(&|all| {
            let slabs = all.par_chunks_mut((step * row_bytes) as usize).enumerate();
            slabs.with_min_len(16).try_for_each(|slab| guarded(|| read_slab(slab)))
        }))
    }
}

fn to_json(value: &AttrValue) -> Value {
    (value.as_str().map(Value::from))
        .or_else(|| value.as_i64().map(Value::from))
        .or_else(|| value.as_f64().map(Value::from))
        .or_else(|| value.as_strings().map(Value::from))
        .or_else(|| value.to_i64s().map(Value::from))
        .or_else(|| value.to_f64s().map(Value::from))
        .unwrap_or_else(|| json!(value.to_string()))
}

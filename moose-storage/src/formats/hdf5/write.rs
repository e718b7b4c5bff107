//! Writing HDF5, by adding datasets to a copy of the old file or to an empty one.

use std::collections::HashSet;
use std::io;

use hdf5_pure::{DatatypeByteOrder, File, FileBuilder, Group};
use moose_core::Tensor;

use super::{failed, tidy, types};
use crate::encode::{Job, Output};
use crate::error::{Error, Result, bail};
use crate::raw;

pub(in crate::formats) fn save(job: &Job, output: Output) -> Result<()> {
    let copied = job.open_old(|old| {
        io::copy(&mut old.reader()?, &mut &*output.file)?;
        File::open_rw(output.path).map_err(failed)
    })?;
    let is_new = copied.is_none();
    let file = match copied {
        Some(file) => file,
        None => {
            FileBuilder::new().finish_to(output.file).map_err(failed)?;
            File::open_rw(output.path).map_err(failed)?
        }
    };
    let (root, mut groups) = (file.root(), HashSet::new());
    let new = job.named(tidy)?;
    for (path, tensor) in &new {
        let mut add = || {
            for group in path.match_indices('/').map(|(slash, _)| &path[..slash]) {
                if groups.insert(group) && file.group(group).is_err() {
                    root.create_group(group).map_err(failed)?;
                }
            }
            if !is_new && file.dataset(path).is_ok() {
                root.delete(path).map_err(failed)?;
            } else if !is_new && file.group(path).is_ok() {
                bail!("it is a group in the file, whose datasets the save would drop");
            }
            create(&root, path, tensor)
        };
        add().map_err(|error| error.at(format_args!("#{path}")))?;
    }
    file.commit().and_then(|()| file.close()).map_err(failed)
}

fn create(root: &Group, path: &str, tensor: &Tensor) -> Result<()> {
    let tensor = raw::without_bfloat16(tensor);
    let shape: Vec<u64> = tensor.shape().iter().map(|&len| len as u64).collect();
    let created = if let Tensor::String(array) = &tensor {
        let strings: Vec<&str> = array.iter().map(String::as_str).collect();
        if strings.iter().any(|text| text.contains('\0')) {
            bail!("HDF5 cannot hold a string with a NUL in it");
        }
        root.create_dataset(path, |new| _ = new.with_shape(&shape).with_vlen_strings(&strings))
    } else {
        let datatype =
            types::datatype(tensor.dtype(), DatatypeByteOrder::LittleEndian).map_err(Error::new)?;
        let mut bytes = Vec::with_capacity(tensor.len() * tensor.dtype().size());
        raw::write(&tensor, &mut bytes)?;
        let count = tensor.len() as u64;
        root.create_dataset(path, |new| {
            _ = new.with_shape(&shape).with_raw_data(datatype, bytes, count)
        })
    };
    created.map(drop).map_err(failed)
}

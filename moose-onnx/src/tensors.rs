//! Tensors as ONNX stores them, inside the model or in files beside it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use moose_core::{DType, Element, Result, Tensor, host, shape};

use crate::program::{Class, Program, Value};
use crate::proto;
use crate::quantised::packed::Packed;
use crate::translate::is_learnt;

/// Tensors may share bytes of a file, but not so often that a small file fills the memory.
const MOST_REREADS: u64 = 8;

/// The dtype that ONNX numbers `code`.
pub fn dtype(code: i64) -> Result<DType> {
    use DType::*;
    Ok(match code {
        1 => Float32,
        2 => Uint8,
        3 => Int8,
        4 => Uint16,
        5 => Int16,
        6 => Int32,
        7 => Int64,
        8 => String,
        9 => Bool,
        10 => Float16,
        11 => Float64,
        12 => Uint32,
        13 => Uint64,
        16 => Bfloat16,
        14 | 15 => bail!("complex numbers are not supported; keep the two parts along a last axis"),
        17.. => bail!(
            "element type {code} is not supported here; keep it for the initializers of weights, and \
             use float32 or int8 elsewhere"
        ),
        _ => bail!("{code} is not an element type"),
    })
}

fn shape_of(stored: &proto::Tensor) -> Result<Vec<usize>> {
    let lengths = stored.dims.iter().map(|&len| usize::try_from(len).ok());
    let Some(shape) = lengths.collect::<Option<Vec<_>>>() else {
        bail!("a length is negative; export the model again")
    };
    shape::check(&shape)?;
    Ok(shape)
}

/// Decodes the tensors of one model.
pub struct Reader<'m> {
    model: Option<&'m Path>,
    /// The bytes taken from each external file so far.
    taken: RefCell<HashMap<PathBuf, u64>>,
}

impl<'m> Reader<'m> {
    pub fn new(model: Option<&'m Path>) -> Reader<'m> {
        Reader { model, taken: RefCell::default() }
    }

    pub fn read(&self, stored: &proto::Tensor) -> Result<Tensor> {
        fn listed<T: Element>(shape: &[usize], values: Vec<T>) -> Option<Tensor> {
            Tensor::new(shape, values).ok()
        }
        let (dtype, shape) = (dtype(stored.data_type().into())?, shape_of(stored)?);
        let tensor = match (dtype, &stored.raw_data) {
            (DType::String, _) => {
                let text =
                    stored.string_data.iter().map(|s| String::from_utf8_lossy(s).into_owned());
                listed(&shape, text.collect())
            }
            _ if stored.data_location() == 1 => {
                let bytes = self.external(stored, (shape::size(&shape) * dtype.size()) as u64)?;
                host::from_bytes(dtype, &shape, &bytes)
            }
            (_, Some(bytes)) if !bytes.is_empty() => host::from_bytes(dtype, &shape, bytes),
            (DType::Float32, _) => listed(&shape, stored.float_data.clone()),
            (DType::Float64, _) => listed(&shape, stored.double_data.clone()),
            (DType::Int64, _) => listed(&shape, stored.int64_data.clone()),
            (DType::Uint64, _) => listed(&shape, stored.uint64_data.clone()),
            (DType::Uint32, _) => {
                listed(&shape, stored.uint64_data.iter().map(|&word| word as u32).collect())
            }
            // Every narrower type has its bits in the low end of an int32.
            _ => {
                let low = |word: &i32| word.to_le_bytes().into_iter().take(dtype.size());
                let bytes: Vec<u8> = stored.int32_data.iter().flat_map(low).collect();
                host::from_bytes(dtype, &shape, &bytes)
            }
        };
        tensor.ok_or_else(|| {
            error!("its data does not match its type, {dtype} {shape:?}; export the model again")
        })
    }

    /// An initializer, as a constant of `program`.
    pub fn initializer<'p>(
        &self,
        stored: &proto::Tensor,
        program: &'p Program,
    ) -> Result<Value<'p>> {
        let code = stored.data_type().into();
        let Some(packed) = Packed::of(code) else {
            let tensor = self.read(stored)?;
            let class = if is_learnt(&tensor) { Class::Weight } else { Class::Literal };
            return Ok(program.stored(tensor, class));
        };
        let shape = shape_of(stored)?;
        let bytes = match &stored.raw_data {
            _ if stored.data_location() == 1 => {
                self.external(stored, packed.bytes(shape::size(&shape)) as u64)?
            }
            Some(bytes) if !bytes.is_empty() => bytes.to_vec(),
            _ => stored.int32_data.iter().map(|&word| word as u8).collect(),
        };
        let weight = program.stored(packed.decode(&shape, &bytes)?, Class::Weight);
        program.quantised.borrow_mut().packed.insert(weight.id, code);
        Ok(weight)
    }

    fn external(&self, stored: &proto::Tensor, len: u64) -> Result<Vec<u8>> {
        let field = |key: &str| {
            stored.external_data.iter().find(|entry| entry.key() == key).map(|entry| entry.value())
        };
        let number = |key: &str, default: u64| {
            let parsed = field(key).map_or(Ok(default), str::parse);
            parsed.map_err(|_| {
                error!("the {key} of its external data is not a number; export the model again")
            })
        };
        let location = field("location").unwrap_or_default();
        let (offset, said) = (number("offset", 0)?, number("length", len)?);
        ensure!(
            said == len,
            "its external data has {said} bytes, but its type needs {len}; export the model again"
        );
        let path = self.locate(location)?;
        let failed = |error: std::io::Error| {
            error!("external data {location:?}: {error}; put the whole file beside the model")
        };
        let about = std::fs::metadata(&path).map_err(failed)?;
        ensure!(
            about.is_file(),
            "external data {location:?} is not a file; put the whole file beside the model"
        );
        ensure!(
            offset.saturating_add(len) <= about.len(),
            "external data {location:?} is cut short; put the whole file beside the model"
        );
        let mut taken = self.taken.borrow_mut();
        let taken = taken.entry(path.clone()).or_default();
        *taken += len;
        ensure!(
            *taken / MOST_REREADS <= about.len(),
            "too many tensors overlap in {location:?}; load the model with onnx, and save it again"
        );
        // The bytes, and the tensor that is made of them.
        host::ensure_room(2 * len)?;
        let mut file = File::open(&path).map_err(failed)?;
        let mut bytes = vec![0; len as usize];
        file.seek(SeekFrom::Start(offset)).map_err(failed)?;
        file.read_exact(&mut bytes).map_err(failed)?;
        Ok(bytes)
    }

    fn locate(&self, location: &str) -> Result<PathBuf> {
        let Some(model) = self.model else {
            bail!("its data is in the file {location:?}; give the model as a path, not as bytes")
        };
        let leaves = || {
            error!(
                "external data {location:?} leaves the model's folder; put the whole file beside the model"
            )
        };
        let is_plain = |part: Component| matches!(part, Component::Normal(_) | Component::CurDir);
        if !Path::new(location).components().all(is_plain) {
            return Err(leaves());
        }
        let real = |path: &Path| {
            path.canonicalize().map_err(|error| {
                error!("external data {location:?}: {error}; put the whole file beside the model")
            })
        };
        let folder = model.with_file_name(".");
        let path = real(&folder.join(location))?;
        // A model hub's cache links the model and its data to files that are side by side elsewhere.
        let is_inside = path.starts_with(real(&folder)?) || path.parent() == real(model)?.parent();
        if is_inside { Ok(path) } else { Err(leaves()) }
    }
}

//! Tensors as NumPy bytes. Python makes them row-major and native-endian, so one copy suffices. Strings
//! cross as UTF-8.

use moose_core::{DType, Tensor, host, shape};
use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;

use crate::failure::invalid;

/// The byte after each string, which UTF-8 never has.
const END: u8 = 0xff;

/// The dtype's name, the shape and the bytes of an array from Python.
#[derive(FromPyObject)]
pub struct Packed<'py>(String, Vec<usize>, PyReadonlyArray1<'py, u8>);

/// The same for an array on its way to Python.
pub type Unpacked<'py> = (&'static str, Vec<usize>, Bound<'py, PyArray1<u8>>);

impl Packed<'_> {
    pub fn tensor(&self) -> PyResult<Tensor> {
        let Packed(name, lengths, bytes) = self;
        let dtype = DType::from_name(name).ok_or_else(|| {
            invalid(format_args!("an array must hold real numbers or booleans, not {name}"))
        })?;
        shape::check(lengths).map_err(invalid)?;
        if dtype == DType::String {
            let bytes = bytes.as_slice()?;
            ensure_room(bytes.len() + shape::size(lengths) * size_of::<String>(), DType::Uint8)?;
            let all = bytes.split(|&byte| byte == END).take(shape::size(lengths));
            let all = all.map(|text| String::from_utf8_lossy(text).into_owned());
            return Tensor::new(lengths, all.collect()).map_err(invalid);
        }
        ensure_room(shape::size(lengths), dtype)?;
        host::from_bytes(dtype, lengths, bytes.as_slice()?)
            .ok_or_else(|| invalid("the array's bytes do not fill its shape"))
    }
}

/// A tensor that stays in Rust, such as a model's weight.
#[pyclass(frozen, eq, module = "pymoose._native")]
#[derive(PartialEq)]
pub struct Held(pub Tensor);

#[pymethods]
impl Held {
    fn unpacked<'py>(&self, py: Python<'py>) -> PyResult<Unpacked<'py>> {
        unpack(py, &self.0)
    }
}

/// A tensor in either form.
#[derive(FromPyObject)]
pub enum Given<'py> {
    Packed(Packed<'py>),
    Held(PyRef<'py, Held>),
}

impl Given<'_> {
    pub fn tensor(&self) -> PyResult<Tensor> {
        match self {
            Given::Packed(packed) => packed.tensor(),
            Given::Held(held) => Ok(held.0.clone()),
        }
    }
}

pub fn unpack<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Unpacked<'py>> {
    match tensor.dtype() {
        DType::String => {
            let all = || tensor.array::<String>().into_iter().flatten();
            ensure_room(all().map(|text| text.len() + 1).sum(), DType::Uint8)?;
            let bytes: Vec<u8> = all().flat_map(|text| text.bytes().chain([END])).collect();
            Ok((DType::String.name(), tensor.shape().to_vec(), bytes.into_pyarray(py)))
        }
        // NumPy has no bfloat16, and float32 holds every one exactly.
        DType::Bfloat16 => {
            ensure_room(tensor.len(), DType::Float32)?;
            unpack(py, &host::cast(tensor, DType::Float32.into()).map_err(invalid)?)
        }
        dtype => {
            ensure_room(tensor.len(), dtype)?;
            Ok((dtype.name(), tensor.shape().to_vec(), host::to_bytes(tensor).into_pyarray(py)))
        }
    }
}

/// Raises `MemoryError` where a copy of so many elements would abort the interpreter.
fn ensure_room(elements: usize, dtype: DType) -> PyResult<()> {
    host::ensure_room(elements as u64 * dtype.size() as u64)
        .map_err(|error| PyMemoryError::new_err(format!("an array cannot be copied: {error}")))
}

//! Stacking samples along a new first axis, in one buffer.

use std::any::Any;

use moose_core::{Array, DType, Element, Tensor, row_major, with_array};

use crate::error::{Error, Result, bail};
use crate::numbers::{Numbers, Numeric, with_numeric_type};
use crate::{TensorInfo, alloc};

#[derive(Default)]
pub(crate) struct Stack {
    first: Option<TensorInfo>,
    len: usize,
    /// A `Vec` of the first sample's element type, or else [`Numbers`].
    elements: Option<Box<dyn Any>>,
}

impl Stack {
    /// Adds a sample, which about `coming` more will follow. Unless its file states a dtype, it may
    /// differ from the others in that: JSON writes 2 for one price and 2.5 for the next.
    pub fn push(&mut self, sample: &Tensor, states_dtype: bool, coming: usize) -> Result<()> {
        let first = self.first.get_or_insert_with(|| TensorInfo::of(sample));
        if first.shape != sample.shape() {
            bail!("its shape is {:?}, and the first sample's {:?}", sample.shape(), first.shape);
        }
        let dtypes = (sample.dtype(), first.dtype);
        let differs =
            || Error::new(format_args!("it is {}, and the first sample {}", dtypes.0, dtypes.1));
        self.len += 1;
        if states_dtype || sample.dtype() == DType::String {
            return with_array!(sample, array => self.extend(array, coming)).ok_or_else(differs)?;
        }
        let numbers = self.buffer::<Numbers>().ok_or_else(differs)?;
        numbers.reserve(sample.len())?;
        with_array!(sample, array => array.iter().for_each(|value| numbers.push(value.number())),
            bool array => array.iter().for_each(|value| numbers.push(value.number())),
            string _ => {});
        Ok(())
    }

    fn extend<T: Element>(&mut self, array: &Array<T>, coming: usize) -> Option<Result<()>> {
        let elements = self.buffer::<Vec<T>>()?;
        if elements.capacity() - elements.len() < array.len() {
            let doubled = elements.len();
            alloc::expect(elements, array.len().saturating_mul(coming + 1).max(doubled));
        }
        let room = alloc::reserve(elements, array.len());
        Some(room.map(|()| elements.extend_from_slice(&row_major(array))))
    }

    fn buffer<B: Default + 'static>(&mut self) -> Option<&mut B> {
        self.elements.get_or_insert_with(|| Box::new(B::default())).downcast_mut()
    }

    pub fn finish(mut self) -> Result<Tensor> {
        fn tensor<T: Element>(stack: &mut Stack, shape: &[usize]) -> Result<Tensor> {
            let elements = stack.buffer::<Vec<T>>().map(std::mem::take).unwrap_or_default();
            Tensor::new(shape, elements).map_err(Error::new)
        }
        let Some(TensorInfo { dtype, mut shape }) = self.first.take() else {
            bail!("it holds no samples");
        };
        shape.insert(0, self.len);
        if let Some(numbers) = self.buffer::<Numbers>() {
            return std::mem::take(numbers).into_tensor(&shape);
        }
        with_numeric_type!(dtype, T => tensor::<T>(&mut self, &shape),
            else tensor::<String>(&mut self, &shape))
    }
}

//! Typed tensors in the clear, as a host loads, computes on and saves them.

use std::borrow::Cow;
use std::fmt;

use half::{bf16, f16};
use ndarray::{ArcArray, IxDyn, ShapeError};
use serde::{Deserialize, Serialize};

/// The array behind a [`Tensor`]. Clones share their elements, which may be in any memory order.
pub type Array<T> = ArcArray<T, IxDyn>;

/// A Rust type that a [`Tensor`] can hold.
pub trait Element: Clone + Default + Send + Sync + 'static {
    /// The dtype of tensors of this type.
    const DTYPE: DType;
    /// Wraps an array as a tensor.
    fn wrap(array: Array<Self>) -> Tensor;
    /// The array inside `tensor`, if it has this type.
    fn unwrap(tensor: &Tensor) -> Option<&Array<Self>>;
}

macro_rules! dtypes {
    ($($variant:ident($rust:ty) = $name:literal),* $(,)?) => {
        /// The element type of a host tensor, under NumPy's name.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum DType {
            $(#[doc = $name] #[serde(rename = $name)] $variant),*
        }

        impl DType {
            /// Every dtype.
            pub const ALL: &[DType] = &[$(DType::$variant),*];

            /// NumPy's name for this dtype.
            pub fn name(self) -> &'static str {
                match self { $(DType::$variant => $name),* }
            }

            /// The bytes that one element takes in memory.
            pub fn size(self) -> usize {
                match self { $(DType::$variant => size_of::<$rust>()),* }
            }
        }

        /// An n-dimensional array of one dtype. Cloning is cheap.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Tensor {
            $(#[doc = $name] $variant(Array<$rust>)),*
        }

        impl Tensor {
            /// The element type.
            pub fn dtype(&self) -> DType {
                match self { $(Tensor::$variant(_) => DType::$variant),* }
            }
        }

        $(impl Element for $rust {
            const DTYPE: DType = DType::$variant;
            fn wrap(array: Array<Self>) -> Tensor {
                Tensor::$variant(array)
            }
            fn unwrap(tensor: &Tensor) -> Option<&Array<Self>> {
                match tensor {
                    Tensor::$variant(array) => Some(array),
                    _ => None,
                }
            }
        })*
    };
}

dtypes! {
    Bool(bool) = "bool",
    Int8(i8) = "int8",
    Int16(i16) = "int16",
    Int32(i32) = "int32",
    Int64(i64) = "int64",
    Uint8(u8) = "uint8",
    Uint16(u16) = "uint16",
    Uint32(u32) = "uint32",
    Uint64(u64) = "uint64",
    Float16(f16) = "float16",
    Bfloat16(bf16) = "bfloat16",
    Float32(f32) = "float32",
    Float64(f64) = "float64",
    String(String) = "string",
}

/// Evaluates `$body` with `$array` bound to the typed array inside a tensor. Booleans and strings
/// may be given arms of their own, so that `$body` need only suit numbers.
#[macro_export]
macro_rules! with_array {
    ($tensor:expr, $array:ident => $body:expr) => {
        $crate::with_array!($tensor, $array => $body, bool $array => $body, string $array => $body)
    };
    ($tensor:expr, $array:ident => $body:expr,
     bool $bools:pat => $if_bool:expr, string $strings:pat => $if_string:expr) => {
        match $tensor {
            $crate::Tensor::Bool($bools) => $if_bool,
            $crate::Tensor::Int8($array) => $body,
            $crate::Tensor::Int16($array) => $body,
            $crate::Tensor::Int32($array) => $body,
            $crate::Tensor::Int64($array) => $body,
            $crate::Tensor::Uint8($array) => $body,
            $crate::Tensor::Uint16($array) => $body,
            $crate::Tensor::Uint32($array) => $body,
            $crate::Tensor::Uint64($array) => $body,
            $crate::Tensor::Float16($array) => $body,
            $crate::Tensor::Bfloat16($array) => $body,
            $crate::Tensor::Float32($array) => $body,
            $crate::Tensor::Float64($array) => $body,
            $crate::Tensor::String($strings) => $if_string,
        }
    };
}

/// Evaluates `$body` with `$T` naming the Rust type of a numeric dtype, and `$otherwise` for
/// booleans and strings.
#[macro_export]
macro_rules! with_number_type {
    ($dtype:expr, $T:ident => $body:expr, else $otherwise:expr) => {
        $crate::with_number_type!(@arms $dtype, $T, $body, $otherwise,
            Int8 i8, Int16 i16, Int32 i32, Int64 i64, Uint8 u8, Uint16 u16, Uint32 u32, Uint64 u64,
            Float16 $crate::half::f16, Bfloat16 $crate::half::bf16, Float32 f32, Float64 f64)
    };
    (@arms $dtype:expr, $T:ident, $body:expr, $otherwise:expr, $($variant:ident $rust:ty),*) => {
        match $dtype {
            $($crate::DType::$variant => {
                type $T = $rust;
                $body
            })*
            $crate::DType::Bool | $crate::DType::String => $otherwise,
        }
    };
}

impl DType {
    /// The dtype that NumPy calls `name`.
    pub fn from_name(name: &str) -> Option<DType> {
        DType::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }

    /// Whether this is a floating-point dtype.
    pub fn is_float(self) -> bool {
        matches!(self, DType::Float16 | DType::Bfloat16 | DType::Float32 | DType::Float64)
    }

    /// Whether this is an unsigned integer dtype.
    pub fn is_unsigned(self) -> bool {
        matches!(self, DType::Uint8 | DType::Uint16 | DType::Uint32 | DType::Uint64)
    }

    /// Whether this is an integer dtype, signed or not.
    pub fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, DType::Bool | DType::String)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Tensor {
    /// A tensor of `shape` from its elements in row-major order.
    pub fn new<T: Element>(shape: &[usize], elements: Vec<T>) -> Result<Tensor, ShapeError> {
        Array::from_shape_vec(shape, elements).map(T::wrap)
    }

    /// A 0-d tensor.
    pub fn scalar<T: Element>(value: T) -> Tensor {
        T::wrap(Array::from_elem(IxDyn(&[]), value))
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        with_array!(self, array => array.shape())
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        with_array!(self, array => array.len())
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The typed array, if the dtype is `T`'s.
    pub fn array<T: Element>(&self) -> Option<&Array<T>> {
        T::unwrap(self)
    }

    /// The elements in row-major order, if the dtype is `T`'s. Copies only other memory orders.
    pub fn elements<T: Element>(&self) -> Option<Cow<'_, [T]>> {
        self.array().map(row_major)
    }
}

/// The elements of `array` in row-major order. Copies only other memory orders.
pub fn row_major<T: Clone>(array: &Array<T>) -> Cow<'_, [T]> {
    array.as_slice().map_or_else(|| array.iter().cloned().collect(), Cow::Borrowed)
}

impl<T: Element, D: ndarray::Dimension> From<ndarray::Array<T, D>> for Tensor {
    fn from(array: ndarray::Array<T, D>) -> Tensor {
        T::wrap(array.into_dyn().into_shared())
    }
}

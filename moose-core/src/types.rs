//! The types of graph values, and NumPy's promotion between them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::shape::Tuple;
use crate::{DType, Error, Result, Tensor, closest};

/// A fixed-point type: `fraction` bits after the point and at least `integer` before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fixed {
    /// Operands under 2^`integer` are always accepted by elementwise ops.
    pub integer: u32,
    /// Values are multiples of 2^-`fraction`.
    pub fraction: u32,
}

impl Fixed {
    /// The type of a graph of format 1 that names none, and of a placement that cannot hold floats.
    pub const DEFAULT: Fixed = Fixed { integer: 32, fraction: 28 };
    /// The most bits, integer and fraction together, that the 64-bit ring serves.
    pub const NARROW_BITS: u32 = 28;
    /// The most bits that any type may have.
    pub const MOST_BITS: u32 = 60;

    /// The type `fixed(integer, fraction)`, if a ring is wide enough for it.
    pub fn new(integer: u32, fraction: u32) -> Result<Fixed> {
        let most = Fixed::MOST_BITS;
        ensure!(
            integer.saturating_add(fraction) <= most,
            "fixed({integer}, {fraction}) is too wide: integer + fraction may be at most {most}"
        );
        Ok(Fixed { integer, fraction })
    }

    /// The size of this type's ring.
    pub fn ring_bits(self) -> u32 {
        if self.integer + self.fraction <= Fixed::NARROW_BITS { 64 } else { 128 }
    }

    /// A type that holds both, giving up integer bits if it must.
    fn join(self, other: Fixed) -> Fixed {
        let fraction = self.fraction.max(other.fraction);
        Fixed {
            integer: self.integer.max(other.integer).min(Fixed::MOST_BITS - fraction),
            fraction,
        }
    }
}

impl fmt::Display for Fixed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "fixed({}, {})", self.integer, self.fraction)
    }
}

/// The element type of a graph value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Scalar {
    /// How a host holds it. Fixed-point values are float64 there.
    pub dtype: DType,
    /// The fixed-point type that a cast or a secret placement gave it.
    pub fixed: Option<Fixed>,
    /// Whether it promotes as a Python scalar does.
    pub weak: bool,
}

impl From<DType> for Scalar {
    fn from(dtype: DType) -> Scalar {
        Scalar { dtype, fixed: None, weak: false }
    }
}

impl From<Fixed> for Scalar {
    fn from(fixed: Fixed) -> Scalar {
        Scalar { dtype: DType::Float64, fixed: Some(fixed), weak: false }
    }
}

impl Scalar {
    /// The type of an elementwise result, by NumPy 2's rules.
    pub fn promote(self, other: Scalar) -> Scalar {
        let rank = |dtype: DType| u8::from(dtype.is_integer()) + 2 * u8::from(dtype.is_float());
        match (self.fixed, other.fixed) {
            (Some(a), Some(b)) => a.join(b).into(),
            (Some(fixed), None) | (None, Some(fixed)) => fixed.into(),
            _ if other.weak && !self.weak && rank(other.dtype) <= rank(self.dtype) => self,
            _ if self.weak && !other.weak && rank(self.dtype) <= rank(other.dtype) => other,
            _ => {
                Scalar { weak: self.weak && other.weak, ..promote(self.dtype, other.dtype).into() }
            }
        }
    }

    /// The type of a function such as `exp` or `divide`, which is never an integer.
    pub fn floating(self) -> Scalar {
        if self.dtype.is_float() { self } else { Scalar { dtype: DType::Float64, ..self } }
    }

    /// Whether a secret of this type is a float, and not a fixed-point number or an integer.
    pub fn is_floating(self) -> bool {
        self == DType::Float64.into()
    }

    /// What this type becomes on a secret placement whose floats are `default`.
    pub fn in_secret(self, default: Scalar) -> Scalar {
        match self.dtype {
            DType::Bool | DType::Uint64 | DType::String => self,
            dtype if dtype.is_integer() => Scalar { dtype: DType::Int64, ..self },
            _ if self.weak => self,
            _ => self.fixed.map_or(default, Scalar::from),
        }
    }
}

pub(crate) fn promote(a: DType, b: DType) -> DType {
    let smallest = |size: usize, among: &[DType]| {
        among.iter().copied().find(|dtype| dtype.size() >= size).unwrap_or(DType::Float64)
    };
    let (narrow, wide) = if a.size() <= b.size() { (a, b) } else { (b, a) };
    if a == b || b == DType::Bool {
        a
    } else if a == DType::Bool {
        b
    } else if a.is_float() || b.is_float() {
        let needs = |dtype: DType| match dtype {
            DType::Bfloat16 => 4,
            _ if dtype.is_float() => dtype.size(),
            _ => 2 * dtype.size(),
        };
        smallest(needs(a).max(needs(b)), &[DType::Float16, DType::Float32])
    } else if a.is_unsigned() == b.is_unsigned() || (narrow.is_unsigned() && a.size() != b.size()) {
        wide
    } else {
        smallest(2 * wide.size(), &[DType::Int16, DType::Int32, DType::Int64])
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.fixed {
            Some(fixed) => fixed.fmt(f),
            None => self.dtype.fmt(f),
        }
    }
}

impl FromStr for Scalar {
    type Err = Error;

    /// Reads a NumPy dtype name or `fixed(i, f)`.
    fn from_str(text: &str) -> Result<Scalar> {
        if let Some(rest) = text.strip_prefix("fixed") {
            let bits = rest.trim().strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
            let bits = bits.and_then(|bits| bits.split_once(','));
            return match bits.map(|(i, f)| (i.trim().parse(), f.trim().parse())) {
                Some((Ok(integer), Ok(fraction))) => Ok(Fixed::new(integer, fraction)?.into()),
                _ => bail!("write a fixed-point type as `fixed(12, 16)`"),
            };
        }
        DType::from_name(text).map(Scalar::from).ok_or_else(|| {
            let names = DType::ALL.iter().map(|dtype| dtype.name());
            let meant = if text.contains(|c: char| c.is_ascii_digit()) {
                text.into()
            } else {
                format!("{text}64")
            };
            error!("unknown dtype {text:?}; {}", closest(&meant.replace("double", "float"), names))
        })
    }
}

/// The element type and shape of a graph value. Both are public.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Type {
    /// The element type.
    pub scalar: Scalar,
    /// The length of each axis.
    pub shape: Vec<usize>,
}

impl Type {
    /// The type of `tensor`.
    pub fn of(tensor: &Tensor) -> Type {
        Type { scalar: tensor.dtype().into(), shape: tensor.shape().to_vec() }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.scalar, Tuple(&self.shape))
    }
}

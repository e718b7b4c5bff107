//! Weights of under a byte, and floats of one byte or less, as ordinary tensors.

use moose_core::{DType, Result, Tensor, host, shape};

use super::Levels;

/// An element type that no dtype stands for.
#[derive(Clone, Copy)]
pub enum Packed {
    Integer {
        bits: usize,
        is_signed: bool,
    },
    /// A sign, then an exponent with this bias, then a mantissa.
    Float {
        bits: usize,
        mantissa: usize,
        bias: i32,
    },
}

impl Packed {
    /// The one that ONNX numbers `code`.
    pub fn of(code: i64) -> Option<Packed> {
        let float = |bits, mantissa, bias| Packed::Float { bits, mantissa, bias };
        Some(match code {
            17 => float(8, 3, 7),
            18 => float(8, 3, 8),
            19 => float(8, 2, 15),
            20 => float(8, 2, 16),
            21 | 22 => Packed::Integer { bits: 4, is_signed: code == 22 },
            23 => float(4, 1, 1),
            25 | 26 => Packed::Integer { bits: 2, is_signed: code == 26 },
            _ => return None,
        })
    }

    fn bits(self) -> usize {
        let (Packed::Integer { bits, .. } | Packed::Float { bits, .. }) = self;
        bits
    }

    pub fn bytes(self, len: usize) -> usize {
        len.div_ceil(8 / self.bits())
    }

    /// The tensor of int8, uint8 or float32 that `bytes` hold.
    pub fn decode(self, shape: &[usize], bytes: &[u8]) -> Result<Tensor> {
        let len = shape::size(shape);
        ensure!(
            bytes.len() == self.bytes(len),
            "its data does not match its shape, {shape:?}; export the model again"
        );
        let codes = unpack(bytes, self.bits()).take(len);
        Ok(match self {
            Packed::Integer { is_signed: false, .. } => host::shaped(shape, codes.collect()),
            Packed::Integer { bits, .. } => host::shaped(
                shape,
                codes.map(|code| (code << (8 - bits)) as i8 >> (8 - bits)).collect(),
            ),
            Packed::Float { bits, mantissa, bias } => {
                host::shaped(shape, codes.map(|code| float(code, bits, mantissa, bias)).collect())
            }
        })
    }
}

/// The numbers of `bits` bits in `bytes`, from the low end of each.
pub fn unpack(bytes: &[u8], bits: usize) -> impl Iterator<Item = u8> {
    let mask = u8::MAX >> (8 - bits);
    bytes.iter().flat_map(move |byte| (0..8).step_by(bits).map(move |shift| byte >> shift & mask))
}

/// NaN stands for the infinities too, since no weight may be either.
fn float(code: u8, bits: usize, mantissa: usize, bias: i32) -> f32 {
    let magnitude = i32::from(code) & ((1 << (bits - 1)) - 1);
    let is_special = match (bits, bias) {
        (8, 7) => magnitude == 0x7f,
        (8, 15) => magnitude >= 0x7c,
        (8, _) => code == 0x80,
        _ => false,
    };
    let (exponent, fraction) = (magnitude >> mantissa, magnitude & ((1 << mantissa) - 1));
    let digits = fraction + (i32::from(exponent > 0) << mantissa);
    let size = digits as f32 * 2f32.powi(exponent.max(1) - bias - mantissa as i32);
    match (is_special, code >> (bits - 1)) {
        (true, _) => f32::NAN,
        (_, 0) => size,
        _ => -size,
    }
}

impl Levels {
    /// Those of the element type that ONNX numbers `code`.
    pub fn of_code(code: i64) -> Result<Levels> {
        match Packed::of(code) {
            Some(Packed::Integer { bits, is_signed: true }) => Levels::of(DType::Int8, bits),
            Some(Packed::Integer { bits, .. }) => Levels::of(DType::Uint8, bits),
            Some(Packed::Float { .. }) => Levels::of(DType::Float32, 8),
            None => Levels::of_dtype(crate::tensors::dtype(code)?),
        }
    }

    pub fn of_dtype(dtype: DType) -> Result<Levels> {
        Levels::of(dtype, 8 * dtype.size())
    }

    fn of(dtype: DType, bits: usize) -> Result<Levels> {
        ensure!(
            dtype.is_integer() && bits <= 16,
            "this element type is not supported for activations; quantise them to integers of up to \
             16 bits, or quantise only the weights"
        );
        let count = f64::from(1u32 << bits);
        let least = if dtype.is_unsigned() { 0.0 } else { -count / 2.0 };
        Ok(Levels { dtype, range: [least, least + count - 1.0] })
    }
}

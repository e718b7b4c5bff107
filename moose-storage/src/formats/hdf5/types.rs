//! HDF5's datatypes, as h5py uses them for NumPy's.

use hdf5_pure::{
    Datatype, DatatypeByteOrder, EnumTypeBuilder, FixedPointType, FloatingPointType, FormatError,
    MantissaNormalization, VariableLengthType,
};
use moose_core::DType;

use crate::error::{Result, bail};

/// The datatype that stores a number or a boolean.
pub(super) fn datatype(dtype: DType, order: DatatypeByteOrder) -> Result<Datatype, FormatError> {
    let (size, bits) = (dtype.size() as u32, 8 * dtype.size() as u8);
    let exponent: u8 = match dtype {
        DType::Float16 => 5,
        DType::Bfloat16 | DType::Float32 => 8,
        DType::Float64 => 11,
        DType::Bool => {
            let members = EnumTypeBuilder::with_base(datatype(DType::Int8, order)?);
            return members.raw_value("FALSE", &[0]).raw_value("TRUE", &[1]).build();
        }
        _ => {
            let integer = FixedPointType::builder().size(size).byte_order(order);
            let integer =
                integer.signed(!dtype.is_unsigned()).bit_offset(0).bit_precision(bits.into());
            return integer.build().map(Datatype::FixedPoint);
        }
    };
    let mantissa = bits - 1 - exponent;
    (FloatingPointType::builder().size(size).byte_order(order))
        .bit_offset(0)
        .bit_precision(bits.into())
        .sign_location(bits - 1)
        .exponent_location(mantissa)
        .exponent_size(exponent)
        .exponent_bias((1 << (exponent - 1)) - 1)
        .mantissa_location(0)
        .mantissa_size(mantissa)
        .mantissa_normalization(MantissaNormalization::ImpliedLeadingOne)
        .build()
        .map(Datatype::FloatingPoint)
}

/// The dtype of `stored`, and whether it is big-endian. HDF5 can describe numbers of any bit
/// layout, so only an exact match will do.
pub(super) fn dtype(stored: &Datatype) -> Result<(DType, bool)> {
    match stored {
        Datatype::String { .. } | Datatype::VariableLength(VariableLengthType::String(_)) => {
            return Ok((DType::String, false));
        }
        Datatype::Enumeration { size: 1, members, .. }
            if members.len() == 2
                && members.iter().all(|it| {
                    matches!((&*it.name, &*it.value), ("FALSE", [0]) | ("TRUE", [1]))
                }) =>
        {
            return Ok((DType::Bool, false));
        }
        Datatype::Enumeration { base_type, .. } => return dtype(base_type),
        _ => {}
    }
    for &dtype in DType::ALL.iter().filter(|dtype| dtype.is_integer() || dtype.is_float()) {
        for order in [DatatypeByteOrder::LittleEndian, DatatypeByteOrder::BigEndian] {
            if datatype(dtype, order).is_ok_and(|known| known == *stored) {
                return Ok((dtype, order == DatatypeByteOrder::BigEndian));
            }
        }
    }
    bail!("its type is not a boolean, an integer, a float16/32/64 or a string")
}

//! The element types that an op reads and gives where it runs.

use crate::{DType, Op, Result, Scalar};

/// The element types of one use of an op.
#[derive(Clone, Debug)]
pub struct Signature {
    /// The type of each operand, once it is on the op's placement.
    pub operands: Vec<Scalar>,
    /// The type that they promote to, if any of them promotes.
    pub common: Option<Scalar>,
    /// The type of the result.
    pub result: Scalar,
}

impl Signature {
    /// For operands of these types. On a secret placement, `secret` is the type that floats become.
    pub fn of(op: &Op, operands: &[Scalar], secret: Option<Scalar>) -> Result<Signature> {
        let here = |scalar: Scalar| secret.map_or(scalar, |floats| scalar.in_secret(floats));
        // Floats get their fixed type first, while integers promote as they are and widen afterwards.
        let promoted =
            |&scalar: &Scalar| if scalar.dtype.is_float() { here(scalar) } else { scalar };
        let operands: Vec<Scalar> = operands.iter().map(promoted).collect();
        // A secret float that meets a fixed-point number stays a float, which loses nothing of either.
        let is_float = |(index, scalar): (usize, &Scalar)| {
            op.promotes(index) && *scalar == DType::Float64.into()
        };
        let stays_float = secret.is_some() && operands.iter().enumerate().any(is_float);
        let met =
            |&scalar: &Scalar| Scalar { fixed: scalar.fixed.filter(|_| !stays_float), ..scalar };
        let met: Vec<Scalar> = operands.iter().map(met).collect();
        Ok(Signature {
            result: here(op.result_scalar(&met)?),
            common: op.common_scalar(&met).map(here),
            operands: operands.into_iter().map(here).collect(),
        })
    }
}

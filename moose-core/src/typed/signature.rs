//! The element types that an op reads and gives where it runs.

use crate::{Fixed, Op, Result, Scalar};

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
    pub fn of(op: &Op, operands: &[Scalar], secret: Option<Fixed>) -> Result<Signature> {
        let here = |scalar: Scalar| secret.map_or(scalar, |fixed| scalar.in_secret(fixed));
        // Floats get their fixed type first, while integers promote as they are and widen afterwards.
        let promoted =
            |&scalar: &Scalar| if scalar.dtype.is_float() { here(scalar) } else { scalar };
        let operands: Vec<Scalar> = operands.iter().map(promoted).collect();
        Ok(Signature {
            result: here(op.result_scalar(&operands)?),
            common: op.common_scalar(&operands).map(here),
            operands: operands.into_iter().map(here).collect(),
        })
    }
}

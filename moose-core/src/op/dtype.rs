//! The element type of each op's result.

use super::{Fit, Op};
use crate::{DType, Fixed, Result, Scalar};

impl Op {
    /// The type that the operands are promoted to, leaving out conditions, masks and indices.
    pub(crate) fn common_scalar(&self, inputs: &[Scalar]) -> Option<Scalar> {
        let operands = inputs.iter().enumerate().filter(|(index, _)| self.promotes(*index));
        let common = operands.map(|(_, scalar)| *scalar).reduce(Scalar::promote)?;
        // No dtype holds both int64 and uint64, but they still compare exactly.
        let stays_whole =
            self.is_comparison() && inputs.iter().all(|input| !input.dtype.is_float());
        Some(if stays_whole && common.dtype.is_float() { DType::Int64.into() } else { common })
    }

    /// Whether input `index` takes part in promotion.
    pub(crate) fn promotes(&self, index: usize) -> bool {
        match self {
            Op::Where | Op::Bincount { .. } | Op::Tally { .. } => index > 0,
            Op::TakeAlongAxis { .. } | Op::Put { .. } | Op::AddAt { .. } => index != 1,
            Op::Histogram => index < 2,
            Op::Backward { .. } => self.gradient_input() == Some(index),
            _ if self.is_on_cells() => false,
            Op::Lexsort { .. } | Op::Match => false,
            Op::Permute { .. } | Op::Fetch => index == 0,
            Op::Scan { .. } | Op::Totals { .. } => index == 0,
            Op::Take { .. } | Op::Select { .. } | Op::Softmax { .. } => index == 0,
            _ => true,
        }
    }

    /// The element type of the result, for any op but `load`.
    pub fn result_scalar(&self, inputs: &[Scalar]) -> Result<Scalar> {
        use Op::*;
        if self.is_random() {
            return self.random_scalar();
        }
        if self.is_on_rows() {
            return self.rows_scalar(inputs);
        }
        if self.is_on_segments() {
            return self.segments_scalar(inputs);
        }
        if self.is_on_cells() {
            return self.cells_scalar(inputs);
        }
        match (self, inputs) {
            (TextHash, [x]) => {
                ensure!(x.dtype == DType::String, "expected strings, found {x}");
                return Ok(DType::Int64.into());
            }
            (Label { .. }, [positions]) => {
                ensure!(positions.dtype.is_integer(), "expected integers, found {positions}");
                return Ok(DType::String.into());
            }
            _ => {}
        }
        let common = self.common_scalar(inputs).unwrap_or(DType::Int64.into());
        let has_strings = inputs.iter().any(|input| input.dtype == DType::String);
        let joins_strings = matches!(self, Concat { .. } | Slice { .. } | Reshape { .. })
            && inputs.iter().all(|input| input.dtype == DType::String);
        ensure!(
            !has_strings || joins_strings || matches!(self, Identity | Save { .. } | Shape),
            "strings can only be loaded and saved, or turned into numbers by `text_hash`"
        );
        let is_bool = common.dtype == DType::Bool;
        match self.indices_input().map(|at| inputs[at]) {
            Some(indices) if indices.dtype == DType::Bool => {
                ensure!(
                    matches!(self, Bincount { .. } | InRange { .. }),
                    "indices must be integers; for a mask, use `where`, or `select` on a host"
                );
            }
            Some(indices) if indices.dtype.is_float() => {
                bail!("indices must be integers, not {indices}; add a `cast`")
            }
            _ => {}
        }
        match self {
            Select { .. } | Softmax { .. } if inputs.len() == 2 => {
                ensure!(
                    inputs[1].dtype == DType::Bool,
                    "the mask must be bool, not {}; add a `cast`",
                    inputs[1]
                );
            }
            _ if self.is_bitwise() => {
                ensure!(
                    !common.dtype.is_float(),
                    "the operands must be integers or booleans that one integer dtype holds; add a `cast`"
                );
            }
            Subtract | Negative | Sign if is_bool => {
                bail!("booleans have no sign; use `logical_xor` or `logical_not`, or add a `cast`");
            }
            _ => {}
        }
        let result = match self {
            Constant { value, dtype: None } => Scalar { weak: true, ..value.dtype().into() },
            Constant { dtype: Some(dtype), .. }
            | Cast { dtype }
            | Zeros { dtype, .. }
            | Ones { dtype, .. }
            | OneHot { dtype, .. } => {
                ensure!(dtype.dtype != DType::String, "strings can only be loaded and saved");
                *dtype
            }
            Quantise { dtype, .. } | BlockFloat { dtype, .. } => {
                ensure!(common.dtype.is_float(), "`x` must be a float, not {common}");
                let Some(Fixed { integer, .. }) = dtype.fixed else {
                    bail!("`dtype` must be a `fixed` type, not {dtype}")
                };
                match *self {
                    Quantise { bound: Some(bound), .. } if !(bound > 0.0 && bound.is_finite()) => {
                        bail!("`bound` must be a positive number, not {bound}")
                    }
                    BlockFloat { top, .. } if !(0..=integer.into()).contains(&top) => {
                        bail!("`top` is {top}, but {dtype} has {integer} integer bits")
                    }
                    BlockFloat { scales: true, .. } => DType::Float64.into(),
                    _ => *dtype,
                }
            }
            Ordinal => {
                ensure!(common.dtype.is_float(), "`x` must be a float, not {common}");
                if common.dtype == DType::Float64 { DType::Int64 } else { DType::Int32 }.into()
            }
            FromOrdinal => DType::Float64.into(),
            Check { .. } | OutcomeOf { .. } => DType::Bool.into(),
            Backward { .. } => self.backward_scalar(inputs)?,
            _ if self.is_on_ranks() => self.ranks_scalar(common),
            _ if self.is_on_indices() => self.indices_scalar(inputs, common),
            _ if self.is_comparison() => DType::Bool.into(),
            LogicalAnd | LogicalOr | LogicalXor | LogicalNot | Any { .. } | All { .. } => {
                DType::Bool.into()
            }
            // Lengths are Python's integers in NumPy, so `x / x.shape[0]` keeps the dtype of `x`.
            Shape => return Ok(Scalar { weak: true, ..DType::Int64.into() }),
            Arange { .. }
            | Argmax { .. }
            | Argmin { .. }
            | Argsort { .. }
            | TopK { indices: true, .. } => DType::Int64.into(),
            Sum { .. } | CumulativeSum { .. } if common.dtype.is_unsigned() => DType::Uint64.into(),
            Sum { .. } | CumulativeSum { .. } if !common.dtype.is_float() => DType::Int64.into(),
            FloorDivide | Remainder | Pow | Square if is_bool => DType::Int8.into(),
            Conv { .. } if is_bool => DType::Int64.into(),
            _ if self.definition().real.is_some() => common.floating(),
            Lstsq { result: Fit::Rank } => DType::Int64.into(),
            _ if self.is_linear_algebra() => common.floating(),
            Divide
            | Mean { .. }
            | Var { .. }
            | Std { .. }
            | LeakyRelu { .. }
            | Gelu { .. }
            | Softmax { .. }
            | LogSoftmax { .. }
            | LayerNorm { .. }
            | AvgPool { .. } => common.floating(),
            _ => common,
        };
        // What depends on an array is an array, though only Python's numbers give it values, as in
        // `where(x > 0, 1000, 0)`. It would otherwise shrink to the next dtype that it met.
        Ok(Scalar { weak: result.weak && inputs.iter().all(|input| input.weak), ..result })
    }
}

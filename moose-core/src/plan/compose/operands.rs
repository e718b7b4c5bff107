//! The types of an op's operands and result: booleans, wrapping integers and fixed-point numbers.

use super::{Bound, Composer, Secret, raw};
use crate::shape::size;
use crate::{DType, Op, PlacementId, Result, Scalar, Tensor};

/// An input of an op, once it is on the op's placement.
pub(in crate::plan) struct Operand {
    pub secret: Secret,
    /// Its type there.
    pub scalar: Scalar,
    /// Its value, if the graph gives it.
    pub constant: Option<Tensor>,
}

/// The op being lowered.
pub(super) struct Call<'a> {
    pub op: &'a Op,
    pub operands: &'a [Operand],
    pub result: Scalar,
}

impl Call<'_> {
    pub fn is_float(&self) -> bool {
        self.result.dtype.is_float()
    }

    pub fn is_unsigned(&self, index: usize) -> bool {
        self.operands[index].scalar.dtype.is_unsigned()
    }

    pub fn constant(&self, index: usize) -> Option<&Tensor> {
        self.operands.get(index)?.constant.as_ref()
    }
}

impl Composer {
    /// The type that `op` reads input `index` as. The operands promote to `common`.
    pub fn operand_type(
        &self,
        on: PlacementId,
        op: &Op,
        index: usize,
        own: Scalar,
        common: Scalar,
        result: Scalar,
    ) -> Scalar {
        use Op::*;
        let wanted = match op {
            LogicalAnd
            | LogicalOr
            | LogicalXor
            | LogicalNot
            | Any { .. }
            | All { .. }
            | Check { .. } => DType::Bool.into(),
            Where if index == 0 => DType::Bool.into(),
            Cast { .. } | OneHot { .. } if result.dtype == DType::Bool => own,
            Cast { .. } if own.dtype == DType::Bool => DType::Int64.into(),
            Cast { .. } if own.dtype.is_float() && result.fixed.is_some() => result,
            Cast { .. } | OneHot { .. } => own,
            _ if !op.promotes(index) => own,
            _ if result.dtype.is_float() || common.dtype == DType::Bool => result,
            _ => common,
        };
        let counts = matches!(op, Matmul | Sort { .. } | TopK { .. })
            || op.is_comparison()
            || self.moves_counts(on, op);
        if counts && wanted.dtype == DType::Bool { DType::Int64.into() } else { wanted }
    }

    /// Without a dealer a bit can never become a number, so booleans move as numbers, to be counted.
    fn moves_counts(&self, on: PlacementId, op: &Op) -> bool {
        self.placements[on].1.lacks_dealer()
            && (*op == Op::Identity || op.definition().family == "Layout")
    }

    /// An operand as a boolean or as a number, as `wanted` says.
    pub(super) fn prepare(&mut self, operand: &Operand, wanted: Scalar) -> Secret {
        let x = operand.secret;
        match (self.bound(x), wanted.dtype) {
            (Bound::Bit, DType::Bool) => x,
            (Bound::Bit, _) => self.count(x, self.home.bits()),
            (_, DType::Bool) => {
                let x = self.truncate_to_type(x);
                let is_zero = self.is_zero(x);
                self.not(is_zero)
            }
            (Bound::Wraps, dtype) if dtype.is_float() => {
                if !self[x].origins.is_empty() {
                    self.limit(x, raw(self.accepted(), 0));
                }
                let x = self.exact(x, operand.scalar.dtype.is_unsigned());
                self.check_against_type(x)
            }
            _ => x,
        }
    }

    /// Emits `op` on placement `on`, for a result of type `result` and the given shape.
    pub fn lower(
        &mut self,
        op: &Op,
        on: PlacementId,
        operands: &[Operand],
        common: Scalar,
        result: Scalar,
        shape: &[usize],
    ) -> Result<Secret> {
        self.enter(on, if result.fixed.is_some() { result } else { common });
        let mut inputs = Vec::new();
        for (index, operand) in operands.iter().enumerate() {
            let wanted = self.operand_type(on, op, index, operand.scalar, common, result);
            let is_moved_bit = self.moves_counts(on, op)
                && operands.iter().all(|each| self.bound(each.secret) == Bound::Bit);
            let x = if is_moved_bit { operand.secret } else { self.prepare(operand, wanted) };
            // Sums and public multiples take a product as it is; all else needs it truncated first.
            let stays_lazy = match op {
                Op::Add | Op::Subtract | Op::Negative => self.len(x) == size(shape),
                Op::Multiply | Op::Divide => {
                    operands.get(1 - index).is_some_and(|other| other.constant.is_some())
                        && (*op == Op::Multiply || index == 0)
                }
                Op::Sum { .. }
                | Op::Mean { .. }
                | Op::AvgPool { .. }
                | Op::Reshape { .. }
                | Op::PermuteDims { .. }
                | Op::Squeeze { .. }
                | Op::ExpandDims { .. } => true,
                _ => false,
            };
            let is_retyped =
                operand.scalar.fixed.is_some() && operand.scalar.fixed != Some(self.fixed);
            inputs.push(if stays_lazy && !is_retyped { x } else { self.truncate_to_type(x) });
        }
        let call = Call { op, operands, result };
        let y = match self.rearrangement(&call, &inputs)? {
            Some(y) => y,
            None => self.compute(&call, &inputs)?,
        };
        // Booleans that were counted go back to being booleans.
        let y = match result.dtype {
            DType::Bool if !self.moves_counts(on, op) => {
                self.prepare(&Operand { secret: y, scalar: result, constant: None }, result)
            }
            dtype if dtype.is_integer() => self.wrapped(y),
            _ => y,
        };
        self.take_error()?;
        Ok(if self.len(y) == size(shape) {
            self.reshape(y, shape)
        } else {
            self.broadcast(y, shape)
        })
    }

    pub(super) fn cast(&mut self, x: Secret, from: Scalar, to: Scalar) -> Secret {
        match to.dtype {
            DType::Bool => x,
            DType::Float64 => {
                let x = self.prepare(&Operand { secret: x, scalar: from, constant: None }, to);
                let x = self.truncate(x, self.fraction());
                let retyped = self.combine(&[(x, 1)], 0, self[x].fraction, self.bound(x));
                (self[retyped].origins, self[retyped].promise) =
                    (self[x].origins.clone(), self[x].promise);
                retyped
            }
            _ if from.dtype.is_float() => {
                let whole = self.towards_zero(x);
                self.limit(whole, 1 << 61);
                if to.dtype.is_unsigned() {
                    self.require_at_least(whole, 0, "the value is not negative");
                }
                whole
            }
            // The same word means another number now, so it starts afresh.
            dtype
                if dtype != from.dtype
                    && (self.bound(x) == Bound::Wraps
                        || (dtype, from.dtype) == (DType::Uint64, DType::Int64)) =>
            {
                self.combine(&[(x, 1)], 0, 0, Bound::Wraps)
            }
            _ => self.wrapped(x),
        }
    }
}

//! Writes ops and weights into a graph, at fixed point and within stated ranges.

use std::ops::Range;

use moose_core::{DType, Fixed, GraphBuilder, NodeId, Op, Result, Tensor, host};

use super::decoder::Matrix;
use crate::magnitudes::exponent_above;
use crate::standalone::{PUBLIC, SECRET};
use crate::{Roles, Translation, WEIGHTS_FILE};

/// The type of a model whose values pass the ranges of the narrow ring.
pub const WIDE: Fixed = Fixed { integer: 20, fraction: 24 };
/// The integer bits that a matrix is scaled to if its product has room. It then keeps float32's 24.
const MOST_WEIGHT_BITS: i32 = 8;
/// The bits of a narrow product that are left for the integer bits of its operands and for its terms. The
/// ring also holds a sign, a spare bit, the doubling, the slack of a guard, and two fractions of 16 bits.
const PRODUCT_BITS: i32 = 64 - 5 - 32;

/// Weights in the graph, which are stored times 2^`gain`.
#[derive(Clone, Copy)]
pub struct Factor {
    pub node: NodeId,
    pub gain: i32,
}

pub struct Writer<'a> {
    pub builder: GraphBuilder,
    pub roles: &'a Roles,
    pub is_wide: bool,
    /// What the model's owner must have, by key.
    pub weights: Vec<(String, Tensor)>,
}

impl<'a> Writer<'a> {
    pub fn new(roles: &'a Roles, is_wide: bool) -> Result<Writer<'a>> {
        let mut builder = roles.builder(Some(if is_wide { WIDE } else { Translation::NARROW }))?;
        builder.host(&roles.model_owner);
        Ok(Writer { builder, roles, is_wide, weights: Vec::new() })
    }

    pub fn op(&mut self, op: Op, inputs: &[NodeId]) -> NodeId {
        self.builder.op(SECRET, op, inputs)
    }

    /// An op on shapes and constants.
    pub fn public(&mut self, op: Op, inputs: &[NodeId]) -> NodeId {
        self.builder.op(PUBLIC, op, inputs)
    }

    pub fn integer(&mut self, value: usize) -> NodeId {
        self.builder.constant(PUBLIC, Tensor::scalar(value as i64))
    }

    /// `op` of `x` and a number.
    pub fn against(&mut self, op: Op, x: NodeId, number: f64) -> NodeId {
        let number = self.builder.scalar(PUBLIC, number);
        self.op(op, &[x, number])
    }

    /// The length of one axis of `x`, as a vector of one element.
    pub fn length(&mut self, x: NodeId, axis: usize) -> NodeId {
        let shape = self.public(Op::Shape, &[x]);
        self.public(slice(0, axis as i64, Some(axis as i64 + 1)), &[shape])
    }

    /// A shape that starts with the vectors `leading`.
    pub fn shape(&mut self, leading: &[NodeId], rest: &[usize]) -> NodeId {
        let rest = host::shaped(&[rest.len()], rest.iter().map(|&len| len as i64).collect());
        let rest = (!rest.is_empty()).then(|| self.builder.constant(PUBLIC, rest));
        let parts: Vec<NodeId> = leading.iter().copied().chain(rest).collect();
        self.public(Op::Concat { axis: Some(0) }, &parts)
    }

    pub fn zeros(&mut self, leading: &[NodeId], rest: &[usize], dtype: DType) -> NodeId {
        let shape = self.shape(leading, rest);
        self.public(Op::Zeros { shape: None, dtype: dtype.into() }, &[shape])
    }

    pub fn reshape(&mut self, x: NodeId, leading: &[NodeId], rest: &[usize]) -> NodeId {
        let shape = self.shape(leading, rest);
        self.op(Op::Reshape { shape: None }, &[x, shape])
    }

    pub fn slice(&mut self, x: NodeId, axis: i64, range: Range<usize>) -> NodeId {
        self.op(slice(axis, range.start as i64, Some(range.end as i64)), &[x])
    }

    pub fn permute(&mut self, x: NodeId, axes: &[i64]) -> NodeId {
        self.op(Op::PermuteDims { axes: Some(axes.to_vec()) }, &[x])
    }

    pub fn expand(&mut self, x: NodeId, axes: &[i64]) -> NodeId {
        self.op(Op::ExpandDims { axis: axes.to_vec() }, &[x])
    }

    pub fn concat(&mut self, parts: &[NodeId], axis: i64) -> NodeId {
        match parts {
            [only] => *only,
            _ => self.op(Op::Concat { axis: Some(axis) }, parts),
        }
    }

    pub fn sum(&mut self, x: NodeId, axis: i64) -> NodeId {
        self.op(Op::Sum { axis: Some(vec![axis]), keepdims: true }, &[x])
    }

    /// `narrow`, unless the model is wide.
    pub fn ty(&self, narrow: Fixed) -> Fixed {
        if self.is_wide { WIDE } else { narrow }
    }

    pub fn cast(&mut self, x: NodeId, ty: Fixed) -> NodeId {
        self.op(Op::Cast { dtype: ty.into() }, &[x])
    }

    /// `x` at the type `narrow`, in a run that fails if it is past 2^`bits`.
    pub fn rounded(&mut self, x: NodeId, narrow: Fixed, bits: i32) -> NodeId {
        let bound = 2f64.powi(if self.is_wide { WIDE.integer as i32 } else { bits });
        self.op(Op::Quantise { dtype: self.ty(narrow).into(), bound: Some(bound) }, &[x])
    }

    /// As `rounded`, at the graph's type.
    pub fn within(&mut self, x: NodeId, bits: i32) -> NodeId {
        self.rounded(x, Translation::NARROW, bits)
    }

    /// Has the model's owner load `values` as they are.
    pub fn load(&mut self, name: &str, values: Matrix) -> Result<NodeId> {
        let largest = values.largest();
        ensure!(largest.is_finite(), "a weight is NaN or infinite, which no secret can be");
        let (key, shape) = (format!("{WEIGHTS_FILE}#{name}"), [values.height(), values.columns]);
        let load = Op::Load {
            key: key.clone(),
            dtype: Some(DType::Float32.into()),
            shape: Some(shape.map(|len| len as i64).into()),
            bound: Some(2f64.powi(exponent_above(largest))),
            columns: None,
            resident: true,
        };
        self.weights.push((key, host::shaped(&shape, values.values)));
        let load = self.builder.op(&self.roles.model_owner, load, &[]);
        Ok(if self.roles.public_weights { self.public(Op::Identity, &[load]) } else { load })
    }

    /// Loads a row that is added, unless it rounds to nothing.
    pub fn load_term(&mut self, name: &str, row: &Matrix) -> Result<Option<NodeId>> {
        let steps = 2f32.powi(self.ty(Translation::NARROW).fraction as i32);
        let values = row.values.iter().map(|x| (x * steps).round_ties_even() / steps).collect();
        let row = Matrix { values, ..*row };
        (row.largest() != 0.0).then(|| self.load(name, row)).transpose()
    }

    /// Loads `weights` with as many bits as a sum of `terms` products with numbers under 2^`bits` allows.
    pub fn load_factor(
        &mut self,
        name: &str,
        weights: &Matrix,
        terms: usize,
        bits: i32,
    ) -> Result<Factor> {
        let room = PRODUCT_BITS - bits - exponent_above(terms as f64);
        let top = if self.is_wide { MOST_WEIGHT_BITS } else { room.clamp(0, MOST_WEIGHT_BITS) };
        let (gain, mut scaled) =
            ((top - exponent_above(weights.largest())).clamp(-32, 32), weights.clone());
        scaled.scale(2f64.powi(gain));
        Ok(Factor { node: self.load(name, scaled)?, gain })
    }

    /// The product `op` of `x` and the weights that `factor` stands for.
    pub fn times(&mut self, op: Op, x: NodeId, factor: Factor) -> NodeId {
        let product = self.op(op, &[x, factor.node]);
        self.against(Op::Multiply, product, 0.5f64.powi(factor.gain))
    }

    pub fn plus(&mut self, x: NodeId, term: Option<NodeId>) -> NodeId {
        term.map_or(x, |term| self.op(Op::Add, &[x, term]))
    }

    /// The row of `table`, which has `rows`, at each of `indices`. A product serves where a `take` would, so
    /// that nothing but products reads a table, and servers keep it in half the memory.
    pub fn look_up(&mut self, table: Factor, rows: usize, indices: NodeId) -> NodeId {
        let hot = self
            .op(Op::OneHot { num_classes: rows as i64, dtype: DType::Int64.into() }, &[indices]);
        self.times(Op::Matmul, hot, table)
    }
}

pub fn slice(axis: i64, start: i64, stop: Option<i64>) -> Op {
    Op::Slice {
        start: Some(vec![Some(start)]),
        stop: Some(vec![stop]),
        step: None,
        axis: Some(vec![axis]),
    }
}

//! Norms of vectors, and the ops that skl2onnx takes from onnxruntime's own domain.

use moose_core::{DType, Op, Result};

use super::Entry;
use crate::program::Value;

pub const OPS: &[Entry] = &[("LpNormalization", 1, "axis p", |n| {
    let (x, axis) = (n.input(0)?, n.int("axis", -1)?);
    match n.int("p", 2)? {
        p @ (1 | 2) => over_norm(x, norm(x, p, axis)?),
        p => bail!("`p` must be 1 or 2, not {p}"),
    }
})];

pub const MICROSOFT_OPS: &[Entry] = &[
    ("CDist", 2, "metric", |n| {
        let (x, y) = (n.input(0)?, n.input(1)?);
        ensure!(x.rank() == 2 && y.rank() == 2, "its inputs must be matrices");
        let squares = (x.unsqueeze(1)? - y)?.then(Op::Square)?.sum(2, false)?;
        match n.text("metric", "sqeuclidean")?.as_str() {
            "sqeuclidean" => Ok(squares),
            "euclidean" => squares.then(Op::Sqrt),
            metric => {
                bail!("metric {metric:?} is not supported; export without the option `optim`")
            }
        }
    }),
    // The matrix is a weight, which its owner inverts.
    ("Solve", 2, "lower transposed", |n| {
        let (a, b) = (n.input(0)?, n.input(1)?);
        ensure!(!n.flag("lower", false)? && !n.flag("transposed", false)?, "it takes no options");
        ensure!(a.tensor().is_some(), "its matrix must be a constant of the model");
        a.cast(DType::Float64)?.then(Op::Inv)?.with(Op::Matmul, b)?.cast(b.dtype())
    }),
];

/// The norm of order `p`, which is 1 or 2, along an axis that stays.
pub fn norm(x: Value, p: i64, axis: i64) -> Result<Value> {
    match p {
        1 => x.then(Op::Abs)?.sum(axis, true),
        _ => x.then(Op::Square)?.sum(axis, true)?.then(Op::Sqrt),
    }
}

/// `x` over its `norm`, or as it is where that is zero.
pub fn over_norm<'p>(x: Value<'p>, norm: Value<'p>) -> Result<Value<'p>> {
    let y = (x / norm.against(Op::Equal, 0.0)?.choose(x.like(1.0)?, norm)?)?;
    // It has no weights, so an owner can apply it to rows of any scale before they are rounded.
    y.rather_at_owner()
}

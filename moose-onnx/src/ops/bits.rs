//! Ops on the bits of integers.

use moose_core::{DType, Op, Result};

use super::Entry;
use crate::node::Node;
use crate::program::Value;

pub const OPS: &[Entry] = &[
    ("BitwiseAnd", 2, "", |n| n.direct(Op::BitwiseAnd)),
    ("BitwiseOr", 2, "", |n| n.direct(Op::BitwiseOr)),
    ("BitwiseXor", 2, "", |n| n.direct(Op::BitwiseXor)),
    ("BitwiseNot", 1, "", |n| n.program.scalar(-1i64).cast(n.input(0)?.dtype())? - n.input(0)?),
    ("BitShift", 2, "direction", shift),
];

/// A product with a power of two, or a quotient. A count that is negative or past the width shifts all out.
fn shift<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (x, count, program) = (node.input(0)?, node.input(1)?, node.program);
    let width = 8 * x.dtype().size() as i64;
    let is_within = count
        .against(Op::GreaterEqual, 0.0)?
        .with(Op::LogicalAnd, count.against(Op::Less, width as f64)?)?;
    let count = is_within.choose(count.cast(DType::Int64)?, program.scalar(width))?;
    // The largest powers do not fit the type, so the shift is made in three parts.
    let powers = |part: i64| {
        let powers: Vec<i64> = (0..=width).map(|count| 1 << ((count + part) / 3)).collect();
        program.ints(&powers).take(0, count)?.cast(x.dtype())
    };
    let op = match node.text("direction", "")?.as_str() {
        "LEFT" => Op::Multiply,
        "RIGHT" => Op::FloorDivide,
        other => bail!("`direction` must be LEFT or RIGHT, not {other:?}"),
    };
    (0..3).try_fold(x, |x, part| x.with(op.clone(), powers(part)?))
}

//! Ops that write at positions, which may be secret.

use moose_core::{DType, Op, Result};

use super::Entry;
use super::indexing::{as_rows, element_indices, listed_indices, row_numbers};
use super::reduce::product_along;
use crate::compose::concat;
use crate::node::Node;
use crate::program::Value;

pub const OPS: &[Entry] = &[
    ("Scatter", 3, "axis", elements),
    ("ScatterElements", 3, "axis reduction", elements),
    ("ScatterND", 3, "reduction", |n| {
        let x = n.input(0)?;
        scatter(x, &listed_indices(x, n.input(1)?, 0)?, n.input(2)?, &n.text("reduction", "none")?)
    }),
    ("TensorScatter", 3, "axis mode", cache),
];

fn elements<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let x = node.input(0)?;
    let indices = element_indices(x, node.input(1)?, node.int("axis", 0)?)?;
    scatter(x, &indices, node.input(2)?, &node.text("reduction", "none")?)
}

/// Writes a run of positions along one axis, from a start for each entry of the batch.
fn cache<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let axis = node.int("axis", -2)?;
    let (x, updates) = (node.input(0)?.move_axis(axis, 1)?, node.input(1)?.move_axis(axis, 1)?);
    let starts = node.optional(2).map_or(Ok(node.program.scalar(0i64)), |it| it.unsqueeze(1))?;
    let mut positions = (starts + updates.size(1)?.arange()?)?;
    if node.text("mode", "linear")? == "circular" {
        positions = positions.with(Op::Remainder, x.size(1)?)?;
    }
    scatter(x, &[x.size(0)?.arange()?.unsqueeze(1)?, positions], updates, "none")?
        .move_axis(1, axis)
}

/// `x` with `updates` at the slices that `indices` pick, which has one entry for each leading axis.
fn scatter<'p>(
    x: Value<'p>,
    indices: &[Value<'p>],
    updates: Value<'p>,
    reduction: &str,
) -> Result<Value<'p>> {
    let (program, at) = (x.program, row_numbers(x, indices)?.reshape(&[-1])?);
    let rows = as_rows(x, indices.len())?;
    let updates = updates.reshape_as(&[at.shape()?, rows.sizes(1..)?])?;
    let (axis, all) = (Some(0), rows.size(0)?.arange()?);
    let added = |rows: Value<'p>, updates: Value<'p>| {
        let dtype = if rows.is_float() { rows.dtype() } else { DType::Int64 };
        program.apply(Op::AddAt { axis }, &[rows.cast(dtype)?, at, updates.cast(dtype)?])
    };
    // Each row beside every update, or else beside `otherwise`.
    let candidates = |otherwise: Value<'p>| {
        let is_here =
            at.per_channel(rows.rank() + 2)?.with(Op::Equal, all.per_channel(rows.rank() + 1)?)?;
        concat(&[rows.unsqueeze(0)?, is_here.choose(updates.unsqueeze(1)?, otherwise)?], 0)
    };
    let written = match reduction {
        // As a choice of rows, it passes on the masks that exporters write this way.
        "none" if at.is_public() => {
            let new = (at.size(0)?.arange()? + rows.size(0)?)?;
            concat(&[rows, updates], 0)?.take(0, program.apply(Op::Put { axis }, &[all, at, new])?)
        }
        "none" => program.apply(Op::Put { axis }, &[rows, at, updates]),
        "add" => added(rows, updates),
        "mean" => {
            let counts = added(all.like(1.0)?.broadcast_to(all.shape()?)?, all.like(1.0)?)?;
            let (sums, counts) = (added(rows, updates)?, counts.per_channel(rows.rank() + 1)?);
            sums.with(
                if x.is_float() { Op::Divide } else { Op::FloorDivide },
                counts.cast(sums.dtype())?,
            )
        }
        "mul" => product_along(candidates(rows.like(1.0)?)?, 0),
        "max" => candidates(rows)?.then(Op::Max { axis: Some(vec![0]), keepdims: false }),
        "min" => candidates(rows)?.then(Op::Min { axis: Some(vec![0]), keepdims: false }),
        other => bail!("ONNX has no `reduction` {other:?}"),
    };
    written?.reshape_to(x.shape()?)?.cast(x.dtype())
}

//! Ops that pick elements by position.

use moose_core::{DType, Op, Result, host};

use super::Entry;
use crate::compose::concat;
use crate::node::Node;
use crate::program::Value;
use crate::{stable, tensors};

pub const OPS: &[Entry] = &[
    ("Gather", 2, "axis", |n| n.input(0)?.take(n.int("axis", 0)?, n.input(1)?)),
    ("GatherElements", 2, "axis", |n| {
        pick(n.input(0)?, &element_indices(n.input(0)?, n.input(1)?, n.int("axis", 0)?)?)
    }),
    ("GatherND", 2, "batch_dims", |n| {
        pick(n.input(0)?, &listed_indices(n.input(0)?, n.input(1)?, n.int("batch_dims", 0)?)?)
    }),
    ("NonZero", 1, "", |n| coordinates(n.input(0)?)),
    ("Compress", 2, "axis", |n| {
        let x = if n.has("axis") { n.input(0)? } else { n.input(0)?.reshape(&[-1])? };
        x.take(n.int("axis", 0)?, nonzero(n.input(1)?)?)
    }),
    ("ReverseSequence", 2, "batch_axis time_axis", reverse_sequences),
    ("EyeLike", 1, "dtype k", |n| {
        let x = n.input(0)?;
        let dtype = if n.has("dtype") { tensors::dtype(n.int("dtype", 0)?)? } else { x.dtype() };
        diagonals(x.size(0)?, x.size(1)?)?.against(Op::Equal, n.int("k", 0)? as f64)?.cast(dtype)
    }),
    ("OneHot", 3, "axis", one_hot),
    ("Trilu", 2, "upper", triangle),
    // The results are always sorted, which `sorted=0` allows.
    ("TopK", 2, "axis largest sorted k", |n| {
        let Some(k) = n.single("k", 1)? else { bail!("`k` is missing") };
        let (x, axis, largest) = (n.input(0)?, n.int("axis", -1)?, n.flag("largest", true)?);
        let key = stable::key(x)?;
        let ranked = key.as_ref().map_or(x, |key| key.0);
        n.also(ranked.then(Op::TopK { k, axis, largest, indices: true })?);
        let top = ranked.then(Op::TopK { k, axis, largest, indices: false })?;
        key.map_or(Ok(top), |(_, inverse)| top.then(inverse)?.cast(x.dtype()))
    }),
];

/// The positions along `axis` of `like`, shaped to broadcast against `rank` axes.
fn positions(like: Value, axis: usize, rank: usize) -> Result<Value> {
    like.size(axis as i64)?.arange()?.per_channel(rank - axis + 1)
}

/// `x` with its first `count` axes as one.
pub fn as_rows(x: Value, count: usize) -> Result<Value> {
    x.reshape_as(&[x.span(0..count)?, x.sizes(count..)?])
}

/// The slices of `x` that `indices` pick, with one entry for each leading axis.
fn pick<'p>(x: Value<'p>, indices: &[Value<'p>]) -> Result<Value<'p>> {
    as_rows(x, indices.len())?.take(0, row_numbers(x, indices)?)
}

/// The positions of those slices, when the leading axes are one.
pub fn row_numbers<'p>(x: Value<'p>, indices: &[Value<'p>]) -> Result<Value<'p>> {
    let mut flat = x.program.scalar(0i64);
    for (axis, &index) in indices.iter().enumerate() {
        // Taking from a range checks each index, and counts negative ones from the end.
        let len = x.size(axis as i64)?;
        flat = ((flat * len)? + len.arange()?.take(0, index)?)?;
    }
    Ok(flat)
}

/// An index for each axis of `x`: `indices` for `axis`, and their own positions for the others.
pub fn element_indices<'p>(x: Value<'p>, indices: Value<'p>, axis: i64) -> Result<Vec<Value<'p>>> {
    let (along, rank) = (x.axis(axis)?, x.rank());
    ensure!(indices.rank() == rank, "the indices must have {rank} axes");
    let index = |axis| if axis == along { Ok(indices) } else { positions(indices, axis, rank) };
    (0..rank).map(index).collect()
}

/// An index for each leading axis of `x`: positions for the `batch`, and then the last axis of `indices`.
pub fn listed_indices<'p>(x: Value<'p>, indices: Value<'p>, batch: i64) -> Result<Vec<Value<'p>>> {
    let (batch, given) = (indices.axis(batch)?, indices.length(-1)?);
    ensure!(given > 0 && batch + given <= x.rank(), "the indices do not match the axes");
    let leading = (0..batch).map(|axis| positions(indices, axis, indices.rank() - 1));
    let listed = (0..given as i64).map(|at| indices.take(-1, x.program.scalar(at)));
    leading.chain(listed).collect()
}

/// The positions of the elements that are not zero, in the flattened tensor.
fn nonzero(x: Value) -> Result<Value> {
    ensure!(x.is_public(), "{}", crate::advice::FOR_SECRET_SHAPES);
    let flags = host::to::<f64>(&x.settled()?).into_owned();
    let found = (0..).zip(flags).filter(|(_, flag)| *flag != 0.0).map(|(at, _)| at);
    Ok(x.program.ints(&found.collect::<Vec<i64>>()))
}

fn coordinates(x: Value) -> Result<Value> {
    let flat = nonzero(x)?.unsqueeze(0)?;
    let along = |axis: usize| {
        flat.with(Op::FloorDivide, x.span(axis + 1..x.rank())?)?
            .with(Op::Remainder, x.size(axis as i64)?)
    };
    concat(&(0..x.rank()).map(along).collect::<Result<Vec<_>>>()?, 0)
}

/// The start of each sequence backwards, and its rest as it is.
fn reverse_sequences<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (x, time) = (node.input(0)?, node.int("time_axis", 0)?);
    ensure!(
        matches!(time, 0 | 1) && node.int("batch_axis", 1)? == 1 - time,
        "its axes must be 0 and 1"
    );
    let [steps, rows] = [time, 1 - time].map(|axis| positions(x, axis as usize, 2));
    let (steps, lengths) = (steps?, node.input(1)?.per_channel(2 + time as usize)?);
    let sources = steps.with(Op::Less, lengths)?.choose(((lengths - 1.0)? - steps)?, steps)?;
    pick(x, &if time == 0 { [sources, rows?] } else { [rows?, sources] })
}

/// An index that is out of range gives the "off" value throughout.
fn one_hot<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let Some(depth) = node.single("", 1)? else { bail!("the depth is missing") };
    let (axis, values) = (node.int("axis", -1)?, node.input(2)?);
    let indices = node.input(0)?.cast(DType::Int64)?.unsqueeze(axis)?;
    let classes = node
        .program
        .scalar(depth)
        .arange()?
        .per_channel(indices.rank() - indices.axis(axis)? + 1)?;
    let mut hot = indices.with(Op::Equal, classes)?;
    if node.opset >= 11 {
        hot = hot.with(Op::LogicalOr, indices.with(Op::Equal, (classes - depth as f64)?)?)?;
    }
    hot.choose(values.slice(0, 1, 2)?, values.slice(0, 0, 1)?)
}

/// How far each element of a matrix of this size is above the diagonal.
pub fn diagonals<'p>(rows: Value<'p>, columns: Value<'p>) -> Result<Value<'p>> {
    columns.arange()? - rows.arange()?.unsqueeze(1)?
}

fn triangle<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (x, k) = (node.input(0)?, node.optional(1).unwrap_or(node.program.scalar(0i64)));
    let side = if node.flag("upper", true)? { Op::GreaterEqual } else { Op::LessEqual };
    diagonals(x.size(-2)?, x.size(-1)?)?.with(side, k)?.choose(x, x.like(0.0)?)
}

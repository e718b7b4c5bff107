//! Ops that pick elements by position.

use moose_core::{DType, Op, Result};

use super::Entry;
use crate::compose::concat;
use crate::node::Node;
use crate::program::Value;
use crate::stable;

pub const OPS: &[Entry] = &[
    ("Gather", 2, "axis", |n| n.input(0)?.take(n.int("axis", 0)?, n.input(1)?)),
    ("GatherElements", 2, "axis", gather_elements),
    ("GatherND", 2, "batch_dims", gather_nd),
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

/// The slices of `x` that `indices` pick, with one entry for each leading axis.
fn pick<'p>(x: Value<'p>, indices: &[Value<'p>]) -> Result<Value<'p>> {
    let mut flat = x.program.scalar(0i64);
    for (axis, &index) in indices.iter().enumerate() {
        // Taking from a range checks each index, and counts negative ones from the end.
        let len = x.size(axis as i64)?;
        flat = ((flat * len)? + len.arange()?.take(0, index)?)?;
    }
    let rest = x.shape()?.slice(0, indices.len() as i64, i64::MAX)?;
    x.reshape_to(concat(&[x.span(0..indices.len())?, rest], 0)?)?.take(0, flat)
}

fn gather_elements<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (x, indices) = (node.input(0)?, node.input(1)?);
    let (along, rank) = (x.axis(node.int("axis", 0)?)?, x.rank());
    ensure!(indices.rank() == rank, "the indices must have {rank} axes");
    let index = |axis| if axis == along { Ok(indices) } else { positions(indices, axis, rank) };
    pick(x, &(0..rank).map(index).collect::<Result<Vec<_>>>()?)
}

fn gather_nd<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (x, indices) = (node.input(0)?, node.input(1)?);
    let (batch, given) = (indices.axis(node.int("batch_dims", 0)?)?, indices.length(-1)?);
    ensure!(given > 0 && batch + given <= x.rank(), "the indices do not match the axes");
    let leading = (0..batch).map(|axis| positions(indices, axis, indices.rank() - 1));
    let listed = (0..given as i64).map(|at| indices.take(-1, node.program.scalar(at)));
    pick(x, &leading.chain(listed).collect::<Result<Vec<_>>>()?)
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

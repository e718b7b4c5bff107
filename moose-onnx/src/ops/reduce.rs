//! Reductions and running sums.

use moose_core::{DType, Op, Result};

use super::Entry;
use super::elementwise::{divide, logarithm};
use crate::compose::concat;
use crate::node::Node;
use crate::program::Value;
use crate::stable;

const REDUCE: &str = "axes keepdims noop_with_empty_axes";
const SEARCH: &str = "axis keepdims select_last_index";

pub const OPS: &[Entry] = &[
    ("ReduceSum", 2, REDUCE, |n| sum(n, n.input(0)?)),
    ("ReduceMean", 2, REDUCE, mean),
    ("ReduceMax", 2, REDUCE, |n| {
        reduce(n, n.input(0)?, |axis, keepdims| Op::Max { axis, keepdims })
    }),
    ("ReduceMin", 2, REDUCE, |n| {
        reduce(n, n.input(0)?, |axis, keepdims| Op::Min { axis, keepdims })
    }),
    ("ReduceProd", 2, REDUCE, product),
    ("ReduceSumSquare", 2, REDUCE, |n| sum(n, n.input(0)?.then(Op::Square)?)),
    ("ReduceL1", 2, REDUCE, |n| sum(n, n.input(0)?.then(Op::Abs)?)),
    ("ReduceL2", 2, REDUCE, |n| sum(n, floats(n)?.then(Op::Square)?)?.then(Op::Sqrt)),
    ("ReduceLogSum", 2, REDUCE, |n| logarithm(sum(n, floats(n)?)?)),
    ("ReduceLogSumExp", 2, REDUCE, |n| match axes(n)? {
        axes if axes.is_empty() => floats(n),
        axes => stable::log_sum_exp(floats(n)?, axes, n.flag("keepdims", true)?),
    }),
    ("ArgMax", 1, SEARCH, |n| search(n, |axis, keepdims| Op::Argmax { axis, keepdims })),
    ("ArgMin", 1, SEARCH, |n| search(n, |axis, keepdims| Op::Argmin { axis, keepdims })),
    ("CumSum", 2, "exclusive reverse", |n| {
        running(n, |x, axis, include_initial| {
            x.then(Op::CumulativeSum { axis: Some(axis), include_initial })
        })
    }),
    ("CumProd", 2, "exclusive reverse", |n| running(n, running_products)),
];

fn floats<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    ensure!(node.input(0)?.dtype().is_float(), "only floats are supported; cast the input first");
    node.input(0)
}

/// The axes that the node reduces.
fn axes(node: &Node) -> Result<Vec<i64>> {
    let axes = node.listed("axes", 1)?.unwrap_or_default();
    let means_all = axes.is_empty() && !node.flag("noop_with_empty_axes", false)?;
    Ok(if means_all { (0..node.input(0)?.rank() as i64).collect() } else { axes })
}

fn reduce<'p>(
    node: &Node<'_, 'p>,
    x: Value<'p>,
    op: fn(Option<Vec<i64>>, bool) -> Op,
) -> Result<Value<'p>> {
    match axes(node)? {
        axes if axes.is_empty() => Ok(x),
        axes => x.then(op(Some(axes), node.flag("keepdims", true)?)),
    }
}

fn sum<'p>(node: &Node<'_, 'p>, x: Value<'p>) -> Result<Value<'p>> {
    reduce(node, x, |axis, keepdims| Op::Sum { axis, keepdims })?.cast(x.dtype())
}

fn mean<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let x = node.input(0)?;
    if x.dtype().is_float() {
        return reduce(node, x, |axis, keepdims| Op::Mean { axis, keepdims });
    }
    let count = axes(node)?
        .into_iter()
        .try_fold(node.program.scalar(1i64), |n, axis| n * x.size(axis)?)?;
    divide(sum(node, x.cast(DType::Int64)?)?, count)?.cast(x.dtype())
}

/// Multiplies the halves of an axis together until one element is left.
pub fn product_along(mut x: Value, axis: i64) -> Result<Value> {
    let mut len = x.length(axis)? as i64;
    if len == 0 {
        return x.sum(axis, true)?.cast(x.dtype())? + 1.0;
    }
    while len > 1 {
        let half = len / 2;
        let pairs = (x.slice(axis, 0, half)? * x.slice(axis, half, 2 * half)?)?;
        x = concat(&[pairs, x.slice(axis, 2 * half, len)?][..1 + len as usize % 2], axis)?;
        len -= half;
    }
    Ok(x)
}

fn product<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let axes = axes(node)?;
    let x = axes.iter().try_fold(node.input(0)?, |x, &axis| product_along(x, axis))?;
    if node.flag("keepdims", true)? { Ok(x) } else { x.then(Op::Squeeze { axis: Some(axes) }) }
}

fn search<'p>(node: &Node<'_, 'p>, op: fn(Option<i64>, bool) -> Op) -> Result<Value<'p>> {
    let (x, axis) = (node.input(0)?, node.int("axis", 0)?);
    let op = op(Some(axis), node.flag("keepdims", true)?);
    let x = match op {
        Op::Argmax { .. } => stable::key_for_largest(x, axis)?,
        _ => stable::key(x)?.map_or(x, |key| key.0),
    };
    if !node.flag("select_last_index", false)? {
        return x.then(op);
    }
    (x.size(axis)? - 1.0)? - x.then(Op::Flip { axis: Some(vec![axis]) })?.then(op)?
}

/// The results of `prefixes` along the node's axis, in its direction. They start with that of no
/// elements if the flag is set.
fn running<'p>(
    node: &Node<'_, 'p>,
    prefixes: fn(Value<'p>, i64, bool) -> Result<Value<'p>>,
) -> Result<Value<'p>> {
    let Some(axis) = node.single("", 1)? else { bail!("the axis is missing") };
    let (x, exclusive) = (node.input(0)?, node.flag("exclusive", false)?);
    let turn = |x: Value<'p>| match node.flag("reverse", false)? {
        true => x.then(Op::Flip { axis: Some(vec![axis]) }),
        false => Ok(x),
    };
    let all = prefixes(turn(x)?, axis, exclusive)?;
    turn(if exclusive { all.slice(axis, 0, -1)? } else { all })?.cast(x.dtype())
}

/// Each pass doubles the number of elements that a product spans.
fn running_products(x: Value, axis: i64, starts_with_one: bool) -> Result<Value> {
    let one = x.like(1.0)?.broadcast_to(x.slice(axis, 0, 1)?.shape()?)?;
    let x = if starts_with_one { concat(&[one, x], axis)? } else { x };
    let len = x.length(axis)? as i64;
    (0..62).map(|pass| 1 << pass).take_while(|&span| span < len).try_fold(x, |x, span| {
        let later = (x.slice(axis, span, len)? * x.slice(axis, 0, len - span)?)?;
        concat(&[x.slice(axis, 0, span)?, later], axis)
    })
}

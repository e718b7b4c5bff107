//! Constants, shapes, and ops that only move elements.

use moose_core::op::{PadMode, Padding};
use moose_core::{DType, Op, Result, Tensor, host};

use super::{ANY, Entry};
use crate::compose::concat;
use crate::node::Node;
use crate::program::{Class, Value};

pub const OPS: &[Entry] = &[
    ("Constant", 0, "value value_float value_floats value_int value_ints", constant),
    ("ConstantOfShape", 1, "value", |n| {
        let value = n.tensor("value")?.unwrap_or(Tensor::scalar(0f32));
        n.program.constant(value, Class::Literal).reshape(&[])?.broadcast_to(n.input(0)?)
    }),
    ("Shape", 1, "start end", |n| match n.has("start") || n.has("end") {
        true => n.input(0)?.shape()?.slice(0, n.int("start", 0)?, n.int("end", i64::MAX)?),
        false => n.input(0)?.shape(),
    }),
    ("Size", 1, "", |n| n.input(0)?.span(0..n.input(0)?.rank())?.reshape(&[])),
    ("Range", 3, "stash_type", range),
    ("Reshape", 2, "allowzero", reshape),
    ("Flatten", 1, "axis", |n| flatten(n.input(0)?, n.int("axis", 1)?)),
    ("Squeeze", 2, "axes", squeeze),
    ("Unsqueeze", 2, "axes", |n| {
        let Some(axis) = n.listed("axes", 1)? else { bail!("the axes are missing") };
        n.input(0)?.then(Op::ExpandDims { axis })
    }),
    ("Transpose", 1, "perm", |n| n.direct(Op::PermuteDims { axes: n.ints("perm")? })),
    ("Concat", ANY, "axis", |n| concat(&n.all()?, n.needed_int("axis")?)),
    ("Split", 2, "axis split num_outputs", split),
    ("Slice", 5, "starts ends axes", slice),
    ("Expand", 2, "", |n| n.input(0)?.expand(n.input(1)?)),
    ("Tile", 2, "", |n| n.direct(Op::Tile { repetitions: None })),
    ("Pad", 4, "mode pads value", pad),
    ("CenterCropPad", 2, "axes", centre),
    ("DepthToSpace", 1, "blocksize mode", |n| {
        let (x, block) = (n.input(0)?, block_size(n)?);
        let x =
            if n.text("mode", "DCR")? == "DCR" { regrouped(x, [block * block, -1])? } else { x };
        interleaved(x, &[block, block])
    }),
    ("SpaceToDepth", 1, "blocksize mode", space_to_depth),
];

/// `x` with zeros before and after some axes or, where a width is negative, with that much cut off.
pub fn cropped<'p>(x: Value<'p>, widths: &[(i64, [i64; 2])]) -> Result<Value<'p>> {
    padded(x, widths, PadMode::Constant, None)
}

fn padded<'p>(
    x: Value<'p>,
    widths: &[(i64, [i64; 2])],
    mode: PadMode,
    constant_values: Option<Tensor>,
) -> Result<Value<'p>> {
    let mut added = vec![[0, 0]; x.rank()];
    for &(axis, pair) in widths {
        added[x.axis(axis)?] = pair.map(|width| width.max(0) as usize);
    }
    let pad = |x: Value<'p>| match added.iter().all(|pair| *pair == [0, 0]) {
        true => Ok(x),
        false => x.then(Op::Pad { pad_width: Padding(added), mode, constant_values }),
    };
    let crop = |x: Value<'p>| {
        let mut cut = widths.iter().filter(|(_, pair)| pair.iter().any(|&width| width < 0));
        cut.try_fold(x, |x, &(axis, [before, after])| {
            x.slice(axis, before.saturating_neg().max(0), if after < 0 { after } else { i64::MAX })
        })
    };
    // A negative pad may reach into a constant border, but what it cuts off is never mirrored.
    if mode == PadMode::Constant { crop(pad(x)?) } else { pad(crop(x)?) }
}

fn centre<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (x, lengths) = (node.input(0)?, host::to::<i64>(&node.input(1)?.settled()?).into_owned());
    let axes = node.ints("axes")?.unwrap_or_else(|| (0..x.rank() as i64).collect());
    ensure!(axes.len() == lengths.len(), "it needs a length for each axis");
    let widths = |(&axis, &len): (&i64, &i64)| {
        let total = len.max(0) - x.length(axis)? as i64;
        Ok((axis, [total / 2, total - total / 2]))
    };
    cropped(x, &axes.iter().zip(&lengths).map(widths).collect::<Result<Vec<_>>>()?)
}

fn block_size(node: &Node) -> Result<i64> {
    let block = node.needed_int("blocksize")?;
    ensure!((1..1 << 16).contains(&block), "`blocksize` is out of range");
    Ok(block)
}

/// `x` with its channels read as a matrix of this shape, and transposed.
fn regrouped(x: Value, matrix: [i64; 2]) -> Result<Value> {
    let split = x.reshape_as(&[x.sizes(..1)?, x.program.ints(&matrix), x.sizes(2..)?])?;
    split.move_axis(1, 2)?.reshape_to(x.shape()?)
}

/// Spreads each run of channels of `x` over a block of pixels of this shape.
pub fn interleaved<'p>(x: Value<'p>, block: &[i64]) -> Result<Value<'p>> {
    let (axes, block) = (block.len() as i64, x.program.ints(block));
    ensure!(x.rank() as i64 == axes + 2, "the input must have {} axes", axes + 2);
    let split = x.reshape_as(&[x.sizes(..1)?, x.program.ints(&[-1]), block, x.sizes(2..)?])?;
    let pairs = (2..2 + axes).flat_map(|axis| [axis + axes, axis]);
    let order: Vec<i64> = [0, 1].into_iter().chain(pairs).collect();
    split.permute(&order)?.reshape_as(&[split.sizes(..2)?, (x.sizes(2..)? * block)?])
}

fn space_to_depth<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (x, block) = (node.input(0)?, block_size(node)?);
    let (blocks, each) =
        (x.sizes(2..)?.against(Op::FloorDivide, block as f64)?, node.program.ints(&[block]));
    let split =
        x.reshape_as(&[x.sizes(..2)?, blocks.slice(0, 0, 1)?, each, blocks.slice(0, 1, 2)?, each])?;
    let is_by_depth = node.text("mode", "DCR")? == "DCR";
    let order = if is_by_depth { [0, 3, 5, 1, 2, 4] } else { [0, 1, 3, 5, 2, 4] };
    split.permute(&order)?.reshape_as(&[x.sizes(..1)?, node.program.ints(&[-1]), blocks])
}

fn constant<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let [attribute] = &node.proto.attribute[..] else { bail!("it needs exactly one value") };
    let tensor = match attribute.name() {
        "value_float" => Tensor::scalar(node.float("value_float", 0.0)? as f32),
        "value_int" => Tensor::scalar(node.int("value_int", 0)?),
        "value_floats" => host::shaped(&[attribute.floats.len()], attribute.floats.clone()),
        "value_ints" => host::shaped(&[attribute.ints.len()], attribute.ints.clone()),
        _ => node.tensor("value")?.ok_or_else(|| error!("its value is missing"))?,
    };
    // A lone number is part of a formula, but exporters also fold weights into constants.
    let is_learnt = tensor.len() > 1 && crate::translate::is_learnt(&tensor);
    Ok(node.program.stored(tensor, if is_learnt { Class::Weight } else { Class::Literal }))
}

/// The arithmetic is in float64 or int64, which is as precise as any `stash_type`.
fn range<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let dtype = node.input(0)?.dtype();
    let wide = if dtype.is_float() { DType::Float64 } else { DType::Int64 };
    let part = |index| node.input(index)?.disclosed().cast(wide);
    let (start, limit, delta) = (part(0)?, part(1)?, part(2)?);
    if let (DType::Int64, Some(0.0), Some(1.0)) = (wide, start.number(), delta.number()) {
        return limit.arange()?.cast(dtype);
    }
    let count = match wide {
        DType::Float64 => ((limit - start)? / delta)?.then(Op::Ceil)?.cast(DType::Int64)?,
        _ => (start - limit)?.with(Op::FloorDivide, delta)?.then(Op::Negative)?,
    };
    ((count.arange()?.cast(wide)? * delta)? + start)?.cast(dtype)
}

fn reshape<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (x, mut shape) = (node.input(0)?, node.input(1)?);
    let has_zeros = shape.elements().is_some_and(|to| host::to::<i64>(&to).contains(&0));
    // A zero keeps the length that the axis had.
    if has_zeros && !node.flag("allowzero", false)? {
        let rank = shape.length(0)?;
        let own = concat(&[x.shape()?, node.program.ints(&vec![0; rank])], 0)?.slice(
            0,
            0,
            rank as i64,
        )?;
        shape = shape.against(Op::Equal, 0.0)?.choose(own, shape)?;
    }
    x.reshape_to(shape)
}

/// A matrix whose rows are the axes before `axis`.
pub fn flatten(x: Value, axis: i64) -> Result<Value> {
    let axis = if axis == x.rank() as i64 { x.rank() } else { x.axis(axis)? };
    x.reshape_to(concat(&[x.span(0..axis)?, x.span(axis..x.rank())?], 0)?)
}

fn squeeze<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let axis = node.listed("axes", 1)?.filter(|axes| !axes.is_empty());
    node.input(0)?.then(Op::Squeeze { axis })
}

fn split<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (x, axis, count) = (node.input(0)?, node.int("axis", 0)?, node.proto.output.len() as i64);
    let lengths = match (node.optional(1), node.ints("split")?) {
        (Some(lengths), _) => lengths,
        (None, Some(lengths)) => node.program.ints(&lengths),
        (None, None) => {
            let each =
                (x.size(axis)? + (count - 1) as f64)?.against(Op::FloorDivide, count as f64)?;
            each.broadcast_to(node.program.ints(&[count]))?
        }
    };
    let agrees = lengths.length(0)? as i64 == count && node.int("num_outputs", count)? == count;
    ensure!(agrees, "the number of parts is not that of its outputs");
    let edges = lengths.then(Op::CumulativeSum { axis: None, include_initial: true })?;
    let part = |at: i64| {
        let op = Op::Slice { start: None, stop: None, step: None, axis: Some(vec![axis]) };
        node.program.apply(op, &[x, edges.slice(0, at, at + 1)?, edges.slice(0, at + 1, at + 2)?])
    };
    for at in 1..count {
        node.also(part(at)?);
    }
    part(0)
}

fn slice<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let edge = |name: &str, index| {
        node.ints(name)?.map_or_else(|| node.input(index), |at| Ok(node.program.ints(&at)))
    };
    let (x, mut start, stop) = (node.input(0)?, edge("starts", 1)?, edge("ends", 2)?);
    let count = start.length(0)?;
    ensure!(count <= x.rank(), "it slices more axes than there are");
    let axes = node.listed("axes", 3)?.unwrap_or_else(|| (0..count as i64).collect());
    let steps = node.listed("", 4)?.unwrap_or(vec![1; count]);
    // Going backwards from before the first element takes that one, where Python takes none.
    if steps.iter().any(|&step| step < 0) {
        let lengths = x.shape()?.take(0, node.program.ints(&axes))?;
        start = start.with(Op::Maximum, lengths.then(Op::Negative)?)?;
    }
    let step = Some(steps.into_iter().map(Some).collect());
    node.program
        .apply(Op::Slice { start: None, stop: None, step, axis: Some(axes) }, &[x, start, stop])
}

fn pad<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let x = node.input(0)?;
    let mode = match node.text("mode", "constant")?.as_str() {
        "constant" => PadMode::Constant,
        "edge" => PadMode::Edge,
        "reflect" => PadMode::Reflect,
        "wrap" => PadMode::Wrap,
        mode => bail!("`mode` must be constant, edge, reflect or wrap, not {mode:?}"),
    };
    let pads = node.listed("pads", 1)?.unwrap_or_default();
    let axes = node.listed("", 3)?.unwrap_or_else(|| (0..x.rank() as i64).collect());
    ensure!(pads.len() == 2 * axes.len(), "it needs two pads for each axis");
    let widths: Vec<_> =
        (0..axes.len()).map(|at| (axes[at], [pads[at], pads[axes.len() + at]])).collect();
    let value = node.constant(2)?.unwrap_or(Tensor::scalar(node.float("value", 0.0)?));
    let value = node.program.constant(value, Class::Literal).reshape(&[])?;
    let constant_values =
        value.tensor().filter(|_| mode == PadMode::Constant && value.number() != Some(0.0));
    padded(x, &widths, mode, constant_values)
}

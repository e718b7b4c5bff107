//! The quantised ops of ONNX, and those that onnxruntime's quantiser writes.

use moose_core::{DType, Op, Result, host};

use super::packed::unpack;
use super::{Grid, Levels, dynamic};
use crate::compose::concat;
use crate::node::Node;
use crate::ops::window::{convolve, pool};
use crate::ops::{ANY, Entry, layout, recurrent};
use crate::program::{Class, Value};
use crate::tensors;

const WINDOW: &str = "auto_pad dilations group kernel_shape pads strides";

// `saturate` applies only to 8-bit floats, which are refused, and `precision` changes rounding only.
pub const OPS: &[Entry] = &[
    ("QuantizeLinear", 3, "axis block_size output_dtype precision saturate", quantise),
    ("DequantizeLinear", 3, "axis block_size output_dtype", dequantise),
    ("DynamicQuantizeLinear", 1, "", |n| {
        let [integers, step, zero] = dynamic::quantise(n.input(0)?)?;
        n.also(step);
        n.also(zero);
        Ok(integers)
    }),
    ("MatMulInteger", 4, "", |n| {
        let operands = [(n.input(0)?, along(n, 2, 2)?), (n.input(1)?, along(n, 3, 1)?)];
        dynamic::product(operands, |a, b| a.with(Op::Matmul, b))
    }),
    ("ConvInteger", 4, WINDOW, |n| {
        let weights = n.input(1)?;
        let operands = [(n.input(0)?, along(n, 2, 1)?), (weights, along(n, 3, weights.rank())?)];
        dynamic::product(operands, |x, weights| convolve(n, x, weights, None))
    }),
    ("QLinearMatMul", 8, "", |n| {
        requantised(n, 6, floats(n, 0, 2)?.with(Op::Matmul, floats(n, 3, 1)?)?)
    }),
    ("QLinearConv", 9, WINDOW, |n| {
        let weights = floats(n, 3, n.input(3)?.rank())?;
        requantised(n, 6, convolve(n, floats(n, 0, 1)?, weights, bias(n, 8)?)?)
    }),
];

// `accuracy_level` chooses the numbers that onnxruntime computes in.
pub const MICROSOFT_OPS: &[Entry] = &[
    ("QuantizeLinear", 3, "axis", quantise),
    ("DequantizeLinear", 3, "axis", dequantise),
    ("MatMulNBits", 6, "K N accuracy_level bits block_size", packed_product),
    ("GatherBlockQuantized", 4, "bits block_size gather_axis quantize_axis", packed_gather),
    ("DynamicQuantizeMatMul", 5, "", |n| {
        let [integers, step, zero] = dynamic::quantise(n.input(0)?)?;
        let x = Grid { step, zero: Some(zero) }.dequantise(integers)?;
        plus(x.with(Op::Matmul, floats(n, 1, 1)?)?, n.optional(4))
    }),
    ("MatMulIntegerToFloat", 7, "", |n| {
        let side = |at, axes| grid(n, [2 + at, 4 + at], axes)?.dequantise(n.input(at)?);
        plus(side(0, 2)?.with(Op::Matmul, side(1, 1)?)?, n.optional(6))
    }),
    ("DynamicQuantizeLSTM", 12, recurrent::LSTM, |n| {
        // Each is (directions, inputs, gates), with a step for each direction or for each gate too.
        let weights = |at: usize, step: usize| {
            let spread = |x: Value<'_>| -> Result<usize> {
                Ok(x.reshape(&[x.length(0)? as i64, 1, -1])?.id)
            };
            let [step, zero] = [spread(n.input(step)?)?, spread(n.input(step + 1)?)?]
                .map(|id| n.program.value(id));
            Grid { step, zero: Some(zero) }.dequantise(n.input(at)?)?.permute(&[0, 2, 1])
        };
        recurrent::lstm(n, [weights(1, 8)?, weights(2, 10)?])
    }),
    ("QGemm", 9, "alpha transA transB", gemm),
    ("QLinearAdd", 8, "", |n| requantised(n, 6, (floats(n, 0, 1)? + floats(n, 3, 1)?)?)),
    ("QLinearMul", 8, "", |n| requantised(n, 6, (floats(n, 0, 1)? * floats(n, 3, 1)?)?)),
    ("QLinearSigmoid", 5, "", |n| requantised(n, 3, floats(n, 0, 1)?.then(Op::Sigmoid)?)),
    ("QLinearLeakyRelu", 5, "alpha", |n| {
        let op = Op::LeakyRelu { negative_slope: n.float("alpha", 0.01)? };
        requantised(n, 3, floats(n, 0, 1)?.then(op)?)
    }),
    ("QLinearSoftmax", 5, "axis opset", |n| {
        let (x, axis) = (floats(n, 0, 1)?, n.int("axis", -1)?);
        let chances = match n.needed_int("opset")? {
            13.. => x.then(Op::Softmax { axis }),
            _ => layout::flatten(x, axis)?.then(Op::Softmax { axis: 1 })?.reshape_to(x.shape()?),
        };
        requantised(n, 3, chances?)
    }),
    ("QLinearGlobalAveragePool", 5, "channels_last", |n| {
        let axes = |x: Value| Some((2..x.rank() as i64).collect());
        pooled(n, |x| x.then(Op::Mean { axis: axes(x), keepdims: true }))
    }),
    (
        "QLinearAveragePool",
        5,
        "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides",
        |n| pooled(n, |x| pool(n, x, Some(n.flag("count_include_pad", false)?))),
    ),
    ("QLinearConcat", ANY, "axis", |n| {
        let parts = (2..n.inputs.len()).step_by(3).map(|at| floats(n, at, 1));
        requantised(n, 0, concat(&parts.collect::<Result<Vec<_>>>()?, n.needed_int("axis")?)?)
    }),
    ("QLinearWhere", 9, "", |n| {
        requantised(n, 7, n.input(0)?.choose(floats(n, 1, 1)?, floats(n, 4, 1)?)?)
    }),
];

fn plus<'p>(x: Value<'p>, bias: Option<Value<'p>>) -> Result<Value<'p>> {
    bias.map_or(Ok(x), |bias| x + bias)
}

/// The input at `index`, as a scalar if it is one number. A vector runs along the first of the last `axes`.
fn along<'p>(node: &Node<'_, 'p>, index: usize, axes: usize) -> Result<Option<Value<'p>>> {
    let shaped = |x: Value<'p>| match x.lengths()[..] {
        [1] => x.reshape(&[]),
        [_] => x.per_channel(axes + 1),
        _ => Ok(x),
    };
    node.optional(index).map(shaped).transpose()
}

/// The grid whose step and zero point are the inputs at these positions.
fn grid<'p>(node: &Node<'_, 'p>, [step, zero]: [usize; 2], axes: usize) -> Result<Grid<'p>> {
    let Some(step) = along(node, step, axes)? else { bail!("input {} is missing", step + 1) };
    Ok(Grid { step, zero: along(node, zero, axes)? })
}

/// What the input at `index` stands for, on the grid of the two after it.
fn floats<'p>(node: &Node<'_, 'p>, index: usize, axes: usize) -> Result<Value<'p>> {
    grid(node, [index + 1, index + 2], axes)?.dequantise(node.input(index)?)
}

/// `x` on the grid of the input at `index` and the next.
fn requantised<'p>(node: &Node<'_, 'p>, index: usize, x: Value<'p>) -> Result<Value<'p>> {
    let grid = grid(node, [index, index + 1], 1)?;
    grid.quantise(x, Levels::of_dtype(grid.zero.unwrap_or(node.input(0)?).dtype())?)
}

/// The int32 bias at `index`, whose step is the product of those of the two operands.
fn bias<'p>(node: &Node<'_, 'p>, index: usize) -> Result<Option<Value<'p>>> {
    let step = (node.input(1)? * node.input(4)?)?;
    let bias = |bias| Grid { step, zero: None }.dequantise(bias)?.cast(DType::Float32);
    node.optional(index).map(bias).transpose()
}

fn pooled<'p>(
    node: &Node<'_, 'p>,
    pool: impl Fn(Value<'p>) -> Result<Value<'p>>,
) -> Result<Value<'p>> {
    let channels = if node.flag("channels_last", false)? { -1 } else { 1 };
    let pooled = pool(floats(node, 0, 1)?.move_axis(channels, 1)?)?;
    requantised(node, 3, pooled.move_axis(1, channels)?)
}

fn gemm<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let side = |index, name| {
        let turned = if node.flag(name, false)? {
            node.input(index)?.transposed()
        } else {
            node.input(index)
        };
        grid(node, [index + 1, index + 2], 1)?.dequantise(turned?)
    };
    let sum = plus(side(0, "transA")?.with(Op::Matmul, side(3, "transB")?)?, bias(node, 6)?)?;
    let scaled = match node.float("alpha", 1.0)? {
        1.0 => sum,
        alpha => (sum * alpha)?,
    };
    if node.optional(7).is_some() { requantised(node, 7, scaled) } else { Ok(scaled) }
}

/// `steps`, repeated for each `block` of the `len` positions along `axis`.
fn unblocked<'p>(steps: Value<'p>, axis: i64, block: i64, len: Value<'p>) -> Result<Value<'p>> {
    ensure!(block > 0, "`block_size` must be positive");
    steps.take(axis, len.arange()?.against(Op::FloorDivide, block as f64)?)
}

/// The grid of `QuantizeLinear` or `DequantizeLinear`: one in all, or for each position or block of an axis.
fn own_grid<'p>(node: &Node<'_, 'p>) -> Result<Grid<'p>> {
    let (x, axis, block) = (node.input(0)?, node.int("axis", 1)?, node.int("block_size", 0)?);
    if block == 0 {
        let is_lone = matches!(node.input(1)?.lengths()[..], [] | [1]);
        return grid(node, [1, 2], if is_lone { 1 } else { x.rank() - x.axis(axis)? });
    }
    let spread = |given| unblocked(given, axis, block, x.size(axis)?);
    Ok(Grid { step: spread(node.input(1)?)?, zero: node.optional(2).map(spread).transpose()? })
}

fn quantise<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let packed = |zero: Value| node.program.quantised.borrow().packed.get(&zero.id).copied();
    let levels = match (node.optional(2), node.int("output_dtype", 0)?) {
        (Some(zero), _) => {
            packed(zero).map_or_else(|| Levels::of_dtype(zero.dtype()), Levels::of_code)
        }
        (None, 0) => Levels::of_dtype(DType::Uint8),
        (None, code) => Levels::of_code(code),
    };
    own_grid(node)?.quantise(node.input(0)?, levels?)
}

fn dequantise<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let dtype = match node.int("output_dtype", 0)? {
        0 => node.input(1)?.dtype(),
        code => tensors::dtype(code)?,
    };
    own_grid(node)?.dequantise(node.input(0)?)?.cast(dtype)
}

/// The bytes at `index` as numbers of `bits` bits, which make its last axis longer.
fn unpacked<'p>(node: &Node<'_, 'p>, index: usize, bits: i64) -> Result<Value<'p>> {
    ensure!(matches!(bits, 2 | 4 | 8), "{bits} bits are not supported; quantise to 2, 4 or 8");
    let bytes = node.constant(index)?.filter(|bytes| bytes.dtype() == DType::Uint8);
    let Some(bytes) = bytes else { bail!("input {} must be stored bytes", index + 1) };
    let mut shape = bytes.shape().to_vec();
    shape.iter_mut().last().into_iter().for_each(|len| *len *= 8 / bits as usize);
    let numbers = unpack(&host::to_bytes(&bytes), bits as usize).collect();
    node.program.weight(&shape, numbers)
}

/// The zero point of unsigned numbers of `bits` bits, where a model gives none.
fn middle<'p>(node: &Node<'_, 'p>, bits: i64) -> Value<'p> {
    node.program.scalar(1u8 << (bits - 1))
}

/// The weights have a row for each output, with a grid for each block of it.
fn packed_product<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (terms, outputs) = (node.needed_int("K")?, node.needed_int("N")?);
    let (bits, x) = (node.int("bits", 4)?, node.input(0)?);
    let rows = |all: Value<'p>| all.reshape(&[outputs, -1]);
    let spread = |blocks: Value<'p>| match node.optional(4) {
        Some(groups) => rows(blocks)?.take(1, groups),
        None => {
            unblocked(rows(blocks)?, 1, node.needed_int("block_size")?, node.program.scalar(terms))
        }
    };
    let integers = rows(unpacked(node, 1, bits)?)?.slice(1, 0, terms)?;
    let zero = match node.optional(3) {
        Some(zero) if zero.is_float() => spread(zero)?,
        Some(_) => spread(unpacked(node, 3, bits)?)?,
        None => middle(node, bits),
    };
    let weights = Grid { step: spread(node.input(2)?)?, zero: Some(zero) }.dequantise(integers)?;
    plus(x.with(Op::Matmul, weights.cast(x.dtype())?.transposed()?)?, node.optional(5))
}

fn packed_gather<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (table, bits, axis) = (node.input(0)?, node.int("bits", 4)?, node.int("quantize_axis", 1)?);
    ensure!(table.class() == Class::Weight, "its table must be stored in the model");
    let is_bytes = !node.program.quantised.borrow().packed.contains_key(&table.id);
    let numbers = |index| if is_bytes { unpacked(node, index, bits) } else { node.input(index) };
    let table = numbers(0)?;
    let spread = |blocks| unblocked(blocks, axis, node.int("block_size", 128)?, table.size(axis)?);
    let zero = match node.optional(3) {
        Some(_) => Some(spread(numbers(3)?)?),
        None => is_bytes.then(|| middle(node, bits)),
    };
    let table = Grid { step: spread(node.input(2)?)?, zero }.dequantise(table)?;
    table.cast(node.input(2)?.dtype())?.take(node.int("gather_axis", 0)?, node.input(1)?)
}

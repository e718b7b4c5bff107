//! The layers of neural networks.

use moose_core::{DType, Op, Result};

use super::Entry;
use super::layout::{cropped, flatten};
use crate::choice::USUAL_WEIGHTS;
use crate::compose::concat;
use crate::node::Node;
use crate::program::Value;

// `stash_type` chooses the float that is computed in, so it changes rounding only. `momentum` applies
// to training.
pub const OPS: &[Entry] = &[
    ("MatMul", 2, "", |n| n.direct(Op::Matmul)),
    ("Det", 1, "", |n| n.direct(Op::Det)),
    ("Gemm", 3, "alpha beta transA transB", gemm),
    ("Softmax", 1, "axis", |n| across(n, |x, axis| x.then(Op::Softmax { axis }))),
    ("LogSoftmax", 1, "axis", |n| across(n, |x, axis| x.then(Op::LogSoftmax { axis }))),
    ("Hardmax", 1, "axis", |n| across(n, hardmax)),
    ("BatchNormalization", 5, "epsilon momentum spatial training_mode", batch_norm),
    ("LayerNormalization", 3, "axis epsilon stash_type", layer_norm),
    ("RMSNormalization", 2, "axis epsilon stash_type", |n| {
        let x = n.input(0)?;
        (x * inverse_root_mean_square(n, x)?)? * n.input(1)?
    }),
    ("InstanceNormalization", 3, "epsilon", |n| {
        per_channel(
            n,
            n.input(0)?.then(Op::LayerNorm { axis: 2, epsilon: n.float("epsilon", 1e-5)? })?,
        )
    }),
    ("GroupNormalization", 3, "epsilon num_groups stash_type", group_norm),
    ("MeanVarianceNormalization", 1, "axes epsilon", standardise),
    ("LRN", 1, "alpha beta bias size", response_norm),
];

pub const TRAINING: &str = "training mode is not supported; call model.eval() before the export";

fn gemm<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let side = |index, name| {
        let x = node.input(index)?;
        // From opset 29 the first input may have any number of axes.
        let is_free = index == 0 && node.opset >= 29;
        ensure!(x.rank() == 2 || is_free, "input {} must be a matrix", index + 1);
        let mut axes: Vec<i64> = (0..x.rank() as i64).collect();
        axes[x.rank().saturating_sub(2)..].reverse();
        if node.flag(name, false)? { x.permute(&axes) } else { Ok(x) }
    };
    let scaled = |x: Value<'p>, name| match node.float(name, 1.0)? {
        1.0 => Ok(x),
        factor if x.dtype().is_float() => x * factor,
        _ => bail!("`{name}` is supported only for floats; cast the inputs first"),
    };
    let product = scaled(side(0, "transA")?.with(Op::Matmul, side(1, "transB")?)?, "alpha")?;
    node.optional(2).map_or(Ok(product), |bias| product + scaled(bias, "beta")?)
}

/// Before opset 13, softmax runs over all the axes from `axis` on.
fn across<'p>(
    node: &Node<'_, 'p>,
    apply: fn(Value<'p>, i64) -> Result<Value<'p>>,
) -> Result<Value<'p>> {
    let x = node.input(0)?;
    let axis = node.int("axis", if node.opset < 13 { 1 } else { -1 })?;
    if node.opset >= 13 || x.axis(axis)? == x.rank() - 1 {
        return apply(x, axis);
    }
    apply(flatten(x, axis)?, 1)?.reshape_to(x.shape()?)
}

/// Folds into the convolution or dense layer before it, where there is one.
fn batch_norm<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    ensure!(!node.flag("training_mode", false)?, "{TRAINING}");
    ensure!(
        node.flag("spatial", true)?,
        "statistics for each position are not supported; export at opset 9 or later"
    );
    let x = node.input(0)?;
    let part = |index| node.input(index)?.cast(DType::Float64);
    let gain = (part(1)? * (part(4)? + node.float("epsilon", 1e-5)?)?.then(Op::Rsqrt)?)?;
    let shift = (part(2)? - (part(3)? * gain)?)?;
    let typed = |value: Result<Value<'p>>| value?.cast(x.dtype());
    let is_foldable =
        |inputs: &[Value]| inputs[1..].iter().chain([&shift]).all(|w| w.tensor().is_some());
    match x.exact_origin() {
        Some((op @ Op::Conv { .. }, inputs)) if is_foldable(&inputs) => {
            let weights = typed(inputs[1] * gain.per_channel(x.rank() + 1)?)?;
            let bias = typed(inputs.get(2).map_or(Ok(shift), |&bias| (bias * gain)? + shift))?;
            node.program.apply(op, &[inputs[0], weights, bias])
        }
        _ => {
            let (product, shift) = match x.exact_origin() {
                Some((Op::Add, inputs)) if x.rank() == 2 && is_foldable(&inputs) => {
                    (inputs[0], ((inputs[1] * gain)? + shift)?)
                }
                _ => (x, shift.per_channel(x.rank())?),
            };
            let scaled = match product.exact_origin() {
                Some((Op::Matmul, inputs))
                    if x.rank() == 2 && inputs[1].rank() == 2 && is_foldable(&inputs) =>
                {
                    inputs[0].with(Op::Matmul, typed(inputs[1] * gain)?)
                }
                _ => product * typed(gain.per_channel(x.rank()))?,
            };
            scaled? + shift.cast(x.dtype())?
        }
    }
}

/// The mean of `x` over the axes that the node normalises.
fn trailing_mean<'p>(node: &Node<'_, 'p>, x: Value<'p>) -> Result<Value<'p>> {
    let axes = (x.axis(node.int("axis", -1)?)? as i64..x.rank() as i64).collect();
    x.then(Op::Mean { axis: Some(axes), keepdims: true })
}

fn inverse_root_mean_square<'p>(node: &Node<'_, 'p>, x: Value<'p>) -> Result<Value<'p>> {
    (trailing_mean(node, x.then(Op::Square)?)? + node.float("epsilon", 1e-5)?)?.then(Op::Rsqrt)
}

fn layer_norm<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let x = node.input(0)?;
    if node.proto.output.len() > 1 {
        let mean = trailing_mean(node, x)?;
        node.also(mean);
        node.also(inverse_root_mean_square(node, (x - mean)?)?);
    }
    let op = Op::LayerNorm { axis: node.int("axis", -1)?, epsilon: node.float("epsilon", 1e-5)? };
    let (gain, bias) = (node.input(1)?, node.optional(2));
    // Only a product of its own keeps a tiny gain's bits, or counts towards the choice of a type.
    if !USUAL_WEIGHTS.contains(&gain.magnitudes().largest) {
        let scaled = (x.then(op)? * gain)?;
        return bias.map_or(Ok(scaled), |bias| scaled + bias);
    }
    node.program.apply(op, &[x, gain].into_iter().chain(bias).collect::<Vec<_>>())
}

/// Applies the node's scale and bias along axis 1.
fn per_channel<'p>(node: &Node<'_, 'p>, x: Value<'p>) -> Result<Value<'p>> {
    (x * node.input(1)?.per_channel(x.rank())?)? + node.input(2)?.per_channel(x.rank())?
}

fn group_norm<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (x, groups) = (node.input(0)?, node.needed_int("num_groups")?);
    let grouped = x.reshape_to(concat(&[x.span(0..1)?, node.program.ints(&[groups, -1])], 0)?)?;
    let standard =
        grouped.then(Op::LayerNorm { axis: 2, epsilon: node.float("epsilon", 1e-5)? })?;
    // Before opset 21 the scale and bias were for each group.
    match node.opset {
        ..21 => per_channel(node, standard)?.reshape_to(x.shape()?),
        _ => per_channel(node, standard.reshape_to(x.shape()?)?),
    }
}

fn hardmax(x: Value, axis: i64) -> Result<Value> {
    let best = x.then(Op::Argmax { axis: Some(axis), keepdims: true })?;
    let positions = x.size(axis)?.arange()?.per_channel(x.rank() - x.axis(axis)? + 1)?;
    best.with(Op::Equal, positions)?.cast(x.dtype())
}

fn standardise<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let axis = Some(node.ints("axes")?.unwrap_or(vec![0, 2, 3])).filter(|axes| !axes.is_empty());
    let mean = |x: Value<'p>| x.then(Op::Mean { axis: axis.clone(), keepdims: true });
    let centred = (node.input(0)? - mean(node.input(0)?)?)?;
    let deviation = mean(centred.then(Op::Square)?)?.then(Op::Sqrt)?;
    centred / (deviation + node.float("epsilon", 1e-9)?)?
}

/// Each element over a power of the squares in the channels around it.
fn response_norm<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (x, size) = (node.input(0)?, node.needed_int("size")?);
    ensure!((1..1 << 16).contains(&size), "`size` is out of range");
    // The factor comes first, since the squares alone may outgrow a fixed-point type.
    let squares = ((x * (node.float("alpha", 1e-4)? / size as f64))? * x)?;
    let squares = cropped(squares, &[(1, [(size - 1) / 2, size / 2])])?;
    let around = (x.size(1)?.arange()?.unsqueeze(1)? + node.program.scalar(size).arange()?)?;
    let sums = (squares.take(1, around)?.sum(2, false)? + node.float("bias", 1.0)?)?;
    x * sums.against(Op::Pow, -node.float("beta", 0.75)?)?
}

//! The layers of neural networks.

use moose_core::op::{PadMode, Padding};
use moose_core::{DType, Op, Result, host};

use super::Entry;
use super::indexing::diagonals;
use super::layout::flatten;
use crate::choice::USUAL_WEIGHTS;
use crate::compose::concat;
use crate::node::Node;
use crate::program::Value;

// `stash_type` and `softmax_precision` choose the float that is computed in, so they change rounding
// only. `momentum` applies to training, and `storage_order` and `qk_matmul_output_mode` to outputs
// that are refused.
pub const OPS: &[Entry] = &[
    ("MatMul", 2, "", |n| n.direct(Op::Matmul)),
    ("Gemm", 3, "alpha beta transA transB", gemm),
    ("Conv", 3, "auto_pad dilations group kernel_shape pads strides", conv),
    ("MaxPool", 1, "auto_pad ceil_mode dilations kernel_shape pads strides storage_order", pool),
    (
        "AveragePool",
        1,
        "auto_pad ceil_mode dilations kernel_shape pads strides count_include_pad",
        pool,
    ),
    ("GlobalAveragePool", 1, "", |n| {
        n.direct(Op::Mean { axis: spatial(n.input(0)?), keepdims: true })
    }),
    ("GlobalMaxPool", 1, "", |n| n.direct(Op::Max { axis: spatial(n.input(0)?), keepdims: true })),
    ("Softmax", 1, "axis", |n| across(n, |x, axis| x.then(Op::Softmax { axis }))),
    ("LogSoftmax", 1, "axis", |n| across(n, |x, axis| x.then(Op::LogSoftmax { axis }))),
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
    (
        "Attention",
        4,
        "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision",
        attention,
    ),
];

fn spatial(x: Value) -> Option<Vec<i64>> {
    Some((2..x.rank() as i64).collect())
}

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
        _ => bail!("`{name}` is supported only for floats"),
    };
    let product = scaled(side(0, "transA")?.with(Op::Matmul, side(1, "transB")?)?, "alpha")?;
    node.optional(2).map_or(Ok(product), |bias| product + scaled(bias, "beta")?)
}

/// The stride, padding and dilation of a window.
fn window(node: &Node, kernel: &[i64]) -> Result<(Vec<i64>, Padding, Vec<i64>)> {
    let (x, axes) = (node.input(0)?, kernel.len());
    ensure!(matches!(axes, 1 | 2), "windows of {axes} axes are not supported");
    ensure!(x.rank() == axes + 2, "the input must have {} axes", axes + 2);
    let list = |name: &str, count: usize, least: i64| {
        let list = node.ints(name)?.unwrap_or(vec![least; count]);
        let is_valid = list.len() == count && list.iter().all(|n| (least..1 << 31).contains(n));
        ensure!(is_valid, "attribute `{name}` needs {count} numbers, each at least {least}");
        Ok(list)
    };
    let (stride, dilation) = (list("strides", axes, 1)?, list("dilations", axes, 1)?);
    ensure!(
        kernel.iter().all(|taps| (1..1 << 31).contains(taps)),
        "the window's size is out of range"
    );
    let (pads, automatic) = (list("pads", 2 * axes, 0)?, node.text("auto_pad", "NOTSET")?);
    let widths = |axis: usize| {
        let widths = match automatic.as_str() {
            "NOTSET" => [pads[axis], pads[axes + axis]],
            "VALID" => [0, 0],
            "SAME_UPPER" | "SAME_LOWER" => {
                let last = match stride[axis] {
                    1 => 0,
                    step => (x.length(axis as i64 + 2)? as i64 - 1) % step,
                };
                let total = ((kernel[axis] - 1) * dilation[axis] - last).max(0);
                let before = (total + i64::from(automatic == "SAME_LOWER")) / 2;
                [before, total - before]
            }
            other => bail!("auto_pad {other:?} is not supported"),
        };
        Ok(widths.map(|width| width as usize))
    };
    let padding = Padding((0..axes).map(widths).collect::<Result<_>>()?);
    Ok((stride, padding, dilation))
}

fn conv<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let weights = node.input(1)?;
    let lengths = (2..weights.rank() as i64).map(|axis| Ok(weights.length(axis)? as i64));
    let kernel = lengths.collect::<Result<Vec<_>>>()?;
    ensure!(
        node.ints("kernel_shape")?.is_none_or(|said| said == kernel),
        "`kernel_shape` is not the weights'"
    );
    let (stride, padding, dilation) = window(node, &kernel)?;
    let inputs: Vec<_> = [node.input(0)?, weights].into_iter().chain(node.optional(2)).collect();
    node.program
        .apply(Op::Conv { stride, padding, dilation, groups: node.int("group", 1)? }, &inputs)
}

fn pool<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (x, kernel) = (node.input(0)?, node.ints("kernel_shape")?.unwrap_or_default());
    let (stride, padding, dilation) = window(node, &kernel)?;
    let (stride, ceil_mode) = (Some(stride), node.flag("ceil_mode", false)?);
    if node.proto.op_type() == "AveragePool" {
        let count_include_pad = node.flag("count_include_pad", false)?;
        return x.then(Op::AvgPool {
            kernel,
            stride,
            padding,
            dilation,
            ceil_mode,
            count_include_pad,
        });
    }
    let may_merge = !ceil_mode && dilation.iter().all(|&step| step == 1);
    let merged = may_merge.then(|| with_own_padding(x, &padding, &kernel)).flatten();
    let (x, padding) = merged.unwrap_or((x, padding));
    let op = Op::MaxPool { kernel, stride, padding, dilation, ceil_mode };
    // The two commute, and after pooling there are fewer elements to rectify.
    match x.exact_origin() {
        Some((Op::Relu, inputs)) => inputs[0].then(op)?.then(Op::Relu),
        _ => x.then(op),
    }
}

/// The tensor that `x` is with a border of -inf, and the max-pool's padding with that border added,
/// unless a window could lie wholly in it.
fn with_own_padding<'p>(
    x: Value<'p>,
    padding: &Padding,
    kernel: &[i64],
) -> Option<(Value<'p>, Padding)> {
    let (Op::Pad { pad_width, mode: PadMode::Constant, constant_values: Some(fill) }, inputs) =
        x.exact_origin()?
    else {
        return None;
    };
    let (leading, spatial) = pad_width.0.split_at_checked(2)?;
    let sums = spatial.iter().zip(&padding.0).map(|(a, b)| [a[0] + b[0], a[1] + b[1]]);
    let sums: Vec<_> = sums.collect();
    let fits = sums.iter().zip(kernel).all(|(sum, &taps)| sum[0].max(sum[1]) < taps as usize);
    (fits && leading == [[0, 0]; 2] && host::to::<f64>(&fill)[0] <= -1e9)
        .then(|| (inputs[0], Padding(sums)))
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
    ensure!(!node.flag("training_mode", false)?, "training mode is not supported");
    ensure!(node.flag("spatial", true)?, "statistics for each position are not supported");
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

fn attention<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (program, is_flat) = (node.program, node.input(0)?.rank() == 3);
    let reshaped = |x: Value<'p>, rest: &[i64]| {
        x.reshape_to(concat(&[x.shape()?.slice(0, 0, 2)?, program.ints(rest)], 0)?)
    };
    let heads = |index, name| match node.input(index)? {
        x if is_flat => reshaped(x, &[node.needed_int(name)?, -1])?.permute(&[0, 2, 1, 3]),
        x => x.permute(&[0, 1, 2, 3]),
    };
    let queries = heads(0, "q_num_heads")?;
    // Each head of keys and values may serve several heads of queries.
    let shared = |index| {
        let x = heads(index, "kv_num_heads")?;
        match (queries.length(1)?, x.length(1)?) {
            (all, own) if all == own => Ok(x),
            (all, own) if own > 0 && all % own == 0 => x.take(
                1,
                program
                    .scalar(all as i64)
                    .arange()?
                    .against(Op::FloorDivide, (all / own) as f64)?,
            ),
            (all, own) => bail!("{all} heads cannot share {own}"),
        }
    };
    let (keys, values) = (shared(1)?, shared(2)?);
    let scale = node.float("scale", 1.0 / (queries.length(3)? as f64).sqrt())?;
    let mut scores = (queries.with(Op::Matmul, keys.permute(&[0, 1, 3, 2])?)? * scale)?;
    if let cap @ f64::MIN_POSITIVE.. = node.float("softcap", 0.0)? {
        scores = ((scores / cap)?.then(Op::Tanh)? * cap)?;
    }
    let hidden = scores.like(f64::NEG_INFINITY)?;
    if let Some(mask) = node.optional(3) {
        program.masks.borrow_mut().insert(mask.id);
        // A shorter mask would have to be padded, not broadcast.
        let is_whole = mask.size(-1)?.with(Op::Equal, keys.size(2)?)?;
        is_whole.require("a mask shorter than the keys is not supported")?;
        scores =
            if mask.dtype() == DType::Bool { mask.choose(scores, hidden) } else { scores + mask }?;
    }
    if node.flag("is_causal", false)? {
        scores = diagonals(queries.size(2)?, keys.size(2)?)?
            .against(Op::LessEqual, 0.0)?
            .choose(scores, hidden)?;
    }
    let mixed = scores.then(Op::Softmax { axis: -1 })?.with(Op::Matmul, values)?;
    if is_flat { reshaped(mixed.permute(&[0, 2, 1, 3])?, &[-1]) } else { Ok(mixed) }
}

//! Convolution and pooling. The graph's ops have one or two spatial axes, and the rest is made of them.

use moose_core::op::{PadMode, Padding};
use moose_core::{Op, Result, host};

use super::Entry;
use super::layout::cropped;
use crate::compose::concat;
use crate::node::Node;
use crate::program::Value;

pub const OPS: &[Entry] = &[
    ("Conv", 3, "auto_pad dilations group kernel_shape pads strides", |n| {
        convolve(n, n.input(0)?, n.input(1)?, n.optional(2))
    }),
    (
        "ConvTranspose",
        3,
        "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
        transposed,
    ),
    ("MaxPool", 1, "auto_pad ceil_mode dilations kernel_shape pads strides storage_order", |n| {
        let largest = pool(n, n.input(0)?, None)?;
        if n.is_needed(1) {
            n.also(positions_of_largest(n, largest)?);
        }
        Ok(largest)
    }),
    ("MaxUnpool", 3, "kernel_shape pads strides", unpool),
    ("Col2Im", 3, "dilations pads strides", fold),
    (
        "AveragePool",
        1,
        "auto_pad ceil_mode dilations kernel_shape pads strides count_include_pad",
        |n| pool(n, n.input(0)?, Some(n.flag("count_include_pad", false)?)),
    ),
    ("LpPool", 1, "auto_pad ceil_mode dilations kernel_shape p pads strides", |n| {
        ensure!(
            !n.flag("ceil_mode", false)?,
            "`ceil_mode` is not supported; pad the input instead"
        );
        let taps = n
            .ints("kernel_shape")?
            .unwrap_or_default()
            .iter()
            .map(|&len| len as f64)
            .product::<f64>();
        norm(n, |powers| pool(n, powers, Some(true))? * taps)
    }),
    ("GlobalAveragePool", 1, "", |n| {
        n.direct(Op::Mean { axis: spatial(n.input(0)?), keepdims: true })
    }),
    ("GlobalMaxPool", 1, "", |n| n.direct(Op::Max { axis: spatial(n.input(0)?), keepdims: true })),
    ("GlobalLpPool", 1, "p", |n| norm(n, |x| x.then(Op::Sum { axis: spatial(x), keepdims: true }))),
];

fn spatial(x: Value) -> Option<Vec<i64>> {
    Some((2..x.rank() as i64).collect())
}

/// The p-norm of each window, given the `sums` of windows.
fn norm<'p>(
    node: &Node<'_, 'p>,
    sums: impl Fn(Value<'p>) -> Result<Value<'p>>,
) -> Result<Value<'p>> {
    match (node.input(0)?, node.int("p", 2)?) {
        (x, 1) => sums(x.then(Op::Abs)?),
        (x, 2) => sums(x.then(Op::Square)?)?.then(Op::Sqrt),
        (x, p) => {
            sums(x.then(Op::Abs)?.against(Op::Pow, p as f64)?)?.against(Op::Pow, 1.0 / p as f64)
        }
    }
}

/// A window along one axis.
#[derive(Clone, Copy)]
struct Window {
    taps: i64,
    stride: i64,
    dilation: i64,
    padding: [i64; 2],
}

impl Window {
    const POINT: Window = Window { taps: 1, stride: 1, dilation: 1, padding: [0; 2] };

    fn span(self) -> i64 {
        (self.taps - 1) * self.dilation + 1
    }
}

fn list(node: &Node, name: &str, count: usize, least: i64) -> Result<Vec<i64>> {
    let list = node.ints(name)?.unwrap_or(vec![least; count]);
    let is_valid = list.len() == count && list.iter().all(|n| (least..1 << 31).contains(n));
    ensure!(is_valid, "attribute `{name}` needs {count} numbers, each at least {least}");
    Ok(list)
}

/// The node's window along each spatial axis of `x`. `same` gives the padding of both sides together
/// that `auto_pad` asks for.
fn windows(
    node: &Node,
    x: Value,
    kernel: &[i64],
    same: impl Fn(usize, Window) -> Result<i64>,
) -> Result<Vec<Window>> {
    let axes = kernel.len();
    ensure!(axes > 0 && x.rank() == axes + 2, "the input must have two more axes than the window");
    ensure!(
        kernel.iter().all(|taps| (1..1 << 31).contains(taps)),
        "the window's size is out of range"
    );
    let (strides, dilations) = (list(node, "strides", axes, 1)?, list(node, "dilations", axes, 1)?);
    let (pads, automatic) = (list(node, "pads", 2 * axes, 0)?, node.text("auto_pad", "NOTSET")?);
    let window = |axis: usize| {
        let window = Window {
            taps: kernel[axis],
            stride: strides[axis],
            dilation: dilations[axis],
            padding: [0; 2],
        };
        let padding = match automatic.as_str() {
            "NOTSET" => [pads[axis], pads[axes + axis]],
            "VALID" => [0, 0],
            "SAME_UPPER" | "SAME_LOWER" => halves(same(axis, window)?, automatic == "SAME_UPPER"),
            other => bail!("auto_pad {other:?} is not supported; give `pads` instead"),
        };
        Ok(Window { padding, ..window })
    };
    (0..axes).map(window).collect()
}

/// A padding in two parts. A negative one is all after the end.
fn halves(total: i64, is_more_after: bool) -> [i64; 2] {
    let before = (total.max(0) + i64::from(!is_more_after)) / 2;
    [before, total - before]
}

fn sliding(node: &Node, x: Value, kernel: &[i64]) -> Result<Vec<Window>> {
    windows(node, x, kernel, |axis, window| {
        let last = match window.stride {
            1 => 0,
            step => (x.length(axis as i64 + 2)? as i64 - 1) % step,
        };
        Ok((window.span() - 1 - last).max(0))
    })
}

fn kernel_of(node: &Node, weights: Value) -> Result<Vec<i64>> {
    let lengths = (2..weights.rank() as i64).map(|axis| Ok(weights.length(axis)? as i64));
    let kernel = lengths.collect::<Result<Vec<_>>>()?;
    let agrees = node.ints("kernel_shape")?.is_none_or(|said| said == kernel);
    ensure!(agrees, "`kernel_shape` is not the weights'");
    Ok(kernel)
}

/// The taps, strides, padding and dilations, as the graph's ops take them.
fn attributes(windows: &[Window]) -> (Vec<i64>, Vec<i64>, Padding, Vec<i64>) {
    let all = |part: fn(&Window) -> i64| windows.iter().map(part).collect();
    let padding = windows.iter().map(|window| window.padding.map(|width| width as usize));
    (all(|it| it.taps), all(|it| it.stride), Padding(padding.collect()), all(|it| it.dilation))
}

pub fn convolve<'p>(
    node: &Node<'_, 'p>,
    x: Value<'p>,
    weights: Value<'p>,
    bias: Option<Value<'p>>,
) -> Result<Value<'p>> {
    let windows = sliding(node, x, &kernel_of(node, weights)?)?;
    convolution(x, weights, bias, &windows, node.int("group", 1)?)
}

/// Of over two axes, the first one's outputs join the batch and its taps the channels.
fn convolution<'p>(
    x: Value<'p>,
    weights: Value<'p>,
    bias: Option<Value<'p>>,
    windows: &[Window],
    groups: i64,
) -> Result<Value<'p>> {
    let program = x.program;
    let [first, rest @ ..] = windows else { bail!("the window has no axes") };
    if rest.len() < 2 {
        let (_, stride, padding, dilation) = attributes(windows);
        let inputs: Vec<_> = [x, weights].into_iter().chain(bias).collect();
        return program.apply(Op::Conv { stride, padding, dilation, groups }, &inputs);
    }
    let x = cropped(x, &[(2, first.padding)])?;
    let range = |step, stop: Value<'p>| stop.then(Op::Arange { start: 0, stop: None, step });
    let starts = range(first.stride, (x.size(2)? - (first.span() - 1) as f64)?)?;
    let taps = range(first.dilation, program.scalar(first.span()))?;
    let slabs = x.take(2, (starts.unsqueeze(1)? + taps)?)?.move_axis(2, 1)?;
    let slabs = slabs.reshape_as(&[slabs.span(0..2)?, slabs.span(2..4)?, slabs.sizes(4..)?])?;
    let weights =
        weights.reshape_as(&[weights.span(0..1)?, weights.span(1..3)?, weights.sizes(3..)?])?;
    let y = convolution(slabs, weights, bias, rest, groups)?;
    y.reshape_as(&[x.span(0..1)?, starts.shape()?, y.sizes(1..)?])?.move_axis(1, 2)
}

fn transposed<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (x, weights, groups) = (node.input(0)?, node.input(1)?, node.int("group", 1)?);
    let kernel = kernel_of(node, weights)?;
    let (axes, extra) = (kernel.len(), list(node, "output_padding", kernel.len(), 0)?);
    let mut windows =
        windows(node, x, &kernel, |axis, it| Ok(it.span() + extra[axis] - it.stride))?;
    if let Some(shape) = node.ints("output_shape")? {
        let is_valid = shape.len() >= axes && shape.iter().all(|len| (0..1 << 31).contains(len));
        ensure!(is_valid, "`output_shape` needs a length for each of {axes} axes");
        for (axis, (window, len)) in
            windows.iter_mut().zip(&shape[shape.len() - axes..]).enumerate()
        {
            let last = (x.length(axis as i64 + 2)? as i64 - 1) * window.stride;
            let total = last + window.span() + extra[axis] - len;
            window.padding = halves(total, node.text("auto_pad", "")? == "SAME_UPPER");
        }
    }
    windows.iter_mut().zip(extra).for_each(|(window, extra)| window.padding[1] -= extra);
    let y = spread(x, weights, &windows, groups)?;
    node.optional(2).map_or(Ok(y), |bias| y + bias.per_channel(y.rank())?)
}

/// Adds each block of a picture where it was cut from.
fn fold<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (x, program) = (node.input(0)?, node.program);
    let [picture, block] =
        [node.listed("", 1)?, node.listed("", 2)?].map(Option::unwrap_or_default);
    let is_valid =
        picture.len() == block.len() && picture.iter().all(|len| (0..1 << 31).contains(len));
    ensure!(is_valid && x.rank() == 3, "the picture and the block do not match the input");
    let mut windows = windows(node, x.raised(block.len() + 2)?, &block, |_, _| Ok(0))?;
    let mut counts = Vec::new();
    for (window, len) in windows.iter_mut().zip(picture) {
        let room = len + window.padding[0] + window.padding[1] - window.span();
        counts.push(room / window.stride + 1);
        window.padding[1] -= room % window.stride;
    }
    let taps = block.iter().try_fold(program.scalar(1i64), |all, &len| all * len as f64)?;
    let tap = program.scalar(x.length(1)? as i64).arange()?.with(Op::Remainder, taps)?;
    let weights = tap.unsqueeze(1)?.with(Op::Equal, taps.arange()?)?.cast(x.dtype())?;
    let (weights, blocks) =
        (weights.reshape(&[&[-1, 1], &block[..]].concat())?, program.ints(&counts));
    let groups = x.length(1)? as i64 / taps.settled_number()?;
    spread(x.reshape_as(&[x.sizes(..2)?, blocks])?, weights, &windows, groups)
}

/// A transposed convolution. Each phase of the stride is an ordinary convolution with its own taps, so no
/// zeros are multiplied between the inputs. One convolution gives all phases as channels, to be interleaved.
fn spread<'p>(
    x: Value<'p>,
    mut weights: Value<'p>,
    windows: &[Window],
    groups: i64,
) -> Result<Value<'p>> {
    let (program, axes) = (x.program, windows.len());
    let (inputs, outputs) = (weights.length(0)? as i64, weights.length(1)? as i64);
    ensure!(groups > 0 && inputs % groups == 0, "`group` must divide the number of channels");
    let (mut phased, mut crops) = (Vec::new(), Vec::new());
    for (axis, window) in (2..).zip(windows) {
        let taps = (window.span() + window.stride - 1) / window.stride;
        // The weight at each position of each phase, backwards, or else the zero after the last one.
        let at =
            (program.scalar(taps).arange()?.then(Op::Flip { axis: None })? * window.stride as f64)?;
        let at = (program.scalar(window.stride).arange()?.unsqueeze(1)? + at)?.reshape(&[-1])?;
        let is_tap = at.against(Op::Remainder, window.dilation as f64)?.against(Op::Equal, 0.0)?;
        let tap = at.against(Op::FloorDivide, window.dilation as f64)?;
        let zero = program.scalar(window.taps);
        let picks = is_tap.choose(tap.with(Op::Minimum, zero)?, zero)?;
        weights = cropped(weights, &[(axis, [0, 1])])?.take(axis, picks)?;
        phased.push(Window { taps, padding: [taps - 1; 2], ..Window::POINT });
        let surplus = taps * window.stride - window.span();
        crops.push((axis, [-window.padding[0], -window.padding[1] - surplus]));
    }
    let (taps, strides) = (attributes(&phased).0, attributes(windows).1);
    let pairs: Vec<i64> = strides.iter().zip(&taps).flat_map(|(&s, &t)| [s, t]).collect();
    let every_other = |first: i64| (0..axes as i64).map(move |axis| first + 2 * axis);
    let order: Vec<i64> =
        [0, 2].into_iter().chain(every_other(3)).chain([1]).chain(every_other(4)).collect();
    let weights = weights.reshape(&[&[groups, inputs / groups, outputs], &pairs[..]].concat())?;
    let weights =
        weights.permute(&order)?.reshape(&[&[-1, inputs / groups], &taps[..]].concat())?;
    let y = convolution(x, weights, None, &phased, groups)?;
    cropped(super::layout::interleaved(y, &strides)?, &crops)
}

/// Where each of a max-pool's results, `largest`, first is in the flattened input.
fn positions_of_largest<'p>(node: &Node<'_, 'p>, largest: Value<'p>) -> Result<Value<'p>> {
    let (x, program) = (node.input(0)?, node.program);
    let windows = sliding(node, x, &node.ints("kernel_shape")?.unwrap_or_default())?;
    let (axes, is_by_columns) = (windows.len(), node.flag("storage_order", false)?);
    // The positions under all windows, by rows and as they are reported: an axis for each output, then each tap.
    let [mut read, mut reported] = [program.scalar(0i64); 2];
    for (axis, window) in (2..).zip(&windows) {
        let starts = (largest.size(axis as i64)?.arange()? * window.stride as f64)?;
        let starts = (starts - window.padding[0] as f64)?.per_channel(2 * axes + 3 - axis)?;
        let taps = (program.scalar(window.taps).arange()? * window.dilation as f64)?;
        let at = (starts + taps.per_channel(axes + 3 - axis)?)?;
        // A tap in the padding repeats the first that is not.
        let first =
            starts.with(Op::Maximum, starts.against(Op::Remainder, window.dilation as f64)?)?;
        let at =
            at.with(Op::Less, x.size(axis as i64)?)?.choose(at.with(Op::Maximum, first)?, first)?;
        let after = axis + 1..x.rank();
        read = (read + (at * x.span(after.clone())?)?)?;
        reported = (reported + (at * x.span(if is_by_columns { 2..axis } else { after })?)?)?;
    }
    let by_window = |all: Value<'p>| all.reshape_as(&[all.sizes(..axes)?, program.ints(&[-1])]);
    let planes = x.reshape_as(&[x.sizes(..2)?, x.span(2..x.rank())?])?;
    let tap =
        planes.take(2, by_window(read)?)?.then(Op::Argmax { axis: Some(-1), keepdims: true })?;
    let reported = by_window(reported)?;
    let within = tap
        .with(Op::Equal, reported.size(-1)?.arange()?)?
        .choose(reported, program.scalar(0i64))?;
    let firsts = (x.span(0..2)?.arange()? * x.span(2..x.rank())?)?;
    within.sum(-1, false)? + firsts.reshape_as(&[x.sizes(..2)?, program.ints(&vec![1; axes])])?
}

fn unpool<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (x, program) = (node.input(0)?, node.program);
    let mut lengths = vec![x.sizes(..2)?];
    for (axis, window) in
        (2..).zip(sliding(node, x, &node.ints("kernel_shape")?.unwrap_or_default())?)
    {
        let rest = window.taps - window.stride - window.padding[0] - window.padding[1];
        lengths.push(((x.sizes(axis..=axis)? * window.stride as f64)? + rest as f64)?);
    }
    let shape = concat(&lengths, 0)?;
    if let Some(given) = node.optional(2) {
        given.with(Op::Equal, shape)?.require(
            "runtimes differ on what the indices count if `output_shape` is another; pad the result instead",
        )?;
    }
    let zeros = x.like(0.0)?.broadcast_to(shape)?.reshape(&[-1])?;
    program.apply(Op::Put { axis: Some(0) }, &[zeros, node.input(1)?, x])?.reshape_to(shape)
}

/// A maximum or, given whether padding counts, an average.
pub fn pool<'p>(
    node: &Node<'_, 'p>,
    x: Value<'p>,
    counts_padding: Option<bool>,
) -> Result<Value<'p>> {
    let mut windows = sliding(node, x, &node.ints("kernel_shape")?.unwrap_or_default())?;
    let ceil_mode = node.flag("ceil_mode", false)?;
    let op = |windows: &[Window]| {
        let (kernel, stride, padding, dilation) = attributes(windows);
        let stride = Some(stride);
        match counts_padding {
            Some(count_include_pad) => {
                Op::AvgPool { kernel, stride, padding, dilation, ceil_mode, count_include_pad }
            }
            None => Op::MaxPool { kernel, stride, padding, dilation, ceil_mode },
        }
    };
    let is_dilated = windows.len() > 2 && windows.iter().any(|window| window.dilation > 1);
    ensure!(
        !(is_dilated && ceil_mode && counts_padding == Some(true)),
        "ONNX and onnxruntime differ on the divisor of a dilated window of three axes that overhangs \
         the end; pad the input, and leave out `ceil_mode`"
    );
    if counts_padding.is_some() {
        return pooling(x, &windows, &op);
    }
    let x = if ceil_mode { x } else { without_own_padding(x, &mut windows).unwrap_or(x) };
    // The two commute, and after pooling there are fewer elements to rectify.
    match x.exact_origin() {
        Some((Op::Relu, inputs)) => pooling(inputs[0], &windows, &op)?.then(Op::Relu),
        _ => pooling(x, &windows, &op),
    }
}

/// Of over two axes, the first is pooled after the others.
fn pooling<'p>(
    x: Value<'p>,
    windows: &[Window],
    op: &dyn Fn(&[Window]) -> Op,
) -> Result<Value<'p>> {
    if windows.len() <= 2 {
        return x.then(op(windows));
    }
    let slabs = x.reshape_as(&[x.span(0..1)?, x.span(1..3)?, x.sizes(3..)?])?;
    let slabs = pooling(slabs, &windows[1..], op)?;
    let lines = slabs.reshape_as(&[x.sizes(0..3)?, slabs.span(2..slabs.rank())?])?;
    let y = lines.then(op(&[windows[0], Window::POINT]))?;
    y.reshape_as(&[y.sizes(0..3)?, slabs.sizes(2..)?])
}

/// The tensor that `x` is with a border of -inf. That border joins the padding of a max-pool's
/// `windows`, unless one could lie wholly in it.
fn without_own_padding<'p>(x: Value<'p>, windows: &mut [Window]) -> Option<Value<'p>> {
    let (Op::Pad { pad_width, mode: PadMode::Constant, constant_values: Some(fill) }, inputs) =
        x.exact_origin()?
    else {
        return None;
    };
    let (leading, border) = pad_width.0.split_at_checked(2)?;
    let wider = |(window, own): (&Window, &[usize; 2])| Window {
        padding: [0, 1].map(|side| window.padding[side] + own[side] as i64),
        ..*window
    };
    let wider: Vec<Window> = windows.iter().zip(border).map(wider).collect();
    let fits =
        wider.iter().all(|it| it.dilation == 1 && it.padding[0].max(it.padding[1]) < it.taps);
    (fits && leading == [[0, 0]; 2] && host::to::<f64>(&fill)[0] <= -1e9).then(|| {
        windows.copy_from_slice(&wider);
        inputs[0]
    })
}

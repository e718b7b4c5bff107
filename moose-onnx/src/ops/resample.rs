//! Resizing, and sampling at other points than the pixels' own.

use moose_core::{DType, Op, Result};

use super::Entry;
use crate::compose::{OTHER_SIZE, concat};
use crate::node::Node;
use crate::program::{Class, Value};

pub const OPS: &[Entry] = &[
    (
        "Resize",
        4,
        "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside \
         extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
        resize,
    ),
    ("Upsample", 2, "mode scales", resize),
    ("GridSample", 2, "align_corners mode padding_mode", sample),
    ("AffineGrid", 2, "align_corners", affine_grid),
];

/// How the pixels around a point are weighed.
#[derive(Clone, Copy, PartialEq)]
enum Filter {
    Nearest,
    Linear,
    /// Keys' cubic, with its slope at 1.
    Cubic(f64),
}

impl Filter {
    fn of(node: &Node, default: &str) -> Result<Filter> {
        Ok(match node.text("mode", default)?.as_str() {
            "nearest" => Filter::Nearest,
            "linear" | "bilinear" => Filter::Linear,
            "cubic" | "bicubic" => Filter::Cubic(node.float("cubic_coeff_a", -0.75)?),
            mode => bail!("`mode` must be nearest, linear or cubic, not {mode:?}"),
        })
    }

    /// The distance from which a pixel has no weight.
    fn radius(self) -> f64 {
        if self == Filter::Linear { 1.0 } else { 2.0 }
    }

    /// The pixels around each of `points` along a new last axis, and their weights under a filter that
    /// is `1 / narrowing` times as wide.
    fn taps(self, points: Value, narrowing: f64) -> Result<[Value; 2]> {
        let (reach, points) = ((self.radius() / narrowing).ceil() as i64, points.unsqueeze(-1)?);
        let offsets = (points.program.scalar(2 * reach).arange()? - (reach - 1) as f64)?;
        let pixels = (points.then(Op::Floor)? + offsets.cast(points.dtype())?)?;
        let mut distance = (pixels - points)?.then(Op::Abs)?;
        if narrowing < 1.0 {
            distance = (distance * narrowing)?.against(Op::Minimum, self.radius())?;
        }
        let Filter::Cubic(a) = self else { return Ok([pixels, (distance.like(1.0)? - distance)?]) };
        let near = ((((distance * (a + 2.0))? - (a + 3.0))? * distance.then(Op::Square)?)? + 1.0)?;
        let far = (((distance - 1.0)? * (distance - 2.0)?.then(Op::Square)?)? * a)?;
        Ok([pixels, distance.against(Op::LessEqual, 1.0)?.choose(near, far)?])
    }
}

/// Whether each of `points` is among `len` pixels.
fn is_inside<'p>(points: Value<'p>, len: Value<'p>) -> Result<Value<'p>> {
    points
        .against(Op::GreaterEqual, 0.0)?
        .with(Op::LogicalAnd, points.with(Op::LessEqual, (len - 1.0)?)?)
}

/// The nearest of `len` pixels to each of `points`.
fn clamped<'p>(points: Value<'p>, len: Value<'p>) -> Result<Value<'p>> {
    points.between(points.like(0.0)?, (len - 1.0)?)
}

/// One axis that is resized. Its numbers are float32, so that a point between two pixels falls as in
/// onnxruntime. They follow from shapes, so each run has its own.
struct Axis<'p> {
    axis: i64,
    from: Value<'p>,
    to: Value<'p>,
    scale: Value<'p>,
    /// The part of the axis that is kept, from 0 to 1.
    region: Option<[Value<'p>; 2]>,
}

fn axes_of<'p>(node: &Node<'_, 'p>) -> Result<Vec<Axis<'p>>> {
    let (x, program) = (node.input(0)?, node.program);
    // They fix the shape of the result, so they are as public as that is.
    let given = |index| match node.optional(index).filter(|given| given.lengths() != [0]) {
        Some(given) if given.class() == Class::Secret => {
            bail!("its sizes depend on secret data; make them constants of the model")
        }
        given => given.map(|given| given.disclosed().cast(DType::Float32)).transpose(),
    };
    let listed = node.floats("scales")?;
    let (region, scales, sizes) = match node.opset {
        ..=8 => (
            None,
            Some(program.weight(&[listed.len()], listed)?.disclosed().cast(DType::Float32)?),
            None,
        ),
        9 | 10 => (None, given(1)?, None),
        _ => (given(1)?, given(2)?, given(3)?),
    };
    let axes = node.ints("axes")?.unwrap_or_else(|| (0..x.rank() as i64).collect());
    let from = x.shape()?.take(0, program.ints(&axes))?.cast(DType::Float32)?;
    let Some(given) = sizes.or(scales).filter(|given| given.lengths() == [axes.len()]) else {
        bail!("it needs a scale or a size for each of {} axes", axes.len())
    };
    let (to, scales) = match (sizes, node.text("keep_aspect_ratio_policy", "stretch")?.as_str()) {
        (None, _) => ((from * given)?.then(Op::Floor)?, given),
        (_, "stretch") => (given, (given / from)?),
        (_, policy @ ("not_larger" | "not_smaller")) => {
            let (axis, keepdims) = (None, false);
            let pick = if policy == "not_larger" {
                Op::Min { axis, keepdims }
            } else {
                Op::Max { axis, keepdims }
            };
            let scale = (given / from)?.then(pick)?;
            (((from * scale)? + 0.5)?.then(Op::Floor)?, scale.broadcast_to(given.shape()?)?)
        }
        (_, policy) => bail!("ONNX has no `keep_aspect_ratio_policy` {policy:?}"),
    };
    let transformation = node.text("coordinate_transformation_mode", "")?;
    if sizes.is_none() && transformation == "align_corners" {
        // ONNX's reference aligns with the fraction, and onnxruntime with the whole number.
        (from * given)?.with(Op::Equal, to)?.require(
            "runtimes differ on aligning corners where a scale gives a fraction of a pixel; resize to a size",
        )?;
    }
    let region = region.filter(|_| transformation == "tf_crop_and_resize");
    let mut found = Vec::new();
    for (at, &axis) in axes.iter().enumerate() {
        let entry = |all: Value<'p>, at: usize| all.take(0, program.scalar(at as i64));
        let ends = |all| Ok([entry(all, at)?, entry(all, axes.len() + at)?]);
        let region: Option<[Value; 2]> = region.map(ends).transpose()?;
        let is_whole = region.is_none_or(|ends| ends.map(Value::number) == [Some(0.0), Some(1.0)]);
        let (axis, scale) = (x.axis(axis)? as i64, entry(scales, at)?);
        let is_unscaled = scale.against(Op::Equal, 1.0)?;
        // A picture may have the new size in the example only, but a batch or its channels always do.
        if is_whole && is_unscaled.example() == Some(1) && (axis < 2 || scale.number().is_some()) {
            is_unscaled.require(OTHER_SIZE)?;
            continue;
        }
        found.push(Axis { axis, from: entry(from, at)?, to: entry(to, at)?, scale, region });
    }
    Ok(found)
}

impl<'p> Axis<'p> {
    /// Where each new pixel lies among the old ones.
    fn points(&self, transformation: &str) -> Result<Value<'p>> {
        let Axis { from, to, scale, .. } = *self;
        let at = to.cast(DType::Int64)?.arange()?.cast(DType::Float32)?;
        let (centres, is_long) = (((at + 0.5)? / scale)?, to.against(Op::Greater, 1.0)?);
        let gaps = (to - 1.0)?.against(Op::Maximum, 1.0)?;
        match transformation {
            "asymmetric" => at / scale,
            "half_pixel" => centres - 0.5,
            "tf_half_pixel_for_nn" => Ok(centres),
            "pytorch_half_pixel" => is_long.choose((centres - 0.5)?, at.like(0.0)?),
            "half_pixel_symmetric" => (centres - 0.5)? + ((from - (to / scale)?)? * 0.5)?,
            "align_corners" => (at * (from - 1.0)?)? / gaps,
            "tf_crop_and_resize" => {
                let [start, end] = self.region.map_or_else(
                    || Ok::<_, moose_core::Error>([at.like(0.0)?, at.like(1.0)?]),
                    Ok,
                )?;
                let spread = (((at * (end - start)?)? * (from - 1.0)?)? / gaps)?;
                let middle = (((start + end)? * 0.5)? * (from - 1.0)?)?;
                is_long.choose(((start * (from - 1.0)?)? + spread)?, middle)
            }
            other => bail!("ONNX has no `coordinate_transformation_mode` {other:?}"),
        }
    }

    fn nearest(&self, node: &Node, points: Value<'p>) -> Result<Value<'p>> {
        let (down, up) = (points.then(Op::Floor)?, points.then(Op::Ceil)?);
        match node.text("nearest_mode", "round_prefer_floor")?.as_str() {
            _ if node.opset < 11 => self.scale.against(Op::Less, 1.0)?.choose(up, down),
            "floor" => Ok(down),
            "ceil" => Ok(up),
            "round_prefer_floor" => (points - 0.5)?.then(Op::Ceil),
            "round_prefer_ceil" => (points + 0.5)?.then(Op::Floor),
            other => bail!("ONNX has no `nearest_mode` {other:?}"),
        }
    }

    fn resize(&self, node: &Node, x: Value<'p>, points: Value<'p>) -> Result<Value<'p>> {
        let pick = |pixels| x.take(self.axis, clamped(pixels, self.from)?.cast(DType::Int64)?);
        let filter = Filter::of(node, "nearest")?;
        if filter == Filter::Nearest {
            return pick(self.nearest(node, points)?);
        }
        ensure!(x.is_float(), "only floats are supported between pixels; cast the input first");
        let mut narrowing = 1.0;
        if node.flag("antialias", false)? {
            narrowing = moose_core::host::to::<f64>(&self.scale.settled()?)[0].min(1.0);
            ensure!(narrowing >= 1e-4, "its scale is out of range; resize in several steps");
        }
        let [pixels, mut weights] = filter.taps(points, narrowing)?;
        let excludes = node.flag("exclude_outside", false)?;
        if excludes {
            weights = is_inside(pixels, self.from)?.choose(weights, weights.like(0.0)?)?;
        }
        if excludes || narrowing < 1.0 {
            weights = (weights / weights.sum(-1, true)?)?;
        }
        let weights =
            (self.axis + 1..x.rank() as i64).try_fold(weights, |all, _| all.unsqueeze(-1))?;
        (pick(pixels)? * weights)?.sum(self.axis + 1, false)?.cast(x.dtype())
    }
}

fn resize<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let usual = if node.opset < 11 { "asymmetric" } else { "half_pixel" };
    let transformation = node.text("coordinate_transformation_mode", usual)?;
    let mut x = node.input(0)?;
    for axis in axes_of(node)? {
        let points = axis.points(&transformation)?;
        x = axis.resize(node, x, points)?;
        if axis.region.is_some() {
            let is_kept =
                is_inside(points, axis.from)?.per_channel(x.rank() - axis.axis as usize + 1)?;
            x = is_kept.choose(x, x.like(node.float("extrapolation_value", 0.0)?)?)?;
        }
    }
    Ok(x)
}

/// The points may be secret, so the pixels around all of them are read in one lookup.
fn sample<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (x, grid, program) = (node.input(0)?, node.input(1)?, node.program);
    let (rank, filter) = (x.rank(), Filter::of(node, "linear")?);
    ensure!(
        rank > 2 && grid.rank() == rank && grid.length(-1)? == rank - 2,
        "the grid does not match the input"
    );
    ensure!(x.is_float(), "only floats are supported; cast the input first");
    let (aligns, padding) =
        (node.flag("align_corners", false)?, node.text("padding_mode", "zeros")?);
    let points =
        grid.reshape_as(&[grid.span(0..1)?, grid.span(1..rank - 1)?, grid.sizes(rank - 1..)?])?;
    // Both are (batch, points, taps), and each axis multiplies the taps.
    let (mut rows, mut weights) =
        (x.size(0)?.arange()?.per_channel(4)?, grid.like(1.0)?.raised(3)?);
    let outer = |op, a: Value<'p>, b: Value<'p>| {
        let all = a.unsqueeze(-1)?.with(op, b.unsqueeze(-2)?)?;
        all.reshape_as(&[all.sizes(..2)?, all.span(2..4)?])
    };
    for axis in 2..rank as i64 {
        let len = x.size(axis)?.cast(grid.dtype())?;
        let (margin, width) = if aligns { (0.0, (len - 1.0)?) } else { (0.5, len) };
        let padded = |at: Value<'p>| match padding.as_str() {
            "zeros" | "border" => clamped(at, len),
            "reflection" => {
                let period = (width * 2.0)?.against(Op::Maximum, 1.0)?;
                let turns = ((at + margin)? / period)?.then(Op::Round)?;
                clamped((((at + margin)? - (turns * period)?)?.then(Op::Abs)? - margin)?, len)
            }
            other => bail!("`padding_mode` must be zeros, border or reflection, not {other:?}"),
        };
        let given = points.take(2, program.scalar(rank as i64 - 1 - axis))?;
        let at = ((((given + 1.0)? * 0.5)? * width)? - margin)?;
        let [pixels, mut own] = match filter {
            Filter::Nearest if padding == "zeros" => {
                [at.then(Op::Round)?.unsqueeze(-1)?, weights.like(1.0)?.raised(3)?]
            }
            Filter::Nearest => {
                [padded(at)?.then(Op::Round)?.unsqueeze(-1)?, weights.like(1.0)?.raised(3)?]
            }
            _ => filter.taps(at, 1.0)?,
        };
        if padding == "zeros" {
            own = is_inside(pixels, len)?.choose(own, own.like(0.0)?)?;
        }
        let pixels = padded(pixels)?.then(Op::Round)?.cast(DType::Int64)?;
        rows = outer(Op::Add, (rows * x.size(axis)?)?, pixels)?;
        weights = outer(Op::Multiply, weights, own)?;
    }
    let table = x.move_axis(1, -1)?.reshape_as(&[program.ints(&[-1]), x.span(1..2)?])?;
    let sampled =
        (table.take(0, rows)? * weights.unsqueeze(-1)?)?.sum(2, false)?.move_axis(2, 1)?;
    sampled.reshape_as(&[x.sizes(..2)?, grid.sizes(1..rank - 1)?])?.cast(x.dtype())
}

fn affine_grid<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (theta, shape, program) = (node.input(0)?, node.input(1)?, node.program);
    let (rank, aligns) = (shape.length(0)?, node.flag("align_corners", false)?);
    let spatial = shape.slice(0, 2, i64::MAX)?;
    // The coordinates of each pixel from the last axis on, and a 1.
    let mut columns = vec![theta.like(1.0)?];
    for axis in 2..rank {
        let len = shape.take(0, program.scalar(axis as i64))?;
        let (at, len) = (len.arange()?.cast(theta.dtype())?, len.cast(theta.dtype())?);
        let at = match aligns {
            true => (at * 2.0)? / (len - 1.0)?.against(Op::Maximum, 1.0)?,
            false => ((at * 2.0)? + 1.0)? / len,
        };
        columns.insert(0, (at? - 1.0)?.per_channel(rank - axis + 1)?);
    }
    let columns = columns.into_iter().map(|column| column.broadcast_to(spatial)?.reshape(&[-1, 1]));
    let points = concat(&columns.collect::<Result<Vec<_>>>()?, 1)?;
    let moved = points.with(Op::Matmul, theta.permute(&[0, 2, 1])?)?;
    moved.reshape_as(&[moved.span(0..1)?, spatial, moved.span(2..3)?])
}

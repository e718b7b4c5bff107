//! Fourier transforms, as products with their matrices. In secret a product sends only its result,
//! so the fast algorithm would save nothing.

use std::f64::consts::TAU;

use moose_core::{DType, Op, Result};

use super::Entry;
use super::layout::cropped;
use crate::node::Node;
use crate::program::Value;
use crate::{limits, tensors};

/// The matrix of a transform has up to four times the square of this many elements.
const MOST_POINTS: i64 = 1 << 12;

pub const OPS: &[Entry] = &[
    ("DFT", 3, "axis inverse onesided", dft),
    ("STFT", 4, "onesided", stft),
    ("HannWindow", 1, "output_datatype periodic", |n| window(n, &[0.5, -0.5])),
    ("BlackmanWindow", 1, "output_datatype periodic", |n| window(n, &[0.42, -0.5, 0.08])),
    ("HammingWindow", 1, "alpha beta output_datatype periodic", |n| match n.opset {
        ..29 => window(n, &[25.0 / 46.0, -21.0 / 46.0]),
        _ => window(n, &[n.float("alpha", 0.54)?, -n.float("beta", 0.46)?]),
    }),
];

/// A sum of cosines with these amplitudes.
fn window<'p>(node: &Node<'_, 'p>, amplitudes: &[f64]) -> Result<Value<'p>> {
    let len = node.input(0)?.settled_number()?;
    let period = len.saturating_sub((!node.flag("periodic", true)?).into()).max(1);
    let angles =
        (node.program.scalar(len).arange()?.cast(DType::Float64)? * (TAU / period as f64))?;
    let add = |sum: Value<'p>, (turns, &amplitude): (u8, &f64)| {
        sum + ((angles * f64::from(turns))?.then(Op::Cos)? * amplitude)?
    };
    let sum = (0..).zip(amplitudes).try_fold(angles.like(0.0)?, add)?;
    sum.cast(tensors::dtype(node.int("output_datatype", 1)?)?)
}

/// The transform of `points` along the last axis but one of `x`, whose last has the one or two parts of
/// each number. If `is_halved`, the spectrum lacks the bins that mirror others.
fn transform(x: Value, points: i64, is_inverse: bool, is_halved: bool) -> Result<Value> {
    ensure!(
        (1..=MOST_POINTS).contains(&points),
        "a transform of {points} points is past the limit of {MOST_POINTS}; have the data owner compute it"
    );
    let (parts, bins) = (x.length(-1)? as i64, if is_halved { points / 2 + 1 } else { points });
    ensure!(
        matches!(parts, 1 | 2),
        "the last axis must have a real part, or that and an imaginary one"
    );
    let [given, made] = if is_inverse { [bins, points] } else { [points, bins] };
    let made_parts = if is_inverse && is_halved { 1 } else { 2 };
    let shape = [given * parts, made * made_parts].map(|len| len as usize);
    limits::check_memory(shape[0] * shape[1], crate::program::Class::Weight)?;
    let entry = |at: i64| {
        let (row, column) = (at / shape[1] as i64, at % shape[1] as i64);
        let (from, to) = (row / parts, column / made_parts);
        let angle = TAU * (from * to % points) as f64 / points as f64;
        let (sin, cos) = (if is_inverse { angle } else { -angle }).sin_cos();
        let copies = if is_halved && 2 * from % points != 0 { 2.0 } else { 1.0 };
        let scale = if is_inverse { copies / points as f64 } else { 1.0 };
        scale * [[cos, sin], [-sin, cos]][(row % parts) as usize][(column % made_parts) as usize]
    };
    // It is no secret, but too large for the graph.
    let matrix =
        x.program.weight(&shape, (0..(shape[0] * shape[1]) as i64).map(entry).collect())?;
    let x = cropped(x, &[(-2, [0, given - x.length(-2)? as i64])])?;
    let rest =
        |last: &[i64]| Ok::<_, moose_core::Error>([x.sizes(..x.rank() - 2)?, x.program.ints(last)]);
    let product = x.reshape_as(&rest(&[given * parts])?)?.with(Op::Matmul, matrix)?;
    product.reshape_as(&rest(&[made, made_parts])?)?.cast(x.dtype())
}

fn dft<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let axis = node.single("axis", 2)?.unwrap_or(if node.opset < 20 { 1 } else { -2 });
    let x = node.input(0)?.move_axis(axis, -2)?;
    let (is_inverse, is_halved) = (node.flag("inverse", false)?, node.flag("onesided", false)?);
    let points = match (node.single("", 1)?, x.length(-2)? as i64) {
        (Some(points), _) => points,
        (None, bins) if is_inverse && is_halved => 2 * (bins - 1),
        (None, len) => len,
    };
    transform(x, points, is_inverse, is_halved)?.move_axis(-2, axis)
}

fn stft<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (x, step, window) = (node.input(0)?, node.input(1)?.settled_number()?, node.optional(2));
    let x = if x.rank() == 2 { x.unsqueeze(2)? } else { x };
    let points = match (node.single("", 3)?, window) {
        (Some(points), _) => points,
        (None, Some(window)) => window.length(0)? as i64,
        (None, None) => x.length(1)? as i64,
    };
    ensure!(step > 0 && points > 0, "the frames must have a positive length and step");
    let starts =
        (x.size(1)? - (points - 1) as f64)?.then(Op::Arange { start: 0, stop: None, step })?;
    let frames = x.take(1, (starts.unsqueeze(1)? + node.program.scalar(points).arange()?)?)?;
    let frames = window.map_or(Ok(frames), |window| frames * window.unsqueeze(1)?)?;
    transform(frames, points, false, node.flag("onesided", true)?)
}

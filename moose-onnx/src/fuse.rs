//! Recognises GELU, SiLU, layer norm and batch norm in the spellings that exporters give them.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use moose_core::{Op, Result};

use crate::program::Value;

/// How many ops deep a spelling is followed.
const DEEPEST: usize = 6;

/// The coefficients of 1, x, x^2 and x^3.
type Cubic = [f64; 4];

/// `op` of `x` and `y`, as one op if it completes a known function.
pub fn arithmetic<'p>(op: Op, x: Value<'p>, y: Value<'p>) -> Result<Value<'p>> {
    if let Some(folded) = into_convolution(&op, x, y)? {
        return Ok(folded);
    }
    let plain = x.with(op, y)?;
    let keeps_shape = |x: Value| x.lengths() == plain.lengths();
    match (activation(plain).or_else(|| normalisation(plain)), normalisation_with_gain(plain)) {
        (Some((op, x)), _) if keeps_shape(x) => x.then(op)?.cast(plain.dtype()),
        (_, Some((op, x, gain))) => (x.then(op)? * gain)?.cast(plain.dtype()),
        _ => Ok(plain),
    }
}

/// Whether two constants differ by no more than their rounding to float32 explains.
fn is_near(a: f64, b: f64) -> bool {
    (a - b).abs() <= 1e-6 * b.abs()
}

/// `value` as a number times something else.
pub fn scaled(value: Value) -> (f64, Value) {
    let split = value.origin().and_then(|(op, parts)| match op {
        Op::Multiply => {
            [0, 1].into_iter().find_map(|side| Some((parts[side].number()?, parts[1 - side])))
        }
        Op::Divide => Some((1.0 / parts[1].number()?, parts[0])),
        _ => None,
    });
    split.map_or((1.0, value.uncast()), |(number, rest)| (number, rest.uncast()))
}

fn times(a: Cubic, b: Cubic) -> Option<Cubic> {
    let mut product = [0.0; 7];
    (0..16).for_each(|at| product[at / 4 + at % 4] += a[at / 4] * b[at % 4]);
    (product[4..] == [0.0; 3]).then(|| std::array::from_fn(|power| product[power]))
}

/// `value` as a polynomial in `x`.
fn cubic(value: Value, x: Value, depth: usize) -> Option<Cubic> {
    if value.uncast() == x.uncast() {
        return Some([0.0, 1.0, 0.0, 0.0]);
    }
    if let Some(number) = value.number() {
        return Some([number, 0.0, 0.0, 0.0]);
    }
    let (op, inputs) = value.origin().filter(|_| depth > 0)?;
    let part = |index: usize| cubic(*inputs.get(index)?, x, depth - 1);
    match op {
        Op::Add | Op::Subtract => {
            let (a, b, sign) = (part(0)?, part(1)?, if op == Op::Add { 1.0 } else { -1.0 });
            Some(std::array::from_fn(|power| a[power] + sign * b[power]))
        }
        Op::Negative => Some(part(0)?.map(|coefficient| -coefficient)),
        Op::Multiply => times(part(0)?, part(1)?),
        Op::Square => part(0).and_then(|a| times(a, a)),
        Op::Divide => times(part(0)?, [1.0 / inputs[1].number()?, 0.0, 0.0, 0.0]),
        Op::Pow if inputs[1].number() == Some(3.0) => part(0).and_then(|a| times(times(a, a)?, a)),
        _ => None,
    }
}

/// `x * sigmoid(x)`, or `x * (1 + f(p(x))) / 2` for the two functions and polynomials of GELU.
fn activation(product: Value) -> Option<(Op, Value)> {
    let (outer, product) = scaled(product);
    let factors = inputs_of(product, Op::Multiply)?;
    let ((left, a), (right, b)) = (scaled(factors[0]), scaled(factors[1]));
    let scale = outer * left * right;
    [(a, b), (b, a)].into_iter().find_map(|(x, gate)| {
        let (op, inputs) = gate.origin()?;
        if op == Op::Sigmoid {
            return (scale == 1.0 && inputs[0].uncast() == x).then_some((Op::Silu, x));
        }
        let curve = *inputs.iter().find(|input| input.number().is_none())?;
        let (function, argument) = curve.origin()?;
        let slope = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
        let (approximate, expected) = match function {
            Op::Erf => (false, [0.0, FRAC_1_SQRT_2, 0.0, 0.0]),
            Op::Tanh => (true, [0.0, slope, 0.0, slope * 0.044715]),
            _ => return None,
        };
        // Both functions are odd, so the sign may be outside or inside.
        let [offset, gain, 0.0, 0.0] = cubic(gate, curve, 1)?.map(|c| c * scale) else {
            return None;
        };
        let inner = cubic(argument[0], x, DEEPEST)?.map(|c| c * gain.signum());
        let agrees = inner.iter().zip(expected).all(|(&found, wanted)| is_near(found, wanted));
        (agrees && offset == 0.5 && gain.abs() == 0.5).then_some((Op::Gelu { approximate }, x))
    })
}

/// The inputs of `value`, if `op` makes it.
pub fn inputs_of<'p>(value: Value<'p>, op: Op) -> Option<Vec<Value<'p>>> {
    value.origin().filter(|origin| origin.0 == op).map(|origin| origin.1)
}

/// What `value` is the mean of, and the first of the trailing axes that it is taken over.
fn trailing_mean(value: Value) -> Option<(Value, i64)> {
    let (Op::Mean { axis: Some(axes), keepdims: true }, inputs) = value.origin()? else {
        return None;
    };
    let first = value.rank() - axes.len();
    let are_trailing = axes.iter().all(|&axis| value.axis(axis).is_ok_and(|axis| axis >= first));
    (are_trailing && !axes.is_empty()).then_some((inputs[0].uncast(), first as i64))
}

/// `d / sqrt(variance + epsilon)`, where `d = x - mean(x)`.
fn normalisation(quotient: Value) -> Option<(Op, Value)> {
    match quotient.origin()? {
        (Op::Divide, inputs) => normalised(inputs[0], inputs[1]),
        (Op::Multiply, inputs) => either_way(&inputs).find_map(|(deviations, inverse)| {
            normalised(deviations, inputs_of(inverse, Op::Reciprocal)?[0])
        }),
        _ => None,
    }
}

/// Keras multiplies the gain into the inverse root first. Gives the norm, its input and the gain.
fn normalisation_with_gain(product: Value) -> Option<(Op, Value, Value)> {
    either_way(&inputs_of(product, Op::Multiply)?).find_map(|(deviations, factor)| {
        either_way(&inputs_of(factor, Op::Multiply)?).find_map(|(inverse, gain)| {
            let (op, x) = normalised(deviations, inputs_of(inverse, Op::Reciprocal)?[0])?;
            Some((op, x, gain))
        })
    })
}

pub fn either_way<'p>(
    pair: &[Value<'p>],
) -> impl Iterator<Item = (Value<'p>, Value<'p>)> + use<'p> {
    [(pair[0], pair[1]), (pair[1], pair[0])].into_iter()
}

/// The layer norm that `deviations / root` is, and its input.
fn normalised<'p>(deviations: Value<'p>, root: Value<'p>) -> Option<(Op, Value<'p>)> {
    let centred = inputs_of(deviations, Op::Subtract)?;
    let (x, axis) = trailing_mean(centred[1])?;
    let sum = inputs_of(inputs_of(root, Op::Sqrt)?[0], Op::Add)?;
    let (mut variance, epsilon) = either_way(&sum).find_map(|(a, b)| Some((a, b.number()?)))?;
    // Keras corrects for rounding by the square of the mean deviation, which is zero.
    if let Some(limited) = inputs_of(variance, Op::Maximum).filter(|it| it[1].number() == Some(0.0))
    {
        variance = limited[0];
    }
    if let Some(terms) = inputs_of(variance, Op::Subtract) {
        let shift = *terms[1].origin()?.1.first()?;
        let is_zero = trailing_mean(shift)? == (deviations.uncast(), axis);
        variance = Some(terms[0]).filter(|_| is_zero && is_square(terms[1], shift))?;
    }
    let (squares, other_axis) = trailing_mean(variance)?;
    let agrees = x == centred[0].uncast()
        && axis == other_axis
        && (0.0..1.0).contains(&epsilon)
        && is_square(squares, deviations);
    agrees.then_some((Op::LayerNorm { axis, epsilon }, x))
}

fn is_square(value: Value, x: Value) -> bool {
    cubic(value, x, 1) == Some([0.0, 0.0, 1.0, 0.0])
}

/// A convolution that takes in a factor or a term for each channel, as tf2onnx spells batch norm.
fn into_convolution<'p>(op: &Op, x: Value<'p>, y: Value<'p>) -> Result<Option<Value<'p>>> {
    let Some((conv @ Op::Conv { .. }, mut inputs)) = x.exact_origin() else { return Ok(None) };
    let (shape, channels) = (y.lengths(), x.lengths()[1]);
    let is_per_channel = shape.len() <= x.rank()
        && shape.iter().rev().nth(x.rank() - 2) == Some(&channels)
        && shape.iter().product::<usize>() == channels
        && channels > 1;
    let are_constant = inputs[1..].iter().chain([&y]).all(|input| input.tensor().is_some());
    if !is_per_channel || !are_constant || y.dtype() != x.dtype() || *op == Op::Divide {
        return Ok(None);
    }
    let y = y.reshape(&[-1])?;
    if *op == Op::Multiply {
        inputs[1] = (inputs[1] * y.per_channel(x.rank() + 1)?)?;
    }
    match inputs.get_mut(2) {
        Some(bias) => *bias = bias.with(op.clone(), y)?,
        None if *op == Op::Add => inputs.push(y),
        None => {}
    }
    x.program.apply(conv, &inputs).map(Some)
}

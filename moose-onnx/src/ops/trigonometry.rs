//! Circular and hyperbolic functions, and their inverses. A value outside a function's domain meets a
//! root or a logarithm, which fails the run.

use std::f64::consts::FRAC_PI_2;

use moose_core::{DType, Op, Result};

use super::Entry;
use crate::node::Node;
use crate::program::Value;

pub const OPS: &[Entry] = &[
    ("Sin", 1, "", |n| n.direct(Op::Sin)),
    ("Cos", 1, "", |n| n.direct(Op::Cos)),
    ("Tan", 1, "", |n| widely(n, |x| x.then(Op::Sin)? / x.then(Op::Cos)?)),
    ("Asin", 1, "", |n| widely(n, |x| asin(n, x))),
    ("Acos", 1, "", |n| widely(n, |x| x.like(FRAC_PI_2)? - asin(n, x)?)),
    ("Atan", 1, "", |n| widely(n, |x| angle(n, x, x.like(1.0)?))),
    ("Sinh", 1, "", |n| {
        widely(n, |x| (x.then(Op::Expm1)? - x.then(Op::Negative)?.then(Op::Expm1)?)? * 0.5)
    }),
    ("Cosh", 1, "", |n| {
        widely(n, |x| (x.then(Op::Exp)? + x.then(Op::Negative)?.then(Op::Exp)?)? * 0.5)
    }),
    ("Asinh", 1, "", |n| widely(n, asinh)),
    ("Acosh", 1, "", |n| {
        widely(n, |x| {
            let below = ((x - 1.0)? / x)?;
            let root = (below * (x.like(2.0)? - below)?)?.then(Op::Sqrt)?;
            x.then(Op::Log)? + root.then(Op::Log1p)?
        })
    }),
    ("Atanh", 1, "", |n| {
        widely(n, |x| (x.then(Op::Log1p)? - x.then(Op::Negative)?.then(Op::Log1p)?)? * 0.5)
    }),
];

/// `function` of the input in float64, so that a constant is rounded once.
fn widely<'p>(
    node: &Node<'_, 'p>,
    function: impl Fn(Value<'p>) -> Result<Value<'p>>,
) -> Result<Value<'p>> {
    let x = node.input(0)?;
    function(x.cast(DType::Float64)?)?.cast(x.dtype())
}

fn asin<'p>(node: &Node<'_, 'p>, x: Value<'p>) -> Result<Value<'p>> {
    angle(node, x, ((x.like(1.0)? - x)? * (x + 1.0)?)?.then(Op::Sqrt)?)
}

/// The angle of the point (`x`, `y`), where `x` is not negative.
///
/// A guess is within 0.072 of it. The point is turned back by that, and the slope t that is left is so
/// small that t - t^3/3 + ... is within 2e-9 after three terms, and 2e-16 after six.
fn angle<'p>(node: &Node<'_, 'p>, y: Value<'p>, x: Value<'p>) -> Result<Value<'p>> {
    let guess = ((y / (x + y.then(Op::Abs)?)?)? * FRAC_PI_2)?;
    let (sin, cos) = (guess.then(Op::Sin)?, guess.then(Op::Cos)?);
    let slope = (((y * cos)? - (x * sin)?)? / ((x * cos)? + (y * sin)?)?)?;
    let (square, terms) =
        (slope.then(Op::Square)?, if node.input(0)?.dtype().size() < 8 { 3 } else { 6 });
    let coefficient = |term: i32| slope.like(f64::from(1 - term % 2 * 2) / f64::from(2 * term + 1));
    let horner = |sum: Value<'p>, term| (sum * square)? + coefficient(term)?;
    guess + (slope * (0..terms - 1).rev().try_fold(coefficient(terms - 1)?, horner)?)?
}

/// With m = max(|x|, 1) and t = |x| / m^2, it is log(m) + log1p(|x| / m + t^2 / (1 + sqrt(1 + t^2))).
/// Nothing there is larger than x, and nothing cancels near zero.
fn asinh(x: Value) -> Result<Value> {
    let size = x.then(Op::Abs)?;
    let large = size.against(Op::Maximum, 1.0)?;
    let small = size.against(Op::Minimum, 1.0)?;
    let square = (small / large)?.then(Op::Square)?;
    let rest = (small + (square / ((square + 1.0)?.then(Op::Sqrt)? + 1.0)?)?)?;
    let result = (large.then(Op::Log)? + rest.then(Op::Log1p)?)?;
    x.against(Op::Less, 0.0)?.choose(result.then(Op::Negative)?, result)
}

//! Arithmetic, logic and activations.

use moose_core::{DType, Op, Result};

use super::{ANY, Entry};
use crate::missing::impute;
use crate::node::Node;
use crate::program::{Class, Value};
use crate::{fuse, tensors};

pub const OPS: &[Entry] = &[
    ("Add", 2, "", |n| fuse::arithmetic(Op::Add, n.input(0)?, n.input(1)?)),
    ("Sub", 2, "", |n| n.direct(Op::Subtract)),
    ("Mul", 2, "", |n| fuse::arithmetic(Op::Multiply, n.input(0)?, n.input(1)?)),
    ("Div", 2, "", |n| divide(n.input(0)?, n.input(1)?)),
    ("Mod", 2, "fmod", modulo),
    ("Pow", 2, "", power),
    ("Neg", 1, "", |n| n.direct(Op::Negative)),
    ("Abs", 1, "", |n| n.direct(Op::Abs)),
    ("Sign", 1, "", |n| n.direct(Op::Sign)),
    ("Reciprocal", 1, "", |n| n.direct(Op::Reciprocal)),
    ("Sqrt", 1, "", |n| n.direct(Op::Sqrt)),
    ("Exp", 1, "", |n| n.direct(Op::Exp)),
    ("Log", 1, "", |n| logarithm(n.input(0)?)),
    ("Floor", 1, "", |n| n.direct(Op::Floor)),
    ("Ceil", 1, "", |n| n.direct(Op::Ceil)),
    ("Round", 1, "", |n| n.direct(Op::Round)),
    ("Sum", ANY, "", |n| fold(n, Op::Add)),
    ("Mean", ANY, "", |n| fold(n, Op::Add)? / n.inputs.len() as f64),
    ("Max", ANY, "", |n| fold(n, Op::Maximum)),
    ("Min", ANY, "", |n| fold(n, Op::Minimum)),
    ("Clip", 3, "min max", clip),
    ("Less", 2, "", |n| compare(Op::Less, n.input(0)?, n.input(1)?)),
    ("LessOrEqual", 2, "", |n| compare(Op::LessEqual, n.input(0)?, n.input(1)?)),
    ("Greater", 2, "", |n| compare(Op::Greater, n.input(0)?, n.input(1)?)),
    ("GreaterOrEqual", 2, "", |n| compare(Op::GreaterEqual, n.input(0)?, n.input(1)?)),
    ("Equal", 2, "", |n| compare(Op::Equal, n.input(0)?, n.input(1)?)),
    ("And", 2, "", |n| n.direct(Op::LogicalAnd)),
    ("Or", 2, "", |n| n.direct(Op::LogicalOr)),
    ("Xor", 2, "", |n| n.direct(Op::LogicalXor)),
    ("Not", 1, "", |n| n.direct(Op::LogicalNot)),
    ("IsNaN", 1, "", is_nan),
    ("Where", 3, "", choose),
    // `saturate` and `round_mode` apply only to 8-bit floats, which are refused.
    ("Cast", 1, "to saturate round_mode", |n| cast(n, tensors::dtype(n.needed_int("to")?)?)),
    ("CastLike", 2, "saturate round_mode", |n| cast(n, n.input(1)?.dtype())),
    ("Identity", 1, "", |n| n.input(0)),
    ("Dropout", 3, "ratio seed", dropout),
    ("Relu", 1, "", |n| n.direct(Op::Relu)),
    ("LeakyRelu", 1, "alpha", |n| {
        n.direct(Op::LeakyRelu { negative_slope: n.float("alpha", 0.01)? })
    }),
    ("PRelu", 2, "", |n| rectified(n.input(0)?, |below| below * n.input(1)?)),
    ("Elu", 1, "alpha", |n| elu(n.input(0)?, n.float("alpha", 1.0)?, 1.0)),
    ("Celu", 1, "alpha", |n| elu(n.input(0)?, n.float("alpha", 1.0)?, n.float("alpha", 1.0)?)),
    ("Selu", 1, "alpha gamma", |n| {
        elu(n.input(0)?, n.float("alpha", 1.673_263_192)?, 1.0)?
            * n.float("gamma", 1.050_701_022)?
    }),
    ("ThresholdedRelu", 1, "alpha", |n| {
        let x = n.input(0)?;
        x.against(Op::Greater, n.float("alpha", 1.0)?)?.choose(x, x.like(0.0)?)
    }),
    ("Sigmoid", 1, "", |n| n.direct(Op::Sigmoid)),
    ("Tanh", 1, "", |n| n.direct(Op::Tanh)),
    ("Erf", 1, "", |n| n.direct(Op::Erf)?.cast(n.input(0)?.dtype())),
    ("Gelu", 1, "approximate", |n| match n.text("approximate", "none")?.as_str() {
        form @ ("none" | "tanh") => n.direct(Op::Gelu { approximate: form == "tanh" }),
        form => bail!("approximation {form:?} is not supported"),
    }),
    ("Swish", 1, "alpha", |n| match (n.input(0)?, n.float("alpha", 1.0)?) {
        (x, 1.0) => x.then(Op::Silu),
        (x, alpha) => x * (x * alpha)?.then(Op::Sigmoid)?,
    }),
    ("HardSigmoid", 1, "alpha beta", |n| {
        ((n.input(0)? * n.float("alpha", 0.2)?)? + n.float("beta", 0.5)?)?.clamp(0.0, 1.0)
    }),
    ("HardSwish", 1, "", |n| n.input(0)? * ((n.input(0)? / 6.0)? + 0.5)?.clamp(0.0, 1.0)?),
    ("Softplus", 1, "", |n| softplus(n.input(0)?)),
    ("Softsign", 1, "", |n| n.input(0)? / (n.direct(Op::Abs)? + 1.0)?),
    ("Mish", 1, "", |n| n.input(0)? * softplus(n.input(0)?)?.then(Op::Tanh)?),
];

fn fold<'p>(node: &Node<'_, 'p>, op: Op) -> Result<Value<'p>> {
    node.all()?[1..].iter().try_fold(node.input(0)?, |result, &next| result.with(op.clone(), next))
}

/// An owner's floats meet weights as integers of the same order, so that no rounding decides.
pub fn compare<'p>(op: Op, x: Value<'p>, y: Value<'p>) -> Result<Value<'p>> {
    let at = usize::from(x.class() == Class::Weight);
    let mut operands = [x, y];
    let weight = operands[1 - at];
    let applies = weight.class() == Class::Weight
        && x.dtype() == y.dtype()
        && matches!(x.dtype(), DType::Float32 | DType::Float64)
        && !weight.magnitudes().largest.is_nan();
    let clear = if applies { operands[at].at_owner()? } else { None };
    let Some(clear) = clear else { return x.with(op, y) };
    (operands[at], operands[1 - at]) = (clear.beside(Op::Ordinal, &[])?, weight.then(Op::Ordinal)?);
    x.program.apply(op, &operands)?.with(Op::LogicalAnd, clear.beside(Op::Equal, &[clear])?)
}

/// Integers are divided towards zero.
pub fn divide<'p>(x: Value<'p>, y: Value<'p>) -> Result<Value<'p>> {
    match x.dtype() {
        dtype if dtype.is_float() => fuse::arithmetic(Op::Divide, x, y),
        dtype if dtype.is_unsigned() => x.with(Op::FloorDivide, y),
        _ => (x - towards_zero(x, y)?)?.with(Op::FloorDivide, y),
    }
}

/// The remainder of integers, with the sign of `x`.
fn towards_zero<'p>(x: Value<'p>, y: Value<'p>) -> Result<Value<'p>> {
    let rest = x.with(Op::Remainder, y)?;
    let signs_differ = x.against(Op::Less, 0.0)?.with(Op::LogicalXor, y.against(Op::Less, 0.0)?)?;
    signs_differ.with(Op::LogicalAnd, rest.against(Op::NotEqual, 0.0)?)?.choose((rest - y)?, rest)
}

fn modulo<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (x, y) = (node.input(0)?, node.input(1)?);
    ensure!(x.dtype().is_integer(), "only integers are supported");
    if node.flag("fmod", false)? { towards_zero(x, y) } else { x.with(Op::Remainder, y) }
}

fn power<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (x, exponent) = (node.input(0)?, node.input(1)?);
    let is_usual = exponent.number().is_some_and(|number| (2.0 * number).fract() == 0.0);
    let exponent = if is_usual { exponent.disclosed() } else { exponent };
    ensure!(
        x.dtype().is_float() || !exponent.dtype().is_float(),
        "a float power of an integer is not supported, since rounding decides its value"
    );
    match exponent.number() {
        Some(2.0) if exponent.rank() <= x.rank() => x.then(Op::Square),
        _ => x.with(Op::Pow, exponent.cast(x.dtype())?),
    }
}

fn clip<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let x = node.input(0)?;
    let limit = |index: usize, name: &str, side: f64| -> Result<_> {
        let given = node.has(name).then(|| x.like(node.float(name, 0.0)?)).transpose()?;
        // Exporters write the largest float for no limit, and no secret comes near it.
        let is_open = |limit: &Value| {
            x.class() == Class::Secret && limit.number().is_some_and(|at| at * side > 1e38)
        };
        Ok(given.or(node.optional(index)).filter(|limit| !is_open(limit)))
    };
    match (limit(1, "min", -1.0)?, limit(2, "max", 1.0)?) {
        (Some(low), Some(high)) => x.between(low, high),
        (Some(low), None) => x.with(Op::Maximum, low),
        (None, Some(high)) => x.with(Op::Minimum, high),
        (None, None) => Ok(x),
    }
}

fn is_nan<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let x = node.input(0)?;
    x.missing()?.map_or_else(|| node.program.scalar(false).broadcast_to(x.shape()?), Ok)
}

fn choose<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (condition, yes, no) = (node.input(0)?, node.input(1)?, node.input(2)?);
    if Some(condition) == no.missing()? {
        return impute(no, yes);
    }
    // Attention is exported with `Where(IsNaN(weights), 0, weights)`, and a secret is never NaN.
    let never = node.program.scalar(false).broadcast_to(no.shape()?);
    if yes.rank() <= no.rank()
        && yes.number().is_some()
        && never.is_ok_and(|never| never == condition)
    {
        return Ok(no);
    }
    condition.choose(yes, no)
}

fn cast<'p>(node: &Node<'_, 'p>, dtype: DType) -> Result<Value<'p>> {
    let is_label = node.classes.borrow().is_some();
    ensure!(is_label == (dtype == DType::String), "strings are supported only as class labels");
    if is_label { node.input(0) } else { node.input(0)?.cast(dtype) }
}

/// `ratio` and `seed` apply only to training.
fn dropout<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    ensure!(node.single("", 2)?.unwrap_or(0) == 0, "training mode is not supported");
    let x = node.input(0)?;
    if node.proto.output.len() > 1 && node.opset >= 12 {
        node.also(node.program.scalar(true).broadcast_to(x.shape()?)?);
    }
    Ok(x)
}

/// `x` where it is positive, and elsewhere what `negative` gives, which is 0 for 0.
fn rectified<'p>(
    x: Value<'p>,
    negative: impl FnOnce(Value<'p>) -> Result<Value<'p>>,
) -> Result<Value<'p>> {
    let positive = x.then(Op::Relu)?;
    positive + negative((x - positive)?)?
}

fn elu(x: Value, alpha: f64, width: f64) -> Result<Value> {
    rectified(x, |below| ((below / width)?.then(Op::Exp)? - 1.0)? * alpha)
}

/// A chance may round to zero, but its logarithm follows from the scores.
fn logarithm(x: Value) -> Result<Value> {
    match x.exact_origin() {
        Some((Op::Softmax { axis }, inputs)) if inputs.len() == 1 => {
            inputs[0].then(Op::LogSoftmax { axis })
        }
        Some((Op::Sigmoid, inputs)) => log_sigmoid(inputs[0]),
        _ => x.then(Op::Log),
    }
}

pub fn log_sigmoid(x: Value) -> Result<Value> {
    softplus(x.then(Op::Negative)?)?.then(Op::Negative)
}

fn softplus(x: Value) -> Result<Value> {
    x.then(Op::Relu)?
        + (x.then(Op::Abs)?.then(Op::Negative)?.then(Op::Exp)? + 1.0)?.then(Op::Log)?
}

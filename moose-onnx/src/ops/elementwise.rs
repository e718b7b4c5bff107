//! Arithmetic, logic and activations.

use moose_core::{DType, Op, Result};

use super::{ANY, Entry};

use crate::node::Node;
use crate::program::{Class, Value};
use crate::stable::{self, softplus};
use crate::whole::rounded;
use crate::{fuse, guard, missing, tensors};

pub const OPS: &[Entry] = &[
    ("Add", 2, "", |n| {
        fuse::arithmetic(Op::Add, guard::shown(n.input(0)?), guard::shown(n.input(1)?))
    }),
    ("Sub", 2, "", |n| n.direct(Op::Subtract)),
    ("Mul", 2, "", |n| multiply(n.input(0)?, n.input(1)?)),
    ("Div", 2, "", |n| divide(n.input(0)?, n.input(1)?)),
    ("Mod", 2, "fmod", modulo),
    ("Pow", 2, "", power),
    ("Neg", 1, "", |n| n.direct(Op::Negative)),
    ("Abs", 1, "", |n| n.direct(Op::Abs)),
    ("Sign", 1, "", |n| n.direct(Op::Sign)),
    ("Reciprocal", 1, "", |n| reciprocal(n.input(0)?)),
    ("Sqrt", 1, "", |n| n.direct(Op::Sqrt)),
    ("Exp", 1, "", |n| n.direct(Op::Exp)),
    ("Log", 1, "", |n| logarithm(n.input(0)?)),
    ("Expm1", 1, "", |n| n.direct(Op::Expm1)),
    ("Log1p", 1, "", |n| n.direct(Op::Log1p)),
    ("Floor", 1, "", |n| rounded(n.input(0)?, Op::Floor)),
    ("Ceil", 1, "", |n| rounded(n.input(0)?, Op::Ceil)),
    ("Round", 1, "", |n| rounded(n.input(0)?, Op::Round)),
    ("Sum", ANY, "", |n| fold(n, Op::Add)),
    ("Mean", ANY, "", |n| fold(n, Op::Add)? / n.inputs.len() as f64),
    ("Max", ANY, "", |n| extreme(n, Op::Maximum, -1.0)),
    ("Min", ANY, "", |n| extreme(n, Op::Minimum, 1.0)),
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
    ("IsInf", 1, "detect_negative detect_positive", is_infinite),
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
    ("Gelu", 1, "approximate", gelu),
    ("GeGLU", 2, "approximate", |n| gelu(n)? * n.input(1)?),
    ("Swish", 1, "alpha", swish),
    ("SwiGLU", 2, "alpha", |n| swish(n)? * n.input(1)?),
    ("Shrink", 1, "bias lambd", |n| {
        let (x, bias, limit) = (n.input(0)?, n.float("bias", 0.0)?, n.float("lambd", 0.5)?);
        let below = x.against(Op::Less, -limit)?.choose((x + bias)?, x.like(0.0)?)?;
        x.against(Op::Greater, limit)?.choose((x - bias)?, below)
    }),
    ("HardSigmoid", 1, "alpha beta", |n| {
        ((n.input(0)? * n.float("alpha", 0.2)?)? + n.float("beta", 0.5)?)?.clamp(0.0, 1.0)
    }),
    ("HardSwish", 1, "", |n| n.input(0)? * ((n.input(0)? / 6.0)? + 0.5)?.clamp(0.0, 1.0)?),
    ("Softplus", 1, "", |n| softplus(n.input(0)?)),
    ("Softsign", 1, "", |n| n.input(0)? / (n.direct(Op::Abs)? + 1.0)?),
    ("Mish", 1, "", |n| n.input(0)? * softplus(n.input(0)?)?.then(Op::Tanh)?),
];

fn gelu<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    match node.text("approximate", "none")?.as_str() {
        form @ ("none" | "tanh") => node.input(0)?.then(Op::Gelu { approximate: form == "tanh" }),
        form => bail!("`approximate` must be none or tanh, not {form:?}"),
    }
}

fn swish<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    match (node.input(0)?, node.float("alpha", 1.0)?) {
        (x, 1.0) => x.then(Op::Silu),
        (x, alpha) => x * (x * alpha)?.then(Op::Sigmoid)?,
    }
}

/// An owner tests its own floats. Any other is finite, unless it is a mask, which no op can test.
fn is_infinite<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (x, mut found) = (node.input(0)?, node.program.scalar(false));
    let largest = if x.dtype() == DType::Float64 { f64::MAX } else { f32::MAX.into() };
    for (name, op, sign) in
        [("detect_positive", Op::Greater, 1.0), ("detect_negative", Op::Less, -1.0)]
    {
        if node.flag(name, true)? {
            found = found.with(Op::LogicalOr, x.with(op, node.program.scalar(sign * largest))?)?;
        }
    }
    found.broadcast_to(x.shape()?)?.rather_at_owner()
}

fn fold<'p>(node: &Node<'_, 'p>, op: Op) -> Result<Value<'p>> {
    // In halves, since an ensemble has a term for each member, and each sum of floats takes rounds.
    fn halves<'p>(all: &[Value<'p>], op: &Op) -> Result<Value<'p>> {
        match all.split_at(all.len().div_ceil(2)) {
            (&[only], []) => Ok(only),
            (first, second) => halves(first, op)?.with(op.clone(), halves(second, op)?),
        }
    }
    halves(&node.all()?, &op)
}

/// Whether `limit`, on the `side` of `x` that has this sign, limits nothing. Exporters write the
/// largest float for that, and no secret comes near it.
fn is_open(limit: Value, x: Value, side: f64) -> bool {
    x.class() == Class::Secret
        && limit.rank() <= x.rank()
        && limit.number().is_some_and(|at| at * side > 1e38)
}

/// `x` under a limit that [is open](is_open). That still makes the -inf of a mask, or of two that are
/// summed, finite again, so after such ops it is left for [the masks](crate::mask) to drop.
fn within_floats<'p>(x: Value<'p>, limit: Value<'p>) -> Result<Value<'p>> {
    match (x.origin(), limit.number()) {
        (Some((Op::Add | Op::Subtract | Op::Where, _)), Some(at)) if at.is_finite() => {
            x.against(if at < 0.0 { Op::Maximum } else { Op::Minimum }, at)
        }
        _ => Ok(x),
    }
}

/// The largest or least of the inputs, each of which limits the others from `side`.
fn extreme<'p>(node: &Node<'_, 'p>, op: Op, side: f64) -> Result<Value<'p>> {
    node.all()?[1..].iter().try_fold(node.input(0)?, |x, &y| match (x, y) {
        _ if is_open(y, x, side) => within_floats(x, y),
        _ if is_open(x, y, side) => within_floats(y, x),
        _ => guard::shown(x).with(op.clone(), guard::shown(y)),
    })
}

fn multiply<'p>(x: Value<'p>, y: Value<'p>) -> Result<Value<'p>> {
    // Exporters write `x * 0` for integers in the shape of `x`.
    let is_zero = y.class() == Class::Literal && y.rank() == 0 && y.number() == Some(0.0);
    if is_zero && y.dtype().is_integer() {
        return y.broadcast_to(x.shape()?);
    }
    if let Some(product) = crate::quantised::dynamic::rescaled(x, y)? {
        return Ok(product);
    }
    stable::product(x, y)?.map_or_else(|| fuse::arithmetic(Op::Multiply, x, y), Ok)
}

fn reciprocal(x: Value) -> Result<Value> {
    stable::quotient(x.like(1.0)?, x)?.map_or_else(|| x.then(Op::Reciprocal), Ok)
}

/// An owner's floats meet weights as integers of the same order, so that no rounding decides.
pub fn compare<'p>(op: Op, x: Value<'p>, y: Value<'p>) -> Result<Value<'p>> {
    // A chance near a tiny threshold may round to zero, but its logarithm does not.
    for (chance, threshold, order) in [(x, y, [0, 1]), (y, x, [1, 0])] {
        if guard::is_guard(threshold)
            && !matches!(op, Op::Equal)
            && let Some(logarithm) = stable::logarithm(chance)?
        {
            let sides = [logarithm, threshold.then(Op::Log)?];
            return x.program.apply(op, &order.map(|side| sides[side]));
        }
    }
    let at = usize::from(x.tensor().is_some());
    let mut operands = [x, y];
    let weight = operands[1 - at];
    if op == Op::Equal && operands[at].class() == Class::Secret {
        // A table of integers that a secret is looked for in was learnt, and a lone zero was not.
        if weight.dtype().is_integer() && weight.lengths().iter().any(|&len| len > 1) {
            return operands[at].with(op, weight.concealed());
        }
        if weight.class() == Class::Weight
            && weight.number() == Some(0.0)
            && weight.rank() <= operands[at].rank()
            && let Some(zeros) = missing::zeros(operands[at])?
        {
            return Ok(zeros);
        }
    }
    let applies = weight.class() == Class::Weight
        && x.dtype() == y.dtype()
        && matches!(x.dtype(), DType::Float32 | DType::Float64)
        && !weight.magnitudes().largest.is_nan();
    if !applies {
        return x.with(op, y);
    }
    let ordinals = operands[at].before_picks(&|clear| clear.beside(Op::Ordinal, &[]))?;
    let is_number = operands[at].before_picks(&|clear| clear.beside(Op::Equal, &[clear]))?;
    let Some((ordinals, is_number)) = ordinals.zip(is_number) else { return x.with(op, y) };
    (operands[at], operands[1 - at]) = (ordinals, weight.then(Op::Ordinal)?);
    x.program.apply(op, &operands)?.with(Op::LogicalAnd, is_number)
}

/// Integers are divided towards zero.
pub fn divide<'p>(x: Value<'p>, y: Value<'p>) -> Result<Value<'p>> {
    match x.dtype() {
        dtype if dtype.is_float() => {
            if let Some(stable) = stable::quotient(x, y)? {
                return Ok(stable);
            }
            let quotient = fuse::arithmetic(Op::Divide, x, y)?;
            let is_fused = !matches!(quotient.origin(), Some((Op::Divide, _)));
            if is_fused { Ok(quotient) } else { guard::near_zero(y, quotient) }
        }
        dtype if dtype.is_unsigned() => x.with(Op::FloorDivide, y),
        _ => (x - towards_zero(x, y)?)?.with(Op::FloorDivide, y),
    }
}

/// The remainder with the sign of `x`.
fn towards_zero<'p>(x: Value<'p>, y: Value<'p>) -> Result<Value<'p>> {
    let rest = x.with(Op::Remainder, y)?;
    let signs_differ = x.against(Op::Less, 0.0)?.with(Op::LogicalXor, y.against(Op::Less, 0.0)?)?;
    signs_differ.with(Op::LogicalAnd, rest.against(Op::NotEqual, 0.0)?)?.choose((rest - y)?, rest)
}

fn modulo<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (x, y) = (node.input(0)?, node.input(1)?);

    if node.flag("fmod", false)? { towards_zero(x, y) } else { x.with(Op::Remainder, y) }
}

fn power<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (x, exponent) = (node.input(0)?, node.input(1)?);
    let is_usual = exponent.number().is_some_and(|number| (2.0 * number).fract() == 0.0);
    let exponent = if is_usual { exponent.disclosed() } else { exponent };
    ensure!(
        x.dtype().is_float() || !exponent.dtype().is_float(),
        "a float power of an integer is not supported, since rounding decides its value; cast the base"
    );
    match exponent.number() {
        Some(2.0) if exponent.rank() <= x.rank() => x.then(Op::Square),
        Some(-1.0) if exponent.rank() <= x.rank() && x.dtype().is_float() => reciprocal(x),
        _ => x.with(Op::Pow, exponent.cast(x.dtype())?),
    }
}

fn clip<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let x = node.input(0)?;
    let given = |index: usize, name: &str| -> Result<_> {
        let attribute = node.has(name).then(|| x.like(node.float(name, 0.0)?)).transpose()?;
        Ok(attribute.or(node.optional(index)))
    };
    let (low, high) = (given(1, "min")?, given(2, "max")?);
    let closed = |limit: Option<Value<'p>>, side: f64| {
        limit.filter(|&limit| !is_open(limit, x, side)).map(guard::shown)
    };
    match (closed(low, -1.0), closed(high, 1.0)) {
        (Some(low), Some(high)) => x.between(low, high),
        (Some(low), None) => x.with(Op::Maximum, low),
        (None, Some(high)) => x.with(Op::Minimum, high),
        (None, None) => low.map_or(Ok(x), |low| within_floats(x, low)),
    }
}

fn is_nan<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let x = node.input(0)?;
    missing::flags(x)?.map_or_else(|| node.program.scalar(false).broadcast_to(x.shape()?), Ok)
}

fn choose<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (condition, yes, no) = (node.input(0)?, node.input(1)?, node.input(2)?);
    if Some(condition) == no.missing()? {
        return missing::impute(no, yes);
    }
    if let Some(blanked) = missing::blank(condition, yes, no)? {
        return Ok(blanked);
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
    match node.input(0)? {
        x if dtype == DType::String && x.dtype() != dtype => {
            bail!("a number cannot become a string in secret; give that input as strings")
        }
        x if x.dtype().is_float() && dtype.is_integer() => {
            rounded(x, Op::Cast { dtype: dtype.into() })
        }
        x => x.cast(dtype),
    }
}

/// `ratio` and `seed` apply only to training.
fn dropout<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    ensure!(node.single("", 2)?.unwrap_or(0) == 0, "{}", super::network::TRAINING);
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

pub fn elu(x: Value, alpha: f64, width: f64) -> Result<Value> {
    rectified(x, |below| ((below / width)?.then(Op::Exp)? - 1.0)? * alpha)
}

pub fn logarithm(x: Value) -> Result<Value> {
    stable::logarithm(x)?.map_or_else(|| guard::near_zero(x, x.then(Op::Log)?), Ok)
}

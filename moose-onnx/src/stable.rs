//! Stable forms of what exporters spell with `Exp`.
//!
//! A float holds e^80 and e^-80 to the same relative precision, so a model may divide one by
//! another, rank them or take their logarithms. In fixed point the first overflows and the second is
//! zero. Each form here gives the same result from the exponents.

use std::f64::consts::LN_2;

use moose_core::{DType, Op, Result};

use crate::fuse::{self, either_way, inputs_of, scaled};
use crate::guard::is_guard;
use crate::program::{Class, Value};

/// How many ops are followed back from a chance to its score: in one chain, and in all.
const DEEPEST: usize = 16;
const MOST_STEPS: usize = 1 << 16;

/// `a`, if `value` is `exp(a)`.
fn exponent(value: Value) -> Option<Value> {
    inputs_of(value, Op::Exp).map(|inputs| inputs[0])
}

/// Whether `value` is a 1 that leaves the shape of `other` as it is.
fn is_one(value: Value, other: Value) -> bool {
    value.number() == Some(1.0) && value.rank() <= other.rank()
}

/// `a`, if `value` is `1 + exp(a)`.
fn one_plus_exp(value: Value) -> Option<Value> {
    either_way(&inputs_of(value, Op::Add)?)
        .find_map(|(one, power)| exponent(power).filter(|_| is_one(one, power)))
}

/// `a` and `b`, if `value` is `op` of `exp(a)` and `exp(b)`.
fn two_exponents<'p>(value: Value<'p>, op: Op) -> Option<[Value<'p>; 2]> {
    let terms = inputs_of(value, op)?;
    Some([exponent(terms[0])?, exponent(terms[1])?])
}

/// `-x`, without a second negation.
fn negated(x: Value) -> Result<Value> {
    match (x.origin(), scaled(x)) {
        (Some((Op::Negative, inputs)), _) => Ok(inputs[0]),
        (_, (-1.0, rest)) if rest.rank() == x.rank() => Ok(rest),
        _ => x.then(Op::Negative),
    }
}

/// `x / y`, if it spells a sigmoid, a tanh or a softmax.
pub fn quotient<'p>(x: Value<'p>, y: Value<'p>) -> Result<Option<Value<'p>>> {
    if y.class() != Class::Secret {
        return Ok(None);
    }
    let found = match (one_plus_exp(y), two_exponents(y, Op::Add)) {
        (Some(a), _) => over_one_plus_exp(x, a)?,
        (_, Some([a, b])) if exponent(x) == Some(a) => Some((a - b)?.then(Op::Sigmoid)?),
        (_, Some([a, b])) if exponent(x) == Some(b) => Some((b - a)?.then(Op::Sigmoid)?),
        (_, Some([a, b])) => match two_exponents(x, Op::Subtract) {
            Some([c, d]) if [c, d] == [a, b] || [d, c] == [a, b] => {
                Some(((c - d)? * 0.5)?.then(Op::Tanh)?)
            }
            _ => None,
        },
        _ => over_total(x, y)?,
    };
    found.map(|found| found.cast(x.dtype())).transpose()
}

/// `x / (1 + exp(a))`. A large secret `x` would magnify the rounding of a sigmoid, so that stays a
/// division unless the sigmoid is its own gate.
fn over_one_plus_exp<'p>(x: Value<'p>, a: Value<'p>) -> Result<Option<Value<'p>>> {
    let is_power_less_one = inputs_of(x, Op::Subtract)
        .is_some_and(|terms| exponent(terms[0]) == Some(a) && is_one(terms[1], a));
    let (score, gate) = (negated(a)?, negated(a)?.then(Op::Sigmoid)?);
    Ok(Some(if exponent(x) == Some(a) {
        a.then(Op::Sigmoid)?
    } else if is_power_less_one {
        (a * 0.5)?.then(Op::Tanh)?
    } else if is_one(x, a) {
        gate
    } else if x.tensor().is_some() || [score, a].iter().any(|&of| scaled(of).1 == x.uncast()) {
        fuse::arithmetic(Op::Multiply, x, gate)?
    } else {
        return Ok(None);
    }))
}

/// `x * y`, if it spells such a quotient with a reciprocal.
pub fn product<'p>(x: Value<'p>, y: Value<'p>) -> Result<Option<Value<'p>>> {
    for (x, inverse) in either_way(&[x, y]) {
        let found = match (inverse.origin(), exponent(x)) {
            (Some((Op::Reciprocal, inputs)), _) => quotient(x, inputs[0])?,
            (Some((Op::Sigmoid, inputs)), Some(a)) if negated(a)? == inputs[0] => {
                Some(a.then(Op::Sigmoid)?.cast(x.dtype())?)
            }
            _ => None,
        };
        if found.is_some() {
            return Ok(found);
        }
    }
    Ok(None)
}

/// What `total` is the sum of, and over which axes, if those keep a length of 1.
fn summed(total: Value) -> Option<(Value, Vec<i64>)> {
    let sum = match total.origin()? {
        (Op::Reshape { .. } | Op::ExpandDims { .. }, inputs) => inputs[0],
        _ => total,
    };
    let (Op::Sum { axis: Some(axes), .. }, inputs) = sum.origin()? else { return None };
    let mut kept = inputs[0].lengths();
    for &axis in &axes {
        kept[inputs[0].axis(axis).ok()?] = 1;
    }
    let shape = &total.lengths();
    let (dropped, rest) = kept.split_at(kept.len().checked_sub(shape.len())?);
    (rest == shape && dropped.iter().all(|&len| len == 1)).then_some((inputs[0], axes))
}

/// `p` and its `total`, if `x / y` is how skl2onnx gives equal chances to a row of zeros:
/// `(p + e) / (total + e * classes)`, where `e` is 1 if the total is 0.
fn without_fallback<'p>(x: Value<'p>, y: Value<'p>) -> Option<(Value<'p>, Value<'p>)> {
    let (above, below) = (inputs_of(x, Op::Add)?, inputs_of(y, Op::Add)?);
    let ((classes, is_empty), (_, axes)) = (scaled(below[1]), summed(below[0])?);
    let (Op::Cast { .. }, flag) = is_empty.origin()? else { return None };
    let has_total = inputs_of(flag[0], Op::LogicalNot)?[0];
    let agrees = is_empty == above[1].uncast()
        && has_total == below[0].cast(DType::Bool).ok()?
        && classes == x.lengths()[x.axis(*axes.first()?).ok()?] as f64;
    agrees.then_some((above[0], below[0]))
}

/// `x / sum(x)`, for exponentials or sigmoids `x`.
fn over_total<'p>(x: Value<'p>, y: Value<'p>) -> Result<Option<Value<'p>>> {
    let fallback = without_fallback(x, y);
    let (x, total) = fallback.unwrap_or((x, y));
    let Some((_, axes)) = summed(total).filter(|sum| sum.0.uncast() == x.uncast()) else {
        return Ok(None);
    };
    if let (Some(mut scores), &[axis]) = (scores_of_many(x)?, &axes[..]) {
        // Below this score the model's `exp` overflows, and its chance is exactly 0. A row of such
        // scores gets equal chances, and one beside a higher score gets none.
        if fallback.is_some() {
            let lowest = -LN_2 * if x.dtype() == DType::Float64 { 1024.0 } else { 128.0 };
            let vanishes = scores.against(Op::Less, lowest)?;
            scores = vanishes.choose(scores.like(2.0 * lowest)?, scores)?;
        }
        return normalised_sigmoids(scores, axis).map(Some);
    }
    let is_shifted = |a: &Value| {
        let top = inputs_of(*a, Op::Subtract).and_then(|terms| terms[1].origin());
        matches!(top, Some((Op::Max { .. }, _)))
    };
    let masked = inputs_of(x, Op::Multiply).and_then(|factors| {
        either_way(&factors).find_map(|(power, flags)| match flags.origin()? {
            (Op::Cast { .. }, keep) if keep[0].dtype() == DType::Bool => {
                Some((exponent(power)?, keep[0]))
            }
            _ => None,
        })
    });
    let is_whole = |a: Value| a.lengths() == x.lengths();
    Ok(match (exponent(x).filter(|a| !is_shifted(a)), masked, &axes[..]) {
        _ if fallback.is_some() => None,
        (Some(a), _, &[axis]) => Some(a.then(Op::Softmax { axis })?),
        (Some(a), ..) => Some((a - log_sum_exp(a, axes, true)?)?.then(Op::Exp)?),
        (_, Some((a, keep)), &[axis]) if is_whole(a) => Some(a.with(Op::Softmax { axis }, keep)?),
        _ => None,
    })
}

/// The sigmoids of `scores`, over their sum along `axis`. Each is `exp(min(s, 0)) * sigmoid(|s|)`.
/// The largest of the first factors cancels, and the second is at least a half, so the sum is too.
pub fn normalised_sigmoids(scores: Value, axis: i64) -> Result<Value> {
    let below = scores.against(Op::Minimum, 0.0)?;
    let top = below.then(Op::Max { axis: Some(vec![axis]), keepdims: true })?;
    let weights = ((below - top)?.then(Op::Exp)? * scores.then(Op::Abs)?.then(Op::Sigmoid)?)?;
    let chances = (weights / weights.sum(axis, true)?)?;
    scores.program.chances.borrow_mut().insert(chances.id);
    scores.program.keys.borrow_mut().insert(chances.id, (scores.axis(axis)?, scores.id));
    Ok(chances)
}

/// Whether `chances` are those of two classes, `1 - p` and `p`.
pub fn is_pair(chances: Value) -> bool {
    matches!(chances.origin(), Some((Op::Concat { .. }, parts))
        if parts.len() == 2 && complement(parts[0]) == Some(parts[1]))
}

/// The scores that `chances` are the sigmoids of, unless they are a pair, and so never all tiny.
pub fn scores_of_many(chances: Value) -> Result<Option<Value>> {
    if is_pair(chances) { Ok(None) } else { scores(chances, DEEPEST, &mut { MOST_STEPS }) }
}

/// `p`, if `value` is `1 - p`.
fn complement(value: Value) -> Option<Value> {
    inputs_of(value, Op::Subtract).filter(|terms| is_one(terms[0], terms[1])).map(|terms| terms[1])
}

/// `s`, if `value` is `1 - sigmoid(s)`.
pub fn score_of_complement(value: Value) -> Option<Value> {
    Some(inputs_of(complement(value)?, Op::Sigmoid)?[0])
}

fn scores<'p>(chances: Value<'p>, depth: usize, steps: &mut usize) -> Result<Option<Value<'p>>> {
    let is_followed = depth > 0 && *steps > 0 && chances.class() == Class::Secret;
    let Some((op, mut inputs)) = chances.origin().filter(|_| is_followed) else { return Ok(None) };
    *steps -= 1;
    if let Some(other) = complement(chances) {
        return scores(other, depth - 1, steps)?.map(negated).transpose();
    }
    let moved = match op {
        Op::Sigmoid => return Ok(Some(inputs[0])),
        Op::Concat { .. } => inputs.len(),
        _ if only_moves(&op) => 1,
        _ => return Ok(None),
    };
    for input in &mut inputs[..moved] {
        let Some(found) = scores(*input, depth - 1, steps)? else { return Ok(None) };
        *input = found;
    }
    chances.program.apply(op, &inputs).map(Some)
}

/// Whether each element of the op's result is one of its first input's.
pub fn only_moves(op: &Op) -> bool {
    use Op::*;
    matches!(op, Reshape { .. } | Squeeze { .. } | ExpandDims { .. } | PermuteDims { .. })
        || matches!(op, BroadcastTo { .. } | Tile { .. } | Slice { .. } | Flip { .. } | Take { .. })
}

/// `log(x)`, if `x` is made of exponentials or chances, which may round to zero or overflow.
pub fn logarithm(x: Value) -> Result<Option<Value>> {
    logarithm_within(x, DEEPEST)?.map(|found| found.cast(x.dtype())).transpose()
}

fn logarithm_within<'p>(x: Value<'p>, depth: usize) -> Result<Option<Value<'p>>> {
    let is_followed = depth > 0 && x.class() == Class::Secret;
    let Some((op, inputs)) = x.origin().filter(|_| is_followed) else { return Ok(None) };
    if let Some(scores) = scores(x, DEEPEST, &mut { MOST_STEPS })? {
        return log_sigmoid(scores).map(Some);
    }
    if let Some(a) = one_plus_exp(x) {
        return softplus(a).map(Some);
    }
    if let Some([a, b]) = two_exponents(x, Op::Add) {
        return log_add_exp(a, b).map(Some);
    }
    let is_second = matches!(op, Op::Add | Op::Maximum) && is_guard(inputs[0]);
    let (main, rest) =
        if is_second { (inputs[1], &inputs[..1]) } else { (inputs[0], &inputs[1..]) };
    let has_guard = rest.first().is_some_and(|&first| is_guard(first))
        && rest.iter().all(|limit| limit.number().is_some_and(|limit| limit > 0.0));
    match op {
        Op::Exp => return Ok(Some(main)),
        Op::Softmax { axis } if rest.is_empty() => {
            return main.then(Op::LogSoftmax { axis }).map(Some);
        }
        Op::Sum { axis: Some(axes), keepdims } => {
            return exponent(main).map(|a| log_sum_exp(a, axes, keepdims)).transpose();
        }
        Op::Add | Op::Maximum | Op::Clip { .. } if has_guard => {}
        _ if only_moves(&op) => {}
        _ => return Ok(None),
    }
    let Some(inner) = logarithm_within(main, depth - 1)? else { return Ok(None) };
    let other = |&input: &Value<'p>| if only_moves(&op) { Ok(input) } else { input.then(Op::Log) };
    let rest = rest.iter().map(other).collect::<Result<Vec<_>>>()?;
    match op {
        Op::Add => log_add_exp(inner, rest[0]),
        _ => x.program.apply(op, &[&[inner], &rest[..]].concat()),
    }
    .map(Some)
}

/// `log(sum(exp(x)))` over `axes`, with the largest element taken out.
pub fn log_sum_exp(x: Value, axes: Vec<i64>, keepdims: bool) -> Result<Value> {
    let top = x.then(Op::Max { axis: Some(axes.clone()), keepdims: true })?;
    let rest = (x - top)?.then(Op::Exp)?.then(Op::Sum { axis: Some(axes), keepdims })?;
    rest.then(Op::Log)? + top.reshape_to(rest.shape()?)?
}

fn log_add_exp<'p>(a: Value<'p>, b: Value<'p>) -> Result<Value<'p>> {
    softplus((a - b)?)? + b
}

fn log_sigmoid(x: Value) -> Result<Value> {
    softplus(negated(x)?)?.then(Op::Negative)
}

/// `log(1 + exp(x))`, which is `max(x, 0) - log(sigmoid(|x|))`. That sigmoid is at least a half.
pub fn softplus(x: Value) -> Result<Value> {
    x.then(Op::Relu)? - x.then(Op::Abs)?.then(Op::Sigmoid)?.then(Op::Log)?
}

/// `scores`, up to where their sigmoid rounds to 1 in the model's floats, and so ties.
fn saturated(scores: Value) -> Result<Value> {
    let digits =
        if scores.dtype() == DType::Float64 { f64::MANTISSA_DIGITS } else { f32::MANTISSA_DIGITS };
    scores.against(Op::Minimum, f64::from(digits) * LN_2)
}

/// Values in the order of `x` that tell its tiny elements apart, and the op that gives `x` back.
pub fn key(x: Value) -> Result<Option<(Value, Op)>> {
    if let Some(scores) = scores_of_many(x)? {
        return Ok(Some((saturated(scores)?, Op::Sigmoid)));
    }
    Ok(match x.origin().filter(|_| x.class() == Class::Secret) {
        Some((Op::Exp, inputs)) => Some((inputs[0], Op::Exp)),
        Some((Op::Softmax { axis }, inputs)) if inputs.len() == 1 => {
            Some((inputs[0].then(Op::LogSoftmax { axis })?, Op::Exp))
        }
        _ => None,
    })
}

/// Values whose largest along `axis` is where that of `x` is.
pub fn key_for_largest(x: Value, axis: i64) -> Result<Value> {
    let stored = x.program.keys.borrow().get(&x.uncast().id).copied();
    match (stored, x.origin()) {
        (Some((along, scores)), _) if along == x.axis(axis)? => saturated(x.program.value(scores)),
        // The largest of n chances that sum to 1 is at least 1/n.
        (_, Some((Op::Softmax { axis: along }, _))) if x.axis(along)? == x.axis(axis)? => Ok(x),
        // Votes are counted exactly, and only their mean is rounded.
        (_, Some((Op::Divide, parts)))
            if matches!(parts[0].origin(), Some((Op::Sum { .. }, _)))
                && parts[1].rank() <= parts[0].rank()
                && parts[1].number().is_some_and(|count| count >= 1.0) =>
        {
            Ok(parts[0])
        }
        _ => Ok(key(x)?.map_or(x, |key| key.0)),
    }
}

//! Dynamic quantisation, whose steps follow from each tensor, and products of integers.

use moose_core::{DType, Op, Result};

use super::{Levels, centred, integers, private, stepped};
use crate::fuse::{either_way, inputs_of};
use crate::program::Value;

/// The steps between the least and the largest uint8.
pub const STEPS: f64 = 255.0;

/// `x` as uint8, its step and its zero point.
pub fn quantise(x: Value) -> Result<[Value; 3]> {
    let low = x.then(Op::Min { axis: None, keepdims: false })?.against(Op::Minimum, 0.0)?;
    let high = x.then(Op::Max { axis: None, keepdims: false })?.against(Op::Maximum, 0.0)?;
    let range = (high - low)?;
    let range = range.against(Op::Equal, 0.0)?.choose(x.like(STEPS)?, range)?;
    let step = (range / STEPS)?;
    x.program.quantised.borrow_mut().ranges.insert(step.id, range.id);
    let (distance, zero) = if x.owner().is_some() || x.elements().is_some() {
        // An owner rounds as the model's own floats do.
        let count = |x| Value::with(x, Op::Divide, step)?.then(Op::Round);
        let zero = count(low.then(Op::Negative)?)?;
        let distance = count(x)?.with(Op::Minimum, (x.like(STEPS)? - zero)?)?;
        (distance.rather_at_owner()?, zero.rather_at_owner()?)
    } else {
        // Which way a half goes is up to the rounding of the step. If all go up, which is cheaper, the
        // two ends stay 255 steps apart, and nothing needs clipping.
        let inverse = (x.like(STEPS)? / range)?;
        let count = |x| (Value::with(x, Op::Multiply, inverse)? + 0.5)?.then(Op::Floor);
        x.program.quantised.borrow_mut().rounds_in_secret = true;
        (count(x)?, (x.like(STEPS)? - count(high)?)?.clamp(0.0, STEPS)?)
    };
    let zero = zero.cast(DType::Uint8)?;
    Ok([integers(distance, Some(zero), Levels::of_dtype(DType::Uint8)?)?, step, zero])
}

/// The int32 product of two tensors of integers, each less its zero point.
pub fn product<'p>(
    operands: [(Value<'p>, Option<Value<'p>>); 2],
    multiply: impl FnOnce(Value<'p>, Value<'p>) -> Result<Value<'p>>,
) -> Result<Value<'p>> {
    let exact = |(x, zero): (Value<'p>, Option<Value<'p>>), dtype| {
        let x = private(x)?.cast(dtype)?;
        zero.map_or(Ok(x), |zero| x - private(zero)?.cast(dtype)?)
    };
    let [first, second] = operands;
    let is_stored = second.0.tensor().is_some() && second.1.is_none_or(|it| it.tensor().is_some());
    let weights = exact(second, if is_stored { DType::Int16 } else { DType::Int64 })?;
    let wide = multiply(exact(first, DType::Int64)?, weights)?;
    let product = wide.cast(DType::Int32)?;
    if let Some((op @ (Op::Matmul | Op::Conv { .. }), _)) = wide.exact_origin() {
        let second = if is_stored { weights } else { centred(second.0, second.1)? };
        let parts = (op, [centred(first.0, first.1)?.id, second.id]);
        product.program.quantised.borrow_mut().products.insert(product.id, parts);
    }
    Ok(product)
}

/// `x * y` as a product of floats, if one is a [`product`] and the other the steps of its operands.
/// Fixed point holds neither of those two, which are near 1e6 and 1e-6.
pub fn rescaled<'p>(x: Value<'p>, y: Value<'p>) -> Result<Option<Value<'p>>> {
    let program = x.program;
    let found = either_way(&[x, y]).find_map(|(sums, steps)| {
        let (Op::Cast { .. }, inputs) = sums.origin()? else { return None };
        Some((program.quantised.borrow().products.get(&inputs[0].id)?.clone(), sums, steps))
    });
    let Some(((op, operands), sums, steps)) = found else { return Ok(None) };
    let [first, second] = operands.map(|id| program.value(id));
    let fits_second = |step: Value| {
        step.rank() == 0
            || (step.rank() == 1 && second.rank() > 1 && op == Op::Matmul)
            || step.lengths() == [1]
    };
    let (first, step) = match inputs_of(steps, Op::Multiply) {
        Some(pair) => {
            let mut ways = either_way(&pair);
            let way = ways.find(|(own, other)| {
                own.rank() == 0 && own.tensor().is_none() && fits_second(*other)
            });
            let Some((own, other)) = way else { return Ok(None) };
            (stepped(first, own)?, other)
        }
        None if steps.tensor().is_some() && fits_second(steps) => (first, steps),
        None => return Ok(None),
    };
    let second = stepped(second.cast(DType::Float32)?, step)?;
    first.with(op, second)?.cast(sums.dtype()).map(Some)
}

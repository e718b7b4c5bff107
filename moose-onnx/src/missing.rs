//! Imputers. NaN cannot be shared, so its owner shares a zero in its place, and a flag.

use moose_core::{Op, Result};

use crate::compose::concat;
use crate::program::{Class, Value};
use crate::undefined::may_be_nan;

/// How many ops are followed back from an imputer.
const MOST_STEPS: usize = 256;

/// `x` with `fill` for its NaNs.
pub fn impute<'p>(x: Value<'p>, fill: Value<'p>) -> Result<Value<'p>> {
    if x.class() != Class::Secret {
        return x.with(Op::NotEqual, x)?.choose(fill, x);
    }
    let Some((numbers, missing)) = separate(x, &mut { MOST_STEPS })? else {
        if may_be_nan(x) {
            return x.with(Op::NotEqual, x)?.choose(fill, x);
        }
        x.program.note("A NaN that reaches an imputer through a secret step fails the run.");
        return x.broadcast_to((x + fill)?.shape()?);
    };
    let mut filled = missing.choose(fill, numbers)?;
    if may_be_nan(numbers) {
        filled = filled.with(Op::NotEqual, filled)?.choose(fill, filled)?;
    }
    x.program.imputed.borrow_mut().insert(filled.id, [x.id, fill.id]);
    Ok(filled)
}

/// Where `x` is NaN, if it can be.
pub fn flags(x: Value) -> Result<Option<Value>> {
    match x.missing()? {
        None if may_be_nan(x) => x.with(Op::NotEqual, x).map(Some),
        None => Ok(separate(x, &mut { MOST_STEPS })?.map(|(_, missing)| missing)),
        flags => Ok(flags),
    }
}

/// Where `x` is zero, if its owner can tell.
pub fn zeros(x: Value) -> Result<Option<Value>> {
    x.before_picks(&|clear| clear.beside(Op::Equal, &[x.like(0.0)?]))
}

/// `x` with NaN for its zeros, if that is what `where(condition, fill, x)` says and the owner of `x` can
/// do it. Trees and imputers can then take those NaNs.
pub fn blank<'p>(condition: Value<'p>, fill: Value<'p>, x: Value<'p>) -> Result<Option<Value<'p>>> {
    let is_nan = fill.rank() <= x.rank() && fill.number().is_some_and(f64::is_nan);
    if !is_nan || zeros(x)? != Some(condition) {
        return Ok(None);
    }
    let [zero, nan] = [x.like(0.0)?, x.like(f64::NAN)?];
    x.before_picks(&|clear| clear.beside(Op::Equal, &[zero])?.beside(Op::Where, &[nan, clear]))
}

/// `x` with some number for each NaN, and where those are, if its NaNs come from an owner by
/// steps that keep each in its own element.
fn separate<'p>(x: Value<'p>, budget: &mut usize) -> Result<Option<(Value<'p>, Value<'p>)>> {
    if let Some(clear) = x.at_owner()? {
        let missing = clear.beside(Op::NotEqual, &[clear])?;
        return Ok(Some((missing.beside(Op::Where, &[x.like(0.0)?, clear])?, missing)));
    }
    let is_followed = *budget > 0 && x.class() == Class::Secret && x.dtype().is_float();
    let Some((op, inputs)) = x.exact_origin().filter(|_| is_followed) else { return Ok(None) };
    *budget -= 1;
    if let Op::Concat { axis: Some(axis) } = op {
        let (mut numbers, mut flags, mut may_miss) = (Vec::new(), Vec::new(), false);
        for part in inputs {
            let found = separate(part, budget)?;
            may_miss |= found.is_some();
            let none = x.program.scalar(false).broadcast_to(part.shape()?)?;
            let (part, missing) = found.unwrap_or((part, none));
            numbers.push(part);
            flags.push(missing);
        }
        return Ok(may_miss.then_some((concat(&numbers, axis)?, concat(&flags, axis)?)));
    }
    let at = inputs.iter().position(|input| input.class() == Class::Secret).unwrap_or(0);
    let is_alone = inputs[at + 1..].iter().all(|input| input.class() != Class::Secret);
    let moves = at == 0 && matches!(op, Op::Take { .. } | Op::Reshape { .. } | Op::Slice { .. });
    let scales = matches!(op, Op::Add | Op::Subtract | Op::Multiply | Op::Cast { .. })
        || (op == Op::Divide && at == 0);
    let keeps_shape = inputs[at].lengths() == x.lengths();
    if !is_alone || !inputs[at].dtype().is_float() || !(moves || (scales && keeps_shape)) {
        return Ok(None);
    }
    let Some((numbers, missing)) = separate(inputs[at], budget)? else { return Ok(None) };
    let again = |operand: Value<'p>| {
        let mut inputs = inputs.clone();
        inputs[at] = operand;
        x.program.apply(op.clone(), &inputs)
    };
    Ok(Some((again(numbers)?, if moves { again(missing)? } else { missing })))
}

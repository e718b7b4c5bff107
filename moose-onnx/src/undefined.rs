//! NaN and infinity on the way to an op that drops them.
//!
//! Exporters compute both sides of a choice and keep one, or take a logarithm of anything and impute
//! what comes out as NaN. In secret such an op would fail the run. So where its result can reach a
//! `Where` or a test for NaN, it gets a harmless operand, and flags say what it would have given. They
//! follow the value, and fail the run if one is still set at an op that cannot pass it on.

use std::collections::{HashMap, HashSet};

use moose_core::{Op, Result};

use crate::guard::is_guarded;
use crate::program::{Class, Program, Value};
use crate::roots::Roots;

/// How many ops are followed back from a test for NaN.
const MOST_STEPS: usize = 256;

/// Booleans that broadcast to the shape of a value, or `None` for all false.
type Flags<'p> = Option<Value<'p>>;

/// The elements of a value that are not what it holds.
#[derive(Clone, Copy, Default)]
struct Gaps<'p> {
    nan: Flags<'p>,
    /// Those that are infinite or follow from one that is, unless they are NaN too.
    unknown: Flags<'p>,
}

fn either<'p>(x: Flags<'p>, y: Flags<'p>) -> Result<Flags<'p>> {
    match (x, y) {
        (Some(x), Some(y)) if x != y => x.with(Op::LogicalOr, y).map(Some),
        _ => Ok(x.or(y)),
    }
}

fn both<'p>(x: Flags<'p>, y: Value<'p>) -> Result<Flags<'p>> {
    x.map(|x| x.with(Op::LogicalAnd, y)).transpose()
}

fn unless<'p>(x: Flags<'p>, y: Flags<'p>) -> Result<Flags<'p>> {
    y.map_or(Ok(x), |y| both(x, y.then(Op::LogicalNot)?))
}

impl<'p> Gaps<'p> {
    fn or(self, other: Gaps<'p>) -> Result<Gaps<'p>> {
        Ok(Gaps {
            nan: either(self.nan, other.nan)?,
            unknown: either(self.unknown, other.unknown)?,
        })
    }

    fn any(self) -> Result<Flags<'p>> {
        either(self.nan, self.unknown)
    }

    fn forbid(self) -> Result<()> {
        let Some(any) = self.any()? else { return Ok(()) };
        any.then(Op::LogicalNot)?.require("a value is NaN or infinite, and no step drops it")
    }
}

fn is_secret(value: Value) -> bool {
    value.class() == Class::Secret && value.host().is_none()
}

fn holds_nan(value: Value) -> bool {
    value.is_float() && value.tensor().is_some() && value.magnitudes().largest.is_nan()
}

/// The position of the operand that `op` is not defined for all values of.
fn restricted(op: &Op, inputs: &[Value]) -> Option<usize> {
    let at = match op {
        Op::Log | Op::Sqrt | Op::Reciprocal => 0,
        Op::Pow if inputs[1].tensor().is_some() => 0,
        Op::Divide => 1,
        _ => return None,
    };
    let operand = inputs[at];
    (operand.class() == Class::Secret && operand.is_float() && !is_guarded(operand)).then_some(at)
}

/// Whether gaps in the operands of `op` are gaps in its result.
fn passes(op: &Op, inputs: &[Value], result: Value) -> bool {
    use Op::*;
    match op {
        Add | Subtract | Multiply | Divide | Negative | Abs | Square | Reciprocal => true,
        Log | Sqrt | Exp | Where | LogicalAnd | LogicalOr | LogicalNot => true,
        Pow => inputs[1].tensor().is_some(),
        Cast { .. } => result.is_float(),
        _ => op.is_comparison() || result.moved_inputs() > 0,
    }
}

/// Whether the secret `x` could be NaN in the model, with no input that is.
pub fn may_be_nan(x: Value) -> bool {
    let (mut pending, mut seen) = (vec![x], HashSet::new());
    while let Some(x) = pending.pop().filter(|_| seen.len() < MOST_STEPS) {
        let origin = x.exact_origin().filter(|_| is_secret(x) && x.is_float() && seen.insert(x.id));
        let Some((op, inputs)) = origin.filter(|(op, inputs)| passes(op, inputs, x)) else {
            continue;
        };
        if restricted(&op, &inputs).is_some() || inputs.iter().any(|&input| holds_nan(input)) {
            return true;
        }
        pending.extend(inputs);
    }
    false
}

/// The values whose gaps some later op may drop.
fn droppable(program: &Program, live: &[usize]) -> HashSet<usize> {
    let mut found = HashSet::new();
    for value in live.iter().rev().map(|&id| program.value(id)).filter(|&value| is_secret(value)) {
        let Some((op, inputs)) = value.exact_origin() else { continue };
        let dropped = match op {
            _ if found.contains(&value.id) && passes(&op, &inputs, value) => &inputs[..],
            Op::Where => &inputs[1..],
            Op::NotEqual if inputs[0] == inputs[1] => &inputs[..],
            _ => &[],
        };
        found.extend(dropped.iter().map(|input| input.id));
    }
    found
}

/// The same outputs and checks, with flags for the NaNs and infinities that the model drops.
pub fn flagged(program: &Program, roots: Roots) -> Result<Roots> {
    let read = roots.read(program);
    let droppable = droppable(program, &read);
    let ends: HashSet<usize> = roots.ends().collect();
    // By the id of the old value, since two with different gaps may come to hold the same numbers.
    let mut known: HashMap<usize, Gaps> = HashMap::new();
    roots.rewritten(program, |old, op, inputs| {
        let olds = old.exact_origin().map_or(vec![], |origin| origin.1);
        let is_flagged = olds.iter().any(|input| known.contains_key(&input.id));
        let restricts = restricted(op, &olds).filter(|_| droppable.contains(&old.id));
        let gives_nan = *op == Op::Where && olds.iter().any(|&input| holds_nan(input));
        if !is_secret(old)
            || read.binary_search(&old.id).is_err()
            || !(is_flagged || gives_nan || restricts.is_some())
        {
            return Ok(None);
        }
        let given: Vec<Gaps> =
            olds.iter().map(|input| known.get(&input.id).copied().unwrap_or_default()).collect();
        if !passes(op, &olds, old) {
            return given.into_iter().try_for_each(Gaps::forbid).map(|()| None);
        }
        let (value, gaps) = match op {
            Op::Where => choice(inputs, &given)?,
            _ if op.is_comparison() => comparison(op, inputs, &given, olds[0] == olds[1])?,
            _ if old.moved_inputs() > 0 => movement(op, inputs, &given, old.moved_inputs())?,
            _ => arithmetic(op, inputs, &given, restricts)?,
        };
        if ends.contains(&old.id) {
            gaps.forbid()?;
        }
        known.extend(gaps.nan.or(gaps.unknown).map(|_| (old.id, gaps)));
        Ok(Some(value))
    })
}

fn choice<'p>(inputs: &[Value<'p>], given: &[Gaps<'p>]) -> Result<(Value<'p>, Gaps<'p>)> {
    let side = |at: usize| match inputs[at] {
        x if holds_nan(x) => {
            let nan = x.with(Op::NotEqual, x)?;
            Ok((nan.choose(x.like(0.0)?, x)?, Gaps { nan: Some(nan), unknown: None }))
        }
        x => Result::Ok((x, given[at])),
    };
    let (condition, (yes, of_yes), (no, of_no)) = (inputs[0], side(1)?, side(2)?);
    let chosen = |yes: Flags<'p>, no: Flags<'p>| {
        // An imputer's condition is the flag itself.
        let no = unless(no.filter(|&no| no != condition), Some(condition))?;
        either(both(yes, condition)?, no)
    };
    let nan = unless(chosen(of_yes.nan, of_no.nan)?, given[0].unknown)?;
    let unknown = either(chosen(of_yes.unknown, of_no.unknown)?, given[0].unknown)?;
    Ok((condition.choose(yes, no)?, Gaps { nan, unknown }))
}

fn comparison<'p>(
    op: &Op,
    inputs: &[Value<'p>],
    given: &[Gaps<'p>],
    is_with_itself: bool,
) -> Result<(Value<'p>, Gaps<'p>)> {
    let Gaps { nan, unknown } = given[0].or(given[1])?;
    let of_numbers = inputs[0].with(op.clone(), inputs[1])?;
    let holds = match (op, nan) {
        (Op::NotEqual, Some(nan)) if is_with_itself && nan.lengths() == of_numbers.lengths() => nan,
        (Op::NotEqual, Some(nan)) => of_numbers.with(Op::LogicalOr, nan)?,
        (_, Some(nan)) => of_numbers.with(Op::LogicalAnd, nan.then(Op::LogicalNot)?)?,
        (_, None) => of_numbers,
    };
    Ok((holds, Gaps { nan: None, unknown: unless(unknown, nan)? }))
}

fn movement<'p>(
    op: &Op,
    inputs: &[Value<'p>],
    given: &[Gaps<'p>],
    count: usize,
) -> Result<(Value<'p>, Gaps<'p>)> {
    let program = inputs[0].program;
    given[count..].iter().try_for_each(|gaps| gaps.forbid())?;
    let follow = |of: fn(&Gaps<'p>) -> Flags<'p>| {
        if given[..count].iter().all(|gaps| of(gaps).is_none()) {
            return Ok(None);
        }
        let mut operands = inputs.to_vec();
        for (operand, gaps) in operands.iter_mut().zip(&given[..count]) {
            *operand = of(gaps).unwrap_or(program.scalar(false)).broadcast_to(operand.shape()?)?;
        }
        program.apply(op.clone(), &operands).map(Some)
    };
    let gaps = Gaps { nan: follow(|gaps| gaps.nan)?, unknown: follow(|gaps| gaps.unknown)? };
    Ok((program.apply(op.clone(), inputs)?, gaps))
}

/// `op`, with 1 for each element of the operand that it `restricts` that is outside its domain.
fn arithmetic<'p>(
    op: &Op,
    inputs: &[Value<'p>],
    given: &[Gaps<'p>],
    restricts: Option<usize>,
) -> Result<(Value<'p>, Gaps<'p>)> {
    let mut gaps = given.iter().try_fold(Gaps::default(), |all, &gaps| all.or(gaps))?;
    let (program, mut operands) = (inputs[0].program, inputs.to_vec());
    match op {
        // Infinity times zero is NaN.
        Op::Multiply => {
            for at in (0..2).filter(|&at| inputs[1 - at].tensor().is_some()) {
                let is_zero = inputs[1 - at].against(Op::Equal, 0.0)?;
                gaps.nan = either(gaps.nan, both(given[at].unknown, is_zero)?)?;
            }
        }
        Op::Pow => gaps.nan = both(gaps.nan, inputs[1].against(Op::NotEqual, 0.0)?)?,
        _ => {}
    }
    let Some(at) = restricts else { return Ok((program.apply(op.clone(), inputs)?, gaps)) };
    let (x, one) = (inputs[at], inputs[at].like(1.0)?);
    let (negative, zero) = (Some(x.against(Op::Less, 0.0)?), Some(x.against(Op::Equal, 0.0)?));
    let is_one = *op == Op::Divide && inputs[0] == x;
    let own = match op {
        Op::Log => Gaps { nan: negative, unknown: zero },
        Op::Sqrt => Gaps { nan: negative, unknown: None },
        Op::Pow => Gaps {
            nan: both(negative, inputs[1].with(Op::NotEqual, inputs[1].then(Op::Floor)?)?)?,
            unknown: both(zero, inputs[1].against(Op::Less, 0.0)?)?,
        },
        _ if is_one => Gaps { nan: zero, unknown: None },
        _ => Gaps { nan: None, unknown: zero },
    };
    operands[at] = own.any()?.map_or(Ok(x), |outside| outside.choose(one, x))?;
    let value = match is_one {
        true => one.broadcast_to(x.shape()?)?,
        false => program.apply(op.clone(), &operands)?,
    };
    Ok((value, gaps.or(Gaps { nan: unless(own.nan, gaps.unknown)?, ..own })?))
}

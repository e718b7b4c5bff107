//! The ops that make a mask or pass one on.

use moose_core::op::PadMode;
use moose_core::{DType, Op, Result, Tensor, host};

use super::Pass;
use super::levels::combined;
use super::masked::{Masked, both, select};
use crate::compose::concat;
use crate::program::{Class, Value};
use crate::stable::only_moves;

/// How many ops are followed back from the factor of a huge number.
const DEEPEST: usize = 16;

impl<'p> Pass<'p> {
    /// The masked form of `own`, which is `op` of `inputs`, if it has one.
    pub(super) fn flow(
        &mut self,
        op: &Op,
        inputs: &[Value<'p>],
        own: Value<'p>,
    ) -> Result<Option<Masked<'p>>> {
        if !own.dtype().is_float() {
            return Ok(None);
        }
        match op {
            Op::Add | Op::Subtract => self.sum(op, inputs[0], inputs[1]),
            Op::Multiply if inputs.iter().any(|input| input.class() != Class::Secret) => {
                match self.counted(inputs[0], inputs[1])? {
                    Some(masked) => Ok(Some(masked)),
                    None => self.scaled(op, inputs),
                }
            }
            Op::Multiply => self.counted(inputs[0], inputs[1]),
            Op::Divide if inputs[1].number().is_some() => self.scaled(op, inputs),
            Op::Negative | Op::Cast { .. } => self.scaled(op, inputs),
            Op::Where => self.chosen(inputs[0], inputs[1], inputs[2]),
            Op::Concat { axis: Some(axis) } => self.joined(inputs, *axis),
            Op::Pad { .. } => self.padded(op, inputs[0]),
            _ if only_moves(op) => {
                let Some(masked) = self.masked(inputs[0])? else { return Ok(None) };
                let masked = masked.whole(inputs[0])?;
                let moved = |x| own.program.apply(op.clone(), &[&[x], &inputs[1..]].concat());
                let (plain, keep) = (masked.plain.map(moved).transpose()?, moved(masked.keep)?);
                Ok(Some(Masked { plain, keep, ..masked }))
            }
            _ => Ok(None),
        }
    }

    /// The masked form of each of `values`, if any has one.
    fn all_masked(&self, values: &[Value<'p>]) -> Result<Option<Vec<Masked<'p>>>> {
        let found = values.iter().map(|&value| self.masked(value)).collect::<Result<Vec<_>>>()?;
        let Some(fill) = found.iter().flatten().map(|masked| masked.fill).next() else {
            return Ok(None);
        };
        let or_open =
            |(found, &value): (Option<_>, _)| found.map_or_else(|| Masked::open(value, fill), Ok);
        found.into_iter().zip(values).map(or_open).collect::<Result<_>>().map(Some)
    }

    pub(super) fn sum(
        &mut self,
        op: &Op,
        x: Value<'p>,
        y: Value<'p>,
    ) -> Result<Option<Masked<'p>>> {
        let term = |term: Value<'p>, scores: Value<'p>| match self.masked(term)? {
            None if *op == Op::Add && scores.class() == Class::Secret => {
                Masked::of_input(term, self.limits)
            }
            found => Ok(found),
        };
        let (first, mut second) = (term(x, y)?, term(y, x)?);
        if let (Op::Subtract, Some(second)) = (op, &mut second) {
            second.fill = second.fill.then(Op::Negative)?;
        }
        let (a, b) = match (first, second) {
            (None, None) => return Ok(None),
            (None, Some(b)) => (Masked::open(x, b.fill)?, b),
            (Some(a), Some(b)) if a.level().signum() == b.level().signum() => (a, b),
            // As in `x - max(x)`: where both are hidden the difference means nothing.
            (Some(a), Some(_)) if self.unheld(y).is_some() => {
                let b = Masked::open(self.revealed(y)?, a.fill)?;
                (a, b)
            }
            (Some(_), Some(_)) => return Ok(None),
            (Some(a), None) => {
                let b = Masked::open(y, a.fill)?;
                (a, b)
            }
        };
        let plain = combined(op, a.plain, b.plain)?;
        Ok(a.join(&b, plain, both(a.keep, b.keep)?))
    }

    /// A negation, a cast, or a product or quotient with one number, that leaves the fill huge.
    fn scaled(&self, op: &Op, inputs: &[Value<'p>]) -> Result<Option<Masked<'p>>> {
        let at = usize::from(inputs[0].class() != Class::Secret && *op == Op::Multiply);
        let is_number = inputs.get(1 - at).is_none_or(|other| other.number().is_some());
        let Some(masked) = self.masked.get(&inputs[at].id).filter(|_| is_number) else {
            return Ok(None);
        };
        let of = |x: Value<'p>| {
            let mut inputs = inputs.to_vec();
            inputs[at] = x;
            x.program.apply(op.clone(), &inputs)
        };
        let (plain, fill) = (masked.plain.map(of).transpose()?, of(masked.fill)?.reshape(&[])?);
        let result = Masked { plain, fill, ..masked.clone() };
        // The model's own tensor is no way back for one that the ring could not hold.
        let least =
            if self.is_unheld(masked.level()) { self.limits.unheld } else { self.limits.huge };
        Ok((result.level().abs() >= least).then_some(result))
    }

    /// A product of zeros and huge numbers with a count that is 0 or 1.
    fn counted(&self, x: Value<'p>, y: Value<'p>) -> Result<Option<Masked<'p>>> {
        for (factor, count) in [(x, y), (y, x)] {
            let found = self.masked(factor)?.filter(|masked| masked.plain.is_none());
            let Some(mut masked) = found.filter(|_| count.number().is_none()) else { continue };
            let Some(unit) = unit(count, masked.level() < 0.0, DEEPEST) else { continue };
            let is_zero = count.against(Op::Equal, 0.0)?;
            masked.needs.insert(is_zero.with(Op::LogicalOr, count.against(Op::Equal, unit)?)?.id);
            masked.keep = match masked.is_all_hidden() {
                true => is_zero,
                false => is_zero.with(Op::LogicalOr, masked.keep)?,
            };
            masked.fill = (masked.fill * unit)?;
            return Ok(Some(masked));
        }
        Ok(None)
    }

    fn chosen(
        &self,
        condition: Value<'p>,
        yes: Value<'p>,
        no: Value<'p>,
    ) -> Result<Option<Masked<'p>>> {
        let Some([a, b]) =
            self.all_masked(&[yes, no])?.and_then(|all| <[_; 2]>::try_from(all).ok())
        else {
            return Ok(None);
        };
        let is_replaced = a.is_all_hidden() || b.is_all_hidden();
        let plain = match (a.plain, b.plain) {
            // `x.masked_fill(x.bool(), lowest)` leaves only the zeros of `x`.
            (_, Some(x)) if a.is_all_hidden() && condition == x.cast(DType::Bool)? => None,
            (None, None) => None,
            (a, b) if is_replaced => a.or(b),
            (a, b) => {
                let zero = yes.like(0.0)?;
                Some(condition.choose(a.unwrap_or(zero), b.unwrap_or(zero))?)
            }
        };
        let joined = a.join(&b, plain, select(condition, a.keep, b.keep)?);
        let keeps_scores = !is_replaced || plain.is_none();
        Ok(joined.map(|masked| Masked { is_added: masked.is_added && keeps_scores, ..masked }))
    }

    fn joined(&self, parts: &[Value<'p>], axis: i64) -> Result<Option<Masked<'p>>> {
        let Some(all) = self.all_masked(parts)? else { return Ok(None) };
        let (mut numbers, mut flags) = (Vec::new(), Vec::new());
        for (masked, &part) in all.iter().zip(parts) {
            let whole = masked.whole(part)?;
            numbers.push(whole.numbers(part)?);
            flags.push(whole.keep);
        }
        let has_numbers = all.iter().any(|masked| masked.plain.is_some());
        let (plain, keep) = (has_numbers.then_some(concat(&numbers, axis)?), concat(&flags, axis)?);
        Ok(all.iter().try_fold(all[0].clone(), |joined, next| joined.join(next, plain, keep)))
    }

    fn padded(&self, op: &Op, x: Value<'p>) -> Result<Option<Masked<'p>>> {
        let Op::Pad { pad_width, mode, constant_values } = op.clone() else { return Ok(None) };
        let value = constant_values.clone().unwrap_or(Tensor::scalar(0.0));
        let border = x.program.constant(host::cast(&value, x.dtype().into())?, Class::Literal);
        let Some(all) = self.all_masked(&[x, border])? else { return Ok(None) };
        let (inner, hides) = (all[0].whole(x)?, all[1].is_all_hidden());
        let pad = |x: Value<'p>, constant_values| {
            x.then(Op::Pad { pad_width: pad_width.clone(), mode, constant_values })
        };
        let plain = pad(inner.numbers(x)?, constant_values.filter(|_| !hides))?;
        let is_kept = mode == PadMode::Constant && !hides;
        let keep = pad(inner.keep, is_kept.then(|| Tensor::scalar(true)))?;
        Ok(inner.join(&all[1], Some(plain), keep))
    }
}

/// What `count` is where it is not zero, if it is spelt as a mask's count is: 1 for `1 - x` and for
/// flags, and -1 for `x - 1`. A float input may be flags only if `trusts_inputs`.
fn unit(count: Value, trusts_inputs: bool, depth: usize) -> Option<f64> {
    if !count.dtype().is_float() || count.class() == Class::Sized {
        return Some(1.0);
    }
    if count.position().is_some() {
        return trusts_inputs.then_some(1.0);
    }
    let (op, inputs) = count.exact_origin().filter(|_| depth > 0)?;
    let numbers = (inputs[0].number(), inputs.get(1).and_then(|input| input.number()));
    match (&op, numbers) {
        (Op::Subtract, (Some(1.0), _)) => Some(1.0),
        (Op::Subtract, (_, Some(1.0))) | (Op::Add, (_, Some(-1.0))) => Some(-1.0),
        (Op::Negative, _) => Some(-unit(inputs[0], trusts_inputs, depth - 1)?),
        (Op::Cast { .. }, _) => unit(inputs[0], trusts_inputs, depth - 1),
        (Op::Maximum | Op::Multiply, (None, None)) => {
            let [a, b] = [0, 1].map(|at| unit(inputs[at], trusts_inputs, depth / 2));
            a.filter(|&a| a == 1.0 && b == Some(1.0))
        }
        _ if only_moves(&op) => unit(inputs[0], trusts_inputs, depth - 1),
        _ => None,
    }
}

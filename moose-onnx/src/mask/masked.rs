//! A tensor in which some positions hold a huge number.

use std::collections::BTreeSet;

use moose_core::{DType, Op, Result, Tensor, host};

use super::Limits;
use crate::program::{Class, Value};
use crate::stable::only_moves;

/// How many ops are followed back from a mask to the comparisons that make it.
const DEEPEST: usize = 32;

/// `plain` where `keep` is true, and `fill` elsewhere. The first two broadcast against each other
/// to the tensor's shape, less any leading axes of length 1.
#[derive(Clone)]
pub struct Masked<'p> {
    /// `None` stands for zeros.
    pub plain: Option<Value<'p>>,
    pub keep: Value<'p>,
    /// A constant of no axes. After several masks, the largest of theirs.
    pub fill: Value<'p>,
    /// If false, an input holds the huge numbers, and `fill` only stands for them.
    pub is_fill_known: bool,
    /// Whether `fill` is added to `plain`, rather than put in its place.
    pub is_added: bool,
    /// Conditions without which this is not the model's tensor.
    pub needs: BTreeSet<usize>,
}

/// A learnt number can be huge too, but only a mask's is round or out of all range.
pub fn is_round(x: f64) -> bool {
    let digits = x.abs().log10();
    x <= -1e10 || x >= 1e30 || x == -65504.0 || (digits - digits.round()).abs() < 1e-7
}

impl<'p> Masked<'p> {
    fn new(plain: Option<Value<'p>>, keep: Value<'p>, fill: Value<'p>) -> Masked<'p> {
        Masked { plain, keep, fill, is_fill_known: true, is_added: true, needs: BTreeSet::new() }
    }

    /// An input that is added to scores as their mask. Its owner takes the huge numbers out.
    pub(super) fn of_input(value: Value<'p>, limits: Limits) -> Result<Option<Masked<'p>>> {
        let (mut input, mut moves) = (value, Vec::new());
        while let Some((op, inputs)) = input.origin()
            && only_moves(&op)
            && moves.len() < DEEPEST
        {
            input = inputs[0];
            moves.push((op, inputs));
        }
        let input = input.uncast();
        let is_mask = input.dtype().is_float() && input.program.masks.borrow().contains(&input.id);
        if !is_mask || input.host().is_none() {
            return Ok(None);
        }
        // NaN is kept, so that sharing it fails the run.
        let limit = input.program.scalar(-limits.huge);
        let keep = input.beside(Op::LessEqual, &[limit])?.beside(Op::LogicalNot, &[])?;
        let plain = keep.beside(Op::Where, &[input, input.like(0.0)?])?;
        let moved = |x: Value<'p>| {
            moves.iter().rev().try_fold(x, |x, (op, inputs)| {
                x.program.apply(op.clone(), &[&[x], &inputs[1..]].concat())
            })
        };
        let masked = Masked::new(Some(moved(plain)?), moved(keep)?, value.like(f64::NEG_INFINITY)?);
        Ok(Some(Masked { is_fill_known: false, ..masked }))
    }

    /// A constant with huge elements, all of one sign.
    pub(super) fn of_constant(value: Value<'p>, limits: Limits) -> Result<Option<Masked<'p>>> {
        let (class, program) = (value.class(), value.program);
        let may_be = value.dtype().is_float()
            && (class == Class::Sized || value.magnitudes().largest >= limits.huge);
        let Some(elements) = value.elements().filter(|_| may_be) else { return Ok(None) };
        let elements = host::to::<f64>(&elements);
        let hidden = || elements.iter().copied().filter(|x| x.abs() >= limits.huge);
        let Some(fill) = hidden().max_by(|a, b| a.abs().total_cmp(&b.abs())) else {
            return Ok(None);
        };
        // A mask that is computed from sizes may be a sum of several.
        let is_alike = |x: f64| x == fill || x.abs() >= 1e10 || class == Class::Sized;
        let is_mask = |x: f64| {
            x.signum() == fill.signum() && is_alike(x) && (class != Class::Weight || is_round(x))
        };
        if !hidden().all(is_mask) {
            return Ok(None);
        }
        let keep = match value.number() {
            Some(_) => program.scalar(false),
            None if fill < 0.0 => value.against(Op::Greater, -limits.huge)?,
            None => value.against(Op::Less, limits.huge)?,
        };
        let numbers = keep.choose(value, value.like(0.0)?)?;
        let known = if class == Class::Weight { Class::Weight } else { Class::Literal };
        let fill = program.constant(Tensor::scalar(fill), known).cast(value.dtype())?;
        let mut masked = Masked::new(None, keep, fill);
        if elements.iter().any(|&x| x != 0.0 && x.abs() < limits.huge) {
            masked.plain = Some(numbers);
        } else if class == Class::Sized {
            masked.needs.insert(numbers.against(Op::Equal, 0.0)?.id);
        }
        Ok(Some(masked))
    }

    /// A tensor that hides nothing, for use beside one that is filled with `fill`.
    pub fn open(value: Value<'p>, fill: Value<'p>) -> Result<Masked<'p>> {
        let mut open = Masked::new(Some(value), value.program.scalar(true), fill);
        let public = value.elements().filter(|_| value.class() != Class::Weight);
        if value.number() == Some(0.0) {
            open.plain = None;
        } else if public.is_some_and(|all| host::to::<f64>(&all).iter().all(|&x| x == 0.0)) {
            (open.plain, open.keep) = (None, value.against(Op::Equal, 0.0)?);
            open.needs.insert(open.keep.id);
        }
        Ok(open)
    }

    /// The number that hidden positions hold.
    pub fn level(&self) -> f64 {
        self.fill.number().unwrap_or(f64::NAN)
    }

    /// Whether it is one huge number.
    pub fn is_all_hidden(&self) -> bool {
        self.plain.is_none() && self.keep.number() == Some(0.0)
    }

    /// `plain`, with its zeros spelt out in the dtype of `like`.
    pub fn numbers(&self, like: Value<'p>) -> Result<Value<'p>> {
        self.plain.map_or_else(|| like.like(0.0)?.broadcast_to(self.keep.shape()?), Ok)
    }

    /// With both parts in the shape of `own`, the tensor that it stands for. That one is not asked
    /// for its shape, which would keep its huge numbers in the graph.
    pub fn whole(&self, own: Value<'p>) -> Result<Masked<'p>> {
        let keep = self.plain.map_or(Ok(self.keep), |plain| self.keep.expand(plain.shape()?))?;
        let keep = keep.raised(own.rank())?;
        let plain = self.plain.map(|plain| plain.broadcast_to(keep.shape()?)).transpose()?;
        Ok(Masked { plain, keep, ..self.clone() })
    }

    /// Two tensors as one with these parts, unless they hide behind opposite signs.
    pub fn join(
        &self,
        other: &Masked<'p>,
        plain: Option<Value<'p>>,
        keep: Value<'p>,
    ) -> Option<Self> {
        let fill = if other.level().abs() > self.level().abs() { other.fill } else { self.fill };
        let (is_added, needs) = (self.is_added && other.is_added, &self.needs | &other.needs);
        let agrees = self.level().signum() == other.level().signum();
        let is_fill_known = self.is_fill_known && other.is_fill_known;
        agrees.then_some(Masked { plain, keep, fill, is_fill_known, is_added, needs })
    }

    /// `keep`, for use in secret.
    pub fn flags(&self) -> Result<Value<'p>> {
        compared_at_owner(self.keep, DEEPEST)
    }
}

/// `flags`, with the comparisons that make them left to the owner of their operands. Moving and
/// combining them stays in secret, so that the owner shares them before they are broadcast.
fn compared_at_owner(flags: Value, depth: usize) -> Result<Value> {
    let is_followed = depth > 0 && flags.class() == Class::Secret && flags.host().is_none();
    let origin = flags.exact_origin().filter(|_| is_followed && flags.dtype() == DType::Bool);
    let Some((op, inputs)) = origin else { return Ok(flags) };
    let combines = matches!(op, Op::LogicalAnd | Op::LogicalOr | Op::LogicalNot | Op::Where);
    if !combines && !only_moves(&op) {
        return flags.rather_at_owner();
    }
    flags.once("compared at its owner", || {
        let inputs = inputs.iter().map(|&input| compared_at_owner(input, depth - 1));
        flags.program.apply(op, &inputs.collect::<Result<Vec<_>>>()?)
    })
}

/// `flags` for use in secret, from their owner if they have one.
pub fn for_secret(flags: Value) -> Result<Value> {
    flags.at_owner()?.map_or_else(|| compared_at_owner(flags, DEEPEST), Ok)
}

/// Whether each lane along `axis` of `x` has one of `flags`, with no more elements than they had before they
/// were broadcast.
pub fn any_along<'p>(mut flags: Value<'p>, x: Value<'p>, axis: i64) -> Result<Value<'p>> {
    loop {
        flags = match flags.exact_origin() {
            Some((Op::BroadcastTo { .. }, inputs)) => inputs[0],
            Some((Op::LogicalNot, outer)) => match outer[0].exact_origin() {
                Some((Op::BroadcastTo { .. }, inputs)) => inputs[0].then(Op::LogicalNot)?,
                _ => break,
            },
            _ => break,
        };
    }
    let any = Op::Any { axis: Some(vec![axis]), keepdims: true };
    flags.raised(x.rank())?.then(any)?.rather_at_owner()
}

/// The booleans `yes` where `condition` holds and `no` elsewhere, with no op on a known one.
pub fn select<'p>(condition: Value<'p>, yes: Value<'p>, no: Value<'p>) -> Result<Value<'p>> {
    let known = |flag: Value| flag.number().map(|number| number != 0.0);
    match (known(yes), known(no)) {
        (Some(true), Some(false)) => Ok(condition),
        (Some(false), Some(true)) => condition.then(Op::LogicalNot),
        (None, Some(false)) => condition.with(Op::LogicalAnd, yes),
        (Some(false), None) => condition.then(Op::LogicalNot)?.with(Op::LogicalAnd, no),
        _ => condition.choose(yes, no),
    }
}

/// Where both are true.
pub fn both<'p>(a: Value<'p>, b: Value<'p>) -> Result<Value<'p>> {
    match (a.number(), b.number()) {
        (Some(1.0), _) => Ok(b),
        (_, Some(1.0)) => Ok(a),
        _ => a.with(Op::LogicalAnd, b),
    }
}

//! How far down each hidden position is, where masks meet.
//!
//! A [`Masked`] says only which positions are hidden. That is all that most rows need, but in a row
//! that is all hidden the least hidden positions win: under a causal mask and a padding mask, those
//! that one of the two hides. So the ops that made the tensor are followed back, when an op asks.

use moose_core::{Op, Result, Tensor, host};

use super::Pass;
use super::masked::{Masked, both};
use crate::compose::concat;
use crate::program::Value;
use crate::stable::only_moves;

/// How many ops are followed back, and how many levels are told apart.
const DEEPEST: usize = 64;
const MOST_LEVELS: usize = 8;

/// The positions of a tensor that hold one huge number.
#[derive(Clone, Copy)]
pub struct Level<'p> {
    /// True at these positions. It broadcasts to the tensor's shape.
    pub at: Value<'p>,
    /// The number, as a constant of no axes. Sums overflow as they do in the model's floats.
    pub fill: Value<'p>,
    /// What is added to it. `None` stands for zeros, or for scores that it swallows.
    pub scores: Option<Value<'p>>,
}

/// All the levels of a tensor, nearest to zero first, or `None` if they cannot be told.
pub type Levels<'p> = Option<Vec<Level<'p>>>;

impl Level<'_> {
    pub fn number(&self) -> f64 {
        self.fill.number().unwrap_or(f64::NAN)
    }

    /// Whether the model's floats keep nothing of a score beside this number.
    pub fn swallows(&self) -> bool {
        self.number().abs() >= if self.fill.dtype().size() < 8 { 1e9 } else { 1e18 }
    }
}

/// Gives up on the levels if `$levels` is `None`.
macro_rules! known {
    ($levels:expr) => {
        match $levels {
            Some(known) => known,
            None => return Ok(None),
        }
    };
}

impl<'p> Pass<'p> {
    pub(super) fn levels(&self, x: Value<'p>) -> Result<Levels<'p>> {
        self.levels_within(x, DEEPEST)
    }

    fn levels_within(&self, x: Value<'p>, depth: usize) -> Result<Levels<'p>> {
        let Some(masked) = self.masked(x)? else { return Ok(Some(Vec::new())) };
        if let Some(levels) = self.levels.borrow().get(&x.id) {
            return Ok(levels.clone());
        }
        let found = match (x.elements(), x.exact_origin()) {
            _ if !masked.is_fill_known => Some(vec![only(&masked, masked.fill, masked.plain)?]),
            (Some(elements), _) => self.of_constant(x, &elements, &masked)?,
            (_, Some((op, inputs))) if depth > 0 => self.of_op(&op, &inputs, &masked, depth - 1)?,
            _ => None,
        };
        let levels = found.map(|found| self.merged(found, &masked)).transpose()?.flatten();
        self.levels.borrow_mut().insert(x.id, levels.clone());
        Ok(levels)
    }

    fn of_constant(&self, x: Value<'p>, all: &Tensor, masked: &Masked<'p>) -> Result<Levels<'p>> {
        let mut numbers: Vec<f64> = Vec::new();
        for &number in host::to::<f64>(all).iter().filter(|x| x.abs() >= self.limits.huge) {
            if !numbers.contains(&number) {
                known!((numbers.len() < MOST_LEVELS).then(|| numbers.push(number)));
            }
        }
        let level = |&number: &f64| {
            let fill = x.program.constant(Tensor::scalar(number), masked.fill.class());
            let fill = fill.cast(x.dtype())?;
            match numbers.len() {
                1 => only(masked, fill, None),
                _ => Ok(Level { at: x.against(Op::Equal, number)?, fill, scores: None }),
            }
        };
        numbers.iter().map(level).collect::<Result<_>>().map(Some)
    }

    /// The levels of `own`, which is `op` of `inputs`. One number may come several times.
    fn of_op(
        &self,
        op: &Op,
        inputs: &[Value<'p>],
        own: &Masked<'p>,
        depth: usize,
    ) -> Result<Levels<'p>> {
        let mut given = Vec::new();
        for &input in inputs {
            // A maximum with the lowest float reads it as a number, and not as a mask.
            let is_limit = matches!(op, Op::Maximum | Op::Minimum | Op::Clip { .. })
                && input.number().is_some();
            given.push(if is_limit {
                Vec::new()
            } else {
                known!(self.levels_within(input, depth)?)
            });
        }
        let first = given.iter().position(|levels| !levels.is_empty()).unwrap_or(0);
        let (x, mut found) = (inputs[first], Vec::new());
        let instead = |value: Value<'p>| {
            let mut inputs = inputs.to_vec();
            inputs[first] = value;
            value.program.apply(op.clone(), &inputs)
        };
        match op {
            Op::Add | Op::Subtract => return self.of_sum(op, inputs, given, own).map(Some),
            Op::Where => {
                for (side, levels) in
                    [inputs[0], inputs[0].then(Op::LogicalNot)?].iter().zip(&given[1..])
                {
                    for level in levels {
                        found.push(Level { at: both(*side, level.at)?, ..*level });
                    }
                }
            }
            // The other factor is a count, which is 0 or else one of 1 and -1.
            Op::Multiply if inputs[1 - first].number().is_none() => {
                for level in &given[first] {
                    let fill = (level.fill * (own.level().signum() * level.number().signum()))?;
                    let at = both(level.at, own.keep.then(Op::LogicalNot)?)?;
                    found.push(Level { at, fill, scores: None });
                }
            }
            Op::Concat { axis: Some(axis) } => return self.of_joined(inputs, *axis, &given, own),
            Op::Pad { pad_width, mode, .. } => {
                let (pad_width, mode) = (pad_width.clone(), *mode);
                let pad = Op::Pad { pad_width, mode, constant_values: None };
                let mut rest = own.keep.then(Op::LogicalNot)?;
                for level in &given[0] {
                    let level = self.moved(x, level, |part| part.then(pad.clone()))?;
                    rest = both(rest, level.at.then(Op::LogicalNot)?)?;
                    found.push(level);
                }
                if let Op::Pad { constant_values: Some(border), .. } = op {
                    let fill = x.like(host::to::<f64>(border)[0])?;
                    let border = Level { at: rest, fill, scores: None };
                    found.extend((border.number().abs() >= self.limits.huge).then_some(border));
                }
            }
            _ if only_moves(op) => {
                for level in &given[0] {
                    found.push(self.moved(x, level, instead)?);
                }
            }
            // A run in which these pick a hidden position fails, unless there is only one level.
            Op::Max { .. } | Op::Min { .. } | Op::TopK { .. } | Op::MaxPool { .. } => {
                found.push(only(own, known!(given[0].first()).fill, None)?);
            }
            Op::LogSoftmax { .. } => {
                let total = (self.plain(x)?.map_or_else(|| x.like(0.0), Ok)? - known!(own.plain))?;
                for level in &given[0] {
                    let scores = combined(&Op::Subtract, level.scores, Some(total))?;
                    found.push(Level { scores, ..*level });
                }
            }
            // What is left is elementwise, with numbers for its other inputs.
            _ => {
                let is_linear =
                    matches!(op, Op::Multiply | Op::Divide | Op::Negative | Op::Cast { .. });
                for level in &given[first] {
                    let fill = instead(level.fill)?.reshape(&[])?;
                    let scores = match level.scores {
                        Some(scores) if is_linear => Some(instead(scores)?),
                        Some(_) if fill.number() != level.fill.number() => return Ok(None),
                        scores => scores,
                    };
                    found.push(Level { at: level.at, fill, scores });
                }
            }
        }
        Ok(Some(found))
    }

    /// Each level of one term meets each of the other, and the positions that the other keeps.
    fn of_sum(
        &self,
        op: &Op,
        terms: &[Value<'p>],
        mut given: Vec<Vec<Level<'p>>>,
        own: &Masked<'p>,
    ) -> Result<Vec<Level<'p>>> {
        // A run fails if a mask is taken from a mask, so those positions need no level.
        given[1].retain(|level| *op == Op::Add || level.number().signum() != own.level().signum());
        for (levels, &term) in given.iter_mut().zip(terms) {
            let masked = self.masked(term)?.filter(|_| !levels.is_empty());
            let at = masked.map_or(term.program.scalar(true), |masked| masked.keep);
            let kept = Level { at, fill: term.like(0.0)?, scores: self.plain(term)? };
            levels.extend((at.number() != Some(0.0)).then_some(kept));
        }
        let mut found = Vec::new();
        for (a, b) in given[0].iter().flat_map(|a| given[1].iter().map(move |b| (a, b))) {
            if a.number() != 0.0 || b.number() != 0.0 {
                let (at, fill) = (both(a.at, b.at)?, a.fill.with(op.clone(), b.fill)?);
                found.push(Level { at, fill, scores: combined(op, a.scores, b.scores)? });
            }
        }
        Ok(found)
    }

    fn of_joined(
        &self,
        parts: &[Value<'p>],
        axis: i64,
        given: &[Vec<Level<'p>>],
        own: &Masked<'p>,
    ) -> Result<Levels<'p>> {
        let mut found: Vec<Level> = Vec::new();
        for level in given.iter().flatten() {
            if found.iter().any(|other| other.number() == level.number()) {
                continue;
            }
            let (mut flags, mut scores) = (Vec::new(), Vec::new());
            for (&part, levels) in parts.iter().zip(given) {
                let same = levels.iter().find(|other| other.number() == level.number());
                let (shape, zero) = (self.shape(part)?, own.fill.like(0.0)?);
                let at = same.map_or(part.program.scalar(false), |same| same.at);
                flags.push(at.broadcast_to(shape)?);
                scores.push(same.and_then(|same| same.scores).unwrap_or(zero).broadcast_to(shape)?);
            }
            let has_scores = given.iter().flatten().any(|level| level.scores.is_some());
            let scores = has_scores.then(|| concat(&scores, axis)).transpose()?;
            found.push(Level { at: concat(&flags, axis)?, fill: level.fill, scores });
        }
        Ok(Some(found))
    }

    /// A level of `x`, after an op that moves elements.
    fn moved(
        &self,
        x: Value<'p>,
        level: &Level<'p>,
        op: impl Fn(Value<'p>) -> Result<Value<'p>>,
    ) -> Result<Level<'p>> {
        let moved = |part: Value<'p>| op(part.broadcast_to(self.shape(x)?)?);
        let scores = level.scores.map(moved).transpose()?;
        Ok(Level { at: moved(level.at)?, fill: level.fill, scores })
    }

    /// The shape of `x`, without keeping its huge numbers in the graph.
    fn shape(&self, x: Value<'p>) -> Result<Value<'p>> {
        self.masked(x)?.map_or(Ok(x), |masked| Ok(masked.whole(x)?.keep))?.shape()
    }

    /// The numbers of `x` where it hides nothing. `None` stands for zeros.
    fn plain(&self, x: Value<'p>) -> Result<Option<Value<'p>>> {
        Ok(self.masked(x)?.map_or((x.number() != Some(0.0)).then_some(x), |masked| masked.plain))
    }

    /// `found` in order, with each number once.
    fn merged(&self, mut found: Vec<Level<'p>>, masked: &Masked<'p>) -> Result<Levels<'p>> {
        found.sort_by(|a, b| a.number().abs().total_cmp(&b.number().abs()));
        let mut levels: Vec<Level> = Vec::new();
        for mut level in found {
            if level.swallows() {
                level.scores = None;
            } else if masked.is_added {
                level.scores = masked.plain;
            }
            match levels.last_mut() {
                Some(last) if last.number() == level.number() => {
                    if last.scores != level.scores {
                        let zero = level.fill.like(0.0)?;
                        let [yes, no] = [level.scores, last.scores].map(|it| it.unwrap_or(zero));
                        last.scores = Some(level.at.choose(yes, no)?);
                    }
                    last.at = last.at.with(Op::LogicalOr, level.at)?;
                }
                _ => levels.push(level),
            }
        }
        if let [level] = &mut levels[..] {
            *level = only(masked, level.fill, level.scores)?;
        }
        // Scores could outweigh a small gap.
        let are_apart = levels.windows(2).all(|pair| {
            pair[0].swallows()
                || (pair[1].number() - pair[0].number()).abs() >= self.limits.huge / 2.0
        });
        Ok((are_apart && (1..=MOST_LEVELS).contains(&levels.len())).then_some(levels))
    }
}

/// The level of a tensor that has no other.
fn only<'p>(masked: &Masked<'p>, fill: Value<'p>, scores: Option<Value<'p>>) -> Result<Level<'p>> {
    Ok(Level { at: masked.keep.then(Op::LogicalNot)?, fill, scores })
}

/// A sum or difference of scores, where `None` stands for zeros.
pub fn combined<'p>(
    op: &Op,
    a: Option<Value<'p>>,
    b: Option<Value<'p>>,
) -> Result<Option<Value<'p>>> {
    match (a, b) {
        (Some(a), Some(b)) => a.with(op.clone(), b).map(Some),
        (None, Some(b)) if *op == Op::Subtract => b.then(Op::Negative).map(Some),
        (a, b) => Ok(a.or(b)),
    }
}

//! Attention masks. Exporters add a huge negative number to the scores, which no fixed-point type
//! holds. The same positions are found as booleans instead.

use moose_core::{DType, Op, Result, host};

use crate::program::{Class, Value};

/// BERT's first implementation used this, and later ones the lowest float.
const HUGE: f64 = -1e4;
/// How many ops are followed back from one softmax.
const MOST_STEPS: usize = 256;

/// Softmax along `axis`, with any masks in `scores` taken out.
pub fn softmax(scores: Value, axis: i64) -> Result<Value> {
    let (plain, keep) = Search { steps: MOST_STEPS }.separate(scores)?;
    let Some(keep) = keep else { return scores.then(Op::Softmax { axis }) };
    // The shape of `scores` is not asked for, since that would keep the huge numbers in the graph.
    let is_whole = plain.entry().ty.shape == scores.entry().ty.shape;
    let plain =
        if is_whole { plain } else { plain.expand(keep.shape()?)?.raised(scores.rank())? };
    plain.with(Op::Softmax { axis }, keep)?.cast(scores.dtype())
}

struct Search {
    steps: usize,
}

/// A tensor of zeros and huge negative numbers.
struct Mask<'p> {
    /// Where it is zero.
    keep: Value<'p>,
    /// Whether it may be huge anywhere.
    hides: bool,
    /// Conditions without which it is no mask.
    needs: Vec<Value<'p>>,
}

impl<'p> Mask<'p> {
    /// The mask that is zero where `x` is. `is_hidden` says where the rest of `x` must be.
    fn of(x: Value<'p>, is_hidden: Value<'p>) -> Result<Mask<'p>> {
        let keep = x.against(Op::Equal, 0.0)?;
        Ok(Mask { keep, hides: true, needs: vec![keep.with(Op::LogicalOr, is_hidden)?] })
    }

    fn join(mut self, other: Mask<'p>, keep: Value<'p>) -> Mask<'p> {
        self.needs.extend(other.needs);
        Mask { keep, hides: self.hides || other.hides, needs: self.needs }
    }
}

fn is_huge(value: Value) -> bool {
    value.number().is_some_and(|number| number <= HUGE)
}

impl Search {
    fn origin<'p>(&mut self, value: Value<'p>) -> Option<(Op, Vec<Value<'p>>)> {
        self.steps = self.steps.checked_sub(1)?;
        value.origin()
    }

    /// The scores without their masks, and the positions that all of those keep.
    fn separate<'p>(&mut self, scores: Value<'p>) -> Result<(Value<'p>, Option<Value<'p>>)> {
        let found = match self.origin(scores) {
            Some((Op::Where, inputs)) if is_huge(inputs[2]) => Some((inputs[1], inputs[0])),
            Some((Op::Where, inputs)) if is_huge(inputs[1]) => {
                Some((inputs[2], inputs[0].then(Op::LogicalNot)?))
            }
            Some((Op::Add, inputs)) => self.added(inputs[0], inputs[1])?,
            _ => None,
        };
        let Some((rest, keep)) = found else { return Ok((scores, None)) };
        let (plain, earlier) = self.separate(rest)?;
        Ok((plain, Some(earlier.map_or(Ok(keep), |earlier| keep.with(Op::LogicalAnd, earlier))?)))
    }

    /// Of two terms, the one that is not a mask, and what the other keeps.
    fn added<'p>(&mut self, a: Value<'p>, b: Value<'p>) -> Result<Option<(Value<'p>, Value<'p>)>> {
        for (rest, term) in [(a, b), (b, a)] {
            if let Some(mask) = self.mask(term)?.filter(|mask| mask.hides) {
                mask.needs
                    .into_iter()
                    .try_for_each(|need| need.require("a mask of zeros and ones"))?;
                return Ok(Some((rest, mask.keep)));
            }
        }
        Ok(None)
    }

    fn mask<'p>(&mut self, value: Value<'p>) -> Result<Option<Mask<'p>>> {
        if !value.dtype().is_float() {
            return Ok(None);
        }
        if let Some(elements) = &value.entry().elements {
            let elements = host::to::<f64>(elements);
            // A learnt bias can be very negative too, but only a mask is a round number or out of all range.
            let is_round = |x: f64| x <= -1e10 || x == -65504.0 || (-x).log10().fract() == 0.0;
            let is_hidden = |x: f64| x <= HUGE && (value.class() != Class::Weight || is_round(x));
            if !elements.iter().all(|&x| x == 0.0 || is_hidden(x)) {
                return Ok(None);
            }
            let hides = value.class() == Class::Sized || elements.iter().any(|&x| x != 0.0);
            return Ok(Some(Mask {
                hides,
                ..Mask::of(value, value.against(Op::LessEqual, HUGE)?)?
            }));
        }
        let Some((op, inputs)) = self.origin(value) else { return Ok(None) };
        let (first, last) = (inputs[0], inputs[inputs.len() - 1]);
        Ok(match op {
            Op::Multiply if is_huge(first) || is_huge(last) => {
                let count = if is_huge(first) { last } else { first }.raised(value.rank())?;
                Some(Mask::of(count, count.against(Op::GreaterEqual, 1.0)?)?)
            }
            // `masked_fill(x.bool(), lowest)` leaves only the zeros of `x`.
            Op::Where if is_huge(inputs[1]) && first == last.cast(DType::Bool)? => Some(Mask {
                keep: first.then(Op::LogicalNot)?.raised(value.rank())?,
                hides: true,
                needs: vec![],
            }),
            Op::Where | Op::Add => {
                let Some(a) = self.mask(inputs[inputs.len() - 2])? else { return Ok(None) };
                let Some(b) = self.mask(last)? else { return Ok(None) };
                let keep = match op {
                    Op::Where => first.choose(a.keep, b.keep)?,
                    _ => a.keep.with(Op::LogicalAnd, b.keep)?,
                };
                Some(a.join(b, keep))
            }
            Op::Reshape { .. }
            | Op::ExpandDims { .. }
            | Op::Squeeze { .. }
            | Op::BroadcastTo { .. }
            | Op::PermuteDims { .. }
            | Op::Tile { .. }
            | Op::Slice { .. } => match self.mask(first)? {
                Some(mask) => {
                    let keep = value.program.apply(op, &[&[mask.keep], &inputs[1..]].concat())?;
                    Some(Mask { keep, ..mask })
                }
                None => None,
            },
            _ => None,
        })
    }
}

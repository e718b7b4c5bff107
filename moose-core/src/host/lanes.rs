//! Ops in the clear that work along an axis: reductions, sorts and normalisations.

use std::cmp::Ordering;

use super::elementwise::{Number, spread};
use super::{Carrier, rearrange, shaped, to, with_carrier};
use crate::layout::Layout;
use crate::shape::{Lanes, size};
use crate::{Element, Op, Result, Scalar, Tensor};

/// Applies `f` to each lane. It appends that lane's results, the same number for every lane.
fn each_lane<T: Copy + Default, R: Element>(
    x: &[T],
    lanes: Lanes,
    shape: &[usize],
    f: impl Fn(&[T], &mut Vec<R>),
) -> Tensor {
    let Lanes { outer, len, inner } = lanes;
    let transposed = (inner != 1).then(|| Layout::permute(&lanes.shape(), &[0, 2, 1]).apply(&[x]));
    let x = transposed.as_deref().unwrap_or(x);
    let mut out = Vec::with_capacity(size(shape));
    (0..outer * inner).for_each(|lane| f(&x[lane * len..][..len], &mut out));
    if inner > 1 && outer > 0 {
        out = Layout::permute(&[outer, inner, out.len() / (outer * inner)], &[0, 2, 1])
            .apply(&[&out[..]]);
    }
    shaped(shape, out)
}

/// Pairwise summation, whose float error grows with the logarithm of the length.
fn sum<T: Copy, S: Number>(lane: &[T], term: &impl Fn(T) -> S) -> S {
    if lane.len() <= 32 {
        return lane.iter().fold(S::default(), |sum, &x| sum.plus(term(x)));
    }
    let (left, right) = lane.split_at(lane.len() / 2);
    sum(left, term).plus(sum(right, term))
}

fn mean(lane: &[f64]) -> f64 {
    sum(lane, &|x| x) / lane.len() as f64
}

fn variance(lane: &[f64], correction: f64) -> f64 {
    let mean = mean(lane);
    sum(lane, &|x| (x - mean) * (x - mean)) / (lane.len() as f64 - correction).max(0.0)
}

/// The order of `sort`, in which NaN is largest.
fn order<T: Number>(a: T, b: T) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
}

/// Evaluates `op`, or gives `None` if it does not work along an axis.
pub(super) fn evaluate(
    op: &Op,
    inputs: &[Tensor],
    result: Scalar,
    shape: &[usize],
) -> Result<Option<Tensor>> {
    let x = &inputs[0];
    if let Some(reduction) = op.reduction(x.shape())? {
        let x = rearrange(&Layout::permute(x.shape(), &reduction.order), inputs);
        return Ok(Some(
            with_carrier!(x.dtype(), T => reduce::<T>(op, &x, reduction.lanes, shape)),
        ));
    }
    Ok(Some(match *op {
        Op::CumulativeSum { include_initial, .. } => with_carrier!(result.dtype, T => {
            each_lane(&to::<T>(x), op.lanes(x.shape())?, shape, |lane, out| {
                out.extend(include_initial.then(T::default));
                out.extend(lane.iter().scan(T::default(), |sum, &x| {
                    *sum = sum.plus(x);
                    Some(*sum)
                }));
            })
        }),
        Op::Sort { .. } | Op::Argsort { .. } | Op::TopK { .. } => {
            with_carrier!(x.dtype(), T => sort::<T>(op, x, op.lanes(x.shape())?, shape))
        }
        Op::Softmax { .. } | Op::LogSoftmax { .. } => softmax(op, inputs, op.lanes(x.shape())?),
        Op::LayerNorm { epsilon, .. } => {
            let mut value = each_lane(&to::<f64>(x), op.lanes(x.shape())?, shape, |lane, out| {
                let (mean, deviation) = (mean(lane), (variance(lane, 0.0) + epsilon).sqrt());
                out.extend(lane.iter().map(|x| (x - mean) / deviation));
            });
            for (step, operand) in [Op::Multiply, Op::Add].iter().zip(&inputs[1..]) {
                value =
                    super::evaluate(step, &[value, operand.clone()], crate::DType::Float64.into())?;
            }
            value
        }
        _ => return Ok(None),
    }))
}

fn reduce<T: Number>(op: &Op, x: &Tensor, lanes: Lanes, shape: &[usize]) -> Tensor {
    fn with<T: Carrier, R: Element>(
        x: &Tensor,
        lanes: Lanes,
        shape: &[usize],
        f: impl Fn(&[T]) -> R,
    ) -> Tensor {
        each_lane(&to::<T>(x), lanes, shape, |lane, out| out.push(f(lane)))
    }
    let first_best = |lane: &[T], better: Ordering| {
        let wins = |x: T, best: T| {
            !best.is_nan() && x.partial_cmp(&best).is_none_or(|order| order == better)
        };
        (0..lane.len()).fold(0, |best, at| if wins(lane[at], lane[best]) { at } else { best })
    };
    match *op {
        Op::Sum { .. } => with(x, lanes, shape, |lane: &[T]| sum(lane, &|x| x)),
        Op::Mean { .. } => with(x, lanes, shape, mean),
        Op::Var { correction, .. } => with(x, lanes, shape, |lane| variance(lane, correction)),
        Op::Std { correction, .. } => {
            with(x, lanes, shape, |lane| variance(lane, correction).sqrt())
        }
        Op::Any { .. } => with(x, lanes, shape, |lane| lane.contains(&true)),
        Op::All { .. } => with(x, lanes, shape, |lane| !lane.contains(&false)),
        Op::Max { .. } => with(x, lanes, shape, |lane| lane[first_best(lane, Ordering::Greater)]),
        Op::Min { .. } => with(x, lanes, shape, |lane| lane[first_best(lane, Ordering::Less)]),
        Op::Argmax { .. } => {
            with(x, lanes, shape, |lane| first_best(lane, Ordering::Greater) as i64)
        }
        _ => with(x, lanes, shape, |lane| first_best(lane, Ordering::Less) as i64),
    }
}

fn sort<T: Number>(op: &Op, x: &Tensor, lanes: Lanes, shape: &[usize]) -> Tensor {
    let crate::op::Sorting { descending, keep, indices } = op.sorting(lanes.len);
    let sorted = |lane: &[T]| {
        let mut pairs: Vec<(T, i64)> = lane.iter().copied().zip(0..).collect();
        pairs.sort_by(|a, b| if descending { order(b.0, a.0) } else { order(a.0, b.0) });
        pairs.into_iter().take(keep)
    };
    match indices {
        true => each_lane(&to::<T>(x), lanes, shape, |lane, out| {
            out.extend(sorted(lane).map(|pair| pair.1))
        }),
        false => each_lane(&to::<T>(x), lanes, shape, |lane, out| {
            out.extend(sorted(lane).map(|pair| pair.0))
        }),
    }
}

fn softmax(op: &Op, inputs: &[Tensor], lanes: Lanes) -> Tensor {
    let shape = inputs[0].shape();
    let mut scores = to::<f64>(&inputs[0]);
    let is_masked = inputs.len() > 1;
    if is_masked {
        let mask = spread::<bool>(&inputs[1], shape);
        scores = scores
            .iter()
            .zip(mask.iter())
            .map(|(&x, &keep)| if keep { x } else { f64::NEG_INFINITY })
            .collect();
    }
    each_lane(&scores, lanes, shape, |lane, out| {
        let top = lane.iter().fold(f64::NEG_INFINITY, |top, &x| top.larger(x));
        let total = sum(lane, &|x| libm::exp(x - top));
        out.extend(lane.iter().map(|x| match op {
            Op::LogSoftmax { .. } => x - top - libm::log(total),
            _ if is_masked && top == f64::NEG_INFINITY => 0.0,
            _ => libm::exp(x - top) / total,
        }));
    })
}

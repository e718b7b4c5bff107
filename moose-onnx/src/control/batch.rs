//! All the steps of a loop at once, where none depends on another.
//!
//! Each value that depends on the index gets a first axis, with an entry for each step. Its op is
//! rewritten to pass over that axis.

use std::collections::HashSet;

use moose_core::op::Padding;
use moose_core::{Op, Result};

use super::{again, replay};
use crate::compose::concat;
use crate::program::Value;

/// `ends` for each `index` up to `count`, stacked. It fails if some op has no batched form.
pub fn for_all<'p>(
    index: Value<'p>,
    count: Value<'p>,
    ends: &[Value<'p>],
) -> Result<Vec<Value<'p>>> {
    let (count, mut batched) = (count.reshape(&[1])?, HashSet::from([index.id]));
    let new = replay(index.id, ends, |old, inputs| {
        if old == index {
            return count.arange();
        }
        let Some((op, olds)) = old.exact_origin() else { return Ok(old) };
        let varies: Vec<bool> = olds.iter().map(|input| batched.contains(&input.id)).collect();
        if !varies.contains(&true) {
            return again(old, &inputs);
        }
        if op == Op::Shape {
            return inputs[0].shape()?.slice(0, 1, i64::MAX);
        }
        batched.insert(old.id);
        Batch { count, old, olds, inputs, varies }.apply(op)
    })?;
    let stacked = |(old, new): (&Value, Value<'p>)| match batched.contains(&old.id) {
        true => Ok(new),
        false => new.broadcast_to(concat(&[count, new.shape()?], 0)?),
    };
    ends.iter().zip(new).map(stacked).collect()
}

/// One op, with some inputs that have the axis of steps.
struct Batch<'p> {
    /// The number of steps, as a vector of one.
    count: Value<'p>,
    old: Value<'p>,
    olds: Vec<Value<'p>>,
    inputs: Vec<Value<'p>>,
    varies: Vec<bool>,
}

impl<'p> Batch<'p> {
    fn on(&self, op: Op, inputs: &[Value<'p>]) -> Result<Value<'p>> {
        self.old.program.apply_on(self.old.host(), op, inputs)
    }

    /// `x`, with axes of length 1 after the first until each step has `rank`.
    fn aligned(&self, x: Value<'p>, rank: usize) -> Result<Value<'p>> {
        match (1..=(rank + 1).saturating_sub(x.rank()) as i64).collect::<Vec<_>>() {
            axis if axis.is_empty() => Ok(x),
            axis => self.on(Op::ExpandDims { axis }, &[x]),
        }
    }

    /// `inputs`, ready to broadcast against each other where a step has `rank` axes.
    fn all_aligned(&self, inputs: &[Value<'p>], rank: usize) -> Result<Vec<Value<'p>>> {
        let each = |(&x, &varies)| if varies { self.aligned(x, rank) } else { Ok(x) };
        inputs.iter().zip(&self.varies).map(each).collect()
    }

    fn stacked(&self, shape: Value<'p>) -> Result<Value<'p>> {
        concat(&[self.count, shape], 0)
    }

    /// The input at `at`, repeated for each step if it is the same in all.
    fn spread(&self, at: usize) -> Result<Value<'p>> {
        let x = self.inputs[at];
        if self.varies[at] { Ok(x) } else { x.broadcast_to(self.stacked(x.shape()?)?) }
    }

    fn apply(&self, mut op: Op) -> Result<Value<'p>> {
        use Op::*;
        let shift = |axis: &mut i64| *axis += i64::from(*axis >= 0);
        match &mut op {
            Matmul => return self.product(),
            Take { axis: Some(axis) } if !self.varies[0] => {
                let axis = self.olds[0].axis(*axis)? as i64;
                let taken = self.on(op, &self.inputs)?;
                return self.moved_to_front(taken, axis);
            }
            Concat { axis: Some(axis) } | Stack { axis } => {
                shift(axis);
                let parts = (0..self.inputs.len()).map(|at| self.spread(at));
                return self.on(op, &parts.collect::<moose_core::Result<Vec<_>>>()?);
            }
            op if is_elementwise(op) => {
                return self.on(op.clone(), &self.all_aligned(&self.inputs, self.old.rank())?);
            }
            _ if self.varies[1..].contains(&true) => bail!("`{}` has no batched form", op.name()),
            _ => {}
        }
        let (x, rank) = (self.inputs[0], self.olds[0].rank() as i64);
        let shape = |listed: &Option<Vec<i64>>| {
            self.stacked(listed.as_ref().map_or_else(|| self.inputs[1], |it| x.program.ints(it)))
        };
        match &mut op {
            Sum { axis, .. }
            | Mean { axis, .. }
            | Max { axis, .. }
            | Min { axis, .. }
            | Any { axis, .. }
            | All { axis, .. }
            | Flip { axis } => {
                axis.get_or_insert_with(|| (0..rank).collect()).iter_mut().for_each(shift);
            }
            Squeeze { axis: Some(axes) }
            | ExpandDims { axis: axes }
            | Slice { axis: Some(axes), .. } => {
                axes.iter_mut().for_each(shift);
            }
            Argmax { axis: Some(axis), .. }
            | Argmin { axis: Some(axis), .. }
            | CumulativeSum { axis: Some(axis), .. }
            | Take { axis: Some(axis) }
            | TopK { axis, .. }
            | Softmax { axis }
            | LogSoftmax { axis }
            | LayerNorm { axis, .. } => {
                shift(axis);
            }
            PermuteDims { axes } => {
                let order = axes.get_or_insert_with(|| (0..rank).rev().collect());
                order.iter_mut().for_each(shift);
                order.insert(0, 0);
            }
            Pad { pad_width: Padding(widths), .. } => widths.insert(0, [0, 0]),
            Reshape { shape: listed } => {
                return self.on(Reshape { shape: None }, &[x, shape(listed)?]);
            }
            BroadcastTo { shape: listed } => {
                let inputs = [self.aligned(x, self.old.rank())?, shape(listed)?];
                return self.on(BroadcastTo { shape: None }, &inputs);
            }
            Conv { .. } | MaxPool { .. } | AvgPool { .. } => return self.among_rows(op),
            _ => bail!("`{}` has no batched form", op.name()),
        }
        self.on(op, &self.inputs)
    }

    fn moved_to_front(&self, x: Value<'p>, axis: i64) -> Result<Value<'p>> {
        let axes = [axis].into_iter().chain((0..x.rank() as i64).filter(|&other| other != axis));
        if axis == 0 {
            Ok(x)
        } else {
            self.on(Op::PermuteDims { axes: Some(axes.collect()) }, &[x])
        }
    }

    /// A vector becomes a matrix of one row or column, since the steps would be taken for its rows.
    fn product(&self) -> Result<Value<'p>> {
        let (mut factors, mut added) = (self.inputs.clone(), Vec::new());
        if !self.varies[1] && self.olds[1].rank() <= 2 {
            return self.on(Op::Matmul, &factors);
        }
        for (at, axis) in [(0, -2), (1, -1)] {
            if self.olds[at].rank() == 1 {
                factors[at] = factors[at].unsqueeze(axis)?;
                added.push(axis);
            }
        }
        let factors = self.all_aligned(&factors, self.old.rank() + added.len())?;
        let product = self.old.program.apply(Op::Matmul, &factors)?;
        if added.is_empty() { Ok(product) } else { product.then(Op::Squeeze { axis: Some(added) }) }
    }

    /// An op that treats each row of its first input alike, on the rows of all steps.
    fn among_rows(&self, op: Op) -> Result<Value<'p>> {
        let x = self.inputs[0];
        let rest = |x: Value<'p>, from| x.shape()?.slice(0, from, i64::MAX);
        let rows = x.reshape_to(concat(&[x.span(0..2)?, rest(x, 2)?], 0)?)?;
        let y = x.program.apply(op, &[&[rows], &self.inputs[1..]].concat())?;
        y.reshape_to(concat(&[x.shape()?.slice(0, 0, 2)?, rest(y, 1)?], 0)?)
    }
}

fn is_elementwise(op: &Op) -> bool {
    use Op::*;
    ["Arithmetic", "Logic"].contains(&op.definition().family)
        || matches!(op, Cast { .. } | Identity | Ordinal | Relu | LeakyRelu { .. })
        || matches!(op, Sigmoid | Tanh | Erf | Gelu { .. } | Silu)
}

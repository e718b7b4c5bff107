//! The ops that run in secret.

use std::collections::BTreeMap;

use moose_core::{DType, Op, Result};

use crate::program::{Class, Program, Value};
use crate::roots::Roots;

/// An op that runs in secret.
pub struct Call<'p> {
    pub op: Op,
    pub inputs: Vec<Value<'p>>,
    pub result: Value<'p>,
}

/// Calls by the id of their result, and so each after those that it reads.
pub type Calls<'p> = BTreeMap<usize, Call<'p>>;

/// The calls that `roots` need.
pub fn calls<'p>(program: &'p Program, roots: &Roots) -> Result<Calls<'p>> {
    let mut calls = Calls::new();
    for id in roots.live(program) {
        calls.extend(Call::of(program.value(id))?.map(|call| (id, call)));
    }
    Ok(calls)
}

impl<'p> Call<'p> {
    /// What makes `result`, if that runs in secret.
    pub fn of(result: Value<'p>) -> Result<Option<Call<'p>>> {
        let is_secret = result.class() == Class::Secret && result.host().is_none();
        let Some((mut op, mut inputs)) = result.exact_origin().filter(|_| is_secret) else {
            return Ok(None);
        };
        // A divisor is inverted once, which spares each query a division.
        if op == Op::Divide && inputs[1].tensor().is_some() {
            let is_weight = inputs[1].class() == Class::Weight;
            if is_weight || inputs[1].magnitudes().least > 0.0 {
                inputs[1] = inputs[1].cast(DType::Float64)?.then(Op::Reciprocal)?;
                op = Op::Multiply;
            }
        }
        Ok(Some(Call { op, inputs, result }))
    }

    /// The operands that are secret floats.
    pub fn secret_floats(&self) -> impl Iterator<Item = Value<'p>> {
        self.inputs.iter().copied().filter(|x| x.is_float() && x.class() == Class::Secret)
    }

    /// Whether it is a cast between floats, which are all of one type in secret.
    pub fn changes_nothing(&self) -> bool {
        matches!(self.op, Op::Cast { .. }) && self.inputs[0].is_float() && self.result.is_float()
    }

    /// The position of the constant, if it is a product with one. A third operand is a constant bias.
    pub fn factor(&self) -> Option<usize> {
        let is_constant = |at: usize| self.inputs.get(at).is_none_or(|x| x.tensor().is_some());
        match self.op {
            _ if !self.result.is_float() => None,
            Op::Multiply | Op::Matmul | Op::Conv { .. } if is_constant(1) && is_constant(2) => {
                Some(1)
            }
            Op::Multiply | Op::Matmul if is_constant(0) => Some(0),
            _ => None,
        }
    }

    /// The constant that it adds or subtracts.
    pub fn term(&self) -> Option<Value<'p>> {
        let terms = match self.op {
            Op::Add | Op::Subtract => &self.inputs[..],
            Op::Conv { .. } => &self.inputs[2..],
            _ => &[],
        };
        terms.iter().copied().find(|term| term.is_float() && term.tensor().is_some())
    }

    /// Whether multiplying all its float operands by a positive number does the same to its result.
    pub fn is_homogeneous(&self) -> bool {
        use Op::*;
        let op = &self.op;
        matches!(op, Add | Subtract | Negative | Abs | Maximum | Minimum | Clip { .. } | Where)
            || matches!(op, Sum { .. } | Mean { .. } | CumulativeSum { .. } | Cast { .. })
            || matches!(op, Max { .. } | Min { .. } | TopK { indices: false, .. })
            || matches!(op, Relu | LeakyRelu { .. } | MaxPool { .. } | AvgPool { .. })
            || ["Layout", "Markers"].contains(&op.definition().family)
    }
}

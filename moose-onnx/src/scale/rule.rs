//! How each op's result changes when its operands are scaled.

use moose_core::{DType, Op, Result};

use crate::program::{Class, Value};

#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    /// The result scales as all its float operands do together.
    Linear,
    /// The operand at this position is a constant factor. A third is a constant bias.
    Weighted(usize),
    /// A product of two secrets.
    Product,
    Quotient,
    Power(f64),
    Logarithm,
    LayerNorm,
    /// An order or a sign, which tiny operands decide as much as large ones.
    Decision,
    /// It needs its operands unscaled.
    Other,
}

/// An op that runs in secret.
pub struct Call<'p> {
    pub op: Op,
    pub inputs: Vec<Value<'p>>,
    pub rule: Rule,
}

pub fn is_float(value: Value) -> bool {
    value.dtype().is_float()
}

impl<'p> Call<'p> {
    /// What makes `value`, if that runs in secret.
    pub fn of(value: Value<'p>) -> Result<Option<Call<'p>>> {
        let is_secret = value.class() == Class::Secret && value.host().is_none();
        let Some((mut op, mut inputs)) = value.exact_origin().filter(|_| is_secret) else {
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
        Ok(Some(Call { rule: rule(&op, &inputs, value), op, inputs }))
    }

    /// The operands that are scaled together.
    pub fn floats(&self) -> impl Iterator<Item = Value<'p>> {
        self.inputs.iter().copied().filter(|&input| is_float(input))
    }

    /// The constant that is added to a matrix product or convolution here.
    pub fn bias(&self) -> Option<Value<'p>> {
        let is_product = |x: Value| matches!(x.origin(), Some((Op::Matmul | Op::Conv { .. }, _)));
        let bias = match (&self.op, &self.inputs[..]) {
            (Op::Conv { .. }, &[_, _, bias]) => bias,
            (Op::Add, &[x, bias] | &[bias, x]) if is_product(x) => bias,
            _ => return None,
        };
        bias.tensor().map(|_| bias)
    }
}

fn rule(op: &Op, inputs: &[Value], result: Value) -> Rule {
    let is_constant = |at: usize| inputs.get(at).is_none_or(|input| input.tensor().is_some());
    let all_floats = inputs.iter().all(|&input| is_float(input));
    match op {
        Op::Less | Op::LessEqual | Op::Greater | Op::GreaterEqual | Op::Equal | Op::NotEqual
            if all_floats =>
        {
            Rule::Decision
        }
        Op::Argmax { .. } | Op::Argmin { .. } | Op::Sign | Op::TopK { indices: true, .. } => {
            Rule::Decision
        }
        Op::Cast { .. } if result.dtype() == DType::Bool => Rule::Decision,
        _ if !is_float(result) => Rule::Other,
        Op::Multiply | Op::Matmul | Op::Conv { .. } if is_constant(1) && is_constant(2) => {
            Rule::Weighted(1)
        }
        Op::Multiply | Op::Matmul if is_constant(0) => Rule::Weighted(0),
        Op::Where if is_float(inputs[1]) && is_float(inputs[2]) => Rule::Linear,
        Op::Pad { constant_values: Some(_), .. } => Rule::Other,
        Op::Concat { .. } if !all_floats => Rule::Other,
        _ if op.definition().family == "Layout" => Rule::Linear,
        _ if !all_floats => Rule::Other,
        Op::Multiply if inputs[0] == inputs[1] => Rule::Power(2.0),
        Op::Multiply | Op::Matmul => Rule::Product,
        Op::Divide => Rule::Quotient,
        Op::Square => Rule::Power(2.0),
        Op::Sqrt => Rule::Power(0.5),
        Op::Rsqrt => Rule::Power(-0.5),
        Op::Reciprocal => Rule::Power(-1.0),
        Op::Pow => match inputs[1].number().filter(|_| inputs[1].class() == Class::Literal) {
            Some(exponent) if (0.25..=8.0).contains(&exponent.abs()) => Rule::Power(exponent),
            _ => Rule::Other,
        },
        Op::Log => Rule::Logarithm,
        Op::LayerNorm { .. } => Rule::LayerNorm,
        Op::Add | Op::Subtract | Op::Negative | Op::Abs | Op::Maximum | Op::Minimum => Rule::Linear,
        Op::Clip { .. } | Op::Sum { .. } | Op::Mean { .. } | Op::CumulativeSum { .. } => {
            Rule::Linear
        }
        Op::Max { .. } | Op::Min { .. } | Op::TopK { .. } | Op::Cast { .. } => Rule::Linear,
        Op::Relu | Op::LeakyRelu { .. } | Op::MaxPool { .. } | Op::AvgPool { .. } => Rule::Linear,
        _ => Rule::Other,
    }
}

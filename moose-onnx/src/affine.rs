//! Makes one matrix product of a scaler, linear layers and their biases.
//!
//! Adding two floats in secret means aligning them, which takes more rounds than a long sum inside a
//! matrix product. So `((x - mean) * scale) @ w + b` becomes `concat(x, 1) @ concat(w', b')`, where
//! the model's owner works out `w'` and `b'` in float64. In fixed point sums are free, and centring
//! first is more precise, so this is for floats only.

use std::collections::{HashMap, HashSet};

use moose_core::{DType, Op, Result, shape};

use crate::call::Call;
use crate::compose::concat;
use crate::program::{Program, Value};
use crate::roots::Roots;

/// A larger matrix is left as it is: its bias costs little beside it, and its copy much memory.
const MOST_WEIGHTS: usize = 1 << 22;
/// How many ops are followed back.
const LONGEST: usize = 16;

/// An op with a constant, which acts on the last axis.
#[derive(Clone, Copy)]
enum Step<'p> {
    Scale(Value<'p>),
    Shift(Value<'p>),
    Matrix(Value<'p>),
}

/// Steps that include a matrix, from the last to the first, and what they are applied to.
struct Chain<'p> {
    x: Value<'p>,
    steps: Vec<Step<'p>>,
}

/// The same outputs and checks, with each chain of steps as one product.
pub fn fold(program: &Program, roots: Roots) -> Result<Roots> {
    let (live, mut chains) = (roots.live(program), HashMap::new());
    let mut needed: HashSet<usize> = roots.ends().collect();
    for value in live.iter().rev().map(|&id| program.value(id)) {
        if !needed.contains(&value.id) {
            continue;
        }
        if let Some(chain) = Chain::ending_in(value)? {
            needed.insert(chain.x.id);
            chains.insert(value.id, chain);
        } else if let Some((_, inputs)) = value.exact_origin() {
            needed.extend(inputs.iter().map(|input| input.id));
        }
    }
    let mut new: HashMap<usize, Value> = HashMap::new();
    for old in live.iter().filter(|id| needed.contains(id)).map(|&id| program.value(id)) {
        let value = match (chains.get(&old.id), old.exact_origin()) {
            (Some(chain), _) => chain.product(new[&chain.x.id])?.cast(old.dtype())?,
            (_, Some((op, olds))) if olds.iter().any(|input| new[&input.id] != *input) => {
                let inputs: Vec<_> = olds.iter().map(|input| new[&input.id]).collect();
                program.apply_on(old.host(), op, &inputs)?
            }
            _ => old,
        };
        program.inherit(value, old);
        new.insert(old.id, value);
    }
    Ok(roots.renumbered(|id| new.get(&id).map(|value| value.id)))
}

impl<'p> Chain<'p> {
    fn ending_in(end: Value<'p>) -> Result<Option<Chain<'p>>> {
        let (mut chain, mut has_matrix) = (Chain { x: end, steps: Vec::new() }, false);
        let width = end.lengths().last().copied().unwrap_or(0);
        while chain.steps.len() < LONGEST
            && let Some((x, step)) = last_step(chain.x.uncast())?
        {
            let is_taken = match step {
                // Subtracting a mean afterwards cancels as many bits as the mean is larger than
                // the spread. Float32 has 24, which float64 can spare.
                Step::Shift(_) => !has_matrix || x.dtype().size() < 8,
                // Two layers are one unless the narrow one between them made them cheaper.
                Step::Matrix(matrix) if has_matrix => {
                    let (rows, columns) = (matrix.lengths()[0], matrix.lengths()[1]);
                    rows * width <= ((rows + width) * columns).min(MOST_WEIGHTS)
                }
                _ => true,
            };
            if !is_taken {
                break;
            }
            has_matrix |= matches!(step, Step::Matrix(_));
            chain.steps.push(step);
            chain.x = x;
        }
        Ok((has_matrix && chain.steps.len() > 1).then_some(chain))
    }

    /// The steps of `x`.
    fn product(&self, x: Value<'p>) -> Result<Value<'p>> {
        let program = x.program;
        let row = |vector: Value<'p>, len: usize| {
            vector.reshape(&[1, -1])?.broadcast_to(program.ints(&[1, len as i64]))
        };
        // Until the first matrix, `weights` is the diagonal of one.
        let (mut weights, mut is_diagonal) = (program.scalar(1.0), true);
        let mut bias: Option<Value> = None;
        for &step in self.steps.iter().rev() {
            match step {
                Step::Scale(factor) => {
                    let factor = factor.cast(DType::Float64)?.reshape(&[-1])?;
                    weights = (weights * factor)?;
                    bias = bias.map(|bias| bias * factor).transpose()?;
                }
                Step::Shift(term) => {
                    let term = term.cast(DType::Float64)?.reshape(&[-1])?;
                    bias = Some(bias.map_or(Ok(term), |bias| bias + term)?);
                }
                Step::Matrix(matrix) => {
                    let matrix = matrix.cast(DType::Float64)?;
                    weights = match std::mem::take(&mut is_diagonal) {
                        true => weights.reshape(&[-1, 1])? * matrix,
                        false => weights.with(Op::Matmul, matrix),
                    }?;
                    let product = |bias| row(bias, matrix.lengths()[0])?.with(Op::Matmul, matrix);
                    bias = bias.map(product).transpose()?;
                }
            }
        }
        let Some(bias) = bias else { return x.with(Op::Matmul, weights) };
        let rows = x.shape()?.slice(0, 0, -1)?;
        let ones = x.like(1.0)?.broadcast_to(concat(&[rows, program.ints(&[1])], 0)?)?;
        let weights = concat(&[weights, row(bias, weights.lengths()[1])?], 0)?;
        // An owner aligns its own floats for free, which it could not after a join in secret.
        let joined = program.apply_on(x.host(), Op::Concat { axis: Some(-1) }, &[x, ones])?;
        joined.with(Op::Matmul, weights)
    }
}

/// The step that makes `value`, and the secret that it is applied to.
fn last_step(value: Value) -> Result<Option<(Value, Step)>> {
    let Some(call) = Call::of(value)?.filter(|_| value.is_float()) else { return Ok(None) };
    let &[first, second] = &call.inputs[..] else { return Ok(None) };
    let is_first = first.tensor().is_none();
    let (x, constant) = if is_first { (first, second) } else { (second, first) };
    let is_usable = constant.tensor().is_some() && constant.magnitudes().largest.is_finite();
    if !is_usable || !x.is_float() || x.rank() == 0 {
        return Ok(None);
    }
    let lengths = constant.lengths();
    let count = shape::size(&lengths);
    let is_row = lengths.last().is_none_or(|&len| len == count) && x.lengths() == value.lengths();
    let step = match call.op {
        Op::Matmul if is_first && lengths.len() == 2 && (1..=MOST_WEIGHTS).contains(&count) => {
            Step::Matrix(constant)
        }
        Op::Multiply if is_row => Step::Scale(constant),
        Op::Add if is_row => Step::Shift(constant),
        Op::Subtract if is_row && is_first => Step::Shift(constant.then(Op::Negative)?),
        _ => return Ok(None),
    };
    Ok(Some((x, step)))
}

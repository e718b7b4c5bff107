//! Secret features that are a choice among values that the model holds, as an encoder's results are.
//! The model's owner can turn those values into keys, so no rounding comes before a tree that tests them.

use moose_core::{DType, Op, Result};

use crate::ops::categories::entry_within;
use crate::program::Value;

/// How many ops are followed back.
const DEEPEST: usize = 64;

/// How a feature comes from the features of its op's first inputs.
fn parts(op: &Op, inputs: usize, depth: usize) -> Option<(usize, usize)> {
    match op {
        _ if depth == 0 => None,
        // Cutting the depth keeps a model of nested joins from taking exponential time.
        Op::Concat { .. } => Some((inputs, depth / 8)),
        Op::Cast { .. } | Op::Reshape { .. } | Op::Squeeze { .. } | Op::ExpandDims { .. } => {
            Some((1, depth - 1))
        }
        _ => None,
    }
}

/// Whether `x` is booleans or looked-up values, through casts and joins.
pub fn is_coded(x: Value) -> bool {
    fn within(x: Value, depth: usize) -> bool {
        x.dtype() == DType::Bool
            || x.program.lookups.borrow().contains_key(&x.id)
            || x.exact_origin().is_some_and(|(op, inputs)| {
                parts(&op, inputs.len(), depth).is_some_and(|(count, depth)| {
                    inputs[..count].iter().all(|&input| within(input, depth))
                })
            })
    }
    within(x, DEEPEST)
}

/// The integer `key` of each element of such an `x`. No key is larger than `bound`.
pub fn keys<'p>(
    x: Value<'p>,
    key: &dyn Fn(Value<'p>) -> Result<Value<'p>>,
    bound: f64,
) -> Result<Value<'p>> {
    let program = x.program;
    if x.dtype() == DType::Bool {
        return x.choose(key(program.scalar(true))?, key(program.scalar(false))?);
    }
    let lookup = program.lookups.borrow().get(&x.id).map(|ids| ids.map(|id| program.value(id)));
    if let Some([hot, table]) = lookup {
        return entry_within(hot, key(table)?, Some(bound));
    }
    let Some((op, mut inputs)) = x.exact_origin() else { bail!("a feature is not coded") };
    if let Op::Cast { .. } = op {
        return keys(inputs[0], &|values| key(values.cast(x.dtype())?), bound);
    }
    let count = if let Op::Concat { .. } = op { inputs.len() } else { 1 };
    for input in &mut inputs[..count] {
        *input = keys(*input, key, bound)?;
    }
    program.apply(op, &inputs)
}

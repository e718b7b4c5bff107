//! Secret features that a tree can test with no rounding before it: whole numbers, and a choice among
//! floats that the model holds, which its owner can turn into keys. Encoders give both.

use moose_core::{DType, Op, Result};

use crate::ops::categories::entry_within;
use crate::program::{Class, Value};

/// How many ops are followed back: in one chain, and in all.
const DEEPEST: usize = 32;
const MOST_STEPS: usize = 1 << 14;

/// The secret `x` as int64, if it is integers or counts of booleans.
pub fn whole(x: Value) -> Result<Option<Value>> {
    fn counts<'p>(x: Value<'p>, budget: &mut usize, depth: usize) -> Result<Option<Value<'p>>> {
        if x.dtype() == DType::Bool {
            return x.cast(DType::Int64).map(Some);
        }
        let origin = x.exact_origin().filter(|_| *budget > 0 && depth > 0);
        let Some((op, mut inputs)) = origin else { return Ok(None) };
        *budget -= 1;
        let count = match op {
            Op::Cast { .. } if x.dtype().size() >= 4 => {
                return counts(inputs[0], budget, depth - 1);
            }
            Op::Sum { .. } => 1,
            _ => x.moved_inputs(),
        };
        for input in &mut inputs[..count] {
            let Some(counted) = counts(*input, budget, depth - 1)? else { return Ok(None) };
            *input = counted;
        }
        (count > 0).then(|| x.program.apply(op, &inputs)).transpose()
    }
    match x.dtype() {
        _ if x.class() != Class::Secret => Ok(None),
        dtype if dtype.is_integer() && dtype != DType::Uint64 => x.cast(DType::Int64).map(Some),
        _ => counts(x, &mut { MOST_STEPS }, DEEPEST),
    }
}

/// The integer `key` of each element of `x`, if those are floats that were looked up. No key is larger
/// than `bound`.
pub fn keys<'p>(
    mut x: Value<'p>,
    key: &dyn Fn(Value<'p>) -> Result<Value<'p>>,
    bound: f64,
) -> Result<Option<Value<'p>>> {
    let (program, mut moves) = (x.program, Vec::new());
    while let Some((op, inputs)) = x.exact_origin().filter(|_| moves.len() < DEEPEST) {
        let lookup = program.lookups.borrow().get(&x.id).copied();
        if let Some([hot, table]) = lookup.map(|ids| ids.map(|id| program.value(id))) {
            let keys = entry_within(hot, key(table)?, Some(bound))?;
            let again = |keys, (op, rest): (Op, Vec<Value<'p>>)| {
                program.apply(op, &[&[keys], &rest[1..]].concat())
            };
            return moves.into_iter().rev().try_fold(keys, again).map(Some);
        }
        if x.moved_inputs() != 1 {
            break;
        }
        x = inputs[0];
        moves.push((op, inputs));
    }
    Ok(None)
}

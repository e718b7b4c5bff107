//! Quotients that are rounded to whole numbers, as in PyTorch's `//`.

use moose_core::{DType, Op, Result};

use crate::program::{Class, Value};

/// `op` of `x`, where `op` is `Floor`, `Ceil`, `Round` or a cast to integers.
///
/// Whether a quotient is whole depends on its rounding to the model's floats, which an owner
/// repeats. In secret the planner allows for the rounding that it sees, but not for that of a
/// divisor among the weights, which is stored as its inverse. That error is relative, so the
/// quotient is moved by a relative amount that is larger, and that float32 would round away.
pub fn rounded(x: Value, op: Op) -> Result<Value> {
    let Some((Op::Divide, parts)) = x.origin() else { return x.then(op) };
    if parts[1].class() != Class::Weight || x.class() != Class::Secret {
        return x.then(op)?.rather_at_owner();
    }
    x.program.needs_fine_weights.set(true);
    // Half of float32's last place is at least 2^-25 of a value, and the inverse keeps 39 bits or more.
    let error = 0.5f64.powi(if x.dtype() == DType::Float64 { 36 } else { 25 });
    let x = x.cast(DType::Float64)?;
    let slack = || x.then(Op::Abs)? * error;
    let moved = match op {
        Op::Floor => x + slack()?,
        Op::Ceil => x - slack()?,
        // A half goes up or down by its parity, so it must be hit exactly.
        Op::Round => {
            let half = ((x * 2.0)?.then(Op::Round)? * 0.5)?;
            (x - half)?.then(Op::Abs)?.with(Op::LessEqual, slack()?)?.choose(half, x)
        }
        _ => x + (x * error)?,
    };
    let whole = moved?.then(op)?;
    if whole.dtype().is_float() { whole.cast(parts[0].dtype()) } else { Ok(whole) }
}

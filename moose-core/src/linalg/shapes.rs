//! The shapes that each op takes and gives, and how large they may be.

use crate::op::Fit;
use crate::shape::{self, Tuple, broadcast, size};
use crate::{Op, Result};

/// The longest side of a matrix that is factored, on a host and in secret. Work grows with its cube.
const LONGEST_FACTORED: [usize; 2] = [8192, 256];
/// The same for eigenvalues, which take a hundred times the work.
const LONGEST_DIAGONALISED: [usize; 2] = [512, 128];
/// Several times what any matrix has been seen to need.
const MOST_SWEEPS: i64 = 100;

/// The axes of a batch, and the sides of its matrices.
fn matrices(shape: &[usize]) -> Result<(&[usize], [usize; 2])> {
    let (batch, &sides) = shape
        .split_last_chunk()
        .ok_or_else(|| error!("shape {} is not of matrices, which have two axes", Tuple(shape)))?;
    Ok((batch, sides))
}

/// The shape of the result of an op of linear algebra.
pub(crate) fn result_shape(op: &Op, inputs: &[&[usize]]) -> Result<Vec<usize>> {
    let (batch, [m, n]) = matrices(inputs[0])?;
    let is_square = m == n || matches!(op, Op::Lstsq { .. });
    ensure!(is_square, "shape {} is not of square matrices", Tuple(inputs[0]));
    let Some(&b) = inputs.get(1) else {
        return Ok(match op {
            Op::Det | Op::Slogdet { .. } => batch.to_vec(),
            Op::Eigvalsh { .. } | Op::Eigh { vectors: false, .. } => [batch, &[n]].concat(),
            _ => inputs[0].to_vec(),
        });
    };
    // As in NumPy 2, only a `b` of one axis is a vector.
    let (others, sides) = b.split_at(b.len().saturating_sub(2));
    ensure!(
        sides.first() == Some(&m),
        "`a` has shape {}, so `b` must be ({m},) or (..., {m}, k), not {}",
        Tuple(inputs[0]),
        Tuple(b)
    );
    let (both, columns) = (broadcast(&[batch, others])?, &sides[1..]);
    let shape = match op {
        Op::Lstsq { result: Fit::Residuals } => {
            [&both[..], &[if m > n { size(columns) } else { 0 }]].concat()
        }
        Op::Lstsq { result: Fit::Rank } => batch.to_vec(),
        Op::Lstsq { result: Fit::SingularValues } => [batch, &[m.min(n)]].concat(),
        _ => [&both[..], &[n], columns].concat(),
    };
    shape::check(&[&both[..], &[m.max(n)], columns].concat())?;
    Ok(shape)
}

/// Refuses matrices that would take hours, before any work is done.
pub(super) fn check_size(op: &Op, [m, n]: [usize; 2], is_secret: bool) -> Result<()> {
    let longest = match *op {
        Op::Eigh { sweeps, .. } | Op::Eigvalsh { sweeps, .. } => {
            let is_valid = sweeps.is_none_or(|sweeps| (1..=MOST_SWEEPS).contains(&sweeps));
            ensure!(is_valid, "field `sweeps` must be from 1 to {MOST_SWEEPS}");
            LONGEST_DIAGONALISED
        }
        // They are the eigenvalues of a matrix of twice the side.
        Op::Lstsq { result: Fit::SingularValues } => LONGEST_DIAGONALISED.map(|side| side / 2),
        _ => LONGEST_FACTORED,
    }[usize::from(is_secret)];
    let place = if is_secret { "in secret" } else { "on a host" };
    let side = if m == n { "a side" } else { "its shorter side" };
    ensure!(
        m.min(n) <= longest,
        "a {m} x {n} matrix is past the limit {place} of {longest} on {side}"
    );
    Ok(())
}

/// At least the floats that a host holds at once for `op`, whose operands have shapes that it takes.
pub(crate) fn working_elements(op: &Op, operands: &[&[usize]]) -> u64 {
    // A few copies of each operand are alive at once, and each op on them makes a few more.
    const COPIES: u64 = 10;
    let Ok((batch, [m, n])) = matrices(operands[0]) else { return 0 };
    let right = operands.get(1).map_or(0, |b| {
        let (others, sides) = b.split_at(b.len().saturating_sub(2));
        size(&broadcast(&[batch, others]).unwrap_or_default()) * m.max(n) * size(&sides[1..])
    });
    // Rotations work on a matrix with its eigenvectors, or on one of four times the size.
    let squares = match op {
        Op::Lstsq { result: Fit::SingularValues } => 5,
        Op::Eigh { .. } => 2,
        _ => 1,
    };
    COPIES * (size(operands[0]) + squares * size(batch) * m.min(n).pow(2) + right) as u64
}

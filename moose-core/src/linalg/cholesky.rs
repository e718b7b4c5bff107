//! The Cholesky factorisation. It needs no pivots, so the units of a matrix do not affect it.

use super::{Array, WORST_CONDITION};
use crate::Result;

/// For a symmetric A = L Lᵀ, the upper factor Lᵀ and the inverse of L. Unless A is positive definite,
/// they have NaN on a host, and the run fails in secret.
///
/// Elimination turns [A | I] into [Lᵀ | L⁻¹]. Each step finishes a row of that, drops a column of A
/// and takes in one of I, so the work is always n columns wide.
pub(super) fn factors<'a>(a: &Array<'a>) -> Result<[Array<'a>; 2]> {
    let n = a.sides()[0];
    let (mut m, mut rows) = (a.clone(), Vec::new());
    for height in (1..=n).rev() {
        let first = m.rows(0..1)?;
        let scale = first.columns(0..1)?.rsqrt()?;
        let row = Array::concat(-1, &[&first.times(&scale)?, &scale])?;
        if height > 1 {
            // By symmetry, the column of L under the pivot is this row of Lᵀ.
            let column = row.columns(1..height)?.transposed()?;
            let kept = m.rows(1..height)?.columns(1..n)?;
            let kept = kept.minus(&column.times(&row.columns(1..n)?)?)?;
            m = Array::concat(-1, &[&kept, &column.times(&scale.negative()?)?])?;
        }
        rows.push(row);
    }
    // Row i has the n - i entries of Lᵀ that are not 0, then the i + 1 of L⁻¹, and now a 0.
    let packed = Array::concat(-2, &Vec::from_iter(&rows))?;
    let packed = Array::concat(-1, &[&packed, &a.filled(0.0, &a.batch_of([n, 1]))?])?;
    let upper = packed.gather([n, n], |i, j| [i, if j >= i { j - i } else { n + 1 }])?;
    let inverse = packed.gather([n, n], |i, j| [i, if j <= i { n - i + j } else { n + 1 }])?;
    Ok([upper, inverse])
}

/// The upper factor. It fails the run with `failure` if A is not positive definite or is nearly
/// singular, as judged by A_jj (A⁻¹)_jj, which statistics knows as the variance inflation factor.
pub(super) fn checked_factor<'a>(a: &Array<'a>, failure: &str) -> Result<Array<'a>> {
    let [upper, inverse] = factors(a)?;
    let inflation = inverse.square()?.sum(-2)?.times(&a.diagonal()?)?;
    inflation.at_most(&Array::number(WORST_CONDITION))?.require(failure)?;
    Ok(upper)
}

//! Inverses, solutions and determinants, by elimination with partial pivoting.

use super::equilibrate::{Equilibrated, equilibrate};
use super::{Array, WORST_CONDITION};
use crate::{Result, host};

/// The most that the residual R = I - X A of an inverse may have as its sum of |R_ij R_ji|. At the
/// worst condition that is about 1e-8, and for a singular matrix, whose R has the eigenvalue 1, about 1.
const WORST_RESIDUAL: f64 = 1e-4;

/// Eliminates the first column of `m`, with the largest entry among its first `candidates` rows as the
/// pivot. It gives the pivot, negated if rows were swapped; the other rows, less that column; and the
/// pivot's row, divided by it. A column of zeros eliminates nothing.
fn eliminate<'a>(m: &Array<'a>, candidates: usize) -> Result<[Array<'a>; 3]> {
    let [height, width] = m.sides();
    let (first, mut others) = (m.rows(0..1)?, m.rows(1..height)?);
    let (mut row, mut signed_pivot) = (first.clone(), first.columns(0..1)?);
    if candidates > 1 {
        let open = m.rows(0..candidates)?;
        let is_pivot = open.columns(0..1)?.abs()?.largest_in_column()?;
        row = open.chosen_row(&is_pivot)?;
        let swapped = is_pivot.rows(1..candidates)?.choose(&first, &m.rows(1..candidates)?)?;
        others = Array::concat(-2, &[&swapped, &m.rows(candidates..height)?])?;
        let pivot = row.columns(0..1)?;
        signed_pivot = is_pivot.rows(0..1)?.choose(&pivot, &pivot.negative()?)?;
    }
    if width == 1 {
        return Ok([signed_pivot, others, row]);
    }
    let row = row.columns(1..width)?.over(&row.columns(0..1)?.or_one()?)?;
    if height > 1 {
        others = others.columns(1..width)?.minus(&others.columns(0..1)?.times(&row)?)?;
    }
    Ok([signed_pivot, others, row])
}

/// The inverse by Gauss-Jordan elimination, or something else if there is none.
fn invert<'a>(a: &Array<'a>) -> Result<Array<'a>> {
    if let Array::Clear(tensor) = a {
        return Ok(Array::Clear(host::linear::invert(tensor)));
    }
    let mut m = Array::concat(-1, &[a, &a.identities()?])?;
    for candidates in (1..=a.sides()[0]).rev() {
        // A finished row goes last, so at the end they are all in order.
        let [_, others, row] = eliminate(&m, candidates)?;
        m = Array::concat(-2, &[&others, &row])?;
    }
    Ok(m)
}

/// The sign of the determinant, and the logarithm of its magnitude unless the sign is 0. A product of
/// pivots could overflow on the way to a determinant that does not.
pub(super) fn log_determinant<'a>(a: &Array<'a>) -> Result<[Array<'a>; 2]> {
    let Equilibrated { matrix: mut m, rows, columns } = equilibrate(a)?;
    let (mut sign, mut pivots) = (Array::number(1.0), Vec::new());
    for candidates in (1..=a.sides()[0]).rev() {
        let [pivot, others, _] = eliminate(&m, candidates)?;
        (sign, m) = (sign.times(&pivot.sign()?)?, others);
        pivots.push(pivot);
    }
    let pivots = Array::concat(-1, &Vec::from_iter(&pivots))?.abs()?.or_one()?;
    let unscaled = pivots.over(&rows.transposed()?.times(&columns)?)?;
    Ok([sign, unscaled.log()?.sum(-1)?])
}

/// A matrix with its inverse, both in the units that [`equilibrate`] chose.
pub(super) struct Inverse<'a> {
    scaled: Equilibrated<'a>,
    inverse: Array<'a>,
}

impl<'a> Inverse<'a> {
    /// Fails the run with `failure` if `a` is singular, or nearly.
    ///
    /// With X the inverse of A, the sum over j of |A_ij X_ji| is the factor by which relative errors
    /// in row i can change the determinant. No scaling changes it, so it serves as the condition
    /// number. But it means nothing unless X is an inverse, which the residual tells.
    pub fn of(a: &Array<'a>, failure: &str) -> Result<Inverse<'a>> {
        let scaled = equilibrate(a)?;
        let inverse = invert(&scaled.matrix)?;
        let paired = |x: &Array<'a>, y: &Array<'a>| x.times(&y.transposed()?)?.abs()?.sum(-1);
        let residual = Array::identity(a.sides()[0]).minus(&inverse.matmul(&scaled.matrix)?)?;
        let is_inverse =
            paired(&residual, &residual)?.sum(-2)?.at_most(&Array::number(WORST_RESIDUAL))?;
        let condition = paired(&scaled.matrix, &inverse)?;
        condition.at_most(&Array::number(WORST_CONDITION))?.and(&is_inverse)?.require(failure)?;
        Ok(Inverse { scaled, inverse })
    }

    /// The inverse of the matrix as it was given.
    pub fn matrix(&self) -> Result<Array<'a>> {
        let Equilibrated { rows, columns, .. } = &self.scaled;
        self.inverse.times(&columns.transposed()?)?.times(&rows.transposed()?)
    }

    /// Solves A x = b. A product with an inverse can err by the square of the condition number, and
    /// one step of refinement mends that.
    pub fn solve(&self, b: &Array<'a>) -> Result<Array<'a>> {
        let Equilibrated { matrix, rows, columns } = &self.scaled;
        let b = b.times(rows)?;
        let x = self.inverse.matmul_by_terms(&b)?;
        let correction = self.inverse.matmul_by_terms(&b.minus(&matrix.matmul_by_terms(&x)?)?)?;
        x.plus(&correction)?.times(&columns.transposed()?)
    }
}

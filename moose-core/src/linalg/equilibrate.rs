//! Scaling rows and columns, so that the choice of pivots does not depend on their units.

use super::Array;
use crate::Result;

/// The scaling starts on the 2^6th root of each magnitude, which shrinks a range of 1e120 to 75.
const ROOTS: usize = 6;
/// The roots are undone this many at a time. With three, some pivots of kernel matrices are poor.
const SQUARINGS: usize = 2;

/// A matrix whose rows and columns have been multiplied by positive factors.
pub(super) struct Equilibrated<'a> {
    pub matrix: Array<'a>,
    /// The factor of each row, as a column.
    pub rows: Array<'a>,
    /// The factor of each column, as a row.
    pub columns: Array<'a>,
}

/// Scales `a` so that the magnitudes in each row sum to 1, and those in each column nearly do.
///
/// Only one scaled matrix has both, whatever the units were, and Sinkhorn's iteration finds it by
/// dividing by the sums of columns and of rows in turn. But where entries differ by many orders of
/// magnitude that takes hundreds of passes. So it starts on a root of the matrix, and takes one pass
/// each time that the root is raised back towards the matrix, as ε-scaling does in optimal transport.
pub(super) fn equilibrate<'a>(a: &Array<'a>) -> Result<Equilibrated<'a>> {
    let mut weights = (0..ROOTS).try_fold(a.abs()?, |x, _| x.sqrt())?;
    let mut factors = [Array::number(1.0), Array::number(1.0)];
    for pass in 0..=ROOTS / SQUARINGS {
        let raise = |x: &Array<'a>| {
            (0..if pass == 0 { 0 } else { SQUARINGS }).try_fold(x.clone(), |x, _| x.square())
        };
        weights = raise(&weights)?;
        for (factor, axis) in factors.iter_mut().zip([-2, -1]) {
            let correction = weights.sum(axis)?.or_one()?.reciprocal()?;
            weights = weights.times(&correction)?;
            *factor = raise(factor)?.times(&correction)?;
        }
    }
    let [columns, rows] = factors;
    Ok(Equilibrated { matrix: a.times(&rows)?.times(&columns)?, rows, columns })
}

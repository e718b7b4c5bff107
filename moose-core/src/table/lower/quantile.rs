//! Quantiles of groups whose sizes are hidden.
//!
//! For q = a / b and c values, a quantile is t / b of the way from the value at index i to the next, where i and t
//! are the quotient and the remainder of a (c - 1) over b.

use super::groups::Groups;
use super::moves::{Route, Step};
use super::ranges;
use super::relation::Column;
use super::vectors::Vector;
use crate::op::{Exactly, Running};
use crate::{DType, Op, Result};

/// A fraction that is `q` to the last bit, or the nearest with a denominator up to `most`, by continued fractions.
fn fraction(q: f64, most: i64) -> [i64; 2] {
    let (mut before, mut best, mut rest) = ([1, 0], [q as i64, 1], q.fract());
    while best[0] as f64 / best[1] as f64 != q && rest > 0.0 {
        let whole = rest.recip() as i64;
        let next = [0, 1].map(|at| whole.saturating_mul(best[at]).saturating_add(before[at]));
        if next[1] > most {
            break;
        }
        (before, best, rest) = (best, next, rest.recip().fract());
    }
    best
}

impl Groups<'_> {
    /// The quantile at `q` of each group, as a multiple of it and the factor. `order` sorts each group by `column`.
    pub fn quantile(&self, column: &Column, order: &Route, q: f64) -> Result<(Vector, i64)> {
        let (v, [a, b]) = (self.vectors, fraction(q, (1 << 58) / self.rows as i64));
        // Of stored floats, only the two that are picked need be made from their ordinals.
        let ordinals =
            if v.has_stored_source(column.values) { v.ordinals(column.values)? } else { None };
        let column = &Column { values: ordinals.unwrap_or(column.values), ..column.clone() };
        let last = v.with_int(Op::Maximum, v.affine(self.count_of(column.valid), 1, -1), 0);
        let [low, next, ahead] = match self.is_whole && !v.is_clear(&[column.values, column.valid])
        {
            true => self.selected(column, v.affine(last, a, 0), [a, b]),
            false => self.found(
                v.moved(v.mask(column.valid, column.values), order),
                v.affine(last, a, 0),
                b,
            ),
        };
        let high = v.choose(v.with_int(Op::Greater, ahead, 0), next, low);
        let [low, high] =
            [low, high].map(|it| ordinals.map_or(it, |_| v.apply(Op::FromOrdinal, &[it])));
        let between = |[low, high, ahead]: [Vector; 3], b: Vector| {
            let step = v.apply(Op::Multiply, &[v.subtract(high, low), ahead]);
            v.add(v.apply(Op::Multiply, &[low, b]), step)
        };
        let has_room = ranges::is_narrow(ranges::exact(
            Exactly::Multiply,
            v.range(high),
            [0, 4 * i128::from(b)],
        ));
        let is_secret_int = v.dtype(low) == DType::Int64 && !v.is_clear(&[low, high]);
        let floats = [low, high, ahead].map(|it| v.cast(it, DType::Float64));
        let scaled = match b {
            1 => low,
            2 if is_secret_int && !v.is_protected(&[low, high]) => {
                v.exactly(Exactly::Add, [low, high], self.has(column.valid)).values
            }
            2 => v.add(floats[0], floats[1]),
            _ if has_room => between([low, high, ahead], v.int(b)),
            _ => between(floats, v.scalar(b as f64)),
        };
        Ok((scaled, b))
    }

    /// The value at i, the next one, and t, in groups that are in order. `scaled` is a (c - 1).
    fn found(&self, x: Vector, scaled: Vector, b: i64) -> [Vector; 3] {
        let v = self.vectors;
        let ahead = v.subtract(v.moved(scaled, &self.spread()), v.affine(self.index(), b, 0));
        let is_low =
            v.all(&[v.with_int(Op::GreaterEqual, ahead, 0), v.with_int(Op::Less, ahead, b)]);
        let ahead = v.assume(v.mask(is_low, ahead), [0, i128::from(b) - 1]);
        [x, v.step(x, Step::Window(1, self.rows)), ahead]
            .map(|it| v.moved(it, &self.picked(is_low)))
    }

    /// The same for one group, by a quickselect. That needs a public rank, so it takes the one that i would be if
    /// all rows counted. Just so many of the others are made least that the value at i has it.
    fn selected(&self, column: &Column, scaled: Vector, [a, b]: [i64; 2]) -> [Vector; 3] {
        let (v, last) = (self.vectors, self.rows as i64 - 1);
        let rank = a * last / b;
        let [index, ahead] = [Op::FloorDivide, Op::Remainder].map(|op| v.with_int(op, scaled, b));
        let others =
            v.apply(Op::Exact { kind: Exactly::RunningSum }, &[self.sort(v.not(column.valid))]);
        let is_least = v.apply(Op::LessEqual, &[others, v.affine(index, -1, rank)]);
        let [least, greatest] =
            [Running::Max, Running::Min].map(|kind| self.loser(kind, column.values));
        let x =
            self.sort(v.choose(column.valid, column.values, v.choose(is_least, least, greatest)));

        let ranks = Vec::from_iter(rank..=(rank + 1).min(last));
        let (ends, lane) =
            ([0, ranks.len() - 1], Op::Reshape { shape: Some(vec![1, last + 1, 1]) });
        let found = v.apply(Op::Ranked { ranks }, &[v.apply(lane, &[x])]);
        let found = v.apply(Op::Reshape { shape: Some(vec![-1]) }, &[found]);
        let [low, next] = ends.map(|at| v.assume(v.column_of(found, at), v.range(x)));
        [low, next, ahead]
    }
}

#[cfg(test)]
mod tests {
    use super::fraction;

    #[test]
    fn a_quantile_is_its_simplest_fraction() {
        let all = [0.0, 1.0, 0.5, 0.25, 0.9, 1.0 / 3.0, 0.999].map(|q| fraction(q, 1 << 30));
        assert_eq!(all, [[0, 1], [1, 1], [1, 2], [1, 4], [9, 10], [1, 3], [999, 1000]]);
        assert_eq!(fraction(std::f64::consts::FRAC_1_PI, 1000), [113, 355]);
        assert_eq!(fraction(1e-300, 1 << 30), [0, 1]);
    }
}

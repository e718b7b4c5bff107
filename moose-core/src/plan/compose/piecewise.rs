//! Functions as a secret table lookup followed by a short polynomial.
//!
//! x is cut into a segment and a position t in it. Segments overlap, so no carry is needed. A lookup
//! gives each coefficient times the sign of its [`Index`], so the polynomial is evaluated with that
//! sign, and it is taken out once, at the end.

use std::sync::Arc;

use super::tables::{self, Curve, INDEX_BITS, REACH, Table};
use super::{Bound, Composer, Operation, Secret, bits, scaled};
use crate::plan::Polynomial;
use crate::plan::numeric::{Index, Reuse};

/// The finest precision that tables fitted in float64 reach.
pub(super) const MOST_PRECISION: i32 = 48;

impl Composer {
    pub(super) fn check_precision(&mut self) {
        if self.fraction() > MOST_PRECISION {
            self.fail(error!(
                "this op needs a type with at most {MOST_PRECISION} fraction bits, not {}",
                self.fixed
            ));
        }
    }

    /// Which run of 2^`skip` encodings each element is in, or the one before.
    pub(super) fn segment(&mut self, x: Secret, skip: u32, index_bits: u32) -> Index {
        Index(self.state(Operation::Segment { x, skip, index_bits }, x))
    }

    /// How far each element of `x` is past the start of its segment, for sums of up to `bits` bits.
    pub(super) fn rest(&mut self, x: Secret, segment: Index, skip: u32, bits: u32) -> Secret {
        let bound = Bound::Max(scaled(2, skip as i32));
        self.push_like(Operation::Rest { segment, bits }, x, self[x].fraction, bound)
    }

    /// The entries that `index` points to, times its sign, for readers of up to `bits` bits.
    pub(super) fn column(
        &mut self,
        index: Index,
        entries: Arc<[i128]>,
        bits: u32,
        fraction: i32,
    ) -> Secret {
        let bound = Bound::Max(entries.iter().map(|entry| entry.unsigned_abs()).max().unwrap_or(0));
        let entries = self.tables.get(&entries).cloned().unwrap_or(entries);
        self.tables.insert(entries.clone());
        let lookup = Operation::Lookup { index, entries, bits: bits.max(bound.width()) };
        self.push_like(lookup, Secret(index.0), fraction, bound)
    }

    /// `x` times the sign of each of `indices`. Readers need the first of `bits`, and could use the second.
    pub(super) fn flip(&mut self, x: Secret, indices: Vec<Index>, bits: [u32; 2]) -> Secret {
        if indices.is_empty() {
            return x;
        }
        self.push_like(Operation::Flip { x, indices, bits }, x, self[x].fraction, self.bound(x))
    }

    /// Evaluates `table` to `fraction` bits, for a sum within `room`, and times the
    /// sign of the index `flip`. Outside the table the result is bounded and meaningless.
    pub(super) fn look_up(
        &mut self,
        x: Secret,
        table: &Table,
        fraction: i32,
        room: u128,
        flip: Option<Index>,
    ) -> Secret {
        let x = self.with_fraction(x, 1 - table.step);
        let skip = (self[x].fraction + table.step) as u32;
        let index = self.segment(x, skip, INDEX_BITS);
        let value = if self.is_checked() {
            self.by_horner(x, index, skip, table)
        } else {
            let polynomial = Arc::new(Polynomial::new(table.columns.clone(), skip));
            let bound = Bound::Max(scaled(table.max, polynomial.precision as i32));
            let finest = table.fraction + polynomial.precision as i32;
            let operation =
                Operation::Polynomial { segment: index, table: polynomial, bits: bound.width() };
            self.push_like(operation, x, finest, bound)
        };
        let least = Bound::Max(scaled(table.max, fraction - table.fraction).max(room)).width();
        let value = self.truncate_for(value, fraction, Reuse::Narrow(least + 1));
        self.flip(value, [index].into_iter().chain(flip).collect(), [least, least + 1])
    }

    /// The polynomial of each segment, by Horner's rule. The one-round protocol rounds summands, which differ
    /// between the passes of a checked placement, so there each power takes a product and a truncation.
    ///
    /// Sums keep enough extra bits that all their roundings come to under one unit of a coefficient. The
    /// position t is rounded too, to where the slope makes that another. So [`Polynomial::error`] holds.
    fn by_horner(&mut self, x: Secret, index: Index, skip: u32, table: &Table) -> Secret {
        let largest = |column: &Arc<[i128]>| column.iter().map(|it| it.unsigned_abs()).max();
        let largest = Vec::from_iter(table.columns.iter().map(|it| largest(it).unwrap_or(0)));
        let slope: u128 = largest.iter().zip(0..).map(|(size, power)| size * power).sum();
        let degree = largest.len() - 1;
        let kept = table.fraction + bits(degree as u128 - 1) as i32;
        let widest =
            Bound::Max(scaled(table.max, kept - table.fraction + skip.min(bits(slope)) as i32));

        let rest = self.rest(x, index, skip, widest.width().max(skip + 3));
        let t = self.combine(&[(rest, 1)], -1 << skip, skip as i32, Bound::Max(1 << skip));
        let t = self.truncate(t, bits(slope) as i32);
        let mut sum = self.column(index, table.columns[degree].clone(), 0, table.fraction);
        for power in (0..degree).rev() {
            sum = self.truncate(sum, kept);
            let bound = Bound::Max(self.max(sum).saturating_mul(self.max(t)));
            let product = self.multiply_within(sum, t, bound);
            let extra = self[product].fraction - table.fraction;
            let room = Bound::Max(bound.max().saturating_add(scaled(largest[power], extra)));
            let entries = table.columns[power].clone();
            let coefficient = self.column(index, entries, room.width(), table.fraction);
            let most = |max: u128| Bound::Max(max.min(scaled(table.max, extra)));
            sum = self.weighted_within(&[(product, 1), (coefficient, 1)], most);
        }
        sum
    }

    /// A sine or cosine. The angle is turned into turns, whose whole part the table ignores.
    pub(super) fn periodic(&mut self, x: Secret, curve: Curve) -> Secret {
        /// 2^128 / 2π. A float64 would misplace a large angle.
        const TURNS_IN_A_RADIAN: u128 = 0x28be_60db_9391_054a_7f09_d5f4_7d4d_3770;
        self.check_precision();
        // A curve's slope is up to 2π, so turns need three more bits than the result.
        let fraction = self.fraction() + 3;
        let x = self.check_against_type(x);
        let factor_bits = bits(self.max(x)) as i32 - self[x].fraction + fraction;
        let factor_bits = factor_bits.max(INDEX_BITS as i32 + 1);
        let scale = self[x].fraction + factor_bits;
        if scale > 120 {
            self.fail(error!("the angle could be too large for this op; lower its `bound`"));
            return x;
        }
        let factor = (TURNS_IN_A_RADIAN >> (128 - factor_bits)) as i128;
        // Whole turns may wrap.
        let turns = self.combine(&[(x, factor)], 0, scale, Bound::Low(scale as u32));
        let turns = self.truncate(turns, fraction.max(INDEX_BITS as i32 + 1));
        let table = tables::table(curve, self.fraction().min(MOST_PRECISION));
        self.look_up(turns, &table, self.fraction(), 0, None)
    }

    /// A curve that is constant or linear far from zero.
    pub(super) fn saturating(&mut self, x: Secret, curve: Curve) -> Secret {
        self.check_precision();
        let fraction = self.fraction();
        let table = tables::table(curve, fraction.min(MOST_PRECISION));
        let (left, grows) = curve.asymptotes().unwrap_or_default();
        let x = self.check_against_type(x);
        let x = self.with_fraction(x, fraction.max(1 - table.step));
        let skip = (self[x].fraction + table.step) as u32;
        let edge = i128::from(REACH) << skip;
        // A table may stop just short of the asymptote.
        let farthest = if grows { self.max(x) } else { 1 << fraction };
        let max = farthest.max(scaled(table.max, fraction - table.fraction));
        let inside = self.look_up(x, &table, self[x].fraction, max, None);
        if self.max(x) < edge as u128 {
            return inside;
        }
        // Within the margin either answer will do, so the bits below it are not compared.
        let coarse = skip + table.margin;
        let is_left = self.below(x, (1 << coarse) - edge, coarse);
        let is_not_right = self.below(x, edge, coarse);
        let (is_inside, is_right) = (self.xor(is_left, is_not_right), self.not(is_not_right));
        let one = self.uniform(&self.shape(x), 1 << self[x].fraction, self[x].fraction);
        let mut parts = vec![
            (self.mask_narrow(is_inside, inside, max), 1),
            (self.mask_narrow(is_right, if grows { x } else { one }, max), 1),
        ];
        if left != 0 {
            parts.push((self.mask_narrow(is_left, one, max), left));
        }
        let max = scaled(max, self[x].fraction - fraction);
        self.weighted_within(&parts, |_| Bound::Max(max))
    }
}

//! Exponents: short integers, which are kept as narrow as they can be.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::{Float, ZERO};
use crate::layout::{Layout, Outside, Pick};
use crate::plan::compose::{Bound, Composer, Operation, Secret, bits};
use crate::plan::numeric::Index;
use crate::shape::{Lanes, broadcast, size};
use crate::{DType, host};

/// Every sum of exponents is held wide enough for this, so that the next need not extend it.
pub(super) const ROOM: Bound = Bound::Max((1 << 16) - 1);
/// Past 2 to this a value has overflowed, and under its inverse it is zero. That is a little beyond
/// float64, so that nothing which NumPy holds is lost to a mantissa's slack.
const RANGE: i32 = 1280;
/// The range is tested without this many low bits.
const COARSE: u32 = 6;
/// The reach of an exponent that has just been held to the range.
pub(super) const IN_RANGE: i32 = RANGE + (1 << COARSE);
/// Up to this reach a zero stays below half of [`ZERO`] and any other value above it, and a product of
/// a zero stays below the range.
const MOST_REACH: i32 = 3300;
/// A maximum is found by comparing all pairs of a group while there are no more pairs than this. A group
/// takes about the rounds of one and a half matches of a tournament.
const MOST_PAIRS: usize = 1 << 15;
/// A count of the others in a group is a position in a table.
const LARGEST_GROUP: usize = 128;
/// Up to this many elements, a shift is not made to wait for the test of its range. Masking its result
/// instead saves two rounds, for about 60 more bytes an element.
const FEW: usize = 1 << 11;

/// A secret exponent as a position in tables.
pub(super) struct Shift {
    pub index: Index,
    range: RangeInclusive<i32>,
    /// Whether it is below the range and whether it is above, if the position then means nothing.
    pub outside: Option<[Secret; 2]>,
}

impl Shift {
    /// The table with `entry` of each exponent at its position.
    fn table(&self, entry: impl Fn(i32) -> i128) -> Arc<[i128]> {
        let len = 1 << bits((self.range.end() - self.range.start()) as u128).max(1);
        let mut entries = vec![0; len];
        for exponent in self.range.clone() {
            entries[exponent.rem_euclid(len as i32) as usize] = entry(exponent);
        }
        entries.into()
    }
}

/// 2^`exponent`, rounded down.
pub(super) fn power_of_two(exponent: i32) -> i128 {
    if exponent < 0 { 0 } else { 1 << exponent }
}

impl Composer {
    /// `offset` plus multiples of exponents, which are broadcast.
    pub(super) fn exponent_sum(&mut self, terms: &[(Secret, i128)], offset: i32) -> Secret {
        let shapes: Vec<&[usize]> = terms.iter().map(|term| &self[term.0].shape[..]).collect();
        let shape = broadcast(&shapes).unwrap_or_else(|error| {
            self.fail(error);
            vec![0]
        });
        let terms: Vec<_> =
            terms.iter().map(|&(x, weight)| (self.spread(x, &shape), weight)).collect();
        let max = self.sum_bound(&terms).1 + u128::from(offset.unsigned_abs());
        self.combine(&terms, offset.into(), 0, Bound::Max(max))
    }

    /// Broadcasts exponents. Whatever their readers need is cheaper before they are copied.
    pub(super) fn spread(&mut self, x: Secret, shape: &[usize]) -> Secret {
        if self[x].uniform.is_some() || size(shape) == self.len(x) {
            return self.reshape(x, shape);
        }
        if size(shape) == 0 {
            return self.uniform(shape, 0, 0);
        }
        let x = self.read_once(x, ROOM.width());
        self.rearrange_as_is(x, Layout::broadcast(&self[x].shape, shape))
    }

    /// The exponent `x` where `bit` is set, and `y` elsewhere.
    pub(super) fn choose_exponent(&mut self, bit: Secret, x: Secret, y: Secret) -> Secret {
        let lead = self.exponent_sum(&[(y, 1), (x, -1)], 0);
        self.exponent_less(bit, [y, x], lead)
    }

    /// The second exponent where `bit` is set and the first elsewhere, given the first's `lead`.
    pub(super) fn exponent_less(
        &mut self,
        bit: Secret,
        [x, y]: [Secret; 2],
        lead: Secret,
    ) -> Secret {
        let step = self.mask_narrow(bit, lead, ROOM.max());
        let wide = self.spread(x, &self.shape(step));
        self.combine(&[(wide, 1), (step, -1)], 0, 0, Bound::Max(self.max(x).max(self.max(y))))
    }

    /// The exponent of zero where `bit` is set, and `x` elsewhere.
    pub(super) fn zero_where(&mut self, bit: Secret, x: Secret) -> Secret {
        let zero = self.uniform(&[], ZERO.into(), 0);
        self.choose_exponent(bit, zero, x)
    }

    pub(super) fn float_is_zero(&mut self, x: Float) -> Secret {
        self.is_exponent_of_zero(x.exponent)
    }

    pub(super) fn is_exponent_of_zero(&mut self, exponent: Secret) -> Secret {
        // Nothing lies within 2^9 of the threshold.
        self.below(exponent, (ZERO / 2).into(), 9)
    }

    /// Fails the run on an overflow, and turns an underflow into zero.
    pub(super) fn hold_to_range(&mut self, exponent: Secret) -> Secret {
        self.held_and_underflows(exponent).0
    }

    /// The same, and where it is zero's.
    pub(super) fn held_and_underflows(&mut self, exponent: Secret) -> (Secret, Secret) {
        let exponent = self.read_once(exponent, ROOM.width());
        let fits = self.below(exponent, RANGE.into(), COARSE);
        let overflows = self.not(fits);
        self.forbid(overflows, "a float does not overflow");
        let underflows = self.below(exponent, (-RANGE).into(), COARSE);
        let held = self.zero_where(underflows, exponent);
        (self.relabel(held, 0, Bound::Max(ZERO.unsigned_abs().into())), underflows)
    }

    /// A new exponent and its reach, with room for a change of up to `change`. It is held to the range
    /// only if it must be, which a chain of products is after about three.
    pub(super) fn fit_exponent(
        &mut self,
        exponent: Secret,
        reach: i32,
        change: i32,
    ) -> (Secret, i32) {
        if reach + change <= MOST_REACH && self.max(exponent) <= ROOM.max() / 2 {
            return (exponent, reach + change);
        }
        (self.hold_to_range(exponent), IN_RANGE.min(reach) + change)
    }

    /// The position of `x` in `range`, or that of the nearer end. If `is_above`, it is never below.
    pub(super) fn shift(&mut self, x: Secret, range: RangeInclusive<i32>, is_above: bool) -> Shift {
        let (low, high) = (i128::from(*range.start()), i128::from(*range.end()));
        let clamped = self.clamp(x, (!is_above).then_some(low), high);
        Shift {
            index: self.segment(clamped, 0, bits((high - low) as u128).max(1)),
            range,
            outside: None,
        }
    }

    /// As `shift`, for a reader that can deal with positions outside the range, if that saves time.
    pub(super) fn quick_shift(
        &mut self,
        x: Secret,
        range: RangeInclusive<i32>,
        is_above: bool,
    ) -> Shift {
        if self.len(x) > FEW || self[x].is_public {
            return self.shift(x, range, is_above);
        }
        let (low, high) = (i128::from(*range.start()), i128::from(*range.end()));
        let x = self.read_once(x, 0);
        let is_low = if is_above { self.uniform_bit(x, false) } else { self.below(x, low, 0) };
        let is_not_high = self.below(x, high + 1, 0);
        let outside = Some([is_low, self.not(is_not_high)]);
        Shift { index: self.segment(x, 0, bits((high - low) as u128).max(1)), range, outside }
    }

    /// What was looked up by `shift` with its sign taken off, and 0 where that is outside its range. It is for a sum
    /// within `room`.
    pub(super) fn unflip_inside(&mut self, x: Secret, shift: &Shift, room: u128) -> Secret {
        let bound = Bound::Max(self.max(x).max(room));
        let x = self.flip(x, vec![shift.index], [bound.width(); 2]);
        let Some([is_low, is_high]) = shift.outside else { return x };
        let is_outside = self.xor(is_low, is_high);
        let is_inside = self.not(is_outside);
        self.mask_narrow(is_inside, x, room)
    }

    pub(super) fn larger_exponent(&mut self, x: Secret, y: Secret) -> Secret {
        let lead = self.exponent_sum(&[(x, 1), (y, -1)], 0);
        let lead = self.read_once(lead, ROOM.width());
        let y_wins = self.is_negative(lead);
        self.exponent_less(y_wins, [x, y], lead)
    }

    /// σ times `entry` of each exponent.
    pub(super) fn by_shift(
        &mut self,
        shift: &Shift,
        fraction: i32,
        entry: impl Fn(i32) -> i128,
    ) -> Secret {
        self.column(shift.index, shift.table(entry), u128::BITS, fraction)
    }

    /// Whether `x` is below a `threshold` inside the range of its `shift`. A clamped position says so for free.
    pub(super) fn is_below(&mut self, x: Secret, threshold: i32, shift: &Shift) -> Secret {
        match shift.outside {
            Some(_) => self.below(x, threshold.into(), 0),
            None => self.bit_at(shift.index, shift.table(|exponent| (exponent < threshold).into())),
        }
    }

    /// The boolean that `index` points to. Modulo 2 the lookup's sign is 1.
    pub(super) fn bit_at(&mut self, index: Index, entries: Arc<[i128]>) -> Secret {
        self.push_like(
            Operation::Lookup { index, entries, bits: 1 },
            Secret(index.0),
            0,
            Bound::Bit,
        )
    }

    /// The largest exponent along the middle one of three axes.
    pub(super) fn largest_exponent(&mut self, x: Secret) -> Secret {
        self.largest_by_pairs(x, MOST_PAIRS)
    }

    /// The same in more rounds and fewer bytes, where no result waits for it.
    pub(super) fn largest_exponent_later(&mut self, x: Secret) -> Secret {
        self.largest_by_pairs(x, MOST_PAIRS / 4)
    }

    fn largest_by_pairs(&mut self, mut x: Secret, most_pairs: usize) -> Secret {
        while let Lanes { outer, len: len @ 2.., inner } = self.lanes(x) {
            x = self.read_once(x, ROOM.width());
            let most = (most_pairs / self.len(x).max(1)).min(LARGEST_GROUP);
            let groups = len.div_ceil(if most < len.min(8) { 2 } else { most });
            let group = len.div_ceil(groups);
            let outside = Outside::Nearest { period: 1 };
            let pick = |start, step, len| {
                let pick = Pick::Extended { start, step, len, outside };
                Layout::pick(&[outer, self.lanes(x).len, inner], [(1, pick)])
            };
            x = if group == 2 {
                let [left, right] = [0, 1].map(|start| pick(start, 2, groups));
                let [left, right] = [left, right].map(|layout| self.rearrange_as_is(x, layout));
                self.larger_exponent(left, right)
            } else {
                let padded = self.rearrange_as_is(x, pick(0, 1, groups * group));
                self.largest_of_group(padded, Lanes { outer: outer * groups, len: group, inner })
            };
            x = self.reshape(x, &[outer, groups, inner]);
        }
        x
    }

    /// The one element of each lane that is above all before it, and not below any after it.
    fn largest_of_group(&mut self, x: Secret, lanes: Lanes) -> Secret {
        let Lanes { outer, len, inner } = lanes;
        let own = self.reshape(x, &[outer, len, 1, inner]);
        let other = self.reshape(x, &[outer, 1, len, inner]);
        let is_earlier = (0..len * len).map(|at| i64::from(at % len < at / len)).collect();
        let is_earlier = self.whole_constant(&host::shaped(&[len, len, 1], is_earlier));
        let leads = self.exponent_sum(&[(own, 1), (other, -1), (is_earlier, -1)], 0);
        let loses = self.is_negative(leads);
        let index_bits = bits(len as u128 - 1);
        let (defeats, bound) = (self.count(loses, index_bits + 3), Bound::Max(len as u128 - 1));
        let defeats =
            self.sum_within(defeats, Lanes { outer: outer * len, len, inner }, false, bound);
        let index = self.segment(defeats, 0, index_bits);
        let entries = (0..1 << index_bits).map(|count| (count == 0).into()).collect();
        let wins = self.bit_at(index, entries);
        let [wins, x] = [wins, x].map(|each| self.reshape(each, &lanes.shape()));
        let winner = self.mask_narrow(wins, x, ROOM.max());
        self.sum_within(winner, lanes, false, self.bound(x))
    }

    /// A constant of integers.
    pub(in crate::plan::compose) fn whole_constant(&mut self, tensor: &crate::Tensor) -> Secret {
        self.constant(tensor, DType::Int64.into()).unwrap_or_else(|error| {
            self.fail(error);
            self.uniform(tensor.shape(), 0, 0)
        })
    }
}

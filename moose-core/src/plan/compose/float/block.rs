//! Lines of floats at one exponent, which sums and matrix products can read as fixed-point numbers.
//!
//! The floats are seen as matrices, in a *view* of three axes, and the lines run along one of the last two.
//! An owner aligns its own in the clear. Any others take a secret maximum, and a shift of each element.

use super::exponent::power_of_two;
use super::plain::{FLOAT64_REACH, Plain};
use super::{Accuracy, BITS, Float, NORMAL, ZERO};
use crate::plan::compose::{Bound, Composer, Secret};
use crate::shape::Lanes;
use crate::{DType, Op};

/// Floats that are about to be aligned.
#[derive(Clone)]
pub(super) struct Matrices {
    elements: Elements,
    pub view: [usize; 3],
}

#[derive(Clone)]
enum Elements {
    Plain(Plain),
    Shared(Float),
}

/// An exponent for each line.
#[derive(Clone)]
pub(super) struct Scales {
    /// If whoever has the floats in the clear has these too.
    pub plain: Option<Plain>,
    pub shared: Option<Secret>,
}

/// Lines, of which each is `value` 2^`exponent` with |`value`| <= 1.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub value: Secret,
    pub exponent: Secret,
    pub slack: i32,
    pub reach: i32,
    pub is_unsigned: bool,
    pub accuracy: Accuracy,
}

impl Matrices {
    /// The shape of one exponent for each line along `axis`.
    pub fn lines(&self, axis: usize) -> [usize; 3] {
        std::array::from_fn(|each| if each == axis { 1 } else { self.view[each] })
    }

    fn view_attribute(&self) -> Vec<i64> {
        self.view.iter().map(|&len| len as i64).collect()
    }
}

impl Composer {
    /// The floats of a handle in `view`. They stay in the clear only if their holders have `beside` too.
    pub(super) fn matrices(
        &mut self,
        handle: Secret,
        view: [usize; 3],
        beside: Option<&Scales>,
    ) -> Matrices {
        let has_scales = |plain: &Plain| {
            beside.is_none_or(|it| it.plain.as_ref().is_some_and(|it| plain.is_beside(it)))
        };
        match self.plain(handle).filter(has_scales) {
            Some(plain) => Matrices { elements: Elements::Plain(plain), view },
            None => {
                let x = self.parts(handle);
                let x = self.with_slack(x, NORMAL + 1);
                Matrices { elements: Elements::Shared(self.float_reshape(x, &view)), view }
            }
        }
    }

    /// The scales as a number of `shape`.
    pub(super) fn shared_scales(&mut self, scales: &mut Scales, shape: [usize; 3]) -> Secret {
        if let (None, Some(plain)) = (scales.shared, &scales.plain) {
            // At most two of them are zero's, and the others are within float64's reach.
            let bound = Bound::Max((-2 * ZERO + 2 * FLOAT64_REACH) as u128);
            scales.shared = Some(self.share_plain(plain, 0, bound));
        }
        self.reshape(scales.shared.expect("scales are plain or shared"), &shape)
    }

    /// The scales, with 0 for those of lines of zeros. Over their own scale, zeros would look as large as
    /// anything else in the lines that cross them. An owner passes over zeros anyway.
    pub(super) fn without_zeros(&mut self, scales: &Scales) -> Scales {
        let shared = scales.shared.map(|shared| {
            let (is_zero, none) = (self.is_exponent_of_zero(shared), self.uniform(&[], 0, 0));
            self.choose_exponent(is_zero, none, shared)
        });
        Scales { plain: scales.plain.clone(), shared }
    }

    /// The exponents less the scales of the lines that cross `axis`.
    fn less_scales(
        &mut self,
        x: &Matrices,
        of: Float,
        axis: usize,
        crossing: Option<&mut Scales>,
    ) -> Secret {
        let Some(crossing) = crossing else { return of.exponent };
        let crossing = self.shared_scales(crossing, x.lines(3 - axis));
        self.exponent_sum(&[(of.exponent, 1), (crossing, -1)], 0)
    }

    /// The largest exponent of each line along `axis`, after the scales of the `crossing` lines are taken
    /// off. If `is_typical`, an owner may pass over a few outliers.
    pub(super) fn ceilings(
        &mut self,
        x: &Matrices,
        axis: usize,
        crossing: Option<&mut Scales>,
        is_typical: bool,
    ) -> Scales {
        match &x.elements {
            Elements::Plain(plain) => {
                let op = Op::Ceiling { view: x.view_attribute(), axis: axis as i64, is_typical };
                let inputs: Vec<&Plain> =
                    [plain].into_iter().chain(crossing.and_then(|it| it.plain.as_ref())).collect();
                Scales {
                    plain: Some(self.derive(&op, &inputs, DType::Int32, &x.lines(axis))),
                    shared: None,
                }
            }
            &Elements::Shared(floats) => {
                let exponents = self.less_scales(x, floats, axis, crossing);
                let lanes = self.reshape(exponents, &Lanes::along(&x.view, axis).shape());
                Scales { plain: None, shared: Some(self.largest_exponent(lanes)) }
            }
        }
    }

    /// Each line along `axis` with `bits` fraction bits, over its ceiling in `tops` and over the scales of the
    /// `crossing` lines. With a `grading` of a distance and a weight, also gives 0 for each zero, 1 + the
    /// weight for an element within that distance of its ceiling, and 1 for any other.
    pub(super) fn align(
        &mut self,
        x: &Matrices,
        axis: usize,
        (tops, crossing): (&mut Scales, Option<&mut Scales>),
        bits: i32,
        grading: Option<(i32, i64)>,
    ) -> (Block, Option<Secret>) {
        let (exponent, bound) = (self.shared_scales(tops, x.lines(axis)), Bound::Max(1 << bits));
        let floats = match &x.elements {
            &Elements::Shared(floats) => floats,
            Elements::Plain(plain) => {
                let scales = [Some(&*tops), crossing.as_deref()]
                    .into_iter()
                    .flatten()
                    .filter_map(|it| it.plain.as_ref());
                let inputs: Vec<&Plain> = [plain].into_iter().chain(scales).collect();
                let (view, axis) = (x.view_attribute(), axis as i64);
                let mut share = |op: Op, fraction: i32, bound: Bound| {
                    let derived = self.derive(&op, &inputs, DType::Int64, &x.view);
                    self.share_plain(&derived, fraction, bound)
                };
                let grades = grading.map(|(within, weight)| {
                    let op = Op::Grade { view: view.clone(), axis, within: within.into(), weight };
                    share(op, 0, Bound::Max(weight as u128 + 1))
                });
                let value = share(Op::Aligned { view, axis, bits: bits.into() }, bits, bound);
                let (is_unsigned, accuracy) = (false, Accuracy::default());
                return (
                    Block {
                        value,
                        exponent,
                        slack: 1,
                        reach: FLOAT64_REACH,
                        is_unsigned,
                        accuracy,
                    },
                    grades,
                );
            }
        };
        let own = self.less_scales(x, floats, axis, crossing);
        let distance = self.exponent_sum(&[(exponent, 1), (own, -1)], 0);
        let shift = self.shift(distance, 0..=BITS + 2, true);
        let factor = self.by_shift(&shift, BITS + 1, |distance| power_of_two(BITS + 1 - distance));
        let signed = self.times(floats.mantissa, factor, bits);
        let value = self.flip(signed, vec![shift.index], [bound.width(); 2]);
        let grades = grading.map(|(within, weight)| {
            let (is_real, is_near) =
                (self.float_is_not_zero(floats), self.below(distance, (within + 1).into(), 0));
            let is_large = self.and(is_real, is_near);
            let is_real = if floats.accuracy.has_tails { is_large } else { is_real };
            let [real, large] = [is_real, is_large].map(|bit| self.count(bit, u64::BITS));
            self.weighted(&[(real, 1), (large, weight.into())])
        });
        let Float { slack, reach, is_unsigned, accuracy, .. } = floats;
        (Block { value, exponent, slack, reach, is_unsigned, accuracy }, grades)
    }

    /// Each lane of a handle at the largest exponent in it.
    pub(super) fn align_lanes(&mut self, handle: Secret, lanes: Lanes, bits: i32) -> Block {
        let x = self.matrices(handle, lanes.shape(), None);
        let mut tops = self.ceilings(&x, 1, None, false);
        self.align(&x, 1, (&mut tops, None), bits, None).0
    }
}

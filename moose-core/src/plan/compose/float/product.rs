//! Matrix products and convolutions of floats.
//!
//! A small or narrow one is its terms, each with its own exponent, and their sum. A large one is a product of
//! [blocks](super::block): one operand is written as mantissas times a scale for each row and one for each
//! column, its inner scales move to the other operand, and that is aligned too. Columns and rows may then
//! each have their own unit.
//!
//! A result all of whose terms are far below the scales of its row and column would have lost its bits. So
//! the operands are also *graded*, as zero, small or large, and a product of the grades says whether a
//! small result has a large term, in which case it has cancelled, or no term at all. Otherwise the run fails.
//! The tails of an exponential are graded as zero, or a probability of 1e-20 would fail every trained model.
//! A result of nothing but tails is in doubt, so it cannot be divided by.

use super::block::{Block, Matrices, Scales};
use super::normalise::{DOUBTFUL_BITS, Unnormal};
use super::{BITS, Float};
use crate::conv::Conv;
use crate::layout::{Layout, Outside, Pick};
use crate::plan::Bilinear;
use crate::plan::compose::{Bound, Composer, Secret, bits};
use crate::shape::{Lanes, Matmul, broadcast, size};
use crate::{DType, Op, Result};

/// Up to this many terms in all, each gets its own exponent. They cost about 250 bytes each.
const MOST_TERMS: usize = 1 << 14;
/// So do up to this many in a product with a table of up to this many columns. That is what analysts
/// multiply, with all their units, outliers and dummies.
const MOST_NARROW_TERMS: usize = 1 << 21;
const NARROW: usize = 32;
/// An element is large if its exponent is within this of its line's. A term of two such is far above the noise.
const LARGE: i32 = 12;
/// The bits that a result with no such term must keep, which are float32's.
const KEPT_BITS: i32 = 23;
/// A computed matrix meets this many vectors term by term. Only then, or in a loop, is it worth balancing.
const MOST_VECTORS: usize = 2;

/// An operand as a block, with its grades.
#[derive(Clone, Copy)]
struct Graded {
    block: Block,
    grades: Secret,
}

/// The operand that has a scale for each inner line too.
#[derive(Clone)]
pub(super) struct Balanced {
    graded: Graded,
    /// Minus those scales, which is what the other operand is divided by.
    inner: Scales,
}

/// The fraction bits at which twice a sum of `terms` products fits the ring, with room to be normalised.
fn fraction_for(terms: usize) -> i32 {
    ((123 - bits(terms as u128 - 1) as i32) / 2).min(BITS)
}

/// What a large element's grade has beyond a small one's. Its square is past any sum of other terms.
fn weight_for(terms: usize) -> i64 {
    2 * terms as i64 + 2
}

impl Composer {
    fn graded(
        &mut self,
        x: &Matrices,
        axis: usize,
        scales: (&mut Scales, Option<&mut Scales>),
    ) -> Graded {
        let terms = x.view[axis];
        let (block, grades) =
            self.align(x, axis, scales, fraction_for(terms), Some((LARGE, weight_for(terms))));
        Graded { block, grades: grades.expect("a grading gives grades") }
    }

    /// Scales both axes of a handle, whose inner one is `axis`. The lines along the longer axis go first:
    /// those are a table's columns, whose units differ most.
    fn balanced(&mut self, handle: Secret, view: [usize; 3], axis: usize) -> Balanced {
        if let Some(known) = self.floats.cache.balanced.get(&(handle.0, view, axis)) {
            return known.clone();
        }
        let (x, outer) = (self.matrices(handle, view, None), 3 - axis);
        let (graded, inner) = if view[outer] >= view[axis] {
            let inner = self.ceilings(&x, outer, None, true);
            let mut raised = self.without_zeros(&inner);
            let mut tops = self.ceilings(&x, axis, Some(&mut raised), false);
            (self.graded(&x, axis, (&mut tops, Some(&mut raised))), inner)
        } else {
            let mut tops = self.ceilings(&x, axis, None, false);
            let mut raised = self.without_zeros(&tops);
            let mut inner = self.ceilings(&x, outer, Some(&mut raised), false);
            let mut graded = self.graded(&x, axis, (&mut raised, Some(&mut inner)));
            if tops.plain.is_none() {
                graded.block.exponent = self.shared_scales(&mut tops, x.lines(axis));
            }
            (graded, inner)
        };
        let inner = Scales {
            plain: inner
                .plain
                .map(|it| self.derive(&Op::Negative, &[&it], DType::Int32, &it.shape)),
            shared: inner.shared.map(|it| self.exponent_sum(&[(it, -1)], 0)),
        };
        let balanced = Balanced { graded, inner };
        self.floats.cache.balanced.insert((handle.0, view, axis), balanced.clone());
        balanced
    }

    /// Counts a product of a matrix and a vector, and says whether its terms cost no more than blocks would.
    fn is_seldom_read(&mut self, matrix: Secret) -> bool {
        let products = self.floats.cache.vectors.entry(matrix.0).or_default();
        *products += 1;
        *products <= MOST_VECTORS && !self.is_in_loop && self.plain(matrix).is_none()
    }

    pub(super) fn float_matmul(&mut self, mut operands: [Secret; 2]) -> Result<Float> {
        let shapes = operands.map(|x| self.shape(x));
        let Matmul { m, k, n, shape, .. } = Matmul::new(&shapes[0], &shapes[1])?;
        if size(&shape) * k == 0 {
            let zero = self.float_scalar(0.0);
            return Ok(self.float_reshape(zero, &shape));
        }
        // Several left matrices against one right one are a single taller matrix already.
        let count = size(&shape) / (m * n);
        let views = [[count, m, k], [count, k, n]];
        let batches = shapes.each_ref().map(|shape| &shape[..shape.len().saturating_sub(2)]);
        let batch = broadcast(&batches)?;
        for side in (0..2).filter(|&side| size(&shapes[side]) < size(&views[side])) {
            let (x, own) = (self.parts(operands[side]), &shapes[side][batches[side].len()..]);
            let x = self.float_broadcast(x, &[&batch, own].concat());
            operands[side] = self.handle(x);
        }
        let is_narrow = [m, k, n].iter().filter(|&&len| len <= NARROW).count() >= 2;
        let most = if is_narrow { MOST_NARROW_TERMS } else { MOST_TERMS };
        let is_small = size(&shape).saturating_mul(k) <= most;
        if is_small
            || k == 1
            || m * n == 1
            || (m.min(n) == 1 && self.is_seldom_read(operands[usize::from(m == 1)]))
        {
            let [x, y] = operands.map(|z| self.parts(z));
            let (x, y) = (
                self.float_reshape(x, &[count, m, k, 1]),
                self.float_reshape(y, &[count, 1, k, n]),
            );
            let terms = self.float_multiply(x, y);
            return Ok(self.sum_of(terms, Lanes { outer: count * m, len: k, inner: n }));
        }

        // The larger operand is the table, whose columns have units. The other may be a sparse choice of them.
        let rank = |side: usize| (size(&views[side]), self.plain(operands[side]).is_some());
        let first = usize::from(rank(1) > rank(0));
        let (second, axes) = (1 - first, [2, 1]);
        let Balanced { graded, mut inner } =
            self.balanced(operands[first], views[first], axes[first]);
        let other = self.matrices(operands[second], views[second], Some(&inner));
        let mut tops = self.ceilings(&other, axes[second], Some(&mut inner), false);
        let mut both = [graded, self.graded(&other, axes[second], (&mut tops, Some(&mut inner)))];
        both.rotate_left(first);
        let exponent = self.exponent_sum(&both.map(|it| (it.block.exponent, 1)), 0);
        Ok(self.block_product(both, Bilinear::Matmul(Matmul::new(&views[0], &views[1])?), exponent))
    }

    /// A small convolution, as the products of its filters and its patches.
    fn conv_by_terms(&mut self, operands: [Secret; 2], conv: &Conv) -> Float {
        let (images, len) = (conv.batch * conv.groups, conv.image_len());
        let (terms, positions) = (conv.terms(), conv.positions());
        // Each image gets a zero in front, which stands for its padding.
        let (numbered, mut patches) = (Vec::from_iter(1..=len), vec![0; terms * positions]);
        for (term, row) in patches.chunks_mut(positions).enumerate() {
            conv.patches(&numbered, term, 0, row);
        }
        let [x, filters] = operands.map(|z| self.parts(z));
        let x = self.float_reshape(x, &[images, len]);
        let padded = Pick::Extended { start: -1, step: 1, len: len + 1, outside: Outside::Zero };
        let x = self.float_pad(x, &Layout::pick(&[images, len], [(1, padded)]));
        let x = self
            .float_rearrange(x, &Layout::pick(&[images, len + 1], [(1, Pick::Listed(patches))]));
        let x = self.float_reshape(x, &[conv.batch, conv.groups, 1, terms, positions]);
        let filters = self.float_reshape(filters, &[conv.groups, conv.filters, terms, 1]);
        let products = self.float_multiply(x, filters);
        let sums = self
            .sum_of(products, Lanes { outer: images * conv.filters, len: terms, inner: positions });
        self.float_reshape(sums, &conv.shape)
    }

    /// In a large one each group of channels of each image has one exponent, and so has each filter.
    pub(super) fn float_conv(&mut self, operands: [Secret; 2], conv: Conv) -> Float {
        let (shape, groups) = (conv.shape.clone(), conv.groups);
        if size(&shape) * conv.terms() == 0 || self.len(operands[0]) == 0 {
            let zero = self.float_scalar(0.0);
            return self.float_reshape(zero, &shape);
        }
        if size(&shape).saturating_mul(conv.terms()).max(conv.image_len()) <= MOST_TERMS {
            return self.conv_by_terms(operands, &conv);
        }
        let (fraction, grading) =
            (fraction_for(conv.terms()), Some((LARGE, weight_for(conv.terms()))));
        let lines = [[conv.batch, groups, 1, 1], [1, groups, conv.filters, 1]];
        let both = [0, 1].map(|side| {
            let (count, own) = (size(&lines[side]), self.shape(operands[side]));
            let x = self.matrices(operands[side], [1, count, size(&own) / count], None);
            let mut tops = self.ceilings(&x, 2, None, false);
            let (block, grades) = self.align(&x, 2, (&mut tops, None), fraction, grading);
            let (value, exponent) =
                (self.reshape(block.value, &own), self.reshape(block.exponent, &lines[side]));
            let grades = self.reshape(grades.expect("a grading gives grades"), &own);
            Graded { block: Block { value, exponent, ..block }, grades }
        });
        let exponent = self.exponent_sum(&both.map(|it| (it.block.exponent, 1)), 0);
        let exponent = self.spread(exponent, &[conv.batch, groups, conv.filters, conv.positions()]);
        let exponent = self.reshape(exponent, &shape);
        self.block_product(both, Bilinear::Conv(conv), exponent)
    }

    /// `map` of two numbers, and twice that if neither is public.
    fn contracted(&mut self, [x, y]: [Secret; 2], map: &Bilinear) -> (Secret, u32) {
        let doubled = !self[x].is_public && !self[y].is_public;
        let max =
            (self.max(x) * self.max(y)).saturating_mul((map.terms() as u128) << u32::from(doubled));
        (self.product(x, y, map.clone(), doubled, Bound::Max(max)), doubled.into())
    }

    fn block_product(&mut self, [x, y]: [Graded; 2], map: Bilinear, exponent: Secret) -> Float {
        let (terms, fraction) = (map.terms(), fraction_for(map.terms()));
        // It is normalised whole. Cut short, a small result would end in zeros, whose number would show
        // its receiver the scales of other rows.
        let (value, _) = self.contracted([x.block.value, y.block.value], &map);
        let (either, slack) =
            (x.block.accuracy.or(y.block.accuracy), x.block.slack.max(y.block.slack));
        let noise = (terms as f64).sqrt() * (libm::ldexp(1.0, -fraction) + either.rounding);
        let doubtful = libm::ldexp(noise, DOUBTFUL_BITS);
        let sum = Unnormal {
            exponent,
            // Scales that are zero's leave it anywhere, so it is held to the range.
            reach: i32::from(i16::MAX),
            floor: 2.0 * noise,
            doubtful,
            is_unsigned: x.block.is_unsigned && y.block.is_unsigned,
            accuracy: either.rounded(BITS - fraction + slack).cancelled(),
            ..self.unnormal(value)
        };
        let (result, class) = self.normalise_with_class(sum);
        if self.trusts_noise {
            return result;
        }
        let least = libm::ldexp(1.0, KEPT_BITS - fraction).max(8.0 * doubtful);
        let is_small = self.class_is(&class, |size| size < least);

        let (grades, doublings) = self.contracted([x.grades, y.grades], &map);
        let weight = i128::from(weight_for(terms));
        let (has_no_term, has_no_large_term) =
            (self.is_zero(grades), self.below(grades, (weight * weight) << doublings, 0));
        let has_only_small_terms = self.xor(has_no_term, has_no_large_term);
        let is_lost = self.and(is_small, has_only_small_terms);
        self.forbid(is_lost, "no result of a large product is over 1e9 times smaller than its row and its column suggest");
        result
    }
}

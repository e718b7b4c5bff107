//! A party's part of a product. No messages: the parts form a `Sum`, which is masked before any of it is
//! sent.
//!
//! **Algebra.** With x = x0 + x1 + b and y = y0 + y1 + b', the product has nine terms, and some party holds
//! both factors of each. The usual parts (Araki et al., 2016) are (x0 + x1)(y0 + y1) at P0,
//! b(b' + y1) + x1 b' at P1 and b y0 + x0 b' at P2, which takes two products at P1 and P2.
//!
//! The parts (2 x0 + x1)(2 y0 + y1), (2b + x1)(2b' + y1) and -2(b - x0)(b' - y0) take one product each. In
//! their sum x0 y0 and b b' come 4 - 2 times, x1 y1 comes 1 + 1 times, and each mixed term twice, so it is
//! 2xy. The planner counts the factor as one more fraction bit, which the next truncation drops.

use std::ops::Range;

use moose_core::conv::Conv;
use moose_core::plan::{Bilinear, ProductRule, Ring};
use moose_core::shape::Matmul;

use crate::gemm::{
    BATCH, ByRow, Home, InPlace, Keeping, Matrix, Multiply, Oriented, TINY, add_dense,
    multiply_batch, parts_for,
};
use crate::share::{Runs, words};
use crate::simd::{Line, transpose, zip};
use crate::word::{Word, with_word};
use crate::{Chunks, Packed, Piece, threads};

/// A party's part of xy, from its planes of replicated x and y, in any ring.
#[inline(always)]
pub fn part<W: Copy>(
    role: usize,
    [x, x2, y, y2]: [W; 4],
    add: impl Fn(W, W) -> W,
    mul: impl Fn(W, W) -> W,
) -> W {
    match role {
        0 => mul(add(x, x2), add(y, y2)),
        1 => add(mul(x, add(y, y2)), mul(x2, y)),
        _ => add(mul(x, y2), mul(x2, y)),
    }
}

pub fn elementwise<W: Word>(role: usize, x: &Piece, y: &Piece, rule: ProductRule) -> Piece {
    if rule == ProductRule::Planewise {
        let (shared, public) = if y.0[1].is_empty() { (x, y) } else { (y, x) };
        return shared.map_planes(|plane| {
            zip([words::<W>(&shared.0[plane]), public.first()], |[x, y]| x * y)
        });
    }
    let planes = [x.first::<W>(), x.second(), y.first(), y.second()];
    // A constant role lets each loop compile without the others' work.
    Piece::one(match role {
        0 => zip(planes, |planes| part(0, planes, W::add, W::mul)),
        1 => zip(planes, |planes| part(1, planes, W::add, W::mul)),
        _ => zip(planes, |planes| part(2, planes, W::add, W::mul)),
    })
}

/// The weights of the planes of x and of y in one local product.
type Blend = [[i128; 2]; 2];

/// The one combination of its two planes that a doubled product reads of either operand, in each role.
const DOUBLED: [[i128; 2]; 3] = [[2, 1], [2, 1], [1, -1]];

/// A replicated share as one plane, which is all that doubled matrix products need of it.
pub fn blended(ring: Ring, role: usize, share: &Piece) -> Piece {
    with_word!(ring, W => {
        let [u, v] = DOUBLED[role].map(W::of);
        Piece::one(zip([share.first::<W>(), share.second()], move |[x, y]| u * x + v * y))
    })
}

impl Chunks<'_> {
    /// Whether it has no second plane, as a replicated share has none once it is [`blended`].
    pub fn has_one_plane(self) -> bool {
        self.0.first().is_none_or(|piece| piece.0[1].is_empty())
    }
}

/// An operand of a matrix product, and where its packed blocks are kept. Only one matrix under the
/// doubled rule's one blend may have such a place.
pub type Operand<'a> = (Chunks<'a>, Option<&'a Packed>);

/// The elements in `range` of a party's part of a matrix product or convolution, with `planes` planes.
pub fn bilinear<W: Multiply>(
    role: usize,
    operands: [Operand; 2],
    map: &Bilinear,
    rule: ProductRule,
    planes: usize,
    range: Range<usize>,
) -> Piece {
    let shape @ [m, _, n] = map.shape();
    operands.iter().filter_map(|operand| operand.1).for_each(|packed| packed.begin(shape));
    // It works out whole rows, or whole matrices where those are done at once.
    let unit = match map {
        Bilinear::Matmul(matmul) if is_tiny(matmul) || matmul.is_transposed_times_vector() => m * n,
        _ => n,
    };
    let first = range.start - range.start % unit.max(1);
    let len = range.end.next_multiple_of(unit.max(1)) - first;
    let sum = |blends: &[Blend]| {
        let mut out = vec![W::ZERO; len];
        for blend in blends.iter().filter(|_| len > 0 && map.terms() > 0) {
            let weights = blend.map(|weights| weights.map(W::of));
            match map {
                Bilinear::Matmul(matmul) => add_matmul(matmul, operands, weights, first, &mut out),
                Bilinear::Conv(conv) => add_conv(conv, operands, weights, first, &mut out),
                Bilinear::Elementwise => unreachable!("elementwise products go chunk by chunk"),
            }
        }
        out
    };
    let cut = |piece: Piece| piece.slice(range.start - first..range.end - first, size_of::<W>());
    const FIRST: [i128; 2] = [1, 0];
    const SECOND: [i128; 2] = [0, 1];
    cut(Piece::one(match (rule, role) {
        (ProductRule::Doubled, _) => {
            let [x, y] =
                operands.map(|it| if it.0.has_one_plane() { FIRST } else { DOUBLED[role] });
            sum(&[[x.map(|weight| if role == 2 { -2 * weight } else { weight }), y]])
        }
        (ProductRule::Exact, 0) => sum(&[[[1, 1], [1, 1]]]),
        (ProductRule::Exact, 1) => sum(&[[FIRST, [1, 1]], [SECOND, FIRST]]),
        (ProductRule::Exact, _) => sum(&[[FIRST, SECOND], [SECOND, FIRST]]),
        (ProductRule::Planewise, _) if planes == 1 => sum(&[[FIRST, FIRST]]),
        (ProductRule::Planewise, _) => {
            let second = operands
                .map(|(operand, _)| if operand.0[0].0[1].is_empty() { FIRST } else { SECOND });
            return cut(Piece::two(sum(&[[FIRST, FIRST]]), sum(&[second])));
        }
    }))
}

/// The blended planes of the matrix at `start`, whose rows have `width` elements.
struct Blended<'a, W> {
    planes: Chunks<'a>,
    blend: [W; 2],
    start: usize,
    width: usize,
}

impl<W> Blended<'_, W> {
    fn runs(&self, rows: Range<usize>, columns: Range<usize>) -> Runs {
        let start = self.start + rows.start * self.width + columns.start;
        Runs { start, count: rows.len(), len: columns.len(), stride: self.width }
    }
}

impl<W: Word> Matrix<W> for Blended<'_, W> {
    fn read(&self, rows: Range<usize>, columns: Range<usize>, out: &mut [W]) {
        self.planes.blend(self.blend, self.runs(rows, columns), out)
    }

    fn locate(&self, rows: Range<usize>, columns: Range<usize>, lines: &mut Vec<Line>) {
        self.planes.locate::<W>(self.runs(rows, columns), lines)
    }

    /// Unless it leaves out a plane that would then be read for nothing.
    fn in_place(&self) -> Option<InPlace<'_, W>> {
        let &Blended { planes, blend: weights, start, width: stride } = self;
        let reads_all = planes.has_one_plane() || !weights.contains(&W::ZERO);
        reads_all.then_some(InPlace { planes, weights, start, stride })
    }
}

fn home(packed: Option<&Packed>, is_transposed: bool) -> Option<Home<'_>> {
    packed.map(|packed| Home { packed, is_transposed, corner: [0; 2] })
}

/// Whether it is a batch of products that are each too small to be worth a call.
fn is_tiny(matmul: &Matmul) -> bool {
    matmul.count() > 1 && (matmul.m * matmul.n).saturating_mul(matmul.k) <= TINY
}

/// Adds the elements from `first` on to `out`.
fn add_matmul<W: Multiply>(
    matmul: &Matmul,
    [x, y]: [Operand; 2],
    [u, v]: [[W; 2]; 2],
    first: usize,
    out: &mut [W],
) {
    let &Matmul { m, k, n, transposed: [x_flipped, y_flipped], .. } = matmul;
    if is_tiny(matmul) {
        let products = (first / (m * n)..).take(out.len() / (m * n));
        let starts: Vec<[usize; 2]> = products.map(|index| matmul.start(index)).collect();
        return add_tiny_matmuls(matmul, &starts, [x.0, y.0], [u, v], out);
    }
    // A vector is its own transpose, so swapping the operands reads the matrix along its rows.
    let swaps = matmul.is_transposed_times_vector() || (m == 1 && y_flipped);
    let shape = if swaps { [n, k, m] } else { [m, k, n] };
    multiply_batch(shape, first / shape[2], out, |index| {
        let read = |side: usize, blend, [height, width]: [usize; 2], flipped: bool| {
            let ((planes, packed), start) = ([x, y][side], matmul.start(index)[side]);
            let flipped = flipped && height > 1 && width > 1;
            let width = if flipped { height } else { width };
            let matrix = Oriented { stored: Blended { planes, blend, start, width }, flipped };
            Keeping(matrix, home(packed, swaps))
        };
        match swaps {
            true => (read(1, v, [n, k], !y_flipped), read(0, u, [k, m], !x_flipped)),
            false => (read(0, u, [m, k], x_flipped), read(1, v, [k, n], y_flipped)),
        }
    });
}

/// Reads and multiplies many matrices with each call, since a call costs more than one of them does.
fn add_tiny_matmuls<W: Multiply>(
    &Matmul { m, k, n, transposed, .. }: &Matmul,
    starts: &[[usize; 2]],
    operands: [Chunks; 2],
    blends: [[W; 2]; 2],
    out: &mut [W],
) {
    let at_once = BATCH / (k * m.max(n));
    let add = |(starts, out): (&[[usize; 2]], &mut [W])| {
        let [a, b] = [(0, [m, k]), (1, [k, n])].map(|(side, [height, width])| {
            let len = height * width;
            let mut matrices = vec![W::ZERO; starts.len() * len];
            let mut rest = &mut matrices[..];
            for run in starts.chunk_by(|first, next| next[side] == first[side] + len) {
                let part;
                (part, rest) = rest.split_at_mut(run.len() * len);
                operands[side].blend(blends[side], Runs::one(run[0][side], part.len()), part);
            }
            if transposed[side] {
                for (stored, out) in matrices.clone().chunks(len).zip(matrices.chunks_mut(len)) {
                    transpose(stored, [width, height], out, width);
                }
            }
            matrices
        });
        add_dense([m, k, n], &a, &b, out, n);
    };
    let each = starts.len().div_ceil(parts_for([m, k, n], starts.len()));
    threads::map(starts.chunks(each).zip(out.chunks_mut(each * m * n)), |(starts, out)| {
        starts.chunks(at_once).zip(out.chunks_mut(at_once * m * n)).for_each(add)
    });
}

/// Adds the elements from `first` on to `out`.
fn add_conv<W: Multiply>(
    conv: &Conv,
    [(x, packed_x), (weights, packed_weights)]: [Operand; 2],
    [u, v]: [[W; 2]; 2],
    first: usize,
    out: &mut [W],
) {
    let shape @ [m, k, n] = [conv.filters, conv.terms(), conv.positions()];
    let filters = |index: usize| {
        let start = index % conv.groups * m * k;
        Keeping(Blended { planes: weights, blend: v, start, width: k }, home(packed_weights, false))
    };
    if conv.is_pointwise() {
        return multiply_batch(shape, first / n, out, |index| {
            let image = Blended { planes: x, blend: u, start: index * k * n, width: n };
            (filters(index), Keeping(image, home(packed_x, false)))
        });
    }
    multiply_batch(shape, first / n, out, |index| {
        let mut image = vec![W::ZERO; conv.image_len()];
        x.blend(u, Runs::one(index * image.len(), image.len()), &mut image);
        let patches = move |row, column, out: &mut [W]| conv.patches(&image, row, column, out);
        (filters(index), ByRow(patches))
    });
}

#[cfg(test)]
mod tests {
    use moose_core::plan::{Form, Kernel, Ring};

    use super::*;
    use crate::protocol::harness::*;
    use crate::word::W64;

    #[test]
    fn the_parts_add_up_to_the_product_or_to_twice_it() {
        let world = World::default();
        let inputs = [[3, -4, 5, 0], [7, 2, -6, 9]]
            .map(|it| world.share::<W64>(Form::Replicated, &encoded(&it)));
        let product = |map, rule| {
            let kernel = Kernel::Product { map: Box::new(map), rule };
            Parties::new(kernel, Ring::Z64, 4).opened::<W64>(&inputs, Form::Sum, 64)
        };
        let matmul = || Bilinear::Matmul(Matmul::new(&[2, 2], &[2, 2]).unwrap());
        assert_eq!(product(Bilinear::Elementwise, ProductRule::Exact), [21, -8, -30, 0]);
        assert_eq!(product(matmul(), ProductRule::Exact), [45, -30, 35, 10]);
        assert_eq!(product(matmul(), ProductRule::Doubled), [90, -60, 70, 20]);
    }

    /// The rows cross chunks, and the shapes are those that are read in place.
    #[test]
    fn few_rows_or_columns_multiply_alike_whichever_operand_is_blended() {
        for [m, k, n] in [[1, 170, 211], [2, 170, 211], [211, 170, 1], [211, 170, 2], [9, 170, 211]]
        {
            let values = [m * k, k * n]
                .map(|len| Vec::from_iter((0..len).map(|at| W64::of(at as i128 % 23))));
            let shares = values.each_ref().map(|it| World::default().share(Form::Replicated, it));
            let map = Bilinear::Matmul(Matmul::new(&[m, k], &[k, n]).unwrap());
            let entry = |at: usize| {
                (0..k).fold(W64::ZERO, |sum, it| {
                    sum + values[0][at / n * k + it] * values[1][it * n + at % n]
                })
            };
            for is_blended in [[false, false], [true, false], [false, true]] {
                let mut sums = vec![W64::ZERO; m * n];
                for role in [0, 1, 2] {
                    let pieces = [0, 1].map(|side| match (is_blended[side], &shares[side][role]) {
                        (true, share) => blended(Ring::Z64, role, share).into_chunks(Ring::Z64),
                        (false, share) => share.clone().into_chunks(Ring::Z64),
                    });
                    let operands = pieces.each_ref().map(|it| (Chunks(it), None));
                    let part =
                        bilinear::<W64>(role, operands, &map, ProductRule::Doubled, 1, 0..m * n);
                    sums.iter_mut().zip(part.first::<W64>()).for_each(|(sum, &it)| *sum += it);
                }
                assert!(
                    sums.into_iter().eq((0..m * n).map(|at| entry(at) + entry(at))),
                    "{m} x {n}"
                );
            }
        }
    }
}

//! Rearrangements of elements, described once and applied to host tensors and shares alike.

use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;

use crate::shape::{size, strides};
use crate::threads;

/// Row-major elements that may lie in several pieces.
pub trait Source<T: Clone> {
    /// The piece that holds element `index`, and where in the piece it is.
    fn around(&self, index: usize) -> (&[T], usize);

    /// Appends `count` elements to `out`, from `start` on in steps of `stride`.
    #[inline]
    fn copy(&self, mut start: usize, stride: usize, count: usize, out: &mut Vec<T>) {
        let end = out.len() + count;
        while out.len() < end {
            let (piece, at) = self.around(start);
            let run = &piece[at..piece.len().min(at + (end - out.len() - 1) * stride + 1)];
            let before = out.len();
            match stride {
                1 => out.extend_from_slice(run),
                // A constant stride vectorises, and tournaments make this one common.
                2 => out.extend((0..run.len().div_ceil(2)).map(|index| run[2 * index].clone())),
                _ => out.extend(run.iter().step_by(stride).cloned()),
            }
            start += (out.len() - before) * stride;
        }
    }
}

impl<T: Clone> Source<T> for &[T] {
    fn around(&self, index: usize) -> (&[T], usize) {
        (self, index)
    }
}

/// How the source offset moves along one axis of a result.
#[derive(Clone, Debug, PartialEq, Serialize)]
enum Walk {
    Even {
        len: usize,
        stride: isize,
    },
    /// An offset for each position.
    Listed(Arc<[isize]>),
    /// See [`Pick::Extended`]. The source axis has `extent` positions.
    Extended {
        start: isize,
        step: usize,
        len: usize,
        outside: Outside,
        extent: usize,
        stride: isize,
    },
}

/// What stands at a position outside an axis.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) enum Outside {
    Zero,
    /// The nearest element that is a multiple of `period` away.
    Nearest {
        period: usize,
    },
    /// The elements from the other end.
    Wrap,
    /// The mirror image, without repeating the edge.
    Reflect,
}

impl Outside {
    /// The position in an axis of `extent` that `at` stands for, unless it stands for a zero.
    pub fn position(self, at: isize, extent: usize) -> Option<isize> {
        let (inside, last) = (0..extent as isize, extent as isize - 1);
        let position = match self {
            _ if inside.contains(&at) || extent == 0 => at,
            Outside::Zero => at,
            Outside::Nearest { period } if at < 0 => at.rem_euclid(period as isize),
            Outside::Nearest { period } => last - (last - at).rem_euclid(period as isize),
            Outside::Wrap => at.rem_euclid(inside.end),
            Outside::Reflect => last - (at.rem_euclid((2 * last).max(1)) - last).abs(),
        };
        inside.contains(&position).then_some(position)
    }
}

impl Walk {
    fn len(&self) -> usize {
        match self {
            Walk::Even { len, .. } | Walk::Extended { len, .. } => *len,
            Walk::Listed(offsets) => offsets.len(),
        }
    }

    /// The offset of a position, or `None` where the result is zero.
    fn offset(&self, position: usize) -> Option<isize> {
        match self {
            Walk::Even { stride, .. } => Some(position as isize * stride),
            Walk::Listed(offsets) => Some(offsets[position]),
            &Walk::Extended { start, step, outside, extent, stride, .. } => {
                outside.position(start + (position * step) as isize, extent).map(|at| at * stride)
            }
        }
    }
}

/// Which positions of an axis a result keeps.
#[derive(Clone, Debug)]
pub(crate) enum Pick {
    Every {
        start: usize,
        step: isize,
        len: usize,
    },
    /// As `Every`, going forwards, where some positions may be outside the axis.
    Extended {
        start: isize,
        step: usize,
        len: usize,
        outside: Outside,
    },
    Listed(Vec<usize>),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
enum Rule {
    Gather {
        start: isize,
        walks: Vec<Walk>,
    },
    /// Each row of the result is a row of every source in turn. These are where they end.
    Concat {
        ends: Vec<usize>,
    },
}

/// Where each element of a result comes from.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Layout {
    /// The shape of the result.
    pub shape: Vec<usize>,
    rule: Rule,
}

impl Layout {
    fn gather(shape: Vec<usize>, start: isize, axes: impl IntoIterator<Item = Walk>) -> Layout {
        // Axes that continue one another merge, so that runs are as long as they can be.
        let mut walks = vec![Walk::Even { len: 1, stride: 1 }];
        for walk in axes {
            match (walks.last_mut(), &walk) {
                (_, Walk::Even { len: 1, .. }) => {}
                (Some(last @ Walk::Even { len: 1, .. }), _) => *last = walk,
                (Some(Walk::Even { len: rows, stride: step }), &Walk::Even { len, stride })
                    if *step == stride * len as isize =>
                {
                    (*rows, *step) = (*rows * len, stride);
                }
                _ => walks.push(walk),
            }
        }
        Layout { shape, rule: Rule::Gather { start, walks } }
    }

    /// The same elements under another shape.
    pub(crate) fn reshape(shape: Vec<usize>) -> Layout {
        let len = size(&shape);
        Layout::gather(shape, 0, [Walk::Even { len, stride: 1 }])
    }

    /// The first element of the source, everywhere.
    pub fn fill(shape: &[usize]) -> Layout {
        Layout::broadcast(&[], shape)
    }

    pub(crate) fn permute(from: &[usize], order: &[usize]) -> Layout {
        let strides = strides(from);
        let walks = order.iter().map(|&axis| Walk::Even { len: from[axis], stride: strides[axis] });
        Layout::gather(order.iter().map(|&axis| from[axis]).collect(), 0, walks)
    }

    /// `from` must broadcast to `to`.
    pub(crate) fn broadcast(from: &[usize], to: &[usize]) -> Layout {
        let from = [&vec![1; to.len() - from.len()], from].concat();
        let walks = to.iter().zip(&from).zip(strides(&from));
        let walks = walks
            .map(|((&len, &n), stride)| Walk::Even { len, stride: stride * isize::from(n != 1) });
        Layout::gather(to.to_vec(), 0, walks)
    }

    /// Keeps the positions picked on some axes, and all of the other axes.
    pub(crate) fn pick(from: &[usize], picks: impl IntoIterator<Item = (usize, Pick)>) -> Layout {
        let strides = strides(from);
        let whole = |(&len, &stride)| Walk::Even { len, stride };
        let mut walks: Vec<Walk> = from.iter().zip(&strides).map(whole).collect();
        let mut origin = 0;
        for (axis, pick) in picks {
            let stride = strides[axis];
            walks[axis] = match pick {
                Pick::Every { start, step, len } => {
                    origin += start as isize * stride;
                    Walk::Even { len, stride: if len > 1 { step * stride } else { 0 } }
                }
                Pick::Extended { start, step, len, outside } => {
                    Walk::Extended { start, step, len, outside, extent: from[axis], stride }
                }
                // Then the other axes make long runs.
                Pick::Listed(positions) if positions.len() == 1 => {
                    origin += positions[0] as isize * stride;
                    Walk::Even { len: 1, stride: 0 }
                }
                Pick::Listed(positions) => {
                    Walk::Listed(positions.iter().map(|&at| at as isize * stride).collect())
                }
            };
        }
        Layout::gather(walks.iter().map(Walk::len).collect(), origin, walks)
    }

    /// The shapes must agree except on `axis`.
    pub(crate) fn concat(shapes: &[&[usize]], axis: usize) -> Layout {
        let mut shape = shapes[0].to_vec();
        shape[axis] = shapes.iter().map(|shape| shape[axis]).sum();
        let ends = shapes.iter().scan(0, |end, shape| {
            *end += size(&shape[axis..]);
            Some(*end)
        });
        Layout { shape, rule: Rule::Concat { ends: ends.collect() } }
    }

    /// The same result under another shape of as many elements.
    pub(crate) fn shaped(self, shape: Vec<usize>) -> Layout {
        Layout { shape, ..self }
    }

    /// Whether a source of `len` elements comes out unmoved.
    pub(crate) fn keeps_order(&self, len: usize) -> bool {
        self.rule == Rule::Gather { start: 0, walks: vec![Walk::Even { len, stride: 1 }] }
    }

    /// Whether it only transposes each matrix of its source, into one of `rows x columns`.
    pub(crate) fn transposes(&self, rows: usize, columns: usize) -> bool {
        let count = size(&self.shape) / (rows * columns).max(1);
        count > 0 && self.rule == Layout::permute(&[count, columns, rows], &[0, 2, 1]).rule
    }

    /// The rows of its source, if it only adds rows of `inner` zeros after those.
    pub(crate) fn rows_before_zeros(&self, inner: usize) -> Option<usize> {
        let Rule::Gather { walks, .. } = &self.rule else { return None };
        let &Walk::Extended { len, extent, .. } = walks.first()? else { return None };
        let pick = Pick::Extended { start: 0, step: 1, len, outside: Outside::Zero };
        let is_such = self.rule == Layout::pick(&[extent, inner], [(0, pick)]).rule;
        (is_such && (1..len).contains(&extent)).then_some(extent)
    }

    /// The length of its rows, if neighbouring rows read the same cache lines.
    pub(crate) fn transposed_width(&self) -> Option<usize> {
        match &self.rule {
            Rule::Gather { walks, .. } => transposed_rows(walks).and(walks.last()).map(Walk::len),
            Rule::Concat { .. } => None,
        }
    }

    /// The whole result.
    pub fn apply<T: Clone + Default>(&self, sources: &[impl Source<T>]) -> Vec<T> {
        self.read(sources, 0..size(&self.shape))
    }

    /// As [`Layout::read`], on as many threads as it is worth.
    pub fn read_in_parts<T: Clone + Default + Send>(
        &self,
        sources: &[impl Source<T> + Sync],
        range: Range<usize>,
    ) -> Vec<T> {
        let threads = threads::worth(range.len());
        if threads == 1 {
            return self.read(sources, range);
        }
        // A part is copied while it is in cache, but a transposition needs several rows at once.
        let each = (16 * self.transposed_width().unwrap_or(0)).max(1 << 15);
        let (each, mut out) =
            (each.min(range.len().div_ceil(threads)), vec![T::default(); range.len()]);
        threads::map(out.chunks_mut(each).zip(range.step_by(each)), |(out, start)| {
            out.clone_from_slice(&self.read(sources, start..start + out.len()))
        });
        out
    }

    /// The elements of the result in `range`.
    pub fn read<T: Clone + Default>(
        &self,
        sources: &[impl Source<T>],
        range: Range<usize>,
    ) -> Vec<T> {
        let mut out = Vec::with_capacity(range.len());
        match &self.rule {
            _ if range.is_empty() => {}
            Rule::Gather { start, walks } => gather(&sources[0], *start, walks, range, &mut out),
            // Each source is one column, so its elements are spread out in one pass.
            Rule::Concat { ends } if ends.iter().copied().eq(1..=ends.len()) => {
                let (width, mut column) = (ends.len(), Vec::new());
                out.resize(range.len(), T::default());
                for (first, at) in range.clone().take(width).enumerate() {
                    let count = (range.len() - first).div_ceil(width);
                    sources[at % width].copy(at / width, 1, count, &mut column);
                    let slots = out[first..].iter_mut().step_by(width);
                    slots.zip(column.drain(..)).for_each(|(slot, value)| *slot = value);
                }
            }
            Rule::Concat { ends } => {
                let width = ends[ends.len() - 1];
                while out.len() < range.len() {
                    let at = range.start + out.len();
                    let (row, column) = (at / width, at % width);
                    let source = ends.partition_point(|&end| end <= column);
                    let begin = if source == 0 { 0 } else { ends[source - 1] };
                    let first = row * (ends[source] - begin) + column - begin;
                    let run = (ends[source] - column).min(range.end - at);
                    sources[source].copy(first, 1, run, &mut out);
                }
            }
        }
        out
    }
}

/// Longer strides leave a piece after too few elements for a run to pay.
const LONGEST_STRIDE: isize = 2048;

/// The number of rows that are neighbours in the source, as those of a transposition are.
fn transposed_rows(walks: &[Walk]) -> Option<usize> {
    match walks {
        [.., Walk::Even { len, stride: 1 }, Walk::Even { stride: 4.., .. } | Walk::Listed(_)] => {
            Some(*len)
        }
        _ => None,
    }
}

/// If several axes follow the one along which the source lies, as when all axes of a filter are reversed, the same
/// walks with those as one. That makes it a transposition, which pays if `len` elements are more than a row.
fn with_one_last_axis(walks: &[Walk], len: usize) -> Option<Vec<Walk>> {
    let along = walks.iter().position(|it| matches!(it, Walk::Even { stride: 1, len: 4.. }))?;
    let (outer, inner) = walks.split_at(along + 1);
    if inner.len() < 2 || inner.iter().map(Walk::len).product::<usize>() > len / 2 {
        return None;
    }
    let offsets = inner.iter().try_fold(vec![0], |before: Vec<isize>, walk| {
        let each = before.iter().flat_map(|&base| (0..walk.len()).map(move |at| (base, at)));
        each.map(|(base, at)| Some(base + walk.offset(at)?)).collect::<Option<Vec<_>>>()
    })?;
    Some([outer, &[Walk::Listed(offsets.into())]].concat())
}

/// The rows of a transposition that are made together, so that each cache line is read once.
const ROWS_AT_ONCE: usize = 16;

/// Appends `rows x width` elements. Each column is a run of the source, from its `start`.
fn transpose<T: Clone + Default>(
    source: &impl Source<T>,
    start: impl Fn(usize) -> isize,
    [rows, width]: [usize; 2],
    out: &mut Vec<T>,
) {
    const COLUMNS_AT_ONCE: usize = 64;
    let before = out.len();
    out.resize(before + rows * width, T::default());
    let run = |column: usize, row: usize| {
        let (piece, at) = source.around(start(column) as usize + row);
        &piece[at..]
    };
    let mut runs = Vec::with_capacity(COLUMNS_AT_ONCE);
    for first in (0..width).step_by(COLUMNS_AT_ONCE) {
        runs.clear();
        runs.extend((first..width.min(first + COLUMNS_AT_ONCE)).map(|column| run(column, 0)));
        // The reads of one row do not depend on each other, so their cache misses overlap.
        for (row, line) in out[before..].chunks_mut(width).enumerate() {
            for ((slot, column), values) in line[first..].iter_mut().zip(first..).zip(&runs) {
                *slot = values.get(row).unwrap_or_else(|| &run(column, row)[0]).clone();
            }
        }
    }
}

fn gather<T: Clone + Default>(
    source: &impl Source<T>,
    start: isize,
    walks: &[Walk],
    range: Range<usize>,
    out: &mut Vec<T>,
) {
    let merged = with_one_last_axis(walks, range.len());
    let walks = merged.as_deref().unwrap_or(walks);
    let Some((last, outer)) = walks.split_last() else { return };
    let width = last.len();
    let mut positions = vec![0; outer.len()];
    let mut row = range.start / width;
    for (position, walk) in positions.iter_mut().zip(outer).rev() {
        (row, *position) = (row / walk.len(), row % walk.len());
    }
    // Neighbouring reads are mostly in one piece, so the last piece is tried first.
    let (mut piece, mut piece_start): (&[T], usize) = (&[], 0);
    let mut at = |index: isize| {
        if (index as usize).wrapping_sub(piece_start) >= piece.len() {
            let (found, offset) = source.around(index as usize);
            (piece, piece_start) = (found, index as usize - offset);
        }
        piece[index as usize - piece_start].clone()
    };
    let mut first = range.start % width;
    while out.len() < range.len() {
        let columns = first..width.min(first + range.len() - out.len());
        let offsets = outer.iter().zip(&positions).map(|(walk, &position)| walk.offset(position));
        let base = offsets.sum::<Option<isize>>().map(|offset| start + offset);
        let mut rows = match transposed_rows(walks).zip(positions.last()) {
            Some((len, row)) if first == 0 && base.is_some() => {
                (len - row).min((range.len() - out.len()) / width).clamp(1, ROWS_AT_ONCE)
            }
            _ => 1,
        };
        match (base, last) {
            (Some(base), &Walk::Even { stride, .. }) if rows > 1 => {
                transpose(source, |column| base + column as isize * stride, [rows, width], out)
            }
            (Some(base), Walk::Listed(offsets)) if rows > 1 => {
                transpose(source, |column| base + offsets[column], [rows, width], out)
            }
            (None, _) => out.resize(out.len() + columns.len(), T::default()),
            (Some(base), Walk::Even { stride: 0, .. }) => {
                out.resize(out.len() + columns.len(), at(base))
            }
            (Some(base), &Walk::Even { stride: stride @ 1..=LONGEST_STRIDE, .. }) => {
                let first = base + columns.start as isize * stride;
                source.copy(first as usize, stride as usize, columns.len(), out);
            }
            (Some(base), &Walk::Even { stride, .. }) => {
                out.extend(columns.map(|column| at(base + column as isize * stride)))
            }
            (Some(base), Walk::Listed(offsets)) => {
                out.extend(offsets[columns].iter().map(|offset| at(base + offset)))
            }
            (Some(base), &Walk::Extended { start, step, extent, stride, .. }) => {
                // The columns that are inside the axis are one run of the source.
                let reach = |end: isize| {
                    ((end - start).max(0) as usize).div_ceil(step).clamp(columns.start, columns.end)
                };
                let is_run = (1..=LONGEST_STRIDE).contains(&stride.saturating_mul(step as isize));
                let (from, to) = if is_run {
                    (reach(0), reach(extent as isize))
                } else {
                    (columns.end, columns.end)
                };
                let mut one = |column| {
                    last.offset(column).map_or_else(T::default, |offset| at(base + offset))
                };
                out.extend((columns.start..from).map(&mut one));
                if from < to {
                    let first = base + (start + (from * step) as isize) * stride;
                    source.copy(first as usize, step * stride as usize, to - from, out);
                }
                out.extend((to..columns.end).map(&mut one));
            }
        }
        first = 0;
        for (position, walk) in positions.iter_mut().zip(outer).rev() {
            *position += std::mem::replace(&mut rows, 1);
            if *position < walk.len() {
                break;
            }
            *position = 0;
        }
    }
}

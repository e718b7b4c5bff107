//! Finds the leaf of each tree, and sums the leaves exactly, as integers.
//!
//! Shallow trees are filled out to complete ones, so that a leaf costs one AND. Others get a secret
//! matrix that counts, for each leaf, the tests on its path that went the other way.

use moose_core::{DType, Fixed, Op, Result};

use super::features::{Comparison, Features, Test};
use super::{Aggregate, Forest, Vertex, sets};
use crate::compose::concat;
use crate::magnitudes::exponent_above;
use crate::program::{Class, Value};
use crate::{limits, votes};

/// The most elements in any one table of weights.
const MOST_WEIGHTS: usize = 1 << 28;
/// The most vertices, and the most steps on all paths together.
const MOST_VERTICES: usize = 1 << 24;
/// Sums stay within this many bits, and leaves keep at most this many below the largest.
const SUM_BITS: i32 = 56;
const LEAF_BITS: i32 = 36;
/// Fixed point keeps 20 bits of a largest leaf of 2^this.
const LEAST_USUAL_EXPONENT: i32 = 20 - Fixed::DEFAULT.fraction as i32;

/// The scores of each row, as multiples of `unit`.
pub struct Scores<'p> {
    pub whole: Value<'p>,
    pub unit: f64,
    /// Whether the wide fixed-point type holds any such score, and keeps the leaves' digits.
    is_usual: bool,
}

/// Which leaf each row reaches in each tree.
struct Reached<'p> {
    /// Booleans of shape (leaves of a tree, trees, rows).
    hot: Value<'p>,
    /// The vertex at each position of the first two axes.
    leaves: Vec<Option<usize>>,
}

/// The most levels of branches, and the most leaves, in any tree.
fn measure(forest: &Forest) -> Result<(usize, usize)> {
    let (mut depth, mut most_leaves, mut visited) = (0, 0, 0);
    for &root in &forest.roots {
        let (mut pending, mut leaves) = (vec![(root, 0)], 0);
        while let Some((at, level)) = pending.pop() {
            visited += 1;
            ensure!(level < forest.vertices.len(), "a tree has a cycle");
            ensure!(
                visited <= MOST_VERTICES,
                "the trees have more than {MOST_VERTICES} nodes; train fewer or shallower trees"
            );
            match &forest.vertices[at] {
                Vertex::Branch(branch) => pending.extend(branch.next.map(|next| (next, level + 1))),
                Vertex::Leaf(_) => (leaves, depth) = (leaves + 1, depth.max(level)),
            }
        }
        most_leaves = most_leaves.max(leaves);
    }
    Ok((depth, most_leaves))
}

/// Zeros for a table of weights, unless it would be too large.
pub fn table<T: Clone + Default>(shape: &[usize]) -> Result<Vec<T>> {
    let len = shape.iter().try_fold(1usize, |len, &axis| len.checked_mul(axis));
    let len = len.filter(|&len| len <= MOST_WEIGHTS);
    let large = || {
        error!(
            "the trees need a table of {shape:?} weights, past the limit of {MOST_WEIGHTS}; limit their depth"
        )
    };
    let len = len.ok_or_else(large)?;
    limits::check_memory(len, Class::Weight)?;
    Ok(vec![T::default(); len])
}

/// `x` with its first axis split into these.
fn unflatten<'p>(x: Value<'p>, axes: [usize; 2]) -> Result<Value<'p>> {
    x.reshape_to(concat(&[x.program.ints(&axes.map(|len| len as i64)), x.span(1..2)?], 0)?)
}

/// Complete trees of `depth` levels. The children of position p of n are at p and n + p.
fn complete<'p>(
    features: &Features<'p>,
    forest: &Forest,
    tests: &[Option<Test>],
    depth: usize,
) -> Result<Reached<'p>> {
    let (mut level, mut comparisons) = (forest.roots.clone(), Vec::new());
    for _ in 0..depth {
        let mut children = [Vec::new(), Vec::new()];
        for &at in &level {
            let (comparison, next) = match (&forest.vertices[at], &tests[at]) {
                (Vertex::Branch(branch), Some(test)) => {
                    let ((sign, comparison), [passed, failed]) = (test.terms[0], branch.next);
                    (comparison, if sign > 0 { [passed, failed] } else { [failed, passed] })
                }
                _ => (Comparison::default(), [at, at]),
            };
            comparisons.push(comparison);
            children.iter_mut().zip(next).for_each(|(side, child)| side.push(child));
        }
        level = children.concat();
    }
    // CatBoost's trees have one test for each level, so that is made once.
    let trees = forest.roots.len();
    let of_level = |level: usize| comparisons.chunks(trees).skip((1 << level) - 1).take(1 << level);
    let first = |level: usize| &comparisons[((1 << level) - 1) * trees..][..trees];
    let is_oblivious = (0..depth).all(|level| of_level(level).all(|row| row == first(level)));
    if is_oblivious {
        comparisons = (0..depth).flat_map(first).copied().collect();
    }
    let outcomes = unflatten(features.compare(&comparisons)?, [comparisons.len() / trees, trees])?;
    let root = outcomes.slice(0, 0, 1)?;
    let mut hot = concat(&[root, root.then(Op::LogicalNot)?], 0)?;
    for level in 1..depth as i64 {
        let (start, len) = if is_oblivious { (level, 1) } else { ((1 << level) - 1, 1 << level) };
        let below = hot.with(Op::LogicalAnd, outcomes.slice(0, start, start + len)?)?;
        hot = concat(&[below, hot.with(Op::LogicalXor, below)?], 0)?;
    }
    Ok(Reached { hot, leaves: level.into_iter().map(Some).collect() })
}

/// Trees of any shape, with up to `most_leaves` leaves.
fn by_paths<'p>(
    features: &Features<'p>,
    forest: &Forest,
    tests: &[Option<Test>],
    most_leaves: usize,
) -> Result<Reached<'p>> {
    let trees = forest.roots.len();
    let terms = |at: usize| tests[at].as_ref().map_or(&[][..], |test| &test.terms);
    let children = |at: usize| match &forest.vertices[at] {
        Vertex::Branch(branch) => &branch.next[..],
        Vertex::Leaf(_) => &[],
    };
    let count = |root: usize| {
        let (mut pending, mut count) = (vec![root], 0);
        while let Some(at) = pending.pop() {
            count += terms(at).len();
            pending.extend(children(at));
        }
        count
    };
    let width = forest.roots.iter().map(|&root| count(root)).max().unwrap_or(0).max(1);
    let mut paths = table::<i8>(&[trees, most_leaves, width])?;
    let mut comparisons = table::<Comparison>(&[trees, width])?;
    let (mut wanted, mut leaves) =
        (vec![0i32; trees * most_leaves], vec![None; trees * most_leaves]);
    for (tree, &root) in forest.roots.iter().enumerate() {
        // Each vertex comes with its row of the matrix, and the sum that says every test agreed.
        let (mut pending, mut used, mut leaf) = (vec![(root, vec![0i8; width], 0)], 0, 0);
        while let Some((at, row, sum)) = pending.pop() {
            let Some(test) = &tests[at] else {
                paths[(tree * most_leaves + leaf) * width..][..width].copy_from_slice(&row);
                (wanted[tree * most_leaves + leaf], leaves[leaf * trees + tree]) = (sum, Some(at));
                leaf += 1;
                continue;
            };
            for (&child, (side, agreed)) in children(at).iter().zip([(1, 1), (-1, 0)]) {
                let mut row = row.clone();
                for (column, &(sign, comparison)) in (used..).zip(&test.terms) {
                    (row[column], comparisons[tree * width + column]) =
                        ((side * sign) as i8, comparison);
                }
                pending.push((child, row, sum + agreed - side * test.constant));
            }
            used += test.terms.len();
        }
    }
    let program = features.keys.program;
    let outcomes =
        unflatten(features.compare(&comparisons)?, [trees, width])?.cast(DType::Int64)?;
    let sums = program.weight(&[trees, most_leaves, width], paths)?.with(Op::Matmul, outcomes)?;
    let hot = sums.with(Op::Equal, program.weight(&[trees, most_leaves, 1], wanted)?)?;
    Ok(Reached { hot: hot.permute(&[1, 0, 2])?, leaves })
}

fn reach<'p>(x: Value<'p>, forest: &Forest) -> Result<Reached<'p>> {
    ensure!(!forest.roots.is_empty(), "it has no trees");
    let (mut features, (depth, most_leaves)) = (Features::new(x, forest)?, measure(forest)?);
    let tests = sets::tests(&mut features, forest)?;
    // A leaf of a complete tree costs about half as much.
    let is_shallow = depth <= (2 * most_leaves).ilog2() as usize;
    match is_shallow && tests.iter().flatten().all(|test| test.terms.len() == 1) {
        true => complete(&features, forest, &tests, depth.max(1)),
        false => by_paths(&features, forest, &tests, most_leaves),
    }
}

impl<'p> Scores<'p> {
    /// The scores of the rows of `x`. There is a `base` for each of `targets`, or for none.
    pub fn new(
        x: Value<'p>,
        forest: &Forest,
        targets: usize,
        aggregate: Aggregate,
        base: &[f64],
    ) -> Result<Scores<'p>> {
        ensure!(
            [0, targets].contains(&base.len()),
            "{} base values do not match {targets} scores",
            base.len()
        );
        ensure!(
            forest.leaf_values().all(|(target, _)| target < targets),
            "a leaf names a score that does not exist"
        );
        let (Reached { hot, leaves }, trees) = (reach(x, forest)?, forest.roots.len());
        let is_extreme = matches!(aggregate, Aggregate::Min | Aggregate::Max);
        let share = if aggregate == Aggregate::Average { 1.0 / trees as f64 } else { 1.0 };
        let mut values = table::<f64>(&[targets, leaves.len()])?;
        for (position, leaf) in leaves.iter().enumerate() {
            let Some(Vertex::Leaf(named)) = leaf.map(|at| &forest.vertices[at]) else { continue };
            let names_each =
                || named.len() == targets && (0..targets).all(|t| named.iter().any(|v| v.0 == t));
            ensure!(
                !is_extreme || names_each(),
                "MIN and MAX need one value for every target in every leaf; use SUM or AVERAGE"
            );
            for &(target, value) in named {
                values[target * leaves.len() + position] += value * share;
            }
        }
        ensure!(
            values.iter().chain(base).all(|value| value.is_finite()),
            "a leaf is NaN or infinite; train on finite targets"
        );
        let largest =
            values.iter().chain(base).fold(0.0, |largest, value| value.abs().max(largest));
        let bits = (SUM_BITS - exponent_above(leaves.len() as f64)).min(LEAF_BITS);
        let unit = 2f64.powi(exponent_above(largest) - bits);
        let least = base.iter().map(|value| value.abs()).reduce(f64::min).unwrap_or(0.0).max(1.0);
        let survives = |value: &f64| {
            ((value / unit).round() * unit - value).abs() <= 1e-4 * value.abs().max(least)
        };
        ensure!(
            values.iter().all(survives),
            "its leaves range too widely to be summed: the largest is {largest:e}; scale or transform the target, and train again"
        );
        let whole = |shape: &[usize], values: &[f64]| {
            x.program
                .weight(shape, values.iter().map(|value| (value / unit).round() as i64).collect())
        };
        let (values, hot) = (whole(&[targets, leaves.len()], &values)?, hot.cast(DType::Int64)?);
        let mut totals = if is_extreme {
            let by_tree =
                values.reshape(&[targets as i64, -1, trees as i64])?.permute(&[2, 0, 1])?;
            let (axis, keepdims) = (Some(vec![0]), false);
            let op = if aggregate == Aggregate::Min {
                Op::Min { axis, keepdims }
            } else {
                Op::Max { axis, keepdims }
            };
            by_tree.with(Op::Matmul, hot.permute(&[1, 0, 2])?)?.then(op)?
        } else {
            values.with(
                Op::Matmul,
                hot.reshape_to(concat(&[hot.span(0..2)?, hot.span(2..3)?], 0)?)?,
            )?
        };
        if !base.is_empty() {
            totals = (totals + whole(&[targets, 1], base)?)?;
        }
        let terms = if is_extreme { 1 } else { trees } + usize::from(!base.is_empty());
        let most = exponent_above(largest) + exponent_above(terms as f64);
        let is_usual = exponent_above(largest) >= LEAST_USUAL_EXPONENT
            && most <= Fixed::DEFAULT.integer as i32;
        Ok(Scores { whole: totals.transposed()?, unit, is_usual })
    }

    /// `whole`, for votes among `classes`, with [ties](crate::votes) made to go to the first.
    pub fn favouring_earlier(&self, classes: usize) -> Result<Value<'p>> {
        // Tiny leaves have tiny rounding, so the step stays far below the largest.
        let step = (votes::STEP / self.unit).min(2f64.powi(LEAF_BITS - 16)) as i64;
        let steps = (0..classes as i64).map(|class| class.min(votes::MOST_STEPS) * step);
        self.whole - self.whole.program.ints(&steps.collect::<Vec<_>>())
    }

    pub fn real(&self, dtype: DType) -> Result<Value<'p>> {
        let sums = self.whole.cast(DType::Float64)?;
        sums.program.sums_of_leaves.borrow_mut().insert(sums.id, self.is_usual);
        (sums * self.unit)?.cast(dtype)
    }
}

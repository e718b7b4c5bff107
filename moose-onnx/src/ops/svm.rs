//! Support vector machines. With a linear kernel their owner sums the support vectors into weights.
//! With any other, the kernel's kind and degree and the number of vectors are public.

use moose_core::{DType, Op, Result, host};

use super::classical::{Transform, dense, label_at, labels, rows};
use super::{Entry, coupling};
use crate::compose::concat;
use crate::node::Node;
use crate::program::{Class, Value};

/// Voting takes memory in the cube of the number of classes.
const MOST_CLASSES: usize = 256;
const MOST_DEGREE: f64 = 64.0;

pub const OPS: &[Entry] = &[
    (
        "SVMRegressor",
        1,
        "coefficients kernel_params kernel_type n_supports one_class post_transform rho support_vectors",
        regressor,
    ),
    (
        "SVMClassifier",
        1,
        "classlabels_ints classlabels_strings coefficients kernel_params kernel_type post_transform prob_a prob_b rho support_vectors vectors_per_class",
        classifier,
    ),
];

/// The node's `count` support vectors, as the rows of a matrix.
fn support<'p>(node: &Node<'_, 'p>, count: usize) -> Result<Value<'p>> {
    let vectors = node.floats("support_vectors")?;
    ensure!(
        !vectors.is_empty() && vectors.len().is_multiple_of(count),
        "the support vectors do not match their count"
    );
    node.program.weight(&[count, vectors.len() / count], vectors)
}

/// The scores of each row. `coefficients` has a row for each support vector, and a column for each score.
fn scores<'p>(node: &Node<'_, 'p>, coefficients: Value<'p>) -> Result<Value<'p>> {
    ensure!(
        Transform::of(node)? == Transform::None,
        "a post_transform is not supported; set it to NONE, and follow the node with a Sigmoid or Softmax"
    );
    let [count, width] = [0, 1].map(|axis| coefficients.lengths()[axis]);
    let (x, vectors, rho) = (rows(node)?, support(node, count)?, node.floats("rho")?);
    let sums = match node.text("kernel_type", "LINEAR")?.as_str() {
        "LINEAR" => x.with(Op::Matmul, vectors.transposed()?.with(Op::Matmul, coefficients)?)?,
        kind => kernel(node, kind, x, vectors)?.with(Op::Matmul, coefficients)?,
    };
    ensure!([0, width].contains(&rho.len()), "`rho` does not match the scores");
    let sums = sums.cast(DType::Float32)?;
    if rho.is_empty() {
        return Ok(sums);
    }
    sums + node.program.weight(&[width], rho)?.cast(DType::Float32)?
}

/// The kernel of each row of `x` with each of `vectors`.
fn kernel<'p>(
    node: &Node<'_, 'p>,
    kind: &str,
    x: Value<'p>,
    vectors: Value<'p>,
) -> Result<Value<'p>> {
    let &[gamma, offset, degree] = &node.floats("kernel_params")?[..] else {
        bail!("`kernel_params` must be gamma, coef0 and the degree")
    };
    let weight = |number: f64| node.program.weight(&[], vec![number]);
    let product = || x.with(Op::Matmul, (vectors.transposed()? * gamma)?)? + weight(offset)?;
    // Nothing shows the size of a kernel's values.
    node.program.needs_fine_weights.set(true);
    match kind {
        "SIGMOID" => product()?.then(Op::Tanh),
        "POLY" => {
            let is_usual = degree.fract() == 0.0 && (0.0..=MOST_DEGREE).contains(&degree);
            ensure!(
                is_usual,
                "the degree must be a whole number up to {MOST_DEGREE}, not {degree}"
            );
            product()?.against(Op::Pow, degree)
        }
        "RBF" => {
            // |x - v|^2 is |x|^2 - 2 x v + |v|^2, which cancels least about the vectors' mean.
            let mean = vectors.then(Op::Mean { axis: Some(vec![0]), keepdims: false })?;
            let (x, vectors) = ((x.cast(DType::Float64)? - mean)?, (vectors - mean)?.transposed()?);
            let lengths = vectors.then(Op::Square)?.sum(0, true)?;
            let ones = lengths.like(1.0)?.broadcast_to(lengths.shape()?)?;
            let weights = (concat(&[(vectors * -2.0)?, ones], 0)? * -gamma)?;
            let terms = concat(&[x, x.then(Op::Square)?.sum(1, true)?], 1)?;
            (terms.with(Op::Matmul, weights)? + (lengths * -gamma)?)?.then(Op::Exp)
        }
        _ => bail!("kernel {kind:?} is not supported"),
    }
}

fn regressor<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (coefficients, count) = (node.floats("coefficients")?, node.int("n_supports", 0)?);
    let score = if count > 0 {
        ensure!(count == coefficients.len() as i64, "`n_supports` does not match the coefficients");
        scores(node, node.program.weight(&[coefficients.len(), 1], coefficients)?)?
    } else {
        ensure!(
            Transform::of(node)? == Transform::None,
            "a post_transform is not supported; set it to NONE, and follow the node with a Sigmoid or Softmax"
        );
        dense(rows(node)?, coefficients, 1, node.floats("rho")?)?
    };
    match node.flag("one_class", false)? {
        true => score.against(Op::Greater, 0.0)?.choose(score.like(1.0)?, score.like(-1.0)?),
        false => Ok(score),
    }
}

/// What each support vector counts for in the score of each of `pairs`. Which class it belongs to shows
/// only in those zeros, and so stays secret.
fn coefficients<'p>(
    node: &Node<'_, 'p>,
    pairs: &[[usize; 2]],
    classes: usize,
) -> Result<Value<'p>> {
    let (given, counts) = (node.floats("coefficients")?, node.ints("vectors_per_class")?);
    let mut starts = vec![0usize];
    for count in counts.unwrap_or_default() {
        starts.push(starts[starts.len() - 1].saturating_add(count as usize));
    }
    let total = starts[starts.len() - 1];
    let agrees = starts.len() == classes + 1 && total.checked_mul(classes - 1) == Some(given.len());
    ensure!(agrees, "the coefficients do not match `vectors_per_class`");
    crate::limits::check_memory(total * pairs.len(), Class::Weight)?;
    let mut all = vec![0.0; total * pairs.len()];
    for (at, &[first, second]) in pairs.iter().enumerate() {
        for (class, row) in [(first, second - 1), (second, first)] {
            for vector in starts[class]..starts[class + 1] {
                all[vector * pairs.len() + at] = given[row * total + vector];
            }
        }
    }
    node.program.weight(&[total, pairs.len()], all)
}

/// Each pair of classes has a score, which is a vote for the first if positive, else for the second.
fn classifier<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (program, labels) = (node.program, labels(node, "classlabels_ints")?);
    let classes = labels.len();
    ensure!((2..=MOST_CLASSES).contains(&classes), "it needs 2 to {MOST_CLASSES} classes");
    let pairs = Vec::from_iter((0..classes).flat_map(|a| (a + 1..classes).map(move |b| [a, b])));
    let scores = scores(node, coefficients(node, &pairs, classes)?)?;
    node.also(match [node.floats("prob_a")?, node.floats("prob_b")?] {
        [slopes, _] if slopes.is_empty() && classes == 2 => Transform::None.of_margin(scores)?,
        [slopes, _] if slopes.is_empty() => scores,
        // Platt's sigmoid of each score gives the chance of the pair's second class.
        [slopes, offsets] => {
            let weight = |values| program.weight(&[pairs.len()], values)?.then(Op::Negative);
            coupling::chances(((scores * weight(slopes)?)? + weight(offsets)?)?, &pairs, classes)?
        }
    });
    let ballots = pairs.iter().flat_map(|&[first, second]| {
        (0..classes).map(move |class| i64::from(class == first) - i64::from(class == second))
    });
    let ballots = host::shaped(&[pairs.len(), classes], ballots.collect());
    let votes = scores.against(Op::Greater, 0.0)?.cast(DType::Int64)?;
    let gained = votes.with(Op::Matmul, program.constant(ballots, Class::Literal))?;
    // With no positive score, each class has the votes of its pairs with earlier ones.
    label_at(&labels, (gained + program.scalar(classes as i64).arange()?)?.argmax(1)?)
}

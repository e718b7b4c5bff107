//! Support vector machines with a linear kernel. Their owner sums the support vectors into weights.

use moose_core::{DType, Op, Result};

use super::Entry;
use super::classical::{Transform, dense, label_at, labels, rows};
use crate::node::Node;
use crate::program::{Class, Value};

/// Voting takes memory in the cube of the number of classes.
const MOST_CLASSES: usize = 256;

// A linear kernel has no use for `kernel_params`.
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

fn check_linear(node: &Node) -> Result<()> {
    let kernel = node.text("kernel_type", "LINEAR")?;
    ensure!(kernel == "LINEAR", "kernel {kernel:?} is not supported");
    ensure!(Transform::of(node)? == Transform::None, "a post_transform is not supported");
    Ok(())
}

/// The sum of `vectors`, each of `width` elements, times their `coefficients`.
fn combined(coefficients: &[f64], vectors: &[f64], width: usize) -> Vec<f64> {
    let column =
        |at: usize| coefficients.iter().zip(vectors.chunks(width)).map(|(c, v)| c * v[at]).sum();
    (0..width).map(column).collect()
}

/// The support vectors, and the number of elements in each.
fn support(node: &Node, count: usize) -> Result<(Vec<f64>, usize)> {
    let vectors = node.floats("support_vectors")?;
    ensure!(
        !vectors.is_empty() && vectors.len().is_multiple_of(count),
        "the support vectors do not match their count"
    );
    let width = vectors.len() / count;
    Ok((vectors, width))
}

fn regressor<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    check_linear(node)?;
    let mut weights = node.floats("coefficients")?;
    if node.int("n_supports", 0)? > 0 {
        ensure!(
            node.int("n_supports", 0)? == weights.len() as i64,
            "`n_supports` does not match the coefficients"
        );
        let (vectors, width) = support(node, weights.len())?;
        weights = combined(&weights, &vectors, width);
    }
    let score = dense(rows(node)?, weights, 1, node.floats("rho")?)?;
    match node.flag("one_class", false)? {
        true => score.against(Op::Greater, 0.0)?.choose(score.like(1.0)?, score.like(-1.0)?),
        false => Ok(score),
    }
}

/// Each pair of classes has a score, which is a vote for the first if positive, else for the second.
fn classifier<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    check_linear(node)?;
    ensure!(node.floats("prob_a")?.is_empty(), "calibrated probabilities are not supported");
    let (labels, coefficients) = (labels(node, "classlabels_ints")?, node.floats("coefficients")?);
    let (classes, counts) = (labels.len(), node.ints("vectors_per_class")?.unwrap_or_default());
    ensure!((2..=MOST_CLASSES).contains(&classes), "it needs 2 to {MOST_CLASSES} classes");
    let mut starts = vec![0usize];
    for &count in &counts {
        starts.push(starts[starts.len() - 1].saturating_add(count as usize));
    }
    let total = starts[counts.len()];
    let agrees =
        counts.len() == classes && total.checked_mul(classes - 1) == Some(coefficients.len());
    ensure!(agrees, "the coefficients do not match `vectors_per_class`");
    let (vectors, width) = support(node, total)?;
    let part = |class: usize, row: usize| {
        combined(
            &coefficients[row * total..][starts[class]..starts[class + 1]],
            &vectors[starts[class] * width..],
            width,
        )
    };
    let (mut weights, mut ballots) = (Vec::new(), Vec::new());
    for (first, second) in (0..classes).flat_map(|a| (a + 1..classes).map(move |b| (a, b))) {
        weights.extend(part(first, second - 1).iter().zip(part(second, first)).map(|(a, b)| a + b));
        ballots.extend(
            (0..classes).map(|class| i64::from(class == first) - i64::from(class == second)),
        );
    }
    let pairs = ballots.len() / classes;
    let scores = dense(rows(node)?, weights, pairs as i64, node.floats("rho")?)?;
    node.also(if classes == 2 { Transform::None.of_margin(scores)? } else { scores });
    let ballots =
        node.program.constant(moose_core::host::shaped(&[pairs, classes], ballots), Class::Literal);
    let gained = scores.against(Op::Greater, 0.0)?.cast(DType::Int64)?.with(Op::Matmul, ballots)?;
    // With no positive score, each class has the votes of its pairs with earlier ones.
    label_at(&labels, (gained + node.program.scalar(classes as i64).arange()?)?.argmax(1)?)
}

//! Linear models and the steps of pipelines. Where ONNX leaves a case open, onnxruntime decides.

use std::f64::consts::{PI, SQRT_2};

use moose_core::{DType, Op, Result, host};

use super::elementwise::compare;
use super::layout::flatten;
use super::{ANY, Entry, vectors};
use crate::compose::concat;
use crate::missing::impute;
use crate::node::Node;
use crate::program::{Class, Value};
use crate::texts::Texts;
use crate::{stable, trees};

pub const OPS: &[Entry] = &[
    ("LinearRegressor", 1, "coefficients intercepts post_transform targets", |n| {
        let scores = dense(
            rows(n)?,
            n.floats("coefficients")?,
            n.int("targets", 1)?,
            n.floats("intercepts")?,
        )?;
        Transform::of(n)?.of_regression(scores)
    }),
    // `multi_class` only records how the model was trained.
    (
        "LinearClassifier",
        1,
        "classlabels_ints classlabels_strings coefficients intercepts multi_class post_transform",
        linear_classifier,
    ),
    ("Scaler", 1, "offset scale", |n| {
        let x = n.input(0)?;
        let x = if x.dtype().is_float() { x } else { x.cast(DType::Float32)? };
        ((x - vector(x, n.floats("offset")?)?)? * vector(x, n.floats("scale")?)?)?
            .cast(DType::Float32)
    }),
    ("Normalizer", 1, "norm", normalise),
    ("Binarizer", 1, "threshold", |n| {
        let (x, threshold) = (n.input(0)?, n.float("threshold", 0.0)?);
        let is_above = match trees::columns_above(x, threshold)? {
            Some(flags) => flags,
            None => {
                if x.dtype().is_float() && x.class() == Class::Secret {
                    n.program.note(
                        "A binarizer compares in secret, so a feature within rounding of its \
                         threshold may fall on either side.",
                    );
                }
                let dtype = if x.dtype().is_float() { x.dtype() } else { DType::Float64 };
                let threshold = n.program.weight(&[], vec![threshold])?.cast(dtype)?;
                compare(Op::Greater, x.cast(dtype)?, threshold)?
            }
        };
        is_above.cast(x.dtype())
    }),
    (
        "Imputer",
        1,
        "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64",
        imputer,
    ),
    ("FeatureVectorizer", ANY, "inputdimensions", |n| {
        let widths = n.ints("inputdimensions")?.unwrap_or_default();
        ensure!(widths.len() == n.inputs.len(), "`inputdimensions` does not match the inputs");
        let mut parts = Vec::new();
        for (x, width) in n.all()?.into_iter().zip(widths) {
            let x = flatten(x.raised(2)?, 1)?;
            ensure!(x.length(1)? as i64 == width, "an input does not have its {width} columns");
            parts.push(x.cast(DType::Float32)?);
        }
        concat(&parts, 1)
    }),
    ("ArrayFeatureExtractor", 2, "", extract),
    // The scores stay a tensor, whose columns are in the order of these labels.
    ("ZipMap", 1, "classlabels_int64s classlabels_strings", |n| n.input(0)),
];

/// A function of scores.
#[derive(Clone, Copy, PartialEq)]
pub enum Transform {
    None,
    Softmax,
    Logistic,
    SoftmaxZero,
    Probit,
}

impl Transform {
    /// In the order that `TreeEnsemble` numbers them.
    pub const ALL: [(&str, Transform); 5] = [
        ("NONE", Transform::None),
        ("SOFTMAX", Transform::Softmax),
        ("LOGISTIC", Transform::Logistic),
        ("SOFTMAX_ZERO", Transform::SoftmaxZero),
        ("PROBIT", Transform::Probit),
    ];

    pub fn of(node: &Node) -> Result<Transform> {
        let name = node.text("post_transform", "NONE")?;
        let found = Transform::ALL.iter().find(|each| each.0 == name).map(|each| each.1);
        found.ok_or_else(|| error!("post_transform {name:?} is not supported; set it to NONE, and follow the node with a Sigmoid or Softmax"))
    }

    pub fn apply(self, scores: Value) -> Result<Value> {
        match self {
            Transform::None => Ok(scores),
            Transform::Softmax => scores.then(Op::Softmax { axis: -1 }),
            Transform::Logistic => scores.then(Op::Sigmoid),
            Transform::SoftmaxZero => scores
                .with(Op::Softmax { axis: -1 }, scores.then(Op::Abs)?.against(Op::Greater, 1e-7)?),
            Transform::Probit => probit(scores),
        }
    }

    /// As `apply`, for scores that may be a single column.
    pub fn of_regression(self, scores: Value) -> Result<Value> {
        let is_softmax = matches!(self, Transform::Softmax | Transform::SoftmaxZero);
        ensure!(
            !is_softmax || scores.length(1)? > 1,
            "a softmax of one score is not supported; set it to NONE, and follow the node with a Sigmoid or Softmax"
        );
        self.apply(scores)
    }

    /// The scores of two classes, from a column whose sign tells them apart.
    pub fn of_margin(self, margin: Value) -> Result<Value> {
        match self {
            Transform::None => concat(&[margin.then(Op::Negative)?, margin], 1),
            Transform::Logistic => complemented(margin.then(Op::Sigmoid)?),
            _ => bail!(
                "this post_transform is not supported for one score and two classes; set it to NONE, and follow the node with a Sigmoid or Softmax"
            ),
        }
    }
}

/// The probabilities of two classes, from a column with those of the second.
pub fn complemented(second: Value) -> Result<Value> {
    concat(&[(second.like(1.0)? - second)?, second], 1)
}

/// The normal quantile by Winitzki's formula for the inverse of erf, which onnxruntime uses too.
fn probit(p: Value) -> Result<Value> {
    const A: f64 = 0.147;
    let x = ((p * 2.0)? - 1.0)?;
    let log = (x.like(1.0)? - x.then(Op::Square)?)?.then(Op::Log)?;
    let (v, w) = (((log * 0.5)? + 2.0 / (PI * A))?, (log / -A)?.then(Op::Relu)?);
    let square = (w / ((v.then(Op::Square)? + w)?.then(Op::Sqrt)? + v)?)?.then(Op::Relu)?;
    (square.then(Op::Sqrt)? * x.then(Op::Sign)?)? * SQRT_2
}

/// The node's input as a matrix. A vector is one row.
pub fn matrix<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    match node.input(0)? {
        x if x.rank() == 1 => x.unsqueeze(0),
        x if x.rank() == 2 => Ok(x),
        _ => bail!("the input must be a vector or a matrix"),
    }
}

/// The node's input as a matrix of float32.
pub fn rows<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    matrix(node)?.cast(DType::Float32)
}

/// Weights for the columns of `x`.
fn vector(x: Value, values: Vec<f64>) -> Result<Value> {
    ensure!(!values.is_empty(), "its values are missing");
    x.program.weight(&[values.len()], values)?.cast(x.dtype())
}

/// `count` scores for each row. The coefficients of each score are together.
pub fn dense(x: Value, coefficients: Vec<f64>, count: i64, intercepts: Vec<f64>) -> Result<Value> {
    ensure!(
        count > 0 && [0, count as usize].contains(&intercepts.len()),
        "the intercepts do not match the scores"
    );
    let weights =
        x.program.weight(&[count as usize, coefficients.len() / count as usize], coefficients)?;
    let scores = x.with(Op::Matmul, weights.transposed()?)?.cast(x.dtype())?;
    if intercepts.is_empty() { Ok(scores) } else { scores + vector(scores, intercepts)? }
}

/// The labels of a classifier.
pub enum Labels {
    Integers(Vec<i64>),
    Strings(Vec<String>),
}

impl Labels {
    pub fn len(&self) -> usize {
        match self {
            Labels::Integers(all) => all.len(),
            Labels::Strings(all) => all.len(),
        }
    }
}

/// The node's labels. If they are integers, they are its `attribute`.
pub fn labels(node: &Node, attribute: &str) -> Result<Labels> {
    match (node.texts("classlabels_strings")?, node.ints(attribute)?.unwrap_or_default()) {
        (strings, _) if !strings.is_empty() => Ok(Labels::Strings(strings)),
        (_, integers) if !integers.is_empty() => Ok(Labels::Integers(integers)),
        _ => bail!("it has no class labels"),
    }
}

/// The labels at `positions`.
pub fn label_at<'p>(labels: &Labels, positions: Value<'p>) -> Result<Value<'p>> {
    let positions = positions.cast(DType::Int64)?.reshape(&[-1])?;
    match labels {
        Labels::Strings(all) => Texts::Labels(all.clone()).of(positions),
        Labels::Integers(all) if are_positions(all) => Ok(positions),
        Labels::Integers(all) => positions.program.ints(all).take(0, positions),
    }
}

fn are_positions(labels: &[i64]) -> bool {
    labels.iter().copied().eq(0..labels.len() as i64)
}

fn linear_classifier<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (labels, transform) = (labels(node, "classlabels_ints")?, Transform::of(node)?);
    let intercepts = node.floats("intercepts")?;
    let count = if intercepts.is_empty() { labels.len() } else { intercepts.len() };
    let coefficients = node.floats("coefficients")?;
    let are_opposite = |all: &[f64]| {
        let (first, second) = all.split_at(all.len() / 2);
        first.iter().map(|x| -x).eq(second.iter().copied())
    };
    let is_margin = count == 2 && are_opposite(&coefficients) && are_opposite(&intercepts);
    // skl2onnx writes one margin as two opposite scores, of which the second tells all.
    if is_margin && labels.len() == 2 && matches!(transform, Transform::None | Transform::Logistic)
    {
        let second = |all: &[f64]| all[all.len() / 2..].to_vec();
        let margin = dense(rows(node)?, second(&coefficients), 1, second(&intercepts))?;
        node.also(transform.of_margin(margin)?);
        return label_at(&labels, margin.against(Op::Greater, 0.0)?);
    }
    let scores = dense(rows(node)?, coefficients, count as i64, intercepts)?;
    if (count, labels.len()) == (1, 2) {
        // Without a transform onnxruntime takes the one score for a probability.
        node.also(if transform == Transform::None {
            complemented(scores)
        } else {
            transform.of_margin(scores)
        }?);
        return label_at(&labels, scores.against(Op::Greater, 0.0)?);
    }
    ensure!(
        count == labels.len() && count > 1,
        "{count} scores do not match {} classes",
        labels.len()
    );
    node.also(transform.apply(scores)?);
    label_at(&labels, scores.argmax(1)?)
}

/// A row whose norm is zero stays as it is.
fn normalise<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let x = node.input(0)?.cast(DType::Float32)?;
    ensure!(matches!(x.rank(), 1 | 2), "the input must be a vector or a matrix");
    let kind = node.text("norm", "MAX")?;
    // The chances of one class against the rest may all round to zero, but their logarithms do not.
    if let ("L1", Some(scores)) = (kind.as_str(), stable::scores_of_many(x)?) {
        return stable::normalised_sigmoids(scores, -1)?.cast(DType::Float32);
    }
    let sums_to_one = match x.origin() {
        Some((Op::Softmax { axis: -1 }, _)) => true,
        Some((Op::Concat { axis: Some(1 | -1) }, parts)) if stable::is_pair(x) => {
            let is_chance = matches!(parts[1].origin(), Some((Op::Sigmoid, _)));
            is_chance && x.rank() == 2 && x.length(1)? == 2
        }
        _ => false,
    };
    if kind == "L1" && sums_to_one {
        return Ok(x);
    }
    let norm = match kind.as_str() {
        "MAX" => x.then(Op::Max { axis: Some(vec![-1]), keepdims: true })?,
        "L1" => vectors::norm(x, 1, -1)?,
        "L2" => vectors::norm(x, 2, -1)?,
        norm => bail!("norm {norm:?} is not supported"),
    };
    vectors::over_norm(x, norm)
}

fn imputer<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let x = node.input(0)?;
    if !x.dtype().is_float() {
        let fill = node.ints("imputed_value_int64s")?.unwrap_or_default();
        let fill = node.program.weight(&[fill.len()], fill)?.cast(x.dtype())?;
        return x
            .with(Op::Equal, node.program.scalar(node.int("replaced_value_int64", 0)?))?
            .choose(fill, x);
    }
    let fill = vector(x, node.floats("imputed_value_floats")?)?;
    let replaced = x.like(node.float("replaced_value_float", 0.0)?)?;
    match x.before_picks(&|clear| clear.beside(Op::Equal, &[replaced]))? {
        _ if replaced.number().is_some_and(f64::is_nan) => impute(x, fill),
        Some(is_replaced) => is_replaced.choose(fill, x),
        None => x.with(Op::Equal, replaced)?.choose(fill, x),
    }
}

/// Picks along the last axis, and gives a matrix even for a vector.
fn extract<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (x, given) = (node.input(0)?, node.input(1)?);
    let positions = given.reshape(&[-1])?;
    let picked = match given.origin() {
        Some((Op::Argmax { axis: Some(axis), .. }, scores)) => {
            let labels = x.tensor().filter(|_| x.rank() == 1 && x.dtype().is_integer());
            let is_needless = labels.is_some_and(|all| are_positions(&host::to::<i64>(&all)))
                && scores[0].length(axis)? == x.lengths()[0];
            if is_needless && x.dtype() == DType::Int64 {
                positions
            } else {
                x.take(-1, positions)?
            }
        }
        // Any other table was learnt, as the classes of a neighbour search's training rows were.
        _ if given.class() == Class::Secret => x.concealed().take(-1, positions)?,
        _ => x.take(-1, positions)?.rather_at_owner()?,
    };
    if x.rank() == 1 { picked.unsqueeze(0) } else { Ok(picked) }
}

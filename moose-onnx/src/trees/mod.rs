//! Trees, forests and boosted ensembles.
//!
//! Every test of every tree is evaluated, so the work says nothing of the path. Features,
//! thresholds and leaves are weights, and all trees are padded to one size.

mod coded;
mod columns;
mod encoders;
mod evaluate;
mod features;
mod parse;
mod sets;

use moose_core::{DType, Op, Result};

pub use self::encoders::{columns_above, columns_among};
use self::evaluate::Scores;
use crate::node::Node;
use crate::ops::Entry;
use crate::ops::classical::{Transform, complemented, label_at, labels, matrix};
use crate::program::Value;

// Hit rates are hints for laying trees out in memory.
macro_rules! attributes {
    ($own:literal) => {
        concat!(
            "base_values base_values_as_tensor nodes_falsenodeids nodes_featureids nodes_hitrates \
             nodes_hitrates_as_tensor nodes_missing_value_tracks_true nodes_modes nodes_nodeids \
             nodes_treeids nodes_truenodeids nodes_values nodes_values_as_tensor post_transform ",
            $own
        )
    };
}

pub const OPS: &[Entry] = &[
    (
        "TreeEnsembleRegressor",
        1,
        attributes!(
            "aggregate_function n_targets target_ids target_nodeids target_treeids target_weights \
             target_weights_as_tensor"
        ),
        regressor,
    ),
    (
        "TreeEnsembleClassifier",
        1,
        attributes!(
            "class_ids class_nodeids class_treeids class_weights class_weights_as_tensor \
             classlabels_int64s classlabels_strings"
        ),
        classifier,
    ),
    (
        "TreeEnsemble",
        1,
        "aggregate_function leaf_targetids leaf_weights membership_values n_targets \
         nodes_falseleafs nodes_falsenodeids nodes_featureids nodes_hitrates \
         nodes_missing_value_tracks_true nodes_modes nodes_splits nodes_trueleafs \
         nodes_truenodeids post_transform tree_roots",
        ensemble,
    ),
];

/// How a feature is tested.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    AtMost,
    Below,
    AtLeast,
    Above,
    Equal,
    Unequal,
    Member,
}

#[derive(Clone)]
struct Branch {
    feature: usize,
    mode: Mode,
    /// The threshold, or the members of the set.
    values: Vec<f64>,
    /// Whether a NaN passes the test.
    passes_missing: bool,
    /// The vertices for rows that pass and for rows that fail.
    next: [usize; 2],
}

#[derive(Clone)]
enum Vertex {
    Branch(Branch),
    /// What it adds to each target that it names.
    Leaf(Vec<(usize, f64)>),
}

impl Vertex {
    fn branch(&self) -> Option<&Branch> {
        if let Vertex::Branch(branch) = self { Some(branch) } else { None }
    }
}

struct Forest {
    vertices: Vec<Vertex>,
    roots: Vec<usize>,
}

/// How the trees' values make a score.
#[derive(Clone, Copy, PartialEq)]
enum Aggregate {
    Average,
    Sum,
    Min,
    Max,
}

/// In the order that `TreeEnsemble` numbers them.
const AGGREGATES: [(&str, Aggregate); 4] = [
    ("AVERAGE", Aggregate::Average),
    ("SUM", Aggregate::Sum),
    ("MIN", Aggregate::Min),
    ("MAX", Aggregate::Max),
];

impl Forest {
    fn branches(&self) -> impl Iterator<Item = &Branch> {
        self.vertices.iter().filter_map(Vertex::branch)
    }

    /// The median magnitude of the thresholds of each of `count` features.
    fn usual_thresholds(&self, count: usize) -> impl Iterator<Item = f64> {
        let mut all = vec![Vec::new(); count];
        for branch in self.branches().filter(|branch| branch.feature < count) {
            all[branch.feature].extend(branch.values.iter().map(|value| value.abs()));
        }
        all.into_iter().map(|mut sizes| {
            sizes.retain(|&size| size < f32::MAX.into());
            sizes.sort_by(f64::total_cmp);
            sizes.get(sizes.len() / 2).copied().unwrap_or(0.0)
        })
    }

    fn leaf_values(&self) -> impl Iterator<Item = (usize, f64)> {
        let values = self.vertices.iter().flat_map(|vertex| match vertex {
            Vertex::Leaf(values) => &values[..],
            Vertex::Branch(_) => &[],
        });
        values.copied()
    }
}

fn regressor<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let name = node.text("aggregate_function", "SUM")?;
    let Some(&(_, aggregate)) = AGGREGATES.iter().find(|each| each.0 == name) else {
        bail!("aggregate_function {name:?} is not supported")
    };
    let (mut forest, targets) = (parse::by_id(node, "target")?, node.int("n_targets", 1)? as usize);
    // With one target onnxruntime reads only a leaf's first value, and skl2onnx relies on that.
    for vertex in forest.vertices.iter_mut().filter(|_| targets == 1) {
        if let Vertex::Leaf(values) = vertex {
            values.truncate(1);
        }
    }
    let scores =
        Scores::new(matrix(node)?, &forest, targets, aggregate, &node.floats("base_values")?)?;
    Transform::of(node)?.of_regression(scores.real(DType::Float32)?)
}

fn ensemble<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let aggregate = AGGREGATES.get(node.int("aggregate_function", 1)? as usize);
    let transform = Transform::ALL.get(node.int("post_transform", 0)? as usize);
    let (Some(&(_, aggregate)), Some(&(_, transform))) = (aggregate, transform) else {
        bail!("its aggregate_function or post_transform is not supported")
    };
    let (x, targets) = (matrix(node)?, node.int("n_targets", 1)? as usize);
    let scores = Scores::new(x, &parse::by_position(node)?, targets, aggregate, &[])?;
    transform.of_regression(scores.real(x.dtype())?)
}

/// Labels come from the exact sums, so that a tied vote goes to the first class.
fn classifier<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (forest, labels) = (parse::by_id(node, "class")?, labels(node, "classlabels_int64s")?);
    let (x, base, transform) = (matrix(node)?, node.floats("base_values")?, Transform::of(node)?);
    // Two classes have one score, which is the second's probability or else a margin.
    let has_one_score = labels.len() == 2 && forest.leaf_values().all(|(class, _)| class == 0);
    let count = if has_one_score { 1 } else { labels.len() };
    let scores = Scores::new(x, &forest, count, Aggregate::Sum, &base)?;
    let real = scores.real(DType::Float32)?;
    let is_probability =
        transform == Transform::None && forest.leaf_values().all(|(_, value)| value >= 0.0);
    let is_vote = is_probability && forest.leaf_values().all(|(_, value)| value <= 1.0);
    node.program.chances.borrow_mut().extend(is_vote.then_some(real.id));
    if !has_one_score {
        node.also(transform.apply(real)?);
        let whole = if is_vote { scores.favouring_earlier(count)? } else { scores.whole };
        return label_at(&labels, whole.argmax(1)?);
    }
    node.also(if is_probability { complemented(real) } else { transform.of_margin(real) }?);
    // Half of the votes, each rounded to float32, may add up to a little over a half.
    let threshold = if is_probability { 0.5f32.next_up().into() } else { 0.0 };
    label_at(&labels, scores.whole.against(Op::Greater, threshold / scores.unit)?)
}

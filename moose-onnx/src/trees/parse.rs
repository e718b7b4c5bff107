//! The two ways in which ONNX lists the vertices of trees.

use std::collections::{HashMap, HashSet};

use moose_core::Result;

use super::{Branch, Forest, Mode, Vertex};
use crate::node::Node;

/// In the order that `TreeEnsemble` numbers them.
const MODES: [(&str, Mode); 7] = [
    ("BRANCH_LEQ", Mode::AtMost),
    ("BRANCH_LT", Mode::Below),
    ("BRANCH_GTE", Mode::AtLeast),
    ("BRANCH_GT", Mode::Above),
    ("BRANCH_EQ", Mode::Equal),
    ("BRANCH_NEQ", Mode::Unequal),
    ("BRANCH_MEMBER", Mode::Member),
];

/// An attribute with `len` integers.
fn column(node: &Node, name: &str, len: usize) -> Result<Vec<usize>> {
    let mut values = node.ints(name)?.unwrap_or_default();
    if values.is_empty() && name == "nodes_missing_value_tracks_true" {
        values = vec![0; len];
    }
    ensure!(values.len() == len, "attribute `{name}` has {} entries, not {len}", values.len());
    Ok(values.into_iter().map(|value| value as usize).collect())
}

/// Vertices that are known by a tree's id and their own. The attributes of leaves start with `prefix`.
pub fn by_id(node: &Node, prefix: &str) -> Result<Forest> {
    let (modes, thresholds) = (node.texts("nodes_modes")?, node.floats("nodes_values")?);
    ensure!(thresholds.len() == modes.len(), "`nodes_values` does not match `nodes_modes`");
    let list = |name: &str| column(node, &format!("nodes_{name}"), modes.len());
    let (trees, ids, features) = (list("treeids")?, list("nodeids")?, list("featureids")?);
    let (passed, failed) = (list("truenodeids")?, list("falsenodeids")?);
    let missing = list("missing_value_tracks_true")?;
    let positions: HashMap<(usize, usize), usize> =
        trees.iter().copied().zip(ids).zip(0..).collect();
    ensure!(positions.len() == modes.len(), "two nodes of a tree have the same id");
    let find = |tree: usize, id: usize| {
        positions.get(&(tree, id)).copied().ok_or_else(|| error!("tree {tree} has no node {id}"))
    };
    let (mut vertices, mut children) = (Vec::new(), HashSet::new());
    for (at, name) in modes.iter().enumerate() {
        vertices.push(match MODES[..6].iter().find(|each| each.0 == name) {
            Some(&(_, mode)) => {
                let next = [find(trees[at], passed[at])?, find(trees[at], failed[at])?];
                children.extend(next);
                let (values, passes_missing) = (vec![thresholds[at]], missing[at] != 0);
                Vertex::Branch(Branch { feature: features[at], mode, values, passes_missing, next })
            }
            None if name == "LEAF" => Vertex::Leaf(vec![]),
            None => bail!("mode {name:?} is not supported"),
        });
    }
    let weights = node.floats(&format!("{prefix}_weights"))?;
    let list = |name: &str| column(node, &format!("{prefix}_{name}"), weights.len());
    let (leaf_trees, leaf_ids, targets) = (list("treeids")?, list("nodeids")?, list("ids")?);
    for (at, &weight) in weights.iter().enumerate() {
        match &mut vertices[find(leaf_trees[at], leaf_ids[at])?] {
            Vertex::Leaf(values) => values.push((targets[at], weight)),
            Vertex::Branch(_) => bail!(
                "node {} of tree {} has a weight but is no leaf",
                leaf_ids[at],
                leaf_trees[at]
            ),
        }
    }
    let mut seen = HashSet::new();
    let roots: Vec<usize> = (0..modes.len()).filter(|&at| seen.insert(trees[at])).collect();
    ensure!(
        roots.iter().all(|root| !children.contains(root)),
        "a tree's first node is not its root"
    );
    Forest { vertices, roots }.with_sets()
}

/// Branches and leaves that are known by their positions in two lists.
pub fn by_position(node: &Node) -> Result<Forest> {
    let (modes, thresholds) = (node.numbers("nodes_modes")?, node.numbers("nodes_splits")?);
    let (count, weights) = (modes.len(), node.numbers("leaf_weights")?);
    ensure!(thresholds.len() == count, "`nodes_splits` does not match `nodes_modes`");
    let list = |name: &str| column(node, &format!("nodes_{name}"), count);
    let (features, missing) = (list("featureids")?, list("missing_value_tracks_true")?);
    let sides =
        [(list("truenodeids")?, list("trueleafs")?), (list("falsenodeids")?, list("falseleafs")?)];
    let members = node.numbers("membership_values")?;
    let mut sets = members.split(|value| value.is_nan());
    let mut vertices = Vec::new();
    for at in 0..count {
        let Some(&(_, mode)) = MODES.get(modes[at] as usize) else {
            bail!("mode {} is not supported", modes[at])
        };
        let values = match mode {
            Mode::Member => sets
                .next()
                .filter(|set| !set.is_empty())
                .ok_or_else(|| error!("a set has no members"))?,
            _ => &thresholds[at..=at],
        };
        let child = |(ids, is_leaf): &(Vec<usize>, Vec<usize>)| {
            let (first, len) = if is_leaf[at] != 0 { (count, weights.len()) } else { (0, count) };
            ensure!(ids[at] < len, "node {at} leads nowhere");
            Ok(first + ids[at])
        };
        let (next, passes_missing) = ([child(&sides[0])?, child(&sides[1])?], missing[at] != 0);
        vertices.push(Vertex::Branch(Branch {
            feature: features[at],
            mode,
            values: values.to_vec(),
            passes_missing,
            next,
        }));
    }
    let targets = column(node, "leaf_targetids", weights.len())?;
    vertices.extend(targets.into_iter().zip(weights).map(|value| Vertex::Leaf(vec![value])));
    let roots: Vec<usize> =
        node.ints("tree_roots")?.unwrap_or_default().iter().map(|&at| at as usize).collect();
    ensure!(roots.iter().all(|&root| root < count), "a root is not among the nodes");
    Forest { vertices, roots }.with_sets()
}

//! Which nodes to translate, and in what order.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap, HashSet};

use moose_core::Result;

use crate::proto::Node;

/// The nodes that `outputs` follow from, each after those that make its inputs, and the tensors
/// that they need. ONNX asks for that order, but tools that add nodes often just append them.
/// Nodes that are in order stay as they are.
pub fn needed_for<'m>(
    all: &'m [Node],
    outputs: &[&'m str],
) -> Result<(Vec<&'m Node>, HashSet<&'m str>)> {
    let mut makers: HashMap<&str, Vec<usize>> = HashMap::new();
    for (at, node) in all.iter().enumerate() {
        named(&node.output).for_each(|name| makers.entry(name).or_default().push(at));
    }
    let makers_of = |name: &str| makers.get(name).into_iter().flatten().copied();

    let (mut tensors, mut nodes, mut pending) = (HashSet::new(), BTreeSet::new(), outputs.to_vec());
    while let Some(name) = pending.pop() {
        if tensors.insert(name) {
            ensure!(
                makers_of(name).count() <= 1,
                "the tensor {name:?} is made twice; give each output a name of its own"
            );
            let found = makers_of(name).filter(|&at| nodes.insert(at));
            pending.extend(found.flat_map(|at| all[at].reads()));
        }
    }

    // Kahn's algorithm, taking the earliest of the nodes that wait for nothing.
    let (mut waits, mut readers) = (vec![0usize; all.len()], vec![Vec::new(); all.len()]);
    for &at in &nodes {
        for maker in all[at].reads().into_iter().flat_map(makers_of) {
            waits[at] += 1;
            readers[maker].push(at);
        }
    }
    let mut ready: BinaryHeap<_> =
        nodes.iter().copied().filter(|&at| waits[at] == 0).map(Reverse).collect();
    let mut ordered = Vec::new();
    while let Some(Reverse(at)) = ready.pop() {
        ordered.push(&all[at]);
        for &reader in &readers[at] {
            waits[reader] -= 1;
            ready.extend((waits[reader] == 0).then_some(Reverse(reader)));
        }
    }
    if let Some(&stuck) = nodes.iter().find(|&&at| waits[at] > 0) {
        bail!(
            "the model's nodes form a cycle, on which {:?} waits; check it with onnx.checker, and export it again",
            all[stuck].label()
        );
    }
    Ok((ordered, tensors))
}

/// An empty name stands for an input or output that is left out.
fn named(tensors: &[String]) -> impl Iterator<Item = &str> {
    tensors.iter().map(String::as_str).filter(|name| !name.is_empty())
}

impl Node {
    /// Its name, or else that of its first output.
    pub fn label(&self) -> &str {
        let name = Some(self.name()).filter(|name| !name.is_empty());
        name.or(self.output.first().map(String::as_str)).unwrap_or_default()
    }
}

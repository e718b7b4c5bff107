//! Splits on sets of categories.
//!
//! Exporters spell one as a chain of tests for equality, each of which leads to the same subtree or to a
//! copy of it. Paths through such chains multiply, so each becomes one branch again. The forest then tests
//! each category once, and a branch counts those of its set that passed.

use std::collections::{BTreeMap, HashMap};

use moose_core::Result;

use super::features::{Comparison, Features, Test};
use super::{Branch, Forest, Mode, Vertex};

/// The most members of all sets together.
const MOST_MEMBERS: usize = 1 << 24;

impl Branch {
    fn passes_members(&self) -> bool {
        matches!(self.mode, Mode::Equal | Mode::Member)
    }
}

impl Forest {
    /// For each vertex, a number that it shares with just the copies of its subtree.
    fn subtrees(&self) -> Result<Vec<Option<usize>>> {
        let (mut numbers, mut known) = (vec![None; self.vertices.len()], HashMap::new());
        let mut path = Vec::new();
        for &root in &self.roots {
            path.push(root);
            while let Some(&at) = path.last() {
                ensure!(path.len() <= self.vertices.len(), "a tree has a cycle");
                let words: Vec<u64> = match &self.vertices[at] {
                    Vertex::Leaf(all) => {
                        all.iter().flat_map(|v| [v.0 as u64, v.1.to_bits()]).collect()
                    }
                    Vertex::Branch(branch) => {
                        let [Some(passed), Some(failed)] = branch.next.map(|next| numbers[next])
                        else {
                            path.extend(branch.next.iter().find(|&&next| numbers[next].is_none()));
                            continue;
                        };
                        let (mode, missing) = (branch.mode as usize, branch.passes_missing.into());
                        let own =
                            [branch.feature, mode, missing, passed, failed].map(|it| it as u64);
                        own.into_iter().chain(branch.values.iter().map(|x| x.to_bits())).collect()
                    }
                };
                let (next, is_branch) = (known.len(), self.vertices[at].branch().is_some());
                numbers[at] = Some(*known.entry((is_branch, words)).or_insert(next));
                path.pop();
            }
        }
        Ok(numbers)
    }

    /// The same forest, with each chain as one branch.
    pub(super) fn with_sets(self) -> Result<Forest> {
        if !self.branches().any(Branch::passes_members) {
            return Ok(self);
        }
        let (subtrees, mut members) = (self.subtrees()?, 0);
        // The old vertex at each new position.
        let (mut olds, mut positions) = (Vec::new(), HashMap::new());
        let mut place = |olds: &mut Vec<usize>, old: usize| {
            *positions.entry(subtrees[old]).or_insert_with(|| {
                olds.push(old);
                olds.len() - 1
            })
        };
        let roots = self.roots.iter().map(|&root| place(&mut olds, root)).collect();
        let mut vertices = Vec::new();
        while let Some(&old) = olds.get(vertices.len()) {
            let mut vertex = self.vertices[old].clone();
            if let Vertex::Branch(branch) = &mut vertex {
                while let Some(link) = self.vertices[branch.next[1]].branch()
                    && branch.passes_members()
                    && link.passes_members()
                    && link.feature == branch.feature
                    && subtrees[link.next[0]] == subtrees[branch.next[0]]
                {
                    members += link.values.len();
                    ensure!(members <= MOST_MEMBERS, "its sets have over {MOST_MEMBERS} members");
                    branch.values.extend(&link.values);
                    branch.passes_missing |= link.passes_missing;
                    branch.next[1] = link.next[1];
                }
                branch.next = branch.next.map(|next| place(&mut olds, next));
            }
            vertices.push(vertex);
        }
        Ok(Forest { vertices, roots })
    }
}

/// The test of each vertex of `forest` that is a branch. If it has sets, `features` gets a key for each
/// category in them.
pub fn tests(features: &mut Features, forest: &Forest) -> Result<Vec<Option<Test>>> {
    let has_sets = forest.branches().any(|branch| branch.values.len() > 1);
    let (mut keys, mut categories) = (BTreeMap::new(), Vec::new());
    let mut test = |branch: &Branch| {
        if !has_sets || !(branch.passes_members() || branch.mode == Mode::Unequal) {
            return features.test(branch);
        }
        ensure!(!branch.values.iter().any(|value| value.is_nan()), "a category is NaN");
        // NaN is unequal to everything, wherever missing values are sent.
        let missing = (branch.passes_missing && branch.passes_members()).then_some(f64::NAN);
        let mut set = Vec::new();
        for value in branch.values.iter().map(|value| value + 0.0).chain(missing) {
            let key = *keys.entry((branch.feature, value.to_bits())).or_insert(categories.len());
            if key == categories.len() {
                categories.push(features.test_for(branch.feature, value)?);
            }
            set.push(key);
        }
        let is_outside: Comparison = features.none_of(set);
        Ok(match branch.passes_members() {
            true => Test { constant: 1, terms: vec![(-1, is_outside)] },
            false => Test { constant: 0, terms: vec![(1, is_outside)] },
        })
    };
    let tests = forest.vertices.iter().map(|vertex| vertex.branch().map(&mut test).transpose());
    let tests = tests.collect::<Result<_>>()?;
    if has_sets {
        features.add_categories(&categories)?;
    }
    Ok(tests)
}

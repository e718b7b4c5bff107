//! Loops. In memory a loop is a run of ops between markers:
//!
//! ```text
//! Loop  Carry...  [test ops...  While]  body ops...  EndLoop  Result...
//! ```
//!
//! `graph.json` writes all of this as one op with nested lists.

use std::ops::Range;

use super::{Graph, GraphBuilder, Node, NodeId};
use crate::{Op, Result};

/// How deeply loops may nest.
pub const MOST_DEPTH: usize = 8;
/// The most steps that one loop may have.
pub const MOST_STEPS: i64 = 1_000_000_000;

/// Where the markers of one loop are.
#[derive(Clone, Debug, PartialEq)]
pub struct Region {
    /// Its [`Op::Loop`], whose value is the index.
    pub head: NodeId,
    /// Its [`Op::Carry`]s.
    pub carries: Range<NodeId>,
    /// Its [`Op::While`], if it has a condition.
    pub test: Option<NodeId>,
    /// Its [`Op::EndLoop`].
    pub end: NodeId,
    /// The first index.
    pub start: i64,
    /// The number of steps or, with a condition, the most.
    pub steps: i64,
    /// The head of the loop around it.
    pub parent: Option<NodeId>,
}

impl Region {
    /// Its [`Op::Result`]s, one for each carry and in the same order.
    pub fn results(&self) -> Range<NodeId> {
        self.end + 1..self.end + 1 + self.carries.len()
    }

    /// Whether `node` is one of its ops, from the head to the end, at any depth.
    pub fn contains(&self, node: NodeId) -> bool {
        (self.head..=self.end).contains(&node)
    }
}

impl Graph {
    /// Every loop, in the order of their heads.
    pub fn regions(&self) -> &[Region] {
        &self.regions
    }

    /// The innermost loop that `node` is in. A loop's head and end are in it, and its results are not.
    pub fn region(&self, node: NodeId) -> Option<&Region> {
        self.region_of[node].map(|region| &self.regions[region])
    }

    /// The loops that `node` is in, from the innermost outwards.
    pub fn regions_around(&self, node: NodeId) -> impl Iterator<Item = &Region> {
        std::iter::successors(self.region(node), |region| self.region(region.parent?))
    }

    /// The value that an [`Op::Carry`] takes at the end of each step.
    pub fn next_of(&self, carry: NodeId) -> Option<NodeId> {
        let region = self.region(carry).filter(|region| region.carries.contains(&carry))?;
        Some(self.nodes[region.end].inputs[1 + carry - region.carries.start])
    }

    /// The [`Op::Carry`] whose last value an [`Op::Result`] is.
    pub fn carry_of(&self, result: NodeId) -> Option<NodeId> {
        let Node { op: Op::Result { index }, inputs, .. } = &self.nodes[result] else {
            return None;
        };
        Some(self.region(inputs[0])?.carries.start + *index as usize)
    }
}

impl GraphBuilder {
    /// Adds a loop over `indices` that carries values on `on`, and returns their last values. `body`
    /// is given the index and the carried values, and returns the next ones.
    ///
    /// ```
    /// use moose_core::{Fixed, GraphBuilder, Op};
    ///
    /// let mut graph = GraphBuilder::new(Fixed::DEFAULT);
    /// graph.replicated("secret", ["alice", "bob", "carol"]);
    /// let rows = graph.load("alice", "rows.npy");
    /// let start = graph.load("bob", "start.npy");
    /// let [total] = graph.fori_loop("secret", 0..10, [start], |graph, index, [total]| {
    ///     let row = graph.op("secret", Op::Take { axis: Some(0) }, &[rows, index]);
    ///     [graph.op("secret", Op::Add, &[total, row])]
    /// });
    /// graph.save("carol", total, "total.npy");
    /// assert_eq!(graph.build()?.regions().len(), 1);
    /// # Ok::<(), moose_core::Error>(())
    /// ```
    pub fn fori_loop<const N: usize>(
        &mut self,
        on: &str,
        indices: Range<i64>,
        initial: [NodeId; N],
        body: impl FnOnce(&mut Self, NodeId, [NodeId; N]) -> [NodeId; N],
    ) -> [NodeId; N] {
        let steps = indices.end.saturating_sub(indices.start).max(0);
        let index = self.op(on, Op::Loop { start: indices.start, steps }, &[]);
        let carried = initial.map(|value| self.op(on, Op::Carry, &[index, value]));
        let next = body(self, index, carried);
        let results = self.end_loop(index, &next);
        std::array::from_fn(|position| results.start + position)
    }

    /// Adds a loop that runs `body` as long as `condition`, a boolean scalar, is true. The run fails
    /// if it still is after `max_steps` steps. Even with a secret condition, every host learns
    /// the number of steps.
    pub fn while_loop<const N: usize>(
        &mut self,
        on: &str,
        max_steps: i64,
        initial: [NodeId; N],
        condition: impl FnOnce(&mut Self, [NodeId; N]) -> NodeId,
        body: impl FnOnce(&mut Self, [NodeId; N]) -> [NodeId; N],
    ) -> [NodeId; N] {
        self.fori_loop(on, 0..max_steps, initial, |graph, index, carried| {
            let goes_on = condition(graph, carried);
            graph.op(on, Op::While, &[index, goes_on]);
            body(graph, carried)
        })
    }

    /// Closes the loop that the [`Op::Loop`] `head` opened, and returns its results. `next` has a
    /// value for each [`Op::Carry`]. This is for loops that the closures above cannot describe, such
    /// as one that carries values on several placements.
    pub fn end_loop(&mut self, head: NodeId, next: &[NodeId]) -> Range<NodeId> {
        // `build` gives these markers their placements.
        let end = self.op("", Op::EndLoop, &[&[head], next].concat());
        for index in 0..next.len() as i64 {
            self.op("", Op::Result { index }, &[end]);
        }
        end + 1..end + 1 + next.len()
    }
}

/// Checks the markers of loops as a graph is built, and records its regions.
#[derive(Default)]
pub(super) struct Nesting {
    /// The positions in [`Graph::regions`] of the loops that have not ended, outermost first.
    open: Vec<usize>,
    /// The results that must come next, and the end that they read.
    due: Option<(Range<NodeId>, NodeId)>,
}

impl Nesting {
    /// Takes `node` as the next op of `graph`.
    ///
    /// What `graph.json` does not say of a marker is set here, so that graphs with one digest have
    /// the same ops: a test is on its condition's placement, an end on its head's and a result on its
    /// carry's; they all have the head's source; and tests and ends have no names.
    pub(super) fn admit(&mut self, graph: &mut Graph, node: &mut Node) -> Result<()> {
        let id = graph.nodes.len();
        if let Some((_, end)) = self.due.clone().filter(|(results, _)| results.contains(&id)) {
            let position = id - end - 1;
            ensure!(
                node.op == Op::Result { index: position as i64 } && node.inputs == [end],
                "the end of a loop must be followed by a result for each carried value, in order"
            );
            let head = graph.nodes[end].inputs[0];
            node.on = graph.nodes[head + 1 + position].on;
            node.source = graph.nodes[head].source.clone();
            graph.region_of.push(self.open.last().copied());
            return Ok(());
        }
        for &input in &node.inputs {
            let region = graph.region_of.get(input).copied().flatten();
            ensure!(
                region.is_none_or(|region| self.open.contains(&region)),
                "field `inputs`: {} is inside a loop that has ended; carry it out of the loop",
                graph.label(input)
            );
        }
        match node.op {
            Op::Loop { start, steps } => self.begin(graph, start, steps)?,
            Op::Result { .. } => bail!("a result must directly follow the end of its loop"),
            Op::Load { .. } | Op::Save { .. } if !self.open.is_empty() => {
                bail!("a loop cannot load or save; load before it, and save its results after it")
            }
            _ => {}
        }
        graph.region_of.push(self.open.last().copied());
        match node.op {
            Op::Carry | Op::While | Op::EndLoop => self.continue_loop(graph, node),
            _ => Ok(()),
        }
    }

    fn begin(&mut self, graph: &mut Graph, start: i64, steps: i64) -> Result<()> {
        ensure!(self.open.len() < MOST_DEPTH, "loops may nest at most {MOST_DEPTH} deep");
        ensure!(
            (0..=MOST_STEPS).contains(&steps),
            "field `steps` must be from 0 to {MOST_STEPS}, not {steps}"
        );
        ensure!(start.checked_add(steps).is_some(), "field `start`: the index would pass int64");
        let head = graph.nodes.len();
        let parent = self.open.last().map(|&outer| graph.regions[outer].head);
        self.open.push(graph.regions.len());
        let carries = head + 1..head + 1;
        graph.regions.push(Region { head, carries, test: None, end: head, start, steps, parent });
        Ok(())
    }

    /// Takes a carry, a test or an end, each of which has its loop's head as its first input.
    fn continue_loop(&mut self, graph: &mut Graph, node: &mut Node) -> Result<()> {
        let Graph { nodes, regions, .. } = graph;
        let id = nodes.len();
        let innermost = self.open.last().map(|&open| &mut regions[open]);
        let Some(region) = innermost.filter(|region| node.inputs.first() == Some(&region.head))
        else {
            bail!("its first input must be the innermost loop that has not ended");
        };
        node.source = nodes[region.head].source.clone();
        if node.op == Op::Carry {
            ensure!(region.carries.end == id, "carried values must directly follow their loop");
            ensure!(
                node.inputs.iter().skip(1).all(|&initial| initial < region.head),
                "field `initial` must be an op before the loop"
            );
            region.carries.end += 1;
            return Ok(());
        }
        node.name = None;
        if node.op == Op::While {
            ensure!(region.test.replace(id).is_none(), "a loop has at most one condition");
            let condition = node.inputs.get(1).and_then(|&condition| nodes.get(condition));
            node.on = condition.map_or(node.on, |condition| condition.on);
            return Ok(());
        }
        let (carried, given) = (region.carries.len(), node.inputs.len() - 1);
        ensure!(given == carried, "the loop carries {carried} values, and its body gives {given}");
        node.on = nodes[region.head].on;
        region.end = id;
        self.due = Some((region.results(), id));
        self.open.pop();
        Ok(())
    }

    /// Checks that the last loop of `graph` is complete.
    pub(super) fn finish(&self, graph: &Graph) -> Result<()> {
        let has_results = self.due.as_ref().is_none_or(|due| due.0.end <= graph.nodes.len());
        ensure!(self.open.is_empty() && has_results, "the graph ends inside a loop");
        Ok(())
    }
}

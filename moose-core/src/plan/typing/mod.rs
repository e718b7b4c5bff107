//! From a graph and the types of its inputs to the typed graph, a stage at a time.

mod loops;
mod tables;
mod uses;

use std::collections::HashMap;
use std::sync::Arc;

use super::scrutiny::{Scrutiny, scrutiny};
use super::{Inputs, Loaded};
use crate::table::Tables;
use crate::typed::{Carried, Location, TypedGraph, ValueId};
use crate::{Error, Graph, NodeId, Op, Placement, PlacementId, Result, Scalar};

pub(super) use uses::Uses;

/// A graph, typed as far as its shapes are known.
pub(super) struct Typing {
    graph: Arc<Graph>,
    pub inputs: Inputs,
    pub typed: TypedGraph,
    /// The value of each op typed so far.
    pub results: Vec<ValueId>,
    /// One for each value.
    pub uses: Vec<Uses>,
    scrutiny: Vec<Scrutiny>,
    /// For each carry so far, the type of its initial value and the latest guess at what it is.
    carried: HashMap<NodeId, (Scalar, Carried)>,
    /// The steps of each loop whose condition only counts them, by its head.
    counted: HashMap<NodeId, i64>,
    /// The number of loops around the next op.
    depth: usize,
    tables: Tables,
    /// For each op whose secret value may be NaN, where it is.
    nulls: HashMap<NodeId, ValueId>,
}

impl Typing {
    pub fn new(graph: Arc<Graph>, inputs: Inputs) -> Typing {
        let (scrutiny, typed) = (scrutiny(&graph), TypedGraph::default());
        Typing {
            depth: 0,
            tables: Tables::new(graph.clone()),
            nulls: HashMap::new(),
            graph,
            inputs,
            typed,
            results: vec![],
            uses: vec![],
            scrutiny,
            carried: HashMap::new(),
            counted: HashMap::new(),
        }
    }

    /// Types up to the end of the graph, or up to an op whose value is about to leave its host with a
    /// shape that depends on data. It gives that op.
    pub fn next_stage(&mut self) -> Result<Option<NodeId>> {
        let (graph, mut hidden) = (self.graph.clone(), None);
        self.typed.forget_ops();
        self.forget_tables();
        while let Some(node) = graph.nodes().get(self.results.len()) {
            hidden = match graph.region(self.results.len()) {
                Some(region) => self.leaving_into(region),
                None => node.inputs.iter().copied().find(|&input| self.is_leaving(input, node.on)),
            };
            if hidden.is_some() {
                break;
            }
            self.type_next()?;
        }
        self.find_uses();
        Ok(hidden)
    }

    /// Whether the value of `input` would leave its host for `to` with a shape that depends on data.
    fn is_leaving(&self, input: NodeId, to: PlacementId) -> bool {
        self.typed[self.results[input]].shape.is_none() && self.graph.nodes()[input].on != to
    }

    /// Types the next op or, if it opens a loop, the whole loop.
    fn type_next(&mut self) -> Result<()> {
        let (graph, index) = (self.graph.clone(), self.results.len());
        if let Op::Loop { .. } = graph.nodes()[index].op {
            return self.type_loop(index);
        }
        let result = self.type_node(index).map_err(|error| self.explain(error, index))?;
        self.results.push(result);
        Ok(())
    }

    fn location(&self, on: PlacementId) -> Location {
        let placement = &self.graph.placements()[on];
        Location {
            on,
            secret: placement.is_secret().then(|| self.graph.floats_on(on)),
            is_host: *placement == Placement::Host,
        }
    }

    fn type_node(&mut self, index: NodeId) -> Result<ValueId> {
        let graph = self.graph.clone();
        let node = &graph.nodes()[index];
        let (at, inputs) =
            (self.location(node.on), node.inputs.iter().map(|&input| self.results[input]));
        let mut inputs: Vec<ValueId> = inputs.collect();
        self.typed.node = index;
        let first = node.inputs.first().map(|&input| graph.nodes()[input].on);
        let is_tally = matches!(node.op, Op::Tally { .. });
        self.typed.owner = first.filter(|&on| is_tally && graph.believes(node.on, on));
        ensure!(
            !node.inputs.iter().any(|&input| self.is_leaving(input, node.on)),
            "inside a loop, a value whose shape depends on data cannot leave its host"
        );
        if node.op.is_relational() || graph.schema(index).is_some() {
            return self.type_relational(index, at);
        }
        let is_null = self.pass_nulls(index, &mut inputs)?;
        let result = match &node.op {
            Op::Load { .. } => match (self.inputs.get(&index), at.secret) {
                (Some(Loaded::Tensor(ty)), None) if ty.scalar == ty.scalar.dtype.into() => {
                    self.typed.input(ty.clone())
                }
                (Some(Loaded::Shares(stored, _)), Some(_)) => self.typed.input(stored.ty.clone()),
                _ => bail!("the input's type is not known"),
            },
            Op::Check { tell: Some(host), .. } => {
                let holds =
                    self.typed.apply(&Op::All { axis: None, keepdims: false }, at, &inputs)?;
                self.typed.apply(&node.op, self.location(graph.host(host)?), &[holds])?;
                // The host that is told may be a client, which could ignore what it hears.
                self.typed.apply(&node.op, at, &[holds])
            }
            Op::While => self.type_condition(index, inputs[1]),
            op => self.typed.apply(op, at, &inputs),
        }?;
        is_null.map_or(Ok(result), |flag| self.with_nulls(index, result, flag))
    }

    /// Names the op, and the files that its operands came from.
    pub fn explain(&self, mut error: Error, index: NodeId) -> Error {
        let nodes = self.graph.nodes();
        let mut upstream = vec![false; index + 1];
        nodes[index].inputs.iter().for_each(|&input| upstream[input] = true);
        let mut sources = Vec::new();
        for at in (0..index).rev() {
            if upstream[at] {
                nodes[at].inputs.iter().for_each(|&input| upstream[input] = true);
                if let (Op::Load { key, .. }, Some(Loaded::Tensor(ty))) =
                    (&nodes[at].op, self.inputs.get(&at))
                {
                    sources
                        .push(format!("{} loaded {key:?} as {ty}", self.graph.name(nodes[at].on)));
                }
            }
        }
        if !sources.is_empty() {
            sources.truncate(4);
            error.message += &format!(" ({})", sources.join("; "));
        }
        error.at(index, self.graph.label(index))
    }
}

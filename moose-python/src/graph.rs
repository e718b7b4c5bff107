//! Building and reading graphs.

use std::collections::HashMap;
use std::sync::Arc;

use moose_core::dataset::Dataset;
use moose_core::{GraphBuilder, NodeId, Placement};
use pyo3::prelude::*;

use crate::failure::{invalid, of_graph};
use crate::op::{Op, Scalar};

/// Whether a placement may have this name in a graph.
#[pyfunction]
pub fn is_valid_name(name: &str) -> bool {
    moose_core::graph::check_name(name).is_ok()
}

/// Collects the ops of a trace.
#[pyclass(module = "pymoose._native")]
pub struct Builder(GraphBuilder);

#[pymethods]
impl Builder {
    /// `floats` is the type that floats have in secret.
    #[new]
    fn new(floats: Scalar) -> Builder {
        Builder(GraphBuilder::new(floats.0.fixed))
    }

    fn placement(
        &mut self,
        name: &str,
        kind: &str,
        parties: Vec<String>,
        dealer: Option<String>,
    ) -> PyResult<()> {
        let three = |_| invalid("a replicated placement has exactly three players");
        let four = |_| invalid("a checked placement has exactly four hosts");
        let placement = match kind {
            "host" => Placement::Host,
            "replicated" => Placement::Replicated(parties.try_into().map_err(three)?),
            "checked" => Placement::Checked(parties.try_into().map_err(four)?),
            "additive" => Placement::Additive { parties, dealer },
            "mirrored" => Placement::Mirrored(parties),
            _ => return Err(invalid(format_args!("unknown kind of placement {kind:?}"))),
        };
        self.0.placement(name, placement);
        Ok(())
    }

    /// Declares a data set, given its entry in JSON.
    fn dataset(&mut self, name: &str, entry: &str) -> PyResult<()> {
        let dataset = Dataset::parse(name, serde_json::from_str(entry).map_err(invalid)?);
        self.0.datasets.push(dataset.map_err(of_graph)?.into());
        Ok(())
    }

    fn op(&mut self, on: &str, op: &Op, inputs: Vec<NodeId>, name: Option<&str>) -> NodeId {
        let node = self.0.op(on, op.0.clone(), &inputs);
        name.map_or(node, |name| self.0.name(node, name))
    }

    /// Notes the line of the program that made an op.
    fn source(&mut self, position: NodeId, source: &str) {
        self.0.source(position, source);
    }

    /// Adds the ops that decrypt `ciphertext` to `dtype`, and gives the last.
    fn decrypt(&mut self, on: &str, key: NodeId, ciphertext: NodeId, dtype: Scalar) -> NodeId {
        crate::aes::decrypt(&mut self.0, on, key, ciphertext, dtype.0)
    }

    /// Checks the graph, and leaves the builder empty.
    fn build(&mut self, input_integer: Option<u32>) -> PyResult<Graph> {
        let mut builder = std::mem::replace(&mut self.0, GraphBuilder::new(None));
        builder.input_integer = input_integer;
        Graph::of(builder.build())
    }
}

/// A checked graph.
#[pyclass(frozen, module = "pymoose._native")]
pub struct Graph(pub Arc<moose_core::Graph>);

/// An op's position, name, placement, operator and inputs.
type Node<'a> = (NodeId, Option<&'a str>, &'a str, Op, &'a [NodeId]);

impl Graph {
    pub fn of(graph: moose_core::Result<moose_core::Graph>) -> PyResult<Graph> {
        graph.map(|graph| Graph(Arc::new(graph))).map_err(of_graph)
    }
}

#[pymethods]
impl Graph {
    #[new]
    fn parse(py: Python<'_>, text: &str) -> PyResult<Graph> {
        Graph::of(py.detach(|| text.parse()))
    }

    fn to_json(&self) -> String {
        self.0.to_json()
    }

    #[getter]
    fn digest(&self) -> String {
        self.0.digest_hex()
    }

    #[getter]
    fn hosts(&self) -> &[String] {
        self.0.hosts()
    }

    #[getter]
    fn input_integer(&self) -> Option<u32> {
        self.0.input_integer()
    }

    /// A builder with its type and placements, and no ops.
    fn builder(&self) -> Builder {
        Builder(GraphBuilder::like(&self.0))
    }

    fn mermaid(&self) -> String {
        moose_core::explain::mermaid(&self.0)
    }

    fn graphviz(&self) -> String {
        moose_core::explain::graphviz(&self.0)
    }

    /// Every op, or only the loads and saves.
    fn nodes(&self, only_files: bool) -> Vec<Node<'_>> {
        let nodes = self.0.nodes().iter().enumerate();
        nodes
            .filter(|(_, node)| !only_files || node.op.key().is_some())
            .map(|(index, node)| {
                let (name, on) = (node.name.as_deref(), self.0.name(node.on));
                (index, name, on, Op(node.op.clone()), &node.inputs[..])
            })
            .collect()
    }

    /// The same graph, with other operators at some positions.
    fn replacing(&self, ops: HashMap<NodeId, PyRef<'_, Op>>) -> PyResult<Graph> {
        let mut builder = GraphBuilder::like(&self.0);
        for (index, node) in self.0.nodes().iter().enumerate() {
            let op = ops.get(&index).map_or(&node.op, |op| &op.0);
            builder.op(self.0.name(node.on), op.clone(), &node.inputs);
            if let Some(name) = &node.name {
                builder.name(index, name);
            }
            if let Some(source) = &node.source {
                builder.source(index, source);
            }
        }
        Graph::of(builder.build())
    }

    /// Refuses what `moose run` would refuse before it starts.
    fn check_runnable(&self) -> PyResult<()> {
        for (index, node) in self.0.nodes().iter().enumerate() {
            moose_storage::check_key_of(&node.op, &self.0.placements()[node.on]).map_err(
                |error| {
                    of_graph(
                        moose_core::Error::new(error.to_string()).at(index, self.0.label(index)),
                    )
                },
            )?;
        }
        moose_core::plan::check_declared(&self.0).map_err(of_graph)
    }
}

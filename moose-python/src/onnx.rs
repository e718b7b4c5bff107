//! ONNX models, as graphs for the tracer to copy from.

use std::collections::HashMap;
use std::path::PathBuf;

use moose_core::{GraphBuilder, NodeId};
use moose_onnx::{Options, Target, Weights};
use pyo3::prelude::*;

use crate::failure::invalid;
use crate::graph::Graph;
use crate::op::Scalar;
use crate::tensor::Held;

/// An ONNX model.
#[pyclass(frozen, module = "pymoose._native")]
pub struct Model(moose_onnx::Model);

/// An output's name, its op, and the strings that its integers stand for.
type Exit = (String, NodeId, Option<Vec<String>>);
/// A graph, its outputs, and the owner's weights by key.
type Fragment = (Graph, Vec<Exit>, HashMap<String, Held>);

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python<'_>, bytes: &[u8]) -> PyResult<Model> {
        py.detach(|| moose_onnx::Model::from_bytes(bytes.to_vec())).map(Model).map_err(invalid)
    }

    #[staticmethod]
    fn open(py: Python<'_>, path: PathBuf) -> PyResult<Model> {
        let model = py.detach(|| moose_onnx::Model::open(&path));
        model.map(Model).map_err(|error| invalid(error.within(path.display())))
    }

    fn inputs(&self) -> PyResult<Vec<String>> {
        Ok(self.0.inputs().map_err(invalid)?.into_iter().map(|port| port.name).collect())
    }

    fn outputs(&self) -> Vec<&str> {
        self.0.outputs()
    }

    fn parameters(&self) -> PyResult<Vec<(String, Held)>> {
        let all = self.0.parameters().map_err(invalid)?;
        Ok(all.into_iter().map(|(name, tensor)| (name, Held(tensor))).collect())
    }

    fn taking(&self, names: Vec<String>) -> PyResult<Model> {
        self.0.taking(&names).map(Model).map_err(invalid)
    }

    fn op_types(&self) -> Vec<&str> {
        self.0.op_types()
    }

    /// The model as a graph whose first ops stand for its inputs. Its placements are `on`, `public`,
    /// `owner` and, for each input that a host has in the clear, its number among `hosts`. The
    /// `options` are `outputs`, `label_only` and `floats`.
    fn translate(
        &self,
        py: Python<'_>,
        hosts: Vec<Option<usize>>,
        options: (Vec<String>, bool, bool),
        has_owner: bool,
        floats: Scalar,
    ) -> PyResult<Fragment> {
        let mut builder = GraphBuilder::new(floats.0.fixed);
        let owners: Vec<_> = hosts.iter().map(|host| host.map(|it| it.to_string())).collect();
        // All are hosts here. The tracer puts the real placements in their stead.
        let hosts = owners.iter().flatten().map(String::as_str).chain(["on", "public", "owner"]);
        hosts.for_each(|host| builder.host(host));
        let inputs: Vec<NodeId> = owners.iter().map(|_| builder.load("on", "input")).collect();
        let weights = match has_owner {
            true => Weights::Owned { owner: "owner".into(), file: "w".into(), disclosed: false },
            false => Weights::Public,
        };
        let target =
            Target { on: "on".into(), public: "public".into(), weights, prefix: String::new() };
        let (outputs, label_only, insists_on_floats) = options;
        let options = Options {
            owners,
            outputs,
            label_only,
            floats: insists_on_floats,
            ..Options::default()
        };
        let translate = || -> moose_core::Result<Fragment> {
            let translation = self.0.translate(&options)?;
            let appended = translation.append(&mut builder, &inputs, &target)?;
            let exits = translation.outputs.iter().zip(appended.outputs);
            let exits = exits.map(|(it, node)| (it.name.clone(), node, it.classes.clone()));
            let weights = appended.weights.into_iter().map(|(key, tensor)| (key, Held(tensor)));
            let graph = Graph(builder.build()?.into());
            Ok((graph, exits.collect(), weights.collect()))
        };
        py.detach(translate).map_err(invalid)
    }
}

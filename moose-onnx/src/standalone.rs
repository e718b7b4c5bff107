//! A whole graph around one model, as `moose import` writes it.

use std::collections::HashSet;

use moose_core::{Fixed, Graph, GraphBuilder, NodeId, Op, Placement, Result, Tensor};

use crate::{Dimension, Table, Target, Translation, Weights};

/// The file of weights in their owner's data folder.
pub const WEIGHTS_FILE: &str = "model.safetensors";
/// Public weights past this many stay in a file, since `graph.json` would be unwieldy.
const MOST_CONSTANTS: usize = 1 << 20;

/// Who does what.
#[derive(Clone, Debug)]
pub struct Roles {
    /// Has the inputs.
    pub data_owner: String,
    /// Has the weights.
    pub model_owner: String,
    /// Gets the outputs.
    pub receiver: String,
    /// Compute: three on a replicated placement, or four on a checked one.
    pub parties: Vec<String>,
    /// Whether the parties may see the weights.
    pub public_weights: bool,
}

/// The placement that computes, and the one for constants and arithmetic on shapes.
pub(crate) const SECRET: &str = "secret";
pub(crate) const PUBLIC: &str = "public";

impl Roles {
    /// A graph with no ops, and every placement but the model's owner.
    pub(crate) fn builder(&self, fixed: Option<Fixed>) -> Result<GraphBuilder> {
        let Roles { data_owner, model_owner, receiver, parties, .. } = self;
        for role in parties.iter().chain([data_owner, model_owner, receiver]) {
            ensure!(
                ![SECRET, PUBLIC].contains(&role.as_str()),
                "a role cannot be called {role:?}; choose another name"
            );
        }
        let mut builder = GraphBuilder::new(fixed);
        builder.host(data_owner);
        builder.host(receiver);
        let Some(secret) = Placement::secret_among(parties) else {
            bail!("name three parties, or four to catch a cheat, and not {}", parties.len())
        };
        parties.iter().for_each(|party| builder.host(party));
        builder.placement(SECRET, secret);
        builder.placement(PUBLIC, Placement::Mirrored(parties.to_vec()));
        Ok(builder)
    }
}

/// A graph that runs one model.
#[derive(Debug)]
pub struct Imported {
    /// The graph.
    pub graph: Graph,
    /// The `load` of each input.
    pub inputs: Vec<NodeId>,
    /// The tensors that the model's owner must have, by key.
    pub weights: Vec<(String, Tensor)>,
}

/// The file that the input or output called `name` is in.
pub fn file_name(name: &str) -> String {
    let is_special = |c: char| c.is_control() || r#"/\:#*?"<>|"#.contains(c);
    format!("{}.npy", name.replace(is_special, "_"))
}

impl Translation {
    /// A graph that loads the inputs, runs the model and saves the outputs. It computes at type
    /// `fixed`, or else in floats.
    pub fn graph(&self, roles: &Roles, fixed: Option<Fixed>) -> Result<Imported> {
        self.graph_reading(None, roles, fixed)
    }

    /// As `graph`. With a `table`, the inputs are its columns and have no files of their own.
    pub fn graph_reading(
        &self,
        table: Option<&Table>,
        roles: &Roles,
        fixed: Option<Fixed>,
    ) -> Result<Imported> {
        let mut builder = roles.builder(fixed)?;
        let Roles { data_owner, model_owner, receiver, public_weights, .. } = roles;
        let weights = match *public_weights && self.weight_count() <= MOST_CONSTANTS {
            true => Weights::Public,
            false => {
                builder.host(model_owner);
                let file = WEIGHTS_FILE.into();
                Weights::Owned { owner: model_owner.clone(), file, disclosed: *public_weights }
            }
        };
        let target =
            Target { on: SECRET.into(), public: PUBLIC.into(), weights, prefix: String::new() };

        // Some file systems do not tell capitals from small letters.
        let mut files = HashSet::new();
        let mut file = |role: &str, name: &str| {
            let key = file_name(name);
            let is_new = files.insert((role.to_string(), key.to_lowercase()));
            ensure!(
                is_new,
                "two of the model's inputs and outputs would share the file {key:?}; rename one"
            );
            Ok(key)
        };
        let mut inputs = Vec::new();
        for port in &self.inputs {
            let length =
                |axis: &Dimension| if let Dimension::Fixed(len) = axis { *len as i64 } else { -1 };
            let (key, columns) = match table {
                Some(table) => (table.file.clone(), Some(table.columns_of(port)?)),
                None => (file(data_owner, &port.name)?, port.columns.clone()),
            };
            let load = Op::Load {
                key,
                dtype: Some(port.dtype.into()),
                shape: Some(port.shape.iter().map(length).collect()),
                bound: None,
                columns,
                resident: false,
            };
            let load = builder.op(data_owner, load, &[]);
            inputs.push(builder.name(load, &port.name));
        }
        let appended = self.append_for(Some(receiver), fixed, &mut builder, &inputs, &target)?;
        for (output, node) in self.outputs.iter().zip(appended.outputs) {
            let labels = output.classes.clone();
            let node =
                labels.map_or(node, |labels| builder.op(receiver, Op::Label { labels }, &[node]));
            builder.save(receiver, node, &file(receiver, &output.name)?);
        }
        Ok(Imported { graph: builder.build()?, inputs, weights: appended.weights })
    }
}

//! Reading a model, and what it says of its inputs and outputs.

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use moose_core::{DType, Result, host};
use prost::Message;

use crate::inline::inline;
use crate::{advice, proto, tensors};

/// Protobuf cannot hold more, so larger models keep their weights in other files.
const MOST_BYTES: u64 = 1 << 31;

/// The entry of a model's metadata that names its features.
const FEATURE_NAMES: &str = "feature_names";

pub(crate) const SPARSE: &str =
    "sparse weights are not supported; store them as dense initializers";

/// An ONNX model.
pub struct Model {
    pub(crate) graph: proto::Graph,
    pub(crate) opsets: Vec<proto::OperatorSet>,
    /// The names of the columns of its one input.
    pub(crate) features: Option<Vec<String>>,
    /// The file, beside which its external data is.
    pub(crate) path: Option<PathBuf>,
}

/// The length of one axis of an input.
#[derive(Clone, Debug, PartialEq)]
pub enum Dimension {
    /// The model fixes it.
    Fixed(usize),
    /// Each run chooses it. It has this name.
    Symbolic(String),
}

/// An input of a model.
#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    /// Its name in the model.
    pub name: String,
    /// Its element type.
    pub dtype: DType,
    /// Its axes.
    pub shape: Vec<Dimension>,
    /// The names of its columns, if it is a matrix and they are known.
    pub columns: Option<Vec<String>>,
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let length = |dimension: &Dimension| match dimension {
            Dimension::Fixed(len) => len.to_string(),
            Dimension::Symbolic(name) => name.escape_debug().to_string(),
        };
        let lengths: Vec<String> = self.shape.iter().map(length).collect();
        write!(f, "{} ({})", self.dtype, lengths.join(", "))
    }
}

impl Model {
    /// Reads the file at `path`. External data is looked for in its folder.
    pub fn open(path: &Path) -> Result<Model> {
        let about = std::fs::metadata(path).map_err(|error| error!("{error}"))?;
        ensure!(about.is_file(), "this is not a file; name the .onnx file itself");
        ensure!(
            about.len() <= MOST_BYTES,
            "a model over 2 GB must be saved with external data; pass save_as_external_data=True to onnx.save"
        );
        // The file, and the tensors that are read from it.
        host::ensure_room(2 * about.len())?;
        let bytes = std::fs::read(path).map_err(|error| error!("{error}"))?;
        Ok(Model { path: Some(path.into()), ..Model::from_bytes(bytes)? })
    }

    /// Reads a model that has no external data.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Model> {
        ensure!(
            !bytes.starts_with(b"version https://git-lfs"),
            "this is a Git LFS pointer; fetch the model with `git lfs pull`"
        );
        let model = proto::Model::decode(Bytes::from(bytes)).map_err(|error| {
            error!(
                "this is not an ONNX model, or it is damaged: {error}; download or export it again"
            )
        })?;
        let Some(graph) = model.graph else {
            bail!("this is not an ONNX model: it has no graph; export it again")
        };
        ensure!(graph.sparse_initializer.is_empty(), "{SPARSE}");
        let mut read = Model { graph, opsets: model.opset_import, features: None, path: None };
        inline(&mut read.graph, &model.functions, &mut read.opsets)?;
        // Metadata is free text, so an entry that does not fit the input is about something else.
        let entry = model.metadata_props.iter().find(|entry| entry.key() == FEATURE_NAMES);
        let names = entry.map(|entry| listed_names(entry.value()));
        read.features = names.filter(|names| read.check_columns(names).is_ok());
        Ok(read)
    }

    /// Names the columns of the model's one input, so that tables are matched with it by name.
    pub fn name_columns(&mut self, names: Vec<String>) -> Result<()> {
        self.check_columns(&names)?;
        self.features = Some(names);
        Ok(())
    }

    fn check_columns(&self, names: &[String]) -> Result<()> {
        let [Port { shape, .. }] = &self.inputs()?[..] else {
            bail!(
                "the model has several inputs, which are matched by their own names; leave out --columns"
            )
        };
        let [_, Dimension::Fixed(width)] = shape[..] else {
            bail!(
                "the model's input is not a matrix with a fixed number of columns; leave out --columns"
            )
        };
        ensure!(names.len() == width, "the model has {width} columns, not {}", names.len());
        let mut seen = HashSet::new();
        let repeated = names.iter().find(|&name| !seen.insert(name));
        repeated.map_or(Ok(()), |name| Err(error!("two columns are called {name:?}")))
    }

    /// The inputs that a run must give, in the model's order.
    pub fn inputs(&self) -> Result<Vec<Port>> {
        let stored: HashSet<&str> = self.graph.initializer.iter().map(|t| t.name()).collect();
        let open = self.graph.input.iter().filter(|input| !stored.contains(input.name()));
        let named = |input: &proto::ValueInfo| match port(input) {
            Ok(port) => Ok(Port { columns: self.features.clone(), ..port }),
            Err(error) => Err(error.within(format!("input {:?}", input.name()))),
        };
        open.map(named).collect()
    }

    /// The names of the outputs, in the model's order.
    pub fn outputs(&self) -> Vec<&str> {
        self.graph.output.iter().map(|output| output.name()).collect()
    }

    /// The op type of each node, in the model's order.
    pub fn op_types(&self) -> Vec<&str> {
        self.graph.node.iter().map(|node| node.op_type()).collect()
    }
}

/// The entries of a JSON list, or else of a list with commas.
fn listed_names(text: &str) -> Vec<String> {
    serde_json::from_str(text)
        .unwrap_or_else(|_| text.split(',').map(|name| name.trim().into()).collect())
}

fn port(input: &proto::ValueInfo) -> Result<Port> {
    let tensor = input.r#type.as_ref().and_then(|ty| ty.tensor_type.as_ref());
    let Some(tensor) = tensor else { bail!("only tensors are supported; {}", advice::FOR_MAPS) };
    let dtype = tensors::dtype(tensor.elem_type().into())?;

    let Some(shape) = &tensor.shape else {
        bail!(
            "the model does not say how many axes it has; give the input a shape, with a name for each length that varies"
        )
    };
    let dimension = |(axis, dim): (usize, &proto::Dimension)| match dim.dim_value {
        Some(len @ 0..) => Dimension::Fixed(len as usize),
        _ if !dim.dim_param().is_empty() => Dimension::Symbolic(dim.dim_param().into()),
        _ if axis == 0 => Dimension::Symbolic("batch".into()),
        _ => Dimension::Symbolic(format!("{}_{axis}", input.name())),
    };
    let shape = shape.dim.iter().enumerate().map(dimension).collect();
    Ok(Port { name: input.name().into(), dtype, shape, columns: None })
}

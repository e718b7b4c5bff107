//! The commands that work on tensor files.

use std::io::{Write, stdout};

use clap::Args;
use moose_storage::LoadOptions;

use crate::inspect::{GraphOptions, is_graph};
use crate::run::{graph_in, is_onnx};

#[derive(Args)]
pub struct Inspect {
    /// A graph, a tensor file, or FILE#NAME for one tensor in it
    pub file: String,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    graph: GraphOptions,
}

impl Inspect {
    pub fn run(self) -> anyhow::Result<()> {
        let path = &graph_in(self.file.clone().into());
        if is_graph(path) || is_onnx(path) {
            return self.graph.describe(path, self.json);
        }
        let listing = moose_storage::list(&self.file)?;
        if self.json {
            writeln!(stdout(), "{:#}", listing.to_json())?;
        } else {
            write!(stdout(), "{listing}")?;
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Convert {
    /// The file to read, or FILE#NAME for one tensor in it
    #[arg(value_name = "IN")]
    from: String,
    /// The file to write, whose extension picks the format, or FILE#NAME to add to a container
    #[arg(value_name = "OUT")]
    to: String,
    /// The columns of a table to read, in this order
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    columns: Option<Vec<String>>,
}

impl Convert {
    pub fn run(self) -> anyhow::Result<()> {
        Ok(moose_storage::convert(
            &self.from,
            &self.to,
            &LoadOptions { columns: self.columns, dtype: None },
        )?)
    }
}

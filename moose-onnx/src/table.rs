//! Reading a model's inputs from the columns of one file.

use moose_core::{Result, closest};

use crate::{Dimension, Port};

/// A CSV or Parquet file that has all of a model's inputs.
#[derive(Clone, Debug)]
pub struct Table {
    /// Its key in the data owner's folder.
    pub file: String,
    /// Columns whose names the exporter changed.
    renamed: Vec<String>,
}

/// The name that skl2onnx gives the input for a column.
fn exported(column: &str) -> String {
    let name = column.replace(|c: char| !c.is_alphanumeric() && c != '+', "_");
    if name.starts_with(char::is_numeric) { format!("_{name}") } else { name }
}

impl Table {
    /// The `file` for these `inputs`. Each is the column of its own name, or the one of `columns`, such
    /// as `capital-gain`, that an exporter would give its name.
    pub fn new(file: &str, inputs: &[Port], columns: &[String]) -> Result<Table> {
        let name = file.to_lowercase();
        let is_table = [".csv", ".tsv", ".parquet"]
            .iter()
            .any(|extension| name.strip_suffix(".gz").unwrap_or(&name).ends_with(extension));
        ensure!(is_table, "name a CSV, TSV or Parquet file, such as rows.csv");
        let names = || inputs.iter().map(|port| port.name.as_str());
        for column in columns {
            let is_known = names().any(|name| name == column || name == exported(column));
            ensure!(is_known, "no input is the column {column:?}; {}", closest(column, names()));
        }
        let table = Table { file: file.into(), renamed: columns.to_vec() };
        inputs.iter().try_for_each(|port| table.columns_of(port).map(drop))?;
        Ok(table)
    }

    /// The columns that an input is made of.
    pub fn columns_of(&self, port: &Port) -> Result<Vec<String>> {
        let own = self.renamed.iter().find(|column| exported(column) == port.name);
        let own = own.unwrap_or(&port.name);
        match (&port.columns, &port.shape[..]) {
            (Some(columns), _) => Ok(columns.clone()),
            (None, [_, Dimension::Fixed(1)]) => Ok(vec![own.clone()]),

            _ => bail!(
                "the input {:?} is no matrix with one column or with named ones; see --columns",
                port.name
            ),
        }
    }
}

//! Listing and converting files by path, outside any data folder.

use std::fmt;

use indexmap::IndexMap;
use moose_core::{DType, Tensor};
use serde_json::{Value, json};

use crate::encode::{Holds, Target};
use crate::error::{Error, Result};
use crate::names::printable;
use crate::{Content, Entry, Folder, Listing, LoadOptions, Save, Storage, TensorInfo, table};

/// What the file at `path` holds, or with `path#name`, that entry alone.
pub fn list(path: &str) -> Result<Listing> {
    Folder::unconfined().list(path)
}

/// Copies tensors between formats: the one that `from` names, or else all that it holds, with the
/// names of columns and the metadata where `to` has a place for them.
pub fn convert(from: &str, to: &str, options: &LoadOptions) -> Result<()> {
    let files = Folder::unconfined();
    let target = Target::of(to).map_err(|error| error.at(to))?;
    let encoder = target.format.encoder;
    let takes_many = target.name.is_none() && encoder.holds != Holds::OneTensor;
    let save = |content| Save { key: to.into(), content };
    let whole = || Ok::<_, Error>(Save::tensor(to, files.load(from, options)?));

    let saves = if files.is_table(from)? {
        if takes_many && encoder.holds == Holds::Columns {
            vec![save(Content::Table(load_columns(&files, from, options)?))]
        } else {
            vec![whole()?]
        }
    } else if options.columns.is_some() {
        let cause = "`columns` picks from a table (CSV, TSV or Parquet), and this is not one";
        return Err(Error::new(cause).at(from));
    } else if takes_many {
        let Listing { entries, metadata } = files.list(from)?;
        let mut saves = if entries.len() == 1 {
            let tensor = files.load(from, options)?;
            let is_matrix = encoder.holds == Holds::Columns && tensor.shape().len() > 1;
            let name = entries[0].name.as_ref().filter(|_| !is_matrix);
            vec![Save::tensor(with_name(to, name), tensor)]
        } else {
            let copy = |Entry { name, .. }: &Entry| {
                let tensor = files.load(&with_name(from, name.as_ref()), options)?;
                Ok(Save::tensor(with_name(to, name.as_ref()), tensor))
            };
            entries.iter().map(copy).collect::<Result<_>>()?
        };
        if encoder.metadata {
            saves.push(save(Content::Metadata(metadata)));
        }
        saves
    } else {
        vec![whole()?]
    };
    if saves.is_empty() {
        return Err(Error::new("it holds no tensors").at(from));
    }
    files.stage(saves)?.commit()
}

fn with_name(file: &str, name: Option<&String>) -> String {
    name.map_or_else(|| file.into(), |name| format!("{file}#{name}"))
}

/// A table's columns, each in its own dtype. Those of one dtype are read in one pass.
fn load_columns(
    files: &Folder,
    from: &str,
    options: &LoadOptions,
) -> Result<Vec<(String, Tensor)>> {
    let load = |names: &[String]| {
        let options = LoadOptions { columns: Some(names.into()), ..*options };
        table::split(&files.load(from, &options)?, Some(names.into()))
    };
    let listed = files.list(from).and_then(|Listing { entries, .. }| {
        let held: Vec<_> = entries.iter().map(|it| it.name.clone().unwrap_or_default()).collect();
        let wanted: Vec<&str> =
            options.columns.as_ref().unwrap_or(&held).iter().map(|it| &**it).collect();
        let places = table::find(&held, &wanted).map_err(|error| error.at(from))?;
        Ok((entries, held, places))
    });
    let (entries, held, places) = match (listed, &options.columns) {
        // The names may settle which line is the header, where a listing cannot.
        (Err(_), Some(names)) => {
            return Ok(names.chunks(1).map(load).collect::<Result<Vec<_>>>()?.concat());
        }
        (listed, _) => listed?,
    };
    let mut by_dtype: IndexMap<DType, Vec<String>> = IndexMap::new();
    for &at in &places {
        let info = entries[at].info.clone().map_err(|error| error.at(from))?;
        by_dtype.entry(info.dtype).or_default().push(held[at].clone());
    }
    let mut loaded = IndexMap::new();
    for names in by_dtype.into_values() {
        loaded.extend(load(&names)?);
    }
    Ok(places.into_iter().map(|at| (held[at].clone(), loaded[&held[at]].clone())).collect())
}

impl Listing {
    /// The listing as `{"tensors": [{"name", "dtype", "shape"}], "metadata": {}}`. A tensor that
    /// cannot be loaded has `error` in place of its type.
    pub fn to_json(&self) -> Value {
        let tensors = self.entries.iter().map(|Entry { name, info }| match info {
            Ok(TensorInfo { dtype, shape }) => {
                json!({"name": name, "dtype": dtype, "shape": shape})
            }
            Err(error) => json!({"name": name, "error": error.to_string()}),
        });
        json!({"tensors": tensors.collect::<Value>(), "metadata": self.metadata})
    }
}

/// A line for each tensor, then one for each item of metadata.
impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |entry: &Entry| printable(entry.name.as_deref().unwrap_or("-"));
        let widest = self.entries.iter().map(|entry| name(entry).chars().count()).max();
        let width = widest.unwrap_or(0).clamp(4, 80);
        writeln!(f, "{:width$}  {:8}  shape", "name", "dtype")?;
        for entry in &self.entries {
            match &entry.info {
                Ok(info) => {
                    writeln!(f, "{:width$}  {:8}  {:?}", name(entry), info.dtype, info.shape)?
                }
                Err(error) => writeln!(f, "{:width$}  cannot be loaded: {error}", name(entry))?,
            }
        }
        if !self.metadata.is_empty() {
            writeln!(f, "\nmetadata")?;
        }
        (self.metadata.iter())
            .try_for_each(|(key, value)| writeln!(f, "  {}", printable(&format!("{key}: {value}"))))
    }
}

//! pandas' record of a table: which columns are its index, and the labels and dtypes of the rest.

use indexmap::IndexMap;
use moose_core::{DType, Tensor};
use serde_json::{Value, json};

use crate::error::{Error, Result, bail};
use crate::formats::tree::splice::Edits;
use crate::formats::tree::without_bare_floats;
use crate::{Metadata, table};

pub(super) const KEY: &str = "pandas";

/// What a save does to a table.
#[derive(Clone, Copy)]
pub(super) struct Change<'a> {
    /// The columns that are added or replaced.
    pub columns: &'a IndexMap<String, Tensor>,
    /// Whether the number of rows changes, as it may when every column is replaced.
    pub resizes: bool,
}

fn parse(text: &str) -> Result<Metadata> {
    let text = without_bare_floats(text.as_bytes());
    serde_json::from_slice(&text).map_err(|_| Error::new("its pandas metadata is corrupt"))
}

/// The names of the columns that hold the index. A range takes no column.
pub(super) fn index_columns(text: &str) -> Result<Vec<String>> {
    let record = parse(text)?;
    let levels = record.get("index_columns").and_then(Value::as_array).into_iter().flatten();
    Ok(levels.filter_map(Value::as_str).map(String::from).collect())
}

/// An index of evenly spaced integers, which pandas describes and does not store.
pub(super) struct RangeIndex {
    pub name: String,
    start: i64,
    step: i64,
}

impl RangeIndex {
    /// The table's index, if it is a range with a name. As in pandas, one that is not `rows` long
    /// is left over from another table.
    pub fn find(text: &str, rows: usize) -> Option<RangeIndex> {
        let record = parse(text).ok()?;
        let [level] = &record.get("index_columns")?.as_array()?[..] else { return None };
        let [start, stop, step] = ["start", "stop", "step"].map(|key| level[key].as_i64());
        let (start, stop, step) = (start?, stop?, step.filter(|&step| step != 0)?);
        let span = (i128::from(stop) - i128::from(start)) * i128::from(step.signum());
        let len = span.max(0).unsigned_abs().div_ceil(step.unsigned_abs().into());
        let name = level["name"].as_str()?.into();
        (len == rows as u128).then_some(RangeIndex { name, start, step })
    }

    /// The label of a row. It lies between two int64s, so wrapping on the way changes nothing.
    pub fn label(&self, row: usize) -> i64 {
        self.start.wrapping_add(self.step.wrapping_mul(row as i64))
    }
}

/// The record once the table has the columns of `change`.
pub(super) fn updated(text: &str, change: Change) -> Result<String> {
    let mut record = parse(text)?;
    let Some(Value::Array(mut columns)) = record.get("columns").cloned() else {
        bail!("its pandas metadata lists no columns");
    };
    for (name, tensor) in change.columns {
        let is_it = |it: &Value| *it.get("field_name").unwrap_or(&it["name"]) == **name;
        let place = columns.iter().position(is_it);
        let label = match place {
            Some(at) => columns[at]["name"].clone(),
            None => new_label(&mut record, &mut columns, name)?,
        };
        let (pandas_type, numpy_type) = match tensor.dtype() {
            DType::String => ("unicode", "object"),
            DType::Bfloat16 => ("float32", "float32"),
            dtype => (dtype.name(), dtype.name()),
        };
        let column = json!({
            "name": label,
            "field_name": name,
            "pandas_type": pandas_type,
            "numpy_type": numpy_type,
            "metadata": null,
        });
        table::put(&mut columns, place, column);
    }
    record.insert("columns".into(), columns.into());
    if let Some(Value::Array(levels)) = record.get_mut("index_columns").filter(|_| change.resizes) {
        levels.retain(Value::is_string);
    }
    // The rest keeps its exact text, since a frame's attributes may hold any number.
    let (mut edits, mut updated) = (Edits::new(), Vec::new());
    for key in ["columns", "column_indexes", "index_columns"] {
        record.get(key).map_or(Ok(()), |value| edits.set(&[], key, value))?;
    }
    edits.apply(text.as_bytes(), &mut updated)?;
    String::from_utf8(updated).map_err(Error::new)
}

/// The label of a new column. pandas turns all labels into the one type that the record states,
/// and cannot read a file with a label that does not fit it.
fn new_label(record: &mut Metadata, columns: &mut [Value], name: &str) -> Result<Value> {
    let integer = |text: &str| text.parse::<i64>().ok().filter(|it| it.to_string() == text);
    let level = match record.get_mut("column_indexes").and_then(Value::as_array_mut) {
        Some(levels) if levels.len() > 1 => {
            bail!("its columns have several levels of labels, so none can be added by one name")
        }
        Some(levels) if levels.len() == 1 => &mut levels[0],
        _ => return Ok(name.into()),
    };
    match level["pandas_type"].as_str().unwrap_or_default() {
        "unicode" | "string" | "empty" | "mixed" | "mixed-integer" => {}
        "int64" if integer(name).is_some() => {}
        "int64" => {
            // The labels become a mixture, in which the old ones stay integers.
            for label in columns.iter_mut().filter_map(|column| column.get_mut("name")) {
                if let Some(number) = label.as_str().and_then(integer) {
                    *label = number.into();
                }
            }
            level["pandas_type"] = "mixed-integer".into();
            level["numpy_type"] = "object".into();
        }
        other => bail!(
            "the labels of its columns are {other}, and adding {name:?} would turn them into \
             text: save to another file"
        ),
    }
    Ok(name.into())
}

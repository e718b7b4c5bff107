//! Writing JSON: one described tensor, or an object with one in each field.

use moose_core::{Tensor, with_array};
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Value, json};

use super::node::Node;
use super::splice::Edits;
use super::tensor::described;
use super::{Tree, group, parse_json, route};
use crate::encode::{Item, Job, Output};
use crate::error::{Error, Result, bail};
use crate::numbers::{Number, Numeric};
use crate::{Metadata, names};

pub(in crate::formats) fn save_json(job: &Job, output: Output) -> Result<()> {
    let old = job.open_old(|old| {
        let text = old.text()?;
        Ok((Tree(parse_json(&text)?), text))
    })?;
    let (metadata, mut edits) = (&job.metadata, Edits::new());
    if let [Item { name: None, tensor }] = &job.items[..] {
        let new = Described { tensor, metadata };
        match old.as_ref().map(|(tree, _)| tree) {
            Some(tree) if described(&tree.0).is_some() => new.replace(&[], &mut edits)?,
            Some(tree) if !tree.leaves().is_empty() => {
                let fields = names::list(tree.leaves().keys());
                bail!("add #name to the key: without it, the save would drop the fields {fields}");
            }
            _ => {
                return output.text_like(job.old.as_ref(), |out| {
                    serde_json::to_writer(&mut *out, &new).map_err(Error::new)?;
                    Ok(out.write_all(b"\n")?)
                });
            }
        }
    } else {
        let root = old.as_ref().map(|(tree, _)| &tree.0);
        if root.is_some_and(|root| group(root).is_none()) {
            bail!("the file is one tensor with no name, which saving a field would drop");
        }
        for (name, tensor) in job.named(str::to_owned)? {
            Described { tensor, metadata }.put(root, &name, &mut edits)?;
        }
    }
    let text = old.as_ref().map_or(&b"{}\n"[..], |(_, text)| text);
    output.text_like(job.old.as_ref(), |out| edits.apply(text, out))
}

#[derive(serde::Serialize)]
#[serde(untagged)]
enum Field<'a> {
    Tensor(Described<'a>),
    Data(Flat<'a>),
    Metadata(Value),
}

/// The groups of `root` that a new field's `path` starts with, and the rest of the path.
fn deepest_group<'a>(root: Option<&Node>, path: &'a str) -> (Vec<&'a str>, &'a str) {
    let split = |(slash, _): (usize, &str)| {
        let (parents, node) = route(root?, &path[..slash])?;
        group(node).map(|_| (parents, &path[slash + 1..]))
    };
    path.rmatch_indices('/').find_map(split).unwrap_or((Vec::new(), path))
}

struct Described<'a> {
    tensor: &'a Tensor,
    metadata: &'a Metadata,
}

impl<'a> Described<'a> {
    /// Goes where a load of `path` will look for it.
    fn put(self, root: Option<&Node>, path: &str, edits: &mut Edits<Field<'a>>) -> Result<()> {
        match root.and_then(|root| route(root, path)) {
            Some((_, node)) if group(node).is_some() => {
                bail!("{path:?} is an object in the file, whose fields the save would drop")
            }
            Some((names, node)) if described(node).is_some() => self.replace(&names, edits),
            Some((names, _)) => {
                let (parents, name) = names.split_at(names.len() - 1);
                edits.set(parents, name[0], Field::Tensor(self))
            }
            None => {
                let (parents, name) = deepest_group(root, path);
                edits.set(&parents, name, Field::Tensor(self))
            }
        }
    }

    /// Replaces the described tensor at `path`, which keeps its other metadata and fields.
    fn replace(self, path: &[&str], edits: &mut Edits<Field<'a>>) -> Result<()> {
        let metadata = [path, &["metadata"]].concat();
        for (key, value) in self.all_metadata() {
            edits.set(&metadata, &key, Field::Metadata(value))?;
        }
        edits.set(path, "data", Field::Data(Flat(self.tensor)))
    }

    fn all_metadata(&self) -> Metadata {
        let mut metadata = self.metadata.clone();
        metadata.insert("shape".into(), json!(self.tensor.shape()));
        metadata.insert("dtype".into(), json!(self.tensor.dtype()));
        metadata
    }
}

impl Serialize for Described<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut object = out.serialize_map(None)?;
        object.serialize_entry("metadata", &self.all_metadata())?;
        object.serialize_entry("data", &Flat(self.tensor))?;
        object.end()
    }
}

struct Flat<'a>(&'a Tensor);

impl Serialize for Flat<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        with_array!(self.0, array => out.collect_seq(array.iter().map(|value| value.number())),
            bool array => out.collect_seq(array),
            string array => out.collect_seq(array))
    }
}

/// Narrow floats are written as the float64 that equals them, which every reader takes exactly.
impl Serialize for Number {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match *self {
            Number::Bool(value) => out.serialize_bool(value),
            Number::Int(value) => out.serialize_i64(value),
            Number::Uint(value) => out.serialize_u64(value),
            Number::Float(f64::INFINITY) => out.serialize_str("Infinity"),
            Number::Float(f64::NEG_INFINITY) => out.serialize_str("-Infinity"),
            Number::Float(value) if value.is_nan() => out.serialize_str("NaN"),
            Number::Float(value) | Number::Rounded(value) => out.serialize_f64(value),
        }
    }
}

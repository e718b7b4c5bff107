//! Writing JSON: one described tensor, or an object with one in each field.

use std::io::Write;

use indexmap::IndexMap;
use moose_core::{Tensor, with_array};
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::json;
use serde_json::value::RawValue;

use super::{Tree, group, parse_json};
use crate::encode::{Item, Job, Output};
use crate::error::{Error, Result, bail};
use crate::numbers::{Number, Numeric};
use crate::{Metadata, names};

pub(in crate::formats) fn save_json(job: &Job, output: Output) -> Result<()> {
    let old = job.open_old(|old| {
        let text = old.text()?;
        Ok((Tree(parse_json(&text)?), text))
    })?;
    if let [Item { name: None, tensor }] = &job.items[..] {
        if let Some(fields) =
            old.as_ref().map(|(tree, _)| tree.leaves()).filter(|it| !it.is_empty())
        {
            let fields = names::list(fields.keys());
            bail!("add #name to the key: without it, the save would drop the fields {fields}");
        }
        return write(&Described { tensor, metadata: &job.metadata }, output);
    }

    let new = job.named(str::to_owned)?;
    // The other fields keep their exact text.
    let mut kept = IndexMap::<String, &RawValue>::new();
    if let Some((tree, text)) = &old {
        let Some(fields) = group(&tree.0) else {
            bail!("the file is one tensor with no name, which saving a field would drop");
        };
        if let Some(name) = new.keys().find(|name| fields.get(*name).and_then(group).is_some()) {
            bail!("{name:?} is an object in the file, whose fields the save would drop");
        }
        kept = serde_json::from_slice(text)
            .map_err(|error| Error::new(error).at("its other fields could not be carried over"))?;
    }
    let mut fields: IndexMap<_, _> =
        kept.into_iter().map(|(key, it)| (key, Field::Kept(it))).collect();
    for (name, tensor) in new {
        fields.insert(name, Field::New(Described { tensor, metadata: &job.metadata }));
    }
    write(&fields, output)
}

fn write(value: &impl Serialize, output: Output) -> Result<()> {
    output.buffered(|out| {
        serde_json::to_writer(&mut *out, value).map_err(Error::new)?;
        Ok(out.write_all(b"\n")?)
    })
}

#[derive(serde::Serialize)]
#[serde(untagged)]
enum Field<'a> {
    Kept(&'a RawValue),
    New(Described<'a>),
}

struct Described<'a> {
    tensor: &'a Tensor,
    metadata: &'a Metadata,
}

impl Serialize for Described<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut metadata = self.metadata.clone();
        metadata.insert("shape".into(), json!(self.tensor.shape()));
        metadata.insert("dtype".into(), json!(self.tensor.dtype()));
        let mut object = out.serialize_map(None)?;
        object.serialize_entry("metadata", &metadata)?;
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
            Number::Float(value) => out.serialize_f64(value),
        }
    }
}

//! Changing some fields of a JSON object, and leaving all the rest of its text as it is.

use std::io::Write;
use std::ops::Range;

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::value::RawValue;

use super::without_bare_floats;
use crate::error::{Error, Result, bail};

/// What becomes of the fields of an object. Those that it lacks are added at its end.
pub(crate) struct Edits<T>(IndexMap<String, Edit<T>>);

enum Edit<T> {
    Set(T),
    Within(Edits<T>),
}

impl<T: Serialize> Edits<T> {
    pub fn new() -> Edits<T> {
        Edits(IndexMap::new())
    }

    /// Sets the field `name` of the object that `parents` lead to, which must exist.
    pub fn set(&mut self, parents: &[&str], name: &str, value: T) -> Result<()> {
        let is_free = match parents {
            [] => self.0.insert(name.into(), Edit::Set(value)).is_none(),
            [parent, rest @ ..] => {
                match self.0.entry((*parent).into()).or_insert(Edit::Within(Edits::new())) {
                    Edit::Within(edits) => return edits.set(rest, name, value),
                    Edit::Set(_) => false,
                }
            }
        };
        if !is_free {
            bail!("two saves go to the field {name:?}");
        }
        Ok(())
    }

    /// Writes the object `text` with these edits.
    pub fn apply(&self, text: &[u8], out: &mut dyn Write) -> Result<()> {
        let fields = spans(text)?;
        let mut written = 0;
        for (name, span) in &fields {
            out.write_all(&text[written..span.start])?;
            match self.0.get(name) {
                None => out.write_all(&text[span.clone()])?,
                Some(Edit::Set(value)) => write(value, out)?,
                Some(Edit::Within(edits)) => edits.apply(&text[span.clone()], out)?,
            }
            written = span.end;
        }
        if fields.is_empty() {
            written = memchr::memchr(b'{', text).map_or(0, |brace| brace + 1);
            out.write_all(&text[..written])?;
        }
        let mut comma = if fields.is_empty() { "" } else { "," };
        for (name, edit) in self.0.iter().filter(|(name, _)| !fields.contains_key(*name)) {
            let Edit::Set(value) = edit else { bail!("it has no field {name:?}") };
            write!(out, "{comma}{}:", serde_json::Value::from(&**name))?;
            write(value, out)?;
            comma = ",";
        }
        Ok(out.write_all(&text[written..])?)
    }
}

fn write(value: &impl Serialize, out: &mut dyn Write) -> Result<()> {
    serde_json::to_writer(out, value).map_err(Error::new)
}

/// Where the value of each field lies in the text of an object.
fn spans(text: &[u8]) -> Result<IndexMap<String, Range<usize>>> {
    crate::alloc::check_room(2 * text.len())?;
    let text = without_bare_floats(text);
    let fields: IndexMap<String, &RawValue> = serde_json::from_slice(&text).map_err(Error::new)?;
    let span = |value: &str| {
        let start = value.as_ptr().addr() - text.as_ptr().addr();
        start..start + value.len()
    };
    Ok(fields.into_iter().map(|(name, value)| (name, span(value.get()))).collect())
}

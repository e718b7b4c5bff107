//! Arrow's schema, which pyarrow and Polars keep in a file's metadata. Only it tells a duration
//! from an integer or a category from text, and pandas finds its own record inside it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use moose_core::{DType, Tensor};
use polars_arrow_format::ipc::planus::{self, Builder, ReadAsRoot};
use polars_arrow_format::ipc::{
    Field, FieldRef, FloatingPoint, Int, Message, MessageHeader, MessageHeaderRef, MessageRef,
    MetadataVersion, Precision, Schema, Type,
};

use super::pandas;
use crate::error::{Error, Result, bail};
use crate::{alloc, limits, table};

pub(super) const KEY: &str = "ARROW:schema";

/// Comes before the length of a message, since Arrow 0.15.
const CONTINUATION: [u8; 4] = [0xff; 4];

#[derive(Clone)]
pub(super) struct ArrowSchema(Schema);

fn corrupt<E>(_: E) -> Error {
    Error::new("its Arrow schema is corrupt, or has a type that is too new to be read")
}

impl ArrowSchema {
    /// `None` if it has another number of columns than the file, in which case pyarrow too takes
    /// it to be left over from some other file.
    pub fn decode(text: &str, columns: usize) -> Result<Option<ArrowSchema>> {
        let bytes = BASE64.decode(text).map_err(corrupt)?;
        let framed = bytes.strip_prefix(&CONTINUATION).unwrap_or(&bytes);
        let message = MessageRef::read_as_root(framed.get(4..).unwrap_or(&[])).map_err(corrupt)?;
        let Ok(Some(MessageHeaderRef::Schema(schema))) = message.header() else {
            return Err(corrupt(()));
        };
        let fields = schema.fields().map_err(corrupt)?;
        if fields.map_or(0, |fields| fields.len()) != columns {
            return Ok(None);
        }
        // A field takes at least the four bytes that point to it, unless fields share children.
        let mut fields_left = bytes.len() / 4;
        for field in fields.into_iter().flatten() {
            check_nesting(field, limits::NESTING, &mut fields_left)?;
        }
        Ok(Some(ArrowSchema(schema.try_into().map_err(corrupt)?)))
    }

    /// Refuses a column whose stored numbers stand for something else.
    pub fn check_plain(&self, column: usize) -> Result<()> {
        let Some(field) = self.0.fields.iter().flatten().nth(column) else { return Ok(()) };
        if let Some(Type::Duration(_)) = field.type_ {
            bail!("it holds durations: save them as numbers, as .dt.total_seconds() gives");
        }
        let mut pairs = field.custom_metadata.iter().flatten();
        match pairs.find(|pair| pair.key.as_deref() == Some("ARROW:extension:name")) {
            Some(pair) => {
                let kind = pair.value.as_deref().unwrap_or_default();
                bail!("it holds values of the type {kind:?}, not numbers or text")
            }
            None => Ok(()),
        }
    }

    /// The encoded schema of the file once it has the columns of `change`.
    pub fn updated(&self, change: pandas::Change) -> Result<String> {
        let mut schema = self.0.clone();
        let fields = schema.fields.get_or_insert_default();
        for (name, tensor) in change.columns {
            let place = fields.iter().position(|field| field.name.as_ref() == Some(name));
            table::put(fields, place, field(name, tensor));
        }
        for pair in schema.custom_metadata.iter_mut().flatten() {
            if let (Some(pandas::KEY), Some(text)) = (pair.key.as_deref(), &mut pair.value) {
                *text = pandas::updated(text, change)?;
            }
        }
        let message = Message {
            version: MetadataVersion::V5,
            header: Some(MessageHeader::Schema(Box::new(schema))),
            body_length: 0,
            custom_metadata: None,
        };
        let mut bytes = Builder::new().finish(&message, None).to_vec();
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        let len = u32::try_from(bytes.len()).map_err(Error::new)?.to_le_bytes();
        Ok(BASE64.encode([&CONTINUATION[..], &len, &bytes].concat()))
    }
}

/// Copying a schema out of its buffer recurses, and copies a shared child once for each parent.
fn check_nesting(field: planus::Result<FieldRef>, levels: usize, left: &mut usize) -> Result<()> {
    if levels == 0 || *left == 0 {
        bail!("its columns are nested past the limit of {}", limits::NESTING);
    }
    *left -= 1;
    alloc::check_room(2 * size_of::<Field>())?;
    let children = field.and_then(|field| field.children()).map_err(corrupt)?;
    children.into_iter().flatten().try_for_each(|child| check_nesting(child, levels - 1, left))
}

fn field(name: &str, tensor: &Tensor) -> Field {
    let float = |precision| Type::FloatingPoint(Box::new(FloatingPoint { precision }));
    let kind = match tensor.dtype() {
        DType::Bool => Type::Bool(Box::default()),
        DType::String => Type::Utf8(Box::default()),
        DType::Float16 => float(Precision::Half),
        DType::Bfloat16 | DType::Float32 => float(Precision::Single),
        DType::Float64 => float(Precision::Double),
        integer => Type::Int(Box::new(Int {
            bit_width: 8 * integer.size() as i32,
            is_signed: !integer.is_unsigned(),
        })),
    };
    Field {
        name: Some(name.into()),
        nullable: false,
        type_: Some(kind),
        dictionary: None,
        children: Some(Vec::new()),
        custom_metadata: None,
    }
}

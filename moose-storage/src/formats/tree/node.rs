//! The values of JSON, MessagePack and CBOR, as one tree.

use std::fmt;

use indexmap::IndexMap;
use serde::de::{
    self, DeserializeSeed, Deserializer, EnumAccess, IgnoredAny, MapAccess, SeqAccess,
    VariantAccess,
};
use serde_json::Value;

use crate::numbers::Number;
use crate::{alloc, limits};

/// Starts the string that stands in for a bare `NaN` or `Infinity`, which JSON's parser refuses, or
/// for an integer of more than 64 bits, which it rounds.
pub(super) const BARE_FLOAT: &str = "\u{0}\u{1}";

pub(super) enum Node {
    Number(Number),
    Text(Box<str>),
    List(Box<[Node]>),
    Object(Box<IndexMap<String, Node>>),
    Null,
    /// Something that no tensor holds, described.
    Other(&'static str),
}

impl Node {
    pub fn field(&self, name: &str) -> Option<&Node> {
        if let Node::Object(fields) = self { fields.get(name) } else { None }
    }

    /// Whether it holds a float that may have been written as an integer of more than 64 bits.
    pub fn has_huge_float(&self) -> bool {
        match self {
            Node::Number(Number::Float(value)) => value.is_finite() && value.abs() >= 2f64.powi(63),
            Node::List(items) => items.iter().any(Node::has_huge_float),
            Node::Object(fields) => fields.values().any(Node::has_huge_float),
            _ => false,
        }
    }

    pub fn describe(&self) -> &'static str {
        match self {
            Node::Number(_) => "a number",
            Node::Text(_) => "a string",
            Node::List(_) => "a list",
            Node::Object(_) => "an object",
            Node::Null => "null",
            Node::Other(what) => what,
        }
    }

    pub fn to_json(&self) -> Value {
        match self {
            Node::Number(Number::Bool(value)) => (*value).into(),
            Node::Number(Number::Int(value)) => (*value).into(),
            Node::Number(Number::Uint(value)) => (*value).into(),
            Node::Number(Number::Float(value) | Number::Rounded(value)) => (*value).into(),
            Node::Text(text) => (**text).into(),
            Node::List(items) => items.iter().map(Node::to_json).collect(),
            Node::Object(fields) => {
                fields.iter().map(|(key, it)| (key.clone(), it.to_json())).collect()
            }
            Node::Null | Node::Other(_) => Value::Null,
        }
    }
}

impl<'de> de::Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Node, D::Error> {
        AtDepth(0).deserialize(input)
    }
}

/// Reads a node. Lengths that the input announces are never used to allocate.
#[derive(Clone, Copy)]
struct AtDepth(usize);

impl AtDepth {
    fn deeper<E: de::Error>(self) -> Result<AtDepth, E> {
        if self.0 == limits::NESTING {
            return Err(E::custom(format_args!("nested past the limit of {}", limits::NESTING)));
        }
        Ok(AtDepth(self.0 + 1))
    }
}

impl<'de> DeserializeSeed<'de> for AtDepth {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Node, D::Error> {
        input.deserialize_any(self)
    }
}

macro_rules! leaves {
    ($($visit:ident($($value:tt: $rust:ty)?) => $node:expr;)*) => {$(
        fn $visit<E>(self $(, $value: $rust)?) -> Result<Node, E> {
            Ok($node)
        }
    )*};
}

impl<'de> de::Visitor<'de> for AtDepth {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value")
    }

    leaves! {
        visit_bool(value: bool) => Node::Number(Number::Bool(value));
        visit_i64(value: i64) => Node::Number(Number::Int(value));
        visit_u64(value: u64) => Node::Number(Number::unsigned(value));
        visit_f64(value: f64) => Node::Number(Number::Float(value));
        visit_i128(_: i128) => Node::Other("an integer of more than 64 bits");
        visit_u128(_: u128) => Node::Other("an integer of more than 64 bits");
        visit_bytes(_: &[u8]) => Node::Other("binary data");
        visit_unit() => Node::Null;
        visit_none() => Node::Null;
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Node, E> {
        alloc::check_room(text.len() + size_of::<Node>()).map_err(E::custom)?;
        let number =
            |word| Number::of_digits(word).or_else(|| word.parse().ok().map(Number::Float));
        let number = text.strip_prefix(BARE_FLOAT).and_then(number);
        Ok(number.map_or_else(|| Node::Text(text.into()), Node::Number))
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, input: D) -> Result<Node, D::Error> {
        input.deserialize_any(IgnoredAny).map(|_| Node::Other("an extension value"))
    }

    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<Node, A::Error> {
        let (IgnoredAny, content) = tagged.variant()?;
        content.tuple_variant(2, self.deeper()?).map(|_| Node::Other("a tagged value"))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Node, A::Error> {
        let (inner, mut items) = (self.deeper()?, Vec::new());
        while let Some(item) = list.next_element_seed(inner)? {
            alloc::reserve(&mut items, 1).map_err(de::Error::custom)?;
            items.push(item);
        }
        // Giving back the spare room may copy the items.
        alloc::check_room(size_of_val(&items[..])).map_err(de::Error::custom)?;
        Ok(Node::List(items.into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Node, A::Error> {
        let (inner, mut fields) = (self.deeper()?, IndexMap::new());
        let mut has_plain_keys = true;
        while let Some((key, value)) = object.next_entry_seed(inner, inner)? {
            let key = match key {
                Node::Text(text) => text.into(),
                Node::Number(_) => key.to_json().to_string(),
                _ => {
                    has_plain_keys = false;
                    continue;
                }
            };
            if fields.contains_key(&key) {
                return Err(de::Error::custom(format_args!("the field {key:?} appears twice")));
            }
            fields.try_reserve(1).map_err(|_| de::Error::custom(alloc::out_of_memory()))?;
            alloc::check_room(size_of::<IndexMap<String, Node>>() + size_of::<(String, Node)>())
                .map_err(de::Error::custom)?;
            fields.insert(key, value);
        }
        Ok(if has_plain_keys {
            Node::Object(fields.into())
        } else {
            Node::Other("a map with binary keys")
        })
    }
}

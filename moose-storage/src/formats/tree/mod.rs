//! JSON, MessagePack and CBOR. A tensor is nested lists, or an object with `metadata` and `data`.

mod node;
pub(super) mod splice;
mod tensor;
mod write;

use std::ops::Range;

use indexmap::IndexMap;
use moose_core::Tensor;

use self::node::{BARE_FLOAT, Node};
pub(super) use self::write::save_json;
use crate::error::{Error, Result, bail};
use crate::numbers::Number;
use crate::{Context, Document, Entry, Listing, Pick, Source, TensorInfo, alloc};

struct Tree(Node);

pub(super) fn open_json(source: Source, _: &Context) -> Result<Box<dyn Document>> {
    Ok(Box::new(Tree(parse_json(&source.text()?)?)))
}

pub(super) fn open_msgpack(source: Source, _: &Context) -> Result<Box<dyn Document>> {
    open_binary(&source, |rest| {
        rmp_serde::from_read(rest)
            .map_err(|error| Error::new(error).at("it is not valid MessagePack"))
    })
}

pub(super) fn open_cbor(source: Source, _: &Context) -> Result<Box<dyn Document>> {
    open_binary(&source, |rest| {
        ciborium::from_reader(rest).map_err(|error| match error {
            ciborium::de::Error::Io(error) => error.into(),
            ciborium::de::Error::Semantic(_, cause) => Error::new(cause),
            _ => Error::new("it is not valid CBOR"),
        })
    })
}

fn open_binary(
    source: &Source,
    parse: fn(&mut &[u8]) -> Result<Node>,
) -> Result<Box<dyn Document>> {
    let mut rest = &source.bytes()?[..];
    let root = parse(&mut rest)?;
    if !rest.is_empty() {
        bail!("more follows the first value: it is corrupt, or several were saved to one file");
    }
    Ok(Box::new(Tree(root)))
}

fn parse_json(text: &[u8]) -> Result<Node> {
    let invalid = |error: serde_json::Error| {
        if error.is_data() {
            Error::new(error)
        } else {
            Error::new(error).at("it is not valid JSON")
        }
    };
    match serde_json::from_slice::<Node>(text) {
        Ok(root) if !root.has_huge_float() => return Ok(root),
        Err(error) if !error.is_syntax() || bare_floats(text).next().is_none() => {
            return Err(invalid(error));
        }
        _ => {}
    }
    serde_json::from_slice(&quote_odd_numbers(text)?).map_err(invalid)
}

/// Where the numbers and words outside of strings are.
fn bare_words(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let is_of_word = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
    let (mut at, mut in_string) = (0, false);
    std::iter::from_fn(move || {
        loop {
            let (start, byte) = (at, text.get(at)?);
            if !in_string && is_of_word(&byte) {
                at += text[at..].iter().take_while(is_of_word).count();
                return Some(start..at);
            }
            at += if in_string && *byte == b'\\' { 2 } else { 1 };
            in_string ^= *byte == b'"';
        }
    })
}

/// Whether it is `NaN` or an infinity, as Python's `json` writes them.
fn is_bare_float(word: &[u8]) -> bool {
    matches!(word, b"NaN" | b"Infinity" | b"-Infinity")
}

fn bare_floats(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    bare_words(text).filter(|word| is_bare_float(&text[word.clone()]))
}

/// `text` with each number that the parser would refuse or round as a string, which [`Node`] reads
/// back as that number.
fn quote_odd_numbers(text: &[u8]) -> Result<Vec<u8>> {
    let is_odd = |word: &[u8]| {
        let integer = str::from_utf8(word).ok().and_then(Number::of_digits);
        is_bare_float(word) || matches!(integer, Some(Number::Rounded(_)))
    };
    let (mut quoted, mut done) = (Vec::new(), 0);
    let mut append = |bytes: &[u8]| {
        alloc::reserve(&mut quoted, bytes.len()).map(|()| quoted.extend_from_slice(bytes))
    };
    for word in bare_words(text).filter(|word| is_odd(&text[word.clone()])) {
        append(&text[done..word.start])?;
        done = word.end;
        let string = format!("{BARE_FLOAT}{}", String::from_utf8_lossy(&text[word]));
        append(serde_json::Value::from(string).to_string().as_bytes())?;
    }
    append(&text[done..])?;
    Ok(quoted)
}

/// `text` with each bare float as a number of the same length, so that every value keeps its place.
pub(super) fn without_bare_floats(text: &[u8]) -> Vec<u8> {
    let mut plain = text.to_vec();
    bare_floats(text).for_each(|word| plain[word].fill(b'1'));
    plain
}

/// The fields of a node that is a group of values rather than one tensor.
fn group(node: &Node) -> Option<&IndexMap<String, Node>> {
    match node {
        Node::Object(fields) if tensor::described(node).is_none() => Some(fields),
        _ => None,
    }
}

/// Follows `a/b` through objects, unless a field has that very name. Gives the names of the fields
/// on the way, and the node at their end.
fn route<'a, 'p>(node: &'a Node, path: &'p str) -> Option<(Vec<&'p str>, &'a Node)> {
    node.field(path).map(|field| (vec![path], field)).or_else(|| {
        path.match_indices('/').find_map(|(at, _)| {
            let (mut names, end) = route(node.field(&path[..at])?, &path[at + 1..])?;
            names.insert(0, &path[..at]);
            Some((names, end))
        })
    })
}

impl Tree {
    /// Every value that could be a tensor, by path, but for a root that is one.
    fn leaves(&self) -> IndexMap<String, &Node> {
        fn walk<'a>(path: String, node: &'a Node, leaves: &mut IndexMap<String, &'a Node>) {
            // Each field repeats the path above it, so a very long one is not entered.
            match group(node).filter(|_| path.len() <= 1024) {
                Some(fields) => {
                    fields.iter().for_each(|(key, it)| walk(format!("{path}/{key}"), it, leaves))
                }
                None => drop(leaves.insert(path, node)),
            }
        }
        let mut leaves = IndexMap::new();
        if let Node::Object(fields) = &self.0 {
            let is_own = |key: &str| group(&self.0).is_none() && matches!(key, "metadata" | "data");
            for (key, node) in fields.iter().filter(|(key, _)| !is_own(key)) {
                walk(key.clone(), node, &mut leaves);
            }
        }
        leaves
    }

    fn node(&self, pick: Pick) -> Result<&Node> {
        match pick.name.map(|path| route(&self.0, path)) {
            Some(Some((_, node))) => Ok(node),
            None if group(&self.0).is_none() => Ok(&self.0),
            _ => {
                let leaves = self.leaves();
                if leaves.is_empty() && group(&self.0).is_none() {
                    pick.expect_whole()?;
                }
                pick.among(&leaves).map(|(_, node)| *node)
            }
        }
    }
}

impl Document for Tree {
    fn list(&self) -> Result<Listing> {
        let info = |node| tensor::decode(node, None).map(|tensor| TensorInfo::of(&tensor));
        let mut listing =
            Listing::named(self.leaves().into_iter().map(|(path, it)| (path, info(it))));
        if group(&self.0).is_none() {
            listing.entries.insert(0, Entry { name: None, info: info(&self.0) });
        }
        if let Some((Node::Object(metadata), _)) = tensor::described(&self.0) {
            let others =
                metadata.iter().filter(|(key, _)| !matches!(key.as_str(), "shape" | "dtype"));
            listing.metadata = others.map(|(key, node)| (key.clone(), node.to_json())).collect();
        }
        Ok(listing)
    }

    fn info(&self, pick: Pick) -> Result<Option<TensorInfo>> {
        let Some((metadata, _)) = tensor::described(self.node(pick)?) else { return Ok(None) };
        let (dtype, shape) = tensor::stated(metadata)?;
        Ok(dtype.map(|dtype| TensorInfo { dtype, shape }))
    }

    fn load(&self, pick: Pick) -> Result<Tensor> {
        tensor::decode(self.node(pick)?, pick.read_as())
    }
}

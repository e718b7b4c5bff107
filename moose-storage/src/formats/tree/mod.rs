//! JSON, MessagePack and CBOR. A tensor is nested lists, or an object with `metadata` and `data`.

mod node;
mod tensor;
mod write;

use indexmap::IndexMap;
use moose_core::Tensor;

use self::node::{BARE_FLOAT, Node};
pub(super) use self::write::save_json;
use crate::error::{Error, Result, bail};
use crate::{Context, Document, Entry, Listing, Pick, Source, TensorInfo};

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
    serde_json::from_slice(text)
        .or_else(|error| {
            quote_bare_floats(text).map_or(Err(error), |it| serde_json::from_slice(&it))
        })
        .map_err(|error| Error::new(error).at("it is not valid JSON"))
}

/// Python's `json` writes `NaN` and `Infinity` as bare words. `None` if there are none.
fn quote_bare_floats(text: &[u8]) -> Option<Vec<u8>> {
    let (mut quoted, mut rest, mut in_string) = (Vec::new(), text, false);
    while let Some(&byte) = rest.first() {
        let mut words = ["NaN", "Infinity", "-Infinity"].into_iter();
        let word = words.find(|word| !in_string && rest.starts_with(word.as_bytes()));
        let len = word.map_or(if in_string && byte == b'\\' { 2 } else { 1 }, str::len);
        let (token, after) = rest.split_at_checked(len)?;
        match word {
            Some(word) => {
                serde_json::to_writer(&mut quoted, &format!("{BARE_FLOAT}{word}")).ok()?
            }
            None => quoted.extend(token),
        }
        in_string ^= byte == b'"';
        rest = after;
    }
    (quoted.len() > text.len()).then_some(quoted)
}

/// The fields of a node that is a group of values rather than one tensor.
fn group(node: &Node) -> Option<&IndexMap<String, Node>> {
    match node {
        Node::Object(fields) if tensor::described(node).is_none() => Some(fields),
        _ => None,
    }
}

/// Follows `a/b` through objects, unless a field has that very name.
fn find<'a>(node: &'a Node, path: &str) -> Option<&'a Node> {
    node.field(path).or_else(|| {
        let mut slashes = path.match_indices('/');
        slashes.find_map(|(at, _)| find(node.field(&path[..at])?, &path[at + 1..]))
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
        match pick.name.map(|path| find(&self.0, path)) {
            Some(Some(node)) => Ok(node),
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
        tensor::decode(self.node(pick)?, pick.dtype)
    }
}

//! Turning a node into a tensor.

use moose_core::{DType, Tensor};

use super::node::Node;
use crate::error::{Error, Result, bail};
use crate::numbers::{Number, Numbers, Numeric, ReadAs, TEXT_NEEDS_A_DTYPE};
use crate::{alloc, raw};

/// The `metadata` and `data` of an object that describes a tensor.
pub(super) fn described(node: &Node) -> Option<(&Node, &Node)> {
    node.field("metadata").filter(|it| it.field("shape").is_some()).zip(node.field("data"))
}

/// The dtype, if any, and the shape that `metadata` states.
pub(super) fn stated(metadata: &Node) -> Result<(Option<DType>, Vec<usize>)> {
    let len = |axis: &Node| match axis {
        Node::Number(len) => u64::from_number(*len).map(|len| len as usize),
        _ => None,
    };
    let shape = match metadata.field("shape") {
        Some(Node::List(axes)) => axes.iter().map(len).collect(),
        _ => None,
    };
    let Some(shape) = shape else { bail!("metadata.shape is not a list of lengths") };
    let Some(dtype) = metadata.field("dtype") else { return Ok((None, shape)) };
    match if let Node::Text(name) = dtype { DType::from_name(&name.to_lowercase()) } else { None } {
        Some(dtype) => Ok((Some(dtype), shape)),
        None => {
            let known = crate::names::list(DType::ALL.iter().map(|dtype| dtype.name()));
            bail!("metadata.dtype is {}, and not one of {known}", dtype.to_json())
        }
    }
}

/// Values are read as `read_as`, unless the node states its own dtype. With neither, they decide.
pub(super) fn decode(node: &Node, read_as: Option<ReadAs>) -> Result<Tensor> {
    let (data, stated) = match described(node) {
        Some((metadata, data)) => (data, Some(stated(metadata)?)),
        None => (node, None),
    };
    // The first item at each depth gives the shape, which all others must match.
    let (mut nesting, mut first) = (Vec::new(), Some(data));
    while let Some(Node::List(items)) = first {
        nesting.push(items.len());
        first = items.first();
    }
    let (dtype, shape) = stated.unwrap_or((None, nesting.clone()));
    let count = raw::count(&shape)?;
    if shape != nesting && nesting != [count] {
        bail!("metadata.shape is {shape:?}, which takes {count} values, and data is {nesting:?}");
    }
    let lists = Lists { root: data, nesting: &nesting };
    let (read_as, is_text) = (dtype.map(ReadAs::declared).or(read_as), is_text(first));
    match read_as {
        Some(ReadAs { dtype: DType::String, .. }) => lists.strings(&shape),
        None if matches!(first, Some(Node::Text(_))) => lists.strings(&shape),
        Some(_) if is_text && dtype.is_none() => bail!("it holds text: {TEXT_NEEDS_A_DTYPE}"),
        _ => lists.numbers(&shape, read_as),
    }
}

fn is_text(node: Option<&Node>) -> bool {
    matches!(node, Some(text @ Node::Text(_)) if number(text).is_none())
}

fn number(node: &Node) -> Option<Number> {
    match node {
        Node::Number(number) => Some(*number),
        // JSON has no numbers for these.
        Node::Text(text) if matches!(&**text, "NaN" | "Infinity" | "-Infinity") => {
            text.parse().ok().map(Number::Float)
        }
        _ => None,
    }
}

/// Nested lists, and the length that each should have at each depth.
struct Lists<'a> {
    root: &'a Node,
    nesting: &'a [usize],
}

/// Takes a leaf, or says what is wrong with it.
type Visit<'a> = dyn FnMut(&Node) -> Result<(), String> + 'a;

fn unlike(leaf: &Node, expected: &str) -> String {
    format!("is {}, where {expected} is needed", leaf.describe())
}

impl Lists<'_> {
    fn strings(&self, shape: &[usize]) -> Result<Tensor> {
        let (mut count, mut bytes) = (0, 0);
        self.visit(&mut |leaf| {
            let Node::Text(text) = leaf else { return Err(unlike(leaf, "a string")) };
            (count, bytes) = (count + 1, bytes + text.len() as u64);
            Ok(())
        })?;
        alloc::check_room_for_strings(count, bytes)?;
        let mut strings = Vec::new();
        self.visit(&mut |leaf| {
            if let Node::Text(text) = leaf {
                strings.push(text.to_string());
            }
            Ok(())
        })?;
        Tensor::new(shape, strings).map_err(Error::new)
    }

    fn numbers(&self, shape: &[usize], read_as: Option<ReadAs>) -> Result<Tensor> {
        let holds_nan = read_as.is_none_or(|it| it.dtype.is_float());
        let mut numbers = Numbers::default();
        self.visit(&mut |leaf| {
            let number = match leaf {
                // pandas writes NaN as null.
                Node::Null if holds_nan && !shape.is_empty() => Number::Float(f64::NAN),
                _ => number(leaf).ok_or_else(|| unlike(leaf, "a number"))?,
            };
            let number =
                read_as.map_or(Ok(number), |it| it.fit(number).ok_or_else(|| it.misfit()))?;
            numbers.reserve(1).map_err(|error| format!("cannot be read: {error}"))?;
            numbers.push(number);
            Ok(())
        })?;
        numbers.into_tensor_of(read_as, shape)
    }

    /// Visits the leaves in order, until one is refused.
    fn visit(&self, visit: &mut Visit) -> Result<()> {
        let mut index = Vec::new();
        walk(self.root, self.nesting, &mut index, visit).map_err(|fault| match &index[..] {
            [] => Error::new(format_args!("it {fault}")),
            index => Error::new(format_args!("the item at {index:?} {fault}")),
        })
    }
}

/// On failure, says what is wrong with the node that `index` then leads to.
fn walk(
    node: &Node,
    nesting: &[usize],
    index: &mut Vec<usize>,
    visit: &mut Visit,
) -> Result<(), String> {
    match (node, nesting) {
        (Node::List(items), [len, inner @ ..]) if items.len() == *len => {
            for (at, item) in items.iter().enumerate() {
                index.push(at);
                walk(item, inner, index, visit)?;
                index.pop();
            }
            Ok(())
        }
        (Node::List(items), [len, ..]) => {
            Err(format!("has length {}, not {len}: the lists are ragged", items.len()))
        }
        (Node::List(_), []) | (_, [_, ..]) => {
            Err(format!("is {}, unlike the first: the lists are ragged", node.describe()))
        }
        (leaf, []) => visit(leaf),
    }
}

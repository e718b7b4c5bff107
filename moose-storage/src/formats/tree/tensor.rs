//! Turning a node into a tensor.

use moose_core::{DType, Element, Tensor};

use super::node::Node;
use crate::error::{Error, Result, bail};
use crate::numbers::{Number, Numbers, Numeric, with_numeric_type};
use crate::raw;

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

/// Numbers are read as `wanted`, unless the node states its own dtype.
pub(super) fn decode(node: &Node, wanted: Option<DType>) -> Result<Tensor> {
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
    let strings = || {
        lists.collect(&shape, "a string", |it| match it {
            Node::Text(text) => Some(text.to_string()),
            _ => None,
        })
    };
    match dtype.or(wanted.filter(|&it| it != DType::String)) {
        Some(dtype) => {
            let expected = format!("a value of {dtype}");
            with_numeric_type!(dtype, T => lists.collect(&shape, &expected, element::<T>), else strings())
        }
        None if matches!(first, Some(Node::Text(_))) => strings(),
        None => {
            let mut numbers = Numbers::default();
            lists.visit("a number", &mut |it| match it {
                Node::Number(number) => Some(*number).map(|number| numbers.push(number)),
                _ => None,
            })?;
            numbers.into_tensor(&shape)
        }
    }
}

fn element<T: Numeric>(node: &Node) -> Option<T> {
    T::from_number(match node {
        Node::Number(number) => *number,
        // JSON has no numbers for these.
        Node::Text(text) if matches!(&**text, "NaN" | "Infinity" | "-Infinity") => {
            Number::Float(text.parse().ok()?)
        }
        _ => return None,
    })
}

/// Nested lists, and the length that each should have at each depth.
struct Lists<'a> {
    root: &'a Node,
    nesting: &'a [usize],
}

type Visit<'a> = dyn FnMut(&Node) -> Option<()> + 'a;

impl Lists<'_> {
    fn collect<T: Element>(
        &self,
        shape: &[usize],
        expected: &str,
        convert: impl Fn(&Node) -> Option<T>,
    ) -> Result<Tensor> {
        let mut elements = Vec::new();
        self.visit(expected, &mut |leaf| convert(leaf).map(|element| elements.push(element)))?;
        Tensor::new(shape, elements).map_err(Error::new)
    }

    /// Visits the leaves in order, until one is refused.
    fn visit(&self, expected: &str, visit: &mut Visit) -> Result<()> {
        let mut index = Vec::new();
        let Err((node, nesting)) = walk(self.root, self.nesting, &mut index, visit) else {
            return Ok(());
        };
        let place = if index.is_empty() { "it".into() } else { format!("the item at {index:?}") };
        match (node, nesting.first()) {
            (Node::List(items), Some(len)) => {
                bail!("the lists are ragged: {place} has length {}, not {len}", items.len())
            }
            (Node::List(_), None) | (_, Some(_)) => {
                bail!("the lists are ragged: {place} is {}, unlike the first", node.describe())
            }
            _ => bail!("{place} is {}, where {expected} is needed", node.describe()),
        }
    }
}

/// On failure, gives the node at fault and the nesting it should have, with `index` leading to it.
fn walk<'a>(
    node: &'a Node,
    nesting: &'a [usize],
    index: &mut Vec<usize>,
    visit: &mut Visit,
) -> Result<(), (&'a Node, &'a [usize])> {
    match (node, nesting) {
        (_, []) => visit(node).ok_or((node, nesting)),
        (Node::List(items), [len, inner @ ..]) if items.len() == *len => {
            for (at, item) in items.iter().enumerate() {
                index.push(at);
                walk(item, inner, index, visit)?;
                index.pop();
            }
            Ok(())
        }
        _ => Err((node, nesting)),
    }
}

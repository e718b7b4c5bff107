//! Strings, which no secret can be. Each tensor of them stands for one of integers.
//!
//! Those that the model makes, such as classes, are positions among public labels, and become strings
//! again at their receiver. Those of an input are hashed by their owner, and the model's owner hashes
//! its vocabulary in the same way, so that neither sees the other's.
//!
//! In a [`Program`](crate::program::Program) such a tensor is a `label` op, with no labels if its
//! integers are hashes. No such op reaches a graph.

use std::collections::BTreeSet;

use moose_core::{DType, Op, Result, Tensor, host};

use crate::node::Node;
use crate::program::{Class, Value};
use crate::tensors;

/// The ops that only move the elements of their inputs of strings.
const MOVES: &str = "ArrayFeatureExtractor Concat Expand Flatten Gather GatherElements GatherND \
                     Reshape Slice Split Squeeze Tile Transpose Unsqueeze Where";
/// Those that need only tell strings apart, and those that take them as they are.
const TESTS: &str = "Equal Shape Size";
const AS_THEY_ARE: &str = "CategoryMapper Identity LabelEncoder OneHotEncoder";

/// A hash keeps 61 bits under this one, so that the public bound on a vocabulary's says nothing. A
/// string is then taken for one of a million others with a chance of 2^-41.
const TOP_BIT: i64 = 1 << 61;

/// What some integers stand for.
pub enum Texts {
    Labels(Vec<String>),
    Hashes,
}

impl Texts {
    /// The strings that `integers` stand for.
    pub fn of<'p>(&self, integers: Value<'p>) -> Result<Value<'p>> {
        let labels = if let Texts::Labels(labels) = self { labels.clone() } else { vec![] };
        integers.then(Op::Label { labels })
    }
}

/// The labels that the strings `x` are among and their positions, unless they come from an input.
pub fn positions(x: Value) -> Result<Option<(Vec<String>, Value)>> {
    if let Some((Op::Label { labels }, inputs)) = x.exact_origin() {
        return Ok((!labels.is_empty()).then_some((labels, inputs[0])));
    }
    let Some(Tensor::String(all)) = x.elements() else { return Ok(None) };
    let positions = host::shaped(all.shape(), (0..all.len() as i64).collect());
    Ok(Some((all.iter().cloned().collect(), x.program.stored(positions, Class::Literal))))
}

/// The hash of each of the strings `x`. Those of a constant are weights.
pub fn hashes(x: Value) -> Result<Value> {
    let program = x.program;
    let x = match (x.exact_origin(), x.elements()) {
        (Some((Op::Label { labels }, inputs)), _) if labels.is_empty() => return Ok(inputs[0]),
        (Some((Op::Label { labels }, inputs)), _) => {
            return hashes(program.weight(&[labels.len()], labels)?)?.take(0, inputs[0]);
        }
        (_, Some(constant)) => program.stored(constant, Class::Weight),
        _ => x,
    };
    ensure!(
        x.class() == Class::Weight || x.host().is_some(),
        "strings cannot be secret already; give them to the model from the host that has them"
    );
    let low =
        x.beside(Op::TextHash, &[])?.beside(Op::BitwiseAnd, &[program.scalar(TOP_BIT - 1)])?;
    low.beside(Op::BitwiseOr, &[program.scalar(TOP_BIT)])
}

/// Puts integers in the place of the strings that `node` reads. If its results are some of those, this
/// says what they stand for.
pub fn as_integers(node: &mut Node) -> Result<Option<Texts>> {
    let op = node.proto.op_type();
    let is_among = |names: &str| names.split_whitespace().any(|name| name == op);
    let is_text = |x: &Value| x.dtype() == DType::String;
    if !node.inputs.iter().flatten().any(is_text)
        || is_among(AS_THEY_ARE)
        || (op == "Cast" && tensors::dtype(node.needed_int("to")?)? == DType::String)
    {
        return Ok(None);
    }
    ensure!(
        is_among(MOVES) || is_among(TESTS),
        "a string can only be moved, compared or encoded; do this step before the model, and export \
         the rest"
    );
    let mut texts: Vec<&mut Value> =
        node.inputs.iter_mut().flatten().filter(|x| is_text(x)).collect();
    let known = texts.iter().map(|x| positions(**x)).collect::<Result<Option<Vec<_>>>>()?;
    let Some(known) = known.filter(|_| !is_among(TESTS)) else {
        for x in texts {
            *x = hashes(*x)?;
        }
        return Ok((!is_among(TESTS)).then_some(Texts::Hashes));
    };
    let mut all = Vec::new();
    for (x, (labels, positions)) in texts.iter_mut().zip(known) {
        **x = if all.is_empty() { positions } else { (positions + all.len() as f64)? };
        all.extend(labels);
    }
    Ok(Some(Texts::Labels(all)))
}

/// An output as integers, and its labels if it is strings.
pub fn output(value: Value) -> Result<(Option<Vec<String>>, Value)> {
    if value.dtype() != DType::String {
        return Ok((None, value));
    }
    let Some((labels, positions)) = positions(value)? else {
        bail!("an input's strings cannot come back; end the model with an encoder")
    };
    // A receiver learns the position, which must say no more than its label does.
    let (distinct, places) = sorted(&labels);
    if distinct.len() == labels.len() {
        return Ok((Some(labels), positions));
    }
    Ok((Some(distinct), value.program.weight(&[labels.len()], places)?.take(0, positions)?))
}

/// The distinct `labels` in order, and the place of each of `labels` among those.
pub fn sorted(labels: &[String]) -> (Vec<String>, Vec<i64>) {
    let distinct = Vec::from_iter(BTreeSet::from_iter(labels).into_iter().cloned());
    let places =
        labels.iter().map(|label| distinct.partition_point(|it| it < label) as i64).collect();
    (distinct, places)
}

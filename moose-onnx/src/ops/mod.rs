//! The ONNX ops, one family to a module. Each entry lists the attributes that it honours, and a
//! node with any other is refused.

mod attention;
mod bits;
pub mod categories;
pub mod classical;
mod coupling;
mod einsum;
mod elementwise;
mod fourier;
mod indexing;
pub mod layout;
mod network;
pub mod recurrent;
mod reduce;
mod resample;
mod scatter;
mod svm;
mod trigonometry;
mod vectors;
pub mod window;

use std::ops::RangeInclusive;

use moose_core::Result;

use crate::node::Node;
use crate::program::Value;
use crate::{advice, control, proto, quantised, trees};

/// Gives a node's first output.
pub type Translate = for<'a, 'p> fn(&Node<'a, 'p>) -> Result<Value<'p>>;

/// An op's name, the most inputs that it takes, its attributes and its translation.
pub type Entry = (&'static str, usize, &'static str, Translate);

pub const ANY: usize = usize::MAX;
const ML: &str = "ai.onnx.ml";
const STANDARD_OPS: &[&[Entry]] = &[
    elementwise::OPS,
    layout::OPS,
    indexing::OPS,
    reduce::OPS,
    network::OPS,
    window::OPS,
    attention::OPS,
    recurrent::OPS,
    resample::OPS,
    scatter::OPS,
    einsum::OPS,
    fourier::OPS,
    trigonometry::OPS,
    bits::OPS,
    quantised::ops::OPS,
    vectors::OPS,
    control::OPS,
    control::sequence::OPS,
];
const ML_OPS: &[&[Entry]] = &[categories::OPS, classical::OPS, svm::OPS, trees::OPS];
const MICROSOFT: &str = "com.microsoft";
const MICROSOFT_OPS: &[&[Entry]] = &[vectors::MICROSOFT_OPS, quantised::ops::MICROSOFT_OPS];
/// Later versions could change what an op means.
const STANDARD_OPSETS: RangeInclusive<i64> = 1..=29;
const ML_OPSETS: RangeInclusive<i64> = 1..=5;
/// These meant something else before opset 7, with no attribute to show it.
const REDEFINED: &[&str] = &["BatchNormalization", "Dropout", "PRelu", "Tile"];

/// The names of the ONNX ops that can be imported, in alphabetical order.
pub fn supported_ops() -> Vec<&'static str> {
    let entries = STANDARD_OPS.iter().chain(ML_OPS).copied().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.0).collect();
    names.sort_unstable();
    names
}

/// Whether the node's translation is right whatever the number of axes that its inputs have.
pub fn takes_any_rank(node: &Node) -> Result<bool> {
    Ok(match node.proto.op_type() {
        "MatMul" | "Concat" | "Reshape" | "Squeeze" | "Unsqueeze" | "ArgMax" | "ArgMin" => true,
        "Softmax" | "LogSoftmax" => node.opset >= 13 || node.int("axis", 1)? == -1,
        name => elementwise::OPS.iter().chain(trigonometry::OPS).any(|entry| entry.0 == name),
    })
}

/// The translation of `node`, and the version of its domain.
pub fn find(node: &proto::Node, opsets: &[proto::OperatorSet]) -> Result<(Translate, i64)> {
    fn plain(domain: &str) -> &str {
        if domain == "ai.onnx" { "" } else { domain }
    }
    let domain = plain(node.domain());
    let (families, versions) = match domain {
        "" => (STANDARD_OPS, STANDARD_OPSETS),
        ML => (ML_OPS, ML_OPSETS),
        MICROSOFT => (MICROSOFT_OPS, 1..=1),
        _ => bail!("the domain {domain:?} is not supported; export the model with standard ops"),
    };
    let entry = families.iter().copied().flatten().find(|entry| entry.0 == node.op_type());
    let Some(&(name, most_inputs, attributes, translate)) = entry else {
        bail!("{}", advice::for_op(node.op_type(), domain == MICROSOFT))
    };
    let imported =
        opsets.iter().filter(|set| plain(set.domain()) == domain).map(|set| set.version());
    let Some(opset) = imported.max() else {
        bail!("the model names no opset for it; add its domain to the model's `opset_import`")
    };
    let is_redefined = opset < 7 && REDEFINED.contains(&name);
    ensure!(
        versions.contains(&opset) && !is_redefined,
        "opset {opset} is not supported; {}",
        advice::OTHER_OPSET
    );
    ensure!(
        node.input.len() <= most_inputs,
        "more than {most_inputs} inputs are not supported; {}",
        advice::OTHER_OPSET
    );
    for attribute in &node.attribute {
        let is_known = attributes.split_whitespace().any(|known| known == attribute.name());
        ensure!(
            is_known,
            "attribute {:?} is not supported; {}",
            attribute.name(),
            advice::OTHER_OPSET
        );
    }
    Ok((translate, opset))
}

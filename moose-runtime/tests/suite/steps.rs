//! The steps of random programs. Each takes square matrices of floats and gives one.

use std::collections::BTreeSet;

use moose_core::NodeId;
use moose_core::op::DEFINITIONS;
use serde_json::{Value as Json, json};

use crate::harness::{Trial, real_functions};

pub const SIDE: usize = 4;

/// How near a host's result a step must come.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Exact,
    /// Within the error bound of one op.
    Close,
    /// A few ops, whose terms may cancel.
    Sums,
    /// A layer norm, whose bound depends on the row's deviation.
    Norm,
    /// It jumps, and a tie may be on either side.
    Steps,
    Remainder,
    /// It gives one of several values, and may give any that ties with the right one.
    Ties,
}

pub struct Step {
    /// A program for a stack: `x`, `y` and `z` push operands, and an op pops its inputs.
    pub ops: &'static str,
    pub kind: Kind,
    pub arity: usize,
    /// The terms in each of its sums of products.
    pub terms: usize,
    /// Whether an operand may be a scalar.
    pub broadcasts: bool,
    /// Whether it fails at or across zero.
    pub has_domain: bool,
}

pub static STEPS: std::sync::LazyLock<Vec<Step>> = std::sync::LazyLock::new(|| {
    let table = [
        (
            Kind::Exact,
            "x negative; x abs; x relu; x identity; x y add; x y subtract; x y maximum; x y minimum",
        ),
        (
            Kind::Exact,
            "x clip; x y z clip3; x max rows; x min rows; x sum rows; x cumulative_sum; x sort; x top_k rows",
        ),
        (
            Kind::Exact,
            "x permute_dims; x flip; x pad slice; x y concat slice; x tile slice; x image max_pool square4",
        ),
        (
            Kind::Exact,
            "x y stack sum0; x expand_dims squeeze; x zeros add; x ones multiply; x arange take1",
        ),
        (
            Kind::Close,
            "x y multiply; x y multiply; x square; x y divide; x y divide; x y pow; x abs y pow",
        ),
        (Kind::Close, "x log2; x gelu; x gelu_tanh; x leaky_relu; x softmax; x log_softmax"),
        (
            Kind::Sums,
            "x y matmul; x y matmul; x y multiply z add; x y multiply sum rows; x y matmul mean rows",
        ),
        (
            Kind::Sums,
            "x mean rows; x var rows; x std rows; x image y kernel conv square4; x image avg_pool square4",
        ),
        (Kind::Exact, "x arange y put; x arange rows take_along_axis"),
        (Kind::Sums, "x median rows; x quantile rows; x arange y add_at"),
        (Kind::Sums, "arange x sum0 bincount rows; arange edges x sum0 histogram rows"),
        (Kind::Sums, "arange x tally"),
        (Kind::Ties, "x x isin x y where; x flat sort x flat sort x searchsorted take"),
        (Kind::Norm, "x layer_norm"),
        (
            Kind::Steps,
            "x floor; x ceil; x round; x sign; x integer float; x y floor_divide; x coarse float",
        ),
        (Kind::Remainder, "x y remainder"),
        (
            Kind::Ties,
            "x y less x x less bitwise_or x y less bitwise_and x x less bitwise_xor x y where",
        ),
        (
            Kind::Ties,
            "x y less x y where; x y greater_equal x y where; x y less_equal logical_not x y where",
        ),
        (
            Kind::Ties,
            "x y equal x y where; x y not_equal x y where; x y greater x y less logical_xor x y where",
        ),
        (
            Kind::Ties,
            "x y less x y less logical_and x y less logical_or x y where; x x x less any rows x x equal all rows logical_or softmax2",
        ),
        (
            Kind::Ties,
            "x flat x argmax take rows; x flat x argmin take rows; x flat x flat argsort take square4",
        ),
        (
            Kind::Ties,
            "x flat x flat top_indices take rows; x argmax one_hot x flat multiply sum0 rows",
        ),
    ];
    let step = |kind: Kind, ops: &'static str| {
        let has =
            |names: &str| ops.split(' ').any(|word| names.split(' ').any(|name| name == word));
        Step {
            ops,
            kind,
            arity: ["x", "y", "z"].into_iter().filter(|name| has(name)).count(),
            terms: if has("conv") {
                SIDE * SIDE
            } else if has("matmul var std layer_norm") {
                SIDE
            } else {
                1
            },
            broadcasts: !has("matmul conv concat stack clip3 put add_at"),
            has_domain: has("divide pow floor_divide remainder")
                || real_functions().any(|(name, domain)| has(name) && !domain.contains(0.0)),
        }
    };
    // Most programs would fail if negative numbers met a function that has none.
    let functions = real_functions().map(|(name, domain)| {
        let operand = if domain.contains(-2.0) { "x" } else { "x abs" };
        step(Kind::Close, format!("{operand} {name}").leak())
    });
    table
        .into_iter()
        .flat_map(|(kind, all)| all.split("; ").map(move |ops| step(kind, ops)))
        .chain(functions)
        .collect()
});

/// The op that a word stands for, its attributes and how many inputs it pops.
fn meaning(word: &str) -> (&str, Json, usize) {
    let of_rows = json!({"axis": 1, "keepdims": true});
    let window = json!({"kernel": 3, "stride": 1, "padding": 1});
    match word {
        "rows" => ("broadcast_to", json!({"shape": [SIDE, SIDE]}), 1),
        "square4" => ("reshape", json!({"shape": [SIDE, SIDE]}), 1),
        "flat" => ("reshape", json!({"shape": [-1]}), 1),
        "image" | "kernel" => ("reshape", json!({"shape": [1, 1, SIDE, SIDE]}), 1),
        "sum0" => ("sum", json!({"axis": 0}), 1),
        "integer" => ("cast", json!({"dtype": "int64"}), 1),
        "float" => ("cast", json!({"dtype": "float64"}), 1),
        "coarse" => ("cast", json!({"dtype": "fixed(50, 2)"}), 1),
        "gelu_tanh" => ("gelu", json!({"approximate": true}), 1),
        "top_indices" => ("top_k", json!({"k": SIDE, "indices": true}), 1),
        "take1" => ("take", json!({"axis": 1}), 2),
        "softmax2" => ("softmax", json!({}), 2),
        "clip3" => ("clip", json!({}), 3),
        "sum" | "mean" | "var" | "std" | "max" | "min" | "any" | "all" => (word, of_rows, 1),
        "median" => (word, of_rows, 1),
        "quantile" => (word, json!({"q": 0.25, "axis": 1, "keepdims": true}), 1),
        "put" | "add_at" => (word, json!({"axis": 1}), 3),
        "bincount" => (word, json!({"minlength": SIDE}), 2),
        "tally" => (word, json!({"length": SIDE}), 2),
        "histogram" => (word, json!({}), 3),
        "edges" => ("arange", json!({"stop": SIDE + 1}), 0),
        "max_pool" | "avg_pool" => (word, window, 1),
        "conv" => (word, json!({"padding": [[1, 2]]}), 2),
        "clip" => (word, json!({"min": -0.3, "max": 6}), 1),
        "cumulative_sum" => (word, json!({"axis": 0}), 1),
        "top_k" => (word, json!({"k": 1}), 1),
        "pad" => (word, json!({"pad_width": 1, "constant_values": 1.5}), 1),
        "slice" => (word, json!({"start": [1, 0], "stop": [SIDE + 1, SIDE]}), 1),
        "tile" => (word, json!({"repetitions": [2, 1]}), 1),
        "one_hot" => (word, json!({"num_classes": SIDE * SIDE}), 1),
        "zeros" | "ones" => (word, json!({"shape": [SIDE]}), 0),
        "arange" => (word, json!({"stop": SIDE}), 0),
        "concat" | "stack" => (word, json!({}), 2),
        _ => (word, json!({}), moose_core::op::Definition::named(word).unwrap().arity().0),
    }
}

impl Step {
    pub fn apply(&self, trial: &mut Trial, on: &str, operands: &[NodeId]) -> NodeId {
        let mut stack = Vec::new();
        for word in self.ops.split(' ') {
            let node = match ["x", "y", "z"].iter().position(|name| *name == word) {
                Some(index) => operands[index],
                None => {
                    let (name, attributes, pops) = meaning(word);
                    let inputs = stack.split_off(stack.len() - pops);
                    trial.apply(on, name, attributes, &inputs)
                }
            };
            stack.push(node);
        }
        stack[stack.len() - 1]
    }
}

#[test]
fn every_secret_op_is_in_a_step() {
    let words = STEPS.iter().flat_map(|step| step.ops.split(' ')).filter(|word| word.len() > 1);
    let used: BTreeSet<&str> = words.map(|word| meaning(word).0).collect();
    // Linear algebra is made of the other ops, and `tests/python/test_linalg.py` runs it.
    // Gradients are too, and a draw has no value on a host. Each has a file of tests beside that one.
    let others = ["Gradients", "Linear algebra", "Random", "Tables"];
    let ops = DEFINITIONS.iter().filter(|op| !others.contains(&op.family));
    let missing: Vec<&str> = ops.map(|op| op.name).filter(|name| !used.contains(name)).collect();
    // Two ops round as no host does, and `tests/python/test_rounding.py` runs them.
    let left_out =
        "load save check constant quantise block_float ordinal text_hash label shape select";
    assert_eq!(missing.join(" "), left_out);
}

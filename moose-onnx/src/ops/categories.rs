//! Encoders of categories. Each value is compared with every category, so the categories and what they
//! map to are weights, and only their number is public.

use std::collections::HashSet;

use moose_core::{DType, Op, Result, Tensor, host};

use super::Entry;
use crate::compose::concat;
use crate::node::Node;
use crate::program::{Class, Value};
use crate::texts::{self, Texts};
use crate::trees;

pub const OPS: &[Entry] = &[
    ("OneHotEncoder", 1, "cats_int64s cats_strings zeros", |n| {
        let x = n.input(0)?;
        let hot = match x.dtype() {
            DType::String => among(x, vector(n.texts("cats_strings")?))?,
            _ => among(x.cast(DType::Int64)?, vector(n.ints("cats_int64s")?.unwrap_or_default()))?,
        };
        if !n.flag("zeros", true)? {
            hot.then(Op::Any { axis: Some(vec![-1]), keepdims: false })?
                .require("a category is not among those of the encoder")?;
        }
        hot.cast(DType::Float32)
    }),
    (
        "LabelEncoder",
        1,
        "classes_strings default_float default_int64 default_string default_tensor keys_floats \
         keys_int64s keys_strings keys_tensor values_floats values_int64s values_strings values_tensor",
        |n| match n.texts("classes_strings")? {
            _ if n.opset > 1 => look_up(n, listed(n, "keys")?, listed(n, "values")?),
            names => either_way(n, (0..names.len() as i64).collect(), names),
        },
    ),
    ("CategoryMapper", 1, "cats_int64s cats_strings default_int64 default_string", |n| {
        either_way(n, n.ints("cats_int64s")?.unwrap_or_default(), n.texts("cats_strings")?)
    }),
];

fn vector<T: moose_core::Element>(elements: Vec<T>) -> Tensor {
    host::shaped(&[elements.len()], elements)
}

/// The `keys` or the `values` of a label encoder, of whichever type they are.
fn listed(node: &Node, side: &str) -> Result<Tensor> {
    let name = |kind: &str| format!("{side}_{kind}");
    Ok(match (node.tensor(&name("tensor"))?, node.ints(&name("int64s"))?) {
        (Some(tensor), _) if tensor.shape().len() == 1 => tensor,
        (Some(_), _) => bail!("its {side} must be a vector"),
        (_, Some(ints)) => vector(ints),
        _ if node.has(&name("strings")) => vector(node.texts(&name("strings"))?),
        _ => vector(node.floats(&name("floats"))?.iter().map(|&x| x as f32).collect()),
    })
}

/// From strings to integers or back, as the input's type says.
fn either_way<'p>(node: &Node<'_, 'p>, ints: Vec<i64>, names: Vec<String>) -> Result<Value<'p>> {
    match node.input(0)?.dtype() {
        DType::String => look_up(node, vector(names), vector(ints)),
        _ => look_up(node, vector(ints), vector(names)),
    }
}

/// Whether each element of `x` is each of `keys`, along a new last axis. NaN is a key as any other is.
fn among(x: Value, keys: Tensor) -> Result<Value> {
    ensure!(!keys.is_empty(), "it has no categories of the input's type, {}", x.dtype());
    let fits = keys.dtype() == x.dtype() || (keys.dtype().is_float() && x.is_float());
    ensure!(fits, "its categories are {}, but its input is {}", keys.dtype(), x.dtype());
    let mut weights = x.program.stored(keys.clone(), Class::Weight);
    if let Tensor::String(names) = &keys {
        let given = texts::hashes(x)?;
        if names.iter().any(|name| name == "nan") {
            x.program.note(
                "A category is \"nan\", which a missing string is from Python. In a file, write it out: NA and the like fail the run.",
            );
            let is_new = |spelling: &&str| !names.iter().any(|name| name == spelling);
            refuse_as_missing(
                given,
                MISSING.into_iter().filter(is_new).map(String::from).collect(),
            )?;
        }
        let hashes = texts::hashes(weights)?;
        ensure!(
            !are_distinct(&keys) || hashes.elements().is_none_or(|all| are_distinct(&all)),
            "two of its categories have the same hash; rename one"
        );
        return given.unsqueeze(-1)?.with(Op::Equal, hashes);
    }
    // An owner's floats may be NaN or pass a scaler, and trees test those exactly.
    let was_float = matches!(x.origin(), Some((Op::Cast { .. }, inputs)) if inputs[0].is_float());
    let is_exact = keys.dtype().is_float() || weights.magnitudes().largest < 2f64.powi(53);
    let matrix = if x.rank() == 2 { x } else { x.reshape(&[-1, 1])? };
    if (x.is_float() || was_float)
        && is_exact
        && let Some(hot) = trees::columns_among(matrix, &host::to::<f64>(&keys))?
    {
        return hot.reshape_to(concat(&[x.shape()?, x.program.ints(&[keys.len() as i64])], 0)?);
    }
    let x = x.unsqueeze(-1)?;
    if !weights.magnitudes().largest.is_nan() {
        return x.with(Op::Equal, weights);
    }
    let is_nan = weights.with(Op::NotEqual, weights)?;
    weights = is_nan.choose(weights.like(0.0)?, weights)?;
    is_nan.choose(x.with(Op::NotEqual, x)?, x.with(Op::Equal, weights)?)
}

/// The usual other texts that pandas reads as missing.
const MISSING: [&str; 9] = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "NaN", "None"];

/// Fails any run in which one of the hashes `given` is of these `spellings`, which would silently count as unknown.
fn refuse_as_missing<'p>(given: Value<'p>, spellings: Vec<String>) -> Result<()> {
    let program = given.program;
    let hashes = texts::hashes(program.weight(&[spellings.len()], spellings)?)?.elements();
    let hashes = hashes.map_or(vec![], |all| host::to::<i64>(&all).into_owned());
    let is_none = |x: Value<'p>| {
        hashes.iter().try_fold(x.beside(Op::Equal, &[x])?, |all, &hash| {
            all.beside(Op::LogicalAnd, &[x.beside(Op::NotEqual, &[program.scalar(hash)])?])
        })
    };
    let is_fine = given.before_picks(&is_none)?.map_or_else(|| is_none(given), Ok)?;
    is_fine.require("a text such as NA or NULL marks a missing value; for this model, write nan")
}

fn are_distinct(keys: &Tensor) -> bool {
    let count = match keys {
        Tensor::String(all) => all.iter().collect::<HashSet<_>>().len(),
        _ if keys.dtype().is_float() => {
            let bits = |x: &f64| if x.is_nan() { u64::MAX } else { (x + 0.0).to_bits() };
            host::to::<f64>(keys).iter().map(bits).collect::<HashSet<_>>().len()
        }
        _ => host::to::<i64>(keys).iter().collect::<HashSet<_>>().len(),
    };
    count == keys.len()
}

/// The value of each element of the input, or the node's default if it is no key.
fn look_up<'p>(node: &Node<'_, 'p>, keys: Tensor, values: Tensor) -> Result<Value<'p>> {
    let (program, count) = (node.program, keys.len());
    ensure!(values.len() == count, "it has {count} keys and {} values", values.len());
    ensure!(are_distinct(&keys), "a key is listed twice, and runtimes differ on which counts");
    let default = match (node.tensor("default_tensor")?, values.dtype()) {
        (Some(default), dtype) if default.len() == 1 && default.dtype() == dtype => default,
        (Some(_), dtype) => bail!("its default must be one {dtype}"),
        (_, DType::String) => Tensor::scalar(node.text("default_string", "_Unused")?),
        (_, dtype) if dtype.is_float() => Tensor::scalar(node.float("default_float", -0.0)?),
        _ => Tensor::scalar(node.int("default_int64", -1)?),
    };
    // Before version 4, onnxruntime gives NaN the default, whatever the keys.
    let nan = keys.elements::<f32>().and_then(|all| all.iter().position(|key| key.is_nan()));
    let mut hot = among(node.input(0)?, keys)?;
    if let Some(nan) = nan.filter(|_| node.opset < 4) {
        let counts = program.weight(&[count], (0..count).map(|at| at != nan).collect())?;
        hot = hot.with(Op::LogicalAnd, counts)?;
    }
    if let (Tensor::String(values), Tensor::String(default)) = (&values, &default) {
        // Only the set of labels is public, and not which key has which.
        let (labels, places) =
            texts::sorted(&Vec::from_iter(values.iter().chain(default).cloned()));
        return Texts::Labels(labels).of(entry(hot, program.weight(&[count + 1], places)?)?);
    }
    let [values, default] = [values, default].map(|part| program.stored(part, Class::Weight));
    let table = concat(&[values, default.reshape(&[1])?.cast(values.dtype())?], 0)?;
    let found = match table.magnitudes().largest.is_nan() {
        false => entry(hot, table)?,
        true => {
            let is_nan = table.with(Op::NotEqual, table)?;
            let numbers = entry(hot, is_nan.choose(table.like(0.0)?, table)?)?;
            let is_missing = entry(hot, is_nan.cast(DType::Int64)?)?.against(Op::NotEqual, 0.0)?;
            is_missing.choose(table.like(f64::NAN)?, numbers)?
        }
    };
    program.lookups.borrow_mut().extend(found.is_float().then_some((found.id, [hot.id, table.id])));
    Ok(found)
}

/// The entry of `table` at which `hot` is true along its last axis, or else the last entry.
fn entry<'p>(hot: Value<'p>, table: Value<'p>) -> Result<Value<'p>> {
    entry_within(hot, table, None)?.cast(table.dtype())
}

/// As `entry`, in 64 bits. A `bound` on the entries is published in place of their own.
pub fn entry_within<'p>(hot: Value<'p>, table: Value<'p>, bound: Option<f64>) -> Result<Value<'p>> {
    let wide = if table.is_float() { DType::Float64 } else { DType::Int64 };
    let table = table.cast(wide)?;
    let default = table.take(0, table.program.scalar(-1i64))?;
    let steps = (table.slice(0, 0, -1)? - default)?;
    let (steps, default) = match bound {
        Some(bound) => (steps.within(2.0 * bound), default.within(bound)),
        None => (steps, default),
    };
    hot.cast(wide)?.with(Op::Matmul, steps)? + default
}

//! Control flow: `If`, `Loop` and `Scan`. Nothing that depends on a secret decides what runs.

mod batch;
mod branch;
mod repeat;
pub mod sequence;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use moose_core::{DType, Op, Result};

use self::repeat::Loop;
pub use self::repeat::{Step, repeat};
use crate::node::Node;
use crate::ops::{ANY, Entry};
use crate::program::{Class, Program, Value};
use crate::proto::Graph;

pub const OPS: &[Entry] = &[
    ("If", 1, "then_branch else_branch", choose),
    ("Loop", ANY, "body", iterate),
    (
        "Scan",
        ANY,
        "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes \
         scan_output_directions",
        scan,
    ),
];

type Checks = BTreeMap<usize, &'static str>;

impl<'a, 'p> Node<'a, 'p> {
    fn subgraph(&self, name: &str) -> Result<&'a Graph> {
        let found = self.proto.attribute.iter().find(|attribute| attribute.name() == name);
        found.and_then(|found| found.g.as_ref()).ok_or_else(|| error!("`{name}` is missing"))
    }

    /// The positions of its outputs from `first` on that the model reads.
    fn needed_outputs(&self, first: usize) -> Vec<usize> {
        (first..self.proto.output.len()).filter(|&at| self.is_needed(at)).collect()
    }

    /// Gives each of `values` as the output at its position. Nothing reads the others.
    fn give(&self, values: impl IntoIterator<Item = (usize, Value<'p>)>) -> Value<'p> {
        let values: HashMap<_, _> = values.into_iter().collect();
        let output = |at| values.get(&at).copied().unwrap_or(self.program.scalar(false));
        (1..self.proto.output.len()).for_each(|at| self.also(output(at)));
        output(0)
    }
}

impl<'p> Value<'p> {
    /// The values that its op reads.
    pub fn inputs(self) -> Vec<Value<'p>> {
        self.exact_origin().map_or(Vec::new(), |origin| origin.1)
    }

    /// It and the public values that it follows from, as far back as shapes.
    fn public_sources(self) -> Vec<Value<'p>> {
        let (mut found, mut pending) = (BTreeSet::new(), vec![self]);
        while let Some(value) = pending.pop() {
            let is_shape = matches!(value.exact_origin(), Some((Op::Shape, _)));
            if value.class() == Class::Sized && found.insert(value.id) && !is_shape {
                pending.extend(value.inputs());
            }
        }
        found.into_iter().map(|id| self.program.value(id)).collect()
    }

    /// Whether it is public, and may be another in each step of some loop.
    pub fn moves_with_a_loop(self) -> bool {
        let is_index = |source: &Value| matches!(source.exact_origin(), Some((Op::Loop { .. }, _)));
        self.public_sources().iter().any(is_index)
    }
}

/// A condition or a count, which may be stored with axes of length 1.
fn lone(value: Value, dtype: DType) -> Result<Value> {
    if value.rank() == 0 { value } else { value.reshape(&[])? }.cast(dtype)
}

fn choose<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let needed = node.needed_outputs(0);
    let branch = |is_then| {
        let graph = node.subgraph(if is_then { "then_branch" } else { "else_branch" })?;
        node.walk.subgraph(graph, &[], &needed)
    };
    let results = branch::choose(lone(node.input(0)?, DType::Bool)?, &branch)?;
    Ok(node.give(needed.iter().copied().zip(results)))
}

fn iterate<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (graph, carried) = (node.subgraph("body")?, node.inputs.len().saturating_sub(2));
    let stacked = node.needed_outputs(carried);
    let given: Vec<usize> = (0..carried).chain(stacked.iter().copied()).collect();
    // The body's first output is the condition.
    let wanted: Vec<usize> = [0].into_iter().chain(given.iter().map(|at| at + 1)).collect();
    let (always, condition) = (node.program.scalar(true), node.optional(1));
    let body = |index, state: &[Value<'p>]| {
        let mut state = node.walk.subgraph(graph, &[&[index], state].concat(), &wanted)?;
        state[0] = if condition.is_some() { lone(state[0], DType::Bool)? } else { always };
        Ok(Step { outputs: state.split_off(1 + carried), state })
    };
    let mut initial = vec![lone(condition.unwrap_or(always), DType::Bool)?];
    for at in 0..carried {
        initial.push(node.input(2 + at)?);
    }
    let count = node.optional(0).map(|count| lone(count, DType::Int64)).transpose()?;
    let last = Loop { count, initial, body: &body }.run()?;
    Ok(node.give(given.into_iter().zip(last.state.into_iter().skip(1).chain(last.outputs))))
}

fn scan<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    ensure!(node.opset >= 9, "a scan of opset 8 is not supported; export at opset 9 or later");
    let (graph, inputs) = (node.subgraph("body")?, node.all()?);
    let count = node.needed_int("num_scan_inputs")?;
    ensure!((1..=inputs.len() as i64).contains(&count), "`num_scan_inputs` is out of range");
    let (initial, scanned) = inputs.split_at(inputs.len() - count as usize);
    let entry = |name: &str, at: usize| -> Result<i64> {
        let entry = node.ints(name)?.map_or(Some(0), |all| all.get(at).copied());
        entry.ok_or_else(|| error!("`{name}` is too short"))
    };
    let turned = |x: Value<'p>, directions: &str, at: usize| match entry(directions, at)? {
        0 => Ok(x),
        _ => x.then(Op::Flip { axis: Some(vec![0]) }),
    };
    let mut rows = Vec::new();
    for (at, &x) in scanned.iter().enumerate() {
        rows.push(turned(
            x.move_axis(entry("scan_input_axes", at)?, 0)?,
            "scan_input_directions",
            at,
        )?);
        let is_as_long = rows[at].size(0)?.with(Op::Equal, rows[0].size(0)?)?;
        is_as_long.require("the inputs of a scan must be of one length")?;
    }
    let (carried, stacked) = (initial.len(), node.needed_outputs(initial.len()));
    let wanted: Vec<usize> = (0..carried).chain(stacked.iter().copied()).collect();
    let body = |index, state: &[Value<'p>]| {
        let rows = rows.iter().map(|x| x.take(0, index));
        let inputs = state.iter().copied().map(Ok).chain(rows).collect::<Result<Vec<_>>>()?;
        let mut state = node.walk.subgraph(graph, &inputs, &wanted)?;
        Ok(Step { outputs: state.split_off(carried), state })
    };
    let Step { state: mut results, outputs } = repeat(rows[0].size(0)?, initial, &body)?;
    for (output, at) in outputs.into_iter().zip(stacked.iter().map(|at| at - carried)) {
        let output = turned(output, "scan_output_directions", at)?;
        results.push(output.move_axis(0, entry("scan_output_axes", at)?)?);
    }
    Ok(node.give(wanted.iter().copied().zip(results)))
}

/// What `make` gives, and the checks that it asks for. The program does not get those.
fn apart<T>(program: &Program, make: impl FnOnce() -> Result<T>) -> Result<(T, Checks)> {
    let outer = program.checks.take();
    let made = make();
    let checks = program.checks.replace(outer);
    Ok((made?, checks))
}

/// Makes `ends` anew, going back as far as the value numbered `first`. `remake` is given each value
/// on the way and the new forms of its inputs.
fn replay<'p>(
    first: usize,
    ends: &[Value<'p>],
    mut remake: impl FnMut(Value<'p>, Vec<Value<'p>>) -> Result<Value<'p>>,
) -> Result<Vec<Value<'p>>> {
    let Some(program) = ends.first().map(|end| end.program) else { return Ok(Vec::new()) };
    let (mut reached, mut pending) = (BTreeSet::new(), ends.to_vec());
    while let Some(value) = pending.pop() {
        if value.id >= first && reached.insert(value.id) {
            pending.extend(value.inputs());
        }
    }
    let mut new: HashMap<usize, Value> = HashMap::new();
    let renewed = |new: &HashMap<usize, Value<'p>>, olds: &[Value<'p>]| -> Vec<Value<'p>> {
        olds.iter().map(|old| new.get(&old.id).copied().unwrap_or(*old)).collect()
    };
    for old in reached.into_iter().map(|id| program.value(id)) {
        let value = remake(old, renewed(&new, &old.inputs()))?;
        new.insert(old.id, value);
    }
    Ok(renewed(&new, ends))
}

/// The op that makes `old`, on other `inputs`.
fn again<'p>(old: Value<'p>, inputs: &[Value<'p>]) -> Result<Value<'p>> {
    match old.exact_origin() {
        Some((op, olds)) if olds != inputs => old.program.apply_on(old.host(), op, inputs),
        _ => Ok(old),
    }
}

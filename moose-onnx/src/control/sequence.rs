//! Sequences of tensors, whose lengths and positions are known at the import. No op is left of them.

use moose_core::{Op, Result, Tensor, host};

use super::lone;
use crate::compose::concat;
use crate::node::Node;
use crate::ops::{ANY, Entry};
use crate::program::{Class, Program, Value};

pub const OPS: &[Entry] = &[
    ("SequenceEmpty", 0, "dtype", |n| Ok(sequence(n.program, &[]))),
    ("SequenceConstruct", ANY, "", |n| Ok(sequence(n.program, &n.all()?))),
    ("SequenceLength", 1, "", |n| Ok(n.program.scalar(parts(n)?.len() as i64))),
    ("SequenceAt", 2, "", |n| {
        let parts = parts(n)?;
        Ok(parts[position(n, 1, parts.len(), false)?])
    }),
    ("SequenceInsert", 3, "", |n| {
        let mut parts = parts(n)?;
        parts.insert(position(n, 2, parts.len(), true)?, n.input(1)?);
        Ok(sequence(n.program, &parts))
    }),
    ("SequenceErase", 2, "", |n| {
        let mut parts = parts(n)?;
        parts.remove(position(n, 1, parts.len(), false)?);
        Ok(sequence(n.program, &parts))
    }),
    ("SplitToSequence", 2, "axis keepdims", split),
    ("ConcatFromSequence", 1, "axis new_axis", |n| match n.flag("new_axis", false)? {
        true => n.program.apply(Op::Stack { axis: n.needed_int("axis")? }, &parts(n)?),
        false => concat(&parts(n)?, n.needed_int("axis")?),
    }),
];

/// The most tensors that a split may make.
const MOST_PARTS: i64 = 1 << 16;

pub const ONLY_INSIDE: &str =
    "only tensors are supported here; join a sequence with ConcatFromSequence, or pick from it";

/// A value that stands for `parts`. It is a private constant, since those are never merged.
fn sequence<'p>(program: &'p Program, parts: &[Value<'p>]) -> Value<'p> {
    let value = program.constant(Tensor::scalar(false), Class::Weight);
    program.sequences.borrow_mut().insert(value.id, parts.iter().map(|part| part.id).collect());
    value
}

pub fn is_sequence(value: Value) -> bool {
    value.program.sequences.borrow().contains_key(&value.id)
}

/// Refuses a node that is given a sequence in the place of a tensor.
pub fn check_inputs(node: &Node) -> Result<()> {
    let allowed = match node.proto.op_type() {
        "Identity" | "Loop" => usize::MAX,
        "SequenceConstruct" | "SplitToSequence" => 0,
        name => OPS.iter().any(|entry| entry.0 == name).into(),
    };
    ensure!(!node.inputs.iter().skip(allowed).flatten().any(|&x| is_sequence(x)), "{ONLY_INSIDE}");
    Ok(())
}

fn parts<'p>(node: &Node<'_, 'p>) -> Result<Vec<Value<'p>>> {
    let all = node.program.sequences.borrow();
    let Some(ids) = all.get(&node.input(0)?.id) else { bail!("input 1 must be a sequence") };
    Ok(ids.iter().map(|&id| node.program.value(id)).collect())
}

/// The position that the input at `index` gives among `len`, or by default the last. A new part
/// may go after them all.
fn position(node: &Node, index: usize, len: usize, is_new: bool) -> Result<usize> {
    let last = len as i64 - i64::from(!is_new);
    let at = match node.optional(index) {
        Some(given) => lone(given, given.dtype())?.settled_number()?,
        None => last,
    };
    ensure!(
        (-(len as i64)..=last).contains(&at),
        "position {at} is out of range for {len} tensors"
    );
    Ok(if at < 0 { at + len as i64 } else { at } as usize)
}

fn split<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (x, axis, given) = (node.input(0)?, node.int("axis", 0)?, node.optional(1));
    let len = x.length(axis)? as i64;
    let lengths = match given {
        Some(lengths) if lengths.rank() > 0 => host::to::<i64>(&lengths.settled()?).into_owned(),
        _ => {
            let each = given.map_or(Ok(1), Value::settled_number)?;
            ensure!(
                each > 0 && len / each <= MOST_PARTS,
                "it would make over {MOST_PARTS} tensors; use a Scan"
            );
            (0..len).step_by(each as usize).map(|start| each.min(len - start)).collect()
        }
    };
    let is_whole = lengths.iter().all(|part| (0..=len).contains(part));
    ensure!(is_whole && lengths.iter().sum::<i64>() == len, "the parts do not add up to {len}");
    let (mut parts, mut start) = (Vec::new(), 0);
    for length in lengths {
        parts.push(match given.is_some() || node.flag("keepdims", true)? {
            true => x.slice(axis, start, start + length)?,
            false => x.take(axis, node.program.scalar(start))?,
        });
        start += length;
    }
    Ok(sequence(node.program, &parts))
}

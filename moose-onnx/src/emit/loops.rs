//! Gives each [loop](crate::control) of a program its region in the graph.

use std::collections::{BTreeSet, HashMap, HashSet};

use moose_core::graph::MOST_STEPS;
use moose_core::{GraphBuilder, NodeId, Op, Result};

use super::Emitter;
use crate::call::Calls;
use crate::program::{Program, Value};
use crate::roots::Roots;

/// The order to emit values in, which has each loop's body between its index and its end.
#[derive(Default)]
pub struct Schedule {
    pub order: Vec<usize>,
    /// For the index of each loop, its end and the positions of its body in `order`.
    loops: HashMap<usize, (usize, std::ops::Range<usize>)>,
}

/// The values that are directly in each loop, by its index, and in none.
type Members = HashMap<Option<usize>, Vec<usize>>;

fn op_of(value: Value) -> Option<Op> {
    value.exact_origin().map(|origin| origin.0)
}

impl Schedule {
    pub fn of(program: &Program, roots: &Roots, live: Vec<usize>) -> Schedule {
        if !live.iter().any(|&id| matches!(op_of(program.value(id)), Some(Op::Loop { .. }))) {
            return Schedule { order: live, ..Schedule::default() };
        }
        // A check in a loop may read values that are later than its end, which must then come first.
        let (loops, mut checks) = (innermost_loops(program, &live), Members::new());
        roots.checks.keys().for_each(|id| checks.entry(loops[id]).or_default().push(*id));
        let mut members = Members::new();
        let (mut seen, mut pending) = (HashSet::new(), Vec::new());
        pending.extend(live.iter().rev().map(|&id| (id, false)));
        while let Some((id, is_ready)) = pending.pop() {
            if is_ready {
                members.entry(loops[&id]).or_default().push(id);
            } else if seen.insert(id) {
                let mut before: Vec<usize> =
                    program.value(id).inputs().iter().map(|x| x.id).collect();
                if op_of(program.value(id)) == Some(Op::EndLoop) {
                    before.extend(checks.get(&Some(before[0])).into_iter().flatten());
                }
                pending.push((id, true));
                pending.extend(before.into_iter().map(|id| (id, false)));
            }
        }
        let mut schedule = Schedule::default();
        schedule.add(program, &members, None);
        schedule
    }

    fn add(&mut self, program: &Program, members: &Members, inside: Option<usize>) {
        for &id in members.get(&inside).into_iter().flatten() {
            match op_of(program.value(id)) {
                Some(Op::Loop { .. } | Op::Carry) => continue,
                Some(Op::EndLoop) => {
                    let index = program.value(id).inputs()[0].id;
                    self.order.push(index);
                    let first = self.order.len();
                    self.add(program, members, Some(index));
                    self.loops.insert(index, (id, first..self.order.len()));
                }
                _ => {}
            }
            self.order.push(id);
        }
    }
}

/// For each value, the index of the innermost loop that it changes with.
fn innermost_loops(program: &Program, live: &[usize]) -> HashMap<usize, Option<usize>> {
    let mut all: HashMap<usize, BTreeSet<usize>> = HashMap::new();
    for &id in live {
        let inputs = program.value(id).inputs();
        let mut loops: BTreeSet<usize> = inputs.iter().flat_map(|x| &all[&x.id]).copied().collect();
        match op_of(program.value(id)) {
            Some(Op::Loop { .. }) => loops.insert(id),
            Some(Op::EndLoop) => loops.remove(&inputs[0].id),
            _ => false,
        };
        all.insert(id, loops);
    }
    // An inner loop's index is made after the outer one's.
    all.into_iter().map(|(id, loops)| (id, loops.last().copied())).collect()
}

impl Emitter<'_> {
    /// The index of a loop, its end or a result.
    pub(super) fn marker(
        &mut self,
        value: Value,
        schedule: &Schedule,
        calls: &Calls,
    ) -> Result<NodeId> {
        match value.exact_origin() {
            Some((Op::Result { index }, inputs)) => Ok(self.node(inputs[0])? + 1 + index as usize),
            Some((Op::EndLoop, inputs)) => self.close(&inputs),
            _ => {
                let (end, body) = schedule.loops[&value.id].clone();
                let body: Vec<_> =
                    schedule.order[body].iter().map(|&id| value.program.value(id)).collect();
                self.load_ahead(&body, value.program.value(end), calls)?;
                self.open(&value.program.value(end).inputs())
            }
        }
    }

    /// A loop cannot load. So its body is first emitted into a graph that is thrown away, to find which
    /// weights it reads and at what gains.
    fn load_ahead(&mut self, body: &[Value], end: Value, calls: &Calls) -> Result<()> {
        let scratch = GraphBuilder::new(self.builder.fixed);
        let builder = std::mem::replace(self.builder, scratch);
        let (nodes, operands) = (self.nodes.clone(), self.operands.clone());
        let (loads, stored) = (self.loads.clone(), self.weights.len());
        let ends = body.iter().chain([&end]).filter(|&&x| op_of(x) == Some(Op::EndLoop));
        let marked: Vec<Value> = ends.flat_map(|&end| end.inputs()).collect();
        let made = body.iter().chain(&marked).filter(|x| x.exact_origin().is_some());
        self.nodes.extend(made.map(|x| (x.id, 0)));
        for &value in body {
            match (value.exact_origin(), calls.get(&value.id)) {
                (Some((op, _)), _) if op.is_marker() => 0,
                // One that fails here fails again with its name, unless only its shape is read.
                (_, Some(call)) => self.secret(call).unwrap_or(0),
                (Some((op, inputs)), None) => self.clear(value, &op, &inputs)?,
                (None, None) => 0,
            };
        }
        for &value in &marked {
            let is_carry = op_of(value) == Some(Op::Carry);
            self.operand(if is_carry { value.inputs()[1] } else { value }, 0)?;
        }
        *self.builder = builder;
        (self.nodes, self.operands) = (nodes, operands);
        self.weights.truncate(stored);
        for (id, gain) in std::mem::replace(&mut self.loads, loads).into_keys() {
            self.constant(end.program.value(id), gain)?;
        }
        Ok(())
    }

    /// Emits the head and the carries of the loop whose end has the inputs `parts`.
    fn open(&mut self, parts: &[Value]) -> Result<NodeId> {
        let (count, carries) = (parts[1], &parts[2..1 + parts.len() / 2]);
        let initial = carries.iter().map(|&carry| self.operand(carry.inputs()[1], 0));
        let initial = initial.collect::<Result<Vec<_>>>()?;
        let steps = count.number().map_or(MOST_STEPS, |steps| steps as i64);
        let (on, public) = (&self.target.on, &self.target.public);
        let head = self.builder.op(on, Op::Loop { start: 0, steps }, &[]);
        for (carry, initial) in carries.iter().zip(initial) {
            let on = if carry.is_public() { public } else { on };
            self.nodes.insert(carry.id, self.builder.op(on, Op::Carry, &[head, initial]));
        }
        // The planner turns this condition into a number of steps, once it has the sizes.
        if count.number().is_none() {
            let count = self.node(count)?;
            let goes_on = self.builder.op(public, Op::Less, &[head, count]);
            self.builder.op(public, Op::While, &[head, goes_on]);
        }
        Ok(head)
    }

    fn close(&mut self, parts: &[Value]) -> Result<NodeId> {
        let next = parts[1 + parts.len() / 2..].iter().map(|&next| self.operand(next, 0));
        let (next, head) = (next.collect::<Result<Vec<_>>>()?, self.node(parts[0])?);
        let results = self.builder.end_loop(head, &next);
        // A constant that the body read first must be added again for the ops after it.
        self.nodes.retain(|_, node| *node < head);
        self.operands.retain(|_, node| *node < head);
        Ok(results.start - 1)
    }
}

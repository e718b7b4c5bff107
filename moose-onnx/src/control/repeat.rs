//! Loops. One whose steps do not depend on each other runs as one [batch](super::batch). Any other
//! becomes a loop of the graph, unless it is short or its shapes change, and then it is unrolled.
//!
//! In a program a loop has no region, so that any pass may rebuild it op by op. Its markers are:
//!
//! | Marker | Inputs |
//! |---|---|
//! | `Loop`, the index | none |
//! | `Carry` | the index, the initial value, and whether it stays public |
//! | `EndLoop` | the index, the number of steps, each carry, and the next value of each |
//! | `Result` | the end |

use moose_core::graph::MOST_STEPS;
use moose_core::{DType, Op, Result};

use super::branch::{either, only_if};
use super::sequence::is_sequence;
use super::{Checks, again, apart, batch, lone, replay};
use crate::compose::concat;
use crate::program::{Class, Program, Value};

/// A loop of up to this many steps is unrolled, so that its constants fold.
const SHORT: i64 = 8;
/// The most steps of a loop that has a condition. Exporters write the largest integer for no limit.
const MOST_TESTED: i64 = 1 << 16;
/// The most values that an unrolled loop may make.
const MOST_UNROLLED: usize = 1 << 18;

/// What a step gives or, with the outputs of all steps stacked, a whole loop.
pub struct Step<'p> {
    pub state: Vec<Value<'p>>,
    pub outputs: Vec<Value<'p>>,
}

/// One step, from the index and the state.
pub type Body<'a, 'p> = &'a dyn Fn(Value<'p>, &[Value<'p>]) -> Result<Step<'p>>;

/// Runs `body` `count` times.
pub fn repeat<'p>(count: Value<'p>, initial: &[Value<'p>], body: Body<'_, 'p>) -> Result<Step<'p>> {
    let always = count.program.scalar(true);
    let body = |index, state: &[Value<'p>]| {
        let mut step = body(index, &state[1..])?;
        step.state.insert(0, always);
        Ok(step)
    };
    let initial = [&[always], initial].concat();
    let mut last = Loop { count: Some(count), initial, body: &body }.run()?;
    last.state.remove(0);
    Ok(last)
}

pub struct Loop<'a, 'p> {
    /// The most steps.
    pub count: Option<Value<'p>>,
    /// The state, which starts with the condition for the next step.
    pub initial: Vec<Value<'p>>,
    pub body: Body<'a, 'p>,
}

/// The body, translated once for any step.
struct Trace<'p> {
    index: Value<'p>,
    /// A carry for each part of the state that changes, and otherwise its initial value.
    state: Vec<Value<'p>>,
    step: Step<'p>,
    checks: Checks,
}

impl<'p> Loop<'_, 'p> {
    fn program(&self) -> &'p Program {
        self.initial[0].program
    }

    pub fn run(&self) -> Result<Step<'p>> {
        ensure!(
            self.count.is_none_or(Value::is_public),
            "its number of steps depends on secret data, and would show it; give it a constant trip \
             count, and end it with its condition"
        );
        // Whatever keeps a body from being traced is met again, with its reason, when it is unrolled.
        if let Ok(trace) = self.trace() {
            let is_batch = trace.state == self.initial && self.initial[0].number() == Some(1.0);
            let is_short = self.count.and_then(Value::number).is_some_and(|n| n <= SHORT as f64);
            let batched = is_batch.then(|| apart(self.program(), || self.batched(&trace)).ok());
            let rolled = || apart(self.program(), || self.rolled(&trace)).ok();
            if let Some((last, checks)) = batched.flatten().or_else(|| (!is_short).then(rolled)?) {
                self.program().checks.borrow_mut().extend(checks);
                return Ok(last);
            }
        }
        self.unrolled()
    }

    /// One step. A secret condition never ends a loop: once it is false, the steps change nothing.
    fn step(&self, index: Value<'p>, state: &[Value<'p>]) -> Result<Step<'p>> {
        let (goes_on, always) = (state[0], self.program().scalar(true));
        let given = [&[always], &state[1..]].concat();
        if goes_on.is_public() {
            return (self.body)(index, &given);
        }
        ensure!(
            self.count.and_then(Value::example).is_some_and(|count| count <= MOST_TESTED),
            "its condition depends on secret data, so it takes all its steps; give it a trip count of \
             at most {MOST_TESTED}, as `for` with `break` does"
        );
        let next = only_if(goes_on, || {
            let step = (self.body)(index, &given)?;
            ensure!(
                step.outputs.is_empty(),
                "the length of its scan outputs would show a secret condition; carry a tensor of a \
                 fixed length, and write into that"
            );
            Ok(step.state)
        })?;
        let kept = next.into_iter().zip(state).map(|(next, &old)| either(goes_on, next, old));
        Ok(Step { state: kept.collect::<Result<_>>()?, outputs: Vec::new() })
    }

    /// Each part of the state is taken to stay as it is, then to stay public, until a step shows otherwise.
    fn trace(&self) -> Result<Trace<'p>> {
        let program = self.program();
        let index = program.apply(Op::Loop { start: 0, steps: 0 }, &[])?;
        let mut state = self.initial.clone();
        loop {
            let (step, checks) = apart(program, || self.step(index, &state))?;
            let mut is_right = true;
            for (at, (&initial, &next)) in self.initial.iter().zip(&step.state).enumerate() {
                let (now, stays_public) = (state[at], next.is_public() && !next.is_float());
                if next == now || (now != initial && (stays_public || !now.is_public())) {
                    continue;
                }
                ensure!(!is_sequence(initial), "a sequence cannot be carried");
                state[at] = carry(index, initial, stays_public && initial.is_public())?;
                is_right = false;
            }
            let ty = |x: &Value| (x.dtype(), x.lengths());
            ensure!(state.iter().map(ty).eq(step.state.iter().map(ty)), "its state changes shape");
            if is_right {
                return Ok(Trace { index, state, step, checks });
            }
        }
    }

    fn batched(&self, trace: &Trace<'p>) -> Result<Step<'p>> {
        let Some(count) = self.count else { bail!("it never ends") };
        let checks = trace.checks.keys().map(|&id| self.program().value(id));
        let ends: Vec<_> = trace.step.outputs.iter().copied().chain(checks).collect();
        let mut outputs = batch::for_all(trace.index, count.against(Op::Maximum, 0.0)?, &ends)?;
        let checks = outputs.split_off(trace.step.outputs.len());
        checks.iter().zip(trace.checks.values()).try_for_each(|(check, why)| check.require(why))?;
        Ok(Step { state: self.initial.clone(), outputs })
    }

    fn rolled(&self, trace: &Trace<'p>) -> Result<Step<'p>> {
        let (program, Trace { index, state, step, checks }) = (self.program(), trace);
        program.checks.borrow_mut().extend(checks);
        self.check_shapes(trace)?;
        let (count, ends_by_condition) = self.steps(trace)?;
        let changing = (0..state.len()).filter(|&at| state[at] != self.initial[at]);
        let mut pairs: Vec<_> = changing.map(|at| [state[at], step.state[at]]).collect();
        // Each step pushes the output of the one before in at the end. That is a carry too, and so has
        // the form and the bound of the rest, which lets the shares move with nothing sent.
        let pushed = |all: Value<'p>, row: Value<'p>| {
            concat(&[all, row.unsqueeze(0)?], 0)?.slice(0, 1, i64::MAX)
        };
        let mut stacks = Vec::new();
        for (at, &output) in step.outputs.iter().enumerate() {
            let shape = self.shape_of_output(step, at)?;
            let zeros = |shape| carry(*index, output.like(0.0)?.broadcast_to(shape)?, false);
            let known = pairs.iter().position(|pair| pair[1] == output && !pair[0].is_public());
            if known.is_none() {
                pairs.push([zeros(shape)?, output]);
            }
            let latest = known.unwrap_or(pairs.len() - 1);
            let all = zeros(concat(&[count.reshape(&[1])?, shape], 0)?)?;
            stacks.push([pairs.len(), latest]);
            pairs.push([all, pushed(all, pairs[latest][0])?]);
        }
        let sides = [0, 1].into_iter().flat_map(|side| pairs.iter().map(move |pair| pair[side]));
        let inputs: Vec<_> = [*index, count].into_iter().chain(sides).collect();
        let end = program.apply(Op::EndLoop, &inputs)?;
        let results = (0..pairs.len() as i64).map(|index| end.then(Op::Result { index }));
        let results = results.collect::<Result<Vec<_>>>()?;
        let outputs = stacks.iter().map(|&[all, latest]| pushed(results[all], results[latest]));
        let (outputs, mut results) = (outputs.collect::<Result<_>>()?, results.iter().copied());
        let last = |(&now, &initial)| if now == initial { Some(now) } else { results.next() };
        let state: Vec<_> = state.iter().zip(&self.initial).filter_map(last).collect();
        if ends_by_condition {
            state[0].then(Op::LogicalNot)?.require(crate::compose::OTHER_SIZE)?;
        }
        Ok(Step { state, outputs })
    }

    /// The number of steps, and whether a public condition ends the loop before its count does. If that
    /// depends on sizes, each run checks that it goes as in the example.
    fn steps(&self, trace: &Trace<'p>) -> Result<(Value<'p>, bool)> {
        let count = self.count.map(|count| count.against(Op::Maximum, 0.0)).transpose()?;
        let most = count.and_then(Value::example).unwrap_or(i64::MAX);
        let goes_on = trace.state[0];
        if goes_on.is_public() && goes_on.number() != Some(1.0) {
            goes_on.require(crate::compose::OTHER_SIZE)?;
            let steps = self.count_steps(trace, most)?;
            if steps < most {
                // As in `while i < n`, the condition may read the number of steps.
                let sources = trace.step.state[0].public_sources().into_iter().rev();
                let mut limits =
                    sources.filter(|x| x.example() == Some(steps) && !x.moves_with_a_loop());
                let steps =
                    lone(limits.next().unwrap_or(self.program().scalar(steps)), DType::Int64)?;
                if let Some(count) = count {
                    count.with(Op::GreaterEqual, steps)?.require(crate::compose::OTHER_SIZE)?;
                }
                return Ok((steps, true));
            }
        }
        count.filter(|_| most <= MOST_STEPS).zip(Some(false)).ok_or_else(|| error!("it never ends"))
    }

    /// Fails if the second step has other shapes than the first. Only a slice may move with the loop.
    fn check_shapes(&self, trace: &Trace<'p>) -> Result<()> {
        let ends = [&trace.step.state[..], &trace.step.outputs].concat();
        let second = self.public_step(trace, 0, &self.initial)?;
        let same_shape = |old: Value<'p>, inputs: Vec<Value<'p>>| {
            let Some((op, olds)) = old.exact_origin() else { return Ok(old) };
            let first = op.operand_count(olds.len());
            let moves = olds[first..] != inputs[first..];
            let new = match self.in_step(trace, 1, &second, old) {
                Some(new) => new,
                None if op != Op::Shape && (moves || old.is_public()) => again(old, &inputs)?,
                None => old,
            };
            let may_move = matches!(op, Op::Slice { .. }) && new.lengths() == old.lengths();
            ensure!(!moves || may_move, "a shape changes with the loop");
            Ok(if old.is_public() { new } else { old })
        };
        replay(trace.index.id, &ends, same_shape).map(drop)
    }

    /// What `value` is in the step `at`, which starts from `state`, if it is the index or a public carry.
    fn in_step(
        &self,
        trace: &Trace<'p>,
        at: i64,
        state: &[Value<'p>],
        value: Value<'p>,
    ) -> Option<Value<'p>> {
        let part = trace.state.iter().position(|&carry| carry == value && carry.is_public());
        part.map(|part| state[part])
            .or_else(|| (value == trace.index).then(|| self.program().scalar(at)))
    }

    /// `state` with its public parts as the step `at` leaves them.
    fn public_step(
        &self,
        trace: &Trace<'p>,
        at: i64,
        state: &[Value<'p>],
    ) -> Result<Vec<Value<'p>>> {
        let pairs = trace.state.iter().zip(&trace.step.state);
        let next = pairs
            .zip(state)
            .map(|((carry, &next), &now)| if carry.is_public() { next } else { now });
        replay(trace.index.id, &next.collect::<Vec<_>>(), |old, inputs| {
            match self.in_step(trace, at, state, old) {
                Some(known) => Ok(known),
                None if old.is_public() => again(old, &inputs),
                None => Ok(old),
            }
        })
    }

    /// Follows the public part of the state in the example, until the condition is false.
    fn count_steps(&self, trace: &Trace<'p>, most: i64) -> Result<i64> {
        let mut state = self.initial.clone();
        for steps in 0..most.min(MOST_TESTED) {
            if state[0].example() == Some(0) {
                return Ok(steps);
            }
            state = self.public_step(trace, steps, &state)?;
        }
        ensure!(most <= MOST_TESTED, "it never ends");
        Ok(most)
    }

    /// The shape of a step's output at `at`, from values outside the loop.
    fn shape_of_output(&self, step: &Step<'p>, at: usize) -> Result<Value<'p>> {
        let output = step.outputs[at];
        let shape = match step.state.iter().position(|&next| next == output) {
            Some(part) => self.initial[part].shape()?,
            None => self.first_step()?.outputs[at].shape()?,
        };
        ensure!(shape.class() != Class::Secret && !is_sequence(output), "it has no shape");
        Ok(shape)
    }

    /// The first step, for the types of its results.
    fn first_step(&self) -> Result<Step<'p>> {
        let index = self.program().scalar(0i64);
        Ok(apart(self.program(), || self.step(index, &self.initial))?.0)
    }

    fn unrolled(&self) -> Result<Step<'p>> {
        let (program, first) = (self.program(), self.program().graph().values().len());
        let (mut state, mut rows) = (self.initial.clone(), Vec::new());
        for index in 0..self.count.map_or(Ok(i64::MAX), Value::settled_number)? {
            if state[0].is_public() && state[0].settled_number()? == 0 {
                break;
            }
            ensure!(
                program.graph().values().len() - first <= MOST_UNROLLED,
                "it is still running after {index} steps, which is too many to unroll; give it a \
                 trip count, and keep the shapes of what it carries the same in each step"
            );
            let step = self.step(program.scalar(index), &state)?;
            state = step.state;
            rows.push(step.outputs);
        }
        let steps = rows.len() as i64;
        if steps == 0 {
            rows.push(self.first_step()?.outputs);
        }
        let stack = |at: usize| {
            let parts: Vec<_> = rows.iter().map(|row| row[at]).collect();
            ensure!(!is_sequence(parts[0]), "a scan output must be a tensor");
            let all = program.apply(Op::Stack { axis: 0 }, &parts)?;
            if steps == 0 { all.slice(0, 0, 0) } else { Ok(all) }
        };
        Ok(Step { state, outputs: (0..rows[0].len()).map(stack).collect::<Result<_>>()? })
    }
}

fn carry<'p>(index: Value<'p>, initial: Value<'p>, is_public: bool) -> Result<Value<'p>> {
    index.program.apply(Op::Carry, &[index, initial, index.program.scalar(is_public)])
}

//! Where a party is in a schedule that has loops.
//!
//! Every party gives a task the same position, whichever loops it takes part in: one that leaves a loop
//! early, or has no work in it, moves on by the weight of all the iterations that the loop may have.

use moose_core::plan::{Block, ITERATION_WEIGHT, Position, Schedule, Span, Stage, StepId, Then};
use moose_core::{Tensor, host};

use super::values::Values;
use crate::session::Links;
use crate::{Error, Failure};

/// A loop that is under way.
struct Open<'a> {
    span: Span,
    /// The iterations that have ended.
    done: u64,
    first_block: usize,
    /// The block and the position that come after the loop.
    exit: (usize, Position),
    spent: &'a [StepId],
}

pub(super) struct Cursor<'a> {
    /// The block to run.
    pub block: usize,
    /// The weight of all the tasks before it, counting every iteration.
    pub position: Position,
    /// How often each block has run.
    runs: Vec<u64>,
    open: Vec<Open<'a>>,
}

impl<'a> Cursor<'a> {
    pub fn new(schedule: &Schedule, position: Position) -> Cursor<'a> {
        Cursor { block: 0, position, runs: vec![0; schedule.blocks.len()], open: vec![] }
    }

    /// How often the block has run before. All hosts of a step take part in every loop around it, so
    /// they count alike.
    pub fn iteration(&self) -> u64 {
        self.runs[self.block]
    }

    pub fn is_in_loop(&self) -> bool {
        !self.open.is_empty()
    }

    /// Moves on from `block`, which this party has finished, and gives the loops' markers their values.
    pub fn pass(&mut self, block: &'a Block, stage: &Stage, values: &mut Values, links: &Links) {
        self.runs[self.block] += 1;
        (self.block, self.position) =
            (self.block + 1, self.position + Position::from(block.weight));
        let is_own = |id: &StepId| stage.step(*id).role(links.host).is_some();
        let carries = |span: Span| (span.head + 1..).take(stage.step(span.end).inputs.len());
        let goes_on = match (&block.then, self.open.last_mut()) {
            (&Then::Enter { span, weight, exit, ref spent }, _) => {
                let initial = |carry| (carry, stage.step(carry).inputs[0]);
                values.assign(carries(span).filter(is_own).map(initial));
                let exit = (exit, self.position + weight);
                self.open.push(Open { span, done: 0, first_block: self.block, exit, spent });
                is_own(&span.head) && span.passes() > 0
            }
            (&Then::Test(test), Some(Open { span, done, .. })) => {
                let holds = values.tensor(test).is_some_and(|it| host::to::<bool>(&it)[0]);
                if holds && *done == span.steps {
                    // Hosts that have no work in the loop must not learn why the run fails.
                    let cause =
                        format!("its condition still holds after {done} steps, which is its limit");
                    let error =
                        Error::new(Failure::Evaluate, "the loop did not end").privately(cause);
                    let error = error.at(&links.graph, stage.step(span.head).node);
                    links.faults.defer((self.position, 0, 0), error);
                }
                holds && *done < span.steps
            }
            (Then::Repeat, Some(Open { span, done, first_block, .. })) => {
                let next = carries(*span).zip(stage.step(span.end).inputs.iter().copied());
                values.assign(next.filter(|(carry, _)| is_own(carry)));
                (self.block, self.position) = (*first_block, self.position + ITERATION_WEIGHT);
                links.activity.note();
                *done += 1;
                *done < span.passes()
            }
            _ => return,
        };
        if let Some(Open { span, done, .. }) = self.open.last().filter(|_| goes_on) {
            values.set(span.head, Tensor::scalar(span.start.wrapping_add_unsigned(*done)));
        } else if let Some(Open { exit, spent, .. }) = self.open.pop() {
            (self.block, self.position) = exit;
            values.free(spent);
        }
    }
}

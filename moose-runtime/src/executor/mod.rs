//! Runs one party's tasks of a plan.
//!
//! Tasks are admitted in the plan's order and start when their own inputs are there, so ops that are
//! ready together share rounds. Whatever can go on does before another is admitted, earliest first,
//! which keeps chunks in cache. A task is admitted only within a window of every party's earliest unfinished one. The earliest
//! of all is inside every window, so nobody deadlocks, and nobody runs ahead without bound.
//!
//! A schedule is cut into blocks at the markers of loops. A party runs one block at a time, and the
//! [`Cursor`] says which comes next.

mod cursor;
mod progress;
mod resident;
mod task;
mod values;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use cursor::Cursor;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use moose_core::plan::{Block, Kernel, Position, Schedule, Stage, StepId, Task, Then, WINDOW};
use moose_mpc::Piece;
use progress::Progress;
pub(crate) use resident::{Part, Parts, Resident, Shares};
use task::Instance;
pub(crate) use task::{Output, Run};
pub(crate) use values::Data;
use values::{Values, Waiter};

use crate::report::Ledger;
use crate::{Error, Event, Failure};

/// The window while peers answer quickly. A small one keeps chunks in cache and memory low.
const NEAR_WINDOW: u64 = WINDOW / 4;
/// A wait this long means a slow link, which only the whole window fills.
const STALL: Duration = Duration::from_millis(8);

pub(crate) struct Executor {
    window: u64,
    run: Arc<Run>,
    values: Values,
    /// The longest chain of messages that this party has waited for.
    waited: u32,
    /// What that was at the last marker of a loop. Every later task has waited for it.
    floor: u32,
    /// For each secret check in a loop, the sum of its accumulators that no stop has tested.
    untested: HashMap<StepId, Piece>,
    pub ledger: Ledger,
}

impl Executor {
    pub fn new(run: Arc<Run>) -> Executor {
        Executor {
            window: NEAR_WINDOW,
            ledger: Ledger::new(&run.links.graph),
            values: Values::default(),
            waited: 0,
            floor: 0,
            untested: HashMap::new(),
            run,
        }
    }

    /// The shape of a tensor that an earlier stage kept.
    pub fn shape_of(&self, step: StepId) -> Option<Vec<usize>> {
        self.values.tensor(step).map(|tensor| tensor.shape().to_vec())
    }

    /// Runs this party's part of `schedule`, which all parties start together at position `start`, and
    /// keeps only `keep`.
    pub async fn execute(
        &mut self,
        stage: &Arc<Stage>,
        schedule: &Schedule,
        start: Position,
        keep: &[StepId],
        observe: &(dyn Fn(Event) + Sync),
    ) -> Result<(), Error> {
        let end = start.saturating_add(schedule.weight);
        if end == Position::MAX {
            let detail = "the limits of its nested loops multiply to more steps than can be counted; lower them";
            return Err(Error::new(Failure::Limit, detail));
        }
        let mut progress = Progress::new(start..end, observe);
        let mut cursor = Cursor::new(schedule, start);
        while let Some(block) = schedule.blocks.get(cursor.block) {
            self.run_block(stage, block, &cursor, &mut progress).await?;
            cursor.pass(block, stage, &mut self.values, &self.run.links);
            if !matches!(block.then, Then::Finish) {
                self.floor = self.waited;
            }
        }
        self.values.retain(keep);
        Ok(())
    }

    async fn run_block(
        &mut self,
        stage: &Arc<Stage>,
        block: &Block,
        cursor: &Cursor<'_>,
        progress: &mut Progress<'_>,
    ) -> Result<(), Error> {
        let (links, step) = (&self.run.links, |task: Task| stage.step(task.step));
        let (began, iteration) = (cursor.position, cursor.iteration());
        let position = |offset: u64| began + Position::from(offset);
        let is_own = |task: &Task| step(*task).role(links.host).is_some();
        let own: Vec<Task> = block.tasks.iter().copied().filter(is_own).collect();
        let firsts = own.iter().filter(|task| task.chunk == 0);
        self.values.expect(firsts.map(|&task| (task, step(task))), block);

        let (run, mut woken, mut running) = (&self.run, BinaryHeap::new(), FuturesUnordered::new());
        let (mut finished, mut checked) = (vec![false; own.len()], Vec::new());
        let (mut next, mut earliest, start) = (0, 0, progress.start());
        loop {
            let frontier = position(own.get(earliest).map_or(block.weight, |task| task.offset));
            let now = progress.reach(links, frontier).await;
            if earliest == own.len() {
                break;
            }
            let (index, outcome) = if let Some(Reverse(waiter @ Waiter { task: index, .. })) =
                woken.pop()
            {
                let task = own[index];
                let Some((mut inputs, round)) = self.values.inputs(waiter, task, step(task)) else {
                    continue;
                };
                if let Kernel::Verdict { earlier, .. } = &step(task).kernel {
                    let untested = earlier.iter().filter_map(|check| self.untested.remove(check));
                    inputs.extend(untested.map(Data::Chunk));
                }
                let at = Instance { task, began, iteration };
                let work = run.task(stage, at, inputs, round.max(self.floor));
                let mut work = Box::pin(work.map(move |outcome| (index, outcome)));
                // Most tasks wait for nobody, and are never queued.
                let Some(done) = work.as_mut().now_or_never() else {
                    running.push(work);
                    continue;
                };
                done
            } else {
                let admits = |cx: &mut Context| match own
                    .get(next)
                    .map(|task| position(task.offset).saturating_sub(self.window.into()))
                {
                    Some(needed) if needed <= start => Poll::Ready(()),
                    Some(needed) if needed <= frontier => links.frontiers.poll(needed, cx),
                    _ => Poll::Pending,
                };
                let admits = |cx: &mut Context| {
                    progress.show(links, frontier, Some(cx.waker()));
                    admits(cx)
                };
                let done = finished_unless(&mut running, admits).await;
                if now.elapsed() > STALL {
                    self.window = WINDOW;
                }
                let Some(done) = done else {
                    woken.push(Reverse(Waiter { task: next, found: 0 }));
                    next += 1;
                    continue;
                };
                done
            };
            let (task, (value, usage)) = (own[index], outcome?);
            self.ledger.add(step(task).node, usage);
            self.waited = self.waited.max(value.1);
            if cursor.is_in_loop() && step(task).is_secret_check() {
                checked.push((task.step, value.0.clone()));
            }
            self.values.put(task, step(task), value, |waiter| woken.push(Reverse(waiter)));
            finished[index] = true;
            earliest += finished[earliest..].iter().take_while(|&&finished| finished).count();
        }
        self.values.finish(block);
        // Only now, so that a stop of this block tests the same iterations at every party.
        for (check, accumulators) in checked {
            let all = accumulators.pieces().iter().chain(self.untested.get(&check));
            self.untested.insert(check, moose_mpc::add_accumulators(all));
        }
        Ok(())
    }
}

/// The next of `running` to finish, or `None` if none has by the time that another task may be admitted.
async fn finished_unless<F: Future>(
    running: &mut FuturesUnordered<F>,
    mut admits: impl FnMut(&mut Context) -> Poll<()>,
) -> Option<F::Output> {
    poll_fn(|cx| match running.poll_next_unpin(cx) {
        Poll::Ready(Some(done)) => Poll::Ready(Some(done)),
        _ => admits(cx).map(|()| None),
    })
    .await
}

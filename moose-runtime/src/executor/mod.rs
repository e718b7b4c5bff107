//! Runs one party's tasks of a plan.
//!
//! Tasks are admitted in the plan's order and start when their own inputs are there, so ops that are
//! ready together share rounds. Whatever can go on does before another is admitted, earliest first,
//! which keeps chunks in cache. A task is admitted only within a window of every party's earliest unfinished one. The earliest
//! of all is inside every window, so nobody deadlocks, and nobody runs ahead without bound.

mod resident;
mod task;
mod values;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use moose_core::plan::{Stage, StepId, Task, WINDOW};
pub(crate) use resident::{Part, Parts, Resident, Shares};
pub(crate) use task::{Output, Run};
pub(crate) use values::Data;
use values::{Values, Waiter};

use crate::proto::frame::Body;
use crate::report::Ledger;
use crate::{Error, Event};

/// How long tasks may keep a thread before its links get a turn.
const TURN: Duration = Duration::from_micros(200);

/// The window while peers answer quickly. A small one keeps chunks in cache and memory low.
const NEAR_WINDOW: u64 = WINDOW / 4;
/// A wait this long means a slow link, which only the whole window fills.
const STALL: Duration = Duration::from_millis(8);

pub(crate) struct Executor {
    window: u64,
    run: Arc<Run>,
    values: Values,
    pub ledger: Ledger,
}

impl Executor {
    pub fn new(run: Arc<Run>) -> Executor {
        Executor {
            window: NEAR_WINDOW,
            ledger: Ledger::new(&run.links.graph),
            values: Values::default(),
            run,
        }
    }

    /// The shape of a tensor that an earlier stage kept.
    pub fn shape_of(&self, step: StepId) -> Option<Vec<usize>> {
        self.values.tensor(step).map(|tensor| tensor.shape().to_vec())
    }

    /// Runs this party's part of `tasks`, which all parties start together, and keeps only `keep`.
    pub async fn execute(
        &mut self,
        stage: &Arc<Stage>,
        tasks: &[Task],
        keep: &[StepId],
        observe: &(dyn Fn(Event) + Sync),
    ) -> Result<(), Error> {
        let (links, step) = (&self.run.links, |task: &Task| stage.step(task.step));
        let (start, end) = (
            tasks.first().map_or(0, |task| task.position),
            tasks.last().map_or(0, |task| task.position + task.weight),
        );
        let own: Vec<&Task> =
            tasks.iter().filter(|task| step(task).role(links.host).is_some()).collect();
        self.values.expect(
            own.iter().filter(|task| task.chunk == 0).map(|&task| (*task, step(task))),
            keep,
        );

        let (run, mut woken, mut running) = (&self.run, BinaryHeap::new(), FuturesUnordered::new());
        let mut finished = vec![false; own.len()];
        let (mut next, mut earliest, mut told, mut shown) = (0, 0, start, start);
        let mut turn = Instant::now();
        loop {
            let frontier = own.get(earliest).map_or(end, |task| task.position);
            if frontier - told >= NEAR_WINDOW / 4 {
                links.tell_all(Body::Progress(frontier));
                told = frontier;
            }
            if frontier - shown > (end - start) / 256 {
                observe(Event::Progress { done: frontier - start, total: end - start });
                shown = frontier;
            }
            if earliest == own.len() {
                self.values.retain(keep);
                return Ok(());
            }
            let now = Instant::now();
            if now - turn > TURN {
                tokio::task::yield_now().await;
                turn = Instant::now();
            }
            let (index, outcome) = if let Some(Reverse(waiter @ Waiter { task: index, .. })) =
                woken.pop()
            {
                let task = own[index];
                let Some((inputs, round)) = self.values.inputs(waiter, *task, step(task)) else {
                    continue;
                };
                let mut work = Box::pin(
                    run.task(stage, *task, inputs, round).map(move |outcome| (index, outcome)),
                );
                // Most tasks wait for nobody, and are never queued.
                let Some(done) = work.as_mut().now_or_never() else {
                    running.push(work);
                    continue;
                };
                done
            } else {
                let admits = |cx: &mut Context| match own
                    .get(next)
                    .map(|task| task.position.saturating_sub(self.window))
                {
                    Some(needed) if needed <= start => Poll::Ready(()),
                    Some(needed) if needed <= frontier => links.frontiers.poll(needed, cx),
                    _ => Poll::Pending,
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
            self.values.put(*task, step(task), value, |waiter| woken.push(Reverse(waiter)));
            finished[index] = true;
            earliest += finished[earliest..].iter().take_while(|&&finished| finished).count();
        }
    }
}

/// The next of `running` to finish, or `None` if none has by the time that another task may be admitted.
async fn finished_unless<F: Future>(
    running: &mut FuturesUnordered<F>,
    admits: impl Fn(&mut Context) -> Poll<()>,
) -> Option<F::Output> {
    poll_fn(|cx| match running.poll_next_unpin(cx) {
        Poll::Ready(Some(done)) => Poll::Ready(Some(done)),
        _ => admits(cx).map(|()| None),
    })
    .await
}

//! One thread's share of a block's tasks.
//!
//! A lane admits its tasks in the plan's order, and starts each when its own inputs are there, so ops
//! that are ready together share rounds. Whatever can go on does before another is admitted, earliest
//! first, which keeps chunks in cache. A task is admitted only within a window of the earliest
//! unfinished one of every lane of every party. The earliest of all is inside every window, so nobody
//! deadlocks, and nobody runs ahead without bound.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_channel::mpsc;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use moose_core::Graph;
use moose_core::plan::{CHUNK, Kernel, Position, Stage, StepId, WINDOW};
use moose_mpc::Piece;

use super::polling::Polling;
use super::progress::{Meter, NOTED_EVERY, Pace};
use super::task::{Instance, Run};
use super::values::{Data, Values, Waiter};
use super::{Deal, SPREAD_FROM};
use crate::Error;
use crate::report::Ledger;

/// The window for each lane while peers answer quickly. A small one keeps chunks in cache and memory low.
pub(super) const NEAR_WINDOW: u64 = WINDOW / 4;
/// A wait this long means a slow link, which only the whole window fills.
const STALL: Duration = Duration::from_millis(8);
/// How long tasks may keep a thread before its links get a turn.
const TURN: Duration = Duration::from_micros(200);

/// What the lanes share in one pass through a block.
pub(super) struct Pass {
    pub run: Arc<Run>,
    pub stage: Arc<Stage>,
    pub deal: Arc<Deal>,
    pub pace: Arc<Pace>,
    pub values: Values,
    /// Where each lane hears that another has made what one of its tasks waited for.
    pub mailboxes: Vec<mpsc::UnboundedSender<Waiter>>,
    /// The position at which the block began.
    pub began: Position,
    /// How often it has run before.
    pub iteration: u64,
    pub is_in_loop: bool,
    /// The round that all its tasks have waited for.
    pub floor: u32,
}

pub(super) struct Lane {
    pub index: usize,
    window: u64,
    /// A position that every lane of every party is known to have reached.
    reached: Position,
    /// Its own earliest unfinished task, as it last gave it to the [`Pace`].
    noted: Position,
    /// When the links last had a turn.
    turn: Instant,
    polling: Polling,
    /// The longest chain of messages that it has waited for.
    pub waited: u32,
    /// The accumulators of the secret checks that it has run in this pass through a loop's block.
    checked: Vec<(StepId, Data)>,
    /// For each such check, the sum of those that no stop has tested. Stops are all the first lane's.
    untested: HashMap<StepId, Piece>,
    pub ledger: Ledger,
    /// Only the first lane has one.
    pub meter: Option<Meter>,
}

/// What a lane that had nothing to do goes on with.
enum Next<T> {
    Finished(T),
    Woken(Waiter),
    Admitted,
}

impl Lane {
    /// Lane `index` of `width`.
    pub fn new(index: usize, width: usize, graph: &Graph) -> Lane {
        Lane {
            index,
            window: WINDOW.min(NEAR_WINDOW * width as u64),
            reached: 0,
            noted: 0,
            turn: Instant::now(),
            polling: Polling::default(),
            waited: 0,
            checked: Vec::new(),
            untested: HashMap::new(),
            ledger: Ledger::new(graph),
            meter: None,
        }
    }

    /// Runs its tasks of `pass`. It has `mail` if other lanes run too.
    pub async fn run(
        &mut self,
        pass: &Pass,
        mut mail: Option<mpsc::UnboundedReceiver<Waiter>>,
    ) -> Result<(), Error> {
        let Pass { run, stage, values, began, iteration, .. } = pass;
        let (lane, own, links) = (self.index, &pass.deal.lanes[self.index], &*run.links);
        let position = |index: usize| {
            began + Position::from(own.get(index).map_or(pass.deal.weight, |task| task.offset))
        };
        let (mut woken, mut running) = (BinaryHeap::new(), FuturesUnordered::new());
        let mut finished = vec![false; own.len()];
        let (mut next, mut earliest, mut now) = (0, 0, Instant::now());
        loop {
            let frontier = position(earliest);
            if frontier - self.noted >= NOTED_EVERY {
                pass.pace.note(links, lane, frontier);
                self.noted = frontier;
            }
            self.meter.iter_mut().for_each(|meter| meter.show(links, frontier, None));
            if now - self.turn > TURN {
                tokio::task::yield_now().await;
                now = Instant::now();
                self.turn = now;
            }
            if earliest == own.len() {
                return Ok(());
            }
            let (index, outcome) = if let Some(Reverse(waiter @ Waiter { task: index, .. })) =
                woken.pop()
            {
                let (task, step) = (own[index], stage.step(own[index].step));
                let Some((mut inputs, round)) = values.inputs(waiter, task, step) else { continue };
                if let Kernel::Verdict { earlier, .. } | Kernel::CheckedVerdict { earlier, .. } =
                    &step.kernel
                {
                    let untested = earlier.iter().filter_map(|check| self.untested.remove(check));
                    inputs.extend(untested.map(Data::Chunk));
                }
                // What is queued goes out before a long kernel, since peers may be waiting for it.
                if moose_mpc::work(step) >= SPREAD_FROM {
                    tokio::task::yield_now().await;
                }
                let at = Instance { task, began: *began, iteration: *iteration, lane };
                let work = run.task(stage, at, inputs, round.max(pass.floor));
                let mut work = Box::pin(work.map(move |outcome| (index, outcome)));
                // Most tasks wait for nobody, and are never queued.
                let Some(done) = work.as_mut().now_or_never() else {
                    running.push(work);
                    now = Instant::now();
                    continue;
                };
                done
            } else {
                let (mut has_waited, mut polling) = (false, self.polling);
                let is_small = stage.step(own[earliest].step).len <= CHUNK;
                let event = poll_fn(|cx| {
                    if let Poll::Ready(Some(done)) = running.poll_next_unpin(cx) {
                        return Poll::Ready(Next::Finished(done));
                    }
                    if let Some(Poll::Ready(Some(waiter))) =
                        mail.as_mut().map(|mail| mail.poll_next_unpin(cx))
                    {
                        return Poll::Ready(Next::Woken(waiter));
                    }
                    if next < own.len() && self.admits(pass, position(next), cx) {
                        return Poll::Ready(Next::Admitted);
                    }
                    self.meter.iter_mut().for_each(|it| it.show(links, frontier, Some(cx.waker())));
                    has_waited = true;
                    Poll::Pending
                });
                let event = polling.wait(event, run.is_eager && is_small).await;
                self.polling = polling;
                if has_waited {
                    let before = std::mem::replace(&mut now, Instant::now());
                    self.window = if now - before > STALL { WINDOW } else { self.window };
                    self.turn = now;
                }
                match event {
                    Next::Finished(done) => done,
                    Next::Woken(waiter) => {
                        woken.push(Reverse(waiter));
                        continue;
                    }
                    Next::Admitted => {
                        woken.push(Reverse(Waiter { task: next, lane, found: 0 }));
                        next += 1;
                        continue;
                    }
                }
            };
            let (task, (value, usage)) = (own[index], outcome?);
            let step = stage.step(task.step);
            now = now.max(usage.end);
            self.ledger.add(step.node, usage);
            self.waited = self.waited.max(value.1);
            if pass.is_in_loop && step.is_secret_check() {
                self.checked.push((task.step, value.0.clone()));
            }
            if let Some(meter) = self.meter.as_ref().filter(|_| pass.is_in_loop) {
                meter.offer(links, step, &value.0);
            }
            values.put(task, step, value, |waiter| match waiter.lane == lane {
                true => woken.push(Reverse(waiter)),
                false => drop(pass.mailboxes[waiter.lane].unbounded_send(waiter)),
            });
            finished[index] = true;
            earliest += finished[earliest..].iter().take_while(|&&finished| finished).count();
        }
    }

    /// Whether a task at `position` is inside the window. If not, `cx` is woken when it may be.
    fn admits(&mut self, pass: &Pass, position: Position, cx: &Context) -> bool {
        let needed = position.saturating_sub(self.window.into());
        if needed > self.reached {
            let slowest = pass.run.links.frontiers.slowest(needed, Some(cx.waker()));
            self.reached = slowest.max(pass.pace.start);
        }
        needed <= self.reached
    }

    /// Takes over from the `others` what later blocks need. Accumulators count only from now, so that a
    /// stop of this block tests the same iterations at every party.
    pub fn end_block(&mut self, others: &mut [Lane]) {
        for other in others {
            self.waited = self.waited.max(other.waited);
            self.checked.append(&mut other.checked);
        }
        for (check, accumulators) in self.checked.drain(..) {
            let all = accumulators.pieces().iter().chain(self.untested.get(&check));
            self.untested.insert(check, moose_mpc::add_accumulators(all));
        }
    }
}

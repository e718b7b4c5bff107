//! Runs one party's tasks of a plan.
//!
//! A schedule is cut into blocks at the markers of loops. A party runs one block at a time, and the
//! [`Cursor`] says which comes next. The chunks of a block's large steps are dealt out to [`Lane`]s,
//! one for each thread, so that a chunk goes through all its steps on one core. Everything else is the
//! first lane's, which runs in the caller's own task: a small program involves no other thread.

mod cursor;
mod lane;
mod packing;
mod polling;
mod progress;
mod resident;
mod task;
mod values;

use std::sync::Arc;

use cursor::Cursor;
use futures_channel::mpsc;
use futures_util::future::try_join;
use lane::{Lane, Pass};
use moose_core::plan::{Block, CHUNK, Position, Schedule, Stage, Step, StepId, Task, Then};
pub(crate) use packing::{KeptPacked, band_packing};
use progress::{Meter, Pace};
pub(crate) use resident::{Blended, Part, Parts, Resident, Shares};
use task::stopped;
pub(crate) use task::{Output, Run};
use tokio::task::JoinSet;
pub(crate) use values::Data;
use values::Values;

use crate::report::Ledger;
use crate::{Error, Event, Failure, threads};

/// A step with fewer chunks ends sooner than another thread wakes.
const DEALT_FROM: usize = 3;

/// A task of less work than this for each thread is not worth spreading over them.
const SPREAD_FROM: usize = 1 << 22;

/// Whether the tasks of a step go round the lanes. The bands of a large product do not: each is spread
/// over all threads, so that they finish in the order in which they are sent.
fn is_dealt(step: &Step) -> bool {
    step.tasks() >= DEALT_FROM && moose_mpc::work(step) < SPREAD_FROM * threads::count()
}

/// Whether most of a stage's work is the first lane's, in steps so long that parties in one process
/// gain from a thread each, though every message must then wake one.
pub(crate) fn wants_own_thread(stage: &Stage) -> bool {
    const MEAN_LEN: u128 = 2048;
    let (mut steps, mut kept, mut dealt) = (0, 0, 0);
    for (step, repeats) in stage.steps.iter().zip(stage.repeats().into_iter().map(u128::from)) {
        steps += repeats;
        match !is_dealt(step) {
            true => kept += repeats * step.len.min(DEALT_FROM * CHUNK) as u128,
            false => dealt += repeats * step.len.min(1 << 32) as u128,
        }
    }
    kept > dealt.max(MEAN_LEN * steps.max(64))
}

pub(crate) struct Executor {
    run: Arc<Run>,
    values: Values,
    /// The most lanes that a block may use.
    width: usize,
    first: Lane,
    /// The other lanes, as far as any block has needed them.
    others: Vec<Lane>,
    /// The longest chain of messages that this party had waited for at the last marker of a loop.
    /// Every later task has waited for it.
    floor: u32,
}

impl Executor {
    pub fn new(run: Arc<Run>) -> Executor {
        let width = threads::lanes();
        let first = Lane::new(0, width, &run.links.graph);
        Executor { run, values: Values::default(), width, first, others: Vec::new(), floor: 0 }
    }

    /// What the tasks have taken so far.
    pub fn ledger(&self) -> &Ledger {
        &self.first.ledger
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
        observe: &Arc<dyn Fn(Event) + Send + Sync>,
    ) -> Result<(), Error> {
        let end = start.saturating_add(schedule.weight);
        if end == Position::MAX {
            let detail = "the limits of its nested loops multiply to more steps than can be counted; lower them";
            return Err(Error::new(Failure::Limit, detail));
        }
        let pace = Arc::new(Pace::new(&self.run.links, start));
        self.first.meter = Some(Meter::new(start..end, observe.clone()));
        // A loop's blocks run many times, and are dealt out once.
        let mut deals: Vec<Option<Arc<Deal>>> = vec![None; schedule.blocks.len()];
        let mut cursor = Cursor::new(schedule, start);
        while let Some(block) = schedule.blocks.get(cursor.block) {
            let deal = deals[cursor.block].get_or_insert_with(|| Arc::new(self.deal(stage, block)));
            self.run_block(stage, block, deal, &cursor, &pace).await?;
            cursor.pass(block, stage, &mut self.values, &self.run.links);
            if !matches!(block.then, Then::Finish) {
                self.floor = self.first.waited;
            }
        }
        self.others.drain(..).for_each(|lane| self.first.ledger.absorb(lane.ledger));
        self.values.retain(keep);
        Ok(())
    }

    /// Chunks go round the lanes in turn, so the same chunk of every large value is in the same lane.
    fn deal(&self, stage: &Stage, block: &Block) -> Deal {
        let mut deal = Deal { steps: Vec::new(), lanes: vec![Vec::new()], weight: block.weight };
        for &task in &block.tasks {
            let step = stage.step(task.step);
            if step.role(self.run.links.host).is_none() {
                continue;
            }
            let lane = if is_dealt(step) { task.chunk % self.width } else { 0 };
            deal.lanes.resize(deal.lanes.len().max(lane + 1), Vec::new());
            deal.lanes[lane].push(task);
            deal.steps.extend((task.chunk == 0).then_some(task));
        }
        deal
    }

    async fn run_block(
        &mut self,
        stage: &Arc<Stage>,
        block: &Block,
        deal: &Arc<Deal>,
        cursor: &Cursor<'_>,
        pace: &Arc<Pace>,
    ) -> Result<(), Error> {
        self.values.expect(deal.steps.iter().map(|&task| (task, stage.step(task.step))), block);
        let count = deal.lanes.len();
        pace.begin(count, cursor.position);
        let (mailboxes, mut mail): (Vec<_>, Vec<_>) =
            (0..count).filter(|_| count > 1).map(|_| mpsc::unbounded()).unzip();
        let pass = Arc::new(Pass {
            run: self.run.clone(),
            stage: stage.clone(),
            deal: deal.clone(),
            pace: pace.clone(),
            values: std::mem::take(&mut self.values),
            mailboxes,
            began: cursor.position,
            iteration: cursor.iteration(),
            is_in_loop: cursor.is_in_loop(),
            floor: self.floor,
        });
        if count == 1 {
            self.first.run(&pass, None).await?;
        } else {
            let graph = &self.run.links.graph;
            let new = (self.others.len() + 1..count).map(|at| Lane::new(at, self.width, graph));
            self.others.extend(new);
            let mut spawned = JoinSet::new();
            for (mut lane, mail) in self.others.drain(..count - 1).zip(mail.drain(1..)) {
                let (pass, runtime) = (pass.clone(), threads::runtime_of(lane.index));
                let work = async move { lane.run(&pass, Some(mail)).await.map(|()| lane) };
                spawned.spawn_on(work, &runtime);
            }
            let others = async {
                while let Some(lane) = spawned.join_next().await {
                    self.others.push(lane.map_err(|_| stopped())??);
                }
                Ok(())
            };
            try_join(self.first.run(&pass, mail.pop()), others).await?;
            self.others.sort_by_key(|lane| lane.index);
        }
        self.values = Arc::into_inner(pass).ok_or_else(stopped)?.values;
        self.values.finish(block);
        self.first.end_block(&mut self.others);
        Ok(())
    }
}

/// This party's tasks of one block.
struct Deal {
    /// The first task of each step.
    steps: Vec<Task>,
    /// The tasks of each lane, in the order of the plan.
    lanes: Vec<Vec<Task>>,
    /// The weight of all parties' tasks.
    weight: u64,
}

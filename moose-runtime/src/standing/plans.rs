//! Planning within a server's limits, and once for each graph and set of shapes.

use std::sync::{Arc, Mutex};

use moose_core::plan::{Inputs, Planner, Stage, Step, Task, schedule};
use moose_core::{Graph, HostId, lock};

use super::layout::Layout;
use super::{Allowance, Terms};
use crate::party::blocking;
use crate::serve::Size;
use crate::session::Links;
use crate::{Error, Failure};

/// Graphs with more ops than this are planned away from the threads that do I/O.
const PLANNED_INLINE: usize = 256;
const MOST_PLANS: usize = 64;

/// One stage, ready to run.
pub(crate) struct Plan {
    pub stage: Arc<Stage>,
    pub tasks: Vec<Task>,
    pub digest: [u8; 32],
    heaviest: u64,
    pub(super) layout: Layout,
}

/// A stage, and the planner of the next if there is one.
type Planned = (Option<Planner>, Arc<Plan>);
/// The graph's digest, the holders of resident shares, what the loads found, and a round's worth.
type Key = ([u8; 32], Vec<HostId>, Inputs, u64);

/// Plans of one stage, the most recently used last.
#[derive(Default)]
pub(super) struct Plans(Mutex<Vec<(Key, Arc<Plan>)>>);

impl Plans {
    fn get(&self, key: &Key) -> Option<Arc<Plan>> {
        let mut plans = lock(&self.0);
        let at = plans.iter().rposition(|(other, _)| other == key)?;
        plans[at..].rotate_left(1);
        plans.last().map(|(_, plan)| plan.clone())
    }

    fn insert(&self, key: Key, plan: Arc<Plan>) {
        let mut plans = lock(&self.0);
        plans.retain(|(other, _)| *other != key);
        if plans.len() == MOST_PLANS {
            plans.remove(0);
        }
        plans.push((key, plan));
    }
}

impl Terms {
    /// The first stage of a run whose loads found `inputs`.
    pub async fn first_plan(
        &self,
        links: &Links,
        inputs: Inputs,
        round_bytes: u64,
    ) -> Result<Planned, Error> {
        let graph = links.graph.clone();
        self.allowance.map_or(Ok(()), |allowance| allowance.check_inputs(&graph, &inputs))?;
        let planner = |inputs| Planner::new(graph.clone(), inputs).with_round_bytes(round_bytes);
        let Some(standing) = &self.standing else {
            return self.next_plan(links, planner(inputs), 0).await;
        };
        let key = (graph.digest(), self.holders.clone(), inputs, round_bytes);
        if let Some(plan) = standing.plans.get(&key) {
            links.expect_tasks_of(plan.heaviest);
            return Ok((None, plan));
        }
        let (planner, plan) = self.next_plan(links, planner(key.2.clone()), 0).await?;
        if planner.is_none() {
            standing.plans.insert(key, plan.clone());
        }
        Ok((planner, plan))
    }

    /// Plans the next stage, and schedules it from `position`.
    pub async fn next_plan(
        &self,
        links: &Links,
        mut planner: Planner,
        position: u64,
    ) -> Result<Planned, Error> {
        let (graph, host, terms) = (links.graph.clone(), links.host, self.clone());
        let is_quick = self.allowance.is_none() && graph.nodes().len() <= PLANNED_INLINE;
        let plan = move || {
            let stage = planner.next_stage()?;
            // The schedule grows with the tensors, so this comes first.
            terms.allowance.map_or(Ok(()), |allowance| allowance.check_memory(&stage, host))?;
            terms.largest_value.map_or(Ok(()), |limit| check_values(&graph, &stage, limit))?;
            let tasks = schedule(stage.numbered(), position);
            let plan = Plan {
                digest: stage.digest(),
                heaviest: tasks.iter().map(|task| task.weight).max().unwrap_or(0),
                layout: Layout::new(&graph, &stage, &terms.holders),
                stage: Arc::new(stage),
                tasks,
            };
            Ok((plan.stage.announcement.map(|_| planner), Arc::new(plan)))
        };
        let _working = links.working.clone();
        let planned = if is_quick { plan()? } else { blocking(plan).await? };
        links.expect_tasks_of(planned.1.heaviest);
        Ok(planned)
    }
}

impl Allowance {
    fn check_inputs(&self, graph: &Graph, inputs: &Inputs) -> Result<(), Error> {
        let given = inputs.iter().filter(|(node, _)| graph.nodes()[**node].on == self.starter);
        // An empty tensor counts by its other axes, since a reduction can bring those back.
        let bytes = given.map(|(_, loaded)| loaded.ty()).map(|ty| {
            ty.shape.iter().map(|&n| n.max(1) as u64).product::<u64>()
                * ty.scalar.dtype.size() as u64
        });
        within("the inputs are", bytes.sum(), self.input_bytes, "--max-input")
    }

    fn check_memory(&self, stage: &Stage, host: HostId) -> Result<(), Error> {
        // Every host schedules every task, even those that it takes no part in.
        let tasks: u64 =
            stage.steps.iter().map(|step| (step.tasks() * size_of::<Task>()) as u64).sum();
        within(
            "the run needs about",
            peak_bytes(stage, host) + 2 * tasks,
            self.memory_bytes,
            "--max-memory",
        )
    }
}

fn check_values(graph: &Graph, stage: &Stage, limit: u64) -> Result<(), Error> {
    let Some(step) = stage.steps.iter().find(|step| value_bytes(step) > limit) else {
        return Ok(());
    };
    let (bytes, limit) = (Size(value_bytes(step)), Size(limit));
    let detail = format!("one value needs {bytes} of memory, past the limit of {limit}");
    Err(Error::new(Failure::Limit, detail).at(graph, step.node))
}

fn within(what: &str, bytes: u64, limit: u64, option: &str) -> Result<(), Error> {
    if bytes <= limit {
        return Ok(());
    }
    let (bytes, limit) = (Size(bytes), Size(limit));
    let detail = format!("{what} {bytes}, past its limit of {limit} ({option}); send fewer rows");
    Err(Error::new(Failure::Limit, detail))
}

/// The most that a step's value takes: two planes of shares, or the widest elements.
pub(super) fn value_bytes(step: &Step) -> u64 {
    step.len as u64 * step.ring.map_or(8, |ring| 2 * ring.size() as u64)
}

/// The most that `host` holds at once, if each value is whole from its step to its last reader.
fn peak_bytes(stage: &Stage, host: HostId) -> u64 {
    let index = |id: &usize| id.checked_sub(stage.first);
    let mut last_reader: Vec<usize> = (0..stage.steps.len()).collect();
    for (at, step) in stage.steps.iter().enumerate() {
        step.inputs.iter().filter_map(index).for_each(|input| last_reader[input] = at);
    }
    stage.keep.iter().filter_map(index).for_each(|kept| last_reader[kept] = stage.steps.len());
    let (mut freed, mut held, mut peak) = (vec![0; stage.steps.len() + 1], 0, 0);
    for (at, step) in stage.steps.iter().enumerate() {
        let bytes = step.role(host).map_or(0, |_| value_bytes(step));
        held += bytes;
        freed[last_reader[at]] += bytes;
        peak = peak.max(held);
        held -= freed[at];
    }
    peak
}

//! The order in which every party starts its tasks.

use super::{Access, CHUNK, Step, StepId};

/// How far past a peer's earliest unfinished task a party may start one, in bytes sent. This bounds
/// memory, and is enough to fill a link of 1 Gbit/s with a round trip of 20 ms.
pub const WINDOW: u64 = 32 << 20;

/// What a task weighs beyond its bytes, so that the window also bounds the number of tasks.
const TASK_WEIGHT: u64 = 1 << 10;

/// One chunk of one step.
#[derive(Clone, Copy, Debug)]
pub struct Task {
    /// The step.
    pub step: StepId,
    /// The chunk.
    pub chunk: usize,
    /// The weight of all the tasks before it.
    pub position: u64,
    /// The bytes that it sends, and a little more.
    pub weight: u64,
}

/// Orders the tasks of `steps`, which are in an order that respects their inputs, starting at
/// `position`. A run of elementwise steps goes chunk by chunk, so that each chunk stays in cache and
/// the values in between never exist whole.
pub fn schedule<'a>(
    steps: impl IntoIterator<Item = (StepId, &'a Step)>,
    position: u64,
) -> Vec<Task> {
    let mut order = Order { tasks: Vec::new(), position, run: Vec::new(), run_weight: 0 };
    for (id, step) in steps {
        let in_run =
            |input: &StepId| order.run.binary_search_by_key(input, |entry| entry.0).is_ok();
        let reads_run = step.inputs.iter().any(in_run);
        let is_gated = step.after.as_ref().is_some_and(in_run);
        let entry = (id, step, step.bytes(step.len.min(CHUNK)) + TASK_WEIGHT);
        if step.tasks() == 1 {
            if reads_run || is_gated {
                order.finish_run();
            }
            let weight =
                if step.len > CHUNK { step.bytes(step.len) + TASK_WEIGHT } else { entry.2 };
            order.push(id, 0, weight);
            continue;
        }
        let same_chunks = order.run.first().is_none_or(|first| first.1.len == step.len);
        let needs_all = is_gated || (reads_run && step.access() != Access::Chunks);
        // Many chunks of a run must fit in the window, or their rounds would not overlap.
        if !same_chunks || needs_all || order.run_weight + entry.2 > WINDOW / 16 {
            order.finish_run();
        }
        order.run_weight += entry.2;
        order.run.push(entry);
    }
    order.finish_run();
    order.tasks
}

struct Order<'a> {
    tasks: Vec<Task>,
    position: u64,
    /// Steps of one length that are not ordered yet, with the weight of a chunk of each.
    run: Vec<(StepId, &'a Step, u64)>,
    run_weight: u64,
}

impl Order<'_> {
    fn push(&mut self, step: StepId, chunk: usize, weight: u64) {
        self.tasks.push(Task { step, chunk, position: self.position, weight });
        self.position += weight;
    }

    fn finish_run(&mut self) {
        let run = std::mem::take(&mut self.run);
        for chunk in 0..run.first().map_or(0, |first| first.1.tasks()) {
            run.iter().for_each(|&(id, _, weight)| self.push(id, chunk, weight));
        }
        self.run_weight = 0;
    }
}

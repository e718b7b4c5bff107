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

/// One step that is one task, or elementwise steps of one length that go chunk by chunk. Each has its
/// id, and the weight of one of its tasks.
pub type Group<'a> = Vec<(StepId, &'a Step, u64)>;

/// Orders the tasks of `steps`, which are in an order that respects their inputs, starting at
/// `position`.
pub fn schedule<'a>(
    steps: impl IntoIterator<Item = (StepId, &'a Step)>,
    mut position: u64,
) -> Vec<Task> {
    let mut tasks = Vec::new();
    for group in groups(steps) {
        for chunk in 0..group[0].1.tasks() {
            for &(step, _, weight) in &group {
                tasks.push(Task { step, chunk, position, weight });
                position += weight;
            }
        }
    }
    tasks
}

/// The order of [`schedule`], in a size that does not grow with the tensors. A run of elementwise steps
/// is one group, so that each chunk stays in cache and the values in between never exist whole.
pub fn groups<'a>(steps: impl IntoIterator<Item = (StepId, &'a Step)>) -> Vec<Group<'a>> {
    let mut order = Order::default();
    for (id, step) in steps {
        let in_run =
            |input: &StepId| order.run.binary_search_by_key(input, |entry| entry.0).is_ok();
        let reads_run = step.inputs.iter().any(in_run);
        let is_gated = step.after.iter().any(in_run);
        let entry = (id, step, step.bytes(step.len.min(CHUNK)) + TASK_WEIGHT);
        if step.tasks() == 1 {
            if reads_run || is_gated {
                order.finish_run();
            }
            let weight =
                if step.len > CHUNK { step.bytes(step.len) + TASK_WEIGHT } else { entry.2 };
            order.groups.push(vec![(id, step, weight)]);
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
    order.groups
}

#[derive(Default)]
struct Order<'a> {
    groups: Vec<Group<'a>>,
    /// Steps of one length that are not ordered yet.
    run: Group<'a>,
    run_weight: u64,
}

impl Order<'_> {
    fn finish_run(&mut self) {
        if !self.run.is_empty() {
            self.groups.push(std::mem::take(&mut self.run));
        }
        self.run_weight = 0;
    }
}

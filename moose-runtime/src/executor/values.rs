//! The values between tasks, and the tasks that wait for them. Each chunk is freed when its last
//! reader has finished with it.

use std::sync::Arc;

use moose_core::Tensor;
use moose_core::plan::{Access, Kernel, Step, StepId, Task, chunk_count};
use moose_mpc::Piece;

/// A tensor in the clear, or some chunks of shares.
#[derive(Clone)]
pub(crate) enum Data {
    Tensor(Tensor),
    Chunk(Piece),
    Chunks(Arc<[Piece]>),
}

impl Data {
    pub fn pieces(&self) -> &[Piece] {
        match self {
            Data::Tensor(_) => &[],
            Data::Chunk(piece) => std::slice::from_ref(piece),
            Data::Chunks(pieces) => pieces,
        }
    }
}

/// A value, and the round in which it was ready.
pub(super) type Timed = (Data, u32);

/// One of this party's tasks, and how many of its inputs are known to be there.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Waiter {
    pub task: usize,
    pub found: usize,
}

/// A value that some tasks will read, once it is there.
#[derive(Default)]
struct Slot {
    value: Option<Timed>,
    /// The readers that have not started.
    readers: usize,
    waiting: Vec<Waiter>,
}

impl Slot {
    fn read(&mut self) -> Timed {
        self.readers -= 1;
        if self.readers == 0 { self.value.take() } else { self.value.clone() }
            .expect("a task starts once its inputs are there")
    }

    fn fill(&mut self, value: Timed, wake: &mut impl FnMut(Waiter)) {
        self.value = (self.readers > 0).then_some(value);
        std::mem::take(&mut self.waiting).into_iter().for_each(wake);
    }
}

#[derive(Default)]
struct Entry {
    /// Empty if it has just one, which is then the whole.
    chunks: Vec<Slot>,
    /// The chunks that have not been made.
    missing: usize,
    /// It counts as one reader of each chunk, from when it has a reader until it is filled.
    whole: Slot,
}

impl Entry {
    /// `None` stands for the whole.
    fn slot(&mut self, chunk: Option<usize>) -> &mut Slot {
        chunk.and_then(|chunk| self.chunks.get_mut(chunk)).unwrap_or(&mut self.whole)
    }

    fn add_readers(&mut self, of_whole: Option<usize>) {
        let each_chunk = usize::from(of_whole.is_none() || self.whole.readers == 0);
        self.chunks.iter_mut().for_each(|chunk| chunk.readers += each_chunk);
        self.whole.readers += of_whole.unwrap_or(self.chunks.is_empty().into());
    }

    /// Fills the whole from the chunks, if they are all there and something will read it.
    fn gather(&mut self, wake: &mut impl FnMut(Waiter)) {
        if self.chunks.is_empty()
            || self.missing > 0
            || self.whole.readers == 0
            || self.whole.value.is_some()
        {
            return;
        }
        let (mut pieces, mut latest) = (Vec::with_capacity(self.chunks.len()), 0);
        for (data, round) in self.chunks.iter_mut().map(Slot::read) {
            pieces.extend_from_slice(data.pieces());
            latest = latest.max(round);
        }
        self.whole.fill((Data::Chunks(pieces.into()), latest), wake);
    }
}

/// What a task of `step` waits for: each input, and then the verdict that must come first.
fn source(step: &Step, task: Task, position: usize) -> Option<(StepId, Option<usize>)> {
    match step.inputs.get(position) {
        Some(&input) => Some((input, (step.access() == Access::Chunks).then_some(task.chunk))),
        None => step.after.filter(|_| position == step.inputs.len()).map(|after| (after, None)),
    }
}

/// The values of the steps that this party runs.
#[derive(Default)]
pub(super) struct Values(Vec<Option<Entry>>);

impl Values {
    fn get(&mut self, id: StepId) -> Option<&mut Entry> {
        self.0.get_mut(id)?.as_mut()
    }

    /// Counts the readers among `steps`. The values in `keep` get one more, which never comes.
    pub fn expect<'a>(&mut self, steps: impl Iterator<Item = (Task, &'a Step)>, keep: &[StepId]) {
        for (task, step) in steps {
            for (input, chunk) in (0..).map_while(|position| source(step, task, position)) {
                if let Some(entry) = self.get(input) {
                    entry.add_readers(chunk.is_none().then(|| step.tasks()));
                }
            }
            let is_shares = step.ring.is_some() && !matches!(step.kernel, Kernel::Decode { .. });
            let missing = if is_shares { chunk_count(step.len) } else { 1 };
            let chunks =
                (0..if missing > 1 { missing } else { 0 }).map(|_| Slot::default()).collect();
            self.0.resize_with(self.0.len().max(task.step + 1), || None);
            self.0[task.step] = Some(Entry { chunks, missing, whole: Slot::default() });
        }
        for &id in keep {
            self.get(id).into_iter().for_each(|entry| entry.add_readers(None));
        }
        // What an earlier stage kept is there already.
        self.0.iter_mut().flatten().for_each(|entry| entry.gather(&mut drop));
    }

    /// Frees everything but `keep`, which is in order, once all tasks have finished.
    pub fn retain(&mut self, keep: &[StepId]) {
        for (id, entry) in self.0.iter_mut().enumerate() {
            match entry {
                Some(Entry { chunks, whole, .. }) if keep.binary_search(&id).is_ok() => {
                    chunks.iter_mut().chain([whole]).for_each(|slot| slot.readers = 0)
                }
                _ => *entry = None,
            }
        }
    }

    /// The finished value of a step, if it is a tensor.
    pub fn tensor(&self, step: StepId) -> Option<&Tensor> {
        match &self.0.get(step)?.as_ref()?.whole.value {
            Some((Data::Tensor(tensor), _)) => Some(tensor),
            _ => None,
        }
    }

    /// A task's inputs and the round of the latest. If one is missing, `waiter` waits for it.
    pub fn inputs(&mut self, waiter: Waiter, task: Task, step: &Step) -> Option<(Vec<Data>, u32)> {
        let sources =
            |first: usize| (first..).map_while(move |at| Some((at, source(step, task, at)?)));
        for (found, (id, chunk)) in sources(waiter.found) {
            if let Some(slot) =
                self.get(id).map(|entry| entry.slot(chunk)).filter(|slot| slot.value.is_none())
            {
                slot.waiting.push(Waiter { found, ..waiter });
                return None;
            }
        }
        let (mut inputs, mut latest) = (Vec::with_capacity(step.inputs.len()), 0);
        for (at, (id, chunk)) in sources(0) {
            if let Some((data, round)) = self.get(id).map(|entry| entry.slot(chunk).read()) {
                inputs.extend((at < step.inputs.len()).then_some(data));
                latest = latest.max(round);
            }
        }
        Some((inputs, latest))
    }

    /// Takes a task's result, and wakes the tasks that waited for it.
    pub fn put(
        &mut self,
        task: Task,
        step: &Step,
        (data, round): Timed,
        mut wake: impl FnMut(Waiter),
    ) {
        let Some(entry) = self.get(task.step) else { return };
        let parts = match (data, step.ring) {
            (data, _) if entry.chunks.is_empty() => {
                return entry.whole.fill((data, round), &mut wake);
            }
            (Data::Chunk(whole), Some(ring)) if step.tasks() == 1 => {
                whole.into_chunks(ring).into_iter().map(Data::Chunk).collect()
            }
            (data, _) => vec![data],
        };
        for (slot, part) in entry.chunks[task.chunk..].iter_mut().zip(parts) {
            slot.fill((part, round), &mut wake);
            entry.missing -= 1;
        }
        entry.gather(&mut wake);
    }
}

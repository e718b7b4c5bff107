//! The values between tasks, and the tasks that wait for them. Each chunk is freed when its last
//! reader has finished with it.
//!
//! All lanes share them while a block runs. Each chunk has its own lock, which mostly only its own
//! lane takes.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use moose_core::plan::{Access, Block, Kernel, Step, StepId, Task, chunk_count};
use moose_core::table::{Part, Parts};
use moose_core::{Tensor, lock};
use moose_mpc::{Piece, Stored};
use std::collections::BTreeMap;

/// A tensor in the clear, or some chunks of shares.
#[derive(Clone)]
pub(crate) enum Data {
    Tensor(Tensor),
    Chunk(Piece),
    Chunks(Arc<[Piece]>),
    /// What a `load` read on a secret placement.
    Stored(Stored),
    /// What a `load_table` read. Each of its steps takes one part.
    Table(Parts),
    /// The same for a data set, as shares.
    Kept(BTreeMap<Part, Stored>),
}

impl Data {
    pub fn tensor(&self) -> Option<Tensor> {
        if let Data::Tensor(tensor) = self { Some(tensor.clone()) } else { None }
    }

    pub fn pieces(&self) -> &[Piece] {
        match self {
            Data::Tensor(_) | Data::Stored(_) | Data::Table(_) | Data::Kept(_) => &[],
            Data::Chunk(piece) => std::slice::from_ref(piece),
            Data::Chunks(pieces) => pieces,
        }
    }
}

/// A value, and the round in which it was ready.
pub(super) type Timed = (Data, u32);

/// One of this party's tasks, and how many of the steps that it waits for are known to be done.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Waiter {
    /// Its place among the tasks of its lane.
    pub task: usize,
    pub lane: usize,
    pub found: usize,
}

/// A value that some tasks will read, once it is there.
#[derive(Clone, Default)]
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

/// What a lock holds, while no lane runs.
fn owned<T>(mutex: &mut Mutex<T>) -> &mut T {
    mutex.get_mut().unwrap_or_else(PoisonError::into_inner)
}

/// The value of one step.
#[derive(Default)]
struct Entry {
    /// Empty if it has just one, which is then the whole.
    chunks: Vec<Mutex<Slot>>,
    /// The chunks that have not been made.
    missing: AtomicUsize,
    /// It counts as one reader of each chunk, from when it has a reader until it is filled.
    whole: Mutex<Slot>,
}

impl Clone for Entry {
    fn clone(&self) -> Entry {
        let copy = |slot: &Mutex<Slot>| Mutex::new(lock(slot).clone());
        Entry {
            chunks: self.chunks.iter().map(copy).collect(),
            missing: self.missing.load(Ordering::Acquire).into(),
            whole: copy(&self.whole),
        }
    }
}

impl Entry {
    /// `None` stands for the whole.
    fn slot(&self, chunk: Option<usize>) -> &Mutex<Slot> {
        chunk.and_then(|chunk| self.chunks.get(chunk)).unwrap_or(&self.whole)
    }

    fn add_readers(&mut self, of_whole: Option<usize>) {
        let whole = owned(&mut self.whole);
        let each_chunk = usize::from(of_whole.is_none() || whole.readers == 0);
        self.chunks.iter_mut().for_each(|chunk| owned(chunk).readers += each_chunk);
        whole.readers += of_whole.unwrap_or(self.chunks.is_empty().into());
    }

    /// Fills the whole from the chunks, which are all there, if something will read it.
    fn gather(&self, wake: &mut impl FnMut(Waiter)) {
        let mut whole = lock(&self.whole);
        if self.chunks.is_empty() || whole.readers == 0 || whole.value.is_some() {
            return;
        }
        let (mut pieces, mut latest) = (Vec::with_capacity(self.chunks.len()), 0);
        for (data, round) in self.chunks.iter().map(|chunk| lock(chunk).read()) {
            pieces.extend_from_slice(data.pieces());
            latest = latest.max(round);
        }
        whole.fill((Data::Chunks(pieces.into()), latest), wake);
    }
}

/// The chunk of each input that a task of `step` reads. `None` stands for the whole.
fn chunk_read(step: &Step, task: Task) -> Option<usize> {
    (step.access() == Access::Chunks).then_some(task.chunk)
}

/// How far a step is, for tasks that wait for it without reading it.
#[derive(Default)]
struct Progress {
    /// This party's tasks that have not finished.
    unfinished: usize,
    /// The latest round of those that have.
    round: u32,
    waiting: Vec<Waiter>,
}

/// The values of the steps that this party runs.
#[derive(Default)]
pub(super) struct Values {
    entries: Vec<Option<Entry>>,
    progress: Vec<Mutex<Progress>>,
}

impl Values {
    fn get(&self, id: StepId) -> Option<&Entry> {
        self.entries.get(id)?.as_ref()
    }

    fn get_mut(&mut self, id: StepId) -> Option<&mut Entry> {
        self.entries.get_mut(id)?.as_mut()
    }

    fn insert(&mut self, id: StepId, entry: Option<Entry>) {
        let len = self.entries.len().max(id + 1);
        self.entries.resize_with(len, || None);
        self.progress.resize_with(len, Mutex::default);
        self.entries[id] = entry;
    }

    /// Counts the readers among `steps`, which are this party's of `block`. The values that the block
    /// keeps get one more, which never comes.
    pub fn expect<'a>(&mut self, steps: impl Iterator<Item = (Task, &'a Step)>, block: &Block) {
        for (task, step) in steps {
            for &input in &step.inputs {
                if let Some(entry) = self.get_mut(input) {
                    entry.add_readers(chunk_read(step, task).is_none().then(|| step.tasks()));
                }
            }
            let is_shares = step.ring.is_some() && !matches!(step.kernel, Kernel::Decode { .. });
            let missing = if is_shares { chunk_count(step.len) } else { 1 };
            let chunks =
                (0..if missing > 1 { missing } else { 0 }).map(|_| Mutex::default()).collect();
            let entry = Entry { chunks, missing: missing.into(), whole: Mutex::default() };
            self.insert(task.step, Some(entry));
            owned(&mut self.progress[task.step]).unfinished = step.tasks();
        }
        for &id in &block.keep {
            self.get_mut(id).into_iter().for_each(|entry| entry.add_readers(None));
        }
        // What an earlier block kept is there already.
        for &id in block.keep.iter().chain(&block.spent) {
            let made = self.get(id).filter(|entry| entry.missing.load(Ordering::Acquire) == 0);
            made.into_iter().for_each(|entry| entry.gather(&mut drop));
        }
    }

    /// Frees what `block` does not keep, once all its tasks have finished.
    pub fn finish(&mut self, block: &Block) {
        self.free(&block.spent);
        for &id in &block.keep {
            if let Some(Entry { chunks, whole, .. }) = self.get_mut(id) {
                chunks.iter_mut().chain([whole]).for_each(|slot| owned(slot).readers = 0);
            }
        }
    }

    pub fn free(&mut self, ids: &[StepId]) {
        ids.iter().for_each(|&id| self.insert(id, None));
    }

    /// Frees everything but `keep`, which is in order.
    pub fn retain(&mut self, keep: &[StepId]) {
        let others = self.entries.iter_mut().enumerate();
        others.filter(|(id, _)| keep.binary_search(id).is_err()).for_each(|(_, it)| *it = None);
    }

    /// Gives the first step of each pair the finished value of the second, all at once, since one
    /// carried value may become another.
    pub fn assign(&mut self, pairs: impl Iterator<Item = (StepId, StepId)>) {
        let values: Vec<_> = pairs.map(|(to, from)| (to, self.get(from).cloned())).collect();
        values.into_iter().for_each(|(to, entry)| self.insert(to, entry));
    }

    /// Gives a step a value that no task makes.
    pub fn set(&mut self, id: StepId, tensor: Tensor) {
        let whole = Slot { value: Some((Data::Tensor(tensor), 0)), ..Slot::default() };
        self.insert(id, Some(Entry { whole: whole.into(), ..Entry::default() }));
    }

    /// The finished value of a step, if it is a tensor.
    pub fn tensor(&self, step: StepId) -> Option<Tensor> {
        lock(&self.get(step)?.whole).value.as_ref()?.0.tensor()
    }

    /// A task's inputs and the round of the latest. If one is missing, `waiter` waits for it.
    pub fn inputs(&self, waiter: Waiter, task: Task, step: &Step) -> Option<(Vec<Data>, u32)> {
        let chunk = chunk_read(step, task);
        let slot = |id: StepId| Some(lock(self.get(id)?.slot(chunk)));
        let progress = |id: StepId| self.progress.get(id).map(lock);
        for found in waiter.found..step.inputs.len() + step.after.len() {
            let waiter = Waiter { found, ..waiter };
            let waits = match found.checked_sub(step.inputs.len()) {
                None => (slot(step.inputs[found]).filter(|slot| slot.value.is_none()))
                    .map(|mut slot| slot.waiting.push(waiter)),
                Some(at) => (progress(step.after[at]).filter(|it| it.unfinished > 0))
                    .map(|mut it| it.waiting.push(waiter)),
            };
            if waits.is_some() {
                return None;
            }
        }
        let awaited = step.after.iter().filter_map(|&id| progress(id));
        let mut latest = awaited.map(|progress| progress.round).max().unwrap_or(0);
        let mut inputs = Vec::with_capacity(step.inputs.len());
        for (data, round) in step.inputs.iter().filter_map(|&id| Some(slot(id)?.read())) {
            inputs.push(data);
            latest = latest.max(round);
        }
        Some((inputs, latest))
    }

    /// Takes a task's result, and wakes the tasks that waited for it.
    pub fn put(&self, task: Task, step: &Step, (data, round): Timed, mut wake: impl FnMut(Waiter)) {
        {
            let mut progress = lock(&self.progress[task.step]);
            (progress.unfinished, progress.round) =
                (progress.unfinished - 1, progress.round.max(round));
            if progress.unfinished == 0 {
                progress.waiting.drain(..).for_each(&mut wake);
            }
        }
        let Some(entry) = self.get(task.step) else { return };
        let mut fill = |chunk: usize, part: Data| {
            lock(entry.slot(Some(chunk))).fill((part, round), &mut wake);
            if entry.missing.fetch_sub(1, Ordering::AcqRel) == 1 && !entry.chunks.is_empty() {
                entry.gather(&mut wake);
            }
        };
        match (data, step.ring) {
            (Data::Chunk(whole), Some(ring)) if step.tasks() < entry.chunks.len() => {
                let parts = whole.into_chunks(ring).into_iter().map(Data::Chunk);
                (task.chunk * step.span()..).zip(parts).for_each(|(chunk, part)| fill(chunk, part));
            }
            (data, _) => fill(task.chunk, data),
        }
    }
}

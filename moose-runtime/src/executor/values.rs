//! The values between tasks. Each chunk is freed when its last reader has finished with it.

use std::sync::Arc;

use futures_channel::oneshot;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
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
type Slot = Shared<oneshot::Receiver<Timed>>;
type Gathered = Shared<BoxFuture<'static, Option<Timed>>>;

pub(super) enum Input {
    Chunk(Slot),
    Whole(Gathered),
}

impl Input {
    /// `None` if the task that makes it has failed.
    pub async fn get(self) -> Option<Timed> {
        match self {
            Input::Chunk(slot) => slot.await.ok(),
            Input::Whole(gathered) => gathered.await,
        }
    }
}

/// Where a task reads and writes.
pub(super) struct Wiring {
    pub inputs: Vec<Input>,
    pub after: Option<Input>,
    pub outputs: Vec<oneshot::Sender<Timed>>,
}

#[derive(Default)]
struct Entry {
    /// Each chunk, and how many of its readers have started.
    slots: Vec<(Option<Slot>, usize)>,
    /// The readers that each chunk has. All readers of the whole count as one.
    readers: usize,
    /// The tasks that will read the whole and have not started.
    whole_readers: usize,
    whole: Option<Gathered>,
}

impl Entry {
    fn chunk(&mut self, chunk: usize) -> Slot {
        let (slot, started) = &mut self.slots[chunk];
        *started += 1;
        if *started == self.readers { slot.take() } else { slot.clone() }
            .expect("each reader was counted")
    }

    fn whole(&mut self) -> Input {
        self.whole_readers -= 1;
        let whole = self.whole.take().unwrap_or_else(|| {
            let slots: Vec<Slot> = (0..self.slots.len()).map(|chunk| self.chunk(chunk)).collect();
            gather(slots).boxed().shared()
        });
        self.whole = (self.whole_readers > 0).then(|| whole.clone());
        Input::Whole(whole)
    }
}

async fn gather(slots: Vec<Slot>) -> Option<Timed> {
    let (mut pieces, mut latest) = (Vec::with_capacity(slots.len()), 0);
    for slot in slots {
        match slot.await.ok()? {
            (Data::Chunk(piece), round) => {
                pieces.push(piece);
                latest = latest.max(round);
            }
            whole => return Some(whole),
        }
    }
    Some((Data::Chunks(pieces.into()), latest))
}

/// The values of the steps that this party runs.
#[derive(Default)]
pub(super) struct Values(Vec<Option<Entry>>);

impl Values {
    fn get(&mut self, id: StepId) -> Option<&mut Entry> {
        self.0.get_mut(id)?.as_mut()
    }

    /// Counts the readers among `steps`. The values in `keep` get one more, which never comes.
    pub fn expect<'a>(&mut self, steps: impl Iterator<Item = (StepId, &'a Step)>, keep: &[StepId]) {
        for (id, step) in steps {
            let inputs = step.inputs.iter().map(|input| (input, step.access() != Access::Chunks));
            for (input, is_whole) in inputs.chain(step.after.iter().map(|after| (after, true))) {
                if let Some(entry) = self.get(*input) {
                    entry.readers += usize::from(!is_whole || entry.whole_readers == 0);
                    entry.whole_readers += if is_whole { step.tasks() } else { 0 };
                }
            }
            self.0.resize_with(self.0.len().max(id + 1), || None);
            self.0[id] = Some(Entry::default());
        }
        for &id in keep {
            self.get(id).into_iter().for_each(|entry| entry.readers += 1);
        }
    }

    /// Frees everything but `keep`, which is in order, once all tasks have finished.
    pub fn retain(&mut self, keep: &[StepId]) {
        for (id, entry) in self.0.iter_mut().enumerate() {
            match entry {
                Some(entry) if keep.binary_search(&id).is_ok() => entry.readers -= 1,
                _ => *entry = None,
            }
        }
    }

    /// The finished value of a step, if it is a tensor.
    pub fn tensor(&self, step: StepId) -> Option<Tensor> {
        match self.0.get(step)?.as_ref()?.slots.first()?.0.clone()?.now_or_never()? {
            Ok((Data::Tensor(tensor), _)) => Some(tensor),
            _ => None,
        }
    }

    /// Connects a task that is about to start. Tasks come in the order of the schedule.
    pub fn wire(&mut self, task: Task, step: &Step) -> Wiring {
        let mut input = |id: &StepId, is_whole: bool| {
            self.get(*id).map(|entry| {
                if is_whole { entry.whole() } else { Input::Chunk(entry.chunk(task.chunk)) }
            })
        };
        let inputs = step
            .inputs
            .iter()
            .filter_map(|id| input(id, step.access() != Access::Chunks))
            .collect();
        let after = step.after.and_then(|id| input(&id, true));
        let makes_all_chunks = step.access() == Access::Whole
            && step.ring.is_some()
            && !matches!(step.kernel, Kernel::Decode { .. });
        let entry = self.0[task.step].get_or_insert_default();
        let output = |_| {
            let (sender, receiver) = oneshot::channel();
            entry.slots.push(((entry.readers > 0).then(|| receiver.shared()), 0));
            sender
        };
        Wiring {
            inputs,
            after,
            outputs: (0..if makes_all_chunks { chunk_count(step.len) } else { 1 })
                .map(output)
                .collect(),
        }
    }
}

//! What a member of a checked placement keeps of a task: digests to compare later, and notes for the
//! mirrored pass.
//!
//! A digest is the XOR of a keyed BLAKE3 hash for each item, which names its task and its place in that task.
//! So tasks may finish in any order, and no two items cancel. The key is that of the two parties who will
//! compare, so a third cannot make their digests agree, except with probability 2^-256.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::mem::take;
use std::sync::Mutex;

use bytes::Bytes;
use moose_core::lock;
use moose_core::plan::{Kernel, Pass, Position, SEATS, StepId, twin, witness};

use crate::{Context, Path};

pub(crate) type Digest = [u8; blake3::OUT_LEN];

fn xor(digest: &mut Digest, other: &Digest) {
    digest.iter_mut().zip(other).for_each(|(byte, other)| *byte ^= other);
}

/// What one party has seen that another must have seen too.
#[derive(Default)]
pub(crate) struct Digests {
    /// For each seat, the keys, shares of inputs and public values that both have.
    pub inputs: [Digest; SEATS],
    /// What its witness and it have been dealt.
    pub deals: Digest,
    /// Its half of the checks of the other side's swaps. Its twin has the other.
    pub swaps: Digest,
}

impl Digests {
    pub fn add(&mut self, other: &Digests) {
        self.inputs.iter_mut().zip(&other.inputs).for_each(|(own, other)| xor(own, other));
        xor(&mut self.deals, &other.deals);
        xor(&mut self.swaps, &other.swaps);
    }
}

/// One task's part.
#[derive(Default)]
pub(crate) struct Transcript {
    pub digests: Digests,
    /// The items so far: of inputs for each seat, of deals to each seat, and of swaps.
    counts: [u32; 2 * SEATS + 1],
    notes: VecDeque<Bytes>,
    /// The coin that its checks draw from, if a step has drawn one for it.
    pub coin: Option<Bytes>,
}

impl Context<'_> {
    pub(crate) fn transcript(&mut self) -> &mut Transcript {
        self.transcript.get_or_insert_default()
    }

    /// The hash that stands for the next item of the list `counter`, in the digest that `peer` has too.
    fn item(&mut self, peer: usize, (tag, counter): (u8, usize), content: blake3::Hash) -> Digest {
        let count = &mut self.transcript().counts[counter];
        *count += 1;
        let (count, Path { step, chunk, iteration }) = (*count, self.path);
        let mut hasher = blake3::Hasher::new_keyed(&self.digest_key(peer));
        hasher.update(content.as_bytes()).update(&[tag]).update(&iteration.to_le_bytes());
        hasher.update([step, chunk, count].map(u32::to_le_bytes).as_flattened()).finalize().into()
    }

    /// Says that each of `holders` must have the content with this hash.
    pub(crate) fn agree(
        &mut self,
        holders: impl IntoIterator<Item = usize>,
        content: blake3::Hash,
    ) {
        let own = self.seat;
        for peer in holders.into_iter().filter(|&peer| peer != own) {
            let item = self.item(peer, (SEATS as u8, peer), content);
            xor(&mut self.transcript().digests.inputs[peer], &item);
        }
    }

    /// On a checked placement, says that all members must have these bytes.
    pub fn agree_with_all(&mut self, content: impl FnOnce() -> Bytes) {
        if self.is_checked() && self.seat < SEATS {
            self.agree(0..SEATS, blake3::hash(&content()));
        }
    }

    /// Takes note of a deal to the seat `to`, which is this one or its witness.
    pub(crate) fn vouch(&mut self, to: usize, payload: &[u8]) {
        let item = self.item(witness(self.seat), (to as u8, SEATS + to), blake3::hash(payload));
        xor(&mut self.transcript().digests.deals, &item);
    }

    /// Says that its twin must have worked out the same bytes.
    pub(crate) fn cross_check(&mut self, content: &[u8]) {
        let item = self.item(twin(self.seat), (SEATS as u8 + 1, 2 * SEATS), blake3::hash(content));
        xor(&mut self.transcript().digests.swaps, &item);
    }

    /// In a forward pass, keeps something for the mirrored one.
    pub(crate) fn note(&mut self, content: impl FnOnce() -> Bytes) {
        if self.pass == Pass::Forward {
            self.transcript().notes.push_back(content());
        }
    }

    /// The next note.
    pub(crate) fn recall(&mut self) -> Bytes {
        self.transcript().notes.pop_front().expect("both passes take the same steps")
    }
}

/// The digests that no barrier has compared.
#[derive(Default)]
struct Unverified {
    /// Those of the blocks of the schedule that have ended.
    ended: Digests,
    /// When the current block began, and those of each of its steps.
    began: Position,
    steps: BTreeMap<StepId, Digests>,
}

impl Unverified {
    /// A party finishes one block before it starts the next.
    fn enter(&mut self, began: Position) {
        if std::mem::replace(&mut self.began, began) != began {
            take(&mut self.steps).values().for_each(|digests| self.ended.add(digests));
        }
    }
}

/// What passes between the tasks of one party in one run, beside their values.
#[derive(Default)]
pub struct Verifier {
    unverified: Mutex<Unverified>,
    notes: Mutex<HashMap<Path, VecDeque<Bytes>>>,
    coins: Mutex<HashMap<StepId, Bytes>>,
}

impl Verifier {
    /// Gives a task what it needs. Its block of the schedule `began` at this position.
    pub fn begin(&self, ctx: &mut Context, began: Position) {
        let (step, path) = (ctx.step, ctx.path);
        if let Some(forward) = step.noted_by() {
            let notes = lock(&self.notes).remove(&Path { step: forward as u32, ..path });
            ctx.transcript().notes = notes.unwrap_or_default();
        } else if step.is_checked() && step.is_secret_check() {
            let coin = step.after.first().and_then(|coin| lock(&self.coins).get(coin).cloned());
            ctx.transcript().coin = coin;
        } else if matches!(step.kernel, Kernel::Verify | Kernel::CheckedVerdict { .. }) {
            // Later steps may have run already, and at some parties only.
            let mut unverified = lock(&self.unverified);
            unverified.enter(began);
            let later = unverified.steps.split_off(&(path.step as StepId));
            let mut digests = take(&mut unverified.ended);
            std::mem::replace(&mut unverified.steps, later).values().for_each(|it| digests.add(it));
            ctx.transcript().digests = digests;
        }
    }

    /// Keeps what a finished task leaves.
    pub fn end(&self, ctx: &mut Context, began: Position) {
        let Some(transcript) = ctx.transcript.take() else { return };
        let (Transcript { digests, notes, coin, .. }, id) = (*transcript, ctx.path.step as StepId);
        if !notes.is_empty() {
            lock(&self.notes).insert(ctx.path, notes);
        }
        if let (Kernel::Coin, Some(coin)) = (&ctx.step.kernel, coin) {
            lock(&self.coins).insert(id, coin);
        }
        if ctx.step.leaves_digests() {
            let mut unverified = lock(&self.unverified);
            unverified.enter(began);
            unverified.steps.entry(id).or_default().add(&digests);
        }
    }
}

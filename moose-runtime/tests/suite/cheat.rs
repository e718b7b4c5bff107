//! Runs a program on a checked placement while one host lies, and judges what the honest ones did.
//!
//! The cheat runs the real code, and its messages are changed on their way. It is also as lucky as can be: in
//! each comparison that it takes part in, both ends get their own digest back. So only what two honest parties
//! compare can catch it. Doing the same to an honest pair removes that check.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_channel::mpsc;
use futures_util::StreamExt;
use moose_core::plan::{Kernel, Planner, Stage};
use moose_core::{HostId, Tensor};
use moose_mpc::Comparison::{self, *};
use moose_runtime::proto::frame::Body;
use moose_runtime::proto::{Data, Frame};
use moose_runtime::{Channel, Failure, Options, run_local_through};
use moose_storage::Memory;
use rand::RngExt;

use crate::harness::*;

pub const COMPARISONS: [Comparison; 5] = [Inputs, Deals, DealsAgree, Swaps, SwapsAgree];

/// One message of a run: the `index`-th of its path from one host to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    pub step: u32,
    pub chunk: u32,
    pub iteration: u64,
    pub index: usize,
    pub from: HostId,
    pub to: HostId,
}

impl Id {
    pub fn comparison(self) -> Option<Comparison> {
        COMPARISONS.into_iter().find(|it| it.chunk() == self.chunk)
    }

    /// The message that goes the other way at the same point.
    pub fn reply(self) -> Id {
        Id { from: self.to, to: self.from, ..self }
    }
}

/// How the bytes of a message are changed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    /// Flips the low bit of this byte.
    Flip(usize),
    /// Adds 1 to the first word, however wide that is.
    Add,
    /// Flips the top bit of the first 64-bit word.
    Huge,
    /// Adds noise to all of it, which is the same for each copy.
    Scramble(u64),
    /// Makes it the hash of that message with its first bit flipped, as only a second cheat would.
    Vouch(Id),
}

/// What a run is put through.
#[derive(Clone, Debug, Default)]
pub struct Attack {
    pub cheat: Option<HostId>,
    pub changes: Vec<(Id, Change)>,
    /// The comparison that always passes.
    pub removed: Option<Comparison>,
}

/// What came of it.
pub struct Aftermath {
    pub outputs: Result<Vec<Tensor>, Failure>,
    /// Every message, as it was sent.
    pub sent: BTreeMap<Id, Bytes>,
    /// Their order.
    pub order: Vec<Id>,
}

#[derive(Default)]
struct Network {
    attack: Attack,
    /// What feeds each host's stream from each other.
    streams: HashMap<(HostId, HostId), mpsc::UnboundedSender<Frame>>,
    sent: BTreeMap<Id, Bytes>,
    order: Vec<Id>,
    /// Hashes that wait for the message that they are to vouch for.
    waiting: Vec<(Id, Data)>,
}

fn changed(payload: &[u8], change: Change, sent: &BTreeMap<Id, Bytes>) -> Option<Bytes> {
    let mut bytes = payload.to_vec();
    match change {
        Change::Flip(at) => bytes[at] ^= 1,
        Change::Huge => bytes[7] ^= 0x80,
        Change::Scramble(seed) => {
            let mut noise = rng(seed);
            bytes.iter_mut().for_each(|byte| *byte ^= noise.random::<u8>());
        }
        Change::Add => {
            let ones = bytes.iter().take_while(|&&byte| byte == u8::MAX).count();
            bytes.iter_mut().take(ones + 1).for_each(|byte| *byte = byte.wrapping_add(1));
        }
        Change::Vouch(id) => {
            let forged = changed(sent.get(&id)?, Change::Flip(0), sent)?;
            bytes = blake3::hash(&forged).as_bytes().into();
        }
    }
    Some(bytes.into())
}

impl Network {
    fn deliver(&self, from: HostId, to: HostId, body: Body) {
        self.streams[&(to, from)].unbounded_send(Frame { body: Some(body) }).ok();
    }

    fn carry(&mut self, from: HostId, to: HostId, body: Body) {
        let Body::Data(data) = body else { return self.deliver(from, to, body) };
        let Data { step, chunk, iteration, .. } = data;
        let ids = (0..).map(|index| Id { step, chunk, iteration, index, from, to });
        let id = ids.into_iter().find(|id| !self.sent.contains_key(id)).unwrap();
        self.sent.insert(id, data.payload.clone());
        self.order.push(id);
        self.waiting.push((id, data));
        for (id, mut data) in std::mem::take(&mut self.waiting) {
            let Attack { cheat, removed, ref changes } = self.attack;
            let change = changes.iter().find(|it| it.0 == id).map(|it| it.1);
            let has_cheat = [id.from, id.to].map(Some).contains(&cheat);
            let is_digest = !data.payload.is_empty();
            match (change, id.comparison()) {
                (Some(change), _) => match changed(&data.payload, change, &self.sent) {
                    Some(payload) => data.payload = payload,
                    None => {
                        self.waiting.push((id, data));
                        continue;
                    }
                },
                (_, Some(what)) if Some(what) == removed || (has_cheat && is_digest) => {
                    // The answer that a changed digest replaces is not forged as well.
                    if !changes.iter().any(|it| it.0 == id.reply()) {
                        self.deliver(id.to, id.from, Body::Data(data));
                    }
                    continue;
                }
                _ => {}
            }
            self.deliver(id.from, id.to, Body::Data(data));
        }
    }
}

impl Trial {
    pub fn stage(&self) -> Stage {
        Planner::new(self.build(), self.loads.clone()).next_stage().unwrap()
    }

    pub fn under(&self, attack: &Attack) -> Aftermath {
        self.under_with(attack, &[(); 5].map(|()| self.data.clone()))
    }

    /// The same where each host has its own `folders`.
    pub fn under_with(&self, attack: &Attack, folders: &[Memory; 5]) -> Aftermath {
        let network =
            Arc::new(Mutex::new(Network { attack: attack.clone(), ..Network::default() }));
        let divert = |to, from, Channel { outgoing, mut incoming, certificate }| {
            let (stream, diverted) = mpsc::unbounded();
            network.lock().unwrap().streams.insert((to, from), stream.clone());
            let network = network.clone();
            tokio::spawn(async move {
                while let Some(Ok(Frame { body: Some(body) })) = incoming.next().await {
                    // The cheat schedules the network too, so an abort must not be what holds others back.
                    if matches!(body, Body::Abort(_)) {
                        tokio::time::sleep(Duration::from_millis(2)).await;
                    }
                    network.lock().unwrap().carry(from, to, body);
                }
                stream.close_channel();
            });
            Channel { outgoing, incoming: diverted.map(Ok).boxed(), certificate }
        };
        let graph = self.build();
        let storage = |role: &str| Arc::new(folders[graph.host(role).unwrap()].clone()) as _;
        let run = run_local_through(graph.clone(), storage, Options::default(), divert);
        // One thread, so that every channel is diverted before any message moves.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let outputs = runtime.block_on(run).map(|_| self.outputs()).map_err(|error| error.kind);
        let Network { sent, order, .. } = std::mem::take(&mut *network.lock().unwrap());
        Aftermath { outputs, sent, order }
    }
}

impl Aftermath {
    /// The digests of this kind on which two honest parties differed.
    fn mismatches(&self, what: Comparison, cheat: Option<HostId>) -> Vec<Id> {
        let differs = |(id, digest): &(&Id, &Bytes)| {
            id.comparison() == Some(what)
                && ![id.from, id.to].map(Some).contains(&cheat)
                && self.sent.get(&id.reply()).is_some_and(|theirs| theirs != *digest)
        };
        self.sent.iter().filter(differs).map(|it| *it.0).collect()
    }

    /// What went wrong, if anything did. `is_right` judges the outputs of a run that ended well.
    pub fn violation(
        &self,
        stage: &Stage,
        cheat: Option<HostId>,
        is_right: impl Fn(&[Tensor]) -> bool,
    ) -> Option<&'static str> {
        let honest = || self.sent.keys().filter(|id| Some(id.from) != cheat);
        let follows = |bad: &Id, what: Comparison| {
            let place = |id: &Id| (id.step, id.iteration, id.index);
            honest()
                .filter(|id| id.comparison() == Some(what) && place(id) == place(bad))
                .collect::<Vec<_>>()
        };
        let [inputs, deals, swaps] = [Inputs, Deals, Swaps].map(|it| self.mismatches(it, cheat));
        let first_bad = inputs.iter().chain(&deals).chain(&swaps).map(|id| id.step).min();
        let opens = |id: &&Id| {
            let step = stage.steps.get(id.step as usize);
            first_bad.is_some_and(|bad| id.step > bad)
                && step.is_some_and(|step| matches!(step.kernel, Kernel::Reveal { .. }))
        };
        // After its last comparison a verdict sends one byte, which opens its bit.
        let opens_verdict = |bad: &Id| {
            let last = self.order.iter().position(|id| id == bad || *id == bad.reply()).unwrap();
            self.order[last..].iter().any(|id| {
                (id.step, id.chunk, self.sent[id].len()) == (bad.step, 0, 1)
                    && Some(id.from) != cheat
            })
        };
        if inputs.iter().any(|bad| follows(bad, Deals).iter().any(|id| id.from == bad.from)) {
            Some("a digest of deals was sent on inputs that differ")
        } else if deals.iter().any(|bad| !follows(bad, Swaps).is_empty()) {
            Some("a check digest was sent after a bad deal")
        } else if honest().any(|id| opens(&id)) || swaps.iter().any(opens_verdict) {
            Some("something was opened after a cheat")
        } else if self.outputs.as_ref().is_ok_and(|outputs| !is_right(outputs)) {
            Some("a result is wrong")
        } else if first_bad.is_some() && self.outputs != Err(Failure::Cheat) {
            Some("a cheat was not reported")
        } else {
            None
        }
    }
}

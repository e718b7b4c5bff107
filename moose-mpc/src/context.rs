//! What a task has: its role, its messages and its random streams.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{self, Poll};

use bytes::Bytes;
use moose_core::HostId;
use moose_core::plan::{Pass, SEATS, Step, is_side_a, packed_len, partner};

use crate::share::plane;
use crate::transcript::Transcript;
use crate::word::{Bit, Word};
use crate::{Key, Keys, Packed, wire};

/// Names a task: its messages and its masks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Path {
    /// The step of the plan.
    pub step: u32,
    /// The chunk of that step.
    pub chunk: u32,
    /// How often the step has run before, which is 0 outside loops.
    pub iteration: u64,
}

impl Path {
    /// The path of a task that is in no loop.
    pub const fn new(step: u32, chunk: u32) -> Path {
        Path { step, chunk, iteration: 0 }
    }
}

/// One message of a task.
#[derive(Clone, Debug)]
pub struct Message {
    /// The task.
    pub path: Path,
    /// The length of the longest chain of messages that ends with this one.
    pub round: u32,
    /// Its content.
    pub payload: Bytes,
}

/// Carries messages between hosts. Those of one task from one host arrive in order.
pub trait Link: Send + Sync {
    /// Queues a message. The plan's window bounds what is queued.
    fn send(&self, to: HostId, message: Message);
    /// The next message of a task from a host. If the link fails, the task is dropped.
    fn poll_receive(&self, from: HostId, path: Path, cx: &mut task::Context) -> Poll<Message>;
}

/// Why a protocol stopped.
#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// Some check of a stop failed.
    Range,
    /// This host sent a message of the wrong size, or shares that do not agree.
    Malformed(HostId),
    /// Two parties of a checked placement differ on what both must have. That does not show who cheated.
    Cheat,
}

/// One party's side of one task.
pub struct Context<'a> {
    link: &'a dyn Link,
    keys: &'a Keys,
    pub(crate) step: &'a Step,
    pub(crate) path: Path,
    /// How often each key has been drawn from: the placement's, those that one seat lacks, and each pair's.
    draws: Vec<u32>,
    forks: u32,
    /// This party's position among the site's hosts.
    pub seat: usize,
    /// The role that it plays. That is its seat, except on a checked placement, where it depends on the pass.
    pub role: usize,
    pub(crate) pass: Pass,
    pub(crate) transcript: Option<Box<Transcript>>,
    /// The longest chain of messages that this task has waited for.
    pub round: u32,
    /// The longest chain that ends with a message that it sent or received.
    pub rounds: u32,
    /// The payload that it has sent.
    pub bytes_sent: u64,
    /// For each operand of a doubled product, where its packed blocks are kept between tasks.
    pub packed: [Option<Arc<Packed>>; 2],
    /// Whether a product keeps to its own thread, since the others run tasks like it.
    pub is_alone: bool,
}

impl<'a> Context<'a> {
    /// The context of a task whose inputs were ready in `round`.
    pub fn new(
        link: &'a dyn Link,
        keys: &'a Keys,
        step: &'a Step,
        seat: usize,
        path: Path,
        round: u32,
    ) -> Context<'a> {
        keys.claim(path);
        Context {
            link,
            keys,
            step,
            path,
            draws: Vec::new(),
            forks: 0,
            seat,
            role: step.site.pass.role(seat),
            pass: step.site.pass,
            transcript: None,
            round,
            rounds: 0,
            bytes_sent: 0,
            packed: [None, None],
            is_alone: false,
        }
    }

    /// A context for concurrent work inside a step that has only one task.
    pub(crate) fn fork(&mut self) -> Context<'a> {
        self.forks += 1;
        Context::new(
            self.link,
            self.keys,
            self.step,
            self.seat,
            Path { chunk: self.forks, ..self.path },
            self.round,
        )
    }

    /// Takes over what a fork has counted.
    pub(crate) fn join(&mut self, fork: &Context) {
        (self.round, self.rounds) = (self.round.max(fork.round), self.rounds.max(fork.rounds));
        self.bytes_sent += fork.bytes_sent;
        fork.transcript.iter().for_each(|it| self.transcript().digests.add(&it.digests));
    }

    pub(crate) fn is_checked(&self) -> bool {
        self.pass != Pass::Only
    }

    /// Plays its role of `pass` from here on, in a task that runs both.
    pub(crate) fn enter(&mut self, pass: Pass) {
        (self.pass, self.role) = (pass, pass.role(self.seat));
    }

    /// Whether it has the part a of each `Split`, and not b. Offsets and roundings go with the part, while who
    /// deals goes with the role.
    pub(crate) fn has_a(&self) -> bool {
        if self.is_checked() { is_side_a(self.seat) } else { self.role == 0 }
    }

    /// Of P1 and P2, the one that is sent what P0 deals.
    pub(crate) fn dealt_to(&self) -> usize {
        self.step.dealt_to(self.path.chunk as usize)
    }

    /// Of P1 and P2, the one whose summand of what P0 deals is a mask.
    pub(crate) fn masked(&self) -> usize {
        3 - self.dealt_to()
    }

    pub(crate) fn members(&self) -> usize {
        self.step.site.members
    }

    pub(crate) fn host(&self, seat: usize) -> HostId {
        self.step.site.hosts[seat]
    }

    fn draw<W: Word>(&mut self, key: &Option<Key>, stream: usize, len: usize) -> Vec<W> {
        self.draws.resize(1 + SEATS + self.step.site.hosts.len(), 0);
        self.draws[stream] += 1;
        key.as_ref().expect("hosts that work together share a key").words(
            self.path,
            self.draws[stream],
            len,
        )
    }

    /// Fresh words that only this party and `role` can compute. Both must draw in the same order.
    pub(crate) fn random<W: Word>(&mut self, role: usize, len: usize) -> Vec<W> {
        match self.is_checked() && (self.role == 0 || role == 0) {
            // Both twins play P0, so only the third role's seat lacks them.
            true => self.random_without(self.pass.seat(3 - self.role - role), len),
            false => self.random_with(self.pass.seat(role), len),
        }
    }

    /// Fresh words that only this party and the host in `seat` can compute.
    pub(crate) fn random_with<W: Word>(&mut self, seat: usize, len: usize) -> Vec<W> {
        self.draw(&self.keys.pairs[self.host(seat)], 1 + SEATS + seat, len)
    }

    /// Fresh words that all members of a checked placement can compute, but the one in `seat`.
    pub(crate) fn random_without<W: Word>(&mut self, seat: usize, len: usize) -> Vec<W> {
        self.draw(&self.keys.without[seat], 1 + seat, len)
    }

    /// The key of the digests that it compares with `seat`. No plan has the step whose words those are.
    pub(crate) fn digest_key(&self, seat: usize) -> [u8; blake3::KEY_LEN] {
        let pair = self.keys.pairs[self.host(seat)].as_ref().expect("members share keys");
        let key = pair.words::<Bit>(Path::new(u32::MAX, 0), 0, blake3::KEY_LEN);
        std::array::from_fn(|at| key[at].0)
    }

    /// A fresh key that only this party and `role` have, whose words many threads can draw at once.
    pub(crate) fn stream(&mut self, role: usize) -> Key {
        Key::of(self.random(role, 1)[0])
    }

    /// Fresh words that all members, and nobody else, can compute.
    pub(crate) fn common<W: Word>(&mut self, len: usize) -> Vec<W> {
        self.draw(&self.keys.placements[self.step.site.placement], 0, len)
    }

    /// Sends bytes to whoever plays `role`. Of the twins who play P0, one sends them and the other vouches for them.
    pub(crate) fn send_bytes(&mut self, role: usize, payload: Bytes) {
        match self.pass.seat(role) {
            to if self.is_checked() && self.role == 0 && to != partner(self.seat) => {
                self.vouch(to, &payload)
            }
            to => self.send_to(to, payload),
        }
    }

    /// Receives exactly `len` bytes from whoever plays `role`.
    pub(crate) async fn receive_bytes(&mut self, role: usize, len: usize) -> Result<Bytes, Fault> {
        let is_dealt = self.is_checked() && role == 0;
        let from = if is_dealt { partner(self.seat) } else { self.pass.seat(role) };
        let payload = self.receive_from(from, len).await?;
        if is_dealt {
            self.vouch(self.seat, &payload);
        }
        Ok(payload)
    }

    /// Sends bytes to the host in `seat`.
    pub fn send_to(&mut self, seat: usize, payload: Bytes) {
        self.bytes_sent += payload.len() as u64;
        self.rounds = self.rounds.max(self.round.saturating_add(1));
        self.link.send(
            self.host(seat),
            Message { path: self.path, round: self.round.saturating_add(1), payload },
        );
    }

    /// Receives exactly `len` bytes from the host in `seat`.
    pub async fn receive_from(&mut self, seat: usize, len: usize) -> Result<Bytes, Fault> {
        let (link, from, path) = (self.link, self.host(seat), self.path);
        let Message { round, payload, .. } = poll_fn(|cx| link.poll_receive(from, path, cx)).await;
        (self.round, self.rounds) = (self.round.max(round), self.rounds.max(round));
        if payload.len() == len { Ok(payload) } else { Err(Fault::Malformed(from)) }
    }

    /// Receives `len` bytes from each of the first few hosts, and fails unless they all send the same.
    pub async fn receive_from_all(&mut self, senders: usize, len: usize) -> Result<Bytes, Fault> {
        let first = self.receive_from(0, len).await?;
        for sender in 1..senders {
            if self.receive_from(sender, len).await? != first {
                return Err(Fault::Cheat);
            }
        }
        Ok(first)
    }

    /// Fails unless each of the step's `hosts` has this `content`.
    pub async fn compare_with_all(&mut self, hosts: usize, content: &[u8]) -> Result<(), Fault> {
        let (own, hash) = (self.seat, Bytes::copy_from_slice(blake3::hash(content).as_bytes()));
        let others = (0..hosts).filter(|&seat| seat != own);
        others.clone().for_each(|seat| self.send_to(seat, hash.clone()));
        for seat in others {
            if self.receive_from(seat, hash.len()).await? != hash {
                return Err(Fault::Cheat);
            }
        }
        Ok(())
    }

    /// Sends the low `width` bits of each word of a plane.
    pub(crate) fn send_plane<W: Word>(&mut self, role: usize, plane: &Bytes, width: u32) {
        self.send_bytes(role, wire::payload::<W>(plane, width));
    }

    /// Sends the low `width` bits of each word, and gives the words back as a plane.
    pub(crate) fn send<W: Word>(&mut self, role: usize, values: Vec<W>, width: u32) -> Bytes {
        let plane = plane(values);
        self.send_plane::<W>(role, &plane, width);
        plane
    }

    /// Receives `len` words, whose bits above `width` are arbitrary.
    pub(crate) async fn receive<W: Word>(
        &mut self,
        role: usize,
        len: usize,
        width: u32,
    ) -> Result<Vec<W>, Fault> {
        Ok(wire::unpack(&self.receive_bytes(role, packed_len(len, width)).await?, len, width))
    }
}

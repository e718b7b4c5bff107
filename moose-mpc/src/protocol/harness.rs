//! Runs a protocol as all of its parties, and tests what one party's view says about the inputs.
//!
//! A view is a party's keys, its shares of the inputs and the messages that it receives. The test
//! fixes the first two, and so every mask that the party can compute. It then redraws the other keys
//! until the messages span an affine space over GF(2). Messages for other inputs must lie in that same
//! space. If a mask is missing, known to the party or used twice, some XOR of message bits depends on
//! the inputs alone, and they do not. That misses a message which is a product of masks, so each bit
//! that varies must also be set in about half of the runs.

use std::cell::Cell;
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::task::{self, Poll};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::join_all;
use moose_core::plan::{Form, Kernel, Ring, Site, Step};
use moose_core::{HostId, lock};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::Outcome;
use crate::word::Word;
use crate::{Chunks, Context, Key, Keys, Link, Message, Path, Piece};

/// What each role holds of one value.
pub type Shares = Vec<Piece>;

/// The most bits of a view that are compared. A longer one is cut to the low bits of each word.
const MOST_BITS: usize = 192;
/// Runs beyond the bits of a view. A uniform one then spans its space, and a bit that is set in a
/// quarter of the runs is 8 deviations from a half.
const SPARE_RUNS: usize = 256;
/// A leak of one bit goes unnoticed with probability 2^-24.
const OTHER_INPUTS: u64 = 24;

/// All the randomness of one run. Whatever the observer holds is the same in every world.
#[derive(Default)]
pub struct World {
    observer: Option<usize>,
    /// The seed of the inputs that the observer lacks.
    inputs: u64,
    /// The seed of the keys that it lacks.
    keys: u64,
    draws: Cell<u64>,
}

impl World {
    fn is_seen_by(&self, holders: &[usize]) -> bool {
        self.observer.is_some_and(|observer| holders.contains(&observer))
    }

    fn rng(&self, holders: &[usize], seed: u64) -> ChaCha8Rng {
        let mut rng = ChaCha8Rng::seed_from_u64(if self.is_seen_by(holders) { 0 } else { seed });
        rng.set_stream(self.draws.replace(self.draws.get() + 1));
        rng
    }

    /// Uniform inputs that only `holders` know.
    pub fn words<W: Word>(&self, holders: &[usize], len: usize) -> Vec<W> {
        let mut rng = self.rng(holders, self.inputs);
        (0..len).map(|_| W::of(rng.random()) & W::ones(W::RING_BITS)).collect()
    }

    /// A word that a host draws afresh for each run.
    pub fn fresh<W: Word>(&self, host: usize) -> W {
        W::of(self.rng(&[host], self.keys).random())
    }

    /// A sharing of a secret.
    pub fn secret<W: Word>(&self, form: Form, len: usize) -> Shares {
        self.share(form, &self.words::<W>(&[], len))
    }

    /// A sharing of `values` among three parties.
    pub fn share<W: Word>(&self, form: Form, values: &[W]) -> Shares {
        let holders: &[&[usize]] = match form {
            Form::Replicated => &[&[1, 2], &[0, 2], &[0, 1]],
            Form::Split => &[&[0], &[1, 2]],
            Form::Pair => &[&[1], &[2]],
            Form::Sum => &[&[0], &[1], &[2]],
            Form::Public => unreachable!("a public value has no shares"),
        };
        let mut parts: Vec<Vec<W>> =
            holders.iter().map(|it| self.words(it, values.len())).collect();
        let last = holders.iter().position(|holders| !self.is_seen_by(holders)).unwrap();
        for (at, &value) in values.iter().enumerate() {
            let sum = parts.iter().fold(W::ZERO, |sum, part| sum + part[at]);
            parts[last][at] += value - sum;
        }
        let piece = |role: usize| {
            let held = holders.iter().zip(&parts).filter(|(holders, _)| holders.contains(&role));
            let mut held = held.map(|(_, part)| part.clone());
            let first = held.next().unwrap_or(vec![W::ZERO; values.len()]);
            Piece::two(first, held.next().unwrap_or_default())
        };
        (0..3).map(piece).collect()
    }

    fn keys(&self, site: &Site) -> Vec<Keys> {
        let hosts = site.hosts.len();
        let mut keys: Vec<Keys> = (0..hosts).map(|_| Keys::default()).collect();
        keys.iter_mut().for_each(|keys| keys.pairs.resize_with(hosts, || None));
        for (a, b) in (0..hosts).flat_map(|a| (0..a).map(move |b| (a, b))) {
            let key = self.rng(&[a, b], self.keys).random();
            (keys[a].pairs[b], keys[b].pairs[a]) = (Some(Key::new(key)), Some(Key::new(key)));
        }
        let common = self.rng(&site.hosts[..site.members], self.keys).random();
        keys[..site.members]
            .iter_mut()
            .for_each(|keys| keys.placements = vec![Some(Key::new(common))]);
        keys
    }
}

/// `values`, held by `owner` alone.
pub fn held_by<W: Word>(owner: usize, values: Vec<W>) -> Shares {
    let mut shares = vec![Piece::default(); owner];
    shares.push(Piece::one(values));
    shares
}

/// The low `width` bits of what `shares` stand for, with their sign. Copies of a share must agree.
pub fn open<W: Word>(form: Form, shares: &Shares, width: u32) -> Vec<i128> {
    let plane = |(role, plane): (usize, usize)| -> Vec<W> {
        let words = [shares[role].first::<W>(), shares[role].second()][plane];
        words.iter().map(|&word| word & W::ones(width)).collect()
    };
    let copies: &[&[(usize, usize)]] = match form {
        Form::Replicated => &[&[(1, 0), (2, 0)], &[(0, 0), (2, 1)], &[(0, 1), (1, 1)]],
        Form::Split => &[&[(0, 0)], &[(1, 0), (2, 0)]],
        Form::Pair => &[&[(1, 0)], &[(2, 0)]],
        _ => &[&[(0, 0)], &[(1, 0)], &[(2, 0)]],
    };
    assert!(copies.iter().all(|copies| copies.iter().all(|&it| plane(it) == plane(copies[0]))));
    let parts: Vec<Vec<W>> = copies.iter().map(|copies| plane(copies[0])).collect();
    let sum = |at| parts.iter().fold(W::ZERO, |sum, part: &Vec<W>| sum + part[at]);
    (0..parts[0].len()).map(|at| sum(at).sign_extend(width).signed()).collect()
}

/// Asserts that `sample` gives each of six results about as often, over 600 seeds.
pub fn assert_one_of_six<T: Ord + std::fmt::Debug>(sample: impl FnMut(u64) -> T) {
    let mut counts = std::collections::BTreeMap::<T, u32>::new();
    (1..=600).map(sample).for_each(|result| *counts.entry(result).or_default() += 1);
    // Each count is 100, with a deviation of 9.
    assert!(
        counts.len() == 6 && counts.values().all(|count| count.abs_diff(100) < 35),
        "{counts:?}"
    );
}

pub fn encoded<W: Word>(values: &[i128]) -> Vec<W> {
    values.iter().map(|&value| W::of(value)).collect()
}

#[derive(Default)]
struct Network {
    queues: HashMap<(HostId, HostId, Path), VecDeque<Message>>,
    /// What each host has received, in order.
    received: HashMap<HostId, Vec<Bytes>>,
}

struct Port<'a>(HostId, &'a Mutex<Network>);

impl Link for Port<'_> {
    fn send(&self, to: HostId, message: Message) {
        lock(self.1).queues.entry((self.0, to, message.path)).or_default().push_back(message);
    }

    fn poll_receive(&self, from: HostId, path: Path, _: &mut task::Context) -> Poll<Message> {
        let next = || lock(self.1).queues.get_mut(&(from, self.0, path))?.pop_front();
        let Some(message) = next() else { return Poll::Pending };
        lock(self.1).received.entry(self.0).or_default().push(message.payload.clone());
        Poll::Ready(message)
    }
}

/// What every role got from one run.
pub struct Run {
    pub outcomes: Vec<Outcome>,
    pub received: HashMap<HostId, Vec<Bytes>>,
    bytes: u64,
}

/// What every role runs: a step's kernel, or a closure in its place.
pub trait Protocol: AsyncFn(&mut Context<'_>, &[Piece]) -> Outcome {}
impl<F: AsyncFn(&mut Context<'_>, &[Piece]) -> Outcome> Protocol for F {}

pub async fn kernel(ctx: &mut Context<'_>, inputs: &[Piece]) -> Outcome {
    let inputs: Vec<Chunks> = inputs.iter().map(std::slice::from_ref).map(Chunks).collect();
    let step = ctx.step;
    crate::run(ctx, step, 0..step.len, &inputs).await
}

/// The hosts of one step. Each host's id is its role.
pub struct Parties(Step);

impl Parties {
    /// Three members.
    pub fn new(kernel: Kernel, ring: Ring, len: usize) -> Parties {
        let site = Arc::new(Site::among(vec![0, 1, 2], 3));
        let (inputs, after) = (vec![], vec![]);
        Parties(Step { node: 0, site, kernel, inputs, after, ring: Some(ring), len })
    }

    pub fn among(self, members: usize, others: usize) -> Parties {
        let site = Site::among((0..members + others).collect(), members);
        Parties(Step { site: Arc::new(site), ..self.0 })
    }

    /// The step with P1 as the role that P0 deals to, and then with P2.
    fn turns(&self) -> [Step; 2] {
        [0, 1].map(|node| Step { node, ..self.0.clone() })
    }

    /// Each role's outcome, for each role that P0 may deal to. The bytes must be what the plan predicts.
    pub fn outcomes(&self, inputs: &[Shares]) -> [Vec<Outcome>; 2] {
        self.turns().map(|step| {
            let world = World { keys: 1, ..World::default() };
            let Run { outcomes, bytes, .. } = run(&step, &world, inputs, &kernel);
            let is_estimate = step.kernel.is_estimated();
            assert!(is_estimate || bytes == step.bytes(step.len), "{bytes} bytes for {step:?}");
            outcomes
        })
    }

    /// The result, for each role that P0 may deal to.
    pub fn results(&self, inputs: &[Shares]) -> [Shares; 2] {
        self.outcomes(inputs).map(|outcomes| outcomes.into_iter().map(Result::unwrap).collect())
    }

    /// What the result opens to, which must not depend on who is dealt to.
    pub fn opened<W: Word>(&self, inputs: &[Shares], form: Form, width: u32) -> Vec<i128> {
        let [first, second] = self.results(inputs).map(|it| open::<W>(form, &it, width));
        assert_eq!(first, second);
        first
    }

    /// Runs `protocol` with the keys that `observer` lacks drawn from `seed`.
    pub fn run_for(
        &self,
        observer: usize,
        seed: u64,
        inputs: &[Shares],
        protocol: impl Protocol,
    ) -> Run {
        let world = World { observer: Some(observer), keys: seed, ..World::default() };
        run(&self.0, &world, inputs, &protocol)
    }

    /// Asserts that no observer learns anything from the step's kernel.
    pub fn assert_private(&self, observers: &[usize], inputs: impl Fn(&World) -> Vec<Shares>) {
        self.assert_private_in(kernel, observers, inputs);
    }

    /// Asserts that no observer learns anything, and that one would if it knew the others' masks.
    pub fn assert_private_in(
        &self,
        protocol: impl Protocol,
        observers: &[usize],
        inputs: impl Fn(&World) -> Vec<Shares>,
    ) {
        let leaks = |is_masked| self.leaks(&protocol, observers, &inputs, is_masked);
        assert_eq!(leaks(true), [0; 0], "these roles learn from {:?}", self.0.kernel);
        assert_ne!(leaks(false), [0; 0], "the test cannot fail for {:?}", self.0.kernel);
    }

    /// The observers whose views depend on inputs that they lack. Unless `is_masked`, every key is
    /// the same in all runs, as if the protocol had no masks.
    pub fn leaks(
        &self,
        protocol: &impl Protocol,
        observers: &[usize],
        inputs: &impl Fn(&World) -> Vec<Shares>,
        is_masked: bool,
    ) -> Vec<usize> {
        let learns = |observer: usize, step: &Step| {
            let view = |seed: u64, keys: u64| {
                let keys = if is_masked { keys } else { 1 };
                let world =
                    World { observer: Some(observer), inputs: seed, keys, ..World::default() };
                let mut run = run(step, &world, &inputs(&world), protocol);
                bits(&run.received.remove(&observer).unwrap_or_default())
            };
            let mut span = Span { origin: view(1, 1), basis: vec![] };
            let runs = if is_masked { span.origin.len() + SPARE_RUNS } else { 0 };
            let views: Vec<Vec<bool>> = (2..runs as u64 + 2).map(|keys| view(1, keys)).collect();
            let is_biased = |at: usize| {
                let set = views.iter().filter(|view| view[at]).count();
                // A deviation of 2 * set is the root of the number of runs.
                set != 0 && set != runs && (2 * set).abs_diff(runs).pow(2) > 30 * runs
            };
            let is_biased = (0..span.origin.len()).any(is_biased);
            views.into_iter().for_each(|view| _ = span.add(view));
            is_biased || (2..OTHER_INPUTS + 2).any(|seed| span.add(view(seed, u64::MAX - seed)))
        };
        let turns = self.turns();
        observers.iter().copied().filter(|&it| turns.iter().any(|step| learns(it, step))).collect()
    }
}

fn run(step: &Step, world: &World, inputs: &[Shares], protocol: &impl Protocol) -> Run {
    let (network, keys) = (Mutex::default(), world.keys(&step.site));
    let party = async |(role, keys): (usize, &Keys)| {
        let port = Port(role, &network);
        let mut ctx = Context::new(&port, keys, step, role, Path::new(0, 0), 0);
        let own: Vec<Piece> =
            inputs.iter().map(|shares| shares.get(role).cloned().unwrap_or_default()).collect();
        (protocol(&mut ctx, &own).await, ctx.bytes_sent)
    };
    // A port wakes nobody, so every party is polled until all have finished.
    let mut all = Box::pin(join_all(keys.iter().enumerate().map(party)));
    let ends = (0..10_000).find_map(|_| all.as_mut().now_or_never()).expect("no deadlock");
    let Network { queues, received } = std::mem::take(&mut *lock(&network));
    assert!(queues.values().all(VecDeque::is_empty), "every message is read");
    let bytes = ends.iter().map(|end| end.1).sum();
    Run { outcomes: ends.into_iter().map(|end| end.0).collect(), received, bytes }
}

fn bits(messages: &[Bytes]) -> Vec<bool> {
    let words: Vec<&[u8]> = messages.iter().flat_map(|message| message.chunks(8)).collect();
    let each = (MOST_BITS / words.len().max(1)).max(1);
    let low_bits = |word: &[u8]| {
        (0..each.min(8 * word.len()))
            .map(|at| word[at / 8] >> (at % 8) & 1 == 1)
            .collect::<Vec<_>>()
    };
    words.into_iter().flat_map(low_bits).collect()
}

/// An affine space over GF(2).
struct Span {
    origin: Vec<bool>,
    /// Each vector has a first set bit that all later ones lack.
    basis: Vec<(usize, Vec<u128>)>,
}

impl Span {
    /// Adds a point, and says whether it was outside.
    fn add(&mut self, point: Vec<bool>) -> bool {
        assert_eq!(point.len(), self.origin.len(), "the sizes of messages are public");
        let mut vector = vec![0u128; point.len().div_ceil(128)];
        for (at, (bit, origin)) in point.iter().zip(&self.origin).enumerate() {
            vector[at / 128] |= u128::from(bit ^ origin) << (at % 128);
        }
        let is_set = |vector: &[u128], at: usize| vector[at / 128] >> (at % 128) & 1 == 1;
        for (first, other) in &self.basis {
            if is_set(&vector, *first) {
                vector.iter_mut().zip(other).for_each(|(word, other)| *word ^= other);
            }
        }
        let first = (0..point.len()).find(|&at| is_set(&vector, at));
        self.basis.extend(first.map(|first| (first, vector)));
        first.is_some()
    }
}

#[test]
fn a_mask_that_is_missing_known_or_used_twice_is_noticed() {
    use crate::simd::zip;
    use crate::word::W64;

    // P2 sends P1 its summands of two secrets, each under a mask.
    let learners = |masks: fn(&mut Context) -> [Vec<W64>; 2]| {
        let send = async |ctx: &mut Context<'_>, inputs: &[Piece]| {
            if ctx.role == 2 {
                for (x, mask) in inputs.iter().zip(masks(ctx)) {
                    ctx.send(1, zip([x.first::<W64>(), &mask], |[x, mask]| x + mask), 64);
                }
            }
            for _ in 0..if ctx.role == 1 { 2 } else { 0 } {
                ctx.receive::<W64>(2, 1, 64).await?;
            }
            Ok(Piece::default())
        };
        let inputs = |world: &World| [0; 2].map(|_| world.secret::<W64>(Form::Sum, 1)).into();
        Parties::new(Kernel::Fill(0), Ring::Z64, 1).leaks(&send, &[0, 1, 2], &inputs, true)
    };
    assert_eq!(learners(|ctx| [ctx.random(0, 1), ctx.random(0, 1)]), [0; 0]);
    assert_eq!(learners(|ctx| [ctx.random(0, 1), vec![W64::ZERO]]), [1]);
    assert_eq!(learners(|ctx| [ctx.random(0, 1), ctx.random(1, 1)]), [1]);
    assert_eq!(learners(|ctx| [ctx.random(0, 1), ctx.common(1)]), [1]);
    assert_eq!(learners(|ctx| [ctx.random(0, 1)].map(|it| [it.clone(), it])[0].clone()), [1]);
}

//! The bytes and rounds of a plan, without running it. Tests hold this to what the protocols send.

use super::rounds::Clocks;
use super::{Circuit, Kernel, Scaling, Stage, Step};
use crate::Graph;

/// The bytes that `len` elements of `width` bits take on the wire.
pub fn packed_len(len: usize, width: u32) -> usize {
    (len * width as usize).div_ceil(8)
}

/// Messages that are sent together: from, to and bytes.
pub(super) type Round<'a> = &'a [(usize, usize, usize)];

/// Stands for the role that [`Step::dealt_to`] gives.
pub(super) const DEALT: usize = usize::MAX;

fn both_ways(bytes: usize) -> [(usize, usize, usize); 2] {
    [(1, 2, bytes), (2, 1, bytes)]
}

/// The bytes of one bit of each of `len` elements, in whole words.
fn plane_len(len: usize) -> usize {
    len.div_ceil(64) * 8
}

pub(super) fn test_messages(len: usize, circuit: &Circuit, round: &mut dyn FnMut(Round)) {
    let wire = plane_len(len);
    if !circuit.digits.is_empty() {
        round(&[(0, DEALT, (circuit.table_rows() + circuit.dealt.len()) * wire)]);
    }
    for level in &circuit.levels {
        round(&both_ways(level.opened.len() * wire));
    }
}

fn scaling_messages(len: usize, scalings: &[Scaling], to: u32, round: &mut dyn FnMut(Round)) {
    let (mut swapped, mut dealt) = (0, 0);
    for [width, to] in scalings.iter().map(|scaling| scaling.widths(to)) {
        swapped += packed_len(len, width);
        dealt += packed_len(len, to) + packed_len(len, to - width);
    }
    round(&[(1, 2, swapped), (2, 1, swapped), (0, DEALT, dealt)]);
}

pub(super) fn between_all(roles: usize, bytes: usize) -> Vec<(usize, usize, usize)> {
    let from = |from| (1..roles).map(move |step| (from, (from + step) % roles, bytes));
    (0..roles).flat_map(from).collect()
}

impl Step {
    /// What the hosts of a stop that are not members send its first judge.
    fn sent_by_outsiders(&self, judge: usize) -> Vec<(usize, usize, usize)> {
        let outsiders = self.site.members..self.site.hosts.len();
        outsiders.map(|from| (from, judge, packed_len(self.stop_words(from), 128))).collect()
    }

    fn members_to_others(&self, bytes: usize) -> Vec<(usize, usize, usize)> {
        let (members, hosts) = (self.site.members, self.site.hosts.len());
        (members..hosts).flat_map(|to| (0..members).map(move |from| (from, to, bytes))).collect()
    }

    /// Lists the messages of a task on `len` elements, between the positions of its hosts.
    pub(super) fn task_messages(&self, task: usize, len: usize, round: &mut dyn FnMut(Round)) {
        if self.is_checked() {
            return self.checked_messages(task, len, round);
        }
        let named = |&(from, to, bytes): &(usize, usize, usize)| {
            (from, if to == DEALT { self.dealt_to(task) } else { to }, bytes)
        };
        self.messages(len, &mut |messages| round(&Vec::from_iter(messages.iter().map(named))));
    }

    /// Lists what three parties send in a task on `len` elements. Those of a sort are an estimate.
    pub(super) fn messages(&self, len: usize, round: &mut dyn FnMut(Round)) {
        use Kernel::*;
        let bits = self.ring.map_or(0, |ring| ring.bits());
        let (whole, members) = (packed_len(len, bits), self.site.members);
        match self.kernel {
            Transfer(ref ty) => round(&self.members_to_others(len * ty.scalar.dtype.size())),
            Compare => round(&between_all(members, blake3::OUT_LEN)),
            Share { owner, width } => {
                round(&[(owner, if owner == 2 { 1 } else { 2 }, packed_len(len, width))])
            }
            ShareFromClient => {
                round(&[(3, 0, 32), (3, 1, 16 + whole), (3, 2, 16 + whole)]);
                round(&between_all(3, 32));
            }
            Scatter { owner } if owner == members => round(&[(owner, 0, whole)]),
            Reveal { to: 3, width } => round(&[1, 2].map(|from| (from, 3, packed_len(len, width)))),
            Reveal { to, width } => {
                round(&[(if to == 1 { 2 } else { 1 }, to, packed_len(len, width))])
            }
            Gather { to, width } => {
                let senders = (0..members).filter(|&from| from != to);
                round(&senders.map(|from| (from, to, packed_len(len, width))).collect::<Vec<_>>());
            }
            Exchange { width, .. } => round(&both_ways(packed_len(len, width))),
            Extend { width, to, .. } => {
                round(&[(0, DEALT, packed_len(len, to) + packed_len(len, to - width))]);
                if width < to {
                    round(&both_ways(packed_len(len, to - width)));
                }
            }
            Widen { width, to, .. } if width < to => {
                round(&[(0, DEALT, packed_len(len, to - width))])
            }
            Multiply { ref splits, to } => {
                let each =
                    |&[width, _]: &[u32; 2]| packed_len(len, to) + 2 * packed_len(len, to - width);
                let both =
                    if let [[x, _], [y, _]] = splits[..] { to.saturating_sub(x + y) } else { 0 };
                round(&[(
                    0,
                    DEALT,
                    splits.iter().map(each).sum::<usize>() + packed_len(len, both),
                )]);
            }
            Polynomial { ref table, to } => scaling_messages(len, &table.scalings, to, round),
            Power { bits, scaling, to, .. } => {
                round(&[(0, DEALT, 2 * packed_len(len, 1 << bits))]);
                scaling_messages(len, &[scaling], to, round);
            }
            Test { ref circuit, .. } => test_messages(len, circuit, round),
            Magnitude { ref circuit, .. } => {
                test_messages(len, circuit, round);
                round(&both_ways(circuit.outputs.len() * plane_len(len)));
                round(&[(0, DEALT, packed_len(len, 1 << circuit.outputs.len()))]);
            }
            Inject { width } | Unflip { width } | Exp2 { width, .. } => {
                round(&[(0, DEALT, packed_len(len, width))])
            }
            Select { width, unflips, .. } => {
                round(&[(0, DEALT, (2 + usize::from(unflips)) * packed_len(len, width))])
            }
            Index { bits, .. } => round(&[(0, DEALT, packed_len(len, 1 << bits))]),
            Guard { limit, width, .. } => round(&[(0, DEALT, packed_len(len, width - limit - 2))]),
            Verdict { .. } => {
                round(&self.sent_by_outsiders(1));
                round(&both_ways(whole));
                round(&[(0, 1, 32), (0, 2, 32), (1, 2, 32), (2, 1, 32)]);
            }
            Veto => {
                round(&self.sent_by_outsiders(0));
                round(&between_all(members, whole));
            }
            Proceed => round(&self.members_to_others(0)),
            While => {
                round(&(members..self.site.hosts.len()).map(|to| (0, to, 1)).collect::<Vec<_>>())
            }
            Arrange(ref arrange) => arrange.messages(len, round),
            Route(ref route) => route.messages(round),
            Retrieve(retrieval) => round(&retrieval.messages(bits)),
            _ => {}
        }
    }

    /// The rounds that it adds to a chain. What P0 deals waits for nobody, and adds none.
    pub(super) fn rounds(&self) -> usize {
        let mut count = 0;
        self.messages(self.len, &mut |round| {
            count += usize::from(round.iter().any(|message| message.0 != 0))
        });
        count
    }

    /// The bytes that all hosts together send in a task on `len` elements.
    pub fn bytes(&self, len: usize) -> u64 {
        let mut total = 0;
        let mut add = |round: Round| total += round.iter().map(|it| it.2 as u64).sum::<u64>();
        match self.is_checked() {
            true => self.checked_messages(0, len, &mut add),
            false => self.messages(len, &mut add),
        }
        total
    }
}

/// What a run sends, as its report counts it.
#[derive(Clone, Debug)]
pub struct Cost {
    /// The payload that each host sends.
    pub bytes: Vec<u64>,
    /// For each host, the longest chain of messages that ends with one that it sends or receives.
    pub rounds: Vec<u32>,
    /// The payload that all hosts send for each op.
    pub op_bytes: Vec<u64>,
    /// Whether the figures are exact, which they are unless there is a sort or a loop with a
    /// condition. Such a loop counts as running for all its steps.
    pub is_exact: bool,
    clocks: Clocks,
}

impl Cost {
    /// The cost of running nothing.
    pub fn new(graph: &Graph) -> Cost {
        let (hosts, nodes) = (graph.hosts().len(), graph.nodes().len());
        Cost {
            bytes: vec![0; hosts],
            rounds: vec![0; hosts],
            op_bytes: vec![0; nodes],
            is_exact: true,
            clocks: Clocks::starting_at(vec![Some(0); hosts]),
        }
    }

    /// Adds the next stage of the plan.
    pub fn add(&mut self, stage: &Stage) {
        for (step, repeats) in stage.steps.iter().zip(stage.repeats()) {
            self.is_exact &= !step.kernel.is_estimated() && !matches!(step.kernel, Kernel::While);
            let last = step.tasks() - 1;
            // Tasks take turns in who is dealt to, and only the last can be short.
            let kinds = [(0, last.div_ceil(2)), (1, last / 2), (last, 1)];
            for (task, times) in kinds.into_iter().filter(|kind| kind.1 > 0) {
                step.task_messages(task, step.range(task).len(), &mut |round| {
                    for &(from, _, bytes) in round {
                        let bytes = (bytes as u64 * times as u64).saturating_mul(repeats);
                        let host = step.site.hosts[from];
                        for total in [&mut self.bytes[host], &mut self.op_bytes[step.node]] {
                            *total = total.saturating_add(bytes);
                        }
                    }
                });
            }
        }
        self.clocks.add(stage);
        let narrowed = |round: &Option<u64>| u32::try_from(round.unwrap_or(0)).unwrap_or(u32::MAX);
        self.rounds = self.clocks.rounds.iter().map(narrowed).collect();
    }
}

//! The messages of a step on a checked placement, between seats.

use super::{Pass, SEATS, is_side_a, partner, twin, witness};
use crate::plan::cost::{DEALT, Round, between_all, test_messages};
use crate::plan::{Arrange, Kernel, Leg, Route, Step, packed_len};

/// The bytes of a digest, and of a seed.
const DIGEST: usize = 32;
const SEED: usize = 16;

type Sink<'a> = &'a mut dyn FnMut(Round);

/// From each seat to the seats that `to` gives for it.
fn from_each<const N: usize>(to: fn(usize) -> [usize; N], bytes: usize, round: Sink) {
    let each = |from| to(from).map(|to| (from, to, bytes));
    round(&Vec::from_iter((0..SEATS).flat_map(each)));
}

fn other_side(seat: usize) -> [usize; 2] {
    [partner(seat), witness(seat)]
}

/// Comparing the deals, and then the swaps.
fn comparisons(round: Sink) {
    from_each(|seat| [witness(seat)], DIGEST, round);
    from_each(other_side, 0, round);
    from_each(|seat| [twin(seat)], DIGEST, round);
    from_each(other_side, 0, round);
}

/// Opening a `Split` of so many bytes to all four.
fn opening(bytes: usize, round: Sink) {
    let each = |from| [(from, partner(from), bytes), (from, witness(from), DIGEST)];
    round(&Vec::from_iter((0..SEATS).flat_map(each)));
}

impl Step {
    /// The messages of three parties that `list` gives, as a task's seats send them in `pass`. Where the
    /// forward pass swaps, the mirrored one deals as much as each of the two sent.
    fn in_pass(&self, pass: Pass, task: usize, list: impl FnOnce(Sink), round: Sink) {
        let dealt_to = pass.seat(self.dealt_to(task));
        let seats = |&(from, to, bytes): &(usize, usize, usize)| match (pass, from, to) {
            (Pass::Mirror, 2, 1) => None,
            (Pass::Mirror, 1, 2) | (_, 0, DEALT) => Some((partner(dealt_to), dealt_to, bytes)),
            _ => Some((pass.seat(from), pass.seat(to), bytes)),
        };
        list(&mut |messages| round(&Vec::from_iter(messages.iter().filter_map(seats))));
    }

    fn in_both_passes(&self, list: impl Fn(Sink), round: Sink) {
        [Pass::Forward, Pass::Mirror].into_iter().for_each(|it| self.in_pass(it, 0, &list, round));
    }

    fn route_messages(&self, route: &Route, round: Sink) {
        for (leg, len) in route.legs.iter().zip(route.lengths()) {
            let &Leg::Checked { knowers, first, .. } = leg else { continue };
            let bytes = packed_len(len, route.width);
            let deal = |round: Sink| round(&[(0, DEALT, bytes)]);
            let [first, second] = [first, 3 - first].map(|role| knowers.seat(role));
            self.in_pass(knowers.other(), 0, deal, round);
            round(&[(first, second, bytes)]);
            round(&[(second, first, bytes)]);
            self.in_pass(knowers.other(), 0, deal, round);
        }
    }

    /// Lists the messages of one task, on `len` elements. Those of a sort are an estimate.
    pub(in crate::plan) fn checked_messages(&self, task: usize, len: usize, round: Sink) {
        use Kernel::*;
        let (pass, hosts) = (self.site.pass, self.site.hosts.len());
        let swap = |bytes: usize, round: Sink| round(&[(1, 2, bytes), (2, 1, bytes)]);
        match self.kernel {
            Share { owner, width } => {
                let to = if is_side_a(owner) { [1, 2] } else { [twin(owner), witness(owner)] };
                round(&to.map(|to| (owner, to, packed_len(len, width))))
            }
            ShareFromClient => {
                let bytes = 2 * SEED + packed_len(len, self.ring.map_or(0, |ring| ring.bits()));
                round(&[1, 2, 3].map(|to| (SEATS, to, bytes)))
            }
            Reveal { to: SEATS, width } => {
                let sizes = [packed_len(len, width), DIGEST];
                round(&[0, 1, 2, 3].map(|from| (from, SEATS, sizes[from / 2])))
            }
            Reveal { to, width } => {
                round(&[(partner(to), to, packed_len(len, width)), (witness(to), to, DIGEST)])
            }
            While => {
                let told = |to| [(0, to, 1), (1, to, 1)];
                round(&Vec::from_iter((self.site.members..hosts).flat_map(told)))
            }
            Coin => round(&between_all(SEATS, SEED)),
            Verify => {
                round(&between_all(SEATS, DIGEST));
                comparisons(round);
            }
            CheckedVerdict { ref words, ref circuit, .. } => {
                let given = |from: usize| {
                    let to = if from < SEATS { other_side(from).to_vec() } else { vec![1, 2, 3] };
                    to.into_iter().map(move |to| (from, to, packed_len(words[from], u128::BITS)))
                };
                round(&Vec::from_iter((0..hosts).filter(|&it| words[it] > 0).flat_map(given)));
                let is_zero = |round: Sink| {
                    swap(packed_len(Pass::Forward.accumulators().len(), u128::BITS), round);
                    test_messages(2, circuit, round);
                    swap(1, round);
                };
                self.in_both_passes(is_zero, round);
                round(&between_all(SEATS, DIGEST));
                comparisons(round);
                opening(1, round);
            }
            Route(ref route) => self.route_messages(route, round),
            Arrange(ref arrange) => {
                arrange.route().into_iter().for_each(|route| self.route_messages(route, round));
                match &**arrange {
                    self::Arrange::Sort(_, quicksort) => {
                        let (levels, count) = quicksort.levels(len);
                        for _ in 0..levels {
                            let compare = |round: Sink| {
                                test_messages(count, &quicksort.circuit, round);
                                swap(packed_len(count, 1), round);
                            };
                            self.in_both_passes(compare, round);
                            comparisons(round);
                            opening(packed_len(count, 1), round);
                        }
                    }
                    self::Arrange::Destinations(route) => {
                        comparisons(round);
                        opening(packed_len(len, route.width), round);
                    }
                    _ => {}
                }
            }
            _ => {
                if pass == Pass::Forward && self.is_secret_check() && self.after.is_empty() {
                    round(&between_all(SEATS, SEED));
                }
                // The check of a column deals its sign too.
                let is_column = matches!(self.kernel, Exchange { .. }) && self.inputs.len() == 4;
                for _ in 0..=usize::from(is_column) {
                    self.in_pass(pass, task, |round| self.messages(len, round), round);
                }
            }
        }
    }
}

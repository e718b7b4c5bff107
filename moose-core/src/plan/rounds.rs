//! The longest chain of messages at each host, in time that does not grow with the steps of a loop.
//!
//! At a loop's marker a host waits for all its tasks, so one number for each host says all that
//! matters of the past. An iteration adds a fixed delay from each host's number to each other's, and
//! takes the largest. That is a matrix product over (max, +), whose powers come by squaring.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::{Kernel, Span, Stage, Step, StepId};
use crate::HostId;

/// The length of a chain, or `None` if there is no chain from where we count.
type Round = Option<u64>;

/// For each pair of a loop's hosts, the longest chain from the first to the second.
#[derive(Clone)]
struct Delays(Vec<Vec<Round>>);

impl Delays {
    /// The clocks of the hosts afterwards.
    fn apply(&self, clocks: &[Round]) -> Vec<Round> {
        let through = |to: usize| {
            let chain =
                |(row, clock): (&Vec<Round>, &Round)| Some(row[to]?.saturating_add((*clock)?));
            self.0.iter().zip(clocks).filter_map(chain).max()
        };
        (0..clocks.len()).map(through).collect()
    }

    fn then(&self, next: &Delays) -> Delays {
        Delays(self.0.iter().map(|row| next.apply(row)).collect())
    }

    fn none(hosts: usize) -> Delays {
        let row = |from| (0..hosts).map(|to| (from == to).then_some(0)).collect();
        Delays((0..hosts).map(row).collect())
    }

    fn power(&self, exponent: u64) -> Delays {
        let bits = (0..u64::BITS - exponent.leading_zeros()).rev();
        bits.fold(Delays::none(self.0.len()), |power, bit| match exponent >> bit & 1 {
            1 => power.then(&power).then(self),
            _ => power.then(&power),
        })
    }
}

/// The delays of one loop.
struct Iterations {
    span: Span,
    all_but_last: Delays,
    all: Delays,
}

/// Follows the chains of messages through a plan.
#[derive(Clone, Debug)]
pub(super) struct Clocks {
    /// For each host, the longest chain that ends with a message that it sent or received.
    pub rounds: Vec<Round>,
    /// The longest that it has waited for.
    waited: Vec<Round>,
    /// What that was at the last marker. Every later task starts from there.
    floor: Vec<Round>,
    /// For each step since that marker, the round in which each of its hosts has its value.
    ready: HashMap<StepId, Vec<(HostId, Round)>>,
}

impl Clocks {
    pub fn starting_at(clocks: Vec<Round>) -> Clocks {
        let (rounds, waited) = (clocks.clone(), clocks.clone());
        Clocks { rounds, waited, floor: clocks, ready: HashMap::new() }
    }

    pub fn add(&mut self, stage: &Stage) {
        let mut loops = BTreeMap::new();
        for span in stage.loops() {
            let hosts = &stage.step(span.head).site.hosts;
            let from = |&from: &HostId| {
                let start = (0..self.floor.len()).map(|host| (host == from).then_some(0));
                let mut clocks = Clocks::starting_at(start.collect());
                clocks.walk(stage, span.head + 1..span.end, &loops, false);
                hosts.iter().map(|&to| clocks.waited[to]).collect()
            };
            let one = Delays(hosts.iter().map(from).collect());
            let all_but_last = one.power(span.passes().saturating_sub(1));
            let all = one.power(span.passes());
            loops.insert(span.head, Iterations { span, all_but_last, all });
        }
        self.walk(stage, stage.first..stage.first + stage.steps.len(), &loops, true);
    }

    /// Follows `steps`. Only if `needs_rounds` does it go through the last iteration of each loop,
    /// where the longest chains end.
    fn walk(
        &mut self,
        stage: &Stage,
        mut steps: Range<StepId>,
        loops: &BTreeMap<StepId, Iterations>,
        needs_rounds: bool,
    ) {
        while let Some(id) = steps.next() {
            let step = stage.step(id);
            let Some(Iterations { span, all_but_last, all }) = loops.get(&id) else {
                self.follow(id, step);
                if matches!(step.kernel, Kernel::While) {
                    self.pass_marker();
                }
                continue;
            };
            let hosts = &step.site.hosts;
            let walks_last = needs_rounds && span.passes() > 0;
            let before: Vec<Round> = hosts.iter().map(|&host| self.waited[host]).collect();
            let after = if walks_last { all_but_last } else { all }.apply(&before);
            hosts.iter().zip(after).for_each(|(&host, clock)| self.waited[host] = clock);
            self.pass_marker();
            if walks_last {
                self.walk(stage, id + 1..span.end, loops, true);
                self.pass_marker();
            }
            steps.start = span.end + 1;
        }
    }

    fn pass_marker(&mut self) {
        self.floor.clone_from(&self.waited);
        self.ready = HashMap::new();
    }

    fn follow(&mut self, id: StepId, step: &Step) {
        let hosts = &step.site.hosts;
        let start = |&host: &HostId| {
            let awaited = step.inputs.iter().chain(&step.after);
            let held = awaited.filter_map(|input| self.ready.get(input)).flatten();
            let own = held.filter(|(holder, _)| *holder == host);
            own.map(|(_, round)| *round).fold(self.floor[host], Round::max)
        };
        let starts: Vec<Round> = hosts.iter().map(start).collect();
        let (mut clocks, last) = (starts.clone(), step.tasks() - 1);
        // Tasks take turns in who is dealt to, so two show all that any does.
        for task in 0..=last.min(1) {
            let mut own = starts.clone();
            step.task_messages(task, step.range(last).len(), &mut |round| {
                let sent = own.clone();
                for &(from, to, _) in round {
                    let arrives = sent[from].map(|round| round.saturating_add(1));
                    own[to] = own[to].max(arrives);
                    for host in [hosts[from], hosts[to]] {
                        self.rounds[host] = self.rounds[host].max(arrives);
                    }
                }
            });
            clocks.iter_mut().zip(own).for_each(|(clock, own)| *clock = own.max(*clock));
        }
        for (&host, &clock) in hosts.iter().zip(&clocks) {
            self.waited[host] = self.waited[host].max(clock);
        }
        self.ready.insert(id, hosts.iter().copied().zip(clocks).collect());
    }
}

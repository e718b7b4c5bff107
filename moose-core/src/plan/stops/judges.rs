//! The steps of a stop: who learns whether its checks passed, and how the senders hear of it.
//!
//! Every host that took part in a check gives its result, secret-shared, to the stop's *judges*. They
//! learn one bit, and end the run if it is bad. Judges are P1 and P2 of a placement wherever that is
//! possible: those two open its values, so an opening needs no further message, and a dealer is sent
//! nothing. Any other host that has something to release waits for a `Proceed` from a judge. Where a graph
//! has a checked placement, its four members are the judges, and two of them must say `Proceed`.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::order::Entry;
use crate::plan::{
    Circuit, FAULT_WORDS, Kernel, Question, ROUND_BYTES, Ring, Site, Stage, Step, StepId,
};
use crate::{Graph, HostId, NodeId, PlacementId};

/// A check that a stop tests.
pub(super) struct Tested<'a> {
    pub entry: &'a Entry,
    /// Its id in the plan, unless the stop tests only its runs in iterations that have ended.
    pub id: Option<StepId>,
}

pub(super) struct Judges<'a> {
    graph: &'a Graph,
    dial_only: &'a [HostId],
    /// A secret placement that the stage uses, and if possible one that it opens values from.
    placement: Option<PlacementId>,
    /// For each host, the number of stops before its last release.
    awaited: Vec<usize>,
    /// For each host, the step that told it of the latest stop.
    latest: Vec<Option<StepId>>,
}

impl<'a> Judges<'a> {
    pub fn new(graph: &'a Graph, dial_only: &'a [HostId]) -> Judges<'a> {
        let hosts = graph.hosts().len();
        let (awaited, latest) = (vec![0; hosts], vec![None; hosts]);
        Judges { graph, dial_only, placement: None, awaited, latest }
    }

    /// Takes note of a step that comes after `level` stops.
    pub fn expect(&mut self, step: &Step, level: usize) {
        let (senders, on) = (step.senders(), step.site.placement);
        if self.graph.placements()[on].is_secret()
            && (self.placement.is_none() || !senders.is_empty())
        {
            self.placement = Some(on);
        }
        senders.into_iter().for_each(|host| self.expect_sender(host, level));
    }

    /// Takes note of a host that releases something after `level` stops.
    pub fn expect_sender(&mut self, host: HostId, level: usize) {
        self.awaited[host] = self.awaited[host].max(level);
    }

    /// The steps that tell `hosts` that every stop so far has passed.
    pub fn latest_stops(&self, hosts: impl IntoIterator<Item = HostId>) -> Vec<StepId> {
        let steps: BTreeSet<_> = hosts.into_iter().filter_map(|host| self.latest[host]).collect();
        steps.into_iter().collect()
    }

    /// Adds the steps of stop number `level`, which tests `checks`.
    pub fn add_stop(&mut self, stage: &mut Stage, level: usize, checks: &[Tested]) {
        let Some(node) = checks.last().map(|last| last.entry.1.node) else { return };
        let (secret, clear): (Vec<&Tested>, Vec<&Tested>) =
            checks.iter().partition(|check| check.entry.1.is_secret_check());
        let hosts_of = |checks: &[&Tested]| -> BTreeSet<HostId> {
            checks.iter().flat_map(|check| check.entry.1.site.hosts.clone()).collect()
        };
        let ids_of = |checks: &[&Tested]| Vec::from_iter(checks.iter().filter_map(|it| it.id));
        let (holders, checkers) = (hosts_of(&secret), hosts_of(&clear));
        // Even those whose releases come several stops later, since they need not trust later judges.
        let senders: BTreeSet<HostId> =
            (0..self.awaited.len()).filter(|&host| self.awaited[host] > level).collect();
        let involved = &(&holders | &checkers) | &senders;

        let earlier = secret.iter().filter(|check| check.id.is_none());
        let earlier: Vec<StepId> = earlier.map(|check| check.entry.0).collect();
        let is_own_affair = secret.is_empty() && self.is_own_judge(&checkers, &involved);
        let checked = self.graph.checked().filter(|_| !is_own_affair);

        let (judges, mut test) = match (checked, secret.first()) {
            (Some(on), _) => {
                let elsewhere = secret.iter().copied().filter(|it| !it.entry.1.is_checked());
                let (site, holders) =
                    (Site::of(self.graph, on), hosts_of(&Vec::from_iter(elsewhere)));
                let hosts = followed_by(&site.hosts, &(&holders | &checkers));
                let words = |host| match holders.contains(host) {
                    true => 1 + FAULT_WORDS,
                    false => usize::from(checkers.contains(host)),
                };
                let circuit = Circuit::fastest(Question::AllOnes { width: 128 }, 2, ROUND_BYTES);
                let words = hosts.iter().map(words).collect();
                let kernel = Kernel::CheckedVerdict { words, earlier, circuit };
                let test = step(node, Arc::new(Site { hosts, ..site }), kernel, ids_of(&secret), 1);
                (site.hosts, test)
            }
            (None, Some(first)) => {
                let members = self.seated(first.entry.1.site.placement, &involved);
                let holders = followed_by(&members, &holders);
                let site = site(followed_by(&holders, &checkers), members.len());
                let kernel = Kernel::Verdict { holders: holders.len(), earlier };
                (members[1..].to_vec(), step(node, site, kernel, ids_of(&secret), 1 + FAULT_WORDS))
            }
            (None, None) => {
                let judges = self.judges_of_hosts(&checkers, &senders, &involved);
                let site = site(followed_by(&judges, &checkers), judges.len());
                (judges, step(node, site, Kernel::Veto, vec![], 1))
            }
        };
        test.after = [ids_of(&clear), self.latest_stops(judges.iter().copied())].concat();
        let tested = stage.push(test);
        judges.iter().for_each(|&judge| self.latest[judge] = Some(tested));

        let listeners: Vec<HostId> =
            senders.into_iter().filter(|host| !judges.contains(host)).collect();
        if !listeners.is_empty() {
            let tellers = 1 + usize::from(checked.is_some());
            let hosts = [&judges[..tellers], &listeners].concat();
            let after = self.latest_stops(hosts.iter().copied());
            let proceed = step(node, site(hosts, tellers), Kernel::Proceed, vec![], 0);
            let proceed = Step { after, ..proceed };
            let told = stage.push(proceed);
            listeners.iter().for_each(|&host| self.latest[host] = Some(told));
        }
    }

    /// Whether `host` has a link to each of `others`.
    fn reaches(&self, host: HostId, others: &BTreeSet<HostId>) -> bool {
        let is_cut_off = |other: &HostId| *other != host && others.contains(other);
        !(self.dial_only.contains(&host) && self.dial_only.iter().any(is_cut_off))
    }

    /// The members of a placement. The first seat is sent nothing, so it goes to a member that cannot
    /// reach all of `involved`. There is at most one, since members have links to each other.
    fn seated(&self, placement: PlacementId, involved: &BTreeSet<HostId>) -> Vec<HostId> {
        let mut members = self.graph.members(placement);
        members.sort_by_key(|&member| self.reaches(member, involved));
        members
    }

    /// Whether one host judges its own checks. There is then no secret in who failed, and it can hide only
    /// its own failure.
    fn is_own_judge(&self, checkers: &BTreeSet<HostId>, involved: &BTreeSet<HostId>) -> bool {
        checkers.len() == 1 && checkers.iter().all(|&host| self.reaches(host, involved))
    }

    /// The judges of a stop whose checks are all in the clear.
    fn judges_of_hosts(
        &self,
        checkers: &BTreeSet<HostId>,
        senders: &BTreeSet<HostId>,
        involved: &BTreeSet<HostId>,
    ) -> Vec<HostId> {
        let reaches_all = |host: &HostId| self.reaches(*host, involved);
        if self.is_own_judge(checkers, involved) {
            return checkers.iter().copied().collect();
        }
        let mut judges = match self.placement {
            Some(on) if self.graph.placements()[on].lacks_dealer() => self.graph.members(on),
            Some(on) => self.seated(on, involved).split_off(1),
            // One judge would see who failed, and two see only shares of it.
            None => {
                let candidates = followed_by(&Vec::from_iter(senders.clone()), checkers);
                // A client could cancel the objections of others, or say that a failed stop passed.
                let parties = (0..self.awaited.len()).filter(|&host| self.graph.computes(host));
                let parties: BTreeSet<HostId> = parties.collect();
                let may_judge = |host: &HostId| parties.is_empty() || parties.contains(host);
                let candidates = followed_by(&candidates, &parties).into_iter();
                candidates.filter(may_judge).filter(reaches_all).take(2).collect()
            }
        };
        judges.retain(reaches_all);
        if judges.is_empty() {
            judges.push((0..self.awaited.len()).find(reaches_all).unwrap_or(0));
        }
        judges
    }
}

/// `first`, and then those of `rest` that it lacks.
fn followed_by(first: &[HostId], rest: &BTreeSet<HostId>) -> Vec<HostId> {
    first.iter().chain(rest.iter().filter(|host| !first.contains(host))).copied().collect()
}

/// A stop belongs to no placement, and uses only keys that pairs of hosts have.
fn site(hosts: Vec<HostId>, members: usize) -> Arc<Site> {
    Arc::new(Site::among(hosts, members))
}

fn step(node: NodeId, site: Arc<Site>, kernel: Kernel, inputs: Vec<StepId>, len: usize) -> Step {
    Step { node, site, kernel, inputs, after: vec![], ring: Some(Ring::Z128), len }
}

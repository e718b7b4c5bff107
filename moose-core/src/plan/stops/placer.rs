//! Writes the steps of a stage in the order of its stops, with the steps of the stops between them.
//!
//! To the steps around it a loop is one step, which is a gate if it has a gate, and a check if it has a
//! check. So all of its checks are tested after it, and a failure does not show its iteration. Only a
//! body that has gates has stops of its own. The checks after its last gate need none: they join the
//! first stop of the next iteration.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::judges::{Judges, Tested};
use super::order::{Entry, Order, Unit};
use super::{Release, Stop};
use crate::plan::{Announcement, Kernel, Pass, Site, Stage, Step, StepId};
use crate::{Graph, HostId, NodeId};

pub(super) struct Placer<'a> {
    pub graph: &'a Graph,
    pub dial_only: &'a [HostId],
    /// For each of the planner's ids, the id in the plan.
    pub ids: &'a mut [StepId],
    pub stage: Stage,
}

impl Placer<'_> {
    /// The stage of the steps in `order`.
    pub fn finish(mut self, order: &Order, announcement: Option<Announcement>) -> Stage {
        let mut judges = Judges::new(self.graph, self.dial_only);
        for (level, units) in order.between.iter().enumerate() {
            units.iter().copied().flatten().for_each(|(_, step)| {
                judges.expect(step, level);
                if let Kernel::While = step.kernel {
                    let tellers = &step.site.hosts[..step.tellers()];
                    tellers.iter().for_each(|&host| judges.expect_sender(host, level));
                }
            });
        }
        if let Some(Announcement { host, .. }) = announcement {
            judges.expect_sender(host, order.tested_at.len());
        }
        let last = self.add_order(&mut judges, order, &[], None);
        if let Some((stop, Announcement { node, .. })) = last.zip(announcement) {
            self.stage.stops[stop].releases.push(Release::Shape { node });
        }

        // A stop in a loop can name a check that comes after it, so these ids are known only now.
        let Stage { steps, stops, .. } = &mut self.stage;
        let earlier = steps.iter_mut().filter_map(|step| match &mut step.kernel {
            Kernel::Verdict { earlier, .. } | Kernel::CheckedVerdict { earlier, .. } => {
                Some(earlier)
            }
            _ => None,
        });
        let named = earlier.chain(stops.iter_mut().map(|stop| &mut stop.checks));
        named.flatten().for_each(|check| *check = self.ids[*check]);
        stops.retain(|it| !(it.checks.is_empty() && it.releases.is_empty() && it.sorts.is_empty()));
        self.stage
    }

    /// Adds the steps of `order` and its stops, the first of which also tests `left_over`. Gives the
    /// position of the last among the stage's stops.
    fn add_order(
        &mut self,
        judges: &mut Judges,
        order: &Order,
        left_over: &[&Entry],
        within: Option<NodeId>,
    ) -> Option<usize> {
        let mut latest = None;
        for (level, units) in order.between.iter().enumerate() {
            for &unit in units {
                match unit {
                    [entry] => self.add_step(judges, entry, latest),
                    _ => self.add_loop(judges, unit),
                }
            }
            let Some(checked) = order.tested_at.get(level) else { break };
            let mut checks = Vec::new();
            for &unit in checked {
                let id = (unit.len() == 1).then(|| self.ids[unit[0].0]);
                checks.extend(self.checks_in(unit).map(|entry| Tested { entry, id }));
            }
            if level == 0 {
                let known: BTreeSet<StepId> = checks.iter().map(|check| check.entry.0).collect();
                let others = left_over.iter().filter(|entry| !known.contains(&entry.0));
                checks.extend(others.map(|&entry| Tested { entry, id: None }));
            }
            judges.add_stop(&mut self.stage, level, &checks);
            latest = Some(self.stage.stops.len());
            let checks = checks.iter().map(|check| check.entry.0).collect();
            self.stage.stops.push(Stop { checks, within, ..Stop::default() });
        }
        latest
    }

    fn checks_in<'s>(&self, unit: Unit<'s>) -> impl Iterator<Item = &'s Entry> {
        unit.iter().filter(|(_, step)| step.is_check(self.graph))
    }

    /// Adds a step that comes after the stop at position `stop`.
    fn add_step(&mut self, judges: &Judges, (id, step): &Entry, stop: Option<usize>) {
        if let Some(stop) = stop.map(|stop| &mut self.stage.stops[stop]) {
            let release = |to| Release::Value { reader: step.node, to };
            stop.releases.extend(step.receivers().iter().copied().map(release));
            stop.sorts.extend(step.kernel.is_sort().then_some(step.node));
        }
        let inputs = step.inputs.iter().map(|&input| self.ids[input]).collect();
        let after = judges.latest_stops(step.senders());
        self.ids[*id] = self.stage.push(Step { inputs, after, ..step.clone() });
    }

    fn add_loop(&mut self, outer: &Judges, unit: Unit) {
        let carries = unit[1..].iter().take_while(|(_, step)| matches!(step.kernel, Kernel::Carry));
        let (frame, rest) = unit.split_at(1 + carries.count());
        let (inside, end) = rest.split_at(rest.len() - 1);
        let (head, node) = (self.stage.first + self.stage.steps.len(), unit[0].1.node);
        frame.iter().for_each(|entry| self.add_step(outer, entry, None));

        let mut judges = Judges::new(self.graph, self.dial_only);
        // A sender's next release may be in the next iteration, so it hears of every stop.
        inside.iter().for_each(|(_, step)| judges.expect(step, usize::MAX));
        let (orders, left_over) = Order::of_body(self.graph, inside);
        let left_over: Vec<&Entry> =
            left_over.into_iter().flat_map(|unit| self.checks_in(unit)).collect();
        for order in &orders {
            self.add_order(&mut judges, order, &left_over, Some(node));
        }
        self.add_step(&judges, &end[0], None);

        // A stop may have brought in a judge that has no other work here.
        let steps = &mut self.stage.steps[head - self.stage.first..];
        include_all_hosts(steps);
        steps[0].after = outer.latest_stops(inside.iter().flat_map(|(_, step)| step.senders()));
    }
}

/// Gives the markers of one loop every host that has a step in it.
pub(in crate::plan) fn include_all_hosts(steps: &mut [Step]) {
    let last = steps.len() - 1;
    let hosts = steps[1..last].iter().flat_map(|step| &step.site.hosts);
    let hosts = Vec::from_iter(hosts.copied().collect::<BTreeSet<HostId>>());
    let mut depth = 0;
    for step in steps {
        depth += usize::from(matches!(step.kernel, Kernel::Loop { .. }));
        let present = &step.site.hosts;
        match step.kernel {
            Kernel::Loop { .. } | Kernel::EndLoop if depth == 1 => {
                let (placement, members) = (step.site.placement, hosts.len());
                let (hosts, pass) = (hosts.clone(), Pass::Only);
                step.site = Arc::new(Site { placement, hosts, members, pass });
            }
            Kernel::While if depth == 1 => {
                let others = hosts.iter().filter(|host| !present.contains(host));
                let hosts = present.iter().chain(others).copied().collect();
                step.site = Arc::new(Site { hosts, ..*step.site });
            }
            _ => {}
        }
        depth -= usize::from(matches!(step.kernel, Kernel::EndLoop));
    }
}

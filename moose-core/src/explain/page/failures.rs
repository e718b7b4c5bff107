//! What a failed run tells, who can make use of that, and how often a server lets them.

use std::collections::{BTreeMap, BTreeSet};

use super::{MOST_ENTRIES, Page, indented};
use crate::explain::numbers::{may_round_inputs, secret_placements};
use crate::explain::{Release, Released, common_fixed};
use crate::quota::{FAILURES_PER_HOUR, Quota};
use crate::{HostId, NodeId, Op, PlacementId};

/// "1,000,000".
fn with_commas(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", with_commas(number / 1000), number % 1000),
    }
}

impl Page<'_> {
    pub(super) fn failures(&mut self, releases: &[Release]) {
        let mut entries = vec![
            self.stops(releases),
            "Others are not told which op failed on its data, but the stop narrows it down.".into(),
            "Any op that runs on data can fail on a value past its range.".into(),
        ];
        if self.graph.checked().is_some() {
            entries.push("A party that cheats can fail a run, even after it has had its own results. That does not show who it was.".into());
        }
        if may_round_inputs(self.graph) {
            entries.push(
                "An owner refuses an input that fixed point would round to almost nothing.".into(),
            );
        }
        if common_fixed(self.graph).is_none() && secret_placements(self.graph).next().is_some() {
            entries.push("A float that is only rounding noise fails wherever a zero would.".into());
        }
        entries.extend(self.detail.first(self.tests(), MOST_ENTRIES));
        entries.extend(self.detail.first(self.table_failures(), MOST_ENTRIES));
        let condition = |&(node, rule): &(NodeId, &str)| {
            let data = self.data(&*self.flow.tested(self.graph, node));
            format!("It fails unless {rule}, which tests {data}:\n  {}", self.formulas.line(node))
        };
        // Those that mix parties' data come first, since only they let one party question another.
        let mut conditions = self.influence.conditions.clone();
        conditions.sort_by_key(|&(node, _)| self.flow.tested(self.graph, node).len() < 2);
        entries.extend(
            self.detail.first(conditions.iter().map(condition).collect(), MOST_ENTRIES / 2),
        );

        let nodes = self.graph.nodes().iter().enumerate();
        let on_data = nodes.filter(|(index, node)| match node.op {
            Op::Save { .. } | Op::EndLoop => false,
            Op::SaveTable { .. } => {
                self.graph.nodes()[node.inputs[0]].on == node.on
                    && self.graph.access(*index).is_none()
            }
            Op::Check { .. } | Op::While => true,
            _ => !self.flow.tested(self.graph, *index).is_empty(),
        });
        let listed = conditions.iter().take(self.detail.shown(conditions.len(), MOST_ENTRIES / 2));
        let listed: BTreeSet<String> = listed.map(|&(node, _)| self.formulas.line(node)).collect();
        let mut others = self.formulas.take(on_data.map(|(index, _)| index));
        others.retain(|line| !listed.contains(line.trim_start()));
        if !others.is_empty() {
            entries.push("These ops lead to no release, but they run too:".into());
            entries.extend(indented(self.detail.last(others, MOST_ENTRIES)));
        }
        self.section("Failures", entries);
    }

    fn stops(&self, releases: &[Release]) -> String {
        let is_sort = |&index: &NodeId| {
            let node = &self.graph.nodes()[index];
            node.op.may_sort() && self.graph.placements()[node.on].is_secret()
        };
        let sorts: Vec<NodeId> = (0..self.graph.nodes().len()).filter(is_sort).collect();
        let mut stops = vec!["at its start".to_string()];
        if releases.iter().any(|release| release.what != Released::Shares) {
            stops.push("before each release".into());
        }
        if !sorts.is_empty() {
            stops.push(format!("before each sort ({})", self.values(&sorts)));
        }
        if self.has_tables() {
            stops.push("before rows of a table are sorted or matched in secret".into());
        }
        // A value from before a loop can be released inside it, so any release may be.
        let has_stops = !sorts.is_empty() || releases.iter().any(|it| it.what != Released::Shares);
        let step = match has_stops && !self.graph.regions().is_empty() {
            true => " In a loop that has such a stop, it also shows the step.",
            false => "",
        };
        format!(
            "A run can stop {}, or at its end. It then saves nothing, but earlier releases stand.{step}",
            stops.join(", ")
        )
    }

    /// Hosts that all test one another share a line.
    fn tests(&self) -> Vec<String> {
        let mut groups: BTreeMap<BTreeSet<PlacementId>, Vec<HostId>> = BTreeMap::new();
        for (host, tested) in self.influence.tests.iter().enumerate() {
            if !tested.is_empty() {
                let circle = tested.iter().copied().chain([host]).collect();
                groups.entry(circle).or_default().push(host);
            }
        }
        let how = match self.graph.private_ops().next() {
            Some(_) => {
                "by picking values and seeing whether the run fails, but no rows that noise protects"
            }
            None => "by picking values and seeing whether the run fails",
        };
        let mut lines = Vec::new();
        for (circle, hosts) in groups {
            if circle.iter().eq(&hosts) {
                let hosts = self.names(&hosts);
                lines.push(format!("!! {hosts} can test each other's inputs, {how}."));
                continue;
            }
            lines.extend(hosts.into_iter().map(|host| {
                let data = self.data(&self.influence.tests[host]);
                format!("!! {} can test {data}, {how}.", self.party(host))
            }));
        }
        lines
    }

    pub(super) fn quotas(&mut self) {
        let mut starters: BTreeMap<_, Vec<HostId>> = BTreeMap::new();
        for host in 0..self.graph.hosts().len() {
            let Quota { runs, rows } = Quota::of(self.graph, &self.flow, host);
            starters.entry((runs, rows)).or_default().push(host);
        }
        let line = |((runs, rows), hosts): ((u64, u64), Vec<HostId>)| {
            let [runs, rows] = [runs, rows].map(with_commas);
            format!("{runs} runs and {rows} rows of input in 24 hours, for {}", self.names(&hosts))
        };
        let mut entries: Vec<String> = starters.into_iter().map(line).collect();
        entries.push(format!("{FAILURES_PER_HOUR} runs that fail on data in an hour, for anyone"));
        entries.push(
            "An operator can change these. Without servers, a run needs every party to start it."
                .into(),
        );
        self.section("A server's default quotas, for each certificate that starts runs", entries);
    }
}

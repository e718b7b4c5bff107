//! Each release, with its receivers, its formula and what it shows of anyone's rows.

use std::collections::{BTreeMap, BTreeSet};

use super::{MOST_ENTRIES, Page, indented};
use crate::explain::text::left_out;
use crate::explain::{Detail, Exposure, Release, Released, counted, queries};
use crate::{Graph, HostId, NodeId, Op, PlacementId};

/// The lines of formulas that an abridged page shares among its releases.
const MOST_LINES: usize = 60;

/// For each op, the hosts that save its value, with their keys.
type Saves<'a> = BTreeMap<NodeId, Vec<(HostId, &'a str)>>;

fn saves(graph: &Graph) -> Saves<'_> {
    let mut saves = Saves::new();
    // Later ops come first, so that an `identity` has its saves before it passes them on.
    for (id, node) in graph.nodes().iter().enumerate().rev() {
        let found = match &node.op {
            Op::Save { key, .. } | Op::SaveTable { key, .. } => vec![(node.on, key.as_str())],
            Op::Identity => saves.get(&id).cloned().unwrap_or_default(),
            _ => continue,
        };
        saves.entry(node.inputs[0]).or_default().splice(..0, found);
    }
    saves
}

impl Page<'_> {
    pub(super) fn releases(&mut self, releases: &[Release]) {
        let shown = self.detail.shown(releases.len(), MOST_ENTRIES);
        let (mut entries, saves) = (Vec::new(), saves(self.graph));
        // A graph was checked when it was built, so its queries can be found again.
        let mut queries =
            queries(self.graph, releases, self.detail).unwrap_or_default().into_iter();
        for (index, release) in releases.iter().enumerate() {
            let mut formula = self.formulas.take_abridged(release.node, MOST_LINES / shown);
            let queries = queries.next().unwrap_or_default();
            if formula.is_empty() && queries.is_empty() {
                formula.push(match release.what {
                    Released::Steps => "The loop is defined above.".into(),
                    _ => format!("{} is defined above.", self.formulas.name(release.node)),
                });
            }
            let mut body = Vec::from_iter(self.saved_as(release, &saves));
            body.extend(self.warnings(release));
            body.extend(indented(formula));
            for (query, receivers) in &queries {
                body.extend((queries.len() > 1).then(|| format!("For {}:", self.names(receivers))));
                body.extend(indented(vec![query.clone()]));
            }
            let (number, body) = (index + 1, indented(body).join("\n"));
            entries.push(format!("{number}. {}\n{body}", self.headline(release)));
        }
        let rest = entries.split_off(shown);
        entries.extend(left_out(&rest));
        entries.extend(self.summary(&releases[shown..]));
        entries.push(match releases.is_empty() {
            true => "None.".into(),
            false => {
                "A result with no warning can still give a row away: a sum of one row is that row, \
                      and two runs can be compared."
                    .into()
            }
        });
        entries.extend(self.query_notes());
        self.section("Releases", entries);
    }

    fn headline(&self, Release { node, what, to, .. }: &Release) -> String {
        let op = &self.graph.nodes()[*node];
        let kind = if self.graph.schema(*node).is_some() { "the table " } else { "" };
        let (name, on) = (format!("{kind}{}", self.formulas.name(*node)), self.party(op.on));
        let (receivers, s) = (self.names(to), if to.len() == 1 { "s" } else { "" });
        let mut event = match what {
            Released::Value if self.graph.placements()[op.on].is_secret() => {
                format!("{receivers} learn{s} {name}, opened from {on}")
            }
            Released::Value => format!("{receivers} learn{s} {name}, sent in the clear from {on}"),
            Released::Outcome => format!("{receivers} learn{s} whether check {name} holds"),
            Released::Steps => {
                let condition = self.formulas.reference(op.inputs[1]);
                let most = self.graph.region(*node).map_or(0, |region| region.steps);
                let index = self.formulas.name(op.inputs[0]);
                format!(
                    "Everyone learns how many steps the loop over {index} takes, from 0 to {most}: \
                     whether {condition} holds before each"
                )
            }
            Released::Shape => format!("Everyone learns the shape of {name}"),
            Released::Shares => {
                let into = self.graph.access(*node).map(|it| self.detail.quoted(&it.dataset.name));
                let into = into.map(|name| format!(" in a new version of the data set {name}"));
                let is_state = self.graph.conversation_state(*node).is_some();
                let into = into.or(is_state.then(|| " in memory, for the next turn".into()));
                let value = self.formulas.reference(op.inputs[0]);
                format!("{receivers} store shares of {value}{}", into.unwrap_or_default())
            }
        };
        let loops = self.repeating(*node, *what);
        let indices: Vec<String> = loops.map(|head| self.formulas.name(head)).collect();
        if !indices.is_empty() {
            event += &format!(", ON EACH STEP of the loop over {}", self.list(indices));
        }
        format!("{event}. It depends on {}.", self.data(self.flow.sources(*node)))
    }

    /// The loops on each of whose steps a release is made. A test gives one count for all of its own.
    fn repeating(&self, node: NodeId, what: Released) -> impl Iterator<Item = NodeId> {
        let loops = self.graph.regions_around(node).skip(usize::from(what == Released::Steps));
        loops.map(|region| region.head)
    }

    /// The files that hold a release, which are what its author and its receivers know it by.
    fn saved_as(&self, release: &Release, saves: &Saves) -> Option<String> {
        let all = saves.get(&release.node).filter(|_| release.what == Released::Value)?;
        let files = all.iter().filter(|(host, _)| release.to.contains(host));
        let files =
            files.map(|&(host, key)| format!("{}'s {}", self.party(host), self.detail.quoted(key)));
        Some(self.list(files)).filter(|it| !it.is_empty()).map(|it| format!("It is saved as {it}."))
    }

    fn warnings(&self, release: &Release) -> Vec<String> {
        let mut lines = Vec::new();
        let sources = self.flow.sources(release.node);
        if release.what == Released::Shares && self.graph.conversation_state(release.node).is_some()
        {
            let holders = self.names(&release.to);
            lines.push(format!("!! Any two of {holders} can open them later, by pooling them."));
        } else if release.what == Released::Shares {
            let placement = &self.graph.placements()[self.graph.nodes()[release.node].on];
            let enough = if placement.lacks_dealer() { "All" } else { "Any two" };
            let holders = self.names(&release.to);
            lines.push(format!(
                "!! {enough} of {holders} can open them later, by pooling their files."
            ));
            lines.push("!! So can any later graph that the holders run, for any receiver.".into());
            let is_outsider =
                |id: &&HostId| **id < self.graph.hosts().len() && !release.to.contains(id);
            let outsiders: Vec<_> = sources.iter().filter(is_outsider).collect();
            if !outsiders.is_empty() {
                lines.push(format!("!! Neither needs the consent of {}.", self.names(outsiders)));
            }
        }
        for group in release.rows.chunk_by(|a, b| a.0 == b.0) {
            let data = self.list(group.iter().map(|&(_, load)| self.owned(load)));
            lines.push(match group[0].0 {
                Exposure::EachRow => format!("!! A VALUE FOR EACH ROW of {data}."),
                Exposure::EachKey => {
                    format!("!! A ROW FOR EACH VALUE OF A KEY, which may be one row's, of {data}.")
                }
                Exposure::Matches => format!("!! WHICH KEYS MATCHED in {data}."),
                Exposure::RankedRows => format!("!! VALUES OF SINGLE ROWS, by rank, of {data}."),
                Exposure::ChosenRows => format!("!! CHOSEN ROWS, perhaps just one, of {data}."),
                Exposure::AtOtherShapes => format!(
                    "!! With shapes that the graph leaves open, it may have a value for each row of {data}."
                ),
            });
        }
        let is_chosen = release.rows.iter().any(|rows| rows.0 == Exposure::ChosenRows);
        if is_chosen && self.repeating(release.node, release.what).next().is_some() {
            lines.push("!! Each step can choose others, until EVERY ROW has been shown.".into());
        }
        let askers: Vec<_> = release.to.iter().filter(|host| sources.contains(host)).collect();
        if release.what != Released::Shares && sources.len() > 1 && !askers.is_empty() {
            lines.push(format!(
                "{} can craft inputs so that the result shows parts of the others' data.",
                self.names(askers)
            ));
        }
        lines
    }

    /// "alice's data (such as x)".
    fn owned(&self, load: NodeId) -> String {
        let (owner, name) = (self.graph.nodes()[load].on, self.formulas.name(load));
        match owner < self.graph.hosts().len() {
            true => format!("{}'s data (as in {name})", self.party(owner)),
            false => format!("the data stored on {} (as in {name})", self.party(owner)),
        }
    }

    /// Who gets the releases that are left out, so that harmless ones cannot hide a harmful one.
    fn summary(&self, releases: &[Release]) -> Vec<String> {
        if releases.is_empty() || self.detail == Detail::Full {
            return vec![];
        }
        let mut counts: BTreeMap<HostId, usize> = BTreeMap::new();
        let mut exposed: BTreeSet<PlacementId> = BTreeSet::new();
        for release in releases {
            release.to.iter().for_each(|&host| *counts.entry(host).or_default() += 1);
            exposed.extend(release.rows.iter().map(|&(_, load)| self.graph.nodes()[load].on));
        }
        let counts = counts.into_iter().map(|(host, n)| format!("{n} to {}", self.party(host)));
        let all = counted(releases.len(), "further release");
        let mut lines = vec![format!("!! NOT SHOWN: {all}, {}.", self.list(counts))];
        if !exposed.is_empty() {
            lines
                .push(format!("!! They can have A VALUE FOR EACH ROW of {}.", self.data(&exposed)));
        }
        lines
    }
}

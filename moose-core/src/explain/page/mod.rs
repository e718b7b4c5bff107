//! The page that a party reads and signs before it takes part.
//!
//! In full, it spells out every op that touches data. Abridged, it has a bounded number of lines,
//! but for the queries.

mod constants;
mod datasets;
mod failures;
mod parties;
mod privacy;
mod releases;
mod tables;
mod trust;

use std::collections::BTreeSet;

use super::formula::Formulas;
use super::numbers::secret_placements;
use super::{Detail, Flow, Influence, common_fixed, counted, in_words, is_load, releases};
use crate::{Fixed, Graph, NodeId, Op, PlacementId};

/// The characters of a list of names that an abridged page shows.
const LONGEST_LIST: usize = 300;
/// The entries of one section that an abridged page shows.
const MOST_ENTRIES: usize = 12;

/// What taking part in `graph` means, for every input that it accepts.
pub fn page(graph: &Graph, detail: Detail) -> String {
    let flow = Flow::of(graph);
    let releases = releases(graph, &flow);
    let placed = |is_such: fn(&Op) -> bool| {
        graph.nodes().iter().filter(|node| is_such(&node.op)).map(|node| node.on).collect()
    };
    let mut page = Page {
        graph,
        detail,
        influence: Influence::of(graph, &flow),
        flow,
        formulas: Formulas::new(graph, detail),
        loading: placed(is_load),
        drawing: placed(Op::is_random),
        text: String::new(),
    };
    page.heading();
    page.parties(&releases);
    page.datasets();
    if !graph.nodes().is_empty() || graph.datasets().is_empty() {
        page.inputs();
        page.constants();
        page.clients();
        page.weaker_placements();
        page.releases(&releases);
        page.privacy();
        page.failures(&releases);
        page.quotas();
    }
    page.closing();
    page.text
}

struct Page<'a> {
    graph: &'a Graph,
    detail: Detail,
    flow: Flow,
    influence: Influence,
    formulas: Formulas<'a>,
    /// The placements that load something, and those that draw random numbers.
    loading: BTreeSet<PlacementId>,
    drawing: BTreeSet<PlacementId>,
    text: String,
}

/// Each line of each entry, two columns further in.
fn indented(entries: Vec<String>) -> Vec<String> {
    entries.iter().map(|entry| format!("  {}", entry.replace('\n', "\n  "))).collect()
}

impl Page<'_> {
    /// Adds a section, unless it has no entries.
    fn section(&mut self, title: &str, entries: Vec<String>) {
        if !entries.is_empty() {
            self.text += &format!("\n{title}\n{}\n", indented(entries).join("\n"));
        }
    }

    fn party(&self, id: PlacementId) -> String {
        self.detail.word(self.graph.name(id), ".-")
    }

    fn list(&self, items: impl IntoIterator<Item = String>) -> String {
        self.detail.cut(in_words(items), LONGEST_LIST)
    }

    fn names<'b>(&self, ids: impl IntoIterator<Item = &'b PlacementId>) -> String {
        self.list(ids.into_iter().map(|&id| self.party(id)))
    }

    fn values<'b>(&self, nodes: impl IntoIterator<Item = &'b NodeId>) -> String {
        self.list(nodes.into_iter().map(|&node| self.formulas.reference(node)))
    }

    /// "the inputs of alice and bob, and the shares stored on secret".
    fn data<'b>(&self, sources: impl IntoIterator<Item = &'b PlacementId>) -> String {
        let hosts = self.graph.hosts().len();
        let (hosts, secrets): (Vec<&PlacementId>, Vec<&PlacementId>) =
            sources.into_iter().partition(|&&id| id < hosts);
        let among = |all: &BTreeSet<PlacementId>| -> Vec<_> {
            secrets.iter().copied().filter(|id| all.contains(id)).collect()
        };
        let parts = [
            ("the inputs of", hosts),
            ("the shares stored on", among(&self.loading)),
            ("the random numbers drawn on", among(&self.drawing)),
        ];
        let parts = parts.into_iter().filter(|(_, ids)| !ids.is_empty());
        let parts: Vec<_> =
            parts.map(|(what, ids)| format!("{what} {}", self.names(ids))).collect();
        if parts.is_empty() { "only constants and shapes".into() } else { parts.join(", and ") }
    }

    fn heading(&mut self) {
        let graph = self.graph;
        self.text = format!(
            "Digest: {}\n{}. {}\n\
             This page follows from the graph alone, so it holds whatever data the parties bring.\n",
            graph.digest_hex(),
            counted(graph.op_count(), "op"),
            self.numbers(),
        );
        self.text += match self.graph.nodes().iter().any(|node| node.source.is_some()) {
            true => {
                "Names and each `source` are the author's unverified notes. The formulas are what runs.\n"
            }
            false => "Names are the author's unverified words. The formulas are what runs.\n",
        };
    }

    /// The type of secret floats, where no `cast` gives another.
    fn numbers(&self) -> String {
        let graph = self.graph;
        let in_ring = |fixed: Fixed| format!("{fixed}, in the {}-bit ring", fixed.ring_bits());
        let is_fixed = |&id: &PlacementId| graph.floats_on(id).fixed.is_some();
        let mut text = match common_fixed(graph) {
            Some(fixed) => format!("Secret floats are {}.", in_ring(fixed)),
            None => "Secret floats stay floats, and their magnitudes are secret too.".into(),
        };
        let exceptions: Vec<PlacementId> = secret_placements(graph).filter(is_fixed).collect();
        if common_fixed(graph).is_none() && !exceptions.is_empty() {
            let (names, fixed) = (self.names(&exceptions), in_ring(Fixed::DEFAULT));
            text += &format!(" On {names}, with no dealer, they are {fixed}.");
        }
        let inputs = if graph.fixed().is_some() { "Inputs" } else { "Fixed-point inputs" };
        text.extend(graph.input_integer().map(|bits| format!(" {inputs} may reach 2^{bits}.")));
        text
    }

    fn closing(&mut self) {
        let public = "the graph with its constants and bounds, every shape and dtype, and whether \
                      and where the run stopped";
        let tables = [
            "each table's declared columns, and its number of rows, or the number that it is padded to",
            "but not, unless a release shows it: which rows match, how many, the number and sizes of \
             groups, nulls, or the lengths of texts",
        ];
        let tables = tables.into_iter().filter(|_| self.has_tables());
        self.section(
            "Everyone learns",
            [public].into_iter().chain(tables).map(String::from).collect(),
        );
        if self.detail == Detail::Abridged && self.text.contains("<abridged") {
            self.text +=
                "\nParts of this page are abridged. `moose inspect --full` spells them out.\n";
        }
        self.text += "\nApproved for ________________  by ________________  on ____________\n";
    }
}

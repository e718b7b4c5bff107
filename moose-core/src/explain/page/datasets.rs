//! The terms of data sets, which bind every graph that servers run on them.

use super::tables::small_groups;
use super::{MOST_ENTRIES, Page};
use crate::NodeId;
use crate::dataset::{Access, Dataset};
use crate::explain::counted;

impl Page<'_> {
    pub(super) fn datasets(&mut self) {
        let entries = self.graph.datasets().iter().map(|it| self.dataset(it).join("\n  "));
        self.section("Data sets", self.detail.first(entries.collect(), MOST_ENTRIES));
    }

    /// The entry of a load among the inputs, if it reads a data set.
    pub(super) fn input_dataset(&self, load: NodeId) -> Option<String> {
        let Access { dataset, version, .. } = self.graph.access(load)?;
        let version = version.map_or("the latest version".into(), |it| format!("version {it}"));
        let name = self.detail.quoted(&dataset.name);
        Some(format!("{}\n  It reads {version} of the data set {name}.", self.formulas.line(load)))
    }

    fn dataset(&self, dataset: &Dataset) -> Vec<String> {
        let keepers = self.names(&self.graph.members(self.graph.keeper_of(dataset)));
        let mut lines = vec![format!(
            "{} is kept as shares by {keepers}. Any two of them together could read it, and so can any graph that they all approve, now or later.",
            self.detail.quoted(&dataset.name)
        )];
        if let Some(columns) = &dataset.columns {
            lines.push(self.columns(&columns.0, |at| dataset.bounds_in_words(at)));
        }
        match dataset.is_contributed() {
            true => lines.extend(self.contributions(dataset)),
            false => lines.push(
                "Graphs write it. Each write is a new version, and the earlier ones stay.".into(),
            ),
        }
        if dataset.columns.is_some() {
            let unit = if dataset.is_contributed() { "contributor" } else { "row" };
            match dataset.epsilon {
                Some(_) => lines.push(format!(
                    "Graphs get only noisy counts, sums and means of it. The unit that those hide is {}.",
                    self.unit(&dataset.privacy_unit())
                )),
                None => lines.extend(small_groups(dataset.min_group, &dataset.allow, unit)),
            }
            lines.extend(analyses(dataset));
        }
        lines.push(match dataset.expires {
            Some(day) => format!("It is deleted after {day}, in UTC."),
            None => "It does not expire.".into(),
        });
        lines
    }

    fn contributions(&self, dataset: &Dataset) -> Vec<String> {
        let roles = self.list(dataset.contributors.iter().map(|name| self.detail.word(name, ".-")));
        let rows = counted(dataset.most_rows(), "row");
        vec![
            format!(
                "Contributors: {roles}, and any member that the operators enrol in such a role. Each has one contribution, which it can replace or withdraw."
            ),
            match dataset.pad_to {
                Some(_) => format!(
                    "Each is padded to {rows}. The servers learn who took part, when, and whether with no rows at all."
                ),
                None => format!(
                    "Each has at most {rows}. The servers learn who took part, when, and with how many rows. So can an analyst who keeps asking."
                ),
            },
            format!(
                "An analysis is refused until {} with rows have submitted. It learns how many have{}.",
                counted(dataset.least_contributors() as usize, "contributor"),
                if dataset.pad_to.is_some() { "" } else { ", and the rows in all" }
            ),
            "!! A contributor can make up any rows within the bounds.".into(),
        ]
    }
}

/// What keeps two analyses from being compared.
fn analyses(dataset: &Dataset) -> Vec<String> {
    let mut lines = Vec::new();
    if dataset.closes() {
        lines.push("The first analysis closes it, even if that run then fails, so all analyses see the same rows.".into());
    }
    if let Some(runs) = dataset.max_runs {
        lines.push(format!(
            "At most {} may read it, and one that fails counts.",
            counted(runs as usize, "run")
        ));
    }
    if let Some(epsilon) = dataset.epsilon {
        lines.push(format!("All runs together may spend an epsilon of {epsilon}, and one that fails spends its part."));
        lines.extend(super::privacy::weak(epsilon));
    } else if dataset.is_contributed() && dataset.max_runs > Some(1) {
        lines.push(
            "!! It stays open, so two runs around one submission can reveal that submission."
                .into(),
        );
    } else if !dataset.is_contributed() {
        lines.push("!! Runs on two versions can reveal how those differ.".into());
    }
    if dataset.is_contributed() {
        lines.push("A refused run neither closes it nor spends anything. If it is closed, a withdrawal deletes those rows and bars all further runs. Results and data sets made of it earlier stay.".into());
    }
    lines
}

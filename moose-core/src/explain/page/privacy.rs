//! What noise protects, and how much of it each result has.

use std::collections::BTreeSet;

use super::{MOST_ENTRIES, Page};
use crate::dataset::EPSILON_PARTS;
use crate::explain::counted;
use crate::table::private::{Estimate, Mechanism, Protected, Unit};
use crate::{NodeId, Op};

/// `number` to six digits, with no more than it needs.
fn rounded(number: f64) -> String {
    let rounded: f64 = format!("{number:.5e}").parse().unwrap_or(number);
    format!("{rounded:?}").trim_end_matches(".0").into()
}

/// The warning for an epsilon that is too large to promise much.
pub(super) fn weak(epsilon: f64) -> Option<String> {
    (epsilon > 10.0).then(|| format!("!! An epsilon of {epsilon} hides next to nothing."))
}

impl Page<'_> {
    pub(super) fn privacy(&mut self) {
        let (graph, protected) = (self.graph, Protected::of(self.graph));
        let tables = protected.units.keys().flat_map(|&load| protected.tables_of(graph, load));
        let total = |load: NodeId| {
            let budget = graph.access(load).and_then(|it| it.dataset.epsilon);
            let cleaned = match graph.nodes()[load].op {
                Op::LoadTable { cleaning: Some(_), .. } => {
                    " Values that the graph's `cleaning` makes equal are one unit."
                }
                _ => "",
            };
            let spent = protected.spent_on(graph, load) as f64 / EPSILON_PARTS;
            format!(
                "{} reaches others only through noise. Its unit is {}.{cleaned}\n  A run spends an epsilon of {spent} on it in all.{}",
                self.formulas.name(load),
                self.unit(&protected.units[&load]),
                weak(budget.unwrap_or(spent)).map(|it| format!("\n  {it}")).unwrap_or_default()
            )
        };
        let mut entries = self
            .detail
            .first(BTreeSet::from_iter(tables).into_iter().map(total).collect(), MOST_ENTRIES);
        let by_column = |load: &NodeId| matches!(protected.units[load], Unit::Column(_));
        let joint =
            graph.private_ops().filter(|it| protected.read_by(it.0).any(|it| by_column(&it)));
        let joint = joint.fold(0, |sum: u64, (_, parts)| sum.saturating_add(parts));
        if protected
            .units
            .keys()
            .filter(|it| by_column(it))
            .all(|&load| protected.spent_on(graph, load) < joint)
            && joint > 0
        {
            entries.push(format!(
                "A unit that is in all of these tables bears an epsilon of {}.",
                joint as f64 / EPSILON_PARTS
            ));
        }
        let ops =
            graph.private_ops().filter_map(|(node, parts)| self.mechanism(&protected, node, parts));
        entries.extend(self.detail.first(ops.collect(), MOST_ENTRIES));
        if !entries.is_empty() {
            let party = match graph.private_ops().any(|it| self.is_drawn_jointly(it.0)) {
                true => "but for a chance of 2^-45 for each total, and even to a party that cheats",
                false => "even to a computing party, which knows its own part of the noise",
            };
            entries.push(format!(
                "Adding, removing or changing the rows of one unit makes nothing that a run shows more than exp(epsilon) times as likely,\n\
                 {party}. Whatever this page says of failures, none depends on those rows,\n\
                 as long as they fit their declaration. Epsilons add up over runs. Who takes part is not hidden, and other tables are not protected."
            ));
        }
        self.section("Differential privacy", entries);
    }

    fn is_drawn_jointly(&self, node: NodeId) -> bool {
        self.graph.checked() == Some(self.graph.nodes()[node].on)
    }

    /// What one unit is, in words.
    pub(super) fn unit(&self, unit: &Unit) -> String {
        match unit {
            Unit::Row => "one row".into(),
            Unit::Contributor => "all the rows of one contributor".into(),
            Unit::Column(name) => {
                format!(
                    "all the rows with one value of {}, and rows with none are left out",
                    self.detail.identifier(name)
                )
            }
        }
    }

    /// The entry of the `private_group_by` at `node`, whose epsilon has so many `parts`.
    fn mechanism(&self, protected: &Protected, node: NodeId, parts: u64) -> Option<String> {
        let Op::PrivateGroupBy { aggregates, .. } = &self.graph.nodes()[node].op else {
            return None;
        };
        let mechanism = Mechanism::of(self.graph, protected, node).ok()?;
        let Mechanism { max_rows, measures, share, estimates, groups, .. } = &mechanism;
        let rows = counted(*max_rows as usize, "row");
        let mut lines = vec![
            format!(
                "{} spends {} on {}, and has {} whatever the data.",
                self.formulas.name(node),
                parts as f64 / EPSILON_PARTS,
                self.list(
                    protected
                        .tables_of(self.graph, node)
                        .into_iter()
                        .map(|load| self.formulas.name(load))
                ),
                counted(*groups, "row")
            ),
            match mechanism.capped_by {
                Some(_) => format!(
                    "After all joins and filters, at most {rows} of each unit count, picked at random."
                ),
                None => format!("No unit can have more than {rows} in it."),
            },
        ];
        let is_whole = |load| protected.units.get(&load) == Some(&Unit::Contributor);
        if mechanism.capped_by.is_some() && protected.read_by(node).any(is_whole) {
            lines.push(format!(
                "!! That is {rows} of each whole contribution, and not of each person in it."
            ));
        }
        let name = |at: usize| self.detail.identifier(&aggregates.0[at].0);
        // The variance in units of the scale squared. Three parts of which any two suffice have half as much again.
        let variance: f64 = if self.is_drawn_jointly(node) { 2.0 } else { 3.0 };
        let noises = measures.iter().enumerate().map(|(position, measure)| {
            let serves = |(_, (_, estimate)): &(usize, &(String, Estimate))| match *estimate {
                Estimate::Total(total) => total == position,
                Estimate::Mean { sum, count } => sum == position || count == position,
            };
            let columns = self.list(estimates.0.iter().enumerate().filter(serves).map(|it| name(it.0)));
            let (what, steps) = match measure.grid {
                None => (format!("A count, for {columns}"), 1.0),
                Some(grid) => {
                    let [least, most] = grid.bounds();
                    let less = match grid.origin {
                        0 => String::new(),
                        origin => format!(", less {:?}", origin as f64 / grid.steps),
                    };
                    let step = rounded(grid.steps.recip());
                    (format!("A sum, for {columns}, of values clipped to {least:?} to {most:?}{less}, in steps of {step}"), grid.steps)
                }
            };
            format!(
                "{what}: epsilon {}, sensitivity {}, discrete Laplace noise of scale {}. It is off by about {}.",
                rounded(share[0] as f64 / share[1] as f64),
                rounded(measure.sensitivity as f64 / steps),
                rounded(measure.scale(*share) / steps),
                rounded(format!("{:.1e}", variance.sqrt() * measure.scale(*share) / steps).parse().unwrap_or_default())
            )
        });
        lines.extend(self.detail.first(noises.collect(), MOST_ENTRIES));
        Some(lines.join("\n  "))
    }
}

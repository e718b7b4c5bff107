//! Differential privacy: the rows of a *protected* table reach nobody but through a `private_group_by`.
//!
//! Two inputs are *neighbours* if they differ only in the rows of one [`Unit`], which may be added, removed or
//! changed. [`units`] follows the unit up to the op, [`measures`] finds how far it can move each total, and
//! `lower/private.rs` caps, clips, sums and adds the noise. `lower/total.rs` refuses whatever could fail on the way.
//! `docs/privacy.md` states the guarantee.

mod joins;
mod measures;
mod sources;
mod units;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

pub use measures::PrivateAggregate;
pub(crate) use measures::{Estimate, Grid, Measure, count_groups, result_columns};
pub(crate) use sources::{Protected, Unit, refusal, title};

use super::protect::is_known;
use super::{ColumnType, Expr, Function, Named, Query, TextIdentity};
use crate::dataset::{Dataset, EPSILON_PARTS, epsilon_parts};
use crate::{Graph, NodeId, Op, Placement, Result};

/// What a `private_group_by` does, with all that it leaves to its tables filled in.
pub(crate) struct Mechanism {
    /// The rows that are in a group, with further columns that tell their unit.
    pub rows: Arc<Query>,
    /// Those columns, unless no unit can have more than `max_rows` anyway.
    pub capped_by: Option<Vec<String>>,
    /// The most rows of one unit that count.
    pub max_rows: i64,
    /// The keys, and how many groups they make.
    pub by: Vec<String>,
    pub groups: usize,
    /// The totals that get noise.
    pub measures: Vec<Measure>,
    /// The epsilon of each, as a numerator and a denominator.
    pub share: [i64; 2],
    /// How each further column follows from them.
    pub estimates: Named<Estimate>,
}

impl Mechanism {
    /// That of the `private_group_by` at `node`.
    pub fn of(graph: &Graph, protected: &Protected, node: NodeId) -> Result<Mechanism> {
        let crate::Node { op, on, inputs, .. } = &graph.nodes()[node];
        let Op::PrivateGroupBy { by, aggregates, epsilon, max_rows } = op else {
            bail!("not a `private_group_by`")
        };
        ensure!(
            matches!(graph.placements()[*on], Placement::Replicated(_) | Placement::Checked(_)),
            "field `on`: noise that no party knows is added on a replicated or a checked placement"
        );
        protected.check_inputs(graph, node)?;
        let input = Query::of(graph, inputs[0], *on, &mut HashMap::new())?;
        // The sensitivity may rest on no client's word.
        let input = input.audited(graph, *on, text_identity(graph, protected, &input))?;
        let units = units::follow(graph, protected, &input)?;
        let Some(max_rows) = [*max_rows, units.most_rows()].into_iter().flatten().min() else {
            bail!(
                "a unit can have any number of rows here, so give `max_rows`: the most of them that count"
            )
        };
        let groups = count_groups(by, &input.schema)?;
        units.check_reads(op.expressions().into_iter().flat_map(Expr::columns))?;
        let (measures, estimates) = measures::plan(aggregates, &units, max_rows, groups)?;
        let share = [epsilon_parts(*epsilon) as i64, measures.len() as i64 * EPSILON_PARTS as i64];
        measures.iter().try_for_each(|it| it.check_scale(share))?;

        // A row that is in no group must not take the place of one that is.
        let mut rows = units.query.clone();
        if !by.is_empty() {
            let condition = Function::And.of(by.iter().map(|key| is_known(&Expr::column(key))));
            rows = Query::new(Op::Filter { condition }, vec![rows], vec![], *on, node)?;
        }
        let capped_by =
            units.most_rows().is_none_or(|most| most > max_rows).then(|| units.id_names());
        Ok(Mechanism {
            rows,
            capped_by,
            max_rows,
            by: by.clone(),
            groups,
            measures,
            share,
            estimates,
        })
    }
}

/// What tells the texts of `query` apart. Those of a data set have only their bytes, and those of a protected file must
/// not fail a run by their length, so no one way serves both.
fn text_identity(graph: &Graph, protected: &Protected, query: &Query) -> Option<TextIdentity> {
    let (mut pending, mut seen) = (vec![query], HashSet::new());
    let (mut most_bytes, mut is_stored, mut is_protected) = (0, false, false);
    while let Some(table) = pending.pop() {
        let bytes = |(_, ty): &(String, ColumnType)| match *ty {
            ColumnType::Text(bytes) => Some(bytes),
            _ => None,
        };
        if let Some(own) = table.schema.columns.0.iter().filter_map(bytes).max() {
            let is_kept = graph.access(table.node).is_some();
            most_bytes = most_bytes.max(own);
            is_stored |= is_kept;
            is_protected |= !is_kept && protected.units.contains_key(&table.node);
        }
        pending
            .extend(table.tables.iter().filter(|it| seen.insert(Arc::as_ptr(it))).map(|it| &**it));
    }
    match is_stored {
        true => (!is_protected).then_some(TextIdentity::Packed(most_bytes)),
        false => Some(TextIdentity::Hashed),
    }
}

impl Graph {
    /// Each `private_group_by`, with its epsilon in [`EPSILON_PARTS`].
    pub(crate) fn private_ops(&self) -> impl Iterator<Item = (NodeId, u64)> {
        self.nodes().iter().enumerate().filter_map(|(index, node)| match node.op {
            Op::PrivateGroupBy { epsilon, .. } => Some((index, epsilon_parts(epsilon))),
            _ => None,
        })
    }

    /// What a run spends of the budget of `dataset`, in [`EPSILON_PARTS`].
    pub fn spending(&self, dataset: &Dataset) -> u64 {
        let read = self.dataset_reads().find(|(_, access)| access.dataset.name == dataset.name);
        let read = read.filter(|_| dataset.epsilon.is_some());
        read.map_or(0, |(load, _)| Protected::of(self).spent_on(self, load))
    }
}

/// Fails if `graph` could show anything of a protected table without noise, or spend more than its budget.
pub(crate) fn check_privacy(graph: &Graph) -> Result<()> {
    let protected = Protected::of(graph);
    for (index, node) in graph.nodes().iter().enumerate() {
        let checked = protected.check_op(graph, index).and_then(|()| match node.op {
            Op::PrivateGroupBy { .. } => Mechanism::of(graph, &protected, index).map(drop),
            _ => Ok(()),
        });
        checked.map_err(|error| error.at(index, graph.label(index)))?;
    }
    Ok(())
}

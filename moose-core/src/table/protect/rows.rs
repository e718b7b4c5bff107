//! The allowance `rows`, by which a protected table becomes secret tensors, as an iterative fit needs.
//!
//! Tensors keep no count of the rows behind them. All that is left of `min_group` is that they have no row
//! at all unless they have enough.

use std::sync::Arc;

use super::policy::Allowance;
use super::value::is_known;
use super::{Exempt, Protector};
use crate::table::{Aggregation, Expr, JoinKind, Named, Query};
use crate::{Error, NodeId, Op, Result};

/// Whether the rows of `query` keep the order of its input, unless it gives them one.
fn keeps_order(query: &Query) -> bool {
    matches!(query.op, Op::Project { .. } | Op::Filter { .. } | Op::OrderBy { .. } | Op::Identity)
}

fn is_ordered(query: &Query) -> bool {
    matches!(query.op, Op::OrderBy { .. }) || (keeps_order(query) && is_ordered(&query.tables[0]))
}

impl Protector<'_> {
    /// The table of the secret `to_tensor` or `save_table` at `node`, which cannot be sealed because of `refusal`.
    pub(super) fn allowed_rows(
        &mut self,
        node: NodeId,
        exempt: Exempt,
        refusal: Error,
    ) -> Result<Arc<Query>> {
        let crate::Node { on, inputs, .. } = &self.graph.nodes()[node];
        if !self.policies_of(inputs[0]).iter().any(|it| it.allowed.contains(&Allowance::Rows)) {
            return Err(refusal);
        }
        let query = Query::of(self.graph, inputs[0], *on, &mut self.queries)?;
        self.roots.push(query.clone());
        let table = self.trace(&query, exempt, 0)?;
        table.require(Allowance::Rows)?;

        let (rows, name) = (table.query.clone(), self.names.fresh("count"));
        let aggregates = Named(vec![(name.clone(), Aggregation::Count.of(None))]);
        let op = Op::GroupBy { by: vec![], aggregates };
        let count = Query::new(op, vec![rows.clone()], vec![], *on, query.node)?;
        let count = self.suppress(&count, table)?;
        let enough = Op::Filter { condition: is_known(&Expr::Column(name)) };
        gated(&rows, &count.derive(enough, &[&count])?)
    }
}

/// All of `rows` if `gate` has a row, and otherwise none. A join loses an order, so it goes before that.
fn gated(rows: &Arc<Query>, gate: &Arc<Query>) -> Result<Arc<Query>> {
    if keeps_order(rows) && rows.on == gate.on {
        return rows.with_tables(vec![gated(&rows.tables[0], gate)?]);
    }
    ensure!(
        !is_ordered(rows),
        "rows that `min_group` protects must be sorted on the placement of their tensors"
    );
    let op = Op::Join { how: JoinKind::Semi, keys: vec![], condition: None, max_rows: None };
    gate.derive(op, &[rows, gate])
}

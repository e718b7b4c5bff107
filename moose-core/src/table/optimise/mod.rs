//! Rewrites a query as the ops that are lowered. Its only joins are then lookups, whose right side is
//! unique on the keys, and inner joins with `max_rows`.
//!
//! [`reduce`] first turns every other join into inner and left ones. Filters then move down, and each
//! [`region`] of joins becomes a tree of [`lookups`]. Under a `group_by`, a side may be aggregated [`early`].

mod build;
mod conditions;
mod early;
mod facts;
mod grouping;
mod lookups;
mod reduce;
mod region;
mod split;
mod summary;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use build::{Table, cast, filter, finish, inputs_as_nodes, keep_unique, with_tables};
use conditions::{conjuncts, reads_tensor, substitute};
use facts::Survey;
use reduce::Pairing;

use super::{Expr, JoinKind, Named, Query};
use crate::{Graph, NodeId, Op, Result};

/// A query with the same rows and schema. `rows` gives the public length of a `load_table` or `make_table`.
///
/// The plan of a table does not depend on the projections above it, so their rows line up.
pub(crate) fn optimise(
    graph: &Graph,
    query: &Arc<Query>,
    rows: &dyn Fn(NodeId) -> usize,
) -> Result<Arc<Query>> {
    let plan = |query: &Table| {
        let (roots, shared, plans) = Default::default();
        let mut planner = Planner { survey: Survey::new(rows), roots, shared, plans };
        planner.plan_alone(&reduce::reduce(query, &mut HashMap::new())?)
    };
    // Testing that a client's keys are unique takes a sort, so it is done only where no plan does without.
    plan(query).or_else(|_| plan(&query.audited(graph, query.on, query.texts)?))
}

/// The plans of one table under each list of conditions. Holding the table keeps its address its own.
type Plans = (Table, Vec<(Vec<Expr>, Result<Table>)>);

struct Planner<'a> {
    survey: Survey<'a>,
    /// What [`Planner::plan_alone`] gave.
    roots: HashMap<*const Query, (Table, Table)>,
    /// The tables that several ops read.
    shared: HashSet<*const Query>,
    plans: HashMap<*const Query, Plans>,
}

impl Planner<'_> {
    /// The plan that `query` has when nothing else is asked for.
    fn plan_alone(&mut self, query: &Table) -> Result<Table> {
        if let Some((_, plan)) = self.roots.get(&Arc::as_ptr(query)) {
            return Ok(plan.clone());
        }
        let shared = std::mem::replace(&mut self.shared, shared_in(query));
        let plans = std::mem::take(&mut self.plans);
        let plan = self.plan(query, vec![], query);
        (self.shared, self.plans) = (shared, plans);
        self.roots.insert(Arc::as_ptr(query), (query.clone(), plan.clone()?));
        plan
    }

    /// The plan of the rows of `query` that meet `conditions`, which stem from the op `at`.
    fn plan(&mut self, query: &Table, conditions: Vec<Expr>, at: &Query) -> Result<Table> {
        if !conditions.is_empty() && !self.may_open(query, at) {
            return filter(at, &self.plan(query, vec![], query)?, conditions);
        }
        let mut known = self.plans.get(&Arc::as_ptr(query)).into_iter().flat_map(|it| &it.1);
        if let Some((_, plan)) = known.find(|it| it.0 == conditions) {
            return plan.clone();
        }
        let plan = self.plan_op(query, conditions.clone(), at).map(|it| keep_unique(it, query));
        self.remember(query, conditions, plan.clone());
        plan
    }

    fn remember(&mut self, query: &Table, conditions: Vec<Expr>, plan: Result<Table>) {
        let entry = self.plans.entry(Arc::as_ptr(query)).or_insert_with(|| (query.clone(), vec![]));
        entry.1.push((conditions, plan));
    }

    /// Makes `plan` its own plan, so that a query can be built on it.
    fn settle(&mut self, plan: &Table) {
        self.shared.insert(Arc::as_ptr(plan));
        self.remember(plan, vec![], Ok(plan.clone()));
    }

    /// Whether `query` may be rewritten for its reader `at`. A shared table is computed once, unless it
    /// is a join that only its readers' filters or aggregates make possible.
    fn may_open(&mut self, query: &Table, at: &Query) -> bool {
        if query.on != at.on || !self.shared.contains(&Arc::as_ptr(query)) {
            return query.on == at.on;
        }
        let must = region::has_join(query) && self.plan(query, vec![], query).is_err();
        self.shared.extend(query.tables.iter().filter(|_| must).map(Arc::as_ptr));
        must
    }

    fn plan_op(&mut self, query: &Table, mut above: Vec<Expr>, at: &Query) -> Result<Table> {
        let Some(input) = query.tables.first() else { return filter(at, query, above) };
        // A tensor may be secret, and would then make secret what an owner could have grouped.
        let mut on_keys = |by: &[String]| -> Vec<Expr> {
            let is_on_keys = |it: &mut Expr| it.columns().all(|name| by.iter().any(|k| k == name));
            above
                .extract_if(.., |it| !by.is_empty() && !reads_tensor(it) && is_on_keys(it))
                .collect()
        };
        let plan = match &query.op {
            Op::GroupBy { by, .. } => self.plan_groups(query, on_keys(by))?,
            // Its input is planned when it is lowered, once for all its readers.
            Op::PrivateGroupBy { .. } => query.clone(),
            Op::Over { by, .. } => with_tables(query, vec![self.plan(input, on_keys(by), at)?])?,
            Op::Filter { condition } => {
                let own = conjuncts(&inputs_as_nodes(condition, query));
                return self.plan(input, [own, above].concat(), query);
            }
            // A vector is in the order of the input's own plan.
            Op::Project { .. } if !query.tensors.is_empty() => {
                with_tables(query, vec![self.plan_alone(input)?])?
            }
            Op::Project { columns } => {
                let mut below = Vec::new();
                above.retain(|it| substitute(it, columns).map(|it| below.push(it)).is_none());
                with_tables(query, vec![self.plan(input, below, at)?])?
            }
            Op::OrderBy { limit: None, offset: 0, .. } => {
                return with_tables(query, vec![self.plan(input, above, at)?]);
            }
            // Each reader of a release gets its rows in the same places.
            Op::Identity => with_tables(query, vec![self.plan_alone(input)?])?,
            Op::Union => return self.plan_union(query, &above, at),
            Op::Join { max_rows: None, .. } => return self.plan_joins(query, above),
            // No filter moves below a bound, since it would change which runs fail.
            _ => {
                let tables = query.tables.iter().map(|table| self.plan(table, vec![], table));
                let plan = with_tables(query, tables.collect::<Result<_>>()?)?;
                self.without_idle_bound(&plan)?
            }
        };
        filter(at, &plan, above)
    }

    fn plan_union(&mut self, union: &Table, conditions: &[Expr], at: &Query) -> Result<Table> {
        let mut plans = Vec::new();
        for table in &union.tables {
            let unified =
                union.schema.columns.0.iter().map(|(name, ty)| {
                    Ok((name.clone(), cast(Expr::column(name), ty, &table.schema)?))
                });
            let unified = Named(unified.collect::<Result<_>>()?);
            let below = conditions.iter().map(|it| conditions::replace_columns(it, &unified));
            plans.push(self.plan(table, below.collect(), at)?);
        }
        with_tables(union, plans)
    }

    /// Turns a join into a lookup if it is one and can never reach its `max_rows`.
    fn without_idle_bound(&mut self, plan: &Table) -> Result<Table> {
        let Op::Join { max_rows: Some(most), .. } = &plan.op else { return Ok(plan.clone()) };
        let is_idle = |side: usize| {
            plan.is_sure_side(side)
                && self.survey.facts(&plan.tables[1 - side]).rows as u64 <= *most as u64
        };
        if !(0..2).any(is_idle) {
            return Ok(plan.clone());
        }
        plan.tables.iter().for_each(|table| self.settle(table));
        let join = Pairing { max_rows: None, ..Pairing::of(plan, &plan.tables) };
        let lookup = self.plan(&join.join(JoinKind::Inner)?, vec![], plan)?;
        finish(plan, &lookup, plan.schema.names().map(Expr::column))
    }
}

fn shared_in(query: &Table) -> HashSet<*const Query> {
    let (mut seen, mut shared, mut pending) = (HashSet::new(), HashSet::new(), vec![query]);
    while let Some(table) = pending.pop() {
        match seen.insert(Arc::as_ptr(table)) {
            true => pending.extend(&table.tables),
            false => drop(shared.insert(Arc::as_ptr(table))),
        }
    }
    shared
}

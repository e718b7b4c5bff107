//! Makes relational ops. Each runs on the placement, and in the name, of the op `at` that is rewritten.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::conditions::all;
use crate::table::{Aggregate, Aggregation, ColumnType, Expr, Function, Named, Query, Schema};
use crate::{NodeId, Op, Result};

pub(super) type Table = Arc<Query>;

/// The column names that are taken.
#[derive(Default)]
pub(super) struct Names(BTreeSet<String>);

impl Names {
    pub fn of(tables: &[&Table]) -> Names {
        Names(tables.iter().flat_map(|table| table.schema.names()).map(String::from).collect())
    }

    /// Takes `stem`, or a name like it.
    pub fn fresh(&mut self, stem: &str) -> String {
        let (mut name, mut number) = (stem.to_string(), self.0.len());
        while !self.0.insert(name.clone()) {
            (name, number) = (format!("{stem}_{number}"), number + 1);
        }
        name
    }
}

pub(super) fn strs(names: &[String]) -> Vec<&str> {
    names.iter().map(String::as_str).collect()
}

/// A schema with the columns of all `tables`, in which to find the types of expressions.
pub(super) fn side_by_side<'a>(at: &Query, tables: impl IntoIterator<Item = &'a Table>) -> Schema {
    let mut schema = at.schema.clone();
    schema.columns.0 = tables.into_iter().flat_map(|it| it.schema.columns.0.clone()).collect();
    schema
}

/// `expr` as a `ty`.
pub(super) fn cast(expr: Expr, ty: &ColumnType, schema: &Schema) -> Result<Expr> {
    Ok(if expr.ty(schema)? == *ty { expr } else { Expr::Cast(Box::new(expr), ty.clone()) })
}

/// An expression of `query`, naming each tensor by its op in the graph, so that it can move to another op.
pub(super) fn inputs_as_nodes(expr: &Expr, query: &Query) -> Expr {
    expr.replace(&|part| match part {
        Expr::Input(at, ty) => {
            Some(Expr::Input(query.tensors[at - query.tables.len()], ty.clone()))
        }
        _ => None,
    })
}

/// The rows that meet `conditions`, whose tensors are named as by [`inputs_as_nodes`].
pub(super) fn filter(at: &Query, table: &Table, conditions: Vec<Expr>) -> Result<Table> {
    let Some(condition) = all(conditions) else { return Ok(table.clone()) };
    let node = |part: &Expr| if let Expr::Input(node, _) = part { Some(*node) } else { None };
    let tensors: BTreeSet<NodeId> = condition.walk().into_iter().filter_map(node).collect();
    let condition = condition.replace(&|part| match part {
        Expr::Input(node, ty) => Some(Expr::Input(1 + tensors.range(..node).count(), ty.clone())),
        _ => None,
    });
    let tensors = tensors.into_iter().collect();
    Query::new(Op::Filter { condition }, vec![table.clone()], tensors, at.on, at.node)
}

pub(super) fn project(at: &Query, table: &Table, columns: Vec<(String, Expr)>) -> Result<Table> {
    let copies = columns.iter().map(|(name, expr)| expr.as_column().filter(|old| old == name));
    match copies.eq(table.schema.names().map(Some)) {
        true => Ok(table.clone()),
        false => at.derive(Op::Project { columns: Named(columns) }, &[table]),
    }
}

/// `table` with a column for each of `exprs` that is not one already, and the names of those.
pub(super) fn extend<'a>(
    at: &Query,
    table: &Table,
    exprs: impl IntoIterator<Item = &'a Expr>,
    names: &mut Names,
) -> Result<(Table, Vec<String>)> {
    let mut columns: Vec<_> =
        table.schema.names().map(|name| (name.to_string(), Expr::column(name))).collect();
    let name_of = |expr: &Expr| {
        let known = columns.iter().find(|it| it.1 == *expr).map(|it| it.0.clone());
        known.unwrap_or_else(|| {
            let name = names.fresh(expr.columns().next().unwrap_or("value"));
            columns.push((name.clone(), expr.clone()));
            name
        })
    };
    let found = exprs.into_iter().map(name_of).collect();
    Ok((project(at, table, columns)?, found))
}

pub(super) fn without_repeats<T: Clone + PartialEq>(items: &[T]) -> Vec<T> {
    let firsts = items.iter().enumerate().filter(|(at, item)| !items[..*at].contains(item));
    firsts.map(|(_, item)| item.clone()).collect()
}

pub(super) fn group_by(
    at: &Query,
    table: &Table,
    by: &[String],
    aggregates: Vec<(String, Aggregate)>,
) -> Result<Table> {
    at.derive(Op::GroupBy { by: without_repeats(by), aggregates: Named(aggregates) }, &[table])
}

/// The same, but with no row for an empty table even if `by` is empty.
pub(super) fn groups(
    at: &Query,
    table: &Table,
    by: &[String],
    mut aggregates: Vec<(String, Aggregate)>,
    names: &mut Names,
) -> Result<Table> {
    let count = by.is_empty().then(|| names.fresh("rows"));
    aggregates.extend(count.clone().map(|name| (name, Aggregation::Count.of(None))));
    let has_rows = count.map(|name| is_positive(Expr::Column(name)));
    filter(at, &group_by(at, table, by, aggregates)?, has_rows.into_iter().collect())
}

pub(super) fn is_positive(x: Expr) -> Expr {
    Function::Greater.of([x, Expr::int(0)])
}

/// `values` of `table`, with the names and types of the columns of `at`.
pub(super) fn finish(
    at: &Query,
    table: &Table,
    values: impl IntoIterator<Item = Expr>,
) -> Result<Table> {
    let columns = at.schema.columns.0.iter().zip(values);
    let columns = columns.map(|((name, ty), it)| Ok((name.clone(), cast(it, ty, &table.schema)?)));
    project(at, table, columns.collect::<Result<_>>()?)
}

/// `query` on other tables. It stays the same `Arc` if they do.
pub(super) fn with_tables(query: &Table, tables: Vec<Table>) -> Result<Table> {
    match query.tables.iter().zip(&tables).all(|(old, new)| Arc::ptr_eq(old, new)) {
        true => Ok(query.clone()),
        false => query.with_tables(tables),
    }
}

/// `table`, which has some of the rows of `original`, known to be unique wherever that is.
pub(super) fn keep_unique(table: Table, original: &Query) -> Table {
    let mut schema = table.schema.clone();
    let lost = original.schema.unique.iter().filter(|lost| {
        let mut kept = table.schema.unique.iter();
        !kept.any(|it| it.columns.is_subset(&lost.columns) && it.is_presumed <= lost.is_presumed)
    });
    schema.unique.extend(lost.cloned());
    if schema == table.schema {
        return table;
    }
    let (op, tables, tensors) = (table.op.clone(), table.tables.clone(), table.tensors.clone());
    Arc::new(Query { op, tables, tensors, schema, ..*table })
}

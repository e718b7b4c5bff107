//! Plans a `group_by`, together with the joins under it.

use std::sync::Arc;

use super::Planner;
use super::build::{Names, Table, filter, finish, group_by, groups, is_positive, project, strs};
use super::conditions::{TRUE, when};
use super::facts::choices;
use super::reduce::Pairing;
use super::region::Gatherer;
use super::summary::{Side, Summary};
use crate::table::{
    Aggregate, Aggregation, Categories, ColumnType, Expr, Function, JoinKind, Literal, Named, Query,
};
use crate::{Op, Result};

/// The most aggregates that keys may be traded for.
const MOST_PIVOTED: usize = 512;
/// The most keys of which each subset is tried.
const MOST_KEYS: usize = 6;

impl Planner<'_> {
    /// The plan of the `group_by` op `query`, on the rows of its input that meet `conditions`.
    pub(super) fn plan_groups(&mut self, query: &Table, conditions: Vec<Expr>) -> Result<Table> {
        self.summarise(query, &conditions).or_else(|refusal| {
            let subsets = small_keys(query);
            let pivoted = subsets.iter().find_map(|keys| self.pivot(query, keys, &conditions).ok());
            pivoted.or_else(|| self.by_parts(query, &conditions)).ok_or(refusal)
        })
    }

    fn summarise(&mut self, query: &Query, conditions: &[Expr]) -> Result<Table> {
        let mut gatherer = Gatherer::new(self, query);
        let mut region = gatherer.gather(&query.tables[0]);
        region.require(conditions);
        let mut names = gatherer.names;
        let mut summary = Summary::of(query, &region.columns, &mut names);
        let mut forest = region.into_forest(query, names, self)?;
        let rows = forest.resolve(Some(&mut summary), self)?;
        let filled: Vec<&Expr> = forest.classes.iter().flatten().map(|it| &it.expr).collect();
        summary.apply(query, &rows, &filled, &mut forest.names)
    }

    /// Groups without `keys`, with aggregates for each of their values. So the other keys may all be on
    /// one side of a join.
    fn pivot(&mut self, query: &Query, keys: &[String], conditions: &[Expr]) -> Result<Table> {
        let Op::GroupBy { by, aggregates } = &query.op else { bail!("not a `group_by`") };
        let input = &query.tables[0];
        let mut names = Names::of(&[input]);
        let (mut wide, mut parts) = (Vec::new(), Vec::new());
        for values in combinations(query, keys)? {
            let test = |(key, value): &(String, Literal)| match value {
                Literal::Null(_) => Function::IsNull.of([Expr::column(key)]),
                _ => Function::Equal.of([Expr::column(key), Expr::Literal(value.clone())]),
            };
            let guards: Vec<Expr> = values.0.iter().map(test).collect();
            let mut column = |aggregate: &Aggregate| {
                let (name, of) = (names.fresh("aggregate"), aggregate.of.clone().unwrap_or(TRUE));
                wide.push((name.clone(), Aggregate { of: Some(when(&guards, of)), ..*aggregate }));
                Expr::Column(name)
            };
            let occurs = is_positive(column(&Aggregation::Count.of(None)));
            let key =
                |key: &String| values.get(key).cloned().map_or(Expr::column(key), Expr::Literal);
            let results = by.iter().map(key).chain(aggregates.0.iter().map(|it| column(&it.1)));
            parts.push((occurs, results.collect::<Vec<_>>()));
        }
        let others: Vec<String> = by.iter().filter(|key| !keys.contains(key)).cloned().collect();
        let wide = self.summarise(&*group_by(query, input, &others, wide)?, conditions)?;
        let part = |(occurs, results)| finish(query, &filter(query, &wide, vec![occurs])?, results);
        let parts = parts.into_iter().map(part).collect::<Result<Vec<_>>>()?;
        query.derive(Op::Union, &parts.iter().collect::<Vec<_>>())
    }

    /// Aggregates each part of a union or of an outer join by itself, and then those aggregates.
    fn by_parts(&mut self, query: &Query, conditions: &[Expr]) -> Option<Table> {
        let Op::GroupBy { by, .. } = &query.op else { return None };
        let input = &query.tables[0];
        let mut names = Names::of(&[input]);
        let side = Side { table: input, keys: None, is_optional: false };
        let summary = Summary::of(query, &Named(vec![]), &mut names);
        let (partials, rest) = summary.split(side, &input.schema, &mut names)?;
        let kept = || strs(by).into_iter().chain(partials.iter().map(|it| it.0.as_str()));
        let mut plans = Vec::new();
        for part in self.parts(input, query)? {
            let part = filter(query, &part, conditions.to_vec()).ok()?;
            let grouped = groups(query, &part, by, partials.clone(), &mut names).ok()?;
            let columns = kept().map(|name| (name.into(), Expr::column(name))).collect();
            plans.push(project(query, &self.plan(&grouped, vec![], query).ok()?, columns).ok()?);
        }
        let rows = query.derive(Op::Union, &plans.iter().collect::<Vec<_>>()).ok()?;
        rest.apply(query, &rows, &[], &mut names).ok()
    }

    /// Tables whose union is `table`.
    fn parts(&mut self, table: &Table, at: &Query) -> Option<Vec<Table>> {
        let parts = match table.op {
            _ if table.on != at.on => return None,
            Op::Union => {
                let unified = |part| finish(table, part, table.schema.names().map(Expr::column));
                table.tables.iter().map(unified).collect()
            }
            Op::Join { how: JoinKind::Left, .. } => {
                self.shared.extend(table.tables.iter().map(Arc::as_ptr));
                let pairing = Pairing::of(table, &table.tables);
                (!pairing.is_lookup().ok()?).then(|| pairing.left_parts())?
            }
            Op::Project { .. } if !table.tensors.is_empty() => return None,
            Op::Filter { .. } | Op::Project { .. } | Op::OrderBy { limit: None, offset: 0, .. } => {
                let parts = self.parts(&table.tables[0], at)?;
                parts.into_iter().map(|part| table.with_tables(vec![part])).collect()
            }
            _ => return None,
        };
        parts.ok()
    }
}

/// The sets of keys of a `group_by` that have few values together, the fewest first.
fn small_keys(query: &Query) -> Vec<Vec<String>> {
    let Op::GroupBy { by, aggregates } = &query.op else { return vec![] };
    let small = by.iter().filter_map(|key| Some((key, choices(query.schema.columns.get(key)?)?)));
    let mut sets = vec![(aggregates.0.len() + 1, vec![])];
    for (key, choices) in small.take(MOST_KEYS) {
        let larger = sets
            .iter()
            .map(|(size, keys)| (size * choices, [keys, std::slice::from_ref(key)].concat()));
        sets.extend(Vec::from_iter(larger.filter(|it| it.0 <= MOST_PIVOTED)));
    }
    sets.sort_by_key(|it| it.0);
    sets.into_iter().skip(1).map(|it| it.1).collect()
}

/// Every value that `keys`, which are categories and bools, can have together.
fn combinations(query: &Query, keys: &[String]) -> Result<Vec<Named<Literal>>> {
    let mut all = vec![Named(vec![])];
    for key in keys {
        let ty = query.schema.column(key)?;
        let mut values: Vec<Literal> = match ty {
            ColumnType::Category(Categories::Texts(all)) => {
                all.iter().cloned().map(Literal::Text).collect()
            }
            ColumnType::Category(Categories::Ints(all)) => {
                all.iter().copied().map(Literal::Int).collect()
            }
            _ => [false, true].map(Literal::Bool).into(),
        };
        values.push(Literal::Null(ty.clone()));
        let longer = |known: &Named<Literal>, value: &Literal| {
            Named([&known.0[..], &[(key.clone(), value.clone())]].concat())
        };
        all =
            all.iter().flat_map(|known| values.iter().map(|value| longer(known, value))).collect();
    }
    Ok(all)
}

//! Writes `distinct` as `group_by`, and every join in inner ones and left ones that have no bound.

use std::collections::HashMap;
use std::sync::Arc;

use super::build::*;
use super::conditions::{TRUE, all, comparison, conjuncts, has, is_within, reads, take_keys};
use crate::table::{
    Aggregation, Expr, Extent, Function, JoinKind, Literal, Named, Query, Window, Windowing,
};
use crate::{Op, Result};

/// `query` in those ops. `done` keeps the tables that have been rewritten.
pub(super) fn reduce(query: &Table, done: &mut HashMap<*const Query, Table>) -> Result<Table> {
    if let Some(reduced) = done.get(&Arc::as_ptr(query)) {
        return Ok(reduced.clone());
    }
    if let Op::PrivateGroupBy { .. } = query.op {
        return Ok(query.clone());
    }
    let tables =
        query.tables.iter().map(|table| reduce(table, done)).collect::<Result<Vec<_>>>()?;
    let reduced = match &query.op {
        Op::Distinct => {
            let by: Vec<String> = query.schema.names().map(String::from).collect();
            let rows = groups(query, &tables[0], &by, vec![], &mut Names::of(&[query]))?;
            finish(query, &rows, query.schema.names().map(Expr::column))?
        }
        Op::Join { how, max_rows, .. } => {
            let pairing = Pairing::of(query, &tables);
            match how {
                JoinKind::Semi | JoinKind::Anti if max_rows.is_some() => {
                    let (left, matches) = pairing.matches_by_row()?;
                    pairing.keep(&left, matches, *how == JoinKind::Anti)?
                }
                JoinKind::Semi | JoinKind::Anti => pairing.test(*how == JoinKind::Anti)?,
                JoinKind::Full => pairing.union(&pairing.full_parts()?)?,
                JoinKind::Left if max_rows.is_some() => pairing.union(&pairing.left_parts()?)?,
                _ => with_tables(query, tables)?,
            }
        }
        _ => with_tables(query, tables)?,
    };
    let reduced = keep_unique(reduced, query);
    done.insert(Arc::as_ptr(query), reduced.clone());
    Ok(reduced)
}

/// Two tables, and which of their rows match.
#[derive(Clone)]
pub(super) struct Pairing<'a> {
    pub at: &'a Query,
    pub left: Table,
    pub right: Table,
    pub keys: Vec<[String; 2]>,
    pub condition: Option<Expr>,
    pub max_rows: Option<i64>,
}

/// A table in which a left row meets one row under these conditions if it has a match, and otherwise none.
type Matches = (Table, Vec<Expr>);

impl<'a> Pairing<'a> {
    /// That of the op `join`, on `tables`.
    pub fn of(join: &'a Query, tables: &[Table]) -> Pairing<'a> {
        let mut pairing = Pairing::on(join, &tables[0], &tables[1], vec![]);
        if let Op::Join { keys, condition, max_rows, .. } = join.op.clone() {
            pairing = Pairing { keys, condition, max_rows, ..pairing };
        }
        pairing
    }

    pub fn on(at: &'a Query, left: &Table, right: &Table, conditions: Vec<Expr>) -> Pairing<'a> {
        let (left, right) = (left.clone(), right.clone());
        Pairing { at, left, right, keys: vec![], condition: all(conditions), max_rows: None }
    }

    /// All that a pair of rows must meet.
    pub fn conditions(&self) -> Vec<Expr> {
        let keys = self.keys.iter().map(|pair| Function::Equal.of(pair.clone().map(Expr::Column)));
        keys.chain(self.condition.iter().flat_map(conjuncts)).collect()
    }

    pub fn join(&self, how: JoinKind) -> Result<Table> {
        let Pairing { keys, condition, max_rows, .. } = self.clone();
        self.at.derive(Op::Join { how, keys, condition, max_rows }, &[&self.left, &self.right])
    }

    fn flipped(&self) -> Pairing<'a> {
        let keys = self.keys.iter().map(|[left, right]| [right.clone(), left.clone()]).collect();
        Pairing { left: self.right.clone(), right: self.left.clone(), keys, ..self.clone() }
    }

    /// Whether a left row has at most one match.
    pub fn is_lookup(&self) -> Result<bool> {
        let keys = take_keys(&mut self.conditions(), &self.right);
        let mut names = Names::of(&[&self.right]);
        let (right, keys) = extend(self.at, &self.right, keys.iter().map(|it| &it[1]), &mut names)?;
        Ok(right.schema.is_unique(&strs(&keys)))
    }

    /// `table` with the columns of both sides, which are null where it lacks them.
    fn padded(&self, table: &Table) -> Result<Table> {
        let both = side_by_side(self.at, [&self.left, &self.right]).columns.0.into_iter();
        let columns = both.map(|(name, ty)| match has(table, &name) {
            true => (name.clone(), Expr::Column(name)),
            false => (name, Expr::Literal(Literal::Null(ty))),
        });
        project(self.at, table, columns.collect())
    }

    pub fn union(&self, parts: &[Table]) -> Result<Table> {
        self.at.derive(Op::Union, &parts.iter().collect::<Vec<_>>())
    }

    /// The rows of a left join: the pairs, and the left rows that are in none.
    pub fn left_parts(&self) -> Result<Vec<Table>> {
        Ok(vec![self.join(JoinKind::Inner)?, self.padded(&self.test(true)?)?])
    }

    fn full_parts(&self) -> Result<Vec<Table>> {
        let flipped = self.flipped();
        let turns = !self.is_lookup()? && flipped.is_lookup()?;
        let (first, second) = if turns { (&flipped, self) } else { (self, &flipped) };
        let mut parts = match self.max_rows {
            Some(_) => first.left_parts()?,
            None => vec![first.join(JoinKind::Left)?],
        };
        parts.push(second.test(true)?);
        parts.iter().map(|part| self.padded(part)).collect()
    }

    /// The left rows that have a match, or those that have none.
    fn test(&self, is_anti: bool) -> Result<Table> {
        let (left, matches) = match self.matches_by_key()? {
            Some(matches) => (self.left.clone(), matches),
            None => self.matches_by_row()?,
        };
        self.keep(&left, matches, is_anti)
    }

    fn keep(&self, left: &Table, (right, conditions): Matches, is_anti: bool) -> Result<Table> {
        let at = self.at;
        let kept = if is_anti {
            let (right, mark) = extend(at, &right, [&TRUE], &mut Names::of(&[left, &right]))?;
            let marked = Pairing::on(at, left, &right, conditions).join(JoinKind::Left)?;
            filter(at, &marked, vec![Function::IsNull.of([Expr::column(&mark[0])])])?
        } else {
            Pairing::on(at, left, &right, conditions).join(JoinKind::Inner)?
        };
        let columns = self.left.schema.names().map(|name| (name.into(), Expr::column(name)));
        project(at, &kept, columns.collect())
    }

    /// The right side with one row for each key. One further comparison needs only the least and the
    /// greatest value of each key.
    fn matches_by_key(&self) -> Result<Option<Matches>> {
        let (at, mut rest) = (self.at, self.conditions());
        let mut names = Names::of(&[&self.left, &self.right]);
        let own = rest.extract_if(.., |it| is_within(it, &self.right)).collect();
        let mut conditions: Vec<Expr> = rest.extract_if(.., |it| !reads(it, &self.right)).collect();
        let pairs = take_keys(&mut rest, &self.right);
        let right = filter(at, &self.right, own)?;
        let (right, keys) = extend(at, &right, pairs.iter().map(|it| &it[1]), &mut names)?;
        let equal =
            |([own, _], key): ([Expr; 2], &String)| Function::Equal.of([own, Expr::column(key)]);
        conditions.extend(pairs.into_iter().zip(&keys).map(equal));

        let compared = rest.first().and_then(|it| comparison(it, &right));
        let can_group = rest.is_empty() || (rest.len() == 1 && compared.is_some());
        if !can_group || right.schema.is_surely_unique(&strs(&keys)) {
            return Ok(right
                .schema
                .is_unique(&strs(&keys))
                .then(|| (right, [conditions, rest].concat())));
        }
        let mut extremes = Vec::new();
        if let Some((function, [x, y])) = compared {
            // The extremes are those of the order that it is compared in.
            let common = x.ty(&self.left.schema)?.unify(&y.ty(&right.schema)?)?;
            let y = cast(y, &common, &right.schema)?;
            let needed: &[Aggregation] = match function {
                Function::Less | Function::LessEqual => &[Aggregation::Max],
                Function::Greater | Function::GreaterEqual => &[Aggregation::Min],
                _ => &[Aggregation::Min, Aggregation::Max],
            };
            extremes.extend(needed.iter().map(|it| (names.fresh("extreme"), it.of(y.clone()))));
            let each = extremes.iter().map(|it| function.of([x.clone(), Expr::column(&it.0)]));
            conditions.push(Function::Or.of(each));
        }
        Ok(Some((groups(at, &right, &keys, extremes, &mut names)?, conditions)))
    }

    /// The left side with columns that tell its rows apart, and their values in the pairs that match.
    fn matches_by_row(&self) -> Result<(Table, Matches)> {
        let (at, mut names) = (self.at, Names::of(&[&self.left, &self.right]));
        let pairs = take_keys(&mut self.conditions(), &self.right);
        let (mut left, mut ids) =
            extend(at, &self.left, pairs.iter().map(|it| &it[0]), &mut names)?;
        if !left.schema.is_surely_unique(&strs(&ids)) {
            ids = vec![names.fresh("row")];
            let columns =
                Named(vec![(ids[0].clone(), window(Windowing::RowNumber, None, Extent::Peers))]);
            left = at.derive(Op::Over { by: vec![], order: vec![], columns }, &[&left])?;
        }
        let matched = Pairing { left: left.clone(), ..self.clone() }.join(JoinKind::Inner)?;
        let copies: Vec<_> = ids.iter().map(|id| (names.fresh(id), Expr::column(id))).collect();
        let equal =
            |(copy, id): &(String, Expr)| Function::Equal.of([id.clone(), Expr::column(copy)]);
        let (by, conditions): (Vec<String>, _) =
            copies.iter().map(|it| (it.0.clone(), equal(it))).unzip();
        let matched = groups(at, &project(at, &matched, copies)?, &by, vec![], &mut names)?;
        Ok((left, (matched, conditions)))
    }
}

pub(super) fn window(function: Windowing, of: Option<Expr>, frame: Extent) -> Window {
    Window { function, of, offset: None, frame, q: None, ddof: None }
}

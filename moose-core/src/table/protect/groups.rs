//! Counts the protected rows behind each group and aggregate, and suppresses those with too few.

use std::sync::Arc;

use super::policy::Allowance;
use super::trace::{Source, Traced, all_of, copies};
use super::value::{Branch, Form, Term, Value, Values, include, is_known};
use super::{Names, Protector};
use crate::table::{Aggregate, Aggregation, ColumnType, Expr, Function, Literal, Named, Query};
use crate::{Op, Result};

/// The quantiles that need no allowance.
const QUARTILES: std::ops::RangeInclusive<f64> = 0.25..=0.75;

fn null(ty: ColumnType) -> Expr {
    Expr::Literal(Literal::Null(ty))
}

fn at_least(x: &Expr, least: i64) -> Expr {
    Function::GreaterEqual.of([x.clone(), Expr::int(least)])
}

/// The keys and the aggregates of a `group_by` or a `distinct`.
fn grouping(query: &Query) -> (Vec<String>, Vec<(String, Aggregate)>) {
    match &query.op {
        Op::GroupBy { by, aggregates } => (by.clone(), aggregates.0.clone()),
        _ => (query.schema.names().map(String::from).collect(), vec![]),
    }
}

/// One aggregate, with what is known of the values that it reads.
struct Summary<'a> {
    aggregate: &'a Aggregate,
    value: Value,
}

impl Summary<'_> {
    /// Whether it is the first or last position of a group, by which front ends keep an order.
    fn is_order(&self) -> bool {
        self.value.is_order
            && matches!(self.aggregate.function, Aggregation::Min | Aggregation::Max)
    }

    /// The condition that a row has a value.
    fn known(&self) -> Vec<Expr> {
        self.aggregate.of.iter().map(is_known).collect()
    }

    /// Fails unless the owner of `source` allows all in it that could single out a row.
    fn check(&self, Source { policy, repeats, .. }: &Source) -> Result<()> {
        use Aggregation::*;
        let (Aggregate { function, q, .. }, value) = (self.aggregate, &self.value);
        let is_ranked = matches!(function, Median | Quantile);
        let is_extreme = q.is_some_and(|q| !QUARTILES.contains(&q));
        // A variance multiplies the parts of a sum together.
        let owners = value.owners();
        let is_crossed =
            matches!(function, Var | Std) && value.form >= Form::Sum && owners.len() > 1;
        let is_weighted = value.weighted.contains(&policy.owner)
            || (is_crossed && owners.contains(&policy.owner))
            || (is_ranked && *repeats && value.tables.contains(&(policy.owner, policy.load)));
        let needs = [
            (Allowance::Min, *function == Min),
            (Allowance::Max, *function == Max),
            (Allowance::Quantile, is_ranked && (is_extreme || value.is_padded)),
            (Allowance::Weights, is_weighted),
        ];
        let needs = needs.into_iter().filter(|need| need.1).map(|need| need.0);
        needs.chain(value.needs.iter().copied()).try_for_each(|it| policy.require(it))
    }

    /// The value of its result, where `any` says whether a group has a row that meets some conditions.
    fn result(&self, mut any: impl FnMut(&[Expr]) -> Expr) -> Value {
        use Aggregation::*;
        let (function, mut value) = (self.aggregate.function, self.value.clone());
        // A count is zero, and not null, where there are no values.
        let is_count = matches!(function, Count | CountDistinct) && self.aggregate.of.is_some();
        for term in value.terms.iter_mut().filter(|term| is_count || !term.when.is_empty()) {
            term.when = vec![any(&[self.known(), term.when.clone()].concat())];
        }
        value.needs.extend(self.is_order().then_some(Allowance::Window));
        Value {
            degree: value.degree.max(1) * if function == Var { 2 } else { 1 },
            is_skewed: value.is_skewed || !matches!(function, Count | Sum),
            is_order: self.is_order(),
            literal: None,
            labels: vec![],
            ..value
        }
    }
}

/// The aggregates of a `group_by`, to which counts are added.
struct Counts<'a> {
    table: &'a Traced,
    names: &'a mut Names,
    aggregates: Vec<(String, Aggregate)>,
}

impl Counts<'_> {
    /// An aggregate of `x`, an int, in the rows that meet all of `when`.
    fn add(&mut self, function: Aggregation, x: Option<Expr>, when: &[Expr]) -> Expr {
        let of = match (all_of(when), x) {
            (None, x) => x,
            (Some(Expr::Call(Function::Not, it)), None)
                if matches!(it[0], Expr::Call(Function::IsNull, _)) =>
            {
                Some(it[0].arguments()[0].clone())
            }
            (Some(condition), x) => {
                Some(Function::If.of([condition, x.unwrap_or(Expr::int(1)), null(ColumnType::Int)]))
            }
        };
        let aggregate = function.of(of);
        let at = self.aggregates.iter().position(|it| it.1 == aggregate).unwrap_or_else(|| {
            self.aggregates.push((self.names.fresh("count"), aggregate));
            self.aggregates.len() - 1
        });
        Expr::column(&self.aggregates[at].0)
    }

    /// The rows that meet `when` and have different rows of `source` behind them.
    fn distinct(&mut self, source: &Source, when: &[Expr]) -> Expr {
        let function =
            if source.shares_ids() { Aggregation::CountDistinct } else { Aggregation::Count };
        let id = (source.shares_ids() || source.has_gaps).then(|| Expr::column(&source.id));
        self.add(function, id, when)
    }

    /// No more than the distinct rows of `source` behind the rows that meet `when`, and behind `summary`.
    fn rows(&mut self, source: &Source, when: &[Expr], summary: Option<&Summary>) -> Expr {
        use Aggregation::*;
        use Function::*;
        let of_source = |cap: &&(String, Expr)| cap.0 == source.id;
        let own = summary.iter().flat_map(|it| &it.value.caps).filter(of_source);
        let mut caps = Vec::new();
        for cap in self.table.caps.iter().filter(of_source).chain(own.clone()) {
            include(&mut caps, std::slice::from_ref(&cap.1));
        }
        let weight = match caps.len() {
            0 => return self.distinct(source, when),
            1 => caps.remove(0),
            _ => Least.of(caps),
        };
        let mut when = when.to_vec();
        when.extend(source.has_gaps.then(|| is_known(&Expr::column(&source.id))));
        let is_skewed = own.count() > 0
            && summary.is_some_and(|it| {
                it.value.is_skewed || !matches!(it.aggregate.function, Count | Sum | Mean)
            });
        if !source.shares_ids() && !is_skewed {
            return Coalesce.of([self.add(Sum, Some(weight), &when), Expr::int(0)]);
        }
        // Earlier groups then count as one row each, unless all of them could have been released.
        let least = source.policy.min_group;
        let with = |condition: Expr| [when.clone(), vec![condition]].concat();
        let groups = self.distinct(source, &with(at_least(&weight, 1)));
        let small = self.add(Count, None, &with(Less.of([weight, Expr::int(least)])));
        let are_large = And.of([at_least(&groups, 1), Equal.of([small, Expr::int(0)])]);
        If.of([are_large, Greatest.of([groups.clone(), Expr::int(least)]), groups])
    }

    /// For each term of `summary` that `source` can stand behind, its rows and its branches.
    fn terms(&mut self, source: &Source, summary: &Summary) -> Vec<(Expr, Vec<Branch>)> {
        let terms = summary.value.terms.iter().filter(|term| !term.when.is_empty());
        let mut terms: Vec<Term> =
            terms.filter(|it| Branch::can_meet(&it.branches, &source.branches)).cloned().collect();
        // Any other term implies this one, unless a label excuses that term.
        if terms.iter().all(|term| !term.branches.is_empty()) {
            terms.push(Term::default());
        }
        let count = |Term { when, branches }: Term| {
            let mut all = summary.known();
            include(&mut all, &when);
            (self.rows(source, &all, Some(summary)), branches)
        };
        terms.into_iter().map(count).collect()
    }
}

impl Protector<'_> {
    fn summaries<'a>(
        &self,
        query: &Query,
        table: &mut Traced,
        by: &[String],
        aggregates: &'a [(String, Aggregate)],
    ) -> Result<Vec<Summary<'a>>> {
        table.select_by(by.iter().map(String::as_str));
        let scope = self.scope(query, table);
        let summary = |(name, aggregate): &'a (String, Aggregate)| {
            let of = aggregate.of.as_ref().map(|of| scope.value(of)).transpose()?;
            let mut value = of.unwrap_or_else(Value::constant);
            // A count reads no magnitudes, and a plain one reads only which cells are null.
            if let Aggregation::Count | Aggregation::CountDistinct = aggregate.function {
                let is_plain = aggregate.function == Aggregation::Count;
                let terms = if is_plain { vec![Term::default()] } else { value.terms };
                value.needs.retain(|&need| need == Allowance::Window);
                let Value { needs, caps, form, .. } = value;
                value = Value { terms, needs, caps, form, ..Value::default() };
            }
            let summary = Summary { aggregate, value };
            for source in table.sources.iter().filter(|_| !summary.is_order()) {
                summary.check(source).map_err(|it| it.within(format_args!("column {name:?}")))?;
            }
            Ok(summary)
        };
        aggregates.iter().map(summary).collect()
    }

    /// `query`, which groups `table`, with nothing left of groups and aggregates of too few rows.
    pub(super) fn suppress(&mut self, query: &Arc<Query>, mut table: Traced) -> Result<Arc<Query>> {
        let (by, aggregates) = grouping(query);
        let summaries = self.summaries(query, &mut table, &by, &aggregates)?;
        if by.iter().any(|key| table.values[key].needs.contains(&Allowance::Window)) {
            table.require(Allowance::Window)?;
        }
        // A group whose key is another branch's label owes nothing to this branch.
        let is_enough = |source: &Source, (rows, branches): (Expr, Vec<Branch>)| {
            let mut ways = vec![at_least(&rows, source.policy.min_group)];
            for key in &by {
                let labels = table.values[key].labels.iter();
                let own =
                    labels.filter(|it| source.branches.contains(&it.0) || branches.contains(&it.0));
                let is_other = |label: &Literal| {
                    Function::NotEqual.of([Expr::column(key), Expr::Literal(label.clone())])
                };
                ways.extend(own.map(|it| is_other(&it.1)));
            }
            if ways.len() == 1 { ways.remove(0) } else { Function::Or.of(ways) }
        };
        let is_hidden = |summary: &Summary| {
            summary.is_order() && table.sources.iter().any(|it| summary.check(it).is_err())
        };
        let computed = aggregates.iter().zip(&summaries).filter(|(_, it)| !is_hidden(it));
        let computed = computed.map(|(aggregate, _)| aggregate.clone()).collect();
        let mut counts = Counts { table: &table, names: &mut self.names, aggregates: computed };
        let mut kept = Vec::new();
        for source in table.sources.iter().filter(|_| !by.is_empty()) {
            include(&mut kept, &[is_enough(source, (counts.rows(source, &[], None), vec![]))]);
        }
        let mut columns = copies(by.iter().map(String::as_str));
        for ((name, _), summary) in aggregates.iter().zip(&summaries) {
            let nothing = null(query.schema.column(name)?.clone());
            if is_hidden(summary) {
                columns.push((name.clone(), nothing));
                continue;
            }
            let mut tests = Vec::new();
            for source in &table.sources {
                let terms = counts.terms(source, summary).into_iter();
                include(&mut tests, &Vec::from_iter(terms.map(|term| is_enough(source, term))));
            }
            tests.retain(|test| !kept.contains(test));
            let shown = |test| Function::If.of([test, Expr::column(name), nothing]);
            columns.push((name.clone(), all_of(&tests).map_or(Expr::column(name), shown)));
        }
        let op = Op::GroupBy { by: by.clone(), aggregates: Named(counts.aggregates) };
        let mut groups = query.derive(op, &[&table.query])?;
        if let Some(condition) = all_of(&kept) {
            groups = query.derive(Op::Filter { condition }, &[&groups])?;
        }
        query.derive(Op::Project { columns: Named(columns) }, &[&groups])
    }

    /// `query`, which groups `table` and is aggregated again. No group is dropped, and each keeps count. If it
    /// only drops copies, those no longer count, unless it `is_for_test` of a semi join.
    pub(super) fn roll_up(
        &mut self,
        query: &Arc<Query>,
        mut table: Traced,
        is_for_test: bool,
    ) -> Result<Traced> {
        let (by, mut aggregates) = grouping(query);
        let own = aggregates.clone();
        let summaries = self.summaries(query, &mut table, &by, &own)?;
        let mut counts = Counts { table: &table, names: &mut self.names, aggregates: vec![] };
        let mut any = |when: &[Expr]| at_least(&counts.add(Aggregation::Count, None, when), 1);
        let mut values = Values::new();
        for key in &by {
            let mut value = Value { caps: vec![], ..table.values[key].clone() };
            let conditional = value.terms.iter_mut().filter(|term| !term.when.is_empty());
            conditional.for_each(|term| term.when = vec![any(&term.when)]);
            values.insert(key.clone(), value);
        }
        let results: Vec<Value> = summaries.iter().map(|it| it.result(&mut any)).collect();
        for (((name, _), summary), mut value) in own.iter().zip(&summaries).zip(results) {
            value.caps.clear();
            for source in &table.sources {
                // A group that adds nothing to an aggregate is still one row that agrees with a test of it.
                let cap =
                    |(rows, _)| (source.id.clone(), Function::Greatest.of([rows, Expr::int(1)]));
                let caps = match summary.is_order() {
                    true => vec![(source.id.clone(), Expr::int(1))],
                    false => counts.terms(source, summary).into_iter().map(cap).collect(),
                };
                include(&mut value.caps, &caps);
            }
            values.insert(name.clone(), value);
        }
        let (mut caps, drops_copies) =
            (Vec::new(), !is_for_test && summaries.iter().all(Summary::is_order));
        for source in &table.sources {
            let rows = counts.rows(source, &[], None);
            let rows = if drops_copies { Function::Least.of([rows, Expr::int(1)]) } else { rows };
            caps.push((source.id.clone(), rows));
            aggregates.push((source.id.clone(), Aggregation::Min.of(Expr::column(&source.id))));
        }
        aggregates.append(&mut counts.aggregates);
        let query = match aggregates.len() == own.len() && query.op != Op::Distinct {
            true => self.rebuilt(query, vec![table.query])?,
            false => {
                query.derive(Op::GroupBy { by, aggregates: Named(aggregates) }, &[&table.query])?
            }
        };
        Ok(Traced { query, sources: table.sources, values, caps })
    }
}

//! A table as an SQL query.
//!
//! Ops are merged into one `SELECT` for as long as SQL's order of clauses allows. Then that becomes a
//! named step of a `WITH`, as does a table that is read twice or that leaves its placement. Columns that
//! nothing reads are left out.

mod select;
mod words;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use select::{Key, Select, conditions, keys};
use words::{Binding, Sql, Writer};

use super::Detail;
use crate::table::{Expr, JoinKind, Query, Schema, SortKey};
use crate::{Graph, NodeId, Op};

/// The longest expression that is written out more than once, in bytes.
const LONGEST_REPEATED: usize = 100;
/// The characters of a line that an abridged page shows. It shows every line, since any may be a join.
const LONGEST_LINE: usize = 600;

/// The query that gives the rows of `query`, in the order that it asks for.
pub(super) fn sql(graph: &Graph, query: &Arc<Query>, detail: Detail) -> String {
    let (uses, steps, shared) = (uses(query), Vec::new(), HashMap::new());
    let mut statement = Statement { graph, detail, uses, steps, shared, last_name: 0 };
    let (mut lines, select) = (Vec::new(), statement.select(query));
    for (index, (heading, body)) in statement.steps.into_iter().enumerate() {
        lines.push(format!("{} {heading}", if index == 0 { "WITH" } else { ")," }));
        lines.extend(body.iter().map(|line| format!("  {line}")));
    }
    lines.extend((!lines.is_empty()).then(|| ")".into()));
    lines.extend(select.lines(detail));
    let lines = lines.into_iter().map(|line| detail.cut(line, LONGEST_LINE));
    Vec::from_iter(lines).join("\n")
}

/// How the later ops use a table.
#[derive(Default)]
struct Use {
    readers: usize,
    columns: BTreeSet<String>,
}

/// The columns of its inputs that `query` reads to give those that are `wanted`, with repeats.
fn reads<'a>(query: &'a Query, wanted: &'a BTreeSet<String>) -> Vec<&'a str> {
    let passed = wanted.iter().map(String::as_str);
    let sorted = |keys: &'a [SortKey]| keys.iter().map(|key| key.column.as_str());
    match &query.op {
        Op::Project { columns } => {
            let kept = columns.0.iter().filter(|it| wanted.contains(&it.0));
            kept.flat_map(|it| it.1.columns()).collect()
        }
        Op::GroupBy { by, aggregates } => {
            let kept = aggregates.0.iter().filter(|it| wanted.contains(&it.0));
            let values = kept.flat_map(|it| &it.1.of).flat_map(Expr::columns);
            by.iter().chain(by).map(String::as_str).chain(values).collect()
        }
        Op::PrivateGroupBy { by, .. } => {
            let values = query.op.expressions().into_iter().flat_map(Expr::columns);
            by.iter().chain(by).map(String::as_str).chain(values).collect()
        }
        Op::Over { by, order, columns } if columns.names().any(|name| wanted.contains(name)) => {
            let kept = columns.0.iter().filter(|it| wanted.contains(&it.0));
            let values = kept.flat_map(|it| &it.1.of).flat_map(Expr::columns);
            passed.chain(by.iter().map(String::as_str)).chain(sorted(order)).chain(values).collect()
        }
        Op::Join { keys, condition, .. } => {
            let keys = keys.iter().flatten().map(String::as_str);
            passed.chain(keys).chain(condition.iter().flat_map(Expr::columns)).collect()
        }
        Op::Filter { condition } => passed.chain(condition.columns()).collect(),
        Op::OrderBy { by, .. } => passed.chain(sorted(by)).collect(),
        Op::Unique { by } => passed.chain(by.iter().map(String::as_str)).collect(),
        Op::Distinct => query.schema.names().collect(),
        _ => passed.collect(),
    }
}

fn uses(root: &Arc<Query>) -> HashMap<*const Query, Use> {
    fn visit<'a>(
        query: &'a Query,
        uses: &mut HashMap<*const Query, Use>,
        all: &mut Vec<&'a Query>,
    ) {
        let own = uses.entry(query).or_default();
        own.readers += 1;
        if own.readers == 1 {
            query.tables.iter().for_each(|table| visit(table, uses, all));
            all.push(query);
        }
    }
    let (mut uses, mut all) = (HashMap::new(), Vec::new());
    visit(root, &mut uses, &mut all);
    uses.entry(Arc::as_ptr(root))
        .or_default()
        .columns
        .extend(root.schema.names().map(String::from));
    for query in all.into_iter().rev() {
        let wanted = uses[&std::ptr::from_ref(query)].columns.clone();
        let read: BTreeSet<&str> = reads(query, &wanted).into_iter().collect();
        for table in &query.tables {
            let own = table.schema.names().filter(|name| read.contains(name));
            uses.entry(Arc::as_ptr(table)).or_default().columns.extend(own.map(String::from));
        }
    }
    uses
}

struct Statement<'a> {
    graph: &'a Graph,
    detail: Detail,
    uses: HashMap<*const Query, Use>,
    /// The heading and the lines of each step of the `WITH`.
    steps: Vec<(String, Vec<String>)>,
    /// The tables that are read more than once.
    shared: HashMap<*const Query, Select>,
    last_name: usize,
}

impl Statement<'_> {
    fn name(&self, node: NodeId) -> String {
        self.detail.identifier(self.graph.nodes()[node].name.as_deref().unwrap_or_default())
    }

    /// Adds a step, and gives its name.
    fn step(&mut self, lines: Vec<String>, note: &str) -> String {
        let name = loop {
            self.last_name += 1;
            let name = format!("t{}", self.last_name);
            let is_taken = |node: &crate::Node| {
                node.name.as_ref().is_some_and(|it| it.eq_ignore_ascii_case(&name))
            };
            if !self.graph.nodes().iter().any(is_taken) {
                break name;
            }
        };
        self.steps.push((format!("{name} AS ({note}"), lines));
        name
    }

    /// Makes a step of `select`, and reads that in the same order.
    fn close(&mut self, mut select: Select, note: &str) -> Select {
        let (count, mut keys) = (select.columns.len(), Vec::new());
        for (key, words) in &select.order {
            let at =
                select.columns.iter().position(|it| it.1.text == key.text).unwrap_or_else(|| {
                    let mut name = "_order".to_string();
                    while select.columns.iter().any(|column| column.0 == name) {
                        name.push('_');
                    }
                    select.columns.push((name, key.clone()));
                    select.columns.len() - 1
                });
            keys.push((at, words.clone()));
        }
        select.order.retain(|_| !select.limits.is_empty());
        let name = self.step(select.lines(self.detail), note);
        let mut outer = Select::of(&name, select.columns.into_iter().map(|it| it.0), self.detail);
        outer.order =
            keys.into_iter().map(|(at, words)| (outer.columns[at].1.clone(), words)).collect();
        outer.columns.truncate(count);
        outer
    }

    fn close_unless(&mut self, can_go_on: bool, select: Select) -> Select {
        if can_go_on { select } else { self.close(select, "") }
    }

    /// The same for an op that keeps no order.
    fn unordered(&mut self, can_go_on: bool, mut select: Select) -> Select {
        select.order.retain(|_| !select.limits.is_empty());
        Select { order: vec![], ..self.close_unless(can_go_on, select) }
    }

    /// The input of `query` at `position`, with no long expression that `query` would repeat.
    fn input(&mut self, query: &Query, position: usize) -> Select {
        let table = &query.tables[position];
        let (key, mut select) = (Arc::as_ptr(table), self.select(table));
        let is_read = |select: &Select| {
            select.has_plain_rows()
                && select.filters.is_empty()
                && select.tables.len() == 1
                && select.has_plain_columns()
        };
        // A host's own ops are only as sure as that host is honest, so a reader should see where they end.
        let leaves_host = table.on != query.on && table.on < self.graph.hosts().len();
        if (self.uses[&key].readers > 1 || leaves_host) && !is_read(&select) {
            let on = self.detail.word(self.graph.name(table.on), ".-");
            let note = format!("   -- {}, on {on}", self.name(table.node));
            select = self.close(select, if leaves_host { &note } else { "" });
        }
        if self.uses[&key].readers > 1 {
            self.shared.insert(key, select.clone());
        }
        let read = reads(query, &self.uses[&std::ptr::from_ref(query)].columns);
        let is_repeated = |(name, sql): &(String, Sql)| {
            sql.text.len() > LONGEST_REPEATED && read.iter().filter(|&it| it == name).count() > 1
        };
        let can_go_on = !select.columns.iter().any(is_repeated);
        self.close_unless(can_go_on, select)
    }

    fn writer<'b>(&self, query: &Query, schema: &'b Schema, select: &'b Select) -> Writer<'b> {
        let tensors = query.tensors.iter().map(|&tensor| format!("${}", self.name(tensor)));
        let inputs = query.tables.iter().map(|_| String::new()).chain(tensors).collect();
        Writer { detail: self.detail, schema, columns: &select.columns, inputs }
    }

    fn select(&mut self, query: &Arc<Query>) -> Select {
        if let Some(select) = self.shared.get(&Arc::as_ptr(query)) {
            return select.clone();
        }
        let wanted = self.uses[&Arc::as_ptr(query)].columns.clone();
        let mut select = match &query.op {
            Op::LoadTable { .. } | Op::MakeTable { .. } => self.origin(query),
            Op::Join { .. } => self.join(query),
            Op::Union => self.union(query, &wanted),
            _ => self.of_one_table(query, &wanted),
        };
        let is_wanted = |column: &(String, Sql)| wanted.contains(&column.0);
        select =
            self.close_unless(!select.is_distinct || select.columns.iter().all(is_wanted), select);
        select.columns.retain(is_wanted);
        select
    }

    fn origin(&mut self, query: &Query) -> Select {
        let names = query.schema.names().map(String::from);
        if let Op::LoadTable { contributor, position, .. } = &query.op {
            let name = self.name(query.node);
            let mut select = Select::of(&name, names, self.detail);
            for (added, meaning) in [(contributor, "contributor"), (position, "rowid")] {
                if let Some(column) =
                    select.columns.iter_mut().find(|it| Some(&it.0) == added.as_ref())
                {
                    column.1 = Sql::column(format!("{name}.{meaning}"));
                }
            }
            return select;
        }
        let mut vectors =
            query.tensors.iter().map(|&tensor| format!("unnest(${})", self.name(tensor)));
        let columns = query.schema.columns.0.iter().zip(&mut vectors);
        let column = |((name, ty), vector): (&(String, _), String)| {
            (name.clone(), Sql::call(self.detail.cast(&vector, ty)))
        };
        let columns = columns.map(column).collect();
        Select { columns, filters: vectors.map(Sql::call).collect(), ..Select::default() }
    }

    fn of_one_table(&mut self, query: &Query, wanted: &BTreeSet<String>) -> Select {
        let (select, schema) = (self.input(query, 0), &query.tables[0].schema);
        let is_constant =
            |name: &String| select.columns.iter().any(|it| it.0 == *name && it.1.is_constant);
        let mut select = match &query.op {
            Op::Filter { .. } => self.close_unless(select.takes_filter(), select),
            Op::Project { .. } => {
                self.close_unless(!select.is_distinct && !select.from.is_empty(), select)
            }
            Op::OrderBy { by, .. } => {
                let can_go_on =
                    select.limits.is_empty() && !by.iter().any(|key| is_constant(&key.column));
                self.close_unless(can_go_on, select)
            }
            Op::GroupBy { by, .. } | Op::PrivateGroupBy { by, .. } => {
                self.unordered(select.has_plain_rows() && !by.iter().any(is_constant), select)
            }
            Op::Over { columns, .. } if !columns.names().any(|name| wanted.contains(name)) => {
                self.unordered(select.limits.is_empty(), select)
            }
            Op::Over { .. } => self.unordered(select.has_plain_rows(), select),
            Op::Distinct => self.unordered(select.limits.is_empty(), select),
            _ => select,
        };
        let input = select.clone();
        let writer = self.writer(query, schema, &input);
        let sort_keys = |by: &[SortKey]| -> Vec<Key> {
            let key = |key: &SortKey| {
                let words = [(key.descending, " DESC"), (key.nulls_first, " NULLS FIRST")];
                (
                    writer.column(&key.column),
                    words.iter().filter(|it| it.0).map(|it| it.1).collect(),
                )
            };
            by.iter().map(key).collect()
        };
        match &query.op {
            Op::Filter { condition } => {
                let list =
                    if select.groups.is_some() { &mut select.having } else { &mut select.filters };
                list.extend(condition.conjuncts().into_iter().map(|it| writer.expr(it)));
            }
            Op::Project { columns } => {
                let kept = columns.0.iter().filter(|it| wanted.contains(&it.0));
                select.columns =
                    kept.map(|(name, expr)| (name.clone(), writer.expr(expr))).collect();
            }
            Op::OrderBy { by, limit, offset } => {
                if !by.is_empty() {
                    select.order = sort_keys(by);
                }
                select.limits.extend(limit.map(|limit| format!("LIMIT {limit}")));
                select.limits.extend((*offset > 0).then(|| format!("OFFSET {offset}")));
            }
            Op::GroupBy { by, aggregates } => {
                select.columns =
                    by.iter().map(|name| (name.clone(), writer.column(name))).collect();
                let mut groups: Vec<String> =
                    select.columns.iter().map(|it| it.1.text.clone()).collect();
                let kept = aggregates.0.iter().filter(|it| wanted.contains(&it.0));
                select
                    .columns
                    .extend(kept.map(|it| (it.0.clone(), Sql::call(writer.aggregate(&it.1)))));
                groups.extend(select.columns.is_empty().then(|| "()".into()));
                select.groups = Some(groups);
            }
            Op::Over { by, order, columns } => {
                let by = by.iter().map(|name| writer.column(name).text).collect();
                let clauses = [("PARTITION BY", by), ("ORDER BY", keys(&sort_keys(order)))];
                let clauses = clauses.iter().filter(|it| !it.1.is_empty());
                let clauses: Vec<_> =
                    clauses.map(|it| format!("{} {}", it.0, it.1.join(", "))).collect();
                for (name, window) in columns.0.iter().filter(|it| wanted.contains(&it.0)) {
                    select.columns.push((name.clone(), Sql::call(writer.window(window, &clauses))));
                    select.has_windows = true;
                }
            }
            // It is a step of its own, so that no later clause reads as if it came before the noise.
            Op::PrivateGroupBy { by, aggregates, .. } => {
                select.columns =
                    by.iter().map(|name| (name.clone(), writer.column(name))).collect();
                select.groups = Some(select.columns.iter().map(|it| it.1.text.clone()).collect());
                let noisy = |it: &crate::table::PrivateAggregate| {
                    Sql::call(format!("noisy_{}", writer.aggregate(&it.exact())))
                };
                select.columns.extend(aggregates.0.iter().map(|it| (it.0.clone(), noisy(&it.1))));
                let note = format!("   -- {}, under Differential privacy", self.name(query.node));
                return self.close(select, &note);
            }
            Op::Distinct => select.is_distinct = true,
            _ => {}
        }
        select
    }

    fn join(&mut self, query: &Query) -> Select {
        let Op::Join { how, keys, condition, max_rows } = &query.op else {
            return Select::default();
        };
        let can_lack_rows = |it: &Select| {
            it.has_plain_columns() && (*how != JoinKind::Full || it.filters.is_empty())
        };
        let left = self.input(query, 0);
        let can_go_on = left.has_plain_rows() && (*how != JoinKind::Full || can_lack_rows(&left));
        let mut left = self.unordered(can_go_on, left);
        let right = self.input(query, 1);
        let can_go_on = right.has_plain_rows()
            && matches!(&right.tables[..], [table] if !left.tables.contains(table))
            && (!matches!(how, JoinKind::Left | JoinKind::Full) || can_lack_rows(&right));
        let mut right = self.unordered(can_go_on, right);
        // A semi join gives no columns of its right table, but its condition reads them.
        let mut schema = query.tables[0].schema.clone();
        schema.columns.0.extend(query.tables[1].schema.columns.0.iter().cloned());
        left.columns.append(&mut right.columns);
        let writer = self.writer(query, &schema, &left);
        let equal = |pair: &[String; 2]| {
            let [a, b] =
                pair.each_ref().map(|name| writer.column(name).within(Binding::Comparison));
            Sql { binding: Binding::Comparison, ..Sql::call(format!("{a} = {b}")) }
        };
        let others = condition.iter().flat_map(Expr::conjuncts).map(|it| writer.expr(it));
        let mut on: Vec<Sql> = keys.iter().map(equal).chain(others).chain(right.filters).collect();
        on.extend(on.is_empty().then(|| Sql::call("true".into())));
        let kind = match how {
            JoinKind::Inner => String::new(),
            other => format!("{other:?} ").to_uppercase(),
        };
        let note = max_rows.map(|rows| format!(" /* max_rows={rows} */")).unwrap_or_default();
        left.from.extend(conditions(&format!("{kind}JOIN {}{note} ON", right.tables[0]), &on));
        left.tables.append(&mut right.tables);
        left
    }

    fn union(&mut self, query: &Query, wanted: &BTreeSet<String>) -> Select {
        let mut lines = Vec::new();
        for position in 0..query.tables.len() {
            let select = self.input(query, position);
            let mut select =
                self.unordered(select.limits.is_empty() && !select.is_distinct, select);
            select.columns.retain(|column| wanted.contains(&column.0));
            lines.extend((position > 0).then(|| "UNION ALL".into()));
            lines.extend(select.lines(self.detail));
        }
        let names = query.schema.names().filter(|&name| wanted.contains(name));
        Select::of(&self.step(lines, ""), names.map(String::from), self.detail)
    }
}

//! Follows the rows of protected tables to the aggregate that summarises them.
//!
//! Each op is rebuilt with further columns, which say whose rows stand behind each of its own. The
//! optimiser drops those that no count comes to read.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::policy::{Allowance, Policy, owner_of};
use super::value::{Branch, Cap, Form, Scope, Value, Values, include};
use super::{Exempt, Protector};
use crate::table::{
    ColumnType, Expr, Extent, Function, JoinKind, Literal, Named, Query, Window, Windowing,
};
use crate::{Op, Result};

/// The most uses of protected tables that one aggregate may rest on. Each costs counts.
const MOST_SOURCES: usize = 256;

/// One use of a protected table. A table that is joined to itself has two, and each must have enough rows.
#[derive(Clone)]
pub struct Source {
    /// The table's terms.
    pub policy: Arc<Policy>,
    /// A column that differs only between different rows of the table, and is null where there is none.
    pub id: String,
    /// Whether a row of the table can stand behind several.
    pub repeats: bool,
    /// Whether `id` is that of a contributor, and so the same in many rows.
    pub is_pooled: bool,
    /// Whether `id` can be null.
    pub has_gaps: bool,
    /// The branches of unions that its rows are in.
    pub branches: Vec<Branch>,
}

impl Source {
    /// One whose rows each stand behind one row.
    fn new(policy: Arc<Policy>, id: String) -> Source {
        Source { policy, id, repeats: false, is_pooled: false, has_gaps: false, branches: vec![] }
    }

    /// Whether two rows can have one `id`.
    pub fn shares_ids(&self) -> bool {
        self.repeats || self.is_pooled
    }
}

/// A table, and what is known of the rows behind its own.
#[derive(Clone)]
pub struct Traced {
    /// The table, with the further columns.
    pub query: Arc<Query>,
    /// The uses of protected tables in it.
    pub sources: Vec<Source>,
    /// The columns that the graph gives it.
    pub values: Values,
    /// How many rows of a source stand behind each row: the least of its caps, or one if it has none.
    pub caps: Vec<Cap>,
}

/// A `project` that keeps these columns.
pub fn copies<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<(String, Expr)> {
    names.into_iter().map(|name| (name.into(), Expr::column(name))).collect()
}

/// Whether all the conditions hold, if there are any.
pub fn all_of(conditions: &[Expr]) -> Option<Expr> {
    match conditions {
        [] | [_] => conditions.first().cloned(),
        _ => Some(Function::And.of(conditions.iter().cloned())),
    }
}

impl Traced {
    /// A table that shows nothing of protected rows, with the same value for each column.
    pub fn plain(query: Arc<Query>, value: &Value) -> Traced {
        let values = query.schema.names().map(|name| (name.into(), value.clone())).collect();
        Traced { query, sources: vec![], values, caps: vec![] }
    }

    /// The further columns.
    fn hidden(&self) -> impl Iterator<Item = &str> {
        self.query.schema.names().filter(|&name| !self.values.contains_key(name))
    }

    /// Fails unless the owner of each source allows it.
    pub fn require(&self, allowance: Allowance) -> Result<()> {
        self.sources.iter().try_for_each(|source| source.policy.require(allowance))
    }

    /// Notes that `columns` decide which rows there are, or which go together.
    pub fn select_by<'a>(&mut self, columns: impl IntoIterator<Item = &'a str>) {
        for value in columns.into_iter().filter_map(|name| self.values.get(name)) {
            include(&mut self.caps, &value.caps);
        }
    }

    /// Forgets which branch has which label, once the rows of one can bear on those of another.
    fn mix_branches(&mut self) {
        self.values.values_mut().for_each(|value| value.labels.clear());
    }

    fn shares_names_with(&self, other: &Traced) -> bool {
        self.hidden().any(|name| other.query.schema.columns.get(name).is_some())
    }
}

impl Protector<'_> {
    /// `query` with its rows traced. Calls with the same `copy` share their ops, and their names.
    pub(super) fn trace(
        &mut self,
        query: &Arc<Query>,
        exempt: Exempt,
        copy: usize,
    ) -> Result<Traced> {
        let key = (Arc::as_ptr(query), self.exempt_in(query, exempt), copy);
        if let Some(known) = self.traced.get(&key) {
            return known.clone();
        }
        self.count_step()?;
        let traced = self.trace_op(query, key.1, copy).or_else(|refusal| {
            // What cannot be done to rows may still be done to the groups that are large enough.
            let sealed = self.seal(query, key.1).map_err(|_| self.blame(refusal, query))?;
            Ok(Traced::plain(sealed, &Value::opaque(Allowance::Weights)))
        });
        self.traced.insert(key, traced.clone());
        traced
    }

    /// What the expressions of `query` can read, where `table` is its input.
    pub(super) fn scope<'a>(&self, query: &Query, table: &'a Traced) -> Scope<'a> {
        let tensors = query.tensors.iter().map(|&tensor| self.is_scalar[tensor]);
        let is_scalar = query.tables.iter().map(|_| false).chain(tensors).collect();
        Scope { schema: &table.query.schema, values: &table.values, is_scalar }
    }

    fn trace_op(&mut self, query: &Arc<Query>, exempt: Exempt, copy: usize) -> Result<Traced> {
        let Some(first) = query.tables.first() else { return self.trace_input(query, exempt) };
        let is_sent = query.on != first.on && !self.graph.placements()[query.on].is_secret();
        match &query.op {
            Op::GroupBy { by, .. } if by.is_empty() => {
                return Ok(Traced::plain(self.seal(query, exempt)?, &Value::constant()));
            }
            Op::PrivateGroupBy { .. } => {
                return Ok(Traced::plain(query.clone(), &Value::opaque(Allowance::Weights)));
            }
            Op::Identity if is_sent => return self.trace_sent(query, exempt, copy),
            Op::Project { .. } if self.is_aligned(query) => {
                let opaque = Value::opaque(Allowance::Weights);
                let table = match self.policies(first).is_empty() {
                    true => self.trace(first, exempt, copy)?,
                    false => Traced::plain(self.seal(first, None)?, &opaque),
                };
                return self.trace_project(query, table);
            }
            _ => {}
        }
        let mut tables: Vec<Traced> = Vec::new();
        for input in &query.tables {
            let mut table = self.trace(input, exempt, copy)?;
            if tables.iter().any(|other| table.shares_names_with(other)) {
                let copy = self.names.number();
                table = self.trace(input, exempt, copy)?;
            }
            tables.push(table);
        }
        let sources: usize = tables.iter().map(|table| table.sources.len()).sum();
        ensure!(
            sources <= MOST_SOURCES,
            "it uses tables with `min_group` over {MOST_SOURCES} times"
        );
        let mut table = tables[0].clone();
        match &query.op {
            Op::Project { .. } => return self.trace_project(query, table),
            Op::Join { .. } => return self.trace_join(query, table, tables[1].clone()),
            Op::Union => return self.trace_union(query, tables),
            Op::GroupBy { .. } | Op::Distinct => return self.roll_up(query, table, false),
            Op::Filter { condition } => table.select_by(condition.columns()),
            Op::OrderBy { by, limit, offset } if limit.is_some() || *offset > 0 => {
                table.require(Allowance::Limit)?;
                table.select_by(by.iter().map(|key| key.column.as_str()));
                table.mix_branches();
            }
            Op::Over { by, order, columns } => {
                let read = query.op.expressions().into_iter().flat_map(Expr::columns);
                let keys = by.iter().chain(order.iter().map(|key| &key.column));
                table.select_by(keys.map(String::as_str).chain(read));
                table.mix_branches();
                for (name, window) in &columns.0 {
                    let is_order = !window.reads_other_rows();
                    if !is_order {
                        table.require(Allowance::Window)?;
                    }
                    let of = window.of.as_ref().map(|of| self.scope(query, &table).value(of));
                    let of = Value { terms: vec![], ..of.transpose()?.unwrap_or_default() };
                    let value = Value::opaque(Allowance::Window).or(&of);
                    table.values.insert(name.clone(), Value { is_order, ..value });
                }
            }
            _ => {}
        }
        Ok(Traced { query: self.rebuilt(query, vec![table.query])?, ..table })
    }

    fn trace_input(&mut self, query: &Arc<Query>, exempt: Exempt) -> Result<Traced> {
        let mut op = query.op.clone();
        let Op::LoadTable { contributor, position, .. } = &mut op else {
            return Ok(Traced::plain(query.clone(), &Value::opaque(Allowance::Weights)));
        };
        let mut table = Traced::plain(
            query.clone(),
            &Value::cell(owner_of(self.graph, query.node), query.node),
        );
        let own = position.as_ref().and_then(|name| table.values.get_mut(name));
        own.into_iter().for_each(|value| value.is_order = true);
        // Anyone can work out each contributor's number, and so could weigh all but one by nearly nothing.
        let numbers = contributor.as_ref().and_then(|name| table.values.get_mut(name));
        numbers.into_iter().for_each(|value| *value = Value::opaque(Allowance::Weights));
        let Some(policy) = self.guarded(query, exempt) else { return Ok(table) };
        let (id, is_pooled) = (self.names.fresh("row"), policy.counts_contributors);
        let counted = if is_pooled { contributor } else { position };
        table.query = match counted.clone() {
            Some(name) => {
                let mut columns = copies(query.schema.names());
                columns.push((id.clone(), Expr::Column(name)));
                query.derive(Op::Project { columns: Named(columns) }, &[query])?
            }
            None => {
                *counted = Some(id.clone());
                query.derive(op, &[])?
            }
        };
        table.sources.push(Source { is_pooled, ..Source::new(policy, id) });
        Ok(table)
    }

    /// A host is sent only the columns that the graph gives it, so nothing is counted across that.
    fn trace_sent(&mut self, query: &Arc<Query>, exempt: Exempt, copy: usize) -> Result<Traced> {
        let mut table =
            Traced::plain(self.seal(query, exempt)?, &Value::opaque(Allowance::Weights));
        if self.policies(query).is_empty() {
            let values = self.trace(&query.tables[0], exempt, copy)?.values.into_iter();
            table.values.extend(values.filter(|(_, value)| value.is_unconditional()));
        }
        Ok(table)
    }

    fn trace_project(&mut self, query: &Arc<Query>, table: Traced) -> Result<Traced> {
        let Op::Project { columns } = &query.op else { bail!("not a `project`") };
        let scope = self.scope(query, &table);
        let mut values = columns.try_map(|expr| scope.value(expr))?.0;
        // A condition on the input's columns becomes a column itself, since those may end here.
        let mut added: Vec<(String, Expr)> = Vec::new();
        let is_hidden = |it: &Expr| it.as_column().is_some_and(|it| !table.values.contains_key(it));
        for term in values.iter_mut().flat_map(|(_, value)| &mut value.terms) {
            let (mut kept, own): (Vec<_>, Vec<_>) = term.when.drain(..).partition(is_hidden);
            if let Some(condition) = all_of(&own) {
                if !added.iter().any(|it| it.1 == condition) {
                    added.push((self.names.fresh("case"), condition.clone()));
                }
                kept.extend(
                    added.iter().find(|it| it.1 == condition).map(|it| Expr::column(&it.0)),
                );
            }
            term.when = kept;
        }
        let terms = values.iter().flat_map(|(_, value)| &value.terms).flat_map(|term| &term.when);
        let caps = values.iter().flat_map(|(_, value)| &value.caps).chain(&table.caps);
        let read = terms.chain(caps.map(|cap| &cap.1)).flat_map(Expr::columns);
        let live: BTreeSet<&str> = read.chain(table.sources.iter().map(|it| &*it.id)).collect();
        let kept = copies(table.hidden().filter(|name| live.contains(name)));
        let query = match kept.is_empty() && added.is_empty() {
            true => self.rebuilt(query, vec![table.query])?,
            false => {
                let op = Op::Project { columns: Named([columns.0.clone(), kept, added].concat()) };
                Query::new(op, vec![table.query], query.tensors.clone(), query.on, query.node)?
            }
        };
        Ok(Traced { query, values: values.into_iter().collect(), ..table })
    }

    fn trace_join(
        &mut self,
        query: &Arc<Query>,
        mut left: Traced,
        mut right: Traced,
    ) -> Result<Traced> {
        let Op::Join { how, keys, condition, .. } = &query.op else { bail!("not a `join`") };
        let names = [0, 1].map(|side| Vec::from_iter(keys.iter().map(|pair| pair[side].as_str())));
        for (table, names) in [&mut left, &mut right].into_iter().zip(&names) {
            table.select_by(names.iter().copied().chain(condition.iter().flat_map(Expr::columns)));
        }
        let only_filters = matches!(how, JoinKind::Semi | JoinKind::Anti);
        if only_filters && (right.sources.is_empty() || *how == JoinKind::Anti) {
            let query = self.rebuilt(query, vec![left.query.clone(), right.query.clone()])?;
            right.require(Allowance::Unmatched)?;
            left.sources.iter_mut().for_each(|source| source.repeats |= query.may_repeat_rows());
            return self.count_own_rows(Traced { query, ..left }, right.sources);
        }
        // A semi join is an inner one with a row for each key, which can say how many rows it stands for.
        if only_filters && !right.query.schema.is_surely_unique(&names[1]) {
            if condition.is_some() {
                let what = "and its rows cannot be counted through a semi join that has a condition \
                            besides its keys. Use an inner join, and count distinct values";
                return Err(right.sources[0].policy.refusal(what));
            }
            let by = BTreeSet::from_iter(&names[1]).into_iter().map(|it| it.to_string()).collect();
            let op = Op::GroupBy { by, aggregates: Named(vec![]) };
            right = self.roll_up(&query.derive(op, &[&query.tables[1]])?, right, true)?;
        }
        let (mut sources, mut caps) = (Vec::new(), Vec::new());
        for (side, (own, other)) in [(&left, &right), (&right, &left)].into_iter().enumerate() {
            let has_gaps = *how == JoinKind::Full || (*how, side) == (JoinKind::Left, 1);
            for source in &own.sources {
                let [mine, theirs] = [own, other].map(|it| &it.query.schema);
                let is_rounded = |(a, b): (&&str, &&str)| theirs.is_rounded(b, mine, a);
                let meets_one = theirs.is_surely_unique(&names[1 - side])
                    && !names[side].iter().zip(&names[1 - side]).any(is_rounded);
                let (repeats, has_gaps) =
                    (source.repeats || !meets_one, source.has_gaps || has_gaps);
                sources.push(Source { repeats, has_gaps, ..source.clone() });
            }
            include(&mut caps, &own.caps);
        }
        if !only_filters {
            left.values.values_mut().for_each(|value| value.has_gaps |= *how == JoinKind::Full);
            right.values.values_mut().for_each(|value| value.has_gaps |= *how != JoinKind::Inner);
            let query = self.rebuilt(query, vec![left.query, right.query])?;
            left.values.extend(right.values);
            return Ok(Traced { query, sources, values: left.values, caps });
        }
        let (keys, condition) = (keys.clone(), condition.clone());
        let op = Op::Join { how: JoinKind::Inner, keys, condition, max_rows: None };
        let joined = query.derive(op, &[&left.query, &right.query])?;
        let columns = Named(copies(left.query.schema.names().chain(right.hidden())));
        let query = query.derive(Op::Project { columns }, &[&joined])?;
        Ok(Traced { query, sources, values: left.values, caps })
    }

    /// The rows that an anti join keeps have none of `absent` behind them, so they count in their place.
    fn count_own_rows(&mut self, mut table: Traced, absent: Vec<Source>) -> Result<Traced> {
        for Source { policy, .. } in absent {
            let (id, function) = (self.names.fresh("row"), Windowing::RowNumber);
            let number = Window {
                function,
                of: None,
                offset: None,
                frame: Extent::Peers,
                q: None,
                ddof: None,
            };
            let op =
                Op::Over { by: vec![], order: vec![], columns: Named(vec![(id.clone(), number)]) };
            table.query = table.query.derive(op, &[&table.query])?;
            table.sources.push(Source::new(policy, id));
        }
        Ok(table)
    }

    fn trace_union(&mut self, query: &Arc<Query>, mut tables: Vec<Traced>) -> Result<Traced> {
        let union = self.names.number();
        let mut all = Traced::plain(query.clone(), &Value::default());
        let markers: Vec<String> = tables.iter().map(|_| self.names.fresh("part")).collect();
        let is_protected = tables.iter().all(|table| !table.sources.is_empty());
        for (name, value) in &mut all.values {
            let parts: Vec<Value> = tables.iter().map(|table| table.values[name].clone()).collect();
            // Columns of files that are laid end to end are one such column.
            let is_column = parts.iter().all(|it| it.form == Form::Cell && it.degree == 1)
                && parts.iter().all(Value::is_unconditional);
            for (input, (mut part, marker)) in parts.iter().cloned().zip(&markers).enumerate() {
                let branch = Branch { union, input };
                value.labels.append(&mut part.labels);
                value.labels.extend(part.literal.take().map(|literal| (branch, literal)));
                if !is_column {
                    part.terms.iter_mut().for_each(|term| term.branches.push(branch));
                    part = Value { form: Form::Stepped, ..part.when(Some(Expr::column(marker))) };
                }
                *value = std::mem::take(value).or(&part);
            }
            value.is_padded |= !(is_column && is_protected);
            value.is_order = parts.iter().all(|part| part.is_order);
            // A label that was rounded on the way would no longer equal itself.
            let is_exact = *query.schema.column(name)? != ColumnType::Float;
            value.labels.retain(|label| is_exact && !matches!(label.1, Literal::Null(_)));
        }
        let mut hidden = Vec::new();
        for (input, table) in tables.iter_mut().enumerate() {
            for name in table.hidden() {
                hidden.push((input, name.to_string(), table.query.schema.column(name)?.clone()));
            }
            include(&mut all.caps, &table.caps);
            for mut source in table.sources.drain(..) {
                source.branches.push(Branch { union, input });
                all.sources.push(Source { has_gaps: true, ..source });
            }
        }
        let mut inputs = Vec::new();
        for (input, table) in tables.iter().enumerate() {
            let mut columns = copies(query.schema.names());
            columns.extend(hidden.iter().map(|(from, name, ty)| match *from == input {
                true => (name.clone(), Expr::column(name)),
                false => (name.clone(), Expr::Literal(Literal::Null(ty.clone()))),
            }));
            let is_in = |at: usize| Expr::Literal(Literal::Bool(at == input));
            columns.extend(markers.iter().enumerate().map(|(at, name)| (name.clone(), is_in(at))));
            inputs.push(query.derive(Op::Project { columns: Named(columns) }, &[&table.query])?);
        }
        Ok(Traced { query: query.with_tables(inputs)?, ..all })
    }
}

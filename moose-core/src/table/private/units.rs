//! Follows the unit from protected tables up to a `private_group_by`, in further columns.
//!
//! Each op must keep this true: whatever becomes of one unit's rows in a file, only those rows of the table change
//! that have one value in the further columns, and that value is the same in every table. So after a cap on the rows
//! of each value, at most that many leave the totals and as many enter them. An op that lets one unit bear on
//! another's rows is refused.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::joins::joined;
use super::sources::{Protected, Unit, first_load, refusal};
use crate::table::protect::{copies, is_known};
use crate::table::{ColumnType, Expr, Literal, Named, Query, Schema, Trust};
use crate::{Graph, NodeId, Op, Result};

/// What is known of a column of the graph's own.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Note {
    /// It equals the one further column.
    Id,
    /// Its `cleaning` does.
    Uncleaned,
    /// Positions in a file. A row more or less shifts the others', so only their order may matter.
    Position,
    /// Those of several files, of which even the order shifts.
    MixedPositions,
    /// Its data set's `bounds`.
    Bounds([f64; 2]),
}

/// A table with protected rows.
#[derive(Clone)]
pub(super) struct Units {
    /// It, with the further columns after its own.
    pub query: Arc<Query>,
    /// Each further column, with the most rows that one value has in it, if that is known. A row has a value in one.
    pub ids: BTreeMap<String, Option<i64>>,
    pub notes: BTreeMap<String, Note>,
    /// The `cleaning` of the ids that tables share, in which their column has no name.
    pub cleaning: Option<Expr>,
}

/// `query`, which has protected rows, with its units.
pub(super) fn follow(graph: &Graph, protected: &Protected, query: &Arc<Query>) -> Result<Units> {
    let names =
        || (0..graph.nodes().len()).filter_map(|node| graph.schema(node)).flat_map(|it| it.names());
    let mut prefix = "_unit".to_string();
    while names().any(|name| name.starts_with(&prefix)) {
        prefix.insert(0, '_');
    }
    let is_scalar = crate::explain::scalars(graph);
    let mut follower = Follower { graph, protected, prefix, is_scalar, known: HashMap::new() };
    follower.units(query)?.ok_or_else(|| error!("it has no protected rows"))
}

/// A function of one column, whatever that is called.
fn nameless(expr: &Expr) -> Expr {
    expr.replace(&|it| it.as_column().map(|_| Expr::column("")))
}

/// Whether equal values of these types are one value in both.
pub(super) fn are_alike(a: &ColumnType, b: &ColumnType) -> bool {
    a.plain() == b.plain() || (a.is_text() && b.is_text())
}

impl Units {
    /// The most rows of one unit, if that is known.
    pub fn most_rows(&self) -> Option<i64> {
        self.ids.values().try_fold(1, |most, own| Some(most.max((*own)?)))
    }

    pub fn id_names(&self) -> Vec<String> {
        self.ids.keys().cloned().collect()
    }

    /// The bounds that a data set declares for `column`.
    pub fn bounds(&self, column: &str) -> Option<[f64; 2]> {
        if let Note::Bounds(bounds) = self.notes.get(column)? { Some(*bounds) } else { None }
    }

    /// Fails if the values of `columns` depend on other units' rows.
    pub fn check_reads<'a>(&self, columns: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let is_position =
            |name| matches!(self.notes.get(name), Some(Note::Position | Note::MixedPositions));
        ensure!(
            !columns.into_iter().any(is_position),
            "this reads the positions of rows, which one unit can shift for all others. Use columns alone"
        );
        Ok(())
    }

    pub fn is_id(&self, column: &str) -> bool {
        self.notes.get(column) == Some(&Note::Id)
    }

    fn is_cleaned_id(&self, expr: &Expr) -> bool {
        expr.columns().all(|name| self.notes.get(name) == Some(&Note::Uncleaned))
            && self.cleaning == Some(nameless(expr))
    }

    /// The one of the keys `by` that is the unit.
    fn id_among<'a>(
        &self,
        by: impl IntoIterator<Item = &'a str> + Clone,
        what: &str,
    ) -> Result<&'a str> {
        self.check_reads(by.clone())?;
        by.into_iter().find(|key| self.is_id(key)).ok_or_else(|| {
            error!("this {what} mixes the rows of several units, so one of them could change any result. Make the unit's column one of its keys, and assign to that column itself to clean it")
        })
    }

    /// What still holds if a client makes it. That could repeat an id that another owner protects, which the further
    /// column `shared` has, and give a row two ids in columns that should be equal. So those become copies of one.
    fn doubted(mut self, shared: &str) -> Result<Units> {
        self.ids.entry(shared.into()).and_modify(|most| *most = None);
        let columns = &self.query.schema.columns;
        let ids = Vec::from_iter(columns.0.iter().filter(|it| self.is_id(&it.0)));
        self.notes.retain(|_, note| *note != Note::Uncleaned || ids.is_empty());
        let [(first, ty), _, ..] = ids[..] else { return Ok(self) };
        self.notes.retain(|name, note| *note != Note::Id || columns.get(name) == Some(ty));
        let source = |name: &str| Expr::column(if self.is_id(name) { first } else { name });
        let columns = Named(columns.names().map(|name| (name.into(), source(name))).collect());
        Ok(Units { query: self.query.derive(Op::Project { columns }, &[&self.query])?, ..self })
    }

    /// The table without the further columns.
    pub fn bare(&self) -> Result<Arc<Query>> {
        let columns =
            copies(self.query.schema.names().filter(|&name| !self.ids.contains_key(name)));
        self.query.derive(Op::Project { columns: Named(columns) }, &[&self.query])
    }

    /// `query` with `id` as the further column `name`, of which each value has at most `most` rows.
    pub fn marked(query: &Arc<Query>, name: &str, id: Expr, most: Option<i64>) -> Result<Units> {
        let mut columns = copies(query.schema.names().filter(|&own| own != name));
        columns.push((name.into(), id));
        let query = query.derive(Op::Project { columns: Named(columns) }, &[query])?;
        let (ids, (notes, cleaning)) = ([(name.into(), most)].into(), Default::default());
        Ok(Units { query, ids, notes, cleaning })
    }
}

struct Follower<'a> {
    graph: &'a Graph,
    protected: &'a Protected,
    /// What the further columns' names start with, and no other.
    prefix: String,
    is_scalar: Vec<bool>,
    known: HashMap<*const Query, Units>,
}

impl Follower<'_> {
    /// The units of `query`, unless it has no protected rows.
    fn units(&mut self, query: &Arc<Query>) -> Result<Option<Units>> {
        let Some(load) = self.protected.behind(self.graph, query.node) else { return Ok(None) };
        if !self.known.contains_key(&Arc::as_ptr(query)) {
            let inputs =
                query.tables.iter().map(|table| self.units(table)).collect::<Result<Vec<_>>>()?;
            let units = self.common_cleaning(&inputs).and_then(|common| {
                let mut units = self.through(query, &inputs)?;
                units.cleaning = units.cleaning.or(common);
                if query.trust == Trust::None { units.doubted(&self.prefix) } else { Ok(units) }
            });
            let units = units.map_err(|error| {
                refusal(self.graph, load, &error.message)
                    .at(query.node, self.graph.label(query.node))
            })?;
            self.known.insert(Arc::as_ptr(query), units);
        }
        Ok(Some(self.known[&Arc::as_ptr(query)].clone()))
    }

    /// If an id were cleaned in one of `inputs` and not in another, its rows would be two units.
    fn common_cleaning(&self, inputs: &[Option<Units>]) -> Result<Option<Expr>> {
        let shared = inputs.iter().flatten().filter(|it| it.ids.contains_key(&self.prefix));
        let mut all = Vec::from_iter(shared.map(|it| it.cleaning.clone()));
        all.dedup();
        ensure!(
            all.len() < 2,
            "the unit's column is cleaned in one of these tables, and not so in another. Apply the same functions to it in each, in the same order"
        );
        Ok(all.pop().flatten())
    }

    fn through(&self, query: &Arc<Query>, inputs: &[Option<Units>]) -> Result<Units> {
        ensure!(
            query.tensors.iter().all(|&tensor| self.is_scalar[tensor]),
            "this lines its rows up with a tensor, so one unit can shift all others. Read a scalar, or join a table"
        );
        let table = match (&query.op, inputs) {
            (Op::Join { .. }, [left, right]) => {
                let is_unique = [0, 1].map(|side| self.is_sure_side(query, side));
                return joined(query, [left, right].map(Option::as_ref), is_unique);
            }
            (Op::Union, _) => return united(query, inputs),
            (_, [Some(table)]) => table,
            _ => return self.loaded(query),
        };
        if let Op::Project { columns } = &query.op {
            return projected(query, columns, table);
        }
        table.check_reads(query.op.expressions().into_iter().flat_map(Expr::columns))?;
        match &query.op {
            Op::GroupBy { by, .. } => return grouped(query, by, table),
            Op::Distinct => {
                return grouped(
                    query,
                    &Vec::from_iter(query.schema.names().map(String::from)),
                    table,
                );
            }
            Op::Over { by, order, .. } => {
                table.id_among(by.iter().map(String::as_str), "window")?;
                let keys = order.iter().map(|key| key.column.as_str());
                table.check_reads(
                    keys.filter(|&key| table.notes.get(key) != Some(&Note::Position)),
                )?;
            }
            // Totals have no order.
            Op::OrderBy { limit: None, offset: 0, .. } => return Ok(table.clone()),
            Op::OrderBy { .. } => {
                bail!("a limit or an offset lets one unit push out another's rows. Filter instead")
            }
            Op::Filter { .. } | Op::Identity => {}
            Op::Unique { by } if query.is_audit => {
                let query = query.with_tables(vec![table.query.clone()])?;
                let is_one = matches!(&by[..], [key] if table.is_id(key) && query.schema.is_surely_unique(&[key]));
                let ids = table
                    .ids
                    .iter()
                    .map(|(id, &most)| (id.clone(), if is_one { Some(1) } else { most }));
                return Ok(Units { query, ids: ids.collect(), ..table.clone() });
            }
            Op::Unique { .. } => {
                bail!("`unique` fails or not by its rows. Group them by those keys instead")
            }
            other => bail!("`{}` has no bounded sensitivity", other.name()),
        }
        Ok(Units { query: query.with_tables(vec![table.query.clone()])?, ..table.clone() })
    }

    /// A client's join of its own tables can fail only by rows that it knows, so it is enough that an honest one's cannot.
    fn is_sure_side(&self, join: &Query, side: usize) -> bool {
        let honest = [0, 1].map(|at| self.graph.schema(join.tables[at].node));
        match (&join.op, honest) {
            (Op::Join { keys, .. }, [Some(left), Some(right)]) if join.is_one_clients() => {
                Schema::is_sure_side([left, right], keys, side)
            }
            _ => join.is_sure_side(side),
        }
    }

    fn loaded(&self, query: &Arc<Query>) -> Result<Units> {
        let (load, mut op): (NodeId, _) = (query.node, query.op.clone());
        let (Op::LoadTable { contributor, position, cleaning, .. }, Some(unit)) =
            (&mut op, self.protected.units.get(&load))
        else {
            bail!("`{}` has no bounded sensitivity", query.op.name())
        };
        let dataset = self.graph.access(load).map(|it| it.dataset);
        let mut notes = BTreeMap::from_iter(position.clone().map(|name| (name, Note::Position)));
        for (column, ends) in dataset.iter().flat_map(|it| &it.bounds) {
            let bounds = ends[0].as_f64().zip(ends[1].as_f64());
            notes.extend(bounds.map(|ends| (column.clone(), Note::Bounds(ends.into()))));
        }
        // Equal ids in two tables are one unit. Rows and contributors are each table's own.
        let own = format!("{}{}", self.prefix, first_load(self.graph, load));
        let cleaning = cleaning.clone();
        let (name, id, most) = match unit {
            Unit::Row => (&own, position.get_or_insert(own.clone()).clone(), Some(1)),
            Unit::Contributor => {
                notes.extend(contributor.clone().map(|name| (name, Note::Id)));
                (
                    &own,
                    contributor.get_or_insert(own.clone()).clone(),
                    dataset.and_then(|it| it.pad_to),
                )
            }
            Unit::Column(column) => {
                let is_raw = cleaning.is_none();
                notes.insert(column.clone(), if is_raw { Note::Id } else { Note::Uncleaned });
                let is_one = is_raw && query.schema.is_surely_unique(&[column]);
                (&self.prefix, column.clone(), is_one.then_some(1))
            }
        };
        let mut rows = query.derive(op, &[])?;
        let is_of_id =
            |it: &Expr| matches!(unit, Unit::Column(_)) && it.columns().all(|name| name == id);
        ensure!(cleaning.iter().all(is_of_id), "field `cleaning` may read only the unit's column");
        let id = cleaning.clone().unwrap_or(Expr::Column(id));
        if let Unit::Column(_) = unit {
            rows = query.derive(Op::Filter { condition: is_known(&id) }, &[&rows])?;
        }
        let cleaning = cleaning.as_ref().map(nameless);
        Ok(Units { notes, cleaning, ..Units::marked(&rows, name, id, most)? })
    }
}

fn projected(query: &Query, columns: &Named<Expr>, table: &Units) -> Result<Units> {
    let mut notes = BTreeMap::new();
    for (name, expr) in &columns.0 {
        match expr.as_column() {
            Some(old) => notes.extend(table.notes.get(old).map(|&note| (name.clone(), note))),
            None if table.is_cleaned_id(expr) => _ = notes.insert(name.clone(), Note::Id),
            None => table.check_reads(expr.columns())?,
        }
    }
    let columns = Named([columns.0.clone(), copies(table.ids.keys().map(String::as_str))].concat());
    let (tables, tensors) = (vec![table.query.clone()], query.tensors.clone());
    let query = Query::new(Op::Project { columns }, tables, tensors, query.on, query.node)?;
    Ok(Units { query, notes, ..table.clone() })
}

/// A `group_by` or a `distinct` on the keys `by`.
fn grouped(query: &Query, by: &[String], table: &Units) -> Result<Units> {
    let id = table.id_among(by.iter().map(String::as_str), "aggregate")?;
    let most = if by.iter().all(|key| table.is_id(key)) { Some(1) } else { table.most_rows() };
    let groups = query.with_tables(vec![table.bare()?])?;
    let notes = by.iter().filter_map(|key| Some((key.clone(), *table.notes.get(key)?))).collect();
    Ok(Units { notes, ..Units::marked(&groups, &table.id_names()[0], Expr::column(id), most)? })
}

fn united(query: &Query, inputs: &[Option<Units>]) -> Result<Units> {
    let Some(parts) = inputs.iter().map(Option::as_ref).collect::<Option<Vec<_>>>() else {
        bail!("this stacks it with rows that have no unit. Give each table a `unit`")
    };
    let (mut ids, mut types) = (BTreeMap::new(), BTreeMap::new());
    for part in &parts {
        for (name, &own) in &part.ids {
            let ty = part.query.schema.column(name)?;
            let first = *types.entry(name).or_insert(ty);
            ensure!(
                are_alike(first, ty),
                "this stacks units of {first} with units of {ty}. Declare one type"
            );
            let most = ids.entry(name.clone()).or_insert(Some(0i64));
            *most = most.zip(own).map(|(most, own)| most.saturating_add(own));
        }
    }
    let padded = |part: &&Units| {
        let id = |(&name, &ty): (&&String, &&ColumnType)| match part.ids.contains_key(name) {
            true => (name.clone(), Expr::column(name)),
            false => (name.clone(), Expr::Literal(Literal::Null(ty.clone()))),
        };
        let columns =
            Named(copies(query.schema.names()).into_iter().chain(types.iter().map(id)).collect());
        query.derive(Op::Project { columns }, &[&part.query])
    };
    let rows = query.with_tables(parts.iter().map(padded).collect::<Result<_>>()?)?;
    let both = |a: Option<Note>, b: Option<Note>| match [a, b] {
        [Some(Note::Position | Note::MixedPositions), _]
        | [_, Some(Note::Position | Note::MixedPositions)] => Some(Note::MixedPositions),
        [Some(Note::Id | Note::Uncleaned), _] if a == b && ids.len() == 1 => a,
        [Some(Note::Bounds(a)), Some(Note::Bounds(b))] => {
            Some(Note::Bounds([a[0].min(b[0]), a[1].max(b[1])]))
        }
        _ => None,
    };
    let note = |name: &str| {
        Some((name.into(), parts.iter().map(|it| it.notes.get(name).copied()).reduce(both)??))
    };
    let notes = query.schema.names().filter_map(note).collect();
    Ok(Units { query: rows, ids, notes, cleaning: None })
}

//! From the query behind a result to ops on tensors.
//!
//! A table becomes a [`Relation`]: vectors of a public length, with a bit for each row that says whether it is
//! there, and one for each cell that says whether it has a value. Each op on those [`vectors`] runs at the member
//! that has all its inputs, and otherwise in secret. So an owner does all that it can, and its keys stay known to
//! it for as long as its rows stay in place.

mod aggregate;
mod arguments;
mod expr;
mod groups;
mod join;
mod logic;
mod moves;
mod numbers;
mod order;
mod overflow;
mod private;
mod quantile;
mod ranges;
mod relation;
mod release;
mod rounding;
mod stored;
mod tensors;
mod text;
mod times;
mod total;
mod unique;
mod vectors;
mod window;

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use expr::Scope;
use relation::{Column, Relation};
use vectors::{Vector, Vectors};

use super::optimise::optimise;
use super::{ColumnType, Named, Part, Protector, Query};
use crate::dataset::Dataset;
use crate::plan::Inputs;
use crate::shape::size;
use crate::typed::{TypedGraph, ValueId};
use crate::{DType, Graph, NodeId, Op, Placement, Result};

/// What has been lowered so far, and is shared by the results that need it.
pub(crate) struct Tables(Vectors);

/// What has been typed so far.
pub(crate) struct Typed<'a> {
    pub graph: &'a mut TypedGraph,
    pub inputs: &'a Inputs,
    /// The value of each op.
    pub results: &'a [ValueId],
    /// For each op whose secret value may be NaN, where it is.
    pub nulls: &'a HashMap<NodeId, ValueId>,
    /// Whether the next op is in a loop.
    pub is_in_loop: bool,
}

impl Tables {
    pub fn new(graph: Arc<Graph>) -> Tables {
        Tables(Vectors::new(graph))
    }

    /// The op that stands for the `save_table` at `node`, and its inputs.
    pub fn save(&self, node: NodeId, typed: Typed) -> Result<(Op, Vec<ValueId>)> {
        let crate::Node { on, inputs, .. } = &self.0.graph.nodes()[node];
        let query = Protector::new(&self.0.graph)?.table(inputs[0], *on, Some(*on))?;
        let table = self.lowering(&typed).result(&query, node)?;
        let (op, vectors) = self.0.saved(&table)?;
        Ok((op, self.write(typed, &vectors, node)?))
    }

    /// The value of each part of `dataset` that the `save_table` at `node` writes.
    pub fn store(&self, node: NodeId, dataset: &Dataset, typed: Typed) -> Result<Vec<ValueId>> {
        let query = Protector::new(&self.0.graph)?.stored(node)?;
        let vectors = self.0.stored(&self.lowering(&typed).result(&query, node)?, dataset)?;
        self.write(typed, &vectors, node)
    }

    /// The value of the `to_tensor` at `node`, and whether it is null unless it cannot be.
    pub fn tensor(&self, node: NodeId, typed: Typed) -> Result<(ValueId, Option<ValueId>)> {
        let (query, lowering) =
            (Protector::new(&self.0.graph)?.tensor(node)?, self.lowering(&typed));
        let crate::Node { op, inputs, .. } = &self.0.graph.nodes()[node];
        let ty = self.0.graph.schema(inputs[0]).unwrap_or(&query.schema).tensor_type(op)?;
        let (values, is_null) = lowering.to_tensor(node, &lowering.result(&query, node)?, &ty)?;
        let written = self.write(typed, &[values, is_null], node)?;
        Ok((written[0], Some(written[1]).filter(|_| !self.0.is_always(is_null, false))))
    }

    fn lowering<'a>(&'a self, typed: &'a Typed) -> Lowering<'a> {
        let Typed { inputs, results, nulls, .. } = *typed;
        Lowering {
            vectors: &self.0,
            typed: typed.graph,
            inputs,
            results,
            nulls,
            known: RefCell::default(),
        }
    }

    fn write(&self, typed: Typed, vectors: &[Vector], node: NodeId) -> Result<Vec<ValueId>> {
        ensure!(!self.0.is_protected(vectors), "this would show a protected table without noise");
        self.0.write(typed.graph, vectors, typed.is_in_loop.then_some(node))
    }
}

/// Lowers the query of one result.
struct Lowering<'a> {
    vectors: &'a Vectors,
    typed: &'a TypedGraph,
    inputs: &'a Inputs,
    results: &'a [ValueId],
    nulls: &'a HashMap<NodeId, ValueId>,
    known: RefCell<HashMap<*const Query, Relation>>,
}

impl Lowering<'_> {
    /// The table that the op `reader` gets. Leaves the vectors at that op.
    fn result(&self, query: &Arc<Query>, reader: NodeId) -> Result<Relation> {
        let plan = optimise(&self.vectors.graph, query, &|node| self.length(node))?;
        let table = self.relation(&plan)?;
        self.vectors.check_claims()?;
        self.enter(self.vectors.graph.nodes()[reader].on, reader).map(|()| table)
    }

    fn enter(&self, on: usize, node: NodeId) -> Result<()> {
        let placement = &self.vectors.graph.placements()[on];
        ensure!(
            matches!(placement, Placement::Host | Placement::Replicated(_) | Placement::Checked(_)),
            "tables are computed on a host or a replicated or checked placement, and {} is {}",
            self.vectors.graph.name(on),
            placement.kind()
        );
        self.vectors.on.set(on);
        self.vectors.node.set(node);
        Ok(())
    }

    /// The public length of a `load_table` or a `make_table`.
    fn length(&self, node: NodeId) -> usize {
        let tensors = self.vectors.graph.nodes()[node].inputs.iter();
        let lengths = tensors.filter_map(|&input| self.typed[self.results[input]].shape.as_deref());
        self.inputs
            .get(&node)
            .map(|it| it.shape())
            .into_iter()
            .chain(lengths)
            .map(size)
            .max()
            .unwrap_or(1)
    }

    fn relation(&self, query: &Arc<Query>) -> Result<Relation> {
        if let Some(known) = self.known.borrow().get(&Arc::as_ptr(query)) {
            return Ok(known.clone());
        }
        let inputs = query.tables.iter().filter(|_| !matches!(query.op, Op::PrivateGroupBy { .. }));
        let tables = inputs.map(|table| self.relation(table)).collect::<Result<Vec<_>>>()?;
        let apply = || self.vectors.with_texts(query.texts, || self.apply(query, tables));
        let table = self.enter(query.on, query.node).and_then(|()| apply());
        let table =
            table.map_err(|error| error.at(query.node, self.vectors.graph.label(query.node)))?;
        self.known.borrow_mut().insert(Arc::as_ptr(query), table.clone());
        Ok(table)
    }

    fn apply(&self, query: &Arc<Query>, tables: Vec<Relation>) -> Result<Relation> {
        let v = self.vectors;
        let Some(table) = tables.first().cloned() else {
            return match query.op {
                Op::MakeTable { present, .. } => self.made(query, present),
                Op::PrivateGroupBy { .. } => self.private(query),
                _ => self.loaded(query),
            };
        };
        let input = &query.tables[0];
        match &query.op {
            Op::Identity if v.is_in_secret() || input.on == query.on => Ok(table),
            Op::Identity => {
                let id = !(query.node * v.graph.hosts().len() + query.on) as i64;
                v.on_placement(input.on, || v.released(table, query.on, id))
            }
            Op::Unique { by } => v.claim_unique(&table, by, query.is_audit).map(|()| table),
            op => {
                let takes_vectors = matches!(op, Op::Project { .. });
                let apply = |scope: Scope| v.on_tables(query, &tables, scope);
                let result = self.in_scope(&table, &query.tensors, takes_vectors, apply)?;
                v.note_maker(query, tables, &result);
                Ok(result)
            }
        }
    }

    fn loaded(&self, query: &Query) -> Result<Relation> {
        let (v, rows, types) = (self.vectors, self.length(query.node), &query.schema.columns);
        let Op::LoadTable { columns, pad_to, .. } = &query.op else { bail!("not a `load_table`") };
        if rows == 0 {
            return self.empty(types);
        }
        if let Some(access) = v.graph.access(query.node) {
            return self.kept(query, access.dataset);
        }
        let part = |part: Part, dtype: DType| v.part(query.node, part, dtype, rows);
        let column = |at: usize, ty: &ColumnType| -> Column {
            let values = part(Part::Values(at), ty.dtype());
            let values = if ty.range() == ColumnType::Int.range() {
                values
            } else {
                v.assume(values, ty.range().map(i128::from))
            };
            match at < columns.0.len() {
                true => v.column(ty.clone(), values, part(Part::Valid(at), DType::Bool)),
                false => v.whole(ColumnType::Int, v.positions(rows)),
            }
        };
        let columns =
            types.0.iter().enumerate().map(|(at, (name, ty))| (name.clone(), column(at, ty)));
        let present =
            if pad_to.is_some() { part(Part::Present, DType::Bool) } else { v.scalar(true) };
        Ok(v.relation(rows, present, Named(columns.collect())))
    }
}

impl Vectors {
    /// The op of `query`, which an owner can do just as the parties do. `scope` has the first of its `tables`.
    fn on_tables(&self, query: &Query, tables: &[Relation], scope: Scope) -> Result<Relation> {
        let (mut table, schema) = (tables[0].clone(), &query.tables[0].schema);
        match &query.op {
            Op::Filter { condition } => Ok(self.filtered(table, self.holds(condition, scope)?)),
            Op::Project { columns } => Ok(Relation {
                columns: columns.try_map(|expr| self.evaluate(expr, scope))?,
                ..table
            }),
            Op::Join { .. } => self.join(query, [&table, &tables[1]]),
            Op::GroupBy { by, aggregates } => self.group_by((&table, schema), by, aggregates),
            Op::Union => self.union(tables, &query.schema.columns),
            Op::Over { by, order, columns } => self.windowed(table, by, order, columns),
            Op::OrderBy { by, limit, offset } => {
                if !by.is_empty() {
                    table.order = self.keys(&table, by)?;
                    // Rows with a null in a unique key can tie.
                    let whole = by.iter().zip(&table.order).filter(|(_, key)| {
                        self.all(&[key.column.valid, table.present]) == self.all(&[table.present])
                    });
                    let names = Vec::from_iter(whole.map(|it| it.0.column.as_str()));
                    table.is_total = schema.is_surely_unique(&names);
                }
                self.limited(table, *offset as usize, limit.map_or(usize::MAX, |it| it as usize))
            }
            other => bail!("`{}` should have been rewritten", other.name()),
        }
    }
}

//! Relational ops as a tree, which is what passes rewrite.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Schema, TextIdentity, Trust};
use crate::{Graph, NodeId, Op, PlacementId, Result};

/// A table, as the op that makes it. A table that several ops read is one `Arc`.
///
/// A table reaches a host that did not make it only through an `identity` there, which is a release. So a
/// pass rewrites only among ops on one placement, and never looks through an `identity`.
#[derive(Debug)]
pub struct Query {
    /// A relational op that gives a table, or `identity`.
    pub op: Op,
    /// The tables that it reads.
    pub tables: Vec<Arc<Query>>,
    /// The ops of the graph whose tensors it reads. In an expression, their positions follow the tables'.
    pub tensors: Vec<NodeId>,
    /// Where it runs.
    pub on: PlacementId,
    /// The op of the graph that it stems from, which errors name.
    pub node: NodeId,
    /// Its type.
    pub schema: Schema,
    /// How far it rests on the word of a client.
    pub trust: Trust,
    /// What tells a client's texts apart, if one claim must serve all its ops.
    pub texts: Option<TextIdentity>,
    /// Whether it is a `unique` that [tests](Query::audited) a client's word.
    pub is_audit: bool,
}

/// Where an op runs, and what is known of it that its inputs do not tell.
#[derive(Clone, Copy)]
pub(super) struct Site {
    pub on: PlacementId,
    pub is_client: bool,
    pub texts: Option<TextIdentity>,
    pub is_audit: bool,
}

impl Site {
    pub fn on(on: PlacementId, is_client: bool) -> Site {
        Site { on, is_client, texts: None, is_audit: false }
    }
}

impl Query {
    /// The table that the op `node` gives, as it reaches the placement `to`. `known` keeps those made so far.
    pub fn of(
        graph: &Graph,
        node: NodeId,
        to: PlacementId,
        known: &mut HashMap<NodeId, Arc<Query>>,
    ) -> Result<Arc<Query>> {
        let crate::Node { op, on, inputs, .. } = &graph.nodes()[node];
        let site =
            |on: PlacementId| Site::on(on, on < graph.hosts().len() && !graph.is_trusted(on));
        if !known.contains_key(&node) {
            let count = inputs.iter().take_while(|&&input| graph.schema(input).is_some()).count();
            let tables = inputs[..count].iter().map(|&input| Query::of(graph, input, *on, known));
            let tables = tables.collect::<Result<_>>()?;
            let tensors = inputs[count..].into();
            known.insert(node, Query::made(op.clone(), tables, tensors, site(*on), node)?);
        }
        let query = known[&node].clone();
        match to == *on || graph.placements()[to].is_secret() {
            true => Ok(query),
            false => Query::made(Op::Identity, vec![query], vec![], site(to), node),
        }
    }

    /// Checks an op that reads tables of its own placement, or shares them, and finds its schema.
    pub fn new(
        op: Op,
        tables: Vec<Arc<Query>>,
        tensors: Vec<NodeId>,
        on: PlacementId,
        node: NodeId,
    ) -> Result<Arc<Query>> {
        let is_client = tables.iter().any(|table| (table.on, table.trust) == (on, Trust::None));
        Query::made(op, tables, tensors, Site::on(on, is_client), node)
    }

    /// That of a further op beside it.
    pub(super) fn site(&self) -> Site {
        Site { texts: self.texts, ..Site::on(self.on, self.trust == Trust::None) }
    }

    pub(super) fn made(
        op: Op,
        tables: Vec<Arc<Query>>,
        tensors: Vec<NodeId>,
        Site { on, is_client, texts, is_audit }: Site,
        node: NodeId,
    ) -> Result<Arc<Query>> {
        let schemas = tables.iter().map(|table| Some(&table.schema));
        let schemas: Vec<_> = schemas.chain(tensors.iter().map(|_| None)).collect();
        let schema = Schema::of(&op, &schemas)?.ok_or_else(|| error!("it gives no table"))?;
        let trust = match tables.iter().all(|table| table.trust == Trust::Full) {
            _ if is_client => Trust::None,
            true => Trust::Full,
            false => Trust::Partial,
        };
        let texts = texts.or(tables.iter().find_map(|table| table.texts));
        let query = Query { op, tables, tensors, on, node, schema, trust, texts, is_audit };
        Ok(Arc::new(query.doubted()))
    }

    /// Whether it is a join in which no two rows of one `side` have keys that it finds equal.
    pub fn is_sure_side(&self, side: usize) -> bool {
        matches!(&self.op, Op::Join { keys, .. }
            if Schema::is_sure_side([0, 1].map(|at| &self.tables[at].schema), keys, side))
    }

    /// Another op that reads no tensors, on this one's placement and in its name.
    pub fn derive(&self, op: Op, tables: &[&Arc<Query>]) -> Result<Arc<Query>> {
        Query::made(op, tables.iter().copied().cloned().collect(), vec![], self.site(), self.node)
    }

    /// The same op on other tables.
    pub fn with_tables(&self, tables: Vec<Arc<Query>>) -> Result<Arc<Query>> {
        self.remade(tables, self.site())
    }

    pub(super) fn remade(&self, tables: Vec<Arc<Query>>, site: Site) -> Result<Arc<Query>> {
        let site = Site { is_audit: self.is_audit, ..site };
        Query::made(self.op.clone(), tables, self.tensors.clone(), site, self.node)
    }
}

//! Relational ops as a tree, which is what passes rewrite.

use std::collections::HashMap;
use std::rc::Rc;

use super::{ColumnType, JoinKind, Schema};
use crate::{Graph, NodeId, Op, PlacementId, Result};

/// A table, as the op that makes it. A table that several ops read is one `Rc`.
///
/// A table reaches a host that did not make it only through an `identity` there, which is a release. So a
/// pass rewrites only among ops on one placement, and never looks through an `identity`.
#[derive(Debug)]
pub struct Query {
    /// A relational op that gives a table, or `identity`.
    pub op: Op,
    /// The tables that it reads.
    pub tables: Vec<Rc<Query>>,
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
}

/// Whether a table could break the rules of its ops, since a client may send anything.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trust {
    /// No client has a say in it.
    Full,
    /// Computing parties make it from a client's table. Each function of its texts may be a claim of its own.
    Partial,
    /// A client makes it.
    None,
}

impl Query {
    /// The table that the op `node` gives, as it reaches the placement `to`. `known` keeps those made so far.
    pub fn of(
        graph: &Graph,
        node: NodeId,
        to: PlacementId,
        known: &mut HashMap<NodeId, Rc<Query>>,
    ) -> Result<Rc<Query>> {
        let crate::Node { op, on, inputs, .. } = &graph.nodes()[node];
        let site = |on: PlacementId| (on, on < graph.hosts().len() && !graph.is_trusted(on));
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
        tables: Vec<Rc<Query>>,
        tensors: Vec<NodeId>,
        on: PlacementId,
        node: NodeId,
    ) -> Result<Rc<Query>> {
        let is_client = tables.iter().any(|table| table.site() == (on, true));
        Query::made(op, tables, tensors, (on, is_client), node)
    }

    /// Its placement, and whether that is a client.
    fn site(&self) -> (PlacementId, bool) {
        (self.on, self.trust == Trust::None)
    }

    fn made(
        op: Op,
        tables: Vec<Rc<Query>>,
        tensors: Vec<NodeId>,
        (on, is_client): (PlacementId, bool),
        node: NodeId,
    ) -> Result<Rc<Query>> {
        let schemas = tables.iter().map(|table| Some(&table.schema));
        let schemas: Vec<_> = schemas.chain(tensors.iter().map(|_| None)).collect();
        let schema = Schema::of(&op, &schemas)?.ok_or_else(|| error!("it gives no table"))?;
        let trust = match tables.iter().all(|table| table.trust == Trust::Full) {
            _ if is_client => Trust::None,
            true => Trust::Full,
            false => Trust::Partial,
        };
        Ok(Rc::new(Query { op, tables, tensors, on, node, schema, trust }.doubted()))
    }

    /// Whether it is a join in which no two rows of one `side` have keys that it finds equal.
    pub fn is_sure_side(&self, side: usize) -> bool {
        let Op::Join { keys, .. } = &self.op else { return false };
        let [own, other] = [side, 1 - side].map(|side| &self.tables[side].schema);
        let exact = keys.iter().filter(|pair| !own.is_rounded(&pair[side], other, &pair[1 - side]));
        own.is_surely_unique(&Vec::from_iter(exact.map(|pair| pair[side].as_str())))
    }

    /// Whether it is a semi join in which a client could have a left row come out more than once. It can give
    /// a text one value where the right rows are grouped, and another where they are matched.
    pub fn may_repeat_rows(&self) -> bool {
        matches!(self.op, Op::Join { how: JoinKind::Semi, .. })
            && self.tables[1].trust != Trust::Full
    }

    /// Whether it tests, in secret, the `unique` that an untrusted owner has declared for its file.
    pub fn is_audit(&self) -> bool {
        let is_its_file = |table: &Query| table.node == self.node && table.trust == Trust::None;
        matches!(self.op, Op::Unique { .. })
            && self.trust == Trust::Partial
            && is_its_file(&self.tables[0])
    }

    /// The same table, where each file that reaches the placement `on` passes an [audit](Query::is_audit) there.
    /// `known` keeps those made so far.
    pub fn audited(
        self: &Rc<Query>,
        on: PlacementId,
        known: &mut HashMap<*const Query, Rc<Query>>,
    ) -> Result<Rc<Query>> {
        if let Some(done) = known.get(&Rc::as_ptr(self)) {
            return Ok(done.clone());
        }
        let query = match &self.op {
            Op::LoadTable { unique, .. } if self.trust == Trust::None && !unique.is_empty() => {
                let audit = Op::Unique { by: unique.clone() };
                Query::made(audit, vec![self.clone()], vec![], (on, false), self.node)?
            }
            // A noisy table is made by itself.
            Op::PrivateGroupBy { .. } => self.clone(),
            _ if self.on == on => {
                let tables = self.tables.iter().map(|table| table.audited(on, known));
                self.with_tables(tables.collect::<Result<_>>()?)?
            }
            _ => self.clone(),
        };
        known.insert(Rc::as_ptr(self), query.clone());
        Ok(query)
    }

    /// Only presumes the keys to be unique that a client could repeat, so that no pass counts on them unchecked.
    fn doubted(mut self) -> Query {
        if let (true, Op::Unique { by }) = (self.is_audit(), &self.op) {
            let tested = self
                .schema
                .unique
                .iter_mut()
                .filter(|it| by.iter().all(|key| it.columns.contains(key)));
            tested.for_each(|it| it.is_presumed = false);
        }
        let (may_repeat, Schema { columns, unique, .. }) =
            (self.may_repeat_rows(), &mut self.schema);
        // The positions of a file's rows are public.
        let position = if let Op::LoadTable { position, .. } = &self.op { position } else { &None };
        let is_claimed = |name: &String| match self.trust {
            Trust::Full => false,
            Trust::Partial => may_repeat || matches!(columns.get(name), Some(ColumnType::Text(_))),
            Trust::None => Some(name) != position.as_ref(),
        };
        unique.iter_mut().for_each(|it| it.is_presumed |= it.columns.iter().any(is_claimed));
        self
    }

    /// Another op that reads no tensors, on this one's placement and in its name.
    pub fn derive(&self, op: Op, tables: &[&Rc<Query>]) -> Result<Rc<Query>> {
        Query::made(op, tables.iter().copied().cloned().collect(), vec![], self.site(), self.node)
    }

    /// The same op on other tables.
    pub fn with_tables(&self, tables: Vec<Rc<Query>>) -> Result<Rc<Query>> {
        Query::made(self.op.clone(), tables, self.tensors.clone(), self.site(), self.node)
    }
}

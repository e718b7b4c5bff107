//! What a query may take on the word of an owner that could cheat, and how that word is tested.
//!
//! Such an owner, a *client*, can send anything for each vector that it shares. So its keys need not be unique, and
//! since texts never leave it, each function of one is a claim of its own.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::query::Site;
use super::{ColumnType, Expr, JoinKind, Query, Schema};
use crate::{Graph, Op, PlacementId, Result};

/// Whether a table could break the rules of its ops.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trust {
    /// No client has a say in it.
    Full,
    /// Computing parties make it from a client's table.
    Partial,
    /// A client makes it.
    None,
}

/// The one claim by which every op of a query tells a client's texts apart. A client can then choose which of its
/// texts are equal to which others, as it could by choosing the texts, but not differently for a join and for a cap.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TextIdentity {
    /// A hash that is long enough for any number of rows.
    Hashed,
    /// So many bytes, which is how the texts of a data set are compared.
    Packed(usize),
}

impl Query {
    /// Whether a client could give a text of it one value in one op, and another in the next.
    pub fn has_loose_texts(&self) -> bool {
        self.trust != Trust::Full && self.texts.is_none()
    }

    /// Whether it is a semi join in which a client could have a left row come out more than once. It can give
    /// a text one value where the right rows are grouped, and another where they are matched.
    pub fn may_repeat_rows(&self) -> bool {
        matches!(self.op, Op::Join { how: JoinKind::Semi, .. }) && self.tables[1].has_loose_texts()
    }

    /// Whether a client makes it, and no other has a say in it.
    pub fn is_one_clients(&self) -> bool {
        let (mut pending, mut seen) = (vec![self], HashSet::new());
        while let Some(table) = pending.pop() {
            if (table.on, table.trust) != (self.on, Trust::None) {
                return false;
            }
            let inputs = table.tables.iter().filter(|it| it.trust != Trust::Full);
            pending.extend(inputs.filter(|it| seen.insert(Arc::as_ptr(it))).map(|it| &**it));
        }
        true
    }

    /// The same table, as the placement `reader` gets it, where each key that would be unique at an honest client
    /// is tested as it enters a secret placement. Such an *audit* takes a sort, and fails only for a client that lies.
    pub fn audited(
        self: &Arc<Query>,
        graph: &Graph,
        reader: PlacementId,
        texts: Option<TextIdentity>,
    ) -> Result<Arc<Query>> {
        Auditor { graph, known: HashMap::new() }.audited(self, reader, texts)
    }

    /// Only presumes the keys to be unique that a client could repeat, so that no pass counts on them unchecked.
    pub(super) fn doubted(mut self) -> Query {
        let may_repeat = self.may_repeat_rows();
        let (op, Schema { columns, unique, .. }) = (&self.op, &mut self.schema);
        if let (true, Op::Unique { by }) = (self.is_audit, op) {
            let tested =
                unique.iter_mut().filter(|it| by.iter().all(|key| it.columns.contains(key)));
            tested.for_each(|it| it.is_presumed = false);
        }
        // The positions of a file's rows are public.
        let position = if let Op::LoadTable { position, .. } = op { position } else { &None };
        let is_new = |name: &str| match op {
            Op::Project { columns } => columns.get(name).and_then(Expr::as_column).is_none(),
            _ => false,
        };
        let is_loose_text = |name: &str| {
            matches!(columns.get(name), Some(ColumnType::Text(_)))
                && (self.texts.is_none() || is_new(name))
        };
        let is_claimed = |name: &String| match self.trust {
            Trust::Full => false,
            Trust::Partial => may_repeat || is_loose_text(name),
            Trust::None => Some(name) != position.as_ref(),
        };
        unique.iter_mut().for_each(|it| it.is_presumed |= it.columns.iter().any(is_claimed));
        self
    }
}

struct Auditor<'a> {
    graph: &'a Graph,
    known: HashMap<(*const Query, PlacementId, bool), Arc<Query>>,
}

impl Auditor<'_> {
    fn audited(
        &mut self,
        query: &Arc<Query>,
        reader: PlacementId,
        texts: Option<TextIdentity>,
    ) -> Result<Arc<Query>> {
        // A noisy table is made by itself.
        if query.trust == Trust::Full || matches!(query.op, Op::PrivateGroupBy { .. }) {
            return Ok(query.clone());
        }
        let key = (Arc::as_ptr(query), reader, texts.is_some());
        if let Some(done) = self.known.get(&key) {
            return Ok(done.clone());
        }
        let is_secret = |on: PlacementId| self.graph.placements()[on].is_secret();
        let is_entering = query.trust == Trust::None && is_secret(reader);
        // What a host gets in the clear is the same table for all its readers.
        let inner = texts.filter(|_| is_secret(query.on));
        let tables = query.tables.iter().map(|table| self.audited(table, query.on, inner));
        let tables = tables.collect::<Result<_>>()?;
        let site = Site { texts: texts.filter(|_| is_entering), ..query.site() };
        let mut table = query.remade(tables, site)?;
        // If another's lie could fail the audit, that would be a question about this client's rows.
        let honest =
            self.graph.schema(query.node).filter(|_| is_entering && query.is_one_clients());
        for keys in honest.iter().flat_map(|it| &it.unique).filter(|it| !it.is_presumed) {
            let names = Vec::from_iter(keys.columns.iter().map(String::as_str));
            if table.schema.is_unique(&names) && !table.schema.is_surely_unique(&names) {
                let audit = Op::Unique { by: keys.columns.iter().cloned().collect() };
                let site = Site { is_audit: true, ..Site::on(reader, false) };
                table = Query::made(audit, vec![table], vec![], site, query.node)?;
            }
        }
        self.known.insert(key, table.clone());
        Ok(table)
    }
}

//! Tables: their types, the expressions and clauses of relational ops, and how those are planned.
//!
//! A [`Schema`] follows from the graph alone. Once row counts are known, the ops behind each release are
//! gathered into a [`Query`], rewritten, and lowered to ops on tensors.

mod clauses;
mod expr;
pub mod faults;
mod frame;
mod lower;
mod optimise;
pub(crate) mod private;
mod protect;
mod query;
mod schema;
mod trust;
mod types;
mod typing;

pub use clauses::{Aggregate, Aggregation, Extent, JoinKind, Named, SortKey, Window, Windowing};
pub use expr::{Expr, Function, Literal};
pub use frame::{Cells, Frame, Part, Parts};
pub(crate) use lower::{Tables, Typed};
pub use private::PrivateAggregate;
pub use protect::protect;
pub(crate) use protect::{Policy, Protector, check_terms};
pub use query::Query;
pub use schema::{Schema, Unique};
pub use trust::{TextIdentity, Trust};
pub use types::{Categories, ColumnType};

use crate::{Graph, Result};

/// The most relational ops on the way from an input to a result. Planning recurses that deep.
pub const MOST_DEPTH: usize = 250;
/// The most columns that a table may have.
pub const MOST_COLUMNS: usize = 4096;
/// The most rows that `pad_to` and `max_rows` may ask for.
pub const MOST_ROWS: i64 = 1 << 31;

/// Finds those mistakes in the queries of `graph` that depend on no table's length.
pub(crate) fn check_queries(graph: &Graph) -> Result<()> {
    for (node, query) in protect(graph)? {
        optimise::optimise(graph, &query, &|_| 1)
            .map_err(|error| error.at(node, graph.label(node)))?;
    }
    Ok(())
}

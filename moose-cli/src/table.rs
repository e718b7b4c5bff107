//! Text for people to read.

use moose_core::{Graph, NodeId, Op};

/// Rows in aligned columns.
pub fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        row.iter().zip(widths).map(|(cell, width)| format!("  {cell:width$}")).collect::<String>()
    };
    rows.iter().map(|row| line(row).trim_end().to_string() + "\n").collect()
}

/// An op's name and operator, with anything that a terminal would act on escaped.
pub fn title(graph: &Graph, index: NodeId) -> String {
    let node = &graph.nodes()[index];
    match (&node.name, &node.op) {
        (_, Op::Save { key, .. }) => format!("save {key:?}"),
        (Some(name), op) => format!("{} ({})", name.escape_debug(), op.name()),
        (None, op) => format!("#{} ({})", graph.number(index), op.name()),
    }
}

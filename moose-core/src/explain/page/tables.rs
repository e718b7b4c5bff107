//! What the page says of tables, other than their queries.

use std::collections::BTreeSet;

use super::Page;
use crate::explain::{counted, in_words};
use crate::table::{ColumnType, JoinKind, Policy};
use crate::{Node, NodeId, Op};

/// The characters of a table's columns that an abridged page shows.
const LONGEST_COLUMNS: usize = 1000;

/// What a table's `min_group`, which counts each `unit`, and its `allow` mean.
pub(super) fn small_groups(min_group: Option<i64>, allow: &[String], unit: &str) -> Vec<String> {
    let Some(least) = min_group else {
        return vec!["It has no min_group, so only a graph's releases limit what it shows.".into()];
    };
    let units = counted(least as usize, unit);
    let rule = format!(
        "min_group={least}: others get only groups and aggregates of at least {units} of it."
    );
    let allowed = Policy::check_terms(min_group, allow).unwrap_or_default().into_iter();
    [rule]
        .into_iter()
        .chain(allowed.map(|it| format!("!! It allows {}: {}.", it.name(), it.meaning())))
        .collect()
}

impl Page<'_> {
    fn table_loads(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        let nodes = self.graph.nodes().iter().enumerate();
        nodes.filter(|(_, node)| matches!(node.op, Op::LoadTable { .. }))
    }

    pub(super) fn has_tables(&self) -> bool {
        self.graph.nodes().iter().any(|node| node.op.is_relational())
    }

    /// The entry of each table among the inputs.
    pub(super) fn input_tables(&self) -> Vec<String> {
        self.table_loads().filter_map(|(id, node)| self.input_table(id, node)).collect()
    }

    fn input_table(&self, id: NodeId, node: &Node) -> Option<String> {
        let Op::LoadTable { columns, unique, pad_to, min_group, allow, unit, .. } = &node.op else {
            return None;
        };
        if let Some(entry) = self.input_dataset(id) {
            return Some(entry);
        }
        let (detail, owner) = (self.detail, self.party(node.on));
        let mut lines = vec![
            self.formulas.line(id),
            self.columns(&columns.0, |_| None),
            match pad_to {
                Some(rows) => format!(
                    "{owner} picks its rows, and pads them to {rows}, which hides their number."
                ),
                None => format!("{owner} picks its rows. Their number is public."),
            },
        ];
        if !unique.is_empty() {
            let names = self.list(unique.iter().map(|name| detail.identifier(name)));
            lines.push(format!("No two rows may have the same {names}."));
        }
        match unit {
            Some(_) => lines.push(
                "It has a `unit`, so others get only noisy counts, sums and means of it.".into(),
            ),
            None => lines.extend(small_groups(*min_group, allow, "row")),
        }
        Some(lines.join("\n  "))
    }

    /// The line that lists `columns`, each with any `bounds` of its position.
    pub(super) fn columns(
        &self,
        columns: &[(String, ColumnType)],
        bounds: impl Fn(usize) -> Option<String>,
    ) -> String {
        let detail = self.detail;
        let column = |(at, (name, ty)): (usize, &(String, _))| {
            let bounds = bounds(at).map(|it| format!(" {it}")).unwrap_or_default();
            format!("{} {}{bounds}", detail.identifier(name), detail.column_type(ty))
        };
        let columns: Vec<String> = columns.iter().enumerate().map(column).collect();
        format!("Columns: {}.", detail.cut(columns.join(", "), LONGEST_COLUMNS))
    }

    /// What the clients that own tables are free to choose.
    pub(super) fn table_clients(&self) -> Vec<String> {
        let owners = self.table_loads().map(|(_, node)| node.on);
        let clients: BTreeSet<_> = owners
            .filter(|&on| on < self.graph.hosts().len() && !self.graph.is_trusted(on))
            .collect();
        let line = |client| {
            format!(
                "!! {} works out the keys and the text functions of its own columns, so it may claim \
                 any value of their type.",
                self.party(client)
            )
        };
        clients.into_iter().map(line).collect()
    }

    /// How to read the queries, and what `min_group` leaves open.
    pub(super) fn query_notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.has_tables() {
            notes.push(
                "In a query `rowid` is a row's position in its file, `$x` is the tensor x, and a \
                 division by zero is null.\nRows come in the order of the last ORDER BY, and otherwise \
                 sorted by their values."
                    .into(),
            );
        }
        if self.table_loads().any(|(id, _)| matches!(Policy::of(self.graph, id), Ok(Some(_)))) {
            notes.push(
                "min_group does not stop a reader from subtracting one aggregate from another, or \
                 a party from making up rows,\nand a group whose rows agree shows what they agree in."
                    .into(),
            );
        }
        notes
    }

    /// The ways in which tables can fail a run.
    pub(super) fn table_failures(&self) -> Vec<String> {
        if !self.has_tables() {
            return vec![];
        }
        let unless = match self.graph.private_ops().next() {
            Some(_) => ", unless noise protects its table",
            None => "",
        };
        let mut entries = vec![format!(
            "A table fails on an integer or a decimal that overflows, and on a text that must travel \
             and is longer than its type.\nA query can make either turn on a single row, even under \
             min_group{unless}."
        )];
        for (id, node) in self.graph.nodes().iter().enumerate() {
            let name = self.formulas.name(id);
            let rules = match &node.op {
                Op::SaveTable { .. } if self.graph.access(id).is_some() => {
                    vec![Some("each value that is stored is within its column's bounds".into())]
                }
                Op::LoadTable { unique, pad_to, .. } if self.graph.access(id).is_none() => vec![
                    Some(format!("each cell of {name} fits its column")),
                    (!unique.is_empty()).then(|| "its keys are unique".into()),
                    pad_to.map(|rows| format!("it has at most {}", counted(rows as usize, "row"))),
                ],
                Op::Unique { by } => {
                    let names = Vec::from_iter(by.iter().map(|name| format!("{name:?}")));
                    vec![Some(format!("no two rows of {name} agree in {}", names.join(", ")))]
                }
                Op::Join { how, keys, max_rows, .. } => {
                    let is_presumed = |side: usize| {
                        let names: Vec<&str> =
                            keys.iter().map(|pair| pair[side].as_str()).collect();
                        let table = self.graph.schema(node.inputs[side]);
                        table.is_some_and(|it| it.is_unique(&names) && !it.is_surely_unique(&names))
                    };
                    let pairs = !matches!(how, JoinKind::Semi | JoinKind::Anti);
                    vec![
                        max_rows.map(|rows| {
                            format!(
                                "the join {name} has at most {} with equal keys",
                                counted(rows as usize, "pair")
                            )
                        }),
                        (pairs && (is_presumed(0) || is_presumed(1)))
                            .then(|| format!("the unique keys of the join {name} are still so")),
                    ]
                }
                _ => continue,
            };
            let rules = in_words(rules.into_iter().flatten());
            if !rules.is_empty() {
                let data = self.data(self.flow.sources(id));
                entries.push(format!("It fails unless {rules}, which tests {data}."));
            }
        }
        entries
    }
}

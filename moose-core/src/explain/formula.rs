//! A graph as lines such as `risk = sigmoid((x - mean(x, axis=[0])) @ w)`.
//!
//! Each op is written once, however many formulas use it, so the text is linear in the graph.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value as Json;

use super::sql::sql;
use super::{Detail, is_load};
use crate::shape::Tuple;
use crate::table::{Expr, Named, Query, protect};
use crate::{Graph, Node, NodeId, Op};

/// The longest expression that is written inside another, in bytes.
const LONGEST_NESTED: usize = 60;
/// The characters of a constant, and of a whole expression, that an abridged page shows.
const LONGEST_CONSTANT: usize = 120;
const LONGEST_EXPRESSION: usize = 400;
/// The lines that an abridged page shows of a long computation on queries. More of its end tell no more.
const LINES_AFTER_QUERIES: usize = 4;

/// How tightly an expression holds together, as in Python.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Precedence {
    Comparison,
    Sum,
    Product,
    Power,
    Atom,
}

fn operator(op: &Op) -> Option<(&'static str, Precedence)> {
    use Precedence::*;
    Some(match op {
        Op::Less => ("<", Comparison),
        Op::LessEqual => ("<=", Comparison),
        Op::Greater => (">", Comparison),
        Op::GreaterEqual => (">=", Comparison),
        Op::Equal => ("==", Comparison),
        Op::NotEqual => ("!=", Comparison),
        Op::Add => ("+", Sum),
        Op::Subtract => ("-", Sum),
        Op::Multiply => ("*", Product),
        Op::Divide => ("/", Product),
        Op::FloorDivide => ("//", Product),
        Op::Remainder => ("%", Product),
        Op::Matmul => ("@", Product),
        Op::Pow => ("**", Power),
        _ => return None,
    })
}

struct Expression {
    text: String,
    precedence: Precedence,
    /// Whether it is written inside its readers, and so has no line of its own.
    is_nested: bool,
}

/// The expression of every op, and which of them a page has given so far.
pub(super) struct Formulas<'a> {
    graph: &'a Graph,
    detail: Detail,
    expressions: Vec<Expression>,
    is_given: Vec<bool>,
    /// The table of each op that reads one, whose SQL follows its line.
    sinks: BTreeMap<NodeId, Arc<Query>>,
}

impl<'a> Formulas<'a> {
    pub fn new(graph: &'a Graph, detail: Detail) -> Formulas<'a> {
        let nodes = graph.nodes();
        let mut readers = vec![Vec::new(); nodes.len()];
        for (index, node) in nodes.iter().enumerate() {
            node.inputs.iter().for_each(|&input| readers[input].push(index));
        }
        // Loads are listed by themselves, as the inputs.
        let is_given = nodes.iter().map(|node| is_load(&node.op)).collect();
        let sinks = protect(graph).unwrap_or_default();
        let mut formulas = Formulas { graph, detail, expressions: vec![], is_given, sinks };
        for (node, readers) in readers.into_iter().enumerate() {
            let (text, precedence) = match formulas.write_marker(node) {
                Some(text) => (text, Precedence::Atom),
                None if nodes[node].op.is_relational() => {
                    (formulas.write_relational(&nodes[node].op), Precedence::Atom)
                }
                None => formulas.write(&nodes[node]),
            };
            let is_nested = text.len() <= LONGEST_NESTED && may_nest(graph, node, &readers);
            formulas.expressions.push(Expression { text, precedence, is_nested });
        }
        formulas
    }

    /// What the page calls an op's value.
    pub fn name(&self, node: NodeId) -> String {
        match &self.graph.nodes()[node].name {
            Some(name) => self.detail.word(name, ""),
            None => format!("#{}", self.graph.number(node)),
        }
    }

    /// The op's name where it has a line, and otherwise its expression.
    pub fn reference(&self, node: NodeId) -> String {
        self.operand(node).0
    }

    /// The op as an equation, with where it runs and where its author says it was written.
    pub fn line(&self, id: NodeId) -> String {
        let (node, expression) = (&self.graph.nodes()[id], &self.expressions[id]);
        let mut line = String::new();
        let is_head = matches!(node.op, Op::Loop { .. });
        if node.op.has_value() && !expression.is_nested && !is_head {
            line = format!("{} = ", self.name(id));
        }
        let names = ["value", "fill"].map(String::from);
        let columns = names.into_iter().zip(node.op.expressions().into_iter().cloned());
        line + &expression.text + &self.place(id) + &self.query(id, columns.collect())
    }

    /// One line for several vectors of a table, so that its query is written once.
    fn line_of_vectors(&self, ids: &[NodeId]) -> String {
        let names = Vec::from_iter(ids.iter().map(|&id| self.name(id))).join(", ");
        let values = ids.iter().flat_map(|&id| self.graph.nodes()[id].op.expressions());
        let columns = values.zip(1..).map(|(value, at)| (format!("value{at}"), value.clone()));
        format!(
            "{names} = the columns of this query, with 0 for nulls and after the last{}{}",
            self.place(ids[0]),
            self.query(ids[0], columns.collect())
        )
    }

    /// Whether two ops can share such a line with nothing lost.
    fn are_vectors_of_one_table(&self, a: NodeId, b: NodeId) -> bool {
        let [a, b] = [a, b].map(|id| &self.graph.nodes()[id]);
        let is_plain = |op: &Op| matches!(op, Op::ToTensor { scalar: false, fill: None, .. });
        is_plain(&a.op)
            && is_plain(&b.op)
            && (&a.inputs, a.on, &a.source) == (&b.inputs, b.on, &b.source)
    }

    /// The comment that ends an op's line.
    fn place(&self, id: NodeId) -> String {
        let node = &self.graph.nodes()[id];
        let is_head = matches!(node.op, Op::Loop { .. });
        let mut line = format!("   # on {}", self.detail.word(self.graph.name(node.on), ".-"));
        // A loop's lines can be spread over several releases, so each says which loop it is in.
        if let Some(region) = self.graph.regions_around(id).nth(usize::from(is_head)) {
            line += &format!("; for each {}", self.name(region.head));
            line += if is_before_test(self.graph, id) { ", and once more" } else { "" };
        }
        if let Some(source) = &node.source {
            line += &format!("; source {}", self.detail.word(source, "./:-"));
        }
        line
    }

    /// The lines that `roots` need and that no earlier call gave, in the order of the graph.
    pub fn take(&mut self, roots: impl IntoIterator<Item = NodeId>) -> Vec<String> {
        self.take_marked(roots).into_iter().map(|(line, _)| line).collect()
    }

    /// The same for one op. Past `most` lines an abridged page has its queries, and then the last lines.
    pub fn take_abridged(&mut self, root: NodeId, most: usize) -> Vec<String> {
        let lines = self.take_marked([root]);
        let others = lines.iter().filter(|(_, has_query)| !has_query).count();
        if self.detail.shown(others, most) == others {
            return lines.into_iter().map(|(line, _)| line).collect();
        }
        let those = |wanted: bool| -> Vec<String> {
            lines.iter().filter(|it| it.1 == wanted).map(|it| it.0.clone()).collect()
        };
        let most = if others < lines.len() { most.min(LINES_AFTER_QUERIES) } else { most };
        [those(true), self.detail.last(those(false), most)].concat()
    }

    /// The lines of [`Formulas::take`], each with whether it has a query.
    fn take_marked(&mut self, roots: impl IntoIterator<Item = NodeId>) -> Vec<(String, bool)> {
        let (mut waiting, mut found) = (Vec::from_iter(roots), Vec::new());
        while let Some(node) = waiting.pop() {
            if !std::mem::replace(&mut self.is_given[node], true) {
                waiting.extend(self.graph.reads(node).iter());
                let loops = self.graph.regions_around(node);
                waiting.extend(loops.flat_map(|it| [Some(it.head), it.test]).flatten());
                found.push(node);
            }
        }
        // The ops that give tables are in the queries.
        found
            .retain(|&node| !self.expressions[node].is_nested && self.graph.schema(node).is_none());
        found.sort_unstable();
        let indent = |node: NodeId| {
            "  ".repeat(self.graph.regions_around(node).filter(|it| it.head != node).count())
        };
        let line = |nodes: &[NodeId]| {
            let text = match nodes {
                &[node] => self.line(node),
                _ => self.line_of_vectors(nodes),
            };
            (indent(nodes[0]) + &text, self.sinks.contains_key(&nodes[0]))
        };
        found.chunk_by(|&a, &b| self.are_vectors_of_one_table(a, b)).map(line).collect()
    }

    /// The text of a marker of a loop.
    fn write_marker(&self, id: NodeId) -> Option<String> {
        let node = &self.graph.nodes()[id];
        Some(match node.op {
            Op::Loop { start, steps } => {
                let has_test = self.graph.region(id)?.test.is_some();
                let ending = if has_test { ", failing unless it stops by then" } else { "" };
                format!("for {} in range({start}, {}){ending}:", self.name(id), start + steps)
            }
            Op::Carry => {
                let next = self.name(self.graph.next_of(id)?);
                format!("{} at first, then {next}", self.reference(node.inputs[1]))
            }
            Op::While => format!("stop unless {}", self.reference(node.inputs[1])),
            Op::Result { .. } => format!("the last {}", self.name(self.graph.carry_of(id)?)),
            _ => return None,
        })
    }

    /// The text of an op on tables, less what a query or the list of inputs says.
    fn write_relational(&self, op: &Op) -> String {
        match op {
            Op::LoadTable { key, .. } | Op::SaveTable { key, .. } => {
                format!("{}(key={})", op.name(), self.detail.quoted(key))
            }
            Op::ToTensor { scalar, fill, .. } => {
                let fill = match (fill, scalar) {
                    (Some(_), _) => "`fill`",
                    (None, true) => "NaN",
                    (None, false) => "0",
                };
                match scalar {
                    true => format!("the one `value` of this query, or {fill} for null"),
                    false => format!(
                        "each `value` of this query, with {fill} for nulls and after the last"
                    ),
                }
            }
            _ => op.name().into(),
        }
    }

    /// The SQL of the `columns` that the op `node` takes from a table, if it does, to follow its line.
    fn query(&self, node: NodeId, columns: Vec<(String, Expr)>) -> String {
        let Some(table) = self.sinks.get(&node) else { return String::new() };
        let Node { op, inputs, .. } = &self.graph.nodes()[node];
        let taken = Query::new(
            Op::Project { columns: Named(columns) },
            vec![table.clone()],
            inputs[1..].into(),
            table.on,
            node,
        );
        let taken = taken.ok().filter(|_| op.has_value());
        let text = sql(self.graph, taken.as_ref().unwrap_or(table), self.detail);
        text.lines().flat_map(|line| ["\n  ", line]).collect()
    }

    fn operand(&self, node: NodeId) -> (String, Precedence) {
        match &self.expressions[node] {
            Expression { text, precedence, is_nested: true, .. } => (text.clone(), *precedence),
            _ => (self.name(node), Precedence::Atom),
        }
    }

    fn write(&self, node: &Node) -> (String, Precedence) {
        if let (Some((symbol, precedence)), &[left, right]) = (operator(&node.op), &node.inputs[..])
        {
            // `a - b - c` groups to the left. Comparisons and powers do not, so they get brackets.
            let groups_left = matches!(precedence, Precedence::Sum | Precedence::Product);
            let side = |input: NodeId, may_equal: bool| match self.operand(input) {
                (text, own) if own > precedence || (own == precedence && may_equal) => text,
                (text, _) => format!("({text})"),
            };
            let text = format!("{} {symbol} {}", side(left, groups_left), side(right, false));
            return (text, precedence);
        }
        let mut arguments: Vec<String> =
            node.inputs.iter().map(|&input| self.reference(input)).collect();
        for (name, json) in node.op.attributes() {
            let mut text = String::new();
            self.write_json(&json, &mut text);
            let is_long = text.len() > LONGEST_CONSTANT;
            text = self.detail.cut(text, LONGEST_CONSTANT);
            if let (Op::Constant { value, dtype }, "value") = (&node.op, name.as_str()) {
                if is_long {
                    text += &format!(" of shape {}", Tuple(value.shape()));
                }
                if dtype.is_none() {
                    // As in Python, `-1 ** x` would read as `-(1 ** x)`.
                    let is_negative = text.starts_with('-');
                    return (
                        text,
                        if is_negative { Precedence::Product } else { Precedence::Atom },
                    );
                }
                arguments.push(text);
            } else {
                arguments.push(format!("{name}={text}"));
            }
        }
        let arguments = self.detail.cut(arguments.join(", "), LONGEST_EXPRESSION);
        (format!("{}({arguments})", node.op.name()), Precedence::Atom)
    }

    fn write_json(&self, json: &Json, text: &mut String) {
        match json {
            Json::String(number) if ["inf", "-inf", "nan"].contains(&number.as_str()) => {
                *text += number
            }
            Json::String(string) => *text += &self.detail.quoted(string),
            Json::Array(items) => {
                text.push('[');
                for (index, item) in items.iter().enumerate() {
                    *text += if index == 0 { "" } else { ", " };
                    self.write_json(item, text);
                }
                text.push(']');
            }
            plain => *text += &plain.to_string(),
        }
    }
}

/// Whether an op runs before the test of the loop around it, and so also when that ends the loop.
fn is_before_test(graph: &Graph, node: NodeId) -> bool {
    let mut loops = graph.regions_around(node).filter(|region| region.head != node);
    loops.next().and_then(|region| region.test).is_some_and(|test| node <= test)
}

/// Whether an op can be written inside its readers with nothing lost: neither a name that its author
/// chose, nor its placement, nor its source, nor how often it runs. A constant is the same anywhere.
fn may_nest(graph: &Graph, id: NodeId, readers: &[NodeId]) -> bool {
    let node = &graph.nodes()[id];
    let place = |id: NodeId| {
        let Node { on, source, .. } = &graph.nodes()[id];
        (on, source, graph.region(id), is_before_test(graph, id))
    };
    // A carry's line comes before its next value, so it can only name that.
    let is_next = readers.iter().any(|&reader| graph.nodes()[reader].op == Op::EndLoop);
    let number = node.name.as_deref().and_then(|name| name.strip_prefix(node.op.name()));
    let is_generated = number
        .and_then(|number| number.strip_prefix('_'))
        .is_some_and(|number| number.trim_end_matches('_').parse::<usize>().is_ok());
    match (&node.op, readers) {
        _ if !is_generated || is_next || node.op.is_marker() => false,
        (Op::Load { .. }, _) => false,
        // A query names the tensors that it reads.
        _ if readers.iter().chain([&id]).any(|&it| graph.nodes()[it].op.is_relational()) => false,
        (Op::Constant { .. }, _) => true,
        (_, &[reader]) => {
            place(reader) == place(id)
                && !matches!(graph.nodes()[reader].op, Op::Save { .. } | Op::Shape)
        }
        _ => false,
    }
}

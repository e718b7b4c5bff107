//! The limits and the cost of a graph, which hold only for one set of shapes.

use moose_core::explain::{Check, Detail, Forecast, Stop, counted, in_words};
use moose_core::plan::Limit;
use moose_core::plan::stops::Release;
use moose_core::table::faults;
use moose_core::{Graph, NodeId, Op};

use crate::table::{table, title};

/// The inputs, stops or hosts that an abridged summary lists.
const MOST_LISTED: usize = 8;
/// The characters of a list of ops that it shows.
const LONGEST_LIST: usize = 100;

/// An op and what it checks.
pub fn limit(graph: &Graph, Check { node, limit }: &Check) -> [String; 2] {
    let rule = match limit {
        Limit::Owner(limit) => format!("no magnitude above {limit}, checked by its owner"),
        Limit::Finite => "no NaN or infinity, checked by its owner".into(),
        Limit::Guard(limit) => format!("no operand above {limit}, checked in secret"),
        Limit::Domain(rule) if faults::named_by(rule).is_some() => {
            format!("it fails if {rule}, checked in secret")
        }
        Limit::Domain(rule) => format!("{rule}, checked in secret"),
    };
    [title(graph, *node), rule]
}

/// Every limit, a line for each.
pub fn limits(graph: &Graph, forecast: &Forecast) -> String {
    let rows: Vec<_> = forecast.checks.iter().map(|check| limit(graph, check)).collect();
    let list = if rows.is_empty() { "  none\n".into() } else { table(&rows) };
    list + &unfinished(graph, forecast)
}

/// What to give, where the loads `unknown` have no shapes.
pub fn missing(graph: &Graph, unknown: &[NodeId]) -> String {
    let names = unknown.iter().take(MOST_LISTED).map(|&node| name(graph, node));
    let more = if unknown.len() > MOST_LISTED { ", ..." } else { "" };
    let has_table = unknown.iter().any(|&node| graph.schema(node).is_some());
    let rows = if has_table { ", or NAME=ROWS for a table" } else { "" };
    format!(
        "The limits and the cost depend on shapes, and the files of {}{more} are not here. Give --shape NAME=8,100 for each{rows}.",
        names.collect::<Vec<_>>().join(", ")
    )
}

/// What follows the page: the shapes assumed, the tightest limits, the stops and the cost.
pub fn summary(graph: &Graph, forecast: &Forecast, detail: Detail) -> String {
    let typed = |(index, node): (NodeId, &moose_core::Node)| {
        let value = match node.op {
            Op::Load { .. } => index,
            Op::LoadTable { .. } => {
                let rows = counted(forecast.inputs.get(&index)?.shape()[0], "row");
                return Some(format!("{} has {rows}", name(graph, index)));
            }
            Op::Save { .. } => node.inputs[0],
            _ => return None,
        };
        Some(format!("{} is {}", name(graph, value), forecast.types[value].as_ref()?))
    };
    let mut types: Vec<String> = graph.nodes().iter().enumerate().filter_map(typed).collect();
    types.dedup();
    let mut text =
        String::from("\nThe rest is no part of the page. It holds only for these types:\n");
    text.extend(detail.first(types, MOST_LISTED).iter().map(|line| format!("  {line}\n")));
    text += "\nLimits\n";
    text += &match detail {
        Detail::Full => limits(graph, forecast),
        Detail::Abridged => tightest(graph, &forecast.checks) + &unfinished(graph, forecast),
    };
    text += "\nStops\n";
    let stops = forecast.stops.iter().filter(|stop| !stop.suspects.is_empty());
    let stops: Vec<String> = stops.map(|each| stop(graph, each, detail)).collect();
    text += if stops.is_empty() { "  none\n" } else { "" };
    text.extend(detail.first(stops, MOST_LISTED).iter().map(|line| format!("  {line}\n")));
    text += &cost(graph, forecast, detail);
    text + "\nAdd --limits for the limit of each op, or --picture mermaid or --picture dot for a picture.\n"
}

fn name(graph: &Graph, node: NodeId) -> String {
    let name = graph.nodes()[node].name.as_deref();
    name.map_or_else(
        || format!("op #{}", graph.number(node)),
        |name| Detail::Abridged.word(name, ""),
    )
}

/// How many checks there are of each kind, and the lowest limit among them.
fn tightest(graph: &Graph, checks: &[Check]) -> String {
    let (mut by_owner, mut in_secret, mut finite, mut conditions) = (vec![], vec![], 0, 0);
    for check in checks {
        match check.limit {
            // A table's are those of its ranks and codes, and say nothing of what its data may be.
            Limit::Owner(_) | Limit::Guard(_) if graph.nodes()[check.node].op.is_relational() => {
                conditions += 1
            }
            Limit::Owner(0.0) | Limit::Guard(0.0) => conditions += 1,
            Limit::Owner(limit) => by_owner.push((limit, check.node)),
            Limit::Guard(limit) => in_secret.push((limit, check.node)),
            Limit::Finite => finite += 1,
            Limit::Domain(_) => conditions += 1,
        }
    }
    let mut text = String::new();
    for (limits, place) in [(by_owner, "by owners"), (in_secret, "in secret")] {
        if let Some(&(lowest, node)) = limits.iter().min_by(|a, b| a.0.total_cmp(&b.0)) {
            let (count, name) = (counted(limits.len(), "magnitude"), name(graph, node));
            text +=
                &format!("  {count} checked {place}; the lowest limit is {lowest}, at {name}\n");
        }
    }
    if finite > 0 {
        text += &format!("  {} checked by owners for NaN and infinity\n", counted(finite, "input"));
    }
    if conditions > 0 {
        text += &format!("  {} checked in secret\n", counted(conditions, "condition"));
    }
    if text.is_empty() { "  none\n".into() } else { text }
}

fn stop(
    graph: &Graph,
    Stop { suspects, releases, sorts, within }: &Stop,
    detail: Detail,
) -> String {
    let list = |items: Vec<String>| detail.cut(in_words(items), LONGEST_LIST);
    let release = |release: &Release| match *release {
        Release::Value { reader, to } if graph.nodes()[reader].op == Op::While => {
            format!("the condition goes to {}", graph.name(to))
        }
        Release::Value { reader, to } => {
            format!("the release to {} for {}", graph.name(to), name(graph, reader))
        }
        Release::Shape { node } => format!("the shape of {}", name(graph, node)),
    };
    let sorts = sorts.iter().map(|&node| format!("the sort {}", name(graph, node)));
    let mut waiting: Vec<String> = releases.iter().map(release).chain(sorts).collect();
    waiting.dedup();
    if waiting.is_empty() {
        waiting.push("the end".into());
    }
    let suspects = suspects.iter().map(|&node| name(graph, node)).collect();
    let step = within.map(|head| format!("for each {}, ", name(graph, head))).unwrap_or_default();
    format!("{step}before {}, on the checks of {}", list(waiting), list(suspects))
}

fn cost(graph: &Graph, Forecast { cost, .. }: &Forecast, detail: Detail) -> String {
    let row = |name: &str, bytes: u64, rounds: u32| {
        [name.into(), format!("sends {bytes} bytes"), format!("in {rounds} rounds")]
    };
    let mut rows = Vec::new();
    if detail == Detail::Full || graph.hosts().len() <= MOST_LISTED {
        let hosts = graph.hosts().iter().enumerate();
        rows.extend(hosts.map(|(host, name)| row(name, cost.bytes[host], cost.rounds[host])));
    }
    rows.push(row(
        "all",
        cost.bytes.iter().copied().fold(0, u64::saturating_add),
        cost.rounds.iter().copied().max().unwrap_or(0),
    ));
    let caveat = match graph.regions().iter().any(|region| region.test.is_some()) {
        _ if cost.is_exact => "",
        true => " (at most about this, if each loop takes all the steps that it may)",
        false => " (a sort's part is an estimate)",
    };
    format!("\nCost{caveat}\n{}", table(&rows))
}

fn unfinished(graph: &Graph, forecast: &Forecast) -> String {
    let line = |node: NodeId| {
        format!(
            "  The limits and the cost stop at {}, whose shape depends on data. Give it with --shape to go on.\n",
            name(graph, node)
        )
    };
    forecast.stops_at.map(line).unwrap_or_default()
}

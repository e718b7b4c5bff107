//! Pictures of a graph, coloured by placement.

use crate::{Graph, Node, Op, PlacementId};

/// Light fills that stay distinct under the common kinds of colour blindness.
const COLOURS: [&str; 8] =
    ["#a6cee3", "#fdbf6f", "#b2df8a", "#cab2d6", "#fb9a99", "#ffff99", "#8dd3c7", "#d9d9d9"];

fn colour(placement: PlacementId) -> &'static str {
    COLOURS[placement % COLOURS.len()]
}

/// The lines of an op's box. `escape` writes any character that could be markup, so names stay text.
fn caption(graph: &Graph, node: &Node, escape: fn(u32) -> String) -> Vec<String> {
    let action = match &node.op {
        Op::Load { key, .. } | Op::Save { key, .. } => format!("{} {key}", node.op.name()),
        op => op.name().into(),
    };
    let lines = node.name.iter().cloned().chain([action, format!("on {}", graph.name(node.on))]);
    let character = |c: char| match c {
        _ if c.is_alphanumeric() || " .".contains(c) => c.to_string(),
        _ if c.is_control() => " ".into(),
        _ => escape(c.into()),
    };
    lines.map(|line| line.chars().map(character).collect()).collect()
}

/// The graph in Mermaid. Secret ops have double sides.
pub fn mermaid(graph: &Graph) -> String {
    let mut text = String::from("flowchart TD\n");
    for (index, node) in graph.nodes().iter().enumerate() {
        let caption = caption(graph, node, |code| format!("#{code};")).join("<br>");
        let (open, close) =
            if graph.placements()[node.on].is_secret() { ("[[", "]]") } else { ("[", "]") };
        text += &format!("  n{index}{open}\"{caption}\"{close}:::p{}\n", node.on);
        text.extend(node.inputs.iter().map(|input| format!("  n{input} --> n{index}\n")));
    }
    text.extend(
        (0..graph.placements().len())
            .map(|id| format!("  classDef p{id} fill:{},stroke:#444,color:#000\n", colour(id))),
    );
    text
}

/// The graph in Graphviz's DOT. Secret ops have double borders.
pub fn graphviz(graph: &Graph) -> String {
    let mut text = String::from("digraph {\n  node [shape=box, style=filled, fontname=sans]\n");
    for (index, node) in graph.nodes().iter().enumerate() {
        let caption = caption(graph, node, |code| format!("&#{code};")).join("<br/>");
        let borders = 1 + usize::from(graph.placements()[node.on].is_secret());
        text += &format!(
            "  n{index} [label=<{caption}>, fillcolor=\"{}\", peripheries={borders}]\n",
            colour(node.on)
        );
        text.extend(node.inputs.iter().map(|input| format!("  n{input} -> n{index}\n")));
    }
    text + "}\n"
}

//! `moose check`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};
use moose_core::Graph;
use moose_runtime::rehearse::{Errors, Recommendation, Rehearsal, Scale, Search, is_about_type};
use moose_runtime::{Error, Failure};

use crate::run::{folders, graph_in, read_runnable};
use crate::table::{table, title};

#[derive(Args)]
pub struct Check {
    /// The graph to rehearse, or the folder that holds graph.json. Nothing is saved
    #[arg(value_parser = PathBufValueParser::new().map(graph_in))]
    graph: PathBuf,
    /// The folder that holds each party's sample data [default: the graph's]
    #[arg(long, value_name = "FOLDER")]
    data: Option<PathBuf>,
    /// The error in an output, relative to its own size, that a recommended type may have
    #[arg(long, default_value = "1e-3", value_name = "ERROR")]
    tolerance: f64,
}

fn number(value: Option<f64>) -> String {
    match value {
        None => String::new(),
        Some(value) if value == 0.0 || (0.01..1e6).contains(&value) => {
            format!("{value:.3}").trim_end_matches('0').trim_end_matches('.').into()
        }
        Some(value) => format!("{value:.1e}"),
    }
}

impl Check {
    pub async fn run(self) -> Result<()> {
        let graph = read_runnable(&self.graph)?;
        let samples = folders(&self.graph, self.data.as_deref());
        let rehearsal = Rehearsal::new(graph.clone(), &samples)?;
        let Errors { of_ops, outcome } = rehearsal.errors();

        let mut rows = vec![["op", "on", "type", "largest", "error"].map(String::from)];
        for (index, node) in graph.nodes().iter().enumerate() {
            let ty = rehearsal.types[index].as_ref().map(ToString::to_string).unwrap_or_default();
            rows.push([
                title(&graph, index),
                graph.name(node.on).into(),
                ty,
                number(rehearsal.largest[index]),
                number(of_ops[index]),
            ]);
        }
        let mut out = std::io::stdout();
        writeln!(out, "{}", table(&rows))?;
        let tolerance = number(Some(self.tolerance));
        let is_accurate = outcome.as_ref().is_ok_and(|&error| error <= self.tolerance);
        if let Ok(error) = outcome {
            writeln!(
                out,
                "At {} the sample runs. The worst error in an output is {} of its size, which is {} the tolerance.",
                graph.fixed().unwrap_or(moose_core::Fixed::DEFAULT),
                number(Some(error)),
                if is_accurate { "within" } else { "PAST" }
            )?;
        }
        if let Err(error) = &outcome
            && !is_about_type(error)
        {
            return Err(error.clone().into());
        }
        let search = Search { tolerance: self.tolerance, scale: Scale::Elements, needs_room: true };
        let recommendation = search.run(rehearsal.candidates(), |_| anyhow::Ok(&rehearsal))?.found;
        match recommendation {
            Some(Recommendation { fixed, error }) => {
                let (ring, error) = (fixed.ring_bits(), number(Some(error)));
                writeln!(
                    out,
                    "The fastest type within {tolerance}, with room for values twice as large, is {fixed}: {ring}-bit ring, error {error}."
                )?;
                writeln!(
                    out,
                    "  \"fixed\": {{\"integer\": {}, \"fraction\": {}}}",
                    fixed.integer, fixed.fraction
                )?;
            }
            None if is_accurate => writeln!(out, "No type has room for values twice as large.")?,
            None => writeln!(out, "No type runs the sample within {tolerance}.")?,
        }
        outcome.map_err(|error| explain(error, &graph, &rehearsal))?;
        ensure!(
            is_accurate || recommendation.is_some(),
            "no type keeps the outputs within {tolerance} of their size; the table shows where the error starts, so rescale the values there, or raise --tolerance"
        );
        Ok(())
    }
}

/// Adds to a range fault the sizes that the sample reaches at its op.
fn explain(error: Error, graph: &Graph, rehearsal: &Rehearsal) -> anyhow::Error {
    let Some(&(node, _)) = error.op.as_ref().filter(|_| error.kind == Failure::Range) else {
        return error.into();
    };
    let reach = |&node: &usize| {
        Some(format!("{} reaches {}", title(graph, node), number(Some(rehearsal.largest[node]?))))
    };
    let sizes: Vec<String> =
        graph.nodes()[node].inputs.iter().chain([&node]).filter_map(reach).collect();
    anyhow!(
        "{error}\nAt {}, {}, and anything under {} rounds to 0. `moose inspect --limits` lists the limits.",
        graph.fixed().unwrap_or(moose_core::Fixed::DEFAULT),
        sizes.join(", "),
        number(Some(
            0.5f64.powi(graph.fixed().unwrap_or(moose_core::Fixed::DEFAULT).fraction as i32 + 1)
        ))
    )
}

//! `moose inspect` for graphs: what a party reads before saying yes.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use moose_core::explain::{Check, Disclosure, Flow, Forecast, graphviz, in_words, mermaid};
use moose_core::plan::{Inputs, Limit, Loaded, Planner, ROUND_BYTES};
use moose_core::{DType, Graph, HostId, NodeId, Op, Placement, Scalar, Type, closest};
use moose_runtime::Cluster;
use moose_runtime::rehearse::peek;
use serde_json::json;

use crate::run::{folders, read_runnable};
use crate::table::{table, title};

/// Larger graphs are drawn only on request.
const MOST_DRAWN: usize = 40;

#[derive(Clone, Copy, ValueEnum)]
enum Picture {
    Mermaid,
    Dot,
}

#[derive(Args)]
pub struct GraphOptions {
    /// For a graph: an input's shape, and its dtype if that is not float64, in place of its file
    #[arg(long, value_name = "NAME=8,100[:DTYPE]", value_parser = given)]
    shape: Vec<(String, Vec<usize>, Option<Scalar>)>,
    /// For a graph: the folder that holds each party's data folder [default: the graph's]
    #[arg(long, value_name = "FOLDER")]
    data: Option<PathBuf>,
    /// For a graph: the cluster file whose [link] the cost is for
    #[arg(long, value_name = "FILE")]
    cluster: Option<PathBuf>,
    /// For a graph: print only its picture
    #[arg(long, value_name = "FORMAT")]
    picture: Option<Picture>,
}

fn given(text: &str) -> Result<(String, Vec<usize>, Option<Scalar>)> {
    let (name, rest) = text.rsplit_once('=').context("write it as NAME=8,100")?;
    let (lengths, dtype) =
        rest.split_once(':').map_or((rest, None), |(lengths, dtype)| (lengths, Some(dtype)));
    let lengths = lengths
        .trim_matches(['(', ')', '[', ']'])
        .split([',', 'x'])
        .map(str::trim)
        .filter(|length| !length.is_empty());
    Ok((
        name.into(),
        lengths.map(str::parse).collect::<Result<_, _>>()?,
        dtype.map(str::parse).transpose()?,
    ))
}

/// Whether a file is a graph rather than a tensor. Both may be JSON, and only a graph has these fields.
pub fn is_graph(path: &Path) -> bool {
    let is_json = path.extension().is_none_or(|extension| extension.eq_ignore_ascii_case("json"));
    is_json
        && moose_runtime::read_text(path).is_ok_and(|text| {
            ["\"moose\"", "\"placements\""].iter().any(|field| text.contains(field))
                && text.contains("\"ops\"")
        })
}

impl GraphOptions {
    /// The text to print for the graph at `path`.
    pub fn describe(&self, path: &Path, as_json: bool) -> Result<String> {
        let graph = read_runnable(path)?;
        match self.picture {
            Some(Picture::Mermaid) => return Ok(mermaid(&graph)),
            Some(Picture::Dot) => return Ok(graphviz(&graph)),
            None => {}
        }
        let (forecast, unknown) = self.forecast(&graph, path)?;
        let page = Page { flow: Flow::of(&graph), graph, forecast, unknown };
        Ok(if as_json { format!("{:#}\n", page.json()) } else { page.text()? })
    }

    /// The forecast, or else the loads whose types are not known.
    fn forecast(&self, graph: &Arc<Graph>, path: &Path) -> Result<(Option<Forecast>, Vec<NodeId>)> {
        let names: BTreeMap<&str, NodeId> = graph
            .nodes()
            .iter()
            .enumerate()
            .filter_map(|(index, node)| Some((node.name.as_deref()?, index)))
            .collect();
        let mut given = BTreeMap::new();
        for (name, shape, dtype) in &self.shape {
            let Some(&node) = names.get(name.as_str()) else {
                bail!("--shape: no op is called {name:?}; {}", closest(name, names.keys().copied()))
            };
            given.insert(node, (shape, *dtype));
        }
        let (samples, mut inputs, mut unknown) =
            (folders(path, self.data.as_deref()), Inputs::new(), Vec::new());
        for (index, node) in graph.nodes().iter().enumerate() {
            let Op::Load { dtype, shape, .. } = &node.op else { continue };
            let file = peek(graph, index, &samples).ok();
            let scalar = dtype
                .or(file.as_ref().map(|file| file.ty().scalar))
                .unwrap_or(DType::Float64.into());
            let declared = shape
                .as_ref()
                .and_then(|shape| shape.iter().map(|&n| usize::try_from(n).ok()).collect());
            let found = match (given.get(&index), file) {
                (_, file) if graph.placements()[node.on].is_secret() => file,
                (Some(&(shape, dtype)), _) => Some(Loaded::Tensor(Type {
                    scalar: dtype.unwrap_or(scalar),
                    shape: shape.clone(),
                })),
                (None, file) => {
                    file.or(declared.map(|shape| Loaded::Tensor(Type { scalar, shape })))
                }
            };
            match found {
                Some(found) => {
                    found.check(&node.op).with_context(|| graph.label(index))?;
                    inputs.insert(index, found);
                }
                None => unknown.push(index),
            }
        }
        let shape_of = |node| given.get(&node).map(|given| given.0.clone());
        let cluster = self.cluster.as_deref().map(Cluster::read).transpose()?;
        let round_bytes = cluster.and_then(|cluster| cluster.round_bytes()).unwrap_or(ROUND_BYTES);
        let planner = Planner::new(graph.clone(), inputs).with_round_bytes(round_bytes);
        Ok((unknown.is_empty().then(|| Forecast::of(planner, shape_of)).transpose()?, unknown))
    }
}

struct Page {
    graph: Arc<Graph>,
    flow: Flow,
    forecast: Option<Forecast>,
    unknown: Vec<NodeId>,
}

impl Page {
    fn names(&self, ids: &[usize]) -> String {
        in_words(ids.iter().map(|&id| self.graph.name(id)))
    }

    fn typed(&self, node: NodeId) -> String {
        let ty = self.forecast.as_ref().and_then(|forecast| forecast.types[node].as_ref());
        title(&self.graph, node) + &ty.map(|ty| format!(", {ty}")).unwrap_or_default()
    }

    fn placement(&self, placement: &Placement) -> Option<String> {
        Some(match placement {
            Placement::Host => return None,
            Placement::Replicated(parties) => format!(
                "secret among {}. Any one learns nothing; any two together could read it",
                self.names(parties)
            ),
            Placement::Additive { parties, dealer: Some(dealer) } => format!(
                "secret between {}, with {} as dealer. Any one learns nothing; any two of the three together could read it",
                self.names(parties),
                self.graph.name(*dealer)
            ),
            Placement::Additive { parties, .. } => format!(
                "secret among {}. Only all of them together could read it",
                self.names(parties)
            ),
            Placement::Mirrored(parties) => {
                format!("not secret: {} see everything on it", self.names(parties))
            }
        })
    }

    /// What a host gives, learns and saves, a line for each.
    fn dealings(&self, host: HostId) -> [Vec<String>; 3] {
        let (graph, mut gives, mut saves) = (&self.graph, vec![], vec![]);
        for (index, node) in graph
            .nodes()
            .iter()
            .enumerate()
            .filter(|(_, node)| graph.members(node.on).contains(&host))
        {
            let share = if graph.placements()[node.on].is_secret() { "its share of " } else { "" };
            match &node.op {
                Op::Load { key, .. } => {
                    gives.push(format!("{share}{}, from {key:?}", self.typed(index)))
                }
                Op::Save { key, .. } => {
                    saves.push(format!("{share}{} as {key:?}", title(graph, node.inputs[0])))
                }
                _ => {}
            }
        }
        let learns = self.flow.learns[host].iter().map(|each| {
            let from = graph.nodes()[each.node].on;
            let how = if graph.placements()[from].is_secret() {
                "opened from"
            } else {
                "sent in the clear from"
            };
            format!(
                "{}, {how} {}; it depends on the inputs of {}",
                self.typed(each.node),
                graph.name(from),
                self.names(&each.sources)
            )
        });
        [gives, learns.collect(), saves]
    }

    fn public_shapes(&self) -> Vec<String> {
        let line = |each: &Disclosure| {
            format!(
                "the length of {}, which may depend on the inputs of {}",
                title(&self.graph, each.node),
                self.names(&each.sources)
            )
        };
        self.flow.public_shapes.iter().map(line).collect()
    }

    fn check(&self, Check { node, limit }: &Check) -> [String; 2] {
        let rule = match limit {
            Limit::Owner(limit) => format!("no magnitude above {limit}, checked by its owner"),
            Limit::Guard(limit) => format!("no operand above {limit}, checked in secret"),
            Limit::Domain(rule) => format!("{rule}, checked in secret"),
        };
        [title(&self.graph, *node), rule]
    }

    fn text(&self) -> Result<String, std::fmt::Error> {
        let (graph, mut out) = (&self.graph, String::new());
        writeln!(out, "Digest: {}", graph.digest_hex())?;
        writeln!(
            out,
            "{} ops. Secret floats are {}, in the {}-bit ring.",
            graph.nodes().len(),
            graph.fixed(),
            graph.fixed().ring_bits()
        )?;
        for (id, placement) in graph.placements().iter().enumerate() {
            self.placement(placement)
                .map(|words| writeln!(out, "Placement {} is {words}.", graph.name(id)))
                .transpose()?;
        }
        for (host, name) in graph.hosts().iter().enumerate() {
            writeln!(out, "\n{name}")?;
            for (verb, lines) in ["gives", "learns", "saves"].iter().zip(self.dealings(host)) {
                let nothing = lines.is_empty().then(|| String::from("nothing"));
                lines
                    .iter()
                    .chain(&nothing)
                    .try_for_each(|line| writeln!(out, "  {verb} {line}"))?;
            }
        }
        writeln!(
            out,
            "\nEveryone learns\n  the graph with its constants and bounds, every shape and dtype, and whether the run failed"
        )?;
        self.public_shapes().iter().try_for_each(|line| writeln!(out, "  {line}"))?;
        writeln!(out, "\nLimits")?;
        for &(host, placement) in &self.flow.unchecked {
            writeln!(
                out,
                "  {} has no dealer, so only {} itself can check the range of what it gives",
                graph.name(placement),
                graph.name(host)
            )?;
        }
        match &self.forecast {
            Some(forecast) => self.write_forecast(forecast, &mut out)?,
            None => {
                let names = in_words(self.unknown.iter().take(8).map(|&node| title(graph, node)));
                writeln!(
                    out,
                    "  The limits and the cost depend on shapes, and the files of {names} are not here. Give --shape NAME=8,100 for each."
                )?;
            }
        }
        match graph.nodes().len() {
            ..=MOST_DRAWN => write!(
                out,
                "\nPicture, in Mermaid (--picture dot for Graphviz)\n{}",
                mermaid(graph)
            )?,
            _ => writeln!(out, "\nFor a picture, add --picture mermaid or --picture dot.")?,
        }
        Ok(out)
    }

    fn write_forecast(
        &self,
        Forecast { checks, cost, stops_at, .. }: &Forecast,
        out: &mut String,
    ) -> std::fmt::Result {
        let checks: Vec<_> = checks.iter().map(|check| self.check(check)).collect();
        write!(out, "{}", if checks.is_empty() { "  none\n".into() } else { table(&checks) })?;
        writeln!(
            out,
            "\nCost{}",
            if cost.is_exact { "" } else { " (a sort's part is an estimate)" }
        )?;
        let row = |name: &str, bytes: u64, rounds: u32| {
            [name.into(), format!("sends {bytes} bytes"), format!("in {rounds} rounds")]
        };
        let hosts = self
            .graph
            .hosts()
            .iter()
            .enumerate()
            .map(|(host, name)| row(name, cost.bytes[host], cost.rounds[host]));
        let total =
            row("all", cost.bytes.iter().sum(), cost.rounds.iter().copied().max().unwrap_or(0));
        write!(out, "{}", table(&hosts.chain([total]).collect::<Vec<_>>()))?;
        if let Some(node) = stops_at {
            writeln!(
                out,
                "  The limits and the cost stop at {}, whose shape depends on data. Give it with --shape to go on.",
                title(&self.graph, *node)
            )?;
        }
        Ok(())
    }

    fn json(&self) -> serde_json::Value {
        let cost = self
            .forecast
            .as_ref()
            .filter(|forecast| forecast.stops_at.is_none())
            .map(|forecast| &forecast.cost);
        let role = |(host, name): (HostId, &String)| {
            let [gives, learns, saves] = self.dealings(host);
            let (bytes, rounds) =
                (cost.map(|cost| cost.bytes[host]), cost.map(|cost| cost.rounds[host]));
            (
                name.clone(),
                json!({"gives": gives, "learns": learns, "saves": saves, "bytes_sent": bytes, "rounds": rounds}),
            )
        };
        let limits = self.forecast.as_ref().map(|forecast| {
            forecast.checks.iter().map(|check| self.check(check)).collect::<Vec<_>>()
        });
        json!({
            "digest": self.graph.digest_hex(),
            "fixed": self.graph.fixed(),
            "roles": self.graph.hosts().iter().enumerate().map(role).collect::<serde_json::Map<_, _>>(),
            "public_shapes": self.public_shapes(),
            "limits": limits,
            "cost_is_exact": cost.map(|cost| cost.is_exact),
        })
    }
}

//! `moose run`.

use std::collections::BTreeMap;
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};
use moose_core::explain::counted;
use moose_core::{Graph, Tensor, with_array};
use moose_runtime::datasets::{Receipt, Version};
use moose_runtime::{Options, Outcome, Saved, read_graph, run_local, run_role, threads};
use moose_storage::{Folder, Storage};

use crate::keys::{CLUSTER_FILE, Credentials};
use crate::progress::Progress;
use crate::signals::trigger_on_signal;
use crate::table::first_rows;

#[derive(Args)]
pub struct Run {
    /// The graph to run, or the folder that holds graph.json
    #[arg(value_parser = PathBufValueParser::new().map(graph_in))]
    graph: PathBuf,
    /// Run only this party, against the others in the cluster file
    #[arg(long)]
    role: Option<String>,
    /// The parties' addresses and certificates
    #[arg(long, requires = "role", default_value = CLUSTER_FILE, value_name = "FILE")]
    cluster: PathBuf,
    /// This party's key [default: keys/ROLE.key]
    #[arg(long, requires = "role", value_name = "FILE")]
    key: Option<PathBuf>,
    /// This party's data folder [default: ROLE/ beside the graph]. Without --role, the folder that
    /// holds every party's
    #[arg(long, value_name = "FOLDER")]
    data: Option<PathBuf>,
    /// Write the time, bytes and rounds of the run and of each op, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Print each value that a loop gives a host, such as a token, as a line of JSON when it comes
    #[arg(long)]
    stream: bool,
    /// How long to wait for the other parties
    #[arg(long, default_value = "60", value_name = "SECONDS", value_parser = seconds)]
    connect_timeout: Duration,
    /// For bench/: run this many times in stages, and report a list
    #[arg(long, hide = true, requires = "role")]
    benchmark: Option<usize>,
}

pub fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.trim_end_matches('s').parse()?)?)
}

/// The graph of an import's folder, or else `path`.
pub fn graph_in(path: PathBuf) -> PathBuf {
    Some(path.join("graph.json")).filter(|graph| graph.is_file()).unwrap_or(path)
}

pub fn is_onnx(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
}

/// The folder that holds each party's data folder, unless the user names another.
pub fn folder_of(graph: &Path) -> PathBuf {
    graph.parent().map(Path::to_path_buf).unwrap_or_default()
}

/// Each party's data folder, inside `base` or else beside the graph.
pub fn folders(graph: &Path, base: Option<&Path>) -> impl Fn(&str) -> Arc<dyn Storage> + use<> {
    let base = base.map_or_else(|| folder_of(graph), Path::to_path_buf);
    move |role| Arc::new(Folder::new(base.join(role)))
}

/// Reads a graph, and refuses what would only fail after the parties had met.
pub fn read_runnable(path: &Path) -> Result<Arc<Graph>> {
    ensure!(
        !is_onnx(path),
        "{0} is an ONNX model; `moose import {0} -o DIR` makes DIR/graph.json of it, and prints its \
         inputs and cost",
        path.display()
    );
    let graph = Arc::new(read_graph(path)?);
    for (index, node) in graph.nodes().iter().enumerate() {
        moose_storage::check_key_of(&node.op, &graph.placements()[node.on]).map_err(|error| {
            anyhow!("{}: {}: field `key`: {error}", path.display(), graph.label(index))
        })?;
    }
    moose_core::plan::check_declared(&graph).with_context(|| path.display().to_string())?;
    Ok(graph)
}

/// Runs on a data set with a budget or a cap cannot simply be repeated, so one never saves over another's result.
fn check_nothing_paid_for_is_replaced(
    graph: &Graph,
    role: &str,
    storage: &dyn Storage,
) -> Result<()> {
    let mut read = graph.dataset_reads().map(|it| it.1.dataset);
    let Some(dataset) = read.find(|it| it.epsilon.is_some() || it.max_runs.is_some()) else {
        return Ok(());
    };
    let saves = graph.nodes().iter().filter(|it| !it.op.has_value() && graph.name(it.on) == role);
    for key in saves.filter_map(|it| it.op.key()) {
        ensure!(
            !matches!(storage.version(key), Ok(Some(_))),
            "{} exists, and each run uses up part of the data set {:?}; move that result away, or give another --data",
            storage.locate(key),
            dataset.name
        );
    }
    Ok(())
}

impl Run {
    pub async fn run(self) -> Result<()> {
        let graph = read_runnable(&self.graph)?;
        ensure!(
            !graph.nodes().is_empty() || graph.datasets().is_empty(),
            "{} only declares a data set; `moose submit` gives it a table",
            self.graph.display()
        );
        if let Some(folder) =
            self.report.as_deref().and_then(Path::parent).filter(|folder| *folder != Path::new(""))
        {
            ensure!(folder.is_dir(), "--report: there is no folder {}", folder.display());
        }
        let progress = Progress::new();
        let options = Options {
            connect_timeout: self.connect_timeout,
            observer: progress.observer(self.stream),
            staged: self.benchmark.is_some(),
            ..Options::default()
        };
        trigger_on_signal(options.interrupt.clone())?;
        let outcomes = self.outcomes(graph, options).await?;
        drop(progress);
        if let Some(path) = &self.report {
            let by_role: BTreeMap<_, _> =
                outcomes.iter().map(|outcome| (&outcome.report.role, &outcome.report)).collect();
            let reports: Vec<_> = outcomes.iter().map(|outcome| &outcome.report).collect();
            let json = match (&self.role, self.benchmark) {
                (_, Some(_)) => serde_json::to_string_pretty(&reports),
                (Some(_), None) => serde_json::to_string_pretty(reports[0]),
                (None, None) => serde_json::to_string_pretty(&by_role),
            };
            std::fs::write(path, json? + "\n").with_context(|| {
                format!("the run finished, but {} cannot be written", path.display())
            })?;
        }
        if let Some(run) = outcomes.iter().find_map(|outcome| outcome.report.run.as_ref()) {
            eprintln!("run {run}");
        }
        if self.stream { Ok(()) } else { list(&outcomes) }
    }

    async fn outcomes(&self, graph: Arc<Graph>, options: Options) -> Result<Vec<Outcome>> {
        let Some(role) = &self.role else {
            return Ok(run_local(graph, folders(&self.graph, self.data.as_deref()), options).await?);
        };
        graph.host(role).context("--role")?;
        let (cluster, identity) = Credentials {
            role: role.clone(),
            cluster: self.cluster.clone(),
            key: self.key.clone(),
        }
        .read()?;
        threads::set_count(threads::share_of_cores(cluster.sharing_machine(role, graph.hosts())));
        let storage = Arc::new(Folder::new(
            self.data.clone().unwrap_or_else(|| folder_of(&self.graph).join(role)),
        ));
        check_nothing_paid_for_is_replaced(&graph, role, &*storage)?;
        let mut outcomes: Vec<Outcome> = Vec::new();
        for _ in 0..self.benchmark.unwrap_or(1) {
            outcomes.iter_mut().for_each(|earlier| earlier.saved.clear());
            let (graph, cluster, storage) = (graph.clone(), cluster.clone(), storage.clone());
            outcomes
                .push(run_role(graph, role, cluster, &identity, storage, options.clone()).await?);
        }
        Ok(outcomes)
    }
}

/// Lists what was saved. Values are shown only on a terminal, so that they stay out of logs.
fn list(outcomes: &[Outcome]) -> Result<()> {
    let mut out = std::io::stdout().lock();
    for report in outcomes.iter().take(1).map(|outcome| &outcome.report) {
        for Version { dataset, version, digest, rows, contributors, epsilon_left, .. } in
            &report.read
        {
            let rows = rows.map(|rows| format!(": {}", counted(rows, "row"))).unwrap_or_default();
            let from = contributors
                .map(|it| format!(" from {}", counted(it, "contributor")))
                .unwrap_or_default();
            let left =
                epsilon_left.map(|it| format!("; an epsilon of {it} is left")).unwrap_or_default();
            writeln!(
                out,
                "read version {version} ({}) of {dataset}{rows}{from}{left}",
                digest.escape_debug()
            )?;
        }
        for Receipt { dataset, version, .. } in &report.written {
            writeln!(out, "wrote version {version} of {dataset}")?;
        }
    }
    for Saved { location, ty, tensor, table } in outcomes.iter().flat_map(|outcome| &outcome.saved)
    {
        if let Some(table) = table {
            let columns = counted(table.columns().len(), "column");
            // How many rows a result has is part of it.
            let (rows, first) = match out.is_terminal() {
                true => (counted(table.rows(), "row") + " and ", first_rows(table)),
                false => Default::default(),
            };
            write!(out, "saved {}: a table of {rows}{columns}\n{first}", location.escape_debug())?;
            continue;
        }
        writeln!(
            out,
            "saved {}: {}{ty}",
            location.escape_debug(),
            if tensor.is_some() { "" } else { "a share of " }
        )?;
        if let Some(tensor) = tensor.as_ref().filter(|_| out.is_terminal()) {
            writeln!(out, "{}", preview(tensor))?;
        }
    }
    if out.is_terminal()
        && outcomes
            .iter()
            .all(|outcome| outcome.saved.is_empty() && outcome.report.written.is_empty())
    {
        eprintln!("finished; the graph saves nothing here");
    }
    Ok(())
}

pub fn preview(tensor: &Tensor) -> String {
    const MOST_LINES: usize = 12;
    let text = with_array!(tensor, numbers => format!("{numbers:.4}"),
        bool bools => bools.to_string(),
        string strings => strings.map(|text| text.escape_debug().take(200).collect::<String>()).to_string());
    let more = (text.lines().count() > MOST_LINES).then_some(" ...");
    text.lines().take(MOST_LINES).chain(more).collect::<Vec<_>>().join("\n")
}

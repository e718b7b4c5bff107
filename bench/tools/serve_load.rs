//! Sends queries to servers from many clients at once, checks each answer, and prints figures as JSON.

use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use clap::Parser;
use moose_core::ndarray::Axis;
use moose_core::{Graph, Op, Tensor, host, with_array};
use moose_runtime::{Client, Cluster, Identity, Options, read_graph};
use moose_storage::{Folder, LoadOptions, Memory, Storage};
use serde_json::json;

#[global_allocator]
static ALLOCATOR: moose_cli::allocator::Allocator = moose_cli::allocator::Allocator;

#[derive(Parser)]
struct Arguments {
    /// A graph in which the role loads one input and saves one output
    graph: PathBuf,
    /// A file in the current folder whose `inputs` and `outputs` hold one case in each row
    cases: String,
    #[arg(long, default_value = "alice")]
    role: String,
    #[arg(long, default_value = "cluster.toml")]
    cluster: PathBuf,
    /// The clients take these in turn
    #[arg(long, required = true, num_args = 1..)]
    keys: Vec<PathBuf>,
    /// Each has its own connections
    #[arg(long, default_value_t = 1)]
    clients: usize,
    /// The queries that each client has under way
    #[arg(long, default_value_t = 1)]
    depth: usize,
    #[arg(long, default_value_t = 1000)]
    runs: usize,
    /// Stop sooner, when standard input ends
    #[arg(long)]
    until_eof: bool,
    #[arg(long, default_value_t = 1e-3)]
    tolerance: f64,
    /// Print a line for each query as it ends
    #[arg(long)]
    trace: bool,
    #[arg(long, default_value = "1")]
    threads: std::num::NonZeroUsize,
}

struct Load {
    arguments: Arguments,
    graph: Arc<Graph>,
    /// The keys of the input and the output.
    keys: [String; 2],
    cases: [Tensor; 2],
    next: AtomicUsize,
    stop: AtomicBool,
}

impl Load {
    /// Runs one case, and says how it went: `ok`, `wrong`, or the error.
    async fn query(&self, client: &Client, case: usize) -> String {
        let [input, expected] = self.cases.each_ref().map(|all| -> Tensor {
            let row = case % all.shape()[0];
            with_array!(all, array => array.index_axis(Axis(0), row).to_owned().into())
        });
        let data = Memory::default();
        data.insert(&self.keys[0], input);
        let outcome =
            client.run(self.graph.clone(), Arc::new(data.clone()), Options::default()).await;
        let is_right = |output: &Tensor| {
            let (found, wanted) = (host::to::<f64>(output), host::to::<f64>(&expected));
            output.shape() == expected.shape()
                && found
                    .iter()
                    .zip(&*wanted)
                    .all(|(a, b)| (a - b).abs() <= self.arguments.tolerance)
        };
        match (outcome, data.get(&self.keys[1])) {
            (Ok(_), Some(output)) if is_right(&output) => "ok".into(),
            (Err(error), None) => error.to_string(),
            (Err(error), Some(output)) if error.in_doubt && is_right(&output) => error.to_string(),
            _ => "wrong".into(),
        }
    }

    async fn work(self: Arc<Load>, client: Client) -> Vec<(f64, String)> {
        let mut results = Vec::new();
        loop {
            let case = self.next.fetch_add(1, Ordering::Relaxed);
            if case >= self.arguments.runs || self.stop.load(Ordering::Relaxed) {
                return results;
            }
            let start = Instant::now();
            let outcome = self.query(&client, case).await;
            let seconds = start.elapsed().as_secs_f64();
            if self.arguments.trace {
                let end = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
                println!("{}", json!({"end": end, "seconds": seconds, "outcome": outcome}));
            }
            if outcome != "ok" {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            results.push((seconds, outcome));
        }
    }

    async fn run(self: Arc<Load>) -> Result<()> {
        let Arguments { role, cluster, keys, clients, depth, .. } = &self.arguments;
        let (cluster, start) = (Arc::new(Cluster::read(cluster)?), Instant::now());
        let mut workers = tokio::task::JoinSet::new();
        for key in keys.iter().cycle().take(*clients) {
            let client = Client::new(role, &cluster, &Identity::read(key)?)?;
            for _ in 0..*depth {
                workers.spawn(self.clone().work(client.clone()));
            }
        }
        let mut results = workers.join_all().await.concat();
        let seconds = start.elapsed().as_secs_f64();
        results.sort_by(|a, b| a.0.total_cmp(&b.0));
        let count = |outcome: &str| results.iter().filter(|result| result.1 == outcome).count();
        let milliseconds = |percent: usize| {
            results
                .get(results.len().saturating_sub(1) * percent / 100)
                .map(|result| result.0 * 1e3)
        };
        let summary = json!({
            "runs": results.len(),
            "right": count("ok"),
            "wrong": count("wrong"),
            "an_error": results.iter().map(|result| &result.1).find(|outcome| *outcome != "ok"),
            "per_second": count("ok") as f64 / seconds,
            "p50_ms": milliseconds(50),
            "p99_ms": milliseconds(99),
            "max_ms": milliseconds(100),
        });
        println!("{summary}");
        Ok(())
    }
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let graph = Arc::new(read_graph(&arguments.graph)?);
    let own = || graph.nodes().iter().filter(|node| graph.name(node.on) == arguments.role);
    let input =
        own().find_map(|node| if let Op::Load { key, .. } = &node.op { Some(key) } else { None });
    let output =
        own().find_map(|node| if let Op::Save { key, .. } = &node.op { Some(key) } else { None });
    let keys = [
        input.context("the role loads nothing")?.clone(),
        output.context("the role saves nothing")?.clone(),
    ];
    let read = |name| {
        Folder::new(".").load(&format!("{}#{name}", arguments.cases), &LoadOptions::default())
    };
    let cases = [read("inputs")?, read("outputs")?];
    let load = Arc::new(Load { arguments, graph, keys, cases, next: 0.into(), stop: false.into() });
    if load.arguments.until_eof {
        let load = load.clone();
        std::thread::spawn(move || {
            std::io::stdin().read_to_end(&mut Vec::new()).ok();
            load.stop.store(true, Ordering::Relaxed);
        });
    }
    moose_runtime::threads::set_count(load.arguments.threads);
    moose_cli::block_on_all_threads(load.run())
}

//! Running graphs on threads of our own, so that Python's threads and event loops are left alone.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use moose_runtime::{Error, Event, Failure, Interrupt, Options, Outcome, Report, threads};
use moose_storage::Storage;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tokio::runtime::Handle;

use crate::datasets::Datasets;
use crate::failure::{invalid, of_run};
use crate::graph::Graph;
use crate::storage::{HostData, Output, Overlay};
use moose_runtime::datasets::LocalDatasets;

/// How often a waiting thread lets Python handle signals.
pub const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// The thread that all runs of this process start on. They deal their large steps out to others.
pub fn runtime() -> PyResult<&'static Handle> {
    static RUNTIME: OnceLock<(u32, std::io::Result<Handle>)> = OnceLock::new();
    match RUNTIME.get_or_init(|| (std::process::id(), threads::worker(0))) {
        // Threads do not survive a fork, so work given to them would wait for ever.
        (process, _) if *process != std::process::id() => Err(PyRuntimeError::new_err(
            "this process was forked after Moose had run; start it with \
             multiprocessing.get_context(\"spawn\") instead",
        )),
        (_, Ok(runtime)) => Ok(runtime),
        (_, Err(error)) => Err(PyRuntimeError::new_err(format!("no threads can start: {error}"))),
    }
}

/// Waits for `work` without the GIL. An exception from a signal handler triggers `interrupt`, and is
/// raised once the run has ended, with all of its saves in place or none.
pub fn wait<T: Send + 'static>(
    py: Python<'_>,
    interrupt: Interrupt,
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> PyResult<T> {
    wait_and_watch(py, interrupt, work, || Ok(()))
}

/// As [`wait`], and calls `watch` now and then. An exception from that ends the run too.
fn wait_and_watch<T: Send + 'static>(
    py: Python<'_>,
    interrupt: Interrupt,
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
    mut watch: impl FnMut() -> PyResult<()>,
) -> PyResult<T> {
    let (sender, mut receiver) = mpsc::channel();
    runtime()?.spawn(async move {
        sender.send(work.await).ok();
        release_once_idle().await
    });
    loop {
        let waiting = &mut receiver;
        match py.detach(move || waiting.recv_timeout(SIGNAL_INTERVAL)) {
            Ok(outcome) => return outcome.map_err(of_run),
            Err(mpsc::RecvTimeoutError::Timeout) => {
                if let Err(exception) = py.check_signals().and_then(|()| watch()) {
                    interrupt.trigger();
                    py.detach(move || receiver.recv().ok());
                    return Err(exception);
                }
            }
            Err(mpsc::RecvTimeoutError::Disconnected) => return Err(stopped()),
        }
    }
}

/// Has the allocator give up the memory that it keeps, unless another run ends within a second.
pub async fn release_once_idle() {
    static ENDED: AtomicU64 = AtomicU64::new(0);
    let ended = ENDED.fetch_add(1, Ordering::Relaxed) + 1;
    tokio::time::sleep(Duration::from_secs(1)).await;
    if ENDED.load(Ordering::Relaxed) == ended {
        #[cfg(feature = "allocator")]
        tokio::task::spawn_blocking(moose_cli::allocator::release);
    }
}

/// The error for a run that ended with no outcome.
pub fn stopped() -> PyErr {
    of_run(Error::new(Failure::Unknown, "the run stopped unexpectedly"))
}

/// What a run took. It becomes JSON only if somebody asks.
#[pyclass(frozen, module = "pymoose._native")]
pub struct Reports(pub Vec<Report>);

#[pymethods]
impl Reports {
    fn to_json(&self) -> PyResult<String> {
        serde_json::to_string(&self.0).map_err(invalid)
    }
}

type Hosts = HashMap<String, Overlay>;

/// Runs every host of `graph` here, and gives each one's results by key. `progress` is called on this
/// thread with the part of the work that is done.
#[pyfunction]
#[allow(clippy::type_complexity)]
pub fn run_local<'py>(
    py: Python<'py>,
    graph: &Graph,
    mut data: HashMap<String, HostData<'py>>,
    datasets: &Datasets,
    progress: Option<Bound<'py, PyAny>>,
) -> PyResult<(HashMap<String, HashMap<String, Output<'py>>>, Reports)> {
    let mut hosts = Hosts::new();
    for host in graph.0.hosts() {
        let own =
            data.remove(host).ok_or_else(|| invalid(format_args!("{host} has no storage")))?;
        hosts.insert(host.clone(), Overlay::new(own)?);
    }
    let (sender, parts) = mpsc::channel();
    let observer = Arc::new(move |event| {
        if let Event::Progress { done, total } = event {
            sender.send(done as f64 / total.max(1) as f64).ok();
        }
    });
    let watch = || match (parts.try_iter().last(), &progress) {
        (Some(part), Some(progress)) => progress.call1((part,)).map(drop),
        _ => Ok(()),
    };
    let options = Options { observer, ..Options::default() };
    let interrupt = options.interrupt.clone();
    let outcomes = wait_and_watch(
        py,
        interrupt,
        run_once(graph.0.clone(), hosts.clone(), datasets.0.clone(), options),
        watch,
    )?;
    let results = hosts.into_iter().map(|(host, data)| Ok((host, data.results(py)?)));
    let reports = outcomes.into_iter().map(|outcome| outcome.report).collect();
    Ok((results.collect::<PyResult<_>>()?, Reports(reports)))
}

async fn run_once(
    graph: Arc<moose_core::Graph>,
    hosts: Hosts,
    datasets: LocalDatasets,
    options: Options,
) -> Result<Vec<Outcome>, Error> {
    let storage = move |host: &str| Arc::new(hosts[host].clone()) as Arc<dyn Storage>;
    datasets.run(graph, storage, options).await
}

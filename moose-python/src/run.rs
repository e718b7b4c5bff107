//! Running graphs on threads of our own, so that Python's threads and event loops are left alone.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use moose_core::Op;
use moose_runtime::{Error, Failure, Interrupt, Options, Outcome, Report};
use moose_storage::Storage;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tokio::runtime::Runtime;

use crate::failure::{invalid, of_run};
use crate::graph::Graph;
use crate::storage::{HostData, Overlay};
use crate::tensor::Unpacked;

/// How often a waiting thread lets Python handle signals.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// The threads that all runs of this process share.
pub fn runtime() -> PyResult<&'static Runtime> {
    static RUNTIME: OnceLock<(u32, std::io::Result<Runtime>)> = OnceLock::new();
    match RUNTIME.get_or_init(|| (std::process::id(), Runtime::new())) {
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
    let (sender, mut receiver) = mpsc::channel();
    runtime()?.spawn(async move { sender.send(work.await).is_ok() });
    loop {
        let waiting = &mut receiver;
        match py.detach(move || waiting.recv_timeout(SIGNAL_INTERVAL)) {
            Ok(outcome) => return outcome.map_err(of_run),
            Err(mpsc::RecvTimeoutError::Timeout) => {
                if let Err(exception) = py.check_signals() {
                    interrupt.trigger();
                    py.detach(move || receiver.recv().ok());
                    return Err(exception);
                }
            }
            Err(mpsc::RecvTimeoutError::Disconnected) => return Err(stopped()),
        }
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

/// Runs every host of `graph` here, and gives each one's results by key.
#[pyfunction]
#[allow(clippy::type_complexity)]
pub fn run_local<'py>(
    py: Python<'py>,
    graph: &Graph,
    mut data: HashMap<String, HostData<'py>>,
) -> PyResult<(HashMap<String, HashMap<String, Unpacked<'py>>>, Reports)> {
    let mut hosts = Hosts::new();
    for host in graph.0.hosts() {
        let own =
            data.remove(host).ok_or_else(|| invalid(format_args!("{host} has no storage")))?;
        hosts.insert(host.clone(), Overlay::new(own)?);
    }
    let options = Options::default();
    let interrupt = options.interrupt.clone();
    let outcomes = wait(py, interrupt, run_and_explain(graph.0.clone(), hosts.clone(), options))?;
    let results = hosts.into_iter().map(|(host, data)| Ok((host, data.results(py)?)));
    let reports = outcomes.into_iter().map(|outcome| outcome.report).collect();
    Ok((results.collect::<PyResult<_>>()?, Reports(reports)))
}

async fn run_once(
    graph: Arc<moose_core::Graph>,
    hosts: Hosts,
    options: Options,
) -> Result<Vec<Outcome>, Error> {
    let storage = move |host: &str| Arc::new(hosts[host].clone()) as Arc<dyn Storage>;
    moose_runtime::run_local(graph, storage, options).await
}

/// A range fault names no op, to tell the parties no more than it must. Here the caller holds
/// everyone's data, so a second run may find the op.
async fn run_and_explain(
    graph: Arc<moose_core::Graph>,
    mut hosts: Hosts,
    options: Options,
) -> Result<Vec<Outcome>, Error> {
    let mut fault = match run_once(graph.clone(), hosts.clone(), options.clone()).await {
        Err(error) if error.kind == Failure::Range => error,
        outcome => return outcome,
    };
    hosts.values_mut().for_each(|data| data.is_rehearsal = true);
    let located = run_once(Arc::new((*graph).clone().locating_faults()), hosts, options).await;
    fault.op = located.err().and_then(|error| error.op);
    if let Some(&(node, _)) = fault.op.as_ref()
        && let Op::Check { message, .. } = &graph.nodes()[node].op
    {
        fault = Error::new(Failure::Range, message.escape_debug()).at(&graph, node);
    }
    Err(fault)
}

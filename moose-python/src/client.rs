//! Starting runs on servers.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use moose_core::lock;
use moose_runtime::{Cluster, Error, Identity, Interrupt, Options, Outcome};
use pyo3::prelude::*;

use crate::callback;
use crate::failure::{invalid, of_run};
use crate::graph::Graph;
use crate::run::{Reports, runtime, stopped, wait};
use crate::storage::{HostData, Output, Overlay};
use crate::stream::{Conversation, Stream};
use crate::table::PackedTable;

pub type Results<'py> = (HashMap<String, Output<'py>>, Reports);

/// The address of each role in a cluster file, where it has one.
#[pyfunction]
pub fn addresses(cluster: PathBuf) -> PyResult<BTreeMap<String, Option<String>>> {
    let cluster = Cluster::read(&cluster).map_err(of_run)?;
    Ok(cluster.roles().iter().map(|(name, role)| (name.clone(), role.address.clone())).collect())
}

/// One role's lasting connections to the servers.
#[pyclass(frozen, module = "pymoose._native")]
pub struct Client {
    client: moose_runtime::Client,
    options: Options,
}

impl Client {
    fn work(
        &self,
        graph: &Graph,
        data: &Overlay,
        interrupt: Interrupt,
    ) -> impl Future<Output = Result<Outcome, Error>> + use<> {
        let (client, options) =
            (self.client.clone(), Options { interrupt, ..self.options.clone() });
        let (graph, storage) = (graph.0.clone(), Arc::new(data.clone()));
        async move { client.run(graph, storage, options).await }
    }
}

#[pymethods]
impl Client {
    #[new]
    fn new(role: &str, cluster: PathBuf, key: PathBuf, connect_timeout: f64) -> PyResult<Client> {
        let connect_timeout = Duration::try_from_secs_f64(connect_timeout).map_err(invalid)?;
        let cluster = Arc::new(Cluster::read(&cluster).map_err(of_run)?);
        cluster.role(role).map_err(of_run)?;
        let identity = Identity::read(&key).map_err(of_run)?;
        let client = moose_runtime::Client::new(role, &cluster, &identity).map_err(of_run)?;
        Ok(Client { client, options: Options { connect_timeout, ..Options::default() } })
    }

    /// Runs this role's part of `graph`, and gives its results by key.
    fn run<'py>(
        &self,
        py: Python<'py>,
        graph: &Graph,
        data: HostData<'py>,
    ) -> PyResult<Results<'py>> {
        let data = Overlay::new(data)?;
        let interrupt = Interrupt::default();
        let outcome = wait(py, interrupt.clone(), self.work(graph, &data, interrupt))?;
        Ok((data.results(py)?, Reports(vec![outcome.report])))
    }

    /// Puts `table` in place of this role's contribution, or else withdraws that.
    fn submit(
        &self,
        py: Python<'_>,
        declaring: &Graph,
        table: Option<PackedTable<'_>>,
    ) -> PyResult<String> {
        let (client, options) = (
            self.client.clone(),
            Options { interrupt: Interrupt::default(), ..self.options.clone() },
        );
        let send =
            |contribution, options| async move { client.submit(contribution, options).await };
        crate::datasets::submit(py, (declaring, self.client.role(), table), options, send)
    }

    /// Starts a run, whose loops' values can be read as they come.
    fn stream(&self, graph: &Graph, data: HostData<'_>) -> PyResult<Stream> {
        let (client, graph) = (self.client.clone(), graph.0.clone());
        Stream::start(data, &self.options, |storage, options| async move {
            client.run(graph, storage, options).await
        })
    }

    fn conversation(&self, graph: &Graph) -> PyResult<Conversation> {
        let turns = self.client.conversation(graph.0.clone()).map_err(of_run)?;
        Ok(Conversation { turns: Arc::new(turns.into()), options: self.options.clone() })
    }

    /// Starts a run, and calls `notify` from another thread when it has ended in any way.
    fn start(
        &self,
        py: Python,
        graph: &Graph,
        data: HostData<'_>,
        notify: Py<PyAny>,
    ) -> PyResult<Started> {
        callback::stop_at_exit(py)?;
        let (data, outcome) = (Overlay::new(data)?, Arc::new(Mutex::new(None)));
        let interrupt = Interrupt::default();
        let run = runtime()?.spawn(self.work(graph, &data, interrupt.clone()));
        let started = Started { interrupt, outcome: outcome.clone(), data };
        runtime()?.spawn(async move {
            let ended = run.await.ok();
            *lock(&outcome) = ended;
            // Waiting for the GIL must not hold up the links.
            tokio::task::spawn_blocking(move || callback::call(notify));
            crate::run::release_once_idle().await
        });
        Ok(started)
    }
}

/// A run that goes on in the background.
#[pyclass(frozen, module = "pymoose._native")]
pub struct Started {
    interrupt: Interrupt,
    outcome: Arc<Mutex<Option<Result<Outcome, Error>>>>,
    data: Overlay,
}

#[pymethods]
impl Started {
    fn cancel(&self) {
        self.interrupt.trigger();
    }

    /// The results by key, once the run has ended.
    fn finish<'py>(&self, py: Python<'py>) -> PyResult<Results<'py>> {
        let outcome = lock(&self.outcome).take();
        let outcome = outcome.ok_or_else(stopped)?.map_err(of_run)?;
        Ok((self.data.results(py)?, Reports(vec![outcome.report])))
    }
}

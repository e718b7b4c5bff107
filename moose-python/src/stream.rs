//! Runs whose loops give this role values as they go, and conversations of such runs.

use std::sync::{Arc, Mutex, mpsc};

use moose_core::{Tensor, lock};
use moose_runtime::{Error, Event, Interrupt, Options, Outcome};
use moose_storage::Storage;
use pyo3::prelude::*;

use crate::client::Results;
use crate::failure::of_run;
use crate::run::{Reports, SIGNAL_INTERVAL, release_once_idle, runtime, stopped};
use crate::storage::{HostData, Overlay};
use crate::tensor::{Unpacked, unpack};

/// A run that goes on in the background, whether or not its values are read.
#[pyclass(frozen, module = "pymoose._native")]
pub struct Stream {
    interrupt: Interrupt,
    /// It ends once `outcome` is there.
    values: Mutex<mpsc::Receiver<Tensor>>,
    outcome: Arc<Mutex<Option<Result<Outcome, Error>>>>,
    data: Overlay,
}

impl Stream {
    /// Starts `run`, with `options` that watch it and can end it.
    pub fn start<F: Future<Output = Result<Outcome, Error>> + Send + 'static>(
        data: HostData<'_>,
        options: &Options,
        run: impl FnOnce(Arc<dyn Storage>, Options) -> F,
    ) -> PyResult<Stream> {
        let (data, interrupt, (sender, values)) =
            (Overlay::new(data)?, Interrupt::default(), mpsc::channel());
        let sender = Arc::new(Mutex::new(Some(sender)));
        let (observed, outcome) = (sender.clone(), Arc::new(Mutex::new(None)));
        let observer = Arc::new(move |event| {
            if let (Event::Received { value, .. }, Some(sender)) = (event, &*lock(&observed)) {
                sender.send(value).ok();
            }
        });
        let options = Options { interrupt: interrupt.clone(), observer, ..options.clone() };
        let (run, ended) =
            (runtime()?.spawn(run(Arc::new(data.clone()), options)), outcome.clone());
        runtime()?.spawn(async move {
            let outcome = run.await.ok();
            *lock(&ended) = outcome;
            lock(&sender).take();
            release_once_idle().await
        });
        Ok(Stream { interrupt, values: Mutex::new(values), outcome, data })
    }
}

#[pymethods]
impl Stream {
    /// Waits for the next value, or gives `None` once the run has ended.
    fn receive<'py>(&self, py: Python<'py>) -> PyResult<Option<Unpacked<'py>>> {
        loop {
            match py.detach(|| lock(&self.values).recv_timeout(SIGNAL_INTERVAL)) {
                Ok(value) => return unpack(py, &value).map(Some),
                Err(mpsc::RecvTimeoutError::Timeout) => py.check_signals()?,
                Err(mpsc::RecvTimeoutError::Disconnected) => return Ok(None),
            }
        }
    }

    fn cancel(&self) {
        self.interrupt.trigger();
    }

    /// The results by key, once `receive` has given `None`.
    fn finish<'py>(&self, py: Python<'py>) -> PyResult<Results<'py>> {
        let outcome = lock(&self.outcome).take().ok_or_else(stopped)?.map_err(of_run)?;
        Ok((self.data.results(py)?, Reports(vec![outcome.report])))
    }
}

/// Runs of one graph that each go on from the last.
#[pyclass(frozen, module = "pymoose._native")]
pub struct Conversation {
    pub turns: Arc<tokio::sync::Mutex<moose_runtime::Conversation>>,
    pub options: Options,
}

#[pymethods]
impl Conversation {
    /// Starts the next turn or, if it `restarts`, a first one.
    fn stream(&self, data: HostData<'_>, restarts: bool) -> PyResult<Stream> {
        let turns = self.turns.clone();
        Stream::start(data, &self.options, |storage, options| async move {
            let mut turns = turns.lock().await;
            if restarts {
                turns.restart();
            }
            turns.run(storage, options).await
        })
    }
}

//! How a caller watches and steers a run.

use std::sync::Arc;
use std::time::Duration;

use moose_core::{NodeId, Tensor};
use tokio::sync::watch;

use crate::{Error, Failure};

/// Something that a user may want to see while a run goes on.
#[derive(Clone, Debug)]
pub enum Event {
    /// These roles have not connected yet.
    Waiting(Vec<String>),
    /// This much of the work is done.
    Progress {
        /// The work done, in arbitrary units.
        done: u64,
        /// All the work, in the same units.
        total: u64,
    },
    /// A step of a loop has given this host a value, such as a token. The run may still fail.
    Received {
        /// The `identity` op that takes it.
        node: NodeId,
        /// The value.
        value: Tensor,
    },
}

/// How to run. None of this affects the results.
#[derive(Clone)]
pub struct Options {
    /// How long to wait for the other parties to come.
    pub connect_timeout: Duration,
    /// Shares all inputs, then computes, then opens the outputs, so that the report can time the
    /// middle part alone. It takes more memory, and all parties must set it alike.
    pub staged: bool,
    /// Ends the run early.
    pub interrupt: Interrupt,
    /// Told of each [`Event`].
    pub observer: Arc<dyn Fn(Event) + Send + Sync>,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            connect_timeout: Duration::from_secs(60),
            staged: false,
            interrupt: Interrupt::default(),
            observer: Arc::new(|_| {}),
        }
    }
}

/// Ends the runs that were given it or a clone of it, without tearing a commit.
///
/// A run that is not ready to save fails, and removes what it had staged. One that is ready goes on
/// to save. Either way, the caller should wait for the run's outcome before its process exits.
#[derive(Clone, Default)]
pub struct Interrupt(watch::Sender<bool>);

impl Interrupt {
    /// Asks the runs to end. It cannot be taken back.
    pub fn trigger(&self) {
        self.0.send_replace(true);
    }

    /// Waits for the trigger, and gives the failure of a run that it ends.
    pub(crate) async fn triggered(&self) -> Error {
        self.0.subscribe().wait_for(|&is_triggered| is_triggered).await.ok();
        Error::new(Failure::Cancelled, "it was interrupted")
    }

    /// The outcome of `work`, which saves nothing, unless the trigger comes first.
    pub(crate) async fn unless_triggered<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        tokio::select! {
            biased;
            error = self.triggered() => Err(error),
            outcome = work => outcome,
        }
    }
}

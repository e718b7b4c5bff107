//! The first failure of a run, which ends all of its tasks.

use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::watch;

use crate::Error;

#[derive(Default)]
pub(crate) struct FirstFailure {
    first: watch::Sender<Option<Error>>,
    any_depends_on_data: AtomicBool,
}

impl FirstFailure {
    /// Fails the run, unless it has failed already.
    pub fn set(&self, error: Error) {
        self.any_depends_on_data.fetch_or(error.depends_on_data(), Ordering::SeqCst);
        self.first.send_if_modified(|first| first.is_none() && first.replace(error).is_none());
    }

    pub(super) fn is_set(&self) -> bool {
        self.first.borrow().is_some()
    }

    pub(super) async fn wait(&self) -> Option<Error> {
        let mut first = self.first.subscribe();
        first.wait_for(Option::is_some).await.ok().and_then(|error| error.clone())
    }

    /// Whether this party has met or heard of a failure that depends on data. It need not be the
    /// first: a client that hangs up on one server must not hide from it what the others found.
    pub fn any_depends_on_data(&self) -> bool {
        self.any_depends_on_data.load(Ordering::SeqCst)
    }
}

//! Telling a run that is idle from one that is busy.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// The signs that a run is getting somewhere.
#[derive(Default)]
pub(crate) struct Activity {
    /// Counts the messages that tasks have taken, the iterations of loops, and the computing parties'
    /// progress.
    events: AtomicU64,
    /// Has a clone for each piece of long work under way.
    work: Arc<()>,
}

impl Activity {
    pub fn note(&self) {
        self.events.fetch_add(1, Ordering::Relaxed);
    }

    /// The run is not idle while the result lives.
    pub fn busy(&self) -> impl Send + use<> {
        self.work.clone()
    }

    /// Returns once this party has gone for `period` with no message that it could use, and no
    /// long work of its own.
    pub async fn idle_for(&self, period: Duration) {
        const CHECKS: u32 = 8;
        let (mut seen, mut quiet) = (0, 0);
        while quiet < CHECKS {
            tokio::time::sleep(period / CHECKS).await;
            let events = self.events.load(Ordering::Relaxed);
            let is_quiet = events == seen && Arc::strong_count(&self.work) == 1;
            (seen, quiet) = (events, if is_quiet { quiet + 1 } else { 0 });
        }
    }
}

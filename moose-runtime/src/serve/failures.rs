//! The cap on a client's failures that depend on data, each of which tells it a bit about that data.

use std::collections::VecDeque;

use tokio::sync::{Mutex, watch};

use crate::database::now;
use crate::{Error, Failure};

/// The seconds for which a failure counts.
pub(super) const PERIOD: i64 = 3600;

/// Any run might fail, so each takes one of the client's remaining failures before it starts, and
/// gives it back if it does not. Runs under way then cannot overshoot the cap.
pub(super) struct FailureCap {
    most: usize,
    state: watch::Sender<State>,
    /// Held by the run that has waited longest.
    queue: Mutex<()>,
}

#[derive(Default)]
struct State {
    failures: VecDeque<i64>,
    running: usize,
}

/// One run's leave to fail.
pub(super) struct Attempt<'a> {
    cap: &'a FailureCap,
    /// Set this before it is dropped.
    pub has_failed: bool,
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.cap.state.send_modify(|state| {
            state.running -= 1;
            state.failures.extend(self.has_failed.then(now));
        });
    }
}

impl FailureCap {
    /// For a client that has had `failures` at these times.
    pub fn new(most: u32, failures: Vec<i64>) -> FailureCap {
        let state = watch::Sender::new(State { failures: failures.into(), running: 0 });
        FailureCap { most: most as usize, state, queue: Mutex::default() }
    }

    /// Refuses a client that has no failures left.
    pub fn check(&self) -> Result<(), Error> {
        self.state.send_if_modified(|state| {
            let expired = state.failures.partition_point(|failure| now() - failure > PERIOD);
            state.failures.drain(..expired).count() > 0
        });
        if self.state.borrow().failures.len() < self.most {
            return Ok(());
        }
        let detail = format!(
            "this certificate has reached its limit of {} failures that depend on data, or on a cheat, in an hour (--max-range-faults)",
            self.most
        );
        Err(Error::new(Failure::Limit, detail))
    }

    /// Waits until this run could fail within the cap, even if all those under way do.
    pub async fn attempt(&self) -> Result<Attempt<'_>, Error> {
        let _first = self.queue.lock().await;
        let mut changes = self.state.subscribe();
        loop {
            self.check()?;
            let has_room = self.state.send_if_modified(|state| {
                let has_room = state.failures.len() + state.running < self.most;
                state.running += usize::from(has_room);
                has_room
            });
            if has_room {
                return Ok(Attempt { cap: self, has_failed: false });
            }
            changes.changed().await.ok();
        }
    }
}

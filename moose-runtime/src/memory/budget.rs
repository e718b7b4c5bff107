//! The memory that the runs of one process share, and the queue for it.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use bytesize::ByteSize;
use tokio::sync::watch;

use super::{process_limit, refusal};
use crate::Error;

/// A cache whose memory counts against a budget.
pub(crate) trait Evictable: Send + Sync {
    fn bytes(&self) -> u64;
    /// Drops the entry that has been unused for longest, and says whether there was one.
    fn evict_one(&self) -> bool;
}

pub(crate) struct Budget {
    pub total: u64,
    /// Where the total comes from, for messages.
    source: &'static str,
    reserved: watch::Sender<u64>,
    /// The most that has been reserved since it was last taken.
    peak: AtomicU64,
    cache: Option<Arc<dyn Evictable>>,
    /// Held by the run that has waited longest, so that small runs cannot starve a large one.
    queue: tokio::sync::Mutex<()>,
    waiting: AtomicUsize,
}

/// Bytes of a budget, until this is dropped.
pub(crate) struct Reservation {
    budget: Arc<Budget>,
    pub(super) bytes: u64,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.reserved.send_modify(|reserved| *reserved -= self.bytes);
    }
}

/// Counts a run as waiting while it lives.
struct Waiting<'a>(&'a AtomicUsize);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}

impl Budget {
    pub fn new(total: u64, source: &'static str, cache: Option<Arc<dyn Evictable>>) -> Arc<Budget> {
        let (reserved, peak, queue, waiting) = Default::default();
        Arc::new(Budget { total, source, reserved, peak, cache, queue, waiting })
    }

    /// The budget of all the runs in this process that are not a server's.
    pub fn of_process() -> Arc<Budget> {
        // An eighth is left for the program itself and its plans.
        static BUDGET: LazyLock<Arc<Budget>> = LazyLock::new(|| {
            let source = "set by the machine, the cgroup or ulimit";
            Budget::new(process_limit() / 8 * 7, source, None)
        });
        BUDGET.clone()
    }

    /// The bytes that runs hold now.
    pub fn reserved(&self) -> u64 {
        *self.reserved.borrow()
    }

    /// The most that runs have held at once since this was last asked.
    pub fn take_peak(&self) -> u64 {
        self.peak.swap(self.reserved(), Ordering::Relaxed)
    }

    /// The runs that wait for memory now.
    pub fn waiting(&self) -> usize {
        self.waiting.load(Ordering::SeqCst)
    }

    /// Refuses a run that would not fit even if it were the only one.
    pub fn check(&self, bytes: u64) -> Result<(), Error> {
        if bytes <= self.total {
            return Ok(());
        }
        let (bytes, total, source) = (ByteSize(bytes), ByteSize(self.total), self.source);
        Err(refusal(format_args!(
            "the run needs about {bytes} of memory, past the limit of {total} ({source})"
        )))
    }

    /// `bytes`, if they are free and nobody is waiting.
    pub fn try_reserve(self: &Arc<Budget>, bytes: u64) -> Option<Reservation> {
        (bytes == 0 || self.waiting() == 0).then(|| self.take(bytes)).flatten()
    }

    /// Waits in line for `bytes`, which have passed [`Budget::check`]. The caller must hold none yet.
    pub async fn reserve(self: &Arc<Budget>, bytes: u64) -> Reservation {
        self.waiting.fetch_add(1, Ordering::SeqCst);
        let _waiting = Waiting(&self.waiting);
        let _first = self.queue.lock().await;
        let mut changes = self.reserved.subscribe();
        loop {
            if let Some(reservation) = self.take(bytes) {
                return reservation;
            }
            changes.changed().await.ok();
        }
    }

    /// More memory for a run that has some. It never waits, since two such runs could wait for each
    /// other.
    pub fn take_now(self: &Arc<Budget>, bytes: u64) -> Result<Reservation, Error> {
        self.check(bytes)?;
        self.take(bytes).ok_or_else(|| {
            let (bytes, total, source) = (ByteSize(bytes), ByteSize(self.total), self.source);
            refusal(format_args!(
                "the run needs about {bytes} more memory, and its limit of {total} ({source}) has no room for that now"
            ))
        })
    }

    fn take(self: &Arc<Budget>, bytes: u64) -> Option<Reservation> {
        let fits = |reserved: u64| {
            let cached = self.cache.as_ref().map_or(0, |cache| cache.bytes());
            bytes == 0 || bytes <= self.total.saturating_sub(reserved + cached)
        };
        let is_taken = self.reserved.send_if_modified(|reserved| {
            // The cache gives way only when no run is left to wait for.
            while !fits(*reserved) {
                if *reserved > 0 || !self.cache.as_ref().is_some_and(|cache| cache.evict_one()) {
                    return false;
                }
            }
            *reserved += bytes;
            self.peak.fetch_max(*reserved, Ordering::Relaxed);
            true
        });
        is_taken.then(|| Reservation { budget: self.clone(), bytes })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::Budget;

    #[test]
    fn a_large_run_is_not_overtaken_and_a_cancelled_one_leaves_the_queue() {
        let budget = Budget::new(100, "", None);
        let first = budget.try_reserve(60).unwrap();
        let mut large = Box::pin(budget.reserve(90));
        assert!(large.as_mut().now_or_never().is_none());
        assert!(budget.try_reserve(10).is_none() && budget.reserve(10).now_or_never().is_none());
        assert_eq!(budget.waiting(), 1);
        drop(first);
        let large = large.now_or_never().unwrap();
        assert!(budget.take_now(11).is_err() && budget.try_reserve(10).is_some());
        drop(large);
        assert_eq!((budget.reserved(), budget.waiting()), (0, 0));
    }
}

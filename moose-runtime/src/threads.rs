//! The threads of this process, which one number sizes.
//!
//! A run stays on the thread that started it, with its links, for as long as its tensors are small:
//! waking another thread costs more than a small step does. The chunks of larger ones are dealt out
//! to [`worker`]s, which start when they are first needed. A kernel that takes long, such as a matrix
//! product, goes to rayon's pool instead, so that no link waits for it.

use std::future::pending;
use std::io;
use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, OnceLock};

use moose_core::lock;
use tokio::runtime::{Builder, Handle, RuntimeFlavor};
use tokio::sync::oneshot;

/// The window holds 16 chunks of the heaviest steps, so more lanes would have none to work on.
const MOST_LANES: usize = 16;

static COUNT: OnceLock<usize> = OnceLock::new();

/// Has this process compute on `count` threads. Only the first call counts, and only before any run.
pub fn set_count(count: NonZeroUsize) {
    COUNT.get_or_init(|| start_pool(count.get()));
}

/// The threads that this process computes on: as [set](set_count), or else as `MOOSE_THREADS` says,
/// or else one for each core.
pub fn count() -> usize {
    let named = || std::env::var("MOOSE_THREADS").ok()?.parse().ok();
    *COUNT.get_or_init(|| start_pool(named().unwrap_or_else(|| share_of_cores(1)).get()))
}

/// Gives the size that the pool has, which a program that uses rayon itself may have chosen already.
fn start_pool(count: usize) -> usize {
    let named = |index| format!("moose-pool-{index}");
    rayon::ThreadPoolBuilder::new().num_threads(count).thread_name(named).build_global().ok();
    rayon::current_num_threads()
}

/// The threads for one of `parties` processes on this machine. One that is confined to some of the
/// cores keeps them all, if they are no more than its share.
pub fn share_of_cores(parties: usize) -> NonZeroUsize {
    let allowed = std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
    if parties < 2 {
        return allowed;
    }
    // A list such as "0-15".
    let online = std::fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or_default();
    let last = online.trim().rsplit(['-', ',']).next().and_then(|last| last.parse::<usize>().ok());
    let cores = last.map_or(allowed.get(), |last| last + 1);
    NonZeroUsize::new(cores.div_ceil(parties)).map_or(allowed, |share| share.min(allowed))
}

/// The runtime of one of this process's own threads, which starts now if it has not yet. Number 0 is
/// for a caller that has no runtime to start its runs on.
pub fn worker(index: usize) -> io::Result<Handle> {
    static WORKERS: Mutex<[Option<Handle>; MOST_LANES]> = Mutex::new([const { None }; MOST_LANES]);
    let worker = &mut lock(&WORKERS)[index % MOST_LANES];
    if let Some(handle) = worker {
        return Ok(handle.clone());
    }
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    let thread = std::thread::Builder::new().name(format!("moose-{index}"));
    // A runtime that is dropped inside another would panic, as this one is if the thread cannot start.
    let runtime = std::mem::ManuallyDrop::new(runtime);
    thread.spawn(move || runtime.block_on(pending::<()>()))?;
    Ok(worker.insert(handle).clone())
}

/// The caller's runtime, if it spreads tasks over threads by itself, as a server's does.
fn spreading_runtime() -> Option<Handle> {
    Handle::try_current().ok().filter(|it| it.runtime_flavor() == RuntimeFlavor::MultiThread)
}

/// How many threads a run that starts here deals its chunks out to.
pub(crate) fn lanes() -> usize {
    spreading_runtime().map_or_else(count, |it| it.metrics().num_workers()).min(MOST_LANES)
}

/// Where the lane with this number runs. Lane 0 is the caller's own, as is one whose thread cannot start.
pub(crate) fn runtime_of(lane: usize) -> Handle {
    let own = || (lane > 0).then(|| worker(lane).ok()).flatten();
    spreading_runtime().or_else(own).unwrap_or_else(Handle::current)
}

/// The result of `work` on a thread of the pool, or `None` if it panics.
pub(crate) async fn on_pool<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let (sender, result) = oneshot::channel();
    rayon::spawn(move || drop(sender.send(catch_unwind(AssertUnwindSafe(work)).ok())));
    result.await.ok().flatten()
}

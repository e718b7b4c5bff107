//! What a server allows.

use std::sync::LazyLock;
use std::time::Duration;

use bytesize::ByteSize;
use moose_core::quota::FAILURES_PER_HOUR;

use crate::memory::process_limit;

/// A server's limits. A client is one certificate.
#[derive(Clone, Debug)]
pub struct Limits {
    /// Runs at once.
    pub runs: u16,
    /// Runs at once for one client.
    pub client_runs: u16,
    /// Runs that wait for their turn. One client may have half of them.
    pub queue: u16,
    /// How long a run may wait for its turn, for memory, and for the other servers.
    pub wait: Duration,
    /// How long a run may go on with nothing to do.
    pub idle: Duration,
    /// All that the starter loads for one run.
    pub input: ByteSize,
    /// All runs and resident shares together. By default, three quarters of what the machine, the
    /// cgroup and `ulimit` allow.
    pub memory: ByteSize,
    /// All resident shares. By default, half of `memory`.
    pub resident: Option<ByteSize>,
    /// What is under `runs/` in each data folder.
    pub saved: ByteSize,
    /// Runs of one graph for one client in any 24 hours. By default, the graph's
    /// [`Quota`](moose_core::quota::Quota).
    pub daily_runs: Option<u64>,
    /// The rows in those runs, with the same default.
    pub daily_rows: Option<u64>,
    /// Failures that depend on data, for one client in any hour.
    pub range_faults: u32,
    /// Connections for one client.
    pub connections: u16,
}

impl Default for Limits {
    fn default() -> Limits {
        // Each option of the command asks for its default, and finding this takes several files.
        static MEMORY: LazyLock<u64> = LazyLock::new(process_limit);
        Limits {
            runs: 64,
            client_runs: 32,
            queue: 1024,
            wait: Duration::from_secs(60),
            idle: Duration::from_secs(60),
            input: ByteSize::mib(256),
            memory: ByteSize(*MEMORY / 4 * 3),
            resident: None,
            saved: ByteSize::gib(4),
            daily_runs: None,
            daily_rows: None,
            range_faults: FAILURES_PER_HOUR,
            connections: 256,
        }
    }
}

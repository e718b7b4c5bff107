//! What a server counts for Prometheus.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

use crate::{Error, Failure, Outcome};

const BUCKETS: [f64; 14] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 60.0];

pub(super) struct Metrics {
    registry: Registry,
    runs: Counter,
    failures: Family<[(&'static str, String); 1], Counter>,
    seconds: Histogram,
    sent_bytes: Counter,
    cheats: Counter,
    pub refused_callers: Counter,
    pub running_runs: Gauge,
    pub queued_runs: Gauge,
    pub reserved_bytes: Gauge,
    pub resident_bytes: Gauge,
}

/// A kind of failure, as logs and metrics name it.
pub(super) fn label(kind: Failure) -> String {
    kind.as_str_name().trim_start_matches("FAILURE_").to_lowercase()
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub fn new() -> Metrics {
        let mut registry = Registry::with_prefix("moose");
        let all = &mut registry;
        let (counter, gauge) = (Counter::default, Gauge::default);
        Metrics {
            runs: add(all, "runs", "Runs that ended, or were refused", counter()),
            failures: add(all, "failures", "Runs that failed, or were refused", Family::default()),
            seconds: add(all, "run_seconds", "Successful runs", Histogram::new(BUCKETS)),
            sent_bytes: add(all, "sent_bytes", "The payload sent in successful runs", counter()),
            cheats: add(all, "cheats", "Runs that failed because a party cheated", counter()),
            refused_callers: add(all, "refused_callers", "Callers turned away", counter()),
            running_runs: add(all, "running_runs", "Runs that are under way", gauge()),
            queued_runs: add(all, "queued_runs", "Runs that wait for a slot or memory", gauge()),
            reserved_bytes: add(all, "reserved_bytes", "The memory that runs hold", gauge()),
            resident_bytes: add(all, "resident_bytes", "Resident shares held", gauge()),
            registry,
        }
    }

    pub fn count(&self, seconds: f64, outcome: Result<&Outcome, &Error>) {
        self.runs.inc();
        match outcome {
            Ok(outcome) => {
                self.seconds.observe(seconds);
                self.sent_bytes.inc_by(outcome.report.total.bytes_sent);
            }
            // Anyone who can reach the port may read this.
            Err(error) => {
                self.cheats.inc_by((error.shared_kind() == Failure::Cheat).into());
                _ = self.failures.get_or_create(&[("kind", label(error.shared_kind()))]).inc()
            }
        }
    }

    /// The metrics in the OpenMetrics text format.
    pub fn text(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .expect("writing to a string cannot fail");
        text
    }
}

//! What is logged of every run, including those that are refused.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use super::admission::Account;
use super::metrics::{Metrics, label};
use crate::ids::RunId;
use crate::{Error, Outcome};

pub(super) struct Audit {
    pub id: RunId,
    pub graph: Option<[u8; 32]>,
    pub starter: String,
    pub account: Arc<Account>,
    pub address: SocketAddr,
    pub since: Instant,
}

impl Audit {
    pub fn write(&self, metrics: &Metrics, outcome: Result<&Outcome, &Error>) {
        let (seconds, error) = (self.since.elapsed().as_secs_f64(), outcome.err());
        let report = outcome.ok().map(|outcome| &outcome.report);
        metrics.count(seconds, outcome);
        tracing::info!(
            run = %self.id,
            graph = self.graph.map(|digest| tracing::field::display(blake3::Hash::from(digest))),
            starter = self.starter,
            certificate = self.account.name,
            from = %self.address,
            outcome = error.map_or("ok".into(), |error| label(error.kind)),
            error = error.map(|error| error.public().to_string()),
            in_doubt = error.map(|error| error.in_doubt),
            seconds,
            bytes_sent = report.map(|report| report.total.bytes_sent),
            rounds = report.map(|report| report.total.rounds),
            memory_bytes = report.map(|report| report.memory_bytes),
            "run"
        );
    }
}

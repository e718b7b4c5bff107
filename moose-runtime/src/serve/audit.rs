//! What is logged of every run, including those that are refused.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use super::admission::Account;
use super::metrics::{Metrics, label};
use crate::ids::RunId;
use crate::{Error, Failure, Outcome};

pub(super) struct Audit {
    pub id: RunId,
    pub graph: Option<[u8; 32]>,
    pub starter: String,
    pub member: Option<String>,
    pub account: Arc<Account>,
    pub address: SocketAddr,
    pub since: Instant,
}

impl Audit {
    pub fn write(&self, metrics: &Metrics, outcome: Result<&Outcome, &Error>) {
        let (seconds, error) = (self.since.elapsed().as_secs_f64(), outcome.err());
        let report = outcome.ok().map(|outcome| &outcome.report);
        metrics.count(seconds, outcome);
        if error.is_some_and(|error| error.shared_kind() == Failure::Cheat) {
            let (starter, certificate) = (&self.starter, &self.account.name);
            tracing::error!(run = %self.id, starter, certificate, "a cheat was detected");
        }
        let read = report
            .into_iter()
            .flat_map(|report| &report.read)
            .map(|it| (&it.dataset, it.version, it.rows.unwrap_or(0) as i64));
        let written = report.into_iter().flat_map(|report| &report.written);
        let receipt = written.clone().next().map(|it| &it.id);
        tracing::info!(
            run = %self.id,
            graph = self.graph.map(|digest| tracing::field::display(blake3::Hash::from(digest))),
            starter = self.starter,
            member = self.member,
            certificate = self.account.name,
            from = %self.address,
            outcome = error.map_or("ok".into(), |error| label(error.kind)),
            error = error.map(|error| error.public().to_string()),
            in_doubt = error.map(|error| error.in_doubt),
            seconds,
            bytes_sent = report.map(|report| report.total.bytes_sent),
            rounds = report.map(|report| report.total.rounds),
            memory_bytes = report.map(|report| report.memory_bytes),
            rows = report.map(|report| report.rows_given),
            read = listed(read),
            written = listed(written.map(|it| (&it.dataset, it.version, it.rows))),
            receipt,
            "run"
        );
    }
}

/// Each data set as `name@version:rows`, unless there are none.
fn listed<'a>(all: impl Iterator<Item = (&'a String, i64, i64)>) -> Option<String> {
    all.map(|(name, version, rows)| format!("{name}@{version}:{rows}"))
        .reduce(|all, one| all + " " + &one)
}

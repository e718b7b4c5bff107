//! Counts for Prometheus, and the plain port that serves them beside the health checks.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::body::Incoming;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use moose_core::lock;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tonic::body::Body;
use tower::Service;

use super::State;
use crate::net::{health, listen};
use crate::{Error, Failure, Outcome};

const BUCKETS: [f64; 15] = [
    0.001,
    0.0025,
    0.005,
    0.01,
    0.025,
    0.05,
    0.1,
    0.25,
    0.5,
    1.0,
    2.5,
    5.0,
    10.0,
    60.0,
    f64::INFINITY,
];
const MOST_WATCHERS: usize = 64;
/// Nobody proves who they are on this port, so nobody keeps a connection for good.
const LONGEST_VISIT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Metrics {
    pub refused_callers: AtomicU64,
    runs: Mutex<Runs>,
}

#[derive(Clone, Default)]
struct Runs {
    failures: BTreeMap<Failure, u64>,
    /// The successful runs that took no longer than each bucket.
    within: [u64; BUCKETS.len()],
    seconds: f64,
    bytes_sent: u64,
}

/// A kind of failure, as logs and metrics name it.
pub(super) fn label(kind: Failure) -> String {
    kind.as_str_name().trim_start_matches("FAILURE_").to_lowercase()
}

impl Metrics {
    pub fn count(&self, seconds: f64, outcome: Result<&Outcome, &Error>) {
        let mut runs = lock(&self.runs);
        match outcome {
            Ok(outcome) => {
                runs.seconds += seconds;
                runs.bytes_sent += outcome.report.total.bytes_sent;
                for (count, bucket) in runs.within.iter_mut().zip(BUCKETS) {
                    *count += u64::from(seconds <= bucket);
                }
            }
            Err(error) => *runs.failures.entry(error.kind).or_default() += 1,
        }
    }
}

/// The metrics in Prometheus's text format.
pub(super) fn render(state: &State) -> String {
    let runs = lock(&state.metrics.runs).clone();
    let succeeded = runs.within[BUCKETS.len() - 1];
    let (running, admitted) = (state.admission.running(), state.admission.admitted());
    let one = |value: u64| vec![format!(" {value}")];
    let failures =
        runs.failures.iter().map(|(&kind, n)| format!("{{kind=\"{}\"}} {n}", label(kind)));
    let buckets = (BUCKETS.iter().zip(runs.within))
        .map(|(bucket, n)| format!("_bucket{{le=\"{bucket}\"}} {n}").replace("inf", "+Inf"))
        .chain([format!("_sum {}", runs.seconds), format!("_count {succeeded}")]);
    let ended = succeeded + runs.failures.values().sum::<u64>();
    let refused = state.metrics.refused_callers.load(Ordering::Relaxed);
    let families = [
        ("runs_total", "counter", "Runs that ended, or were refused.", one(ended)),
        ("failures_total", "counter", "Runs that failed, or were refused.", failures.collect()),
        ("run_seconds", "histogram", "Successful runs, from start to end.", buckets.collect()),
        (
            "sent_bytes_total",
            "counter",
            "The payload sent in successful runs.",
            one(runs.bytes_sent),
        ),
        ("running_runs", "gauge", "Runs that have a slot.", one(running as u64)),
        (
            "queued_runs",
            "gauge",
            "Runs that wait for one.",
            one(admitted.saturating_sub(running) as u64),
        ),
        ("resident_bytes", "gauge", "Resident shares held.", one(state.standing.residence.bytes())),
        ("refused_callers_total", "counter", "Callers turned away before any run.", one(refused)),
    ];
    let mut text = String::new();
    for (name, kind, help, samples) in families {
        text += &format!("# HELP moose_{name} {help}\n# TYPE moose_{name} {kind}\n");
        text.extend(samples.iter().map(|sample| format!("moose_{name}{sample}\n")));
    }
    text
}

async fn answer(
    state: Arc<State>,
    request: Request<Incoming>,
) -> Result<Response<Body>, Infallible> {
    let (status, text) = match request.uri().path() {
        path if path.starts_with(health::PATH) => {
            return health::service(state.is_serving.subscribe()).call(request).await;
        }
        "/metrics" => (StatusCode::OK, render(&state)),
        "/health" if *state.is_serving.borrow() => (StatusCode::OK, "serving\n".into()),
        "/health" => (StatusCode::SERVICE_UNAVAILABLE, "draining\n".into()),
        _ => (StatusCode::NOT_FOUND, "there is /metrics and /health\n".into()),
    };
    let mut response = Response::new(Body::new(text));
    *response.status_mut() = status;
    let plain = hyper::header::HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(hyper::header::CONTENT_TYPE, plain);
    Ok(response)
}

pub(super) async fn serve(state: Arc<State>, listener: TcpListener) {
    let watchers = Arc::new(Semaphore::new(MOST_WATCHERS));
    while let Ok(place) = watchers.clone().acquire_owned().await {
        let (socket, state) = (listen::accept(&listener).await.0, state.clone());
        tokio::spawn(async move {
            let service = hyper::service::service_fn(|request| answer(state.clone(), request));
            let mut builder = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
            builder.http1().keep_alive(false);
            let visit = builder.serve_connection(TokioIo::new(socket), service);
            tokio::time::timeout(LONGEST_VISIT, visit).await.ok();
            drop(place);
        });
    }
}

//! The port with no TLS, for metrics and health checks.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tonic::body::Body;
use tower::Service;

use super::State;
use crate::net::listen;

const MOST_CONNECTIONS: usize = 64;
/// Nobody proves who they are on this port, so nobody keeps a connection for good.
const LONGEST_CONNECTION: Duration = Duration::from_secs(60);
const PLAIN: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

async fn answer(
    state: Arc<State>,
    request: Request<Incoming>,
) -> Result<Response<Body>, Infallible> {
    let (status, kind, text) = match request.uri().path() {
        path if path.starts_with(listen::HEALTH_PATH) => {
            return listen::health_service(state.health.clone()).call(request).await;
        }
        "/metrics" => (StatusCode::OK, OPEN_METRICS, state.metrics_text()),
        "/health" if state.is_serving() => (StatusCode::OK, PLAIN, "serving\n".into()),
        "/health" => (StatusCode::SERVICE_UNAVAILABLE, PLAIN, "draining\n".into()),
        _ => (StatusCode::NOT_FOUND, PLAIN, "there is /metrics and /health\n".into()),
    };
    let mut response = Response::new(Body::new(text));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    Ok(response)
}

pub(super) async fn serve(state: Arc<State>, listener: TcpListener) {
    let places = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let (socket, state) = (listen::accept(&listener).await.0, state.clone());
        tokio::spawn(async move {
            let service = hyper::service::service_fn(|request| answer(state.clone(), request));
            let mut builder = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
            builder.http1().keep_alive(false);
            let served = builder.serve_connection(TokioIo::new(socket), service);
            tokio::time::timeout(LONGEST_CONNECTION, served).await.ok();
            drop(place);
        });
    }
}

//! Accepting peers.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_channel::mpsc;
use futures_util::{FutureExt, StreamExt, TryFutureExt};
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::ServerConfig;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::BufReader;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tonic::metadata::{GRPC_CONTENT_TYPE, MetadataMap};
use tonic::{Response, Status, Streaming};
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};
use tower::Service as _;

use super::frames::{self, Outgoing};
use super::{
    Frames, HANDSHAKE_TIMEOUT, HTTP_FRAME, HTTP_WINDOW, LANE_NAME, MOST_MESSAGE_BYTES,
    MOST_STREAMS, PING_EVERY, PING_TIMEOUT, ROLE_HEADER, RUN_PATH, SOCKET_BUFFER, buffered, cause,
    give_up_early,
};
use crate::proto::party_server::{Party, PartyServer};
use crate::proto::{Greeting, Part, Receipt};
use crate::session::PROTOCOL;
use crate::{Channel, Cluster, threads};

/// Handshakes in progress at once. Past it the oldest goes, so that strangers can neither take all
/// of a party's memory nor keep others out by holding still.
const MOST_HANDSHAKES: usize = 256;
const LONGEST_MEASUREMENT: Duration = Duration::from_secs(20);

/// The start of the path of each method of the standard gRPC health service.
pub(crate) const HEALTH_PATH: &str = "/grpc.health.v1.Health/";

pub(crate) fn health_service(health: HealthReporter) -> HealthServer<HealthService> {
    HealthServer::new(HealthService::from_health_reporter(health)).max_decoding_message_size(1024)
}

/// The methods of one connection.
pub(crate) trait Service: Party {
    /// Answers `Run`, whose frames [go around](frames) the generated code.
    fn run(&self, headers: MetadataMap, body: Incoming) -> Result<Frames, Status>;
}

/// Who a listener is to its next caller.
#[derive(Clone)]
pub(crate) struct Credentials {
    pub tls: Arc<ServerConfig>,
    /// Only a server has one.
    pub instance: Option<Bytes>,
}

/// The far end of a connection.
pub(crate) struct Caller {
    /// What it proved that it holds.
    pub certificate: Vec<u8>,
    pub address: SocketAddr,
    /// The instance that it reached.
    pub instance: Option<Bytes>,
}

impl Caller {
    /// The role that a request names, if `cluster` lists this caller's certificate for it.
    pub fn role<'a>(&self, cluster: &'a Cluster, headers: &MetadataMap) -> Result<&'a str, String> {
        let claimed = header(headers, ROLE_HEADER).unwrap_or_default();
        match cluster.owner(&self.certificate) {
            Some(role) if role.as_bytes() == claimed => Ok(role),
            owner => Err(format!(
                "a caller claimed to be {:?} with the certificate of {}",
                String::from_utf8_lossy(&claimed[..claimed.len().min(64)]),
                owner.unwrap_or("nobody in the cluster file")
            )),
        }
    }

    /// A channel for a stream of this caller's, and the frames to answer it with.
    pub fn channel(&self, body: Incoming) -> (Channel, Frames) {
        let (outgoing, frames) = mpsc::unbounded();
        let (incoming, certificate) = (frames::incoming(body).boxed(), self.certificate.clone());
        (Channel { outgoing, incoming, certificate }, frames.boxed())
    }
}

pub(crate) fn header(headers: &MetadataMap, name: &'static str) -> Option<Bytes> {
    headers.get_bin(name)?.to_bytes().ok()
}

/// What a listener does with its callers.
pub(crate) trait Handler: Send + Sync + 'static {
    /// Answers the calls of one connection.
    type Service: Service;
    fn credentials(&self) -> Credentials;
    /// The service for a caller that has a listed certificate, or why there is no room for it.
    fn connect(self: Arc<Self>, caller: Caller) -> Result<Self::Service, String>;
    /// Hears why a caller was turned away.
    fn refused(&self, reason: String);
    /// What the health service reports.
    fn health(&self) -> HealthReporter {
        HealthReporter::new()
    }
}

/// The greeting of a party that is not a server.
pub(crate) fn greeting() -> Greeting {
    let release = env!("CARGO_PKG_VERSION").into();
    Greeting { protocol: PROTOCOL, release, ..Greeting::default() }
}

/// Answers `Measure`.
pub(crate) async fn discard(mut parts: Streaming<Part>) -> Result<Response<Receipt>, Status> {
    static AT_ONCE: Semaphore = Semaphore::const_new(8);
    let busy = |_| Status::resource_exhausted("too many links are being measured");
    let _turn = AT_ONCE.try_acquire().map_err(busy)?;
    let read = async {
        while parts.message().await?.is_some() {}
        Ok(Response::new(Receipt {}))
    };
    let late = |_| Status::deadline_exceeded("the measurement took too long");
    tokio::time::timeout(LONGEST_MEASUREMENT, read).await.map_err(late)?
}

/// The next connection.
pub(crate) async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            // Such as running out of files, which may pass.
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}

/// Serves callers on `listener` until the future is dropped. Connections already made live on.
pub(crate) async fn serve<R: Handler>(listener: TcpListener, handler: Arc<R>) {
    let mut handshakes: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let (socket, address) = accept(&listener).await;
        handshakes.retain(|handshake| !handshake.is_finished());
        if handshakes.len() == MOST_HANDSHAKES {
            handshakes.pop_front().inspect(JoinHandle::abort);
        }
        handshakes.push_back(tokio::spawn(admit(socket, address, handler.clone())));
    }
}

async fn admit<R: Handler>(socket: TcpStream, address: SocketAddr, handler: Arc<R>) {
    let Credentials { tls, instance } = handler.credentials();
    let handshake = async {
        // Pings start only once the caller has spoken HTTP/2.
        SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(PING_TIMEOUT))?;
        instance.as_ref().inspect(|_| give_up_early(SockRef::from(&socket)));
        let limit = |connection: &mut rustls::ServerConnection| {
            connection.set_buffer_limit(Some(SOCKET_BUFFER))
        };
        let accept = TlsAcceptor::from(tls).accept_with(buffered(socket)?, limit);
        tokio::time::timeout(HANDSHAKE_TIMEOUT, accept).await?
    };
    let stream = match handshake.await {
        Ok(stream) => stream,
        Err(error) => return explain(&error, address, &*handler),
    };
    let presented = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let certificate = presented.map(|der| der.to_vec()).unwrap_or_default();
    let health = handler.health();
    match handler.clone().connect(Caller { certificate, address, instance }) {
        Ok(service) => {
            let named = |name: &str| name.strip_prefix(LANE_NAME)?.parse::<usize>().ok();
            let lane = stream.get_ref().1.server_name().and_then(named);
            let (lane, mut stream) = (lane.map_or(0, |lane| lane % threads::lanes()), stream);
            threads::runtime_of(lane).spawn(async move {
                if lane > 0 {
                    // Its own thread must be the one that hears from the socket.
                    register_here(stream.get_mut().0.get_mut()).ok();
                }
                serve_connection(stream, service, health).await
            });
        }
        Err(reason) => {
            handler.refused(format!("a caller from {address}: {reason}"));
            tokio::time::timeout(HANDSHAKE_TIMEOUT, refuse_calls(stream, reason)).await.ok();
        }
    }
}

fn register_here(socket: &mut TcpStream) -> io::Result<()> {
    *socket = TcpStream::from_std(SockRef::from(&*socket).try_clone()?.into())?;
    Ok(())
}

/// Answers every call with why there is no room. It counts as a handshake meanwhile.
async fn refuse_calls(stream: TlsStream<BufReader<TcpStream>>, reason: String) {
    let answer = hyper::service::service_fn(move |_| {
        let response = Status::permission_denied(&reason).into_http::<tonic::body::Body>();
        std::future::ready(Ok::<_, std::convert::Infallible>(response))
    });
    let builder = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    builder.serve_connection(TokioIo::new(stream), answer).await.ok();
}

fn explain(error: &io::Error, address: SocketAddr, handler: &impl Handler) {
    match error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) {
        Some(rustls::Error::InvalidCertificate(_)) => handler.refused(format!(
            "a caller from {address} has a certificate that the cluster file does not list"
        )),
        Some(rustls::Error::AlertReceived(_)) => handler
            .refused(format!("a caller from {address} did not accept this party's certificate")),
        _ => tracing::debug!(%address, %error, "a handshake failed"),
    }
}

fn run(service: &impl Service, request: hyper::Request<Incoming>) -> hyper::Response<Outgoing> {
    let (head, body) = request.into_parts();
    match service.run(MetadataMap::from_headers(head.headers), body) {
        Ok(frames) => {
            let mut response = hyper::Response::new(Outgoing::response(frames));
            response.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
            response
        }
        Err(refusal) => refusal.into_http().map(Outgoing::Call),
    }
}

async fn serve_connection(
    stream: TlsStream<BufReader<TcpStream>>,
    service: impl Service,
    health: HealthReporter,
) {
    let service = Arc::new(service);
    let party =
        PartyServer::from_arc(service.clone()).max_decoding_message_size(MOST_MESSAGE_BYTES);
    let health = health_service(health);
    let route = hyper::service::service_fn(move |request: hyper::Request<Incoming>| {
        let answer = match request.uri().path() {
            RUN_PATH => return std::future::ready(Ok(run(&*service, request))).left_future(),
            path if path.starts_with(HEALTH_PATH) => health.clone().call(request),
            _ => party.clone().call(request),
        };
        answer.map_ok(|response| response.map(Outgoing::Call)).right_future()
    });
    let served = hyper::server::conn::http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .initial_stream_window_size(HTTP_WINDOW)
        .initial_connection_window_size(HTTP_WINDOW)
        .max_frame_size(HTTP_FRAME)
        .max_concurrent_streams(MOST_STREAMS)
        // Failed runs reset their streams, which must not end the others on the connection.
        .max_pending_accept_reset_streams(MOST_STREAMS as usize)
        .max_local_error_reset_streams(None)
        .auto_date_header(false)
        .keep_alive_interval(PING_EVERY)
        .keep_alive_timeout(PING_TIMEOUT)
        .serve_connection(TokioIo::new(stream), route);
    if let Err(error) = served.await {
        tracing::debug!(cause = cause(&error), "a connection ended");
    }
}

//! Accepting peers.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_channel::mpsc;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite, BufReader, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tonic::transport::Server;
use tonic::transport::server::Connected;
use tonic::{Request, Response, Status, Streaming};

use super::{
    HANDSHAKE_TIMEOUT, HTTP_FRAME, HTTP_WINDOW, PING_EVERY, PING_TIMEOUT, ROLE_HEADER,
    SOCKET_BUFFER, buffered, cause,
};
use crate::proto::Frame;
use crate::proto::party_server::{Party, PartyServer};
use crate::{Channel, Cluster};

/// Handshakes in progress at once, so that strangers cannot take all of a party's memory.
const MOST_HANDSHAKES: usize = 256;

/// The certificate that a caller proved it holds.
#[derive(Clone)]
struct Presented(Vec<u8>);

struct Accepted(tokio_rustls::server::TlsStream<BufReader<TcpStream>>);

impl Connected for Accepted {
    type ConnectInfo = Presented;

    fn connect_info(&self) -> Presented {
        Presented(
            self.0
                .get_ref()
                .1
                .peer_certificates()
                .and_then(<[_]>::first)
                .map(|der| der.to_vec())
                .unwrap_or_default(),
        )
    }
}

impl AsyncRead for Accepted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Accepted {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        parts: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

/// What a listener does with its callers.
pub trait Reception: Send + Sync + 'static {
    /// Takes the stream of a caller that has proved to be `role`, or says why not.
    fn admit(&self, role: &str, channel: Channel) -> Result<(), String>;
    /// Hears why a caller was turned away.
    fn refused(&self, reason: String);
}

struct Service<R> {
    cluster: Arc<Cluster>,
    reception: Arc<R>,
}

#[tonic::async_trait]
impl<R: Reception> Party for Service<R> {
    type RunStream = BoxStream<'static, Result<Frame, Status>>;

    async fn run(
        &self,
        request: Request<Streaming<Frame>>,
    ) -> Result<Response<Self::RunStream>, Status> {
        let certificate = request
            .extensions()
            .get::<Presented>()
            .map(|presented| presented.0.clone())
            .unwrap_or_default();
        let claimed = request
            .metadata()
            .get_bin(ROLE_HEADER)
            .and_then(|role| role.to_bytes().ok())
            .unwrap_or_default();
        let (outgoing, frames) = mpsc::unbounded();
        let incoming =
            request.into_inner().map(|frame| frame.map_err(|status| cause(&status))).boxed();
        let admitted = match self.cluster.owner(&certificate) {
            Some(role) if role.as_bytes() == claimed => {
                self.reception.admit(role, Channel { outgoing, incoming, certificate })
            }
            owner => {
                let claimed = String::from_utf8_lossy(&claimed[..claimed.len().min(64)]);
                Err(format!(
                    "a caller claimed to be {claimed:?} with the certificate of {}",
                    owner.unwrap_or("nobody")
                ))
            }
        };
        admitted
            .inspect_err(|reason| self.reception.refused(reason.clone()))
            .map_err(Status::permission_denied)?;
        Ok(Response::new(frames.map(Ok).boxed()))
    }
}

/// The connections whose callers have a listed certificate.
fn authenticated<R: Reception>(
    listener: TcpListener,
    tls: Arc<ServerConfig>,
    reception: Arc<R>,
) -> impl Stream<Item = io::Result<Accepted>> {
    let sockets = futures_util::stream::unfold(listener, async |listener| {
        loop {
            match listener.accept().await {
                Ok(accepted) => return Some((accepted, listener)),
                // Such as running out of files, which may pass.
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    });
    let handshake = move |(socket, address)| {
        let (acceptor, reception) = (TlsAcceptor::from(tls.clone()), reception.clone());
        async move {
            let limit = |connection: &mut rustls::ServerConnection| {
                connection.set_buffer_limit(Some(SOCKET_BUFFER))
            };
            let accept = acceptor.accept_with(buffered(socket).ok()?, limit);
            let outcome = tokio::time::timeout(HANDSHAKE_TIMEOUT, accept).await.ok()?;
            let explain = |error: &io::Error| match error
                .get_ref()
                .and_then(|inner| inner.downcast_ref::<rustls::Error>())
            {
                Some(rustls::Error::InvalidCertificate(_)) => reception.refused(format!(
                    "a caller from {address} has a certificate that the cluster file does not list"
                )),
                Some(rustls::Error::AlertReceived(_)) => reception.refused(format!(
                    "a caller from {address} did not accept this party's certificate"
                )),
                _ => tracing::debug!(%address, %error, "a handshake failed"),
            };
            outcome.inspect_err(explain).ok().map(|stream| Ok(Accepted(stream)))
        }
    };
    sockets.map(handshake).buffer_unordered(MOST_HANDSHAKES).filter_map(std::future::ready)
}

/// Serves callers on `listener` until the future is dropped. Streams already admitted live on.
pub async fn serve<R: Reception>(
    listener: TcpListener,
    tls: Arc<ServerConfig>,
    cluster: Arc<Cluster>,
    reception: Arc<R>,
) {
    let server = Server::builder()
        .initial_stream_window_size(HTTP_WINDOW)
        .initial_connection_window_size(HTTP_WINDOW)
        .max_frame_size(HTTP_FRAME)
        .http2_keepalive_interval(Some(PING_EVERY))
        .http2_keepalive_timeout(Some(PING_TIMEOUT));
    let connections = authenticated(listener, tls, reception.clone());
    if let Err(error) = server
        .serve_with_incoming(PartyServer::new(Service { cluster, reception }), connections)
        .await
    {
        tracing::error!(cause = cause(&error), "the listener stopped");
    }
}

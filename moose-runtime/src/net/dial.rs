//! Calling a peer.

use std::io;
use std::sync::Arc;

use futures_channel::mpsc;
use futures_util::StreamExt;
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::AsyncBufReadExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::metadata::MetadataValue;
use tonic::transport::Endpoint;

use super::{
    HANDSHAKE_TIMEOUT, HTTP_FRAME, HTTP_WINDOW, PING_EVERY, PING_TIMEOUT, ROLE_HEADER,
    SOCKET_BUFFER, buffered, cause,
};
use crate::Channel;
use crate::error::printable;
use crate::proto::party_client::PartyClient;

/// Why a call failed.
#[derive(Debug)]
pub enum DialError {
    /// Nobody answers yet. Trying again may help.
    Unreachable(String),
    /// Somebody answered, and one side would not have the other.
    Refused(String),
}

fn explain(error: io::Error) -> DialError {
    match error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) {
        Some(rustls::Error::InvalidCertificate(_)) => DialError::Refused(
            "it presented a certificate that the caller's cluster file does not list for it".into(),
        ),
        Some(rustls::Error::AlertReceived(rustls::AlertDescription::UnknownCA)) => {
            DialError::Refused("its cluster file does not list the caller's certificate".into())
        }
        Some(other) => DialError::Refused(format!("it does not speak Moose's TLS: {other}")),
        None => DialError::Unreachable(error.to_string()),
    }
}

/// An authenticated connection, which can carry the streams of many runs.
#[derive(Clone)]
pub struct Connection {
    client: PartyClient<tonic::transport::Channel>,
    certificate: Vec<u8>,
}

impl Connection {
    /// Connects to `address`, once.
    pub async fn open(address: &str, tls: Arc<ClientConfig>) -> Result<Connection, DialError> {
        let handshake = async {
            let socket = buffered(TcpStream::connect(address).await?)?;
            let name = ServerName::IpAddress(socket.get_ref().peer_addr()?.ip().into());
            let limit = |connection: &mut rustls::ClientConnection| {
                connection.set_buffer_limit(Some(SOCKET_BUFFER))
            };
            let mut stream = TlsConnector::from(tls).connect_with(name, socket, limit).await?;
            // The server judges our certificate after we finish. Its settings, or its alert, come next.
            stream.fill_buf().await?;
            Ok(stream)
        };
        let timed_out = || Err(io::ErrorKind::TimedOut.into());
        let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake)
            .await
            .unwrap_or_else(|_| timed_out())
            .map_err(explain)?;
        let certificate = stream
            .get_ref()
            .1
            .peer_certificates()
            .and_then(<[_]>::first)
            .map(|der| der.to_vec())
            .unwrap_or_default();
        // Reconnecting could reach another instance of the role, so the connector works once.
        let mut stream = Some(TokioIo::new(stream));
        let connector = tower::service_fn(move |_| {
            std::future::ready(stream.take().ok_or(io::Error::from(io::ErrorKind::NotConnected)))
        });
        let endpoint = Endpoint::from_static("http://moose")
            .initial_stream_window_size(HTTP_WINDOW)
            .initial_connection_window_size(HTTP_WINDOW)
            .max_frame_size(HTTP_FRAME)
            .http2_keep_alive_interval(PING_EVERY)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true);
        let channel = endpoint
            .connect_with_connector(connector)
            .await
            .map_err(|error| DialError::Unreachable(cause(&error)))?;
        Ok(Connection { client: PartyClient::new(channel), certificate })
    }

    /// Opens the stream of a run, as `role`.
    pub async fn call(&self, role: &str) -> Result<Channel, DialError> {
        let (outgoing, frames) = mpsc::unbounded();
        let mut request = tonic::Request::new(frames);
        request.metadata_mut().insert_bin(ROLE_HEADER, MetadataValue::from_bytes(role.as_bytes()));
        let response =
            self.client.clone().run(request).await.map_err(|status| match status.code() {
                tonic::Code::PermissionDenied => DialError::Refused(printable(status.message())),
                _ => DialError::Unreachable(printable(&cause(&status))),
            })?;
        let incoming =
            response.into_inner().map(|frame| frame.map_err(|status| cause(&status))).boxed();
        Ok(Channel { outgoing, incoming, certificate: self.certificate.clone() })
    }
}

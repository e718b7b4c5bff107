//! Parties in different processes: one gRPC stream for each pair, over mutual TLS.

mod codec;
pub mod dial;
pub mod listen;
mod mesh;
pub mod tls;

use std::io;
use std::time::Duration;

pub(crate) use codec::Codec;
pub use mesh::run_role;
use tokio::io::BufReader;
use tokio::net::TcpStream;

const ROLE_HEADER: &str = "moose-role-bin";
/// A quiet link is pinged this often. The I/O threads answer, so a busy party stays alive.
const PING_EVERY: Duration = Duration::from_secs(5);
/// A peer that does not answer a ping in this time is lost.
const PING_TIMEOUT: Duration = Duration::from_secs(18);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// HTTP/2's flow control stays out of the way, since the plan's window does that job.
const HTTP_WINDOW: u32 = 64 << 20;
const HTTP_FRAME: u32 = 1 << 20;
/// The bytes moved by one system call. TLS alone would read 4 KiB at a time.
const SOCKET_BUFFER: usize = 256 << 10;

fn buffered(socket: TcpStream) -> io::Result<BufReader<TcpStream>> {
    socket.set_nodelay(true)?;
    Ok(BufReader::with_capacity(SOCKET_BUFFER, socket))
}

/// The innermost cause of an error, which is the one that says something.
fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    let innermost =
        std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    innermost
        .downcast_ref::<tonic::Status>()
        .map_or_else(|| innermost.to_string(), |status| status.message().into())
}

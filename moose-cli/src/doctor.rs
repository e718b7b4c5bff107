//! `moose doctor`.

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use moose_runtime::net::dial::Connection;
use moose_runtime::net::tls;
use moose_runtime::{Cluster, Identity};

use crate::keys::Credentials;

const ROUND_TRIPS: usize = 5;
const SENDING: Duration = Duration::from_millis(500);

#[derive(Args)]
pub struct Doctor {
    #[command(flatten)]
    credentials: Credentials,
}

/// Describes a link that works, or fails with its cause.
async fn examine(
    cluster: &Arc<Cluster>,
    identity: &Identity,
    role: &str,
    address: &str,
) -> Result<String> {
    let tls = tls::client_config(cluster, identity, role)?;
    let measure = async {
        let connection = Connection::open(address, tls).await?;
        connection.check_version()?;
        let mut round_trip = Duration::MAX;
        for _ in 0..ROUND_TRIPS {
            let start = Instant::now();
            connection.greet().await?;
            round_trip = round_trip.min(start.elapsed());
        }
        Ok((connection.bandwidth(SENDING).await?, round_trip, connection))
    };
    let (bandwidth, round_trip, connection) =
        measure.await.map_err(|cause: moose_runtime::net::dial::DialError| anyhow!("{cause}"))?;
    let greeting = connection.greeting();
    let state = match (&greeting.connection, greeting.draining) {
        (None, _) => "waiting for one run",
        (_, true) => "draining",
        (_, false) => "serving",
    };
    Ok(format!(
        "Moose {}, {state}, round trip {:.2} ms, sends at {:.0} Mbit/s",
        greeting.release.escape_debug(),
        round_trip.as_secs_f64() * 1e3,
        bandwidth * 8e-6
    ))
}

impl Doctor {
    pub async fn run(self) -> Result<()> {
        let (own, (cluster, identity)) = (&self.credentials.role, self.credentials.read()?);
        cluster.check_identity(own, &identity)?;
        let (mut out, mut broken) = (std::io::stdout(), Vec::new());
        // One at a time, so that the links do not share the bandwidth.
        for (role, entry) in cluster.roles().iter().filter(|(role, _)| *role != own) {
            let Some(address) = &entry.address else {
                writeln!(out, "{role}: only dials; run `moose doctor --role {role}` there")?;
                continue;
            };
            match examine(&cluster, &identity, role, address).await {
                Ok(link) => writeln!(out, "{role} at {address}: ok: {link}")?,
                Err(cause) => {
                    writeln!(out, "{role} at {address}: failed: {cause}")?;
                    broken.push(role.as_str());
                }
            }
        }
        ensure!(
            broken.is_empty(),
            "{own} cannot reach {}. A party answers only while its `moose serve` or `moose run --role` is running",
            broken.join(" or ")
        );
        Ok(())
    }
}

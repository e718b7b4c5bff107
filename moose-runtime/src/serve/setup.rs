//! What a server reads when it starts, and again when it reloads.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use moose_core::Graph;
use moose_storage::Storage;
use rand::TryRng;
use rand::rngs::SysRng;

use super::peers::Peer;
use crate::net::listen::Door;
use crate::net::tls;
use crate::{Cluster, Error, Identity};

/// A graph that a server runs, and the data that it runs it on.
#[derive(Clone)]
pub struct Served {
    /// The graph.
    pub graph: Arc<Graph>,
    /// What its loads read. Its saves go under `runs/<run id>/` here.
    pub storage: Arc<dyn Storage>,
}

/// Who a server is, and what it serves.
pub struct Setup {
    /// Its role.
    pub role: String,
    /// The other roles, and its own.
    pub cluster: Arc<Cluster>,
    /// Its key.
    pub identity: Identity,
    /// The graphs that its operator has approved.
    pub graphs: Vec<Served>,
    /// Roles that may submit any graph, and so can read all of `storage`.
    pub trusted: Vec<String>,
    /// The data for submitted graphs.
    pub storage: Arc<dyn Storage>,
}

/// A checked [`Setup`]. A run uses the same one from start to end.
pub(super) struct Settings {
    pub role: String,
    pub cluster: Arc<Cluster>,
    pub certificate: Vec<u8>,
    /// All links of a run must have seen the same certificate, so a new key is a new instance.
    pub instance: Bytes,
    pub door: Door,
    pub peers: HashMap<String, Peer>,
    pub graphs: HashMap<[u8; 32], Served>,
    pub trusted: Vec<String>,
    pub storage: Arc<dyn Storage>,
}

pub(crate) fn new_instance() -> Result<Bytes, Error> {
    let mut instance = vec![0; 16];
    SysRng.try_fill_bytes(&mut instance).map_err(Error::setup)?;
    Ok(instance.into())
}

impl Settings {
    pub fn new(setup: Setup, previous: Option<&Settings>) -> Result<Settings, Error> {
        let Setup { role, cluster, identity, graphs, trusted, storage } = setup;
        cluster.check_identity(&role, &identity)?;
        if cluster.role(&role)?.address.is_none() {
            return Err(Error::setup(format_args!(
                "[roles.{role}] needs an `address` to serve at"
            )));
        }
        trusted.iter().try_for_each(|role| cluster.role(role).map(drop))?;
        graphs.iter().try_for_each(|served| check_graph(&served.graph, &role, &cluster))?;
        let mut peers = HashMap::new();
        for (name, entry) in cluster.roles() {
            if let Some(address) = &entry.address {
                let tls = tls::client_config(&cluster, &identity, name)?;
                peers.insert(name.clone(), Peer::new(name, address, tls));
            }
        }
        let certificate = identity.certificate.to_vec();
        let same = previous.filter(|previous| previous.certificate == certificate);
        let instance = same.map_or_else(new_instance, |previous| Ok(previous.instance.clone()))?;
        let door = Door {
            tls: tls::server_config(&cluster, &identity)?,
            instance: Some(instance.clone()),
        };
        let graphs = graphs.into_iter().map(|served| (served.graph.digest(), served)).collect();
        Ok(Settings { role, cluster, certificate, instance, door, peers, graphs, trusted, storage })
    }

    pub fn trusts(&self, role: &str) -> bool {
        self.trusted.iter().any(|trusted| trusted == role)
    }
}

/// Checks that `role` could serve `graph` in `cluster`.
pub fn check_graph(graph: &Graph, role: &str, cluster: &Cluster) -> Result<(), Error> {
    graph.host(role).map_err(Error::setup)?;
    let mut clients = Vec::new();
    for host in graph.hosts() {
        clients.extend(cluster.role(host)?.address.is_none().then_some(host.as_str()));
    }
    if clients.len() > 1 {
        return Err(Error::setup(format_args!(
            "{} have no `address`, and every host but the one that starts a run must be a server",
            clients.join(" and ")
        )));
    }
    Ok(())
}

//! What a server reads when it starts, and again when it reloads.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use moose_core::Graph;
use moose_core::explain::Flow;
use moose_core::quota::Quota;
use moose_storage::{Folder, Storage};

use super::peers::Peer;
use super::saved::SavedRuns;
use crate::ids::new_instance;
use crate::net::listen::Credentials;
use crate::net::tls;
use crate::{Cluster, Error, Identity};

/// A graph that a server runs, and the data that it runs it on.
#[derive(Clone)]
pub struct Served {
    /// The graph.
    pub graph: Arc<Graph>,
    /// The data folder that its loads read. Its saves go under `runs/<run id>/` here.
    pub folder: PathBuf,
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
    /// Roles that may submit any graph, and so can read all of `folder`.
    pub trusted: Vec<String>,
    /// The data folder for submitted graphs.
    pub folder: PathBuf,
}

/// A data folder, which several graphs may use.
#[derive(Clone)]
pub(super) struct DataFolder {
    pub storage: Arc<dyn Storage>,
    pub describing: Arc<Mutex<()>>,
    pub saved: Arc<SavedRuns>,
}

/// A graph that a starter may run.
#[derive(Clone)]
pub(super) struct Approved {
    pub graph: Arc<Graph>,
    pub data: DataFolder,
    /// The default for each host as the starter. A submitted graph has none, since whoever may
    /// submit one can read the data outright.
    pub quotas: Arc<[Quota]>,
}

/// A checked [`Setup`]. A run uses the same one from start to end.
pub(super) struct Settings {
    pub role: String,
    pub cluster: Arc<Cluster>,
    pub certificate: Vec<u8>,
    /// All links of a run must have seen the same certificate, so a new key is a new instance.
    pub instance: Bytes,
    pub credentials: Credentials,
    pub peers: HashMap<String, Peer>,
    pub graphs: HashMap<[u8; 32], Approved>,
    pub trusted: Vec<String>,
    /// For submitted graphs.
    pub data: DataFolder,
    folders: HashMap<PathBuf, DataFolder>,
}

impl Settings {
    pub fn new(setup: Setup, previous: Option<&Settings>) -> Result<Settings, Error> {
        let Setup { role, cluster, identity, graphs, trusted, folder } = setup;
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
        let credentials = Credentials {
            tls: tls::server_config(&cluster, &identity)?,
            instance: Some(instance.clone()),
        };
        let mut folders = HashMap::new();
        let mut open = |path: PathBuf| {
            // A reload keeps count of what runs under way are about to save.
            let earlier = previous.and_then(|previous| previous.folders.get(&path));
            let new = |path: &PathBuf| DataFolder {
                storage: Arc::new(Folder::new(path)),
                describing: Arc::default(),
                saved: earlier.map_or_else(|| SavedRuns::new(path).into(), |it| it.saved.clone()),
            };
            folders.entry(path).or_insert_with_key(new).clone()
        };
        let approve = |Served { graph, folder }| {
            let flow = Flow::of(&graph);
            let quotas =
                (0..graph.hosts().len()).map(|host| Quota::of(&graph, &flow, host)).collect();
            (graph.digest(), Approved { graph, data: open(folder), quotas })
        };
        let graphs = graphs.into_iter().map(approve).collect();
        let data = open(folder);
        Ok(Settings {
            role,
            cluster,
            certificate,
            instance,
            credentials,
            peers,
            graphs,
            trusted,
            data,
            folders,
        })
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

//! A party's inputs. It first finds their types, and reads large ones only once there is memory
//! for them.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use moose_core::plan::{Loaded, Stage};
use moose_core::table::Part;
use moose_core::{
    DType, Graph, HostId, Node, NodeId, Op, Tensor, Type, dtypes_by_use, host, shape,
};
use moose_storage::{LoadOptions, Storage};
use rayon::prelude::*;

use super::load_table::{Declared, Wanted, parts_read_by};
use super::{RunContext, State, blocking};
use crate::executor::Data;
use crate::memory::RunMemory;
use crate::session::Links;
use crate::shares::{self, Holder};
use crate::{Error, Failure, serial, threads};

/// Inputs with no more elements than this in all are read at once, which saves a small run a trip to
/// another thread.
const SMALL: usize = 1 << 17;

/// What some loads are, in the order of the graph.
pub(crate) type Described = Vec<(NodeId, Loaded)>;
/// The versions of the files behind some loads.
pub(crate) type Versions = Vec<String>;

/// The loads that `host` takes part in.
pub(super) fn loads_of(graph: &Graph, host: HostId) -> impl Iterator<Item = NodeId> + '_ {
    let is_own = move |node: &Node| {
        matches!(node.op, Op::Load { .. } | Op::LoadTable { .. })
            && graph.members(node.on).contains(&host)
    };
    graph.nodes().iter().enumerate().filter(move |(_, node)| is_own(node)).map(|(index, _)| index)
}

/// Those of them that read its files, rather than a data set.
fn files_of(graph: &Graph, host: HostId) -> impl Iterator<Item = NodeId> + '_ {
    loads_of(graph, host).filter(|&node| graph.access(node).is_none())
}

/// Whether a `load` on a host is marked `resident`.
pub(super) fn is_resident(graph: &Graph, node: NodeId) -> bool {
    let node = &graph.nodes()[node];
    matches!(node.op, Op::Load { resident: true, .. }) && node.on < graph.hosts().len()
}

/// Checks that `storage` has the resident weights of `host`, as the graph declares them.
pub fn check_resident(graph: &Graph, host: HostId, storage: &dyn Storage) -> Result<(), Error> {
    let reader = Reader::new(graph, host, storage);
    let mut resident = loads_of(graph, host).filter(|&node| is_resident(graph, node));
    resident.try_for_each(|node| reader.describe(node).map(drop))
}

/// Reads one host's loads, and checks their types against the graph. The executor checks a `bound`.
pub(crate) struct Reader<'a> {
    pub(super) graph: &'a Graph,
    host: HostId,
    pub(super) storage: &'a dyn Storage,
    /// The parts of tables that are kept, unless all are.
    pub(super) wanted: Option<&'a Wanted>,
    /// What the last turn left, if the run goes on with a conversation.
    state: Arc<State>,
    /// Found when a load first declares no dtype.
    dtypes_by_use: OnceLock<Vec<Option<DType>>>,
}

impl<'a> Reader<'a> {
    pub fn new(graph: &'a Graph, host: HostId, storage: &'a dyn Storage) -> Reader<'a> {
        let (state, dtypes_by_use) = Default::default();
        Reader { graph, host, storage, wanted: None, state, dtypes_by_use }
    }

    /// Whatever went wrong could tell the others about this host's data, so they hear none of it.
    pub(super) fn failure(&self, node: NodeId, cause: impl std::fmt::Display) -> Error {
        Error::new(Failure::Load, "it cannot load its input").privately(cause).at(self.graph, node)
    }

    pub(super) fn failure_in(
        &self,
        node: NodeId,
        key: &str,
        cause: impl std::fmt::Display,
    ) -> Error {
        self.failure(node, format_args!("{}: {cause}", self.storage.locate(key)))
    }

    /// The key of a load, how to read it, and the float dtype that it declares.
    fn request(&self, node: NodeId) -> Result<(&'a str, LoadOptions, Option<DType>), Error> {
        let Op::Load { key, dtype, columns, .. } = &self.graph.nodes()[node].op else {
            return Err(Error::setup("it is not a `load`").at(self.graph, node));
        };
        let declared = dtype.map(|scalar| scalar.dtype);
        let by_use = || self.dtypes_by_use.get_or_init(|| dtypes_by_use(self.graph))[node];
        let options = LoadOptions { columns: columns.clone(), dtype: declared.or_else(by_use) };
        Ok((key, options, declared.filter(|dtype| dtype.is_float())))
    }

    fn is_shares(&self, node: NodeId) -> bool {
        self.graph.placements()[self.graph.nodes()[node].on].is_secret()
    }

    fn checked(&self, node: NodeId, key: &str, found: Loaded) -> Result<Loaded, Error> {
        let checked = found.check(&self.graph.nodes()[node].op);
        checked.map(|()| found).map_err(|error| self.failure_in(node, key, error.message))
    }

    /// What a load is, from headers alone where the format allows.
    pub fn describe(&self, node: NodeId) -> Result<Loaded, Error> {
        if let Some(access) = self.graph.access(node) {
            let cause = format!(
                "only servers have the data set {:?}; to try it, write it in a `LocalMooseRuntime`",
                access.dataset.name
            );
            return Err(self.failure(node, cause));
        }
        if let Some(table) = Declared::at(self.graph, node) {
            return self.describe_table(table);
        }
        let (key, options, float) = self.request(node)?;
        let found = if let Some((found, _)) = self.state.load(self.graph, node) {
            found
        } else if self.is_shares(node) {
            let file = self.storage.load_bytes(key).map_err(|error| self.failure(node, error))?;
            let (header, _) = shares::open(&file, &self.holder(node))
                .map_err(|cause| self.failure_in(node, key, cause))?;
            Loaded::Shares(header.secret, header.save)
        } else {
            let info =
                self.storage.info(key, &options).map_err(|error| self.failure(node, error))?;
            let dtype = float.filter(|_| is_number(info.dtype)).unwrap_or(info.dtype);
            Loaded::Tensor(Type { scalar: dtype.into(), shape: info.shape })
        };
        self.checked(node, key, found)
    }

    fn holder(&self, node: NodeId) -> Holder {
        Holder::new(self.graph, self.graph.nodes()[node].on, self.host)
    }

    /// What a load is, and its tensor, its table or this host's share.
    pub fn read(&self, node: NodeId) -> Result<(Loaded, Data), Error> {
        if let Some(table) = Declared::at(self.graph, node) {
            return self.read_table(table);
        }
        if let Some((found, piece)) = self.state.load(self.graph, node) {
            return Ok((found, Data::Stored(piece)));
        }
        let (key, options, float) = self.request(node)?;
        if self.is_shares(node) {
            let file = self.storage.load_bytes(key).map_err(|error| self.failure(node, error))?;
            let (header, piece) = shares::read(&file, &self.holder(node))
                .map_err(|cause| self.failure_in(node, key, cause))?;
            return Ok((Loaded::Shares(header.secret, header.save), Data::Stored(piece)));
        }
        let tensor = self.storage.load(key, &options).map_err(|error| self.failure(node, error))?;
        let tensor = match float.filter(|_| is_number(tensor.dtype())) {
            Some(dtype) => {
                round(&tensor, dtype).map_err(|cause| self.failure_in(node, key, cause))?
            }
            None => tensor,
        };
        let tensor = host::row_major_tensor(&tensor);
        Ok((Loaded::Tensor(Type::of(&tensor)), Data::Tensor(tensor)))
    }

    /// `None` if the storage cannot tell, or a file is unreadable, which loading it will explain.
    fn versions(&self, nodes: impl Iterator<Item = NodeId>) -> Option<Versions> {
        let version = |node: NodeId| match &self.graph.nodes()[node].op {
            Op::Load { key, .. } | Op::LoadTable { key, .. } => {
                self.storage.version(key).ok().flatten()
            }
            _ => None,
        };
        nodes.map(version).collect()
    }

    fn resident_versions(&self) -> Option<Versions> {
        self.versions(loads_of(self.graph, self.host).filter(|&node| is_resident(self.graph, node)))
    }

    /// Reads `loads`. Fails if they are no longer as described, if a file changes meanwhile, or if the
    /// resident ones are no longer at `resident`, since tensors of two versions could then meet.
    fn read_all(
        &self,
        loads: &[(NodeId, Loaded)],
        resident: &Option<Versions>,
    ) -> Result<HashMap<NodeId, Data>, Error> {
        let changed = || Error::new(Failure::Unavailable, "its files changed while it read them");
        let read = |(node, described): &(NodeId, Loaded)| {
            let (found, data) = self.read(*node)?;
            if found == *described { Ok((*node, data)) } else { Err(changed()) }
        };
        let versions = || (loads.len() > 1).then(|| self.versions(loads.iter().map(|load| load.0)));
        let before = versions();
        let values = if threads::count() > 1 && loads.len() > 1 && !is_small(loads) {
            // Through a list, so that the error is always the first one's.
            loads.par_iter().map(read).collect::<Vec<_>>().into_iter().collect()
        } else {
            loads.iter().map(read).collect()
        };
        if !loads.is_empty() && (self.resident_versions() != *resident || versions() != before) {
            return Err(changed());
        }
        values
    }
}

fn is_small(loads: &[(NodeId, Loaded)]) -> bool {
    loads.iter().map(|load| shape::size(load.1.shape())).sum::<usize>() <= SMALL
}

fn is_number(dtype: DType) -> bool {
    dtype.is_float() || dtype.is_integer()
}

/// Numbers as the float dtype that their load declares. The file's own dtype then stays private.
fn round(tensor: &Tensor, dtype: DType) -> Result<Tensor, String> {
    let rounded = host::cast(tensor, dtype.into()).map_err(|error| error.message)?;
    if tensor.dtype() != dtype && host::first_past(&rounded, f64::MAX).is_some() {
        let (before, after) = (host::to::<f64>(tensor), host::to::<f64>(&rounded));
        let mut pairs = before.iter().zip(after.iter());
        if let Some((value, _)) =
            pairs.find(|(before, after)| before.is_finite() && !after.is_finite())
        {
            return Err(format!("{value} does not fit {dtype}, which the graph declares"));
        }
    }
    Ok(rounded)
}

/// One host's loads in one run.
pub(super) struct Loads {
    links: Arc<Links>,
    storage: Arc<dyn Storage>,
    memory: Arc<RunMemory>,
    state: Arc<State>,
    described: Described,
    resident_versions: Option<Versions>,
    wanted: Option<Wanted>,
    /// What was read with the descriptions, and what was read later under a reservation.
    early: HashMap<NodeId, Data>,
    late: HashMap<NodeId, Data>,
}

impl Loads {
    /// Describes this host's loads. Resident ones that the cache knows are not opened.
    pub async fn describe(
        links: &Arc<Links>,
        storage: &Arc<dyn Storage>,
        context: &RunContext,
    ) -> Result<Loads, Error> {
        let mut loads = Loads {
            state: Arc::default(),
            links: links.clone(),
            storage: storage.clone(),
            memory: context.memory.clone(),
            described: Vec::new(),
            resident_versions: None,
            wanted: None,
            early: HashMap::new(),
            late: HashMap::new(),
        };
        let cache = context.cache.clone();
        let describe = move || {
            let (graph, host) = (&*loads.links.graph, loads.links.host);
            let reader = Reader::new(graph, host, &*loads.storage);
            let versions = reader.resident_versions();
            if let Some(cache) = &cache {
                loads.state = cache.earlier_state(&versions)?;
            }
            let reader = Reader { state: loads.state.clone(), ..reader };
            let known = cache.as_ref().and_then(|cache| cache.known_loads(versions.as_ref()));
            let mut described: Described = files_of(graph, host)
                .filter(|&node| known.is_none() || !is_resident(graph, node))
                .map(|node| Ok((node, reader.describe(node)?)))
                .collect::<Result<_, Error>>()?;
            if is_small(&described) {
                loads.early = reader.read_all(&described, &versions)?;
            }
            described.extend(known.into_iter().flatten());
            described.sort_by_key(|load| load.0);
            if let Some(cache) = cache {
                let resident = described.iter().filter(|load| is_resident(graph, load.0));
                cache.set_loads(resident.cloned().collect());
            }
            (loads.described, loads.resident_versions) = (described, versions);
            Ok(loads)
        };
        let _busy = links.activity.busy();
        let has_loads = files_of(&links.graph, links.host).next().is_some();
        if has_loads { blocking(describe).await } else { describe() }
    }

    pub fn described(&self) -> Described {
        self.described.clone()
    }

    /// Hears which parts of its tables the plan that starts with `stage` reads.
    pub fn expect(&mut self, stage: &Stage) {
        self.wanted = parts_read_by(stage);
    }

    /// Whether the plan reads a part of the table at `node`.
    pub fn wants(&self, node: NodeId, part: Part) -> bool {
        self.wanted.as_ref().is_none_or(|wanted| wanted.contains(&(node, part)))
    }

    /// Reads every load that has not been read, except those `skipped`.
    pub async fn read(&mut self, skipped: &HashSet<NodeId>) -> Result<(), Error> {
        let is_needed = |(node, _): &&(NodeId, Loaded)| {
            !self.early.contains_key(node)
                && !self.late.contains_key(node)
                && !skipped.contains(node)
        };
        let needed: Described = self.described.iter().filter(is_needed).cloned().collect();
        if needed.is_empty() {
            return Ok(());
        }
        let (links, storage, memory) =
            (self.links.clone(), self.storage.clone(), self.memory.clone());
        let (versions, wanted) = (self.resident_versions.clone(), self.wanted.clone());
        let state = self.state.clone();
        let read = move || {
            // Reading cannot be cancelled, so it keeps the run's memory until it ends.
            let _memory = memory;
            let reader = Reader::new(&links.graph, links.host, &*storage);
            let reader = Reader { wanted: wanted.as_ref(), state, ..reader };
            serial::time("reading", || reader.read_all(&needed, &versions))
        };
        let _busy = self.links.activity.busy();
        self.late.extend(blocking(read).await?);
        Ok(())
    }

    /// Frees what [`Loads::read`] has read.
    pub fn unread(&mut self) {
        self.late.clear();
    }

    /// What each load read.
    pub fn into_values(mut self) -> HashMap<NodeId, Data> {
        self.late.extend(self.early);
        self.late
    }
}

//! Graphs: ops, each on a placement. A [`Graph`] has always been checked.

mod builder;
mod conversation;
mod json;
mod parse;
mod reads;
mod reference;
mod region;

use std::sync::{Arc, OnceLock};

pub use builder::{GraphBuilder, check_name};
pub(crate) use parse::Fields;
pub use reference::{json_schema, operator_reference};
pub use region::{MOST_DEPTH, MOST_STEPS, Region};

use crate::dataset::{Dataset, Submission};
use crate::table::Schema;
use crate::{DType, Fixed, Op, Scalar};

/// The position of a host in [`Graph::hosts`].
pub type HostId = usize;
/// The position of a placement in [`Graph::placements`]. Hosts come first, so a host's two ids
/// are the same.
pub type PlacementId = usize;
/// The position of an op in [`Graph::nodes`].
pub type NodeId = usize;

/// The version of the format that [`Graph::to_json`] writes.
pub const FORMAT_VERSION: u64 = 2;
/// The most hosts that a graph may have.
pub const MOST_HOSTS: usize = 256;

/// Where an op runs. `H` names a host: by name in a [`GraphBuilder`], and by id in a [`Graph`].
#[derive(Clone, Debug, PartialEq)]
pub enum Placement<H = HostId> {
    /// One party, in the clear.
    Host,
    /// Secret among three parties, any one of which may be corrupt.
    Replicated([H; 3]),
    /// Secret among four parties, any one of which may cheat. A graph has at most one.
    Checked([H; 4]),
    /// Secret between two parties with a dealer, or among any number without one.
    Additive {
        /// The holders of the shares.
        parties: Vec<H>,
        /// Helps two parties, and receives nothing that depends on data.
        dealer: Option<H>,
    },
    /// Public among its parties.
    Mirrored(Vec<H>),
}

impl<H: Clone> Placement<H> {
    /// The hosts of a shared placement, in the order of their roles: a dealer comes first.
    pub fn members(&self) -> Vec<H> {
        match self {
            Placement::Host => vec![],
            Placement::Replicated(parties) => parties.to_vec(),
            Placement::Checked(parties) => parties.to_vec(),
            Placement::Additive { parties, dealer } => {
                dealer.iter().chain(parties).cloned().collect()
            }
            Placement::Mirrored(parties) => parties.clone(),
        }
    }

    /// Whether values here are secret-shared.
    pub fn is_secret(&self) -> bool {
        !matches!(self, Placement::Host | Placement::Mirrored(_))
    }

    /// Whether `host` is a member whose word is taken for its own inputs. A checked placement takes nobody's.
    pub fn believes(&self, host: &H) -> bool
    where
        H: PartialEq,
    {
        !matches!(self, Placement::Checked(_)) && self.members().contains(host)
    }

    /// The replicated placement of three `parties`, or the checked one of four.
    pub fn secret_among(parties: &[H]) -> Option<Placement<H>> {
        let replicated = parties.to_vec().try_into().map(Placement::Replicated);
        replicated.or_else(|four| four.try_into().map(Placement::Checked)).ok()
    }

    /// Whether it runs linear ops only.
    pub fn lacks_dealer(&self) -> bool {
        matches!(self, Placement::Additive { dealer: None, .. })
    }

    /// Its `kind` in `graph.json`.
    pub fn kind(&self) -> &'static str {
        match self {
            Placement::Host => "host",
            Placement::Replicated(_) => "replicated",
            Placement::Checked(_) => "checked",
            Placement::Additive { .. } => "additive",
            Placement::Mirrored(_) => "mirrored",
        }
    }
}

/// One op of a graph.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// The name that later ops know it by.
    pub name: Option<String>,
    /// What it computes.
    pub op: Op,
    /// Where it runs.
    pub on: PlacementId,
    /// Earlier ops, whose values move to `on`.
    pub inputs: Vec<NodeId>,
    /// Where its author says it was written, such as `model.py:12`. Nothing verifies this, and it
    /// changes neither the digest nor any plan.
    pub source: Option<String>,
}

/// A checked computation.
#[derive(Clone, Debug)]
pub struct Graph {
    fixed: Option<Fixed>,
    input_integer: Option<u32>,
    names: Vec<String>,
    placements: Vec<Placement>,
    checked: Option<PlacementId>,
    datasets: Vec<Arc<Dataset>>,
    submission: Option<Submission>,
    nodes: Vec<Node>,
    /// For each op, the type of its value if that is a table.
    schemas: Vec<Option<Arc<Schema>>>,
    regions: Vec<Region>,
    /// For each op, the position in `regions` of the innermost loop that it is in.
    region_of: Vec<Option<usize>>,
    numbers: Vec<usize>,
    digest: OnceLock<[u8; 32]>,
}

impl Graph {
    /// The fixed-point type that floats become in secret, unless they stay floats.
    pub fn fixed(&self) -> Option<Fixed> {
        self.fixed
    }

    /// The type that floats have on a secret placement. Adding floats takes comparisons, so a
    /// placement with no dealer needs a fixed-point type.
    pub fn floats_on(&self, on: PlacementId) -> Scalar {
        let least = self.placements[on].lacks_dealer().then_some(Fixed::DEFAULT);
        self.fixed.or(least).map_or(DType::Float64.into(), Scalar::from)
    }

    /// The same graph, with floats that become `fixed` in secret.
    pub fn with_fixed(&self, fixed: Option<Fixed>) -> Graph {
        Graph { fixed, digest: OnceLock::new(), ..self.clone() }
    }

    /// The integer bits that inputs may reach where their uses allow, if more than their type's.
    pub fn input_integer(&self) -> Option<u32> {
        self.input_integer
    }

    /// The names of the hosts, in alphabetical order.
    pub fn hosts(&self) -> &[String] {
        &self.names[..self.placements.partition_point(|placement| *placement == Placement::Host)]
    }

    /// The host called `name`.
    pub fn host(&self, name: &str) -> crate::Result<HostId> {
        self.hosts().iter().position(|host| host == name).ok_or_else(|| {
            let hosts = self.hosts().iter().map(String::as_str);
            error!("the graph has no host {name:?}; {}", crate::closest(name, hosts))
        })
    }

    /// Every placement: the hosts, then the others, each in alphabetical order.
    pub fn placements(&self) -> &[Placement] {
        &self.placements
    }

    /// The placement or host called `name`.
    pub fn placement(&self, name: &str) -> crate::Result<PlacementId> {
        self.names.iter().position(|other| other == name).ok_or_else(|| {
            let advice = crate::closest(name, self.names.iter().map(String::as_str));
            error!("no placement is called {name:?}; {advice}")
        })
    }

    /// The data sets that it declares, in alphabetical order.
    pub fn datasets(&self) -> &[Arc<Dataset>] {
        &self.datasets
    }

    /// What it is for, if it was [derived](Graph::submitting) from its one data set.
    pub fn submission(&self) -> Option<&Submission> {
        self.submission.as_ref()
    }

    /// The name of a placement or host.
    pub fn name(&self, placement: PlacementId) -> &str {
        &self.names[placement]
    }

    /// The hosts that take part in a placement, in the order of their roles.
    pub fn members(&self, placement: PlacementId) -> Vec<HostId> {
        match &self.placements[placement] {
            Placement::Host => vec![placement],
            shared => shared.members(),
        }
    }

    /// Its checked placement, if it has one.
    pub fn checked(&self) -> Option<PlacementId> {
        self.checked
    }

    /// Whether `host` is `on`, or is a member whose word that placement [takes](Placement::believes).
    pub fn believes(&self, on: PlacementId, host: HostId) -> bool {
        on == host || self.placements[on].believes(&host)
    }

    /// Whether a host is taken to follow the protocol. With a checked placement none is.
    pub fn is_trusted(&self, host: HostId) -> bool {
        self.checked.is_none() && self.computes(host)
    }

    /// The members of its checked placement, if it has one.
    pub fn seats(&self) -> Vec<HostId> {
        self.checked.map_or(vec![], |on| self.members(on))
    }

    /// Whether it has a checked placement, of which under two members are among `hosts`. Then none need be honest.
    pub fn may_all_cheat(&self, hosts: &[HostId]) -> bool {
        self.checked.is_some() && self.seats().iter().filter(|it| hosts.contains(it)).count() < 2
    }

    /// Whether the op `node` is on a mirrored placement whose hosts each work it out alone. They do if a party
    /// may cheat, unless its rounding depends on the CPU. Otherwise one does, and tells the others.
    pub fn is_worked_out_by_each(&self, node: NodeId) -> bool {
        let Node { op, on, .. } = &self.nodes[node];
        self.checked.is_some()
            && matches!(self.placements[*on], Placement::Mirrored(_))
            && op.gives_all_hosts_one_value(DType::Float64.into(), false)
    }

    /// Whether a host is a member of a secret placement. Any other host is a client.
    pub fn computes(&self, host: HostId) -> bool {
        self.placements
            .iter()
            .any(|placement| placement.is_secret() && placement.members().contains(&host))
    }

    /// The ops, each after its inputs.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The type of an op's value, if that is a table.
    pub fn schema(&self, node: NodeId) -> Option<&Schema> {
        self.schemas[node].as_deref()
    }

    /// An op's place in `graph.json`, counted from 1. A loop counts once, before the ops in it, and
    /// all its markers have its number.
    pub fn number(&self, node: NodeId) -> usize {
        self.numbers[node]
    }

    /// The number of ops in `graph.json`.
    pub fn op_count(&self) -> usize {
        self.numbers.iter().max().copied().unwrap_or(0)
    }

    /// How messages refer to an op.
    pub fn label(&self, node: NodeId) -> String {
        self.nodes[node].label(self.numbers[node])
    }

    /// A hash of the canonical form, which spacing, the order of fields, spelt-out defaults and
    /// notes of sources do not change.
    pub fn digest(&self) -> [u8; 32] {
        *self.digest.get_or_init(|| blake3::hash(self.to_canonical_json().as_bytes()).into())
    }

    /// The digest in hexadecimal.
    pub fn digest_hex(&self) -> String {
        blake3::Hash::from(self.digest()).to_hex().to_string()
    }
}

impl Node {
    fn label(&self, number: usize) -> String {
        // An index is no name for its loop, and may be one that the builder made up.
        let name = self.name.as_deref().filter(|_| !matches!(self.op, Op::Loop { .. }));
        label(number, name, Some(if self.op.is_marker() { "loop" } else { self.op.name() }))
    }
}

fn label(number: usize, name: Option<&str>, op: Option<&str>) -> String {
    let op = op.map(|op| format!(" ({})", op.escape_debug())).unwrap_or_default();
    match name {
        Some(name) => format!("op `{}`{op}", name.escape_debug()),
        None => format!("op #{number}{op}"),
    }
}

//! Building a graph, and the checks that need no input shapes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use super::region::Nesting;
use super::{Graph, MOST_HOSTS, Node, NodeId, Placement, PlacementId};
use crate::dataset::{Dataset, Submission};
use crate::table::Schema;
use crate::{Fixed, Op, Result, Tensor, closest};

/// Builds a [`Graph`]. Mistakes are reported by [`build`](GraphBuilder::build).
///
/// ```
/// use moose_core::{Fixed, GraphBuilder, Op};
///
/// let mut graph = GraphBuilder::new(Fixed::new(12, 16)?);
/// graph.replicated("secret", ["alice", "bob", "carol"]);
/// let x = graph.load("alice", "x.npy");
/// let w = graph.load("bob", "w.npy");
/// let y = graph.op("secret", Op::Matmul, &[x, w]);
/// graph.save("alice", y, "y.npy");
/// assert_eq!(graph.build()?.hosts(), ["alice", "bob", "carol"]);
/// # Ok::<(), moose_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct GraphBuilder {
    /// See [`Graph::fixed`].
    pub fixed: Option<Fixed>,
    /// See [`Graph::input_integer`].
    pub input_integer: Option<u32>,
    /// See [`Graph::datasets`].
    pub datasets: Vec<Arc<Dataset>>,
    pub(crate) submission: Option<Submission>,
    placements: BTreeMap<String, Placement<String>>,
    nodes: Vec<(String, Node)>,
}

impl GraphBuilder {
    /// An empty graph, whose secret floats have a fixed-point type or, with `None`, stay floats.
    pub fn new(fixed: impl Into<Option<Fixed>>) -> GraphBuilder {
        let (input_integer, datasets, submission, placements, nodes) = Default::default();
        GraphBuilder { fixed: fixed.into(), input_integer, datasets, submission, placements, nodes }
    }

    /// A graph with the type, placements and data sets of `graph`, and no ops.
    pub fn like(graph: &Graph) -> GraphBuilder {
        let mut builder = GraphBuilder::new(graph.fixed);
        (builder.input_integer, builder.datasets) = (graph.input_integer, graph.datasets.clone());
        for (name, placement) in graph.names.iter().zip(&graph.placements) {
            builder.placement(name, rename(placement, |&host| graph.name(host).to_string()));
        }
        builder
    }

    /// Declares a placement, or replaces the one of that name.
    pub fn placement(&mut self, name: &str, placement: Placement<String>) {
        self.placements.insert(name.into(), placement);
    }

    /// Declares a host.
    pub fn host(&mut self, name: &str) {
        self.placement(name, Placement::Host);
    }

    /// Declares a replicated placement and its hosts.
    pub fn replicated(&mut self, name: &str, parties: [&str; 3]) {
        parties.iter().for_each(|party| self.host(party));
        self.placement(name, Placement::Replicated(parties.map(String::from)));
    }

    /// Declares a checked placement and its hosts.
    pub fn checked(&mut self, name: &str, parties: [&str; 4]) {
        parties.iter().for_each(|party| self.host(party));
        self.placement(name, Placement::Checked(parties.map(String::from)));
    }

    /// Adds an op. An unnamed one that later ops use gets a name when the graph is built.
    pub fn op(&mut self, on: &str, op: Op, inputs: &[NodeId]) -> NodeId {
        let node = Node { name: None, op, on: 0, inputs: inputs.to_vec(), source: None };
        self.nodes.push((on.into(), node));
        self.nodes.len() - 1
    }

    /// The position that the next op will have.
    pub fn next_id(&self) -> NodeId {
        self.nodes.len()
    }

    /// Names an op that this builder made.
    pub fn name(&mut self, node: NodeId, name: &str) -> NodeId {
        self.nodes[node].1.name = Some(name.into());
        node
    }

    /// Notes where an op that this builder made was written. See [`Node::source`].
    pub fn source(&mut self, node: NodeId, source: &str) -> NodeId {
        self.nodes[node].1.source = Some(source.into());
        node
    }

    /// Adds a `load` with no checks.
    pub fn load(&mut self, on: &str, key: &str) -> NodeId {
        let key = key.into();
        self.op(
            on,
            Op::Load { key, dtype: None, shape: None, bound: None, columns: None, resident: false },
            &[],
        )
    }

    /// Adds a `save`.
    pub fn save(&mut self, on: &str, value: NodeId, key: &str) -> NodeId {
        self.op(on, Op::Save { key: key.into(), columns: None }, &[value])
    }

    /// Adds a public tensor that keeps its dtype.
    pub fn constant(&mut self, on: &str, value: Tensor) -> NodeId {
        let dtype = value.dtype().into();
        // Nested lists cannot spell the shape of an empty tensor.
        let op = match value.is_empty() {
            true => {
                Op::Zeros { shape: Some(value.shape().iter().map(|&n| n as i64).collect()), dtype }
            }
            false => Op::Constant { value, dtype: Some(dtype) },
        };
        self.op(on, op, &[])
    }

    /// Adds a public number that promotes as a Python float does.
    pub fn scalar(&mut self, on: &str, value: f64) -> NodeId {
        self.op(on, Op::Constant { value: Tensor::scalar(value), dtype: None }, &[])
    }

    /// Checks the graph.
    pub fn build(self) -> Result<Graph> {
        let fixed = self.fixed.map(|it| Fixed::new(it.integer, it.fraction)).transpose()?;
        // A `cast` may name a type with fewer integer bits than the graph's.
        let is_narrower = |bits: u32| {
            let casts = self.nodes.iter().filter_map(|(_, node)| match node.op {
                Op::Cast { dtype } => dtype.fixed,
                _ => None,
            });
            casts.chain([fixed.unwrap_or(Fixed::DEFAULT)]).any(|fixed| fixed.integer < bits)
        };
        let input_integer = self.input_integer.filter(|&bits| is_narrower(bits));
        ensure!(input_integer <= Some(64), "`input_integer` may be at most 64");
        let mut declared: Vec<_> = self.placements.into_iter().collect();
        declared.sort_by_key(|(_, placement)| *placement != Placement::Host);
        let names: Vec<String> = declared.iter().map(|(name, _)| name.clone()).collect();
        let hosts =
            &names[..declared.partition_point(|(_, placement)| *placement == Placement::Host)];
        ensure!(!hosts.is_empty(), "the graph has no hosts; add one to `placements`");
        ensure!(
            hosts.len() <= MOST_HOSTS,
            "{} hosts are past the limit of {MOST_HOSTS}",
            hosts.len()
        );
        let resolve = |(name, placement): &(String, Placement<String>)| {
            check_placement(name, placement, hosts)
                .map_err(|error| error.within(format_args!("placement {name:?}")))?;
            Ok(rename(placement, |host| hosts.partition_point(|other| other < host)))
        };
        let placements = declared.iter().map(resolve).collect::<Result<Vec<_>>>()?;
        let mut all_checked =
            (0..placements.len()).filter(|&id| matches!(placements[id], Placement::Checked(_)));
        let checked = all_checked.next();
        if let Some((first, second)) = checked.zip(all_checked.next()) {
            let [first, second] = [first, second].map(|id| &names[id]);
            bail!(
                "{first:?} and {second:?} are both checked, and a graph can have only one such placement; put their ops on one"
            );
        }
        let mut graph = Graph {
            fixed,
            input_integer,
            names,
            placements,
            checked,
            datasets: self.datasets,
            submission: self.submission,
            nodes: Vec::with_capacity(self.nodes.len()),
            schemas: Vec::with_capacity(self.nodes.len()),
            regions: Vec::new(),
            numbers: Vec::with_capacity(self.nodes.len()),
            region_of: Vec::with_capacity(self.nodes.len()),
            digest: OnceLock::new(),
        };
        graph.datasets.sort_by(|a, b| a.name.cmp(&b.name));
        graph.datasets.dedup();
        for (at, dataset) in graph.datasets.iter().enumerate() {
            let name = &dataset.name;
            ensure!(
                at == 0 || graph.datasets[at - 1].name != *name,
                "two different data sets are called {name:?}"
            );
            dataset
                .check(&graph)
                .map_err(|error| error.within(format_args!("data set {name:?}")))?;
        }
        let ids: HashMap<String, PlacementId> = graph.names.iter().cloned().zip(0..).collect();
        let (mut checker, mut nesting) = (Checker::default(), Nesting::default());
        let mut count = 0;
        for (index, (on, mut node)) in self.nodes.into_iter().enumerate() {
            // The first input of a loop's other markers is its head or its end.
            let head = node.inputs.first().filter(|_| node.op.is_marker());
            let number = head.and_then(|&head| graph.numbers.get(head).copied());
            count += usize::from(number.is_none());
            graph.numbers.push(number.unwrap_or(count));
            let follows_loop = matches!(node.op, Op::While | Op::EndLoop | Op::Result { .. });
            let checked = match ids.get(&on).or(follows_loop.then_some(&0)) {
                Some(&id) => {
                    node.on = id;
                    nesting.admit(&mut graph, &mut node).and_then(|()| checker.check(&graph, &node))
                }
                None => graph.placement(&on).map(drop).map_err(|error| error.within("field `on`")),
            };
            let schema = checked.and_then(|()| schema_of(&graph, &node));
            let schema = schema.map_err(|it| it.at(index, node.label(graph.numbers[index])))?;
            graph.schemas.push(schema.map(Arc::new));
            graph.nodes.push(node);
        }
        nesting.finish(&graph)?;
        name_inputs(&mut graph.nodes, checker.names);
        graph.check_versions()?;
        crate::table::private::check_privacy(&graph)?;
        crate::table::check_terms(&graph)?;
        Ok(graph)
    }
}

/// The schema of `node`, the next op of `graph`, if it gives a table.
fn schema_of(graph: &Graph, node: &Node) -> Result<Option<Schema>> {
    let inputs: Vec<_> = node.inputs.iter().map(|&input| graph.schema(input)).collect();
    let schema = Schema::of(&node.op, &inputs)?;
    graph.check_access(node)?;
    if schema.is_some() || node.op.is_relational() {
        let placement = &graph.placements[node.on];
        let has_file = matches!(node.op, Op::LoadTable { .. } | Op::SaveTable { .. });
        ensure!(
            *placement == Placement::Host || !has_file || graph.access_by(node).is_some(),
            "field `on`: a table is loaded and saved on a host, unless `key` names a data set"
        );
        ensure!(
            *placement == Placement::Host || (placement.is_secret() && !placement.lacks_dealer()),
            "field `on`: tables need a host, a replicated or checked placement, or one with a dealer"
        );
        ensure!(
            graph.region_of[graph.nodes.len()].is_none(),
            "a loop cannot hold tables; turn their columns into tensors before it"
        );
    }
    Ok(schema)
}

fn rename<A, B>(placement: &Placement<A>, to: impl Fn(&A) -> B) -> Placement<B> {
    match placement {
        Placement::Host => Placement::Host,
        Placement::Replicated(parties) => Placement::Replicated(parties.each_ref().map(to)),
        Placement::Checked(parties) => Placement::Checked(parties.each_ref().map(to)),
        Placement::Additive { parties, dealer } => Placement::Additive {
            parties: parties.iter().map(&to).collect(),
            dealer: dealer.as_ref().map(&to),
        },
        Placement::Mirrored(parties) => Placement::Mirrored(parties.iter().map(to).collect()),
    }
}

/// Checks the name of a placement. A host's is also the name of its folder and of its key file.
pub fn check_name(name: &str) -> Result<()> {
    let allowed = |c: char| c.is_alphanumeric() || "_-.".contains(c);
    ensure!(
        (1..=64).contains(&name.len())
            && name.chars().all(allowed)
            && !name.starts_with(['.', '-']),
        "a name is 1 to 64 letters, digits, `_`, `-` or `.`, and starts with neither `-` nor `.`"
    );
    Ok(())
}

fn check_placement(name: &str, placement: &Placement<String>, hosts: &[String]) -> Result<()> {
    check_name(name)?;
    let members = placement.members();
    for (index, member) in members.iter().enumerate() {
        let advice = || closest(member, hosts.iter().map(String::as_str));
        ensure!(hosts.contains(member), "{member:?} is not a host; {}", advice());
        ensure!(!members[..index].contains(member), "{member:?} is listed twice");
    }
    match placement {
        Placement::Additive { parties, dealer: Some(_) } if parties.len() != 2 => {
            bail!("a dealer serves exactly two parties; without one, any number can run linear ops")
        }
        Placement::Additive { parties, .. } if parties.len() < 2 => {
            bail!("a secret needs at least two parties")
        }
        Placement::Mirrored(parties) if parties.is_empty() => bail!("`parties` is empty"),
        _ => Ok(()),
    }
}

#[derive(Default)]
struct Checker {
    names: HashSet<String>,
    saved: HashSet<(PlacementId, String)>,
}

impl Checker {
    /// Checks `node` as the next op of `graph`.
    fn check(&mut self, graph: &Graph, node: &Node) -> Result<()> {
        if let Some(name) = &node.name {
            ensure!(
                self.names.insert(name.clone()),
                "field `name`: an earlier op has this name; rename one"
            );
        }
        let definition = node.op.definition();
        let ((fewest, most), given) = (definition.arity(), node.inputs.len());
        ensure!(
            (fewest..=most).contains(&given),
            "field `inputs`: expected [{}], found {given} inputs",
            definition.inputs.join(", ")
        );
        node.op.check_stand_ins(given)?;
        // A result reads the end of its loop, which has no value of its own.
        for &input in node.inputs.iter().filter(|_| !matches!(node.op, Op::Result { .. })) {
            let has_value = graph.nodes.get(input).is_some_and(|input| input.op.has_value());
            ensure!(
                has_value,
                "field `inputs`: an input must be an earlier op, and not a `save` or a `check`"
            );
        }
        let placement = &graph.placements[node.on];
        if let Some(key) = node.op.key() {
            ensure!(!key.is_empty(), "field `key` is empty; name a file");
            let path = key.split('#').next().unwrap_or_default();
            let leaves =
                path.starts_with(['/', '\\']) || path.split(['/', '\\']).any(|part| part == "..");
            ensure!(
                !leaves,
                "field `key`: {key:?} leaves the data folder; give a path inside it, or set --data"
            );
            let is_mirrored = matches!(placement, Placement::Mirrored(_));
            ensure!(
                !is_mirrored,
                "field `on`: a mirrored placement has no files; use one of its hosts"
            );
        }
        match &node.op {
            Op::Save { key, .. } | Op::SaveTable { key, .. } => {
                for host in graph.members(node.on) {
                    let is_new = self.saved.insert((host, key.clone()));
                    ensure!(
                        is_new,
                        "field `key`: {} already saves {key:?}; choose another key",
                        graph.name(host)
                    );
                }
            }
            Op::Load { bound, columns, dtype, .. } => {
                let is_valid = bound.is_none_or(|bound| bound.is_finite() && bound >= 0.0);
                ensure!(is_valid, "field `bound` must be finite and not negative");
                let picks = bound.is_some() || columns.is_some();
                ensure!(
                    !picks || !placement.is_secret(),
                    "stored shares take no `bound` or `columns`"
                );
                let is_fixed = dtype.is_some_and(|dtype| dtype.fixed.is_some());
                ensure!(
                    !is_fixed || placement.is_secret(),
                    "field `dtype`: a file holds no fixed type; load it, then `cast`"
                );
            }
            Op::Check { tell: Some(host), .. } => {
                graph.host(host).map_err(|error| error.within("field `tell`"))?;
            }
            Op::Select { .. } => {
                ensure!(*placement == Placement::Host, "field `on`: this op runs on hosts only");
            }
            op if op.is_linear_algebra() => {
                ensure!(
                    !placement.lacks_dealer(),
                    "field `on`: this op is not linear, so its placement needs a `dealer`"
                );
            }
            op if op.is_random() => {
                ensure!(
                    placement.is_secret() && !placement.lacks_dealer(),
                    "field `on`: numbers that no party knows are drawn on a replicated or checked placement, or one with a dealer"
                );
            }
            Op::Ordinal | Op::TextHash | Op::Label { .. } => {
                ensure!(!placement.is_secret(), "field `on`: this op runs on hosts only");
            }
            Op::LayerNorm { epsilon, .. } => {
                ensure!(
                    epsilon.is_finite() && *epsilon >= 0.0,
                    "field `epsilon` must not be negative"
                );
            }
            _ => {}
        }
        Ok(())
    }
}

fn name_inputs(nodes: &mut [Node], mut taken: HashSet<String>) {
    let inputs = nodes.iter().flat_map(|node| node.inputs.iter().copied());
    // `graph.json` lists a loop's carries and results by name, whether or not anything reads them.
    let markers = (0..nodes.len()).filter(|&index| nodes[index].op.is_marker());
    for index in inputs.chain(markers).collect::<Vec<NodeId>>() {
        let node = &mut nodes[index];
        if node.name.is_none() && node.op.has_value() {
            let mut name = format!("{}_{index}", node.op.name());
            while !taken.insert(name.clone()) {
                name.push('_');
            }
            node.name = Some(name);
        }
    }
}

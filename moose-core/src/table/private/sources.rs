//! Which tables are protected, and where their rows may go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::dataset::EPSILON_PARTS;
use crate::explain::unite;
use crate::table::protect::reads_same_file;
use crate::table::{ColumnType, Policy};
use crate::{Error, Graph, NodeId, Op, Result, closest};

/// Whose rows the noise hides.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Unit {
    /// Each row by itself.
    Row,
    /// All the rows of one contribution.
    Contributor,
    /// All the rows with one value in this column.
    Column(String),
}

impl Unit {
    /// The one that a field `unit` names, or else the default.
    pub fn named(name: Option<&str>, is_contributed: bool) -> Unit {
        match name {
            None if is_contributed => Unit::Contributor,
            None | Some("row") => Unit::Row,
            Some("contributor") => Unit::Contributor,
            Some(column) => Unit::Column(column.into()),
        }
    }

    /// Checks the field `unit` of a table with these `columns`.
    pub fn check(name: &str, columns: &[(String, ColumnType)], is_contributed: bool) -> Result<()> {
        let ty = columns.iter().find(|it| it.0 == name).map(|it| &it.1);
        let fault = match (Unit::named(Some(name), is_contributed), ty) {
            (Unit::Column(_), None) => {
                let known =
                    ["row", "contributor"].into_iter().chain(columns.iter().map(|it| &*it.0));
                format!("no column is called {name:?}; {}", closest(name, known))
            }
            (Unit::Column(_), Some(ColumnType::Float)) => {
                "a float is no id; declare an int or a text".into()
            }
            (Unit::Row | Unit::Contributor, Some(_)) => {
                format!("{name:?} is also a column; rename that")
            }
            (Unit::Contributor, _) if !is_contributed => "it has no contributors".into(),
            _ => return Ok(()),
        };
        bail!("field `unit`: {fault}")
    }
}

/// How messages name the table of `load`.
pub(crate) fn title(graph: &Graph, load: NodeId) -> String {
    let crate::Node { op, on, .. } = &graph.nodes()[load];
    match graph.access(load) {
        Some(access) => format!("the data set {:?}", access.dataset.name),
        None => format!("{}'s table {:?}", graph.name(*on), op.key().unwrap_or_default()),
    }
}

/// The terms of a `load_table`, from the op or from its data set.
struct Terms {
    unit: Unit,
    /// Whether it asks for noise itself.
    is_declared: bool,
    /// Whether its length hides its number of rows.
    is_padded: bool,
}

impl Terms {
    fn of(graph: &Graph, load: NodeId) -> Option<Terms> {
        let Op::LoadTable { unit, pad_to, .. } = &graph.nodes()[load].op else { return None };
        Some(match graph.access(load).map(|it| it.dataset) {
            Some(dataset) => Terms {
                unit: dataset.privacy_unit(),
                is_declared: dataset.epsilon.is_some(),
                is_padded: dataset.pad_to.is_some() || dataset.epsilon.is_some(),
            },
            None => Terms {
                unit: Unit::named(unit.as_deref(), false),
                is_declared: unit.is_some(),
                is_padded: pad_to.is_some(),
            },
        })
    }
}

/// The protected tables of a graph: those that ask for noise and, for a `private_group_by` that reads none of them,
/// its padded ones.
pub(crate) struct Protected {
    /// The unit of each of their loads.
    pub units: BTreeMap<NodeId, Unit>,
    /// For each op, the loads whose rows reach it with no noise on the way.
    origins: Vec<Arc<BTreeSet<NodeId>>>,
}

/// The first load of the same table as `load`. Only a data set can have several.
pub(super) fn first_load(graph: &Graph, load: NodeId) -> NodeId {
    let Some(own) = graph.access(load) else { return load };
    graph.dataset_reads().find(|it| it.1.dataset.name == own.dataset.name).map_or(load, |it| it.0)
}

impl Protected {
    pub fn of(graph: &Graph) -> Protected {
        let nodes = graph.nodes();
        let terms = BTreeMap::from_iter(
            (0..nodes.len()).filter_map(|at| Some((at, Terms::of(graph, at)?))),
        );
        let mut origins: Vec<Arc<BTreeSet<NodeId>>> = Vec::new();
        for (index, node) in nodes.iter().enumerate() {
            let mut own =
                Arc::new(BTreeSet::from_iter(terms.contains_key(&index).then_some(index)));
            for input in node.inputs.iter().filter(|&&input| passes_rows(graph, input)) {
                unite(&mut own, &origins[*input]);
            }
            origins.push(own);
        }
        let bare = graph.private_ops().map(|(node, _)| &origins[node]);
        let bare = bare.filter(|loads| loads.iter().all(|load| !terms[load].is_declared));
        let padded = bare.flat_map(|loads| loads.iter()).filter(|load| terms[load].is_padded);
        let padded = BTreeSet::from_iter(padded.map(|&load| first_load(graph, load)));
        let is_protected = |(load, terms): &(NodeId, Terms)| {
            terms.is_declared || (!padded.is_empty() && padded.contains(&first_load(graph, *load)))
        };
        let units = terms.into_iter().filter(is_protected).map(|(load, terms)| (load, terms.unit));
        Protected { units: units.collect(), origins }
    }

    /// The protected loads whose rows the op `node` reads.
    pub fn read_by(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.origins[node].iter().copied().filter(|load| self.units.contains_key(load))
    }

    /// One whose rows the value of `node` has, without noise.
    pub fn behind(&self, graph: &Graph, node: NodeId) -> Option<NodeId> {
        self.read_by(node).next().filter(|_| passes_rows(graph, node))
    }

    /// The first load of each protected table that the op `node` reads.
    pub fn tables_of(&self, graph: &Graph, node: NodeId) -> BTreeSet<NodeId> {
        self.read_by(node).map(|load| first_load(graph, load)).collect()
    }

    /// The epsilon of all ops that read the table of `load`, in [`EPSILON_PARTS`].
    pub fn spent_on(&self, graph: &Graph, load: NodeId) -> u64 {
        let table = first_load(graph, load);
        let readers = graph.private_ops().filter(|it| self.tables_of(graph, it.0).contains(&table));
        readers.fold(0, |sum, (_, parts)| sum.saturating_add(parts))
    }

    /// Checks which tables the `private_group_by` at `node` reads.
    pub(super) fn check_inputs(&self, graph: &Graph, node: NodeId) -> Result<()> {
        ensure!(
            self.read_by(node).next().is_some(),
            "it reads no table that noise could protect. The number of rows is public, so give the table `pad_to`"
        );
        for &load in self.origins[node].iter() {
            if let Some(policy) = Policy::of(graph, load)? {
                return Err(policy.refusal("which does not go with noise. Use one or the other"));
            }
        }
        Ok(())
    }

    /// Fails if the op at `index` shows protected rows to anyone.
    pub(super) fn check_op(&self, graph: &Graph, index: NodeId) -> Result<()> {
        let crate::Node { op, on, inputs, .. } = &graph.nodes()[index];
        if matches!(op, Op::Load { .. } | Op::LoadTable { .. }) {
            return self.check_load(graph, index);
        }
        for &input in inputs {
            let Some(load) = self.behind(graph, input) else { continue };
            let from = graph.nodes()[input].on;
            let is_shared = from < graph.hosts().len() && graph.placements()[*on].is_secret();
            let what = match op {
                Op::SaveTable { .. } if graph.access(index).is_some() => "stores a copy".into(),
                Op::ToTensor { .. } => "makes a tensor".into(),
                _ if matches!(op, Op::SaveTable { .. }) || !(from == *on || is_shared) => {
                    format!("gives {} a table", graph.name(*on))
                }
                _ => continue,
            };
            let why = format!(
                "this {what} of it that has none. Take `private` counts, sums or means first"
            );
            return Err(refusal(graph, load, &why));
        }
        match graph.access(index).map(|it| it.dataset).filter(|it| it.epsilon.is_some()) {
            Some(dataset) if !inputs.iter().all(|&input| has_fixed_length(graph, input)) => bail!(
                "the data set {:?} is protected by noise, and its number of rows is public, so every table that it is made of needs `pad_to`",
                dataset.name
            ),
            _ => Ok(()),
        }
    }

    fn check_load(&self, graph: &Graph, index: NodeId) -> Result<()> {
        if let Some(dataset) = graph.access(index).map(|it| it.dataset) {
            let Some(budget) = dataset.budget() else { return Ok(()) };
            let [spent, budget] =
                [self.spent_on(graph, index), budget].map(|it| it as f64 / EPSILON_PARTS);
            ensure!(
                spent <= budget,
                "the graph spends an epsilon of {spent}, and the whole budget of {} is {budget}",
                title(graph, index)
            );
            return Ok(());
        }
        match self.units.keys().find(|&&load| load != index && reads_same_file(graph, load, index))
        {
            Some(&load) => Err(refusal(
                graph,
                load,
                "this op can read the same file. Load it once, or rename one file",
            )),
            None => Ok(()),
        }
    }
}

/// Whether the value of `node` is a table with the rows of its inputs.
fn passes_rows(graph: &Graph, node: NodeId) -> bool {
    graph.schema(node).is_some() && !matches!(graph.nodes()[node].op, Op::PrivateGroupBy { .. })
}

/// Whether the length of the table at `node` is the same whatever rows its sources have.
fn has_fixed_length(graph: &Graph, node: NodeId) -> bool {
    let (mut seen, mut rest) = (BTreeSet::new(), vec![node]);
    while let Some(node) = rest.pop() {
        let inputs = &graph.nodes()[node].inputs;
        let is_table = |input: &&NodeId| graph.schema(**input).is_some();
        let is_fixed = match Terms::of(graph, node) {
            Some(terms) => terms.is_padded,
            None if !passes_rows(graph, node) => continue,
            None => {
                inputs.iter().any(|it| is_table(&it))
                    || inputs.iter().all(|&it| matches!(graph.nodes()[it].op, Op::Constant { .. }))
            }
        };
        if !is_fixed {
            return false;
        }
        rest.extend(inputs.iter().filter(is_table).filter(|&&input| seen.insert(input)));
    }
    true
}

/// An error that says `why` the protection of `load` refuses an op.
pub(crate) fn refusal(graph: &Graph, load: NodeId, why: &str) -> Error {
    error!("{} is protected by noise, and {why}", title(graph, load))
}

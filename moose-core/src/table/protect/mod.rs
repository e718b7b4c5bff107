//! `min_group`: only aggregates of enough of a table's rows reach anyone but its owner.
//!
//! A table is *sealed* once it shows nothing else. The last grouping before a release does that: it counts
//! the protected rows behind each group and each aggregate, and drops or nulls those with too few. Any op
//! may follow. Only the allowance `rows` lets a table be read unsealed, as secret tensors.
//! `docs/security.md` has the rules, and what they do not stop.

mod groups;
mod policy;
mod rows;
mod trace;
mod uses;
mod value;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use policy::Allowance;
pub(crate) use policy::Policy;
use trace::Traced;
pub(super) use trace::copies;
pub(crate) use uses::{base, reads_same_file};
pub(super) use value::is_known;

use super::{Expr, Function, Named, Query};
use crate::{Error, Graph, HostId, NodeId, Op, PlacementId, Result};

/// The most ops that are traced. A table that is joined to itself again and again doubles them each time.
const MOST_STEPS: usize = 100_000;

/// The receiver, if it is an owner, from which its own rows need not be kept.
type Exempt = Option<HostId>;

/// For each `save_table` and `to_tensor`, the table that it reads, with small groups suppressed.
/// It fails if the graph could show protected rows in any other way.
pub fn protect(graph: &Graph) -> Result<BTreeMap<NodeId, Arc<Query>>> {
    Protector::new(graph)?.sinks()
}

/// Fails if `graph` breaks the terms of any of its tables.
pub(crate) fn check_terms(graph: &Graph) -> Result<()> {
    let has_terms = |node: &crate::Node| matches!(&node.op, Op::LoadTable { min_group, allow, .. } if min_group.is_some() || !allow.is_empty());
    let has_terms = graph.nodes().iter().any(has_terms) || graph.dataset_reads().next().is_some();
    if has_terms { protect(graph).map(drop) } else { Ok(()) }
}

/// Names for further columns, which no column of the graph has.
struct Names {
    taken: HashSet<String>,
    last: usize,
}

impl Names {
    fn number(&mut self) -> usize {
        self.last += 1;
        self.last
    }

    fn fresh(&mut self, kind: &str) -> String {
        let mut name = format!("_{kind}{}", self.number());
        while self.taken.contains(&name) {
            name.insert(0, '_');
        }
        name
    }
}

/// Rewrites the tables of one graph. A table that several results read stays one `Arc`.
pub(crate) struct Protector<'a> {
    graph: &'a Graph,
    policies: BTreeMap<NodeId, Arc<Policy>>,
    /// For each op that gives a table, the ops that its rows come from.
    origins: Vec<Arc<BTreeSet<NodeId>>>,
    is_scalar: Vec<bool>,
    /// The tables that are read as vectors, and who can learn something of those.
    vectors: BTreeMap<NodeId, Option<BTreeSet<HostId>>>,
    audiences: Vec<Option<BTreeSet<HostId>>>,
    names: Names,
    steps: usize,
    queries: HashMap<NodeId, Arc<Query>>,
    /// Keeps alive the queries whose addresses are keys below.
    roots: Vec<Arc<Query>>,
    sealed: HashMap<(*const Query, Exempt), Result<Arc<Query>>>,
    traced: HashMap<(*const Query, Exempt, usize), Result<Traced>>,
    /// What `suppress` gave.
    suppressed: HashSet<*const Query>,
}

impl<'a> Protector<'a> {
    pub fn new(graph: &'a Graph) -> Result<Protector<'a>> {
        let (mut policies, mut taken) = (BTreeMap::new(), HashSet::new());
        let (mut origins, mut vectors) = (Vec::<Arc<BTreeSet<NodeId>>>::new(), BTreeMap::new());
        let audiences = uses::audiences(graph);
        for (index, node) in graph.nodes().iter().enumerate() {
            let policy = Policy::of(graph, index).map_err(|it| it.at(index, graph.label(index)))?;
            policies.extend(policy.map(|policy| (index, Arc::new(policy))));
            taken.extend(
                graph.schema(index).into_iter().flat_map(|it| it.names()).map(String::from),
            );
            let is_origin = matches!(node.op, Op::LoadTable { .. } | Op::MakeTable { .. });
            let mut own = Arc::new(BTreeSet::from_iter(is_origin.then_some(index)));
            for &input in node.inputs.iter().filter(|&&input| graph.schema(input).is_some()) {
                crate::explain::unite(&mut own, &origins[input]);
            }
            origins.push(own);
            // Vectors of one table must have the same rows, so they are sealed alike.
            let is_vector = matches!(node.op, Op::ToTensor { scalar: false, .. });
            if is_vector {
                let all =
                    vectors.entry(base(graph, node.inputs[0])).or_insert(Some(BTreeSet::new()));
                *all = all.as_ref().zip(audiences[index].as_ref()).map(|(a, b)| a | b);
            }
        }
        Ok(Protector {
            graph,
            policies,
            origins,
            is_scalar: crate::explain::scalars(graph),
            vectors,
            audiences,
            names: Names { taken, last: 0 },
            steps: 0,
            queries: HashMap::new(),
            roots: Vec::new(),
            sealed: HashMap::new(),
            traced: HashMap::new(),
            suppressed: HashSet::new(),
        })
    }

    /// The table that `node` gives, as `receiver` may have it, on its way to the placement `to`.
    pub fn table(&mut self, node: NodeId, to: PlacementId, receiver: Exempt) -> Result<Arc<Query>> {
        let query = Query::of(self.graph, node, to, &mut self.queries)?;
        self.roots.push(query.clone());
        self.seal(&query, receiver)
    }

    /// The table that the `to_tensor` at `node` reads.
    pub fn tensor(&mut self, node: NodeId) -> Result<Arc<Query>> {
        let crate::Node { op, on, inputs, .. } = &self.graph.nodes()[node];
        let audience = match op {
            Op::ToTensor { scalar: false, .. } => &self.vectors[&base(self.graph, inputs[0])],
            _ => &self.audiences[node],
        };
        let only = audience.as_ref().filter(|hosts| hosts.len() == 1).and_then(BTreeSet::first);
        let (only, is_vector) = (only.copied(), matches!(op, Op::ToTensor { scalar: false, .. }));
        match self.table(inputs[0], *on, only) {
            Err(refusal) if is_vector && self.graph.placements()[*on].is_secret() => {
                self.allowed_rows(node, only, refusal)
            }
            sealed => sealed,
        }
    }

    /// The table that the `save_table` at `node` writes to a data set.
    pub fn stored(&mut self, node: NodeId) -> Result<Arc<Query>> {
        let crate::Node { on, inputs, .. } = &self.graph.nodes()[node];
        self.table(inputs[0], *on, None).or_else(|refusal| self.allowed_rows(node, None, refusal))
    }

    fn sinks(&mut self) -> Result<BTreeMap<NodeId, Arc<Query>>> {
        let mut sinks = BTreeMap::new();
        for index in 0..self.graph.nodes().len() {
            let sink = self.check_op(index).map_err(|it| it.at(index, self.graph.label(index)))?;
            sinks.extend(sink.map(|query| (index, query)));
        }
        Ok(sinks)
    }

    /// Checks an op, and gives the table that it reads if it is a sink.
    fn check_op(&mut self, index: NodeId) -> Result<Option<Arc<Query>>> {
        let graph = self.graph;
        let crate::Node { op, on, inputs, .. } = &graph.nodes()[index];
        match op {
            Op::SaveTable { .. } if graph.access(index).is_some() => {
                return self.stored(index).map(Some);
            }
            Op::SaveTable { .. } => return self.table(inputs[0], *on, Some(*on)).map(Some),
            Op::ToTensor { .. } => return self.tensor(index).map(Some),
            Op::Load { .. } | Op::LoadTable { .. } => {
                self.policies.values().try_for_each(|it| uses::check_reload(graph, it, index))?
            }
            // Everyone sees a run fail, whoever gets the rows.
            Op::Join { max_rows: Some(_), .. } => {
                self.policies_of(index).iter().try_for_each(|it| it.require(Allowance::MaxRows))?
            }
            _ => {}
        }
        for &input in inputs.iter().filter(|_| !graph.placements()[*on].is_secret()) {
            if graph.schema(input).is_some() && graph.nodes()[input].on != *on {
                self.table(input, *on, Some(*on))?;
            }
        }
        Ok(None)
    }

    fn policies_of(&self, node: NodeId) -> Vec<Arc<Policy>> {
        self.origins[node].iter().filter_map(|load| self.policies.get(load).cloned()).collect()
    }

    /// The terms of the tables that `query`, as the graph has it, comes from.
    fn policies(&self, query: &Query) -> Vec<Arc<Policy>> {
        self.policies_of(query.node)
    }

    /// The terms of `query` itself, if it is a load whose rows must be kept from the receiver.
    fn guarded(&self, query: &Query, exempt: Exempt) -> Option<Arc<Policy>> {
        let policy = self.policies.get(&query.node).filter(|_| query.tables.is_empty());
        policy.filter(|policy| Some(policy.owner) != exempt).cloned()
    }

    /// `exempt`, if that makes a difference to `query`.
    fn exempt_in(&self, query: &Query, exempt: Exempt) -> Exempt {
        exempt.filter(|&host| self.policies(query).iter().any(|policy| policy.owner == host))
    }

    /// Whether `query`, a `project`, may read vectors that were taken from its sealed input.
    fn is_aligned(&self, query: &Query) -> bool {
        query.tensors.iter().any(|&tensor| !self.is_scalar[tensor])
            && self.vectors.get(&base(self.graph, query.node)) == Some(&None)
    }

    fn count_step(&mut self) -> Result<()> {
        self.steps += 1;
        ensure!(self.steps <= MOST_STEPS, "too many ops use tables that have `min_group`");
        Ok(())
    }

    fn blame(&self, error: Error, query: &Query) -> Error {
        error.at(query.node, self.graph.label(query.node))
    }

    /// The op of `query` on `tables`, which is `query` itself if those are its own.
    fn rebuilt(&self, query: &Arc<Query>, tables: Vec<Arc<Query>>) -> Result<Arc<Query>> {
        match tables.iter().zip(&query.tables).all(|(a, b)| Arc::ptr_eq(a, b)) {
            true => Ok(query.clone()),
            false => query.with_tables(tables),
        }
    }

    /// `query`, showing only large enough aggregates of every protected table but those of `exempt`.
    fn seal(&mut self, query: &Arc<Query>, exempt: Exempt) -> Result<Arc<Query>> {
        if self.policies(query).is_empty() {
            return Ok(query.clone());
        }
        let key = (Arc::as_ptr(query), self.exempt_in(query, exempt));
        if let Some(known) = self.sealed.get(&key) {
            return known.clone();
        }
        let sealed = self.seal_op(query, key.1);
        self.sealed.insert(key, sealed.clone());
        sealed
    }

    fn seal_op(&mut self, query: &Arc<Query>, exempt: Exempt) -> Result<Arc<Query>> {
        if let Some(policy) = self.guarded(query, exempt) {
            return Err(policy.refusal(
                "so only its aggregates may reach others or enter a computation on tensors, and \
                 this takes its rows. Group or aggregate them first, as columns of a table. To fit \
                 a model to them in secret, have its owner add \"rows\" to `allow`",
            ));
        }
        match &query.op {
            Op::GroupBy { .. } | Op::Distinct => {
                let table = self.trace(&query.tables[0], exempt, 0);
                let sealed = table.and_then(|table| match table.sources.is_empty() {
                    true => self.seal_inputs(query, exempt),
                    false => {
                        let sealed = self.suppress(query, table)?;
                        self.suppressed.insert(Arc::as_ptr(&sealed));
                        Ok(sealed)
                    }
                });
                // What cannot be done to rows may still be done to the groups that are large enough.
                sealed.or_else(|refusal| {
                    self.seal_inputs(query, exempt).map_err(|_| self.blame(refusal, query))
                })
            }
            // A host on the way is a receiver too.
            Op::Identity if !self.graph.placements()[query.on].is_secret() => {
                self.seal_inputs(query, exempt.filter(|&host| host == query.on))
            }
            Op::Project { .. } if self.is_aligned(query) => self.seal_inputs(query, None),
            Op::Over { columns, .. } if columns.0.iter().any(|it| it.1.reads_other_rows()) => {
                let sealed = self.seal_inputs(query, exempt)?;
                let policy = self.policies(query).into_iter().find(|it| Some(it.owner) != exempt);
                match policy.filter(|_| self.may_lack_groups(&sealed)) {
                    None => Ok(sealed),
                    Some(policy) => Err(policy.refusal(
                        "so this window would miss the groups that are suppressed. Take a total \
                         of the table itself, or let the receiver compute on the groups",
                    )),
                }
            }
            _ => self.seal_inputs(query, exempt),
        }
    }

    /// Whether rows of `sealed` may have been suppressed since it was last sent to a host.
    fn may_lack_groups(&self, mut sealed: &Arc<Query>) -> bool {
        while !self.suppressed.contains(&Arc::as_ptr(sealed)) {
            match sealed.tables.first().filter(|_| sealed.op != Op::Identity) {
                Some(input) => sealed = input,
                None => return false,
            }
        }
        true
    }

    fn seal_inputs(&mut self, query: &Arc<Query>, exempt: Exempt) -> Result<Arc<Query>> {
        let tables = query.tables.iter().map(|table| self.seal(table, exempt));
        let tables: Vec<_> = tables.collect::<Result<_>>()?;
        let (Op::Project { columns }, [groups]) = (&query.op, &tables[..]) else {
            return self.rebuilt(query, tables);
        };
        if !self.suppressed.contains(&Arc::as_ptr(groups)) {
            return self.rebuilt(query, tables);
        }
        // The sum of no values is zero in pandas, but a suppressed one must not pass for that.
        let aggregates = match &query.tables[0].op {
            Op::GroupBy { aggregates, .. } => aggregates.names().collect(),
            _ => vec![],
        };
        let unfilled = |expr: &Expr| {
            let Expr::Call(Function::Coalesce, all) = expr else { return None };
            let is_filled = all[0].as_column().is_some_and(|name| aggregates.contains(&name))
                && all[1..].iter().all(|fill| value::number(fill) == Some(0.0));
            let ty = expr.ty(&groups.schema).ok().filter(|_| is_filled)?;
            let is_same = all[0].ty(&groups.schema).is_ok_and(|own| own == ty);
            Some(if is_same { all[0].clone() } else { Expr::Cast(Box::new(all[0].clone()), ty) })
        };
        let columns: Named<Expr> = columns.try_map(|expr| Ok(expr.replace(&unfilled)))?;
        Query::new(Op::Project { columns }, tables, query.tensors.clone(), query.on, query.node)
    }
}

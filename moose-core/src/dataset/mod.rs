//! Data sets: named secrets that the servers of a placement keep as shares, and the terms on which they do.
//!
//! A graph declares each one that it uses. A load or a save on its placement then names it by its key: `pay` is a
//! table, `risk#w` one tensor of a set of them, and `risk@3#w` the same in version 3.

mod bounds;
mod json;
mod sample;
mod submission;
mod totals;

pub use bounds::Bound;
use chrono::NaiveDate;
pub use submission::{Offering, Submission};

use crate::graph::check_name;
use crate::table::private::Unit;
use crate::table::{ColumnType, MOST_COLUMNS, MOST_ROWS, Named, Part, Schema};
use crate::{DType, Graph, Node, NodeId, Op, Placement, PlacementId, Result};

/// The most roles that may be listed as contributors. A role can have any number of members.
pub const MOST_CONTRIBUTORS: usize = 10_000;
/// The rows of one contribution, unless `max_rows` or `pad_to` says otherwise.
pub const CONTRIBUTION_ROWS: i64 = 1_000_000;
/// With fewer contributors, one could subtract its own rows from a total and have the other's.
const LEAST_CONTRIBUTORS: i64 = 3;
/// Budgets are counted in these parts of an epsilon, so that they add up exactly.
pub const EPSILON_PARTS: f64 = 1e6;

/// The declaration of a data set. Servers take it as it was first approved, and no other of its name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dataset {
    /// What graphs and operators call it.
    pub name: String,
    /// The replicated or checked placement whose parties keep it.
    pub on: String,
    /// The columns of a table. Without them it is a set of tensors, such as a model.
    pub columns: Option<Named<ColumnType>>,
    /// The least and the greatest value of some columns.
    pub bounds: Vec<(String, [Bound; 2])>,
    /// The roles that submit to it. Without any, graphs write it.
    pub contributors: Vec<String>,
    /// The fewest contributions with rows that an analysis may read.
    pub min_contributors: Option<i64>,
    /// The most rows of a contribution.
    pub max_rows: Option<i64>,
    /// The rows that each contribution is padded to.
    pub pad_to: Option<i64>,
    /// The fewest contributors behind any aggregate or, if graphs write it, the fewest rows.
    pub min_group: Option<i64>,
    /// What `min_group` would refuse, and is allowed.
    pub allow: Vec<String>,
    /// The most analyses that may read it. It then stays open.
    pub max_runs: Option<i64>,
    /// The privacy budget of all analyses together. It then stays open.
    pub epsilon: Option<f64>,
    /// Whose rows that hides: each `contributor`, which is the default, each `row`, or each value of this column.
    pub unit: Option<String>,
    /// The last day on which it exists, in UTC.
    pub expires: Option<NaiveDate>,
}

/// What the key of a load or a save names.
#[derive(Clone, Copy, Debug)]
pub struct Access<'a> {
    /// The data set.
    pub dataset: &'a Dataset,
    /// One of its versions, or else the latest.
    pub version: Option<u64>,
    /// One of its tensors, unless it is a table.
    pub tensor: Option<&'a str>,
}

impl Dataset {
    /// Whether contributors submit to it.
    pub fn is_contributed(&self) -> bool {
        !self.contributors.is_empty()
    }

    /// Whether its first analysis closes it.
    pub fn closes(&self) -> bool {
        self.is_contributed() && self.max_runs.is_none() && self.epsilon.is_none()
    }

    /// The fewest contributions with rows that an analysis may read.
    pub fn least_contributors(&self) -> u64 {
        let listed = if self.contributors.len() == 2 { 2 } else { LEAST_CONTRIBUTORS };
        self.min_contributors.unwrap_or(listed) as u64
    }

    /// The most rows of a contribution.
    pub fn most_rows(&self) -> usize {
        self.pad_to.or(self.max_rows).unwrap_or(CONTRIBUTION_ROWS) as usize
    }

    /// Its `epsilon`, in [`EPSILON_PARTS`].
    pub fn budget(&self) -> Option<u64> {
        self.epsilon.map(epsilon_parts)
    }

    /// Whose rows noise hides.
    pub(crate) fn privacy_unit(&self) -> Unit {
        Unit::named(self.unit.as_deref(), self.is_contributed())
    }

    /// Its columns, of which a set of tensors has none.
    pub fn column_types(&self) -> &[(String, ColumnType)] {
        self.columns.as_ref().map_or(&[], |columns| &columns.0)
    }

    /// Whether a row of it can be absent, so that [`Part::Present`] is stored.
    pub fn has_absent_rows(&self) -> bool {
        self.pad_to.is_some() || !self.is_contributed()
    }

    /// The vectors that a table is stored as. A float is its ordinal, and a text its packed words.
    pub fn parts(&self) -> Vec<(Part, DType)> {
        let mut parts =
            Vec::from_iter(self.has_absent_rows().then_some((Part::Present, DType::Bool)));
        for (at, (_, ty)) in self.column_types().iter().enumerate() {
            parts.push((Part::Valid(at), DType::Bool));
            match ty {
                ColumnType::Text(bytes) => {
                    let words = 0..bytes.div_ceil(size_of::<u64>());
                    parts.extend(words.map(|word| (Part::Word(at, word), DType::Uint64)))
                }
                ColumnType::Bool => parts.push((Part::Values(at), DType::Bool)),
                _ => parts.push((Part::Values(at), DType::Int64)),
            }
        }
        parts
    }

    /// Checks it for `graph`, which has its placements.
    pub(crate) fn check(&self, graph: &Graph) -> Result<()> {
        check_name(&self.name)?;
        let on = graph.placement(&self.on).map_err(|error| error.within("field `on`"))?;
        ensure!(
            matches!(graph.placements()[on], Placement::Replicated(_) | Placement::Checked(_)),
            "field `on`: a data set is kept on a replicated placement, or a checked one"
        );
        let parties = graph.members(on);
        let counts = [
            ("min_contributors", self.min_contributors, self.is_contributed()),
            ("max_rows", self.max_rows, self.is_contributed()),
            ("pad_to", self.pad_to, self.is_contributed()),
            ("min_group", self.min_group, true),
            ("max_runs", self.max_runs, true),
        ];
        for (field, count, is_allowed) in counts {
            let Some(count) = count else { continue };
            ensure!(
                (1..=MOST_ROWS).contains(&count),
                "field `{field}` must be from 1 to {MOST_ROWS}"
            );
            ensure!(is_allowed, "field `{field}` goes with `contributors`");
        }
        ensure!(
            self.max_rows.and(self.pad_to).is_none(),
            "`pad_to` is the most rows too, so leave out `max_rows`"
        );
        ensure!(
            self.contributors.len() <= MOST_CONTRIBUTORS,
            "over {MOST_CONTRIBUTORS} contributors are listed; enrol them as members of one role"
        );
        let mut seen = std::collections::HashSet::new();
        for name in &self.contributors {
            check_name(name).map_err(|error| error.within(format_args!("contributor {name:?}")))?;
            ensure!(seen.insert(name), "the contributor {name:?} is listed twice");
            let is_party =
                *name == self.on || parties.iter().any(|&party| graph.name(party) == name);
            ensure!(
                !is_party,
                "{name} keeps the data set, so it needs a second role to contribute as"
            );
        }
        let Some(columns) = &self.columns else {
            let Dataset { name, on, expires, .. } = self.clone();
            let is_bare = *self == Dataset { name, on, expires, ..Dataset::default() };
            ensure!(is_bare, "without `columns` it holds tensors, and its only term is `expires`");
            return Ok(());
        };
        ensure!(
            (1..=MOST_COLUMNS).contains(&columns.0.len()),
            "field `columns` has from 1 to {MOST_COLUMNS} columns"
        );
        self.check_bounds().map_err(|error| error.within("field `bounds`"))?;
        self.check_privacy()?;
        crate::table::Policy::check_terms(self.min_group, &self.allow).map(drop)
    }

    /// Checks `epsilon`, and the terms that go with it.
    fn check_privacy(&self) -> Result<()> {
        let Some(epsilon) = self.epsilon else {
            ensure!(self.unit.is_none(), "field `unit` goes with `epsilon`");
            return Ok(());
        };
        check_epsilon(epsilon)?;
        ensure!(self.min_group.is_none(), "field `epsilon` does not go with `min_group`");
        ensure!(
            self.has_absent_rows(),
            "field `epsilon` needs `pad_to`, or each contributor's number of rows would be public"
        );
        ensure!(
            self.is_contributed() || self.unit.is_some(),
            "field `epsilon` needs a `unit` here: \"row\", or the column that tells whose each row is"
        );
        let check = |unit: &String| Unit::check(unit, self.column_types(), self.is_contributed());
        self.unit.iter().try_for_each(check)
    }

    /// Checks that `table` can be stored as it.
    fn check_written(&self, table: &Schema) -> Result<()> {
        for (name, declared) in self.column_types() {
            let found = table.column(name)?;
            let fits =
                found == declared || found.unify(declared).is_ok_and(|both| both == *declared);
            ensure!(
                fits,
                "column {name:?} is {found}, and the data set has {declared} there; add a cast"
            );
        }
        Ok(())
    }
}

/// `epsilon` in [`EPSILON_PARTS`].
pub(crate) fn epsilon_parts(epsilon: f64) -> u64 {
    (epsilon * EPSILON_PARTS).round() as u64
}

pub(crate) fn check_epsilon(epsilon: f64) -> Result<()> {
    ensure!((1e-6..=1e6).contains(&epsilon), "field `epsilon` must be from 0.000001 to a million");
    Ok(())
}

/// The name, the version and the tensor in a key.
fn split_key(key: &str) -> (&str, Option<&str>, Option<&str>) {
    let (rest, tensor) = key.split_once('#').map_or((key, None), |(rest, it)| (rest, Some(it)));
    let (name, version) = rest.split_once('@').map_or((rest, None), |(name, it)| (name, Some(it)));
    (name, version, tensor)
}

impl Op {
    /// Its key, if it is a load or a save.
    pub fn key(&self) -> Option<&str> {
        match self {
            Op::Load { key, .. }
            | Op::Save { key, .. }
            | Op::LoadTable { key, .. }
            | Op::SaveTable { key, .. } => Some(key),
            _ => None,
        }
    }
}

impl Graph {
    /// The data set called `name`.
    pub fn dataset(&self, name: &str) -> Option<&Dataset> {
        self.datasets().iter().map(|it| &**it).find(|it| it.name == name)
    }

    /// The placement that keeps one of its data sets.
    pub fn keeper_of(&self, dataset: &Dataset) -> PlacementId {
        self.placement(&dataset.on).expect("a graph's data sets have been checked")
    }

    /// The data set that an op reads or writes.
    pub fn access(&self, node: NodeId) -> Option<Access<'_>> {
        self.access_by(&self.nodes()[node])
    }

    pub(crate) fn access_by<'a>(&'a self, node: &'a Node) -> Option<Access<'a>> {
        let key = node.op.key().filter(|_| self.placements()[node.on].is_secret())?;
        let (name, version, tensor) = split_key(key);
        let version = version.and_then(|it| it.parse().ok());
        Some(Access { dataset: self.dataset(name)?, version, tensor })
    }

    /// The ops that read a data set, and what each reads.
    pub fn dataset_reads(&self) -> impl Iterator<Item = (NodeId, Access<'_>)> {
        self.accesses().filter(|(node, _)| self.nodes()[*node].op.has_value())
    }

    /// The ops that write one.
    pub fn dataset_writes(&self) -> impl Iterator<Item = (NodeId, Access<'_>)> {
        self.accesses().filter(|(node, _)| !self.nodes()[*node].op.has_value())
    }

    fn accesses(&self) -> impl Iterator<Item = (NodeId, Access<'_>)> {
        let count = if self.datasets().is_empty() { 0 } else { self.nodes().len() };
        (0..count).filter_map(|node| Some((node, self.access(node)?)))
    }

    /// Checks what `node`, the next op, does with a data set.
    pub(crate) fn check_access(&self, node: &Node) -> Result<()> {
        let (Some(Access { dataset, version, tensor }), Some(key)) =
            (self.access_by(node), node.op.key())
        else {
            let has_contributor = matches!(node.op, Op::LoadTable { contributor: Some(_), .. });
            ensure!(!has_contributor, "field `contributor`: only a data set has contributors");
            return Ok(());
        };
        let Dataset { name, on, .. } = dataset;
        ensure!(self.name(node.on) == on, "field `on`: the data set {name:?} is kept on {on}");
        match (node.op.is_relational(), dataset.columns.is_some()) {
            (true, true) if tensor.is_none() => {}
            (false, false) if tensor.is_some_and(|it| !it.is_empty()) => {}
            (true, true) => bail!("field `key`: {name:?} is one table, so it takes no `#`"),
            (false, false) => bail!("field `key`: name one of its tensors, as in \"{name}#w\""),
            (true, false) => bail!("the data set {name:?} has no `columns`, so it holds tensors"),
            (false, true) => bail!("the data set {name:?} is a table"),
        }
        if split_key(key).1.is_some() {
            ensure!(version >= Some(1), "field `key`: a version is a whole number from 1");
            ensure!(
                node.op.has_value(),
                "field `key`: a save makes the next version, so it names none"
            );
            ensure!(
                !dataset.is_contributed(),
                "field `key`: {name:?} keeps only each contributor's latest rows, so it has no earlier versions"
            );
        }
        match &node.op {
            Op::LoadTable {
                columns, unique, pad_to, min_group, allow, unit, contributor, ..
            } => {
                ensure!(
                    Some(columns) == dataset.columns.as_ref(),
                    "field `columns` must be that of the data set"
                );
                let has_terms = !(unique.is_empty() && allow.is_empty() && unit.is_none())
                    || pad_to.or(*min_group).is_some();
                ensure!(
                    !has_terms,
                    "a data set has its terms in `datasets`, so its load takes none"
                );
                ensure!(
                    contributor.is_none() || dataset.is_contributed(),
                    "field `contributor`: {name:?} has no contributors"
                );
            }
            Op::SaveTable { .. } => {
                let is_allowed = !dataset.is_contributed() || self.submission().is_some();
                ensure!(
                    is_allowed,
                    "only its contributors write the data set {name:?}, with `moose submit`"
                );
                let table = node.inputs.first().and_then(|&table| self.schema(table));
                table.map_or(Ok(()), |table| dataset.check_written(table))?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Fails if it reads two versions of a data set, whose difference no term would guard.
    pub(crate) fn check_versions(&self) -> Result<()> {
        let mut versions = std::collections::HashMap::new();
        for (node, Access { dataset, version, .. }) in self.dataset_reads() {
            if *versions.entry(&dataset.name).or_insert(version) != version {
                let error = error!("field `key`: a graph reads one version of {:?}", dataset.name);
                return Err(error.at(node, self.label(node)));
            }
        }
        Ok(())
    }
}

//! What decides the cost of a plan: how long each table is, and which owner knows each of its columns.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::build::Table;
use crate::table::private::count_groups;
use crate::table::{ColumnType, Expr, JoinKind, Query};
use crate::{NodeId, Op, PlacementId};

/// The host that has a value in the clear, if any has.
pub(super) type Owner = Option<PlacementId>;

#[derive(Clone, Default)]
pub(super) struct Facts {
    /// A bound on its rows.
    pub rows: usize,
    /// One that holds however long the files are.
    pub most: usize,
    owners: BTreeMap<String, PlacementId>,
}

impl Facts {
    /// Who knows all of the columns `names`.
    pub fn owner<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Owner {
        let mut owners = names.into_iter().map(|name| self.owners.get(name).copied());
        let first = owners.next()?;
        first.filter(|_| owners.all(|owner| owner == first))
    }

    pub fn owner_of<'a>(&self, exprs: impl IntoIterator<Item = &'a Expr>) -> Owner {
        self.owner(exprs.into_iter().flat_map(Expr::columns))
    }
}

/// How many values a column of a category or of bools can have, with null.
pub(super) fn choices(ty: &ColumnType) -> Option<usize> {
    match ty {
        ColumnType::Bool => Some(3),
        ColumnType::Category(list) => Some(list.count() + 1),
        _ => None,
    }
}

/// The facts of the plans that have been asked about.
pub(super) struct Survey<'a> {
    rows: &'a dyn Fn(NodeId) -> usize,
    known: HashMap<*const Query, (Table, Arc<Facts>)>,
}

impl<'a> Survey<'a> {
    pub fn new(rows: &'a dyn Fn(NodeId) -> usize) -> Survey<'a> {
        Survey { rows, known: HashMap::new() }
    }

    pub fn facts(&mut self, plan: &Table) -> Arc<Facts> {
        if let Some((_, facts)) = self.known.get(&Arc::as_ptr(plan)) {
            return facts.clone();
        }
        let inputs: Vec<Arc<Facts>> = plan.tables.iter().map(|table| self.facts(table)).collect();
        let facts = self.of(plan, &inputs);
        let most = match plan.op {
            Op::LoadTable { pad_to: None, .. } => usize::MAX,
            Op::LoadTable { .. } | Op::MakeTable { .. } => facts.rows,
            _ => bound(plan, inputs.iter().map(|it| it.most)),
        };
        let facts = Arc::new(Facts { most, ..facts });
        self.known.insert(Arc::as_ptr(plan), (plan.clone(), facts.clone()));
        facts
    }

    fn of(&self, plan: &Query, inputs: &[Arc<Facts>]) -> Facts {
        let owned = |owner: &dyn Fn(&str) -> Owner| -> BTreeMap<String, PlacementId> {
            plan.schema.names().filter_map(|name| Some((name.into(), owner(name)?))).collect()
        };
        let Some(input) = inputs.first() else {
            let owner = matches!(plan.op, Op::LoadTable { .. }).then_some(plan.on);
            return Facts { rows: (self.rows)(plan.node), most: 0, owners: owned(&|_| owner) };
        };
        let owners = match &plan.op {
            Op::Identity => owned(&|_| Some(plan.on)),
            Op::Project { columns } => owned(&|name| input.owner_of(columns.get(name))),
            Op::PrivateGroupBy { .. } => BTreeMap::new(),
            Op::Join { max_rows: Some(_), .. } | Op::Union | Op::OrderBy { limit: Some(_), .. } => {
                BTreeMap::new()
            }
            Op::Join { how, keys, .. } => {
                let owner = |side: usize| inputs[side].owner(keys.iter().map(|it| &*it[side]));
                let local = owner(0).filter(|_| owner(0) == owner(1));
                owned(&|name| {
                    let pair = keys.iter().find(|it| it[1] == name && *how == JoinKind::Inner);
                    let fetched = local.filter(|_| local == inputs[1].owner([name]));
                    input.owner([pair.map_or(name, |it| &it[0])]).or(fetched)
                })
            }
            Op::GroupBy { by, .. } => {
                let owner = input.owner(by.iter().map(String::as_str));
                owned(&|name| owner.filter(|_| by.iter().any(|key| key == name)))
            }
            _ => input.owners.clone(),
        };
        Facts { rows: bound(plan, inputs.iter().map(|it| it.rows)), most: 0, owners }
    }
}

/// A bound on the rows of `plan`, from those on the rows of its `inputs`.
fn bound(plan: &Query, mut inputs: impl Iterator<Item = usize>) -> usize {
    let first = inputs.next().unwrap_or(0);
    match &plan.op {
        Op::Join { max_rows: Some(rows), .. } => *rows as usize,
        Op::GroupBy { by, .. } => {
            let counts = by.iter().map(|name| plan.schema.columns.get(name).and_then(choices));
            let groups =
                counts.fold(1, |all: usize, it| all.saturating_mul(it.unwrap_or(usize::MAX)));
            groups.min(first.max(1))
        }
        Op::PrivateGroupBy { by, .. } => count_groups(by, &plan.schema).unwrap_or(usize::MAX),
        Op::Union => inputs.fold(first, usize::saturating_add),
        Op::OrderBy { limit: Some(limit), .. } => first.min(*limit as usize),
        _ => first,
    }
}

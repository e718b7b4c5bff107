//! Checking that keys are unique. That takes a sort, so it waits for a join whose own sort would show it.

use super::groups::Groups;
use super::join::Side;
use super::relation::Relation;
use super::vectors::Vectors;
use crate::table::faults::REPEATED;
use crate::table::{Named, TextIdentity};
use crate::{NodeId, PlacementId, Result};

/// Keys that an op requires to be unique.
pub(super) struct Claim {
    side: Side,
    on: PlacementId,
    node: NodeId,
    texts: Option<TextIdentity>,
    is_audit: bool,
}

impl Vectors {
    /// Has the next result fail if two rows of `table` agree in the columns `by`. An [audit](crate::table::Query::audited)
    /// fails only where an honest owner would have, so it may read protected rows, and later joins count on it.
    pub fn claim_unique(&self, table: &Relation, by: &[String], is_audit: bool) -> Result<()> {
        let side = self.side(self.used_columns(table, by)?, table);
        self.claims.borrow_mut().push(Claim {
            side,
            on: self.on.get(),
            node: self.node.get(),
            texts: self.texts.get(),
            is_audit,
        });
        Ok(())
    }

    /// Drops the claims that hold if `checked` is unique.
    pub fn settle_claims(&self, checked: &Side) {
        let facts = |side: &Side| {
            let keys = side.keys.iter().map(|key| self.original(key.values));
            (Vec::from_iter(keys), self.conjuncts(side.usable))
        };
        self.claims
            .borrow_mut()
            .retain(|claim| claim.is_audit || facts(&claim.side) != facts(checked));
    }

    /// Checks those that are left.
    pub fn check_claims(&self) -> Result<()> {
        for Claim { side, on, node, texts, is_audit } in self.claims.take() {
            self.on.set(on);
            self.node.set(node);
            let keys = side.keys.into_iter().map(|key| self.whole(key.ty, key.values));
            let table = self.relation(side.rows, side.usable, Named(vec![]));
            let keys = Vec::from_iter(keys);
            let groups = self.with_texts(texts, || Groups::ordered(self, &table, &keys, &[]))?;
            let repeats = self.all(&[groups.sort(side.usable), self.not(groups.starts)]);
            self.forbid(if is_audit { self.cleared(repeats) } else { repeats }, REPEATED);
        }
        Ok(())
    }
}

//! Which hosts work out an op in the clear, where any can.

use std::sync::Arc;

use super::moves::Place;
use super::numeric::{Clear, Operation};
use super::{Picking, Planner};
use crate::shape::size;
use crate::typed::ValueId;
use crate::{HostId, Op, Placement, PlacementId, Result, Scalar};

impl Planner {
    /// The host that computes an op in the clear, if one can, and the placement that its result is
    /// then public on.
    pub(super) fn evaluator(
        &self,
        op: &Op,
        on: PlacementId,
        inputs: &[ValueId],
        result: (Scalar, Option<&[usize]>),
    ) -> Option<(HostId, Option<PlacementId>)> {
        if let Some(owner) = self.sole_owner(op, inputs, on).or(self.mover(op, inputs, on, result))
        {
            return Some((owner, None));
        }
        // A host would widen an integer to its secret type without keeping only its low bits.
        let may_narrow = matches!(op, Op::Cast { dtype } if dtype.dtype.is_integer());
        let is_public = inputs.iter().all(|&x| self.is_public_on(x, on));
        let is_checked = self.graph.checked() == Some(on);
        if self.graph.placements()[on].is_secret() && (may_narrow || !is_public || is_checked) {
            return None;
        }
        let members = self.graph.members(on);
        Some((self.trusted(&members), (members != [on]).then_some(on)))
    }

    /// The place of an op that each host can work out from a loop's index or its public carries. That
    /// costs no message, and so no stop.
    pub(super) fn common(
        &self,
        op: &Op,
        on: PlacementId,
        inputs: &[ValueId],
        result: Scalar,
    ) -> Option<Place> {
        // These are constants that are too long to be folded.
        let is_unfolded = matches!(op, Op::Positions { .. } | Op::Repeat { .. })
            && inputs.iter().all(|&x| matches!(self.places[x], Place::Known(_)));
        let placement = &self.graph.placements()[on];
        if !op.gives_all_hosts_one_value(result, placement.is_secret()) {
            return None;
        }
        let is_public = inputs.iter().all(|&x| self.is_public_on(x, on));
        // Where a party may cheat, none works out a public value for the others.
        let is_anyones = self.graph.checked().is_some() && !inputs.is_empty();
        if is_anyones && !is_public && matches!(placement, Placement::Mirrored(_)) {
            return Some(Place::Common(Some(placement.members())));
        }
        let is_common = is_public
            && (is_unfolded
                || (is_anyones && *placement != Placement::Host)
                || inputs.iter().any(|&x| matches!(self.places[x], Place::Common(_))));
        let both = |some: Vec<HostId>, others: Vec<HostId>| {
            some.into_iter().filter(|host| others.contains(host)).collect()
        };
        let holders =
            is_common.then(|| inputs.iter().filter_map(|&x| self.holders(x)).reduce(both))?;
        // A host's own result must not pass into the hands of others who could outvote it.
        let is_hosts_own = *placement == Placement::Host
            && holders.as_ref().is_some_and(|all| self.graph.may_all_cheat(all));
        (!is_hosts_own).then_some(Place::Common(holders))
    }

    /// Has `host` apply an op in the clear.
    pub(super) fn evaluate(
        &mut self,
        op: &Op,
        host: HostId,
        inputs: &[ValueId],
        result: Scalar,
        shape: Option<&[usize]>,
    ) -> Result<Clear> {
        let tensors = inputs.iter().map(|&x| self.on_host(x, host)).collect::<Result<Vec<_>>>()?;
        let operation = match self.picking(op, inputs, shape) {
            Some(picking) if matches!(op, Op::Slice { .. }) => {
                Operation::PickTensor { picking, inputs: tensors }
            }
            _ => {
                // Picked elements are rounded when they are shared, to as many bits as their reader wants.
                let fixed =
                    result.fixed.filter(|_| !matches!(op, Op::Slice { .. } | Op::Take { .. }));
                Operation::Evaluate {
                    op: Arc::new(op.clone()),
                    result: Scalar { fixed, ..result },
                    inputs: tensors,
                }
            }
        };
        Ok(self.composer.clear(host, operation, shape.unwrap_or(&[0])))
    }

    /// The op, if it is a `take` or a `slice` of a known shape at positions that are not constants.
    pub(super) fn picking(
        &self,
        op: &Op,
        inputs: &[ValueId],
        shape: Option<&[usize]>,
    ) -> Option<Arc<Picking>> {
        let (&x, positions) = inputs.split_first()?;
        let (from, to) = (self.value(x).shape.clone()?, shape?.to_vec());
        // A failed `take` goes on with the first element, so there must be one.
        let is_such = (matches!(op, Op::Take { .. }) && !from.contains(&0)
            || matches!(op, Op::Slice { .. }))
            && positions.iter().any(|&at| self.value(at).constant().is_none());
        is_such.then(|| Arc::new(Picking { op: op.clone(), positions: positions.len(), from, to }))
    }

    /// The member that can take a secret slice of its own tensor before sharing it. Then only the
    /// slice is sent, and its limit is checked in the clear.
    fn sole_owner(&self, op: &Op, inputs: &[ValueId], on: PlacementId) -> Option<HostId> {
        let (&x, others) = inputs.split_first()?;
        let Place::Host { host, public: None, .. } = self.places[x] else { return None };
        let picks = matches!(op, Op::Slice { .. } | Op::Take { .. })
            && others.iter().all(|&x| self.value(x).constant().is_some());
        let is_resident =
            matches!(self.graph.nodes()[self.value(x).node].op, Op::Load { resident: true, .. });
        let is_member = self.graph.placements()[on].is_secret() && self.graph.believes(on, host);
        (picks && is_member && !is_resident).then_some(host)
    }

    /// The member that can move its own floats about before sharing them, into no more elements, or multiply
    /// two of its own matrices. They then stay in the clear until a sum or a product reads them, for which
    /// the member aligns them for free.
    fn mover(
        &self,
        op: &Op,
        inputs: &[ValueId],
        on: PlacementId,
        (result, shape): (Scalar, Option<&[usize]>),
    ) -> Option<HostId> {
        let mut private = inputs.iter().filter(|&&x| !self.is_public_on(x, on));
        let owner = |&x: &ValueId| match self.places[x] {
            Place::Host { host, public: None, .. } if self.graph.believes(on, host) => Some(host),
            _ => None,
        };
        let host =
            owner(private.next()?).filter(|&host| private.all(|x| owner(x) == Some(host)))?;
        let len = |&x: &ValueId| self.value(x).shape.as_deref().map_or(0, size);
        let is_move = match op {
            Op::Matmul => {
                inputs.iter().all(|x| owner(x).is_some() && self.value(*x).scalar.is_floating())
            }
            _ => op.only_moves() && !matches!(op, Op::Select { .. } | Op::Pad { .. }),
        };
        let is_float =
            self.graph.placements()[on].is_secret() && self.composer.is_float_type(result, on);
        (is_float && is_move && size(shape?) <= inputs.iter().map(len).sum()).then_some(host)
    }
}

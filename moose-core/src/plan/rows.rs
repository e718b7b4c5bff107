//! Where the ops that order, move and match rows run, and how their operands get there.

use std::sync::Arc;

use super::compose::Composer;
use super::moves::Place;
use super::numeric::{Operation, Secret};
use super::{Picking, Planner};
use crate::shape::size;
use crate::typed::{Signature, ValueId};
use crate::{DType, HostId, Op, PlacementId, Result, Scalar};

impl Planner {
    /// The member of `on` that has all of `values` in the clear, or may be sent them, if its word is taken.
    pub(super) fn member_with(&self, values: &[ValueId], on: PlacementId) -> Option<HostId> {
        let has = |host: HostId, value: ValueId| match self.places[value] {
            _ if self.is_public_on(value, on) => true,
            Place::Host { host: owner, .. } => owner == host,
            _ => false,
        };
        let mut believed =
            self.graph.members(on).into_iter().filter(|&it| self.graph.believes(on, it));
        believed.find(|&host| values.iter().all(|&it| has(host, it)))
    }

    fn rows_in(&self, value: ValueId) -> usize {
        self.value(value).shape.as_ref().map_or(0, |shape| shape[0])
    }

    /// The value as positions on a secret placement. Those of a member stay where they are.
    pub(super) fn positions(&mut self, id: ValueId, on: PlacementId) -> Result<Secret> {
        let Some(owner) = self.member_with(&[id], on) else {
            return self.in_secret(id, on, DType::Int64.into());
        };
        let tensor = self.on_host(id, owner)?;
        self.composer.enter(on, DType::Int64.into());
        Ok(self.composer.given_positions(owner, tensor, self.rows_in(id)))
    }

    /// Plans a secret `take` as a fetch, if its indices are a permutation, or if a member has them and
    /// that is the cheaper.
    pub(super) fn take_at_given(
        &mut self,
        Picking { op, from, to, .. }: &Picking,
        on: PlacementId,
        inputs: &[ValueId],
        result: Scalar,
    ) -> Result<Option<Place>> {
        let (lanes, indices) =
            (op.lanes(from)?, self.value(inputs[1]).shape.clone().unwrap_or_default());
        if let Place::Secret { placement, secret: positions } = self.places[inputs[1]]
            && placement == on
            && self.composer.is_permutation(positions, lanes.len)
        {
            let x = self.in_secret(inputs[0], on, result)?;
            let secret = self.composer.fetch_lanes(x, lanes, positions, to);
            return Ok(Some(Place::Secret { placement: on, secret }));
        }
        let is_cheaper =
            !Composer::prefers_one_hot(lanes.len, lanes.outer * lanes.inner, size(&indices), true)
                && self.value(inputs[0]).constant().is_none();
        let retrieves =
            result.dtype != DType::Bool && self.composer.retrieves(on, lanes, size(&indices), true);
        let Some(owner) = self.member_with(&inputs[1..], on).filter(|_| is_cheaper || retrieves)
        else {
            return Ok(None);
        };
        // The owner takes from the positions themselves, which checks its indices and counts from the end.
        let given = self.on_host(inputs[1], owner)?;
        let mut evaluate = |op, inputs, shape: &[usize]| {
            let (op, result) = (Arc::new(op), DType::Int64.into());
            self.composer.clear(owner, Operation::Evaluate { op, result, inputs }, shape)
        };
        let all = evaluate(Op::Positions { len: lanes.len as i64 }, vec![], &[lanes.len]);
        let positions = evaluate(Op::Take { axis: None }, vec![all, given], &indices);
        let x = self.in_secret(inputs[0], on, result)?;
        let secret = if retrieves {
            self.composer.retrieve_lanes(x, lanes, (owner, positions), to)
        } else {
            let positions = self.composer.given_positions(owner, positions, size(&indices));
            self.composer.fetch_lanes(x, lanes, positions, to)
        };
        Ok(Some(Place::Secret { placement: on, secret }))
    }

    /// Plans an op on rows, on a secret placement.
    pub(super) fn apply_to_rows(
        &mut self,
        op: &Op,
        on: PlacementId,
        inputs: &[ValueId],
        Signature { operands, result, .. }: &Signature,
        shape: &[usize],
    ) -> Result<Place> {
        if let Some(host) = self.member_with(inputs, on).filter(|_| !inputs.is_empty()) {
            let tensor = self.evaluate(op, host, inputs, *result, Some(shape))?;
            let public = inputs.iter().all(|&x| self.is_public_on(x, on)).then_some(on);
            return Ok(Place::Host { host, tensor, public });
        }
        self.composer.enter(on, *result);
        let secret = match op {
            Op::Shuffle { .. } => self.composer.shuffle(shape[0]),
            Op::Lexsort { .. } => {
                // A member sorts by the last keys if it has them, and that order settles ties of the others.
                let owned = |first| Some((first, self.member_with(&inputs[first..], on)?));
                let (count, ties) = match (1..inputs.len()).find_map(owned) {
                    Some((first, host)) => {
                        let (all, len) = (Op::Lexsort { keep: None }, self.rows_in(inputs[0]));
                        let ties =
                            self.evaluate(&all, host, &inputs[first..], *result, Some(&[len]))?;
                        (first, Some(self.composer.given_positions(host, ties, len)))
                    }
                    None => (inputs.len(), None),
                };
                let keys = inputs.iter().zip(operands).take(count);
                let keys =
                    keys.map(|(&key, &scalar)| Ok((self.in_secret(key, on, scalar)?, scalar)));
                let keys = keys.collect::<Result<Vec<_>>>()?;
                self.composer.lexsort(on, &keys, ties, shape[0])
            }
            Op::Match => {
                let [Some(left), Some(right)] =
                    [0, 2].map(|at| self.member_with(&inputs[at..at + 2], on))
                else {
                    bail!("each side of a secret match must be in the clear at a member")
                };
                let mut side = |at: usize| self.on_host(inputs[at], [left, right][at / 2]);
                let sides = [side(0)?, side(1)?, side(2)?, side(3)?];
                self.composer.enter(on, *result);
                self.composer.matches(sides, [left, right], [shape[0], self.rows_in(inputs[2])])
            }
            _ => {
                let positions = self.positions(inputs[1], on)?;
                let x = self.in_secret(inputs[0], on, *result)?;
                self.composer.move_rows(op, x, positions)
            }
        };
        Ok(Place::Secret { placement: on, secret })
    }
}

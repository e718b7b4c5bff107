//! Planning loads and saves.

use super::moves::Place;
use super::numeric::Operation;
use super::{Loaded, Planner, StoredSecret};
use crate::shape::size;
use crate::table::Part;
use crate::typed::{Value, ValueId};
use crate::{DType, NodeId, Op, PlacementId, Result, Scalar};

impl Planner {
    /// Where a `load` puts its value, and its `bound`.
    pub(super) fn load(&mut self, node: NodeId) -> Result<(Place, Option<f64>)> {
        let (crate::Node { op: Op::Load { bound, .. }, on, .. }, Some(loaded)) =
            (&self.graph.nodes()[node], self.typing.inputs.get(&node))
        else {
            bail!("the input's type is not known")
        };
        let place = match loaded {
            Loaded::Tensor(ty) => Place::Host {
                host: *on,
                tensor: self.composer.clear(*on, Operation::Load, &ty.shape),
                public: None,
            },
            Loaded::Shares(stored, _) => {
                self.composer.enter(*on, stored.ty.scalar);
                Place::Secret { placement: *on, secret: self.composer.load(stored)? }
            }
            Loaded::Table { .. } => bail!("the input is a table"),
        };
        Ok((place, bound.filter(|_| loaded.ty().is_some_and(|it| it.scalar.dtype != DType::Bool))))
    }

    /// Where a part of a table is.
    pub(super) fn load_part(&mut self, id: ValueId, value: &Value, part: Part) -> Result<Place> {
        let (on, dtype) = (self.graph.nodes()[value.node].on, value.scalar.dtype);
        let shape = value.shape.as_deref().unwrap_or_default();
        if self.graph.placements()[on].is_secret() {
            self.composer.enter(on, value.scalar);
            let secret = self.composer.load(&StoredSecret::of_part(part, dtype, size(shape)))?;
            return Ok(Place::Secret { placement: on, secret });
        }
        // Every host derives the salt, so on a checked placement none takes it from another.
        if let (Part::Salt, Some(checked)) = (part, self.graph.checked()) {
            let mut holders = self.graph.members(checked);
            holders.extend((!holders.contains(&on)).then_some(on));
            for &host in &holders {
                let salt = self.composer.clear(host, Operation::LoadPart { part, dtype }, shape);
                self.set_copies(id, &[host], |_| salt);
            }
            return Ok(Place::Common(Some(holders)));
        }
        let tensor = self.composer.clear(on, Operation::LoadPart { part, dtype }, shape);
        Ok(Place::Host { host: on, tensor, public: None })
    }

    /// Plans `op`, which is the `save` at `node`, or stores a part of the data set that `node` writes.
    pub(super) fn save(
        &mut self,
        (node, op): (NodeId, &Op),
        on: PlacementId,
        input: ValueId,
    ) -> Result<Place> {
        if self.graph.placements()[on].is_secret() {
            let scalar = Scalar { weak: false, ..self.value(input).scalar }
                .in_secret(self.graph.floats_on(on));
            let secret = self.in_secret(input, on, scalar)?;
            let parts = self
                .graph
                .access(node)
                .filter(|it| it.tensor.is_none())
                .map(|it| it.dataset.parts());
            let part =
                parts.into_iter().flatten().map(|it| it.0).find(|it| op.key() == Some(&it.key()));
            self.composer.save(secret, scalar, part);
        } else {
            let tensor = self.on_host(input, on)?;
            self.composer.clear(on, Operation::Save(tensor), &[]);
        }
        Ok(Place::nothing())
    }
}

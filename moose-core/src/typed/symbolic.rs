//! What a model needs of the typed graph, and a graph does not: constants that are private, and sizes
//! that each run chooses. Such a model is typed for one example of its sizes.

use std::collections::HashMap;

use super::{Location, Source, TypedGraph, ValueId};
use crate::{Op, PlacementId, Result, Tensor};

/// Where constants and examples are worked out. No op of a graph is merged with one that is here.
const ASIDE: Location = Location { on: PlacementId::MAX, secret: None, is_host: false };

/// The value that each op gave, by how the op prints, its placement and its inputs as they were given.
pub(super) type Results = HashMap<(String, PlacementId, Vec<ValueId>), (Op, ValueId)>;

impl TypedGraph {
    /// Adds a constant that is never merged: an equal one may be public, and would give it away.
    pub fn private(&mut self, tensor: Tensor) -> ValueId {
        let (scalar, shape) = (tensor.dtype().into(), tensor.shape().to_vec());
        self.push(Source::Constant(tensor), scalar, Some(shape))
    }

    /// As [`apply`](Self::apply), for an op whose result is a constant unless it is past the
    /// [`Folding`](super::Folding). A repeat gives the same constant, however large, and no literal
    /// is Python-like.
    pub fn fold(&mut self, op: &Op, inputs: &[ValueId], is_private: bool) -> Result<ValueId> {
        self.once(op, ASIDE.on, inputs, |graph| {
            let value = graph.apply(op, ASIDE, inputs)?;
            let dtype = graph[value].scalar.dtype;
            Ok(match graph[value].constant().cloned() {
                Some(tensor) if is_private => graph.private(tensor),
                Some(tensor) => graph.constant(tensor, dtype.into()),
                None => value,
            })
        })
    }

    /// As [`apply`](Self::apply), but the op stays one op, in the dtypes of its inputs.
    pub fn apply_as_written(
        &mut self,
        op: &Op,
        on: PlacementId,
        inputs: &[ValueId],
    ) -> Result<ValueId> {
        self.apply_whole(op, Location { on, secret: None, is_host: true }, inputs)
    }

    /// What `op` gives for `examples` of its inputs: a constant if it can be folded, and otherwise a
    /// value that only shows the type.
    pub fn example(&mut self, op: &Op, examples: &[ValueId]) -> Result<ValueId> {
        // An example keeps a Python-like type, so it is remembered apart from what `fold` gives.
        self.once(op, ASIDE.on - 1, examples, |graph| graph.apply(op, ASIDE, examples))
    }

    /// Adds an op that depends on symbolic sizes, with the type of its [`example`](Self::example).
    /// Inputs that stand in for attributes stay inputs, unless they are all constants.
    pub fn apply_symbolic(
        &mut self,
        op: &Op,
        on: PlacementId,
        inputs: &[ValueId],
        example: ValueId,
    ) -> Result<ValueId> {
        self.once(op, on, inputs, |graph| {
            let id = graph.apply_as_written(op, on, inputs)?;
            let (scalar, shape) = (graph[example].scalar, graph[example].shape.clone());
            (graph.values[id].scalar, graph.values[id].shape) = (scalar, shape);
            Ok(id)
        })
    }

    fn once(
        &mut self,
        op: &Op,
        on: PlacementId,
        inputs: &[ValueId],
        make: impl FnOnce(&mut TypedGraph) -> Result<ValueId>,
    ) -> Result<ValueId> {
        let key = (format!("{op:?}"), on, inputs.to_vec());
        if let Some(&(_, known)) = self.results.get(&key).filter(|(other, _)| other == op) {
            return Ok(known);
        }
        let value = make(self)?;
        self.results.insert(key, (op.clone(), value));
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DType, Type, host};

    fn public(graph: &mut TypedGraph, number: f64) -> ValueId {
        graph.constant(Tensor::scalar(number), DType::Float64.into())
    }

    #[test]
    fn a_private_constant_is_not_merged_with_an_equal_public_one() -> Result<()> {
        let mut graph = TypedGraph::default();
        let (two, weight) = (public(&mut graph, 2.0), graph.private(Tensor::scalar(2.0)));
        assert_ne!(two, weight);
        let square = graph.fold(&Op::Multiply, &[weight, two], true)?;
        let four = graph.fold(&Op::Multiply, &[two, two], false)?;
        assert_eq!(graph[square].constant(), graph[four].constant());
        assert_ne!(square, four);
        assert_eq!(four, public(&mut graph, 4.0));
        assert_eq!(square, graph.fold(&Op::Multiply, &[weight, two], true)?);
        Ok(())
    }

    #[test]
    fn a_symbolic_shape_stays_an_input() -> Result<()> {
        let mut graph = TypedGraph::default();
        let x = graph.input(Type { scalar: DType::Float32.into(), shape: vec![2, 3] })?;
        let lengths = graph.example(&Op::Shape, &[x])?;
        assert_eq!(graph[lengths].constant(), Some(&host::shaped(&[2], vec![2i64, 3])));
        let shape = graph.apply_symbolic(&Op::Shape, 0, &[x], lengths)?;

        let (op, one) = (Op::BroadcastTo { shape: None }, public(&mut graph, 1.0));
        let example = graph.example(&op, &[one, lengths])?;
        let ones = graph.apply_symbolic(&op, 0, &[one, shape], example)?;
        assert_eq!(graph[ones].inputs(), [one, shape]);
        assert_eq!(graph[ones].shape, Some(vec![2, 3]));
        assert_eq!(ones, graph.apply_symbolic(&op, 0, &[one, shape], example)?);
        Ok(())
    }
}

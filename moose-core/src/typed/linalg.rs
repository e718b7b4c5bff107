//! Linear algebra on a secret placement, as the ops that [`crate::linalg`] makes of it.

use std::cell::RefCell;

use super::{Location, Signature, TypedGraph, ValueId};
use crate::linalg::{self, Array, Recorder, Step};
use crate::{DType, Op, Result, Scalar, Tensor};

/// An expansion merges equal constants however large, so that the results of one op share their work.
const ANY_SIZE: usize = usize::MAX;

/// Adds ops to a graph, at one location.
struct Expansion<'a> {
    graph: RefCell<&'a mut TypedGraph>,
    at: Location,
}

impl Recorder for Expansion<'_> {
    fn apply(&self, op: &Op, inputs: &[ValueId]) -> Result<ValueId> {
        let mut graph = self.graph.borrow_mut();
        let value = graph.apply(op, self.at, inputs)?;
        let (folded, scalar) = (graph[value].constant().cloned(), graph[value].scalar);
        Ok(folded.map_or(value, |tensor| graph.constant_within(tensor, scalar, ANY_SIZE)))
    }

    fn constant(&self, tensor: &Tensor) -> ValueId {
        self.graph.borrow_mut().constant_within(tensor.clone(), tensor.dtype().into(), ANY_SIZE)
    }

    fn shape(&self, value: ValueId) -> Vec<usize> {
        self.graph.borrow()[value].shape.clone().unwrap_or_default()
    }

    fn repeat(&self, name: &str, count: usize, initial: ValueId, step: Step) -> Result<ValueId> {
        let (on, ty) = (self.at.on, (DType::Float64.into(), self.shape(initial)));
        let key = (format!("{count} {name}"), on, vec![initial]);
        if let Some(&known) = self.graph.borrow().ops.get(&key) {
            return Ok(known);
        }
        let head = self.graph.borrow_mut().open_loop(on, 0, count as i64);
        let carry = self.graph.borrow_mut().marker(&Op::Carry, on, vec![initial], ty.clone());
        let next = step(carry)?;
        let mut graph = self.graph.borrow_mut();
        graph.marker(&Op::EndLoop, on, vec![next], (DType::Bool.into(), vec![]));
        graph.forget_ops_from(head);
        let last = graph.marker(&Op::Result { index: 0 }, on, vec![carry], ty);
        graph.ops.insert(key, last);
        Ok(last)
    }
}

impl TypedGraph {
    /// Expands `op`. It works in floats even where its operands and its result are fixed-point.
    pub(super) fn linear_algebra(
        &mut self,
        op: &Op,
        at: Location,
        inputs: &[ValueId],
    ) -> Result<ValueId> {
        let scalars: Vec<Scalar> = inputs.iter().map(|&x| self[x].scalar).collect();
        let dtype = Scalar { weak: false, ..Signature::of(op, &scalars, at.secret)?.result };
        let float = Scalar::from(DType::Float64);
        let expansion =
            Expansion { graph: RefCell::new(self), at: Location { secret: Some(float), ..at } };
        let operand = |&x: &ValueId| {
            Ok(Array::Recorded(&expansion, expansion.apply(&Op::Cast { dtype: float }, &[x])?))
        };
        let operands = inputs.iter().map(operand).collect::<Result<Vec<_>>>()?;
        let result = linalg::apply(op, &operands)?.value(&expansion);
        if dtype == float { Ok(result) } else { expansion.apply(&Op::Cast { dtype }, &[result]) }
    }
}

//! Boolean circuits as graph ops. The first axis of a tensor numbers its wires.

use moose_core::op::{PadMode, Padding};
use moose_core::{GraphBuilder, NodeId, Op, host};

/// Adds ops to one placement of a graph.
pub struct Circuit<'a> {
    pub graph: &'a mut GraphBuilder,
    pub on: &'a str,
}

impl Circuit<'_> {
    pub fn op(&mut self, op: Op, inputs: &[NodeId]) -> NodeId {
        self.graph.op(self.on, op, inputs)
    }

    pub fn constant<T: moose_core::Element>(&mut self, shape: &[usize], values: Vec<T>) -> NodeId {
        self.graph.constant(self.on, host::shaped(shape, values))
    }

    pub fn reshape(&mut self, x: NodeId, shape: &[i64]) -> NodeId {
        self.op(Op::Reshape { shape: Some(shape.to_vec()) }, &[x])
    }

    pub fn concat(&mut self, parts: &[NodeId]) -> NodeId {
        self.op(Op::Concat { axis: Some(0) }, parts)
    }

    pub fn xor(&mut self, x: NodeId, y: NodeId) -> NodeId {
        self.op(Op::LogicalXor, &[x, y])
    }

    /// The wires `start..stop`.
    pub fn slice(&mut self, x: NodeId, start: usize, stop: usize) -> NodeId {
        let [start, stop] = [start, stop].map(|at| Some(vec![Some(at as i64)]));
        self.op(Op::Slice { start, stop, step: None, axis: None }, &[x])
    }

    /// The listed wires.
    pub fn pick(&mut self, x: NodeId, wires: impl IntoIterator<Item = usize>) -> NodeId {
        let wires: Vec<i64> = wires.into_iter().map(|wire| wire as i64).collect();
        let wires = self.constant(&[wires.len()], wires);
        self.op(Op::Take { axis: Some(0) }, &[x, wires])
    }

    /// Inverts the wires of a matrix for which `flips` is true.
    pub fn invert(&mut self, x: NodeId, flips: Vec<bool>) -> NodeId {
        let flips = self.constant(&[flips.len(), 1], flips);
        self.xor(x, flips)
    }

    /// A linear map of a matrix: wire `i` of the result is the XOR of the wires in `sums[i]`.
    pub fn linear(&mut self, x: NodeId, sums: &[Vec<usize>]) -> NodeId {
        let pad_width = Padding(vec![[1, 0], [0, 0]]);
        let with_zero =
            self.op(Op::Pad { pad_width, mode: PadMode::Constant, constant_values: None }, &[x]);
        let mut terms = sums.iter().map(Vec::len).max().unwrap_or(0).next_power_of_two();
        let wires = (0..terms)
            .flat_map(|term| sums.iter().map(move |sum| sum.get(term).map_or(0, |wire| wire + 1)));
        let mut partial = self.pick(with_zero, wires);
        while terms > 1 {
            terms /= 2;
            let half = terms * sums.len();
            let (low, high) = (self.slice(partial, 0, half), self.slice(partial, half, 2 * half));
            partial = self.xor(low, high);
        }
        partial
    }
}

//! The size against which a value's errors are judged.
//!
//! An element's error is relative to its own magnitude, but any large tensor has elements that happen
//! to lie near zero, which no type gets relatively right. So below a *floor*, errors are relative to
//! the floor. It follows from the value itself, so the verdict is the same in any units.

use moose_core::{Graph, Node, NodeId, Op, Tensor, host};

/// Where the floor of an output lies.
#[derive(Clone, Copy, Debug)]
pub enum Scale {
    /// Under all but the few elements that lie near zero.
    Elements,
    /// At the largest element, or at 1 if that is less. It suits scores, of which only the large ones
    /// decide anything, and whose differences count however large they are.
    Whole,
}

impl Scale {
    /// The floor of op `node`, whose value in the clear is `value`.
    pub(super) fn floor(
        self,
        graph: &Graph,
        node: NodeId,
        largest: &[Option<f64>],
        value: &Tensor,
    ) -> f64 {
        match self {
            Scale::Elements => of_elements(graph, node, largest, value),
            Scale::Whole => of_whole(graph, node, largest).min(1.0),
        }
    }
}

/// A sum of float64 values has about 2^-53 of rounding for each term. One that cancels to less than
/// this share of its terms is taken for a zero.
const CANCELLED: f64 = 1.0 / (1u64 << 44) as f64;

/// The op that computed a value, which later ops only moved or converted.
fn producer(graph: &Graph, mut node: NodeId) -> &Node {
    loop {
        node = match (&graph.nodes()[node], graph.carry_of(node).and_then(|it| graph.next_of(it))) {
            (Node { op: Op::Save { .. } | Op::Identity | Op::Cast { .. }, inputs, .. }, _) => {
                inputs[0]
            }
            (_, Some(next)) => next,
            (producer, None) => return producer,
        };
    }
}

/// The size of the terms that may have cancelled in `node`, and the magnitude up to which one of its
/// elements is only the rounding of the run in the clear.
fn terms_and_noise(graph: &Graph, node: NodeId, largest: &[Option<f64>]) -> (f64, f64) {
    let producer = producer(graph, node);
    let operands = producer.inputs.iter().filter_map(|&input| largest[input]);
    let term = match producer.op {
        Op::Add | Op::Subtract | Op::Sum { .. } | Op::Mean { .. } | Op::Std { .. } => {
            operands.fold(0.0, f64::max)
        }
        Op::Var { .. } => {
            let size = operands.fold(0.0, f64::max);
            return (size * size, (size * CANCELLED).powi(2));
        }
        Op::Matmul => operands.product(),
        _ => 0.0,
    };
    (term, term * CANCELLED)
}

/// A floor from the largest element. `largest` has that of each op. A value that is zero throughout
/// has no size of its own, so it takes that of the terms that cancelled, if any did.
fn of_whole(graph: &Graph, node: NodeId, largest: &[Option<f64>]) -> f64 {
    let (terms, noise) = terms_and_noise(graph, node, largest);
    let size = largest[node].filter(|&size| size > noise).or((terms > 0.0).then_some(terms));
    size.filter(|size| size.is_finite()).unwrap_or(1.0)
}

/// A floor that nine tenths of the elements other than zeros reach, so that a rate counts though it
/// stands beside a total. The tails of a curve that falls to zero are tiny by design, and do not count.
fn of_elements(graph: &Graph, node: NodeId, largest: &[Option<f64>], value: &Tensor) -> f64 {
    let has_tail = matches!(
        producer(graph, node).op,
        Op::Softmax { .. }
            | Op::LogSoftmax { .. }
            | Op::Sigmoid
            | Op::Exp
            | Op::Gelu { .. }
            | Op::Silu
    );
    let (_, noise) = terms_and_noise(graph, node, largest);
    let mut magnitudes: Vec<f64> =
        host::to::<f64>(value).iter().map(|x| x.abs()).filter(|&it| it > noise).collect();
    if has_tail || magnitudes.is_empty() {
        return of_whole(graph, node, largest);
    }
    let tenth = (magnitudes.len() - 1) / 10;
    *magnitudes.select_nth_unstable_by(tenth, f64::total_cmp).1
}

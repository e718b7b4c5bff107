//! A decoder's layers as secret ops.
//!
//! Matrices are multiplied in the narrow ring, for which each of their inputs is checked against a range
//! below. A residual stream reaches tens of thousands, so it is held and normalised in the wide ring.

use moose_core::{DType, Fixed, NodeId, Op, Result};

use super::decoder::{Decoder, Dense, Heads, Matrix, Mixer, padded_width};
use super::writer::{Factor, Writer};
use crate::Translation;
use crate::magnitudes::exponent_above;

/// The integer bits of queries, keys and values, and of what attention gives.
const HEAD_BITS: i32 = 9;
/// Those of an activation and of its input.
const ACTIVATION_BITS: i32 = 10;
/// Those of a gate's product, of which Llama's family has a few in the thousands.
const GATED_BITS: i32 = 13;
/// Those of what a block adds to the stream.
const STREAM_BITS: i32 = 17;
/// Those of the last norm's result.
const STATE_BITS: i32 = 10;

/// The type of keys and values. A loop checks what it carries against its type, unless that is known
/// to hold, so this has just their range.
pub const CACHED: Fixed = Fixed { integer: HEAD_BITS as u32, fraction: 16 };
/// The error of an activation's table has one sign for many units, so it gets two more bits.
const ACTIVATED: Fixed = Fixed { integer: ACTIVATION_BITS as u32, fraction: 18 };

/// What attention keeps of some consecutive slots.
#[derive(Clone)]
pub struct Slots {
    /// Whether each slot of each sequence holds a token, and not padding.
    pub is_token: NodeId,
    /// The keys and then the values of each attention, as (batch, groups, 1, slots, head).
    pub cached: Vec<NodeId>,
}

/// The axis of a cached tensor that runs along its slots.
pub const SLOT_AXIS: i64 = 3;

struct Layer {
    weights: Factor,
    bias: Option<NodeId>,
    outputs: usize,
}

impl Layer {
    /// `dense`, for inputs of `bits` integer bits.
    fn load(w: &mut Writer, name: &str, dense: &Dense, bits: i32) -> Result<Layer> {
        let Dense { weights, bias } = dense;
        Ok(Layer {
            weights: w.load_factor(&format!("{name}.weights"), weights, weights.height(), bits)?,
            bias: w.load_term(&format!("{name}.bias"), bias)?,
            outputs: weights.columns,
        })
    }

    fn apply(&self, w: &mut Writer, x: NodeId) -> NodeId {
        let product = w.times(Op::Matmul, x, self.weights);
        w.plus(product, self.bias)
    }
}

/// A decoder whose weights are in a graph.
pub struct Network<'a> {
    decoder: &'a Decoder,
    embedding: Factor,
    positions: Option<Factor>,
    rotations: Option<Factor>,
    layers: Vec<[Layer; 2]>,
    last_gain: Factor,
    last_bias: Option<NodeId>,
    head: Layer,
}

/// What all the attentions of one pass read.
struct Pass<'a> {
    /// The number of sequences and of new slots, as a vector.
    lengths: NodeId,
    earlier: &'a [Slots],
    /// Which slots each new one sees, as (batch, 1, 1, all slots, new slots).
    visible: NodeId,
    /// The factors of [`Decoder::rotations`] at each new slot.
    rotations: Option<NodeId>,
    /// The new slots' keys and values so far.
    cached: Vec<NodeId>,
}

/// The integer bits of a norm's result.
fn normalised_bits(width: usize) -> i32 {
    exponent_above(1.01 * padded_width(width).sqrt())
}

impl<'a> Network<'a> {
    pub fn load(w: &mut Writer, decoder: &'a Decoder) -> Result<Network<'a>> {
        let width = decoder.embedding.columns;
        let embedding = w.load_factor("embedding", &decoder.embedding, width, STATE_BITS)?;
        let mut table = |name, table: &Option<Matrix>| {
            table.as_ref().map(|table| w.load_factor(name, table, 1, 0)).transpose()
        };
        let positions = table("positions", &decoder.positions)?;
        let rotations = table("rotations", &decoder.rotations)?;
        let mut layers = Vec::new();
        for (at, block) in decoder.blocks.iter().enumerate() {
            let mixed_bits = match block.mixer {
                Mixer::Attention(_) => HEAD_BITS,
                Mixer::Activation(_) => ACTIVATION_BITS,
                Mixer::Gate(_) => GATED_BITS,
            };
            layers.push([
                Layer::load(w, &format!("block{at}.input"), &block.input, normalised_bits(width))?,
                Layer::load(w, &format!("block{at}.output"), &block.output, mixed_bits)?,
            ]);
        }
        let norm = &decoder.last_norm;
        let last_gain = w.load_factor("norm.gain", &norm.gain, 1, normalised_bits(width))?;
        let last_bias = w.load_term("norm.bias", &norm.bias)?;
        let weights = match &decoder.head {
            Some(head) => w.load_factor("head.weights", head, width, STATE_BITS)?,
            None => Factor { node: w.permute(embedding.node, &[1, 0]), ..embedding },
        };
        let bias = w.load_term("head.bias", &decoder.head_bias)?;
        let head = Layer { weights, bias, outputs: decoder.embedding.height() };
        Ok(Network { decoder, embedding, positions, rotations, layers, last_gain, last_bias, head })
    }

    /// The heads of each tensor of [`Slots::cached`].
    pub fn cached_heads(&self) -> impl Iterator<Item = Heads> {
        let heads = self.decoder.blocks.iter().filter_map(|block| match block.mixer {
            Mixer::Attention(heads) => Some([heads; 2]),
            _ => None,
        });
        heads.flatten()
    }

    /// Runs the matrix `tokens` after the `earlier` slots. Gives the state at each of them, from which
    /// [`Network::logits`] follow, and their own slots.
    pub fn forward(
        &self,
        w: &mut Writer,
        tokens: NodeId,
        is_token: NodeId,
        earlier: &[Slots],
    ) -> (NodeId, Slots) {
        let decoder = self.decoder;
        let was_token = (!earlier.is_empty())
            .then(|| w.concat(&Vec::from_iter(earlier.iter().map(|it| it.is_token)), 1));
        let positions = positions(w, was_token, is_token);
        let mut at_positions = |table: Option<Factor>, rows: &Option<Matrix>| {
            Some(w.look_up(table?, rows.as_ref()?.height(), positions))
        };
        let learnt = at_positions(self.positions, &decoder.positions);
        let rotations = at_positions(self.rotations, &decoder.rotations).map(|it| w.within(it, 2));
        let mut pass = Pass {
            lengths: w.public(Op::Shape, &[tokens]),
            earlier,
            visible: visible(w, was_token, is_token),
            rotations,
            cached: Vec::new(),
        };

        let mut x = w.look_up(self.embedding, decoder.embedding.height(), tokens);
        if decoder.embedding_scale != 1.0 {
            x = w.against(Op::Multiply, x, decoder.embedding_scale);
        }
        x = w.plus(x, learnt);
        if decoder.last_norm.takes_out_mean {
            let bounded = w.within(x, Translation::NARROW.integer as i32);
            let mean = w.op(Op::Mean { axis: Some(vec![-1]), keepdims: true }, &[bounded]);
            x = w.op(Op::Subtract, &[bounded, mean]);
        }
        let mut stream = widened(w, x);
        for (block, [input, output]) in decoder.blocks.iter().zip(&self.layers) {
            let normed = self.normalised(w, stream, block.epsilon);
            let inner = input.apply(w, normed);
            let mixed = match &block.mixer {
                Mixer::Attention(heads) => pass.attend(w, inner, *heads),
                Mixer::Activation(op) => activated(w, op, inner),
                Mixer::Gate(op) => {
                    let (inner, half) = (w.within(inner, ACTIVATION_BITS), input.outputs / 2);
                    let [gate, linear] = [0, half].map(|at| w.slice(inner, -1, at..at + half));
                    let gate = activated(w, op, gate);
                    let product = w.op(Op::Multiply, &[gate, linear]);
                    w.within(product, GATED_BITS)
                }
            };
            let branch = output.apply(w, mixed);
            let branch = widened(w, branch);
            stream = w.op(Op::Add, &[stream, branch]);
        }
        let normed = self.normalised(w, stream, decoder.last_norm.epsilon);
        (normed, Slots { is_token, cached: pass.cached })
    }

    pub fn logits(&self, w: &mut Writer, state: NodeId) -> NodeId {
        let scaled = w.times(Op::Multiply, state, self.last_gain);
        let shifted = w.plus(scaled, self.last_bias);
        let bounded = w.within(shifted, STATE_BITS);
        self.head.apply(w, bounded)
    }

    fn normalised(&self, w: &mut Writer, stream: NodeId, epsilon: f64) -> NodeId {
        let width = self.decoder.embedding.columns;
        let squares = w.op(Op::Square, &[stream]);
        let total = w.sum(squares, -1);
        let mean = w.against(Op::Multiply, total, padded_width(width).recip());
        let raised = w.against(Op::Add, mean, epsilon);
        let inverse = w.op(Op::Rsqrt, &[raised]);
        let standard = w.op(Op::Multiply, &[stream, inverse]);
        w.within(standard, normalised_bits(width))
    }
}

/// `x` as a term of the residual stream.
fn widened(w: &mut Writer, x: NodeId) -> NodeId {
    let bounded = w.within(x, STREAM_BITS);
    w.cast(bounded, Fixed::DEFAULT)
}

fn activated(w: &mut Writer, op: &Op, x: NodeId) -> NodeId {
    let finer = w.rounded(x, ACTIVATED, ACTIVATION_BITS);
    let y = w.op(op.clone(), &[finer]);
    w.within(y, ACTIVATION_BITS)
}

/// For each new slot, the number of tokens before it.
fn positions(w: &mut Writer, was_token: Option<NodeId>, is_token: NodeId) -> NodeId {
    let counts = w.op(Op::Cast { dtype: DType::Int64.into() }, &[is_token]);
    let running = w.op(Op::CumulativeSum { axis: Some(1), include_initial: false }, &[counts]);
    let (own, earlier) = (w.op(Op::Subtract, &[running, counts]), was_token.map(|it| w.sum(it, 1)));
    w.plus(own, earlier)
}

/// A slot sees the tokens before it, and itself. So padding too has values of the usual size.
fn visible(w: &mut Writer, was_token: Option<NodeId>, is_token: NodeId) -> NodeId {
    let len = w.length(is_token, 1);
    let len = w.public(Op::Reshape { shape: Some(vec![]) }, &[len]);
    let readers = w.public(Op::Arange { start: 0, stop: None, step: 1 }, &[len]);
    let slots = w.public(Op::ExpandDims { axis: vec![1] }, &[readers]);
    let [is_before, is_own] = [Op::Less, Op::Equal].map(|op| w.public(op, &[slots, readers]));
    let is_token = w.expand(is_token, &[2]);
    let before = w.op(Op::LogicalAnd, &[is_token, is_before]);
    // The two never hold together.
    let new = w.op(Op::LogicalXor, &[before, is_own]);
    let earlier = was_token.map(|was_token| {
        let (column, all) = (w.expand(was_token, &[2]), w.public(Op::Equal, &[readers, readers]));
        w.op(Op::LogicalAnd, &[column, all])
    });
    let all = w.concat(&Vec::from_iter(earlier.into_iter().chain([new])), 1);
    w.expand(all, &[1, 2])
}

impl Pass<'_> {
    /// Attention, given the queries, keys and values of the new slots side by side.
    ///
    /// Each run of slots has products of its own, so that no cache is copied or sent. Keys are the left
    /// operand, so that each cache is read as it lies.
    fn attend(&mut self, w: &mut Writer, all: NodeId, heads: Heads) -> NodeId {
        let Heads { groups, each, len, .. } = heads;
        let (count, lengths) = (groups * each, [self.lengths]);
        let all = w.rounded(all, CACHED, HEAD_BITS);
        let all = w.reshape(all, &lengths, &[count + 2 * groups, len]);
        let values = w.slice(all, 2, count + groups..count + 2 * groups);
        let both = match self.rotations.filter(|_| heads.rotates) {
            Some(rotations) => {
                let both = w.slice(all, 2, 0..count + groups);
                rotated(w, both, rotations, len)
            }
            None => all,
        };
        let [queries, keys] = [0..count, count..count + groups].map(|it| w.slice(both, 2, it));
        let queries = w.reshape(queries, &lengths, &[groups, each, len]);
        let queries = w.permute(queries, &[0, 2, 3, 4, 1]);
        let queries = w.cast(queries, w.ty(Translation::NARROW));
        let new = [keys, values].map(|x| {
            let x = w.expand(x, &[3]);
            w.permute(x, &[0, 2, 3, 1, 4])
        });
        let at = self.cached.len();
        self.cached.extend(new);
        let earlier = self.earlier.iter().map(|slots| [slots.cached[at], slots.cached[at + 1]]);
        let runs: Vec<[NodeId; 2]> = earlier.chain([new]).collect();

        let scores: Vec<NodeId> =
            runs.iter().map(|run| w.op(Op::Matmul, &[run[0], queries])).collect();
        let scores = w.concat(&scores, SLOT_AXIS);
        let chances = w.op(Op::Softmax { axis: SLOT_AXIS }, &[scores, self.visible]);
        let chances = w.permute(chances, &[0, 1, 2, 4, 3]);
        let (mut start, mut total) = (w.shape(&[], &[0]), None);
        for [_, values] in runs {
            let slots = w.length(values, SLOT_AXIS as usize);
            let end = w.public(Op::Add, &[start, slots]);
            let cut = Op::Slice { start: None, stop: None, step: None, axis: Some(vec![4]) };
            let own = w.op(cut, &[chances, start, end]);
            let part = w.op(Op::Matmul, &[own, values]);
            (start, total) = (end, Some(w.plus(part, total)));
        }
        let joined = w.permute(total.unwrap_or(chances), &[0, 3, 1, 2, 4]);
        let joined = w.reshape(joined, &lengths, &[count * len]);
        w.within(joined, HEAD_BITS)
    }
}

/// The heads `x`, each of `len` numbers, rotated by the factors of their slots.
fn rotated(w: &mut Writer, x: NodeId, rotations: NodeId, len: usize) -> NodeId {
    let factors = w.expand(rotations, &[2]);
    let halves = [len / 2..len, 0..len / 2].map(|half| w.slice(x, -1, half));
    let swapped = w.concat(&halves, -1);
    let terms = [(x, 0), (swapped, len)].map(|(x, at)| {
        let factors = w.slice(factors, -1, at..at + len);
        w.op(Op::Multiply, &[x, factors])
    });
    let sum = w.op(Op::Add, &terms);
    w.rounded(sum, CACHED, HEAD_BITS)
}

//! What a model needs at a fixed-point type, beyond its ops: weights that keep their bits, and a
//! refusal where the type would lose its values.

use std::collections::HashSet;

use moose_core::{DType, Fixed, NodeId, Op, Result, Tensor, host};

use super::{Emitter, enlarged};
use crate::Translation;
use crate::call::{Call, Calls};
use crate::choice::USUAL_WEIGHTS;
use crate::magnitudes::exponent_above;
use crate::program::{Class, Value};
use crate::sensitivity::{Sensitivity, raw_features};

/// In the wide ring a factor is stored with this many integer bits, so that its small elements keep
/// their precision.
const FACTOR_BITS: i32 = 12;
/// The most that a matrix of usual weights is enlarged by in the narrow ring.
const SPARE_BITS: i32 = 4;
const MOST_GAIN: i32 = 120;
/// A factor of raw features is stored in two parts if some element would keep fewer bits than this.
const PART_BITS: i32 = 20;
/// Weights that are all under this many units in the last place are rounded by the import. Their
/// owner would refuse to, as it cannot tell them from data in the wrong units.
const FEWEST_UNITS: f64 = 16.0;
/// No secret in fixed point reaches this, so a threshold beyond it need not be held.
const FARTHEST: f64 = (1u64 << 60) as f64;

/// A model at one fixed-point type.
pub struct AtFixed {
    pub fixed: Fixed,
    sensitivity: Sensitivity,
    raw: HashSet<usize>,
}

impl AtFixed {
    /// Refuses a type that would lose the model's values.
    pub fn new(fixed: Fixed, calls: &Calls) -> Result<AtFixed> {
        let sensitivity = Sensitivity::of(calls);
        ensure!(
            sensitivity.allows(fixed),
            "the model depends on values near {:.0e}, which {fixed} would lose; name no fixed-point \
             type, so that it runs in floats",
            (-sensitivity.finest).exp2()
        );
        Ok(AtFixed { fixed, sensitivity, raw: raw_features(calls) })
    }

    /// The size under which an owner's `value` must not lie as a whole, if the model would magnify
    /// its rounding. What decides must keep half of the fraction bits.
    pub fn least_input(&self, value: Value) -> Option<f64> {
        let need = self.sensitivity.need(value);
        let bits = f64::from(self.fixed.fraction) / 2.0 / f64::from(need.power.max(1));
        (value.host().is_some() && need.rules_out_tiny()).then(|| (-bits).exp2())
    }

    /// `weights` as their owner is to have them, and their `largest` magnitude then.
    pub fn stored(&self, weights: Tensor, largest: f64) -> (Tensor, f64) {
        let unit = 0.5f64.powi(self.fixed.fraction as i32);
        if largest == 0.0 || largest >= FEWEST_UNITS * unit {
            return (weights, largest);
        }
        let round = |x: f64| (x / unit).round_ties_even() * unit;
        let rounded: Vec<f64> = host::to::<f64>(&weights).iter().copied().map(round).collect();
        (host::shaped(weights.shape(), rounded), round(largest))
    }

    /// The power of two to store the constant factor at `at` of `call` times: its gain.
    fn gain(&self, call: &Call, at: usize) -> i32 {
        let factor = call.inputs[at];
        if !factor.is_float() || factor.class() != Class::Weight {
            return 0;
        }
        let gain = match self.fixed.ring_bits() {
            64 => self.narrow_gain(call, at),
            _ => wide_gain(call, factor),
        };
        // A convolution's bias is enlarged with its weights.
        let room =
            |bias: Value| self.fixed.integer as i32 - exponent_above(bias.magnitudes().largest);
        call.term().map_or(gain, |bias| gain.min(room(bias).max(0))).clamp(-MOST_GAIN, MOST_GAIN)
    }

    /// Tiny weights are brought near 1. The rounding of a matrix of weights is most of a transformer's
    /// error, so a matrix takes the bits that its product leaves free, even for the type's largest values.
    fn narrow_gain(&self, call: &Call, at: usize) -> i32 {
        /// For the sign, the slack of range checks, and a doubled product.
        const RESERVED_BITS: i32 = 5;
        let (shape, largest) = (call.inputs[at].lengths(), call.inputs[at].magnitudes().largest);
        if call.inputs[at].is_step() {
            return (SPARE_BITS - exponent_above(largest)).max(0);
        }
        if largest < *USUAL_WEIGHTS.start() {
            return -exponent_above(largest);
        }
        let (Op::Matmul, Some(&terms)) = (&call.op, shape.iter().rev().nth(at)) else { return 0 };
        let Fixed { integer, fraction } = self.fixed;
        let sizes = exponent_above(terms as f64) + exponent_above(largest);
        (64 - RESERVED_BITS - (integer + 2 * fraction) as i32 - sizes).clamp(0, SPARE_BITS)
    }
}

/// The gain of a factor in the wide ring. A large one is kept as it is, unless it would crowd the ring.
fn wide_gain(call: &Call, factor: Value) -> i32 {
    let spare = FACTOR_BITS - exponent_above(factor.magnitudes().largest);
    let gain = spare.max((spare + FACTOR_BITS).min(0));
    // The inputs of a convolution are of one size, so only tiny weights lose by rounding.
    let is_needless =
        matches!(call.op, Op::Conv { .. }) && (0..FACTOR_BITS + SPARE_BITS).contains(&gain);
    if is_needless { 0 } else { gain }
}

impl Emitter<'_> {
    /// `call`, if the type has it computed in a way of its own.
    pub(super) fn at_fixed(&mut self, ty: &AtFixed, call: &Call) -> Result<Option<NodeId>> {
        if let Some(at) = call.factor() {
            return self.product(ty, call, at).map(Some);
        }
        if matches!(call.op, Op::Cast { .. }) && call.result.is_float() && self.is_among_floats() {
            let whole = self.node(call.inputs[0])?;
            return Ok(Some(self.typed(whole)));
        }
        if call.op == (Op::Gelu { approximate: true }) && ty.fixed == Translation::NARROW {
            let x = self.operand(call.inputs[0], 0)?;
            return Ok(Some(self.finely(ty.fixed, &call.op, x)));
        }
        let is_far = |x: &Value| {
            x.is_float() && x.class() == Class::Weight && x.magnitudes().largest > FARTHEST
        };
        if !call.op.is_comparison() || !call.inputs.iter().any(is_far) {
            return Ok(None);
        }
        let mut sides = Vec::new();
        for side in &call.inputs {
            let held = if is_far(side) { side.clamp(-FARTHEST, FARTHEST)? } else { *side };
            sides.push(self.operand(held, 0)?);
        }
        Ok(Some(self.builder.op(&self.target.on, call.op.clone(), &sides)))
    }

    /// A product with the constant factor at `at`. If that multiplies raw features, its elements may
    /// range too widely for one gain, as when one feature is a time in seconds and another a fraction.
    /// What rounding takes from them is then stored apart, at a gain of its own.
    fn product(&mut self, ty: &AtFixed, call: &Call, at: usize) -> Result<NodeId> {
        let (factor, gain, fraction) =
            (call.inputs[at], ty.gain(call, at), ty.fixed.fraction as i32);
        let steps = 2f64.powi(gain + fraction);
        // Even the largest input makes nothing of an element far below one step.
        let coarse = 2f64.powi(-PART_BITS)..2f64.powi(PART_BITS);
        let is_coarse =
            |&x: &f64| coarse.contains(&(x * steps).abs()) && (x * steps).fract() != 0.0;
        let needs_two_parts = ty.fixed.ring_bits() > 64
            && ty.raw.contains(&call.inputs[1 - at].id)
            && factor.class() == Class::Weight
            && call.term().is_none()
            && factor.tensor().is_some_and(|all| host::to::<f64>(&all).iter().any(is_coarse));
        let product = if needs_two_parts {
            let exact = factor.cast(DType::Float64)?;
            let rounded = ((exact * steps)?.then(Op::Round)? / steps)?;
            let main = self.enlarged_product(call, at, rounded, gain)?;
            let rest = self.enlarged_product(call, at, (exact - rounded)?, gain + fraction)?;
            let rest = self.reduced(rest, fraction);
            self.builder.op(&self.target.on, Op::Add, &[main, rest])
        } else {
            self.enlarged_product(call, at, factor, gain)?
        };
        Ok(self.reduced(product, gain))
    }

    /// `call` with `factor` at `at`, times 2^`gain`.
    fn enlarged_product(
        &mut self,
        call: &Call,
        at: usize,
        factor: Value,
        gain: i32,
    ) -> Result<NodeId> {
        let mut nodes = Vec::new();
        for (position, &input) in call.inputs.iter().enumerate() {
            nodes.push(match position {
                _ if position == at => self.operand(factor, gain)?,
                2 => self.operand(input, gain)?,
                _ => self.operand(input, 0)?,
            });
        }
        Ok(self.builder.op(&self.target.on, call.op.clone(), &nodes))
    }

    /// `value` times 2^`gain`, for an op in secret to read. Only a constant may have a gain.
    pub(super) fn operand(&mut self, value: Value, gain: i32) -> Result<NodeId> {
        let is_given = value.class() != Class::Secret || Call::of(value)?.is_none();
        let needs_type = self.is_among_floats() && value.is_float() && is_given;
        if gain == 0 && !needs_type {
            return self.node(value);
        }
        if let Some(&node) = self.operands.get(&(value.id, gain)) {
            return Ok(node);
        }
        let node = if needs_type && self.is_in_graph(value) {
            // A constant with no dtype takes the type that it meets, and keeps the bits that it needs.
            let value = host::cast(&enlarged(value, gain)?, DType::Float64.into())?;
            self.builder.op(&self.target.public, Op::Constant { value, dtype: None }, &[])
        } else {
            let node = if gain == 0 { self.node(value)? } else { self.constant(value, gain)? };
            self.typed(node)
        };
        self.operands.insert((value.id, gain), node);
        Ok(node)
    }

    /// Whether the model has a fixed-point type in a graph that names none.
    pub(super) fn is_among_floats(&self) -> bool {
        self.at_fixed.is_some() && self.builder.fixed.is_none()
    }

    /// The floats `x` at the model's type, where that is not the graph's.
    pub(super) fn typed(&mut self, x: NodeId) -> NodeId {
        match self.at_fixed.filter(|_| self.is_among_floats()) {
            Some(ty) => self.builder.op(&self.target.on, Op::Cast { dtype: ty.fixed.into() }, &[x]),
            None => x,
        }
    }

    /// `x` over 2^`gain`.
    fn reduced(&mut self, x: NodeId, gain: i32) -> NodeId {
        if gain == 0 {
            return x;
        }
        let factor = self.builder.scalar(&self.target.public, 0.5f64.powi(gain));
        self.builder.op(&self.target.on, Op::Multiply, &[x, factor])
    }

    /// `op` with two more fraction bits. The error of GELU's table has the same sign for many units,
    /// and the large logits of language models, which use the tanh form, magnify their sum.
    fn finely(&mut self, usual: Fixed, op: &Op, x: NodeId) -> NodeId {
        let finer = Fixed { integer: usual.integer - 2, fraction: usual.fraction + 2 };
        let ops = [Op::Cast { dtype: finer.into() }, op.clone(), Op::Cast { dtype: usual.into() }];
        ops.into_iter().fold(x, |x, op| self.builder.op(&self.target.on, op, &[x]))
    }

    /// Has the owner of `value` fail a run in which all of it is below `least`, and not all is zero.
    pub(super) fn refuse_tiny(&mut self, value: Value, node: NodeId, least: f64) {
        let Some(on) = self.place(value) else { return };
        let size = self.builder.op(&on, Op::Abs, &[node]);
        let [is_some, is_enough] = [0.0, least].map(|limit| {
            let limit = self.builder.constant(&on, Tensor::scalar(limit));
            let is_above = self.builder.op(&on, Op::Greater, &[size, limit]);
            self.builder.op(&on, Op::Any { axis: None, keepdims: false }, &[is_above])
        });
        let holds = self.builder.op(&on, Op::Equal, &[is_some, is_enough]);
        let message = format!(
            "inputs that are all under {least:.0e} need floats: --floats, or `floats=True` and no `fixed`"
        );
        self.check(value, holds, &message);
    }
}

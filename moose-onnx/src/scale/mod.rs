//! Keeps tiny values precise, by computing on them times a power of two: their gain.
//!
//! Fixed point has an absolute error, where floats have a relative one. The two differ where a large
//! weight multiplies a tiny value, and where tiny values are compared or divided by. So each op asks
//! its operands for the precision that its result needs, from the outputs back to the inputs, which
//! their owner scales before rounding them. Ordinary models get no gain but that of their factors.

mod rule;
mod size;

use std::collections::HashMap;

use moose_core::{Fixed, Op, Result};

pub use self::rule::{Call, Rule, is_float};
pub use self::size::Magnitudes;
use self::size::{Size, Sizes};
use crate::Translation;
use crate::emit::exponent_above;
use crate::guard::is_guarded;
use crate::program::{Class, Value};
use crate::roots::Roots;

/// A value whose unit keeps this many bits has no gain. One that needs a gain gets a few more.
const KEPT_BITS: f64 = 18.0;
const SPARE_BITS: i32 = 4;
/// Types with few fraction bits have few to spare above, so they are treated as the default is.
const LEAST_FREE_BITS: f64 = 10.0;
/// Weights up to this do not count as magnifying errors, or each layer of a deep network would.
const MODEST: f64 = 4.0;
/// Magnified by this many bits, an input's rounding is still far below a network's tolerance.
const HARMLESS_BITS: f64 = 6.0;
/// A factor is stored with this many integer bits, so that its tiny elements keep their precision.
const FACTOR_BITS: i32 = 12;
const MOST_GAIN: i32 = 120;

/// What the readers of a value need.
#[derive(Clone, Copy, Default)]
struct Need {
    /// An error of 2^-bits in it counts as much as one of 1 in an output.
    bits: f64,
    gain: i32,
    /// If its size is a guess that decides something, the least size of inputs that is safe.
    least_input: Option<f64>,
}

/// How one op is computed.
pub struct Step<'p> {
    pub call: Call<'p>,
    /// The gain of each input.
    pub gains: Vec<i32>,
    /// The gain that the result then has.
    pub result: f64,
    /// Whether its constant factor multiplies columns that may differ by any factor.
    pub has_raw_operand: bool,
}

/// The gains for a model at one type.
pub struct Scales<'p> {
    pub steps: HashMap<usize, Step<'p>>,
    /// Owners' values that would be too imprecise if they were all below this size.
    pub least_inputs: HashMap<usize, f64>,
    /// The most bits below 1 that matter in the result of a function that cannot be scaled.
    pub finest: f64,
    /// Whether the model shows that it compares or divides by tiny values.
    pub has_tiny_values: bool,
    fixed: Fixed,
    sizes: Sizes,
    needs: HashMap<usize, Need>,
}

impl<'p> Scales<'p> {
    pub fn new(translation: &'p Translation, roots: &Roots, fixed: Fixed) -> Result<Scales<'p>> {
        let (mut sizes, mut values) = (Sizes::default(), Vec::new());
        let program = &translation.program;
        let secrets = roots.live(program).into_iter().map(|id| program.value(id));
        for value in secrets.filter(|value| value.class() == Class::Secret) {
            let call = Call::of(value)?;
            let size = match (&call, value.position(), value.exact_origin()) {
                (Some(call), ..) => sizes.result(call),
                (_, Some(position), _) => {
                    Size::of_input(translation.sampled.get(position).copied().unwrap_or(0.0))
                }
                // An owner normalises rows, takes logarithms or rounds.
                (_, _, Some((Op::Divide | Op::Reciprocal | Op::Log, _))) => Size::of_input(1.0),
                (_, _, Some((Op::Floor | Op::Ceil | Op::Round, _))) => Size::of_input(1.0),
                // Or it picks columns, or replaces NaN.
                (_, _, Some((op, inputs))) => sizes.of(inputs[if op == Op::Where { 2 } else { 0 }]),
                _ => Size::of_input(0.0),
            };
            sizes.0.insert(value.id, size);
            values.push((value, call));
        }
        let mut scales = Scales {
            steps: HashMap::new(),
            least_inputs: HashMap::new(),
            finest: 0.0,
            has_tiny_values: false,
            fixed,
            sizes,
            needs: roots.results().map(|id| (id, Need::default())).collect(),
        };
        for (value, call) in values.into_iter().rev() {
            let need = scales.need(value);
            match call {
                Some(call) => scales.plan(value, call, need),
                None => scales.least_inputs.extend(need.least_input.map(|least| (value.id, least))),
            }
        }
        Ok(scales)
    }

    /// What `value` must provide, once all its readers are planned.
    fn need(&self, value: Value) -> Need {
        let (need, size) =
            (self.needs.get(&value.id).copied().unwrap_or_default(), self.sizes.of(value));
        // Half of the fraction bits must be left.
        let least = (-f64::from(self.fixed.fraction) / 2.0 - f64::from(need.gain)).exp2();
        let is_guess = size.degree > 0.0 && size.typical > 0.0;
        // The narrow ring has no gains, so whatever may magnify an input's rounding needs its size.
        let is_magnified = !self.is_wide() && value.host().is_some() && need.bits > HARMLESS_BITS;
        let least_input = need.least_input.or(is_magnified.then_some(0.0)).filter(|_| is_guess);
        Need { least_input: least_input.map(|other| other.max(size.inputs_for(least))), ..need }
    }

    /// The narrow ring has no bits to spare.
    fn is_wide(&self) -> bool {
        self.fixed.ring_bits() > 64
    }

    /// `need`, for a value of which `bits` matter.
    fn at(&self, bits: f64, need: Need) -> Need {
        let bits = bits.min(MOST_GAIN.into());
        let lacking = bits - (f64::from(self.fixed.fraction) - KEPT_BITS).max(LEAST_FREE_BITS);
        let is_lacking = lacking > 0.0 && self.is_wide();
        Need { bits, gain: if is_lacking { lacking.ceil() as i32 + SPARE_BITS } else { 0 }, ..need }
    }

    /// What is needed of a value whose own size is its unit.
    fn relative(&mut self, size: Size) -> Need {
        let bits = if size.typical > 0.0 { (-size.typical.log2()).max(0.0) } else { 0.0 };
        self.has_tiny_values |= size.degree == 0.0 && bits > LEAST_FREE_BITS;
        self.at(bits, Need { least_input: (size.degree > 0.0).then_some(0.0), ..Need::default() })
    }

    fn plan(&mut self, value: Value, call: Call<'p>, mut need: Need) {
        // The model's own floats are no finer than a bias allows, or any large term.
        let is_large = |term: &Value| {
            call.op == Op::Add && term.tensor().is_some() && term.magnitudes().least > MODEST
        };
        let term = call.bias().or(call.floats().find(is_large));
        if let Some(bits) = term.map(|term| 2.0 - term.magnitudes().least.log2())
            && bits < need.bits
        {
            need = self.at(bits, need);
        }
        let (needs, result) = self.operands(&call, need);
        let mut gains = Vec::new();
        for (at, &input) in call.inputs.iter().enumerate() {
            let asked = needs.get(at).copied().filter(|_| is_float(input)).unwrap_or_default();
            let all = self.needs.entry(input.id).or_insert(asked);
            (all.bits, all.gain) = (all.bits.max(asked.bits), all.gain.max(asked.gain));
            if asked.least_input > all.least_input {
                all.least_input = asked.least_input;
            }
            gains.push(asked.gain);
        }
        let has_raw_operand = matches!(call.rule, Rule::Weighted(at)
            if self.is_wide() && self.sizes.of(call.inputs[1 - at]).is_raw);
        self.steps.insert(value.id, Step { call, gains, result, has_raw_operand });
    }

    /// What `call` needs of its first inputs, and the gain that its result then has.
    fn operands(&mut self, call: &Call, need: Need) -> (Vec<Need>, f64) {
        let (x, count) = (call.inputs[0], call.inputs.len());
        let with_gain = |gain: i32, need: Need| Need { gain: gain.min(MOST_GAIN), ..need };
        match call.rule {
            Rule::Linear => (vec![need; count], need.gain.into()),
            Rule::Weighted(at) => {
                let largest = call.inputs[at].magnitudes().largest;
                let growth = if (1.0..=MODEST).contains(&largest) { 0.0 } else { largest.log2() };
                let mut varying = self.at((need.bits + growth).max(need.bits.min(0.0)), need);
                varying.gain *= i32::from(is_float(call.inputs[1 - at]));
                let own = self.factor_gain(call, at, varying.gain, need.gain);
                let mut needs = vec![varying, varying, Need { gain: varying.gain + own, ..need }];
                needs[at].gain = own;
                (needs, (varying.gain + own).into())
            }
            Rule::Product => {
                let needs = [1, 0].map(|other| {
                    let size = self.sizes.of(call.inputs[other]);
                    let shrinking = if size.degree == 0.0 { size.typical.log2() } else { 0.0 };
                    let own =
                        self.at(need.bits + shrinking.clamp(-need.bits.max(0.0) / 2.0, 0.0), need);
                    with_gain(own.gain.max((need.gain + 1) / 2), own)
                });
                (needs.to_vec(), (needs[0].gain + needs[1].gain).into())
            }
            Rule::Quotient => {
                let below = self.relative(self.sizes.of(call.inputs[1]));
                let least_input = need.least_input.or(below.least_input);
                let above = Need { bits: need.bits + below.bits, gain: 0, least_input };
                let above = with_gain(need.gain + below.gain, above);
                self.finest = self.finest.max(need.bits - f64::from(need.gain));
                (vec![above, below], (above.gain - below.gain).into())
            }
            Rule::Power(exponent) => {
                let base = if exponent > 0.0 {
                    let base = self.at(need.bits / exponent, need);
                    with_gain(base.gain.max((f64::from(need.gain) / exponent).ceil() as i32), base)
                } else {
                    self.finest = self.finest.max(need.bits);
                    self.relative(self.sizes.of(x))
                };
                let repeats = if call.op == Op::Multiply { 2 } else { 1 };
                (vec![base; repeats], f64::from(base.gain) * exponent)
            }
            Rule::Decision => (vec![self.relative(self.sizes.decided(call)); count], 0.0),
            Rule::Logarithm | Rule::LayerNorm => {
                self.finest = self.finest.max(need.bits);
                // A logarithm tells apart the values near its guard, down to the smallest.
                self.has_tiny_values |= call.op == Op::Log && is_guarded(x);
                let size = match call.op {
                    Op::LayerNorm { epsilon, .. } => self.sizes.deviation(x, epsilon),
                    _ => self.sizes.of(x),
                };
                (vec![self.relative(size)], 0.0)
            }
            Rule::Other => {
                if call.floats().next().is_some() {
                    self.finest = self.finest.max(need.bits);
                }
                (vec![with_gain(0, need); count], 0.0)
            }
        }
    }

    /// The gain for the constant factor at `at`, when the other has `given` and the product needs `wanted`.
    fn factor_gain(&self, call: &Call, at: usize, given: i32, wanted: i32) -> i32 {
        let factor = call.inputs[at];
        if !is_float(factor) {
            return 0;
        }
        if !self.is_wide() {
            return self.narrow_gain(call, at);
        }
        let mut own = if factor.class() == Class::Weight { fitting_gain(factor) } else { 0 };
        // The inputs of a convolution are of one size, so only tiny weights lose by rounding.
        if matches!(call.op, Op::Conv { .. }) && (0..FACTOR_BITS + SPARE_BITS).contains(&own) {
            own = 0;
        }
        if let Some(bias) = call.bias() {
            let room = self.fixed.integer as i32 - exponent_above(bias.magnitudes().largest);
            own = own.min((room - given).max(0));
        }
        own.max(wanted - given)
    }

    /// The rounding of a matrix of weights is most of a transformer's error, so the matrix takes
    /// the bits of the narrow ring that its product leaves free, even for the type's largest values.
    fn narrow_gain(&self, call: &Call, at: usize) -> i32 {
        /// For the sign, the slack of range checks, and a doubled product.
        const RESERVED_BITS: i32 = 5;
        let factor = call.inputs[at];
        let shape = factor.lengths();
        let (Op::Matmul, Class::Weight, Some(&terms)) =
            (&call.op, factor.class(), shape.iter().rev().nth(at))
        else {
            return 0;
        };
        let Fixed { integer, fraction } = self.fixed;
        let sizes = exponent_above(terms as f64) + exponent_above(factor.magnitudes().largest);
        (64 - RESERVED_BITS - (integer + 2 * fraction) as i32 - sizes).clamp(0, SPARE_BITS)
    }
}

/// The gain to store a factor at. A large one is kept as it is, unless it would crowd the ring.
fn fitting_gain(factor: Value) -> i32 {
    let spare = FACTOR_BITS - exponent_above(factor.magnitudes().largest);
    spare.max((spare + FACTOR_BITS).min(0)).clamp(-MOST_GAIN, MOST_GAIN)
}

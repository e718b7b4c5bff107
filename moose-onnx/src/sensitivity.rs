//! How much a model magnifies the rounding of each of its values.
//!
//! Fixed point has an absolute error, where floats have a relative one. The two differ where a large
//! weight multiplies a tiny value, and where tiny values are compared or divided by. So each op tells
//! its operands what its result needs, from the outputs back to the inputs.

use std::collections::{HashMap, HashSet};

use moose_core::{DType, Fixed, Op};

use crate::call::{Call, Calls};
use crate::guard::{LARGEST_GUARD, is_guarded};
use crate::mask::is_round;
use crate::program::{Class, Value};

/// Weights up to this do not count as magnifying errors, or each layer of a deep network would.
const MODEST: f64 = 4.0;
/// The fewest bits that must be left of an output once the model has magnified some rounding.
const FEWEST_BITS: f64 = 12.0;
/// Magnified by this many bits, an input's rounding is still far below a network's tolerance.
const HARMLESS_BITS: f64 = 6.0;
/// A constant under this is taken for a zero that training has rounded.
const ROUNDED_ZERO: f64 = 1e-12;
/// A round factor from here on is a mask's or a change of units, and tells nothing of its operand.
const LEAST_ROUND_FACTOR: f64 = 1e4;

/// What the readers of a value need.
#[derive(Clone, Copy, Default)]
pub struct Need {
    /// An error of 2^-bits in it counts as much as one of 1 in an output.
    pub bits: f64,
    /// If not 0, this power of it decides something however small it is, as the scores before an
    /// argmax do, or a divisor.
    pub power: u32,
    /// Whether it does so with no other secret added to it.
    is_alone: bool,
}

impl Need {
    /// Whether fixed point could spoil the results for a value that is tiny throughout.
    pub fn rules_out_tiny(self) -> bool {
        self.power > 0 || self.bits > HARMLESS_BITS
    }
}

/// The needs of a model's secret floats.
#[derive(Default)]
pub struct Sensitivity {
    needs: HashMap<usize, Need>,
    /// The most `bits` that are needed of a value that fixed point rounds.
    pub finest: f64,
    /// Whether the model shows that it compares or divides by tiny values.
    pub has_tiny_values: bool,
}

fn is_tiny(constant: Value) -> bool {
    (ROUNDED_ZERO..LARGEST_GUARD).contains(&constant.magnitudes().largest)
}

impl Sensitivity {
    pub fn of(calls: &Calls) -> Sensitivity {
        let (mut found, exact) = (Sensitivity::default(), whole_numbers(calls));
        for call in calls.values().rev() {
            let need = found.need(call.result);
            for (position, &input) in call.inputs.iter().enumerate() {
                if !input.is_float() || input.class() != Class::Secret || exact.contains(&input.id)
                {
                    continue;
                }
                let asked = found.of_operand(call, position, need);
                found.finest = found.finest.max(asked.bits);
                let all = found.needs.entry(input.id).or_insert(asked);
                (all.bits, all.power) = (all.bits.max(asked.bits), all.power.max(asked.power));
                all.is_alone |= asked.is_alone;
            }
        }
        found
    }

    /// Whether `fixed` leaves enough bits. A coarse type is a choice of speed, and the estimate,
    /// which is of the worst case, would refuse most networks there.
    pub fn allows(&self, fixed: Fixed) -> bool {
        self.finest + FEWEST_BITS <= fixed.fraction.into()
            || fixed.fraction < Fixed::DEFAULT.fraction
    }

    pub fn need(&self, value: Value) -> Need {
        self.needs.get(&value.id).copied().unwrap_or_default()
    }

    /// What `call` needs of the operand at `position`, if its result must meet `need`.
    fn of_operand(&mut self, call: &Call, position: usize, mut need: Need) -> Need {
        if let Some(term) = call.term() {
            // The model's own floats are no finer than 2^-24 of what they add.
            need.bits = need.bits.min(2.0 - term.magnitudes().least.log2());
            // A term shows the size of the sum, where it is not tiny itself.
            if term.magnitudes().least >= LARGEST_GUARD {
                need.power = 0;
            }
            need.is_alone &= term.magnitudes().largest < LARGEST_GUARD;
            // A lone tiny one is a guard, which the planner keeps.
            self.has_tiny_values |= need.is_alone && is_tiny(term) && term.number().is_none();
        }
        if let Some(factor) = call.factor().map(|at| call.inputs[at]) {
            let largest = factor.magnitudes().largest;
            if factor.number().is_some() && largest >= LEAST_ROUND_FACTOR && is_round(largest) {
                return Need { power: need.power.max(1), ..need };
            }
            let growth = if (1.0..=MODEST).contains(&largest) { 0.0 } else { largest.log2() };
            return Need { bits: (need.bits + growth).max(need.bits.min(0.0)), ..need };
        }
        let deciding = Need { power: 1, is_alone: true, ..need };
        match call.op {
            Op::Add | Op::Subtract if call.term().is_none() => Need { is_alone: false, ..need },
            Op::Square | Op::Multiply | Op::Matmul => Need { power: need.power.min(1) * 2, ..need },
            Op::Divide if position == 0 => need,
            Op::Log => {
                // A logarithm tells apart the values near its guard, down to the smallest.
                self.has_tiny_values |= is_guarded(call.inputs[0]);
                deciding
            }
            Op::Divide | Op::Reciprocal | Op::Rsqrt | Op::LayerNorm { .. } => deciding,
            Op::Argmax { .. } | Op::Argmin { .. } | Op::Sign | Op::TopK { indices: true, .. } => {
                deciding
            }
            _ if call.result.dtype() == DType::Bool => match call.inputs.get(position ^ 1) {
                Some(&limit) if limit.tensor().is_some() && is_tiny(limit) => {
                    self.has_tiny_values = true;
                    // The planner allows for a constant that it sees.
                    let bits = -limit.magnitudes().largest.log2();
                    Need {
                        bits: if limit.class() == Class::Weight { bits } else { 0.0 },
                        ..deciding
                    }
                }
                Some(&limit) if limit.tensor().is_some() => {
                    let shows_size = limit.magnitudes().largest >= LARGEST_GUARD;
                    if shows_size { Need::default() } else { deciding }
                }
                _ => deciding,
            },
            // These make tiny results of tiny operands.
            Op::Sqrt | Op::Pow | Op::Tanh | Op::Erf | Op::Gelu { .. } | Op::Silu => need,
            _ if call.is_homogeneous() => need,
            _ => Need { bits: need.bits, ..Need::default() },
        }
    }
}

/// The floats that hold integers or booleans, which no type rounds.
fn whole_numbers(calls: &Calls) -> HashSet<usize> {
    let mut found = HashSet::new();
    for (&id, call) in calls {
        let is_whole = |x: &Value| {
            !x.is_float() || found.contains(&x.id) || x.number().is_some_and(|x| x.fract() == 0.0)
        };
        let averages =
            matches!(call.op, Op::Mean { .. } | Op::AvgPool { .. } | Op::LeakyRelu { .. });
        // A carry's inputs show only its first value.
        let is_known = call.is_homogeneous() && call.op != Op::Carry;
        if is_known && !averages && call.inputs.iter().all(is_whole) {
            found.insert(id);
        }
    }
    found
}

/// The values made of an owner's features that no layer has mixed or normalised yet, so that their
/// columns may differ by any factor.
pub fn raw_features(calls: &Calls) -> HashSet<usize> {
    let mut raw = HashSet::new();
    for (&id, call) in calls {
        raw.extend(call.secret_floats().map(|x| x.id).filter(|id| !calls.contains_key(id)));
        let is_raw = match (call.factor(), &call.op) {
            (Some(at), _) if call.inputs[at].number().is_none() => false,
            (_, Op::Cast { .. }) if !call.inputs[0].is_float() => true,
            (_, op) => {
                let is_arithmetic = op.definition().family == "Arithmetic";
                (is_arithmetic || *op == Op::Matmul || call.is_homogeneous())
                    && call.secret_floats().any(|x| raw.contains(&x.id))
            }
        };
        raw.extend(is_raw.then_some(id));
    }
    raw
}

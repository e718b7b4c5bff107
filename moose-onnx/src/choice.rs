//! The type to run a model at: fixed point where the model shows the size of its values, and
//! otherwise floats.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use moose_core::{Fixed, Op, Result};

use crate::Translation;
use crate::call::{Call, Calls, calls};
use crate::program::{Class, Program, Value};
use crate::roots::Roots;
use crate::sensitivity::{Sensitivity, raw_features};

/// A layer whose weights are all below this would keep under 8 bits of them in the narrow ring.
const TINY: f64 = 1.0 / 256.0;
/// Weights above this make up for inputs that are far from 1.
const LARGE: f64 = 1024.0;
/// The range for a layer's largest weight that needs no care.
pub const USUAL_WEIGHTS: RangeInclusive<f64> = TINY..=LARGE;
/// As `LARGE`, for the layer that reads the inputs, whose rounding nothing before it hides.
const LARGE_ON_INPUTS: f64 = 16.0;

/// A feature with a weight of this size is trained on values of 2^20 or so, which leaves the wide
/// type room for outliers a thousand times larger.
const LEAST_OF_A_FEATURE: f64 = 1.0 / (1 << 20) as f64;
/// The bits that must be left of a result in the wide type, once the model has magnified some rounding.
const KEPT_BITS: f64 = 18.0;

/// Attention over more positions than this has weights of under 6 bits in the narrow ring.
const MOST_POSITIONS: usize = 1024;
/// Whisper's 1,500 positions err by 0.09 at 16 fraction bits and by 0.001 at these, for a third more bytes.
const FOR_LONG_ATTENTION: Fixed = Fixed { integer: 12, fraction: 22 };

impl Translation {
    /// The type that networks run at, in the 64-bit ring.
    pub const NARROW: Fixed = Fixed { integer: 12, fraction: 16 };

    /// Whether it has convolutions, or normalised or recurrent layers.
    pub fn is_network(&self) -> bool {
        let mut ops = self.live().filter_map(Value::exact_origin);
        self.program.is_network.get()
            || ops.any(|(op, _)| matches!(op, Op::Conv { .. } | Op::LayerNorm { .. }))
    }

    /// Whether some product reads the weights of a softmax of very many positions.
    fn has_long_attention(&self) -> bool {
        let is_long = |weights: &Value| match weights.origin() {
            Some((Op::Softmax { axis }, _)) => {
                weights.axis(axis).is_ok_and(|axis| weights.lengths()[axis] > MOST_POSITIONS)
            }
            _ => false,
        };
        let mut ops = self.live().filter_map(Value::exact_origin);
        ops.any(|(op, inputs)| matches!(op, Op::Matmul | Op::Where) && inputs.iter().any(is_long))
    }

    /// The type to run at, judging by the model alone, and the reason. `None` stands for floats.
    pub fn suggested_type(&self) -> (Option<Fixed>, &'static str) {
        if self.insists_on_floats {
            return (None, "you chose them");
        }
        let is_network = self.is_network();
        if is_network && self.program.quantised.borrow().rounds_in_secret {
            let is_fine =
                |wide: Survey| wide.sensitivity.allows(Fixed::DEFAULT) && wide.has_usual_weights();
            let suits = !self.program.needs_fine_weights.get()
                && self.survey(Fixed::DEFAULT).is_ok_and(is_fine);
            return (
                suits.then_some(Fixed::DEFAULT),
                "a coarser type would round more activations to other steps",
            );
        }
        let fixed = match is_network {
            true if self.has_long_attention() => FOR_LONG_ATTENTION,
            true => Translation::NARROW,
            false => Fixed::DEFAULT,
        };
        // Whatever fails here fails again, with its reason, when the graph is made.
        match self.why_it_suits(fixed, is_network) {
            Ok(Some(reason)) => (Some(fixed), reason),
            _ if is_network => (None, "some of its weights or values are tiny or large"),
            _ => (None, "its values may be in any units"),
        }
    }

    /// The type to run at inside a graph of floats, which is never narrow: nothing tells its user
    /// of the choice. An input that is secret already must be right at any size.
    pub(crate) fn type_among_floats(&self) -> Option<Fixed> {
        self.suggested_type().0?;
        let survey = self.survey(Fixed::DEFAULT).ok()?;
        let is_safe = |x: Value| x.host().is_some() || !survey.sensitivity.need(x).rules_out_tiny();
        let suits = survey.sensitivity.allows(Fixed::DEFAULT) && survey.given_floats().all(is_safe);
        suits.then_some(Fixed::DEFAULT)
    }

    fn survey(&self, fixed: Fixed) -> Result<Survey<'_>> {
        let roots = self.roots(Some(fixed))?;
        let calls = calls(&self.program, &roots)?;
        let (sensitivity, raw) = (Sensitivity::of(&calls), raw_features(&calls));
        Ok(Survey { program: &self.program, roots, calls, sensitivity, raw })
    }

    /// How the model shows that `fixed` is right for it, if it does.
    fn why_it_suits(&self, fixed: Fixed, is_network: bool) -> Result<Option<&'static str>> {
        let survey = self.survey(fixed)?;
        Ok(if self.program.needs_fine_weights.get() || survey.sensitivity.has_tiny_values {
            None
        } else if is_network {
            survey.has_usual_weights().then_some("a network's values are normalised")
        } else if !survey.keeps_enough_bits() {
            None
        } else if survey.has_only_scores_of_trees() {
            Some("its leaves show the size of its scores")
        } else {
            let reason =
                "its weights show that the rounding of a feature cannot change its chances";
            survey.is_classifier_of_usual_features().then_some(reason)
        })
    }
}

/// What is known of a model's secret ops.
struct Survey<'p> {
    program: &'p Program,
    roots: Roots,
    calls: Calls<'p>,
    sensitivity: Sensitivity,
    raw: HashSet<usize>,
}

impl<'p> Survey<'p> {
    /// The floats that come from outside the model's own ops.
    fn given_floats(&self) -> impl Iterator<Item = Value<'p>> {
        let all = self.calls.values().flat_map(Call::secret_floats);
        all.filter(|x| !self.calls.contains_key(&x.id))
    }

    fn has_usual_weights(&self) -> bool {
        self.calls.values().all(|call| {
            let Some(at) = call.factor() else { return true };
            let (factor, largest) = (call.inputs[at], call.inputs[at].magnitudes().largest);
            // The steps of a quantised model are judged by their ranges, and are stored with all their bits.
            let is_learnt =
                factor.class() == Class::Weight && factor.is_float() && !factor.is_step();
            let reads_inputs = self.raw.contains(&call.inputs[1 - at].id);
            let most = if reads_inputs { LARGE_ON_INPUTS } else { LARGE };
            !is_learnt || largest == 0.0 || (TINY..=most).contains(&largest)
        })
    }

    fn keeps_enough_bits(&self) -> bool {
        self.sensitivity.finest + KEPT_BITS <= Fixed::DEFAULT.fraction.into()
    }

    /// Whether it has trees whose scores are all of a usual size, and shares no float of an input.
    fn has_only_scores_of_trees(&self) -> bool {
        let sums = self.program.sums_of_leaves.borrow();
        let are_usual = self.calls.keys().filter_map(|id| sums.get(id)).all(|&is_usual| is_usual);
        !sums.is_empty()
            && are_usual
            && self.has_usual_weights()
            && self.given_floats().count() == 0
    }

    /// Whether it is layers of weights that end in chances or labels, and the weights of each feature
    /// show that it is not huge. A chance depends on the absolute error of its score, and that follows
    /// from the weights alone, so a feature that is tiny beside its weight's inverse changes nothing.
    fn is_classifier_of_usual_features(&self) -> bool {
        let mut chances = HashSet::new();
        for (&id, call) in &self.calls {
            let reads_features = call.secret_floats().any(|x| self.raw.contains(&x.id));
            let is_chance = matches!(call.op, Op::Sigmoid | Op::Softmax { .. });
            let suits = match (call.factor(), call.term()) {
                (Some(at), _) if reads_features => has_usual_features(call, at),
                (Some(at), _) => call.inputs[at].magnitudes().largest >= LEAST_OF_A_FEATURE,
                (_, Some(term)) => term.magnitudes().largest * LEAST_OF_A_FEATURE <= 1.0,
                _ if call.is_homogeneous() || call.secret_floats().count() == 0 => true,
                _ => {
                    let is_curve = matches!(call.op, Op::Tanh | Op::Gelu { .. } | Op::Silu);
                    !reads_features && (is_chance || is_curve || !call.result.is_float())
                }
            };
            if !suits {
                return false;
            }
            let mut floats = call.secret_floats().peekable();
            let moves_chances = call.is_homogeneous()
                && floats.peek().is_some()
                && floats.all(|x| chances.contains(&x.id));
            chances.extend((is_chance || moves_chances).then_some(id));
        }
        let mut outputs = self.roots.outputs.iter().map(|exit| self.program.value(exit.value));
        self.given_floats().count() > 0
            && self.given_floats().all(|x| self.sensitivity.need(x).power == 0)
            && outputs.all(|output| !output.is_float() || chances.contains(&output.id))
    }
}

/// Whether each feature has some weight that is not tiny, in the factor at `at` of `call`. A feature
/// whose weights are tiny or zero may be too large for the type.
fn has_usual_features(call: &Call, at: usize) -> bool {
    let factor = call.inputs[at];
    let of_each_feature = match (&call.op, at, factor.rank()) {
        (Op::Multiply, ..) | (Op::Matmul, _, 1) => Ok(factor),
        (Op::Matmul, 1, 2) => factor
            .then(Op::Abs)
            .and_then(|sizes| sizes.then(Op::Max { axis: Some(vec![1]), keepdims: false })),
        _ => return false,
    };
    of_each_feature.is_ok_and(|sizes| sizes.magnitudes().least >= LEAST_OF_A_FEATURE)
}

//! The type to run a model at.

use std::ops::RangeInclusive;

use moose_core::{Fixed, Op, Result};

use crate::Translation;
use crate::program::Class;
use crate::scale::{Rule, Scales, is_float};

/// A layer whose weights are all below this would keep under 8 bits of them in the narrow ring.
const TINY: f64 = 1.0 / 256.0;
/// Weights above this make up for inputs that are far from 1.
const LARGE: f64 = 1024.0;
/// The range for a layer's largest weight that needs no care.
pub const USUAL_WEIGHTS: RangeInclusive<f64> = TINY..=LARGE;
/// As `LARGE`, for the layer that reads the inputs, whose rounding nothing before it hides.
const LARGE_ON_INPUTS: f64 = 16.0;
/// The bits to keep of a function's tiny result, and the fewest that are not refused.
const KEPT_BITS: f64 = 18.0;
const FEWEST_BITS: f64 = 12.0;
/// Functions that use tables allow no more.
const MOST_FRACTION: u32 = 48;

impl Scales<'_> {
    /// The wide type that keeps the results of functions that cannot be scaled.
    fn wide_type(&self) -> Fixed {
        let fraction =
            ((self.finest + KEPT_BITS) as u32).clamp(Fixed::DEFAULT.fraction, MOST_FRACTION);
        Fixed { integer: Fixed::MOST_BITS - fraction, fraction }
    }

    /// Refuses a type that would lose such results. One coarser than the default is a choice.
    pub fn check(&self, fixed: Fixed) -> Result<()> {
        let keeps = |fixed: Fixed| self.finest + FEWEST_BITS <= fixed.fraction.into();
        if keeps(fixed) || fixed.fraction < Fixed::DEFAULT.fraction {
            return Ok(());
        }
        let advice = match self.wide_type() {
            better if keeps(better) => format!("use {better}"),
            _ => "scale its features before training it".into(),
        };
        bail!(
            "the model depends on changes of {:.0e} in the result of a function such as tanh, which \
             {fixed} would lose; {advice}",
            (-self.finest).exp2()
        )
    }

    fn has_extreme_weights(&self) -> bool {
        self.steps.values().any(|step| {
            let Rule::Weighted(at) = step.call.rule else { return false };
            let (factor, largest) =
                (step.call.inputs[at], step.call.inputs[at].magnitudes().largest);
            let is_learnt = factor.class() == Class::Weight && is_float(factor);
            let most = if step.has_raw_operand { LARGE_ON_INPUTS } else { LARGE };
            is_learnt && largest != 0.0 && !(TINY..=most).contains(&largest)
        })
    }
}

impl Translation {
    /// The type that networks run at, in the 64-bit ring.
    pub const NARROW: Fixed = Fixed { integer: 12, fraction: 16 };

    /// Whether it has convolutions or normalised layers.
    pub fn is_network(&self) -> bool {
        let mut ops =
            self.live().into_iter().filter_map(|id| self.program.value(id).exact_origin());
        ops.any(|(op, _)| matches!(op, Op::Conv { .. } | Op::LayerNorm { .. }))
    }

    /// The type to run at, judging by the model alone, and the reason.
    pub fn suggested_type(&self) -> (Fixed, &'static str) {
        let unscaled = (Fixed::DEFAULT, "the features may be unscaled");
        // Whatever fails here fails again, with its reason, when the graph is made.
        let scales = |masks_of| Scales::new(self, self.roots(masks_of)?, Fixed::DEFAULT);
        let is_ordinary = |scales: Scales| !scales.has_extreme_weights() && !scales.has_tiny_values;
        let may_be_narrow = self.is_network() && !self.program.needs_wide_ring.get();
        if may_be_narrow && scales(Translation::NARROW).is_ok_and(is_ordinary) {
            return (Translation::NARROW, "a network's values are normalised");
        }
        let Ok(scales) = scales(Fixed::DEFAULT) else { return unscaled };
        match (self.is_network(), scales.wide_type()) {
            (true, wide) => (wide, "some of its weights or values are tiny or large"),
            (false, Fixed::DEFAULT) => unscaled,
            (false, wide) => (wide, "its weights show that some values are tiny"),
        }
    }
}

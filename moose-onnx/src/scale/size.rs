//! How large each secret is, judging by the constants that it is added to or compared with.

use std::collections::HashMap;

use moose_core::{DType, Op, Tensor, host};

use super::rule::{Call, Rule};
use crate::guard::LARGEST_GUARD;
use crate::program::Value;

/// The size that inputs are taken to have when nothing shows it.
const USUAL: f64 = 0.125;
/// A constant that would put the inputs this many bits below that is taken for a rounded zero.
const NOISE_BITS: f64 = 37.0;
/// The same for a mean that is subtracted, since that of centred data is one.
const MEAN_NOISE_BITS: f64 = 17.0;
/// The median is that of about this many elements.
const SAMPLED: usize = 4096;

/// The absolute values in a tensor.
#[derive(Clone, Copy, Debug)]
pub struct Magnitudes {
    pub least: f64,
    /// The next above `least`, which may equal it. Of a lone element, that one.
    pub second: f64,
    /// Of those that are finite and not zero, or else 0.
    pub median: f64,
    /// NaN if it holds one.
    pub largest: f64,
}

impl Magnitudes {
    pub fn of(tensor: &Tensor) -> Magnitudes {
        let values = host::to::<f64>(tensor);
        let all = || values.iter().map(|x| x.abs());
        let mut some: Vec<f64> =
            all().filter(|x| x.is_normal()).step_by((values.len() / SAMPLED) | 1).collect();
        some.sort_by(f64::total_cmp);
        let lower = |(least, second): (f64, f64), x: f64| (least.min(x), second.min(least.max(x)));
        let (least, second) = all().fold((f64::INFINITY, f64::INFINITY), lower);
        Magnitudes {
            least,
            second: if second.is_finite() { second } else { least },
            median: some.get(some.len() / 2).copied().unwrap_or(0.0),
            largest: all().max_by(f64::total_cmp).unwrap_or(0.0),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Size {
    pub typical: f64,
    /// It goes as this power of the size of the inputs. At 0 the model itself shows the size, and
    /// otherwise `typical` is a guess.
    pub degree: f64,
    /// Whether no weights have multiplied it yet, so that its columns may differ by any factor.
    pub is_raw: bool,
}

impl Size {
    const ZERO: Size = Size::shown(0.0);

    const fn shown(typical: f64) -> Size {
        Size { typical, degree: 0.0, is_raw: false }
    }

    /// The size of something that an owner shares, given that of a `sample` if there is one.
    pub fn of_input(sample: f64) -> Size {
        match sample > 0.0 {
            true => Size { typical: sample, degree: 0.0, is_raw: true },
            false => Size { typical: USUAL, degree: 1.0, is_raw: true },
        }
    }

    /// The size of inputs at which this would be `size`.
    pub fn inputs_for(self, size: f64) -> f64 {
        USUAL * (size / self.typical).powf(self.degree.recip())
    }

    /// The size of a sum, in which what is shown overrules what is guessed.
    fn plus(self, other: Size) -> Size {
        let rank = |size: Size| (size.typical > 0.0, size.degree == 0.0, size.typical);
        let larger = if rank(other) > rank(self) { other } else { self };
        Size { is_raw: self.is_raw || other.is_raw, ..larger }
    }

    fn times(self, other: Size) -> Size {
        let typical = (self.typical * other.typical).min(f64::MAX);
        Size { typical, degree: self.degree + other.degree, is_raw: self.is_raw || other.is_raw }
    }

    fn power(self, exponent: f64) -> Size {
        let typical = self.typical.powf(exponent).min(f64::MAX);
        Size { typical, degree: self.degree * exponent, ..self }
    }

    /// With no claim to shrink as the inputs grow.
    fn settled(self) -> Size {
        Size { degree: self.degree.max(0.0), ..self }
    }
}

/// The size of each secret.
#[derive(Default)]
pub struct Sizes(pub HashMap<usize, Size>);

impl Sizes {
    pub fn of(&self, value: Value) -> Size {
        match self.0.get(&value.id) {
            _ if value.tensor().is_some() => Size::shown(value.magnitudes().median),
            // The sums of trees are integers, which a tiny unit then multiplies.
            _ if value.dtype().is_integer() => Size::shown(2f64.powi(40)),
            Some(&size) if value.dtype() != DType::Bool => size,
            _ => Size::shown(1.0),
        }
    }

    /// The size of the terms that `call` adds, joins or compares.
    fn terms(&self, call: &Call, measure: fn(Magnitudes) -> f64) -> Size {
        let (constants, secrets): (Vec<_>, Vec<_>) =
            call.floats().partition(|term| term.tensor().is_some());
        let rest = secrets.iter().fold(Size::ZERO, |sum, &term| sum.plus(self.of(term)));
        constants.into_iter().fold(rest, |sum, constant| {
            let (size, shape) = (Size::shown(measure(constant.magnitudes())), constant.lengths());
            let len: usize = shape.iter().product();
            let is_learnt = call.bias().is_some() || call.rule == Rule::Decision;
            let is_mean = !is_learnt && rest.degree == 1.0 && shape.last() == Some(&len);
            let bits = if is_mean { MEAN_NOISE_BITS } else { NOISE_BITS };
            let is_noise = size.typical < rest.typical * (-bits * rest.degree).exp2();
            let is_guard =
                len == 1 && !is_learnt && (call.op == Op::Where || size.typical < LARGEST_GUARD);
            if is_noise || is_guard { sum } else { sum.plus(size) }
        })
    }

    /// The size of the least values that the decision `call` may have to tell apart. Among scores,
    /// those are the two with the least intercepts, however large the others are.
    pub fn decided(&self, call: &Call) -> Size {
        let ranks = matches!(call.op, Op::Argmax { .. } | Op::Argmin { .. });
        match Call::of(call.inputs[0].uncast()) {
            Ok(Some(sum)) if ranks && sum.op == Op::Add && sum.rule == Rule::Linear => {
                self.terms(&sum, |all| all.second)
            }
            _ => self.terms(call, |all| all.median),
        }
    }

    /// The size of what a layer norm divides by.
    pub fn deviation(&self, x: Value, epsilon: f64) -> Size {
        let (size, floor) = (self.of(x), Size::shown(epsilon.sqrt()));
        if size.degree == 0.0 || floor.typical >= LARGEST_GUARD { size.plus(floor) } else { size }
    }

    /// The size of the float that `call` makes.
    pub fn result(&self, call: &Call) -> Size {
        let operand = |at: usize| self.of(call.inputs[at]);
        match call.rule {
            Rule::Linear => self.terms(call, |all| all.median),
            Rule::Weighted(at) => {
                let factor = Size::shown(call.inputs[at].magnitudes().largest);
                let (product, bias) = (operand(1 - at).times(factor), call.bias());
                let is_raw = product.is_raw && call.inputs[at].number().is_some();
                Size { is_raw, ..product.plus(bias.map_or(Size::ZERO, |bias| self.of(bias))) }
            }
            Rule::Product => operand(0).times(operand(1)),
            Rule::Quotient => operand(0).times(operand(1).power(-1.0)).settled(),
            Rule::Power(exponent) => operand(0).power(exponent).settled(),
            _ => match call.op {
                Op::Cast { .. } => Size { is_raw: true, ..operand(0) },
                Op::Tanh | Op::Erf | Op::Gelu { .. } | Op::Silu => {
                    Size { typical: operand(0).typical.min(1.0), ..operand(0) }
                }
                _ => Size::shown(1.0),
            },
        }
    }
}

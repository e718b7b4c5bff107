//! Encoders and binarizers. They test features as trees do, so they are exact after a scaler, and the
//! columns, the categories and the threshold are all secret.

use moose_core::{Op, Result};

use super::columns::Trace;
use super::evaluate::compare;
use super::features::Features;
use super::{Branch, Mode};
use crate::compose::concat;
use crate::program::Value;

/// Every test chooses among all the columns, so past this many only a pick is worth the cost.
const MOST_UNPICKED: usize = 4096;

/// Whether each element of `x` is above `threshold`, if `x` follows from an owner's columns.
pub fn columns_above(x: Value, threshold: f64) -> Result<Option<Value>> {
    passes(x, Mode::Above, &[threshold])
}

/// The same for whether each is each of `categories`, along a new last axis.
pub fn columns_among<'p>(x: Value<'p>, categories: &[i64]) -> Result<Option<Value<'p>>> {
    if categories.iter().any(|category| category.unsigned_abs() >= 1 << f64::MANTISSA_DIGITS) {
        return Ok(None);
    }
    // An owner's own integers are compared exactly as they are.
    if x.at_owner()?.is_some() && Trace::of(x)?.is_none_or(|trace| trace.picks == 0) {
        return Ok(None);
    }
    let values: Vec<f64> = categories.iter().map(|&category| category as f64).collect();
    let Some(hot) = passes(x, Mode::Equal, &values)? else { return Ok(None) };
    let lengths = [hot.lengths()[1] / values.len(), values.len()].map(|len| len as i64);
    hot.reshape_to(concat(&[hot.span(0..1)?, x.program.ints(&lengths)], 0)?).map(Some)
}

/// A column for each feature and each of `values`.
fn passes<'p>(x: Value<'p>, mode: Mode, values: &[f64]) -> Result<Option<Value<'p>>> {
    let applies = |trace: &Trace| {
        let count = trace.columns.len();
        count * values.len() > 0 && (trace.picks > 0 || count <= MOST_UNPICKED)
    };
    let Some(trace) = Trace::of(x)?.filter(applies) else { return Ok(None) };
    let (features, mut tests) = (Features::exact(trace)?, Vec::new());
    for feature in 0..features.columns.len() {
        for &value in values {
            let branch =
                Branch { feature, mode, values: vec![value], passes_missing: false, next: [0, 0] };
            tests.push(features.test(&branch)?);
        }
    }
    let outcomes = |term: usize| {
        compare(&features, &tests.iter().map(|test| test.terms[term].1).collect::<Vec<_>>())
    };
    // A test sums to 0 or 1, so its parity tells which.
    let is_odd = (1..tests[0].terms.len())
        .try_fold(outcomes(0)?, |is_odd, term| is_odd.with(Op::LogicalXor, outcomes(term)?))?;
    let parities = tests.iter().map(|test| (test.constant & 1) as i8).collect();
    is_odd
        .with(Op::NotEqual, x.program.weight(&[tests.len(), 1], parities)?)?
        .transposed()
        .map(Some)
}

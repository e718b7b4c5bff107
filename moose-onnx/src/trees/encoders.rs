//! Encoders and binarizers. They test features as trees do, so they are exact after a scaler, and the
//! columns, the categories and the threshold are all secret.

use moose_core::Result;

use super::columns::Trace;
use super::features::{Features, Test};
use super::{Branch, Mode};
use crate::program::Value;

/// Every test chooses among all the columns, so past this many only a pick is worth the cost.
const MOST_UNPICKED: usize = 4096;

/// Whether each element of `x` is above `threshold`, if `x` follows from an owner's columns.
pub fn columns_above(x: Value, threshold: f64) -> Result<Option<Value>> {
    passes(Trace::of(x)?, &[threshold], |features, feature, value| {
        let (mode, values) = (Mode::Above, vec![value]);
        features.test(&Branch { feature, mode, values, passes_missing: false, next: [0, 0] })
    })
}

/// The same for whether each is each of `categories`.
pub fn columns_among<'p>(x: Value<'p>, categories: &[f64]) -> Result<Option<Value<'p>>> {
    // Secret integers are exact in one test for equality.
    let has_floats = |trace: &Trace| !trace.columns.iter().all(|column| column.is_whole);
    passes(Trace::of(x)?.filter(has_floats), categories, Features::test_for)
}

/// A column for each feature and each of `values`.
fn passes<'p>(
    trace: Option<Trace<'p>>,
    values: &[f64],
    test: impl Fn(&Features<'p>, usize, f64) -> Result<Test>,
) -> Result<Option<Value<'p>>> {
    let applies = |trace: &Trace| {
        let count = trace.columns.len();
        count * values.len() > 0 && (trace.picks > 0 || count <= MOST_UNPICKED)
    };
    let Some(trace) = trace.filter(applies) else { return Ok(None) };
    let (features, mut tests) = (Features::exact(trace)?.narrowed()?, Vec::new());
    for feature in 0..features.columns.len() {
        for &value in values {
            tests.push(test(&features, feature, value)?);
        }
    }
    features.outcomes(&tests)?.transposed().map(Some)
}

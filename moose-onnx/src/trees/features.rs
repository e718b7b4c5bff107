//! Turns the tests of trees into comparisons of the form `key < threshold`.
//!
//! The owner of the rows maps floats to integers of the same order, twice: with NaN above all
//! numbers and with NaN below. A comparison reads whichever sends NaN the right way. Scalers and
//! imputers before the trees keep or reverse the order, so they move into the thresholds, and no
//! rounding comes between a feature and its branch. Columns that are picked on the way move into
//! the secret choice of keys.

use moose_core::{DType, Op, Result};

use super::columns::{Column, Trace};
use super::evaluate::table;
use super::{Branch, Mode};
use crate::compose::concat;
use crate::program::Value;

/// Choosing among fewer columns than this costs little beside the comparisons.
const MANY_COLUMNS: usize = 256;
/// This stands for an infinite threshold, which no secret can hold.
const FARTHEST: f64 = 1e300;

/// Whether a key is below a threshold, or the opposite if `negated`.
#[derive(Clone, Copy, Default)]
pub struct Comparison {
    pub key: usize,
    /// An ordinal, or the bits of a float where the features are secret already.
    pub threshold: i64,
    pub negated: bool,
}

/// A branch's test: `constant` plus the signed sum of some comparisons is 1 if it passes, else 0.
pub struct Test {
    pub constant: i32,
    pub terms: Vec<(i32, Comparison)>,
}

/// The keys that comparisons read.
pub struct Features<'p> {
    /// A row for each key, and a column for each row of the input.
    pub keys: Value<'p>,
    /// Half the number of keys.
    pub width: usize,
    pub columns: Vec<Column>,
    /// The floats that the keys are ordinals of, unless the features are secret already.
    float: Option<DType>,
}

impl<'p> Features<'p> {
    pub fn new(x: Value<'p>) -> Result<Features<'p>> {
        let x = if x.dtype().is_float() { x } else { x.cast(DType::Float32)? };
        if let Some(trace) = Trace::of(x)? {
            return Features::exact(trace)?.narrowed();
        }
        x.program.note(
            "The trees test features that are computed in secret, so a feature within rounding \
             of a threshold may take either branch.",
        );
        let (x, picked) = match x.uncast().picked_columns() {
            Some(pick) => pick,
            None => (x, (0..x.length(1)?).collect()),
        };
        let x = x.transposed()?;
        let keys = concat(&[x, x.then(Op::Negative)?], 0)?;
        let columns = picked.into_iter().map(Column::raw).collect();
        Ok(Features { keys, width: x.length(0)?, columns, float: None })
    }

    pub fn exact(trace: Trace<'p>) -> Result<Features<'p>> {
        let Trace { sources, columns, .. } = trace;
        let is_single =
            sources.iter().all(|source| matches!(source.0.dtype(), DType::Float32 | DType::Bool));
        let float = if is_single { DType::Float32 } else { DType::Float64 };
        let (mut high, mut low) = (Vec::new(), Vec::new());
        for (source, _) in &sources {
            let lowest = match is_single {
                true => source.program.scalar(-i32::MAX),
                false => source.program.scalar(-i64::MAX),
            };
            if source.host().is_none() {
                let ordinal = |x: f64| source.program.scalar(x).cast(float)?.then(Op::Ordinal);
                let ordinals = source.transposed()?.choose(ordinal(1.0)?, ordinal(0.0)?)?;
                high.push(ordinals);
                low.push(ordinals);
                continue;
            }
            let raw = source.beside(Op::Cast { dtype: float.into() }, &[])?;
            let raw = raw.beside(Op::PermuteDims { axes: None }, &[])?;
            let ordinals = raw.beside(Op::Ordinal, &[])?;
            high.push(ordinals);
            low.push(raw.beside(Op::NotEqual, &[raw])?.beside(Op::Where, &[lowest, ordinals])?);
        }
        let width = sources.iter().map(|source| source.1).sum();
        let keys = concat(&[high, low].concat(), 0)?;
        Ok(Features { keys, width, columns, float: Some(float) })
    }

    /// With only the keys of its own columns, if those are few among many. Each comparison then
    /// chooses among the few.
    fn narrowed(mut self) -> Result<Features<'p>> {
        let count = self.columns.len();
        if self.width < MANY_COLUMNS || 4 * count > self.width || count == 0 {
            return Ok(self);
        }
        let high = self.columns.iter().map(|column| column.index);
        self.keys =
            self.pick(&high.clone().chain(high.map(|key| key + self.width)).collect::<Vec<_>>())?;
        self.columns.iter_mut().enumerate().for_each(|(index, column)| column.index = index);
        Ok(Features { width: count, ..self })
    }

    /// The rows of `keys`, chosen in secret.
    pub fn pick(&self, keys: &[usize]) -> Result<Value<'p>> {
        let shape = [keys.len(), 2 * self.width];
        ensure!(self.width > 0, "the input has no features");
        let mut selection = table::<i8>(&shape)?;
        for (row, &key) in selection.chunks_mut(shape[1]).zip(keys) {
            row[key] = 1;
        }
        // A product of int64 is never taken for one that could overflow a narrower type.
        let all = if self.float.is_some() { self.keys.cast(DType::Int64)? } else { self.keys };
        all.program.weight(&shape, selection)?.with(Op::Matmul, all)
    }

    /// The thresholds of `comparisons`, as a column of weights.
    pub fn thresholds(&self, comparisons: &[Comparison]) -> Result<Value<'p>> {
        let (all, shape) = (comparisons.iter().map(|each| each.threshold), [comparisons.len(), 1]);
        match self.keys.dtype() {
            dtype if dtype.is_integer() => {
                self.keys.program.weight(&shape, all.collect())?.cast(dtype)
            }
            _ => self
                .keys
                .program
                .weight(&shape, all.map(|bits| f64::from_bits(bits as u64)).collect()),
        }
    }

    pub fn test(&self, branch: &Branch) -> Result<Test> {
        let Branch { feature, mode, passes_missing, .. } = *branch;
        let count = self.columns.len();
        ensure!(feature < count, "a tree tests feature {feature}, but the input has {count}");
        ensure!(!branch.values.iter().any(|value| value.is_nan()), "a threshold is NaN");
        let is_opposite = matches!(mode, Mode::AtLeast | Mode::Above | Mode::Unequal);
        // NaN is unequal to everything, wherever missing values are sent.
        let mut if_missing = (passes_missing || mode == Mode::Unequal) != is_opposite;
        let mut values = branch.values.clone();
        values.sort_by(f64::total_cmp);
        values.dedup();
        let mut terms = Vec::new();
        for value in values {
            let is_inclusive = !matches!(mode, Mode::Below | Mode::AtLeast);
            terms.push((1, self.below(feature, value, is_inclusive, if_missing)));
            if matches!(mode, Mode::Equal | Mode::Unequal | Mode::Member) {
                terms.push((-1, self.below(feature, value, false, false)));
            }
            if_missing = false;
        }
        let mut constant = i32::from(is_opposite);
        for (sign, comparison) in &mut terms {
            *sign *= if is_opposite { -1 } else { 1 };
            if std::mem::take(&mut comparison.negated) {
                (constant, *sign) = (constant + *sign, -*sign);
            }
        }
        Ok(Test { constant, terms })
    }

    /// Whether `feature` is below `value`, or equal if `is_inclusive`.
    fn below(
        &self,
        feature: usize,
        value: f64,
        is_inclusive: bool,
        if_missing: bool,
    ) -> Comparison {
        let (column, key) = (&self.columns[feature], self.columns[feature].index);
        if self.float.is_none() {
            let (key, sign) = if is_inclusive { (self.width + key, -1.0) } else { (key, 1.0) };
            let threshold = (sign * value.clamp(-FARTHEST, FARTHEST)).to_bits() as i64;
            return Comparison { key, threshold, negated: is_inclusive };
        }
        let is_single = self.float == Some(DType::Float32);
        let infinity =
            if is_single { f32::INFINITY.to_bits().into() } else { f64::INFINITY.to_bits() as i64 };
        let holds = |x: f64| x < value || (is_inclusive && x == value);
        let holds_at = |ordinal: i64| {
            let bits = ordinal.unsigned_abs();
            let magnitude =
                if is_single { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) };
            let x = column.at(magnitude.copysign(ordinal as f64));
            // A scale of zero makes NaN of infinity, and one value of all else.
            holds(if x.is_nan() { column.at(0.0) } else { x })
        };
        // The first key whose answer is not that of the lowest.
        let (first, mut same, mut other) = (holds_at(-infinity), -infinity, infinity + 1);
        while same + 1 < other {
            let middle = same.midpoint(other);
            *(if holds_at(middle) == first { &mut same } else { &mut other }) = middle;
        }
        let filled = column.at(f64::NAN);
        let if_missing = if filled.is_nan() { if_missing } else { holds(filled) };
        let key = key + if if_missing == first { self.width } else { 0 };
        Comparison { key, threshold: other, negated: !first }
    }
}

//! Turns the tests of trees into comparisons of the form `key < threshold`.
//!
//! The owner of the rows maps floats to integers of the same order, twice: with NaN above all
//! numbers and with NaN below. A comparison reads whichever sends NaN the right way. Scalers and
//! imputers before the trees keep or reverse the order, so they move into the thresholds, and no
//! rounding comes between a feature and its branch. Columns that are picked on the way move into
//! the secret choice of keys.

use moose_core::{DType, Op, Result};

use super::columns::{Column, Trace, is_whole};
use super::evaluate::table;
use super::{Branch, Forest, Mode, coded};
use crate::compose::concat;
use crate::program::Value;

/// Choosing among fewer columns than this costs little beside the comparisons.
const MANY_COLUMNS: usize = 256;
/// This stands for an infinite threshold, which no secret can hold.
const FARTHEST: f64 = 1e300;
/// As parts of a float32, the most that its rounding moves it, and what that of a sum's terms does.
const HALF_A_PLACE: f64 = 0.99 / (1 << 24) as f64;
const ROUNDING_OF_A_SUM: f64 = 1.0 / (1 << 20) as f64;

/// What a comparison reads.
#[derive(Clone, Copy, PartialEq)]
pub enum Key {
    One(usize),
    /// The sum of the keys of the categories in this set.
    Set(usize),
}

impl Default for Key {
    fn default() -> Key {
        Key::One(0)
    }
}

/// Whether a key is below a threshold, or the opposite if `negated`.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Comparison {
    pub key: Key,
    /// An ordinal, or the bits of a float where the features are secret already.
    pub threshold: i64,
    pub negated: bool,
}

/// A branch's test: `constant` plus the signed sum of some comparisons is 1 if it passes, else 0.
pub struct Test {
    pub constant: i32,
    pub terms: Vec<(i32, Comparison)>,
}

impl Test {
    /// The sum of `terms` or its opposite, with no comparison negated.
    fn of(mut terms: Vec<(i32, Comparison)>, is_opposite: bool) -> Test {
        let mut constant = i32::from(is_opposite);
        for (sign, comparison) in &mut terms {
            *sign *= if is_opposite { -1 } else { 1 };
            if std::mem::take(&mut comparison.negated) {
                (constant, *sign) = (constant + *sign, -*sign);
            }
        }
        Test { constant, terms }
    }
}

/// The keys that comparisons read.
pub struct Features<'p> {
    /// A row for each key, and a column for each row of the input.
    pub keys: Value<'p>,
    /// For each of the first keys, which have NaN above all numbers, the one that has it below.
    lows: Vec<usize>,
    /// Positions among the last keys, which are those of categories.
    sets: Vec<Vec<usize>>,
    first_category: usize,
    pub columns: Vec<Column>,
    /// The floats that the keys are ordinals of, unless the features are secret already.
    float: Option<DType>,
}

impl<'p> Features<'p> {
    pub fn new(x: Value<'p>, forest: &Forest) -> Result<Features<'p>> {
        let x = if x.dtype().is_float() { x } else { x.cast(DType::Float32)? };
        if let Some(trace) = Trace::of(x)? {
            return Features::exact(trace)?.narrowed();
        }
        x.program.note(
            "The trees test features that are computed in secret, so a feature within rounding \
             of a threshold may take either branch.",
        );
        let is_single = x.dtype() == DType::Float32;
        let (x, picked) = match x.uncast().picked_columns() {
            Some(pick) => pick,
            None => (x, (0..x.length(1)?).collect()),
        };
        let mut columns: Vec<Column> = picked.into_iter().map(Column::raw).collect();
        if is_single {
            let is_mixed = matches!(x.origin(), Some((Op::Matmul, _)));
            let sizes = forest.usual_thresholds(columns.len());
            for (column, size) in columns.iter_mut().zip(sizes) {
                column.slack = Some(if is_mixed { size * ROUNDING_OF_A_SUM } else { 0.0 });
            }
        }
        let x = x.transposed()?;
        let keys = concat(&[x, x.then(Op::Negative)?], 0)?;
        let lows = (x.length(0)?..2 * x.length(0)?).collect();
        Ok(Features { keys, lows, columns, float: None, sets: vec![], first_category: 0 })
    }

    pub fn exact(trace: Trace<'p>) -> Result<Features<'p>> {
        let Trace { sources, columns, .. } = trace;
        let is_single = |x: Value| is_whole(x) || matches!(x.dtype(), DType::Float32 | DType::Bool);
        let is_single = sources.iter().all(|source| is_single(source.0));
        let (float, bound) = match is_single {
            true => (DType::Float32, 2f64.powi(31)),
            false => (DType::Float64, 2f64.powi(63)),
        };
        let width = sources.iter().map(|source| source.1).sum();
        let (mut high, mut low, mut lows, mut count) = (Vec::new(), Vec::new(), Vec::new(), width);
        for &(source, len) in &sources {
            let lowest = match is_single {
                true => source.program.scalar(-i32::MAX),
                false => source.program.scalar(-i64::MAX),
            };
            let keys = |is_nan_low: bool| {
                let key = |x: Value<'p>| {
                    let raw = x.beside(Op::Cast { dtype: float.into() }, &[])?;
                    let ordinals = raw.beside(Op::Ordinal, &[])?;
                    if !is_nan_low {
                        return Ok(ordinals);
                    }
                    raw.beside(Op::NotEqual, &[raw])?.beside(Op::Where, &[lowest, ordinals])
                };
                match source.host() {
                    Some(_) => key(source.beside(Op::PermuteDims { axes: None }, &[])?),
                    None => coded::keys(source, &key, bound)?.unwrap_or(source).transposed(),
                }
            };
            let [above, below] = [keys(false)?, keys(true)?];
            high.push(above);
            // Integers are never NaN, so one key serves.
            let start = if above == below { lows.len() } else { count };
            lows.extend(start..start + len);
            if above != below {
                low.push(below);
                count += len;
            }
        }
        let keys = concat(&[high, low].concat(), 0)?;
        Ok(Features { keys, lows, columns, float: Some(float), sets: vec![], first_category: 0 })
    }

    /// With only the keys of its own columns, if those are few among many. Each comparison then
    /// chooses among the few.
    pub fn narrowed(mut self) -> Result<Features<'p>> {
        let (count, width) = (self.columns.len(), self.lows.len());
        if width < MANY_COLUMNS || 4 * count > width || count == 0 {
            return Ok(self);
        }
        let high = self.columns.iter().map(|column| column.index);
        let keys = high.clone().chain(high.map(|key| self.lows[key]));
        self.keys = self.pick(&keys.map(Key::One).collect::<Vec<_>>())?;
        self.columns.iter_mut().enumerate().for_each(|(index, column)| column.index = index);
        Ok(Features { lows: (count..2 * count).collect(), ..self })
    }

    /// A row for each of `keys`, chosen in secret.
    fn pick(&self, keys: &[Key]) -> Result<Value<'p>> {
        let shape = [keys.len(), self.keys.lengths()[0]];
        ensure!(shape[1] > 0, "the input has no features");
        let mut selection = table::<i8>(&shape)?;
        for (row, &key) in selection.chunks_mut(shape[1]).zip(keys) {
            match key {
                Key::One(key) => row[key] = 1,
                Key::Set(at) => {
                    self.sets[at].iter().for_each(|it| row[self.first_category + it] = 1)
                }
            }
        }
        // A product of int64 is never taken for one that could overflow a narrower type.
        let all = if self.float.is_some() { self.keys.cast(DType::Int64)? } else { self.keys };
        all.program.weight(&shape, selection)?.with(Op::Matmul, all)
    }

    /// The outcomes of `comparisons`, with a column for each row of the input.
    pub fn compare(&self, comparisons: &[Comparison]) -> Result<Value<'p>> {
        let keys: Vec<Key> = comparisons.iter().map(|comparison| comparison.key).collect();
        self.pick(&keys)?.with(Op::Less, self.thresholds(comparisons)?)
    }

    /// The same for `tests` that all have as many terms.
    pub fn outcomes(&self, tests: &[Test]) -> Result<Value<'p>> {
        let of_term = |term: usize| {
            self.compare(&Vec::from_iter(tests.iter().map(|test| test.terms[term].1)))
        };
        // A test sums to 0 or 1, so its parity tells which.
        let is_odd = (1..tests[0].terms.len())
            .try_fold(of_term(0)?, |is_odd, term| is_odd.with(Op::LogicalXor, of_term(term)?))?;
        let parities = tests.iter().map(|test| (test.constant & 1) as i8).collect();
        let parities = self.keys.program.weight(&[tests.len(), 1], parities)?.cast(DType::Bool)?;
        is_odd.with(Op::LogicalXor, parities)
    }

    /// Whether none of a `set` of the categories that are yet to be added holds.
    pub fn none_of(&mut self, set: Vec<usize>) -> Comparison {
        self.sets.push(set);
        let threshold = if self.float.is_some() { 1 } else { 0.5f64.to_bits() as i64 };
        Comparison { key: Key::Set(self.sets.len() - 1), threshold, negated: false }
    }

    /// Adds a key for each of `categories`, which is 1 where that test passes and 0 elsewhere.
    pub fn add_categories(&mut self, categories: &[Test]) -> Result<()> {
        let flags = self.outcomes(categories)?.cast(self.keys.dtype())?;
        self.first_category = self.keys.lengths()[0];
        self.keys = concat(&[self.keys, flags], 0)?;
        Ok(())
    }

    /// The thresholds of `comparisons`, as a column of weights.
    fn thresholds(&self, comparisons: &[Comparison]) -> Result<Value<'p>> {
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

    fn check_feature(&self, feature: usize) -> Result<()> {
        let count = self.columns.len();
        ensure!(feature < count, "a tree tests feature {feature}, but the input has {count}");
        Ok(())
    }

    /// Whether `feature` is `value`, which may be NaN, in two terms.
    pub fn test_for(&self, feature: usize, value: f64) -> Result<Test> {
        self.check_feature(feature)?;
        let (is_nan, value) = (value.is_nan(), value.max(f64::NEG_INFINITY));
        let up_to = self.below(feature, value, !is_nan, is_nan);
        Ok(Test::of(vec![(1, up_to), (-1, self.below(feature, value, false, false))], false))
    }

    pub fn test(&self, branch: &Branch) -> Result<Test> {
        let Branch { feature, mode, passes_missing, .. } = *branch;
        self.check_feature(feature)?;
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
        Ok(Test::of(terms, is_opposite))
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
            let (key, sign) = if is_inclusive { (self.lows[key], -1.0) } else { (key, 1.0) };
            // XGBoost's thresholds are values that it was trained on, which must not miss them narrowly.
            let slack = column.slack.map_or(0.0, |slack| slack.max(value.abs() * HALF_A_PLACE));
            let threshold = sign * value.clamp(-FARTHEST, FARTHEST) - slack.min(FARTHEST / 2.0);
            let threshold = threshold.to_bits() as i64;
            return Comparison { key: Key::One(key), threshold, negated: is_inclusive };
        }
        let is_single = self.float == Some(DType::Float32);
        let infinity = match is_single {
            _ if column.is_whole => i64::MAX - 1,
            true => f32::INFINITY.to_bits().into(),
            false => f64::INFINITY.to_bits() as i64,
        };
        let holds = |x: f64| x < value || (is_inclusive && x == value);
        let holds_at = |ordinal: i64| {
            let bits = ordinal.unsigned_abs();
            let magnitude = match is_single {
                _ if column.is_whole => bits as f64,
                true => f32::from_bits(bits as u32).into(),
                false => f64::from_bits(bits),
            };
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
        let key = Key::One(if if_missing == first { self.lows[key] } else { key });
        Comparison { key, threshold: other, negated: !first }
    }
}

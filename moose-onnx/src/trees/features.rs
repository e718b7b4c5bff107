//! Turns the tests of trees into comparisons of the form `key < threshold`.
//!
//! The owner of the rows maps floats to integers of the same order, twice: with NaN above all
//! numbers and with NaN below. A comparison reads whichever sends NaN the right way. Scalers and
//! imputers before the trees keep or reverse the order, so they move into the thresholds, and no
//! rounding comes between a feature and its branch.

use moose_core::{DType, Op, Result, Tensor, host};

use super::{Branch, Mode};
use crate::compose::concat;
use crate::program::Value;

/// How many ops are followed back from the trees.
const MOST_STEPS: usize = 1024;
const MOST_FEATURES: usize = 1 << 20;
/// No secret reaches this, so a threshold beyond it need not be held.
const FARTHEST: f64 = (1u64 << 60) as f64;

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

/// A step from a raw feature towards the one that is tested.
#[derive(Clone, Copy)]
enum Step {
    Add(f64),
    Multiply(f64),
    Divide(f64),
    Impute(f64),
    RoundToSingle,
}

/// A feature, as a function of one column of a matrix that an owner has.
#[derive(Clone)]
struct Column<'p> {
    source: Value<'p>,
    index: usize,
    steps: Vec<Step>,
}

impl Column<'_> {
    fn at(&self, raw: f64) -> f64 {
        self.steps.iter().fold(raw, |x, step| match *step {
            Step::Add(term) => x + term,
            Step::Multiply(factor) => x * factor,
            Step::Divide(divisor) => x / divisor,
            Step::Impute(fill) if x.is_nan() => fill,
            Step::Impute(_) => x,
            Step::RoundToSingle => (x as f32).into(),
        })
    }
}

/// The columns of `x`, if each follows from one column of an owner by steps that keep order.
fn trace<'p>(x: Value<'p>, budget: &mut usize) -> Result<Option<Vec<Column<'p>>>> {
    if x.rank() != 2 || *budget == 0 || x.entry().ty.shape[1] > MOST_FEATURES {
        return Ok(None);
    }
    *budget -= 1;
    let imputed = x.program.imputed.borrow().get(&x.id).copied();
    if let (None, Some(source)) = (imputed, x.at_owner()?) {
        return Ok(Some(
            (0..x.length(1)?).map(|index| Column { source, index, steps: vec![] }).collect(),
        ));
    }
    let Some((op, inputs)) = x.exact_origin() else { return Ok(None) };
    let (from, operand, step): (Value, Value, fn(f64) -> Step) = match (op, imputed) {
        (_, Some([from, fill])) => (x.program.value(from), x.program.value(fill), Step::Impute),
        (Op::Concat { axis: Some(1 | -1) }, _) => {
            let parts: Result<Option<Vec<_>>> =
                inputs.iter().map(|&part| trace(part, budget)).collect();
            return Ok(parts?.map(|parts| parts.concat()));
        }
        (Op::Take { axis: Some(1 | -1) }, _) => {
            let (Some(all), Some(picked)) = (trace(inputs[0], budget)?, inputs[1].tensor()) else {
                return Ok(None);
            };
            let column = |&at: &i64| {
                all.get(if at < 0 { at + all.len() as i64 } else { at } as usize).cloned()
            };
            return Ok(host::to::<i64>(&picked).iter().map(column).collect());
        }
        (Op::Cast { .. }, _) => (inputs[0], x.like(0.0)?, Step::Add),
        (Op::Add, _) => (inputs[0], inputs[1], Step::Add),
        (Op::Subtract, _) => (inputs[0], inputs[1], |term| Step::Add(-term)),
        (Op::Multiply, _) => (inputs[0], inputs[1], Step::Multiply),
        (Op::Divide, _) => (inputs[0], inputs[1], Step::Divide),
        _ => return Ok(None),
    };
    let is_row = |t: &Tensor| t.shape().last().is_none_or(|&len| len == t.len());
    let operand = operand
        .tensor()
        .filter(|t| is_row(t) && matches!(x.dtype(), DType::Float32 | DType::Float64));
    let (Some(operand), Some(mut columns)) = (operand, trace(from, budget)?) else {
        return Ok(None);
    };
    if ![1, columns.len()].contains(&operand.len()) {
        return Ok(None);
    }
    for (column, &number) in columns.iter_mut().zip(host::to::<f64>(&operand).iter().cycle()) {
        column.steps.push(step(number));
        column.steps.extend((x.dtype() == DType::Float32).then_some(Step::RoundToSingle));
    }
    Ok(Some(columns))
}

/// The keys that comparisons read.
pub struct Features<'p> {
    /// A row for each key, and a column for each row of the input.
    pub keys: Value<'p>,
    /// Half the number of keys.
    pub width: usize,
    /// Each feature with the key of its raw column, unless the features are secret already.
    columns: Option<Vec<(usize, Column<'p>)>>,
}

impl<'p> Features<'p> {
    pub fn new(x: Value<'p>) -> Result<Features<'p>> {
        let x = if x.dtype().is_float() { x } else { x.cast(DType::Float32)? };
        let Some(columns) = trace(x, &mut { MOST_STEPS })? else {
            x.program.note(
                "The trees test features that are computed in secret, so a feature within rounding \
                 of a threshold may take either branch.",
            );
            let x = x.transposed()?;
            let keys = concat(&[x, x.then(Op::Negative)?], 0)?;
            return Ok(Features { keys, width: x.length(0)?, columns: None });
        };
        let is_single = columns.iter().all(|column| column.source.dtype() == DType::Float32);
        let (float, lowest) = match is_single {
            true => (DType::Float32, x.program.scalar(-i32::MAX)),
            false => (DType::Float64, x.program.scalar(-i64::MAX)),
        };
        let (mut starts, mut width) = (Vec::<(Value, usize)>::new(), 0);
        let (mut high, mut low, mut placed) = (Vec::new(), Vec::new(), Vec::new());
        for column in columns {
            let known = starts.iter().find(|start| start.0 == column.source).map(|start| start.1);
            placed.push((known.unwrap_or(width) + column.index, column.clone()));
            if known.is_none() {
                starts.push((column.source, width));
                width += column.source.length(1)?;
                let raw = column.source.beside(Op::Cast { dtype: float.into() }, &[])?;
                let raw = raw.beside(Op::PermuteDims { axes: None }, &[])?;
                let ordinals = raw.beside(Op::Ordinal, &[])?;
                high.push(ordinals);
                low.push(raw.beside(Op::NotEqual, &[raw])?.beside(Op::Where, &[lowest, ordinals])?);
            }
        }
        Ok(Features { keys: concat(&[high, low].concat(), 0)?, width, columns: Some(placed) })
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
        let count = self.columns.as_ref().map_or(self.width, Vec::len);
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
        let Some((key, column)) = self.columns.as_ref().map(|columns| &columns[feature]) else {
            let (key, sign) =
                if is_inclusive { (self.width + feature, -1.0) } else { (feature, 1.0) };
            let threshold = (sign * value.clamp(-FARTHEST, FARTHEST)).to_bits() as i64;
            return Comparison { key, threshold, negated: is_inclusive };
        };
        let is_single = self.keys.dtype() == DType::Int32;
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

//! Quantised models. Integers are no cheaper in secret than other numbers, so the weights' owner turns
//! them back into floats. Activations are clipped and rounded as the model says, but stay floats too.

pub mod dynamic;
pub mod ops;
pub mod packed;

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use moose_core::{DType, Op, Result};

use crate::program::Value;
use crate::stable::only_moves;

/// If the range of an activation ends between these, fixed point resolves it and holds it.
const USUAL_RANGES: RangeInclusive<f64> = 1.0 / 16.0..=2048.0;
/// How many moves are followed back from integers that are dequantised.
const DEEPEST: usize = 16;

/// What a program's values stand for in a quantised model.
#[derive(Default)]
pub struct Quantised {
    /// Whether a secret is rounded to steps, which makes a whole step of some tiny errors.
    pub rounds_in_secret: bool,
    /// The constant factors that are the step of an activation, or its inverse.
    steps: HashSet<usize>,
    /// ONNX's number for the element type of each weight that was stored in fewer bits than it now has.
    pub packed: HashMap<usize, i64>,
    /// For integers that were rounded from floats: their distance from their zero point, and that point.
    rounded: HashMap<usize, (usize, Option<usize>)>,
    /// For each step that is worked out from a tensor, the range that it divides.
    ranges: HashMap<usize, usize>,
    /// For each product of integers, its op and its operands less their zero points.
    products: HashMap<usize, (Op, [usize; 2])>,
}

impl Value<'_> {
    /// Whether it is the constant step of an activation, or its inverse.
    pub fn is_step(self) -> bool {
        self.program.quantised.borrow().steps.contains(&self.id)
    }
}

/// The numbers that integers stand for: `(integer - zero) * step`. Both broadcast against them.
#[derive(Clone, Copy)]
pub struct Grid<'p> {
    pub step: Value<'p>,
    pub zero: Option<Value<'p>>,
}

/// An integer type: the dtype that holds it, and its range.
#[derive(Clone, Copy)]
pub struct Levels {
    pub dtype: DType,
    pub range: [f64; 2],
}

/// The same value, as a weight if it is a constant. Steps, zero points and biases are learnt, though
/// they look like the numbers of formulas and like indices.
fn private(value: Value) -> Result<Value> {
    value.once("as a weight", || Ok(value.concealed()))
}

/// The floats `integers - zero`.
fn centred<'p>(integers: Value<'p>, zero: Option<Value<'p>>) -> Result<Value<'p>> {
    let program = integers.program;
    let float = if integers.dtype().size() > 2 { DType::Float64 } else { DType::Float32 };
    let rounded = program.quantised.borrow().rounded.get(&integers.id).copied();
    match (rounded, zero) {
        (Some((distance, own)), _) if own == zero.map(|zero| zero.id) => {
            Ok(program.value(distance))
        }
        (_, Some(zero)) => private(integers)?.cast(float)? - private(zero)?.cast(float)?,
        _ => private(integers)?.cast(float),
    }
}

/// The integers that are `distance` from `zero`. They are only computed if some op needs them as such.
fn integers<'p>(distance: Value<'p>, zero: Option<Value<'p>>, levels: Levels) -> Result<Value<'p>> {
    let whole = distance.cast(DType::Int64)?;
    let sum = zero.map_or(Ok(whole), |zero| whole + private(zero)?.cast(DType::Int64)?)?;
    let integers = sum.clamp(levels.range[0], levels.range[1])?.cast(levels.dtype)?;
    let parts = (distance.id, zero.map(|zero| zero.id));
    distance.program.quantised.borrow_mut().rounded.insert(integers.id, parts);
    Ok(integers)
}

/// `distance` steps of `step`.
fn stepped<'p>(distance: Value<'p>, step: Value<'p>) -> Result<Value<'p>> {
    let program = distance.program;
    let range = program.quantised.borrow().ranges.get(&step.id).copied();
    // A step has too few bits in fixed point, where its range has enough.
    if let Some(range) = range {
        return ((distance / dynamic::STEPS)? * program.value(range))?.rather_at_owner();
    }
    let step = private(step)?;
    if distance.tensor().is_none() && step.tensor().is_some() {
        program.quantised.borrow_mut().steps.insert(step.id);
    }
    distance * step
}

impl<'p> Grid<'p> {
    /// The floats that `integers` stand for.
    pub fn dequantise(self, integers: Value<'p>) -> Result<Value<'p>> {
        self.dequantise_within(integers, DEEPEST)
    }

    fn dequantise_within(self, integers: Value<'p>, depth: usize) -> Result<Value<'p>> {
        // A table of embeddings is then dequantised once, by its owner.
        if let Some((op, mut inputs)) = integers.exact_origin()
            && (only_moves(&op) || matches!(op, Op::MaxPool { .. }) && self.is_ascending())
            && self.step.rank() == 0
            && self.zero.is_none_or(|zero| zero.rank() == 0)
            && depth > 0
        {
            inputs[0] = self.dequantise_within(inputs[0], depth - 1)?;
            return integers.program.apply(op, &inputs);
        }
        stepped(centred(integers, self.zero)?, self.step)
    }

    /// Whether the step is a constant, and positive throughout.
    fn is_ascending(self) -> bool {
        let are_positive = self.step.against(Op::Greater, 0.0);
        let least = are_positive.ok().filter(|all| all.tensor().is_some()).map(Value::magnitudes);
        least.is_some_and(|sizes| sizes.least > 0.0)
    }

    /// The integers of `levels` that stand for the floats nearest to `x`.
    pub fn quantise(self, x: Value<'p>, levels: Levels) -> Result<Value<'p>> {
        let (program, step) = (x.program, private(self.step)?);
        let x = if x.dtype().size() < 4 || !x.is_float() { x.cast(DType::Float32)? } else { x };
        let end = |level: f64| match self.zero {
            Some(zero) => x.like(level)? - private(zero)?.cast(x.dtype())?,
            None => x.like(level),
        };
        let [low, high] = [end(levels.range[0])?, end(levels.range[1])?];
        let is_known = self.is_ascending() && low.tensor().is_some();
        if x.tensor().is_some() || !is_known {
            let distance = (x / step.cast(x.dtype())?)?.then(Op::Round)?.between(low, high)?;
            return integers(distance, self.zero, levels);
        }
        let step = step.cast(DType::Float64)?;
        let [low, high] = [(low * step)?, (high * step)?];
        let reach = low.then(Op::Abs)?.with(Op::Maximum, high.then(Op::Abs)?)?.magnitudes();
        let is_usual = USUAL_RANGES.contains(&reach.largest);
        (if is_usual { &program.is_network } else { &program.needs_fine_weights }).set(true);
        program.quantised.borrow_mut().rounds_in_secret = true;
        let inverse = step.then(Op::Reciprocal)?;
        program.quantised.borrow_mut().steps.insert(inverse.id);
        // Clipping comes first, since a value far outside the range is more steps than the type holds.
        let distance = (x.between(low, high)? * inverse)?.then(Op::Round)?.cast(x.dtype())?;
        integers(distance, self.zero, levels)
    }
}

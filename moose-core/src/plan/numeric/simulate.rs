//! Runs a numeric program in the clear, on exact integers, and asserts every bound.
//!
//! A bound that is too small would make a real run wrap around its ring and give a wrong number with
//! no error. Here it is caught at the instruction that breaks it, with no parties and no messages.

use std::collections::BTreeMap;
use std::sync::Arc;

use rand::{Rng, RngExt};

use super::{Bound, GUARD_SLACK, Index, Instruction, Operation, Predicate, Secret, Windows};
use crate::plan::{Bilinear, Inputs, Loaded, Planner};
use crate::shape::{Lanes, size};
use crate::{DType, Error, Graph, NodeId, Tensor, Type, host};

/// How to make the choices that a real run leaves to chance.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rounding {
    /// Every quotient is rounded down, and every guard lets through as much as it may.
    Down,
    /// Every quotient is rounded up, and every guard lets through as much as it may.
    Up,
    /// Quotients are rounded without bias, and a guard lets through only what it must.
    Random,
}

/// Why a simulation gave no results. Each error names its op.
#[derive(Clone, Debug)]
pub enum Halt {
    /// The graph cannot be planned for these inputs.
    Plan(Error),
    /// A real run could fail here, as it should.
    Refused(Error),
    /// A value broke its bound, which is a fault of the planner.
    Broken(Error),
}

/// Simulates `graph` on the tensor of each `load`, and gives that of each `save` on a host.
pub fn simulate(
    graph: &Arc<Graph>,
    loads: &BTreeMap<NodeId, Tensor>,
    rounding: Rounding,
    random: &mut dyn Rng,
) -> Result<BTreeMap<NodeId, Tensor>, Halt> {
    let types: Inputs =
        loads.iter().map(|(&node, x)| (node, Loaded::Tensor(Type::of(x)))).collect();
    let mut planner = Planner::new(graph.clone(), types);
    let chance = Chance { rounding, random };
    let mut machine = Machine { loads, chance, values: vec![], saved: BTreeMap::new() };
    loop {
        let hidden = planner.compose_stage().map_err(Halt::Plan)?;
        let kept = if hidden.is_some() { planner.still_needed() } else { vec![] };
        machine.run(graph, planner.composer.finish_stage(), &kept)?;
        let Some((node, _, tensor)) = hidden else { return Ok(machine.saved) };
        planner.learn_shape(node, machine.tensor(tensor.0).shape().to_vec()).map_err(Halt::Plan)?;
    }
}

struct Chance<'a> {
    rounding: Rounding,
    random: &'a mut dyn Rng,
}

impl Chance<'_> {
    /// x / 2^`dropped`, rounded.
    fn shift(&mut self, x: i128, dropped: u32) -> i128 {
        let ones = low_bits(-1, dropped);
        let nudge = match self.rounding {
            Rounding::Down => 0,
            Rounding::Up => ones,
            Rounding::Random => self.random.random::<i128>() & ones,
        };
        x.wrapping_add(nudge) >> dropped
    }

    fn signs(&mut self, len: usize) -> Vec<i128> {
        (0..len).map(|_| if self.random.random() { 1 } else { -1 }).collect()
    }

    /// The class of `x`: that of the highest window at which its quotient is not within 1.
    fn class(&mut self, x: i128, windows: Windows) -> usize {
        let mut reaches = |class: &u32| match windows.exponent(*class) {
            exponent @ 0.. => self.shift(x, exponent as u32).abs() > 1,
            _ => x != 0,
        };
        let class = (1..=windows.count).rev().find(|class| reaches(class));
        class.map_or(0, |class| class + if x < 0 { windows.negative() } else { 0 }) as usize
    }
}

fn low_bits(x: i128, count: u32) -> i128 {
    x & 1i128.checked_shl(count).unwrap_or(0).wrapping_sub(1)
}

/// The value of an [`Index`].
#[derive(Default)]
struct Positions {
    positions: Vec<usize>,
    signs: Vec<i128>,
    /// Of a segment, the rests and the bits below it.
    rests: Vec<i128>,
    skip: u32,
}

enum Value {
    None,
    Tensor(Tensor),
    /// Encodings, modulo 2^128, and their fraction bits.
    Number(Vec<i128>, i32),
    Index(Box<Positions>),
}

struct Machine<'a> {
    loads: &'a BTreeMap<NodeId, Tensor>,
    chance: Chance<'a>,
    values: Vec<Value>,
    saved: BTreeMap<NodeId, Tensor>,
}

impl Machine<'_> {
    /// Runs a stage, and frees each value at its last reader unless it is `kept`.
    fn run(
        &mut self,
        graph: &Graph,
        instructions: &[Instruction],
        kept: &[usize],
    ) -> Result<(), Halt> {
        let first = self.values.len();
        let mut last_reader = vec![0; first + instructions.len()];
        for (id, instruction) in (first..).zip(instructions) {
            instruction.operation.inputs().into_iter().for_each(|input| last_reader[input] = id);
        }
        kept.iter().for_each(|&id| last_reader[id] = usize::MAX);
        for (id, instruction) in (first..).zip(instructions) {
            let at = |error: Error| error.at(instruction.node, graph.label(instruction.node));
            let value =
                self.compute(instruction).and_then(|value| within_bound(value, instruction));
            self.values.push(value.map_err(|stop| match stop {
                Halt::Plan(error) => Halt::Plan(at(error)),
                Halt::Refused(error) => Halt::Refused(at(error)),
                Halt::Broken(error) => Halt::Broken(at(error)),
            })?);
            for input in instruction.operation.inputs() {
                if last_reader[input] == id {
                    self.values[input] = Value::None;
                }
            }
        }
        Ok(())
    }

    fn tensor(&self, id: usize) -> &Tensor {
        let Value::Tensor(tensor) = &self.values[id] else { unreachable!("a `Clear` is a tensor") };
        tensor
    }

    fn compute(&mut self, instruction: &Instruction) -> Result<Value, Halt> {
        use Operation::*;
        let (len, fraction) = (size(&instruction.shape), instruction.fraction);
        let (values, chance) = (&self.values, &mut self.chance);
        let tensor = |id: usize| match &values[id] {
            Value::Tensor(tensor) => tensor.clone(),
            _ => unreachable!("a `Clear` is a tensor"),
        };
        let scaled_number = |x: Secret| match &values[x.0] {
            Value::Number(encodings, fraction) => (&encodings[..], *fraction),
            _ => unreachable!("a `Secret` is a number"),
        };
        let number = |x: Secret| scaled_number(x).0;
        let index = |index: Index| match &values[index.0] {
            Value::Index(positions) => &**positions,
            _ => unreachable!("an `Index` is positions"),
        };
        let encodings = match instruction.operation {
            Load => return Ok(Value::Tensor(self.loads[&instruction.node].clone())),
            Constant(ref tensor) => return Ok(Value::Tensor(tensor.clone())),
            Evaluate { ref op, result, ref inputs } => {
                let inputs: Vec<Tensor> = inputs.iter().map(|x| tensor(x.0)).collect();
                return host::evaluate(op, &inputs, result)
                    .map(Value::Tensor)
                    .map_err(Halt::Refused);
            }
            Transfer { x, .. } => return Ok(Value::Tensor(tensor(x.0))),
            Save(x) => {
                self.saved.insert(instruction.node, tensor(x.0));
                return Ok(Value::None);
            }
            Input { ref sources, limit, .. } => encode(&tensor(sources[0].0), fraction, limit)?,
            Open { x, ref ty, .. } => return Ok(Value::Tensor(decode(scaled_number(x), ty))),
            LoadShares(_) => unreachable!("every load was given a tensor"),
            SaveShares { .. } | Expect { .. } => return Ok(Value::None),

            Uniform(value) => vec![value; len],
            Move(x) | Reshape { x, .. } | Count { bit: x, .. } => number(x).to_vec(),
            Rearrange { ref parts, ref layout } => {
                layout.apply(&parts.iter().map(|&x| number(x)).collect::<Vec<_>>())
            }
            Linear { ref terms, offset } => {
                let mut sums = vec![offset; len];
                for &(x, weight) in terms {
                    add_multiple(&mut sums, number(x), weight);
                }
                sums
            }
            Sum { x, lanes, running } => sum(number(x), lanes, running),
            Product { x, y, ref map, doubled, .. } => {
                let products = product(number(x), number(y), map, len);
                products.into_iter().map(|product| product << u32::from(doubled)).collect()
            }
            Truncate { x, dropped, .. } => {
                number(x).iter().map(|&x| chance.shift(x, dropped)).collect()
            }

            Test { x, offset, skip, width, predicate } => {
                let test = |&x: &i128| {
                    let tested = low_bits(chance.shift(x.wrapping_add(offset), skip), width);
                    match predicate {
                        Predicate::IsNegative => tested >> (width - 1),
                        Predicate::IsZero => (tested == 0).into(),
                    }
                };
                number(x).iter().map(test).collect()
            }
            Select { bit, x, .. } => product(number(bit), number(x), &Bilinear::Elementwise, len),

            Segment { x, skip, index_bits } => {
                // x is in its own run or the one before, unless it is the last of its run.
                let segment = |&x: &i128| chance.shift(x.wrapping_add(1), skip).wrapping_sub(1);
                let segments: Vec<i128> = number(x).iter().map(segment).collect();
                let rests = number(x)
                    .iter()
                    .zip(&segments)
                    .map(|(x, h)| x.wrapping_sub(h << skip))
                    .collect();
                let positions =
                    segments.iter().map(|&h| low_bits(h, index_bits) as usize).collect();
                return Ok(Value::Index(Box::new(Positions {
                    positions,
                    signs: chance.signs(len),
                    rests,
                    skip,
                })));
            }
            Rest { segment, .. } => index(segment).rests.clone(),
            Exp2 { segment, precision } => {
                let Positions { signs, rests, skip, .. } = index(segment);
                // The rest is the sum of two parts under 1, and the power of each is rounded.
                let factor = |part: i128| {
                    let power = libm::exp2(libm::ldexp(part as f64, -(*skip as i32)));
                    libm::ldexp(power, precision as i32).round() as i128
                };
                signs
                    .iter()
                    .zip(rests)
                    .map(|(sign, rest)| sign * factor(rest / 2) * factor(rest - rest / 2))
                    .collect()
            }
            Magnitude { x, windows, .. } => {
                if number(x).iter().any(|x| x.unsigned_abs() > 7 << windows.exponent(windows.count))
                {
                    return Err(Halt::Broken(error!("a value is past the highest window")));
                }
                let positions = number(x).iter().map(|&x| chance.class(x, windows)).collect();
                return Ok(Value::Index(Box::new(Positions {
                    positions,
                    signs: chance.signs(len),
                    ..Positions::default()
                })));
            }
            Lookup { index: at, ref entries, .. } => {
                let Positions { positions, signs, .. } = index(at);
                positions
                    .iter()
                    .zip(signs)
                    .map(|(&position, sign)| sign * entries[position])
                    .collect()
            }
            Flip { x, ref indices, .. } => indices.iter().fold(number(x).to_vec(), |x, &at| {
                product(&x, &index(at).signs, &Bilinear::Elementwise, len)
            }),
            Sort { keys, payload, lane, .. } => sort(number(keys), number(payload), lane)?,

            Guard { x, limit, .. } => {
                let passes = if chance.rounding == Rounding::Random {
                    1 << limit
                } else {
                    (GUARD_SLACK << limit) - 1
                };
                let (encodings, fraction) = scaled_number(x);
                return check_limit(encodings, fraction, 1 << limit, passes).map(|()| Value::None);
            }
            Forbid { fault, reason } => {
                return match number(fault).contains(&1) {
                    true => Err(Halt::Refused(error!("it needs that {reason}"))),
                    false => Ok(Value::None),
                };
            }
        };
        Ok(Value::Number(encodings, fraction))
    }
}

/// The value, with booleans reduced modulo 2, if it keeps the bound of its instruction.
fn within_bound(mut value: Value, instruction: &Instruction) -> Result<Value, Halt> {
    match (&mut value, instruction.bound) {
        (Value::Number(encodings, _), Bound::Bit) => encodings.iter_mut().for_each(|bit| *bit &= 1),
        (Value::Number(encodings, _), Bound::Max(max)) => {
            if let Some(x) = encodings.iter().find(|x| x.unsigned_abs() > max) {
                let operation: String =
                    format!("{:?}", instruction.operation).chars().take(100).collect();
                return Err(Halt::Broken(error!("{x} is past the bound {max} of {operation}")));
            }
        }
        _ => {}
    }
    Ok(value)
}

/// Refuses an encoding past `passes`, as one past the stated `limit`.
fn check_limit(encodings: &[i128], fraction: i32, limit: u128, passes: u128) -> Result<(), Halt> {
    let Some(&x) = encodings.iter().find(|x| x.unsigned_abs() > passes) else { return Ok(()) };
    let [x, limit] = [x as f64, limit as f64].map(|encoding| libm::ldexp(encoding, -fraction));
    Err(Halt::Refused(error!("the value {x} is past the limit of {limit}")))
}

fn encode(tensor: &Tensor, fraction: i32, limit: Option<u128>) -> Result<Vec<i128>, Halt> {
    let encodings: Vec<i128> = if tensor.dtype().is_float() {
        let values = host::to::<f64>(tensor);
        if values.iter().any(|x| !x.is_finite()) {
            return Err(Halt::Refused(error!("a value is NaN or infinite")));
        }
        values.iter().map(|&x| libm::ldexp(x, fraction).round_ties_even() as i128).collect()
    } else {
        host::to::<i128>(tensor).into_owned()
    };
    limit.map_or(Ok(()), |limit| check_limit(&encodings, fraction, limit, limit))?;
    Ok(encodings)
}

fn decode((encodings, fraction): (&[i128], i32), ty: &Type) -> Tensor {
    let each = encodings.iter();
    match ty.scalar.dtype {
        DType::Bool => host::shaped(&ty.shape, each.map(|x| x & 1 == 1).collect()),
        DType::Uint64 => host::shaped(&ty.shape, each.map(|&x| x as u64).collect()),
        DType::Int64 => host::shaped(&ty.shape, each.map(|&x| x as i64).collect()),
        _ => host::shaped(&ty.shape, each.map(|&x| libm::ldexp(x as f64, -fraction)).collect()),
    }
}

fn add_multiple(sums: &mut [i128], terms: &[i128], weight: i128) {
    sums.iter_mut().zip(terms).for_each(|(sum, x)| *sum = sum.wrapping_add(x.wrapping_mul(weight)));
}

fn sum(x: &[i128], lanes: Lanes, running: bool) -> Vec<i128> {
    let mut out = Vec::new();
    for block in x.chunks(lanes.len * lanes.inner) {
        let mut totals = vec![0; lanes.inner];
        for (position, row) in block.chunks(lanes.inner).enumerate() {
            add_multiple(&mut totals, row, 1);
            out.extend_from_slice(if running || position + 1 == lanes.len { &totals } else { &[] });
        }
    }
    out
}

fn product(x: &[i128], y: &[i128], map: &Bilinear, len: usize) -> Vec<i128> {
    let mut out = vec![0; len];
    match map {
        Bilinear::Elementwise => return x.iter().zip(y).map(|(x, y)| x.wrapping_mul(*y)).collect(),
        Bilinear::Matmul(matmul) => {
            let (k, n) = (matmul.k, matmul.n);
            for (out, [left, right]) in out.chunks_mut(matmul.m * n).zip(matmul.starts()) {
                for (out, row) in out.chunks_mut(n).zip(x[left..].chunks(k)) {
                    for (&weight, terms) in row.iter().zip(y[right..].chunks(n)) {
                        add_multiple(out, terms, weight);
                    }
                }
            }
        }
        Bilinear::Conv(conv) => {
            let mut patches = vec![0; conv.positions()];
            let groups = y.chunks(conv.filters * conv.terms()).cycle();
            let outputs = out.chunks_mut(conv.filters * conv.positions());
            for ((out, image), filters) in outputs.zip(x.chunks(conv.image_len())).zip(groups) {
                for term in 0..conv.terms() {
                    conv.patches(image, term, 0, &mut patches);
                    for (out, filter) in
                        out.chunks_mut(patches.len()).zip(filters.chunks(conv.terms()))
                    {
                        add_multiple(out, &patches, filter[term]);
                    }
                }
            }
        }
    }
    out
}

fn sort(keys: &[i128], payload: &[i128], lane: usize) -> Result<Vec<i128>, Halt> {
    let mut pairs: Vec<(i128, i128)> = keys.iter().copied().zip(payload.iter().copied()).collect();
    for run in pairs.chunks_mut(lane.max(1)) {
        run.sort_unstable();
        if run.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            return Err(Halt::Broken(error!(
                "two keys of a sort are equal, which its comparisons would show"
            )));
        }
    }
    Ok(pairs.into_iter().map(|pair| pair.1).collect())
}

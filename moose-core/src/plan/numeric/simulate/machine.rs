//! What each instruction of the numeric program computes.

use std::collections::HashMap;

use rand::seq::SliceRandom;

use super::chance::{Chance, Rounding, low_bits};
use super::course::Course;
use super::draws::Draw;
use super::kernels::{add_multiple, decode, elementwise_product, encode, past_limit, product, sum};
use super::memory::{Memory, tensor_bytes};
use super::{Halt, Outputs, Sample, Samples, Simulation, Watcher, rows};
use crate::plan::Bilinear;
use crate::plan::StoredSecret;
use crate::plan::numeric::{
    Bound, Clear, GUARD_SLACK, Index, Instruction, Operation, Predicate, Secret,
};
use crate::shape::size;
use crate::table::{Frame, Part};
use crate::{Graph, NodeId, Op, Tensor, Type, host};

/// The bytes of an encoding.
const ENCODING: u64 = size_of::<i128>() as u64;

/// The value of an [`Index`].
#[derive(Clone, Default)]
struct Positions {
    positions: Vec<usize>,
    signs: Vec<i128>,
    /// Of a segment, the rests and the bits below it.
    rests: Vec<i128>,
    skip: u32,
}

#[derive(Clone)]
enum Value {
    None,
    Tensor(Tensor),
    /// Encodings, modulo 2^128, and their fraction bits.
    Number(Vec<i128>, i32),
    Index(Box<Positions>),
}

impl Value {
    fn bytes(&self) -> u64 {
        match self {
            Value::None => 0,
            Value::Tensor(tensor) => tensor_bytes(tensor),
            Value::Number(encodings, _) => ENCODING * encodings.len() as u64,
            Value::Index(index) => 3 * ENCODING * index.positions.len() as u64,
        }
    }
}

/// An op whose value the watcher is to see.
pub(super) struct Watched {
    pub node: NodeId,
    pub ty: Type,
}

pub(super) struct Machine<'a> {
    graph: &'a Graph,
    samples: &'a Samples,
    chance: Chance<'a>,
    memory: Memory,
    watcher: Option<Watcher<'a>>,
    /// By the instruction that makes their value.
    watched: HashMap<usize, Vec<Watched>>,
    /// The step of each loop that is running, from the outermost in.
    steps: Vec<u64>,
    /// One for each instruction so far.
    values: Vec<Value>,
    pub saved: Outputs,
}

impl<'a> Machine<'a> {
    pub fn new(simulation: Simulation<'a>) -> Machine<'a> {
        let Simulation { graph, samples, rounding, random, memory, watcher } = simulation;
        Machine {
            graph,
            samples,
            chance: Chance { rounding, random },
            memory: Memory::new(memory),
            watcher,
            watched: HashMap::new(),
            steps: vec![],
            values: vec![],
            saved: Outputs::default(),
        }
    }

    /// Shows the watcher the value of instruction `id` whenever it runs.
    pub fn watch(&mut self, id: usize, watched: Watched) {
        self.watched.entry(id).or_default().push(watched);
    }

    /// Runs a stage, and frees each value at its last reader unless it is `kept`.
    pub fn run(&mut self, instructions: &[Instruction], kept: &[usize]) -> Result<(), Halt> {
        let first = self.values.len();
        self.values.resize_with(first + instructions.len(), || Value::None);
        let course = Course::new(first, instructions, kept);
        // The position to run next, and that of the head of each loop that is running.
        let (mut position, mut heads) = (0, Vec::new());
        while let Some(&id) = course.order.get(position) {
            let instruction = &instructions[id - first];
            let head = heads.last().map(|&head| &instructions[course.order[head] - first]);
            let is_over = head.map_or(Ok(false), |head| self.is_over(head, instruction))?;
            if let Some(head) = heads.pop_if(|_| is_over) {
                self.steps.pop();
                position = course.ends[&head];
            } else if let (Operation::EndLoop { next }, Some(&head)) =
                (&instruction.operation, heads.last())
            {
                let values: Vec<Value> = next.iter().map(|it| self.values[it.1].clone()).collect();
                next.iter().zip(values).for_each(|(it, value)| self.set(it.0, value));
                self.steps.last_mut().into_iter().for_each(|steps| *steps += 1);
                position = head;
                continue;
            } else {
                if course.ends.contains_key(&position) && heads.last() != Some(&position) {
                    heads.push(position);
                    self.steps.push(0);
                }
                let graph = self.graph;
                self.step(id, instruction).map_err(|halt| halt.at(graph, instruction.node))?;
            }
            course.frees[position].iter().for_each(|&value| self.set(value, Value::None));
            position += 1;
        }
        Ok(())
    }

    /// Whether the running loop, which `head` opened, ends in place of the instruction `next`.
    fn is_over(&self, head: &Instruction, next: &Instruction) -> Result<bool, Halt> {
        use Operation::*;
        let (Loop { steps, has_condition, .. }, Some(done)) = (&head.operation, self.steps.last())
        else {
            return Ok(false);
        };
        match &next.operation {
            While { copies, .. } if !host::to::<bool>(self.tensor(copies[0].0))[0] => Ok(true),
            While { .. } if done == steps => {
                let error = error!("its condition is still true after {steps} steps");
                Err(Halt::Refused(error).at(self.graph, head.node))
            }
            Carry(_) | CarryTensor(_) => Ok(false),
            _ => Ok(!has_condition && done == steps && !std::ptr::eq(head, next)),
        }
    }

    /// Runs one instruction, asserts its bound, and shows its value to the watcher.
    fn step(&mut self, id: usize, instruction: &Instruction) -> Result<(), Halt> {
        self.memory.admit(self.working_bytes(instruction))?;
        let value = within_bound(self.compute(id, instruction)?, instruction)?;
        self.set(id, value);
        let (Some(watcher), Some(watched)) = (&mut self.watcher, self.watched.get(&id)) else {
            return Ok(());
        };
        for Watched { node, ty } in watched {
            match &self.values[id] {
                Value::Tensor(tensor) => watcher(*node, &self.steps, tensor),
                Value::Number(encodings, fraction) => {
                    watcher(*node, &self.steps, &decode((encodings, *fraction), ty));
                }
                Value::None | Value::Index(_) => {}
            }
        }
        Ok(())
    }

    fn set(&mut self, id: usize, value: Value) {
        self.memory.held = self.memory.held + value.bytes() - self.values[id].bytes();
        self.values[id] = value;
    }

    /// A part of the table that the op `load` read.
    fn part(&self, load: NodeId, part: Part) -> Result<Tensor, Halt> {
        let found = match &self.samples[&load] {
            Sample::Table(parts) => parts.get(&part).cloned(),
            _ => None,
        };
        found.ok_or_else(|| Halt::Plan(error!("its sample lacks a column")))
    }

    fn save(&mut self, node: NodeId, tensor: Tensor) -> Value {
        self.memory.held += tensor_bytes(&tensor);
        self.saved.tensors.insert(node, tensor);
        Value::None
    }

    /// At least the bytes that an instruction allocates at once. A host op asks for its own.
    fn working_bytes(&self, instruction: &Instruction) -> u64 {
        use Operation::*;
        let result = ENCODING * size(&instruction.shape) as u64;
        match &instruction.operation {
            Load | Constant(_) | Evaluate { .. } | Transfer { .. } | Compare { .. } | Save(_) => 0,
            LoadPart { .. } | SaveTable { .. } => 0,
            Guard { .. } | Forbid { .. } | Expect { .. } | CheckFinite(_) | Unshared => 0,
            Segment { .. } | Magnitude { .. } | Arrange(_) => 4 * result,
            Product { x, y, map, .. } if !matches!(**map, Bilinear::Elementwise) => {
                // A limb of each operand and the patches of one image, in float64.
                let patches = match &**map {
                    Bilinear::Conv(conv) => conv.terms().saturating_mul(conv.positions()),
                    _ => 0,
                };
                let limbs = (self.values[x.0].bytes() + self.values[y.0].bytes()) / 2;
                (patches as u64).saturating_mul(8).saturating_add(limbs + 2 * result)
            }
            // The result, and a copy that is converted or shown.
            _ => 2 * result,
        }
    }

    pub fn tensor(&self, id: usize) -> &Tensor {
        let Value::Tensor(tensor) = &self.values[id] else { unreachable!("a `Clear` is a tensor") };
        tensor
    }

    fn compute(&mut self, id: usize, instruction: &Instruction) -> Result<Value, Halt> {
        use Operation::*;
        let op = &self.graph.nodes()[instruction.node].op;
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
        let listed = |id: usize| &index(Index(id)).positions[..];
        let inner = size(instruction.shape.get(1..).unwrap_or_default());
        let draw = Draw { node: instruction.node, steps: &self.steps };
        let encodings = match instruction.operation {
            LoadShares(StoredSecret { part: Some(part), .. }) => {
                host::to::<i64>(&self.part(instruction.node, part)?)
                    .iter()
                    .map(|&word| word.into())
                    .collect()
            }
            Load | LoadShares(_) => return load(op, &self.samples[&instruction.node]),
            LoadPart { part: Part::Salt, .. } => {
                return Ok(Value::Tensor(host::shaped(&[len], vec![0u8; len])));
            }
            LoadPart { part, .. } => return self.part(instruction.node, part).map(Value::Tensor),
            SaveTable { ref op, ref inputs } => {
                let inputs: Vec<Tensor> = inputs.iter().map(|x| tensor(x.0)).collect();
                let table = Frame::written(self.graph, instruction.node, op, &inputs);
                self.saved.tables.insert(instruction.node, table.map_err(Halt::Broken)?);
                return Ok(Value::None);
            }
            Constant(ref tensor) => return Ok(Value::Tensor(tensor.clone())),
            Evaluate { ref op, result, ref inputs } => {
                let inputs: Vec<Tensor> = inputs.iter().map(|x| tensor(x.0)).collect();
                return self.memory.evaluate(op, &inputs, result).map(Value::Tensor);
            }
            Transfer { ref copies, .. } | Compare { ref copies } => {
                return Ok(Value::Tensor(tensor(copies[0].1.0)));
            }
            Save(x) => return Ok(self.save(instruction.node, tensor(x.0))),
            Input { ref sources, limit, .. } => {
                encode((self.graph, instruction.node), &tensor(sources[0].0), fraction, limit)?
            }
            Open { x, ref ty, .. } => return Ok(Value::Tensor(decode(scaled_number(x), ty))),
            SaveShares { part: Some(_), .. } => return Ok(Value::None),
            SaveShares { x, scalar, .. } => {
                let ty = Type { scalar, shape: instruction.shape.clone() };
                return Ok(self.save(instruction.node, decode(scaled_number(x), &ty)));
            }
            CheckFinite(x) => {
                let x = tensor(x.0);
                let Some(at) = host::first_past(&x, f64::MAX) else { return Ok(Value::None) };
                return Err(past_limit(host::to::<f64>(&x)[at], at, x.shape(), f64::MAX));
            }
            Float { mantissa, exponent } if self.watched.contains_key(&id) => {
                let (mantissas, fraction) = scaled_number(mantissa);
                let float = |(&m, &e): (&i128, &i128)| libm::ldexp(m as f64, e as i32 - fraction);
                let floats = mantissas.iter().zip(number(exponent)).map(float).collect();
                return Ok(Value::Tensor(host::shaped(&instruction.shape, floats)));
            }
            Float { .. } | Unshared => return Ok(Value::None),
            Expect { .. } | While { .. } | EndLoop { .. } => return Ok(Value::None),

            Loop { start, .. } => {
                let done = self.steps.last().copied().unwrap_or(0);
                return Ok(Value::Tensor(Tensor::scalar(start.wrapping_add_unsigned(done))));
            }
            // After the first step, the loop's end has given it its value.
            Carry(Secret(initial)) | CarryTensor(Clear(initial)) => {
                return Ok(values[if self.steps.last() == Some(&0) { initial } else { id }].clone());
            }
            Last { carry } => return Ok(values[carry].clone()),
            Pick { x, ref picking, ref positions } => {
                let positions: Vec<Tensor> = positions.iter().map(|at| tensor(at.0)).collect();
                picking.layout(&positions).map_err(Halt::Refused)?.apply(&[number(x)])
            }
            PickTensor { ref picking, ref inputs } => {
                let inputs: Vec<Tensor> = inputs.iter().map(|x| tensor(x.0)).collect();
                let layout = picking.layout(&inputs[1..]).map_err(Halt::Refused)?;
                return Ok(Value::Tensor(host::rearrange(&layout, &inputs[..1])));
            }

            Uniform(value) => vec![value; len],
            Random { bits } => draw.integers(len, bits).map(i128::from).collect(),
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
            Select { bit, x, .. } => elementwise_product(number(bit), number(x)),

            Segment { x, skip, index_bits } => {
                let segment = |&x: &i128| chance.segment(x, skip);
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
                let power = |(sign, &rest): (&i128, &i128)| {
                    let [first, second] = chance.powers(rest, *skip, precision);
                    sign * first * second
                };
                signs.iter().zip(rests).map(power).collect()
            }
            Polynomial { segment, ref table, .. } => {
                let Positions { positions, signs, rests, skip } = index(segment);
                let value = |((&position, sign), &rest): ((&usize, &i128), &i128)| {
                    let parts = chance.parts(rest, *skip);
                    sign * table.evaluate(position, parts, |x| chance.shift(x, table.precision))
                };
                positions.iter().zip(signs).zip(rests).map(value).collect()
            }
            Power { x, bit, skip, ref entries, precision, dropped } => {
                let power = |(&x, bit): (&i128, &i128)| {
                    let segment = chance.segment(x, skip);
                    let entry = bit * entries[low_bits(segment, entries.len().ilog2()) as usize];
                    let rest = x.wrapping_sub(segment << skip);
                    let [first, second] = chance.powers(rest, skip, precision);
                    chance.shift(entry.saturating_mul(first), dropped).saturating_mul(second)
                };
                number(x).iter().zip(number(bit)).map(power).collect()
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
            Flip { x, ref indices, .. } => indices
                .iter()
                .fold(number(x).to_vec(), |x, &at| elementwise_product(&x, &index(at).signs)),

            Arrange(ref arranging) => {
                let shuffle = |order: &mut [usize]| match op.is_random() {
                    true => draw.shuffle(order),
                    false => order.shuffle(chance.random),
                };
                let positions = rows::arrange(arranging, len, (tensor, number), listed, shuffle)?;
                return Ok(Value::Index(Box::new(Positions { positions, ..Positions::default() })));
            }
            Permute { x, by } | Matched { x, by } => {
                rows::gather(number(x), inner, &listed(by.0)[..instruction.shape[0]])
            }
            Retrieve { x, asked } => {
                rows::gather(number(x), inner, &rows::asked(asked, tensor, number))
            }
            Fetch { x, by } => {
                let positions = rows::unmerge(listed(by[0].0), number(x).len() / inner);
                rows::gather(number(x), inner, &positions)
            }

            Guard { x, limit, .. } => {
                let passes = if chance.rounding == Rounding::Random {
                    1 << limit
                } else {
                    (GUARD_SLACK << limit) - 1
                };
                let (encodings, fraction) = scaled_number(x);
                let Some(at) = encodings.iter().position(|x| x.unsigned_abs() > passes) else {
                    return Ok(Value::None);
                };
                let value = libm::ldexp(encodings[at] as f64, -fraction);
                let limit = libm::ldexp(1.0, limit as i32 - fraction);
                return Err(Halt::Refused(error!(
                    "a secret value, {value}, is past a limit of {limit}"
                )));
            }
            Forbid { fault, reason } => {
                if !number(fault).contains(&1) {
                    return Ok(Value::None);
                }
                return Err(Halt::Refused(error!("{}", crate::plan::refusal(op, reason))));
            }
        };
        Ok(Value::Number(encodings, fraction))
    }
}

/// A sample, unless it is past the bound that its `load` or its files declare.
fn load(op: &Op, sample: &Sample) -> Result<Value, Halt> {
    match sample {
        Sample::Tensor(tensor) => {
            if let Op::Load { bound: Some(bound), .. } = *op
                && let Some(at) = host::first_past(tensor, bound)
            {
                return Err(past_limit(host::to::<f64>(tensor)[at], at, tensor.shape(), bound));
            }
            Ok(Value::Tensor(tensor.clone()))
        }
        Sample::Secret(stored, encodings) => {
            if encodings.iter().any(|x| stored.bound.is_some_and(|bound| x.unsigned_abs() > bound))
            {
                return Err(Halt::Refused(error!("its shares add up to more than their bound")));
            }
            Ok(Value::Number(encodings.clone(), stored.fraction))
        }
        Sample::Table(_) => Err(Halt::Plan(error!("its sample is a table"))),
    }
}

/// The value, with booleans reduced modulo 2, if it keeps the bound of its instruction.
fn within_bound(mut value: Value, instruction: &Instruction) -> Result<Value, Halt> {
    match (&mut value, instruction.bound) {
        (Value::Number(encodings, _), Bound::Bit) => encodings.iter_mut().for_each(|bit| *bit &= 1),
        // A guard reads a word as an int64.
        (Value::Number(encodings, _), Bound::Low(u64::BITS)) => {
            encodings.iter_mut().for_each(|word| *word = (*word as i64).into())
        }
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

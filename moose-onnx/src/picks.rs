//! Keeps secret which columns each step of a pipeline reads.
//!
//! The positions of picked columns become weights. A model that has an input for each column of a
//! table picks those from a matrix that their owner makes, so the graph does not show which goes to
//! which step either. Trees and encoders take picks into their own tests, and [`together`] plans the rest.

use std::collections::HashMap;

use moose_core::{DType, Op, Result, host};

use crate::compose::concat;
use crate::model::{Dimension, Port};
use crate::node::Node;
use crate::program::{Class, Program, Value};
use crate::roots::Roots;
use crate::texts::{self, Texts};

/// Integers are picked by a product, which takes one round, if its matrix has no more weights.
const MOST_WEIGHTS: usize = 1 << 16;
/// How many ops are followed back to an owner's matrix.
const MOST_STEPS: usize = 1 << 12;

impl Port {
    pub(crate) fn is_mask(&self) -> bool {
        self.name.to_lowercase().contains("mask")
    }
}

/// Whether a model takes a table, with an input for each column.
pub fn is_table(inputs: &[Port]) -> bool {
    let is_column = |port: &Port| {
        matches!(port.shape[..], [Dimension::Symbolic(_), Dimension::Fixed(1)])
            && port.shape == inputs[0].shape
    };
    inputs.len() > 1 && inputs.iter().all(is_column)
}

/// Has `node` read each column of the program's table as a pick from all that are like it.
pub fn read_columns(node: &mut Node) -> Result<()> {
    let program = node.program;
    let table: Vec<Value> = program.table.borrow().iter().map(|&id| program.value(id)).collect();
    let reads_shape = node.proto.op_type() == "Shape";
    for x in node.inputs.iter_mut().flatten().filter(|x| table.contains(x)) {
        let column = *x;
        *x = if reads_shape {
            table[0]
        } else {
            column.once("picked", || picked(column, &table))?
        };
    }
    Ok(())
}

fn picked<'p>(column: Value<'p>, table: &[Value<'p>]) -> Result<Value<'p>> {
    let is_alike = |x: &Value| x.dtype() == column.dtype() && x.host() == column.host();
    let alike: Vec<Value> = table.iter().copied().filter(is_alike).collect();
    if alike.len() == 1 || column.host().is_none() {
        return Ok(column);
    }
    let is_text = column.dtype() == DType::String;
    let matrix = alike[0].once("as a matrix", || {
        let parts = alike.iter().map(|&x| if is_text { texts::hashes(x) } else { Ok(x) });
        let parts = parts.collect::<Result<Vec<_>>>()?;
        parts[0].beside(Op::Concat { axis: Some(1) }, &parts[1..])
    })?;
    let position = alike.iter().take_while(|x| **x != column).count();
    let picked = matrix.take(1, column.program.weight(&[1], vec![position as i64])?)?;
    if is_text { Texts::Hashes.of(picked) } else { Ok(picked) }
}

/// Whether each of a model's inputs has a row of features for each case. Tokens are no features, and
/// the owner of an attention mask must be able to follow its columns.
pub fn has_features(inputs: &[Port]) -> bool {
    let is_matrix = |port: &Port| matches!(port.shape[..], [_, Dimension::Fixed(_)]);
    is_table(inputs) || inputs.iter().all(|port| is_matrix(port) && !port.is_mask())
}

/// Makes weights of the positions, if `node` picks columns of a secret matrix.
pub fn conceal(node: &mut Node) -> Result<()> {
    let (Some(x), Some(positions)) = (node.optional(0), node.optional(1)) else { return Ok(()) };
    let picks_columns = match node.proto.op_type() {
        "ArrayFeatureExtractor" => true,
        "Gather" => {
            matches!(node.int("axis", 0)?, 1 | -1)
                && positions.rank() == 1
                && node.walk.has_features
        }
        _ => false,
    };
    let applies = picks_columns && x.class() == Class::Secret && x.rank() == 2;
    let Some(listed) = positions.tensor().filter(|_| applies) else { return Ok(()) };
    let width = x.lengths()[1] as i64;
    let is_inside = host::to::<i64>(&listed).iter().all(|at| (-width..width).contains(at));
    ensure!(is_inside, "it picks a column that is not among the {width} of its input");
    node.inputs[1] = Some(positions.concealed());
    Ok(())
}

impl<'p> Value<'p> {
    /// The matrix that it is secretly picked from, and the positions of its columns there.
    pub fn secret_pick(self) -> Option<(Value<'p>, Vec<usize>)> {
        let (_, inputs) = self.exact_origin()?;
        let is_concealed = inputs.get(1)?.class() == Class::Weight;
        self.picked_columns().filter(|pick| is_concealed && pick.0.class() == Class::Secret)
    }

    /// An elementwise `function` of it, if an owner can apply that in the clear before any secret pick.
    pub fn before_picks(
        self,
        function: &dyn Fn(Value<'p>) -> Result<Value<'p>>,
    ) -> Result<Option<Value<'p>>> {
        fn follow<'p>(
            x: Value<'p>,
            function: &dyn Fn(Value<'p>) -> Result<Value<'p>>,
            (budget, depth): (&mut usize, usize),
        ) -> Result<Option<Value<'p>>> {
            if let Some(clear) = x.at_owner()? {
                return function(clear).map(Some);
            }
            let origin = x.exact_origin().filter(|_| *budget > 0 && depth > 0);
            let Some((op, mut inputs)) = origin else { return Ok(None) };
            *budget -= 1;
            let moved = match op {
                Op::Concat { .. } => inputs.len(),
                Op::Reshape { .. } | Op::Squeeze { .. } | Op::ExpandDims { .. } => 1,
                Op::Cast { .. } => {
                    let cast = |clear: Value<'p>| function(clear.beside(op.clone(), &[])?);
                    return follow(inputs[0], &cast, (budget, depth - 1));
                }
                _ if x.secret_pick().is_some() => 1,
                _ => return Ok(None),
            };
            for input in &mut inputs[..moved] {
                let Some(applied) = follow(*input, function, (budget, depth - 1))? else {
                    return Ok(None);
                };
                *input = applied;
            }
            x.program.apply(op, &inputs).map(Some)
        }
        const DEEPEST: usize = 16;
        follow(self, function, (&mut { MOST_STEPS }, DEEPEST))
    }
}

/// The same outputs and checks, with all the secret picks from each matrix as one.
pub fn together(program: &Program, roots: Roots) -> Result<Roots> {
    let (mut wanted, mut spans) = (HashMap::<usize, Vec<usize>>::new(), HashMap::new());
    for id in roots.read(program) {
        let Some((from, columns)) = program.value(id).secret_pick() else { continue };
        let all = wanted.entry(from.id).or_default();
        spans.insert(id, (from.id, all.len() as i64, columns.len() as i64));
        all.extend(columns);
    }
    roots.rewritten(program, |old, _, inputs| {
        let Some((_, columns)) = old.secret_pick() else { return Ok(None) };
        let Some(&(from, start, len)) = spans.get(&old.id) else {
            // Only its shape is read.
            let shape = concat(&[inputs[0].span(0..1)?, program.ints(&[columns.len() as i64])], 0)?;
            return inputs[0].slice(1, 0, 1)?.broadcast_to(shape)?.rather_at_owner().map(Some);
        };
        let all = program.value(from).once("picked from", || pick(inputs[0], &wanted[&from]))?;
        all.slice(1, start, start + len).map(Some)
    })
}

fn pick<'p>(x: Value<'p>, columns: &[usize]) -> Result<Value<'p>> {
    let (program, width, count) = (x.program, x.length(1)?, columns.len());
    if x.dtype() == DType::Int64 && width * count <= MOST_WEIGHTS {
        let ones = (0..width).flat_map(|row| columns.iter().map(move |&at| i8::from(at == row)));
        return x.with(Op::Matmul, program.weight(&[width, count], ones.collect())?);
    }
    let positions = program.weight(&[count], columns.iter().map(|&at| at as i64).collect())?;
    let positions = positions.within(width as f64);
    let Some(clear) = x.at_owner()?.filter(|_| x.is_float()) else { return x.take(1, positions) };
    // All columns are shared, and those that nothing reads may hold anything: NaN, or an id that is past
    // any fixed-point type.
    program.needs_fine_weights.set(program.needs_fine_weights.get() || count < width);
    let is_finite = clear.beside(Op::Abs, &[])?.beside(Op::Less, &[x.like(f64::INFINITY)?])?;
    is_finite.take(1, positions)?.require("a feature is NaN or infinite, and no step fills it")?;
    is_finite.beside(Op::Where, &[clear, x.like(0.0)?])?.take(1, positions)
}

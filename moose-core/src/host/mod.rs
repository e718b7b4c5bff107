//! Ops on tensors in the clear, with NumPy's semantics.
//!
//! Kernels compute in float64, int64 or uint64, and the result is then stored in its own dtype.
//! Elementwise functions come from `libm`, so they give the same bits on every machine.

mod cells;
mod convert;
mod elementwise;
pub(crate) mod floats;
pub(crate) mod functions;
mod indices;
mod lanes;
pub(crate) mod linear;
mod memory;
mod noise;
mod ranks;
pub mod rows;
mod segments;
mod text;

pub(crate) use cells::fingerprints;
pub use convert::{Carrier, cast, first_past, from_bytes, row_major_tensor, to, to_bytes};
pub(crate) use floats::{from_ordinal, ordinal};
pub(crate) use indices::positions;
pub use memory::{TEXT_BYTES, ensure_room, working_bytes};
pub(crate) use ranks::check_ascending;

use crate::layout::{Layout, Pick};
use crate::op::PadMode;
use crate::shape::{Lanes, size};
use crate::{Array, DType, Element, Op, Result, Scalar, Tensor, row_major, with_array};

/// Evaluates `$body` with `$T` naming the type that kernels compute `$dtype` in.
macro_rules! with_carrier {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            dtype if dtype.is_float() => {
                type $T = f64;
                $body
            }
            $crate::DType::Uint64 => {
                type $T = u64;
                $body
            }
            _ => {
                type $T = i64;
                $body
            }
        }
    };
}
use with_carrier;

/// Applies `op`, which is neither `load` nor `save`, to give a tensor of type `result`.
pub fn evaluate(op: &Op, inputs: &[Tensor], result: Scalar) -> Result<Tensor> {
    evaluate_if(op, inputs, result, ensure_room)
}

/// As [`evaluate`], with `ensure_room` asked first for the bytes that it will take.
pub(crate) fn evaluate_if(
    op: &Op,
    inputs: &[Tensor],
    result: Scalar,
    mut ensure_room: impl FnMut(u64) -> Result<()>,
) -> Result<Tensor> {
    let (inputs, stand_ins) = inputs.split_at(op.operand_count(inputs.len()));
    let bound = (!stand_ins.is_empty()).then(|| op.bind(stand_ins)).transpose()?;
    let op = bound.as_ref().unwrap_or(op);
    let shapes: Vec<&[usize]> = inputs.iter().map(Tensor::shape).collect();
    if let Op::Select { .. } = op {
        ensure_room(working_bytes(op, &shapes, shapes[0]))?;
        return select(op, &inputs[0], &inputs[1]);
    }
    ensure_room(memory::layout_bytes(op, &shapes))?;
    let shape = op.result_shape(&shapes)?;
    ensure_room(working_bytes(op, &shapes, &shape))?;
    let value = match (op, op.layout(&shapes)?) {
        (Op::Pad { mode: PadMode::Constant, constant_values: Some(value), .. }, Some(layout)) => {
            let inside = rearrange(&layout, &[filled(shapes[0], true)]);
            let fill = cast(value, result)?;
            evaluate(&Op::Where, &[inside, rearrange(&layout, inputs), fill], result)?
        }
        // A slice of a large tensor must not convert all of it.
        (_, Some(layout)) if inputs.len() == 1 => rearrange(&layout, inputs),
        (_, Some(layout)) => {
            let inputs: Result<Vec<Tensor>> =
                inputs.iter().map(|input| cast(input, result)).collect();
            rearrange(&layout, &inputs?)
        }
        (Op::Constant { value, .. }, _) => {
            convert::check_fits(value, result.dtype)?;
            value.clone()
        }
        (Op::Identity | Op::Cast { .. }, _) => inputs[0].clone(),
        (Op::Clip { min: Some(min), max: Some(max) }, _) => {
            let raised = evaluate(&Op::Maximum, &[inputs[0].clone(), min.clone()], result)?;
            evaluate(&Op::Minimum, &[raised, max.clone()], result)?
        }
        (Op::Check { message, .. }, _) => {
            let holds = !to::<bool>(&inputs[0]).contains(&false);
            ensure!(holds, "{}", crate::error::printable(message));
            Tensor::scalar(true)
        }
        _ if op.is_random() => bail!("random numbers are drawn only in secret"),
        (Op::Backward { .. }, _) => crate::typed::backward_in_the_clear(op, inputs)?,
        (Op::Shape, _) => shaped(&shape, shapes[0].iter().map(|&n| n as i64).collect()),
        (Op::Zeros { .. }, _) => filled(&shape, false),
        (Op::Ones { .. }, _) => filled(&shape, true),
        (Op::Arange { start, step, .. }, _) => shaped(
            &shape,
            (0..shape[0] as i64).map(|i| start.wrapping_add(i.wrapping_mul(*step))).collect(),
        ),
        (Op::Take { .. }, _) => rearrange(&op.take_layout(shapes[0], &inputs[1])?, &inputs[..1]),
        _ if op.definition().family == "Parts" => floats::evaluate(op, inputs, &shape),
        _ if op.is_on_rows() => rows::evaluate(op, inputs, &shape)?,
        _ if op.is_on_cells() => cells::evaluate(op, inputs, &shape)?,
        (Op::TextHash | Op::Label { .. }, _) => cells::evaluate(op, inputs, &shape)?,
        _ if op.is_on_segments() => segments::evaluate(op, inputs, &shape)?,
        _ if op.is_on_ranks() => ranks::evaluate(op, inputs, &shape)?,
        _ if op.is_on_indices() => indices::evaluate(op, inputs, result, &shape)?,
        (Op::OneHot { num_classes, .. }, _) => one_hot(&inputs[0], *num_classes, &shape)?,
        (Op::Matmul | Op::Conv { .. } | Op::MaxPool { .. } | Op::AvgPool { .. }, _) => {
            linear::evaluate(op, inputs, result, &shape)?
        }
        _ if op.is_linear_algebra() => crate::linalg::evaluate(op, inputs)?,
        _ => match lanes::evaluate(op, inputs, result, &shape)? {
            Some(value) => value,
            None => elementwise::evaluate(op, inputs, result, &shape)?,
        },
    };
    cast(&value, result)
}

/// Whether every machine evaluates `op` to the same bits. Float products depend on the CPU.
pub(crate) fn is_reproducible(op: &Op, result: Scalar) -> bool {
    let has_products = matches!(op, Op::Matmul | Op::Conv { .. }) && result.dtype.is_float();
    !has_products && !op.is_linear_algebra() && !matches!(op, Op::NoisePart { .. })
}

/// A tensor from exactly as many elements as `shape` has.
///
/// # Panics
/// If there are more or fewer.
pub fn shaped<T: Element>(shape: &[usize], elements: Vec<T>) -> Tensor {
    Tensor::new(shape, elements).expect("kernels fill their shape")
}

fn filled(shape: &[usize], value: bool) -> Tensor {
    shaped(shape, vec![value; size(shape)])
}

/// Applies a layout to tensors of one dtype.
pub fn rearrange(layout: &Layout, inputs: &[Tensor]) -> Tensor {
    fn typed<T: Element>(layout: &Layout, first: &Array<T>, inputs: &[Tensor]) -> Tensor {
        if layout.keeps_order(first.len())
            && let Ok(reshaped) = first.clone().into_shape_with_order(&layout.shape[..])
        {
            return T::wrap(reshaped);
        }
        let elements: Vec<_> =
            inputs.iter().filter_map(Tensor::array::<T>).map(row_major).collect();
        let sources: Vec<&[T]> = elements.iter().map(|elements| &elements[..]).collect();
        shaped(&layout.shape, layout.read_in_parts(&sources, 0..crate::shape::size(&layout.shape)))
    }
    with_array!(&inputs[0], first => typed(layout, first, inputs))
}

fn select(op: &Op, x: &Tensor, mask: &Tensor) -> Result<Tensor> {
    let axis = op.axis(x.shape())?;
    let Lanes { len, .. } = op.lanes(x.shape())?;
    ensure!(mask.shape() == [len], "the mask must be a vector of length {len}");
    let mask = to::<bool>(mask);
    let kept = mask.iter().enumerate().filter(|(_, keep)| **keep).map(|(at, _)| at).collect();
    Ok(rearrange(&Layout::pick(x.shape(), [(axis, Pick::Listed(kept))]), std::slice::from_ref(x)))
}

fn one_hot(indices: &Tensor, classes: i64, shape: &[usize]) -> Result<Tensor> {
    let mut hot = vec![false; size(shape)];
    for (row, &index) in to::<i128>(indices).iter().enumerate() {
        ensure!(
            (0..classes.into()).contains(&index),
            "index {index} is out of range for {classes} classes"
        );
        hot[row * classes as usize + index as usize] = true;
    }
    Ok(shaped(shape, hot))
}

/// The dtype that `inputs` promote to.
fn common_dtype(inputs: &[Tensor]) -> DType {
    inputs.iter().map(Tensor::dtype).reduce(crate::types::promote).unwrap_or(DType::Float64)
}

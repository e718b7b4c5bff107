//! Matrix products, convolution, pooling and inversion in the clear.

use std::num::Wrapping;

use bytemuck::Pod;
use ndarray::linalg::general_mat_mul;
use ndarray::{ArrayView2, ArrayViewMut2, LinalgScalar};

use super::elementwise::Number;
use super::{rearrange, shaped, to, with_carrier};
use crate::conv::{Conv, Window};
use crate::layout::Layout;
use crate::shape::{Matmul, size};
use crate::{DType, Op, Result, Scalar, Tensor};

pub(super) fn evaluate(
    op: &Op,
    inputs: &[Tensor],
    result: Scalar,
    shape: &[usize],
) -> Result<Tensor> {
    match op {
        Op::MaxPool { .. } | Op::AvgPool { .. } => pool(op, &inputs[0], result),
        _ => {
            let product =
                with_carrier!(result.dtype, T => shaped(shape, product::<T>(op, inputs, shape)?));
            let Some(bias) = inputs.get(2) else { return Ok(product) };
            let per_filter = [&[shape[1]], &vec![1; shape.len() - 2][..]].concat();
            let bias = rearrange(&Layout::reshape(per_filter), std::slice::from_ref(bias));
            super::evaluate(&Op::Add, &[product, bias], result)
        }
    }
}

/// `out = x y`, where `x` is `m x k` and `y` is `k x n`.
pub(crate) fn multiply<T: Number + Pod>([m, k, n]: [usize; 3], x: &[T], y: &[T], out: &mut [T]) {
    fn typed<T: LinalgScalar>(
        [m, k, n]: [usize; 3],
        x: &[T],
        y: &[T],
        out: &mut [T],
    ) -> Option<()> {
        let (x, y) =
            (ArrayView2::from_shape((m, k), x).ok()?, ArrayView2::from_shape((k, n), y).ok()?);
        general_mat_mul(
            T::one(),
            &x,
            &y,
            T::zero(),
            &mut ArrayViewMut2::from_shape((m, n), out).ok()?,
        );
        Some(())
    }
    use bytemuck::{cast_slice, cast_slice_mut};
    let done = match T::IS_FLOAT {
        true => typed::<f64>([m, k, n], cast_slice(x), cast_slice(y), cast_slice_mut(out)),
        false => {
            typed::<Wrapping<u64>>([m, k, n], cast_slice(x), cast_slice(y), cast_slice_mut(out))
        }
    };
    done.expect("the operands have their shapes");
}

fn product<T: Number + Pod>(op: &Op, inputs: &[Tensor], shape: &[usize]) -> Result<Vec<T>> {
    let (x, y) = (to::<T>(&inputs[0]), to::<T>(&inputs[1]));
    let mut out = vec![T::default(); size(shape)];
    if out.is_empty() {
        return Ok(out);
    }
    let (left, right) = (inputs[0].shape(), inputs[1].shape());
    match op {
        Op::Matmul => matmul(&Matmul::new(left, right)?, [&x, &y], &mut out, multiply),
        _ => convolve(&op.conv(left, right)?, [&x, &y], &mut out, multiply),
    }
    Ok(out)
}

/// A function like [`multiply`].
type Multiply<T> = fn([usize; 3], &[T], &[T], &mut [T]);

/// Fills `out`, which is not empty, with a batch of matrix products.
pub(crate) fn matmul<T>(matmul: &Matmul, [x, y]: [&[T]; 2], out: &mut [T], multiply: Multiply<T>) {
    let &Matmul { m, k, n, .. } = matmul;
    for (out, [left, right]) in out.chunks_mut(m * n).zip(matmul.starts()) {
        multiply([m, k, n], &x[left..], &y[right..], out);
    }
}

/// Fills `out`, which is not empty, with the convolution of `x` by the weights `y`.
pub(crate) fn convolve<T: Copy + Default>(
    conv: &Conv,
    [x, y]: [&[T]; 2],
    out: &mut [T],
    multiply: Multiply<T>,
) {
    let [m, k, n] = [conv.filters, conv.terms(), conv.positions()];
    let mut patches = vec![T::default(); k * n];
    for (image, out) in out.chunks_mut(m * n).enumerate() {
        for (term, row) in patches.chunks_mut(n).enumerate() {
            conv.patches(&x[image * conv.image_len()..], term, 0, row);
        }
        multiply([m, k, n], &y[image % conv.groups * m * k..], &patches, out);
    }
}

/// Pools one axis after the other, which equals pooling over the whole window.
fn pool(op: &Op, x: &Tensor, result: Scalar) -> Result<Tensor> {
    let windows = op.windows(x.shape())?;
    if size(&x.shape()[..2]) == 0 {
        return Ok(shaped::<f64>(&op.result_shape(&[x.shape()])?, Vec::new()));
    }
    let is_max = matches!(op, Op::MaxPool { .. });
    let (combine, scalar) =
        if is_max { (Op::Maximum, result) } else { (Op::Add, DType::Float64.into()) };
    let mut pooled = x.clone();
    for (axis, window) in (2..).zip(&windows) {
        let source = [pooled.clone()];
        for tap in 0..window.taps {
            let pick = if is_max { window.tap_or_repeat(tap)? } else { window.tap_or_zero(tap) };
            let next = rearrange(&Layout::pick(source[0].shape(), [(axis, pick)]), &source);
            pooled =
                if tap == 0 { next } else { super::evaluate(&combine, &[pooled, next], scalar)? };
        }
    }
    let Op::AvgPool { count_include_pad, .. } = op else { return Ok(pooled) };
    let weights = Window::average_weights(&windows, *count_include_pad)?;
    super::evaluate(&Op::Multiply, &[pooled, weights], scalar)
}

/// Gauss-Jordan elimination with partial pivoting, which gives NaN or noise for a singular matrix.
/// Working in place makes it many times faster than the same steps on whole tensors.
pub(crate) fn invert(x: &Tensor) -> Tensor {
    let n = x.shape()[x.shape().len() - 1];
    let mut inverses = Vec::with_capacity(x.len());
    for matrix in to::<f64>(x).chunks((n * n).max(1)) {
        let augment = |(i, row): (usize, &[f64])| {
            row.iter().copied().chain((0..n).map(|j| f64::from(i == j))).collect()
        };
        let mut rows: Vec<Vec<f64>> = matrix.chunks(n).enumerate().map(augment).collect();
        for column in 0..n {
            let largest = (column..n)
                .max_by(|&a, &b| rows[a][column].abs().total_cmp(&rows[b][column].abs()));
            rows.swap(column, largest.unwrap_or(column));
            let pivot: Vec<f64> =
                rows[column].iter().map(|value| value / rows[column][column]).collect();
            for row in &mut rows {
                let factor = row[column];
                row.iter_mut().zip(&pivot).for_each(|(value, pivot)| *value -= factor * pivot);
            }
            rows[column] = pivot;
        }
        inverses.extend(rows.iter().flat_map(|row| &row[n..]));
    }
    shaped::<f64>(x.shape(), inverses)
}

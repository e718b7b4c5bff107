//! The sizes of constants.

use moose_core::{Tensor, host};

/// The extremes of the absolute values in a tensor.
#[derive(Clone, Copy, Debug)]
pub struct Magnitudes {
    pub least: f64,
    /// NaN if it holds one.
    pub largest: f64,
}

impl Magnitudes {
    pub fn of(tensor: &Tensor) -> Magnitudes {
        let values = host::to::<f64>(tensor);
        let all = || values.iter().map(|x| x.abs());
        let largest = all().max_by(f64::total_cmp).unwrap_or(0.0);
        // A long integer may have been rounded down.
        let is_rounded = tensor.dtype().is_integer() && largest >= 2f64.powi(53);
        Magnitudes {
            least: all().fold(f64::INFINITY, f64::min),
            largest: if is_rounded { largest.next_up() } else { largest },
        }
    }
}

/// The least power of two that is at least `magnitude`, as its exponent.
pub fn exponent_above(magnitude: f64) -> i32 {
    let exponent =
        if magnitude > 0.0 { magnitude.log2().ceil().clamp(-1000.0, 1024.0) as i32 } else { 0 };
    exponent + i32::from(2f64.powi(exponent) < magnitude)
}

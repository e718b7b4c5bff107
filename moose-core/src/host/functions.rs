//! Real functions that hosts evaluate and that secret approximations are fitted to.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

pub fn sigmoid(x: f64) -> f64 {
    if x < 0.0 { libm::exp(x) / (1.0 + libm::exp(x)) } else { 1.0 / (1.0 + libm::exp(-x)) }
}

pub fn silu(x: f64) -> f64 {
    x * sigmoid(x)
}

pub fn gelu(x: f64) -> f64 {
    0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2)
}

pub fn gelu_tanh(x: f64) -> f64 {
    x * sigmoid(2.0 * FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x))
}

pub fn rsqrt(x: f64) -> f64 {
    1.0 / x.sqrt()
}

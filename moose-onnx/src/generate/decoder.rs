//! A decoder as its weights, in the one form that generation runs.
//!
//! Each norm's gain and bias are part of the matrix that follows it. Where norms take out the mean,
//! everything that is added to the residual stream is centred instead. So every norm is an RMS norm
//! with no weights.

use moose_core::{Op, Result, Tensor, host};

/// Rows of equal length, one after the other.
#[derive(Clone, PartialEq)]
pub struct Matrix {
    pub columns: usize,
    pub values: Vec<f32>,
}

impl Matrix {
    /// The lines of `tensor` along its last axis.
    pub fn of(tensor: &Tensor) -> Result<Matrix> {
        let single = host::cast(tensor, moose_core::DType::Float32.into())?;
        let values = single.elements::<f32>().unwrap_or_default().into_owned();
        ensure!(!values.is_empty(), "a tensor of weights is empty");
        Ok(Matrix { columns: tensor.shape().last().copied().unwrap_or(1), values })
    }

    pub fn filled(columns: usize, value: f32) -> Matrix {
        Matrix { columns, values: vec![value; columns] }
    }

    pub fn height(&self) -> usize {
        self.values.len() / self.columns
    }

    pub fn rows(&self) -> impl Iterator<Item = &[f32]> {
        self.values.chunks(self.columns)
    }

    /// The largest magnitude, or NaN if it holds one.
    pub fn largest(&self) -> f64 {
        self.values.iter().map(|x| x.abs()).max_by(f32::total_cmp).unwrap_or(0.0).into()
    }

    pub fn scale(&mut self, factor: f64) {
        self.values.iter_mut().for_each(|x| *x = (f64::from(*x) * factor) as f32);
    }

    /// Takes its mean from each row.
    pub fn centre(&mut self) {
        for row in self.values.chunks_mut(self.columns) {
            let mean = row.iter().map(|&x| f64::from(x)).sum::<f64>() / row.len() as f64;
            row.iter_mut().for_each(|x| *x -= mean as f32);
        }
    }

    /// Matrices of one height, side by side.
    pub fn beside(parts: &[&Matrix]) -> Matrix {
        let mut values = Vec::with_capacity(parts.iter().map(|part| part.values.len()).sum());
        for row in 0..parts[0].height() {
            for part in parts {
                values.extend_from_slice(&part.values[row * part.columns..][..part.columns]);
            }
        }
        Matrix { columns: parts.iter().map(|part| part.columns).sum(), values }
    }
}

/// `x @ weights + bias`.
pub struct Dense {
    pub weights: Matrix,
    /// One row.
    pub bias: Matrix,
}

impl Dense {
    pub fn scale(&mut self, factor: f64) {
        self.weights.scale(factor);
        self.bias.scale(factor);
    }

    /// Layers that read the same input, as one.
    pub fn beside(parts: &[Dense]) -> Dense {
        Dense {
            weights: Matrix::beside(&Vec::from_iter(parts.iter().map(|part| &part.weights))),
            bias: Matrix::beside(&Vec::from_iter(parts.iter().map(|part| &part.bias))),
        }
    }

    /// The same layer on what `norm` gives before its gain and bias.
    pub fn after(mut self, norm: &Norm) -> Dense {
        let mut bias: Vec<f64> = self.bias.values.iter().map(|&x| x.into()).collect();
        let rows = self.weights.values.chunks_mut(self.weights.columns);
        for ((row, &gain), &shift) in rows.zip(&norm.gain.values).zip(&norm.bias.values) {
            for (weight, sum) in row.iter_mut().zip(&mut bias) {
                *sum += f64::from(shift) * f64::from(*weight);
                *weight *= gain;
            }
        }
        self.bias.values = bias.into_iter().map(|x| x as f32).collect();
        self
    }
}

/// A layer norm or an RMS norm. Its gain is for a mean of squares that divides by a power of two: see
/// [`padded_width`].
pub struct Norm {
    pub takes_out_mean: bool,
    pub epsilon: f64,
    pub gain: Matrix,
    pub bias: Matrix,
}

/// What a norm divides its sum of `width` squares by. In secret only a power of two is free.
pub fn padded_width(width: usize) -> f64 {
    width.next_power_of_two() as f64
}

/// The heads of attention. Each group has one head of keys and one of values.
#[derive(Clone, Copy)]
pub struct Heads {
    pub groups: usize,
    /// The heads of queries in a group.
    pub each: usize,
    /// The numbers in a head.
    pub len: usize,
    /// Whether queries and keys are rotated by their positions.
    pub rotates: bool,
}

/// What comes between the two matrices of a block.
#[derive(Clone)]
pub enum Mixer {
    /// The first gives queries, which are scaled already, then keys, then values.
    Attention(Heads),
    Activation(Op),
    /// The activation of the first half of its outputs multiplies the second.
    Gate(Op),
}

/// Adds `output(mixer(input(norm(x))))` to the residual stream `x`.
pub struct Block {
    pub epsilon: f64,
    pub input: Dense,
    pub mixer: Mixer,
    pub output: Dense,
}

pub struct Decoder {
    /// A row for each token.
    pub embedding: Matrix,
    pub embedding_scale: f64,
    /// A row for each position, which is added to the embedding.
    pub positions: Option<Matrix>,
    /// For each position, the factors of a head and then those of the head with its halves swapped.
    pub rotations: Option<Matrix>,
    pub blocks: Vec<Block>,
    pub last_norm: Norm,
    /// A column for each token, unless that is the embedding's row.
    pub head: Option<Matrix>,
    pub head_bias: Matrix,
}

impl Decoder {
    pub fn weight_count(&self) -> usize {
        let layers = self.blocks.iter().flat_map(|block| [&block.input, &block.output]);
        let matrices = layers.map(|layer| &layer.weights).chain([&self.embedding]);
        matrices.chain(&self.positions).chain(&self.head).map(|it| it.values.len()).sum()
    }
}

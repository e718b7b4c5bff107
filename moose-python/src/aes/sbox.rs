//! The AES S-box in 80 ANDs, four deep.
//!
//! Inversion goes through the subfield of 16 elements: the norm N = x^17 lies there, so
//! 1/x = x^16 N^14. An element is a set of wires, each of which adds a public weight when it is set.
//! Squaring and public factors then only change the weights, and cost nothing.

use moose_core::{NodeId, Op};

use super::bits::Circuit;

/// The constant of the S-box's affine map.
pub const OFFSET: u8 = 0x63;
/// Generates the field's multiplicative group, so it is outside the subfield and its norm
/// generates the subfield's.
const GENERATOR: u8 = 3;

/// The product in AES's field.
pub fn times(x: u8, y: u8) -> u8 {
    let double = |z: u8| (z << 1) ^ if z & 0x80 == 0 { 0 } else { 0x1b };
    (0..8).rev().fold(0, |sum, bit| double(sum) ^ if y >> bit & 1 == 0 { 0 } else { x })
}

pub fn power(x: u8, exponent: usize) -> u8 {
    (0..exponent).fold(1, |product, _| times(product, x))
}

/// Field elements: each is the sum of the weights of the wires that are set in its column.
#[derive(Clone)]
struct Elements {
    wires: NodeId,
    weights: Vec<u8>,
}

impl Elements {
    /// Applies a map that is linear over GF(2).
    fn map(&self, linear: impl Fn(u8) -> u8) -> Elements {
        Elements { wires: self.wires, weights: self.weights.iter().map(|&w| linear(w)).collect() }
    }
}

impl Circuit<'_> {
    fn product(&mut self, x: &Elements, y: &Elements) -> Elements {
        let column = self.op(Op::ExpandDims { axis: vec![1] }, &[x.wires]);
        let pairs = self.op(Op::LogicalAnd, &[column, y.wires]);
        let weights = x.weights.iter().flat_map(|&a| y.weights.iter().map(move |&b| times(a, b)));
        let weights: Vec<u8> = weights.collect();
        Elements { wires: self.reshape(pairs, &[weights.len() as i64, -1]), weights }
    }

    /// The first `count` coordinates of `x` in `basis`.
    fn coordinates(&mut self, x: &Elements, basis: &[u8; 8], count: usize) -> Elements {
        let mut spelling = [0; 256];
        for digits in 0..256 {
            let chosen = (0..8).filter(|bit| digits >> bit & 1 == 1);
            spelling[usize::from(chosen.fold(0, |sum, bit| sum ^ basis[bit]))] = digits;
        }
        let sum = |bit: usize| {
            let has_bit = |&wire: &usize| spelling[usize::from(x.weights[wire])] >> bit & 1 == 1;
            (0..x.weights.len()).filter(has_bit).collect()
        };
        let sums: Vec<Vec<usize>> = (0..count).map(sum).collect();
        Elements { wires: self.linear(x.wires, &sums), weights: basis[..count].to_vec() }
    }

    /// The S-box, less its [`OFFSET`], of each column of eight wires, lowest bit first.
    pub fn sbox(&mut self, bytes: NodeId) -> NodeId {
        let plain: [u8; 8] = std::array::from_fn(|bit| 1 << bit);
        // The subfield's basis, and then the generator times that.
        let tower: [u8; 8] = std::array::from_fn(|at| power(GENERATOR, 17 * (at % 4) + at / 4));
        let x = self.coordinates(&Elements { wires: bytes, weights: plain.to_vec() }, &tower, 8);

        // With x = a + b for those two halves, N = a^17 + b^17 + (a b^16 + a^16 b), and only the
        // last term is not linear: a^16 = a, and b^16 is b times a constant.
        let a = Elements { wires: self.slice(x.wires, 0, 4), weights: tower[..4].to_vec() };
        let b = Elements { wires: self.slice(x.wires, 4, 8), weights: tower[4..].to_vec() };
        let cross = self.product(&a, &b.map(|w| w ^ power(w, 16)));
        let norm = Elements {
            wires: self.concat(&[x.wires, cross.wires]),
            weights: [x.map(|w| power(w, 17)).weights, cross.weights].concat(),
        };
        let norm = self.coordinates(&norm, &tower, 4);

        let mut inverse_norm = norm.map(|w| power(w, 2));
        for exponent in [4, 8] {
            let product = self.product(&inverse_norm, &norm.map(|w| power(w, exponent)));
            inverse_norm = self.coordinates(&product, &tower, 4);
        }
        let inverse = self.product(&x.map(|w| power(w, 16)), &inverse_norm);
        let affine = |w: u8| (0..5).fold(0, |sum, turn| sum ^ w.rotate_left(turn));
        self.coordinates(&inverse.map(affine), &plain, 8).wires
    }
}

//! Random numbers that no party knows.

use super::{Bound, Composer, Operation, Secret};
use crate::shape::{Lanes, size};
use crate::{DType, PlacementId, Scalar, host};

impl Composer {
    /// Uniform numbers from 0 up to 1 in the fixed-point type `scalar` or, for integers, a permutation.
    ///
    /// A random word is free, and its low bits are uniform. Finding them as a number takes one comparison.
    pub fn draw(&mut self, on: PlacementId, scalar: Scalar, shape: &[usize]) -> Secret {
        self.enter(on, scalar);
        let bits = scalar.fixed.map(|fixed| fixed.fraction);
        let drawn = match bits {
            _ if size(shape) == 0 || bits == Some(0) => self.uniform(shape, 0, 0),
            None => self.shuffle(shape[0]),
            Some(bits) => {
                let word = self.push(Operation::Random { bits }, shape, bits as i32, Bound::Wraps);
                self.low_bits(word, bits, true)
            }
        };
        self[drawn].is_unsigned = true;
        drawn
    }

    /// `len` integers, each n with a probability in proportion to exp(-|n| / `scale`). No party has a part of
    /// its own in them, so none that cheats can change them.
    ///
    /// Each is the difference of two geometric numbers. The binary digits of such a number are independent, and
    /// digit i is set with probability 1 / (1 + exp(2^i / scale)) (Dwork, Kenthapadi, McSherry, Mironov and
    /// Naor, Eurocrypt 2006). So each is one comparison of a secret uniform number with a constant. That has
    /// the error of a float64, and the digits that it rounds to zero are left out, so a draw is within a
    /// statistical distance of 2^-45 of the exact one. A 64th digit would wrap, as the sum with a total does.
    pub fn discrete_laplace(&mut self, on: PlacementId, len: usize, scale: f64) -> Secret {
        const BITS: u32 = 56;
        self.enter(on, DType::Int64.into());
        let chance = |digit: i32| 1.0 / (1.0 + libm::exp(libm::ldexp(1.0, digit) / scale));
        let thresholds =
            (0..64).map(|digit| libm::ldexp(chance(digit), BITS as i32).round() as i64);
        let thresholds: Vec<i64> = thresholds.take_while(|&threshold| threshold > 0).collect();
        let digits = thresholds.len();
        if len * digits == 0 {
            return self.uniform(&[len], 0, 0);
        }
        let shape = [len, 2, digits];
        let word = self.push(Operation::Random { bits: BITS }, &shape, 0, Bound::Wraps);
        let uniform = self.low_bits(word, BITS, true);
        let thresholds = self.whole_constant(&host::shaped(&[digits], thresholds));
        let [uniform, thresholds] = self.broadcast_all([uniform, thresholds]);
        let excess = self.weighted(&[(uniform, 1), (thresholds, -1)]);
        let is_set = self.is_negative(excess);
        let is_set = self.count(is_set, u64::BITS);

        let weights = [1i64, -1].map(|sign| (0..digits).map(move |digit| sign << digit));
        let weights = host::shaped(&[2, digits], weights.into_iter().flatten().collect());
        let (weights, bound) = (self.whole_constant(&weights), Bound::integer(1 << digits));
        let terms = self.multiply_within(is_set, weights, bound);
        let noise =
            self.sum_within(terms, Lanes { outer: len, len: 2 * digits, inner: 1 }, false, bound);
        self.reshape(noise, &[len])
    }
}

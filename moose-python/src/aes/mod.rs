//! Decryption of AES-128-GCM blocks (FIPS 197, SP 800-38D) as boolean ops of a graph.
//!
//! A block is a matrix with a column for each element of the tensor. Bit `b` of byte `i`, counted
//! from the lowest, is wire `16 b + i`.

mod bits;
mod sbox;

use bits::Circuit;
use moose_core::{GraphBuilder, NodeId, Op, Scalar};
use sbox::{OFFSET, power, times};

const BLOCK: usize = 128;
const NONCE: usize = 96;
/// The plaintext is the two's-complement encoding of a `fixed(24, 40)`.
const INTEGER: usize = 24;
const FRACTION: usize = 40;
/// The last word of a round key, rotated, which the key schedule sends through the S-box.
const ROTATED: [usize; 4] = [13, 14, 15, 12];
/// The bytes that go through the S-box in one round: the state's, and then those four.
const BOXED: usize = 20;
/// The bits above a plaintext's sign repeat it, which a wrong key gets right with chance 2^-63.
const WRONG_KEY: &str = "the AES key is wrong, or the ciphertext holds no fixed(24, 40)";

/// Adds the ops that decrypt `ciphertext`, of shape (224, ...), with `key`, of shape (128, ...).
/// Bits are most significant first. A plaintext outside its type's range, which is what a wrong
/// key gives, fails the run.
pub fn decrypt(
    graph: &mut GraphBuilder,
    on: &str,
    key: NodeId,
    ciphertext: NodeId,
    dtype: Scalar,
) -> NodeId {
    let mut circuit = Circuit { graph, on };
    let flat = circuit.reshape(ciphertext, &[(NONCE + BLOCK) as i64, -1]);
    let (nonce, body) = (circuit.slice(flat, 0, NONCE), circuit.slice(flat, NONCE, NONCE + BLOCK));

    let shape = circuit.op(Op::Shape, &[ciphertext]);
    let shape = circuit.slice(shape, 1, moose_core::shape::MOST_AXES);
    // With the axes reversed, broadcasting checks the key's shape, and lets one key serve all.
    let reversed_shape = circuit.op(Op::Flip { axis: None }, &[shape]);
    let key_bits = circuit.constant(&[1], vec![BLOCK as i64]);
    let wanted = circuit.concat(&[reversed_shape, key_bits]);
    let key = circuit.op(Op::PermuteDims { axes: None }, &[key]);
    let key = circuit.op(Op::BroadcastTo { shape: None }, &[key, wanted]);
    let key = circuit.op(Op::PermuteDims { axes: None }, &[key]);
    let key = circuit.reshape(key, &[BLOCK as i64, -1]);

    // GCM's first block of data is masked with the nonce and a counter of 2.
    let copies: Vec<_> = (0..BLOCK).map(|at| Vec::from_iter((at < NONCE).then_some(at))).collect();
    let counter = circuit.linear(nonce, &copies);
    let counter = circuit.invert(counter, (0..BLOCK).map(|at| at == BLOCK - 2).collect());

    let position = |wire: usize| 8 * (wire % 16) + 7 - wire / 16;
    let [key, counter] = [key, counter].map(|x| circuit.pick(x, (0..BLOCK).map(position)));
    let mask = circuit.encrypt(key, counter);
    let mask = circuit.pick(mask, (0..BLOCK).map(|at| 16 * (7 - at % 8) + at / 8));
    let plaintext = circuit.xor(body, mask);
    let values = circuit.decode(plaintext, dtype);
    circuit.op(Op::Reshape { shape: None }, &[values, shape])
}

/// The byte and the bit of each wire of a block.
fn wires() -> impl Iterator<Item = (usize, usize)> {
    (0..BLOCK).map(|wire| (wire % 16, wire / 16))
}

impl Circuit<'_> {
    fn encrypt(&mut self, mut key: NodeId, block: NodeId) -> NodeId {
        let mut state = self.xor(block, key);
        for round in 1..=10 {
            let both = self.concat(&[state, key]);
            let bytes = || (0..16).chain(ROTATED.map(|byte| BLOCK + byte));
            let boxed =
                self.pick(both, (0..8).flat_map(|bit| bytes().map(move |at| 16 * bit + at)));
            let boxed = self.reshape(boxed, &[8, -1]);
            let boxed = self.sbox(boxed);
            let boxed = self.reshape(boxed, &[8 * BOXED as i64, -1]);
            let offsets = (0..8 * BOXED).map(|wire| {
                let round_constant = if wire % BOXED == 16 { power(2, round - 1) } else { 0 };
                (OFFSET ^ round_constant) >> (wire / BOXED) & 1 == 1
            });
            let boxed = self.invert(boxed, offsets.collect());
            key = self.next_key(key, boxed);
            let mixed =
                self.shift_and_mix(boxed, if round < 10 { [2, 3, 1, 1] } else { [1, 0, 0, 0] });
            state = self.xor(mixed, key);
        }
        state
    }

    /// Each word is the sum of the old words up to it, and of the word from the S-box.
    fn next_key(&mut self, key: NodeId, boxed: NodeId) -> NodeId {
        let sum = |(byte, bit): (usize, usize)| {
            let old = (byte % 4..=byte).step_by(4).map(|earlier| 16 * bit + earlier);
            old.chain([BLOCK + BOXED * bit + 16 + byte % 4]).collect()
        };
        let both = self.concat(&[key, boxed]);
        self.linear(both, &wires().map(sum).collect::<Vec<_>>())
    }

    /// ShiftRows, and then a product of each column with the circulant matrix of `factors`.
    fn shift_and_mix(&mut self, boxed: NodeId, factors: [u8; 4]) -> NodeId {
        let sum = |(byte, bit): (usize, usize)| {
            let terms = factors.into_iter().enumerate().flat_map(|(below, factor)| {
                let row = (byte + below) % 4;
                let source = 4 * ((byte / 4 + row) % 4) + row;
                let feeds = move |from: &usize| times(factor, 1 << from) >> bit & 1 == 1;
                (0..8).filter(feeds).map(move |from| BOXED * from + source)
            });
            terms.collect()
        };
        self.linear(boxed, &wires().map(sum).collect::<Vec<_>>())
    }

    /// The number in each column of bits, most significant first.
    fn decode(&mut self, bits: NodeId, dtype: Scalar) -> NodeId {
        let (sign_at, point) = (BLOCK - 1 - INTEGER - FRACTION, BLOCK - FRACTION);
        let (above, sign) = (self.slice(bits, 0, sign_at), self.slice(bits, sign_at, sign_at + 1));
        let differs = self.xor(above, sign);
        let agrees = self.op(Op::LogicalNot, &[differs]);
        self.op(Op::Check { message: WRONG_KEY.into(), tell: None }, &[agrees]);
        let sign = self.reshape(sign, &[-1]);

        let mut number = |start: usize, stop: usize| {
            let digits = self.slice(bits, start, stop);
            let weights = (0..stop - start).rev().map(|at| 1i64 << at).collect();
            let weights = self.constant(&[stop - start], weights);
            let whole = self.op(Op::Matmul, &[weights, digits]);
            self.op(Op::Cast { dtype }, &[whole])
        };
        let (whole, fraction) = (number(sign_at + 1, point), number(point, BLOCK));
        let mut value = whole;
        for (part, weight) in
            [(sign, -2f64.powi(INTEGER as i32)), (fraction, 0.5f64.powi(FRACTION as i32))]
        {
            let part = self.op(Op::Cast { dtype }, &[part]);
            let weight = self.graph.scalar(self.on, weight);
            let part = self.op(Op::Multiply, &[part, weight]);
            value = self.op(Op::Add, &[value, part]);
        }
        value
    }
}

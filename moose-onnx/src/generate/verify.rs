//! Runs the ops that generation writes in the clear, and compares their logits with the model's own.

use std::collections::HashMap;

use moose_core::{DType, Op, Result, Tensor, host};

use super::decoder::Decoder;
use super::network::Network;
use super::writer::Writer;
use crate::Roles;
use crate::program::{Class, Program, Value};
use crate::standalone::PUBLIC;

/// Enough tokens for rotations and masks to matter.
const PROBE_LEN: usize = 12;

/// Tokens from all over a vocabulary of `count`, for a context of `most`.
pub fn probe(count: usize, most: usize) -> Vec<i64> {
    (0..PROBE_LEN.min(most)).map(|at| ((7919 * at * at + 13 * at + 1) % count) as i64).collect()
}

/// Fails unless `decoder` gives the logits `expected` for `tokens`. Says whether its values leave room in
/// the ranges of the narrow ring.
pub fn verify(decoder: &Decoder, roles: &Roles, tokens: &[i64], expected: &Tensor) -> Result<bool> {
    let mut w = Writer::new(roles, false)?;
    let network = Network::load(&mut w, decoder)?;
    let shape = [1, tokens.len()];
    let [tokens, is_token] =
        [host::shaped(&shape, tokens.to_vec()), host::shaped(&shape, vec![true; shape[1]])]
            .map(|it| w.builder.constant(PUBLIC, it));
    let (states, _) = network.forward(&mut w, tokens, is_token, &[]);
    network.logits(&mut w, states);
    let (graph, weights) = (w.builder.build()?, HashMap::<_, _>::from_iter(w.weights));

    let (program, mut values, mut fits) = (Program::new(), Vec::<Value>::new(), true);
    for node in graph.nodes() {
        let inputs: Vec<Value> = node.inputs.iter().map(|&input| values[input]).collect();
        values.push(match &node.op {
            Op::Load { key, .. } => program.stored(weights[key].clone(), Class::Weight),
            Op::Constant { value, .. } => program.constant(value.clone(), Class::Literal),
            Op::Cast { dtype } if dtype.fixed.is_some() => inputs[0],
            Op::Quantise { bound, .. } => {
                fits &= bound.is_none_or(|bound| inputs[0].magnitudes().largest <= bound);
                inputs[0]
            }
            op => program.apply(op.clone(), &inputs)?,
        });
    }
    let found = values.last().and_then(|logits| logits.tensor());
    let found = found.filter(|found| found.len() == expected.len());
    let found = found.ok_or_else(|| error!("it does not give logits for every token"))?;

    // The model's own logits have the rounding of its dtype.
    let tolerance = if expected.dtype().size() < DType::Float32.size() { 5e-2 } else { 5e-4 };
    let (found, expected) = (host::to::<f64>(&found), host::to::<f64>(expected));
    let size = expected.iter().fold(0.0, |most, x| x.abs().max(most));
    let agrees = found.iter().zip(expected.iter()).all(|(x, y)| (x - y).abs() <= tolerance * size);
    ensure!(agrees, "it has their layers, but lays out its heads or its rotations in another way");
    Ok(fits)
}

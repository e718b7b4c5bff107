//! The chances of classes from those of each pair of them, by the second method of Wu, Lin and Weng,
//! "Probability estimates for multi-class classification by pairwise coupling" (JMLR, 2004).
//!
//! It minimises `p Q p` over chances `p`, one at a time. libsvm stops up to 0.005 short of the minimum,
//! and so do scikit-learn and onnxruntime. To give their numbers, each row here stops changing where
//! they would stop, though the work goes on.

use moose_core::{DType, Op, Result, host};

use crate::compose::concat;
use crate::program::{Class, Value};

/// libsvm's tolerance, times the number of classes, and its least chance of a pair.
const TOLERANCE: f64 = 0.005;
const LEAST_CHANCE: f64 = 1e-7;

/// At least one more than any of 16,000 random tables took, at each of several sizes up to 26 classes.
fn sweeps(classes: usize) -> usize {
    match classes {
        ..=2 => 3,
        3..=5 => 5,
        6..=10 => 7,
        _ => 10,
    }
}

/// The chances of each row. `odds` has the logarithm of those of the first class of each of `pairs`.
pub fn chances<'p>(odds: Value<'p>, pairs: &[[usize; 2]], classes: usize) -> Result<Value<'p>> {
    let program = odds.program;
    // A sure class has entries of 1e-14, which are divided by.
    program.needs_fine_weights.set(true);
    let odds = odds.cast(DType::Float64)?;
    let wins = concat(&[odds, odds.then(Op::Negative)?], 1)?.then(Op::Sigmoid)?;
    let wins = wins.clamp(LEAST_CHANCE, 1.0 - LEAST_CHANCE)?;
    let zeros =
        wins.like(0.0)?.broadcast_to(concat(&[wins.span(0..1)?, program.ints(&[1])], 0)?)?;
    let mut places = vec![2 * pairs.len() as i64; classes * classes];
    for (at, &[first, second]) in pairs.iter().enumerate() {
        places[first * classes + second] = at as i64;
        places[second * classes + first] = (pairs.len() + at) as i64;
    }
    let literal = |tensor| program.constant(tensor, Class::Literal);
    // The chance that the class of each row beats that of each column.
    let beats = concat(&[wins, zeros], 1)?.take(1, literal(host::shaped(&[classes; 2], places)))?;
    let diagonal = beats.then(Op::Square)?.sum(1, false)?;
    let all = program.scalar(classes as i64).arange()?;
    let products = (beats * beats.permute(&[0, 2, 1])?)?.then(Op::Negative)?;
    let q = all.unsqueeze(1)?.with(Op::Equal, all)?.choose(diagonal.unsqueeze(1)?, products)?;
    let inverses = diagonal.then(Op::Reciprocal)?;

    let mut p = q.like(1.0 / classes as f64)?.broadcast_to(diagonal.shape()?)?;
    for sweep in 0..=sweeps(classes) {
        let mut qp = (q * p.unsqueeze(1)?)?.sum(2, false)?;
        let mut pqp = (p * qp)?.sum(1, true)?;
        let is_near = (qp - pqp)?.then(Op::Abs)?.against(Op::Less, TOLERANCE / classes as f64)?;
        let is_done = is_near.then(Op::All { axis: Some(vec![1]), keepdims: true })?;
        if sweep == sweeps(classes) {
            is_done.require("the chances of the classes do not settle")?;
            break;
        }
        let mut next = p;
        for class in 0..classes as i64 {
            let own = qp.slice(1, class, class + 1)?;
            let step = ((pqp - own)? * inverses.slice(1, class, class + 1)?)?;
            let shrink = (step + 1.0)?.then(Op::Reciprocal)?;
            let is_own = all.against(Op::Equal, class as f64)?;
            next = (is_own.choose((next + step)?, next)? * shrink)?;
            qp = ((qp + (step * q.take(1, program.scalar(class))?)?)? * shrink)?;
            pqp = ((pqp + (step * (pqp + own)?)?)? * shrink.then(Op::Square)?)?;
        }
        p = is_done.choose(p, next)?;
    }
    p.cast(DType::Float32)
}

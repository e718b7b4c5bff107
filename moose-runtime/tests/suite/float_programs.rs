//! Random programs on secret floats, each step of which is right or is refused for a stated reason.
//!
//! A step is right if a host could give its result for operands that differ only past their 36th bit.

use moose_core::plan::{Halt, Rounding};
use moose_core::{Tensor, host};
use moose_runtime::Failure;
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use crate::harness::*;
use crate::program::{Operand, Program, on_a_host, run_all};
use crate::steps::Step;

const NUDGE: f64 = 1.0 / (1u64 << 36) as f64;
/// Under this, float64 itself is about to lose bits.
const SMALLEST: f64 = 1e-290;

/// Values of one of the kinds that break things: any sizes side by side, powers of two, ties, zeros.
fn draw(rng: &mut ChaCha8Rng, shape: &[usize]) -> Tensor {
    let (kind, is_positive) = (rng.random_range(0..7), rng.random_bool(0.5));
    let unit = 10f64.powf(rng.random_range(-30.0..30.0));
    filled(shape, || {
        let size = match kind {
            0 => {
                let power = 2f64.powi(rng.random_range(-8..70));
                *[power.next_down(), power, power.next_up()].choose(rng).unwrap()
            }
            1 => 10f64.powf(rng.random_range(-30.0..30.0)),
            2 => f64::from(rng.random_range(0..12)),
            3 => rng.random_range(0.0..20.0),
            4 => rng.random_range(0.05..2.0),
            _ => rng.random_range(0.0..unit),
        };
        if is_positive || rng.random() { size } else { -size }
    })
}

fn constant(rng: &mut ChaCha8Rng, shape: &[usize]) -> Tensor {
    match rng.random_range(0..3) {
        0 => draw(rng, shape),
        1 => filled(shape, || *[0.1, 1e-5, 1e-30, 1e30, 0.5, 3.0, -1.0, -0.5].choose(rng).unwrap()),
        _ => filled(shape, || f64::from(rng.random_range(-2..9))),
    }
}

fn draw_program(seed: u64) -> Program {
    Program::random(&mut rng(seed), None, draw, constant)
}

/// A host's results: at the operands, with each nudged up or down as a whole, and with each element
/// nudged at random. The last shows how far terms that cancel can move a result.
fn references(step: &Step, operands: &[(Tensor, bool)]) -> Vec<Option<Vec<f64>>> {
    let nudged = |by: &mut dyn FnMut(usize) -> f64| {
        let one = |(index, (value, _)): (usize, &(Tensor, bool))| {
            // A negative number has only whole powers.
            let is_exponent = index == 1 && step.ops == "x y pow";
            let nudge = |x: f64| match is_exponent && x.fract() == 0.0 {
                true => x,
                false => x * (1.0 + NUDGE * by(index)),
            };
            host::shaped(value.shape(), values(value).into_iter().map(nudge).collect())
        };
        on_a_host(step, operands.iter().enumerate().map(one))
    };
    let (mut rng, mut all) = (rng(0), vec![nudged(&mut |_| 0.0)]);
    for signs in 0..1 << operands.len() {
        all.push(nudged(&mut |index| if signs >> index & 1 == 1 { 1.0 } else { -1.0 }));
    }
    all.extend((0..3).map(|_| nudged(&mut |_| rng.random_range(-1.0..1.0))));
    all
}

/// The few errors that are relative to more than the result, as docs/numbers.md says.
fn least_size(step: &Step, x: Vec<f64>, position: usize) -> f64 {
    match step.ops {
        "x gelu" | "x gelu_tanh" => x[position].abs(),
        "x log_softmax" | "x cos" => 1.0,
        "x sin" => x[position].abs().min(1.0),
        _ => 0.0,
    }
}

/// Whether a result is one that a secret has and a host has not, since floats in secret reach further.
fn is_beyond_a_host(step: &Step, x: &[f64], got: f64) -> bool {
    let largest = x.iter().fold(0.0, |most, x| x.abs().max(most));
    // A host's squares overflow, though their root would not.
    let is_deviation = step.ops.starts_with("x std") && largest > 1e150 && got <= 2.0 * largest;
    // An operand from 2^-1400 to 1e-306 was opened as 0.
    is_deviation || (step.ops.starts_with("x abs log") && (-1400.0..-306.0).contains(&got))
}

fn check(program: &Program, opened: &[usize], outputs: &[Tensor]) -> Result<(), String> {
    for (&index, got) in opened.iter().zip(outputs) {
        let at = index - program.inputs.len();
        let Some(operands) = program.operands(at, opened, outputs) else { continue };
        let step = program.steps[at].0;
        let references = references(step, &operands);
        for (position, got) in values(got).into_iter().enumerate() {
            let answer = |each: &Option<Vec<f64>>| Some(each.as_ref()?[position]);
            let answers: Vec<f64> =
                references.iter().filter_map(answer).filter(|x| x.is_finite()).collect();
            // At the edge of a domain anything will do, but outside it the run must have failed.
            if (1..references.len()).contains(&answers.len()) {
                continue;
            }
            if answers.is_empty() && is_beyond_a_host(step, &values(&operands[0].0), got) {
                continue;
            }
            let low = answers.iter().copied().fold(f64::INFINITY, f64::min);
            let high = answers.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            // A few samples miss the extremes, except where a result jumps by whole numbers.
            let jumps = step.kind == crate::steps::Kind::Steps;
            let size = got.abs().max(least_size(step, values(&operands[0].0), position));
            let slack = if jumps { 0.0 } else { high - low } + NUDGE * size + SMALLEST;
            if !(low - slack..=high + slack).contains(&got) {
                let operands: Vec<_> = operands.iter().map(|operand| values(&operand.0)).collect();
                return Err(format!(
                    "step {at} ({}) gave {got:e} at {position}, not {low:e} to {high:e}, for {operands:?}",
                    step.ops
                ));
            }
        }
    }
    Ok(())
}

/// Whether operands are past one of the few limits that docs/numbers.md gives for floats.
fn is_past_limit(step: &Step, operands: &[(Tensor, bool)]) -> bool {
    let bits = match step.ops {
        "x sin" | "x cos" => 32,
        "x y floor_divide" | "x y remainder" => 45,
        "x coarse float" => 50,
        "x integer float" => 55,
        _ => return false,
    };
    let x = values(&operands[0].0);
    let y = operands.get(1).map_or(vec![1.0], |y| values(&y.0));
    let size = |at: usize| (x[at % x.len()] / y[at % y.len()]).abs();
    (0..x.len().max(y.len())).any(|at| size(at) >= 2f64.powi(bits))
}

/// Finds the step that is refused. It must have no finite result, or be past a limit, or
/// magnify a computed value that may be only noise.
fn explain_refusal(program: &Program, rounding: Rounding, seed: u64) -> Result<(), String> {
    let mut known = (vec![], vec![]);
    for (at, (step, _, sources, _)) in program.steps.iter().enumerate() {
        let (trial, opened) = program.trial(at + 1, true);
        let halt = match trial.simulate(rounding, seed) {
            Ok(outputs) => {
                known = (opened, outputs);
                continue;
            }
            Err(halt @ (Halt::Refused(_) | Halt::Plan(_))) => halt,
            Err(halt) => return Err(format!("{halt:?}")),
        };
        let operands = program.operands(at, &known.0, &known.1).unwrap();
        let all: Vec<f64> = operands.iter().flat_map(|operand| values(&operand.0)).collect();
        let is_outside = |result: &Option<Vec<f64>>| {
            result.as_ref().is_none_or(|all| all.iter().any(|x| x.is_nan() || x.abs() > 1e305))
        };
        let earlier = program.inputs.iter().map(|input| &input.1).chain(&known.1);
        let largest = earlier.flat_map(values).fold(1.0, |most, x| x.abs().max(most));
        let is_noise = |(source, (value, _)): (&Operand, &(Tensor, bool))| {
            matches!(source, &Operand::Value(index) if index >= program.inputs.len())
                && values(value).iter().any(|x| x.abs() < NUDGE * largest)
        };
        let is_fair = is_past_limit(step, &operands)
            || (step.has_domain && sources.iter().zip(&operands).any(is_noise))
            || references(step, &operands).iter().any(is_outside);
        return match is_fair {
            true => Ok(()),
            false => Err(format!("step {at} ({}) was refused: {halt:?}, for {all:?}", step.ops)),
        };
    }
    Ok(())
}

fn simulated(program: &Program, seed: u64) -> Result<bool, String> {
    let rounding = [Rounding::Down, Rounding::Up, Rounding::Random][seed as usize % 3];
    let (trial, opened) = program.trial(program.steps.len(), false);
    match trial.simulate(rounding, seed) {
        Ok(outputs) => check(program, &opened, &outputs).map(|()| true),
        Err(Halt::Refused(_) | Halt::Plan(_)) => {
            explain_refusal(program, rounding, seed).map(|()| false)
        }
        Err(halt) => Err(format!("{halt:?}")),
    }
}

fn real(program: &Program, seed: u64) -> Result<bool, String> {
    let (trial, opened) = program.trial(program.steps.len(), false);
    match trial.run() {
        Ok(outputs) => check(program, &opened, &outputs).map(|()| true),
        Err(error) if matches!(error.kind, Failure::Range | Failure::Input | Failure::Plan) => {
            let is_refused = |rounding| trial.simulate(rounding, seed).is_err();
            match [Rounding::Random, Rounding::Down, Rounding::Up].into_iter().any(is_refused) {
                true => Ok(false),
                false => Err(format!("only the real run failed: {error}")),
            }
        }
        Err(error) => Err(error.to_string()),
    }
}

#[test]
fn simulated_programs_on_floats_keep_every_bound_and_are_right_or_refused() {
    run_all(1500, draw_program, simulated);
}

#[test]
pub fn real_programs_on_floats_are_right_or_refused() {
    run_all(100, draw_program, real);
}

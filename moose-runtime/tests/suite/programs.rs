//! Random programs in fixed point, each step of which is right or is refused for a stated reason.
//!
//! They run on the simulator, which also asserts every bound, and a few run on the real protocols.
//! `bench/fuzz` runs many more.

use moose_core::plan::{Halt, Rounding};
use moose_core::{Fixed, Tensor, host};
use moose_runtime::Failure;
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use crate::harness::*;
use crate::program::{Program, on_a_host, run_all};
use crate::steps::{Kind, SIDE};

const TYPES: [(u32, u32); 12] = [
    (12, 16),
    (12, 16),
    (32, 28),
    (32, 28),
    (16, 12),
    (17, 11),
    (20, 8),
    (5, 23),
    (14, 23),
    (44, 16),
    (20, 40),
    (12, 48),
];

/// Values of one of the kinds that break things: edges of the type, powers of two, tiny ones, ties.
fn draw(rng: &mut ChaCha8Rng, fixed: Fixed, shape: &[usize]) -> Tensor {
    let (unit, top) = (2f64.powi(-(fixed.fraction as i32)), 2f64.powi(fixed.integer as i32));
    let (kind, is_positive) = (rng.random_range(0..7), rng.random_bool(0.5));
    let reach = rng.random_range(-(fixed.fraction as f64) / 2.0..=fixed.integer as f64);
    filled(shape, || {
        let size = match kind {
            0 => {
                2f64.powi(rng.random_range(0..=fixed.integer as i32))
                    - unit * f64::from(rng.random_range(0..3))
            }
            1 => rng.random_range(-(fixed.fraction as f64)..fixed.integer as f64).exp2(),
            2 => f64::from(rng.random_range(0..12)),
            3 => rng.random_range(0.0..20.0),
            4 => rng.random_range(0.05..2.0),
            _ => rng.random_range(0.0..reach.exp2()),
        };
        let size = ((size / unit).round() * unit).min(top - unit.max(top * f64::EPSILON));
        if is_positive || rng.random() { size } else { -size }
    })
}

fn constant(rng: &mut ChaCha8Rng, fixed: Fixed, shape: &[usize]) -> Tensor {
    match rng.random_range(0..4) {
        0 => draw(rng, fixed, shape),
        1 => filled(shape, || {
            *[0.1, 0.001, 1e-5, 1e-10, 0.5, 2.0, 3.0, 10.0, -1.0, -0.5].choose(rng).unwrap()
        }),
        2 => filled(shape, || f64::from(rng.random_range(-2..9))),
        _ => filled(shape, || rng.random_range(-40.0..fixed.integer as f64).exp2()),
    }
}

fn draw_program(seed: u64) -> Program {
    let rng = &mut rng(seed);
    let (integer, fraction) = *TYPES.choose(rng).unwrap();
    let fixed = Fixed { integer, fraction };
    Program::random(
        rng,
        Some(fixed),
        |rng, shape| draw(rng, fixed, shape),
        |rng, shape| constant(rng, fixed, shape),
    )
}

impl Program {
    fn fixed(&self) -> Fixed {
        self.fixed.unwrap()
    }

    fn unit(&self) -> f64 {
        2f64.powi(-(self.fixed().fraction as i32))
    }

    /// How far apart two values near `x` may be and still tie: see docs/numbers.md.
    fn tie(&self, x: f64) -> f64 {
        32.0 * self.unit() * x.abs().max(1.0) + 2.0 * self.unit().sqrt()
    }

    /// A host's results for step `at`, at its operands and at each corner of what they may be taken
    /// for: a tie for a decision, and otherwise the type's grid, if they have more bits than that.
    fn references(&self, at: usize, operands: &[(Tensor, bool)]) -> Vec<Option<Vec<f64>>> {
        let step = self.steps[at].0;
        let corner = |signs: Option<usize>| {
            let mut inputs = Vec::new();
            for (index, (value, is_constant)) in operands.iter().enumerate() {
                let sign =
                    signs.map_or(0.0, |signs| if signs >> index & 1 == 1 { 1.0 } else { -1.0 });
                let moved = values(value).into_iter().map(|x| match step.kind {
                    Kind::Steps | Kind::Remainder if index == 0 => x + sign * self.tie(x),
                    // float64 may not hold all the bits of what was opened.
                    _ if !is_constant && x.abs() * f64::EPSILON > self.unit() => {
                        x * (1.0 + sign * f64::EPSILON)
                    }
                    _ if *is_constant || (x / self.unit()).fract() == 0.0 => x,
                    _ => x + sign * self.unit(),
                });
                inputs.push(host::shaped(value.shape(), moved.collect()));
            }
            on_a_host(step, inputs)
        };
        [None].into_iter().chain((0..1 << operands.len()).map(Some)).map(corner).collect()
    }

    /// Holds each opened step to a host's result.
    fn check(&self, opened: &[usize], outputs: &[Tensor]) -> Result<(), String> {
        for (&index, got) in opened.iter().zip(outputs) {
            let at = index - self.inputs.len();
            let (step, Some(operands)) = (self.steps[at].0, self.operands(at, opened, outputs))
            else {
                continue;
            };
            let references = self.references(at, &operands);
            let all = || operands.iter().flat_map(|operand| values(&operand.0));
            let largest = all().fold(0.0, |largest, x| x.abs().max(largest));
            let is_off_grid = operands
                .iter()
                .any(|(value, _)| values(value).iter().any(|x| (x / self.unit()).fract() != 0.0));
            for (position, got) in values(got).into_iter().enumerate() {
                let answers: Vec<f64> =
                    references.iter().flatten().map(|each| each[position]).collect();
                // At the edge of a domain anything between the corners will do, but not outside it.
                if answers.iter().any(|x| x.is_finite())
                    && (answers.len() < references.len() || answers.iter().any(|x| !x.is_finite()))
                {
                    continue;
                }
                // A divisor that the type cannot tell from zero may be taken for one of either sign.
                if step.has_domain
                    && step.arity == 2
                    && !operands[1].1
                    && values(&operands[1].0)[position].abs() < self.unit()
                {
                    continue;
                }
                let (low, high) = answers
                    .iter()
                    .fold((f64::MAX, f64::MIN), |(low, high), &x| (x.min(low), x.max(high)));
                let one_op = 16.0 * self.unit() * got.abs().max(1.0);
                // An operand may have had more bits than the float64 that it was opened as.
                let opening = 4.0 * largest * f64::EPSILON;
                let slack = match step.kind {
                    Kind::Exact => 2.0 * (self.unit() + opening),
                    Kind::Steps => 0.0,
                    Kind::Close if step.ops.contains("softmax") => one_op + opening,
                    Kind::Close => one_op,
                    Kind::Sums => {
                        4.0 * one_op
                            + largest * if is_off_grid { 16.0 * self.unit() } else { 0.0 }
                            + largest * largest * 1e-14
                    }
                    Kind::Norm if is_off_grid => continue,
                    Kind::Norm => {
                        (one_op + opening)
                            * (SIDE as f64).max(4.0 / deviation(&operands[0].0, position / SIDE))
                    }
                    Kind::Ties => 4.0 * self.tie(largest),
                    Kind::Remainder => {
                        // Past a multiple of the divisor, a remainder starts again.
                        let [x, y] = [0, 1]
                            .map(|index| values(&operands[index].0))
                            .map(|all| all[position % all.len()]);
                        let distance = (x - got).rem_euclid(y.abs());
                        let slack = self.tie(x) + self.unit() * (x / y).abs();
                        if distance.min(y.abs() - distance) <= slack
                            && got * y.signum() >= 0.0
                            && got.abs() <= y.abs() + self.unit()
                        {
                            continue;
                        }
                        0.0
                    }
                } + got.abs() * 4.0 * f64::EPSILON;
                if !(low - slack..=high + slack).contains(&got) {
                    let operands: Vec<_> =
                        operands.iter().map(|operand| values(&operand.0)).collect();
                    return Err(format!(
                        "step {at} ({}) gave {got} at {position}, not {answers:?}, for {operands:?}",
                        step.ops
                    ));
                }
            }
        }
        Ok(())
    }

    /// Finds the step that is refused, and holds it to the documented limits.
    fn explain_refusal(&self, rounding: Rounding, seed: u64) -> Result<(), String> {
        let mut known = (vec![], vec![]);
        for at in 0..self.steps.len() {
            let (trial, opened) = self.trial(at + 1, true);
            let error = match trial.simulate(rounding, seed) {
                Ok(outputs) => {
                    known = (opened, outputs);
                    continue;
                }
                Err(Halt::Refused(error)) => error,
                Err(stop) => return self.explain_plan(stop),
            };
            let (step, operands) =
                (self.steps[at].0, self.operands(at, &known.0, &known.1).unwrap());
            let top = 2f64.powi(self.fixed().integer as i32);
            let limit = if step.terms > 1 { promised(self.fixed(), step.terms) } else { top };
            let all: Vec<f64> = operands.iter().flat_map(|operand| values(&operand.0)).collect();
            let is_outside = |result: &Option<Vec<f64>>| {
                result.as_ref().is_none_or(|all| all.iter().any(|x| x.is_nan() || x.abs() >= top))
            };
            // Later steps can give an operand more bits, and so take it to zero or across it.
            let is_near_pole = step.has_domain && all.iter().any(|x| x.abs() <= 32.0 * self.unit());
            // This step may ask for more bits of an earlier one, whose operand is past the limits or at a pole.
            let is_earlier = error.op.as_ref().is_some_and(|op| {
                op.0 < self.trial(at, true).0.build().nodes().len() - known.0.len()
            });
            let is_past = |x: &f64| x.abs() >= top || x.abs() <= 32.0 * self.unit();
            if is_earlier && known.1.iter().any(|output| values(output).iter().any(is_past)) {
                return Ok(());
            }
            let is_fair = all.iter().any(|x| x.abs() >= limit * 0.999)
                || is_near_pole
                || self.references(at, &operands).iter().any(is_outside);
            return if is_fair {
                Ok(())
            } else {
                Err(format!(
                    "step {at} ({}) was refused inside its limits: {error}, for {all:?}",
                    step.ops
                ))
            };
        }
        Ok(())
    }

    /// Planning may refuse only a constant that is zero or too small for what it is to do, or a `bound`
    /// that is past what a sum of products accepts.
    fn explain_plan(&self, stop: Halt) -> Result<(), String> {
        let terms = self.steps.iter().map(|step| step.0.terms).max().unwrap_or(1);
        let mut bounds = self.inputs.iter().filter_map(|input| input.2);
        let asks_too_much = terms > 1 && bounds.any(|bound| bound > promised(self.fixed(), terms));
        match stop {
            Halt::Plan(error) if asks_too_much && error.message.contains("outgrow") => Ok(()),
            Halt::Plan(error)
                if error.message.contains("too small")
                    || error.message.contains("constant zero") =>
            {
                Ok(())
            }
            stop => Err(format!("{stop:?}")),
        }
    }
}

fn deviation(x: &Tensor, row: usize) -> f64 {
    let row = &values(x)[row * SIDE..][..SIDE];
    let mean = row.iter().sum::<f64>() / SIDE as f64;
    (row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / SIDE as f64).sqrt()
}

fn simulated(program: &Program, seed: u64) -> Result<bool, String> {
    let rounding = [Rounding::Down, Rounding::Up, Rounding::Random][seed as usize % 3];
    let (trial, opened) = program.trial(program.steps.len(), false);
    match trial.simulate(rounding, seed) {
        Ok(outputs) => program.check(&opened, &outputs).map(|()| true),
        Err(Halt::Refused(_)) => program.explain_refusal(rounding, seed).map(|()| false),
        Err(stop) => program.explain_plan(stop).map(|()| false),
    }
}

fn real(program: &Program, seed: u64) -> Result<bool, String> {
    let (trial, opened) = program.trial(program.steps.len(), false);
    match trial.run() {
        Ok(outputs) => program.check(&opened, &outputs).map(|()| true),
        Err(error) if matches!(error.kind, Failure::Range | Failure::Input | Failure::Plan) => {
            let is_refused = |rounding: &Rounding| trial.simulate(*rounding, seed).is_err();
            let agrees = [Rounding::Random, Rounding::Down, Rounding::Up].iter().any(is_refused);
            // A value that is rounding noise alone may be zero in one run and not in the next.
            let has_domain = program.steps.iter().skip(1).any(|step| step.0.has_domain);
            if agrees || has_domain {
                Ok(false)
            } else {
                Err(format!("only the real run failed: {error}"))
            }
        }
        Err(error) => Err(error.to_string()),
    }
}

#[test]
fn simulated_programs_keep_every_bound_and_are_right_or_refused() {
    run_all(6000, draw_program, simulated);
}

#[test]
pub fn real_programs_are_right_or_refused() {
    run_all(600, draw_program, real);
}

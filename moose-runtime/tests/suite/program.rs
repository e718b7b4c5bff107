//! A random program: three inputs, and a few [`STEPS`] on them and on constants.

use moose_core::plan::Rounding;
use moose_core::{Fixed, NodeId, Tensor};
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use crate::harness::*;
use crate::steps::{Kind, SIDE, STEPS, Step};

#[derive(Clone)]
pub enum Operand {
    /// An input or the result of an earlier step.
    Value(usize),
    Constant(Tensor),
}

pub struct Program {
    pub fixed: Option<Fixed>,
    pub inputs: Vec<(&'static str, Tensor, Option<f64>)>,
    /// Each step, its placement, its operands, and whether it is opened to be checked.
    pub steps: Vec<(&'static Step, &'static str, Vec<Operand>, bool)>,
}

impl Program {
    pub fn random(
        rng: &mut ChaCha8Rng,
        fixed: Option<Fixed>,
        draw: impl Fn(&mut ChaCha8Rng, &[usize]) -> Tensor,
        constant: impl Fn(&mut ChaCha8Rng, &[usize]) -> Tensor,
    ) -> Program {
        let input = |owner| {
            let value = draw(rng, &[SIDE, SIDE]);
            let largest = values(&value).iter().fold(0.0, |largest, x| x.abs().max(largest));
            (owner, value, rng.random_bool(0.25).then_some(largest))
        };
        let inputs: Vec<_> = ["alice", "bob", "dave"].into_iter().map(input).collect();
        let mut steps = Vec::new();
        for made in inputs.len()..inputs.len() + rng.random_range(1..7) {
            let step = STEPS.choose(rng).unwrap();
            let mut operands: Vec<Operand> = (0..step.arity)
                .map(|index| {
                    Operand::Value(rng.random_range(if index == 0 { made - 2 } else { 0 }..made))
                })
                .collect();
            if step.arity > 1 && rng.random_bool(0.35) {
                let shape: &[usize] =
                    if step.broadcasts && rng.random() { &[] } else { &[SIDE, SIDE] };
                operands[rng.random_range(0..step.arity)] = Operand::Constant(constant(rng, shape));
            }
            steps.push((
                step,
                *["secret", "secret", "secret", "pair"].choose(rng).unwrap(),
                operands,
                rng.random_bool(0.6),
            ));
        }
        Program { fixed, inputs, steps }
    }

    /// The first `count` steps, and which value each output is. Unless `opens_all`, only the operands
    /// and results of the steps to be checked are opened, so that others stay as lazy as they can be.
    pub fn trial(&self, count: usize, opens_all: bool) -> (Trial, Vec<usize>) {
        let mut trial = Trial::new(self.fixed);
        let mut nodes: Vec<NodeId> = self
            .inputs
            .iter()
            .map(|(owner, value, bound)| trial.bounded(owner, value, *bound))
            .collect();
        let mut opened = Vec::new();
        for (step, on, operands, is_checked) in &self.steps[..count] {
            let is_opened =
                *is_checked || opens_all || nodes.len() + 1 == self.inputs.len() + count;
            let node = |operand: &Operand| match operand {
                &Operand::Value(index) => {
                    opened.extend(is_opened.then_some(index));
                    nodes[index]
                }
                // A whole number to compare with is written as Python would write it.
                Operand::Constant(value)
                    if step.kind == Kind::Ties
                        && value.len() == 1
                        && values(value)[0] == values(value)[0] as i64 as f64
                        && values(value)[0] < i64::MAX as f64 =>
                {
                    trial.apply(on, "constant", json!({"value": values(value)[0] as i64}), &[])
                }
                Operand::Constant(value) => trial.graph.constant(on, value.clone()),
            };
            let inputs: Vec<NodeId> = operands.iter().map(node).collect();
            opened.extend(is_opened.then_some(nodes.len()));
            nodes.push(step.apply(&mut trial, on, &inputs));
        }
        opened.retain(|&index| index >= self.inputs.len());
        opened.sort_unstable();
        opened.dedup();
        opened.iter().for_each(|&index| trial.output("carol", nodes[index]));
        (trial, opened)
    }

    /// The operands of step `at`, and whether each is a constant, if they are all known.
    pub fn operands(
        &self,
        at: usize,
        opened: &[usize],
        outputs: &[Tensor],
    ) -> Option<Vec<(Tensor, bool)>> {
        let one = |operand: &Operand| match operand {
            Operand::Constant(value) => Some((value.clone(), true)),
            &Operand::Value(index) if index < self.inputs.len() => {
                Some((self.inputs[index].1.clone(), false))
            }
            Operand::Value(index) => {
                Some((outputs[opened.binary_search(index).ok()?].clone(), false))
            }
        };
        self.steps[at].2.iter().map(one).collect()
    }
}

/// A step's result on a host, unless the host refuses it.
pub fn on_a_host(step: &Step, operands: impl IntoIterator<Item = Tensor>) -> Option<Vec<f64>> {
    let mut trial = Trial::new(None);
    let inputs: Vec<NodeId> = operands.into_iter().map(|x| trial.input("alice", &x)).collect();
    let result = step.apply(&mut trial, "alice", &inputs);
    trial.output("alice", result);
    trial.simulate(Rounding::Random, 0).ok().map(|outputs| values(&outputs[0]))
}

/// Runs the programs of some seeds. `run` says whether one gave results.
pub fn run_all(
    count: u64,
    draw: fn(u64) -> Program,
    run: fn(&Program, u64) -> Result<bool, String>,
) {
    let seeds = seeds(count);
    let (mut finished, mut failures) = (0, Vec::new());
    for seed in seeds.clone() {
        let program = draw(seed);
        match run(&program, seed) {
            Ok(gave_results) => finished += u64::from(gave_results),
            Err(failure) => {
                let steps: Vec<&str> = program.steps.iter().map(|step| step.0.ops).collect();
                println!("seed {seed} at {:?} of {}: {failure}", program.fixed, json!(steps));
                failures.push(seed);
            }
        }
    }
    let count = seeds.end - seeds.start;
    println!("{count} programs, of which {finished} gave results");
    if let Some(&seed) = failures.first() {
        let program = draw(seed);
        panic!(
            "{} failed, the first as\n{}",
            failures.len(),
            program.trial(program.steps.len(), false).0.build().to_json()
        );
    }
    assert!(
        count < 100 || (count / 3..count * 19 / 20).contains(&finished),
        "both sides of the limits must be tried"
    );
}

//! The part of a program that goes into a graph.

use std::collections::BTreeMap;

use moose_core::Op;
use moose_core::typed::Source;

use crate::program::Program;

/// An output.
pub struct Exit {
    pub value: usize,
    /// For each number that it holds and no secret can, such as -inf: the booleans that are false at
    /// those positions, and the number.
    pub hidden: Vec<[usize; 2]>,
}

/// The values that must be computed. All others are there because these need them.
pub struct Roots {
    pub outputs: Vec<Exit>,
    /// Booleans that must be true in every run, each with the message for one in which it is not.
    pub checks: BTreeMap<usize, &'static str>,
    /// What the model calls each value.
    pub names: BTreeMap<usize, String>,
}

impl Roots {
    /// The outputs, with what they hide, and the checks.
    pub fn ends(&self) -> impl Iterator<Item = usize> {
        let exits = self.outputs.iter();
        let results =
            exits.flat_map(|exit| exit.hidden.iter().flatten().copied().chain([exit.value]));
        results.chain(self.checks.keys().copied())
    }

    /// The same after a rewrite, which has a `new` value for each that is still needed.
    pub fn renumbered(self, new: impl Fn(usize) -> Option<usize>) -> Roots {
        let end = |id: usize| new(id).unwrap_or(id);
        let exit = |Exit { value, hidden }| Exit {
            value: end(value),
            hidden: hidden.into_iter().map(|pair| pair.map(end)).collect(),
        };
        Roots {
            outputs: self.outputs.into_iter().map(exit).collect(),
            checks: self.checks.into_iter().map(|(id, message)| (end(id), message)).collect(),
            names: self.names.into_iter().filter_map(|(id, name)| Some((new(id)?, name))).collect(),
        }
    }

    /// The values that the outputs and checks need, each after its inputs.
    pub fn live(&self, program: &Program) -> Vec<usize> {
        self.reached(program, |_| true)
    }

    /// As `live`, going back only through the ops that `follows`.
    pub fn reached(&self, program: &Program, follows: impl Fn(&Op) -> bool) -> Vec<usize> {
        let graph = program.graph();
        let values = graph.values();
        let mut is_live = vec![false; values.len()];
        self.ends().for_each(|id| is_live[id] = true);
        for id in (0..values.len()).rev() {
            if let (true, Source::Op { op, inputs, .. }) = (is_live[id], &values[id].source)
                && follows(op)
            {
                inputs.iter().for_each(|&input| is_live[input] = true);
            }
        }
        (0..values.len()).filter(|&id| is_live[id]).collect()
    }
}

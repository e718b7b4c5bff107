//! The tasks whose results outlast a run: the shares of resident weights.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use moose_core::plan::{Kernel, Step, StepId, Task};
use moose_core::{NodeId, lock};
use moose_mpc::{Packed, Piece};

use super::KeptPacked;
use super::values::Data;

/// What happens to a step when its resident shares are at hand.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Part {
    /// Its value is the resident one with this number.
    Kept(usize),
    /// Only kept steps need it.
    Skipped,
}

/// The steps of a plan that resident shares stand in for.
pub(crate) type Parts = Arc<HashMap<StepId, Part>>;
/// Resident shares, by their number and chunk.
pub(crate) type Shares = HashMap<(usize, usize), Data>;

/// The loads whose shares are [blended](moose_mpc::blended) as they are made, and never packed. A loop that
/// multiplies a few rows by them takes as long as reading them does, which that halves.
#[derive(Default)]
pub(crate) struct Blended(pub HashSet<NodeId>);

impl Blended {
    /// Whether `step` shares one of them.
    pub fn has(&self, step: &Step) -> bool {
        matches!(step.kernel, Kernel::Share { .. }) && self.0.contains(&step.node)
    }
}

/// What one run does about resident shares.
#[derive(Default)]
pub(crate) enum Resident {
    /// It neither uses nor keeps any.
    #[default]
    Unused,
    /// It uses those of an earlier run.
    Reusing(Parts, Arc<Shares>, Arc<KeptPacked>),
    /// It collects its own, for later runs.
    Keeping(Parts, Mutex<Shares>),
}

impl Resident {
    /// The result of a task that need not run.
    pub fn recall(&self, task: Task) -> Option<Data> {
        let Resident::Reusing(parts, shares, _) = self else { return None };
        match *parts.get(&task.step)? {
            Part::Kept(number) => shares.get(&(number, task.chunk)).cloned(),
            Part::Skipped => Some(Data::Chunk(Piece::default())),
        }
    }

    /// Where an operand of a product keeps its packed blocks, if it is resident.
    pub fn packed(&self, step: &Step, operand: usize) -> Option<Arc<Packed>> {
        let Resident::Reusing(parts, _, packed) = self else { return None };
        let &Part::Kept(number) = parts.get(&step.inputs[operand])? else { return None };
        packed.get(step, operand, number)
    }

    /// Takes note of a task's result.
    pub fn remember(&self, task: Task, data: &Data) {
        if let Resident::Keeping(parts, shares) = self
            && let Some(&Part::Kept(number)) = parts.get(&task.step)
        {
            lock(shares).insert((number, task.chunk), data.clone());
        }
    }
}

//! Failed checks, between the step that finds one and the stop that ends the run.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use moose_core::plan::{FAULT_WORDS, Limit, Position, Step, StepId};
use moose_core::{Graph, NodeId, lock};
use moose_mpc::Piece;
use rand::TryRng;
use rand::rngs::SysRng;

use crate::{Error, Failure};

/// One run of a task: when its block began, its step and its chunk. They order as the plan does.
pub(crate) type Place = (Position, StepId, usize);

/// What one host knows of the failed checks of a run.
#[derive(Default)]
pub(crate) struct Faults {
    /// Its earliest failure in the plan's order. Later ones may come from dummy values.
    own: Mutex<Option<(Place, Error)>>,
    /// Set only when every host is in this process.
    pub witness: OnceLock<Arc<Witness>>,
}

impl Faults {
    /// Keeps a failure to itself. The host must go on as if nothing had happened, until a stop.
    pub fn defer(&self, place: Place, error: Error) {
        let mut own = lock(&self.own);
        if own.as_ref().is_none_or(|(earliest, _)| place < *earliest) {
            *own = Some((place, error));
        }
    }

    /// Why this host has failed, if it has. The others must not be able to tell.
    pub fn own(&self) -> Option<Error> {
        lock(&self.own).as_ref().map(|(_, error)| error.clone())
    }

    /// What this host gives a stop: zero if it has not failed, and otherwise a word that nobody else
    /// can guess, and so nobody can cancel.
    pub fn objection(&self) -> Result<Piece, Error> {
        let mut word = [0; 16];
        if lock(&self.own).is_some() {
            SysRng.try_fill_bytes(&mut word).map_err(Error::setup)?;
        }
        Ok(Piece::word(u128::from_le_bytes(word)))
    }
}

/// Finds the op behind a range fault, by adding up the three parties' accumulators for each check.
/// It reads memory and sends nothing, so it works only in a run of one process.
#[derive(Default)]
pub(crate) struct Witness {
    /// The number of parties heard so far, and the sum of their accumulators.
    partial: Mutex<HashMap<Place, (usize, [u128; FAULT_WORDS])>>,
    earliest: Mutex<Option<(Place, NodeId, Option<Limit>)>>,
}

impl Witness {
    /// Takes the accumulators of one of the three roles, for a task of a secret check.
    pub fn add(&self, place: Place, step: &Step, accumulators: &Piece) {
        let bytes = accumulators.bytes();
        let bytes = &bytes[bytes.len() - FAULT_WORDS * size_of::<u128>()..];
        let mut partial = lock(&self.partial);
        let (heard, mut sums) = partial.remove(&place).unwrap_or((0, [0; FAULT_WORDS]));
        for (sum, word) in sums.iter_mut().zip(bytes.as_chunks().0) {
            *sum = sum.wrapping_add(u128::from_le_bytes(*word));
        }
        if heard + 1 < 3 {
            partial.insert(place, (heard + 1, sums));
        } else if sums != [0; FAULT_WORDS] {
            let mut earliest = lock(&self.earliest);
            if earliest.is_none_or(|(first, ..)| place < first) {
                *earliest = Some((place, step.node, step.limit()));
            }
        }
    }

    /// The failure of the earliest secret check that failed.
    pub fn fault(&self, graph: &Graph) -> Option<Error> {
        let (_, node, limit) = (*lock(&self.earliest))?;
        let cause = match (&graph.nodes()[node].op, limit?) {
            (_, Limit::Finite) => "a value is NaN or infinite".into(),
            (op, Limit::Domain(condition)) => moose_core::plan::refusal(op, condition),
            (op, Limit::Guard(_)) if op.is_relational() => {
                "an integer or a decimal is too large: secret arithmetic takes magnitudes up to 2^60"
                    .into()
            }
            (_, Limit::Guard(limit) | Limit::Owner(limit)) => format!(
                "a secret value is past a limit of {limit}; `moose check` finds a type that fits"
            ),
        };
        Some(Error::new(Failure::Range, "").privately(cause).at(graph, node))
    }
}

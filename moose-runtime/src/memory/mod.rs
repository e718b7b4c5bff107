//! Keeping runs within memory. A failed allocation would abort the process, so each run estimates its
//! peak from its plan, and reserves that from a budget before it allocates anything large.

mod budget;
mod overlap;
mod peak;
mod sizes;

use std::sync::{Arc, Mutex};

pub(crate) use budget::{Budget, Evictable, Reservation};
use moose_core::{Op, Scalar, Tensor, Type, lock, with_array};
pub(crate) use moose_storage::process_limit;
pub(crate) use peak::{Peak, Workload};
pub(crate) use sizes::share_bytes;
use sizes::tensor_bytes;

use crate::{Error, Failure};

/// The memory that one party holds for one run. It goes back to the budget when this is dropped.
pub(crate) struct RunMemory {
    pub budget: Arc<Budget>,
    /// One for each stage of the plan.
    stages: Mutex<Vec<Reservation>>,
    /// The values whose sizes the plan could not know.
    unplanned: Mutex<Vec<(Tensor, Reservation)>>,
}

impl RunMemory {
    pub fn new(budget: Arc<Budget>) -> Arc<RunMemory> {
        Arc::new(RunMemory { budget, stages: Mutex::default(), unplanned: Mutex::default() })
    }

    /// Keeps `reservation` until the run ends.
    pub fn hold(&self, reservation: Reservation) {
        lock(&self.stages).push(reservation);
    }

    /// The bytes reserved for the stages so far.
    pub fn planned(&self) -> u64 {
        lock(&self.stages).iter().map(|reservation| reservation.bytes).sum()
    }

    /// Calls `evaluate` for a host op whose shape depends on data, if there is memory for it now.
    pub fn cover_unplanned(
        &self,
        (op, inputs, result): (&Op, &[Tensor], Scalar),
        evaluate: impl FnOnce() -> moose_core::Result<Tensor>,
    ) -> moose_core::Result<Tensor> {
        // A value that only this list holds has had its last reader.
        lock(&self.unplanned)
            .retain(|(tensor, _)| !with_array!(tensor, array => array.is_unique()));
        let (operands, stand_ins) = inputs.split_at(op.operand_count(inputs.len()));
        let shapes: Vec<&[usize]> = operands.iter().map(Tensor::shape).collect();
        let shape = match op {
            Op::Select { .. } => shapes[0].to_vec(),
            _ => op.bind(stand_ins)?.result_shape(&shapes)?,
        };
        let (types, result): (Vec<Type>, _) =
            (operands.iter().map(Type::of).collect(), Type { scalar: result, shape });
        let take = |bytes: u64| {
            self.budget.take_now(bytes).map_err(|error| moose_core::Error::new(error.to_string()))
        };
        let kept = take(tensor_bytes(&result))?;
        let _scratch = take(sizes::host_scratch(op, &types, &result))?;
        let tensor = evaluate()?;
        lock(&self.unplanned).push((tensor.clone(), kept));
        Ok(tensor)
    }
}

fn refusal(detail: impl std::fmt::Display) -> Error {
    Error::new(Failure::Limit, detail)
}

//! Refusing an op for which there is no memory, since a failed allocation aborts the process.

use super::Halt;
use crate::{Op, Scalar, Tensor, host};

/// The bytes that a run holds, and may hold.
pub(super) struct Memory {
    pub limit: u64,
    pub held: u64,
    /// The most that it has held, with what an op needed while it ran.
    pub peak: u64,
}

impl Memory {
    pub fn new(limit: u64) -> Memory {
        Memory { limit, held: 0, peak: 0 }
    }

    /// Fails unless there is room for `bytes` more.
    pub fn admit(&mut self, bytes: u64) -> Result<(), Halt> {
        let total = self.held.saturating_add(bytes);
        if total > self.limit {
            let [total, limit] = [total, self.limit].map(|bytes| bytes >> 20);
            return Err(Halt::TooLarge(error!(
                "it needs about {total} MiB of memory, past the {limit} MiB that are left"
            )));
        }
        self.peak = self.peak.max(total);
        host::ensure_room(bytes).map_err(Halt::TooLarge)
    }

    /// Applies an op in the clear, if there is room.
    pub fn evaluate(&mut self, op: &Op, inputs: &[Tensor], result: Scalar) -> Result<Tensor, Halt> {
        let mut lack = None;
        let value = host::evaluate_if(op, inputs, result, |bytes| {
            self.admit(bytes).map_err(|halt| {
                lack = Some(halt);
                error!("there is no room")
            })
        });
        value.map_err(|error| lack.unwrap_or(Halt::Refused(error)))
    }
}

pub(super) fn tensor_bytes(tensor: &Tensor) -> u64 {
    (tensor.len() * tensor.dtype().size()) as u64
}

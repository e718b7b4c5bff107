//! What a step is to the stops: a check, a release, or neither.

use crate::op::Running;
use crate::plan::{Kernel, Step};
use crate::table::Function;
use crate::{Graph, HostId, Op, Scalar};

impl Step {
    /// Whether it can fail because of the data.
    pub fn is_check(&self, graph: &Graph) -> bool {
        let node = &graph.nodes()[self.node];
        match &self.kernel {
            Kernel::Load => {
                self.ring.is_none() && matches!(node.op, Op::Load { bound: Some(_), .. })
            }
            Kernel::Encode { limit, .. } => limit.is_some(),
            Kernel::Evaluate { op, result } => {
                let second = node.inputs.get(1).map(|&input| &graph.nodes()[input].op);
                // The planner gives no length where shapes depend on data, and those may not match.
                self.len == 0
                    || can_refuse(op, *result, matches!(second, Some(Op::Constant { .. })))
            }
            // No data fails a comparison, but no release may pass one.
            Kernel::CheckBound(_) | Kernel::Pick(_) | Kernel::While | Kernel::Compare => true,
            _ => self.is_secret_check(),
        }
    }

    /// Whether it is a check on shares, which gives fault accumulators.
    pub fn is_secret_check(&self) -> bool {
        matches!(self.kernel, Kernel::Guard { .. } | Kernel::Require { .. })
    }

    /// Whether it fails unless a boolean is true, as the steps of a `check` do.
    pub(super) fn tests_condition(&self) -> bool {
        match &self.kernel {
            Kernel::Evaluate { op, .. } => matches!(**op, Op::Check { .. }),
            kernel => matches!(kernel, Kernel::Require { .. }),
        }
    }

    /// Whether it is part of a stop. Only a stop's judges need links to its other hosts.
    pub fn is_stop(&self) -> bool {
        use Kernel::*;
        matches!(self.kernel, Verdict { .. } | Veto | Proceed | CheckedVerdict { .. } | Verify)
    }

    /// The hosts that it releases a value to.
    pub fn receivers(&self) -> &[HostId] {
        let hosts = &self.site.hosts;
        match self.kernel {
            Kernel::Transfer(_) | Kernel::While => &hosts[self.site.members..],
            Kernel::Reveal { to, .. } | Kernel::Gather { to, .. } => &hosts[to..=to],
            _ => &[],
        }
    }

    /// How many hosts of a `While` tell the others. On a checked placement no one member is believed.
    pub fn tellers(&self) -> usize {
        1 + usize::from(self.is_checked())
    }

    /// If it is a release or a sort, the hosts that must hold it back until its stop has passed.
    pub(in crate::plan) fn senders(&self) -> Vec<HostId> {
        let openers = if self.is_checked() { 0..self.site.members } else { 1..3 };
        let roles = match self.kernel {
            Kernel::Transfer(_) | Kernel::Gather { .. } => 0..self.site.members,
            Kernel::While if !self.receivers().is_empty() => 0..self.tellers(),
            Kernel::Reveal { .. } => openers,
            _ if self.kernel.is_sort() => openers,
            _ => 0..0,
        };
        let is_sender = |host: &HostId| !self.receivers().contains(host);
        self.site.hosts[roles].iter().copied().filter(is_sender).collect()
    }
}

/// Whether an op in the clear refuses some values of the right shapes.
fn can_refuse(op: &Op, result: Scalar, is_second_constant: bool) -> bool {
    match op {
        Op::Cast { .. } => result.dtype.is_integer(),
        Op::FloorDivide | Op::Remainder | Op::Pow => {
            !result.dtype.is_float() && !is_second_constant
        }
        Op::Take { .. } => !is_second_constant,
        Op::Exact { kind } => !kind.is_elementwise(),
        Op::Scan { kind: Running::Sum } | Op::Totals { .. } => result.dtype.is_integer(),
        Op::Searchsorted { .. } => true,
        _ if op.is_on_indices() => true,
        Op::Pack { .. } | Op::Text { function: Function::PadStart } => true,
        Op::Check { .. } | Op::OneHot { .. } => true,
        // A party with no randomness must stop the run before a total is opened.
        Op::NoisePart { .. } => true,
        _ => op.requirement().is_some(),
    }
}

//! What a party that stays up keeps between runs: plans, and the shares of resident weights.

mod layout;
mod plans;
mod residence;
mod stay;

use std::sync::Arc;

use moose_core::{Graph, HostId};
pub(crate) use plans::Plan;
use plans::Plans;
use residence::Residence;
pub(crate) use stay::{Offer, Resident, Stay};

use crate::proto::Start;

/// All that one process keeps.
pub(crate) struct Standing {
    plans: Plans,
    pub residence: Residence,
}

impl Standing {
    /// Keeps up to `resident_bytes` of shares.
    pub fn new(resident_bytes: u64) -> Arc<Standing> {
        Arc::new(Standing { plans: Plans::default(), residence: Residence::new(resident_bytes) })
    }
}

/// What a server allows one run.
#[derive(Clone, Copy)]
pub(crate) struct Allowance {
    pub starter: HostId,
    /// For all that the starter loads.
    pub input_bytes: u64,
    pub memory_bytes: u64,
}

/// What one run may use. By default it has no limits, and keeps nothing.
#[derive(Clone, Default)]
pub(crate) struct Terms {
    standing: Option<Arc<Standing>>,
    allowance: Option<Allowance>,
    largest_value: Option<u64>,
    /// The hosts that hold resident shares.
    holders: Vec<HostId>,
    /// Names the graph and the holders' instances, unless one of them keeps nothing.
    group: Option<[u8; 32]>,
}

impl Terms {
    /// The terms of a run that no server takes part in.
    pub fn alone(largest_value: Option<u64>) -> Terms {
        Terms { largest_value, ..Terms::default() }
    }

    /// The terms of the run that `starter`, which has `certificate`, asks for.
    pub fn new(
        standing: Arc<Standing>,
        graph: &Graph,
        start: &Start,
        (starter, certificate): (HostId, &[u8]),
        allowance: Option<Allowance>,
    ) -> Terms {
        let computes = graph.computes(starter);
        let holders: Vec<HostId> =
            (0..graph.hosts().len()).filter(|&host| host != starter || computes).collect();
        let instances = || holders.iter().map(|&host| &start.seats[host].instance);
        let group = instances().all(|instance| !instance.is_empty()).then(|| {
            let mut group = blake3::Hasher::new();
            group.update(&graph.digest()).update(&[starter as u8]);
            group.update(if computes { certificate } else { &[] });
            for instance in instances() {
                group.update(instance);
            }
            group.finalize().into()
        });
        Terms { standing: Some(standing), allowance, largest_value: None, holders, group }
    }
}

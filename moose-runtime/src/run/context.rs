//! What a process that outlasts a run gives the run: memory, limits and caches.

use std::sync::Arc;
use std::time::Duration;

use moose_core::HostId;
use moose_core::plan::{Inputs, Stage};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, Notify};

use super::{Described, Plan, State, Versions};
use crate::Error;
use crate::datasets::Visit;
use crate::executor::Resident;
use crate::memory::{Budget, RunMemory};

/// By default a run takes its memory from its process's budget, and has no other limit and no cache.
#[derive(Clone)]
pub(crate) struct RunContext {
    pub memory: Arc<RunMemory>,
    pub payer: Payer,
    /// How long it may wait for memory, here or at any one peer.
    pub patience: Duration,
    pub limits: Option<Arc<dyn RunLimits>>,
    pub cache: Option<Arc<dyn Cache>>,
    /// Told if a party that shares its thread with others would do better on one of its own.
    pub wants_own_thread: Option<Arc<Notify>>,
    /// Where the parties of one process keep their plan, so that only the first has to make it.
    pub shared_plan: Option<Arc<SharedPlan>>,
    /// The data sets that its host keeps.
    pub visit: Option<Visit>,
}

impl Default for RunContext {
    fn default() -> RunContext {
        RunContext {
            memory: RunMemory::new(Budget::of_process()),
            payer: Payer::EachHost,
            patience: Duration::from_secs(3600),
            limits: None,
            cache: None,
            wants_own_thread: None,
            shared_plan: None,
            visit: None,
        }
    }
}

/// A plan of one stage, with the inputs that it was made for.
pub(crate) type SharedPlan = Mutex<Option<(Inputs, Arc<Plan>)>>;

/// Who reserves the memory of a run.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Payer {
    /// Each host reserves its own.
    EachHost,
    /// All the hosts are in one process, and the first reserves for them all.
    FirstHost,
}

/// What a server asks of a run before any of its data is shared.
pub(crate) trait RunLimits: Send + Sync {
    /// Takes or refuses the run's inputs, by their types.
    fn admit_inputs(&self, inputs: &Inputs) -> Result<(), Error>;
    /// Takes or refuses a stage that will save about this many bytes here. It may read the disk.
    fn admit_saves(&self, bytes: u64) -> Result<(), Error>;
    /// Takes note of a stage that is about to run.
    fn begin_stage(&self, stage: &Stage);
}

/// One run's view of the plans and the resident shares that its process keeps. A run calls these in
/// order.
pub(crate) trait Cache: Send + Sync {
    /// What the last turn of the run's conversation left, if this host's weights still have these `versions`. Any other run starts with nothing.
    fn earlier_state(&self, versions: &Option<Versions>) -> Result<Arc<State>, Error>;
    /// What this host's resident loads were, if it has shares made from these versions of their files.
    fn known_loads(&self, versions: Option<&Versions>) -> Option<Described>;
    /// Takes note of what this host's resident loads are.
    fn set_loads(&self, loads: Described);
    fn offer(&self) -> Offer;
    /// The hosts that hold resident shares.
    fn holders(&self) -> &[HostId];
    /// The plan that was kept under `key`.
    fn plan(&self, key: &[u8; 32]) -> Option<Arc<Plan>>;
    fn keep_plan(&self, key: [u8; 32], plan: Arc<Plan>);
    /// What to do about resident shares, given every host's offer.
    fn choose(&self, plan: &Plan, offers: &[Offer]) -> Resident;
    /// Keeps under `id` what a successful run collected, if anything.
    fn keep_shares(&self, plan: &Plan, resident: &Resident, id: String);
    /// Keeps what a successful run leaves, if it is a turn of a conversation.
    fn keep_state(&self, state: State);
}

/// What a host says of its resident shares when a run opens.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Offer {
    /// The ids of the sharings that it has.
    pub epochs: Vec<String>,
    /// Whether it would keep what this run shares.
    pub would_keep: bool,
}

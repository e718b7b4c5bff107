//! What a party that stays up keeps between runs: plans, the shares of resident weights, and the state of
//! conversations.

mod conversations;
mod run;
mod weights;

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use lru::LruCache;
pub(crate) use run::RunCache;
pub(crate) use weights::{Lease, WeightCache};

use crate::run::Plan;

const MOST_PLANS: NonZeroUsize = NonZeroUsize::new(64).unwrap();

/// All that one process keeps.
pub(crate) struct Caches {
    /// Plans of one stage, by a hash of what they follow from.
    plans: Mutex<LruCache<[u8; 32], Arc<Plan>>>,
    pub weights: Arc<WeightCache>,
}

impl Caches {
    /// Keeps up to `resident_bytes` of shares.
    pub fn new(resident_bytes: u64) -> Arc<Caches> {
        let weights = Arc::new(WeightCache::new(resident_bytes));
        Arc::new(Caches { plans: Mutex::new(LruCache::new(MOST_PLANS)), weights })
    }
}

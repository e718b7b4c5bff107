//! Who may run now, who waits, and who is refused.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use moose_core::lock;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use super::Limits;
use crate::{Error, Failure};

const FAULT_PERIOD: Duration = Duration::from_secs(3600);

fn past(detail: impl std::fmt::Display) -> Error {
    Error::new(Failure::Limit, detail)
}

/// What one certificate is using.
pub(super) struct Account {
    /// A hash of the certificate, for logs.
    pub name: String,
    pub connections: Arc<Semaphore>,
    places: Arc<Semaphore>,
    slots: Semaphore,
    faults: Mutex<VecDeque<Instant>>,
}

impl Account {
    pub fn count_fault(&self) {
        lock(&self.faults).push_back(Instant::now());
    }
}

/// A run has a place from when it is admitted, and a slot too while it runs.
pub(super) struct Admission {
    pub limits: Limits,
    places: Arc<Semaphore>,
    slots: Semaphore,
    accounts: Mutex<HashMap<Vec<u8>, Arc<Account>>>,
}

pub(super) type Place = [OwnedSemaphorePermit; 2];

impl Admission {
    pub fn new(limits: Limits) -> Admission {
        let (runs, queue) = (usize::from(limits.runs), usize::from(limits.queue));
        Admission {
            places: Arc::new(Semaphore::new(runs + queue)),
            slots: Semaphore::new(runs),
            accounts: Mutex::default(),
            limits,
        }
    }

    pub fn account(&self, certificate: &[u8]) -> Arc<Account> {
        let Limits { client_runs, queue, connections, .. } = self.limits;
        let places = usize::from(client_runs) + usize::from(queue.div_ceil(2));
        let new = || Account {
            name: blake3::hash(certificate).to_hex()[..16].into(),
            connections: Arc::new(Semaphore::new(connections.into())),
            places: Arc::new(Semaphore::new(places)),
            slots: Semaphore::new(client_runs.into()),
            faults: Mutex::default(),
        };
        lock(&self.accounts).entry(certificate.into()).or_insert_with(|| new().into()).clone()
    }

    fn check_faults(&self, account: &Account) -> Result<(), Error> {
        let (mut faults, most) = (lock(&account.faults), self.limits.range_faults);
        faults.retain(|fault| fault.elapsed() < FAULT_PERIOD);
        if faults.len() < most as usize {
            return Ok(());
        }
        Err(past(format_args!(
            "this certificate has reached its limit of {most} range faults in an hour (--max-range-faults)"
        )))
    }

    pub fn place(&self, account: &Account) -> Result<Place, Error> {
        self.check_faults(account)?;
        let queue = self.limits.queue;
        let own = account.places.clone().try_acquire_owned().map_err(|_| {
            past(format_args!(
                "this certificate has filled its half of the queue of {queue} (--max-queue)"
            ))
        })?;
        let common = (self.places.clone().try_acquire_owned())
            .map_err(|_| past(format_args!("its queue of {queue} is full (--max-queue)")))?;
        Ok([own, common])
    }

    /// Waits for a turn to run.
    pub async fn slot<'a>(
        &'a self,
        account: &'a Account,
    ) -> Result<[SemaphorePermit<'a>; 2], Error> {
        let own = account.slots.acquire().await.map_err(Error::setup)?;
        let common = self.slots.acquire().await.map_err(Error::setup)?;
        // Faults may have come while it waited.
        self.check_faults(account).map(|()| [own, common])
    }

    pub fn running(&self) -> usize {
        usize::from(self.limits.runs) - self.slots.available_permits()
    }

    /// The runs that are running or waiting.
    pub fn admitted(&self) -> usize {
        usize::from(self.limits.runs) + usize::from(self.limits.queue)
            - self.places.available_permits()
    }
}

/// The sequence numbers that one connection has used. They may come a little out of order.
#[derive(Default)]
pub(super) struct Sequences(BTreeSet<u64>);

impl Sequences {
    const REMEMBERED: usize = 4096;

    /// Whether `sequence` is new. One that is too old to tell is not.
    pub fn take(&mut self, sequence: u64) -> bool {
        self.0.insert(sequence)
            && (self.0.len() <= Self::REMEMBERED || self.0.pop_first() != Some(sequence))
    }
}

#[cfg(test)]
mod tests {
    use super::Sequences;

    #[test]
    fn a_sequence_is_taken_once_however_long_ago() {
        let mut sequences = Sequences::default();
        assert!((0..10_000).all(|n| sequences.take(n ^ 7)));
        assert!((0..10_000).all(|n| !sequences.take(n)));
        assert_eq!(sequences.0.len(), Sequences::REMEMBERED);
    }
}

//! Flow control: how far each party has got through the plan.

use std::sync::Mutex;
use std::task::Waker;

use moose_core::plan::Position;
use moose_core::{HostId, lock};

/// The position of the earliest unfinished task of this party, and of each linked peer.
pub(crate) struct Frontiers(Mutex<State>);

struct State {
    positions: Vec<Position>,
    /// Each waits until everyone has reached its position.
    waiting: Vec<(Position, Waker)>,
}

impl State {
    fn slowest(&self) -> Position {
        self.positions.iter().copied().min().unwrap_or(Position::MAX)
    }
}

impl Frontiers {
    /// A host holds nobody back until it is linked.
    pub(super) fn new(hosts: usize) -> Frontiers {
        Frontiers(Mutex::new(State { positions: vec![Position::MAX; hosts], waiting: Vec::new() }))
    }

    /// Takes a host's position, and says whether it has moved forward.
    pub fn set(&self, host: HostId, position: Position) -> bool {
        let mut state = lock(&self.0);
        let before = std::mem::replace(&mut state.positions[host], position);
        let slowest = state.slowest();
        let due = state.waiting.extract_if(.., |(needed, _)| *needed <= slowest);
        due.for_each(|(_, waker)| waker.wake());
        position > before
    }

    /// The position of the slowest host. If that is before `needed`, any `waker` is woken once it is not.
    pub fn slowest(&self, needed: Position, waker: Option<&Waker>) -> Position {
        let mut state = lock(&self.0);
        let slowest = state.slowest();
        if let Some(waker) = waker.filter(|_| slowest < needed) {
            match state.waiting.iter_mut().find(|(_, known)| known.will_wake(waker)) {
                Some((earlier, _)) => *earlier = needed.min(*earlier),
                None => state.waiting.push((needed, waker.clone())),
            }
        }
        slowest
    }
}

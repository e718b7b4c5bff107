//! Flow control: how far each peer has got through the plan.

use std::sync::Mutex;
use std::task::{Context, Poll, Waker};

use moose_core::plan::Position;
use moose_core::{HostId, lock};

/// The position of each linked peer's earliest unfinished task.
pub(crate) struct Frontiers(Mutex<State>);

struct State {
    positions: Vec<Position>,
    waiting: Option<Waker>,
}

impl Frontiers {
    /// A host holds nobody back until it is linked.
    pub(super) fn new(hosts: usize) -> Frontiers {
        Frontiers(Mutex::new(State { positions: vec![Position::MAX; hosts], waiting: None }))
    }

    /// Takes a peer's position, and says whether it has moved forward.
    pub(super) fn set(&self, host: HostId, position: Position) -> bool {
        let mut state = lock(&self.0);
        let before = std::mem::replace(&mut state.positions[host], position);
        state.waiting.take().inspect(|waker| waker.wake_by_ref());
        position > before
    }

    /// The position of the slowest peer. Any `waker` is woken when a peer moves.
    pub fn slowest(&self, waker: Option<&Waker>) -> Position {
        let mut state = lock(&self.0);
        state.waiting = waker.cloned().or(state.waiting.take());
        state.positions.iter().copied().min().unwrap_or(Position::MAX)
    }

    /// Ready once every peer is at `position` or later.
    pub fn poll(&self, position: Position, cx: &mut Context) -> Poll<()> {
        let mut state = lock(&self.0);
        if state.positions.iter().all(|&frontier| frontier >= position) {
            return Poll::Ready(());
        }
        state.waiting = Some(cx.waker().clone());
        Poll::Pending
    }
}

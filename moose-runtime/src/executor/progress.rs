//! Telling the peers and the user how far a party has got.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::task::Waker;

use moose_core::plan::{Kernel, Position, Step};
use moose_core::{Op, lock};

use super::Data;
use super::lane::NEAR_WINDOW;
use crate::Event;
use crate::proto::{self, frame::Body};
use crate::session::Links;

/// How far a party gets before it tells its peers again.
const TOLD_EVERY: Position = NEAR_WINDOW as Position / 4;
/// How far a lane gets before it tells its party again. The two lags together are under any window.
pub(super) const NOTED_EVERY: Position = TOLD_EVERY / 8;
/// The most times that the user is told.
const SHOWN_TIMES: Position = 256;

/// How far this party's slowest lane has got, which holds back both its peers and its other lanes.
pub(super) struct Pace {
    /// The position that all parties started from together.
    pub start: Position,
    /// What the peers were last told, and the frontier of each lane.
    state: Mutex<(Position, Vec<Position>)>,
}

impl Pace {
    pub fn new(links: &Links, start: Position) -> Pace {
        links.frontiers.set(links.host, start);
        Pace { start, state: Mutex::new((start, Vec::new())) }
    }

    /// Starts a block at `position`, which has this many `lanes`.
    pub fn begin(&self, lanes: usize, position: Position) {
        let frontiers = &mut lock(&self.state).1;
        frontiers.clear();
        frontiers.resize(lanes, position);
    }

    /// Says that `lane` has finished all its tasks before `frontier`.
    pub fn note(&self, links: &Links, lane: usize, frontier: Position) {
        let (told, frontiers) = &mut *lock(&self.state);
        frontiers[lane] = frontier;
        let slowest = frontiers.iter().copied().min().unwrap_or(frontier);
        if slowest - *told >= TOLD_EVERY {
            let (high, low) = ((slowest >> 64) as u64, slowest as u64);
            links.tell_all(Body::Progress(proto::Position { high, low }));
            links.frontiers.set(links.host, slowest);
            *told = slowest;
        }
    }
}

/// How much the user has been shown of the way through a schedule.
pub(super) struct Meter {
    positions: Range<Position>,
    /// The user is told again past this.
    due: Position,
    observe: Arc<dyn Fn(Event) + Send + Sync>,
}

impl Meter {
    pub fn new(positions: Range<Position>, observe: Arc<dyn Fn(Event) + Send + Sync>) -> Meter {
        let due = positions.start + (positions.end - positions.start) / SHOWN_TIMES;
        Meter { positions, due, observe }
    }

    /// Hands over the `value` of a step of a loop, if that is an `identity` on this host. After a check
    /// of its own has failed, it may be a dummy.
    pub fn offer(&self, links: &Links, step: &Step, value: &Data) {
        let node = &links.graph.nodes()[step.node];
        if let (Kernel::Evaluate { .. }, Op::Identity, Data::Tensor(value)) =
            (&step.kernel, &node.op, value)
            && node.on == links.host
            && links.faults.own().is_none()
        {
            (self.observe)(Event::Received { node: step.node, value: value.clone() });
        }
    }

    /// Shows how far the slowest party has got, since one with no work in a loop is past it at once.
    /// If that is not this party, `waker` is woken when it gets further.
    pub fn show(&mut self, links: &Links, frontier: Position, waker: Option<&Waker>) {
        const LAG: Position = TOLD_EVERY + NOTED_EVERY;
        let (start, total) = (self.positions.start, self.positions.end - self.positions.start);
        while frontier > self.due {
            let slowest = links.frontiers.slowest((self.due + 1).saturating_sub(LAG), waker);
            let shown = slowest.max(start).saturating_add(LAG).min(frontier);
            if shown <= self.due {
                return;
            }
            self.due = shown.saturating_add(total / SHOWN_TIMES);
            let excess = 64u32.saturating_sub(total.leading_zeros());
            let [done, total] = [shown - start, total].map(|it| (it >> excess) as u64);
            (self.observe)(Event::Progress { done, total });
        }
    }
}

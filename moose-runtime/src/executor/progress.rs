//! Telling the peers and the user how far a party has got.

use std::ops::Range;
use std::task::Waker;
use std::time::{Duration, Instant};

use moose_core::plan::Position;

use super::NEAR_WINDOW;
use crate::Event;
use crate::proto::{self, frame::Body};
use crate::session::Links;

/// How long tasks may keep a thread before its links get a turn.
const TURN: Duration = Duration::from_micros(200);
/// How far a party gets before it tells its peers again.
const TOLD_EVERY: Position = NEAR_WINDOW as Position / 4;
/// The most times that the user is told.
const SHOWN_TIMES: Position = 256;

/// How much this party has said of its way through a schedule.
pub(super) struct Progress<'a> {
    positions: Range<Position>,
    told: Position,
    shown: Position,
    /// When the links last had a turn.
    turn: Instant,
    observe: &'a (dyn Fn(Event) + Sync),
}

impl<'a> Progress<'a> {
    pub fn new(positions: Range<Position>, observe: &'a (dyn Fn(Event) + Sync)) -> Progress<'a> {
        let start = positions.start;
        Progress { positions, told: start, shown: start, turn: Instant::now(), observe }
    }

    /// The position that all parties started from together.
    pub fn start(&self) -> Position {
        self.positions.start
    }

    /// Says that this party has finished all its tasks before `frontier`. Gives the time.
    pub async fn reach(&mut self, links: &Links, frontier: Position) -> Instant {
        if frontier - self.told >= TOLD_EVERY {
            let (high, low) = ((frontier >> 64) as u64, frontier as u64);
            links.tell_all(Body::Progress(proto::Position { high, low }));
            self.told = frontier;
        }
        self.show(links, frontier, None);
        let now = Instant::now();
        if now - self.turn > TURN {
            tokio::task::yield_now().await;
            self.turn = Instant::now();
        }
        now
    }

    /// Shows how far the slowest party has got, since one with no work in a loop is past it at once.
    /// If that is not this party, `waker` is woken when it gets further.
    pub fn show(&mut self, links: &Links, frontier: Position, waker: Option<&Waker>) {
        let (start, total) = (self.start(), self.positions.end - self.start());
        let next = self.shown.saturating_add(total / SHOWN_TIMES);
        if frontier > next {
            let slowest = links.frontiers.slowest(waker).max(start).saturating_add(TOLD_EVERY);
            if slowest > next {
                self.shown = slowest.min(frontier);
                let excess = 64u32.saturating_sub(total.leading_zeros());
                let [done, total] = [self.shown - start, total].map(|it| (it >> excess) as u64);
                (self.observe)(Event::Progress { done, total });
            }
        }
    }
}

//! How much of a host's memory can be in use at once, whatever order its tasks run in.
//!
//! The schedule is a list of groups: one step, or elementwise steps that go chunk by chunk. A host may
//! start any group within a window of its earliest unfinished one, in any order that the inputs allow.
//! So a group's memory counts from a window before it starts, until all that reads it has ended.
//!
//! That alone would add up a whole chain of local steps, which send nothing and so share one window.
//! But memory that a group frees is certainly free before its readers start, so they reuse it, and
//! take from the budget only what they need beyond that.

use moose_core::plan::WINDOW;

/// Sums of sizes, which absurd shapes would take past 64 bits.
pub(super) type Total = u128;

/// One host's part of a group.
#[derive(Default)]
pub(super) struct Unit {
    /// Its positions in the schedule.
    pub start: u64,
    pub end: u64,
    /// The values that it makes and that outlast it.
    pub kept: Total,
    /// What it needs only while it runs.
    pub scratch: Total,
    /// Whether that is only while it has a thread to itself.
    pub is_local: bool,
    /// The earlier units whose values it reads.
    pub sources: Vec<usize>,
    /// The values that are certainly freed when it ends, since it follows all their other readers.
    pub frees: Total,
    /// The other values that it is the last in the schedule to read.
    pub outlasts: Total,
}

/// For each unit, which of the 128 that end with it certainly end before it does.
pub(super) struct Ancestors(Vec<u128>);

impl Ancestors {
    pub fn of(units: &[Unit]) -> Ancestors {
        let mut masks: Vec<u128> = Vec::with_capacity(units.len());
        for (at, unit) in units.iter().enumerate() {
            let through = |&source: &usize| masks[source].unbounded_shl((at - source) as u32);
            masks.push(unit.sources.iter().map(through).fold(1, |all, mask| all | mask));
        }
        Ancestors(masks)
    }

    pub fn includes(&self, unit: usize, earlier: usize) -> bool {
        self.0[unit].unbounded_shr((unit - earlier) as u32) & 1 == 1
    }
}

/// The most that is held at once, starting from `held`, as the earliest unfinished unit moves on.
pub(super) fn sweep(units: &[Unit], mut held: Total, scratch: impl Fn(&Unit) -> Total) -> Total {
    // What each unit takes anew, and what it frees that no reader reuses.
    let (mut taken, mut spare): (Vec<Total>, Vec<Total>) = (Vec::new(), Vec::new());
    for unit in units {
        let mut reused = 0;
        // Memory from before the window has gone back to the budget by the time that this could start.
        for &source in &unit.sources {
            if unit.start <= units[source].end.saturating_add(WINDOW) {
                reused += std::mem::take(&mut spare[source]);
            }
        }
        let needed = unit.kept + scratch(unit);
        taken.push(needed.saturating_sub(reused));
        spare.push(reused.saturating_sub(needed) + scratch(unit) + unit.frees);
    }
    let (mut peak, mut admitted) = (held, 0);
    for (at, unit) in units.iter().enumerate() {
        while units.get(admitted).is_some_and(|next| next.start <= unit.end.saturating_add(WINDOW))
        {
            held += taken[admitted];
            admitted += 1;
        }
        peak = peak.max(held);
        held = held.saturating_sub(spare[at] + unit.outlasts);
    }
    peak
}

//! What four parties add to the protocols of three, so that one of them may cheat. `docs/checked.md` has the
//! whole argument.
//!
//! Seats 0 and 3 are side A, and have the part a of each `Split`. Seats 1 and 2 are side B, and have b. Every
//! protocol runs twice, in *passes*. Forwards side A plays P0, and mirrored side B does. The two *twins* who
//! play P0 have the same state, so one sends each deal and the other *vouches* for it in a digest. The mask
//! that P0 has with P1 comes from the key of all but P2's seat, and likewise for P2.
//!
//! That leaves swaps, which only one party can compute. Forwards they are sent, and mirrored they are
//! [checked](swaps). [`verify`] compares all the digests before anything is opened.
//!
//! **Source.** Two executions that check each other at each wire are from Gordon, Ranellucci and Wang (2018).
//! That one party sends and another hashes is from SWIFT (Koti, Pancholi, Patra and Suresh, 2021) and
//! Fantastic Four (Dalskov, Escudero and Keller, 2021).

pub mod coin;
pub mod input;
pub mod output;
pub mod permute;
pub mod swaps;
pub mod verdict;
pub mod verify;

use moose_core::plan::{SEATS, partner, witness};

/// All seats but one.
fn all_but(seat: usize) -> impl Iterator<Item = usize> {
    (0..SEATS).filter(move |&other| other != seat)
}

fn other_side(seat: usize) -> [usize; 2] {
    [partner(seat), witness(seat)]
}

//! Permutations and matches, as plain lists of positions.

use super::Halt;
use crate::host::{self, rows};
use crate::plan::numeric::{Arranging, Asked, Secret};
use crate::{Result, Tensor};

pub(super) fn asked<'a>(
    asked: Asked,
    tensor: impl Fn(usize) -> Tensor,
    number: impl Fn(Secret) -> &'a [i128],
) -> Vec<usize> {
    let listed = |positions: &[i128]| positions.iter().map(|&at| at as usize).collect();
    match asked {
        Asked::InSecret(positions) => listed(number(positions)),
        Asked::By(_, positions) => listed(&host::to(&tensor(positions.0))),
    }
}

/// The positions that an arrangement of `len` rows stands for. `earlier` gives those of another, and
/// `shuffle` reorders at random.
pub(super) fn arrange<'a>(
    arranging: &Arranging,
    len: usize,
    (tensor, number): (impl Fn(usize) -> Tensor, impl Fn(Secret) -> &'a [i128]),
    earlier: impl Fn(usize) -> &'a [usize],
    shuffle: impl FnOnce(&mut [usize]),
) -> Result<Vec<usize>, Halt> {
    let mut order: Vec<usize> = (0..len).collect();
    match *arranging {
        Arranging::Given { positions, fetched, .. } => {
            let given = rows::permutation(&host::to(&tensor(positions.0)), fetched, len);
            order = given.into_iter().map(|at| at as usize).collect();
        }
        Arranging::Inverse(of) => order.sort_unstable_by_key(|&row| earlier(of.0)[row]),
        Arranging::Shuffle => shuffle(&mut order),
        Arranging::Sort { keys, width, lane, .. } => {
            let keys = number(keys);
            for run in order.chunks_mut(lane.max(1)) {
                run.sort_unstable_by_key(|&row| keys[row]);
                let span = keys[run[run.len() - 1]].abs_diff(keys[run[0]]);
                let are_distinct = run.is_sorted_by(|&a, &b| keys[a] < keys[b]);
                require(
                    are_distinct,
                    "two keys of a sort are equal, which its comparisons would show",
                )?;
                require(span >> (width - 1) == 0, "the keys of a sort are too far apart")?;
            }
        }
        Arranging::Destinations(places) => {
            let places = number(places);
            order.sort_unstable_by_key(|&row| places[row]);
            let is_permutation = order.iter().map(|&row| places[row]).eq(0..len as i128);
            require(is_permutation, "destinations are no permutation, which opening would show")?;
        }
        Arranging::Match { sides, .. } => {
            let sides = sides.map(|side| tensor(side.0));
            order = rows::matches(&sides).into_iter().map(|at| at as usize).collect();
        }
    }
    Ok(order)
}

fn require(holds: bool, fault: &str) -> Result<(), Halt> {
    if holds { Ok(()) } else { Err(Halt::Broken(error!("{fault}"))) }
}

/// The row of `x` at each position, or zeros past its end. A row has `inner` elements.
pub(super) fn gather(x: &[i128], inner: usize, positions: &[usize]) -> Vec<i128> {
    let elements = positions.iter().flat_map(|at| at * inner..(at + 1) * inner);
    elements.map(|at| x.get(at).copied().unwrap_or(0)).collect()
}

/// The positions that a permutation merges with `rows` rows. Each names the next row after it.
pub(super) fn unmerge(merged: &[usize], rows: usize) -> Vec<usize> {
    let (mut positions, mut next) = (vec![0; merged.len() - rows], rows);
    for &at in merged.iter().rev() {
        match at.checked_sub(rows) {
            Some(query) => positions[query] = next,
            None => next = at,
        }
    }
    positions
}

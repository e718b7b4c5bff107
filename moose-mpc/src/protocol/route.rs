//! Moving the rows of a secret along a [`Route`], by lists that no party has all of.
//!
//! **Algebra.** The secret is the sum of the parties' summands, so it is reordered when all who hold one
//! reorder theirs alike. Differences and running sums are linear too. Two legs send something:
//!
//! - In a *hand-over*, one party sends its summand less a mask r to a second, and the third adds r to its own.
//! - A permutation π that one party, its owner, knows is *factored* as ρ and then τ, and each other party knows
//!   one factor. With z and z' at the owner and the first of those, and r their mask, the first sends the second
//!   ρ(z' - r). That one applies τ, and the owner takes π(z + r).
//!
//! A permutation that nobody knows is one that P0 owns, and then one that P1 and P2 know.
//!
//! **Cost.** w bits for each of those legs: w for a member's permutation and 2w for a hidden one, and w more if
//! the wrong party starts with a summand.
//!
//! **Privacy.** The receiver of each message lacks its mask, which is fresh, so the message is uniform. Lists
//! may therefore serve any number of routes.
//!
//! **Source.** Permuting by each pair in turn is from Laur, Willemson and Zhang (2011), and the factors from
//! Mohassel, Rindal and Rosulek (2020).

use std::ops::Range;

use bytes::Bytes;
use moose_core::plan::{Leg, Route, packed_len};

use super::Outcome;
use super::checked::permute::permute;
use crate::lists::{BLOCK, each_block, gather, gather_into, list, sums_of_runs};
use crate::share::{plane, words};
use crate::simd::update;
use crate::word::{Word, with_word};
use crate::{Chunks, Context, Key, threads, wire};

/// The blocks of `len` elements, a few for each thread at a time. There is always one.
fn batches(len: usize) -> Vec<Vec<Range<usize>>> {
    let blocks = (0..len.max(1)).step_by(BLOCK).map(|start| start..len.min(start + BLOCK));
    Vec::from_iter(blocks).chunks(4 * threads::worth(len)).map(<[_]>::to_vec).collect()
}

/// Sends `width` bits of each of `len` words, which `make` gives a block at a time.
pub(super) fn send<W: Word>(
    ctx: &mut Context,
    (to, len, width): (usize, usize, u32),
    make: impl Fn(Range<usize>) -> Vec<W> + Send + Sync,
) {
    let pack = |block| match make(block) {
        block if width == W::BITS => plane(block),
        block => wire::pack(&block, width),
    };
    for batch in batches(len) {
        threads::map(batch.into_iter(), pack).into_iter().for_each(|it| ctx.send_bytes(to, it));
    }
}

/// Receives what [`send`] sends, and has `take` change each element of `out` by its word.
pub(super) async fn receive<W: Word, T: Send>(
    ctx: &mut Context<'_>,
    (from, width): (usize, u32),
    mut out: &mut [T],
    take: impl Fn(&mut T, [W; 1]) + Copy + Send + Sync,
) -> Outcome<()> {
    for batch in batches(out.len()) {
        let mut parts: Vec<(Bytes, &mut [T])> = Vec::new();
        for block in batch {
            let message = ctx.receive_bytes(from, packed_len(block.len(), width)).await?;
            parts.push((message, out.split_off_mut(..block.len()).unwrap_or_default()));
        }
        threads::map(parts.into_iter(), |(message, out)| {
            update(out, [&wire::unpack::<W>(&message, out.len(), width)], take)
        });
    }
    Ok(())
}

/// Adds the mask of `key` to `z`, or takes it off.
pub(super) fn mask<W: Word>(z: &mut [W], key: &Key, adds: bool) {
    each_block(z, |block, z| {
        let mask = key.block::<W>(block, z.len());
        update(z, [&mask], move |z, [mask]| *z = if adds { *z + mask } else { *z - mask })
    });
}

/// This party's summand at the start of `route`, if it has one. It is made from the last of `inputs`.
fn start<W: Word>(route: &Route, role: usize, inputs: &[Chunks]) -> Option<Vec<W>> {
    let planes = Some(route.planes[role].clone()).filter(|planes| !planes.is_empty())?;
    let mut z = Vec::with_capacity(route.longest());
    with_word!(route.ring, V => for piece in inputs.last()?.0 {
        let (done, planes) = (z.len(), &piece.0[planes.clone()]);
        z.extend(words::<V>(&planes[0]).iter().map(|word| word.to::<W>()));
        for plane in &planes[1..] {
            update(&mut z[done..], [words::<V>(plane)], |z, [word]| *z += word.to::<W>());
        }
    });
    Some(z)
}

/// Runs a leg that sends nothing. One that reorders rows also sums each `run` of them.
fn locally<W: Word>(leg: &Leg, z: &mut Vec<W>, [inner, run]: [usize; 2], lists: &[Chunks]) {
    let but_last = z.len().saturating_sub(inner);
    match *leg {
        Leg::Gather { list: [input, index], ref range }
        | Leg::Factored { list: [input, index], ref range, .. } => {
            let list = &list(&lists[input].0[index])[range.clone()];
            *z = if run > 1 { sums_of_runs(z, inner, list, run) } else { gather(z, inner, list) }
        }
        Leg::Pad(rows) => z.resize(rows * inner, W::ZERO),
        Leg::Differences => (0..but_last).for_each(|at| z[at] = z[at] - z[at + inner]),
        Leg::Sums if inner == 1 => {
            z.iter_mut().rfold(W::ZERO, |later, z| {
                *z += later;
                *z
            });
        }
        Leg::Sums => (0..but_last).rev().for_each(|at| z[at] = z[at] + z[at + inner]),
        Leg::Hand { .. } | Leg::Checked { .. } => {}
    }
}

/// This party's summand of the secret that is last among `inputs`, once it has followed `route` by `lists`.
pub async fn follow<W: Word>(
    ctx: &mut Context<'_>,
    route: &Route,
    lists: &[Chunks<'_>],
    inputs: &[Chunks<'_>],
) -> Outcome<Vec<W>> {
    let (role, inner, width) = (ctx.role, route.inner, route.width);
    let mut held = start::<W>(route, role, inputs);
    for (at, (leg, len)) in route.legs.iter().zip(route.lengths()).enumerate() {
        let run = if at + 1 == route.legs.len() { route.run } else { 1 };
        if let Leg::Checked { knowers, first, list: [input, index], ref range } = *leg {
            let (part, list) = (held.unwrap_or_default(), list(&lists[input].0[index]));
            let mut z = permute(ctx, part, (knowers, first), list, (inner, width)).await?;
            z.truncate(range.end * inner);
            z.drain(..range.start * inner);
            held = Some(z);
            continue;
        }
        let Some((from, to)) = leg.message() else {
            held.iter_mut().for_each(|z| locally(leg, z, [inner, run], lists));
            continue;
        };
        let mut z = held.take().unwrap_or_else(|| bytemuck::zeroed_vec(len));
        if role == to {
            receive(ctx, (from, width), &mut z, |z, [word]: [W; 1]| *z += word).await?;
        } else {
            mask(&mut z, &ctx.stream(3 - role - to), role != from);
        }
        if role != from {
            locally(leg, &mut z, [inner, run], lists);
            held = Some(z);
        } else if let Leg::Factored { list: [input, index], .. } = *leg {
            send(ctx, (to, len, width), |block| {
                let mut rows = vec![W::ZERO; block.len()];
                gather_into(&z, inner, list(&lists[input].0[index]), block.start, &mut rows);
                rows
            });
        } else {
            send(ctx, (to, len, width), |block| z[block].to_vec());
        }
    }
    let len = route.lengths().last().unwrap_or(0) / route.run;
    Ok(held.unwrap_or_else(|| bytemuck::zeroed_vec(len)))
}

#[cfg(test)]
mod tests {
    use moose_core::plan::{Form, Holding, Kernel, Ring};

    use super::*;
    use crate::Piece;
    use crate::lists::piece;
    use crate::protocol::arrange::{draw, shuffle};
    use crate::protocol::harness::*;
    use crate::word::W64;

    #[test]
    fn every_route_permutes_and_is_private() {
        let parties = Parties::new(Kernel::Fill(0), Ring::Z64, 3);
        let mut needs_masks = Vec::new();
        // A hidden permutation comes last.
        let pairs =
            [[0, 1], [0, 2], [1, 0], [1, 2], [2, 0], [2, 1]].map(Some).into_iter().chain([None]);
        for (pair, form) in pairs.flat_map(|it| {
            [Form::Replicated, Form::Split, Form::Pair, Form::Sum].map(|form| (it, form))
        }) {
            let route =
                Route::new((Holding::Form(form), Ring::Z64), pair.unwrap_or([0, 1]), [3, 1], 9);
            let route = match pair {
                Some(pair) => route.factored(pair, [0, 0], 0..3),
                None => route.hidden(0, 3, 0..3),
            };
            let protocol = async |ctx: &mut Context<'_>, x: &[Piece]| {
                let lists = match pair {
                    Some(pair) => vec![piece(draw(ctx, pair, 3, 3))],
                    None => shuffle(ctx, 3, 3),
                };
                follow::<W64>(ctx, &route, &[Chunks(&lists)], &[Chunks(x)]).await.map(Piece::one)
            };
            let x = World::default().share::<W64>(form, &encoded(&[-7, 0, 200]));
            let moved =
                parties.run_for(0, 1, &[x], protocol).outcomes.into_iter().flatten().collect();
            let mut rows = open::<W64>(route.form(), &moved, 9);
            rows.sort_unstable();
            assert_eq!(rows, [-7, 0, 200], "{route:?}");
            let inputs = |world: &World| vec![world.secret::<W64>(form, 3)];
            let leaks = |is_masked| parties.leaks(&protocol, &[0, 1, 2], &inputs, is_masked);
            assert_eq!(leaks(true), [0; 0], "{route:?}");
            // A pair that has all the summands already sends nothing.
            let sends = route.legs.iter().any(|leg| leg.message().is_some());
            needs_masks.push((sends, !leaks(false).is_empty()));
        }
        let count = |kind| needs_masks.iter().filter(|&&it| it == kind).count();
        assert!(count((true, true)) > count((true, false)), "the test cannot fail");
    }
}

//! Reading rows of a table, for messages that do not grow with it.

use std::num::Wrapping;

use moose_core::plan::{Bilinear, ProductRule, Retrieval, Ring};
use moose_core::shape::Matmul;

use super::Outcome;
use crate::gemm::Multiply;
use crate::share::{Runs, plane};
use crate::simd::update;
use crate::word::{W64, W128, Word};
use crate::{Chunks, Context, Key, Piece, product};

const LEAF: usize = Retrieval::LEAF;

/// The rows of a `Replicated` table at some positions, as a `Sum`.
///
/// **Algebra.** Each party lacks one share of the table, and the other two, its *holders*, both have that.
/// They also have the share s of the position i that it lacks, and it knows i - s. So it *asks*: it
/// splits the one-hot vector of i - s into two summands, each of which a short key describes. A holder
/// expands its key, rotates the vector by s, and multiplies it with the share. The six products sum to row i.
/// An owner of the positions asks alone, with s = 0, and reads its own two shares directly.
///
/// **Cost.** For each position, two keys from an owner or else six, in one round. A key is 128 bits for each
/// doubling of the rows past 32, and 32 words. Each key also costs a local product with the whole table.
///
/// **Privacy.** A key alone is pseudorandom, since its receiver lacks the root of the other.
///
/// **Source.** The distributed point function of Boyle, Gilboa and Ishai (2016).
pub async fn retrieve<W: Multiply>(
    ctx: &mut Context<'_>,
    retrieval: &Retrieval,
    table: Chunks<'_>,
    positions: Option<Chunks<'_>>,
) -> Outcome {
    let &Retrieval { rows, row, count, owner } = retrieval;
    let (me, depth, mut out) = (ctx.role, retrieval.depth(), vec![W::ZERO; count * row]);
    let read = |weights: [u64; 2]| {
        let mut words = vec![W64::ZERO; count];
        if let Some(positions) = positions.filter(|_| owner.is_none_or(|owner| owner == me)) {
            positions.blend(weights.map(Wrapping), Runs::one(0, count), &mut words);
        }
        Vec::from_iter(words.iter().map(|word| word.0 as usize % (LEAF << depth)))
    };
    // Two parties draw for each other's keys in the order of the askers.
    let mut roots = Vec::new();
    for asker in retrieval.askers() {
        if asker == me {
            ask::<W>(ctx, &read([1, 1]), depth);
        } else {
            roots.push((asker, ctx.random::<W128>(asker, count)));
        }
    }
    if owner == Some(me) {
        for (out, position) in out.chunks_mut(row).zip(read([1, 1])) {
            table.blend([W::ONE; 2], Runs::one(position.min(rows - 1) * row, row), out);
        }
    }
    for (asker, roots) in roots {
        let levels = ctx.receive::<W128>(asker, count * depth, 128).await?;
        let leaves = ctx.receive::<W>(asker, count * LEAF, W::RING_BITS).await?;
        let lacked = usize::from(!matches!((asker, me), (0, _) | (1, 0)));
        let (shifts, is_second) = (read([1 - lacked as u64, lacked as u64]), me == (asker + 2) % 3);
        let share: Vec<Piece> =
            table.0.iter().map(|it| Piece([it.0[lacked].clone(), Default::default()])).collect();
        for (band, out) in out.chunks_mut(retrieval.band() * row).enumerate() {
            let mut hot = Vec::with_capacity(out.len() / row * rows);
            for at in (band * retrieval.band()..).take(out.len() / row) {
                let (levels, leaf) = (&levels[at * depth..][..depth], &leaves[at * LEAF..][..LEAF]);
                let mut summand = expand(Node::root(roots[at], is_second), levels, leaf);
                summand.rotate_right(shifts[at]);
                hot.extend_from_slice(&summand[..rows]);
            }
            let sums = multiplied(ctx, hot, Chunks(&share), [out.len() / row, rows, row]);
            update(out, [sums.first::<W>()], |out, [sum]| {
                *out += if is_second { -sum } else { sum }
            });
        }
    }
    Ok(Piece::one(out))
}

fn multiplied<W: Multiply>(
    ctx: &Context,
    hot: Vec<W>,
    share: Chunks,
    [m, k, n]: [usize; 3],
) -> Piece {
    let map = Bilinear::Matmul(Matmul::new(&[m, k], &[k, n]).expect("the lengths agree"));
    let hot = Piece::one(hot).into_chunks(ctx.step.ring.unwrap_or(Ring::Z64));
    let operands = [(Chunks(&hot), None), (share, None)];
    product::bilinear::<W>(ctx.role, operands, &map, ProductRule::Planewise, 1, 0..m * n)
}

/// A node of a holder's tree: a seed, and in the lowest bit whether corrections apply to it. The two
/// holders' nodes differ in that bit on the path to the position, and are the same everywhere else.
#[derive(Clone, Copy)]
struct Node(u128);

/// The low bits that are no part of a seed. In a correction they are for the left and the right child.
const FLAGS: u128 = 3;

impl Node {
    fn root(word: W128, is_second: bool) -> Node {
        Node(word.0 & !FLAGS | u128::from(is_second))
    }

    fn words<W: Word>(self, len: usize) -> Vec<W> {
        Key::of(Wrapping(self.0 & !FLAGS)).block(0, len)
    }

    fn children(self, correction: u128) -> [Node; 2] {
        let (words, applied) = (self.words::<W128>(2), correction * (self.0 & 1));
        [0, 1].map(|side| Node(words[side].0 ^ (applied & !FLAGS) ^ (applied >> side & 1)))
    }

    fn leaf<W: Word>(self, correction: &[W]) -> Vec<W> {
        let (mut words, flag) = (self.words::<W>(LEAF), W::of((self.0 & 1) as i128));
        words.iter_mut().zip(correction).for_each(|(word, &correction)| *word += flag * correction);
        words
    }
}

/// Sends both holders the corrections for each position. The first's vector less the second's is one-hot.
fn ask<W: Word>(ctx: &mut Context, positions: &[usize], depth: usize) {
    let holders = [1, 2].map(|step| (ctx.role + step) % 3);
    let roots = holders.map(|holder| ctx.random::<W128>(holder, positions.len()));
    let (mut levels, mut leaves) = (Vec::<W128>::new(), Vec::<W>::new());
    for (at, &position) in positions.iter().enumerate() {
        let mut nodes = [0, 1].map(|which| Node::root(roots[which][at], which == 1));
        for level in (0..depth).rev() {
            let kept = (position / LEAF) >> level & 1;
            let [first, second] = nodes.map(|node| node.children(0));
            let gaps = [0, 1].map(|side| first[side].0 ^ second[side].0);
            let flags = (gaps[0] & 1 | (gaps[1] & 1) << 1) ^ 1 << kept;
            let correction = gaps[1 - kept] & !FLAGS | flags;
            nodes = nodes.map(|node| node.children(correction)[kept]);
            levels.push(Wrapping(correction));
        }
        let [first, second] = nodes.map(|node| node.words::<W>(LEAF));
        let sign = W::of(2 * (nodes[0].0 & 1) as i128 - 1);
        let wanted = |slot: usize| W::of((slot == position % LEAF).into());
        leaves.extend((0..LEAF).map(|slot| sign * (wanted(slot) - first[slot] + second[slot])));
    }
    let (levels, leaves) = (plane(levels), plane(leaves));
    for holder in holders {
        ctx.send_plane::<W128>(holder, &levels, 128);
        ctx.send_plane::<W>(holder, &leaves, W::RING_BITS);
    }
}

/// A holder's whole vector.
fn expand<W: Word>(root: Node, levels: &[W128], leaf: &[W]) -> Vec<W> {
    let below = |nodes: Vec<Node>, correction: &W128| {
        nodes.into_iter().flat_map(|node| node.children(correction.0)).collect()
    };
    let mut vector = Vec::with_capacity(LEAF << levels.len());
    levels
        .iter()
        .fold(vec![root], below)
        .into_iter()
        .for_each(|node| vector.extend(node.leaf(leaf)));
    vector
}

#[cfg(test)]
mod tests {
    use moose_core::plan::{Form, Kernel};

    use super::*;
    use crate::protocol::harness::{Parties, Shares, World, held_by};

    const OWNERS: [Option<usize>; 4] = [None, Some(0), Some(1), Some(2)];

    fn parties(retrieval: Retrieval, ring: Ring) -> Parties {
        Parties::new(Kernel::Retrieve(retrieval), ring, retrieval.count * retrieval.row)
    }

    fn asked(world: &World, owner: Option<usize>, positions: Vec<W64>) -> Shares {
        match owner {
            Some(owner) => held_by(owner, positions),
            None => world.share(Form::Replicated, &positions),
        }
    }

    fn reads_every_row<W: Word>(ring: Ring, rows: usize) {
        for owner in OWNERS {
            let world = World::default();
            let table = world.words::<W>(&[], 2 * rows);
            let positions = (0..rows as u64).map(Wrapping).collect();
            let inputs = [world.share(Form::Replicated, &table), asked(&world, owner, positions)];
            let parties = parties(Retrieval { rows, row: 2, count: rows, owner }, ring);
            let expected: Vec<i128> = table.iter().map(|word| word.signed()).collect();
            assert_eq!(parties.opened::<W>(&inputs, Form::Sum, ring.bits()), expected);
        }
    }

    #[test]
    fn it_reads_every_row_of_any_table() {
        [1, 32, 33, 200].into_iter().for_each(|rows| reads_every_row::<W64>(Ring::Z64, rows));
        reads_every_row::<W128>(Ring::Z128, 100);
    }

    #[test]
    fn no_holder_learns_a_position() {
        for owner in OWNERS {
            let retrieval = Retrieval { rows: 128, row: 1, count: 1, owner };
            parties(retrieval, Ring::Z64).assert_private(&[0, 1, 2], |world| {
                let positions = world.words::<W64>(owner.as_slice(), 1);
                vec![world.secret::<W64>(Form::Replicated, 128), asked(world, owner, positions)]
            });
        }
    }
}

//! Shares while they are stored, and what is done to them then, with no run.
//!
//! A replicated value is as many summands as it has parties, and party j lacks summand j. Among three, summands
//! 0, 1 and 2 are b, x0 and x1.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use moose_core::plan::{Ring, SEATS};

use crate::protocol::checked::input::{held, of_summands};
use crate::share::{plane, words};
use crate::simd::update;
use crate::word::{W64, Word, with_word};
use crate::{Chunks, Context, Key, Piece};

/// The summand in each plane of the party `role`, of three or four `parties`.
pub fn summands_of(role: usize, parties: usize) -> Vec<usize> {
    match parties {
        SEATS => held(role).into(),
        _ => [[1, 2], [0, 2], [0, 1]][role].into(),
    }
}

/// One party's share of a stored tensor: one plane without a dealer, and otherwise all summands but one.
/// Cloning is cheap.
#[derive(Clone)]
pub struct Stored {
    ring: Ring,
    /// Each plane, in parts.
    planes: Vec<Vec<Bytes>>,
    /// Those of a resident model are compared in every run, and so are worked out once.
    hashes: Arc<OnceLock<Vec<blake3::Hash>>>,
}

impl Stored {
    fn new(ring: Ring, planes: impl IntoIterator<Item = Bytes>) -> Stored {
        let planes = planes.into_iter().map(|plane| vec![plane]).collect();
        Stored { ring, planes, hashes: Arc::default() }
    }

    /// What the party `role` saves of a value, given its shares of each pass that there is.
    pub fn of(ring: Ring, passes: &[Chunks], role: usize, planes: usize) -> Stored {
        // First come the planes of the pass in which it is P0.
        let own = usize::from(passes.len() > 1 && role != 0);
        let plane = |(pass, plane): (usize, usize)| {
            passes[pass].0.iter().map(|piece| piece.0[plane].clone()).collect()
        };
        let all = [(own, 0), (own, 1), (1 - own, 1)].into_iter().take(planes);
        let stored = Stored { ring, planes: all.map(plane).collect(), hashes: Arc::default() };
        // Holders compare bytes, and may differ in those bits of a boolean's byte that do not count.
        if ring == Ring::Bit { stored.reduced(ring) } else { stored }
    }

    /// The share whose planes have these bytes, if each is `len` elements.
    pub fn read<'a>(
        ring: Ring,
        len: usize,
        planes: impl IntoIterator<Item = &'a [u8]>,
    ) -> Option<Stored> {
        let read = |bytes: &[u8]| {
            let aligned = || with_word!(ring, W => plane::<W>(bytemuck::pod_collect_to_vec(bytes)));
            (bytes.len() == len * ring.size()).then(aligned)
        };
        Some(Stored::new(ring, planes.into_iter().map(read).collect::<Option<Vec<_>>>()?))
    }

    /// Appends each plane to `out`, as little-endian words.
    pub fn write(&self, out: &mut Vec<u8>) {
        self.planes.iter().flatten().for_each(|part| out.extend_from_slice(part));
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> u64 {
        self.planes.iter().flatten().map(|part| part.len() as u64).sum()
    }

    fn words<W: Word>(&self, plane: usize) -> impl Iterator<Item = W> {
        self.planes[plane].iter().flat_map(words::<W>).copied()
    }

    fn whole<W: Word>(&self, index: usize) -> Bytes {
        match &self.planes.get(index).map(Vec::as_slice) {
            None => Bytes::new(),
            Some([only]) => only.clone(),
            Some(_) => plane(self.words::<W>(index).collect()),
        }
    }

    /// The value of the step that loads it. On a checked placement its holders compare each summand.
    pub fn load(&self, ctx: &mut Context) -> Piece {
        with_word!(self.ring, W => {
            let planes = [0, 1, 2].map(|index| self.whole::<W>(index));
            if !ctx.is_checked() {
                let [first, second, _] = planes;
                return Piece([first, second]);
            }
            let hashes = self.hashes.get_or_init(|| planes.iter().map(|it| blake3::hash(it)).collect());
            let mut each = Vec::from_iter(held(ctx.seat).into_iter().zip(hashes));
            each.sort_by_key(|summand| summand.0);
            for (lacking, &hash) in each {
                ctx.agree((0..SEATS).filter(|&seat| seat != lacking), hash);
            }
            of_summands::<W>(ctx, planes)
        })
    }

    /// The encodings that the shares of all members, in the order of their roles, add up to. No party of a
    /// real run has those: this is for a rehearsal on sample files.
    pub fn reconstruct(members: &[Stored]) -> Vec<i128> {
        // The first party lacks only the first plane of the second.
        let summands: Vec<(&Stored, usize)> = match members[0].planes.len() {
            1 => members.iter().map(|member| (member, 0)).collect(),
            planes => (0..planes).map(|at| (&members[0], at)).chain([(&members[1], 0)]).collect(),
        };
        with_word!(members[0].ring, W => {
            let mut sums = vec![W::ZERO; members[0].words::<W>(0).count()];
            for (member, index) in summands {
                update(&mut sums, [words::<W>(&member.whole::<W>(index))], |sum, [word]| *sum += word);
            }
            sums.into_iter().map(W::signed).collect()
        })
    }

    /// The share of the party `role`, of so many `parties`, in integers that everyone knows.
    pub fn of_public(values: &[u64], role: usize, parties: usize) -> Stored {
        let each = |summand: usize| {
            let word = |&value: &u64| W64::of(if summand == 0 { value.into() } else { 0 });
            plane(values.iter().map(word).collect())
        };
        Stored::new(Ring::Z64, summands_of(role, parties).into_iter().map(each))
    }

    /// The share of the same values modulo the size of the ring `to`, which is no larger than its own.
    pub fn reduced(&self, to: Ring) -> Stored {
        let each = |index| {
            with_word!(self.ring, V => with_word!(to, W => {
                let reduce = |word: V| word.to::<W>() & W::ones(W::RING_BITS);
                plane(self.words::<V>(index).map(reduce).collect())
            }))
        };
        Stored::new(to, (0..self.planes.len()).map(each))
    }

    /// A new share of the party `role` in the same values, under a `key` that all parties have and use once.
    ///
    /// **Algebra.** Each summand but the first gains a mask, and the first loses them all.
    ///
    /// **Cost.** No message.
    ///
    /// **Privacy.** Each party holds all but one of the changes, which sum to zero, so keeping the key from it would
    /// hide nothing. Once the key and the old shares are erased, a share from before and another party's from after
    /// are independent of the values.
    ///
    /// **Source.** Proactive secret sharing of Herzberg, Jarecki, Krawczyk and Yung (1995).
    pub fn refreshed(&self, role: usize, key: &Key) -> Stored {
        let parties = self.planes.len() + 1;
        let each = |(index, summand): (usize, usize)| {
            with_word!(self.ring, W => {
                let mut new: Vec<W> = self.words(index).collect();
                let sign = if summand == 0 { -W::ONE } else { W::ONE };
                for gainer in (1..parties).filter(|&gainer| summand == 0 || summand == gainer) {
                    let mask = key.block::<W>(gainer - 1, new.len());
                    update(&mut new, [&mask], move |word, [mask]| *word += sign * mask);
                }
                plane(new)
            })
        };
        Stored::new(self.ring, summands_of(role, parties).into_iter().enumerate().map(each))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refresh_keeps_the_values_and_parts_old_shares_from_new() {
        for parties in [3, 4] {
            let old = (0..parties).map(|role| Stored::of_public(&[7, 0, 1 << 40], role, parties));
            let old = Vec::from_iter(old);
            let refreshed = |role: usize| old[role].refreshed(role, &Key::new([9; 16]));
            let new = Vec::from_iter((0..parties).map(refreshed));
            assert_eq!(Stored::reconstruct(&new), [7, 0, 1 << 40]);
            let mixed = Stored::reconstruct(&[old[0].clone(), new[1].clone()]);
            assert!(mixed.iter().zip([7, 0, 1 << 40]).all(|(got, value)| *got != value));
            for summand in 0..parties {
                let copy = |role: usize| {
                    let plane = summands_of(role, parties).iter().position(|&it| it == summand)?;
                    Some(new[role].planes[plane].clone())
                };
                let copies = Vec::from_iter((0..parties).filter_map(copy));
                assert_eq!(copies, vec![copies[0].clone(); parties - 1]);
            }
        }
    }
}

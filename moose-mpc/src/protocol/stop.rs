//! Stops: a few hosts, the *judges*, learn whether any of some checks failed, and not which.
//!
//! A check on shares gives accumulators (see [`super::guard`]). A host that checked values of its own
//! gives an *objection*: a word that is zero if they all passed, and otherwise uniform. Everything is
//! added up, and the run goes on only if the sum is zero. Objections cancel with probability 2^-128.
//! They have a word to themselves, so a client that sends any objection cannot touch an accumulator.

use std::ops::Range;

use bytes::Bytes;

use super::{Outcome, add_zero, reshare};
use crate::simd::{update, zip};
use crate::word::{Bit, W128, Word};
use crate::{Chunks, Context, Fault, Piece};

/// The bits of an objection or an accumulator.
const WIDTH: u32 = 128;

/// Each host that is not a member splits `words` among the `judges`, who add the summands to theirs.
/// Gives a member's summand of the total, and nothing to the others.
///
/// **Cost.** 128 bits for each word of each such host, in one round.
///
/// **Privacy.** Every judge but the first gets a mask from its key with the host, and the first is
/// sent the rest. So any summands short of all are uniform.
async fn collect(
    ctx: &mut Context<'_>,
    judges: Range<usize>,
    mut words: Vec<W128>,
) -> Outcome<Option<Vec<W128>>> {
    if ctx.role >= ctx.members() {
        for judge in judges.clone().skip(1) {
            let mask = ctx.random::<W128>(judge, words.len());
            update(&mut words, [&mask], |word, [mask]| *word -= mask);
        }
        ctx.send(judges.start, words, WIDTH);
        return Ok(None);
    }
    if judges.contains(&ctx.role) {
        for outsider in ctx.members()..ctx.step.site.hosts.len() {
            let len = ctx.step.stop_words(outsider);
            let summand = match ctx.role == judges.start {
                true => ctx.receive::<W128>(outsider, len, WIDTH).await?,
                false => ctx.random(outsider, len),
            };
            update(&mut words[..len], [&summand], |word, [summand]| *word += summand);
        }
    }
    Ok(Some(words))
}

/// Fails at P1 and P2 unless all objections and all accumulators sum to zero.
///
/// **Algebra.** After [`collect`] the total is a `Sum`, and after an `exchange` it is a + b, which is
/// zero when a = -b. P0 has a, and P1 and P2 have -b. Each of the two is sent both sides, hashed under
/// a key that only the other two parties have, and compares them.
///
/// **Cost.** 1,472 bytes in two rounds, after [`collect`].
///
/// **Privacy.** A judge lacks the key, so it cannot test a guess at a against the hash. It sees two
/// random strings that are equal or not, and learns nothing else. P0 is sent nothing.
///
/// **Source.** Two parties with a common key each send one message to a third, which learns only a
/// function of their inputs: the model of Feige, Kilian and Naor (1994).
pub async fn verdict(
    ctx: &mut Context<'_>,
    objection: &[W128],
    accumulators: &[Chunks<'_>],
) -> Outcome {
    let mut words = objection.to_vec();
    words.resize(ctx.step.stop_words(ctx.role), W128::ZERO);
    for piece in accumulators.iter().flat_map(|chunks| chunks.0) {
        update(&mut words[1..], [piece.first::<W128>()], |total, [word]| *total += word);
    }
    let Some(total) = collect(ctx, 1..3, words).await? else { return Ok(Piece::default()) };
    let split = reshare::exchange(ctx, &total, WIDTH, false).await?;
    let sign = if ctx.role == 0 { W128::ONE } else { -W128::ONE };
    let side = zip([split.first::<W128>()], move |[word]| sign * word);
    let own = ctx.role;
    for judge in (1..3).filter(|&judge| judge != own) {
        // The roles add up to 3, so this is the party that is neither this one nor the judge.
        let key = ctx.random::<Bit>(3 - own - judge, blake3::KEY_LEN);
        let hash =
            blake3::keyed_hash(&std::array::from_fn(|i| key[i].0), bytemuck::cast_slice(&side));
        ctx.send_bytes(judge, Bytes::copy_from_slice(hash.as_bytes()));
    }
    if own != 0
        && ctx.receive_bytes(0, blake3::OUT_LEN).await?
            != ctx.receive_bytes(3 - own, blake3::OUT_LEN).await?
    {
        return Err(Fault::Range);
    }
    Ok(Piece::default())
}

/// Fails at every member unless all objections sum to zero. It serves stops with no secret checks,
/// and needs no dealer.
///
/// **Algebra.** After [`collect`] the members add a sharing of zero, and open the sum to each other.
/// One that objected fails whatever the sum, since the last to send could make that zero.
///
/// **Cost.** 16 bytes from each member to each other, in one round after [`collect`].
///
/// **Privacy.** The summands are uniform apart from their sum, which is zero or uniform whoever
/// objected. A member that objected can tell whether anyone else did: the bit that it would have got
/// by not objecting.
///
/// **Source.** Chaum's dining cryptographers (1988), used as an anonymous veto.
pub async fn veto(ctx: &mut Context<'_>, objection: &[W128]) -> Outcome {
    let (judges, own) = (0..ctx.members(), ctx.role);
    let Some(mut total) = collect(ctx, judges.clone(), objection.to_vec()).await? else {
        return Ok(Piece::default());
    };
    add_zero(ctx, judges.clone(), &mut total);
    let others = judges.filter(|&judge| judge != own);
    for judge in others.clone() {
        ctx.send(judge, total.clone(), WIDTH);
    }
    for judge in others {
        total[0] += ctx.receive::<W128>(judge, 1, WIDTH).await?[0];
    }
    fail_unless_zero(&total).and(fail_unless_zero(objection))
}

fn fail_unless_zero(word: &[W128]) -> Outcome {
    if word == [W128::ZERO] { Ok(Piece::default()) } else { Err(Fault::Range) }
}

/// Each of the members, who are judges that have seen a stop pass, sends the other hosts an empty message, in one
/// round. A host that objected does not believe them.
pub async fn proceed(ctx: &mut Context<'_>, objection: &[W128]) -> Outcome {
    let (members, hosts) = (ctx.members(), ctx.step.site.hosts.len());
    if ctx.seat < members {
        (members..hosts).for_each(|seat| ctx.send_to(seat, Bytes::new()));
    } else {
        ctx.receive_from_all(members, 0).await?;
    }
    fail_unless_zero(objection)
}

#[cfg(test)]
mod tests {
    use moose_core::plan::{FAULT_WORDS, Form, Kernel, Ring};

    use crate::Piece;
    use crate::protocol::harness::*;
    use crate::word::{W64, W128, Word};

    const HOSTS: usize = 5;

    /// Three members, a fourth host with accumulators, and a fifth with only an objection.
    fn verdict() -> Parties {
        Parties::new(Kernel::Verdict { holders: 4, earlier: vec![] }, Ring::Z128, 1 + FAULT_WORDS)
            .among(3, HOSTS - 3)
    }

    fn veto(judges: usize) -> Parties {
        Parties::new(Kernel::Veto, Ring::Z128, 1).among(judges, HOSTS - judges)
    }

    fn objections(world: &World, objector: Option<usize>) -> Shares {
        let word = |host| Some(world.fresh(host)).filter(|_| objector == Some(host));
        (0..HOSTS).map(|host| Piece::one(vec![word(host).unwrap_or(W128::ZERO)])).collect()
    }

    /// Accumulators whose last is `last`, and the others zero. The fourth host has a summand too.
    fn accumulators(world: &World, last: W128) -> Shares {
        let fourth = world.words::<W128>(&[3], FAULT_WORDS);
        let mut rest: Vec<W128> = fourth.iter().map(|&word| -word).collect();
        rest[FAULT_WORDS - 1] += last;
        [world.share(Form::Sum, &rest), vec![Piece::one(fourth)]].concat()
    }

    fn failing(parties: &Parties, inputs: &[Shares]) -> Vec<usize> {
        let [outcomes, _] = parties.outcomes(inputs);
        (0..outcomes.len()).filter(|&role| outcomes[role].is_err()).collect()
    }

    #[test]
    fn the_judges_fail_if_anyone_objects_or_an_accumulator_is_set() {
        let world = World::default();
        for objector in (0..HOSTS).map(Some).chain([None]) {
            let objections = [objections(&world, objector)];
            for last in [W128::ZERO, W128::ONE << 127] {
                let inputs = [objections[0].clone(), accumulators(&world, last)];
                let fails = objector.is_some() || last != W128::ZERO;
                assert_eq!(failing(&verdict(), &inputs), if fails { vec![1, 2] } else { vec![] });
            }
            for judges in 1..=HOSTS {
                let expected = Vec::from_iter((0..judges).filter(|_| objector.is_some()));
                assert_eq!(failing(&veto(judges), &objections), expected);
            }
            let proceed = Parties::new(Kernel::Proceed, Ring::Z128, 0).among(1, HOSTS - 1);
            assert_eq!(failing(&proceed, &objections), Vec::from_iter(objector));
        }
    }

    #[test]
    fn a_judge_that_objected_fails_even_if_another_cancels_its_objection() {
        let word: W128 = World::default().fresh(0);
        let words = [word, -word, W128::ZERO, W128::ZERO, W128::ZERO];
        let objections = words.map(|word| Piece::one(vec![word])).to_vec();
        assert_eq!(failing(&veto(2), &[objections]), [0, 1]);
    }

    #[test]
    fn a_judge_learns_only_whether_something_failed() {
        let passing =
            |world: &World| vec![objections(world, None), accumulators(world, W128::ZERO)];
        verdict().assert_private(&[0, 1, 2, 3, 4], passing);
        // One of the hosts that are not observed objects, or else a secret check fails.
        let culprit = |world: &World| {
            [Some(0), Some(3), Some(4), None][world.words::<W64>(&[], 1)[0].0 as usize % 4]
        };
        verdict().assert_private(&[1, 2], |world| {
            let (objector, fault) = (culprit(world), world.words::<W128>(&[], 1)[0]);
            let last = if objector.is_none() { fault } else { W128::ZERO };
            vec![objections(world, objector), accumulators(world, last)]
        });
        for judges in [2, 3] {
            veto(judges)
                .assert_private(&[1], |world| vec![objections(world, culprit(world).or(Some(2)))]);
        }
    }
}

//! Making the lists that [routes](super::route) follow.

use moose_core::Tensor;
use moose_core::host::{self, rows};
use moose_core::plan::{Arrange, Matching, Pass, Ring, Route, position_bits};

use super::checked::{output, verify};
use super::route::{follow, receive, send};
use super::{Outcome, matching, reshare, sort};
use crate::lists::{self, gather, inverse, list, piece, scatter};
use crate::word::{W64, Word, with_word};
use crate::{Chunks, Context, Piece};

/// This party's list of a uniform permutation that `owner` has, and whose first factor `first` has. Each
/// factor follows from a key with the owner, so there is no message. It keeps each run of `lane` in place.
pub(super) fn draw(
    ctx: &mut Context,
    [owner, first]: [usize; 2],
    len: usize,
    lane: usize,
) -> Vec<u32> {
    if ctx.role != owner {
        return lists::random(&ctx.stream(owner), len, lane);
    }
    let factors =
        [first, 3 - owner - first].map(|role| lists::random(&ctx.stream(role), len, lane));
    gather(&factors[0], 1, &factors[1])
}

/// This party's list of a `permutation` that only `owner` has.
///
/// **Algebra.** The second factor follows from the owner's key with its holder. The owner works out the first,
/// and sends it to `first`.
///
/// **Cost.** log2(n) bits in one round.
///
/// **Privacy.** The second factor is uniform. So is the first, to a party that lacks the second.
pub(super) async fn factor(
    ctx: &mut Context<'_>,
    [owner, first]: [usize; 2],
    permutation: Vec<u32>,
    len: usize,
) -> Outcome<Vec<u32>> {
    let width = position_bits(len);
    if ctx.role == first {
        let (mut factor, low) = (vec![0; len], W64::ones(width));
        receive(ctx, (owner, width), &mut factor, move |at, [word]: [W64; 1]| {
            *at = (word & low).0 as u32
        })
        .await?;
        return Ok(factor);
    }
    let second = lists::random(&ctx.stream(3 - first - ctx.role), len, len);
    if ctx.role != owner {
        return Ok(second);
    }
    let factor = scatter(&second, |at| permutation[at]);
    send(ctx, (first, len, width), |block| as_words(&factor[block]));
    Ok(permutation)
}

pub(super) fn as_words(positions: &[u32]) -> Vec<W64> {
    positions.iter().map(|&at| W64::of(at.into())).collect()
}

/// The lists of a uniform permutation of each run of `lane`, of which each party lacks one factor of three. On a
/// checked placement each side has one permutation, and each party lacks a factor of the other side's.
pub(super) fn shuffle(ctx: &mut Context, len: usize, lane: usize) -> Vec<Piece> {
    let last = match ctx.role {
        _ if ctx.is_checked() => {
            ctx.enter(Pass::Mirror);
            let list = draw(ctx, [0, 1], len, lane);
            ctx.enter(Pass::Forward);
            list
        }
        0 => vec![],
        role => lists::random(&ctx.stream(3 - role), len, lane),
    };
    vec![piece(draw(ctx, [0, 1], len, lane)), piece(last)]
}

/// The lists of a [`shuffle`] that is followed by a public `order`. Only the last factor changes, and seat 0
/// never has that.
fn followed_by(ctx: &Context, mut lists: Vec<Piece>, order: &[u32]) -> Vec<Piece> {
    if ctx.seat != 0 {
        lists[1] = piece(gather(list(&lists[1]), 1, order));
    }
    lists
}

fn as_positions(words: &[W64], width: u32) -> Vec<u32> {
    words.iter().map(|word| (word & W64::ones(width)).0 as u32).collect()
}

/// Takes positions along `route`, and opens them to the two parties that it ends at.
///
/// **Cost.** The route, and 2w bits in one round.
///
/// **Privacy.** Each of the two could work out the other's summand from its own and the positions. The caller
/// must see to it that those are uniform to each.
async fn open(
    ctx: &mut Context<'_>,
    route: &Route,
    lists: &[Chunks<'_>],
    inputs: &[Chunks<'_>],
) -> Outcome<Vec<u32>> {
    let mut z = follow::<W64>(ctx, route, lists, inputs).await?;
    if !route.holders[ctx.role] {
        return Ok(vec![]);
    }
    let other = route.pair().iter().sum::<usize>() - ctx.role;
    send(ctx, (other, z.len(), route.width), |block| z[block].to_vec());
    receive(ctx, (other, route.width), &mut z, |z, [word]: [W64; 1]| *z += word).await?;
    Ok(as_positions(&z, route.width))
}

/// This party's lists, from the tensors and the shares that it has of the step's inputs.
///
/// For `Destinations`, P0 draws a permutation. The secret places follow it, and are opened to P1 and P2. The
/// inverse of what they see is their list. Places are distinct, and each lacks a factor of P0's permutation,
/// so what it sees is a uniform permutation (Chida and others, 2019).
pub async fn arrange(
    ctx: &mut Context<'_>,
    arrange: &Arrange,
    tensors: &[Tensor],
    inputs: &[Chunks<'_>],
) -> Outcome<Vec<Piece>> {
    let len = ctx.step.len;
    Ok(match *arrange {
        Arrange::Given { owner, first, fetched } => {
            let given = tensors.first().map(|it| rows::permutation(&host::to(it), fetched, len));
            vec![piece(factor(ctx, [owner, first], given.unwrap_or_default(), len).await?)]
        }
        Arrange::Inverse => inputs[0].0.iter().map(|it| piece(inverse(list(it)))).collect(),
        Arrange::Shuffle => shuffle(ctx, len, len),
        Arrange::Sort(ref route, ref quicksort) => {
            let lists = shuffle(ctx, len, quicksort.lane);
            let ring = if route.width <= u64::BITS { Ring::Z64 } else { Ring::Z128 };
            let order = with_word!(ring, W => {
                let keys = follow::<W>(ctx, route, &[Chunks(&lists)], inputs).await?;
                let keys = match route.is_checked {
                    true => Piece::one(keys),
                    false => reshare::exchange(ctx, &{ keys }, route.width, false).await?,
                };
                sort::order::<W>(ctx, keys, quicksort).await?
            });
            followed_by(ctx, lists, &order)
        }
        Arrange::Destinations(ref route) if route.is_checked => {
            let lists = shuffle(ctx, len, len);
            let places = follow::<W64>(ctx, route, &[Chunks(&lists)], inputs).await?;
            verify::deals_and_swaps(ctx).await?;
            let places = output::open(ctx, places, route.width).await?;
            followed_by(ctx, lists, &inverse(&as_positions(&places, route.width)))
        }
        Arrange::Destinations(ref route) => {
            let shuffled = piece(draw(ctx, [0, 1], len, len));
            let places =
                open(ctx, route, &[Chunks(std::slice::from_ref(&shuffled))], inputs).await?;
            vec![shuffled, piece(inverse(&places))]
        }
        Arrange::Seek(matching) => matching::seek(ctx, matching, tensors).await?,
        Arrange::Found(ref route) => {
            let mut lists = inputs[0].0[..Matching::TAGS].to_vec();
            lists[Matching::FOUND] = piece(open(ctx, route, &[], inputs).await?);
            lists
        }
    })
}

#[cfg(test)]
mod tests {
    use moose_core::plan::{Circuit, Form, Holding, Kernel, Question, Quicksort};

    use super::*;
    use crate::protocol::harness::{self, *};
    use crate::threads;

    fn start(len: usize, width: u32) -> Route {
        Route::new((Holding::Form(Form::Replicated), Ring::Z64), [0, 1], [len, 1], width)
    }

    /// What each role makes of the secret `x`: the list at `index` or, without one, `x` under a hidden permutation.
    fn outcomes(
        what: &Arrange,
        x: &[i128],
        index: Option<usize>,
        [observer, seed]: [u64; 2],
    ) -> Shares {
        let (len, x) = (x.len(), World::default().share::<W64>(Form::Replicated, &encoded(x)));
        let protocol = async |ctx: &mut Context<'_>, x: &[Piece]| {
            let is_owner = matches!(*what, Arrange::Given { owner, .. } if owner == ctx.role);
            let tensors = Vec::from_iter(is_owner.then(|| host::shaped(&[3], vec![2i64, 2, 0])));
            let lists = arrange(ctx, what, &tensors, &[Chunks(x)]).await?;
            if let Some(index) = index {
                return Ok(lists[index].clone());
            }
            let route = start(len, 32).hidden(0, len, 0..len);
            follow::<W64>(ctx, &route, &[Chunks(&lists)], &[Chunks(x)]).await.map(Piece::one)
        };
        let run = Parties::new(Kernel::Fill(0), Ring::Z64, len).run_for(
            observer as usize,
            seed,
            &[x],
            protocol,
        );
        run.outcomes.into_iter().map(Result::unwrap).collect()
    }

    fn moved(what: &Arrange, x: &[i128], world: [u64; 2]) -> Vec<i128> {
        harness::open::<W64>(Form::Pair, &outcomes(what, x, None, world), 32)
    }

    fn sort(len: usize, lane: usize, wanted: std::ops::Range<usize>, few: usize) -> Arrange {
        let circuit = Circuit::fastest(Question::Carry { width: 20 }, len, 1000);
        Arrange::Sort(
            start(len, 20).hidden(0, len, 0..len),
            Quicksort { lane, wanted, few, circuit },
        )
    }

    #[test]
    fn each_lane_is_sorted_where_it_is_wanted() {
        let keys: Vec<i128> = (0..900).map(|at| at * 371 % 907 - 400).collect();
        for (wanted, few) in [0..300, 0..1, 0..7, 149..151, 299..300]
            .into_iter()
            .flat_map(|it| [(it.clone(), 0), (it, 500)])
        {
            let sorted = moved(&sort(900, 300, wanted.clone(), few), &keys, [0, 1]);
            for (got, lane) in sorted.chunks(300).zip(keys.chunks(300)) {
                let mut expected = lane.to_vec();
                expected.sort_unstable();
                assert_eq!(got[wanted.clone()], expected[wanted.clone()]);
            }
        }
    }

    #[test]
    fn a_large_sort_is_right_on_several_threads() {
        let mut keys: Vec<i128> = (0..140_000).map(|at| at * 7919 % 140_009 - 70_000).collect();
        threads::with_several(|| {
            let sorted = moved(&sort(keys.len(), 35_000, 0..35_000, 1000), &keys, [0, 1]);
            keys.chunks_mut(35_000).for_each(<[i128]>::sort_unstable);
            assert!(sorted == keys);
        });
    }

    #[test]
    fn to_each_party_every_shuffle_is_equally_likely() {
        for observer in 0..3 {
            assert_one_of_six(|seed| moved(&Arrange::Shuffle, &[0, 1, 2], [observer, seed]));
        }
    }

    #[test]
    fn opened_destinations_are_uniform_to_those_who_see_them() {
        let (what, places) = (Arrange::Destinations(start(3, 2).by_p0(0, 3)), [2, 0, 1]);
        assert_eq!(moved(&what, &places, [0, 1]), [0, 1, 2]);
        for observer in [1, 2] {
            let seen = |seed| outcomes(&what, &places, Some(1), [observer, seed]);
            assert_one_of_six(|seed| list(&seen(seed)[observer as usize]).to_vec());
        }
    }

    #[test]
    fn the_factor_that_is_sent_is_uniform_even_of_positions_that_repeat() {
        for [owner, first] in [[0, 1], [1, 0], [2, 0]] {
            let what = Arrange::Given { owner, first, fetched: None };
            let lists = |seed| outcomes(&what, &[0; 3], Some(0), [first as u64, seed]);
            assert_one_of_six(|seed| list(&lists(seed)[first]).to_vec());
        }
    }
}

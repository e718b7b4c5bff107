//! The sign of a `Split` a + b, whether it is zero, and roughly how large it is. All that they send
//! is what [`circuit`] and [`lookup`] do.

use moose_core::plan::{Circuit, Question, WIDEST_DIGIT, WINDOW_STEP};

use super::{Outcome, circuit, lookup};
use crate::simd::update;
use crate::word::{Bit, W64, Word};
use crate::{Context, bits, local};

/// This party's summand of whether each (x + `offset`) / 2^`skip` is negative, or is zero.
///
/// The sign is the top bits XOR the carry into them, and a + b is zero when a + (b - 1) is all ones.
/// About 4.6 bits a position, in log2(w / 3) rounds.
pub async fn test<W: Word>(
    ctx: &mut Context<'_>,
    x: &[W],
    offset: i128,
    skip: u32,
    circuit: &Circuit,
) -> Outcome<Vec<Bit>> {
    let (width, zero) = match circuit.question {
        Question::Carry { width, .. } => (width, false),
        Question::AllOnes { width, .. } => (width, true),
        Question::Magnitude { .. } => unreachable!("a test has one output"),
    };
    let lanes = x.len().div_ceil(64);
    let (before, after) = match ctx.role {
        0 => (W::ZERO, W::ZERO),
        role => (W::of(offset) + local::rounding(role, skip), W::of(zero.into())),
    };
    let planes = bits::slice(x, width, move |part| ((part + before) >> skip as usize) - after);
    let mut answer = match !zero && ctx.role < 2 {
        true => planes[(width as usize - 1) * lanes..].to_vec(),
        false => vec![W64::ZERO; lanes],
    };
    for output in circuit::run(ctx, circuit, planes, lanes).await? {
        circuit::xor_into(&mut answer, &output);
    }
    Ok(bits::unslice(&answer, x.len()))
}

/// An index of the sign of each element and of a power of two 2^s that it is 1 to 8 times.
///
/// With c = -b, the difference d(s) = (a >> s) - (c >> s) is x / 2^s rounded either way. If d(s + 2)
/// is within 1 then d(s) is within 7, so its low four bits say whether it is within 1 too, and if not
/// what its sign is. Those come from one digit of a and one of c, with no carry. The highest s that
/// fails is the answer, and x is within 2^`first` if none does.
///
/// About 14 bits a position, in log2(w) rounds. The class is left XOR-shared, and then goes into a
/// one-hot vector, so nobody learns it.
pub async fn magnitude<W: Word>(
    ctx: &mut Context<'_>,
    x: &[W],
    first: i32,
    circuit: &Circuit,
) -> Outcome {
    let width = WINDOW_STEP * (circuit.digits.len() as u32 - 1) + WIDEST_DIGIT;
    let (lanes, up, down) = (x.len().div_ceil(64), -first.min(0) as usize, first.max(0) as usize);
    // NOT c is b - 1.
    let less = W::of((ctx.role != 0).into());
    let planes = bits::slice(x, width, move |part| ((part << up) - less) >> down);
    let outputs = circuit::run(ctx, circuit, planes, lanes).await?;
    let parts = circuit::exchange(ctx, outputs.concat()).await?;
    let mut positions = vec![Bit::ZERO; x.len()];
    for (place, plane) in parts.chunks(lanes.max(1)).enumerate() {
        update(&mut positions, [&bits::unslice(plane, x.len())], move |position, [bit]| {
            *position |= bit.bit(0) << place
        });
    }
    lookup::xor_index(ctx, &positions, outputs.len() as u32).await
}

//! The sign of a `Split` a + b, whether it is zero, and roughly how large it is.
//!
//! **Privacy.** All that they send is what [`circuit`] and [`lookup`] do, and the answers stay shared.

use moose_core::plan::{Circuit, Question, WIDEST_DIGIT, WINDOW_STEP};

use super::{Outcome, circuit, lookup};
use crate::simd::update;
use crate::word::{Bit, W64, Word};
use crate::{Context, bits, local};

/// This party's summand of whether each (x + `offset`) / 2^`skip` is negative, or is zero.
///
/// **Algebra.** The sign of a + b is msb(a) XOR msb(b) XOR the carry into the top bit. P0 and P1 add the
/// first two, and the circuit gives the third. For zero, a + b = 0 exactly when a + (b - 1) = -1, which is
/// all ones. That sum has no carries, so the circuit only asks whether every pair of digits adds up to ones.
///
/// **Cost.** About 4.3 bits a position for a sign, in log2(w / 3) rounds, or up to half as much again in half as many.
pub async fn test<W: Word>(
    ctx: &mut Context<'_>,
    x: &[W],
    offset: i128,
    skip: u32,
    circuit: &Circuit,
) -> Outcome<Vec<Bit>> {
    let (width, zero) = match circuit.question {
        Question::Carry { width } => (width, false),
        Question::AllOnes { width } => (width, true),
        Question::Magnitude { .. } => unreachable!("a test has one output"),
    };
    let lanes = x.len().div_ceil(64);
    let (before, after) = match ctx.has_a() {
        true => (W::ZERO, W::ZERO),
        false => (W::of(offset) + local::rounding(false, skip), W::of(zero.into())),
    };
    let planes = bits::slice(x, width, move |part| ((part + before) >> skip as usize) - after);
    let mut answer = match !zero && ctx.role < 2 {
        true => planes[(width as usize - 1) * lanes..].to_vec(),
        false => vec![W64::ZERO; lanes],
    };
    let output = circuit::run(ctx, circuit, planes, lanes).await?;
    circuit::xor_into(&mut answer[..output.len()], &output);
    Ok(bits::unslice(&answer, x.len()))
}

/// An index of the sign of each element and of a power of two 2^s that it is 1 to 8 times.
///
/// **Algebra.** Write x = a - c, with c = -b. The difference d(s) = (a >> s) - (c >> s) is x / 2^s rounded
/// either way. If d(s + 2) is within 1 then d(s) is within 7, so its low four bits say whether it is
/// within 1 too, and if not what its sign is. Those come from one 4-bit digit of a and one of c, with no
/// carry. The circuit finds the highest s at which d(s) is not within 1, and x is within 2^`first` if
/// there is none.
///
/// Circuits add digits, and this needs their difference. Flipping the bits of a digit C gives 15 - C, so
/// the circuit reads a and NOT c, and sees 15 more than the difference. In two's complement
/// NOT c = -c - 1, which is b - 1.
///
/// **Cost.** About 12 bits a position, in log2(w) rounds, or a fifth more in half as many.
///
/// **Privacy.** The answer is left XOR-shared, and goes straight into a lookup, so nobody learns it.
pub async fn magnitude<W: Word>(
    ctx: &mut Context<'_>,
    x: &[W],
    first: i32,
    circuit: &Circuit,
) -> Outcome {
    let width = WINDOW_STEP * (circuit.digits.len() as u32 - 1) + WIDEST_DIGIT;
    let (lanes, up, down) = (x.len().div_ceil(64), -first.min(0) as usize, first.max(0) as usize);
    // One side gives a, and the other b - 1, which is NOT c.
    let less = W::of((!ctx.has_a()).into());
    let planes = bits::slice(x, width, move |part| ((part << up) - less) >> down);
    let outputs = circuit::run(ctx, circuit, planes, lanes).await?;
    let parts = circuit::exchange(ctx, outputs).await?;
    let mut positions = vec![Bit::ZERO; x.len()];
    for (place, plane) in parts.chunks(lanes.max(1)).enumerate() {
        update(&mut positions, [&bits::unslice(plane, x.len())], move |position, [bit]| {
            *position |= bit.bit(0) << place
        });
    }
    lookup::xor_index(ctx, &positions, circuit.outputs.len() as u32).await
}

#[cfg(test)]
mod tests {
    use moose_core::plan::{Circuit, Form, Kernel, Question, Ring, WINDOW_STEP};

    use crate::protocol::harness::*;
    use crate::protocol::lookup::tests::read;
    use crate::word::{Bit, W128, Word};

    fn test(question: Question, rounds: usize, offset: i128, len: usize) -> Option<Parties> {
        let kernel = Kernel::Test {
            ring: Ring::Z128,
            offset,
            skip: 0,
            circuit: Circuit::within(question, rounds)?,
        };
        Some(Parties::new(kernel, Ring::Bit, len))
    }

    fn magnitude(windows: u32, rounds: usize, len: usize) -> Option<Parties> {
        let circuit = Circuit::within(Question::Magnitude { windows }, rounds)?;
        Some(Parties::new(
            Kernel::Magnitude { ring: Ring::Z128, first: 0, circuit },
            Ring::Z128,
            len,
        ))
    }

    #[test]
    fn signs_and_zeros_are_exact_at_every_width_in_any_rounds() {
        let world = World::default();
        for (width, rounds) in (1..=128).flat_map(|width| (0..=6).map(move |it| (width, it))) {
            // Near a power of two, a carry comes from as far down as that.
            let powers = (0..width as usize).map(|bit| W128::ONE << bit);
            let edges = powers.flat_map(|it| [it, -it, it - W128::ONE]).chain(world.words(&[], 20));
            let values: Vec<W128> = edges.map(|it| it.sign_extend(width)).collect();
            let less_five: Vec<W128> = values.iter().map(|value| value - W128::of(5)).collect();
            let x = [world.share(Form::Split, &less_five)];
            let check = |question, f: fn(i128) -> bool| {
                let Some(parties) = test(question, rounds, 5, values.len()) else {
                    return assert!(rounds < 2);
                };
                let expected = values.iter().map(|it| -i128::from(f(it.signed())));
                assert!(
                    expected.eq(parties.opened::<Bit>(&x, Form::Sum, 1)),
                    "{question:?} in {rounds}"
                );
            };
            check(Question::Carry { width }, |it| it < 0);
            check(Question::AllOnes { width }, |it| it == 0);
        }
    }

    #[test]
    fn a_magnitude_brackets_the_value_and_has_its_sign() {
        let sizes = [1, 2, 3, 4, 7, 8, 9, 16, 21, 31, 32, 47, 62].into_iter();
        for (windows, rounds) in sizes.flat_map(|windows| (1..=6).map(move |it| (windows, it))) {
            let shifts = 0..=WINDOW_STEP * (windows - 1);
            let values: Vec<i128> =
                shifts.flat_map(|shift| (-7..=7).map(move |it| it << shift)).collect();
            let Some(parties) = magnitude(windows, rounds, values.len()) else {
                assert!(rounds < 3);
                continue;
            };
            let x = World::default().share::<W128>(Form::Split, &encoded(&values));
            let half = i128::from((windows + 1).next_power_of_two());
            let classes =
                parties.results(&[x]).map(|it| read(&it, (0..2 * half).collect(), values.len()));
            for (value, class) in values.iter().cycle().zip(classes.concat()) {
                let Some(window) = ((class % half) as u32).checked_sub(1) else {
                    assert!(value.abs() <= 1 && class == 0, "{value} has no window");
                    continue;
                };
                let unit = 1 << (WINDOW_STEP * window);
                assert!(
                    unit < value.abs() && value.abs() < 8 * unit && (class >= half) == (*value < 0)
                );
            }
        }
    }

    #[test]
    fn comparisons_are_private() {
        // One wide gate, and then trees with a level whose operands come from gates.
        let questions = [Question::Carry { width: 13 }, Question::AllOnes { width: 12 }];
        let tests =
            questions.into_iter().flat_map(|it| [1, 2].map(|rounds| test(it, rounds, 0, 2)));
        let deep =
            [test(Question::Carry { width: 28 }, 2, 0, 2), magnitude(3, 1, 2), magnitude(5, 3, 2)];
        for parties in tests.chain(deep).map(Option::unwrap) {
            parties.assert_private(&[0, 1, 2], |world| vec![world.secret::<W128>(Form::Split, 2)]);
        }
    }
}

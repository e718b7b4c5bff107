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
/// **Cost.** About 4.6 bits a position for a sign, in log2(w / 3) rounds.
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
/// **Cost.** About 14 bits a position, in log2(w) rounds.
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
    // P0 gives a, and the others b - 1, which is NOT c.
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use moose_core::plan::{Circuit, Form, Kernel, Question, Ring, WINDOW_STEP};

    use crate::protocol::harness::*;
    use crate::protocol::lookup::tests::read;
    use crate::word::{Bit, W64};

    fn test(question: Question, offset: i128, len: usize) -> Parties {
        let circuit = Arc::new(Circuit::new(question));
        Parties::new(Kernel::Test { ring: Ring::Z64, offset, skip: 0, circuit }, Ring::Bit, len)
    }

    fn magnitude(windows: u32, len: usize) -> Parties {
        let circuit = Arc::new(Circuit::new(Question::Magnitude { windows }));
        Parties::new(Kernel::Magnitude { ring: Ring::Z64, first: 0, circuit }, Ring::Z128, len)
    }

    #[test]
    fn signs_and_zeros_are_exact_at_every_width() {
        for (width, digit) in (3..=64).flat_map(|width| [(width, 3), (width, 4)]) {
            let most = 1 << (width - 1);
            let edges = [0, 1, -1, 2, -2, most - 1, -most, most / 2];
            let values: Vec<i128> = edges.into_iter().cycle().take(72).collect();
            let less_five: Vec<i128> = values.iter().map(|value| value - 5).collect();
            let x = [World::default().share::<W64>(Form::Split, &encoded(&less_five))];
            let answers =
                |question| test(question, 5, values.len()).opened::<Bit>(&x, Form::Sum, 1);
            let expected =
                |f: fn(i128) -> bool| Vec::from_iter(values.iter().map(|&it| -i128::from(f(it))));
            assert_eq!(answers(Question::Carry { width, digit }), expected(|it| it < 0));
            assert_eq!(answers(Question::AllOnes { width, digit }), expected(|it| it == 0));
        }
    }

    #[test]
    fn a_magnitude_brackets_the_value_and_has_its_sign() {
        let values: Vec<i128> = (-448..=448).collect();
        let x = World::default().share::<W64>(Form::Split, &encoded(&values));
        for index in magnitude(4, values.len()).results(&[x]) {
            for (value, class) in values.iter().zip(read(&index, (0..16).collect(), values.len())) {
                let Some(window) = (class as u32 % 8).checked_sub(1) else {
                    assert!(value.abs() <= 1 && class == 0, "{value} has no window");
                    continue;
                };
                let unit = 1 << (WINDOW_STEP * window);
                assert!(
                    unit < value.abs() && value.abs() < 8 * unit && (class >= 8) == (*value < 0)
                );
            }
        }
    }

    #[test]
    fn comparisons_are_private() {
        // Four digits, so that the tree has a level whose operands come from gates.
        let questions =
            [Question::Carry { width: 13, digit: 3 }, Question::AllOnes { width: 12, digit: 3 }];
        for parties in questions.map(|it| test(it, 0, 2)).into_iter().chain([magnitude(3, 2)]) {
            parties.assert_private(&[0, 1, 2], |world| vec![world.secret::<W64>(Form::Split, 2)]);
        }
    }
}

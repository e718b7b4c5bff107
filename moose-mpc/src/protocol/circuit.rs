//! Runs a [`Circuit`] on the bits of a `Split` a + b, 64 elements to a word.
//!
//! **Algebra.** For each digit A of a, P0 XOR-shares the table of [A >= t] for every t. P1 and P2 both
//! know the digit B of b, and [A + B >= t] is row t - B, so each picks its share of that for any t it
//! needs. A digit *generates* a carry if A + B >= 2^n, and *propagates* one if A + B = 2^n - 1. A tree of
//! AND gates then joins neighbouring digits: the pair generates if the higher does, or if the higher
//! propagates and the lower generates.
//!
//! **Cost.** 2^n - 1 bits for a digit of n bits. Each level of the tree is a round, in which an operand
//! takes 2 bits if it comes from a table, and 3 if from a gate, since P0 then has a summand to deal.
//!
//! **Privacy.** One share of each table is a mask, which hides the other. Each level reshares its operands
//! by a swap and a deal, under fresh masks. Rows are picked by logic on whole words, not by address.
//!
//! **Source.** The tree is that of Garay, Schoenmakers and Villegas (2007). Starting it from tables of
//! several bits is from CrypTFlow2 (Rathee et al., 2020), which reads them by oblivious transfer.

use std::ops::{BitAnd, BitXor};

use moose_core::plan::{Circuit, Digit, Level, WIDEST_DIGIT};

use super::{Outcome, dealt};
use crate::share::words;
use crate::simd::{update, zip};
use crate::word::{W64, Word};
use crate::{Context, product};

/// One bit of each element.
type Wire = Vec<W64>;
type DigitPlanes<'a> = [&'a [W64]; WIDEST_DIGIT as usize];

/// This party's summands of the outputs, given the planes of its addend, each of `lanes` words.
pub async fn run(
    ctx: &mut Context<'_>,
    circuit: &Circuit,
    planes: Vec<W64>,
    lanes: usize,
) -> Outcome<Vec<Wire>> {
    if circuit.digits.is_empty() {
        return Ok(Vec::new());
    }
    let mut wires = digit_wires(ctx, circuit, planes, lanes).await?;
    for level in &circuit.levels {
        run_level(ctx, level, &mut wires, lanes).await?;
    }
    let output = |&wire: &usize| {
        let mut wire = std::mem::take(&mut wires[wire]);
        wire.resize(lanes, W64::ZERO);
        wire
    };
    Ok(circuit.outputs.iter().map(output).collect())
}

pub fn xor_into(out: &mut [W64], other: &[W64]) {
    update(out, [other], |out, [other]| *out ^= other);
}

/// This party's summands of the digits' wires. P0's are zero, and are left empty.
async fn digit_wires(
    ctx: &mut Context<'_>,
    circuit: &Circuit,
    planes: Vec<W64>,
    lanes: usize,
) -> Outcome<Vec<Wire>> {
    let table_len = circuit.table_rows() * lanes;
    let mut tables = match ctx.role {
        0 => ctx.random::<W64>(ctx.masked(), table_len),
        _ => dealt(ctx, table_len, 64).await?,
    };
    let zeros = vec![W64::ZERO; lanes];
    // Every digit is at least 0, and P1 holds that constant.
    let always = vec![if ctx.role == 1 { !W64::ZERO } else { W64::ZERO }; lanes];
    let mut wires = Vec::with_capacity(6 * circuit.digits.len());
    let mut rest = &mut tables[..];
    for Digit { start, bits, wires: thresholds } in &circuit.digits {
        let digit: DigitPlanes = std::array::from_fn(|bit| match bit < *bits as usize {
            true => &planes[(*start as usize + bit) * lanes..][..lanes],
            false => &zeros[..],
        });
        let (values, table) = (1usize << bits, rest);
        let (table, others) = table.split_at_mut((values - 1) * lanes);
        rest = others;
        if ctx.role == 0 {
            (1..values).for_each(|threshold| {
                add_at_least(&mut table[(threshold - 1) * lanes..][..lanes], digit, threshold)
            });
            wires.resize(wires.len() + thresholds.len(), Wire::new());
            continue;
        }
        let row = |threshold: usize| match threshold {
            0 => &always[..],
            _ if threshold < values => &table[(threshold - 1) * lanes..][..lanes],
            _ => &zeros[..],
        };
        let mut reached: [Option<Wire>; 2 << WIDEST_DIGIT] = Default::default();
        for sums in thresholds {
            for &sum in sums {
                reached[sum].get_or_insert_with(|| reaches(row, digit, *bits, sum));
            }
            let mut terms = sums.iter().flat_map(|&sum| &reached[sum]);
            let mut wire = terms.next().cloned().unwrap_or_default();
            terms.for_each(|term| xor_into(&mut wire, term));
            wires.push(wire);
        }
    }
    if ctx.role == 0 {
        ctx.send(ctx.dealt_to(), tables, 64);
    }
    Ok(wires)
}

/// XORs [A >= `threshold`] into `row`.
fn add_at_least(row: &mut [W64], a: DigitPlanes, threshold: usize) {
    let [t0, t1, t2, t3] = [0, 1, 2, 3].map(|bit| -W64::of((threshold >> bit & 1) as i128));
    let at_least = |a: W64, t: W64, lower: W64| (a & !t) | (lower & (a | !t));
    update(row, a, move |row, [a0, a1, a2, a3]| {
        *row ^= at_least(a3, t3, at_least(a2, t2, at_least(a1, t1, a0 | !t0)));
    });
}

/// A share of [A + B >= `sum`]: the row for each B, chosen by the bits of B.
fn reaches<'a>(
    row: impl Fn(usize) -> &'a [W64],
    b: DigitPlanes<'a>,
    bits: u32,
    sum: usize,
) -> Wire {
    let pick = |bit: W64, clear: W64, set: W64| (clear & !bit) | (set & bit);
    let among_eight = |sum: usize| {
        let inputs: [&[W64]; 11] =
            std::array::from_fn(|at| if at < 8 { row(sum.saturating_sub(at)) } else { b[at - 8] });
        zip(inputs, move |[r0, r1, r2, r3, r4, r5, r6, r7, b0, b1, b2]| {
            pick(
                b2,
                pick(b1, pick(b0, r0, r1), pick(b0, r2, r3)),
                pick(b1, pick(b0, r4, r5), pick(b0, r6, r7)),
            )
        })
    };
    let mut low = among_eight(sum);
    if bits > 3 {
        let high = among_eight(sum.saturating_sub(8));
        update(&mut low, [b[3], &high], move |low, [b3, high]| *low = pick(b3, *low, high));
    }
    low
}

/// Reshares a level's operands in one message, and adds the wires of its gates.
async fn run_level(
    ctx: &mut Context<'_>,
    level: &Level,
    wires: &mut Vec<Wire>,
    lanes: usize,
) -> Outcome<()> {
    // P0 has a summand only in inner wires, and deals what it has of them.
    let (len, dealt_len) = (level.reshared.len() * lanes, level.inner * lanes);
    let mut summands = Vec::with_capacity(len);
    level.reshared.iter().for_each(|&wire| summands.extend(std::mem::take(&mut wires[wire])));
    let (first, second) = if ctx.role == 0 {
        // A gate reads only the sum of P0's planes, so their order does not matter.
        let [mut mask, mut rest] =
            [ctx.masked(), ctx.dealt_to()].map(|role| ctx.random::<W64>(role, len));
        if level.inner > 0 {
            let fresh = ctx.random::<W64>(ctx.masked(), dealt_len);
            update(&mut rest[..dealt_len], [&summands, &mask, &fresh], |rest, [z, mask, fresh]| {
                *rest ^= z ^ mask ^ fresh
            });
            mask[..dealt_len].copy_from_slice(&fresh);
            ctx.send(ctx.dealt_to(), rest[..dealt_len].to_vec(), 64);
        }
        (rest, mask)
    } else {
        let mut mask = ctx.random::<W64>(0, len);
        let b = swap(ctx, summands, &mask).await?;
        if level.inner > 0 {
            mask[..dealt_len].copy_from_slice(&dealt::<W64>(ctx, dealt_len, 64).await?);
        }
        (b, mask)
    };
    for gate in &level.gates {
        let [x, y] = gate.factors.map(|at| at * lanes);
        let planes = [&first[x..x + lanes], &second[x..], &first[y..], &second[y..]];
        let role = ctx.role;
        let mut wire =
            zip(planes, move |planes| product::part(role, planes, W64::bitxor, W64::bitand));
        if let Some(plus) = gate.plus.map(|plus| &wires[plus]).filter(|plus| !plus.is_empty()) {
            xor_into(&mut wire, plus);
        }
        wires.push(wire);
    }
    Ok(())
}

/// XOR summands as the parts of a `Split`, as `exchange` makes them: 2 bits, in one round.
pub async fn exchange(ctx: &mut Context<'_>, mut summands: Vec<W64>) -> Outcome<Vec<W64>> {
    let len = summands.len();
    if ctx.role == 0 {
        [1, 2].into_iter().for_each(|role| xor_into(&mut summands, &ctx.random(role, len)));
        return Ok(summands);
    }
    let mask = ctx.random(0, len);
    swap(ctx, summands, &mask).await
}

/// P1 and P2 both learn the XOR of their summands and their masks.
async fn swap(ctx: &mut Context<'_>, mut summands: Vec<W64>, mask: &[W64]) -> Outcome<Vec<W64>> {
    xor_into(&mut summands, mask);
    let (other, len) = (3 - ctx.role, mask.len());
    let own = ctx.send(other, summands, 64);
    let mut b = ctx.receive::<W64>(other, len, 64).await?;
    xor_into(&mut b, words(&own));
    Ok(b)
}

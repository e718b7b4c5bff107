//! The sign of a `Split` a + b, and whether it is zero, from a bit-sliced carry tree.
//!
//! For each three-bit digit A of a, P0 XOR-shares the table [A >= t]. P1 and P2 know the digit B of b,
//! so each picks from its table its share of "generates a carry", A >= 8 - B, and of "propagates
//! one". A tree of AND gates then joins the digits. The sign is the top bits XOR the carry, and
//! a + b is zero when a + (b - 1) propagates everywhere.
//!
//! About 4.6 bits a position, in log2(w / 3) rounds. Small tensors take four-bit digits where that
//! saves a round. P2's table is hidden by P1's, which is a mask,
//! and each level reshares its wires as `exchange` and `extend` do, under fresh masks.

use std::ops::{BitAnd, BitXor};

use moose_core::plan::{Circuit, Level};

use super::Outcome;
use crate::simd::{update, zip};
use crate::word::{Bit, W64, Word};
use crate::{Context, bits, local, product};

/// What to test.
#[derive(Clone, Copy)]
pub struct Test {
    pub offset: i128,
    pub skip: u32,
    pub width: u32,
    pub zero: bool,
    pub digit: u32,
}

/// This party's summand of the answer for each element.
pub async fn test<W: Word>(
    ctx: &mut Context<'_>,
    x: &[W],
    Test { offset, skip, width, zero, digit }: Test,
) -> Outcome<Vec<Bit>> {
    let circuit = Circuit::new(width, zero, digit);
    let lanes = x.len().div_ceil(64);
    let (before, after) = match ctx.role {
        0 => (W::ZERO, W::ZERO),
        role => (W::of(offset) + local::rounding(role, skip), W::of(zero.into())),
    };
    let planes = bits::slice(x, width, move |part| ((part + before) >> skip as usize) - after);
    let top_bit = (!zero && ctx.role < 2).then(|| planes[(width as usize - 1) * lanes..].to_vec());
    let mut answer = vec![W64::ZERO; lanes];
    if let Some(output) = circuit.output {
        let mut wires = digit_wires(ctx, &circuit, planes, lanes).await?;
        for level in &circuit.levels {
            run_level(ctx, &circuit, level, &mut wires, lanes).await?;
        }
        answer = wires.swap_remove(output);
    }
    top_bit.inspect(|top_bit| xor_into(&mut answer, top_bit));
    Ok(bits::unslice(&answer, x.len()))
}

fn xor_into(out: &mut [W64], other: &[W64]) {
    update(out, [other], |out, [other]| *out ^= other);
}

/// This party's summands of what each digit generates and propagates.
async fn digit_wires(
    ctx: &mut Context<'_>,
    circuit: &Circuit,
    planes: Vec<W64>,
    lanes: usize,
) -> Outcome<Vec<Vec<W64>>> {
    let table_len = circuit.table_rows() * lanes;
    let mut tables = match ctx.role {
        0 => ctx.random::<W64>(1, table_len),
        _ => super::dealt(ctx, table_len, 64).await?,
    };
    let zeros = vec![W64::ZERO; lanes];
    // Every digit is at least 0, and P1 holds that constant.
    let always = vec![if ctx.role == 1 { !W64::ZERO } else { W64::ZERO }; lanes];
    let mut wires = Vec::with_capacity(4 * circuit.digits.len());
    let mut rest = &mut tables[..];
    for (digit, &size) in circuit.digits.iter().enumerate() {
        let plane = |bit: usize| {
            if bit < size as usize {
                &planes[(circuit.digits[0] as usize * digit + bit) * lanes..][..lanes]
            } else {
                &zeros[..]
            }
        };
        let (values, digit_planes) = (1usize << size, [0, 1, 2, 3].map(plane));
        let table;
        (table, rest) = rest.split_at_mut((values - 1) * lanes);
        if ctx.role == 0 {
            for threshold in 1..values {
                let [t0, t1, t2, t3] =
                    [0, 1, 2, 3].map(|bit| -W64::of((threshold >> bit & 1) as i128));
                let at_least = |a: W64, t: W64, lower: W64| (a & !t) | (lower & (a | !t));
                update(
                    &mut table[(threshold - 1) * lanes..][..lanes],
                    digit_planes,
                    move |row, [a0, a1, a2, a3]| {
                        *row ^= at_least(a3, t3, at_least(a2, t2, at_least(a1, t1, a0 | !t0)));
                    },
                );
            }
            wires.extend([zeros.clone(), zeros.clone()]);
            continue;
        }
        let row = |threshold: Option<usize>| match threshold {
            Some(0) => &always[..],
            Some(threshold) if threshold < values => &table[(threshold - 1) * lanes..][..lanes],
            _ => &zeros[..],
        };
        // Whether A + B reaches `sum`: the row for each B, chosen by the bits of B.
        let pick = |bit: W64, clear: W64, set: W64| (clear & !bit) | (set & bit);
        let among_eight = |sum: usize| {
            let inputs: [&[W64]; 11] = std::array::from_fn(|at| {
                if at < 8 { row(sum.checked_sub(at)) } else { digit_planes[at - 8] }
            });
            zip(inputs, move |[r0, r1, r2, r3, r4, r5, r6, r7, b0, b1, b2]| {
                pick(
                    b2,
                    pick(b1, pick(b0, r0, r1), pick(b0, r2, r3)),
                    pick(b1, pick(b0, r4, r5), pick(b0, r6, r7)),
                )
            })
        };
        let reaches = |sum: usize| match size {
            ..=3 => among_eight(sum),
            _ => zip(
                [digit_planes[3], &among_eight(sum), &among_eight(sum - 8)],
                move |[b3, low, high]| pick(b3, low, high),
            ),
        };
        let (generates, mut propagates) = (reaches(values), reaches(values - 1));
        xor_into(&mut propagates, &generates);
        wires.extend([generates, propagates]);
    }
    if ctx.role == 0 {
        ctx.send(2, tables, 64);
    }
    Ok(wires)
}

/// Reshares a level's operands in one message, and adds the wires of its gates.
async fn run_level(
    ctx: &mut Context<'_>,
    circuit: &Circuit,
    level: &Level,
    wires: &mut Vec<Vec<W64>>,
    lanes: usize,
) -> Outcome<()> {
    // P0 has a summand only in inner wires. Those go first, and it deals what it has of them.
    let mut order = level.reshared.clone();
    order.sort_by_key(|&wire| !circuit.is_inner(wire));
    let inner = order.partition_point(|&wire| circuit.is_inner(wire));
    let mut summands = Vec::with_capacity(order.len() * lanes);
    order.iter().for_each(|&wire| summands.extend(std::mem::take(&mut wires[wire])));
    let (len, dealt_len) = (summands.len(), inner * lanes);
    let (first, second) = if ctx.role == 0 {
        let (mut x1, mut x0) = (ctx.random::<W64>(1, len), ctx.random::<W64>(2, len));
        if inner > 0 {
            let fresh = ctx.random::<W64>(1, dealt_len);
            update(&mut x0[..dealt_len], [&summands, &x1, &fresh], |r2, [z, r1, fresh]| {
                *r2 ^= z ^ r1 ^ fresh
            });
            x1[..dealt_len].copy_from_slice(&fresh);
            ctx.send(2, x0[..dealt_len].to_vec(), 64);
        }
        (x0, x1)
    } else {
        let (mut mask, other) = (ctx.random::<W64>(0, len), 3 - ctx.role);
        xor_into(&mut summands, &mask);
        let own = ctx.send(other, summands, 64);
        let mut b = ctx.receive::<W64>(other, len, 64).await?;
        xor_into(&mut b, crate::share::words(&own));
        if inner > 0 {
            mask[..dealt_len].copy_from_slice(&super::dealt::<W64>(ctx, dealt_len, 64).await?);
        }
        (b, mask)
    };
    for gate in &level.gates {
        let [x, y] = gate
            .factors
            .map(|wire| order.iter().position(|&each| each == wire).unwrap_or(0) * lanes);
        let planes = [&first[x..x + lanes], &second[x..], &first[y..], &second[y..]];
        let role = ctx.role;
        let mut wire =
            zip(planes, move |planes| product::part(role, planes, W64::bitxor, W64::bitand));
        gate.plus.inspect(|&plus| xor_into(&mut wire, &wires[plus]));
        wires.push(wire);
    }
    Ok(())
}

//! Public tables at secret positions.
//!
//! P0 XOR-shares the one-hot vector of its part of the position, and the others rotate their shares
//! by their part. As integers the two shares differ only at the position, by a sign σ that P0 knows,
//! so any number of tables are then read for free. The idea of the sign is from Wagh's Pika (2022)
//! and from Storrier, Vadapalli, Lyons and Henry's Grotto (2023).

use std::f64::consts::{LN_2, SQRT_2};
use std::num::Wrapping;

use super::{Outcome, deal, dealt};
use crate::simd::{update, zip};
use crate::word::{Bit, W64, W128, Word};
use crate::{Context, Piece};

/// The position (a >> skip) + (b >> skip) modulo 2^`bits`. P0 gets σ, and the others a bit vector.
///
/// 2^`bits` bits. One vector is a mask, so the one that is sent is uniform.
pub async fn index<W: Word>(ctx: &mut Context<'_>, x: &[W], skip: u32, bits: u32) -> Outcome {
    let size = 1 << bits;
    let positions = zip([x], move |[part]| (part >> skip as usize).to::<Bit>() & Bit::ones(bits));
    one_hot(ctx, &positions, size, move |vector, position| {
        // A short vector repeats to fill the word, so that rotating the word rotates it.
        let repeated = (vector & W128::ones(size)) * Wrapping(u128::MAX / W128::ones(size).0);
        Wrapping(repeated.0.rotate_left(position.0.into()))
    })
    .await
}

/// As [`index`], for the position α XOR β, of which this party has its part.
pub async fn xor_index(ctx: &mut Context<'_>, positions: &[Bit], bits: u32) -> Outcome {
    one_hot(ctx, positions, 1 << bits, |vector, position| {
        // Each bit of β swaps neighbouring runs of its own length.
        let [low, high] = [vector.to::<W64>(), (vector >> 64).to()];
        let swaps = |bit: u32| -position.bit(bit).to::<W64>();
        let mut halves = [low, high].map(|half| half ^ ((low ^ high) & swaps(6)));
        for bit in 0..6 {
            let (run, mask) = (1 << bit, Wrapping(u64::MAX / ((1 << (1 << bit)) + 1)) & swaps(bit));
            for half in &mut halves {
                let differs = ((*half >> run) ^ *half) & mask;
                *half ^= differs | differs << run;
            }
        }
        Wrapping(u128::from(halves[0].0) | u128::from(halves[1].0) << 64)
    })
    .await
}

/// P0 deals the vector of `size` bits that is set at its position, and the others `turn` their shares
/// by theirs.
async fn one_hot(
    ctx: &mut Context<'_>,
    positions: &[Bit],
    size: u32,
    turn: impl Fn(W128, Bit) -> W128 + Copy,
) -> Outcome {
    if ctx.role == 0 {
        let mut vectors = ctx.random::<W128>(ctx.masked(), positions.len());
        // σ is P1's bit less P2's, and the two differ.
        let flip = W128::of((ctx.masked() == 2).into());
        let sign = |(vector, position): (&W128, &Bit)| {
            ((vector.bit(position.0.into()) ^ flip) << 1) - W128::ONE
        };
        let signs = vectors.iter().zip(positions).map(sign).collect();
        update(&mut vectors, [positions], |vector, [position]| {
            *vector ^= W128::ONE << usize::from(position.0)
        });
        ctx.send(ctx.dealt_to(), vectors, size);
        return Ok(Piece::one::<W128>(signs));
    }
    let mut vectors = dealt::<W128>(ctx, positions.len(), size).await?;
    update(&mut vectors, [positions], move |vector, [position]| *vector = turn(*vector, position));
    Ok(Piece::one(vectors))
}

/// σ times the entry at each position, as a `Pair`. No messages.
pub fn column<W: Word>(role: usize, index: &[W128], entries: &[i128]) -> Piece {
    if role == 0 {
        return Piece::one(vec![W::ZERO; index.len()]);
    }
    let sign = if role == 1 { W::ONE } else { -W::ONE };
    // For each byte of a vector, the sum of the entries that its bits select.
    let mut sums = vec![[W::ZERO; 256]; entries.len().div_ceil(8)];
    for (sums, entries) in sums.iter_mut().zip(entries.chunks(8)) {
        for bit in 0..8 {
            let entry = sign * W::of(entries.get(bit).copied().unwrap_or(0));
            let (without, with) = sums.split_at_mut(1 << bit);
            with.iter_mut().zip(without).for_each(|(with, without)| *with = *without + entry);
        }
    }
    let (vectors, _) = bytemuck::cast_slice::<W128, u8>(index).as_chunks::<16>();
    let total = |vector: &[u8; 16]| {
        sums.iter().zip(vector).fold(W::ZERO, |total, (sums, &byte)| total + sums[byte as usize])
    };
    Piece::one(vectors.iter().map(total).collect())
}

/// σ times a `Split` a + b, as a `Sum`, where σ is the product of the signs of `indices`. P0 keeps σa and
/// deals σ, which the others multiply by b. w bits.
pub async fn unflip<W: Word>(
    ctx: &mut Context<'_>,
    x: &[W],
    indices: &[&[W128]],
    width: u32,
) -> Outcome {
    let mut summand = if ctx.role == 0 {
        let mut signs = vec![W::ONE; x.len()];
        for &index in indices {
            update(&mut signs, [index], |sign, [other]| *sign = *sign * other.to());
        }
        deal(ctx, [&signs], width, |[sign]| sign);
        signs
    } else {
        dealt::<W>(ctx, x.len(), width).await?
    };
    update(&mut summand, [x], |sign, [part]| *sign = *sign * part);
    Ok(Piece::one(summand))
}

/// 2^t for t in [0, 1), from sums and products alone, so that P1 and P2 get the same bits.
#[inline(always)]
fn power_of_fraction(t: f64) -> f64 {
    const TERMS: usize = 14;
    const TAYLOR: [f64; TERMS] = {
        let (mut terms, mut n) = ([SQRT_2; TERMS], 1);
        while n < TERMS {
            terms[n] = terms[n - 1] * LN_2 / n as f64;
            n += 1;
        }
        terms
    };
    TAYLOR.iter().rev().fold(0.0, |sum, term| sum * (t - 0.5) + term)
}

/// σ 2^frac(a) 2^frac(b) as a `Pair`: P0 deals its factors, and the others multiply by theirs. w bits.
pub async fn exp2<W: Word>(
    ctx: &mut Context<'_>,
    index: &[W128],
    x: &[W],
    fraction: u32,
    precision: u32,
    width: u32,
) -> Outcome {
    const ONE: u64 = 1f64.to_bits();
    let mut factors = zip([x], move |[part]| {
        // The top 52 fraction bits are the mantissa of a float in [1, 2), and so is the result.
        let top: W64 = ((part << (W::BITS - fraction) as usize) >> (W::BITS - 52) as usize).to();
        let power = power_of_fraction(f64::from_bits(ONE | top.0) - 1.0).max(1.0);
        W::of(
            (((power.to_bits() - ONE + (1 << 52)) + (1 << (51 - precision))) >> (52 - precision))
                .into(),
        )
    });
    if ctx.role == 0 {
        update(&mut factors, [index], |factor, [sign]| *factor = *factor * sign.to());
        deal(ctx, [&factors], width, |[factor]| factor);
        factors.fill(W::ZERO);
    } else {
        let theirs = dealt::<W>(ctx, x.len(), width).await?;
        update(&mut factors, [&theirs], |factor, [theirs]| *factor = *factor * theirs);
    }
    Ok(Piece::one(factors))
}

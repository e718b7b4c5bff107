//! Public tables at secret positions.
//!
//! **Algebra.** The position is the sum of a part that P0 has and a part that the others have. P0
//! XOR-shares the vector with a single 1 at its part, and the others rotate their shares by theirs. The two
//! shares are then equal except at the position. So read as integers, P1's less P2's is zero everywhere
//! else, and there it is σ = 1 or -1. P0 knows σ, since it made both shares. Each of P1 and P2 adds up the
//! entries that its bits select, and the difference is σ times the entry. So one *index* reads any number
//! of tables for free, and σ is taken off once, after they have been combined.
//!
//! **Privacy.** One share of the vector is a mask, so the one that is sent is uniform, and σ is a uniform
//! sign to both. The other messages are [`deal`]s.
//!
//! **Source.** The idea of the sign is from Wagh's Pika (2022) and from Storrier, Vadapalli, Lyons and
//! Henry's Grotto (2023), which compress the vector as a distributed point function.

use std::f64::consts::{LN_2, SQRT_2};
use std::num::Wrapping;

use super::{Outcome, deal, dealt};
use crate::simd::{update, vectorised, zip};
use crate::word::{Bit, W64, W128, Word};
use crate::{Context, Piece, subsets};

/// An index of the position (a >> skip) + (b >> skip) modulo 2^`bits`. That is x >> skip, or one less,
/// since the carry from the bits below is lost. P0 gets σ, and the others their vectors.
///
/// **Cost.** 2^`bits` bits, and no round.
pub async fn index<W: Word>(ctx: &mut Context<'_>, x: &[W], skip: u32, bits: u32) -> Outcome {
    let (size, positions) = (1 << bits, positions(x, skip, bits));
    one_hot(ctx, &positions, size, |vectors| rotate(vectors, &positions, size)).await
}

/// This party's part of each position.
pub(super) fn positions<W: Word>(x: &[W], skip: u32, bits: u32) -> Vec<Bit> {
    zip([x], move |[part]| (part >> skip as usize).to::<Bit>() & Bit::ones(bits))
}

/// Rotates each vector of `size` bits by its position.
pub(super) fn rotate(vectors: &mut [W128], positions: &[Bit], size: u32) {
    // A short vector repeats to fill the word, so that rotating the word rotates it.
    let (low, repeat) = (W128::ones(size), Wrapping(u128::MAX / W128::ones(size).0));
    let halves: &mut [[u64; 2]] = bytemuck::cast_slice_mut(vectors);
    if size <= 64 {
        let (low, repeat) = (low.0 as u64, repeat.0 as u64);
        return update(halves, [positions], move |vector, [position]| {
            *vector = [(vector[0] & low).wrapping_mul(repeat).rotate_left(position.0.into()); 2]
        });
    }
    // No instruction set rotates 128-bit lanes, so this works on their halves.
    update(halves, [positions], |vector, [position]| {
        let (by, swaps) = (u32::from(position.0 & 63), u64::from(position.0 >> 6).wrapping_neg());
        let differs = (vector[0] ^ vector[1]) & swaps;
        let [low, high] = [vector[0] ^ differs, vector[1] ^ differs];
        *vector = [low << by | high >> 1 >> (63 - by), high << by | low >> 1 >> (63 - by)];
    })
}

/// As [`index`], for the position α XOR β, of which this party has its part.
pub async fn xor_index(ctx: &mut Context<'_>, positions: &[Bit], bits: u32) -> Outcome {
    let turn = |vector: W128, position: Bit| {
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
    };
    one_hot(ctx, positions, 1 << bits, |vectors| {
        update(vectors, [positions], move |vector, [position]| *vector = turn(*vector, position))
    })
    .await
}

/// P0 deals the vector of `size` bits that is set at its position, and the others `turn` their shares
/// by theirs.
async fn one_hot(
    ctx: &mut Context<'_>,
    positions: &[Bit],
    size: u32,
    turn: impl FnOnce(&mut [W128]),
) -> Outcome {
    if ctx.role == 0 {
        let signs = deal_vectors(ctx, positions, &vec![Bit::ONE; positions.len()], size);
        return Ok(Piece::one::<W128>(zip([&signs], |[sign]| sign.to())));
    }
    let mut vectors = dealt::<W128>(ctx, positions.len(), size).await?;
    turn(&mut vectors);
    Ok(Piece::one(vectors))
}

/// P0 deals vectors of `size` bits that have `is_set` at their position, and zeros elsewhere. Gives σ, which
/// is 1 for a vector of zeros.
pub(super) fn deal_vectors(
    ctx: &mut Context,
    positions: &[Bit],
    is_set: &[Bit],
    size: u32,
) -> Vec<Bit> {
    #[inline(always)]
    fn unit(position: Bit, is_set: Bit) -> [u64; 2] {
        let (bit, high) = (u64::from(is_set.0) << (position.0 & 63), u64::from(position.0 >> 6));
        [bit & high.wrapping_sub(1), bit & high.wrapping_neg()]
    }
    let mut masks = ctx.random::<W128>(ctx.masked(), positions.len());
    let vectors: &mut [[u64; 2]] = bytemuck::cast_slice_mut(&mut masks);
    let (mut signs, is_second) = (vec![Bit::ZERO; positions.len()], ctx.masked() == 2);
    vectorised(
        #[inline(always)]
        || {
            for (((vector, sign), &position), &is_set) in
                vectors.iter_mut().zip(&mut signs).zip(positions).zip(is_set)
            {
                // σ is P1's bit less P2's, and the two differ.
                let [low, high] = unit(position, is_set);
                let is_negative = ((vector[0] & low | vector[1] & high) != 0) == is_second;
                *sign = Bit::ONE - ((Wrapping(u8::from(is_negative)) & is_set) << 1);
                *vector = [vector[0] ^ low, vector[1] ^ high];
            }
        },
    );
    ctx.send(ctx.dealt_to(), masks, size);
    signs
}

/// σ times the entry at each position, as a `Pair`. No messages.
pub fn column<W: Word>(role: usize, index: &[W128], entries: &[i128]) -> Piece {
    if role == 0 {
        return Piece::one(vec![W::ZERO; index.len()]);
    }
    Piece::one(self::entries::<W>(role, index, entries))
}

/// The summands of [`column`] at P1 or P2.
pub(super) fn entries<W: Word>(role: usize, index: &[W128], entries: &[i128]) -> Vec<W> {
    let mut entries: Vec<i128> =
        entries.iter().map(|it| it.wrapping_mul(if role == 1 { 1 } else { -1 })).collect();
    let sums = |entries: Vec<i128>| {
        subsets::sums(index, &Vec::from_iter(entries.into_iter().map(W64::of)))
    };
    if W::BITS <= 64 {
        let converted = |(_, sums): (_, Vec<W64>)| zip([&sums], |[sum]| sum.to::<W>());
        return bytemuck::try_cast_vec(sums(entries)).unwrap_or_else(converted);
    }
    // Wide entries are summed in signed limbs, of which 128 fit a narrow word. Most need only one.
    const LIMB_BITS: u32 = 56;
    let mut total = vec![W::ZERO; index.len()];
    for shift in (0..W::BITS as usize).step_by(LIMB_BITS as usize) {
        let take_limb = |entry: &mut i128| {
            let limb = W128::of(*entry).sign_extend(LIMB_BITS).signed();
            *entry = entry.wrapping_sub(limb) >> LIMB_BITS;
            limb
        };
        let limbs: Vec<i128> = entries.iter_mut().map(take_limb).collect();
        if limbs.iter().any(|&limb| limb != 0) {
            update(&mut total, [&sums(limbs)], move |total, [sum]| {
                *total += sum.to::<W>() << shift
            });
        }
    }
    total
}

/// The product of the signs of `indices`, which only the side that dealt their vectors has.
pub(super) fn signs<W: Word>(indices: &[&[W128]], len: usize) -> Vec<W> {
    let mut signs = vec![W::ONE; len];
    for &index in indices {
        update(&mut signs, [index], |sign, [other]| *sign = *sign * other.to());
    }
    signs
}

/// σ times a `Split` a + b, as a `Sum`, where σ is the product of the signs of `indices`. Since σσ = 1,
/// this takes the signs off a value that was read from tables.
///
/// **Algebra.** P0 keeps σa and deals σ, whose summands the others multiply by b. In a mirrored pass it is the
/// others who know σ and a, so P0 deals b.
///
/// **Cost.** w bits, and no round.
pub async fn unflip<W: Word>(
    ctx: &mut Context<'_>,
    x: &[W],
    indices: &[&[W128]],
    width: u32,
) -> Outcome {
    let (len, own) = (x.len(), -W::of((ctx.role == 1).into()));
    let mut summand = if ctx.has_a() { signs::<W>(indices, len) } else { vec![] };
    match (ctx.role, ctx.has_a()) {
        (0, true) => deal(ctx, [&summand], width, |[sign]| sign),
        (_, false) if ctx.role > 0 => summand = dealt::<W>(ctx, len, width).await?,
        (_, false) => {
            deal(ctx, [x], width, |[b]| b);
            return Ok(Piece::one(vec![W::ZERO; len]));
        }
        (_, true) => {
            let b = dealt::<W>(ctx, len, width).await?;
            update(&mut summand, [x, &b], move |sign, [a, b]| *sign = *sign * (b + (a & own)));
            return Ok(Piece::one(summand));
        }
    }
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

/// 2 to the low `fraction` bits of each part, with `precision` fraction bits.
pub(super) fn powers_of_fractions<W: Word>(x: &[W], fraction: u32, precision: u32) -> Vec<W> {
    const ONE: u64 = 1f64.to_bits();
    zip([x], move |[part]| {
        // The top 52 fraction bits are the mantissa of a float in [1, 2), and so is the result.
        let top: W64 = ((part << (W::BITS - fraction) as usize) >> (W::BITS - 52) as usize).to();
        let power = power_of_fraction(f64::from_bits(ONE | top.0) - 1.0).max(1.0);
        W::of(
            (((power.to_bits() - ONE + (1 << 52)) + (1 << (51 - precision))) >> (52 - precision))
                .into(),
        )
    })
}

/// σ 2^frac(a) 2^frac(b) as a `Pair`, for a `Split` with `fraction` bits.
///
/// **Algebra.** 2^(a + b) = 2^(int(a) + int(b)) 2^frac(a) 2^frac(b). The first factor is read from a table at
/// the [`index`] that skips the fraction, times σ. P0 computes σ 2^frac(a) in the clear and deals it, and
/// the others multiply their summands by 2^frac(b). In the product of the two, σ cancels.
///
/// **Cost.** w bits, and no round.
///
/// **Source.** Raising each share in the clear is from Kelkar, Le, Raykova and Seth (2022).
pub async fn exp2<W: Word>(
    ctx: &mut Context<'_>,
    index: &[W128],
    x: &[W],
    fraction: u32,
    precision: u32,
    width: u32,
) -> Outcome {
    let mut factors = powers_of_fractions(x, fraction, precision);
    if ctx.has_a() {
        update(&mut factors, [index], |factor, [sign]| *factor = *factor * sign.to());
    }
    if ctx.role == 0 {
        deal(ctx, [&factors], width, |[factor]| factor);
        factors.fill(W::ZERO);
    } else {
        let theirs = dealt::<W>(ctx, x.len(), width).await?;
        update(&mut factors, [&theirs], |factor, [theirs]| *factor = *factor * theirs);
    }
    Ok(Piece::one(factors))
}

#[cfg(test)]
pub(super) mod tests {
    use moose_core::plan::{Form, Kernel, Ring};

    use crate::protocol::harness::*;
    use crate::word::{W64, W128, Word};

    fn index(skip: u32, bits: u32, len: usize) -> Parties {
        Parties::new(Kernel::Index { ring: Ring::Z64, skip, bits }, Ring::Z128, len)
    }

    /// The entries that `index` points to, with its sign taken off.
    pub fn read(index: &Shares, entries: Vec<i128>, len: usize) -> Vec<i128> {
        let parties = |kernel| Parties::new(kernel, Ring::Z64, len);
        let [signed, _] =
            parties(Kernel::Column(entries.into())).results(std::slice::from_ref(index));
        let [split, _] = parties(Kernel::Exchange { width: 64, pair: false }).results(&[signed]);
        parties(Kernel::Unflip { width: 64 }).opened::<W64>(&[split, index.clone()], Form::Sum, 64)
    }

    #[test]
    fn every_entry_of_every_size_of_table_is_read() {
        let entry = |position: i128| position * position - 1000;
        for bits in 1..=7 {
            let positions: Vec<i128> = (0..1 << bits).cycle().take(512).collect();
            let x = World::default().share::<W64>(Form::Split, &encoded(&positions));
            for index in index(0, bits, 512).results(&[x]) {
                let entries = read(&index, (0..1 << bits).map(entry).collect(), 512);
                assert!(entries.into_iter().eq(positions.iter().copied().map(entry)));
            }
        }
    }

    #[test]
    fn a_wide_entry_is_read_exactly() {
        let entries =
            [0, -1, 1 << 55, -(1 << 55) - 1, 1 << 111, i128::MAX, i128::MIN, i128::MAX / 3];
        let vectors = encoded::<W128>(&(0..256).collect::<Vec<_>>());
        for (vector, got) in
            vectors.iter().zip(super::column::<W128>(2, &vectors, &entries).first::<W128>())
        {
            let terms = (0..).zip(entries).map(|(at, entry)| vector.bit(at) * W128::of(entry));
            assert_eq!(-*got, terms.sum());
        }
    }

    #[test]
    fn a_power_of_two_is_an_entry_times_a_mantissa() {
        let (fraction, precision, width) = (8, 24, 54);
        let values: Vec<i128> = (256..2048).step_by(7).collect();
        let (x, len) =
            (World::default().share::<W64>(Form::Split, &encoded(&values)), values.len());
        let [index, _] = index(fraction, 3, len).results(std::slice::from_ref(&x));
        let opened = |kernel, inputs| {
            Parties::new(kernel, Ring::Z64, len).opened::<W64>(inputs, Form::Pair, width)
        };
        let inputs = [index, x];
        let powers = opened(Kernel::Column((0..8).map(|bit| 1 << bit).collect()), &inputs[..1]);
        let mantissas = opened(Kernel::Exp2 { fraction, precision, width }, &inputs);
        for ((value, power), mantissa) in values.iter().zip(powers).zip(mantissas) {
            let got = (power * mantissa) as f64 / (1u64 << (2 * precision)) as f64;
            assert!((got / (*value as f64 / 256.0).exp2() - 1.0).abs() < 2e-7, "{got} for {value}");
        }
    }

    #[test]
    fn lookups_are_private() {
        let x = |world: &World| world.secret::<W64>(Form::Split, 1);
        let signs = |world: &World| {
            let odd = world.words::<W128>(&[0], 1)[0].0 % 2;
            held_by(0, encoded::<W128>(&[2 * odd as i128 - 1]))
        };
        for bits in [2, 7] {
            index(5, bits, 1).assert_private(&[0, 1, 2], |world| vec![x(world)]);
        }
        let parties = |kernel| Parties::new(kernel, Ring::Z64, 1);
        parties(Kernel::Unflip { width: 40 })
            .assert_private(&[0, 1, 2], |world| vec![x(world), signs(world)]);
        parties(Kernel::Exp2 { fraction: 16, precision: 20, width: 45 })
            .assert_private(&[0, 1, 2], |world| vec![signs(world), x(world)]);
    }
}

//! Runs a [`Circuit`] on the bits of a `Split` a + b, 64 elements to a word.
//!
//! **Algebra.** For each digit A of a, P0 XOR-shares the table of [A >= t] for every t. P1 and P2 both
//! know the digit B of b, and [A + B >= t] is row t - B, so each picks its share of that for any t it
//! needs. A digit *generates* a carry if A + B >= 2^n, and *propagates* one if A + B = 2^n - 1. A tree of
//! gates then joins neighbouring digits: they generate if one does and all above it propagate.
//!
//! A wire is a sum z0 + z1 + z2 modulo 2. To *open* it, P1 and P2 swap z1 + r1 and z2 + r2, where r1 and r2
//! are their masks with P0. Both then know the sum β of those, and P0 knows α = z0 + r1 + r2. A gate is a
//! polynomial f in opened wires, and f(α + β) is a sum of monomials in the β, each times a coefficient that
//! is a polynomial in the α. P0 deals the coefficients, and the others multiply their summands by the
//! monomials. P0 keeps the term with no β, which is f(α), as its own summand.
//!
//! A mirrored pass has α and β already. There P0 deals the two masks, as whatever makes its part come out right,
//! and the others [check](super::checked::swaps) the swap, for 1 bit a wire.
//!
//! **Cost.** 2^n - 1 bits for a digit of n bits, 2 for each wire that is opened, and 1 for each coefficient,
//! of which joining k spans takes about 1.5 * 2^k. Each level of the tree is a round.
//!
//! **Privacy.** P0 receives nothing, and sends one deal of the tables and the coefficients, which a mask
//! hides. Each wire is opened once, under two fresh masks of which each receiver lacks one. Rows are
//! picked by logic on whole words, not by address.
//!
//! **Source.** The tree is that of Garay, Schoenmakers and Villegas (2007). Starting it from tables of
//! several bits is from CrypTFlow2 (Rathee et al., 2020), which reads them by oblivious transfer. Gates of
//! many inputs from shared products of masks are from ABY2.0 (Patra, Schneider, Suresh and Yalame, 2021).

use bytes::Bytes;
use moose_core::plan::{Circuit, Coefficient, Digit, Level, Pass, WIDEST_DIGIT};

use super::{Outcome, checked, dealt, mask_of_pair};
use crate::Context;
use crate::share::{self, words};
use crate::simd::{update, vectorised, zip};
use crate::word::{W64, Word};

type DigitPlanes<'a> = [&'a [W64]; WIDEST_DIGIT as usize];

/// Plane `index` of some planes of `lanes` words.
#[inline(always)]
fn plane(planes: &[W64], index: usize, lanes: usize) -> &[W64] {
    &planes[index * lanes..][..lanes]
}

/// The planes before `index`, and that one to be written.
#[inline(always)]
fn next_plane(planes: &mut [W64], index: usize, lanes: usize) -> (&[W64], &mut [W64]) {
    let (before, rest) = planes.split_at_mut(index * lanes);
    (before, &mut rest[..lanes])
}

#[inline(always)]
fn add(out: &mut [W64], x: &[W64]) {
    out.iter_mut().zip(x).for_each(|(out, &x)| *out ^= x);
}

#[inline(always)]
fn add_product(out: &mut [W64], x: &[W64], y: &[W64]) {
    out.iter_mut().zip(x).zip(y).for_each(|((out, &x), &y)| *out ^= x & y);
}

/// A party's planes, each of `lanes` words. All start as zeros.
struct State {
    role: usize,
    lanes: usize,
    /// Its summand of each wire.
    wires: Vec<W64>,
    /// The wires that have their values.
    ready: usize,
    /// Each monomial: at P0 in the α, and at the others in the β.
    monomials: Vec<W64>,
}

/// This party's summands of the outputs, one after the other, given the planes of its addend.
pub async fn run(
    ctx: &mut Context<'_>,
    circuit: &Circuit,
    planes: Vec<W64>,
    lanes: usize,
) -> Outcome<Vec<W64>> {
    if circuit.digits.is_empty() {
        return Ok(Vec::new());
    }
    let [wires, monomials] =
        [circuit.wires, circuit.monomials].map(|it| vec![W64::ZERO; it * lanes]);
    let ready = circuit.digits.iter().map(|digit| digit.wires.len()).sum();
    let mut state = State { role: ctx.role, lanes, wires, ready, monomials };
    if ctx.role == 0 {
        deal_all(ctx, circuit, &planes, &mut state);
    } else {
        evaluate(ctx, circuit, planes, &mut state).await?;
    }
    let mut outputs = Vec::with_capacity(circuit.outputs.len() * lanes);
    for &(wire, is_negated) in &circuit.outputs {
        let flip = -W64::of((is_negated && ctx.role == 1).into());
        outputs.extend(plane(&state.wires, wire, lanes).iter().map(|&word| word ^ flip));
    }
    Ok(outputs)
}

/// P0 waits for nobody, so it works out every level and sends one message.
fn deal_all(ctx: &mut Context, circuit: &Circuit, planes: &[W64], state: &mut State) {
    let (lanes, rows) = (state.lanes, circuit.table_rows());
    let mut message = ctx.random::<W64>(ctx.masked(), dealt_planes(ctx, circuit) * lanes);
    let masks = sum_of_masks(ctx, circuit.opened() * lanes);
    let (mut tables, rest) = message.split_at_mut(rows * lanes);
    let (coefficients, mut dealt_masks) = rest.split_at_mut(circuit.dealt.len() * lanes);
    let zeros = vec![W64::ZERO; lanes];
    for digit in &circuit.digits {
        let bits = digit_planes(digit, planes, &zeros);
        for threshold in 1..1 << digit.bits {
            let row;
            (row, tables) = tables.split_at_mut(lanes);
            add_at_least(row, bits, threshold);
        }
    }
    let mut masks = &masks[..];
    for level in &circuit.levels {
        let summands = state.masked(level, &mut masks);
        let out = dealt_masks.split_off_mut(..summands.len()).unwrap_or_default();
        state.finish(level, [words(&own_part(ctx, summands, out))], &[], &[]);
    }
    vectorised(
        #[inline(always)]
        || {
            for (sum, out) in circuit.dealt.iter().zip(coefficients.chunks_mut(lanes.max(1))) {
                for &monomial in sum {
                    add(out, plane(&state.monomials, monomial, lanes));
                }
            }
        },
    );
    ctx.send(ctx.dealt_to(), message, 64);
}

/// The planes of P0's message: tables, coefficients and, in a mirrored pass, masks.
fn dealt_planes(ctx: &Context, circuit: &Circuit) -> usize {
    let masks = if ctx.pass == Pass::Mirror { circuit.opened() } else { 0 };
    circuit.table_rows() + circuit.dealt.len() + masks
}

/// The sum of P0's masks with P1 and P2, or zeros if it is going to deal those.
fn sum_of_masks(ctx: &mut Context, len: usize) -> Vec<W64> {
    if ctx.pass == Pass::Mirror {
        return vec![W64::ZERO; len];
    }
    let mut masks = ctx.random::<W64>(1, len);
    xor_into(&mut masks, &ctx.random(2, len));
    masks
}

/// P0's part of wires that are opened, given its `masked` summands. In a mirrored pass it adds to `deal` the sum
/// that the masks must have.
fn own_part(ctx: &mut Context, masked: Vec<W64>, deal: &mut [W64]) -> Bytes {
    if ctx.pass == Pass::Mirror {
        let part = ctx.recall();
        update(deal, [&masked, words(&part)], |deal, [summand, part]| *deal ^= summand ^ part);
        return part;
    }
    let part = share::plane(masked);
    ctx.note(|| part.clone());
    part
}

/// Two planes whose sum is the others' part of wires that are opened, given this party's `masked` summands.
async fn other_part(ctx: &mut Context<'_>, mut masked: Vec<W64>) -> Outcome<(Bytes, Vec<W64>)> {
    let (other, len) = (3 - ctx.role, masked.len());
    if ctx.pass == Pass::Mirror {
        let part = ctx.recall();
        if ctx.role == 2 {
            xor_into(&mut masked, words(&part));
        }
        checked::swaps::compare_halves(ctx, &masked, 64);
        masked.fill(W64::ZERO);
        return Ok((part, masked));
    }
    let own = ctx.send(other, masked, 64);
    let theirs = ctx.receive::<W64>(other, len, 64).await?;
    ctx.note(|| share::plane(zip([words::<W64>(&own), &theirs], |[own, theirs]| own ^ theirs)));
    Ok((own, theirs))
}

/// The part of P1 and P2.
async fn evaluate(
    ctx: &mut Context<'_>,
    circuit: &Circuit,
    planes: Vec<W64>,
    state: &mut State,
) -> Outcome<()> {
    let (lanes, rows) = (state.lanes, circuit.table_rows());
    let mut coefficients = dealt::<W64>(ctx, dealt_planes(ctx, circuit) * lanes, 64).await?;
    state.read_digits(circuit, &planes, &coefficients);
    // Many chunks may be waiting for a round at once, and the tables are most of what each holds.
    drop(planes);
    coefficients = coefficients[rows * lanes..].to_vec();
    let masks = match ctx.pass {
        Pass::Mirror => coefficients.split_off(circuit.dealt.len() * lanes),
        _ => ctx.random::<W64>(0, circuit.opened() * lanes),
    };
    let mut unused = &masks[..];
    for level in &circuit.levels {
        let (own, theirs) = other_part(ctx, state.masked(level, &mut unused)).await?;
        state.finish(level, [words(&own), &theirs], &masks, &coefficients);
    }
    Ok(())
}

fn digit_planes<'a>(digit: &Digit, planes: &'a [W64], zeros: &'a [W64]) -> DigitPlanes<'a> {
    std::array::from_fn(|bit| match bit < digit.bits as usize {
        true => plane(planes, digit.start as usize + bit, zeros.len()),
        false => zeros,
    })
}

impl State {
    /// Picks its summands of the digits' wires from its shares of their tables.
    fn read_digits(&mut self, circuit: &Circuit, planes: &[W64], mut tables: &[W64]) {
        let lanes = self.lanes;
        let zeros = vec![W64::ZERO; lanes];
        // Every digit is at least 0, and P1 holds that constant.
        let always = vec![if self.role == 1 { !W64::ZERO } else { W64::ZERO }; lanes];
        let mut wires = self.wires.chunks_mut(lanes.max(1));
        for digit in &circuit.digits {
            let (values, bits) = (1usize << digit.bits, digit_planes(digit, planes, &zeros));
            let table;
            (table, tables) = tables.split_at((values - 1) * lanes);
            let row = |threshold: usize| match threshold {
                0 => &always[..],
                _ if threshold < values => plane(table, threshold - 1, lanes),
                _ => &zeros[..],
            };
            for (sums, wire) in digit.wires.iter().zip(&mut wires) {
                for (&sum, least) in
                    sums.iter().flat_map(|sum| (0..values).step_by(8).map(move |it| (sum, it)))
                {
                    // Rows past the table are zeros.
                    if sum < values + least + 7 {
                        add_row(wire, |b| row(sum.saturating_sub(least + b)), bits, least);
                    }
                }
            }
        }
    }

    /// Its summands of the wires that `level` opens, plus the next of `masks`.
    fn masked(&self, level: &Level, masks: &mut &[W64]) -> Vec<W64> {
        let (lanes, (own, rest)) = (self.lanes, masks.split_at(level.opened.len() * self.lanes));
        *masks = rest;
        let mut masked = own.to_vec();
        vectorised(
            #[inline(always)]
            || {
                for (&(wire, _), out) in level.opened.iter().zip(masked.chunks_mut(lanes.max(1))) {
                    add(out, plane(&self.wires, wire, lanes));
                }
            },
        );
        masked
    }

    /// Works out the gates of a level. What it knows of each opened wire is the sum of `parts`.
    fn finish<const N: usize>(
        &mut self,
        level: &Level,
        parts: [&[W64]; N],
        masks: &[W64],
        coefficients: &[W64],
    ) {
        let State { role, lanes, ready, .. } = *self;
        let (wires, monomials) = (&mut self.wires[..], &mut self.monomials[..]);
        vectorised(
            #[inline(always)]
            move || {
                for (index, &(_, monomial)) in level.opened.iter().enumerate() {
                    for part in parts {
                        add(next_plane(monomials, monomial, lanes).1, plane(part, index, lanes));
                    }
                }
                for &(monomial, [x, y]) in &level.products {
                    let (earlier, out) = next_plane(monomials, monomial, lanes);
                    add_product(out, plane(earlier, x, lanes), plane(earlier, y, lanes));
                }
                for (wire, gate) in (ready..).zip(&level.gates) {
                    let (earlier, out) = next_plane(wires, wire, lanes);
                    for &plus in &gate.plus {
                        add(out, plane(earlier, plus, lanes));
                    }
                    if role == 0 {
                        for &monomial in &gate.kept {
                            add(out, plane(monomials, monomial, lanes));
                        }
                        continue;
                    }
                    for &(monomial, coefficient) in &gate.terms {
                        let monomial = plane(monomials, monomial, lanes);
                        match coefficient {
                            Coefficient::One if role == 1 => add(out, monomial),
                            Coefficient::One => {}
                            Coefficient::Masks(at) => {
                                add_product(out, monomial, plane(masks, at, lanes))
                            }
                            Coefficient::Dealt(at) => {
                                add_product(out, monomial, plane(coefficients, at, lanes))
                            }
                        }
                    }
                }
            },
        );
        self.ready += level.gates.len();
    }
}

pub fn xor_into(out: &mut [W64], other: &[W64]) {
    update(out, [other], |out, [other]| *out ^= other);
}

/// XORs [A >= `threshold`] into `row`.
fn add_at_least(row: &mut [W64], a: DigitPlanes, threshold: usize) {
    let [t0, t1, t2, t3] = [0, 1, 2, 3].map(|bit| -W64::of((threshold >> bit & 1) as i128));
    let at_least = |a: W64, t: W64, lower: W64| (a & !t) | (lower & (a | !t));
    update(row, a, move |row, [a0, a1, a2, a3]| {
        *row ^= at_least(a3, t3, at_least(a2, t2, at_least(a1, t1, a0 | !t0)));
    });
}

/// XORs `row` of B - `least` into `wire`, wherever B is one of the eight values from `least`.
fn add_row<'a>(
    wire: &mut [W64],
    row: impl Fn(usize) -> &'a [W64],
    b: DigitPlanes<'a>,
    least: usize,
) {
    let pick = |bit: W64, clear: W64, set: W64| (clear & !bit) | (set & bit);
    let is_low = -W64::of((least == 0).into());
    let inputs: [&[W64]; 12] = std::array::from_fn(|at| if at < 8 { row(at) } else { b[at - 8] });
    update(wire, inputs, move |wire, [r0, r1, r2, r3, r4, r5, r6, r7, b0, b1, b2, b3]| {
        let low = pick(b1, pick(b0, r0, r1), pick(b0, r2, r3));
        let high = pick(b1, pick(b0, r4, r5), pick(b0, r6, r7));
        *wire ^= pick(b2, low, high) & (b3 ^ is_low);
    });
}

/// XOR summands as the parts of a `Split`, by opening them: 2 bits, in one round.
pub async fn exchange(ctx: &mut Context<'_>, mut summands: Vec<W64>) -> Outcome<Vec<W64>> {
    let len = summands.len();
    if ctx.role == 0 {
        xor_into(&mut summands, &sum_of_masks(ctx, len));
        let mut deal = (ctx.pass == Pass::Mirror).then(|| ctx.random::<W64>(ctx.masked(), len));
        let part = own_part(ctx, summands, deal.as_deref_mut().unwrap_or_default());
        deal.into_iter().for_each(|deal| _ = ctx.send(ctx.dealt_to(), deal, 64));
        return Ok(words(&part).to_vec());
    }
    xor_into(&mut summands, &mask_of_pair(ctx, len, 64).await?);
    let (own, mut b) = other_part(ctx, summands).await?;
    xor_into(&mut b, words(&own));
    Ok(b)
}

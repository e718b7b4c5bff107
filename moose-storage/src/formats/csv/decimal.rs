//! A shortcut for the commonest cell: a plain integer or decimal, such as `-12.5` or `1.25e+01`.
//!
//! Signs and lengths vary at random from cell to cell, so a general parser spends most of its time
//! on mispredicted branches. This one takes all the digits at once and branches on neither. It
//! declines whatever it is not sure of, and the general parser takes over.

use bytemuck::{cast, pod_read_unaligned};
use wide::{i16x8, i16x16, i32x8, u8x32, u16x16};

use crate::numbers::Number;

const MAX_DECIMALS: usize = 27;

/// The 32 bytes from offset n select a vector's last n.
const LAST: [[u8; 32]; 2] = [[0; 32], [0xff; 32]];

/// For each n, the top 64 bits of 10^-n, and the power of two that scales them down to it.
const RECIPROCALS: [(u64, u32); MAX_DECIMALS + 1] = {
    let (mut table, mut n) = ([(0, 0); MAX_DECIMALS + 1], 1);
    while n <= MAX_DECIMALS {
        let fives = 5u128.pow(n as u32);
        let shift = 64 + fives.ilog2();
        table[n] = (((1 << shift) / fives) as u64, shift + n as u32);
        n += 1;
    }
    table
};

/// The value of the last `len` bytes of `text`. With no `mark`, only integers are read.
#[inline(always)]
pub(super) fn parse(text: &[u8], len: usize, mark: Option<u8>) -> Option<Number> {
    if len <= 8 { parse_short(*text.last_chunk()?, len, mark) } else { parse_long(text, len, mark) }
}

/// The same steps as [`parse_long`], on the bytes of one word.
#[inline(always)]
fn parse_short(bytes: [u8; 8], len: usize, mark: Option<u8>) -> Option<Number> {
    const ONES: u64 = 0x0101_0101_0101_0101;
    const TENS: [f64; 8] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7];
    let word = u64::from_le_bytes(bytes);
    let sign = usize::from((word >> ((8 - len) % 8 * 8)) as u8 == b'-');
    let len = Some(len.saturating_sub(sign)).filter(|&len| len > 0)?;
    let digits = (word ^ (ONES * 0x30)) & (u64::MAX << (8 * (8 - len)));
    let others = (digits | ((digits & (ONES * 0x7f)) + ONES * 0x76)) & (ONES * 0x80);
    let join = |digits: u64| {
        let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
        let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
        (fours.wrapping_mul(10_000 << 32 | 1) >> 32) as i64
    };
    if others == 0 {
        return Some(Number::Int(join(digits) * (1 - 2 * sign as i64)));
    }
    let point = others.trailing_zeros() as usize / 8;
    if others & (others - 1) != 0 || point == 7 || Some((word >> (8 * point)) as u8) != mark {
        return None;
    }
    let before = (others >> 7) - 1;
    let value = join((digits & before) << 8 | digits & (!before << 8));
    // Both operands are exact, so the quotient is rounded once.
    let magnitude = value as f64 / TENS[7 - point];
    Some(Number::Float(f64::from_bits(magnitude.to_bits() | (sign as u64) << 63)))
}

#[inline(always)]
fn parse_long(text: &[u8], len: usize, mark: Option<u8>) -> Option<Number> {
    let (text, len, exponent) = match *text {
        [
            ref digits @ ..,
            b'e' | b'E',
            sign @ (b'+' | b'-'),
            tens @ b'0'..=b'9',
            units @ b'0'..=b'9',
        ] => {
            let exponent = isize::from((tens - b'0') * 10 + (units - b'0'));
            (digits, len - 4, Some(if sign == b'-' { -exponent } else { exponent }))
        }
        _ => (text, len, None),
    };
    let window: &[u8; 33] = text.last_chunk().filter(|_| (1..=32).contains(&len))?;
    let vector = |bytes: &[u8]| pod_read_unaligned::<u8x32>(&bytes[..32]);
    let last = |count: usize| vector(&LAST.as_flattened()[count..]);
    let sign = usize::from(window[window.len() - len] == b'-');
    let (text, len) = (vector(&window[1..]), len - sign);
    let marks = text.simd_eq(u8x32::splat(mark.unwrap_or(0))).to_bitmask();
    let decimals = (marks | 1).leading_zeros() as usize;
    if decimals >= len || mark.is_none() {
        let value = i64::try_from(integer(text, last(len))?)
            .ok()
            .filter(|_| len > 0 && exponent.is_none())?;
        return Some(Number::Int(value * (1 - 2 * sign as i64)));
    }
    let power = decimals.wrapping_add_signed(-exponent.unwrap_or(0));
    if decimals == 0 || !(1..=MAX_DECIMALS).contains(&power) {
        return None;
    }
    // The digits before the mark move up a place, over it.
    let digits = last(decimals).bitselect(text, vector(window));
    let magnitude = divide(integer(digits, last(len - 1))?, power)?;
    Some(Number::Float(f64::from_bits(magnitude | (sign as u64) << 63)))
}

/// The number that the selected bytes spell, joined into pairs, then fours, then eights.
#[inline(always)]
fn integer(text: u8x32, selected: u8x32) -> Option<u64> {
    let digits = (text ^ u8x32::splat(b'0')) & selected;
    let all_digits = digits.min(u8x32::splat(9)).simd_eq(digits).to_bitmask() == u32::MAX;
    let pairs: i16x16 = cast((cast::<_, u16x16>(digits) * u16x16::splat(10 << 8 | 1)) >> 8u32);
    let fours = i16x8::from_i32x8_saturate(pairs.dot(cast(i32x8::splat(1 << 16 | 100))));
    let eights: [u32; 4] = cast(fours.dot(cast([1i32 << 16 | 10_000; 4])));
    let [over, high, middle, low] = eights.map(u64::from);
    // 2^64 is a little over 1844 * 10^16.
    (all_digits & (over == 0) & (high < 1844))
        .then(|| high * 10u64.pow(16) + middle * 10u64.pow(8) + low)
}

/// The bits of the float nearest to `value` / 10^`decimals`, by the method of Eisel and Lemire.
#[inline(always)]
fn divide(value: u64, decimals: usize) -> Option<u64> {
    let (reciprocal, scale) = RECIPROCALS[decimals];
    let zeros = (value | 1).leading_zeros();
    let top = ((u128::from(value << zeros) * u128::from(reciprocal)) >> 64) as u64;
    let spare = u32::from(top >> 63 == 0);
    // The true quotient lies in [top, top + 4), so the rounding is sure unless a midpoint does too.
    let top = top << spare;
    let dropped = top & 0x7ff;
    if (0x3fc..=0x400).contains(&dropped) {
        return None;
    }
    let mantissa = (top >> 11) + (dropped >> 10);
    // The mantissa's leading one, and any carry out of it, add themselves to the exponent.
    let exponent = 1022 + 64 + 63 - scale - zeros - spare;
    Some(if value == 0 { 0 } else { (u64::from(exponent) << 52) + mantissa })
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// Whether the shortcut took `text`, in which case it must agree with the standard library.
    fn agrees(text: &[u8]) -> bool {
        let mut window = b"-7.".repeat(11);
        window.extend(text);
        let Some(number) = parse(&window, text.len(), Some(b'.')) else {
            return false;
        };
        let text = str::from_utf8(text).unwrap();
        match number {
            Number::Float(value) => {
                assert_eq!(value.to_bits(), text.parse::<f64>().unwrap().to_bits(), "{text}");
            }
            other => assert_eq!(other, Number::Int(text.parse().unwrap())),
        }
        true
    }

    #[test]
    fn agrees_with_the_standard_library() {
        let (mut random, mut taken) = (ChaCha8Rng::seed_from_u64(0), 0);
        for _ in 0..300_000 {
            let value = random.random_range(-1.0..1.0) * 10f64.powi(random.random_range(-9..10));
            taken += usize::from(agrees(format!("{value}").as_bytes()));
            let mut text =
                format!("{value:.*}", random.random_range(0..27) >> random.random_range(0..3))
                    .into_bytes();
            if random.random() {
                text.extend(format!("e{:+03}", random.random_range(-30..30)).bytes());
            }
            agrees(&text);
            let at = random.random_range(0..text.len());
            text[at] =
                if random.random() { random.random() } else { random.random_range(b'0'..=b'9') };
            agrees(&text);
        }
        assert!(taken > 200_000, "only {taken} took the shortcut");
        assert!(
            ["0.0", "-0.0", "0.5", "1.0", "99999999.5", "-1.25e+01"]
                .iter()
                .all(|it| agrees(it.as_bytes()))
        );
        assert!(
            !["", "-", "1.", "-.", "1.2.3", "1e5", "9223372036854775808"]
                .iter()
                .any(|it| agrees(it.as_bytes()))
        );
    }
}

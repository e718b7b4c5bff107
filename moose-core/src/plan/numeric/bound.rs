//! What is publicly known of how large an encoding is.

use crate::plan::Ring;

/// A bound on the encodings of a number. An encoding is the value times 2^fraction, as an integer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bound {
    /// A boolean: sums of them are taken modulo 2.
    Bit,
    /// Any 64-bit integer: arithmetic on it wraps.
    Wraps,
    /// Of any size, for a reader that needs only this many of its low bits.
    Low(u32),
    /// At most this in magnitude.
    Max(u128),
}

/// The bits of `value`, without a sign.
pub fn bits(value: u128) -> u32 {
    u128::BITS - value.leading_zeros()
}

/// `value * 2^shift`, rounded up, or the largest `u128` if that is less.
pub fn scaled(value: u128, shift: i32) -> u128 {
    match shift.unsigned_abs() {
        _ if value == 0 => 0,
        down if shift < 0 => value.div_ceil(1 << down.min(127)),
        up if up <= value.leading_zeros() => value << up,
        _ => u128::MAX,
    }
}

/// The encoding of the magnitude `value` with `fraction` bits, rounded up.
pub fn raw(value: f64, fraction: i32) -> u128 {
    libm::ldexp(value, fraction).ceil() as u128
}

impl Bound {
    /// The largest magnitude of the bits that matter.
    pub fn max(self) -> u128 {
        match self {
            Bound::Bit => 1,
            Bound::Wraps => 1 << 64,
            Bound::Low(count) => scaled(1, count as i32),
            Bound::Max(max) => max,
        }
    }

    /// The low bits that determine it. A bounded number has a sign and one spare bit, which is what
    /// lets a back end find the higher ones again.
    pub fn width(self) -> u32 {
        match self {
            Bound::Bit => 1,
            Bound::Wraps => 64,
            Bound::Low(count) => count,
            Bound::Max(max) => bits(max) + 2,
        }
    }

    /// The narrowest ring that holds it.
    pub fn ring(self) -> Ring {
        if self == Bound::Bit { Ring::Bit } else { Ring::of_width(self.width()) }
    }

    /// The bound of an integer result that would be within `max` if nothing wrapped.
    pub fn integer(max: u128) -> Bound {
        if max <= Ring::Z64.room() { Bound::Max(max) } else { Bound::Wraps }
    }
}

impl Ring {
    pub(in crate::plan) fn of_width(width: u32) -> Ring {
        if width <= 64 { Ring::Z64 } else { Ring::Z128 }
    }

    /// The largest bound that the planner allows: 15/16 of the 2^(k - 2) that leaves a sign and a
    /// spare bit. The other sixteenth keeps a quotient that was rounded up below its own limit.
    pub(in crate::plan) fn room(self) -> u128 {
        15 << (self.bits() - 6)
    }
}

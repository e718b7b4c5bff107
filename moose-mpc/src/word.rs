//! Ring elements.

use std::num::Wrapping;
use std::ops::{Add, AddAssign, BitAnd, BitOr, Mul, Neg, Shl, Shr, Sub};

use bytemuck::Pod;

/// An integer modulo a power of two. Booleans are the low bit of a byte, so XOR and AND are the
/// sum and the product, and the same protocols serve them.
pub trait Word:
    Pod
    + Default
    + PartialEq
    + std::fmt::Debug
    + Send
    + Sync
    + Add<Output = Self>
    + AddAssign
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Neg<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + Shl<usize, Output = Self>
    + Shr<usize, Output = Self>
{
    /// The bits in memory.
    const BITS: u32;
    /// The bits of the ring.
    const RING_BITS: u32;
    /// The additive identity.
    const ZERO: Self;
    /// The multiplicative identity.
    const ONE: Self;

    /// The low bits of `value`.
    fn of(value: i128) -> Self;
    /// The word as a signed integer.
    fn signed(self) -> i128;
    /// Shifts right, copying the sign.
    fn sar(self, bits: u32) -> Self;

    /// The low `count` bits set.
    #[inline(always)]
    fn ones(count: u32) -> Self {
        if count >= Self::BITS { -Self::ONE } else { (Self::ONE << count as usize) - Self::ONE }
    }

    /// Bit `position`, as 0 or 1.
    #[inline(always)]
    fn bit(self, position: u32) -> Self {
        (self >> position as usize) & Self::ONE
    }

    /// The low `width` bits, read as a signed number.
    #[inline(always)]
    fn sign_extend(self, width: u32) -> Self {
        (self << (Self::BITS - width) as usize).sar(Self::BITS - width)
    }

    /// The same low bits in another ring, with the sign extended.
    #[inline(always)]
    fn to<V: Word>(self) -> V {
        V::of(self.signed())
    }
}

pub type Bit = Wrapping<u8>;
pub type W64 = Wrapping<u64>;
pub type W128 = Wrapping<u128>;

macro_rules! words {
    ($($unsigned:ty, $signed:ty, $ring_bits:literal;)*) => {$(
        impl Word for Wrapping<$unsigned> {
            const BITS: u32 = <$unsigned>::BITS;
            const RING_BITS: u32 = $ring_bits;
            const ZERO: Self = Wrapping(0);
            const ONE: Self = Wrapping(1);

            #[inline(always)]
            fn of(value: i128) -> Self {
                Wrapping(value as $unsigned)
            }

            #[inline(always)]
            fn signed(self) -> i128 {
                (self.0 as $signed).into()
            }

            #[inline(always)]
            fn sar(self, bits: u32) -> Self {
                Wrapping((self.0 as $signed).wrapping_shr(bits) as $unsigned)
            }
        }
    )*};
}

words! {
    u8, i8, 1;
    u64, i64, 64;
    u128, i128, 128;
}

/// Evaluates `$body` with `$sum` as the function of two words that has these weights. The usual ones
/// get code of their own, since most CPUs multiply words far slower than they add them.
macro_rules! with_weights {
    ($weights:expr, $sum:ident: $W:ty => $body:expr) => {{
        let [u, v]: [$W; 2] = $weights;
        with_weights!(@cases [u.signed(), v.signed()], $sum => $body;
            [1, 0] => |x: $W, _: $W| x,
            [1, 1] => |x: $W, y: $W| x + y,
            [1, -1] => |x: $W, y: $W| x - y,
            [2, 1] => |x: $W, y: $W| x + x + y,
            [-2, 2] => |x: $W, y: $W| (y - x) << 1,
            _ => move |x: $W, y: $W| u * x + v * y
        )
    }};
    (@cases $weights:expr, $sum:ident => $body:expr; $($case:pat => $function:expr),*) => {
        match $weights {
            $($case => {
                let $sum = $function;
                $body
            })*
        }
    };
}
pub(crate) use with_weights;

/// Evaluates `$body` with `$W` naming the word of a ring.
macro_rules! with_word {
    ($ring:expr, $W:ident => $body:expr) => {
        match $ring {
            moose_core::plan::Ring::Bit => {
                type $W = $crate::word::Bit;
                $body
            }
            moose_core::plan::Ring::Z64 => {
                type $W = $crate::word::W64;
                $body
            }
            moose_core::plan::Ring::Z128 => {
                type $W = $crate::word::W128;
                $body
            }
        }
    };
}
pub(crate) use with_word;

//! Loops that the compiler vectorises once for each instruction set, chosen at run time.

#![allow(unsafe_code)]

use bytemuck::Pod;

/// Runs `body` compiled for the widest vectors that this CPU has. Mark it `#[inline(always)]`.
#[inline(always)]
pub fn vectorised<R>(body: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f,avx512dq,avx512bw,avx512vl,bmi2")]
        fn avx512<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[target_feature(enable = "avx2,bmi2")]
        fn avx2<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        if has_avx512() {
            // SAFETY: the CPU has the features that the function enables.
            return unsafe { avx512(body) };
        }
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") {
            // SAFETY: as above.
            return unsafe { avx2(body) };
        }
    }
    body()
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub fn has_avx512() -> bool {
    is_x86_feature_detected!("avx512f")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512vl")
        && is_x86_feature_detected!("bmi2")
}

/// `f` of the elements at each position. No input is shorter than the first.
pub fn zip<T: Copy, U, const N: usize>(
    inputs: [&[T]; N],
    f: impl Fn([T; N]) -> U + Copy,
) -> Vec<U> {
    let len = inputs[0].len();
    let mut out = Vec::with_capacity(len);
    update(&mut out.spare_capacity_mut()[..len], inputs, move |slot, values| {
        slot.write(f(values));
    });
    // SAFETY: `update` has written each of the first `len` slots.
    unsafe { out.set_len(len) };
    out
}

/// Changes each element of `out`, given the inputs' elements at its position.
pub fn update<T: Copy, U, const N: usize>(
    out: &mut [U],
    inputs: [&[T]; N],
    f: impl Fn(&mut U, [T; N]) + Copy,
) {
    assert!(inputs.iter().all(|input| input.len() >= out.len()), "an operand is too short");
    vectorised(
        #[inline(always)]
        move || {
            // Local copies tell the compiler that writing to `out` cannot change them.
            let (inputs, f) = (inputs, f);
            for (index, slot) in out.iter_mut().enumerate() {
                // SAFETY: no input is shorter than `out`, as asserted above.
                f(slot, inputs.map(|input| unsafe { *input.get_unchecked(index) }));
            }
        },
    )
}

/// Asks for `words` to be brought near, where the instruction set has a way.
#[inline(always)]
pub fn prefetch<W>(_words: &[W]) {
    #[cfg(target_arch = "x86_64")]
    for line in _words.chunks(64 / size_of::<W>()) {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        // SAFETY: every x86-64 CPU has SSE, and a prefetch reads nothing.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(line.as_ptr().cast()) };
    }
}

/// At least `len` words, whose bytes are the 16-byte blocks (`first`, `name`), (`first` + 1, `name`)...
pub fn counters<W: Pod>(first: u64, name: u64, len: usize) -> Vec<W> {
    const { assert!(16usize.is_multiple_of(size_of::<W>())) };
    let len = len.next_multiple_of(16 / size_of::<W>());
    let mut words = Vec::<W>::with_capacity(len);
    let blocks = words.as_mut_ptr().cast::<[u64; 2]>();
    vectorised(
        #[inline(always)]
        move || {
            for index in 0..len * size_of::<W>() / 16 {
                // SAFETY: the block lies within the capacity that was just reserved.
                unsafe { blocks.add(index).write_unaligned([first + index as u64, name]) };
            }
        },
    );
    // SAFETY: the blocks cover `len` words, and any bytes are a valid `Pod`.
    unsafe { words.set_len(len) };
    words
}

/// Words from bytes that may not be aligned for them.
pub fn from_bytes<W: Pod>(bytes: &[u8]) -> Vec<W> {
    let len = bytes.len() / size_of::<W>();
    let mut words = Vec::<W>::with_capacity(len);
    // SAFETY: both sides have room for `len` words and do not overlap, and any bytes are a valid `Pod`.
    unsafe {
        std::ptr::copy_nonoverlapping(
            bytes.as_ptr(),
            words.as_mut_ptr().cast(),
            len * size_of::<W>(),
        );
        words.set_len(len);
    }
    words
}

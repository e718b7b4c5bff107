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
    // One test in place of five, since short loops ask every time.
    static HAS: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("bmi2")
    });
    *HAS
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

/// The address of a cache line, which is only ever prefetched.
pub type Line = usize;

/// Lists the cache lines of `words`.
#[inline(always)]
pub fn locate<W>(words: &[W], lines: &mut Vec<Line>) {
    let std::ops::Range { start, end } = words.as_ptr_range();
    if !words.is_empty() {
        lines.extend((start.addr() / 64..end.addr().div_ceil(64)).map(|line| 64 * line));
    }
}

/// Asks for the `index`-th `N` lines to be brought to the second cache, if there are so many.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub fn fetch<const N: usize>(lines: &[Line], index: usize) {
    use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
    if let Some(lines) = lines.as_chunks::<N>().0.get(index) {
        for &line in lines {
            // SAFETY: every x86-64 CPU has SSE, and a prefetch reads nothing.
            unsafe { _mm_prefetch::<_MM_HINT_T1>(std::ptr::without_provenance(line)) };
        }
    }
}

/// Writes the columns of a `height x width` matrix as rows of `out`, which are `stride` apart.
pub fn transpose<W: Pod>(matrix: &[W], [height, width]: [usize; 2], out: &mut [W], stride: usize) {
    #[allow(unused_mut, reason = "only some instruction sets move whole squares")]
    let mut done = [0, 0];
    #[cfg(target_arch = "x86_64")]
    if size_of::<W>() == 8 && has_avx512() {
        done = [height / 8 * 8, width / 8 * 8];
        let (matrix, out) = (bytemuck::cast_slice(matrix), bytemuck::cast_slice_mut(out));
        // SAFETY: the CPU has the feature that the function enables.
        unsafe { transpose_squares(matrix, width, done, out, stride) };
    }
    for column in 0..width {
        let first = if column < done[1] { done[0] } else { 0 };
        for (row, out) in (first..).zip(&mut out[column * stride..][first..height]) {
            *out = matrix[row * width + column];
        }
    }
}

/// Putting the even words of an 8 x 8 square before the odd ones three times transposes it.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f")]
fn transpose_squares(
    matrix: &[u64],
    len: usize,
    [height, width]: [usize; 2],
    out: &mut [u64],
    stride: usize,
) {
    use std::arch::x86_64::*;
    let even = _mm512_setr_epi64(0, 2, 4, 6, 8, 10, 12, 14);
    let odd = _mm512_setr_epi64(1, 3, 5, 7, 9, 11, 13, 15);
    for left in (0..width).step_by(8) {
        for top in (0..height).step_by(8) {
            let mut rows = [even; 8];
            for (row, vector) in rows.iter_mut().enumerate() {
                let from = &matrix[(top + row) * len + left..][..8];
                // SAFETY: `from` has the eight words of a vector.
                *vector = unsafe { _mm512_loadu_si512(from.as_ptr().cast()) };
            }
            for _ in 0..3 {
                let before = rows;
                for at in 0..4 {
                    rows[at] = _mm512_permutex2var_epi64(before[2 * at], even, before[2 * at + 1]);
                    rows[4 + at] =
                        _mm512_permutex2var_epi64(before[2 * at], odd, before[2 * at + 1]);
                }
            }
            for (row, &vector) in rows.iter().enumerate() {
                let to = &mut out[(left + row) * stride + top..][..8];
                // SAFETY: so has `to`.
                unsafe { _mm512_storeu_si512(to.as_mut_ptr().cast(), vector) };
            }
        }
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

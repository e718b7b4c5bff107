//! The register tile for 64-bit Arm.

#![allow(unsafe_code)]

use std::arch::aarch64::*;
use std::array::from_fn;
use std::mem::transmute;

use super::tile::{Part, Tile, add_row, by_rows};
use crate::word::{W64, W128};

pub fn narrow_tiles() -> Option<Tile<W64>> {
    // SAFETY: this tile is offered only if the CPU has NEON.
    let add = |part: Part<W64>| unsafe { by_rows!([1, 2, 3, 4], neon[], part) };
    std::arch::is_aarch64_feature_detected!("neon").then(|| Tile::plain::<8>("NEON", 4, add))
}

pub fn wide_tiles() -> Option<Tile<W128>> {
    None
}

/// NEON has no 64-bit product. The low halves multiply into 64-bit lanes and the cross terms into
/// 32-bit lanes, and the two are combined once.
#[target_feature(enable = "neon")]
fn neon<const ROWS: usize>(part: Part<W64>) {
    let Part { shape: [_, depth, columns], left, panel, out, stride, .. } = part;
    let panel = &panel.as_chunks::<8>().0[..depth];
    let left: [&[W64]; ROWS] = from_fn(|row| &left[row * panel.len()..][..panel.len()]);
    let (mut low, mut cross) = ([[vdupq_n_u64(0); 4]; ROWS], [[vdupq_n_u32(0); 2]; ROWS]);
    for (term, line) in panel.iter().enumerate() {
        // SAFETY: any eight words are four valid vectors.
        let [p, q, r, s] = unsafe { transmute::<[W64; 8], [uint32x4_t; 4]>(*line) };
        let halves = [(vuzp1q_u32(p, q), vuzp2q_u32(p, q)), (vuzp1q_u32(r, s), vuzp2q_u32(r, s))];
        for row in 0..ROWS {
            let x = left[row][term].0;
            let (x_low, x_high) = (x as u32, (x >> 32) as u32);
            for (half, &(y_low, y_high)) in halves.iter().enumerate() {
                low[row][2 * half] = vmlal_n_u32(low[row][2 * half], vget_low_u32(y_low), x_low);
                low[row][2 * half + 1] = vmlal_high_n_u32(low[row][2 * half + 1], y_low, x_low);
                cross[row][half] =
                    vmlaq_n_u32(vmlaq_n_u32(cross[row][half], y_low, x_high), y_high, x_low);
            }
        }
    }
    for row in 0..ROWS {
        // SAFETY: any vectors are valid integers.
        let (low, cross) = unsafe {
            (
                transmute::<[uint64x2_t; 4], [W64; 8]>(low[row]),
                transmute::<[uint32x4_t; 2], [u32; 8]>(cross[row]),
            )
        };
        let sums: [W64; 8] =
            from_fn(|column| low[column] + std::num::Wrapping(u64::from(cross[column]) << 32));
        add_row(&mut out[row * stride..], columns, &sums);
    }
}

//! Prints the GMAC/s of the 64-bit register tile on all cores together, with its operands in cache.

use std::hint::black_box;
use std::num::Wrapping;
use std::time::Instant;

use moose_mpc::gemm::{Multiply, Part};

fn one_core() -> f64 {
    const TERMS: usize = 128;
    const REPEATS: usize = 20_000;
    let tile = Wrapping::<u64>::tile([2000; 3]);
    let words = |len: usize| {
        (1..=len as u64).map(|n| Wrapping(n) * Wrapping(0x9e37_79b9_7f4a_7c15)).collect::<Vec<_>>()
    };
    let (left, panel, mut out) =
        (words(tile.rows * TERMS), words(TERMS * tile.columns), words(tile.rows * tile.columns));
    let rate = |_| {
        let start = Instant::now();
        (0..REPEATS).for_each(|_| {
            (tile.add)(Part {
                shape: [tile.rows, TERMS, tile.columns],
                left: black_box(&left),
                panel: &panel,
                out: &mut out,
                stride: tile.columns,
                ahead: &[],
            })
        });
        (REPEATS * TERMS * tile.rows * tile.columns) as f64 / start.elapsed().as_secs_f64() / 1e9
    };
    (0..30).map(rate).fold(0.0, f64::max)
}

fn main() {
    println!("{}", rayon::broadcast(|_| one_core()).iter().sum::<f64>());
}

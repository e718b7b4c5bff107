//! Times one party's part of products of many shapes, in both rings.
//!
//! `cargo run --release --example time_products [WORD]` runs the cases whose names contain `WORD`.
//! `RAYON_NUM_THREADS=1` gives one core's rate.

use std::hint::black_box;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Instant;

use futures_util::FutureExt;
use moose_core::plan::{Inputs, Kernel, Loaded, Planner, Ring, Step};
use moose_core::shape::size;
use moose_core::{Graph, HostId, Op, Type};
use moose_mpc::{Chunks, Context, Keys, Link, Message, Path, Stored};

/// A name, the op with its attributes, and the shapes of its operands.
type Case = (&'static str, &'static str, [&'static [usize]; 2]);

const MATMUL: &str = r#""op": "matmul""#;
const CONV: &str = r#""op": "conv""#;
const PADDED: &str = r#""op": "conv", "padding": 1"#;
const STEM: &str = r#""op": "conv", "padding": 3, "stride": 2"#;
const DEPTHWISE: &str = r#""op": "conv", "groups": 128"#;

const CASES: &[Case] = &[
    ("square", MATMUL, [&[1000, 1000], &[1000, 1000]]),
    ("odd", MATMUL, [&[333, 777], &[777, 555]]),
    ("transformer up", MATMUL, [&[128, 768], &[768, 3072]]),
    ("transformer down", MATMUL, [&[128, 3072], &[3072, 768]]),
    ("attention", MATMUL, [&[12, 128, 64], &[12, 64, 128]]),
    ("few rows", MATMUL, [&[8, 1024], &[1024, 1024]]),
    ("few columns", MATMUL, [&[4096, 512], &[512, 10]]),
    ("three columns", MATMUL, [&[4096, 512], &[512, 3]]),
    ("skinny", MATMUL, [&[200_000, 10], &[10, 3]]),
    ("long sums", MATMUL, [&[5, 200_000], &[200_000, 5]]),
    ("few terms", MATMUL, [&[1000, 3], &[3, 1000]]),
    ("matrix by vector", MATMUL, [&[2000, 2000], &[2000]]),
    ("short rows by vector", MATMUL, [&[200_000, 7], &[7]]),
    ("vector by matrix", MATMUL, [&[2000], &[2000, 2000]]),
    ("vector by short rows", MATMUL, [&[200_000], &[200_000, 7]]),
    ("dot", MATMUL, [&[1_000_000], &[1_000_000]]),
    ("batched 4", MATMUL, [&[20_000, 4, 4], &[20_000, 4, 4]]),
    ("batched 17", MATMUL, [&[1000, 17, 17], &[1000, 17, 17]]),
    ("batched dots", MATMUL, [&[50_000, 1, 8], &[50_000, 8, 1]]),
    ("tiny", MATMUL, [&[10, 10], &[10, 10]]),
    ("conv stem", STEM, [&[1, 3, 224, 224], &[64, 3, 7, 7]]),
    ("conv 3x3 at 56", PADDED, [&[1, 64, 56, 56], &[64, 64, 3, 3]]),
    ("conv 3x3 at 14", PADDED, [&[1, 256, 14, 14], &[256, 256, 3, 3]]),
    ("conv 3x3 at 7", PADDED, [&[1, 512, 7, 7], &[512, 512, 3, 3]]),
    ("conv 1x1 at 56", CONV, [&[1, 64, 56, 56], &[256, 64, 1, 1]]),
    ("conv 1x1 at 7", CONV, [&[1, 2048, 7, 7], &[512, 2048, 1, 1]]),
    ("conv small images", PADDED, [&[256, 8, 8, 8], &[16, 8, 3, 3]]),
    ("conv depthwise", DEPTHWISE, [&[1, 128, 58, 58], &[128, 1, 3, 3]]),
];

/// A party's part of a product takes no messages.
struct Silence;

impl Link for Silence {
    fn send(&self, _: HostId, _: Message) {}

    fn poll_receive(&self, _: HostId, _: Path, _: &mut task::Context) -> Poll<Message> {
        Poll::Pending
    }
}

/// The step that multiplies secrets of these shapes.
fn product(&(_, op, [x, y]): &Case) -> Step {
    let text = format!(
        r#"{{"moose": 1, "fixed": {{"integer": 4, "fraction": 8}},
        "placements": {{"a": {{"kind": "host"}}, "b": {{"kind": "host"}}, "c": {{"kind": "host"}},
            "secret": {{"kind": "replicated", "parties": ["a", "b", "c"]}}}},
        "ops": [
            {{"name": "x", "op": "load", "on": "a", "key": "x.npy", "dtype": "float64", "shape": {x:?}}},
            {{"name": "y", "op": "load", "on": "b", "key": "y.npy", "dtype": "float64", "shape": {y:?}}},
            {{"name": "z", {op}, "on": "secret", "inputs": ["x", "y"]}},
            {{"name": "save", "op": "save", "on": "a", "inputs": ["z"], "key": "z.npy"}}]}}"#
    );
    let graph = Arc::new(text.parse::<Graph>().expect("a valid graph"));
    let mut inputs = Inputs::new();
    for (index, shape) in [x, y].into_iter().enumerate() {
        if let Op::Load { dtype: Some(scalar), .. } = graph.nodes()[index].op {
            inputs.insert(index, Loaded::Tensor(Type { scalar, shape: shape.to_vec() }));
        }
    }
    let steps = Planner::new(graph, inputs).next_stage().expect("a plan").steps;
    steps.into_iter().find(|step| matches!(step.kernel, Kernel::Product { .. })).expect("a product")
}

/// The least time of a few runs, in seconds.
fn seconds(step: &Step, ring: Ring, shapes: [&[usize]; 2]) -> f64 {
    let (step, keys) = (Step { ring: Some(ring), ..step.clone() }, Keys::default());
    let context = || Context::new(&Silence, &keys, &step, 1, Path::new(0, 0), 0);
    let operands = shapes.map(|shape| {
        let bytes: Vec<u8> = (0..size(shape) * ring.size()).map(|at| (at % 251) as u8).collect();
        let stored = Stored::read(ring, size(shape), [&bytes[..]; 2]).expect("two planes");
        stored.load(&mut context()).into_chunks(ring)
    });
    let inputs = operands.each_ref().map(|it| Chunks(it));
    let once = |_| {
        let mut ctx = context();
        let start = Instant::now();
        black_box(moose_mpc::run(&mut ctx, &step, 0..step.len, &inputs).now_or_never());
        start.elapsed().as_secs_f64()
    };
    (0..9).map(once).fold(f64::INFINITY, f64::min)
}

fn main() {
    let word = std::env::args().nth(1).unwrap_or_default();
    println!("| Case | Shapes | 64 bits: ms | GMAC/s | 128 bits: ms | GMAC/s |");
    println!("|---|---|--:|--:|--:|--:|");
    for case @ (name, _, shapes) in CASES.iter().filter(|case| case.0.contains(&word)) {
        let step = product(case);
        let Kernel::Product { map, .. } = &step.kernel else { continue };
        print!("| {name} | {:?}, {:?} |", shapes[0], shapes[1]);
        for seconds in [Ring::Z64, Ring::Z128].map(|ring| seconds(&step, ring, *shapes)) {
            print!(
                " {:.3} | {:.1} |",
                1e3 * seconds,
                (step.len * map.terms()) as f64 / seconds / 1e9
            );
        }
        println!();
    }
}

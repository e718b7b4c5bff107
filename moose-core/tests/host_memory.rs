//! A host op asks for its memory before it starts, so what it asks for must cover what it takes.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use moose_core::op::DEFINITIONS;
use moose_core::{DType, Op, Scalar, Tensor, host, lock, shape};
use serde_json::{Value as Json, json};

static HELD: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

/// The counters are shared, so tests take turns.
static TURN: Mutex<()> = Mutex::new(());
/// Larger allocations fail, as they do under `ulimit -v`.
const LARGEST: usize = 256 << 20;

struct Counting;

// SAFETY: every call either fails or goes to the system's allocator unchanged.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > LARGEST {
            return std::ptr::null_mut();
        }
        PEAK.fetch_max(HELD.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's promises are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.fetch_sub(layout.size(), Relaxed);
        // SAFETY: `alloc` got `pointer` from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Shapes, error messages and the like, which do not grow with a tensor.
const OVERHEAD: u64 = 4096;
/// The blocks that a product of floats packs its operands into, which have a largest size too.
const PACKING: u64 = 4 << 20;
const SHAPES: [&[usize]; 8] =
    [&[], &[2], &[2000], &[50, 1], &[50, 50], &[1000, 2], &[2, 2, 3, 3], &[2, 2, 20, 20]];

/// The attributes to try an op with.
fn attributes(name: &str) -> Vec<Json> {
    match name {
        "load" | "save" => vec![],
        "constant" => vec![json!({"value": vec![1; 2000], "dtype": "int8"})],
        "check" => vec![json!({"message": "no"})],
        "cast" => ["int8", "float64", "fixed(8, 8)"].map(|to| json!({"dtype": to})).into(),
        "quantise" | "block_float" => vec![json!({"dtype": "fixed(8, 8)"})],
        "zeros" | "ones" | "broadcast_to" => vec![json!({"shape": [50, 50]})],
        "arange" => vec![json!({"stop": 2000})],
        "reshape" => vec![json!({"shape": [-1]})],
        "tile" => vec![json!({"repetitions": [3]})],
        "slice" => vec![json!({"step": [-1]})],
        "top_k" => vec![json!({"k": 1, "indices": true}), json!({"k": 1, "axis": 0})],
        "eigh" => vec![json!({"vectors": true})],
        "lstsq" => {
            ["solution", "residuals", "singular_values"].map(|it| json!({"result": it})).into()
        }
        // No tensor here holds strings.
        "text_hash" => vec![],
        "label" => vec![json!({"labels": ["no", "yes"]})],
        "bincount" => vec![json!({"minlength": 2000})],
        "tally" => vec![json!({"length": 2})],
        "quantile" => vec![json!({"q": 0.3}), json!({"q": [0.1, 0.5], "axis": 0})],
        "one_hot" => vec![json!({"num_classes": 2})],
        "pad" => vec![json!({"pad_width": 2}), json!({"pad_width": 2, "constant_values": 1})],
        "conv" => vec![json!({}), json!({"padding": 9})],
        "max_pool" | "avg_pool" => vec![json!({"kernel": 2, "stride": 1, "padding": 1})],
        _ => vec![json!({}), json!({"axis": 0})],
    }
}

/// Ones, but for a matrix that is to be factored.
fn tensor(op: &Op, shape: &[usize], dtype: DType) -> Tensor {
    let is_set =
        |at: usize| !op.is_linear_algebra() || at.is_multiple_of(shape.last().unwrap_or(&0) + 1);
    let bits = host::shaped(shape, (0..shape::size(shape)).map(is_set).collect());
    host::cast(&bits, dtype.into()).unwrap()
}

/// Whether the op takes such inputs at all.
fn assert_covered(op: &Op, shapes: &[&[usize]], dtype: DType) -> bool {
    let is_mask = |at| at == 1 && matches!(op, Op::Select { .. } | Op::Softmax { .. });
    let typed = |(at, shape): (usize, &&[usize])| {
        tensor(op, shape, if is_mask(at) { DType::Bool } else { dtype })
    };
    let inputs: Vec<Tensor> = shapes.iter().enumerate().map(typed).collect();
    let scalars: Vec<Scalar> = inputs.iter().map(|input| input.dtype().into()).collect();
    let Ok(result) = op.infer_scalar(&scalars, None) else { return false };
    let shape = match op {
        Op::Select { .. } => shapes[0].to_vec(),
        _ => match op.result_shape(shapes) {
            Ok(shape) if shape::size(&shape) <= 10_000 => shape,
            _ => return false,
        },
    };
    let before = HELD.load(Relaxed);
    PEAK.store(before, Relaxed);
    let ran = host::evaluate(op, &inputs, result).is_ok();
    let (taken, asked) = (PEAK.load(Relaxed) - before, host::working_bytes(op, shapes, &shape));
    let packs = matches!(op, Op::Matmul | Op::Conv { .. }) && dtype.is_float()
        || matches!(op, Op::Solve | Op::Inv | Op::Lstsq { .. });
    let allowed = asked + if packs { PACKING } else { OVERHEAD };
    assert!(taken as u64 <= allowed, "{op:?} of {dtype} {shapes:?}: {taken} > {asked}");
    ran
}

#[test]
fn every_op_asks_for_the_memory_that_it_takes() {
    let _turn = lock(&TURN);
    // The planner turns `clip`, gradients and the relational ops into others, and no host draws.
    let others = ["Gradients", "Random", "Tables"];
    for definition in
        DEFINITIONS.iter().filter(|it| it.name != "clip" && !others.contains(&it.family))
    {
        let all = attributes(definition.name);
        let parse = |json: &Json| Op::parse(definition.name, json.as_object().unwrap()).ok();
        let mut ran = all.is_empty();
        for op in all.iter().filter_map(parse) {
            let (fewest, most) = definition.arity();
            for count in (fewest..=most.min(3)).filter(|&n| op.operand_count(n) == n) {
                for (first, other) in SHAPES.iter().flat_map(|x| SHAPES.map(|y| (*x, y))) {
                    let last = if matches!(op, Op::Conv { .. }) { &[2] } else { other };
                    for dtype in [DType::Int8, DType::Float32, DType::Float64] {
                        let is_repeat = count < 2 && !other.is_empty();
                        ran |= !is_repeat
                            && assert_covered(&op, &[first, other, last][..count], dtype);
                    }
                }
            }
        }
        assert!(ran, "`{}` needs attributes or shapes that it accepts", definition.name);
    }
}

#[test]
fn absurd_sizes_are_refused_or_empty() {
    let _turn = lock(&TURN);
    let (huge, long) = (1usize << 30, 1usize << 15);
    let cases: &[(&str, Json, &[&[usize]])] = &[
        ("zeros", json!({"shape": [huge]}), &[]),
        ("ones", json!({"shape": [huge, huge]}), &[]),
        ("arange", json!({"stop": huge}), &[]),
        ("arange", json!({"start": i64::MIN, "stop": i64::MAX}), &[]),
        ("broadcast_to", json!({"shape": [huge]}), &[&[1]]),
        ("tile", json!({"repetitions": [huge]}), &[&[2]]),
        ("one_hot", json!({"num_classes": huge}), &[&[2]]),
        ("pad", json!({"pad_width": huge}), &[&[2]]),
        ("pad", json!({"pad_width": [[0, 0], [1, 1]], "constant_values": 1}), &[&[0, huge]]),
        ("add", json!({}), &[&[long, 1], &[long]]),
        ("less", json!({}), &[&[long, 1], &[long]]),
        ("where", json!({}), &[&[long, 1], &[long], &[]]),
        ("take", json!({"axis": 0}), &[&[2, long], &[long]]),
        ("matmul", json!({}), &[&[long, 0], &[0, long]]),
        ("matmul", json!({}), &[&[huge, 0, 1], &[1, 1]]),
        ("sum", json!({"axis": 0}), &[&[0, huge]]),
        ("sort", json!({"axis": 0}), &[&[0, huge]]),
        ("softmax", json!({}), &[&[huge, 0]]),
        ("cumulative_sum", json!({"axis": 0, "include_initial": true}), &[&[0, huge]]),
        ("inv", json!({}), &[&[huge, 0, 0]]),
        ("det", json!({}), &[&[huge, 0, 0]]),
        ("solve", json!({}), &[&[long, 1, 1, 1], &[long, 1, 1]]),
        ("lstsq", json!({}), &[&[1, long], &[1, long]]),
        ("eigh", json!({}), &[&[1000, 1000]]),
        ("conv", json!({"padding": huge}), &[&[1, 1, 2], &[1, 1, 2]]),
        ("conv", json!({}), &[&[1, 1, long], &[1, 1, long / 2]]),
        ("conv", json!({}), &[&[1, 0, huge], &[1, 0, 1]]),
        ("max_pool", json!({"kernel": 1}), &[&[0, 1, huge]]),
        ("avg_pool", json!({"kernel": 1, "padding": huge}), &[&[1, 1, 2]]),
    ];
    for (name, attributes, shapes) in cases {
        let op = Op::parse(name, attributes.as_object().unwrap()).unwrap();
        let inputs: Vec<_> = shapes.iter().map(|shape| tensor(&op, shape, DType::Int8)).collect();
        let scalar = op.infer_scalar(&vec![DType::Int8.into(); inputs.len()], None).unwrap();
        match host::evaluate(&op, &inputs, scalar) {
            Ok(result) => assert!(result.is_empty(), "{op:?}"),
            Err(error) => assert!(
                ["of memory", "past the limit"].iter().any(|cause| error.message.contains(cause)),
                "{op:?}: {error}"
            ),
        }
    }
}

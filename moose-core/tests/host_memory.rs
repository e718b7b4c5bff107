//! A host op asks for its memory before it starts, so what it asks for must cover what it takes.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use moose_core::op::DEFINITIONS;
use moose_core::{DType, Op, Scalar, Tensor, host, shape};
use serde_json::{Value as Json, json};

static HELD: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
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
        "zeros" | "ones" | "broadcast_to" => vec![json!({"shape": [50, 50]})],
        "arange" => vec![json!({"stop": 2000})],
        "reshape" => vec![json!({"shape": [-1]})],
        "tile" => vec![json!({"repetitions": [3]})],
        "slice" => vec![json!({"step": [-1]})],
        "top_k" => vec![json!({"k": 1, "indices": true}), json!({"k": 1, "axis": 0})],
        "one_hot" => vec![json!({"num_classes": 2})],
        "pad" => vec![json!({"pad_width": 2}), json!({"pad_width": 2, "constant_values": 1})],
        "conv" => vec![json!({}), json!({"padding": 9})],
        "max_pool" | "avg_pool" => vec![json!({"kernel": 2, "stride": 1, "padding": 1})],
        _ => vec![json!({}), json!({"axis": 0})],
    }
}

/// Ones, but for a matrix that is to be inverted.
fn tensor(op: &Op, shape: &[usize], dtype: DType) -> Tensor {
    let is_set = |at: usize| *op != Op::Inv || at.is_multiple_of(shape.last().unwrap_or(&0) + 1);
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
    let packs = matches!(op, Op::Matmul | Op::Conv { .. }) && dtype.is_float();
    let allowed = asked + if packs { PACKING } else { OVERHEAD };
    assert!(taken as u64 <= allowed, "{op:?} of {dtype} {shapes:?}: {taken} > {asked}");
    ran
}

#[test]
fn every_op_asks_for_the_memory_that_it_takes() {
    // The planner turns `clip` into a maximum and a minimum.
    for definition in DEFINITIONS.iter().filter(|definition| definition.name != "clip") {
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

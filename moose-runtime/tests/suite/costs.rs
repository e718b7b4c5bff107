//! The benchmark's workloads never cost more than they have. Other tests hold runs to these forecasts.

use std::sync::Arc;

use moose_core::explain::Forecast;
use moose_core::plan::{Inputs, Loaded};
use moose_core::{Graph, Op, Type};

/// From files to files, the bytes of all parties and the rounds, at fixed(12, 16) and fixed(32, 28).
const MOST: &[(&str, [(u64, u32); 2])] = &[
    ("mul_1m", [(51_250_048, 3), (102_250_048, 3)]),
    ("matmul_1000", [(52_000_048, 3), (103_000_048, 3)]),
    ("dot_chain_100", [(326_146, 201), (638_146, 201)]),
    ("relu_1m", [(59_125_000, 8), (106_500_000, 9)]),
    ("less_1m", [(32_125_048, 7), (67_250_048, 8)]),
    ("sigmoid_100k", [(13_325_320, 8), (36_401_000, 19)]),
    ("exp_100k", [(13_439_492, 9), (26_390_132, 11)]),
    ("log_100k", [(21_078_012, 14), (41_854_760, 21)]),
    ("div_100k", [(27_340_512, 16), (60_804_760, 24)]),
    ("rsqrt_100k", [(24_328_012, 16), (48_904_760, 21)]),
    ("gelu_100k", [(15_687_852, 8), (34_726_120, 16)]),
    ("softmax_1536x128", [(33_062_784, 53), (60_606_336, 74)]),
    ("argmax_1000x1000", [(40_767_770, 56), (79_840_186, 67)]),
    ("sort_100k", [(63_024_560, 244), (108_791_600, 283)]),
    ("logreg_train", [(19_501_942, 91), (41_944_382, 211)]),
    ("mlp_b128", [(4_490_512, 15), (8_374_240, 19)]),
    ("resnet18_b1", [(262_450_869, 157), (527_732_649, 181)]),
    ("bert_layer_128", [(190_859_648, 117), (374_845_296, 155)]),
];

fn cost(text: &str) -> (u64, u32) {
    let graph = Arc::new(text.parse::<Graph>().unwrap());
    let mut inputs = Inputs::new();
    for (index, node) in graph.nodes().iter().enumerate() {
        if let Op::Load { dtype: Some(scalar), shape: Some(shape), .. } = &node.op {
            let shape = shape.iter().map(|&n| n as usize).collect();
            inputs.insert(index, Loaded::Tensor(Type { scalar: *scalar, shape }));
        }
    }
    let cost = Forecast::new(&graph, inputs, |_| None).unwrap().cost;
    (cost.bytes.iter().sum(), cost.rounds.into_iter().max().unwrap())
}

#[test]
fn no_workload_gains_bytes_or_rounds() {
    let mut worse = Vec::new();
    for (name, most) in MOST {
        let path = format!("{}/../tests/data/workloads/{name}.json", env!("CARGO_MANIFEST_DIR"));
        let narrow = std::fs::read_to_string(path).unwrap();
        let wide =
            narrow.replace(r#""integer": 12, "fraction": 16"#, r#""integer": 32, "fraction": 28"#);
        for (text, most) in [narrow, wide].iter().zip(most) {
            let (bytes, rounds) = cost(text);
            println!("{name}: {bytes} bytes and {rounds} rounds, against {most:?}");
            if bytes > most.0 || rounds > most.1 {
                worse.push(name);
            }
        }
    }
    assert!(worse.is_empty(), "{worse:?}");
}

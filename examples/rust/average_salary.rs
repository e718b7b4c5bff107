//! Three colleagues learn their average salary and nothing else: `cargo run --example average_salary`.
//!
//! This runs every party here. `moose_runtime::run_role` runs the same graph as one party of a cluster.

use std::collections::HashMap;
use std::sync::Arc;

use moose_core::{GraphBuilder, Op, Tensor};
use moose_runtime::{Options, run_local};
use moose_storage::Memory;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let salaries = [("alice", 61_000.0), ("bob", 48_500.0), ("carol", 73_250.0)];
    let roles = salaries.map(|(role, _)| role);

    let mut graph = GraphBuilder::new(None);
    graph.replicated("secret", roles);
    let inputs = roles.map(|role| graph.load(role, "salary"));
    let all = graph.op("secret", Op::Stack { axis: 0 }, &inputs);
    let average = graph.op("secret", Op::Mean { axis: None, keepdims: false }, &[all]);
    for role in roles {
        graph.save(role, average, "average");
    }

    let data: HashMap<&str, Memory> = roles.map(|role| (role, Memory::default())).into();
    for (role, salary) in salaries {
        data[role].insert("salary", Tensor::scalar(salary));
    }
    let outcomes = run_local(
        Arc::new(graph.build()?),
        |role| Arc::new(data[role].clone()),
        Options::default(),
    )
    .await?;
    for (role, outcome) in roles.iter().zip(outcomes) {
        if let Some(Tensor::Float64(average)) = data[role].get("average") {
            println!(
                "{role} learns {average:.2}, having sent {} bytes",
                outcome.report.total.bytes_sent
            );
        }
    }
    Ok(())
}

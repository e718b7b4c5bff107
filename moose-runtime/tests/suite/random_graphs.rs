//! Random graphs that plan, on tables that four hosts load.

use std::collections::BTreeSet;
use std::sync::Arc;

use moose_core::explain::Forecast;
use moose_core::plan::{Inputs, Loaded};
use moose_core::{DType, Graph, GraphBuilder, NodeId, Op, Type};
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use crate::harness::*;

const HOSTS: [&str; 4] = ["alice", "bob", "carol", "dave"];
pub const ROWS: usize = 5;

/// Every load as a table of floats.
pub fn tables(graph: &Graph, rows: usize) -> Inputs {
    let table = Loaded::Tensor(Type { scalar: DType::Float64.into(), shape: vec![rows, 3] });
    let loads = graph.nodes().iter().enumerate().filter(|(_, it)| matches!(it.op, Op::Load { .. }));
    loads.map(|(index, _)| (index, table.clone())).collect()
}

pub fn forecast(graph: &Arc<Graph>, rows: usize) -> Option<Forecast> {
    Forecast::new(graph, tables(graph, rows), |_| None).ok()
}

/// Tries random ops on `placements`, and keeps those that plan.
pub fn random_graph(seed: u64, placements: &[&str]) -> Arc<Graph> {
    let mut maker = Maker::new(seed, placements);
    (0..24).for_each(|_| maker.try_op());
    Arc::new(maker.graph.build().unwrap())
}

/// The same with loops, some of them nested and some with conditions.
pub fn random_graph_with_loops(seed: u64, placements: &[&str]) -> Arc<Graph> {
    let mut maker = Maker::new(seed, placements);
    (0..3).for_each(|_| maker.try_op());
    maker.add_loop();
    (0..5).for_each(|_| maker.try_op());
    Arc::new(maker.graph.build().unwrap())
}

struct Maker<'a> {
    rng: ChaCha8Rng,
    placements: &'a [&'a str],
    graph: GraphBuilder,
    /// The values in scope, and among them those that can be positions.
    values: Vec<NodeId>,
    numbers: Vec<NodeId>,
    /// A plan opens a repeated op once, where the page lists it each time.
    tried: BTreeSet<String>,
    /// The head of each loop that has not ended, and its next values so far.
    open: Vec<(NodeId, Vec<NodeId>)>,
}

impl<'a> Maker<'a> {
    fn new(seed: u64, placements: &'a [&'a str]) -> Maker<'a> {
        let (mut rng, mut graph) = (rng(seed), Trial::new(NARROW).graph);
        let values = HOSTS.map(|owner| {
            let shape = rng.random_bool(0.7).then_some([-1, 3]);
            graph.op(owner, op("load", json!({"key": "x", "shape": shape})), &[])
        });
        let numbers = [json!(1), json!([2, 0])]
            .map(|value| graph.op("alice", op("constant", json!({"value": value})), &[]));
        let (values, numbers) = (values.into(), numbers.into());
        Maker { rng, placements, graph, values, numbers, tried: BTreeSet::new(), open: vec![] }
    }

    fn value(&mut self) -> NodeId {
        *self.values.choose(&mut self.rng).unwrap()
    }

    fn placement(&mut self) -> &'a str {
        self.placements.choose(&mut self.rng).unwrap()
    }

    /// Whether `graph` plans, once its loops are closed.
    fn plans(&self, mut graph: GraphBuilder) -> bool {
        for (head, next) in self.open.iter().rev() {
            graph.end_loop(*head, next);
        }
        forecast(&Arc::new(graph.build().unwrap()), ROWS).is_some()
    }

    fn try_op(&mut self) {
        let ([x, y], rng) = ([self.value(), self.value()], &mut self.rng);
        let (axis, number) = (rng.random_range(-2..2), *self.numbers.choose(rng).unwrap());
        let tell = *HOSTS.choose(rng).unwrap();
        let choices = [
            ("identity", json!({}), vec![x]),
            ("shape", json!({}), vec![x]),
            ("log", json!({}), vec![x]),
            ("subtract", json!({}), vec![x, y]),
            ("multiply", json!({}), vec![x, number]),
            ("divide", json!({}), vec![x, y]),
            ("greater", json!({}), vec![x, y]),
            ("matmul", json!({}), vec![x, y]),
            ("sum", json!({"axis": axis, "keepdims": rng.random_bool(0.3)}), vec![x]),
            ("max", json!({"axis": axis}), vec![x]),
            ("sort", json!({"axis": axis}), vec![x]),
            ("permute_dims", json!({}), vec![x]),
            ("expand_dims", json!({"axis": axis}), vec![x]),
            ("reshape", json!({"shape": [1, -1]}), vec![x]),
            ("stack", json!({"axis": axis}), vec![x, y]),
            ("concat", json!({"axis": axis}), vec![x, y]),
            ("slice", json!({"axis": axis, "start": 1}), vec![x]),
            ("take", json!({"axis": axis}), vec![x, number]),
            ("check", json!({"message": "no", "tell": tell}), vec![x]),
        ];
        let (name, attributes, inputs) = choices.choose(rng).unwrap();
        let (mut longer, on) = (self.graph.clone(), self.placement());
        let node = longer.op(on, op(name, attributes.clone()), inputs);
        let is_new = self.tried.insert(format!("{name} {attributes} {inputs:?} {on}"));
        if is_new && self.plans(longer.clone()) {
            self.graph = longer;
            self.values.extend((*name != "check").then_some(node));
        }
    }

    fn add_loop(&mut self) {
        let (values, numbers, on) = (self.values.len(), self.numbers.len(), self.placement());
        let initial = [(); 3].map(|()| (self.value(), self.placement()));
        let head = self.graph.op(on, Op::Loop { start: 0, steps: 3 }, &[]);
        self.open.push((head, vec![]));
        for (initial, on) in initial {
            let mut longer = self.graph.clone();
            let carry = longer.op(on, Op::Carry, &[head, initial]);
            self.next().push(carry);
            if self.plans(longer.clone()) {
                self.graph = longer;
                self.values.extend([carry; 2]);
            } else {
                self.next().pop();
            }
        }
        self.numbers.extend([head; 2]);
        (0..3).for_each(|_| self.try_op());
        if self.rng.random_bool(0.5) {
            self.try_test(head);
        }
        (0..5).for_each(|_| self.try_op());
        if self.open.len() == 1 && self.rng.random_bool(0.3) {
            self.add_loop();
        }
        for position in 0..self.next().len() {
            self.choose_next(position, values);
        }
        let (_, next) = self.open.pop().unwrap();
        self.values.truncate(values);
        self.numbers.truncate(numbers);
        self.values.extend(self.graph.end_loop(head, &next).flat_map(|result| [result; 2]));
    }

    fn next(&mut self) -> &mut Vec<NodeId> {
        &mut self.open.last_mut().unwrap().1
    }

    fn try_test(&mut self, head: NodeId) {
        let (x, on, mut longer) = (self.value(), self.placement(), self.graph.clone());
        let holds = longer.op(on, Op::Greater, &[x, self.numbers[0]]);
        let condition = longer.op(on, op("any", json!({})), &[holds]);
        longer.op(on, Op::While, &[head, condition]);
        if self.plans(longer.clone()) {
            self.graph = longer;
        }
    }

    /// Gives a carry a next value of its type, from the loop's own, which start at `first`.
    fn choose_next(&mut self, position: usize, first: usize) {
        let carry = self.next()[position];
        for _ in 0..6 {
            let next = *self.values[first..].choose(&mut self.rng).unwrap();
            self.next()[position] = next;
            if next != carry && self.plans(self.graph.clone()) {
                return;
            }
        }
        self.next()[position] = carry;
    }
}

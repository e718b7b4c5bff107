//! Sorts, shuffles, fetches and matches of rows: each secret op against its host kernel, and what it sends.

use moose_core::op::Exactly;
use moose_core::plan::{Cost, Kernel, Planner, Rounding, Stage};
use moose_core::{NodeId, Op, Tensor, host};
use rand::RngExt;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use crate::harness::*;
use crate::segments::{Route, assert_gives, bring};

const MEMBERS: [&str; 3] = ["alice", "bob", "carol"];
const PERMUTES: [Op; 2] = [Op::Permute { inverse: false }, Op::Permute { inverse: true }];
const SORT: Op = Op::Lexsort { keep: None };

/// A graph whose ops run on one placement, with what a host makes of each.
struct Mirror {
    trial: Trial,
    on: &'static str,
    expected: Vec<Tensor>,
}

type Value = (NodeId, Tensor);

impl Mirror {
    fn new(on: &'static str) -> Mirror {
        Mirror { trial: Trial::new(None), on, expected: vec![] }
    }

    fn input(&mut self, route: Route, x: Tensor) -> Value {
        (bring(&mut self.trial, &x, route), x)
    }

    fn bounded(&mut self, owner: &str, x: Tensor, bound: f64) -> Value {
        (self.trial.bounded(owner, &x, Some(bound)), x)
    }

    fn op(&mut self, op: Op, inputs: &[&Value]) -> Value {
        let (nodes, tensors): (Vec<NodeId>, Vec<Tensor>) = inputs.iter().copied().cloned().unzip();
        let scalars: Vec<_> = tensors.iter().map(|x| x.dtype().into()).collect();
        let value = host::evaluate(&op, &tensors, op.result_scalar(&scalars).unwrap()).unwrap();
        (self.trial.graph.op(self.on, op, &nodes), value)
    }

    /// Applies `op`, and opens its result.
    fn output(&mut self, op: Op, inputs: &[&Value]) -> Value {
        let value = self.op(op, inputs);
        self.trial.output("dave", value.0);
        self.expected.push(value.1.clone());
        value
    }

    /// Opens what `op` makes of a column of each type at `positions`. They come by each route in turn.
    fn columns(&mut self, rng: &mut ChaCha8Rng, op: &Op, len: usize, positions: &Value) {
        let mut routes =
            [MEMBERS.map(Route::Member), [Route::Client, Route::Computed, Route::Masked]].concat();
        routes.shuffle(rng);
        let columns = [
            filled(&[len], || rng.random::<bool>()),
            filled(&[len], || rng.random::<i64>()),
            filled(&[len, 3], || rng.random::<u64>()),
            filled(&[len], || rng.random::<i8>() as i64),
            filled(&[len, 2], || rng.random::<bool>()),
            filled(&[len], || {
                f64::from(rng.random_range(-2..3)) * 1.1f64.powi(rng.random_range(-900..900))
            }),
        ];
        for (x, route) in columns.into_iter().zip(routes) {
            let x = self.input(route, x);
            self.output(op.clone(), &[&x, positions]);
        }
    }

    fn sides(
        &mut self,
        rng: &mut ChaCha8Rng,
        owners: [&'static str; 2],
        rows: [usize; 2],
    ) -> Value {
        let word = |key: usize| [key as u64 % 7, key as u64 / 7];
        let left = (0..rows[0]).flat_map(|_| word(rng.random_range(0..2 * rows[1] + 1))).collect();
        let keys = [left, (0..rows[1]).rev().flat_map(word).collect::<Vec<u64>>()];
        let mut sides = Vec::new();
        for ((owner, len), keys) in owners.into_iter().zip(rows).zip(keys) {
            let masks = filled(&[len], || rng.random_ratio(4, 5));
            sides.extend(
                [host::shaped(&[len, 2], keys), masks].map(|x| self.input(Route::Member(owner), x)),
            );
        }
        self.op(Op::Match, &Vec::from_iter(&sides))
    }

    fn check(&self) {
        assert_gives(&self.trial, &self.expected, 0.0);
    }
}

fn plan(trial: &Trial) -> (Stage, Cost) {
    let graph = trial.build();
    let stage = Planner::new(graph.clone(), trial.loads.clone()).next_stage().unwrap();
    let mut cost = Cost::new(&graph);
    cost.add(&stage);
    (stage, cost)
}

fn permutation(rng: &mut ChaCha8Rng, len: usize, keep: usize) -> Tensor {
    let mut positions: Vec<i64> = (0..len as i64).collect();
    positions.shuffle(rng);
    vector(positions.into_iter().take(keep))
}

fn integers(rng: &mut ChaCha8Rng, len: usize, range: std::ops::RangeInclusive<i64>) -> Tensor {
    filled(&[len], || rng.random_range(range.clone()))
}

#[test]
fn columns_follow_any_members_positions() {
    let rng = &mut rng(1);
    let sizes = [(9, 9, 20), (9, 4, 3), (0, 0, 2), (1, 1, 0), (5, 0, 5), (7, 7, 7)];
    let places = ["secret", "pair"].into_iter().flat_map(|on| MEMBERS.map(|owner| (on, owner)));
    for ((on, owner), (len, keep, count)) in places.cycle().skip(1).step_by(7).zip(sizes) {
        let mut mirror = Mirror::new(on);
        let order = mirror.input(Route::Member(owner), permutation(rng, len, keep));
        PERMUTES.iter().for_each(|op| mirror.columns(rng, op, len, &order));
        let positions = mirror.input(Route::Member(owner), integers(rng, count, 0..=len as i64));
        mirror.columns(rng, &Op::Fetch, len, &positions);
        assert!(plan(&mirror.trial).1.is_exact);
        mirror.check();
    }
}

#[test]
pub fn columns_follow_secret_positions() {
    let rng = &mut rng(2);
    for (on, len, keep) in [("secret", 40, None), ("pair", 40, Some(5)), ("secret", 0, None)] {
        let mut mirror = Mirror::new(on);
        let key = mirror.input(Route::Computed, integers(rng, len, -9..=9));
        let order = mirror.output(Op::Lexsort { keep }, &[&key]);
        PERMUTES.iter().chain([&Op::Fetch]).for_each(|op| mirror.columns(rng, op, len, &order));
        let order = mirror.input(Route::Client, permutation(rng, len, len));
        PERMUTES.iter().for_each(|op| mirror.columns(rng, op, len, &order));
        let positions = mirror.input(Route::Computed, integers(rng, 11, 0..=len as i64));
        mirror.columns(rng, &Op::Fetch, len, &positions);
        mirror.check();
    }
}

#[test]
pub fn rows_sort_stably_by_keys_of_any_kind_and_width() {
    let rng = &mut rng(3);
    let floats = [f64::MIN, -1.0 - f64::EPSILON, -1.0, -0.0, 0.0, 1e-300, 1.0, f64::MAX];
    for (on, len) in [("secret", 1), ("pair", 2), ("secret", 300)] {
        let mut mirror = Mirror::new(on);
        let mut pick = |count: usize| Vec::from_iter((0..len).map(|_| rng.random_range(0..count)));
        let bit = mirror.input(Route::Computed, vector(pick(2).iter().map(|&at| at == 1)));
        let other = mirror.input(Route::Member("bob"), vector(pick(2).iter().map(|&at| at == 1)));
        let small = mirror.bounded("dave", vector(pick(5).iter().map(|&at| at as i64 - 2)), 2.0);
        let signed = vector(pick(4).iter().map(|&at| [i64::MIN, -1, 0, i64::MAX][at]));
        let unsigned = vector(pick(3).iter().map(|&at| [0, 1 << 63, u64::MAX][at]));
        let float = vector(pick(8).iter().map(|&at| floats[at]));
        let wide = [signed, unsigned, float];
        let [a, b, c] = wide.clone().map(|x| mirror.input(Route::Computed, x));
        let [d, e, f] = wide.map(|x| mirror.input(Route::Member("carol"), x));
        let lists: [&[&Value]; 9] = [
            &[&bit],
            &[&other, &bit],
            &[&small, &bit],
            &[&bit, &d],
            &[&a, &b, &c, &small],
            &[&bit, &c, &b, &a],
            &[&f, &e, &d, &other],
            &[&small, &e, &f],
            &[&d, &e],
        ];
        for (keys, keep) in lists.into_iter().zip([None, None, Some(100)].into_iter().cycle()) {
            mirror.output(Op::Lexsort { keep }, keys);
        }
        mirror.output(Op::Lexsort { keep: Some(1) }, &[&c, &bit]);
        mirror.check();
    }
}

#[test]
fn any_two_members_match_their_rows() {
    let rng = &mut rng(4);
    let pairs =
        (0..3).flat_map(|left| [1, 2].map(|step| [MEMBERS[left], MEMBERS[(left + step) % 3]]));
    let sizes = [[30, 10], [10, 30], [200, 3], [1, 1], [64, 64], [17, 9], [0, 5], [5, 0]];
    for ((owners, rows), on) in pairs.cycle().zip(sizes).zip(["secret", "pair"].iter().cycle()) {
        let mut mirror = Mirror::new(on);
        let positions = mirror.sides(rng, owners, rows);
        mirror.columns(rng, &Op::Fetch, rows[1], &positions);
        mirror.output(Op::Identity, &[&positions]);
        assert!(plan(&mirror.trial).1.is_exact);
        mirror.check();
    }
}

#[test]
fn rows_past_one_block_and_one_chunk_move_too() {
    let (rng, mut mirror, len) = (&mut rng(5), Mirror::new("secret"), 40_000);
    let x = mirror.input(Route::Member("bob"), filled(&[len, 3], || rng.random::<i64>()));
    let positions = mirror.sides(rng, ["alice", "bob"], [70_000, len]);
    mirror.output(Op::Fetch, &[&x, &positions]);
    let bit = mirror.input(Route::Computed, filled(&[len], || rng.random::<bool>()));
    let order = mirror.op(SORT, &[&bit]);
    mirror.output(Op::Permute { inverse: true }, &[&x, &order]);
    assert!(plan(&mirror.trial).1.is_exact);
    assert!(mirror.trial.run().unwrap() == mirror.expected);

    let positions = mirror.input(Route::Computed, integers(rng, 30_000, 0..=len as i64));
    mirror.output(Op::Fetch, &[&x, &positions]);
    let key = mirror.input(Route::Computed, filled(&[len], || rng.random::<i64>()));
    mirror.output(Op::Lexsort { keep: Some(10) }, &[&key]);
    assert!(mirror.trial.run().unwrap() == mirror.expected);
}

#[test]
fn a_shuffle_moves_columns_alike_and_differs_from_another() {
    let (mut trial, x) = (Trial::new(None), vector(0..50i64));
    for (id, owner) in [(0, "alice"), (0, "bob"), (1, "alice")] {
        let order = trial.graph.op("secret", Op::Shuffle { len: 50, id }, &[]);
        let x = trial.input(owner, &x);
        let moved = trial.graph.op("secret", PERMUTES[0].clone(), &[x, order]);
        trial.output("carol", moved);
    }
    for outputs in [trial.run().unwrap(), trial.simulate(Rounding::Random, 1).unwrap()] {
        assert!(outputs[0] == outputs[1] && outputs[0] != outputs[2] && outputs[0] != x);
        let mut rows = values(&outputs[0]);
        rows.sort_by(f64::total_cmp);
        assert_eq!(rows, values(&x));
    }
}

#[test]
fn what_is_opened_waits_for_the_checks_before_it() {
    let (rng, mut mirror) = (&mut rng(6), Mirror::new("secret"));
    let key = mirror.bounded("dave", integers(rng, 200, -1000..=1000), 1000.0);
    let bit = mirror.input(Route::Computed, filled(&[200], || rng.random::<bool>()));
    let found = mirror.sides(rng, ["alice", "bob"], [5, 5]);
    mirror.output(Op::Identity, &[&found]);
    [key, bit].iter().for_each(|key| _ = mirror.output(SORT, &[key]));
    let stage = plan(&mirror.trial).0;
    let opening: Vec<_> = stage.steps.iter().filter(|step| step.kernel.is_sort()).collect();
    assert_eq!(opening.len(), 3);
    for step in opening {
        assert!(
            step.after.iter().any(|&id| matches!(stage.step(id).kernel, Kernel::Verdict { .. }))
        );
    }
}

#[test]
fn rows_sort_and_move_in_a_loop() {
    let (rng, mut trial) = (&mut rng(7), Trial::new(None));
    let start = integers(rng, 30, -50..=50);
    let (x, positions) = (trial.input("bob", &start), integers(rng, 30, 0..=30));
    let given = trial.input("alice", &positions);
    let head = trial.graph.op("secret", Op::Loop { start: 0, steps: 3 }, &[]);
    let carried = trial.graph.op("secret", Op::Carry, &[head, x]);
    let order = trial.graph.op("secret", SORT, &[carried]);
    let sorted = trial.graph.op("secret", PERMUTES[0].clone(), &[carried, order]);
    let fetched = trial.graph.op("secret", Op::Fetch, &[sorted, given]);
    let next = trial.secret("subtract", &[fetched, carried]);
    let end = trial.graph.op("secret", Op::EndLoop, &[head, next]);
    let result = trial.graph.op("secret", Op::Result { index: 0 }, &[end]);
    trial.output("carol", result);
    let step = |x: Vec<f64>, _| {
        let mut sorted = x.clone();
        sorted.sort_by(f64::total_cmp);
        sorted.push(0.0);
        values(&positions).iter().zip(x).map(|(&at, x)| sorted[at as usize] - x).collect()
    };
    let expected = (0..3).fold(values(&start), step);
    assert_gives(&trial, &[vector(expected.into_iter().map(|x| x as i64))], 0.0);
}

#[test]
fn a_long_take_grows_no_faster_than_a_sort_and_still_checks_its_indices() {
    let rng = &mut rng(9);
    let mut taken = |len: usize, owner: &'static str, last: i64| {
        let mut mirror = Mirror::new("secret");
        let mut indices =
            Vec::from_iter((1..len).map(|_| rng.random_range(-(len as i64)..len as i64)));
        indices.push(last);
        let (indices, op) = (host::shaped(&[2, len / 2], indices), Op::Take { axis: Some(1) });
        let tables = [
            filled(&[2, len], || rng.random::<i64>()),
            filled(&[1, len, 2], || rng.random::<f64>()),
        ];
        let given = mirror.trial.input(owner, &indices);
        for table in tables {
            let x = mirror.trial.input("bob", &table);
            let taken = mirror.trial.graph.op("secret", op.clone(), &[x, given]);
            mirror.trial.output("carol", taken);
            let result = table.dtype().into();
            mirror.expected.extend(host::evaluate(&op, &[table, indices.clone()], result));
        }
        mirror
    };
    for (owner, growth) in [("alice", 17), ("dave", 26)] {
        let [short, long] = [2_000, 32_000].map(|len| taken(len, owner, 0));
        let [bytes, more] = [&short, &long].map(|it| plan(&it.trial).1.bytes.iter().sum::<u64>());
        assert!(more < growth * bytes, "{bytes} and then {more} bytes");
        assert!(short.trial.run().unwrap() == short.expected);
        assert!(taken(2_000, owner, 2_000).trial.run().is_err());
    }
}

/// The bits that all parties send for each of `len` rows, where `build` adds the ops.
fn bits_of_a_row(len: usize, build: impl FnOnce(&mut Mirror, &mut ChaCha8Rng) -> Value) -> u64 {
    let mut mirror = Mirror::new("secret");
    let x = build(&mut mirror, &mut rng(8));
    let total = mirror.trial.apply("secret", "sum", json!({}), &[x.0]);
    mirror.trial.output("carol", total);
    8 * plan(&mirror.trial).1.bytes.iter().sum::<u64>() / len as u64
}

#[test]
fn a_column_costs_a_few_words_however_its_positions_came() {
    const LEN: usize = 1 << 14;
    let column =
        |mirror: &mut Mirror, owner| mirror.input(Route::Member(owner), vector(0..LEN as i64));
    let moved = |op: Op, columns: usize| {
        bits_of_a_row(LEN, |mirror, _| {
            let positions = column(mirror, "alice");
            let all: Vec<Value> = (0..columns).map(|_| column(mirror, "bob")).collect();
            let all: Vec<Value> =
                all.iter().map(|x| mirror.op(op.clone(), &[x, &positions])).collect();
            mirror.op(Op::Concat { axis: Some(0) }, &Vec::from_iter(&all))
        })
    };
    assert_eq!([1, 2].map(|columns| moved(PERMUTES[0].clone(), columns)), [14 + 64, 14 + 128]);
    assert_eq!([1, 2].map(|columns| moved(Op::Fetch, columns)), [30 + 256, 30 + 512]);
    let joined = bits_of_a_row(LEN, |mirror, rng| {
        let positions = mirror.sides(rng, ["alice", "bob"], [LEN, LEN]);
        let [own, theirs] = ["alice", "bob"].map(|owner| column(mirror, owner));
        let theirs = mirror.op(Op::Fetch, &[&theirs, &positions]);
        mirror.op(Op::Exact { kind: Exactly::Multiply }, &[&own, &theirs])
    });
    assert!(joined < 2000, "{joined} bits");
}

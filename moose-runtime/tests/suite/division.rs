//! Integer division by a secret is exact, for every size of operand.

use moose_core::explain::Forecast;
use moose_core::plan::Rounding;
use moose_core::{Element, Tensor};
use rand::RngExt;

use crate::harness::*;

/// The pairs that are hardest for an estimate, as far as `fits` takes them: powers of two and their
/// neighbours, and multiples of the divisor and theirs.
fn pairs(bits: u32, fits: impl Fn(i128) -> bool) -> (Vec<i128>, Vec<i128>) {
    let mut rng = rng(bits.into());
    let mut any = |bits: u32| (rng.random::<i128>() >> (127 - bits)) | 1;
    let mut pairs = Vec::new();
    for size in 0..=bits {
        for y in [1 << size, -1 << size, (1 << size) - 1, 1 - (2 << size), 7 << size, any(size)] {
            let some = any(size / 2).saturating_mul(y);
            let most = ((1 << bits) - 1) / y.abs().max(1) * y.abs();
            let edges = [0, y, most, -most, some].into_iter().flat_map(|x| [x - 1, x, x + 1]);
            pairs.extend(edges.chain([(1 << bits) - 1, -1 << bits, any(bits)]).map(|x| (x, y)));
        }
    }
    pairs.into_iter().filter(|&(x, y)| y != 0 && fits(x) && fits(y)).unzip()
}

fn divmod(x: &Tensor, y: &Tensor, bound: Option<f64>) -> Trial {
    let mut trial = Trial::new(NARROW);
    let inputs = [trial.bounded("alice", x, bound), trial.bounded("bob", y, bound)];
    for name in ["floor_divide", "remainder"] {
        let result = trial.secret(name, &inputs);
        trial.output("alice", result);
    }
    trial
}

fn is_exact<T: Element + TryFrom<i128>>(bits: u32, bound: Option<f64>, wrap: fn(i128) -> T) {
    let within = |x: i128| bound.is_none_or(|bound| x.abs() as f64 <= bound);
    let (x, y) = pairs(bits, |x| T::try_from(x).is_ok() && within(x));
    let floor = |(&x, &y): (&i128, &i128)| (x * y.signum()).div_euclid(y.abs());
    let expected = [
        vector(x.iter().zip(&y).map(floor).map(wrap)),
        vector(x.iter().zip(&y).map(|it| it.0 - floor(it) * it.1).map(wrap)),
    ];
    let [x, y] = [x, y].map(|it| vector(it.into_iter().map(wrap)));
    let trial = divmod(&x, &y, bound);
    assert!(trial.run().unwrap() == expected, "{bits} bits");
    for rounding in [Rounding::Down, Rounding::Up] {
        assert!(trial.simulate(rounding, 0).unwrap() == expected, "{bits} bits");
    }
}

#[test]
fn quotients_and_remainders_are_pythons() {
    is_exact(63, None, |x| x as i64);
    is_exact(64, None, |x| x as u64);
    for bits in [0, 1, 3, 4, 8, 20, 31, 32, 33, 45] {
        is_exact(bits, Some(2f64.powi(bits as i32)), |x| x as i64);
    }
}

#[test]
fn a_quotient_of_any_integers_has_a_pinned_cost() {
    let mut trial = Trial::new(NARROW);
    let inputs = ["alice", "bob"].map(|owner| trial.input(owner, &vector(vec![1i64; 100_000])));
    let quotient = trial.secret("floor_divide", &inputs);
    trial.output("alice", quotient);
    let cost = Forecast::new(&trial.build(), trial.loads.clone(), |_| None).unwrap().cost;
    let (bytes, rounds) = (cost.bytes.iter().sum::<u64>() / 100_000, cost.rounds.into_iter().max());
    assert!(bytes <= 1338 && rounds <= Some(42), "{bytes} bytes and {rounds:?} rounds");
}

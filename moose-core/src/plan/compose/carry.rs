//! Numbers that a loop carries. The body is written once, so each has one scale and one bound for all
//! its iterations: the first value is checked against that bound, and so is each next one.

use std::sync::Arc;

use super::noise::Noise;
use super::{Bound, Clear, Composer, Number, Operation, Secret, raw, scaled};
use crate::plan::Picking;
use crate::plan::numeric::{GUARD_SLACK, Reuse};
use crate::{DType, Scalar};

/// Without a dealer nothing can be checked, so the body is written for carries this large, and
/// [`Composer::bound_after_steps`] shows that they stay so. That leaves the body 24 bits to grow in.
const UNCHECKED: u128 = 1 << 100;

/// How a body makes the next value of a float, which decides the noise of every iteration.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::plan) enum Making {
    /// It only moves numbers and chooses among them, so they stay as exact as they were.
    Chooses,
    /// It adds them too, which is exact, but piles up what rounding they came with.
    Adds,
    /// It rounds them.
    Rounds,
    /// It approximates or scales them, so that errors grow with the value.
    Approximates,
}

/// What flows into a carry from its body.
pub(in crate::plan) struct Inflow {
    pub making: Making,
    /// Whether a curve, such as `exp`, goes into it.
    pub has_curves: bool,
    /// The numbers from before the loop that are chosen or added.
    pub numbers: Vec<Secret>,
    /// The largest `bound` of a loaded tensor that is chosen or added, or the magnitude of the initial
    /// value if that is a constant and is larger.
    pub promise: f64,
}

impl Composer {
    /// The number that starts as `initial`, in a loop that has just been opened.
    pub fn carry(&mut self, initial: Secret, scalar: Scalar, inflow: &Inflow) -> Secret {
        if self.is_floating(initial) {
            return self.carry_float(initial, inflow);
        }
        let promises = inflow.numbers.iter().chain([&initial]).map(|&x| self[x].promise);
        let promise = promises.fold(inflow.promise, f64::max);
        let (fraction, bound) = match scalar.dtype {
            DType::Bool => (0, Bound::Bit),
            // Integers wrap, so every word is right and none needs a check.
            dtype if dtype.is_integer() => (0, Bound::Wraps),
            _ if self.is_linear_only() => {
                (self.fraction().max(self[initial].fraction), Bound::Max(UNCHECKED))
            }
            _ => {
                let accepted = raw(promise.max(self.accepted()), self.fraction());
                let accepted = accepted.checked_next_power_of_two().unwrap_or(u128::MAX);
                (self.fraction(), Bound::Max(accepted.saturating_mul(GUARD_SLACK)))
            }
        };
        let initial = self.fit_carried(initial, fraction, bound);
        let x = self.push_like(Operation::Carry(initial), initial, fraction, bound);
        if scalar.dtype.is_float() {
            let noises = inflow.numbers.iter().chain([&initial]).map(|&x| self.noise_when_read(x));
            let brought = noises.fold(Noise::default(), Noise::or);
            self[x].noise = brought.or(self.noise_of_making(inflow.making, brought));
            self[x].promise = promise;
        }
        x
    }

    /// A tolerance is held to what one op may err by, however many ops came before, so the same serves
    /// for every iteration. `brought` is the noise of the numbers from before the loop.
    fn noise_of_making(&self, making: Making, brought: Noise) -> Noise {
        let (encoded, cap) = (Noise::of_encoding(self.fraction()), self.one_op());
        match making {
            Making::Chooses => encoded,
            Making::Adds if brought.absolute + encoded.encoding == 0.0 => encoded,
            Making::Adds | Making::Rounds => Noise { absolute: cap, ..Noise::default() },
            Making::Approximates => Noise { absolute: cap, relative: cap, ..Noise::default() },
        }
    }

    /// `x` with the scale of a carry, and checked against its bound.
    fn fit_carried(&mut self, x: Secret, fraction: i32, bound: Bound) -> Secret {
        let Bound::Max(max) = bound else {
            return if bound == Bound::Bit { self.convert(x, DType::Bool, DType::Bool) } else { x };
        };
        let x = self.truncate(x, fraction);
        let is_within = |this: &Self| scaled(this.max(x), fraction - this[x].fraction) <= max;
        if self[x].fraction > fraction {
            let name = &self.placements[self.on].0;
            self.fail(error!("`{name}` has no dealer, so it cannot round a carried value that gains fraction bits in each step; use a replicated placement or a dealer"));
        } else if !is_within(self) && !self.is_linear_only() {
            let accepted = scaled(max / GUARD_SLACK, self[x].fraction - fraction);
            self.limit(x, accepted);
            // That leaves public numbers alone, but one that changes with the loop needs its check.
            if !is_within(self) {
                self.guard(x, accepted, false);
            }
        }
        self.with_fraction(x, fraction)
    }

    /// The parts of `next`, ready to be those of `carry` in the next iteration.
    pub fn carry_on(&mut self, carry: Secret, next: Secret) -> Vec<Secret> {
        if self.is_floating(carry) {
            return self.carry_float_on(carry, next);
        }
        let (fraction, bound) = (self.program[carry.0].fraction, self.program[carry.0].bound);
        vec![self.fit_carried(next, fraction, bound)]
    }

    /// The value that `carry` has when its loop ends. `all` pairs each of the loop's carries with its
    /// next value, and the loop has at most `steps` steps.
    pub fn last(&mut self, carry: Secret, all: &[(Secret, Secret)], steps: u64) -> Secret {
        if self.is_floating(carry) {
            return self.last_float(carry);
        }
        let (fraction, mut bound) = (self.program[carry.0].fraction, self.program[carry.0].bound);
        if self.is_linear_only() && bound == Bound::Max(UNCHECKED) {
            bound = Bound::Max(self.bound_after_steps(all, steps));
        }
        if self.is_linear_only() && bound.max() > UNCHECKED {
            let name = &self.placements[self.on].0;
            self.fail(error!("`{name}` has no dealer, so it cannot check a carried value that may outgrow its ring; use a replicated placement or a dealer"));
        }
        let x = self.push_like(Operation::Last { carry: carry.0 }, carry, fraction, bound);
        let next = all.iter().filter(|pair| pair.0 == carry).map(|pair| self[pair.1].noise);
        (self[x].noise, self[x].promise) =
            (next.fold(self[carry].noise, Noise::or), self[carry].promise);
        x
    }

    /// A bound on the float carries of a body that is linear, after any number of steps up to `steps`.
    ///
    /// If all are within b, then each number of the body is within slope * b + constant. Those of the
    /// next values give b for the next step. An instruction's own bound holds while b is within
    /// [`UNCHECKED`], so it serves as the constant of any that is not followed here.
    fn bound_after_steps(&self, all: &[(Secret, Secret)], steps: u64) -> u128 {
        let floats: Vec<(Secret, Secret)> = all
            .iter()
            .copied()
            .filter(|it| self.program[it.0.0].bound == Bound::Max(UNCHECKED))
            .collect();
        let first = floats[0].0.0;
        let mut lines: Vec<[u128; 2]> = Vec::new();
        let line = |lines: &[[u128; 2]], x: Secret| match x.0.checked_sub(first) {
            Some(at) => lines[at],
            None => [0, self.max(x)],
        };
        let larger = |a: [u128; 2], b: [u128; 2]| [a[0].max(b[0]), a[1].max(b[1])];
        let times = |line: [u128; 2], factor: u128| line.map(|part| part.saturating_mul(factor));
        for (id, instruction) in (first..).zip(&self.program[first..]) {
            let of = |x: Secret| line(&lines, x);
            let own = match instruction.operation {
                _ if floats.iter().any(|(carry, _)| carry.0 == id) => [1, 0],
                Operation::Linear { ref terms, offset } => {
                    let terms =
                        terms.iter().map(|&(x, weight)| times(of(x), weight.unsigned_abs()));
                    let add =
                        |a: [u128; 2], b: [u128; 2]| [0, 1].map(|at| a[at].saturating_add(b[at]));
                    terms.fold([0, offset.unsigned_abs()], add)
                }
                Operation::Rearrange { ref parts, .. } => {
                    parts.iter().map(|&x| of(x)).fold([0, 0], larger)
                }
                Operation::Reshape { x, .. } | Operation::Pick { x, .. } => of(x),
                Operation::Sum { x, lanes, .. } => times(of(x), lanes.len as u128),
                _ => [0, self.max(Secret(id))],
            };
            lines.push(own);
        }
        let [slope, constant] = floats.iter().map(|it| line(&lines, it.1)).fold([1, 0], larger);
        let initials = floats.iter().flat_map(|it| self.program[it.0.0].operation.inputs());
        let initial = initials.map(|x| self.max(Secret(x))).max().unwrap_or(0);
        // A slope of two or more has passed any bound after this many steps.
        let growth = slope.saturating_pow(steps.min(128) as u32);
        initial.saturating_add(constant.saturating_mul(steps.into())).saturating_mul(growth)
    }

    /// The elements of `x` at public positions that are known only at run time. It sends nothing.
    pub fn pick(&mut self, x: Secret, picking: Arc<Picking>, positions: Vec<Clear>) -> Secret {
        if self.is_floating(x) {
            return self.pick_float(x, &picking, &positions);
        }
        let x = self.truncate_to_type(x);
        self.pick_as_is(x, picking, positions)
    }

    pub(super) fn pick_as_is(
        &mut self,
        x: Secret,
        picking: Arc<Picking>,
        positions: Vec<Clear>,
    ) -> Secret {
        // A table that a loop picks from is converted once, rather than each batch of it.
        self.expect(x, Reuse::Any);
        let (shape, node) = (picking.to.clone(), self.node);
        let y = self.push(
            Operation::Pick { x, picking, positions },
            &shape,
            self[x].fraction,
            self[x].bound,
        );
        // Any element may be picked, so a limit on the result is one on `x`.
        self[y] =
            Number { node, shape, owner: None, uniform: None, derived: None, ..self[x].clone() };
        y
    }
}

//! How floats enter and leave a placement, and pass from one step of a loop to the next.

use std::sync::Arc;

use super::curves::TABLE_BITS;
use super::exponent::IN_RANGE;
use super::ordinal::{FRACTION, ORDINAL, Reader};
use super::plain::{FLOAT64_REACH, Plain, Source};
use super::{Accuracy, BITS, DIGITS, Float, Held, MANTISSA, NORMAL, ZERO};
use crate::plan::compose::constants::check_finite;
use crate::plan::compose::{Bound, Clear, Composer, Inflow, Input, Making, Operation, Secret};
use crate::plan::{Ring, StoredSecret};
use crate::{DType, HostId, Op, PlacementId, Result, Tensor, Type};

/// A carried exponent's reach and bound leave room for one normalising after it is held to the range.
const CARRIED_REACH: i32 = IN_RANGE + 128;
const CARRIED_EXPONENT: Bound = Bound::Max(ZERO.unsigned_abs() as u128 + 128);

impl Composer {
    /// A constant as floats.
    pub fn constant_float(&mut self, tensor: &Tensor) -> Result<Secret> {
        check_finite(tensor)?;
        Ok(self.constant_handle(tensor))
    }

    pub(super) fn constant_handle(&mut self, tensor: &Tensor) -> Secret {
        let plain = Plain {
            source: Source::Constant(tensor.clone()),
            shape: tensor.shape().to_vec(),
            node: 0,
        };
        let plain = self.widened(plain, tensor.dtype());
        self.plain_handle(plain)
    }

    fn widened(&mut self, plain: Plain, dtype: DType) -> Plain {
        let cast = Op::Cast { dtype: DType::Float64.into() };
        if dtype == DType::Float64 {
            plain
        } else {
            self.derive(&cast, &[&plain], DType::Float64, &plain.shape)
        }
    }

    /// The floats of a tensor that each of `copies` is: every member's if `is_public`, or else its owner's.
    pub fn share_float(
        &mut self,
        copies: Vec<(HostId, Clear)>,
        is_public: bool,
        input: Input,
    ) -> Secret {
        let reader = std::mem::replace(&mut self.node, input.node);
        for &(host, tensor) in copies.iter().filter(|_| input.dtype.is_float()) {
            self.clear(host, Operation::CheckFinite(tensor), &[]);
        }
        let (owner, tensor) = copies[0];
        let source = if is_public { Source::Public(copies) } else { Source::Owned(owner, tensor) };
        let plain =
            self.widened(Plain { source, shape: input.shape, node: input.node }, input.dtype);
        let handle = match is_public || self.placements[self.on].1.believes(&owner) {
            true => self.plain_handle(plain),
            false => {
                let x = self.share_from_client(&plain, input.declared);
                self.handle(x)
            }
        };
        self.node = reader;
        handle
    }

    /// A client's parts are only claims. With a huge exponent on a mantissa of 0, it could wipe out the
    /// others' terms in any sum. So they must be those of a float64, whose mantissa is short only for zero.
    fn share_from_client(&mut self, plain: &Plain, declared: Option<f64>) -> Float {
        const REASON: &str = crate::plan::Limit::WELL_FORMED;
        let [mantissa, exponent] = self.plain_parts(plain);
        let (zero, most) = (u128::from(ZERO.unsigned_abs()), 1i128 << DIGITS);
        let mantissa = self.share_plain(&mantissa, DIGITS, Bound::Max(1 << DIGITS));
        let exponent = self.share_plain(&exponent, 0, Bound::Max(zero));
        self.guard(mantissa, 1 << DIGITS, true);
        self.guard(exponent, zero, true);
        let mantissa = self.require_within(mantissa, 1 - most, most - 1, REASON);
        let exponent = self.require_within(exponent, ZERO.into(), 1024, REASON);
        let is_zero = self.below(exponent, (ZERO + 1).into(), 0);
        let is_low = self.below(exponent, (-FLOAT64_REACH).into(), 0);
        let is_between = self.xor(is_zero, is_low);
        self.forbid(is_between, REASON);
        let [is_negative, is_not_long] =
            [1 - most / 2, most / 2].map(|edge| self.below(mantissa, edge, 0));
        let (is_short, is_real) = (self.xor(is_negative, is_not_long), self.not(is_zero));
        let is_malformed = self.and(is_short, is_real);
        self.forbid(is_malformed, REASON);

        let x = Float::of_float64(self.mantissa_of(mantissa, 0), exponent);
        if let Some(bound) = declared {
            let (size, bound) = (self.float_abs(x), self.float_scalar(bound));
            let is_past = self.order(size, bound, false).is_more;
            self.forbid(is_past, "a client's input is within its bound");
        }
        x
    }

    /// Whether two sharings of a client's value, of which one at least is floats, are of different values.
    pub(in crate::plan::compose) fn float_mismatch(&mut self, x: Secret, y: Secret) -> Secret {
        self.enter_floats();
        let (x, y) = if self.is_floating(x) { (x, y) } else { (y, x) };
        let x = self.parts(x);
        if self.is_floating(y) {
            let y = self.parts(y);
            return self.differs(x, y);
        }
        // The number is the nearest to the float, however many bits its bound gives it.
        let (half_unit, y) = (libm::ldexp(0.5, -self[y].fraction), self.unnormal(y));
        let (half_unit, y) = (self.float_scalar(half_unit), self.normalise(y));
        let difference = self.float_add(x, y, -1);
        let distance = self.float_abs(difference);
        self.order(distance, half_unit, false).is_more
    }

    /// Opens floats to `host`, as their ordinals.
    pub(in crate::plan::compose) fn reveal_float(&mut self, x: Secret, host: HostId) -> Clear {
        self.enter_floats();
        let inner = self.without_mark(x);
        self.floats.has_infinities = inner.is_some();
        let ((x, _), shape) = (self.ordinals(inner.unwrap_or(x), Reader::Host), self.shape(x));
        self.floats.has_infinities = false;
        let ty = Type { scalar: DType::Int64.into(), shape: shape.clone() };
        let inputs = vec![Clear(self.state(Operation::Open { x, to: host, ty }, x))];
        let (op, result) = (Arc::new(Op::FromOrdinal), DType::Float64.into());
        self.clear(host, Operation::Evaluate { op, result, inputs }, &shape)
    }

    pub(in crate::plan::compose) fn save_float(&mut self, x: Secret) {
        self.enter_floats();
        let (x, _) = self.ordinals(x, Reader::File);
        self.state(Operation::SaveShares { x, scalar: DType::Float64.into(), part: None }, x);
    }

    pub(in crate::plan::compose) fn load_float(&mut self, stored: &StoredSecret) -> Result<Secret> {
        let is_valid = (stored.ring, stored.fraction, stored.bound)
            == (Ring::Z128, FRACTION, Some(ORDINAL.max()));
        ensure!(is_valid && !self.is_linear_only(), "the stored shares have no valid type");
        let ordinals =
            self.push(Operation::LoadShares(stored.clone()), &stored.ty.shape, FRACTION, ORDINAL);
        let x = self.float_of_ordinals(ordinals, Accuracy::default());
        Ok(self.handle(x))
    }

    /// Moves floats to another placement, as their ordinals.
    pub(in crate::plan::compose) fn reshare_float(
        &mut self,
        x: Secret,
        from: PlacementId,
        to: PlacementId,
    ) -> Secret {
        self.enter(from, DType::Float64.into());
        let (ordinals, accuracy) = self.ordinals(x, Reader::Secret);
        self.enter(to, DType::Float64.into());
        let moved = self.push_like(Operation::Move(ordinals), ordinals, FRACTION, ORDINAL);
        let moved = if self.is_checked() { self.distrust(moved, true) } else { moved };
        let y = self.float_of_ordinals(moved, accuracy);
        self.handle(y)
    }

    /// `x` with the slack and the reach that every step of a loop may count on, if it is floats.
    pub fn ready_to_carry(&mut self, handle: Secret) -> Secret {
        if !self.is_floating(handle) {
            return handle;
        }
        let x = self.parts(handle);
        let mut x = self.with_slack(x, NORMAL);
        if x.reach > CARRIED_REACH || self.max(x.exponent) > CARRIED_EXPONENT.max() {
            (x.exponent, x.reach) = (self.hold_to_range(x.exponent), IN_RANGE);
        }
        self.handle(x)
    }

    /// The numbers that a loop carries for `x`.
    pub fn carried_parts(&mut self, x: Secret) -> Vec<Secret> {
        if !self.is_floating(x) {
            return vec![x];
        }
        let x = self.parts(x);
        vec![x.mantissa, x.exponent]
    }

    /// Floats that start as `initial`. Nothing may come between a loop's carries, so their mantissa is
    /// their handle.
    pub(in crate::plan::compose) fn carry_float(
        &mut self,
        initial: Secret,
        inflow: &Inflow,
    ) -> Secret {
        let x = self.parts(initial);
        let mantissa = self.push_like(Operation::Carry(x.mantissa), x.mantissa, BITS, MANTISSA);
        self.home = Ring::Z64;
        let exponent =
            self.push_like(Operation::Carry(x.exponent), x.exponent, 0, CARRIED_EXPONENT);
        let brought = inflow.numbers.iter().filter_map(|number| {
            match self.floats.held.get(&self.bare(*number).0)? {
                Held::Shared(brought) => Some(brought.accuracy),
                _ => None,
            }
        });
        let mut accuracy = brought.fold(x.accuracy, Accuracy::or);
        match inflow.making {
            Making::Chooses => {}
            Making::Adds => accuracy = accuracy.summed(2 * NORMAL),
            Making::Rounds | Making::Approximates => accuracy = accuracy.rounded(2 * NORMAL),
        }
        if inflow.has_curves {
            accuracy = Accuracy { has_tails: true, ..accuracy.approximated(TABLE_BITS) };
        }
        let carried = Float { accuracy, ..Float::new(mantissa, exponent, NORMAL, CARRIED_REACH) };
        self.floats.held.insert(mantissa.0, Held::Shared(carried));
        mantissa
    }

    /// The parts of the value that `carry` has in the next step.
    pub(in crate::plan::compose) fn carry_float_on(
        &mut self,
        carry: Secret,
        next: Secret,
    ) -> Vec<Secret> {
        let next = self.ready_to_carry(next);
        let (own, accuracy) = (self.parts(carry), self.parts(next).accuracy);
        // Only the loop's result reads the carry from here on.
        self.floats
            .held
            .insert(carry.0, Held::Shared(Float { accuracy: own.accuracy.or(accuracy), ..own }));
        self.carried_parts(next)
    }

    pub(in crate::plan::compose) fn last_float(&mut self, carry: Secret) -> Secret {
        let x = self.parts(carry);
        let [mantissa, exponent] = [x.mantissa, x.exponent].map(|part| {
            self.push_like(
                Operation::Last { carry: part.0 },
                part,
                self[part].fraction,
                self.bound(part),
            )
        });
        self.handle(Float { mantissa, exponent, ..x })
    }
}

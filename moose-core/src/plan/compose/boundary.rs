//! How values enter and leave a secret placement.

use super::noise::Noise;
use super::{Bound, Clear, Composer, Operation, Secret};
use crate::plan::scrutiny::Scrutiny;
use crate::plan::{Ring, StoredSecret};
use crate::shape;
use crate::table::Part;
use crate::{DType, HostId, NodeId, PlacementId, Result, Scalar, Type};

/// A tensor in the clear that is about to be encoded.
#[derive(Clone)]
pub(in crate::plan) struct Input {
    /// The op that made it.
    pub node: NodeId,
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// Its `bound` in the graph.
    pub declared: Option<f64>,
    /// The graph's `input_integer`.
    pub headroom: Option<u32>,
}

impl Composer {
    /// Encodes a tensor that `owner` has, or else one that each member has in one of `sources`.
    pub fn encode(
        &mut self,
        sources: Vec<Clear>,
        owner: Option<HostId>,
        input: &Input,
        scalar: Scalar,
    ) -> Secret {
        let fraction = if scalar.dtype.is_float() { self.fraction() } else { 0 };
        let natural = match input.dtype {
            DType::Bool if scalar.dtype == DType::Bool => Bound::Bit,
            DType::Bool => Bound::Max(1),
            DType::Int64 | DType::Uint64 => Bound::Wraps,
            dtype if dtype.is_float() => Bound::Max(
                1 << (input.headroom.unwrap_or(0).max(self.fixed.integer) as i32 + fraction),
            ),
            dtype => Bound::Max(1 << (8 * dtype.size() - usize::from(!dtype.is_unsigned()))),
        };
        // The largest encoding of any value that is within the bound.
        let encoding = |bound: f64| match input.dtype.is_float() {
            true => libm::ldexp(bound, fraction).round_ties_even() as u128,
            false => bound as u128,
        };
        let bound = match (input.declared.map(encoding), natural) {
            (None, _) | (_, Bound::Bit) => natural,
            (Some(declared), _) if input.dtype.is_float() => Bound::Max(declared),
            (Some(declared), _) => Bound::integer(declared.min(natural.max())),
        };
        let (ring, limit) = match bound {
            Bound::Max(max) => (Self::checked_in_secret(max).ring().max(self.home), Some(max)),
            Bound::Bit => (Ring::Bit, None),
            _ => (self.home, None),
        };
        let x = self.push(
            Operation::Input { sources, owner, limit, ring },
            &input.shape,
            fraction,
            bound,
        );
        self.charge(x, input.node);
        self[x].is_unsigned = input.dtype.is_unsigned() || input.dtype == DType::Bool;
        if input.dtype.is_float() {
            self[x].noise = Noise::of_encoding(fraction);
        }
        match input.declared {
            Some(declared) => self[x].promise = declared,
            None if ring != Ring::Bit => self[x].origins.push(x),
            None => {}
        }
        x
    }

    /// What a ring must hold for a guard to check the bound `max`: that is rounded up to a power of
    /// two, and passes up to three times as much.
    fn checked_in_secret(max: u128) -> Bound {
        Bound::Max(max.saturating_mul(8))
    }

    /// Shares the tensor that `owner` has in `source`.
    pub fn share(&mut self, owner: HostId, source: Clear, input: Input, scalar: Scalar) -> Secret {
        if self.is_float_type(scalar, self.on) {
            return self.share_float(vec![(owner, source)], false, input);
        }
        let x = self.encode(vec![source], Some(owner), &input, scalar);
        if self.placements[self.on].1.believes(&owner) {
            self[x].owner = Some((owner, source));
        } else if !self.is_linear_only() {
            return self.distrust(x, input.declared.is_some());
        }
        x
    }

    /// Has the owner of a 64-bit integer share it again in the wide ring, where it cannot wrap.
    pub(super) fn share_exactly(&mut self, x: Secret) -> Option<Secret> {
        let (owner, source) = self[x].owner?;
        let input = Operation::Input {
            sources: vec![source],
            owner: Some(owner),
            limit: None,
            ring: Ring::Z128,
        };
        Some(self.push_like(input, x, 0, Bound::Max(u64::MAX.into())))
    }

    /// Checks in secret that `x` has the sign and the bound that somebody claims for it. A guard
    /// lets a little more through, so if `is_exact` it is compared with the bound as well.
    pub(super) fn distrust(&mut self, x: Secret, is_exact: bool) -> Secret {
        self[x].origins.clear();
        let Bound::Max(max) = self[x].bound else { return x };
        if Self::checked_in_secret(max).max() > Ring::Z128.room() {
            self.fail(error!("a client's input this large cannot be checked; lower its `bound`"));
            return x;
        }
        let reader = std::mem::replace(&mut self.node, self.numbers[x.0].node);
        self.guard(x, max, true);
        let is_unsigned = self[x].is_unsigned;
        let mut checked = x;
        if is_exact {
            let lowest = if is_unsigned { 0 } else { -(max as i128) };
            checked =
                self.require_within(x, lowest, max as i128, "a client's input is within its bound");
        } else if is_unsigned {
            self.require_at_least(x, 0, "a client's unsigned input is not negative");
        }
        self.node = reader;
        checked
    }

    /// Fails the run unless `x` and `y` are encodings of one value: the coarser is the finer, rounded.
    pub fn require_same(&mut self, x: Secret, y: Secret) {
        let differs = if self.is_floating(x) || self.is_floating(y) {
            self.float_mismatch(x, y)
        } else if self.bound(x) == Bound::Bit {
            self.xor(x, y)
        } else {
            let finest = self[x].fraction.max(self[y].fraction);
            let half_unit = (1 << self[x].fraction.abs_diff(self[y].fraction)) / 2;
            let tolerance = self.uniform(&[], half_unit, finest);
            let agrees = self.is_equal(x, y, tolerance);
            self.not(agrees)
        };
        self.forbid(differs, "a client gives one value to all the ops that read it");
    }

    /// Opens `x` to `host`.
    pub fn reveal(&mut self, x: Secret, host: HostId, ty: Type, scrutiny: Scrutiny) -> Clear {
        if let Some(number) = self.number_behind(x) {
            let scalar = Scalar::from(crate::Fixed::DEFAULT);
            self.enter(self.on, scalar);
            return self.reveal(number, host, Type { scalar, ..ty }, scrutiny);
        }
        if self.is_floating(x) {
            return self.reveal_float(x, host);
        }
        let mut x = self.truncate_to_type(x);
        if scrutiny == Scrutiny::RoundedInTheClear && !self.is_linear_only() {
            x = self.snap_to_halves(x);
        }
        Clear(self.state(Operation::Open { x, to: host, ty }, x))
    }

    /// Moves `x` between secret placements.
    pub fn reshare(
        &mut self,
        x: Secret,
        from: PlacementId,
        to: PlacementId,
        scalar: Scalar,
    ) -> Secret {
        if self.is_floating(x) {
            return self.reshare_float(x, from, to);
        }
        self.enter(from, scalar);
        let (x, is_unchecked) = (self.truncate_to_type(x), self.is_linear_only());
        self.enter(to, scalar);
        let y = self.push_like(Operation::Move(x), x, self[x].fraction, self.bound(x));
        (self[y].promise, self[y].settled, self[y].noise) =
            (self[x].promise, self[x].settled, self[x].noise);
        // Its check belongs to the op that made it, and so never to a loop that reads it.
        self[y].node = self[x].node;
        // Without a dealer nobody could check what clients gave, and a checked placement believes no holder.
        self[y].is_unsigned |= matches!(scalar.dtype, DType::Bool | DType::Uint64);
        let is_doubted = (is_unchecked && !self.is_linear_only()) || self.is_checked();
        if is_doubted { self.distrust(y, true) } else { y }
    }

    pub fn save(&mut self, x: Secret, scalar: Scalar, part: Option<Part>) {
        if self.is_floating(x) {
            return self.save_float(x);
        }
        self.enter(self.on, scalar);
        let x = self.truncate_to_type(x);
        self.state(Operation::SaveShares { x, scalar, part }, x);
    }

    pub fn load(&mut self, stored: &StoredSecret) -> Result<Secret> {
        let StoredSecret { ty: Type { scalar, shape }, ring, fraction, .. } = stored;
        shape::check(shape)?;
        if scalar.is_floating() {
            return self.load_float(stored);
        }
        let bound = match (scalar.dtype, stored.bound) {
            (DType::Bool, None) if *ring == Ring::Bit && *fraction == 0 => Bound::Bit,
            (DType::Bool, Some(1)) if *fraction == 0 => Bound::Max(1),
            (DType::Int64 | DType::Uint64, max) if *fraction == 0 => {
                max.map_or(Bound::Wraps, Bound::Max)
            }
            (DType::Float64, Some(max))
                if (0..=256).contains(fraction) && scalar.fixed.is_some() =>
            {
                Bound::Max(max)
            }
            _ => bail!("the stored shares have no valid type"),
        };
        scalar.fixed.map(|fixed| crate::Fixed::new(fixed.integer, fixed.fraction)).transpose()?;
        ensure!(bound.width() <= ring.bits(), "the stored shares do not fit their ring");
        Ok(self.push(Operation::LoadShares(stored.clone()), shape, *fraction, bound))
    }
}

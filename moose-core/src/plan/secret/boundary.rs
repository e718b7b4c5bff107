//! How values enter and leave a secret placement.

use std::sync::Arc;

use super::{Bound, Held, Lowering, Secret, raw};
use crate::plan::{Form, Kernel, Ring, Site, StepId, StoredSecret};
use crate::shape::{self, size};
use crate::{DType, HostId, NodeId, PlacementId, Result, Scalar, Type};

/// A tensor in the clear that is about to be encoded.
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

impl Lowering {
    /// The position of `host` on the current placement, and the site that includes it.
    fn site_with(&self, host: HostId) -> (usize, Arc<Site>) {
        let site = &self.placements[self.on].site;
        match site.hosts.iter().position(|&member| member == host) {
            Some(role) => (role, site.clone()),
            None => (
                site.members,
                Arc::new(Site { hosts: [&site.hosts[..], &[host]].concat(), ..**site }),
            ),
        }
    }

    /// Has every member encode whichever of `sources` it holds. The number is not held yet.
    fn encode(
        &mut self,
        sources: &[StepId],
        input: &Input,
        scalar: Scalar,
    ) -> (Secret, StepId, Ring) {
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
        let bound = match (input.declared.map(|bound| raw(bound, fraction)), natural) {
            (None, _) | (_, Bound::Bit) => natural,
            (Some(declared), _) if input.dtype.is_float() => Bound::Max(declared),
            (Some(declared), _) => Bound::integer(declared.min(natural.max())),
        };
        let x = self.number(&input.shape, fraction, bound);
        let (ring, limit) = match self[x].bound {
            // A client's guard triples the bound.
            Bound::Max(max) => (Bound::Max(max.saturating_mul(8)).ring().max(self.home), Some(max)),
            Bound::Wraps => (self.home, None),
            Bound::Bit => (Ring::Bit, None),
        };
        let step = self.emit(Kernel::Encode { fraction, limit }, sources, ring, size(&input.shape));
        (self.step_mut(step).node, self[x].node) = (input.node, input.node);
        match input.declared {
            Some(declared) => self[x].promise = declared,
            None if ring != Ring::Bit => self[x].origins.push(step),
            None => {}
        }
        (x, step, ring)
    }

    /// A value that each member has, in one of `copies`.
    pub fn public(&mut self, mut copies: Vec<StepId>, input: Input, scalar: Scalar) -> Secret {
        copies.dedup();
        let (x, step, ring) = self.encode(&copies, &input, scalar);
        self[x].held.push(Held { step, form: Form::Public, ring, width: ring.bits() });
        x
    }

    /// Shares the ring elements that `owner` has in `source`. Also says whether it is a member.
    fn deal(&mut self, owner: HostId, source: StepId, ring: Ring, len: usize) -> (Held, bool) {
        let (role, site) = self.site_with(owner);
        let is_member = role < site.members;
        let (kernel, form) = match () {
            _ if self.lacks_dealer() => (Kernel::Scatter { owner: role }, Form::Sum),
            _ if is_member => (Kernel::Share { owner: role }, Form::Replicated),
            _ => (Kernel::ShareFromClient, Form::Replicated),
        };
        let step = self.emit(kernel, &[source], ring, len);
        self.step_mut(step).site = site;
        (Held { step, form, ring, width: ring.bits() }, is_member)
    }

    /// Shares the tensor that `owner` has in `source`.
    pub fn share(&mut self, owner: HostId, source: StepId, input: Input, scalar: Scalar) -> Secret {
        let (x, encoded, ring) = self.encode(&[source], &input, scalar);
        self.step_mut(encoded).site = self.placements[owner].site.clone();
        let (held, is_member) = self.deal(owner, encoded, ring, self.len(x));
        self.step_mut(held.step).node = input.node;
        self[x].held.push(held);
        self[x].owner = is_member.then_some((owner, source));
        if !is_member && !self.lacks_dealer() {
            self.distrust(x, held);
            if input.dtype.is_unsigned() && self[x].bound != Bound::Wraps {
                self.require_at_least(x, 0, "a client's unsigned input is not negative");
            }
        }
        x
    }

    /// Has the owner of a 64-bit integer share it again in the wide ring, where it cannot wrap.
    pub(super) fn share_exactly(&mut self, x: Secret) -> Option<Secret> {
        let ((owner, source), len) = (self[x].owner?, self.len(x));
        let encoded =
            self.emit(Kernel::Encode { fraction: 0, limit: None }, &[source], Ring::Z128, len);
        self.step_mut(encoded).site = self.placements[owner].site.clone();
        let (held, _) = self.deal(owner, encoded, Ring::Z128, len);
        Some(self.holding(held, &self.shape(x), 0, Bound::Max(u64::MAX.into())))
    }

    /// Checks in secret that `x` is within the bound that somebody claims for it.
    fn distrust(&mut self, x: Secret, held: Held) {
        self[x].origins.clear();
        if let Bound::Max(max) = self[x].bound {
            let reader = std::mem::replace(&mut self.node, self.numbers[x.0].node);
            match max.checked_mul(8).is_some_and(|slack| slack <= held.ring.room()) {
                true => self.guard(x, max, held.width),
                false => self.fail(error!(
                    "a client's input this large cannot be checked; lower its `bound`"
                )),
            }
            self.node = reader;
        }
    }

    /// The holding of a finished value: replicated, unless there is no dealer.
    fn finished(&mut self, x: Secret, ring: Ring) -> Held {
        if !self.lacks_dealer() {
            return self.replicated(x, ring);
        }
        let held = self.any(x, self.bound(x).width());
        let held = self.resize(x, held, if ring == Ring::Bit { ring } else { Ring::Z128 });
        self.convert(x, held, Form::Sum)
    }

    /// Opens `x` to `host`, once every check has passed.
    pub fn reveal(&mut self, x: Secret, host: HostId, ty: Type) -> StepId {
        let x = self.settle(x);
        let (bound, len) = (self.bound(x), self.len(x));
        let held = self.finished(x, bound.ring());
        let width = bound.width() - u32::from(matches!(bound, Bound::Max(_)));
        let (to, site) = self.site_with(host);
        let kernel = if self.lacks_dealer() {
            Kernel::Gather { to, width }
        } else {
            Kernel::Reveal { to, width }
        };
        let after = self.verdict();
        let opened = self.emit(kernel, &[held.step], held.ring, len);
        (self.step_mut(opened).site, self.step_mut(opened).after) = (site, after);
        let decoded = self.emit_clear(
            &[host],
            Kernel::Decode { fraction: self[x].fraction, width, ty },
            vec![opened],
            len,
        );
        self.step_mut(decoded).ring = Some(held.ring);
        decoded
    }

    /// Moves `x` between secret placements: each holder of a summand shares it there.
    pub fn reshare(
        &mut self,
        x: Secret,
        from: PlacementId,
        to: PlacementId,
        scalar: Scalar,
    ) -> Secret {
        let needs_wide = self.lacks_dealer();
        self.enter(from, scalar);
        let x = self.settle(x);
        let (bound, shape) = (self.bound(x), self.shape(x));
        let is_wide = needs_wide && matches!(bound, Bound::Max(_));
        let held = if is_wide {
            self.finished(x, Ring::Z128)
        } else {
            self.finished(x, self.storage_ring(bound))
        };
        let is_unchecked = self.lacks_dealer();
        let summands = if is_unchecked { held } else { self.convert(x, held, Form::Pair) };
        let holders = self.placements[from].site.hosts[usize::from(!is_unchecked)..].to_vec();
        let after = self.verdict();

        self.enter(to, scalar);
        let mut terms = Vec::new();
        let mut form = Form::Sum;
        for holder in holders {
            let (dealt, _) = self.deal(holder, summands.step, held.ring, size(&shape));
            self.step_mut(dealt.step).after = after;
            terms.push(dealt.step);
            form = dealt.form;
        }
        let kernel = Kernel::Linear {
            terms: vec![crate::plan::Term { coefficient: 1, form }; terms.len()],
            offset: 0,
            form,
        };
        let step = self.emit(kernel, &terms, held.ring, size(&shape));
        let y = self.holding(Held { step, form, ..held }, &shape, self[x].fraction, bound);
        self[y].promise = self[x].promise;
        // Without a dealer nobody could check what clients gave.
        if is_unchecked && !self.lacks_dealer() {
            self.distrust(y, Held { step, form, ..held });
        }
        y
    }

    pub(super) fn storage_ring(&self, bound: Bound) -> Ring {
        if matches!(bound, Bound::Max(_)) { bound.ring().max(self.home) } else { bound.ring() }
    }

    pub fn save(&mut self, x: Secret, scalar: Scalar) {
        self.enter(self.on, scalar);
        let x = self.settle(x);
        let bound = self.bound(x);
        let held = self.finished(x, self.storage_ring(bound));
        let stored = StoredSecret {
            ty: Type { scalar, shape: self.shape(x) },
            ring: held.ring,
            fraction: self[x].fraction,
            bound: matches!(bound, Bound::Max(_)).then(|| bound.max()),
        };
        self.emit(Kernel::SaveShares(stored), &[held.step], held.ring, self.len(x));
    }

    pub fn load(&mut self, stored: &StoredSecret) -> Result<Secret> {
        let StoredSecret { ty: Type { scalar, shape }, ring, fraction, .. } = stored;
        shape::check(shape)?;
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
        let form = if self.lacks_dealer() { Form::Sum } else { Form::Replicated };
        let step = self.emit(Kernel::Load, &[], *ring, size(shape));
        Ok(self.holding(
            Held { step, form, ring: *ring, width: ring.bits() },
            shape,
            *fraction,
            bound,
        ))
    }
}

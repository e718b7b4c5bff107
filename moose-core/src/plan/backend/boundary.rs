//! How shares are dealt, opened, moved and stored, with a dealer and without one.

use std::sync::Arc;

use super::{Backend, Held};
use crate::plan::numeric::{Bound, Clear, Secret};
use crate::plan::{Form, Kernel, Ring, Site, StepId, StoredSecret, Term, movers};
use crate::shape::size;
use crate::table::Part;
use crate::{HostId, Scalar, Type};

impl Backend {
    /// The position of `host` on the current placement, and the site that includes it.
    pub(super) fn site_with(&self, host: HostId) -> (usize, Arc<Site>) {
        let site = &self.placements[self.on].site;
        match site.hosts.iter().position(|&member| member == host) {
            Some(role) => (role, site.clone()),
            None => {
                let hosts = [&site.hosts[..], &[host]].concat();
                (site.members, Arc::new(Site { hosts, ..**site }))
            }
        }
    }

    /// Shares the ring elements that `owner` has in `source`.
    fn deal(&mut self, owner: HostId, source: StepId, ring: Ring, len: usize) -> Held {
        let (role, site) = self.site_with(owner);
        let (kernel, form) = if self.lacks_dealer() {
            (Kernel::Scatter { owner: role }, Form::Sum)
        } else if role < site.members {
            (Kernel::Share { owner: role, width: ring.bits() }, Form::Replicated)
        } else {
            (Kernel::ShareFromClient, Form::Replicated)
        };
        let step = self.push(site, kernel, vec![source], Some(ring), len);
        Held { step, form, ring, width: ring.bits() }
    }

    pub(super) fn input(
        &mut self,
        own: Secret,
        sources: &[Clear],
        owner: Option<HostId>,
        limit: Option<u128>,
        ring: Ring,
    ) -> Held {
        let (fraction, len) = (self[own].fraction, self[own].len);
        let sources = sources.iter().map(|source| self.step(source.0)).collect();
        let site = self.placements[owner.unwrap_or(self.on)].site.clone();
        let step = self.push(site, Kernel::Encode { fraction, limit }, sources, Some(ring), len);
        match owner {
            Some(owner) => self.deal(owner, step, ring, len),
            None => Held { step, form: Form::Public, ring, width: ring.bits() },
        }
    }

    /// The holding of a finished value: replicated, unless there is no dealer.
    pub(super) fn finished(&mut self, x: Secret, ring: Ring) -> Held {
        if !self.lacks_dealer() {
            return self.replicated(x, ring);
        }
        let held = self.held_in(x, self[x].bound.width());
        let held = self.resize(x, held, if ring == Ring::Bit { ring } else { Ring::Z128 });
        self.convert(x, held, Form::Sum)
    }

    /// Opens `x` to `host`, once every check has passed.
    pub(super) fn open(&mut self, x: Secret, host: HostId, ty: &Type) {
        let (bound, len) = (self[x].bound, self[x].len);
        // Nothing is extended afterwards, so the spare bit is not sent.
        let width = bound.width() - u32::from(matches!(bound, Bound::Max(_)));
        let (to, site) = self.site_with(host);
        let held = match self.widest(x, width) {
            _ if self.lacks_dealer() => self.finished(x, bound.ring()),
            // P0 lacks only the part that a judge has, so it need not deal its own. With twins, so does anyone.
            held if self.is_checked()
                || held.is_some_and(|it| to == 0 && matches!(it.form, Form::Split | Form::Sum)) =>
            {
                let split = self.split_up_to(x, width, width);
                self.resize(x, split, bound.ring())
            }
            _ => self.replicated_in(x, bound.ring(), width),
        };
        let kernel = if self.lacks_dealer() {
            Kernel::Gather { to, width }
        } else {
            Kernel::Reveal { to, width }
        };
        let opened = self.push(site, kernel, vec![held.step], Some(held.ring), len);
        let kernel = Kernel::Decode { fraction: self[x].fraction, width, ty: ty.clone() };
        let step = self.push(
            self.placements[host].site.clone(),
            kernel,
            vec![opened],
            Some(held.ring),
            len,
        );
        self.made_by(step);
    }

    /// Moves `x` here from another secret placement: each holder of a summand shares it.
    pub(super) fn reshare(&mut self, x: Secret) -> Held {
        let (to, bound, len) = (self.on, self[x].bound, self[x].len);
        // Without a dealer nothing can be extended later, and a checked placement needs room to test the bound.
        let is_wide = (self.lacks_dealer() || self.is_checked()) && matches!(bound, Bound::Max(_));
        self.on = self[x].on;
        let held = self.finished(x, if is_wide { Ring::Z128 } else { self.storage_ring(bound) });
        let hosts = self.placements[self.on].site.hosts.clone();
        let (summands, holders) = match (self.lacks_dealer(), self.is_checked()) {
            (true, _) => (held, hosts),
            (_, true) => {
                let movers = movers(&hosts, &self.placements[to].site.hosts);
                (self.convert(x, held, Form::Split), movers.into())
            }
            _ => (self.convert(x, held, Form::Pair), hosts[1..].into()),
        };

        self.on = to;
        let (mut inputs, mut form) = (Vec::new(), Form::Sum);
        for holder in holders {
            let dealt = self.deal(holder, summands.step, held.ring, len);
            inputs.push(dealt.step);
            form = dealt.form;
        }
        let terms = vec![Term { coefficient: 1, form }; inputs.len()];
        let step = self.emit(Kernel::Linear { terms, offset: 0, form }, &inputs, held.ring, len);
        Held { step, form, ..held }
    }

    pub(super) fn save(&mut self, x: Secret, scalar: Scalar, part: Option<Part>, shape: &[usize]) {
        let bound = self[x].bound;
        let held = self.finished(x, self.storage_ring(bound));
        let stored = StoredSecret {
            ty: Type { scalar, shape: shape.to_vec() },
            ring: held.ring,
            fraction: self[x].fraction,
            bound: matches!(bound, Bound::Max(_)).then(|| bound.max()),
            part,
        };
        self.emit(Kernel::SaveShares(stored), &[held.step], held.ring, self[x].len);
    }

    pub(super) fn load(&mut self, stored: &StoredSecret) -> Held {
        let form = if self.lacks_dealer() { Form::Sum } else { Form::Replicated };
        let dtype = stored.ty.scalar.dtype;
        let kernel = stored.part.map_or(Kernel::Load, |part| Kernel::LoadPart { part, dtype });
        let step = self.emit(kernel, &[], stored.ring, size(&stored.ty.shape));
        Held { step, form, ring: stored.ring, width: stored.ring.bits() }
    }
}

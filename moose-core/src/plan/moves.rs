//! Where values are, and how they get to where an op needs them.

use std::collections::BTreeSet;

use super::Planner;
use super::compose::Input;
use super::numeric::{Clear, Operation, Secret};
use crate::typed::{Source, Value, ValueId};
use crate::{DType, HostId, PlacementId, Result, Scalar, Tensor, Type};

#[derive(Clone)]
pub(super) enum Place {
    /// It follows from the graph and the shapes, so everyone has it.
    Known(Tensor),
    /// One host has it. If it is `public` on a placement, the members get it when they need it.
    Host {
        host: HostId,
        tensor: Clear,
        public: Option<PlacementId>,
    },
    /// It changes with a loop, and each of these hosts works it out for itself when it needs it, as
    /// with the index. `None` stands for every host.
    Common(Option<Vec<HostId>>),
    Secret {
        placement: PlacementId,
        secret: Secret,
    },
}

impl Place {
    /// The place of an op that has no value.
    pub fn nothing() -> Place {
        Place::Known(Tensor::scalar(false))
    }

    /// Whether it is known only at run time, and then to several hosts.
    pub fn is_public(&self) -> bool {
        matches!(self, Place::Common(_) | Place::Host { public: Some(_), .. })
    }
}

/// A place that a value has been moved to, so that it need not move again.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Destination {
    Host(HostId),
    Secret { placement: PlacementId, scalar: Scalar },
}

impl Planner {
    /// Whether every member of `placement` may see the value.
    pub(super) fn is_public_on(&self, value: ValueId, placement: PlacementId) -> bool {
        match self.places[value] {
            Place::Known(_) | Place::Common(None) => true,
            Place::Common(Some(ref holders)) => {
                self.graph.members(placement).iter().all(|member| holders.contains(member))
            }
            // A host outside the placement could give each member another value.
            Place::Host { host, public: Some(public), .. } => {
                let allowed = self.graph.members(public);
                let members = self.graph.members(placement);
                members.contains(&host) && members.iter().all(|member| allowed.contains(member))
            }
            _ => false,
        }
    }

    /// The hosts that have the value in the clear or may be sent it, or `None` if all have it.
    pub(super) fn holders(&self, value: ValueId) -> Option<Vec<HostId>> {
        match &self.places[value] {
            Place::Known(_) => None,
            Place::Common(holders) => holders.clone(),
            Place::Host { host, public, .. } => Some(self.graph.members(public.unwrap_or(*host))),
            Place::Secret { .. } => Some(vec![]),
        }
    }

    /// The one of `hosts` that speaks for them: a computing party if there is one.
    pub(super) fn trusted(&self, hosts: &[HostId]) -> HostId {
        hosts.iter().copied().find(|&host| self.graph.computes(host)).unwrap_or(hosts[0])
    }

    /// Those of `hosts` that pass on a value which all of them have. If one may cheat, it takes two.
    fn speakers(&self, hosts: &[HostId]) -> Vec<HostId> {
        if self.graph.checked().is_none() {
            return vec![self.trusted(hosts)];
        }
        let (seats, mut speakers) = (self.graph.seats(), hosts.to_vec());
        speakers.sort_by_key(|host| !seats.contains(host));
        speakers.truncate(2);
        speakers
    }

    /// Sends the value to `to`, from each host that has one of `copies`.
    pub(super) fn transfer(
        &mut self,
        id: ValueId,
        copies: Vec<(HostId, Clear)>,
        to: HostId,
    ) -> Result<Clear> {
        let Value { scalar, shape, .. } = &self.typing.typed[id];
        ensure!(scalar.dtype != DType::String, "strings cannot leave their host");
        let shape = shape.as_deref().unwrap_or_default();
        let ty = Type { scalar: *scalar, shape: shape.to_vec() };
        // A client may have skipped its own check.
        let bound = self.declared[id].filter(|_| !self.graph.is_trusted(copies[0].0));
        Ok(self.composer.clear(to, Operation::Transfer { copies, ty, bound }, shape))
    }

    /// Where a party may cheat, has `hosts` compare a value that no honest host need have sent them. If each had another,
    /// what they make of that and of their own values could differ, and the failure would tell of theirs.
    pub(super) fn compare_copies(&mut self, id: ValueId, hosts: &[HostId]) -> Result<()> {
        let receivers = match &self.places[id] {
            Place::Host { host, .. } => hosts.iter().copied().filter(|it| it != host).collect(),
            Place::Common(Some(holders))
                if self.graph.may_all_cheat(holders)
                    && hosts.iter().any(|it| !holders.contains(it)) =>
            {
                hosts.to_vec()
            }
            _ => vec![],
        };
        if self.graph.checked().is_none() || receivers.len() < 2 {
            return Ok(());
        }
        let copies = receivers.into_iter().map(|host| Ok((host, self.on_host(id, host)?)));
        let copies = copies.collect::<Result<Vec<_>>>()?;
        if self.compared.insert(copies.iter().map(|copy| copy.1.0).collect()) {
            self.with_value(id, |it| {
                it.composer.clear(hosts[0], Operation::Compare { copies }, &[])
            });
        }
        Ok(())
    }

    /// Does `work` as part of the op that made the value `id`. Its checks then belong with that, so no loop that may
    /// never run holds them.
    fn with_value<T>(&mut self, id: ValueId, work: impl FnOnce(&mut Planner) -> T) -> T {
        let reader = std::mem::replace(&mut self.composer.node, self.typing.typed[id].node);
        let result = work(self);
        self.composer.node = reader;
        result
    }

    /// Has `host` work out a common value, after those that it is made from and that the host lacks.
    fn work_out(&mut self, id: ValueId, host: HostId) -> Result<()> {
        let (mut pending, mut missing) = (vec![id], BTreeSet::new());
        while let Some(id) = pending.pop() {
            let is_missing = matches!(self.places[id], Place::Common(_))
                && !self.moved.contains_key(&(id, Destination::Host(host)));
            if is_missing && missing.insert(id) {
                pending.extend(self.value(id).inputs());
            }
        }
        let reader = self.composer.node;
        for id in missing {
            let Value { node, source: Source::Op { op, inputs, .. }, scalar, shape } =
                self.value(id).clone()
            else {
                unreachable!("an op makes each common value")
            };
            self.composer.node = node;
            let tensor = self.evaluate(&op, host, &inputs, scalar, shape.as_deref())?;
            let place = Place::Host { host, tensor, public: None };
            self.moved.insert((id, Destination::Host(host)), place);
        }
        self.composer.node = reader;
        Ok(())
    }

    /// Floats that a member only moved about on a secret placement are still in the clear. Sharing them
    /// would have refused a NaN, so that is checked before an op on a host reads them.
    fn check_if_never_shared(&mut self, id: ValueId) {
        let is_secret =
            |node: usize| self.graph.placements()[self.graph.nodes()[node].on].is_secret();
        let value = self.value(id);
        if let Place::Host { host, tensor, public: None } = self.places[id]
            && value.scalar.is_floating()
            && is_secret(value.node)
            && !is_secret(self.composer.node)
        {
            self.composer.clear(host, Operation::CheckFinite(tensor), &[]);
        }
    }

    /// The value in the clear on `host`.
    pub(super) fn on_host(&mut self, id: ValueId, host: HostId) -> Result<Clear> {
        if let Some(&Place::Host { tensor, .. }) = self.moved.get(&(id, Destination::Host(host))) {
            return Ok(tensor);
        }
        self.check_if_never_shared(id);
        let value = &self.typing.typed[id];
        let shape = value.shape.as_deref().unwrap_or_default();
        let ty = Type { scalar: value.scalar, shape: shape.to_vec() };
        let tensor = match self.places[id] {
            Place::Host { host: owner, tensor, .. } if owner == host => return Ok(tensor),
            Place::Known(ref tensor) => {
                self.composer.clear(host, Operation::Constant(tensor.clone()), shape)
            }
            Place::Host { host: from, tensor: x, .. } => {
                self.transfer(id, vec![(from, x)], host)?
            }
            Place::Common(Some(ref holders)) if !holders.contains(&host) => {
                let mut copies = Vec::new();
                for from in self.speakers(holders) {
                    copies.push((from, self.on_host(id, from)?));
                }
                self.transfer(id, copies, host)?
            }
            Place::Common(_) => {
                return self.work_out(id, host).and_then(|()| self.on_host(id, host));
            }
            Place::Secret { placement, secret } => {
                self.composer.enter(placement, value.scalar);
                self.composer.reveal(secret, host, ty, self.typing.uses[id].scrutiny)
            }
        };
        self.moved
            .insert((id, Destination::Host(host)), Place::Host { host, tensor, public: None });
        Ok(tensor)
    }

    /// The value on a secret placement, for an op that wants it as `wanted`. Leaves the composer
    /// on that placement.
    pub(super) fn in_secret(
        &mut self,
        id: ValueId,
        on: PlacementId,
        wanted: Scalar,
    ) -> Result<Secret> {
        let x = self.as_it_is_shared(id, on, wanted)?;
        if !self.composer.is_float_type(wanted, on) {
            return Ok(self.composer.as_fixed(x, wanted));
        }
        self.composer.enter_floats();
        Ok(self.composer.as_floats(x, self.value(id).scalar.dtype))
    }

    /// The same, before it is converted to or from floats.
    fn as_it_is_shared(&mut self, id: ValueId, on: PlacementId, wanted: Scalar) -> Result<Secret> {
        let (&Value { node, scalar: own, .. }, declared) = (self.value(id), self.declared[id]);
        ensure!(own.dtype != DType::String, "strings cannot be shared");
        // A member shares a boolean as a number if the op wants one, which saves converting it. A
        // client's stays a bit where that is possible, since then it cannot be anything else.
        let wants_floats = self.composer.is_float_type(wanted, on);
        let is_from_client =
            matches!(self.places[id], Place::Host { host, .. } if !self.graph.believes(on, host));
        let scalar = match (own.dtype, &self.places[id]) {
            (_, Place::Secret { .. }) if own.is_floating() => {
                own.in_secret(self.graph.floats_on(on))
            }
            (_, Place::Secret { .. }) => own,
            (DType::Bool, _) if wants_floats => own,
            // A client's integers are shared as such, which holds it to whole numbers.
            (dtype, _) if wants_floats && (dtype.is_float() || !is_from_client) => {
                DType::Float64.into()
            }
            (DType::Bool, Place::Host { host, .. })
                if !self.graph.believes(on, *host)
                    && !self.graph.placements()[on].lacks_dealer() =>
            {
                own
            }
            (DType::Bool, Place::Common(_))
                if !self.is_public_on(id, on) && !self.graph.placements()[on].lacks_dealer() =>
            {
                own
            }
            (DType::Bool, _) if wanted.dtype != DType::Bool => DType::Int64.into(),
            // What an owner has picked from its own tensor still has all its bits.
            (_, Place::Host { .. })
                if own.fixed.zip(wanted.fixed).is_some_and(|(own, wanted)| {
                    own.integer == wanted.integer && own.fraction < wanted.fraction
                }) =>
            {
                wanted
            }
            _ if own.fixed.is_none() && own.dtype.is_float() && wanted.fixed.is_some() => wanted,
            _ => Scalar { weak: false, ..own }.in_secret(self.graph.floats_on(on)),
        };
        let destination = Destination::Secret { placement: on, scalar };
        let shape = self.value(id).shape.clone().unwrap_or_default();
        let input =
            Input { node, dtype: own.dtype, shape, declared, headroom: self.graph.input_integer() };
        self.composer.enter(on, scalar);
        let is_floats = self.composer.is_float_type(scalar, on);
        let secret = match self.moved.get(&(id, destination)).unwrap_or(&self.places[id]).clone() {
            Place::Secret { placement, secret } if placement == on => return Ok(secret),
            Place::Secret { placement, mut secret } if self.composer.is_floating(secret) => self
                .with_value(id, |Planner { graph, composer, .. }| {
                    if graph.placements()[on].lacks_dealer() {
                        composer.enter(placement, scalar);
                        secret = composer.as_fixed(secret, scalar);
                    }
                    composer.reshare(secret, placement, on, scalar)
                }),
            Place::Secret { placement, secret } => {
                self.composer.reshare(secret, placement, on, scalar)
            }
            Place::Known(tensor) if is_floats => self.composer.constant_float(&tensor)?,
            Place::Known(tensor) => self.composer.constant(&tensor, scalar)?,
            Place::Host { .. } | Place::Common(_) if self.is_public_on(id, on) => {
                let copies =
                    self.graph.members(on).into_iter().map(|member| self.on_host(id, member));
                let copies = copies.collect::<Result<Vec<_>>>()?;
                match is_floats {
                    true => {
                        let copies = self.graph.members(on).into_iter().zip(copies).collect();
                        self.composer.share_float(copies, true, input)
                    }
                    false => self.composer.encode(copies, None, &input, scalar),
                }
            }
            Place::Host { host, tensor, .. } => {
                let secret = self.composer.share(host, tensor, input, scalar);
                if !self.graph.is_trusted(host) && !self.graph.placements()[on].lacks_dealer() {
                    self.hold_to_first_copy(id, secret, on, scalar);
                }
                secret
            }
            Place::Common(holders) => {
                let mut copies = Vec::new();
                for owner in self.speakers(&holders.unwrap_or_default()) {
                    let tensor = self.on_host(id, owner)?;
                    copies.push(self.composer.share(owner, tensor, input.clone(), scalar));
                    // Without a dealer nothing can be compared.
                    if self.graph.placements()[on].lacks_dealer() {
                        break;
                    }
                }
                if let [first, second] = copies[..] {
                    self.with_value(id, |it| it.composer.require_same(first, second));
                }
                copies[0]
            }
        };
        self.moved.insert((id, destination), Place::Secret { placement: on, secret });
        Ok(secret)
    }

    /// A client that shares a value in two types or on two placements could give two different ones,
    /// and a check of one would say nothing of the other. So each later `copy` must equal the first.
    fn hold_to_first_copy(&mut self, id: ValueId, copy: Secret, on: PlacementId, scalar: Scalar) {
        let first = *self.first_shared.entry(id).or_insert((on, scalar));
        let destination = Destination::Secret { placement: first.0, scalar: first.1 };
        if let Some(&Place::Secret { placement, mut secret }) = self.moved.get(&(id, destination)) {
            self.with_value(id, |Planner { composer, .. }| {
                if placement != on {
                    secret = composer.reshare(secret, placement, on, first.1);
                    composer.enter(on, scalar);
                }
                composer.require_same(secret, copy)
            });
        }
    }
}

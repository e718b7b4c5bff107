//! `cluster.toml`: where each role is, and which certificates are that role.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::path::Path;
use std::str::FromStr;

use moose_core::closest;
use moose_core::graph::check_name;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;

use crate::{Error, Identity, read_text};

/// One `[roles.NAME]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Role {
    /// Where others dial it, unless it only dials.
    pub address: Option<String>,
    /// Where it listens, if that is not its address.
    pub listen: Option<String>,
    /// The certificates that are this role, in PEM.
    #[serde(default)]
    pub certificates: Vec<String>,
    /// Those who act as this role each under a name of its own, by which a data set tells contributors apart.
    #[serde(default)]
    pub members: BTreeMap<String, Member>,
}

/// One `[roles.NAME.members.MEMBER]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Member {
    /// The certificates that are this member, in PEM.
    pub certificates: Vec<String>,
}

/// The `[link]` table: the slowest link between computing parties, as `moose doctor` measures it.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Link {
    round_trip_ms: f64,
    megabits_per_second: f64,
}

/// A checked cluster file.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cluster {
    roles: BTreeMap<String, Role>,
    link: Option<Link>,
    #[serde(skip)]
    owners: HashMap<Vec<u8>, (String, Option<String>)>,
}

impl Cluster {
    /// Reads and checks a cluster file.
    pub fn read(path: &Path) -> Result<Cluster, Error> {
        read_text(path)?
            .parse()
            .map_err(|error| Error::setup(format_args!("{}: {error}", path.display())))
    }

    /// Every role.
    pub fn roles(&self) -> &BTreeMap<String, Role> {
        &self.roles
    }

    /// The bytes that its link carries in one round, which is half a round trip, if it says.
    pub fn round_bytes(&self) -> Option<u64> {
        let bytes_per_ms = |link: Link| link.megabits_per_second * 1e3 / 8.0;
        self.link.map(|link| (link.round_trip_ms / 2.0 * bytes_per_ms(link)) as u64)
    }

    /// The role called `name`.
    pub fn role(&self, name: &str) -> Result<&Role, Error> {
        self.roles.get(name).ok_or_else(|| {
            let advice = closest(name, self.roles.keys().map(String::as_str));
            Error::setup(format_args!("the cluster file has no [roles.{name}]. Add that party's entry, or check the name; {advice}"))
        })
    }

    /// How many of `roles` are on the same machine as `role`, itself included, as far as their
    /// addresses show.
    pub fn sharing_machine(&self, role: &str, roles: &[String]) -> usize {
        let machine = |role: &str| {
            let host = self.roles.get(role)?.address.as_ref()?.rsplit_once(':')?.0;
            let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
            Some(if address.is_ok_and(|it| it.is_loopback()) { "localhost" } else { host })
        };
        let own = machine(role);
        roles.iter().filter(|other| own.is_some() && machine(other) == own).count().max(1)
    }

    /// The role that lists a certificate.
    pub fn owner(&self, certificate: &[u8]) -> Option<&str> {
        self.owners.get(certificate).map(|owner| &*owner.0)
    }

    /// The member of that role that lists it, if one does.
    pub fn member(&self, certificate: &[u8]) -> Option<&str> {
        self.owners.get(certificate)?.1.as_deref()
    }

    /// The certificates of `role`, in DER.
    pub(crate) fn certificates_of(&self, role: &str) -> Vec<Vec<u8>> {
        self.owners.iter().filter(|it| it.1.0 == role).map(|it| it.0.clone()).collect()
    }

    /// Checks that `identity` is one of those that `role` lists.
    pub fn check_identity(&self, role: &str, identity: &Identity) -> Result<(), Error> {
        self.role(role)?;
        match self.owner(&identity.certificate) {
            Some(owner) if owner == role => Ok(()),
            Some(owner) => Err(Error::setup(format_args!(
                "this key's certificate is {owner}'s in the cluster file, not {role}'s"
            ))),
            None => Err(Error::setup(format_args!(
                "the cluster file does not list this key's certificate under [roles.{role}]"
            ))),
        }
    }

    /// Checks that `address` is written as `HOST:PORT`.
    pub fn check_address(address: &str) -> Result<(), Error> {
        let is_host = |host: &str| {
            !host.is_empty() && !host.contains(|c: char| c.is_whitespace() || "/\"".contains(c))
        };
        match address.rsplit_once(':') {
            Some((host, port))
                if is_host(host) && port.parse::<u16>().is_ok_and(|port| port > 0) =>
            {
                Ok(())
            }
            _ => Err(Error::setup(format_args!(
                "{address:?} is not HOST:PORT, such as 10.0.0.5:7001"
            ))),
        }
    }
}

impl FromStr for Cluster {
    type Err = Error;

    fn from_str(text: &str) -> Result<Cluster, Error> {
        let mut cluster: Cluster =
            toml::from_str(text).map_err(|error| Error::setup(error.to_string().trim_end()))?;
        if let Some(Link { round_trip_ms, megabits_per_second }) = cluster.link
            && ![round_trip_ms, megabits_per_second].iter().all(|n| n.is_finite() && *n > 0.0)
        {
            return Err(Error::setup(
                "[link]: `round_trip_ms` and `megabits_per_second` must be positive numbers",
            ));
        }
        for (name, role) in &cluster.roles {
            let fail = |cause: &dyn std::fmt::Display| {
                Error::setup(format_args!("[roles.{name}]: {cause}"))
            };
            for address in role.address.iter().chain(&role.listen) {
                Cluster::check_address(address).map_err(|error| fail(&error))?;
            }
            if role.listen.is_some() && role.address.is_none() {
                return Err(fail(&"`listen` needs an `address` for the others to dial"));
            }
            if role.certificates.is_empty() && role.members.is_empty() {
                return Err(fail(&"`certificates` is empty; `moose keygen` prints an entry"));
            }
            if role.address.is_some() && !role.members.is_empty() {
                return Err(fail(&"a role with an `address` has no members"));
            }
            let own = role.certificates.iter().map(|pem| (None, pem));
            let members = role
                .members
                .iter()
                .flat_map(|(name, it)| it.certificates.iter().map(move |pem| (Some(name), pem)));
            for (member, pem) in own.chain(members) {
                let fail = |cause: &dyn std::fmt::Display| match member {
                    Some(member) => fail(&format_args!("member {member:?}: {cause}")),
                    None => fail(cause),
                };
                member.map_or(Ok(()), |name| check_name(name)).map_err(|error| fail(&error))?;
                // People indent what they paste.
                let pem = pem.lines().map(str::trim).collect::<Vec<_>>().join("\n");
                let found: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
                let [Ok(certificate)] = &found[..] else {
                    return Err(fail(
                        &"each of `certificates` must be one whole PEM certificate, as `moose keygen` prints it",
                    ));
                };
                let owner = (name.clone(), member.cloned());
                match cluster
                    .owners
                    .insert(certificate.to_vec(), owner.clone())
                    .filter(|other| *other != owner)
                {
                    Some((other, _)) if other != *name => {
                        return Err(fail(&format_args!(
                            "it shares a certificate with {other}, who could then read its shares"
                        )));
                    }
                    Some((_, other)) => {
                        return Err(fail(&format_args!(
                            "it shares a certificate with {}",
                            other.unwrap_or(name.clone())
                        )));
                    }
                    None => {}
                }
            }
        }
        Ok(cluster)
    }
}

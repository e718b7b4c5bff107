//! Agreeing on a run before anything is shared, and deriving its keys.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use moose_core::explain::in_words;
use moose_core::plan::{Inputs, Kernel, Loaded, ROUND_BYTES, SEATS, Stage};
use moose_core::{Graph, HostId, NodeId};
use moose_mpc::{Key, Keys, Message, Path};
use rand::rngs::SysRng;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha20Rng;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::load::loads_of;
use super::{Offer, Party, Plan};
use crate::datasets::{Version, agreed_versions};
use crate::session::Links;
use crate::{Error, Failure};

/// No plan has this many steps, so the path is free for the run's own messages.
const CONTROL: Path = Path::new(u32::MAX, 0);
const SEEDS: Path = Path { chunk: 1, ..CONTROL };

/// What each party tells all the others first.
#[derive(Serialize, Deserialize)]
struct Opening {
    /// The hash of a nonce, which it shows only once it has every opening and seed. So none can try out keys or salts.
    commitment: [u8; 32],
    /// The hash of the certificate that it presents.
    certificate: [u8; 32],
    /// The hosts that it has no link to.
    unlinked: Vec<HostId>,
    loads: Vec<(NodeId, Loaded)>,
    /// What it has of the data sets that the run reads.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    versions: Vec<Version>,
    offer: Offer,
    /// What its cluster file says of the link.
    round_bytes: Option<u64>,
}

/// What all the openings say.
pub(super) struct Opened {
    pub inputs: Inputs,
    pub versions: Vec<Version>,
    pub offers: Vec<Offer>,
    /// The most that a computing party's cluster file says a round is worth.
    pub round_bytes: u64,
}

/// Fails unless the holders of each stored value describe it alike. It names the one that fewest agree with.
fn require_one_save(graph: &Graph, openings: &[Opening]) -> Result<(), Error> {
    let mut holders = BTreeMap::<NodeId, Vec<(HostId, &Loaded)>>::new();
    for (host, opening) in openings.iter().enumerate() {
        let is_own = |node: NodeId| {
            graph.nodes().get(node).is_some_and(|it| graph.members(it.on).contains(&host))
        };
        for (node, loaded) in opening.loads.iter().filter(|it| is_own(it.0)) {
            holders.entry(*node).or_default().push((host, loaded));
        }
    }
    for (node, all) in holders {
        let unlike = |own: &Loaded| {
            Vec::from_iter(all.iter().filter(|it| it.1 != own).map(|it| graph.name(it.0)))
        };
        let odd = all.iter().map(|it| (it.0, unlike(it.1))).max_by_key(|it| it.1.len());
        if let Some((host, others)) = odd.filter(|it| !it.1.is_empty()) {
            let detail =
                format!("its shares and those of {} come from different saves", in_words(others));
            return Err(Error::new(Failure::Mismatch, detail).by(graph.name(host)).at(graph, node));
        }
    }
    Ok(())
}

/// The messages that are about a run, rather than part of its plan.
pub(super) struct Agreement {
    links: Arc<Links>,
    /// For each host, those that it has no link to. Hosts that only dial have none to each other.
    unlinked: Vec<Vec<HostId>>,
    /// Relays for those: the first host that others dial.
    hub: HostId,
    /// Everything that the parties must agree on so far.
    transcript: blake3::Hasher,
    nonce: [u8; 32],
    commitments: Vec<[u8; 32]>,
    /// This party's part of each key, and then all parts together: by placement, and then by the seat of a checked placement that lacks it.
    seeds: Zeroizing<Vec<[u8; 32]>>,
}

impl Agreement {
    /// `dial_only` lists the hosts that have no address.
    pub fn new(links: Arc<Links>, dial_only: &[HostId]) -> Result<Agreement, Error> {
        let hosts = 0..links.graph.hosts().len();
        let others = |host| {
            dial_only
                .iter()
                .copied()
                .filter(|&other| other != host && dial_only.contains(&host))
                .collect()
        };
        let mut transcript = blake3::Hasher::new_derive_key("moose 1 run transcript");
        transcript.update(&links.graph.digest());
        let mut random = ChaCha20Rng::try_from_rng(&mut SysRng).map_err(Error::setup)?;
        Ok(Agreement {
            unlinked: hosts.clone().map(others).collect(),
            hub: hosts.into_iter().find(|host| !dial_only.contains(host)).unwrap_or(0),
            nonce: random.random(),
            commitments: vec![],
            seeds: Zeroizing::new(
                (0..links.graph.placements().len() + SEATS).map(|_| random.random()).collect(),
            ),
            transcript,
            links,
        })
    }

    fn send(&self, to: HostId, payload: Bytes) {
        self.links.send(to, 0, Message { path: CONTROL, round: 0, payload });
    }

    async fn receive(&self, from: HostId) -> Bytes {
        self.links.receive(from, CONTROL).await.payload
    }

    /// Gives every host `own`, and returns what each host gave.
    async fn gather(&self, own: Bytes) -> Vec<Bytes> {
        let (links, mut all) = (&self.links, vec![own.clone(); self.unlinked.len()]);
        links.linked().for_each(|host| self.send(host, own.clone()));
        for host in links.linked() {
            all[host] = self.receive(host).await;
        }
        if links.host == self.hub {
            for (host, unlinked) in self.unlinked.iter().enumerate() {
                unlinked.iter().for_each(|&other| self.send(host, all[other].clone()));
            }
        }
        for &host in &self.unlinked[links.host] {
            all[host] = self.receive(self.hub).await;
        }
        all
    }

    /// Waits until every host has come here.
    pub async fn barrier(&self) {
        self.gather(Bytes::new()).await;
    }

    /// As `gather`, for values that become part of the transcript.
    pub async fn record<T: Serialize + DeserializeOwned>(
        &mut self,
        own: &T,
    ) -> Result<Vec<T>, Error> {
        let all = self.gather(serde_json::to_vec(own).map_err(Error::setup)?.into()).await;
        let read = |(host, bytes): (HostId, &Bytes)| {
            self.transcript.update(blake3::hash(bytes).as_bytes());
            serde_json::from_slice(bytes).map_err(|_| {
                self.links.misbehaved(host, "it sent a malformed description of the run")
            })
        };
        all.iter().enumerate().map(read).collect()
    }

    /// Exchanges nonces, what each `load` found, and which data sets and resident shares each host has.
    pub async fn open(
        &mut self,
        party: &Party,
        loads: Vec<(NodeId, Loaded)>,
        versions: Vec<Version>,
        offer: Offer,
    ) -> Result<Opened, Error> {
        let links = self.links.clone();
        let graph = &*links.graph;
        let unlinked = self.unlinked[links.host].clone();
        let own = Opening {
            commitment: blake3::hash(&self.nonce).into(),
            certificate: blake3::hash(&party.certificate).into(),
            unlinked,
            loads,
            versions,
            offer,
            round_bytes: party.round_bytes,
        };
        self.send_seeds();
        let (mut inputs, mut offers, mut round_bytes) = (Inputs::new(), Vec::new(), None);
        let openings = self.record(&own).await?;
        let versions = agreed_versions(graph, |host| &openings[host].versions)?;
        require_one_save(graph, &openings)?;
        for (host, opening) in openings.into_iter().enumerate() {
            if links.certificate(host).is_some_and(|seen| blake3::hash(seen) != opening.certificate)
            {
                return Err(links.misbehaved(
                    host,
                    "it names another certificate than the one that it presented",
                ));
            }
            if opening.unlinked != self.unlinked[host] {
                let detail = format!(
                    "the cluster files of {} and {} differ on who has an address",
                    links.role(),
                    graph.name(host)
                );
                return Err(Error::new(Failure::Mismatch, detail));
            }
            if !opening.loads.iter().map(|load| load.0).eq(loads_of(graph, host)) {
                return Err(links.misbehaved(host, "it described other inputs than its own"));
            }
            self.commitments.push(opening.commitment);
            offers.push(opening.offer);
            round_bytes = round_bytes.max(opening.round_bytes.filter(|_| graph.computes(host)));
            for (node, loaded) in opening.loads {
                let fail = |kind, detail: &str| {
                    Error::new(kind, detail).by(graph.name(host)).at(graph, node)
                };
                loaded
                    .check(&graph.nodes()[node].op)
                    .map_err(|error| fail(Failure::Load, &error.message))?;
                inputs.insert(node, loaded);
            }
        }
        self.receive_seeds().await?;
        Ok(Opened { inputs, versions, offers, round_bytes: round_bytes.unwrap_or(ROUND_BYTES) })
    }

    /// Checks that the hosts of each step can reach each other.
    fn check_links(&self, stage: &Stage) -> Result<(), Error> {
        let graph = &self.links.graph;
        for step in
            stage.steps.iter().filter(|_| self.unlinked.iter().any(|hosts| !hosts.is_empty()))
        {
            let talkers = match step.kernel {
                // The planner picks judges that everyone can reach.
                Kernel::CheckedVerdict { .. } => SEATS,
                _ if step.is_stop() => 0,
                Kernel::Loop { .. } | Kernel::EndLoop => 0,
                Kernel::While => step.tellers(),
                _ => step.site.hosts.len(),
            };
            for &host in &step.site.hosts[..talkers] {
                if let Some(&other) =
                    self.unlinked[host].iter().find(|other| step.site.hosts.contains(other))
                {
                    let (a, b) = (graph.name(host), graph.name(other));
                    let detail = format!(
                        "{a} and {b} must talk to each other, so one of them needs an `address` in the cluster file"
                    );
                    return Err(Error::new(Failure::Plan, detail).at(graph, step.node));
                }
            }
        }
        Ok(())
    }

    /// Checks that everyone has the same transcript and plan. Each also says whether it must wait for
    /// memory, and this gives the first that must.
    pub async fn confirm(&mut self, plan: &Plan, must_wait: bool) -> Result<Option<HostId>, Error> {
        self.check_links(&plan.stage)?;
        let digest = self.transcript.update(&plan.digest).finalize();
        let own = [&digest.as_bytes()[..], &[must_wait.into()], &self.nonce].concat();
        let all = self.gather(own.into()).await;
        let differs = |(theirs, commitment): (&Bytes, &[u8; 32])| {
            !matches!(theirs.strip_prefix(digest.as_bytes()),
                Some([0 | 1, nonce @ ..]) if blake3::hash(nonce) == *commitment)
        };
        let Some(host) = all.iter().zip(&self.commitments).position(differs) else {
            all.iter()
                .for_each(|theirs| _ = self.transcript.update(&theirs[blake3::OUT_LEN + 1..]));
            return Ok(all.iter().position(|theirs| theirs[blake3::OUT_LEN] == 1));
        };
        let (us, them) = (self.links.role(), self.links.graph.name(host));
        let detail = format!(
            "{us} and {them} have different plans or peers; check that all run the same release, and each role once"
        );
        Err(Error::new(Failure::Mismatch, detail))
    }

    /// The keys of three or more that both this party and `host` have: those of secret placements, and those
    /// that one member of a checked placement lacks.
    fn group_keys_with(&self, host: HostId) -> Vec<usize> {
        let graph = &self.links.graph;
        let checked = graph.seats();
        let holders = |id: usize| match graph.placements().get(id) {
            Some(placement) if placement.is_secret() => placement.members(),
            Some(_) => vec![],
            None => {
                let lacking = checked.get(id - graph.placements().len());
                checked.iter().filter(|&it| Some(it) != lacking).copied().collect()
            }
        };
        let is_shared =
            |&id: &usize| [host, self.links.host].iter().all(|it| holders(id).contains(it));
        (0..self.seeds.len()).filter(is_shared).collect()
    }

    /// The keys that this party shares with `host`. Its own placement stands for the pair of them.
    fn keys_with(&self, host: HostId) -> Vec<usize> {
        [host].into_iter().chain(self.group_keys_with(host)).collect()
    }

    /// Sends each peer this party's fresh seed for every key that the two share.
    fn send_seeds(&self) {
        for host in self.links.linked() {
            let seeds: Vec<u8> =
                self.keys_with(host).into_iter().flat_map(|id| self.seeds[id]).collect();
            self.links.send(host, 0, Message { path: SEEDS, round: 0, payload: seeds.into() });
        }
    }

    async fn receive_seeds(&mut self) -> Result<(), Error> {
        for host in self.links.linked() {
            let (ids, theirs) =
                (self.keys_with(host), self.links.receive(host, SEEDS).await.payload);
            if theirs.len() != 32 * ids.len() {
                return Err(self.links.misbehaved(host, "it sent malformed key material"));
            }
            for (id, seed) in ids.into_iter().zip(theirs.chunks(32)) {
                self.seeds[id].iter_mut().zip(seed).for_each(|(ours, theirs)| *ours ^= theirs);
            }
        }
        Ok(())
    }

    /// The keys of the run: each comes from the transcript and a seed of every party that has it.
    pub fn keys(&self) -> Keys {
        let transcript = self.transcript.finalize();
        let seed = |id: usize| {
            // The last to send its seeds could make two equal. The two ends of a pair have different ids for it.
            let group = id.saturating_sub(self.unlinked.len() - 1) as u64;
            blake3::keyed_hash(
                &self.seeds[id],
                &[&transcript.as_bytes()[..], &group.to_le_bytes()].concat(),
            )
        };
        let key = |id: usize| Key::new(ChaCha20Rng::from_seed(seed(id).into()).random());
        let own = self.group_keys_with(self.links.host);
        let mut keys = Keys::default();
        keys.pairs = (0..self.unlinked.len())
            .map(|host| self.links.certificate(host).map(|_| key(host)))
            .collect();
        keys.placements =
            (0..self.seeds.len()).map(|id| own.contains(&id).then(|| key(id))).collect();
        keys.without = keys.placements.split_off(self.links.graph.placements().len());
        keys
    }

    /// What every party derives alike from all their nonces, to hash the keys of tables with.
    pub fn salt(&self) -> [u8; 32] {
        blake3::derive_key("moose 1 table salt", self.transcript.finalize().as_bytes())
    }

    /// A name for what op `node` of this run saves, which every party derives alike.
    pub fn save_id(&self, node: NodeId) -> String {
        self.transcript.clone().update(&(node as u64).to_le_bytes()).finalize().to_hex()[..32]
            .into()
    }
}

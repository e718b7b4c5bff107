//! The file in which a party keeps its share of a secret. `docs/graph-format.md` describes it.

use moose_core::plan::StoredSecret;
use moose_core::{Graph, HostId, PlacementId, shape};
use moose_mpc::Stored;
use serde::{Deserialize, Serialize};

const MAGIC: &[u8; 8] = b"MOOSESHR";
/// The format of floats. Any other secret is written in the first, which earlier releases read too.
const VERSION: u32 = 2;
const DAMAGED: &str = "it is damaged or cut short";

/// Whose share this is. Shares mean nothing to other parties, or in another order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Holder {
    role: String,
    /// The members in the order of their roles.
    parties: Vec<String>,
    planes: usize,
}

/// The planes of a share: one without a dealer, and otherwise a summand for each other member.
pub(crate) fn planes(graph: &Graph, placement: PlacementId) -> usize {
    if graph.placements()[placement].lacks_dealer() {
        1
    } else {
        graph.members(placement).len() - 1
    }
}

impl Holder {
    /// The bytes of each plane, given those of all.
    pub fn split<'a>(&self, all: &'a [u8]) -> Option<Vec<&'a [u8]>> {
        let each = all.len() / self.planes;
        let planes = (0..self.planes).map(|plane| &all[plane * each..][..each]);
        all.len().is_multiple_of(self.planes).then(|| planes.collect())
    }

    pub fn new(graph: &Graph, placement: PlacementId, host: HostId) -> Holder {
        let parties =
            graph.members(placement).into_iter().map(|member| graph.name(member).into()).collect();
        Holder { role: graph.name(host).into(), parties, planes: planes(graph, placement) }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Header {
    pub holder: Holder,
    /// The same in the files of one save, and in no others.
    pub save: String,
    pub secret: StoredSecret,
}

pub(crate) fn write(header: &Header, share: &Stored) -> Vec<u8> {
    let version = if header.secret.ty.scalar.is_floating() { VERSION } else { 1 };
    let header = serde_json::to_vec(header).expect("a header serialises");
    let mut file =
        [MAGIC, &version.to_le_bytes()[..], &(header.len() as u32).to_le_bytes(), &header].concat();
    share.write(&mut file);
    let checksum = blake3::hash(&file);
    file.extend(checksum.as_bytes());
    file
}

/// The header of a file that is whole and is `expected`'s, and its planes.
pub(crate) fn open<'a>(
    file: &'a [u8],
    expected: &Holder,
) -> Result<(Header, Vec<&'a [u8]>), String> {
    let rest = file
        .strip_prefix(MAGIC)
        .ok_or("it is not a file of shares; a tensor file is loaded on a host")?;
    let (version, rest) = rest.split_first_chunk().ok_or(DAMAGED)?;
    let version = u32::from_le_bytes(*version);
    if !(1..=VERSION).contains(&version) {
        return Err(format!(
            "it has format {version}, and this release reads formats 1 to {VERSION}"
        ));
    }
    let (rest, checksum) = rest.split_last_chunk::<{ blake3::OUT_LEN }>().ok_or(DAMAGED)?;
    if blake3::hash(&file[..file.len() - blake3::OUT_LEN]) != *checksum {
        return Err(DAMAGED.into());
    }
    let (length, rest) = rest.split_first_chunk().ok_or(DAMAGED)?;
    let (header, planes) =
        rest.split_at_checked(u32::from_le_bytes(*length) as usize).ok_or(DAMAGED)?;
    let header: Header = serde_json::from_slice(header).map_err(|_| DAMAGED)?;
    if header.holder != *expected {
        let Holder { role, parties, .. } = &header.holder;
        if parties.len() != expected.parties.len() {
            return Err(format!(
                "it was saved by a placement of {parties:?}, and this one has {:?}; load it on such a placement, and move the value from there",
                expected.parties
            ));
        }
        return Err(format!(
            "it is the share of {role:?} among {parties:?}; the placement that loads it needs those parties in that order, with a dealer first, but has {:?}",
            expected.parties
        ));
    }
    shape::check(&header.secret.ty.shape).map_err(|_| DAMAGED)?;
    Ok((header, expected.split(planes).ok_or(DAMAGED)?))
}

pub(crate) fn read(file: &[u8], expected: &Holder) -> Result<(Header, Stored), String> {
    let (header, planes) = open(file, expected)?;
    let share = Stored::read(header.secret.ring, shape::size(&header.secret.ty.shape), planes);
    Ok((header, share.ok_or(DAMAGED)?))
}

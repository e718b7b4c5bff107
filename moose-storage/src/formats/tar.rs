//! WebDataset shards: tar archives in which the files `key.field` of one key are one sample.

use indexmap::{IndexMap, IndexSet};
use moose_core::{DType, Tensor};
use rayon::prelude::*;

use crate::error::{Error, Result, bail};
use crate::source::{Region, unpacks_too_far};
use crate::stack::Stack;
use crate::{Context, Document, Entry, Listing, Pick, Source, TensorInfo, alloc};

/// The field that holds each sample's key, under WebDataset's name for it.
const KEY: &str = "__key__";
const BLOCK: u64 = 512;
/// The bytes of samples that are decoded side by side before they join the stack.
const BATCH_BYTES: usize = 4 << 20;

pub(crate) struct Shard {
    region: Region,
    context: Context,
    /// In order of first appearance.
    keys: IndexSet<String>,
    /// The members of each field, in the order of their samples.
    fields: IndexMap<String, Vec<Member>>,
}

struct Member {
    sample: usize,
    offset: u64,
    /// `None` for a link, or anything else that has no bytes of its own.
    len: Option<u64>,
}

pub(super) fn open(source: Source, context: &Context) -> Result<Box<dyn Document>> {
    let corrupt = |_| Error::new("it is cut short, corrupt or not a tar archive");
    let region = source.region()?;
    let (mut keys, mut fields) = (IndexSet::new(), IndexMap::<_, Vec<Member>>::new());
    let mut archive = tar::Archive::new(region.cursor());
    // Archives that were joined end to end keep all their samples.
    archive.set_ignore_zeros(true);
    let mut end = 0;
    for entry in archive.entries_with_seek().map_err(corrupt)? {
        let entry = entry.map_err(corrupt)?;
        let (offset, kind) = (entry.raw_file_position(), entry.header().entry_type());
        let len = kind.is_file().then(|| entry.size());
        end = offset + region.slice(offset, len.unwrap_or(0))?.len().next_multiple_of(BLOCK);
        let path = entry.path_bytes();
        // The key is kept, and the tables of keys and members grow by doubling.
        alloc::check_room(2 * path.len() + 256)?;
        let path = String::from_utf8_lossy(&path);
        let is_member = !kind.is_dir() && !kind.is_pax_global_extensions();
        if let Some((key, field)) = split_path(&path).filter(|_| is_member) {
            let sample =
                keys.get_index_of(key).unwrap_or_else(|| keys.insert_full(key.to_owned()).0);
            fields.entry(field.to_lowercase()).or_default().push(Member { sample, offset, len });
        }
    }
    // A cut between two members would otherwise pass for the end.
    if region.len() < end + BLOCK {
        bail!("it is cut short: the archive has no end mark");
    }
    fields.values_mut().for_each(|members| members.sort_by_key(|member| member.sample));
    Ok(Box::new(Shard { region, context: context.clone(), keys, fields }))
}

/// Splits at the first dot of the last part. Hidden files and `__notes__` belong to no sample.
fn split_path(path: &str) -> Option<(&str, &str)> {
    let top = path.split('/').next()?;
    let name = path.rfind('/').map_or(0, |slash| slash + 1);
    let dot = name + path[name..].find('.').filter(|&dot| dot > 0)?;
    (!(top.starts_with("__") && top.ends_with("__"))).then(|| (&path[..dot], &path[dot + 1..]))
}

/// One field of every sample, and what to pick inside each, as in `#json#label`.
struct Field<'a> {
    shard: &'a Shard,
    name: &'a str,
    members: &'a [Member],
    inner: Pick<'a>,
}

impl Shard {
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    fn field<'a>(&'a self, pick: Pick<'a>) -> Result<Field<'a>> {
        let (name, inner) = match pick.name.and_then(|name| name.split_once('#')) {
            Some((name, inner)) => (Some(name), Pick::named(inner)),
            None => (pick.name, Pick::default()),
        };
        let inner = Pick { dtype: pick.dtype, infer: pick.infer, ..inner };
        let name = name.map(|name| name.trim_start_matches('.').to_lowercase());
        let (name, members) =
            Pick { name: name.as_deref(), ..Pick::default() }.among(&self.fields)?;
        for sample in 0..self.keys.len().max(members.len()) {
            match members.get(sample).map(|member| member.sample) {
                Some(same) if same == sample => {}
                Some(earlier) if earlier < sample => {
                    bail!("sample {:?} has the field {name:?} twice", self.keys[earlier]);
                }
                _ => bail!("sample {:?} has no field {name:?}", self.keys[sample]),
            }
        }
        Ok(Field { shard: self, name, members, inner })
    }

    /// Decodes one field of every sample onto `stack`, which `later_shards` more will join.
    pub fn stack(&self, pick: Pick, stack: &mut Stack, later_shards: usize) -> Result<()> {
        if self.is_empty() || pick.name == Some(KEY) {
            return self
                .keys
                .iter()
                .try_for_each(|key| stack.push(&Tensor::scalar(key.clone()), true, 0));
        }
        let field = self.field(pick)?;
        let later_samples = (later_shards * self.keys.len() * 3).div_ceil(2);
        let (mut rest, mut batch_len, mut total) = (field.members, 1, 0u64);
        while !rest.is_empty() {
            let (batch, later) = rest.split_at(batch_len.min(rest.len()));
            let samples: Vec<_> = (batch.par_iter().with_min_len(8))
                .map(|member| field.read(member, |it, pick| Ok((it.load(pick)?, it.info(pick)?))))
                .collect();
            for (done, (member, sample)) in batch.iter().zip(samples).enumerate() {
                let (tensor, stated) = sample?;
                let bytes = tensor.len() * tensor.dtype().size();
                total += bytes as u64;
                if total > self.region.unpacked_limit() {
                    bail!("{}", unpacks_too_far());
                }
                batch_len =
                    (BATCH_BYTES / bytes.max(member.len.unwrap_or(0) as usize).max(1024)).max(1);
                let has_dtype = stated.is_some() || pick.read_as().is_some();
                (stack.push(&tensor, has_dtype, rest.len() - done - 1 + later_samples))
                    .map_err(|error| error.at(field.path(member)))?;
            }
            rest = later;
        }
        Ok(())
    }

    fn stacked(&self, mut sample: TensorInfo) -> TensorInfo {
        sample.shape.insert(0, self.keys.len());
        sample
    }
}

impl Field<'_> {
    fn path(&self, member: &Member) -> String {
        format!("{}.{}", self.shard.keys[member.sample], self.name)
    }

    fn read<T>(
        &self,
        member: &Member,
        read: impl FnOnce(&dyn Document, Pick) -> Result<T>,
    ) -> Result<T> {
        let open = || {
            let Some(len) = member.len else {
                bail!("it is a link or a sparse file, not a plain one")
            };
            let bytes = self.shard.region.slice(member.offset, len)?.read_if_small()?;
            self.shard.context.open(&format!(".{}", self.name), bytes.into())
        };
        open().and_then(|it| read(&*it, self.inner)).map_err(|error| error.at(self.path(member)))
    }
}

impl Document for Shard {
    /// Types are those of the first sample.
    fn list(&self) -> Result<Listing> {
        let mut entries = Vec::new();
        for name in self.fields.keys() {
            let first = self.field(Pick::named(name));
            match first.and_then(|field| field.read(&field.members[0], |it, _| it.list())) {
                Err(error) => entries.push((name.clone(), Err(error))),
                Ok(listing) => {
                    entries.extend(listing.entries.into_iter().map(
                        |Entry { name: inner, info }| {
                            let name = inner
                                .map_or_else(|| name.clone(), |inner| format!("{name}#{inner}"));
                            (name, info.map(|info| self.stacked(info)))
                        },
                    ));
                }
            }
        }
        Ok(Listing::named(entries))
    }

    fn info(&self, pick: Pick) -> Result<Option<TensorInfo>> {
        if pick.name == Some(KEY) {
            return Ok(Some(self.stacked(TensorInfo { dtype: DType::String, shape: vec![] })));
        }
        let field = self.field(pick)?;
        Ok(field.read(&field.members[0], |it, pick| it.info(pick))?.map(|info| self.stacked(info)))
    }

    fn load(&self, pick: Pick) -> Result<Tensor> {
        let mut stack = Stack::default();
        self.stack(pick, &mut stack, 0)?;
        stack.finish()
    }
}

//! NumPy's `.npz`: a zip archive of `.npy` files.

use std::io::{self, BufReader, Read, Seek, Write};

use flate2::CrcReader;
use flate2::read::DeflateDecoder;
use indexmap::IndexMap;
use moose_core::Tensor;
use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::npy::{self, Npy};
use crate::encode::{Job, Output};
use crate::error::{Error, Result, bail};
use crate::source::{Cursor, Reader, Region};
use crate::{Context, Document, Listing, Pick, Source, TensorInfo};

struct Npz {
    members: IndexMap<String, Result<Source>>,
}

pub(super) fn open(source: Source, _: &Context) -> Result<Box<dyn Document>> {
    let region = source.region()?;
    let mut archive = open_archive(&region)?;
    let mut members = IndexMap::new();
    for index in 0..archive.len() {
        let file = archive.by_index_raw(index).map_err(corrupt)?;
        if file.is_dir() {
            continue;
        }
        let stored = region.slice(file.data_start().unwrap_or(u64::MAX), file.compressed_size())?;
        let member = match file.compression() {
            _ if file.encrypted() => Err(Error::new("it is encrypted")),
            CompressionMethod::Stored => Ok(unpack(stored, false, file.crc32())),
            CompressionMethod::Deflated => Ok(unpack(stored, true, file.crc32())),
            other => Err(Error::new(format_args!("it is compressed with {other}, not deflate"))),
        };
        let name = file.name().map_err(corrupt)?;
        if members.insert(bare(&name).into(), member).is_some() {
            bail!("it holds two arrays called {:?}", bare(&name));
        }
    }
    Ok(Box::new(Npz { members }))
}

fn open_archive(region: &Region) -> Result<ZipArchive<BufReader<Cursor>>> {
    let archive =
        ZipArchive::new(BufReader::with_capacity(1024, region.cursor())).map_err(corrupt)?;
    if archive.has_duplicate_names() {
        bail!("it holds two arrays of one name");
    }
    Ok(archive)
}

fn corrupt(error: ZipError) -> Error {
    Error::new(format_args!("it is cut short, corrupt or not a .npz file ({error})"))
}

fn bare(name: &str) -> &str {
    name.strip_suffix(".npy").unwrap_or(name)
}

fn unpack(stored: Region, deflated: bool, checksum: u32) -> Source {
    Source::from(stored).unpacked(move |reader| {
        let reader = if deflated { Box::new(DeflateDecoder::new(reader)) } else { reader };
        Checked { reader: CrcReader::new(reader), checksum }
    })
}

/// Compares a member's checksum on reaching its end.
struct Checked {
    reader: CrcReader<Reader>,
    checksum: u32,
}

impl Read for Checked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.reader.read(buffer)? {
            0 if !buffer.is_empty() && self.reader.crc().sum() != self.checksum => {
                Err(io::Error::other("it is corrupt: its checksum does not match"))
            }
            read => Ok(read),
        }
    }
}

impl Npz {
    fn member(&self, pick: Pick) -> Result<Npy> {
        let name =
            pick.name.map(|name| if self.members.contains_key(name) { name } else { bare(name) });
        Npy::open(Pick { name, ..pick }.among(&self.members)?.1.clone()?)
    }
}

impl Document for Npz {
    fn list(&self) -> Result<Listing> {
        let info = |name| self.member(Pick::named(name)).map(Npy::into_info);
        Ok(Listing::named(self.members.keys().map(|name| (name, info(name)))))
    }

    fn info(&self, pick: Pick) -> Result<Option<TensorInfo>> {
        self.member(pick).map(|npy| Some(npy.into_info()))
    }

    fn load(&self, pick: Pick) -> Result<Tensor> {
        self.member(pick)?.load(Pick::default())
    }
}

pub(super) fn save(job: &Job, output: Output) -> Result<()> {
    let mut new = job.named(|name| bare(name).into())?;
    let mut old = job.open_old(|old| open_archive(&old.region()?))?;
    output.buffered(|out| {
        let mut writer = ZipWriter::new(out);
        if let Some(old) = &mut old {
            writer.set_raw_comment(old.comment().into()).map_err(Error::new)?;
            for index in 0..old.len() {
                let file = old.by_index_raw(index).map_err(corrupt)?;
                // A replaced array keeps its place, since `numpy.load` lists them in order.
                let replaced = new.shift_remove_entry(bare(&file.name().map_err(corrupt)?));
                match replaced {
                    Some((name, tensor)) => add(&mut writer, &name, tensor)?,
                    None => writer.raw_copy_file(file).map_err(Error::new)?,
                }
            }
        }
        new.iter().try_for_each(|(name, tensor)| add(&mut writer, name, tensor))?;
        writer.finish().map(drop).map_err(Error::new)
    })
}

fn add(writer: &mut ZipWriter<impl Write + Seek>, name: &str, tensor: &Tensor) -> Result<()> {
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    writer.start_file(format!("{name}.npy"), options.large_file(true)).map_err(Error::new)?;
    npy::write(tensor, writer)
}

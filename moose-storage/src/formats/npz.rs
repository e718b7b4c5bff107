//! NumPy's `.npz`: a zip archive of `.npy` files.

use std::io::{self, BufReader, Read};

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
    let new = job.named(|name| bare(name).into())?;
    output.buffered(|out| {
        let mut writer = ZipWriter::new(out);
        job.open_old(|old| {
            let mut old = open_archive(&old.region()?)?;
            (0..old.len()).try_for_each(|index| {
                let file = old.by_index_raw(index).map_err(corrupt)?;
                let is_replaced = new.contains_key(bare(&file.name().map_err(corrupt)?));
                if is_replaced { Ok(()) } else { writer.raw_copy_file(file).map_err(Error::new) }
            })
        })?;
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        for (name, tensor) in &new {
            writer
                .start_file(format!("{name}.npy"), options.large_file(true))
                .map_err(Error::new)?;
            npy::write(tensor, &mut writer)?;
        }
        writer.finish().map(drop).map_err(Error::new)
    })
}

//! The bytes that a decoder reads: part of a file, a buffer, or compressed data.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use rayon::prelude::*;

use crate::error::{Result, bail};
use crate::{alloc, limits};

pub(crate) type Reader = Box<dyn Read + Send>;

/// The contents of a file, or of something inside one. Cloning is cheap.
#[derive(Clone)]
pub struct Source(Kind);

#[derive(Clone)]
enum Kind {
    Stored(Region),
    Packed { unpack: Arc<dyn Fn() -> Result<Reader> + Send + Sync>, limit: u64 },
}

impl Source {
    /// The result of passing these bytes through a decompressor, each time they are read.
    pub fn unpacked<R: Read + Send + 'static>(
        self,
        decompress: impl Fn(Box<dyn Read + Send>) -> R + Send + Sync + 'static,
    ) -> Source {
        let limit = self.unpacked_limit();
        let unpack = move || Ok(Box::new(decompress(self.reader()?)) as Reader);
        Source(Kind::Packed { unpack: Arc::new(unpack), limit })
    }

    /// Reads from the start.
    pub fn reader(&self) -> Result<Box<dyn Read + Send>> {
        Ok(match &self.0 {
            Kind::Stored(region) => Box::new(region.cursor()),
            Kind::Packed { unpack, limit } => Box::new(Limited { inner: unpack()?, left: *limit }),
        })
    }

    /// All of the bytes.
    pub fn bytes(&self) -> Result<Bytes> {
        if let Some(region) = self.stored() {
            return region.bytes();
        }
        let mut bytes = Vec::new();
        self.reader()?.read_to_end(&mut bytes)?;
        Ok(bytes.into())
    }

    /// Reads UTF-8, or UTF-16 that starts with a byte order mark, as UTF-8 without the mark.
    pub(crate) fn text_reader(&self) -> Result<impl Read + Send + use<>> {
        let mut decoding = encoding_rs_io::DecodeReaderBytesBuilder::new();
        Ok(decoding.utf8_passthru(true).strip_bom(true).build(self.reader()?))
    }

    /// All that [`text_reader`](Self::text_reader) gives.
    pub(crate) fn text(&self) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        self.text_reader()?.read_to_end(&mut text)?;
        Ok(text)
    }

    /// The bytes for random access, if that needs no unpacking.
    pub(crate) fn stored(&self) -> Option<&Region> {
        match &self.0 {
            Kind::Stored(region) => Some(region),
            Kind::Packed { .. } => None,
        }
    }

    /// The bytes for random access, unpacked into memory if need be.
    pub(crate) fn region(&self) -> Result<Region> {
        self.stored().cloned().map_or_else(|| self.bytes().map(Region::Memory), Ok)
    }

    /// The most that these bytes may unpack to, through any number of layers.
    pub(crate) fn unpacked_limit(&self) -> u64 {
        match &self.0 {
            Kind::Stored(region) => region.unpacked_limit(),
            Kind::Packed { limit, .. } => *limit,
        }
    }
}

impl From<Region> for Source {
    fn from(region: Region) -> Source {
        Source(Kind::Stored(region))
    }
}

impl From<Vec<u8>> for Source {
    fn from(bytes: Vec<u8>) -> Source {
        Region::Memory(bytes.into()).into()
    }
}

/// Why compressed data is refused.
pub(crate) fn unpacks_too_far() -> String {
    let (gib, ratio) = (limits::UNPACKED_BYTES >> 30, limits::EXPANSION);
    format!("it unpacks past the limit of {gib} GiB or {ratio} times its size")
}

struct Limited {
    inner: Reader,
    left: u64,
}

impl Read for Limited {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.inner.read(buffer)?;
        let left = self.left.checked_sub(read as u64);
        self.left = left.ok_or_else(|| io::Error::other(unpacks_too_far()))?;
        Ok(read)
    }
}

/// Bytes that can be read at any offset, from any thread. Files are read and never mapped, since
/// a mapped file that shrinks kills the process.
#[derive(Clone)]
pub(crate) enum Region {
    File { file: Arc<File>, start: u64, len: u64 },
    Memory(Bytes),
}

impl Region {
    pub fn of_file(file: File, len: u64) -> Result<Region> {
        Region::File { file: Arc::new(file), start: 0, len }.read_if_small()
    }

    /// Reading a few bytes at once takes fewer system calls than reading them field by field.
    pub fn read_if_small(self) -> Result<Region> {
        if self.len() <= 16 << 10 { self.bytes().map(Region::Memory) } else { Ok(self) }
    }

    pub fn len(&self) -> u64 {
        match self {
            Region::File { len, .. } => *len,
            Region::Memory(bytes) => bytes.len() as u64,
        }
    }

    pub fn unpacked_limit(&self) -> u64 {
        let grown = self.len().saturating_mul(limits::EXPANSION);
        grown.clamp(limits::ALWAYS_UNPACKED_BYTES, limits::UNPACKED_BYTES).max(self.len())
    }

    /// The `len` bytes at `offset`. This is where a header's promise meets the file's size.
    pub fn slice(&self, offset: u64, len: u64) -> Result<Region> {
        if offset.checked_add(len).is_none_or(|end| end > self.len()) {
            let held = self.len().saturating_sub(offset);
            bail!("the file is cut short or corrupt: it promises {len} bytes and holds {held}");
        }
        Ok(match self {
            Region::File { file, start, .. } => {
                Region::File { file: file.clone(), start: start + offset, len }
            }
            Region::Memory(bytes) => {
                Region::Memory(bytes.slice(offset as usize..(offset + len) as usize))
            }
        })
    }

    /// Fills `buffer` from `offset`, on every core if it is large.
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        const PIECE: usize = 8 << 20;
        match self.slice(offset, buffer.len() as u64)? {
            Region::Memory(bytes) => buffer.copy_from_slice(&bytes),
            Region::File { file, start, .. } if buffer.len() <= PIECE => {
                file.read_exact_at(buffer, start)?;
            }
            Region::File { file, start, .. } => (buffer.par_chunks_mut(PIECE).enumerate())
                .try_for_each(|(i, piece)| file.read_exact_at(piece, start + (i * PIECE) as u64))?,
        }
        Ok(())
    }

    pub fn bytes(&self) -> Result<Bytes> {
        if let Region::Memory(bytes) = self {
            return Ok(bytes.clone());
        }
        let mut bytes = alloc::zeroed(self.len() as usize)?;
        self.read_at(0, &mut bytes)?;
        Ok(bytes.into())
    }

    pub fn cursor(&self) -> Cursor {
        Cursor { region: self.clone(), position: 0 }
    }
}

/// Reads a [`Region`] as a file.
#[derive(Clone)]
pub(crate) struct Cursor {
    region: Region,
    position: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.region.len().saturating_sub(self.position).min(buffer.len() as u64);
        if len > 0 {
            let buffer = &mut buffer[..len as usize];
            self.region.read_at(self.position, buffer).map_err(io::Error::other)?;
            self.position += len;
        }
        Ok(len as usize)
    }
}

impl Seek for Cursor {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(offset) => self.region.len().checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(self.position)
    }
}

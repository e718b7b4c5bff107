//! Choosing a writer for a key, and what a writer is given.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use moose_core::Tensor;

use crate::error::{Result, bail};
use crate::names::{split_key, strip_extension};
use crate::{Metadata, Source, formats, paths};

/// A tensor on its way into a file.
pub(crate) struct Item {
    pub name: Option<String>,
    pub tensor: Tensor,
}

/// Everything that goes into one file.
#[derive(Default)]
pub(crate) struct Job {
    /// The new tensors, whose names differ.
    pub items: Vec<Item>,
    pub metadata: Metadata,
    /// The file that is being replaced, if it may hold tensors to keep.
    pub old: Option<Source>,
}

/// An empty temporary file.
pub(crate) struct Output<'a> {
    pub file: &'a File,
}

impl Output<'_> {
    /// Writes through a buffer, and reports a failure to empty it.
    pub fn buffered(&self, write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
        let mut out = BufWriter::with_capacity(1 << 16, self.file);
        write(&mut out)?;
        Ok(out.flush()?)
    }
}

/// A format that can be written.
pub(crate) struct Encoder {
    pub extensions: &'static [&'static str],
    /// Whether a file holds named tensors.
    pub container: bool,
    /// Whether a file holds metadata.
    pub metadata: bool,
    pub write: fn(&Job, Output) -> Result<()>,
}

/// A key, taken apart for saving.
pub(crate) struct Target<'a> {
    pub file: &'a str,
    pub name: Option<&'a str>,
    pub format: Format,
}

/// An encoder, perhaps under gzip.
#[derive(Clone, Copy)]
pub(crate) struct Format {
    pub encoder: &'static Encoder,
    gzip: bool,
}

impl Target<'_> {
    pub fn of(key: &str) -> Result<Target<'_>> {
        let (file, name) = split_key(key, |file| Format::of(file).is_some());
        paths::check(file)?;
        let Some(format) = Format::of(file) else {
            let known: Vec<_> =
                formats::ENCODERS.iter().flat_map(|encoder| encoder.extensions).copied().collect();
            let known = known.join(" .");
            bail!("its extension names no format that can be written: use .{known}, or add .gz");
        };
        match name {
            Some("") => bail!("the name after # is empty"),
            Some(name) if !format.encoder.container => {
                bail!("this format holds one tensor with no name, so leave out #{name}")
            }
            _ => Ok(Target { file, name, format }),
        }
    }
}

impl Format {
    fn of(file: &str) -> Option<Format> {
        let plain = strip_extension(file, "gz");
        let matches =
            |extension: &&str| strip_extension(plain.unwrap_or(file), extension).is_some();
        let encoder = formats::ENCODERS.iter().find(|it| it.extensions.iter().any(matches))?;
        Some(Format { encoder, gzip: plain.is_some() })
    }

    /// Writes `job` to `file`. Scratch files go in `folder`, which is trusted with the data.
    pub fn write(self, mut job: Job, file: &File, folder: &Path) -> Result<()> {
        if !self.gzip {
            return (self.encoder.write)(&job, Output { file });
        }
        job.old = job.old.map(formats::gunzip);
        let mut plain = tempfile::tempfile_in(folder)?;
        (self.encoder.write)(&job, Output { file: &plain })?;
        plain.rewind()?;
        let mut packed = GzEncoder::new(file, Compression::default());
        io::copy(&mut plain, &mut packed)?;
        packed.finish()?;
        Ok(())
    }
}

/// Checks, with no I/O, that a [`Folder`](crate::Folder) could save a tensor at `key`.
pub fn check_save_key(key: &str) -> Result<()> {
    Target::of(key).map(drop).map_err(|error| error.at(key))
}
